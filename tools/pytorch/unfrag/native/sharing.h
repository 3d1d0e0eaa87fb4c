/* sharing.h: tensors that another process maps. PyTorch passes a handle on as opaque bytes, so a
 * heap's token travels in its place, and the tensor stays where it is. */
#ifndef UNFRAG_TORCH_SHARING_H
#define UNFRAG_TORCH_SHARING_H

#include "snapshot.h"

#include <string_view>

namespace unfrag
{

/* _sharing.py knows it too. PyTorch's allocator takes the first byte for a version that it cannot
 * read, and raises. */
constexpr std::string_view TOKEN_MARK = "~unfrag";

/* Where the driver has no virtual memory calls, a heap's segments are plain allocations. PyTorch's
 * allocator opens CUDA's bare handle to one. */
inline stock::ShareableHandle share_plain_segment(DeviceIndex ordinal, void *block)
{
    uint64_t start = 0;
    for (const uf_extent &extent : extents_of(ordinal))
        if (extent.kind == UF_EXTENT_SEGMENT && extent.address <= address_of(block))
            start = extent.address;
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, reinterpret_cast<void *>(start)));
    return {static_cast<ptrdiff_t>(address_of(block) - start),
            std::string(handle.reserved, sizeof handle.reserved)};
}

inline stock::ShareableHandle share_block(void *block)
{
    std::optional<Ledger::Entry> entry = ledger().find(block);
    if (!entry)
        return native->shareIpcHandle(block);
    uf_heap *heap = heaps().open(entry->device);
    uf_share_token token;
    if (uf_share(heap, block, &token) == UF_OK)
        return {0, std::string(TOKEN_MARK).append(reinterpret_cast<char *>(&token), sizeof token)};
    const std::string failure = uf_last_error();
    uf_stats stats = UF_STATS_INIT;
    uf_extent extent = UF_EXTENT_INIT;
    check(uf_stats_get(heap, &stats));
    check(uf_block_find(heap, block, &extent));
    TORCH_CHECK(
        stats.policy == UF_POLICY_CACHING && !extent.spilled, "unfrag: ", failure,
        ". Send a copy on the CPU, or keep PyTorch's allocator with `unfrag run --observe`.");
    return share_plain_segment(entry->device, block);
}

inline std::shared_ptr<void> open_shared_block(std::string handle)
{
    uf_share_token token;
    if (handle.size() != TOKEN_MARK.size() + sizeof token || handle.rfind(TOKEN_MARK, 0) != 0)
        return native->getIpcDevPtr(std::move(handle));
    handle.copy(reinterpret_cast<char *>(&token), sizeof token, TOKEN_MARK.size());
    uf_heap *heap = heaps().open(c10::cuda::current_device());
    void *block = nullptr;
    check(uf_shared_open(heap, &token, &block));
    /* Closing fails only in a forked child, or once the GPU's context is lost. */
    return {block, [heap](void *opened) { (void)uf_shared_close(heap, opened); }};
}

} // namespace unfrag

#endif
