// Ordinary kernels, as their authors would write them, for bounds.py.
#include <cuda_fp16.h>
#include <mma.h>

__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void stencil(int n, const float* in, float* out) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  int i = y * n + x;
  out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

__device__ float block_sum(float value) {
  __shared__ float sums[32];
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0;
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

__global__ void rms_norm(int width, const float* x, const float* gain, float* y) {
  size_t row = size_t(blockIdx.x) * width;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += x[row + i] * x[row + i];
  float scale = rsqrtf(block_sum(squares) / width + 1e-6f);
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[row + i] = x[row + i] * scale * gain[i];
}

__global__ void naive_product(int n, const float* a, const float* b, float* c) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= n || y >= n) return;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[y * n + k] * b[k * n + x];
  c[y * n + x] = sum;
}

__global__ void tiled_product(int n, const float* a, const float* b, float* c) {
  __shared__ float left[32][32], right[32][32];
  int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * 32 + tx, y = blockIdx.y * 32 + ty;
  float sum = 0;
  for (int start = 0; start < n; start += 32) {
    left[ty][tx] = a[y * n + start + tx];
    right[ty][tx] = b[(start + ty) * n + x];
    __syncthreads();
    for (int k = 0; k < 32; k++) sum += left[ty][k] * right[k][tx];
    __syncthreads();
  }
  c[y * n + x] = sum;
}

__global__ void tensor_product(int n, const half* a, const half* b, float* c) {
  using namespace nvcuda::wmma;
  int row = blockIdx.y * 64 + threadIdx.x / 64 * 32, column = blockIdx.x * 64 + threadIdx.x / 32 % 2 * 32;
  fragment<accumulator, 16, 16, 16, float> sums[2][2];
  for (int i = 0; i < 4; i++) fill_fragment(sums[i / 2][i % 2], 0);
  for (int k = 0; k < n; k += 16) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left[2];
    fragment<matrix_b, 16, 16, 16, half, col_major> right[2];
    for (int i = 0; i < 2; i++) {
      load_matrix_sync(left[i], a + (row + 16 * i) * n + k, n);
      load_matrix_sync(right[i], b + (column + 16 * i) * n + k, n);
    }
    for (int i = 0; i < 4; i++) mma_sync(sums[i / 2][i % 2], left[i / 2], right[i % 2], sums[i / 2][i % 2]);
  }
  for (int i = 0; i < 4; i++)
    store_matrix_sync(c + (row + i / 2 * 16) * n + column + i % 2 * 16, sums[i / 2][i % 2], n, mem_row_major);
}

__global__ void histogram(int n, const int* values, int* counts) {
  __shared__ int own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) atomicAdd(own + values[i], 1);
  __syncthreads();
  atomicAdd(counts + threadIdx.x, own[threadIdx.x]);
}

__global__ void transpose(int n, const float* in, float* out) {
  __shared__ float tile[32][33];
  int tx = threadIdx.x, ty = threadIdx.y;
  for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = in[(blockIdx.y * 32 + ty + j) * n + blockIdx.x * 32 + tx];
  __syncthreads();
  for (int j = 0; j < 32; j += 8) out[(blockIdx.x * 32 + ty + j) * n + blockIdx.y * 32 + tx] = tile[tx][ty + j];
}

__global__ void tree_sum(const float* x, float* sums) {
  extern __shared__ float partial[];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x * 2 + t;
  partial[t] = x[i] + x[i + blockDim.x];
  __syncthreads();
  for (int step = blockDim.x / 2; step; step /= 2) {
    if (t < step) partial[t] += partial[t + step];
    __syncthreads();
  }
  if (t == 0) sums[blockIdx.x] = partial[0];
}

__global__ void bodies(int n, const float4* places, float4* forces) {
  __shared__ float4 tile[256];
  int i = blockIdx.x * 256 + threadIdx.x;
  float4 own = places[i], force = {};
  for (int start = 0; start < n; start += 256) {
    tile[threadIdx.x] = places[start + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < blockDim.x; j++) {
      float dx = tile[j].x - own.x, dy = tile[j].y - own.y, dz = tile[j].z - own.z;
      float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), pull = tile[j].w * r * r * r;
      force.x += dx * pull, force.y += dy * pull, force.z += dz * pull;
    }
    __syncthreads();
  }
  forces[i] = force;
}

__global__ void sparse_product(const int* starts, const int* columns, const float* values, const float* x, float* y) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 4;
  float sum = 0;
  for (int j = starts[row] + threadIdx.x % 4; j < starts[row + 1]; j += 4) sum += values[j] * x[columns[j]];
  sum += __shfl_xor_sync(~0u, sum, 1);
  sum += __shfl_xor_sync(~0u, sum, 2);
  if (threadIdx.x % 4 == 0) y[row] = sum;
}

__constant__ float taps[15][15];

__global__ void convolution(int n, int radius, const float* in, float* out) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int dy = -radius; dy <= radius; dy++)
    for (int dx = -radius; dx <= radius; dx++)
      if (y + dy >= 0 && y + dy < n && x + dx >= 0 && x + dx < n)
        sum += in[(y + dy) * n + x + dx] * taps[dy + radius][dx + radius];
  out[y * n + x] = sum;
}

__global__ void bitonic_sort(const float* in, float* out) {
  __shared__ float keys[512];
  int t = threadIdx.x;
  keys[t] = in[blockIdx.x * 512 + t];
  __syncthreads();
  for (int run = 2; run <= 512; run *= 2)
    for (int gap = run / 2; gap; gap /= 2) {
      int other = t ^ gap;
      if (other > t && (keys[t] > keys[other]) == !(t & run)) {
        float kept = keys[t];
        keys[t] = keys[other], keys[other] = kept;
      }
      __syncthreads();
    }
  out[blockIdx.x * 512 + t] = keys[t];
}

__global__ void binary_search(int n, const int* sorted, const int* keys, int* places) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, key = keys[i], low = 0, high = n;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < key) low = middle + 1;
    else high = middle;
  }
  places[i] = low;
}
