#include "alloc/record/thin.h"

#include "alloc/base/error.h"
#include "alloc/base/map.h"
#include "alloc/base/ranges.h"

#include <stdlib.h>

/* A range's `stream` is here the index of the row that it comes from. */
typedef struct {
    bool has_step;
    size_t last_step;
    size_t exact_at; /* the index after the latest end of a step that stays */
    /* Since then: */
    uf_ranges reserved, views; /* what has been mapped and still is */
    UF_ARRAY(uf_range) pieces; /* of rows of mappings, which must stay; `born` is the row's index */
    UF_ARRAY(size_t) places;   /* all rows of mappings */
} device;

typedef struct {
    const uf_rows *rows;
    int64_t *fates;
    uf_rows *cut;
    uf_map blocks, marks; /* to the index of the allocation, and of the latest mark */
    device devices[UINT8_MAX + 1];
} thinner;

/* The choice within each run looks random, so that samples cannot beat against an epoch. */
static bool is_sample(uint64_t step, uint64_t stride)
{
    for (uint64_t bit = 1; bit < stride; bit *= 2) {
        uint64_t hash = ((step | (2 * bit - 1)) + bit) * UINT64_C(0x9E3779B97F4A7C15);
        hash = (hash ^ hash >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
        if (hash >> 63 != ((step & bit) != 0))
            return false;
    }
    return true;
}

/* ---- Mappings ---- */

static uf_status add_mapping(device *d, uf_ranges *mapped, const uf_event *event, size_t index)
{
    UF_TRY(uf_array_push(&d->places, index));
    return uf_ranges_add(mapped,
                         (uf_range){event->address, event->size, event->home, .born = index});
}

/* It cancels the new mappings at either end. The rest stays in one piece, so any between stay too.
 */
static uf_status add_unmapping(device *d, uf_ranges *mapped, const uf_event *event, size_t index)
{
    UF_TRY(uf_array_push(&d->places, index));
    uint64_t begin = event->address, end = begin + event->size;
    for (const uf_range *r; begin < end && (r = uf_ranges_find(mapped, begin, 1));)
        begin = uf_range_end(r);
    for (const uf_range *r; begin < end && (r = uf_ranges_find(mapped, end - 1, 1));)
        end = r->address;
    for (const uf_range *r = uf_ranges_from(mapped, begin); r && r->address < end;
         r = uf_ranges_next(mapped, r))
        UF_TRY(uf_array_push(&d->pieces, *r));
    if (begin < end)
        UF_TRY(uf_array_push(&d->pieces, (uf_range){begin, end - begin, .born = index}));
    return uf_ranges_remove(mapped, event->address, event->size);
}

static int by_row(const void *a, const void *b)
{
    const uf_range *x = a, *y = b;
    return x->born != y->born ? uf_order(x->born, y->born) : uf_order(x->address, y->address);
}

static uf_status place_piece(thinner *t, const uf_range *piece, size_t place)
{
    uf_row row = t->rows->items[piece->born];
    if (place == piece->born && piece->size == row.event.size) {
        t->fates[place] = UF_ROW_STAYS;
        return UF_OK;
    }
    const uf_row *taken = &t->rows->items[place];
    row.seq = taken->seq;
    row.event.time_ns = taken->event.time_ns;
    row.event.step = taken->event.step;
    row.event.address = piece->address;
    row.event.size = piece->size;
    if (row.event.kind == UF_EVENT_VIEW_MAP)
        row.event.home = piece->home;
    return uf_array_push(t->cut, row);
}

/* Each piece takes the place of its own row, or the next that is free. There are enough, since a
 * mapping is cut in two only by a later row that itself goes. */
static uf_status keep_mappings(thinner *t, device *d)
{
    for (const uf_range *r = uf_ranges_from(&d->reserved, 0); r;
         r = uf_ranges_next(&d->reserved, r))
        UF_TRY(uf_array_push(&d->pieces, *r));
    for (const uf_range *r = uf_ranges_from(&d->views, 0); r; r = uf_ranges_next(&d->views, r))
        UF_TRY(uf_array_push(&d->pieces, *r));
    uf_array_sort(&d->pieces, by_row);
    size_t placed = 0;
    for (size_t i = 0; i < d->places.count && placed < d->pieces.count; i++)
        if (d->places.items[i] >= d->pieces.items[placed].born)
            UF_TRY(place_piece(t, &d->pieces.items[placed++], d->places.items[i]));
    uf_ranges_destroy(&d->reserved);
    uf_ranges_destroy(&d->views);
    d->pieces.count = d->places.count = 0;
    return UF_OK;
}

/* ---- Blocks and marks ---- */

static uint64_t block_key(const uf_event *event)
{
    return event->id << 9 | 1 << 8 | event->device;
}

static uf_status add_allocation(thinner *t, const uf_event *event, size_t index)
{
    t->fates[index] = UF_ROW_STAYS;
    UF_TRY(uf_map_put(&t->blocks, block_key(event), index));
    return UF_OK;
}

static void add_free(thinner *t, const uf_event *event, size_t index)
{
    uf_map_slot *made = uf_map_find(&t->blocks, block_key(event));
    t->fates[index] = UF_ROW_STAYS;
    if (made && made->number >= t->devices[event->device].exact_at) {
        t->fates[index] = (int64_t)made->number;
        t->fates[made->number] = (int64_t)index;
    }
}

/* It goes with its block, whose fate must be known. */
static void add_remark(thinner *t, const uf_event *event, size_t index)
{
    const uf_map_slot *made = uf_map_find(&t->blocks, block_key(event));
    t->fates[index] = made && t->fates[made->number] != UF_ROW_STAYS ? UF_ROW_GOES : UF_ROW_STAYS;
}

/* Only the latest says which pool a stream is in, or that a pool has been released. */
static uf_status add_mark(thinner *t, const uf_event *event, size_t index)
{
    bool of_pool = event->kind == UF_EVENT_POOL_RELEASE;
    uint64_t key = (of_pool ? event->pool : event->stream) << 10 | (of_pool ? 1U : 2U) << 8;
    UF_TRY(uf_map_reserve(&t->marks));
    uf_map_slot *latest = uf_map_slot_for(&t->marks, key | event->device);
    if (latest->number)
        t->fates[latest->number - 1] = UF_ROW_GOES;
    latest->number = index + 1;
    t->fates[index] = UF_ROW_STAYS;
    return UF_OK;
}

static uf_status add_step(thinner *t, const uf_event *event, size_t index, uint64_t stride)
{
    device *d = &t->devices[event->device];
    if (d->has_step && index != d->last_step && !is_sample(event->step, stride))
        return UF_OK;
    t->fates[index] = UF_ROW_STAYS;
    d->has_step = true;
    d->exact_at = index + 1;
    return keep_mappings(t, d);
}

static uf_status add_row(thinner *t, size_t index, const uint64_t *strides)
{
    const uf_event *event = &t->rows->items[index].event;
    device *d = &t->devices[event->device];
    t->fates[index] = UF_ROW_GOES;
    switch (event->kind) {
    case UF_EVENT_ALLOC:
        return add_allocation(t, event, index);
    case UF_EVENT_FREE:
        add_free(t, event, index);
        return UF_OK;
    case UF_EVENT_STEP:
        return add_step(t, event, index, strides[event->device]);
    case UF_EVENT_SEGMENT_ALLOC:
    case UF_EVENT_PAGES_MAP:
        return add_mapping(d, &d->reserved, event, index);
    case UF_EVENT_SEGMENT_FREE:
    case UF_EVENT_PAGES_UNMAP:
        return add_unmapping(d, &d->reserved, event, index);
    case UF_EVENT_VIEW_MAP:
        return add_mapping(d, &d->views, event, index);
    case UF_EVENT_VIEW_UNMAP:
        return add_unmapping(d, &d->views, event, index);
    case UF_EVENT_POOL_BEGIN:
    case UF_EVENT_POOL_END:
    case UF_EVENT_POOL_RELEASE:
        return add_mark(t, event, index);
    default:
        return UF_OK;
    }
}

static uf_status choose(thinner *t, const uint64_t *strides)
{
    const uf_row *rows = t->rows->items;
    size_t count = t->rows->count;
    for (size_t i = 0; i < count; i++)
        if (rows[i].event.kind == UF_EVENT_STEP)
            t->devices[rows[i].event.device].last_step = i;
    for (size_t i = 0; i < count; i++)
        UF_TRY(add_row(t, i, strides));
    for (size_t i = 0; i < count; i++)
        if (rows[i].event.kind == UF_EVENT_SPILL || rows[i].event.kind == UF_EVENT_FREE_REQUESTED)
            add_remark(t, &rows[i].event, i);
    for (size_t i = 0; i < UF_COUNT(t->devices); i++)
        UF_TRY(keep_mappings(t, &t->devices[i]));
    return UF_OK;
}

uf_status uf_thin(const uf_rows *rows, const uint64_t *strides, uf_thinning *out)
{
    *out = (uf_thinning){0};
    UF_TRY(uf_array_reserve(&out->fates, rows->count));
    out->fates.count = rows->count;
    thinner *t = calloc(1, sizeof *t);
    if (!t)
        return uf_fail_host_memory();
    t->rows = rows;
    t->cut = &out->mappings;
    t->fates = out->fates.items;
    uf_status status = choose(t, strides);
    for (device *d = t->devices; d < t->devices + UF_COUNT(t->devices); d++) {
        uf_ranges_destroy(&d->reserved);
        uf_ranges_destroy(&d->views);
        free(d->pieces.items);
        free(d->places.items);
    }
    uf_map_destroy(&t->blocks);
    uf_map_destroy(&t->marks);
    free(t);
    return status;
}

void uf_thinning_destroy(uf_thinning *thinning)
{
    free(thinning->fates.items);
    free(thinning->mappings.items);
}
