// Kernels whose counts the tests work out by hand. They find a line by its comment.
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(float* x, int n)

KERNEL(strided) {
    x[threadIdx.x * n] += 1;  // strided
}

KERNEL(either_space) {
    __shared__ float room[64];
    room[threadIdx.x] = room[32 + threadIdx.x] = 1;
    __syncthreads();
    float* volatile from = threadIdx.x < 8 ? room + 32 * (threadIdx.x % 2) : x + threadIdx.x;
    x[64 + threadIdx.x] = *from;  // either
}

KERNEL(after_a_loop) {
    for (int turn = 0; turn < threadIdx.x * n; ++turn) atomicAdd(x + 32 + threadIdx.x, 1);
    x[threadIdx.x] = 1;  // after
}

KERNEL(waiting) {
    volatile float* flag = x;
    while (threadIdx.x < 31 && *flag == 0) flag[1] = 1;  // Its stores look like progress.
    if (threadIdx.x == 31) *flag = 1;
}

KERNEL(powers) {
    double value = x[threadIdx.x] + 2;
    x[threadIdx.x] = pow(value, 1.5);  // once
    for (int turn = 0; turn < n; ++turn)
        x[threadIdx.x] += pow(value + turn, 2.5);  // often
}

KERNEL(dividing) {
    float value = x[threadIdx.x];
    for (int turn = 0; turn < n; ++turn) value = value / value;  // divided
    x[threadIdx.x] = value;
}

KERNEL(unset_operand) {
    __shared__ float room[32];
    if (n) room[threadIdx.x] = 1;
    __syncthreads();
    float root;  // Each try that strict mode makes of this gives a NaN, or may.
    asm volatile("sqrt.rn.f32 %0, %1;" : "=f"(root) : "f"(room[31 - threadIdx.x]));
    x[threadIdx.x] = x[32] ? root : 0;
}

KERNEL(parent) { strided<<<1, 32>>>(x, n); }
