#include "init.cuh"
#include "lookback.cuh"

namespace algorithms {

using Total = Out::Element;

// Scans a warp's share, and returns its total. That of a share that is not whole is never used.
template <class Extent>
INLINE Total scan_share(Data data, Extent extent, Rows<Total>& sums, Operators operators) {
    auto combine = [&](Total a, Total b) { return operators.op(a, b); };
    Rows<Data::Element> items;
    load_rows(data, extent, items);
    Total carry = {};
    UNROLL for (int row = 0; row < ROWS; row++) {
        Total mine = {};
        UNROLL for (int k = 0; k < VECTOR; k++) {
            if (extent.has(place(row, k))) {
                Total next = operators.transform(items[row][k]);
                mine = k ? combine(mine, next) : next;
            }
            sums[row][k] = mine;
        }
        mine = warp_scan(mine, extent.lanes(row), combine);
        if (row && extent.has(place(row))) mine = combine(carry, mine);
        Total before = from_below(mine, 1);
        if (lane() == 0) before = carry;
        UNROLL for (int k = 0; k < VECTOR - 1; k++)
            if ((row || lane()) && extent.has(place(row, k)))
                sums[row][k] = combine(before, sums[row][k]);
        sums[row][VECTOR - 1] = mine;
        carry = from_lane(mine, 31);
    }
    return carry;
}

template <class Extent>
INLINE void store_share(Out out, Extent extent, Rows<Total>& sums, bool has_prefix, Total prefix,
                        Operators operators) {
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int k = 0; k < VECTOR; k++)
            if (has_prefix && extent.has(place(row, k)))
                sums[row][k] = operators.op(prefix, sums[row][k]);
    if constexpr (EXCLUSIVE) {
        UNROLL for (int row = 0; row < ROWS; row++) {
            Total previous = from_lane(sums[row][VECTOR - 1], (lane() + 31) % 32);
            UNROLL for (int k = VECTOR - 1; k > 0; k--) sums[row][k] = sums[row][k - 1];
            sums[row][0] = lane() ? previous : prefix;
            prefix = previous;
        }
    }
    store_rows(out, extent, sums);
}

__global__ void clear_mail(void* mail, Size words VALUES) {
    if (Size i = Size(blockIdx.x) * blockDim.x + threadIdx.x; i < words) ((Size*)mail)[i] = 0;
}

// A grid of one block needs no `mail`.
__global__ void __launch_bounds__(THREADS, RESIDENT)
scan(const void* data, void* out, Size n, void* mail, Init init, const void* init_address VALUES) {
    __shared__ Total totals[WARPS], prefixes[WARPS];
    auto combine = [&](Total a, Total b) { return OPERATORS.op(a, b); };
    Size tile_start = Size(blockIdx.x) * TILE, start = tile_start + warp() * SHARE;
    Rows<Total> sums;
    with_extent(n - start, [&](auto extent) {
        Total total = scan_share(Data(data).tile(start), extent, sums, OPERATORS);
        if (lane() == 0) totals[warp()] = total;
    });
    __syncthreads();

    bool seeded = HAS_INIT || blockIdx.x;
    if (warp() == 0) {
        int whole = min(n - tile_start, Size(TILE)) / SHARE;
        Total sum = warp_scan(totals[min(lane(), WARPS - 1)], whole, combine), seed = {};
        if (gridDim.x > 1) {
            bool is_last = blockIdx.x == gridDim.x - 1;
            seed = look_back(mail, from_lane(sum, WARPS - 1), is_last, combine);
        }
        if (HAS_INIT) {
            Total first = initial(init, init_address);
            seed = blockIdx.x ? combine(first, seed) : first;
        }
        Total prefix = from_below(sum, 1);
        if (lane() == 0) prefix = seeded ? seed : Total{};
        else if (seeded && lane() <= whole && lane() < WARPS) prefix = combine(seed, prefix);
        if (lane() < WARPS) prefixes[lane()] = prefix;
    }
    __syncthreads();

    with_extent(n - start, [&](auto extent) {
        bool has_prefix = seeded || warp();
        store_share(Out(out).tile(start), extent, sums, has_prefix, prefixes[warp()], OPERATORS);
    });
}

}  // namespace algorithms
