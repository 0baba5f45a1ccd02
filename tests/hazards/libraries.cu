// Right code with the toolkit's cleverest synchronisation. Thread i puts out i + 1.
#include <cooperative_groups.h>
#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
#include <cuda/semaphore>

#define KERNEL(name) extern "C" __global__ void name(int* out, char* scratch)
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
namespace cg = cooperative_groups;

// Too wide to travel in one word with its flag, so that CUB needs fences.
struct Wide {
    long long a, b;
    __device__ Wide operator+(Wide other) const { return {a + other.a, b + other.b}; }
};

template <class Value> __device__ Value look_back(Value value, char* scratch) {
    using Plus = cuda::std::plus<>;
    using Prefix = cub::TilePrefixCallbackOp<Value, Plus, cub::ScanTileState<Value>>;
    using Scan = cub::BlockScan<Value, 64, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Prefix::TempStorage prefix_room;
    __shared__ typename Scan::TempStorage room;
    cub::ScanTileState<Value> state;
    if constexpr (sizeof(Value) <= 8) {
        state.d_tile_descriptors = (decltype(state.d_tile_descriptors))scratch;
    } else {
        state.d_tile_status = (decltype(state.d_tile_status))scratch;
        state.d_tile_partial = (Value*)(scratch + 4096);
        state.d_tile_inclusive = (Value*)(scratch + 8192);
    }
    state.InitializeStatus(gridDim.x);
    cg::this_grid().sync();
    if (blockIdx.x) {
        Prefix prefix(state, prefix_room, Plus(), blockIdx.x);
        Scan(room).InclusiveScan(value, value, Plus(), prefix);
    } else {
        Value total;
        Scan(room).InclusiveScan(value, value, Plus(), total);
        if (T == 0) state.SetInclusive(0, total);
    }
    return value;
}
KERNEL(narrow_look_back) { out[I] = look_back(1, scratch); }
KERNEL(wide_look_back) { out[I] = look_back(Wide{2, 1}, scratch).b; }

KERNEL(partial_merge_sort) {
    using Load = cub::BlockLoad<int, 64, 2, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Sort = cub::BlockMergeSort<int, 64, 2>;
    __shared__ Load::TempStorage load_room;
    __shared__ Sort::TempStorage sort_room;
    int *own = out + 64 * blockIdx.x, keys[2];
    own[63 - T] = I + 1;
    __syncthreads();
    Load(load_room).Load(own, keys, 64);
    Sort(sort_room).Sort(keys, [](int a, int b) { return a < b; }, 64, 1 << 30);
    if (T < 32) own[2 * T] = keys[0], own[2 * T + 1] = keys[1];
}

KERNEL(barrier_of_the_device) {
    auto* barrier = (cuda::barrier<cuda::thread_scope_device>*)scratch;
    if (I == 0) init(barrier, gridDim.x);
    cg::this_grid().sync();
    out[gridDim.x * 64 - 1 - I] = gridDim.x * 64 - 1 - I;
    __syncthreads();
    if (T == 0) barrier->arrive_and_wait();
    __syncthreads();
    out[I] += 1;
}

KERNEL(semaphore) {
    auto* turn = (cuda::binary_semaphore<cuda::thread_scope_device>*)scratch;
    int& count = *(int*)(scratch + 64);
    __shared__ int first;
    if (I == 0) count = 0, new (turn) cuda::binary_semaphore<cuda::thread_scope_device>(1);
    cg::this_grid().sync();
    if (T == 0) {
        turn->acquire();
        first = count, count += 64;
        turn->release();
    }
    __syncthreads();
    out[first + T] = first + T + 1;
}
