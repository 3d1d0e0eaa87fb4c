/* answer.h: what a rehearsal's recording says of each card and allocator, by replay. */
#ifndef TOOLS_COMMANDS_PLAN_ANSWER_H
#define TOOLS_COMMANDS_PLAN_ANSWER_H

#include "alloc/base/atomic_file.h"
#include "alloc/base/format/json.h"
#include "tools/commands/plan/rehearsal.h"

#define PLAN_USUAL_CARD "A100-80GB"

typedef enum { PLAN_DEFAULT, PLAN_EXPANDABLE, PLAN_UNFRAG, PLAN_ALLOCATORS } plan_allocator;

typedef enum { PLAN_NOT_RUN, PLAN_SCRIPT_FAILS, PLAN_NO, PLAN_TOO_CLOSE, PLAN_FITS } plan_verdict;

typedef struct {
    tr_card card;      /* that it ran on */
    uint64_t limit;    /* for PyTorch's allocator; UF_AUTO: none */
    uf_path recording; /* in the scratch folder, until the next rehearsal */
    uint64_t peak_live, peak_reserved, steps;
    uint64_t needs[PLAN_ALLOCATORS]; /* the least memory in which each finishes */
    bool fits;                       /* in the limit, under PyTorch's default */
    uint64_t caught_ooms;            /* in the limit, where it fits only by catching them */
    bool partial;                    /* the recording lacks part of the run */
    char *failure;                   /* the report, where it does not fit */
    json_t *peak;                    /* the report's moment at the peak */
    uint8_t device;                  /* of that peak, in the recording */
    json_t *findings;                /* saw.json */
    plan_verdict cards[TR_CARDS][PLAN_ALLOCATORS];
} plan_answer;

/* Rehearses, and fills the rows of the cards of that class. Destroy `out` whatever the status. */
uf_status plan_answer_find(const plan_rehearsal *rehearsal, uint64_t limit, plan_answer *out);
void plan_answer_destroy(plan_answer *answer);

/* For an answer that does not fit: rehearses on a card that fills, where the program itself shows
 * the OOM's cause. If the script catches that and goes on to its end, the answer becomes that
 * run's, but for needs and cards. */
uf_status plan_answer_try_filling(const plan_rehearsal *rehearsal, plan_answer *answer);

/* Fills the other rows, with one rehearsal for each class. */
uf_status plan_answer_add_classes(const plan_rehearsal *rehearsal, plan_answer *answer);

plan_verdict plan_judge(const plan_answer *answer, plan_allocator allocator, uint64_t memory);

#endif
