// Shared memory that is used while an asynchronous copy may still be under way.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_pipeline.h>

#include "common.cuh"

#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;
typedef cuda::barrier<cuda::thread_scope_block> Barrier;

KERNEL(no_wait) {
    __shared__ int cells[64];
    __pipeline_memcpy_async(cells + T, data + T, 4);  // !
    __pipeline_commit();
    if (FIXED) __pipeline_wait_prior(0);
    __syncthreads();
    out[I] = cells[T];  // !
}

KERNEL(no_commit) {
    __shared__ int cells[64];
    __pipeline_memcpy_async(cells + T, data + T, 4);  // !
    if (FIXED) __pipeline_commit();
    __pipeline_wait_prior(0);
    out[I] = cells[T];  // !
}

KERNEL(barrier_before_wait) {
    __shared__ int cells[64];
    __pipeline_memcpy_async(cells + T, data + T, 4);  // !
    __pipeline_commit();
    if (!FIXED) __syncthreads();
    __pipeline_wait_prior(0);
    if (FIXED) __syncthreads();
    out[I] = cells[63 - T];  // !
}

KERNEL(one_stage_short) {
    __shared__ int stages[2][64];
    for (int step = 0; step < 5; step++) {
        if (step < 4) __pipeline_memcpy_async(&stages[step % 2][T], data + step, 4);  // !
        __pipeline_commit();
        __pipeline_wait_prior(FIXED ? 1 : 2);
        __syncthreads();
        if (step) out[I] += stages[(step - 1) % 2][63 - T];  // !
        __syncthreads();
    }
}

KERNEL(store_over_a_copy) {
    __shared__ int cells[64];
    __pipeline_memcpy_async(cells + T, data + T, 4);  // !
    __pipeline_commit();
    if (FIXED) __pipeline_wait_prior(0);
    if (T >= 10) cells[T] = 0;  // !
    __pipeline_wait_prior(0);
    out[I] = cells[T];
}

KERNEL(group_copy_without_wait) {
    __shared__ __align__(16) int cells[64];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, cells, data, sizeof cells);  // !
    if (FIXED) cg::wait(block); else block.sync();
    out[I] = cells[63 - T];  // !
}

// From compute capability 9.0, these are bulk copies.
KERNEL(block_barrier_for_copy_barrier) {
    __shared__ Barrier barrier;
    __shared__ __align__(16) int cells[64];
    if (T == 0) init(&barrier, blockDim.x);
    __syncthreads();
    if (T == 0) cuda::memcpy_async(cells, data, cuda::aligned_size_t<16>(256), barrier);  // !
    if (FIXED) barrier.arrive_and_wait(); else __syncthreads();
    out[I] = cells[T];  // !
}

KERNEL(wrong_copy_barrier) {
    __shared__ Barrier barriers[2];
    __shared__ __align__(16) int cells[2][64];
    if (T < 2) init(barriers + T, blockDim.x);
    __syncthreads();
    for (int i = 0; i < 2 && T == 0; i++)
        cuda::memcpy_async(cells[i], data, cuda::aligned_size_t<16>(256), barriers[i]);  // !
    __syncthreads();
    barriers[FIXED].arrive_and_wait();
    out[I] = cells[1][T];  // !
    barriers[!FIXED].arrive_and_wait();
}

KERNEL(write_between_arrive_and_wait) {
    __shared__ Barrier barrier;
    if (T == 0) init(&barrier, blockDim.x);
    __syncthreads();
    if (FIXED) data[I] = 1;
    auto token = barrier.arrive();
    if (!FIXED) data[I] = 1;  // !
    barrier.wait(cuda::std::move(token));
    out[I] = data[I ^ 32];  // !
}

#if __CUDA_ARCH__ >= 900
KERNEL(source_reused_too_early) {
    __shared__ __align__(16) int cells[64];
    cells[T] = 1;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (T == 0) {
        unsigned from = __cvta_generic_to_shared(cells);
        // On one line, because versions of NVRTC differ on which of its lines they name.
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" :: "l"(out + 64 * B), "r"(from) : "memory");  // !
        asm volatile("cp.async.bulk.commit_group;");
        if (FIXED) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
    __syncthreads();
    ((volatile int*)cells)[T] = 2;  // !
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
#endif
