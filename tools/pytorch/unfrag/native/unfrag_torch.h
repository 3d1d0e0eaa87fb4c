/* unfrag_torch.h: all that the Python package calls, through ctypes. It is private to the package.
 *
 * This folder is compiled for the user's PyTorch on first use. It needs PyTorch's headers, CUDA's
 * runtime headers and unfrag.h; neither Python.h nor a CUDA toolkit.
 *
 * Steps, tags, statistics and reports are unfrag.h's own calls, on the heaps given out here.
 * PyTorch's own observers (torch._C._cuda_attach_out_of_memory_observer) hear of each OOM in both
 * modes, once the heap has kept it.
 */
#ifndef UNFRAG_TORCH_H
#define UNFRAG_TORCH_H

#include "unfrag.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Puts unfrag under PyTorch. Returns NULL, or a message that says why nothing was changed.
 *
 * Call it once, from Python code that holds the GIL (ctypes.PyDLL).
 *
 * Each GPU gets a heap with `options` when it is first used; `device`, `ordinal` and the callbacks
 * are filled in here, and notices go to stderr. `stacks` means Python's.
 *
 * UF_POLICY_OBSERVE keeps PyTorch's allocator. Call it AFTER CUDA has been initialised, at any
 * time. Any other policy replaces the allocator: call it before that holds any memory. */
UF_API const char *uf_torch_start(const uf_heap_options *options);

/* Names the modules that a thread is running. It is called on another thread, while that waits. */
typedef void uf_torch_namer(uint64_t thread);

/* Gives blocks their module's path. Call it after uf_torch_start(), with the GIL, from a function
 * whose first argument is `call_code`: the code of the method through which modules are called.
 * Keep that alive. False means that this Python's frames do not show their arguments. */
UF_API bool uf_torch_watch_modules(const void *call_code, uf_torch_namer *namer);

/* A module that has been named must be forgotten before it is freed. The second serves as a weak
 * reference's callback. */
UF_API void uf_torch_name_module(const void *module, const char *path);
UF_API void uf_torch_forget_module(const void *module, const void *reference);

/* Libraries turn expandable segments off while they allocate what they will export themselves.
 * Meanwhile PyTorch's allocator serves every block. */
UF_API void uf_torch_set_expandable(bool allowed);

/* NULL until that GPU has been used, and in a forked child. A heap is never closed. */
UF_API uf_heap *uf_torch_heap(int ordinal);

/* A uf_notice_fn that writes to stderr. One in Python would wait for the GIL under a lock. */
UF_API void uf_torch_notice(void *context, const char *line);

/* Ends a step on every heap. */
UF_API void uf_torch_step(void);

/* Call it at exit, before the interpreter is torn down: no stack is read after it. Allocations and
 * frees go on working, and heaps opened later have no recorder, so that it may be closed. */
UF_API void uf_torch_stop(void);

#ifdef __cplusplus
}
#endif

#endif
