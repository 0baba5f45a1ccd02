"""The searches of what releases have published, against plain sets."""

import numpy as np
import pytest

from pycudadrv.sim.checks.knowledge import Knowledge


@pytest.mark.parametrize("seed", range(3))
def test_a_node_knows_the_leaves_below_it_and_no_others(seed):
    draw, knowledge, threads = np.random.default_rng(seed), Knowledge(), 40
    holders, known = np.zeros(8, np.int64), {0: np.zeros(threads, np.int64)}
    for now in range(1, 400):
        own, other = draw.integers(len(holders), size=2)
        old, thread = holders[[own]], draw.integers(threads)
        leaf = knowledge.leaves(old, np.array([[thread, now, 0, 0, 0]]), None, now)
        known[leaf.item()] = known[old.item()].copy()
        known[leaf.item()][thread] = now
        joined = knowledge.join(leaf, holders[[other]], now).item()
        known[joined] = np.maximum(known[leaf.item()], known[holders[other]])
        holders[own] = joined
        nodes, asked = draw.choice(holders, 12), draw.integers(threads, size=12)
        last = np.array([known[node][each] for node, each in zip(nodes, asked, strict=True)])
        times = np.maximum(last + draw.choice([-50, 0, 0, 1], 12), 1)
        assert (knowledge.cover(nodes, asked, times, read=False) == (times <= last)).all()
