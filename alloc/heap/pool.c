/* Private pools for CUDA graphs. A pool is a set of owners whose holes nobody else may use. */
#include "alloc/heap/sharing.h"

#include <stdlib.h>

/* The link that points to the pool, which holds NULL if there is none. */
static uf_private_pool **link_to(uf_heap *heap, uf_pool id)
{
    uf_private_pool **at = &heap->pools;
    while (*at && (*at)->id != id)
        at = &(*at)->next;
    return at;
}

static uf_status create(uf_heap *heap, uf_pool *out)
{
    if (!out)
        return uf_fail(UF_INVALID, "uf_pool_create has nowhere to put the pool");
    uint16_t id = heap->last_pool_id + 1;
    for (; id == 0 || *link_to(heap, id); id++)
        if (id == heap->last_pool_id)
            return uf_fail(UF_INVALID, "a heap has at most %d pools at once", UINT16_MAX);
    uf_private_pool *pool = malloc(sizeof *pool);
    if (!pool)
        return uf_fail_host_memory();
    *pool = (uf_private_pool){.next = heap->pools, .id = id};
    heap->pools = pool;
    *out = heap->last_pool_id = id;
    return UF_OK;
}

uf_status uf_pool_create(uf_heap *heap, uf_pool *out)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, create(heap, out));
}

static uf_status fail_unknown(uf_pool id)
{
    return uf_fail(UF_INVALID, "this heap has no pool %u", id);
}

static uf_status owner_for(uf_private_pool *pool, uf_lane *lane, uf_owner **out)
{
    uf_owner *owner = pool->owners;
    while (owner && owner->lane != lane)
        owner = owner->next;
    if (!owner) {
        owner = calloc(1, sizeof *owner);
        if (!owner)
            return uf_fail_host_memory();
        owner->kind = UF_OWNER_POOL;
        owner->pool = pool->id;
        owner->lane = lane;
        owner->next = pool->owners;
        pool->owners = owner;
        lane->users++;
    }
    *out = owner;
    return UF_OK;
}

static uf_status begin(uf_heap *heap, uf_pool id, uf_stream stream)
{
    uf_private_pool *pool = *link_to(heap, id);
    if (!pool || pool->doomed)
        return fail_unknown(id);
    uf_lane *lane;
    UF_TRY(uf_lane_for(&heap->lanes, stream, &lane));
    if (lane->active != &lane->own)
        return uf_fail(UF_INVALID, "the stream already allocates from pool %u", lane->active->pool);
    /* A graph may be launched on any stream, so it may have only memory that all have left. */
    if (!heap->captures)
        UF_TRY(uf_heap_drain(heap));
    UF_TRY(owner_for(pool, lane, &lane->active));
    heap->captures++;
    uf_event begun = {
        .kind = UF_EVENT_POOL_BEGIN, .pool = pool->id, .stream = (uintptr_t)lane->handle};
    uf_journal_add(&heap->journal, &begun);
    return UF_OK;
}

uf_status uf_pool_begin(uf_heap *heap, uf_pool pool, uf_stream stream)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, begin(heap, pool, stream));
}

static void destroy(uf_private_pool **at)
{
    uf_private_pool *pool = *at;
    *at = pool->next;
    while (pool->owners) {
        uf_owner *owner = pool->owners;
        pool->owners = owner->next;
        owner->lane->users--;
        free(owner);
    }
    free(pool);
}

static uf_status release(uf_heap *heap, uf_pool id)
{
    uf_private_pool **at = link_to(heap, id);
    if (!*at)
        return fail_unknown(id);
    if (heap->captures) {
        (*at)->doomed = true;
        return UF_OK;
    }
    UF_TRY(uf_heap_drain(heap));
    for (size_t i = 0; i < heap->blocks.capacity; i++) {
        uf_block *block = heap->blocks.slots[i].key ? heap->blocks.slots[i].pointer : NULL;
        if (block && !uf_block_is_observed(block) && block->owner->pool == id)
            block->owner = &block->owner->lane->own;
    }
    for (uf_owner *owner = (*at)->owners; owner; owner = owner->next)
        heap->policy->rehome(heap, owner);
    uf_journal_add(&heap->journal, &(uf_event){.kind = UF_EVENT_POOL_RELEASE, .pool = (*at)->id});
    destroy(at);
    return UF_OK;
}

uf_status uf_pool_release(uf_heap *heap, uf_pool pool)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, release(heap, pool));
}

static uf_status end(uf_heap *heap, uf_stream stream)
{
    uf_lane *lane = uf_lane_find(&heap->lanes, stream);
    if (!lane || lane->active == &lane->own)
        return uf_fail(UF_INVALID, "uf_pool_end without a uf_pool_begin on that stream");
    lane->active = &lane->own;
    heap->captures--;
    uf_event ended = {.kind = UF_EVENT_POOL_END, .stream = (uintptr_t)lane->handle};
    uf_journal_add(&heap->journal, &ended);
    while (!heap->captures && heap->deferred) {
        uf_block *block = heap->deferred;
        heap->deferred = block->next;
        uf_block_retire(heap, block);
    }
    /* What cannot go now is tried again after the next capture. */
    (void)uf_imports_collect(heap);
    for (uf_private_pool *pool = heap->pools, *next; pool && !heap->captures; pool = next) {
        next = pool->next;
        if (pool->doomed)
            (void)release(heap, pool->id);
    }
    return UF_OK;
}

uf_status uf_pool_end(uf_heap *heap, uf_stream stream)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, end(heap, stream));
}

void uf_pools_destroy(uf_heap *heap)
{
    while (heap->pools)
        destroy(&heap->pools);
}
