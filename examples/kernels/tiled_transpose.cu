// Moves whole tiles with the tensor copy engine of compute capability 9.0.
struct alignas(64) CUtensorMap {
    unsigned long long opaque[16];
};

constexpr int TILE = 32;

// Where a tile keeps an element under swizzle=128, which spreads a column over the banks.
__device__ int swizzled(int row, int column) { return row * TILE + (column ^ (row % 8 * 4)); }

__device__ unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

extern "C" __global__ void transpose(const __grid_constant__ CUtensorMap from,
                                     const __grid_constant__ CUtensorMap to) {
    __shared__ alignas(1024) float tile[TILE * TILE], turned[TILE * TILE];
    __shared__ unsigned long long arrived;
    const int column = blockIdx.x * TILE, row = blockIdx.y * TILE;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;

    // The next launch may begin now, and this one may have begun before its input is complete.
    asm volatile("griddepcontrol.launch_dependents;");
    if (leads) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(in_shared(&arrived)) : "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
        asm volatile("griddepcontrol.wait;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     ::"r"(in_shared(&arrived)), "n"(sizeof tile) : "memory");
        // Coordinates run from the last axis to the first.
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(in_shared(tile)), "l"(&from), "r"(column), "r"(row),
                       "r"(in_shared(&arrived)) : "memory");
    }
    __syncthreads();
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(in_shared(&arrived)) : "memory");

    for (int y = threadIdx.y; y < TILE; y += blockDim.y)
        turned[swizzled(threadIdx.x, y)] = tile[swizzled(y, threadIdx.x)];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();

    if (leads) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     ::"l"(&to), "r"(row), "r"(column), "r"(in_shared(turned)) : "memory");
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    }
}
