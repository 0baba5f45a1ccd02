"""Views, their copies and their fills follow NumPy."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaTexture,
    IllegalArgumentException,
    IllegalStateException,
    algorithms,
    blas,
)
from pycudadrv._backend import blocks, ptx
from pycudadrv._memory import layout
from pycudadrv._memory.transfer import blocks as transfer
from support import pinned

GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
FROZEN = np.frombuffer(bytes(32), np.int32).reshape(4, 2)
DTYPES = st.sampled_from(["u1", "i2", "f4", "f8", "c16", "S3", "i4,i4,i4"]).map(np.dtype)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5) | arrays.array_shapes(
    min_dims=2, max_dims=3, min_side=3, max_side=9
)


@st.composite
def keys(draw, shape):
    ends = st.none() | st.integers(-11, 11)
    slices = st.builds(slice, ends, ends, st.none() | st.integers(1, 3))
    wide = st.builds(slice, st.integers(0, 1), st.sampled_from([None, -1]), st.integers(1, 2))
    parts = [draw(wide | slices | (st.integers(-n, n - 1) if n else wide)) for n in shape]
    start = draw(st.integers(0, len(parts)))
    end = start if draw(st.booleans()) else draw(st.integers(start, len(parts)))
    parts[start:end] = [...]
    for _ in range(draw(st.integers(0, 1))):
        parts.insert(draw(st.integers(0, len(parts))), None)
    return tuple(parts)


def noise(shape, dtype, seed):
    # Bytes from 1 to 63 make no NaN, and no string that ends early.
    data = np.random.default_rng(seed).integers(1, 64, int(np.prod(shape)) * dtype.itemsize, "u1")
    return data.view(dtype).reshape(shape)


@settings(max_examples=150)
@given(data=st.data(), shape=SHAPES, dtype=DTYPES, queued=st.booleans(), twice=st.booleans())
def test_views_copies_and_fills_match_numpy(device, stream, data, shape, dtype, queued, twice):
    host, on = noise(shape, dtype, 0), stream if queued else None
    buffer = CudaBuffer.from_array(device, host)
    view, wanted = buffer, host
    for _ in range(1 + twice):
        key = data.draw(keys(wanted.shape))
        view, wanted = view[key], wanted[key]

    assert (view.shape, view.size, view.nbytes) == (wanted.shape, wanted.size, wanted.nbytes)
    assert view.is_contiguous == wanted.flags.c_contiguous
    if wanted.size:
        assert view.address - buffer.address == wanted.ctypes.data - host.ctypes.data
        steps = zip(wanted.shape, view.strides, wanted.strides, strict=True)
        assert all(ours == theirs for extent, ours, theirs in steps if extent > 1)
    assert view.to_array(stream=on).tobytes() == wanted.tobytes()
    assert CudaBuffer.from_array(device, view, on).to_array().tobytes() == wanted.tobytes()
    view.copy_to(back := np.zeros(wanted.shape, dtype, order="F"), stream=on)
    stream.synchronize()
    assert back.tobytes() == wanted.tobytes()

    wanted[...] = new = noise(wanted.shape, dtype, 1)
    view.copy_from(new, stream=on)
    assert buffer.to_array().tobytes() == host.tobytes()
    wanted[...] = value = noise((), dtype, 2)[()]
    view.fill(value, stream=on)
    assert buffer.to_array().tobytes() == host.tobytes()
    spaced = noise((*wanted.shape, 2), dtype, 3)
    wanted[...] = spaced[..., 1]
    view.copy_from(CudaBuffer.from_array(device, spaced)[..., 1], stream=on)
    assert buffer.to_array().tobytes() == host.tobytes()


@settings(max_examples=40)
@given(data=st.data(), shape=SHAPES, dtype=DTYPES)
def test_the_gpus_block_kernels_match_numpy_on_the_simulator(sim, movers, data, shape, dtype):
    key = data.draw(keys(shape))
    host = noise(shape, dtype, 0)
    buffer, wanted = CudaBuffer.from_array(sim, host), host[key]
    view, packed = buffer[key]._region, CudaBuffer.zeros(sim, wanted.shape, dtype)
    if wanted.size:
        jobs = [blocks.copy_job(packed.address, view.address, layout.block(packed._region, view))]
        value = noise((), dtype, 1)
        jobs += blocks.fill_jobs(view.address, value.tobytes(), layout.block(view, view))
        for name, launch, arguments in jobs:
            CudaKernel(movers, name).launch(CudaGrid(launch.grid, 32), arguments)
        assert packed.to_array().tobytes() == wanted.tobytes()
        wanted[...] = value
    assert buffer.to_array().tobytes() == host.tobytes()


@pytest.fixture(scope="module")
def movers(sim):
    return CudaModule(sim, ptx.MOVES)


@pytest.mark.parametrize("key", np.s_[2:9, -5:, 3:1, 7:, :-9, 1:3:1], ids=str)
def test_a_lone_slice_clips_as_in_numpy(device, key):
    buffer = CudaBuffer.from_array(device, GRID)
    for view, wanted in ((buffer[key], GRID[key]), (buffer[:, ::2][key], GRID[:, ::2][key])):
        assert (view.shape, view.to_array().tolist()) == (wanted.shape, wanted.tolist())


def test_sizes(device):
    buffer, raw = CudaBuffer.zeros(device, (4, 6), np.float64), CudaBuffer(device, 5)
    assert (len(buffer), buffer.size, buffer.nbytes, buffer.strides) == (4, 24, 192, (48, 8))
    assert (len(raw), raw.size, raw.nbytes, raw.strides) == (5, 5, 5, None)
    assert not buffer.to_array().any() and buffer[1, -1].item() == 0
    assert len(buffer[:0]) == 0
    assert [row.address - buffer.address for row in buffer] == [0, 48, 96, 144]
    assert "strides (48, 16)" in repr(buffer[:, ::2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b[4], IndexError, "index 4 is outside the 4 elements of axis 0"),
        (lambda b: b[0, -7], IndexError, "-7 is outside the 6 elements of axis 1"),
        (lambda b: b[0, 0, 0], IndexError, "3 axes.*has 2"),
        (lambda b: b[..., ...], IndexError, "only one"),
        (lambda b: b.slice(1, 9)[2:9], IndexError, "outside the 8 bytes"),
        (lambda b: b.slice(1, 9)[-9:], IndexError, "outside the 8 bytes"),
        (lambda b: b.slice(1, 9)[3:2], IllegalArgumentException, "backwards"),
        (lambda b: b.slice(1, 9)[::2], IllegalArgumentException, "untyped"),
        (lambda b: b[::-1], IllegalArgumentException, "positive step, not -1"),
        (lambda b: b[:, ::0], IllegalArgumentException, "positive step, not 0"),
        (lambda b: b[[0, 1]], IllegalArgumentException, "list or a mask"),
        (lambda b: b[True], IllegalArgumentException, "list or a mask"),
        (lambda b: b[:, 1.0:], IllegalArgumentException, "not 1.0"),
        (lambda b: b.slice(1, 9)[0], IllegalArgumentException, "untyped"),
        (lambda b: b.slice(1, 9).fill(0), IllegalArgumentException, "fill_byte"),
        (lambda b: len(b[0, 0]), TypeError, "no len"),
        (lambda b: 3 in b, IllegalArgumentException, "to_array"),
        (lambda b: np.array([b, b]), IllegalArgumentException, "to_array"),
        (lambda b: b[:, :2].fill_int(0, 2), IllegalArgumentException, r"fill\(value\)"),
        (lambda b: b[:, :2].at_offset(4), IllegalArgumentException, "needs contiguous"),
        (lambda b: b[:, :2].view("i8"), IllegalArgumentException, "needs contiguous"),
        (lambda b: b[:, :2].copy_from(GRID[:2, :4]), IllegalArgumentException, r"\(4, 2\).*\(2, 4"),
        (lambda b: b[:, :2].copy_from(GRID[0]), IllegalArgumentException, "as a whole"),
        (lambda b: b[:, :2].copy_from(b[:2, :4]), IllegalArgumentException, "as a whole"),
        (lambda b: b.copy_from(b[:, :2]), IllegalArgumentException, "as a whole"),
        (lambda b: b.copy_from(b[:, :2], 0, 8), IllegalArgumentException, "needs contiguous"),
        (lambda b: b[:, :2].copy_from(np.ones((4, 2))), IllegalArgumentException, "float64"),
        (lambda b: b[:, :2].copy_to(FROZEN), IllegalArgumentException, "read-only"),
    ],
)
def test_bad_calls_change_nothing(device, call, error, message):
    buffer = CudaBuffer.from_array(device, GRID)
    with pytest.raises(error, match=message):
        call(buffer)
    assert buffer.to_array().tolist() == GRID.tolist()


def test_a_strided_view_takes_bytes_a_range_and_another_type(device):
    buffer, wanted = CudaBuffer.from_array(device, GRID), GRID.copy()
    buffer[:, 0].copy_from(bytes(16))
    buffer[:2, 1:3].copy_from(GRID, 20, 24)
    buffer[:, 5].view(np.uint32).fill(2**32 - 1)
    wanted[:, 0], wanted[:2, 1:3], wanted[:, 5] = 0, [[20, 21], [22, 23]], -1
    assert buffer.to_array().tolist() == wanted.tolist()


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("slab_bytes", [4, 24, 100])
def test_a_large_view_moves_in_slabs(device, stream, monkeypatch, slab_bytes, queued):
    monkeypatch.setattr(transfer, "SLAB_BYTES", slab_bytes)
    host, on = np.arange(120, dtype="i4").reshape(5, 4, 6), stream if queued else None
    buffer, back = CudaBuffer.zeros(device, (5, 5, 7), "i4"), np.zeros_like(host)
    buffer[:, 1:, 1:].copy_from(host, stream=on)
    buffer[:, 1:, 1:].copy_to(back, stream=on)
    assert buffer.to_array().tolist() == np.pad(host, ((0, 0), (1, 0), (1, 0))).tolist()
    assert back.tolist() == host.tolist()


@pytest.mark.parametrize("queued", [False, True])
def test_views_that_overlap_copy_as_in_numpy(device, stream, queued):
    host = np.arange(300 * 300, dtype="i4").reshape(300, 300)
    buffer = CudaBuffer.from_array(device, host)
    buffer[1:, 1:].copy_from(buffer[:-1, :-1], stream=stream if queued else None)
    host[1:, 1:] = host[:-1, :-1]
    assert np.array_equal(buffer.to_array(), host)


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (20_000, 1), (9000, 70)], ids=str)
def test_pinned_rows_copy_both_ways(device, stream, shape, queued):
    source, back = (pinned(device, shape[0] * shape[1], "i4").reshape(shape) for _ in range(2))
    source.flat, on = np.arange(source.size), stream if queued else None
    buffer = CudaBuffer.zeros(device, (shape[0], shape[1] + 3), "i4")
    buffer[:, 1:-2].copy_from(source, stream=on)
    buffer[:, 1:-2].copy_to(back, stream=on)
    assert np.array_equal(buffer.to_array(), np.pad(source, ((0, 0), (1, 2))))
    assert np.array_equal(back, source)


def test_a_view_copies_between_devices(device):
    other = CudaBuffer.from_array(CudaDevice.simulated(strict=True), GRID)
    ours = CudaBuffer.zeros(device, (4, 6), np.int32)
    ours[:, :3].copy_from(other[:, 1::2])
    assert ours.to_array().tolist() == np.pad(GRID[:, 1::2], ((0, 0), (0, 3))).tolist()


def test_a_graph_replays_copies_and_fills_of_views(device, stream):
    buffer, source = CudaBuffer.zeros(device, (3, 4), "f8"), pinned(device, 6, "f8").reshape(3, 2)
    back = np.zeros((3, 2))
    with CudaGraph.capture(stream) as graph:
        buffer[:, ::2].copy_from(source, stream=stream)
        buffer[:, 1].fill(0.1, stream=stream)
        buffer[:, :2].copy_to(back, stream=stream)
        with pytest.raises(IllegalStateException, match="graph"):
            buffer[:, :2].to_array()
    for value in (1, 2):
        source[:] = value
        graph.replay()
        stream.synchronize()
        assert back.tolist() == [[value, 0.1]] * 3


def test_a_launch_takes_a_strided_view_only_where_it_is_told_to(device, changes):
    buffer = CudaBuffer.zeros(device, (4, 6), np.int32)
    changes("add_column").launch(CudaGrid(1, 1), buffer[1], 1, 0)
    with pytest.raises(IllegalArgumentException, match=r"argument 1\): .*\(24,\).*strided=\[0\]"):
        changes("add_column").launch(CudaGrid(1, 4), buffer[:, 2], 6, 5)
    kernel = changes("add_column", strided=[0])
    for _ in range(2):
        kernel.launch(CudaGrid(1, 4), buffer[:, 2], 6, 5)
    with pytest.raises(IllegalArgumentException, match="int32.*float32"):
        kernel.launch(CudaGrid(1, 4), buffer[:, 2].view("f4"), 6, 5)
    assert buffer.to_array().tolist() == [[0, 0, 10, 0, 0, 0]] * 4


def test_what_needs_contiguous_memory_refuses_a_strided_view(device):
    whole = CudaBuffer.zeros(device, (4, 8), np.float32)
    view, policy = whole[:, :4], algorithms.ExecutionPolicy(device)
    algorithms.transform(policy, CudaBuffer.from_array(device, view), "x")  # Opens its shortcut.
    uses = [
        lambda: algorithms.transform(policy, view, "x"),
        lambda: algorithms.reduce(policy, view),
        lambda: blas.gemm(view, view),
        lambda: CudaGrid(1, 1, l2_window=view),
        lambda: CudaBuffer.from_array(device, [view]),
    ]
    for use in (*uses, lambda: CudaTexture(view)):
        with pytest.raises(IllegalArgumentException, match="contiguous.*from_array"):
            use()


def test_the_simulator_lends_a_view_with_its_strides(sim):
    buffer = CudaBuffer.from_array(sim, GRID)
    lent = np.from_dlpack(buffer[1::2, 1::3])
    assert (lent.tolist(), lent.strides) == (GRID[1::2, 1::3].tolist(), (48, 12))


def test_wrap_takes_any_layout_if_it_is_told_to(sim):
    host = GRID.copy()
    with pytest.raises(IllegalArgumentException, match="not C-contiguous.*strided=True"):
        CudaBuffer.wrap(OnCpu(host.T), device=sim)
    view = CudaBuffer.wrap(OnCpu(host[::-1].T), device=sim, strided=True)
    assert view.to_array().tolist() == GRID[::-1].T.tolist()
    view[1, :3].copy_from(np.int32([-1, -2, -3]))
    assert host[:, 1].tolist() == [1, -3, -2, -1]
    with pytest.raises(BufferError, match=r"strides \(4, -24\)"):
        np.from_dlpack(view)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f8", 0.1),
        ("f8", 3),
        ("f4", np.float64(0.1)),
        ("f2", -np.inf),
        ("f4", np.nan),
        ("g", 0.5),
        ("i8", -(2**63)),
        ("u8", 2**64 - 2),
        ("i2", 2.0),
        ("i1", np.True_),
        ("?", True),
        ("c8", 1 + 2j),
        ("c16", 1.5),
        (ml_dtypes.bfloat16, 0.3),
        (ml_dtypes.float8_e4m3fn, 0.3),
        (ml_dtypes.float8_e4m3fnuz, 0.3),
        ("i2,f8", (1, 2.5)),
        ("i2,(2,)f4", (1, (2, 3))),
        ("i2,f8", 0),
        ("U3", "ab"),
        ("M8[D]", np.datetime64("2026-01-02")),
    ],
)
def test_a_fill_goes_by_the_dtype(device, dtype, value):
    wanted = np.zeros(5, dtype)
    wanted[1:4] = value
    buffer = CudaBuffer.zeros(device, 5, dtype)
    buffer[1:4].fill(value)
    assert repr(buffer.to_array()) == repr(wanted)
    assert dtype == "g" or buffer.to_array().tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("u1", 256, "0 to 255"),
        ("u4", -1, "0 to 4294967295"),
        ("i8", 2.0**63, "to 9223372036854775807"),
        ("i4", 1.5, "an integer"),
        ("i4", np.nan, "an integer"),
        ("i4", "1", "an integer"),
        ("?", 2, "0 to 1"),
        ("f2", 1e5, "overflows float16"),
        ("f8", 10**400, "overflows float64"),
        ("c8", 1e39j, "overflows float32"),
        (ml_dtypes.float8_e4m3fn, np.inf, "overflows"),
        (ml_dtypes.float8_e4m3fnuz, 1e3, "overflows"),
        ("f4", 1j, "a real number"),
        ("f4", None, "a real number"),
        ("f4", [1.0], "a real number"),
        ("i2,f8", (1,), "tuple of 2"),
        ("i2,f8", (1 << 20, 1), "32767"),
        ("S2", b"abc", "one value"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_fill_refuses_what_does_not_fit(device, dtype, value, message):
    buffer = CudaBuffer.zeros(device, 2, dtype)
    with pytest.raises(IllegalArgumentException, match=message):
        buffer.fill(value)
    assert not any(buffer.to_array().tobytes())
