#include "alloc/record/writer.h"

#include "alloc/base/text.h"
#include "alloc/history/intern.h"
#include "alloc/history/module.h"
#include "alloc/record/file.h"
#include "alloc/record/labels.h"
#include "alloc/record/schema.h"
#include "alloc/record/volume.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PAIRING_WINDOW = 16384, /* a power of two, and a recorder's whole batch */
    LOCK_WAIT_MS = 60000,
    READER_WAIT_MS = 200,
    CHECKPOINT_WAIT_MS = 10000,
    LOG_BYTES_KEPT = 16 << 20,
    UNSHARED_LOG_BYTES = 64 << 20,
    TRANSACTION_BYTES = 4 << 20,
    INDEX_BYTES = 32 << 10,      /* of the shared index of a short log */
    FRAME_OVERHEAD = 24 + 8 + 1, /* of a page in the log: its header, and its part of that index */
};

/* How the connection gets on with others, best first. */
typedef enum {
    SHARED,   /* readers take part in the log, through locks and a mapped file */
    LOCKED,   /* nothing is mapped, and a lock turns other connections away */
    UNLOCKED, /* nothing is mapped or locked */
} sharing;

struct uf_writer {
    sqlite3 *database;
    sqlite3_stmt *statements[UF_STATEMENT_COUNT]; /* prepared on first use */
    uf_draft file;
    char name[PATH_MAX];
    bool published;
    int live_mark; /* a descriptor, or -1 */
    sharing sharing;
    uf_room room;
    uint64_t uncommitted, log_bytes;
    bool has_omission;
    const uf_history *names;
    uf_status status;
    char message[UF_MESSAGE_MAX];

    uf_intern_table contexts, frames; /* their ids are the file's */
    uf_map stacks_seen, scopes_seen;
    UF_ARRAY(uint32_t) unnamed;
    size_t unnamed_given;

    int32_t partners[PAIRING_WINDOW];
    uint16_t allocation_at[PAIRING_WINDOW]; /* by a hash of the block; only a hint */
};

/* ---- Statements ---- */

/* Remembers the first failure. Gives whether all is still well. */
static bool check(uf_writer *writer, uf_status status)
{
    if (status != UF_OK && writer->status == UF_OK) {
        writer->status = status;
        snprintf(writer->message, sizeof writer->message, "%s", uf_last_error());
    }
    return writer->status == UF_OK;
}

void uf_writer_check(uf_writer *writer, uf_status status)
{
    check(writer, status);
}

uf_status uf_writer_fail_full(const uf_writer *writer)
{
    return uf_fail(UF_IO,
                   "the stacks and labels of %s, and the blocks that are live now or at its peaks, "
                   "alone fill its limit of %s: raise it (--record-limit)",
                   writer->name, UF_SIZE(writer->room.limit));
}

static bool check_sqlite(uf_writer *writer, int code)
{
    if (code == SQLITE_OK || code == SQLITE_DONE || writer->status != UF_OK)
        return writer->status == UF_OK;
    if (code == SQLITE_NOMEM)
        return check(writer, uf_fail_host_memory());
    return check(writer, uf_fail(UF_IO, "cannot write %s: %s", writer->name,
                                 uf_database_error(writer->database)));
}

static uf_status outcome(const uf_writer *writer)
{
    return writer->status == UF_OK ? UF_OK : uf_fail(writer->status, "%s", writer->message);
}

static void execute(uf_writer *writer, const char *sql)
{
    if (writer->status == UF_OK)
        check_sqlite(writer, sqlite3_exec(writer->database, sql, NULL, NULL, NULL));
}

/* NULL after a failure. */
static sqlite3_stmt *prepare(uf_writer *writer, uf_statement which)
{
    sqlite3_stmt **prepared = &writer->statements[which];
    if (writer->status == UF_OK && !*prepared)
        check_sqlite(writer, sqlite3_prepare_v2(writer->database, uf_statement_text[which], -1,
                                                prepared, NULL));
    return writer->status == UF_OK ? *prepared : NULL;
}

/* The same, within a transaction. */
static sqlite3_stmt *begin(uf_writer *writer, uf_statement which)
{
    if (writer->status == UF_OK && sqlite3_get_autocommit(writer->database))
        execute(writer, "BEGIN IMMEDIATE");
    return prepare(writer, which);
}

/* The number that a statement gives, or 0 after a failure. */
static uint64_t ask(uf_writer *writer, uf_statement which)
{
    sqlite3_stmt *prepared = prepare(writer, which);
    if (!prepared)
        return 0;
    int code = sqlite3_step(prepared);
    uint64_t answer = code == SQLITE_ROW ? (uint64_t)sqlite3_column_int64(prepared, 0) : 0;
    check_sqlite(writer, code == SQLITE_ROW ? SQLITE_OK : code);
    sqlite3_reset(prepared);
    return answer;
}

static void run(uf_writer *writer, sqlite3_stmt *prepared)
{
    check_sqlite(writer, sqlite3_step(prepared));
    sqlite3_reset(prepared);
}

/* All zero is NULL. */
typedef struct {
    bool is_number;
    uint64_t number;
    const char *text;
} cell;

static cell number(uint64_t value)
{
    return (cell){.is_number = true, .number = value};
}

static cell unless(uint64_t value, uint64_t absent)
{
    return (cell){.is_number = value != absent, .number = value};
}

static cell figure(uint64_t value)
{
    return unless(value, UF_UNKNOWN);
}

static cell text(const char *value)
{
    return (cell){.text = value};
}

static cell word(const uf_vocabulary *vocabulary, size_t value)
{
    return text(value < vocabulary->count ? vocabulary->words[value] : NULL);
}

static void put_cells(uf_writer *writer, uf_statement which, const cell *cells, size_t count)
{
    sqlite3_stmt *prepared = begin(writer, which);
    for (int i = 0; prepared && i < (int)count; i++)
        check_sqlite(writer, cells[i].is_number
                                 ? sqlite3_bind_int64(prepared, i + 1, (int64_t)cells[i].number)
                                 : sqlite3_bind_text(prepared, i + 1, cells[i].text, -1, NULL));
    for (size_t i = 0; i < count; i++)
        writer->uncommitted += cells[i].text ? strlen(cells[i].text) : sizeof(uint64_t);
    if (writer->status == UF_OK)
        run(writer, prepared);
    if (prepared) /* it was not given copies of the texts, which may now be freed */
        sqlite3_clear_bindings(prepared);
}

#define PUT(writer, which, ...)                                                                    \
    put_cells(writer, which, (cell[]){__VA_ARGS__}, UF_COUNT(((cell[]){__VA_ARGS__})))

/* ---- Rows ---- */

void uf_writer_note(uf_writer *writer, const char *key, const char *value)
{
    PUT(writer, UF_PUT_NOTE, text(key), text(value));
}

void uf_writer_device(uf_writer *writer, uint8_t index, const uf_history_device *device)
{
    const uf_device_facts *facts = &device->facts;
    PUT(writer, UF_PUT_DEVICE, number(index), number((uint64_t)facts->ordinal),
        word(&uf_device_kind_words, facts->kind), word(&uf_placer_words, facts->placer),
        text(facts->name), figure(facts->total), figure(facts->capacity), figure(facts->limit),
        figure(facts->headroom), figure(facts->page_size), figure(facts->max_split_size),
        number(device->truncated));
    if (device->plan)
        uf_writer_plan(writer, index, device->plan);
}

void uf_writer_plan(uf_writer *writer, uint8_t device, const uf_plan *plan)
{
    PUT(writer, UF_PUT_PLAN, number(device), figure(plan->peak_live), number(plan->fits_stitched));
    PUT(writer, UF_DROP_SHARES, number(device));
    PUT(writer, UF_DROP_FIXES, number(device));
    for (size_t i = 0; i < plan->share_count; i++)
        PUT(writer, UF_PUT_SHARE, number(device), number(i), text(plan->shares[i].tag),
            figure(plan->shares[i].bytes));
    for (size_t i = 0; i < plan->fix_count; i++) {
        const uf_plan_fix *fix = &plan->fixes[i];
        PUT(writer, UF_PUT_FIX, number(device), number(i), text(fix->change), text(fix->cost),
            figure(fix->peak_live), number(fix->fits), number(fix->exact));
    }
}

void uf_writer_oom(uf_writer *writer, const uf_history_oom *oom)
{
    const uf_oom_facts *facts = &oom->facts;
    PUT(writer, UF_PUT_OOM, number(oom->position + 1), figure(facts->request), figure(facts->live),
        figure(facts->reserved), figure(facts->peak_live), figure(facts->peak_reserved),
        figure(facts->device_free));
}

void uf_writer_limits(uf_writer *writer, const uf_earlier_limits *limits)
{
    PUT(writer, UF_PUT_LIMITS, number(limits->until), number(limits->device),
        figure(limits->capacity), figure(limits->limit), figure(limits->headroom));
}

void uf_writer_prologue(uf_writer *writer, uint64_t count)
{
    PUT(writer, UF_SET_PROLOGUE, number(count));
}

/* Gives whether the key is new to the table. */
static bool intern(uf_writer *writer, uf_intern_table *table, const void *key, size_t size,
                   uint32_t *id)
{
    size_t before = table->entries.count;
    *id = 0;
    return check(writer, uf_intern(table, key, size, id)) && *id > before;
}

void uf_writer_stack(uf_writer *writer, uint32_t id, uf_stack stack)
{
    for (size_t depth = 0; depth < stack.depth; depth++) {
        /* Histories and this process both keep one copy of each text, so pointers identify it. */
        const uf_frame *frame = &stack.frames[depth];
        uint64_t key[] = {(uintptr_t)frame->function, (uintptr_t)frame->file, frame->line};
        uint32_t frame_id;
        if (intern(writer, &writer->frames, key, sizeof key, &frame_id))
            PUT(writer, UF_PUT_FRAME, number(frame_id), text(frame->function), text(frame->file),
                unless(frame->line, 0));
        PUT(writer, UF_PUT_STACK_ENTRY, number(id), number(depth), number(frame_id));
    }
}

uint32_t uf_writer_next_unnamed(uf_writer *writer)
{
    bool any = writer->unnamed_given < writer->unnamed.count;
    return any ? writer->unnamed.items[writer->unnamed_given++] : 0;
}

static bool is_new(uf_writer *writer, uf_map *seen, uint32_t id)
{
    return id && !uf_map_find(seen, id) && check(writer, uf_map_put(seen, id, 0));
}

static void use_stack(uf_writer *writer, uint32_t id)
{
    if (!is_new(writer, &writer->stacks_seen, id))
        return;
    if (writer->names)
        uf_writer_stack(writer, id, uf_history_stack(writer->names, id));
    else
        check(writer, uf_array_push(&writer->unnamed, id));
}

static const char *label_of(const uf_writer *writer, uint32_t id)
{
    return writer->names ? uf_history_label(writer->names, id) : uf_label_text(id);
}

static void use_label(uf_writer *writer, uint32_t id)
{
    if (id)
        PUT(writer, UF_PUT_LABEL, number(id), text(label_of(writer, id)));
}

static void use_scope(uf_writer *writer, uint32_t id)
{
    char *module;
    if (!is_new(writer, &writer->scopes_seen, id) ||
        !check(writer, uf_scope_module(label_of(writer, id), &module)))
        return;
    use_label(writer, id);
    PUT(writer, UF_PUT_MODULE, number(id), text(module));
    free(module);
}

static uint32_t context_of(uf_writer *writer, const uf_event *event)
{
    uf_context context = {event->stream, event->stack, event->tag,
                          event->scope,  event->pool,  event->device};
    uint32_t id;
    if (intern(writer, &writer->contexts, &context, sizeof context, &id)) {
        PUT(writer, UF_PUT_CONTEXT, number(id), number(context.device), number(context.stream),
            number(context.pool), unless(context.stack, 0), unless(context.tag, 0),
            unless(context.scope, 0));
        use_label(writer, context.tag);
        use_scope(writer, context.scope);
        use_stack(writer, context.stack);
    }
    return id;
}

/* Links each allocation to its free where both are here. Only the other frees then need a place in
 * the index, which costs as much as the row itself. */
static void pair_events(uf_writer *writer, const uf_event *events, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        const uf_event *event = &events[i];
        size_t hash = (event->id + event->device * UINT64_C(0x9E3779B1)) & (PAIRING_WINDOW - 1);
        int32_t at = writer->allocation_at[hash];
        writer->partners[i] = 0;
        if (event->kind == UF_EVENT_ALLOC) {
            writer->allocation_at[hash] = (uint16_t)i;
        } else if (event->kind == UF_EVENT_FREE && at < i && events[at].kind == UF_EVENT_ALLOC &&
                   events[at].id == event->id && events[at].device == event->device) {
            writer->partners[at] = i - at;
            writer->partners[i] = at - i;
        }
    }
}

static void put_rows(uf_writer *writer, const uf_event *events, const int32_t *partners,
                     size_t rows)
{
    sqlite3_stmt *prepared = begin(writer, rows == 1 ? UF_PUT_EVENT : UF_PUT_EVENTS);
    int parameter = 1;
    for (size_t i = 0; prepared && i < rows; i++) {
        const uf_event *event = &events[i];
        const uint64_t row[UF_EVENT_COLUMNS] = {
            event->time_ns, event->kind,    context_of(writer, event),
            event->id,      event->address, event->size,
            event->padding, event->step,    (uint64_t)partners[i]};
        for (size_t column = 0; column < UF_EVENT_COLUMNS; column++)
            sqlite3_bind_int64(prepared, parameter++, (int64_t)row[column]);
    }
    if (writer->status == UF_OK)
        run(writer, prepared);
}

void uf_writer_events(uf_writer *writer, const uf_event *events, size_t count)
{
    writer->uncommitted += count * UF_ROW_BYTES;
    for (size_t start = 0; start < count; start += PAIRING_WINDOW) {
        size_t window = uf_min(count - start, PAIRING_WINDOW);
        pair_events(writer, events + start, (int32_t)window);
        for (size_t done = 0; done < window;) {
            size_t rows = window - done >= UF_ROWS_AT_ONCE ? UF_ROWS_AT_ONCE : 1;
            put_rows(writer, events + start + done, writer->partners + done, rows);
            done += rows;
        }
    }
}

/* ---- Omissions ---- */

static uf_status take_row(const uf_writer *writer, sqlite3_stmt *select, uf_rows *rows)
{
    enum { SEQ, TIME, KIND, CONTEXT, ID, ADDRESS, SIZE, STEP, COLUMNS };
    uint64_t row[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        row[i] = (uint64_t)sqlite3_column_int64(select, i);
    uf_interned known = uf_intern_get(&writer->contexts, (uint32_t)row[CONTEXT]);
    if (known.length != sizeof(uf_context))
        return uf_fail(UF_IO, "something else has changed the events of %s", writer->name);
    uf_event event = uf_event_in(known.bytes);
    event.time_ns = row[TIME];
    event.kind = (uint8_t)row[KIND];
    event.id = row[ID];
    event.address = row[ADDRESS];
    event.size = row[SIZE];
    event.step = (uint32_t)row[STEP];
    return uf_array_push(rows, (uf_row){row[SEQ], (uint32_t)row[CONTEXT], event});
}

uf_status uf_writer_read(uf_writer *writer, uint64_t first, uint64_t last, uf_rows *rows)
{
    sqlite3_stmt *select = begin(writer, UF_GET_ROWS);
    if (!select)
        return outcome(writer);
    sqlite3_bind_int64(select, 1, (int64_t)first);
    sqlite3_bind_int64(select, 2, (int64_t)last);
    int code;
    while ((code = sqlite3_step(select)) == SQLITE_ROW &&
           check(writer, take_row(writer, select, rows)))
        continue;
    check_sqlite(writer, code);
    sqlite3_reset(select);
    return outcome(writer);
}

void uf_writer_erase(uf_writer *writer, uint64_t first, uint64_t last)
{
    PUT(writer, UF_DROP_ROWS, number(first), number(last));
}

void uf_writer_erase_facts(uf_writer *writer, uint64_t first, uint64_t last)
{
    PUT(writer, UF_DROP_OOMS, number(first), number(last));
    PUT(writer, UF_DROP_LIMITS, number(first), number(last));
}

void uf_writer_row(uf_writer *writer, const uf_row *row)
{
    const uf_event *event = &row->event;
    PUT(writer, UF_PUT_ROW, number(row->seq), number(event->time_ns), number(event->kind),
        number(row->context), number(event->id), number(event->address), number(event->size),
        number(event->step));
}

void uf_writer_omission(uf_writer *writer, uf_omission omission)
{
    PUT(writer, UF_JOIN_OMISSIONS, number(omission.begin + 1), number(omission.end),
        number(omission.events), number(omission.ooms));
    put_cells(writer, UF_DROP_JOINED, NULL, 0);
    if (writer->has_omission)
        return;
    writer->has_omission = true;
    char version[64];
    snprintf(version, sizeof version, "PRAGMA user_version = %d", UF_SCHEMA_VERSION);
    execute(writer, version);
    for (size_t i = 0; writer->names && i < writer->names->omitted_blocks.count; i++)
        uf_writer_omitted_blocks(writer, &writer->names->omitted_blocks.items[i]);
}

void uf_writer_omitted_blocks(uf_writer *writer, const uf_omitted_blocks *sum)
{
    uint32_t context = context_of(writer, &sum->like);
    PUT(writer, UF_ADD_OMITTED, number(context), number(sum->blocks), number(sum->bytes),
        number(sum->lasting), number(sum->longest_life));
}

/* ---- The size ---- */

/* The log gets a quarter: half for one transaction, and half for those that a reader holds up. */
static uf_room room_within(uint64_t limit)
{
    return (uf_room){.limit = limit,
                     .file = limit / 4 * 3 - INDEX_BYTES,
                     .transaction = uf_min(limit / 16, TRANSACTION_BYTES),
                     .changes = limit / 16,
                     .page = limit < 8 * UF_MIB ? 1024 : 8192};
}

static uf_status find_room(uf_writer *writer, const uf_writer_options *options)
{
    uint64_t limit = options->limit;
    if (limit == 0 || limit == UF_AUTO)
        UF_TRY(uf_volume_share(writer->file.draft.text, writer->name, options->ranks, &limit));
    if (limit < UF_RECORDING_LIMIT_MIN)
        return uf_fail(UF_INVALID, "a recording's limit is at least %s, not %s",
                       UF_SIZE(UF_RECORDING_LIMIT_MIN), UF_SIZE(limit));
    writer->room = room_within(limit);
    return UF_OK;
}

uf_room uf_writer_room(const uf_writer *writer)
{
    return writer->room;
}

uint64_t uf_writer_used(uf_writer *writer)
{
    uint64_t pages = ask(writer, UF_COUNT_PAGES);
    return (pages - ask(writer, UF_COUNT_FREE_PAGES)) * writer->room.page;
}

uint64_t uf_writer_uncommitted(const uf_writer *writer)
{
    return writer->uncommitted;
}

static int note_log(void *context, sqlite3 *database, const char *name, int pages)
{
    (void)database, (void)name;
    uf_writer *writer = context;
    writer->log_bytes = (uint64_t)pages * (writer->room.page + FRAME_OVERHEAD);
    return SQLITE_OK;
}

/* A shared log is copied at once, so that the main file is worth having alone. Any other is copied
 * seldom, since each copy makes a reader that has no locks start again. */
static void copy_log(uf_writer *writer)
{
    if (writer->sharing == SHARED || writer->log_bytes > UNSHARED_LOG_BYTES)
        sqlite3_wal_checkpoint_v2(writer->database, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    uint64_t taken = ask(writer, UF_COUNT_PAGES) * writer->room.page + writer->log_bytes;
    if (writer->status != UF_OK || taken + INDEX_BYTES <= writer->room.limit / 8 * 7)
        return;
    sqlite3_busy_timeout(writer->database, CHECKPOINT_WAIT_MS);
    int code =
        sqlite3_wal_checkpoint_v2(writer->database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    if (code == SQLITE_BUSY)
        check(writer, uf_fail(UF_IO,
                              "a reader has kept a query open on %s for so long that its log would "
                              "pass the limit of %s",
                              writer->name, UF_SIZE(writer->room.limit)));
    check_sqlite(writer, code);
    sqlite3_busy_timeout(writer->database, LOCK_WAIT_MS);
}

/* ---- The file ---- */

/* The kernel keeps what a killed process wrote, so nothing waits for the disk. */
#define SETTINGS "PRAGMA synchronous = OFF; PRAGMA cache_size = -8192; PRAGMA secure_delete = OFF"

static void finalize_statements(uf_writer *writer)
{
    for (size_t i = 0; i < UF_STATEMENT_COUNT; i++) {
        sqlite3_finalize(writer->statements[i]);
        writer->statements[i] = NULL;
    }
}

static void close_database(uf_writer *writer)
{
    finalize_statements(writer);
    sqlite3_close(writer->database);
    writer->database = NULL;
}

/* Gives SQLite's code for a first read, which is where locking and mapping fail. */
static int open_database(uf_writer *writer, const uf_file_path *path, sharing how)
{
    close_database(writer);
    writer->sharing = how;
    int code =
        sqlite3_open_v2(path->text, &writer->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        how == UNLOCKED ? "unix-none" : NULL);
    if (code != SQLITE_OK)
        return code;
    /* SQLite takes some failed locks for busy ones, so the wait is short. */
    sqlite3_busy_timeout(writer->database, READER_WAIT_MS);
    code = sqlite3_exec(writer->database,
                        how == SHARED ? "PRAGMA schema_version"
                                      : "PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version",
                        NULL, NULL, NULL);
    if (code == SQLITE_OK)
        sqlite3_busy_timeout(writer->database, LOCK_WAIT_MS);
    return code;
}

/* A reader on another machine may not see our locks. It would then truncate the mapped file, and
 * the program would die of SIGBUS, so nothing is mapped on a drive that others may mount. */
static void open_live(uf_writer *writer)
{
    const uf_file_path *path = &writer->file.final;
    sharing how = uf_volume_is_local(path->text) ? SHARED : LOCKED;
    uf_file_unbar_writers(path);
    int code = open_database(writer, path, how);
    while (how != UNLOCKED && (code == SQLITE_IOERR || code == SQLITE_BUSY))
        code = open_database(writer, path, ++how);
    if (!check_sqlite(writer, code))
        return;
    writer->live_mark = uf_file_mark_live(path);
    if (how != SHARED)
        uf_file_bar_writers(path);
}

static void create_schema(uf_writer *writer, const uf_writer_options *options)
{
    char header[256];
    snprintf(header, sizeof header,
             "PRAGMA page_size = %d; PRAGMA journal_mode = OFF; " SETTINGS "; BEGIN;"
             "PRAGMA application_id = %d; PRAGMA user_version = %d",
             (int)writer->room.page, UF_SCHEMA_APPLICATION_ID, UF_SCHEMA_VERSION_WHOLE);
    execute(writer, header);
    for (const char *const *sql = uf_schema; *sql; sql++)
        execute(writer, *sql);
    for (size_t kind = UF_EVENT_ALLOC; kind < uf_event_kind_words.count; kind++)
        PUT(writer, UF_PUT_KIND, number(kind), word(&uf_event_kind_words, kind));
    PUT(writer, UF_PUT_RECORDING, word(&uf_source_words, options->source), text(options->command),
        number(options->placement_at_end));
    const uf_history *names = options->names;
    for (size_t i = 0; names && i < names->notes.count; i++)
        uf_writer_note(writer, names->notes.items[i].key, names->notes.items[i].value);
}

uf_status uf_writer_open(const uf_writer_options *options, uf_writer **out)
{
    uf_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return uf_fail_host_memory();
    writer->names = options->names;
    writer->live_mark = -1;
    snprintf(writer->name, sizeof writer->name, "%s", options->path ? options->path : "");
    uf_status status = uf_draft_create(writer->name, options->overwrite, &writer->file);
    if (status != UF_OK) {
        free(writer);
        return status;
    }
    if (check(writer, find_room(writer, options)))
        check_sqlite(writer, open_database(writer, &writer->file.draft, UNLOCKED));
    create_schema(writer, options);
    status = outcome(writer);
    if (status != UF_OK) {
        uf_writer_close(writer);
        return status;
    }
    *out = writer;
    return UF_OK;
}

uf_status uf_writer_commit(uf_writer *writer)
{
    writer->uncommitted = writer->log_bytes = 0;
    if (writer->status == UF_OK && !sqlite3_get_autocommit(writer->database))
        execute(writer, "COMMIT");
    if (writer->status == UF_OK && writer->log_bytes)
        copy_log(writer);
    return outcome(writer);
}

static void publish(uf_writer *writer, bool durable)
{
    close_database(writer);
    if (writer->status == UF_OK)
        writer->published = check(writer, uf_draft_publish(&writer->file, durable));
}

uf_status uf_writer_go_live(uf_writer *writer)
{
    UF_TRY(uf_writer_commit(writer));
    execute(writer, "PRAGMA journal_mode = WAL");
    publish(writer, false);
    if (writer->status == UF_OK)
        open_live(writer);
    char settings[200];
    snprintf(settings, sizeof settings, SETTINGS "; PRAGMA journal_size_limit = %d",
             (int)uf_min(writer->room.limit / 8, LOG_BYTES_KEPT));
    execute(writer, settings);
    if (writer->status == UF_OK)
        sqlite3_wal_hook(writer->database, note_log, writer);
    if (writer->published && writer->status != UF_OK) {
        writer->file.draft = writer->file.final; /* so that closing removes it */
        writer->published = false;
    }
    return outcome(writer);
}

/* Without a log, the file opens from a read-only folder. A reader that stays connected prevents
 * this; the log is then left empty. */
static void leave_log_mode(sqlite3 *database)
{
    enum { TRIES = 10 };
    sqlite3_busy_timeout(database, READER_WAIT_MS / TRIES);
    for (int i = 0; i < TRIES; i++) {
        if (sqlite3_exec(database, "PRAGMA journal_mode = MEMORY", NULL, NULL, NULL) != SQLITE_BUSY)
            return;
        sqlite3_wal_checkpoint_v2(database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
        sqlite3_sleep(READER_WAIT_MS / TRIES);
    }
}

uf_status uf_writer_finish(uf_writer *writer, bool complete)
{
    PUT(writer, UF_SET_COMPLETE, number(complete));
    uf_writer_commit(writer);
    if (!writer->published) {
        publish(writer, true);
        return outcome(writer);
    }
    finalize_statements(writer);
    sqlite3_exec(writer->database, "ROLLBACK", NULL, NULL, NULL);
    /* If the name is now another recording's, so is the log that SQLite would delete. */
    int moved = 0;
    sqlite3_file_control(writer->database, NULL, SQLITE_FCNTL_HAS_MOVED, &moved);
    if (moved) {
        check(writer, uf_fail(UF_IO, "%s was moved, deleted or replaced while it was being written",
                              writer->name));
        return outcome(writer);
    }
    leave_log_mode(writer->database);
    uf_file_unbar_writers(&writer->file.final);
    return outcome(writer);
}

void uf_writer_close(uf_writer *writer)
{
    if (!writer)
        return;
    close_database(writer);
    if (writer->live_mark >= 0)
        close(writer->live_mark);
    if (!writer->published)
        uf_draft_discard(&writer->file);
    uf_intern_destroy(&writer->contexts);
    uf_intern_destroy(&writer->frames);
    uf_map_destroy(&writer->stacks_seen);
    uf_map_destroy(&writer->scopes_seen);
    free(writer->unnamed.items);
    free(writer);
}
