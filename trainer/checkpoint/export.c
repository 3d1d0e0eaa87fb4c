#include "trainer/checkpoint/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "alloc/base/array.h"
#include "trainer/checkpoint/output_guard.h"
#include "trainer/hub/hub.h"

/* While a save replaces them, the folder's files are links into SHOWN, itself a link: first to
 * EARLIER, and then to the stage. So one rename changes every file. */
#define EARLIER TR_STAGE_FOLDER "/earlier"
#define SHOWN TR_STAGE_FOLDER "/shown"

enum { MOST_RESULT_FILES = 16 };

typedef struct {
    const char *items[MOST_RESULT_FILES];
    size_t count;
} name_list;

static const name_list adapter_files = {{TR_ADAPTER_CONFIG_FILE, TR_ADAPTER_WEIGHTS_FILE}, 2};

/* All that a model replaces. The config goes first, as it marks the other files as a model's. */
static name_list model_files(void)
{
    name_list names = {{"config.json"}, 1};
    for (const char *const *name = tr_tokenizer_files; *name; name++)
        names.items[names.count++] = *name;
    names.items[names.count++] = TR_WEIGHTS_FILE;
    names.items[names.count++] = TR_ADAPTER_WEIGHTS_FILE;
    names.items[names.count++] = TR_ADAPTER_CONFIG_FILE;
    return names;
}

static bool is_link_into_stage(const char *path)
{
    char start[sizeof SHOWN];
    return readlink(path, start, sizeof start) == sizeof start &&
           memcmp(start, SHOWN "/", sizeof start) == 0;
}

/* ---- Before training ---- */

bool tr_export_would_replace(const char *folder)
{
    return tr_folder_holds_model(folder) || tr_folder_has(folder, TR_ADAPTER_CONFIG_FILE);
}

static uf_status spare_file(const char *folder, const char *name, const char *input,
                            bool with_subfolders)
{
    uf_path path;
    UF_TRY(tr_path_format(&path, "%s/%s", folder, name));
    if (tr_input_holds(input, with_subfolders, path.text))
        return uf_fail(
            UF_INVALID,
            "%s is an input of this run, and is never replaced; choose another folder for --out",
            path.text);
    return UF_OK;
}

uf_status tr_export_spares(const char *folder, const char *input, bool with_subfolders)
{
    name_list names = model_files();
    for (size_t i = 0; i < names.count; i++)
        UF_TRY(spare_file(folder, names.items[i], input, with_subfolders));
    return UF_OK;
}

static uf_status check_name(const char *folder, const char *name, bool replaceable)
{
    uf_path path;
    struct stat about;
    UF_TRY(tr_path_format(&path, "%s/%s", folder, name));
    if (lstat(path.text, &about) == 0 && !is_link_into_stage(path.text) &&
        (!replaceable || S_ISDIR(about.st_mode)))
        return uf_fail(UF_INVALID,
                       "its %s is no part of a model, and would be lost. Choose "
                       "another folder",
                       name);
    return UF_OK;
}

/* Many projects have a config.json or a vocab.json of their own. */
static uf_status check_names(const char *folder)
{
    bool model = tr_folder_holds_model(folder),
         adapter = tr_folder_has(folder, TR_ADAPTER_CONFIG_FILE);
    if ((model && !tr_config_is_ours(folder)) ||
        (adapter && !tr_prefix_is_ours(folder) && !tr_lora_is_ours(folder)))
        return uf_fail(UF_INVALID, "it holds a model that unfrag did not write, which is never "
                                   "replaced. Choose another folder");
    UF_TRY(check_name(folder, "config.json", model));
    UF_TRY(check_name(folder, TR_ADAPTER_CONFIG_FILE, adapter));
    UF_TRY(check_name(folder, TR_WEIGHTS_FILE, model));
    UF_TRY(check_name(folder, TR_ADAPTER_WEIGHTS_FILE, adapter));
    for (const char *const *name = tr_tokenizer_files; *name; name++)
        UF_TRY(check_name(folder, *name, model));
    return UF_OK;
}

/* The folder itself, or the one in which it would be made. */
static uf_status nearest_folder(const char *folder, uf_path *out)
{
    UF_TRY(tr_path_format(out, "%s", folder));
    for (struct stat about; lstat(out->text, &about) != 0;) {
        if ((errno != ENOENT && errno != ENOTDIR) || strcmp(out->text, ".") == 0)
            return uf_fail(UF_INVALID, "%s", strerror(errno));
        UF_TRY(tr_path_parent(out->text, out));
    }
    return tr_is_folder(out->text) ? UF_OK : uf_fail(UF_INVALID, "%s is not a folder", out->text);
}

static uf_status check_folder(const char *folder, uint64_t bytes)
{
    if (*folder == '\0')
        return uf_fail(UF_INVALID, "the name is empty");
    uf_path nearest, probe;
    UF_TRY(nearest_folder(folder, &nearest));
    if (tr_hub_cache_holds(nearest.text))
        return uf_fail(UF_INVALID, "it is in the cache of downloaded models");
    /* Permission bits do not tell: root passes them on a file system that takes no files. */
    UF_TRY(tr_path_format(&probe, "%s/.unfrag-XXXXXX", nearest.text));
    if (!mkdtemp(probe.text))
        return uf_fail(UF_INVALID, "%s is not writable: %s", nearest.text, strerror(errno));
    rmdir(probe.text);

    uint64_t room = tr_free_bytes(nearest.text);
    if (room < bytes)
        return uf_fail(UF_INVALID, "it takes %zu MiB, and the disk has %zu MiB free",
                       uf_divide_up(bytes, 1 << 20), (size_t)(room >> 20));
    return check_names(folder);
}

uf_status tr_export_check(const char *folder, uint64_t bytes)
{
    uf_status status = check_folder(folder, bytes);
    return status ? uf_fail(status, "cannot save to %s: %s", folder, uf_last_error()) : UF_OK;
}

/* ---- Saving ---- */

/* Moves a file from `source`, a folder within `folder`, to its place. One that `source` lacks is
 * removed: it would be read as a part of the result. */
static uf_status put_in_place(const char *folder, const char *source, const char *name)
{
    uf_path from, to;
    UF_TRY(tr_path_format(&from, "%s/%s/%s", folder, source, name));
    UF_TRY(tr_path_format(&to, "%s/%s", folder, name));
    if (rename(from.text, to.text) == 0)
        return UF_OK;
    return errno == ENOENT ? tr_remove_file(folder, name)
                           : uf_fail(UF_IO, "cannot write %s: %s", to.text, strerror(errno));
}

/* Turns each link into the file that it shows, and only then removes the stage. */
static uf_status clear_stage(const char *folder)
{
    uf_path path;
    name_list names = model_files();
    for (size_t i = 0; i < names.count; i++) {
        UF_TRY(tr_path_format(&path, "%s/%s", folder, names.items[i]));
        if (is_link_into_stage(path.text))
            UF_TRY(put_in_place(folder, SHOWN, names.items[i]));
    }
    uf_sync_folder(folder);
    UF_TRY(tr_path_format(&path, "%s/" EARLIER, folder));
    tr_remove_flat_folder(path.text);
    UF_TRY(tr_path_format(&path, "%s/" TR_STAGE_FOLDER, folder));
    tr_remove_flat_folder(path.text);
    return UF_OK;
}

/* The files are made here first. The next save clears what a killed one left. */
static uf_status open_stage(const char *folder, uf_path *stage)
{
    UF_TRY(tr_export_check(folder, 0));
    UF_TRY(clear_stage(folder));
    UF_TRY(tr_path_format(stage, "%s/" TR_STAGE_FOLDER, folder));
    return tr_make_folders(stage->text);
}

/* Replaces `name`, within the open folder, with a link in one step. */
static bool set_link(int folder, const char *name, const char *target)
{
    static const char draft[] = TR_STAGE_FOLDER "/link";
    return symlinkat(target, folder, draft) == 0 && renameat(folder, draft, folder, name) == 0;
}

/* What a reader finds under the name does not change. */
static bool lead_through_stage(int folder, const char *name)
{
    uf_path earlier, shown;
    snprintf(earlier.text, sizeof earlier.text, EARLIER "/%s", name);
    snprintf(shown.text, sizeof shown.text, SHOWN "/%s", name);
    return (linkat(folder, name, folder, earlier.text, AT_SYMLINK_FOLLOW) == 0 ||
            errno == ENOENT) &&
           set_link(folder, name, shown.text);
}

/* False, with the earlier files still shown, where the file system lacks either kind of link. */
static bool switch_at_once(const char *path, const name_list *names)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    bool works = mkdirat(folder, EARLIER, 0777) == 0 && set_link(folder, SHOWN, "earlier");
    for (size_t i = 0; works && i < names->count; i++)
        works = lead_through_stage(folder, names->items[i]);
    fsync(folder);
    works = works && set_link(folder, SHOWN, ".");
    close(folder);
    return works;
}

static uf_status publish(const char *folder, const name_list *names)
{
    if (switch_at_once(folder, names))
        return UF_OK;
    for (size_t i = 0; i < names->count; i++)
        UF_TRY(put_in_place(folder, TR_STAGE_FOLDER, names->items[i]));
    return UF_OK;
}

/* Publishes these files if `status` is UF_OK. Gives the first failure. */
static uf_status close_stage(const char *folder, name_list names, uf_status status)
{
    if (status == UF_OK)
        status = publish(folder, &names);
    uf_status cleared = clear_stage(folder);
    return status == UF_OK ? cleared : status;
}

uf_status tr_export_model(const char *folder, const tr_config *config,
                          const tr_tokenizer *tokenizer, tr_weight_source *source, void *context)
{
    uf_path stage;
    UF_TRY(open_stage(folder, &stage));
    uf_status status = tr_weight_files_save(stage.text, config, source, context);
    if (status == UF_OK)
        status = tr_config_save(config, tr_tokenizer_end_of_text(tokenizer), stage.text);
    if (status == UF_OK)
        status = tr_tokenizer_save(tokenizer, stage.text);
    return close_stage(folder, model_files(), status);
}

uf_status tr_export_prefix(const char *folder, const tr_pretrained *base, const tr_prefix *prefix,
                           int width)
{
    uf_path stage;
    UF_TRY(open_stage(folder, &stage));
    uf_status status = tr_prefix_save(stage.text, base->name, &base->config, prefix, width);
    return close_stage(folder, adapter_files, status);
}

uf_status tr_export_lora(const char *folder, const tr_pretrained *base, const tr_lora_source *lora)
{
    uf_path stage;
    UF_TRY(open_stage(folder, &stage));
    uf_status status = tr_lora_save(stage.text, base->name, &base->config, lora);
    return close_stage(folder, adapter_files, status);
}

typedef struct {
    const tr_pretrained *base;
    const tr_lora_source *lora;
    UF_ARRAY(float) weight; /* the one that is being written */
} merger;

static uf_status read_merged(void *context, tr_weight_id id, size_t first, size_t count, float *out)
{
    merger *state = context;
    const tr_config *config = &state->base->config;
    if (first == 0) {
        UF_TRY(uf_array_extend(&state->weight, tr_config_weight_shape(config, id.kind).count));
        UF_TRY(tr_pretrained_read(state->base, id, state->weight.items));
        UF_TRY(tr_lora_merge(state->lora, config, id, state->weight.items));
    }
    memcpy(out, state->weight.items + first, count * sizeof *out);
    return UF_OK;
}

uf_status tr_export_merged(const char *folder, const tr_pretrained *base,
                           const tr_lora_source *lora)
{
    merger state = {.base = base, .lora = lora};
    uf_status status = tr_export_model(folder, &base->config, base->tokenizer, read_merged, &state);
    free(state.weight.items);
    return status;
}
