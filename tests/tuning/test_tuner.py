"""The search, on a kernel that adds one to each element in place."""

import itertools
import threading
import types

import ml_dtypes
import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaGrid,
    CudaKernel,
    CudaModule,
    GpuNotSupportedException,
    IllegalArgumentException,
    tuning,
)
from pycudadrv.tuning._space import Search
from support import backend_of, run_python

SOURCE = """
extern "C" __global__ void increment(int n, float* data, float* one) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    static_assert(MODE != 2, "no such mode");
    if (i < n && !(MODE == 1 && i == 70)) data[i] += *one;
    if (MODE == 3) *one = 5;
#if MODE == 4
    for (long long start = clock64(); clock64() - start < 2000000;) {}
#endif
}
"""
START = np.arange(100, dtype="f4").reshape(2, 50)


@pytest.fixture
def tune(timeable):
    data, one = (CudaBuffer.from_array(timeable, x) for x in (START, np.float32([1])))

    def run(source=SOURCE, name="increment", **changes):
        settings = {
            "space": {"BLOCK": [32, 64], "MODE": [0]},
            "grid": lambda p: CudaGrid(-(-100 // p["BLOCK"]), p["BLOCK"]),
            "arguments": [100, data, one],
            "expected": {1: START + 1},
            "quiet": True,
        }
        try:
            return tuning.tune(timeable, source, name, **settings | changes)
        finally:
            assert np.array_equal(data.to_array(), START) and one.item() == 1

    return run


def test_the_source_may_be_a_file_and_the_expected_values_any_array(tune, timeable, tmp_path):
    (path := tmp_path / "increment.cu").write_text(SOURCE)
    assert len(tune(path, expected={1: OnCpu(START + 1)}).trials) == 2
    source = "#include <cuda_bf16.h>\n__global__ void set(__nv_bfloat16* x) { *x = (float)N; }"
    results = tuning.tune(
        *(timeable, source, "set"),
        space={"N": [2, 3]},
        grid=lambda _: CudaGrid(1, 1),
        arguments=[CudaBuffer.zeros(timeable, 1, ml_dtypes.bfloat16)],
        expected={0: np.array([3], ml_dtypes.bfloat16)},
        quiet=True,
    )
    assert [trial[:2] for trial in results.trials] == [({"N": 3}, "ok"), ({"N": 2}, "wrong")]


def test_it_ranks_the_right_candidates_and_says_why_the_others_fell(tune, capsys):
    results = tune(
        space={"BLOCK": [32, 64, 2048], "MODE": range(4)},
        constraints=[lambda p: p["BLOCK"] == 32 or p["MODE"] == 0],
        first=[{"BLOCK": 32, "MODE": 3}],
        expected={1: START + 1, 2: [1]},
        quiet=False,
    )
    found = {(t.parameters["BLOCK"], t.parameters["MODE"]): t for t in results.trials}
    assert (len(results.trials), results.ending) == (6, "complete")
    assert set(map(id, results.trials[:2])) == {id(found[32, 0]), id(found[64, 0])}
    assert 0 < results.best.milliseconds <= results.trials[1].milliseconds
    assert found[32, 1][1:] == ("wrong", None, "arguments[1][1][20] is 70.0, not 71.0")
    assert found[32, 2].status == "failed" and "no such mode" in found[32, 2].reason
    assert found[32, 3].status == "wrong"
    assert found[2048, 0].status == "failed" and "1024" in found[2048, 0].reason
    printed = capsys.readouterr()
    assert "increment: " in printed.err and printed.out == f"{results}\n"
    lines = results.table(None).splitlines()
    assert lines[0].split() == ["rank", "ms", "x", "best", "BLOCK", "MODE"]
    assert lines[1].split()[::2] == ["1", "1.00", "0"]
    assert "wrong: BLOCK=32 MODE=1: arguments[1][1][20] is 70.0, not 71.0" in lines
    assert "2 ok" in lines[-1] and lines[-1].endswith("that is all of them")


def test_a_kernel_that_idles_comes_last(tune):
    results = tune(space={"BLOCK": [128], "MODE": [4, 0]})
    assert [trial.parameters["MODE"] for trial in results.trials] == [0, 4]


def test_the_best_compiles_again_from_its_defines(tune, device):
    best = tune().best.parameters
    kernel = CudaKernel(CudaModule.compile(device, SOURCE, tuning.defines(best)), "increment")
    data, one = (CudaBuffer.from_array(device, np.float32([x])) for x in (2, 1))
    kernel.launch(CudaGrid(1, best["BLOCK"]), 1, data, one)
    assert data.item() == 3


def test_candidates_compile_at_once_from_a_function_and_a_template(tune):
    both = threading.Barrier(2, timeout=30)

    def source(p):
        both.wait()
        template = SOURCE.replace('extern "C"', "template <int MODE>")
        return template.replace("BLOCK", str(p["BLOCK"]))

    assert [t.status for t in tune(source, "increment<0>", workers=2).trials] == ["ok", "ok"]


def test_the_budget_ends_the_search(tune, monkeypatch):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(tuning._tuner, "time", clock)

    def grid(p):
        clock.now += 10
        return CudaGrid(4, p["BLOCK"])

    space = {"BLOCK": range(32, 1024, 32), "MODE": [0]}
    for budget, count in (25, 3), (0, 1):
        results = tune(space=space, grid=grid, budget=budget, workers=2)
        assert (len(results.trials), results.ending) == (count, "budget")


@pytest.mark.parametrize("done", [0, 1])
def test_an_interrupt_keeps_what_was_found(tune, done):
    calls = itertools.count()

    def grid(p):
        if next(calls) == done:
            raise KeyboardInterrupt
        return CudaGrid(4, p["BLOCK"])

    results = tune(grid=grid)
    assert ([t.status for t in results.trials], results.ending) == (["ok"] * done, "interrupted")


def test_nothing_right_is_an_error_with_the_reasons(tune):
    with pytest.raises(tuning.TuningException, match="(?s)no candidate.*is 70.0, not 71.0"):
        tune(space={"BLOCK": [32], "MODE": [1]})


def test_tolerances_and_check_functions_decide_what_is_right(tune):
    space = {"BLOCK": [32], "MODE": [1]}
    assert tune(expected={1: START + 1.4}, atol=0.5).best
    assert tune(space=space, rtol=0.02, atol=0).best
    assert tune(space=space, expected={1: lambda found: found.sum() == START.sum() + 99}).best


@pytest.mark.parametrize(
    ("dtype", "right", "near", "wrong"),
    [
        ("f4", 1e-20, 1.00001e-20, [1.001e-20, 0, np.nan]),
        ("f2", 1, 1.002, [1.1]),
        (ml_dtypes.bfloat16, 1, 1.01, [1.1]),
        (ml_dtypes.float8_e4m3fn, 1, 1.125, [2, np.nan]),
        ("f8", np.inf, np.inf, [1e308, -np.inf]),
        ("f8", np.nan, np.nan, [0]),
        ("c8", 1j, 1.00001j, [1, -1j]),
        ("i8", 2**62 + 1, 2**62 + 1, [2**62]),
        ("?", True, True, [False]),
    ],
)
def test_closeness_suits_the_dtype(device, dtype, right, near, wrong):
    from pycudadrv.tuning._reference import Reference, converted

    output = CudaBuffer.empty(device, 1, dtype)
    reference = Reference("x", converted([right], output, "e"), None, None)
    for value in near, *wrong:
        output.copy_from(np.array([value], dtype))
        assert (reference.mismatch(output) is None) == (value is near)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": [32]}, "space must be a mapping"),
        ({"space": {"BLOCK": 32}}, r"space\['BLOCK'\] must be a list of values"),
        ({"space": {"BLOCK": []}}, "is empty"),
        ({"space": {"BLOCK": [None]}}, "must be a bool, a string"),
        ({"space": {"A -G": [1]}}, "name must be that of a macro"),
        ({"space": {"T": ["int\n#error"]}}, "must be code on one line"),
        ({"constraints": ["BLOCK > 1"]}, "a constraint must be a function"),
        ({"constraints": [lambda p: False]}, "the constraints allow no candidate"),
        ({"first": [{"BLOCK": 32}]}, "a value for each of"),
        ({"grid": CudaGrid(1, 1)}, "grid must be a function"),
        ({"grid": lambda p: (4, 32)}, "what grid returns must be a CudaGrid"),
        ({"expected": START}, "expected must be a mapping"),
        ({"expected": {0: 1}}, r"expected\[0\] is for no writable device array.*\[1, 2\]"),
        ({"expected": {1: START.T}}, r"shape \(50, 2\) and its argument \(2, 50\)"),
        ({"expected": {1: "text"}}, "must be an array"),
        ({"expected": {1: START}}, "a kernel that does nothing would win"),
        ({"budget": float("nan")}, "budget must be a number that is not negative"),
        ({"rtol": -1}, "rtol must be"),
        ({"workers": 0}, "workers must be from 1"),
        ({"options": "-G"}, "options must be a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_refused(tune, changes, message):
    with pytest.raises(IllegalArgumentException, match=message):
        tune(**changes)


def test_the_simulator_is_refused(sim):
    with pytest.raises(GpuNotSupportedException, match="simulator.*cannot tune"):
        tuning.tune(sim, SOURCE, "increment", space={}, grid=id, arguments=[], expected={})


def test_a_fault_names_its_candidate_and_what_was_found(device):
    script = """
from pycudadrv import *
from pycudadrv import tuning
tuning._tuner.require_real_times = lambda device: None
out = CudaBuffer.from_array(CudaDevice(0), [0])
tuning.tune(out.device, "__global__ void put(long* out) { out[AT] = 1; }", "put", quiet=True,
    space={"AT": [0, 1 << 40]}, grid=lambda p: CudaGrid(1, 1), arguments=[out], expected={0: [1]})
"""
    errors = run_python("-c", script, **backend_of(device)).stderr
    name = "OutOfBoundsException" if device.is_simulated else "IllegalAddressCudaException"
    assert errors.count("Traceback") == 1 and name in errors
    assert f"The candidate was AT={1 << 40}. Before it:\nrank" in errors


def test_the_search_reaches_each_allowed_point_once_and_climbs_first():
    space = dict.fromkeys("abcde", range(6))
    search, seen = Search(space, [lambda p: p["a"] != p["b"]], []), []

    def cost(point):
        return sum(abs(point[name] - best) for name, best in zip(space, range(5), strict=True))

    ranked = []
    while point := search.draw(ranked, lambda: True):
        seen.append(point)
        ranked = sorted([*ranked, point], key=cost)[:3]
    assert len(seen) == len({tuple(p.values()) for p in seen}) == 6**4 * 5 and search.exhausted
    assert min(map(cost, seen[:150])) == 0
