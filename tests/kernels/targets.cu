// build.sh packs this into fatbins in several ways. The result shows which entry ran.
struct Large { char bytes[5000]; };

__device__ int counter = 41;
__constant__ float weights[4] = {1, 2, 3, 4};
namespace ns { __device__ double total[3]; }

extern "C" __global__ void target(char offset, double scale, int* out) {
    *out = __CUDA_ARCH__ * scale + offset;
}

__global__ void large(int i, Large value, float* out) {
    *out = value.bytes[i] * weights[i] + counter + ns::total[i];
}
