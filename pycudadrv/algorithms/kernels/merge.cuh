// Stable merging by merge path. Tiles, and then threads, each search for where their share of a
// merge starts. The shares fit together only if the runs are sorted by a strict weak order. So that
// is checked at both levels, and where they do not fit, the keys are simply left unmerged.
// Whatever the comparison answers, the result is a permutation and every access stays in bounds.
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

// A NaN that the comparison leaves unordered goes last, as in NumPy.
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
// `first`, which is below `end`. Those that would lie past `end` are spare copies. Sets `start` to
// where its keys of the left run start, and returns where they end.
INLINE int merge_in_thread(int begin, int middle, int end, int first, Origin& start,
                           Key (&keys)[ITEMS], int (&origins)[ITEMS], Operators operators) {
    Shared tile(shared);
    int taken = merge_path(tile.from(begin), middle - begin, tile.from(middle), end - middle,
                           first - begin, operators);
    start = begin + taken;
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
    return unsigned(i) / Key::SIZE;
}

INLINE void put_shared(const Key (&keys)[ITEMS], const int (&origins)[ITEMS]) {
    UNROLL for (int k = 0; k < ITEMS; k++) {
        Shared(shared).put(int(threadIdx.x) * ITEMS + k, keys[k]);
        if constexpr (BY_KEY) shared_origins()[threadIdx.x * ITEMS + k] = origins[k];
    }
}

INLINE void synchronize(bool in_warp) { in_warp ? __syncwarp() : __syncthreads(); }

// Called by the whole block. Each thread merges its share of the runs that it names, which only its
// own warp reads if `in_warp`. The shares replace the runs. Returns whether this one ends where
// the next starts.
// With HAS_ORIGINS, the keys have moved before, and carry on the origins that they have.
template <bool HAS_ORIGINS>
INLINE bool merge_shares(int begin, int middle, int end, bool in_warp, Key (&keys)[ITEMS],
                         int (&origins)[ITEMS], Operators operators) {
    __shared__ Origin starts[THREADS];
    int first = threadIdx.x * ITEMS, stop = 0;
    if (first < end) {
        Origin& start = starts[threadIdx.x];
        stop = merge_in_thread(begin, middle, end, first, start, keys, origins, operators);
        if constexpr (HAS_ORIGINS) {
            UNROLL for (int k = 0; k < ITEMS; k++) origins[k] = shared_origins()[origins[k]];
        }
    }
    synchronize(in_warp);
    if (first < end) put_shared(keys, origins);
    return first + ITEMS >= end || stop == starts[threadIdx.x + 1];
}

// Ends a block's merging. If some thread's share did not fit, the tile gets back the keys of
// `source()`, unmoved.
template <class Source> INLINE void finish_merging(bool fits, Source source, int count) {
    if (__syncthreads_and(fits)) return;
    _Pragma("unroll 1") for (int i = threadIdx.x; i < count; i += THREADS) {
        Shared(shared).put(i, source()[i]);
        if constexpr (BY_KEY) shared_origins()[i] = i;
    }
    __syncthreads();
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

// The part of the left run that a tile takes.
struct Span {
    Size begin, end;
};

// Called by one warp. `splits` holds each tile's `runs.split(runs.diagonal)`, or is null: the warp
// searches, and then the comparison must give every block the same answers.
//
// Think of the merge's tiles as halved again and again. Lane k takes the group of 2^(k + 1) tiles
// around this one, and checks that the split in its middle fits between those at its ends. All the
// tiles of a group see the same, so they agree on the largest group in which it does not.
INLINE Span left_span(Runs runs, const Size* splits, Operators operators) {
    Size total = runs.left_count + runs.right_count;
    unsigned tile = runs.diagonal / TILE, half = 1u << threadIdx.x, within = 2 * half - 1;
    auto offset = [&](Size of_tile) { return min(of_tile * TILE, total); };
    Size first = tile & ~within, middle = offset(first + half), split = runs.left_count;
    if (middle < total)
        split = splits ? splits[blockIdx.x - tile + first + half] : runs.split(middle, operators);

    // The ends of a group are the middles of larger ones. Lane 31's lies past the last tile.
    auto ends_of = [&](unsigned inner_bits) {
        unsigned low = tile & ~inner_bits, high = ~tile & ~inner_bits;
        Size begin = __shfl_sync(~0u, split, (__ffs(low) - 1) & 31);
        return Span{low ? begin : 0, __shfl_sync(~0u, split, (__ffs(high) - 1) & 31)};
    };
    Span group = ends_of(within);
    Size before = split - group.begin, after = group.end - split;
    bool fits = before >= 0 && before <= middle - offset(first) && after >= 0 &&
                after <= offset(first + within + 1) - middle;
    unsigned misfits = __ballot_sync(~0u, !fits), inner_bits = misfits ? ~0u >> __clz(misfits) : 0;

    // In that group, if there is one, the left run's keys come first.
    group = ends_of(inner_bits);
    Size begin = min(group.begin + Size(tile & inner_bits) * TILE, group.end);
    return {begin, min(begin + TILE, group.end)};
}

INLINE void merge_tile(Runs runs, const Size* splits, Keys keys, Items items, Operators operators) {
    __shared__ Span span;
    if (threadIdx.x < 32) {
        Span found = left_span(runs, splits, operators);
        if (threadIdx.x == 0) span = found;
    }
    __syncthreads();
    int count = min(runs.left_count + runs.right_count - runs.diagonal, Size(TILE));
    // Worked out anew for each use, so that it takes no registers in between.
    auto share_of = [&](auto left, auto right) {
        Size begin = span.begin;
        return join(left, begin, int(span.end - begin), right, runs.diagonal - begin);
    };
    // It is in that range already, but the compiler makes do with fewer registers if it knows.
    int left_count = min(max(span.end - span.begin, Size(0)), Size(count));
    load_shared(share_of(runs.left, runs.right), count);
    __syncthreads();

    Key merged[ITEMS];
    int origins[ITEMS];
    bool fits = merge_shares<false>(0, left_count, count, false, merged, origins, operators);
    finish_merging(fits, [&] { return share_of(runs.left, runs.right); }, count);
    auto source = share_of(runs.left_items, runs.right_items);
    Size start = Size(blockIdx.x) * TILE;
    store_shared(keys.tile(start), items.tile(start), source, count);
}

}  // namespace algorithms
