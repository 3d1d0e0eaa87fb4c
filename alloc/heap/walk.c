/* The heap's layout, as its callers see it: one address for each byte. */
#include "alloc/heap/check.h"

#include "alloc/base/ranges.h"
#include "alloc/record/callsite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const uf_heap *heap;
    uf_ranges segments;
    UF_ARRAY(uf_extent) blocks; /* and the holes that private pools keep */
} layout;

static uf_extent extent_of(const uf_block *block, uf_extent_kind kind)
{
    const uf_event *made = &block->made;
    return (uf_extent){.struct_size = sizeof(uf_extent),
                       .kind = kind,
                       .pool = block->owner ? block->owner->pool : made->pool,
                       .address = made->address,
                       .size = made->size + made->padding,
                       .requested = made->size,
                       .site = uf_callsite_of((uf_origin){made->stack, made->tag, made->scope}),
                       .stream = uf_pointer(made->stream),
                       .spilled = block->spilled};
}

static const uf_block *find_block(const uf_heap *heap, uint64_t address)
{
    const uf_map_slot *exact = uf_map_find(&heap->blocks, address);
    if (exact)
        return exact->pointer;
    for (size_t i = 0; i < heap->blocks.capacity; i++) {
        const uf_block *block = heap->blocks.slots[i].key ? heap->blocks.slots[i].pointer : NULL;
        if (block && address - block->made.address < block->made.size + block->made.padding)
            return block;
    }
    return NULL;
}

uf_status uf_block_find(uf_heap *heap, const void *pointer, uf_extent *out)
{
    if (!out)
        return uf_fail(UF_INVALID, "uf_block_find has nowhere to put the block");
    uf_extent found;
    UF_TRY(uf_struct_read("uf_extent", &found, sizeof found, UF_SIZE_THROUGH(uf_extent, spilled),
                          out));
    UF_TRY(uf_heap_lock(heap));
    const uf_block *block = find_block(heap, (uintptr_t)pointer);
    if (!block)
        return uf_heap_unlock(
            heap,
            uf_fail(UF_INVALID, "0x%" PRIxPTR " is in no block of this heap", (uintptr_t)pointer));
    found = extent_of(block, UF_EXTENT_LIVE);
    found.struct_size = out->struct_size;
    memcpy(out, &found, found.struct_size);
    return uf_heap_unlock(heap, UF_OK);
}

static uf_status add_memory(void *context, const uf_event *event)
{
    layout *copy = context;
    uf_range range = {event->address, event->size, .stream = event->stream, .pool = event->pool};
    return event->kind == UF_EVENT_VIEW_MAP ? UF_OK : uf_ranges_add(&copy->segments, range);
}

static uf_status add_block(const uf_block *block, void *context)
{
    if (uf_block_is_observed(block))
        return UF_OK;
    layout *copy = context;
    const uf_map_slot *live = uf_map_find(&copy->heap->blocks, block->made.address);
    uf_extent extent =
        extent_of(block, live && live->pointer == block ? UF_EXTENT_LIVE : UF_EXTENT_PENDING);
    UF_TRY(uf_array_push(&copy->blocks, extent));
    if (!block->view && !block->spilled)
        return UF_OK;
    for (const uf_span *home = block->view ? block->span : NULL; home; home = home->link)
        UF_TRY(uf_ranges_remove(&copy->segments, home->address, home->size));
    uf_range own = {extent.address, extent.size, .stream = block->made.stream,
                    .pool = (uint16_t)extent.pool};
    return uf_ranges_add(&copy->segments, own);
}

static uf_status add_pool_hole(layout *copy, const uf_span *span)
{
    if (!span->owner || span->owner->kind != UF_OWNER_POOL)
        return UF_OK;
    return uf_array_push(&copy->blocks, (uf_extent){.struct_size = sizeof(uf_extent),
                                                    .kind = UF_EXTENT_FREE,
                                                    .pool = span->owner->pool,
                                                    .address = span->address,
                                                    .size = span->size,
                                                    .stream = span->owner->lane->handle});
}

static uf_status copy_layout(uf_heap *heap, layout *copy)
{
    for (const uf_region *region = heap->regions; region && heap->pools; region = region->next)
        for (const uf_span *span = region->first; span; span = span->next)
            UF_TRY(add_pool_hole(copy, span));
    UF_TRY(heap->policy->describe(heap, add_memory, copy));
    return uf_visit_blocks(heap, add_block, copy);
}

static int by_address(const void *a, const void *b)
{
    uint64_t left = ((const uf_extent *)a)->address;
    uint64_t right = ((const uf_extent *)b)->address;
    return (left > right) - (left < right);
}

static void visit_gap(uf_extent segment, uint64_t begin, uint64_t end, uf_extent_fn *visit,
                      void *context)
{
    segment.kind = UF_EXTENT_FREE;
    segment.address = begin;
    segment.size = end - begin;
    if (segment.size)
        visit(context, &segment);
}

static void visit_layout(const layout *copy, uf_extent_fn *visit, void *context)
{
    const uf_extent *blocks = copy->blocks.items;
    size_t next = 0;
    for (const uf_range *range = uf_ranges_from(&copy->segments, 0); range;
         range = uf_ranges_next(&copy->segments, range)) {
        uint64_t at = range->address;
        uint64_t end = at + range->size;
        uf_extent segment = {.struct_size = sizeof segment,
                             .kind = UF_EXTENT_SEGMENT,
                             .pool = range->pool,
                             .address = at,
                             .size = range->size,
                             .stream = uf_pointer(range->stream),
                             .spilled = next < copy->blocks.count && blocks[next].address == at &&
                                        blocks[next].spilled};
        visit(context, &segment);
        for (; next < copy->blocks.count && blocks[next].address < end; next++) {
            visit_gap(segment, at, blocks[next].address, visit, context);
            visit(context, &blocks[next]);
            at = blocks[next].address + blocks[next].size;
        }
        visit_gap(segment, at, end, visit, context);
    }
}

uf_status uf_heap_walk(uf_heap *heap, uf_extent_fn *visit, void *context)
{
    if (!visit)
        return uf_fail(UF_INVALID, "uf_heap_walk: `visit` is NULL");
    UF_TRY(uf_heap_lock_allocator(heap));
    layout copy = {.heap = heap};
    uf_status status = uf_heap_unlock(heap, copy_layout(heap, &copy));
    if (status == UF_OK && copy.blocks.count)
        qsort(copy.blocks.items, copy.blocks.count, sizeof(uf_extent), by_address);
    if (status == UF_OK)
        visit_layout(&copy, visit, context);
    uf_ranges_destroy(&copy.segments);
    free(copy.blocks.items);
    return status;
}
