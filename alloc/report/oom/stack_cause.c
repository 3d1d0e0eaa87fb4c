#include "alloc/report/oom/stack_cause.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/report/memory/frame_traits.h"
#include "alloc/report/oom/call_site.h"
#include "alloc/report/oom/cause.h"

#include <stdlib.h>

enum {
    /* A checkpoint is within this part of the weights' size. */
    SAME_WEIGHTS = 16,
    /* A loss holds the log-probabilities, their gradient and that of the logits at once. */
    LOGIT_COPIES = 3,
    /* A line with this many live blocks is piling them up. A graph keeps those of several lines. */
    PILE_BLOCKS = 4,
    LINES_OF_A_GRAPH = 3,
};

typedef struct {
    uint64_t bytes, blocks, largest;
    uint32_t stack; /* of the largest */
} block_sum;

static void add_block(block_sum *sum, const uf_live_block *block)
{
    sum->bytes = uf_plus(sum->bytes, block->size);
    sum->blocks++;
    if (block->size > sum->largest) {
        sum->largest = block->size;
        sum->stack = block->origin.stack;
    }
}

static unsigned traits_of(const uf_device_walk *walk, const uf_live_block *block)
{
    return walk->origins->stacks.items[block->origin.stack].traits;
}

/* Of the live blocks that have any of the traits, or else the role. */
static block_sum sum_of(const uf_device_walk *walk, unsigned traits, uf_role role)
{
    block_sum sum = {0};
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (traits ? traits_of(walk, block) & traits : uf_role_of(walk->origins, block) == role)
            add_block(&sum, block);
    }
    return sum;
}

static uf_cause cause_of(uf_cause_kind kind, uint64_t bytes, uint32_t stack, uint64_t peak_without)
{
    return (uf_cause){kind, bytes, peak_without, .holding = {.stack = stack}};
}

/* The weights were built, and then as much again was loaded. The state that an optimizer loads is
 * the file's own blocks, and is in use, so that case must be ruled out. */
static uf_cause loaded_copy(const uf_device_walk *walk, const uf_evidence *e)
{
    block_sum loaded = sum_of(walk, UF_FRAME_UNPICKLING | UF_FRAME_SAFETENSORS, UF_ROLE_OTHER);
    uint64_t built = uf_minus(sum_of(walk, 0, UF_ROLE_PARAMETERS).bytes, loaded.bytes);
    bool has_own_state = !walk->steps.count || sum_of(walk, 0, UF_ROLE_OPTIMIZER).bytes > built / 2;
    bool is_weights_alone = uf_distance(loaded.bytes, built) <= built / SAME_WEIGHTS;
    bool is_with_adam = uf_distance(loaded.bytes / 3, built) <= built / SAME_WEIGHTS;
    if (!((is_weights_alone && has_own_state) || is_with_adam) ||
        !(e->frame_traits & UF_FRAME_MODULE_CALL))
        return (uf_cause){0};
    uf_cause cause = cause_of(UF_CAUSE_UNUSED_COPY, built, loaded.stack, uf_minus(e->need, built));
    cause.holding.kind = UF_HELD_WEIGHTS_COPY;
    return cause;
}

/* A pass that goes on after a library has caught an OOM is still under the same calls. Once the
 * model has returned, its caller is on another line. */
static bool is_same_pass(const uf_device_walk *walk, uint32_t old, const uf_live_block *request)
{
    uf_stack a = uf_frames_outside_model(walk->origins, old);
    uf_stack b = uf_history_stack(walk->origins->history, request->origin.stack);
    size_t skipped = 0;
    if (!(traits_of(walk, request) & UF_FRAME_MODULE_CALL))
        while (skipped < a.depth &&
               (uf_traits_of(walk->origins, &a.frames[skipped++]) & UF_FRAME_LIBRARY))
            continue;
    for (size_t i = 1; i <= a.depth - skipped && i <= b.depth; i++)
        if (a.frames[a.depth - i].line != b.frames[b.depth - i].line)
            return false;
    return true;
}

static uf_cause failed_attempt(const uf_device_walk *walk, const uf_live_block *request,
                               const uf_evidence *e)
{
    block_sum old = {0};
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (block->born >= walk->current.begin && block->born < walk->attempt_begin &&
            uf_role_of(walk->origins, block) == UF_ROLE_ACTIVATIONS)
            add_block(&old, block);
    }
    if (!walk->current.failed || (traits_of(walk, request) & UF_FRAME_BACKWARD) ||
        is_same_pass(walk, old.stack, request))
        return (uf_cause){0};
    return cause_of(UF_CAUSE_TRACEBACK, old.bytes, old.stack, uf_minus(e->need, old.bytes));
}

static bool is_new_activation(const uf_device_walk *walk, const uf_live_block *block)
{
    return uf_role_of(walk->origins, block) == UF_ROLE_ACTIVATIONS &&
           !walk->sizes.by_stack[block->origin.stack].before;
}

bool uf_outgrows_training(const uf_device_walk *walk, const uf_evidence *evidence)
{
    block_sum all = {0};
    for (size_t i = 0; i < walk->state.blocks.count; i++)
        if (is_new_activation(walk, &walk->state.blocks.items[i]))
            add_block(&all, &walk->state.blocks.items[i]);
    uint64_t largest_before = 0;
    for (size_t id = 0; id < walk->origins->stacks.count; id++)
        if (walk->origins->stacks.items[id].role == UF_ROLE_ACTIVATIONS)
            largest_before = uf_max(largest_before, walk->sizes.by_stack[id].before);
    return all.largest <= largest_before &&
           all.bytes / 2 > uf_minus(walk->earlier_peak, evidence->kept);
}

static uf_status piled_up(const uf_device_walk *walk, const uf_evidence *e, uf_cause *cause)
{
    if (!uf_outgrows_training(walk, e))
        return UF_OK;
    block_sum *by_stack = calloc(walk->origins->stacks.count, sizeof *by_stack), most = {0};
    if (!by_stack)
        return uf_fail_host_memory();
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (is_new_activation(walk, block))
            add_block(&by_stack[block->origin.stack], block);
    }
    uint64_t lines = 0, bytes = 0;
    for (size_t id = 0; id < walk->origins->stacks.count; id++) {
        lines += by_stack[id].blocks >= PILE_BLOCKS;
        bytes = uf_plus(bytes, by_stack[id].bytes);
        most = by_stack[id].bytes > most.bytes ? by_stack[id] : most;
    }
    free(by_stack);
    if (lines >= LINES_OF_A_GRAPH)
        *cause = cause_of(UF_CAUSE_NO_BACKWARD, bytes, most.stack, walk->earlier_peak);
    else if (lines && most.bytes >= bytes - bytes / PILE_BLOCKS)
        *cause = cause_of(UF_CAUSE_KEPT_OUTPUTS, bytes, most.stack, walk->earlier_peak);
    return UF_OK;
}

static uf_cause gathered(const uf_device_walk *walk, const uf_live_block *request,
                         const uf_evidence *e)
{
    block_sum sum = sum_of(walk, UF_FRAME_GATHERING, UF_ROLE_OTHER);
    add_block(&sum, request);
    if (!(traits_of(walk, request) & UF_FRAME_GATHERING))
        return (uf_cause){0};
    return cause_of(UF_CAUSE_KEPT_OUTPUTS, sum.bytes, sum.stack, uf_minus(e->need, sum.bytes));
}

uf_status uf_mistake_in_stacks(const uf_device_walk *walk, const uf_live_block *request,
                               const uf_evidence *evidence, uf_cause *cause)
{
    const uf_evidence *e = evidence;
    uf_cause found[] = {
        {0}, gathered(walk, request, e), failed_attempt(walk, request, e), loaded_copy(walk, e)};
    UF_TRY(piled_up(walk, e, &found[0]));
    for (size_t i = 0; i < UF_COUNT(found); i++)
        if (found[i].bytes > uf_max(cause->bytes, e->usable / UF_NOTABLE_CAUSE) &&
            found[i].peak_without <= e->usable)
            *cause = found[i];
    return UF_OK;
}

uf_cause uf_largest_part_in_stacks(const uf_device_walk *walk, const uf_live_block *request,
                                   const uf_evidence *evidence)
{
    const uf_evidence *e = evidence;
    const uint64_t *roles = e->by_role;
    uint32_t asking = request->origin.stack;
    uint64_t weights = roles[UF_ROLE_PARAMETERS], batch = roles[UF_ROLE_ACTIVATIONS];
    uint64_t model = uf_plus(uf_plus(weights, roles[UF_ROLE_OPTIMIZER]),
                             uf_min(weights, roles[UF_ROLE_GRADIENTS]));
    block_sum cache = sum_of(walk, 0, UF_ROLE_KV_CACHE);
    if (cache.bytes >= uf_max(batch, e->need / UF_SMALL_BATCH) &&
        (traits_of(walk, request) & UF_FRAME_GENERATION))
        return cause_of(UF_CAUSE_KV_CACHE, cache.bytes, cache.stack, UF_UNKNOWN);
    if (traits_of(walk, request) & UF_FRAME_FOREACH) {
        uint64_t made = sum_of(walk, UF_FRAME_FOREACH, UF_ROLE_OTHER).bytes;
        return cause_of(UF_CAUSE_OPTIMIZER_TEMPORARIES, uf_plus(made, request->size), asking,
                        uf_minus(e->live, made));
    }
    /* An old model looks like any other here, so only what could never fit is blamed on it. */
    if (model > e->usable && walk->steps.count == 0)
        return cause_of(UF_CAUSE_MODEL_STATE, model, asking, UF_UNKNOWN);
    uint64_t logits = uf_times(request->size, LOGIT_COPIES);
    if ((traits_of(walk, request) & UF_FRAME_LOSS) && logits > batch)
        return cause_of(UF_CAUSE_LOGITS, logits, asking, UF_UNKNOWN);
    /* After steps that fitted, more activations mean a change that the stacks do not show. */
    bool is_first_pass = !walk->earlier_peak && !walk->current.failed;
    if (batch > e->need / 2 && (is_first_pass || uf_is(e, UF_FACT_SPILLED)))
        return cause_of(UF_CAUSE_ACTIVATIONS, batch, asking, UF_UNKNOWN);
    return (uf_cause){0};
}
