"""Ctrl-C from a real timer, some hundreds of times in each kind of call."""

import gc
import random
from types import SimpleNamespace

import numpy as np
import pytest

from interrupts import interrupt_after
from pycudadrv import CudaBuffer, CudaEvent, CudaGraph, CudaGrid, CudaKernel, CudaStream
from support import pinned, zeros


def capture(given):
    with CudaGraph.capture(given.stream) as given.graph:
        given.data.fill_int(1, 4, stream=given.stream)


def order(given):
    given.event.record(given.stream)
    given.other.wait_for(given.event)


CALLS = {
    "capture": capture,
    "replay": lambda g: g.graph.replay(),
    "launch": lambda g: g.echo.launch(CudaGrid(1, 1, g.stream), g.data, 1),
    "fill": lambda g: g.data.fill_int(1, 4, stream=g.stream),
    "pinned copy": lambda g: g.data.copy_from(g.pinned, stream=g.stream),
    "staged copy": lambda g: g.data.copy_to(np.empty(4, "i4"), stream=g.stream),
    "blocking copy": lambda g: g.data.to_array(),
    "allocation": lambda g: CudaBuffer(g.device, 16).close(),
    "dropped allocation": lambda g: CudaBuffer(g.device, 16),
    "pooled allocation": lambda g: CudaBuffer(g.device, 16, g.stream).fill_int(
        1, 4, stream=g.other
    ),
    "stream": lambda g: g.data.fill_int(1, 4, stream=CudaStream(g.device)),
    "events": order,
    "callback": lambda g: (g.stream.add_callback(int), g.stream.synchronize()),
}


@pytest.mark.parametrize("kind", CALLS)
def test_everything_works_after_ctrl_c(device, module, kind):
    draw, data = random.Random(0), zeros(device, 4, np.int32)
    given = SimpleNamespace(device=device, data=data, echo=CudaKernel(module, "echo<int>"))
    given.stream, given.other, given.event = (
        CudaStream(device),
        CudaStream(device),
        CudaEvent(device),
    )
    given.pinned, memory = pinned(device, 4, np.int32), data._region.memory
    capture(given)
    CALLS[kind](given)
    gc.collect()
    device.synchronize()
    free = device.get_free_memory()
    for value in range(2, 302):
        interrupt_after(draw.uniform(2e-5, 1e-3), lambda: CALLS[kind](given))
        device.synchronize(timeout=20)
        data.fill_int(value, 4, stream=given.stream)
        assert data.to_array().tolist() == [value] * 4
    gc.collect()
    device.synchronize()
    assert device.get_free_memory() == free or not device.is_simulated  # Others share a GPU.
    data.close()
    assert memory.releasing or data._region.memory is not memory  # Freed, or in the cache.


def test_ctrl_c_leaves_no_thread_writing_to_the_array(gpu):
    draw, values = random.Random(0), np.arange(3 << 20)
    buffer, target = CudaBuffer.from_array(gpu, values), np.zeros_like(values)
    for _ in range(30):
        interrupt_after(draw.uniform(2e-5, 2e-3), lambda: buffer.copy_to(target))
        target[::512] = 0
        interrupt_after(draw.uniform(2e-5, 2e-3), lambda: buffer.copy_from(values))
        assert not target[::512].any()
    assert np.array_equal(buffer.to_array(), values)
