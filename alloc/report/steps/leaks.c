#include "alloc/report/steps/leaks.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/report/memory/sites.h"

enum {
    /* Growth that begins late could still be warm-up, and growth in bytes alone could be a run of
     * ever longer batches, so both must last longer to count. */
    MIN_STEPS_IN_DOUBT = 9,
    /* A stretch of steps is compared in thirds. Two halves would take one jump for a climb. */
    PARTS = 3,
    /* A climb has stopped once it has been quiet for this many of its usual waits for a rise. */
    QUIET_WAITS = 2,
    /* A steady climb may fall once in this many rises, as where a short batch ends an epoch. */
    RISES_FOR_A_FALL = 8,
    /* Growing a tensor by torch.cat() allocates its bytes again, at most this often in a step. */
    MOST_COPIES = 3,
    /* Two rates that differ by less than this part are the same: both are slopes of noisy data. */
    RATE_TOLERANCE = 8,
    /* Growth follows the batch though one rise in this many does not, as after an evaluation. */
    RISES_FOR_AN_EXCEPTION = 4,
    SMALLEST_BLOCK = 512,
    LONGEST_JOB_STEPS = 1000000,
    /* Parts of the device: the least room that a job is taken to have, and a leak that matters
     * however slowly it came. */
    LEAST_ROOM = 16,
    LARGE_ALREADY = 100,
};

#define SMALLEST_CARD (4 * UF_GIB)

uf_status uf_leak_watch_init(uf_leak_watch *watch, size_t sites)
{
    *watch = (uf_leak_watch){.accounts = calloc(2 * sites, sizeof *watch->accounts)};
    if (!watch->accounts)
        return uf_fail_host_memory();
    watch->count = 2 * sites;
    return uf_array_reserve(&watch->changed, watch->count);
}

void uf_leak_watch_destroy(uf_leak_watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        free(watch->accounts[i].samples.items);
    free(watch->accounts);
    free(watch->traffic.samples.items);
    free(watch->changed.items);
    free(watch->unseen.items);
    *watch = (uf_leak_watch){0};
}

static uf_status sample_accounts(uf_leak_watch *watch)
{
    while (watch->changed.count) {
        uf_site_account *account = watch->changed.items[--watch->changed.count];
        uf_leak_sample last = {0}, now = {watch->steps, account->bytes, account->blocks};
        if (account->samples.count)
            last = account->samples.items[account->samples.count - 1];
        account->changed = false;
        if (now.bytes != last.bytes || now.blocks != last.blocks)
            UF_TRY(uf_array_push(&account->samples, now));
    }
    watch->traffic.bytes = 0;
    watch->steps++;
    return UF_OK;
}

uf_status uf_leak_watch_end_step(uf_leak_watch *watch)
{
    uf_leak_sample traffic = {watch->steps, watch->traffic.bytes, 0};
    UF_TRY(uf_array_push(&watch->traffic.samples, traffic));
    return sample_accounts(watch);
}

uf_status uf_leak_watch_sample(uf_leak_watch *watch, uint64_t step)
{
    if (step > watch->steps)
        UF_TRY(uf_array_push(&watch->unseen, (uf_unseen_steps){watch->steps, step}));
    watch->steps = step;
    return sample_accounts(watch);
}

/* The step at whose end the figures of `step` were taken. */
static uint64_t last_seen(const uf_leak_watch *watch, uint64_t step)
{
    for (size_t i = 0; i < watch->unseen.count; i++)
        if (step >= watch->unseen.items[i].begin && step < watch->unseen.items[i].end)
            return uf_minus(watch->unseen.items[i].begin, 1);
    return step;
}

uf_status uf_leak_watch_skip_to(uf_leak_watch *watch, uint64_t steps)
{
    if (watch->steps < steps)
        UF_TRY(uf_leak_watch_end_step(watch));
    watch->steps = uf_max(watch->steps, steps);
    return UF_OK;
}

/* One of an account's two figures over the steps. */
typedef struct {
    const uf_site_account *account;
    bool in_blocks;
} series;

typedef struct {
    uint64_t low, high;
    uint64_t low_at;           /* the last step with the lowest value */
    uint64_t rises, last_rise; /* steps that ended higher than the step before */
    uint64_t falls;
    uint64_t longest_wait; /* for a rise, since `low_at` */
} stretch;

/* The steps from `begin` up to `end`. */
static stretch measure(series s, uint64_t begin, uint64_t end)
{
    stretch result = {.low = UINT64_MAX};
    const uf_leak_sample *samples = s.account->samples.items;
    uint64_t value = 0, since = 0;
    for (size_t i = 0; since < end; i++) {
        bool more = i < s.account->samples.count;
        uint64_t until = more ? uf_min(samples[i].step, end) : end;
        if (until > begin && until > since) {
            result.high = uf_max(result.high, value);
            if (value <= result.low) {
                result.low = value;
                result.low_at = until - 1;
                result.longest_wait = 0;
            }
        }
        uint64_t next = !more ? value : s.in_blocks ? samples[i].blocks : samples[i].bytes;
        if (next > value && until > begin && until < end) {
            uint64_t wait = until - uf_max(result.last_rise, result.low_at);
            result.longest_wait = uf_max(result.longest_wait, wait);
            result.rises++;
            result.last_rise = until;
        }
        result.falls += next < value && until > begin && until < end;
        value = next;
        since = until;
    }
    return result;
}

/* Whether the series climbs through the steps from `begin` up to `end`. All of these must hold:
 *  - The lowest value of each third is above that of the third before.
 *  - The last third stays above every value up to the end of the first. A list that is cleared
 *    each epoch (1 2 3 1 2 3) fails here, even if the stretch covers only its latest epoch.
 *  - The series is still rising. Warm-up (1 2 3 4 4 4 4 4 4) fails here. */
static bool climbs(series s, uint64_t begin, uint64_t end)
{
    uint64_t length = end - begin;
    stretch parts[PARTS];
    for (uint64_t i = 0; i < PARTS; i++) {
        parts[i] = measure(s, begin + length * i / PARTS, begin + length * (i + 1) / PARTS);
        if (i > 0 && parts[i].low <= parts[i - 1].low)
            return false;
    }
    stretch whole = measure(s, begin, end);
    if (whole.rises < UF_LEAK_MIN_STEPS - 1 ||
        parts[PARTS - 1].low <= measure(s, 0, begin + length / PARTS).high)
        return false;
    /* The usual wait between rises is their mean without the longest. Otherwise rises in steps 1,
     * 2, 3 and 90 would seem to come every 22 steps, and to be going on at step 100. */
    uint64_t quiet = end - 1 - whole.last_rise;
    return quiet * (whole.rises - 1) <
           QUIET_WAITS * (whole.last_rise - whole.low_at - whole.longest_wait);
}

/* By how much the series has climbed, if it has hardly ever fallen; else 0. */
static uint64_t steady_gain(series s, uint64_t begin, uint64_t end)
{
    stretch whole = measure(s, begin, end);
    bool steady = whole.falls <= whole.rises / RISES_FOR_A_FALL && climbs(s, begin, end);
    return steady ? whole.high - whole.low : 0;
}

/* Whether the account rose almost only in steps that allocated far more than the step before. */
static bool follows_the_batch(const uf_leak_watch *watch, const uf_site_account *account,
                              uint64_t begin)
{
    const uf_leak_sample *traffic = watch->traffic.samples.items, *own = account->samples.items;
    uint64_t rises = 0, exceptions = 0;
    /* The first step also makes what lasts, so the second is not compared with it. */
    for (size_t i = 1, k = 2; i < account->samples.count; i++) {
        while (k < watch->traffic.samples.count && traffic[k].step < own[i].step)
            k++;
        if (k >= watch->traffic.samples.count || own[i].step <= begin ||
            traffic[k].step != own[i].step || traffic[k - 1].step + 1 != own[i].step ||
            own[i].bytes <= own[i - 1].bytes)
            continue;
        rises++;
        exceptions += uf_minus(traffic[k].bytes, traffic[k - 1].bytes) / MOST_COPIES <
                      own[i].bytes - own[i - 1].bytes;
    }
    return rises && exceptions <= rises / RISES_FOR_AN_EXCEPTION;
}

/* Whether a site's bytes keep growing though its blocks do not, as under
 * `seen = torch.cat([seen, x])`. Ever longer batches look the same at one site, but they make all
 * that a step allocates grow by far more. So a gain of 10 MiB is a leak if the step's allocations
 * grew by less than 30 MiB, and is the batch if they grew by 500. */
static bool swells(const uf_leak_watch *watch, series bytes, uint64_t begin)
{
    uint64_t gain = steady_gain(bytes, begin, watch->steps), growth = 0;
    if (gain == 0 || follows_the_batch(watch, bytes.account, begin))
        return false;
    series traffic = {&watch->traffic, false};
    begin = uf_max(begin, 1);
    /* Steps that were not seen have no traffic, so the latest are set against the earliest. */
    if (watch->unseen.count) {
        uint64_t first = measure(traffic, begin, begin + UF_LEAK_MIN_STEPS).high;
        uint64_t last = measure(traffic, watch->steps - UF_LEAK_MIN_STEPS, watch->steps).low;
        growth = uf_minus(last, first);
    }
    return growth / MOST_COPIES < gain;
}

/* A thinned recording has the ends of only some steps, and may miss the tops of a list that is
 * cleared each epoch. If the site has freed blocks that were 100 steps old, a climb of 60 steps is
 * taken for one more epoch. */
static bool may_repeat(const uf_leak_watch *watch, const uf_site_account *account, uint64_t climb)
{
    return watch->unseen.count && climb <= account->longest_life + 1 &&
           account->blocks <= account->let_go;
}

/* The step at which the climb began. If the recording lacks that step's end, the slope of the later
 * samples is followed back to the first low. */
static uint64_t climb_start(const uf_leak_watch *watch, series bytes, stretch first, stretch last)
{
    uint64_t seen = last_seen(watch, first.low_at), next = first.low_at + 1;
    uint64_t risen = seen == first.low_at ? 0 : measure(bytes, next, next + 1).low;
    if (risen <= first.low || risen >= last.low || next >= last.low_at)
        return seen;
    double part = (double)(risen - first.low) / (double)(last.low - risen);
    return uf_max(seen, uf_minus(next, uf_max(uf_times(last.low_at - next, part), 1)));
}

/* Tries all steps, then the last two thirds of them, and so on, to find a leak that began late. */
static bool find_leak(const uf_leak_watch *watch, const uf_site_account *account,
                      uint64_t unseen_steps, uf_leak *leak)
{
    uint64_t steps = watch->steps;
    series blocks = {account, true}, bytes = {account, false};
    for (uint64_t length = steps; length == steps || length >= MIN_STEPS_IN_DOUBT;
         length = length * 2 / 3) {
        uint64_t begin = steps - length;
        if (!climbs(blocks, begin, steps) &&
            (length < MIN_STEPS_IN_DOUBT || !swells(watch, bytes, begin)))
            continue;
        stretch first = measure(bytes, begin, begin + length / PARTS);
        stretch last = measure(bytes, steps - length / PARTS, steps);
        if (last.low <= first.low || may_repeat(watch, account, steps - 1 - first.low_at))
            continue;
        last.low_at = uf_max(last_seen(watch, last.low_at), first.low_at + 1);
        first.low_at = climb_start(watch, bytes, first, last);
        leak->steps = steps - 1 - first.low_at;
        double rate = (double)(last.low - first.low) / (double)(last.low_at - first.low_at);
        leak->bytes_per_step = uf_max(uf_times(1, rate), 1);
        uint64_t more_blocks = uf_minus(measure(blocks, steps - length / PARTS, steps).low,
                                        measure(blocks, begin, begin + length / PARTS).low);
        double block_rate = (double)more_blocks / (double)(last.low_at - first.low_at);
        leak->taken_per_step = uf_max(leak->bytes_per_step, uf_times(SMALLEST_BLOCK, block_rate));
        /* What grows from the first step that is known probably grew before it too. */
        uint64_t age = first.low_at == 0 ? steps + unseen_steps : leak->steps;
        leak->bytes = uf_min(uf_times(age, rate), measure(bytes, steps - 1, steps).low);
        return true;
    }
    return false;
}

static int fastest_first(const void *a, const void *b)
{
    const uf_leak *x = a, *y = b;
    return x->bytes_per_step != y->bytes_per_step ? uf_order(y->bytes_per_step, x->bytes_per_step)
                                                  : uf_order(x->site, y->site);
}

/* Bytes a step by which the account falls steadily, or 0. */
static uint64_t find_drain(const uf_site_account *account, uint64_t steps)
{
    uint64_t tops[PARTS];
    for (uint64_t i = 0; i < PARTS; i++) {
        tops[i] =
            measure((series){account, false}, steps * i / PARTS, steps * (i + 1) / PARTS).high;
        if (i > 0 && tops[i] >= tops[i - 1])
            return 0;
    }
    return (tops[1] - tops[2]) / uf_max(steps * 2 / PARTS - steps / PARTS, 1);
}

/* Blocks from before the history have no stack. A line that replaces them one by one, as a full
 * queue does, seems to grow, but only as fast as they go. */
static void drop_replacements(const uf_leak_watch *watch, uf_leak_list *leaks)
{
    const uf_site_account *unknown = uf_leak_account(watch, UF_SITE_UNKNOWN, UINT64_MAX);
    uint64_t drain = leaks->count ? uf_plus(find_drain(&unknown[0], watch->steps),
                                            find_drain(&unknown[1], watch->steps))
                                  : 0;
    size_t kept = 0;
    for (size_t i = 0; i < leaks->count; i++) {
        uf_leak leak = leaks->items[i];
        if (leak.bytes_per_step - leak.bytes_per_step / RATE_TOLERANCE <= drain)
            drain = uf_minus(drain, leak.bytes_per_step);
        else
            leaks->items[kept++] = leak;
    }
    leaks->count = kept;
}

static uf_status add_leak(uf_leak_list *leaks, uf_leak leak)
{
    if (leaks->count == 0 || leaks->items[leaks->count - 1].site != leak.site)
        return uf_array_push(leaks, leak);
    uf_leak *last = &leaks->items[leaks->count - 1];
    last->bytes_per_step = uf_plus(last->bytes_per_step, leak.bytes_per_step);
    last->taken_per_step = uf_plus(last->taken_per_step, leak.taken_per_step);
    last->bytes = uf_plus(last->bytes, leak.bytes);
    last->steps = uf_max(last->steps, leak.steps);
    return UF_OK;
}

uf_status uf_leaks_find(const uf_leak_watch *watch, uint64_t unseen_steps, uf_leak_list *leaks)
{
    for (size_t i = 0; watch->steps >= UF_LEAK_MIN_STEPS && i < watch->count; i++) {
        const uf_site_account *account = &watch->accounts[i];
        uf_leak leak = {.site = (uint32_t)(i / 2)};
        if (account->samples.count > 2 && find_leak(watch, account, unseen_steps, &leak))
            UF_TRY(add_leak(leaks, leak));
    }
    uf_array_sort(leaks, fastest_first);
    drop_replacements(watch, leaks);
    return UF_OK;
}

void uf_leaks_drop_slow(uf_leak_list *leaks, uint64_t capacity, uint64_t peak)
{
    uint64_t room = uf_max(uf_minus(capacity, peak), capacity / LEAST_ROOM);
    if (capacity == UF_UNKNOWN)
        capacity = room = uf_max(peak, SMALLEST_CARD);
    size_t kept = 0;
    for (size_t i = 0; i < leaks->count; i++)
        if (leaks->items[i].taken_per_step >= room / LONGEST_JOB_STEPS ||
            leaks->items[i].bytes >= capacity / LARGE_ALREADY)
            leaks->items[kept++] = leaks->items[i];
    leaks->count = kept;
}
