/* advice_table.h: every fix that we know, and when it applies. */
#ifndef UF_REPORT_ADVICE_TABLE_H
#define UF_REPORT_ADVICE_TABLE_H

#include "alloc/report/oom/estimates.h"
#include "alloc/report/oom/templates.h"

enum uf_advice_flags {
    UF_ADVICE_FUTILE = 1 << 0,     /* it is popular, but will not help */
    UF_ADVICE_IF_ENOUGH = 1 << 1,  /* it helps only if its estimated peak fits */
    UF_ADVICE_LEADS = 1 << 2,      /* as in uf_fix */
    UF_ADVICE_EXACT = 1 << 3,      /* its peak is exact if the need is */
    UF_ADVICE_ELSE = 1 << 4,       /* only if no row applied since the last without this flag */
    UF_ADVICE_LAST = 1 << 5,       /* where it applies, no later row does */
    UF_ADVICE_EDITS = 1 << 6,      /* it takes more than pasting a line or two */
    UF_ADVICE_NEEDS_MORE = 1 << 7, /* a package that the program may lack */
};

/* The texts are templates for those of uf_fix. A history takes the rows that have a `change`, and a
 * message those that have a `text`. */
typedef struct {
    uf_conditions when;
    const char *text;
    const char *code;
    const char *change, *remark;
    uf_estimate *peak; /* for a history; where it gives no figure, the row does not apply */
    unsigned flags;
} uf_advice;

/* The most promising come first. */
extern const uf_advice uf_advice_table[];
extern const size_t uf_advice_count;

#endif
