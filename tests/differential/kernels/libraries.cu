// The toolkit's headers. They are slow to compile, so their users share one file.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void
#define GLOBAL_ID (blockIdx.x * blockDim.x + threadIdx.x)
namespace cg = cooperative_groups;

KERNEL half2_polynomial(const float2* in, __half2* out) {
    __half2 x = __float22half2_rn(in[GLOBAL_ID]), sum = __float2half2_rn(0.125f);
    for (int i = 1; i < 4; i++) sum = __hfma2(sum, x, __half2half2(__int2half_rn(i)));
    __half2 other = __shfl_xor_sync(0xffffffff, __lowhigh2highlow(x), 1);
    out[GLOBAL_ID] = __hadd2_rn(__hmul2_rn(sum, __hgt2(x, other)), __habs2(other));
}

KERNEL half_histogram(const unsigned* in, __half* out) {
    unsigned x = in[GLOBAL_ID];
    atomicAdd(out + x % 15, __uint2half_rn(x >> 29));  // Small integers add exactly.
}

#if __CUDA_ARCH__ >= 800
KERNEL bfloat16_dot(const float2* in, float* out) {
    __nv_bfloat162 sum = __float2bfloat162_rn(0);
    for (int i = 0; i < 4; i++)
        sum = __hfma2(__float22bfloat162_rn(in[GLOBAL_ID + i]), __float22bfloat162_rn(in[i]), sum);
    out[GLOBAL_ID] = __bfloat162float(__hmax(sum.x, sum.y)) + __high2float(sum);
}
#endif

KERNEL group_tiles(const unsigned* in, unsigned* out) {
    __shared__ unsigned sums[8];
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
    unsigned x = in[GLOBAL_ID], votes = tile.ballot(x & 1);
    for (int gap = 4; gap; gap /= 2) x += tile.shfl_down(x, gap);
    if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = x;
    block.sync();
    out[GLOBAL_ID] = sums[tile.thread_rank()] + votes;
}
