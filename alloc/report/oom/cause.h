/* cause.h: the mistake, or the part of the job, that filled the device. The manual states the
 * rules.
 *
 * The verdict says whether the job fits. The cause says why not, and is left out where the evidence
 * does not settle it.
 */
#ifndef UF_REPORT_CAUSE_H
#define UF_REPORT_CAUSE_H

#include "alloc/report/memory/device_walk.h"
#include "alloc/report/oom/evidence.h"

enum {
    /* Of what the job can have. Less than this is no cause, even where it is the last straw. */
    UF_NOTABLE_CAUSE = 20,
    /* Of the need. A job whose batch takes less is too large by its model. */
    UF_SMALL_BATCH = 8,
};

/* Sets the evidence's cause and parts. Where those show more of the step than the history does, it
 * raises the need. */
uf_status uf_cause_find(const uf_device_walk *walk, const uf_live_block *request,
                        const uf_holdings *holdings, uf_evidence *evidence);

/* As in JSON: "no_backward". */
const char *uf_cause_name(uf_cause_kind kind);

#endif
