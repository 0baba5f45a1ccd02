"""Attributes, occupancy, and the launches that depend on them."""

import numpy as np
import pytest

from pycudadrv import (
    CooperativeLaunchTooLargeCudaException,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuException,
    GpuNotSupportedException,
    IllegalArgumentException,
    InvalidClusterSizeCudaException,
    InvalidValueCudaException,
)
from support import CONTRACT_PTX, KERNELS, capability, zeros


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


@pytest.fixture(scope="module")
def neighbours(device90):
    source = (KERNELS / "features.cu").read_text()
    return CudaKernel(CudaModule.compile(device90, source), "neighbours")


def test_a_cluster_shares_its_memory(device90, neighbours):
    out, grid = zeros(device90, 8, np.int32), CudaGrid(8, 32, cluster=4)
    neighbours.launch(grid, out)
    assert out.to_array().tolist() == [1, 2, 3, 0, 5, 6, 7, 4]
    assert neighbours.max_active_clusters(grid) > 1


@pytest.mark.parametrize(
    ("blocks", "cluster", "message"),
    [(6, 4, "no multiple of the cluster"), (16, 16, "portable limit is 8")],
)
def test_a_cluster_that_does_not_fit(device90, neighbours, blocks, cluster, message):
    with pytest.raises(InvalidClusterSizeCudaException, match=message):
        neighbours.launch(CudaGrid(blocks, 32, cluster=cluster), zeros(device90, 16, np.int32))


def test_a_graph_replays_and_changes_a_launch_of_clusters(device90, neighbours):
    stream, out = CudaStream(device90), zeros(device90, 8, np.int32)
    with CudaGraph.capture(stream) as graph:
        neighbours.launch(CudaGrid(4, 32, stream, cluster=4), out)
    graph.launches[0].set_grid(CudaGrid(8, 32, cluster=4))
    with pytest.raises(InvalidValueCudaException, match="no multiple of the cluster"):
        graph.launches[0].set_grid(CudaGrid(6, 32, cluster=4))
    graph.replay()
    assert out.to_array().tolist() == [1, 2, 3, 0, 5, 6, 7, 4]


def shaped(device, directives=""):
    """A kernel with those directives, and what tells the blocks in its clusters and in its grid."""
    text = f""".version 9.0\n.target sm_90\n.address_size 64
    .entry k(.param .u64 out) {directives} {{
        .reg .b64 p; .reg .b32 a, b; ld.param.u64 p, [out];
        mov.u32 a, %cluster_nctarank; mov.u32 b, %nctaid.x; st.global.v2.u32 [p], {{a, b}};
    }}"""
    version = "9.0" if "blocksareclusters" in directives else "8.0"
    if not device.is_simulated and version == "9.0" and device.get_driver_version() < 13000:
        pytest.skip("needs a driver for CUDA 13")
    kernel = CudaKernel(CudaModule(device, text.replace("9.0", version)), "k")
    out = zeros(device, 2, np.int32)

    def launch(blocks, **keywords):
        kernel.launch(CudaGrid(blocks, 32, **keywords), out)
        return out.to_array().tolist()

    return kernel, launch


def test_a_kernels_directives_decide_its_clusters(device90):
    fixed, launch = shaped(device90, ".explicitcluster .reqnctapercluster 2, 1, 1")
    assert [fixed.get_attribute(number) for number in range(10, 15)] == [1, 2, 1, 1, 0]
    assert launch(4) == launch(4, cluster=2) == [2, 4]
    assert fixed.max_active_clusters(CudaGrid(2, 32)) > 1
    with pytest.raises(InvalidValueCudaException):
        fixed.set_attribute(fixed.ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 4)
    counted = shaped(device90, ".blocksareclusters .reqntid 32, 1, 1 .reqnctapercluster 2, 1, 1")[1]
    assert counted(3) == [2, 6]


@pytest.mark.parametrize(
    ("directives", "blocks", "cluster", "message"),
    [
        (".reqnctapercluster 2", 3, None, "no multiple of the cluster"),
        (".reqnctapercluster 2", 4, 4, r"fixed at \(2, 1, 1\)"),
        (".explicitcluster", 4, None, "runs only in clusters"),
        (".maxclusterrank 2", 4, 4, "use a smaller one"),
    ],
)
def test_a_launch_against_the_directives(device90, directives, blocks, cluster, message):
    launch = shaped(device90, directives)[1]
    with pytest.raises(InvalidClusterSizeCudaException, match=message):
        launch(blocks, cluster=cluster)
    assert launch(4, cluster=2) == [2, 4]


def test_attributes_decide_its_clusters_too(device90):
    kernel, launch = shaped(device90)
    assert launch(4) == [1, 4] and kernel.max_active_clusters(CudaGrid(4, 32)) == 0
    kernel.set_attribute(kernel.ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    if capability(device90) in (90, 100):
        assert launch(16, cluster=16) == [16, 16]
    kernel.set_attribute(kernel.ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 2)
    with pytest.raises(InvalidClusterSizeCudaException, match=r"\(2, 0, 0\); set all three"):
        launch(4)
    kernel.set_attribute(kernel.ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, 1)
    kernel.set_attribute(kernel.ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, 1)
    assert launch(4) == [2, 4]


def test_a_cooperative_launch_of_clusters(device90):
    kernel, launch = shaped(device90)
    most = 8 * kernel.max_active_clusters(CudaGrid(8, 32, cluster=8))
    assert launch(most, cluster=8, cooperative=True) == [8, most]
    with pytest.raises(CooperativeLaunchTooLargeCudaException, match=f"device holds {most} "):
        launch(most + 8, cluster=8, cooperative=True)


def test_an_older_simulator_names_the_one_that_has_clusters(sim):
    kernel, grid = CudaKernel(CudaModule(sim, CONTRACT_PTX), "nothing"), CudaGrid(2, 1, cluster=2)
    for use in (
        lambda: kernel.launch(grid),
        lambda: kernel.max_active_clusters(grid),
        lambda: kernel.set_attribute(kernel.ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
    ):
        with pytest.raises(GpuNotSupportedException, match=r"cluster.*use a GPU.*capability=90"):
            use()
    with pytest.raises(GpuException, match="capability=90"):
        shaped(sim, ".explicitcluster .reqnctapercluster 2")
