"""Whatever a comparison answers, a sort or merge keeps each element once."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycudadrv import algorithms as alg
from pycudadrv.algorithms import _order

RECORD = np.dtype([("v", "f4"), ("id", "i4")])
# The kind of answer comes with the launch, so that one compilation serves for all.
ANY = """
unsigned mixed = (a.id * 2654435761u ^ b.id * 40503u) * 2246822519u >> 16;
switch (kind) {
    case 0: return a.v < b.v;
    case 1: return a.v <= b.v;
    case 2: return true;
    case 3: return mixed % 2;
    default: return (a.id < b.id) != (mixed % 300 == 0);  // Wrong so seldom that most shares fit.
}
"""
VARYING = "atomicAdd(calls, 1) * 2654435761u >> 31 == 1"


def records(n, seed=0):
    draw, host = np.random.default_rng(seed), np.zeros(n, RECORD)
    host["v"] = np.where(draw.random(n) < 0.1, np.nan, draw.integers(0, 50, n))
    host["id"] = draw.permutation(n)
    return host


def assert_permuted(keys, host, order=None):
    """`order` is where each key says that it came from."""
    found = keys.to_array()
    order = host["id"].argsort()[found["id"]] if order is None else order.to_array()
    assert_array_equal(np.sort(order), np.arange(len(host)))
    assert found.tobytes() == host[order].tobytes()


def check_by_key(policy, up, host, cut, compare, values):
    keys, items = up(host), up(np.arange(len(host), dtype=np.int32))
    sides = keys[:cut], items[:cut], keys[cut:], items[cut:]
    merged, origins = alg.merge_by_key(policy, *sides, compare, values=values)
    assert_permuted(merged, host, origins)
    alg.sort_by_key(policy, keys, items, compare, values=values)
    assert_permuted(keys, host, items)


def test_records_with_nans(policy, up):
    keys = up(host := records(6000))
    alg.sort(policy, keys, "a.v < b.v")
    assert_permuted(keys, host)


@pytest.mark.parametrize("stored_splits", [False, True])
@pytest.mark.parametrize("kind", range(5))
def test_any_comparison(kind, stored_splits, small, up, monkeypatch):
    if stored_splits:
        monkeypatch.setattr(_order, "SELF_SPLITTING_TILES", 1)
    draw = np.random.default_rng([kind, stored_splits])
    for n in (draw.integers(2, 192), 193, 192 * 4, draw.integers(192 * 9, 192 * 14)):
        check_by_key(small, up, records(n, n), draw.integers(n), ANY, {"kind": kind})


@pytest.mark.parametrize("kind", [0, 3])
def test_keys_alone_and_their_indices(kind, small, up):
    keys, values = up(host := records(1500)), {"kind": kind}
    order = alg.argsort(small, keys, ANY, values=values).to_array()
    assert_array_equal(np.sort(order), np.arange(len(host)))
    assert_permuted(alg.merge(small, keys[:900], keys[900:], ANY, values=values), host)
    alg.sort(small, keys, ANY, values=values)
    assert_permuted(keys, host)


def test_a_comparison_that_answers_differently_each_time(small, up):
    check_by_key(small, up, records(1100), 500, VARYING, {"calls": up(np.uint32([0]))})


def test_unsorted_numbers_are_merged_without_loss(small, up):
    host = np.random.default_rng(0).permutation(3000).astype(np.int32)
    for cut in (0, 1, 1400, 2999):
        merged = alg.merge(small, up(host[:cut]), up(host[cut:])).to_array()
        assert_array_equal(np.sort(merged), np.arange(3000))


@pytest.mark.parametrize("n", [1_000_003, 5_000_011])
def test_millions_of_records(n, policy, up, slow):
    slow()
    host = records(n)
    for kind in range(5):
        check_by_key(policy, up, host, n // 3, ANY, {"kind": kind})
    check_by_key(policy, up, host, n // 3, "(clock() >> 3) % 2 == 0", None)
