#include "alloc/report/oom/job_parts.h"

#include "alloc/base/saturating.h"

enum {
    /* A loss holds the log-probabilities, their gradient and that of the logits at once. */
    LOGIT_COPIES = 3,
    /* A softmax's backward pass holds its result, two gradients and their product at once. That
     * is the peak of a layer that is mostly one tensor, such as a matrix of attention. */
    LARGEST_COPIES = 4,
    CHUNK_TOKENS = 512,
    /* A block within this part of tokens x vocabulary is logits: a loss drops a token a row. */
    LOGITS_MATCH = 32,
    /* A part that is less than this part of the peak is not worth a fix. */
    WORTH_CHANGING = 20,
    /* Where the rest of the pass is unknown, a smaller batch leaves room for this many times as
     * much as has been seen. */
    UNSEEN_FACTOR = 2,
    MOST_UNSEEN_FACTOR = 16, /* early in a pass that keeps its activations */
    /* With no backward pass, transformers' loss has the logits in 16 bits, and twice in 32. */
    EVALUATED_LOGIT_BYTES = 10,
    /* Where no layer's input was seen, it is taken for this part of the layer's activations. */
    INPUT_SHARE = 8,
};

/* Under autocast, norms and losses stay in 32 bits. */
#define AUTOCAST_SHARE 0.65
/* A convolutional net's first layers are its largest, so checkpointing leaves it this much. */
#define UNLIKE_LAYERS_SHARE 0.65

/* Of the live blocks, and the request, that this pass has made. */
typedef struct {
    uint64_t by_role[UF_ROLE_COUNT];
    uint64_t logits;      /* which by_role leaves out */
    uint64_t logit_bytes; /* of one value, in the widest */
    uint64_t largest_activation;
} fresh_blocks;

static uint64_t logit_count(const uf_program *p)
{
    return uf_times(uf_times(p->rows, (double)p->length), (double)p->vocabulary);
}

static void count_fresh(fresh_blocks *fresh, const uf_program *p, uf_role role, uint64_t size)
{
    for (uint64_t width = 2; width <= 4 && role != UF_ROLE_PARAMETERS; width *= 2) {
        uint64_t logits = uf_times(logit_count(p), (double)width);
        if (logits && uf_distance(size, logits) <= logits / LOGITS_MATCH) {
            fresh->logits = uf_plus(fresh->logits, size);
            fresh->logit_bytes = uf_max(fresh->logit_bytes, width);
            return;
        }
    }
    if (role == UF_ROLE_BACKWARD || role == UF_ROLE_KV_CACHE)
        role = UF_ROLE_ACTIVATIONS; /* they too grow with the batch */
    if (role == UF_ROLE_ACTIVATIONS)
        fresh->largest_activation = uf_max(fresh->largest_activation, size);
    fresh->by_role[role] = uf_plus(fresh->by_role[role], size);
}

static bool is_at_models_loss(const uf_evidence *e, const fresh_blocks *fresh)
{
    return !uf_is(e, UF_FACT_TRAINS) && uf_is(e, UF_FACT_GIVEN_LABELS) && fresh->logits;
}

static uint64_t projected_logits(const uf_evidence *e, const fresh_blocks *fresh)
{
    if (is_at_models_loss(e, fresh))
        return uf_max(fresh->logits, uf_times(logit_count(&e->program), EVALUATED_LOGIT_BYTES));
    /* An encoder's tokens say nothing of its decoder's. */
    bool is_expected = uf_is(e, UF_FACT_CAUSAL_LM) || !uf_is(e, UF_FACT_TRANSFORMERS);
    if (!uf_is(e, UF_FACT_TRAINS) || uf_is(e, UF_FACT_FUSED_LOSS) || uf_is(e, UF_FACT_OPTIMIZER) ||
        (!fresh->logits && !(is_expected && uf_is(e, UF_FACT_IN_LAYER))))
        return fresh->logits;
    bool is_wide = uf_is(e, UF_FACT_TRANSFORMERS) || uf_is(e, UF_FACT_FULL_PRECISION);
    uint64_t width = is_wide ? 4 : uf_max(fresh->logit_bytes, 2);
    return uf_max(fresh->logits,
                  uf_times(logit_count(&e->program), (double)(width * LOGIT_COPIES)));
}

/* The layer that failed counts as half done. */
static uint64_t projected_activations(const uf_evidence *e, uint64_t so_far)
{
    const uf_program *p = &e->program;
    if (!uf_is(e, UF_FACT_TRAINS) || !uf_is(e, UF_FACT_FORWARD) || !uf_is(e, UF_FACT_IN_LAYER))
        return so_far;
    if (uf_is(e, UF_FACT_CHECKPOINTING) || p->layers_done == 0)
        return uf_plus(so_far,
                       uf_times(p->layer_input, (double)uf_minus(p->layers, p->layers_done)));
    return uf_max(so_far, uf_times(so_far, (double)p->layers / ((double)p->layers_done + 0.5)));
}

static uint64_t pass_peak(const uf_job_parts *parts)
{
    uint64_t batch = uf_plus(uf_plus(parts->activations, parts->logits), parts->cache);
    return uf_plus(uf_plus(parts->fixed, parts->state), uf_plus(parts->held_gradients, batch));
}

static uint64_t update_peak(const uf_job_parts *parts)
{
    return uf_plus(uf_plus(parts->fixed, parts->state), parts->gradients + parts->temporaries);
}

uint64_t uf_job_parts_peak(const uf_job_parts *parts)
{
    return uf_max(pass_peak(parts), update_peak(parts));
}

uint64_t uf_state_after_passes(const uf_evidence *e)
{
    uint64_t loaded = uf_is(e, UF_FACT_OPTIMIZER) ? 0 : e->program.optimizer_bytes;
    return uf_is(e, UF_FACT_HAS_STEPPED) ? 0 : uf_minus(e->parts.state, loaded);
}

/* What the passes have really taken, or an earlier step shows that they will, outranks the
 * projection. */
static void take_measured_pass(const uf_device_walk *walk, uf_evidence *e)
{
    uf_job_parts *parts = &e->parts;
    uint64_t measured = uf_plus(walk->pass_peak, uf_state_after_passes(e));
    bool is_forecast = uf_is_known(e->reference_step) && uf_is(e, UF_FACT_HAS_STEPPED) &&
                       e->need > update_peak(parts);
    if (is_forecast)
        measured = e->need;
    if (measured > pass_peak(parts) || is_forecast)
        parts->activations = uf_minus(uf_plus(parts->activations, measured), pass_peak(parts));
    parts->is_whole |= is_forecast;
}

void uf_job_parts_find(const uf_device_walk *walk, uint64_t fresh_from, uf_evidence *evidence)
{
    uf_evidence *e = evidence;
    const uf_program *p = &e->program;
    fresh_blocks fresh = {0};
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (block->born >= fresh_from)
            count_fresh(&fresh, p, uf_role_of(walk->origins, block), block->size);
    }
    uint64_t gradients = uf_max(fresh.by_role[UF_ROLE_GRADIENTS], p->gradients_bytes);
    uint64_t optimizer = uf_plus(fresh.by_role[UF_ROLE_OPTIMIZER],
                                 uf_is(e, UF_FACT_HAS_STEPPED) ? p->optimizer_bytes : 0);
    optimizer = uf_max(optimizer, p->optimizer_bytes); /* which a checkpoint may have given it */
    uint64_t passing = uf_plus(uf_plus(fresh.by_role[UF_ROLE_ACTIVATIONS], fresh.logits),
                               uf_plus(gradients, optimizer));
    uf_job_parts *parts = &e->parts;
    *parts = (uf_job_parts){.fixed = uf_max(uf_minus(e->live, passing), p->parameters_bytes),
                            .state = p->optimizer_bytes,
                            .gradients = p->gradients_bytes,
                            .held_gradients = p->gradients_bytes};
    if (uf_is(e, UF_FACT_LOADING))
        parts->fixed = uf_max(uf_plus(parts->fixed, e->request), p->model_bytes);
    else if (!uf_is(e, UF_FACT_OPTIMIZER))
        count_fresh(&fresh, p, UF_ROLE_ACTIVATIONS, e->request);
    parts->activations = projected_activations(e, fresh.by_role[UF_ROLE_ACTIVATIONS]);
    parts->largest_activation = fresh.largest_activation;
    parts->logits = projected_logits(e, &fresh);
    parts->is_whole = is_at_models_loss(e, &fresh);
    if (!uf_is(e, UF_FACT_TRAINS))
        return;

    bool is_past_forward = uf_is(e, UF_FACT_BACKWARD) || uf_is(e, UF_FACT_OPTIMIZER);
    parts->state = uf_max(parts->state, p->state_bytes);
    parts->gradients = uf_max(parts->gradients, p->trainable_bytes);
    parts->held_gradients = p->accumulation > 1 ? parts->gradients
                            : is_past_forward   ? 0
                                                : p->gradients_bytes;
    parts->temporaries = uf_is(e, UF_FACT_FOREACH) ? p->trainable_bytes : 0;
    parts->is_whole =
        is_past_forward || fresh.logits || (uf_is(e, UF_FACT_IN_LAYER) && p->layers_done);
    /* Under checkpointing the peak is in a layer's backward pass, and this one is not over. */
    if (uf_is(e, UF_FACT_CHECKPOINTING) && uf_is(e, UF_FACT_BACKWARD) && !fresh.logits)
        parts->is_whole = false;
    take_measured_pass(walk, e);
}

void uf_job_parts_give_need(uf_evidence *evidence, uf_verdict verdict)
{
    uf_evidence *e = evidence;
    uint64_t peak = uf_job_parts_peak(&e->parts);
    bool is_first_figure = e->need_kind == UF_NEED_AT_LEAST && e->parts.is_whole;
    bool may_be_over = verdict == UF_VERDICT_TOO_LARGE || verdict == UF_VERDICT_SINGLE_REQUEST ||
                       verdict == UF_VERDICT_CANNOT_TELL;
    bool is_further_over = may_be_over && peak > uf_max(e->need, e->usable);
    if (e->need_kind == UF_NEED_EXACT || !(is_first_figure || is_further_over))
        return;
    e->need_seen = e->need;
    e->need = uf_max(e->need, peak);
    e->need_kind = e->parts.is_whole ? UF_NEED_ESTIMATED : UF_NEED_AT_LEAST;
    e->reference_step = e->state_to_come = UF_UNKNOWN;
    e->facts.is[UF_FACT_PROJECTED] = true;
    e->facts.is[UF_FACT_STITCH_FITS] &= e->need <= e->usable;
}

/* ---- After a change ---- */

static uint64_t peak_if_worth(const uf_evidence *e, uint64_t part, const uf_job_parts *changed)
{
    uint64_t peak = uf_job_parts_peak(&e->parts);
    return part >= peak / WORTH_CHANGING ? uf_peak_if_lower(peak, uf_job_parts_peak(changed))
                                         : UF_UNKNOWN;
}

static uf_job_parts with_batch_share(const uf_evidence *e, double share)
{
    uf_job_parts parts = e->parts;
    parts.activations = uf_times(parts.activations, share);
    parts.logits = uf_times(parts.logits, share);
    parts.cache = uf_times(parts.cache, share);
    parts.held_gradients = parts.gradients;
    return parts;
}

static double unseen_factor(const uf_evidence *e)
{
    if (e->parts.is_whole)
        return 1 + 1.0 / WORTH_CHANGING;
    uint64_t rest =
        uf_is(e, UF_FACT_TRAINS) ? e->program.modules / (e->program.modules_done + 1) : 0;
    return (double)uf_min(uf_max(rest, UNSEEN_FACTOR), MOST_UNSEEN_FACTOR);
}

uint64_t uf_fitting_rows(const uf_evidence *evidence)
{
    uint64_t all = evidence->program.batch_size, rows = all / 2;
    double unseen = unseen_factor(evidence);
    for (; rows > 1; rows /= 2) {
        uf_job_parts parts = with_batch_share(evidence, unseen * (double)rows / (double)all);
        if (uf_peak_fits(evidence, pass_peak(&parts)))
            break;
    }
    return rows ? rows : UF_UNKNOWN;
}

uint64_t uf_peak_with_fitting_rows(const uf_evidence *e)
{
    uint64_t rows = uf_fitting_rows(e);
    if (!uf_is_known(rows))
        return UF_UNKNOWN;
    uf_job_parts parts = with_batch_share(e, (double)rows / (double)e->program.batch_size);
    return peak_if_worth(e, uf_plus(e->parts.activations, e->parts.logits + e->parts.cache),
                         &parts);
}

/* Each layer keeps its input. One layer at a time has its activations, and their gradients. */
uint64_t uf_peak_with_layers_recomputed(const uf_evidence *e)
{
    const uf_program *p = &e->program;
    uf_job_parts parts = e->parts;
    if (!uf_is(e, UF_FACT_TRAINS) || uf_is(e, UF_FACT_CHECKPOINTING))
        return UF_UNKNOWN;
    if (p->layers == 0) {
        parts.activations = uf_times(parts.activations, UNLIKE_LAYERS_SHARE);
        return peak_if_worth(e, e->parts.activations, &parts);
    }
    uint64_t layer = parts.activations / p->layers;
    uint64_t input = p->layer_input ? p->layer_input : layer / INPUT_SHARE;
    uint64_t largest = parts.largest_activation < layer ? parts.largest_activation : 0;
    uint64_t gradients = uf_max(layer / 2, uf_minus(uf_times(largest, LARGEST_COPIES), layer));
    uint64_t recomputed = uf_plus(uf_plus(layer, gradients), uf_plus(input, input));
    parts.activations =
        uf_plus(uf_times(input, (double)p->layers), uf_minus(recomputed, parts.logits));
    /* The first layer is the last to be recomputed, when nearly all the gradients are there. */
    parts.temporaries = uf_max(parts.temporaries, uf_minus(recomputed, uf_plus(input, input)));
    return peak_if_worth(e, e->parts.activations, &parts);
}

/* Autocast also keeps a 16-bit copy of each weight. */
uint64_t uf_peak_with_autocast(const uf_evidence *e)
{
    uf_job_parts parts = e->parts;
    parts.activations =
        uf_times(parts.activations, AUTOCAST_SHARE) + e->program.parameters_bytes / 2;
    bool applies = uf_is(e, UF_FACT_FULL_PRECISION) && uf_is(e, UF_FACT_CAN_AUTOCAST);
    return applies ? peak_if_worth(e, e->parts.activations, &parts) : UF_UNKNOWN;
}

uint64_t uf_peak_with_chunked_loss(const uf_evidence *e)
{
    uf_job_parts parts = e->parts;
    double tokens = (double)e->program.rows * (double)e->program.length;
    if (tokens <= CHUNK_TOKENS || uf_is(e, UF_FACT_FUSED_LOSS))
        return UF_UNKNOWN;
    /* With no backward pass, a chunk's 16-bit logits are gone before its loss is worked out. */
    double kept = uf_is(e, UF_FACT_TRAINS) ? 1 : 1 - 2.0 / EVALUATED_LOGIT_BYTES;
    parts.logits = uf_times(parts.logits, kept * CHUNK_TOKENS / tokens);
    /* Each chunk adds a gradient of the head to the sum of those before it. */
    parts.logits =
        uf_plus(parts.logits, e->program.largest_trained_bytes * uf_is(e, UF_FACT_TRAINS));
    return peak_if_worth(e, e->parts.logits, &parts);
}

uint64_t uf_peak_without_temporaries(const uf_evidence *e)
{
    uf_job_parts parts = e->parts;
    parts.temporaries = 0;
    return peak_if_worth(e, e->parts.temporaries, &parts);
}

uint64_t uf_peak_with_quarter_state(const uf_evidence *e)
{
    uf_job_parts parts = e->parts;
    parts.state = e->program.trainable_bytes / (uf_is(e, UF_FACT_FULL_PRECISION) ? 2 : 1);
    parts.temporaries = 0;
    return peak_if_worth(e, e->parts.state, &parts);
}

/* The layer at work and the next have theirs on the device. */
uint64_t uf_peak_with_cache_on_host(const uf_evidence *e)
{
    uf_job_parts parts = e->parts;
    parts.cache = uf_times(parts.cache, 2 / (double)uf_max(e->program.layers, 2));
    bool is_possible = !uf_is(e, UF_FACT_OFFLOADS_CACHE) && e->parts.cache < e->program.host_bytes;
    return is_possible ? peak_if_worth(e, e->parts.cache, &parts) : UF_UNKNOWN;
}

uint64_t uf_peak_with_half_weights(const uf_evidence *e)
{
    uf_job_parts parts = e->parts;
    uint64_t weights = uf_max(e->program.parameters_bytes, e->program.model_bytes);
    parts.fixed = uf_minus(parts.fixed, weights / 2);
    parts.activations /= 2;
    bool applies = uf_is(e, UF_FACT_FULL_PRECISION) && !uf_is(e, UF_FACT_TRAINS);
    return applies ? peak_if_worth(e, weights, &parts) : UF_UNKNOWN;
}
