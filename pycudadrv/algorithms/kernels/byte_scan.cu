// As scan.cu, for sums of one-byte integers in one byte. A word is a register here, where it would
// be four there, so a multiprocessor holds enough data to hide the wait for earlier tiles.
#include "bytes.cuh"
#include "init.cuh"
#include "scan.cuh"

namespace algorithms {

// Returns the sums at the places of `word`, and adds it to `sum`.
INLINE unsigned scan_word(int& sum, unsigned word) {
    int sums[5] = {sum};
    UNROLL for (int k = 1; k <= 4; k++) sums[k] = add_bytes(sum, word, k);
    sum = sums[4];
    const int* own = sums + !EXCLUSIVE;
    unsigned low = __byte_perm(own[0], own[1], 0x40), high = __byte_perm(own[2], own[3], 0x40);
    return __byte_perm(low, high, 0x5410);
}

template <class Extent>
INLINE void store_sums(Out out, Extent extent, Packed (&rows)[ROWS], int carry) {
    UNROLL for (int row = 0; row < ROWS; row++) {
        int own = add_bytes(0, rows[row]), through = carry + warp_sums(own), sum = through - own;
        carry = __shfl_sync(ALL_LANES, through, 31);
        Packed sums;
        UNROLL for (int k = 0; k < Packed::WORDS; k++)
            sums.words[k] = scan_word(sum, rows[row].words[k]);
        if (extent.has(place(row, VECTOR - 1))) {
            Array<VECTOR, Out::ALIGNED_TO>(out.bytes).put(row * 32 + lane(), sums);
        } else if (extent.has(place(row))) {
            UNROLL for (int k = 0; k < VECTOR - 1; k++)
                if (extent.has(place(row, k)))
                    out.put(place(row, k), {sums.words[k / 4] >> k % 4 * 8});
        }
    }
}

__global__ void __launch_bounds__(THREADS, RESIDENT)
NAMED(scan)(const void* data, void* out, Size n, void* mail, Init init,
            const void* init_address VALUES) {
    Size start = Size(blockIdx.x) * TILE + warp() * SHARE;
    Packed rows[ROWS];
    with_extent(n - start, [&](auto extent) { load_packed(Data(data).tile(start), extent, rows); });
    auto prefix = share_prefix<HAS_INIT>(
        packed_total(rows), n, mail, [&](auto a, auto b) { return OPERATORS.op(a, b); },
        [&] { return initial(init, init_address); });
    with_extent(n - start, [&](auto extent) {
        store_sums(Out(out).tile(start), extent, rows, prefix.words[0]);
    });
}

}  // namespace algorithms
