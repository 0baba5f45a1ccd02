// A kernel writes through exactly the pointers that its comment lists: "position" for a plain one,
// and "position+offset" for a member. After "-G" come those that a debug build may add, and
// after "perhaps" those that any build may.
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#define I threadIdx.x
typedef long long i64;
typedef unsigned long long u64;

struct Pair { float* in; int n; float* out; };
struct Span {
    float* data;
    __device__ float& operator[](i64 i) { return data[i]; }
};
struct Strided { float* data; i64 strides[4]; };
struct Lookup { float* in; int table[8]; };
struct Many { float* each[3]; };
struct Node { Node* next; float value; };
struct __attribute__((packed)) Packed { char tag; float* out; };

__device__ float* kept;
__device__ float total;
__device__ __noinline__ float* at(float* p, int i) { return p + i; }
__device__ __noinline__ void assign(float* to, float* from) { *to = *from; }
__device__ __noinline__ Pair advanced(Pair p) { p.in += I; p.out += I; return p; }
__device__ __noinline__ void choose(float** result, float* p) { *result = p; }
__device__ __noinline__ float descend(float* in, float* out, int n) {
    return n ? out[n] = descend(in + 1, out, n - 1) * descend(in, out, n / 2) : *in;
}
__device__ __noinline__ void alternate(float* a, float* b, int n) {
    if (n) alternate(b, a, n - 1), alternate(a, a, n / 2); else *a = 1;
}
__device__ void twice(float* to, float* from, double) { *to = 2 * *from; }
__device__ void half_of(float* to, float* from, double) { *to = *from / 2; }
__device__ void (*steps[])(float*, float*, double) = {twice, half_of};
extern "C" __device__ void elsewhere(float*, int);

// Indices and offsets.
__global__ void nothing(float* in) { total = in[I]; }  // writes
extern "C" __global__ void copy(i64* in, i64* out) { out[I] = in[I]; }  // writes 1
extern "C" __global__ void scatter(float* in, i64* idx, float* out) { out[idx[I]] = in[I]; }  // writes 2
__global__ void bytes(char* in, i64* idx, unsigned char* out) { out[idx[I]] = in[I]; }  // writes 2
extern "C" __global__ void c_bytes(i64* idx, unsigned char* out) { out[idx[I]] = 1; }  // writes 1 -G 0
__global__ void rows(i64* idx, char* out, i64 row) { (out + row)[idx[I]] = 1; }  // writes 1
extern "C" __global__ void optional(int* idx, float* out, int on) {  // writes 1
    float* p = on ? out : nullptr;
    if (p) p[idx[I]] = 1;
}
__global__ void halved(i64* idx, float* out) { out[idx[I] / 2 + idx[0] % 7] = 1; }  // writes 1
__global__ void search(float* in, int n, i64* out, int* small) {  // writes 2 3
    float* p = in;
    while (p < in + n && *p < 1) p++;
    out[p - in] = p - in;
    small[I] = p - in;
}
__global__ void length(float* begin, float* end, int* out) { out[end - begin] = end - begin; }  // writes 2
__global__ void aligned_test(float* in, int* out) { *out = (u64)in % 16 + ((u64)in & 3); }  // writes 1
__global__ void histogram(unsigned char* in, i64* wide, unsigned* bins) {  // writes 2
    atomicAdd(bins + in[I], 1);
    atomicCAS(bins + wide[I], 0, in[0]);
}
__global__ void reduce(i64* in, i64* out) {  // writes 1
    __shared__ i64 part[64];
    part[I] = in[I];
    for (int step = 32; step; step /= 2) {
        __syncthreads();
        if (I < step) part[I] += part[I + step] + __shfl_down_sync(~0u, part[I], 1);
    }
    out[part[1]] = part[0];
}

// Pointers that are chosen, taken apart or put together.
__global__ void either(float* a, float* b, float* c) { *(*c > 0 ? a : b) = 1; }  // writes 0 1
__global__ void ping_pong(float* a, float* b, float* c, int n) {  // writes 0 1
    while (n--) { b[I] = a[I] + c[I]; float* t = a; a = b; b = t; }
}
extern "C" __global__ void masked(char* out, i64 n) { ((char*)((u64)out + 15 & ~15ull))[n] = 1; }  // writes 0
extern "C" __global__ void rounded(char* out, i64 n) { ((char*)(((u64)out + 47) / 48 * 48))[n] = 1; }  // writes 0
extern "C" __global__ void untagged(char* out, i64 n) { ((char*)((i64)out << 16 >> 16))[n] = 1; }  // writes 0
__global__ void shuffled(float* in, float* out) { *(float*)__shfl_sync(~0u, (u64)(out + I), 0) = *in; }  // writes 1
__global__ void rebased(char* in, char* out, int n) {  // writes 1
    for (char* p = in; p < in + n; p++) out[p - in] = *p;
}
__global__ void relocated(char* from, char* to, int n) {  // writes 1 perhaps 0
    *(char*)((u64)(from + n) + ((u64)to - (u64)from)) = 1;
}
__global__ void halves(unsigned* table, i64 n) {  // writes 0
    ((char*)((u64)table[1] << 32 | table[2]))[n] = 1;
}
__global__ void bytewise(unsigned char* table) {  // writes 0
    u64 address = 0;
    for (int i = 8; i--;) address = address * 256 + table[i];
    *(float*)address = 1;
}

// Structs and tables.
__global__ void members(Pair p) { p.out[I] = p.in[p.n]; }  // writes 0+16
__global__ void spans(Span in, Span out, i64* idx) { out[idx[I]] = in[I]; }  // writes 1
__global__ void strided(Strided in, Strided out, int d) {  // writes 1 -G 0
    out.data[out.strides[d] * I] = in.data[in.strides[d] * I];
}
__global__ void looked_up(const __grid_constant__ Lookup l, int* out) { out[I] = l.table[I] + *l.in; }  // writes 1
__global__ void indexed(Many m, float* in) { *m.each[I] = *in; }  // writes 0 0+8 0+16
__global__ void constant(const __grid_constant__ Pair p) { assign(p.out, p.in); }  // writes 0+16
__global__ void packed(Packed p, float* in) { *p.out = *in; }  // writes 0+1
__global__ void table(float** t, float* in, i64* idx) { t[I][idx[I]] = in[I]; }  // writes 0
__global__ void byte_table(char** t, i64 n) { t[I][n] = 1; }  // writes 0
__global__ void read_table(float** t, float* out) { out[I] = t[I][0]; }  // writes 1
__global__ void list(Node* n, float* in) { for (n = n->next; n; n = n->next) n->value = *in; }  // writes 0

// Pointers in memory.
__global__ void in_shared(float* in, float* out) {  // writes 1
    __shared__ Pair p;
    if (!I) p = {in, 0, out};
    __syncthreads();
    p.out[I] = p.in[I];
}
__global__ void in_dynamic(float* in, float* out) {  // writes 1
    extern __shared__ float* one[];
    extern __shared__ float* same[];
    one[I] = out;
    __syncthreads();
    *same[0] = *in;
}
__global__ void in_local(float* a, float* b, float* in, int n) {  // writes 0 1
    float* both[8];
    for (int i = 0; i < n; i++) both[i] = i % 3 ? a : b;
    *both[I] = *in;
}
__global__ void staged(Pair* p, float* in) {  // writes 0
    __shared__ Pair copy;
    ((int*)&copy)[I] = ((int*)p)[I];
    __syncthreads();
    copy.out[I] = *in;
}
__global__ void staged_async(float** t, float* in, float* out) {  // writes 0 2
    __shared__ float* pointers[4];
    __shared__ float data[4];
    __pipeline_memcpy_async(pointers + I, t + I, 8);
    __pipeline_memcpy_async(data + I, in + I, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    *pointers[0] = *out = data[1];
}
__global__ void through_global(float** from, float** to) { to[I] = from[I]; *to[0] = 1; }  // writes 0 1
__global__ void escapes(float* a, float* b, float* in, float** t) { kept = a; t[I] = b + (int)*in; }  // writes 0 1 3

// Calls.
__global__ void helper(float* in, float* out) { *at(out, I) = *at(in, I); }  // writes 1
__global__ void by_value(Pair p) { Pair q = advanced(p); *q.out = *q.in; }  // writes 0+16
__global__ void by_reference(float* in, float* out) {  // writes 1
    float *a, *b;
    choose(&a, in), choose(&b, out);
    *b = *a;
}
__global__ void recursive(float* in, float* out, int n) { descend(in, out, n); }  // writes 1
__global__ void swapping(float* a, float* b, int n) { alternate(a, b, n); }  // writes 0 1
__global__ void indirect(float* in, float* out) { steps[I](out, in, 0); }  // writes 1
__global__ void undefined(float* given, int* in) { elsewhere(given, *in); }  // writes 0
__global__ void prints(float* in, char* text, float* out) {  // writes 2
    printf("%p %s %f", in, text, *in);
    assert(in[1] > 0);
    *out = 1;
}
__global__ void child(float* out, int n) { *out = 1; }  // writes 0
__global__ void parent(float* out, int* in) { child<<<1, 1>>>(out, *in); }  // writes 0

__global__ void tiles(half* a, half* b, float* out) {  // writes 2
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> x;
    fragment<matrix_b, 16, 16, 16, half, col_major> y;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    load_matrix_sync(x, a, 16), load_matrix_sync(y, b, 16);
    mma_sync(sum, x, y, sum);
    store_matrix_sync(out, sum, 16, mem_row_major);
}
