#include "tools/ranks/rank.h"

#include "alloc/base/saturating.h"
#include "alloc/history/scan.h"
#include "tools/import/input.h"

#include <pthread.h>
#include <string.h>

static uint64_t noted_number(const uf_history *history, const char *key, uint64_t limit)
{
    const char *text = uf_history_note_value(history, key);
    if (!text || !*text || text[strspn(text, "0123456789")])
        return UF_UNKNOWN;
    uint64_t number = strtoull(text, NULL, 10);
    return number < limit ? number : UF_UNKNOWN;
}

static uf_status noted_text(const uf_history *history, const char *key, uf_intern_table *texts,
                            const char **out)
{
    const char *text = uf_history_note_value(history, key);
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    uf_status status = uf_intern_text(texts, text ? text : "", out);
    pthread_mutex_unlock(&lock);
    return status;
}

static uf_status identify(rank_figures *r, const uf_history *history, uf_intern_table *texts)
{
    r->number = noted_number(history, "rank", RANK_LIMIT);
    r->world_size = noted_number(history, "world_size", RANK_LIMIT + 1);
    r->end_ns = r->start_ns = noted_number(history, "start_unix_ns", INT64_MAX);
    r->recorded = history->source == UF_SOURCE_HEAP;
    r->cut_short = history->cut_short;
    r->running = history->running;
    r->omits = history->omissions.count > 0;
    const char *outcome = uf_history_note_value(history, "outcome");
    r->crashed = outcome && strcmp(outcome, "failed") == 0;
    UF_TRY(noted_text(history, "host", texts, &r->host));
    UF_TRY(noted_text(history, "visible_devices", texts, &r->visible_devices));
    uf_scan scan = uf_scan_begin(history, uf_minus(history->event_count, 1), UF_UNKNOWN);
    const uf_event *last = uf_scan_next(&scan);
    if (last && r->start_ns != UF_UNKNOWN)
        r->end_ns = uf_plus(r->start_ns, last->time_ns);
    return uf_scan_end(&scan);
}

static const uf_failure *last_failure(const uf_device_findings *found)
{
    return found->failures.count ? &found->failures.items[found->failures.count - 1] : NULL;
}

static rank_device sum_up(const uf_device_findings *found, size_t index)
{
    const uf_failure *failure = last_failure(found);
    const uf_breakdown *breakdown = failure ? &failure->breakdown : &found->breakdown;
    bool has_capacity = breakdown->capacity != UF_UNKNOWN && !breakdown->hidden_cap;
    rank_device device = {
        .index = index,
        .ordinal = found->device->facts.ordinal,
        .is_gpu = found->device->facts.kind == UF_DEVICE_CUDA,
        .peak_live = found->summary.peak_live,
        .peak_reserved = found->summary.peak_reserved,
        .peak_spilled = found->summary.peak_spilled,
        .capacity = has_capacity ? uf_breakdown_usable(breakdown) : UF_UNKNOWN,
        .ooms = found->failures.count,
    };
    const uf_holder_list *roles = &found->breakdown.holders.roles;
    for (size_t i = 0; i < roles->count; i++) {
        uint64_t *bytes = &device.by_role[uf_role_named(roles->items[i].role)];
        *bytes = uf_plus(*bytes, roles->items[i].bytes);
    }
    return device;
}

static void find_failure(rank_figures *r, const uf_findings *findings)
{
    const uf_history *history = findings->origins.history;
    if (history->ooms.count == 0)
        return;
    size_t index = history->ooms.items[history->ooms.count - 1].device;
    const uf_failure *failure = last_failure(&findings->devices.items[index]);
    for (size_t i = 0; failure && failure->fatal && i < r->devices.count; i++)
        if (r->devices.items[i].index == index)
            r->failure = (rank_failure){&r->devices.items[i], failure->breakdown.step,
                                        r->start_ns == UF_UNKNOWN
                                            ? UF_UNKNOWN
                                            : uf_plus(r->start_ns, failure->breakdown.time_ns)};
}

static uf_status take_findings(rank_figures *r, const uf_findings *findings)
{
    const uf_device_findings *all = findings->devices.items;
    size_t count = findings->devices.count, own = 0;
    if (count == 0)
        return UF_OK;
    for (size_t i = 1; i < count; i++)
        own = all[i].summary.events > all[own].summary.events ? i : own;
    r->steps = uf_summary_steps(&all[own].summary);
    r->steps_inferred = all[own].summary.steps_inferred;
    r->truncated = all[own].device->truncated;
    UF_TRY(uf_array_push(&r->devices, sum_up(&all[own], own)));
    for (size_t i = 0; i < count; i++)
        if (i != own && (all[i].summary.peak_live || all[i].failures.count))
            UF_TRY(uf_array_push(&r->devices, sum_up(&all[i], i)));
    find_failure(r, findings);
    return UF_OK;
}

static uf_status examine_history(rank_figures *r, const uf_history *history, uint64_t memory)
{
    uf_report_options options = {.at = {UF_AT_PEAK, 0}, .memory = r->recorded ? 0 : memory};
    uf_findings findings;
    uf_status status = uf_findings_make(history, &options, UF_FIND_BREAKDOWNS, &findings);
    if (status == UF_OK)
        status = take_findings(r, &findings);
    uf_findings_destroy(&findings);
    return status;
}

uf_status rank_read(rank_figures *r, uf_intern_table *texts, uint64_t memory, bool examine)
{
    uf_history *history;
    UF_TRY(input_open(r->path, &history));
    uf_status status = identify(r, history, texts);
    if (status == UF_OK && examine)
        status = examine_history(r, history, memory);
    uf_history_close(history);
    return status;
}

void rank_destroy(rank_figures *r)
{
    free(r->path);
    free(r->devices.items);
    *r = (rank_figures){0};
}

const rank_device *rank_own_device(const rank_figures *r)
{
    static const rank_device none = {.peak_reserved = UF_UNKNOWN, .capacity = UF_UNKNOWN};
    return r->devices.count ? r->devices.items : &none;
}

uint64_t rank_ooms(const rank_figures *r)
{
    uint64_t ooms = 0;
    for (size_t i = 0; i < r->devices.count; i++)
        ooms += r->devices.items[i].ooms;
    return ooms;
}

uint64_t rank_spilled(const rank_figures *r)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < r->devices.count; i++)
        bytes = uf_plus(bytes, r->devices.items[i].peak_spilled);
    return bytes;
}
