// Kernels that go wrong when their arguments tell them to.
#include <cuda/std/cassert>

__constant__ int table[4] = {1, 2, 3, 4};
__device__ int counters[4];
extern __shared__ int dynamic[];

__global__ void write_at(int* data, long long index) {
    if (blockIdx.y == 1 && threadIdx.x == 5) data[index] = 7;  // write_at
}

__global__ void copy_all(int* to, const int* from) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i];
}

__global__ void read_vector(float* out, const char* bytes, int offset) {
    float4 v = *(const float4*)(bytes + offset);
    *out = v.x + v.y + v.z + v.w;
}

__global__ void add_at(int* data, int index) { atomicAdd(data + index, 1); }  // add_at

__global__ void shared_at(int* out, int bytes) {
    __shared__ int first[32], second[32];
    first[threadIdx.x] = second[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *out = *(int*)((char*)first + bytes) + second[bytes & 1];
}

__global__ void dynamic_at(int* out, int index) {
    dynamic[index] = 1;
    *out = dynamic[0];
}

__global__ void local_at(int* out, int bytes) {
    volatile int own[8];
    for (int i = 0; i < 8; i++) own[i] = i;
    *out = *(volatile int*)((volatile char*)own + bytes);
}

__global__ void constant_at(int* out, int index) { *out = table[index]; }
__global__ void variable_at(int* out, int index) { *out = counters[index]; }
__global__ void address_of_table(const int** out) { *out = table; }

__global__ void follow(int* out, int** pointers) { out[threadIdx.x] = *pointers[threadIdx.x]; }

__global__ void heap(int* out, int index, int frees) {
    volatile int* block = (int*)malloc(16);
    for (int i = 0; i < frees; i++) free((void*)block);
    block[index] = 1;
    *out = block[index];
    if (!frees) free((void*)block);
}

__global__ void check(int value) { assert(value != threadIdx.x); }
__global__ void give_up(int value) { if (value == threadIdx.x) __trap(); }

__device__ __noinline__ int depth_of(int n) { return n ? depth_of(n - 1) * 3 % 7 + 1 : 0; }
__global__ void recurse(int* out, int n) { *out = depth_of(n); }

__global__ void call_through(int* out, int (**function)(int)) { *out = (*function)(1); }
