"""Reductions over blocks and warps, which idle threads must not spoil."""

import functools

import numpy as np
import pytest

from pycudadrv import CudaBuffer
from pycudadrv import loops as lp
from pycudadrv.loops import For, Kernel, Lambda, Param, Reduce, Tile
from support import zeros

random = np.random.default_rng(8)


def reducer(device, *statements, bodies, v=None, indices=("i",), **keywords):
    """Return a function from segments and an array `x` to the first `count` ints of `out`."""
    params = {"v": v or Param("int")} | keywords.pop("params", {})
    kernel = Kernel(
        device,
        *statements,
        indices=indices,
        arguments="const int* x, int* out",
        params=params,
        bodies=bodies,
        **keywords,
    )

    def run(x, *lengths, count=1, fill=0):
        out = CudaBuffer.from_array(device, np.full(count, fill, np.int32))
        x = CudaBuffer.from_array(device, np.asarray(x, np.int32))
        kernel.launch([*map(range, lengths or x.shape)], x, out)
        return out.to_array().tolist()

    return run


@pytest.mark.parametrize(
    ("scope", "mapping"), [("block", lp.thread_x_loop), ("warp", lp.warp_loop)], ids=repr
)
def test_a_sum_runs_its_child_once(device, scope, mapping):
    statements = For(0, mapping, Lambda(0)), Reduce(scope, "a + b", "v", Lambda(1), Lambda(2))
    run = reducer(device, *statements, bodies=["v += x[i];", "*out = v;", "atomicAdd(out + 1, 1);"])
    for n, total in (1023, 522753), (2345, 2748340), (4000, 7998000), (33, 528), (1, 0), (0, 0):
        assert run(np.arange(n), count=2, fill=-1) == [total, 0]


@pytest.mark.parametrize("nested", [False, True], ids=["after the loop", "in the loop"])
@pytest.mark.parametrize("scope", ["block", "warp"])
def test_idle_threads_do_not_spoil_a_minimum_in_a_short_tile(device, scope, nested):
    size, reduce = {"block": 80, "warp": 24}[scope], Reduce(scope, "min(a, b)", "v", Lambda(1))
    inside = [For(0, lp.thread_x_direct, Lambda(0), *[reduce] * nested), *[reduce] * (not nested)]
    run = reducer(
        device,
        lp.TileTCount(0, "t", size, lp.seq, *inside),
        bodies=["v = x[i];", "out[t] = v;"],
        params={"t": Param("int")},
    )
    # Rising, so that a value left over from the tile before would show.
    x = random.integers(1, 1000, 2 * size + 7) + 1000 * (np.arange(2 * size + 7) // size)
    assert run(x, count=3) == np.minimum.reduceat(x, [0, size, 2 * size]).tolist()


@pytest.mark.parametrize("scope", ["block", "warp"])
def test_a_block_or_warp_without_values_hands_nothing_on(device, scope):
    run = reducer(
        device,
        For(0, lp.global_x_direct.sized(64), lp.If("x[i] > 0", Lambda(0))),
        Reduce(scope, "min(a, b)", "v", Lambda(1)),
        bodies=["v = x[i];", "atomicMin(out, v);"],
    )
    x = np.zeros(300, np.int32)
    x[[100, 105, 299]] = 9, 5, 7
    assert run(x, fill=1000) == [5]


def test_a_warp_for_each_row(device):
    row = Lambda(0), For(1, lp.warp_loop, Lambda(1)), Reduce("warp", "a * b", "v", Lambda(2))
    run = reducer(
        device,
        For(0, lp.thread_y_loop.sized(4), *row),
        indices=["row", "col"],
        bodies=["v = 1;", "v *= x[row * 19 + col];", "out[row] += v;"],
    )
    x = random.choice([-1, 1, 2], (10, 19))
    assert run(x, count=10) == x.prod(axis=1).tolist()


@pytest.mark.parametrize("nested", [False, True])
def test_the_results_of_warps_count_once_in_the_block(device, nested):
    second = Reduce("block", "a * b", "v", Lambda(1))
    run = reducer(
        device,
        For(0, lp.thread_x_direct.sized(128), Lambda(0)),
        Reduce("warp", "a * b", "v", *[second] * nested),
        *[second] * (not nested),
        bodies=["v = x[i];", "*out += v;"],
    )
    x = np.ones(70, np.int32)
    x[[3, 40, 69]] = 2, 3, 5
    assert run(x) == [30]


def test_an_initial_value_that_differs_between_threads(device):
    run = reducer(
        device,
        For(0, lp.thread_x_direct),
        Reduce("warp", "a + b", "v", Reduce("block", "a + b", "v", Lambda(0))),
        v=Param("int", "threadIdx.x"),
        bodies=["*out += v;"],
    )
    assert run(np.zeros(96)) == [sum(range(96))]


def test_a_value_that_passes_through_another_param(device):
    run = reducer(
        device,
        For(0, lp.thread_x_direct.sized(64), Lambda(0)),
        Lambda(1),
        Reduce("block", "min(a, b)", "v", Lambda(2)),
        params={"u": Param("int")},
        bodies=["u = x[i];", "v = u * u;", "*out = v;"],
    )
    assert run([5, -3, 4]) == [9]


def test_threads_that_a_sibling_launches_add_nothing(device):
    run = reducer(
        device,
        For(0, lp.thread_x_direct, Reduce("block", "a + b", "v", Lambda(0))),
        For(0, lp.thread_y_direct, Lambda(1)),
        v=Param("int", 2),
        bodies=["*out += v;", "atomicAdd(out + 1, 1);"],
    )
    assert run(np.zeros(7), count=2) == [14, 7]


def test_copies_of_a_value_count_once(device):
    everywhere = For("j", lp.thread_y_direct, For("i", lp.thread_x_loop, Lambda(1)))
    run = reducer(
        device,
        For("i", lp.thread_x_loop, Lambda(0)),
        Reduce("block", "a + b", "v"),
        everywhere,
        indices=["i", "j"],
        bodies=["v += x[i];", "out[j * 2 + i] = v;"],
    )
    assert run([3, 4], 2, 3, count=6) == [7] * 6


def test_reading_one_result_gives_no_value_for_the_next(device):
    def each(index, body):
        return For(index, lp.thread_x_direct, Lambda(body))

    first, second = Reduce("block", "min(a, b)", "v"), Reduce("block", "min(a, b)", "v", Lambda(3))
    run = reducer(
        device,
        *(each("i", 0), first, each("i", 1), each("j", 2), second),
        indices=["i", "j"],
        bodies=["v = x[i];", "out[i] = x[i] - v;", "v = x[j];", "out[4] = v;"],
    )
    assert run([9, 8, 2, 5], 4, 2, count=5) == [7, 6, 0, 3, 8]


def test_every_thread_receives_the_result(device):
    def each(body):
        return For(0, lp.thread_x_direct, Lambda(body))

    run = reducer(
        device,
        Tile(0, 50, lp.seq, each(0), Reduce("block", "max(a, b)", "v"), each(1)),
        bodies=["v = x[i];", "out[i] = x[i] - v;"],
    )
    x = -np.arange(1, 71)
    assert run(x, count=70) == [*range(0, -50, -1), *range(0, -20, -1)]


def test_the_first_active_thread_runs_the_children(device):
    reduce = Reduce("block", "a + b", "v", Lambda(1))
    run = reducer(
        device,
        For(0, lp.thread_x_direct, lp.If("x[i]", Lambda(0), reduce)),
        bodies=["v = x[i];", "out[0] += v; out[1] += i;"],
    )
    assert run([0] * 45 + [3, 0, 4] + [0] * 40 + [5], count=2) == [12, 45]
    assert run([0] * 50, count=2) == [0, 0]


@pytest.mark.parametrize("scope", ["block", "warp"])
def test_a_struct_and_an_operator_that_does_not_commute(device, scope):
    preamble = """
        struct Affine { unsigned long long scale; unsigned char shift; };  // With padding.
        __device__ Affine then(Affine f, Affine g) {
            return {f.scale * g.scale, static_cast<unsigned char>(f.shift * g.scale + g.shift)};
        }
    """
    fill = For("i", lp.thread_y_direct, For("j", lp.thread_x_direct, Lambda(0)))
    kernel = Kernel(
        device,
        fill,
        Reduce(scope, "then(a, b)", "f", Lambda(1)),
        indices=["i", "j"],
        arguments="const int* x, unsigned long long* out, int cols",
        params={"f": Param("Affine")},
        preamble=preamble,
        bodies=[
            "f.scale = x[i * cols + j] | 1; f.shift = x[i * cols + j] >> 4;",
            "out[0] = f.scale; out[1] = f.shift;",
        ],
    )
    for shape in [(5, 15), (1, 3), (32, 32)] if scope == "block" else [(1, 29)]:
        x, out = random.integers(0, 4096, shape, np.int32), zeros(device, 2, np.uint64)
        kernel.launch([*map(range, shape)], CudaBuffer.from_array(device, x), out, shape[1])
        expected = functools.reduce(
            lambda f, g: [f[0] * g[0] % 2**64, (f[1] * g[0] + g[1]) % 256],
            ([each | 1, each >> 4] for each in x.ravel().tolist()),
        )
        assert out.to_array().tolist() == expected


@pytest.mark.parametrize(
    ("kind", "operator", "expected"),
    [("bool", "a && b", 1), ("signed char", "a ^ b", 9 ^ 8 ^ 7), ("double", "fmin(a, b)", 7)],
)
def test_other_types(device, kind, operator, expected):
    statements = For(0, lp.warp_direct, Lambda(0)), Reduce("block", operator, "v", Lambda(1))
    run = reducer(device, *statements, v=Param(kind), bodies=["v = x[i];", "*out = v;"])
    assert run([9, 8, 7]) == [expected]
