#include "alloc/replay/expandable.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/heap/span.h"

#include <stdlib.h>

#define LARGEST_SMALL (1 * UF_MIB)
#define SEGMENT_BYTES (UINT64_C(1) << 48) /* of addresses; more than any demand */

static const uint64_t page_of[UF_ZONE_COUNT] = {
    [UF_ZONE_LARGE] = 20 * UF_MIB, [UF_ZONE_SMALL] = 2 * UF_MIB};

/* One segment for each zone. Unmapped spans are whole pages, and the last span is unmapped. */
typedef struct segments {
    struct segments *next;
    uint32_t stream, pool;
    uf_owner free, unmapped;
} segments;

typedef struct {
    uf_span *span; /* NULL for a block of no bytes */
    segments *home;
} block;

typedef struct {
    uf_slab spans;
    segments *all;
    block *blocks;
    uint32_t *pool_of_stream;
    bool *is_kept; /* for each private pool */
    uint64_t capacity, mapped, peak;
} allocator;

/* Not uf_round_up(), which is for powers of two. */
static uint64_t whole_pages(uint64_t bytes, uf_zone zone)
{
    return (bytes + page_of[zone] - 1) / page_of[zone] * page_of[zone];
}

static uf_status find_segments(allocator *a, uint32_t stream, segments **out)
{
    uint32_t pool = a->pool_of_stream[stream];
    for (*out = a->all; *out; *out = (*out)->next)
        if ((*out)->stream == stream && (*out)->pool == pool)
            return UF_OK;
    UF_TRY(uf_slab_reserve(&a->spans, UF_ZONE_COUNT));
    segments *made = calloc(1, sizeof *made);
    if (!made)
        return uf_fail_host_memory();
    made->next = a->all, made->stream = stream, made->pool = pool;
    for (size_t zone = 0; zone < UF_ZONE_COUNT; zone++) {
        uf_span *whole = uf_slab_take(&a->spans);
        *whole = (uf_span){.size = SEGMENT_BYTES, .zone = (uint8_t)zone};
        uf_span_file(whole, &made->unmapped);
    }
    *out = a->all = made;
    return UF_OK;
}

static uint64_t size_if_grown(const segments *home, const uf_span *hole)
{
    return hole->size + (hole->next->owner == &home->unmapped ? hole->next->size : 0);
}

/* The best fit, where a hole counts as large as it could grow. */
static uf_span *find_hole(const segments *home, uf_zone zone, uint64_t size)
{
    const uf_index *holes = &home->free.holes[zone];
    uf_span *hole = uf_index_seek(holes, size, 0);
    for (uf_span *next; hole && (next = uf_index_after(holes, hole)); hole = next)
        if (size_if_grown(home, next) >= size_if_grown(home, hole))
            break;
    return hole;
}

/* The lowest run of free and unmapped spans that is long enough. */
static uf_span *find_run(const segments *home, uf_zone zone, uint64_t size)
{
    const uf_index *gaps = &home->unmapped.holes[zone];
    uf_span *lowest = NULL;
    for (uf_span *gap = uf_index_first(gaps); gap; gap = uf_index_after(gaps, gap)) {
        uf_span *first = gap->previous && gap->previous->owner ? gap->previous : gap;
        if (lowest && lowest->address < first->address)
            continue;
        uint64_t length = 0;
        for (const uf_span *span = first; span && span->owner && length < size; span = span->next)
            length += span->size;
        if (length >= size)
            lowest = first;
    }
    return lowest;
}

/* Leaves `hole` NULL if the device is full. Pages that were mapped by then stay mapped. */
static uf_status grow(allocator *a, segments *home, uf_zone zone, uint64_t size, uf_span **hole)
{
    uf_span *run = find_run(home, zone, size);
    *hole = NULL;
    while (run && (run->owner != &home->free || run->size < size)) {
        uf_span *gap = run->owner == &home->free ? run->next : run;
        uint64_t lacking = size - (gap == run ? 0 : run->size);
        uint64_t bytes = uf_min(whole_pages(lacking, zone), gap->size);
        if (bytes > a->capacity - a->mapped)
            return UF_OK;
        UF_TRY(uf_slab_reserve(&a->spans, 1));
        run = uf_span_free(&a->spans, uf_span_carve(&a->spans, gap, 0, bytes), &home->free);
        a->mapped += bytes;
        a->peak = uf_max(a->peak, a->mapped);
    }
    *hole = run;
    return UF_OK;
}

/* What is left of a hole is smaller than it was, so the walk does not meet that again. */
static uf_status unmap_free_pages(allocator *a, segments *home, uf_zone zone)
{
    const uf_index *holes = &home->free.holes[zone];
    uint64_t page = page_of[zone];
    for (uf_span *hole = uf_index_seek(holes, page, 0), *next; hole; hole = next) {
        next = uf_index_after(holes, hole);
        uint64_t skip = whole_pages(hole->address, zone) - hole->address;
        uint64_t bytes = (hole->size - skip) / page * page;
        if (!bytes)
            continue;
        UF_TRY(uf_slab_reserve(&a->spans, 2));
        uf_span_free(&a->spans, uf_span_carve(&a->spans, hole, skip, bytes), &home->unmapped);
        a->mapped -= bytes;
    }
    return UF_OK;
}

static uf_status trim(allocator *a)
{
    for (segments *home = a->all; home; home = home->next)
        for (uf_zone zone = 0; zone < UF_ZONE_COUNT && !a->is_kept[home->pool]; zone++)
            UF_TRY(unmap_free_pages(a, home, zone));
    return UF_OK;
}

static uf_status place(allocator *a, const uf_request *request, bool *fits)
{
    block *made = &a->blocks[request->slot];
    *made = (block){0};
    *fits = request->size < SEGMENT_BYTES;
    if (!request->size || !*fits)
        return UF_OK;
    uint64_t size = uf_round_up(request->size, UF_GRAIN);
    uf_zone zone = size <= LARGEST_SMALL ? UF_ZONE_SMALL : UF_ZONE_LARGE;
    UF_TRY(find_segments(a, request->stream, &made->home));
    uf_span *hole = find_hole(made->home, zone, size);
    if (!hole)
        UF_TRY(grow(a, made->home, zone, size, &hole));
    if (!hole && !made->home->pool) { /* nothing can be unmapped during a capture */
        UF_TRY(trim(a));
        UF_TRY(grow(a, made->home, zone, size, &hole));
    }
    UF_TRY(uf_slab_reserve(&a->spans, 1));
    *fits = hole != NULL;
    made->span = hole ? uf_span_carve(&a->spans, hole, 0, size) : NULL;
    return UF_OK;
}

static uf_status serve(allocator *a, const uf_request *request, bool *fits)
{
    switch (request->kind) {
    case UF_EVENT_ALLOC:
        return place(a, request, fits);
    case UF_EVENT_FREE:
        if (a->blocks[request->slot].span)
            uf_span_free(&a->spans, a->blocks[request->slot].span,
                         &a->blocks[request->slot].home->free);
        return UF_OK;
    case UF_EVENT_TRIM:
        return trim(a);
    case UF_EVENT_POOL_BEGIN:
        a->pool_of_stream[request->stream] = request->slot;
        a->is_kept[request->slot] = true;
        return UF_OK;
    case UF_EVENT_POOL_END:
        a->pool_of_stream[request->stream] = 0;
        return UF_OK;
    case UF_EVENT_POOL_RELEASE:
        a->is_kept[request->slot] = false;
        return UF_OK;
    default:
        return UF_OK;
    }
}

uf_status uf_expandable_replay(const uf_demand *demand, uint64_t capacity, uint64_t *peak)
{
    allocator a = {
        .spans = {.item_size = sizeof(uf_span)},
        .blocks = calloc(demand->slots + (size_t)1, sizeof *a.blocks),
        .pool_of_stream = calloc(demand->streams.count + 1, sizeof *a.pool_of_stream),
        .is_kept = calloc(demand->pools + (size_t)1, sizeof *a.is_kept),
        .capacity = capacity,
    };
    bool fits = a.blocks && a.pool_of_stream && a.is_kept;
    uf_status status = fits ? UF_OK : uf_fail_host_memory();
    for (size_t i = 0; i < demand->requests.count && fits && status == UF_OK; i++)
        status = serve(&a, &demand->requests.items[i], &fits);
    *peak = fits ? a.peak : UF_AUTO;
    for (segments *next; a.all; a.all = next) {
        next = a.all->next;
        free(a.all);
    }
    uf_slab_destroy(&a.spans);
    free(a.blocks);
    free(a.pool_of_stream);
    free(a.is_kept);
    return status;
}

uf_status uf_expandable_smallest(const uf_demand *demand, uint64_t *capacity)
{
    uint64_t page = page_of[UF_ZONE_SMALL], peak;
    UF_TRY(uf_expandable_replay(demand, UF_AUTO, &peak));
    if (peak == UF_AUTO)
        return uf_fail(UF_INVALID, "the history fits no device that a replay can hold");
    uint64_t too_few = uf_minus(demand->peak_live, 1) / page, enough = peak / page;
    while (enough > too_few + 1) {
        uint64_t middle = too_few + (enough - too_few) / 2;
        UF_TRY(uf_expandable_replay(demand, middle * page, &peak));
        *(peak == UF_AUTO ? &too_few : &enough) = middle;
    }
    *capacity = enough * page;
    return UF_OK;
}
