/* module_names.h: the path of the torch.nn.Module that a thread is running.
 *
 * The stack gives the module itself, with no hook that torch.compile could see. Only Python can
 * give its path, and an allocating thread must not take the GIL. So at a module that has no name
 * it starts a thread that does, and waits a bounded time while _modules.py names the whole model.
 * Where that cannot be done, a module goes by the name of its class.
 *
 * A name is a call site that has only a scope. A PythonStack's lock guards a ModuleNames.
 */
#ifndef UNFRAG_TORCH_MODULE_NAMES_H
#define UNFRAG_TORCH_MODULE_NAMES_H

#include "python_stack.h"
#include "unfrag_torch.h"

#include <chrono>
#include <unordered_map>
#include <unordered_set>

extern "C" int PyGILState_Check();

namespace unfrag
{

class ModuleNames
{
    using Clock = std::chrono::steady_clock;

  public:
    static inline std::atomic<uf_torch_namer *> namer;

    void set(const void *module, const char *name)
    {
        forget(module);
        by_module[module] = scope_named(name);
    }

    void forget(const void *module)
    {
        by_module.erase(module);
        recent_for(module) = {};
    }

    /* 0 unless Python has named the innermost module and the outermost: a part that has first run
     * alone has another path in the whole. */
    uf_callsite known(const PythonStack::Glance &seen)
    {
        return find(seen.outermost) ? find(seen.innermost) : 0;
    }

    uf_callsite nearest(const void *module)
    {
        uf_callsite scope = find(module);
        return scope ? scope : scope_named(class_name(module));
    }

    bool is_worth_asking(const PythonStack::Glance &seen) const
    {
        return !PyGILState_Check() && !strays.count(seen.fingerprint) &&
               waited < FIRST_ALLOWANCE + (Clock::now() - began) / PARTS_OF_THE_RUN;
    }

    /* Call it without the lock. Gives how long it took. */
    static Clock::duration ask_python()
    {
        const auto start = Clock::now();
        auto run = [](void *asker) -> void * {
            namer.load()(reinterpret_cast<uintptr_t>(asker));
            return nullptr;
        };
        timespec deadline{};
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += LONGEST_WAIT_SECONDS;
        pthread_t helper;
        auto *self = reinterpret_cast<void *>(pthread_self()); // NOLINT(performance-no-int-to-ptr)
        if (pthread_create(&helper, nullptr, run, self) == 0 &&
            pthread_timedjoin_np(helper, nullptr, &deadline) != 0)
            pthread_detach(helper);
        return Clock::now() - start;
    }

    void note_answer(const PythonStack::Glance &seen, Clock::duration took)
    {
        waited += took;
        if (known(seen) == scope_named(class_name(seen.innermost)))
            strays.insert(seen.fingerprint);
    }

  private:
    /* The GIL's holder may be waiting for a lock that the asking thread holds. */
    static constexpr int LONGEST_WAIT_SECONDS = 1;
    /* A program may copy its model in every step, as DataParallel does. */
    static constexpr std::chrono::seconds FIRST_ALLOWANCE{2};
    static constexpr int PARTS_OF_THE_RUN = 100;

    using Entry = std::pair<const void *, uf_callsite>;

    /* 0 for a name that is too long, or without host memory. */
    static uf_callsite scope_named(const char *name)
    {
        uf_callsite scope = 0;
        (void)uf_callsite_scope(0, name, &scope);
        return scope;
    }

    Entry &recent_for(const void *module)
    {
        return recent[hash_with(0, reinterpret_cast<uintptr_t>(module)) % std::size(recent)];
    }

    uf_callsite find(const void *module)
    {
        Entry &entry = recent_for(module);
        if (entry.first != module) {
            auto found = by_module.find(module);
            entry = {module, found == by_module.end() ? 0 : found->second};
        }
        return entry.second;
    }

    std::unordered_map<const void *, uf_callsite> by_module;
    Entry recent[4096]; /* in front of that, where a lookup costs one cache miss and not three */
    /* Stacks whose module was part of no other. A loss is often made anew for each call. */
    std::unordered_set<uint64_t> strays;
    Clock::time_point began = Clock::now();
    Clock::duration waited{};
};

} // namespace unfrag

#endif
