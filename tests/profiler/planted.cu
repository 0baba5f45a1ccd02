// For each kind of finding, kernels that have it on the lines whose comment names it. With MENDED,
// each is its twin that has none. All run on 8 blocks of 256 threads, unless the test says otherwise.
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, int n)
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#if MENDED
#define EITHER(planted, mended) mended
#else
#define EITHER(planted, mended) planted
#endif

KERNEL(strided_load) {
    float value = x[EITHER(2 * I, I)];  // uncoalesced
    y[I] = value;
}

KERNEL(scattered_store) {
    float value = x[I];
    y[EITHER(I % 64 * 64 + I / 64, I)] = value;  // uncoalesced
}

__device__ float column_of(const float* x, int row, int k) {
    return x[EITHER(row * 8 + k, k * 2048 + row)];  // uncoalesced
}

KERNEL(in_a_function) {
    float sum = 0;
    for (int k = 0; k < 8; ++k) sum += column_of(x, I, k);
    y[I] = sum;
}

KERNEL(in_a_header) {
    const __half* halves = (const __half*)x;
    float value = __half2float(__ldg(halves + EITHER(16 * I, I)));  // uncoalesced
    y[I] = value;
}

KERNEL(tile_column) {
    __shared__ float tile[32][EITHER(32, 33)];
    for (int row = threadIdx.x / 32; row < 32; row += 8) tile[row][threadIdx.x % 32] = x[I];
    __syncthreads();
    float value = tile[threadIdx.x % 32][threadIdx.x / 32];  // bank conflict
    y[I] = value;
}

KERNEL(odd_and_even) {
    float value = x[I];
    if (EITHER(threadIdx.x, threadIdx.x / 32) % 2) {  // divergence
        for (int k = 0; k < n; ++k) value = value * value + 0.1f;
    } else {
        for (int k = 0; k < n; ++k) value = sqrtf(value + 1);
    }
    y[I] = value;
}

KERNEL(uneven_loop) {
    float value = x[I];
#pragma unroll 1
    for (int k = 0; k <= EITHER(I * 7, I / 32) % 64; ++k) value = value * 0.5f + 1;  // divergence
    y[I] = value;
}

KERNEL(few_lanes) {
    float value = x[I];
    if (EITHER(threadIdx.x % 32 < 4, threadIdx.x < 32))  // divergence
        for (int k = 0; k < n; ++k) value = value * value + k;
    y[I] = value;
}

KERNEL(early_return) {
    if (EITHER(threadIdx.x % 4 != 1, threadIdx.x >= 64)) return;  // divergence
    y[EITHER(I / 4, I)] = expf(x[EITHER(I / 4, I)]) + logf(n);
}

KERNEL(interleaved_sum) {
    __shared__ float part[256];
    int own = threadIdx.x;
    part[own] = x[I];
    for (int turn = 1; turn < blockDim.x; turn *= 2) {
        int step = EITHER(turn, 128 / turn);
        __syncthreads();
        if (EITHER(own % (2 * step) == 0, own < step))  // divergence
            part[own] += part[own + step];
    }
    if (own == 0) y[blockIdx.x] = part[0];
}

KERNEL(double_constant) {
    float value = x[I];
    value = value * EITHER(0.1, 0.1f) + 1;  // float64
    y[I] = value;
}

KERNEL(double_function) {
    float value = x[I];
    value = EITHER(pow(double(value), 2.5), powf(value, 2.5f));  // float64
    y[I] = value;
}

KERNEL(indexed_array) {
    float own[40];
    for (int k = 0; k < EITHER(n, 20); ++k) own[k] = x[k * 256 + I] * (k + n);  // spills
    y[I] = own[EITHER(I % n, 3)];  // spills
}

extern "C" __global__ void __launch_bounds__(256, EITHER(8, 2)) few_registers(const float* x, float* y, int n) {  // spills
    float sums[40] = {};
    for (int turn = 0; turn < n; ++turn) {
        float value = x[turn * 256 + I];
#pragma unroll
        for (int k = 0; k < 40; ++k) sums[k] = sums[k] * value + k;
    }
#pragma unroll
    for (int k = 0; k < 40; ++k) y[k * 256 + threadIdx.x] = sums[k];
}

KERNEL(much_shared) {  // occupancy
    extern __shared__ float room[];
    room[threadIdx.x] = x[I];
    __syncthreads();
    y[I] = room[255 - threadIdx.x];
}

KERNEL(small_blocks) {  // occupancy
    y[I] = x[I];
}

KERNEL(many_registers) {  // occupancy
    constexpr int COUNT = EITHER(160, 16);
    float sums[COUNT] = {};
    for (int turn = 0; turn < n; ++turn) {
        float value = x[turn * 256 + I];
#pragma unroll
        for (int k = 0; k < COUNT; ++k) sums[k] = sums[k] * value + k;
    }
#pragma unroll
    for (int k = 0; k < COUNT; ++k) y[k * 256 + threadIdx.x] = sums[k];
}

KERNEL(negative_root) {
    float value = x[I] - EITHER(0.5f, 0);
    value = sqrtf(value);  // nan
    y[I] = 2 * value + 1;
}

KERNEL(unstable_softmax) {
    float power = expf(1000 * x[I] - EITHER(0, 1000));
    y[I] = power / (1 + power);  // nan
}

// The maths library makes a NaN for the logarithm of 0, and drops it.
KERNEL(logarithm) {
    y[I] = logf(EITHER(-1 - x[I], 0 * x[I]));  // nan
}

KERNEL(fractional_power) {
    y[I] = powf(EITHER(-1, 1) * (x[I] + 1), x[0] / 2 + 0.25f);  // nan
}

KERNEL(half_pairs) {
    __half2 pair = __floats2half2_rn(x[I], x[I] + EITHER(1e6f, 0));
    pair = __hsub2(pair, __lowhigh2highlow(__high2half2(pair)));  // nan
    y[I] = __high2float(pair);
}

// These have nothing to find in either form.

KERNEL(meant_double) {
    double sum = 0;
    for (int k = 0; k < n; ++k) sum += x[k * 256 + I];
    ((double*)y)[I] = sum / 3;
}

KERNEL(ragged_edge) {
    for (int i = I; i < 3001; i += gridDim.x * blockDim.x) y[i + 1] = sinf(x[i + 3]);
}

KERNEL(warp_sums) {
    float sum = 0;
    for (int k = threadIdx.x % 32; k < 56; k += 32) sum += x[I / 32 * 56 + k];
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) y[I / 32] = sqrtf(sum / n);
}

KERNEL(merged_words) {
    __shared__ float part[1024];
    for (int k = 0; k < 4; ++k) part[k * 256 + threadIdx.x] = x[k * 2048 + I];
    __syncthreads();
    float* own = part + 4 * threadIdx.x;
    y[I] = own[0] + own[1] + own[2] + own[3];
}

KERNEL(random_lookup) {
    __shared__ float table[256];
    table[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[I] = table[int(256 * x[I])];
}

KERNEL(printing) {
    if (x[I] < 0) printf("%f\n", x[I]);
    y[I] = x[I] + __int_as_float(0x7FC00000);
}
