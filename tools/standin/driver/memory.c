#include "tools/standin/driver/memory.h"

#include "tools/standin/driver/table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Unused by Linux programs, also under the sanitizers. */
#define FIRST_ADDRESS 0x200000000000ULL
#define END_ADDRESS 0x300000000000ULL

/* Left free on each side of a region and of its window, so that an overrun faults. */
enum { GUARD = 1 << 20 };

/* A NaN in every floating-point format, and -1. */
enum { POISON = 0xff };

static table handles = {.kind = TABLE_MEMORY};

static struct space {
    void *regions; /* a tsearch tree */
    region *recent;
    CUdeviceptr cursor;
    uint64_t used[STANDIN_MAX_DEVICES];
    uint64_t region_counts[REGION_KINDS];
    uint64_t reserved_bytes, mappings, aliased, rdma_handles;
} space;

static uint64_t round_up(uint64_t size, uint64_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static void *checked_map(void *mapped)
{
    if (mapped == MAP_FAILED) {
        perror("stand-in: the host refuses another mapping (see vm.max_map_count)");
        abort();
    }
    return mapped;
}

static void *map_nothing(void *at, uint64_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    return checked_map(mmap(at, size, PROT_NONE, flags, -1, 0));
}

/* ---- Physical memory ---- */

uint64_t memory_used_bytes(int device)
{
    return space.used[device];
}

uint64_t memory_free_bytes(int device)
{
    uint64_t held = space.used[device] + standin_now.context + standin_now.taken;
    return held < standin_now.capacity ? standin_now.capacity - held : 0;
}

static memory *memory_new(int device, uint64_t size)
{
    memory *made = standin_zeroed(sizeof *made);
    made->device = device;
    made->size = size;
    return made;
}

CUresult memory_create(int device, uint64_t size, memory **out)
{
    if (size > END_ADDRESS - FIRST_ADDRESS)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size = round_up(size, standin_now.granularity);
    if (size > memory_free_bytes(device))
        TRY((CUresult)standin_now.full_code);
    space.used[device] += size;
    *out = memory_new(device, size);
    return CUDA_SUCCESS;
}

memory *memory_pin(uint64_t size)
{
    return memory_new(-1, size);
}

memory *memory_import(int device, uint64_t size)
{
    memory *made = memory_new(device, size);
    made->imported = true;
    return made;
}

void memory_publish(memory *self)
{
    self->handle = table_add(&handles, self);
    self->references = 1;
    space.rdma_handles += self->rdma;
}

memory *memory_find(CUmemGenericAllocationHandle handle)
{
    memory *found = table_find(&handles, as_pointer(handle));
    return found && found->references ? found : NULL;
}

static void memory_destroy(void *object)
{
    memory *self = object;
    if (self->device >= 0 && !self->imported)
        space.used[self->device] -= self->size;
    if (self->bytes)
        munmap(self->bytes, self->size);
    if (self->file)
        close(self->file);
    free(self->uses);
    free(self->marks);
    free(self);
}

void memory_collect(memory *self)
{
    if (self->references || self->mappings)
        return;
    table_remove(&handles, self->handle);
    memory_destroy(self);
}

unsigned char *memory_bytes(memory *self, bool poison)
{
    if (!self->bytes) {
        self->bytes = checked_map(mmap(NULL, self->size, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
        if (poison)
            memset(self->bytes, POISON, self->size);
    }
    return self->bytes;
}

CUresult memory_adopt_file(memory *self, int file)
{
    void *mapped = mmap(memory_bytes(self, false), self->size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_FIXED, file, 0);
    return mapped == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult memory_move_to_file(memory *self)
{
    if (self->file)
        return CUDA_SUCCESS;
    int file = memfd_create("stand-in", MFD_CLOEXEC);
    ssize_t size = (ssize_t)self->size;
    if (file < 0 || ftruncate(file, size) ||
        (!standin_now.no_bytes && write(file, memory_bytes(self, true), size) != size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    self->file = file;
    return memory_adopt_file(self, file);
}

/* ---- Regions ---- */

/* Ranges that overlap compare equal. */
static int compare_regions(const void *left, const void *right)
{
    const region *a = left, *b = right;
    if (a->address + a->size <= b->address)
        return -1;
    return b->address + b->size <= a->address;
}

static region *region_overlapping(CUdeviceptr address, uint64_t size)
{
    region key = {.address = address, .size = size};
    region **found = tfind(&key, &space.regions, compare_regions);
    return found ? *found : NULL;
}

region *region_at(CUdeviceptr address)
{
    if (!space.recent || address - space.recent->address >= space.recent->size)
        space.recent = region_overlapping(address, 1);
    return space.recent;
}

/* Next fit, so that a stale address stays unmapped for as long as it can. The result is aligned as
 * asked and no better. */
static CUdeviceptr next_fit(uint64_t size, uint64_t alignment)
{
    CUdeviceptr from = space.cursor;
    for (int laps = 0; laps < 2;) {
        CUdeviceptr at = round_up(from + GUARD, alignment) | alignment;
        const region *blocker = region_overlapping(at - GUARD, size + 2ULL * GUARD);
        if (at + size > END_ADDRESS) {
            from = FIRST_ADDRESS;
            laps++;
        } else if (blocker) {
            from = blocker->address + blocker->size;
        } else {
            space.cursor = at + size;
            return at;
        }
    }
    return 0;
}

/* The lowest place where `clear` bytes are free, or with 0, where all that follows is. */
static CUdeviceptr lowest_fit(uint64_t size, uint64_t alignment, uint64_t clear)
{
    for (CUdeviceptr at = FIRST_ADDRESS; at + size <= END_ADDRESS;) {
        const region *blocker = region_overlapping(at, clear ? clear : END_ADDRESS - at);
        if (!blocker)
            return at;
        at = round_up(blocker->address + blocker->size, alignment);
    }
    return 0;
}

static CUdeviceptr highest_fit(uint64_t size, uint64_t alignment)
{
    for (CUdeviceptr end = END_ADDRESS; end >= FIRST_ADDRESS + size;) {
        CUdeviceptr at = (end - size) / alignment * alignment;
        const region *blocker = region_overlapping(at, size);
        if (!blocker)
            return at;
        end = blocker->address;
    }
    return 0;
}

static CUdeviceptr find_room(uint64_t size, uint64_t alignment)
{
    if (size > END_ADDRESS - FIRST_ADDRESS || alignment > END_ADDRESS - FIRST_ADDRESS)
        return 0;
    switch (standin_now.order) {
    case STANDIN_HIGHEST_GAP:
        return highest_fit(size, alignment);
    case STANDIN_LOWEST_GAP:
        return lowest_fit(size, alignment, size);
    case STANDIN_ABOVE_ALL:
        return lowest_fit(size, alignment, 0);
    default:
        return next_fit(size, alignment);
    }
}

static size_t slot_of(const region *home, CUdeviceptr address)
{
    if (home->kind != REGION_RESERVED)
        return 0;
    return (address - home->address) >> __builtin_ctzll(standin_now.granularity);
}

region *region_create(region_kind kind, CUdeviceptr at, uint64_t size, uint64_t alignment)
{
    if (!at)
        at = find_room(size, alignment);
    if (!at)
        return NULL;
    region *made = standin_zeroed(sizeof *made);
    *made = (region){.address = at, .size = size, .kind = kind};
    made->slots = standin_zeroed((slot_of(made, at + size - 1) + 1) * sizeof(mapping *));
    if (!tsearch(made, &space.regions, compare_regions))
        abort();
    space.region_counts[kind]++;
    if (kind == REGION_RESERVED)
        space.reserved_bytes += size;
    return made;
}

static uint64_t window_size(const region *self)
{
    return round_up(self->size, standin_now.granularity) + 2ULL * GUARD;
}

unsigned char *region_window(region *self)
{
    if (self->kind == REGION_PINNED)
        return as_pointer(self->address);
    if (!self->window)
        self->window = (unsigned char *)map_nothing(NULL, window_size(self)) + GUARD;
    return self->window;
}

void region_destroy(region *self)
{
    for (size_t slot = 0; self->mappings; slot++)
        if (self->slots[slot])
            mapping_destroy(self->slots[slot]);
    if (self->window)
        munmap(self->window - GUARD, window_size(self));
    space.region_counts[self->kind]--;
    if (self->kind == REGION_RESERVED)
        space.reserved_bytes -= self->size;
    space.recent = NULL;
    tdelete(self, &space.regions, compare_regions);
    free(self->slots);
    free(self);
}

/* ---- Mappings ---- */

static void set_slots(const mapping *self, mapping *value)
{
    size_t last = slot_of(self->home, self->address + self->size - 1);
    for (size_t slot = slot_of(self->home, self->address); slot <= last; slot++)
        self->home->slots[slot] = value;
}

mapping *mapping_create(region *home, CUdeviceptr address, uint64_t size, memory *backing)
{
    mapping *made = standin_zeroed(sizeof *made);
    *made = (mapping){
        .address = address, .size = size, .home = home, .backing = backing, .stamp = queue_stamp()};
    set_slots(made, made);
    home->mappings++;
    space.mappings += home->kind == REGION_RESERVED;
    space.aliased += backing->mappings++ > 0;
    return made;
}

mapping *mapping_in(const region *home, CUdeviceptr address)
{
    if (!home || address - home->address >= home->size)
        return NULL;
    return home->slots[slot_of(home, address)];
}

mapping *mapping_at(CUdeviceptr address)
{
    return mapping_in(region_at(address), address);
}

static unsigned char *place_in_window(const mapping *self)
{
    return region_window(self->home) + (self->address - self->home->address);
}

void mapping_show(mapping *self)
{
    bool is_in_file = self->backing->file != 0;
    if ((self->in_window && self->shows_file == is_in_file) || self->home->kind == REGION_PINNED)
        return;
    /* With an old size of 0, mremap maps the same shared pages a second time. */
    checked_map(mremap(memory_bytes(self->backing, true), 0, self->backing->size,
                       MREMAP_MAYMOVE | MREMAP_FIXED, place_in_window(self)));
    self->in_window = true;
    self->shows_file = is_in_file;
}

void mapping_destroy(mapping *self)
{
    if (self->in_window)
        map_nothing(place_in_window(self), self->backing->size);
    set_slots(self, NULL);
    self->home->mappings--;
    space.mappings -= self->home->kind == REGION_RESERVED;
    self->backing->mappings--;
    memory_collect(self->backing);
    free(self);
}

uint64_t mapping_total(void)
{
    return space.mappings;
}

void memory_count(standin_usage *usage)
{
    for (int device = 0; (uint64_t)device < standin_now.devices; device++) {
        usage->free_bytes[device] = memory_free_bytes(device);
        usage->used_bytes += space.used[device];
    }
    usage->handles = handles.live;
    usage->mappings = space.mappings;
    usage->reservations = space.region_counts[REGION_RESERVED];
    usage->reserved_bytes = space.reserved_bytes;
    usage->allocations = space.region_counts[REGION_ALLOCATED];
    usage->pinned = space.region_counts[REGION_PINNED];
    usage->rdma_handles = space.rdma_handles;
    usage->aliased = space.aliased;
}

void memory_reset(void)
{
    while (space.regions)
        region_destroy(*(region **)space.regions);
    table_clear(&handles, memory_destroy);
    space = (struct space){.cursor = FIRST_ADDRESS};
}
