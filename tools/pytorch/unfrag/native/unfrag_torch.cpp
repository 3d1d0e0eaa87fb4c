/* The parts that need PyTorch's allocator are headers, so that its own are compiled only once. */
#include "unfrag_torch.h"

#include "allocator.h"
#include "observer.h"
#include "python_stack.h"

using namespace unfrag;

namespace
{

void start(uf_heap_options options)
{
    if (options.policy == UF_POLICY_OBSERVE)
        options.max_split_size = Observer::max_split_size();
    options.notice = uf_torch_notice;
    options.settled = settle_block;
    heaps().configure(options);
    watch_for_forks();
    if (options.stacks)
        start_callsites();
    if (options.policy == UF_POLICY_OBSERVE)
        immortal<Observer>().join();
    else
        replace_allocator();
}

/* Null, or what `action` threw, which lasts until this thread's next failure. */
template <class Action> const char *failure_of(Action action)
{
    static thread_local std::string message;
    try {
        action();
        return nullptr;
    } catch (const c10::Error &error) {
        message = error.what_without_backtrace();
    } catch (const std::exception &error) {
        message = error.what();
    }
    return message.c_str();
}

} // namespace

const char *uf_torch_start(const uf_heap_options *options)
{
    static bool has_started = false;
    if (has_started)
        return "unfrag is already under PyTorch";
    if (!options || options->struct_size != sizeof *options)
        return "the options are not those of this version of unfrag.h";
    const char *refusal = failure_of([&] { start(*options); });
    has_started = !refusal;
    if (refusal)
        heaps().stop_recording();
    return refusal;
}

bool uf_torch_watch_modules(const void *call_code, uf_torch_namer *namer)
{
    return watch_modules(call_code, namer);
}

void uf_torch_name_module(const void *module, const char *path)
{
    /* Without host memory the module keeps the name of its class. */
    (void)failure_of([&] { name_module(module, path); });
}

void uf_torch_forget_module(const void *module, const void * /*reference*/)
{
    name_module(module, nullptr);
}

void uf_torch_set_expandable(bool allowed)
{
    if (allowed)
        plain_memory_demands &= ~DEMANDED_BY_SETTING;
    else
        demand_plain_memory(DEMANDED_BY_SETTING, "the program has turned expandable segments off");
}

uf_heap *uf_torch_heap(int ordinal)
{
    return heaps().find(ordinal);
}

void uf_torch_notice(void * /*context*/, const char *line)
{
    notice(line);
}

void uf_torch_step(void)
{
    for (int ordinal = 0; ordinal < MOST_DEVICES; ordinal++)
        if (uf_heap *heap = heaps().find(ordinal))
            (void)uf_step(heap); /* it fails only in a forked child */
}

void uf_torch_stop(void)
{
    if (in_forked_child)
        return;
    PythonStack::detach();
    heaps().stop_recording();
}
