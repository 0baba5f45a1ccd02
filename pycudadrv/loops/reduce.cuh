// Reductions that need no identity: the operator only ever sees the values of threads that have
// one, and sees them in the order of the threads. All threads of the scope must call.
struct Reduced {
    bool leads;  // This is the first of the threads that are active.
    bool any;    // Some thread had a value. If none had, all keep what they held.
};

// Any trivially copyable type, as the words that shuffles and shared memory carry.
template <class T>
struct Words {
    static constexpr int count = (sizeof(T) + 3) / 4;
    unsigned word[count];

    __device__ __forceinline__ void store(const T& value) {
        word[count - 1] = 0;
        memcpy(word, &value, sizeof(T));
    }
    __device__ __forceinline__ void load(T& value) const { memcpy(&value, word, sizeof(T)); }
};

template <class T>
__device__ __forceinline__ T from_lane(unsigned members, T value, unsigned lane) {
    Words<T> words;
    words.store(value);
#pragma unroll
    for (int i = 0; i < words.count; ++i) words.word[i] = __shfl_sync(members, words.word[i], lane);
    words.load(value);
    return value;
}

// Lane 0 gets the result. `holders` has a bit for each lane that has a value.
template <class T, class Operator>
__device__ __forceinline__ T fold(unsigned members, unsigned lane, unsigned holders, T value,
                                  Operator combine) {
    holders >>= lane;
#pragma unroll
    for (unsigned width = 1; width < 32; width *= 2) {
        const unsigned span = (1u << width) - 1;
        const T right = from_lane(members, value, lane + width);
        if (lane % (2 * width) == 0 && (holders >> width & span))
            value = holders & span ? combine(value, right) : right;
    }
    return value;
}

// A block's rows are whole warps wherever this is used.
template <class T, class Operator>
__device__ __forceinline__ Reduced reduce_warp(bool active, bool has, T& value, Operator combine) {
    const unsigned lane = threadIdx.x % 32, holders = __ballot_sync(~0u, has);
    if (holders) value = from_lane(~0u, fold(~0u, lane, holders, value, combine), 0);
    return {lane + 1 == __ffs(__ballot_sync(~0u, active)), holders != 0};
}

// Each warp's result is read before the second barrier, and the total is written after the first,
// so a loop may call this again at once.
template <class T, class Operator>
__device__ __forceinline__ Reduced reduce_block(bool active, bool has, T& value, Operator combine) {
    struct Part {
        Words<T> value;
        unsigned holders, active;
    };
    __shared__ Part parts[32], total;
    const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    const unsigned lane = thread % 32, warp = thread / 32;
    const unsigned members = ~0u >> (32 - min(32u, threads - 32 * warp));
    const unsigned holders = __ballot_sync(members, has), actives = __ballot_sync(members, active);
    T result = fold(members, lane, holders, value, combine);
    if (lane == 0) {
        parts[warp].value.store(result);
        parts[warp].holders = holders;
        parts[warp].active = actives;
    }
    __syncthreads();
    if (warp == 0) {
        const bool exists = 32 * lane < threads;
        const Part& part = parts[exists ? lane : 0];
        part.value.load(result);
        const unsigned holding_warps = __ballot_sync(members, exists && part.holders);
        const unsigned active_warps = __ballot_sync(members, exists && part.active);
        result = fold(members, lane, holding_warps, result, combine);
        if (lane == 0) {
            total.value.store(result);
            total.holders = holding_warps;
            total.active = active_warps;
        }
    }
    __syncthreads();
    const bool any = total.holders;
    if (any) total.value.load(value);
    return {warp + 1 == __ffs(total.active) && lane + 1 == __ffs(actives), any};
}
