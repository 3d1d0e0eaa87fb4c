#include "tools/cli/command.h"
#include "alloc/base/error.h"
#include "alloc/base/text.h"
#include "tools/cli/output.h"
#include "tools/commands/common/record_limit.h"
#include "tools/commands/run/destination.h"
#include "tools/commands/run/package.h"
#include "tools/commands/run/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *flag, *variable;
} sizes[] = {
    {"spill", "UNFRAG_SPILL"},
    {"memory", "UNFRAG_MEMORY"},
    {"headroom", "UNFRAG_HEADROOM"},
};

static uf_status check_flags(const cli_call *call)
{
    if (cli_wants_json())
        return uf_fail(UF_INVALID, "run leaves standard output to the command; afterwards, use "
                                   "`unfrag report --json`");
    if (cli_given(call, "record") && cli_given(call, "no-record"))
        return uf_fail(UF_INVALID, "choose one of --record and --no-record");
    uint64_t limit;
    UF_TRY(cli_record_limit(call, &limit));
    for (size_t i = 0; i < UF_COUNT(sizes); i++)
        if (cli_given(call, "observe") && cli_given(call, sizes[i].flag))
            return uf_fail(UF_INVALID,
                           "--%s needs unfrag's allocator, and --observe keeps PyTorch's: choose "
                           "one",
                           sizes[i].flag);
    return UF_OK;
}

/* NULL unsets it, so that nothing comes from an `unfrag run` further out. */
static uf_status set_variable(const char *name, const char *value)
{
    return (value ? setenv(name, value, 1) : unsetenv(name)) == 0 ? UF_OK : uf_fail_host_memory();
}

static void add_shell_word(uf_text *line, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-";
    const char *quote = *word && word[strspn(word, plain)] == '\0' ? "" : "'";
    uf_text_add(line, "%s%s", line->length ? " " : "", quote);
    for (; *word; word++)
        uf_text_add(line, *word == '\'' ? "'\"%c\"'" : "%c", *word);
    uf_text_add(line, "%s", quote);
}

/* For the commands that a report offers. A rank does not know how its launcher was started. */
static uf_status pass_on_command(char *const *command)
{
    enum { LONGEST_LINE = 2000 };
    uf_text line = {0};
    for (; *command; command++)
        add_shell_word(&line, *command);
    uf_status status = set_variable("_UNFRAG_COMMAND",
                                    line.failed || line.length > LONGEST_LINE ? NULL : line.bytes);
    free(line.bytes);
    return status;
}

static uf_status set_environment(const cli_call *call, char *const *command)
{
    UF_TRY(run_put_boot_folder_first());
    UF_TRY(pass_on_command(command));
    UF_TRY(set_variable("UNFRAG_OBSERVE", cli_given(call, "observe") ? "1" : NULL));
    for (size_t i = 0; i < UF_COUNT(sizes); i++) {
        char bytes[24];
        snprintf(bytes, sizeof bytes, "%" PRIu64, cli_size(call, sizes[i].flag));
        UF_TRY(set_variable(sizes[i].variable, cli_given(call, sizes[i].flag) ? bytes : NULL));
    }
    uint64_t limit;
    char limit_text[24] = "none";
    UF_TRY(cli_record_limit(call, &limit));
    if (limit != UF_NO_LIMIT)
        snprintf(limit_text, sizeof limit_text, "%" PRIu64, limit);
    UF_TRY(set_variable("UNFRAG_RECORD_LIMIT", limit == UF_AUTO ? NULL : limit_text));
    uf_file_path path = {""};
    if (!cli_given(call, "no-record"))
        UF_TRY(run_prepare_destination(cli_text(call, "record"), cli_given(call, "force"), command,
                                       &path));
    return set_variable("UNFRAG_RECORD", path.text);
}

static int fail_as_a_shell(int exit_code)
{
    cli_exit_code(UF_INVALID);
    return exit_code;
}

static int run(const cli_call *call)
{
    uf_status status = check_flags(call);
    if (status != UF_OK)
        return cli_exit_code(status);
    /* First, so that a mistyped command costs no recording under --force. */
    char *const *argv = call->argv + call->argc - call->operands.count, path[PATH_MAX];
    int failure = run_find_program(argv[0], path);
    if (failure)
        return fail_as_a_shell(failure);
    status = set_environment(call, argv);
    if (status != UF_OK)
        return cli_exit_code(status);
    char flag = run_isolating_flag(path, argv);
    if (flag)
        cli_notice("warning: under -%c, Python does not load unfrag, so nothing is replaced or "
                   "recorded. Drop -%c, or call unfrag.install() in the script.",
                   flag, flag);
    return fail_as_a_shell(run_exec(path, argv));
}

static const cli_flag recording[] = {
    {"record", CLI_TEXT, "PATH",
     .help = "the recording; with several ranks, a folder that gets one for each. Without this, "
             "unfrag-DATE-TIME-PID.db here"},
    CLI_RECORD_LIMIT_FLAG,
    {"no-record", CLI_SWITCH, .help = "write no file; an OOM still prints its report"},
    {"force", CLI_SWITCH, .help = "replace the recording if it exists"},
    {0},
};

static const cli_flag allocator[] = {
    {"observe", CLI_SWITCH, .help = "keep PyTorch's own allocator, and only record and report"},
    {"spill", CLI_SIZE, "SIZE",
     .help = "when a GPU is full, go on slowly in up to this much host memory, and report how "
             "much the job needs",
     .min = 2 << 20},
    {"memory", CLI_SIZE, "SIZE", "use at most this much of each GPU; without this, what is free",
     .min = 2 << 20},
    {"headroom", CLI_SIZE, "SIZE",
     .help = "never use this much of each GPU; without this, up to 256 MiB is left to cuBLAS, "
             "NCCL and the system until the job needs it"},
    {0},
};

const cli_command cli_run_command = {
    .name = "run",
    .summary = "run a PyTorch program, unedited, on an allocator that does not fragment",
    .description =
        "Runs COMMAND. In it and in its children, PyTorch gets its GPU memory from unfrag, every "
        "allocation is recorded with its Python line, and running out of memory prints a report "
        "of why and what will fix it.\n\n"
        "Flags after COMMAND are its own, as are the exit code, signals and standard output. So "
        "there is no --json here: `unfrag report` has it. The first use with each PyTorch compiles "
        "a small adapter with g++.",
    .operands = "COMMAND [ARGUMENT...]",
    .needs = "a command to run, such as: python train.py",
    .min_operands = 1,
    .max_operands = CLI_ANY_NUMBER,
    .wraps_command = true,
    .groups = (const cli_group[]){{"Recording", recording}, {"Allocator", allocator}, {0}},
    .examples =
        (const cli_example[]){
            {"Train as before, without fragmentation:", "unfrag run python train.py --lr 3e-4"},
            {"Change nothing, and learn why it runs out:", "unfrag run --observe python train.py"},
            {"Find out how much a job that is too large needs:",
             "unfrag run --spill 16GiB python train.py"},
            {"Record every rank into a folder:",
             "unfrag run --record ranks torchrun --nproc-per-node 4 train.py"},
            {0},
        },
    .run = run,
};
