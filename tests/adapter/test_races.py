"""What another thread does at the worst moment, scripted. None of this is evidence about a GPU."""

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaModule,
    CudaStream,
    CudaTexture,
    IllegalStateException,
    NotPermittedCudaException,
)
from pycudadrv._runtime import callbacks
from support import HEADER


def test_a_stream_is_closed_as_an_allocation_begins(cu):
    class Closing(CudaDevice):
        @property
        def _context(self):
            stream.close()
            return super()._context

    stream = CudaStream(CudaDevice(0))
    CudaBuffer(CudaDevice(0), 1, stream)
    with pytest.raises(IllegalStateException, match="stream is closed"):
        CudaBuffer(Closing(0), 2, stream)
    assert cu.names("cuMemAllocFromPoolAsync", "cuStreamDestroy")[-1] == "cuStreamDestroy"


def test_a_stream_is_closed_again_while_it_frees_its_spares(cu):
    stream, destroyed = CudaStream(CudaDevice(0)), []
    for _ in range(2):
        CudaBuffer(CudaDevice(0), 4, stream).close()

    def free(*_):
        stream.close()
        destroyed.append(cu.names("cuStreamDestroy"))
        return (0,)

    cu.script["cuMemFreeAsync"] = [free]
    stream.close()
    assert destroyed == [[]] and cu.names("cuStreamDestroy") == ["cuStreamDestroy"]


def test_a_callback_never_reaches_the_driver(cu, make_kernel):
    device, kernel, errors = CudaDevice(0), make_kernel(), []
    stream, event, host = CudaStream(device), CudaEvent(device), np.zeros(8, "i4")
    buffer, big = CudaBuffer.from_array(device, host), CudaBuffer(device, 32 << 20)
    with CudaGraph.capture(stream) as graph:
        kernel.launch(CudaGrid(1, 1, stream))
    graph.replay()
    cu.calls.clear()
    uses = (
        lambda: buffer.copy_from(host, stream=stream),
        lambda: buffer.copy_from(buffer[1:], stream=stream),
        lambda: big.copy_from(bytes(32 << 20)),
        lambda: buffer.fill_int(1, 1),
        lambda: buffer.__cuda_array_interface__,
        lambda: CudaModule(device, HEADER),
        lambda: CudaTexture(buffer),
        lambda: stream.wait_for(event),
        lambda: stream.add_callback(print),
        lambda: kernel.get_attribute(0),
        *(buffer.__dlpack__, buffer.get_ipc_handle, event.record, event.query, stream.query),
        *(graph.replay, CudaGraph.capture(stream).__enter__, device.get_free_memory),
    )
    for use in (*uses, graph.close, event.close, stream.close, buffer.close):
        callbacks.guarded(use, errors.append)()
    callbacks._have_run.clear()  # This thread only played the driver's.
    assert not cu.calls
    assert [type(error.__cause__) for error in errors] == [NotPermittedCudaException] * len(uses)
