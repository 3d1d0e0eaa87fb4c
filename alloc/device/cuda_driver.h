/* cuda_driver.h: the part of the CUDA Driver API that the allocator and the trainer use, declared
 * here so that the build needs no toolkit. A test checks it against the real cuda.h. */
#ifndef UF_DEVICE_CUDA_DRIVER_H
#define UF_DEVICE_CUDA_DRIVER_H

#include "unfrag.h"

typedef unsigned long long uf_cu_address;
typedef unsigned long long uf_cu_handle;
typedef struct CUctx_st *uf_cu_context;
typedef struct CUstream_st *uf_cu_stream;
typedef struct CUevent_st *uf_cu_event;

/* X(NVIDIA's name, value) */
#define UF_CUDA_CONSTANTS(X)                                                                       \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                                                 \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                   \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                                                 \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                                               \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                                                          \
    X(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 41)                                                  \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89)                                           \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)                                \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103)                        \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)                            \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                            \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                                                 \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                              \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                                       \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                                         \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                 \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                            \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define UF_CUDA_ENUMERATOR(name, value) UF_##name = (value),
enum { UF_CUDA_CONSTANTS(UF_CUDA_ENUMERATOR) };

typedef struct uf_cu_allocation uf_cu_allocation;
typedef struct uf_cu_access uf_cu_access;

struct uf_cu_location {
    unsigned type;
    int id;
};

struct uf_cu_allocation {
    unsigned type, requestedHandleTypes;
    struct uf_cu_location location;
    void *win32HandleMetaData;
    struct {
        unsigned char compressionType, gpuDirectRDMACapable, others[6];
    } allocFlags;
};

struct uf_cu_access {
    struct uf_cu_location location;
    unsigned flags;
};

/* X(exported symbol, parameters). Each returns a CUresult. */
#define UF_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, (unsigned))                                                                          \
    X(cuGetErrorName, (unsigned, const char **))                                                   \
    X(cuDriverGetVersion, (int *))                                                                 \
    X(cuDeviceGetCount, (int *))                                                                   \
    X(cuDeviceGet, (int *, int))                                                                   \
    X(cuDeviceGetName, (char *, int, int))                                                         \
    X(cuDeviceGetAttribute, (int *, unsigned, int))                                                \
    X(cuDeviceCanAccessPeer, (int *, int, int))                                                    \
    X(cuDevicePrimaryCtxRetain, (uf_cu_context *, int))                                            \
    X(cuCtxGetCurrent, (uf_cu_context *))                                                          \
    X(cuCtxSetCurrent, (uf_cu_context))                                                            \
    X(cuCtxPushCurrent_v2, (uf_cu_context))                                                        \
    X(cuCtxPopCurrent_v2, (uf_cu_context *))                                                       \
    X(cuCtxSynchronize, (void))                                                                    \
    X(cuCtxEnablePeerAccess, (uf_cu_context, unsigned))                                            \
    X(cuMemGetInfo_v2, (size_t *, size_t *))                                                       \
    X(cuMemAlloc_v2, (uf_cu_address *, size_t))                                                    \
    X(cuMemFree_v2, (uf_cu_address))                                                               \
    X(cuMemHostAlloc, (void **, size_t, unsigned))                                                 \
    X(cuMemFreeHost, (void *))                                                                     \
    X(cuMemcpyHtoD_v2, (uf_cu_address, const void *, size_t))                                      \
    X(cuMemcpyDtoH_v2, (void *, uf_cu_address, size_t))                                            \
    X(cuMemcpyHtoDAsync_v2, (uf_cu_address, const void *, size_t, uf_cu_stream))                   \
    X(cuMemcpyDtoHAsync_v2, (void *, uf_cu_address, size_t, uf_cu_stream))                         \
    X(cuMemsetD8Async, (uf_cu_address, unsigned char, size_t, uf_cu_stream))                       \
    X(cuModuleLoadData, (void **, const void *))                                                   \
    X(cuModuleUnload, (void *))                                                                    \
    X(cuModuleGetFunction, (void **, void *, const char *))                                        \
    X(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,         \
                       unsigned, uf_cu_stream, void **, void **))                                  \
    X(cuEventCreate, (uf_cu_event *, unsigned))                                                    \
    X(cuEventRecord, (uf_cu_event, uf_cu_stream))                                                  \
    X(cuEventQuery, (uf_cu_event))                                                                 \
    X(cuEventDestroy_v2, (uf_cu_event))                                                            \
    X(cuStreamCreate, (uf_cu_stream *, unsigned))                                                  \
    X(cuStreamDestroy_v2, (uf_cu_stream))                                                          \
    X(cuStreamGetCtx, (uf_cu_stream, uf_cu_context *))                                             \
    X(cuStreamSynchronize, (uf_cu_stream))                                                         \
    X(cuStreamWaitEvent, (uf_cu_stream, uf_cu_event, unsigned))                                    \
    X(cuStreamIsCapturing, (uf_cu_stream, unsigned *))                                             \
    X(cuThreadExchangeStreamCaptureMode, (unsigned *))                                             \
    X(cuDevicePrimaryCtxRelease_v2, (int))                                                         \
    X(cuMemGetAllocationGranularity, (size_t *, const uf_cu_allocation *, unsigned))               \
    X(cuMemAddressReserve, (uf_cu_address *, size_t, size_t, uf_cu_address, unsigned long long))   \
    X(cuMemAddressFree, (uf_cu_address, size_t))                                                   \
    X(cuMemCreate, (uf_cu_handle *, size_t, const uf_cu_allocation *, unsigned long long))         \
    X(cuMemRelease, (uf_cu_handle))                                                                \
    X(cuMemExportToShareableHandle, (void *, uf_cu_handle, unsigned, unsigned long long))          \
    X(cuMemImportFromShareableHandle, (uf_cu_handle *, void *, unsigned))                          \
    X(cuMemMap, (uf_cu_address, size_t, size_t, uf_cu_handle, unsigned long long))                 \
    X(cuMemSetAccess, (uf_cu_address, size_t, const uf_cu_access *, size_t))                       \
    X(cuMemUnmap, (uf_cu_address, size_t))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define UF_CUDA_POINTER(name, parameters) unsigned(*name) parameters;
typedef struct {
    UF_CUDA_FUNCTIONS(UF_CUDA_POINTER)
} uf_cuda_driver;

/* Loads libcuda.so.1 and initialises it. The library stays loaded. */
uf_status uf_cuda_driver_load(uf_cuda_driver *driver);

/* UF_OK, or a failure that names the call and the driver's code. */
uf_status uf_cuda_status(const uf_cuda_driver *driver, const char *call, unsigned result);

#endif
