/* check.h: the checks of `make gpu-check` (docs/reference/gpu.md).
 *
 * Each runs in a process of its own, so that a fault, a hang or a full card ends only that check,
 * and so it need not give back what it takes. It passes by returning.
 */
#ifndef TESTS_GPU_CHECK_H
#define TESTS_GPU_CHECK_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

/* X(part, name, seconds allowed, what it settles). What matters most comes first. The seconds of a
 * part, with those of `machine`, add up to less than nine minutes. */
#define CHECKS(X)                                                                                  \
    X(any, machine, 40,                                                                            \
      "the card, its driver and libraries; that the check's own kernels see errors")               \
    X(driver, handle_sizes, 150,                                                                   \
      "each virtual memory call for handles to 256 MiB, with 40,000 live")                         \
    X(driver, costs, 90,                                                                           \
      "each virtual memory call: 1 to 512 handles, fresh or aliased, idle or busy")                \
    X(driver, aliases, 40, "a page reused through another address on another stream is bit-exact") \
    X(driver, limits, 30,                                                                          \
      "the granularity, the largest reservation, and the code for each misuse")                    \
    X(driver, full_card, 40, "the code for a full card, or that none comes; cuMemSetAccess on it") \
    X(driver, interference, 40, "whether mapping waits for, slows or faults unrelated kernels")    \
    X(driver, mappings, 60, "the cap on mappings, and the page tables' memory")                    \
    X(headline, pytorch_tight, 220,                                                                \
      "a job that PyTorch's default fails and we finish; steps beside expandable segments")        \
    X(headline, pytorch_fsdp, 110,                                                                 \
      "FSDP beside a prefetch stream has the stock allocator's losses")                            \
    X(headline, pytorch_trims, 150,                                                                \
      "steps that each call empty_cache(), beside both of PyTorch's settings")                     \
    X(heap, streams, 60,                                                                           \
      "blocks on four streams keep their patterns in a heap that is nearly full")                  \
    X(heap, graphs, 40, "stitching during a capture; replay after views are evicted")              \
    X(heap, peers, 40, "another GPU's kernels and copies on a view")                               \
    X(heap, out_of_memory, 60, "a heap that fills the card fails with a report, and stays usable") \
    X(heap, allocators, 60,                                                                        \
      "time of an allocation or free, beside cuMemAlloc and cuMemAllocAsync")                      \
    X(heap, memory_kinds, 60, "products and copies on plain, scattered and pinned host memory")    \
    X(heap, libraries, 60,                                                                         \
      "that PTX loads; the types that cuBLAS takes; the headroom that it needs")                   \
    X(adapter, pytorch, 150,                                                                       \
      "a fine-tune under unfrag run has the stock allocator's losses; both timed")                 \
    X(adapter, pytorch_features, 110,                                                              \
      "cudnn.benchmark, graphs, record_stream, sharing and peer copies, on views")                 \
    X(adapter, pytorch_spill, 110,                                                                 \
      "a fine-tune that spills to the host has the same losses and peak")                          \
    X(adapter, pytorch_nccl, 110, "two ranks' all_reduce on views")                                \
    X(trainer, operations, 150, "each CUDA operation of the trainer against the CPU's")            \
    X(trainer, training, 120,                                                                      \
      "unfrag train on the card, through views, against the host's losses")                        \
    X(trainer, levers, 90, "half precision, offloading, a prefix and a teacher, against the host") \
    X(speed, speed, 480, "the trainer's tokens a second in half precision, beside PyTorch's")

#define DECLARE_CHECK(part, name, seconds, about) void check_##name(void);
CHECKS(DECLARE_CHECK)

enum { MIB = 1 << 20 };

/* Adds a finding to the results. Takes the value. */
void answer(const char *key, json_t *value);

/* Each ends the check, keeping its answers. */
_Noreturn void check_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void check_skip(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Seconds, from some fixed moment. */
double now(void);

typedef struct {
    char text[PATH_MAX + NAME_MAX];
} scratch_path;

/* In a folder that is removed after the run. */
scratch_path in_scratch(const char *name);

/* Runs a program, with its output in the check's own or else in the file `output`. Gives the exit
 * code. `arguments` begins with its name and ends with NULL. A sibling lies beside this program. */
int run_program(const char *path, const char *const *arguments, const char *output);
int run_sibling(const char *const *arguments, const char *output);
scratch_path sibling_path(const char *name);

/* Text to train on: lines of any length up to tiny's context, so that no two batches are alike. */
void write_text(const char *path);

/* Between two runs' losses, relative to the expected ones. */
double largest_difference(const json_t *losses, const json_t *expected);

#endif
