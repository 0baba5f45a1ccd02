"""Attributes, occupancy, and the launches that depend on them."""

import numpy as np
import pytest

from pycudadrv import (
    CooperativeLaunchTooLargeCudaException,
    CudaException,
    CudaGrid,
    CudaKernel,
    CudaModule,
    GpuNotSupportedException,
    IllegalArgumentException,
    InvalidValueCudaException,
)
from support import CONTRACT_PTX, capability, zeros


def test_attributes_read_back_as_set(device):
    kernel = CudaKernel(CudaModule(device, CONTRACT_PTX), "reverse_shared")
    for attribute, value in (
        (kernel.ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60_000),
        (kernel.ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 50),
    ):
        kernel.set_attribute(attribute, value)
        assert kernel.get_attribute(attribute) == value
        with pytest.raises(IllegalArgumentException, match="ATTRIBUTE_.* must be from"):
            kernel.set_attribute(attribute, 1 << 20)
    with pytest.raises(InvalidValueCudaException, match="read-only.*CARVEOUT"):
        kernel.set_attribute(kernel.ATTRIBUTE_NUM_REGS, 1)


def test_occupancy(device, module):
    kernel = CudaKernel(module, "reverse_shared")
    most = device.get_attribute(device.ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
    shared = device.get_attribute(device.ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    assert kernel.max_active_blocks(256) == kernel.max_active_blocks((16, 16)) == most // 256
    assert kernel.occupancy(kernel.suggest_block_size()) == kernel.occupancy(250) == 1
    assert (kernel.max_active_blocks(64, shared), kernel.occupancy(64, shared)) == (1, 64 / most)
    assert kernel.max_active_blocks(64, shared + 1) == kernel.max_active_blocks(2048) == 0
    assert CudaKernel(module, "bounded").suggest_block_size() == 128
    with pytest.raises(InvalidValueCudaException, match="no block of reverse_shared fits"):
        kernel.suggest_block_size(shared + 1)
    with pytest.raises(IllegalArgumentException, match="threads"):
        kernel.occupancy(0)


def test_a_cooperative_grid_waits_for_all_its_blocks(device, features):
    rotate = CudaKernel(features, "rotate")
    processors = device.get_attribute(device.ATTRIBUTE_MULTIPROCESSOR_COUNT)
    most = rotate.max_active_blocks(1024) * processors
    data, out = zeros(device, most, np.int32), zeros(device, most, np.int32)
    with pytest.raises(CooperativeLaunchTooLargeCudaException, match=f"device holds {most} "):
        rotate.launch(CudaGrid(most + 1, 1024, cooperative=True), data, out)
    rotate.launch(CudaGrid(most, 1024, cooperative=True), data, out)
    assert out.to_array().tolist() == [*range(1, most), 0]


@pytest.fixture
def neighbours(gpu, gpu_features):
    if capability(gpu) < 90:
        pytest.skip("clusters need compute capability 9.0")
    return CudaKernel(gpu_features, "neighbours")


def test_a_cluster_shares_its_memory(gpu, neighbours):
    out, grid = zeros(gpu, 8, np.int32), CudaGrid(8, 32, cluster=4)
    neighbours.launch(grid, out)
    assert out.to_array().tolist() == [1, 2, 3, 0, 5, 6, 7, 4]
    assert neighbours.max_active_clusters(grid) > 1


@pytest.mark.parametrize(
    ("blocks", "cluster", "message"),
    [(6, 4, "no multiple of the cluster"), (16, 16, "portable limit is 8")],
)
def test_a_cluster_that_does_not_fit(gpu, neighbours, blocks, cluster, message):
    with pytest.raises(CudaException, match=message):
        neighbours.launch(CudaGrid(blocks, 32, cluster=cluster), zeros(gpu, 16, np.int32))


def test_the_simulator_has_no_clusters(sim):
    kernel, grid = CudaKernel(CudaModule(sim, CONTRACT_PTX), "nothing"), CudaGrid(2, 1, cluster=2)
    for use in (
        lambda: kernel.launch(grid),
        lambda: kernel.max_active_clusters(grid),
        lambda: kernel.set_attribute(kernel.ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
    ):
        with pytest.raises(GpuNotSupportedException, match="cluster.*use a GPU"):
            use()
