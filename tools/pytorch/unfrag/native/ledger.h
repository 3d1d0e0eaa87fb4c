/* ledger.h: the heaps' blocks as PyTorch counts them. A deleter gets nothing but an address, so
 * this is also how a block's GPU is found.
 *
 * A block is "allocated" until it is freed, and "active" until other streams have finished with it.
 * The present figures and the peaks include the blocks of PyTorch's own allocator.
 */
#ifndef UNFRAG_TORCH_LEDGER_H
#define UNFRAG_TORCH_LEDGER_H

#include "heaps.h"
#include "history.h"
#include "torch_api.h"

#include <c10/util/flat_hash_map.h>

#include <optional>

namespace unfrag
{

using DeviceStats = c10::CachingDeviceAllocator::DeviceStats;

/* What PyTorch calls allocated, as against requested. */
inline size_t rounded(size_t size)
{
    return (size + 511) / 512 * 512;
}

inline bool is_small(size_t size)
{
    return size <= 1 << 20;
}

class Ledger
{
  public:
    struct Entry {
        size_t size;
        cudaStream_t stream;
        Context context;
        DeviceIndex device;
        bool has_other_streams = false, is_freed = false;
    };

    void add(void *block, Entry &&entry)
    {
        std::lock_guard<BriefLock> lock(mutex);
        count_allocated(entry, &Stat::increase);
        count_active(entry, &Stat::increase);
        entries.emplace(block, std::move(entry));
    }

    /* Gives nothing for an address that is not a live block of a heap, as find() does. */
    std::optional<Entry> free(void *block)
    {
        std::lock_guard<BriefLock> lock(mutex);
        auto found = entries.find(block);
        if (found == entries.end() || std::exchange(found->second.is_freed, true))
            return std::nullopt;
        count_allocated(found->second, &Stat::decrease);
        return found->second.has_other_streams ? found->second : remove(found);
    }

    std::optional<Entry> settle(void *block)
    {
        std::lock_guard<BriefLock> lock(mutex);
        auto found = entries.find(block);
        return found == entries.end() ? std::nullopt : std::optional(remove(found));
    }

    std::optional<Entry> find(const void *block, bool even_if_freed = false)
    {
        std::lock_guard<BriefLock> lock(mutex);
        auto found = entries.find(block);
        if (found == entries.end() || (found->second.is_freed && !even_if_freed))
            return std::nullopt;
        return found->second;
    }

    void note_other_stream(void *block)
    {
        std::lock_guard<BriefLock> lock(mutex);
        entries.at(block).has_other_streams = true;
    }

    /* Call it after PyTorch's allocator has allocated or freed. Gives that allocator's figures. */
    DeviceStats follow_native(DeviceIndex device)
    {
        DeviceStats now = native->getDeviceStats(device);
        std::lock_guard<BriefLock> lock(mutex);
        Account &account = accounts[device];
        for (Figure figure : FIGURES)
            for (int pool : {ALL, SMALL, LARGE}) {
                Stat &stat = (account.both.*figure)[pool];
                int64_t current = (now.*figure)[pool].current;
                stat.current +=
                    current - std::exchange((account.native.*figure)[pool].current, current);
                stat.peak = std::max(stat.peak, stat.current);
            }
        return now;
    }

    /* As under expandable segments, none of a heap's memory counts as a segment or as split. */
    DeviceStats stats(DeviceIndex device)
    {
        const DeviceStats natives = follow_native(device);
        DeviceStats stats = natives;
        uf_heap *heap = heaps().find(device);
        if (!heap)
            return stats;
        const uf_stats now = stats_of(heap);
        std::lock_guard<BriefLock> lock(mutex);
        const Account &account = accounts[device];
        for (Figure figure : FIGURES)
            for (int pool : {ALL, SMALL, LARGE}) {
                Stat &stat = (stats.*figure)[pool] = (account.both.*figure)[pool];
                stat.allocated += (natives.*figure)[pool].allocated;
                stat.freed += (natives.*figure)[pool].freed;
            }
        add_reserved(stats, natives, now, account.at_reset);
        stats.num_sync_all_streams += now.stream_waits - account.at_reset.stream_waits;
        stats.num_ooms = now.ooms - account.at_reset.ooms;
        return stats;
    }

    void reset_peaks(DeviceIndex device)
    {
        native->resetPeakStats(device);
        follow_native(device);
        if (uf_heap *heap = heaps().find(device))
            check(uf_stats_reset_peaks(heap));
        std::lock_guard<BriefLock> lock(mutex);
        reset(accounts[device], &Stat::reset_peak);
    }

    void reset_sums(DeviceIndex device)
    {
        native->resetAccumulatedStats(device);
        if (uf_heap *heap = heaps().find(device)) {
            const uf_stats now = stats_of(heap);
            std::lock_guard<BriefLock> lock(mutex);
            accounts[device].at_reset = now;
            reset(accounts[device], &Stat::reset_accumulated);
        }
    }

  private:
    using StatArray = decltype(DeviceStats::allocation);
    using Stat = StatArray::value_type;
    using Figure = StatArray DeviceStats::*;
    using Entries = ska::flat_hash_map<const void *, Entry>;
    enum { ALL, SMALL, LARGE };
    static constexpr Figure FIGURES[] = {&DeviceStats::allocation, &DeviceStats::allocated_bytes,
                                         &DeviceStats::active, &DeviceStats::active_bytes,
                                         &DeviceStats::requested_bytes};

    struct Account {
        DeviceStats both;   /* but its sums are of the heap's blocks alone */
        DeviceStats native; /* as last seen */
        uf_stats at_reset;
    };

    /* A heap's pages move between the pools, so the small pool is just what its blocks occupy. */
    static void add_reserved(DeviceStats &stats, const DeviceStats &natives, const uf_stats &now,
                             const uf_stats &then)
    {
        Stat &all = stats.reserved_bytes[ALL], &small = stats.reserved_bytes[SMALL],
             &large = stats.reserved_bytes[LARGE];
        all.current = now.reserved;
        all.peak = now.peak_reserved;
        all.allocated = now.ever_reserved - then.ever_reserved;
        all.freed = all.allocated - (now.reserved - then.reserved);
        small.current += stats.active_bytes[SMALL].current - natives.active_bytes[SMALL].current;
        small.current = std::min(small.current, all.current);
        small.peak = std::max({small.peak, small.current, stats.active_bytes[SMALL].peak});
        large = all;
        large.current -= small.current;
        large.allocated -= small.allocated;
        large.freed -= small.freed;
        const auto page = static_cast<int64_t>(now.page_size);
        stats.num_device_alloc += (all.allocated - natives.reserved_bytes[ALL].allocated) / page;
        stats.num_device_free += (all.freed - natives.reserved_bytes[ALL].freed) / page;
    }

    void count_allocated(const Entry &entry, void (Stat::*change)(size_t))
    {
        DeviceStats &stats = accounts[entry.device].both;
        for (int pool : {ALL, is_small(entry.size) ? SMALL : LARGE}) {
            (stats.allocation[pool].*change)(1);
            (stats.allocated_bytes[pool].*change)(rounded(entry.size));
        }
    }

    void count_active(const Entry &entry, void (Stat::*change)(size_t))
    {
        DeviceStats &stats = accounts[entry.device].both;
        for (int pool : {ALL, is_small(entry.size) ? SMALL : LARGE}) {
            (stats.active[pool].*change)(1);
            (stats.active_bytes[pool].*change)(rounded(entry.size));
            (stats.requested_bytes[pool].*change)(entry.size);
        }
    }

    Entry remove(Entries::iterator found)
    {
        Entry entry = std::move(found->second);
        entries.erase(found);
        count_active(entry, &Stat::decrease);
        return entry;
    }

    static void reset(Account &account, void (Stat::*how)())
    {
        for (Figure figure : FIGURES)
            for (Stat &stat : account.both.*figure)
                (stat.*how)();
    }

    BriefLock mutex; /* no other lock is taken under it */
    Entries entries;
    Account accounts[MOST_DEVICES]{};
};

inline Ledger &ledger()
{
    return immortal<Ledger>();
}

} // namespace unfrag

#endif
