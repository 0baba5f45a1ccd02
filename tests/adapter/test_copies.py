"""Large copies of ordinary arrays, on a driver whose bytes arrive as late as they may."""

import itertools
import math
import os
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from interrupts import interrupt_at
from pycudadrv import CudaBuffer, CudaDevice, CudaException
from pycudadrv._memory.transfer import cores, stock
from stand_in import GLOBAL_MODE, PRIMARY
from strict_driver import DEFAULT, MovingDriver
from support import HEADER, ROOT, pinned, run_python

MIB = 1 << 20
VALUES = np.random.default_rng(0).integers(1, 256, 40 * MIB, np.uint8)
COPIES = "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"


@pytest.fixture
def moving(cu, monkeypatch):
    driver = MovingDriver(VALUES.size)
    driver.script, driver.contexts = cu.script, [PRIMARY]
    driver.bytes = np.frombuffer(driver.memory, np.uint8)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", driver)
    monkeypatch.setattr(cores, "usable", lambda: 4)
    yield driver
    assert not driver.faults and not driver.pending


@pytest.fixture
def buffer(moving):
    return CudaBuffer(CudaDevice(0), VALUES.size)


def sizes(driver):
    """The sizes of the driver's copies since this was last asked."""
    found = [call[3] for call in driver.calls if call[0] in COPIES]
    driver.calls.clear()
    return found


def round_trip(buffer, values):
    target = np.zeros_like(values)
    buffer.copy_from(values)
    buffer.copy_to(target)
    return np.array_equal(target, values)


@pytest.mark.parametrize("size", [4 * MIB, 4 * MIB + 1, 16 * MIB, 18 * MIB - 1, 39 * MIB + 77])
def test_exactly_the_bytes_have_arrived_on_return(moving, buffer, size):
    values, target = VALUES[3 : 3 + size], np.zeros(size + 10, np.uint8)
    buffer[1:].copy_from(values)
    assert np.array_equal(moving.bytes[1 : 1 + size], values)
    buffer[1:].copy_to(target[5:-5])
    assert np.array_equal(target[5:-5], values)
    assert np.count_nonzero(moving.bytes) == np.count_nonzero(target) == size
    assert max(copied := sizes(moving)) == stock.BLOCK_BYTES and sum(copied) == 2 * size


@pytest.mark.parametrize("can_pin", [True, False])
@pytest.mark.parametrize("layout", [np.s_[::2], np.s_[::-1]], ids=["gaps", "reversed"])
def test_other_layouts_pass_through_the_blocks_or_numpy(moving, buffer, layout, can_pin):
    moving.script["cuMemHostAlloc"] = [] if can_pin else [(2, 0)] * 100
    values, whole = VALUES[: 11 * MIB + 1][layout], np.zeros(11 * MIB + 1, np.uint8)
    buffer.copy_from(values)
    assert np.array_equal(moving.bytes[: values.size], values)
    buffer.copy_to(whole[layout])
    assert np.array_equal(whole[layout], values)
    assert np.count_nonzero(moving.bytes) == np.count_nonzero(whole) == values.size
    assert bool(moving._pinned) == can_pin
    assert (max(sizes(moving)) == stock.BLOCK_BYTES) == can_pin


DTYPES = ["u1", ">u2", "<f2", ">i4", "f4", ">f8", ">c8", "c16", ">c16", "S3", "u1,f4", "M8[s]"]
PADDED = np.dtype("u1,f4", align=True)


@pytest.mark.parametrize("dtype", [*DTYPES, PADDED, ">i4,>u2", ">U3", ">M8[s]", ">g"], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_any_layout_and_range_copies_as_numpy_does(moving, buffer, monkeypatch, dtype, seed):
    rng, dtype = np.random.default_rng([seed, *str(dtype).encode()]), np.dtype(dtype)
    monkeypatch.setattr(cores, "usable", lambda: (1, 4, 4)[seed])
    inner = [int(n) for n in rng.choice([1, 2, 3, 7, 31], seed + 1)]
    shape = [5 * MIB // dtype.itemsize // math.prod(inner) + 1, *inner]
    steps = [1] * len(shape)
    steps[rng.integers(len(shape))], steps[0] = 2, int(rng.choice([-1, -2]))
    padded = [n * abs(step) for n, step in zip(shape, steps, strict=True)]
    order, length = rng.permutation(len(shape)), math.prod(padded) * dtype.itemsize

    def view(raw):  # Not aligned.
        whole = raw[1 : 1 + length].view(dtype).reshape(padded)
        return whole[tuple(slice(None, None, step) for step in steps)].transpose(order)

    values, native = view(VALUES), dtype.newbyteorder("=")
    first, end = int(rng.integers(999)), values.size - int(rng.integers(999))
    buffer.copy_from(values, first, end)
    arrived = moving.bytes[: (end - first) * dtype.itemsize].view(native)
    wanted = values.astype(native).reshape(-1)[first:end]
    for name in dtype.names or [...]:
        assert arrived[name].tobytes() == wanted[name].tobytes()
    assert not moving.bytes[arrived.nbytes :].any()

    target, expected = np.zeros(length + 2, np.uint8), np.zeros(length + 2, np.uint8)
    buffer.copy_to(view(target), first, end)
    inside = np.zeros(values.shape, bool)
    inside.reshape(-1)[first:end] = True
    for name in dtype.names or [...]:
        np.copyto(view(expected)[name], values[name], where=inside)
    assert np.array_equal(target, expected)
    if dtype in DTYPES:
        assert max(sizes(moving)) == stock.BLOCK_BYTES


@pytest.mark.parametrize("shape", [(1301, 1033), (33, 40001), (600_000, 17)])
def test_a_transposed_array_is_copied_by_columns(moving, buffer, shape):
    values = VALUES.view("u4")[: math.prod(shape)].reshape(shape).T
    buffer.copy_from(values, 45, values.size - 7)
    assert np.array_equal(moving.bytes.view("u4")[: values.size - 52], values.ravel()[45:-7])
    buffer.copy_to(target := np.zeros_like(values), 45, values.size - 7)
    assert np.array_equal(target.ravel(), np.pad(values.ravel()[45:-7], (45, 7)))


def test_a_broadcast_array_is_repeated(moving, buffer):
    values = np.broadcast_to(VALUES[:5001, None], (2, 5001, 999))
    buffer.copy_from(values)
    assert np.array_equal(moving.bytes[: values.size], values.ravel())


def test_a_copy_pins_only_what_it_needs_and_only_once(moving, buffer):
    for size, blocks in ((4 * MIB - 1, 0), (4 * MIB, 2), (40 * MIB, 16), (40 * MIB, 16)):
        assert round_trip(buffer, VALUES[:size])
        assert len(moving.names("cuMemHostAlloc")) == blocks


def test_pinned_arrays_and_a_single_core_are_left_to_the_driver(moving, buffer, monkeypatch):
    host = pinned(buffer.device, 5 * MIB, np.uint8)
    buffer.copy_from(host)
    assert not moving.names("cuMemHostAlloc")[1:]
    unknown = np.frombuffer(moving._pinned[0], np.uint8)  # As if another library had pinned it.
    moving.bytes[:9] = 7
    buffer.copy_to(unknown)
    assert host[:10].tolist() == [7] * 9 + [0]
    monkeypatch.setattr(cores, "usable", lambda: 1)
    assert round_trip(buffer, VALUES[: 6 * MIB])
    assert sizes(moving) == [5 * MIB, 5 * MIB, 6 * MIB, 6 * MIB]


def test_without_pinned_memory_the_driver_copies(moving, buffer):
    moving.script["cuMemHostAlloc"] = [(2, 0)] * 100
    assert round_trip(buffer, VALUES[: 5 * MIB]) and sizes(moving) == [5 * MIB] * 2
    assert round_trip(buffer, VALUES[1 : 5 * MIB]) and not moving.names("cuMemHostAlloc")


def test_one_block_is_enough(moving, buffer, monkeypatch):
    monkeypatch.setattr(stock, "MOST_BLOCKS", 1)
    assert round_trip(buffer, VALUES[: 7 * MIB]) and max(sizes(moving)) == stock.BLOCK_BYTES


@pytest.mark.parametrize("polls", [0, 10])
def test_a_copy_follows_other_libraries_work_on_the_default_stream(moving, buffer, polls):
    size = 5 * MIB
    moving.script["cuEventQuery"] = [lambda _: time.sleep(0.002) or (600,)] * polls
    moving.cuMemcpyHtoDAsync(buffer.address, VALUES.ctypes.data, size, DEFAULT)
    assert np.array_equal(buffer[:size].to_array(), VALUES[:size])
    host = np.zeros(size, np.uint8)
    moving.cuMemcpyDtoHAsync(host.ctypes.data, buffer.address, size, DEFAULT)
    buffer[size:].copy_from(host)
    assert np.array_equal(moving.bytes[size : 2 * size], VALUES[:size])


def test_a_copy_leaves_another_librarys_capture_and_context_alone(moving, buffer):
    moving.contexts = [PRIMARY + 7]
    before = moving.contexts.copy()
    moving.begin_foreign_capture(0x77)
    assert round_trip(buffer, VALUES[: 5 * MIB])
    assert (moving.mode, moving.contexts) == (GLOBAL_MODE, before)
    moving.end_foreign_capture(0x77)


@pytest.mark.parametrize("upward", [True, False])
@pytest.mark.parametrize("failing", ["copy", "cuEventRecord", "cuEventQuery"])
@pytest.mark.parametrize("after", [2, 10])
def test_an_error_in_mid_copy_leaves_nothing_running(moving, buffer, upward, failing, after):
    name, host = COPIES[not upward] if failing == "copy" else failing, VALUES.copy()
    buffer.copy_from(host)
    moving.script[name] = [lambda *args: moving._answer(name, args)] * after + [(999,)]
    with pytest.raises(CudaException, match=f"copying {'to' if upward else 'from'} the device"):
        (buffer.copy_from if upward else buffer.copy_to)(host)
    host[::4096] = 0
    assert not moving.pending
    assert round_trip(buffer, VALUES[1 : 17 * MIB]) and not host[::4096].any()


def slow_down(driver, name, seconds):
    driver.script[name] = [lambda *args: time.sleep(seconds) or driver._answer(name, args)] * 100


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("step", [1, -1])
def test_a_slow_copy_goes_on_where_its_slice_ended(moving, buffer, name, step):
    slow_down(moving, name, 0.01)
    assert round_trip(buffer, VALUES[:-1][::step]) and sum(sizes(moving)) == 2 * (VALUES.size - 1)


def test_ctrl_c_stops_a_slow_copy(moving, buffer, monkeypatch):
    buffer.copy_from(VALUES)
    moving.calls.clear()
    slow_down(moving, "cuMemcpyHtoDAsync", 0.03)
    # Python would raise inside the scripted driver, which stands for C code.
    native, slices = buffer.device._context.backend.native, []

    def pump(*args):
        slices.append(native.pump(*args))
        raise KeyboardInterrupt

    monkeypatch.setattr(buffer.device._context.backend, "pump", lambda: pump)
    with pytest.raises(KeyboardInterrupt):
        buffer.copy_from(VALUES)
    assert 0 < slices[0] == sum(sizes(moving)) < VALUES.size


@pytest.mark.parametrize("step", [1, -1])
def test_ctrl_c_at_any_point_loses_no_block(moving, buffer, step):
    values = VALUES[: 4 * MIB][::step]
    buffer.copy_from(values)
    for point in itertools.count(1):
        if not interrupt_at(point, lambda: buffer.copy_from(values)):
            break
        assert not moving.pending
    idle = stock.stock_of(buffer.device._context)._idle
    assert point > 10 and (len(idle), sum(map(bool, idle))) == (stock.MOST_BLOCKS, 2)
    assert round_trip(buffer, VALUES[1 : 5 * MIB])


@pytest.mark.parametrize("blocks", [3, 24])
def test_threads_share_the_workers_and_the_blocks(moving, buffer, monkeypatch, blocks):
    monkeypatch.setattr(stock, "MOST_BLOCKS", blocks)

    def copy(index):
        part = buffer[index * 5 * MIB :]
        return all(round_trip(part, VALUES[index + n :][: 5 * MIB - n]) for n in range(0, 48, 8))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(copy, range(8)))
    assert len(moving.names("cuMemHostAlloc")) <= blocks


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, files, count):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    assert cores.usable() == count


PRELUDE = f"""
import os, pathlib, sys, threading, time
sys.path.insert(0, {str(ROOT / "tests")!r})
import numpy as np
from strict_driver import MovingDriver
from pycudadrv import *
from pycudadrv._memory.transfer import cores
sys.modules["cuda.bindings.driver"] = driver = MovingDriver(8 << 20)
driver.script["cuInit"], cores.usable = [(0,)] * 9, lambda: 4
host = np.arange(1 << 20)
buffer = CudaBuffer.from_array(CudaDevice(0), host)
def workers():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "pycudadrv-copy\\n"]
end = time.monotonic() + 10
while len(workers()) < 3:  # Each names itself once it runs.
    assert time.monotonic() < end
    time.sleep(0.01)
"""


def output_of(script):
    result = run_python("-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_idle_workers_sleep_and_follow_the_callers_affinity():
    script = """
        core = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, core)
        print(np.array_equal(buffer.to_array(), host))
        print([os.sched_getaffinity(int(task.name)) == core for task in workers()])
        def states():  # With the number of times that each has been woken.
            lines = [(task / "status").read_text().splitlines() for task in workers()]
            return [line for line in sum(lines, []) if "State" in line or "switches" in line]
        while True:  # The run's timeout ends this if they never rest.
            before = states()
            time.sleep(0.3)
            if states() == before and str(before).count("sleeping") == 3:
                break
    """
    assert output_of(script) == "True\n[True, True, True]\n"


def test_a_forked_child_makes_no_call_to_the_driver():
    script = f"""
        device = buffer.device
        stream, event = CudaStream(device), CudaEvent(device)
        uses = [device.synchronize, stream.synchronize, event.record, buffer.to_array]
        uses += [lambda: CudaBuffer(device, 8), lambda: CudaBuffer(device, 8, stream)]
        uses += [lambda: CudaModule(device, {HEADER!r})]
        if not os.fork():
            driver.calls.clear()
            for use in uses:
                try:
                    use()
                except IllegalStateException as error:
                    print("'spawn'" in str(error), end=" ")
            print(driver.calls)
            sys.exit()
        print(os.wait()[1])
    """
    assert output_of(script) == "True " * 7 + "[]\n0\n"


def test_a_fork_and_the_exit_come_in_mid_copy():
    script = """
        def repeat():
            while True:
                buffer.copy_to(host)
        threading.Thread(target=repeat, daemon=True).start()
        time.sleep(0.05)
        if not os.fork():
            try:
                buffer.copy_from(host)
            except IllegalStateException as error:
                print("'spawn'" in str(error))
            sys.exit()
        print(os.wait()[1], np.array_equal(buffer.to_array(), np.arange(1 << 20)))
    """
    assert output_of(script) == "True\n0 True\n"
