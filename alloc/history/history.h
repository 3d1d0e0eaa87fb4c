/* history.h: a run's events and the tables that name them, whatever their source.
 *
 * Invariants:
 *  1. Events are in order. Blocks and memory that existed before the history began come first, as
 *     ordinary events (the prologue), so a reader always starts from an empty device.
 *  2. The tables are in memory. The events may not be: read them through a cursor.
 *  3. Text is as the source gave it. Whoever shows it makes it safe.
 *  4. An omission lacks some blocks and mappings, each for its whole life, and most ends of steps.
 *     The state is exact outside omissions and at every end of a step; elsewhere it is a part.
 */
#ifndef UF_HISTORY_HISTORY_H
#define UF_HISTORY_HISTORY_H

#include "alloc/base/array.h"
#include "alloc/history/event.h"

typedef struct {
    const uf_frame *frames; /* innermost first */
    size_t depth;
} uf_stack;

typedef enum {
    UF_SOURCE_HEAP = 0,
    UF_SOURCE_SNAPSHOT = 1,
    UF_SOURCE_TRACE = 2,
    UF_SOURCE_REPLAY = 3,
} uf_source;

typedef struct {
    uf_device_facts facts;
    uf_plan *plan;  /* owned; may be NULL */
    bool truncated; /* the run began before the history did */
} uf_history_device;

typedef struct {
    uint64_t position; /* of its event, from 0 */
    uint8_t device;
    uf_oom_facts facts;
} uf_history_oom;

/* A device's limits up to a moment at which they changed. Its facts have the last. */
typedef struct {
    uint64_t until; /* how many events had happened by then */
    uint8_t device;
    uint64_t capacity, limit, headroom;
} uf_earlier_limits;

/* A stretch that a recording thinned to stay within its size limit. */
typedef struct {
    uint64_t begin, end;   /* the positions of the events that are left of it */
    uint64_t events, ooms; /* that are not */
} uf_omission;

/* In steps. A block with a shorter life may simply be what one step leaves for the next to free. */
enum { UF_LASTING_STEPS = 2 };

/* The blocks of one origin that omissions lack. */
typedef struct {
    uf_event like; /* its device, stream, pool, stack, tag and scope are theirs */
    uint64_t blocks, bytes;
    uint64_t lasting;      /* blocks that lived for UF_LASTING_STEPS or more */
    uint64_t longest_life; /* in steps */
} uf_omitted_blocks;

/* A fact about the whole run, such as "host". docs/reference/recording.md lists the keys. */
typedef struct {
    const char *key, *value;
} uf_history_note;

typedef struct uf_history {
    uf_source source;
    char *path;            /* owned: the file that holds it, or NULL */
    char *command;         /* owned; may be NULL */
    bool cut_short;        /* the recorder never closed it: killed, disk full or still running */
    bool running;          /* the recorder is known to be at work */
    bool placement_at_end; /* addresses, segments and pages hold only at the last event */
    uint64_t event_count;
    uint64_t prologue; /* how many events only give the starting state; their order means nothing */
    UF_ARRAY(uf_history_device) devices;
    UF_ARRAY(uf_history_oom) ooms;
    UF_ARRAY(uf_history_note) notes;
    UF_ARRAY(uf_earlier_limits) limits; /* in order */
    UF_ARRAY(uf_omission) omissions;    /* in order, and never overlapping */
    UF_ARRAY(uf_omitted_blocks) omitted_blocks;
    struct uf_history_store *store; /* events, labels and stacks */
} uf_history;

void uf_history_close(uf_history *history);

/* "" and an empty stack for 0 and for any id that the history lacks. */
const char *uf_history_label(const uf_history *history, uint32_t id);
uf_stack uf_history_stack(const uf_history *history, uint32_t id);

/* Whether the run on the GPU with this ordinal began before the history did. */
bool uf_history_truncated(const uf_history *history, int ordinal);

/* The device's facts, with the limits that were in force after `position` events. */
uf_device_facts uf_history_facts_at(const uf_history *history, uint8_t device, uint64_t position);

/* The first omission that takes anything from the events from `begin` up to `end`, or NULL. */
const uf_omission *uf_history_omission(const uf_history *history, uint64_t begin, uint64_t end);

/* NULL if the history has no such note. */
const char *uf_history_note_value(const uf_history *history, const char *key);

/* One more than the largest id, for tables indexed by id. */
uint32_t uf_history_label_limit(const uf_history *history);
uint32_t uf_history_stack_limit(const uf_history *history);

/* Reads events in batches, from the one at `position`. Several cursors may be open at once. An
 * event's kind, device and ids of labels, stacks and OOMs are in range, even in a damaged file. */
typedef struct uf_cursor uf_cursor;
uf_status uf_cursor_open(const uf_history *history, uint64_t position, uf_cursor **out);
/* The batch is valid until the next call. A count of 0 is the end. */
uf_status uf_cursor_next(uf_cursor *cursor, const uf_event **events, size_t *count);
void uf_cursor_close(uf_cursor *cursor);

/* Building a history in memory. Equal labels and equal stacks get one id; text is copied. */
uf_status uf_history_create(uf_source source, uf_history **out);
uf_status uf_history_add_device(uf_history *history, const uf_device_facts *facts, uint8_t *index);
uf_status uf_history_add_label(uf_history *history, const char *text, uint32_t *id);
uf_status uf_history_add_stack(uf_history *history, uf_stack stack, uint32_t *id);
uf_status uf_history_add_event(uf_history *history, const uf_event *event);
/* Adds the event too, and sets its id. */
uf_status uf_history_add_oom(uf_history *history, const uf_event *event, const uf_oom_facts *facts);
uf_status uf_history_set_note(uf_history *history, const char *key, const char *value);

enum { UF_HISTORY_BATCH = 4096 };

/* Events that are kept elsewhere, such as in a file. */
typedef struct {
    void *context;
    /* Gives one whole batch, in range as a cursor promises: `position` is a multiple of
     * UF_HISTORY_BATCH, and `count` is less only at the end. Any thread may call it. */
    uf_status (*read)(void *context, uint64_t position, size_t count, uf_event *out);
    void (*close)(void *context);
} uf_event_source;

/* In place of adding events; the caller sets `event_count`. The history now owns `source`. */
void uf_history_set_source(uf_history *history, uf_event_source source);

#endif
