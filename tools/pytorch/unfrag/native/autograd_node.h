/* autograd_node.h: the little that is needed of autograd, whose headers are slow to compile. */
#ifndef UNFRAG_TORCH_AUTOGRAD_NODE_H
#define UNFRAG_TORCH_AUTOGRAD_NODE_H

#include <cstddef>
#include <cstdint>
#include <optional>
#include <typeinfo>

namespace unfrag
{

/* Each thread numbers the nodes that it makes, from 0. */
struct NodeNumber {
    uint64_t thread, sequence;
};

/* What AccumulateGrad has, which belongs to a parameter and to no operation. */
constexpr uint64_t NO_SEQUENCE = UINT64_MAX;

struct RunningNode {
    const std::type_info *type; /* null outside backward. Not name(), which may take the GIL. */
    NodeNumber number;
};

/* All are the calling thread's. */
RunningNode running_node();
uint64_t next_sequence();
uint64_t autograd_thread();
bool gradients_are_enabled();

/* Whether the running node feeds a tensor of this many bytes that has no `.grad` yet, and so will
 * keep what it is given. A temporary of the same size cannot be told from that. No answer where
 * the node feeds a subclass of Tensor, whose size only Python knows. */
std::optional<bool> may_become_a_gradient(size_t size);

} // namespace unfrag

#endif
