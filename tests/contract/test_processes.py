"""Pickles and IPC handles, opened in another process."""

import pickle

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuNotSupportedException,
    IllegalArgumentException,
    IllegalStateException,
)
from support import CONTRACT_PTX, SLOW, run_python, zeros

SHAREABLE = CudaEvent.FLAG_INTERPROCESS | CudaEvent.FLAG_DISABLE_TIMING
PRELUDE = """
import pickle, sys, numpy as np
from pycudadrv import *
given = pickle.load(open(sys.argv[1], "rb"))
"""


@pytest.fixture
def in_worker(tmp_path):
    def run(script, *given):
        (tmp_path / "given").write_bytes(pickle.dumps(given))
        result = run_python("-c", PRELUDE + script, tmp_path / "given")
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


class Labelled(CudaKernel):
    def __init__(self, module):
        super().__init__(module, "saxpy", "int, float, float*, float*")
        self.label = "mine"


def test_a_kernel_runs_in_a_worker_without_its_source(device, in_worker):
    source = "template <class T> __global__ void put(T* out, T value) { *out = value; }"
    module = CudaModule.compile(device, source, names=["put<size_t>"])
    script = """
module, kernel, grid = given
out = CudaBuffer.empty(module.device, 1, np.uint64)
kernel.launch(grid, out, 7)
print(out.item(), kernel.signature == CudaKernel(module, "put<size_t>").signature, module.device)
"""
    given = module, CudaKernel(module, "put<size_t>"), CudaGrid(1, 1)
    assert in_worker(script, *given) == f"7 True {device}\n"


def test_a_copy_keeps_its_class_types_attributes_and_variables(device):
    module = CudaModule(device, CONTRACT_PTX)
    kernel, carveout = Labelled(module), CudaKernel.ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
    kernel.set_attribute(carveout, 50)
    module.get_global("counter").fill_int(1, 1)
    twin_module, twin = pickle.loads(pickle.dumps((module, kernel)))
    module.unload()
    assert (type(twin), twin.label, twin.get_attribute(carveout)) == (Labelled, "mine", 50)
    assert str(twin.signature) == "saxpy(int32, float32, float32*, float32*)"
    assert twin_module.get_global("counter").view(np.int32).item() == 1
    with pytest.raises(IllegalStateException, match="unloaded"):
        pickle.dumps(kernel)


def test_two_processes_share_a_buffer_and_an_event(gpu, in_worker):
    whole, event, stream = zeros(gpu, 4, np.int32), CudaEvent(gpu, SHAREABLE), CudaStream(gpu, 1, 0)
    handles = whole[1:3].get_ipc_handle(), event.get_ipc_handle()
    slow_store = CudaKernel(CudaModule(gpu, CONTRACT_PTX), "slow_store")
    slow_store.launch(CudaGrid(1, 1, stream), whole[1:], 7, 60 * SLOW)
    event.record(stream)
    script = """
device = CudaDevice(0)
stream = CudaStream(device)
stream.wait_for(CudaEvent.from_ipc_handle(device, given[1]))
with CudaBuffer.from_ipc_handle(device, given[0]) as a, CudaBuffer.from_ipc_handle(device, given[0]) as b:
    print(a.to_array(stream=stream))
    a.close()
    b[1:].fill_int(8, 1)
"""  # noqa: E501
    assert in_worker(script, *handles) == "[7 0]\n"
    assert whole.to_array().tolist() == [0, 7, 8, 0]


def test_a_strided_view_is_shared_with_its_strides(gpu, in_worker):
    whole = zeros(gpu, (2, 3), np.int32)
    script = "CudaBuffer.from_ipc_handle(CudaDevice(0), given[0]).fill(7)"
    in_worker(script, whole[:, 1].get_ipc_handle())
    assert whole.to_array().tolist() == [[0, 7, 0]] * 2


def test_what_cannot_be_shared(gpu):
    buffer, event = zeros(gpu, 1), CudaEvent(gpu, SHAREABLE)
    for misuse, message in (
        (CudaEvent(gpu).get_ipc_handle, "create it with FLAG_INTERPROCESS"),
        (CudaBuffer(gpu, 4, CudaStream(gpu)).get_ipc_handle, "without stream="),
        (lambda: CudaBuffer.from_ipc_handle(gpu, buffer.get_ipc_handle()), "this very process"),
        (lambda: CudaBuffer.from_ipc_handle(gpu, event.get_ipc_handle()), "for CudaEvent"),
    ):
        with pytest.raises(IllegalArgumentException, match=message):
            misuse()


def test_the_simulator_shares_nothing(sim):
    for thing in (zeros(sim, 1), CudaEvent(sim, SHAREABLE)):
        with pytest.raises(GpuNotSupportedException, match="between processes; use a GPU"):
            thing.get_ipc_handle()
