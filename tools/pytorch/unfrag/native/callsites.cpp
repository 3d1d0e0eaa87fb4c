#include "callsites.h"

#include "autograd_node.h"
#include "forward_sites.h"
#include "module_names.h"
#include "process.h"
#include "python_stack.h"

#include <cxxabi.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <optional>
#include <unordered_map>

namespace unfrag
{
namespace
{

/* The cache starts afresh beyond this. Only code that keeps being compiled gets there. */
constexpr size_t MOST_CACHED_SITES = 1 << 17;

uf_callsite tag_named(const char *name)
{
    uf_callsite tag = 0;
    (void)uf_callsite_make(nullptr, 0, 0, name, &tag);
    return tag;
}

/* A PythonStack's lock guards it. */
struct Sites {
    std::unordered_map<uint64_t, uf_callsite> by_fingerprint;
    std::pair<uint64_t, uf_callsite> recent[1024]; /* in front of that, by a key's low bits */
    ForwardSites forward;
    ModuleNames modules;
    const uf_callsite activations = tag_named("activations"), gradients = tag_named("gradients"),
                      backward = tag_named("backward");
};

std::atomic<bool> taking_sites, watching_modules;

/* This thread's nodes before `sequence` have their sites, the last of them `site`. */
thread_local struct {
    uint64_t sequence;
    uf_callsite site;
} noted;

/* Of the node that last came here on this thread, and how far the forward pass was then. */
thread_local struct {
    Place site;
    uint64_t notes;
} previous_node;

/* "torch::autograd::generated::MmBackward0" gives "MmBackward0". */
std::string node_name(const std::type_info &type)
{
    std::unique_ptr<char, void (*)(void *)> whole(
        abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), free);
    std::string name = whole ? whole.get() : type.name();
    size_t scope = name.rfind("::", name.find('<'));
    return scope == std::string::npos ? name : name.substr(scope + 2);
}

/* Where backward runs on its caller's thread, the call of it gives way to the forward pass. */
void cut_at_the_engine(std::vector<uf_frame> &frames)
{
    auto engine = std::find_if(frames.begin(), frames.end(), [](const uf_frame &frame) {
        return strcmp(frame.function, "_engine_run_backward") == 0;
    });
    frames.erase(engine, frames.end());
}

uf_callsite make_site(const PythonStack &stack, const std::type_info *node, uf_callsite forward)
{
    std::vector<uf_frame> frames = stack.frames();
    std::string name;
    if (node) {
        name = node_name(*node);
        cut_at_the_engine(frames);
        frames.push_back({name.c_str(), "<autograd>", 0});
    }
    uf_callsite site = 0;
    /* It fails only without host memory, and the allocation matters more than its stack. */
    (void)uf_callsite_make(frames.data(), frames.size(), forward, nullptr, &site);
    return site;
}

/* AccumulateGrad has no operation. It runs straight after the node that made its gradient, so the
 * nearest known line is that of the previous node or, early in a pass, the forward pass's last. */
Place forward_site_of(const ForwardSites &forward, NodeNumber node)
{
    if (node.sequence != NO_SEQUENCE)
        previous_node = {forward.of(node), forward.notes()};
    else if (previous_node.notes != forward.notes())
        return forward.newest();
    return previous_node.site;
}

/* Its module is that of the node's forward operation. */
Place place_of(const PythonStack &stack, uint64_t key, const RunningNode &node)
{
    auto &sites = immortal<Sites>();
    Place forward{};
    if (node.type) {
        forward = forward_site_of(sites.forward, node.number);
        key = hash_with(hash_with(key, reinterpret_cast<uintptr_t>(node.type)), forward.stack);
    }
    auto &recent = sites.recent[key % std::size(sites.recent)];
    if (recent.first != key) {
        if (sites.by_fingerprint.size() == MOST_CACHED_SITES)
            sites.by_fingerprint.clear();
        auto known = sites.by_fingerprint.find(key);
        if (known == sites.by_fingerprint.end())
            known =
                sites.by_fingerprint.emplace(key, make_site(stack, node.type, forward.stack)).first;
        recent = *known;
    }
    return {recent.second, forward.module};
}

/* It lets go of the stack while Python answers. */
uf_callsite running_module(std::optional<PythonStack> &stack, const PythonStack::Glance &seen)
{
    ModuleNames &modules = immortal<Sites>().modules;
    if (uf_callsite name = modules.known(seen))
        return name;
    if (modules.is_worth_asking(seen)) {
        stack.reset();
        auto took = ModuleNames::ask_python();
        stack.emplace();
        modules.note_answer(seen, took);
    }
    return modules.nearest(seen.innermost);
}

/* Of a block of the backward pass. One that a checkpoint may be making again is left to its stack.
 */
uf_callsite backward_tag(const Sites &sites, size_t size, bool is_in_module)
{
    if (!watching_modules || is_in_module || gradients_are_enabled())
        return 0;
    std::optional<bool> is_gradient = may_become_a_gradient(size);
    return !is_gradient ? 0 : *is_gradient ? sites.gradients : sites.backward;
}

} // namespace

void start_callsites()
{
    if (PythonStack::attach())
        taking_sites = true;
    else
        notice("allocations will have no stacks: this Python's frames have an unknown layout. "
               "CPython 3.9 to 3.15 with the GIL is known.");
}

bool watch_modules(const void *call_code, uf_torch_namer *namer)
{
    ModuleNames::namer = namer;
    watching_modules = taking_sites && PythonStack::watch_method(call_code);
    return watching_modules || !taking_sites; /* start_callsites() has spoken of the second */
}

void name_module(const void *module, const char *name)
{
    if (in_forked_child)
        return;
    PythonStack lock;
    ModuleNames &modules = immortal<Sites>().modules;
    name ? modules.set(module, name) : modules.forget(module);
}

uf_callsite allocating_site(size_t size)
{
    if (!taking_sites)
        return 0;
    const RunningNode node = running_node();
    std::optional<PythonStack> stack(std::in_place);
    const PythonStack::Glance seen = stack->glance();
    const uf_callsite module = seen.innermost ? running_module(stack, seen) : 0;
    Place place = place_of(*stack, seen.fingerprint, node);
    if (module)
        place.module = module;
    auto &sites = immortal<Sites>();
    if (uint64_t next = next_sequence(); next != noted.sequence) {
        sites.forward.note({autograd_thread(), next}, place);
        noted = {next, place.stack};
    }
    /* An operation's further results come from the same site, with no new node between. */
    if (place.stack != noted.site)
        noted.site = 0;
    uf_callsite tag = 0;
    if (node.type)
        tag = backward_tag(sites, size, module);
    else if (noted.site && gradients_are_enabled())
        tag = sites.activations;
    return place.stack | place.module | tag;
}

uf_callsite freeing_site()
{
    if (!taking_sites)
        return 0;
    const RunningNode node = running_node();
    PythonStack stack;
    return place_of(stack, stack.glance().fingerprint, node).stack;
}

} // namespace unfrag
