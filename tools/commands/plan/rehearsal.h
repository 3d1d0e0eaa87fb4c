/* rehearsal.h: one run of a script on a made-up card, under the guard.
 *
 * The card reports its true size but never runs out, so the recording holds the job's whole need.
 * tools/pytorch/unfrag/_plan is the other half.
 */
#ifndef TOOLS_COMMANDS_PLAN_REHEARSAL_H
#define TOOLS_COMMANDS_PLAN_REHEARSAL_H

#include "trainer/plan/cards.h"

typedef struct {
    char *const *command; /* ends in NULL */
    const char *scratch;
    tr_card card;
    uint64_t gpus;
    uint64_t seconds; /* of work on the card */
    bool fills;       /* the card runs out, as a real one does. The script's output is dropped. */
    bool whole;       /* no loader is cut short */
    bool unguarded;   /* go on where no guard is to be had */
} plan_rehearsal;

/* Leaves the recordings in the scratch folder. UF_IO: the script failed. */
uf_status plan_rehearse(const plan_rehearsal *rehearsal);

/* The signal that has interrupted a rehearsal, or 0. */
int plan_interruption(void);

#endif
