// Each kernel is correct when `fixed` is true.

__global__ void copy(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void count(int* total) { atomicAdd(total, 1); }

__global__ void half_filled(int* out, bool fixed) {
    __shared__ int cells[64];
    if (fixed || threadIdx.x < 32 || blockIdx.x == 0) cells[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = cells[63 - threadIdx.x];
}

__device__ __noinline__ int pick(int filled, int index) {
    volatile int own[4];
    for (int i = 0; i < filled; i++) own[i] = 1;
    return own[index];
}
__global__ void stale_local(int* out, bool fixed) {
    int first = pick(4, threadIdx.x % 4);
    out[threadIdx.x] = first * pick(fixed ? 4 : 3, threadIdx.x % 4);
}

__global__ void read_after_write(int* out, bool fixed) {
    __shared__ int cells[64];
    cells[threadIdx.x] = 1;
    if (fixed) __syncthreads();
    out[threadIdx.x] = cells[63 - threadIdx.x];
}

__global__ void write_after_read(int* out, bool fixed) {
    __shared__ int cells[64];
    cells[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = cells[63];
    if (fixed) __syncthreads();
    if (threadIdx.x == 63) cells[63] = out[63] + 1;
    __syncthreads();
    out[threadIdx.x] = cells[63] - 1;
}

__global__ void write_after_write(int* out, bool fixed) {
    __shared__ int cell;
    cell = fixed ? 1 : threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = cell;
}

__global__ void within_a_warp(int* out, bool fixed) {
    __shared__ int cells[64];
    cells[threadIdx.x] = 1;
    if (fixed) __syncwarp();
    out[threadIdx.x] = cells[threadIdx.x ^ 1];
}

__global__ void across_warps(int* out, bool fixed) {
    __shared__ int cells[64];
    cells[threadIdx.x] = 1;
    if (fixed) __syncthreads(); else __syncwarp();
    out[threadIdx.x] = cells[threadIdx.x ^ 32];
}

__global__ void neighbouring_bytes(int* out, bool fixed) {
    __shared__ __align__(4) char bytes[64];
    bytes[threadIdx.x] = 1;
    if (fixed) __syncthreads();
    out[threadIdx.x] = ((int*)bytes)[threadIdx.x / 4] == 0x01010101;
}

__global__ void plain_then_atomic(int* out, bool fixed) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    if (fixed) __syncthreads();
    atomicAdd(&total, 1);
    __syncthreads();
    out[threadIdx.x] = total / 64;
}

__global__ void under_a_lock(int* out, bool fixed) {
    __shared__ int lock, total;
    if (threadIdx.x == 0) lock = total = 0;
    __syncthreads();
    if (fixed) while (atomicCAS(&lock, 0, 1)) {}
    __threadfence_block();
    total += 1;
    __threadfence_block();
    atomicExch(&lock, 0);
    __syncthreads();
    out[threadIdx.x] = total / 64;
}
