/* gpu-check: runs the checks one after another and writes one results file. This process never
 * loads the driver. */
#include "tests/gpu/check.h"
#include "unfrag.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KILL_SECONDS = 5, OUTPUT_KEPT = 4000, EXIT_USAGE = 2, EXIT_NO_GPU = 77 };
enum { JSON_FLAGS = JSON_INDENT(2) | JSON_REAL_PRECISION(8) };

typedef struct {
    const char *part, *name;
    int seconds;
    const char *about;
    void (*run)(void);
} check;

#define LIST_CHECK(part, name, seconds, about) {#part, #name, seconds, about, check_##name},
static const check checks[] = {CHECKS(LIST_CHECK){0}};

static const char *const REHEARSAL =
    "REHEARSAL on the stand-in driver: these results say nothing about any GPU.";

static const char *const NOT_CHECKED[] = {
    "NCCL's registration of views in a graph",
    "alias reuse under Hopper's overlapped launches",
};

static char program_folder[PATH_MAX], scratch[PATH_MAX];
static json_t *findings; /* of the check that this process is */

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

scratch_path in_scratch(const char *name)
{
    scratch_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", scratch, name);
    return path;
}

/* Forks a child that dies with its parent. */
static pid_t fork_bound(void)
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static void redirect(int descriptor, const char *path)
{
    dup2(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600), descriptor);
}

/* JSON takes only UTF-8, and another program's words may be anything. */
static json_t *ascii_string(char *text)
{
    for (char *at = text; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return json_string(text);
}

/* ---- In a check's process ---- */

/* On disk at once, to outlive a crash or a hang. */
static void keep(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value ? value : json_null());
    json_dump_file(findings, in_scratch("findings").text, 0);
}

void answer(const char *key, json_t *value)
{
    keep(json_object_get(findings, "answers"), key, value);
}

static _Noreturn void end_check(const char *status)
{
    keep(findings, "status", json_string(status));
    fflush(NULL);
    _exit(0);
}

#define END_WITH_MESSAGE(status)                                                                   \
    char message[1024];                                                                            \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(message, sizeof message, format, arguments);                                         \
    va_end(arguments);                                                                             \
    keep(findings, "message", ascii_string(message));                                              \
    end_check(status)

void check_fail(const char *format, ...)
{
    END_WITH_MESSAGE("failed");
}

void check_skip(const char *format, ...)
{
    END_WITH_MESSAGE("skipped");
}

int run_program(const char *path, const char *const *arguments, const char *output)
{
    pid_t child = fork_bound();
    if (child == 0) {
        if (output)
            redirect(STDOUT_FILENO, output);
        execvp(path, (char *const *)arguments);
        perror(path);
        _exit(127);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        check_fail("cannot run %s: %s", path, strerror(errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

scratch_path sibling_path(const char *name)
{
    scratch_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", program_folder, name);
    return path;
}

int run_sibling(const char *const *arguments, const char *output)
{
    return run_program(sibling_path(arguments[0]).text, arguments, output);
}

static _Noreturn void be_check(const check *self)
{
    setenv("XDG_CACHE_HOME", scratch, 1);
    redirect(STDOUT_FILENO, in_scratch("output").text);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    findings = json_pack("{s{}}", "answers");
    self->run();
    end_check("passed");
}

/* ---- In the first process ---- */

static bool ends_by(pid_t child, double deadline, int *status)
{
    while (waitpid(child, status, WNOHANG) == 0) {
        if (now() > deadline)
            return false;
        usleep(10000);
    }
    return true;
}

/* This process adopts what a check leaves running, such as a launcher's workers, which would keep
 * the card and spoil the timings of later checks. Each that ends may leave further ones. */
static void end_descendants(void)
{
    char path[64], list[4096];
    snprintf(path, sizeof path, "/proc/self/task/%d/children", getpid());
    double deadline = now() + KILL_SECONDS; /* one stuck in the driver may never end */
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0 && now() < deadline;) {
        FILE *file = ended ? NULL : fopen(path, "re");
        if (!file)
            continue;
        char *at = fgets(list, sizeof list, file);
        fclose(file);
        for (long child; at && (child = strtol(at, &at, 10)) > 0 && *at == ' ';)
            kill((pid_t)child, SIGKILL);
        usleep(10000);
    }
}

/* Waits for the check, and says what became of it in case it did not say so itself. */
static json_t *await(pid_t child, double deadline)
{
    int status = 0;
    if (child < 0)
        return json_sprintf("cannot start a process: %s", strerror(errno));
    if (!ends_by(child, deadline, &status)) {
        kill(child, SIGKILL);
        return json_string("it ran out of time");
    }
    if (WIFSIGNALED(status))
        return json_sprintf("it was ended by signal %d", WTERMSIG(status));
    return json_sprintf("it exited with code %d", WEXITSTATUS(status));
}

static json_t *end_of_file(const char *path)
{
    char text[OUTPUT_KEPT + 1] = "";
    FILE *file = fopen(path, "re");
    if (file) {
        fseek(file, -OUTPUT_KEPT, SEEK_END); /* a shorter file stays at its start */
        text[fread(text, 1, OUTPUT_KEPT, file)] = '\0';
        fclose(file);
    }
    return ascii_string(text);
}

static bool has_status(const json_t *result, const char *status)
{
    return strcmp(json_string_value(json_object_get(result, "status")), status) == 0;
}

static json_t *run_check(const check *self)
{
    double start = now();
    json_t *result = json_pack("{ssss}", "about", self->about, "status", "failed");
    pid_t child = fork_bound();
    if (child == 0)
        be_check(self);
    json_t *fate = await(child, start + self->seconds);
    end_descendants();

    json_t *told = json_load_file(in_scratch("findings").text, 0, NULL);
    remove(in_scratch("findings").text);
    if (!json_object_get(told, "status"))
        json_object_set(result, "message", fate);
    json_object_set_new(result, "seconds", json_real(now() - start));
    json_object_update(result, told);
    if (has_status(result, "failed"))
        json_object_set_new(result, "output", end_of_file(in_scratch("output").text));
    json_decref(told);
    json_decref(fate);
    return result;
}

static json_t *new_results(bool rehearsal)
{
    char started[32];
    struct tm parts;
    strftime(started, sizeof started, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){time(NULL)}, &parts));
    json_t *open_questions = json_array();
    for (size_t i = 0; i < sizeof NOT_CHECKED / sizeof *NOT_CHECKED; i++)
        json_array_append_new(open_questions, json_string(NOT_CHECKED[i]));
    return json_pack("{sb ss* ss ss sb sf so s{}}", "rehearsal", rehearsal, "note",
                     rehearsal ? REHEARSAL : NULL, "version", uf_version(), "started", started,
                     "passed", false, "seconds", 0.0, "not_checked", open_questions, "checks");
}

static void show(const char *name, const json_t *result)
{
    const char *message = json_string_value(json_object_get(result, "message"));
    printf("  %-16s %-8s %5.1f s%s%s\n", name, json_string_value(json_object_get(result, "status")),
           json_number_value(json_object_get(result, "seconds")), message ? "  " : "",
           message ? message : "");
}

static bool is_called(const check *self, const char *name)
{
    return strcmp(self->name, name) == 0 || strcmp(self->part, name) == 0;
}

static bool is_chosen(const check *self, char *const *names)
{
    bool chosen = !*names || self == checks;
    for (; *names; names++)
        chosen |= is_called(self, *names);
    return chosen;
}

/* The file is written after each check, and says "passed" only after the last. */
static int run_all(const char *path, char *const *names)
{
    double start = now();
    json_t *results = NULL;
    int failures = 0;
    for (const check *each = checks; each->name; each++) {
        if (!is_chosen(each, names))
            continue;
        json_t *result = run_check(each);
        if (!results && has_status(result, "skipped")) {
            printf("gpu-check: there is no GPU here, so nothing was checked: %s\n",
                   json_string_value(json_object_get(result, "message")));
            json_decref(result);
            return EXIT_NO_GPU;
        }
        if (!results) {
            json_t *machine = json_object_get(result, "answers");
            results = new_results(json_is_true(json_object_get(machine, "stand_in")));
        }
        show(each->name, result);
        failures += has_status(result, "failed");
        json_object_set_new(json_object_get(results, "checks"), each->name, result);
        json_object_set_new(results, "seconds", json_real(now() - start));
        if (json_dump_file(results, path, JSON_FLAGS) != 0)
            break;
    }
    json_object_set_new(results, "passed", json_boolean(failures == 0));
    bool written = json_dump_file(results, path, JSON_FLAGS) == 0;
    if (written)
        printf("gpu-check: %d failed; the results are in %s\n", failures, path);
    else
        fprintf(stderr, "gpu-check: cannot write %s: %s\n", path, strerror(errno));
    if (json_object_get(results, "note"))
        puts(REHEARSAL);
    json_decref(results);
    return written ? failures > 0 : EXIT_USAGE;
}

static bool are_checks(char *const *names)
{
    for (; *names; names++) {
        const check *each = checks;
        while (each->name && !is_called(each, *names))
            each++;
        if (!each->name)
            return false;
    }
    return true;
}

static void show_usage(FILE *out)
{
    fputs("usage: gpu-check [--out FILE] [PART|CHECK...]\n\nTests unfrag on GPU 0, which it fills "
          "at times. Each part ends within 9 minutes.\nThe results go to FILE, or else to "
          "gpu-check.json.\n",
          out);
    for (const check *each = checks; each->name; each++) {
        if (each == checks || strcmp(each->part, each[-1].part) != 0)
            fprintf(out, "\n%s:\n", each->part);
        fprintf(out, "  %-16s %3d s  %s\n", each->name, each->seconds, each->about);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int main(int argc, char **argv)
{
    bool has_out = argc > 2 && strcmp(argv[1], "--out") == 0;
    char *const *names = argv + (has_out ? 3 : 1);
    if (!are_checks(names)) {
        bool asked = strcmp(*names, "--help") == 0;
        show_usage(asked ? stdout : stderr);
        return asked ? 0 : EXIT_USAGE;
    }
    /* In a bundle the other programs are reached through their launchers. */
    const char *bundle = getenv("UNFRAG_BUNDLE"), *temporary = getenv("TMPDIR");
    if (!realpath(bundle ? bundle : "/proc/self/exe", program_folder))
        return EXIT_USAGE;
    if (!bundle)
        *strrchr(program_folder, '/') = '\0';

    snprintf(scratch, sizeof scratch, "%s/gpu-check-XXXXXX",
             temporary && *temporary == '/' ? temporary : "/tmp");
    if (!mkdtemp(scratch)) {
        fprintf(stderr, "gpu-check: cannot make %s: %s\n", scratch, strerror(errno));
        return EXIT_USAGE;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int code = run_all(has_out ? argv[2] : "gpu-check.json", names);
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return code;
}
