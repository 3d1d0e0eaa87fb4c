/* layout.h: why reserved bytes exceed live ones: the gaps, and the blocks that pin them. */
#ifndef UF_REPORT_MEMORY_LAYOUT_H
#define UF_REPORT_MEMORY_LAYOUT_H

#include "alloc/report/memory/sites.h"

/* The kinds of reserved memory that is not live. */
typedef enum {
    UF_IDLE_ROUNDING,      /* inside blocks, beyond what was asked for */
    UF_IDLE_PINNED,        /* shares a segment, a handle or a page with a live block */
    UF_IDLE_CACHED,        /* whole segments or pages, which a trim gives back */
    UF_IDLE_OTHER_STREAM,  /* free, but kept for another stream */
    UF_IDLE_PRIVATE_POOLS, /* free, but kept for a CUDA graph or another private pool */
    UF_IDLE_COUNT
} uf_idle_kind;

/* A site's part in the pinned gaps. Each gap is charged to the smaller block beside it. */
typedef struct {
    uint32_t site;
    uint64_t gap_bytes;
    uint64_t bytes, blocks; /* of the blocks that were charged */
} uf_pin;

/* The fewest live bytes that stand between a failed request and the room that it needs. */
typedef struct {
    uint64_t bytes, blocks; /* no blocks: nothing small enough would do */
    uint64_t begin, end;    /* the addresses that they lie in */
    uint64_t room;          /* what freeing them would make */
    bool by_release;        /* as a whole segment that returns to the driver, not as one gap */
    uf_live_block largest;
} uf_blocker;

enum { UF_MAP_ROWS = 4, UF_MAP_CELLS = 48 };

/* One segment or run of pages: '#' is live, '.' a gap, '+' some of each and '|' the blocker. */
typedef struct {
    uint64_t size, gap_bytes;
    char cells[UF_MAP_CELLS + 1];
} uf_gap_map_row;

typedef struct {
    bool known; /* if not, the history has no addresses for this moment, and the rest is 0 */
    bool paged; /* most of the memory is held as pages, not as segments */
    uint64_t reserved;
    uint64_t idle[UF_IDLE_COUNT]; /* sums to reserved less live */
    uint64_t gaps, gap_bytes, largest_gap;
    UF_ARRAY(uf_pin) pins; /* most gap bytes first */
    uf_blocker blocker;
    uf_gap_map_row map[UF_MAP_ROWS]; /* the blocker's row, then those with the most gap bytes */
    size_t map_rows;
} uf_layout;

typedef struct {
    const uf_device_facts *device;
    const uf_live_block *request; /* the one that failed, or NULL */
    uint64_t unreserved;          /* what the device had left for it */
    bool find_blocker;
} uf_layout_options;

/* Destroy `layout` whatever the status. */
uf_status uf_layout_find(const uf_state *state, const uf_origins *origins,
                         const uf_layout_options *options, uf_layout *layout);
void uf_layout_destroy(uf_layout *layout);

#endif
