/* routes.h: which allocations belong to a private pool, and whether a graph is being captured.
 *
 * PyTorch opens a route to a pool, with a filter that picks its allocations. Those are served by
 * PyTorch's own allocator. The heap needs to know only of captures, during which it may not wait
 * for the device. It learns of one from an idle stream that is tied to an empty pool meanwhile.
 */
#ifndef UNFRAG_TORCH_ROUTES_H
#define UNFRAG_TORCH_ROUTES_H

#include "heaps.h"
#include "torch_api.h"

#include <array>
#include <optional>
#include <thread>

namespace unfrag
{

/* Of one GPU. Its lock is taken before PyTorch's allocator's and the heap's. */
class Routes
{
  public:
    using Filter = std::function<bool(cudaStream_t)>;

    static Routes &of(DeviceIndex ordinal)
    {
        return immortal<std::array<Routes, MOST_DEVICES>>().at(ordinal);
    }

    static bool are_all_closed()
    {
        for (DeviceIndex ordinal = 0; ordinal < c10::cuda::device_count(); ordinal++)
            if (of(ordinal).is_busy)
                return false;
        return true;
    }

    void open(DeviceIndex ordinal, PoolId pool, const Filter &filter)
    {
        cudaStream_t current = c10::cuda::getCurrentCUDAStream(ordinal);
        std::lock_guard<std::mutex> lock(mutex);
        forget_ended_captures(ordinal);
        /* A graph's filter takes no stream until its capture has begun. */
        if (!is_capturing(current) && !filter(current))
            add_capture(ordinal, pool, current);
        native->beginAllocateToPool(ordinal, pool, filter);
        routes.emplace_back(pool, filter);
        is_busy = true;
    }

    void close(DeviceIndex ordinal, PoolId pool)
    {
        std::lock_guard<std::mutex> lock(mutex);
        close_route(ordinal, pool);
        for (Capture &capture : captures)
            capture.is_routed &= capture.pool != pool;
        forget_ended_captures(ordinal);
    }

    /* The pool of the newest route that wants an allocation on `stream`. */
    std::optional<PoolId> pool_for(DeviceIndex ordinal, cudaStream_t stream)
    {
        if (!is_busy)
            return std::nullopt;
        std::lock_guard<std::mutex> lock(mutex);
        forget_ended_captures(ordinal);
        for (auto route = routes.rbegin(); route != routes.rend(); ++route)
            if (route->second(stream))
                return route->first;
        return std::nullopt;
    }

    /* Gives the heap's idle memory to the driver. It gives nothing during a capture. */
    std::optional<uint64_t> trim(DeviceIndex ordinal)
    {
        std::lock_guard<std::mutex> lock(mutex);
        forget_ended_captures(ordinal);
        if (!captures.empty())
            return std::nullopt;
        uint64_t released = 0;
        if (uf_heap *heap = heaps().find(ordinal))
            check(uf_trim(heap, &released));
        return released;
    }

  private:
    struct Capture {
        PoolId pool;
        cudaStream_t origin;
        std::thread::id thread;
        bool has_begun = false, is_routed = true;
    };

    void add_capture(DeviceIndex ordinal, PoolId pool, cudaStream_t origin)
    {
        if (captures.empty()) {
            uf_heap *heap = heaps().open(ordinal);
            if (!empty_pool)
                check(uf_pool_create(heap, &empty_pool));
            /* Once the capture has begun, the heap can give nothing back to make room for it. */
            check(uf_trim(heap, nullptr));
            check(uf_pool_begin(heap, empty_pool, heaps().idle_stream(ordinal)));
        }
        captures.push_back({pool, origin, std::this_thread::get_id()});
        is_busy = true;
    }

    void close_route(DeviceIndex ordinal, PoolId pool)
    {
        auto route = std::find_if(routes.begin(), routes.end(),
                                  [&](const auto &each) { return each.first == pool; });
        if (route == routes.end())
            return;
        routes.erase(route);
        native->endAllocateToPool(ordinal, pool);
    }

    /* Routes do not tell when a capture ends. A graph's conditional node closes one in mid-capture,
     * and some versions never close that of a capture that failed. So the stream is asked. The
     * thread that opened the route begins the capture before it comes here again. */
    void forget_ended_captures(DeviceIndex ordinal)
    {
        for (auto capture = captures.begin(); capture != captures.end();) {
            bool is_under_way = is_capturing(capture->origin);
            capture->has_begun |= is_under_way;
            bool may_yet_begin = !capture->has_begun && capture->is_routed &&
                                 capture->thread != std::this_thread::get_id();
            if (is_under_way || may_yet_begin) {
                ++capture;
                continue;
            }
            if (capture->has_begun && capture->is_routed)
                close_route(ordinal, capture->pool);
            capture = captures.erase(capture);
            if (captures.empty())
                check(uf_pool_end(heaps().open(ordinal), heaps().idle_stream(ordinal)));
        }
        is_busy = !routes.empty() || !captures.empty();
    }

    std::mutex mutex;
    std::atomic<bool> is_busy{};
    std::vector<std::pair<PoolId, Filter>> routes;
    std::vector<Capture> captures;
    uf_pool empty_pool = 0;
};

} // namespace unfrag

#endif
