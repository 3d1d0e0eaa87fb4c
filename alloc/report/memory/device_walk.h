/* device_walk.h: all that is known of one device at some point of a walk through its history. */
#ifndef UF_REPORT_MEMORY_DEVICE_WALK_H
#define UF_REPORT_MEMORY_DEVICE_WALK_H

#include "alloc/report/memory/summary.h"
#include "alloc/report/steps/largest_sizes.h"
#include "alloc/report/steps/leaks.h"

typedef struct {
    uint64_t begin, end; /* positions */
    uint64_t peak_live, live_at_end;
    bool failed;  /* it had an OOM */
    bool partial; /* an omission takes from it, so only its end is exact */
} uf_step_figures;

typedef struct {
    const uf_origins *origins;
    const uf_summary *summary;
    uint8_t device;
    uf_history_device known; /* with the limits that uf_device_walk_move_to() last found */
    uf_state state;
    uf_leak_watch leaks;
    UF_ARRAY(uf_step_figures) steps; /* completed */
    uf_step_figures current;
    uint64_t attempt_begin; /* where the step began, or began again after an OOM */
    /* A step that accumulates has several batches. These are of all that ended well. */
    uint64_t batches, earlier_peak;
    uint64_t setup_peak; /* before any module was called */
    bool has_called_module;
    uint64_t batch_begin, batch_peak;
    bool has_run_backward; /* in this batch */
    uf_largest_sizes sizes;
    uint64_t pass_peak;       /* of live bytes in this attempt, outside the optimizer */
    uint64_t loaded_in_place; /* by torch.load with no map_location, ever */
    uint32_t loading_stack;   /* the latest of those */
    uf_totals totals;
    uint64_t time_ns;
    bool has_freed; /* any block: the program is at work, and not only setting up */
} uf_device_walk;

/* Destroy it whatever the status. */
uf_status uf_device_walk_init(uf_device_walk *walk, const uf_origins *origins,
                              const uf_summary *summary, uint8_t device);
void uf_device_walk_destroy(uf_device_walk *walk);

/* Takes the device's next event. */
uf_status uf_device_walk_add(uf_device_walk *walk, const uf_event *event, uint64_t position);

static inline const uf_history_device *uf_device_walk_device(const uf_device_walk *walk)
{
    return &walk->known;
}

/* Takes the limits that are in force after `position` events, for a breakdown or a failure there.
 */
void uf_device_walk_move_to(uf_device_walk *walk, uint64_t position);

/* Fills an empty list with the leaks so far, and says how many steps that search covered. */
uf_status uf_device_walk_leaks(const uf_device_walk *walk, uf_leak_list *leaks, uint64_t *steps);

/* The number of the step that the event at `position` belongs to; 0 where that is unknown. */
uint64_t uf_device_walk_step_at(const uf_device_walk *walk, uint64_t position);

#endif
