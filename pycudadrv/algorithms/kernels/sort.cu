#include "merge.cuh"

namespace algorithms {

// Neighbours swap only when they are strictly out of order, which keeps the sort stable.
INLINE void sort_in_thread(Key (&keys)[ITEMS], int (&origins)[ITEMS], int count,
                           Operators operators) {
    UNROLL for (int round = 0; round < ITEMS; round++)
        UNROLL for (int k = round % 2; k + 1 < ITEMS; k += 2) {
            bool swap = (k + 1 < count) & precedes(keys[k + 1], keys[k], operators);
            Key key = keys[k];
            keys[k] = choose(swap, keys[k + 1], key), keys[k + 1] = choose(swap, key, keys[k + 1]);
            int origin = origins[k];
            origins[k] = swap ? origins[k + 1] : origin;
            origins[k + 1] = swap ? origin : origins[k + 1];
        }
}

// With INDICES, these stand for the items that the sort starts with.
struct Counting {
    Size first;
    INLINE Items::Element operator[](int i) const {
        return resized<Items::SIZE>(item_of(first + i));
    }
};

__global__ void __launch_bounds__(THREADS, RESIDENT)
NAMED(sort_tiles)(const void* keys, const void* items, Size n, void* out_keys,
                  void* out_items VALUES) {
    Size start = Size(blockIdx.x) * TILE;
    int count = min(n - start, Size(TILE)), first = threadIdx.x * ITEMS;
    load_shared(Keys(keys).from(start), count);
    __syncthreads();

    Key mine[ITEMS];
    int origins[ITEMS];
    if (first < count) {
        UNROLL for (int k = 0; k < ITEMS; k++) {
            origins[k] = min(first + k, count - 1);
            mine[k] = Shared(shared)[origins[k]];
        }
        sort_in_thread(mine, origins, count - first, OPERATORS);
        put_shared(mine, origins);
    }
    bool fits = true;
    // Each round merges the runs of `threads` threads in pairs.
    for (int threads = 1; threads * ITEMS < count; threads *= 2) {
        bool in_warp = threads < 32;
        int begin = (threadIdx.x & -(2 * threads)) * ITEMS;
        int middle = min(begin + threads * ITEMS, count);
        int end = min(middle + threads * ITEMS, count);
        synchronize(in_warp);
        fits &= merge_shares<BY_KEY>(begin, middle, end, in_warp, mine, origins, OPERATORS);
    }
    finish_merging(fits, [&] { return Keys(keys).from(start); }, count);
    Keys to_keys = Keys(out_keys).tile(start);
    Items to_items = Items(out_items).tile(start);
    if constexpr (INDICES) store_shared(to_keys, to_items, Counting{start}, count);
    else store_shared(to_keys, to_items, Items(items).from(start), count);
}

// In pass `pass`, runs of 2^pass tiles are merged in pairs.
INLINE Runs runs_of(Size tile, Keys keys, Items items, Size n, int pass) {
    Size width = Size(TILE) << pass, begin = (tile >> (pass + 1)) * 2 * width;
    Size middle = min(begin + width, n), end = min(middle + width, n);
    return {keys.tile(begin), keys.tile(middle), items.tile(begin), items.tile(middle),
            middle - begin, end - middle, tile * TILE - begin};
}

__global__ void NAMED(split_pass)(const void* keys, Size n, int pass, void* splits VALUES) {
    if (Size tile = Size(blockIdx.x) * blockDim.x + threadIdx.x; tile * TILE < n) {
        Runs runs = runs_of(tile, keys, nullptr, n, pass);
        ((Size*)splits)[tile] = runs.split(runs.diagonal, OPERATORS);
    }
}

__global__ void __launch_bounds__(THREADS)
NAMED(merge_pass)(const void* keys, const void* items, Size n, int pass, const void* splits,
                  void* out_keys, void* out_items VALUES) {
    merge_tile(runs_of(blockIdx.x, keys, items, n, pass), (const Size*)splits, out_keys, out_items,
               OPERATORS);
}

}  // namespace algorithms
