/* forward_sites.h: where in the forward pass each of autograd's nodes was made.
 *
 * An operation makes its node and then allocates its result, so an allocation's call site goes to
 * the nodes made since the thread's previous one. An operation that allocates nothing, such as a
 * view, thus gets the site of the next that does.
 *
 * Memory is bounded: the latest MOST_NODES of the MOST_THREADS threads that made one last.
 */
#ifndef UNFRAG_TORCH_FORWARD_SITES_H
#define UNFRAG_TORCH_FORWARD_SITES_H

#include "autograd_node.h"
#include "unfrag.h"

#include <algorithm>
#include <map>
#include <vector>

namespace unfrag
{

/* Kept apart, since a model has few stacks and many modules. `|` joins them. */
struct Place {
    uf_callsite stack, module;
};

class ForwardSites
{
  public:
    /* Gives `site` to the thread's nodes before `next` that have none. */
    void note(NodeNumber next, Place site)
    {
        Ring &ring = rings[next.thread];
        ring.noted_at = ++note_count;
        newest_site = site;
        ring.sites.resize(std::min(std::max(next.sequence, ring.end), MOST_NODES));
        ring.end = std::max(ring.end, next.sequence - std::min(next.sequence, MOST_NODES));
        for (; ring.end < next.sequence; ring.end++)
            ring.sites[ring.end % MOST_NODES] = site;
        if (rings.size() > MOST_THREADS)
            rings.erase(std::min_element(rings.begin(), rings.end(), [](auto &a, auto &b) {
                return a.second.noted_at < b.second.noted_at;
            }));
    }

    /* All 0 where it is unknown or forgotten. */
    Place of(NodeNumber node) const
    {
        auto found = rings.find(node.thread);
        if (found == rings.end())
            return {};
        const Ring &ring = found->second;
        bool kept = node.sequence < ring.end && ring.end - node.sequence <= MOST_NODES;
        return kept ? ring.sites[node.sequence % MOST_NODES] : Place{};
    }

    /* How often note() has been called, and with which site last. */
    uint64_t notes() const
    {
        return note_count;
    }

    Place newest() const
    {
        return newest_site;
    }

  private:
    static constexpr uint64_t MOST_NODES = 1 << 17;
    static constexpr size_t MOST_THREADS = 64;

    struct Ring {
        std::vector<Place> sites;
        uint64_t end = 0, noted_at = 0;
    };

    std::map<uint64_t, Ring> rings;
    uint64_t note_count = 0;
    Place newest_site{};
};

} // namespace unfrag

#endif
