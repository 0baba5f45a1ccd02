// The kernels of loops.py as one writes them by hand: the same tiles, any size, 32-bit indices.

// Blocks of 32 x 8 threads.
__global__ void transpose(const float* a, float* at, int rows, int cols) {
    __shared__ float tile[32][33];
    int col = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
#pragma unroll
    for (int j = 0; j < 32; j += 8)
        if (row + j < rows && col < cols)
            tile[threadIdx.y + j][threadIdx.x] = a[(row + j) * cols + col];
    __syncthreads();
    row = blockIdx.y * 32 + threadIdx.x, col = blockIdx.x * 32 + threadIdx.y;
#pragma unroll
    for (int j = 0; j < 32; j += 8)
        if (row < rows && col + j < cols)
            at[(col + j) * rows + row] = tile[threadIdx.x][threadIdx.y + j];
}

// Blocks of 32 x 8 threads, over the interior.
__global__ void stencil(const float* in, float* out, int rows, int cols) {
    const int col = 1 + blockIdx.x * 32 + threadIdx.x, row = 1 + blockIdx.y * 8 + threadIdx.y;
    if (row < rows - 1 && col < cols - 1) {
        const int i = row * cols + col;
        out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - cols] + in[i + cols]);
    }
}

// Blocks of 16 x 16 threads. a is rows x depth, and b is depth x cols.
__global__ void product(const float* a, const float* b, float* c, int rows, int cols, int depth) {
    __shared__ float as[16][16], bs[16][16];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * 16 + ty, col = blockIdx.x * 16 + tx;
    float dot = 0;
    for (int k = 0; k < depth; k += 16) {
        as[ty][tx] = row < rows && k + tx < depth ? a[row * depth + k + tx] : 0.0f;
        bs[ty][tx] = k + ty < depth && col < cols ? b[(k + ty) * cols + col] : 0.0f;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 16; ++i) dot += as[ty][i] * bs[i][tx];
        __syncthreads();
    }
    if (row < rows && col < cols) c[row * cols + col] = dot;
}
