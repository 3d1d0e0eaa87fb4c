/* program.h: what a program said of itself at an OOM (uf_oom_describe), and what follows from it.
 *
 * A figure of 0 and an empty name are unknown. A name is a Python expression of harmless
 * characters, since it goes into code to paste.
 */
#ifndef UF_REPORT_PROGRAM_H
#define UF_REPORT_PROGRAM_H

#include "alloc/base/array.h"

/* Why some tensors are alive. */
typedef enum {
    UF_HELD_VARIABLE,
    UF_HELD_PARAMETERS,
    UF_HELD_GRADIENTS,
    UF_HELD_OPTIMIZER,
    UF_HELD_KV_CACHE,
    UF_HELD_COLLECTION,
    UF_HELD_WEIGHTS_COPY,
    UF_HELD_OLD_MODEL, /* only its optimizer is left */
    UF_HELD_OLD_OPTIMIZER,
    UF_HELD_IDLE_MODEL, /* in a variable that nothing at work reads */
    UF_HELD_OUTPUT_HISTORY,
    UF_HELD_EXCEPTION,
    UF_HELD_CYCLE,
    UF_HELD_COUNT
} uf_held_kind;

extern const char *const uf_held_names[UF_HELD_COUNT];

/* How code can reach what a name holds. */
typedef enum {
    UF_FORM_OTHER,
    UF_FORM_TENSOR,
    UF_FORM_LIST,
    UF_FORM_LIST_OF_VIEWS, /* such as a batch's rows, which are added all at once */
    UF_FORM_NESTED_LIST,   /* whose items are tuples, lists or dictionaries */
    UF_FORM_DICT,
} uf_form;

enum { UF_NAME_BYTES = 96, UF_COMMAND_BYTES = 2048, UF_MOST_HOLDINGS = 12 };

typedef struct {
    uf_held_kind kind;
    uint64_t bytes, tensors;
    char held_by[UF_NAME_BYTES];
    char function[UF_NAME_BYTES]; /* whose variable it is; "" for a global */
    char shape[UF_NAME_BYTES];    /* of the largest */
    bool is_shared;               /* another variable leads to it too */
    uf_form form;
    char optimizer[UF_NAME_BYTES]; /* that has state for an idle model */
    /* From the history, for a sample of its blocks. */
    uint32_t stack;          /* of the largest */
    uint64_t oldest, newest; /* the positions of their allocations */
} uf_holding;

typedef struct {
    uint64_t parameters_bytes, gradients_bytes, optimizer_bytes; /* live, and in use */
    uint64_t trainable_bytes;
    uint64_t largest_trained_bytes; /* of the largest weight, if it is trained */
    uint64_t model_bytes;           /* on whichever device */
    uint64_t state_bytes;           /* the optimizer's, once it has made it all */
    uint64_t seen_bytes;            /* that Python can reach; autograd holds most of the rest */
    uint64_t host_bytes;            /* this rank's share */
    uint64_t rows, length, vocabulary, accumulation;
    uint64_t batch_size; /* as the user sets it: each prompt or pair makes several rows */
    uint64_t batch_values;
    uint64_t layers, layers_done, layer_input;
    uint64_t modules, modules_done; /* those that have none inside them */
    uint64_t cached_tokens, final_tokens;
    char command[UF_COMMAND_BYTES];
    char phase[UF_NAME_BYTES];
    char module[2 * UF_NAME_BYTES], batch_shape[UF_NAME_BYTES]; /* any text */
    char model[UF_NAME_BYTES], layer_list[UF_NAME_BYTES], batch[UF_NAME_BYTES];
    char optimizer[UF_NAME_BYTES], optimizer_class[UF_NAME_BYTES];
    char layer_class[UF_NAME_BYTES]; /* where no list has like layers */
    char language_model[UF_NAME_BYTES], trainer[UF_NAME_BYTES], config_class[UF_NAME_BYTES];
    /* These, and `batch`, are in the scope of the line that calls the model. */
    char called[UF_NAME_BYTES], batch_table[UF_NAME_BYTES];
    char batch_mates[UF_NAME_BYTES]; /* the batch and those of its shape, with commas between */
    char graph_holder[UF_NAME_BYTES];
    uf_form graph_form;
} uf_program;

static inline const char *uf_program_command(const uf_program *program)
{
    return *program->command ? program->command : "YOUR COMMAND";
}

typedef UF_ARRAY(uf_holding) uf_holdings; /* largest first */

/* A step's memory. The passes hold the last four parts, and the update the two before them. */
typedef struct {
    uint64_t fixed, state; /* weights and all else that stays; the optimizer's */
    uint64_t gradients, temporaries;
    uint64_t held_gradients, activations, logits, cache;
    uint64_t largest_activation; /* one block of `activations` */
    bool is_whole;               /* the rest of the step is accounted for */
} uf_job_parts;

typedef enum {
    UF_CAUSE_NONE,
    UF_CAUSE_NO_BACKWARD,
    UF_CAUSE_KEPT_OUTPUTS,
    UF_CAUSE_UNUSED_COPY,
    UF_CAUSE_REFERENCE_CYCLE,
    UF_CAUSE_TRACEBACK,
    UF_CAUSE_WRONG_DEVICE,
    UF_CAUSE_OUTLIER_BATCH,
    /* With these the job is simply large. */
    UF_CAUSE_KV_CACHE,
    UF_CAUSE_LOGITS,
    UF_CAUSE_OPTIMIZER_TEMPORARIES,
    UF_CAUSE_ACTIVATIONS,
    UF_CAUSE_MODEL_STATE,
} uf_cause_kind;

typedef struct {
    uf_cause_kind kind;
    uint64_t bytes;
    uint64_t peak_without; /* the job's peak once the mistake is put right, or UINT64_MAX */
    uf_holding holding;    /* only its stack is set where no variable holds the bytes */
    double ratio;          /* of an outlier to the largest batch before it */
    bool is_graphs;        /* what is kept is graphs, more than the tensors themselves */
    uint32_t site;
    char site_name[64];
    char call_site[64];          /* the line that calls the model */
    char holders[UF_NAME_BYTES]; /* where one fix serves several, all, with commas between */
} uf_cause;

#endif
