/* job_parts.h: a step's memory in parts, worked out from an inspected program, and its peak after
 * each change. The part of the step that never ran is projected from the part that did.
 */
#ifndef UF_REPORT_JOB_PARTS_H
#define UF_REPORT_JOB_PARTS_H

#include "alloc/report/memory/device_walk.h"
#include "alloc/report/oom/estimates.h"
#include "alloc/report/oom/verdict.h"

/* Sets the evidence's parts. Blocks that were made before `fresh_from` are no part of this pass. */
void uf_job_parts_find(const uf_device_walk *walk, uint64_t fresh_from, uf_evidence *evidence);

uint64_t uf_job_parts_peak(const uf_job_parts *parts);

/* Takes that peak for the need, where it says more than the history did with this verdict. */
void uf_job_parts_give_need(uf_evidence *evidence, uf_verdict verdict);

/* Of the optimizer's state, what the passes so far have run without. */
uint64_t uf_state_after_passes(const uf_evidence *evidence);

/* The rows of the largest even share of the batch that should fit, or UF_UNKNOWN. */
uint64_t uf_fitting_rows(const uf_evidence *evidence);

uf_estimate uf_peak_with_fitting_rows, uf_peak_with_layers_recomputed, uf_peak_with_autocast,
    uf_peak_with_chunked_loss, uf_peak_without_temporaries, uf_peak_with_quarter_state,
    uf_peak_with_cache_on_host, uf_peak_with_half_weights;

#endif
