/* blocks.h: allocating and freeing, with all that PyTorch expects to hear of it. */
#ifndef UNFRAG_TORCH_BLOCKS_H
#define UNFRAG_TORCH_BLOCKS_H

#include "callsites.h"
#include "delegate.h"
#include "ledger.h"
#include "out_of_memory.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>

namespace unfrag
{

/* `change` is negative for a free. The tracer is CUDA Sanitizer's, and takes the GIL. */
inline void tell_profilers(void *block, DeviceIndex ordinal, int64_t change)
{
    if (C10_UNLIKELY(c10::memoryProfilingEnabled())) {
        DeviceStats stats = ledger().stats(ordinal);
        c10::reportMemoryUsageToProfiler(block, change, stats.allocated_bytes[0].current,
                                         stats.reserved_bytes[0].current,
                                         c10::Device(c10::DeviceType::CUDA, ordinal));
    }
    if (const auto *tracer = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(tracer)) {
        auto address = reinterpret_cast<uintptr_t>(block);
        if (change > 0)
            (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address);
        else
            (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
}

inline void *allocate_native(DeviceIndex ordinal, size_t size, cudaStream_t stream, PoolId pool)
{
    if (void *block = try_native_with_all_room(ordinal, size, stream, pool))
        return block;
    Observer::tell_failure(ordinal, size, stream, pool);
    immortal<OutOfMemory>().raise(ordinal, size, stream);
}

inline void *allocate_in_heap(DeviceIndex ordinal, size_t size, cudaStream_t stream)
{
    uf_heap *heap = heaps().open(ordinal);
    Context context = history().context(RecordContext::STATE);
    uf_callsite site = allocating_site(size);
    void *block = nullptr;
    check(uf_try_alloc_at(heap, size, stream, site, &block));
    if (C10_UNLIKELY(!block)) {
        make_room_for_heap(ordinal);
        if (void *lent = a_pool_lends ? try_native(ordinal, size, stream, {}) : nullptr)
            return lent;
        uf_status status = uf_alloc_at(heap, size, stream, site, &block);
        if (status == UF_OUT_OF_MEMORY)
            immortal<OutOfMemory>().raise(ordinal, size, stream);
        check(status);
    }
    history().add(TraceEntry::ALLOC, ordinal, address_of(block), size, stream, context);
    ledger().add(block, {size, stream, std::move(context), ordinal});
    tell_profilers(block, ordinal, static_cast<int64_t>(rounded(size)));
    return block;
}

inline void *allocate_block(DeviceIndex ordinal, size_t size, cudaStream_t stream)
{
    if (size == 0)
        return nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, size < size_t{1} << 60,
                     "CUDA out of memory. Tried to allocate more than 1EB memory.");
    std::optional<PoolId> pool = Routes::of(ordinal).pool_for(ordinal, stream);
    if (pool || plain_memory_demands)
        return allocate_native(ordinal, size, stream, pool.value_or(PoolId{}));
    return allocate_in_heap(ordinal, size, stream);
}

/* A uf_settled_fn. */
inline void settle_block(void * /*context*/, void *block) noexcept
{
    if (std::optional<Ledger::Entry> entry = ledger().settle(block))
        history().add(TraceEntry::FREE_COMPLETED, entry->device, address_of(block), entry->size,
                      entry->stream, entry->context);
}

/* The one deleter, for both allocators' blocks: graph trees compare deleters. It throws only for an
 * address that is not a block's, as PyTorch's own does. */
inline void free_block(void *block)
{
    if (!block || in_forked_child)
        return;
    std::optional<Ledger::Entry> entry = ledger().free(block);
    if (!entry)
        return free_native(block);
    tell_profilers(block, entry->device, -static_cast<int64_t>(rounded(entry->size)));
    if (C10_UNLIKELY(history().is_on())) {
        Context context = history().context(RecordContext::ALL);
        for (auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED})
            if (action == TraceEntry::FREE_REQUESTED || !entry->has_other_streams)
                history().add(action, entry->device, address_of(block), entry->size, entry->stream,
                              context ? context : entry->context);
    }
    uf_callsite site = heaps().is_recording() ? freeing_site() : 0;
    /* Destructors cannot throw. One line says it; the rest would repeat it. */
    static std::atomic<bool> said;
    if (uf_free_at(heaps().find(entry->device), block, UF_OWN_STREAM, site) != UF_OK &&
        !said.exchange(true))
        notice(std::string("memory could not be freed: ") + uf_last_error());
}

/* Gives a block of PyTorch's allocator the one deleter. */
inline c10::DataPtr adopted(c10::DataPtr pointer)
{
    (void)pointer.compare_exchange_deleter(native_deleter, free_block);
    return pointer;
}

inline void use_native_block_on(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream)
{
    /* PyTorch heeds only a pointer that has its own deleter, which must not run here. */
    c10::DataPtr lent(pointer.get(), pointer.get_context(), native_deleter, pointer.device());
    auto disown = c10::make_scope_exit([&] { (void)lent.release_context(); });
    native->recordStream(lent, stream);
}

inline void use_block_on(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream)
{
    void *block = pointer.get_context();
    std::optional<Ledger::Entry> entry = ledger().find(block);
    if (!entry)
        return use_native_block_on(pointer, stream);
    cudaStream_t handle = stream.stream();
    /* Every GPU's default stream has the null handle, which a heap takes for its own GPU's. */
    if (!handle && stream.device_index() != entry->device)
        handle = heaps().idle_stream(stream.device_index());
    auto plain = [](cudaStream_t named) { return named == cudaStreamLegacy ? nullptr : named; };
    check(uf_use_on(heaps().open(entry->device), block, handle));
    if (plain(handle) != plain(entry->stream))
        ledger().note_other_stream(block);
}

} // namespace unfrag

#endif
