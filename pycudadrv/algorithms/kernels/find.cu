#include "rows.cuh"

namespace algorithms {

// `best` is an aligned word for the lowest match so far.
__global__ void NAMED(start_search)(void* best, Size n VALUES) { *(Size*)best = n; }

__global__ void NAMED(end_search)(const void* best, void* out VALUES) {
    Out(out).put(0, Array<8>(best)[0]);
}

// A grid of one block needs neither of the kernels above, and writes `out` itself.
__global__ void __launch_bounds__(THREADS)
NAMED(find_if)(const void* data, Size n, void* best, void* out VALUES) {
    __shared__ Size block_best;
    bool alone = gridDim.x == 1;
    if (alone) {
        if (threadIdx.x == 0) block_best = n;
        __syncthreads();
    }
    // The grid sweeps from the front, so that it can stop soon after a match.
    for (Size start = Size(blockIdx.x) * TILE + warp() * SHARE; start < n;
         start += Size(gridDim.x) * TILE) {
        int match = SHARE;
        Size known = alone ? n : *(volatile Size*)best;
        with_extent(n - start, [&](auto extent) {
            Rows<Data::Element> items;
            load_rows(Data(data).tile(start), extent, items);
            UNROLL for (int row = ROWS - 1; row >= 0; row--)
                UNROLL for (int k = VECTOR - 1; k >= 0; k--)
                    if (extent.has(place(row, k)) && OPERATORS.predicate(items[row][k]))
                        match = place(row, k);
        });
        if (__any_sync(ALL_LANES, known < start)) break;
        if (__any_sync(ALL_LANES, match < SHARE)) {
            auto least = [](Item<4> a, Item<4> b) { return Item<4>{min(a.words[0], b.words[0])}; };
            Size index = start + warp_total(Item<4>{unsigned(match)}, 32, least).words[0];
            if (lane() == 0) atomicMin(alone ? &block_best : (Size*)best, index);
            break;
        }
    }
    if (alone) {
        __syncthreads();
        if (threadIdx.x == 0) Out(out).put(0, item_of(block_best));
    }
}

}  // namespace algorithms
