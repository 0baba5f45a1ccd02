// A stable radix sort, with one pass over the data for each byte of the keys, lowest first.
//
// The method is Onesweep (Adinets and Merrill, 2022). One kernel counts the digits of all passes.
// In a pass, a block orders its tile by digit in shared memory, and learns from the earlier tiles
// where each digit's run goes. It waits only for lower blocks, which every GPU starts first.
#include "digits.cuh"

namespace algorithms {

constexpr int PASSES = Key::SIZE, DIGITS = BYTE_VALUES;
static_assert(THREADS >= DIGITS && VECTOR == 1);

using Count = Unsigned<COUNT_BYTES>;
// With INDICES, an item is its key's first index: a Count, until the last pass widens it.
using Payload = Items::Element;

// `state` holds the count of each digit in each pass, and then a slot for each digit of each tile.
INLINE Count* slots_of(void* state) { return (Count*)state + PASSES * DIGITS; }

// A slot is a count above two bits of status. A pass leaves every slot at PREFIX, which the next
// takes for EMPTY, so the slots are cleared only once.
enum Status { EMPTY, TOTAL, PREFIX };
INLINE Count slot_of(Count count, Status status, int pass) {
    return count << 2 | (status + 2 * pass) % 4;
}
INLINE bool is(Count slot, Status status, int pass) { return slot % 4 == slot_of(0, status, pass); }

__global__ void __launch_bounds__(THREADS)
NAMED(count_digits)(const void* keys, Size n, void* state VALUES) {
    Size slots = (n + TILE - 1) / TILE * DIGITS;
    for (Size i = blockIdx.x * THREADS + threadIdx.x; i < slots; i += gridDim.x * THREADS)
        slots_of(state)[i] = 0;
    count_bytes<PASSES>(Keys(keys), n, [](Key key) { return ordinal(key); },
                        [&](int pass, int digit, Count count) {
                            atomicAdd((Count*)state + pass * DIGITS + digit, count);
                        });
}

template <class Source> INLINE void copy_share(Source source, Source target, Size n) {
    Size start = Size(blockIdx.x) * TILE + warp() * SHARE;
    with_extent(n - start, [&](auto extent) {
        Rows<typename Source::Element> elements;
        load_rows(source.tile(start), extent, elements);
        store_rows(target.tile(start), extent, elements);
    });
}

// A sort of one pass starts from a copy, so that it ends in the caller's arrays.
__global__ void __launch_bounds__(THREADS)
NAMED(copy_tiles)(const void* keys, const void* items, Size n, void* out_keys,
                  void* out_items VALUES) {
    if constexpr (PASSES == 1 && !INDICES) {
        copy_share<Keys>(keys, out_keys, n);
        if constexpr (BY_KEY) copy_share<Items>(items, out_items, n);
    }
}

// Called by the whole block. The thread of each digit gets the sum over the lower digits.
template <class Number> INLINE Number below_digit(Number count) {
    __shared__ Number totals[DIGITS / 32];
    Number sum = count;
    if (threadIdx.x < DIGITS) {
        sum = warp_sums(count);
        if (lane() == 31) totals[warp()] = sum;
    }
    __syncthreads();
    UNROLL for (int k = 0; k < DIGITS / 32 - 1; k++)
        if (k < warp()) sum += totals[k];
    return sum - count;
}

// Where this tile's first key with some digit goes. `slot` is the tile's own for that digit.
INLINE Count look_back(volatile Count* slot, int pass) {
    // Some tens of tiles are looking back at any time, so one slot at a time would be slow.
    constexpr int WINDOW = 4;
    Count before = 0;
    for (int left = blockIdx.x;; left -= WINDOW, slot -= WINDOW * DIGITS) {
        Count seen[WINDOW];
        UNROLL for (int k = 0; k < WINDOW; k++) seen[k] = k < left ? slot[-(k + 1) * DIGITS] : 0;
        UNROLL for (int k = 0; k < WINDOW; k++) {
            while (is(seen[k], EMPTY, pass)) seen[k] = slot[-(k + 1) * DIGITS];
            before += seen[k] >> 2;
            if (is(seen[k], PREFIX, pass)) return before;
        }
    }
}

// The lanes whose digit is this lane's. `__match_any_sync` would take a step for each value.
//
// This is where a pass spends its time. From C++, the compiler would test each bit twice and join
// the masks only in pairs. Given a -1 that it cannot see, it inverts a mask on the idle multiplier.
INLINE unsigned peers_of(unsigned digit, int minus_one) {
    unsigned alike[8];
    UNROLL for (int bit = 0; bit < 8; bit++)
        asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
                     "vote.sync.ballot.b32 %0, set, 0xffffffff; @!set mad.lo.s32 %0, %0, %3, %3; }"
                     : "=&r"(alike[bit]) : "r"(digit), "r"(1 << bit), "r"(minus_one));
    unsigned peers = alike[0] & alike[1];
    UNROLL for (int bit = 2; bit < 8; bit += 2)
        asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(peers) : "r"(alike[bit]), "r"(alike[bit + 1]));
    return peers;
}

// Gives each lane the next place for its digit, in the order of the lanes.
INLINE unsigned take_place(unsigned* next, unsigned digit, int pass) {
    unsigned earlier = __popc(peers_of(digit, ~pass >> 31) & ((1u << lane()) - 1));
    unsigned first = next[digit];
    __syncwarp();
    atomicAdd(next + digit, 1);
    __syncwarp();
    return first + earlier;
}

// The keys of a tile, their items, and a counter for each digit of each warp.
extern __shared__ __align__(16) char shared[];

// With INDICES, the first pass has no `items`, and the last has `indices` for its only output.
__global__ void __launch_bounds__(THREADS, RESIDENT)
NAMED(sort_pass)(const void* keys, const void* items, Size n, int pass, void* state, void* out_keys,
                 void* out_items, void* indices VALUES) {
    __shared__ Count shifts[DIGITS];  // From a place in the tile to one in the output.
    Array<Key::SIZE> tile_keys(shared);
    Array<Payload::SIZE> tile_items(shared + TILE * Key::SIZE);
    auto counters = (unsigned(*)[DIGITS])(tile_items.bytes + BY_KEY * TILE * Payload::SIZE);
    auto digit_of = [&](Key key) { return byte_of(ordinal(key), pass); };
    Size tile_start = Size(blockIdx.x) * TILE, start = tile_start + warp() * SHARE;

    // Padding ends up behind the real keys, and is not stored.
    Rows<Key> mine;
    Rows<Payload> payloads = {};
    with_extent(n - start, [&](auto extent) {
        load_rows(Keys(keys).tile(start), extent, mine);
        UNROLL for (int row = 0; row < ROWS; row++)
            if (!extent.has(place(row))) mine[row][0] = last_key();
    });
    UNROLL for (int k = 0; k < DIGITS; k += 32) counters[warp()][k + lane()] = 0;
    __syncwarp();
    UNROLL for (int row = 0; row < ROWS; row++) {
        atomicAdd(counters[warp()] + digit_of(mine[row][0]), 1);
        // Keeps the compiler from holding every digit in a register until it is needed again.
        UNROLL for (unsigned& word : mine[row][0].words) asm volatile("" : "+r"(word));
    }
    if (INDICES && pass == 0) {
        UNROLL for (int row = 0; row < ROWS; row++)
            payloads[row][0] = resized<Payload::SIZE>(item_of(start + place(row)));
    } else if (BY_KEY) {
        with_extent(n - start, [&](auto extent) {
            load_rows(Items(items).tile(start), extent, payloads);
        });
    }
    __syncthreads();

    // A thread for each digit turns the warps' counts into their first places in the tile.
    int digit = threadIdx.x;
    volatile Count* slot = slots_of(state) + Size(blockIdx.x) * DIGITS + digit;
    unsigned count = 0;
    Count before = 0;
    if (digit < DIGITS) {
        UNROLL for (int k = 0; k < WARPS; k++) count += counters[k][digit];
        if (blockIdx.x) *slot = slot_of(count, TOTAL, pass);
    }
    unsigned first = below_digit(count);
    if (digit < DIGITS) {
        unsigned next = first;
        UNROLL for (int k = 0; k < WARPS; k++) {
            unsigned own = counters[k][digit];
            counters[k][digit] = next;
            next += own;
        }
    }
    __syncthreads();
    if (blockIdx.x == 0) {
        before = below_digit(digit < DIGITS ? ((const Count*)state)[pass * DIGITS + digit] : 0);
        if (digit < DIGITS) *slot = slot_of(before + count, PREFIX, pass);
    }

    UNROLL for (int row = 0; row < ROWS; row++) {
        unsigned to = take_place(counters[warp()], digit_of(mine[row][0]), pass);
        tile_keys.put(to, mine[row][0]);
        if constexpr (BY_KEY) tile_items.put(to, payloads[row][0]);
    }
    if (digit < DIGITS) {
        if (blockIdx.x) {
            before = look_back(slot, pass);
            *slot = slot_of(before + count, PREFIX, pass);
        }
        shifts[digit] = before - first;
    }
    __syncthreads();

    auto store = [&](auto extent, auto put) {
        UNROLL for (int k = 0; k < ITEMS; k++)
            if (int from = k * THREADS + threadIdx.x; extent.has(from)) {
                Key key = tile_keys[from];
                put(shifts[digit_of(key)] + from, key, from);
            }
    };
    with_extent<TILE>(n - tile_start, [&](auto extent) {
        if (INDICES && pass == PASSES - 1)
            store(extent, [&](Count to, Key, int from) {
                Indices(indices).put(Size(to), resized<8>(tile_items[from]));
            });
        else
            store(extent, [&](Count to, Key key, int from) {
                Keys(out_keys).put(Size(to), key);
                if constexpr (BY_KEY) Items(out_items).put(Size(to), tile_items[from]);
            });
    });
}

}  // namespace algorithms
