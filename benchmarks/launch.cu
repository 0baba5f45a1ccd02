// One warp, with no arguments, with four, and with sixteen.
extern "C" __global__ void args0() {}

extern "C" __global__ void args4(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

extern "C" __global__ void args16(
    int n0, float a0, const float* x0, float* y0, int n1, float a1, const float* x1, float* y1,
    int n2, float a2, const float* x2, float* y2, int n3, float a3, const float* x3, float* y3) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n0) y0[i] = a0 * x0[i] + y0[i];
    if (i < n1) y1[i] = a1 * x1[i] + y1[i];
    if (i < n2) y2[i] = a2 * x2[i] + y2[i];
    if (i < n3) y3[i] = a3 * x3[i] + y3[i];
}

// Three arrays and two numbers.
extern "C" __global__ void axpy3(int n, float a, const float* x, const float* y, float* z) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] += a * x[i] + y[i];
}

template <class T, int BLOCK>
__global__ void axpy3_of(int n, float a, const T* x, const T* y, T* z) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) z[i] += a * x[i] + y[i];
}
