/* Opening and closing a heap, and the calls that concern it as a whole. */
#include "alloc/heap/heap.h"

#include "alloc/base/text.h"
#include "alloc/heap/sharing.h"
#include "alloc/history/plan.h"
#include "alloc/record/recorder.h"
#include "alloc/record/stack.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_PAGE UF_GIB
#define SMALLEST_MAX_SPLIT (20 * UF_MIB)

typedef enum { FOR_A_PROGRAM, FOR_A_REPLAY, FOR_A_QUIET_REPLAY } purpose;

static uf_status check_options(const uf_heap_options *options)
{
    uint64_t page = options->page_size;
    if ((unsigned)options->device > UF_DEVICE_DRY)
        return uf_fail(UF_INVALID, "%d is no uf_device_kind", (int)options->device);
    if ((unsigned)options->policy > UF_POLICY_OBSERVE)
        return uf_fail(UF_INVALID, "%d is no uf_policy", (int)options->policy);
    if (options->policy == UF_POLICY_OBSERVE && options->spill)
        return uf_fail(UF_INVALID, "a heap that only observes cannot spill");
    if (options->ordinal < 0)
        return uf_fail(UF_INVALID, "there is no GPU %d", options->ordinal);
    if (page != UF_AUTO && (page == 0 || (page & (page - 1)) || page > LARGEST_PAGE))
        return uf_fail(UF_INVALID, "the page size, %" PRIu64 ", is not a power of two up to %s",
                       page, UF_SIZE(LARGEST_PAGE));
    if (options->max_split_size < SMALLEST_MAX_SPLIT)
        return uf_fail(UF_INVALID, "the largest size to split, %s, is below PyTorch's least, %s",
                       UF_SIZE(options->max_split_size), UF_SIZE(SMALLEST_MAX_SPLIT));
    return UF_OK;
}

static uf_status open_device(uf_heap *heap, const uf_heap_options *options, purpose use)
{
    if (use != FOR_A_PROGRAM || options->device == UF_DEVICE_DRY) {
        UF_TRY(uf_device_open_dry(use == FOR_A_PROGRAM ? NULL : &heap->operations, &heap->device));
        heap->device->ordinal = options->ordinal;
        return UF_OK;
    }
    if (options->device != UF_DEVICE_HOST) {
        uf_status status = uf_device_open_cuda(options->ordinal,
                                               options->policy == UF_POLICY_STITCH, &heap->device);
        if (status == UF_OK || options->device == UF_DEVICE_CUDA)
            return status;
        uf_notify(&heap->notifier, "using host memory: %s", uf_last_error());
    }
    return uf_device_open_host(&heap->device);
}

static uint64_t capacity_leaving(const uf_heap *heap, uint64_t headroom)
{
    return uf_min(heap->facts.limit, heap->room - headroom);
}

static void apply_limit(uf_heap *heap)
{
    heap->facts.capacity = capacity_leaving(heap, heap->facts.headroom);
    heap->usual_bound = uf_min(capacity_leaving(heap, heap->headroom), UF_LARGEST_HEAP);
    heap->bound = heap->usual_bound;
    heap->capacity =
        heap->headroom_yields ? uf_min(capacity_leaving(heap, 0), UF_LARGEST_HEAP) : heap->bound;
}

static uf_status set_limits(uf_heap *heap, const uf_heap_options *options)
{
    uf_device *device = heap->device;
    if (options->page_size != UF_AUTO && !device->no_pages) {
        if (options->page_size < device->granularity)
            return uf_fail(UF_INVALID, "the page size, %s, is below the device's least, %s",
                           UF_SIZE(options->page_size), UF_SIZE(device->granularity));
        device->page_size = options->page_size;
    }
    heap->room = UF_UNKNOWN;
    /* What an observed allocator can have is known only when it fails. */
    if (device->available != UF_UNKNOWN && !heap->observes) {
        bool is_default = options->headroom == UF_AUTO;
        heap->room = device->available;
        heap->headroom = uf_min(is_default ? device->headroom : options->headroom, heap->room);
        /* On the host, what would follow the last of the memory is the kernel's killer. */
        heap->headroom_yields = is_default && device->kind == UF_DEVICE_CUDA;
    }
    heap->facts = (uf_device_facts){.ordinal = device->ordinal,
                                    .kind = device->kind,
                                    .total = device->total,
                                    .limit = options->capacity,
                                    .headroom = heap->headroom,
                                    .page_size = device->page_size,
                                    .max_split_size = UF_UNKNOWN};
    memcpy(heap->facts.name, device->name, sizeof heap->facts.name);
    apply_limit(heap);
    if (heap->room != UF_UNKNOWN && options->capacity != UF_AUTO &&
        options->capacity > heap->capacity)
        uf_notify(&heap->notifier, "the limit is %s, not %s: no more is free in %s",
                  UF_SIZE(heap->capacity), UF_SIZE(options->capacity), device->name);
    return UF_OK;
}

static uf_status open_policy(uf_heap *heap, const uf_heap_options *options)
{
    if (options->policy == UF_POLICY_STITCH) {
        const char *obstacle = heap->device->no_pages;
        if (!obstacle) {
            uf_status status = uf_stitch_open(heap);
            if (status != UF_DRIVER)
                return status;
            obstacle = uf_last_error();
        }
        uf_notify(&heap->notifier, "using the caching policy, which can fragment: %s", obstacle);
    }
    heap->facts.placer = heap->observes ? UF_PLACED_BY_PYTORCH : UF_PLACED_BY_CACHING;
    heap->facts.max_split_size = options->max_split_size;
    return heap->observes ? uf_observer_open(heap) : uf_caching_open(heap);
}

static uf_status start(uf_heap *heap, const uf_heap_options *options, purpose use)
{
    heap->generation = uf_fork_watch();
    heap->notifier = (uf_notifier){options->notice, options->notice_context, NULL};
    heap->block_slab.item_size = uf_round_up(sizeof(uf_block), sizeof(uf_event));
    heap->span_slab.item_size = sizeof(uf_span);
    heap->use_slab.item_size = sizeof(uf_use);
    heap->settled = options->settled;
    heap->journal.step = 1;
    heap->crisis.copy_at = UF_NEVER;
    heap->observes = options->policy == UF_POLICY_OBSERVE;
    if (use != FOR_A_QUIET_REPLAY) {
        heap->journal.ring = aligned_alloc(sizeof(uf_event), UF_JOURNAL_EVENTS * sizeof(uf_event));
        if (!heap->journal.ring)
            return uf_fail_host_memory();
    }
    heap->stacks = options->stacks && use == FOR_A_PROGRAM && !heap->observes;
    if (heap->stacks && uf_stack_init() != UF_OK) {
        uf_notify(&heap->notifier, "allocations will have no stacks: %s", uf_last_error());
        heap->stacks = false;
    }
    UF_TRY(open_device(heap, options, use));
    heap->lanes.device = heap->device;
    UF_TRY(set_limits(heap, options));
    UF_TRY(open_policy(heap, options));
    UF_TRY(uf_spill_open(heap, options->spill));
    if (options->recorder)
        UF_TRY(uf_recorder_attach(options->recorder, &heap->facts, &heap->journal.device));
    heap->journal.recorder = options->recorder;
    return UF_OK;
}

static void destroy(uf_heap *heap)
{
    /* Detached first: the recording ends with the heap as the program left it. */
    if (heap->journal.recorder)
        uf_recorder_detach(heap->journal.recorder);
    heap->journal.recorder = NULL;
    if (heap->policy)
        heap->policy->close(heap);
    uf_imports_destroy(heap);
    uf_spill_close(heap);
    uf_observer_close(heap);
    uf_pools_destroy(heap);
    uf_lanes_destroy(&heap->lanes);
    uf_device_close(heap->device);
    uf_map_destroy(&heap->blocks);
    uf_slab_destroy(&heap->block_slab);
    uf_slab_destroy(&heap->span_slab);
    uf_slab_destroy(&heap->use_slab);
    uf_slab_destroy(&heap->handle_slab);
    uf_crisis_destroy(&heap->crisis);
    pthread_mutex_destroy(&heap->lock);
    free(heap->journal.ring);
    free(heap->plan);
    free(heap->oom_note);
    free(heap);
}

static uf_status open_heap(const uf_heap_options *given, purpose use, uf_heap **out)
{
    if (!out)
        return uf_fail(UF_INVALID, "uf_heap_open has nowhere to put the heap");
    uf_heap_options options = UF_HEAP_OPTIONS_INIT;
    UF_TRY(uf_struct_read("uf_heap_options", &options, sizeof options,
                          UF_SIZE_THROUGH(uf_heap_options, notice_context), given));
    UF_TRY(check_options(&options));
    uf_heap *heap = calloc(1, sizeof *heap);
    if (!heap)
        return uf_fail_host_memory();
    pthread_mutex_init(&heap->lock, NULL);
    uf_status status = start(heap, &options, use);
    if (status != UF_OK) {
        destroy(heap);
        return status;
    }
    *out = heap;
    return UF_OK;
}

uf_status uf_heap_open(const uf_heap_options *options, uf_heap **out)
{
    return open_heap(options, FOR_A_PROGRAM, out);
}

uf_status uf_heap_open_replay(const uf_heap_options *options, bool quiet, uf_heap **out)
{
    return open_heap(options, quiet ? FOR_A_QUIET_REPLAY : FOR_A_REPLAY, out);
}

void uf_heap_close(uf_heap *heap)
{
    if (!heap || uf_forked_since(heap->generation))
        return;
    uf_exporter_stop(heap);
    uf_notify_live_blocks(heap);
    /* A driver that refuses twice has lost the context, and its work with it. */
    if (!heap->observes && uf_device_synchronize(heap->device) != UF_OK)
        (void)uf_device_synchronize(heap->device);
    destroy(heap);
}

void uf_heap_facts_changed(uf_heap *heap)
{
    if (heap->journal.recorder)
        uf_recorder_device(heap->journal.recorder, heap->journal.device, &heap->facts);
}

uf_status uf_capacity_set(uf_heap *heap, uint64_t capacity)
{
    UF_TRY(uf_heap_lock(heap));
    heap->facts.limit = capacity;
    heap->reserved_at_limit = heap->reserved;
    apply_limit(heap);
    uf_heap_facts_changed(heap);
    return uf_heap_unlock(heap, UF_OK);
}

bool uf_heap_find_more_room(uf_heap *heap)
{
    if (heap->room - heap->headroom >= heap->facts.limit)
        return false;
    uint64_t unused = uf_device_free_bytes(heap->device);
    /* A driver that overcommits may count none of what it has given. Another allocator's memory
     * may not be on the card at all: it may be managed, or unmapped for a while. */
    uint64_t obtainable = uf_min(heap->reserved + unused, heap->facts.total + heap->observed);
    if (unused == UF_UNKNOWN || obtainable < heap->room + heap->facts.page_size)
        return false;
    heap->room = obtainable;
    apply_limit(heap);
    uf_heap_facts_changed(heap);
    return true;
}

void uf_heap_believe_refusal(uf_heap *heap)
{
    uint64_t refused = heap->device->not_resident;
    heap->device->not_resident = 0;
    if (!refused || heap->room == UF_UNKNOWN)
        return;
    uint64_t most = heap->reserved + refused - heap->facts.page_size;
    heap->room = uf_min(heap->room, uf_max(most + heap->facts.headroom, heap->headroom));
    apply_limit(heap);
    uf_heap_facts_changed(heap);
}

void uf_heap_open_headroom(uf_heap *heap, bool open)
{
    if (open && heap->facts.headroom) {
        heap->facts.headroom = 0;
        apply_limit(heap);
        uf_heap_facts_changed(heap);
    }
    heap->bound = open ? heap->capacity : heap->usual_bound;
    heap->device->keep_free = heap->spill.anyone && !open ? heap->headroom : 0;
}

void uf_heap_set_time(uf_heap *heap, uint64_t time_ns)
{
    heap->journal.time_ns = time_ns;
}

void uf_heap_skip_steps(uf_heap *heap, uint32_t steps)
{
    heap->journal.step += steps;
}

uf_status uf_step(uf_heap *heap)
{
    UF_TRY(uf_heap_lock(heap));
    uf_journal_add(&heap->journal, &(uf_event){.kind = UF_EVENT_STEP, .step = heap->journal.step});
    heap->journal.step++;
    return uf_heap_unlock(heap, UF_OK);
}

static uf_status trim(uf_heap *heap, uint64_t *released)
{
    if (heap->captures)
        return uf_fail(UF_INVALID, "a trim waits for the device, which a graph capture forbids");
    uint64_t before = heap->reserved;
    bool has_idle_memory = heap->limbo || heap->policy->can_trim(heap) || uf_spill_can_trim(heap);
    if (has_idle_memory)
        UF_TRY(uf_heap_drain(heap));
    uf_journal_add(&heap->journal, &(uf_event){.kind = UF_EVENT_TRIM});
    if (has_idle_memory) {
        heap->policy->trim(heap);
        uf_spill_trim(heap);
    }
    UF_TRY(uf_device_settle(heap->device));
    if (released)
        *released = before - heap->reserved;
    return UF_OK;
}

uf_status uf_trim(uf_heap *heap, uint64_t *released)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, trim(heap, released));
}

static uf_status grant(void *context, const uf_event *mapped)
{
    uf_device *device = context;
    device->calls++;
    return device->ops->grant(device, mapped->address, mapped->size);
}

static uf_status allow_peer(uf_heap *heap, int ordinal)
{
    uf_device *device = heap->device;
    if (!device->ops->allow_peer)
        return UF_OK;
    bool plain = heap->facts.placer == UF_PLACED_BY_CACHING;
    UF_TRY(device->ops->allow_peer(device, ordinal, plain));
    UF_TRY(uf_imports_grant(heap));
    return plain ? UF_OK : heap->policy->describe(heap, grant, device);
}

uf_status uf_peer_allow(uf_heap *heap, int ordinal)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, allow_peer(heap, ordinal));
}

static uf_status set_plan(uf_heap *heap, const uf_plan *plan)
{
    uf_plan *copy;
    UF_TRY(uf_plan_copy(plan, &copy));
    free(heap->plan);
    heap->plan = copy;
    if (heap->journal.recorder)
        uf_recorder_plan(heap->journal.recorder, heap->journal.device, copy);
    return UF_OK;
}

uf_status uf_plan_set(uf_heap *heap, const uf_plan *plan)
{
    UF_TRY(uf_heap_lock(heap));
    return uf_heap_unlock(heap, set_plan(heap, plan));
}
