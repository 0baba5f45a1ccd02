// Kernels of many kinds, for `simulator_kernels.py`. Each covers its `n` elements with any grid.
#include <mma.h>

#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
#define KERNEL(name, T, U) extern "C" __global__ void name(int n, const T* x, U* y)

KERNEL(axpy, float, float) { EACH(i, n) y[i] = 2 * x[i] + y[i]; }

KERNEL(vector_copy, float, float) { EACH(i, n / 4) ((float4*)y)[i] = ((const float4*)x)[i]; }

KERNEL(stencil, double, double) {
    EACH(i, n) if (i >= 64 && i < n - 64) y[i] = x[i - 64] + x[i - 1] + x[i + 1] + x[i + 64] - 4 * x[i];
}

KERNEL(gather, int, int) { EACH(i, n) y[i] = x[x[x[i]]]; }

KERNEL(histogram, int, int) {
    __shared__ int bins[64];
    if (threadIdx.x < 32) bins[threadIdx.x] = bins[threadIdx.x + 32] = 0;
    __syncthreads();
    EACH(i, n) atomicAdd(bins + x[i] % 64, 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 64; i += blockDim.x) atomicAdd(y + i, bins[i]);
}

KERNEL(tree_sum, float, float) {
    __shared__ float sums[256];
    for (int start = blockIdx.x * blockDim.x; start < n; start += gridDim.x * blockDim.x) {
        sums[threadIdx.x] = x[start + threadIdx.x];
        __syncthreads();
        for (int half = blockDim.x / 2; half; half /= 2) {
            if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
            __syncthreads();
        }
        if (!threadIdx.x) atomicAdd(y, sums[0]);
    }
}

KERNEL(softmax, float, float) {
    EACH(i, n) {
        float most = x[i];
        for (int d = 16; d; d /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, d));
        float own = expf(x[i] - most), sum = own;
        for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[i] = own / sum;
    }
}

KERNEL(binary_search, int, int) {
    EACH(i, n) {
        int low = 0, high = n, wanted = x[i * 7919LL % n];
        while (low < high) {
            int middle = (low + high) / 2;
            if (x[middle] < wanted) low = middle + 1; else high = middle;
        }
        y[i] = low;
    }
}

KERNEL(insertion_sort, int, int) {
    EACH(row, n / 8) {
        int own[8];
        for (int i = 0; i < 8; i++) {
            int value = x[8 * row + i], at = i;
            for (; at && own[at - 1] > value; at--) own[at] = own[at - 1];
            own[at] = value;
        }
        for (int i = 0; i < 8; i++) y[8 * row + i] = own[i];
    }
}

KERNEL(collatz, int, int) {
    EACH(i, n) {
        int steps = 0;
        for (unsigned value = x[i] % 64 + 1; value != 1; steps++) value = value & 1 ? 3 * value + 1 : value / 2;
        y[i] = steps;
    }
}

KERNEL(half_scale, __half, __half) { EACH(i, n) y[i] = __hfma(x[i], __float2half(2), __float2half(1)); }

// Tiles of 32 elements, each times the first tile as a circulant matrix.
KERNEL(circulant, float, float) {
    __shared__ float first[64], tile[256];
    if (threadIdx.x < 32) first[threadIdx.x] = first[threadIdx.x + 32] = x[threadIdx.x];
    EACH(i, n) {
        __syncthreads();
        tile[threadIdx.x] = x[i];
        __syncthreads();
        float sum = 0;
        for (int k = 0; k < 32; k++) sum += tile[threadIdx.x / 32 * 32 + k] * first[threadIdx.x % 32 + k];
        y[i] = sum;
    }
}

KERNEL(compact, int, int) {
    EACH(i, n) {
        unsigned odd = __ballot_sync(~0u, x[i] & 1), lane = threadIdx.x % 32;
        if (x[i] & 1) y[i - lane + __popc(odd & (1u << lane) - 1)] = x[i];
    }
}

__device__ __noinline__ int digits(const int* x, int value) { return value ? digits(x, value / 10) * x[0] + 1 : 0; }
KERNEL(recursion, int, int) { EACH(i, n) y[i] = digits(x, x[i]); }

// The block that finishes last adds up what all have left behind the count.
KERNEL(last_block, int, int) {
    __shared__ int sum, last;
    if (!threadIdx.x) sum = 0;
    __syncthreads();
    EACH(i, n) atomicAdd(&sum, x[i] & 1);
    __syncthreads();
    if (!threadIdx.x) {
        y[2 + blockIdx.x] = sum;
        __threadfence();
        last = atomicInc((unsigned*)y + 1, gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!last) return;
    __threadfence();
    for (int b = threadIdx.x; b < gridDim.x; b += blockDim.x) atomicAdd(y, y[2 + b]), y[2 + b] = 0;
}

// Tiles of 16 by 16, each times the first, on tensor cores.
KERNEL(tensor_tiles, __half, __half) {
    using namespace nvcuda::wmma;
    EACH(i, n / 8) {
        fragment<matrix_a, 16, 16, 16, __half, row_major> a;
        fragment<matrix_b, 16, 16, 16, __half, row_major> b;
        fragment<accumulator, 16, 16, 16, __half> c;
        fill_fragment(c, 0);
        load_matrix_sync(a, x + i / 32 * 256, 16);
        load_matrix_sync(b, x, 16);
        mma_sync(c, a, b, c);
        store_matrix_sync(y + i / 32 * 256, c, 16, mem_row_major);
    }
}
