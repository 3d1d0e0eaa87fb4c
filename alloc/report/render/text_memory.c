#include "alloc/report/render/text.h"

#include "alloc/base/saturating.h"
#include "alloc/report/render/short_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uf_brief site_text(const uf_report_writer *p, uint32_t site)
{
    return uf_brief_site(&p->origins->sites.items[site]);
}

static uf_brief function_text(const uf_report_writer *p, uint32_t site)
{
    return uf_brief_function(p->origins->sites.items[site].function);
}

/* The table of memory, whose rows sum to its last. */
typedef struct {
    const uf_report_writer *writer;
    uint64_t whole;
    bool has_peak; /* a column for the job's peak */
} ledger;

static void add_row(const ledger *l, const char *what, uint64_t now, uint64_t peak,
                    const char *note)
{
    uf_document *doc = l->writer->doc;
    if (now == 0 && peak == 0)
        return;
    uf_document_cells(doc, what, UF_SIZE(now), uf_brief_share(now, l->whole).text,
                      peak ? UF_SIZE(peak) : "", note);
}

static void add_live_rows(const ledger *l)
{
    const uf_report_writer *p = l->writer;
    const uf_holder_list *roles = &p->breakdown->holders.roles;
    uint64_t at_peak[UF_ROLE_COUNT] = {0}, shown = 0;
    if (l->has_peak)
        memcpy(at_peak, p->failure->evidence.by_role, sizeof at_peak);
    for (size_t i = 0; i < roles->count && i < UF_ROLE_COUNT + p->top; i++) {
        const uf_holder *holder = &roles->items[i];
        uf_role role = uf_role_named(holder->role);
        bool own_tag = strcmp(holder->role, uf_role_name(role)) != 0;
        bool only = roles->count == 1 && role == UF_ROLE_OTHER && !own_tag;
        add_row(l, only ? "live" : uf_brief_function(holder->role).text, holder->bytes,
                own_tag ? 0 : at_peak[role],
                p->origins->sites.count > 1 ? site_text(p, holder->site).text : "");
        at_peak[role] = own_tag ? at_peak[role] : 0;
        shown += holder->bytes;
    }
    add_row(l, "further tags", p->breakdown->live - shown, 0, "");
    for (uf_role role = 0; role < UF_ROLE_COUNT; role++)
        add_row(l, uf_role_name(role), 0, at_peak[role], "");
}

static void add_idle_rows(const ledger *l)
{
    const uf_breakdown *breakdown = l->writer->breakdown;
    const uint64_t *idle = breakdown->layout.idle;
    const char *top_pin = "";
    uf_brief pin;
    if (breakdown->layout.pins.count && breakdown->layout.pins.items[0].site) {
        pin = site_text(l->writer, breakdown->layout.pins.items[0].site);
        top_pin = pin.text;
    }
    add_row(l, "rounding", idle[UF_IDLE_ROUNDING], 0, "");
    add_row(l, breakdown->layout.paged ? "beside live blocks" : "gaps, pinned",
            idle[UF_IDLE_PINNED], 0, top_pin);
    add_row(l, breakdown->layout.paged ? "free pages" : "cached, releasable", idle[UF_IDLE_CACHED],
            0, "");
    add_row(l, "gaps, other streams", idle[UF_IDLE_OTHER_STREAM], 0, "");
    add_row(l, "gaps, private pools", idle[UF_IDLE_PRIVATE_POOLS], 0, "");
    add_row(l, "reserved, not live", breakdown->unplaced, 0, "");
    add_row(l, "taken by others", breakdown->taken, 0, "");
    add_row(l, "free", breakdown->free, 0, "");
}

static void say_card(const uf_report_writer *p)
{
    const uf_breakdown *breakdown = p->breakdown;
    if (breakdown->outside == UF_UNKNOWN ||
        breakdown->total < uf_breakdown_usable(breakdown) + breakdown->outside)
        return;
    uint64_t usable = uf_breakdown_usable(breakdown),
             rest = breakdown->total - usable - breakdown->outside;
    const uf_device_facts *device = &p->breakdown->device;
    bool on_host = device->kind == UF_DEVICE_HOST;
    uf_text sum = {0};
    uf_text_add(&sum, "%s = %s for this allocator + %s %s", UF_SIZE(breakdown->total),
                UF_SIZE(usable), UF_SIZE(breakdown->outside),
                on_host ? "in other use" : "CUDA context, libraries and other processes");
    if (rest)
        uf_text_add(&sum, " + %s %s", UF_SIZE(rest),
                    rest > device->headroom ? "beyond its limit" : "headroom");
    uf_document_field(p->doc, on_host ? "RAM" : "Card", "%s", sum.failed ? "" : sum.bytes);
    free(sum.bytes);
}

void uf_write_memory(const uf_report_writer *p)
{
    const uf_breakdown *breakdown = p->breakdown;
    const char *name = breakdown->capacity != UF_UNKNOWN   ? "= capacity"
                       : breakdown->reserved != UF_UNKNOWN ? "= reserved"
                                                           : "= live";
    ledger l = {p, breakdown->capacity, p->failure && p->failure->has_roles_at_peak};
    if (l.whole == UF_UNKNOWN)
        l.whole = breakdown->reserved;
    if (l.whole == UF_UNKNOWN) {
        l.whole = breakdown->live;
    } else if (breakdown->spilled) {
        l.whole = uf_plus(l.whole, breakdown->spilled);
        name = breakdown->capacity != UF_UNKNOWN ? "= capacity + spill" : "= reserved + spill";
    }
    if (l.whole == 0 || (l.whole == breakdown->live && p->origins->sites.count == 1 && !p->failure))
        return;
    uf_document_table(p->doc, "lrrrc");
    uf_document_cells(p->doc, "Memory", l.has_peak ? "now" : "size", "share",
                      p->failure && (p->failure->plan || p->failure->spilled) ? "at peak"
                                                                              : "est. peak",
                      "most from");
    add_live_rows(&l);
    add_idle_rows(&l);
    add_row(&l, name, l.whole, l.has_peak ? p->failure->evidence.need : 0, "");
    uf_document_table_end(p->doc);
    say_card(p);
    if (breakdown->awaiting_free)
        uf_document_field(p->doc, "Streams",
                          "%s of the live bytes is freed, but held until another "
                          "stream has finished with it.",
                          UF_SIZE(breakdown->awaiting_free));
}

static void list_holders(const uf_report_writer *p, const char *title, const uf_holder_list *list)
{
    uf_document_table(p->doc, "ccrrl");
    uf_document_cells(p->doc, title, "in", "live", "blocks", "role");
    uf_holder rest = {0};
    for (size_t i = 0; i < list->count; i++) {
        const uf_holder *holder = &list->items[i];
        if (i < p->top) {
            uf_document_cells(p->doc, site_text(p, holder->site).text,
                              function_text(p, holder->site).text, UF_SIZE(holder->bytes),
                              UF_NUMBER(holder->blocks), uf_brief_function(holder->role).text);
        } else {
            rest.bytes += holder->bytes;
            rest.blocks += holder->blocks;
        }
    }
    if (rest.blocks) {
        uf_document_cell(p->doc, "%s more", UF_NUMBER(list->count - p->top));
        uf_document_cells(p->doc, "", UF_SIZE(rest.bytes), UF_NUMBER(rest.blocks), "");
    }
    uf_document_table_end(p->doc);
}

void uf_write_holders(const uf_report_writer *p)
{
    const uf_holders *holders = &p->breakdown->holders;
    bool any_known = false;
    for (size_t i = 0; i < holders->sites.count; i++)
        any_known = any_known || holders->sites.items[i].site != UF_SITE_UNKNOWN;
    if (!any_known)
        return;
    list_holders(p, "Holders", &holders->sites);
    if (uf_modules_are_worth_showing(p->origins) && holders->modules.count) {
        list_holders(p, "Modules", &holders->modules);
    } else if (holders->opened) {
        char title[sizeof "Beneath " + sizeof(uf_brief)];
        snprintf(title, sizeof title, "Beneath %s", site_text(p, holders->opened).text);
        list_holders(p, title, &holders->beneath);
    }
}

static void say_gap_sizes(const uf_report_writer *p)
{
    const uf_layout *layout = &p->breakdown->layout;
    uint64_t request = p->failure ? p->failure->request.size : 0;
    uf_text line = {0};
    uf_text_add(&line, "%s in %s gap%s.", UF_SIZE(layout->gap_bytes), UF_NUMBER(layout->gaps),
                UF_PLURAL(layout->gaps));
    if (layout->paged)
        uf_text_add(&line,
                    " Free pages can be joined from anywhere; the %s that shares a page or a "
                    "handle with a live block cannot.",
                    UF_SIZE(layout->idle[UF_IDLE_PINNED]));
    else if (request > layout->largest_gap)
        uf_text_add(&line, " The largest is %s, %s too small.", UF_SIZE(layout->largest_gap),
                    UF_SIZE(request - layout->largest_gap));
    else
        uf_text_add(&line, " The largest is %s%s.", UF_SIZE(layout->largest_gap),
                    request ? ", but is kept for another stream, pool or size of block" : "");
    uf_document_field(p->doc, "Gaps", "%s", line.failed ? "" : line.bytes);
    free(line.bytes);
}

static void draw_map(const uf_report_writer *p)
{
    const uf_layout *layout = &p->breakdown->layout;
    uf_document_table(p->doc, "cr");
    uf_document_cells(p->doc, "", "");
    for (size_t i = 0; i < layout->map_rows; i++) {
        uf_document_cell(p->doc, "[%s]", layout->map[i].cells);
        uf_document_cells(p->doc, UF_SIZE(layout->map[i].size));
    }
    if (layout->map_rows) {
        uf_document_cell(p->doc, " # live   . gap   + both%s",
                         layout->blocker.blocks ? "   | the pin" : "");
        uf_document_cells(p->doc, "");
    }
    uf_document_table_end(p->doc);
}

static void say_blocker(const uf_report_writer *p)
{
    const uf_blocker *blocker = &p->breakdown->layout.blocker;
    uint32_t site = uf_site_of(p->origins, blocker->largest.origin);
    uf_text line = {0};
    uf_text_add(&line, "%s", UF_SIZE(blocker->bytes));
    if (blocker->blocks > 1)
        uf_text_add(&line, " in %s blocks, the largest", UF_NUMBER(blocker->blocks));
    uf_text_add(&line, "%s%s", site ? " from " : "", site ? site_text(p, site).text : "");
    if (blocker->largest.step)
        uf_text_add(&line, "%s made in step %" PRIu32, site || blocker->blocks == 1 ? "," : "",
                    blocker->largest.step);
    else if (!site && blocker->blocks > 1)
        uf_text_add(&line, " %s", UF_SIZE(blocker->largest.size));
    uf_document_field(p->doc, "Pin", "%s. Without %s, %s of %s %s, and this request fits.",
                      line.failed ? "" : line.bytes, blocker->blocks > 1 ? "them" : "it",
                      blocker->by_release ? "a segment" : "a gap", UF_SIZE(blocker->room),
                      blocker->by_release ? "goes back to the driver" : "opens");
    free(line.bytes);
}

static void list_pins(const uf_report_writer *p)
{
    const uf_layout *layout = &p->breakdown->layout;
    if (layout->pins.count == 1 && layout->pins.items[0].site == UF_SITE_UNKNOWN)
        return;
    uf_document_table(p->doc, "crrr");
    uf_document_cells(p->doc, "Pinned by", "gaps", "beside", "blocks");
    for (size_t i = 0; i < layout->pins.count && i < (p->top + 1) / 2; i++) {
        const uf_pin *pin = &layout->pins.items[i];
        uf_document_cells(p->doc, site_text(p, pin->site).text, UF_SIZE(pin->gap_bytes),
                          UF_SIZE(pin->bytes), UF_NUMBER(pin->blocks));
    }
    uf_document_table_end(p->doc);
}

/* Otherwise the table shows more free than was asked for, and no reason. */
static void say_why_free_was_no_use(const uf_report_writer *p)
{
    const uf_breakdown *breakdown = p->breakdown;
    if (!p->failure || p->failure->spilled || breakdown->layout.paged ||
        breakdown->capacity == UF_UNKNOWN || breakdown->free < p->failure->request.size ||
        breakdown->hidden_cap || p->failure->grounds == UF_GROUNDS_HAD_ROOM)
        return;
    uf_document_break(p->doc);
    uf_document_field(p->doc, "Free",
                      "%s is too little for a new segment, which is larger than the request.",
                      UF_SIZE(breakdown->free));
}

void uf_write_gaps(const uf_report_writer *p)
{
    const uf_layout *layout = &p->breakdown->layout;
    say_why_free_was_no_use(p);
    if (layout->gaps == 0)
        return;
    uf_document_break(p->doc);
    say_gap_sizes(p);
    draw_map(p);
    if (layout->blocker.blocks)
        say_blocker(p);
    list_pins(p);
}
