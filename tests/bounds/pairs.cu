// Each pair is a kernel with an overrun, and its mended twin. The comment before it is what the
// report must say, and the line that ends in "here" is where. One block of 64 threads runs it, with
// 256 bytes of dynamic shared memory. x and y are neighbours of 64 elements each.
#include <cuda_fp16.h>
#include <mma.h>

struct Span { float* data; int size; };
struct Bundle { int tag; Span spans[2]; float* more[3]; };

#define PAIR(name)                                                                                \
  template <int BAD> __device__ __forceinline__ void name(PARAMETERS, int i);                     \
  __global__ void name##_planted(PARAMETERS) { name<1>(ARGUMENTS, threadIdx.x); }                 \
  __global__ void name##_mended(PARAMETERS) { name<0>(ARGUMENTS, threadIdx.x); }                  \
  template <int BAD> __device__ __forceinline__ void name(PARAMETERS, int i)
#define PARAMETERS float* x, float* y, int n, Bundle bundle, float** rows, float*** sheets, float* none
#define ARGUMENTS x, y, n, bundle, rows, sheets, none

__device__ float gains[64], spare[64];
__device__ float* kept[2];
__constant__ float weights[8] = {1, 2, 3, 4, 5, 6, 7, 8};
extern __shared__ float dynamic[];

// Arguments.

// write of 4 bytes at element 64 of y (argument 2), which has 64;
PAIR(write) { y[i + BAD] = 1; }  // here

// read of 4 bytes at element 64 of x (argument 1), which has 64;
PAIR(read) { y[i] = x[i + BAD]; }  // here

// write of 4 bytes at element -1 of y (argument 2)
PAIR(before) { y[i - BAD] = 1; }  // here

// write of 4 bytes at element 1073741824 of y
PAIR(far) { y[i + (size_t(BAD) << 30)] = 1; }  // here

// read of 4 bytes at element 4294967295 of x
PAIR(unsigned_wrap) { y[i] = x[threadIdx.x - unsigned(BAD * n / 64)]; }  // here

// write of 1 byte at element 64 of y
PAIR(bytes) { reinterpret_cast<char*>(y)[4 * i + 3 + BAD] = 1; }  // here

// read of 8 bytes at element 64 of x
PAIR(doubles) { y[i] = reinterpret_cast<double*>(x)[i / 2 + BAD] > 0; }  // here

// read of 4 bytes at element 64 of x
PAIR(read_only_cache) { y[i] = __ldg(x + i + BAD); }  // here

// write of 4 bytes at element 64 of y
PAIR(volatile_write) { const_cast<volatile float*>(y)[i + BAD] = 1; }  // here

// write of 4 bytes at element 64 of y
PAIR(guarded_assembly) {
  asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.f32 [%0], 0f3F800000; }" ::"l"(y + i + 1), "r"(i + 1), "r"(n + BAD));  // here
}

// write of 4 bytes at byte 0 of none (argument 7), which is None
PAIR(null_argument) { (BAD ? none : y)[i] = 1; }  // here

// read of 4 bytes at element 64 of x
PAIR(gather) { y[i] = x[int(x[i]) + BAD]; }  // here

// Vectors, atomics and alignment.

// read of 16 bytes at element 64 of x
PAIR(vector_read) { float4 v = __ldcg(reinterpret_cast<float4*>(x) + i / 4 + BAD); y[i] = v.x + v.y + v.z + v.w; }  // here

// write of 16 bytes at element 4 of bundle.more[2] (argument 4), which has 6
PAIR(vector_overhang) { if (i == 0) __stcg(reinterpret_cast<float4*>(bundle.more[2]) + BAD, make_float4(1, 2, 3, 4)); }  // here

// misaligned read of 8 bytes at byte 4 of x (argument 1)
PAIR(misaligned) { float2 v = __ldcg(reinterpret_cast<float2*>(x + BAD * n / 64)); y[i] = v.x + v.y; }  // here

// atomic update of 4 bytes at element 64 of y
PAIR(atomic_add) { atomicAdd(y + i + BAD, 1); }  // here

// atomic update of 4 bytes at element 64 of y
PAIR(compare_and_swap) {
  int *word = reinterpret_cast<int*>(y) + i + BAD, seen = 5, guess;
  do { guess = seen; seen = atomicCAS(word, guess, 7); } while (seen != guess);  // here
}

// Merged and hoisted checks.

// read of 4 bytes at element 64 of x
PAIR(stencil) { if (i > 0 && i < n - 1 + BAD) y[i] = x[i - 1] + x[i] + x[i + 1]; }  // here

// read of 4 bytes at element 64 of x
PAIR(loop_end) { float s = 0; for (int k = 0; k < n + 4 * BAD; k++) s += x[k]; y[i] = s; }  // here

// read of 4 bytes at element -1 of x
PAIR(loop_down) {
  float s = 0;
#pragma unroll 1
  for (int k = n - 1; k >= -BAD; k--) s += x[k];  // here
  y[i] = s;
}

// read of 4 bytes at element 64 of x
PAIR(loop_stride) {
  float s = 0;
#pragma unroll 1
  for (int k = i % 4; k < n + BAD; k += n / 16) s += x[k];  // here
  y[i] = s;
}

// read of 4 bytes at element 64 of x
PAIR(loop_pointer) {
  float s = 0;
#pragma unroll 1
  for (const float* p = x; p != x + n + BAD; p++) s += *p;  // here
  y[i] = s;
}

// read of 4 bytes at element 1073741824 of x
PAIR(loop_wraps_round) {
  float s = 0;
  unsigned at = 0;
#pragma unroll 1
  for (int k = 0; k < n / 16 + 1; k++, at += BAD ? unsigned(n) << 24 : 1) s += x[at];  // here
  y[i] = s;
}

// read of 4 bytes at element 64 of x
PAIR(loop_with_a_condition) {
  float s = 0;
#pragma unroll 1
  for (int k = i - 8; k < i + n / 8; k++) if (k >= 0 && k < n + BAD) s += x[k];  // here
  y[i] = s;
}

// Structs and tables.

// write of 4 bytes at element 64 of bundle.spans[1].data (argument 4), which has 64
PAIR(member) { bundle.spans[1].data[i + BAD] = 1; }  // here

// read of 4 bytes at element 32 of bundle.more[0] (argument 4), which has 32
PAIR(member_by_index) { y[i] = bundle.more[n / 128][i / 2 + BAD]; }  // here

// read of 4 bytes at element 64 of buffer 0 of rows (argument 5), which has 64
PAIR(table) { y[i] = rows[0][i + BAD]; }  // here

// read of 4 bytes at element 6 of buffer 2 of rows (argument 5), which has 6
PAIR(shorter_entry) { y[i] = rows[n / 32][i % (6 + BAD)]; }  // here

// read of 8 bytes at element 3 of rows (argument 5), which has 3
PAIR(table_itself) { y[i] = rows[2 + BAD][0]; }  // here

// write of 4 bytes at element 64 of buffer 1 of a table in sheets (argument 6)
PAIR(table_of_tables) { sheets[0][1][i + BAD] = 1; }  // here

// Variables.

// write of 4 bytes at element 64 of the variable gains, which has 64 of 4 bytes
PAIR(variable) { gains[i + BAD] = 1; y[i] = spare[i]; }  // here

// read of 4 bytes at element 8 of the variable weights, which has 8
PAIR(constant) { y[i] = weights[i % (8 + BAD)]; }  // here

// read of 8 bytes at element 2 of the variable kept, which has 2
PAIR(variable_of_pointers) {
  if (i == 0) kept[0] = kept[1] = x;
  __syncthreads();
  y[i] = kept[n / 64 + BAD][i];  // here
}

// Shared and local memory.

// write of 4 bytes at element 64 of the shared array first, which has 64 of 4 bytes
PAIR(shared_write) {
  __shared__ float first[64], second[64];
  second[i] = first[i] = 2;
  __syncthreads();
  first[i + BAD] = 1;  // here
  __syncthreads();
  y[i] = first[63 - i] + second[63 - i];
}

// read of 4 bytes at element 64 of the shared array tile
PAIR(shared_tile) {
  __shared__ float tile[8][8];
  tile[i / 8][i % 8] = x[i];
  __syncthreads();
  float s = 0;
#pragma unroll
  for (int k = 0; k < 8 + BAD; k++) s += tile[i / 8][k];  // here
  y[i] = s;
}

// atomic update of 4 bytes at element 8 of the shared array bins
PAIR(shared_atomic) {
  __shared__ int bins[8];
  if (i < 8) bins[i] = 0;
  __syncthreads();
  atomicAdd(bins + i % (8 + BAD), 1);  // here
  __syncthreads();
  y[i] = bins[i % 8];
}

// write of 4 bytes at element 64 of the dynamic shared memory, which has 64
PAIR(dynamic_shared) { dynamic[i + BAD] = 1; __syncthreads(); y[i] = dynamic[1 + i % 63]; }  // here

// read of 4 bytes at element 64 of the shared array sums
PAIR(before_barriers_and_shuffles) {
  __shared__ float sums[64];
  sums[i] = x[i];
  for (int step = 32; step; step /= 2) {
    __syncthreads();
    float other = i < step + BAD ? sums[i + step] : 0;  // here
    __syncthreads();
    sums[i] += __shfl_xor_sync(~0u, other, 1);
  }
  y[i] = sums[i];
}

// write of 4 bytes at element 8 of a local array, which has 8
PAIR(local) {
  float a[8] = {};
  a[i % (8 + BAD)] = 1;  // here
  y[i] = a[n / 16];
}

// read of 4 bytes at element 8 of a local array, which has 8
PAIR(local_neighbours) {
  float a[8] = {}, b[8] = {}, c[8] = {};
  a[i % 8] = b[i % 7] = c[i % 6] = 1;
  y[i] = a[n / 16] + c[n / 32] + b[i % (8 + BAD)];  // here
}

// write of 4 bytes at element 4 of the block from malloc(), which has 4
PAIR(heap) {
  volatile int* own = static_cast<int*>(malloc(n / 4));
  own[0] = own[i % (4 + BAD)] = i;  // here
  y[i] = own[0];
  free(const_cast<int*>(own));
}

// Calls, choices and generic addresses.

__device__ __noinline__ void put(float* p, int i) { p[i] = 1; }  // called
__device__ __noinline__ void put_later(float* p, int i) { put(p + 1, i - 1); }
__device__ __noinline__ void put_in(Span span, int i) { span.data[i] = 1; }  // called
__device__ __noinline__ float* shifted(float* p, int i) { return p + i; }
__device__ __noinline__ float total(const float* p, int n) { return n ? total(p + 1, n - 1) * 2 + *p : 0; }  // called
struct Shape { __device__ virtual void put(float* p, int i) = 0; };
struct Square : Shape { __device__ void put(float* p, int i) { p[i] = 1; } };  // called
struct Circle : Shape { __device__ void put(float* p, int i) { p[i] = 2; } };  // called

// write of 4 bytes at element 64 of x (argument 1)
PAIR(call) { put_later(x, i + BAD); __syncthreads(); put(y, i); }

// write of 4 bytes at element 64 of x (argument 1)
PAIR(struct_in_a_call) { put_in({x, n}, i + BAD); __syncthreads(); put_in({y, n}, i); }

// write of 4 bytes at element 64 of x (argument 1)
PAIR(result_of_a_call) { *shifted(x, i + BAD) = *shifted(y, i); }  // here

// read of 4 bytes at element 64 of x (argument 1)
PAIR(recursion) { y[i] = total(x + 61, 3 + BAD); }

// write of 4 bytes at element 64 of y (argument 2)
PAIR(virtual_call) {
  Square square;
  Circle circle;
  (i % n % 2 ? static_cast<Shape*>(&square) : &circle)->put(y, i + BAD);
}

// write of 4 bytes at element 64 of the shared array near
PAIR(shared_in_a_call) { __shared__ float near[64]; put(near, i + BAD); put(y, i); }

// write of 4 bytes at element 4 of a local array, which has 4
PAIR(local_in_a_call) { float own[4] = {}; put(own, i % (4 + BAD)); put(y, i); y[i] += own[0]; }

// write of 4 bytes at element 64 of x (argument 1)
PAIR(choice) { (i >= n / 2 ? x : y)[i + BAD] = 1; }  // here

// read of 4 bytes at element 64 of x (argument 1)
PAIR(swapped) {
  float *from = y, *to = x;
  for (int pass = 0; pass < n / 32; pass++) {
    to[i] = from[i + BAD * pass] + 1;  // here
    __syncthreads();
    float* other = from;
    from = to, to = other;
  }
}

// write of 4 bytes at element 64 of x (argument 1)
PAIR(swapped_in_an_array) { float* both[2] = {x, y}; both[i < n / 2][i + BAD] = 1; }  // here

// write of 4 bytes at element 64 of y (argument 2)
PAIR(moved_and_parked) {
  __shared__ float* parked[2];
  if (i < 2) parked[i] = (i ? y : x) + n / 2;
  __syncthreads();
  parked[i % 2][i - 32 + BAD] = 1;  // here
}

// write of 4 bytes at element 32 of the shared array staged
PAIR(shared_or_global) { __shared__ float staged[32]; (i < n / 2 ? staged : y)[i + BAD * (i < 32)] = 1; }  // here

// write of 4 bytes at element 32 of the shared array left
PAIR(two_shared_arrays) {
  __shared__ float left[32], right[32];
  (i < n / 2 ? left : right)[i % 32 + BAD * (i < 32)] = i;  // here
  __syncthreads();
  y[i] = left[1 + i % 31] + right[i % 32];
}

// Asynchronous copies and tensor cores.

__device__ __forceinline__ unsigned window(void* p) { return __cvta_generic_to_shared(p); }

// read of 16 bytes at element 64 of x (argument 1)
PAIR(copy_source) {
  if (i < 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(window(dynamic + 4 * i)), "l"(x + 4 * (i + BAD)));  // here
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  y[i] = dynamic[i];
}

// write of 4 bytes at byte 256 of the dynamic shared memory
PAIR(copy_target) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(window(dynamic + i + BAD)), "l"(x + i));  // here
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// read of 4 bytes at element 64 of x (argument 1)
PAIR(copy_cut_short) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(window(dynamic + i)), "l"(x + i + 8), "r"(i + 8 < n + BAD ? 4 : 0));  // here
  asm volatile("cp.async.wait_all;" ::: "memory");
  y[i] = dynamic[i];
}

// read of 256 bytes at element 4 of x (argument 1)
PAIR(bulk_copy) {
  __shared__ unsigned long long arrived;
  if (i == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(window(&arrived)) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::"r"(window(&arrived)) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(window(dynamic)), "l"(x + 4 * BAD), "r"(4 * n), "r"(window(&arrived)) : "memory");  // here
  }
  __syncthreads();
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" ::"r"(window(&arrived)) : "memory");
  y[i] = dynamic[i];
}

// read of 16 bytes at element 128 of the dynamic shared memory, which has 128 of 2 bytes
PAIR(matrix_rows) {
  dynamic[i] = x[i];
  __syncthreads();
  unsigned a, b;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "r"(window(dynamic + 4 * (i % 32 + BAD))) : "memory");  // here
  y[i] = __uint_as_float(a) + __uint_as_float(b);
}

// write of 1024 bytes at element 8 of the shared array product, which has 256
PAIR(matrix_tile) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) float product[256];
  fragment<accumulator, 16, 16, 16, float> sums;
  fill_fragment(sums, 1);
  for (int k = i; k < 256; k += 64) product[k] = 0;
  __syncthreads();
  if (i < 32) store_matrix_sync(product + 8 * BAD, sums, 16, mem_row_major);  // here
  __syncthreads();
  y[i] = product[4 * i];
}
