// The upper levels of a scan, in which each block takes one tile.
#pragma once

#include "lookback.cuh"

namespace algorithms {

// Called by the whole block, with the total of each warp's share, which is used only if the share
// is whole. Returns the total of all earlier shares, after `seed()` if SEEDED, or zeros if there is
// nothing to combine. A grid of one block needs no `mail`.
template <bool SEEDED, class Total, class Combine, class Seed>
INLINE Total share_prefix(Total total, Size n, void* mail, Combine combine, Seed seed) {
    __shared__ Total totals[WARPS], prefixes[WARPS];
    if (lane() == 0) totals[warp()] = total;
    __syncthreads();
    if (warp() == 0) {
        int whole = min(n - Size(blockIdx.x) * TILE, Size(TILE)) / SHARE;
        Total sum = warp_scan(totals[min(lane(), WARPS - 1)], whole, combine), before = {};
        if (gridDim.x > 1) {
            bool is_last = blockIdx.x == gridDim.x - 1;
            before = look_back(mail, from_lane(sum, WARPS - 1), is_last, combine);
        }
        if (SEEDED) {
            Total first = seed();
            before = blockIdx.x ? combine(first, before) : first;
        }
        bool has_before = SEEDED || blockIdx.x;
        Total prefix = from_below(sum, 1);
        if (lane() == 0) prefix = has_before ? before : Total{};
        else if (has_before && lane() <= whole && lane() < WARPS) prefix = combine(before, prefix);
        if (lane() < WARPS) prefixes[lane()] = prefix;
    }
    __syncthreads();
    return prefixes[warp()];
}

}  // namespace algorithms
