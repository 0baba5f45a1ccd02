// Threads that wait for one another, with or without hope.

__global__ void locked_count(int* lock, volatile int* total) {
    while (atomicCAS(lock, 0, 1)) {}
    *total = *total + 1;
    __threadfence();
    atomicExch(lock, 0);
}

// Each block waits for its neighbour on one side.
__global__ void relay(volatile int* sums, int side) {
    __shared__ int before;
    int neighbour = blockIdx.x + side;
    if (threadIdx.x == 0) {
        before = 0;
        if (neighbour >= 0 && neighbour < gridDim.x) while (!(before = sums[neighbour])) {}
    }
    __syncthreads();
    if (threadIdx.x == blockDim.x - 1) sums[blockIdx.x] = before + 1;
}

__global__ void grid_barrier(int* arrived, int* seen) {
    if (threadIdx.x == 0) {
        atomicAdd(arrived, 1);
        while (atomicAdd(arrived, 0) < gridDim.x) {}
    }
    __syncthreads();
    if (threadIdx.x == 1) seen[blockIdx.x] = *(volatile int*)arrived;
}

__global__ void early_exit(int* out) {
    __shared__ int cells[40];
    if (threadIdx.x >= 40) return;
    cells[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = cells[39 - threadIdx.x];
}

__global__ void different_barriers(int*) {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;"); else asm volatile("bar.sync 2;");
}

__global__ void too_few_threads(int*) { asm volatile("bar.sync 1, 128;"); }

__global__ void warp_against_block(int*) {
    if (threadIdx.x == 0) __syncwarp(); else __syncthreads();
}

__global__ void different_masks(int* out) {
    *out = __shfl_sync(threadIdx.x % 32 ? 0xffffffff : 3, threadIdx.x, 1);
}

__global__ void flag_after_barrier(int* flag) {
    if (threadIdx.x == 40) while (!*(volatile int*)flag) {}
    __syncthreads();
    *flag = 1;
}

__global__ void not_in_own_mask(int* out) { *out = __ballot_sync(0xffff, threadIdx.x & 1); }

__global__ void endless(volatile int* flag) { while (!*flag) {} }
