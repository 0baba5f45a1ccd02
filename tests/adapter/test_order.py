"""Peers, the cache of plain blocks, and drivers that promise less, on a model of the driver."""

import random

import pytest

from crowd import PTX
from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, CudaStream
from pycudadrv._memory import allocation
from pycudadrv._runtime import shutdown

ONE = CudaGrid(1, 1)


def waits_for(cu):
    """For each wait of a stream: its context, and the context that recorded the event."""
    recorded, found = {}, []

    def answer(name, args, usual=cu._answer):
        if name == "cuEventRecord":
            recorded[args[0]] = cu.contexts[-1] & 1
        elif name == "cuStreamWaitEvent":
            found.append((cu.contexts[-1] & 1, recorded[args[1]]))
        return usual(name, args)

    cu._answer = answer
    return found


def test_launches_without_a_stream_are_ordered_over_a_peers_buffer(cu, make_kernel):
    near, far = make_kernel([8]), make_kernel([8], ordinal=1)
    CudaDevice(0).enable_peer_access(CudaDevice(1))
    theirs, waits = CudaBuffer(CudaDevice(1), 4), waits_for(cu)
    far.launch(ONE, theirs)
    cu.during_launch = lambda: waits.append("launch")
    near.launch(ONE, theirs)
    assert waits == [(0, 1), "launch", (1, 0)]
    near.launch(CudaGrid(1, 1, CudaStream(CudaDevice(0), 1)), theirs)
    assert waits[3:] == ["launch"]


@pytest.mark.parametrize("case", ["alone", "enabled before", "may have enabled since"])
def test_peer_access_that_another_library_may_use_stays_on(cu, library, case):
    cu.script["cuCtxEnablePeerAccess"] = [(704,)] * (case == "enabled before")
    CudaDevice(0).enable_peer_access(CudaDevice(1))
    if case == "may have enabled since":
        library("torch")
    CudaDevice(0).disable_peer_access(CudaDevice(1))
    assert bool(cu.names("cuCtxDisablePeerAccess")) == (case == "alone")
    assert not CudaDevice(0)._context.reaches(CudaBuffer(CudaDevice(1), 4)._region.memory)


@pytest.mark.parametrize("free_waits", [True, False])
def test_lent_memory_outlives_work_on_a_driver_whose_free_does_not_wait(strict, free_waits):
    strict.free_waits, buffer = free_waits, CudaBuffer(CudaDevice(0), 4)
    theirs = strict.cuStreamCreateWithPriority(1, 0)[1]
    capsule = buffer.__dlpack__(stream=theirs)
    strict.cuMemsetD8Async(address := buffer.address, 0, 1, theirs)
    del capsule
    buffer.close()
    assert address not in strict.live and not strict.faults
    assert bool(strict.names("cuCtxRecordEvent")) != free_waits


@pytest.mark.parametrize("seed", range(4))
def test_a_block_is_not_reused_under_any_streams_work(strict, seed):
    device, draw = CudaDevice(0), random.Random(seed)
    put = CudaKernel(CudaModule(device, PTX), "put")
    streams = [None, *(CudaStream(device, flags) for flags in (0, 1, 1))]
    for _ in range(300):
        buffer = CudaBuffer(device, draw.choice([16, 20, 400]))
        assert not any(buffer.address in uses for uses in strict.pending.values())
        put.launch(CudaGrid(1, 1, draw.choice(streams)), buffer, 1)
    assert len(strict.names("cuMemAlloc")) < 60 and not strict.faults
    assert not strict.names("cuStreamSynchronize", "cuEventSynchronize")


def test_the_cache_is_bounded_and_gives_way_to_an_allocation(cu):
    def allocated():
        return len(cu.names("cuMemAlloc")) - len(cu.names("cuMemFree", "cuMemFreeAsync"))

    device = CudaDevice(0)
    for size, most in ((16, 256), (32 << 20, allocation.CACHE_BYTES >> 25)):
        buffers = [CudaBuffer(device, size) for _ in range(300)]
        del buffers
        assert allocated() == most
    cu.script["cuMemAlloc"] = [(2, None)]
    kept = CudaBuffer(device, 1 << 30)
    assert allocated() == 2 and kept.address  # The failure counts too.


@pytest.mark.parametrize("pooled", [False, True])
def test_memory_lent_to_a_stranger_does_not_pile_up(strict, pooled):
    device, size = CudaDevice(0), 1 << 30
    stream = CudaStream(device) if pooled else None
    for _ in range(40):
        assert CudaBuffer(device, size, stream).__cuda_array_interface__
        assert list(strict.live.values()).count("memory") <= 7  # A sixteenth of 80 GiB, and one.


def test_the_exit_gives_up_on_work_that_never_ends(cu, make_kernel, monkeypatch, capsys):
    monkeypatch.setattr(shutdown, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(shutdown, "_LOOK_SECONDS", 0.02)
    stream = CudaStream(CudaDevice(0))
    make_kernel().launch(CudaGrid(1, 1, stream))
    cu.script["cuEventQuery"] = [(600,)] * 1_000_000
    stream.add_callback(print)
    stream.device._context.exit_gate._drain()
    cu.script.clear()
    assert "faulted without the driver saying so. Last launched: k." in capsys.readouterr().err
