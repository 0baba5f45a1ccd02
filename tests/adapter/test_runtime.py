"""Any mix of calls, captures and interrupts frees nothing in use, and leaves nothing behind.

This runs on a model of the driver, so it is no evidence about a GPU.
"""

import contextlib
import ctypes
import gc
import itertools
import random
import weakref

import numpy as np
import pytest

import capsules
from crowd import PTX
from interrupts import interrupt_at
from producer import Storage
from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalArgumentException,
    IllegalStateException,
)
from stand_in import GLOBAL_MODE, PRIMARY
from strict_driver import DEFAULT
from support import release_spares


class Lender:
    """Another library's array or stream, made of one of ours."""

    def __init__(self, thing):
        self.thing = thing

    def __dlpack__(self, **keywords):
        return self.thing.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.thing.__dlpack_device__()


class Program:
    """Each `do_` method is one step of a user's program."""

    def __init__(self, cu, seed, torch=None):
        self.cu, self.draw, self.device = cu, random.Random(seed), CudaDevice(0)
        # Whatever the backend keeps for good is made first.
        CudaBuffer(self.device, 4, CudaStream(self.device))
        CudaBuffer.zeros(self.device, 4, "u1")
        self.device._context.backend.wait_beside_captures()
        their_streams = [0, cu.cuStreamCreateWithPriority(1, 0)[1]]
        self.settle()
        self.permanent = dict(cu.live)
        self.things = {"buffer": [], "stream": [], "module": [], "pinned": [], "graph": []}
        self.things |= {"event": [], "lent": [], "tensor": []}
        self.torch, self.their_streams = torch, their_streams
        self.foreign_graphs, self.their_arrays, self.captured = [], [], None
        self.steps = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        self.steps += [self.tensor, self.move, self.use_tensor, self.borrow] * bool(torch)
        for make in (self.do_stream, self.do_module, self.do_buffer, self.do_pinned) * 2:
            make()

    def any(self, kind):
        if not self.things[kind]:
            raise IllegalStateException("there is none")
        return self.draw.choice(self.things[kind])

    def stream(self):
        if self.captured and self.draw.random() < 0.7:
            return self.captured
        return self.any("stream") if self.draw.random() < 0.9 else CudaStream.default(self.device)

    def keep(self, kind, thing):
        self.things[kind] = [*self.things[kind][-3:], thing]

    def do_stream(self):
        self.keep("stream", CudaStream(self.device, self.draw.randrange(2)))

    def do_module(self):
        module = CudaModule(self.device, PTX)
        self.keep("module", (module, CudaKernel(module, "put")))

    def do_buffer(self):
        self.keep("buffer", CudaBuffer(self.device, 16))

    def do_pooled(self):
        for _ in range(2):
            buffer = CudaBuffer(self.device, self.draw.choice([16, 32, 8 << 20]), self.stream())
            if buffer.address in self.cu.in_foreign_graphs():
                self.cu.faults.append("a foreign graph's memory is handed out again")
        self.keep("buffer", buffer)

    def do_scratch(self):
        stream = self.stream()
        scratch = CudaBuffer(self.device, 16, stream)
        self.any("module")[1].launch(CudaGrid(1, 1, stream), scratch, 1)

    def do_view(self):
        self.keep("buffer", self.any("buffer")[:16])

    def do_lend(self):
        handle = self.stream().__cuda_stream__()[1]
        self.keep("lent", self.any("buffer").__dlpack__(stream=handle))

    def do_wrap(self):
        self.keep("buffer", CudaBuffer.wrap(Lender(self.any("buffer")), self.stream()))

    def do_pinned(self):
        self.keep("pinned", Cuda.allocate_pinned_host_buffer(16))

    def do_launch(self):
        for one in (1, ctypes.c_int(1), 1):  # Only Python packs the second.
            self.any("module")[1].launch(CudaGrid(1, 1, self.stream()), self.any("buffer"), one)

    def do_fill(self):
        self.any("buffer").fill_int(1, 4, stream=self.stream())

    def do_copy(self):
        source = self.draw.choice([self.any("buffer")[:16], self.any("pinned"), np.ones(16, "u1")])
        self.any("buffer").copy_from(source, stream=self.draw.choice([None, self.stream()]))

    def do_read(self):
        self.any("buffer")[:16].to_array(stream=self.draw.choice([None, self.stream()]))

    def do_record(self):
        self.keep("event", event := CudaEvent(self.device))
        event.record(self.stream())

    def do_wait_for(self):
        self.stream().wait_for(self.any("event"))

    def do_callback(self):
        self.stream().add_callback(print)

    def do_ask(self):
        thing = self.draw.choice([self.stream(), self.any("event")])
        self.draw.choice([thing.query, thing.synchronize, self.device.get_free_memory])()

    def do_replay(self):
        self.any("graph").replay(self.stream())

    def do_close(self):
        kind = self.draw.choice(["buffer", "buffer", "stream", "module", "graph", "event"])
        thing = self.any(kind)
        thing[0].unload() if kind == "module" else thing.close()

    def do_drop(self):
        things = self.things[self.draw.choice(list(self.things))]
        if things:
            cycle = [things.pop(self.draw.randrange(len(things)))]
            cycle += [cycle] * self.draw.randrange(2)
        gc.collect(0)

    def do_capture(self):
        if not self.captured:
            with CudaGraph.capture(stream := self.any("stream")) as graph:
                self.inside(stream)
            self.keep("graph", graph)

    # PyTorch's side. Its memory is in the model too, so that an early release shows.

    def current(self):
        return self.torch.stream(self.draw.choice(self.their_streams))

    def storage(self):
        storage = Storage(address := next(self.cu._handles))
        self.cu.live[address] = "memory"
        weakref.finalize(storage, self.give_back, address)
        return storage

    def give_back(self, address):
        """Its allocator orders the reuse with work on its own streams only."""
        theirs = {DEFAULT, *self.their_streams}
        for work, uses in self.cu.pending.items():
            if address in uses and self.cu.streams_of[work] not in theirs:
                self.cu.faults.append("a tensor's memory is given back under our work")
        del self.cu.live[address]

    def tensor(self):
        self.keep("tensor", tensor := self.torch.Tensor((16,), "uint8"))
        tensor.point_at(self.storage())

    def move(self):
        self.any("tensor").point_at(self.storage())

    def use_tensor(self):
        tensor, stream = self.any("tensor"), self.draw.choice([None, self.stream()])
        if self.cu.foreign.intersection(self.cu.captures.values()):
            self.their_arrays.append(tensor.storage)
        with self.current():
            if self.draw.randrange(2):
                self.keep("buffer", CudaBuffer.wrap(tensor, stream))
            self.any("module")[1].launch(CudaGrid(1, 1, stream), tensor, 1)

    def borrow(self):
        """It queues work on a buffer, and lets go at once."""
        with self.current() as current:
            buffer, handle = self.any("buffer"), current.ptr or DEFAULT
            if not (self.cu.captures or buffer._region.memory.borrowed):
                capsule = buffer.__dlpack__(stream=handle)
                self.cu.cuMemsetD8Async(capsules.read(capsule).tensor.data, 0, 1, handle)

    def do_zeros(self):
        buffer = CudaBuffer.zeros(self.device, 16, "u1")
        self.keep("buffer", buffer)

    def inside(self, stream):
        try:
            self.captured = stream
            for _ in range(5):
                self.keep_their_arrays()
                self.step()
        finally:
            self.captured = None

    def keep_their_arrays(self):
        """In another library's graph, that is the user's job."""
        if self.cu.foreign.intersection(self.cu.captures.values()):
            self.their_arrays += [each._region.memory.lease for each in self.things["buffer"]]

    def foreign_capture(self):
        stream = self.any("stream")
        handle = stream.__cuda_stream__()[1]
        self.foreign_graphs.append(self.cu.begin_foreign_capture(handle))
        # Until the other library has been given work of ours, nothing tells us of its capture.
        try:
            stream.wait_for(self.fork(stream))
            self.inside(stream)
        finally:
            self.cu.end_foreign_capture(handle)

    def fork(self, stream):
        event = CudaEvent(self.device)
        event.record(stream)
        return event

    def step(self):
        with contextlib.suppress(IllegalStateException, IllegalArgumentException):
            self.draw.choice(self.steps)()

    def turn(self):
        if self.draw.random() < 0.08:
            with contextlib.suppress(IllegalStateException):
                self.foreign_capture()
        elif self.foreign_graphs and self.draw.random() < 0.05:
            self.cu.destroy_foreign_graph(self.foreign_graphs.pop(0))
        else:
            self.step()

    def check(self):
        cu = self.cu
        assert not cu.faults
        assert not cu.captures and not self.device._context.captures
        assert (cu.mode, cu.contexts) == (GLOBAL_MODE, [PRIMARY + 7])

    def settle(self):
        for _ in range(4):  # Each release may drop more.
            gc.collect()
            self.device.synchronize()
            release_spares(self.device)

    def end(self):
        self.things.clear()
        self.their_arrays.clear()
        interrupt_at.last = None
        for graph in self.foreign_graphs:
            self.cu.destroy_foreign_graph(graph)
        self.settle()
        default = self.device._context.default_stream  # It is never closed.
        default.staging = None
        if default.cache:
            default.cache.clear()
        self.settle()
        self.check()
        guards = [each.guard for each in self.device._context.streams if each.guard]
        for handle, _ in (*guards, *self.device._context.idle_guards):  # These are kept for good.
            del self.cu.live[handle]
        assert self.cu.live == self.permanent


@pytest.mark.parametrize("seed", range(18))
def test_any_program(strict, library, seed):
    # The library's C functions are Python here, which Ctrl-C would stop too.
    program = Program(strict, seed, None if seed % 3 else library("torch"))
    for _ in range(400):
        if seed % 3 and program.draw.random() < 0.4:
            interrupt_at(int(program.draw.expovariate(1 / 60)) + 1, program.step)
        else:
            program.turn()
        program.check()
    program.end()
    assert {launch.path for launch in strict.launches} == {"python", "compiled"}


STEPS = ["stream", "buffer", "pooled", "scratch", "pinned", "launch", "copy", "callback", "zeros"]


@pytest.mark.parametrize("name", [*STEPS, "capture", "wrap", "close"])
def test_ctrl_c_at_every_point(strict, name):
    program = Program(strict, 0)
    program.steps = [program.do_fill]
    step = getattr(program, f"do_{name}")
    if name == "close":
        closing = []
        step = lambda: closing[-1].close()  # noqa: E731
    for point in itertools.count(1):
        program.draw.seed(1)
        if name == "close":
            closing.append(CudaBuffer(program.device, 16, program.stream() if point % 2 else None))
            closing[-1].fill_int(1, 1, stream=program.any("stream"))
        reached = interrupt_at(point, step)
        program.check()
        if name == "close":
            program.device.synchronize()  # Or the next would have more to release each time.
        if not reached and point % 2 == 0:
            break
    assert point > 10
    closing = None
    program.end()
