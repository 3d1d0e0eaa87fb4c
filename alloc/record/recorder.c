/* The queue between heaps and the file.
 *
 * Heaps fill one batch while the writer thread stores the other, as one transaction. A second
 * thread names new stacks: reading a large library's symbols can take seconds, and events must not
 * wait for that. One lock guards everything here; neither thread holds it while it works.
 */
#include "alloc/record/recorder.h"

#include "alloc/base/error.h"
#include "alloc/base/fork.h"
#include "alloc/base/thread.h"
#include "alloc/history/intern.h"
#include "alloc/history/plan.h"
#include "alloc/record/batch.h"
#include "alloc/record/stack.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD_NS = 50 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };
enum { NOTES_MAX = 1000, NOTE_BYTES_MAX = 1 << 16 };

struct uf_recorder {
    unsigned generation;
    char *path;
    uf_notifier notifier;
    const uf_history *source; /* of a replay */
    uint64_t start_ns;
    uf_writer *writer; /* these two are the writer thread's, once that runs */
    uf_budget *budget;
    pthread_t writer_thread, namer_thread;

    pthread_mutex_t lock;
    pthread_cond_t wake_writer, wake_namer, progress;
    uf_batch *filling;
    uint64_t events, ooms, rounds_begun, rounds_done;
    size_t devices, attached;
    uf_earlier_limits limits[UINT8_MAX + 1]; /* of each device, now */
    UF_ARRAY(uint32_t) stacks;               /* that need names, in order */
    size_t stacks_stored;
    uf_intern_table note_keys;
    uint64_t oom_wait_due_ns; /* until then, no OOM waits for the file */
    bool running, urgent, closing;
    bool ended;   /* it takes nothing more from the program */
    bool stopped; /* by a failure, after which everything is dropped */
    char failure[UF_MESSAGE_MAX];

    uf_batch batches[2];
};

/* A child of a process that was recording may have inherited SQLite's locks, held. */
static atomic_uint open_recorders;
static atomic_uint open_generation;

static uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

static uf_status fail_forked(void)
{
    return uf_fail(UF_FORKED, "this process was forked from one that is recording: it cannot "
                              "record until it calls exec()");
}

/* False in a forked child, which must touch nothing. */
static bool enter(uf_recorder *recorder)
{
    if (uf_forked_since(recorder->generation))
        return false;
    pthread_mutex_lock(&recorder->lock);
    return true;
}

static void leave(uf_recorder *recorder)
{
    pthread_mutex_unlock(&recorder->lock);
}

/* ---- With the lock held ---- */

static void hurry(uf_recorder *recorder)
{
    recorder->urgent = true;
    pthread_cond_signal(&recorder->wake_writer);
}

static void await_progress(uf_recorder *recorder)
{
    pthread_cond_wait(&recorder->progress, &recorder->lock);
}

/* For the reason in uf_last_error(). The writer thread gives the notice. */
static void stop(uf_recorder *recorder)
{
    if (!recorder->stopped)
        snprintf(recorder->failure, sizeof recorder->failure, "%s", uf_last_error());
    recorder->stopped = true;
    hurry(recorder);
    pthread_cond_broadcast(&recorder->progress);
}

static uf_status outcome(const uf_recorder *recorder)
{
    if (recorder->stopped)
        return uf_fail(UF_IO, "the recording stopped early: %s", recorder->failure);
    return UF_OK;
}

static bool is_writing(const uf_recorder *recorder)
{
    return !recorder->stopped && !recorder->closing;
}

static void queue_extra(uf_recorder *recorder, const uf_extra *item)
{
    if (is_writing(recorder) && uf_array_push(&recorder->filling->extras, *item) != UF_OK)
        stop(recorder);
    if (!is_writing(recorder))
        free(item->owned);
}

/* The queued copy, or NULL if the recording has stopped. */
static uf_event *queue_event(uf_recorder *recorder, const uf_event *event)
{
    while (recorder->filling->count == UF_BATCH_EVENTS && !recorder->stopped && !recorder->ended)
        await_progress(recorder);
    if (recorder->stopped || recorder->ended)
        return NULL;
    uf_event *copy = &recorder->filling->events[recorder->filling->count++];
    *copy = *event;
    if (!copy->time_ns && !recorder->source)
        copy->time_ns = clock_ns(CLOCK_MONOTONIC) - recorder->start_ns;
    recorder->events++;
    if (recorder->filling->count == UF_BATCH_EVENTS / 2)
        hurry(recorder);
    return copy;
}

static void flush(uf_recorder *recorder)
{
    uint64_t round = recorder->rounds_begun + 1;
    hurry(recorder);
    while (recorder->rounds_done < round && is_writing(recorder))
        await_progress(recorder);
    size_t stacks = recorder->stacks.count;
    while (recorder->stacks_stored < stacks && is_writing(recorder))
        await_progress(recorder);
}

/* ---- The threads ---- */

static void await_round(uf_recorder *recorder)
{
    uint64_t due = clock_ns(CLOCK_MONOTONIC) + PERIOD_NS;
    struct timespec until = {(time_t)(due / SECOND_NS), (long)(due % SECOND_NS)};
    while (!recorder->urgent &&
           pthread_cond_timedwait(&recorder->wake_writer, &recorder->lock, &until) == 0)
        continue;
    recorder->urgent = false;
}

static void write_round(uf_recorder *recorder)
{
    uf_batch *full = recorder->filling;
    recorder->filling = &recorder->batches[full == &recorder->batches[0]];
    recorder->rounds_begun++;
    pthread_cond_broadcast(&recorder->progress);

    pthread_mutex_unlock(&recorder->lock);
    size_t stacks = uf_batch_write(full, recorder->writer, recorder->budget);
    uf_status status = uf_budget_commit(recorder->budget);
    uf_batch_empty(full);
    pthread_mutex_lock(&recorder->lock);

    for (uint32_t id; status == UF_OK && (id = uf_writer_next_unnamed(recorder->writer));) {
        status = uf_array_push(&recorder->stacks, id);
        pthread_cond_signal(&recorder->wake_namer);
    }
    if (status != UF_OK)
        stop(recorder);
    recorder->stacks_stored += stacks;
    recorder->rounds_done++;
    pthread_cond_broadcast(&recorder->progress);
}

static void *write_batches(void *context)
{
    uf_recorder *recorder = context;
    pthread_mutex_lock(&recorder->lock);
    for (await_round(recorder); !recorder->closing && !recorder->stopped; await_round(recorder))
        write_round(recorder);
    bool running = recorder->running;
    bool stopped = recorder->stopped;
    pthread_mutex_unlock(&recorder->lock);
    if (!running)
        return NULL;
    if (stopped)
        uf_notify(&recorder->notifier, "the recording stops here, and the program goes on: %s",
                  recorder->failure);
    bool complete = !stopped && !(recorder->source && recorder->source->cut_short);
    if (uf_writer_finish(recorder->writer, complete) != UF_OK && enter(recorder)) {
        stop(recorder);
        leave(recorder);
    }
    /* Here, where a write past the file size limit raises no signal. */
    uf_writer_close(recorder->writer);
    recorder->writer = NULL;
    return NULL;
}

static void *name_stacks(void *context)
{
    uf_recorder *recorder = context;
    pthread_mutex_lock(&recorder->lock);
    for (size_t named = 0; !recorder->closing;) {
        if (named == recorder->stacks.count) {
            pthread_cond_wait(&recorder->wake_namer, &recorder->lock);
            continue;
        }
        uf_extra item = {.kind = UF_EXTRA_STACK, .number = recorder->stacks.items[named++]};
        pthread_mutex_unlock(&recorder->lock);
        uf_status status = uf_stack_resolve((uint32_t)item.number, &item.stack);
        pthread_mutex_lock(&recorder->lock);
        if (status != UF_OK)
            stop(recorder);
        queue_extra(recorder, &item);
        if (named == recorder->stacks.count)
            hurry(recorder);
    }
    pthread_mutex_unlock(&recorder->lock);
    return NULL;
}

/* ---- Opening and closing ---- */

/* Enter with the lock held. */
static void join_threads(uf_recorder *recorder, int started)
{
    recorder->closing = true;
    hurry(recorder);
    pthread_cond_signal(&recorder->wake_namer);
    pthread_cond_broadcast(&recorder->progress);
    leave(recorder);
    if (started > 0)
        pthread_join(recorder->writer_thread, NULL);
    if (started > 1)
        pthread_join(recorder->namer_thread, NULL);
}

static uf_status create(const uf_recorder_options *options, uf_recorder **out)
{
    uf_recorder *recorder = calloc(1, sizeof *recorder);
    char *path = strdup(options->path ? options->path : "");
    if (!recorder || !path) {
        free(recorder);
        free(path);
        return uf_fail_host_memory();
    }
    recorder->generation = uf_fork_watch();
    recorder->path = path;
    recorder->notifier = (uf_notifier){options->notice, options->notice_context, NULL};
    recorder->start_ns = clock_ns(CLOCK_MONOTONIC);
    recorder->filling = &recorder->batches[0];
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&recorder->wake_writer, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&recorder->wake_namer, NULL);
    pthread_cond_init(&recorder->progress, NULL);
    pthread_mutex_init(&recorder->lock, NULL);
    open_generation = recorder->generation;
    open_recorders++;
    *out = recorder;
    return UF_OK;
}

static void destroy(uf_recorder *recorder)
{
    uf_writer_close(recorder->writer);
    uf_budget_close(recorder->budget);
    for (size_t i = 0; i < UF_COUNT(recorder->batches); i++) {
        uf_batch_empty(&recorder->batches[i]);
        free(recorder->batches[i].extras.items);
    }
    pthread_cond_destroy(&recorder->wake_writer);
    pthread_cond_destroy(&recorder->wake_namer);
    pthread_cond_destroy(&recorder->progress);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder->stacks.items);
    uf_intern_destroy(&recorder->note_keys);
    free(recorder->path);
    free(recorder);
    open_recorders--;
}

static void describe_process(uf_writer *writer)
{
    char value[256] = "";
    if (gethostname(value, sizeof value - 1) == 0)
        uf_writer_note(writer, "host", value);
    snprintf(value, sizeof value, "%d", (int)getpid());
    uf_writer_note(writer, "pid", value);
    snprintf(value, sizeof value, "%" PRIu64, clock_ns(CLOCK_REALTIME));
    uf_writer_note(writer, "start_unix_ns", value);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible)
        uf_writer_note(writer, "visible_devices", visible);
}

/* The file takes its name last, so that a failure before leaves an earlier recording alone. */
static uf_status start(uf_recorder *recorder)
{
    pthread_mutex_lock(&recorder->lock);
    int started = 0;
    uf_status status =
        uf_thread_start(&recorder->writer_thread, write_batches, recorder, "uf-writer");
    if (status == UF_OK) {
        started++;
        status = uf_thread_start(&recorder->namer_thread, name_stacks, recorder, "uf-namer");
    }
    if (status == UF_OK) {
        started++;
        status = uf_writer_go_live(recorder->writer);
    }
    recorder->running = status == UF_OK;
    if (recorder->running)
        leave(recorder);
    else
        join_threads(recorder, started);
    return status;
}

uf_status uf_recorder_open_replay(const uf_recorder_options *options, const uf_history *source,
                                  uf_recorder **out)
{
    if (!options || !out)
        return uf_fail(UF_INVALID, "uf_recorder_open: `%s` is NULL", options ? "out" : "options");
    uf_recorder_options given = UF_RECORDER_OPTIONS_INIT;
    size_t first_size = UF_SIZE_THROUGH(uf_recorder_options, notice_context);
    UF_TRY(uf_struct_read("uf_recorder_options", &given, sizeof given, first_size, options));
    if (open_recorders > 0 && uf_forked_since(open_generation))
        return fail_forked();

    uf_recorder *recorder;
    UF_TRY(create(&given, &recorder));
    recorder->source = source;
    uf_writer_options file = {.path = given.path,
                              .overwrite = given.overwrite,
                              .source = source ? UF_SOURCE_REPLAY : UF_SOURCE_HEAP,
                              .command = given.command,
                              .limit = given.limit,
                              .ranks = given.ranks,
                              .names = source};
    uf_status status = uf_writer_open(&file, &recorder->writer);
    if (status == UF_OK)
        status = uf_budget_open(recorder->writer, &recorder->budget);
    if (status == UF_OK && !source)
        describe_process(recorder->writer);
    if (status == UF_OK)
        status = start(recorder);
    if (status != UF_OK) {
        destroy(recorder);
        return status;
    }
    *out = recorder;
    return UF_OK;
}

uf_status uf_recorder_open(const uf_recorder_options *options, uf_recorder **out)
{
    return uf_recorder_open_replay(options, NULL, out);
}

uf_status uf_recorder_flush(uf_recorder *recorder)
{
    if (!recorder)
        return uf_fail(UF_INVALID, "uf_recorder_flush: the recorder is NULL");
    if (!enter(recorder))
        return fail_forked();
    flush(recorder);
    uf_status status = outcome(recorder);
    leave(recorder);
    return status;
}

static uf_status queue_note(uf_recorder *recorder, const char *key, const char *value)
{
    if (recorder->ended)
        return uf_fail(UF_INVALID, "the recording %s is finished", recorder->path);
    uint32_t number;
    UF_TRY(uf_intern(&recorder->note_keys, key, strlen(key), &number));
    if (number > NOTES_MAX) /* a reader refuses a file with thousands */
        return uf_fail(UF_INVALID, "a recording takes at most %d notes", NOTES_MAX);
    uf_extra item = {.kind = UF_EXTRA_NOTE,
                     .key = uf_intern_get(&recorder->note_keys, number).bytes};
    item.owned = strdup(value);
    if (!item.owned)
        return uf_fail_host_memory();
    queue_extra(recorder, &item);
    hurry(recorder); /* NOLINT(clang-analyzer-unix.Malloc): the batch has the value */
    return outcome(recorder);
}

uf_status uf_recorder_note(uf_recorder *recorder, const char *key, const char *value)
{
    if (!recorder || !key || !*key || !value)
        return uf_fail(UF_INVALID, "uf_recorder_note needs a recorder, a key and a value");
    if (strlen(key) + strlen(value) > NOTE_BYTES_MAX)
        return uf_fail(UF_INVALID, "a note has at most %d bytes", NOTE_BYTES_MAX);
    if (!enter(recorder))
        return fail_forked();
    uf_status status = queue_note(recorder, key, value);
    leave(recorder);
    return status;
}

/* Enter with the lock held. Of several callers, the first does the work and the others wait. */
static uf_status finish(uf_recorder *recorder)
{
    if (!recorder->ended) {
        recorder->ended = true;
        flush(recorder);
        join_threads(recorder, 2);
        pthread_mutex_lock(&recorder->lock);
        recorder->running = false;
        pthread_cond_broadcast(&recorder->progress);
    }
    while (recorder->running)
        await_progress(recorder);
    uf_status status = outcome(recorder);
    leave(recorder);
    return status;
}

uf_status uf_recorder_finish(uf_recorder *recorder)
{
    if (!recorder)
        return uf_fail(UF_INVALID, "uf_recorder_finish: the recorder is NULL");
    return enter(recorder) ? finish(recorder) : fail_forked();
}

uf_status uf_recorder_close(uf_recorder *recorder)
{
    if (!recorder)
        return UF_OK;
    if (!enter(recorder))
        return fail_forked();
    size_t attached = recorder->attached;
    if (attached > 0) {
        leave(recorder);
        return uf_fail(UF_INVALID, "the recorder of %s still has %zu heap%s open: close %s first",
                       recorder->path, attached, attached == 1 ? "" : "s",
                       attached == 1 ? "it" : "them");
    }
    uf_status status = finish(recorder);
    destroy(recorder);
    return status;
}

/* ---- What heaps call ---- */

static void queue_device(uf_recorder *recorder, uint8_t index, const uf_device_facts *facts)
{
    bool truncated = recorder->source && uf_history_truncated(recorder->source, facts->ordinal);
    recorder->limits[index] =
        (uf_earlier_limits){0, index, facts->capacity, facts->limit, facts->headroom};
    queue_extra(recorder, &(uf_extra){.kind = UF_EXTRA_DEVICE,
                                      .number = index,
                                      .device = {.facts = *facts, .truncated = truncated}});
}

uf_status uf_recorder_attach(uf_recorder *recorder, const uf_device_facts *facts, uint8_t *index)
{
    if (!enter(recorder))
        return fail_forked();
    bool room = recorder->devices <= UINT8_MAX;
    if (room) {
        *index = (uint8_t)recorder->devices++;
        recorder->attached++;
        queue_device(recorder, *index, facts);
    }
    leave(recorder);
    return room ? UF_OK : uf_fail(UF_INVALID, "a recording holds at most %d heaps", UINT8_MAX + 1);
}

void uf_recorder_device(uf_recorder *recorder, uint8_t index, const uf_device_facts *facts)
{
    if (!enter(recorder))
        return;
    uf_earlier_limits was = recorder->limits[index];
    was.until = recorder->events;
    if (was.capacity != facts->capacity || was.limit != facts->limit ||
        was.headroom != facts->headroom)
        queue_extra(recorder, &(uf_extra){.kind = UF_EXTRA_LIMITS, .limits = was});
    queue_device(recorder, index, facts);
    leave(recorder);
}

void uf_recorder_detach(uf_recorder *recorder)
{
    if (!enter(recorder))
        return;
    recorder->attached--;
    leave(recorder);
}

void uf_recorder_event(uf_recorder *recorder, const uf_event *event)
{
    if (!enter(recorder))
        return;
    queue_event(recorder, event);
    leave(recorder);
}

void uf_recorder_oom(uf_recorder *recorder, const uf_event *event, const uf_oom_facts *facts)
{
    if (!enter(recorder))
        return;
    uf_event *copy = queue_event(recorder, event);
    if (copy) {
        copy->kind = UF_EVENT_OOM;
        copy->id = recorder->ooms++;
        queue_extra(recorder, &(uf_extra){.kind = UF_EXTRA_OOM,
                                          .number = recorder->filling->count,
                                          .oom = {recorder->events - 1, event->device, *facts}});
    }
    if (copy && clock_ns(CLOCK_MONOTONIC) >= recorder->oom_wait_due_ns) {
        flush(recorder);
        recorder->oom_wait_due_ns = clock_ns(CLOCK_MONOTONIC) + SECOND_NS;
    }
    leave(recorder);
}

void uf_recorder_plan(uf_recorder *recorder, uint8_t device, const uf_plan *plan)
{
    if (!enter(recorder))
        return;
    uf_plan *copy;
    if (uf_plan_copy(plan, &copy) == UF_OK)
        queue_extra(recorder, &(uf_extra){.kind = UF_EXTRA_PLAN, .number = device, .owned = copy});
    else
        stop(recorder);
    leave(recorder);
}

void uf_recorder_end_prologue(uf_recorder *recorder)
{
    if (!enter(recorder))
        return;
    queue_extra(recorder, &(uf_extra){.kind = UF_EXTRA_PROLOGUE, .number = recorder->events});
    leave(recorder);
}

uint64_t uf_recorder_position(uf_recorder *recorder)
{
    if (!enter(recorder))
        return 0;
    uint64_t position = recorder->events;
    leave(recorder);
    return position;
}

void uf_recorder_omission(uf_recorder *recorder, uf_omission omission)
{
    if (!enter(recorder))
        return;
    queue_extra(recorder, &(uf_extra){.kind = UF_EXTRA_OMISSION, .omission = omission});
    leave(recorder);
}

const char *uf_recorder_path(const uf_recorder *recorder)
{
    return recorder->path;
}
