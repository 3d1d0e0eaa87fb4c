/* device.h: a source of memory, addresses and events, and the one way the heap calls it.
 *
 * Invariants:
 *  1. A call that acquires either succeeds or holds nothing.
 *  2. A call that gives back cannot fail. If the driver refuses, it becomes a debt, and debts are
 *     settled, in order, before anything more is acquired. So the heap's books never depend on
 *     whether the driver co-operated.
 *  3. A full device is UF_OUT_OF_MEMORY, whatever code the driver used, or none.
 * Callers hold the heap lock.
 */
#ifndef UF_DEVICE_DEVICE_H
#define UF_DEVICE_DEVICE_H

#include "alloc/base/array.h"
#include "alloc/base/error.h"
#include "alloc/history/event.h"

#define UF_USUAL_PAGE (2 * UF_MIB)

typedef struct uf_device uf_device;

/* Memory with no address of its own, in whole pages. */
typedef struct {
    uint64_t handle, size;
} uf_physical;

static inline uint64_t uf_physical_bytes(const uf_physical *list, size_t count)
{
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += list[i].size;
    return size;
}

/* One entry for each driver call. NULL `grant`, `allow_peer` and event entries have nothing to do:
 * work on such a device is over when it has been queued. */
typedef struct {
    void (*close)(uf_device *device);
    uf_status (*free_bytes)(uf_device *device, uint64_t *bytes); /* NULL: it cannot say */

    uf_status (*reserve)(uf_device *device, uint64_t size, uint64_t *address);
    uf_status (*unreserve)(uf_device *device, uint64_t address, uint64_t size);
    uf_status (*create)(uf_device *device, uint64_t size, uint64_t *handle);
    uf_status (*release)(uf_device *device, uint64_t handle, uint64_t size);
    uf_status (*map)(uf_device *device, uint64_t address, uint64_t size, uint64_t handle);
    uf_status (*grant)(uf_device *device, uint64_t address, uint64_t size);
    uf_status (*unmap)(uf_device *device, uint64_t address, uint64_t size);

    /* A handle, to and from a file descriptor that another process can be sent. May be NULL. */
    uf_status (*export_handle)(uf_device *device, uint64_t handle, int *file);
    uf_status (*import_handle)(uf_device *device, int file, uint64_t *handle);

    uf_status (*alloc)(uf_device *device, uint64_t size, uint64_t *address);
    uf_status (*free)(uf_device *device, uint64_t address, uint64_t size);

    /* Host memory that the device and its peers reach at the same address. */
    uf_status (*alloc_host)(uf_device *device, uint64_t size, uint64_t *address);
    uf_status (*free_host)(uf_device *device, uint64_t address, uint64_t size);

    /* From now on `grant` covers the peer too; with `plain`, so does every `alloc`. */
    uf_status (*allow_peer)(uf_device *device, int ordinal, bool plain);

    /* Makes the event if it is 0. */
    uf_status (*record)(uf_device *device, uint64_t *event, uf_stream stream);
    bool (*has_passed)(uf_device *device, uint64_t event);
    /* Whether `synchronize` waits for the stream only as far as an event was recorded on it. */
    bool (*is_foreign)(uf_device *device, uf_stream stream);
    uf_status (*destroy_event)(uf_device *device, uint64_t event, uint64_t unused);
    uf_status (*synchronize)(uf_device *device);
} uf_device_ops;

typedef struct {
    uf_status (*undo)(uf_device *device, uint64_t what, uint64_t size);
    uint64_t what, size;
} uf_debt;

/* Each kind of device embeds this as its first member. */
struct uf_device {
    const uf_device_ops *ops;
    uf_device_kind kind;
    int ordinal;
    char name[96];
    uint64_t total;        /* or UF_UNKNOWN */
    uint64_t available;    /* when it was opened, or UF_UNKNOWN */
    uint64_t headroom;     /* the default */
    uint64_t granularity;  /* the smallest page */
    uint64_t page_size;    /* the default, until the heap sets it */
    const char *no_pages;  /* why it cannot map pages, or NULL */
    const char *no_host;   /* why it cannot reach host memory, or NULL */
    const char *no_export; /* why a GPU's handles cannot be exported, or NULL */
    bool evicts;           /* managed memory counts as used, yet makes way for an allocation */

    /* The heap sets these two. */
    uint64_t keep_free; /* no allocation may leave less */
    bool insists;       /* allocations are tried whatever seems to be free */

    /* The size of the latest new memory, if the driver created it but found no room when it was
     * mapped; else 0. WSL2's does so while it still shows gigabytes free. */
    uint64_t not_resident;

    uint64_t calls, syncs, pages_mapped;
    uint64_t mappings; /* handles mapped now, each alias counted */
    uint64_t refusals; /* acquiring calls that failed */
    UF_ARRAY(uf_debt) debts;
};

/* Only `for_pages` does it take memory for a moment, to try what kind the driver can map. */
uf_status uf_device_open_cuda(int ordinal, bool for_pages, uf_device **out);
uf_status uf_device_open_host(uf_device **out);

/* With a `clock`, an event passes UF_DRY_LAG ticks after it is recorded; without, at once. */
enum { UF_DRY_LAG = 256 };
uf_status uf_device_open_dry(const uint64_t *clock, uf_device **out);

void uf_device_close(uf_device *device);

/* Whether work on the device is over as soon as it has been queued. */
static inline bool uf_device_is_prompt(const uf_device *device)
{
    return !device->ops->record;
}

/* UF_UNKNOWN where the device cannot say. */
uint64_t uf_device_free_bytes(uf_device *device);

/* The most that an allocation will ask of the driver now; UF_UNKNOWN for no bound. */
uint64_t uf_device_room(uf_device *device);

/* Fails if some memory or address range has still not been given back. */
uf_status uf_device_settle(uf_device *device);

uf_status uf_device_reserve(uf_device *device, uint64_t size, uint64_t *address);
void uf_device_unreserve(uf_device *device, uint64_t address, uint64_t size);

/* Whether the driver would create so much more. It may move managed memory to find out. */
bool uf_device_probe(uf_device *device, uint64_t size);

/* Maps the handles side by side and grants access to them. */
uf_status uf_device_map(uf_device *device, uint64_t address, const uf_physical *list, size_t count);
/* The same, but first creates a handle for each size. */
uf_status uf_device_map_new(uf_device *device, uint64_t address, uf_physical *list, size_t count);
void uf_device_release(uf_device *device, const uf_physical *list, size_t count);
/* Work that uses the range, which holds `count` whole mappings, must have finished. */
void uf_device_unmap(uf_device *device, uint64_t address, uint64_t size, size_t count);

uf_status uf_device_alloc(uf_device *device, uint64_t size, uint64_t *address);
/* Work that uses the range must have finished. */
void uf_device_free(uf_device *device, uint64_t address, uint64_t size);

/* A refusal is UF_OUT_OF_MEMORY, whatever its reason. */
uf_status uf_device_alloc_host(uf_device *device, uint64_t size, uint64_t *address);
/* Work that uses the range must have finished. */
void uf_device_free_host(uf_device *device, uint64_t address, uint64_t size);

void uf_device_destroy_event(uf_device *device, uint64_t event);
uf_status uf_device_synchronize(uf_device *device);

#endif
