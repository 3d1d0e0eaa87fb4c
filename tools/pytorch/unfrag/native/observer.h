/* observer.h: PyTorch's own allocator, followed by heaps that keep its books: in its place, or for
 * the blocks that ours leaves to it.
 *
 * PyTorch calls the tracker under its lock, in the middle of a change, and offers no way to detach
 * it. So the tracker never throws and never takes the GIL.
 */
#ifndef UNFRAG_TORCH_OBSERVER_H
#define UNFRAG_TORCH_OBSERVER_H

#include "callsites.h"
#include "heaps.h"
#include "history.h"
#include "torch_api.h"

#include <map>

namespace unfrag
{

class Observer
{
  public:
    /* It throws where the allocator cannot be observed. */
    static uint64_t max_split_size()
    {
        stock::CUDAAllocator *allocator = stock::get();
        if (allocator->name() != "native")
            throw std::runtime_error("only PyTorch's native allocator can be observed, and this "
                                     "program uses \"" +
                                     allocator->name() + "\"");
        if (!allocator->initialized())
            throw std::runtime_error("PyTorch's allocator cannot be observed before CUDA starts");
        return allocator->snapshot().config_metadata.max_split_size;
    }

    /* Other threads may allocate meanwhile. A snapshot marks its place in each device's trace: what
     * came before is in it, and what comes after waits until it has been told. */
    void join()
    {
        stock::CUDAAllocator *allocator = stock::get();
        allocator->attachAllocatorTraceTracker([this](const Entry &entry) { track(entry); });
        stock::SnapshotInfo snapshot = allocator->snapshot();

        std::lock_guard<std::mutex> lock(joining);
        for (const stock::SegmentInfo &segment : snapshot.segments)
            tell_segment(segment);
        for (const auto &[ordinal, observations] : waiting)
            for (const uf_observation &observation : observations)
                tell(ordinal, observation);
        has_joined = true;
    }

    /* For an allocator that holds nothing yet. Its failures are not the program's: ours makes room
     * and asks again, and tells of the last. */
    void follow_delegate()
    {
        has_joined = true;
        native->attachAllocatorTraceTracker([this](const Entry &entry) {
            if (entry.action_ == Entry::OOM || in_forked_child)
                return;
            track(entry);
            if (history().is_on())
                history().add({entry, false});
        });
    }

    static void tell_failure(DeviceIndex ordinal, size_t size, cudaStream_t stream, PoolId pool)
    {
        uf_observation observation = UF_OBSERVATION_INIT;
        observation.kind = UF_OBSERVED_OOM;
        observation.pool = number_of(pool);
        observation.size = size;
        observation.stream = stream;
        observation.site = allocating_site(size);
        tell(ordinal, observation);
    }

    /* For the versions whose trace does not name the pool. */
    static inline thread_local PoolId pool_being_served;

  private:
    using Entry = stock::TraceEntry;

    void track(const Entry &entry) noexcept
    {
        if (in_forked_child || has_stopped)
            return;
        try {
            uf_observation observation = UF_OBSERVATION_INIT;
            bool matters = translate(entry, observation);
            if ((has_joined || !put_off(entry, matters ? &observation : nullptr)) && matters)
                tell(entry.device_, observation);
        } catch (const std::exception &error) {
            if (!has_stopped.exchange(true))
                notice(std::string("no longer observing: ") + error.what());
        }
    }

    /* False once join() has finished. */
    bool put_off(const Entry &entry, const uf_observation *observation)
    {
        std::lock_guard<std::mutex> lock(joining);
        if (has_joined)
            return false;
        if (entry.action_ == Entry::SNAPSHOT)
            waiting[entry.device_].clear();
        else if (observation)
            waiting[entry.device_].push_back(*observation);
        return true;
    }

    bool translate(const Entry &entry, uf_observation &observation)
    {
        observation.address = entry.addr_;
        observation.size = entry.size_;
        observation.stream = entry.stream_;
        observation.pool = number_of(pool_being_served);
        if_present(entry, [&](auto &has) -> decltype(void(has.mempool_)) {
            observation.pool = number_of(has.mempool_);
        });
        auto as = [&](uf_observed kind, uf_callsite site) {
            observation.kind = kind;
            observation.site = site;
            return true;
        };
        switch (entry.action_) {
        case Entry::ALLOC:
            return as(UF_OBSERVED_ALLOC, allocating_site(entry.size_));
        case Entry::FREE_REQUESTED:
            return as(UF_OBSERVED_FREE_REQUESTED, heaps().is_recording() ? freeing_site() : 0);
        case Entry::FREE_COMPLETED:
            return as(UF_OBSERVED_FREE, 0);
        case Entry::SEGMENT_ALLOC:
            return as(UF_OBSERVED_SEGMENT_ALLOC, 0);
        case Entry::SEGMENT_MAP:
            return as(UF_OBSERVED_MAP, 0);
        /* The site tells the program's empty_cache from the allocator's last resort. */
        case Entry::SEGMENT_FREE:
            return as(UF_OBSERVED_SEGMENT_FREE, freeing_site());
        case Entry::SEGMENT_UNMAP:
            return as(UF_OBSERVED_UNMAP, freeing_site());
        case Entry::OOM:
            observation.device_free = std::exchange(observation.address, 0);
            /* Nothing announces set_per_process_memory_fraction, so it is asked when it matters. */
            heaps().set_fraction(entry.device_, stock::get()->getMemoryFraction(entry.device_));
            return as(UF_OBSERVED_OOM, allocating_site(entry.size_));
        default:
            return false;
        }
    }

    static void tell(DeviceIndex ordinal, const uf_observation &observation)
    {
        check(uf_observe(heaps().open(ordinal), &observation));
    }

    void tell_segment(const stock::SegmentInfo &segment)
    {
        uf_observation observation = UF_OBSERVATION_INIT;
        observation.kind = segment.is_expandable ? UF_OBSERVED_MAP : UF_OBSERVED_SEGMENT_ALLOC;
        observation.pool = number_of(segment.owner_private_pool_id);
        observation.address = segment.address;
        observation.size = segment.total_size;
        observation.stream = segment.stream;
        tell(segment.device, observation);
        observation.kind = UF_OBSERVED_ALLOC;
        for (const stock::BlockInfo &block : segment.blocks) {
            observation.size = block.requested_size;
            if (block.active)
                tell(segment.device, observation);
            observation.address += block.size;
        }
    }

    /* PyTorch counts graphs' pools in one half of the id and users' pools in the other. Numbers
     * recur only after 32,767 of a kind. */
    static uf_pool number_of(PoolId id)
    {
        constexpr unsigned EACH_KIND = UINT16_MAX / 2;
        if (id == PoolId{})
            return 0;
        return static_cast<uf_pool>(id.first ? 1 + (id.first - 1) % EACH_KIND * 2
                                             : 2 + (id.second - 1) % EACH_KIND * 2);
    }

    std::atomic<bool> has_joined{}, has_stopped{};
    std::mutex joining;
    std::map<DeviceIndex, std::vector<uf_observation>> waiting;
};

} // namespace unfrag

#endif
