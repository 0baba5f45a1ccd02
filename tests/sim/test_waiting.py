"""Threads that wait for one another finish, and those that never could are reported."""

import _thread
import threading

import pytest

from pycudadrv import CudaGrid, IllegalInstructionCudaException, LaunchFailedCudaException
from support import zeros


def test_spin_lock_within_warps(sim, kernels):
    total = zeros(sim, 1, "i4")
    kernels(sim, "locked_count").launch(CudaGrid(3, 70), zeros(sim, 1, "i4"), total)
    assert total.item() == 210


@pytest.mark.parametrize("side", [-1, 1])
def test_blocks_wait_for_blocks_of_other_waves(sim, kernels, side):
    sums = zeros(sim, 50, "i4")
    kernels(sim, "relay").launch(CudaGrid(50, 1024), sums, side)
    assert sums.to_array().tolist() == list(range(1, 51))[::-side]


def test_barrier_across_all_the_blocks_that_a_gpu_holds(sim, kernels):
    seen = zeros(sim, 216, "i4")
    kernels(sim, "grid_barrier").launch(CudaGrid(216, 1024), zeros(sim, 1, "i4"), seen)
    assert seen.to_array().tolist() == [216] * 216


def test_barrier_across_more_blocks_than_that(sim, kernels):
    grid, seen = CudaGrid(300, 1024), zeros(sim, 300, "i4")
    with pytest.raises(LaunchFailedCudaException, match="can never complete"):
        kernels(sim, "grid_barrier").launch(grid, zeros(sim, 1, "i4"), seen)


def test_threads_that_have_exited_hold_nobody_up(sim, kernels):
    out = zeros(sim, 40, "i4")
    kernels(sim, "early_exit").launch(CudaGrid(2, 128), out)
    assert out.to_array().tolist() == list(range(40))[::-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("different_barriers", r"32 of the 64 threads.*is waiting at PTX line \d+"),
        ("too_few_threads", "64 of the 128 threads"),
        ("warp_against_block", r"63 of the 64 threads.*thread \(0, 0, 0\) is waiting"),
        ("different_masks", r"mask is 0x00000003.*thread \(1, 0, 0\) is waiting"),
        ("flag_after_barrier", r"63 of the 64 threads.*thread \(40, 0, 0\) is in a loop"),
    ],
)
def test_barrier_that_can_never_complete(sim, kernels, name, message):
    pattern = rf"(?s)^{name}: .*barrier.* can never complete.*{message}.*block \(0.*PTX line"
    with pytest.raises(LaunchFailedCudaException, match=pattern):
        kernels(sim, name).launch(CudaGrid(2, 64), zeros(sim, 1, "i4"))


def test_thread_outside_its_own_mask(sim, kernels):
    with pytest.raises(IllegalInstructionCudaException, match=r"(?s)0x0000ffff.*thread \(16, "):
        kernels(sim, "not_in_own_mask").launch(CudaGrid(1, 32), zeros(sim, 1, "i4"))


def test_ctrl_c_stops_an_endless_kernel(sim, kernels):
    endless, flag = kernels(sim, "endless"), zeros(sim, 1, "i4")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        endless.launch(CudaGrid(2, 64), flag)
    flag.fill_int(1, 1)
    endless.launch(CudaGrid(2, 64), flag)
    flag.close()
