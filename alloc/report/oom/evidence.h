/* evidence.h: all that is known of one failure, whether from a history or from an error message.
 *
 * Any figure may be UF_UNKNOWN, and a fact that is not set may only be unknown. The verdict, its
 * words and the advice depend on nothing else.
 */
#ifndef UF_REPORT_EVIDENCE_H
#define UF_REPORT_EVIDENCE_H

#include "alloc/report/memory/sites.h"
#include "alloc/report/oom/program.h"

typedef enum {
    UF_FACT_NONE,

    /* Whose allocator failed. */
    UF_FACT_CUDA, /* these four are PyTorch's caching allocator */
    UF_FACT_HIP,
    UF_FACT_XPU,
    UF_FACT_PLUGIN, /* on another maker's accelerator */
    UF_FACT_ASYNC,  /* PyTorch over cudaMallocAsync */
    UF_FACT_MPS,
    UF_FACT_TENSORFLOW,
    UF_FACT_JAX,
    UF_FACT_DRIVER,  /* an error code passed on from the driver */
    UF_FACT_LIBRARY, /* the same from cuBLAS, cuDNN and their kin */
    UF_FACT_HOST,    /* the computer's RAM */
    UF_FACT_ENGINE,  /* a serving engine, by its own budget */
    UF_FACT_GGML,    /* under llama.cpp and ollama */
    UF_FACT_NCCL,
    UF_FACT_PADDLE,
    UF_FACT_CUPY,
    UF_FACT_RMM,
    UF_FACT_ONNX,
    UF_FACT_BITSANDBYTES,
    UF_FACT_CUDNN,
    UF_FACT_DEVICE_MAP, /* transformers, placing a model */
    UF_FACT_TRITON,     /* a kernel's on-chip memory */
    UF_FACT_NO_FAILURE, /* the text has only a table of memory in use */
    UF_FACT_OTHER,
    UF_FACT_STITCH, /* these two are a heap's policies */
    UF_FACT_CACHING,

    /* The framework and its settings. */
    UF_FACT_PYTORCH,
    UF_FACT_BEFORE_1_4,
    UF_FACT_BEFORE_2_1,
    UF_FACT_VERSION_2_1,
    UF_FACT_SINCE_2_2,
    UF_FACT_HINTS_MAX_SPLIT, /* the message suggests that setting, as 1.10 to 2.1 do */
    UF_FACT_ALLOC_CONF,      /* the variable has its newer name, without CUDA */
    UF_FACT_EXPANDABLE,      /* expandable segments are on */
    UF_FACT_OBSERVED,        /* under `unfrag run --observe` */
    UF_FACT_LIMITED,         /* a limit on the process is tighter than what the card has free */
    UF_FACT_NO_CARD,         /* the heap is in host memory */

    /* What the job is, by its log. */
    UF_FACT_VLLM,
    UF_FACT_SGLANG,
    UF_FACT_TGI,
    UF_FACT_LLAMA_CPP,
    UF_FACT_OLLAMA,
    UF_FACT_COMFYUI,
    UF_FACT_WEBUI,     /* Stable Diffusion's */
    UF_FACT_IMAGE_APP, /* another program that makes images */
    UF_FACT_DIFFUSERS,
    UF_FACT_SERVING,       /* any of the first five */
    UF_FACT_SERVER_BESIDE, /* it trains, with such a server on the same card */
    UF_FACT_NOT_TRAINING,
    UF_FACT_USES_TENSORFLOW,
    UF_FACT_USES_JAX,
    UF_FACT_INFERENCE, /* the library that failed does not train */
    UF_FACT_LINUX,
    UF_FACT_WINDOWS,
    UF_FACT_MAY_RUN, /* nothing rules out running it under unfrag */

    /* What the program was doing. */
    UF_FACT_UNDER_WAY, /* it had got past loading */
    UF_FACT_EVALUATING,
    UF_FACT_GATHERING, /* every batch's logits, as Trainer's evaluation does */
    UF_FACT_GENERATING,
    UF_FACT_LOADING,
    UF_FACT_ATTENTION,
    UF_FACT_LOSS,
    UF_FACT_BACKWARD,
    UF_FACT_OPTIMIZER,

    /* What a message says. */
    UF_FACT_WHOLE,       /* its last figure is there */
    UF_FACT_WARNING,     /* the framework went on without the memory */
    UF_FACT_ABSURD,      /* no machine could serve the request */
    UF_FACT_OVER_BUDGET, /* the framework has itself worked out that the job does not fit */
    UF_FACT_RANKED,      /* it comes from one of several ranks, or from the default GPU */
    UF_FACT_IDLE,        /* what is free was read while the job held nothing */
    UF_FACT_ASLEEP,      /* a pool still counts as allocated, but has given its memory back */
    UF_FACT_OVERFLOWED,  /* the driver has moved tensors to the computer's RAM */
    UF_FACT_REJECTED,    /* for passing per_process_memory_fraction, without trying */
    UF_FACT_ADDRESSES,   /* expandable segments ran out of them */
    UF_FACT_VAGUE,       /* the error has other causes too */
    UF_FACT_NO_CACHE,    /* the weights leave an engine nothing for its KV cache */
    UF_FACT_CACHE_FULL,
    UF_FACT_WARM_UP,
    UF_FACT_KILLED, /* these five tell how the computer's RAM ran out */
    UF_FACT_SLURM,
    UF_FACT_RAY,
    UF_FACT_PINNED,
    UF_FACT_SHM,

    /* What a history shows. */
    UF_FACT_HISTORY,
    UF_FACT_EXAMINED,     /* beyond its totals */
    UF_FACT_SPILLED,      /* it is no OOM: host memory let the job go on */
    UF_FACT_PLAN,         /* a dry run gives the need */
    UF_FACT_PARTIAL_PLAN, /* which can prove that the job is too large, but not that it fits */
    UF_FACT_PLAN_FIXES,   /* and has tried changes to the job */
    UF_FACT_WRONG_PLAN,   /* the job outgrew its plan */
    UF_FACT_FIRST_STEP,   /* a step is under way, and none has ended */
    UF_FACT_STATE_MADE,   /* a step has ended, or the optimizer has its state */
    UF_FACT_SIZES_VARY,   /* from those of the step that the need is estimated from */
    UF_FACT_STITCH_FITS,
    UF_FACT_STITCH_FAILS,
    UF_FACT_SPLIT_FAILS, /* at every max_split_size_mb */
    UF_FACT_HIDDEN_CAP,  /* the driver had room, so a cap of unknown size refused the request */
    UF_FACT_PROFILE,     /* it has no free bytes, so such a cap may be just the end of the card */
    UF_FACT_CARD_UNKNOWN,
    UF_FACT_NO_LEAK, /* a leak is ruled out */
    UF_FACT_GROWING, /* by more than the job is over, but too unsteadily for a leak */

    /* What a look into the program shows. */
    UF_FACT_INSPECTED,
    UF_FACT_FORWARD,
    UF_FACT_IN_LAYER, /* one of a list of like layers is running */
    UF_FACT_READING_CHECKPOINT,
    UF_FACT_FROM_PRETRAINED,
    UF_FACT_TAKES_DTYPE,    /* which was torch_dtype before transformers 4.56 */
    UF_FACT_SAFETENSORS,    /* has read the cause's blocks */
    UF_FACT_AUTOGRAD_ON,    /* and some weight asks for its gradient */
    UF_FACT_BACKWARD_AHEAD, /* the code of some call under way has a backward pass still to come */
    UF_FACT_BACKWARD_NEXT,  /* so has the code that called the model */
    UF_FACT_EVAL_MODE,
    UF_FACT_GRAPHS_PILE_UP,     /* one variable holds those of several passes */
    UF_FACT_AFTER_AN_ERROR,     /* that a prompt or a notebook has printed, and keeps */
    UF_FACT_ONLY_GIVES_TARGETS, /* no optimizer trains the model, or anything through it */
    UF_FACT_TRAINS,
    UF_FACT_HAS_OPTIMIZER,
    UF_FACT_HAS_STEPPED,
    UF_FACT_ADAM,
    UF_FACT_FOREACH, /* it updates all weights at once, with a temporary for each */
    UF_FACT_FOREACH_GIVEN,
    UF_FACT_TRAINERS_OPTIMIZER, /* Trainer has made it, and not the user */
    UF_FACT_HAS_LOADER,         /* a DataLoader has the batch's size */
    UF_FACT_GIVEN_LABELS,       /* transformers works out the loss */
    UF_FACT_OFFLOADS_CACHE,
    UF_FACT_OWN_DECODING,     /* it generates in a loop of its own */
    UF_FACT_CALLER_LOOPS,     /* the line that calls the model is in a loop */
    UF_FACT_LINE_ALSO_TRAINS, /* the one that calls the model with no backward pass to follow */
    UF_FACT_CHECKPOINTING,
    UF_FACT_CAN_CHECKPOINT, /* by transformers' own switch */
    UF_FACT_FULL_PRECISION,
    UF_FACT_CAN_AUTOCAST, /* it is off, and the card has bfloat16 */
    UF_FACT_TRANSFORMERS,
    UF_FACT_CAUSAL_LM,
    UF_FACT_TRAINER,
    UF_FACT_TRAINER_EVALUATES,
    UF_FACT_TRL,
    UF_FACT_TRL_CUTS, /* its config has a max_length */
    UF_FACT_LIGHTNING,
    UF_FACT_REDUCES_LOGITS, /* these three are Trainer's settings */
    UF_FACT_OFFLOADS_LOGITS,
    UF_FACT_FUSED_LOSS,
    UF_FACT_HAS_OWN_GPU, /* it is a rank that sees several */
    UF_FACT_ON_ANOTHERS_GPU,
    UF_FACT_PROJECTED, /* the need is from the job's parts */

    /* These follow from the rest: see uf_case_of(). */
    UF_FACT_CUDA_OR_HIP,
    UF_FACT_TORCH_CACHE, /* PyTorch's caching allocator, on any device */
    UF_FACT_XLA,
    UF_FACT_AT_LEAST,       /* the need is a lower bound */
    UF_FACT_REQUEST_OVER,   /* the request exceeds what the job can have */
    UF_FACT_TENSORS_OVER,   /* it does with the live bytes */
    UF_FACT_SHRINK_JOB,     /* changes to the job are worth listing */
    UF_FACT_NEEDS_LESS,     /* for a message: a smaller job is the likeliest fix */
    UF_FACT_BATCH_IS_SMALL, /* beside the weights and the optimizer's state */
    UF_FACT_SHRINK_PROGRAM, /* UF_FACT_SHRINK_JOB, where the program's settings are known */
    UF_FACT_WHOLE_PASS,     /* its parts account for the rest of the step */
    UF_FACT_MISTAKE,        /* the cause is one */
    UF_FACT_KEEPS_GRAPHS,   /* these two are of the cause's holder */
    UF_FACT_HOLDER_IS_SHARED,
    UF_FACT_GAPS_MATTER,
    UF_FACT_CLOSE_GAPS, /* doing so may be enough */
    UF_FACT_COUNT
} uf_fact;

typedef struct {
    bool is[UF_FACT_COUNT];
} uf_facts;

/* Where the figure for the job's peak of live bytes comes from. */
typedef enum {
    UF_NEED_AT_LEAST, /* what is known to be needed; the rest of the step is not */
    UF_NEED_ESTIMATED,
    UF_NEED_EXACT, /* the caller's plan, or what a job that spilled went on to use */
} uf_need_kind;

typedef struct {
    uf_facts facts;

    /* The device at the failure. */
    uint64_t request, live;
    uint64_t gaps;   /* reserved but not live */
    uint64_t room;   /* what the allocator could still have reserved */
    uint64_t usable; /* the most that it could have held */
    uint64_t had;    /* the most that it was ever allowed to */
    uint64_t total, limit, headroom, page_size;
    uint64_t outside;     /* of the card, in use outside the allocator */
    uint64_t own_outside; /* of that, by this same process */
    uint64_t others;      /* of that, by processes that are named */
    uint64_t other_pid;   /* the largest of those */
    uint64_t private_pools;
    uint64_t free;     /* as a message gives it, whatever the limit */
    uint64_t tokens;   /* that an engine's KV cache can hold */
    uint64_t rounding; /* how far printed figures may be out; never unknown */

    /* The job. */
    uint64_t need;
    uf_need_kind need_kind;
    uint64_t by_role[UF_ROLE_COUNT]; /* at the peak; 0 where unknown */
    unsigned frame_traits;           /* of all its stacks */
    uint64_t kept;                   /* live at the end of the last completed step */
    uint64_t reference_step;         /* the step that the need is estimated from */
    uint64_t state_to_come;          /* of `need`: Adam's state that is yet to be made */
    uint64_t need_seen;              /* of `need`, before it was projected from the job's parts */
    uint64_t to_follow;              /* what the rest of an unmatched step will probably add */
    uint64_t kept_per_turn;          /* by the loop that adds it, if one does */
    uint64_t assumed_state;          /* of an optimizer that has yet to step, if it is Adam */
    uint64_t lowest_peak;            /* of a step, where steps differ */
    uint64_t longer_peak;            /* what a later and longer batch may plausibly need */
    uint64_t leaked, leak_per_step;
    uint64_t peak_spilled;
    uint64_t max_split_size; /* at which a replay finishes */
    uint64_t pin;            /* the one block that keeps a large enough gap from opening */
    uint64_t number;         /* among its device's OOMs, from 1 */
    char site[96], leak_site[64], pin_site[64]; /* "train.py:88", or "" */

    /* All zero where the program was not inspected, or no cause was found. */
    uf_program program;
    uf_job_parts parts;
    uf_cause cause;
} uf_evidence;

/* Evidence in which nothing is known. */
uf_evidence uf_evidence_none(void);

static inline bool uf_is(const uf_evidence *evidence, uf_fact fact)
{
    return evidence->facts.is[fact];
}

static inline bool uf_is_known(uint64_t figure)
{
    return figure != UF_UNKNOWN;
}

static inline uint64_t uf_or_zero(uint64_t figure)
{
    return uf_is_known(figure) ? figure : 0;
}

#endif
