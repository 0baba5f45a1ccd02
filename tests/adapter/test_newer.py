"""What the newer features ask of a model of the driver. It is no evidence about a GPU."""

import ctypes

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaStream,
    CudaTensorMap,
    GpuException,
    GpuNotSupportedException,
)


def test_both_launchers_send_the_same_attributes(cu, make_kernel):
    kernel, window = make_kernel(), CudaBuffer(CudaDevice(0), 64)
    for _ in range(2):
        kernel.launch(CudaGrid(1, 1, dependent=True, priority=-3))
    kernel.launch(CudaGrid(1, 1, l2_window=window, l2_hit_ratio=0.5))
    kernel.launch(CudaGrid(1, 1))
    assert [(each.path, each.attributes) for each in cu.launches] == [
        ("python", {"dependent": 1, "priority": -3}),
        ("compiled", {"dependent": 1, "priority": -3}),
        ("python", {"window": (window.address, 64, 0.5, 2, 1)}),
        ("compiled", {}),
    ]


def test_an_old_gpu_or_driver_is_told_what_it_needs(cu, make_kernel):
    kernel, device = make_kernel(), CudaDevice(0)
    data, stream = CudaBuffer.empty(device, 64, np.int32), CudaStream(device)
    cu.script["cuDeviceGetAttribute"] = [(0, 7), (0, 5), (0, 0), (0, 65536)]
    for _ in range(2):
        with pytest.raises(GpuNotSupportedException, match="capability 9.0, and device 0 has 7.5"):
            kernel.launch(CudaGrid(1, 1, dependent=True))
    with pytest.raises(GpuNotSupportedException, match="L2 window needs compute capability 8.0"):
        CudaGrid(1, 1, l2_window=data)
    with pytest.raises(GpuNotSupportedException, match="tensor map needs compute capability 9.0"):
        CudaTensorMap(data, 16)
    cu.script["cuGraphConditionalHandleCreate"] = [(801, None)]
    with pytest.raises(GpuNotSupportedException, match="conditional graph nodes.*12.4"):  # noqa: SIM117
        with CudaGraph.capture(stream) as graph, graph.only_if(data[0]):
            pass
    assert not (cu.launches or cu.captures)


def test_set_packs_what_a_launch_does(cu, make_kernel):
    types = "char, double, short, float, float*, __half, unsigned"
    kernel, device = make_kernel([1, 8, 2, 4, 8, 2, 4], types), CudaDevice(0)
    stream, floats = CudaStream(device), CudaBuffer.empty(device, 4, np.float32)
    args, grid = [0, 0, 0, 0, None, 0, 0], CudaGrid((2, 3), 4, 8, stream)
    with CudaGraph.capture(stream) as graph:
        kernel.launch(grid, *args)
    values = [-1, 300, 2**40, 0.1, 1e300, True, None, np.float32(2.5), np.uint64(8), "x"]
    values += [ctypes.c_int(3), floats, floats[::2], floats.view("i4"), floats.at_offset(2)]
    for index in range(len(args)):
        for value in values:
            try:
                kernel.launch(grid, *args[:index], value, *args[index + 1 :])
            except GpuException as error:
                with pytest.raises(type(error)) as caught:
                    graph.launches[0].set(index, value)
                assert str(caught.value) == str(error)
            else:
                graph.launches[0].set(index, args.__setitem__(index, value) or value)
                assert cu.updates[-1][2:] == ([2, 3, 1, 4, 1, 1], 8, cu.launches[-1].arguments)
    assert {update[0] for update in cu.updates} == {"python", "compiled"}


@pytest.mark.parametrize("kind", ["table", "torch", "old torch", "cupy"])
def test_a_map_of_a_librarys_array_launches_on_its_stream(cu, make_kernel, library, kind):
    theirs, kernel = library(kind), make_kernel([128])
    array = theirs.Tensor((8, 16), strides=(32, 1))
    with theirs.stream(0x7000):
        for _ in range(3):
            kernel.launch(CudaGrid(1, 1), tiles := CudaTensorMap(array, (2, 4)))
    assert {each.stream for each in cu.launches} == {0x7000}
    assert cu.launches[-1].arguments == [bytes(tiles)]
    assert cu.launches[-1].path == "compiled"
    array.address += 512
    with pytest.raises(GpuException, match="its array has moved"):
        kernel.launch(CudaGrid(1, 1), tiles)
