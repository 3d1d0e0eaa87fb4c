/* heap.h: the state that the heap's files share. Everything in it is guarded by `lock`.
 *
 * A block is in exactly one place: `blocks` while it is live; `deferred` if it was freed during a
 * graph capture; `limbo` while further streams may still use it. Then its policy reclaims it.
 *
 * Freed memory stays with the stream that allocated it, and stays mapped, until the whole device
 * has been idle. No event can stand in for that: programs use a block on streams that the heap is
 * never told of, and order that work only against the allocating stream, before or after the free.
 */
#ifndef UF_HEAP_HEAP_H
#define UF_HEAP_HEAP_H

#include "alloc/base/fork.h"
#include "alloc/base/map.h"
#include "alloc/heap/internal.h"
#include "alloc/heap/journal.h"
#include "alloc/heap/streams.h"

#include <pthread.h>

/* What "no limit" comes to. It bounds the page table, and every size that an index sees. */
#define UF_LARGEST_HEAP (UINT64_C(1) << 44)

typedef struct uf_use {
    struct uf_use *next;
    uf_lane *lane;
    uint64_t ticket; /* taken at the free */
} uf_use;

typedef struct uf_block {
    uf_event made; /* its UF_EVENT_ALLOC */
    uf_span *span; /* in a view, the first of its runs of pages */
    struct uf_view *view;
    uf_owner *owner;
    uf_use *uses;          /* further streams */
    struct uf_block *next; /* in `limbo` or `deferred` */
    bool spilled;          /* it is the spill's, not the policy's */
} uf_block;

/* Whether it is another allocator's, which the heap was only told of. */
static inline bool uf_block_is_observed(const uf_block *block)
{
    return !block->owner;
}

typedef struct uf_private_pool {
    struct uf_private_pool *next;
    uint16_t id;
    bool doomed;      /* released during a capture */
    uf_owner *owners; /* one for each stream that has captured into it */
} uf_private_pool;

typedef uf_status uf_visit_fn(void *context, const uf_event *event);

/* Host memory that stands in for the device's. It counts as live, but not as reserved. */
typedef struct {
    uint64_t limit, held; /* of chunks */
    uint64_t live, peak, blocks_ever;
    uint64_t highest_live; /* of the whole heap, while some of it was here */
    uint64_t next_order;
    uf_region *chunks;
    uf_owner *anyone; /* NULL if the heap does not spill */
} uf_spill;

/* The moment that a report will explain: the latest OOM or, before any, the peak of a spill. Noting
 * one copies only the placement. The rest stays in the journal, and is copied out if the journal
 * moves on before another crisis has replaced this one. */
typedef struct {
    uf_event request;  /* an OOM or an allocation; all zero before the first crisis */
    bool spilled;      /* the request was */
    uint64_t position; /* in the journal */
    uint64_t copy_at;  /* a position, or UF_NEVER */
    uf_device_facts device;
    uf_oom_facts facts;
    UF_ARRAY(uf_event) placement;
    bool lost;             /* for want of host memory */
    uf_recent_events copy; /* no events until it is made */
} uf_crisis;

/* Only describe, check and close are called on a heap that observes. */
typedef struct {
    /* Sets the block's span and view, and made.address, for `size` bytes, a multiple of UF_GRAIN.
     * `*taken` is what it occupies. */
    uf_status (*place)(uf_heap *heap, uf_block *block, uint64_t size, uint64_t *taken);
    /* Makes the block's memory a hole of its owner. Never allocates. */
    void (*reclaim)(uf_heap *heap, uf_block *block);
    /* These three are called with the device idle and limbo empty. `share`, which may be NULL,
     * opens every stream's holes to the others; it comes before either of the other two. */
    void (*share)(uf_heap *heap);
    void (*rehome)(uf_heap *heap, uf_owner *released_pool);
    void (*trim)(uf_heap *heap);
    /* Whether a trim would give some of its holes back to the driver. */
    bool (*can_trim)(const uf_heap *heap);
    /* The largest request that it could place, given `room` more bytes from the driver. */
    uint64_t (*largest)(const uf_heap *heap, uint64_t room);
    /* Visits the events that would map what is mapped now. */
    uf_status (*describe)(uf_heap *heap, uf_visit_fn *visit, void *context);
    uf_status (*check)(uf_heap *heap);
    void (*close)(uf_heap *heap);
} uf_policy_ops;

struct uf_heap {
    pthread_mutex_t lock;
    unsigned generation; /* of forks; constant, as are the four below */
    bool stacks, observes;
    const uf_policy_ops *policy;
    void *placement; /* the policy's own state */

    uf_map blocks; /* by address */
    uf_slab block_slab, span_slab, use_slab, handle_slab;
    uf_lanes lanes;
    uf_journal journal;
    uf_block *limbo, *deferred;
    size_t captures; /* streams between uf_pool_begin and uf_pool_end */

    uint64_t live, occupied, reserved;
    uint64_t peak_live, peak_occupied, peak_reserved, peak_blocks; /* since the last reset */
    uint64_t ever_live, ever_occupied, ever_reserved;
    uint64_t allocations, ooms, stitches, view_reuses, stream_waits;
    uint64_t operations; /* allocations and frees: the clock of a replay's device */

    struct uf_observer *observer; /* NULL until the heap is told of another allocator */
    uint64_t observed;            /* of `reserved`, what that allocator holds */
    uf_settled_fn *settled;       /* may be NULL */

    struct uf_exporter *exporter; /* NULL until a block is shared */
    uf_map imports;               /* other heaps' blocks, by their address here */
    struct uf_import *closed_imports;
    uint64_t imported_handles; /* mapped for those */

    uf_spill spill;
    uf_crisis crisis;
    struct {
        uint64_t live, reserved, spilled;
    } earlier_peak; /* before the last reset */

    uf_device *device;
    uint64_t room;              /* what the card could give, headroom included, or UF_UNKNOWN */
    uint64_t headroom;          /* facts.headroom is 0 once this has had to yield */
    bool headroom_yields;       /* to a request that would otherwise fail */
    uint64_t capacity;          /* the most that it may ever reserve; at most UF_LARGEST_HEAP */
    uint64_t usual_bound;       /* the most that it may reserve and leave the headroom free */
    uint64_t bound;             /* one of those two, for the request being placed */
    uint64_t reserved_at_limit; /* when the limit was last set, which may be below that */
    uf_region *regions;         /* the arena's extents, or the caching policy's segments */
    uf_private_pool *pools;
    uint16_t last_pool_id;
    uf_device_facts facts;
    uf_notifier notifier;
    uf_plan *plan;
    char *oom_note; /* the latest from uf_oom_describe() */
    uint64_t oom_notes;
};

/* Takes the lock, unless the heap is NULL or the parent process's. */
static inline uf_status uf_heap_lock(uf_heap *heap)
{
    if (!heap)
        return uf_fail(UF_INVALID, "the heap is NULL");
    if (uf_forked_since(heap->generation))
        return uf_fail(UF_FORKED, "a forked child cannot use its parent's heap");
    pthread_mutex_lock(&heap->lock);
    return UF_OK;
}

/* The same, for a call that makes no sense on a heap that only observes. */
static inline uf_status uf_heap_lock_allocator(uf_heap *heap)
{
    if (heap && heap->observes)
        return uf_fail(UF_INVALID, "this heap only observes another allocator");
    return uf_heap_lock(heap);
}

void uf_crisis_copy_out(uf_heap *heap);

static inline uf_status uf_heap_unlock(uf_heap *heap, uf_status status)
{
    if (heap->journal.count >= heap->crisis.copy_at)
        uf_crisis_copy_out(heap);
    pthread_mutex_unlock(&heap->lock);
    return status;
}

static inline uint64_t uf_heap_own_reserved(const uf_heap *heap)
{
    return heap->reserved - heap->observed;
}

static inline void uf_heap_add_reserved(uf_heap *heap, uint64_t size)
{
    heap->reserved += size;
    heap->ever_reserved += size;
    heap->peak_reserved = uf_max(heap->peak_reserved, heap->reserved);
}

/* Makes a placed block live. `blocks` has room for it. */
static inline void uf_heap_add_block(uf_heap *heap, uf_block *block)
{
    uint64_t size = block->made.size;
    uf_map_slot_for(&heap->blocks, block->made.address)->pointer = block;
    heap->allocations++;
    heap->operations++;
    heap->live += size;
    heap->ever_live += size;
    heap->occupied += size + block->made.padding;
    heap->ever_occupied += size + block->made.padding;
    heap->peak_live = uf_max(heap->peak_live, heap->live);
    heap->peak_occupied = uf_max(heap->peak_occupied, heap->occupied);
    heap->peak_blocks = uf_max(heap->peak_blocks, heap->blocks.count);
    uf_journal_add(&heap->journal, &block->made);
}

static inline void uf_heap_remove_block(uf_heap *heap, uf_map_slot *slot, uint32_t stack)
{
    const uf_event *made = &((const uf_block *)slot->pointer)->made;
    uf_map_remove(&heap->blocks, slot);
    heap->operations++;
    heap->live -= made->size;
    heap->occupied -= made->size + made->padding;
    uf_journal_add_free(&heap->journal, made, stack);
}

/* heap.c */

/* Tells the recording of a change to `facts`. */
void uf_heap_facts_changed(uf_heap *heap);
/* Raises the capacity if memory has come free on the card, and says whether it did. */
bool uf_heap_find_more_room(uf_heap *heap);
/* Lowers the capacity if the driver has refused memory that it showed as free. */
void uf_heap_believe_refusal(uf_heap *heap);
/* Lets requests take the headroom, or no longer. */
void uf_heap_open_headroom(uf_heap *heap, bool open);

/* stitch.c, caching.c and observe.c: set `policy` and `placement`. */
uf_status uf_stitch_open(uf_heap *heap);
uf_status uf_caching_open(uf_heap *heap);
uf_status uf_observer_open(uf_heap *heap);

/* stitch.c: the handle that holds a block's byte at `offset`, and where in the handle that is. */
uf_physical uf_stitch_handle_in(const uf_heap *heap, const uf_block *block, uint64_t offset,
                                uint64_t *offset_in_handle);

/* observe.c */

/* As a policy's functions of the same names, for the other allocator's memory. */
uf_status uf_observer_describe(const uf_heap *heap, uf_visit_fn *visit, void *context);
void uf_observer_close(uf_heap *heap);

/* spill.c */

uf_status uf_spill_open(uf_heap *heap, uint64_t limit);
/* As a policy's functions of the same names. */
uf_status uf_spill_place(uf_heap *heap, uf_block *block, uint64_t size);
void uf_spill_reclaim(uf_heap *heap, uf_block *block);
void uf_spill_share(uf_heap *heap);
void uf_spill_trim(uf_heap *heap);
bool uf_spill_can_trim(const uf_heap *heap);
uf_status uf_spill_describe(uf_heap *heap, uint64_t device_free, uf_visit_fn *visit, void *context);
void uf_spill_close(uf_heap *heap);
/* In place of uf_heap_add_block(), for a spilled block and for any other while there is one. */
void uf_spill_add_block(uf_heap *heap, uf_block *block);

/* pending_frees.c */

/* Starts a freed block on its way back to the policy. */
void uf_block_retire(uf_heap *heap, uf_block *block);
/* Reclaims the blocks whose further streams have finished with them, without blocking. */
void uf_limbo_collect(uf_heap *heap);
/* Blocks until the device is idle, empties limbo, and opens all free memory to every stream. It is
 * the only way in which memory changes streams. Never during a capture. */
uf_status uf_heap_drain(uf_heap *heap);

/* pool.c */
void uf_pools_destroy(uf_heap *heap);

/* misuse.c */

/* Fails with a message that says what is wrong with a pointer that is no live block. */
uf_status uf_fail_bad_pointer(uf_heap *heap, const char *call, uint64_t address);
void uf_notify_live_blocks(uf_heap *heap);

/* recent.c */

/* Makes a request, which is not in the journal yet, the heap's crisis. */
void uf_crisis_note(uf_heap *heap, const uf_event *request, bool spilled, uint64_t device_free);
/* Counts, notes and records a failed allocation. */
void uf_heap_note_oom(uf_heap *heap, uf_event request, uint64_t device_free);
void uf_crisis_destroy(uf_crisis *crisis);

#endif
