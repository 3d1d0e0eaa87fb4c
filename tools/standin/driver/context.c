#include "tools/standin/driver/context.h"

#include "tools/standin/driver/table.h"

#include <string.h>

enum { MAX_DEPTH = 32 };

static struct context {
    CUcontext handle;
    uint64_t retains, life;
    unsigned peers; /* a bit for each device whose plain allocations this one may touch */
} contexts[STANDIN_MAX_DEVICES];

static table handles = {.kind = TABLE_CONTEXT};
static uint64_t last_number, last_number_at_reset; /* threads and lives share one sequence */

typedef struct {
    uint64_t number;
    int depth;
    int devices[MAX_DEPTH];
} thread_state;

static thread_state *this_thread(void)
{
    static _Thread_local thread_state state;
    if (state.number <= last_number_at_reset)
        state = (thread_state){.number = ++last_number};
    return &state;
}

uint64_t context_thread(void)
{
    return this_thread()->number;
}

int standin_device(void)
{
    const thread_state *thread = this_thread();
    return thread->devices[thread->depth - 1];
}

int context_current_device(void)
{
    return this_thread()->depth ? standin_device() : -1;
}

standin_owner standin_owner_of(int device)
{
    return (standin_owner){device, contexts[device].life};
}

bool standin_owner_alive(standin_owner owner)
{
    return contexts[owner.device].retains && contexts[owner.device].life == owner.life;
}

CUresult context_require(void)
{
    REQUIRE(this_thread()->depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    REQUIRE(contexts[standin_device()].retains, CUDA_ERROR_CONTEXT_IS_DESTROYED,
            "the current context has been released");
    return CUDA_SUCCESS;
}

CUresult context_check_ordinal(int device)
{
    REQUIRE(device >= 0 && (uint64_t)device < standin_now.devices, CUDA_ERROR_INVALID_DEVICE,
            "there is no device %d", device);
    return CUDA_SUCCESS;
}

CUresult context_device_of(CUcontext context, int *device)
{
    const struct context *found = table_find(&handles, context);
    REQUIRE(found && found->retains, CUDA_ERROR_INVALID_CONTEXT, "%p is not a retained context",
            (void *)context);
    *device = (int)(found - contexts);
    return CUDA_SUCCESS;
}

CUcontext context_of(int device)
{
    return contexts[device].handle;
}

bool context_peer_enabled(int device, int peer)
{
    return contexts[device].peers >> peer & 1;
}

void context_count(standin_usage *usage)
{
    for (int i = 0; i < STANDIN_MAX_DEVICES; i++)
        usage->context_retains += contexts[i].retains;
}

static void forget_context(void *context)
{
    memset(context, 0, sizeof(struct context));
}

void context_reset(void)
{
    table_clear(&handles, forget_context);
    last_number_at_reset = last_number;
}

/* ---- Devices ---- */

CUresult cuInit(unsigned flags)
{
    ENTER(0);
    REQUIRE_VALUE(flags == 0, "flags must be 0");
    TRY((CUresult)standin_now.init_code);
    if (standin_now.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    call_set_initialized();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    ENTER(0);
    *version = (int)standin_now.driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(CALL_INIT);
    *count = (int)standin_now.devices;
    return CUDA_SUCCESS;
}

/* Asking for an ordinal is how one learns whether it exists, so that is no violation. */
CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(CALL_INIT);
    if (ordinal < 0 || (uint64_t)ordinal >= standin_now.devices)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER(CALL_INIT);
    TRY(context_check_ordinal(device));
    REQUIRE_VALUE(size > 0, "no room for a name");
    snprintf(name, size, "Stand-in GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    ENTER(CALL_INIT);
    TRY(context_check_ordinal(device));
    *bytes = standin_now.capacity;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(CALL_INIT);
    TRY(context_check_ordinal(device));
    const struct {
        CUdevice_attribute attribute;
        int value;
    } known[] = {
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1410000},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1215000},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 164 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 163 << 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2}, /* few, so that grid-stride loops stride */
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, standin_now.integrated != 0},
        {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, standin_now.full_code != 0}, /* not WSL2 */
        {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 1024},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, (int)standin_now.capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, (int)standin_now.capability % 10},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, !standin_now.no_vmm},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, !standin_now.no_vmm},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, !standin_now.no_vmm},
        {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, standin_now.rdma != 0},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (known[i].attribute == attribute) {
            *value = known[i].value;
            return CUDA_SUCCESS;
        }
    }
    return standin_violation(CUDA_ERROR_INVALID_VALUE, "attribute %d is not known", attribute);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    ENTER(CALL_INIT);
    TRY(context_check_ordinal(device));
    TRY(context_check_ordinal(peer));
    *can = device != peer && !standin_now.no_peers;
    return CUDA_SUCCESS;
}

/* ---- Contexts ---- */

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER(CALL_INIT);
    TRY(context_check_ordinal(device));
    struct context *primary = &contexts[device];
    if (!primary->handle)
        primary->handle = table_add(&handles, primary);
    if (primary->retains++ == 0) {
        primary->life = ++last_number;
        primary->peers = 0;
    }
    *context = primary->handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    ENTER(CALL_INIT);
    TRY(context_check_ordinal(device));
    *flags = 0;
    *active = contexts[device].retains > 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    ENTER(CALL_INIT | CALL_CLEANUP);
    TRY(context_check_ordinal(device));
    REQUIRE(contexts[device].retains, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    contexts[device].retains--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    ENTER(CALL_INIT);
    thread_state *thread = this_thread();
    REQUIRE_VALUE(thread->depth < MAX_DEPTH, "%d contexts were pushed and not popped", MAX_DEPTH);
    TRY(context_device_of(context, &thread->devices[thread->depth]));
    thread->depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    ENTER(CALL_INIT | CALL_CLEANUP);
    thread_state *thread = this_thread();
    REQUIRE(thread->depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (context)
        *context = contexts[standin_device()].handle;
    thread->depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(CALL_INIT);
    thread_state *thread = this_thread();
    int top = thread->depth ? thread->depth - 1 : 0;
    if (context)
        TRY(context_device_of(context, &thread->devices[top]));
    thread->depth = context ? top + 1 : top;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(CALL_INIT);
    *context = this_thread()->depth ? contexts[standin_device()].handle : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER(CALL_CONTEXT);
    *device = standin_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER(CALL_CONTEXT);
    int device = standin_device(), other = 0;
    TRY(context_device_of(peer, &other));
    REQUIRE_VALUE(flags == 0, "flags must be 0");
    REQUIRE(other != device, CUDA_ERROR_INVALID_DEVICE, "a device is not its own peer");
    if (standin_now.no_peers)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context_peer_enabled(device, other))
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    contexts[device].peers |= 1U << other;
    return CUDA_SUCCESS;
}
