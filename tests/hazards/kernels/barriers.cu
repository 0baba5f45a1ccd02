// Races that a barrier, an atomic or another layout mends.
#include "common.cuh"

KERNEL(plain_increment) {
    if (FIXED) atomicAdd(out, 1);
    else *out += 1;  // !
}

KERNEL(increment_once_a_block) {
    if (T) return;
    if (FIXED) atomicAdd(out, 1);
    else *out += 1;  // !
}

KERNEL(volatile_increment) {
    if (FIXED) atomicAdd(out, 1);
    else *(volatile int*)out = *(volatile int*)out + 1;  // !
}

KERNEL(plain_histogram) {
    if (FIXED) atomicAdd(out + data[I] % 7, 1);
    else out[data[I] % 7]++;  // !
}

KERNEL(plain_maximum) {
    if (FIXED) atomicMax(out, data[I]);
    else if (data[I] > *out) *out = data[I];  // !
}

KERNEL(test_before_atomic) {
    if (FIXED || *out < data[I])  // !
        atomicMax(out, data[I]);  // !
}

KERNEL(exchange_for_compare_and_swap) {
    int seen = *out, assumed;  // !
    do {
        assumed = seen;
        seen = FIXED ? atomicCAS(out, assumed, assumed + 2) : atomicExch(out, assumed + 2);  // !
    } while (FIXED && seen != assumed);
}

KERNEL(shift_in_place) {
    (FIXED ? out : data)[I] = data[I + 1];  // !
}

KERNEL(stencil_in_place) {
    int sum = data[I] + data[I + 2];  // !
    (FIXED ? out : data)[I + 1] = sum;  // !
}

KERNEL(index_without_block) {
    out[FIXED ? I : T] = B;  // !
}

KERNEL(overlapping_tiles) {
    out[B * (FIXED ? 64 : 63) + T] = T;  // !
}

KERNEL(last_writer_wins) {
    *out = FIXED ? 1 : T;  // !
}

KERNEL(barrier_across_blocks) {
    data[I] = 1;  // !
    __syncthreads();
    out[I] = data[FIXED ? I ^ 32 : I ^ 64];  // !
}

KERNEL(missing_barrier) {
    data[I] = 1;  // !
    if (FIXED) __syncthreads();
    out[I] = data[I ^ 32];  // !
}

KERNEL(missing_second_barrier) {
    for (int round = 0; round < 3; round++) {
        data[I] = round;  // !
        __syncthreads();
        out[I] += data[I ^ 32];  // !
        if (FIXED) __syncthreads();
    }
}

KERNEL(overwritten_broadcast) {
    out[I] = data[B];  // !
    if (FIXED) __syncthreads(); else __syncwarp();
    if (T == 63) data[B] = 9;  // !
}

KERNEL(reader_after_old_readers) {
    out[I] = data[B];
    __syncthreads();
    if (T < 2) out[I] += data[B];  // !
    if (FIXED) __syncwarp();
    if (T == 1) data[B] = 9;  // !
}

KERNEL(missing_warp_barrier) {
    data[I] = 1;  // !
    if (FIXED) __syncwarp();
    out[I] = data[I ^ 1];  // !
}

KERNEL(warp_barrier_for_a_block) {
    data[I] = 1;  // !
    if (FIXED) __syncthreads(); else __syncwarp();
    out[I] = data[I ^ 32];  // !
}

KERNEL(half_warp_barrier) {
    data[I] = 1;  // !
    __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
    out[I] = data[I ^ (FIXED ? 8 : 16)];  // !
}

KERNEL(half_warp_barrier_in_shared) {
    __shared__ int cells[64];
    cells[T] = 1;  // !
    __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
    out[I] = cells[T ^ (FIXED ? 8 : 16)];  // !
}

KERNEL(chain_of_warp_barriers) {
    if (T == 0) data[B] = 1;  // !
    if (T < 2) __syncwarp(3);
    if (FIXED && (T == 1 || T == 2)) __syncwarp(6);
    if (T == 2) out[B] = data[B];  // !
}

KERNEL(shuffle_for_a_barrier) {
    data[I] = 1;  // !
    if (FIXED) __syncwarp(); else __shfl_sync(ALL, 0, 0);
    out[I] = data[I ^ 1];  // !
}

KERNEL(fence_for_a_barrier) {
    data[I] = 1;  // !
    if (FIXED) __syncthreads(); else __threadfence();
    out[I] = data[I ^ 32];  // !
}

KERNEL(named_barriers_apart) {
    data[I] = 1;  // !
    if (FIXED) asm volatile("bar.sync 1, 64;" ::: "memory");
    else asm volatile("bar.sync %0, 32;" :: "r"(1 + T / 32) : "memory");
    out[I] = data[I ^ 32];  // !
}

KERNEL(write_after_arrival) {
    if (T < 32) {
        if (FIXED) data[I] = 1;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
        if (!FIXED) data[I] = 1;  // !
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[I] = data[I - 32];  // !
    }
}

KERNEL(cleared_beside_atomics) {
    if (T == 0) out[FIXED ? B : 0] = 0;  // !
    __syncthreads();
    atomicAdd(out + (FIXED ? B : 0), 1);  // !
}

KERNEL(read_beside_atomics) {
    atomicAdd(flags + B, 1);  // !
    if (FIXED) __syncthreads();
    if (T == 63) out[B] = flags[B];  // !
}

KERNEL(block_atomic_across_blocks) {
    atomicAdd_block(out + (FIXED ? B : 0), 1);  // !
}

KERNEL(block_atomic_beside_device_atomic) {
    if (B == 0 && !FIXED) atomicAdd_block(out, 1);  // !
    else atomicAdd(out, 1);  // !
}

KERNEL(byte_inside_a_word) {
    if (I == 0) data[8] = 0;  // !
    if (I == 200) out[0] = ((char*)data)[FIXED ? 36 : 35];  // !
}

KERNEL(word_for_a_byte) {
    if (FIXED) ((char*)out)[I] = 1;
    else out[I / 4] |= 1 << I % 4 * 8;  // !
}

KERNEL(end_of_a_vector) {
    if (I == 0) *(int4*)data = make_int4(1, 1, 1, 1);  // !
    if (I == 200) out[0] = data[FIXED ? 4 : 3];  // !
}

__device__ int counter;
KERNEL(module_variable) {
    if (FIXED) out[I] = atomicAdd(&counter, 1) >= 0;
    else out[I] = counter++;  // !
}

KERNEL(barrier_that_some_go_round) {
    if (FIXED || T < 16) __syncthreads();  // !
    out[I] = 1;
}

KERNEL(barrier_in_a_loop_of_uneven_length) {
    if (T >= 60) return;
    int sum = 0;
    for (int i = 0; i < (FIXED ? 3 : 1 + T / 32); i++) {
        sum += data[i];
        __syncthreads();  // !
    }
    out[I] = sum;
}

KERNEL(warp_at_two_barriers) {
    if (T % 2) {
        out[I] = 1;
        if (!FIXED) __syncthreads();  // !
        atomicAdd(flags, 1);
    } else {
        atomicAdd(flags + 1, 1);
        if (!FIXED) __syncthreads();  // !
        out[I] = 2;
    }
    if (FIXED) __syncthreads();
}
