"""Faults in tensor copies and clusters, each with its cause."""

import functools

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaTensorMap,
    IllegalAddressCudaException,
    IllegalInstructionCudaException,
    InvalidPtxCudaException,
    LaunchFailedCudaException,
    MisalignedAddressCudaException,
)
from support import KERNELS, ROOT, zeros

PLAIN, STRICT = (CudaDevice.simulated(strict=strict, capability=90) for strict in (False, True))
ONE, PAIRS = CudaGrid(1, 1, 384), CudaGrid(4, 1, 384, cluster=2)


@functools.cache
def module(device):
    source = ROOT / "tests" / "sim" / "hopper.cu"
    return CudaModule.compile(device, source, ["-lineinfo"], include_paths=[KERNELS])


def launch(name, grid, *arguments, device=PLAIN):
    CudaKernel(module(device), name).launch(grid, *arguments)


def tiles(dtype="i4", shape=(8, 16), box=(4, 16)):
    return CudaTensorMap(zeros(PLAIN, shape, dtype), box)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((64, 0, 256), MisalignedAddressCudaException, "64 bytes past a multiple of 128"),
        ((256, 0, 256), IllegalAddressCudaException, "0 bytes past the end of the dynamic shared"),
        ((0, 3, 256), IllegalInstructionCudaException, "element 3 .* multiple of 4 elements"),
        ((0, 0, 512), LaunchFailedCudaException, "never end.*0 of 1 arrivals, and 256 bytes fewer"),
        ((0, 0, 240), LaunchFailedCudaException, "never end.*16 bytes more than expected"),
    ],
)
def test_a_wrong_load(arguments, kind, message):
    with pytest.raises(kind, match=f"(?s)^load_at: .*{message}.*hopper.cuh:"):
        launch("load_at", ONE, tiles(), *arguments)
    launch("load_at", ONE, tiles(), 128, 4, 256)


def test_a_map_that_does_not_suit_the_instruction():
    with pytest.raises(IllegalInstructionCudaException, match="2 coordinates, and its map 1 axes"):
        launch("load_at", ONE, tiles(shape=64, box=64), 0, 0, 256)
    with pytest.raises(
        IllegalInstructionCudaException, match=r"coordinates \(0, -1\); only a load"
    ):
        launch("store_at", ONE, tiles(), -1, 64, 0)
    with pytest.raises(IllegalInstructionCudaException, match="no .add for a tensor map of .u8"):
        launch("store_at", ONE, tiles("u1"), 0, 64, 1)


def test_a_map_in_the_wrong_place():
    with pytest.raises(IllegalAddressCudaException, match="local memory.*__grid_constant__"):
        launch("load_by_copy", ONE, tiles())
    with pytest.raises(
        IllegalInstructionCudaException, match="no valid rank; pass a CudaTensorMap"
    ):
        launch("load_by_pointer", ONE, zeros(PLAIN, 128, "i1"))
    with pytest.raises(MisalignedAddressCudaException, match="map starts 16 bytes past .* of 64"):
        launch("load_by_pointer", ONE, zeros(PLAIN, 256, "i1")[16:])


def test_a_stored_map_whose_array_is_gone():
    array = zeros(PLAIN, (8, 16), "i4")
    stored = CudaBuffer.from_array(PLAIN, np.frombuffer(bytes(CudaTensorMap(array, (4, 16))), "i1"))
    launch("load_by_pointer", ONE, stored)
    array.close()
    with pytest.raises(IllegalAddressCudaException, match="read of 16 bytes in freed memory"):
        launch("load_by_pointer", ONE, stored)


def test_damaged_maps_fail_cleanly():
    draw, tensor_map, outcomes = np.random.default_rng(0), tiles(), set()
    for _ in range(150):
        data = np.frombuffer(bytes(tensor_map), "i1").copy()
        data[draw.integers(128)] = draw.choice([0, 1, 3, 16, 127, -1])
        try:
            outcomes.add(launch("load_by_pointer", ONE, CudaBuffer.from_array(PLAIN, data)))
        except (
            IllegalAddressCudaException,
            IllegalInstructionCudaException,
            LaunchFailedCudaException,
        ) as error:
            outcomes.add(type(error))
    assert len(outcomes) == 5  # Success, those three, and OutOfBoundsException.


@pytest.mark.parametrize("adds", [0, 1])
def test_only_what_lies_within_the_array_must_be_set(adds):
    array = zeros(STRICT, (1, 8), "i4")[:, :5]
    launch("store_at", ONE, CudaTensorMap(array, (4, 16)), 0, 5, adds, device=STRICT)
    assert array.to_array().tolist() == [[7] * 5]
    with pytest.raises(IllegalAddressCudaException, match="uninitialised read .* in shared memory"):
        launch("store_at", ONE, CudaTensorMap(array, (4, 16)), 0, 0, adds, device=STRICT)


def test_a_store_stops_at_the_end_of_the_allocation():
    array = zeros(PLAIN, (1, 5), "i4")
    launch("store_at", ONE, CudaTensorMap(array, (4, 16)), 0, 64, 0)
    assert array.to_array().tolist() == [[7] * 5]


def test_a_tile_hands_on_what_is_unset():
    fresh, out = CudaBuffer.empty(STRICT, (8, 16), "i4"), zeros(STRICT, 1, "i4")
    launch("load_at", ONE, CudaTensorMap(fresh, (4, 16)), 0, 0, 256, device=STRICT)
    with pytest.raises(IllegalAddressCudaException, match="uninitialised read .* in global memory"):
        launch("through", ONE, CudaTensorMap(fresh, (4, 16)), out, device=STRICT)


@pytest.mark.parametrize(
    ("grid", "arguments", "message"),
    [
        (PAIRS, (2, 0, 0), "a block beyond the cluster of 2"),
        (PAIRS, (-1, 0, 0), "a block beyond the cluster of 2"),
        (ONE, (1, 0, 0), "beyond the cluster of 1; .* larger cluster="),
        (PAIRS, (1, 4, 0), "0 bytes past the end of the shared array .*cells"),
        (PAIRS, (1, 0, 1), "another block's shared memory, which this instruction cannot reach"),
    ],
)
def test_a_wrong_address_in_the_cluster(grid, arguments, message):
    with pytest.raises(IllegalAddressCudaException, match=message):
        launch("reach", grid, *arguments)


def test_a_copy_to_the_wrong_blocks():
    with pytest.raises(IllegalInstructionCudaException, match="0x7 names blocks beyond .* of 2"):
        launch("copy_to", PAIRS, zeros(PLAIN, 4, "i4"), 7, 0)
    with pytest.raises(IllegalAddressCudaException, match="mbarrier is in another block than its"):
        launch("copy_to", PAIRS, zeros(PLAIN, 4, "i4"), 0, 1)


def test_a_cluster_barrier_that_cannot_complete():
    grid = CudaGrid(4, 64, cluster=2)
    with pytest.raises(
        LaunchFailedCudaException, match="(?s)64 of the 128.*block \\(1, 0, 0\\), t"
    ):
        launch("wait_alone", grid)
    with pytest.raises(LaunchFailedCudaException, match="(?s)barrier 1 .*is waiting at PTX line"):
        launch("part_ways", grid, 0)
    with pytest.raises(IllegalInstructionCudaException, match="arrives twice"):
        launch("part_ways", grid, 1)


def test_each_launch_has_a_number_of_its_own():
    out = zeros(PLAIN, 2, "u8")
    for at in range(2):
        launch("count", CudaGrid(1, 1), out[at:])
    assert np.diff(out.to_array()).tolist() == [1]


def test_code_for_one_architecture_may_declare_more_shared_memory(sim):
    text = ".version 8.0\n.target sm_90{}\n.address_size 64\n"
    text += ".entry k {{ .shared .b8 s[200000]; ret; }}"
    CudaKernel(CudaModule(PLAIN, text.format("a")), "k").launch(CudaGrid(1, 1))
    for device, suffix, message in (PLAIN, "", "49152; use less$"), (sim, "a", "capability=90"):
        with pytest.raises(InvalidPtxCudaException, match=message):
            CudaKernel(CudaModule(device, text.format(suffix)), "k")
