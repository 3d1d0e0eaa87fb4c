#include "alloc/record/reader.h"

#include "alloc/base/text.h"
#include "alloc/history/intern.h"
#include "alloc/history/plan.h"
#include "alloc/record/file.h"
#include "alloc/record/recording.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LOCK_WAIT_MS = 10000,
    FIRST_LOCK_WAIT_MS = 200, /* SQLite takes some failed locks for busy ones */
    ATTEMPTS = 10,
    HEAD_START = 1 << 19, /* events: several times what a recorder thins at once */
    TEXT_BYTES_MAX = 16 << 20,
    NOTES_MAX = 4096,
    OMISSIONS_MAX = 4096,
    /* The text that loading goes through, with each stack written out, against the file's size. */
    TEXT_ALLOWANCE = 256 << 20,
    TEXT_FACTOR = 256,
    ROW_BYTES_MIN = 6, /* no row takes less of a file */
};

typedef struct {
    uf_reader *reader;
    uf_history *history;
    sqlite3_stmt *row;
    uint64_t rows_max; /* more means that damaged pages form a loop, or a count is false */
    uint64_t event_count;
    bool has_table;
    uint64_t text_bytes;   /* so far */
    uf_map labels, stacks; /* from the file's ids to the history's */
    uf_intern_table texts;
    UF_ARRAY(uf_frame) frames; /* by id - 1 */
    UF_ARRAY(uf_frame) stack;  /* being gathered */
    uint64_t stack_id;
    UF_ARRAY(uf_plan_share) shares; /* of one device */
    UF_ARRAY(uf_plan_fix) fixes;
} loader;

/* ---- Rows ---- */

typedef uf_status row_fn(loader *load);

static uf_status check_text_bytes(const loader *load)
{
    if (load->text_bytes <= TEXT_ALLOWANCE + load->rows_max * ROW_BYTES_MIN * TEXT_FACTOR)
        return UF_OK;
    return uf_fail(UF_INVALID,
                   "%s has text that expands to over %d times its size, which is the limit",
                   load->history->path, TEXT_FACTOR);
}

/* `sql` may have one parameter. Calls may nest. */
static uf_status for_rows_of(loader *load, const char *sql, uint64_t parameter, row_fn *take)
{
    sqlite3_stmt *outer = load->row;
    sqlite3_stmt *rows;
    if (sqlite3_prepare_v2(load->reader->database, sql, -1, &rows, NULL) != SQLITE_OK)
        return uf_reader_fail(load->reader);
    if (sqlite3_bind_parameter_count(rows) > 0)
        sqlite3_bind_int64(rows, 1, (int64_t)parameter);
    load->row = rows;
    uf_status status = UF_OK;
    int code;
    for (uint64_t seen = 0; status == UF_OK && (code = sqlite3_step(rows)) != SQLITE_DONE; seen++) {
        if (code != SQLITE_ROW)
            status = uf_reader_fail(load->reader);
        else if (seen > load->rows_max)
            status = uf_reader_fail_damaged(load->reader, "a table has no end");
        else
            status = take(load);
        if (status == UF_OK)
            status = check_text_bytes(load);
        /* Reading a text can fail too, and then looks like NULL. */
        if (status == UF_OK && sqlite3_errcode(load->reader->database) == SQLITE_NOMEM)
            status = uf_fail_host_memory();
    }
    sqlite3_finalize(rows);
    load->row = outer;
    return status;
}

static uf_status for_rows(loader *load, const char *sql, row_fn *take)
{
    return for_rows_of(load, sql, 0, take);
}

static uint64_t number(const loader *load, int column)
{
    return (uint64_t)sqlite3_column_int64(load->row, column);
}

static bool is_null(const loader *load, int column)
{
    return sqlite3_column_type(load->row, column) == SQLITE_NULL;
}

static uint64_t figure(const loader *load, int column)
{
    return is_null(load, column) ? UF_UNKNOWN : number(load, column);
}

static const char *text(loader *load, int column)
{
    const unsigned char *value = sqlite3_column_text(load->row, column);
    load->text_bytes += (uint64_t)sqlite3_column_bytes(load->row, column);
    return value ? (const char *)value : "";
}

static uf_status kept_text(loader *load, int column, const char **out)
{
    return uf_intern_text(&load->texts, text(load, column), out);
}

static uf_status word(loader *load, int column, const uf_vocabulary *known, size_t *value)
{
    for (*value = 0; *value < known->count; (*value)++)
        if (strcmp(known->words[*value], text(load, column)) == 0)
            return UF_OK;
    return uf_fail(UF_INVALID, "%s is damaged: its `%s` is none that this format has",
                   load->history->path, sqlite3_column_name(load->row, column));
}

static uf_status remember(uf_map *ids, uint64_t in_file, uint32_t in_history)
{
    UF_TRY(uf_map_reserve(ids));
    if (in_file)
        uf_map_slot_for(ids, in_file)->number = in_history;
    return UF_OK;
}

/* 0 for what the file lacks: a recording that was cut short may not have named its last stacks. */
static uint32_t recall(const uf_map *ids, uint64_t in_file)
{
    const uf_map_slot *slot = uf_map_find(ids, in_file);
    return slot ? (uint32_t)slot->number : 0;
}

/* ---- Tables ---- */

static uf_status take_application(loader *load)
{
    if (number(load, 0) == UF_SCHEMA_APPLICATION_ID)
        return UF_OK;
    return uf_fail(UF_INVALID, "%s is an SQLite database, but not an unfrag recording",
                   load->history->path);
}

static uf_status take_version(loader *load)
{
    int version = (int)number(load, 0);
    if (version > UF_SCHEMA_VERSION)
        return uf_fail(UF_INVALID,
                       "%s has format version %d, and unfrag " UF_VERSION " reads up to version "
                       "%d: open it with a newer unfrag",
                       load->history->path, version, UF_SCHEMA_VERSION);
    return version > 0 ? UF_OK : uf_reader_fail_damaged(load->reader, "it has no format version");
}

static uf_status take_page_size(loader *load)
{
    load->rows_max = number(load, 0);
    return UF_OK;
}

static uf_status take_page_count(loader *load)
{
    load->rows_max = load->rows_max * number(load, 0) / ROW_BYTES_MIN;
    return UF_OK;
}

static uf_status take_generated_column(loader *load)
{
    return uf_fail(UF_INVALID,
                   "%s has the generated column %.80s, which unfrag neither writes nor runs; use a "
                   "view instead",
                   load->history->path, text(load, 0));
}

static uf_status take_kept_row(loader *load)
{
    return uf_array_push(&load->reader->kept, number(load, 0));
}

static uf_status take_omission(loader *load)
{
    uf_reader *reader = load->reader;
    size_t count = reader->omissions.count;
    uint64_t first = number(load, 0), last = number(load, 1);
    uint64_t after = count ? reader->omissions.items[count - 1].last_seq : 0;
    if (count == OMISSIONS_MAX || first <= after || last < first - 1 || last >= INT64_MAX / 2)
        return uf_reader_fail_damaged(reader, "an omission makes no sense");
    uf_omission omission = {uf_reader_count_to(reader, first - 1), 0, number(load, 2),
                            number(load, 3)};
    uf_omission_rows rows = {last, reader->kept.count};
    UF_TRY(for_rows_of(load,
                       "SELECT rowid FROM event_rows WHERE rowid BETWEEN ?1 AND "
                       "(SELECT last_seq FROM omission_rows WHERE first_seq = ?1) ORDER BY rowid",
                       first, take_kept_row));
    omission.end = omission.begin + (reader->kept.count - rows.first_kept);
    if (omission.end > load->rows_max)
        return uf_reader_fail_damaged(reader, "it claims more events than it has room for");
    UF_TRY(uf_array_push(&load->history->omissions, omission));
    return uf_array_push(&reader->omissions, rows);
}

static uf_status take_event_count(loader *load)
{
    load->event_count = uf_reader_count_to(load->reader, number(load, 0));
    if (load->event_count > load->rows_max)
        return uf_reader_fail_damaged(load->reader, "it claims more events than it has room for");
    return UF_OK;
}

static uf_status take_recording(loader *load)
{
    uf_history *history = load->history;
    size_t source;
    UF_TRY(word(load, 0, &uf_source_words, &source));
    history->source = (uf_source)source;
    history->cut_short = !number(load, 2);
    history->prologue = uf_min(number(load, 3), load->event_count);
    history->placement_at_end = number(load, 4);
    if (!is_null(load, 1) && !(history->command = strdup(text(load, 1))))
        return uf_fail_host_memory();
    return UF_OK;
}

static uf_status take_note(loader *load)
{
    if (load->history->notes.count == NOTES_MAX)
        return uf_reader_fail_damaged(load->reader, "it has too many notes");
    return uf_history_set_note(load->history, text(load, 0), text(load, 1));
}

static uf_status take_device(loader *load)
{
    size_t kind;
    size_t placer;
    if (number(load, 0) != load->history->devices.count || number(load, 0) > UINT8_MAX)
        return uf_reader_fail_damaged(load->reader, "its devices are misnumbered");
    UF_TRY(word(load, 2, &uf_device_kind_words, &kind));
    UF_TRY(word(load, 3, &uf_placer_words, &placer));
    uf_device_facts facts = {.ordinal = (int)number(load, 1),
                             .kind = (uf_device_kind)kind,
                             .placer = (uf_placer)placer,
                             .total = figure(load, 5),
                             .capacity = figure(load, 6),
                             .limit = figure(load, 7),
                             .headroom = figure(load, 8),
                             .page_size = figure(load, 9),
                             .max_split_size = figure(load, 10)};
    snprintf(facts.name, sizeof facts.name, "%s", text(load, 4));
    uint8_t index;
    UF_TRY(uf_history_add_device(load->history, &facts, &index));
    load->history->devices.items[index].truncated = number(load, 11);
    return UF_OK;
}

static uf_status take_label(loader *load)
{
    uint32_t id;
    UF_TRY(uf_history_add_label(load->history, text(load, 1), &id));
    return remember(&load->labels, number(load, 0), id);
}

static uf_status take_frame(loader *load)
{
    if (number(load, 0) != load->frames.count + 1)
        return uf_reader_fail_damaged(load->reader, "a frame is missing");
    uf_frame frame = {.line = (uint32_t)number(load, 3)};
    UF_TRY(kept_text(load, 1, &frame.function));
    UF_TRY(kept_text(load, 2, &frame.file));
    return uf_array_push(&load->frames, frame);
}

static uf_status end_stack(loader *load)
{
    uint32_t id;
    UF_TRY(
        uf_history_add_stack(load->history, (uf_stack){load->stack.items, load->stack.count}, &id));
    load->stack.count = 0;
    return remember(&load->stacks, load->stack_id, id);
}

static uf_status take_stack_entry(loader *load)
{
    if (number(load, 0) != load->stack_id)
        UF_TRY(end_stack(load));
    load->stack_id = number(load, 0);
    uint64_t frame = number(load, 1) - 1;
    if (frame >= load->frames.count)
        return uf_reader_fail_damaged(load->reader, "a frame is missing");
    const uf_frame *named = &load->frames.items[frame];
    load->text_bytes += strlen(named->function) + strlen(named->file);
    return uf_array_push(&load->stack, *named);
}

static uf_status take_context(loader *load)
{
    uf_reader *reader = load->reader;
    if (number(load, 0) != reader->contexts.count + 1 || number(load, 3) > UINT16_MAX)
        return uf_reader_fail_damaged(reader, "a context is missing or makes no sense");
    if (number(load, 1) >= load->history->devices.count)
        return uf_reader_fail_damaged(reader, "a device is missing");
    uf_context context = {.device = (uint16_t)number(load, 1),
                          .stream = number(load, 2),
                          .pool = (uint16_t)number(load, 3),
                          .stack = recall(&load->stacks, number(load, 4)),
                          .tag = recall(&load->labels, number(load, 5)),
                          .scope = recall(&load->labels, number(load, 6))};
    return uf_array_push(&reader->contexts, context);
}

static uf_status take_oom(loader *load)
{
    uf_history_oom oom = {.position = uf_reader_count_to(load->reader, number(load, 0)) - 1,
                          .facts = {figure(load, 1), figure(load, 2), figure(load, 3),
                                    figure(load, 4), figure(load, 5), figure(load, 6)}};
    uint64_t context = number(load, 9) - 1;
    if (oom.position >= load->event_count || number(load, 7) != UF_EVENT_OOM ||
        (!load->history->omissions.count && number(load, 8) != load->history->ooms.count) ||
        context >= load->reader->contexts.count)
        return uf_reader_fail_damaged(load->reader, "an OOM and its event disagree");
    oom.device = (uint8_t)load->reader->contexts.items[context].device;
    return uf_array_push(&load->history->ooms, oom);
}

static uf_status take_limits(loader *load)
{
    if (number(load, 1) >= load->history->devices.count)
        return uf_reader_fail_damaged(load->reader, "a device is missing");
    uf_earlier_limits limits = {uf_reader_count_to(load->reader, number(load, 0)),
                                (uint8_t)number(load, 1), figure(load, 2), figure(load, 3),
                                figure(load, 4)};
    return uf_array_push(&load->history->limits, limits);
}

static uf_status take_omitted_blocks(loader *load)
{
    uint64_t context = number(load, 0) - 1;
    if (context >= load->reader->contexts.count)
        return uf_reader_fail_damaged(load->reader, "a context is missing or makes no sense");
    uf_omitted_blocks sum = {uf_event_in(&load->reader->contexts.items[context]), number(load, 1),
                             number(load, 2), number(load, 3), number(load, 4)};
    return uf_array_push(&load->history->omitted_blocks, sum);
}

static uf_status take_share(loader *load)
{
    uf_plan_share share = {.bytes = figure(load, 1)};
    UF_TRY(kept_text(load, 0, &share.tag));
    return uf_array_push(&load->shares, share);
}

static uf_status take_fix(loader *load)
{
    uf_plan_fix fix = {
        .peak_live = figure(load, 2), .fits = number(load, 3), .exact = number(load, 4)};
    UF_TRY(kept_text(load, 0, &fix.change));
    UF_TRY(kept_text(load, 1, &fix.cost));
    return uf_array_push(&load->fixes, fix);
}

static uf_status take_plan(loader *load)
{
    uint64_t device = number(load, 0);
    if (device >= load->history->devices.count || load->history->devices.items[device].plan)
        return uf_reader_fail_damaged(load->reader, "a plan has no device of its own");
    load->shares.count = load->fixes.count = 0;
    UF_TRY(for_rows_of(load,
                       "SELECT tag, bytes FROM plan_shares WHERE device_id = ? ORDER BY position",
                       device, take_share));
    UF_TRY(for_rows_of(load,
                       "SELECT change, cost, peak_live, fits, exact FROM plan_fixes "
                       "WHERE device_id = ? ORDER BY position",
                       device, take_fix));
    uf_plan plan = {sizeof plan,        figure(load, 1),   number(load, 2),  load->shares.items,
                    load->shares.count, load->fixes.items, load->fixes.count};
    uf_status status = uf_plan_copy(&plan, &load->history->devices.items[device].plan);
    return status == UF_INVALID ? uf_reader_fail_damaged(load->reader, uf_last_error()) : status;
}

static uf_status take_table(loader *load)
{
    load->has_table = true;
    return UF_OK;
}

/* The same as for_rows(), for a table that the first release did not write. */
static uf_status for_rows_if(loader *load, const char *table, const char *sql, row_fn *take)
{
    char find[128];
    snprintf(find, sizeof find, "SELECT 1 FROM sqlite_master WHERE name = '%s'", table);
    load->has_table = false;
    UF_TRY(for_rows(load, find, take_table));
    return load->has_table ? for_rows(load, sql, take) : UF_OK;
}

/* A recorder may still be thinning the file: its omissions, and onward from the last. Those rows
 * are read with the tables. The others are read just ahead of it, since a long transaction would
 * make its log outgrow the limit. */
static uf_status end_transaction(uf_reader *reader)
{
    const uf_history *history = reader->history;
    uint64_t thinned = 0;
    for (size_t i = 0; history->cut_short && i < history->omissions.count; i++) {
        thinned = history->omissions.items[i].end;
        UF_TRY(uf_reader_read_ahead(reader, history->omissions.items[i].begin, thinned));
    }
    if (history->cut_short)
        UF_TRY(uf_reader_read_ahead(reader, thinned, thinned + HEAD_START));
    if (sqlite3_exec(reader->database, "COMMIT", NULL, NULL, NULL) != SQLITE_OK)
        return uf_reader_fail(reader);
    if (!history->cut_short)
        return UF_OK;
    UF_TRY(uf_reader_read_ahead(reader, thinned, UF_UNKNOWN));
    return uf_reader_read_ahead(reader, 0, thinned);
}

static uf_status load_tables(loader *load)
{
    static const struct {
        const char *sql;
        row_fn *take;
        const char *if_table; /* NULL: every recording has its tables */
    } queries[] = {
        {"PRAGMA application_id", take_application, NULL},
        {"PRAGMA user_version", take_version, NULL},
        {"PRAGMA page_size", take_page_size, NULL},
        {"PRAGMA page_count", take_page_count, NULL},
        {"SELECT c.name FROM sqlite_master t, pragma_table_xinfo(t.name) c "
         "WHERE t.type = 'table' AND t.rootpage AND c.hidden = 2",
         take_generated_column, NULL},
        {"SELECT first_seq, last_seq, events, ooms FROM omission_rows ORDER BY first_seq",
         take_omission, "omission_rows"},
        {"SELECT max(rowid) FROM event_rows", take_event_count, NULL},
        {"SELECT source, command, complete, prologue, placement_at_end FROM recording LIMIT 1",
         take_recording, NULL},
        {"SELECT key, value FROM notes", take_note, NULL},
        {"SELECT id, device, kind, policy, name, total, capacity, user_limit, headroom, page_size, "
         "max_split_size, truncated FROM devices ORDER BY id",
         take_device, NULL},
        {"SELECT id, text FROM labels ORDER BY id", take_label, NULL},
        {"SELECT id, function, file, line FROM frames ORDER BY id", take_frame, NULL},
        {"SELECT stack_id, frame_id FROM stacks ORDER BY stack_id, depth", take_stack_entry, NULL},
        {"SELECT 'the last stack ends here'", end_stack, NULL},
        {"SELECT id, device_id, stream, pool, stack_id, tag_id, scope_id FROM contexts ORDER BY id",
         take_context, NULL},
        {"SELECT o.seq, request, live, reserved, peak_live, peak_reserved, device_free, kind, id, "
         "context_id FROM oom_facts o LEFT JOIN event_rows e ON e.rowid = o.seq ORDER BY o.seq",
         take_oom, NULL},
        {"SELECT last_seq, device_id, capacity, user_limit, headroom FROM earlier_limits "
         "ORDER BY last_seq",
         take_limits, "earlier_limits"},
        {"SELECT context_id, blocks, bytes, lasting, longest_life FROM omitted_sums",
         take_omitted_blocks, "omitted_sums"},
        {"SELECT device_id, peak_live, fits_stitched FROM plans", take_plan, NULL},
    };
    /* One transaction, so that the tables agree while a recorder adds to them. */
    sqlite3 *database = load->reader->database;
    if (sqlite3_exec(database, "BEGIN", NULL, NULL, NULL) != SQLITE_OK)
        return uf_reader_fail(load->reader);
    load->history->cut_short = true;
    for (size_t i = 0; i < UF_COUNT(queries); i++)
        UF_TRY(queries[i].if_table
                   ? for_rows_if(load, queries[i].if_table, queries[i].sql, queries[i].take)
                   : for_rows(load, queries[i].sql, queries[i].take));
    /* With no shared lock, SQLite may have taken the start of an overwritten log for all of it. */
    if (uf_file_log_salt(&load->reader->located) != load->reader->log_salt)
        return uf_reader_fail_overtaken(load->reader);
    load->history->event_count = load->event_count;
    UF_TRY(uf_reader_prepare(load->reader, load->event_count));
    return end_transaction(load->reader);
}

static uf_status load_all(uf_reader *reader)
{
    loader load = {.reader = reader, .history = reader->history};
    uf_status status = load_tables(&load);
    uf_map_destroy(&load.labels);
    uf_map_destroy(&load.stacks);
    uf_intern_destroy(&load.texts);
    free(load.frames.items);
    free(load.stack.items);
    free(load.shares.items);
    free(load.fixes.items);
    return status;
}

/* ---- The connection ---- */

/* Opens `path` with the URI options given, runs `setup`, and reads the header. */
static uf_status open_database(uf_reader *reader, const uf_file_path *path, const char *options,
                               const char *setup)
{
    uf_text builder = {0};
    uf_text_add(&builder, "file://");
    for (const char *at = path->text; *at; at++)
        uf_text_add(&builder, strchr("%?#", *at) ? "%%%02X" : "%c", *at);
    uf_text_add(&builder, "?%s", options);
    char *uri;
    UF_TRY(uf_text_finish(&builder, &uri));
    sqlite3_close(reader->database);
    int code = sqlite3_open_v2(uri, &reader->database,
                               SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL);
    free(uri);
    if (code != SQLITE_OK)
        return uf_reader_fail(reader);
    /* A foreign file must not be able to run anything: a table could be an endless view. */
    sqlite3 *database = reader->database;
    sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(database, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_drop_modules(database, NULL);
    sqlite3_limit(database, SQLITE_LIMIT_LENGTH, TEXT_BYTES_MAX);
    /* Without shared locks, SQLite would take a writer's log for a leftover and delete it. */
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_busy_timeout(database, FIRST_LOCK_WAIT_MS);
    if (sqlite3_exec(database, setup, NULL, NULL, NULL) != SQLITE_OK ||
        sqlite3_exec(database, "PRAGMA cell_size_check = ON; PRAGMA schema_version", NULL, NULL,
                     NULL) != SQLITE_OK)
        return uf_reader_fail(reader);
    sqlite3_busy_timeout(database, LOCK_WAIT_MS);
    return UF_OK;
}

static uf_status check_file(const char *path, uf_file_path *located)
{
    struct stat about;
    if (!realpath(path, located->text) || stat(path, &about) != 0 || access(path, R_OK) != 0)
        return uf_fail(UF_INVALID, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        return uf_fail(UF_INVALID, "%s is not a recording: it is %s", path,
                       S_ISDIR(about.st_mode) ? "a folder" : "not a regular file");
    if (about.st_size == 0)
        return uf_fail(UF_INVALID, "%s is not a recording: it is empty", path);
    uf_file_path real = *located;
    return uf_file_locate(real.text, located);
}

/* No way of opening writes to any file. Truncating the shared index, as SQLite does when it sees no
 * other connection, would kill a writer whose locks do not reach this machine. */
static uf_status open_file(uf_reader *reader)
{
    const uf_file_path *path = &reader->located;
    /* Behind a bar, SQLite would read the whole log again for each batch of events. */
    uf_status status =
        uf_file_is_barred(path) ? UF_IO : open_database(reader, path, "mode=ro&readonly_shm=1", "");
    if (status != UF_IO)
        return status;
    /* Locks fail here, or there is no shared index, or the writer keeps the file to itself. */
    if (uf_file_has_log(path))
        return open_database(reader, path, "vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE");
    return open_database(reader, path, "immutable=1", "");
}

static bool is_running(const uf_history *history, uf_writer_sign sign)
{
    const char *host = uf_history_note_value(history, "host");
    const char *pid = uf_history_note_value(history, "pid");
    char here[HOST_NAME_MAX + 1] = "";
    if (!history->cut_short || sign != UF_WRITER_RECENT || !host || !pid)
        return history->cut_short && sign == UF_WRITER_AT_WORK;
    gethostname(here, HOST_NAME_MAX);
    pid_t writer = (pid_t)strtol(pid, NULL, 10);
    return strcmp(host, here) != 0 || (writer > 0 && (kill(writer, 0) == 0 || errno == EPERM));
}

/* Sets `again` if it failed while a writer was at work. */
static uf_status try_opening(const char *path, const uf_file_path *located, uf_history **out,
                             bool *again)
{
    uf_history *history;
    *again = false;
    UF_TRY(uf_history_create(UF_SOURCE_HEAP, &history));
    uf_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        uf_history_close(history);
        return uf_fail_host_memory();
    }
    reader->history = history;
    reader->located = *located;
    reader->stamp = uf_file_stamp(located);
    reader->log_salt = uf_file_log_salt(located);
    pthread_mutex_init(&reader->lock, NULL);
    uf_history_set_source(history, (uf_event_source){reader, uf_reader_read, uf_reader_close});
    history->path = strdup(path);
    /* First, or a job that finished meanwhile would seem to have been killed. */
    uf_writer_sign sign = uf_file_find_writer(located);
    uf_status status = history->path ? open_file(reader) : uf_fail_host_memory();
    if (status == UF_OK)
        status = load_all(reader);
    if (status != UF_OK) {
        *again = uf_reader_was_overtaken(reader, status);
        status = *again ? uf_reader_fail_overtaken(reader) : status;
        uf_history_close(history);
        return status;
    }
    history->running = is_running(history, sign);
    *out = history;
    return UF_OK;
}

uf_status uf_recording_open(const char *path, uf_history **out)
{
    uf_file_path located;
    UF_TRY(check_file(path, &located));
    uf_status status = UF_OK;
    bool again = true;
    for (int i = 0; again && i < ATTEMPTS; i++)
        status = try_opening(path, &located, out, &again);
    return status;
}
