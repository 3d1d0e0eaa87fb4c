#include "tools/commands/plan/scratch.h"

#include "alloc/base/array.h"
#include "alloc/base/error.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Deeper or fuller folders hold data, not outputs. They are linked whole, and so are read-only. */
enum { MIRROR_DEPTH = 3, MIRROR_MOST_ENTRIES = 200 };

uf_path plan_path(const char *folder, const char *name)
{
    uf_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text)
        path.text[0] = '\0';
    return path;
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int is_library(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');
    return ending && strcmp(ending, ".so") == 0;
}

static void free_entries(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than MIRROR_DEPTH
static bool mirror(const char *real, const char *copy, int depth,
                   int (*wanted)(const struct dirent *))
{
    struct dirent **entries = NULL;
    int count = scandir(real, &entries, wanted, NULL);
    bool made = (depth == 0 || count <= MIRROR_MOST_ENTRIES) && mkdir(copy, 0700) == 0;
    for (int i = 0; made && i < count; i++) {
        uf_path from = plan_path(real, entries[i]->d_name),
                to = plan_path(copy, entries[i]->d_name);
        struct stat about;
        bool descend = depth < MIRROR_DEPTH && lstat(from.text, &about) == 0 &&
                       S_ISDIR(about.st_mode) && strncmp(from.text, copy, strlen(from.text)) != 0;
        if (!descend || !mirror(from.text, to.text, depth + 1, wanted))
            made = symlink(from.text, to.text) == 0;
    }
    free_entries(entries, count);
    return made;
}

uf_status plan_scratch_enter_mirror(const char *scratch, const char *real)
{
    uf_path copy = plan_path(scratch, "mirror");
    if (!mirror(real, copy.text, 0, is_child) || chdir(copy.text) || setenv("PWD", copy.text, 1))
        return uf_fail(UF_IO, "cannot mirror %s: %s", real, strerror(errno));
    return UF_OK;
}

/* As tools/pytorch/unfrag/_cache.py has it. */
static uf_path users_adapters(void)
{
    const char *named = getenv("UNFRAG_CACHE"), *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    uf_path path = {""};
    if (named && *named)
        return uf_path_absolute(named, &path) == UF_OK ? path : (uf_path){""};
    if (caches && *caches)
        return plan_path(caches, "unfrag/native");
    return home ? plan_path(home, ".cache/unfrag/native") : path;
}

uf_status plan_scratch_open(uf_path *out)
{
    const char *temporary = getenv("TMPDIR");
    uf_path name = plan_path(temporary && *temporary ? temporary : "/tmp", "unfrag-XXXXXX");
    if (!mkdtemp(name.text) || !realpath(name.text, out->text))
        return uf_fail(UF_IO, "cannot make %s: %s", name.text, strerror(errno));
    mirror(users_adapters().text, plan_path(out->text, "adapter").text, 0, is_library);
    mkdir(plan_path(out->text, "tmp").text, 0700);
    return UF_OK;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where)
{
    (void)about, (void)kind, (void)where;
    remove(path);
    return 0;
}

/* It follows no link, so nothing real goes with a mirror. */
static void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void plan_scratch_clear(const char *scratch)
{
    static const char *const names[] = {"runs",    "mirror",    "fetch",
                                        "refusal", "shortened", "offline"};
    for (size_t i = 0; i < UF_COUNT(names); i++)
        remove_tree(plan_path(scratch, names[i]).text);
    mkdir(plan_path(scratch, "runs").text, 0700);
}

uf_status plan_copy_file(const char *from, const char *to)
{
    uf_atomic_file copy;
    UF_TRY(uf_atomic_open(to, 0, &copy));
    char block[1 << 16];
    int source = open(from, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    uf_status status = UF_OK;
    for (ssize_t size; status == UF_OK && (size = read(source, block, sizeof block)) != 0;)
        status = size < 0 ? uf_fail(UF_IO, "cannot read %s", from)
                          : uf_atomic_write(&copy, block, (size_t)size);
    if (source >= 0)
        close(source);
    return uf_atomic_close(&copy, status);
}

static void make_folders(uf_path path)
{
    for (char *slash = path.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path.text, 0777);
        *slash = '/';
    }
}

void plan_scratch_close(const char *scratch)
{
    uf_message message = uf_error_copy();
    uf_path own = plan_path(scratch, "adapter"), users = users_adapters();
    struct dirent **entries = NULL;
    int count = scandir(own.text, &entries, is_library, NULL);
    for (int i = 0; users.text[0] && i < count; i++) {
        uf_path kept = plan_path(users.text, entries[i]->d_name);
        if (access(kept.text, F_OK) == 0)
            continue;
        make_folders(kept);
        plan_copy_file(plan_path(own.text, entries[i]->d_name).text, kept.text);
    }
    free_entries(entries, count);
    remove_tree(scratch);
    uf_error_set("%s", message.text);
}
