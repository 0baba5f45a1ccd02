// c = alpha * op(a) * op(b) + beta * c.
#include "mma.cuh"
#include "operands.cuh"

using Sums = T[ITEMS_M][ITEMS_N];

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
__device__ __forceinline__ void accumulate(Sums& sums, const Place& in_a, const Place& in_b,
                                           Index end) {
    extern __shared__ Pack<16 / sizeof(T)> shared[];
    constexpr int AHEAD = STAGES > 1 ? STAGES - 1 : 1, STAGE = A::SIZE + B::SIZE;
    constexpr int STEPS = DEPTH / STEP, PARTS = AHEAD > 1 && STEPS > 1 ? STEPS - 1 : 1;
    constexpr bool ASYNC = A::ASYNC || B::ASYNC;
    OperandA<A> a(in_a, shared->at);
    OperandB<B> b(in_b, shared->at + A::SIZE);
    Index k = in_a.tile_k;

#pragma unroll
    for (int tile = 0; tile < AHEAD; tile++) {
        if (k + tile * DEPTH < end) {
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
            if (step < PARTS) {
                // Predicates rather than a branch, which lets the loads mingle with the products.
                a.start(writing, 0, k + AHEAD * DEPTH < end, step, PARTS);
                b.start(writing, 0, k + AHEAD * DEPTH < end, step, PARTS);
                if (step == PARTS - 1) commit_copies<ASYNC>();
            }
            Fragment<A> now_a = next_a;
            Fragment<B> now_b = next_b;
            if (step == STEPS - 1) {
                if (STAGES == 1 && STAGE) __syncthreads();
                a.finish(writing);
                b.finish(writing);
                await_copies<ASYNC, AHEAD - 1>();
                if (STAGE) __syncthreads();
                k += DEPTH;
                writing = reading;
                // After the last tile nothing is used, but the next stage may never have been set.
                if (k < end) reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
            }
            a.load(next_a, reading, k, (step + 1) % STEPS * STEP);
            b.load(next_b, reading, k, (step + 1) % STEPS * STEP);
            multiply(sums, now_a, now_b);
        }
    } while (k < end);
    await_copies<ASYNC, 0>();  // The zeros past the last tile must not land in a later block.
}

// Each row of the grid takes `span` of k, in whole tiles, and has a matrix of its own in c.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    gemm(Index m, Index n, Index k, Index span, T alpha, const T* __restrict__ a,
         const T* __restrict__ b, T beta, T* __restrict__ c) {
    // Blocks go down GROUP rows of tiles before they go across, to share more of the L2 cache.
    unsigned rows = (m - 1) / A::TILE + 1, columns = (n - 1) / B::TILE + 1;
    unsigned top = blockIdx.x / columns / GROUP * GROUP, height = min(rows - top, GROUP);
    unsigned nth = blockIdx.x - top * columns;
    Index tile_m = Index(top + nth % height) * A::TILE, tile_n = Index(nth / height) * B::TILE;

    // A team is a warp or, without warp tiles, the block. Shared memory serves a wide read in half
    // the passes if neighbouring lanes ask for the same, so they are paired along both axes.
    constexpr unsigned TEAM = LANES_M * LANES_N, TEAMS_N = THREADS_N / LANES_N;
    constexpr unsigned PAIR = !MMA && TEAM == 32 && LANES_M > 1 ? 2 : 1;
    unsigned team = threadIdx.x / TEAM, lane = threadIdx.x % TEAM;
    int lane_m = lane / (PAIR * LANES_N) * PAIR + lane % PAIR, lane_n = lane / PAIR % LANES_N;
    int team_m = team / TEAMS_N * LANES_M * ITEMS_M, team_n = team % TEAMS_N * LANES_N * ITEMS_N;
    constexpr int RUN_N = MMA ? 2 : B::RUN;
    int first_m = team_m + lane_m * A::RUN, first_n = team_n + lane_n * RUN_N;

    Sums sums = {};
    if (k) {
        Index tile_k = (k - 1) % DEPTH + 1 - DEPTH + blockIdx.y * span;
        int reader_n = MMA ? team_n + lane_m : first_n, reader_k = MMA ? lane_n : 0;
        accumulate(sums, {a, m, k, tile_m, tile_k, first_m, reader_k},
                   {b, n, k, tile_n, tile_k, reader_n, reader_k}, min(tile_k + span, k));
    }

#pragma unroll
    for (int i = 0; i < ITEMS_M; i++)
#pragma unroll
        for (int j = 0; j < ITEMS_N; j += WIDTH_C) {
            Index row = tile_m + first_m + offset<A::RUN, LANES_M>(i);
            Index column = tile_n + first_n + offset<RUN_N, LANES_N>(j);
            if (row >= m || column >= n) continue;
            auto* to = (Pack<WIDTH_C>*)(c + (blockIdx.y * m + row) * n + column);
            Pack<WIDTH_C> result = {};
            if (beta != 0) result = *to;
#pragma unroll
            for (int w = 0; w < WIDTH_C; w++)
                result.at[w] = fma(alpha, sums[i][j + w], beta * result.at[w]);
            *to = result;
        }
}

extern "C" __global__ void add_slices(Index count, int slices, T alpha, const T* parts, T beta,
                                      T* c) {
    Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= count) return;
    T sum = 0;
    for (int slice = 0; slice < slices; slice++) sum += parts[slice * count + i];
    c[i] = fma(alpha, sum, beta != 0 ? beta * c[i] : 0);
}
