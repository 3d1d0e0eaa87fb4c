#include "autograd_node.h"

#if __has_include(<torch/csrc/autograd/node.h>)
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>
#include <vector>

namespace unfrag
{
namespace
{

using torch::autograd::AccumulateGrad;
using torch::autograd::Node;

/* Between an operation and its weight lie a few nodes of one input, such as a transpose. */
constexpr int MOST_NODES_BETWEEN = 3;

/* PyTorch's allocator rounds the size of a failed request up to a multiple of this. */
constexpr size_t ROUNDING = 512;

size_t units_in(size_t bytes)
{
    return (bytes + ROUNDING - 1) / ROUNDING;
}

/* The gradients that a node is to make. A compiled model is one node with hundreds. */
class Awaited
{
  public:
    std::optional<bool> includes(const Node &running, size_t bytes)
    {
        if (node != &running || sequence != running.sequence_nr() || sequence == NO_SEQUENCE) {
            node = &running;
            sequence = running.sequence_nr();
            sizes.clear();
            is_whole = true;
            if (running.next_edges().empty())
                follow(node);
            for (const auto &edge : running.next_edges())
                follow(edge.function.get());
        }
        return is_whole ? std::optional(has(units_in(bytes))) : std::nullopt;
    }

  private:
    void follow(const Node *next)
    {
        for (int left = MOST_NODES_BETWEEN; next && next->num_outputs() == 1 && left; left--)
            next = next->next_edge(0).function.get();
        if (!next || typeid(*next) != typeid(AccumulateGrad))
            return;
        const c10::TensorImpl &leaf =
            *static_cast<const AccumulateGrad *>(next)->variable.unsafeGetTensorImpl();
        if (leaf.is_python_dispatch() || leaf.has_symbolic_sizes_strides()) {
            is_whole = false;
        } else if (!leaf.grad().defined()) {
            size_t size = units_in(static_cast<size_t>(leaf.numel()) * leaf.itemsize());
            if (!has(size))
                sizes.push_back(size);
        }
    }

    bool has(size_t size) const
    {
        return std::find(sizes.begin(), sizes.end(), size) != sizes.end();
    }

    const Node *node = nullptr;
    uint64_t sequence = 0;
    std::vector<size_t> sizes; /* distinct, by units_in() */
    bool is_whole = true;
};

} // namespace

RunningNode running_node()
{
    const auto current = torch::autograd::get_current_node();
    if (!current)
        return {};
    const torch::autograd::Node &node = *current;
    return {&typeid(node), {node.thread_id(), node.sequence_nr()}};
}

uint64_t next_sequence()
{
    return at::sequence_number::peek();
}

uint64_t autograd_thread()
{
    return at::RecordFunction::currentThreadId();
}

bool gradients_are_enabled()
{
    return c10::GradMode::is_enabled();
}

std::optional<bool> may_become_a_gradient(size_t size)
{
    static thread_local Awaited awaited;
    return awaited.includes(*torch::autograd::get_current_node(), size);
}

} // namespace unfrag
