"""Copies of any layout and size, at once and on a stream, and memory from the pool."""

import array
import gc
import os
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaStream,
    IllegalArgumentException,
    IllegalStateException,
    OutOfMemoryCudaException,
)
from support import SLOW, finish_releases, pinned, zeros

RECORD = np.dtype([("a", ">u2"), ("b", "<u2")])
LAYOUTS = {
    "plain": lambda a: a,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "swapped": lambda a: a.astype(">u4"),
    "records": lambda a: a.view(RECORD.newbyteorder("=")).astype(RECORD),
    "unaligned": lambda a: np.frombuffer(bytearray(b"\0" + a.data), a.dtype, -1, 1).reshape(
        a.shape
    ),
}


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.uint32).reshape(shape) * np.uint32(2654435761)


@pytest.fixture(params=["blocking", "queued"])
def way(request, stream):
    return {"stream": stream} if request.param == "queued" else {}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 5), (0, 2), (1201, 2003)], ids=str)
def test_any_layout_goes_up_and_down(device, way, layout, shape):
    values = counting(*shape)
    source = LAYOUTS[layout](values.copy())
    source.flags.writeable = False
    buffer = CudaBuffer.from_array(device, source, **way)
    assert buffer.to_array(**way).tobytes() == values.tobytes()
    target = LAYOUTS[layout](np.zeros_like(values))
    buffer.copy_to(target, **way)
    device.synchronize()
    assert np.array_equal(target, source)


@settings(max_examples=60)
@given(data=st.data())
def test_a_range_counts_elements_in_c_order(device, way, data):
    shape = data.draw(st.lists(st.integers(1, 4), max_size=3))
    order = data.draw(st.permutations(range(len(shape))))
    source = np.array(counting(int(np.prod(shape))).reshape(shape)).transpose(order)
    start = data.draw(st.integers(0, source.size))
    end = data.draw(st.integers(start, source.size))
    buffer, target = zeros(device, source.size, np.uint32), np.zeros_like(source)
    buffer.copy_from(source, start, end, **way)
    buffer.copy_to(target, start, end, **way)
    expected = np.zeros(source.size, np.uint32)
    expected[start:end] = source.ravel()[start:end]
    assert np.array_equal(buffer.to_array()[: end - start], expected[start:end])
    assert np.array_equal(target.ravel(), expected)


def test_mapped_files_and_other_buffers(device, way, tmp_path):
    values = counting(7 << 20)
    values.tofile(tmp_path / "in")
    buffer = CudaBuffer.from_array(device, np.memmap(tmp_path / "in", np.uint32, "r"), **way)
    mapped = np.memmap(tmp_path / "out", np.uint32, "w+", shape=values.shape)
    numbers, raw = array.array("I", [0] * 3), bytearray(16)
    for target in (mapped, numbers, memoryview(raw)[::2]):
        buffer.copy_to(target, **way)
    device.synchronize()
    assert np.array_equal(mapped, values) and numbers.tolist() == values[:3].tolist()
    assert raw[::2] == values[:2].tobytes()


def test_bad_destinations_are_left_unwritten(device, way):
    buffer = CudaBuffer.from_array(device, np.ones(4, np.float32))
    frozen = np.zeros(4, np.float32)
    frozen.flags.writeable = False
    for target, message in (
        (frozen, "read-only"),
        (np.zeros(4, np.int32), "holds float32 and the other side int32"),
        (np.zeros(2, object), "cannot hold elements of dtype object"),
    ):
        with pytest.raises(IllegalArgumentException, match=message):
            buffer.copy_to(target, **way)
        device.synchronize()
        assert not target.any()


@pytest.mark.parametrize("layout", ["plain", "fortran", "swapped"])
def test_a_large_copy_makes_no_second_array(device, way, layout):
    host = LAYOUTS[layout](counting(4096, 4096))
    buffer = CudaBuffer.from_array(device, host, **way)
    device.synchronize()
    tracemalloc.start()
    buffer.copy_from(host, **way)
    buffer.copy_to(host, **way)
    device.synchronize()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < host.nbytes / 2


@pytest.mark.parametrize("size", [(4 << 20) - 1, 4 << 20, (6 << 20) + 1, (35 << 20) - 63])
def test_a_copy_of_any_size_and_alignment_touches_only_its_bytes(device, size):
    values = counting(size // 4 + 4).view(np.uint8)[3 : 3 + size]
    buffer, target = zeros(device, size + 2, np.uint8), np.zeros(size + 8, np.uint8)
    buffer[1:].copy_from(values)
    buffer.copy_to(target[5:-1])
    assert np.array_equal(target[6:-2], values) and not target[:6].any() and not target[-2:].any()


def test_a_large_copy_lies_between_earlier_and_later_work(device, module, stream, add):
    store = CudaKernel(module, "slow_store")
    host = np.zeros(2 << 20, np.int32)
    buffer = CudaBuffer.from_array(device, host)
    last, grid = buffer[-1:], CudaGrid(1, 1, stream)
    store.launch(grid, last, 7, SLOW // 10)
    assert buffer.to_array()[-1] == 7
    store.launch(grid, last, 7, SLOW // 10)
    for value in range(10):
        host[-1] = value
        buffer.copy_from(host)
        add.launch(grid, last, 1, 100)
        assert last.item() == value + 100


@pytest.mark.parametrize("count", [2 << 20, 6 << 20])
def test_threads_copy_at_the_same_time(device, monkeypatch, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))

    def round_trip(seed):
        values = counting(count + seed) + np.uint32(seed)
        return np.array_equal(CudaBuffer.from_array(device, values).to_array(), values)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(round_trip, range(12)))


def test_a_pinned_buffer_is_zeroed_and_lives_as_long_as_its_views(device, live_handles):
    memory = Cuda.allocatePinnedHostBuffer(8 << 20, device)
    view = np.frombuffer(memory, np.uint32)[1:]
    assert not view.any() and len(Cuda.allocate_pinned_host_buffer(0, device)) == 0
    del memory
    view[:] = counting(view.size)
    with CudaBuffer.from_array(device, view) as buffer:
        view[:] = 0
        buffer.copy_to(view)
    assert np.array_equal(view, counting(view.size))
    assert live_handles() == 1
    del view
    finish_releases(device)
    assert live_handles() == 0
    with pytest.raises(OutOfMemoryCudaException, match="cannot pin"):
        Cuda.allocate_pinned_host_buffer(1 << 50, device)


@pytest.mark.parametrize("kind", ["pinned", "ordinary", "strided"])
def test_a_queued_copy_returns_at_once_and_holds_both_ends(device, stream, block, kind):
    source = pinned(device, 1 << 20, np.int32) if kind == "pinned" else np.zeros(2 << 20, np.int32)
    source = source[:: 2 if kind == "strided" else 1][: 1 << 20]
    source[:] = 7
    buffer, target = zeros(device, 1 << 20, np.int32), np.zeros(1 << 20, np.int32)
    release, memory = block(stream), weakref.ref(source.base)
    buffer.copy_from(source, stream=stream)
    buffer.copy_to(target, stream=stream)
    del source, buffer
    gc.collect()
    assert (memory() is not None) == (kind == "pinned") and not target.any()
    release()
    stream.synchronize()
    assert memory() is None and (target == 7).all()


@pytest.mark.parametrize(("to", "start"), [(0, 3), (3, 0), (0, 5 << 20)])
def test_a_copy_within_a_buffer_is_a_memmove(device, way, to, start):
    values = counting(10 << 18).view(np.uint8)
    buffer, length = CudaBuffer.from_array(device, values), 5 << 20
    buffer.at_offset(to).copy_from(buffer, start, start + length, **way)
    values[to : to + length] = values[start : start + length].copy()
    assert np.array_equal(buffer.to_array(), values)


@pytest.mark.parametrize("offset", range(4))
@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_fill_at_any_alignment(device, way, offset, count):
    buffer = CudaBuffer(device, 16)
    buffer.fill_byte(0, 16)
    buffer.at_offset(offset).fill_int(0x04030201, count, **way)
    assert buffer.to_array().tobytes() == (bytes(offset) + b"\1\2\3\4" * count).ljust(16, b"\0")


def test_a_stream_must_be_open_and_of_the_same_device(device):
    buffer, closed = zeros(device, 1), CudaStream(device)
    closed.close()
    for stream, kind, message in (
        (closed, IllegalStateException, "stream is closed"),
        (CudaStream(CudaDevice.simulated(strict=True)), IllegalArgumentException, "stream is on"),
        (0, IllegalArgumentException, "must be a CudaStream"),
    ):
        for use in (
            lambda s: buffer.copy_from(b"1", stream=s),
            lambda s: buffer.copy_to(bytearray(), stream=s),
            lambda s: buffer.fill_byte(0, 1, stream=s),
            lambda s: CudaBuffer(device, 4, stream=s),
        ):
            with pytest.raises(kind, match=message):
                use(stream)


def test_a_stream_cannot_copy_from_a_device_out_of_reach(device, stream):
    far = CudaBuffer.from_array(CudaDevice.simulated(strict=True), [1, 2])
    assert CudaBuffer.from_array(device, far).to_array().tolist() == [1, 2]
    with pytest.raises(IllegalArgumentException, match="cannot reach it; leave out stream="):
        CudaBuffer.from_array(device, far, stream)


def test_pooled_memory_comes_and_goes_without_a_wait(device, stream, other, add, block):
    CudaBuffer(device, 4, stream).close()  # The first creates the pool.
    result = pinned(device, 4, np.int32)
    release = block(stream)
    with CudaBuffer.empty(device, 4, np.int32, stream=stream) as buffer:
        buffer.fill_int(1, 4, stream=stream)
        add.launch(CudaGrid(1, 4, other), buffer, 4, 2)
        buffer.copy_to(result, stream=other)
    assert not other.is_done()
    release()
    other.synchronize()
    assert result.tolist() == [3] * 4
    with pytest.raises(IllegalStateException, match="closed"):
        buffer.to_array()


@pytest.mark.parametrize("end", ["close", "drop", "close the other", "close its own"])
def test_pooled_memory_is_not_reused_under_another_stream(device, module, stream, other, end):
    first = CudaBuffer.empty(device, 1, np.int32, stream)
    CudaKernel(module, "slow_store").launch(CudaGrid(1, 1, other), first, 7, SLOW)
    if "the other" in end or "own" in end:
        (stream if "own" in end else other).close()
    first.close() if "close" in end else None
    del first
    stream = CudaStream(device, 1, 0) if "own" in end else stream
    second = CudaBuffer.empty(device, 1, np.int32, stream)
    second.fill_int(1, 1, stream=stream)
    assert second.item() == 1


def test_the_default_stream_takes_queued_work_and_cannot_be_closed(device, stream, add, block):
    with CudaStream.default(device) as default:
        CudaBuffer(device, 4, default).close()
        assert (default.get_flags(), default.get_priority(), default.device) == (0, 0, device)
    release = block(default)
    buffer = CudaBuffer.empty(device, 4, np.int32, default)
    buffer.fill_int(1, 4, stream=default)
    add.launch(CudaGrid(1, 4), buffer, 4, 2)
    assert not default.is_done()
    release()
    assert buffer.to_array(stream=default).tolist() == [3] * 4
    with CudaGraph.capture(stream), pytest.raises(IllegalStateException, match="default stream"):
        CudaBuffer(device, 4, default)


def test_the_pool_gives_its_memory_back(device, stream):
    before = device.get_free_memory()
    CudaBuffer(device, 256 << 20, stream)
    stream.synchronize()
    assert device.get_free_memory() > before - (128 << 20)
    with pytest.raises(OutOfMemoryCudaException, match="cannot allocate"):
        CudaBuffer(device, 1 << 45, stream)


def test_offsets_and_sizes_beyond_32_bits(gpu):
    size, stream = (1 << 32) + (1 << 20), CudaStream(gpu)
    host = np.arange(size // 8, dtype=np.uint64)
    with CudaBuffer.from_array(gpu, host) as buffer, CudaBuffer(gpu, size) as twin:
        twin.copy_from(buffer)
        for edge in (1 << 31, 1 << 32):
            twin.slice(edge - 8, edge + 8).fill_byte(0xFF, 16, stream=stream)
            host[edge // 8 - 1 : edge // 8 + 1] = 2**64 - 1
        assert np.array_equal(twin.view(np.uint64).to_array(), host)
        buffer.fill_byte(1, size - 1)
        assert buffer.at_offset(size - 2).to_array().tolist() == [1, 0]
        buffer.copy_from(host, (1 << 29) + 1, (1 << 29) + 2)
        assert buffer[:1].item() == (1 << 29) + 1
