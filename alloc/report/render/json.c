#include "alloc/report/render/json.h"

#include "alloc/base/saturating.h"
#include "alloc/report/oom/cause.h"
#include "alloc/report/oom/verdict_text.h"
#include "alloc/report/render/omissions.h"
#include "alloc/report/render/short_names.h"

enum { DEFAULT_TOP = 20 };

typedef struct {
    const uf_origins *origins;
    const uf_device_findings *device;
    unsigned flags;
    size_t top;
} writer;

static json_t *number_unless_zero(uint64_t number)
{
    return number ? uf_json_number(number) : json_null();
}

#define NUMBER uf_json_number
#define TEXT(text) uf_json_text(text, w->flags)

static json_t *site_json(const writer *w, uint32_t site)
{
    return TEXT(w->origins->sites.items[site].name);
}

static json_t *breakdown_json(const uf_breakdown *breakdown)
{
    const uint64_t *idle = breakdown->layout.idle;
    return json_pack("{so so so so so so so so so}", "live",
                     NUMBER(breakdown->live - breakdown->spilled), "rounding",
                     NUMBER(idle[UF_IDLE_ROUNDING]), "pinned", NUMBER(idle[UF_IDLE_PINNED]),
                     "cached", NUMBER(idle[UF_IDLE_CACHED]), "other_stream",
                     NUMBER(idle[UF_IDLE_OTHER_STREAM]), "private_pools",
                     NUMBER(idle[UF_IDLE_PRIVATE_POOLS]), "unplaced", NUMBER(breakdown->unplaced),
                     "taken", NUMBER(breakdown->taken), "free", NUMBER(breakdown->free));
}

static json_t *roles_json(const writer *w, const uf_holder_list *roles)
{
    json_t *list = json_array();
    for (const uf_holder *h = roles->items; roles->count && h < roles->items + roles->count; h++)
        list = uf_json_append(list, json_pack("{so so so}", "role", TEXT(h->role), "bytes",
                                              NUMBER(h->bytes), "blocks", NUMBER(h->blocks)));
    return list;
}

static json_t *holders_json(const writer *w, const uf_holder_list *sites)
{
    json_t *list = json_array();
    for (size_t i = 0; i < sites->count && i < w->top; i++) {
        const uf_holder *h = &sites->items[i];
        list = uf_json_append(
            list, json_pack("{so so so so so}", "site", site_json(w, h->site), "function",
                            TEXT(w->origins->sites.items[h->site].function), "role", TEXT(h->role),
                            "bytes", NUMBER(h->bytes), "blocks", NUMBER(h->blocks)));
    }
    return list;
}

static json_t *modules_json(const writer *w, const uf_holder_list *modules)
{
    json_t *list = json_array();
    for (size_t i = 0; i < modules->count && i < w->top; i++) {
        const uf_holder *h = &modules->items[i];
        list = uf_json_append(list, json_pack("{so so so so}", "module", site_json(w, h->site),
                                              "role", TEXT(h->role), "bytes", NUMBER(h->bytes),
                                              "blocks", NUMBER(h->blocks)));
    }
    return list;
}

static json_t *opened_json(const writer *w, const uf_holders *holders)
{
    return holders->opened ? json_pack("{so so}", "site", site_json(w, holders->opened), "holders",
                                       holders_json(w, &holders->beneath))
                           : json_null();
}

static json_t *gaps_json(const writer *w, const uf_layout *layout)
{
    if (!layout->known)
        return json_null();
    json_t *pins = json_array();
    for (size_t i = 0; i < layout->pins.count && i < w->top; i++) {
        const uf_pin *pin = &layout->pins.items[i];
        pins = uf_json_append(pins, json_pack("{so so so so}", "site", site_json(w, pin->site),
                                              "gap_bytes", NUMBER(pin->gap_bytes), "bytes",
                                              NUMBER(pin->bytes), "blocks", NUMBER(pin->blocks)));
    }
    const uf_blocker *b = &layout->blocker;
    json_t *blocker =
        b->blocks == 0
            ? json_null()
            : json_pack("{so so so so}", "site",
                        site_json(w, uf_site_of(w->origins, b->largest.origin)), "bytes",
                        NUMBER(b->bytes), "blocks", NUMBER(b->blocks), "room", NUMBER(b->room));
    return json_pack("{so so so so so}", "count", NUMBER(layout->gaps), "bytes",
                     NUMBER(layout->gap_bytes), "largest", NUMBER(layout->largest_gap), "pins",
                     pins, "blocker", blocker);
}

static json_t *memory_json(const writer *w, const uf_breakdown *breakdown)
{
    return json_pack("{so so so so so so so so so so so so so so}", "step",
                     number_unless_zero(breakdown->step), "time_ns",
                     number_unless_zero(breakdown->time_ns), "live", NUMBER(breakdown->live),
                     "spilled", NUMBER(breakdown->spilled), "reserved", NUMBER(breakdown->reserved),
                     "capacity", NUMBER(breakdown->capacity), "total", NUMBER(breakdown->total),
                     "outside", NUMBER(breakdown->outside), "breakdown", breakdown_json(breakdown),
                     "roles", roles_json(w, &breakdown->holders.roles), "holders",
                     holders_json(w, &breakdown->holders.sites), "modules",
                     modules_json(w, &breakdown->holders.modules), "opened",
                     opened_json(w, &breakdown->holders), "gaps", gaps_json(w, &breakdown->layout));
}

static json_t *leaks_json(const writer *w, const uf_leak_list *leaks)
{
    json_t *list = json_array();
    for (size_t i = 0; i < leaks->count; i++) {
        const uf_leak *leak = &leaks->items[i];
        list =
            uf_json_append(list, json_pack("{so so so so}", "site", site_json(w, leak->site),
                                           "bytes_per_step", NUMBER(leak->bytes_per_step), "bytes",
                                           NUMBER(leak->bytes), "steps", NUMBER(leak->steps)));
    }
    return list;
}

static json_t *stack_json(const writer *w, uint32_t id)
{
    uf_stack stack = uf_history_stack(w->origins->history, id);
    json_t *list = json_array();
    for (size_t i = 0; i < stack.depth; i++) {
        const uf_frame *frame = &stack.frames[i];
        list = uf_json_append(list, json_pack("{so so so}", "function", TEXT(frame->function),
                                              "file", TEXT(frame->file), "line",
                                              number_unless_zero(frame->line)));
    }
    return list;
}

static json_t *fixes_json(const writer *w, const uf_failure *f, bool helping)
{
    json_t *list = json_array();
    for (size_t i = 0; i < f->fixes.count; i++) {
        const uf_fix *fix = &f->fixes.items[i];
        if (fix->helps == helping)
            list = uf_json_append(
                list, json_pack("{so so so sb so}", "change", TEXT(fix->change), "code",
                                *fix->code ? uf_json_string(fix->code) : json_null(), "peak_live",
                                NUMBER(fix->peak_live), "exact", fix->exact,
                                helping ? "cost" : "reason", TEXT(fix->remark)));
    }
    return list;
}

static json_t *cause_json(const writer *w, const uf_evidence *e, const char *sentence)
{
    const uf_cause *cause = &e->cause;
    if (cause->kind == UF_CAUSE_NONE)
        return json_null();
    /* The module that ran out says nothing of memory that was made elsewhere. */
    bool is_elsewhere = cause->holding.bytes && cause->kind != UF_CAUSE_KV_CACHE;
    return json_pack("{ss so so so so so}", "kind", uf_cause_name(cause->kind), "bytes",
                     NUMBER(cause->bytes), "site",
                     cause->site ? site_json(w, cause->site) : json_null(), "module",
                     TEXT(is_elsewhere ? "" : e->program.module), "held_by",
                     TEXT(cause->holding.held_by), "summary", TEXT(sentence));
}

static json_t *holdings_json(const writer *w, const uf_holdings *holdings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < holdings->count; i++) {
        const uf_holding *h = &holdings->items[i];
        list = uf_json_append(
            list,
            json_pack("{so so ss so so so so}", "held_by", TEXT(h->held_by), "function",
                      TEXT(h->function), "kind", uf_held_names[h->kind], "bytes", NUMBER(h->bytes),
                      "tensors", NUMBER(h->tensors), "shape", TEXT(h->shape), "site",
                      site_json(w, w->origins->stacks.items[h->stack].site)));
    }
    return list;
}

static json_t *verdict_json(const writer *w, const uf_failure *f)
{
    static const char *const kinds[] = {[UF_NEED_AT_LEAST] = "lower_bound",
                                        [UF_NEED_ESTIMATED] = "estimate",
                                        [UF_NEED_EXACT] = "exact"};
    uf_wording wording = uf_wording_make(&f->evidence);
    const char *outcome = f->spilled ? "spilled" : f->fatal ? "fatal" : "caught";
    json_t *object = NULL;
    if (!wording.summary.failed && !wording.reason.failed)
        object =
            json_pack("{si ss ss so so so ss ss so}", "device", w->device->device->facts.ordinal,
                      "verdict", uf_verdict_name(f->verdict), "basis", uf_basis_name(f->basis),
                      "summary", TEXT(wording.summary.bytes), "reason", TEXT(wording.reason.bytes),
                      "needed", NUMBER(f->evidence.need), "needed_is", kinds[f->evidence.need_kind],
                      "outcome", outcome, "peak_spilled", NUMBER(f->evidence.peak_spilled));
    object = uf_json_merge(object, json_pack("{so so so so}", "cause",
                                             cause_json(w, &f->evidence, uf_words(&wording.cause)),
                                             "phase", TEXT(f->evidence.program.phase), "module",
                                             TEXT(f->evidence.program.module), "variables",
                                             holdings_json(w, &f->holdings)));
    uf_wording_destroy(&wording);
    return object;
}

static json_t *failure_json(const writer *w, const uf_failure *f)
{
    const uf_live_block *request = &f->request;
    json_t *asked =
        json_pack("{so so so so so so}", "request", NUMBER(uf_min(request->size, INT64_MAX)),
                  "site", site_json(w, uf_site_of(w->origins, request->origin)), "role",
                  TEXT(uf_role_text(w->origins, request)), "scope",
                  TEXT(uf_history_label(w->origins->history, request->origin.scope)), "shape",
                  TEXT(f->shape), "stack", stack_json(w, f->examined ? request->origin.stack : 0));
    json_t *advice = json_pack("{so so so}", "leaks", leaks_json(w, &f->leaks), "fixes",
                               fixes_json(w, f, true), "will_not_help", fixes_json(w, f, false));
    return uf_json_merge(
        uf_json_merge(uf_json_merge(verdict_json(w, f), asked), memory_json(w, &f->breakdown)),
        advice);
}

static json_t *trials_json(const uf_trial_list *trials)
{
    json_t *list = json_array();
    for (size_t i = 0; i < trials->count; i++) {
        const uf_trial *t = &trials->items[i];
        list = uf_json_append(list,
                              json_pack("{ss so so sb so so}", "policy", uf_policy_names[t->policy],
                                        "max_split_size", NUMBER(t->max_split_size), "capacity",
                                        NUMBER(t->capacity), "fits", t->result.fits,
                                        "peak_reserved", NUMBER(t->result.stats.peak_reserved),
                                        "smallest_device", NUMBER(t->smallest_device)));
    }
    return list;
}

static json_t *totals_json(const writer *w)
{
    const uf_device_findings *d = w->device;
    return json_pack("{si so so so so so}", "device", d->device->facts.ordinal, "peak_live",
                     NUMBER(d->summary.peak_live), "peak_reserved",
                     NUMBER(d->summary.peak_reserved), "peak_spilled",
                     NUMBER(d->summary.peak_spilled), "leaks", leaks_json(w, &d->leaks),
                     "steps_until_full", NUMBER(d->steps_left));
}

static json_t *omissions_json(const writer *w)
{
    json_t *list = json_array();
    const uf_history *history = w->origins->history;
    for (size_t i = 0; i < history->omissions.count; i++) {
        const uf_omission *omission = &history->omissions.items[i];
        uf_step_span steps = uf_omission_steps(omission, &w->device->summary);
        list = uf_json_append(list,
                              json_pack("{so so so so}", "first_step",
                                        NUMBER(steps.first ? steps.first : UF_UNKNOWN), "last_step",
                                        NUMBER(steps.last ? steps.last : UF_UNKNOWN), "events",
                                        NUMBER(omission->events), "ooms", NUMBER(omission->ooms)));
    }
    return list;
}

static json_t *device_json(const writer *w)
{
    const uf_device_findings *d = w->device;
    json_t *ooms = json_array();
    for (size_t i = 0; i < d->failures.count; i++)
        ooms = uf_json_append(ooms, failure_json(w, &d->failures.items[i]));
    return uf_json_merge(
        totals_json(w),
        json_pack("{so so sb sb so so so so}", "steps", NUMBER(uf_summary_steps(&d->summary)),
                  "omissions", omissions_json(w), "steps_inferred", d->summary.steps_inferred,
                  "truncated", d->device->truncated, "ooms", ooms, "spill",
                  d->spill.spilled ? failure_json(w, &d->spill) : json_null(), "replays",
                  trials_json(&d->trials), "at", memory_json(w, uf_breakdown_of(d))));
}

static writer writer_for(const uf_findings *findings, size_t device,
                         const uf_report_options *options)
{
    return (writer){&findings->origins, &findings->devices.items[device], options->flags,
                    options->top ? options->top : DEFAULT_TOP};
}

json_t *uf_json_history(const uf_findings *findings, const uf_report_options *options)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < findings->devices.count; i++) {
        writer w = writer_for(findings, i, options);
        devices = uf_json_append(devices, device_json(&w));
    }
    const uf_history *history = findings->origins.history;
    return json_pack("{so sb sb so}", "command", uf_json_text(history->command, options->flags),
                     "cut_short", history->cut_short, "running", history->running, "devices",
                     devices);
}

json_t *uf_json_moment(const uf_findings *findings, size_t device, const uf_report_options *options)
{
    writer w = writer_for(findings, device, options);
    if (w.device->focus)
        return failure_json(&w, w.device->focus);
    return uf_json_merge(uf_json_merge(json_pack("{sn}", "verdict"), totals_json(&w)),
                         memory_json(&w, &w.device->breakdown));
}
