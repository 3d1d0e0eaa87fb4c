#include "alloc/report/oom/verdict_text.h"

#include "alloc/report/oom/templates.h"

#include <stdlib.h>

typedef struct {
    uf_conditions when;
    const char *text;
} sentence;

#define NEEDS "the job needs {about}{need} and can have {usable}"

/* The first row that applies is the summary. */
static const sentence summaries[] = {
    {{IS(SHM)}, "what ran out is /dev/shm, in the computer's RAM, not the GPU's memory"},
    {{IS(PINNED)}, "what ran out is pinned memory, in the computer's RAM, not the GPU's memory"},
    {{IS(HOST)}, "what ran out is the computer's RAM, not the GPU's memory"},
    {{GROUNDS(KERNEL)}, "a Triton kernel asks for more on-chip shared memory than this GPU has"},
    {{IS(NO_FAILURE)}, "the text shows memory in use, but no failure"},
    {{IS(ADDRESSES)}, "expandable segments ran out of addresses, whatever memory was left"},
    {{IS(REJECTED)}, "the request would pass the limit that per_process_memory_fraction sets"},
    {{IS(DEVICE_MAP)}, "the model does not fit in what the GPUs have free"},
    {{IS(NO_CACHE)}, "the weights leave no memory for the KV cache"},
    {{IS(CACHE_FULL)}, "the requests in hand do not fit in the KV cache"},
    {{IS(WARM_UP)}, "the largest batch that the engine allows does not fit"},
    {{GROUNDS(BUDGET), IS(ENGINE)},
     "one full context needs {need} of KV cache and can have {usable}"},
    {{GROUNDS(BUDGET), IS(ENGINE)}, "one full context does not fit in the KV cache"},
    {{GROUNDS(PILED_UP)}, "evaluation keeps every batch's logits on the GPU"},
    {{IS(WARNING)}, "this is only a warning: the program went on, perhaps more slowly"},
    {{GROUNDS(LEAK)}, "{leak_per_step} a step stays live, from {leak_site}"},
    {{GROUNDS(LEAK)}, "{leak_per_step} a step stays live"},
    {{GROUNDS(REQUEST), IS(REQUEST_OVER)},
     "{request} at once, more than the {usable} that the job can have"},
    {{GROUNDS(REQUEST)}, "{request} at once, over half of the {usable} that the job can have"},
    {{GROUNDS(REQUEST)}, "{request} at once, more than any card has"},
    {{GROUNDS(REQUEST)}, "more than an exabyte at once"},
    {{GROUNDS(OUTSIDE)}, "{outside} of the device's {total} is in use outside this allocator"},
    {{GROUNDS(OUTSIDE)}, "memory that this allocator once had is now in use outside it"},
    {{GROUNDS(HEADROOM)}, NEEDS ", since {headroom} is kept as headroom"},
    {{GROUNDS(FITS), IS(SIZES_VARY)}, "every step so far fits, with {about}{spare} to spare"},
    {{GROUNDS(FITS)}, "the job fits, with {about}{spare} to spare"},
    {{GROUNDS(LARGE_GAPS), IS(PROJECTED)}, "the job should fit, with about {spare} to spare"},
    {{GROUNDS(LARGE_GAPS)}, "the memory for this request is there, but in pieces too small"},
    {{GROUNDS(OVER_CAP), IS(PROFILE)}, "the job needs {about}{need}, more than it can have"},
    {{GROUNDS(HIDDEN_CAP), IS(PROFILE)}, "the job needs {about}{need}, close to what it can have"},
    {{GROUNDS(OVER_CAP)}, "the job needs {about}{need}, more than the cap on this process"},
    {{GROUNDS(NO_SLACK)}, "the job needs {about}{need}, and rounding takes it past its {usable}"},
    {{GROUNDS(MORE_FOLLOWS)}, "the job needs {need%} of its {usable} so far, and more must follow"},
    {{GROUNDS(STATE_FOLLOWS)}, "the job needs {need%} of its {usable} before any optimizer state"},
    {{GROUNDS(TOO_CLOSE)}, NEEDS ", which is too close to call"},
    {{GROUNDS(NEARLY_FULL)}, "the job already needs {need%} of its {usable}, and probably more"},
    {{GROUNDS(MAY_BE_PEAK)}, "the job needs {need%} of its {usable}, which may be its peak"},
    {{GROUNDS(REST_UNKNOWN)}, "this request would fit, but the rest of the step is unknown"},
    {{GROUNDS(BATCHES_VARY)},
     "fragmentation stopped this step, but a longer batch may not fit even with the gaps closed"},
    {{GROUNDS(HIDDEN_CAP)}, "the job needs {about}{need}, and the cap on this process is unknown"},
    {{GROUNDS(HAD_ROOM)}, "by these figures the request should have been served"},
    {{GROUNDS(OVER), IS(HISTORY)}, "the job needs {about}{barely_over} more than its {usable}"},
    {{-VERDICT(CANNOT_TELL)}, NEEDS},
    {{0}, "the message does not say enough to name a cause"},
};

#define SUM "{live} of tensors + {request} requested = {live_and_request}"
#define CAP                                                                                        \
    "The card had room, so a cap such as set_per_process_memory_fraction() refused the request. "  \
    "It lies between {usable} and {usable_and_request}: add --memory SIZE to give it."

/* Every row that applies is a sentence of the reason. */
static const sentence reasons[] = {
    {{IS(KILLED)},
     "The process was killed from outside, which a full GPU never does. The usual sender is the "
     "kernel, a scheduler or a container's limit, when RAM runs out."},
    {{IS(HOST)}, "The request was for {request}."},
    {{IS(HOST)}, "{free} was available."},
    {{GROUNDS(KERNEL)}, "It needs {request}, and the limit is {limit}."},
    {{GROUNDS(KERNEL)},
     "That memory is part of each processor, so freeing the card changes nothing."},
    {{GROUNDS(BUDGET)}, "The cache has room for {tokens} tokens."},
    {{IS(REJECTED)}, "The request was for {request}."},
    {{GROUNDS(PILED_UP)},
     "They are joined into one tensor, which is copied at each batch and grows with the data set. "
     "That is not fragmentation, whatever gaps it leaves."},
    {{IS(ASLEEP), IS(TORCH_CACHE)},
     "PyTorch counts more as allocated than the process holds, as it does while a pool such as "
     "vLLM's sleeps. So that figure proves nothing, and is left out."},
    {{IS(OVERFLOWED)},
     "The tensors alone exceed the card, so the driver was already moving some to the computer's "
     "RAM, as it does on Windows."},
    {{-IS(HISTORY)}, "The private pools of CUDA graphs hold {huge_pools}."},
    {{GROUNDS(OUTSIDE), IS(IDLE), IS(ENGINE)},
     "The engine wants {request}, and only {free} was free when it started."},
    {{GROUNDS(OUTSIDE), IS(IDLE), -IS(ENGINE)},
     "The table shows only {free} free. If it was made while this job ran, the holder may be the "
     "job itself."},
    {{GROUNDS(LEAK)},
     "{leaked} has piled up. Without it the job needs {about}{need_without_leak} of the {usable} "
     "it can have."},
    {{GROUNDS(REQUEST), IS(REQUEST_OVER)}, "No allocator can serve it."},
    {{GROUNDS(REQUEST), -IS(REQUEST_OVER), -IS(ABSURD)},
     "No allocator can serve it beside the rest of the job."},
    {{GROUNDS(REQUEST), IS(ABSURD), -IS(GGML)},
     "A size like this comes from a wrong shape, a corrupt value or a faulty extension."},
    {{GROUNDS(REQUEST), -IS(ABSURD), -IS(GGML)},
     "A size like this often comes from a wrong shape, a broadcast or a very long input."},
    {{GROUNDS(OUTSIDE)},
     "The job needs {about}{need}, and only {usable} was left for it. Another process holds the "
     "difference, or another library in this one does."},
    {{GROUNDS(HEADROOM), IS(AT_LEAST)},
     "The card itself has room for this much, though more may follow."},
    {{GROUNDS(HEADROOM), -IS(AT_LEAST)}, "The card itself has room for the job."},

    {{GROUNDS(FITS), IS(PLAN)},
     "It needs {about}{need} of {usable}, and finishes under stitch, which closes the gaps."},
    {{GROUNDS(FITS), IS(SPILLED)},
     "It needs {need} of {usable}, and its peak fits under stitch, which closes the gaps."},
    {{GROUNDS(FITS), -IS(PLAN), -IS(SPILLED)},
     "It needs {about}{need} of {usable}, and a replay finishes this step under stitch, which "
     "closes the gaps."},
    {{GROUNDS(REMAINDER)},
     "Even stitch runs out: what is unused lies in partly used pages or private pools, which no "
     "mapping can join."},
    {{GROUNDS(LARGE_GAPS), IS(PROJECTED)},
     "It needs about {need} of {usable}, and {gaps} is lost to gaps."},
    {{GROUNDS(LARGE_GAPS), -IS(PROJECTED)},
     "{room} free + {gaps} of gaps = {room_and_gaps} would hold the request of {request} with "
     "{spare} to spare. That does not show that the whole job would fit: a leak, or a job that is "
     "a little too large, often looks the same."},

    {{GROUNDS(OVER), -IS(HISTORY)}, SUM "."},
    {{GROUNDS(OVER), IS(TENSORS_OVER)},
     "Not fragmentation: with every gap closed, the job would still be {about}{over} over."},
    {{GROUNDS(OVER), -IS(TENSORS_OVER)},
     "Closing the gaps would serve this request, but the job would still be {about}{over} over."},
    {{GROUNDS(OVER), IS(HISTORY), IS(AT_LEAST)},
     "That counts only as far as it got: it may need far more."},
    {{GROUNDS(NO_SLACK)},
     "Every allocator rounds blocks up to pages: even stitch, which closes the gaps, runs out."},
    {{GROUNDS(NO_SLACK), IS(AT_LEAST)}, "That counts only as far as it got: it may need far more."},
    {{GROUNDS(MORE_FOLLOWS)}, "Closing every gap would leave {spare}."},
    {{GROUNDS(MORE_FOLLOWS), -IS(MISTAKE), -CAUSE(KV_CACHE)},
     "It ran out in a loop, such as one over layers, that keeps {kept_per_turn} a turn."},
    {{GROUNDS(MORE_FOLLOWS), -IS(MISTAKE), -CAUSE(KV_CACHE)},
     "The rest of the step probably adds {to_follow} or more."},
    {{GROUNDS(STATE_FOLLOWS)},
     "Closing every gap would leave {spare}, and Adam adds {assumed_state} from the second step "
     "on. "
     "With plain SGD, or with frozen weights, the job may just fit."},
    {{GROUNDS(TOO_CLOSE)},
     "It fits so far with the gaps closed. Run it so: the next report will then know."},
    {{GROUNDS(NEARLY_FULL)},
     "Closing every gap would leave only {spare} for the rest of the step. The job fits only if "
     "this is all but its peak."},
    {{VERDICT(TOO_LARGE), -IS(HISTORY), -IS(NO_LEAK), -GROUNDS(BUDGET), -GROUNDS(PILED_UP),
      -IS(SERVING)},
     "A leak ends with the same figures. Suspect one if many steps of the same size went well "
     "first."},
    {{GROUNDS(OVER_CAP), -IS(PROFILE)}, CAP},
    {{GROUNDS(HIDDEN_CAP), -IS(PROFILE)}, CAP},
    {{IS(HIDDEN_CAP), IS(PROFILE), -VERDICT(LEAK), -VERDICT(FRAGMENTATION)},
     "A profile does not say what was free: the job could have between {usable} and "
     "{usable_and_request}. If the card has much more, another process or a cap took the rest."},

    {{GROUNDS(MAY_BE_PEAK)},
     "Closing every gap would serve this request with {spare} to spare, and nothing shows whether "
     "more follows. Run it with the gaps closed: the next report will then know."},
    {{GROUNDS(REST_UNKNOWN)},
     "Up to here the job needs {need} of {usable}. Jobs that are far too large look the same, and "
     "no step was completed. Record a few steps with a smaller batch, or with the gaps closed: the "
     "next report will then know."},
    {{GROUNDS(BATCHES_VARY)},
     "Steps have needed from {lowest_peak} to about {need}, so a later one may well need "
     "{longer_peak}, and the job can have {usable}. To settle it, run the longest batch first."},
    {{GROUNDS(HAD_ROOM), IS(HISTORY)},
     "The driver refused it for a reason that was not recorded, such as a limit on addresses or "
     "mappings, or memory that another process held for a moment."},
    {{GROUNDS(HAD_ROOM), -IS(HISTORY)},
     "{room} was free for a request of {request}. That figure is read after the failure, so "
     "another process may just have let go; or the driver has a limit of its own."},
    {{GROUNDS(UNACCOUNTED)},
     SUM ", which is {need%} of what the job can have. The text does not say how much of the rest "
         "is free."},
    {{GROUNDS(UNACCOUNTED), IS(MPS)}, "Metal holds another {own_outside} for this process."},
    {{GROUNDS(NO_FIGURES), IS(DRIVER), IS(UNDER_WAY)},
     "The driver refused a call and gave no figures. The job was under way, so it had probably "
     "filled the card itself."},
    {{GROUNDS(NO_FIGURES), IS(DRIVER), -IS(UNDER_WAY)},
     "The driver refused a call and gave no figures. Usually the card was full before this program "
     "started, or it is not the card you meant."},
    {{GROUNDS(NO_FIGURES), IS(LIBRARY), -IS(VAGUE)},
     "A library found no memory for itself and gave no figures. Either the card is full, or an "
     "earlier kernel failed and this is only the first call to notice."},
    {{IS(VAGUE)},
     "This error most often means that the library found too little GPU memory for its own work. "
     "A library that does not match the driver or the framework gives it too."},
    {{GROUNDS(NO_FIGURES), IS(NCCL)}, "NCCL allocates for itself, beside the framework's cache."},
    {{GROUNDS(NO_FIGURES)}, "The request was for {request}."},
    {{GROUNDS(NO_FIGURES)}, "{in_use} of the card's {total} was in use."},
    {{GROUNDS(NO_FIGURES)}, "Tensors held {live}."},
    {{GROUNDS(NO_FIGURES)}, "Another {gaps} was reserved, in gaps."},
    {{GROUNDS(NO_FIGURES), IS(WARNING), IS(CUDA)},
     "PyTorch emptied its cache and tried again, and no error follows in this text."},
    {{GROUNDS(NO_FIGURES), IS(XLA), -IS(AT_LEAST)},
     "The compiled function needs {need} in all: if the device offers less, the job is too large."},

    /* Doubts, and where the need comes from. */
    {{IS(GROWING), -VERDICT(OTHER_PROCESS), -VERDICT(CANNOT_TELL)},
     "Live bytes have grown since the first step by more than that, but not steadily enough to "
     "call it a leak."},
    {{IS(CARD_UNKNOWN), -IS(GAPS_MATTER), -VERDICT(LEAK), -VERDICT(OTHER_PROCESS), -IS(HIDDEN_CAP)},
     "The file does not give the card's size. If that is well over {usable}, something else held "
     "the rest: add --memory SIZE to settle it."},
    {{IS(PARTIAL_PLAN), -VERDICT(SINGLE_REQUEST)},
     "The peak is that of the whole file, which holds only part of the job: the rest may need "
     "more."},
    {{IS(PLAN), -IS(PARTIAL_PLAN), -VERDICT(SINGLE_REQUEST)},
     "The peak is from a dry run of the whole job."},
    {{-IS(SIZES_VARY), -VERDICT(LEAK), -VERDICT(SINGLE_REQUEST)},
     "The rest of this step is estimated from step {reference_step}, which had the same sizes."},
    {{IS(SIZES_VARY), -VERDICT(LEAK), -VERDICT(SINGLE_REQUEST)},
     "The rest of this step is estimated from step {reference_step}, scaled to its sizes."},
    {{IS(AT_LEAST)}, "Another {state_to_come} of Adam's state was to follow this request."},
    {{IS(PROJECTED)}, "The rest of this step is worked out from the model and its settings."},
    {{IS(WRONG_PLAN)}, "The program's plan is ignored: the job outgrew its peak."},
    {{IS(SPILLED)},
     "Its true peak, {need}, is measured: the job went on, slowly, with up to {peak_spilled} in "
     "host memory."},
    {{-IS(EXAMINED)}, "This is from the totals alone; --at oom:{number} examines it."},
};

/* The first row that applies is the cause. */
static const sentence causes[] = {
    {{CAUSE(NO_BACKWARD)},
     "The model runs with autograd on and no backward pass follows, so {holder} keeps {cause} of "
     "activations alive."},
    {{CAUSE(NO_BACKWARD)},
     "The model runs with autograd on and no backward pass follows, so {cause} of activations is "
     "kept for nothing."},
    {{CAUSE(KEPT_OUTPUTS), IS(KEEPS_GRAPHS)},
     "{holder} keeps the graphs of earlier steps, and with them {cause} of activations."},
    {{CAUSE(KEPT_OUTPUTS), HELD(VARIABLE)},
     "Every batch's results are joined on the GPU: {holder} has {held}, as {held_shape}, and each "
     "join needs it twice."},
    {{CAUSE(KEPT_OUTPUTS)},
     "{holder} keeps the results of earlier batches on the GPU: {cause} in {tensors} tensors from "
     "{cause_site}."},
    {{CAUSE(KEPT_OUTPUTS)},
     "The results of earlier batches stay on the GPU: {cause} from {cause_site}."},
    {{CAUSE(UNUSED_COPY), HELD(WEIGHTS_COPY)},
     "{holder} still holds the checkpoint that {cause_site} loaded onto the GPU: {cause} that is "
     "no "
     "model's parameter."},
    {{CAUSE(UNUSED_COPY), HELD(WEIGHTS_COPY)},
     "The checkpoint that {cause_site} loaded is still on the GPU beside the model: {cause}."},
    {{CAUSE(UNUSED_COPY), HELD(IDLE_MODEL)},
     "{holder} is a model that no running loop and no function uses, and it keeps {cause}."},
    {{CAUSE(UNUSED_COPY), HELD(OLD_MODEL)},
     "{holder} is an optimizer that no longer steps, and it keeps a deleted model's weights and "
     "its own state alive: {cause}."},
    {{CAUSE(UNUSED_COPY), HELD(OLD_MODEL)},
     "The models and optimizers of earlier runs are still kept, though by no variable: {cause}."},
    {{CAUSE(UNUSED_COPY), HELD(OLD_OPTIMIZER)},
     "{holder} is an optimizer that a newer one has replaced, and it keeps {cause} of state."},
    {{CAUSE(UNUSED_COPY), HELD(OUTPUT_HISTORY)},
     "Only the notebook's output history, {holder}, keeps {cause} from {cause_site} alive."},
    {{CAUSE(REFERENCE_CYCLE)},
     "Nothing can reach {cause} from {cause_site}, but a reference cycle through {holder} keeps it "
     "until Python's collector runs."},
    {{CAUSE(TRACEBACK)},
     "An exception, {holder}, keeps the frames of an attempt that failed, and with them {cause}."},
    {{CAUSE(TRACEBACK)}, "{cause} from an attempt that failed is still alive during the retry."},
    {{CAUSE(WRONG_DEVICE), IS(ON_ANOTHERS_GPU)},
     "This rank has a GPU of its own, but {cause_site} puts tensors on GPU 0, which is rank 0's."},
    {{CAUSE(WRONG_DEVICE)},
     "{cause_site} loads {cause} with no map_location, so each rank that runs it puts a copy on "
     "GPU "
     "0, where {outside} is held by others."},
    {{CAUSE(OUTLIER_BATCH)},
     "This batch, {batch_shape}, is {ratio} times the largest before it; earlier steps peaked at "
     "{peak_without}."},
    {{CAUSE(OUTLIER_BATCH)},
     "This batch is {ratio} times the largest before it; earlier steps peaked at {peak_without}."},
    {{CAUSE(KV_CACHE)},
     "The KV cache takes {per_token} a token for {rows} sequences: {cause} at {cached_tokens} "
     "tokens, and {final_cache} at {final_tokens}."},
    {{CAUSE(KV_CACHE)},
     "The KV cache takes {per_token} a token for {rows} sequences, and has {cause} so far."},
    {{CAUSE(KV_CACHE)}, "The KV cache has {cause} so far, and grows with each token."},
    {{CAUSE(LOGITS)},
     "The logits of {rows} x {length} tokens over a vocabulary of {vocabulary} take {cause}, with "
     "the copies that the loss makes."},
    {{CAUSE(LOGITS)}, "The logits take about {cause}, with the copies that the loss makes."},
    {{CAUSE(OPTIMIZER_TEMPORARIES)},
     "The optimizer updates all weights at once (foreach), which takes {cause} of temporaries "
     "beside its state."},
    {{CAUSE(ACTIVATIONS), IS(TRAINS), IS(FORWARD), IS(WHOLE_PASS)},
     "The activations of a batch of {batch_shape} take about {cause}; it ran out with "
     "{layers_done} "
     "of {layers} layers done."},
    {{CAUSE(ACTIVATIONS), IS(WHOLE_PASS)},
     "The activations of a batch of {batch_shape} take about {cause}."},
    {{CAUSE(ACTIVATIONS)}, "The activations of a batch of {batch_shape} take at least {cause}."},
    {{CAUSE(ACTIVATIONS), IS(WHOLE_PASS)}, "The activations of one batch take about {cause}."},
    {{CAUSE(ACTIVATIONS)}, "The activations of one batch take at least {cause}."},
    {{CAUSE(MODEL_STATE)},
     "The model itself takes {cause}: {weights} of weights, {gradients} of gradients and {state} "
     "of "
     "optimizer state."},
    {{CAUSE(MODEL_STATE)},
     "The model itself takes {cause}, with {weights} of weights and {gradients} of gradients."},
    {{CAUSE(MODEL_STATE)}, "The model itself takes at least {cause}, whatever the batch."},
    {{-CAUSE(NONE)}, "{cause} from {cause_site} is kept alive and not needed."},
};

static void fill_first(const uf_case *c, const sentence *rows, size_t count, uf_text *out)
{
    for (const sentence *row = rows; row < rows + count; row++)
        if (uf_conditions_hold(c, row->when) && uf_template_fill(c, row->text, out))
            break;
}

uf_wording uf_wording_make(const uf_evidence *evidence)
{
    uf_case c = uf_case_of(evidence);
    uf_wording wording = {0};
    fill_first(&c, summaries, UF_COUNT(summaries), &wording.summary);
    fill_first(&c, causes, UF_COUNT(causes), &wording.cause);
    for (const sentence *row = reasons; row < reasons + UF_COUNT(reasons); row++)
        if (uf_conditions_hold(&c, row->when) && uf_template_fill(&c, row->text, &wording.reason))
            uf_text_add(&wording.reason, " ");
    wording.reason.length -= wording.reason.length > 0;
    uf_text_add_bytes(&wording.reason, "", 0);
    return wording;
}

void uf_wording_destroy(uf_wording *wording)
{
    free(wording->summary.bytes);
    free(wording->reason.bytes);
    free(wording->cause.bytes);
}

void uf_show_verdict(uf_document *doc, const uf_evidence *evidence)
{
    uf_judgement found = uf_judge(evidence);
    uf_wording wording = uf_wording_make(evidence);
    if (found.verdict == UF_VERDICT_CANNOT_TELL)
        uf_document_headline(doc, "VERDICT", "cannot tell: %s", uf_words(&wording.summary));
    else
        uf_document_headline(doc, "VERDICT", "%s (%s): %s", uf_verdict_words(found.verdict),
                             uf_basis_name(found.basis), uf_words(&wording.summary));
    if (wording.reason.length)
        uf_document_field(doc, "", "%s", uf_words(&wording.reason));
    if (wording.cause.length)
        uf_document_headline(doc, "CAUSE", "%s", uf_words(&wording.cause));
    doc->text.failed |= wording.summary.failed || wording.reason.failed || wording.cause.failed;
    uf_wording_destroy(&wording);
}
