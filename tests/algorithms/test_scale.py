"""What only a GPU can show: lengths past 32 bits, and real contention between blocks."""

import numpy as np
import pytest

from pycudadrv import CudaBuffer
from pycudadrv import algorithms as alg

LONG = (1 << 32) + 100_003


def needs(gpu, bytes_each):
    if gpu.get_free_memory() < bytes_each * LONG:
        pytest.skip(f"needs {4 * bytes_each} GiB of device memory")


def first_wrong(array, wanted):
    """Compare on the device, by a kernel that shares nothing with the others."""
    policy, n = alg.ExecutionPolicy(array.device), array.size
    wrong = CudaBuffer.from_array(array.device, np.array([n]))
    wanted = f"(unsigned char)({wanted})" if array.dtype == np.uint8 else f"({wanted})"
    check = f"if (array[x] != {wanted}) atomicMin(wrong, x)"
    alg.for_each_index(policy, 0, n, 1, check, values={"array": array, "wrong": wrong})
    return wrong.item()


def test_more_than_2_to_the_32_elements(gpu):
    needs(gpu, 5)
    n, policy = LONG, alg.ExecutionPolicy(gpu)
    data, late = CudaBuffer.empty(gpu, n, np.uint8), n - 77
    counts = (n - np.arange(200) + 199) // 200
    alg.for_each_index(policy, 0, n, 1, "data[x] = x % 200", values={"data": data})
    assert data[late:].to_array().tolist() == [i % 200 for i in range(late, n)]
    assert alg.reduce(policy, data).item() == counts @ np.arange(200)
    squares = alg.transform_reduce(policy, data, "a + b", "a * b", other=data, dtype=np.int64)
    assert squares.item() == counts @ np.arange(200) ** 2
    assert alg.histogram(policy, data, 200, (0, 200)).to_array().tolist() == counts.tolist()
    assert alg.histogram(policy, data, 1, (0, 200)).item() == n
    sums = alg.inclusive_scan(policy, data, dtype=np.uint8)
    assert first_wrong(sums, "x / 200 * 19900 + x % 200 * (x % 200 + 1) / 2") == n
    alg.transform(policy, data, "x + 1", out=sums)
    alg.for_each(policy, sums, "x += 1")
    assert first_wrong(sums, "x % 200 + 2") == n

    sums[late:].fill_byte(255, 2)
    assert alg.max_element(policy, sums).item() == late
    assert alg.find_if(policy, sums, "x == 255").item() == late

    rounds, extra = divmod(n, 200)  # The first `extra` values come once more than the others.
    edge = extra * (rounds + 1)
    in_order = f"x < {edge}LL ? x / {rounds + 1}LL : {extra} + (x - {edge}LL) / {rounds}LL"
    alg.sort(policy, data[:12345])
    alg.sort(policy, data[12345:])
    assert first_wrong(alg.merge(policy, data[:12345], data[12345:], out=sums), in_order) == n
    for compare in ("a < b", "b > a"):  # By radix, and by merging.
        alg.for_each_index(policy, 0, n, 1, "data[x] = x % 200", values={"data": data})
        alg.sort(policy, data, compare)
        assert first_wrong(data, in_order) == n


def test_keeping_and_ordering_more_than_2_to_the_32_elements(gpu):
    needs(gpu, 10)
    n, policy = LONG, alg.ExecutionPolicy(gpu)
    data, out, totals = (CudaBuffer.empty(gpu, n, np.uint8) for _ in range(3))
    # Distinct neighbours, but for a run of three at the start.
    alg.for_each_index(policy, 0, n, 1, "d[x] = x < 3 ? 201 : x % 200", values={"d": data})
    _, count = alg.select(policy, data, "x != 201", out=(out, None))
    assert count.item() == first_wrong(out[: n - 3], "(x + 3) % 200") == n - 3
    _, count = alg.unique(policy, data, out=(out, None))
    assert count.item() == first_wrong(out[: n - 2], "x ? (x + 2) % 200 : 201") == n - 2
    *_, count = alg.reduce_by_key(policy, data, data, out=(out, totals, None))
    assert count.item() == first_wrong(totals[: n - 2], "x ? (x + 2) % 200 : 603") == n - 2
    out.close(), totals.close()

    alg.for_each_index(policy, 0, n, 1, "d[x] = x % 2", values={"d": data})
    evens, order = (n + 1) // 2, CudaBuffer.empty(gpu, n, np.int64)
    alg.argsort(policy, data, out=order)
    assert first_wrong(order, f"x < {evens}LL ? 2 * x : 2 * (x - {evens}LL) + 1") == n
    order.close()

    keys = CudaBuffer.empty(gpu, n, np.uint16)  # These take two passes, and another histogram.
    alg.for_each_index(policy, 0, n, 1, "d[x] = x % 2 ? 256 : 255", values={"d": keys})
    assert alg.histogram(policy, keys, 2, (0, 999)).to_array().tolist() == [n, 0]
    alg.sort(policy, keys)
    assert first_wrong(keys, f"x < {evens}LL ? 255 : 256") == n


def test_float_sums_repeat_exactly_and_stay_accurate(gpu):
    host = np.random.default_rng(0).random(1 << 24, np.float32)
    data, exact = CudaBuffer.from_array(gpu, host), host.cumsum(dtype=np.float64)
    for policy in (alg.ExecutionPolicy(gpu), alg.ExecutionPolicy(gpu, None, 32, 4)):
        first, total = alg.inclusive_scan(policy, data), alg.reduce(policy, data).item()
        np.testing.assert_allclose(first.to_array(), exact, 1e-5)
        assert total == pytest.approx(exact[-1], 3e-7)
        for _ in range(30):
            again = alg.inclusive_scan(policy, data)
            differs = alg.transform(policy, first, again, "a != b", dtype=bool)
            assert alg.find_if(policy, differs, "x").item() == host.size
            assert alg.reduce(policy, data).item() == total
