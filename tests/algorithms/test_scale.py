"""What only a GPU can show: lengths past 32 bits, and real contention between blocks."""

import numpy as np
import pytest

from pycudadrv import CudaBuffer
from pycudadrv import algorithms as alg


def test_more_than_2_to_the_32_elements(gpu):
    n, policy = (1 << 32) + 100_003, alg.ExecutionPolicy(gpu)
    if gpu.get_free_memory() < 5 * n:
        pytest.skip("needs 20 GiB of device memory")
    data, late = CudaBuffer.empty(gpu, n, np.uint8), n - 77
    counts = (n - np.arange(200) + 199) // 200

    def first_wrong(array, wanted):
        """Compare on the device, by a kernel that shares nothing with the others."""
        wrong = CudaBuffer.from_array(gpu, np.array([n]))
        check = f"if (array[x] != (unsigned char)({wanted})) atomicMin(wrong, x)"
        alg.for_each_index(policy, 0, n, 1, check, values={"array": array, "wrong": wrong})
        return wrong.item()

    alg.for_each_index(policy, 0, n, 1, "data[x] = x % 200", values={"data": data})
    assert data[late:].to_array().tolist() == [i % 200 for i in range(late, n)]
    assert alg.reduce(policy, data, dtype=np.int64).item() == counts @ np.arange(200)
    sums = alg.inclusive_scan(policy, data)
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
    alg.for_each_index(policy, 0, n, 1, "data[x] = x % 200", values={"data": data})
    alg.sort(policy, data)
    assert first_wrong(data, in_order) == n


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
