"""A module's variable is bytes, whose copies and fills are checked by its declared type."""

import pickle

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGrid,
    CudaKernel,
    CudaModule,
    IllegalArgumentException,
    IllegalStateException,
)
from pycudadrv.gpu import Module

FLOATS, MATRIX, PAIRS = "float {}[8]", "float {}[2][4]", "Pair {}[2]"
PAIR = np.dtype({"names": ["tag", "mass"], "formats": ["S1", "f8"], "offsets": [0, 8]})
OTHERS = {"f8": "double {}[4]", "i4": "int {}[8]", "u1": "unsigned char {}[32]"}
OTHERS["f4,f4"] = "Twice {}[4]"
PRELUDE = "struct Pair { char tag; double mass; }; struct Twice { int a, b; };\n"


@pytest.fixture
def declare(device):
    """Return a new variable of zeros. Without a declaration, it is in code that tells no types."""

    def declare(declaration):
        source = f"__device__ {(declaration or FLOATS).format('v')};"
        module = CudaModule.compile(device, PRELUDE + source)
        module = module if declaration else CudaModule(device, module.cubin or module.ptx)
        return module.get_global("v")

    return declare


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "i4", "u1", "f4,f4"])
def test_a_copy_of_another_type_is_refused(device, stream, declare, dtype, queued):
    w, host, on = declare(FLOATS), np.ones(4, dtype), stream if queued else None
    buffer = CudaBuffer.from_array(device, np.ones(32 // host.itemsize, dtype))
    for copy in (
        lambda: w.copy_from(host, stream=on),
        lambda: w.copyFrom(host, 0, 1, stream=on),
        lambda: w.copy_to(host, stream=on),
        lambda: w.copy_from(buffer, stream=on),
        lambda: buffer.copy_from(w, stream=on),
        lambda: CudaBuffer.wrap(w).copy_from(host, stream=on),
        lambda: w.copy_from(declare(OTHERS[dtype]), stream=on),
    ):
        with pytest.raises(IllegalArgumentException, match=r"view\(dtype\)"):
            copy()
    assert not w.to_array().any()
    w.view(dtype).copy_from(host, stream=on)
    assert w.to_array().tobytes() == host.tobytes().ljust(32, b"\0")


def test_a_copy_of_the_declared_type_runs(device, declare):
    w, twin, buffer = declare(MATRIX), declare(FLOATS), CudaBuffer.zeros(device, 8, "f4")
    w.copy_from(np.float32([1, 2, 3, 4, 5]))
    twin.copy_from(w)
    buffer.copy_from(twin)
    w.at_offset(20).copy_from(buffer[:3])
    w.copy_to(back := np.zeros((2, 4), ">f4"))
    assert back.tolist() == [[1, 2, 3, 4], [5, 1, 2, 3]]
    assert (w.dtype, w.shape, len(w), w.to_array().dtype) == (None, None, 32, np.uint8)


def test_rows_must_line_up(declare):
    m = declare(MATRIX)
    with pytest.raises(IllegalArgumentException, match=r"view\(\)\[:2, :2\]"):
        m.copy_from(np.ones((2, 2), "f4"))
    m.view()[:2, :2].copy_from(np.ones((2, 2), "f4"))
    assert m.view().to_array().tolist() == [[1, 1, 0, 0]] * 2


def test_raw_bytes_never_ask_for_the_type(device, declare):
    w, raw = declare(FLOATS), CudaBuffer(device, 32)
    w._declared = lambda: pytest.fail("the type was asked for")
    w.fill_byte(1, 32)
    w[4:].at_offset(4).copy_from(b"ab")
    raw.copy_from(w)
    w.copy_from(raw)
    w.copy_to(back := bytearray(32))
    assert back == w.to_array().tobytes() == b"\1" * 8 + b"ab" + b"\1" * 22
    assert w.view("u1")[8].item() == CudaBuffer.from_array(device, w).to_array()[8] == 97


def test_fills_go_by_the_declared_type(declare):
    w = declare(FLOATS)
    w.fill(2)
    w.fill_float(0.5, 2)
    w[24:].fill(3)
    for fill in (w.fill_int, w.fill_short, w.fill_char, w[4:].fillInt):
        with pytest.raises(IllegalArgumentException, match="holds float32"):
            fill(1, 1)
    assert w.view().to_array().tolist() == [0.5, 0.5, 2, 2, 2, 2, 3, 3]


def test_a_range_keeps_the_check_unless_it_cuts_an_element(declare):
    m = declare(MATRIX)
    for part in (m[8:24], m.slice(8, 24), m.at_offset(16), m[4:][4:20]):
        assert (part.dtype, part.view().shape) == (None, (4,))
        with pytest.raises(IllegalArgumentException, match="float32.*float64"):
            part.copy_from(np.ones(1))
    m[2:6].copy_from(np.int16([1, 2]))
    assert m.view("i2").to_array()[:4].tolist() == [0, 1, 2, 0]
    assert m[32:].view().shape == (0,)


def test_a_view_without_a_dtype(device, declare):
    assert (declare(MATRIX).view().dtype, declare(MATRIX).view().shape) == (np.float32, (2, 4))
    assert declare(MATRIX).view(shape=(4, 2)).shape == (4, 2)
    assert CudaBuffer.zeros(device, (2, 3), "i2")[:, 1:].view().strides == (6, 2)
    for unknown in (declare(None), declare(FLOATS)[1:], CudaBuffer(device, 4)):
        with pytest.raises(IllegalArgumentException, match=r"not known.*view\(np.float32\)"):
            unknown.view()


def test_one_value(declare):
    count = declare("unsigned {}")
    count.fill(7)
    assert (count.item(), count.view().shape) == (7, ())
    with pytest.raises(IllegalArgumentException, match=r"view\(dtype\)"):
        declare(None)[:4].item()


@pytest.mark.parametrize("dtype", [None, "char {}[2][16]"], ids=["unknown", "char"])
def test_some_take_anything(device, declare, dtype):
    w, buffer = declare(dtype), CudaBuffer.zeros(device, 4, "f8")
    w.fill_float(1, 8)
    w.copy_from(np.float64([[1, 2], [3, 4]]))
    buffer.copy_from(w)
    assert buffer.to_array().tolist() == [1, 2, 3, 4]
    (pairs := declare(PAIRS)).copy_from(w)
    w.fill_byte(0, 32)
    w.copy_from(pairs)
    assert w.view("f8").to_array().tolist() == [1, 2, 3, 4]


def test_structs(declare):
    pairs = declare(PAIRS)
    pairs.fill((65, 0.5))
    with pytest.raises(IllegalArgumentException, match=r"get_dtype"):
        pairs.copy_from(np.ones(2, "f8,i8"))
    with pytest.raises(IllegalArgumentException, match=r"fill\(value\)"):
        pairs.fill_float(1, 2)
    pairs.copy_from(np.array([(b"b", 2)], PAIR))
    pairs[24:].copy_from(np.float64([3]))
    assert pairs.view().to_array().tolist() == [(98, 2), (65, 3)]


def test_a_mirror_must_have_the_declared_type_in_either_sign(device):
    source = "__device__ unsigned count; __device__ float w[8]; __device__ Pair pairs[2];"
    module = Module(code := CudaModule.compile(device, PRELUDE + source))
    variables = {name: code.get_global(name) for name in ("count", "w", "pairs")}
    for get in (
        lambda: module.get_float_vbl("count"),
        lambda: module.get_int_array("w", 8),
        lambda: module.get_double_array("w", 4),
        lambda: module.get_struct_array("pairs", [("a", "f8"), ("b", "i8")], 2),
    ):
        with pytest.raises(IllegalArgumentException, match="is declared as"):
            get()
    count, w = module.get_int_vbl("count"), module.get_float_array("w", 3)
    pairs = module.get_struct_array("pairs", PAIR, 1)
    count.item, w.item, pairs.item = -1, [1, 2, 3], [(b"a", 2)]
    for mirror in (count, w, pairs):
        mirror.host_to_dev()
    assert variables["count"].item() == 2**32 - 1
    assert variables["w"].view()[:4].to_array().tolist() == [1, 2, 3, 0]
    assert variables["pairs"].view()[0].item() == (97, 2)


STATE = """
__constant__ float w[4];
__device__ int start = 5, launches, *next = &start;
__device__ float* target;
__device__ int triple(int x) { return 3 * x; }
__device__ int (*operation)(int) = triple;
__global__ void weigh(float* out) { *out = w[1] + operation(*next) + 100 * ++launches; }
__global__ void read(float* out, const float* in) { *out = in[1]; }
__global__ void first(float* out, const float* const* table) { *out = table[0][0]; }
__global__ void wide(double* out) { *out = 1; }
"""


def test_a_launch_checks_a_variable_too(device):
    module, out = CudaModule.compile(device, STATE), CudaBuffer.zeros(device, 1, "f4")
    (w := module.get_global("w")).copy_from(np.float32([1, 2]))
    for _ in range(2):
        CudaKernel(module, "read").launch(CudaGrid(1, 1), out, module.get_global("w"))
        with pytest.raises(IllegalArgumentException, match=r"a variable of float32\[4\]"):
            CudaKernel(module, "wide").launch(CudaGrid(1, 1), w)
    assert out.item() == 2
    for code in (module, CudaModule(device, module.cubin or module.ptx)):
        (w := code.get_global("w")).copy_from(np.float32([4, 5]))
        CudaKernel(code, "first").launch(
            CudaGrid(1, 1), out, CudaBuffer.from_array(device, [w[4:]])
        )
        assert out.item() == 5


@pytest.mark.parametrize("compiled", [True, False])
def test_a_pickle_carries_the_variables_and_has_its_own_addresses(device, compiled):
    module, out = CudaModule.compile(device, STATE), CudaBuffer.zeros(device, 1, "f4")
    module = module if compiled else CudaModule(device, module.cubin or module.ptx)
    module.get_global("w").copy_from(np.float32([1, 2]))
    (kernel := CudaKernel(module, "weigh")).launch(CudaGrid(1, 1), out)
    twin = pickle.loads(pickle.dumps(kernel))
    module.get_global("start").copy_from(np.int32([9]))
    twin.launch(CudaGrid(1, 1), out)
    assert out.item() == 2 + 15 + 200


def test_a_pickle_refuses_an_address_that_was_stored(device):
    module, out = CudaModule.compile(device, STATE), CudaBuffer.zeros(device, 1, "f4")
    module.get_global("target").fill(out.address)
    with pytest.raises(IllegalStateException, match="target holds a device address.*set it to 0"):
        pickle.dumps(module)
    module.get_global("target").fill(0)
    assert pickle.loads(pickle.dumps(module)).get_global("target").item() == 0


def test_vectors_take_their_lanes_in_whole_rows(declare):
    corners = declare("float4 {}[2]")
    for wrong in (np.ones((2, 3), "f4"), np.ones(4, "f8"), np.ones(32, "u1")):
        with pytest.raises(IllegalArgumentException, match="view"):
            corners.copy_from(wrong)
    corners.copy_from(np.ones((2, 4), "f4"))
    corners.copy_from(np.float32([2, 3]))
    assert corners.view().to_array().tolist() == [(2, 3, 1, 1), (1, 1, 1, 1)]
