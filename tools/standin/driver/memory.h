/* memory.h: physical memory, and the device addresses that it is mapped at.
 *
 * Device addresses are only numbers, from a range in which Linux puts nothing, so the host faults
 * on them. A memory's bytes are a shared anonymous mapping, made at the first touch. Kernels and
 * matrix products need contiguous bytes: they get a region's window, a range of host addresses into
 * which those bytes are mapped again, just as they lie on the device.
 */
#ifndef STANDIN_MEMORY_H
#define STANDIN_MEMORY_H

#include "tools/standin/driver/queue.h"

typedef struct {
    uint64_t start, end, pattern;
} mark;

typedef struct {
    CUdeviceptr through; /* the mapping's address */
    uint64_t first, end; /* the pages of the memory that were used */
    int lane;
    uint64_t ticket;
} memory_use;

typedef struct {
    int device; /* -1 for pinned host memory */
    uint64_t size;
    void *handle; /* from cuMemCreate */
    bool rdma, exportable;
    bool imported; /* its owner's process is charged for it */
    uint64_t references, mappings;
    unsigned char *bytes;
    int file;         /* that holds the bytes once another process may open them; else 0 */
    memory_use *uses; /* the latest of each lane through each address, until the host has seen it */
    size_t use_count, use_room;
    mark *marks; /* what standin_fill left: sorted, disjoint */
    size_t mark_count, mark_room;
} memory;

typedef enum { REGION_RESERVED, REGION_ALLOCATED, REGION_PINNED, REGION_KINDS } region_kind;

typedef struct mapping mapping;

typedef struct {
    CUdeviceptr address;
    uint64_t size;
    region_kind kind;
    mapping **slots; /* reserved: one for each granule; otherwise just one */
    uint64_t mappings;
    unsigned char *window;
} region;

struct mapping {
    CUdeviceptr address;
    uint64_t size;
    region *home;
    memory *backing;
    unsigned readers, writers; /* a bit for each device */
    uint64_t stamp;            /* of its making */
    bool in_window, shows_file;
};

uint64_t memory_used_bytes(int device);

/* Charges the device, or gives the configured code of a full card. It starts with no reference. */
CUresult memory_create(int device, uint64_t size, memory **out);
memory *memory_pin(uint64_t size);
memory *memory_import(int device, uint64_t size);

/* Gives the memory a handle, and one reference. */
void memory_publish(memory *self);
memory *memory_find(CUmemGenericAllocationHandle handle);

/* Frees the memory if no reference and no mapping is left. */
void memory_collect(memory *self);

/* Fresh bytes are poisoned, unless the first to ask wants only a few of them. */
unsigned char *memory_bytes(memory *self, bool poison);

/* Moves the bytes to `file`, a file in memory that another process can map, unless they are there.
 */
CUresult memory_move_to_file(memory *self);
/* Makes those of a fresh memory another process's. */
CUresult memory_adopt_file(memory *self, int file);

uint64_t memory_free_bytes(int device);

/* With `at` 0, finds room; NULL if there is none. */
region *region_create(region_kind kind, CUdeviceptr at, uint64_t size, uint64_t alignment);
region *region_at(CUdeviceptr address);
void region_destroy(region *self);
unsigned char *region_window(region *self);

mapping *mapping_create(region *home, CUdeviceptr address, uint64_t size, memory *backing);
mapping *mapping_in(const region *home, CUdeviceptr address);
mapping *mapping_at(CUdeviceptr address);
void mapping_destroy(mapping *self);

/* Makes the mapping's bytes appear in its region's window. */
void mapping_show(mapping *self);

/* Mappings in reserved ranges. */
uint64_t mapping_total(void);

void memory_count(standin_usage *usage);
void memory_reset(void);

#endif
