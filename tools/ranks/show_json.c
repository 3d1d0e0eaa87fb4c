#include "alloc/report/render/json.h"
#include "tools/ranks/show.h"

enum { DEFAULT_TOP = 20 };

#define NUMBER uf_json_number
#define TEXT(text) uf_json_text(text, flags)

static json_t *number_of(const rank_figures *r)
{
    return NUMBER(r ? r->number : UF_UNKNOWN);
}

static json_t *device_json(const ranks_folder *folder, const rank_figures *r,
                           const rank_device *device)
{
    json_t *roles = json_array();
    for (uf_role role = 0; role < UF_ROLE_COUNT; role++)
        if (device->by_role[role])
            roles = uf_json_append(roles, json_pack("{ss so}", "role", uf_role_name(role), "bytes",
                                                    NUMBER(device->by_role[role])));
    return json_pack("{si so so so so so so so}", "device", device->ordinal, "peak_live",
                     NUMBER(device->peak_live), "peak_reserved", NUMBER(device->peak_reserved),
                     "peak_spilled", NUMBER(device->peak_spilled), "capacity",
                     NUMBER(device->capacity), "oom_count", NUMBER(device->ooms), "roles", roles,
                     "owner",
                     number_of(device == r->devices.items ? r : ranks_owner_of(folder, r, device)));
}

static json_t *rank_json(const ranks_folder *folder, const rank_figures *r, unsigned flags)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < r->devices.count; i++)
        devices = uf_json_append(devices, device_json(folder, r, &r->devices.items[i]));
    return json_pack("{so so so sb sb sb sb so sb so}", "rank", number_of(r), "host", TEXT(r->host),
                     "file", TEXT(r->name), "ran_out", r->failure.device != NULL, "failed",
                     r->crashed || r->failure.device, "cut_short", r->cut_short, "running",
                     r->running, "steps", NUMBER(r->steps), "steps_inferred", r->steps_inferred,
                     "devices", devices);
}

static json_t *rank_diff_json(const rank_diff_rows *rows, bool of_sites,
                              const uf_report_options *options)
{
    unsigned flags = options->flags;
    size_t top = !of_sites ? SIZE_MAX : options->top ? options->top : DEFAULT_TOP;
    json_t *list = json_array();
    for (size_t i = 0; i < rows->count && i < top; i++) {
        const rank_diff_row *row = &rows->items[i];
        list = uf_json_append(
            list, json_pack("{so* so so so}", "site", of_sites ? TEXT(row->name) : NULL, "role",
                            TEXT(of_sites ? row->role : row->name), "bytes", NUMBER(row->bytes),
                            "most_elsewhere", NUMBER(row->most_elsewhere)));
    }
    return list;
}

static json_t *singled_out_json(const ranks_comparison *c, const uf_report_options *options)
{
    static const char *const reasons[] = {
        [RANKS_OUT_OF_MEMORY] = "out_of_memory",
        [RANKS_FEWER_STEPS] = "fewer_steps",
        [RANKS_HOLDS_MORE] = "holds_more",
        [RANKS_USES_OTHER_GPU] = "uses_other_gpu",
        [RANKS_SPILLED] = "spilled",
        [RANKS_SURVIVED_OOM] = "survived_oom",
        [RANKS_HOLDS_LESS] = "holds_less",
        [RANKS_FAILED] = "failed",
        [RANKS_CUT_SHORT] = "cut_short",
    };
    static const char *const orders[] = {
        [RANKS_BY_STEP] = "step", [RANKS_BY_CLOCK] = "clock", [RANKS_BY_CLOCKS] = "clocks"};
    if (c->reason == RANKS_ALIKE)
        return json_null();
    return json_pack("{so ss ss? so so so}", "rank", number_of(c->chosen), "reason",
                     reasons[c->reason], "first_by", c->failed.count > 1 ? orders[c->order] : NULL,
                     "compared_with", number_of(c->peer), "roles",
                     rank_diff_json(&c->excess.roles, false, options), "sites",
                     rank_diff_json(&c->excess.sites, true, options));
}

json_t *ranks_json(const ranks_comparison *c, const ranks_remarks *words,
                   const uf_report_options *options)
{
    const ranks_folder *folder = c->folder;
    unsigned flags = options->flags;
    json_t *ranks = json_array(), *missing = json_array(), *left_out = json_array();
    json_t *notes = json_array();
    for (uint64_t number = 0, count = ranks_expected(folder); number < count; number++) {
        const rank_figures *r = ranks_find(folder, number);
        if (r)
            ranks = uf_json_append(ranks, rank_json(folder, r, flags));
        else
            missing = uf_json_append(missing, NUMBER(number));
    }
    for (size_t i = 0; i < folder->left_out.count; i++)
        left_out = uf_json_append(left_out,
                                  json_pack("{so so}", "file", TEXT(folder->left_out.items[i].name),
                                            "reason", TEXT(folder->left_out.items[i].reason)));
    for (size_t i = 0; i < words->count; i++)
        notes = uf_json_append(notes, TEXT(words->items[i].text.bytes));
    return json_pack("{so so so so so so so so}", "rank", number_of(c->chosen), "world_size",
                     NUMBER(folder->world_size), "summary", TEXT(words->summary.bytes), "notes",
                     notes, "singled_out", singled_out_json(c, options), "ranks", ranks,
                     "missing_ranks", missing, "left_out", left_out);
}
