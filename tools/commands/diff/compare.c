/* What grew and shrank between two moments. Sites are matched by their short names, so that runs
 * from different folders or machines compare. */
#include "tools/commands/diff/compare.h"
#include "alloc/base/format/document.h"
#include "alloc/base/saturating.h"
#include "alloc/report/render/json.h"
#include "alloc/report/render/short_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { BEFORE, AFTER, SIDES, DEFAULT_TOP = 12 };

typedef struct {
    uf_brief key;     /* "" in a role's row */
    const char *site; /* in full */
    const char *role;
    uint64_t bytes[SIDES], blocks[SIDES];
} change;

typedef UF_ARRAY(change) change_list;

/* One device. A side that lacks it has an empty breakdown. */
typedef struct {
    const uf_device_facts *device;
    const uf_breakdown *breakdowns[SIDES];
    change_list roles, sites, modules;
    bool shows_modules;
} comparison;

static int by_name(const void *a, const void *b)
{
    const change *x = a, *y = b;
    int order = strcmp(x->key.text, y->key.text);
    return order ? order : strcmp(x->role, y->role);
}

static int largest_first(const void *a, const void *b)
{
    const change *x = a, *y = b;
    int order = uf_order(uf_distance(y->bytes[AFTER], y->bytes[BEFORE]),
                         uf_distance(x->bytes[AFTER], x->bytes[BEFORE]));
    return order ? order : by_name(a, b);
}

/* `origins` is NULL for roles. */
static uf_status add_side(change_list *list, int side, const uf_holder_list *holders,
                          const uf_origins *origins)
{
    for (size_t i = 0; i < holders->count; i++) {
        const uf_holder *holder = &holders->items[i];
        change row = {.role = holder->role};
        if (origins) {
            row.key = uf_brief_site(&origins->sites.items[holder->site]);
            row.site = origins->sites.items[holder->site].name;
        }
        row.bytes[side] = holder->bytes;
        row.blocks[side] = holder->blocks;
        UF_TRY(uf_array_push(list, row));
    }
    return UF_OK;
}

/* Joins rows of one name, and keeps those that changed. */
static void settle(change_list *list)
{
    uf_array_sort(list, by_name);
    size_t kept = 0;
    for (size_t i = 0; i < list->count;) {
        change row = list->items[i++];
        for (; i < list->count && by_name(&row, &list->items[i]) == 0; i++)
            for (int side = 0; side < SIDES; side++) {
                row.bytes[side] += list->items[i].bytes[side];
                row.blocks[side] += list->items[i].blocks[side];
            }
        if (row.bytes[BEFORE] != row.bytes[AFTER] || row.blocks[BEFORE] != row.blocks[AFTER])
            list->items[kept++] = row;
    }
    list->count = kept;
    uf_array_sort(list, largest_first);
}

static uf_status compare(const uf_findings *findings, const uf_device_findings *const *devices,
                         comparison *c)
{
    static const uf_breakdown nothing;
    for (int side = 0; side < SIDES; side++) {
        c->device = devices[side] ? &devices[side]->device->facts : c->device;
        c->breakdowns[side] = devices[side] ? uf_breakdown_of(devices[side]) : &nothing;
        const uf_holders *holders = &c->breakdowns[side]->holders;
        UF_TRY(add_side(&c->roles, side, &holders->roles, NULL));
        UF_TRY(add_side(&c->sites, side, &holders->sites, &findings[side].origins));
        UF_TRY(add_side(&c->modules, side, &holders->modules, &findings[side].origins));
    }
    /* Against a snapshot, which has none, every module would seem to have grown from nothing. */
    for (int side = 0; side < SIDES; side++)
        if (!findings[side].origins.has_modules)
            c->modules.count = 0;
    c->shows_modules = uf_modules_are_worth_showing(&findings[AFTER].origins);
    settle(&c->roles);
    settle(&c->sites);
    settle(&c->modules);
    return UF_OK;
}

static json_t *changes_json(const change_list *list, const char *key, size_t top, unsigned flags)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < list->count && i < top; i++) {
        const change *c = &list->items[i];
        rows = uf_json_append(
            rows,
            json_pack("{so* so so so sI sI}", key, c->site ? uf_json_text(c->site, flags) : NULL,
                      "role", uf_json_text(c->role, flags), "before",
                      uf_json_number(c->bytes[BEFORE]), "after", uf_json_number(c->bytes[AFTER]),
                      "change", (json_int_t)(c->bytes[AFTER] - c->bytes[BEFORE]), "blocks_change",
                      (json_int_t)(c->blocks[AFTER] - c->blocks[BEFORE])));
    }
    return rows;
}

static json_t *side_json(const uf_breakdown *breakdown)
{
    return json_pack(
        "{so so so}", "step", uf_json_number(breakdown->step ? breakdown->step : UF_UNKNOWN),
        "live", uf_json_number(breakdown->live), "reserved", uf_json_number(breakdown->reserved));
}

static json_t *comparison_json(const comparison *c, const uf_report_options *options)
{
    size_t top = options->top ? options->top : SIZE_MAX;
    return json_pack("{si so so so so so}", "device", c->device->ordinal, "before",
                     side_json(c->breakdowns[BEFORE]), "after", side_json(c->breakdowns[AFTER]),
                     "roles", changes_json(&c->roles, "site", SIZE_MAX, options->flags), "sites",
                     changes_json(&c->sites, "site", top, options->flags), "modules",
                     changes_json(&c->modules, "module", top, options->flags));
}

static void add_figures(uf_document *doc, uint64_t before, uint64_t after)
{
    uf_document_cells(doc, UF_SIZE(before), UF_SIZE(after));
    uf_document_cell(doc, "%s%s",
                     after > before   ? "+"
                     : after < before ? "-"
                                      : "",
                     UF_SIZE(uf_distance(before, after)));
}

static void list_sites(uf_document *doc, const char *title, const change_list *sites, bool grown,
                       size_t top)
{
    size_t shown = 0, left_out = 0;
    uint64_t rest[SIDES] = {0};
    uf_document_table(doc, "clrrrr");
    uf_document_cells(doc, title, "role", "before", "after", "change", "blocks");
    for (size_t i = 0; i < sites->count; i++) {
        const change *c = &sites->items[i];
        if ((c->bytes[AFTER] >= c->bytes[BEFORE]) != grown)
            continue;
        if (shown++ >= top) {
            left_out++;
            rest[BEFORE] += c->bytes[BEFORE];
            rest[AFTER] += c->bytes[AFTER];
            continue;
        }
        uf_document_cells(doc, c->key.text, uf_brief_function(c->role).text);
        add_figures(doc, c->bytes[BEFORE], c->bytes[AFTER]);
        uf_document_cell(doc, "%+" PRId64, (int64_t)(c->blocks[AFTER] - c->blocks[BEFORE]));
    }
    if (left_out) {
        uf_document_cell(doc, "%s more", UF_NUMBER(left_out));
        uf_document_cells(doc, "");
        add_figures(doc, rest[BEFORE], rest[AFTER]);
        uf_document_cells(doc, "");
    }
    uf_document_table_end(doc);
}

static void write_comparison(uf_document *doc, const comparison *c, size_t top)
{
    const uf_breakdown *before = c->breakdowns[BEFORE], *after = c->breakdowns[AFTER];
    char steps[64] = "";
    if (before->step && after->step)
        snprintf(steps, sizeof steps, ", from step %" PRIu64 " to step %" PRIu64, before->step,
                 after->step);
    uf_document_title(doc, "unfrag: what changed on %s%s", uf_brief_device(c->device).text, steps);
    uf_document_table(doc, "lrrr");
    uf_document_cells(doc, "Memory", "before", "after", "change");
    for (size_t i = 0; i < c->roles.count && i < top; i++) {
        uf_document_cells(doc, uf_brief_function(c->roles.items[i].role).text);
        add_figures(doc, c->roles.items[i].bytes[BEFORE], c->roles.items[i].bytes[AFTER]);
    }
    uf_document_cells(doc, "all live");
    add_figures(doc, before->live, after->live);
    if (before->reserved != UF_UNKNOWN && after->reserved != UF_UNKNOWN) {
        uf_document_cells(doc, "reserved");
        add_figures(doc, before->reserved, after->reserved);
    }
    uf_document_table_end(doc);
    list_sites(doc, "Grew", &c->sites, true, top);
    list_sites(doc, "Shrank", &c->sites, false, top);
    if (c->shows_modules) {
        list_sites(doc, "Modules that grew", &c->modules, true, top);
        list_sites(doc, "Modules that shrank", &c->modules, false, top);
    }
    if (c->sites.count == 0 && c->modules.count == 0)
        uf_document_field(doc, "Same", "Every site holds as much as before.");
}

static const uf_device_findings *find_device(const uf_findings *findings, int ordinal)
{
    for (size_t i = 0; i < findings->devices.count; i++)
        if (findings->devices.items[i].device->facts.ordinal == ordinal)
            return &findings->devices.items[i];
    return NULL;
}

/* Pairs the device with this index, counting through both sides, or gives false if it has been. */
static bool pair_devices(const uf_findings *findings, size_t index, const uf_device_findings **pair)
{
    size_t counts[SIDES] = {findings[BEFORE].devices.count, findings[AFTER].devices.count};
    int side = index < counts[BEFORE] ? BEFORE : AFTER;
    pair[side] = &findings[side].devices.items[side == BEFORE ? index : index - counts[BEFORE]];
    /* Two runs on one GPU each are compared, whichever GPUs those were. */
    pair[!side] = counts[BEFORE] == 1 && counts[AFTER] == 1
                      ? findings[!side].devices.items
                      : find_device(&findings[!side], pair[side]->device->facts.ordinal);
    return side == BEFORE || !pair[BEFORE];
}

static uf_status write_diff(const uf_findings *findings, const uf_report_options *options,
                            uf_document *doc, json_t **devices)
{
    uf_status status = UF_OK;
    size_t count = findings[BEFORE].devices.count + findings[AFTER].devices.count;
    for (size_t i = 0; status == UF_OK && i < count; i++) {
        const uf_device_findings *pair[SIDES];
        if (!pair_devices(findings, i, pair))
            continue;
        comparison c = {0};
        status = compare(findings, pair, &c);
        if (status == UF_OK && devices)
            *devices = uf_json_append(*devices, comparison_json(&c, options));
        else if (status == UF_OK)
            write_comparison(doc, &c, options->top ? options->top : DEFAULT_TOP);
        free(c.roles.items);
        free(c.sites.items);
        free(c.modules.items);
    }
    return status;
}

uf_status diff_compare(const uf_history *before, uf_moment before_at, const uf_history *after,
                       uf_moment after_at, const uf_report_options *options, char **out)
{
    uf_findings findings[SIDES] = {0};
    uf_status status = uf_findings_make(before, &(uf_report_options){.at = before_at},
                                        UF_FIND_BREAKDOWNS, &findings[BEFORE]);
    if (status == UF_OK)
        status = uf_findings_make(after, &(uf_report_options){.at = after_at}, UF_FIND_BREAKDOWNS,
                                  &findings[AFTER]);
    bool as_json = options->flags & UF_REPORT_JSON;
    json_t *devices = as_json ? json_array() : NULL;
    uf_document doc = {.flags = options->flags};
    if (status == UF_OK)
        status = write_diff(findings, options, &doc, as_json ? &devices : NULL);
    uf_findings_destroy(&findings[BEFORE]);
    uf_findings_destroy(&findings[AFTER]);

    char *text = NULL;
    uf_status finished = as_json ? uf_json_finish(json_pack("{so}", "devices", devices), &text)
                                 : uf_document_finish(&doc, &text);
    if (status == UF_OK && finished == UF_OK)
        *out = text;
    else
        free(text);
    return status == UF_OK ? finished : status;
}
