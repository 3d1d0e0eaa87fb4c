#include "alloc/report/findings.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/history/scan.h"

#include <inttypes.h>

enum {
    /* A retry loop may fail thousands of times, and examining one failure reads several steps. */
    FIRST_EXAMINED = 4,
    LAST_EXAMINED = 12,
    /* Of all devices, without `prove`. A replay keeps 16 bytes for each. */
    MAX_REPLAYED_EVENTS = 1 << 25,
    RECENT_STEPS = 16,
};

/* The second pass, for one device. */
typedef struct {
    uf_device_findings *found;
    const uf_report_options *options;
    uf_find_scope scope;
    uf_device_walk walk;
    uint64_t moment; /* its position */
    uint64_t ooms;
    uf_demand demand;
    bool demand_open;
} walker;

static uint64_t card_size(const walker *w)
{
    return w->options->memory ? w->options->memory : UF_UNKNOWN;
}

static uf_status meet_failure(walker *w, const uf_event *event, uint64_t position)
{
    uf_device_findings *found = w->found;
    if (found->failures.count == w->ooms)
        return uf_fail(UF_INVALID, "the history is damaged: an OOM event has no figures");
    uf_failure *failure = &found->failures.items[found->failures.count++];
    uint64_t number = found->failures.count;
    bool is_focus = w->moment == position + 1 && w->scope != UF_FIND_BREAKDOWNS;
    bool ends_history = number == w->ooms && found->summary.last_allocation <= position;
    bool in_reach = number <= FIRST_EXAMINED || number + LAST_EXAMINED > w->ooms;
    uf_failure_options options = {
        .memory = card_size(w),
        .examine = is_focus || (w->scope == UF_FIND_ALL && in_reach),
        .prove = w->options->prove,
        .trials = &found->trials,
        .partial_plan = w->options->partial_plan,
    };
    if (ends_history && options.examine && w->demand_open) {
        options.demand = &w->demand;
        found->trials_end_at = failure;
        w->demand_open = false;
    }
    found->focus = is_focus ? failure : found->focus;
    uf_device_walk_move_to(&w->walk, position + 1);
    uf_status status = uf_failure_examine(&w->walk, event, position, &options, failure);
    failure->evidence.number = number;
    failure->fatal = number == w->ooms && found->summary.ended_in_oom;
    return status;
}

static uf_status meet_spill(walker *w, const uf_event *event, uint64_t position)
{
    uf_device_findings *found = w->found;
    bool is_focus = found->moment.kind == UF_AT_DEFAULT && w->moment == found->summary.spill.end;
    if (w->scope == UF_FIND_BREAKDOWNS || (w->scope == UF_FIND_MOMENT && !is_focus))
        return UF_OK;
    found->focus = is_focus ? &found->spill : found->focus;
    uf_failure_options options = {.memory = card_size(w), .examine = true};
    uf_device_walk_move_to(&w->walk, position + 1);
    return uf_failure_examine(&w->walk, event, position, &options, &found->spill);
}

static uf_status take_event(walker *w, const uf_event *event, uint64_t position)
{
    const uf_spill_peak *spill = &w->found->summary.spill;
    if (spill->end && position == spill->request)
        UF_TRY(meet_spill(w, event, position));
    if (event->kind == UF_EVENT_OOM)
        UF_TRY(meet_failure(w, event, position));
    else if (w->demand_open)
        UF_TRY(uf_demand_add(&w->demand, event));
    return uf_device_walk_add(&w->walk, event, position);
}

/* Takes the breakdowns that lie at `position`, and finds the position of the next. */
static uf_status take_breakdowns(walker *walkers, size_t count, uint64_t position, uint64_t *next)
{
    *next = UF_UNKNOWN;
    for (walker *w = walkers; w < walkers + count; w++) {
        uf_breakdown_options at = {.position = position, .memory = card_size(w)};
        if (w->moment == position && !w->found->focus) {
            uf_device_walk_move_to(&w->walk, position);
            w->found->breakdown = uf_breakdown_totals(&w->walk, &at);
            UF_TRY(uf_breakdown_detail(&w->walk, &at, &w->found->breakdown));
        }
        if (w->moment > position)
            *next = uf_min(*next, w->moment);
    }
    return UF_OK;
}

static uf_status walk(const uf_history *history, walker *walkers, size_t count)
{
    uint64_t next_breakdown;
    UF_TRY(take_breakdowns(walkers, count, 0, &next_breakdown));
    uf_scan scan = uf_scan_begin(history, 0, UF_UNKNOWN);
    for (const uf_event *event; (event = uf_scan_next(&scan));) {
        scan.status = take_event(&walkers[event->device], event, scan.position - 1);
        if (scan.status == UF_OK && scan.position == next_breakdown)
            scan.status = take_breakdowns(walkers, count, scan.position, &next_breakdown);
    }
    return uf_scan_end(&scan);
}

static uint64_t steps_until_full(const uf_device_walk *walk, const uf_leak_list *leaks,
                                 uint64_t capacity)
{
    uint64_t rate = 0, peak = 0;
    for (size_t i = 0; i < leaks->count; i++)
        rate = uf_plus(rate, leaks->items[i].taken_per_step);
    for (size_t i = uf_minus(walk->steps.count, RECENT_STEPS); i < walk->steps.count; i++)
        peak = uf_max(peak, walk->steps.items[i].peak_live);
    return rate && capacity != UF_UNKNOWN ? uf_minus(capacity, peak) / rate : UF_UNKNOWN;
}

static uf_status conclude(walker *w)
{
    uf_device_findings *found = w->found;
    const uf_failure *last =
        w->ooms && found->failures.count == w->ooms ? &found->failures.items[w->ooms - 1] : NULL;
    uint64_t capacity = found->device->facts.capacity;
    if (capacity == UF_UNKNOWN)
        capacity = last && !last->breakdown.hidden_cap ? last->breakdown.capacity : card_size(w);
    if (capacity == UF_UNKNOWN)
        capacity = found->device->facts.total;
    UF_TRY(uf_device_walk_leaks(&w->walk, &found->leaks, &found->leak_steps));
    uf_leaks_drop_slow(&found->leaks, capacity, last ? 0 : found->summary.peak_live);
    found->steps_left = steps_until_full(&w->walk, &found->leaks, capacity);
    if (last && last->verdict == UF_VERDICT_LEAK && found->leaks.count)
        found->steps_left = 0;
    uf_device_walk_destroy(&w->walk); /* a replay needs as much memory again */
    return w->demand_open ? uf_trials_run(&w->demand, &found->device->facts, capacity,
                                          w->options->prove, &found->trials)
                          : UF_OK;
}

static uf_status explain_missing(const uf_findings *findings, uf_moment moment)
{
    const uf_summary *summary = &findings->devices.items[0].summary;
    size_t ooms = findings->origins.history->ooms.count;
    if (moment.kind == UF_AT_OOM && ooms == 0)
        return uf_fail(UF_INVALID, "this history has no OOM");
    if (moment.kind == UF_AT_OOM)
        return uf_fail(UF_INVALID, "there is no OOM %" PRIu64 "; this history has %zu",
                       moment.value, ooms);
    if (summary->step_ends.count == 0)
        return uf_fail(UF_INVALID, "this history has no completed step");
    return uf_fail(
        UF_INVALID,
        "there is no step %" PRIu64 "; this history completes steps %" PRIu64 " to %" PRIu64,
        moment.value, summary->first_step, summary->first_step + uf_summary_steps(summary) - 1);
}

static uf_status locate_moments(uf_findings *findings, uf_moment moment, walker *walkers)
{
    const uf_history *history = findings->origins.history;
    bool anywhere = false;
    for (size_t i = 0; i < findings->devices.count; i++) {
        uf_device_findings *device = &findings->devices.items[i];
        uint64_t *position = &walkers[i].moment;
        bool found;
        UF_TRY(uf_summary_locate(&device->summary, history, (uint8_t)i, moment, position, &found));
        anywhere = anywhere || found;
        device->moment = found ? moment : (uf_moment){UF_AT_DEFAULT, 0};
        if (!found)
            UF_TRY(uf_summary_locate(&device->summary, history, (uint8_t)i, device->moment,
                                     position, &found));
    }
    return anywhere ? UF_OK : explain_missing(findings, moment);
}

static uf_status summary_devices(uf_findings *findings)
{
    const uf_history *history = findings->origins.history;
    size_t count = history->devices.count;
    UF_TRY(uf_array_reserve(&findings->devices, count));
    uf_summary *summaries = calloc(count + 1, sizeof *summaries);
    if (!summaries)
        return uf_fail_host_memory();
    uf_status status = uf_summary_take(&findings->origins, summaries);
    for (size_t i = 0; i < count; i++)
        findings->devices.items[findings->devices.count++] =
            (uf_device_findings){.device = &history->devices.items[i], .summary = summaries[i]};
    free(summaries);
    return status;
}

static uf_status prepare(walker *w, uf_findings *findings, uint8_t device)
{
    const uf_history *history = findings->origins.history;
    w->found = &findings->devices.items[device];
    for (size_t i = 0; i < history->ooms.count; i++)
        w->ooms += history->ooms.items[i].device == device;
    /* Reserved now, so that pointers to failures hold. */
    UF_TRY(uf_array_reserve(&w->found->failures, w->ooms));
    UF_TRY(uf_device_walk_init(&w->walk, &findings->origins, &w->found->summary, device));
    bool wanted =
        w->scope == UF_FIND_ALL || (w->scope == UF_FIND_MOMENT && !w->found->device->plan);
    w->demand_open = w->options->prove || (wanted && history->event_count <= MAX_REPLAYED_EVENTS);
    return w->demand_open ? uf_demand_init(&w->demand, false) : UF_OK;
}

uf_status uf_findings_make(const uf_history *history, const uf_report_options *options,
                           uf_find_scope scope, uf_findings *findings)
{
    *findings = (uf_findings){0};
    UF_TRY(uf_origins_init(&findings->origins, history));
    UF_TRY(summary_devices(findings));
    size_t count = findings->devices.count;
    if (count == 0)
        return UF_OK;
    walker *walkers = calloc(count, sizeof *walkers);
    if (!walkers)
        return uf_fail_host_memory();

    uf_status status = locate_moments(findings, options->at, walkers);
    for (size_t i = 0; status == UF_OK && i < count; i++) {
        walkers[i].options = options;
        walkers[i].scope = scope;
        status = prepare(&walkers[i], findings, (uint8_t)i);
    }
    if (status == UF_OK)
        status = walk(history, walkers, count);
    for (size_t i = 0; i < count; i++) {
        if (status == UF_OK)
            status = conclude(&walkers[i]);
        uf_device_walk_destroy(&walkers[i].walk);
        uf_demand_destroy(&walkers[i].demand);
    }
    free(walkers);
    return status;
}

void uf_findings_destroy(uf_findings *findings)
{
    for (size_t i = 0; i < findings->devices.count; i++) {
        uf_device_findings *device = &findings->devices.items[i];
        uf_summary_destroy(&device->summary);
        uf_breakdown_destroy(&device->breakdown);
        for (size_t k = 0; k < device->failures.count; k++)
            uf_failure_destroy(&device->failures.items[k]);
        free(device->failures.items);
        uf_failure_destroy(&device->spill);
        free(device->leaks.items);
        free(device->trials.items);
    }
    free(findings->devices.items);
    uf_origins_destroy(&findings->origins);
    *findings = (uf_findings){0};
}
