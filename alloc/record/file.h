/* file.h: a recording's files on disk: the database, and what SQLite keeps beside it.
 *
 * A recording is made as an atomic file, so its own name never holds half a schema, and a failure
 * leaves what was there. SQLite would overwrite or delete whatever has a side file's name, so a
 * recording is refused, even when told to overwrite, while a file that is not SQLite's has one.
 */
#ifndef UF_RECORD_FILE_H
#define UF_RECORD_FILE_H

#include "alloc/base/atomic_file.h"

#include <sqlite3.h>

/* Absolute, so that SQLite takes no name for a URI or ":memory:", and chdir() does no harm. */
typedef uf_path uf_file_path;

uf_status uf_file_locate(const char *path, uf_file_path *out);

/* Whether a write-ahead log with something in it lies beside the database. */
bool uf_file_has_log(const uf_file_path *path);

/* A number that changes whenever the database or its log is written to. */
uint64_t uf_file_stamp(const uf_file_path *path);

/* A number that changes whenever SQLite begins the log anew. 0 while it is empty. */
uint64_t uf_file_log_salt(const uf_file_path *path);

/* Tells readers that this process is writing the log, until the descriptor is closed or the process
 * ends. Gives -1 where there is no log. */
int uf_file_mark_live(const uf_file_path *path);

/* A client that sees no lock takes a live log for a leftover: it copies it into the database and
 * deletes it. With an empty folder in the place of the log's shared index, SQLite can only read.
 * That holds for root too, as permissions would not. */
void uf_file_bar_writers(const uf_file_path *path);
void uf_file_unbar_writers(const uf_file_path *path);
bool uf_file_is_barred(const uf_file_path *path);

typedef enum {
    UF_WRITER_UNSEEN,
    UF_WRITER_RECENT, /* no mark is seen, but locks may not reach here, and the log is fresh */
    UF_WRITER_AT_WORK,
} uf_writer_sign;

uf_writer_sign uf_file_find_writer(const uf_file_path *path);

/* By its first bytes. Closing a file drops this process's locks on it: ask before recording. */
bool uf_file_is_recording(const char *path);

/* Whether `name` is that of a side file of a recording that exists. */
bool uf_file_is_beside_recording(const char *name);

/* UF_INVALID, with the reason, unless a new recording may take that name. */
uf_status uf_file_check(const char *name, bool overwrite);

/* Removes a recording and its side files, if a new recording could overwrite them. */
uf_status uf_file_remove(const char *name);

typedef uf_atomic_file uf_draft;

/* Checks that `name` may be written, and creates an empty file in its folder. */
uf_status uf_draft_create(const char *name, bool overwrite, uf_draft *out);

/* Gives the draft its final name. `durable` puts it on the disk first. */
uf_status uf_draft_publish(uf_draft *draft, bool durable);

void uf_draft_discard(uf_draft *draft);

/* Why the connection's latest call failed, in the system's words where it has some. */
const char *uf_database_error(sqlite3 *database);

#endif
