/* advice.h: what to change after a failure, and what would be a waste of time. */
#ifndef UF_REPORT_ADVICE_H
#define UF_REPORT_ADVICE_H

#include "alloc/report/oom/evidence.h"

/* Each text may be "". */
typedef struct {
    char *change;       /* a few words, for a table */
    char *remark;       /* its cost or, if it does not help, why not */
    char *text;         /* both, as sentences that need no figure for the peak */
    char *code;         /* lines to paste */
    uint64_t peak_live; /* UF_UNKNOWN where there is no figure */
    bool helps, exact;
    bool leads;      /* it removes the cause, and so comes before fixes with a lower peak */
    unsigned effort; /* 0 to paste, 1 for an edit, 2 to install a package: the least comes first */
    size_t order;    /* among those with the same peak */
} uf_fix;

typedef UF_ARRAY(uf_fix) uf_fix_list;

/* Fills an empty list: those that help, then the rest, each best first. A history's fixes all have
 * a `change`, and a message's a `text`. `plan` may be NULL. Destroy the list whatever the status.
 */
uf_status uf_advise(const uf_evidence *evidence, const uf_plan *plan, uf_fix_list *fixes);
void uf_fixes_destroy(uf_fix_list *fixes);

#endif
