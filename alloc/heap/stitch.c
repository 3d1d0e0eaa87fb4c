/* The stitch policy: which of a hole, a cached view, new pages or a new view serves a request, and
 * when one stream's holes pass to another. docs/internals/allocator.md gives the reasons for the
 * order. */
#include "alloc/heap/growth.h"

#include <stdlib.h>

enum {
    SLACK_PERCENT = 3,  /* the arena may outgrow the peak of live bytes by this, */
    SLACK_PAGES = 16,   /* and this, */
    RELIEF_DIVISOR = 8, /* and this share of the views ever evicted, before it must stitch */
    /* A view maps all of a block again. It is not made to save less than this share of it. */
    SAVING_DIVISOR = 3,
    /* A stream that has gone keeps its holes until the heap drains. So many make it drain. */
    MOST_ENDED_STREAMS = 32,
};

typedef struct {
    uint64_t live, peak_live; /* rounded to the grain */
    uf_arena arena;
    uf_views views;
} stitch;

/* ---- Holes ---- */

/* An owner's holes come first, as the shared ones can also serve the others. A small block that
 * must go in a large hole goes at its far end, so that it does not end up between large ones. */
static inline bool fit(uf_heap *heap, uf_block *block, uf_zone zone, uint64_t size)
{
    const uf_arena *arena = &((stitch *)heap->placement)->arena;
    uf_span *hole = uf_index_fit(&block->owner->holes[zone], size);
    if (!hole)
        hole = uf_index_fit(&arena->anyone.holes[zone], size);
    if (!hole)
        return false;
    uint64_t skip = zone == uf_arena_zone_for(arena, size) ? 0 : hole->size - size;
    block->span = uf_span_carve(&heap->span_slab, hole, skip, size);
    block->made.address = block->span->address;
    return true;
}

/* ---- Streams ---- */

static uf_owner *anyone(const uf_heap *heap)
{
    return &((stitch *)heap->placement)->arena.anyone;
}

static void share(uf_heap *heap)
{
    for (uf_lane *lane = heap->lanes.list; lane; lane = lane->next)
        uf_owner_hand_over(&heap->span_slab, &lane->own, anyone(heap));
    uf_views_unmap_evicted(&((stitch *)heap->placement)->views);
    heap->lanes.ended = 0;
}

/* Holes that no stream owns cannot merge with a stream's own, so the stream with the most blocks
 * takes them. If a lesser stream did, the main one would have to wait for the device to get them.
 */
static void adopt_shared_holes(uf_heap *heap, uf_lane *lane)
{
    for (const uf_lane *other = heap->lanes.list; other; other = other->next)
        if (other != lane && other->users >= lane->users)
            return;
    if (!heap->captures)
        uf_owner_hand_over(&heap->span_slab, anyone(heap), &lane->own);
}

static bool others_have_holes(const uf_heap *heap, const uf_lane *lane)
{
    for (const uf_lane *other = heap->lanes.list; other; other = other->next)
        if (other != lane && !uf_owner_is_empty(&other->own))
            return true;
    return false;
}

/* Rather than fail, puts more holes within reach of `lane`. First come those that the bands keep
 * and those that no stream owns, and any hidden in a crowd. Then it waits for the device, which
 * frees other streams' holes and the blocks in limbo. UF_OUT_OF_MEMORY when there are none left. */
static uf_status take_more(uf_heap *heap, uf_lane *lane)
{
    bool found = uf_arena_share_unused(&((stitch *)heap->placement)->arena);
    if (heap->captures)
        return found ? UF_OK : UF_OUT_OF_MEMORY;
    found = uf_owner_hand_over(&heap->span_slab, anyone(heap), &lane->own);
    for (size_t zone = 0; zone < UF_ZONE_COUNT; zone++)
        found |= uf_index_sort(&lane->own.holes[zone]);
    if (found)
        return UF_OK;
    if (!heap->limbo && !others_have_holes(heap, lane))
        return UF_OUT_OF_MEMORY;
    heap->stream_waits++;
    return uf_heap_drain(heap);
}

/* ---- Placing ---- */

static uint64_t soft_cap(const uf_heap *heap, uint64_t size)
{
    const stitch *state = heap->placement;
    uint64_t peak = uf_max(state->peak_live, state->live + size);
    return uf_min(heap->usual_bound,
                  heap->observed + peak + peak * SLACK_PERCENT / 100 +
                      SLACK_PAGES * uf_min(state->arena.page_size, UF_USUAL_PAGE) +
                      state->views.evicted_bytes / RELIEF_DIVISOR);
}

static bool try_fit(uf_heap *heap, uf_block *block, uf_zone zone, uint64_t size)
{
    return uf_slab_reserve(&heap->span_slab, 2) == UF_OK && fit(heap, block, zone, size);
}

static uf_status grow(uf_heap *heap, uf_block *block, uint64_t size, uint64_t limit)
{
    uf_views *views = &((stitch *)heap->placement)->views;
    UF_TRY(uf_grow_for_block(views, block->owner, size, limit, &block->span));
    block->made.address = block->span->address;
    return UF_OK;
}

/* Creates only what the holes lack for a view. Growing is quicker than a thorough survey, so that
 * comes second. */
static uf_status place_in_new_view(uf_heap *heap, uf_block *block, uint64_t size)
{
    uf_views *views = &((stitch *)heap->placement)->views;
    uint64_t pages = uf_round_up(size, views->arena->page_size);
    UF_TRY(uf_free_space_survey(&views->space, block->owner, size, false));
    for (bool thorough = false; uf_free_space_bytes(&views->space) < size; thorough = true) {
        uf_status status =
            uf_grow_for_view(views, block->owner, size - uf_free_space_bytes(&views->space));
        if (status != UF_OK && thorough)
            return status;
        if (try_fit(heap, block, UF_ZONE_LARGE, size))
            return UF_OK;
        UF_TRY(uf_free_space_survey(&views->space, block->owner, size, true));
    }
    if (!uf_views_make_room_for_view(views, pages)) {
        if (grow(heap, block, size, heap->bound) == UF_OK)
            return UF_OK;
        UF_TRY(uf_free_space_survey(&views->space, block->owner, size, true));
    }
    return uf_views_stitch(views, block, pages);
}

static uf_status place_once(uf_heap *heap, uf_block *block, uint64_t size)
{
    stitch *state = heap->placement;
    uf_free_space *space = &state->views.space;
    uf_zone zone = uf_arena_zone_for(&state->arena, size);
    if (try_fit(heap, block, zone, size))
        return UF_OK;
    /* Small blocks stay out of large holes for as long as the device has room. */
    uint64_t limit = heap->usual_bound;
    if (zone == UF_ZONE_LARGE) {
        UF_TRY(uf_free_space_survey(space, block->owner, size, false));
        uint64_t found = uf_free_space_bytes(space);
        if (found >= size && uf_views_reuse(&state->views, block,
                                            uf_round_up(size, state->arena.page_size)) == UF_OK)
            return UF_OK;
        limit = found < size / SAVING_DIVISOR ? limit : soft_cap(heap, size);
    }
    if (grow(heap, block, size, limit) == UF_OK || try_fit(heap, block, !zone, size))
        return UF_OK;
    uf_status status = place_in_new_view(heap, block, size);
    /* Growing may need a page less than a view, as it can use a part of one. */
    return status == UF_OK || grow(heap, block, size, heap->bound) == UF_OK ? UF_OK : status;
}

static __attribute__((noinline)) uf_status place_slowly(uf_heap *heap, uf_block *block,
                                                        uint64_t size)
{
    stitch *state = heap->placement;
    heap->device->not_resident = 0;
    if (heap->live - heap->spill.live + size > uf_max(heap->bound, heap->reserved))
        return UF_OUT_OF_MEMORY;
    if (heap->lanes.ended >= MOST_ENDED_STREAMS && !heap->captures)
        UF_TRY(uf_heap_drain(heap));
    uf_limbo_collect(heap);
    adopt_shared_holes(heap, block->owner->lane);
    for (bool waited = heap->captures;;) {
        uint64_t refusals = heap->device->refusals;
        uf_status status = place_once(heap, block, size);
        if (status == UF_OK)
            return UF_OK;
        /* Cached views cost the driver mappings, addresses and page tables. And WSL2's driver may
         * make memory resident only once the device is idle. */
        if (heap->device->refusals != refusals && uf_views_flush(&state->views))
            continue;
        if (heap->device->not_resident && !waited) {
            waited = true;
            UF_TRY(uf_lanes_synchronize(&heap->lanes));
            continue;
        }
        uf_status more = take_more(heap, block->owner->lane);
        if (more != UF_OK)
            return more == UF_OUT_OF_MEMORY ? status : more;
    }
}

static uf_status place(uf_heap *heap, uf_block *block, uint64_t size, uint64_t *taken)
{
    stitch *state = heap->placement;
    if (heap->lanes.ended >= MOST_ENDED_STREAMS ||
        !fit(heap, block, uf_arena_zone_for(&state->arena, size), size))
        UF_TRY(place_slowly(heap, block, size));
    *taken = block->view ? uf_round_up(size, state->arena.page_size) : size;
    state->live += size;
    state->peak_live = uf_max(state->peak_live, state->live);
    return UF_OK;
}

static void reclaim(uf_heap *heap, uf_block *block)
{
    stitch *state = heap->placement;
    state->live -= uf_round_up(block->made.size, UF_GRAIN);
    if (!block->view) {
        uf_span_free(&heap->span_slab, block->span, block->owner);
        return;
    }
    block->view->blocks--;
    for (uf_span *span = block->span, *next; span; span = next) {
        next = span->link;
        uf_span_free(&heap->span_slab, span, block->owner);
    }
}

/* ---- The rest of the policy ---- */

static void rehome(uf_heap *heap, uf_owner *released_pool)
{
    stitch *state = heap->placement;
    uf_owner_hand_over(&heap->span_slab, released_pool, &state->arena.anyone);
    for (uf_view *view = state->views.newest; view; view = view->older)
        if (view->pool == released_pool->pool)
            view->pool = 0;
}

static void trim(uf_heap *heap)
{
    stitch *state = heap->placement;
    uf_arena_share_unused(&state->arena);
    uf_views_trim(&state->views);
}

static bool can_trim(const uf_heap *heap)
{
    return uf_arena_measure_idle(&((const stitch *)heap->placement)->arena).in_whole_handles != 0;
}

static uint64_t largest(const uf_heap *heap, uint64_t room)
{
    const uf_arena *arena = &((const stitch *)heap->placement)->arena;
    uf_idle_memory idle = uf_arena_measure_idle(arena);
    return uf_max(idle.widest_hole,
                  idle.longest_part + idle.in_whole_handles + (room & ~(arena->page_size - 1)));
}

static uf_status describe(uf_heap *heap, uf_visit_fn *visit, void *context)
{
    const stitch *state = heap->placement;
    UF_TRY(uf_arena_describe(&state->arena, visit, context));
    return uf_views_describe(&state->views, visit, context);
}

static uf_status check(uf_heap *heap)
{
    const stitch *state = heap->placement;
    UF_TRY(uf_arena_check(&state->arena));
    return uf_views_check(&state->views);
}

uf_physical uf_stitch_handle_in(const uf_heap *heap, const uf_block *block, uint64_t offset,
                                uint64_t *offset_in_handle)
{
    /* A view's runs of pages are in the order of its addresses. */
    const uf_span *home = block->span;
    for (; offset >= home->size; home = home->link)
        offset -= home->size;
    const uf_handle *handle =
        uf_arena_handle_at(&((const stitch *)heap->placement)->arena, home->order + offset);
    *offset_in_handle = home->order + offset - handle->order;
    return handle->physical;
}

static void close_stitch(uf_heap *heap)
{
    stitch *state = heap->placement;
    uf_views_close(&state->views);
    uf_arena_close(&state->arena);
    free(state);
}

uf_status uf_stitch_open(uf_heap *heap)
{
    static const uf_policy_ops ops = {place,    reclaim, share,    rehome, trim,
                                      can_trim, largest, describe, check,  close_stitch};
    stitch *state = calloc(1, sizeof *state);
    if (!state)
        return uf_fail_host_memory();
    uf_status status = uf_arena_open(&state->arena, heap);
    if (status != UF_OK) {
        free(state);
        return status;
    }
    uf_views_open(&state->views, &state->arena);
    heap->placement = state;
    heap->policy = &ops;
    return UF_OK;
}
