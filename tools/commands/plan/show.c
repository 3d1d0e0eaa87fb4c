#include "tools/commands/plan/show.h"

#include "tools/cli/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROWS = 5 };

static const char *const allocator_keys[] = {"default", "expandable_segments", "unfrag"};
static const char *const verdict_keys[] = {"not_run", "script_fails", "no", "too_close", "fits"};
static const char *const verdict_texts[] = {"not run", "script fails", "no", "too close", "fits"};

static uint64_t number_in(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static const char *text_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool holds(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static bool is_too_close(const plan_answer *answer)
{
    return answer->limit != UF_AUTO && !answer->caught_ooms &&
           plan_judge(answer, PLAN_DEFAULT, answer->limit) == PLAN_TOO_CLOSE;
}

/* ---- JSON ---- */

static json_t *cards_json(const plan_answer *answer)
{
    json_t *list = json_array();
    for (int i = 0; i < TR_CARDS; i++) {
        plan_verdict usual = answer->cards[i][PLAN_DEFAULT];
        json_t *fits =
            usual == PLAN_FITS || usual == PLAN_NO ? json_boolean(usual == PLAN_FITS) : json_null();
        json_t *card = json_pack("{ss so so so}", "name", tr_cards[i].name, "memory",
                                 uf_json_number(tr_cards[i].memory), "context",
                                 uf_json_number(tr_cards[i].context), "fits", fits);
        for (plan_allocator it = 0; it < PLAN_ALLOCATORS; it++)
            card = uf_json_with(card, allocator_keys[it],
                                json_string(verdict_keys[answer->cards[i][it]]));
        list = uf_json_append(list, card);
    }
    return list;
}

static uf_status print_json(const plan_answer *answer, uint64_t largest)
{
    json_t *roles = json_object(), *needs = json_object();
    const json_t *shares = json_object_get(answer->peak, "roles");
    for (size_t i = 0; i < json_array_size(shares); i++)
        roles = uf_json_with(roles, text_in(json_array_get(shares, i), "role"),
                             uf_json_number(number_in(json_array_get(shares, i), "bytes")));
    for (plan_allocator it = 0; it < PLAN_ALLOCATORS; it++)
        needs = uf_json_with(needs, allocator_keys[it], uf_json_number(answer->needs[it]));
    json_t *saw = json_object_get(answer->findings, "saw");
    json_object_set_new(saw, "steps", uf_json_number(answer->steps));
    json_object_set_new(saw, "caught_ooms", uf_json_number(answer->caught_ooms));
    json_object_set_new(saw, "partial_recording", json_boolean(answer->partial));
    json_t *plan = json_pack(
        "{sb sb so so so ss so so so sO so so}", "fits", answer->fits, "too_close",
        is_too_close(answer), "peak_live", uf_json_number(answer->peak_live), "peak_reserved",
        uf_json_number(answer->peak_reserved), "memory", uf_json_number(answer->limit), "card",
        answer->card.name, "largest", uf_json_number(largest), "needs", needs, "peak_by_role",
        roles, "peak", answer->peak, "cards", cards_json(answer), "oom",
        answer->failure ? json_loads(answer->failure, 0, NULL) : json_null());
    plan =
        uf_json_with(plan, "peak_by_module", json_incref(json_object_get(answer->peak, "modules")));
    return cli_print_json(uf_json_merge(plan, json_incref(answer->findings)));
}

/* ---- Text ---- */

static void show_job(uf_document *doc, const plan_rehearsal *rehearsal, const plan_answer *answer)
{
    uf_text words = {0};
    for (char *const *word = rehearsal->command; *word; word++)
        uf_text_add(&words, "%s%s", words.length ? " " : "", *word);
    uf_document_field(doc, "Job", "%s", words.failed ? "" : words.bytes);
    free(words.bytes);
    uf_document_field(doc, "", "PyTorch %s, with the kernels of the %s",
                      text_in(answer->findings, "pytorch"), answer->card.name);
    uint64_t ranks = number_in(json_object_get(answer->findings, "saw"), "ranks");
    if (ranks > 1)
        uf_document_field(doc, "", "one rank of %" PRIu64 ", without NCCL's own memory", ranks);
}

/* A line in an installed package, or in the guard's mirror of the current folder. */
static const char *without_folder(const char *site)
{
    static const char *const folders[] = {"-packages/", "/mirror/"};
    for (size_t i = 0; i < UF_COUNT(folders); i++)
        if (strstr(site, folders[i]))
            return strstr(site, folders[i]) + strlen(folders[i]);
    return site;
}

static void show_shares(uf_document *doc, const char *label, const json_t *rows, const char *key)
{
    if (json_array_size(rows) == 0)
        return;
    if (label)
        uf_document_field(doc, label, "that hold the most at the peak");
    uf_document_table(doc, "lrl");
    uf_document_cells(doc, "", "", "");
    for (size_t i = 0; i < json_array_size(rows) && (!label || i < MOST_ROWS); i++) {
        const json_t *row = json_array_get(rows, i);
        uf_document_cells(doc, without_folder(text_in(row, key)), UF_SIZE(number_in(row, "bytes")),
                          label ? text_in(row, "role") : "");
    }
    uf_document_table_end(doc);
}

static void show_peak(uf_document *doc, const plan_answer *answer)
{
    bool limited = answer->limit != UF_AUTO;
    const char *verdict = answer->fits ? ": it fits in " : ": it DOES NOT FIT in ";
    uf_document_break(doc);
    uf_document_field(doc, "Peak", "%s live, %s reserved%s%s%s", UF_SIZE(answer->peak_live),
                      UF_SIZE(answer->peak_reserved), limited ? verdict : "",
                      limited ? UF_SIZE(answer->limit) : "",
                      is_too_close(answer) ? ", but that is too close to call" : "");
    if (answer->caught_ooms)
        uf_document_headline(doc, "Caught",
                             "It runs out %" PRIu64
                             " time%s, catches that, and goes on. The peak is that of this run. "
                             "The cards below are for a run that never runs out.",
                             answer->caught_ooms, UF_PLURAL(answer->caught_ooms));
    show_shares(doc, NULL, json_object_get(answer->peak, "roles"), "role");
    show_shares(doc, "Modules", json_object_get(answer->peak, "modules"), "module");
    show_shares(doc, "Lines", json_object_get(answer->peak, "holders"), "site");
}

static void show_cards(uf_document *doc, const plan_answer *answer)
{
    uf_text not_run = {0};
    uf_document_break(doc);
    uf_document_field(doc, "Cards", "each less its CUDA context");
    uf_document_table(doc, "lrlll");
    uf_document_cells(doc, "", "", "", "", "");
    uf_document_cells(doc, "", "", "PyTorch", "expandable", "unfrag run");
    uf_document_cells(doc, "the job needs", "", UF_SIZE(answer->needs[PLAN_DEFAULT]));
    uf_document_cells(doc, UF_SIZE(answer->needs[PLAN_EXPANDABLE]),
                      UF_SIZE(answer->needs[PLAN_UNFRAG]));
    for (int i = 0; i < TR_CARDS; i++) {
        if (answer->cards[i][PLAN_DEFAULT] == PLAN_NOT_RUN) {
            uf_text_add(&not_run, "%s%s", not_run.length ? ", " : "", tr_cards[i].name);
            continue;
        }
        uf_document_cells(doc, tr_cards[i].name, UF_SIZE(tr_cards[i].memory));
        for (plan_allocator it = 0; it < PLAN_ALLOCATORS; it++)
            uf_document_cells(doc, verdict_texts[answer->cards[i][it]]);
    }
    uf_document_table_end(doc);
    if (not_run.length && !not_run.failed)
        uf_document_field(doc, "Not run",
                          "%s. PyTorch picks other kernels there: add --card NAME, or --all-cards.",
                          not_run.bytes);
    free(not_run.bytes);
}

static void show_loader(uf_document *doc, const json_t *loader)
{
    uint64_t batches = number_in(loader, "batches"), run = number_in(loader, "run");
    uint64_t read = number_in(loader, "read");
    const char *use = holds(loader, "training") ? "training" : "evaluation";
    if (run >= batches && batches)
        uf_document_field(doc, "", "%s data: every batch (%" PRIu64 ")", use, batches);
    else if (read >= batches && batches)
        uf_document_field(doc, "", "%s data: %" PRIu64 " of %" PRIu64 " batches, with the largest",
                          use, run, batches);
    else
        uf_document_field(doc, "",
                          "%s data: %" PRIu64 " batches, with the largest of the first %" PRIu64
                          ". A larger one may come later.",
                          use, run, read);
}

static void show_saw(uf_document *doc, const plan_rehearsal *rehearsal, const plan_answer *answer)
{
    const json_t *saw = json_object_get(answer->findings, "saw");
    const json_t *loaders = json_object_get(saw, "loaders");
    const json_t *unknown = json_object_get(saw, "unknown_workspaces");
    uf_document_break(doc);
    uf_document_field(doc, "Saw", "%" PRIu64 " optimizer step%s, %s evaluation, %s generation",
                      answer->steps, UF_PLURAL(answer->steps),
                      holds(saw, "evaluation") ? "an" : "no",
                      holds(saw, "generation") ? "some" : "no");
    for (size_t i = 0, shown = 0; i < json_array_size(loaders) && shown < MOST_ROWS; i++) {
        const json_t *loader = json_array_get(loaders, i);
        bool is_cut_off = number_in(loader, "read") < number_in(loader, "batches");
        if (answer->caught_ooms && is_cut_off && i + 1 < json_array_size(loaders) &&
            number_in(loader, "run") == number_in(loader, "read"))
            continue; /* an attempt that ran out */
        show_loader(doc, loader);
        shown++;
    }
    if (holds(saw, "time_limit"))
        uf_document_headline(doc, "Stopped",
                             "at the limit of %" PRIu64
                             " s, before the script's end. What comes later may need more: a "
                             "larger --time goes further.",
                             rehearsal->seconds);
    if (answer->partial)
        uf_document_headline(doc, "Partial",
                             "The recording lacks part of the run, which may need more.");
    for (size_t i = 0; i < json_array_size(unknown); i++)
        uf_document_field(doc, i ? "" : "Unknown", "the workspace of %s, which is not counted",
                          json_string_value(json_array_get(unknown, i)));
}

/* Shapes come first: a guess there changes the answer, whereas most branches only log. */
static void show_guesses(uf_document *doc, const plan_answer *answer)
{
    static const char *const kinds[] = {"shape", "branch"};
    const json_t *guesses = json_object_get(answer->findings, "depends_on_values");
    if (json_array_size(guesses) == 0)
        return;
    uf_document_field(doc, "Guessed", "values that only a real run has, and that decide:");
    uf_document_table(doc, "ll");
    uf_document_cells(doc, "", "");
    for (size_t k = 0; k < UF_COUNT(kinds); k++)
        for (size_t i = 0; i < json_array_size(guesses); i++)
            if (strcmp(text_in(json_array_get(guesses, i), "kind"), kinds[k]) == 0)
                uf_document_cells(doc, kinds[k], text_in(json_array_get(guesses, i), "site"));
    uf_document_table_end(doc);
}

uf_status plan_print(const plan_rehearsal *rehearsal, const plan_answer *answer, uint64_t largest)
{
    if (cli_wants_json())
        return print_json(answer, largest);
    uf_document doc = {.flags = cli_format_flags()};
    show_job(&doc, rehearsal, answer);
    if (largest == 0)
        uf_document_headline(&doc, "Largest", "No value fits. This plan is for the lowest.");
    else if (largest != UF_AUTO)
        uf_document_headline(&doc, "Largest", "%" PRIu64 " fits. This plan is for it.", largest);
    show_peak(&doc, answer);
    show_cards(&doc, answer);
    show_saw(&doc, rehearsal, answer);
    show_guesses(&doc, answer);
    if (answer->failure) {
        uf_document_break(&doc);
        uf_text_add(&doc.text, "%s", answer->failure);
    }
    return cli_print_document(&doc);
}
