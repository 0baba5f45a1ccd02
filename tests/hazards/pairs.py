"""The planted hazards: what each report says, and the sum that the mended kernel puts out."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import support
from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, CudaTensorMap

KERNELS = Path(__file__).parent / "kernels"

BLOCKS, BLOCK, WARP = r"does not order blocks", r"put __syncthreads\(\) b", r"put __syncwarp\(\) b"
ANY, ATOMIC, SCOPE = "race in global memory", "make both accesses atomic", "atomic of block scope"
UNACQUIRED, COPY, ABSENT = "seen but not acquired", "copy may still be under way", "takes no part"
PROXY, CLUSTER, GONE = "missing proxy fence", r"put cluster.sync\(\) between", "may have exited"
SOME, TURN = "only some of a block's threads reach a barrier", "another order of taking a lock"
DATA = sum(range(256))

HAZARDS = {
    "barriers": {
        "plain_increment": (ANY, 256),
        "increment_once_a_block": (BLOCKS, 4),
        "volatile_increment": ("volatile alone is not enough", 256),
        "plain_histogram": (ANY, 256),
        "plain_maximum": (ANY, 255),
        "test_before_atomic": (ATOMIC, 255),
        "exchange_for_compare_and_swap": (ATOMIC, 512),
        "shift_in_place": (ANY, sum(range(257))),
        "stencil_in_place": (ANY, 2 * sum(range(257))),
        "index_without_block": (BLOCKS, 64 * 6),
        "overlapping_tiles": (BLOCKS + r".*element 63 of \w+ \(argument 1", 4 * sum(range(64))),
        "last_writer_wins": (ANY, 1),
        "barrier_across_blocks": (BLOCKS, 256),
        "missing_barrier": (BLOCK, 256),
        "missing_second_barrier": (BLOCK, 3 * 256),
        "overwritten_broadcast": (BLOCK, 64 * 6),
        "reader_after_old_readers": (WARP, 66 * 6),
        "missing_warp_barrier": (WARP, 256),
        "warp_barrier_for_a_block": (BLOCK, 256),
        "half_warp_barrier": (WARP, 256),
        "half_warp_barrier_in_shared": ("race in shared memory", 256),
        "chain_of_warp_barriers": (WARP, 4),
        "shuffle_for_a_barrier": (WARP, 256),
        "fence_for_a_barrier": (BLOCK, 256),
        "named_barriers_apart": (BLOCK, 256),
        "write_after_arrival": (BLOCK, 128),
        "cleared_beside_atomics": (ATOMIC, 256),
        "read_beside_atomics": (ATOMIC, 256),
        "block_atomic_across_blocks": (SCOPE, 256),
        "block_atomic_beside_device_atomic": (SCOPE, 256),
        "byte_inside_a_word": (r"element 8 of \w+ \(argument 2.* byte 35 .*read of 1 byte", 9),
        "word_for_a_byte": ("use atomics, or write to elements", 64 * 0x01010101),
        "end_of_a_vector": (r"element 3 of \w+ \(argument 2", 4),
        "module_variable": ("the variable counter", 256),
        "barrier_that_some_go_round": (SOME + r".*thread \(16, 0, 0\) goes round it", 256),
        "barrier_in_a_loop_of_uneven_length": (SOME, 240 * 3),
        "warp_at_two_barriers": ("one warp waits at two different barriers", 384),
    },
    "flags": {
        "no_fence_before_flag": (BLOCKS, 5),
        "no_fence_after_flag": (UNACQUIRED, 5),
        "write_after_fence": (BLOCKS, 5),
        "block_fence_to_another_block": (BLOCKS, 5),
        "block_fence_from_another_block": (UNACQUIRED, 5),
        "volatile_data_without_fence": (BLOCKS, 5),
        "wrong_flag": (BLOCKS, 5),
        "flag_before_the_block_is_done": (BLOCKS, 64),
        "only_one_thread_waits": (BLOCKS, 64),
        "relaxed_store": (BLOCKS, 5),
        "relaxed_load": (UNACQUIRED, 5),
        "relay_through_a_block_fence": (BLOCKS, 5),
        "flag_in_shared_memory": ("shared memory.*" + UNACQUIRED, 20),
        "lock_without_fences": (ANY, 256),
        "lock_with_block_fences": (BLOCKS, 256),
        "lock_of_each_block": (BLOCKS, 256),
        "different_locks": (ANY, 256),
        "unlocked_by_a_plain_store": (ATOMIC, 4),
        "write_after_unlock": (BLOCKS, 4),
        "last_block_without_fence": (BLOCKS, 4),
        "first_block_for_last": (BLOCKS, 4),
        "counter_reset_too_early": (ATOMIC, 256),
        "look_back_without_acquire": (UNACQUIRED, 10),
        "own_grid_barrier_without_fences": (BLOCKS, 256),
        "missing_second_grid_sync": (BLOCKS, 3 * 256),
        "tile_sync_for_a_larger_tile": (WARP, 256),
        "first_taker_without_fence": (TURN + ".*does not acquire", 4),
        "last_taker_without_fence": (TURN + ".*does not release", 4),
        "write_after_the_last_unlock": (TURN + ".*outside the lock", 14),
        "write_before_the_first_lock": (TURN + ".*outside the lock", 13),
        "first_block_under_a_lock_without_fence": (TURN + ".*does not acquire", 256),
        "last_taker_by_number_for_count": (TURN + ".*outside the lock", 8),
        "read_after_a_lock_without_grid_sync": (TURN + ".*outside the lock", 4),
    },
    "copies": {
        "no_wait": (COPY, 4 * sum(range(64))),
        "no_commit": (COPY, 4 * sum(range(64))),
        "barrier_before_wait": ("after the wait for the copy, not before", 4 * sum(range(64))),
        "one_stage_short": (COPY, 256 * 6),
        "store_over_a_copy": (COPY, 4 * 45),
        "group_copy_without_wait": (COPY, 4 * sum(range(64))),
        "block_barrier_for_copy_barrier": (COPY, 4 * sum(range(64))),
        "wrong_copy_barrier": (COPY, 4 * sum(range(64))),
        "write_between_arrive_and_wait": (BLOCK, 256),
        "source_reused_too_early": (COPY, 256),
    },
    "hopper": {
        "tile_without_wait": (COPY, DATA),
        "wait_for_a_later_tile": (COPY, DATA),
        "stage_refilled_too_early": ("race in shared memory", 4 * DATA),
        "store_without_proxy_fence": (PROXY, 256),
        "proxy_fence_before_the_write": (PROXY, 256),
        "proxy_fence_in_one_thread": (PROXY, 256),
        "proxy_fence_before_the_mbarrier": (PROXY, 256),
        "tile_reused_under_its_store": (COPY + ".*wait_group", 256),
        "target_read_after_waiting_for_the_source": (COPY + ".*frees only the source", 512),
        "tiles_stored_for_reduced": (COPY + "|" + ANY, 64 * 6),
        "bytes_that_are_no_whole_pieces": ("copy of 24 bytes is undefined", 24),
        "map_without_its_fence": (PROXY + ".*tensormap", DATA),
        "block_barrier_for_a_cluster": (CLUSTER, 256),
        "relaxed_arrival": (CLUSTER, 256),
        "write_between_cluster_arrive_and_wait": (CLUSTER, 256),
        "cluster_barrier_across_clusters": (BLOCKS + ", so use atomics", 256),
        "cluster_atomic_across_clusters": ("atomic of cluster scope", 256),
        "block_atomic_in_another_block": (SCOPE, 256),
        "block_that_has_not_started": ("may not have started", 256),
        "block_that_may_exit": (GONE + r".*in the memory of block \(0, 0, 0\)", 256),
        "block_that_has_exited": (GONE, 128),
        "arrival_that_nobody_awaits": (GONE, 256),
        "multicast_that_nobody_awaits": (GONE + "; have that block wait", 2 * sum(range(64))),
        "multicast_over_the_others_reads": (CLUSTER, 4 * DATA),
        "signalling_store_without_wait": (COPY, 256),
    },
    "lanes": {
        "sum_after_early_exit": (ABSENT + ".*is stored", 80),
        "lane_outside_the_mask": (ABSENT + ".*lane 16 is not in the mask", 4 * 120),
        "branch_on_an_absent_lane": (ABSENT + ".*decides a branch", 64),
        "absent_lane_through_shared_memory": (ABSENT + ".*is an operand", 4 * sum(range(4, 16))),
    },
}


class Pair(NamedTuple):
    file: str
    name: str
    report: str
    total: int

    @property
    def capability(self):
        return 90 if self.file == "hopper" or self.name == "source_reused_too_early" else 80

    def marked_lines(self):
        """The numbers of the kernel's lines that end in "// !"."""
        text = (KERNELS / f"{self.file}.cu").read_text()
        body = re.search(rf"(?ms)^KERNEL\({self.name}\).*?^}}", text)
        first = text.count("\n", 0, body.start()) + 1
        return {first + n for n, line in enumerate(body[0].split("\n")) if line.endswith("// !")}

    def run(self, device, options, *, fixed):
        kernel = CudaKernel(_module(device, self.file, options, fixed), self.name)
        arrays = np.zeros(260, "i4"), np.arange(260, dtype="i4"), np.zeros(8, "i4")
        buffers = [CudaBuffer.from_array(device, array) for array in arrays]
        if self.file == "hopper":
            buffers += [CudaTensorMap(x[:256].view("i4", (4, 64)), (1, 64)) for x in buffers[1::-1]]
        kernel.launch(CudaGrid(4, 64, cooperative=True), *buffers)
        return int(buffers[0].to_array().sum())


PAIRS = [Pair(file, name, *rest) for file, some in HAZARDS.items() for name, rest in some.items()]


@functools.cache
def _module(device, file, options, fixed):
    options = [*options, "-std=c++17", f"-DFIXED={int(fixed)}"]
    if file == "hopper" and not device.is_simulated:
        options.append("-arch=sm_90a")
    source = (KERNELS / f"{file}.cu").read_text()
    return CudaModule.compile(device, source, options, include_paths=[KERNELS, support.KERNELS])
