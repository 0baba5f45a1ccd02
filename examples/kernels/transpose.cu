// A block of TILE by ROWS threads transposes a square of TILE by TILE. All capitals are tuned.
extern "C" __global__ void transpose(int n, const float* in, float* out) {
    __shared__ float tile[TILE][TILE + PADDING];
    int x = threadIdx.x, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
#pragma unroll
    for (int step = 0; step < TILE; step += ROWS) {
        int y = step + threadIdx.y;
        if (top + y < n && left + x < n) tile[y][x] = in[(top + y) * n + left + x];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < TILE; step += ROWS) {
        int y = step + threadIdx.y;
        if (left + y < n && top + x < n) out[(left + y) * n + top + x] = tile[x][y];
    }
}
