// Stable merging by merge path. Whatever the comparison answers, every access stays in bounds.
#pragma once

namespace algorithms {

constexpr int TILE = THREADS * ITEMS;

using Key = Keys::Element;
using Shared = Array<Key::SIZE>;
// A place in a tile. Keys carry these, so that what goes with them moves only once.
using Origin = unsigned short;

// TILE keys, and then if BY_KEY as many origins.
extern __shared__ __align__(16) char shared[];

INLINE Origin* shared_origins() { return (Origin*)(shared + TILE * Key::SIZE); }

// A NaN that the comparison leaves unordered goes last. Otherwise merging would lose elements.
INLINE bool precedes(Key a, Key b, Operators operators) {
    bool before = operators.compare(a, b);
    if constexpr (HAS_NANS)
        before |= operators.is_nan(b) & !operators.is_nan(a) & !operators.compare(b, a);
    return before;
}

// How many of the first `diagonal` outputs come from the left.
template <class Source, class Index>
INLINE Index merge_path(Source left, Index left_count, Source right, Index right_count,
                        Index diagonal, Operators operators) {
    Index low = max(diagonal - right_count, Index(0)), high = min(diagonal, left_count);
    while (low < high) {
        Index middle = (low + high) >> 1;
        if (precedes(right[diagonal - 1 - middle], left[middle], operators)) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Merges the shared keys [begin, middle) and [middle, end), and keeps the ITEMS outputs from
// `first`, which is below `end`. Those that would lie past `end` are spare copies.
INLINE void merge_in_thread(int begin, int middle, int end, int first, Key (&keys)[ITEMS],
                            int (&origins)[ITEMS], Operators operators) {
    Shared tile(shared);
    int taken = merge_path(tile.from(begin), middle - begin, tile.from(middle), end - middle,
                           first - begin, operators);
    // From here on places are in bytes, which spares a multiplication for each key.
    int i = (begin + taken) * Key::SIZE, j = (middle + first - begin - taken) * Key::SIZE;
    int left_end = middle * Key::SIZE, last = (end - 1) * Key::SIZE;
    auto at = [&](int place) { return Shared::Tail(shared + min(place, last))[0]; };
    Key left = at(i), right = at(j);
    UNROLL for (int k = 0; k < ITEMS; k++) {
        // Both are real keys even where a run has ended, so comparing them needs no branch.
        bool from_right = (j <= last) & ((i >= left_end) | precedes(right, left, operators));
        int origin = from_right ? j : i;
        keys[k] = choose(from_right, right, left);
        origins[k] = unsigned(min(origin, last)) / Key::SIZE;
        Key next = at(origin + Key::SIZE);
        left = choose(from_right, left, next), right = choose(from_right, next, right);
        if (from_right) j += Key::SIZE;
        else i += Key::SIZE;
    }
}

// Calls `work(k, place)` for this thread's coalesced share of the places below `count`.
template <class Work> INLINE void striped(int count, Work work) {
    if (count == TILE) {
        UNROLL for (int k = 0; k < ITEMS; k++) work(k, k * THREADS + threadIdx.x);
    } else {
        UNROLL for (int k = 0; k < ITEMS; k++)
            if (int place = k * THREADS + threadIdx.x; place < count) work(k, place);
    }
}

// Two ranges that are read as one.
template <class Source> struct Joined {
    Source left, right;
    int left_count;

    INLINE Joined from(int i) const { return {left.from(i), right.from(i), left_count - i}; }

    INLINE typename Source::Element operator[](int i) const {
        return Source(i < left_count ? left.bytes : right.bytes)[i];
    }
};

template <class Source>
INLINE auto join(Source left, Size left_begin, int left_count, Source right, Size right_begin) {
    using Result = Joined<typename Source::Tail>;
    return Result{left.from(left_begin), right.from(right_begin - left_count), left_count};
}

template <class Source> INLINE void load_shared(Source source, int count) {
    Key keys[ITEMS];
    auto mine = source.from(int(threadIdx.x));  // Leaves constant offsets.
    striped(count, [&](int k, int) { keys[k] = mine[k * THREADS]; });
    striped(count, [&](int k, int place) { Shared(shared).put(place, keys[k]); });
}

INLINE void put_shared(const Key (&keys)[ITEMS], const int (&origins)[ITEMS]) {
    UNROLL for (int k = 0; k < ITEMS; k++) {
        Shared(shared).put(int(threadIdx.x) * ITEMS + k, keys[k]);
        if constexpr (BY_KEY) shared_origins()[threadIdx.x * ITEMS + k] = origins[k];
    }
}

// Writes the shared keys, and the items that their origins name. The items may stay in place.
template <class Source>
INLINE void store_shared(Keys keys, Items items, Source source, int count) {
    constexpr int VECTOR = 16 / lowest_bit(Key::SIZE | 16), VECTORS = TILE / VECTOR;
    if (count == TILE && Key::SIZE <= 16) {
        UNROLL for (int k = 0; k < (VECTORS + THREADS - 1) / THREADS; k++)
            if (int i = k * THREADS + threadIdx.x; i < VECTORS) {
                Key vector[VECTOR];
                Shared(shared).load<VECTOR>(i * VECTOR, vector);
                keys.store<VECTOR>(i * VECTOR, vector);
            }
    } else {
        for (int i = threadIdx.x; i < count; i += THREADS) keys.put(i, Shared(shared)[i]);
    }
    if constexpr (BY_KEY) {
        Items::Element moved[ITEMS];
        striped(count, [&](int k, int i) { moved[k] = source[int(shared_origins()[i])]; });
        __syncthreads();
        striped(count, [&](int k, int i) { items.put(i, moved[k]); });
    }
}

// Two sorted runs, and how far into their merge a tile starts.
struct Runs {
    Keys left, right;
    Items left_items, right_items;
    Size left_count, right_count, diagonal;

    INLINE Size split(Size offset, Operators operators) const {
        return merge_path(left, left_count, right, right_count, offset, operators);
    }
};

// `splits` holds each tile's `runs.split(runs.diagonal)`, or is null: the block searches.
INLINE void merge_tile(Runs runs, const Size* splits, Keys keys, Items items, Operators operators) {
    __shared__ Size found[2];
    Size remaining = runs.left_count + runs.right_count - runs.diagonal, begin, end;
    int count = min(remaining, Size(TILE));
    if (splits) {
        begin = splits[blockIdx.x];
        end = remaining > TILE ? splits[blockIdx.x + 1] : runs.left_count;
    } else {
        if (threadIdx.x < 2)
            found[threadIdx.x] = runs.split(runs.diagonal + threadIdx.x * count, operators);
        __syncthreads();
        begin = found[0], end = found[1];
    }
    int left_count = min(max(end - begin, Size(0)), Size(count));
    Size right_begin = runs.diagonal - begin, start = Size(blockIdx.x) * TILE;
    load_shared(join(runs.left, begin, left_count, runs.right, right_begin), count);
    __syncthreads();

    Key merged[ITEMS];
    int origins[ITEMS], first = threadIdx.x * ITEMS;
    if (first < count) merge_in_thread(0, left_count, count, first, merged, origins, operators);
    __syncthreads();
    if (first < count) put_shared(merged, origins);
    __syncthreads();
    auto source = join(runs.left_items, begin, left_count, runs.right_items, right_begin);
    store_shared(keys.tile(start), items.tile(start), source, count);
}

}  // namespace algorithms
