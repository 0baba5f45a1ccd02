// Keeps some elements, in order, in one pass: those that a predicate selects, or with RUNS the
// first of each run of equal ones. With REDUCES it also combines the items of each run.
//
// Each warp packs what it keeps into shared memory, and a scan of the counts tells it where that
// goes.
#include "scan.cuh"

namespace algorithms {

using Key = Data::Element;
using Total = Totals::Element;
using Count = Unsigned<COUNT_BYTES>;

// Of a stretch of elements: how many are kept, and the total of the items from the last of those.
using Summary = Item<COUNT_BYTES + REDUCES * 4 * Total::WORDS>;

INLINE Count count_of(Summary summary) { return value_of<Count>(resized<COUNT_BYTES>(summary)); }

INLINE Total total_of(Summary summary) {
    Total total = {};
    if constexpr (REDUCES) memcpy(&total, summary.words + COUNT_BYTES / 4, sizeof total);
    return total;
}

INLINE Summary summary_of(Count count, Total total) {
    Summary summary = resized<Summary::SIZE>(item_of(count));
    if constexpr (REDUCES) memcpy(summary.words + COUNT_BYTES / 4, &total, sizeof total);
    return summary;
}

// These are templates, so that the operators that a call does not have are left out.
template <class Operators> INLINE Summary join(Summary a, Summary b, Operators operators) {
    Total total = total_of(b);
    if constexpr (REDUCES)
        if (count_of(b) == 0) total = operators.op(total_of(a), total);
    return summary_of(count_of(a) + count_of(b), total);
}

// TILE keys, and then if REDUCES as many totals.
extern __shared__ __align__(16) char shared[];

INLINE auto staged_keys() { return Array<Key::SIZE>(shared).tile(warp() * SHARE); }
// For each staged key, the total of the run before it, as far as that lies in this share.
INLINE auto staged_totals() {
    return Array<Total::SIZE>(shared + TILE * Key::SIZE).tile(warp() * SHARE);
}

// Stages a warp's share, and returns its summary. Lane 0 learns whether it `keeps_first`.
template <class Extent, class Operators>
INLINE Summary stage_share(Data data, Items items, Size start, Extent extent, bool& keeps_first,
                           Operators operators) {
    auto combine = [&](Summary a, Summary b) { return join(a, b, operators); };
    Rows<Key> keys;
    Rows<Items::Element> payloads;
    load_rows(data.tile(start), extent, keys);
    if constexpr (REDUCES) load_rows(items.tile(start), extent, payloads);
    Key last = {};
    if (RUNS && start && extent.has(0)) last = data[start - 1];
    Summary carry = {};
    UNROLL for (int row = 0; row < ROWS; row++) {
        if (!extent.has(row * ROW)) break;
        Key previous = last;
        if constexpr (RUNS) {
            last = from_lane(keys[row][VECTOR - 1], (lane() + 31) % 32);
            previous = choose(lane(), last, previous);
        }
        Summary singles[VECTOR] = {}, mine = {};
        UNROLL for (int k = 0; k < VECTOR; k++)
            if (extent.has(place(row, k))) {
                bool is_first = !(row || k || start || lane()), kept;
                if constexpr (RUNS) kept = is_first || !operators.equal(previous, keys[row][k]);
                else kept = operators.predicate(keys[row][k]);
                Total total = {};
                if constexpr (REDUCES) total = operators.transform(payloads[row][k]);
                singles[k] = summary_of(kept, total);
                mine = k ? combine(mine, singles[k]) : singles[k];
                previous = keys[row][k];
            }
        if (row == 0) keeps_first = count_of(singles[0]);
        mine = warp_scan(mine, extent.lanes(row), combine);
        if (row && extent.has(place(row))) mine = combine(carry, mine);
        Summary before = choose(lane(), from_below(mine, 1), carry);
        UNROLL for (int k = 0; k < VECTOR; k++)
            if (extent.has(place(row, k))) {
                if (int to = count_of(before); count_of(singles[k])) {
                    staged_keys().put(to, keys[row][k]);
                    if constexpr (REDUCES) staged_totals().put(to, total_of(before));
                }
                if (k < VECTOR - 1)
                    before = row || k || lane() ? combine(before, singles[k]) : singles[k];
            }
        carry = from_lane(mine, min(extent.lanes(row), 32) - 1);
    }
    return carry;
}

__global__ void __launch_bounds__(THREADS, RESIDENT)
NAMED(compact)(const void* data, const void* items, Size n, void* mail, void* out, void* totals,
               void* count VALUES) {
    if (n == 0) {
        if (threadIdx.x == 0) Counts(count).put(0, {});
        return;
    }
    auto combine = [&](Summary a, Summary b) { return join(a, b, OPERATORS); };
    Size start = Size(blockIdx.x) * TILE + warp() * SHARE;
    Summary own;
    bool keeps_first = false;
    with_extent(n - start, [&](auto extent) {
        own = stage_share(data, items, start, extent, keeps_first, OPERATORS);
    });
    Summary prefix = share_prefix<false>(own, n, mail, combine, [] { return Summary{}; });
    if (start >= n) return;

    Size first = count_of(prefix);
    int kept = count_of(own);
    // The first step is short, so that the stores of the others are aligned.
    _Pragma("unroll 4") for (int i = lane() - int(first % 32); i < kept; i += 32) {
        if (i >= 0) Out(out).from(first).put(i, staged_keys()[i]);
        if (REDUCES && i > 0) Totals(totals).from(first - 1).put(i, staged_totals()[i]);
    }
    if (lane() == 0) {
        if (REDUCES && kept && start) {  // The run that ends first began in an earlier share.
            Summary rest = summary_of(0, staged_totals()[0]);
            Totals(totals).put(first - 1, total_of(keeps_first ? prefix : combine(prefix, rest)));
        }
        if (n - start <= SHARE) {
            Counts(count).put(0, item_of(first + kept));
            if (REDUCES)
                Totals(totals).put(first + kept - 1, total_of(start ? combine(prefix, own) : own));
        }
    }
}

}  // namespace algorithms
