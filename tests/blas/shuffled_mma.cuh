// Stands in for mma.cuh on the simulator: the same fragments, multiplied by way of shuffles.
#pragma once

template <int N>
__device__ void mma(double* sums, const double (&a)[N], const double (&b)[N]) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll 1
    for (int from = 0; from < 4; from++)
        for (int j = 0; j < N; j++) {
            double left = __shfl_sync(~0u, a[j], 4 * g + from);
            for (int i = 0; i < 2; i++) sums[i] += left * __shfl_sync(~0u, b[j], 4 * (2 * t + i) + from);
        }
}

template <int N>
__device__ void mma(double* upper, double* lower, const double (&a)[N], const double (&a8)[N],
                    const double (&b)[N]) {
    mma(upper, a, b);
    mma(lower, a8, b);
}
