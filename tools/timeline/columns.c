#include "tools/timeline/columns.h"

#include "alloc/base/saturating.h"
#include "alloc/report/render/omissions.h"
#include "tools/timeline/chart.h"

#include <string.h>

const uf_role columns_roles[UF_ROLE_COUNT] = {
    UF_ROLE_OTHER,    UF_ROLE_PARAMETERS,  UF_ROLE_OPTIMIZER, UF_ROLE_GRADIENTS,
    UF_ROLE_KV_CACHE, UF_ROLE_ACTIVATIONS, UF_ROLE_BACKWARD,  UF_ROLE_WORKSPACE};

static uf_status add_columns(columns_panel *panel, const chart *c)
{
    const timeline_curve *p = &c->curve;
    for (const curve_stretch *s = c->cut.items; s < c->cut.items + c->cut.count; s++) {
        timeline_column column = {.first = s->first, .last = s->last};
        for (uint64_t i = (s->first - p->first) / p->bucket_width;
             i <= (s->last - p->first) / p->bucket_width; i++) {
            column.reserved = uf_max(column.reserved, p->buckets.items[i].reserved);
            panel->top = uf_max(panel->top, uf_max(column.reserved, p->buckets.items[i].most));
        }
        UF_TRY(uf_array_push(&panel->columns, column));
    }
    return UF_OK;
}

/* Each block is added where it appears and taken off where it goes; then the columns are summed. */
static void stack_roles(timeline_columns *s, columns_panel *panel, const chart *c)
{
    timeline_column *columns = panel->columns.items;
    for (size_t i = 0; i < c->blocks.count; i++) {
        const chart_rectangle *at = &c->blocks.items[i].at;
        uint32_t role = chart_kind_of(c, c->blocks.items[i].kind)->role;
        uint64_t spilled = c->blocks.items[i].spilled ? at->size : 0;
        size_t begin = curve_stretch_from(&c->cut, at->born),
               end = curve_stretch_from(&c->cut, at->freed);
        columns[begin].by_role[role] += at->size;
        columns[begin].spilled += spilled;
        if (end < panel->columns.count) {
            columns[end].by_role[role] -= at->size;
            columns[end].spilled -= spilled;
        }
        s->has_role[role] = true;
        s->has_spill |= spilled != 0;
    }
    for (size_t i = 1; i < panel->columns.count; i++) {
        for (size_t role = 0; role < UF_ROLE_COUNT; role++)
            columns[i].by_role[role] += columns[i - 1].by_role[role];
        columns[i].spilled += columns[i - 1].spilled;
    }
}

/* Takes the chart's profile. */
static uf_status add_panel(timeline_columns *s, const timeline *t, const timeline_run *run,
                           size_t device, chart *c)
{
    const uf_device_findings *found = &run->findings.devices.items[device];
    UF_TRY(uf_array_push(&s->panels,
                         (columns_panel){.device = device,
                                         .capacity = timeline_capacity(found),
                                         .first = c->curve.first,
                                         .last = c->curve.last,
                                         .top = 1,
                                         .device_name = uf_brief_device(
                                             &t->runs[0].history->devices.items[device].facts),
                                         .title = timeline_title(run, device),
                                         .caveat = run->caveat ? run->caveat : ""}));
    columns_panel *panel = &s->panels.items[s->panels.count - 1];
    UF_TRY(add_columns(panel, c));
    stack_roles(s, panel, c);
    /* A far larger card would flatten the rest. */
    if (panel->capacity / 2 <= panel->top)
        panel->top = uf_max(panel->top, panel->capacity);
    panel->curve = c->curve;
    c->curve = (timeline_curve){.buckets.items = c->curve.buckets.items};
    memset(&panel->curve.buckets, 0, sizeof panel->curve.buckets);
    if (timeline_omission(run, device)) {
        uf_text omitted = {0};
        uf_omissions_say(&omitted, run->history, &found->summary);
        UF_TRY(uf_text_finish(&omitted, &panel->omitted));
        s->has_omission = true;
    }
    uf_text headline = {0};
    timeline_headline(run, device, &headline);
    return uf_text_finish(&headline, &panel->headline);
}

static uf_status add_panels(timeline_columns *s, const timeline *t, size_t only, chart_list *by_run)
{
    for (size_t device = 0; device < by_run[0].count; device++) {
        size_t first = s->panels.count;
        for (size_t i = 0; i < t->count && (only == device || only == COLUMNS_EVERY_DEVICE); i++)
            if (device < by_run[i].count && t->runs[i].windows[device].shown)
                UF_TRY(add_panel(s, t, &t->runs[i], device, &by_run[i].items[device]));
        if (s->panels.count > first)
            columns_share_scales(s->panels.items + first, s->panels.count - first);
    }
    return UF_OK;
}

uf_status columns_add(timeline_columns *s, const timeline *t, size_t device, size_t columns)
{
    chart_budget budget = {.stretches = columns, .rectangles = INT64_MAX};
    chart_list by_run[UF_COUNT(t->runs)] = {0};
    uf_status status = UF_OK;
    for (size_t i = 0; status == UF_OK && i < t->count; i++)
        status = charts_make(&t->runs[i], &budget, &by_run[i]);
    if (status == UF_OK)
        status = add_panels(s, t, device, by_run);
    for (size_t i = 0; i < UF_COUNT(by_run); i++)
        charts_destroy(&by_run[i]);
    return status;
}

void columns_share_scales(columns_panel *panels, size_t count)
{
    uint64_t top = 1, first = UF_UNKNOWN, last = 0;
    for (size_t i = 0; i < count; i++) {
        top = uf_max(top, panels[i].top);
        first = uf_min(first, panels[i].first);
        last = uf_max(last, panels[i].last);
    }
    for (size_t i = 0; i < count; i++) {
        panels[i].top = top;
        panels[i].first = first;
        panels[i].last = last;
    }
}

void columns_destroy(timeline_columns *s)
{
    for (size_t i = 0; i < s->panels.count; i++) {
        curve_destroy(&s->panels.items[i].curve);
        free(s->panels.items[i].columns.items);
        free(s->panels.items[i].headline);
        free(s->panels.items[i].omitted);
    }
    free(s->panels.items);
    *s = (timeline_columns){0};
}
