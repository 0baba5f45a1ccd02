// An element's slot is the number of edges that are not above it. Slots 1 to `bins` are the bins;
// the other two take what is out of range, and NaN. The last edge lies just above the range.
#include "counting.cuh"

namespace algorithms {

using Element = Data::Element;
using Edge = Real<EDGE_BYTES>;
using Tally = unsigned long long;

struct Chunk {
    Edge edges[CHUNK_EDGES];
};

// Edges come as arguments, because a graph or a stream takes those at less cost than an upload.
__global__ void NAMED(start_histogram)(void* edges, void* counts, int bins, int first,
                                       const Chunk chunk VALUES) {
    int k = blockIdx.x * blockDim.x + threadIdx.x, i = first + k;
    if (k < CHUNK_EDGES && i <= bins) ((Edge*)edges)[i] = chunk.edges[k];
    if (k < CHUNK_EDGES && i < bins) ((Tally*)counts)[i] = 0;
}

INLINE int search(Edge x, const Edge* edges, int bins) {
    int low = 0, high = bins + 1;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (x >= edges[middle]) low = middle + 1;
        else high = middle;
    }
    return low;
}

// One of the two edges around `x`. `_bins.py` repeats these steps, to see whether that holds.
INLINE int nearest_edge(Edge x, Edge low, Edge scale, int bins) {
    float fraction = __saturatef(float((x - low) * scale));
    // Adding 2^23 rounds to an integer, and leaves it in the low bits.
    return __float_as_int(__fmaf_rn(fraction, bins, 0x1p23f)) - 0x4b000000;
}

// With IN_SHARED: the edges, and then a counter for each slot.
extern __shared__ __align__(16) char shared[];

// 64-bit integers are rounded to meet the edges, so `least` and `most` bound them first.
__global__ void __launch_bounds__(THREADS)
NAMED(histogram)(const void* data, Size n, const void* edges, void* counts, int bins, double low,
                 double scale, Tally least, Tally most VALUES) {
    auto slot_of = [&, low = Edge(low), scale = Edge(scale)](Element element, const Edge* table) {
        Edge x = value_of<Edge>(OPERATORS.widen(element));
        if constexpr (BOUNDED)
            if (value_of<Tally>(resized<8>(element)) - least > most - least) return 0;
        if constexpr (!ESTIMATES) return search(x, table, bins);
        int edge = nearest_edge(x, low, scale, bins);
        return edge + (x >= table[edge]);
    };
    auto add = [&](int slot, unsigned count) {
        if (count && slot > 0 && slot <= bins) atomicAdd((Tally*)counts + slot - 1, Tally(count));
    };
    if constexpr (Element::SIZE == 1) {
        count_bytes<1>(Data(data), n, [](Element element) { return element.words[0]; },
                       [&](int, unsigned value, unsigned count) {
                           add(slot_of({value}, (const Edge*)edges), count);
                       });
    } else if constexpr (IN_SHARED) {
        Edge* table = (Edge*)shared;
        unsigned* counters = (unsigned*)(table + bins + 1);
        for (int i = threadIdx.x; i <= bins; i += THREADS) table[i] = ((const Edge*)edges)[i];
        for (int i = threadIdx.x; i <= bins + 1; i += THREADS) counters[i] = 0;
        __syncthreads();
        for_all(Data(data), n, [&](Element x) { atomicAdd(counters + slot_of(x, table), 1); });
        __syncthreads();
        for (int i = threadIdx.x; i <= bins; i += THREADS) add(i, counters[i]);
    } else {
        for_all(Data(data), n, [&](Element x) { add(slot_of(x, (const Edge*)edges), 1); });
    }
}

}  // namespace algorithms
