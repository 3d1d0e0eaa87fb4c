#include "tools/timeline/html_data.h"

#include "alloc/base/saturating.h"
#include "alloc/report/render/json.h"
#include "alloc/report/render/omissions.h"
#include "alloc/report/render/short_names.h"
#include "alloc/report/render/text.h"
#include "tools/timeline/chart.h"

#include <inttypes.h>

/* For the whole page. They keep it near 10 MB, and a redraw within a few frames. */
enum { WHOLE_UP_TO = 1000000, STRETCHES = 8192, RECTANGLES = 600000, DETAIL = 200000 };

/* JavaScript's numbers are exact up to here. */
#define LARGEST_EXACT (UINT64_C(1) << 52)

typedef struct {
    const timeline *timeline;
    const timeline_run *run;
    unsigned flags;
    uf_text numbers;
    uint64_t previous; /* in the open column */
    json_t *names;     /* every text that the columns refer to */
    uf_map name_of_text;
    bool failed;
} writer;

static void put_varint(writer *w, uint64_t value)
{
    char bytes[10];
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[length++] = (char)(value | 0x80);
    bytes[length++] = (char)value;
    uf_text_add_bytes(&w->numbers, bytes, length);
}

static void open_column(writer *w, size_t count)
{
    put_varint(w, count);
    w->previous = 0;
}

static void put(writer *w, uint64_t value)
{
    value = uf_min(value, LARGEST_EXACT);
    put_varint(w, value >= w->previous ? 2 * (value - w->previous) : 2 * (w->previous - value) - 1);
    w->previous = value;
}

/* `value` may use the index `i`. */
#define COLUMN(w, count, value)                                                                    \
    do {                                                                                           \
        open_column(w, count);                                                                     \
        for (size_t i = 0; i < (count); i++)                                                       \
            put(w, value);                                                                         \
    } while (0)

/* A history keeps one copy of each text, so its address identifies it. */
static uint64_t name_of(writer *w, const char *text)
{
    if (uf_map_reserve(&w->name_of_text) != UF_OK) {
        w->failed = true;
        return 0;
    }
    uf_map_slot *slot = uf_map_slot_for(&w->name_of_text, (uintptr_t)text);
    if (slot->number == 0) {
        w->failed |= json_array_append_new(w->names, uf_json_text(text, w->flags)) != 0;
        slot->number = json_array_size(w->names);
    }
    return slot->number - 1;
}

static json_t *frame_numbers(writer *w, const uf_frame *frame)
{
    return json_pack("[IIIi]", (json_int_t)name_of(w, frame->function),
                     (json_int_t)name_of(w, frame->file), (json_int_t)frame->line,
                     (int)uf_traits_of(&w->run->findings.origins, frame));
}

/* One column: for each stack its depth, the depth of its site, and its frames. Gives the frames. */
static json_t *put_stacks(writer *w)
{
    const uf_origins *origins = &w->run->findings.origins;
    size_t total = 0;
    for (uint32_t id = 0; id < origins->stacks.count; id++)
        total += 2 + uf_history_stack(w->run->history, id).depth;
    json_t *frames = json_array();
    uf_intern_table seen = {0};
    open_column(w, total);
    for (uint32_t id = 0; id < origins->stacks.count; id++) {
        uf_stack stack = uf_history_stack(w->run->history, id);
        put(w, stack.depth);
        put(w, origins->stacks.items[id].site_depth);
        for (size_t i = 0; i < stack.depth; i++) {
            const uf_frame *frame = &stack.frames[i];
            uintptr_t key[] = {(uintptr_t)frame->function, (uintptr_t)frame->file, frame->line};
            uint32_t number = 1;
            w->failed |= uf_intern(&seen, key, sizeof key, &number) != UF_OK;
            if (number > json_array_size(frames))
                frames = uf_json_append(frames, frame_numbers(w, frame));
            put(w, number - 1);
        }
    }
    uf_intern_destroy(&seen);
    return frames;
}

static json_t *sites_json(const writer *w)
{
    json_t *list = json_array();
    const uf_origins *origins = &w->run->findings.origins;
    for (size_t i = 0; i < origins->sites.count; i++) {
        const uf_site *site = &origins->sites.items[i];
        list = uf_json_append(list,
                              json_pack("{so so so}", "name", uf_json_text(site->name, w->flags),
                                        "brief", uf_json_text(uf_brief_site(site).text, w->flags),
                                        "function", uf_json_text(site->function, w->flags)));
    }
    return list;
}

static json_t *kind_json(writer *w, const chart_kind *kind)
{
    const uf_history *history = w->run->history;
    const uf_origins *origins = &w->run->findings.origins;
    const char *role = kind->origin.tag && kind->role == UF_ROLE_OTHER
                           ? uf_history_label(history, kind->origin.tag)
                           : uf_role_name(kind->role);
    return json_pack("[IIIIIo]", (json_int_t)kind->origin.stack,
                     (json_int_t)uf_site_of(origins, kind->origin),
                     (json_int_t)uf_module_of(origins, kind->origin), (json_int_t)name_of(w, role),
                     (json_int_t)name_of(w, uf_history_label(history, kind->origin.scope)),
                     json_sprintf(kind->stream < 4096 ? "%" PRIu64 : "0x%" PRIx64, kind->stream));
}

static void put_profile(writer *w, const chart *c, bool summarised)
{
    const timeline_curve *p = &c->curve;
    COLUMN(w, p->step_ends.count, p->step_ends.items[i]);
    COLUMN(w, p->step_numbers.count, p->step_numbers.items[i]);
    COLUMN(w, p->omissions.count, p->omissions.items[i]);
    COLUMN(w, p->ooms.count, p->ooms.items[i]);
    COLUMN(w, p->stitches.count, p->stitches.items[i]);
    const curve_stretch *cut = c->cut.items;
    COLUMN(w, c->cut.count, cut[i].last);
    COLUMN(w, c->cut.count, cut[i].kept == UF_UNKNOWN ? 0 : cut[i].kept + 1);
    size_t buckets = summarised ? p->buckets.count : 0;
    COLUMN(w, buckets, p->buckets.items[i].most);
    COLUMN(w, buckets, p->buckets.items[i].least);
    COLUMN(w, buckets, p->buckets.items[i].reserved);
}

/* The rectangle is the first member of each item. A life of 0 has no end. */
static void put_rectangles(writer *w, const void *items, size_t count, size_t item_size)
{
#define AT ((const chart_rectangle *)((const char *)items + i * item_size))
    COLUMN(w, count, AT->born);
    COLUMN(w, count, AT->freed == UF_UNKNOWN ? 0 : AT->freed - AT->born);
    COLUMN(w, count, AT->address);
    COLUMN(w, count, AT->size);
#undef AT
}

static void put_pieces(writer *w, const chart *c, bool sizes)
{
    open_column(w, c->pieces.count);
    for (size_t i = 0; i < c->blocks.count; i++)
        for (uint32_t k = 0; k < c->blocks.items[i].pieces; k++) {
            const chart_piece *piece = &c->pieces.items[c->blocks.items[i].first_piece + k];
            put(w, sizes ? piece->size : piece->address);
        }
}

static void put_blocks(writer *w, const chart *c)
{
    const chart_block *blocks = c->blocks.items;
    size_t count = c->blocks.count;
    put_rectangles(w, blocks, count, sizeof *blocks);
    COLUMN(w, count, blocks[i].id);
    COLUMN(w, count, blocks[i].born_ns / 1000);
    COLUMN(w, count, blocks[i].life_ns / 1000);
    COLUMN(w, count, blocks[i].padding);
    COLUMN(w, count, blocks[i].kind - 1);
    COLUMN(w, count, blocks[i].free_stack);
    COLUMN(w, count, blocks[i].spilled);
    COLUMN(w, count, blocks[i].pieces);
    put_pieces(w, c, false);
    put_pieces(w, c, true);
    put_rectangles(w, c->ranges.items, c->ranges.count, sizeof *c->ranges.items);
    COLUMN(w, c->ranges.count, c->ranges.items[i].paged);
}

json_t *html_data_text_of(uf_document *doc)
{
    char *text;
    if (uf_document_finish(doc, &text) != UF_OK)
        return NULL;
    json_t *string = json_string(text);
    free(text);
    return string;
}

static json_t *report_text(const writer *w, size_t device)
{
    uf_document doc = {.flags = w->flags};
    uf_write_device(&doc, &w->run->findings, device, 0, true);
    return html_data_text_of(&doc);
}

static json_t *omitted_json(const timeline_run *run, size_t device)
{
    uf_text text = {0};
    if (timeline_omission(run, device))
        uf_omissions_say(&text, run->history, &run->findings.devices.items[device].summary);
    json_t *string = text.failed ? NULL : json_string(text.bytes ? text.bytes : "");
    free(text.bytes);
    return string;
}

static json_t *device_json(writer *w, size_t index, const chart *c, bool summarised)
{
    const uf_device_findings *found = &w->run->findings.devices.items[index];
    const uf_device_facts *facts = &found->device->facts;
    json_t *kinds = json_array();
    for (uint32_t id = 1; id <= c->kinds.entries.count; id++)
        kinds = uf_json_append(kinds, kind_json(w, chart_kind_of(c, id)));
    put_profile(w, c, summarised);
    put_blocks(w, c);
    return json_pack(
        "{sI sb so ss so so so so so so so so so}", "index", (json_int_t)index, "placed",
        facts->placer != UF_PLACED_BY_NOBODY, "name", uf_json_text(uf_brief_device(facts).text, 0),
        "title", timeline_title(w->run, index), "capacity",
        uf_json_number(timeline_capacity(found)), "pageSize",
        uf_json_number(facts->placer == UF_PLACED_BY_STITCH ? facts->page_size : 0), "first",
        uf_json_number(c->curve.first), "peakAt", uf_json_number(c->curve.peak_at), "omitted",
        omitted_json(w->run, index), "bucketWidth", uf_json_number(c->curve.bucket_width), "kinds",
        kinds, "text", report_text(w, index), "last", uf_json_number(c->curve.last));
}

static json_t *run_json(writer *w, const chart_list *all, bool *any_summarised)
{
    const timeline_run *run = w->run;
    json_t *frames = put_stacks(w), *devices = json_array();
    for (size_t i = 0; i < all->count; i++) {
        const curve_stretches *cut = &all->items[i].cut;
        if (!run->windows[i].shown)
            continue;
        bool summarised = cut->count > 1 || cut->items[0].kept != UF_UNKNOWN;
        *any_summarised |= summarised;
        devices = uf_json_append(devices, device_json(w, i, &all->items[i], summarised));
    }
    return json_pack("{so so so so so}", "caveat", uf_json_text(run->caveat, 0), "frames", frames,
                     "sites", sites_json(w), "devices", devices, "report",
                     uf_json_history(&run->findings, &w->timeline->choice.report));
}

static uf_status add_run(writer *w, json_t *runs, bool *summarised)
{
    size_t share = w->timeline->count * uf_max(w->timeline->choice.sharers, 1);
    chart_budget budget = {timeline_has_steps(w->timeline) ? UF_UNKNOWN : WHOLE_UP_TO / share,
                           STRETCHES, RECTANGLES / share, DETAIL / share};
    chart_list all = {0};
    uf_status status = charts_make(w->run, &budget, &all);
    if (status == UF_OK)
        w->failed |= json_array_append_new(runs, run_json(w, &all, summarised)) != 0;
    charts_destroy(&all);
    return status;
}

uf_status html_data_make(const timeline *t, uf_text *out, bool *summarised)
{
    writer w = {t, .flags = t->choice.report.flags, .names = json_array()};
    json_t *runs = json_array();
    uf_status status = UF_OK;
    for (w.run = t->runs; status == UF_OK && w.run < t->runs + t->count; w.run++)
        status = add_run(&w, runs, summarised);
    json_t *all = json_pack("{so sb so so}", "name", uf_json_text(t->name, w.flags), "partial",
                            timeline_has_steps(t), "names", w.names, "runs", runs);
    char *words = all ? json_dumps(all, JSON_COMPACT) : NULL;
    json_decref(all);
    if (words) {
        uf_text_add(out, "%s%c", words, 0);
        uf_text_add_bytes(out, w.numbers.bytes ? w.numbers.bytes : "", w.numbers.length);
    }
    if (status == UF_OK && (!words || w.failed || w.numbers.failed || out->failed))
        status = uf_fail_host_memory();
    free(words);
    free(w.numbers.bytes);
    uf_map_destroy(&w.name_of_text);
    return status;
}
