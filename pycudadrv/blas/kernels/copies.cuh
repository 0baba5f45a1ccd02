// Asynchronous copies from global to shared memory, from compute capability 8.0.
#pragma once

template <int BYTES>
__device__ __forceinline__ void copy_async_if(int wanted, void* to, const void* from) {
    unsigned target = __cvta_generic_to_shared(to);
    if constexpr (BYTES == 16)  // Only this size may pass by the L1 cache.
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; "
                     "@p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(target),
                     "l"(from), "r"(wanted));
    else
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; "
                     "@p cp.async.ca.shared.global [%0], [%1], %3; }" ::"r"(target),
                     "l"(from), "r"(wanted), "n"(BYTES));
}

template <bool USED>
__device__ __forceinline__ void commit_copies() {
    if constexpr (USED) asm volatile("cp.async.commit_group;");
}

template <bool USED, int PENDING>
__device__ __forceinline__ void await_copies() {
    if constexpr (USED) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
