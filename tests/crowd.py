"""Threads that use, close, drop and replace the same objects, and check every result."""

import collections
import gc
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalStateException,
    Parameters,
)
from support import HEADER, pinned

THREADS = 16
PTX = f"""{HEADER}
.visible .entry put(.param .u64 out, .param .u32 value) {{
    .reg .u64 %out; .reg .u32 %value;
    ld.param.u64 %out, [out]; ld.param.u32 %value, [value];
    cvta.to.global.u64 %out, %out;
    st.global.u32 [%out], %value;
    ret;
}}"""


class Crowd:
    """Each thread has one element of every shared buffer, and writes a new value at every step."""

    def __init__(self, device):
        self.device, self.local = device, threading.local()
        self.makers = {
            "stream": lambda: CudaStream(device, self.local.draw.randrange(2)),
            "event": lambda: CudaEvent(device),
            "module": lambda: CudaModule(device, PTX),
            "kernel": lambda: CudaKernel(self.any("module"), "put"),
            "buffer": lambda: CudaBuffer.empty(
                device, THREADS, np.dtype("i4"), self.local.draw.choice([None, self.any("stream")])
            ),
        }
        self.local.draw, self.shared = random.Random(0), {}
        for kind, make in self.makers.items():
            self.shared[kind] = [make() for _ in range(3)]
        self.replaced = list(self.makers)
        self.steps = [self.launch, self.copy, self.chain, self.call_back, self.scratch]

    def dwell_on_the_pool(self):
        """Make threads often the first, together, to allocate on a new stream."""
        self.steps, self.replaced = [self.scratch] * 4 + [self.chain], ["stream"]

    def any(self, kind):
        return self.local.draw.choice(self.shared[kind])

    def mine(self):
        return self.any("buffer")[self.local.index :][:1]

    # Each step puts `value` somewhere, and returns what it then finds there.

    def launch(self, value):
        out, stream = self.mine(), self.local.draw.choice([None, self.any("stream")])
        arguments = self.local.draw.choice([(out, value), (Parameters(out, value),)])
        self.any("kernel").launch(CudaGrid(1, 1, stream), *arguments)
        return out.item()

    def copy(self, value):
        out, stream = self.mine(), self.any("stream")
        host = np.zeros(1, "i4") if value % 4 else pinned(self.device, 1, "i4")
        host[0] = value
        out.copy_from(host, stream=stream)
        del host
        return out.to_array(stream=stream)[0]

    def chain(self, value):
        out, first, second = self.mine(), self.any("stream"), self.any("stream")
        event = CudaEvent(self.device)
        out.fill_int(-1, 1, stream=first)
        event.record(first)
        self.any("event").record(first)
        second.wait_for(event)
        self.any("kernel").launch(CudaGrid(1, 1, second), out, value)
        self.any("event").synchronize()
        return out.item()

    def call_back(self, value):
        stream, seen = self.any("stream"), []
        stream.add_callback(lambda: seen.append(value))
        stream.synchronize()
        return seen[0]

    def scratch(self, value):
        stream = self.any("stream")
        CudaBuffer(self.device, 1 + value % 12, stream)
        with CudaBuffer.empty(self.device, 1, np.dtype("i4"), stream) as out:
            self.any("kernel").launch(CudaGrid(1, 1, stream), out, value)
            return out.to_array(stream=stream)[0]

    def capture(self, value):
        out, kernel, stream = self.mine(), self.any("kernel"), CudaStream(self.device, 1)
        out.fill_int(-1, 1, stream=stream)
        with CudaGraph.capture(stream) as graph:
            kernel.launch(CudaGrid(1, 1, stream), out, value)
        graph.replay(self.any("stream"))
        del graph
        return out.item()

    def replace(self):
        draw = self.local.draw
        kind, slot = draw.choice(self.replaced), draw.randrange(3)
        old = self.shared[kind][slot]
        self.shared[kind][slot] = self.makers[kind]()
        if kind == "kernel" or draw.randrange(2):
            cycle = [old]
            cycle.append(cycle)
        elif kind == "module":
            old.unload()
            self.shared["kernel"] = [self.makers["kernel"]() for _ in range(3)]
        else:
            old.__exit__()

    def work(self, index, count):
        self.local.index, self.local.draw = index, (draw := random.Random(index))
        exact = collections.Counter()
        for value in range(index * count, (index + 1) * count):
            step = draw.choice(self.steps)
            try:
                if draw.random() < 0.15:
                    self.replace()
                    gc.collect(draw.randrange(2))
                assert step(value) == value, step.__name__
                exact[step.__name__] += 1
            except IllegalStateException:
                self.forsake()
        return exact

    def forsake(self):
        """A step that was refused halfway may have left a write that would overtake the next."""
        while True:
            try:
                return self.device.synchronize()
            except IllegalStateException:  # Another thread is capturing.
                threading.Event().wait(0.001)

    def run(self, count):
        """Take `count` steps on each thread. Each kind of step must also have succeeded."""
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        try:
            with ThreadPoolExecutor(THREADS) as pool:
                counts = pool.map(self.work, range(THREADS), [count] * THREADS)
                exact = sum(counts, collections.Counter())
        finally:
            sys.setswitchinterval(interval)
        assert set(exact) == {step.__name__ for step in self.steps}
        self.shared.clear()
        gc.collect()
        return exact
