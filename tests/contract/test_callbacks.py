"""Callbacks, timeouts and Ctrl-C."""

import signal
import threading
import time

import numpy as np
import pytest

from pycudadrv import (
    CallbackException,
    CudaBuffer,
    CudaEvent,
    CudaGrid,
    IllegalArgumentException,
    NotPermittedCudaException,
    NotReadyCudaException,
    TimeoutCudaException,
)
from support import backend_of, pinned, run_python, zeros


def test_a_callback_runs_in_order_on_another_thread(device, stream):
    buffer, host, seen = zeros(device, 1, np.int32), pinned(device, 1, np.int32), []
    for value in (1, 2):
        buffer.fill_int(value, 1, stream=stream)
        buffer.copy_to(host, stream=stream)
        stream.addCallback(lambda: seen.append((int(host[0]), threading.get_ident())))
    device.addCallback(lambda: seen.append((3, None)))
    device.synchronize()
    assert sorted(value for value, _ in seen) == [1, 2, 3]
    assert threading.get_ident() not in [thread for _, thread in seen]


@pytest.mark.parametrize("wait", ["stream", "device", "event", "copy"])
def test_an_exception_is_raised_once_by_the_next_wait(device, stream, wait):
    buffer, event = zeros(device, 1, np.int32), CudaEvent(device)
    stream.add_callback(lambda: 1 / 0)
    buffer.fill_int(7, 1, stream=stream)
    event.record(stream)
    waits = {"stream": stream, "device": device, "event": event}
    with pytest.raises(CallbackException, match="lambda.*ZeroDivisionError") as caught:
        waits[wait].synchronize() if wait in waits else buffer.to_array()
    assert isinstance(caught.value.__cause__, ZeroDivisionError) and buffer.item() == 7


def test_a_callback_cannot_use_a_device(device, stream, add):
    buffer = zeros(device, 1, np.int32)
    grid = CudaGrid(1, 1)
    for use in (
        buffer.to_array,
        stream.synchronize,
        lambda: CudaBuffer(device, 4),
        lambda: CudaBuffer(device, 4, stream),
        lambda: add.launch(grid, buffer, 1, 1),
    ):
        stream.add_callback(use)
        with pytest.raises(CallbackException) as caught:
            stream.synchronize(10)
        assert isinstance(caught.value.__cause__, NotPermittedCudaException)


def test_a_callback_may_drop_or_close_buffers(device, stream, live_handles):
    dropped, closed = [CudaBuffer(device, 4)], CudaBuffer(device, 4)
    stream.add_callback(dropped.clear)
    stream.add_callback(closed.close)
    stream.synchronize(10)
    assert live_handles() == 0


@pytest.mark.parametrize("callback", [None, 3])
def test_a_callback_must_be_a_function(stream, callback):
    with pytest.raises(IllegalArgumentException, match="plain function"):
        stream.add_callback(callback)


def test_exit_waits_for_callbacks_and_reports_their_errors(device):
    script = """if True:
        import time, pycudadrv
        device = pycudadrv.CudaDevice(0)
        device.add_callback(lambda: time.sleep(0.3))
        device.add_callback(lambda: print("ran") or 1 / 0)"""
    result = run_python("-c", script, **backend_of(device))
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "ZeroDivisionError" in result.stderr


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_a_timeout_leaves_the_work_running(device, stream, other, block, timeout):
    buffer, start, event = zeros(device, 1, np.int32), CudaEvent(device), CudaEvent(device)
    start.record(stream)
    release = block(stream)
    buffer.fill_int(7, 1, stream=stream)
    event.record(stream)
    for waitable in (device, stream, event):
        with pytest.raises(TimeoutCudaException, match=f"still busy after {timeout} s"):
            waitable.synchronize(timeout=timeout)
    with pytest.raises(NotReadyCudaException):
        event.elapsed_time_since(start)
    other.synchronize(4)
    assert not stream.is_done() and not event.is_done()
    release()
    event.synchronize(float("inf"))
    assert buffer.item() == 7


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_bad_timeouts(device, stream, timeout):
    for waitable in (device, stream, CudaEvent(device)):
        with pytest.raises(IllegalArgumentException, match="timeout must be None or seconds"):
            waitable.synchronize(timeout)


@pytest.mark.parametrize("wait", ["stream", "device", "event", "copy", "close"])
def test_ctrl_c_ends_a_wait(device, stream, block, wait):
    buffer, event = zeros(device, 1, np.int32), CudaEvent(device)
    block(stream)
    event.record(stream)
    calls = {"stream": stream.synchronize, "device": device.synchronize, "event": event.synchronize}
    calls |= {"copy": buffer.to_array, "close": buffer.close}
    main = threading.main_thread().ident
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGINT]).start()
        calls[wait]()
        time.sleep(1)
    assert not stream.is_done()
