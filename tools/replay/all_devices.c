#include "tools/replay/all_devices.h"

#include "alloc/base/error.h"
#include "alloc/replay/rerun.h"
#include "alloc/report/findings.h"

#include <stdio.h>
#include <stdlib.h>

/* What the history shows of one device's job, for the report on a replay that stops early. */
typedef struct {
    uf_plan plan;
    uf_plan_share shares[UF_ROLE_COUNT];
    bool partial; /* the plan holds, but the history is only part of the job */
} outlook;

/* Part of a job can prove that it is too large. Where it lacks only the start or the middle, it
 * also makes it likely that the job fits; where it lacks the end, it says nothing of that. */
static uf_status make_plan(const uf_demand *demand, const uf_history *history,
                           const uf_history_device *known, uf_rerun_device *rerun, outlook *job)
{
    bool has_end = !demand->ends_at_oom && !history->cut_short;
    bool whole = has_end && !known->truncated && !history->omissions.count;
    uf_plan *plan = &job->plan;
    *plan = (uf_plan)UF_PLAN_INIT;
    plan->peak_live = demand->peak_live;
    if (!whole && known->plan)
        plan->peak_live = uf_max(plan->peak_live, known->plan->peak_live);
    bool too_large = plan->peak_live > rerun->options.capacity;
    if (whole || too_large)
        rerun->plan = plan;
    job->partial = !whole && (has_end || too_large);
    if (!has_end || too_large || rerun->options.policy == UF_POLICY_STITCH)
        return UF_OK;
    uf_trial stitched = {UF_POLICY_STITCH, .capacity = rerun->options.capacity};
    UF_TRY(uf_trial_run(&stitched, demand, &known->facts));
    plan->fits_stitched = stitched.result.fits;
    return UF_OK;
}

/* Fixes are estimated from the roles at the job's peak, which a failed replay may never reach. */
static uf_status add_roles(const uf_history *history, outlook *jobs)
{
    if (uf_history_stack_limit(history) <= 1 && uf_history_label_limit(history) <= 1)
        return UF_OK;
    uf_findings found;
    uf_report_options at_peak = {.at = {UF_AT_PEAK, 0}};
    uf_status status = uf_findings_make(history, &at_peak, UF_FIND_BREAKDOWNS, &found);
    for (size_t i = 0; status == UF_OK && i < found.devices.count; i++) {
        const uf_breakdown *peak = &found.devices.items[i].breakdown;
        outlook *job = &jobs[i];
        if (peak->live != job->plan.peak_live)
            continue;
        for (uf_role role = 0; role < UF_ROLE_COUNT; role++)
            job->shares[role].tag = uf_role_name(role);
        for (size_t k = 0; k < peak->holders.roles.count; k++) {
            const uf_holder *holder = &peak->holders.roles.items[k];
            job->shares[uf_role_named(holder->role)].bytes += holder->bytes;
        }
        job->plan.shares = job->shares;
        job->plan.share_count = UF_ROLE_COUNT;
    }
    uf_findings_destroy(&found);
    return status;
}

static uf_status try_demand(const uf_history *history, uint8_t index, uf_demand *demand,
                            replay_run *t, uf_rerun_device *rerun, outlook *job)
{
    const uf_history_device *known = &history->devices.items[index];
    UF_TRY(uf_demand_load(demand, history, index, UF_UNKNOWN));
    const replay_setup *setup = &t->setup;
    replay_device device = {
        .ordinal = known->facts.ordinal,
        .peak_live = demand->peak_live,
        .steps = demand->steps,
        .caught_ooms = demand->caught_ooms,
        .tried = {setup->policy,
                  setup->max_split_size != UF_AUTO ? setup->max_split_size
                                                   : known->facts.max_split_size,
                  setup->capacity, .find_smallest = setup->find_smallest},
        .ends_at_oom = demand->ends_at_oom,
        .omits = history->omissions.count > 0,
        .lower_bound = demand->ends_at_oom || history->cut_short || known->truncated ||
                       history->omissions.count,
    };
    rerun->options = uf_trial_options(&device.tried, &known->facts);
    UF_TRY(uf_trial_run(&device.tried, demand, &known->facts));
    if (!device.tried.result.fits)
        UF_TRY(make_plan(demand, history, known, rerun, job));
    return uf_array_push(&t->devices, device);
}

static void name_card(uf_history *failure, const char *card)
{
    uf_device_facts *device = &failure->devices.items[0].facts;
    device->kind = UF_DEVICE_CUDA;
    snprintf(device->name, sizeof device->name, "%s", card);
}

static uf_status try_devices(const uf_history *history, replay_run *t, uf_rerun_device *reruns,
                             outlook *jobs)
{
    for (size_t i = 0; i < history->devices.count; i++) {
        uf_demand demand;
        UF_TRY(uf_demand_init(&demand, false));
        uf_status status = try_demand(history, (uint8_t)i, &demand, t, &reruns[i], &jobs[i]);
        uf_demand_destroy(&demand);
        UF_TRY(status);
    }
    if (!replay_total(t).tried.result.fits)
        UF_TRY(add_roles(history, jobs));
    else if (!t->setup.recorder)
        return UF_OK;
    UF_TRY(uf_rerun(history, reruns, t->setup.recorder));
    uf_report_options report = {.flags = t->setup.report_flags};
    for (size_t i = 0; i < t->devices.count; i++) {
        report.partial_plan = jobs[i].partial ? &jobs[i].plan : NULL;
        if (reruns[i].failure && t->setup.card)
            name_card(reruns[i].failure, t->setup.card);
        if (reruns[i].failure)
            UF_TRY(uf_report_moment(reruns[i].failure, 0, &report, &t->devices.items[i].report));
    }
    return UF_OK;
}

uf_status replay_all_devices(const uf_history *history, const replay_setup *setup, replay_run *out)
{
    *out = (replay_run){.setup = *setup};
    size_t count = history->devices.count;
    if (count == 0)
        return uf_fail(UF_INVALID, "%s has no device, so there is nothing to replay",
                       history->path);
    uf_rerun_device *reruns = calloc(count, sizeof *reruns);
    outlook *jobs = calloc(count, sizeof *jobs);
    uf_status status =
        reruns && jobs ? try_devices(history, out, reruns, jobs) : uf_fail_host_memory();
    for (size_t i = 0; reruns && i < count; i++)
        uf_history_close(reruns[i].failure);
    free(reruns);
    free(jobs);
    return status;
}

void replay_run_destroy(replay_run *t)
{
    for (size_t i = 0; i < t->devices.count; i++)
        free(t->devices.items[i].report);
    free(t->devices.items);
    *t = (replay_run){0};
}

replay_device replay_total(const replay_run *t)
{
    replay_device total = {.tried.result.fits = true};
    uf_stats *sum = &total.tried.result.stats;
    for (size_t i = 0; i < t->devices.count; i++) {
        const replay_device *device = &t->devices.items[i];
        const uf_stats *stats = &device->tried.result.stats;
        total.tried.result.fits &= device->tried.result.fits;
        total.ends_at_oom |= device->ends_at_oom;
        total.lower_bound |= device->lower_bound;
        total.report = total.report ? total.report : device->report;
        total.peak_live = uf_max(total.peak_live, device->peak_live);
        total.steps = uf_max(total.steps, device->steps);
        total.tried.smallest_device =
            uf_max(total.tried.smallest_device, device->tried.smallest_device);
        sum->peak_reserved = uf_max(sum->peak_reserved, stats->peak_reserved);
        sum->steps = uf_max(sum->steps, stats->steps);
        sum->pages_mapped += stats->pages_mapped;
        sum->driver_calls += stats->driver_calls;
        sum->host_syncs += stats->host_syncs;
        sum->stream_waits += stats->stream_waits;
        total.caught_ooms += device->caught_ooms;
        total.tried.result.pages_mapped_late += device->tried.result.pages_mapped_late;
        total.tried.result.driver_calls_late += device->tried.result.driver_calls_late;
        total.tried.result.host_syncs_late += device->tried.result.host_syncs_late;
    }
    return total;
}
