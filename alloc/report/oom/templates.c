#include "alloc/report/oom/templates.h"

#include "alloc/base/saturating.h"
#include "alloc/report/oom/job_parts.h"
#include "alloc/report/render/short_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

uf_case uf_case_of(const uf_evidence *evidence)
{
    uf_case c = {*evidence, uf_judge(evidence)};
    const uf_evidence *e = evidence;
    bool *is = c.evidence.facts.is;
    uf_verdict verdict = c.found.verdict;
    is[IS(CUDA_OR_HIP)] = is[IS(CUDA)] || is[IS(HIP)];
    is[IS(TORCH_CACHE)] = is[IS(CUDA_OR_HIP)] || is[IS(XPU)] || is[IS(PLUGIN)];
    is[IS(XLA)] = is[IS(TENSORFLOW)] || is[IS(JAX)];
    is[IS(AT_LEAST)] = e->need_kind == UF_NEED_AT_LEAST;
    is[IS(REQUEST_OVER)] = uf_or_zero(e->request) > e->usable;
    is[IS(TENSORS_OVER)] = uf_plus(uf_or_zero(e->live), uf_or_zero(e->request)) > e->usable;
    is[IS(GAPS_MATTER)] = verdict == UF_VERDICT_FRAGMENTATION || verdict == UF_VERDICT_CANNOT_TELL;
    if (is[IS(HISTORY)]) {
        is[IS(SHRINK_JOB)] = !is[IS(PLAN_FIXES)] && verdict != UF_VERDICT_LEAK &&
                             (verdict != UF_VERDICT_SINGLE_REQUEST || e->cause.kind);
        is[IS(MISTAKE)] = e->cause.kind && e->cause.kind < UF_CAUSE_OUTLIER_BATCH;
        is[IS(SHRINK_PROGRAM)] = is[IS(SHRINK_JOB)] && is[IS(INSPECTED)] && !is[IS(MISTAKE)];
        is[IS(SHRINK_JOB)] &= !is[IS(INSPECTED)];
        is[IS(WHOLE_PASS)] = e->parts.is_whole;
        is[IS(KEEPS_GRAPHS)] = e->cause.is_graphs;
        is[IS(HOLDER_IS_SHARED)] = e->cause.holding.is_shared;
        is[IS(BATCH_IS_SMALL)] = uf_batch_is_small(e);
        is[IS(CLOSE_GAPS)] = is[IS(GAPS_MATTER)] && is[IS(STITCH_FITS)];
    } else {
        bool is_open = verdict == UF_VERDICT_CANNOT_TELL && c.found.grounds != UF_GROUNDS_HAD_ROOM;
        is[IS(NEEDS_LESS)] = verdict == UF_VERDICT_TOO_LARGE || is_open;
        is[IS(SHRINK_JOB)] = is[IS(NEEDS_LESS)] && !is[IS(NOT_TRAINING)];
        is[IS(BATCH_IS_SMALL)] = is[IS(LOADING)] || is[IS(OPTIMIZER)];
        is[IS(CLOSE_GAPS)] = verdict == UF_VERDICT_FRAGMENTATION;
    }
    return c;
}

static bool holds(const uf_case *c, int asked)
{
    if (asked >= UF_FIRST_FORM)
        return asked == UF_FIRST_FORM + (int)c->evidence.cause.holding.form;
    if (asked >= UF_FIRST_HELD)
        return asked == UF_FIRST_HELD + (int)c->evidence.cause.holding.kind;
    if (asked >= UF_FIRST_CAUSE)
        return asked == UF_FIRST_CAUSE + (int)c->evidence.cause.kind;
    if (asked >= UF_FIRST_GROUNDS)
        return asked == UF_FIRST_GROUNDS + (int)c->found.grounds;
    if (asked >= UF_FIRST_VERDICT)
        return asked == UF_FIRST_VERDICT + (int)c->found.verdict;
    return c->evidence.facts.is[asked];
}

bool uf_conditions_hold(const uf_case *c, const uf_conditions conditions)
{
    for (size_t i = 0; i < sizeof(uf_conditions) / sizeof *conditions && conditions[i]; i++)
        if (holds(c, abs(conditions[i])) != (conditions[i] > 0))
            return false;
    return true;
}

/* ---- Figures ---- */

/* Less than this, held elsewhere, is a CUDA context and not worth a step. */
#define WORTH_FREEING UF_GIB

enum {
    /* A holder of less than a tenth of what the job can have is not worth naming. */
    WORTH_NAMING = 10,
    /* Expandable segments waste part of each 20 MiB page, about a 64th of the job, where stitch
     * has pages of 2 MiB. */
    EXPANDABLE_WASTE = 64,
};

static uint64_t sum(uint64_t a, uint64_t b)
{
    return uf_is_known(a) && uf_is_known(b) ? uf_plus(a, b) : UF_UNKNOWN;
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return uf_is_known(a) && uf_is_known(b) ? uf_minus(a, b) : UF_UNKNOWN;
}

static uint64_t only_if(bool applies, uint64_t figure)
{
    return applies ? figure : UF_UNKNOWN;
}

static uint64_t unless_zero(uint64_t figure)
{
    return only_if(figure > 0, figure);
}

static const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

static uint64_t before_outlier(const uf_evidence *e, uint64_t figure)
{
    return e->cause.ratio > 0 ? (uint64_t)((double)figure / e->cause.ratio + 0.5) : 0;
}

/* The rows of the largest batch before an outlier, if it may be the rows that have grown. */
static uint64_t usual_rows(const uf_evidence *e)
{
    uint64_t rows = before_outlier(e, e->program.rows);
    double error = (double)rows * e->cause.ratio - (double)e->program.rows;
    bool is_fixed = uf_is(e, UF_FACT_TRAINER) || uf_is(e, UF_FACT_HAS_LOADER);
    return only_if(!is_fixed && rows > 0 && error < 0.01 && error > -0.01, rows);
}

static uint64_t usual_length(const uf_evidence *e)
{
    bool has_grown = e->cause.ratio > 0 && !uf_is_known(usual_rows(e));
    return unless_zero(has_grown ? before_outlier(e, e->program.length) : 0);
}

static bool is_named(const char *name, const char *at)
{
    return strncmp(at, name, strlen(name)) == 0 && strchr("}%", at[strlen(name)]);
}

/* {gaps} is a size, and {gaps%} that size as a share of what the job can have. */
static bool add_size(const uf_evidence *e, const char *at, uf_text *out, bool *is_known)
{
    uint64_t foreign = less(e->outside, uf_or_zero(e->own_outside));
    const struct {
        const char *name;
        uint64_t bytes;
    } sizes[] = {
        {"request", only_if(e->request < INT64_MAX, e->request)},
        {"live", e->live},
        {"gaps", e->gaps},
        {"room", e->room},
        {"free", e->free},
        {"in_use", less(e->total, e->free)},
        {"usable", e->usable},
        {"total", e->total},
        {"limit", e->limit},
        {"headroom", e->headroom},
        {"outside", e->outside},
        {"own_outside", e->own_outside},
        {"need", e->need},
        {"state_to_come", e->state_to_come},
        {"assumed_state", e->assumed_state},
        {"to_follow", e->to_follow},
        {"kept_per_turn", e->kept_per_turn},
        {"barely_over", only_if(strcmp(UF_SIZE(e->need), UF_SIZE(e->usable)) == 0,
                                unless_zero(less(e->need, e->usable)))},
        {"lowest_peak", e->lowest_peak},
        {"longer_peak", e->longer_peak},
        {"leaked", e->leaked},
        {"leak_per_step", e->leak_per_step},
        {"peak_spilled", e->peak_spilled},
        {"over", less(e->need, e->usable)},
        {"spare", less(e->usable, e->need)},
        {"need_without_leak", less(e->need, e->leaked)},
        {"live_and_request", sum(e->live, e->request)},
        {"room_and_gaps", sum(e->room, e->gaps)},
        {"usable_and_request", sum(e->usable, e->request)},
        {"cause", e->cause.bytes},
        {"held", e->cause.holding.bytes},
        {"peak_without", e->cause.peak_without},
        {"weights", unless_zero(e->program.parameters_bytes)},
        {"state", unless_zero(e->parts.state)},
        {"gradients", unless_zero(e->parts.gradients)},
        {"final_cache", only_if(e->program.final_tokens > 0, e->parts.cache)},
        {"per_token", unless_zero(e->cause.bytes / uf_max(e->program.cached_tokens, 1))},
        {"piece", uf_largest_piece(e)},
        {"many_others", only_if(e->others >= WORTH_FREEING, e->others)},
        {"much_foreign",
         only_if(foreign >= uf_max(WORTH_FREEING, e->usable / WORTH_NAMING), foreign)},
        {"huge_pools", only_if(e->private_pools >= e->usable / WORTH_NAMING, e->private_pools)},
        {"large_pools", only_if(e->private_pools > e->gaps / 2, e->private_pools)},
    };
    for (size_t i = 0; i < UF_COUNT(sizes); i++) {
        if (!is_named(sizes[i].name, at))
            continue;
        bool is_share = at[strlen(sizes[i].name)] == '%';
        *is_known = uf_is_known(sizes[i].bytes) && (!is_share || uf_is_known(e->usable));
        uf_text_add(out, "%s",
                    is_share ? uf_brief_share(sizes[i].bytes, e->usable).text
                             : UF_SIZE(sizes[i].bytes));
        return true;
    }
    return false;
}

static bool add_number(const uf_evidence *e, const char *at, uf_text *out, bool *is_known)
{
    const uf_program *p = &e->program;
    uint64_t rows = uf_fitting_rows(e),
             parts = uf_is_known(rows) ? (p->batch_size + rows - 1) / rows : 0;
    const struct {
        const char *name;
        uint64_t value;
    } numbers[] = {
        {"reference_step", e->reference_step},
        {"number", e->number},
        {"tokens", e->tokens},
        {"tensors", unless_zero(e->cause.holding.tensors)},
        {"rows", unless_zero(p->rows)},
        {"batch_size", unless_zero(p->batch_size)},
        {"usual_values", unless_zero(before_outlier(e, p->batch_values))},
        {"length", unless_zero(p->length)},
        {"vocabulary", unless_zero(p->vocabulary)},
        {"layers", unless_zero(p->layers)},
        {"layers_done", only_if(uf_is(e, UF_FACT_IN_LAYER), p->layers_done)},
        {"cached_tokens", unless_zero(p->cached_tokens)},
        {"final_tokens", unless_zero(p->final_tokens)},
        {"fitting_rows", rows},
        {"fitting_parts", unless_zero(parts)},
        {"accumulation", unless_zero(uf_times(parts, (double)uf_max(p->accumulation, 1)))},
        {"usual_rows", usual_rows(e)},
        {"usual_length", usual_length(e)},
        {"other_pid", e->other_pid},
        {"batch_parts", uf_batch_parts(e)},
        {"max_split_mb", only_if(uf_is_known(e->max_split_size), e->max_split_size / UF_MIB)},
        {"million_floats", only_if(uf_is_known(e->request), e->request / 4000000)},
        {"million_adam_weights", only_if(uf_is_known(e->usable), e->usable / 16000000)},
    };
    for (size_t i = 0; i < UF_COUNT(numbers); i++) {
        if (!is_named(numbers[i].name, at))
            continue;
        *is_known = uf_is_known(numbers[i].value);
        uf_text_add(out, "%" PRIu64, numbers[i].value);
        return true;
    }
    return false;
}

static bool add_words(const uf_evidence *e, const char *at, uf_text *out, bool *is_known)
{
    const bool *is = e->facts.is;
    const uf_program *p = &e->program;
    const uf_holding *holding = &e->cause.holding;
    uint64_t parts = uf_batch_parts(e);
    char ratio[32], holder[2 * UF_NAME_BYTES + 16];
    snprintf(ratio, sizeof ratio, "%.1f", e->cause.ratio);
    snprintf(holder, sizeof holder, *holding->function ? "`%s` in %s()" : "`%s`%s",
             holding->held_by, holding->function);
    const struct {
        const char *name, *text;
    } words[] = {
        {"about", e->need_kind == UF_NEED_EXACT ? ""
                  : e->need_kind == UF_NEED_ESTIMATED || uf_is_known(e->state_to_come)
                      ? "about "
                      : "at least "},
        {"site", *e->site ? e->site : "the failing line"},
        {"cause_site", *e->cause.site_name ? e->cause.site_name : "the line that makes them"},
        {"call_site", *e->cause.call_site ? e->cause.call_site : "the call of the model"},
        {"holders", unless_empty(e->cause.holders)},
        {"its_optimizer", unless_empty(holding->optimizer)},
        {"held_by", unless_empty(holding->held_by)},
        {"holder", *holding->held_by ? holder : NULL},
        {"held_shape", unless_empty(holding->shape)},
        {"ratio", ratio},
        {"command", uf_program_command(p)},
        {"batch_shape", unless_empty(p->batch_shape)},
        {"layer_class", unless_empty(p->layer_class)},
        {"layer_list", unless_empty(p->layer_list)},
        {"optimizer_class", *p->optimizer_class ? p->optimizer_class : "the optimizer"},
        {"model", *p->model ? p->model : "model"},
        {"batch", unless_empty(p->batch)},
        {"batch_table", unless_empty(p->batch_table)},
        {"batch_mates", strchr(p->batch_mates, ',') ? p->batch_mates : NULL},
        {"called", unless_empty(p->called)},
        {"language_model", unless_empty(p->language_model)},
        {"optimizer", unless_empty(p->optimizer)},
        {"trainer", *p->trainer ? p->trainer : "trainer"},
        {"trainer_config", *p->config_class ? p->config_class : "TrainingArguments"},
        {"in_training", is[IS(TRAINS)] ? " or not torch.is_grad_enabled()" : ""},
        {"to_host", is[IS(KEEPS_GRAPHS)] ? "detach()" : "detach().cpu()"},
        {"dtype", is[IS(TAKES_DTYPE)] ? "dtype" : "torch_dtype"},
        {"foreach_off", is[IS(FOREACH_GIVEN)] ? " foreach=False," : ""},
        {"leak_site", *e->leak_site ? e->leak_site : NULL},
        {"pin_site", *e->pin_site ? e->pin_site : NULL},
        {"batch_part", parts == 2   ? "half"
                       : parts == 4 ? "a quarter of"
                                    : "an eighth of"},
        {"settings", is[IS(ALLOC_CONF)] ? "PYTORCH_ALLOC_CONF"
                     : is[IS(HIP)]      ? "PYTORCH_HIP_ALLOC_CONF"
                                        : "PYTORCH_CUDA_ALLOC_CONF"},
        {"hinted_setting", is[IS(HINTS_MAX_SPLIT)] ? "max_split_size_mb" : "expandable_segments"},
        {"if_tight",
         uf_plus(e->need, e->need / EXPANDABLE_WASTE) > e->usable ? "; a tight fit" : ""},
        {"visible_devices", is[IS(HIP)] ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES"},
        {"monitor", is[IS(HIP)]      ? "`rocm-smi --showpids`"
                    : is[IS(XPU)]    ? "`xpu-smi ps`"
                    : is[IS(PLUGIN)] ? "the device's monitoring tool"
                    : is[IS(MPS)]    ? "Activity Monitor"
                                     : "`nvidia-smi`"},
    };
    for (size_t i = 0; i < UF_COUNT(words); i++) {
        if (!is_named(words[i].name, at))
            continue;
        *is_known = words[i].text != NULL;
        uf_text_add(out, "%s", *is_known ? words[i].text : "");
        return true;
    }
    return false;
}

bool uf_template_fill(const uf_case *c, const char *template, uf_text *out)
{
    const uf_evidence *e = &c->evidence;
    size_t start = out->length;
    bool is_known = true;
    for (const char *name; is_known && (name = strchr(template, '{'));) {
        bool is_brace = *++name == '{';
        uf_text_add_bytes(out, template, (size_t)(name - template) - !is_brace);
        template = name + 1;
        if (is_brace)
            continue;
        if (!add_size(e, name, out, &is_known) && !add_number(e, name, out, &is_known) &&
            !add_words(e, name, out, &is_known))
            is_known = false; /* a mistake in the table, which a test looks for */
        template = strchr(name, '}') + 1;
    }
    if (!is_known)
        out->length = start;
    uf_text_add(out, "%s", is_known ? template : "");
    return is_known;
}
