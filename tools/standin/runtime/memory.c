/* Allocations, copies and fills. */
#include "tools/standin/driver/memory.h"
#include "tools/standin/driver/copy.h"
#include "tools/standin/driver/stream.h"
#include "tools/standin/runtime/runtime.h"
#include "tools/standin/runtime/stubs.h"

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer)
{
    LOCK();
    const mapping *found = mapping_at((uintptr_t)pointer);
    *out = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};
    if (!found)
        return cudaSuccess;
    bool pinned = found->home->kind == REGION_PINNED;
    out->type = pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    out->device = pinned ? 0 : found->backing->device;
    out->devicePointer = (void *)pointer;
    out->hostPointer = pinned ? (void *)pointer : NULL;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    return BOUND(cuMemGetInfo_v2(available, total));
}

cudaError_t cudaMalloc(void **out, size_t size)
{
    *out = NULL;
    return BOUND(size ? cuMemAlloc_v2((CUdeviceptr *)out, size) : CUDA_SUCCESS);
}

/* It waits for the device that the memory is on, whichever is current. */
static CUresult free_on_its_device(void *pointer)
{
    struct cudaPointerAttributes found;
    CUcontext context;
    cudaPointerGetAttributes(&found, pointer);
    if (found.type == cudaMemoryTypeHost) /* from cudaMallocManaged */
        return cuMemFreeHost(pointer);
    TRY(runtime_context(found.type == cudaMemoryTypeDevice ? found.device : 0, &context));
    TRY(cuCtxPushCurrent_v2(context));
    CUresult code = cuMemFree_v2((uintptr_t)pointer);
    TRY(cuCtxPopCurrent_v2(NULL));
    return code;
}

cudaError_t cudaFree(void *pointer)
{
    return BOUND(pointer ? free_on_its_device(pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags)
{
    *out = NULL;
    return BOUND(size ? cuMemHostAlloc(out, size, flags) : CUDA_SUCCESS);
}

cudaError_t cudaFreeHost(void *pointer)
{
    return BOUND(pointer ? cuMemFreeHost(pointer) : CUDA_SUCCESS);
}

/* Managed memory makes way for any other, so it lives on the host and takes none of the card. */
cudaError_t cudaMallocManaged(void **out, size_t size, unsigned flags)
{
    return cudaHostAlloc(out, size, 0);
}

SUCCEEDS(cudaMemPrefetchAsync)

/* Such memory stays pageable. */
SUCCEEDS(cudaHostRegister)
SUCCEEDS(cudaHostUnregister)

/* ---- Copies and fills ---- */

/* The runtime stages cudaMalloc's memory from any device. Mapped pages must have been granted to
 * the stream's. */
static int device_reaching(const void *pointer, const stream *on)
{
    const mapping *found = mapping_at((uintptr_t)pointer);
    bool plain = found && found->home->kind == REGION_ALLOCATED;
    return plain ? found->backing->device : on->owner.device;
}

static bool is_pageable(const void *pointer)
{
    return !region_at((uintptr_t)pointer);
}

static CUresult runtime_copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                             CUstream handle)
{
    ENTER(CALL_CONTEXT);
    const char *name = "cudaMemcpyAsync";
    stream *on;
    TRY(stream_find(handle, standin_device(), &on));
    if (size == 0)
        return CUDA_SUCCESS;
    bool guess = kind == cudaMemcpyDefault;
    if ((guess || kind == cudaMemcpyHostToDevice) && is_pageable(from))
        return copy_queue_upload(name, (uintptr_t)to, from, size, on);
    if ((guess || kind == cudaMemcpyDeviceToHost) && is_pageable(to)) {
        TRY(copy_queue_download(name, to, (uintptr_t)from, size, on));
        return stream_synchronize(on);
    }
    if (kind == cudaMemcpyDeviceToHost && standin_now.no_bytes)
        return copy_queue_download(name, to, (uintptr_t)from, size, on);
    int devices[] = {device_reaching(to, on), device_reaching(from, on)};
    return copy_queue(name, (uintptr_t)to, (uintptr_t)from, size, devices, on);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t handle)
{
    return BOUND(runtime_copy(to, from, size, kind, handle));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    cudaError_t code = cudaMemcpyAsync(to, from, size, kind, NULL);
    return code == cudaSuccess ? cudaStreamSynchronize(NULL) : code;
}

static CUresult runtime_peer_copy(void *to, const void *from, size_t size, const int devices[2],
                                  CUstream handle)
{
    ENTER(CALL_CONTEXT);
    stream *on;
    TRY(context_check_ordinal(devices[0]));
    TRY(context_check_ordinal(devices[1]));
    TRY(stream_find(handle, standin_device(), &on));
    return copy_queue("cudaMemcpyPeerAsync", (uintptr_t)to, (uintptr_t)from, size, devices, on);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t handle)
{
    return BOUND(runtime_peer_copy(to, from, size, (int[]){to_device, from_device}, handle));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t handle)
{
    return BOUND(cuMemsetD8Async((uintptr_t)to, value, size, handle));
}

cudaError_t cudaMemset(void *to, int value, size_t size)
{
    return BOUND(cuMemsetD8_v2((uintptr_t)to, value, size));
}
