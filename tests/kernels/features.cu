// Compiled by the tests that use it. The simulator runs those before the textures.
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

__global__ void add(int* data, int n, int amount) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] += amount;
}

// Each block reads what the next wrote, which is right only if the whole grid waits.
__global__ void rotate(int* data, int* out) {
    if (threadIdx.x == 0) data[blockIdx.x] = blockIdx.x;
    cg::this_grid().sync();
    if (threadIdx.x == 0) out[blockIdx.x] = data[(blockIdx.x + 1) % gridDim.x];
}

#if __CUDA_ARCH__ >= 900
__global__ void neighbours(int* out) {
    __shared__ int mine;
    cg::cluster_group cluster = cg::this_cluster();
    mine = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}
#endif

__global__ void sample(cudaTextureObject_t image, float x, float y, float* out) {
    *out = tex2D<float>(image, x, y);
}

__global__ void sample_volume(cudaTextureObject_t volume, float x, float y, float z, float4* out) {
    *out = tex3D<float4>(volume, x, y, z);
}

__global__ void fetch(cudaTextureObject_t line, int i, int2* out) { *out = tex1Dfetch<int2>(line, i); }

__global__ void paint(cudaSurfaceObject_t image) {
    surf2Dwrite(10.0f * threadIdx.y + threadIdx.x, image, 4 * threadIdx.x, threadIdx.y);
}
