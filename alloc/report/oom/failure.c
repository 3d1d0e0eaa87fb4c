#include "alloc/report/oom/failure.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/report/memory/frame_traits.h"
#include "alloc/report/oom/cause.h"
#include "alloc/report/oom/inspection.h"
#include "alloc/report/oom/tensor_shape.h"
#include "alloc/report/render/short_names.h"
#include "alloc/report/steps/turns.h"

#include <stdio.h>
#include <string.h>

/* Two steps' peaks within this part of each other count as the same: a 256th. */
enum { SAME_PEAK = 256 };

/* A forward pass that has this many of its blocks live is keeping them for a backward pass. */
enum { KEPT_FOR_BACKWARD = 16 };

/* Adam makes two moments for each gradient, in its first step. */
static uint64_t adam_state_to_come(const uf_device_walk *walk, const uf_failure *f)
{
    unsigned traits = walk->origins->stacks.items[f->request.origin.stack].traits;
    /* A closure runs the forward and backward passes inside the optimizer's step. */
    bool is_updating = uf_role_of(walk->origins, &f->request) == UF_ROLE_OPTIMIZER;
    if (!(traits & UF_FRAME_ADAM) || !is_updating || walk->steps.count)
        return 0;
    uint64_t gradients = f->evidence.by_role[UF_ROLE_GRADIENTS];
    return uf_minus(uf_plus(gradients, gradients), f->evidence.by_role[UF_ROLE_OPTIMIZER]);
}

static void set_stitch_result(uf_evidence *e, bool fits)
{
    /* Whatever a dry run or a replay says, a failure under stitch is what stitch made of the job.
     */
    e->facts.is[UF_FACT_STITCH_FITS] = fits && e->need <= e->usable && !uf_is(e, UF_FACT_STITCH);
    e->facts.is[UF_FACT_STITCH_FAILS] = !uf_is(e, UF_FACT_STITCH_FITS);
}

static void take_plan(uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    e->need = f->plan->peak_live;
    e->need_kind = uf_is(e, UF_FACT_PARTIAL_PLAN) ? UF_NEED_ESTIMATED : UF_NEED_EXACT;
    set_stitch_result(e, f->plan->fits_stitched);
    f->has_roles_at_peak = f->plan->share_count > 0;
    if (f->has_roles_at_peak)
        memset(e->by_role, 0, sizeof e->by_role);
    for (size_t i = 0; i < f->plan->share_count; i++) {
        uint64_t *bytes = &e->by_role[uf_role_named(f->plan->shares[i].tag)];
        *bytes = uf_plus(*bytes, f->plan->shares[i].bytes);
    }
}

/* Where steps' peaks vary, the highest so far is probably not the highest of the job. Of n samples
 * from an even spread, the top is expected to fall short of the limit by range / (n - 1): after
 * peaks of 6, 8 and 10 GiB, expect 12. But batches are cut to some length, so a top that has come
 * up twice, or at a round length, is the limit. */
static void find_spread(const uf_device_walk *walk, const uf_forecast *forecast, uf_evidence *e)
{
    uint64_t lowest = forecast->peak_live, samples = 1;
    uint64_t at_top = e->need - forecast->peak_live <= e->need / SAME_PEAK;
    if (at_top && forecast->round_length)
        return;
    for (size_t i = 0; i < walk->steps.count; i++) {
        const uf_step_figures *step = &walk->steps.items[i];
        /* The first step runs without optimizer state, so only its sizes say anything. */
        if (step->failed || step->partial || (i == 0 && forecast->same_sizes))
            continue;
        /* What has leaked since that step is no sign of a longer batch. */
        uint64_t peak = uf_plus(step->peak_live, uf_minus(e->kept, step->live_at_end));
        lowest = uf_min(lowest, peak);
        at_top += uf_distance(peak, e->need) <= e->need / SAME_PEAK;
        samples++;
    }
    if (at_top > 1 || samples == 1)
        return;
    e->lowest_peak = lowest;
    e->longer_peak = uf_plus(e->need, (e->need - lowest) / (samples - 1));
}

static void take_forecast(const uf_device_walk *walk, const uf_forecast *forecast, uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    uint64_t to_come = adam_state_to_come(walk, f), peak = uf_plus(forecast->peak_live, to_come);
    e->state_to_come = to_come ? to_come : UF_UNKNOWN;
    e->by_role[UF_ROLE_OPTIMIZER] = uf_plus(e->by_role[UF_ROLE_OPTIMIZER], to_come);
    e->facts.is[UF_FACT_STATE_MADE] |= e->by_role[UF_ROLE_OPTIMIZER] > 0;
    f->has_roles_at_peak = (forecast->reference_step || to_come) && peak >= e->need;
    e->need = uf_max(e->need, peak);
    if (!forecast->reference_step)
        return;
    e->reference_step = forecast->reference_step;
    e->facts.is[UF_FACT_SIZES_VARY] = !forecast->same_sizes;
    e->need_kind = UF_NEED_ESTIMATED;
    find_spread(walk, forecast, e);
}

/* With no step to estimate from, the failed one may still show that more was to come. */
static uf_status find_what_follows(const uf_device_walk *walk, uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    uf_role role = uf_role_of(walk->origins, &f->request);
    uint64_t activations = 0;
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        activations += block->born >= walk->attempt_begin &&
                       uf_role_of(walk->origins, block) == UF_ROLE_ACTIVATIONS;
    }
    if (role == UF_ROLE_ACTIVATIONS && activations >= KEPT_FOR_BACKWARD)
        e->to_follow = e->request; /* its gradient */
    bool trains_all = (role == UF_ROLE_GRADIENTS || role == UF_ROLE_BACKWARD) &&
                      !(e->frame_traits & UF_FRAME_ADAPTER);
    if (trains_all && !uf_is(e, UF_FACT_STATE_MADE) && !uf_device_walk_device(walk)->truncated)
        e->assumed_state = uf_times(e->by_role[UF_ROLE_PARAMETERS], 2);
    e->facts.is[UF_FACT_FIRST_STEP] &= role != UF_ROLE_PARAMETERS;
    uf_turns turns;
    UF_TRY(uf_turns_find(walk, &f->request, &turns));
    /* Adam's state is counted already. */
    if (turns.to_come > uf_or_zero(e->to_follow) && !uf_is_known(e->state_to_come)) {
        e->to_follow = turns.to_come;
        e->kept_per_turn = turns.kept;
    }
    return UF_OK;
}

static void name_site(const uf_device_walk *walk, uint32_t site, char *name, size_t size)
{
    if (site != UF_SITE_UNKNOWN)
        snprintf(name, size, "%s", uf_brief_site(&walk->origins->sites.items[site]).text);
}

static uf_status find_leaks(const uf_device_walk *walk, uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    UF_TRY(uf_device_walk_leaks(walk, &f->leaks, &f->leak_steps));
    uf_leaks_drop_slow(&f->leaks, f->breakdown.capacity, 0);
    /* Inferred steps that the failed one does not resemble may only be a model's layers. */
    if (f->leaks.count && (!walk->summary->steps_inferred || uf_is_known(e->reference_step))) {
        e->leaked = 0;
        for (size_t i = 0; i < f->leaks.count; i++)
            e->leaked = uf_plus(e->leaked, f->leaks.items[i].bytes);
        e->leak_per_step = f->leaks.items[0].bytes_per_step;
        name_site(walk, f->leaks.items[0].site, e->leak_site, sizeof e->leak_site);
    }
    uint64_t growth = walk->steps.count ? uf_minus(e->kept, walk->steps.items[0].live_at_end) : 0;
    uint64_t over = uf_minus(e->need, e->usable);
    e->facts.is[UF_FACT_GROWING] =
        !f->plan && !f->spilled && f->leaks.count == 0 && over > 0 && growth >= over;
    e->facts.is[UF_FACT_NO_LEAK] = !uf_is(e, UF_FACT_GROWING);
    return UF_OK;
}

/* Only a replay that reaches the end of the step shows that a setting helps. */
static void take_split_trials(const uf_trial_list *trials, uf_evidence *e)
{
    const uf_trial *best = NULL;
    bool tried = false;
    for (size_t i = 0; i < trials->count; i++) {
        const uf_trial *trial = &trials->items[i];
        tried = tried || trial->max_split_size != UF_AUTO;
        if (trial->max_split_size != UF_AUTO && trial->result.fits &&
            (!best || trial->smallest_device < best->smallest_device))
            best = trial;
    }
    e->facts.is[UF_FACT_SPLIT_FAILS] = tried && !best;
    if (best && uf_is_known(e->reference_step))
        e->max_split_size = best->max_split_size;
}

/* Replays the whole history where this failure ended it, and otherwise its live blocks alone. */
static uf_status replay(const uf_device_walk *walk, const uf_forecast *forecast,
                        const uf_failure_options *options, uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    if (!options->demand && (f->plan || e->need > e->usable))
        return UF_OK;
    uf_demand alone = {0};
    uf_trial_list own = {0};
    uf_demand *demand = options->demand ? options->demand : &alone;
    uf_trial_list *trials = options->demand ? options->trials : &own;
    uf_status status = UF_OK;
    if (!options->demand && (status = uf_demand_init(&alone, false)) == UF_OK)
        status = uf_demand_add_state(&alone, &walk->state);
    if (status == UF_OK)
        status = uf_demand_add_forecast(demand, forecast);
    if (status == UF_OK)
        status = uf_trials_run(demand, &uf_device_walk_device(walk)->facts,
                               uf_breakdown_usable(&f->breakdown),
                               options->demand && options->prove, trials);
    if (!f->plan)
        set_stitch_result(e, trials->count && trials->items[0].result.fits);
    take_split_trials(trials, e);
    uf_demand_destroy(&alone);
    free(own.items);
    /* A request of many exbibytes cannot be replayed, and need not be. */
    return status == UF_INVALID ? UF_OK : status;
}

static uf_status gather(const uf_device_walk *walk, const uf_failure_options *options,
                        uf_failure *f)
{
    uf_forecast forecast;
    uf_status status = uf_forecast_make(walk, &f->request, f->plan || f->spilled, &forecast);
    memcpy(f->evidence.by_role, forecast.by_role, sizeof forecast.by_role);
    if (f->plan) {
        take_plan(f);
    } else if (f->spilled) {
        f->evidence.need_kind = UF_NEED_EXACT;
        f->has_roles_at_peak = f->evidence.need == walk->summary->spill.live;
    } else {
        take_forecast(walk, &forecast, f);
    }
    if (status == UF_OK)
        status = replay(walk, &forecast, options, f);
    uf_forecast_destroy(&forecast);
    if (status == UF_OK && f->evidence.need_kind == UF_NEED_AT_LEAST)
        status = find_what_follows(walk, f);
    uf_shape_guess(walk, &f->request, f->shape, sizeof f->shape);
    return status == UF_OK ? find_leaks(walk, f) : status;
}

static uf_status find_cause(const uf_device_walk *walk, const uf_event *oom, uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    if (!f->spilled)
        UF_TRY(uf_inspection_read(walk, oom, e, &f->holdings));
    /* Each token makes a trough, and adds to the cache. That is no step, and no leak. */
    for (size_t i = 0; walk->summary->steps_inferred && i < f->holdings.count; i++)
        if (f->holdings.items[i].kind == UF_HELD_KV_CACHE) {
            f->leaks.count = f->leak_steps = 0;
            e->leaked = e->leak_per_step = UF_UNKNOWN;
        }
    UF_TRY(uf_cause_find(walk, &f->request, &f->holdings, e));
    if (e->cause.is_graphs)
        e->cause.site = f->leaks.items[0].site;
    /* The optimizer has yet to step, so what was inferred was a check or a part of this step. */
    if (walk->summary->steps_inferred && uf_is(e, UF_FACT_TRAINS) &&
        uf_is(e, UF_FACT_HAS_OPTIMIZER) && !uf_is(e, UF_FACT_HAS_STEPPED))
        f->breakdown.step = 0;
    if (walk->summary->steps_inferred && uf_is(e, UF_FACT_GENERATING))
        f->breakdown.step = 0;
    f->has_roles_at_peak &= !uf_is(e, UF_FACT_PROJECTED);
    if (uf_is(e, UF_FACT_INSPECTED))
        uf_shape_of_logits(&e->program, f->request.size, f->shape, sizeof f->shape);
    return UF_OK;
}

/* A cause is weighed against the need at the OOM, and the plan's peak comes in afterwards. That of
 * a job with a leak says only how long the plan ran. */
static void replace_estimate(const uf_plan *plan, uf_failure *f)
{
    uf_evidence *e = &f->evidence;
    if (uf_judge(e).verdict == UF_VERDICT_LEAK)
        return;
    f->plan = plan;
    e->facts.is[UF_FACT_PLAN] = e->facts.is[UF_FACT_NO_LEAK] = true;
    e->facts.is[UF_FACT_PROJECTED] = e->facts.is[UF_FACT_GROWING] = false;
    e->facts.is[UF_FACT_SIZES_VARY] = false;
    e->reference_step = e->state_to_come = e->lowest_peak = e->longer_peak = UF_UNKNOWN;
    e->to_follow = e->kept_per_turn = e->assumed_state = UF_UNKNOWN;
    take_plan(f);
    bool blames_size =
        e->cause.kind == UF_CAUSE_ACTIVATIONS || e->cause.kind == UF_CAUSE_MODEL_STATE;
    if (blames_size && uf_judge(e).verdict == UF_VERDICT_FRAGMENTATION)
        e->cause = (uf_cause){0};
}

/* Only a block that outlived its step, and is no part of the model, can simply be let go. */
static void find_pin(const uf_device_walk *walk, uf_failure *f)
{
    const uf_live_block *pin = &f->breakdown.layout.blocker.largest;
    if (f->breakdown.layout.blocker.blocks != 1 || pin->born >= walk->current.begin)
        return;
    uf_role role = uf_role_of(walk->origins, pin);
    if (role == UF_ROLE_PARAMETERS || role == UF_ROLE_OPTIMIZER)
        return;
    f->evidence.pin = pin->size;
    name_site(walk, uf_site_of(walk->origins, pin->origin), f->evidence.pin_site,
              sizeof f->evidence.pin_site);
}

/* Private pools do not spill, nor does what PyTorch's allocator serves beside a heap. Not every
 * history says where a failed request was to go, so the latest block on its stream stands in. */
static bool can_spill(const uf_device_walk *walk, const uf_live_block *request)
{
    const uf_live_block *latest = request;
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (block->stream == request->stream && (latest == request || block->born > latest->born))
            latest = block;
    }
    const uf_range *home = uf_ranges_find(&walk->state.reserved, latest->address, 1);
    bool is_stitching = uf_device_walk_device(walk)->facts.placer == UF_PLACED_BY_STITCH;
    return !request->pool && !latest->pool && !(is_stitching && home && !home->paged);
}

bool uf_fix_has_only_bound(const uf_failure *failure, const uf_fix *fix)
{
    const uf_evidence *e = &failure->evidence;
    uf_cause_kind kind = e->cause.kind;
    /* Only generate() says how long a cache will grow. */
    if (uf_is(e, UF_FACT_OWN_DECODING))
        return true;
    /* Where something piles up or stands out, earlier passes show the peak without it. */
    bool was_seen = kind == UF_CAUSE_NO_BACKWARD || kind == UF_CAUSE_KEPT_OUTPUTS ||
                    kind == UF_CAUSE_REFERENCE_CYCLE || kind == UF_CAUSE_OUTLIER_BATCH ||
                    (kind == UF_CAUSE_TRACEBACK && uf_is_known(e->kept)) ||
                    failure->verdict == UF_VERDICT_LEAK;
    /* But a teacher's pass says nothing of the student's. */
    was_seen &= !uf_is(e, UF_FACT_ONLY_GIVES_TARGETS);
    return e->need_kind == UF_NEED_AT_LEAST && !e->parts.is_whole && !(fix->leads && was_seen);
}

static uf_status advise(uf_failure *f)
{
    UF_TRY(uf_advise(&f->evidence, f->plan, &f->fixes));
    for (size_t i = 0; i < f->fixes.count; i++)
        if (f->fixes.items[i].helps && uf_fix_has_only_bound(f, &f->fixes.items[i]))
            f->fixes.items[i].peak_live = UF_UNKNOWN;
    return UF_OK;
}

static uf_facts facts_of(const uf_device_walk *walk, const uf_failure *f)
{
    const uf_device_facts *device = &uf_device_walk_device(walk)->facts;
    bool expands = device->placer == UF_PLACED_BY_PYTORCH_EXPANDABLE;
    bool is_pytorchs = expands || device->placer == UF_PLACED_BY_PYTORCH ||
                       (uf_is_profiled(device) && device->kind == UF_DEVICE_CUDA);
    return (uf_facts){{
        [UF_FACT_HISTORY] = true,
        [UF_FACT_EXAMINED] = f->examined,
        [UF_FACT_SPILLED] = f->spilled,
        [UF_FACT_PLAN] = f->plan != NULL,
        [UF_FACT_PLAN_FIXES] = f->plan && f->plan->fix_count,
        [UF_FACT_CUDA] = is_pytorchs,
        [UF_FACT_EXPANDABLE] = expands,
        [UF_FACT_OBSERVED] = is_pytorchs && walk->origins->history->source == UF_SOURCE_HEAP,
        [UF_FACT_STITCH] = device->placer == UF_PLACED_BY_STITCH,
        [UF_FACT_STITCH_FAILS] = device->placer == UF_PLACED_BY_STITCH,
        [UF_FACT_CACHING] = device->placer == UF_PLACED_BY_CACHING,
        [UF_FACT_PYTORCH] = uf_runs_pytorch(walk->origins, device),
        [UF_FACT_NO_CARD] = device->kind == UF_DEVICE_HOST,
        [UF_FACT_HIDDEN_CAP] = f->breakdown.hidden_cap,
        [UF_FACT_PROFILE] = uf_is_profiled(device),
        [UF_FACT_CARD_UNKNOWN] = !uf_is_known(f->breakdown.total) && !uf_is_known(device->capacity),
        [UF_FACT_FIRST_STEP] = walk->steps.count == 0 && walk->has_freed,
        [UF_FACT_STATE_MADE] = walk->steps.count > 0,
    }};
}

/* What the totals say, at no cost. */
static uf_evidence evidence_of(const uf_device_walk *walk, const uf_failure *f)
{
    const uf_device_facts *device = &uf_device_walk_device(walk)->facts;
    const uf_breakdown *breakdown = &f->breakdown;
    bool has_end = uf_is_known(breakdown->capacity);
    uf_evidence e = uf_evidence_none();
    e.facts = facts_of(walk, f);
    e.request = f->request.size;
    e.live = breakdown->live;
    e.gaps = breakdown->unplaced;
    e.room = has_end ? breakdown->free : INT64_MAX;
    e.usable = has_end ? uf_breakdown_usable(breakdown) : INT64_MAX;
    e.had = breakdown->hidden_cap ? breakdown->capacity
                                  : uf_max(breakdown->capacity, walk->totals.peak_reserved);
    e.total = breakdown->total;
    e.limit = device->limit;
    e.headroom = device->headroom;
    e.page_size = device->page_size;
    e.outside = breakdown->outside;
    e.frame_traits = walk->origins->traits;
    e.kept = walk->steps.count ? walk->steps.items[walk->steps.count - 1].live_at_end : UF_UNKNOWN;
    e.peak_spilled = walk->summary->peak_spilled;
    return e;
}

static uf_oom_facts facts_at_spill(const uf_device_walk *walk, const uf_event *request)
{
    uint64_t obtainable = walk->summary->spill.obtainable;
    return (uf_oom_facts){.request = request->size,
                          .live = walk->state.live,
                          .reserved = walk->totals.reserved,
                          .peak_live = walk->summary->peak_live,
                          .peak_reserved = walk->summary->peak_reserved,
                          .device_free = obtainable == UF_UNKNOWN
                                             ? UF_UNKNOWN
                                             : uf_minus(obtainable, walk->totals.reserved)};
}

uf_status uf_failure_examine(const uf_device_walk *walk, const uf_event *event, uint64_t position,
                             const uf_failure_options *options, uf_failure *failure)
{
    bool spilled = event->kind != UF_EVENT_OOM;
    uf_oom_facts facts =
        spilled ? facts_at_spill(walk, event) : walk->origins->history->ooms.items[event->id].facts;
    uf_failure *f = failure;
    *f = (uf_failure){.request = uf_live_block_from(event, position),
                      .spilled = spilled,
                      .examined = options->examine};
    uf_breakdown_options at = {spilled ? walk->summary->spill.end : position + 1, options->memory,
                               &facts, &f->request, false};
    f->breakdown = uf_breakdown_totals(walk, &at);
    f->breakdown.time_ns = uf_max(f->breakdown.time_ns, event->time_ns);

    uint64_t need = uf_max(uf_max(uf_plus(walk->state.live, event->size), walk->totals.peak_live),
                           uf_or_zero(facts.peak_live));
    const uf_plan *plan =
        options->partial_plan ? options->partial_plan : uf_device_walk_device(walk)->plan;
    bool plan_is_wrong = plan && plan->peak_live < need;
    plan = plan_is_wrong || spilled ? NULL : plan;
    bool seeks_cause_first = plan && options->examine && !options->partial_plan &&
                             !plan->fix_count && uf_oom_is_described(walk, event);
    f->plan = seeks_cause_first ? NULL : plan;
    f->evidence = evidence_of(walk, f);
    f->evidence.need = need;
    f->evidence.facts.is[UF_FACT_WRONG_PLAN] = plan_is_wrong;
    f->evidence.facts.is[UF_FACT_PARTIAL_PLAN] = f->plan && options->partial_plan;
    if (options->examine)
        UF_TRY(gather(walk, options, f));
    else if (f->plan)
        take_plan(f);
    if (options->examine && !f->plan)
        UF_TRY(find_cause(walk, event, f));
    if (seeks_cause_first)
        replace_estimate(plan, f);

    uf_judgement found = uf_judge(&f->evidence);
    f->grounds = found.grounds;
    f->verdict = found.verdict;
    f->basis = found.basis;
    if (!options->examine)
        return UF_OK;
    /* One block stands in the way of nearly any request, but it is to blame only for a gap. */
    at.find_blocker =
        f->verdict == UF_VERDICT_FRAGMENTATION || f->verdict == UF_VERDICT_CANNOT_TELL;
    UF_TRY(uf_breakdown_detail(walk, &at, &f->breakdown));
    find_pin(walk, f);
    f->can_spill = can_spill(walk, &f->request);
    return advise(f);
}

void uf_failure_destroy(uf_failure *failure)
{
    uf_breakdown_destroy(&failure->breakdown);
    free(failure->leaks.items);
    free(failure->holdings.items);
    uf_fixes_destroy(&failure->fixes);
}
