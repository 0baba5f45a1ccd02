// The source of version_1.fatbin, and of the tests of stubs.
#include <cuda_bf16.h>

struct Base { short tag; };
struct Params : Base { float scale; double shift; unsigned low : 3, high : 5; };
struct alignas(16) Range { int ends[2]; __nv_bfloat16 weight; };
struct Node { Node* next; float* data; };
typedef struct { float x; int n; } Plain;
enum class Mode : char { Add, Set };

__constant__ Range limits;
__device__ int calls;

extern "C" __global__ void affine(float* data, const float* in, Params params, int n) {
    int i = threadIdx.x;
    if (i < n) data[i] = in[i] * params.scale + params.shift + params.tag + params.high;
    if (i == 0) calls += 1 + limits.ends[1];
}

extern "C" __global__ void walk(Node node, Plain grid, Mode self, int) { *node.data = grid.x; }

template <class T, int TIMES = 1> __global__ void fill(T* x, T value) {
    x[threadIdx.x] = value * TIMES;
}

template <class... T> __global__ void sum(int* out, T... terms) { *out = (terms + ...); }

namespace left { __global__ void mark(int* out) { *out = 1; } }
namespace right { __global__ void mark(int* out) { *out = 2; } }
__global__ void type(int* out) { *out = 3; }
__global__ void set(int* out) { *out = 4; }
__global__ void set(float* out, float2 z) { *out = z.y; }
