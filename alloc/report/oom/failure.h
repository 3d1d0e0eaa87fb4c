/* failure.h: one failed allocation, or the one at the peak of a spill: the evidence, the verdict
 * and the fixes. */
#ifndef UF_REPORT_FAILURE_H
#define UF_REPORT_FAILURE_H

#include "alloc/report/memory/breakdown.h"
#include "alloc/report/oom/advice.h"
#include "alloc/report/oom/judge.h"
#include "alloc/report/oom/what_if.h"

typedef struct {
    bool fatal;   /* the program did not get past it */
    bool spilled; /* it is no OOM: host memory let the job go on */
    uf_live_block request;
    bool examined; /* if not, it has only its totals and a verdict from those */
    uf_breakdown breakdown;
    char shape[160];     /* the tensor that the request probably is, or "" */
    const uf_plan *plan; /* NULL unless the history has one that agrees with it */
    bool has_roles_at_peak;
    bool can_spill;       /* the request is of a kind that host memory could have served */
    uf_holdings holdings; /* by what keeps them alive, where the program was inspected */
    uf_leak_list leaks;
    uint64_t leak_steps; /* how many steps the search for leaks covered */

    uf_evidence evidence;
    uf_grounds grounds;
    uf_verdict verdict;
    uf_basis basis;
    uf_fix_list fixes;
} uf_failure;

typedef struct {
    uint64_t memory; /* as in uf_scene_options */
    bool examine;
    uf_demand *demand;     /* the history so far if this failure ended it, else NULL; is extended */
    bool prove;            /* for `trials` */
    uf_trial_list *trials; /* filled where there is a demand */
    const uf_plan *partial_plan; /* as in uf_report_options */
} uf_failure_options;

/* `walk` has every event before the OOM's, or before the allocation that the summary names as the
 * peak of a spill. Destroy `failure` whatever the status. */
uf_status uf_failure_examine(const uf_device_walk *walk, const uf_event *event, uint64_t position,
                             const uf_failure_options *options, uf_failure *failure);
void uf_failure_destroy(uf_failure *failure);

/* Whether only a lower bound is known for the peak after this fix. That can rule the fix out, but
 * cannot show that it is enough, so one that may help is given no peak. */
bool uf_fix_has_only_bound(const uf_failure *failure, const uf_fix *fix);

#endif
