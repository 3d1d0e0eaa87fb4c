#include "alloc/report/oom/estimates.h"

#include "alloc/base/saturating.h"
#include "alloc/report/memory/frame_traits.h"

/* Each threshold is a divisor of the peak: 20 means a twentieth. */
enum {
    WORTH_CHANGING = 20, /* a role smaller than this is not worth a fix */
    WORTH_SAVING = 50,   /* nor is a change that saves less */
    CACHING_GAPS = 20,   /* what a healthy job loses to gaps under a caching allocator */
    STITCH_GAPS = 100,   /* and under stitch */
};

enum { MOST_BATCH_PARTS = 8 };

bool uf_peak_fits(const uf_evidence *e, uint64_t peak)
{
    uint64_t gaps = peak / (uf_is(e, UF_FACT_STITCH) ? STITCH_GAPS : CACHING_GAPS);
    return uf_plus(peak, gaps) <= e->usable;
}

uint64_t uf_peak_if_lower(uint64_t before, uint64_t after)
{
    return after < before - before / WORTH_SAVING ? after : UF_UNKNOWN;
}

/* Plain Adam keeps two moments for each gradient, which tells how much is trained. */
static uint64_t all_gradients(const uf_evidence *e)
{
    return uf_min(e->by_role[UF_ROLE_PARAMETERS], e->by_role[UF_ROLE_OPTIMIZER] / 2);
}

static uint64_t model_state(const uf_evidence *e)
{
    return uf_plus(e->by_role[UF_ROLE_PARAMETERS], e->by_role[UF_ROLE_OPTIMIZER]);
}

/* The peak with this much less of the activations. The optimizer's step needs none of them, so its
 * own peak is a floor. */
static uint64_t peak_without(const uf_evidence *e, uint64_t saved)
{
    uint64_t floor = uf_max(uf_plus(model_state(e), all_gradients(e)), uf_or_zero(e->kept));
    return uf_min(e->need, uf_max(uf_minus(e->need, saved), floor));
}

/* What a step makes and frees grows with the batch, but for the parameters' own gradients. */
static uint64_t growing_with_batch(const uf_evidence *e)
{
    const uint64_t *roles = e->by_role;
    uint64_t activations = uf_plus(roles[UF_ROLE_ACTIVATIONS], roles[UF_ROLE_KV_CACHE]);
    uint64_t state = roles[UF_ROLE_OPTIMIZER];
    if (!uf_is_known(e->kept) || (state && !activations))
        return activations;
    uint64_t fixed = e->kept;
    /* Where the stacks show the model, blocks made outside it, such as gathered results, stay. */
    if (e->frame_traits & UF_FRAME_FORWARD)
        fixed = uf_max(fixed, uf_plus(model_state(e), roles[UF_ROLE_OTHER]));
    fixed = uf_plus(fixed, uf_min(roles[UF_ROLE_GRADIENTS], state / 2));
    return uf_max(activations, uf_minus(e->need, fixed));
}

static uint64_t peak_in_parts(const uf_evidence *e, uint64_t parts)
{
    /* Accumulated gradients stay live through the forward pass. */
    uint64_t held = uf_minus(all_gradients(e), e->by_role[UF_ROLE_GRADIENTS]);
    uint64_t growing = growing_with_batch(e);
    return peak_without(e, uf_minus(growing - growing / parts, held));
}

uint64_t uf_batch_parts(const uf_evidence *e)
{
    uint64_t parts = 2;
    while (growing_with_batch(e) && parts < MOST_BATCH_PARTS &&
           uf_times(peak_in_parts(e, parts), 1 + 1.0 / CACHING_GAPS) > e->usable)
        parts *= 2;
    return parts;
}

bool uf_batch_is_small(const uf_evidence *e)
{
    return (model_state(e) || e->by_role[UF_ROLE_ACTIVATIONS]) &&
           growing_with_batch(e) < e->need / WORTH_CHANGING;
}

uint64_t uf_peak_unchanged(const uf_evidence *e)
{
    return e->need;
}

uint64_t uf_peak_with_smaller_batch(const uf_evidence *e)
{
    if (growing_with_batch(e) < e->need / WORTH_CHANGING)
        return UF_UNKNOWN;
    return uf_peak_if_lower(e->need, peak_in_parts(e, uf_batch_parts(e)));
}

/* About a quarter of the layers' activations stay, as do the request and one tensor like it. */
uint64_t uf_peak_with_checkpointing(const uf_evidence *e)
{
    uint64_t activations = e->by_role[UF_ROLE_ACTIVATIONS];
    bool trains = e->by_role[UF_ROLE_OPTIMIZER] || e->by_role[UF_ROLE_GRADIENTS] ||
                  (e->frame_traits & UF_FRAME_BACKWARD);
    if (!trains || activations < e->need / WORTH_CHANGING || (e->frame_traits & UF_FRAME_RECOMPUTE))
        return UF_UNKNOWN;
    uint64_t layers = uf_minus(activations, uf_plus(e->request, e->request));
    return uf_peak_if_lower(e->need, peak_without(e, layers - layers / 4));
}

uint64_t uf_peak_with_state_on_host(const uf_evidence *e)
{
    uint64_t state = e->by_role[UF_ROLE_OPTIMIZER];
    return state >= e->need / WORTH_CHANGING ? uf_minus(e->need, state) : UF_UNKNOWN;
}

uint64_t uf_peak_with_8_bit_state(const uf_evidence *e)
{
    uint64_t rest = uf_peak_with_state_on_host(e);
    return uf_is_known(rest) ? uf_plus(rest, e->by_role[UF_ROLE_OPTIMIZER] / 4) : UF_UNKNOWN;
}

uint64_t uf_peak_without_leak(const uf_evidence *e)
{
    return uf_minus(e->need, e->leaked);
}

uint64_t uf_peak_without_cause(const uf_evidence *e)
{
    return e->cause.peak_without;
}

uint64_t uf_peak_without_pin(const uf_evidence *e)
{
    return uf_minus(e->need, e->pin);
}

/* An operation needs its piece twice: as input and as output. */
uint64_t uf_largest_piece(const uf_evidence *e)
{
    uint64_t room = uf_minus(uf_or_zero(e->usable), uf_plus(e->live, e->live / CACHING_GAPS));
    return room ? room / 2 : UF_UNKNOWN;
}

uint64_t uf_peak_in_pieces(const uf_evidence *e)
{
    return uf_plus(e->live, uf_largest_piece(e));
}
