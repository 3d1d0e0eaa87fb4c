/* The virtual memory calls. They act at once, outside stream order. */
#include "tools/standin/driver/access.h"
#include "tools/standin/driver/context.h"
#include "tools/standin/driver/table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { VMM = CALL_CONTEXT | CALL_UNSAFE | CALL_VMM };

static CUresult check_location(CUmemLocation location)
{
    REQUIRE_VALUE(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "the location is not a device");
    return context_check_ordinal(location.id);
}

static CUresult check_properties(const CUmemAllocationProp *given)
{
    const CUmemAllocationProp zero = {.allocFlags.gpuDirectRDMACapable =
                                          standin_now.rdma &&
                                          given->allocFlags.gpuDirectRDMACapable};
    REQUIRE_VALUE(given->type == CU_MEM_ALLOCATION_TYPE_PINNED, "the type must be 1");
    /* Asking is how PyTorch learns whether there is a fabric, so that is no violation. */
    if (given->requestedHandleTypes == CU_MEM_HANDLE_TYPE_FABRIC)
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE_VALUE(given->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                      !given->win32HandleMetaData &&
                      memcmp(&given->allocFlags, &zero.allocFlags, sizeof zero.allocFlags) == 0,
                  "the other properties must be 0");
    return check_location(given->location);
}

static bool is_granular(uint64_t value)
{
    return value % standin_now.granularity == 0;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    ENTER(CALL_CONTEXT | CALL_VMM);
    TRY(check_properties(properties));
    REQUIRE_VALUE((unsigned)option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, "unknown option");
    *granularity = standin_now.granularity;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER(VMM);
    uint64_t page = sysconf(_SC_PAGESIZE);
    REQUIRE_VALUE(flags == 0, "flags must be 0");
    REQUIRE_VALUE(size && size % page == 0 && hint % page == 0,
                  "size %zu and hint %#llx must be multiples of the host's page", size, hint);
    REQUIRE_VALUE((alignment & (alignment - 1)) == 0, "alignment %zu is not a power of two",
                  alignment);
    if (standin_now.max_reservation && size > standin_now.max_reservation)
        return (CUresult)standin_now.refusal_code;
    if (alignment < standin_now.granularity)
        alignment = standin_now.granularity;
    const region *made = region_create(REGION_RESERVED, 0, size, alignment);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = made->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    ENTER(VMM | CALL_CLEANUP);
    region *home = region_at(address);
    REQUIRE_VALUE(home && home->kind == REGION_RESERVED && home->address == address &&
                      home->size == size,
                  "%#llx + %zu is not exactly a reservation", address, size);
    REQUIRE_VALUE(home->mappings == 0, "the reservation at %#llx still has mappings", address);
    region_destroy(home);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER(VMM);
    memory *made;
    REQUIRE_VALUE(flags == 0, "flags must be 0");
    REQUIRE_VALUE(size && is_granular(size), "size %zu is not a multiple of the granularity", size);
    TRY(check_properties(properties));
    TRY(memory_create(properties->location.id, size, &made));
    made->rdma = properties->allocFlags.gpuDirectRDMACapable;
    made->exportable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    memory_publish(made);
    *handle = (uintptr_t)made->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER(VMM);
    memory *self = memory_find(handle);
    REQUIRE_VALUE(flags == 0, "flags must be 0");
    REQUIRE_VALUE(self, "%#llx is not a live handle", handle);
    REQUIRE_VALUE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && self->exportable,
                  "the handle was not created for export as type %d", type);
    TRY(memory_move_to_file(self));
    int file = *(int *)shareable = fcntl(self->file, F_DUPFD_CLOEXEC, 0);
    return file < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

/* Each process has cards of its own here, so the memory is taken to be on the current one. */
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    ENTER(VMM);
    int file = (int)(uintptr_t)shareable;
    struct stat about;
    REQUIRE_VALUE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && fstat(file, &about) == 0 &&
                      about.st_size && is_granular(about.st_size),
                  "%d is not the descriptor of an exported handle", file);
    memory *made = memory_import(context_current_device(), about.st_size);
    memory_publish(made);
    *handle = (uintptr_t)made->handle;
    return memory_adopt_file(made, file);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(VMM | CALL_CLEANUP);
    memory *self = memory_find(handle);
    REQUIRE_VALUE(self, "%#llx is not a live handle", handle);
    self->references--;
    memory_collect(self);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER(VMM);
    const mapping *self = mapping_at((uintptr_t)address);
    REQUIRE_VALUE(self && self->backing->handle, "no handle is mapped at %p", address);
    self->backing->references++;
    *handle = (uintptr_t)self->backing->handle;
    return CUDA_SUCCESS;
}

static CUresult find_reservation(CUdeviceptr address, size_t size, region **out)
{
    REQUIRE_VALUE(size && is_granular(address) && is_granular(size),
                  "%#llx + %zu is not in multiples of the granularity", address, size);
    region *home = *out = region_at(address);
    REQUIRE_VALUE(home && home->kind == REGION_RESERVED &&
                      size <= home->address + home->size - address,
                  "%#llx + %zu is not within one reservation", address, size);
    return CUDA_SUCCESS;
}

static CUresult find_whole_mappings(CUdeviceptr address, size_t size, region **out)
{
    TRY(find_reservation(address, size, out));
    for (CUdeviceptr at = address; at < address + size;) {
        const mapping *self = mapping_in(*out, at);
        REQUIRE_VALUE(self, "%#llx is not mapped", at);
        REQUIRE_VALUE(self->address == at && at + self->size <= address + size,
                      "the range takes only part of the mapping at %#llx", self->address);
        at += self->size;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER(VMM);
    region *home = NULL;
    memory *backing = memory_find(handle);
    REQUIRE_VALUE(flags == 0, "flags must be 0");
    REQUIRE_VALUE(backing, "%#llx is not a live handle", handle);
    REQUIRE_VALUE(offset == 0 && size == backing->size, "only a whole handle can be mapped");
    TRY(find_reservation(address, size, &home));
    for (CUdeviceptr at = address; at < address + size; at += standin_now.granularity)
        REQUIRE_VALUE(!mapping_in(home, at), "%#llx is mapped already", at);
    mapping_create(home, address, size, backing);
    return CUDA_SUCCESS;
}

static CUresult check_grant(const mapping *self, const CUmemAccessDesc *grant)
{
    TRY(check_location(grant->location));
    REQUIRE_VALUE(grant->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ||
                      grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
                      grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                  "unknown access flags %d", grant->flags);
    REQUIRE(grant->location.id == self->backing->device || !standin_now.no_peers,
            CUDA_ERROR_INVALID_DEVICE, "device %d cannot reach device %d", grant->location.id,
            self->backing->device);
    return CUDA_SUCCESS;
}

static void apply_grant(mapping *self, const CUmemAccessDesc *grant)
{
    unsigned bit = 1U << grant->location.id;
    self->readers &= ~bit;
    self->writers &= ~bit;
    if (grant->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
        self->readers |= bit;
    if (grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        self->writers |= bit;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
                        size_t count)
{
    ENTER(VMM);
    region *home = NULL;
    REQUIRE_VALUE(count, "no grants");
    TRY(find_whole_mappings(address, size, &home));
    for (CUdeviceptr at = address; at < address + size; at += mapping_in(home, at)->size)
        for (size_t i = 0; i < count; i++)
            TRY(check_grant(mapping_in(home, at), &grants[i]));
    if (standin_now.max_mappings && mapping_total() > standin_now.max_mappings)
        return CUDA_ERROR_OUT_OF_MEMORY;
    const memory *first = mapping_in(home, address)->backing;
    if (first->rdma && standin_now.rdma == 2)
        return CUDA_ERROR_UNKNOWN;
    if (standin_now.resident && memory_used_bytes(first->device) > standin_now.resident)
        return (CUresult)standin_now.resident_code;
    for (CUdeviceptr at = address; at < address + size; at += mapping_in(home, at)->size)
        for (size_t i = 0; i < count; i++)
            apply_grant(mapping_in(home, at), &grants[i]);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER(VMM | CALL_CLEANUP);
    region *home = NULL;
    TRY(find_whole_mappings(address, size, &home));
    TRY(access_require_idle(home, address, size));
    for (CUdeviceptr at = address; at < address + size;) {
        mapping *self = mapping_in(home, at);
        at += self->size;
        mapping_destroy(self);
    }
    return CUDA_SUCCESS;
}
