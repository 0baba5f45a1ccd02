// c = alpha * op(a) * op(b) + beta * c.
#include "mma.cuh"
#include "operands.cuh"
#include "results.cuh"

__device__ __forceinline__ void multiply(Sums& sums, const Fragment<A>& a, const Fragment<B>& b) {
#if MMA
#pragma unroll
    for (int j = 0; j < B::ITEMS; j++)
#pragma unroll
        for (int i = 0; i < ITEMS_M; i += MMA / 8) {
#if MMA == 8
            mma(&sums[i][2 * j], a.at[i], b.at[j]);
#else
            mma(&sums[i][2 * j], &sums[i + 1][2 * j], a.at[i], a.at[i + 1], b.at[j]);
#endif
        }
#else
    // Back and forth across the shorter side, so that each product shares a register with the last.
    constexpr bool WIDE = ITEMS_N > ITEMS_M;
    constexpr int LONG = WIDE ? ITEMS_N : ITEMS_M, SHORT = WIDE ? ITEMS_M : ITEMS_N;
#pragma unroll
    for (int k = 0; k < STEP; k++)
#pragma unroll
        for (int along = 0; along < LONG; along++)
#pragma unroll
            for (int count = 0; count < SHORT; count++) {
                int across = along % 2 ? SHORT - 1 - count : count;
                int i = WIDE ? across : along, j = WIDE ? along : across;
                sums[i][j] = fma(a.at[i][k], b.at[j][k], sums[i][j]);
            }
#endif
}

// While one step is multiplied, the next is read into registers and AHEAD tiles are on their way.
// A part of a tile's copies starts at every GAP-th step.
__device__ __forceinline__ void accumulate(Sums& sums, const Place& in_a, const Place& in_b,
                                           Index end) {
    constexpr int AHEAD = STAGES > 1 ? STAGES - 1 : 1, STAGE = (A::SIZE + B::SIZE) * sizeof(T);
    constexpr int STEPS = DEPTH / STEP, PARTS = AHEAD > 1 && STEPS > 1 ? (STEPS - 2) / GAP + 1 : 1;
    constexpr bool ASYNC = A::ASYNC || B::ASYNC;
    OperandA<A> a(in_a, shared->at);
    OperandB<B> b(in_b, shared->at + A::SIZE);
    Index k = in_a.tile_k;
    int left = (end - k - 1) / DEPTH + 1;  // Tiles. No memory holds more for a block.

#pragma unroll
    for (int tile = 0; tile < AHEAD; tile++) {
        if (tile < left) {
            a.start(tile * STAGE, tile ? 0 : max(-k, 0ll), true, 0, 1);
            b.start(tile * STAGE, tile ? 0 : max(-k, 0ll), true, 0, 1);
            a.finish(tile * STAGE);
            b.finish(tile * STAGE);
        }
        commit_copies<ASYNC>();
    }
    await_copies<ASYNC, AHEAD - 1>();
    __syncthreads();

    int reading = 0, writing = (STAGES - 1) * STAGE;
    Fragment<A> next_a;
    Fragment<B> next_b;
    a.load(next_a, reading, k, 0);
    b.load(next_b, reading, k, 0);
#pragma unroll 1
    do {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            if (step % GAP == 0 && step / GAP < PARTS) {
                // Predicates rather than a branch, which lets the loads mingle with the products.
                a.start(writing, 0, AHEAD < left, step / GAP, PARTS);
                b.start(writing, 0, AHEAD < left, step / GAP, PARTS);
                if (step / GAP == PARTS - 1) commit_copies<ASYNC>();
            }
            Fragment<A> now_a = next_a;
            Fragment<B> now_b = next_b;
            if (step == STEPS - 1) {
                if (STAGES == 1 && STAGE) __syncthreads();
                a.finish(writing);
                b.finish(writing);
                await_copies<ASYNC, AHEAD - 1>();
                if (STAGE) __syncthreads();
                k += DEPTH, left--;
                writing = reading;
                // After the last tile nothing is used, but the next stage may never have been set.
                if (left) reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
            }
            a.load(next_a, reading, k, (step + 1) % STEPS * STEP);
            b.load(next_b, reading, k, (step + 1) % STEPS * STEP);
            multiply(sums, now_a, now_b);
        }
    } while (left);
    await_copies<ASYNC, 0>();  // The zeros past the last tile must not land in a later block.
}

// A dependent launch may start while the stream's last kernel still runs.
__device__ __forceinline__ void await_earlier_work() {
    if constexpr (DEPENDENT) asm volatile("griddepcontrol.wait;" ::: "memory");
}

struct Corner {
    Index m, n;
};

// Tiles go down GROUP rows of tiles before they go across, to share more of the L2 cache.
__device__ __forceinline__ Corner corner_of(unsigned tile, Index m, Index n) {
    unsigned rows = (m - 1) / A::TILE + 1, columns = (n - 1) / B::TILE + 1;
    unsigned top = tile / columns / GROUP * GROUP, height = min(rows - top, GROUP);
    unsigned nth = tile - top * columns;
    return {Index(top + nth % height) * A::TILE, Index(nth / height) * B::TILE};
}

constexpr Index AREA = A::TILE * B::TILE;

// The grid's columns are the tiles from `first` on, and each of its rows takes `span` of k. With
// several rows, each block leaves its sums in a tile of its own in `parts`, for add_slices.
__global__ void __launch_bounds__(THREADS, RESIDENT)
    gemm(Index m, Index n, Index k, unsigned first, Index span, T alpha, const T* __restrict__ a,
         const T* __restrict__ b, T beta, T* __restrict__ c, T* __restrict__ parts) {
    auto [tile_m, tile_n] = corner_of(first + blockIdx.x, m, n);

    // A team is a warp or, without warp tiles, the block. Shared memory serves a wide read in half
    // the passes if neighbouring lanes ask for the same, so they are paired along both axes.
    constexpr unsigned TEAM = LANES_M * LANES_N, TEAMS_N = THREADS_N / LANES_N;
    constexpr unsigned PAIR = !MMA && TEAM == 32 && LANES_M > 1 ? 2 : 1;
    unsigned team = threadIdx.x / TEAM, lane = threadIdx.x % TEAM;
    int lane_m = lane / (PAIR * LANES_N) * PAIR + lane % PAIR, lane_n = lane / PAIR % LANES_N;
    int team_m = team / TEAMS_N * LANES_M * ITEMS_M, team_n = team % TEAMS_N * LANES_N * ITEMS_N;
    int first_m = team_m + lane_m * A::RUN, first_n = team_n + lane_n * RUN_N;

    await_earlier_work();
    Sums sums = {};
    if (k) {
        Index tile_k = (k - 1) % DEPTH + 1 - DEPTH + blockIdx.y * span;
        int reader_n = MMA ? team_n + lane_m : first_n, reader_k = MMA ? lane_n : 0;
        accumulate(sums, {a, m, k, tile_m, tile_k, first_m, reader_k},
                   {b, n, k, tile_n, tile_k, reader_n, reader_k}, min(tile_k + span, k));
    }

    bool sliced = gridDim.y > 1;
    c = sliced ? parts + (blockIdx.y * gridDim.x + blockIdx.x) * AREA : c + tile_m * n + tile_n;
    Target to{c, sliced ? B::TILE : n, int(min(m - tile_m, Index(A::TILE))),
              int(min(n - tile_n, Index(B::TILE))), alpha, beta};
    if constexpr (REGROUPS)
        store_regrouped(sums, to, first_m, first_n);
    else
        store(sums, to, first_m, first_n);
}

// Each row of the grid adds up the slices of one tile, always in the same order. A block's rows
// share the slices among them. The unused pointers are a and b, which choose the launch's stream.
__global__ void __launch_bounds__(ADDERS)
    add_slices(Index m, Index n, unsigned first, int slices, T alpha, const T*, const T*, T beta,
               T* c, const T* parts) {
    __shared__ T shares[ADDERS];
    auto [tile_m, tile_n] = corner_of(first + blockIdx.y, m, n);
    int item = blockIdx.x * blockDim.x + threadIdx.x;
    Index row = tile_m + item / B::TILE, column = tile_n + item % B::TILE;
    bool inside = item < AREA && row < m && column < n;
    await_earlier_work();

    constexpr int BATCH = 8;  // Loads that are on their way together.
    T sum = 0;
    for (int start = threadIdx.y * BATCH; inside && start < slices; start += blockDim.y * BATCH) {
        T loaded[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Index tile = (start + i) * gridDim.y + blockIdx.y;
            loaded[i] = start + i < slices ? parts[tile * AREA + item] : 0;
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) sum += loaded[i];
    }
    if (blockDim.y > 1) {
        shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.y) return;
        for (int y = 1; y < blockDim.y; y++) sum += shares[y * blockDim.x + threadIdx.x];
    }
    if (!inside) return;
    c += row * n + column;
    *c = fma(alpha, sum, beta != 0 ? beta * *c : 0);
}
