#include "tools/ranks/comparison.h"

#include "alloc/base/saturating.h"

enum {
    ALIKE_PARTS = 20, /* peaks within one part in so many are alike */
    STEPS_BEHIND = 2, /* a launcher's kill catches ranks up to one step apart */
};

bool ranks_exceeds(uint64_t bytes, uint64_t usual)
{
    return uf_minus(bytes, usual) > uf_max(usual / ALIKE_PARTS, UF_MIB);
}

static uint64_t peak_of(const rank_figures *r)
{
    return rank_own_device(r)->peak_live;
}

#define RANK_AT(pointer) (*(const rank_figures *const *)(pointer))

static int by_number(const void *a, const void *b)
{
    return uf_order(RANK_AT(a)->number, RANK_AT(b)->number);
}

void ranks_sort_by_number(const rank_figures **ranks, size_t count)
{
    if (count)
        qsort((void *)ranks, count, sizeof(const rank_figures *), by_number);
}

/* Of equal peaks the lowest rank counts as the highest, so that it is the one to be named. */
static int by_peak(const void *a, const void *b)
{
    int order = uf_order(peak_of(RANK_AT(a)), peak_of(RANK_AT(b)));
    return order ? order : by_number(b, a);
}

static int by_steps(const void *a, const void *b)
{
    int order = uf_order(rank_marked_steps(RANK_AT(a)), rank_marked_steps(RANK_AT(b)));
    return order ? order : by_number(a, b);
}

static int by_failure_time(const void *a, const void *b)
{
    int order = uf_order(RANK_AT(a)->failure.time_ns, RANK_AT(b)->failure.time_ns);
    return order ? order : by_number(a, b);
}

/* Steps come before clocks, which may disagree between hosts. */
static void order_failures(ranks_comparison *c)
{
    const rank_figures **failed = c->failed.items;
    size_t tied = c->failed.count;
    uf_array_sort(&c->failed, by_steps);
    if (rank_marked_steps(failed[tied - 1]) != UF_UNKNOWN)
        while (rank_marked_steps(failed[tied - 1]) != rank_marked_steps(failed[0]))
            tied--;
    c->order = RANKS_BY_STEP;
    if (tied == 1)
        return;
    qsort((void *)failed, tied, sizeof(const rank_figures *), by_failure_time);
    c->order = RANKS_BY_CLOCK;
    for (size_t i = 0; i < tied; i++)
        if (failed[i]->host != failed[0]->host || !*failed[i]->host)
            c->order = RANKS_BY_CLOCKS;
    if (failed[tied - 1]->failure.time_ns == UF_UNKNOWN ||
        failed[0]->failure.time_ns == failed[1]->failure.time_ns)
        c->order = RANKS_UNORDERED;
}

const rank_figures *ranks_owner_of(const ranks_folder *folder, const rank_figures *guest,
                                   const rank_device *device)
{
    const rank_figures *owner = NULL;
    for (size_t i = 0; device->is_gpu && i < folder->ranks.count; i++) {
        const rank_figures *r = &folder->ranks.items[i];
        const rank_device *own = rank_own_device(r);
        if (r == guest || !ranks_see_same_gpus(r, guest) || !own->is_gpu ||
            own->ordinal != device->ordinal)
            continue;
        if (owner)
            return NULL;
        owner = r;
    }
    return owner;
}

/* The rank that is furthest behind the median, if that is too far to be chance. */
static const rank_figures *find_straggler(ranks_comparison *c)
{
    const rank_figures **ranks = c->by_peak.items;
    size_t count = c->by_peak.count;
    uf_array_sort(&c->by_peak, by_steps);
    c->usual_steps = rank_marked_steps(ranks[count / 2]);
    bool comparable = rank_marked_steps(ranks[count - 1]) != UF_UNKNOWN;
    return comparable && !ranks[0]->steps_inferred &&
                   ranks[0]->steps + STEPS_BEHIND <= c->usual_steps
               ? ranks[0]
               : NULL;
}

static uint64_t bytes_on_others_gpus(const ranks_folder *folder, const rank_figures *r)
{
    uint64_t bytes = 0;
    for (size_t i = 1; i < r->devices.count; i++)
        if (ranks_owner_of(folder, r, &r->devices.items[i]))
            bytes = uf_plus(bytes, r->devices.items[i].peak_live);
    return bytes;
}

/* The rank with the most of what `reason` is about, unless every rank has some, or none has. */
static const rank_figures *find_most(const ranks_folder *folder, ranks_reason reason)
{
    const rank_figures *found = NULL;
    uint64_t most = 0;
    bool all = true;
    for (size_t i = 0; i < folder->ranks.count; i++) {
        const rank_figures *r = &folder->ranks.items[i];
        uint64_t amount = reason == RANKS_USES_OTHER_GPU ? bytes_on_others_gpus(folder, r)
                          : reason == RANKS_SPILLED      ? rank_spilled(r)
                                                         : rank_ooms(r);
        all = all && amount;
        found = amount > most ? r : found;
        most = uf_max(most, amount);
    }
    return all ? NULL : found;
}

static const rank_figures *find_only(const ranks_folder *folder, ranks_reason reason)
{
    const rank_figures *found = NULL;
    size_t count = 0;
    for (const rank_figures *r = folder->ranks.items; r < folder->ranks.items + folder->ranks.count;
         r++)
        if (reason == RANKS_FAILED ? rank_failed_otherwise(r) : r->cut_short && !r->running) {
            found = r;
            count++;
        }
    return count == 1 && folder->ranks.count > 1 ? found : NULL;
}

/* Ranks that lose one of their number fail too, when they next wait for it. */
static const rank_figures *find_first_to_fail(const ranks_folder *folder)
{
    const rank_figures *first = NULL;
    uint64_t fewest = UF_UNKNOWN;
    size_t failed = 0;
    for (const rank_figures *r = folder->ranks.items; r < folder->ranks.items + folder->ranks.count;
         r++) {
        failed += rank_failed_otherwise(r);
        if (rank_failed_otherwise(r) && rank_marked_steps(r) <= fewest) {
            first = rank_marked_steps(r) < fewest ? r : NULL;
            fewest = rank_marked_steps(r);
        }
    }
    return failed > 1 ? first : NULL;
}

static bool choose(ranks_comparison *c, ranks_reason reason, const rank_figures *r)
{
    c->reason = reason;
    c->chosen = r;
    return r != NULL;
}

static void single_out(ranks_comparison *c)
{
    const rank_figures *straggler = find_straggler(c);
    uf_array_sort(&c->by_peak, by_peak);
    const rank_figures **ranks = c->by_peak.items;
    size_t last = c->by_peak.count - 1;
    bool one_is_high = ranks_exceeds(peak_of(ranks[last]), peak_of(ranks[last / 2]));
    bool one_is_low = ranks_exceeds(peak_of(ranks[(last + 1) / 2]), peak_of(ranks[0]));
    if (choose(c, RANKS_OUT_OF_MEMORY, c->failed.count ? c->failed.items[0] : NULL) ||
        choose(c, RANKS_FAILED, find_only(c->folder, RANKS_FAILED)) ||
        choose(c, RANKS_CUT_SHORT, find_only(c->folder, RANKS_CUT_SHORT)) ||
        choose(c, RANKS_FAILED, find_first_to_fail(c->folder)) ||
        choose(c, RANKS_FEWER_STEPS, straggler) ||
        choose(c, RANKS_HOLDS_MORE, one_is_high ? ranks[last] : NULL))
        return;
    for (ranks_reason reason = RANKS_USES_OTHER_GPU; reason <= RANKS_SURVIVED_OOM; reason++)
        if (choose(c, reason, find_most(c->folder, reason)))
            return;
    if (!choose(c, RANKS_HOLDS_LESS, one_is_low ? ranks[0] : NULL))
        choose(c, RANKS_ALIKE, ranks[last]);
}

static bool is_peer(const ranks_comparison *c, const rank_figures *r)
{
    return r != c->chosen && (!r->failure.device || c->failed.count == c->by_peak.count);
}

static const rank_figures *find_peer(const ranks_comparison *c)
{
    size_t peers = 0;
    for (size_t i = 0; i < c->by_peak.count; i++)
        peers += is_peer(c, c->by_peak.items[i]);
    /* Of two in the middle, the one that is less like the chosen rank. */
    size_t below = c->reason == RANKS_HOLDS_LESS ? peers / 2 : uf_minus(peers, 1) / 2;
    for (size_t i = 0; i < c->by_peak.count; i++)
        if (is_peer(c, c->by_peak.items[i]) && below-- == 0)
            return c->by_peak.items[i];
    return NULL;
}

uf_status ranks_compare(const ranks_folder *folder, ranks_comparison *out)
{
    ranks_comparison *c = out;
    *c = (ranks_comparison){.folder = folder};
    const rank_figures *r = folder->ranks.items;
    do {
        UF_TRY(uf_array_push(&c->by_peak, r));
        if (r->failure.device)
            UF_TRY(uf_array_push(&c->failed, r));
    } while (++r < folder->ranks.items + folder->ranks.count);
    if (c->failed.count)
        order_failures(c);
    single_out(c);
    c->peer = find_peer(c);
    if (!c->peer || c->reason == RANKS_ALIKE || !c->peer->devices.count ||
        !c->chosen->devices.count)
        return UF_OK;
    c->fuller = c->reason == RANKS_HOLDS_LESS ? c->peer : c->chosen;
    return rank_diff_find(c->fuller, c->fuller == c->peer ? c->chosen : c->peer, &c->excess);
}

void ranks_comparison_destroy(ranks_comparison *c)
{
    free((void *)c->by_peak.items);
    free((void *)c->failed.items);
    rank_diff_destroy(&c->excess);
    *c = (ranks_comparison){0};
}

static uf_status add_new(rank_list *list, size_t most, const rank_figures *r)
{
    if (!r || list->count == most)
        return UF_OK;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == r)
            return UF_OK;
    return uf_array_push(list, r);
}

uf_status ranks_pick(const ranks_comparison *c, size_t most, rank_list *out)
{
    const rank_figures *const first[] = {c->chosen, c->peer, c->by_peak.items[c->by_peak.count - 1],
                                         c->by_peak.items[0]};
    for (size_t i = 0; i < UF_COUNT(first); i++)
        UF_TRY(add_new(out, most, first[i]));
    for (size_t i = 0; i < c->failed.count; i++)
        UF_TRY(add_new(out, most, c->failed.items[i]));
    for (size_t i = c->by_peak.count; i > 0; i--)
        UF_TRY(add_new(out, most, c->by_peak.items[i - 1]));
    return UF_OK;
}
