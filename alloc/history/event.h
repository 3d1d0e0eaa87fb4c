/* event.h: what happened to a device's memory. Heaps and importers make these facts; recordings
 * store them; replays and reports read them. Enumerators are stored in files: never renumber. */
#ifndef UF_HISTORY_EVENT_H
#define UF_HISTORY_EVENT_H

#include "unfrag.h"

/* Fields that a kind does not name are 0, except time_ns, device and step. */
typedef enum {
    /* id, address, size (as requested), padding, stream, stack, tag, scope, pool. A block whose
     * address lies in a view occupies the home pages that the view maps there. */
    UF_EVENT_ALLOC = 1,
    /* id, address, size, stream; stack is where it was freed. */
    UF_EVENT_FREE = 2,
    /* id, stream: a further stream uses the block. */
    UF_EVENT_USE = 3,
    /* The end of step `step`. */
    UF_EVENT_STEP = 4,
    /* id (its index among the history's OOMs), size, stream, stack, tag, scope, pool. */
    UF_EVENT_OOM = 5,
    /* address, size, stream, pool: one plain driver allocation, made or returned whole. No block
     * or gap spans two of them. */
    UF_EVENT_SEGMENT_ALLOC = 6,
    UF_EVENT_SEGMENT_FREE = 7,
    /* address, size: new pages at their home address. These are intervals: neighbours join, and an
     * unmap may take any part. A heap's map has handle_size, and imported expandable segments have
     * stream and pool. */
    UF_EVENT_PAGES_MAP = 8,
    UF_EVENT_PAGES_UNMAP = 9,
    /* address, size, home: a second mapping of a run of pages. It reserves no
     * memory. An unmap has no home and may cover several runs, or part of one. */
    UF_EVENT_VIEW_MAP = 10,
    UF_EVENT_VIEW_UNMAP = 11,
    /* The program asked for a trim. */
    UF_EVENT_TRIM = 12,
    /* stream. */
    UF_EVENT_STREAM_RELEASE = 13,
    /* pool and stream; stream; pool. */
    UF_EVENT_POOL_BEGIN = 14,
    UF_EVENT_POOL_END = 15,
    UF_EVENT_POOL_RELEASE = 16,
    /* id, stack. Other allocators only: the program let go of the block, and its UF_EVENT_FREE
     * follows when other streams have finished with it. Left out where that follows at once. */
    UF_EVENT_FREE_REQUESTED = 17,
    /* id, size, device_free: the block that has been allocated lies in host memory, outside all
     * segments and pages. */
    UF_EVENT_SPILL = 18,
} uf_event_kind;

typedef struct {
    union {
        uint64_t time_ns; /* since the recording began; 0 throughout where there was no clock */
        uint32_t freeing_stack; /* of a free in a heap's journal, which keeps no times */
    };
    union {
        uint64_t id;          /* of a block: from 1, rising, unique on its device */
        uint64_t home;        /* of a view: the address of the pages that it maps */
        uint64_t handle_size; /* of pages: the unit that is lent and released; 0 for one page */
    };
    union {
        uint64_t address;
        uint64_t device_free; /* as the driver says, or UF_UNKNOWN */
    };
    uint64_t size;
    uint64_t stream;  /* the handle; 0 is the default stream */
    uint32_t padding; /* bytes that the block occupies beyond `size` */
    uint32_t stack;   /* 0: none */
    uint32_t tag;     /* a label; 0: none */
    uint32_t scope;   /* a label; 0: none */
    uint32_t step;    /* the step under way, from 1; 0 where it is unknown */
    uint16_t pool;    /* a private pool; 0: none */
    uint8_t device;   /* index into the history's devices */
    uint8_t kind;     /* uf_event_kind */
} uf_event;

_Static_assert(sizeof(uf_event) == 64, "an event is one cache line");

/* For a figure that the source does not give. */
#define UF_UNKNOWN UINT64_MAX

typedef enum {
    UF_PLACED_BY_STITCH = 0, /* the first two equal uf_policy */
    UF_PLACED_BY_CACHING = 1,
    UF_PLACED_BY_PYTORCH = 2,
    UF_PLACED_BY_PYTORCH_EXPANDABLE = 3,
    /* A trace or a profile: sizes with no addresses. Any pages tell only how much is reserved. */
    UF_PLACED_BY_NOBODY = 4,
} uf_placer;

/* By uf_policy, for the two that place blocks; ends in NULL. */
extern const char *const uf_policy_names[];

typedef struct {
    int ordinal;
    uf_device_kind kind;
    uf_placer placer;
    char name[96];
    uint64_t total;    /* the whole card, or UF_UNKNOWN */
    uint64_t capacity; /* the most that the heap may reserve; UF_UNKNOWN also for no limit */
    uint64_t limit;    /* the user's own cap, or UF_UNKNOWN */
    uint64_t headroom;
    uint64_t page_size;
    uint64_t max_split_size; /* UF_UNKNOWN: unset */
} uf_device_facts;

/* Whether PyTorch's profiler saw the device. A CSV trace is of no real device. */
static inline bool uf_is_profiled(const uf_device_facts *device)
{
    return device->placer == UF_PLACED_BY_NOBODY && device->kind != UF_DEVICE_DRY;
}

/* The device at a failed allocation, after the allocator has done all it could. */
typedef struct {
    uint64_t request;
    uint64_t live, reserved;
    uint64_t peak_live, peak_reserved; /* so far, or UF_UNKNOWN */
    uint64_t device_free;              /* as the driver says, or UF_UNKNOWN */
} uf_oom_facts;

/* How the key of each note from uf_oom_describe() begins. */
#define UF_OOM_NOTE "oom."

/* The heap's recent past, copied out of it. Stacks and labels are this process's ids.
 *
 * `events` holds, in order: an allocation for each block that was live when the heap's bounded
 * memory of events begins (`prologue` of them, by id); the allocations, frees, uses, steps, trims
 * and stream and pool events since; the segments, pages, views and spills as they are at the end;
 * and the OOM, or the allocation at the peak of a spill, if there is one. So sizes and lifetimes
 * hold throughout, and placement only at the end.
 */
typedef struct {
    uf_device_facts device;
    uf_event *events;
    size_t count, prologue;
    bool complete; /* nothing was forgotten: it starts at the heap's opening */
    bool failed;   /* the last event is an OOM */
    bool outlived; /* the program has completed a step since that */
    uf_oom_facts end;
    uint64_t peak_spilled;
    uf_plan *plan;        /* a uf_plan_copy(), or NULL */
    char *recording_path; /* or NULL */
    char *oom_note;       /* or NULL */
} uf_recent_events;

#endif
