#include "init.cuh"
#include "scan.cuh"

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

__global__ void __launch_bounds__(THREADS, RESIDENT)
NAMED(scan)(const void* data, void* out, Size n, void* mail, Init init,
            const void* init_address VALUES) {
    Size start = Size(blockIdx.x) * TILE + warp() * SHARE;
    Rows<Total> sums;
    Total total;
    with_extent(n - start, [&](auto extent) {
        total = scan_share(Data(data).tile(start), extent, sums, OPERATORS);
    });
    Total prefix = share_prefix<HAS_INIT>(
        total, n, mail, [&](Total a, Total b) { return OPERATORS.op(a, b); },
        [&] { return initial(init, init_address); });
    with_extent(n - start, [&](auto extent) {
        store_share(Out(out).tile(start), extent, sums, HAS_INIT || start, prefix, OPERATORS);
    });
}

}  // namespace algorithms
