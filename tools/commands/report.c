#include "alloc/report/render/json.h"
#include "tools/cli/output.h"
#include "tools/commands/common/file_or_ranks.h"
#include "tools/commands/common/report_flags.h"
#include "tools/import/input.h"
#include "tools/ranks/show.h"

#include <inttypes.h>
#include <stdlib.h>

static uf_status report_file(const char *path, uf_report_options options, char **text)
{
    uf_history *history;
    UF_TRY(input_open(path, &history));
    if (options.memory && history->devices.count &&
        history->devices.items[0].facts.capacity != UF_UNKNOWN) {
        cli_notice("this recording gives its own device's size; to try another, use `unfrag "
                   "replay --memory`");
        options.memory = 0;
    }
    uf_status status = uf_report_history(history, &options, text);
    uf_history_close(history);
    return status;
}

/* `report` is the chosen rank's. */
static uf_status join_json(const cli_subject *subject, const uf_report_options *options,
                           const char *report, char **out)
{
    json_t *all = ranks_json(&subject->comparison, &subject->remarks, options);
    return uf_json_finish(uf_json_merge(all, json_loads(report, 0, NULL)), out);
}

static uf_status join_text(const cli_subject *subject, const uf_report_options *options,
                           const char *report, char **out)
{
    const ranks_comparison *c = &subject->comparison;
    uf_document doc = {.flags = options->flags};
    ranks_show_remarks(&doc, &subject->remarks);
    ranks_show_tables(&doc, c, options->top);
    uf_document_break(&doc);
    uf_document_field(&doc, "Below", "Rank %" PRIu64 " in full, from %s.%s", c->chosen->number,
                      c->chosen->name, c->peer ? " For another, add --rank N." : "");
    uf_document_break(&doc);
    uf_text_add(&doc.text, "%s", report);
    return uf_document_finish(&doc, out);
}

static uf_status report_subject(const cli_subject *subject, const uf_report_options *options)
{
    char *text;
    uf_status status = report_file(subject->path, *options, &text);
    if (status != UF_OK && subject->all_ranks)
        return uf_fail(status, "rank %" PRIu64 ": %s", subject->comparison.chosen->number,
                       uf_last_error());
    if (status == UF_OK && subject->all_ranks) {
        char *chosen = text;
        status = (cli_wants_json() ? join_json : join_text)(subject, options, chosen, &text);
        free(chosen);
    }
    if (status == UF_OK)
        cli_print_report(text);
    return status;
}

static uf_status report(const cli_call *call)
{
    uf_report_options options;
    UF_TRY(cli_report_options(call, &options));
    if (cli_given(call, "at"))
        UF_TRY(cli_parse_moment(cli_text(call, "at"), &options.at));
    options.memory = cli_size(call, "memory");
    options.prove = cli_given(call, "prove");

    cli_subject subject;
    uf_status status = cli_subject_open(call, &subject);
    if (status == UF_OK)
        status = report_subject(&subject, &options);
    cli_subject_close(&subject);
    return status;
}

static int run(const cli_call *call)
{
    input_set_encoding(cli_text(call, "encoding"));
    return cli_exit_code(report(call));
}

static const cli_flag flags[] = {
    {"at", CLI_TEXT, "MOMENT", .help = "what to describe; without this, the last OOM or the peak"},
    CLI_RANK_FLAG,
    {"memory", CLI_SIZE, "SIZE", "the size of the card, which a snapshot or a trace does not give",
     .min = 1},
    {"prove", CLI_SWITCH,
     .help = "also replay under PyTorch's rules with each sensible max_split_size_mb, and find "
             "the smallest device for each; slower"},
    {0},
};

const cli_command cli_report_command = {
    .name = "report",
    .summary = "say why memory ran out, who holds it, and what will fix it",
    .description =
        "Reads a recording, a PyTorch memory snapshot or profile, or a CSV trace. At an OOM it "
        "gives "
        "the verdict and the fixes. At any moment it shows where each byte is, which "
        "lines hold memory, why reserved exceeds allocated, and what leaks.\n\n"
        "Given a folder with a file for each rank of a job, it shows the ranks side by side, and "
        "then in full the one that failed first or that differs.\n\n" CLI_MOMENT_HELP,
    .operands = "INPUT",
    .needs = "one recording, PyTorch memory snapshot, profile or CSV trace, or a folder with one "
             "for each rank",
    .min_operands = 1,
    .max_operands = 1,
    .groups =
        (const cli_group[]){
            {"Options", flags}, {"Output", cli_report_flags}, {"Traces", cli_encoding_flags}, {0}},
    .examples =
        (const cli_example[]){
            {"Explain a run's OOM, or its peak:", "unfrag report run.db"},
            {"See whether any allocator setting would have saved a PyTorch job:",
             "unfrag report snapshot.pickle --memory 24GiB --prove"},
            {"Find the rank that ran out under torchrun:", "unfrag report runs/"},
            {"See what a job that is still running holds:", "unfrag report run.db --at now"},
            {"See what step 40 left behind:", "unfrag report run.db --at 40:end --top 20"},
            {"Make something to paste into a bug report:",
             "unfrag report run.db --markdown --redact"},
            {0},
        },
    .run = run,
};
