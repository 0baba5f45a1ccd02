#include "merge.cuh"

namespace algorithms {

__global__ void NAMED(split_merge)(const void* left, Size left_count, const void* right,
                                   Size right_count, void* splits VALUES) {
    Size tile = Size(blockIdx.x) * blockDim.x + threadIdx.x;
    Runs runs{left, right, nullptr, nullptr, left_count, right_count, tile * TILE};
    if (runs.diagonal < left_count + right_count)
        ((Size*)splits)[tile] = runs.split(runs.diagonal, OPERATORS);
}

__global__ void __launch_bounds__(THREADS, RESIDENT)
NAMED(merge)(const void* left, Size left_count, const void* right, Size right_count,
             const void* splits, const void* left_items, const void* right_items, void* keys,
             void* items VALUES) {
    Size diagonal = Size(blockIdx.x) * TILE;
    Runs runs{left, right, left_items, right_items, left_count, right_count, diagonal};
    merge_tile(runs, (const Size*)splits, keys, items, OPERATORS);
}

}  // namespace algorithms
