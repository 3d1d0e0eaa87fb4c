/* unfrag.h: a GPU memory allocator that does not fragment, records what it does and explains
 * why memory ran out. This file is the whole public API.
 *
 * - A function that can fail returns a uf_status, and uf_last_error() gives the message. The
 *   library never prints, exits or aborts. A call that fails changes nothing.
 * - Every function may be called from any thread, except that nothing may use a heap or a
 *   recorder while it is being closed.
 * - A struct that begins with `struct_size` may grow. Start it from its UF_*_INIT macro.
 * - Sizes are bytes.
 */
#ifndef UNFRAG_H
#define UNFRAG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UF_API __attribute__((visibility("default")))

#define UF_VERSION "0.1.0"

/* The version of the library that is loaded. */
UF_API const char *uf_version(void);

/* For a size that the library is to choose. */
#define UF_AUTO UINT64_MAX

/* ---- Errors ---- */

typedef enum uf_status {
    UF_OK = 0,
    UF_INVALID = 1,        /* a bad argument, pointer or input file */
    UF_OUT_OF_MEMORY = 2,  /* the device is full; uf_report() says why */
    UF_NO_HOST_MEMORY = 3, /* malloc failed */
    UF_DRIVER = 4,         /* the driver or the kernel refused a call */
    UF_IO = 5,             /* a file could not be read or written */
    UF_UNAVAILABLE = 6,    /* no such device, library or feature here */
    UF_FORKED = 7,         /* the heap belongs to the parent process */
    UF_CORRUPT = 8         /* uf_heap_check() found a broken invariant */
} uf_status;

/* The message of the call that has just failed on this thread, until its next call. Never NULL. */
UF_API const char *uf_last_error(void);

/* Receives what is worth a line but is no error: a fallback, a recording that stopped, blocks live
 * at close. It may run on any thread and must not call back into the library. */
typedef void uf_notice_fn(void *context, const char *line);

/* ---- Recording ---- */

/* One SQLite file (docs/reference/recording.md). Heaps on several devices may share it. */
typedef struct uf_recorder uf_recorder;

typedef struct uf_recorder_options {
    size_t struct_size;
    const char *path;
    bool overwrite;      /* replace an existing file, which is otherwise an error */
    const char *command; /* what was run, for the reader; may be NULL */
    uf_notice_fn *notice;
    void *notice_context;
    /* The most disk that it takes, side files included. Past that, the middle of the run is
     * summarised. UF_AUTO or 0: this rank's part of a twentieth of the free space, up to 1 GiB. */
    uint64_t limit;
    uint64_t ranks; /* how many processes share that twentieth; 0: as the launcher says */
} uf_recorder_options;

#define UF_NO_LIMIT (UINT64_MAX - 1)
#define UF_RECORDING_LIMIT_MIN 524288

#define UF_RECORDER_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(uf_recorder_options), NULL, false, NULL, NULL, NULL, UF_AUTO, 0                     \
    }

UF_API uf_status uf_recorder_open(const uf_recorder_options *options, uf_recorder **out);

/* Stores a fact about the whole run, in place of any earlier one with that key.
 * docs/reference/recording.md lists the keys that reports understand, such as "rank". */
UF_API uf_status uf_recorder_note(uf_recorder *recorder, const char *key, const char *value);

/* Returns once every event so far is in the file. */
UF_API uf_status uf_recorder_flush(uf_recorder *recorder);

/* Completes the file while heaps are still open; what they do from now on is not recorded. For a
 * program that is exiting. UF_IO means that the recording stopped early. */
UF_API uf_status uf_recorder_finish(uf_recorder *recorder);

/* Completes the file. Close its heaps first. UF_IO means that the recording stopped early; the
 * recorder is closed all the same. NULL is allowed. */
UF_API uf_status uf_recorder_close(uf_recorder *recorder);

/* ---- Heaps ---- */

/* The memory of one device. */
typedef struct uf_heap uf_heap;

typedef enum uf_device_kind {
    UF_DEVICE_AUTO = 0, /* cuda where it works, else host, with a notice that says why */
    UF_DEVICE_CUDA = 1,
    UF_DEVICE_HOST = 2, /* real bytes in RAM; streams are only labels */
    UF_DEVICE_DRY = 3   /* addresses with nothing behind them, for "will it fit?" */
} uf_device_kind;

typedef enum uf_policy {
    UF_POLICY_STITCH = 0,  /* closes gaps by mapping free pages side by side */
    UF_POLICY_CACHING = 1, /* the rules of PyTorch's default allocator */
    UF_POLICY_OBSERVE = 2  /* allocates nothing: it keeps another allocator's books (uf_observe) */
} uf_policy;

/* Receives each freed block that further streams had used, once they have finished with it. It gets
 * the notices' context, may run on any thread, and must not call back into the library. */
typedef void uf_settled_fn(void *context, void *block);

typedef struct uf_heap_options {
    size_t struct_size;
    uf_device_kind device;
    int ordinal; /* which GPU; the heap uses its primary context */
    uf_policy policy;
    bool stacks;             /* keep the call stack of every allocation and free */
    uint64_t capacity;       /* UF_AUTO: what is free, less headroom; on dry, no limit */
    uint64_t headroom;       /* left to others; UF_AUTO: by device, and a GPU uses it last */
    uint64_t page_size;      /* stitch: a power of two; UF_AUTO: the device's granularity */
    uint64_t max_split_size; /* caching: PyTorch's max_split_size_mb, in bytes; UF_AUTO: unset */
    uf_recorder *recorder;   /* may be NULL */
    uf_notice_fn *notice;    /* may be NULL */
    void *notice_context;
    /* When the device is full, serve up to this much from pinned host memory, which kernels reach
     * at the same address but far more slowly. Never during a graph capture. 0: fail instead. */
    uint64_t spill;
    uf_settled_fn *settled; /* may be NULL */
} uf_heap_options;

#define UF_HEAP_OPTIONS_INIT                                                                       \
    {                                                                                              \
        sizeof(uf_heap_options), UF_DEVICE_AUTO, 0, UF_POLICY_STITCH, true, UF_AUTO, UF_AUTO,      \
            UF_AUTO, UF_AUTO, NULL, NULL, NULL, 0, NULL                                            \
    }

/* NULL options mean the defaults. */
UF_API uf_status uf_heap_open(const uf_heap_options *options, uf_heap **out);

/* Waits for the device and gives all memory back. Blocks that are still live are listed, by call
 * site, in notices. NULL is allowed. */
UF_API void uf_heap_close(uf_heap *heap);

/* Replaces options.capacity; UF_AUTO lifts it. Memory that is already reserved stays, but no more
 * is taken while the heap is over the limit. */
UF_API uf_status uf_capacity_set(uf_heap *heap, uint64_t capacity);

/* Recounts the whole heap and names the first broken invariant. Slow; for tests. */
UF_API uf_status uf_heap_check(uf_heap *heap);

/* ---- Blocks and streams ---- */

/* A CUstream or cudaStream_t. NULL is the legacy default stream. */
typedef void *uf_stream;

/* For a free: the stream of the block's allocation, whichever that was. */
#define UF_OWN_STREAM ((uf_stream)UINTPTR_MAX)

/* A block, aligned to 512 bytes, for work queued on `stream` from now on. Size 0 gives NULL.
 * After UF_OUT_OF_MEMORY the heap is whole and usable. */
UF_API uf_status uf_alloc(uf_heap *heap, size_t size, uf_stream stream, void **out);

/* Frees without waiting. The stream of the allocation reuses the memory once the work queued so far
 * on `stream` and on those given to uf_use_on() has finished. Any other stream has it only after
 * the whole device has been idle. A NULL block is allowed. */
UF_API uf_status uf_free(uf_heap *heap, void *block, uf_stream stream);

/* Declares that work on a further stream uses the block: PyTorch's record_stream. */
UF_API uf_status uf_use_on(uf_heap *heap, void *block, uf_stream stream);

/* Call this before destroying a stream that the heap has seen. Its blocks stay valid, and may be
 * freed with its old handle. */
UF_API uf_status uf_stream_release(uf_heap *heap, uf_stream stream);

/* Gives unused memory back to the driver. If there is any, it waits for the device first.
 * `released` may be NULL. */
UF_API uf_status uf_trim(uf_heap *heap, uint64_t *released);

/* Lets kernels on another GPU read and write all of this heap's blocks, present and future. */
UF_API uf_status uf_peer_allow(uf_heap *heap, int ordinal);

/* ---- Other processes ---- */

/* Names a block to the other processes of this machine. Whoever has it can read and write the
 * heap's memory. Send it as plain bytes. */
typedef struct uf_share_token {
    uint64_t socket, secret, address, block_id;
} uf_share_token;

/* The block stays where it is, and the first call starts a thread. Keep the block until the others
 * have closed it, and order their work against yours. UF_UNAVAILABLE unless the stitch policy has
 * placed it on a GPU. */
UF_API uf_status uf_share(uf_heap *heap, const void *block, uf_share_token *out);

/* Maps another heap's block for this heap's GPU, which must be the block's or a peer of it. */
UF_API uf_status uf_shared_open(uf_heap *heap, const uf_share_token *token, void **out);

/* Waits for the device and unmaps it. During a capture, that happens when the capture ends. */
UF_API uf_status uf_shared_close(uf_heap *heap, void *block);

/* ---- CUDA graphs ---- */

/* A graph replays raw addresses, so what is allocated during its capture comes from a private
 * pool, which keeps that memory, freed or not, until it is released. */
typedef uint32_t uf_pool;

UF_API uf_status uf_pool_create(uf_heap *heap, uf_pool *out);

/* Sends allocations on `stream` to the pool. The first call waits for the device, so make it
 * before the capture begins. Calls for further streams do not wait, and may come as those
 * join the capture. Graphs that never run at the same time may share a pool. */
UF_API uf_status uf_pool_begin(uf_heap *heap, uf_pool pool, uf_stream stream);

/* Undoes uf_pool_begin(). Call it after the capture has ended. */
UF_API uf_status uf_pool_end(uf_heap *heap, uf_stream stream);

/* Call this once the pool's graphs will not be launched again. It waits for the device or, during
 * a capture, takes effect at the last uf_pool_end(). The pool's live blocks stay valid. */
UF_API uf_status uf_pool_release(uf_heap *heap, uf_pool pool);

/* ---- Labels ---- */

/* Labels belong to the calling thread and go on its later allocations, in any heap. The text is
 * copied and kept for the life of the process, so use a bounded set of names. */

/* What the memory is for. Reports know "parameters", "gradients", "optimizer", "activations",
 * "backward" (that pass's temporaries), "kv_cache" and "workspace". NULL clears the tag. */
UF_API uf_status uf_tag_set(const char *tag);

/* Where in the model it is. Nested scopes read "block 7 / attention". */
UF_API uf_status uf_scope_push(const char *name);
UF_API uf_status uf_scope_pop(void);

/* Marks the end of a training step. Steps count from 1. */
UF_API uf_status uf_step(uf_heap *heap);

/* ---- Call sites, for programs in other languages ---- */

typedef struct uf_frame {
    const char *function; /* "" where unknown, as is `file` */
    const char *file;
    uint32_t line; /* 0 where unknown; `file` may then name a program or library */
} uf_frame;

/* A stack, a tag and a scope, valid in every heap for the life of the process. 0 has none. Call
 * sites that have different ones of the three may be joined with `|`, at no cost. */
typedef uint64_t uf_callsite;

/* The stack is `frames`, innermost first, and then those of `outer`, which may be 0 and also gives
 * the scope. `tag` may be NULL. Text is copied, and equal arguments give the same call site. It
 * hashes all the text, so keep the result. A frame whose file is "<autograd>" names a node of a
 * backward pass. */
UF_API uf_status uf_callsite_make(const uf_frame *frames, size_t depth, uf_callsite outer,
                                  const char *tag, uf_callsite *out);

/* `site` in another scope, such as a module's path: "layers.7.mlp". NULL clears the scope. */
UF_API uf_status uf_callsite_scope(uf_callsite site, const char *scope, uf_callsite *out);

/* Its frames, innermost first, which last as long as the process. */
UF_API uf_status uf_callsite_frames(uf_callsite site, const uf_frame **frames, size_t *depth);

/* uf_alloc() and uf_free() with this stack in place of the native one, whatever options.stacks
 * says. The call site's tag and scope, where it has them, go before the thread's. */
UF_API uf_status uf_alloc_at(uf_heap *heap, size_t size, uf_stream stream, uf_callsite site,
                             void **out);
UF_API uf_status uf_free_at(uf_heap *heap, void *block, uf_stream stream, uf_callsite site);

/* uf_alloc_at() for a caller that can make room and ask again. Where that would spill, take the
 * headroom or fail, this gives UF_OK and NULL, and nothing is recorded. */
UF_API uf_status uf_try_alloc_at(uf_heap *heap, size_t size, uf_stream stream, uf_callsite site,
                                 void **out);

/* ---- Observing another allocator ---- */

typedef enum uf_observed {
    UF_OBSERVED_ALLOC = 1,          /* address, size (as requested), stream, pool */
    UF_OBSERVED_FREE_REQUESTED = 2, /* address: the program let go. Optional. */
    UF_OBSERVED_FREE = 3,           /* address: the memory may be reused */
    UF_OBSERVED_SEGMENT_ALLOC = 4,  /* address, size, stream, pool: one driver allocation */
    UF_OBSERVED_SEGMENT_FREE = 5,   /* address, size */
    UF_OBSERVED_MAP = 6,            /* address, size, stream, pool: pages; neighbours join */
    UF_OBSERVED_UNMAP = 7,          /* address, size: any part of them */
    UF_OBSERVED_OOM = 8             /* size, stream, pool, device_free */
} uf_observed;

typedef struct uf_observation {
    size_t struct_size;
    uf_observed kind;
    uf_pool pool; /* any number up to 65535 for a private pool; 0: none */
    uint64_t address, size;
    uf_stream stream;
    uf_callsite site;     /* of any kind; may be 0 */
    uint64_t device_free; /* as the driver says; UF_AUTO: ask it */
} uf_observation;

#define UF_OBSERVATION_INIT                                                                        \
    {                                                                                              \
        sizeof(uf_observation), UF_OBSERVED_ALLOC, 0, 0, 0, NULL, 0, UF_AUTO                       \
    }

/* Tells a heap what an allocator with PyTorch's rules has done, so that steps, statistics,
 * recordings and reports cover that allocator's memory. To join late, first tell it the segments
 * and blocks that exist. A free of an unknown address is ignored.
 *
 * Under UF_POLICY_OBSERVE, options.capacity and options.max_split_size describe that allocator's
 * own settings. Under the other policies its memory counts against the heap's capacity. */
UF_API uf_status uf_observe(uf_heap *heap, const uf_observation *observation);

/* ---- Statistics ---- */

typedef struct uf_stats {
    size_t struct_size;
    uf_device_kind device; /* as opened: never UF_DEVICE_AUTO */
    int ordinal;
    uf_policy policy;        /* as opened: caching where the driver cannot map pages */
    const char *device_name; /* valid until the heap is closed */
    uint64_t capacity;       /* UF_AUTO: no limit */
    uint64_t page_size;
    uint64_t live, peak_live;         /* as requested */
    uint64_t reserved, peak_reserved; /* held from the driver */
    uint64_t live_blocks, allocations, frees, ooms;
    uint64_t steps;        /* completed */
    uint64_t stitches;     /* views made */
    uint64_t view_reuses;  /* blocks placed in a cached view, with no driver call */
    uint64_t pages_mapped; /* ever, second mappings included */
    uint64_t driver_calls; /* that create, map, unmap or release memory or addresses */
    uint64_t host_syncs;   /* calls that may block the host on the device, unmaps included */
    uint64_t stream_waits; /* of those, waits for memory that other streams had or were using */

    uint64_t device_total;            /* the whole card; UF_AUTO: unknown */
    uint64_t occupied, peak_occupied; /* live blocks, each with its padding */
    uint64_t peak_live_blocks;
    uint64_t ever_live, ever_occupied, ever_reserved; /* sums of every rise */
    uint64_t spilled, peak_spilled;                   /* of `live`, in host memory */
    uint64_t spills;                                  /* blocks ever put there */
} uf_stats;

#ifdef __cplusplus
#define UF_STATS_INIT uf_stats_init()
static inline uf_stats uf_stats_init()
{
    uf_stats stats = uf_stats();
    stats.struct_size = sizeof stats;
    return stats;
}
#else
#define UF_STATS_INIT                                                                              \
    {                                                                                              \
        .struct_size = sizeof(uf_stats)                                                            \
    }
#endif

UF_API uf_status uf_stats_get(uf_heap *heap, uf_stats *stats);

/* Sets each peak to the present figure. Placement and reports do not change. */
UF_API uf_status uf_stats_reset_peaks(uf_heap *heap);

/* The largest request that the device itself could serve now, leaving spill and headroom aside. */
UF_API uf_status uf_largest_request(uf_heap *heap, uint64_t *size);

/* ---- Looking inside ---- */

typedef enum uf_extent_kind {
    UF_EXTENT_SEGMENT = 0, /* adjacent addresses; the extents up to the next segment tile it */
    UF_EXTENT_LIVE = 1,
    UF_EXTENT_PENDING = 2, /* freed, but a further stream or a capture may still use it */
    UF_EXTENT_FREE = 3
} uf_extent_kind;

typedef struct uf_extent {
    size_t struct_size;
    uf_extent_kind kind;
    uf_pool pool;
    uint64_t address, size;
    uint64_t requested; /* of a block, as is `site` */
    uf_callsite site;
    uf_stream stream;
    bool spilled;
} uf_extent;

#define UF_EXTENT_INIT                                                                             \
    {                                                                                              \
        sizeof(uf_extent), UF_EXTENT_SEGMENT, 0, 0, 0, 0, 0, NULL, false                           \
    }

/* The live block that holds `pointer`, or UF_INVALID. Quick for a block's first byte. */
UF_API uf_status uf_block_find(uf_heap *heap, const void *pointer, uf_extent *out);

typedef void uf_extent_fn(void *context, const uf_extent *extent);

/* Visits a copy of the heap's layout in order of address, so `visit` may call the library. A
 * stitched or spilled block is a segment of its own. The segments that are not spilled add up to
 * `reserved`, less what was given to uf_observe(). An observing heap has no layout to give. */
UF_API uf_status uf_heap_walk(uf_heap *heap, uf_extent_fn *visit, void *context);

/* ---- Reports ---- */

/* What a caller knows about its whole job, usually from running it on the dry device. It turns a
 * report's verdict from likely into proved. */
typedef struct uf_plan_share {
    const char *tag;
    uint64_t bytes; /* live under this tag at the job's peak */
} uf_plan_share;

typedef struct uf_plan_fix {
    const char *change; /* ready to paste: "--batch 2 --accumulate 2" */
    const char *cost;   /* "about 30% slower" */
    uint64_t peak_live; /* of the changed job */
    bool fits;          /* the changed job finishes in this heap's capacity */
    bool exact;         /* from a dry run, not an estimate */
} uf_plan_fix;

typedef struct uf_plan {
    size_t struct_size;
    uint64_t peak_live; /* of the whole job */
    bool fits_stitched; /* the whole job finishes in this heap's capacity under stitch */
    const uf_plan_share *shares;
    size_t share_count;
    const uf_plan_fix *fixes;
    size_t fix_count;
} uf_plan;

#define UF_PLAN_INIT                                                                               \
    {                                                                                              \
        sizeof(uf_plan), 0, false, NULL, 0, NULL, 0                                                \
    }

/* Copies the plan into the heap and its recording. It may be set after the failure. */
UF_API uf_status uf_plan_set(uf_heap *heap, const uf_plan *plan);

/* Says what the program was doing at its latest UF_OUT_OF_MEMORY and what holds its memory, so that
 * reports can name the cause. `json` is one object of at most 16 KiB, whose keys
 * docs/internals/causes.md lists. It is copied into the heap and its recording. */
UF_API uf_status uf_oom_describe(uf_heap *heap, const char *json);

enum uf_report_flags {
    UF_REPORT_JSON = 1 << 0,     /* one object (docs/reference/reports.md) in place of text */
    UF_REPORT_MARKDOWN = 1 << 1, /* for a bug report */
    UF_REPORT_COLOR = 1 << 2,    /* text with terminal colours */
    UF_REPORT_REDACT = 1 << 3,   /* no home directories in paths */
    UF_REPORT_NOW = 1 << 4       /* the heap as it is, even after a failure */
};

/* Explains the latest UF_OUT_OF_MEMORY as of its moment, whatever was freed since. Where there was
 * none it explains the peak of a heap that has spilled, or else describes the heap as it is. It
 * needs no recording. Free the text with uf_text_free(). */
UF_API uf_status uf_report(uf_heap *heap, unsigned flags, char **out);

UF_API void uf_text_free(char *text);

#ifdef __cplusplus
}
#endif

#endif
