#include "alloc/report/render/text.h"

#include "alloc/base/saturating.h"
#include "alloc/device/host_memory.h"
#include "alloc/report/memory/frame_traits.h"
#include "alloc/report/oom/verdict_text.h"
#include "alloc/report/render/omissions.h"
#include "alloc/report/render/short_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_TOP = 6 };

/* ", step 412", or the time where there are no steps. */
static uf_brief when(const uf_report_writer *p)
{
    const uf_breakdown *breakdown = p->breakdown;
    uf_brief text = {""};
    uint64_t ms = breakdown->time_ns / 1000000;
    if (breakdown->step)
        snprintf(text.text, sizeof text.text, ", %sstep %" PRIu64,
                 p->device->summary.steps_inferred ? "inferred " : "", breakdown->step);
    else if (ms)
        snprintf(text.text, sizeof text.text, ", after %" PRIu64 ".%03" PRIu64 " s", ms / 1000,
                 ms % 1000);
    return text;
}

static void say_running(const uf_report_writer *p)
{
    if (p->origins->history->running)
        uf_document_field(
            p->doc, "Running", "The job is still running, so this is the run so far.%s",
            p->device->moment.kind == UF_AT_END ? "" : " --at now shows it as it is.");
}

static void say_verdict(const uf_report_writer *p)
{
    const uf_failure *f = p->failure;
    const uf_device_facts *device = &f->breakdown.device;
    uint32_t site = uf_site_of(p->origins, f->request.origin);
    const char *what = f->spilled ? "spilled to host memory"
                       : f->fatal ? "out of memory"
                                  : "recovered from out of memory";
    uf_document_title(p->doc, "unfrag: %s on %s%s%s%s", what, uf_brief_device(device).text,
                      when(p).text, site ? ", " : "",
                      site ? uf_brief_site(&p->origins->sites.items[site]).text : "");
    uf_show_verdict(p->doc, &f->evidence);
    say_running(p);
    if (!f->spilled && !f->fatal)
        uf_document_field(p->doc, "Outcome", "The program caught this failure and went on.");
}

/* The frames that a person would read: Python's where there are any, and not PyTorch's own. */
static bool is_worth_showing(const uf_origins *origins, const uf_frame *frame, unsigned of_stack)
{
    unsigned traits = uf_traits_of(origins, frame);
    if (traits & UF_FRAME_GRADIENT_NODE)
        return !(of_stack & UF_FRAME_PYTHON) || (traits & UF_FRAME_PYTHON);
    if (of_stack & UF_FRAME_PYTHON)
        return (traits & UF_FRAME_PYTHON) && !(traits & UF_FRAME_PYTORCH);
    return !(of_stack & UF_FRAME_PYTORCH) && frame->line != 0;
}

static void list_stack(const uf_report_writer *p, uint32_t id)
{
    uf_stack stack = uf_history_stack(p->origins->history, id);
    const uf_stack_meaning *meaning = &p->origins->stacks.items[id];
    size_t shown = 0;
    uf_document_table(p->doc, "cc");
    uf_document_cells(p->doc, "", "");
    for (size_t i = 0; i < stack.depth; i++) {
        const uf_frame *frame = &stack.frames[i];
        bool is_site = meaning->site && i == meaning->site_depth;
        /* The user's own line is shown however deep the library's frames above it go. */
        size_t room = i < meaning->site_depth ? p->top / 2 : p->top;
        if (!is_site && (shown >= room || !is_worth_showing(p->origins, frame, meaning->traits)))
            continue;
        shown++;
        const uf_site *site = &p->origins->sites.items[meaning->site];
        uf_brief function = uf_brief_function(is_site ? site->function : frame->function);
        if (is_site || frame->line == 0)
            uf_document_cells(p->doc, is_site ? uf_brief_site(site).text : "", function.text);
        else
            uf_document_cells(p->doc, uf_brief_line(frame).text, function.text);
    }
    uf_document_table_end(p->doc);
}

static void say_request(const uf_report_writer *p)
{
    const uf_live_block *request = &p->failure->request;
    const char *scope = uf_history_label(p->origins->history, request->origin.scope);
    const char *in = *scope ? " in " : *p->failure->evidence.program.module ? " in module " : "";
    scope = *scope ? scope : p->failure->evidence.program.module;
    bool has_role = request->origin.tag || uf_role_of(p->origins, request) != UF_ROLE_OTHER;
    uf_document_break(p->doc);
    uf_document_field(p->doc, "Request", "%s%s%.100s%s%.200s%s%s", UF_SIZE(request->size),
                      has_role ? " for " : "", has_role ? uf_role_text(p->origins, request) : "",
                      in, scope, *p->failure->shape ? "; probably " : "", p->failure->shape);
    list_stack(p, request->origin.stack);
}

static void say_moment(const uf_report_writer *p)
{
    static const char *const moments[] = {
        [UF_AT_DEFAULT] = " at its peak",
        [UF_AT_PEAK] = " at its peak",
        [UF_AT_END] = " at the end",
        [UF_AT_OOM] = "",
        [UF_AT_STEP] = " at the peak of a step",
        [UF_AT_STEP_END] = " at the end of a step",
        [UF_AT_TIME] = "",
    };
    const uf_breakdown *breakdown = p->breakdown;
    const uf_summary *summary = &p->device->summary;
    bool is_now = p->device->moment.kind == UF_AT_END && p->origins->history->running;
    uf_document_title(p->doc, "unfrag: memory of %s%s%s",
                      uf_brief_device(&p->device->device->facts).text,
                      is_now ? " now" : moments[p->device->moment.kind], when(p).text);
    say_running(p);
    if (breakdown->reserved == UF_UNKNOWN || breakdown->reserved == 0 || breakdown->spilled)
        uf_document_field(p->doc, "Live", "%s in %s block%s", UF_SIZE(breakdown->live),
                          UF_NUMBER(breakdown->blocks), UF_PLURAL(breakdown->blocks));
    else
        uf_document_field(p->doc, "Live", "%s in %s block%s, %s of the %s reserved",
                          UF_SIZE(breakdown->live), UF_NUMBER(breakdown->blocks),
                          UF_PLURAL(breakdown->blocks),
                          uf_brief_share(breakdown->live, breakdown->reserved).text,
                          UF_SIZE(breakdown->reserved));
    if (summary->peak_reserved == UF_UNKNOWN && summary->peak_live != breakdown->live)
        uf_document_field(p->doc, "Peak", "%s live", UF_SIZE(summary->peak_live));
    else if (summary->peak_live != breakdown->live || summary->peak_reserved != breakdown->reserved)
        uf_document_field(p->doc, "Peaks", "%s live, %s reserved", UF_SIZE(summary->peak_live),
                          UF_SIZE(summary->peak_reserved));
}

static void say_spill(const uf_report_writer *p)
{
    uint64_t peak = p->device->summary.peak_spilled;
    if (peak == 0 || (p->failure && p->failure->spilled))
        return;
    uf_document_break(p->doc);
    uf_document_field(p->doc, "Spill", "The job spilled up to %s to host memory, where %s is now.",
                      UF_SIZE(peak),
                      p->breakdown->spilled ? UF_SIZE(p->breakdown->spilled) : "nothing");
}

static void say_leaks(const uf_report_writer *p, const uf_leak_list *leaks, uint64_t steps,
                      uint64_t left)
{
    const char *inferred = p->device->summary.steps_inferred ? " inferred" : "";
    uf_document_break(p->doc);
    if (steps < UF_LEAK_MIN_STEPS) {
        if (!p->failure || (steps && !p->failure->plan && !p->failure->spilled))
            uf_document_field(p->doc, "Leaks",
                              "cannot tell: that takes %d completed steps, and this "
                              "has %" PRIu64 "%s.",
                              UF_LEAK_MIN_STEPS, steps, inferred);
        return;
    }
    if (leaks->count == 0) {
        uf_document_field(p->doc, "Leaks", "none that could fill the device, over %s%s steps.",
                          UF_NUMBER(steps), inferred);
        return;
    }
    uf_document_table(p->doc, "crrr");
    uf_document_cells(p->doc, "Leaks", "a step", "so far");
    uf_document_cell(p->doc, "over%s steps", inferred);
    for (size_t i = 0; i < leaks->count && i < p->top; i++) {
        const uf_leak *leak = &leaks->items[i];
        uf_document_cells(p->doc, uf_brief_site(&p->origins->sites.items[leak->site]).text,
                          UF_SIZE(leak->bytes_per_step), UF_SIZE(leak->bytes),
                          UF_NUMBER(leak->steps));
    }
    uf_document_table_end(p->doc);
    if (*inferred && p->origins->sites.count == 1)
        uf_document_field(p->doc, "",
                          "With no stacks and no marks, these steps may only be the turns "
                          "of a loop inside one step.");
    if (left != UF_UNKNOWN && left > 0)
        uf_document_field(p->doc, "Full", "in about %s more step%s, at this rate.", UF_NUMBER(left),
                          UF_PLURAL(left));
    else if (left == UF_UNKNOWN && !p->failure && p->origins->history->path)
        uf_document_field(p->doc, "Full", "when, depends on the card: add --memory SIZE.");
}

static void add_trial(const uf_report_writer *p, const uf_trial *trial)
{
    const uf_summary *summary = &p->device->summary;
    const uf_failure *end = p->device->trials_end_at;
    if (trial->policy == UF_POLICY_STITCH)
        uf_document_cells(p->doc, "stitch");
    else if (trial->max_split_size == UF_AUTO)
        uf_document_cells(p->doc, "caching, PyTorch's default");
    else
        uf_document_cell(p->doc, "max_split_size_mb:%" PRIu64, trial->max_split_size / UF_MIB);
    if (trial->result.fits)
        uf_document_cells(p->doc, end && !uf_is_known(end->evidence.reference_step) ? "fits so far"
                                  : p->origins->history->omissions.count            ? "fits those"
                                                                                    : "finishes");
    else if (summary->step_ends.count && !summary->steps_inferred)
        uf_document_cell(p->doc, "fails in step %" PRIu64,
                         summary->first_step + trial->result.stats.steps);
    else
        uf_document_cells(p->doc, "fails");
    uf_document_cells(p->doc, trial->result.fits ? UF_SIZE(trial->result.stats.peak_reserved) : "");
    uf_document_cells(p->doc,
                      trial->smallest_device == UF_UNKNOWN ? "" : UF_SIZE(trial->smallest_device));
}

static void say_replay(const uf_report_writer *p)
{
    const uf_trial_list *trials = &p->device->trials;
    const uf_failure *end = p->device->trials_end_at;
    bool proving = trials->count > 1;
    /* Nearly every history fits up to its OOM, so that alone would only mislead. */
    if (trials->count == 0 || p->device->summary.peak_live == 0 ||
        (end && !uf_is_known(end->evidence.reference_step) && !proving))
        return;
    uint64_t capacity = trials->items[0].capacity;
    uf_text what = {0};
    uf_text_add(&what, "of %s events%s", UF_NUMBER(p->device->summary.events),
                p->origins->history->omissions.count ? " (only those that were kept)" : "");
    if (end && uf_is_known(end->evidence.reference_step))
        uf_text_add(&what, " and the estimated rest of the step");
    else if (end)
        uf_text_add(&what, ", up to the failed request only");
    uf_text_add(&what, ", %s%s:", capacity == UF_UNKNOWN ? "with no limit" : "in ",
                capacity == UF_UNKNOWN ? "" : UF_SIZE(capacity));
    uf_document_break(p->doc);
    if (proving) {
        uf_document_field(p->doc, "Replay", "%s", uf_words(&what));
        uf_document_table(p->doc, "llrr");
        uf_document_cells(p->doc, "Allocator", "result", "reserves", "smallest device");
        for (size_t i = 0; i < trials->count; i++)
            add_trial(p, &trials->items[i]);
        uf_document_table_end(p->doc);
    } else if (trials->items[0].result.fits) {
        uf_document_field(p->doc, "Replay", "%s stitch %s, and reserves at most %s.",
                          uf_words(&what),
                          p->origins->history->omissions.count ? "fits those" : "finishes",
                          UF_SIZE(trials->items[0].result.stats.peak_reserved));
    } else {
        uf_document_field(p->doc, "Replay", "%s stitch runs out%s.", uf_words(&what),
                          p->device->failures.count ? " too" : "");
    }
    free(what.bytes);
}

static bool is_unsure(const uf_failure *f, const uf_fix *fix)
{
    return fix->helps && uf_fix_has_only_bound(f, fix);
}

static void list_fixes(const uf_report_writer *p, bool helping)
{
    const uf_failure *f = p->failure;
    uf_document_table(p->doc, "crll");
    uf_document_cells(p->doc,
                      helping ? f->evidence.cause.kind ? "Fixes" : "Fixes, lowest peak first"
                              : "Will not help",
                      "peak", "basis", helping ? "cost" : "why not");
    for (size_t i = 0; i < f->fixes.count; i++) {
        const uf_fix *fix = &f->fixes.items[i];
        bool has_peak = fix->peak_live != UF_UNKNOWN;
        const char *guess = uf_fix_has_only_bound(f, fix) ? "at least" : "estimate";
        if (fix->helps == helping && !is_unsure(f, fix))
            uf_document_cells(p->doc, fix->change, has_peak ? UF_SIZE(fix->peak_live) : "",
                              !has_peak    ? ""
                              : fix->exact ? "exact"
                                           : guess,
                              fix->remark);
    }
    uf_document_table_end(p->doc);
}

static void list_unsure_fixes(const uf_report_writer *p)
{
    const uf_fix_list *fixes = &p->failure->fixes;
    uf_document_table(p->doc, "cl");
    uf_document_cells(p->doc, "Worth trying, but may not be enough", "cost");
    for (size_t i = 0; i < fixes->count; i++)
        if (is_unsure(p->failure, &fixes->items[i]))
            uf_document_cells(p->doc, fixes->items[i].change, fixes->items[i].remark);
    uf_document_table_end(p->doc);
}

static bool has_cure(const uf_failure *f)
{
    return f && f->evidence.cause.kind && f->fixes.count && f->fixes.items[0].helps;
}

static void say_cure(const uf_report_writer *p)
{
    const uf_fix *fix = &p->failure->fixes.items[0];
    uf_document_headline(p->doc, is_unsure(p->failure, fix) ? "TRY" : "FIX", "%s%s", fix->change,
                         *fix->code ? ":" : "");
    if (*fix->code)
        uf_document_picture(p->doc, fix->code);
}

static void list_code(const uf_report_writer *p)
{
    const uf_fix_list *fixes = &p->failure->fixes;
    for (size_t i = has_cure(p->failure);
         uf_is(&p->failure->evidence, UF_FACT_INSPECTED) && i < fixes->count; i++) {
        if (!fixes->items[i].helps || !*fixes->items[i].code)
            continue;
        uf_document_break(p->doc);
        uf_document_field(p->doc, "Code", "%s:", fixes->items[i].change);
        uf_document_picture(p->doc, fixes->items[i].code);
    }
}

static void list_variables(const uf_report_writer *p)
{
    static const char *const kinds[UF_HELD_COUNT] = {
        [UF_HELD_VARIABLE] = "",
        [UF_HELD_PARAMETERS] = "parameters",
        [UF_HELD_GRADIENTS] = ".grad",
        [UF_HELD_OPTIMIZER] = "optimizer state",
        [UF_HELD_KV_CACHE] = "KV cache",
        [UF_HELD_COLLECTION] = "its items",
        [UF_HELD_WEIGHTS_COPY] = "copy of weights",
        [UF_HELD_OLD_MODEL] = "a deleted model",
        [UF_HELD_OLD_OPTIMIZER] = "old state",
        [UF_HELD_IDLE_MODEL] = "an old model",
        [UF_HELD_OUTPUT_HISTORY] = "a cell's output",
        [UF_HELD_EXCEPTION] = "its frames",
        [UF_HELD_CYCLE] = "a cycle",
    };
    const uf_failure *f = p->failure;
    uint64_t notable = f->breakdown.live / 100,
             unseen = uf_minus(f->breakdown.live, f->evidence.program.seen_bytes);
    if (f->holdings.count == 0)
        return;
    uf_document_table(p->doc, "clrl");
    uf_document_cells(p->doc, "Held by", "as", "now", "largest");
    for (size_t i = 0; i < f->holdings.count && i < p->top; i++) {
        const uf_holding *h = &f->holdings.items[i];
        if (h->bytes > notable)
            uf_document_cells(p->doc, *h->held_by ? h->held_by : "(no name)", kinds[h->kind],
                              UF_SIZE(h->bytes), h->shape);
    }
    if (unseen > notable)
        uf_document_cells(p->doc, "(no variable)", "autograd, other", UF_SIZE(unseen), "");
    uf_document_table_end(p->doc);
}

/* As a picture, since a line that is wrapped cannot be pasted. */
static void show_command(const uf_report_writer *p, const char *start)
{
    const uf_history *history = p->origins->history;
    const char *command = p->failure->evidence.program.command;
    /* A rank's own command is not the one that starts the job. */
    if (!*command && history->command && history->source == UF_SOURCE_HEAP &&
        !uf_history_note_value(history, "rank"))
        command = history->command;
    uf_text line = {0};
    uf_text_add(&line, "%s ", start);
    uf_text_add_sanitized(&line, *command ? command : "YOUR COMMAND",
                          p->doc->flags & UF_REPORT_REDACT);
    uf_document_picture(p->doc, uf_words(&line));
    free(line.bytes);
}

/* Gives whether there was anything to measure. */
static bool say_how_to_plan(const uf_report_writer *p)
{
    const uf_failure *f = p->failure;
    bool in_doubt = f->verdict == UF_VERDICT_TOO_LARGE || f->verdict == UF_VERDICT_CANNOT_TELL ||
                    (f->verdict == UF_VERDICT_SINGLE_REQUEST && f->evidence.cause.kind);
    if (!in_doubt || f->evidence.need_kind == UF_NEED_EXACT || f->grounds == UF_GROUNDS_HAD_ROOM ||
        !uf_runs_pytorch(p->origins, &p->device->device->facts))
        return false;
    uf_document_break(p->doc);
    uf_document_field(p->doc, "Measure", "To learn the true peak, with no GPU:");
    show_command(p, "unfrag plan");
    return true;
}

static void say_how_to_spill(const uf_report_writer *p)
{
    const uf_evidence *e = &p->failure->evidence;
    /* Generous, since a spill takes only what it uses, and one that is too small settles nothing.
     */
    uint64_t spill = uf_times(e->need, e->need_kind == UF_NEED_AT_LEAST ? 4 : 1);
    /* What is pinned cannot be swapped out, so half of the machine's RAM is left alone. */
    uint64_t gibibytes = spill / UF_GIB + 1, host = e->program.host_bytes;
    host = host ? host : uf_host_memory_read("").total; /* a snapshot does not give its own */
    gibibytes = uf_min(gibibytes, host / 2 / UF_GIB);
    if (!p->failure->can_spill || gibibytes * UF_GIB <= uf_minus(e->need, e->usable))
        return;
    char start[64];
    snprintf(start, sizeof start, "unfrag run --spill %" PRIu64 "GiB", gibibytes);
    uf_document_field(p->doc, "", "Or, to finish slowly in host memory:");
    show_command(p, start);
}

static void list_helping_fixes(const uf_report_writer *p)
{
    const uf_failure *f = p->failure;
    list_fixes(p, true);
    list_unsure_fixes(p);
    uf_document_break(p->doc);
    if (f->verdict == UF_VERDICT_TOO_LARGE && f->fixes.count && !f->fixes.items[0].helps)
        uf_document_field(p->doc, "Fixes",
                          "No one change that can be predicted from here is enough. "
                          "Combine several, use a smaller model, or find a device with %s %s free.",
                          f->evidence.need_kind == UF_NEED_AT_LEAST ? "well over" : "over",
                          UF_SIZE(f->evidence.need));
}

static void say_fixes(const uf_report_writer *p)
{
    list_helping_fixes(p);
    list_code(p);
    list_fixes(p, false);
    if (say_how_to_plan(p))
        say_how_to_spill(p);
}

static void list_failures(const uf_report_writer *p)
{
    const uf_device_findings *device = p->device;
    size_t count = device->failures.count, first = uf_minus(count, p->top);
    if (count == 0 || (count == 1 && p->failure && !p->failure->spilled))
        return;
    uf_document_table(p->doc, "lrrrl");
    uf_document_cell(p->doc, first ? "Last OOMs of %s" : "OOMs", UF_NUMBER(count));
    uf_document_cells(p->doc, "step", "request", "live", "verdict");
    for (size_t i = first; i < count; i++) {
        const uf_failure *f = &device->failures.items[i];
        uf_document_cell(p->doc, "--at oom:%zu", i + 1);
        uf_document_cells(p->doc, f->breakdown.step ? UF_NUMBER(f->breakdown.step) : "",
                          UF_SIZE(f->request.size), UF_SIZE(f->breakdown.live));
        uf_document_cell(p->doc, "%s%s", uf_verdict_words(f->verdict),
                         f == p->failure ? " (above)" : "");
    }
    uf_document_table_end(p->doc);
}

static void say_omissions(const uf_report_writer *p)
{
    if (p->origins->history->omissions.count == 0)
        return;
    uf_text omitted = {0};
    uf_omissions_say(&omitted, p->origins->history, &p->device->summary);
    uf_document_break(p->doc);
    uf_document_field(
        p->doc, "Omitted",
        "%s Peaks and live blocks are exact, and leaks go by a sample of those steps.",
        uf_words(&omitted));
    free(omitted.bytes);
}

static bool has_lines(const uf_history *history)
{
    for (uint32_t id = 1; id < uf_history_stack_limit(history); id++) {
        uf_stack stack = uf_history_stack(history, id);
        if (stack.depth && stack.frames[stack.depth - 1].line)
            return true;
    }
    return false;
}

/* What follows the request where the report must fit a screen: the one table that bears the verdict
 * out, and the fixes. */
static void say_in_brief(const uf_report_writer *p)
{
    const uf_failure *f = p->failure;
    bool is_elsewhere =
        f->verdict == UF_VERDICT_FRAGMENTATION || f->verdict == UF_VERDICT_OTHER_PROCESS;
    if (f->verdict == UF_VERDICT_LEAK && !f->evidence.cause.kind)
        say_leaks(p, &f->leaks, f->leak_steps, UF_UNKNOWN);
    else if (is_elsewhere && !f->evidence.cause.kind)
        uf_write_memory(p);
    else if (f->holdings.count)
        list_variables(p);
    else
        uf_write_holders(p);
    list_helping_fixes(p);
    if (f->evidence.need_kind == UF_NEED_AT_LEAST || f->verdict == UF_VERDICT_CANNOT_TELL)
        say_how_to_plan(p);
}

void uf_write_device(uf_document *doc, const uf_findings *findings, size_t device, size_t top,
                     bool whole_file)
{
    const uf_device_findings *found = &findings->devices.items[device];
    const uf_failure *failure = found->focus;
    uf_report_writer p = {doc,     &findings->origins,     found, uf_breakdown_of(found),
                          failure, top ? top : DEFAULT_TOP};
    if (failure) {
        say_verdict(&p);
        if (has_cure(failure))
            say_cure(&p);
        say_request(&p);
    } else {
        say_moment(&p);
    }
    /* The details wait in the recording for whoever asks. */
    bool knows_program =
        failure && (has_cure(failure) || uf_is(&failure->evidence, UF_FACT_INSPECTED));
    if (knows_program && !whole_file && p.origins->history->path) {
        say_in_brief(&p);
        return;
    }
    if (failure)
        list_variables(&p);
    uf_write_memory(&p);
    say_spill(&p);
    uf_write_holders(&p);
    uf_write_gaps(&p);
    /* A job goes on after the peak of a spill, and a file has those steps too. */
    if (failure && !(failure->spilled && whole_file))
        say_leaks(&p, &failure->leaks, failure->leak_steps, UF_UNKNOWN);
    else
        say_leaks(&p, &found->leaks, found->leak_steps, failure ? UF_UNKNOWN : found->steps_left);
    if (whole_file || failure)
        say_replay(&p);
    if (failure)
        say_fixes(&p);
    if (whole_file)
        list_failures(&p);
    say_omissions(&p);
    if (uf_is_profiled(&found->device->facts) && has_lines(p.origins->history)) {
        uf_document_break(doc);
        uf_document_field(doc, "Note",
                          "A profile gives the line at which a function begins. For the line that "
                          "allocated, and for the gaps, run the job under `unfrag run --observe`.");
    }
    if (found->device->truncated && whole_file) {
        uf_document_break(doc);
        uf_document_field(doc, "Note",
                          "The history is truncated: the run began before it did. Earlier "
                          "peaks are unknown, and earlier blocks may have no stack.");
    }
}

void uf_write_source(uf_document *doc, const uf_history *history, bool whole_file)
{
    uf_document_break(doc);
    if (history->devices.count == 0)
        uf_document_field(doc, "Empty", "This history has no device and no events.");
    if (whole_file && history->cut_short && !history->running)
        uf_document_field(doc, "Note",
                          "The recording was cut short: its program was killed, filled "
                          "the disk or is still running on another machine.");
    if (whole_file && history->command && *history->command)
        uf_document_field(doc, "Command", "%s", history->command);
    if (!whole_file && history->path)
        uf_document_field(doc, "Record", "%s (for unfrag report, or any SQLite client)",
                          history->path);
}
