/* largest.h: the largest number in a command at which its job fits. */
#ifndef TOOLS_COMMANDS_PLAN_LARGEST_H
#define TOOLS_COMMANDS_PLAN_LARGEST_H

#include "tools/commands/plan/answer.h"

typedef struct {
    uint64_t low, high;
} plan_range;

/* Reads "LOW:HIGH". */
uf_status plan_read_range(const char *text, plan_range *out);

/* Tries values in place of each {} in the command, on the assumption that a larger one needs no
 * less memory. Gives the largest that fits, and its answer; or 0, and the answer for the lowest.
 * The answer's recording is gone. Destroy `out` whatever the status. */
uf_status plan_find_largest(const plan_rehearsal *rehearsal, uint64_t limit, plan_range values,
                            uint64_t *largest, plan_answer *out);

#endif
