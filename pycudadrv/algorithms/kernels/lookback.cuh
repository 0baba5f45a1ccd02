// How a tile learns the total of all tiles before it, within one pass over the data.
//
// Tiles form groups of 32. A tile scans the totals of its group's earlier tiles; a group's prefix
// is the previous prefix combined with its total. Whichever prefix happens to be ready, folding the
// later totals onto it one by one gives the same bits, so timing never shows in the result.
//
// A tile waits only for lower blocks, which every GPU starts first.
#pragma once

#include "rows.cuh"

namespace algorithms {

// Slots that start as zeros and are written once. Each word of an item travels with a flag of its
// own in one 64-bit access, so that items of any size need no fence.
template <class Element> struct Mailboxes {
    volatile unsigned long long* slots;

    INLINE void post(unsigned i, Element item) const {
        UNROLL for (int k = 0; k < Element::WORDS; k++)
            slots[Size(i) * Element::WORDS + k] = 1ull << 32 | item.words[k];
    }

    INLINE bool peek(unsigned i, Element& item) const {
        bool posted = true;
        UNROLL for (int k = 0; k < Element::WORDS; k++) {
            unsigned long long slot = slots[Size(i) * Element::WORDS + k];
            item.words[k] = slot;
            posted &= slot >> 32;
        }
        return posted;
    }
};

// Called by a whole warp of each block. The result means nothing in block 0, and nor does the
// total of the last tile, which the operator must not see.
template <class Element, class Combine>
INLINE Element look_back(void* mail, Element tile_total, bool is_last, Combine combine) {
    unsigned group = blockIdx.x / 32, rank = blockIdx.x % 32, groups = (gridDim.x + 31) / 32;
    Mailboxes<Element> tiles{(unsigned long long*)mail};
    Mailboxes<Element> totals{tiles.slots + Size(gridDim.x) * Element::WORDS};
    Mailboxes<Element> prefixes{totals.slots + Size(groups) * Element::WORDS};
    if (lane() == 0) tiles.post(blockIdx.x, tile_total);

    // Hundreds of warps poll the same few lines, so a lane stops once it has its answer.
    Element peer = tile_total;
    bool has_peer = lane() >= rank;
    do has_peer = has_peer || tiles.peek(32 * group + lane(), peer);
    while (!__all_sync(ALL_LANES, has_peer));
    peer = warp_scan(peer, rank + !is_last, combine);
    Element within = from_lane(peer, (rank + 31) % 32);
    bool closes_group = lane() == 31 && rank == 31 && !is_last;
    if (closes_group) (group ? totals : prefixes).post(group, peer);
    if (group == 0) return within;

    // Lane 0 looks at the nearest group.
    Element total = {}, prefix = {};
    bool has_total = false, has_prefix = false;
    int nearest = -1;
    while (true) {
        if (lane() < min(group, 32u) && (nearest < 0 || lane() < nearest)) {
            if (!has_total) has_total = totals.peek(group - 1 - lane(), total);
            has_prefix = prefixes.peek(group - 1 - lane(), prefix);
        }
        nearest = __ffs(__ballot_sync(ALL_LANES, has_prefix)) - 1;
        if (__all_sync(ALL_LANES, nearest >= 0 && (has_total || lane() >= nearest))) break;
    }
    Element before = from_lane(prefix, nearest);
    for (int k = nearest - 1; k >= 0; k--) before = combine(before, from_lane(total, k));
    if (closes_group) prefixes.post(group, combine(before, peer));
    return rank ? combine(before, within) : before;
}

}  // namespace algorithms
