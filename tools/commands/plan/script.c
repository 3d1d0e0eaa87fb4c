#include "tools/commands/plan/script.h"

#include "alloc/base/error.h"
#include "tools/cli/output.h"
#include "tools/commands/plan/largest.h"
#include "tools/commands/plan/scratch.h"
#include "tools/commands/plan/show.h"
#include "tools/commands/run/destination.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

const cli_flag plan_script_flags[] = {
    {"card", CLI_TEXT, "NAME",
     .help = "the card to fit, such as T4, RTX-4090 or H100; without this, the kernels are those "
             "of the " PLAN_USUAL_CARD},
    {"all-cards", CLI_SWITCH, .help = "run once for each of the four classes of card"},
    {"gpus", CLI_INTEGER, "N", "play one rank of a job with this many", "1", .min = 1,
     .max = 1 << 16},
    {"largest", CLI_TEXT, "LOW:HIGH",
     .help = "find the largest number that fits in place of {} in the command"},
    {"time", CLI_INTEGER, "SECONDS", "stop the script after this much work on the card", "120",
     .min = 1, .max = 1e6},
    {"whole", CLI_SWITCH, .help = "run every batch of each DataLoader"},
    {"unguarded", CLI_SWITCH,
     .help = "where the system offers no guard, let the script's writes and uploads be real"},
    {0},
};

bool plan_is_for_script(const cli_call *call)
{
    return call->operands.count && !cli_given(call, "data");
}

static bool is_shared(const char *name)
{
    static const char *const shared[] = {"memory", "record", "force", "json"};
    for (size_t i = 0; i < UF_COUNT(shared); i++)
        if (strcmp(name, shared[i]) == 0)
            return true;
    return false;
}

uf_status plan_check_form(const cli_call *call)
{
    for (size_t i = 0; i < call->values.count; i++) {
        const cli_flag *flag = call->values.items[i].flag;
        bool for_script = false;
        for (const cli_flag *own = plan_script_flags; own->name; own++)
            for_script |= own == flag;
        if (!call->values.items[i].given || is_shared(flag->name) ||
            for_script == plan_is_for_script(call))
            continue;
        if (for_script)
            return uf_fail(UF_INVALID, "--%s needs a command to plan, such as: python train.py",
                           flag->name);
        return uf_fail(UF_INVALID,
                       "--%s is for unfrag's own trainer, but '%s' starts a command. A script's "
                       "flags go after it, and data after --data",
                       flag->name, call->operands.items[0]);
    }
    return UF_OK;
}

/* --memory is what PyTorch's allocator may have, so the card is that and its context. */
static uf_status read_card(const cli_call *call, tr_card *card, uint64_t *limit)
{
    const tr_card *named;
    UF_TRY(
        tr_card_find(cli_given(call, "card") ? cli_text(call, "card") : PLAN_USUAL_CARD, &named));
    *card = *named;
    if (cli_given(call, "memory"))
        card->memory = cli_size(call, "memory") + card->context;
    bool limited = cli_given(call, "card") || cli_given(call, "memory");
    *limit = limited ? card->memory - card->context : UF_AUTO;
    return UF_OK;
}

static uf_status read_largest(const cli_call *call, uint64_t limit, plan_range *values)
{
    UF_TRY(plan_read_range(cli_text(call, "largest"), values));
    if (limit == UF_AUTO)
        return uf_fail(UF_INVALID, "--largest needs --card or --memory");
    if (cli_given(call, "record") || cli_given(call, "all-cards"))
        return uf_fail(UF_INVALID, "--largest goes with neither --record nor --all-cards: plan the "
                                   "value that it finds again");
    for (size_t i = 0; i < call->operands.count; i++)
        if (strstr(call->operands.items[i], "{}"))
            return UF_OK;
    return uf_fail(UF_INVALID, "--largest needs {} in the command, as in: --batch {}");
}

static uf_status prepare_recording(const cli_call *call, char *const *command, uf_file_path *path)
{
    const char *name = cli_text(call, "record");
    struct stat about;
    if (name[strlen(name) - 1] == '/' || (stat(name, &about) == 0 && S_ISDIR(about.st_mode)))
        return uf_fail(UF_INVALID, "a plan makes one recording, so --record needs a file's name");
    return run_prepare_destination(name, cli_given(call, "force"), command, path);
}

static uf_status answer_call(const cli_call *call, const plan_rehearsal *rehearsal, uint64_t limit,
                             plan_answer *answer)
{
    uint64_t largest = UF_AUTO;
    if (cli_given(call, "largest")) {
        plan_range values;
        UF_TRY(read_largest(call, limit, &values));
        UF_TRY(plan_find_largest(rehearsal, limit, values, &largest, answer));
        return plan_print(rehearsal, answer, largest);
    }
    uf_file_path kept;
    if (cli_given(call, "record"))
        UF_TRY(prepare_recording(call, rehearsal->command, &kept));
    UF_TRY(plan_answer_find(rehearsal, limit, answer));
    if (cli_given(call, "record"))
        UF_TRY(plan_copy_file(answer->recording.text, kept.text));
    if (!answer->fits)
        UF_TRY(plan_answer_try_filling(rehearsal, answer));
    if (answer->caught_ooms && cli_given(call, "record"))
        UF_TRY(plan_copy_file(answer->recording.text, kept.text));
    if (cli_given(call, "all-cards"))
        UF_TRY(plan_answer_add_classes(rehearsal, answer));
    return plan_print(rehearsal, answer, largest);
}

uf_status plan_script(const cli_call *call, bool *fits)
{
    uf_path scratch;
    uint64_t limit;
    plan_rehearsal rehearsal = {
        .command = call->argv + call->argc - call->operands.count,
        .scratch = scratch.text,
        .gpus = cli_integer(call, "gpus"),
        .seconds = cli_integer(call, "time"),
        .whole = cli_given(call, "whole"),
        .unguarded = cli_given(call, "unguarded"),
    };
    UF_TRY(read_card(call, &rehearsal.card, &limit));
    UF_TRY(plan_scratch_open(&scratch));
    plan_answer answer = {0};
    uf_status status = answer_call(call, &rehearsal, limit, &answer);
    *fits = answer.fits;
    plan_answer_destroy(&answer);
    plan_scratch_close(scratch.text);
    if (plan_interruption()) {
        signal(plan_interruption(), SIG_DFL);
        raise(plan_interruption());
    }
    return status;
}
