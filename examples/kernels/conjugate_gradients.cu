// One step of conjugate gradients for Poisson's equation on a square, in four kernels.
enum { OLD, NEW, CURVATURE };  // The sums: r.r before and after the step, and p.Ap.

__device__ void accumulate(double* total, double value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

__global__ void apply(int side, const double* p, double* ap, double* sums) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / side, column = i % side;
    double product = 0;
    if (row < side) {
        ap[i] = 4 * p[i] - (column ? p[i - 1] : 0) - (column + 1 < side ? p[i + 1] : 0)
                - (row ? p[i - side] : 0) - (row + 1 < side ? p[i + side] : 0);
        product = p[i] * ap[i];
    }
    accumulate(sums + CURVATURE, product);
}

__global__ void advance(int n, const double* p, const double* ap, double* x, double* r,
                        double* sums) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    double alpha = sums[OLD] / sums[CURVATURE], square = 0;
    if (i < n) {
        x[i] += alpha * p[i];
        r[i] -= alpha * ap[i];
        square = r[i] * r[i];
    }
    accumulate(sums + NEW, square);
}

__global__ void turn(int n, const double* r, double* p, const double* sums) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) p[i] = r[i] + sums[NEW] / sums[OLD] * p[i];
}

__global__ void judge(double tolerance, int most_steps, double* sums, int* steps, bool* go_on) {
    *go_on = ++*steps < most_steps && sqrt(sums[NEW]) > tolerance;
    sums[OLD] = sums[NEW];
    sums[NEW] = sums[CURVATURE] = 0;
}
