import copy
import ctypes

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaException,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    Dim3,
    IllegalArgumentException,
    Parameters,
)
from support import HEADER, capability, contract_build, zeros

ONE = CudaGrid(1, 1)
PARTICLE = np.dtype([("mass", "f8"), ("id", "i4"), ("tag", "i1")], align=True)


class Float4(ctypes.Structure):
    _fields_ = [(name, ctypes.c_float) for name in "xyzw"]


def test_saxpy(device, module):
    x, y = np.random.default_rng(1).random((2, 1000), np.float32)
    on_x, on_y = CudaBuffer.from_array(device, x), CudaBuffer.from_array(device, y)
    saxpy = CudaKernel(module, "saxpy")
    saxpy.launch(CudaGrid(4, 256), 1000, 2, on_x, on_y)
    np.testing.assert_array_equal(on_y.to_array(), 2 * x + y)
    with pytest.raises(IllegalArgumentException) as caught:
        saxpy.launch(CudaGrid(4, 256), 1000, on_x, on_y)
    assert str(caught.value) == "saxpy(int32, float32, pointer, pointer) takes 4 arguments, got 3"


@pytest.mark.parametrize(
    ("cpp", "value", "expected"),
    [
        ("bool", True, np.bool_(True)),
        ("signed char", -128, np.int8(-128)),
        ("unsigned char", 255, np.uint8(255)),
        ("short", np.int64(-5), np.int16(-5)),
        ("unsigned short", ctypes.c_int(65535), np.uint16(65535)),
        ("int", -(2**31), np.int32(-(2**31))),
        ("unsigned", 2**32 - 1, np.uint32(2**32 - 1)),
        ("long long", -(2**63), np.int64(-(2**63))),
        ("size_t", 2**64 - 1, np.uint64(2**64 - 1)),
        ("half", 0.1, np.float16(0.1)),
        ("__nv_bfloat16", 3.14159, np.uint16(0x4049)),
        ("float", 0.1, np.float32(0.1)),
        ("float", -np.inf, np.float32(-np.inf)),
        ("double", 7, np.float64(7)),
        ("float2", 1 - 2j, np.complex64(1 - 2j)),
        ("double2", np.complex64(3j), np.complex128(3j)),
        ("float4", Float4(1, 2, 3, 4), np.array([1, 2, 3, 4], "f4")),
        ("Wide", bytes(range(64)), np.arange(64, dtype="u1")),
        ("Colour", 2, np.int32(2)),
    ],
)
def test_values_arrive(device, module, cpp, value, expected):
    out = CudaBuffer(device, expected.nbytes)
    CudaKernel(module, f"echo<{cpp}>").launch(ONE, out, value)
    assert out.to_array().tobytes() == expected.tobytes()


def test_structured_scalar(device, module):
    out = zeros(device, 1, PARTICLE)
    CudaKernel(module, "echo<Particle>").launch(ONE, out, np.array((1.5, 2, 3), PARTICLE)[()])
    assert out.item() == (1.5, 2, 3)


def test_padding_between_parameters(device, module):
    mixed, out = CudaKernel(module, "mixed"), zeros(device, 5, np.float64)
    places = [(parameter.offset, parameter.size) for parameter in mixed.signature]
    assert places == [(0, 1), (8, 8), (16, 2), (32, 16), (48, 1), (56, 8)]
    mixed.launch(ONE, 1, 2.5, -3, Float4(w=4), True, out)
    assert out.to_array().tolist() == [1, 2.5, -3, 4, 1]


def test_null_and_raw_addresses(device, module):
    is_null, out = CudaKernel(module, "is_null"), zeros(device, 1, np.int32)
    is_null.launch(ONE, np.uint64(out.address), None)
    assert out.item() == 1
    is_null.launch(ONE, ctypes.c_void_p(out.address), out)
    assert out.item() == 0


@pytest.mark.parametrize("grid", [CudaGrid((2, 3, 4), (5, 6)), CudaGrid(Dim3(2, 3, 4), Dim3(5, 6))])
def test_dimensions_arrive(device, module, grid):
    out = zeros(device, 6, np.uint32)
    CudaKernel(module, "where").launch(grid, out)
    assert out.to_array().tolist() == [2, 3, 4, 5, 6, 1]


def test_parameters_persist_and_change(device, module):
    x, y = CudaBuffer.from_array(device, np.ones(1, "f4")), zeros(device, 1)
    saxpy = CudaKernel(module, "saxpy")
    parameters = CudaKernel.Parameters(4).set(1, 2.0).add(1).add(x)
    with pytest.raises(IllegalArgumentException, match="saxpy: argument 4 is unset"):
        saxpy.launch(ONE, parameters)
    saxpy.launch(ONE, parameters.add(y))
    saxpy.launch(ONE, parameters.clone().set(1, 10.0))
    saxpy.launch(ONE, parameters)
    assert y.item() == 14
    CudaKernel(module, "nothing").launch(ONE, Parameters())


def test_subclass_as_in_java(device, module):
    class Scale(CudaKernel):
        def __init__(self, module):
            super().__init__(module, module.getFunction("scale(float*, float)"))
            self.name = self.module = self._function = "the subclass's own"

        def launch(self, data, by):
            super().launch(CudaGrid(1, data.shape[0]), data, by)

    data = CudaBuffer.from_array(device, np.ones(3, "f4"))
    Scale(module).launch(data, 3.0)
    assert data.to_array().tolist() == [3, 3, 3]


def test_other_devices_things_are_refused(device, module):
    other = CudaDevice.simulated(strict=True)
    where = CudaKernel(module, "where")
    with pytest.raises(IllegalArgumentException, match=r"argument 1 .* it is on .*strict"):
        where.launch(ONE, zeros(other, 6, np.uint32))
    with pytest.raises(IllegalArgumentException, match=r"stream is on .*strict"):
        where.launch(CudaGrid(1, 1, CudaStream(other)), zeros(device, 6, np.uint32))
    foreign = CudaModule(other, HEADER + ".entry k { ret; }")
    with pytest.raises(IllegalArgumentException, match=r"function is on .*strict"):
        CudaKernel(module, foreign.get_function("k"))
    with pytest.raises(IllegalArgumentException, match="first argument must be a CudaGrid"):
        where.launch((1, 1), None)


def test_large_shared_memory_needs_no_opt_in(device, module):
    values = np.arange(15_000, dtype=np.int32)
    data = CudaBuffer.from_array(device, values)
    for _ in range(3):
        reverse = CudaKernel(module, "reverse_shared")
        reverse.launch(CudaGrid(1, 256, values.nbytes), data, values.size)
    assert data.to_array().tolist() == values[::-1].tolist()


def test_missing_shared_memory_is_refused(device, module):
    kernel = CudaKernel(module, "reverse_shared")
    for _ in range(2):
        kernel.launch(CudaGrid(1, 1, 1), None, 0)
        with pytest.raises(IllegalArgumentException, match="reverse_shared uses dynamic shared"):
            kernel.launch(ONE, None, 0)
    CudaKernel(module, "static_shared").launch(ONE, zeros(device, 1))


@pytest.mark.parametrize(
    ("name", "grid", "message"),
    [
        ("where", CudaGrid(0, 1), r"grid \(0, 1, 1\) is empty"),
        ("where", CudaGrid(1, (1, 0)), r"block \(1, 0, 1\) is empty"),
        ("where", CudaGrid(1, 2048), "2048 threads, and the device allows 1024"),
        ("where", CudaGrid(1, (1, 1, 65)), "block's z dimension is 65, and the device allows 64"),
        ("where", CudaGrid((1, 65536), 1), "grid's y dimension is 65536.* allows 65535"),
        ("where", CudaGrid(2**31, 1), "grid's x dimension is 2147483648"),
        ("bounded", CudaGrid(1, 256), "256 threads, and the kernel's limit.* is 128"),
        ("static_shared", CudaGrid(1, 1, 2**20), r"1048576 bytes of dynamic and 1024 of static"),
    ],
)
def test_refusals_give_numbers(device, module, name, grid, message):
    with pytest.raises(CudaException, match=f"cannot launch {name}: .*{message}"):
        CudaKernel(module, name).launch(grid, None)
    device.synchronize()


def test_required_block(device):
    kernel = CudaKernel(CudaModule(device, HEADER + ".entry k .reqntid 64, 2 { ret; }"), "k")
    kernel.launch(CudaGrid(1, (64, 2)))
    with pytest.raises(CudaException, match=r"\(32, 1, 1\).*reqntid is \(64, 2, 1\)"):
        kernel.launch(CudaGrid(1, 32))


def test_too_many_registers(gpu):
    source = """
    __global__ void hungry(float* data) {
        float held[100];
        for (int i = 0; i < 100; i++) held[i] = ((volatile float*)data)[i];
        for (int i = 0; i < 100; i++) ((volatile float*)data)[i] = held[99 - i];
    }"""
    hungry = CudaKernel(CudaModule.compile(gpu, source), "hungry")
    registers = hungry.get_attribute(hungry.ATTRIBUTE_NUM_REGS)
    message = f"{registers} registers x 1024 threads = {registers * 1024}, and a block has 65536"
    with pytest.raises(CudaException, match=message):
        hungry.launch(CudaGrid(1, 1024), None)


def test_attributes(module):
    kernel = CudaKernel(module, "static_shared")
    assert kernel.get_attribute(kernel.ATTRIBUTE_SHARED_SIZE_BYTES) == 1024
    assert kernel.get_attribute(kernel.ATTRIBUTE_LOCAL_SIZE_BYTES) == 0
    assert kernel.get_attribute(kernel.ATTRIBUTE_PTX_VERSION) == 75
    assert kernel.get_attribute(kernel.ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) == 48128
    bounded = module.get_function("bounded")
    bounded.setCacheConfig(CudaDevice.CacheConfig.PREFER_L1)
    bounded.setSharedMemConfig(CudaDevice.SharedMemConfig.FOUR_BYTE_BANK_SIZE)
    assert bounded.getAttribute(bounded.ATTRIBUTE_MAX_THREADS_PER_BLOCK) == 128


def test_cubin_takes_boxes_or_a_signature(gpu):
    module = CudaModule(gpu, contract_build(f"-arch=sm_{capability(gpu)}").cubin)
    x, y = CudaBuffer.from_array(gpu, np.ones(1, "f4")), zeros(gpu, 1)
    with pytest.raises(IllegalArgumentException, match=r"np.int32\(1\).*signature="):
        CudaKernel(module, "saxpy").launch(ONE, 1, 2.0, x, y)
    CudaKernel(module, "saxpy").launch(ONE, np.int32(1), np.float32(2), x, y)
    CudaKernel(module, "saxpy", "int, float, const float*, float*").launch(ONE, 1, 3, x, y)
    CudaKernel(module, "scale(float*, float)").launch(ONE, y, 2)
    assert y.item() == 10


def test_a_grid_that_covers_nothing_checks_but_does_not_launch(module):
    saxpy, y = CudaKernel(module, "saxpy"), CudaBuffer.from_array(module.device, np.ones(1, "f4"))
    for grid in (CudaGrid.covering(0), copy.copy(CudaGrid.covering((5, 0), (4, 4)))):
        saxpy.launch(grid, 1, 2.0, y, y)
        with pytest.raises(IllegalArgumentException, match="argument 1"):
            saxpy.launch(grid, 1.5, 2.0, y, y)
    saxpy.launch(CudaGrid.covering(1), 1, 2.0, y, y)
    assert y.item() == 3


def test_numpy_takes_a_copy_by_dlpack(device):
    buffer = CudaBuffer.from_array(device, values := np.arange(6).reshape(2, 3))
    taken = np.from_dlpack(buffer, device="cpu", copy=True)
    buffer.fill_byte(0, buffer.get_length())
    assert taken.dtype == values.dtype and np.array_equal(taken, values)
