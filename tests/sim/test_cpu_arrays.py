"""Another library's CPU arrays stand for device arrays."""

import threading
import weakref

import ml_dtypes
import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    HazardWarning,
    IllegalAddressCudaException,
    IllegalArgumentException,
    MisalignedAddressCudaException,
    blas,
    loops,
)
from pycudadrv import algorithms as alg

SOURCE = """
__global__ void move(const int* from, long long step, int* to) {
    to[threadIdx.x] = from[threadIdx.x * step];
}
__global__ void poke(int* data, int at) { data[at] = 7; }
__global__ void poke_pair(int* data) { *(long long*)data = -1; }
"""


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "strict"])
def cpu(request):
    return CudaDevice.simulated(strict=request.param)


@pytest.fixture(scope="module")
def launch(cpu):
    module = CudaModule.compile(cpu, SOURCE)

    def run(name, threads, *arguments, **keywords):
        lent = [OnCpu(each) if isinstance(each, np.ndarray) else each for each in arguments]
        CudaKernel(module, name, **keywords).launch(CudaGrid(1, threads), *lent)

    return run


@pytest.mark.parametrize("start", range(5))
def test_a_kernel_works_in_place_and_within_exact_bounds(launch, start):
    whole = np.zeros(16, "i4")
    part = whole[start : start + 3]
    for at, where in ((-1, "4 bytes before the start"), (3, "0 bytes past the end")):
        with pytest.raises(IllegalAddressCudaException, match=f"{where} of the array of 12 bytes"):
            launch("poke", 1, part, at)
    launch("poke", 1, part, 0)
    launch("poke", 1, part, 2)
    assert np.flatnonzero(whole).tolist() == [start, start + 2]


def test_an_array_keeps_its_alignment(launch):
    whole = np.zeros(4, "i8").view("i4")
    with pytest.raises(MisalignedAddressCudaException):
        launch("poke_pair", 1, whole[1:])
    launch("poke_pair", 1, whole[2:])
    assert whole.tolist() == [0, 0, -1, -1, 0, 0, 0, 0]


@pytest.mark.parametrize("step", [3, -2, 0])
def test_a_strided_array_has_the_bounds_of_its_span(launch, step):
    whole, out = np.arange(32, dtype="i4"), np.zeros(5, "i4")
    part = np.lib.stride_tricks.as_strided(whole[16:], (4,), (4 * step,))
    launch("move", 4, part, step, out, strided=[0])
    assert out[:4].tolist() == part.tolist()
    with pytest.raises(IllegalAddressCudaException):
        launch("move", 5, part, step or 1, out, strided=[0])


def test_what_a_gpu_refuses_is_refused(cpu, launch):
    kernel = CudaKernel(CudaModule.compile(cpu, SOURCE), "poke")
    for given, message in (
        (np.zeros(1, "i4"), "cannot reach host memory"),
        (OnCpu(np.zeros(1, "f4")), "got a float32"),
        (OnCpu(np.zeros(4, "i4")[::2]), "not C-contiguous"),
    ):
        with pytest.raises(IllegalArgumentException, match=message):
            kernel.launch(CudaGrid(1, 1), given, 0)
    with pytest.raises(IllegalAddressCudaException, match="null pointer"):
        launch("poke", 1, np.zeros(0, "i4"), 0)
    with pytest.raises(IllegalArgumentException, match="read-only"):
        launch("poke", 1, np.frombuffer(bytes(4), "i4"), 0)


def test_arrays_that_overlap_do_so_on_the_device(cpu, launch):
    whole = np.arange(65, dtype="i4")
    with pytest.raises(IllegalArgumentException, match="out overlaps data"):
        alg.transform(alg.ExecutionPolicy(cpu), OnCpu(whole[1:]), "x", out=OnCpu(whole[:-1]))
    if "strict" in cpu.get_name():
        with pytest.warns(
            HazardWarning, match="element 1 of to \\(argument 3|of from \\(argument 1"
        ):
            launch("move", 64, whole[1:], 1, whole[:-1])


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_result_is_there_on_return_and_nothing_is_held(cpu, launch, wrapped):
    data = np.zeros(1, "i4")
    alive = weakref.ref(lent := OnCpu(data))
    cpu.add_callback(lambda: threading.Event().wait(0.05))
    launch("poke", 1, CudaBuffer.wrap(lent, device=cpu) if wrapped else lent, 0)
    del lent
    assert data[0] == 7 and not alive()


def test_a_stream_holds_it(cpu):
    kernel, stream = CudaKernel(CudaModule.compile(cpu, SOURCE), "poke"), CudaStream(cpu, 1)
    alive, gate = weakref.ref(data := np.zeros(1, "i4")), threading.Event()
    stream.add_callback(gate.wait)
    kernel.launch(CudaGrid(1, 1, stream), OnCpu(data), 0)
    del data
    assert alive() is not None
    gate.set()
    stream.synchronize()
    assert alive() is None


def test_the_packages_above_take_them(cpu):
    keys, policy = np.array([3, 1, 2], "i4"), alg.ExecutionPolicy(cpu)
    alg.sort(policy, OnCpu(keys))
    assert keys.tolist() == [1, 2, 3]
    assert np.from_dlpack(alg.inclusive_scan(policy, OnCpu(keys))).tolist() == [1, 3, 6]
    a, c = np.arange(6, dtype="f4").reshape(2, 3), np.zeros((2, 2), "f4")
    blas.gemm(OnCpu(a), CudaBuffer.from_array(cpu, a), OnCpu(c), trans_b=True)
    assert np.array_equal(c, a @ a.T)
    mark = loops.Kernel(
        cpu,
        loops.For("i", loops.seq, loops.Lambda(0)),
        indices=["i"],
        arguments="int* out",
        bodies=["out[2 * i] = i;"],
        strided=[0],
    )
    out = np.zeros(8, "i4")
    mark.launch([OnCpu(keys)], OnCpu(out[::2]))
    assert out[::2].tolist() == [0, 1, 2, 3]


def test_copies_take_them(cpu, monkeypatch):
    values = np.arange(4, dtype="i2")
    buffer = CudaBuffer.from_array(cpu, OnCpu(values))
    buffer.copy_from(OnCpu(values + 1))
    assert (buffer.dtype, buffer.to_array().tolist()) == (np.int16, [1, 2, 3, 4])
    with pytest.raises(IllegalArgumentException, match="host memory"):
        CudaBuffer.wrap(OnCpu(values))
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim")
    CudaBuffer.wrap(OnCpu(values)).fill_short(9, 3)
    assert values.tolist() == [9, 9, 9, 3]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_narrow_floats_pass_both_ways(cpu, name):
    values = np.array([[0.5, 2, 4]], getattr(ml_dtypes, name))
    view = CudaBuffer.wrap(OnCpu(CudaBuffer.from_array(cpu, values)), device=cpu)
    assert (view.dtype, view.to_array().tolist()) == (values.dtype, values.tolist())
    bits = np.empty(3, f"u{values.itemsize}")
    view.view(bits.dtype).copy_to(bits)
    assert bits.tobytes() == values.tobytes()
