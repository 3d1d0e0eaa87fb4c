/* estimates.h: the job's peak of live bytes after a change, worked out from its roles. */
#ifndef UF_REPORT_ESTIMATES_H
#define UF_REPORT_ESTIMATES_H

#include "alloc/report/oom/evidence.h"

/* Each gives UF_UNKNOWN where the change does not apply, or would win next to nothing. */
typedef uint64_t uf_estimate(const uf_evidence *evidence);
uf_estimate uf_peak_unchanged, uf_peak_with_smaller_batch, uf_peak_with_checkpointing,
    uf_peak_with_state_on_host, uf_peak_with_8_bit_state, uf_peak_without_leak, uf_peak_without_pin,
    uf_peak_in_pieces, uf_peak_without_cause;

/* `after`, unless it wins next to nothing. */
uint64_t uf_peak_if_lower(uint64_t before, uint64_t after);

/* Whether a job with this peak leaves room for its allocator's gaps. */
bool uf_peak_fits(const uf_evidence *evidence, uint64_t peak);

/* The fewest parts, of 2, 4 or 8, to cut the batch into. */
uint64_t uf_batch_parts(const uf_evidence *evidence);

/* Whether the roles are known, and next to nothing grows with the batch. */
bool uf_batch_is_small(const uf_evidence *evidence);

/* The size below which pieces of the request would fit, or UF_UNKNOWN. */
uint64_t uf_largest_piece(const uf_evidence *evidence);

#endif
