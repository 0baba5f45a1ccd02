__global__ void saxpy(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// Its input lacks `const`, and its bias is optional.
__global__ void split(float* x, float* whole, const float* bias, int* sign) {
    int i = threadIdx.x;
    whole[i] = truncf(x[i]) + (bias ? bias[i] : 0);
    sign[i] = x[i] < 0 ? -1 : 1;
}

struct Job { short count; const float* in; float2 line; float* out; };
__global__ void affine(Job job) {
    int i = threadIdx.x;
    if (i < job.count) job.out[i] = job.in[i] * job.line.x + job.line.y;
}

// One thread, so that it goes wrong for certain if both are the same memory.
__global__ void reverse(int n, const float* x, float* y) {
    for (int i = 0; i < n; i++) y[i] = x[n - 1 - i];
}

__global__ void rotate(const float* x, float* y, int last) {
    extern __shared__ float row[];
    row[last - threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = row[last - (threadIdx.x + 1) % blockDim.x];
}

__global__ void count(float* y) { y[threadIdx.x] = threadIdx.x; }

__global__ void anything(const void* x, void* y) { *(char*)y = *(const char*)x; }

__device__ float gain = 1;
__global__ void amplify(float* x) { x[threadIdx.x] *= gain; }
