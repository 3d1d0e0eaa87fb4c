#include "alloc/report/oom/advice.h"

#include "alloc/base/saturating.h"
#include "alloc/report/oom/advice_table.h"
#include "alloc/report/oom/job_parts.h"

#include <string.h>

static void free_texts(const uf_fix *fix)
{
    free(fix->change);
    free(fix->remark);
    free(fix->text);
    free(fix->code);
}

static uf_status add_fix(uf_fix_list *fixes, uf_fix fix)
{
    fix.order = fixes->count;
    if (fix.change && fix.remark && fix.text && fix.code && uf_array_push(fixes, fix) == UF_OK)
        return UF_OK;
    free_texts(&fix);
    return uf_fail_host_memory();
}

/* NULL if host memory ran out. Clears `is_known` if a figure is missing. */
static char *filled(const uf_case *c, const char *template, bool *is_known)
{
    uf_text text = {0};
    char *result = NULL;
    *is_known = uf_template_fill(c, template ? template : "", &text) && *is_known;
    return uf_text_finish(&text, &result) == UF_OK ? result : NULL;
}

static unsigned effort_of(const uf_evidence *e, const uf_advice *row)
{
    if (row->flags & UF_ADVICE_NEEDS_MORE)
        return 2;
    /* Only the smaller batch leaves room for a rest of the step that is unknown. */
    if (uf_is(e, UF_FACT_INSPECTED) && !e->parts.is_whole)
        return row->peak != uf_peak_with_fitting_rows;
    return (row->flags & UF_ADVICE_EDITS) != 0;
}

static uf_status add_row(const uf_case *c, const uf_advice *row, uf_fix_list *fixes)
{
    const uf_evidence *e = &c->evidence;
    bool is_history = uf_is(e, UF_FACT_HISTORY), is_estimated = is_history && row->peak;
    if (!(is_history ? row->change : row->text) || !uf_conditions_hold(c, row->when))
        return UF_OK;
    uf_fix fix = {.peak_live = is_estimated ? row->peak(e) : UF_UNKNOWN,
                  .helps = !(row->flags & UF_ADVICE_FUTILE),
                  .exact = (row->flags & UF_ADVICE_EXACT) && e->need_kind == UF_NEED_EXACT,
                  .leads = is_history && (row->flags & UF_ADVICE_LEADS),
                  .effort = effort_of(e, row)};
    const char *remark = row->remark;
    if (is_estimated && (row->flags & UF_ADVICE_IF_ENOUGH) && !uf_peak_fits(e, fix.peak_live)) {
        fix.helps = false;
        remark = fix.peak_live > e->usable ? "not enough on its own" : "too tight on its own";
    }
    bool is_known = !is_estimated || uf_is_known(fix.peak_live);
    fix.change = filled(c, is_history ? row->change : NULL, &is_known);
    fix.remark = filled(c, is_history ? remark : NULL, &is_known);
    fix.text = filled(c, is_history ? NULL : row->text, &is_known);
    fix.code = filled(c, row->code, &is_known);
    if (is_known)
        return add_fix(fixes, fix);
    free_texts(&fix);
    return UF_OK;
}

static uf_status add_tried(const uf_evidence *e, const uf_plan_fix *tried, uf_fix_list *fixes)
{
    const char *why_not =
        tried->peak_live > e->usable ? "still too large" : "too little is left for the gaps";
    const char *remark = tried->fits ? tried->cost : why_not;
    return add_fix(fixes, (uf_fix){strdup(tried->change), strdup(remark ? remark : ""), strdup(""),
                                   strdup(""), tried->peak_live, .helps = tried->fits,
                                   .exact = tried->exact});
}

static int best_first(const void *a, const void *b)
{
    const uf_fix *x = a, *y = b;
    if (x->helps != y->helps)
        return x->helps ? -1 : 1;
    if (x->leads != y->leads)
        return x->leads ? -1 : 1;
    if (x->effort != y->effort)
        return uf_order(x->effort, y->effort);
    return x->peak_live != y->peak_live ? uf_order(x->peak_live, y->peak_live)
                                        : uf_order(x->order, y->order);
}

uf_status uf_advise(const uf_evidence *evidence, const uf_plan *plan, uf_fix_list *fixes)
{
    uf_case c = uf_case_of(evidence);
    /* A history holds all its program's figures, so if they leave room, no change is known to help.
     */
    if (c.found.grounds == UF_GROUNDS_HAD_ROOM && uf_is(evidence, UF_FACT_HISTORY))
        return UF_OK;
    for (size_t i = 0; plan && i < plan->fix_count; i++)
        UF_TRY(add_tried(evidence, &plan->fixes[i], fixes));
    size_t before_chain = 0;
    for (const uf_advice *row = uf_advice_table; row < uf_advice_table + uf_advice_count; row++) {
        if (!(row->flags & UF_ADVICE_ELSE))
            before_chain = fixes->count;
        if (fixes->count > before_chain)
            continue;
        UF_TRY(add_row(&c, row, fixes));
        if (fixes->count > before_chain && (row->flags & UF_ADVICE_LAST))
            break;
    }
    uf_array_sort(fixes, best_first);
    return UF_OK;
}

void uf_fixes_destroy(uf_fix_list *fixes)
{
    for (size_t i = 0; i < fixes->count; i++)
        free_texts(&fixes->items[i]);
    free(fixes->items);
}
