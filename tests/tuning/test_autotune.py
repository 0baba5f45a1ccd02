"""`autotune`. With the fixture `timeable`, the simulator searches as a GPU does."""

import ctypes
import functools
import gc
import itertools
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaProgram,
    CudaStream,
    CudaSurface,
    GpuWarning,
    IllegalAddressCudaException,
    IllegalArgumentException,
    IllegalStateException,
    InvalidValueCudaException,
    _trials,
    tuning,
)
from support import zeros

SOURCE = """
__device__ int calls;
extern "C" __global__ void add(float* x, int n, float a, int cycles) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += a;
    if (i == 0) ++calls;
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
extern "C" __global__ void triple(float* x) { *x *= 3; }
extern "C" __global__ void add_through(float** table) { *table[1] += 1; }
extern "C" __global__ void add_texel(cudaSurfaceObject_t s) {
    surf1Dwrite(surf1Dread<float>(s, 0) + 1, s, 0);
}
"""
PROGRAM = CudaProgram.compile(SOURCE, check_bounds=False)
ADD = PROGRAM.get_kernel("add", strided=True)
pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture(autouse=True)
def ignore_what_the_suite_froze(monkeypatch):
    """Searching all of pytest's objects for arrays would take seconds in each test."""
    monkeypatch.setattr(tuning._reach, "_FROZEN_AT_START", gc.get_freeze_count())


def add(x, a=1, block=32, cycles=0, stream=None):
    grid = CudaGrid(-(-x.size // block), block, 0, stream)
    ADD.launch(grid, x, x.size, a, cycles)


def blocks(*values, **more):
    """An autotuned function that adds 1, and notes each block that it is given."""
    seen = []

    @tuning.autotune(space={"block": values}, **more)
    def increment(x, stream=None, label=None, *, block):
        """Add one."""
        seen.append(block)
        add(x, 1, block, stream=stream)
        return block

    return increment, seen


@tuning.autotune(space={"block": [32]})
def importable(x, *, block):
    add(x, 1, block)


def test_the_first_call_searches_and_has_its_effect_once(timeable, database):
    increment, seen = blocks(2048, 32, 64)
    x, calls = zeros(timeable, 100), PROGRAM.on(timeable).get_global("calls")
    calls.fill(0)
    winner = increment(x)
    assert x.to_array().tolist() == [1] * 100 and calls.item() == 1
    assert {*seen} == {2048, 32, 64} and winner != 2048
    ((key, results),) = increment.results.items()
    assert [trial.status for trial in results.trials] == ["ok", "ok", "failed"]
    assert (key.dtype, key.size_class) == ("float32", "128") and key == increment.key(x)
    assert [entry[:2] for entry in database.entries()] == [(key, {"block": winner})]
    seen.clear()
    for each in x, x, x[:65]:
        increment(each)
    assert seen == [winner] * 3 and x.to_array()[0] == 4


def test_times_with_bounds_checks_are_not_stored(timeable, database):
    checked = CudaProgram.compile(SOURCE, check_bounds=True).get_kernel("add")

    @tuning.autotune(space={"block": [32, 64]})
    def increment(x, *, block):
        checked.launch(CudaGrid(1, block), x, len(x), 1, 0)

    increment(x := zeros(timeable, 1))
    assert x.item() == 1 and increment.results and not database.entries()


def test_nor_are_those_of_launches_that_no_watch_sees(timeable, database, monkeypatch):
    monkeypatch.setenv("PYCUDADRV_CHECK_BOUNDS", "1")
    (idle := tuning.autotune(space={"n": [1, 2]})(lambda x, n: n))(zeros(timeable, 1))
    assert idle.results and not database.entries()


def test_the_fastest_wins(gpu):
    @tuning.autotune(space={"cycles": [400_000, 0, 100_000]})
    def wait(x, stream, *, cycles):
        add(x, cycles=cycles, stream=stream)
        return cycles

    assert wait(zeros(gpu, 1), None) == 0
    assert wait(zeros(gpu, 2), CudaStream(gpu, CudaStream.FLAG_NON_BLOCKING)) == 0


def test_another_process_takes_the_stored_winner(timeable, database):
    (first, _), (second, seen), (wider, tried) = blocks(32, 64), blocks(32, 64), blocks(32, 64, 96)
    x = zeros(timeable, 4)
    database.store(first.key(x), {"block": 64})
    assert second(x) == 64 and seen == [64] and not second.results
    wider(x)
    assert {*tried} == {32, 64, 96}


def test_a_change_of_the_function_or_a_header_makes_another_key(sim, tmp_path):
    (header := tmp_path / "a.cuh").write_text("// 1")
    x, keys = zeros(sim, 1), []
    for text, body in ("// 1", "n"), ("// 1", "n"), ("// 2", "n"), ("// 2", "n + 1"):
        header.write_text(text)
        program = CudaProgram.compile('#include "a.cuh"', include_paths=[tmp_path])
        function = eval(f"lambda x, n: k.launch({body})", {"k": program.get_kernel("k")})
        keys.append(tuning.autotune(space={"n": [1]})(function).key(x))
    assert keys[0] == keys[1] and len({*keys}) == 3


def test_keys_tell_dtypes_buckets_and_devices_apart(sim):
    seen = []
    note = tuning.autotune(space={"n": [1, 2]})(lambda x, more=(), *, n: seen.append(n))
    other = CudaDevice.simulated(capability=86)
    shapes = [(0,), (1,), (2,), (3,), (4,), (5,), (2, 2), ()]
    calls = [(zeros(sim, shape),) for shape in shapes] + [(zeros(other, 4),)]
    calls += [(zeros(sim, 4, "i4"),), (CudaBuffer(sim, 4),), (zeros(sim, 4), [{1: zeros(sim, 3)}])]
    keys = [note.key(*each) for each in calls]
    assert [key.size_class for key in keys[:8]] == ["0", "1", "2", "4", "4", "8", "2x2", "scalar"]
    assert len({*keys}) == len(keys) - 1
    for at, key in enumerate(keys):  # The compiled keys must tell apart whatever these do.
        tuning.Database().store(key, {"n": 1 + (at in (1, 3, 4, 6, 8, 9, 10, 11))})
    for function in note, note, note, partial(note):  # That is a compiled caller.
        seen.clear()
        for each in calls:
            function(*each)
        assert seen == [1, 2, 1, 2, 2, 1, 2, 1, 2, 2, 2, 2]


def test_a_key_of_ones_own_replaces_the_extents(sim):
    for key in ["label"], lambda x, stream=None, label=None: (label,):
        increment, _ = blocks(32, key=key)
        small, large = zeros(sim, 1), zeros(sim, 9)
        assert increment.key(small, label=3) == increment.key(large, None, 3)
        assert increment.key(small).size_class == "(None)"
        with pytest.raises(IllegalArgumentException, match="key gave a object"):
            increment(small, label=object())


def test_those_that_disagree_with_most_are_dropped(timeable):
    @tuning.autotune(space={"a": [5.0, 1.0, 1.000001]})
    def increment(x, *, a):
        add(x, a)
        return a

    x = zeros(timeable, 3)
    assert increment(x) != 5 and x.to_array() == pytest.approx(1)
    (results,) = increment.results.values()
    assert results.trials[-1] == ({"a": 5.0}, "wrong", None, "it disagrees with most of the others")


@pytest.mark.parametrize("is_returned", [False, True])
def test_without_a_majority_nothing_is_guessed(timeable, database, is_returned):
    def increment(x, *, a):
        add(out := zeros(timeable, 3) if is_returned else x, a)
        return out

    x, name = zeros(timeable, 3), "result 1" if is_returned else "x"
    with pytest.raises(
        tuning.TuningException, match=rf"a=1.25, {name}\[0\] is 1.25, not 1.0.*rtol"
    ):
        tuning.autotune(space={"a": [1, 1.25]})(increment)(x)
    assert not x.to_array().any() and not database.entries()
    assert tuning.autotune(space={"a": [1, 1.25]}, rtol=0.5)(increment)(x).to_array()[0] >= 1


def test_what_kernels_write_besides_the_arguments_is_restored_too(timeable):
    state, entry, grid = zeros(timeable, 2), zeros(timeable, 1), CudaGrid(1, 1)
    table = CudaBuffer.from_array(timeable, [state, entry])
    surface = CudaSurface.from_array(timeable, np.zeros(1, "f4"))

    @tuning.autotune(space={"block": [32, 64]})
    def step(column, records, *, block):
        add(state, 1, block)
        add(column[:1])
        add(records.view("f4"))
        with zeros(timeable, block) as scratch:
            add(scratch)
        PROGRAM.get_kernel("add_through").launch(grid, table)
        PROGRAM.get_kernel("add_texel").launch(grid, surface)

    matrix, records = zeros(timeable, (2, 2)), zeros(timeable, 1, "f4,f4")
    step(matrix[:, 1], records)
    found = state.to_array().tolist(), entry.item(), surface.to_array()[0], records.item()
    assert found == ([1, 1], 1, 1, (1, 1)) and matrix.to_array().tolist() == [[0, 1], [0, 0]]


def test_if_all_fail_the_first_error_is_raised(timeable):
    increment, _ = blocks(32, 64)
    with pytest.raises(IllegalArgumentException, match=r"x \(argument 1\)") as caught:
        increment(zeros(timeable, 4, "i4"))
    assert "None of the 2 candidates can run." in caught.value.__notes__


def test_ctrl_c_leaves_the_arrays_as_they_were(timeable):
    @tuning.autotune(space={"block": [32, 64]})
    def increment(x, *, block):
        add(x)
        if block == 64:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        increment(x := zeros(timeable, 1))
    assert x.item() == 0


def test_threads_search_once(timeable):
    (increment, _), start = blocks(32, 64), threading.Barrier(4)

    def run(_):
        x = zeros(timeable, 4)
        start.wait()
        return increment(x), x.to_array()[0], *map(id, increment.results.values())

    with ThreadPoolExecutor(4) as pool:
        ((_, value, _),) = {*pool.map(run, range(4))}
    assert value == 1


def test_a_database_that_cannot_be_written_costs_only_a_warning(timeable, database):
    database.path.parent.write_text("a file")
    with pytest.warns(GpuWarning, match="tuning file"):
        blocks(32, 64)[0](x := zeros(timeable, 1))
    assert x.item() == 1


def test_the_simulator_takes_the_first_that_launches(sim, database, monkeypatch):
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim")

    @tuning.autotune(space={"block": [2048, 64, 32]})
    def twice(x, *, block):
        ADD.launch(CudaGrid(1, 4), x, 4, 1, 0)
        ADD.launch(CudaGrid(1, block), x, 4, 1, 0)
        return block

    host = np.zeros(4, "f4")
    assert twice(OnCpu(host)) == twice(OnCpu(host)) == 64 and host.tolist() == [4] * 4
    assert not database.path.exists()


def test_the_simulator_takes_a_gpus_winner_and_hides_no_fault(sim, database):
    (increment, seen), x = blocks(32, 64), zeros(sim, 4)
    key = vars(increment.key(x)) | {"architecture": 90, "device": "A GPU"}
    database.store(tuning.Key(**key), {"block": 64})
    assert increment(x) == 64 and seen == [64]

    @tuning.autotune(space={"n": [1 << 20, 4]})
    def overrun(x, *, n):
        ADD.launch(CudaGrid(1, 1024), x, n, 1, 0)

    with pytest.raises(IllegalAddressCudaException):
        overrun(zeros(sim, 4))


def test_a_capture_takes_the_first_that_launches_and_settles_nothing(timeable):
    (increment, seen), x, stream = blocks(2048, 64, 32), zeros(timeable, 4), CudaStream(timeable)
    with CudaGraph.capture(stream) as graph:
        increment(x, stream)
    graph.replay()
    assert seen == [2048, 64] and x.to_array().tolist() == [1] * 4
    increment(x, stream)
    assert 32 in seen and x.to_array().tolist() == [2] * 4


def test_a_capture_never_gets_work_twice(device):
    @tuning.autotune(space={"block": [2048, 64]})
    def twice(x, *, block):
        add(x, stream=stream)
        add(x, block=block, stream=stream)

    x, stream = zeros(device, 4), CudaStream(device)
    refused = pytest.raises(IllegalStateException, match="once before the capture")
    with refused, CudaGraph.capture(stream):
        twice(x)


def test_a_call_may_choose_for_itself(sim):
    (increment, _), x = blocks(32, 64), zeros(sim, 1)
    assert [increment(x), increment(x), increment(x, block=96), increment(x)] == [32, 32, 96, 32]
    with pytest.raises(InvalidValueCudaException):
        increment(x, block=2048)
    both = tuning.autotune(space={"a": [1], "b": [1]})(lambda x, a, b: 0)
    with pytest.raises(IllegalArgumentException, match="given a but not b"):
        both(x, a=1)


def test_it_stays_a_function(sim):
    class Model:
        @tuning.autotune(space={"block": [32]})
        def step(self, x, *, block):
            return self, block

    model = Model()
    assert model.step(zeros(sim, 1)) == (model, 32)
    assert [partial(model.step, x=zeros(sim, 1))() for _ in range(3)] == [(model, 32)] * 3
    assert blocks(32)[0].__doc__ == "Add one." and importable.__name__ == "importable"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tuning.autotune(lambda x: 0), "space must be a mapping"),
        (lambda: tuning.autotune(space={"n": []}), "is empty"),
        (lambda: tuning.autotune(space={"a": range(99), "b": range(99)}), "9801 candidates"),
        (lambda: tuning.autotune(space={"n": [1]})(lambda x: 0), "as a keyword.*'n'"),
        (lambda: tuning.autotune(space={"n": [1]}, key=["m"])(lambda x, n: 0), "one of x"),
        (lambda: tuning.autotune(space={"n": [1]}, key="x")(lambda x, n: 0), "list of their"),
        (lambda: tuning.autotune(space={"n": [1]}, rtol=-1), "rtol"),
        (lambda: importable(3), "none of its arguments is an array"),
        (lambda: importable(), "missing a required argument: 'x'"),
    ],
)
def test_wrong_uses_are_refused(make, message):
    with pytest.raises(IllegalArgumentException, match=message):
        make()


def test_copies_into_arrays_that_the_function_names_happen_once(timeable):
    def advance(buffer):
        add(ahead := CudaBuffer.from_array(timeable, buffer))
        buffer.copy_from(ahead)

    def in_a_helper():
        advance(hidden)

    class Model:
        __slots__ = "__dict__", "slot"

        @tuning.autotune(space={"block": [32, 64, 96]})
        def step(self, x, *, block):
            for each in enclosed, self.slot, self.inner.total, pair[1], by_name["sum"]:
                advance(each)
            in_a_helper()
            self.in_a_method()
            graph.replay()
            stream.synchronize()
            add(x, 1, block)

        def in_a_method(self):
            advance(self.own)

    arrays = [zeros(timeable, 1) for _ in range(9)]
    model, stream = Model(), CudaStream(timeable)
    x, enclosed, hidden, model.slot, model.own, total, second, summed, replayed = arrays
    model.inner, pair, by_name = SimpleNamespace(total=total), (None, second), {"sum": summed}
    add(replayed, 0)
    with CudaGraph.capture(stream) as graph:
        add(replayed, stream=stream)
    model.step(x)
    assert [each.item() for each in arrays] == [1] * 9 and Model.step.results


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("space", [[32, 64, 96], [2048, 32, 64]])
def test_a_table_that_a_kernel_fills_at_first_use_is_kept(timeable, monkeypatch, is_timed, space):
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: is_timed)
    made = {}

    @tuning.autotune(space={"block": space})
    def look_up(x, *, block):
        if not made:
            made[0], made[1] = zeros(timeable, 1), zeros(timeable, 1)
            add(made[0], 7)
        add(made[1])
        x.copy_from(made[0])
        add(x, 1, block)

    look_up(x := zeros(timeable, 1))
    assert (x.item(), made[0].item(), made[1].item()) == (8, 7, 1)


@pytest.fixture(params=["timed", "untimed"])
def either(request, timeable, monkeypatch):
    """A device that searches, and one that takes the first candidate that launches."""
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: request.param == "timed")
    return timeable


@pytest.fixture
def watch_alone(monkeypatch):
    """No search of the function's variables finds its arrays."""
    monkeypatch.setattr(tuning._reach, "arrays", lambda call: ([], True))


SPACES = pytest.mark.parametrize("space", [[32, 64, 96], [2048, 32, 64]], ids=["good", "failing"])


@SPACES
@pytest.mark.parametrize("is_found", [False, True])
def test_set_up_stays_and_the_rest_happens_once(request, either, space, is_found):
    arrays, done = [zeros(either, 1) for _ in range(4)], []
    if not is_found:
        request.getfixturevalue("watch_alone")

    @tuning.autotune(space={"block": space})
    def step(x, *, block):
        table, total, previous, states = arrays
        add(x)  # It and the set-up both count in the module's variable.
        if not done:
            table.fill(7)
            total.fill(20)
            previous.copy_from(table)
            states.fill(1)
            done.append(PROGRAM.get_kernel("triple").launch(CudaGrid(1, 1), states))
        x.copy_from(previous)
        previous.copy_from(total)
        add(total), add(states)
        add(x, 1, block)

    step(x := zeros(either, 1))
    assert [each.item() for each in (x, *arrays)] == [8, 7, 21, 20, 4]


@SPACES
def test_every_kind_of_write_is_watched(either, watch_alone, space):
    stream, arrays = CudaStream(either), [zeros(either, 1) for _ in range(6)]
    surface, calls = CudaSurface(either, (1,), "f4"), PROGRAM.on(either).get_global("calls")
    surface.copy_from(np.zeros(1, "f4"))
    with CudaGraph.capture(stream) as graph:
        add(arrays[5], stream=stream)

    @tuning.autotune(space={"block": space})
    def step(x, *, block):
        uploaded, copied, queued, filled, filled_later, _ = arrays
        graph.replay()
        uploaded.copy_from(uploaded.to_array() + 1)
        copied.copy_from(CudaBuffer.from_array(either, copied.to_array() + 1))
        queued.copy_from(queued.to_array() + 1, stream=stream)
        filled.fill(filled.item() + 1)
        filled_later.fill(filled_later.item() + 1, stream=stream)
        surface.copy_from(surface.to_array() + 1, stream=stream)
        stream.synchronize()
        add(x, 1, block)

    calls.fill(0)
    step(x := zeros(either, 1))
    assert [each.item() for each in (x, *arrays)] == [1] * 7
    assert (surface.to_array()[0], calls.item()) == (1, 2)


def test_a_write_that_depends_on_the_devices_state_is_no_set_up(timeable):
    turn, evens = zeros(timeable, 1), zeros(timeable, 1)

    @tuning.autotune(space={"block": [32, 64, 96]})
    def step(x, *, block):
        if turn.item() % 2 == 0:
            add(evens)
        add(turn, 1, block)

    step(zeros(timeable, 1))
    assert (turn.item(), evens.item()) == (1, 1)


@SPACES
@pytest.mark.parametrize("way", ["stored", "raw", "replayed"])
def test_an_array_that_is_known_only_by_its_address_is_written_once(either, space, way):
    total, grid, stream = zeros(either, 1), CudaGrid(1, 1), CudaStream(either)
    total.fill(1)
    table, through = np.uint64([0, total.address]), PROGRAM.get_kernel("add_through")
    on_device = CudaBuffer.from_array(either, table)
    with CudaGraph.capture(stream) as graph:
        through.launch(CudaGrid(1, 1, 0, stream), on_device)
    effect = {
        "stored": lambda: through.launch(grid, CudaBuffer.from_array(either, table)),
        "raw": lambda: PROGRAM.get_kernel("triple").on(either).launch(grid, table[1]),
        "replayed": lambda: (graph.replay(), stream.synchronize())[1],
    }[way]
    step_that(effect, space)(zeros(either, 1))
    assert total.item() == (3 if way == "raw" else 2)


def test_a_graph_that_is_captured_at_first_use_runs_once(timeable, watch_alone):
    total, stream, graphs = zeros(timeable, 1), CudaStream(timeable), {}

    @tuning.autotune(space={"block": [32, 64]})
    def step(x, *, block):
        if block not in graphs:
            with CudaGraph.capture(stream) as graphs[block]:
                add(total, 1, block, stream=stream)
        graphs[block].replay()

    step(zeros(timeable, 1))
    assert total.item() == 1


@SPACES
def test_one_autotuned_function_may_call_another(either, watch_alone, space):
    (inner, _), total = blocks(2048, 32, 64), zeros(either, 1)

    @tuning.autotune(space={"block": space})
    def outer(x, *, block):
        inner(x), inner(total)
        add(x, 1, block)

    outer(x := zeros(either, 1))
    assert (x.item(), total.item()) == (2, 1)


@SPACES
@pytest.mark.parametrize("where", ["argument", "after a write", "without room"])
def test_set_up_that_cannot_be_kept_apart_makes_the_first_run_count(
    timeable, database, monkeypatch, space, where
):
    (x, early, late), done = (zeros(timeable, 1) for _ in range(3)), []
    target = {"argument": x, "after a write": early, "without room": late}[where]
    if target is late:
        monkeypatch.setattr(tuning._undo, "_PARTS", 1 << 60)

    @tuning.autotune(space={"block": space})
    def step(x, *, block):
        add(early)
        done.append(done or target.fill(7))
        add(late)
        add(x, 1, block)

    if space[0] == 2048:
        with pytest.raises(IllegalStateException, match="block=2048 and failed.*works first"):
            step(x)
        assert x.item() == early.item() == 0 and not database.entries()
    else:
        step(x)
        wanted = {"argument": [8, 1, 1], "after a write": [1, 7, 1], "without room": [1, 1, 8]}
        assert [each.item() for each in (x, early, late)] == wanted[where] and step.results


def test_a_wrong_first_run_never_counts(timeable):
    done = []

    @tuning.autotune(space={"a": [5, 1, 1.0000001]})
    def step(x, *, a):
        done.append(done or x.fill(7))
        add(x, a)

    with pytest.raises(IllegalStateException, match="a=5 and gave a wrong result"):
        step(x := zeros(timeable, 1))
    assert x.item() == 0


def test_a_counter_does_not_run_on_between_runs(sim, timed):
    source = "__global__ void append(float* list, int* count) { list[atomicAdd(count, 1)] = 1; }"
    append = CudaProgram.compile(source).get_kernel("append")
    found, count = zeros(sim, 4), zeros(sim, 1, "i4")

    @tuning.autotune(space={"block": [1, 2, 4]})
    def fill(x, *, block):
        append.launch(CudaGrid(4 // block, block), found, count)

    fill(zeros(sim, 1))
    assert count.item() == 4 and found.to_array().all()


@pytest.fixture
def timed(monkeypatch):
    """On the simulator, NumPy stands for a library whose writes no watch sees."""
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: True)
    monkeypatch.setattr(tuning._timing, "FEWEST_TRIES", 1)
    monkeypatch.setattr(tuning._unseen, "_QUIET_SECONDS", 0)


@pytest.fixture(params=[1, 2], ids=["alone", "with threads"])
def threads(request, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: request.param)


def foreign(count=1):
    return OnCpu(np.zeros(count, "f4"))


def step_that(effect, space=(32, 64, 96)):
    @tuning.autotune(space={"block": space})
    def step(x, *, block):
        returned = effect()
        add(x, 1, block)
        return returned

    return step


def in_a_module(array):
    exec("def get(): return total", vars(module := ModuleType("metrics")))
    module.total = array
    return module.get


def in_a_cache(array):
    get = functools.cache(lambda size, made=[array]: made.pop())
    get(8)
    return lambda: get(8)


def in_a_property(array):
    class Owner:
        total = property(lambda self: array)

    return lambda owner=Owner(): owner.total  # noqa: B008


HOLDERS = {
    "closure": lambda a: lambda: a,
    "module": in_a_module,
    "cache": in_a_cache,
    "property": in_a_property,
    "attribute": lambda a: partial(getattr, SimpleNamespace(layer_1=a), "layer_1"),
    "dict": lambda a: partial(({n: [] for n in range(5000)} | {5000: a}).get, 5000),
    "in a huge list": lambda a: partial(lambda b: b[-1], [[]] * 150_000 + [a]),
    "iterator": lambda a: itertools.repeat(a).__next__,
    "weakly": weakref.ref,
}


@SPACES
@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_what_no_watch_sees_is_undone_however_it_is_held(sim, timed, threads, space, holder):
    get = holder(total := foreign())
    (step := step_that(lambda: get().array.__iadd__(1)[0], space))(x := zeros(sim, 1))
    assert (total.array[0], x.item()) == (1, 1) and step.results


@SPACES
def test_unseen_set_up_stays_and_unseen_state_is_read_as_it_was(sim, timed, threads, space):
    table, previous, done = foreign(), foreign(), []

    def effect():
        done.append(done or table.array.fill(7))
        news = 3 - previous.array[0]
        previous.array.fill(3)
        return news

    assert step_that(effect, space)(zeros(sim, 1)) == 3
    assert (table.array[0], previous.array[0]) == (7, 3)


def test_an_array_that_is_kept_and_returned_has_the_first_runs_values(sim, timed, threads):
    news, previous = foreign(), foreign()

    def effect():
        news.array[:] = 3 - previous.array
        previous.array.fill(3)
        return news

    assert step_that(effect)(zeros(sim, 1)).array[0] == 3


def test_the_simulator_undoes_the_unseen_writes_of_a_candidate_that_fails(sim, threads):
    total = foreign()
    step_that(lambda: total.array.__iadd__(1)[0], [2048, 4096, 32])(zeros(sim, 1))
    assert total.array[0] == 1


@SPACES
@pytest.mark.parametrize("why", ["new", "large", "set up"])
def test_a_sum_without_a_copy_from_before_gets_one_term(
    sim, timed, threads, monkeypatch, space, why
):
    made, done = [foreign()] * (why != "new"), []
    monkeypatch.setattr(tuning._unseen, "_MOST_BYTES", 0 if why == "large" else 4)

    def effect():
        if not done:
            made.append(made or foreign())
            done.append(made[0].array.fill(5 * (why == "set up")))
        made[0].array += 1
        return made[0].array[0]

    step, start = step_that(effect, space), 5 * (why == "set up")
    if space[0] == 2048 and why == "set up":
        with pytest.raises(IllegalStateException, match="set-up before the first call"):
            step(zeros(sim, 1))
    elif space[0] == 2048:
        with pytest.raises(IllegalStateException, match="pass that array as an argument"):
            step(zeros(sim, 1))
        assert made[0].array[0] == 1
    else:
        assert [step(zeros(sim, 1)) - start for _ in range(2)] == [1, 2] and step.results


@SPACES
@pytest.mark.parametrize("pause", [0, 0.02, None], ids=["busy", "slow", "once"])
def test_another_threads_write_is_never_undone(sim, monkeypatch, space, pause):
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: True)
    mine, theirs, count = foreign(), foreign(), itertools.count()
    began, wrote, ended = (threading.Event() for _ in range(3))

    def elsewhere():
        began.wait()
        while not ended.is_set():
            theirs.array[0] += 1
            next(count), wrote.set(), ended.wait(pause)

    def effect():
        began.set(), wrote.wait()
        mine.array[0] += theirs is not None

    with ThreadPoolExecutor(1) as pool:
        pool.submit(elsewhere)
        try:
            step_that(effect, space)(zeros(sim, 1))
        finally:
            ended.set()
    assert (mine.array[0], theirs.array[0]) == (1, next(count))


@SPACES
def test_searches_side_by_side_keep_to_their_own_arrays(sim, monkeypatch, space):
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: True)
    monkeypatch.setattr(tuning._timing, "FEWEST_TRIES", 1)
    totals, start = [foreign() for _ in range(3)], threading.Barrier(3)

    def step(x, at, *, block):
        totals[at].array += 1
        CudaGrid(1, block if block <= 1024 else -1)
        return totals[at].array[0]

    def run(at):
        start.wait()
        return tuning.autotune(space={"block": space})(step)(zeros(sim, 1 << at), at)

    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(run, range(3))] == [each.array[0] for each in totals] == [1, 1, 1]


def test_an_installed_packages_own_array_is_written_once(sim, timed, monkeypatch):
    monkeypatch.setitem(sys.modules, "metrics", module := ModuleType("metrics"))
    exec("def count(): total.array += 1", vars(module))
    module.__file__, module.total = "/lib/site-packages/metrics.py", foreign()
    step_that(module.count)(zeros(sim, 1))
    assert module.total.array[0] == 1


@pytest.mark.parametrize("is_new", [False, True])
def test_an_array_in_another_librarys_table_is_written_once(sim, timed, is_new):
    view = CudaBuffer.wrap(total := foreign(), device=sim)
    address, on_host, tables = view.address, total.array.ctypes.data, []

    def table():
        tables.append(tables or OnCpu(np.int64([3, address])))

    def effect():
        table()
        ctypes.c_float.from_address(on_host).value += 1

    if not is_new:
        table()
    step_that(effect)(zeros(sim, 1))
    assert total.array[0] == 1


def test_frozen_arrays_are_found_too(monkeypatch):
    monkeypatch.setattr(sys, "frozen_arrays", [[total := foreign()]], raising=False)
    monkeypatch.setattr(tuning._reach, "_FROZEN_AT_START", 0)
    gc.collect()
    gc.freeze()
    assert any(each is total for each in tuning._reach.all_arrays())


def test_a_variable_that_the_kernel_only_reads_is_left_to_other_threads(sim, timed):
    source = "__device__ float a, b; __global__ void k(float* x, int n) { if (n) b += *x + a; }"
    module = (program := CudaProgram.compile(source)).on(sim)
    kernel, runs = program.get_kernel("k"), []
    with ThreadPoolExecutor(1) as pool:

        @tuning.autotune(space={"block": [1, 2]})
        def step(x, *, block):
            kernel.launch(CudaGrid(1, 1), x, 1)
            if block == 2 and not runs:
                runs.append(pool.submit(module.get_global("a").fill, 5).result())

        step(zeros(sim, 1))
    assert module.get_global("a").item() == 5


def test_what_the_function_only_holds_is_not_copied_whole(sim, timed, monkeypatch):
    monkeypatch.setattr(tuning._unseen, "_MOST_BYTES", 1000)
    weights, total, sizes = [foreign(1000) for _ in range(3)], foreign(), []
    save = _trials.Place.save
    monkeypatch.setattr(_trials.Place, "save", lambda a: sizes.append(len(a.span)) or save(a))
    step_that(lambda: total.array.__iadd__(len(weights))[0])(zeros(sim, 1))
    assert total.array[0] == 3 and max(sizes) < 1000


def test_a_tries_temporaries_go_without_a_collection(sim, timed):
    alive, counts = set(), []

    def effect():
        counts.append(len(alive))
        alive.add(id(host := (temporary := foreign()).array))
        weakref.finalize(host, alive.discard, id(host))
        add(CudaBuffer.wrap(temporary, device=sim))

    gc.disable()
    try:
        step_that(effect, [32 * n for n in range(1, 9)] + [2000 + n for n in range(8)])(
            zeros(sim, 1)
        )
    finally:
        gc.enable()
    assert max(counts) <= 3


def test_a_checksum_tells_each_byte_and_its_position(device, monkeypatch):
    monkeypatch.setattr(CudaDevice, "is_simulated", False)  # So that the kernel runs there too.
    whole, found = zeros(device, 40, "u1"), []
    for at in range(40):
        whole.copy_from(np.eye(40, dtype="u1")[at])
        found += tuning._reference.checksums(device, [whole[3:37]])
    assert len({*found[3:37]}) == 34 and len({*found[:3], *found[37:]} - {*found[3:37]}) == 1


def test_named_things_that_cannot_be_restored_are_passed_over(timeable):
    class Odd:
        __slots__ = ("empty",)
        risky = property(lambda self: pytest.fail("the function never asks for this"))

    stream, other = CudaStream(timeable), zeros(CudaDevice.simulated(capability=86), 1)
    with zeros(timeable, 1) as closed, CudaGraph.capture(stream) as stale:
        add(closed, stream=stream)
    with CudaGraph.capture(stream) as ended:
        pass
    ended.close()
    things = [Odd(), Odd, CudaBuffer, np, np.ones(2), other, closed, stale, ended]
    things.append(things)

    @tuning.autotune(space={"block": [32, 64]})
    def increment(x, *, block):
        add(x, 1, block)
        return None if things else (things[0].empty, things[0].risky)

    increment(x := zeros(timeable, 1))
    assert x.item() == 1
