/* sharing.h: blocks that another process maps, where they lie.
 *
 * The driver exports a handle as a file descriptor, which only a socket can carry. So a heap that
 * has shared a block keeps a thread that answers on one, and a token says where and for what to
 * ask. Handles are exported only when asked for, so a token holds no descriptor.
 *
 * Anyone on the machine can find the socket. It answers only those who know the token's secret.
 */
#ifndef UF_HEAP_SHARING_H
#define UF_HEAP_SHARING_H

#include "alloc/heap/heap.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* For the handle that holds the block's byte at `offset`. */
typedef struct {
    uf_share_token token;
    uint64_t offset;
} uf_share_request;

/* With UF_OK, the handle's descriptor comes with it. */
typedef struct {
    uf_status status;
    uint64_t block_size, handle_size, offset_in_handle;
    char failure[256];
} uf_share_reply;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} uf_room_for_a_descriptor;

/* An abstract name, which leaves no file behind. */
static inline struct sockaddr_un uf_share_socket_name(uint64_t number)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "unfrag-%016" PRIx64, number);
    return name;
}

/* export.c. Call it without the heap's lock, which the thread may be waiting for. */
void uf_exporter_stop(uf_heap *heap);

/* import.c */

/* Unmaps the imports that were closed during a capture. Waits for the device if there is one. */
uf_status uf_imports_collect(uf_heap *heap);
/* Lets the device's peers reach every import. */
uf_status uf_imports_grant(uf_heap *heap);
/* The device is idle. */
void uf_imports_destroy(uf_heap *heap);

#endif
