// Races in locks, flags and other hand-overs through memory.
#include <cooperative_groups.h>
#include <cuda/atomic>

#include "common.cuh"

using cuda::memory_order_acquire, cuda::memory_order_relaxed, cuda::memory_order_release;
typedef cuda::atomic_ref<int, cuda::thread_scope_device> Atomic;
typedef cuda::atomic_ref<int, cuda::thread_scope_block> BlockAtomic;
#define AWAIT(flag) while (!atomicAdd(flag, 0)) {}

KERNEL(no_fence_before_flag) {
    if (I == 0) {
        data[0] = 5;  // !
        if (FIXED) __threadfence();
        atomicExch(flags, 1);
    } else if (I == 200) {
        AWAIT(flags);
        __threadfence();
        out[0] = data[0];  // !
    }
}

KERNEL(no_fence_after_flag) {
    if (I == 0) {
        data[0] = 5;  // !
        __threadfence();
        atomicExch(flags, 1);
    } else if (I == 200) {
        AWAIT(flags);
        if (FIXED) __threadfence();
        out[0] = data[0];  // !
    }
}

KERNEL(write_after_fence) {
    if (I == 0) {
        if (FIXED) data[0] = 5;
        __threadfence();
        if (!FIXED) data[0] = 5;  // !
        atomicExch(flags, 1);
    } else if (I == 200) {
        AWAIT(flags);
        __threadfence();
        out[0] = data[0];  // !
    }
}

KERNEL(block_fence_to_another_block) {
    if (I == 0) {
        data[0] = 5;  // !
        __threadfence_block();
        atomicExch(flags, 1);
    } else if (I == (FIXED ? 40 : 200)) {
        AWAIT(flags);
        __threadfence();
        out[0] = data[0];  // !
    }
}

KERNEL(block_fence_from_another_block) {
    if (I == 0) {
        data[0] = 5;  // !
        __threadfence();
        atomicExch(flags, 1);
    } else if (I == (FIXED ? 40 : 200)) {
        AWAIT(flags);
        __threadfence_block();
        out[0] = data[0];  // !
    }
}

KERNEL(volatile_data_without_fence) {
    volatile int *cell = data, *flag = flags;
    if (I == 0) {
        *cell = 5;  // !
        if (FIXED) __threadfence();
        *flag = 1;
    } else if (I == 200) {
        while (!*flag) {}
        out[0] = *cell;  // !
    }
}

KERNEL(wrong_flag) {
    if (I < 2) {
        data[I] = 5;  // !
        __threadfence();
        atomicExch(flags + I, 1);
    } else if (I == 200) {
        AWAIT(flags + FIXED);
        __threadfence();
        out[0] = data[1];  // !
    }
}

KERNEL(flag_before_the_block_is_done) {
    if (B == 0) {
        data[T] = 1;  // !
        __threadfence();
        if (FIXED) __syncthreads();
        if (T == 0) atomicExch(flags, 1);
    } else if (B == 1) {
        if (T == 0) AWAIT(flags);
        __syncthreads();
        __threadfence();
        out[T] = data[T];  // !
    }
}

KERNEL(only_one_thread_waits) {
    if (B == 0) {
        data[T] = 1;  // !
        __syncthreads();
        if (T == 0) Atomic(*flags).store(1, memory_order_release);
    } else if (B == 1) {
        if (T == 0) while (!Atomic(*flags).load(memory_order_acquire)) {}
        if (FIXED) __syncthreads();
        out[T] = data[T];  // !
    }
}

KERNEL(relaxed_store) {
    if (I == 0) {
        data[0] = 5;  // !
        Atomic(*flags).store(1, FIXED ? memory_order_release : memory_order_relaxed);
    } else if (I == 200) {
        while (!Atomic(*flags).load(memory_order_acquire)) {}
        out[0] = data[0];  // !
    }
}

KERNEL(relaxed_load) {
    if (I == 0) {
        data[0] = 5;  // !
        Atomic(*flags).store(1);
    } else if (I == 200) {
        while (!Atomic(*flags).load(FIXED ? memory_order_acquire : memory_order_relaxed)) {}
        out[0] = data[0];  // !
    }
}

KERNEL(relay_through_a_block_fence) {
    if (I == 0) {
        data[0] = 5;  // !
        BlockAtomic(flags[0]).store(1, memory_order_release);
    } else if (I == 40) {
        while (!BlockAtomic(flags[0]).load(memory_order_acquire)) {}
        if (FIXED) __threadfence(); else __threadfence_block();
        atomicExch(flags + 1, 1);
    } else if (I == 200) {
        while (!Atomic(flags[1]).load(memory_order_acquire)) {}
        out[0] = data[0];  // !
    }
}

KERNEL(flag_in_shared_memory) {
    __shared__ int flag, cell;
    if (T == 0) flag = cell = 0;
    __syncthreads();
    if (T == 0) {
        cell = 5;  // !
        __threadfence_block();
        atomicExch(&flag, 1);
    } else if (T == 40) {
        AWAIT(&flag);
        if (FIXED) __threadfence_block();
        out[B] = cell;  // !
    }
}

KERNEL(lock_without_fences) {
    while (atomicCAS(flags, 0, 1)) {}
    if (FIXED) __threadfence();
    *out += 1;  // !
    if (FIXED) __threadfence();
    atomicExch(flags, 0);
}

KERNEL(lock_with_block_fences) {
    while (atomicCAS(flags, 0, 1)) {}
    if (FIXED) __threadfence(); else __threadfence_block();
    *(volatile int*)out = *(volatile int*)out + 1;  // !
    if (FIXED) __threadfence(); else __threadfence_block();
    atomicExch(flags, 0);
}

KERNEL(lock_of_each_block) {
    while (atomicCAS_block(flags + B, 0, 1)) {}
    __threadfence_block();
    out[FIXED ? B : 0] += 1;  // !
    __threadfence_block();
    atomicExch_block(flags + B, 0);
}

KERNEL(different_locks) {
    int* lock = flags + (FIXED ? I % 5 : I % 4);
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    out[I % 5] += 1;  // !
    __threadfence();
    atomicExch(lock, 0);
}

KERNEL(unlocked_by_a_plain_store) {
    if (T) return;
    while (atomicCAS(flags, 0, 1)) {}  // !
    __threadfence();
    *out += 1;  // !
    __threadfence();
    if (FIXED) *(volatile int*)flags = 0;
    else *flags = 0;  // !
}

KERNEL(write_after_unlock) {
    if (T) return;
    auto& lock = *(cuda::atomic<int, cuda::thread_scope_device>*)flags;
    while (lock.exchange(1, memory_order_acquire)) {}
    if (FIXED) *out += 1;
    lock.store(0, memory_order_release);
    if (!FIXED) *out += 1;  // !
}

KERNEL(last_block_without_fence) {
    __shared__ bool last;
    volatile int* partial = data;
    if (T == 0) {
        partial[B] = 1;  // !
        if (FIXED) __threadfence();
        last = atomicAdd(flags, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (last && T < gridDim.x) out[T] = partial[T];  // !
    if (last && T == 5) *flags = 0;
}

KERNEL(first_block_for_last) {
    if (T) return;
    data[B] = 1;  // !
    __threadfence();
    if (atomicAdd(flags, 1) != (FIXED ? gridDim.x - 1 : 0)) return;
    __threadfence();
    for (int i = 0; i < gridDim.x; i++) *out += data[i];  // !
}

KERNEL(counter_reset_too_early) {
    int ticket = atomicAdd(flags, 1);  // !
    if (ticket == (FIXED ? 255 : 100)) *flags = 0;  // !
    out[ticket] = 1;
}

KERNEL(look_back_without_acquire) {
    if (T) return;
    int before = 0;
    if (B) {
        while (!*(volatile int*)(flags + B - 1)) {}
        if (FIXED) __threadfence();
        before = out[B - 1];  // !
    }
    out[B] = before + 1;  // !
    __threadfence();
    *(volatile int*)(flags + B) = 1;
}

KERNEL(own_grid_barrier_without_fences) {
    data[I] = 1;  // !
    __syncthreads();
    if (T == 0) {
        if (FIXED) __threadfence();
        atomicAdd(flags, 1);
        while (atomicAdd(flags, 0) < gridDim.x) {}
        if (FIXED) __threadfence();
    }
    __syncthreads();
    out[I] = data[255 - I];  // !
}

KERNEL(missing_second_grid_sync) {
    auto grid = cooperative_groups::this_grid();
    for (int round = 0; round < 3; round++) {
        data[I] = round;  // !
        grid.sync();
        out[I] += data[255 - I];  // !
        if (FIXED) grid.sync();
    }
}

KERNEL(tile_sync_for_a_larger_tile) {
    auto block = cooperative_groups::this_thread_block();
    data[I] = 1;  // !
    cooperative_groups::tiled_partition<FIXED ? 16 : 8>(block).sync();
    out[I] = data[I ^ 8];  // !
}

// The simulator lets block 0 take each lock first and block 3 last, which hides these races.
KERNEL(first_taker_without_fence) {
    if (T) return;
    while (atomicCAS(flags, 0, 1)) {}
    if (FIXED || B) __threadfence();
    *out += 1;  // !
    __threadfence();
    atomicExch(flags, 0);
}

KERNEL(last_taker_without_fence) {
    if (T) return;
    while (atomicCAS(flags, 0, 1)) {}
    __threadfence();
    *out += 1;  // !
    if (FIXED || B < 3) __threadfence();
    atomicExch(flags, 0);
}

KERNEL(write_after_the_last_unlock) {
    if (T) return;
    while (atomicExch(flags, 1)) {}
    __threadfence();
    *out += 1;  // !
    if (FIXED && B == 3) *out += 10;
    __threadfence();
    *(volatile int*)flags = 0;
    if (!FIXED && B == 3) *out += 10;  // !
}

KERNEL(write_before_the_first_lock) {
    if (T) return;
    if (!FIXED && B == 0) *out += 10;  // !
    while (atomicCAS(flags, 0, 1)) {}
    __threadfence();
    if (FIXED || B) *out += B ? 1 : 10;  // !
    __threadfence();
    atomicExch(flags, 0);
}

KERNEL(first_block_under_a_lock_without_fence) {
    if (T == 0) {
        while (atomicCAS(flags, 0, 1)) {}
        if (FIXED || B) __threadfence();
    }
    __syncthreads();
    out[T] += 1;  // !
    __syncthreads();
    if (T == 0) __threadfence(), atomicExch(flags, 0);
}

// Who has counted under the lock knows its turn, and who has been through a barrier needs none.
KERNEL(last_taker_by_number_for_count) {
    if (T) return;
    while (atomicCAS(flags, 0, 1)) {}
    __threadfence();
    int count = FIXED ? ++flags[1] : B + 1;
    *out += 1;  // !
    __threadfence();
    atomicExch(flags, 0);
    if (count == 4) *out *= 2;  // !
}

KERNEL(read_after_a_lock_without_grid_sync) {
    if (T == 0) {
        while (atomicCAS(flags, 0, 1)) {}
        __threadfence();
        data[0] += 1;  // !
        __threadfence();
        atomicExch(flags, 0);
    }
    if (FIXED) cooperative_groups::this_grid().sync();
    if (I == 192) *out = data[0];  // !
}
