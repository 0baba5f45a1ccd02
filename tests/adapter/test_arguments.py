"""The rules for launch arguments, seen from the driver's side."""

import ctypes
import enum
import math

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, IllegalArgumentException, Parameters

ONE = CudaGrid(1, 1)
XYZW = np.dtype([(name, "f4") for name in "xyzw"])
SIZES = {"bool": 1, "char": 1, "half": 2, "__nv_bfloat16": 2, ".b16": 2, "int": 4, "unsigned": 4}
SIZES |= {"float": 4, ".u32": 4, ".s32": 4, ".b32": 4, "float4": 16, "__int128": 16}


class Level(enum.IntEnum):
    HIGH = 3


@pytest.fixture
def send(cu, make_kernel):
    """Launches a kernel of one parameter, of a C++ or PTX type, and returns the bytes."""

    def launch(kind, value):
        known = {"ptx": [kind]} if kind[0] == "." else {"signature": kind}
        make_kernel([SIZES.get(kind, 8)], **known).launch(ONE, value)
        return cu.launches.pop().arguments[0]

    return launch


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("int", True, np.int32(1)),
        ("int", Level.HIGH, np.int32(3)),
        ("int", np.uint64(5), np.int32(5)),
        ("int", np.bool_(True), np.int32(1)),
        ("char", ctypes.c_char(b"a"), np.int8(97)),
        ("char", 255, np.uint8(255)),
        (".u32", -1, np.int32(-1)),
        (".u32", 2**32 - 1, np.int32(-1)),
        (".u64", -1, np.int64(-1)),
        (".u64", np.int8(-1), np.int64(-1)),
        (".u64", None, np.int64(0)),
        ("__int128", -2, np.array([-2, -1])),
        ("float", 2, np.float32(2)),
        ("float", np.float64(0.1), np.float32(0.1)),
        ("float", ctypes.c_double(0.5), np.float32(0.5)),
        ("float", 3.4028235e38, np.finfo("f4").max),
        ("float", 2**60 + 2**36 + 1, np.float32(2**60 + 2**37)),  # Not rounded twice.
        ("float", math.nan, np.float32("nan")),
        ("float", np.longdouble("inf"), np.float32("inf")),
        ("double", 2**53 + 1, np.float64(2**53)),
        ("half", 65519.9, np.float16(65504)),
        ("__nv_bfloat16", 1 + 2**-8, np.uint16(0x3F80)),
        ("__nv_bfloat16", 1 + 2**-8 + 2**-40, np.uint16(0x3F81)),
        ("__nv_bfloat16", -(2.0**-133), np.uint16(0x8001)),
        ("__nv_bfloat16", -1e-60, np.uint16(0x8000)),
        ("cuda::std::complex<float>", 1j, np.complex64(1j)),
        ("float4", np.ones(1, XYZW)[0], np.ones(4, "f4")),
        ("float4", np.ones(1, XYZW.newbyteorder())[0], np.ones(4, "f4")),
        ("float*", np.uint64(64), np.int64(64)),
        ("float*", ctypes.c_void_p(None), np.int64(0)),
        (".b32", np.float32(2), np.float32(2)),
        (".b32", ctypes.c_int(2), np.int32(2)),
        (".b32", b"\1\0\0\0", np.int32(1)),
        (".b64", np.float64(2), np.float64(2)),
        (".b64", None, np.int64(0)),
    ],
)
def test_accepted(send, kind, value, expected):
    assert send(kind, value) == expected.tobytes()


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("int", 2.5, "k: argument 1 is int32 but got 2.5; pass an integer$"),
        ("int", np.float32(2), r"got np.float32\(2.0\); pass an integer"),
        ("int", 2**31, "from -2147483648 to 2147483647"),
        pytest.param("int", 10**5000, "an integer of 16610 bits", id="huge"),
        ("int", None, "got None"),
        ("int", b"1234", "pass an integer"),
        ("int", "5", "got the str '5'"),
        ("int", np.timedelta64(5, "s"), "pass an integer"),
        ("int", np.array(5), r"array\[\(\)\]"),
        ("unsigned", -1, "from 0 to 4294967295"),
        ("bool", 2, "from 0 to 1"),
        (".u32", 2**32, "from -2147483648 to 4294967295"),
        (".s32", 2**31, "to 2147483647"),
        (".u64", 1.0, "an integer, a CudaBuffer or None"),
        ("float", 1e39, "overflows"),
        ("float", 2**128, "overflows"),
        ("float", 1j, "real number"),
        ("double", 2**1024, "overflows"),
        ("half", 65520, "overflows"),
        ("__nv_bfloat16", 3.4e38, "overflows"),
        ("__nv_bfloat16", 1.797e308, "overflows"),
        ("float2", 1e39j, "overflows"),
        ("float2", 1.0, "complex number"),
        ("int2", 1j, "of 8 bytes"),
        ("float4", bytes(12), "12 bytes, and it must be 16.*padding"),
        ("Pair", np.ones((), "i2,f4,i2")[()], "packed.*align=True"),
        (".b64", np.ones((), "i2,f4,i2")[()], "packed.*align=True"),
        ("float*", 0, "CudaBuffer, None, or a raw address"),
        ("float*", np.int64(64), "CudaBuffer, None, or a raw address"),
        ("float*", np.ones(3, "f4"), r"host array \(float32, shape \(3,\)\).*from_array"),
        ("float*", [1.0], "from_array"),
        ("char*", ctypes.c_char_p(b"host"), "CudaBuffer"),
        (".b32", 2, r'np.int32\(2\) or np.float32\(2\).*signature="int"'),
        (".b64", 2.0, r'np.float64\(2.0\).*signature="double"'),
        (".b32", np.float64(2), "8 bytes, and it must be 4"),
        (".b32", None, "4 bytes of unknown type but got None"),
    ],
)
def test_refused(cu, send, kind, value, message):
    with pytest.raises(IllegalArgumentException, match=message):
        send(kind, value)
    assert not cu.launches


@pytest.mark.parametrize(
    ("kind", "dtype", "start", "refusal"),
    [
        ("const float*", "f4", 4, None),
        ("float*", None, 0, None),
        ("void*", "f8", 0, None),
        ("char*", "f8", 0, None),
        ("unsigned char*", "u1", 0, None),
        ("const unsigned char*", "?", 0, None),
        ("unsigned char*", "?", 0, "uint8"),
        ("const unsigned char*", "f4", 0, "uint8"),
        ("signed char*", "u1", 0, "int8"),
        ("std::byte*", "f4", 0, "uint8"),
        ("Particle*", XYZW, 0, None),
        ("float4*", "f4", 16, None),
        ("float4*", XYZW, 0, None),
        ("float2*", "c8", 0, None),
        ("float**", "u8", 0, None),
        (".u64", "f4", 0, None),
        (".b64", "f4", 0, None),
        ("float*", "f8", 0, r"float32\* but got a float64 CudaBuffer.*view\(\)"),
        ("unsigned*", "i4", 0, "uint32"),
        ("int4*", XYZW, 0, "int4"),
        ("float**", "f4", 0, "uint64"),
        ("float4*", "f4", 4, "not aligned to 16 bytes"),
        ("float*", None, 2, "not aligned to 4 bytes"),
        ("size_t", "f4", 0, "pass an integer"),
        ("Pair", "f4", 0, "is Pair but got"),
    ],
)
def test_buffers(send, kind, dtype, start, refusal):
    buffer = CudaBuffer(CudaDevice(0), 64)
    buffer = (buffer.view(dtype) if dtype else buffer).at_offset(start)
    if refusal:
        with pytest.raises(IllegalArgumentException, match=refusal):
            send(kind, buffer)
    else:
        assert send(kind, buffer) == np.uint64(buffer.address).tobytes()


def test_a_buffer_of_another_gpu_is_refused(send):
    with pytest.raises(IllegalArgumentException, match=r"on CudaDevice\(1\).*on CudaDevice\(0\)"):
        send("void*", CudaBuffer(CudaDevice(1), 4))


def test_the_suggested_signature_works(cu, make_kernel):
    args = (1000, 2.0, CudaBuffer.empty(CudaDevice(0), 1, "f4"), None)
    with pytest.raises(IllegalArgumentException) as caught:
        make_kernel([4, 4, 8, 8]).launch(ONE, *args)
    suggested = str(caught.value).split('"')[1]
    assert suggested == "int, float, float*, void*"
    make_kernel([4, 4, 8, 8], suggested).launch(ONE, *args)
    assert cu.launches[0].arguments[1] == np.float32(2).tobytes()


def test_parameters_hold_values(cu, make_kernel):
    box, records = ctypes.c_int(1), np.ones(1, XYZW)
    parameters = Parameters(box, records[0])
    box.value, records["x"] = 2, 2
    make_kernel([4, 16]).launch(ONE, parameters)
    assert cu.launches[0].arguments == [b"\1\0\0\0", np.ones(4, "f4").tobytes()]


def test_more_arguments_than_the_compiled_path_holds(cu, make_kernel):
    make_kernel([4] * 200, ptx=[".u32"] * 200).launch(ONE, *range(200))
    assert b"".join(cu.launches[0].arguments) == np.arange(200, dtype="i4").tobytes()
