"""Strided views, pinned arguments and conditional blocks under the strict checks."""

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    HazardWarning,
    IllegalAddressCudaException,
)
from support import KERNELS, pinned, zeros


@pytest.fixture(scope="module")
def changes(sim):
    return CudaModule.compile(sim, (KERNELS / "changes.cu").read_text())


@pytest.fixture(scope="module")
def add_column(changes):
    return CudaKernel(changes, "add_column", strided=True)


@pytest.fixture
def streams(sim):
    yield CudaStream(sim, 1), CudaStream(sim, 1)
    sim.synchronize()


def test_blocks_race_only_where_they_meet(sim, streams, add_column):
    matrix, (one, other) = zeros(sim, (4, 6), np.int32), streams
    matrix[:, :2].fill(1, stream=one)
    matrix[:, 2:4].fill(2, stream=other)
    add_column.launch(CudaGrid(1, 4, other), matrix[:, 4], 6, 3)
    matrix[:, 5].copy_from(matrix[:, 0], stream=one)
    with pytest.warns(HazardWarning, match="race between streams"):
        matrix[1:, 1].fill(7, stream=other)
    with pytest.warns(HazardWarning, match="race between streams"):
        add_column.launch(CudaGrid(1, 4, one), matrix[:, 3], 6, 3)
    with pytest.warns(HazardWarning, match="race between streams"):
        matrix[0, 2:3].fill(9, stream=one)


def test_a_kernel_is_held_to_a_strided_views_ends(sim, add_column):
    matrix = zeros(sim, (4, 6), np.int32)
    add_column.launch(CudaGrid(1, 3), matrix[:3, 1], 6, 1)
    with pytest.warns(HazardWarning, match="outside the view"):
        add_column.launch(CudaGrid(1, 4), matrix[:3, 1], 6, 1)


@pytest.mark.parametrize("by_address", [False, True])
def test_a_kernel_and_copies_share_a_pinned_array_in_order(sim, streams, add_column, by_address):
    array, stream = pinned(sim, 2, np.int32), streams[0]
    data, given = CudaBuffer.from_array(sim, np.int32([5, 6])), np.uint64(array.ctypes.data)
    for _ in range(2):
        data.copy_to(array, stream=stream)
        add_column.launch(CudaGrid(1, 2, stream), given if by_address else array, 1, 10)
        data.copy_from(array, stream=stream)
        add_column.launch(CudaGrid(1, 2, stream), given if by_address else array, 1, 100)
    stream.synchronize()
    assert (array.tolist(), data.to_array().tolist()) == ([125, 126], [25, 26])


def test_a_pinned_array_has_exact_bounds(sim, add_column):
    array, ordinary = pinned(sim, 3, np.int32), np.zeros(3, np.int32)
    for given in (array, np.uint64(array.ctypes.data), np.uint64(ordinary.ctypes.data)):
        with pytest.raises(IllegalAddressCudaException):
            add_column.launch(CudaGrid(1, 4), given, 1, 1)


def test_a_loop_is_ordered_with_its_graph_but_not_with_other_streams(sim, streams, changes):
    left, (one, other) = zeros(sim, 1, np.int32), streams
    with CudaGraph.capture(one) as graph:
        left.fill(3, stream=one)
        with graph.repeat_while(left):
            CudaKernel(changes, "count_down").launch(CudaGrid(1, 1, one), left)
        left.fill(5, stream=one)
    graph.replay()
    graph.replay()
    with pytest.warns(HazardWarning, match="race between streams"):
        left.fill(1, stream=other)
