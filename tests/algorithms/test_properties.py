"""Each algorithm against NumPy, at lengths on both sides of every boundary that it has."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pycudadrv import algorithms as alg
from pycudadrv.algorithms import _find, _merge, _reduce, _sort, _tiling

# Of 16-bit maps t -> m * t + c. It is associative, and wrong in any other order.
COMPOSE = "(a >> 16) * (b >> 16) << 16 | (a & 0xffff) * (b >> 16) + b & 0xffff"
SHAPES = [(None, None), (32, 1), (96, 6), (64, 8)]


def composed(maps):
    def compose(a, b):
        return ((a >> 16) * (b >> 16) & 0xFFFF) << 16 | (a & 0xFFFF) * (b >> 16) + b & 0xFFFF

    return np.array([*itertools.accumulate(maps.tolist(), compose)], np.uint32)


def random_maps(draw, n):
    return draw.integers(0, 1 << 32, n, np.uint32) | 1 << 16  # An even m would forget the past.


def check_reduce(policy, up, draw, n):
    maps = random_maps(draw, n + 1)
    total = alg.reduce(policy, up(maps[1:]), COMPOSE, init=maps[0])
    assert total.item() == composed(maps)[-1]


def check_inclusive_scan(policy, up, draw, n):
    maps = random_maps(draw, n)
    assert_array_equal(alg.inclusive_scan(policy, up(maps), COMPOSE).to_array(), composed(maps))


def check_exclusive_scan(policy, up, draw, n):
    maps = random_maps(draw, n + 1)
    data = up(maps[1:])
    alg.exclusive_scan(policy, data, COMPOSE, init=maps[0], out=data)
    assert_array_equal(data.to_array(), composed(maps)[:-1])


def check_transform(policy, up, draw, n):
    a, b = draw.integers(-999, 999, (2, n), np.int32)
    assert_array_equal(alg.transform(policy, up(a), up(b), "a - 2 * b").to_array(), a - 2 * b)


def check_each(policy, up, draw, n):
    data = up(start := draw.integers(-999, 999, n, np.int32))
    alg.for_each(policy, data, "x *= 3")
    alg.for_each_index(policy, 0, n, 1, "data[x] += x", values={"data": data})
    assert_array_equal(data.to_array(), start * 3 + np.arange(n))


def check_find(policy, up, draw, n):
    for first in {n, max(n - 1, 0), draw.integers(n + 1)}:
        data = draw.integers(0, 2, n, np.int32) * (np.arange(n) >= first)
        data[first : first + 1] = 1
        assert alg.find_if(policy, up(data), "x == 1").item() == first


def check_extremes(policy, up, draw, n):
    data = draw.integers(0, n // 3 + 2, n, np.int32)  # With ties.
    assert alg.min_element(policy, up(data)).item() == (data.argmin() if n else 0)
    data[-1:] = n
    assert alg.max_element(policy, up(data)).item() == (data.argmax() if n else 0)


def check_merge(policy, up, draw, n):
    keys, cut = (
        draw.integers(0, n // 4 + 2, n, np.int32),
        draw.choice([0, n, *draw.integers(n + 1, size=4)]),
    )
    keys[:cut].sort(), keys[cut:].sort()
    places = np.arange(n, dtype=np.int32)
    parts = keys[:cut], places[:cut], keys[cut:], places[cut:]
    merged, origins = alg.merge_by_key(policy, *map(up, parts))
    assert_array_equal(origins.to_array(), keys.argsort(kind="stable"))
    assert_array_equal(merged.to_array(), np.sort(keys))


def check_sort(policy, up, draw, n):
    start = draw.integers(0, n // 4 + 2, n, np.int32)
    keys, origins = up(start), up(np.arange(n, dtype=np.int32))
    alg.sort_by_key(policy, keys, origins)
    assert_array_equal(origins.to_array(), start.argsort(kind="stable"))
    assert_array_equal(keys.to_array(), np.sort(start))


CHECKS = {
    check_reduce: "reduce",
    check_inclusive_scan: "scan",
    check_exclusive_scan: "scan",
    check_transform: "transform",
    check_each: "each",
    check_find: "find",
    check_extremes: "reduce",
    check_merge: "merge",
    check_sort: "sort",
}
each_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__[6:])


def tiling(policy, check):
    if (family := CHECKS[check]) in ("merge", "sort"):
        return _tiling.in_shared_memory(policy._target, family, 4, 4)
    return _tiling.in_registers(policy._target, family, 4)


@each_check
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_around_the_edges_of_threads_warps_and_tiles(check, shape, device, up):
    policy, draw = alg.ExecutionPolicy(device, None, *shape), np.random.default_rng(1)
    threads, items, vector, *_ = tiling(policy, check)
    tile = threads * items
    edges = {1, items, 32 * vector, 32 * items, tile, 2 * tile, 4 * tile}
    for n in sorted({edge + step for edge in edges for step in (-1, 0, 1)}):
        check(policy, up, draw, n)


@each_check
def test_at_any_length(check, small, up):
    @settings(max_examples=10)
    @given(st.integers(0, 5000), st.integers(0, 99))
    def run(n, seed):
        check(small, up, np.random.default_rng(seed), n)

    run()


@pytest.mark.parametrize("tiles", [32, 33, 64, 33 * 32, 34 * 32 + 1])
@pytest.mark.parametrize("check", [check_inclusive_scan, check_exclusive_scan])
def test_scans_around_the_edges_of_groups(check, tiles, device, up):
    for short in (0, 1):
        check(
            alg.ExecutionPolicy(device, None, 32, 1),
            up,
            np.random.default_rng(2),
            32 * tiles - short,
        )


@pytest.mark.parametrize(
    ("check", "limit"),
    [
        (check_reduce, _reduce.MOST_BLOCKS),
        (check_extremes, _reduce.MOST_BLOCKS),
        (check_find, _find._SEARCHING_BLOCKS),
        (check_merge, _merge.SELF_SPLITTING_TILES),
        (check_sort, _sort.SELF_SPLITTING_TILES),
    ],
)
def test_where_long_arrays_take_another_path(check, limit, device, up):
    for n in (32 * limit, 32 * limit + 1):
        check(alg.ExecutionPolicy(device, None, 32, 1), up, np.random.default_rng(3), n)


@each_check
@pytest.mark.parametrize("shape", [(None, None), (1024, 1), (512, 7), (32, 64)], ids=str)
def test_millions_of_elements(check, shape, device, up):
    if device.is_simulated:
        pytest.skip("needs a GPU")
    n = 1_000_003 if CHECKS[check] in ("reduce", "scan") else 5_000_011
    check(alg.ExecutionPolicy(device, None, *shape), up, np.random.default_rng(4), n)
