// Grids, shared memory and barriers.
#define KERNEL extern "C" __global__ void
#define GLOBAL_ID (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL grid_stride_saxpy(const float* in, float* out) {
    for (int i = GLOBAL_ID; i < 500; i += gridDim.x * blockDim.x)
        out[i] = fmaf(2.5f, in[i], in[500 + i]);
}

// 20 x 19 times 19 x 21, so that every edge has a partial tile.
KERNEL tiled_matmul(const float* in, float* out) {
    __shared__ float a[8][8], b[8][8];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
    float sum = 0;
    for (int k = 0; k < 19; k += 8) {
        a[y][x] = row < 20 && k + x < 19 ? in[row * 19 + k + x] : 0;
        b[y][x] = column < 21 && k + y < 19 ? in[400 + (k + y) * 21 + column] : 0;
        __syncthreads();
        for (int j = 0; j < 8; j++) sum = fmaf(a[y][j], b[j][x], sum);
        __syncthreads();
    }
    if (row < 20 && column < 21) out[row * 21 + column] = sum;
}

KERNEL padded_transpose(const unsigned* in, unsigned short* out) {
    __shared__ unsigned short tile[16][17];
    int x = threadIdx.x, left = blockIdx.x * 16, top = blockIdx.y * 16;
    for (int y = threadIdx.y; y < 16; y += 4)
        if (left + x < 30 && top + y < 20) tile[y][x] = in[(top + y) * 30 + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < 16; y += 4)
        if (top + x < 20 && left + y < 30) out[(left + y) * 20 + top + x] = tile[x][y];
}

KERNEL halo_stencil(const float* in, float* out) {
    __shared__ float line[64 + 6];
    int i = GLOBAL_ID, t = threadIdx.x;
    line[t + 3] = in[i];
    if (t < 3) {
        line[t] = i < 3 ? 0 : in[i - 3];
        line[t + 67] = in[i + 64];
    }
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < 7; k++) sum += line[t + k] * (4 - abs(k - 3));
    out[i] = sum / 16;
}

KERNEL jacobi_steps(const double* in, double* out) {
    __shared__ double field[2][12][12];
    int x = threadIdx.x, y = threadIdx.y;
    field[0][y][x] = in[y * 12 + x];
    for (int step = 0; step < 5; step++) {
        __syncthreads();
        auto f = field[step & 1];
        bool edge = x == 0 || y == 0 || x == 11 || y == 11;
        field[~step & 1][y][x] =
            edge ? f[y][x] : (f[y - 1][x] + f[y + 1][x] + f[y][x - 1] + f[y][x + 1]) / 4.1;
    }
    out[y * 12 + x] = field[1][y][x];
}

KERNEL three_dimensions(const unsigned* in, unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    out[block * blockDim.x * blockDim.y * blockDim.z + t] =
        threadIdx.x | threadIdx.y << 4 | threadIdx.z << 8 | blockIdx.x << 12 | blockIdx.y << 15 |
        blockIdx.z << 18 | gridDim.z << 21 | lane << 24 | in[t] << 31;
}

KERNEL exit_before_barrier(const unsigned* in, unsigned* out) {
    __shared__ unsigned held[70];
    int t = threadIdx.x;
    if (t >= 70) return;
    held[t] = in[GLOBAL_ID];
    __syncthreads();
    out[GLOBAL_ID] = held[69 - t] - held[t];
}

KERNEL tree_reduction(const float* in, float* out) {
    extern __shared__ float partial[];
    int t = threadIdx.x;
    partial[t] = in[GLOBAL_ID];
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (t < half) partial[t] += partial[t + half];
    }
    if (t == 0) out[blockIdx.x] = partial[0];
}

KERNEL largest_block_argmax(const unsigned* in, unsigned* out) {
    struct Best { unsigned value, index; };
    __shared__ Best best[1024];
    unsigned t = threadIdx.x;
    best[t] = {in[GLOBAL_ID] >> 24, t};
    for (unsigned half = 512; half; half /= 2) {
        __syncthreads();
        if (t < half && best[t + half].value > best[t].value) best[t] = best[t + half];
    }
    if (t == 0) reinterpret_cast<Best*>(out)[blockIdx.x] = best[0];
}

KERNEL work_efficient_scan(const unsigned* in, unsigned* out) {
    __shared__ unsigned s[128];
    int t = threadIdx.x, base = blockIdx.x * 128;
    s[t] = in[base + t] & 255;
    s[t + 64] = in[base + t + 64] & 255;
    for (int step = 1; step < 128; step *= 2) {
        __syncthreads();
        int i = (t + 1) * 2 * step - 1;
        if (i < 128) s[i] = step == 64 ? 0 : s[i] + s[i - step];
    }
    for (int step = 64; step; step /= 2) {
        __syncthreads();
        int i = (t + 1) * 2 * step - 1;
        if (i < 128) {
            unsigned left = s[i - step];
            s[i - step] = s[i];
            s[i] += left;
        }
    }
    __syncthreads();
    out[base + t] = s[t];
    out[base + t + 64] = s[t + 64];
}

KERNEL bitonic_sort(const int* in, int* out) {
    __shared__ int keys[128];
    int t = threadIdx.x;
    keys[t] = in[GLOBAL_ID];
    for (int size = 2; size <= 128; size *= 2)
        for (int gap = size / 2; gap; gap /= 2) {
            __syncthreads();
            int other = t ^ gap;
            if (other > t && (keys[t] > keys[other]) == !(t & size)) {
                int key = keys[t];
                keys[t] = keys[other];
                keys[other] = key;
            }
        }
    __syncthreads();
    out[GLOBAL_ID] = keys[t];
}

KERNEL carved_dynamic_shared(const double* in, double* out) {
    extern __shared__ double reals[];
    __shared__ int fixed[48];
    short* order = reinterpret_cast<short*>(reals + 48);
    signed char* scale = reinterpret_cast<signed char*>(order + 48);
    int t = threadIdx.x;
    reals[t] = in[GLOBAL_ID];
    order[t] = t * 7 % 48;
    scale[t] = t - 24;
    fixed[t] = t * t;
    __syncthreads();
    out[GLOBAL_ID] = reals[order[47 - t]] * scale[order[t]] + fixed[47 - t];
}

KERNEL counting_barriers(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID] & 0xfff, rounds = 0;
    while (__syncthreads_or(x > 9)) {
        rounds += __syncthreads_count(x & 1) + 1000 * !!__syncthreads_and(x < 500);
        x /= 3;
    }
    out[GLOBAL_ID] = rounds + x;
}

KERNEL named_barriers(const unsigned* in, unsigned* out) {
    __shared__ unsigned slot[32];
    int lane = threadIdx.x % 32;
    for (int round = 0; round < 3; round++) {
        if (threadIdx.x < 32) {
            if (round) asm volatile("barrier.sync 2, 64;" ::: "memory");
            slot[lane] = in[round * 32 + lane];
            asm volatile("barrier.arrive 1, 64;" ::: "memory");
        } else {
            asm volatile("barrier.sync 1, 64;" ::: "memory");
            out[round * 32 + lane] = slot[31 - lane] + round;
            if (round < 2) asm volatile("barrier.arrive 2, 64;" ::: "memory");
        }
    }
}

#if __CUDA_ARCH__ >= 800
KERNEL asynchronous_copy(const uint4* in, unsigned* out) {
    __shared__ uint4 stage[2][64];
    int t = threadIdx.x;
    for (int i = 0; i < 2; i++) {
        unsigned target = __cvta_generic_to_shared(&stage[i][t]), bytes = i ? t % 5 * 4 : 16;
        size_t source = __cvta_generic_to_global(in + i * 64 + t);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"(target), "l"(source), "r"(bytes) : "memory");
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    out[t] = stage[0][63 - t].x ^ stage[0][t].w;
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    uint4 v = stage[1][63 - t];
    out[64 + t] = v.x + v.y + v.z + v.w;
}
#endif
