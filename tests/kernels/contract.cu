// The kernels of the contract suite. build.sh turns this into contract.ptx.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

struct Particle { double mass; int id; char tag; };
struct alignas(64) Wide { long long first; long long rest[7]; };
enum Colour { red, green, blue };

__device__ int counter = 41;
__constant__ float weights[4] = {1, 2, 3, 4};
extern __shared__ int dynamic[];

extern "C" {

__global__ void saxpy(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void nothing() {}

__global__ void where(unsigned* out) {
    if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z) return;
    out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
    out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}

__global__ void is_null(int* out, const void* pointer) { *out = pointer == nullptr; }

__global__ void bump(float* out) { *out = weights[++counter % 4]; }

// Waits, and only then writes: whatever does not wait for it sees the old value.
__global__ void slow_store(int* out, int value, long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    *out = value;
}

__global__ void reverse_shared(int* data, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) dynamic[i] = data[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = dynamic[n - 1 - i];
}

__global__ void static_shared(float* data) {
    __shared__ float tile[256];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void __launch_bounds__(128) bounded(int* out) { *out = 1; }

}

// Stores its second argument, so that a test sees the bytes that arrived.
template <class T> __global__ void echo(T* out, T value) { *out = value; }
#define ECHO(T) template __global__ void echo<T>(T*, T);
ECHO(bool) ECHO(signed char) ECHO(unsigned char) ECHO(short) ECHO(unsigned short) ECHO(int)
ECHO(unsigned) ECHO(long long) ECHO(unsigned long) ECHO(__half) ECHO(__nv_bfloat16) ECHO(float)
ECHO(double) ECHO(float2) ECHO(double2) ECHO(float4) ECHO(Particle) ECHO(Wide) ECHO(Colour)

__global__ void mixed(char a, double b, short c, float4 d, bool e, double* out) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = d.w, out[4] = e;
}

namespace ns {
template <class T, int N> __global__ void fill(T* out, T value) { out[threadIdx.x] = value * N; }
template __global__ void fill<float, 1>(float*, float);
template __global__ void fill<int, 2>(int*, int);
}

__global__ void scale(float* data, float by) { data[threadIdx.x] *= by; }
__global__ void scale(double* data, double by) { data[threadIdx.x] *= by; }
