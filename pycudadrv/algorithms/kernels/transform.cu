#include "rows.cuh"

namespace algorithms {

// A template, so that the call with the other number of operands is left out.
template <class Operators>
INLINE void transform_tile(Data data, Other other, Out out, Size n, Operators operators) {
    Size start = Size(blockIdx.x) * TILE + warp() * SHARE;
    with_extent(n - start, [&](auto extent) {
        Rows<Data::Element> items;
        Rows<Other::Element> others;
        Rows<Out::Element> results = {};
        load_rows(data.tile(start), extent, items);
        if constexpr (BINARY) load_rows(other.tile(start), extent, others);
        UNROLL for (int row = 0; row < ROWS; row++)
            UNROLL for (int k = 0; k < VECTOR; k++)
                if (extent.has(place(row, k))) {
                    auto& result = results[row][k];
                    if constexpr (BINARY) result = operators.op(items[row][k], others[row][k]);
                    else result = operators.op(items[row][k]);
                }
        store_rows(out.tile(start), extent, results);
    });
}

__global__ void __launch_bounds__(THREADS)
NAMED(transform)(const void* data, const void* other, void* out, Size n VALUES) {
    transform_tile(data, other, out, n, OPERATORS);
}

}  // namespace algorithms
