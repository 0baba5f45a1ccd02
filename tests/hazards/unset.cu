#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda_pipeline.h>

// 64 threads get `in`, of which the first n = 40 are set to 1, and `out` with zeros.
#define KERNEL(name) extern "C" __global__ void name(int* out, const int* in, int n)
#define T threadIdx.x

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int kept(const int* in, int depth) {
    int own = *(volatile const int*)in;
    return depth ? kept(in - 24, depth - 1) * 3 + own : 0;
}

// These use what is not set.
KERNEL(stored) { out[T] = in[T]; }
KERNEL(computed) { out[T] = in[T] * 3 + 1; }
KERNEL(masked) { out[T] = in[T] | 4; }
KERNEL(branch) { if (in[T] > 0) atomicAdd(out, 1); }
KERNEL(chosen) { out[T] = in[T] > 0 ? 5 : 9; }
KERNEL(address) { out[in[T] & 63] = 1; }
KERNEL(added) { atomicAdd(out, in[T]); }
KERNEL(printed) { if (T == 40) printf("%d", in[T]); }
KERNEL(through_a_call) { out[T] = twice(in[T]); }
KERNEL(across_recursion) { if (T == 40) *out = kept(in + T, 1); }
KERNEL(through_a_shuffle) {
    int other = __shfl_sync(~0, in[T], 8);
    if (T == 32) *out = other;
}
KERNEL(through_a_vote) { out[T] = __all_sync(~0, in[T]); }
KERNEL(through_shared_memory) {
    __shared__ int cells[64];
    cells[T] = in[T] + 1;
    __syncthreads();
    if (T == 0) *out = cells[n];
}
KERNEL(through_a_copy) {
    __shared__ int cells[64];
    __pipeline_memcpy_async(cells + T, in + T, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[T] = cells[T];
}

// These only read it. Each puts out n ones.
KERNEL(hoisted) {
    int value = ((volatile const int*)in)[T];
    out[T] = T < n ? value : 0;
}
KERNEL(masked_away) { out[T] = in[T] & -(T < n); }
KERNEL(guarded_test) { out[T] = (T < n) & (((volatile const int*)in)[T] > 0); }
KERNEL(masked_ballot) {
    unsigned votes = __ballot_sync(~0, in[T]) & __ballot_sync(~0, T < n);
    out[T] = votes >> T % 32 & 1;
}
KERNEL(staged) {
    __shared__ int cells[64];
    cells[63 - T] = twice(in[T]);
    __syncthreads();
    if (T < n) out[T] = cells[63 - T] / 2;
}
KERNEL(idle_lanes_of_a_scan) {
    __shared__ cub::BlockScan<int, 64, cub::BLOCK_SCAN_RAKING>::TempStorage room;
    int sum;
    cub::BlockScan<int, 64, cub::BLOCK_SCAN_RAKING>(room).InclusiveSum(in[T], sum);
    if (T < n) out[T] = sum == T + 1;
}
KERNEL(idle_lanes_of_a_maximum) {
    typedef cub::KeyValuePair<long long, int> Item;
    __shared__ cub::BlockReduce<Item, 64>::TempStorage room;
    Item best = cub::BlockReduce<Item, 64>(room).Reduce(Item(T, in[T]), cub::ArgMax(), n);
    for (int i = 0; i < n && T == 0; i++) out[i] = best.value;
}

struct __align__(16) Padded { char tag; int number; short last; };
struct Flags { unsigned low : 3, on : 1; };
extern "C" __global__ void fill(Padded* items, Flags* flags) {
    items[T].tag = 1, items[T].number = 2, items[T].last = 3;
    flags[T].low = 5;
}
extern "C" __global__ void copy_whole(Padded* to, const Padded* from, int as_words) {
    if (!as_words) to[T] = from[T];
    else for (int i = T; i < 4 * 64; i += 64) ((int*)to)[i] = ((const int*)from)[i];
}
extern "C" __global__ void add_fields(int* out, const Padded* items, const Flags* flags, int on) {
    Padded item = items[T];
    out[T] = item.tag + item.number + item.last + (on ? flags[T].on : flags[T].low);
}
