// Counts the random points of the unit square that fall inside the unit circle.
__device__ unsigned long long hits;

// SplitMix64: any index gives its number directly, so the result is the same for every grid.
__device__ double uniform(unsigned long long seed, unsigned long long index) {
    unsigned long long z = seed + (index + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    return ((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

// The block's size must be a power of two, with 8 bytes of shared memory for each thread.
extern "C" __global__ void throw_darts(unsigned long long seed, long long darts) {
    extern __shared__ unsigned long long counts[];
    unsigned long long count = 0;
    long long threads = (long long)gridDim.x * blockDim.x;
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < darts; i += threads) {
        double x = uniform(seed, 2 * i), y = uniform(seed, 2 * i + 1);
        count += x * x + y * y <= 1;
    }
    counts[threadIdx.x] = count;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) counts[threadIdx.x] += counts[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(&hits, counts[0]);
}
