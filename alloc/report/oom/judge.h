/* judge.h: from the evidence on a failure to its verdict. The manual states the rules. */
#ifndef UF_REPORT_JUDGE_H
#define UF_REPORT_JUDGE_H

#include "alloc/report/oom/evidence.h"
#include "alloc/report/oom/verdict.h"

/* The finding that decides the verdict. */
typedef enum {
    UF_GROUNDS_HOST,
    UF_GROUNDS_LEAK,
    UF_GROUNDS_KERNEL,   /* one kernel asks for more on-chip memory than there is */
    UF_GROUNDS_REQUEST,  /* it alone is most of the device */
    UF_GROUNDS_OUTSIDE,  /* the job fits the card, but not what others leave of it */
    UF_GROUNDS_HEADROOM, /* or not what is left beside a headroom that may not be used */

    UF_GROUNDS_FITS,       /* under stitch */
    UF_GROUNDS_REMAINDER,  /* partly used pages or private pools defeat even stitch */
    UF_GROUNDS_LARGE_GAPS, /* it fits so far, with much of the device in gaps */

    UF_GROUNDS_BUDGET,        /* the framework says that the job does not fit */
    UF_GROUNDS_PILED_UP,      /* results are gathered on the device, and grow with the data */
    UF_GROUNDS_OVER,          /* live bytes exceed the device */
    UF_GROUNDS_OVER_CAP,      /* or any size that a hidden cap can have */
    UF_GROUNDS_NO_SLACK,      /* they come so near it that no allocator has room to work */
    UF_GROUNDS_MORE_FOLLOWS,  /* they fit so far, but the step shows that too much is to come */
    UF_GROUNDS_STATE_FOLLOWS, /* or the optimizer's state is, if it has the usual one */
    UF_GROUNDS_NEARLY_FULL,   /* they all but fill it before any work, or by a message's figures */

    UF_GROUNDS_TOO_CLOSE,    /* the projected need is within its error of the device */
    UF_GROUNDS_MAY_BE_PEAK,  /* they all but fill it, but perhaps nothing follows */
    UF_GROUNDS_REST_UNKNOWN, /* it fits so far, but its first step has not ended */
    UF_GROUNDS_BATCHES_VARY, /* this step fits, but a longer batch may well not */
    UF_GROUNDS_HIDDEN_CAP,
    UF_GROUNDS_HAD_ROOM,    /* by the figures, the request should have been served */
    UF_GROUNDS_UNACCOUNTED, /* live bytes leave room, and nothing says who has it */
    UF_GROUNDS_NO_FIGURES,
} uf_grounds;

typedef struct {
    uf_grounds grounds;
    uf_verdict verdict;
    uf_basis basis;
} uf_judgement;

uf_judgement uf_judge(const uf_evidence *evidence);

/* Whether tensors fill the device, so that they have a cause even if the verdict is open. */
static inline bool uf_is_nearly_too_large(uf_grounds grounds)
{
    return grounds == UF_GROUNDS_TOO_CLOSE || grounds == UF_GROUNDS_MAY_BE_PEAK;
}

#endif
