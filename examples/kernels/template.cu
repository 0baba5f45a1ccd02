// Each block sums its BLOCK elements, as a Total, which may be wider than they are.
#include <cuda_fp16.h>

template <class T, class Total, int BLOCK>
__global__ void block_sums(int n, const T* values, Total* sums) {
    __shared__ Total partial[BLOCK];
    int i = blockIdx.x * BLOCK + threadIdx.x;
    partial[threadIdx.x] = i < n ? Total(values[i]) : Total(0);
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}
