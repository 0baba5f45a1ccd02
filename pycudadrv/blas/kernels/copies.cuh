// Asynchronous copies from global to shared memory, from compute capability 8.0.
#pragma once

// Writes zeros unless `reads`.
template <int BYTES>
__device__ __forceinline__ void copy_async(void* to, const void* from, int reads) {
    unsigned target = __cvta_generic_to_shared(to);
    if constexpr (BYTES == 16)  // Only this size may pass by the L1 cache.
        asm volatile("{ .reg .pred p; setp.eq.b32 p, %2, 0; "
                     "cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(target),
                     "l"(from), "r"(reads));
    else
        asm volatile("{ .reg .pred p; setp.eq.b32 p, %2, 0; "
                     "cp.async.ca.shared.global [%0], [%1], %3, p; }" ::"r"(target),
                     "l"(from), "r"(reads), "n"(BYTES));
}

template <bool USED>
__device__ __forceinline__ void commit_copies() {
    if constexpr (USED) asm volatile("cp.async.commit_group;");
}

template <bool USED, int PENDING>
__device__ __forceinline__ void await_copies() {
    if constexpr (USED) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
