// RMSNorm in bfloat16, with one block for each row. Rows may be `stride` elements apart.
#include <cuda_bf16.h>

__device__ float block_sum(float value) {
    __shared__ float sums[32];
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    __syncthreads();  // An earlier call may still be reading.
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    value = 0;
    for (int warp = 0; warp < blockDim.x / 32; warp++) value += sums[warp];
    return value;
}

__global__ void forward(const __nv_bfloat16* x, long long stride, const __nv_bfloat16* weight,
                        __nv_bfloat16* y, float* scales, int width, float epsilon) {
    x += blockIdx.x * stride;
    y += blockIdx.x * (long long)width;
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x) squares += float(x[i]) * float(x[i]);
    float scale = rsqrtf(block_sum(squares) / width + epsilon);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        y[i] = float(x[i]) * scale * float(weight[i]);
}

__global__ void backward(const __nv_bfloat16* x, long long stride, const __nv_bfloat16* weight,
                         const __nv_bfloat16* dy, const float* scales, __nv_bfloat16* dx,
                         float* dweight, int width) {
    x += blockIdx.x * stride;
    dy += blockIdx.x * (long long)width;
    dx += blockIdx.x * (long long)width;
    float scale = scales[blockIdx.x], dot = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        dot += float(dy[i]) * float(weight[i]) * float(x[i]);
    float pull = block_sum(dot) / width * scale * scale;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        dx[i] = scale * (float(dy[i]) * float(weight[i]) - float(x[i]) * pull);
        atomicAdd(dweight + i, float(dy[i]) * float(x[i]) * scale);
    }
}
