/* state.h: one device's memory after some of a history's events. All zero is an empty device.
 *
 * Events that contradict it, such as the free of an unknown block, change nothing.
 */
#ifndef UF_REPORT_MEMORY_STATE_H
#define UF_REPORT_MEMORY_STATE_H

#include "alloc/base/table.h"
#include "alloc/history/totals.h"
#include "alloc/record/labels.h"

typedef struct {
    uint64_t id, address, size, stream;
    uint64_t born; /* the position of its allocation */
    uf_origin origin;
    uint32_t padding;
    uint32_t step; /* as its allocation says */
    uint16_t pool;
    bool free_requested; /* the program let go; another stream has not */
    bool spilled;        /* it lies in host memory */
} uf_live_block;

typedef struct {
    UF_TABLE(uf_live_block) blocks; /* live, by id */
    uf_ranges reserved, views;
    uf_ranges handles; /* runs of those that have several pages; `born` is the size of each */
    uf_ranges pooled;  /* every address that a private pool has used, and so keeps */
    uint64_t live;     /* as requested */
    uint64_t spilled;  /* of `live` */
} uf_state;

/* The block that an allocation, or a failed one, asks for. */
uf_live_block uf_live_block_from(const uf_event *event, uint64_t position);

uf_status uf_state_apply(uf_state *state, const uf_event *event, uint64_t position);
void uf_state_destroy(uf_state *state);

/* NULL unless it is live. Valid until the state next changes. */
static inline const uf_live_block *uf_state_block(const uf_state *state, uint64_t id)
{
    return uf_table_find(&state->blocks, id);
}

/* Reserved memory that a live block occupies. A block in a view has a piece for each run of home
 * pages, a spilled block has none, and any other block has one. */
typedef struct {
    uint64_t address, size;
    const uf_live_block *block;
} uf_piece;

typedef UF_ARRAY(uf_piece) uf_pieces;

/* Fills an empty array with the pieces of one block that is not spilled, by address. */
uf_status uf_block_pieces(const uf_ranges *views, const uf_live_block *block, uf_pieces *pieces);

/* Fills an empty array with every live block's pieces, by address. */
uf_status uf_state_pieces(const uf_state *state, uf_pieces *pieces);

#endif
