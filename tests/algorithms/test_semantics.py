"""What each algorithm promises, beyond agreeing with NumPy."""

import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaModule,
    CudaStream,
    IllegalArgumentException,
)
from pycudadrv import algorithms as alg
from pycudadrv.algorithms._call import Call


def ints(*numbers):
    return np.array(numbers, np.int32)


def listed(buffer):
    return buffer.to_array().tolist()


def test_initial_values(small, up):
    data = up(ints(2, 3, 4))
    assert alg.reduce(small, data, init=5).item() == 14
    assert alg.transform_reduce(small, data, "a + b", "x * x", init=5).item() == 34
    assert listed(alg.inclusive_scan(small, data, "a * b", init=5)) == [10, 30, 120]
    assert listed(alg.exclusive_scan(small, data, "a * b", init=5)) == [5, 10, 30]
    assert listed(alg.exclusive_scan(small, data, "a * b")) == [0, 2, 6]
    assert listed(alg.transform_inclusive_scan(small, data, "a + b", "-x")) == [-2, -5, -9]
    assert listed(alg.transform_exclusive_scan(small, data, "a + b", "-x", init=1)) == [1, -1, -4]


def test_a_total_can_stay_on_the_device(small, up):
    data, total = up(np.ones(3000, np.int32)), up(ints(7))
    for _ in range(2):
        assert alg.reduce(small, data, init=total, out=total) is total
    assert listed(alg.exclusive_scan(small, data, init=total))[::2999] == [6007, 9006]


def test_the_result_type_is_the_one_that_accumulates(small, up):
    data = up(np.full(1000, 100, np.int8))
    assert alg.reduce(small, data, dtype=np.int8).item() == -96
    assert alg.reduce(small, data, dtype=np.int64).item() == 100_000
    out = CudaBuffer.empty(small.device, 1000, np.float32)
    assert (
        listed(alg.transform_inclusive_scan(small, data, "a + b", "x / 8.0", out=out))[-1] == 12500
    )
    assert listed(alg.transform(small, data[:1], "x / 8.0", dtype=np.int8)) == [12]
    assert listed(alg.transform(small, data[:1], out[:1], "a + b", dtype=float)) == [112.5]


def test_a_repeated_transform_still_sees_what_changed(small, up):
    host = np.arange(600, dtype=np.int32)
    for _ in range(2):
        for array, offset in [(host, 0), (host, 1), (host[:7], 0), (host.astype("f4"), 0)]:
            data = up(array, offset)
            assert_array_equal(alg.transform(small, data, "-x").to_array(), -array)
            twice = alg.transform(small, up(array), data, "a + b")
            assert_array_equal(twice.to_array(), 2 * array, strict=True)
    with pytest.raises(IllegalArgumentException, match="other has 7 elements"):
        alg.transform(small, up(host), up(host[:7]), "a + b")
    with pytest.raises(IllegalArgumentException, match="data is on"):
        alg.transform(small, CudaBuffer.from_array(CudaDevice.simulated(), host), "-x")


def test_arrays_count_as_flat_and_keep_their_shape(small, up):
    host = np.arange(6).reshape(2, 3)
    assert listed(alg.transform(small, up(host), "-x")) == (-host).tolist()
    assert listed(alg.inclusive_scan(small, up(host))) == [[0, 1, 3], [6, 10, 15]]
    assert alg.max_element(small, up(host)).item() == 5


@pytest.mark.parametrize(
    "indices",
    [range(3, 700, 7), range(699, -5, -3), range(5, 0), range(0, 5, -1), range(4, 5, 99)],
    ids=str,
)
def test_for_each_index_follows_range(indices, small, up):
    visits, expected = up(np.zeros(710, np.int32)), np.zeros(710, np.int32)
    ends = indices.start, indices.stop, indices.step
    alg.for_each_index(small, *ends, "atomicAdd(visits + x + 5, 1)", values={"visits": visits})
    expected[[index + 5 for index in indices]] = 1
    assert_array_equal(visits.to_array(), expected)


def test_indices_span_64_bits(small, up):
    seen, ends = up(np.zeros(4, np.int64)), (-(2**63), 2**63 - 1, 2**62 + 1)
    alg.for_each_index(small, *ends, "seen[x & 3] = x", values={"seen": seen})
    assert listed(seen) == list(range(*ends))


def test_for_each_passes_the_element_itself(small, up):
    data = up(np.zeros(400, np.int32))
    alg.for_each(small, data, "if (&x == data) return; x = &x - data;", values={"data": data})
    assert listed(data) == list(range(400))


def test_single_task_runs_once(policy, up):
    count = up(ints(0))
    alg.single_task(policy, "atomicAdd(count, 1) // A comment ends it.", values={"count": count})
    assert count.item() == 1


@pytest.mark.parametrize(
    "op",
    [
        "a + b;",
        "a // An old line end.\r + b",
        "a + b; // return",
        "/* return; */ a + b + 0 * sizeof(\"return\") + 0 * ';'",
        "\r\n  int sum = a;\r\n  sum += b;\r\n  return sum",
        "if (a < 0) { return 0; } else { return a + b; }",
        "\ufeffa + b",
    ],
)
def test_an_operator_is_an_expression_or_a_body(op, small, up):
    assert alg.reduce(small, up(ints(1, 2, 3)), op).item() == 6


@pytest.mark.parametrize("n", [1, 5, 97, 193, 1000, 32 * 192 - 7])
def test_operators_see_only_real_operands(n, small, up):
    """Each total is the span of indices that it covers, so neighbours must meet exactly."""
    span, faults = np.dtype([("start", "i4"), ("end", "i4")]), up(ints(0))
    join = "if (a.end != b.start || !a.start) atomicAdd(faults, 1); return {a.start, b.end};"
    calls, data = up(ints(0)), up(np.arange(1, n + 1, dtype=np.int32))
    lift = "atomicAdd(calls, 1); return {x, x + 1};"
    rest = {"dtype": span, "values": {"faults": faults, "calls": calls}}
    assert alg.transform_reduce(small, data, join, lift, **rest).item() == (1, n + 1)
    scanned = alg.transform_inclusive_scan(small, data, join, lift, **rest).to_array()
    assert_array_equal(scanned["end"], np.arange(2, n + 2))
    less = "if (!a || !b) atomicAdd(faults, 1); return a > b;"
    assert alg.min_element(small, data, less, values=rest["values"]).item() == n - 1
    alg.sort(small, data, less, values=rest["values"])
    assert (faults.item(), calls.item()) == (0, 2 * n)


def test_the_same_bits_on_every_run_and_at_every_alignment(small, up):
    host = np.random.default_rng(0).normal(size=20_000).astype(np.float32)
    for algorithm in (alg.reduce, alg.inclusive_scan):
        results = {algorithm(small, up(host, offset)).to_array().tobytes() for offset in (0, 4) * 2}
        assert len(results) == 1


def test_a_gpu_adds_in_the_simulators_order(gpu):
    host, results = np.random.default_rng(0).normal(size=60_000).astype(np.float32), set()
    for device in (gpu, CudaDevice.simulated()):
        policy, data = alg.ExecutionPolicy(device, None, 64, 4), CudaBuffer.from_array(device, host)
        results.add(
            (alg.reduce(policy, data).item(), alg.inclusive_scan(policy, data).to_array().tobytes())
        )
    assert len(results) == 1


def test_new_values_lengths_and_policies_do_not_recompile(device, up, monkeypatch):
    def count(n, limit, start):
        policy, data = alg.ExecutionPolicy(device, CudaStream(device), 32, 2), up(np.arange(n))
        values = {"limit": limit, "table": up(ints(1))}
        return alg.transform_reduce(
            policy, data, "a + b", "*table * (x > limit)", init=start, values=values
        ).item()

    assert count(10, 5, 0) == 4
    monkeypatch.setattr(CudaModule, "compile", None)
    assert count(5000, 99, 3) == 4903


def pipeline(policy, data):
    """Every family, with scratch memory."""
    negated = alg.transform(policy, data, "-x")
    alg.sort(policy, negated)
    sums = alg.inclusive_scan(policy, alg.merge(policy, negated, negated))
    alg.for_each(policy, sums, "x += 1")
    return [
        alg.reduce(policy, sums),
        alg.min_element(policy, sums),
        alg.find_if(policy, sums, "x < -9999"),
        alg.argsort(policy, data)[:1],
        alg.select(policy, sums, "x < -9999")[1],
        alg.reduce_by_key(policy, negated, negated)[2],
        alg.histogram(policy, data, 1, (0, 9)),
    ]


def expected(host):
    sums = np.repeat(np.sort(-host), 2).cumsum() + 1
    counts = (sums < -9999).sum(), np.unique(host).size, np.isin(host, range(10)).sum()
    return [sums.sum(), sums.argmin(), (sums < -9999).argmax(), host.argmin(), *counts]


def random_data(seed):
    return np.random.default_rng(seed).integers(-50, 99, 1500)


@pytest.mark.parametrize("has_stream", [False, True])
def test_calls_only_queue_work(has_stream, device, up):
    stream = CudaStream(device, CudaStream.FLAG_NON_BLOCKING) if has_stream else None
    policy, host, gate, opened = (
        alg.ExecutionPolicy(device, stream, 64, 3),
        random_data(0),
        threading.Event(),
        [],
    )
    pipeline(policy, data := up(host))  # Loading a module may wait.
    (stream or device).add_callback(lambda: opened.append(gate.wait(5)))
    results = [pipeline(policy, data) for _ in range(2)][-1]
    gate.set()
    assert [result.item() for result in results] == expected(host)
    assert opened == [True]


def test_a_graph_captures_them_and_their_first_compilation(device, up):
    stream, data = CudaStream(device), up(random_data(0))
    with CudaGraph.capture(stream) as graph:
        results = pipeline(alg.ExecutionPolicy(device, stream, 32, 5), data)
    for seed in (1, 2):
        data.copy_from(host := random_data(seed))
        graph.replay()
        assert [result.item() for result in results] == expected(host)


def test_threads_share_a_policy(small, up):
    def work(seed):
        return [result.item() for result in pipeline(small, up(random_data(seed)))]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [expected(random_data(seed)) for seed in range(4)]


def test_a_policy_pickles(small, up):
    alg.transform(small, data := up(ints(1, 2)), "-x")
    twin = pickle.loads(pickle.dumps(small))
    assert (twin.device, twin.stream, repr(twin)) == (small.device, None, repr(small))
    assert listed(alg.transform(twin, data, "-x")) == [-1, -2]


def test_read_only_arrays_reach_kernels_as_pointers_to_const(sim, monkeypatch):
    """A launch may refuse them for any other pointer."""
    launched, launch = [], Call.launch

    def watched(call, program, kernel, *arguments):
        entry = re.search(rf"\.entry \w+{kernel}_\w+?E(P\w+)", program.kernels._module.ptx)
        launched.append(entry[1])
        launch(call, program, kernel, *arguments)

    monkeypatch.setattr(Call, "launch", watched)
    (host := ints(1, 2)).flags.writeable = False
    frozen, total = CudaBuffer.wrap(OnCpu(host), device=sim), CudaBuffer.zeros(sim, 1, np.int32)
    values = {"table": frozen, "total": total}
    alg.for_each(alg.ExecutionPolicy(sim), frozen, "atomicAdd(total, x * table[1])", values=values)
    assert total.item() == 6
    # As C++ mangles (const void*, long long, const void*, void*).
    assert launched == ["PKvxS1_Pv"]
