#include "alloc/report/oom/cause.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/history/scan.h"
#include "alloc/report/memory/frame_traits.h"
#include "alloc/report/oom/call_site.h"
#include "alloc/report/oom/inspection.h"
#include "alloc/report/oom/job_parts.h"
#include "alloc/report/oom/judge.h"
#include "alloc/report/oom/stack_cause.h"
#include "alloc/report/render/short_names.h"

#include <stdio.h>
#include <string.h>

enum {
    /* Without autograd, about this many of a pass's largest tensors are live at once. */
    LIVE_WITHOUT_GRAPH = 3,
    BATCHES_BEFORE_AN_OUTLIER = 2,
    OUTWEIGHS = 2, /* by this factor, one explanation takes the place of another */
};

/* How many times the largest before it a batch must be to stand out. */
#define OUTLIER 1.5

typedef struct {
    const uf_device_walk *walk;
    const uf_live_block *request;
    const uf_holdings *holdings;
    uf_evidence *e;
    uint64_t need; /* with what the parts add */
} inquiry;

const char *uf_cause_name(uf_cause_kind kind)
{
    static const char *const names[] = {
        [UF_CAUSE_NONE] = "",
        [UF_CAUSE_NO_BACKWARD] = "no_backward",
        [UF_CAUSE_KEPT_OUTPUTS] = "kept_outputs",
        [UF_CAUSE_KV_CACHE] = "kv_cache",
        [UF_CAUSE_LOGITS] = "logits",
        [UF_CAUSE_OUTLIER_BATCH] = "outlier_batch",
        [UF_CAUSE_UNUSED_COPY] = "unused_copy",
        [UF_CAUSE_REFERENCE_CYCLE] = "reference_cycle",
        [UF_CAUSE_TRACEBACK] = "traceback",
        [UF_CAUSE_OPTIMIZER_TEMPORARIES] = "optimizer_temporaries",
        [UF_CAUSE_WRONG_DEVICE] = "wrong_device",
        [UF_CAUSE_ACTIVATIONS] = "activations",
        [UF_CAUSE_MODEL_STATE] = "model_state",
    };
    return names[kind];
}

static const uf_stack_meaning *meaning_of(const inquiry *q, uint32_t stack)
{
    return &q->walk->origins->stacks.items[stack];
}

static uf_cause cause_at_request(const inquiry *q, uf_cause_kind kind, uint64_t bytes)
{
    return (uf_cause){.kind = kind,
                      .bytes = bytes,
                      .peak_without = UF_UNKNOWN,
                      .holding = {.stack = q->request->origin.stack}};
}

static const uf_holding *first_holding(const inquiry *q, uf_held_kind kind)
{
    for (size_t i = 0; i < q->holdings->count; i++)
        if (q->holdings->items[i].kind == kind)
            return &q->holdings->items[i];
    return NULL;
}

/* Of the activations that were made from position `begin` up to `end`, and are live. */
static uint64_t activations_made(const inquiry *q, uint64_t begin, uint64_t end, uint64_t *largest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < q->walk->state.blocks.count; i++) {
        const uf_live_block *block = &q->walk->state.blocks.items[i];
        if (block->born < begin || block->born >= end ||
            uf_role_of(q->walk->origins, block) != UF_ROLE_ACTIVATIONS)
            continue;
        bytes = uf_plus(bytes, block->size);
        *largest = uf_max(*largest, block->size);
    }
    return bytes;
}

/* ---- Memory that the job does not need ---- */

/* A data set that was put on the device is made all at once. Outputs are made pass by pass. */
static uf_status spans_a_pass(const inquiry *q, const uf_holding *holding, bool *spans)
{
    *spans = false;
    if (holding->oldest >= holding->newest)
        return UF_OK;
    uf_scan scan = uf_scan_begin(q->walk->origins->history, holding->oldest, holding->newest);
    for (const uf_event *event; !*spans && (event = uf_scan_next(&scan));)
        *spans = event->kind == UF_EVENT_STEP ||
                 (event->kind == UF_EVENT_ALLOC &&
                  (meaning_of(q, event->stack)->traits & UF_FRAME_MODULE_CALL));
    return uf_scan_end(&scan);
}

/* The request would replace it with one a little longer, as `all = torch.cat([all, new])` does. */
static bool is_being_extended(const inquiry *q, const uf_holding *holding)
{
    const uf_stack_meaning *made = meaning_of(q, holding->stack);
    uint64_t size = q->request->size;
    return holding->stack && holding->stack == q->request->origin.stack && holding->tensors == 1 &&
           !(made->traits & UF_FRAME_MODULE_CALL) && size > holding->bytes &&
           size - holding->bytes <= holding->bytes / 2;
}

static uint64_t largest_in_a_pass(const inquiry *q)
{
    uint64_t largest = 0;
    for (uint32_t stack = 0; stack < q->walk->origins->stacks.count; stack++) {
        const uf_largest_size *size = &q->walk->sizes.by_stack[stack];
        if (meaning_of(q, stack)->traits & UF_FRAME_MODULE_CALL)
            largest = uf_max(largest, uf_max(size->before, size->now));
    }
    return largest;
}

static uf_status waste_in(const inquiry *q, const uf_holding *holding, uf_cause *cause)
{
    *cause = (uf_cause){.bytes = holding->bytes, .holding = *holding};
    /* The step in hand keeps its own share of what piles up. */
    uint64_t stays = 0, share = holding->bytes / uf_max(holding->tensors, 1), largest = 0;
    bool is_loaded =
        meaning_of(q, holding->stack)->traits & (UF_FRAME_UNPICKLING | UF_FRAME_SAFETENSORS);
    bool spans = false;
    /* An output may have the shape of a weight. */
    if (holding->kind == UF_HELD_WEIGHTS_COPY && !is_loaded)
        cause->holding.kind = UF_HELD_COLLECTION;
    switch (cause->holding.kind) {
    case UF_HELD_WEIGHTS_COPY:
    case UF_HELD_OLD_MODEL:
    case UF_HELD_OLD_OPTIMIZER:
    case UF_HELD_IDLE_MODEL:
    case UF_HELD_OUTPUT_HISTORY:
        cause->kind = UF_CAUSE_UNUSED_COPY;
        break;
    case UF_HELD_CYCLE:
        cause->kind = UF_CAUSE_REFERENCE_CYCLE;
        stays = uf_is_known(q->e->leak_per_step) ? q->e->leak_per_step : share;
        stays = holding->is_shared ? stays : 0;
        break;
    case UF_HELD_EXCEPTION:
        cause->kind = UF_CAUSE_TRACEBACK;
        cause->bytes = uf_max(cause->bytes, activations_made(q, 0, holding->newest + 1, &largest));
        break;
    case UF_HELD_COLLECTION:
        UF_TRY(spans_a_pass(q, holding, &spans));
        cause->kind = spans ? UF_CAUSE_KEPT_OUTPUTS : UF_CAUSE_NONE;
        stays = share;
        break;
    case UF_HELD_VARIABLE:
        cause->kind = is_being_extended(q, holding) ? UF_CAUSE_KEPT_OUTPUTS : UF_CAUSE_NONE;
        cause->bytes = uf_plus(cause->bytes, q->request->size);
        stays = cause->kind ? uf_times(largest_in_a_pass(q), 2) : 0; /* an input and an output */
        break;
    default:
        break;
    }
    cause->peak_without = uf_plus(uf_minus(q->need, cause->bytes), stays);
    /* The first step had no garbage yet, and the failed one may not have reached its peak. */
    if (holding->kind == UF_HELD_CYCLE && q->walk->steps.count && q->walk->summary->first_step == 1)
        cause->peak_without =
            uf_max(cause->peak_without, uf_plus(q->walk->steps.items[0].peak_live, stays));
    /* Earlier steps had none of it, and will come again. */
    if (holding->oldest >= q->walk->current.begin && holding->stack &&
        uf_is(q->e, UF_FACT_HAS_STEPPED))
        cause->peak_without = uf_max(cause->peak_without, q->walk->earlier_peak);
    return UF_OK;
}

/* What leaks is out of Python's sight, and a variable holds the graphs of many steps. */
static uf_cause kept_graphs(const inquiry *q)
{
    const uf_evidence *e = q->e;
    uint64_t leaked = uf_or_zero(e->leaked), unseen = uf_minus(e->kept, e->program.seen_bytes);
    uint64_t largest = 0, old = activations_made(q, 0, q->walk->current.begin, &largest);
    if (!uf_is(e, UF_FACT_GRAPHS_PILE_UP) || leaked == 0 || uf_min(unseen, old) < leaked / 2)
        return (uf_cause){0};
    uf_cause cause = {.kind = UF_CAUSE_KEPT_OUTPUTS,
                      .bytes = leaked,
                      .peak_without = uf_plus(uf_minus(q->need, leaked), e->leak_per_step),
                      .holding.form = e->program.graph_form,
                      .is_graphs = true};
    memcpy(cause.holding.held_by, e->program.graph_holder, UF_NAME_BYTES);
    return cause;
}

static bool is_list(const uf_holding *holding)
{
    return holding->form == UF_FORM_LIST || holding->form == UF_FORM_NESTED_LIST;
}

/* Lists that are filled side by side, or several checkpoints, are one mistake with one fix. */
static uf_status add_those_like(const inquiry *q, uf_cause *cause)
{
    const uf_holding *first = &cause->holding;
    char names[UF_NAME_BYTES] = "";
    if (cause->is_graphs || !(is_list(first) || first->kind == UF_HELD_WEIGHTS_COPY))
        return UF_OK;
    uf_names_add(names, first->held_by);
    for (size_t i = 0; i < q->holdings->count; i++) {
        const uf_holding *other = &q->holdings->items[i];
        uf_cause like;
        UF_TRY(waste_in(q, other, &like));
        if (like.kind != cause->kind || like.holding.kind != first->kind ||
            is_list(other) != is_list(first) || strcmp(other->function, first->function) != 0 ||
            strcmp(other->held_by, first->held_by) == 0 ||
            other->bytes < first->bytes / UF_NOTABLE_CAUSE)
            continue;
        uf_names_add(names, other->held_by);
        memcpy(cause->holders, names, sizeof names);
        cause->peak_without = uf_minus(cause->peak_without, uf_minus(q->need, like.peak_without));
    }
    return UF_OK;
}

/* The largest waste is the cause if the job would fit with all of them gone. */
static uf_status find_waste(const inquiry *q, uf_cause *largest)
{
    *largest = kept_graphs(q);
    uint64_t all = largest->bytes;
    for (size_t i = 0; i < q->holdings->count; i++) {
        uf_cause cause;
        UF_TRY(waste_in(q, &q->holdings->items[i], &cause));
        all = uf_plus(all, cause.kind ? cause.bytes : 0);
        if (cause.kind && cause.bytes > largest->bytes)
            *largest = cause;
    }
    if (largest->bytes < q->e->usable / UF_NOTABLE_CAUSE || uf_minus(q->need, all) > q->e->usable)
        *largest = (uf_cause){0};
    return add_those_like(q, largest);
}

/* ---- Mistakes in the pass ---- */

/* The optimizer may be gone by now, but its steps were marked. */
static bool has_trained(const inquiry *q)
{
    return q->walk->steps.count &&
           (uf_is(q->e, UF_FACT_HAS_STEPPED) ||
            (!q->walk->summary->steps_inferred && (q->e->frame_traits & UF_FRAME_BACKWARD)));
}

/* Whether autograd is recording a pass that no backward pass will follow. A model is often trained
 * in evaluation mode, and a loss summed over passes before its backward, so neither is enough. */
static bool is_evaluating_with_autograd(const inquiry *q)
{
    const uf_evidence *e = q->e;
    const bool *is = e->facts.is;
    if (is[UF_FACT_AUTOGRAD_ON] && is[UF_FACT_ONLY_GIVES_TARGETS])
        return true;
    if (!is[UF_FACT_AUTOGRAD_ON] || is[UF_FACT_BACKWARD_NEXT])
        return false;
    bool is_new_path =
        has_trained(q) && q->walk->sizes.by_stack[q->request->origin.stack].before == 0;
    if (is[UF_FACT_BACKWARD_AHEAD])
        return is[UF_FACT_EVAL_MODE] && (is_new_path || is[UF_FACT_GRAPHS_PILE_UP]);
    return is[UF_FACT_EVAL_MODE] ||
           (is_new_path && (is[UF_FACT_GRAPHS_PILE_UP] || uf_outgrows_training(q->walk, e))) ||
           (!is[UF_FACT_HAS_OPTIMIZER] && !(e->frame_traits & UF_FRAME_BACKWARD));
}

static uf_cause graphs_without_backward(const inquiry *q)
{
    const uf_evidence *e = q->e;
    uint64_t largest = e->request;
    uint64_t bytes = activations_made(q, 0, UF_UNKNOWN, &largest);
    uint64_t peak = uf_plus(uf_minus(e->live, bytes), uf_times(largest, LIVE_WITHOUT_GRAPH));
    if (bytes < e->usable / UF_NOTABLE_CAUSE || peak > e->usable)
        return (uf_cause){0};
    uf_cause cause = cause_at_request(q, UF_CAUSE_NO_BACKWARD, bytes);
    cause.peak_without = uf_max(peak, has_trained(q) ? q->walk->earlier_peak : 0);
    memcpy(cause.holding.held_by, e->program.graph_holder, UF_NAME_BYTES);
    return cause;
}

static int by_ratio(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static bool has_grown(const inquiry *q, uint32_t stack, uint64_t size)
{
    uint64_t before = q->walk->sizes.by_stack[stack].before;
    return stack && before && size >= uf_times(before, OUTLIER);
}

/* The same lines make far larger blocks than they ever have. The median ratio is the batch's, since
 * a few tensors grow with its square. */
static uf_status find_outlier(const inquiry *q, uf_cause *cause)
{
    const uf_device_walk *walk = q->walk;
    const uf_largest_sizes *sizes = &walk->sizes;
    uint32_t asking = q->request->origin.stack;
    uint64_t fresh = q->request->size, grown = has_grown(q, asking, fresh) ? fresh : 0;
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        uint32_t stack = block->origin.stack;
        uint64_t size = block->born >= walk->batch_begin ? block->size : 0;
        fresh = uf_plus(fresh, size);
        grown = uf_plus(grown, has_grown(q, stack, sizes->by_stack[stack].now) ? size : 0);
    }
    UF_ARRAY(double) ratios = {.items = calloc(sizes->touched.count + 1, sizeof(double))};
    if (!ratios.items)
        return uf_fail_host_memory();
    if (has_grown(q, asking, q->request->size) && !sizes->by_stack[asking].now)
        ratios.items[ratios.count++] =
            (double)q->request->size / (double)sizes->by_stack[asking].before;
    for (size_t i = 0; i < sizes->touched.count; i++) {
        const uf_largest_size *size = &sizes->by_stack[sizes->touched.items[i]];
        if (has_grown(q, sizes->touched.items[i], size->now))
            ratios.items[ratios.count++] = (double)size->now / (double)size->before;
    }
    uf_array_sort(&ratios, by_ratio);
    if (ratios.count >= 2 && grown >= fresh / 2 && q->walk->earlier_peak &&
        walk->summary->first_step + walk->batches > BATCHES_BEFORE_AN_OUTLIER) {
        double ratio = ratios.items[(ratios.count - 1) / 2];
        *cause = cause_at_request(q, UF_CAUSE_OUTLIER_BATCH, grown - uf_times(grown, 1 / ratio));
        cause->ratio = ratio;
        /* The first step's batches ran without the optimizer's state. */
        uf_job_parts usual = q->e->parts;
        usual.activations = usual.logits = usual.cache = 0;
        uint64_t state = uf_state_after_passes(q->e);
        cause->peak_without =
            state ? uf_max(uf_plus(q->walk->earlier_peak, state), uf_job_parts_peak(&usual))
                  : q->walk->earlier_peak;
    }
    free(ratios.items);
    return UF_OK;
}

/* Rank 0 cannot see the others' tensors. But it has run the same `torch.load` with no
 * `map_location`, and at least as much of its card has gone. */
static uf_cause wrong_device(const inquiry *q)
{
    const uf_evidence *e = q->e;
    uint64_t loaded = q->walk->loaded_in_place;
    if (uf_is(e, UF_FACT_ON_ANOTHERS_GPU))
        return cause_at_request(q, UF_CAUSE_WRONG_DEVICE, uf_plus(e->live, e->request));
    if (!uf_is(e, UF_FACT_HAS_OWN_GPU) || q->walk->known.facts.ordinal != 0 ||
        loaded < e->usable / UF_NOTABLE_CAUSE || uf_or_zero(e->outside) < loaded ||
        uf_minus(q->need, e->outside) > e->usable)
        return (uf_cause){0};
    return (uf_cause){.kind = UF_CAUSE_WRONG_DEVICE,
                      .bytes = loaded,
                      .peak_without = q->need,
                      .holding = {.stack = q->walk->loading_stack}};
}

/* ---- A job that is simply large ---- */

static uf_cause largest_part(const inquiry *q)
{
    const uf_evidence *e = q->e;
    const uf_job_parts *parts = &e->parts;
    const uf_holding *cache = first_holding(q, UF_HELD_KV_CACHE);
    uint64_t weights = e->program.parameters_bytes, batch = parts->activations + parts->logits;
    if (uf_is(e, UF_FACT_LOADING))
        weights = uf_max(weights, e->by_role[UF_ROLE_PARAMETERS]);
    uint64_t model = uf_plus(weights, parts->state + parts->gradients);
    /* Much of the device is something else, which no rule has explained. */
    if (uf_minus(parts->fixed, weights) > uf_max(model, uf_plus(batch, parts->cache)) / 2)
        return (uf_cause){0};
    if (cache && parts->cache > batch && parts->cache >= q->need / UF_SMALL_BATCH)
        return (uf_cause){UF_CAUSE_KV_CACHE, cache->bytes, UF_UNKNOWN, .holding = *cache};
    if (uf_is(e, UF_FACT_OPTIMIZER) && uf_peak_without_temporaries(e) <= e->usable)
        return (uf_cause){UF_CAUSE_OPTIMIZER_TEMPORARIES, parts->temporaries,
                          uf_peak_without_temporaries(e),
                          .holding.stack = q->request->origin.stack};
    if (model > e->usable || batch < q->need / UF_SMALL_BATCH || uf_is(e, UF_FACT_OPTIMIZER))
        return cause_at_request(q, UF_CAUSE_MODEL_STATE, model);
    return parts->logits > parts->activations
               ? cause_at_request(q, UF_CAUSE_LOGITS, parts->logits)
               : cause_at_request(q, UF_CAUSE_ACTIVATIONS, parts->activations);
}

/* The cache is a part of its own, and grows to the last token. */
static void project_cache(const uf_holding *cache, const inquiry *q)
{
    uf_job_parts *parts = &q->e->parts;
    const uf_program *p = &q->e->program;
    uint64_t rest = uf_minus(uf_plus(parts->fixed, parts->activations), cache->bytes);
    double growth =
        (double)uf_max(p->final_tokens, p->cached_tokens) / (double)uf_max(p->cached_tokens, 1);
    parts->fixed = uf_min(rest, p->parameters_bytes + parts->state);
    /* While it reads the prompts, only the layers so far have their keys and values. */
    bool is_reading = p->length > 1;
    uint64_t tensors = uf_max(cache->tensors, 1), whole = uf_max(2 * p->layers, tensors);
    parts->cache =
        uf_times(cache->bytes, is_reading ? growth * (double)whole / (double)tensors : growth);
    parts->activations = uf_times(rest - parts->fixed, is_reading ? 1 : growth);
    parts->is_whole = p->final_tokens > 0;
}

static void project(inquiry *q, uf_verdict verdict, bool is_evaluating)
{
    uf_evidence *e = q->e;
    bool *is = e->facts.is;
    is[UF_FACT_TRAINS] = is[UF_FACT_BACKWARD] || is[UF_FACT_OPTIMIZER] ||
                         (is[UF_FACT_AUTOGRAD_ON] && !is_evaluating && !is[UF_FACT_GENERATING]);
    const uf_holding *exception = first_holding(q, UF_HELD_EXCEPTION);
    const uf_holding *cache = first_holding(q, UF_HELD_KV_CACHE);
    uint64_t fresh_from = q->walk->summary->steps_inferred ? 0 : q->walk->current.begin;
    uf_job_parts_find(q->walk, exception ? uf_max(fresh_from, exception->newest + 1) : fresh_from,
                      e);
    if (cache && !is[UF_FACT_TRAINS])
        project_cache(cache, q);

    if (verdict == UF_VERDICT_LEAK)
        return;
    q->need = uf_max(q->need, uf_job_parts_peak(&e->parts));
    uf_job_parts_give_need(e, verdict);
}

static uf_status find_mistake(const inquiry *q, bool is_evaluating, uf_cause *cause)
{
    if (!uf_is(q->e, UF_FACT_INSPECTED))
        return uf_is(q->e, UF_FACT_PYTORCH) ? uf_mistake_in_stacks(q->walk, q->request, q->e, cause)
                                            : UF_OK;
    UF_TRY(find_waste(q, cause));
    uf_cause graphs = is_evaluating ? graphs_without_backward(q) : (uf_cause){0};
    /* Outputs that are kept with their graphs are the smaller part of the same mistake. */
    if (graphs.kind && (cause->is_graphs || graphs.bytes / OUTWEIGHS > cause->bytes))
        *cause = graphs;
    return UF_OK;
}

static uf_status choose(inquiry *q, uf_cause *cause)
{
    const uf_evidence *e = q->e;
    bool is_inspected = uf_is(e, UF_FACT_INSPECTED), is_evaluating = is_evaluating_with_autograd(q);
    if (is_inspected)
        project(q, uf_judge(e).verdict, is_evaluating);
    uf_judgement found = uf_judge(e);
    *cause = wrong_device(q);
    if (cause->kind || found.verdict == UF_VERDICT_OTHER_PROCESS)
        return UF_OK;
    UF_TRY(find_mistake(q, is_evaluating, cause));
    uf_cause part =
        is_inspected ? largest_part(q) : uf_largest_part_in_stacks(q->walk, q->request, e);
    /* Beside gaps, only what is far larger is a cause, and of a job's parts only one that grows. */
    if (found.verdict == UF_VERDICT_FRAGMENTATION ||
        (found.grounds == UF_GROUNDS_REST_UNKNOWN && !cause->kind)) {
        *cause = !cause->kind && part.kind == UF_CAUSE_KV_CACHE ? part : *cause;
        *cause = cause->bytes / OUTWEIGHS > e->gaps ? *cause : (uf_cause){0};
        return UF_OK;
    }
    if (cause->kind || found.verdict == UF_VERDICT_LEAK || !uf_is(e, UF_FACT_PYTORCH) ||
        (found.verdict == UF_VERDICT_CANNOT_TELL && !uf_is_nearly_too_large(found.grounds)))
        return UF_OK;
    UF_TRY(find_outlier(q, cause));
    if (!cause->kind && found.grounds != UF_GROUNDS_HEADROOM)
        *cause = part;
    /* One huge request is more often a wrong shape than a large batch. */
    if (found.verdict == UF_VERDICT_SINGLE_REQUEST && cause->kind != UF_CAUSE_LOGITS &&
        cause->kind != UF_CAUSE_OUTLIER_BATCH && !*e->program.module &&
        !uf_is(e, UF_FACT_FROM_PRETRAINED))
        *cause = (uf_cause){0};
    return UF_OK;
}

/* It goes into code, which is shown as it is. */
static void name_line(uf_brief line, char name[sizeof line.text])
{
    uf_text text = {0};
    uf_text_add_sanitized(&text, line.text, false);
    snprintf(name, sizeof line.text, "%s", text.failed ? "" : text.bytes);
    free(text.bytes);
}

/* Autograd must be turned off at a line that training does not run too. */
static void find_call_site(const inquiry *q, uf_cause *cause)
{
    bool *is = q->e->facts.is;
    const uf_frame *call = NULL;
    uint32_t stack = is[UF_FACT_ONLY_GIVES_TARGETS] ? q->request->origin.stack
                                                    : uf_stack_of_pass(q->walk, q->request);
    if (cause->kind == UF_CAUSE_NO_BACKWARD && !is[UF_FACT_ONLY_GIVES_TARGETS]) {
        bool has_backward = q->e->frame_traits & UF_FRAME_BACKWARD;
        call = has_backward ? uf_call_site(q->walk, stack, true) : NULL;
        is[UF_FACT_LINE_ALSO_TRAINS] =
            is[UF_FACT_EVAL_MODE] && (has_backward ? !call : is[UF_FACT_BACKWARD_AHEAD]);
    }
    if (call || (call = uf_call_site(q->walk, stack, false)))
        name_line(uf_brief_line(call), cause->call_site);
}

uf_status uf_cause_find(const uf_device_walk *walk, const uf_live_block *request,
                        const uf_holdings *holdings, uf_evidence *evidence)
{
    inquiry q = {walk, request, holdings, evidence, evidence->need};
    uf_cause *cause = &evidence->cause;
    UF_TRY(choose(&q, cause));
    /* No fix undoes what came before its place in the script. */
    if (cause->holding.kind == UF_HELD_IDLE_MODEL && walk->has_called_module)
        cause->peak_without = uf_max(cause->peak_without, walk->setup_peak);
    if (cause->kind == UF_CAUSE_TRACEBACK && walk->current.failed)
        cause->peak_without = uf_max(cause->peak_without, walk->totals.peak_live);
    unsigned traits = meaning_of(&q, cause->holding.stack)->traits;
    evidence->facts.is[UF_FACT_SAFETENSORS] = traits & UF_FRAME_SAFETENSORS;
    if (!uf_is(evidence, UF_FACT_INSPECTED)) {
        evidence->facts.is[UF_FACT_ADAM] = traits & UF_FRAME_ADAM;
        evidence->facts.is[UF_FACT_TRAINER_EVALUATES] = traits & UF_FRAME_GATHERING;
    }
    find_call_site(&q, cause);
    cause->site = meaning_of(&q, cause->holding.stack)->site;
    if (cause->site != UF_SITE_UNKNOWN)
        name_line(uf_brief_site(&walk->origins->sites.items[cause->site]), cause->site_name);
    return UF_OK;
}
