"""bfloat16 and the 8-bit floats, in buffers, scalars and checks."""

import ml_dtypes
import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, IllegalArgumentException
from support import run_python, zeros

TYPES = {"__nv_bfloat16": "bfloat16", "__nv_fp8_e4m3": "float8_e4m3fn"}
TYPES |= {"__nv_fp8_e5m2": "float8_e5m2", "__half": "float16"}
SOURCE = """#include <cuda_bf16.h>
#include <cuda_fp8.h>
template <class T> __global__ void put(T* out, T value) { *out = value; }
"""
every_type = pytest.mark.parametrize(("cpp", "name"), TYPES.items())


@pytest.fixture(scope="module")
def put(device):
    module = CudaModule.compile(device, SOURCE, names=[f"put<{cpp}>" for cpp in TYPES])

    def run(cpp, out, value):
        CudaKernel(module, f"put<{cpp}>").launch(CudaGrid(1, 1), out, value)
        return out.to_array()[0]

    return run


@every_type
def test_a_number_is_rounded_once_to_nearest(device, put, cpp, name):
    out, kind = CudaBuffer.empty(device, 1, name), np.dtype(name).type
    step, least = (float(getattr(ml_dtypes.finfo(kind), n)) for n in ("eps", "smallest_subnormal"))
    for value, wanted in (
        (1 + step / 2, 1),
        (1 + step / 2 + 2**-40, 1 + step),
        (-least * 1.5, -least * 2),
        (3, 3),
        (np.float32(-0.5), -0.5),
        (kind(1.5), 1.5),
        (ml_dtypes.float8_e5m2(0.75), 0.75),
        (ml_dtypes.bfloat16(12), 12),
    ):
        assert float(put(cpp, out, value)) == wanted, value
    assert np.isnan(put(cpp, out, float("nan")))
    with pytest.raises(IllegalArgumentException, match="overflows"):
        put(cpp, out, float(ml_dtypes.finfo(kind).max) * 1.2)


def test_an_8_bit_float_still_takes_its_bits(device, put):
    for bits in (np.uint8(0x38), np.int8(0x38), b"\x38"):
        assert put("__nv_fp8_e4m3", zeros(device, 1, "u1"), bits) == 0x38
    with pytest.raises(IllegalArgumentException, match="smaller value$"):
        put("__nv_fp8_e4m3", zeros(device, 1, "u1"), float("inf"))


@every_type
def test_a_pointer_takes_no_other_format(device, put, cpp, name):
    for other in {"float32", "float8_e4m3fnuz", *TYPES.values()} - {name}:
        with pytest.raises(IllegalArgumentException, match=f"got a {other} .* from a {name} array"):
            put(cpp, CudaBuffer.empty(device, 4, other), 1.0)


@pytest.mark.parametrize(
    ("cpp", "good"),
    [
        ("__nv_fp8x4_e4m3", "float8_e4m3fn"),
        ("__nv_fp8x2_e5m2", "uint16"),
        ("__nv_fp8_e8m0", "float8_e8m0fnu"),
        ("__nv_fp6_e3m2", "float6_e3m2fn"),
        ("__nv_fp4x2_e2m1", "uint8"),
        ("c10::Float8_e5m2", "float8_e5m2"),
        ("c10::BFloat16", "bfloat16"),
    ],
)
def test_so_do_their_relatives(module, cpp, good):
    kernel = CudaKernel(module, "saxpy", f"int, float, const {cpp}*, void*")
    kernel.launch(CudaGrid(1, 1), 0, 1, CudaBuffer.empty(module.device, 4, good), None)
    with pytest.raises(IllegalArgumentException, match="got a float32"):
        kernel.launch(CudaGrid(1, 1), 0, 1, zeros(module.device, 4), None)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_buffer_holds_them(device, name):
    values = np.arange(6).astype(name).reshape(2, 3)
    for array in (values, values.T):
        back = CudaBuffer.from_array(device, array).to_array()
        assert back.dtype == name and np.array_equal(back, array)
    with pytest.raises(IllegalArgumentException, match=f"holds {name} and the other side float16"):
        CudaBuffer.from_array(device, values).copy_from(np.zeros(1, "f2"))


def test_ml_dtypes_is_imported_when_one_is_named():
    script = (
        "import sys, pycudadrv as p; print('ml_dtypes' in sys.modules, "
        "p.CudaBuffer.empty(p.CudaDevice.simulated(), 1, 'bfloat16').dtype)"
    )
    assert run_python("-c", script).stdout == "False bfloat16\n"
