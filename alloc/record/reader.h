/* reader.h: what the two halves of opening a recording share. reader.c loads the tables;
 * reader_events.c reads events as cursors ask for them. Nothing in the file is trusted. */
#ifndef UF_RECORD_READER_H
#define UF_RECORD_READER_H

#include "alloc/history/history.h"
#include "alloc/record/file.h"
#include "alloc/record/schema.h"

#include <pthread.h>
#include <sqlite3.h>

/* Where the rows of an omission lie. Outside omissions, `seq` rises by one a row. */
typedef struct {
    uint64_t last_seq;
    size_t first_kept; /* in `kept` */
} uf_omission_rows;

typedef struct uf_reader {
    uf_history *history;
    uf_file_path located;
    uint64_t stamp, log_salt; /* of the file, before any of it was read */
    sqlite3 *database;
    UF_ARRAY(uf_context) contexts;        /* by id - 1, with the history's ids inside */
    UF_ARRAY(uf_omission_rows) omissions; /* as in the history */
    UF_ARRAY(uint64_t) kept;              /* the `seq` of each row in them */

    pthread_mutex_t lock;
    sqlite3_stmt *select_events;
    struct uf_row_sink *sink; /* while that runs */
    uint8_t **packed;         /* by batch; NULL where it is not kept */
    size_t batch_count, packed_bytes;
} uf_reader;

/* The `seq` of the event at `position`. */
uint64_t uf_reader_seq(const uf_reader *reader, uint64_t position);

/* How many of the file's events have this `seq` or a lower one. */
uint64_t uf_reader_count_to(const uf_reader *reader, uint64_t seq);

uf_status uf_reader_fail_damaged(const uf_reader *reader, const char *what);

/* For the connection's latest error. */
uf_status uf_reader_fail(const uf_reader *reader);

/* Whether a read that gave `status` may have failed only because a writer changed the file. */
bool uf_reader_was_overtaken(const uf_reader *reader, uf_status status);
uf_status uf_reader_fail_overtaken(const uf_reader *reader);

/* Readies uf_reader_read(), for `count` events in all. */
uf_status uf_reader_prepare(uf_reader *reader, uint64_t count);

/* Reads the events from `begin` up to `end`, as far as they can be kept. */
uf_status uf_reader_read_ahead(uf_reader *reader, uint64_t begin, uint64_t end);

/* A uf_event_source. */
uf_status uf_reader_read(void *context, uint64_t position, size_t count, uf_event *out);
void uf_reader_close(void *context);

#endif
