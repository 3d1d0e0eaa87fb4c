#include "alloc/report/oom/inspection.h"

#include "alloc/base/error.h"
#include "alloc/base/format/json.h"
#include "alloc/base/format/sanitize.h"
#include "alloc/base/saturating.h"
#include "alloc/report/memory/frame_traits.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* No device has this much, and sums of a few such figures cannot overflow. */
#define LARGEST_FIGURE (INT64_C(1) << 48)

enum { MOST_ADDRESSES = 32 };

const char *const uf_held_names[UF_HELD_COUNT] = {
    "variable",       "parameters",   "gradients", "optimizer",     "kv_cache",
    "collection",     "weights_copy", "old_model", "old_optimizer", "idle_model",
    "output_history", "exception",    "cycle",
};

static const struct {
    const char *name;
    uf_fact fact;
} fact_names[] = {
    {"autograd_on", UF_FACT_AUTOGRAD_ON},
    {"backward_ahead", UF_FACT_BACKWARD_AHEAD},
    {"backward_next", UF_FACT_BACKWARD_NEXT},
    {"eval_mode", UF_FACT_EVAL_MODE},
    {"graphs_pile_up", UF_FACT_GRAPHS_PILE_UP},
    {"after_an_error", UF_FACT_AFTER_AN_ERROR},
    {"only_gives_targets", UF_FACT_ONLY_GIVES_TARGETS},
    {"in_layer", UF_FACT_IN_LAYER},
    {"reading_checkpoint", UF_FACT_READING_CHECKPOINT},
    {"has_optimizer", UF_FACT_HAS_OPTIMIZER},
    {"has_stepped", UF_FACT_HAS_STEPPED},
    {"adam", UF_FACT_ADAM},
    {"foreach", UF_FACT_FOREACH},
    {"foreach_given", UF_FACT_FOREACH_GIVEN},
    {"trainers_optimizer", UF_FACT_TRAINERS_OPTIMIZER},
    {"has_loader", UF_FACT_HAS_LOADER},
    {"given_labels", UF_FACT_GIVEN_LABELS},
    {"offloads_cache", UF_FACT_OFFLOADS_CACHE},
    {"takes_dtype", UF_FACT_TAKES_DTYPE},
    {"from_pretrained", UF_FACT_FROM_PRETRAINED},
    {"checkpointing", UF_FACT_CHECKPOINTING},
    {"can_checkpoint", UF_FACT_CAN_CHECKPOINT},
    {"full_precision", UF_FACT_FULL_PRECISION},
    {"can_autocast", UF_FACT_CAN_AUTOCAST},
    {"transformers", UF_FACT_TRANSFORMERS},
    {"causal_lm", UF_FACT_CAUSAL_LM},
    {"trainer", UF_FACT_TRAINER},
    {"trl", UF_FACT_TRL},
    {"trl_cuts", UF_FACT_TRL_CUTS},
    {"trainer_evaluates", UF_FACT_TRAINER_EVALUATES},
    {"own_decoding", UF_FACT_OWN_DECODING},
    {"caller_loops", UF_FACT_CALLER_LOOPS},
    {"lightning", UF_FACT_LIGHTNING},
    {"reduces_logits", UF_FACT_REDUCES_LOGITS},
    {"offloads_logits", UF_FACT_OFFLOADS_LOGITS},
    {"fused_loss", UF_FACT_FUSED_LOSS},
    {"has_own_gpu", UF_FACT_HAS_OWN_GPU},
    {"on_anothers_gpu", UF_FACT_ON_ANOTHERS_GPU},
    /* The phases. */
    {"loading", UF_FACT_LOADING},
    {"forward", UF_FACT_FORWARD},
    {"backward", UF_FACT_BACKWARD},
    {"update", UF_FACT_OPTIMIZER},
    {"evaluation", UF_FACT_EVALUATING},
    {"generation", UF_FACT_GENERATING},
};

static uint64_t number_at(const json_t *object, const char *key)
{
    json_int_t number = json_integer_value(json_object_get(object, key));
    return number > 0 && number < LARGEST_FIGURE ? (uint64_t)number : 0;
}

static void copy_text(const json_t *given, char *text, size_t size)
{
    uf_text shown = {0};
    uf_text_add_sanitized(&shown, json_is_string(given) ? json_string_value(given) : "", false);
    bool fits = shown.bytes && !shown.failed && shown.length < size;
    snprintf(text, size, "%s", fits ? shown.bytes : "");
    free(shown.bytes);
}

static void copy_expression(const json_t *given, char name[UF_NAME_BYTES])
{
    copy_text(given, name, UF_NAME_BYTES);
    for (const char *c = name; *c; c++) {
        bool ends_call = strcmp(c, "()") == 0 || strcmp(c, ")") == 0;
        bool is_last_item = c > name && strncmp(c - 1, "[-1]", strlen("[-1]")) == 0;
        if (isascii(*c) && !isalnum(*c) && !strchr("_.[]'", *c) && !ends_call && !is_last_item)
            *name = '\0';
    }
}

static void copy_name(const json_t *object, const char *key, char name[UF_NAME_BYTES])
{
    copy_expression(json_object_get(object, key), name);
}

void uf_names_add(char names[UF_NAME_BYTES], const char *name)
{
    size_t length = strlen(names);
    if (*name && length + strlen(", ") + strlen(name) < UF_NAME_BYTES)
        snprintf(names + length, UF_NAME_BYTES - length, "%s%s", length ? ", " : "", name);
}

static uf_form form_at(const json_t *object, const char *key)
{
    static const char *const names[] = {"",    "tensor", "list", "list_of_views", "nested_list",
                                        "dict"};
    const char *given = json_string_value(json_object_get(object, key));
    for (size_t i = 0; given && i < UF_COUNT(names); i++)
        if (strcmp(given, names[i]) == 0)
            return (uf_form)i;
    return UF_FORM_OTHER;
}

static void set_fact(uf_evidence *e, const char *name)
{
    for (size_t i = 0; name && i < UF_COUNT(fact_names); i++)
        e->facts.is[fact_names[i].fact] |= strcmp(name, fact_names[i].name) == 0;
}

static void take_program(const json_t *said, uf_evidence *e)
{
    uf_program *p = &e->program;
    p->parameters_bytes = number_at(said, "parameters_bytes");
    p->gradients_bytes = number_at(said, "gradients_bytes");
    p->optimizer_bytes = number_at(said, "optimizer_bytes");
    p->trainable_bytes = number_at(said, "trainable_bytes");
    p->state_bytes = number_at(said, "state_bytes");
    p->seen_bytes = number_at(said, "seen_bytes");
    p->host_bytes = number_at(said, "host_bytes") / uf_max(number_at(said, "ranks"), 1);
    p->model_bytes = number_at(said, "model_bytes");
    p->largest_trained_bytes = number_at(said, "largest_trained_bytes");
    p->modules = number_at(said, "modules");
    p->modules_done = number_at(said, "modules_done");
    p->batch_values = number_at(said, "batch_values");
    p->batch_size = number_at(said, "batch_size");
    p->rows = number_at(said, "rows");
    p->length = number_at(said, "length");
    p->vocabulary = number_at(said, "vocabulary");
    p->accumulation = number_at(said, "accumulation");
    p->layers = number_at(said, "layers");
    p->layers_done = number_at(said, "layers_done");
    p->layer_input = number_at(said, "layer_input");
    p->cached_tokens = number_at(said, "cached_tokens");
    p->final_tokens = number_at(said, "final_tokens");
    copy_text(json_object_get(said, "module"), p->module, sizeof p->module);
    copy_text(json_object_get(said, "batch_shape"), p->batch_shape, sizeof p->batch_shape);
    copy_text(json_object_get(said, "command"), p->command, sizeof p->command);
    copy_name(said, "phase", p->phase);
    copy_name(said, "model", p->model);
    copy_name(said, "layer_list", p->layer_list);
    copy_name(said, "batch", p->batch);
    copy_name(said, "optimizer", p->optimizer);
    copy_name(said, "optimizer_class", p->optimizer_class);
    copy_name(said, "graph_holder", p->graph_holder);
    p->graph_form = form_at(said, "graph_form");
    copy_name(said, "language_model", p->language_model);
    copy_name(said, "layer_class", p->layer_class);
    copy_name(said, "trainer", p->trainer);
    copy_name(said, "config_class", p->config_class);
    copy_name(said, "called", p->called);
    copy_name(said, "batch_table", p->batch_table);
    const json_t *mates = json_object_get(said, "batch_mates");
    for (size_t i = 0; i < json_array_size(mates); i++) {
        char name[UF_NAME_BYTES];
        copy_expression(json_array_get(mates, i), name);
        uf_names_add(p->batch_mates, name);
    }
    p->batch_size = p->batch_size ? p->batch_size : p->rows;

    const json_t *facts = json_object_get(said, "facts");
    for (size_t i = 0; i < json_array_size(facts); i++)
        set_fact(e, json_string_value(json_array_get(facts, i)));
    set_fact(e, p->phase);
    e->facts.is[UF_FACT_GIVEN_LABELS] |= (e->frame_traits & UF_FRAME_MODELS_LOSS) != 0;
    e->facts.is[UF_FACT_INSPECTED] = true;
}

/* The first address is that of the largest tensor. */
static void find_blocks(const uf_state *state, const json_t *addresses, uf_holding *holding)
{
    holding->oldest = UF_UNKNOWN;
    for (size_t i = 0; i < json_array_size(addresses) && i < MOST_ADDRESSES; i++) {
        uint64_t address = (uint64_t)json_integer_value(json_array_get(addresses, i));
        for (size_t k = 0; k < state->blocks.count; k++) {
            const uf_live_block *block = &state->blocks.items[k];
            if (block->address != address)
                continue;
            holding->stack = i == 0 ? block->origin.stack : holding->stack;
            holding->oldest = uf_min(holding->oldest, block->born);
            holding->newest = uf_max(holding->newest, block->born);
            break;
        }
    }
}

static uf_holding holding_from(const uf_state *state, const json_t *said)
{
    uf_holding holding = {.bytes = number_at(said, "bytes"),
                          .tensors = number_at(said, "tensors"),
                          .is_shared = json_is_true(json_object_get(said, "shared")),
                          .form = form_at(said, "form")};
    const char *kind = json_string_value(json_object_get(said, "kind"));
    for (uf_held_kind known = 0; kind && known < UF_HELD_COUNT; known++)
        holding.kind = strcmp(kind, uf_held_names[known]) == 0 ? known : holding.kind;
    copy_name(said, "held_by", holding.held_by);
    copy_name(said, "function", holding.function);
    copy_name(said, "optimizer", holding.optimizer);
    copy_text(json_object_get(said, "shape"), holding.shape, sizeof holding.shape);
    find_blocks(state, json_object_get(said, "addresses"), &holding);
    return holding;
}

/* Thinning renumbers a recording's OOMs, so a note names its own by the figures. */
static json_t *find_note(const uf_device_walk *walk, const uf_event *oom)
{
    const uf_history *history = walk->origins->history;
    for (size_t i = 0; i < history->notes.count; i++) {
        const uf_history_note *note = &history->notes.items[i];
        if (strncmp(note->key, UF_OOM_NOTE, strlen(UF_OOM_NOTE)) != 0)
            continue;
        json_t *found = json_loads(note->value, 0, NULL);
        if (found && number_at(found, "device") == (uint64_t)walk->known.facts.ordinal &&
            number_at(found, "step") == oom->step && number_at(found, "request") == oom->size &&
            number_at(found, "live") == history->ooms.items[oom->id].facts.live)
            return found;
        json_decref(found);
    }
    return NULL;
}

bool uf_oom_is_described(const uf_device_walk *walk, const uf_event *oom)
{
    json_t *note = find_note(walk, oom);
    bool is_described = json_is_object(json_object_get(note, "program"));
    json_decref(note);
    return is_described;
}

uf_status uf_inspection_read(const uf_device_walk *walk, const uf_event *oom, uf_evidence *evidence,
                             uf_holdings *holdings)
{
    json_t *note = find_note(walk, oom);
    const json_t *said = json_object_get(note, "program");
    const json_t *list = json_object_get(said, "holdings");
    if (json_is_object(said))
        take_program(said, evidence);
    /* The blocks' own name for it leaves out wrappers such as DDP's `module`. */
    if (*evidence->program.module && oom->scope)
        snprintf(evidence->program.module, sizeof evidence->program.module, "%s",
                 uf_history_label(walk->origins->history, oom->scope));
    uf_status status = UF_OK;
    for (size_t i = 0; status == UF_OK && i < json_array_size(list) && i < UF_MOST_HOLDINGS; i++) {
        uf_holding holding = holding_from(&walk->state, json_array_get(list, i));
        status = uf_array_push(holdings, holding);
    }
    json_decref(note);
    return status;
}
