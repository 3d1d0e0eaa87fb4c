/* stack_cause.h: the causes that stacks alone can show, for a failure with no look into the
 * program: one in a snapshot, or a spill.
 */
#ifndef UF_REPORT_STACK_CAUSE_H
#define UF_REPORT_STACK_CAUSE_H

#include "alloc/report/memory/device_walk.h"
#include "alloc/report/oom/evidence.h"

/* Memory that the job does not need, and without which it would fit. */
uf_status uf_mistake_in_stacks(const uf_device_walk *walk, const uf_live_block *request,
                               const uf_evidence *evidence, uf_cause *cause);

/* On a path that training never took, blocks no larger than its own add up to more than twice what
 * any of its steps made. */
bool uf_outgrows_training(const uf_device_walk *walk, const uf_evidence *evidence);

/* The part that makes the job too large. */
uf_cause uf_largest_part_in_stacks(const uf_device_walk *walk, const uf_live_block *request,
                                   const uf_evidence *evidence);

#endif
