/* The owner's side of a shared block: tokens, and the thread that honours them. */
#include "alloc/heap/sharing.h"

#include "alloc/base/thread.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

typedef struct uf_exporter {
    uf_heap *heap;
    uf_share_token token; /* random; each token has its socket and its secret */
    int socket;
    pthread_t thread;
    atomic_bool stopping;
} exporter;

static const uf_block *own_block_at(const uf_heap *heap, uint64_t address)
{
    const uf_map_slot *slot = uf_map_find(&heap->blocks, address);
    return slot && !uf_block_is_observed(slot->pointer) ? slot->pointer : NULL;
}

static uf_status check_exportable(const uf_heap *heap, const uf_block *block)
{
    const char *obstacle = heap->device->no_export;
    if (heap->device->kind != UF_DEVICE_CUDA)
        obstacle = "it is not on a GPU";
    else if (block->spilled)
        obstacle = "it has spilled to host memory";
    else if (heap->facts.placer != UF_PLACED_BY_STITCH)
        obstacle = "the caching policy's memory is shared with cuIpcGetMemHandle";
    return obstacle ? uf_fail(UF_UNAVAILABLE, "the block cannot be shared: %s", obstacle) : UF_OK;
}

static uf_status export_handle(uf_heap *heap, const uf_share_request *request,
                               uf_share_reply *reply, int *file)
{
    const uf_block *block = own_block_at(heap, request->token.address);
    if (!block || block->made.id != request->token.block_id || request->offset >= block->made.size)
        return uf_fail(UF_INVALID, "its owner has freed it");
    UF_TRY(check_exportable(heap, block));
    uf_physical handle =
        uf_stitch_handle_in(heap, block, request->offset, &reply->offset_in_handle);
    reply->block_size = block->made.size;
    reply->handle_size = handle.size;
    return heap->device->ops->export_handle(heap->device, handle.handle, file);
}

static void answer(const exporter *self, const uf_share_request *request, struct sockaddr_un *asker,
                   socklen_t asker_size)
{
    uf_share_reply reply;
    memset(&reply, 0, sizeof reply); /* its padding is sent too */
    int file = -1;
    reply.status = uf_heap_lock(self->heap);
    if (reply.status == UF_OK)
        reply.status =
            uf_heap_unlock(self->heap, export_handle(self->heap, request, &reply, &file));

    uf_room_for_a_descriptor control = {{CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    struct msghdr message = {.msg_name = asker,
                             .msg_namelen = asker_size,
                             .msg_iov = &(struct iovec){&reply, sizeof reply},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = reply.status == UF_OK ? sizeof control : 0};
    if (reply.status != UF_OK)
        snprintf(reply.failure, sizeof reply.failure, "%s", uf_last_error());
    /* An asker that has gone, or does not read, must not hold up the others. */
    (void)sendmsg(self->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (reply.status == UF_OK)
        close(file);
}

static void *serve(void *context)
{
    exporter *self = context;
    while (!atomic_load(&self->stopping)) {
        uf_share_request request;
        struct sockaddr_un asker;
        socklen_t asker_size = sizeof asker;
        ssize_t size = recvfrom(self->socket, &request, sizeof request, 0,
                                (struct sockaddr *)&asker, &asker_size);
        if (size == sizeof request && request.token.secret == self->token.secret)
            answer(self, &request, &asker, asker_size);
        else if (size < 0 && errno != EINTR) /* the program has closed what is not its own */
            break;
    }
    return NULL;
}

static uf_status listen_and_serve(exporter *self)
{
    if (self->socket >= 0 && getentropy(&self->token, sizeof self->token) == 0) {
        struct sockaddr_un name = uf_share_socket_name(self->token.socket);
        if (bind(self->socket, (struct sockaddr *)&name, sizeof name) == 0)
            return uf_thread_start(&self->thread, serve, self, "uf-exporter");
    }
    return uf_fail(UF_DRIVER, "cannot open a socket to share a block: %s", strerror(errno));
}

static uf_status start_exporter(uf_heap *heap)
{
    exporter *self = calloc(1, sizeof *self);
    if (!self)
        return uf_fail_host_memory();
    self->heap = heap;
    self->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uf_status status = listen_and_serve(self);
    if (status == UF_OK) {
        heap->exporter = self;
        return UF_OK;
    }
    if (self->socket >= 0)
        close(self->socket);
    free(self);
    return status;
}

void uf_exporter_stop(uf_heap *heap)
{
    exporter *self = heap->exporter;
    if (!self)
        return;
    atomic_store(&self->stopping, true);
    shutdown(self->socket, SHUT_RDWR);
    pthread_join(self->thread, NULL);
    close(self->socket);
    free(self);
}

static uf_status share(uf_heap *heap, uint64_t address, uf_share_token *out)
{
    if (!out)
        return uf_fail(UF_INVALID, "uf_share has nowhere to put the token");
    const uf_block *block = own_block_at(heap, address);
    if (!block)
        return uf_fail_bad_pointer(heap, "uf_share", address);
    UF_TRY(check_exportable(heap, block));
    if (!heap->exporter)
        UF_TRY(start_exporter(heap));
    *out = heap->exporter->token;
    out->address = address;
    out->block_id = block->made.id;
    return UF_OK;
}

uf_status uf_share(uf_heap *heap, const void *block, uf_share_token *out)
{
    UF_TRY(uf_heap_lock_allocator(heap));
    return uf_heap_unlock(heap, share(heap, (uintptr_t)block, out));
}
