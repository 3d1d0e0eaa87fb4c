#include "alloc/report/steps/turns.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/history/scan.h"

enum {
    /* These three bound the time of the search. */
    MOST_EVENTS = 1 << 16,
    MOST_BLOCKS = 1 << 14,
    LONGEST_TURN = 512,
    /* A few like blocks in a row, such as the copies of the logits, are no loop. */
    SHORTEST_TURN = 3,
};

typedef struct {
    uint64_t size, born;
    uint64_t rise; /* of live bytes since the first of the list; it may wrap */
    uint32_t stack;
} request_made;

typedef UF_ARRAY(request_made) request_list;

/* Requests that repeat at least twice, every `period`. All zero is none. */
typedef struct {
    size_t length, period;
} repetition;

static bool is_alike(const request_made *a, const request_made *b)
{
    /* PyTorch rounds the size of a failed request up. */
    enum { ROUNDING = 512 };
    return a->stack == b->stack && uf_distance(a->size, b->size) < ROUNDING;
}

static repetition longest_repetition(const request_list *list, bool must_end_list)
{
    repetition best = {0};
    for (size_t period = 1; period <= uf_min(list->count / 2, LONGEST_TURN); period++) {
        size_t matches = 0;
        for (size_t i = list->count - 1; i >= period; i--) {
            matches = is_alike(&list->items[i], &list->items[i - period]) ? matches + 1 : 0;
            if (matches >= period && matches + period > best.length)
                best = (repetition){matches + period, period};
            if (must_end_list && matches == 0)
                break;
        }
    }
    return best;
}

static uf_status read_requests(const uf_device_walk *walk, const uf_live_block *request,
                               request_list *list)
{
    uint64_t begin = uf_max(walk->attempt_begin, uf_minus(request->born, MOST_EVENTS)), rise = 0;
    if (uf_history_omission(walk->origins->history, begin, request->born))
        return UF_OK;
    uf_scan scan = uf_scan_device(walk->origins->history, walk->device, begin, request->born);
    for (const uf_event *event; (event = uf_scan_next(&scan));) {
        rise -= event->kind == UF_EVENT_FREE ? event->size : 0;
        if (event->kind != UF_EVENT_ALLOC)
            continue;
        rise += event->size;
        request_made made = {event->size, scan.position - 1, rise, event->stack};
        scan.status = uf_array_push(list, made);
    }
    UF_TRY(uf_scan_end(&scan));
    request_made last = {request->size, request->born, rise + request->size, request->origin.stack};
    return uf_array_push(list, last);
}

static int oldest_first(const void *a, const void *b)
{
    return uf_order(((const request_made *)a)->born, ((const request_made *)b)->born);
}

static uf_status count_layers(const uf_state *state, uint64_t made_before, size_t *layers)
{
    request_list old = {0};
    UF_TRY(uf_array_reserve(&old, state->blocks.count));
    for (size_t i = 0; i < state->blocks.count; i++) {
        const uf_live_block *block = &state->blocks.items[i];
        if (block->born < made_before)
            old.items[old.count++] = (request_made){.size = block->size, .born = block->born};
    }
    uf_array_sort(&old, oldest_first);
    old.count = uf_min(old.count, MOST_BLOCKS);
    repetition weights = longest_repetition(&old, false);
    *layers = weights.period ? weights.length / weights.period : 0;
    free(old.items);
    return UF_OK;
}

static uf_status measure_turns(const uf_state *state, const request_list *list, uf_turns *turns)
{
    repetition loop = longest_repetition(list, true);
    if (loop.period < SHORTEST_TURN)
        return UF_OK;
    const request_made *end = list->items + list->count, *last = end - 1;
    uint64_t kept = last->rise - (last - loop.period)->rise;
    size_t layers;
    UF_TRY(count_layers(state, (end - loop.length)->born, &layers));
    size_t left = uf_min(uf_minus(layers * loop.period, loop.length), loop.length);
    if (kept <= INT64_MAX)
        *turns = (uf_turns){kept, uf_times(kept, (double)left / (double)loop.period)};
    return UF_OK;
}

uf_status uf_turns_find(const uf_device_walk *walk, const uf_live_block *request, uf_turns *turns)
{
    *turns = (uf_turns){0};
    request_list list = {0};
    uf_status status = read_requests(walk, request, &list);
    if (status == UF_OK)
        status = measure_turns(&walk->state, &list, turns);
    free(list.items);
    return status;
}
