#include <cuda_fp16.h>

struct Line {
    float scale;
    double shift;
};

extern "C" __global__ void affine(float* data, Line line, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] = data[i] * line.scale + line.shift;
}

// A sum of exponentials, kept as exp(top) * sum so that it cannot overflow.
struct Total {
    float top, sum;

    __device__ void add(Total other) {
        float next = fmaxf(top, other.top);
        sum = sum * expf(top - next) + other.sum * expf(other.top - next);
        top = next;
    }
};

// One block for each row of `logits`.
template <class T, int BLOCK>
__global__ void cross_entropy(const T* logits, const long long* target, float* loss, int width) {
    __shared__ Total totals[BLOCK];
    const T* row = logits + (size_t)blockIdx.x * width;
    Total own = {-3e38f, 0};
    for (int i = threadIdx.x; i < width; i += BLOCK) own.add({(float)row[i], 1});
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (threadIdx.x >= step && threadIdx.x < 2 * step) totals[threadIdx.x] = own;
        __syncthreads();
        if (threadIdx.x < step) own.add(totals[threadIdx.x + step]);
    }
    if (threadIdx.x == 0) loss[blockIdx.x] = own.top + logf(own.sum) - (float)row[target[blockIdx.x]];
}
