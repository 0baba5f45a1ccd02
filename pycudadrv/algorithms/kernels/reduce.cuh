// The upper levels of a reduction, whose tree depends on nothing but the length and the policy.
#pragma once

#include "rows.cuh"

namespace algorithms {

// Each warp of the grid takes `run` elements, which is a multiple of SHARE.
INLINE Size run_start(Size run, int of_warp = warp()) {
    return (Size(blockIdx.x) * WARPS + of_warp) * run;
}

// Thread 0 gets the total of the first `warps` warps.
template <class Total, class Combine>
INLINE Total across_warps(Total total, int warps, Combine combine) {
    __shared__ Total totals[WARPS];
    if (lane() == 0) totals[warp()] = total;
    __syncthreads();
    return warp() ? total : warp_total(totals[min(lane(), WARPS - 1)], warps, combine);
}

template <class Total, class Combine, class Finish>
INLINE void finish_partials(Array<Total::SIZE> partials, int n, Combine combine, Finish finish) {
    // Neighbours go to one thread. There are few, and they come from the cache.
    int each = (n + THREADS - 1) / THREADS, threads = (n + each - 1) / each;
    int first = threadIdx.x * each;
    Total total = {};
    if (first < n) total = partials[first];
    _Pragma("unroll 8") for (int i = first + 1; i < min(first + each, n); i++)
        total = combine(total, partials[i]);
    total = warp_total(total, max(threads - 32 * warp(), 1), combine);
    total = across_warps(total, (threads + 31) / 32, combine);
    if (threadIdx.x == 0) finish(total);
}

// `scratch` has a cleared count of the blocks that are done, and then each one's total.
constexpr int COUNTER_BYTES = 16;

// The block that ends last combines all the totals, in the blocks' order, and calls `finish`.
template <class Total, class Combine, class Finish>
INLINE void finish_block(Total total, Size n, Size run, void* scratch, Combine combine,
                         Finish finish) {
    int warps = __popc(__ballot_sync(ALL_LANES, lane() < WARPS && run_start(run, lane()) < n));
    total = across_warps(total, warps, combine);
    if (gridDim.x == 1) {
        if (threadIdx.x == 0) finish(total);
        return;
    }
    Array<Total::SIZE> partials((char*)scratch + COUNTER_BYTES);
    bool is_last = false;
    if (threadIdx.x == 0) {
        partials.put(blockIdx.x, total);
        __threadfence();
        is_last = atomicAdd((unsigned*)scratch, 1) == gridDim.x - 1;
        if (is_last) __threadfence();
    }
    if (__syncthreads_or(is_last)) finish_partials<Total>(partials, gridDim.x, combine, finish);
}

}  // namespace algorithms
