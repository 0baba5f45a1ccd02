"""A call that remembers its checks gives the results and the errors of a first call."""

import concurrent.futures
import gc
import inspect
import weakref

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaDevice, CudaGraph, CudaStream, GpuException, Parameters
from pycudadrv import algorithms as alg
from pycudadrv._common import memo
from pycudadrv.algorithms import ExecutionPolicy, _reduce, _transform, transform, transform_reduce
from pycudadrv.blas import GemmParameters, _gemm, gemm
from pycudadrv.loops import For, Kernel, Lambda, global_x_loop

SMALL = GemmParameters(threads_m=4, depth=2, items_m=1, step=1, items_n=1)


class World:
    """Arguments for one call, which are views of a pool with known contents."""

    def __init__(self, device, dtype="f4"):
        self.device, self.dtype = device, dtype
        self.pool = CudaBuffer.from_array(device, (np.arange(96) % 7).astype(dtype))

    def at(self, start, shape=(4, 4), dtype=None):
        return self.pool[start : start + int(np.prod(shape))].view(dtype or self.dtype, shape)

    def closed(self, start, shape=(4, 4)):
        (view := self.at(start, shape)).close()
        return view

    def elsewhere(self, shape=(4, 4)):
        return CudaBuffer.zeros(self.other_device, shape, self.dtype)

    def closed_stream(self):
        (stream := CudaStream(self.device)).close()
        return stream

    other_device = CudaDevice.simulated(strict=True)


def plans_of(algorithm):
    return inspect.getclosurevars(algorithm.__wrapped__).nonlocals["memo"]._plans


def outcome(call, world):
    try:
        result = call(world)
        results = result if isinstance(result, tuple) else [result] * (result is not None)
        found = [(each.dtype, each.to_array().tolist()) for each in results]
    except GpuException as error:
        found = type(error), str(error), type(error.__context__)
    return found, world.pool.to_array().tolist()


def hold_to_first_calls(device, plans, call, changes, dtype="f4"):
    """Make each change alone, and then after every other. Returns how many were refused."""
    calls, first = [lambda w, change=change: call(w, **change(w)) for change in changes], []
    for each in calls:
        plans.clear()
        first.append(outcome(each, World(device, dtype)))
    for _ in range(2):
        assert [outcome(each, World(device, dtype)) for each in calls] == first
    assert plans
    return sum(bool(found) and isinstance(found[0], type) for found, _ in first)


def test_gemm(device):
    def call(w, **changes):
        return gemm(**{"a": w.at(0), "b": w.at(16), "c": w.at(48), "parameters": SMALL} | changes)

    good = [
        lambda w: {},
        lambda w: {"c": w.at(32)},
        lambda w: {"c": None},
        lambda w: {"b": w.at(0)},
        lambda w: {"alpha": 0},
        lambda w: {"alpha": 0, "beta": 2},
        lambda w: {"alpha": 2.5, "beta": np.float32(-1)},
        lambda w: {"alpha": -3, "beta": 4},
        lambda w: {"trans_a": True},
        lambda w: {"trans_a": 1},
        lambda w: {"a": w.at(1)},
        lambda w: {"a": w.at(0, (2, 4)), "c": None},
        lambda w: {"a": w.at(0, (4, 0)), "b": w.at(0, (0, 4)), "alpha": np.inf},
        lambda w: {"stream": CudaStream(device)},
    ]
    bad = [
        lambda w: {"c": w.at(0)},
        lambda w: {"c": w.at(28)},
        lambda w: {"a": w.at(60)},
        lambda w: {"c": None, "beta": 1},
        lambda w: {"a": w.closed(0)},
        lambda w: {"c": w.closed(48)},
        lambda w: {"b": w.elsewhere()},
        lambda w: {"b": w.at(16, dtype="i4")},
        lambda w: {"b": w.at(16, (4, 8))[:, :4]},
        lambda w: {"c": w.at(48, (2, 8))},
        lambda w: {"alpha": 1e39},
        lambda w: {"beta": 10**400},
        lambda w: {"alpha": "1"},
        lambda w: {"trans_a": 1.0},
        lambda w: {"stream": 0},
        lambda w: {"stream": 0, "c": None},
        lambda w: {"stream": 0, "alpha": 1e39},
        lambda w: {"stream": w.closed_stream()},
        lambda w: {"stream": CudaStream(w.other_device)},
        lambda w: {"stream": CudaStream(w.other_device), "c": None},
        lambda w: {"parameters": "fast"},
    ]
    assert hold_to_first_calls(device, _gemm._memo._plans, call, good + bad) == len(bad)


def test_transform(device):
    def call(w, stream=None, **changes):
        usual = {"data": w.at(0), "other": w.at(16), "op": "a + 2 * b", "out": w.at(48)}
        return transform(**{"policy": ExecutionPolicy(device, stream)} | usual | changes)

    good = [
        lambda w: {},
        lambda w: {"out": None},
        lambda w: {"out": None, "data": w.at(0, (16,))},
        lambda w: {"out": None, "dtype": np.int32},
        lambda w: {"out": None, "dtype": np.dtype("i4")},
        lambda w: {"out": w.at(48, dtype="i4")},
        lambda w: {"out": w.at(16)},
        lambda w: {"data": w.at(1), "other": w.at(20)},
        lambda w: {"op": "a - b"},
        lambda w: {"stream": CudaStream(device)},
    ]
    bad = [
        lambda w: {"out": w.at(20)},
        lambda w: {"out": w.at(48, (3, 4))},
        lambda w: {"dtype": np.int32},
        lambda w: {"other": w.closed(16)},
        lambda w: {"other": w.at(16, (4, 8))[:, :4]},
        lambda w: {"other": w.elsewhere()},
        lambda w: {"policy": ExecutionPolicy(w.other_device)},
        lambda w: {"policy": device},
        lambda w: {"stream": w.closed_stream()},
        lambda w: {"op": 3},
    ]
    assert hold_to_first_calls(device, plans_of(transform), call, good + bad) == len(bad)


def test_reduce(device):
    def call(w, stream=None, shape=(), **changes):
        usual = {"data": w.at(0), "other": w.at(16), "op": "a + b", "transform": "a * b"}
        return transform_reduce(
            **{"policy": ExecutionPolicy(device, stream, *shape)} | usual | changes
        )

    def many_blocks(w):
        data = CudaBuffer.from_array(device, np.arange(1000, dtype="f4") % 5)
        return {"shape": (32, 1), "data": data, "other": data}

    good = [
        lambda w: {},
        lambda w: {"out": w.at(48, (1,))},
        lambda w: {"out": w.at(48, (1,), "i4")},
        lambda w: {"init": 5},
        lambda w: {"data": w.at(1), "other": w.at(20)},
        lambda w: {"data": w.at(0, (9,)), "other": w.at(16, (9,))},
        lambda w: {"transform": "a - b"},
        lambda w: {"stream": CudaStream(device)},
        many_blocks,
        lambda w: many_blocks(w) | {"out": w.at(48, (1,)), "stream": CudaStream(device)},
    ]
    bad = [
        lambda w: {"out": w.at(20, (1,))},
        lambda w: {"out": w.at(48, (2,))},
        lambda w: {"out": w.closed(48, (1,))},
        lambda w: {"other": w.closed(16)},
        lambda w: {"other": w.at(16, (4, 8))[:, :4]},
        lambda w: {"other": w.elsewhere()},
        lambda w: {"data": w.at(0, (0,)), "other": w.at(0, (0,))},
        lambda w: {"policy": ExecutionPolicy(w.other_device)},
        lambda w: {"stream": w.closed_stream()},
        lambda w: {"op": 3},
        lambda w: {"transform": None},
    ]
    assert hold_to_first_calls(device, plans_of(transform_reduce), call, good + bad) == len(bad)


def adder(device):
    loop = For("i", global_x_loop, Lambda(0))
    body = "atomicAdd(out + i, n);"
    return Kernel(device, loop, indices=["i"], arguments="int* out, short n", bodies=[body])


def test_loops(device):
    kernel = adder(device)

    def call(w, segment=range(8), args=None, stream=None):
        kernel.launch([segment], *args or (w.at(48), 1), stream=stream)

    good = [
        lambda w: {},
        lambda w: {"segment": range(4, 12)},
        lambda w: {"segment": range(7, -1, -1)},
        lambda w: {"segment": range(0)},
        lambda w: {"segment": w.at(0, (8,))},
        lambda w: {"segment": w.at(4, (8,))},
        lambda w: {"segment": w.at(0, (9,))},
        lambda w: {"args": (w.at(64), -5)},
        lambda w: {"stream": CudaStream(device)},
    ]
    bad = [
        lambda w: {"segment": range(1 << 60)},
        lambda w: {"segment": w.closed(0, (8,))},
        lambda w: {"segment": w.elsewhere((8,))},
        lambda w: {"segment": w.at(0, (8,), "f4")},
        lambda w: {"segment": w.at(0, (16,))[::2]},
        lambda w: {"args": (w.at(48), 1 << 15)},
        lambda w: {"args": (w.at(48),)},
        lambda w: {"args": (Parameters(w.at(48), 1),)},
        lambda w: {"args": (w.closed(48), 1)},
        lambda w: {"args": (w.elsewhere(), 1)},
        lambda w: {"stream": "fast"},
        lambda w: {"stream": w.closed_stream()},
    ]
    assert hold_to_first_calls(device, kernel._launches._plans, call, good + bad, "i4") == len(bad)


def test_a_second_call_skips_the_checks_and_keeps_nothing_alive(device, monkeypatch):
    kernel, policy = adder(device), ExecutionPolicy(device)

    def use():
        floats, ints, stream = World(device), World(device, "i4"), CudaStream(device)
        a, c, indices = floats.at(0), floats.at(16), ints.at(0, (8,))
        gemm(a, a, c, parameters=SMALL, stream=stream)
        transform(policy, a, c, "a + 2 * b")
        transform_reduce(policy, a, "a + b", "a * b", other=c)
        kernel.launch([indices], ints.at(48), 1, stream=stream)
        device.synchronize()
        return [weakref.ref(each) for each in (floats.pool._region, ints.pool._region, stream)]

    for plans in _gemm._memo._plans, plans_of(transform), plans_of(transform_reduce):
        plans.clear()
    used = use()
    gc.collect()
    assert [each() for each in used] == [None] * 3
    checks = (_gemm, "_matrix"), (_transform, "Call"), (_reduce, "Call"), (kernel, "_segments")
    for owner, check in checks:
        monkeypatch.setattr(owner, check, None)
    use()


def test_a_graph_captures_a_remembered_call(device):
    stream, a = CudaStream(device, CudaStream.FLAG_NON_BLOCKING), World(device).at(0)
    gemm(a, a, parameters=SMALL)
    with CudaGraph.capture(stream) as graph:
        c = gemm(a, a, parameters=SMALL, stream=stream)
    a.fill(3)
    graph.replay()
    assert np.all(c.to_array() == 36)


def test_threads_share_a_memo_that_keeps_filling_up(device, monkeypatch):
    monkeypatch.setattr(memo, "MOST_PLANS", 3)
    kernel = adder(device)

    def count(_):
        out = CudaBuffer.zeros(device, 6, "i4")
        for start in [0, 0, 1, 2, 3, 3, 4, 5] * 2:
            kernel.launch([range(start, 6)], out, 1)
        return out.to_array().tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [[4, 6, 8, 12, 14, 16]] * 4
    assert len(kernel._launches._plans) <= 3 + 4


CALLS = {
    "scan": lambda w, p, n: alg.inclusive_scan(p, w.at(n % 2), init=n, out=w.at(48)),
    "scan in place": lambda w, p, n: alg.exclusive_scan(p, x := w.at(0), out=x if n else w.at(0)),
    "signed zero": lambda w, p, n: alg.reduce(p, w.at(0, (0,)), init=[0.0, -0.0, 0][n]).view("i4"),
    "values": lambda w, p, n: alg.transform(p, w.at(0), "x * k + j", values={"k": n, "j": 1}),
    "types of values": lambda w, p, n: alg.transform(
        p, w.at(0), "x + k / 2", values={"k": [1, 1.0, np.float32(3)][n]}
    ),
    "a value as long as the data": lambda w, p, n: alg.transform(
        p, w.at(0), "x + k", values={"k": 16 + n}
    ),
    "arrays as values": lambda w, p, n: alg.for_each(
        p, w.at(48), "x = t[1];", values={"t": w.at(4 * n)}
    ),
    "indices": lambda w, p, n: alg.for_each_index(p, n, 9, 2, "t[x] = 9;", values={"t": w.at(0)}),
    "argsort": lambda w, p, n: alg.argsort(p, w.at(4 * n)),
    "sort_by_key": lambda w, p, n: alg.sort_by_key(p, w.at(4 * n), w.at(48)),
    "select": lambda w, p, n: alg.select(p, w.at(4 * n), "x >= 0", out=(w.at(48, (16,)), None)),
    "merge": lambda w, p, n: alg.merge(p, x := w.at(0, (7,)), x if n else w.at(28, (7,))),
    "histogram": lambda w, p, n: alg.histogram(p, w.at(0), 4, (0.0, 4.0 + n)),
    "min_element": lambda w, p, n: alg.min_element(p, w.at(4 * n)),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_algorithm_repeats_only_what_is_the_same(device, name):
    policy = ExecutionPolicy(device)
    calls = [lambda w, n=n: CALLS[name](w, policy, n) for n in range(3)]
    first = []
    for each in calls:
        for algorithm in map(alg.__dict__.get, alg.__all__):
            if hasattr(algorithm, "__wrapped__"):
                plans_of(algorithm).clear()
        first.append(outcome(each, World(device)))
    assert not any(found and isinstance(found[0], type) for found, _ in first)
    for _ in range(2):
        assert [outcome(each, World(device)) for each in calls] == first
