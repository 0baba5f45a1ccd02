"""Answers questions about two shops' sales with the standard algorithms, all on the device."""

import numpy as np

from pycudadrv import CudaBuffer, CudaDevice
from pycudadrv import algorithms as alg

SALE = np.dtype([("time", np.int64), ("customer", np.int32), ("cents", np.int32)])
TAB = np.dtype([("customer", np.int64), ("cents", np.int64)])


def random_sales(count, seed):
    draw, sales = np.random.default_rng(seed), np.empty(count, SALE)
    sales["time"] = draw.integers(1, 60, count).cumsum()
    sales["customer"] = draw.integers(count // 20, size=count)
    sales["cents"] = draw.integers(100, 10_000, count)
    return sales


device = CudaDevice(0)
policy = alg.ExecutionPolicy(device)
count = 5_000 if device.is_simulated else 2_000_000
shops, goal = [random_sales(count, seed) for seed in (1, 2)], 7_000 * count

# When did the takings first reach the goal?
north, south = (CudaBuffer.from_array(device, sales) for sales in shops)
ledger = alg.merge(policy, north, south, "a.time < b.time")
takings = alg.transform_inclusive_scan(policy, ledger, "a + b", "x.cents", dtype=np.int64)
turning_point = alg.find_if(policy, takings, "x >= goal", values={"goal": goal})

# Who spent most? Once sales are sorted by customer, a scan that starts afresh with each is
# associative.
alg.sort(policy, ledger, "a.customer < b.customer")
add_to_tab = "{b.customer, b.cents + (a.customer == b.customer ? a.cents : 0)}"
tabs = alg.transform_inclusive_scan(policy, ledger, add_to_tab, "{x.customer, x.cents}", dtype=TAB)
largest = alg.max_element(policy, tabs, "a.cents < b.cents")

# Up to here the host has only queued work.
sale, place = turning_point.item(), largest.item()
customer, cents = tabs[place : place + 1].item()
print(f"Sale {sale} of {2 * count} reached the goal. Customer {customer} spent {cents / 100:.2f}.")

sales = np.concatenate(shops)
in_order = sales["cents"][sales["time"].argsort(kind="stable")]
spent = np.bincount(sales["customer"], sales["cents"])
assert sale == in_order.cumsum(dtype=np.int64).searchsorted(goal)
assert (customer, cents) == (spent.argmax(), spent.max())
print("Both answers match NumPy.")
