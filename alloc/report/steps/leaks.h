/* leaks.h: sites whose live bytes grow step after step.
 *
 * Only the ends of steps are compared, so a long batch does not count. The first step is only a
 * baseline, so optimizer state does not. The growth must still be going on, so warm-up does not.
 * A site's scalars are counted apart, or a loss that is kept would drown in the noise of its
 * logits. Where a history has the ends of only some steps, the figures hold from each to the next.
 */
#ifndef UF_REPORT_STEPS_LEAKS_H
#define UF_REPORT_STEPS_LEAKS_H

#include "alloc/base/array.h"

typedef struct {
    uint64_t step; /* an index; the figures hold from its end until the next sample */
    uint64_t bytes, blocks;
} uf_leak_sample;

typedef struct {
    uint64_t bytes, blocks; /* now */
    bool changed;           /* in this step */
    uint64_t let_go;        /* how many blocks it has freed that were several steps old */
    uint64_t longest_life;  /* of those, in steps */
    UF_ARRAY(uf_leak_sample) samples;
} uf_site_account;

/* Steps whose ends were not seen, from `begin` up to `end`. */
typedef struct {
    uint64_t begin, end;
} uf_unseen_steps;

typedef struct {
    uf_site_account *accounts; /* two for each site: its tensors, then its scalars */
    size_t count;
    UF_ARRAY(uf_site_account *) changed;
    uf_site_account traffic; /* its bytes are all that a step has allocated */
    uint64_t steps;          /* completed */
    UF_ARRAY(uf_unseen_steps) unseen;
} uf_leak_watch;

typedef struct {
    uint32_t site;
    uint64_t bytes_per_step;
    uint64_t taken_per_step; /* of the device, where a scalar takes 512 bytes */
    uint64_t bytes;          /* gained in all */
    uint64_t steps;          /* over which it was seen to grow */
} uf_leak;

typedef UF_ARRAY(uf_leak) uf_leak_list;

/* Destroy it whatever the status. */
uf_status uf_leak_watch_init(uf_leak_watch *watch, size_t sites);
void uf_leak_watch_destroy(uf_leak_watch *watch);

static inline uf_site_account *uf_leak_account(const uf_leak_watch *watch, uint32_t site,
                                               uint64_t size)
{
    enum { LARGEST_SCALAR = 64 };
    return &watch->accounts[2 * (size_t)site + (size <= LARGEST_SCALAR)];
}

static inline void uf_leak_watch_count(uf_leak_watch *watch, uint32_t site, uint64_t size,
                                       bool freed)
{
    uf_site_account *account = uf_leak_account(watch, site, size);
    account->bytes += freed ? -size : size;
    watch->traffic.bytes += freed ? 0 : size;
    account->blocks += freed ? UINT64_MAX : 1;
    if (!account->changed)
        watch->changed.items[watch->changed.count++] = account;
    account->changed = true;
}

static inline void uf_leak_watch_let_go(uf_leak_watch *watch, uint32_t site, uint64_t size,
                                        uint64_t blocks, uint64_t longest_life)
{
    uf_site_account *account = uf_leak_account(watch, site, size);
    account->let_go += blocks;
    account->longest_life = uf_max(account->longest_life, longest_life);
}

uf_status uf_leak_watch_end_step(uf_leak_watch *watch);

/* Ends the step with this index, of which only the end is known, and any before it unseen. */
uf_status uf_leak_watch_sample(uf_leak_watch *watch, uint64_t step);

/* Ends steps until `steps` are completed. */
uf_status uf_leak_watch_skip_to(uf_leak_watch *watch, uint64_t steps);

/* Too few steps say nothing either way. */
enum { UF_LEAK_MIN_STEPS = 4 };

/* Fills an empty list, fastest first. `unseen_steps` were completed before the history began. */
uf_status uf_leaks_find(const uf_leak_watch *watch, uint64_t unseen_steps, uf_leak_list *leaks);

/* Drops the leaks that are too slow ever to matter to a job with this peak. The capacity may be
 * UF_UNKNOWN. For a job that has filled the device already, give a peak of 0. */
void uf_leaks_drop_slow(uf_leak_list *leaks, uint64_t capacity, uint64_t peak);

#endif
