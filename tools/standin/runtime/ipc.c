/* Memory and events that another process opens.
 *
 * As in CUDA, only a whole allocation of cudaMalloc can be exported, and not to its own process.
 * Its bytes move to a file in memory, which the other process opens through /proc.
 */
#include "tools/standin/driver/memory.h"
#include "tools/standin/runtime/runtime.h"
#include "tools/standin/runtime/stubs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    pid_t process;
    int file;
    uint64_t size, address;
} exported;

static CUresult export_memory(cudaIpcMemHandle_t *out, CUdeviceptr address)
{
    LOCK();
    mapping *found = mapping_at(address);
    if (!found || found->home->kind != REGION_ALLOCATED)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(memory_move_to_file(found->backing));
    exported about = {getpid(), found->backing->file, found->backing->size, found->address};
    *out = (cudaIpcMemHandle_t){0};
    memcpy(out, &about, sizeof about);
    return CUDA_SUCCESS;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *out, void *pointer)
{
    return BOUND(export_memory(out, (uintptr_t)pointer));
}

static CUresult adopt_file(CUdeviceptr address, int file)
{
    LOCK();
    return memory_adopt_file(mapping_at(address)->backing, file);
}

/* Each process has a card of its own here, so the memory is charged to both. */
static CUresult open_memory(CUdeviceptr *out, const cudaIpcMemHandle_t *handle)
{
    exported about;
    memcpy(&about, handle, sizeof about);
    if (about.process == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", about.process, about.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult code = cuMemAlloc_v2(out, about.size);
    if (code == CUDA_SUCCESS)
        code = adopt_file(*out, file);
    close(file);
    return code;
}

cudaError_t cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned flags)
{
    return BOUND(open_memory((CUdeviceptr *)out, &handle));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer)
{
    return cudaFree(pointer);
}

/* No process can run another's late work, so the event passes before its handle is given out. */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *out, cudaEvent_t event)
{
    *out = (cudaIpcEventHandle_t){0};
    return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *out, cudaIpcEventHandle_t handle)
{
    return cudaEventCreateWithFlags(out, cudaEventDisableTiming);
}

/* PyTorch 2.6 and 2.7 want this to exist before they use any of the driver. */
RETURNS(cuStreamWriteValue32, CUDA_ERROR_NOT_SUPPORTED)
