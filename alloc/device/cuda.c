/* The cuda device: the Driver API's virtual memory calls, in a GPU's primary context. */
#include "alloc/device/cuda_driver.h"
#include "alloc/device/device.h"
#include "alloc/device/host_memory.h"

#include <stdlib.h>

enum { MOST_PEERS = 63 };

typedef struct {
    uf_device device;
    uf_cuda_driver driver;
    int id;
    bool integrated; /* its memory is the host's */
    uf_cu_context context;
    uf_cu_allocation allocation;
    uf_cu_access access[1 + MOST_PEERS]; /* this GPU, then its peers */
    int peer_ids[MOST_PEERS];            /* each with its primary context retained */
    size_t peer_count;
    uf_cu_stream relay; /* follows other GPUs' streams; made when first needed */
} cuda_device;

/* A call may come from any thread, so it runs in a visit that makes the context current, and that
 * relaxes the thread's capture mode, lest it break a graph capture under way in any thread. */
typedef struct {
    bool pushed, relaxed;
    unsigned mode;
    unsigned result;
} visit;

static visit enter(const uf_cuda_driver *driver, uf_cu_context context)
{
    visit inside = {.mode = UF_CU_STREAM_CAPTURE_MODE_RELAXED};
    uf_cu_context current = NULL;
    if (driver->cuCtxGetCurrent(&current) != UF_CUDA_SUCCESS || current != context) {
        inside.result = driver->cuCtxPushCurrent_v2(context);
        inside.pushed = inside.result == UF_CUDA_SUCCESS;
    }
    if (inside.result == UF_CUDA_SUCCESS) {
        inside.result = driver->cuThreadExchangeStreamCaptureMode(&inside.mode);
        inside.relaxed = inside.result == UF_CUDA_SUCCESS;
    }
    return inside;
}

/* For calls that restore what is not the heap's, and so cannot wait as a debt. */
#define TRY_TWICE(call) ((void)((call) == UF_CUDA_SUCCESS || (call) == UF_CUDA_SUCCESS))

static unsigned leave(const uf_cuda_driver *driver, visit *inside)
{
    uf_cu_context popped;
    if (inside->relaxed)
        TRY_TWICE(driver->cuThreadExchangeStreamCaptureMode(&inside->mode));
    if (inside->pushed)
        TRY_TWICE(driver->cuCtxPopCurrent_v2(&popped));
    return inside->result;
}

/* Gives the CUresult of `function`, called in `context`. */
#define RESULT_IN(cuda, context, function, ...)                                                    \
    __extension__({                                                                                \
        visit inside = enter(&(cuda)->driver, context);                                            \
        if (inside.result == UF_CUDA_SUCCESS)                                                      \
            inside.result = (cuda)->driver.function(__VA_ARGS__);                                  \
        leave(&(cuda)->driver, &inside);                                                           \
    })

#define RESULT(device, function, ...)                                                              \
    RESULT_IN((cuda_device *)(device), ((cuda_device *)(device))->context, function, __VA_ARGS__)

#define CALL(device, function, ...)                                                                \
    uf_cuda_status(&((cuda_device *)(device))->driver, #function,                                  \
                   RESULT(device, function, __VA_ARGS__))

#define CALL_WITHOUT_CONTEXT(cuda, function, ...)                                                  \
    uf_cuda_status(&(cuda)->driver, #function, (cuda)->driver.function(__VA_ARGS__))

static uf_status free_bytes(uf_device *device, uint64_t *bytes)
{
    size_t room = 0;
    size_t total = 0;
    UF_TRY(CALL(device, cuMemGetInfo_v2, &room, &total));
    /* There the driver counts the kernel's file cache as used, and reading a model fills that. */
    if (((cuda_device *)device)->integrated)
        room = uf_max(room, uf_min(total, uf_host_memory_read("").available));
    *bytes = room;
    device->total = total;
    return UF_OK;
}

static uf_status reserve(uf_device *device, uint64_t size, uint64_t *address)
{
    uf_cu_address start = 0;
    UF_TRY(CALL(device, cuMemAddressReserve, &start, size, device->page_size, 0, 0));
    *address = start;
    return UF_OK;
}

static uf_status unreserve(uf_device *device, uint64_t address, uint64_t size)
{
    return CALL(device, cuMemAddressFree, address, size);
}

static uf_status create(uf_device *device, uint64_t size, uint64_t *handle)
{
    uf_cu_handle made = 0;
    UF_TRY(CALL(device, cuMemCreate, &made, size, &((cuda_device *)device)->allocation, 0));
    *handle = made;
    return UF_OK;
}

static uf_status release(uf_device *device, uint64_t handle, uint64_t size)
{
    (void)size;
    return CALL(device, cuMemRelease, handle);
}

static uf_status map(uf_device *device, uint64_t address, uint64_t size, uint64_t handle)
{
    return CALL(device, cuMemMap, address, size, 0, handle, 0);
}

static uf_status grant(uf_device *device, uint64_t address, uint64_t size)
{
    cuda_device *cuda = (cuda_device *)device;
    unsigned result =
        RESULT(cuda, cuMemSetAccess, address, size, cuda->access, 1 + cuda->peer_count);
    uf_status status = uf_cuda_status(&cuda->driver, "cuMemSetAccess", result);
    /* That is how WSL2's driver says that the memory does not fit on the card. */
    return result == UF_CUDA_ERROR_NOT_READY ? UF_OUT_OF_MEMORY : status;
}

static uf_status unmap(uf_device *device, uint64_t address, uint64_t size)
{
    return CALL(device, cuMemUnmap, address, size);
}

static uf_status export_handle(uf_device *device, uint64_t handle, int *file)
{
    return CALL(device, cuMemExportToShareableHandle, file, handle,
                UF_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

static uf_status import_handle(uf_device *device, int file, uint64_t *handle)
{
    uf_cu_handle made = 0;
    UF_TRY(CALL(device, cuMemImportFromShareableHandle, &made, uf_pointer((uint64_t)file),
                UF_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    *handle = made;
    return UF_OK;
}

static uf_status alloc(uf_device *device, uint64_t size, uint64_t *address)
{
    uf_cu_address start = 0;
    UF_TRY(CALL(device, cuMemAlloc_v2, &start, size));
    *address = start;
    return UF_OK;
}

static uf_status free_plain(uf_device *device, uint64_t address, uint64_t size)
{
    (void)size;
    return CALL(device, cuMemFree_v2, address);
}

static uf_status alloc_host(uf_device *device, uint64_t size, uint64_t *address)
{
    void *start = NULL;
    UF_TRY(CALL(device, cuMemHostAlloc, &start, size,
                UF_CU_MEMHOSTALLOC_PORTABLE | UF_CU_MEMHOSTALLOC_DEVICEMAP));
    *address = (uintptr_t)start;
    return UF_OK;
}

static uf_status free_host(uf_device *device, uint64_t address, uint64_t size)
{
    (void)size;
    return CALL(device, cuMemFreeHost, uf_pointer(address));
}

static uf_status find_gpu(const cuda_device *cuda, int ordinal, int *id)
{
    int count = 0;
    UF_TRY(CALL_WITHOUT_CONTEXT(cuda, cuDeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count)
        return uf_fail(UF_UNAVAILABLE, "there is no GPU %d: the driver sees %d", ordinal, count);
    return CALL_WITHOUT_CONTEXT(cuda, cuDeviceGet, id, ordinal);
}

static uf_cu_access access_for(int ordinal)
{
    return (uf_cu_access){{UF_CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                          UF_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

static uf_status allow_peer(uf_device *device, int ordinal, bool plain)
{
    cuda_device *cuda = (cuda_device *)device;
    for (size_t i = 0; i <= cuda->peer_count; i++)
        if (cuda->access[i].location.id == ordinal)
            return UF_OK;
    int id = 0;
    int possible = 0;
    UF_TRY(find_gpu(cuda, ordinal, &id));
    UF_TRY(CALL_WITHOUT_CONTEXT(cuda, cuDeviceCanAccessPeer, &possible, id, cuda->id));
    if (!possible || cuda->peer_count == MOST_PEERS)
        return uf_fail(UF_UNAVAILABLE, "GPU %d cannot reach the memory of GPU %d", ordinal,
                       device->ordinal);

    uf_cu_context peer = NULL;
    UF_TRY(CALL_WITHOUT_CONTEXT(cuda, cuDevicePrimaryCtxRetain, &peer, id));
    /* Enabling peer access covers cuMemAlloc's memory only; pages need `grant`. */
    unsigned result = plain ? RESULT_IN(cuda, peer, cuCtxEnablePeerAccess, cuda->context, 0) : 0;
    if (result != UF_CUDA_SUCCESS && result != UF_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        TRY_TWICE(cuda->driver.cuDevicePrimaryCtxRelease_v2(id));
        return uf_cuda_status(&cuda->driver, "cuCtxEnablePeerAccess", result);
    }
    cuda->peer_ids[cuda->peer_count++] = id;
    cuda->access[cuda->peer_count] = access_for(ordinal);
    return UF_OK;
}

/* An event recorded in a capture would belong to the graph and say nothing about finished work. */
static uf_status check_not_capturing(uf_device *device, uf_stream stream)
{
    unsigned capture = UF_CU_STREAM_CAPTURE_STATUS_NONE;
    UF_TRY(CALL(device, cuStreamIsCapturing, stream, &capture));
    if (capture != UF_CU_STREAM_CAPTURE_STATUS_NONE)
        return uf_fail(UF_INVALID, "the stream is capturing a graph: call uf_pool_begin() first");
    return UF_OK;
}

/* Our events cannot be recorded on another context's stream, and our synchronisation does not wait
 * for it. So a stream of ours waits for it, and stands in for it. */
static uf_status follow_with_relay(cuda_device *cuda, uf_cu_context context, uf_stream stream)
{
    if (!cuda->relay)
        UF_TRY(CALL(cuda, cuStreamCreate, &cuda->relay, UF_CU_STREAM_NON_BLOCKING));
    uf_cu_event event = NULL;
    unsigned result = RESULT_IN(cuda, context, cuEventCreate, &event, UF_CU_EVENT_DISABLE_TIMING);
    UF_TRY(uf_cuda_status(&cuda->driver, "cuEventCreate", result));
    result = RESULT_IN(cuda, context, cuEventRecord, event, stream);
    uf_status status = uf_cuda_status(&cuda->driver, "cuEventRecord", result);
    if (status == UF_OK)
        status = CALL(cuda, cuStreamWaitEvent, cuda->relay, event, 0);
    TRY_TWICE(RESULT_IN(cuda, context, cuEventDestroy_v2, event));
    return status;
}

static uf_status find_context(cuda_device *cuda, uf_stream stream, uf_cu_context *context)
{
    unsigned result = RESULT(cuda, cuStreamGetCtx, stream, context);
    /* Some drivers answer so for a stream of a green context, which is part of the primary one. */
    if (result != UF_CUDA_ERROR_NOT_SUPPORTED)
        return uf_cuda_status(&cuda->driver, "cuStreamGetCtx", result);
    *context = cuda->context;
    return UF_OK;
}

/* Where the driver will not say, the safe answer is yes. */
static bool is_foreign(uf_device *device, uf_stream stream)
{
    cuda_device *cuda = (cuda_device *)device;
    uf_cu_context context = NULL;
    return find_context(cuda, stream, &context) != UF_OK || context != cuda->context;
}

static uf_status record(uf_device *device, uint64_t *event, uf_stream stream)
{
    cuda_device *cuda = (cuda_device *)device;
    uf_cu_context context = NULL;
    UF_TRY(check_not_capturing(device, stream));
    UF_TRY(find_context(cuda, stream, &context));
    if (context != cuda->context) {
        UF_TRY(follow_with_relay(cuda, context, stream));
        stream = cuda->relay;
    }
    if (!*event) {
        uf_cu_event made = NULL;
        UF_TRY(CALL(device, cuEventCreate, &made, UF_CU_EVENT_DISABLE_TIMING));
        *event = (uintptr_t)made;
    }
    return CALL(device, cuEventRecord, uf_pointer(*event), stream);
}

static bool has_passed(uf_device *device, uint64_t event)
{
    return RESULT(device, cuEventQuery, uf_pointer(event)) == UF_CUDA_SUCCESS;
}

static uf_status destroy_event(uf_device *device, uint64_t event, uint64_t unused)
{
    (void)unused;
    return CALL(device, cuEventDestroy_v2, uf_pointer(event));
}

static uf_status synchronize(uf_device *device)
{
    return CALL(device, cuCtxSynchronize, );
}

static void close_cuda(uf_device *device)
{
    cuda_device *cuda = (cuda_device *)device;
    if (cuda->relay)
        TRY_TWICE(RESULT(cuda, cuStreamDestroy_v2, cuda->relay));
    for (size_t i = 0; i < cuda->peer_count; i++)
        TRY_TWICE(cuda->driver.cuDevicePrimaryCtxRelease_v2(cuda->peer_ids[i]));
    if (cuda->context)
        TRY_TWICE(cuda->driver.cuDevicePrimaryCtxRelease_v2(cuda->id));
    free(cuda);
}

static const uf_device_ops ops = {
    .close = close_cuda,
    .free_bytes = free_bytes,
    .reserve = reserve,
    .unreserve = unreserve,
    .create = create,
    .release = release,
    .map = map,
    .grant = grant,
    .unmap = unmap,
    .export_handle = export_handle,
    .import_handle = import_handle,
    .alloc = alloc,
    .free = free_plain,
    .alloc_host = alloc_host,
    .free_host = free_host,
    .allow_peer = allow_peer,
    .record = record,
    .has_passed = has_passed,
    .is_foreign = is_foreign,
    .destroy_event = destroy_event,
    .synchronize = synchronize,
};

static bool has_attribute(const cuda_device *cuda, unsigned attribute)
{
    int value = 0;
    return cuda->driver.cuDeviceGetAttribute(&value, attribute, cuda->id) == UF_CUDA_SUCCESS &&
           value;
}

/* Sets the granularity, or says why there can be no pages. */
static const char *probe_pages(cuda_device *cuda)
{
    size_t granularity = 0;
    if (!has_attribute(cuda, UF_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return "the driver has no virtual memory management for this GPU";
    unsigned result = RESULT(cuda, cuMemGetAllocationGranularity, &granularity, &cuda->allocation,
                             UF_CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result != UF_CUDA_SUCCESS || granularity < 4 * UF_KIB || (granularity & (granularity - 1)))
        return "the driver gives no usable page size";
    cuda->device.granularity = cuda->device.page_size = granularity;
    return NULL;
}

static bool can_map_a_page(uf_device *device)
{
    uf_physical page = {.size = device->granularity};
    uint64_t address;
    if (uf_device_reserve(device, page.size, &address) != UF_OK)
        return false;
    bool works = uf_device_map_new(device, address, &page, 1) == UF_OK;
    if (works) {
        uf_device_unmap(device, address, page.size, 1);
        uf_device_release(device, &page, 1);
    }
    uf_device_unreserve(device, address, page.size);
    return works;
}

/* Other processes and network cards can take only memory that was created for that. Some WSL2
 * drivers offer such memory and then refuse to map it, so one page is tried first. */
static void choose_kind_of_memory(cuda_device *cuda)
{
    uf_device *device = &cuda->device;
    uf_cu_allocation *kind = &cuda->allocation;
    kind->requestedHandleTypes = UF_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (!has_attribute(cuda, UF_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) ||
        !can_map_a_page(device)) {
        kind->requestedHandleTypes = 0;
        device->no_export = "the driver does not export memory from this GPU";
    }
    kind->allocFlags.gpuDirectRDMACapable = 1;
    if (!has_attribute(cuda, UF_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ||
        !can_map_a_page(device))
        kind->allocFlags.gpuDirectRDMACapable = 0;
    /* The heap's figures are its own, and a dry run's are the same. */
    device->calls = device->syncs = device->pages_mapped = device->not_resident = 0;
}

static uf_status start(cuda_device *cuda, bool for_pages)
{
    uf_device *device = &cuda->device;
    UF_TRY(uf_cuda_driver_load(&cuda->driver));
    UF_TRY(find_gpu(cuda, device->ordinal, &cuda->id));
    UF_TRY(CALL_WITHOUT_CONTEXT(cuda, cuDeviceGetName, device->name, sizeof device->name - 1,
                                cuda->id));
    uf_cu_context context = NULL;
    UF_TRY(CALL_WITHOUT_CONTEXT(cuda, cuDevicePrimaryCtxRetain, &context, cuda->id));
    cuda->context = context;
    cuda->integrated = has_attribute(cuda, UF_CU_DEVICE_ATTRIBUTE_INTEGRATED);
    /* WSL2, whose driver may never say "full", lacks this attribute. */
    device->evicts =
        !cuda->integrated && has_attribute(cuda, UF_CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
    UF_TRY(free_bytes(device, &device->available));
    device->headroom = uf_min(256 * UF_MIB, device->total / 16);
    device->no_pages = probe_pages(cuda);
    if (for_pages && !device->no_pages)
        choose_kind_of_memory(cuda);
    if (!has_attribute(cuda, UF_CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING))
        device->no_host = "this GPU does not share the host's addresses";
    return UF_OK;
}

uf_status uf_device_open_cuda(int ordinal, bool for_pages, uf_device **out)
{
    cuda_device *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return uf_fail_host_memory();
    cuda->device = (uf_device){.ops = &ops,
                               .kind = UF_DEVICE_CUDA,
                               .ordinal = ordinal,
                               .granularity = UF_USUAL_PAGE,
                               .page_size = UF_USUAL_PAGE};
    cuda->access[0] = access_for(ordinal);
    cuda->allocation.type = UF_CU_MEM_ALLOCATION_TYPE_PINNED;
    cuda->allocation.location = cuda->access[0].location;
    uf_status status = start(cuda, for_pages);
    if (status != UF_OK) {
        close_cuda(&cuda->device);
        /* With no heap there is no report to go with UF_OUT_OF_MEMORY. */
        return status == UF_OUT_OF_MEMORY
                   ? uf_fail(UF_DRIVER, "GPU %d is too full to open: %s", ordinal, uf_last_error())
                   : status;
    }
    *out = &cuda->device;
    return UF_OK;
}
