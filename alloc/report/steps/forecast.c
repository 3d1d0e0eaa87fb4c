#include "alloc/report/steps/forecast.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/report/steps/step_trace.h"

#include <math.h>
#include <string.h>

enum {
    /* Completed steps that are tried as the reference. Each costs a pass over its events. */
    RECENT_STEPS = 4,
    /* Smaller blocks say little about the batch. */
    SCALAR_BYTES = 4096,
    /* PyTorch rounds the size of a failed request up to a multiple of this. */
    REQUEST_ROUNDING = 512,
    /* A length that a person chose is 1 or 3 times a power of two of at least 32: 512, 768. */
    LEAST_ROUND_POWER = 32,
    LARGEST_ROUND_FACTOR = 3,
    /* A tensor's size differs by less than this factor from one batch to another. */
    LEFTOVER_FACTOR = 4,
    /* An empty trace over more events than this means that the step was too long to read. */
    MOST_IDLE_EVENTS = UINT16_MAX,
};

/* Above any id of a history. */
#define FIRST_NEW_ID (UINT64_C(1) << 62)

/* A reference: a completed step, lined up with the failed one. */
typedef struct {
    size_t step;
    uf_step_trace trace;
    uf_alignment alignment;
    uf_map sizes; /* from its sizes to the failed step's */
    double scale; /* for sizes that have not come up yet */
    bool same_sizes, round_length;
} reference;

typedef struct {
    const uf_device_walk *walk;
    uf_step_trace failed; /* ends in the request */
    uf_map fixed_sizes;   /* of parameters: gradients and their like do not scale with the batch */
    uf_forecast *forecast;
    uint64_t live, by_role[UF_ROLE_COUNT];
} forecaster;

static void destroy_reference(reference *m)
{
    free(m->trace.items);
    uf_map_destroy(&m->sizes);
}

/* Made once, in the first step or before it, and not again in each step. */
static bool is_permanent(const uf_device_walk *walk, const uf_live_block *block)
{
    uf_role role = uf_role_of(walk->origins, block);
    return block->born < walk->steps.items[0].end && uf_state_block(&walk->state, block->id) &&
           !uf_role_is_of_a_pass(role);
}

static uf_status find_fixed_sizes(forecaster *f)
{
    for (size_t i = 0; i < f->walk->state.blocks.count; i++) {
        const uf_live_block *block = &f->walk->state.blocks.items[i];
        if (!is_permanent(f->walk, block))
            continue;
        UF_TRY(uf_map_put(&f->fixed_sizes, block->size, 1));
        UF_TRY(uf_map_put(&f->fixed_sizes, block->size / 2, 1)); /* its copy in half precision */
    }
    return UF_OK;
}

typedef struct {
    uint64_t then, now;
} size_pair;

static double ratio_of(const size_pair *pair)
{
    return (double)pair->now / (double)pair->then;
}

static int by_ratio(const void *a, const void *b)
{
    return (ratio_of(a) > ratio_of(b)) - (ratio_of(a) < ratio_of(b));
}

/* Whether the failed batch has a round length, and so is probably the longest that the job allows.
 * Most sizes are in proportion to the length. So two sizes in the ratio 512 : 389, in lowest terms,
 * show that the failed batch's length is a multiple of 512. */
static bool shows_round_length(size_pair pair)
{
    uint64_t divisor = pair.now;
    for (uint64_t rest = pair.then, next; rest; divisor = rest, rest = next)
        next = divisor % rest;
    uint64_t top = pair.now / divisor, twos = top & -top;
    return pair.now > pair.then && twos >= LEAST_ROUND_POWER && top / twos <= LARGEST_ROUND_FACTOR;
}

static uf_status compare_sizes(const forecaster *f, reference *m)
{
    UF_ARRAY(size_pair) ratios = {0};
    uf_status status = UF_OK;
    m->same_sizes = true;
    for (size_t i = 0; status == UF_OK && i < m->alignment.end; i++) {
        const uf_operation *operation = &m->trace.items[i];
        if (operation->is_free || operation->match == UF_NO_OPERATION)
            continue;
        uint64_t then = operation->block.size, now = f->failed.items[operation->match].block.size;
        status = uf_map_put(&m->sizes, then, now);
        m->same_sizes = m->same_sizes && uf_distance(then, now) < REQUEST_ROUNDING;
        if (status == UF_OK && then >= SCALAR_BYTES && now &&
            (then != now || !uf_map_find(&f->fixed_sizes, then)))
            status = uf_array_push(&ratios, (size_pair){then, now});
    }
    uf_array_sort(&ratios, by_ratio);
    size_pair typical = ratios.count ? ratios.items[ratios.count / 2] : (size_pair){1, 1};
    m->scale = ratio_of(&typical);
    m->round_length = shows_round_length(typical);
    free(ratios.items);
    return status;
}

static uf_status line_up(const forecaster *f, reference *m)
{
    const uf_step_figures *step = &f->walk->steps.items[m->step];
    UF_TRY(uf_step_trace_read(f->walk, step->begin, step->end, &m->trace));
    for (size_t i = 0; m->step == 0 && i < m->trace.count; i++)
        m->trace.items[i].hidden = is_permanent(f->walk, &m->trace.items[i].block);
    UF_TRY(uf_step_trace_align(&m->trace, &f->failed, &m->alignment));
    return compare_sizes(f, m);
}

static bool is_better(const reference *a, const reference *b)
{
    if (a->alignment.matches != b->alignment.matches)
        return a->alignment.matches > b->alignment.matches;
    if (a->same_sizes != b->same_sizes)
        return a->same_sizes;
    return fabs(log(a->scale)) < fabs(log(b->scale));
}

static bool can_be_reference(const uf_step_figures *step)
{
    return !step->failed && !step->partial;
}

/* Tries the latest steps, and the one that needed the most memory. */
static uf_status choose_reference(const forecaster *f, reference *best)
{
    const uf_device_walk *walk = f->walk;
    size_t largest = 0;
    for (size_t i = 0; i < walk->steps.count; i++)
        if (can_be_reference(&walk->steps.items[i]) &&
            walk->steps.items[i].peak_live >= walk->steps.items[largest].peak_live)
            largest = i;
    uf_status status = UF_OK;
    for (size_t i = walk->steps.count, tried = 0; status == UF_OK && i-- > 0;) {
        if (!can_be_reference(&walk->steps.items[i]) || (tried++ >= RECENT_STEPS && i != largest))
            continue;
        reference candidate = {.step = i};
        status = line_up(f, &candidate);
        if (status == UF_OK && is_better(&candidate, best)) {
            reference beaten = *best;
            *best = candidate;
            candidate = beaten;
        }
        destroy_reference(&candidate);
    }
    return status;
}

static uf_status emit(forecaster *f, const uf_live_block *block, uf_event_kind kind)
{
    uint64_t *of_role = &f->by_role[uf_role_of(f->walk->origins, block)];
    *of_role = (kind == UF_EVENT_FREE ? uf_minus : uf_plus)(*of_role, block->size);
    f->live = (kind == UF_EVENT_FREE ? uf_minus : uf_plus)(f->live, block->size);
    if (f->live > f->forecast->peak_live) {
        f->forecast->peak_live = f->live;
        memcpy(f->forecast->by_role, f->by_role, sizeof f->by_role);
    }
    uf_event event = {.id = block->id,
                      .size = block->size,
                      .stream = block->stream,
                      .pool = block->pool,
                      .kind = (uint8_t)kind};
    return uf_array_push(&f->forecast->events, event);
}

/* The failed step may have freed the block already, where the steps differ. */
static uf_status emit_free(forecaster *f, const uf_live_block *block)
{
    bool live = block->id == FIRST_NEW_ID || uf_state_block(&f->walk->state, block->id);
    return live ? emit(f, block, UF_EVENT_FREE) : UF_OK;
}

static uint64_t scaled(const forecaster *f, const reference *m, uint64_t size)
{
    const uf_map_slot *seen = uf_map_find(&m->sizes, size);
    if (seen)
        return seen->number;
    return size < SCALAR_BYTES || uf_map_find(&f->fixed_sizes, size) ? size
                                                                     : uf_times(size, m->scale);
}

typedef UF_ARRAY(uf_live_block) block_list;

static int smallest_first(const void *a, const void *b)
{
    const uf_live_block *x = a, *y = b;
    return x->size != y->size ? uf_order(x->size, y->size) : uf_order(x->id, y->id);
}

/* What the step before left for this one to free, such as its output or its gradients. */
static uf_status find_leftovers(const uf_device_walk *walk, block_list *leftovers)
{
    const uf_step_figures *before = &walk->steps.items[walk->steps.count - 1];
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (block->born >= before->begin && block->born < before->end && !is_permanent(walk, block))
            UF_TRY(uf_array_push(leftovers, *block));
    }
    uf_array_sort(leftovers, smallest_first);
    return UF_OK;
}

/* Frees the leftover that is nearest in size, if one is near enough. */
static uf_status free_leftover(forecaster *f, block_list *leftovers, uint64_t size)
{
    size_t low = 0, high = leftovers->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        *(leftovers->items[middle].size <= size ? &low : &high) =
            middle + (leftovers->items[middle].size <= size);
    }
    if (low > 0 && (low == leftovers->count ||
                    size - leftovers->items[low - 1].size < leftovers->items[low].size - size))
        low--;
    if (low == leftovers->count)
        return UF_OK;
    uf_live_block *block = &leftovers->items[low];
    if (block->size / LEFTOVER_FACTOR > size || size / LEFTOVER_FACTOR > block->size)
        return UF_OK;
    UF_TRY(emit(f, block, UF_EVENT_FREE));
    memmove(block, block + 1, (--leftovers->count - low) * sizeof *block);
    return UF_OK;
}

/* Plays the reference's operation `i` at the failed step's sizes, rewriting it to what was played.
 */
static uf_status play(forecaster *f, reference *m, size_t i, block_list *leftovers)
{
    uf_operation *operation = &m->trace.items[i];
    if (!operation->is_free) {
        if (operation->hidden)
            return UF_OK;
        operation->block.id = FIRST_NEW_ID + 1 + i;
        operation->block.size = scaled(f, m, operation->block.size);
        return emit(f, &operation->block, UF_EVENT_ALLOC);
    }
    if (operation->allocation == UF_NO_OPERATION)
        return free_leftover(f, leftovers, operation->block.size);
    if (operation->allocation >= m->alignment.end)
        return emit(f, &m->trace.items[operation->allocation].block, UF_EVENT_FREE);
    size_t match = m->trace.items[operation->allocation].match;
    return match == UF_NO_OPERATION ? UF_OK : emit_free(f, &f->failed.items[match].block);
}

static uf_status play_rest(forecaster *f, reference *m)
{
    f->forecast->reference_step = uf_summary_step_number(f->walk->summary, m->step);
    f->forecast->same_sizes = m->same_sizes;
    f->forecast->round_length = m->round_length;
    block_list leftovers = {0};
    uf_status status = find_leftovers(f->walk, &leftovers);
    for (size_t i = m->alignment.end; status == UF_OK && i < m->trace.count; i++)
        status = play(f, m, i, &leftovers);
    free(leftovers.items);
    return status;
}

static uf_status add_rest(forecaster *f, const uf_live_block *request)
{
    if (uf_history_omission(f->walk->origins->history, f->walk->attempt_begin, request->born))
        return UF_OK;
    UF_TRY(uf_step_trace_read(f->walk, f->walk->attempt_begin, request->born, &f->failed));
    /* Where the step was too long to read, the request alone would line up with anything. */
    if (f->failed.count == 0 && request->born - f->walk->attempt_begin > MOST_IDLE_EVENTS)
        return UF_OK;
    UF_TRY(uf_step_trace_add_request(&f->failed, request));
    UF_TRY(find_fixed_sizes(f));
    reference best = {.scale = 1};
    uf_status status = choose_reference(f, &best);
    if (status == UF_OK && best.alignment.matches)
        status = play_rest(f, &best);
    destroy_reference(&best);
    return status;
}

uf_status uf_forecast_make(const uf_device_walk *walk, const uf_live_block *request,
                           bool request_only, uf_forecast *forecast)
{
    *forecast = (uf_forecast){0};
    forecaster f = {.walk = walk, .forecast = forecast, .live = walk->state.live};
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        f.by_role[uf_role_of(walk->origins, block)] += block->size;
    }
    uf_live_block granted = *request;
    granted.id = FIRST_NEW_ID;
    uf_status status = emit(&f, &granted, UF_EVENT_ALLOC);
    if (status == UF_OK && !request_only && walk->steps.count)
        status = add_rest(&f, &granted);
    free(f.failed.items);
    uf_map_destroy(&f.fixed_sizes);
    return status;
}

void uf_forecast_destroy(uf_forecast *forecast)
{
    free(forecast->events.items);
    *forecast = (uf_forecast){0};
}
