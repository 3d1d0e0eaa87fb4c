#include "alloc/report/memory/state.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"

uf_live_block uf_live_block_from(const uf_event *event, uint64_t position)
{
    return (uf_live_block){
        .id = event->id,
        .address = event->address,
        .size = event->size,
        .stream = event->stream,
        .born = position,
        .origin = {event->stack, event->tag, event->scope},
        .padding = event->padding,
        .step = event->step,
        .pool = event->pool,
    };
}

static uf_status add_block(uf_state *state, const uf_event *event, uint64_t position)
{
    if (event->id == 0 || uf_state_block(state, event->id))
        return UF_OK;
    if (event->size > INT64_MAX - state->live)
        return uf_fail(UF_INVALID, "the history is damaged: more than 8 EiB is live");
    UF_TRY(uf_table_add(&state->blocks, event->id, uf_live_block_from(event, position)));
    state->live += event->size;
    uf_range kept = {event->address, event->size + event->padding, .pool = event->pool,
                     .paged = true};
    return event->pool ? uf_ranges_join(&state->pooled, kept) : UF_OK;
}

static void change_block(uf_state *state, const uf_event *event)
{
    uf_live_block *block = uf_table_find(&state->blocks, event->id);
    if (!block)
        return;
    if (event->kind == UF_EVENT_FREE) {
        state->live -= block->size;
        state->spilled -= block->spilled ? block->size : 0;
        uf_table_remove(&state->blocks, block);
    } else if (event->kind == UF_EVENT_FREE_REQUESTED) {
        block->free_requested = true;
    } else if (!block->spilled) {
        block->spilled = true;
        state->spilled += block->size;
    }
}

static uf_status release_pool(uf_state *state, uint16_t pool)
{
    uint64_t at = 0;
    for (const uf_range *kept; (kept = uf_ranges_from(&state->pooled, at));) {
        at = uf_range_end(kept);
        if (kept->pool == pool)
            UF_TRY(uf_ranges_remove(&state->pooled, kept->address, kept->size));
    }
    for (uf_range *r = uf_ranges_from(&state->reserved, 0); r;
         r = uf_ranges_next(&state->reserved, r))
        if (r->pool == pool)
            r->pool = 0;
    for (size_t i = 0; i < state->blocks.count; i++)
        if (state->blocks.items[i].pool == pool)
            state->blocks.items[i].pool = 0;
    return UF_OK;
}

uf_status uf_state_apply(uf_state *state, const uf_event *event, uint64_t position)
{
    switch (event->kind) {
    case UF_EVENT_ALLOC:
        return add_block(state, event, position);
    case UF_EVENT_FREE:
    case UF_EVENT_FREE_REQUESTED:
    case UF_EVENT_SPILL:
        change_block(state, event);
        return UF_OK;
    case UF_EVENT_SEGMENT_ALLOC:
    case UF_EVENT_PAGES_MAP:
        if (event->handle_size)
            UF_TRY(uf_ranges_add(&state->handles, (uf_range){event->address, event->size,
                                                             .born = event->handle_size}));
        return uf_ranges_join(&state->reserved, uf_range_of(event));
    case UF_EVENT_SEGMENT_FREE:
    case UF_EVENT_PAGES_UNMAP:
        UF_TRY(uf_ranges_remove(&state->pooled, event->address, event->size));
        UF_TRY(uf_ranges_remove(&state->handles, event->address, event->size));
        return uf_ranges_remove(&state->reserved, event->address, event->size);
    case UF_EVENT_VIEW_MAP:
        return uf_ranges_add(&state->views, uf_range_of(event));
    case UF_EVENT_VIEW_UNMAP:
        return uf_ranges_remove(&state->views, event->address, event->size);
    case UF_EVENT_POOL_RELEASE:
        return release_pool(state, event->pool);
    default:
        return UF_OK;
    }
}

void uf_state_destroy(uf_state *state)
{
    uf_table_destroy(&state->blocks);
    uf_ranges_destroy(&state->reserved);
    uf_ranges_destroy(&state->views);
    uf_ranges_destroy(&state->handles);
    uf_ranges_destroy(&state->pooled);
    *state = (uf_state){0};
}

static uf_status add_pieces(const uf_ranges *views, const uf_live_block *block, uf_pieces *pieces)
{
    uint64_t at = block->address;
    uint64_t left = uf_min(block->size + block->padding, UINT64_MAX - at);
    for (const uf_range *run; left && (run = uf_ranges_find(views, at, 1));) {
        uint64_t offset = at - run->address;
        uint64_t size = uf_min(left, run->size - offset);
        UF_TRY(uf_array_push(pieces, (uf_piece){run->home + offset, size, block}));
        at += size;
        left -= size;
    }
    return left ? uf_array_push(pieces, (uf_piece){at, left, block}) : UF_OK;
}

static int by_address(const void *a, const void *b)
{
    return uf_order(((const uf_piece *)a)->address, ((const uf_piece *)b)->address);
}

uf_status uf_block_pieces(const uf_ranges *views, const uf_live_block *block, uf_pieces *pieces)
{
    UF_TRY(add_pieces(views, block, pieces));
    uf_array_sort(pieces, by_address);
    return UF_OK;
}

uf_status uf_state_pieces(const uf_state *state, uf_pieces *pieces)
{
    for (size_t i = 0; i < state->blocks.count; i++)
        if (!state->blocks.items[i].spilled)
            UF_TRY(add_pieces(&state->views, &state->blocks.items[i], pieces));
    uf_array_sort(pieces, by_address);
    return UF_OK;
}
