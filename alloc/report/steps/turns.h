/* turns.h: how far a failed step had got through a loop, such as one over a model's layers.
 *
 * A step that resembles no completed one may still resemble itself: each layer makes the same
 * requests. The blocks from before the loop, such as the weights, repeat once for each layer too.
 */
#ifndef UF_REPORT_STEPS_TURNS_H
#define UF_REPORT_STEPS_TURNS_H

#include "alloc/report/memory/device_walk.h"

/* All zero where the request is in no loop that keeps memory. */
typedef struct {
    uint64_t kept;    /* by each turn */
    uint64_t to_come; /* by the turns that are left, counting no more of them than are done */
} uf_turns;

/* `walk` has every event before the request's. */
uf_status uf_turns_find(const uf_device_walk *walk, const uf_live_block *request, uf_turns *turns);

#endif
