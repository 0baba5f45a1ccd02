// Each kernel has one planted hazard, which FIXED mends. The lines that its report must name end
// in "// !". Four blocks of 64 threads get zeroed `out` and `flags`, and `data` with 0, 1, 2 and on.
#define KERNEL(name) extern "C" __global__ void name(int* out, int* data, int* flags)
#define T threadIdx.x
#define B blockIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define ALL 0xffffffffu
