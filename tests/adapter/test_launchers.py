"""The compiled launcher and the Python packer agree."""

import ast
import ctypes
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import support
from producer import Library
from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuException,
    Parameters,
)
from pycudadrv._image.image import Linked
from pycudadrv._native import _compiled
from support import launch_in_python

CPP = {"bool": 1, "int8_t": 1, "uint8_t": 1, "short": 2, "uint16_t": 2, "half": 2, "int": 4}
CPP |= {"unsigned": 4, "float": 4, "long long": 8, "size_t": 8, "double": 8, "float2": 8}
CPP |= {"float*": 8, "int*": 8, "void*": 8, "float4*": 8, "Pair": 8, "__int128": 16}
CPP |= {"__nv_bfloat16": 2, "__nv_fp8_e4m3": 1, "__nv_fp8x2_e5m2": 2}
PTX = {".u8": 1, ".b16": 2, ".u32": 4, ".b32": 4, ".u64": 8, ".b64": 8, ".u64 .ptr": 8}
EDGES = [
    s * 2**n + d
    for n in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
    for s in (1, -1)
    for d in (-1, 0, 1)
]
BOXES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "q", "f2", "f4", "f8", "c8"]
BOXES += [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_float))


STRUCTS = [Pair(1, 2), bytearray(8), b"abcd", np.bytes_(b"abcdefgh"), np.void(b"abcdefgh")]
STRUCTS += [np.ones((), d)[()] for d in ("i4,f4", ">i4,>f4", "(2,)>i2,f4", "i2,f4", "O,")]
VALUES = st.one_of(
    st.integers(),
    st.floats(),
    st.sampled_from(EDGES),
    st.builds(
        lambda d, b: np.frombuffer(b, d)[0],
        st.sampled_from(BOXES[1:]),
        st.binary(min_size=8, max_size=8),
    ),
    st.builds(lambda d, n: np.array(n).astype(d)[()], st.sampled_from(BOXES), st.integers(-2, 2)),
    st.sampled_from([None, True, 3.4028235677973366e38, 3.4028235677973362e38, "", 1j, bytes(8)]),
    st.sampled_from(STRUCTS),
    st.builds(lambda m, e: m * 2.0**e, st.integers(-4097, 4097), st.integers(-145, 120)),
    st.integers(0, 9).map(ctypes.c_int),
)


def outcome(cu, launch, *args):
    try:
        launch(*args)
    except GpuException as error:
        return type(error), str(error)
    return cu.launches.pop()[1:]


@pytest.fixture
def kernels(cu, make_kernel):
    made = [(make_kernel([size], name), size) for name, size in CPP.items()]
    return made + [(make_kernel([size], ptx=[name]), size) for name, size in PTX.items()]


@pytest.fixture
def buffers(cu):
    whole, closed = CudaBuffer(CudaDevice(0), 64), CudaBuffer(CudaDevice(0), 4)
    views = [whole.view(d).at_offset(at) for d in ("f4", "i4", "u1") for at in (0, 2, 4, 16)]
    others = [whole[:4], closed[:4], CudaBuffer(CudaDevice(1), 4)]
    others[0].close()
    closed.close()
    return views + others


@settings(max_examples=600)
@given(data=st.data())
def test_same_bytes_or_same_error(cu, kernels, buffers, data):
    value = data.draw(VALUES | st.sampled_from(buffers))
    for kernel, size in kernels:
        cu.layout, cu.calls, grid = [(0, size)], [], CudaGrid(1, 1)
        expected = outcome(cu, launch_in_python, kernel, grid, value)
        assert outcome(cu, kernel.launch, grid, value) == expected, kernel


@pytest.mark.parametrize(("cpp", "kind"), [("half", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_half_precision_is_packed_alike_around_every_exponent(cu, make_kernel, cpp, kind):
    kernel, grid = make_kernel([2], cpp), CudaGrid(1, 1)
    codes = (np.arange(0, 1 << 16, 128)[:, None] + [0, 127]).astype("u2").ravel()
    for box, following in zip(codes.view(kind), (codes + 1).view(kind), strict=True):
        tie = (float(box) + float(following)) / 2
        for value in (box, tie, float(np.nextafter(tie, 0)), tie * (1 + 2**-52)):
            expected = outcome(cu, launch_in_python, kernel, grid, value)
            assert outcome(cu, kernel.launch, grid, value) == expected, value


def test_halves_addresses_and_structs_stay_compiled(cu, make_kernel):
    kernel = make_kernel([2, 2, 2, 8, 8, 8, 8], "half, half, bfloat16, int*, Pair, Pair, int2")
    record, halves = np.ones((), "i4,f4")[()], (0.1, np.float16(2), ml_dtypes.bfloat16(3))
    args = (*halves, np.uint64(1 << 63), Pair(1, 2), record, b"abcdefgh")
    for _ in range(2):
        kernel.launch(CudaGrid(1, 1), *args)
    launch_in_python(kernel, CudaGrid(1, 1), *args)
    assert [launch.path for launch in cu.launches[1:]] == ["compiled", "python"]
    assert cu.launches[1][1:] == cu.launches[2][1:]


TYPED = """
#include <cuda_fp16.h>
struct S { short a; float* p; char2 c; __half h; };
struct Pair { int a; float b; };
extern "C" __global__ void k(S s, float3 v, __half h, Pair* pairs, unsigned long long n) {}
"""


@pytest.fixture(scope="module")
def typed():
    """Compiled ahead, because NVRTC's bindings cannot be imported beside the stand-in driver."""
    image = support.build(TYPED, [], [], [], None, 80, False)
    linked = Linked(image.data)
    linked.text, linked.units = image.text, image.units
    assert image.units[0].declarations.kernels
    return linked


def test_a_c_kernels_tuples_and_types_are_treated_alike(typed, cu, buffers):
    cu.layout, grid = [(0, 24), (24, 12), (36, 2), (40, 8), (48, 8)], CudaGrid(1, 1)
    kernel = CudaKernel(CudaModule(CudaDevice(0), typed), "k")
    whole = CudaBuffer(CudaDevice(0), 48)
    records = [whole.view(each) for each in ("i4,f4", "f4,i4", "i2,f4", "f8,", "i4,i4,i4")]
    good = [np.int16(-1), buffers[0], -2, 3, np.float16(1), 1.0, 2, np.int8(3), 0.5, records[0], 7]

    def nested(a, p, x, y, h, *rest):
        return (a, p, (x, y), h), rest[:3], *rest[3:]

    def flat(*values):
        return values[:5], values[5:8], *values[8:]

    def named(a, p, x, y, h, *rest):
        s = {"h": h, "a": a, "p": p, "c": {"x": x, "y": y}}
        return s, dict(zip("xyz", rest, strict=False)), *rest[3:]

    def by_keyword(launch, kernel, grid, s, v, h, pairs, n):
        launch(kernel, grid, s, v, n=n, h=h, pairs=pairs)

    for form in (nested, flat, named):
        for _ in range(2):
            by_keyword(CudaKernel.launch, kernel, grid, *form(*good))
        assert cu.launches[-1].path == "compiled"

    @settings(max_examples=600)
    @given(
        st.integers(0, len(good) - 1),
        VALUES | st.sampled_from([*buffers, *records, (), (1, 2), ((np.int16(1),),), {}]),
        st.sampled_from([nested, flat, named]),
    )
    def compare(index, value, form):
        args = form(*good[:index], value, *good[index + 1 :])
        expected = outcome(cu, launch_in_python, kernel, grid, *args)
        assert outcome(cu, kernel.launch, grid, *args) == expected
        assert outcome(cu, by_keyword, CudaKernel.launch, kernel, grid, *args) == expected

    compare()


SIZES = st.sampled_from([0, 1, 7, 256, 2**32 - 1, 2**32, 2**40, 2**63, -1, True, 1.0, np.int8(2)])
EXTENTS = SIZES | st.integers(1, 999) | st.lists(SIZES | st.integers(1, 99), max_size=4).map(tuple)


@settings(max_examples=400)
@given(data=st.data(), covering=st.booleans(), by_name=st.integers(0, 4))
def test_grids_are_built_alike(cu, data, covering, by_name):
    streams = st.sampled_from([None, CudaStream(CudaDevice(0)), Library("torch").stream(77), "s"])
    values = [data.draw(each) for each in (EXTENTS, EXTENTS, SIZES | streams, streams)]
    names = ["extent" if covering else "grid", "block", "shared_mem_bytes", "stream"]
    values = values[: data.draw(st.integers(1, 4))]
    named = dict(zip(names[by_name:], values[by_name:], strict=False))

    def build(make, **more):
        try:
            grid = make(*values[:by_name], **named, **more)
        except TypeError as error:
            return type(error), str(error)
        return repr(grid), grid._on, grid._covers_nothing

    make = CudaGrid.covering if covering else CudaGrid
    assert build(make) == build(make, cluster=None)  # Only Python takes that keyword.


def test_a_grid_never_changes_while_it_is_held():
    grids = [CudaGrid(n, 1) for n in (1, 2)] + [CudaGrid.covering(n, 1) for n in (3, 4)]
    CudaGrid.covering(0)
    assert not CudaGrid(5, 1)._covers_nothing
    assert [grid.grid_dim_x for grid in grids] == [1, 2, 3, 4]


def test_common_launches_stay_compiled(cu, make_kernel):
    kernel = make_kernel([1, 4, 8, 4, 8, 8], "bool, int, double, float, float*, void*")
    grid = CudaGrid((1, 2, 3), (4, 5, 6), 7, CudaStream(CudaDevice(0)))
    args = (True, -5, 2, np.float32(0.5), CudaBuffer.empty(CudaDevice(0), 4, "f4"), None)
    kernel.launch(grid, *args)
    kernel.launch(grid, Parameters(*args))
    launch_in_python(kernel, grid, *args)
    assert [launch.path for launch in cu.launches] == ["compiled", "compiled", "python"]
    assert cu.launches[0][1:] == cu.launches[1][1:] == cu.launches[2][1:]
    assert (cu.launches[0].dims, cu.launches[0].shared) == ([1, 2, 3, 4, 5, 6], 7)


@pytest.mark.parametrize(
    ("keywords", "attributes"),
    [
        ({"cooperative": True}, {"cooperative": 1}),
        ({"cluster": (2, 3)}, {"cluster": (2, 3, 1)}),
        ({"cooperative": True, "cluster": 2}, {"cooperative": 1, "cluster": (2, 1, 1)}),
    ],
)
def test_cooperative_and_cluster_launches_stay_compiled(cu, make_kernel, keywords, attributes):
    kernel, grid = make_kernel([4], "int"), CudaGrid((2, 3), 4, **keywords)
    kernel.launch(grid, 5)
    launch_in_python(kernel, grid, 5)
    compiled, python = cu.launches
    assert (compiled.path, compiled.attributes) == ("compiled", attributes)
    assert (python.path, python[1:]) == ("python", compiled[1:])


def test_a_launch_inside_a_launch_has_its_own_arguments(cu, make_kernel):
    kernel, pending = make_kernel([4], "int"), [2]
    cu.during_launch = lambda: pending and kernel.launch(CudaGrid(1, 1), pending.pop())
    kernel.launch(CudaGrid(1, 1), 1)
    assert [launch.arguments[0][0] for launch in cu.launches] == [2, 1]


def test_the_extension_has_all_that_its_stub_declares():
    stub = ast.parse(Path(_compiled.__file__).with_name("_compiled.pyi").read_text())
    classes = {node.name: node.body for node in stub.body if isinstance(node, ast.ClassDef)}
    assert {"Handle", "Region", "Launcher"} <= classes.keys()
    for name, body in classes.items():
        declared = {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
        declared |= {node.name for node in body if isinstance(node, ast.FunctionDef)}
        assert declared and declared <= set(dir(getattr(_compiled, name))), name
