"""Each algorithm against NumPy, at lengths on both sides of every boundary that it has."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pycudadrv import algorithms as alg
from pycudadrv.algorithms import _find, _order, _reduce, _tiling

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


def check_argsort(policy, up, draw, n):
    keys = up(start := draw.choice(np.float32([np.nan, -0.0, *range(n // 4)]), n))
    assert_array_equal(alg.argsort(policy, keys).to_array(), start.argsort(kind="stable"))
    assert keys.to_array().tobytes() == start.tobytes()


def check_pairs(policy, up, draw, n):
    maps, other = random_maps(draw, n + 1), random_maps(draw, n)
    total = alg.transform_reduce(
        policy, up(maps[1:] + other), COMPOSE, "a - b", other=up(other), init=maps[0]
    )
    assert total.item() == composed(maps)[-1]


def check_select(policy, up, draw, n):
    data, limit = draw.integers(0, 999, n, np.int32), draw.choice([0, 9, 500, 999])
    out, count = alg.select(policy, up(data), "x < limit", values={"limit": limit})
    assert_array_equal(out[: count.item()].to_array(), data[data < limit])


def random_runs(draw, n):
    """Return keys, and where each run of them starts."""
    is_new = draw.random(n) < draw.choice([0.002, 0.3, 1])
    is_new[:1] = True
    return (is_new.cumsum() % 5).astype(np.int32), np.flatnonzero(is_new)


def check_unique(policy, up, draw, n):
    keys, starts = random_runs(draw, n)
    out, count = alg.unique(policy, up(keys))
    assert_array_equal(out[: count.item()].to_array(), keys[starts])


def check_reduce_by_key(policy, up, draw, n):
    (keys, starts), maps = random_runs(draw, n), random_maps(draw, n)
    out, totals, count = alg.reduce_by_key(policy, up(keys), up(maps), COMPOSE)
    assert_array_equal(out[: count.item()].to_array(), keys[starts])
    wanted = [composed(run)[-1] for run in np.split(maps, starts)[1:]]
    assert_array_equal(totals[: count.item()].to_array(), wanted)


def check_byte_sum(policy, up, draw, n):
    data = draw.integers(-128, 128, n, np.int8)
    assert alg.reduce(policy, up(data), init=7, dtype=np.int64).item() == data.sum() + 7


def check_byte_scan(policy, up, draw, n):
    data = draw.integers(0, 256, n, np.uint8)
    sums = alg.inclusive_scan(policy, up(data), dtype="u1")
    assert_array_equal(sums.to_array(), data.cumsum(dtype="u1"))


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
    check_argsort: "sort",
    check_pairs: "pairs",
    check_select: "compact",
    check_unique: "compact",
    check_reduce_by_key: "compact",
    check_byte_sum: "byte_sum",
    check_byte_scan: "byte_scan",
}
# These share their upper levels with the others, so the simulator runs them in one shape.
ONE_SHAPE = {
    check_argsort: (32, 1),
    check_pairs: (96, 6),
    check_select: (96, 6),
    check_unique: (64, 8),
    check_reduce_by_key: (96, 6),
    check_byte_sum: (64, 8),
    check_byte_scan: (64, 8),
}
each_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__[6:])


def tiling(policy, check):
    if (family := CHECKS[check]) in ("merge", "sort"):
        return _tiling.in_shared_memory(
            policy._target, family, 4, 8 if check is check_argsort else 4, is_plain=True
        )
    if family == "compact":
        return _tiling.staged(policy._target, *[4] * (3 if check is check_reduce_by_key else 1))
    if family.startswith("byte") and (packed := _tiling.packed(policy._target, family)):
        return packed
    return _tiling.in_registers(policy._target, family, 4)


@each_check
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_around_the_edges_of_threads_warps_and_tiles(check, shape, device, up, slow):
    slow(ONE_SHAPE.get(check, shape) != shape)
    policy, draw = alg.ExecutionPolicy(device, None, *shape), np.random.default_rng(1)
    threads, items, vector, *_ = tiling(policy, check)
    tile = threads * items
    edges = {1, items, 32 * vector, 32 * items, tile, 2 * tile, 4 * tile}
    for n in sorted({edge + step for edge in edges for step in (-1, 0, 1)}):
        check(policy, up, draw, n)


@each_check
def test_at_any_length(check, small, up, slow):
    slow(check in ONE_SHAPE)

    @settings(max_examples=10)
    @given(st.integers(0, 5000), st.integers(0, 99))
    def run(n, seed):
        check(small, up, np.random.default_rng(seed), n)

    run()


@pytest.mark.parametrize("tiles", [32, 33, 64, 33 * 32, 34 * 32 + 1])
@pytest.mark.parametrize("check", [check_inclusive_scan, check_exclusive_scan, check_reduce_by_key])
def test_scans_around_the_edges_of_groups(check, tiles, device, up, slow):
    slow(check in ONE_SHAPE and tiles > 64)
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
        (check_merge, _order.SELF_SPLITTING_TILES),
        (check_sort, _order.SELF_SPLITTING_TILES),
    ],
)
def test_where_long_arrays_take_another_path(check, limit, device, up):
    for n in (32 * limit, 32 * limit + 1):
        check(alg.ExecutionPolicy(device, None, 32, 1), up, np.random.default_rng(3), n)


@each_check
@pytest.mark.parametrize("shape", [(None, None), (1024, 1), (512, 7), (32, 64)], ids=str)
def test_millions_of_elements(check, shape, device, up, slow):
    slow()
    n = 1_000_003 if CHECKS[check] in ("reduce", "scan", "pairs", "compact") else 5_000_011
    check(alg.ExecutionPolicy(device, None, *shape), up, np.random.default_rng(4), n)
