// For frameworks.py: three layers in bfloat16, with their gradients. As Triton does, each thread
// moves 8 numbers at once.
#include <cuda_bf16.h>
using Half = __nv_bfloat16;
struct alignas(16) Packed { __nv_bfloat162 at[4]; };
struct Eight { float at[8]; };
#define EACH for (int k = 0; k < 8; k++)

__device__ Eight load(const Half* from, long long index) {
    Packed packed = ((const Packed*)from)[index];
    Eight values;
    EACH values.at[k] = k % 2 ? packed.at[k / 2].y : packed.at[k / 2].x;
    return values;
}

__device__ void store(Half* to, long long index, Eight values) {
    Packed packed;
    for (int k = 0; k < 4; k++)
        packed.at[k] = __floats2bfloat162_rn(values.at[2 * k], values.at[2 * k + 1]);
    ((Packed*)to)[index] = packed;
}

template <int THREADS, class Join> __device__ float reduce(float value, Join join) {
    __shared__ float warps[THREADS / 32];
    for (int step = 16; step; step /= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = join(value, warps[warp]);
    return value;
}

template <int THREADS> __device__ float sum(float value) {
    return reduce<THREADS>(value, [](float a, float b) { return a + b; });
}

__device__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

__global__ void gate(const Half* a, const Half* b, Half* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n / 8) return;
    Eight x = load(a, i), z = load(b, i);
    EACH z.at[k] *= x.at[k] * sigmoid(x.at[k]);
    store(y, i, z);
}

__global__ void gate_back(const Half* a, const Half* b, const Half* dy, Half* da, Half* db, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n / 8) return;
    Eight x = load(a, i), z = load(b, i), d = load(dy, i);
    EACH {
        float s = sigmoid(x.at[k]);
        z.at[k] *= d.at[k] * s * (1 + x.at[k] * (1 - s));
        d.at[k] *= x.at[k] * s;
    }
    store(da, i, z), store(db, i, d);
}

// A block has a thread for each 8 of a row's numbers.
__global__ void rms(const Half* x, const Half* weight, Half* y, float* scales) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Eight v = load(x, i), w = load(weight, threadIdx.x);
    float squares = 0;
    EACH squares += v.at[k] * v.at[k];
    float scale = rsqrtf(sum<WIDTH / 8>(squares) / WIDTH + 1e-6f);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    EACH v.at[k] *= scale * w.at[k];
    store(y, i, v);
}

__global__ void rms_back(const Half* x, const Half* weight, const float* scales, const Half* dy,
                         Half* dx, float* parts) {
    Eight w = load(weight, threadIdx.x), dw = {}, inputs[ROWS], gradients[ROWS];
    float own_scales[ROWS];
    int first = blockIdx.x * ROWS * blockDim.x + threadIdx.x;
    for (int step = 0; step < ROWS; step++) {  // No load could start ahead of a sum's barrier.
        int i = first + step * blockDim.x;
        inputs[step] = load(x, i), gradients[step] = load(dy, i);
        own_scales[step] = scales[blockIdx.x * ROWS + step];
    }
#pragma unroll
    for (int step = 0; step < ROWS; step++) {
        int i = first + step * blockDim.x;
        Eight v = inputs[step], d = gradients[step];
        float scale = own_scales[step], dot = 0;
        EACH dot += d.at[k] * w.at[k] * v.at[k], dw.at[k] += d.at[k] * v.at[k] * scale;
        float pull = sum<WIDTH / 8>(dot) / WIDTH * scale * scale;
        EACH d.at[k] = scale * (d.at[k] * w.at[k] - v.at[k] * pull);
        store(dx, i, d);
    }
    float4* part = (float4*)parts + 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    part[0] = {dw.at[0], dw.at[1], dw.at[2], dw.at[3]};
    part[1] = {dw.at[4], dw.at[5], dw.at[6], dw.at[7]};
}

// A block of 256 threads holds a row.
constexpr int PARTS = VOCABULARY / 8 / 256;
__device__ long long place(int part) { return (blockIdx.x * (long long)PARTS + part) * 256 + threadIdx.x; }

__global__ void entropy(const Half* x, const long long* target, float* loss, float* logs) {
    Eight v[PARTS];
    float most = -1e30f, total = 0;
    for (int part = 0; part < PARTS; part++) v[part] = load(x, place(part));
    for (int part = 0; part < PARTS; part++) EACH most = fmaxf(most, v[part].at[k]);
    most = reduce<256>(most, [](float a, float b) { return fmaxf(a, b); });
    for (int part = 0; part < PARTS; part++) EACH total += __expf(v[part].at[k] - most);
    total = most + __logf(sum<256>(total));
    if (threadIdx.x) return;
    logs[blockIdx.x] = total;
    loss[blockIdx.x] = total - float(x[blockIdx.x * (long long)VOCABULARY + target[blockIdx.x]]);
}

__global__ void entropy_back(const Half* x, const long long* target, const float* logs,
                             const float* dloss, Half* dx) {
    float total = logs[blockIdx.x], d = dloss[blockIdx.x];
    int right = target[blockIdx.x];
    Eight v[PARTS];
    for (int part = 0; part < PARTS; part++) v[part] = load(x, place(part));
    for (int part = 0; part < PARTS; part++) {
        int first = 8 * (part * 256 + threadIdx.x);
        EACH v[part].at[k] = d * (__expf(v[part].at[k] - total) - (first + k == right));
        store(dx, place(part), v[part]);
    }
}
