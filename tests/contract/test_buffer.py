import array
import copy
import operator
import weakref

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaStream,
    IllegalArgumentException,
    IllegalStateException,
    OutOfMemoryCudaException,
)
from support import pinned, zeros

GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
RECORDS = np.array([(1.5, 2), (2.5, 3)], [("mass", ">f8"), ("id", "<i2")])
LAYOUTS = {
    "plain": GRID,
    "fortran": np.asfortranarray(GRID),
    "strided": GRID[::-1, ::2],
    "swapped": GRID.astype(">i4"),
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "scalar": np.array(2.5),
    "empty": np.empty((0, 3), np.float16),
    "records": RECORDS,
    "dates": np.array(["2026-01-02"], "datetime64[D]"),
    "complex": np.array([1 + 2j], np.complex64),
}


@pytest.mark.parametrize("host", LAYOUTS.values(), ids=LAYOUTS)
def test_round_trip(device, host):
    buffer = CudaBuffer.from_array(device, host)
    back = buffer.to_array()
    assert (buffer.shape, buffer.get_length()) == (host.shape, host.nbytes)
    assert buffer.dtype == back.dtype == host.dtype.newbyteorder("=")
    assert back.tolist() == host.tolist()


@pytest.mark.parametrize("name", ["plain", "fortran", "strided", "swapped"])
def test_ranges_count_host_elements_in_c_order(device, name):
    host = LAYOUTS[name]
    buffer = zeros(device, 5, np.int32)
    buffer.copyFrom(host, 3, 7)
    assert buffer.to_array().tolist() == [*host.flat[3:7], 0]
    target = np.full_like(host, -1)
    buffer.copyTo(target, 1, 5)
    assert target.flatten().tolist() == [-1, *host.flat[3:7], *[-1] * (host.size - 5)]


def test_any_buffer_protocol_object(device):
    buffer = CudaBuffer(device, 8)
    assert buffer.dtype is None and buffer.shape is None
    buffer.copy_from(array.array("i", [1, 2]))
    raw = bytearray(8)
    buffer.view(np.float32).copy_to(raw)
    assert raw == buffer.to_array().tobytes() == b"\1\0\0\0\2\0\0\0"
    assert CudaBuffer.from_array(device, b"ab").to_array().tolist() == [97, 98]
    assert CudaBuffer.from_array(device, [7]).item() == 7


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b.copy_from(np.ones(2, "f4"), 2, 1), IllegalArgumentException, "backwards"),
        (lambda b: b.copy_from(np.ones(2, "f4"), -1, 1), IndexError, "outside the 2 elements"),
        (lambda b: b.copy_from(np.ones(2, "f4"), 3), IndexError, "outside the 2 elements"),
        (lambda b: b.copy_from(np.ones(5, "f4")), IndexError, "20 bytes do not fit"),
        (lambda b: b.copy_from(np.ones(2)), IllegalArgumentException, "float32.*float64"),
        (lambda b: b.copy_from(b.view("i4")), IllegalArgumentException, "float32.*int32"),
        (lambda b: b.copy_from([1.0]), IllegalArgumentException, "np.array"),
        (lambda b: b.copy_from(np.array([None])), IllegalArgumentException, "dtype object"),
        (lambda b: b.copy_from(np.ma.ones(4, "f4")), IllegalArgumentException, "mask"),
        (lambda b: b.copy_to(b"1234"), IllegalArgumentException, "read-only"),
        (lambda b: b.copy_to(np.float32(1)), IllegalArgumentException, "read-only"),
        (lambda b: b.copy_to(b), IllegalArgumentException, "copy_from"),
        (lambda b: b.fill_float(1, 5), IndexError, "do not fit"),
        (lambda b: b.fill_float(1, -1), IndexError, "do not fit"),
        (lambda b: b.fill_int(1.5, 1), IllegalArgumentException, "integer"),
        (lambda b: b.fill_byte(256, 1), IllegalArgumentException, "-128 to 255"),
        (lambda b: b.fill_float(1e39, 1), IllegalArgumentException, "overflows"),
        (lambda b: b.fill_float("1", 1), IllegalArgumentException, "Real"),
        (lambda b: b.slice(0, 17), IndexError, "outside the 16 bytes"),
        (lambda b: b.at_offset(17), IllegalArgumentException, "start within the 16 bytes"),
        (lambda b: b[::-1], IllegalArgumentException, "positive step"),
        (lambda b: b.view("f4", (3, 2)), IllegalArgumentException, "24 bytes.*16"),
        (lambda b: b.view("nonsense"), IllegalArgumentException, "no dtype"),
        (lambda b: b.item(), IllegalArgumentException, "one element"),
        (np.asarray, IllegalArgumentException, "to_array"),
        (copy.copy, IllegalArgumentException, "cannot be copied"),
    ],
)
def test_bad_calls_change_nothing(device, call, error, message):
    buffer = zeros(device, 4)
    with pytest.raises(error, match=message):
        call(buffer)
    assert not buffer.to_array().any()


@pytest.mark.parametrize("size", [-1, 2**64, 1.5, None])
def test_bad_sizes(device, size):
    with pytest.raises(IllegalArgumentException, match="byte_count"):
        CudaBuffer(device, size)
    with pytest.raises(IllegalArgumentException, match="dimension"):
        CudaBuffer.empty(device, (2, size), np.float32)


def test_out_of_memory_leaves_the_device_usable(device):
    with pytest.raises(OutOfMemoryCudaException, match=rf"{2**45} bytes: \d+ of \d+ are free"):
        CudaBuffer(device, 2**45)
    assert zeros(device, 1).item() == 0


@pytest.mark.parametrize("offset", range(4))
@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize(
    ("method", "value", "pattern"),
    [
        ("fillByte", -2, b"\xfe"),
        ("fillChar", "€", b"\xac\x20"),
        ("fillShort", -2, b"\xfe\xff"),
        ("fillInt", 0xF4030201, b"\1\2\3\xf4"),
        ("fillFloat", 1.5, b"\0\0\xc0\x3f"),
    ],
)
def test_fills_at_any_alignment(device, offset, count, method, value, pattern):
    buffer = CudaBuffer(device, 20)
    buffer.fill_byte(0, 20)
    getattr(buffer.at_offset(offset), method)(value, count)
    assert buffer.to_array().tobytes() == (bytes(offset) + pattern * count).ljust(20, b"\0")


def test_views(device):
    buffer = CudaBuffer.from_array(device, GRID)
    assert buffer[1:3].to_array().tolist() == GRID[1:3].tolist()
    assert buffer[-1:].address == buffer.address + 72
    assert (buffer[4:].shape, buffer[4:].address) == ((0, 6), buffer.address + 96)
    assert buffer.slice(8, 20).to_array().tolist() == [2, 3, 4]
    assert buffer.slice(2, 6).dtype is None
    assert buffer.view(np.int64, (2, 6)).to_array().tobytes() == GRID.tobytes()
    assert CudaBuffer(device, 9)[2:].get_length() == 7


COMPARISONS = [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]


def test_a_buffer_has_no_truth(device):
    flag = zeros(device, 2, np.int32)
    for buffer in (flag, flag[0], flag[:0], CudaBuffer(device, 4)):
        with pytest.raises(IllegalArgumentException, match=r"item\(\).*is not None"):
            bool(buffer)
    assert not flag[0].item()


@pytest.mark.parametrize("compare", COMPARISONS)
def test_a_buffer_is_compared_through_its_item(device, compare):
    buffer = CudaBuffer.from_array(device, np.int32([3, 3]))
    for other in (3, 3.0, True, np.int32(3), np.array(3), np.int32([3]), [3], b"3", buffer[1]):
        for sides in ((buffer[0], other), (other, buffer[0])):
            with pytest.raises(IllegalArgumentException, match=r"item\(\)"):
                compare(*sides)
    assert compare(buffer[0].item(), 3) == compare(3, 3)


def test_a_buffer_is_a_key_by_identity(device):
    a, b = zeros(device, 1), zeros(device, 1)
    for names in ({a: "a", b: "b"}, weakref.WeakKeyDictionary({a: "a", b: "b"})):
        assert (names[a], names[b], a[:] in names) == ("a", "b", False)
    assert a in [None, a] and operator.ne(a, None)


def test_closing_a_view_closes_only_it(device):
    buffer = CudaBuffer.from_array(device, GRID)
    whole = buffer.at_offset(0)
    inner = whole[:2]
    whole.close()
    with pytest.raises(IllegalStateException, match="closed"):
        whole.to_array()
    assert inner.to_array().tolist() == [0, 1]
    buffer.close()
    for use in (inner.to_array, lambda: inner.address, lambda: inner.fill_byte(0, 0)):
        with pytest.raises(IllegalStateException, match="closed"):
            use()
    assert buffer.getLength() == 96


@pytest.mark.parametrize(("to", "start"), [(0, 12), (0, 2), (2, 0)])
def test_device_copies_may_overlap(device, to, start):
    expected = GRID.flatten()
    buffer = CudaBuffer.from_array(device, expected)
    buffer[to:].copy_from(buffer, 4 * start, 4 * start + 40)
    expected[to : to + 10] = expected[start : start + 10].copy()
    assert buffer.to_array().tolist() == expected.tolist()


def test_copy_between_devices(device):
    other = CudaBuffer.from_array(CudaDevice.simulated(strict=True), GRID)
    ours = CudaBuffer.empty(device, GRID.shape, GRID.dtype)
    ours.copy_from(other)
    assert ours.to_array().tolist() == GRID.tolist()


def test_offsets_are_64_bit(device):
    with CudaBuffer(device, 2**32 + 16) as buffer:
        buffer.fill_byte(1, 16)
        buffer.at_offset(2**32).fill_byte(7, 16)
        assert buffer[2**32 + 15 :].to_array().tolist() == [7]
        assert buffer[:16].to_array().tolist() == [1] * 16


@pytest.mark.parametrize("count", [4, 400_000])
@pytest.mark.parametrize("owner", ["records", "bytes", "pinned"])
@pytest.mark.parametrize("queued", [False, True])
def test_a_copy_to_some_fields_never_overwrites_the_others(device, count, owner, queued):
    dtype = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4")])
    records = {
        "records": lambda: np.empty(2 * count, dtype),
        "bytes": lambda: np.empty(24 * count, np.uint8).view(dtype),
        "pinned": lambda: pinned(device, 2 * count, dtype),
    }[owner]()
    some, stream = records[["x", "z"]], CudaStream(device) if queued else None
    source = CudaBuffer.zeros(device, 2 * count, some.dtype)
    for buffer in source[:count], source[::2]:
        for key in np.s_[:count], np.s_[1::2]:
            records[:] = 1
            buffer.copy_to(some[key], stream=stream)
            device.synchronize()
            expected = np.ones((2 * count, 3), "f4")
            expected[key, ::2] = 0
            assert np.array_equal(records.view("f4").reshape(-1, 3), expected)


def test_a_buffer_that_was_never_set_up_raises(device):
    raw, stream, real = CudaBuffer.__new__(CudaBuffer), CudaStream(device), CudaBuffer(device, 4)
    for use in (
        *(raw.__dlpack__, raw.__dlpack_device__, raw.close, lambda: raw[0], lambda: raw.view("u1")),
        lambda: raw.fill(1, stream=stream),
        lambda: raw.copy_to(np.zeros(1), stream=stream),
        lambda: raw.copy_from(real, stream=stream),
        lambda: real.copy_from(raw, stream=stream),
        lambda: CudaStream.for_arrays(device, raw),
    ):
        with pytest.raises(AttributeError):
            use()
    with pytest.raises(TypeError):
        CudaBuffer.fill(None, 1)
