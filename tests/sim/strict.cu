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
    return own[index] * own[0];
}
__global__ void stale_local(int* out, bool fixed) {
    int first = pick(4, threadIdx.x % 4);
    out[threadIdx.x] = first * pick(fixed ? 4 : 3, threadIdx.x % 4);
}

struct Padded { char tag; double value; short last; };
struct Empty {};
__device__ __noinline__ Padded make(Empty, int n) {
    Padded made;
    made.tag = n, made.value = n, made.last = n;
    return made;
}
__global__ void padding(Padded* out) {
    __shared__ Padded staged[4];
    Padded own[2] = {make(Empty(), 1), make(Empty(), 2)};
    staged[threadIdx.x] = own[threadIdx.x % 2];
    __syncthreads();
    out[threadIdx.x] = staged[3 - threadIdx.x];
}

__global__ void copied_local(int* out, bool fixed) {
    volatile int own[4], copy[4];
    own[threadIdx.y] = 1;
    if (fixed) own[threadIdx.y + 1] = 1;
    for (int i = 0; i < 2; i++) copy[threadIdx.y + i] = own[threadIdx.z + i];
    out[threadIdx.x] = copy[threadIdx.x / 40];
}

struct Flags { unsigned low : 3, on : 1; };
__device__ __noinline__ void set(Flags& flags, int low) { flags.low = low, flags.on = 1; }
__global__ void bit_fields(int* out, bool fixed) {
    Flags flags;
    volatile int factor[4];
    set(flags, 1);
    if (fixed) factor[threadIdx.z] = 1;
    out[threadIdx.x] = flags.low * flags.on * factor[threadIdx.y];
}

__global__ void shuffle_is_no_barrier(int* out, bool fixed) {
    __shared__ int cells[64];
    cells[threadIdx.x] = 1;
    if (fixed) __syncwarp(); else __shfl_sync(~0, 0, 0);
    int one = __shfl_xor_sync(~0, cells[threadIdx.x ^ 1], 1);
    cells[threadIdx.x] = 2;
    __syncwarp();
    out[threadIdx.x] = cells[threadIdx.x ^ 2] - one;
}

__global__ void fence_is_no_barrier(int* out, bool fixed) {
    __shared__ int cells[64];
    cells[threadIdx.x] = 1;
    if (fixed) __syncthreads(); else __threadfence_block();
    out[threadIdx.x] = cells[63 - threadIdx.x];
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
    int seen = cells[63];
    out[threadIdx.x] = seen;
    if (fixed) __syncthreads();
    if (threadIdx.x == 63) cells[63] = seen + 1;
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
