"""Tensor maps, the newer keywords of a grid, and the driver's handles."""

import copy
import gc
import random

import ml_dtypes
import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    CudaTensorMap,
    GpuNotSupportedException,
    IllegalArgumentException,
    IllegalStateException,
    Parameters,
)
from support import KERNELS, capability, zeros


@pytest.fixture
def matrix(device):
    if not device.is_simulated and capability(device) < 90:
        pytest.skip("needs compute capability 9.0")
    return zeros(device, (64, 64))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: (m, (8,)), r"box is \(8,\) and the array's shape \(64, 64\)"),
        (lambda m: (m, (8, 0)), r"box\[1\] must be from 1 to 256, not 0"),
        (lambda m: (m, (257, 8)), r"box\[0\] must be from 1 to 256, not 257"),
        (lambda m: (m, (8.0, 8)), r"box\[0\] must be an integer"),
        (lambda m: (m, (8, 6)), "6 x 4 = 24 bytes, which must be a multiple of 16; .* of 4 el"),
        (lambda m: (m, (256, 256)), r"takes 262144 bytes, and a block has at most \d+"),
        (lambda m: (m, (8, 16), 32), "16 x 4 = 64 bytes, and swizzle=32 .* at most 8 elements"),
        (lambda m: (m, (8, 8), 16), "swizzle cannot be 16; use 0, 32, 64 or 128"),
        (lambda m: (m[:, 1:], (8, 8)), "multiple of 16 bytes, and this starts 4 past"),
        (lambda m: (m[:, ::2], (8, 8)), "stride of 4 bytes, and it has 8"),
        (lambda m: (m.view("f4", (2048, 2)), (8, 4)), "axis 0 has 8; allocate rows of 4 elements"),
        (lambda m: (m[:0], (8, 8)), r"1 to 2147483648 elements, and the shape is \(0, 64\)"),
        (lambda m: (m[0, 0], ()), r"1 to 5 axes, and the shape \(\) has 0"),
        (lambda m: (m.view("f4", (4,) * 6), (4,) * 6), "1 to 5 axes.* has 6"),
        (lambda m: (m.view("c16"), 1), "complex128 has 16"),
        (lambda m: (m.slice(0, 17), 16), r"view\(dtype, shape\)"),
        (lambda m: (np.zeros((8, 8), "f4"), (8, 8)), "host memory"),
        (lambda m: (None, (8, 8)), "no device array"),
    ],
)
def test_a_broken_rule_is_refused_with_its_numbers(matrix, build, message):
    CudaTensorMap(matrix, (8, 8))  # So that a remembered result cannot stand in.
    with pytest.raises(IllegalArgumentException, match=message):
        CudaTensorMap(*build(matrix))


@pytest.mark.parametrize(
    ("dtype", "keywords", "message"),
    [
        ("f4", {"steps": (9, 1, 1)}, r"steps\[0\] must be from 1 to 8"),
        ("f4", {"steps": (1, 1, 2)}, "last axis takes no step"),
        ("f4", {"interleave": 32}, "needs swizzle=32"),
        ("f4", {"interleave": 8}, "0, 16 or 32"),
        ("f4", {"l2_promotion": 32}, "0, 64, 128 or 256"),
        ("f4", {"fill_nan": "yes"}, "True or False"),
        ("i4", {"fill_nan": True}, "not int32"),
        ("i4", {"tf32": True}, "not int32"),
    ],
)
def test_bad_keywords(matrix, dtype, keywords, message):
    with pytest.raises(IllegalArgumentException, match=message):
        CudaTensorMap(matrix.view(dtype, (4, 16, 64)), (2, 2, 8), **keywords)


def test_the_driver_takes_all_that_the_checks_do(matrix):
    draw, memory, built = random.Random(0), CudaBuffer(matrix.device, 64 << 20), 0
    for _ in range(1500):
        dtype = np.dtype(draw.choice(["u1", "i2", "f2", "i4", "f4", "f8", ml_dtypes.bfloat16]))
        shape = [*(draw.choice([1, 2, 3, 8]) for _ in range(draw.randrange(5))), 64]
        whole = memory[: int(np.prod(shape)) * dtype.itemsize].view(dtype, shape)
        view = whole[..., draw.choice([0, 0, 8, 16]) : draw.choice([17, 33, 64])]
        box = [draw.choice([1, 1, 2, 7, 100, 256]) for _ in shape[1:]]
        box.append(draw.choice([2, 4, 8, 16, 32, 64, 256]))
        options = {"swizzle": [0, 32, 64, 128], "interleave": [16, 32], "l2_promotion": [64, 256]}
        options |= {"fill_nan": [True], "tf32": [True]}
        options["steps"] = [(*(draw.randint(1, 8) for _ in shape[1:]), draw.choice([1, 1, 2]))]
        chosen = {name: draw.choice(each) for name, each in options.items() if draw.random() < 0.25}
        try:
            built += len(bytes(CudaTensorMap(view, box, **chosen))) == 128
        except IllegalArgumentException:
            continue
    assert built > 250


def test_a_launch_passes_the_maps_bytes(matrix, stream, changes):
    out, kernel = zeros(matrix.device, 16, np.uint64), changes("map_words")
    for box in (8, 8), (4, 16), (2, 4):
        tiles = CudaTensorMap(matrix, box)
        kernel.launch(CudaGrid(1, 16, stream), Parameters(0, tiles, out))
        assert out.to_array().tobytes() == bytes(tiles)
    with CudaGraph.capture(stream) as graph:
        kernel.launch(CudaGrid(1, 16, stream), 0, tiles, out)
    graph.launches[0].set(1, tiles := CudaTensorMap(matrix[8:], (8, 8)))
    graph.replay()
    assert out.to_array().tobytes() == bytes(tiles)
    for args in (tiles, tiles, out), (0, tiles, tiles):
        with pytest.raises(IllegalArgumentException, match="got a CudaTensorMap.*grid_constant"):
            kernel.launch(CudaGrid(1, 16), *args)


def test_a_map_keeps_its_buffer_and_is_refused_once_that_is_closed(matrix, stream, changes):
    device, kernel, grid = matrix.device, changes("map_words"), CudaGrid(1, 1, stream)
    out, lone = zeros(device, 1, np.uint64), CudaTensorMap(zeros(device, 64), 16)
    gc.collect()
    kernel.launch(grid, 0, lone, out)
    tiles = CudaTensorMap(matrix[8:], (8, 8))
    with CudaGraph.capture(stream) as graph:
        kernel.launch(grid, 0, tiles, out)
    graph.replay()
    matrix.close()
    with pytest.raises(
        IllegalStateException, match=r"argument 2\): the tensor map's buffer is closed"
    ):
        kernel.launch(grid, 0, tiles, out)
    for use in (graph.replay, lambda: bytes(tiles), lambda: CudaTensorMap(matrix, (8, 8))):
        with pytest.raises(IllegalStateException, match="closed"):
            use()


def test_a_map_of_another_device_is_refused(matrix, changes):
    tiles = CudaTensorMap(zeros(CudaDevice.simulated(strict=True), 64), 16)
    with pytest.raises(IllegalArgumentException, match="argument 2.*it is on"):
        changes("map_words").launch(CudaGrid(1, 1), 0, tiles, zeros(matrix.device, 1, np.uint64))


@pytest.fixture(scope="module")
def load_box(device90):
    source = (KERNELS / "changes.cu").read_text()
    return CudaKernel(CudaModule.compile(device90, source), "load_box")


@pytest.mark.parametrize("dtype", ["i1", "f2", "i4", "f4", "f8", ml_dtypes.bfloat16])
def test_the_copy_engine_reads_the_box_that_was_described(device90, load_box, dtype):
    host = (np.arange(12 * 64) % 101).astype(dtype).reshape(12, 64)
    buffer = CudaBuffer.from_array(device90, host)

    def loaded(view, shape, box, **keywords):
        out = CudaBuffer.zeros(device90, shape, dtype)
        tiles = CudaTensorMap(view, box, **keywords)
        load_box.launch(CudaGrid(1, 1), tiles, out.nbytes, out.view(np.uint8))
        return out.to_array().astype("f8")

    assert np.array_equal(loaded(buffer[1::2, 16:], (3, 32), (3, 32)), host[1:7:2, 16:48])
    assert np.array_equal(loaded(buffer, (3, 16), (8, 16), steps=(3, 1)), host[:8:3, :16])
    outside = np.nan if np.dtype(dtype).kind != "i" else 0
    wanted = np.pad(host[2:3, :7].astype("f8"), ((0, 1), (0, 9)), constant_values=outside)
    found = loaded(buffer[2:3, :7], (2, 16), (2, 16), fill_nan=bool(outside))
    assert np.array_equal(found, wanted, equal_nan=True)


@pytest.mark.parametrize("captured", [False, True])
def test_a_dependent_launch_starts_before_its_predecessor_ends(gpu, hopper, captured):
    stream, wait, mark = CudaStream(gpu), hopper("await_mark"), hopper("set_mark")
    flags = zeros(gpu, 2, np.int32)
    mark.launch(CudaGrid(1, 1, stream), flags)  # A kernel's first launch may wait for the device.

    def queue(dependent):
        flags.fill(0, stream=stream)
        wait.launch(CudaGrid(1, 1, stream), flags, flags[1:])
        mark.launch(CudaGrid(1, 1, stream, dependent=dependent), flags)

    for dependent in (True, True, False):
        if captured:
            with CudaGraph.capture(stream) as graph:
                queue(dependent)
            graph.launches[1].set(0, flags)
            graph.replay()
        else:
            queue(dependent)
        assert flags.to_array().tolist() == [1, dependent]


def test_launches_take_the_newer_keywords(matrix, stream, add):
    data = zeros(matrix.device, 4, np.int32)
    choices = [{"dependent": True}, {"priority": -99}, {"priority": 0}, {"l2_window": data[:0]}]
    choices += [{"l2_window": data}, {"l2_window": matrix, "l2_hit_ratio": 0.5, "priority": -1}]
    grids = [CudaGrid.covering(1, 1, stream, **keywords) for keywords in choices]
    for grid in grids * 2:
        add.launch(grid, data, 1, 1)
    with CudaGraph.capture(stream) as graph:
        for grid in grids:
            add.launch(grid, data[1:], 1, 1)
    graph.launches[-1].set(2, 10)
    graph.replay()
    assert data.to_array().tolist() == [12, 15, 0, 0]
    matrix.close()
    for use in (graph.replay, lambda: add.launch(grids[-1], data, 1, 1)):
        with pytest.raises(IllegalStateException, match="closed"):
            use()


def test_a_grid_keeps_its_keywords(sim):
    window = zeros(sim, 4)
    keywords = {"dependent": True, "priority": -2, "l2_window": window, "l2_hit_ratio": 0.25}
    for grid in CudaGrid(1, 1, **keywords), CudaGrid.covering(0, **keywords):
        assert {name: getattr(copy.copy(grid), name) for name in keywords} == keywords
        assert "dependent=True, priority=-2" in repr(grid)
    assert CudaGrid(1, 1, dependent=True).dependent
    plain = CudaGrid(1, 1)  # The compiled class may use that very object again.
    assert [getattr(plain, name) for name in keywords] == [False, None, None, 1]
    for bad, message in [
        ({"dependent": 2}, "True or False"),
        ({"priority": 0.5}, "integer"),
        ({"l2_window": 5}, "CudaBuffer"),
        ({"l2_hit_ratio": 0.5}, "a share of l2_window"),
        ({"l2_window": window, "l2_hit_ratio": 2}, "from 0 to 1"),
        ({"l2_window": CudaBuffer(sim, 1 << 31)}, r"2147483648 bytes, and the device allows \d+"),
    ]:
        with pytest.raises(IllegalArgumentException, match=message):
            CudaGrid(1, 1, **bad)


def test_handles_are_the_drivers(device, add):
    stream, event, data = CudaStream(device), CudaEvent(device), zeros(device, 1, np.int32)
    with CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), data, 1, 5)
    if device.is_simulated:
        for thing in (add, stream, event, graph):
            with pytest.raises(GpuNotSupportedException, match="simulator"):
                int(thing.handle)
        return
    from cuda.bindings import driver

    assert {type(thing.handle) for thing in (add, stream, event, graph)} == {int}
    assert b"add" in driver.cuFuncGetName(add.handle)[1]
    assert not driver.cuGraphLaunch(graph.handle, stream.handle)[0]
    assert not driver.cuEventRecord(event.handle, stream.handle)[0]
    event.synchronize()
    assert data.item() == 5
    for thing in (graph, event, stream):
        thing.close()
        with pytest.raises(IllegalStateException, match="closed"):
            int(thing.handle)
