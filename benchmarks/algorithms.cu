// CUB's device-wide algorithms, for benchmarks/algorithms.py. As in CUB, a call with no scratch
// memory only reports how much it needs.
#include <cub/cub.cuh>
#include <cuda/std/functional>

struct SquareLessOne {
    __device__ float operator()(float x) const { return x * x - 1; }
};

#define ALGORITHM(name) \
    extern "C" int name(void* scratch, size_t& bytes, float* in, float* out, int n, \
                        cudaStream_t stream)

using Less = cuda::std::less<float>;

ALGORITHM(reduce) { return cub::DeviceReduce::Sum(scratch, bytes, in, out, n, stream); }

ALGORITHM(transform) {
    return scratch ? cub::DeviceTransform::Transform(in, out, n, SquareLessOne{}, stream) : 0;
}

ALGORITHM(scan) { return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, n, stream); }

ALGORITHM(min_element) {
    return cub::DeviceReduce::ArgMin(scratch, bytes, in, out + 2, (long long*)out, n, stream);
}

ALGORITHM(merge) {
    int half = n / 2;
    return cub::DeviceMerge::MergeKeys(scratch, bytes, in, half, in + half, half, out,
                                       Less{}, stream);
}

ALGORITHM(sort) {
    return cub::DeviceMergeSort::StableSortKeys(scratch, bytes, in, n, Less{}, stream);
}

ALGORITHM(radix_sort) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, n, 0, 32, stream);
}

extern "C" int version() { return CUB_VERSION; }
