/* expandable.h: a demand under the rules of PyTorch's expandable segments.
 *
 * No heap has such a policy, so this places spans and counts pages, with no device. A block that
 * another stream has used counts as free at once, as it does after PyTorch has waited for room.
 */
#ifndef UF_REPLAY_EXPANDABLE_H
#define UF_REPLAY_EXPANDABLE_H

#include "alloc/replay/demand.h"

/* The peak of mapped bytes, or UF_AUTO if the demand does not fit. A capacity may be UF_AUTO. */
uf_status uf_expandable_replay(const uf_demand *demand, uint64_t capacity, uint64_t *peak);

/* A capacity that completes the demand when 2 MiB less does not. */
uf_status uf_expandable_smallest(const uf_demand *demand, uint64_t *capacity);

#endif
