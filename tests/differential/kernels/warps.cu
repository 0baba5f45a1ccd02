// Warp intrinsics, and atomics whose outcome does not depend on their order.
#define KERNEL extern "C" __global__ void
#define GLOBAL_ID (blockIdx.x * blockDim.x + threadIdx.x)
constexpr unsigned ALL = 0xffffffff;

KERNEL butterfly_sum(const double* in, double* out) {
    double x = in[GLOBAL_ID];
    for (int gap = 8; gap; gap /= 2) x += __shfl_xor_sync(ALL, x, gap, 16);
    out[GLOBAL_ID] = x;
}

KERNEL partial_warp_scan(const unsigned* in, unsigned* out) {
    unsigned lane = threadIdx.x % 32, left = blockDim.x - (threadIdx.x - lane);
    unsigned mask = left < 32 ? (1u << left) - 1 : ALL, x = in[GLOBAL_ID] & 0xffff;
    for (unsigned gap = 1; gap < 32; gap *= 2) {
        unsigned below = __shfl_up_sync(mask, x, gap);
        if (lane >= gap) x += below;
    }
    out[GLOBAL_ID] = x;
}

KERNEL ballot_compaction(const unsigned* in, unsigned* out) {
    unsigned i = GLOBAL_ID, lane = i % 32, x = in[i], kept = __ballot_sync(ALL, x % 3 == 0);
    if (kept >> lane & 1) out[i - lane + __popc(kept & ((1u << lane) - 1))] = x;
}

KERNEL divergent_shuffles(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID], odd = __ballot_sync(ALL, x & 1);
    if (x & 1) x += __shfl_sync(odd, x, __ffs(odd) - 1) + __any_sync(odd, x < 1u << 28);
    else x ^= __shfl_sync(~odd, x, 31 - __clz(~odd)) + __all_sync(~odd, x > 1u << 28);
    out[GLOBAL_ID] = x + __shfl_down_sync(ALL, x, 1);
}

// The two halves of a warp meet in different instructions.
KERNEL syncwarp_across_branches(const unsigned* in, unsigned* out) {
    __shared__ unsigned box[64];
    unsigned t = threadIdx.x;
    if (t & 1) {
        box[t] = in[t] * 3;
        __syncwarp();
        out[t] = box[t - 1] + 1;
    } else {
        box[t] = in[t] >> 3;
        __syncwarp();
        out[t] = box[t + 1] ^ t;
    }
}

KERNEL shrinking_vote_loop(const unsigned* in, unsigned* out) {
    unsigned rounds = in[GLOBAL_ID] % 7, mask = ALL, sum = 0;
    for (unsigned i = 0;; i++) {
        mask = __ballot_sync(mask, i < rounds);
        if (i >= rounds) break;
        sum = sum * 33 + mask;
    }
    out[GLOBAL_ID] = sum;
}

KERNEL matched_increments(const unsigned* in, unsigned* out) {
    unsigned key = in[GLOBAL_ID] % 11, peers = __match_any_sync(ALL, key);
    if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(out + key, __popc(peers));
    int same;
    out[11 + GLOBAL_ID] = __match_all_sync(peers, (unsigned long long)key << 40, &same) + !!same;
}

#if __CUDA_ARCH__ >= 800
KERNEL grouped_reductions(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID], peers = __match_any_sync(ALL, x & 3);
    if (x & 1) x = __reduce_add_sync(peers, x);
    else x = __reduce_min_sync(peers, (int)x);
    out[GLOBAL_ID] = x ^ __reduce_xor_sync(ALL, x);
}
#endif

KERNEL shared_histogram(const uchar4* in, unsigned* out) {
    __shared__ unsigned bins[64];
    if (threadIdx.x < 64) bins[threadIdx.x] = 0;
    __syncthreads();
    uchar4 v = in[GLOBAL_ID];
    atomicAdd(bins + v.x / 4, 1);
    atomicAdd(bins + v.y / 4, 1);
    atomicAdd(bins + (v.z & v.w) / 4, 1);
    __syncthreads();
    if (threadIdx.x < 64) atomicAdd(out + threadIdx.x, bins[threadIdx.x]);
}

KERNEL contended_atomics(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID];
    atomicAdd(reinterpret_cast<unsigned long long*>(out), x);
    atomicMin(reinterpret_cast<int*>(out + 2), (int)x);
    atomicMax(out + 3, x);
    atomicXor(out + 4, x);
    atomicOr(out + 5, x & x >> 7 & x >> 13 & 0x0f0f0f0f);
    atomicInc(out + 6, 36);
    atomicDec(out + 7, 36);
    atomicSub(out + 8, x);
    atomicAdd(reinterpret_cast<float*>(out + 9), (float)(x & 255));  // Exact, so in any order.
    atomicAdd(reinterpret_cast<double*>(out + 10), (double)x);
    out[12 + atomicAdd(out + 312, 1)] = 7;
}

KERNEL compare_and_swap_product(const unsigned* in, unsigned* out) {
    unsigned *cell = out + GLOBAL_ID % 8, factor = in[GLOBAL_ID] | 1, seen = 0, assumed;
    do {
        assumed = seen;
        seen = atomicCAS(cell, assumed, (assumed + 1) * factor - 1);
    } while (seen != assumed);
}

KERNEL hash_set(const unsigned* in, unsigned* out, unsigned* table) {
    unsigned key = in[GLOBAL_ID] % 90 + 1;
    for (unsigned slot = key * 2654435761u >> 25;; slot = (slot + 1) % 128) {
        unsigned held = atomicCAS(table + slot, 0, key);
        if (held == 0) atomicAdd(out + key, 1000);
        if (held == 0 || held == key) break;
    }
    atomicAdd(out + key, 1);
}

KERNEL spin_lock(const unsigned* in, volatile unsigned* out, unsigned* lock) {
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    out[0] = out[0] + in[GLOBAL_ID];
    out[1] = out[1] + 1;
    __threadfence();
    atomicExch(lock, 0);
}

KERNEL look_back_scan(const unsigned* in, unsigned* out, unsigned* state) {
    constexpr unsigned OWN = 1u << 30, INCLUSIVE = 2u << 30, VALUE = OWN - 1;
    __shared__ unsigned tile, before;
    unsigned lane = threadIdx.x, *status = state + 1;
    if (lane == 0) tile = atomicAdd(state, 1);
    __syncthreads();
    unsigned x = in[tile * 32 + lane] & 255;
    for (unsigned gap = 1; gap < 32; gap *= 2) {
        unsigned below = __shfl_up_sync(ALL, x, gap);
        if (lane >= gap) x += below;
    }
    if (lane == 31) {
        atomicExch(status + tile, OWN | x);
        unsigned sum = 0, word = 0;
        for (int i = (int)tile - 1; i >= 0 && !(word & INCLUSIVE); i--) {
            do word = atomicOr(status + i, 0); while (!word);
            sum += word & VALUE;
        }
        atomicExch(status + tile, INCLUSIVE | (sum + x));
        before = sum;
    }
    __syncthreads();
    out[tile * 32 + lane] = before + x;
}

KERNEL last_block_done(const float* in, float* out, unsigned* finished) {
    float x = in[GLOBAL_ID];
    for (int gap = 16; gap; gap /= 2) x += __shfl_down_sync(ALL, x, gap);
    if (threadIdx.x) return;
    volatile float* partial = out + 1;
    partial[blockIdx.x] = x;
    __threadfence();
    if (atomicInc(finished, gridDim.x) != gridDim.x - 1) return;
    __threadfence();
    float total = 0;
    for (unsigned i = 0; i < gridDim.x; i++) total += partial[i];
    out[0] = total;
}
