namespace algorithms {

// A launch may refuse a read-only array for a pointer that is not to const.
template <bool IS_WRITTEN> struct Memory { using Pointer = const void*; };
template <> struct Memory<true> { using Pointer = void*; };

__global__ void __launch_bounds__(THREADS)
NAMED(for_each)(Memory<WRITABLE>::Pointer data, Size n VALUES) {
    Size start = Size(blockIdx.x) * THREADS * ITEMS + threadIdx.x;
    UNROLL for (int k = 0; k < ITEMS; k++)
        if (Size i = start + k * THREADS; i < n) {
            if constexpr (IN_PLACE) {
                OPERATORS.body(Data(data).from(i).bytes);
            } else {  // No reference can point to a misaligned element.
                alignas(16) Data::Element item = Data(data)[i];
                OPERATORS.body((char*)&item);
                if constexpr (WRITABLE) Data(data).put(i, item);
            }
        }
}

}  // namespace algorithms
