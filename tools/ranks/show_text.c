#include "alloc/base/saturating.h"
#include "tools/ranks/rank_names.h"
#include "tools/ranks/show.h"

#include <inttypes.h>

enum { DEFAULT_RANKS = 16, DEFAULT_TOP = 5 };

void ranks_show_remarks(uf_document *doc, const ranks_remarks *words)
{
    uf_document_title(doc, "unfrag: %s", words->title.bytes);
    uf_document_headline(doc, "RANKS", "%s", words->summary.bytes);
    for (size_t i = 0; i < words->count; i++)
        uf_document_field(doc, words->items[i].label, "%s", words->items[i].text.bytes);
}

static void add_size(uf_document *doc, uint64_t bytes)
{
    uf_document_cells(doc, bytes == UF_UNKNOWN ? "" : UF_SIZE(bytes));
}

static uf_brief place_of(const ranks_folder *folder, const rank_figures *r)
{
    return folder->numbered_by_name ? rank_short_name(r->name, false)
                                    : rank_short_name(r->host, true);
}

static void add_number(uf_document *doc, const ranks_comparison *c, const rank_figures *r,
                       bool with_place)
{
    uf_document_cell(doc, "%" PRIu64 "%s%s%s", r->number, with_place ? " " : "",
                     with_place ? place_of(c->folder, r).text : "",
                     r == c->chosen && c->reason != RANKS_ALIKE ? " *" : "");
}

static bool places_differ(const ranks_folder *folder)
{
    bool differ = folder->numbered_by_name;
    for (size_t i = 1; i < folder->ranks.count; i++)
        differ |= folder->ranks.items[i].host != folder->ranks.items[0].host;
    return differ;
}

static void add_device(uf_document *doc, const rank_device *device)
{
    uf_document_cells(doc, device->is_gpu ? UF_NUMBER((uint64_t)device->ordinal) : "");
    add_size(doc, device->peak_live);
    add_size(doc, device->peak_reserved);
    add_size(doc, device->capacity);
    add_size(doc, device->peak_spilled ? device->peak_spilled : UF_UNKNOWN);
}

static void list_peaks(uf_document *doc, const ranks_comparison *c, const rank_list *shown)
{
    bool with_place = places_differ(c->folder);
    uf_document_table(doc, "lrrrrrrl");
    uf_document_cells(doc, "Rank", "GPU", "peak live", "reserved", "capacity", "spilled", "steps",
                      "");
    for (size_t i = 0; i < shown->count; i++) {
        const rank_figures *r = shown->items[i];
        add_number(doc, c, r, with_place);
        add_device(doc, rank_own_device(r));
        uf_document_cell(doc, "%s%s", r->steps_inferred ? "~" : "", UF_NUMBER(r->steps));
        uf_document_cells(doc, rank_fate_of(r).text);
        for (size_t k = 1; k < r->devices.count && k < DEFAULT_RANKS; k++) {
            uf_document_cells(doc, "");
            add_device(doc, &r->devices.items[k]);
            uf_document_cells(doc, "", "");
        }
    }
    uf_document_table_end(doc);
}

static void say_rest(uf_document *doc, const ranks_comparison *c, const rank_list *shown)
{
    uint64_t lowest = UF_UNKNOWN, highest = 0;
    size_t next = 0, count = c->folder->ranks.count;
    for (const rank_figures *r = c->folder->ranks.items; r < c->folder->ranks.items + count; r++) {
        if (next < shown->count && shown->items[next] == r) {
            next++;
            continue;
        }
        lowest = uf_min(lowest, rank_own_device(r)->peak_live);
        highest = uf_max(highest, rank_own_device(r)->peak_live);
    }
    if (shown->count < count)
        uf_document_field(doc, "Others", "%s more, peaking at %s%s%s; --top %zu lists all.",
                          UF_NUMBER(count - shown->count), UF_SIZE(lowest),
                          lowest < highest ? " to " : "", lowest < highest ? UF_SIZE(highest) : "",
                          count);
}

static void list_roles(uf_document *doc, const ranks_comparison *c, const rank_list *shown)
{
    /* From parameters on, so that "other" comes last. */
    uf_document_table(doc, "lrrrrrrrr");
    uf_document_cells(doc, "At its peak");
    for (size_t k = 1; k <= UF_ROLE_COUNT; k++)
        uf_document_cells(doc, uf_role_name((uf_role)(k % UF_ROLE_COUNT)));
    bool has_roles = false;
    for (size_t i = 0; i < shown->count; i++) {
        const rank_device *own = rank_own_device(shown->items[i]);
        has_roles |= own->by_role[UF_ROLE_OTHER] != own->peak_live;
    }
    for (size_t i = 0; has_roles && i < shown->count; i++) {
        const uint64_t *bytes = rank_own_device(shown->items[i])->by_role;
        add_number(doc, c, shown->items[i], false);
        for (size_t k = 1; k <= UF_ROLE_COUNT; k++)
            add_size(doc, bytes[k % UF_ROLE_COUNT] ? bytes[k % UF_ROLE_COUNT] : UF_UNKNOWN);
    }
    uf_document_table_end(doc);
}

static void list_excess(uf_document *doc, const ranks_comparison *c, size_t top)
{
    uint64_t noticeable = rank_own_device(c->fuller)->peak_live / 1000;
    uf_document_table(doc, "clrrr");
    uf_document_cell(doc, "More on rank %" PRIu64, c->fuller->number);
    uf_document_cells(doc, "role", "there");
    uf_document_cell(doc, "rank %" PRIu64 " at most",
                     (c->fuller == c->peer ? c->chosen : c->peer)->number);
    uf_document_cells(doc, "extra");
    for (size_t i = 0; i < c->excess.sites.count && i < top; i++) {
        const rank_diff_row *row = &c->excess.sites.items[i];
        if (row->bytes - row->most_elsewhere > noticeable)
            uf_document_cells(doc, uf_brief_site(&(uf_site){row->name, ""}).text,
                              uf_brief_function(row->role).text, UF_SIZE(row->bytes),
                              UF_SIZE(row->most_elsewhere),
                              UF_SIZE(row->bytes - row->most_elsewhere));
    }
    uf_document_table_end(doc);
}

static void list_left_out(uf_document *doc, const ranks_folder *folder, size_t top)
{
    size_t count = folder->left_out.count;
    uf_document_break(doc);
    for (size_t i = 0; i < count && i < top; i++)
        uf_document_field(doc, i ? "" : "Left out", "%s: %s", folder->left_out.items[i].name,
                          folder->left_out.items[i].reason);
    if (count > top)
        uf_document_field(doc, "", "and %s more", UF_NUMBER(count - top));
}

void ranks_show_tables(uf_document *doc, const ranks_comparison *c, size_t top)
{
    rank_list shown = {0};
    doc->text.failed |= ranks_pick(c, top ? top : DEFAULT_RANKS, &shown) != UF_OK;
    ranks_sort_by_number(shown.items, shown.count);
    list_peaks(doc, c, &shown);
    say_rest(doc, c, &shown);
    list_roles(doc, c, &shown);
    if (c->fuller)
        list_excess(doc, c, top ? top : DEFAULT_TOP);
    list_left_out(doc, c->folder, top ? top : DEFAULT_TOP);
    free((void *)shown.items);
}
