"""Strided views, tensor maps, graph changes and timing, with PyTorch and CuPy."""

import gc

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    CudaTensorMap,
    IllegalArgumentException,
    tuning,
)
from support import CONTRACT_PTX, EXAMPLE_KERNELS, SLOW, capability, zeros

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(scope="module")
def saxpy(gpu):
    return CudaKernel(CudaModule(gpu, CONTRACT_PTX), "saxpy", "int, float, float*, float*")


@pytest.fixture(scope="module")
def transpose(gpu):
    if capability(gpu) < 90:
        pytest.skip("needs compute capability 9.0")
    source = (EXAMPLE_KERNELS / "tiled_transpose.cu").read_text()
    return CudaKernel(CudaModule.compile(gpu, source), "transpose")


def test_a_strided_view_is_lent_in_place(gpu, torch, cupy):
    buffer, wanted = CudaBuffer.from_array(gpu, GRID), GRID.copy()
    for take in (torch.from_dlpack, torch.as_tensor, cupy.from_dlpack, cupy.asarray):
        theirs = take(buffer[1::2, 1:5:3])
        theirs += 100
        wanted[1::2, 1:5:3] += 100
        assert buffer.to_array().tolist() == wanted.tolist()


def test_their_strided_arrays_copy_and_fill(gpu, torch, cupy):
    tensor, array = torch.tensor(GRID, device="cuda"), cupy.asarray(GRID)
    for theirs, wanted in [
        (tensor.T, GRID.T),
        (tensor[0].expand(3, 6), GRID[[0, 0, 0]]),
        (array[::-1, ::-2], GRID[::-1, ::-2]),
    ]:
        assert CudaBuffer.from_array(gpu, theirs).to_array().tolist() == wanted.tolist()
        with pytest.raises(IllegalArgumentException, match="strided=True"):
            CudaBuffer.wrap(theirs)
    with pytest.raises(IllegalArgumentException, match="broadcast"):
        CudaBuffer.wrap(tensor[0].expand(3, 6), strided=True).fill(1)
    CudaBuffer.wrap(tensor.T, strided=True)[1].fill(-1)
    CudaBuffer.wrap(array[::-1], strided=True)[:2, 0].copy_from(np.float32([-1, -2]))
    assert (tensor[:, 1].tolist(), array[:, 0].tolist()) == ([-1] * 4, [0, 6, -2, -1])


def test_tensor_maps_of_tensors_run_on_their_stream(gpu, torch, transpose):
    with torch.cuda.stream(torch.cuda.Stream()):
        wide, out = (torch.zeros(shape, device="cuda") for shape in ((64, 128), (96, 64)))
        maps = [CudaTensorMap(each, (32, 32), 128) for each in (wide[:, 32:], out)]
        assert bytes(maps[1]) == bytes(CudaTensorMap(CudaBuffer.wrap(out), (32, 32), 128))
        for _ in range(3):
            torch.cuda._sleep(SLOW // 10)
            wide.normal_()
            transpose.launch(CudaGrid((3, 2), (32, 8)), *maps)
            assert torch.equal(out, wide[:, 32:].T)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            transpose.launch(CudaGrid((3, 2), (32, 8), dependent=True), *maps)
        wide.normal_()
        graph.replay()
        assert torch.equal(out, wide[:, 32:].T)
        out.set_(torch.zeros_like(out))
        with pytest.raises(IllegalArgumentException, match="argument 2.*has moved"):
            transpose.launch(CudaGrid((3, 2), (32, 8)), *maps)
        with pytest.raises(IllegalArgumentException, match="last axis must be contiguous"):
            CudaTensorMap(out.T, (32, 32))


def test_a_map_keeps_a_cupy_array_alive(gpu, cupy, transpose):
    host, out = np.arange(2048, dtype="f4").reshape(32, 64), cupy.zeros((64, 32), "f4")
    maps = [CudaTensorMap(each, (32, 32), 128) for each in (cupy.asarray(host), out)]
    gc.collect()
    cupy.full((32, 64), -1, "f4")  # This would get the memory, if it were free.
    for stream in (None, None, CudaStream(gpu)):
        out.fill(0)
        transpose.launch(CudaGrid((2, 1), (32, 8), stream), *maps)
        assert np.array_equal(out.get(), host.T)


def test_their_pinned_memory_is_an_argument(gpu, torch, cupy, saxpy):
    import cupyx

    x, y = torch.ones(4).pin_memory(), cupyx.zeros_pinned(4, np.float32)
    saxpy.launch(CudaGrid(1, 4), 4, 2.0, x, y)
    saxpy.launch(CudaGrid(1, 4), 4, 3.0, y, x.numpy())
    saxpy.launch(CudaGrid(1, 4), 4, 1.0, y, x)
    gpu.synchronize()
    assert (x.tolist(), y.tolist()) == ([9] * 4, [2] * 4)
    with pytest.raises(IllegalArgumentException, match="argument 3.*host memory"):
        saxpy.launch(CudaGrid(1, 4), 4, 2.0, torch.ones(4), y)


def test_a_tensor_is_set_into_a_graph_and_into_a_table(gpu, torch, saxpy):
    stream, y = CudaStream(gpu, 1), zeros(gpu, 4)
    with CudaGraph.capture(stream) as graph:
        saxpy.launch(CudaGrid(1, 4, stream), 4, 2.0, y, y)
    graph.replay()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        graph.launches[0].set(2, torch.full((4,), 3.0, device="cuda"))
        torch.zeros(4, device="cuda")
    graph.replay()
    assert y.to_array().tolist() == [6] * 4
    with pytest.raises(IllegalArgumentException, match="argument 3.*float64"):
        graph.launches[0].set(2, torch.zeros(4, dtype=torch.float64, device="cuda"))
    tensor = torch.zeros(4, device="cuda")
    assert CudaBuffer.from_array(gpu, [CudaBuffer.wrap(tensor)]).item() == tensor.data_ptr()


def test_pytorchs_own_work_repeats_in_a_block(gpu, torch):
    left, total = torch.tensor([5], device="cuda"), torch.ones(1, device="cuda")
    flag, stream = CudaBuffer.wrap(left), torch.cuda.Stream()
    total.mul_(1), left.sub_(0)
    with torch.cuda.stream(stream), CudaGraph.capture(stream) as graph, graph.repeat_while(flag):
        total.mul_(2)
        left.sub_(1)
    graph.replay()
    stream.synchronize()
    assert total.item() == 32


def test_measure_times_their_current_stream(gpu, torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        short, long = (
            tuning.measure(lambda n=n: torch.cuda._sleep(n), runs=5) for n in (200_000, 2_000_000)
        )
    assert 5 < long.median / short.median < 15
