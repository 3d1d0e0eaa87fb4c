#include "alloc/report/oom/judge.h"

#include "alloc/base/saturating.h"
#include "alloc/report/memory/breakdown.h"

/* Each threshold is a divisor: 20 means a twentieth. */
enum {
    /* Of the card, and at most 1 GiB. A CUDA context and a desktop are nobody's fault. */
    ORDINARY_OUTSIDE = 8,
    /* Of the card. Less than this held elsewhere is within the error of an estimated need. */
    NOTABLE_OUTSIDE = 50,
    /* The same where the need is only a lower bound, and so may well exceed the whole card. */
    LARGE_OUTSIDE = 8,
    /* Of the need. A job wants this much more, to round its blocks up to pages. */
    PAGE_ROUNDING = 128,
    /* Of what the job can have. Gaps, or room to spare, below this seldom save a job. */
    SLIM = 20,
    /* Of the same. A leak this large is the cause even where closing the gaps would win more. */
    LARGE_LEAK = 10,
    /* Of the same. Within this of full, a message that omits what is free still shows a cause. */
    NEAR_FULL = 10,
    /* Of the card. With less than this free before it starts, a job of unknown size has no chance.
     */
    LITTLE_FREE = 4,
    /* Of the part of a need that is projected: by how much that may be too high. */
    PROJECTED_TOO_HIGH = 4,
    /* Of what the job can have. A projection omits temporaries, so it may be this much too low. */
    PROJECTED_TOO_LOW = 8,
};

/* A CUDA context and a desktop do not shrink with the card: they may take this, or half of a card
 * of 2 GiB. */
#define DESKTOP (1536 * UF_MIB)

uf_evidence uf_evidence_none(void)
{
    uf_evidence e = {0};
    e.request = e.live = e.gaps = e.room = e.usable = e.had = e.total = e.limit = e.headroom =
        e.page_size = e.outside = e.own_outside = e.others = e.other_pid = e.private_pools =
            e.free = e.tokens = UF_UNKNOWN;
    e.need = e.kept = e.reference_step = e.state_to_come = e.lowest_peak = e.longer_peak =
        e.leaked = e.leak_per_step = e.peak_spilled = e.max_split_size = e.pin = e.number =
            UF_UNKNOWN;
    e.need_seen = e.to_follow = e.kept_per_turn = e.assumed_state = UF_UNKNOWN;
    return e;
}

/* The most that the allocator could have had with the card to itself: 79 GiB of 80, or 76 where
 * the process is known to keep 4 outside the allocator. */
static uint64_t find_reach(const uf_evidence *e)
{
    uint64_t reach = uf_max(e->usable, uf_or_zero(e->had));
    if (!uf_is_known(e->outside) || uf_is(e, UF_FACT_HIDDEN_CAP))
        return reach;
    uint64_t ordinary =
        uf_max(uf_min(UF_GIB, e->total / ORDINARY_OUTSIDE), uf_or_zero(e->own_outside));
    uint64_t alone = uf_minus(e->total, uf_plus(ordinary, uf_or_zero(e->headroom)));
    return uf_max(reach, uf_min(e->limit, alone));
}

/* A job that is 2 GiB over, and has leaked 3, would fit without the leak. For a job that is not
 * over, the leak must be worth more than closing the gaps. */
static bool leak_filled_it(const uf_evidence *e)
{
    if (uf_or_zero(e->leaked) == 0)
        return false;
    if (e->need > e->usable)
        return e->leaked >= e->need - e->usable;
    return !(uf_is(e, UF_FACT_PLAN) && uf_is(e, UF_FACT_STITCH_FITS)) &&
           e->leaked >= uf_min(e->usable - e->need, e->usable / LARGE_LEAK);
}

/* A job that needs 70 GiB and was left 67 of an 80 GiB card would fit if the others went. */
static bool held_outside(const uf_evidence *e, uint64_t reach)
{
    uint64_t lost = reach - e->usable;
    if (uf_plus(e->need, e->need / PAGE_ROUNDING) > reach || lost == 0)
        return false;
    if (e->need_kind == UF_NEED_AT_LEAST || uf_is(e, UF_FACT_PROJECTED))
        return lost >= reach / LARGE_OUTSIDE &&
               uf_minus(e->outside, uf_or_zero(e->own_outside)) >= uf_min(DESKTOP, e->total / 2);
    return lost >= reach / NOTABLE_OUTSIDE && !uf_is(e, UF_FACT_STITCH_FITS);
}

/* A headroom that was still kept at an OOM is one that the user set: the default gives way first.
 * A headroom is itself small, so the job is given only half the usual allowance for rounding. */
static bool lacks_only_headroom(const uf_evidence *e)
{
    if (uf_or_zero(e->headroom) == 0 || !uf_is_known(e->outside) || uf_is(e, UF_FACT_NO_CARD))
        return false;
    uint64_t without_it = uf_min(e->limit, e->total - e->outside);
    return (e->need > e->usable || uf_is(e, UF_FACT_STITCH_FAILS)) && without_it > e->usable &&
           uf_plus(e->need, e->need / PAGE_ROUNDING / 2) <= without_it;
}

static bool cause_grows(const uf_evidence *e)
{
    uf_cause_kind kind = e->cause.kind;
    return kind == UF_CAUSE_NO_BACKWARD || kind == UF_CAUSE_KEPT_OUTPUTS ||
           kind == UF_CAUSE_REFERENCE_CYCLE || kind == UF_CAUSE_KV_CACHE;
}

/* The job fits so far, and its peak is unknown. A full card alone does not make it too large, since
 * a job that would just fit fails there too. But a message has nothing else to go by. */
static uf_grounds weigh_gaps(const uf_evidence *e)
{
    if (!uf_is_known(e->room))
        return e->usable - e->need <= e->usable / NEAR_FULL ? UF_GROUNDS_NEARLY_FULL
                                                            : UF_GROUNDS_UNACCOUNTED;
    uint64_t now = uf_plus(e->live, e->request);
    /* What keeps growing, and takes far more than the gaps, would fill those too. */
    bool outweighs_gaps = e->cause.kind && e->cause.bytes / 2 > e->gaps;
    if (uf_plus(now, uf_or_zero(e->to_follow)) > e->usable || (outweighs_gaps && cause_grows(e)))
        return UF_GROUNDS_MORE_FOLLOWS;
    if (!uf_is(e, UF_FACT_INSPECTED) && e->gaps < e->usable / SLIM &&
        uf_plus(e->need, uf_or_zero(e->assumed_state)) > e->usable)
        return UF_GROUNDS_STATE_FOLLOWS;
    if (e->gaps >= e->usable / SLIM && (uf_is(e, UF_FACT_FIRST_STEP) || outweighs_gaps))
        return UF_GROUNDS_REST_UNKNOWN;
    if (e->gaps >= e->usable / SLIM)
        return uf_is(e, UF_FACT_STITCH_FAILS) ? UF_GROUNDS_REMAINDER : UF_GROUNDS_LARGE_GAPS;
    bool is_at_work = uf_is(e, UF_FACT_FIRST_STEP) && !uf_is(e, UF_FACT_LOADING);
    return is_at_work || uf_is(e, UF_FACT_STATE_MADE) || e->need > now ? UF_GROUNDS_MAY_BE_PEAK
                                                                       : UF_GROUNDS_NEARLY_FULL;
}

/* A job that fits so far under stitch, and whose projection may err to either side of the card. */
static bool is_too_close(const uf_evidence *e)
{
    if (!uf_is(e, UF_FACT_PROJECTED) || !e->parts.is_whole || uf_is(e, UF_FACT_STITCH_FAILS))
        return false;
    uint64_t least = e->need - (e->need - e->need_seen) / PROJECTED_TOO_HIGH;
    return least <= e->usable && uf_plus(e->need, e->usable / PROJECTED_TOO_LOW) > e->usable;
}

/* For a job whose need is within what it can have. */
static uf_grounds weigh_fit(const uf_evidence *e)
{
    if (uf_is(e, UF_FACT_STITCH_FAILS) && e->usable - e->need < e->usable / SLIM)
        return UF_GROUNDS_NO_SLACK;
    if (e->need_kind == UF_NEED_AT_LEAST)
        return weigh_gaps(e);
    if (!uf_is(e, UF_FACT_STITCH_FITS))
        return UF_GROUNDS_REMAINDER;
    if (uf_is(e, UF_FACT_PROJECTED))
        return UF_GROUNDS_LARGE_GAPS;
    return uf_or_zero(e->longer_peak) > e->usable ? UF_GROUNDS_BATCHES_VARY : UF_GROUNDS_FITS;
}

/* For a message that lacks the request, the capacity or what is live. */
static uf_grounds weigh_few_figures(const uf_evidence *e, uint64_t reach)
{
    if (uf_or_zero(e->request) > reach || uf_is(e, UF_FACT_ABSURD))
        return UF_GROUNDS_REQUEST;
    uint64_t wanted = uf_is_known(e->request) ? e->request : e->total / LITTLE_FREE;
    return uf_is(e, UF_FACT_IDLE) && e->free < wanted ? UF_GROUNDS_OUTSIDE : UF_GROUNDS_NO_FIGURES;
}

static uf_grounds weigh_figures(const uf_evidence *e, uint64_t reach)
{
    if (!uf_is_known(e->request) || !uf_is_known(e->usable) || !uf_is_known(e->need))
        return weigh_few_figures(e, reach);
    bool over = e->need > e->usable;
    if (!over && !uf_is(e, UF_FACT_SPILLED) &&
        uf_has_room_for(uf_or_zero(e->room), e->request, uf_or_zero(e->page_size)))
        return UF_GROUNDS_HAD_ROOM;
    /* A leak comes before other processes: with them gone, it would only fill the card later. */
    if (leak_filled_it(e))
        return UF_GROUNDS_LEAK;
    /* A hidden cap lies between what was reserved and that plus the request. */
    if (uf_is(e, UF_FACT_HIDDEN_CAP) && over)
        return e->need - e->usable < e->request ? UF_GROUNDS_HIDDEN_CAP : UF_GROUNDS_OVER_CAP;
    /* The replay of a profile had only the least that the job could have. */
    if (uf_is(e, UF_FACT_HIDDEN_CAP) && uf_is(e, UF_FACT_PROFILE) && uf_is(e, UF_FACT_STITCH_FAILS))
        return UF_GROUNDS_HIDDEN_CAP;
    if (lacks_only_headroom(e))
        return UF_GROUNDS_HEADROOM;
    if (held_outside(e, reach))
        return UF_GROUNDS_OUTSIDE;
    if (is_too_close(e))
        return UF_GROUNDS_TOO_CLOSE;
    if (over)
        return e->request >= reach / 2 ? UF_GROUNDS_REQUEST : UF_GROUNDS_OVER;
    return weigh_fit(e);
}

static uf_grounds find_grounds(const uf_evidence *e, uint64_t reach)
{
    if (uf_is(e, UF_FACT_HOST))
        return UF_GROUNDS_HOST;
    if (uf_is(e, UF_FACT_TRITON))
        return UF_GROUNDS_KERNEL;
    if (uf_is(e, UF_FACT_OVER_BUDGET))
        return UF_GROUNDS_BUDGET;
    uf_grounds grounds = weigh_figures(e, reach);
    /* Joining ever larger results leaves large gaps, but closing them would only delay the end. */
    return uf_is(e, UF_FACT_GATHERING) && grounds != UF_GROUNDS_OUTSIDE ? UF_GROUNDS_PILED_UP
                                                                        : grounds;
}

static bool is_proved(const uf_evidence *e, uf_judgement found, uint64_t reach)
{
    if (found.verdict == UF_VERDICT_CANNOT_TELL)
        return false;
    if (found.grounds == UF_GROUNDS_BUDGET)
        return uf_or_zero(e->need) > e->usable;
    if (uf_is(e, UF_FACT_PLAN))
        return !uf_is(e, UF_FACT_PARTIAL_PLAN) || e->need > e->usable;
    if (uf_is(e, UF_FACT_SPILLED))
        return found.verdict != UF_VERDICT_LEAK && !uf_is(e, UF_FACT_STITCH_FITS);
    /* Without the card's size, another process cannot be ruled out. */
    if (uf_is(e, UF_FACT_CARD_UNKNOWN) || uf_is(e, UF_FACT_HIDDEN_CAP))
        return false;
    uint64_t beyond_doubt = uf_plus(reach, e->rounding);
    if (found.grounds == UF_GROUNDS_REQUEST && e->request > beyond_doubt)
        return true;
    return (found.grounds == UF_GROUNDS_OVER || found.grounds == UF_GROUNDS_REQUEST) &&
           uf_is(e, UF_FACT_NO_LEAK) && uf_plus(uf_or_zero(e->live), e->request) > beyond_doubt;
}

uf_judgement uf_judge(const uf_evidence *evidence)
{
    /* Grounds that are not listed settle nothing. */
    static const uf_verdict verdicts[UF_GROUNDS_NO_FIGURES + 1] = {
        [UF_GROUNDS_HOST] = UF_VERDICT_HOST_MEMORY,
        [UF_GROUNDS_KERNEL] = UF_VERDICT_SINGLE_REQUEST,
        [UF_GROUNDS_PILED_UP] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_LEAK] = UF_VERDICT_LEAK,
        [UF_GROUNDS_REQUEST] = UF_VERDICT_SINGLE_REQUEST,
        [UF_GROUNDS_OUTSIDE] = UF_VERDICT_OTHER_PROCESS,
        [UF_GROUNDS_HEADROOM] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_FITS] = UF_VERDICT_FRAGMENTATION,
        [UF_GROUNDS_REMAINDER] = UF_VERDICT_FRAGMENTATION,
        [UF_GROUNDS_LARGE_GAPS] = UF_VERDICT_FRAGMENTATION,
        [UF_GROUNDS_BUDGET] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_OVER] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_OVER_CAP] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_NO_SLACK] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_MORE_FOLLOWS] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_STATE_FOLLOWS] = UF_VERDICT_TOO_LARGE,
        [UF_GROUNDS_NEARLY_FULL] = UF_VERDICT_TOO_LARGE,
    };
    uint64_t reach = find_reach(evidence);
    uf_judgement found = {.grounds = find_grounds(evidence, reach)};
    found.verdict = verdicts[found.grounds];
    found.basis = is_proved(evidence, found, reach) ? UF_BASIS_PROVED : UF_BASIS_LIKELY;
    return found;
}
