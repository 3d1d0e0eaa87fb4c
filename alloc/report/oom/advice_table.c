#include "alloc/report/oom/advice_table.h"

#include "alloc/report/oom/job_parts.h"

#define FUTILE UF_ADVICE_FUTILE
#define IF_ENOUGH UF_ADVICE_IF_ENOUGH
#define LEADS UF_ADVICE_LEADS
#define EXACT UF_ADVICE_EXACT
#define EDITS UF_ADVICE_EDITS
#define NEEDS_MORE UF_ADVICE_NEEDS_MORE
#define ELSE UF_ADVICE_ELSE
#define LAST UF_ADVICE_LAST

#define CURES uf_peak_without_cause, LEADS
#define SHRINK IS(SHRINK_PROGRAM)
#define UNSETTLED VERDICT(CANNOT_TELL)
#define BY_PHASE -VERDICT(FRAGMENTATION), -VERDICT(OTHER_PROCESS), -IS(SERVING)
/* Code is pasted into functions, where `import sys` would hide the script's own import. */
#define RECOMPUTE "from torch.utils.checkpoint import checkpoint as recompute\n"
#define TREE_MAP "from torch.utils._pytree import tree_map_only\n"
#define MOVE_ITEM(item) item " = tree_map_only(torch.Tensor, lambda t: t.{to_host}, " item ")"
#define MOVE_ALL                                                                                   \
    "for at, t in enumerate({held_by}):  # after each addition\n"                                  \
    "    if t.is_cuda: {held_by}[at] = t.{to_host}"
#define KEEP_ON_HOST "keep {held_by} in host memory", "takes that much RAM", CURES | ELSE
#define LOAD_ON_HOST "load the checkpoint into host memory", "takes that much RAM", CURES | ELSE
#define DETACH "detach what goes into {held_by}", "no gradient flows through it", CURES | ELSE
#define CUT_SAMPLES "cut samples to {usual_length} tokens", "drops the rest of them", CURES | ELSE
#define SMALLER_BATCH "a batch of {fitting_rows}", "slower", uf_peak_with_fitting_rows
#define ACCUMULATE "a batch of {fitting_rows}, accumulated", "slower", uf_peak_with_fitting_rows
#define SPLIT_TABLE                                                                                \
    "for start in range(0, len({batch}), {fitting_rows}):\n"                                       \
    "    part = {{k: v[start : start + {fitting_rows}] for k, v in {batch_table}.items()}\n"       \
    "    # here {call_site}, with part for {batch_table}"
#define SPLIT_TENSOR                                                                               \
    "for part in {batch}.split({fitting_rows}):\n"                                                 \
    "    # here {call_site}, with part for {batch}"
#define AND_BACKWARD                                                                               \
    ",\n    # and the backward pass of its loss / {fitting_parts}; split any targets alike"
#define CHUNKED_SUM                                                                                \
    "    def part(h, y):\n"                                                                        \
    "        return torch.nn.functional.cross_entropy(head(h).float(), y, reduction=\"sum\")\n"    \
    "    parts = zip(hidden.flatten(0, -2).split(512), labels.flatten().split(512))\n"             \
    "    total = sum(recompute(part, h, y, use_reentrant=False) for h, y in parts)\n"
#define CHUNKED_MODEL                                                                              \
    RECOMPUTE                                                                                      \
    "from functools import wraps\n"                                                                \
    "from transformers.modeling_outputs import CausalLMOutput\n"                                   \
    "@wraps(whole := {language_model}.forward)  # once the model is built\n"                       \
    "def chunked(*args, labels=None, num_items_in_batch=None, **rest):\n"                          \
    "    if labels is None{in_training}:\n"                                                        \
    "        return whole(*args, labels=labels, num_items_in_batch=num_items_in_batch, "           \
    "**rest)\n"                                                                                    \
    "    head, labels = {language_model}.get_output_embeddings(), labels[:, 1:]\n"                 \
    "    hidden = {language_model}.get_decoder()(*args, **rest)[0][:, :-1]\n" CHUNKED_SUM          \
    "    count = num_items_in_batch or (labels != -100).sum()\n"                                   \
    "    return CausalLMOutput(loss=total / count)\n"                                              \
    "{language_model}.forward = chunked"
#define CHUNKED_LOSS                                                                               \
    RECOMPUTE "def chunked_loss(head, hidden, labels):  # for cross_entropy(head(hidden), "        \
              "labels)\n" CHUNKED_SUM "    return total / (labels != -100).sum()"
#define CHUNKS "the loss in chunks of 512 tokens", "a little slower", uf_peak_with_chunked_loss
#define RECORD                                                                                     \
    "torch.cuda.memory._record_memory_history()      # at the start\n"                             \
    "torch.cuda.memory._dump_snapshot(\"oom.pickle\")  # on the error\n"                           \
    "unfrag report oom.pickle"

/* The formatter would give each field of a row a line of its own. */
/* clang-format off */
const uf_advice uf_advice_table[] = {
    /* ---- Not the card's memory, or no failure ---- */
    {{IS(SHM)},
     .text = "Give the container more shared memory. In Kubernetes, mount an `emptyDir` with "
             "`medium: Memory` at /dev/shm; in Docker, add:",
     "--shm-size=16g"},
    {{IS(SHM)},
     .text = "Or use less of it: fewer data-loader workers, a lower `prefetch_factor`, or "
             "`num_workers=0`. `df -h /dev/shm` shows what there is.", .flags = LAST},
    {{IS(PINNED)},
     .text = "Pin less: `pin_memory=False` in the data loader and in any offloading, or fewer "
             "workers. Check `free -h`; WSL allows little pinned memory.", .flags = LAST},
    {{IS(HOST), IS(SLURM)},
     .text = "Ask SLURM for more RAM with `--mem` or `--mem-per-cpu`. This shows what the job used:",
     "sacct -j JOBID -o JobID,ReqMem,MaxRSS"},
    {{IS(HOST), IS(RAY)},
     .text = "Run fewer tasks or actors on each node, by giving each more `num_cpus` or a `memory` "
             "request. Ray's message lists the processes that hold the most."},
    {{IS(HOST), IS(SERVING)},
     .text = "Choose a smaller model or quantisation, or a shorter context, or close other "
             "programs. `free -h` shows what is available.", .flags = LAST},
    {{IS(HOST)},
     .text = "Compare the request of {request} with `free -h`, and with any limit on the container "
             "or the job. If it is most of the RAM, print the shapes at {site}."},
    {{IS(HOST), -IS(SLURM), -IS(RAY)},
     .text = "Watch `free -h` while it runs, and check any limit on the container or the job. "
             "After a kill, `dmesg` says whether memory was the reason.", .flags = ELSE},
    {{IS(HOST)},
     .text = "Use less RAM: fewer data-loader workers, data read in pieces, and less offloading. "
             "Each rank of a job loads a copy of its own.", .flags = LAST},
    {{GROUNDS(KERNEL)},
     .text = "Lower the kernel's `num_stages` or its block sizes. If the kernel is a library's, it "
             "was tuned for a larger GPU: update the library, compute in 16 bits, or choose "
             "another backend.", .flags = LAST},
    {{IS(ADDRESSES)},
     .text = "Lift any `ulimit -v`, use fewer streams, or change `expandable_segments_reserve` in "
             "`{settings}` as the message says.", .flags = LAST},
    {{IS(NO_FAILURE)},
     .text = "If a job failed, give `unfrag explain` its error together with this table. To see "
             "which lines of a PyTorch script hold the memory, run it under unfrag:",
     "unfrag run python train.py", .flags = LAST},
    {{IS(WARNING), IS(CUDA_OR_HIP), -IS(EXPANDABLE)},
     .text = "Nothing, if the run finished. Each retry stalls the GPU, so if they are many, use a "
             "smaller batch or set:",
     "export {settings}=expandable_segments:True", .flags = LAST},
    {{IS(WARNING)},
     .text = "Nothing, if the run finished. With a smaller batch it may be faster.", .flags = LAST},

    /* ---- The cause itself ---- */
    {{GROUNDS(HEADROOM), IS(PYTORCH)}, .change = "unfrag run --headroom 0",
     "libraries get only what is left", uf_peak_unchanged, LEADS},
    {{GROUNDS(HEADROOM)}, .change = "a headroom of 0",
     "libraries get only what is left", uf_peak_unchanged, LEADS | ELSE},
    {{CAUSE(NO_BACKWARD), IS(LINE_ALSO_TRAINS)},
     .code = "with torch.set_grad_enabled({called}.training):  # around {call_site}",
     "no_grad in evaluation mode", "none", CURES},
    {{CAUSE(NO_BACKWARD), IS(LINE_ALSO_TRAINS)},
     .code = "with torch.set_grad_enabled({model}.training):  # around {call_site}",
     "no_grad in evaluation mode", "none", CURES | ELSE},
    {{CAUSE(NO_BACKWARD)}, .code = "with torch.no_grad():  # around {call_site}",
     "evaluate under torch.no_grad()", "none", CURES | ELSE},
    {{CAUSE(KEPT_OUTPUTS), IS(TRAINER_EVALUATES), -IS(REDUCES_LOGITS), -IS(OFFLOADS_LOGITS)},
     .code = "{trainer}.preprocess_logits_for_metrics = lambda out, labels: (  # once it is made\n"
             "    out[0] if isinstance(out, tuple) else out).argmax(-1)",
     "keep predictions, not logits", "compute_metrics gets class ids", CURES},
    {{CAUSE(KEPT_OUTPUTS), IS(TRAINER_EVALUATES), -IS(OFFLOADS_LOGITS)},
     .code = "eval_accumulation_steps=1,  # in {trainer_config}",
     "gather the results in host memory", "takes that much RAM", CURES},
    {{CAUSE(KEPT_OUTPUTS), IS(KEEPS_GRAPHS), FORM(TENSOR)},
     .code = "{held_by} = {held_by}.detach()  # after each change to it", DETACH},
    {{CAUSE(KEPT_OUTPUTS), IS(KEEPS_GRAPHS), FORM(LIST)},
     .code = "{held_by}[-1] = {held_by}[-1].detach()  # after each append", DETACH},
    {{CAUSE(KEPT_OUTPUTS), IS(KEEPS_GRAPHS), FORM(LIST_OF_VIEWS)}, .code = MOVE_ALL, DETACH},
    {{CAUSE(KEPT_OUTPUTS), IS(KEEPS_GRAPHS), FORM(NESTED_LIST)},
     .code = TREE_MAP MOVE_ITEM("{held_by}[-1]") "  # after each append", DETACH},
    {{CAUSE(KEPT_OUTPUTS), IS(KEEPS_GRAPHS)},
     .code = ".detach()  # on each tensor that goes into {held_by}", DETACH},
    {{CAUSE(KEPT_OUTPUTS)},
     .code = TREE_MAP "for kept in ({holders}):  # after the appends\n    " MOVE_ITEM("kept[-1]"),
     "keep {holders} in host memory", "takes that much RAM", CURES | ELSE},
    {{CAUSE(KEPT_OUTPUTS), FORM(LIST)},
     .code = "{held_by}[-1] = {held_by}[-1].detach().cpu()  # after each append", KEEP_ON_HOST},
    {{CAUSE(KEPT_OUTPUTS), FORM(LIST_OF_VIEWS)}, .code = MOVE_ALL, KEEP_ON_HOST},
    {{CAUSE(KEPT_OUTPUTS), FORM(NESTED_LIST)},
     .code = TREE_MAP MOVE_ITEM("{held_by}[-1]") "  # after each append", KEEP_ON_HOST},
    {{CAUSE(KEPT_OUTPUTS), FORM(DICT)},
     .code = TREE_MAP "{held_by}.update(  # after each addition\n"
             "    tree_map_only(torch.Tensor, lambda t: t.{to_host}, {held_by}))", KEEP_ON_HOST},
    {{CAUSE(KEPT_OUTPUTS), HELD(VARIABLE)},
     .code = ".cpu()  # on each tensor that {cause_site} joins, {held_by} too", KEEP_ON_HOST},
    {{CAUSE(KEPT_OUTPUTS)}, .code = ".detach().cpu()  # on each tensor that goes into {held_by}",
     KEEP_ON_HOST},
    {{CAUSE(KEPT_OUTPUTS)}, .code = ".detach().cpu()  # on each result that is kept from {call_site}",
     "keep the results in host memory", "takes that much RAM", CURES | ELSE},
    {{CAUSE(UNUSED_COPY), HELD(OUTPUT_HISTORY)}, 
     .code = "%reset -f out\n"
             "for name in ('_', '__', '___'): get_ipython().user_ns_hidden.pop(name, None)",
     "clear the output history", "Out and _ are emptied", CURES},
    {{CAUSE(UNUSED_COPY), HELD(WEIGHTS_COPY), IS(SAFETENSORS)},
     .code = "device=\"cpu\",  # in load_file or safe_open at {cause_site}", LOAD_ON_HOST},
    {{CAUSE(UNUSED_COPY), HELD(WEIGHTS_COPY)},
     .code = "map_location=\"cpu\",  # in torch.load for each of {holders}", LOAD_ON_HOST},
    {{CAUSE(UNUSED_COPY), HELD(WEIGHTS_COPY)},
     .code = "map_location=\"cpu\",  # in torch.load at {cause_site}", LOAD_ON_HOST},
    {{CAUSE(UNUSED_COPY), HELD(IDLE_MODEL)},
     .code = "{held_by}.cpu(); {its_optimizer}.state.clear()  # once it is done with",
     "take the old model off the GPU", "move it back for any later use", CURES | ELSE},
    {{CAUSE(UNUSED_COPY), HELD(IDLE_MODEL)}, .code = "{held_by}.cpu()  # once it is done with",
     "take the old model off the GPU", "move it back for any later use", CURES | ELSE},
    {{CAUSE(UNUSED_COPY), IS(HOLDER_IS_SHARED)},
     .code = "{held_by}.state.clear(); {held_by}.param_groups.clear()  # after its last step",
     "empty the old optimizer", "none", CURES | ELSE},
    {{CAUSE(UNUSED_COPY)}, .code = "del {held_by}  # after its last step",
     "let go of the old optimizer", "none", CURES | ELSE},
    {{CAUSE(UNUSED_COPY), HELD(OLD_MODEL)},
     .code = "{model}.cpu(); {optimizer}.state.clear()  # at the end of each run",
     "take each finished model off the GPU", "move it back for any later use", CURES | ELSE},
    {{CAUSE(UNUSED_COPY), HELD(WEIGHTS_COPY)}, .code = "del {held_by}  # after its last use",
     "let go of the checkpoint", "none", CURES},
    {{CAUSE(REFERENCE_CYCLE)},
     .code = "from gc import collect; collect()  # once it is dropped; or break the cycle",
     "collect the cycle", "the time of a collection", CURES},
    {{CAUSE(TRACEBACK), IS(AFTER_AN_ERROR)},
     .code = "from traceback import clear_frames; clear_frames({held_by}.__traceback__)",
     "clear the exception's frames", "no debugging of it afterwards", CURES},
    {{CAUSE(TRACEBACK)},
     .code = "from sys import exc_info; from traceback import clear_frames\n"
             "clear_frames(exc_info()[2])  # first in the except block; or retry after it",
     "clear the exception's frames", "no debugging of it afterwards", CURES | ELSE},
    {{CAUSE(WRONG_DEVICE), IS(ON_ANOTHERS_GPU), -IS(READING_CHECKPOINT)},
     .code = "from os import environ  # before any other use of CUDA\n"
             "torch.cuda.set_device(int(environ[\"LOCAL_RANK\"]))",
     "give each rank its own GPU", "none", .flags = LEADS},
    {{CAUSE(WRONG_DEVICE)}, .code = "map_location=\"cpu\",  # in torch.load at {cause_site}",
     "load the checkpoint into host memory", "none", .flags = LEADS | ELSE},
    {{IS(READING_CHECKPOINT), -CAUSE(WRONG_DEVICE)}, .code = "map_location=\"cpu\",  # in torch.load",
     "load the file into host memory", "takes that much RAM", .flags = LEADS},
    {{CAUSE(OUTLIER_BATCH), IS(TRL_CUTS)}, .code = "max_length={usual_length},  # in {trainer_config}",
     "cut samples to {usual_length} tokens", "drops the rest of them", CURES},
    {{CAUSE(OUTLIER_BATCH), IS(TRAINER)},
     .code = "# Once {trainer} is made; or give the tokenizer truncation=True, max_length={usual_length}\n"
             "{trainer}.data_collator = lambda rows, collate={trainer}.data_collator: {{\n"
             "    k: v[:, :{usual_length}] if v.dim() == 2 else v for k, v in collate(rows).items()}",
     CUT_SAMPLES},
    {{CAUSE(OUTLIER_BATCH)},
     .code = "{batch_table} = {{  # before {call_site}\n"
             "    k: v[:, :{usual_length}] if v.dim() == 2 else v for k, v in {batch_table}.items()}",
     CUT_SAMPLES},
    {{CAUSE(OUTLIER_BATCH)},
     .code = "{batch_mates} = (x[:, :{usual_length}] for x in ({batch_mates}))  # before {call_site}",
     CUT_SAMPLES},
    {{CAUSE(OUTLIER_BATCH)}, .code = "{batch} = {batch}[:, :{usual_length}]  # before {call_site}",
     CUT_SAMPLES},
    {{CAUSE(OUTLIER_BATCH)},
     .code = "truncation=True, max_length={usual_length},  # in the tokenizer's call", CUT_SAMPLES},
    {{CAUSE(OUTLIER_BATCH), IS(LIGHTNING)},
     .code = "if {batch}.numel() > {usual_values}: return None  # before {call_site}",
     "skip such a batch, or shrink it", "only those batches change", CURES | ELSE},
    {{CAUSE(OUTLIER_BATCH), IS(CALLER_LOOPS)},
     .code = "if {batch}.numel() > {usual_values}: continue  # before {call_site}",
     "skip such a batch, or shrink it", "only those batches change", CURES | ELSE},
    {{CAUSE(OUTLIER_BATCH), -IS(TRAINER)},
     .code = "for part in {batch}.split({usual_rows}):\n    # here {call_site}, with part for {batch}",
     "take at most {usual_rows} rows at once", "only those batches change", CURES | ELSE},
    {{CAUSE(OUTLIER_BATCH)}, .change = "split, shrink or skip such a batch",
     "only those batches change", CURES | ELSE},
    {{CAUSE(OPTIMIZER_TEMPORARIES), IS(ADAM), IS(TRAINERS_OPTIMIZER)},
     .code = "optim=\"adamw_torch_fused\",  # in {trainer_config}", "a fused optimizer", "none", CURES},
    {{CAUSE(OPTIMIZER_TEMPORARIES), IS(ADAM)},
     .code = "fused=True,{foreach_off}  # in {optimizer_class}", "a fused optimizer", "none",
     CURES | ELSE},
    {{CAUSE(OPTIMIZER_TEMPORARIES)}, .code = "foreach=False,  # in {optimizer_class}",
     "update one weight at a time", "a slower update", CURES | ELSE},
    /* Under Trainer a smaller batch is one line, so it comes first. */
    {{SHRINK, IS(GIVEN_LABELS), IS(TRAINER), IS(TRAINS), -IS(TRL)}, .code = CHUNKED_MODEL, CHUNKS,
     IF_ENOUGH | EDITS},
    {{CAUSE(LOGITS), IS(GIVEN_LABELS), -IS(TRAINER)}, .code = CHUNKED_MODEL, CHUNKS,
     LEADS | IF_ENOUGH | ELSE},
    {{CAUSE(LOGITS), IS(TRAINS), -IS(TRAINER), IS(CAUSAL_LM)},
     .code = CHUNKED_LOSS "\n# head is {model}.get_output_embeddings(), and hidden {model}.get_decoder()(...)[0]",
     CHUNKS, LEADS | IF_ENOUGH | ELSE},
    {{CAUSE(LOGITS), IS(TRAINS), -IS(TRAINER)}, .code = CHUNKED_LOSS, CHUNKS, LEADS | IF_ENOUGH | ELSE},
    {{CAUSE(LOGITS), -IS(INSPECTED)}, .code = CHUNKED_LOSS, "the loss in chunks of 512 tokens",
     "a little slower", .flags = LEADS},
    {{VERDICT(LEAK), IS(PYTORCH), CAUSE(NONE)}, .change = "let go of what {leak_site} makes",
     "use .item() or .detach().cpu()", uf_peak_without_leak, LEADS},
    {{VERDICT(LEAK), CAUSE(NONE)}, .change = "let go of what {leak_site} makes", "", uf_peak_without_leak,
     LEADS | ELSE},
    {{VERDICT(LEAK), CAUSE(NONE)}, .change = "stop the leak", "", uf_peak_without_leak, LEADS | ELSE},
    {{IS(LIMITED), IS(PYTORCH), -VERDICT(CANNOT_TELL), -IS(REJECTED)},
     .text = "Raise the limit that `set_per_process_memory_fraction` set. It allows {limit} of the "
             "card's {total}."},
    {{IS(REJECTED)},
     .text = "Raise `per_process_memory_fraction` in `{settings}`, or set "
             "`throw_on_cudamalloc_oom:False` there, so that PyTorch empties its cache first."},
    {{IS(GATHERING)},
     .text = "Keep only what the metric needs, or move the results to the computer's RAM:",
     "Trainer(..., preprocess_logits_for_metrics=lambda x, labels: x.argmax(-1))\n"
     "TrainingArguments(..., eval_accumulation_steps=1)"},
    {{-IS(SERVING)},
     .text = "The private pools of CUDA graphs hold {huge_pools}, which nothing else may use. "
             "Capture fewer shapes, let the graphs share one pool, or compile without "
             "`mode=\"reduce-overhead\"`."},

    /* ---- Others on the card ---- */
    {{VERDICT(OTHER_PROCESS)},
     .text = "Other processes hold {many_others}, process {other_pid} the most. Look them up with "
             "{monitor}, and stop those that you do not need."},
    {{VERDICT(OTHER_PROCESS), -IS(NO_CARD)},
     .text = "See who holds the card with {monitor}, outside any container. Look for an old "
             "notebook, a crashed run's workers or a model server.",
     .change = "stop what else is using the device", "nvidia-smi lists it", uf_peak_unchanged,
     EXACT | ELSE},
    {{VERDICT(OTHER_PROCESS)}, .change = "stop what else is using the device", "",
     uf_peak_unchanged, EXACT | ELSE},
    {{VERDICT(OTHER_PROCESS), IS(RANKED), -IS(SERVING)},
     .text = "With several GPUs, pick a free one with `{visible_devices}`. In a job of several "
             "ranks, check that they do not all land on GPU 0: call `set_device` first, and load "
             "with `map_location=\"cpu\"`."},
    {{VERDICT(OTHER_PROCESS), -IS(SERVING)},
     .text = "If the program also uses TensorFlow or JAX, stop it taking most of the card at once:",
     "export TF_FORCE_GPU_ALLOW_GROWTH=true\nexport XLA_PYTHON_CLIENT_PREALLOCATE=false"},

    /* ---- Serving ---- */
    {{IS(VLLM), GROUNDS(BUDGET)}, .text = "Shorten the context to what the KV cache can hold:",
     "--max-model-len {tokens}"},
    {{IS(VLLM), IS(WARM_UP)},
     .text = "Allow fewer requests at once with `--max-num-seqs`, or leave more room beside the KV "
             "cache with a lower `--gpu-memory-utilization`.", .flags = ELSE},
    {{IS(VLLM), GROUNDS(BUDGET), -IS(WARM_UP)},
     .text = "Give the KV cache more room: raise `--gpu-memory-utilization` towards 0.95, and add "
             "`--enforce-eager` or `--kv-cache-dtype fp8`. A lower `--max-model-len` or "
             "`--max-num-seqs` needs less."},
    {{IS(VLLM), VERDICT(OTHER_PROCESS)},
     .text = "To share the card, lower `--gpu-memory-utilization`: it is vLLM's part of the whole "
             "card, not of what is free."},
    {{IS(VLLM), IS(ASLEEP)},
     .text = "vLLM needs its memory back when it wakes. Free or offload whatever took it "
             "meanwhile, or lower `gpu_memory_utilization`.", .flags = ELSE},
    {{IS(VLLM), -GROUNDS(BUDGET), -IS(LOADING)},
     .text = "vLLM fills its share with KV cache, and this failed in what was left. Lower "
             "`--gpu-memory-utilization` by 0.05, then `--max-num-seqs`, "
             "`--max-num-batched-tokens` or `--max-model-len`. `--enforce-eager` saves the memory "
             "of CUDA graphs.", .flags = ELSE},
    {{IS(SGLANG), IS(NO_CACHE)},
     .text = "Raise `--mem-fraction-static`, which must cover the weights and the KV cache."},
    {{IS(SGLANG), IS(CACHE_FULL)},
     .text = "Lower `--max-running-requests` or `--context-length`, or enlarge the KV cache with a "
             "higher `--mem-fraction-static`.", .flags = ELSE},
    {{IS(SGLANG), -IS(LOADING)},
     .text = "Lower `--mem-fraction-static` by 0.05, to leave room beside the KV cache. Then lower "
             "`--chunked-prefill-size`, `--max-running-requests` or `--cuda-graph-max-bs`.",
     .flags = ELSE},
    {{IS(TGI), -IS(LOADING)},
     .text = "Lower `--max-batch-prefill-tokens`, and `--max-input-tokens` and "
             "`--max-total-tokens` with it."},
    {{IS(OLLAMA)},
     .text = "Shorten the context (`num_ctx`), or put fewer layers on the GPU (`num_gpu`). "
             "`ollama ps` shows other models that are loaded, and `OLLAMA_NUM_PARALLEL=1` keeps "
             "one context."},
    {{IS(LLAMA_CPP)},
     .text = "Put fewer layers on the GPU with `--n-gpu-layers`, or shorten the context with "
             "`--ctx-size`. A smaller `--ubatch-size` shrinks the compute buffer, and "
             "`--cache-type-k q8_0` the KV cache.", .flags = ELSE},
    {{IS(SERVING), -VERDICT(OTHER_PROCESS), -GROUNDS(HAD_ROOM)},
     .text = "If the weights themselves take most of the card, serve a smaller or more quantised "
             "model, or spread it over more GPUs."},
    {{IS(SERVER_BESIDE)},
     .text = "A server such as vLLM shares the card with this training. Lower its share "
             "(`gpu_memory_utilization`), or offload the training state while it generates."},

    /* ---- Images, evaluation and other libraries ---- */
    {{IS(COMFYUI), -GROUNDS(HAD_ROOM)},
     .text = "Lower the resolution, the batch or the frames, and decode with a tiled VAE node. "
             "Start ComfyUI with `--lowvram` or `--reserve-vram 1`, or load fp8 or GGUF weights."},
    {{IS(WEBUI), -GROUNDS(HAD_ROOM)},
     .text = "Add `--medvram`, or failing that `--lowvram`, to `COMMANDLINE_ARGS`, with "
             "`--xformers` and without `--no-half`. Lower the resolution, the batch or the "
             "upscaling.", .flags = ELSE},
    {{IS(DIFFUSERS), -GROUNDS(HAD_ROOM)},
     .text = "Load the pipeline in 16 bits, lower the resolution or the batch, and in place of "
             "`.to(\"cuda\")` call:",
     "pipe.enable_model_cpu_offload()\npipe.vae.enable_tiling()", .flags = ELSE},
    {{IS(IMAGE_APP), -GROUNDS(HAD_ROOM)},
     .text = "Lower the resolution or the batch, decode the image in tiles, and turn on the "
             "program's setting for low VRAM.", .flags = ELSE},
    {{IS(INFERENCE), IS(NEEDS_LESS)},
     .text = "Use a smaller batch or model, or a type of fewer bits. If PyTorch runs in the same "
             "process, call `torch.cuda.empty_cache()` first.", .flags = ELSE},
    {{IS(GENERATING), IS(NEEDS_LESS), -IS(SERVING)},
     .text = "It failed in generation, whose KV cache grows with batch x beams x length. Lower one "
             "of those, or load the model quantised.", .flags = ELSE},
    {{IS(EVALUATING), IS(NEEDS_LESS), -IS(GATHERING), -IS(SERVING)},
     .text = "It failed in evaluation. Run that under `torch.no_grad()`, since `model.eval()` "
             "alone keeps every activation. Keep results as `.item()` or `.cpu()`, and lower the "
             "batch for evaluation. Under Trainer, set `eval_accumulation_steps=1`.", .flags = ELSE},
    {{IS(DEVICE_MAP)},
     .text = "Free the GPU of any model that is still loaded. If it is empty, the model is too "
             "large: load it in 4 bits, choose a smaller one, or allow offloading as the message "
             "says.", .flags = LAST},
    {{IS(NCCL), IS(NEEDS_LESS)},
     .text = "Leave NCCL room: call `torch.cuda.empty_cache()` before the first collective, or set "
             "`torch.cuda.set_per_process_memory_fraction(0.9)`. Check that each rank calls "
             "`set_device` first, and that {monitor} shows no other job."},
    {{IS(PADDLE)},
     .text = "Paddle's figure counts every process: see with {monitor} whether the card is yours. "
             "Use smaller inputs or batches, and let it allocate as it goes:",
     "export FLAGS_allocator_strategy=auto_growth"},
    {{IS(CUPY)},
     .text = "Work on smaller pieces, and delete arrays that are done with. CuPy keeps freed "
             "memory from other libraries, and they from it, until:",
     "cupy.get_default_memory_pool().free_all_blocks()"},
    {{IS(RMM)},
     .text = "Raise the pool's `maximum_pool_size` if it has one, work on smaller partitions, or "
             "let the pool spill to the computer's RAM:",
     "rmm.reinitialize(managed_memory=True)"},
    {{IS(ONNX)},
     .text = "Use smaller inputs or batches. In ONNX Runtime's CUDA options, raise any "
             "`gpu_mem_limit` and set `arena_extend_strategy` to `kSameAsRequested`. On the CPU "
             "provider, it is RAM that ran out."},
    {{IS(BITSANDBYTES)},
     .text = "bitsandbytes allocates beside PyTorch's cache. With a paged optimizer, try the plain "
             "8-bit one: paging needs managed memory, which Windows and WSL limit."},
    {{IS(VAGUE)},
     .text = "Watch {monitor} as it fails. If the card is far from full, install the framework "
             "afresh, and take other copies of CUDA's libraries out of `LD_LIBRARY_PATH`."},
    {{GROUNDS(NO_FIGURES), IS(DRIVER), -IS(UNDER_WAY)},
     .text = "Run `nvidia-smi` or your card's equivalent just before the program. If the card is "
             "already full, stop what holds it or pick another."},
    {{GROUNDS(NO_FIGURES), IS(DRIVER), -IS(UNDER_WAY), -IS(NOT_TRAINING), -IS(LOADING)},
     .text = "Load checkpoints with `map_location=\"cpu\"`, since they return to the GPU that "
             "saved them, and try `pin_memory=False`: pinned RAM fails with these words too."},

    /* ---- Gaps ---- */
    {{IS(CLOSE_GAPS)},
     .text = "{large_pools} is in the private pools of CUDA graphs, which nothing else may use. "
             "Capture fewer graphs, or let them share one pool."},
    {{IS(CLOSE_GAPS), IS(CUDA), IS(WINDOWS)},
     .text = "PyTorch cannot close gaps on Windows. This sometimes helps, and can be slow:",
     "set {settings}=max_split_size_mb:128"},
    {{IS(CLOSE_GAPS), IS(CUDA_OR_HIP), IS(BEFORE_2_1)},
     .text = "Move to PyTorch 2.1 or later, which can close the gaps (not on Windows), and set:",
     "export {settings}=expandable_segments:True", .flags = ELSE},
    {{IS(CLOSE_GAPS), IS(CUDA_OR_HIP), -IS(EXPANDABLE)},
     .text = "Let PyTorch close the gaps, where it can (not on Windows). Set this before the "
             "program starts:",
     "export {settings}=expandable_segments:True",
     "{settings}=expandable_segments:True", "no edits{if_tight}", uf_peak_unchanged, ELSE},
    {{IS(CLOSE_GAPS), IS(OBSERVED)}, .change = "unfrag run {command}",
     "no edits; leave out --observe", uf_peak_unchanged},
    {{IS(CLOSE_GAPS), IS(CUDA), -IS(BEFORE_2_1), -IS(VERSION_2_1), -IS(SERVING), -IS(WINDOWS)},
     .text = "On Linux with PyTorch 2.6 or later, run the same script under an allocator that "
             "closes the gaps, and reports on any failure:",
     "unfrag run python train.py",
     "unfrag run {command}", "no edits", uf_peak_unchanged, ELSE},
    {{IS(CLOSE_GAPS), IS(CACHING)}, .change = "the stitch policy", "none", uf_peak_unchanged, EXACT},
    {{IS(CLOSE_GAPS), IS(CACHING)}, .change = "max_split_size_mb:{max_split_mb}",
     "no edits; slower", uf_peak_unchanged},
    {{IS(CLOSE_GAPS), IS(CUDA), -IS(EXPANDABLE)},
     .change = "{settings}=max_split_size_mb:{max_split_mb}", "no edits; slower", uf_peak_unchanged},
    {{IS(CLOSE_GAPS), IS(CUDA_OR_HIP), IS(BEFORE_2_1), -IS(BEFORE_1_4), -IS(WINDOWS)},
     .text = "Or, from PyTorch 1.10, try this, which sometimes helps and can be slow:",
     "export {settings}=max_split_size_mb:128"},
    {{VERDICT(FRAGMENTATION), -IS(SERVING)},
     .text = "Gaps come from sizes that keep changing. Pad batches to a few fixed lengths, or run "
             "the longest batch first."},
    {{VERDICT(FRAGMENTATION)}, .change = "free the pin from {pin_site}", "opens only this gap",
     uf_peak_without_pin},

    /* ---- Where it failed ---- */
    {{IS(LOADING), -VERDICT(OTHER_PROCESS), -IS(SERVING), -IS(COMFYUI), -IS(WEBUI)},
     .text = "It failed while moving weights to the device. Load them in 16 bits or quantised, and "
             "read checkpoints with `map_location=\"cpu\"`."},
    {{IS(OPTIMIZER), BY_PHASE},
     .text = "It failed in the optimizer. Adam keeps two more copies of the weights, and may need "
             "a third while it steps: try `fused=True` or `foreach=False`, an 8-bit optimizer, or "
             "training fewer weights (LoRA)."},
    {{IS(ATTENTION), BY_PHASE},
     .text = "It failed in attention, whose scores grow with the square of the length. Shorten the "
             "sequences, or use a fused kernel that never stores them "
             "(`scaled_dot_product_attention`, from PyTorch 2.0)."},
    {{IS(LOSS), BY_PHASE},
     .text = "It failed at the logits, which take batch x length x vocabulary x 4 bytes, several "
             "times over. Work out the loss a slice at a time."},

    /* ---- One huge request ---- */
    {{VERDICT(SINGLE_REQUEST), IS(ABSURD), -IS(SERVING)},
     .text = "Print the shapes and sizes at {site}. If they are sane, a count was corrupt: look "
             "for NaNs in the inputs, and rebuild any compiled extension for this GPU and this "
             "version of PyTorch."},
    {{VERDICT(SINGLE_REQUEST), -IS(SERVING)},
     .text = "Print the shapes at {site}, and look for a result of about {million_floats} million "
             "float32 values. The usual causes are attention over a long input, a very large "
             "image, and an unintended broadcast such as [N, 1] with [N].", .flags = ELSE},
    {{VERDICT(SINGLE_REQUEST), -IS(PLAN_FIXES), CAUSE(NONE), -IS(SERVING)},
     .text = "If the shape is right, do that operation in slices, or on a smaller batch.",
     .change = "make the request in pieces of under {piece}", "check its shape first",
     uf_peak_in_pieces},

    /* ---- A smaller job, where the program's settings are known ---- */
    {{SHRINK, IS(TRAINER), IS(TRAINS)},
     .code = "per_device_train_batch_size={fitting_rows},  # in {trainer_config}\n"
             "gradient_accumulation_steps={accumulation},", ACCUMULATE, IF_ENOUGH},
    {{SHRINK, IS(TRAINER), IS(EVALUATING)},
     .code = "per_device_eval_batch_size={fitting_rows},  # in {trainer_config}",
     SMALLER_BATCH, IF_ENOUGH | ELSE},
    {{SHRINK, IS(LIGHTNING), IS(TRAINS)},
     .code = "batch_size={fitting_rows},  # in DataLoader\n"
             "accumulate_grad_batches={accumulation},  # in Trainer", ACCUMULATE, IF_ENOUGH | ELSE},
    {{SHRINK, IS(HAS_LOADER), IS(TRAINS)}, .code = "batch_size={fitting_rows},  # in DataLoader",
     "a batch of {fitting_rows}", "step every {fitting_parts} batches to keep the result",
     uf_peak_with_fitting_rows, IF_ENOUGH | ELSE},
    {{SHRINK, IS(HAS_LOADER)}, .code = "batch_size={fitting_rows},  # in DataLoader", SMALLER_BATCH,
     IF_ENOUGH | ELSE},
    {{SHRINK, IS(TRAINS)}, .code = SPLIT_TABLE AND_BACKWARD, ACCUMULATE, IF_ENOUGH | EDITS | ELSE},
    {{SHRINK, IS(TRAINS)}, .code = SPLIT_TENSOR AND_BACKWARD, ACCUMULATE, IF_ENOUGH | EDITS | ELSE},
    {{SHRINK, -IS(OWN_DECODING)}, .code = SPLIT_TABLE, SMALLER_BATCH, IF_ENOUGH | ELSE},
    {{SHRINK, -IS(OWN_DECODING)}, .code = SPLIT_TENSOR, SMALLER_BATCH, IF_ENOUGH | ELSE},
    {{SHRINK}, .code = "{fitting_rows}  # in place of {batch_size}, where the batch's size is set",
     SMALLER_BATCH, IF_ENOUGH | EDITS | ELSE},
    {{SHRINK, IS(CAN_CHECKPOINT), IS(TRAINER)},
     .code = "gradient_checkpointing=True,  # in {trainer_config}",
     "gradient checkpointing", "about 30% slower", uf_peak_with_layers_recomputed, IF_ENOUGH},
    {{SHRINK, IS(CAN_CHECKPOINT), -IS(EVAL_MODE), -IS(LIGHTNING)},
     .code = "{model}.gradient_checkpointing_enable(dict(use_reentrant=False))  # once it is built",
     "gradient checkpointing", "about 30% slower", uf_peak_with_layers_recomputed, IF_ENOUGH | ELSE},
    {{SHRINK},
     .code = RECOMPUTE "from functools import partial\n"
             "for layer in {layer_list}:  # once the model is built\n"
             "    layer.forward = partial(recompute, layer.forward, use_reentrant=False)",
     "gradient checkpointing", "about 30% slower", uf_peak_with_layers_recomputed, IF_ENOUGH | ELSE},
    {{SHRINK},
     .code = RECOMPUTE "from functools import partial\n"
             "for layer in {model}.modules():  # once the model is built\n"
             "    if type(layer).__name__ == \"{layer_class}\":\n"
             "        layer.forward = partial(recompute, layer.forward, use_reentrant=False)",
     "gradient checkpointing", "about 30% slower", uf_peak_with_layers_recomputed,
     IF_ENOUGH | EDITS | ELSE},
    {{SHRINK, IS(TRAINER)}, .code = "bf16=True,  # in {trainer_config}",
     "mixed precision", "slightly different numerics", uf_peak_with_autocast, IF_ENOUGH},
    {{SHRINK, IS(LIGHTNING)}, .code = "precision=\"bf16-mixed\",  # in Trainer",
     "mixed precision", "slightly different numerics", uf_peak_with_autocast, IF_ENOUGH | ELSE},
    {{SHRINK}, .code = "with torch.autocast(\"cuda\", torch.bfloat16):  # around {call_site}",
     "mixed precision", "slightly different numerics", uf_peak_with_autocast, IF_ENOUGH | ELSE},
    {{SHRINK, IS(ADAM), IS(TRAINERS_OPTIMIZER)},
     .code = "optim=\"adamw_bnb_8bit\",  # in {trainer_config}",
     "an 8-bit optimizer", "needs bitsandbytes", uf_peak_with_quarter_state, IF_ENOUGH | NEEDS_MORE},
    {{SHRINK, IS(ADAM), -IS(LIGHTNING)},
     .code = "from bitsandbytes.optim import {optimizer_class}8bit  # straight after {optimizer} is made\n"
             "{optimizer} = {optimizer_class}8bit({optimizer}.param_groups)",
     "an 8-bit optimizer", "needs bitsandbytes", uf_peak_with_quarter_state,
     IF_ENOUGH | NEEDS_MORE | ELSE},
    {{SHRINK, IS(ADAM)},
     .code = "from bitsandbytes.optim import {optimizer_class}8bit  # for torch.optim.{optimizer_class}",
     "an 8-bit optimizer", "needs bitsandbytes", uf_peak_with_quarter_state,
     IF_ENOUGH | NEEDS_MORE | ELSE},
    {{SHRINK, IS(TRANSFORMERS), -IS(OWN_DECODING)},
     .code = "cache_implementation=\"offloaded\",  # in generate",
     "the cache in host memory", "much slower", uf_peak_with_cache_on_host, IF_ENOUGH | EDITS},
    {{SHRINK, IS(FROM_PRETRAINED)}, .code = "{dtype}=torch.bfloat16,  # in from_pretrained",
     "weights in 16 bits", "slightly different numerics", uf_peak_with_half_weights, IF_ENOUGH},
    {{SHRINK}, .code = "{model}.to(torch.bfloat16)  # once it is built; its inputs must match",
     "weights in 16 bits", "slightly different numerics", uf_peak_with_half_weights,
     IF_ENOUGH | EDITS | ELSE},

    /* ---- A smaller job ---- */
    {{IS(SHRINK_JOB), CAUSE(KV_CACHE)}, .change = "{batch_part} the sequences at a time", "slower",
     uf_peak_with_smaller_batch, IF_ENOUGH},
    {{IS(SHRINK_JOB), -IS(BATCH_IS_SMALL), -CAUSE(KV_CACHE)},
     .text = "Halve the batch, and accumulate gradients over two steps to keep the same result. At "
             "batch 1, shorten the inputs.",
     .change = "{batch_part} the batch, accumulate {batch_parts}", "slower",
     uf_peak_with_smaller_batch, IF_ENOUGH},
    {{IS(SHRINK_JOB), IS(XLA)},
     .text = "Compute in 16 bits, and recompute activations (`jax.checkpoint`, "
             "`tf.recompute_grad`)."},
    {{IS(SHRINK_JOB), -IS(BATCH_IS_SMALL)},
     .text = "When training, turn on gradient checkpointing and mixed precision. When not, run "
             "under `torch.no_grad()`.",
     .change = "gradient checkpointing", "about 30% slower", uf_peak_with_checkpointing,
     IF_ENOUGH | ELSE},
    {{IS(SHRINK_JOB)}, .change = "optimizer state in host memory", "slower; takes that much RAM",
     uf_peak_with_state_on_host, IF_ENOUGH},
    {{IS(SHRINK_JOB), IS(PYTORCH)}, .change = "an 8-bit optimizer", "slightly different numerics",
     uf_peak_with_8_bit_state, IF_ENOUGH},
    {{IS(SHRINK_JOB), -IS(BATCH_IS_SMALL), VERDICT(TOO_LARGE)},
     .text = "If it still fails, the model itself is too large: training with Adam takes 16 bytes "
             "a weight, so {usable} holds under {million_adam_weights} million. Train fewer "
             "weights (LoRA), quantise, or offload the optimizer."},
    {{VERDICT(TOO_LARGE)},
     .text = "Other processes hold {many_others}, process {other_pid} the most. Look them up with "
             "{monitor}, and stop those that you do not need."},
    {{VERDICT(TOO_LARGE)},
     .text = "{much_foreign} is held outside this allocator. Some of that is the GPU's context; "
             "see with {monitor} whether the rest is a desktop or a program that you can close.",
     .flags = ELSE},
    {{VERDICT(TOO_LARGE), IS(MPS)},
     .text = "As a last resort, `PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0` lifts the limit. The Mac "
             "will swap, and may freeze."},

    /* ---- With no verdict: what to collect ---- */
    {{UNSETTLED, IS(TENSORFLOW)},
     .text = "Run `nvidia-smi` before the program starts. TensorFlow takes nearly all of the card "
             "at once, so a second process fails; `TF_FORCE_GPU_ALLOW_GROWTH=true` stops that."},
    {{UNSETTLED, IS(JAX)},
     .text = "Run `nvidia-smi` before the program starts. JAX takes 75% of the card at once, so a "
             "second process fails; `XLA_PYTHON_CLIENT_PREALLOCATE=false` stops that. If the card "
             "is yours alone, let JAX use more of it:",
     "export XLA_PYTHON_CLIENT_MEM_FRACTION=0.95"},
    {{GROUNDS(UNACCOUNTED), IS(TENSORFLOW)},
     .text = "The rest of the limit may be gaps. This allocator leaves fewer:",
     "export TF_GPU_ALLOCATOR=cuda_malloc_async"},
    {{GROUNDS(UNACCOUNTED), IS(JAX)},
     .text = "The rest of the limit may be gaps. This allocator leaves fewer:",
     "export XLA_PYTHON_CLIENT_ALLOCATOR=platform"},
    {{GROUNDS(NO_FIGURES), IS(XLA)},
     .text = "Give `unfrag explain` the whole log, made with `TF_CPP_MIN_LOG_LEVEL=0`: the "
             "allocator's \"Limit\" and \"InUse\" lines may settle it."},
    {{UNSETTLED, IS(LIBRARY)},
     .text = "Run one batch on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`. An index out of range, "
             "in an embedding or the labels, often shows up as this error."},
    {{UNSETTLED, IS(LIBRARY)},
     .text = "In PyTorch, `torch.cuda.set_per_process_memory_fraction(0.9)` leaves libraries some "
             "room, and makes a full card fail with figures."},
    {{UNSETTLED, IS(OTHER)},
     .text = "Give `unfrag explain` the whole log, and watch `nvidia-smi` and `free -h` while the "
             "program runs, to see which memory fills and who holds it."},
    {{GROUNDS(NO_FIGURES), IS(TORCH_CACHE), -IS(WHOLE), -IS(SERVING)},
     .text = "Give `unfrag explain` the whole message. PyTorch 2.3 can itself end it at the word "
             "\"GPU\"; other versions print the rest."},
    {{UNSETTLED, IS(MPS)},
     .text = "Print `torch.mps.driver_allocated_memory()` at each step. If it grows while shapes "
             "change, pad inputs to a few sizes and call `torch.mps.empty_cache()`."},
    {{UNSETTLED, IS(XPU)},
     .text = "Some Intel GPUs refuse any one block of 4 GiB or more, and smaller ones in WSL. Try "
             "the operation in slices."},
    {{GROUNDS(HAD_ROOM), IS(CUDA_OR_HIP), -IS(BEFORE_2_1)},
     .text = "If `expandable_segments:True` is set, take it out. Under WSL and on virtual GPUs the "
             "driver may refuse it while memory is free."},
    {{GROUNDS(HAD_ROOM), IS(HIP)},
     .text = "Where the GPU shares the computer's RAM, what it calls free may be in use there. "
             "Check `free -h`, and the driver's limit on shared memory (GTT)."},
    {{UNSETTLED, IS(PYTORCH), -IS(VAGUE)},
     .text = "Watch {monitor} while it runs, to see who holds the memory."},
    {{GROUNDS(HAD_ROOM), -IS(HIP), -IS(LINUX)},
     .text = "Check the computer's RAM too. On Windows, GPU memory counts against RAM and the page "
             "file, so a larger page file or fewer data-loader workers can help."},
    {{IS(ASYNC), -VERDICT(SINGLE_REQUEST)},
     .text = "Run once without `backend:cudaMallocAsync` (in ComfyUI, with "
             "`--disable-cuda-malloc`): PyTorch's own allocator says more when it fails."},
    {{IS(SHRINK_JOB), IS(SINCE_2_2), IS(MAY_RUN)},
     .text = "To learn what the whole job needs, and which cards it fits, with no GPU:",
     "unfrag plan python train.py"},
    {{IS(NEEDS_LESS), IS(PYTORCH), IS(MAY_RUN)},
     .text = "To see which lines hold the memory, and whether it leaks, run it under unfrag "
             "(Linux, PyTorch 2.6 or later), or give `unfrag report` a memory snapshot:",
     "unfrag run python train.py"},
    {{IS(CUDA_OR_HIP), IS(BEFORE_2_1), -IS(NOT_TRAINING), -VERDICT(OTHER_PROCESS)},
     .text = "To see which lines hold the memory, record a memory snapshot, which needs PyTorch "
             "2.1 or later, and give it to `unfrag report`.", .flags = ELSE},
    {{IS(CUDA_OR_HIP), -IS(MAY_RUN), -IS(NOT_TRAINING), -VERDICT(OTHER_PROCESS)},
     .text = "To see which lines hold the memory, and whether it leaks, record the run:", RECORD,
     .flags = ELSE},

    /* ---- What will not help ---- */
    {{IS(SHRINK_JOB), IS(BATCH_IS_SMALL)},
     .text = "A smaller batch, gradient accumulation or checkpointing: they shrink only "
             "activations, and none are live here.",
     .change = "a smaller batch, accumulation or checkpointing",
     "activations are under 5% of the peak", .flags = FUTILE},
    {{VERDICT(LEAK)}, .change = "a smaller batch, a larger card, another allocator",
     "it only fails later", .flags = FUTILE},
    {{GROUNDS(NEARLY_FULL), IS(CUDA_OR_HIP), -IS(EXPANDABLE)},
     .text = "`{hinted_setting}`, unless the job only just fails: it can win back {gaps} at most. "
             "PyTorch suggests it whatever the cause.", .flags = FUTILE},
    {{-IS(GAPS_MATTER), IS(CUDA_OR_HIP), -IS(EXPANDABLE)},
     .text = "`{hinted_setting}`: it can win back {gaps} at most. PyTorch suggests it whatever the "
             "cause.", .flags = FUTILE | ELSE},
    {{-IS(GAPS_MATTER), -IS(STITCH_FITS), -VERDICT(LEAK), IS(CUDA_OR_HIP)},
     .change = "expandable_segments, max_split_size_mb", "closing the gaps is not enough",
     .flags = FUTILE | ELSE},
    {{-IS(GAPS_MATTER), -IS(STITCH_FITS), -VERDICT(LEAK)},
     .change = "another allocator", "closing the gaps is not enough", .flags = FUTILE | ELSE},
    {{IS(CLOSE_GAPS), IS(SPLIT_FAILS), -IS(EXPANDABLE), -IS(STITCH)},
     .change = "max_split_size_mb", "the replay fails at every setting", .flags = FUTILE},
    {{IS(PYTORCH), IS(STITCH)}, .change = "torch.cuda.empty_cache()",
     "every free page was already in reach", .flags = FUTILE},
    {{IS(PYTORCH)}, .change = "torch.cuda.empty_cache()", "it was emptied before this failed",
     .flags = FUTILE | ELSE},
    {{0}, .change = "emptying the cache", "it was emptied before this failed",
     .flags = FUTILE | ELSE},
    {{IS(TORCH_CACHE), -VERDICT(CANNOT_TELL), -IS(REJECTED)},
     .text = "`empty_cache()`: PyTorch empties its cache before it gives up.", .flags = FUTILE},
};
/* clang-format on */

const size_t uf_advice_count = UF_COUNT(uf_advice_table);
