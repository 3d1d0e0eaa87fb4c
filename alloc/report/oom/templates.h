/* templates.h: how the tables of words and of advice choose their rows and fill them in.
 *
 * A row has conditions, and text in which {request} or the like stands for a figure. The row
 * applies if each condition holds and each of its figures is known. templates.c lists the figures.
 * Two opening braces stand for one.
 */
#ifndef UF_REPORT_TEMPLATES_H
#define UF_REPORT_TEMPLATES_H

#include "alloc/base/text.h"
#include "alloc/report/oom/judge.h"

/* Evidence, with its verdict and the facts that follow from both. */
typedef struct {
    uf_evidence evidence;
    uf_judgement found;
} uf_case;

uf_case uf_case_of(const uf_evidence *evidence);

enum {
    UF_FIRST_VERDICT = 1000,
    UF_FIRST_GROUNDS = 2000,
    UF_FIRST_CAUSE = 3000,
    UF_FIRST_HELD = 4000,
    UF_FIRST_FORM = 5000
};

/* A minus before a condition negates it: {VERDICT(LEAK), -IS(PYTORCH)}. */
typedef short uf_conditions[6];
#define IS(fact) UF_FACT_##fact
#define VERDICT(verdict) (UF_FIRST_VERDICT + UF_VERDICT_##verdict)
#define GROUNDS(grounds) (UF_FIRST_GROUNDS + UF_GROUNDS_##grounds)
#define CAUSE(kind) (UF_FIRST_CAUSE + UF_CAUSE_##kind)
#define HELD(kind) (UF_FIRST_HELD + UF_HELD_##kind)
#define FORM(form) (UF_FIRST_FORM + UF_FORM_##form)

bool uf_conditions_hold(const uf_case *c, const uf_conditions conditions);

/* Appends the text with its figures filled in. Where one is unknown, it appends nothing and gives
 * false. */
bool uf_template_fill(const uf_case *c, const char *template, uf_text *out);

#endif
