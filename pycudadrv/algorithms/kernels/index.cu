namespace algorithms {

__global__ void __launch_bounds__(THREADS)
NAMED(for_each_index)(Size first, Size step, Size n VALUES) {
    for (Size start = Size(blockIdx.x) * THREADS * ITEMS; start < n;
         start += Size(gridDim.x) * THREADS * ITEMS)
        UNROLL for (int k = 0; k < ITEMS; k++)
            if (Size i = start + k * THREADS + threadIdx.x; i < n)
                // Unsigned, because the product may overflow where the index itself does not.
                OPERATORS.body(item_of(first + i * (unsigned long long)step));
}

}  // namespace algorithms
