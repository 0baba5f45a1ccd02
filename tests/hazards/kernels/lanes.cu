// Values that a shuffle takes from a lane that is not there.
#include "common.cuh"

KERNEL(sum_after_early_exit) {
    if (!FIXED && T >= 20) return;
    int sum = T < 20;
    for (int gap = 16; gap; gap /= 2) sum += __shfl_down_sync(ALL, sum, gap);  // !
    if (T == 0) out[B] = sum;  // !
}

KERNEL(lane_outside_the_mask) {
    if (T >= 16) return;
    int next = __shfl_down_sync(0xffff, data[T], 1);  // !
    out[I] = FIXED && T == 15 ? 0 : next;  // !
}

KERNEL(branch_on_an_absent_lane) {
    if (T >= 16) return;
    int other = __shfl_sync(0xffff, data[T], FIXED ? 15 : 16);  // !
    if (other > 3) atomicAdd(out, 1);  // !
}

KERNEL(absent_lane_through_shared_memory) {
    __shared__ int cells[16];
    if (T < 16) cells[T] = __shfl_down_sync(0xffff, data[T], 4);  // !
    __syncthreads();
    if (T < (FIXED ? 12 : 16)) atomicAdd(out, cells[T]);  // !
}
