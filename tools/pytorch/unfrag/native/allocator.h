/* allocator.h: PyTorch's CUDA allocator, served by unfrag's heaps and by the one that it replaces.
 */
#ifndef UNFRAG_TORCH_ALLOCATOR_H
#define UNFRAG_TORCH_ALLOCATOR_H

#include "blocks.h"
#include "forwarding.h"
#include "sharing.h"
#include "snapshot.h"

#include <strings.h>

#include <cstring>

namespace unfrag
{

/* False during a capture, when the device may not be waited for. */
inline bool trim_heaps()
{
    Context context = history().context(RecordContext::ALL);
    bool has_trimmed_all = true;
    for (DeviceIndex ordinal = 0; ordinal < c10::cuda::device_count(); ordinal++) {
        auto before = history().is_on() ? extents_of(ordinal) : std::vector<uf_extent>();
        std::optional<uint64_t> released = Routes::of(ordinal).trim(ordinal);
        has_trimmed_all &= released.has_value();
        /* A snapshot cuts these down to what has gone. */
        for (const uf_extent &extent : before)
            if (extent.kind == UF_EXTENT_SEGMENT && released.value_or(0))
                history().add(TraceEntry::SEGMENT_UNMAP, ordinal, extent.address, extent.size,
                              static_cast<cudaStream_t>(extent.stream), context);
    }
    return has_trimmed_all;
}

/* With this variable PyTorch registers every segment with NCCL, and must hear of each that goes. */
inline void heed_nccl_hook()
{
    for (const char *variable : {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
                                 "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"})
        for (const char *yes : {"1", "y", "yes", "t", "true"})
            if (const char *value = getenv(variable); value && strcasecmp(value, yes) == 0)
                demand_plain_memory(DEMANDED_BY_NCCL, std::string(variable) + " is set");
}

/* The methods whose signatures differ between versions, or that only some have. */
UNFRAG_OVERRIDE(Emptying, emptyCache, {
    if (!in_forked_child && (argument<0>(implied_pool(), arguments...) != PoolId{} || trim_heaps()))
        UNFRAG_NATIVE(emptyCache);
});
UNFRAG_OVERRIDE(Snapshots, snapshot, {
    return with_heaps(native_keeps_books ? UNFRAG_NATIVE(snapshot) : stock::SnapshotInfo{},
                      argument<0>(implied_pool(), arguments...), argument<1>(true, arguments...));
});
UNFRAG_OVERRIDE(Recording, recordHistory, {
    if (native_keeps_books)
        UNFRAG_NATIVE(recordHistory);
    history().configure(argument<0>(0, arguments...), argument<1>(0, arguments...),
                        argument<2>(0, arguments...), argument<3>(0, arguments...),
                        argument<4>(false, arguments...),
                        argument<5>(std::vector<std::string>(), arguments...));
});
UNFRAG_OVERRIDE(Entering, pushCompileContext, {
    compile_contexts.push_back(argument<0>(0, arguments...));
    UNFRAG_NATIVE(pushCompileContext);
});
UNFRAG_OVERRIDE(Leaving, popCompileContext, {
    if (!compile_contexts.empty())
        compile_contexts.pop_back();
    UNFRAG_NATIVE(popCompileContext);
});
UNFRAG_OVERRIDE(Contexts, getContextForPointer, {
    uf_extent extent = UF_EXTENT_INIT;
    for (DeviceIndex ordinal = 0; ordinal < c10::cuda::device_count(); ordinal++)
        if (uf_block_find(heaps().find(ordinal), arguments..., &extent) == UF_OK)
            if (auto entry = ledger().find(reinterpret_cast<void *>(extent.address)))
                return entry->context;
    return UNFRAG_NATIVE(getContextForPointer);
});
UNFRAG_OVERRIDE(Annotating, annotateMemory, {
    const auto &[block, text] = std::tie(arguments...);
    std::optional<Ledger::Entry> entry = ledger().find(block);
    if (!entry)
        return UNFRAG_NATIVE(annotateMemory);
    using Trace =
        std::conditional_t<true, TraceEntry, Base>; /* looked into only where it is used */
    history().add(Trace::ANNOTATE, entry->device, address_of(block), entry->size, entry->stream,
                  history().context(RecordContext::ALLOC), &text);
});
UNFRAG_OVERRIDE(Lending, setUseOnOOM, {
    if (argument<2>(true, arguments...))
        a_pool_lends = true;
    UNFRAG_NATIVE(setUseOnOOM);
});
UNFRAG_OVERRIDE(Placing, allocateWithAddress,
                { return adopted(UNFRAG_NATIVE(allocateWithAddress)); });

using AllocatorBase = Layered<Forwarding<stock::CUDAAllocator>, Emptying, Snapshots, Recording,
                              Entering, Leaving, Contexts, Annotating, Lending, Placing>::type;

class Allocator final : public AllocatorBase
{
  public:
    std::string name() override
    {
        return "unfrag";
    }

    void init(int device_count) override
    {
        double fraction = 1; /* from PYTORCH_CUDA_ALLOC_CONF */
        if_present(stock::CUDAAllocatorConfig::instance(),
                   [&](auto &config) -> decltype(void(config.per_process_memory_fraction())) {
                       fraction = config.per_process_memory_fraction();
                   });
        native->init(device_count);
        if (is_initialized)
            return;
        for (int ordinal = 0; ordinal < device_count; ordinal++)
            heaps().set_fraction(ordinal, fraction);
        if (native_keeps_books)
            immortal<Observer>().follow_delegate();
        heed_nccl_hook();
        is_initialized = true;
    }

    bool initialized() override
    {
        return is_initialized;
    }

    /* Once it is not, PyTorch's allocator calls cudaMalloc for each block, and counts nothing. */
    bool isEnabled() const override
    {
        return native->isEnabled();
    }

    bool isHistoryEnabled() override
    {
        return history().is_on();
    }

    void attachAllocatorTraceTracker(stock::AllocatorTraceTracker tracker) override
    {
        heed_nccl_hook();
        native->attachAllocatorTraceTracker(std::move(tracker));
    }

    /* ---- Blocks ---- */

    c10::DataPtr allocate(size_t size) override
    {
        if (!isEnabled())
            return native->allocate(size);
        c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(c10::cuda::current_device());
        void *block = allocate_block(stream.device_index(), size, stream.stream());
        return {block, block, free_block, stream.device()};
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return isEnabled() ? free_block : native->raw_deleter();
    }

    void *raw_alloc(size_t size) override
    {
        return raw_alloc_with_stream(size, c10::cuda::getCurrentCUDAStream());
    }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override
    {
        return isEnabled() ? allocate_block(c10::cuda::current_device(), size, stream)
                           : native->raw_alloc_with_stream(size, stream);
    }

    void raw_delete(void *block) override
    {
        if (isEnabled() || ledger().find(block))
            free_block(block);
        else
            native->raw_delete(block);
    }

    using AllocatorBase::recordStream;

    void recordStream(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream) override
    {
        /* Memory with another deleter, as from from_blob or DLPack, is its owner's to protect. */
        if (pointer.get() && pointer.get_deleter() == free_block)
            use_block_on(pointer, stream);
    }

    void *getBaseAllocation(void *block, size_t *size) override
    {
        std::optional<Ledger::Entry> entry = ledger().find(block);
        if (!entry)
            return native->getBaseAllocation(block, size);
        if (size)
            *size = rounded(entry->size);
        return block;
    }

    stock::ShareableHandle shareIpcHandle(void *block) override
    {
        return share_block(block);
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override
    {
        return open_shared_block(std::move(handle));
    }

    /* ---- Limits and statistics ---- */

    double getMemoryFraction(DeviceIndex ordinal) override
    {
        return heaps().fraction(valid(ordinal));
    }

    void setMemoryFraction(double fraction, DeviceIndex ordinal) override
    {
        TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
                    ". Please set within [0, 1].");
        heaps().set_fraction(valid(ordinal), fraction);
    }

    /* cuDNN's search for the fastest convolution sizes its workspace by this. */
    void cacheInfo(DeviceIndex ordinal, size_t *largest) override
    {
        uint64_t size = 0;
        check(uf_largest_request(heaps().open(ordinal), &size));
        *largest = std::max<size_t>(*largest, size);
        if (native_keeps_books)
            native->cacheInfo(ordinal, largest);
    }

    DeviceStats getDeviceStats(DeviceIndex ordinal) override
    {
        return ledger().stats(valid(ordinal));
    }

    void resetAccumulatedStats(DeviceIndex ordinal) override
    {
        ledger().reset_sums(valid(ordinal));
    }

    void resetPeakStats(DeviceIndex ordinal) override
    {
        ledger().reset_peaks(valid(ordinal));
    }

    void attachOutOfMemoryObserver(stock::OutOfMemoryObserver observer) override
    {
        immortal<OutOfMemory>().attach(std::move(observer));
    }

    /* ---- Private pools ---- */

    void beginAllocateToPool(DeviceIndex ordinal, PoolId pool, Routes::Filter filter) override
    {
        /* While a route is open, PyTorch does not give back a dead pool's memory to make room. */
        if (Routes::are_all_closed() && a_pool_has_died.exchange(false))
            native->emptyCache();
        Routes::of(valid(ordinal)).open(ordinal, pool, filter);
    }

    void endAllocateToPool(DeviceIndex ordinal, PoolId pool) override
    {
        Routes::of(valid(ordinal)).close(ordinal, pool);
    }

    /* Destructors call it. */
    void releasePool(DeviceIndex ordinal, PoolId pool) override
    {
        if (in_forked_child)
            return;
        if (native_keeps_books && native->getPoolUseCount(ordinal, pool) == 1)
            a_pool_has_died = true;
        native->releasePool(ordinal, pool);
    }

    int getPoolUseCount(DeviceIndex ordinal, PoolId pool) override
    {
        /* MemPool's destructor asserts that it is the last user. */
        return in_forked_child ? 1 : native->getPoolUseCount(ordinal, pool);
    }

    stock::CheckpointDelta
    setCheckpointPoolState(DeviceIndex ordinal,
                           std::shared_ptr<stock::AllocatorState> state) override
    {
        stock::CheckpointDelta delta = native->setCheckpointPoolState(ordinal, std::move(state));
        for (c10::DataPtr &pointer : delta.dataptrs_allocd)
            pointer = adopted(std::move(pointer));
        ledger().follow_native(ordinal);
        return delta;
    }

    /* ---- Copies ---- */

    /* CUDA's own peer access covers other libraries' memory, and not mapped pages. */
    void enablePeerAccess(DeviceIndex from, DeviceIndex to) override
    {
        native->enablePeerAccess(from, to);
        check(uf_peer_allow(heaps().open(to), from));
    }

    /* A spilled block is in host memory, so CUDA is left to find the direction. */
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            cudaStream_t stream, bool are_peers) override
    {
        if (are_peers || to_device == from_device)
            return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        C10_CUDA_CHECK(
            cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, c10::cuda::getCurrentCUDAStream()));
    }

  private:
    static DeviceIndex valid(DeviceIndex ordinal)
    {
        TORCH_CHECK(ordinal >= 0 && ordinal < c10::cuda::device_count(), "Invalid device argument ",
                    static_cast<int>(ordinal));
        return ordinal;
    }

    std::atomic<bool> is_initialized{}, a_pool_has_died{};
};

inline void notice_idle_settings()
{
    auto say = [](const std::string &setting) {
        notice(setting + " has no effect under unfrag's allocator, except in private pools");
    };
    for (const char *variable : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"})
        for (const char *key : {"backend", "expandable_segments", "garbage_collection_threshold",
                                "max_split_size_mb", "roundup_power2_divisions"})
            if (const char *value = getenv(variable); value && strstr(value, key))
                say(std::string(key) + " in " + variable);
    if (const char *value = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING"); value && *value == '1')
        say("PYTORCH_NO_CUDA_MEMORY_CACHING");
}

inline void replace_allocator()
{
    stock::CUDAAllocator *old = stock::get();
    if (old->name() != "native" && old->name() != "cudaMallocAsync")
        throw std::runtime_error("the program has its own CUDA allocator, \"" + old->name() + "\"");
    /* PyTorch reads its settings on first use, and asserts that `backend` names the allocator. */
    stock::CUDAAllocatorConfig::instance();
    native = old;
    const bool was_enabled = old->isEnabled();
    old->enable(true); /* or it would give the deleter of uncached blocks */
    native_deleter = old->raw_deleter();
    old->enable(was_enabled);
    native_keeps_books = old->name() == "native";
    /* Pinned memory and NCCL start it without using it, and PyTorch calls init() only once. */
    if (old->initialized()) {
        for (DeviceIndex ordinal = 0; ordinal < c10::cuda::device_count(); ordinal++)
            if (old->getDeviceStats(ordinal).reserved_bytes[0].current)
                throw std::runtime_error("PyTorch's allocator already holds memory");
        if (native_keeps_books && old->isHistoryEnabled())
            throw std::runtime_error("the program is recording the history of PyTorch's allocator");
        immortal<Allocator>().init(c10::cuda::device_count());
    }
    /* The first serves torch.cuda and tensors. The second serves torch.accelerator, and does
     * nothing at a lower priority than PyTorch's own has. */
    stock::allocator.store(&immortal<Allocator>());
    c10::SetAllocator(c10::DeviceType::CUDA, &immortal<Allocator>(), UINT8_MAX);
    notice_idle_settings();
}

} // namespace unfrag

#endif
