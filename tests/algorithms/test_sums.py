"""Sums of narrow integers are as wide as NumPy's, unless the caller chooses a type."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycudadrv import IllegalArgumentException
from pycudadrv import algorithms as alg

EXTREMES = {"?": True, "u1": 200, "i1": -100, "u2": 60_000, "i2": -30_000}


def assert_same(found, wanted):
    assert_array_equal(found.to_array(), np.atleast_1d(wanted), strict=True)


@pytest.mark.parametrize("dtype", EXTREMES)
def test_a_total_is_numpys(dtype, policy, up):
    host = np.full(300, EXTREMES[dtype], dtype)
    for _ in range(2):  # The second call has remembered the checks.
        assert_same(alg.reduce(policy, up(host)), host.sum())


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_a_total_of_many_blocks(dtype, device, up):
    host = np.random.default_rng(0).integers(-30_000, 999, 5001).astype(dtype)
    assert_same(alg.reduce(alg.ExecutionPolicy(device, None, 32, 16), up(host)), host.sum())


@pytest.mark.parametrize("dtype", ["?", "u1", "i2"])
def test_scans_and_groups_are_as_wide(dtype, small, up):
    data = up(host := np.full(300, EXTREMES[dtype], dtype))
    assert_same(alg.inclusive_scan(small, data), host.cumsum())
    assert_same(alg.exclusive_scan(small, data, init=70_000), host.cumsum() - host + 70_000)
    _, totals, _ = alg.reduce_by_key(small, up(np.arange(300) // 290), data)
    assert_same(totals[:2], np.array([host[:290].sum(), host[290:].sum()]))


def test_transformed_sums_are_as_wide(policy, small, up):
    data, wide = up(np.full(300, 200, np.uint8)), np.full(300, 200, np.uint64)
    assert_same(alg.transform_reduce(policy, data, "a + b", "x > 9"), np.uint64(300))
    assert_same(alg.transform_reduce(policy, data, "a + b", "a * b", other=data), wide @ wide)
    assert_same(alg.transform_inclusive_scan(small, data, "a + b", "x"), wide.cumsum())
    assert_same(alg.transform_exclusive_scan(small, data, "a + b", "x"), wide.cumsum() - wide)


def test_an_initial_value_is_as_wide(small, up):
    data = up(np.full(300, 200, np.uint8))
    total = alg.reduce(small, data, init=1 << 40)
    assert alg.reduce(small, data, init=total, out=total).item() == (1 << 40) + 120_000
    with pytest.raises(IllegalArgumentException, match="init holds uint8, not uint64.*dtype="):
        alg.reduce(small, data, init=data[:1])


@pytest.mark.parametrize(
    ("op", "total"),
    [("b+a", np.uint64(60_000)), ("return (a + b); // *", np.uint64(60_000)),
     ("max(a, b)", np.uint8(200))],
)  # fmt: skip
def test_only_sums_are_widened(op, total, small, up):
    assert_same(alg.reduce(small, up(np.full(300, 200, np.uint8)), op), total)


def test_dtype_or_out_decides(small, up):
    data, keys = up(np.full(300, 200, np.uint8)), up(np.zeros(300, np.int64))
    for _ in range(2):
        assert_same(alg.reduce(small, data, dtype=np.uint8), np.uint8(96))
        for total in (np.uint8(96), np.int32(60_000), np.uint64(60_000)):
            assert_same(alg.reduce(small, data, out=up(np.zeros(1, total.dtype))), total)
    totals = up(np.zeros(300, np.int32))
    alg.reduce_by_key(small, keys, data, out=(None, totals, None))
    assert totals[0].item() == 60_000
    with pytest.raises(IllegalArgumentException, match="out holds int8, not uint64.*dtype="):
        alg.reduce(small, data, out=up(np.int8([0])))
    assert_same(alg.inclusive_scan(small, data, out=data), np.full(300, 200).cumsum(dtype="u1"))
