// For graphs that change, strided views, pinned arrays, tables and tensor maps.
struct alignas(64) CUtensorMap {
    unsigned long long opaque[16];
};

__global__ void count_down(int* left) { --*left; }

__global__ void count_threads(int* total) { atomicAdd(total, 1); }

__global__ void __launch_bounds__(64) bounded(int* total) { atomicAdd(total, 1); }

__global__ void mix(char a, double b, short c, float d, double* out) { *out = a + b + c + d; }

__global__ void add_column(int* first, int stride, int amount) {
    first[(int)threadIdx.x * stride] += amount;
}

__global__ void sum_firsts(const float* const* rows, int count, float* out) {
    *out = 0;
    for (int i = 0; i < count; i++) *out += rows[i][0];
}

__global__ void map_words(int first, const __grid_constant__ CUtensorMap map, unsigned long long* out) {
    out[threadIdx.x] = map.opaque[first + threadIdx.x];
}

#if __CUDA_ARCH__ >= 900
// Copies the box at the array's origin, of `bytes` bytes and two axes, to `out`.
__global__ void load_box(const __grid_constant__ CUtensorMap map, int bytes, unsigned char* out) {
    __shared__ alignas(1024) unsigned char box[4096];
    __shared__ unsigned long long arrived;
    unsigned to = __cvta_generic_to_shared(box), barrier = __cvta_generic_to_shared(&arrived);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%2], [%3, {%4, %4}], [%0];"
                 ::"r"(barrier), "r"(bytes), "r"(to), "l"(&map), "r"(0) : "memory");
    for (unsigned done = 0, tries = 0; !done && tries < 1 << 12; tries++)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0, 100000;"
                     " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier) : "memory");
    for (int i = 0; i < bytes; i++) out[i] = box[i];
}

// The first sees the second's mark only if that may start before the first has ended.
__global__ void await_mark(volatile int* mark, int* seen) {
    asm volatile("griddepcontrol.launch_dependents;");
    for (long long start = clock64(); !*mark && clock64() - start < 200000000;) {}
    *seen = *mark;
}

__global__ void set_mark(volatile int* mark) {
    *mark = 1;
    asm volatile("griddepcontrol.wait;");
}
#endif
