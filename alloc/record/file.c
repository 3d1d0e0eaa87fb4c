#include "alloc/record/file.h"

#include "alloc/base/array.h"
#include "alloc/base/error.h"
#include "alloc/record/recording.h"
#include "alloc/record/schema.h"
#include "alloc/record/volume.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* SQLite would apply any of these to a new database of the same name. */
static const struct {
    const char *suffix;
    const char *magic; /* its first MAGIC_SIZE bytes, once SQLite has written its header */
    bool holds_events;
} side_files[] = {
    {"-wal", "\x37\x7f\x06", true},
    {"-journal", "\xd9\xd5\x05", true},
    {"-shm", "\x18\xe2\x2d", false},
};
enum { MAGIC_SIZE = 3, APPLICATION_ID_AT = 68 };

/* SQLite takes paths of 512 bytes, with a draft's suffix and a side file's. */
enum { PATH_LENGTH_MAX = 464 };
_Static_assert(PATH_LENGTH_MAX + UF_DRAFT_SUFFIX_MAX + sizeof "-journal" <= 512, "too long");

uf_status uf_file_locate(const char *path, uf_file_path *out)
{
    if (!path || !*path)
        return uf_fail(UF_INVALID, "the recording's file name is empty");
    UF_TRY(uf_path_absolute(path, out));
    if (strlen(out->text) > PATH_LENGTH_MAX)
        return uf_fail(UF_INVALID, "a recording's whole path has at most %d bytes: %s",
                       PATH_LENGTH_MAX, path);
    return UF_OK;
}

static uf_file_path beside(const uf_file_path *path, const char *suffix)
{
    uf_file_path side;
    stpcpy(stpcpy(side.text, path->text), suffix);
    return side;
}

static bool has_data(const uf_file_path *path, const char *suffix)
{
    struct stat about;
    return stat(beside(path, suffix).text, &about) == 0 && about.st_size > 0;
}

bool uf_file_has_log(const uf_file_path *path)
{
    return has_data(path, "-wal");
}

static uint64_t stamp_of(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || about.st_size == 0)
        return 0;
    return (uint64_t)about.st_mtim.tv_sec * 1000000000 + (uint64_t)about.st_mtim.tv_nsec +
           (uint64_t)about.st_size;
}

uint64_t uf_file_stamp(const uf_file_path *path)
{
    return stamp_of(path->text) + stamp_of(beside(path, "-wal").text);
}

uint64_t uf_file_log_salt(const uf_file_path *path)
{
    enum { SALT_OFFSET = 16 };
    uint64_t salt = 0;
    int log = open(beside(path, "-wal").text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (log < 0)
        return 0;
    bool is_whole = pread(log, &salt, sizeof salt, SALT_OFFSET) == sizeof salt;
    close(log);
    return is_whole ? salt : 0;
}

/* ---- While it is written ---- */

enum { RECENT_SECONDS = 60 };

/* SQLite locks the database and its index, but never the log. A forked child inherits no lock of
 * this kind, so a loader's worker that outlives a killed job does not keep the mark. */
static struct flock live_mark(short type)
{
    return (struct flock){.l_type = type, .l_start = INT64_C(1) << 62, .l_len = 1};
}

int uf_file_mark_live(const uf_file_path *path)
{
    int log = open(beside(path, "-wal").text, O_RDONLY | O_CLOEXEC);
    struct flock mark = live_mark(F_RDLCK);
    if (log >= 0)
        fcntl(log, F_SETLK, &mark);
    return log;
}

void uf_file_bar_writers(const uf_file_path *path)
{
    uf_file_path index = beside(path, "-shm");
    unlink(index.text);
    mkdir(index.text, 0777);
}

void uf_file_unbar_writers(const uf_file_path *path)
{
    rmdir(beside(path, "-shm").text);
}

bool uf_file_is_barred(const uf_file_path *path)
{
    int file = open(beside(path, "-shm").text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = file >= 0 ? fdopendir(file) : NULL;
    if (!folder) {
        if (file >= 0)
            close(file);
        return false;
    }
    bool is_empty = true;
    for (const struct dirent *entry; is_empty && (entry = readdir(folder));)
        is_empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    closedir(folder);
    return is_empty;
}

uf_writer_sign uf_file_find_writer(const uf_file_path *path)
{
    int log = open(beside(path, "-wal").text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (log < 0)
        return UF_WRITER_UNSEEN;
    struct flock mark = live_mark(F_WRLCK);
    struct stat about;
    bool is_marked = fcntl(log, F_GETLK, &mark) == 0 && mark.l_type != F_UNLCK;
    bool is_fresh = fstat(log, &about) == 0 && time(NULL) - about.st_mtime < RECENT_SECONDS;
    close(log);
    if (is_marked)
        return UF_WRITER_AT_WORK;
    return is_fresh && !uf_volume_is_local(path->text) ? UF_WRITER_RECENT : UF_WRITER_UNSEEN;
}

/* ---- What has the names now ---- */

/* All zero past the end of a short file. */
typedef struct {
    char bytes[APPLICATION_ID_AT + sizeof(uint32_t)];
} file_start;

static bool read_start(const char *path, file_start *out)
{
    *out = (file_start){0};
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    bool worked = read(file, out->bytes, sizeof out->bytes) >= 0;
    close(file);
    return worked;
}

bool uf_file_is_recording(const char *path)
{
    file_start start;
    uint32_t id = htobe32(UF_SCHEMA_APPLICATION_ID);
    return read_start(path, &start) &&
           memcmp(start.bytes, UF_RECORDING_MAGIC, sizeof UF_RECORDING_MAGIC) == 0 &&
           memcmp(start.bytes + APPLICATION_ID_AT, &id, sizeof id) == 0;
}

/* SQLite leaves zeros in place of a header that it has yet to write, or has withdrawn. */
static bool is_sqlites(const char *path, const char *magic)
{
    static const char zeros[8];
    file_start start;
    return read_start(path, &start) && (memcmp(start.bytes, magic, MAGIC_SIZE) == 0 ||
                                        memcmp(start.bytes, zeros, sizeof zeros) == 0);
}

bool uf_file_is_beside_recording(const char *name)
{
    const char *dash = strrchr(name, '-');
    for (size_t i = 0; dash && dash - name < PATH_MAX && i < UF_COUNT(side_files); i++) {
        uf_file_path database = {0};
        memcpy(database.text, name, (size_t)(dash - name));
        if (strcmp(dash, side_files[i].suffix) == 0)
            return uf_file_is_recording(database.text);
    }
    return false;
}

static uf_status check_database(const char *name, const uf_file_path *path, bool overwrite)
{
    struct stat about;
    if (stat(path->text, &about) == 0 && !S_ISREG(about.st_mode))
        return uf_fail(UF_INVALID, "cannot record to %s: it is %s", name,
                       S_ISDIR(about.st_mode) ? "a folder" : "not a regular file");
    return !overwrite && lstat(path->text, &about) == 0 ? uf_fail_exists(name) : UF_OK;
}

static uf_status check_names(const char *name, const uf_file_path *path, bool overwrite)
{
    UF_TRY(check_database(name, path, overwrite));
    for (size_t i = 0; i < UF_COUNT(side_files); i++) {
        uf_file_path side = beside(path, side_files[i].suffix);
        struct stat about;
        if (lstat(side.text, &about) != 0 ||
            (!side_files[i].holds_events && uf_file_is_barred(path)))
            continue;
        if (!S_ISREG(about.st_mode) || !is_sqlites(side.text, side_files[i].magic))
            return uf_fail(UF_INVALID,
                           "%s%s is no part of a recording, and SQLite would take its name: move "
                           "it, or choose another name than %s",
                           name, side_files[i].suffix, name);
        if (!overwrite && side_files[i].holds_events && about.st_size > 0)
            return uf_fail(UF_INVALID,
                           "%s%s holds the end of an earlier recording: move it next to that "
                           "recording, delete it, or overwrite it (--force)",
                           name, side_files[i].suffix);
    }
    return UF_OK;
}

uf_status uf_file_check(const char *name, bool overwrite)
{
    uf_file_path path;
    UF_TRY(uf_file_locate(name, &path));
    return check_names(name, &path, overwrite);
}

/* ---- Replacing it ---- */

static void remove_side_files(const uf_file_path *path)
{
    for (size_t i = 0; i < UF_COUNT(side_files); i++)
        remove(beside(path, side_files[i].suffix).text);
}

uf_status uf_file_remove(const char *name)
{
    uf_file_path path;
    UF_TRY(uf_file_locate(name, &path));
    UF_TRY(check_names(name, &path, true));
    if (unlink(path.text) != 0 && errno != ENOENT)
        return uf_fail(UF_IO, "cannot replace %s: %s", name, strerror(errno));
    remove_side_files(&path);
    return UF_OK;
}

uf_status uf_draft_create(const char *name, bool overwrite, uf_draft *out)
{
    UF_TRY(uf_file_check(name, overwrite));
    return uf_atomic_open(name, UF_ATOMIC_BY_PATH | (overwrite ? UF_ATOMIC_REPLACE : 0), out);
}

uf_status uf_draft_publish(uf_draft *draft, bool durable)
{
    UF_TRY(check_names(draft->name, &draft->final, draft->overwrite));
    if (draft->overwrite)
        remove_side_files(&draft->final);
    return uf_atomic_commit(draft, durable);
}

void uf_draft_discard(uf_draft *draft)
{
    if (*draft->draft.text)
        remove_side_files(&draft->draft);
    uf_atomic_discard(draft);
}

const char *uf_database_error(sqlite3 *database)
{
    int code = sqlite3_errcode(database) & 0xFF;
    int system = database ? sqlite3_system_errno(database) : 0;
    if (code == SQLITE_FULL)
        return "the disk is full";
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && system)
        return strerror(system);
    return sqlite3_errmsg(database);
}
