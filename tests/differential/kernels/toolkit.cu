// The toolkit's own libraries, which are full of inline PTX and of clever synchronisation.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#define KERNEL extern "C" __global__ void
namespace cg = cooperative_groups;
typedef unsigned u32;

KERNEL cub_scan(const u32* in, u32* out) {
    using Load = cub::BlockLoad<u32, 96, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<u32, 96>;
    using Store = cub::BlockStore<u32, 96, 3, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union {
        Load::TempStorage load;
        Scan::TempStorage scan;
        Store::TempStorage store;
    } room;
    u32 items[3];
    Load(room.load).Load(in + blockIdx.x * 250, items, 250, 0u);
    __syncthreads();
    Scan(room.scan).ExclusiveSum(items, items);
    __syncthreads();
    Store(room.store).Store(out + blockIdx.x * 250, items, 250);
}

KERNEL cub_reduce(const u32* in, u32* out) {
    using Warps = cub::BlockReduce<unsigned long long, 80>;
    using Raking = cub::BlockReduce<u32, 80, cub::BLOCK_REDUCE_RAKING>;
    __shared__ Warps::TempStorage first;
    __shared__ Raking::TempStorage second;
    u32 value = in[blockIdx.x * 80 + threadIdx.x];
    unsigned long long sum = Warps(first).Sum(value, 70);
    u32 most = Raking(second).Reduce(value, [](u32 a, u32 b) { return a > b ? a : b; });
    if (threadIdx.x == 0) out[2 * blockIdx.x] = sum >> 8, out[2 * blockIdx.x + 1] = most;
}

KERNEL cub_sorts(const u32* in, u32* out) {
    using Radix = cub::BlockRadixSort<short, 64, 2, u32>;
    using Merge = cub::BlockMergeSort<u32, 64, 2>;
    __shared__ Radix::TempStorage first;
    __shared__ Merge::TempStorage second;
    u32 at = 2 * threadIdx.x, values[2] = {in[at], in[at + 1]};
    short keys[2] = {short(values[0] >> 16), short(values[1] >> 16)};
    Radix(first).SortDescending(keys, values);
    out[at] = values[0], out[at + 1] = values[1];
    Merge(second).Sort(values, [](u32 a, u32 b) { return a < b; });
    out[128 + at] = values[0], out[129 + at] = values[1];
}

KERNEL cub_histogram(const u32* in, u32* out) {
    using Histogram = cub::BlockHistogram<unsigned char, 64, 2, 16>;
    __shared__ Histogram::TempStorage room;
    __shared__ u32 bins[16];
    unsigned char items[2];
    for (int i = 0; i < 2; i++) items[i] = in[2 * threadIdx.x + i] % 16;
    Histogram(room).Histogram(items, bins);
    __syncthreads();
    if (threadIdx.x < 16) out[threadIdx.x] = bins[threadIdx.x];
}

KERNEL groups_of_two_warps(const u32* in, u32* out) {
    __shared__ cg::block_tile_memory<128> room;
    auto tile = cg::tiled_partition<64>(cg::this_thread_block(room));
    u32 i = cg::this_grid().thread_rank();
    out[i] = cg::reduce(tile, in[i], cg::plus<u32>()) ^ cg::inclusive_scan(tile, in[i]);
}

KERNEL groups_by_label(const u32* in, u32* out) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto same = cg::labeled_partition(warp, in[threadIdx.x] % 3);
    out[threadIdx.x] = cg::reduce(same, in[threadIdx.x], cg::bit_xor<u32>()) + same.thread_rank();
}

KERNEL groups_copy(const u32* in, u32* out) {
    __shared__ __align__(16) u32 tile[100];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, in, sizeof tile);
    cg::wait(block);
    out[threadIdx.x] = tile[99 - threadIdx.x];
}

KERNEL standard_atomics(const u32* in, u32* out) {
    cuda::atomic_ref<u32, cuda::thread_scope_device> sum(out[0]), most(out[1]);
    cuda::atomic_ref<unsigned char, cuda::thread_scope_device> byte(((unsigned char*)out)[9]);
    sum.fetch_add(in[threadIdx.x], cuda::memory_order_relaxed);
    most.fetch_max(in[threadIdx.x]);
    byte += 3;
    cuda::atomic_ref<u32, cuda::thread_scope_block> turn(out[3]);
    while (turn.load(cuda::memory_order_acquire) != threadIdx.x) {}
    out[4] = out[4] * 31 + in[threadIdx.x];
    turn.store(threadIdx.x + 1, cuda::memory_order_release);
}

#pragma nv_diag_suppress static_var_with_dynamic_init

KERNEL standard_barrier(const u32* in, u32* out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ __align__(16) u32 cells[64];
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    cuda::memcpy_async(cells + threadIdx.x, in + threadIdx.x, 4, barrier);
    barrier.arrive_and_wait();
    for (int round = 0; round < 3; round++) {
        u32 other = cells[(threadIdx.x * 5 + round) % 64];
        barrier.wait(barrier.arrive());
        cells[threadIdx.x] += other;
        barrier.arrive_and_wait();
    }
    out[blockIdx.x * 64 + threadIdx.x] = cells[63 - threadIdx.x];
}

KERNEL standard_pipeline(const u32* in, u32* out) {
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    __shared__ __align__(16) u32 stages[2][64];
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    u32 sum = 0;
    for (int fetched = 0, used = 0; used < 4; used++) {
        for (; fetched < 4 && fetched < used + 2; fetched++) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[fetched % 2], in + 64 * fetched, 256, pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        sum = sum * 3 + stages[used % 2][63 - threadIdx.x];
        pipeline.consumer_release();
    }
    out[threadIdx.x] = sum;
}

// From compute capability 9.0, both copies are single instructions.
KERNEL bulk_copies(const u32* in, u32* out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ __align__(16) u32 cells[128];
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    if (threadIdx.x < 2) {
        u32 start = 96 * threadIdx.x;
        cuda::aligned_size_t<16> size(threadIdx.x ? 128 : 384);
        cuda::memcpy_async(cells + start, in + blockIdx.x * 128 + start, size, barrier);
    }
    barrier.arrive_and_wait();
    cells[threadIdx.x] += cells[127 - threadIdx.x];
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                     :: "l"(out + blockIdx.x * 64), "r"((u32)__cvta_generic_to_shared(cells))
                     : "memory");
#else
    out[blockIdx.x * 64 + threadIdx.x] = cells[threadIdx.x];
#endif
}
