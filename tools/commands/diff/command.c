#include "tools/cli/output.h"
#include "tools/commands/common/report_flags.h"
#include "tools/commands/diff/compare.h"
#include "tools/import/input.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* INPUT or INPUT@MOMENT. A file's own name may have an '@' in it. Free `path` whatever the status.
 */
static uf_status read_operand(const char *operand, char **path, uf_moment *at)
{
    const char *mark = strrchr(operand, '@');
    bool has_moment = mark && !strchr(mark, '/') && access(operand, F_OK) != 0;
    *path = strndup(operand, has_moment ? (size_t)(mark - operand) : strlen(operand));
    if (!*path)
        return uf_fail_host_memory();
    return has_moment ? cli_parse_moment(mark + 1, at) : UF_OK;
}

static uf_status diff(const cli_call *call, char **paths, uf_history **histories)
{
    uf_report_options options;
    uf_moment at[2] = {0};
    UF_TRY(cli_report_options(call, &options));
    UF_TRY(read_operand(call->operands.items[0], &paths[0], &at[0]));
    UF_TRY(read_operand(call->operands.items[1], &paths[1], &at[1]));
    bool one_file = strcmp(paths[0], paths[1]) == 0;
    UF_TRY(input_open(paths[0], &histories[0]));
    if (!one_file)
        UF_TRY(input_open(paths[1], &histories[1]));
    char *text;
    UF_TRY(diff_compare(histories[0], at[0], histories[!one_file], at[1], &options, &text));
    cli_print_report(text);
    return UF_OK;
}

static int run(const cli_call *call)
{
    input_set_encoding(cli_text(call, "encoding"));
    char *paths[2] = {0};
    uf_history *histories[2] = {0};
    uf_status status = diff(call, paths, histories);
    for (size_t i = 0; i < UF_COUNT(paths); i++) {
        free(paths[i]);
        uf_history_close(histories[i]);
    }
    return cli_exit_code(status);
}

const cli_command cli_diff_command = {
    .name = "diff",
    .summary = "show what grew and shrank between two runs or two steps",
    .description =
        "Compares live bytes by line, by module and by role. A and B are each a "
        "recording, a PyTorch memory snapshot or a CSV trace, taken at its last OOM or else at its "
        "peak. Write FILE@MOMENT for another moment.\n\n" CLI_MOMENT_HELP,
    .operands = "A B",
    .needs = "two files to compare, or two moments of one: run.db@10 run.db@20",
    .min_operands = 2,
    .max_operands = 2,
    .groups =
        (const cli_group[]){{"Output", cli_report_flags}, {"Traces", cli_encoding_flags}, {0}},
    .examples =
        (const cli_example[]){
            {"Compare the peaks of two runs:", "unfrag diff before.db after.db"},
            {"See what piled up between two steps:", "unfrag diff run.db@10:end run.db@200:end"},
            {0},
        },
    .run = run,
};
