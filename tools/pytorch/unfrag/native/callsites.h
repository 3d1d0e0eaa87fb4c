/* callsites.h: where the calling thread is, for the heap's records.
 *
 * In the backward pass a call site is, from the innermost: any Python that runs within the node
 * (a hook, a custom function, a checkpoint's second forward pass), the node, and the call site of
 * the forward operation that made the node.
 *
 * Its scope is the path of the innermost running module, or else that of the forward operation.
 *
 * It is tagged with what a stack cannot show: "activations" for the results of an operation that
 * autograd records, even outside any `forward`; in the backward pass "gradients" for what is to
 * become a `.grad`, and "backward" for the rest. Reports find the other roles in the stack.
 */
#ifndef UNFRAG_TORCH_CALLSITES_H
#define UNFRAG_TORCH_CALLSITES_H

#include "unfrag_torch.h"

namespace unfrag
{

/* Needs the GIL. Until then every call site is 0. */
void start_callsites();

/* As uf_torch_watch_modules() and uf_torch_name_module(). A null `name` forgets the module. */
bool watch_modules(const void *call_code, uf_torch_namer *namer);
void name_module(const void *module, const char *name);

uf_callsite allocating_site(size_t size);

uf_callsite freeing_site();

} // namespace unfrag

#endif
