#include "tools/ranks/comparison_text.h"

#include "alloc/base/saturating.h"
#include "tools/ranks/rank_names.h"

#include <inttypes.h>
#include <string.h>

/* Longer than a launcher lets ranks outlive one that has ended. */
#define APART_NS (UINT64_C(600) * 1000000000)

static const rank_figures *first_of(const ranks_folder *folder)
{
    return folder->ranks.items;
}

static const rank_figures *end_of(const ranks_folder *folder)
{
    return folder->ranks.items + folder->ranks.count;
}

/* ---- The finding ---- */

static uf_text *open_remark(ranks_remarks *all, const char *label)
{
    ranks_remark *opened = &all->items[uf_min(all->count, REMARKS_MAX - 1)];
    all->count = uf_min(all->count + 1, REMARKS_MAX);
    opened->label = label;
    return &opened->text;
}

static void add_title(uf_text *text, const ranks_folder *folder)
{
    uf_map hosts = {0};
    for (const rank_figures *r = first_of(folder); r < end_of(folder); r++) {
        text->failed |= uf_map_reserve(&hosts) != UF_OK;
        if (*r->host && !text->failed)
            uf_map_slot_for(&hosts, (uintptr_t)r->host);
    }
    uint64_t count = folder->ranks.count, expected = ranks_expected(folder);
    if (count < expected && folder->world_size != UF_UNKNOWN)
        uf_text_add(text, "%s of %s ranks", UF_NUMBER(count), UF_NUMBER(expected));
    else
        uf_text_add(text, "%s rank%s", UF_NUMBER(count), UF_PLURAL(count));
    if (hosts.count > 1)
        uf_text_add(text, " on %s hosts", UF_NUMBER(hosts.count));
    else if (*folder->ranks.items[0].host)
        uf_text_add(text, " on %.64s", folder->ranks.items[0].host);
    uf_map_destroy(&hosts);
}

static void sum_up_failure(uf_text *text, const ranks_comparison *c)
{
    const rank_figures *r = c->chosen;
    bool several = c->failed.count > 1;
    if (several && c->order == RANKS_UNORDERED)
        uf_text_add(text, " is one of %s that", UF_NUMBER(c->failed.count));
    else if (several)
        uf_text_add(text, " was %sthe first of %s that",
                    c->order == RANKS_BY_CLOCKS ? "probably " : "", UF_NUMBER(c->failed.count));
    uf_text_add(text, " ran out of memory");
    if (r->failure.device != rank_own_device(r))
        uf_text_add(text, " on GPU %d", r->failure.device->ordinal);
    if (r->failure.step)
        uf_text_add(text, ", in step %" PRIu64, r->failure.step);
}

static void sum_up_alike(uf_text *text, const ranks_comparison *c)
{
    uint64_t highest = rank_own_device(c->chosen)->peak_live;
    uint64_t lowest = rank_own_device(c->by_peak.items[0])->peak_live;
    if (!c->peer)
        uf_text_add(text, "rank %" PRIu64 " is the only one here", c->chosen->number);
    else if (lowest == highest)
        uf_text_add(text, "the ranks are alike: each peaks at %s", UF_SIZE(highest));
    else
        uf_text_add(text, "the ranks are alike: they peak at %s to %s", UF_SIZE(lowest),
                    UF_SIZE(highest));
}

static void sum_up(uf_text *text, const ranks_comparison *c)
{
    const rank_figures *r = c->chosen;
    if (c->reason == RANKS_ALIKE) {
        sum_up_alike(text, c);
        return;
    }
    uf_text_add(text, "rank %" PRIu64, r->number);
    if (c->reason == RANKS_OUT_OF_MEMORY)
        sum_up_failure(text, c);
    else if (c->reason == RANKS_FAILED)
        uf_text_add(text, " failed, but not at an OOM: see its own error message");
    else if (c->reason == RANKS_CUT_SHORT)
        uf_text_add(text, " alone was cut short");
    else if (c->reason == RANKS_FEWER_STEPS)
        uf_text_add(text, " completed %s step%s, against the usual %s", UF_NUMBER(r->steps),
                    UF_PLURAL(r->steps), UF_NUMBER(c->usual_steps));
    else if (c->reason == RANKS_USES_OTHER_GPU)
        uf_text_add(text, " also uses another rank's GPU");
    else if (c->reason == RANKS_SPILLED)
        uf_text_add(text, " spilled %s to host memory", UF_SIZE(rank_spilled(r)));
    else if (c->reason == RANKS_SURVIVED_OOM)
        uf_text_add(text, " had %s OOM%s, and went on", UF_NUMBER(rank_ooms(r)),
                    UF_PLURAL(rank_ooms(r)));
    else
        uf_text_add(text, " peaks %s %s than rank %" PRIu64 "%s",
                    UF_SIZE(uf_distance(rank_own_device(r)->peak_live,
                                        rank_own_device(c->peer)->peak_live)),
                    c->reason == RANKS_HOLDS_MORE ? "higher" : "lower", c->peer->number,
                    c->by_peak.count > 2 ? ", a typical one" : "");
}

static void say_failures(ranks_remarks *all, const ranks_comparison *c)
{
    static const char *const orders[] = {
        [RANKS_UNORDERED] = "Nothing in the files says which was first.",
        [RANKS_BY_STEP] = "It had completed the fewest steps.",
        [RANKS_BY_CLOCK] = "Steps do not settle the order, so their host's clock does.",
        [RANKS_BY_CLOCKS] = "Steps do not settle the order, and clocks may disagree between hosts.",
    };
    if (c->failed.count == 0 && c->reason != RANKS_SURVIVED_OOM)
        uf_text_add(open_remark(all, ""), "No rank here ended in an OOM.");
    if (c->failed.count < 2)
        return;
    rank_set others = {0};
    for (const rank_figures *r = first_of(c->folder); r < end_of(c->folder); r++)
        if (r->failure.device && r != c->chosen)
            rank_set_add(&others, r->number);
    uf_text *text = open_remark(all, "");
    uf_text_add(text, "So did ");
    rank_set_name(text, "rank", &others);
    uf_text_add(text, ". %s", orders[c->order]);
}

/* ---- How the chosen rank differs ---- */

/* The largest, if it is a noticeable part of the rank's memory. */
static const rank_diff_row *leading_row(const ranks_comparison *c, const rank_diff_rows *rows)
{
    uint64_t noticeable = uf_max(rank_own_device(c->fuller)->peak_live / 100, UF_MIB);
    return rows->count && rows->items[0].bytes - rows->items[0].most_elsewhere >= noticeable
               ? rows->items
               : NULL;
}

static void say_excess(ranks_remarks *all, const ranks_comparison *c)
{
    const rank_diff_row *role = leading_row(c, &c->excess.roles);
    const rank_diff_row *site = leading_row(c, &c->excess.sites);
    const rank_figures *other = c->fuller == c->peer ? c->chosen : c->peer;
    if (role && site && strcmp(role->name, uf_role_name(UF_ROLE_OTHER)) == 0)
        role = NULL;
    if (!role && !site) {
        uf_text_add(open_remark(all, "Lines"),
                    "No one role or line holds notably more on rank %" PRIu64
                    " than it does at some point on rank %" PRIu64 ".",
                    c->fuller->number, other->number);
        return;
    }
    uf_text *text = open_remark(all, "Differs");
    uf_text_add(text, "At its %s, rank %" PRIu64 " has",
                c->fuller->failure.device == rank_own_device(c->fuller)
                    ? "OOM, counting the request"
                    : "peak",
                c->fuller->number);
    if (role)
        uf_text_add(text, " %s more %s %.100s", UF_SIZE(role->bytes - role->most_elsewhere),
                    uf_role_named(role->name) == UF_ROLE_OTHER ? "in the role" : "for", role->name);
    if (site)
        uf_text_add(text, "%s %s more from %s", role ? ", and" : "",
                    UF_SIZE(site->bytes - site->most_elsewhere),
                    uf_brief_site(&(uf_site){site->name, ""}).text);
    uf_text_add(text, "%s than rank %" PRIu64 " ever has.", role && site ? "," : "", other->number);
}

static void say_capacity(ranks_remarks *all, const ranks_comparison *c)
{
    uint64_t own = rank_own_device(c->chosen)->capacity;
    const rank_device *other = rank_own_device(c->peer);
    /* A snapshot gives no capacity short of an OOM, but what was reserved could be had. */
    bool known = other->capacity != UF_UNKNOWN;
    uint64_t theirs = known ? other->capacity : other->peak_reserved;
    if (own != UF_UNKNOWN && theirs != UF_UNKNOWN && ranks_exceeds(theirs, own))
        uf_text_add(open_remark(all, "Room"),
                    "Rank %" PRIu64 " can have only %s of its GPU, where rank %" PRIu64
                    " can have %s%s.",
                    c->chosen->number, UF_SIZE(own), c->peer->number, known ? "" : "at least ",
                    UF_SIZE(theirs));
}

/* ---- Ranks on each other's GPUs ---- */

static const rank_device *further_device(const rank_figures *r, int ordinal)
{
    for (size_t i = 1; i < r->devices.count; i++)
        if (r->devices.items[i].ordinal == ordinal)
            return &r->devices.items[i];
    return NULL;
}

/* Of the ranks with guests: the chosen one, or else one that it visits, or else the first. */
static const rank_figures *find_visited(const ranks_comparison *c)
{
    const rank_figures *visited = NULL;
    for (const rank_figures *r = first_of(c->folder); r < end_of(c->folder); r++)
        for (size_t i = 1; i < r->devices.count; i++) {
            const rank_figures *owner = ranks_owner_of(c->folder, r, &r->devices.items[i]);
            if (owner && visited != c->chosen && (!visited || owner == c->chosen || r == c->chosen))
                visited = owner;
        }
    return visited;
}

static void say_guests(ranks_remarks *all, const ranks_comparison *c)
{
    const rank_figures *owner = find_visited(c);
    if (!owner)
        return;
    int ordinal = rank_own_device(owner)->ordinal;
    rank_set guests = {0};
    uint64_t bytes = 0;
    for (const rank_figures *r = first_of(c->folder); r < end_of(c->folder); r++) {
        const rank_device *device = further_device(r, ordinal);
        if (device && r != owner && ranks_see_same_gpus(r, owner)) {
            rank_set_add(&guests, r->number);
            bytes = uf_plus(bytes, device->peak_live);
        }
    }
    uf_text *text = open_remark(all, "Shared");
    rank_set_name(text, "Rank", &guests);
    uf_text_add(text,
                " also put%s up to %s on GPU %d, which is rank %" PRIu64 "'s, and %s a CUDA "
                "context there. The usual causes are torch.load() without map_location, and "
                ".cuda() before torch.cuda.set_device().",
                guests.count == 1 ? "s" : "", UF_SIZE(bytes), ordinal, owner->number,
                guests.count == 1 ? "has" : "each has");
}

static void say_crowd(ranks_remarks *all, const ranks_comparison *c)
{
    const rank_device *own = rank_own_device(c->chosen);
    rank_set crowd = {0};
    for (const rank_figures *r = first_of(c->folder); r < end_of(c->folder); r++)
        if (ranks_see_same_gpus(r, c->chosen) && rank_own_device(r)->is_gpu &&
            rank_own_device(r)->ordinal == own->ordinal)
            rank_set_add(&crowd, r->number);
    if (crowd.count < 2 || !own->is_gpu || !*c->chosen->host || c->folder->numbered_by_name)
        return;
    uf_text *text = open_remark(all, "Shared");
    rank_set_name(text, "Rank", &crowd);
    uf_text_add(text,
                " work on GPU %d of one host. Unless a container or scheduler shows each a card "
                "of its own, they share it: see that each calls torch.cuda.set_device().",
                own->ordinal);
}

/* ---- What the folder lacks ---- */

static void say_missing(ranks_remarks *all, const ranks_folder *folder)
{
    rank_set missing = {0};
    for (uint64_t number = 0, count = ranks_expected(folder); number < count; number++)
        if (!ranks_find(folder, number))
            rank_set_add(&missing, number);
    if (missing.count == 0)
        return;
    uf_text *text = open_remark(all, "Missing");
    rank_set_name(text, "Rank", &missing);
    uf_text_add(text,
                " %s no usable file here, so a failure there would not show. If other hosts have "
                "a folder of their own, copy its files into this one.",
                missing.count == 1 ? "has" : "have");
}

static void say_other_failures(ranks_remarks *all, const ranks_comparison *c)
{
    rank_set failed = {0};
    for (const rank_figures *r = first_of(c->folder); r < end_of(c->folder); r++)
        if (rank_failed_otherwise(r) && !ranks_is_alarming(c, r))
            rank_set_add(&failed, r->number);
    if (failed.count == 0)
        return;
    uf_text *text = open_remark(all, "Failed");
    rank_set_name(text, "Rank", &failed);
    uf_text_add(text, " ended in an error other than an OOM%s.",
                c->reason <= RANKS_CUT_SHORT ? ", as ranks do when they lose one of their number"
                                             : "");
}

static void say_cut_short(ranks_remarks *all, const ranks_comparison *c)
{
    rank_set cut = {0};
    for (const rank_figures *r = first_of(c->folder); r < end_of(c->folder); r++)
        if (r->cut_short && !r->running && !r->failure.device)
            rank_set_add(&cut, r->number);
    if (cut.count == 0)
        return;
    uf_text *text = open_remark(all, "Unclosed");
    uf_text_add(text, "The recording%s of ", UF_PLURAL(cut.count));
    rank_set_name(text, "rank", &cut);
    uf_text_add(text, " %s never closed: %s.", cut.count == 1 ? "was" : "were",
                c->failed.count || c->reason == RANKS_FAILED
                    ? "a launcher kills the other ranks when one fails"
                    : "killed, out of disk space or running on another machine");
}

static void say_omitted(ranks_remarks *all, const ranks_folder *folder)
{
    rank_set thinned = {0};
    for (const rank_figures *r = first_of(folder); r < end_of(folder); r++)
        if (r->omits)
            rank_set_add(&thinned, r->number);
    if (thinned.count == 0)
        return;
    uf_text *text = open_remark(all, "Omitted");
    rank_set_name(text, "Rank", &thinned);
    uf_text_add(text, " reached the size limit of a recording, and left out steps from the middle "
                      "of the run. Peaks and live blocks are exact.");
}

static void say_apart(ranks_remarks *all, const ranks_folder *folder)
{
    const rank_figures *newest = NULL;
    for (const rank_figures *r = first_of(folder); r < end_of(folder); r++)
        if (r->recorded && r->start_ns != UF_UNKNOWN && (!newest || r->start_ns > newest->start_ns))
            newest = r;
    rank_set early = {0};
    for (const rank_figures *r = first_of(folder); r < end_of(folder); r++)
        if (newest && r->recorded && uf_minus(newest->start_ns, r->end_ns) > APART_NS)
            rank_set_add(&early, r->number);
    if (!newest || early.count == 0)
        return;
    uf_text *text = open_remark(all, "Apart");
    rank_set_name(text, "Rank", &early);
    uf_text_add(text,
                " fell silent over ten minutes before rank %" PRIu64 " began. They may be of "
                "different runs, or the hosts' clocks may disagree.",
                newest->number);
}

uf_status ranks_remarks_make(const ranks_comparison *c, ranks_remarks *out)
{
    *out = (ranks_remarks){0};
    add_title(&out->title, c->folder);
    sum_up(&out->summary, c);
    say_failures(out, c);
    if (c->fuller) {
        say_excess(out, c);
        say_capacity(out, c);
    }
    say_guests(out, c);
    say_crowd(out, c);
    say_missing(out, c->folder);
    say_other_failures(out, c);
    say_cut_short(out, c);
    say_omitted(out, c->folder);
    say_apart(out, c->folder);
    if (c->folder->numbered_by_name && c->peer)
        uf_text_add(open_remark(out, "Numbers"),
                    "No file gives its rank, so they are numbered in the order of their names.");
    bool failed = out->title.failed || out->summary.failed;
    for (size_t i = 0; i < out->count; i++)
        failed |= out->items[i].text.failed;
    return failed ? uf_fail_host_memory() : UF_OK;
}

void ranks_remarks_destroy(ranks_remarks *all)
{
    free(all->title.bytes);
    free(all->summary.bytes);
    for (size_t i = 0; i < all->count; i++)
        free(all->items[i].text.bytes);
    *all = (ranks_remarks){0};
}
