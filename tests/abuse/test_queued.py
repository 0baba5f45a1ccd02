"""Objects that go away under their queued work, and captures that fail."""

import gc
import threading

import numpy as np
import pytest
from cuda.bindings import driver

from pycudadrv import (
    CudaBuffer,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalStateException,
    StreamCaptureInvalidatedCudaException,
)
from support import CONTRACT_PTX, pinned, zeros


@pytest.mark.parametrize("way", ["launches", "graph"])
def test_everything_is_dropped_before_its_work_starts(device, live_handles, way):
    result, stream, calls = pinned(device, 4, np.float32), CudaStream(device, 1), []
    saxpy = CudaKernel(CudaModule(device, CONTRACT_PTX), "saxpy")
    x, y = CudaBuffer.empty(device, 4, np.float32, stream), zeros(device, 4)
    source, gate = pinned(device, 4, np.float32), threading.Event()
    source[:] = 3

    def queue(saxpy, x, y, source, stream):
        x.copy_from(source, stream=stream)
        saxpy.launch(CudaGrid(1, 4, stream), 4, 2.0, x, y)
        y.copy_to(result, stream=stream)
        stream.add_callback(lambda: calls.append(result.tolist()))

    if way == "graph":
        with CudaGraph.capture(stream) as graph:
            queue(saxpy, x, y, source, stream)
        stream.add_callback(lambda: gate.wait(30))
        graph.replay()
    else:
        stream.add_callback(lambda: gate.wait(30))
        queue(saxpy, x, y, source, stream)
    saxpy = x = y = source = stream = graph = None
    gc.collect()
    assert not calls
    gate.set()
    device.synchronize()
    device.synchronize()  # For what the first one's releases have dropped in turn.
    assert (calls, live_handles()) == ([[6] * 4], 1)


def test_a_stream_that_is_closed_in_its_capture(device, module, live_handles):
    out, stream = zeros(device, 1, np.int32), CudaStream(device)
    with CudaGraph.capture(stream) as graph:
        CudaKernel(module, "echo<int>").launch(CudaGrid(1, 1, stream), out, 7)
        stream.close()
    with pytest.raises(IllegalStateException, match="stream is closed"):
        graph.replay()
    graph.replay(CudaStream.default(device))
    assert (out.item(), live_handles()) == (7, 2)


def test_a_capture_that_the_driver_gives_up(gpu):
    echo = CudaKernel(CudaModule(gpu, CONTRACT_PTX), "echo<int>")
    out, stream = zeros(gpu, 1, np.int32), CudaStream(gpu)
    grid, graph = CudaGrid(1, 1, stream), CudaGraph.capture(stream)
    with pytest.raises(StreamCaptureInvalidatedCudaException, match="capture again"), graph:
        echo.launch(grid, out, 1)
        assert driver.cuStreamSynchronize(stream.__cuda_stream__()[1])[0]
    with pytest.raises(IllegalStateException, match="has not been captured"):
        graph.replay()
    assert out.item() == 0
    with CudaGraph.capture(stream) as graph:
        echo.launch(grid, out, 2)
    graph.replay()
    assert out.item() == 2


def test_a_view_of_our_own_stream_sees_it_close(device):
    stream = CudaStream(device)
    CudaStream.wrap(device, stream).close()
    view = CudaStream.wrap(device, stream)
    view.synchronize()
    stream.close()
    with pytest.raises(IllegalStateException, match="stream is closed"):
        view.synchronize()


def test_ctrl_c_while_a_callback_is_queued_does_not_free_it(device, program):
    script = """
        import gc
        gate, backend = threading.Event(), device._context.backend
        stream.add_callback(gate.wait)
        def interrupt(stream):
            del backend.mark
            raise KeyboardInterrupt
        backend.mark = interrupt
        try:
            stream.add_callback(lambda: time.sleep(0.1) or print("ran"))
        except KeyboardInterrupt:
            pass
        gc.collect()
        gate.set()
    """
    assert program(device, script) == "ran\n"
