import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalStateException,
    Parameters,
)
from support import CONTRACT_PTX, SLOW, finish_releases, run_python, zeros

ONE = CudaGrid(1, 1)
MAKERS = {
    "buffer": lambda device: CudaBuffer(device, 256),
    "module": lambda device: CudaModule(device, CONTRACT_PTX),
    "stream": CudaStream,
    "event": CudaEvent,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_with_releases_once(device, live_handles, make):
    with make(device) as thing:
        assert live_handles() == 1
    assert live_handles() == 0
    thing.__exit__()
    with pytest.raises(IllegalStateException, match="closed|unloaded"):
        thing.__enter__()


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_collection_releases(device, live_handles, make):
    thing = make(device)
    assert live_handles() == 1
    is_module = isinstance(thing, CudaModule)
    del thing
    if is_module:
        finish_releases(device)
    assert live_handles() == 0


def test_children_hold_parents(device, live_handles):
    kernel = CudaKernel(CudaModule(device, CONTRACT_PTX), "echo<int>")
    view, grid = zeros(device, 4, np.int32)[1:][:1], CudaGrid(1, 1, CudaStream(device))
    gc.collect()
    kernel.launch(grid, view, 5)
    assert (view.item(), live_handles()) == (5, 3)
    del kernel, view, grid
    finish_releases(device)
    assert live_handles() == 0


def test_memory_outlives_queued_work(device, module, live_handles):
    done = CudaEvent(device)
    stream = CudaStream(device, CudaStream.FLAG_NON_BLOCKING)
    slow_store = CudaKernel(module, "slow_store")
    slow_store.launch(CudaGrid(1, 1, stream), CudaBuffer(device, 4), 7, SLOW)
    # The buffer was dropped, but is not yet freed. The simulator has already run the kernel.
    assert live_handles() == 3 - device.is_simulated
    stream.synchronize()
    assert live_handles() == 2
    with CudaBuffer(device, 4) as out:
        slow_store.launch(CudaGrid(1, 1, stream), out, 7, SLOW)
    done.record(stream)
    done.synchronize()
    assert live_handles() == 2


def test_launch_notices_what_was_closed(device):
    module, stream, out = CudaModule(device, CONTRACT_PTX), CudaStream(device), zeros(device, 2)
    echo, view = CudaKernel(module, "echo<float>"), out[1:]
    parameters, grid = Parameters(view, 1.0), CudaGrid(1, 1, stream)
    echo.launch(grid, parameters)
    stream.close()
    with pytest.raises(IllegalStateException, match="stream is closed"):
        echo.launch(grid, parameters)
    out.close()
    with pytest.raises(IllegalStateException, match="argument 1 is a buffer that was closed"):
        echo.launch(ONE, parameters)
    module.unload()
    for use in (lambda: echo.launch(ONE, None, 1.0), lambda: echo.get_attribute(0)):
        with pytest.raises(IllegalStateException, match="unloaded"):
            use()


def test_threads_share_a_kernel(device, module):
    echo, out = CudaKernel(module, "echo<int>"), zeros(device, 800, np.int32)

    def work(first):
        grid = CudaGrid(1, 1, CudaStream(device, CudaStream.FLAG_NON_BLOCKING))
        for index in range(first, 800, 8):
            echo.launch(grid, out[index:], index)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert out.to_array().tolist() == list(range(800))


def test_closing_under_other_threads_launches(device, module, live_handles):
    echo = CudaKernel(module, "echo<int>")

    def work(out, started):
        with pytest.raises(IllegalStateException):
            while True:
                echo.launch(ONE, out, 1)
                started.set()

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            out, started = CudaBuffer(device, 4), threading.Event()
            futures = [pool.submit(work, out, started) for _ in range(4)]
            started.wait(30)
            out.close()
            assert [future.result() for future in futures] == [None] * 4
    device.synchronize()
    assert live_handles() == 0


def in_new_process(device, script):
    prelude = (
        "from pycudadrv import *\nimport os\n"
        f"device = {device!r}\nmodule = CudaModule(device, {str(CONTRACT_PTX)!r})\n"
        "echo, out, one = CudaKernel(module, 'echo<int>'), CudaBuffer(device, 4), CudaGrid(1, 1)\n"
    )
    result = run_python("-W", "ignore::DeprecationWarning", "-c", prelude + script)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_fatal_error_names_recent_launches(gpu, unchecked):
    script = """
CudaKernel(module, "bump").launch(one, out)
device.synchronize()
CudaKernel(module, "nothing").launch(one)
echo.launch(one, None, 1)
try:
    out.to_array()
except IllegalAddressCudaException as error:
    print(error)
out.close()
module.unload()
"""
    message = in_new_process(gpu, script)
    assert "until the process restarts" in message and message.endswith(": nothing, echo<int>\n")


def test_another_librarys_context_stays_current(gpu):
    script = """
from cuda.bindings import driver as cu
flags = (None, 0, 0) if cu.CUDA_VERSION >= 13000 else (0, 0)
theirs = int(cu.cuCtxCreate(*flags)[1])
echo.launch(one, out, 5)
print(out.view("i4").item(), int(cu.cuCtxGetCurrent()[1]) == theirs)
"""
    assert in_new_process(gpu, script) == "5 True\n"
