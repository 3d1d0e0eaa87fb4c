#include "tools/commands/plan/rehearsal.h"

#include "alloc/base/text.h"
#include "tools/cli/output.h"
#include "tools/commands/plan/guard.h"
#include "tools/commands/plan/scratch.h"
#include "tools/commands/run/package.h"
#include "tools/commands/run/program.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLLS_A_SECOND = 50, MOST_DEVICES = 8, CLOSE_RANGE = 436, CLOSE_AT_EXEC = 4 };
enum { OUT_OF_MEMORY = 2 }; /* the driver's code */

/* A script gets this many times the limit in all, and more to start, before it counts as stuck. */
enum { STUCK_FACTOR = 5, START_SECONDS = 600 };

static volatile sig_atomic_t interruption;

int plan_interruption(void)
{
    return interruption;
}

static bool has_left(const plan_rehearsal *rehearsal, const char *name)
{
    return access(plan_path(rehearsal->scratch, name).text, F_OK) == 0;
}

static void note_interruption(int number)
{
    interruption = number;
}

/* ---- In the child ---- */

static void set_number(const char *name, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    setenv(name, text, 1);
}

static void describe_card(const plan_rehearsal *r)
{
    char text[256];
    snprintf(text, sizeof text,
             "no_bytes=2,tolerate,full_code=%d,order=1,in_container,devices=%d,capacity=%" PRIu64
             ",context=%" PRIu64 ",capability=%d,processors=%d",
             r->fills ? OUT_OF_MEMORY : 0, (int)uf_min(r->gpus, MOST_DEVICES), r->card.memory,
             r->card.context, r->card.capability, r->card.processors);
    setenv("STANDIN", text, 1);
    if (r->gpus == 1)
        return;
    set_number("WORLD_SIZE", r->gpus);
    set_number("LOCAL_WORLD_SIZE", uf_min(r->gpus, MOST_DEVICES));
    set_number("RANK", 0);
    set_number("LOCAL_RANK", 0);
    set_number("MASTER_PORT", 29500);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
}

static uf_status set_environment(const plan_rehearsal *r, const char *package)
{
    static const char *const dropped[] = {
        "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING",
        "CUDA_VISIBLE_DEVICES",    "UNFRAG_SPILL",       "UNFRAG_MEMORY",
        "UNFRAG_HEADROOM",         "UNFRAG_PLAN_WHOLE",  "STANDIN_REPORT"};
    static const char *const fixed[][2] = {
        {"UNFRAG_OBSERVE", "1"},      {"UNFRAG_RECORD_LIMIT", "none"},
        {"WANDB_MODE", "disabled"},   {"COMET_MODE", "disabled"},
        {"NEPTUNE_MODE", "debug"},    {"CLEARML_OFFLINE_MODE", "1"},
        {"HF_DATASETS_OFFLINE", "1"}, {"TORCHINDUCTOR_COMPILE_THREADS", "1"}};
    /* Invented timings must not reach the user's autotuning. */
    static const char *const private_folders[][2] = {
        {"TMPDIR", "tmp"},
        {"TRITON_CACHE_DIR", "tmp/triton"},
        {"TORCHINDUCTOR_CACHE_DIR", "tmp/torchinductor_plan"},
        {"PYTORCH_KERNEL_CACHE_PATH", "tmp"},
        {"HF_MODULES_CACHE", "tmp/modules"},
        {"UNFRAG_CACHE", "adapter"}};
    for (size_t i = 0; i < UF_COUNT(dropped); i++)
        unsetenv(dropped[i]);
    for (size_t i = 0; i < UF_COUNT(fixed); i++)
        setenv(fixed[i][0], fixed[i][1], 1);
    for (size_t i = 0; i < UF_COUNT(private_folders); i++)
        setenv(private_folders[i][0], plan_path(r->scratch, private_folders[i][1]).text, 1);
    setenv("UNFRAG_PLAN", r->scratch, 1);
    set_number("UNFRAG_PLAN_SECONDS", r->seconds);
    if (r->whole)
        set_number("UNFRAG_PLAN_WHOLE", 1);
    describe_card(r);

    uf_path runtime = plan_path(package, "lib/cuda12");
    if (access(plan_path(runtime.text, "libcuda.so.1").text, R_OK) != 0)
        return uf_fail(UF_UNAVAILABLE, "%s is missing: install unfrag again", runtime.text);
    setenv("UNFRAG_PLAN_RUNTIME", runtime.text, 1);
    UF_TRY(run_prepend("LD_LIBRARY_PATH", runtime.text));
    /* By name, since LD_PRELOAD cannot hold a path with a space. */
    UF_TRY(run_prepend("LD_PRELOAD", "libcuda.so.1:libnvidia-ml.so.1"));
    return run_put_boot_folder_first();
}

/* Says through `failures`, which an exec closes, why it could not start. */
static void become_script(const plan_rehearsal *r, plan_guard guard, const char *package,
                          const char *program, int failures)
{
    setpgid(0, 0);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (r->fills)
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    syscall(CLOSE_RANGE, STDERR_FILENO + 1, ~0U, CLOSE_AT_EXEC);
    char kind = 'g';
    if (plan_guard_enter(guard, r->scratch, r->command) == UF_OK) {
        kind = 'x';
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (set_environment(r, package) == UF_OK)
            run_exec(program, r->command);
    }
    dprintf(failures, "%c%s", kind, uf_last_error());
    _exit(1);
}

/* ---- In the parent ---- */

/* UF_UNAVAILABLE: the guard is not to be had. */
static uf_status start_under(const plan_rehearsal *r, plan_guard guard, const char *package,
                             const char *program, pid_t *child)
{
    int ends[2];
    plan_scratch_clear(r->scratch);
    if (pipe2(ends, O_CLOEXEC) != 0 || (*child = fork()) < 0)
        return uf_fail(UF_INVALID, "cannot start %s: %s", program, strerror(errno));
    if (*child == 0)
        become_script(r, guard, package, program, ends[1]);
    close(ends[1]);
    char failure[UF_MESSAGE_MAX] = "";
    ssize_t length = read(ends[0], failure, sizeof failure - 1);
    close(ends[0]);
    if (length <= 0)
        return UF_OK;
    waitpid(*child, NULL, 0);
    return uf_fail(failure[0] == 'g' ? UF_UNAVAILABLE : UF_INVALID, "%s", failure + 1);
}

static uf_status start(const plan_rehearsal *r, const char *package, pid_t *child)
{
    char program[PATH_MAX];
    if (run_find_program(r->command[0], program))
        return UF_INVALID;
    char flag = run_isolating_flag(program, r->command);
    if (flag)
        return uf_fail(UF_INVALID, "under -%c, Python does not load unfrag: drop it", flag);
    uf_status status = start_under(r, PLAN_GUARD_NAMESPACES, package, program, child);
    uf_message first = uf_error_copy();
    if (status == UF_UNAVAILABLE)
        status = start_under(r, PLAN_GUARD_LANDLOCK, package, program, child);
    if (status != UF_UNAVAILABLE)
        return status;
    if (r->unguarded) {
        cli_notice("warning: there is no guard, so what the script writes or sends is real");
        return start_under(r, PLAN_GUARD_NONE, package, program, child);
    }
    uf_message second = uf_error_copy();
    return uf_fail(
        UF_UNAVAILABLE,
        "nothing here can keep the script from changing your files (%.80s; %.80s). If it "
        "can do no harm, as in a throwaway container, add --unguarded",
        first.text, second.text);
}

static bool read_note(const char *scratch, const char *name, char *text, size_t room)
{
    FILE *file = fopen(plan_path(scratch, name).text, "re");
    if (!file)
        return false;
    text[fread(text, 1, room - 1, file)] = '\0';
    fclose(file);
    return true;
}

/* The request is three lines: the script's Python, a model's name, and its revision. */
static void serve_fetch(const char *scratch, const char *package)
{
    char request[2 * PATH_MAX], *rest = request;
    if (!read_note(scratch, "fetch", request, sizeof request))
        return;
    char *python = strsep(&rest, "\n"), *model = strsep(&rest, "\n");
    char *revision = strsep(&rest, "\n");
    uf_path script = plan_path(package, "_plan/fetch.py"), cache = plan_path(scratch, "hub");
    char *arguments[] = {python, script.text, model, revision, cache.text, NULL};
    pid_t fetcher;
    if (revision && posix_spawn(&fetcher, python, NULL, NULL, arguments, environ) == 0)
        waitpid(fetcher, NULL, 0);
    unlink(plan_path(scratch, "fetch").text);
}

static uf_status await(const plan_rehearsal *r, const char *package, pid_t child)
{
    uint64_t most = STUCK_FACTOR * r->seconds + START_SECONDS;
    siginfo_t end = {0};
    /* The child is reaped last, so that its group's number cannot pass to another. */
    for (uint64_t polls = 0; !end.si_pid && !interruption && polls < most * POLLS_A_SECOND;
         polls++) {
        usleep(1000000 / POLLS_A_SECOND);
        serve_fetch(r->scratch, package);
        waitid(P_PID, (id_t)child, &end, WEXITED | WNOHANG | WNOWAIT);
    }
    kill(-child, SIGKILL);
    waitpid(child, NULL, 0);
    char refusal[UF_MESSAGE_MAX];
    if (interruption)
        return uf_fail(UF_UNAVAILABLE, "interrupted");
    if (read_note(r->scratch, "refusal", refusal, sizeof refusal))
        return uf_fail(UF_INVALID, "%s", refusal);
    if (!end.si_pid)
        return uf_fail(
            UF_UNAVAILABLE,
            "the command had not ended after %" PRIu64 " s; a larger --time gives it longer", most);
    if (end.si_code != CLD_EXITED)
        return uf_fail(UF_IO, "the script was ended by a signal (%s), so there is no plan",
                       strsignal(end.si_status));
    if (end.si_status && has_left(r, "offline"))
        return uf_fail(
            UF_IO,
            "the script failed for want of the network, which it lacks in a plan. Download its "
            "data, and any weights that are not a Hugging Face model's, and plan it again");
    if (end.si_status)
        return uf_fail(UF_IO, "the script failed with exit code %d, so there is no plan",
                       end.si_status);
    return UF_OK;
}

static uf_status rehearse_once(const plan_rehearsal *r)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    char package[PATH_MAX];
    pid_t child = 0;
    for (size_t i = 0; i < UF_COUNT(signals); i++)
        if (signal(signals[i], note_interruption) == SIG_IGN)
            signal(signals[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    UF_TRY(run_find_package(package));
    UF_TRY(start(r, package, &child));
    return await(r, package, child);
}

uf_status plan_rehearse(const plan_rehearsal *rehearsal)
{
    uf_status status = rehearse_once(rehearsal);
    if (status != UF_IO || !has_left(rehearsal, "shortened") || rehearsal->fills ||
        has_left(rehearsal, "offline"))
        return status;
    cli_notice("the script may need every batch of its loaders: running it again, whole");
    plan_rehearsal whole = *rehearsal;
    whole.whole = true;
    return rehearse_once(&whole);
}
