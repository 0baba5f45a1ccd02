// One thread for each element. A matrix arrives as a pointer to its rows.
__global__ void outer_product(const double* a, const double* b, double** c, int rows, int cols) {
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows && col < cols) c[row][col] = a[row] * b[col];
}
