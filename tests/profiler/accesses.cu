// Kernels whose memory traffic Nsight Compute has counted. In the first group one warp makes one
// access of each kind, at the byte offsets in `Lanes`; a lane whose offset is negative sits out.
// `zero` keeps the assembler from knowing which accesses meet. A launch has up to four patterns, and
// each is run by `base` times as many blocks as the last: see record.py.
#include <cuda_fp16.h>
#include <mma.h>

struct Lanes { int at[32], other[32]; };
struct Patterns { Lanes each[4]; };
constexpr int LOCAL_ROOM = 512;
extern __shared__ __align__(128) char pool[];

template <int W> struct Word;
template <> struct Word<1> { using type = unsigned char; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<8> { using type = unsigned long long; };
template <> struct Word<16> { using type = uint4; };

template <class T> __device__ T made(unsigned x) { return T(x * 0x100000001ull); }
template <> __device__ uint4 made(unsigned x) { return {x, x + 1, x + 2, x + 3}; }
template <class T> __device__ unsigned folded(T x) { return unsigned(x) + unsigned(1ull * x >> 32); }
template <> __device__ unsigned folded(uint4 x) { return x.x + x.y + x.z + x.w; }

// Uses a value without touching memory.
__device__ void keep(unsigned value, int zero) { if ((value & zero) == 77) __trap(); }
__device__ unsigned in_pool(int at) { return __cvta_generic_to_shared(pool + at); }

#define PATTERN(name) \
    __global__ void name(const __grid_constant__ Patterns patterns, int base, char* memory, int zero)
#define lanes patterns.each[(blockIdx.x > 0) + (blockIdx.x > base) + (blockIdx.x > base * base + base)]
#define TAKE_PART int at = lanes.at[threadIdx.x]; if (at < 0) return;

template <int W> PATTERN(plain) {
    using T = typename Word<W>::type;
    TAKE_PART
    *(T*)(memory + at) = made<T>(at);
    *(T*)(pool + at) = made<T>(at);
    keep(folded(*(T*)(memory + at + zero)) + folded(*(T*)(pool + at + zero)), zero);
}

template <int W> PATTERN(local) {
    using T = typename Word<W>::type;
    T own[LOCAL_ROOM / W];
    TAKE_PART
    own[at % LOCAL_ROOM / W] = made<T>(at);
    keep(folded(own[at % LOCAL_ROOM / W + zero]), zero);
}

// A read-only load, and a generic one that goes to shared memory.
template <int W> PATTERN(indirect) {
    using T = typename Word<W>::type;
    TAKE_PART
    char* either = zero ? memory : pool;
    asm("" : "+l"(either));
    keep(folded(__ldg((T*)(memory + at))) + folded(*(T*)(either + at)), zero);
}

template <int W> PATTERN(uncached) {
    using T = typename Word<W>::type;
    TAKE_PART
    __stcg((T*)(memory + at), made<T>(at));
    keep(folded(__ldcg((T*)(memory + at + zero))), zero);
}

template <int W> PATTERN(exchange) {
    using T = typename Word<W>::type;
    TAKE_PART
    T value = lanes.other[threadIdx.x];
    keep(folded(atomicExch((T*)(memory + at), value) + atomicExch((T*)(pool + at), value)), zero);
}

template <int W> PATTERN(swap) {
    using T = typename Word<W>::type;
    TAKE_PART
    T value = lanes.other[threadIdx.x];
    T sum = atomicCAS((T*)(memory + at), value, T(at)) + atomicCAS((T*)(pool + at), value, T(at));
    keep(folded(sum), zero);
}

template <int W> PATTERN(add) {
    TAKE_PART
    int value = lanes.other[threadIdx.x];
    atomicAdd((typename Word<W>::type*)(memory + at), value);
    if (W == 4) atomicAdd((int*)(pool + at), value);
}

template <int W> PATTERN(add_real) {
    TAKE_PART
    if (W == 4) atomicAdd((float*)(memory + at), 1.0f);
    if (W == 8) keep(atomicAdd((double*)(memory + at), 1.0), zero);
    if (W == 16) atomicAdd((float4*)(memory + at), float4{1, 2, 3, 4});
}

template <int W> PATTERN(increment) {
    TAKE_PART
    atomicAdd((int*)(memory + at), 1);
    atomicAdd((int*)(pool + at), 1);
}

#define COPY(name, cache, tail, ...) \
    template <int W> PATTERN(name) { \
        TAKE_PART \
        asm volatile("cp.async." cache ".shared.global [%0], [%1], %2" tail "; cp.async.wait_all;" \
                     :: "r"(in_pool(lanes.other[threadIdx.x])), "l"(memory + at), "n"(W), \
                        "r"(__VA_ARGS__)); \
    }
COPY(copy, "ca", "", 0)
COPY(copy_past_l1, "cg", "", 0)
COPY(copy_some, "ca", ", %3", threadIdx.x % 3 ? W : threadIdx.x % 2 * W / 2)

template <int N, bool TRANSPOSED> __device__ void load_matrices(int at, int zero) {
    unsigned a = 0, b = 0, c = 0, d = 0, from = in_pool(at);
#define LOAD(shape, ...) \
    if (TRANSPOSED) asm volatile("ldmatrix.sync.aligned.m8n8.trans." shape : __VA_ARGS__); \
    else asm volatile("ldmatrix.sync.aligned.m8n8." shape : __VA_ARGS__);
    if (N == 1) { LOAD("x1.shared.b16 {%0}, [%1];", "=r"(a) : "r"(from)) }
    if (N == 2) { LOAD("x2.shared.b16 {%0, %1}, [%2];", "=r"(a), "=r"(b) : "r"(from)) }
    if (N == 4) {
        LOAD("x4.shared.b16 {%0, %1, %2, %3}, [%4];",
             "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(from))
    }
    keep(a + b + c + d, zero);
}

template <int N> PATTERN(matrices) { load_matrices<N, false>(lanes.at[threadIdx.x], zero); }
template <int N> PATTERN(transposed) { load_matrices<N, true>(lanes.at[threadIdx.x], zero); }

template <int N> PATTERN(store_matrices) {
    unsigned to = in_pool(lanes.at[threadIdx.x]);
#define STORE(shape) asm volatile("stmatrix.sync.aligned.m8n8." shape :: "r"(to), "r"(zero));
    if (N == 1) STORE("x1.shared.b16 [%0], {%1};")
    if (N == 2) STORE("x2.shared.b16 [%0], {%1, %1};")
    if (N == 4) STORE("x4.shared.b16 [%0], {%1, %1, %1, %1};")
}

// Whole kernels, on blocks of 32 by 8 threads.
#define WHOLE(name) __global__ void name(const float* x, float* y, int n)
#define COLUMN (blockIdx.x * 32 + threadIdx.x)
#define ROW (blockIdx.y * 8 + threadIdx.y)
#define OWN (threadIdx.y * 32 + threadIdx.x)
#define INDEX ((blockIdx.y * gridDim.x + blockIdx.x) * 256 + OWN)

WHOLE(transpose) { if (COLUMN < n && ROW < n) y[COLUMN * n + ROW] = x[ROW * n + COLUMN]; }

template <int PITCH> WHOLE(tiled) {
    __shared__ float tile[32][PITCH];
    for (int j = threadIdx.y; j < 32; j += 8) tile[j][threadIdx.x] = x[(blockIdx.y + j) * n + COLUMN];
    __syncthreads();
    for (int j = threadIdx.y; j < 32; j += 8) y[(blockIdx.x + j) * n + COLUMN] = tile[threadIdx.x][j];
}

WHOLE(stencil) {
    int i = ROW * n + COLUMN;
    if (COLUMN > 0 && COLUMN < n - 1 && ROW > 0 && ROW < n - 1)
        y[i] = x[i - 1] + x[i + 1] + x[i - n] + x[i + n] - 4 * x[i];
}

WHOLE(records) {
    float3 p = ((const float3*)x)[INDEX];
    ((float3*)y)[INDEX] = {p.y, p.z, p.x};
}

WHOLE(product) {
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += x[ROW * n + k] * x[COLUMN * n + k];
    y[ROW * n + COLUMN] = sum;
}

WHOLE(ragged) {
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < (INDEX * 37) % 251; ++k) sum += x[k * 32 + threadIdx.x];
    y[INDEX] = sum;
}

WHOLE(halving) {
    __shared__ float part[256];
    part[OWN] = x[INDEX];
#pragma unroll 1
    for (int step = 1; step < 256; step *= 2) {
        __syncthreads();
        if (int at = 2 * step * OWN; at < 256) part[at] += part[at + step];
    }
    if (OWN == 0) y[blockIdx.x] = part[0];
}

WHOLE(table) {
    float own[24];
#pragma unroll 1
    for (int k = 0; k < 24; ++k) own[k] = x[k * n + COLUMN];
    y[INDEX] = own[INDEX * 7 % 24];
}

WHOLE(neighbours) {
    __shared__ float part[1024];
    for (int i = 0; i < 4; ++i) part[i * 256 + OWN] = x[i * 256 + OWN];
    __syncthreads();
    y[INDEX] = part[4 * OWN] + part[4 * OWN + 1] + part[4 * OWN + 2] + part[4 * OWN + 3];
}

WHOLE(counter) { atomicAdd((int*)y, 1); }

WHOLE(shared_sum) {
    __shared__ float part[256];
    part[OWN] = 0;
    __syncthreads();
    atomicAdd(part + (OWN * n + n) % 256, x[INDEX]);
    __syncthreads();
    y[INDEX] = part[OWN];
}

WHOLE(tensor_cores) {
    using namespace nvcuda::wmma;
    __shared__ __align__(32) half tile[16 * 64];
    for (int i = OWN; i < 16 * 64; i += 256) tile[i] = x[i];
    __syncthreads();
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    load_matrix_sync(a, tile, 64);
    load_matrix_sync(b, tile + 16, 24);
    load_matrix_sync(c, x, 64, mem_row_major);
    mma_sync(c, a, b, c);
    store_matrix_sync(y + threadIdx.y * 256, c, 16, mem_row_major);
}
