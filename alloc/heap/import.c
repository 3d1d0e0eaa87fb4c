/* The receiver's side of a shared block. Its handles are mapped whole and side by side, in a range
 * of their own. They are their owner's memory, so they count as neither live nor reserved here. */
#include "alloc/heap/sharing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The owner answers under its heap's lock, which it holds while it waits for its GPU. */
enum { ANSWER_SECONDS = 300 };

typedef struct uf_import {
    uint64_t address, size;
    size_t handles;
    struct uf_import *next; /* in `closed_imports` */
} import;

typedef struct {
    UF_ARRAY(uf_physical) handles;
    uint64_t block_start; /* in the first of them */
} fetched;

static uf_status fail_to_reach_owner(void)
{
    const char *reason = strerror(errno);
    if (errno == ECONNREFUSED)
        reason = "it has ended, or is on another machine or in another network namespace";
    if (errno == EAGAIN)
        reason = "it does not answer";
    return uf_fail(UF_UNAVAILABLE, "cannot reach the process that shared the block: %s", reason);
}

static uf_status connect_to_owner(int line, const uf_share_token *token)
{
    struct sockaddr_un owner = uf_share_socket_name(token->socket);
    struct sockaddr any_name = {.sa_family = AF_UNIX};
    struct timeval patience = {.tv_sec = ANSWER_SECONDS};
    if (line < 0 || bind(line, &any_name, sizeof any_name.sa_family) ||
        setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        connect(line, (struct sockaddr *)&owner, sizeof owner))
        return fail_to_reach_owner();
    return UF_OK;
}

static uf_status ask(int line, const uf_share_request *request, uf_share_reply *reply, int *file)
{
    uf_room_for_a_descriptor control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){reply, sizeof *reply},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(send(line, request, sizeof *request, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recvmsg(line, &message, MSG_CMSG_CLOEXEC)) < 0)
        return fail_to_reach_owner();
    if (reply->status != UF_OK)
        return uf_fail(reply->status == UF_INVALID ? UF_INVALID : UF_DRIVER,
                       "cannot open the shared block: %.*s", (int)sizeof reply->failure,
                       reply->failure);
    if (control.header.cmsg_type != SCM_RIGHTS)
        return uf_fail(UF_DRIVER, "cannot open the shared block: too many files are open");
    memcpy(file, CMSG_DATA(&control.header), sizeof *file);
    return UF_OK;
}

static uf_status add_handle(uf_heap *heap, int file, uint64_t size, fetched *block)
{
    uf_physical handle = {.size = size};
    UF_TRY(heap->device->ops->import_handle(heap->device, file, &handle.handle));
    uf_status status = uf_array_push(&block->handles, handle);
    if (status != UF_OK)
        uf_device_release(heap->device, &handle, 1);
    return status;
}

/* The lock is not held while the owner is asked, since that may be this heap, or may be asking it.
 */
static uf_status fetch(uf_heap *heap, int line, const uf_share_token *token, fetched *block)
{
    UF_TRY(connect_to_owner(line, token));
    uf_share_request request = {*token, 0};
    uf_share_reply reply = {0};
    do {
        int file = -1;
        UF_TRY(ask(line, &request, &reply, &file));
        uf_status status = uf_heap_lock(heap);
        if (status == UF_OK)
            status = uf_heap_unlock(heap, add_handle(heap, file, reply.handle_size, block));
        close(file);
        UF_TRY(status);
        block->block_start += reply.offset_in_handle; /* which is 0 in the later ones */
        request.offset += reply.handle_size - reply.offset_in_handle;
    } while (request.offset < reply.block_size);
    return UF_OK;
}

static uf_status map(uf_heap *heap, const fetched *block, void **out)
{
    UF_TRY(uf_map_reserve(&heap->imports));
    import *made = calloc(1, sizeof *made);
    if (!made)
        return uf_fail_host_memory();
    made->handles = block->handles.count;
    made->size = uf_physical_bytes(block->handles.items, made->handles);
    uf_status status = uf_device_reserve(heap->device, made->size, &made->address);
    if (status == UF_OK) {
        status = uf_device_map(heap->device, made->address, block->handles.items, made->handles);
        if (status != UF_OK)
            uf_device_unreserve(heap->device, made->address, made->size);
    }
    if (status != UF_OK) {
        free(made);
        return UF_DRIVER; /* UF_OUT_OF_MEMORY would promise a report */
    }
    heap->imported_handles += made->handles;
    uf_map_slot_for(&heap->imports, made->address + block->block_start)->pointer = made;
    *out = uf_pointer(made->address + block->block_start);
    return UF_OK;
}

uf_status uf_shared_open(uf_heap *heap, const uf_share_token *token, void **out)
{
    if (!token || !out)
        return uf_fail(UF_INVALID, "uf_shared_open needs a token, and somewhere to put the block");
    UF_TRY(uf_heap_lock_allocator(heap));
    bool can_import = heap->device->ops->import_handle && !heap->device->no_pages;
    UF_TRY(uf_heap_unlock(
        heap, can_import ? UF_OK
                         : uf_fail(UF_UNAVAILABLE, "only a GPU with virtual memory management can "
                                                   "open a shared block")));
    fetched block = {0};
    int line = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uf_status status = fetch(heap, line, token, &block);
    if (line >= 0)
        close(line);
    pthread_mutex_lock(&heap->lock);
    if (status == UF_OK)
        status = map(heap, &block, out);
    uf_device_release(heap->device, block.handles.items,
                      block.handles.count); /* mapped, it stays */
    free(block.handles.items);
    return uf_heap_unlock(heap, status);
}

static void unmap(uf_heap *heap, import *done)
{
    uf_device_unmap(heap->device, done->address, done->size, done->handles);
    uf_device_unreserve(heap->device, done->address, done->size);
    heap->imported_handles -= done->handles;
    free(done);
}

static void unmap_closed(uf_heap *heap)
{
    while (heap->closed_imports) {
        import *done = heap->closed_imports;
        heap->closed_imports = done->next;
        unmap(heap, done);
    }
}

uf_status uf_imports_collect(uf_heap *heap)
{
    if (!heap->closed_imports || heap->captures)
        return UF_OK;
    UF_TRY(uf_lanes_synchronize(&heap->lanes));
    unmap_closed(heap);
    return UF_OK;
}

static uf_status close_import(uf_heap *heap, uint64_t address)
{
    uf_map_slot *slot = uf_map_find(&heap->imports, address);
    if (!slot)
        return uf_fail(UF_INVALID, "uf_shared_close: 0x%" PRIx64 " is no open shared block",
                       address);
    import *closed = slot->pointer;
    uf_map_remove(&heap->imports, slot);
    closed->next = heap->closed_imports;
    heap->closed_imports = closed;
    return uf_imports_collect(heap);
}

uf_status uf_shared_close(uf_heap *heap, void *block)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, close_import(heap, (uintptr_t)block));
}

uf_status uf_imports_grant(uf_heap *heap)
{
    for (size_t i = 0; i < heap->imports.capacity; i++) {
        const import *open = heap->imports.slots[i].key ? heap->imports.slots[i].pointer : NULL;
        if (open)
            UF_TRY(heap->device->ops->grant(heap->device, open->address, open->size));
    }
    return UF_OK;
}

void uf_imports_destroy(uf_heap *heap)
{
    unmap_closed(heap);
    for (size_t i = 0; i < heap->imports.capacity; i++)
        if (heap->imports.slots[i].key)
            unmap(heap, heap->imports.slots[i].pointer);
    uf_map_destroy(&heap->imports);
}
