#include "alloc/heap/arena.h"

#include "alloc/base/text.h"
#include "alloc/heap/check.h"

#include <stdlib.h>

enum {
    FEWEST_REGION_PAGES = 16, /* a driver that refuses even these cannot support the policy */
    FIRST_REGION_PAGES = 64,
};

static uf_band *band_at(uf_arena *arena, uint64_t order)
{
    return &arena->bands[order >> UF_BAND_SHIFT];
}

uf_span *uf_arena_claim(uf_arena *arena, uf_span *hole, uint64_t order, uint64_t size)
{
    while (hole->order + hole->size <= order)
        hole = hole->next;
    return uf_span_carve(&arena->heap->span_slab, hole, order - hole->order, size);
}

/* ---- Addresses ---- */

uf_status uf_reserve_region(uf_heap *heap, uf_region **list, uint64_t order, uint64_t wanted,
                            uint64_t least)
{
    UF_TRY(uf_slab_reserve(&heap->span_slab, 1));
    uf_region *region = calloc(1, sizeof *region);
    if (!region)
        return uf_fail_host_memory();
    region->size = wanted;
    while (uf_device_reserve(heap->device, region->size, &region->address) != UF_OK) {
        if (region->size <= least) {
            free(region);
            return uf_fail(UF_DRIVER, "cannot reserve %s of addresses: %s", UF_SIZE(least),
                           uf_last_error());
        }
        region->size = uf_max(least, uf_round_up(region->size / 2, heap->facts.page_size));
    }
    uf_region_add(list, region, &heap->span_slab, order);
    return UF_OK;
}

/* Band 0 takes addresses for the whole capacity, so that all its holes can merge. The others are
 * often all but empty, so they double. */
uf_status uf_arena_extend(uf_arena *arena, uf_band *band, uf_zone zone)
{
    uf_heap *heap = arena->heap;
    uint64_t have = band->address_bytes;
    uint64_t capacity = uf_round_up(uf_max(heap->capacity, 1), arena->page_size);
    uint64_t wanted = band == arena->bands && capacity > have
                          ? capacity - have
                          : uf_max(have, FIRST_REGION_PAGES * arena->page_size);
    uint64_t base = (uint64_t)(band - arena->bands) << UF_BAND_SHIFT;
    UF_TRY(uf_reserve_region(heap, &heap->regions, base + have, wanted,
                             uf_min(wanted, FEWEST_REGION_PAGES * arena->page_size)));
    uf_span *span = heap->regions->first;
    band->address_bytes += span->size;
    span->zone = zone;
    span->crowds_below = (uint32_t)arena->page_size; /* larger holes stay sorted, for surveys */
    uf_span_file(span, &band->absent);
    return UF_OK;
}

uf_status uf_arena_open(uf_arena *arena, uf_heap *heap)
{
    arena->heap = heap;
    arena->page_size = heap->facts.page_size;
    arena->page_bits = (unsigned)__builtin_ctzll(arena->page_size);
    arena->largest_small = uf_min(arena->page_size, UF_USUAL_PAGE) / 2;
    heap->handle_slab.item_size = sizeof(uf_handle);
    for (size_t i = 0; i < UF_BAND_COUNT; i++)
        arena->bands[i].absent.kind = UF_OWNER_NOBODY;
    return uf_arena_extend(arena, arena->bands, UF_ZONE_LARGE);
}

/* ---- Mapping ---- */

/* The mapping of the handles from `order` on, as far as they are of one size. */
static uf_event like_handles(const uf_arena *arena, uint64_t order, uint64_t end)
{
    const uf_handle *first = uf_arena_handle_at(arena, order);
    uint64_t each = first->physical.size, size = each;
    while (order + size < end && uf_arena_handle_at(arena, order + size)->physical.size == each)
        size += each;
    return (uf_event){.kind = UF_EVENT_PAGES_MAP,
                      .address = first->address,
                      .size = size,
                      .handle_size = each > arena->page_size ? each : 0};
}

static void set_pages(uf_arena *arena, const uf_handle *range, uf_handle *handle)
{
    uf_handle **pages =
        band_at(arena, range->order)->handles.items + uf_arena_page_at(arena, range->order);
    for (size_t i = 0; i < range->physical.size >> arena->page_bits; i++)
        pages[i] = handle;
}

uf_status uf_arena_map(uf_arena *arena, uf_span *absent, uf_owner *owner)
{
    uf_heap *heap = arena->heap;
    uf_band *band = band_at(arena, absent->order);
    uf_physical *made = arena->scratch.items;
    size_t count = arena->scratch.count;
    uint64_t size = uf_physical_bytes(made, count);
    size_t pages = uf_arena_page_at(arena, absent->order + size);
    UF_TRY(uf_slab_reserve(&heap->span_slab, 1));
    UF_TRY(uf_slab_reserve(&heap->handle_slab, count));
    UF_TRY(uf_array_reserve(&band->handles, pages));
    UF_TRY(uf_device_map_new(heap->device, absent->address, made, count));
    while (band->handles.count < pages)
        band->handles.items[band->handles.count++] = NULL;
    for (uint64_t i = 0, offset = 0; i < count; offset += made[i++].size) {
        uf_handle *handle = uf_slab_take(&heap->handle_slab);
        *handle = (uf_handle){.physical = made[i],
                              .order = absent->order + offset,
                              .address = absent->address + offset};
        set_pages(arena, handle, handle);
    }
    arena->handle_count += count;
    band->mapped_bytes += size;
    uf_heap_add_reserved(heap, size);
    for (uint64_t at = absent->order, end = at + size; at < end;) {
        uf_event mapped = like_handles(arena, at, end);
        uf_journal_record(&heap->journal, mapped);
        at += mapped.size;
    }
    uf_span_free(&heap->span_slab, uf_span_carve(&heap->span_slab, absent, 0, size), owner);
    return UF_OK;
}

bool uf_arena_share_unused(uf_arena *arena)
{
    bool found = false;
    for (uf_band *band = arena->bands; band < arena->bands + UF_BAND_COUNT; band++)
        found |= uf_owner_hand_over(&arena->heap->span_slab, &band->unused, &arena->anyone);
    return found;
}

/* ---- Trimming ---- */

typedef struct {
    uint64_t order, end;
} stretch;

/* The part of a mapped stretch that is whole handles. */
static stretch whole_handles_in(const uf_arena *arena, uint64_t order, uint64_t end)
{
    const uf_handle *first = uf_arena_handle_at(arena, order);
    const uf_handle *last = uf_arena_handle_at(arena, end - 1);
    order = first->order == order ? order : uf_handle_end(first);
    return (stretch){order, uf_max(order, uf_handle_end(last) == end ? end : last->order)};
}

uf_idle_memory uf_arena_measure_idle(const uf_arena *arena)
{
    uf_idle_memory idle = {0};
    for (const uf_region *region = arena->heap->regions; region; region = region->next) {
        for (const uf_span *span = region->first; span; span = span->next) {
            if (!uf_span_is_idle(span))
                continue;
            uint64_t order = span->order;
            while (span->next && uf_span_is_idle(span->next))
                span = span->next;
            uint64_t end = span->order + span->size;
            stretch whole = whole_handles_in(arena, order, end);
            idle.in_whole_handles += whole.end - whole.order;
            idle.widest_hole = uf_max(idle.widest_hole, end - order);
            uint64_t part = whole.order <= end ? uf_max(whole.order - order, end - whole.end) : 0;
            idle.longest_part = uf_max(idle.longest_part, part & ~(arena->page_size - 1));
        }
    }
    return idle;
}

/* Unmaps and releases the handles that tile a stretch. */
static void give_back(uf_arena *arena, stretch whole)
{
    uf_heap *heap = arena->heap;
    uint64_t address = uf_arena_handle_at(arena, whole.order)->address;
    uint64_t size = whole.end - whole.order;
    size_t count = 0;
    for (uint64_t at = whole.order; at < whole.end; count++)
        at = uf_handle_end(uf_arena_handle_at(arena, at));
    uf_device_unmap(heap->device, address, size, count);
    for (uint64_t at = whole.order; at < whole.end;) {
        uf_handle *handle = uf_arena_handle_at(arena, at);
        at = uf_handle_end(handle);
        uf_device_release(heap->device, &handle->physical, 1);
        set_pages(arena, handle, NULL);
        uf_slab_give(&heap->handle_slab, handle);
    }
    arena->handle_count -= count;
    band_at(arena, whole.order)->mapped_bytes -= size;
    heap->reserved -= size;
    uf_journal_record(&heap->journal,
                      (uf_event){.kind = UF_EVENT_PAGES_UNMAP, .address = address, .size = size});
}

void uf_arena_trim(uf_arena *arena, uf_handle_fn *unmap_aliases, void *context)
{
    uf_slab *spans = &arena->heap->span_slab;
    for (size_t zone = 0; zone < UF_ZONE_COUNT; zone++) {
        const uf_index *holes = &arena->anyone.holes[zone];
        uf_span *hole = uf_index_seek(holes, arena->page_size, 0);
        for (uf_span *next; hole && uf_slab_reserve(spans, 2) == UF_OK; hole = next) {
            next = uf_index_after(holes, hole);
            stretch whole = whole_handles_in(arena, hole->order, hole->order + hole->size);
            if (whole.order == whole.end)
                continue;
            for (uint64_t at = whole.order; at < whole.end;) {
                uf_handle *handle = uf_arena_handle_at(arena, at);
                unmap_aliases(context, handle);
                at = uf_handle_end(handle);
            }
            uf_span *span = uf_arena_claim(arena, hole, whole.order, whole.end - whole.order);
            give_back(arena, whole);
            uf_span_free(spans, span, &band_at(arena, whole.order)->absent);
        }
    }
}

/* ---- Describing ---- */

/* The next stretch of mapped pages in a region, from `order` on; it is empty if there is none.
 * Every OOM asks, so it reads no spans. */
static stretch next_mapped(const uf_arena *arena, const uf_region *region, uint64_t order)
{
    size_t band = region->first->order >> UF_BAND_SHIFT;
    uint64_t limit =
        uf_min(region->first->order + region->size,
               (band << UF_BAND_SHIFT) + (arena->bands[band].handles.count << arena->page_bits));
    while (order < limit && !uf_arena_handle_at(arena, order))
        order += arena->page_size;
    uint64_t end = order;
    while (end < limit && uf_arena_handle_at(arena, end))
        end = uf_handle_end(uf_arena_handle_at(arena, end));
    return (stretch){order, end};
}

uf_status uf_arena_describe(const uf_arena *arena, uf_visit_fn *visit, void *context)
{
    for (const uf_region *region = arena->heap->regions; region; region = region->next) {
        for (stretch at = next_mapped(arena, region, region->first->order); at.order < at.end;
             at = next_mapped(arena, region, at.end)) {
            for (uint64_t order = at.order; order < at.end;) {
                uf_event mapped = like_handles(arena, order, at.end);
                UF_TRY(visit(context, &mapped));
                order += mapped.size;
            }
        }
    }
    return UF_OK;
}

uf_status uf_arena_check(const uf_arena *arena)
{
    uint64_t holes = uf_count_holes(&arena->anyone), mapped = 0;
    for (const uf_band *band = arena->bands; band < arena->bands + UF_BAND_COUNT; band++) {
        holes += uf_count_holes(&band->absent) + uf_count_holes(&band->unused);
        for (size_t page = 0; page < band->handles.count; page++)
            mapped += band->handles.items[page] ? arena->page_size : 0;
    }
    UF_REQUIRE(mapped == uf_heap_own_reserved(arena->heap),
               "the handles do not add up to what is reserved");
    return uf_check_books(arena->heap, holes);
}

void uf_arena_close(uf_arena *arena)
{
    uf_heap *heap = arena->heap;
    while (heap->regions) {
        uf_region *region = heap->regions;
        for (stretch at = next_mapped(arena, region, region->first->order); at.order < at.end;
             at = next_mapped(arena, region, at.end))
            give_back(arena, at);
        uf_device_unreserve(heap->device, region->address, region->size);
        heap->regions = region->next;
        free(region);
    }
    for (size_t i = 0; i < UF_BAND_COUNT; i++)
        free(arena->bands[i].handles.items);
    free(arena->scratch.items);
}
