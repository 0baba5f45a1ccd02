"""A copy or a fill that disagrees with a typed buffer is refused, with advice that works."""

import ml_dtypes
import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import CudaBuffer, IllegalArgumentException


@pytest.fixture(params=["blocking", "queued"])
def on(request, stream):
    return stream if request.param == "queued" else None


def counting(shape):
    return np.arange(1, np.prod(shape) + 1, dtype="i4").reshape(shape)


def copies(buffer, host, on):
    """Return a copy each way with the host, and one from the device."""
    return [
        lambda: buffer.copy_from(host, stream=on),
        lambda: buffer.copy_to(host, stream=on),
        lambda: buffer.copy_from(CudaBuffer.from_array(buffer.device, host), stream=on),
    ]


@pytest.mark.parametrize(
    ("dtype", "method", "value", "bits"),
    [
        ("f8", "fill_float", 1, "float32"),
        ("f8", "fill_float", 0, "float32"),  # It would clear half as many as it says.
        ("f2", "fill_float", 1, "float32"),
        ("i4", "fill_float", 1, "float32"),
        ("u1", "fill_float", 1, "float32"),
        ("c16", "fill_float", 1, "float32"),
        ("f4,i4", "fill_float", 1, "float32"),
        ("i1", "fill_int", 1, "int32"),
        ("?", "fill_int", 1, "int32"),
        ("i8", "fill_int", -1, "int32"),
        ("f4", "fill_int", 1, "int32"),
        ("m8[s]", "fill_int", 1, "int32"),
        ("i4", "fill_short", 1, "int16"),
        ("f2", "fill_short", 1, "int16"),
        ("bfloat16", "fill_short", 1, "int16"),
        ("u1", "fill_char", 65, "int16"),
    ],
)
def test_a_fill_of_another_type_is_refused(device, on, dtype, method, value, bits):
    buffer = CudaBuffer.zeros(device, 8, dtype)
    advice = rf"fill\(value\), or view\(np.{bits}\)"
    for count in (2, 8):
        with pytest.raises(IllegalArgumentException, match=advice):
            getattr(buffer, method)(value, count, stream=on)
    assert not any(buffer.to_array().tobytes())
    getattr(buffer.view(bits), method)(value, 2, stream=on)
    assert buffer.to_array().view(bits)[:2].tolist() == [value] * 2
    buffer.fill(value, stream=on)
    assert buffer.to_array().tobytes() == np.full(8, value, buffer.dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "method", "value", "count"),
    [
        ("f8", "fill_byte", np.int8(1), 3),
        ("f8", "fill_int", np.int32(0), 16),
        ("f4", "fill_int", np.int32(0), 3),
        ("u4", "fill_int", np.int32(-1), 3),
        ("u2", "fill_char", np.uint16(65), 3),
        ("c8", "fill_float", np.float32(1), 2),
        ("f4,(2,)f4", "fill_float", np.float32(1), 3),
        ("S1", "fill_int", np.int32(7), 2),
    ],
)
def test_a_fill_that_means_what_it_says_runs(device, dtype, method, value, count):
    buffer = CudaBuffer.empty(device, 8, dtype)
    buffer.fill_byte(9, buffer.nbytes)
    getattr(buffer, method)(value, count)
    assert buffer.to_array().tobytes() == (value.tobytes() * count).ljust(buffer.nbytes, b"\t")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ((2, 4), (2, 2)),
        ((2, 4), (2, 1)),
        ((2, 4), (1, 2, 2)),
        ((3, 2), (2, 3)),
        ((3, 2), (1, 2, 3)),
        ((3, 2, 1), (2, 3)),
        ((2, 3, 4), (2, 2)),
        ((2, 3, 4), (4, 6)),
        ((2, 3, 4), (2, 4, 3)),
        ((2, 3, 4), (2, 2, 4)),
    ],
    ids=str,
)
def test_rows_that_do_not_line_up_are_refused(device, on, ours, theirs):
    buffer, host = CudaBuffer.zeros(device, ours, "i4"), counting(theirs)
    for copy in copies(buffer, host, on):
        with pytest.raises(IllegalArgumentException, match=r"do not line up.*view\(dtype\)"):
            copy()
    assert host.all() and not buffer.to_array().any()
    buffer.view("i4").copy_from(host, stream=on)
    assert buffer.to_array().flat[: host.size].tolist() == host.flatten().tolist()


def test_the_refusal_names_a_block_only_if_one_fits(device):
    buffer = CudaBuffer.zeros(device, (2, 4), "i4")
    with pytest.raises(IllegalArgumentException, match="give both sides one shape"):
        buffer.copy_from(counting((4, 2)))
    with pytest.raises(IllegalArgumentException, match=r"buffer\[:2, :3\]"):
        buffer.copy_from(counting((2, 3)))
    buffer[:2, :3].copy_from(counting((2, 3)))
    assert buffer.to_array().tolist() == [[1, 2, 3, 0], [4, 5, 6, 0]]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ((3, 4), (2, 4)),
        ((2, 4), (1, 2)),
        ((2, 4), (5,)),
        ((2, 4), (2, 4, 1)),
        ((8,), (2, 2)),
        ((4, 1), (1, 4)),
        ((2, 3, 4), (6, 4)),
        ((2, 12), (2, 3, 4)),
        ((2, 3, 4), (2, 4)),
    ],
    ids=str,
)
def test_rows_that_line_up_are_copied(device, on, ours, theirs):
    buffer, host = CudaBuffer.zeros(device, ours, "i4"), counting(theirs)
    for copy in copies(buffer, host, on):
        copy()
        assert buffer.to_array().flat[: host.size].tolist() == [*range(1, host.size + 1)]


def test_a_range_of_bytes_must_not_cut_elements(device, on):
    source, target = CudaBuffer.from_array(device, counting(4)), CudaBuffer.zeros(device, 4, "i4")
    for start, end in ((0, 3), (1, 4), (2, 6)):
        with pytest.raises(IllegalArgumentException, match="counts bytes.*multiply indices by 4"):
            target.copy_from(source, start, end, stream=on)
    target.copy_from(source, 4, 12, stream=on)
    assert target.to_array().tolist() == [2, 3, 0, 0]


def test_an_untyped_buffer_takes_anything(device, on):
    raw, source = CudaBuffer(device, 24), CudaBuffer.from_array(device, counting((2, 3)))
    raw.copy_from(source, stream=on)
    raw.fill_float(0.5, 1, stream=on)
    raw.at_offset(4).copy_from(source, 8, 9, stream=on)
    raw.copy_to(back := np.zeros((3, 2), "u4"))
    assert back.tolist() == [[0x3F000000, 3], [3, 4], [5, 6]]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_another_librarys_narrow_floats_are_not_integers(device, on, name):
    values = np.array([1, 2], getattr(ml_dtypes, name))
    theirs = OnCpu(CudaBuffer.from_array(device, values))  # It lies where the buffer does.
    wrapped, integers = CudaBuffer.wrap(theirs, device=device), np.ones(2, f"u{values.itemsize}")
    back = CudaBuffer.from_array(device, integers)
    for copy in (*copies(wrapped, integers, on), lambda: back.copy_from(theirs, stream=on)):
        with pytest.raises(IllegalArgumentException, match=rf"{name}.*astype.*view\(dtype\)"):
            copy()
    wrapped.copy_from(integers.astype(values.dtype), stream=on)
    assert wrapped.to_array().tolist() == [1, 1]
    wrapped.view(integers.dtype).copy_from(values.view(integers.dtype), stream=on)
    assert wrapped.to_array().tolist() == [1, 2]
