#include "alloc/heap/view.h"

#include "alloc/heap/check.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    CACHE_PER_ARENA = 6, /* bytes of cached views for each byte of the arena */
    /* Drivers have been seen to fail near 112,000 mappings a context. */
    MAPPING_BUDGET = 100000,
    /* The cache stops short of it, so that one wait for the device unmaps many evicted views. */
    CACHE_BUDGET = MAPPING_BUDGET - MAPPING_BUDGET / 8,
};

void uf_views_open(uf_views *views, uf_arena *arena)
{
    views->arena = views->space.arena = arena;
    views->unused_addresses.kind = UF_OWNER_NOBODY;
}

static void unlink_view(uf_views *views, uf_view *view)
{
    *(view->newer ? &view->newer->older : &views->newest) = view->older;
    *(view->older ? &view->older->newer : &views->oldest) = view->newer;
    views->cached_bytes -= view->addresses->size;
    views->cached_aliases -= view->length;
}

static void link_newest(uf_views *views, uf_view *view)
{
    view->newer = NULL;
    view->older = views->newest;
    *(views->newest ? &views->newest->newer : &views->oldest) = view;
    views->newest = view;
    views->cached_bytes += view->addresses->size;
    views->cached_aliases += view->length;
}

static void link_alias(uf_alias *alias)
{
    alias->link = &alias->handle->aliases;
    alias->next = *alias->link;
    if (alias->next)
        alias->next->link = &alias->next;
    *alias->link = alias;
}

static void unlink_alias(const uf_alias *alias)
{
    *alias->link = alias->next;
    if (alias->next)
        alias->next->link = alias->link;
}

static const uf_alias *end_of(const uf_view *view)
{
    return view->aliases + view->length;
}

/* Whether two handles, which may be NULL, lie side by side at home too. */
static bool adjoin(const uf_handle *first, const uf_handle *second)
{
    return first && second && uf_handle_end(first) == second->order &&
           first->address + first->physical.size == second->address;
}

/* ---- Lending ---- */

/* Gives the block `size` bytes, from the free end of the first alias's handle on. */
static uf_status lend(uf_views *views, const uf_alias *alias, uf_block *block, uint64_t size)
{
    uf_view *view = alias->view;
    /* A piece is carved with up to two cuts. */
    UF_TRY(uf_slab_reserve(&views->arena->heap->span_slab, 2 * (size_t)(end_of(view) - alias)));
    uint64_t skip = alias->handle->physical.size - uf_free_end(&views->space, alias->handle);
    uf_span *hole = alias->handle->hole_at_end;
    uf_span **link = &block->span;
    block->made.address = alias->address + skip;
    while (size) {
        uint64_t order = alias->handle->order + skip;
        for (; uf_handle_end(alias->handle) - order < size; alias++)
            if (!adjoin(alias->handle, alias[1].handle) || alias[1].handle->hole_at_start != hole)
                break;
        uint64_t piece = uf_min(size, uf_handle_end(alias->handle) - order);
        *link = uf_arena_claim(views->arena, hole, order, piece);
        link = &(*link)->link;
        size -= piece;
        skip = 0;
        hole = size ? (++alias)->handle->hole_at_start : NULL;
    }
    *link = NULL;
    block->view = view;
    view->blocks++;
    if (block->owner->pool)
        view->pool = block->owner->pool;
    unlink_view(views, view);
    link_newest(views, view);
    return UF_OK;
}

/* The free bytes in a row in a view from this alias on, or 0 if the row begins before it. */
static uint64_t free_row_from(const uf_free_space *space, const uf_alias *alias)
{
    uint64_t row = uf_free_end(space, alias->handle);
    if (row == alias->handle->physical.size && alias > alias->view->aliases &&
        uf_free_end(space, alias[-1].handle))
        return 0;
    for (const uf_alias *end = end_of(alias->view); row && ++alias < end;) {
        uint64_t more = uf_free_start(space, alias->handle);
        row += more;
        if (!more || more < alias->handle->physical.size)
            break;
    }
    return row;
}

/* A view can serve only where it maps free memory, so the search starts from the holes. */
uf_status uf_views_reuse(uf_views *views, uf_block *block, uint64_t size)
{
    const uf_free_space *space = &views->space;
    uint16_t pool = block->owner->pool;
    const uf_alias *best = NULL;
    uint64_t best_row = UINT64_MAX;
    for (size_t i = 0; i < space->holes.count; i++) {
        const uf_span *hole = space->holes.items[i];
        for (const uf_handle *handle = NULL; (handle = uf_next_handle_in(space, hole, handle));) {
            for (const uf_alias *alias = handle->aliases; alias; alias = alias->next) {
                const uf_view *view = alias->view;
                if (view->addresses->size < size || (pool && view->pool && view->pool != pool))
                    continue;
                uint64_t row = free_row_from(space, alias);
                if (row >= size && row < best_row) {
                    best = alias;
                    best_row = row;
                }
            }
        }
    }
    if (!best)
        return UF_OUT_OF_MEMORY;
    UF_TRY(lend(views, best, block, size));
    views->arena->heap->view_reuses++;
    return UF_OK;
}

/* ---- Mapping ---- */

/* Visits one event for each run of handles that are neighbours at home too. */
static uf_status describe_view(const uf_view *view, uf_visit_fn *visit, void *context)
{
    for (const uf_alias *first = view->aliases, *last; first < end_of(view); first = last + 1) {
        for (last = first; last + 1 < end_of(view) && adjoin(last->handle, last[1].handle);)
            last++;
        if (!first->handle)
            continue;
        uf_event mapped = {.kind = UF_EVENT_VIEW_MAP,
                           .id = first->handle->address,
                           .address = first->address,
                           .size = uf_handle_end(last->handle) - first->handle->order};
        UF_TRY(visit(context, &mapped));
    }
    return UF_OK;
}

uf_status uf_views_describe(const uf_views *views, uf_visit_fn *visit, void *context)
{
    for (const uf_view *view = views->newest; view; view = view->older)
        UF_TRY(describe_view(view, visit, context));
    return UF_OK;
}

static uf_status record_event(void *journal, const uf_event *event)
{
    uf_journal_record(journal, *event);
    return UF_OK;
}

static uf_status take_addresses(uf_views *views, uint64_t size, uf_span **out)
{
    uf_heap *heap = views->arena->heap;
    const uf_index *unused = &views->unused_addresses.holes[UF_ZONE_LARGE];
    if (!uf_index_seek(unused, size, 0)) {
        /* One range holds many views: a range for each would lower the driver's cap on mappings. */
        UF_TRY(uf_reserve_region(heap, &views->regions, views->address_bytes,
                                 2 * uf_max(uf_heap_own_reserved(heap), size), size));
        views->address_bytes += views->regions->size;
        uf_span_file(views->regions->first, &views->unused_addresses);
    }
    UF_TRY(uf_slab_reserve(&heap->span_slab, 1));
    *out = uf_span_carve(&heap->span_slab, uf_index_seek(unused, size, 0), 0, size);
    return UF_OK;
}

static void return_addresses(uf_views *views, uf_span *addresses)
{
    uf_span_free(&views->arena->heap->span_slab, addresses, &views->unused_addresses);
}

/* Counts the handles of a view for `size` bytes, and lists them if `aliases` is not NULL. Partly
 * used handles go at its ends, since only there can their free bytes serve a larger block. */
static uint32_t choose_handles(const uf_free_space *space, uint64_t size, uf_alias *aliases)
{
    uint32_t count = 0;
    uint64_t found = uf_free_end(space, space->best_first);
    uint64_t at_last = uf_free_start(space, space->best_last);
    if (found && aliases)
        aliases[count].handle = space->best_first;
    count += found != 0;
    /* The largest hole comes last: left whole, it may serve a later block with no view. */
    for (size_t i = 1; found + at_last < size; i++) {
        const uf_span *hole = space->holes.items[i < space->holes.count ? i : 0];
        for (uf_handle *handle = NULL;
             found + at_last < size && (handle = uf_next_handle_in(space, hole, handle));) {
            if (!uf_hole_covers(hole, handle))
                continue;
            if (aliases)
                aliases[count].handle = handle;
            count++;
            found += handle->physical.size;
        }
    }
    if (found < size && aliases)
        aliases[count].handle = space->best_last;
    return count + (found < size);
}

static uf_status map_view(uf_views *views, uf_view *view)
{
    uf_arena *arena = views->arena;
    UF_TRY(uf_array_reserve(&arena->scratch, view->length));
    for (uint32_t i = 0; i < view->length; i++)
        arena->scratch.items[i] = view->aliases[i].handle->physical;
    uint64_t size = uf_physical_bytes(arena->scratch.items, view->length);
    UF_TRY(take_addresses(views, size, &view->addresses));
    uint64_t address = view->addresses->address;
    uf_status status =
        uf_device_map(arena->heap->device, address, arena->scratch.items, view->length);
    if (status != UF_OK) {
        return_addresses(views, view->addresses);
        return status;
    }
    for (uf_alias *alias = view->aliases; alias < end_of(view); alias++) {
        alias->view = view;
        alias->address = address;
        address += alias->handle->physical.size;
        link_alias(alias);
    }
    return UF_OK;
}

uf_status uf_views_stitch(uf_views *views, uf_block *block, uint64_t size)
{
    uf_heap *heap = views->arena->heap;
    uint32_t length = choose_handles(&views->space, size, NULL);
    uf_view *view = calloc(1, sizeof *view + length * sizeof *view->aliases);
    if (!view)
        return uf_fail_host_memory();
    view->length = choose_handles(&views->space, size, view->aliases);
    uf_status status = map_view(views, view);
    if (status != UF_OK) {
        free(view);
        return status;
    }
    if (heap->journal.recorder)
        (void)describe_view(view, record_event, &heap->journal);
    link_newest(views, view);
    heap->stitches++;
    return lend(views, view->aliases, block, size);
}

/* ---- Unmapping ---- */

/* Unmaps aliases that lie side by side in a view, from `first` up to `end`. */
static void unmap_aliases(uf_views *views, uf_alias *first, const uf_alias *end)
{
    uf_heap *heap = views->arena->heap;
    uf_event unmapped = {.kind = UF_EVENT_VIEW_UNMAP, .address = first->address};
    for (uf_alias *alias = first; alias < end; alias++) {
        unmapped.size += alias->handle->physical.size;
        alias->handle = NULL;
    }
    uf_device_unmap(heap->device, unmapped.address, unmapped.size, (size_t)(end - first));
    uf_journal_record(&heap->journal, unmapped);
}

static void evict(uf_views *views, uf_view *view)
{
    unlink_view(views, view);
    for (const uf_alias *alias = view->aliases; alias < end_of(view); alias++)
        if (alias->handle)
            unlink_alias(alias);
    view->older = views->evicted;
    views->evicted = view;
}

static bool is_idle(const uf_view *view)
{
    return !view->blocks && !view->pool;
}

void uf_views_unmap_evicted(uf_views *views)
{
    while (views->evicted) {
        uf_view *view = views->evicted;
        views->evicted = view->older;
        for (uf_alias *first = view->aliases, *end; first < end_of(view); first = end + 1) {
            for (end = first; end < end_of(view) && end->handle;)
                end++;
            if (end > first)
                unmap_aliases(views, first, end);
        }
        return_addresses(views, view->addresses);
        free(view);
    }
}

static void evict_idle(uf_views *views)
{
    for (uf_view *view = views->oldest, *newer; view; view = newer) {
        newer = view->newer;
        if (is_idle(view))
            evict(views, view);
    }
}

static bool is_cache_over(const uf_views *views, uint64_t mappings, uint64_t bytes)
{
    return views->cached_bytes + bytes >
               CACHE_PER_ARENA * uf_heap_own_reserved(views->arena->heap) ||
           views->arena->handle_count + views->cached_aliases + mappings > CACHE_BUDGET;
}

bool uf_views_make_room(uf_views *views, uint64_t mappings, uint64_t bytes)
{
    uf_heap *heap = views->arena->heap;
    /* A view that is in use counts as just used, so that the next search does not meet it again. */
    const uf_view *newest = heap->captures ? NULL : views->newest;
    while (newest && is_cache_over(views, mappings, bytes)) {
        uf_view *view = views->oldest;
        newest = view == newest ? NULL : newest;
        if (is_idle(view)) {
            views->evicted_bytes += view->addresses->size;
            evict(views, view);
        } else {
            unlink_view(views, view);
            link_newest(views, view);
        }
    }
    /* Evicted views cost only mappings, so the host waits for the device only when those run out.
     */
    bool lacks_mappings = heap->device->mappings + mappings > MAPPING_BUDGET;
    if (views->evicted && !heap->captures &&
        (uf_device_is_prompt(heap->device) ||
         (lacks_mappings && uf_lanes_synchronize(&heap->lanes) == UF_OK)))
        uf_views_unmap_evicted(views);
    return heap->device->mappings + mappings <= MAPPING_BUDGET;
}

bool uf_views_make_room_for_view(uf_views *views, uint64_t size)
{
    return uf_views_make_room(views, choose_handles(&views->space, size, NULL), size);
}

bool uf_views_flush(uf_views *views)
{
    uf_heap *heap = views->arena->heap;
    if (heap->captures)
        return false;
    evict_idle(views);
    if (!views->evicted || uf_lanes_synchronize(&heap->lanes) != UF_OK)
        return false;
    uf_views_unmap_evicted(views);
    return true;
}

static void unreserve(uf_views *views, uf_region **at)
{
    uf_region *region = *at;
    *at = region->next;
    uf_device_unreserve(views->arena->heap->device, region->address, region->size);
    uf_span_claim(region->first);
    uf_slab_give(&views->arena->heap->span_slab, region->first);
    free(region);
}

static void unreserve_empty_regions(uf_views *views)
{
    for (uf_region **at = &views->regions; *at;) {
        if ((*at)->first->owner && uf_span_is_alone((*at)->first))
            unreserve(views, at);
        else
            at = &(*at)->next;
    }
}

static void unmap_aliases_of(void *views, uf_handle *handle)
{
    while (handle->aliases) {
        uf_alias *alias = handle->aliases;
        unlink_alias(alias);
        unmap_aliases(views, alias, alias + 1);
    }
}

void uf_views_trim(uf_views *views)
{
    evict_idle(views);
    uf_views_unmap_evicted(views);
    uf_arena_trim(views->arena, unmap_aliases_of, views);
    unreserve_empty_regions(views);
}

void uf_views_close(uf_views *views)
{
    while (views->oldest)
        evict(views, views->oldest);
    uf_views_unmap_evicted(views);
    unreserve_empty_regions(views);
    free(views->space.holes.items);
}

/* ---- Checking ---- */

static uf_status check_block(const uf_block *block, void *blocks_in_views)
{
    const uf_view *view = block->view;
    if (!view)
        return UF_OK;
    const uf_alias *alias = view->aliases;
    uint64_t address = block->made.address;
    for (const uf_span *span = block->span; span; span = span->link) {
        for (uint64_t order = span->order, end = order + span->size, part; order < end;
             order += part, address += part) {
            while (alias + 1 < end_of(view) && alias[1].address <= address)
                alias++;
            UF_REQUIRE(alias->handle && order < uf_handle_end(alias->handle) &&
                           order - alias->handle->order == address - alias->address,
                       "block %" PRIu64 " does not hold the bytes that its view maps",
                       block->made.id);
            part = uf_min(end, uf_handle_end(alias->handle)) - order;
        }
    }
    ++*(uint64_t *)blocks_in_views;
    return UF_OK;
}

static uint64_t count_mapped(const uf_view *view)
{
    uint64_t mapped = 0;
    for (const uf_alias *alias = view->aliases; alias < end_of(view); alias++)
        mapped += alias->handle != NULL;
    return mapped;
}

uf_status uf_views_check(const uf_views *views)
{
    const uf_heap *heap = views->arena->heap;
    uint64_t blocks = 0, cached = 0, mappings = views->arena->handle_count + heap->imported_handles;
    UF_TRY(uf_visit_blocks(heap, check_block, &blocks));
    for (const uf_view *view = views->newest; view; view = view->older) {
        mappings += count_mapped(view);
        cached += view->length;
        blocks -= view->blocks;
    }
    for (const uf_view *view = views->evicted; view; view = view->older) {
        UF_REQUIRE(is_idle(view), "an evicted view is in use");
        mappings += count_mapped(view);
    }
    UF_REQUIRE(blocks == 0 && cached == views->cached_aliases, "the view cache's counts are wrong");
    UF_REQUIRE(mappings == heap->device->mappings, "%" PRIu64 " handles are mapped, not %" PRIu64,
               mappings, heap->device->mappings);
    return UF_OK;
}
