#include "alloc/report/memory/device_walk.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/report/memory/frame_traits.h"

uf_status uf_device_walk_init(uf_device_walk *walk, const uf_origins *origins,
                              const uf_summary *summary, uint8_t device)
{
    const uf_history *history = origins->history;
    *walk = (uf_device_walk){.origins = origins,
                             .summary = summary,
                             .device = device,
                             .known = history->devices.items[device]};
    walk->current.begin = walk->attempt_begin = walk->batch_begin = history->prologue;
    UF_TRY(uf_leak_watch_init(&walk->leaks, origins->sites.count));
    UF_TRY(uf_largest_sizes_init(&walk->sizes, origins->stacks.count));
    for (size_t i = 0; i < history->omitted_blocks.count; i++) {
        const uf_omitted_blocks *sum = &history->omitted_blocks.items[i];
        uint32_t site = uf_site_of(origins, uf_live_block_from(&sum->like, 0).origin);
        if (sum->like.device == device && sum->blocks)
            uf_leak_watch_let_go(&walk->leaks, site, sum->bytes / sum->blocks, sum->lasting,
                                 sum->longest_life);
    }
    return UF_OK;
}

void uf_device_walk_move_to(uf_device_walk *walk, uint64_t position)
{
    walk->known.facts = uf_history_facts_at(walk->origins->history, walk->device, position);
}

void uf_device_walk_destroy(uf_device_walk *walk)
{
    uf_state_destroy(&walk->state);
    uf_leak_watch_destroy(&walk->leaks);
    uf_largest_sizes_destroy(&walk->sizes);
    free(walk->steps.items);
    *walk = (uf_device_walk){0};
}

static void begin_batch(uf_device_walk *walk, uint64_t position, bool last_went_well)
{
    walk->batches += last_went_well;
    walk->earlier_peak = uf_max(walk->earlier_peak, last_went_well ? walk->batch_peak : 0);
    walk->batch_begin = position;
    walk->batch_peak = 0;
    walk->has_run_backward = false;
    uf_largest_sizes_end(&walk->sizes, last_went_well);
}

static void count_allocation(uf_device_walk *walk, const uf_event *event, uint64_t position)
{
    const uf_stack_meaning *meaning = &walk->origins->stacks.items[event->stack];
    /* A line that ran before the backward pass runs again. */
    if (walk->has_run_backward && (meaning->traits & UF_FRAME_MODULE_CALL) &&
        !(meaning->traits & (UF_FRAME_BACKWARD | UF_FRAME_RECOMPUTE)) &&
        walk->sizes.by_stack[event->stack].now)
        begin_batch(walk, position, true);
    walk->has_run_backward |= (meaning->traits & UF_FRAME_BACKWARD) != 0;
    walk->has_called_module |= (meaning->traits & UF_FRAME_MODULE_CALL) != 0;
    walk->setup_peak = uf_max(walk->setup_peak, walk->has_called_module ? 0 : walk->state.live);
    walk->batch_peak = uf_max(walk->batch_peak, walk->state.live);
    uf_largest_sizes_add(&walk->sizes, event->stack, event->size);
    walk->current.peak_live = uf_max(walk->current.peak_live, walk->state.live);
    if (uf_role_is_of_a_pass(meaning->role))
        walk->pass_peak = uf_max(walk->pass_peak, walk->state.live);
    if ((meaning->traits & UF_FRAME_UNPICKLING) && !(meaning->traits & UF_FRAME_MAP_LOCATION)) {
        walk->loaded_in_place = uf_plus(walk->loaded_in_place, event->size);
        walk->loading_stack = event->stack;
    }
}

static void begin_attempt(uf_device_walk *walk, uint64_t position, bool last_went_well)
{
    walk->attempt_begin = position;
    walk->pass_peak = 0;
    begin_batch(walk, position, last_went_well);
}

static uf_status add_block_event(uf_device_walk *walk, const uf_event *event, uint64_t position)
{
    const uf_live_block *block = uf_state_block(&walk->state, event->id);
    if (block && event->kind == UF_EVENT_FREE) {
        walk->has_freed = true;
        uint32_t site = uf_site_of(walk->origins, block->origin);
        uf_leak_watch_count(&walk->leaks, site, block->size, true);
        uint64_t life = uf_minus(event->step, block->step);
        if (life >= UF_LASTING_STEPS)
            uf_leak_watch_let_go(&walk->leaks, site, block->size, 1, life);
    }
    size_t before = walk->state.blocks.count;
    UF_TRY(uf_state_apply(&walk->state, event, position));
    if (walk->state.blocks.count > before) {
        uint32_t site = uf_site_of(walk->origins, walk->state.blocks.items[before].origin);
        uf_leak_watch_count(&walk->leaks, site, event->size, false);
        count_allocation(walk, event, position);
    }
    return UF_OK;
}

static uf_status add_other_event(uf_device_walk *walk, const uf_event *event, uint64_t position)
{
    if (event->kind == UF_EVENT_OOM) {
        walk->current.failed = true;
        begin_attempt(walk, position + 1, false);
    }
    return uf_state_apply(&walk->state, event, position);
}

static uf_status end_step(uf_device_walk *walk, uint64_t end)
{
    const uf_summary *summary = walk->summary;
    uint64_t steps_before = summary->step_numbers.items[walk->steps.count] - summary->first_step;
    bool partial = steps_before > walk->leaks.steps ||
                   uf_history_omission(walk->origins->history, walk->current.begin, end);
    walk->current.partial = partial;
    walk->current.end = end;
    walk->current.live_at_end = walk->state.live;
    UF_TRY(uf_array_push(&walk->steps, walk->current));
    walk->current = (uf_step_figures){.begin = end, .peak_live = walk->state.live};
    begin_attempt(walk, end, true);
    return partial ? uf_leak_watch_sample(&walk->leaks, steps_before)
                   : uf_leak_watch_end_step(&walk->leaks);
}

uf_status uf_device_walk_add(uf_device_walk *walk, const uf_event *event, uint64_t position)
{
    walk->time_ns = uf_max(walk->time_ns, event->time_ns);
    uf_totals_apply(&walk->totals, event);
    bool of_block = event->kind == UF_EVENT_ALLOC || event->kind == UF_EVENT_FREE;
    UF_TRY(of_block ? add_block_event(walk, event, position)
                    : add_other_event(walk, event, position));
    const uf_positions *ends = &walk->summary->step_ends;
    bool ends_step =
        walk->steps.count < ends->count && position >= ends->items[walk->steps.count] - 1;
    return ends_step ? end_step(walk, position + 1) : UF_OK;
}

static int earlier_step_first(const void *a, const void *b)
{
    return uf_order(((const uf_live_block *)a)->step, ((const uf_live_block *)b)->step);
}

/* Plays again the first `steps` steps from the blocks that they made and that are still live. A
 * site that frees old blocks, as a queue does, would seem to have only gained them. */
static uf_status watch_survivors(const uf_device_walk *walk, uint64_t steps, uf_leak_watch *watch)
{
    UF_ARRAY(uf_live_block) old = {0};
    UF_TRY(uf_array_reserve(&old, walk->state.blocks.count));
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        uint32_t site = uf_site_of(walk->origins, block->origin);
        if (block->step && block->step <= steps &&
            !uf_leak_account(&walk->leaks, site, block->size)->let_go)
            old.items[old.count++] = *block;
    }
    uf_array_sort(&old, earlier_step_first);
    uf_status status = UF_OK;
    for (size_t i = 0; status == UF_OK && i < old.count; i++) {
        const uf_live_block *block = &old.items[i];
        status = uf_leak_watch_skip_to(watch, block->step - 1);
        uf_leak_watch_count(watch, uf_site_of(walk->origins, block->origin), block->size, false);
    }
    free(old.items);
    return status == UF_OK ? uf_leak_watch_skip_to(watch, steps) : status;
}

uf_status uf_device_walk_leaks(const uf_device_walk *walk, uf_leak_list *leaks, uint64_t *steps)
{
    uint64_t unseen = walk->summary->first_step - 1;
    uint64_t settled = uf_minus(unseen + walk->leaks.steps + 1, UF_LASTING_STEPS);
    *steps = walk->leaks.steps;
    if (*steps >= UF_LEAK_MIN_STEPS || settled < UF_LEAK_MIN_STEPS)
        return uf_leaks_find(&walk->leaks, unseen, leaks);

    /* A heap's journal holds too few of a large model's steps, but each block knows its own. */
    *steps = settled;
    uf_leak_watch survivors;
    uf_status status = uf_leak_watch_init(&survivors, walk->origins->sites.count);
    if (status == UF_OK)
        status = watch_survivors(walk, settled, &survivors);
    if (status == UF_OK)
        status = uf_leaks_find(&survivors, 0, leaks);
    uf_leak_watch_destroy(&survivors);
    return status;
}

uint64_t uf_device_walk_step_at(const uf_device_walk *walk, uint64_t position)
{
    const uf_summary *summary = walk->summary;
    const uf_history_device *device = uf_device_walk_device(walk);
    bool has_steps = summary->step_ends.count || summary->first_step > 1 || device->plan;
    if (!has_steps || position < walk->origins->history->prologue)
        return 0;
    return uf_summary_step_at(summary, position);
}
