"""Times work on the device, apart from the host's time to queue it."""

from __future__ import annotations

import inspect
import statistics
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import CudaBuffer, CudaDevice, CudaEvent, CudaStream, GpuWarning
from .._checks import flag, integer, refusal
from .._common.devices import require_real_times

_GATE_SECONDS = 0.1
#: Unless told how often, `measure` runs for about this long, within these numbers of runs.
_MILLISECONDS, _FEWEST, _MOST = 100.0, 5, 100
#: Work that is queued while the stream is held up must fit the driver's queue.
_BATCH = 10
#: Even an empty kernel puts two events further apart than this, against no work at all.
_IDLE = 1.25
#: A candidate of a search runs for about this long, within these numbers of tries.
_CANDIDATE_MILLISECONDS, FEWEST_TRIES, MOST_TRIES = 5.0, 5, 25
#: One try shows that a candidate this many times slower than the best cannot win.
_HOPELESS = 1.5


class Measurement(NamedTuple):
    """What `measure` found. All times are milliseconds on the device.

    Attributes:
        median: The median of the samples.
        spread: The distance between their quartiles.
        samples: The time of each run, in order.
    """

    median: float
    spread: float
    samples: tuple[float, ...]

    def __repr__(self) -> str:
        return f"<{self.median:.4g} ms, spread {self.spread:.2g}, of {len(self.samples)} runs>"


def times(
    stream: CudaStream,
    events: Sequence[tuple[CudaEvent, CudaEvent]],
    prepare: Callable[[], object],
    function: Callable[[], object],
) -> list[float]:
    """Return the milliseconds of one call for each pair of events. `prepare` is not timed."""
    gate = threading.Event()
    # The stream starts once all is queued, so that no time includes the host's.
    stream.add_callback(lambda: gate.wait(_GATE_SECONDS))
    try:
        for start, end in events:
            prepare()
            start.record(stream)
            function()
            end.record(stream)
    finally:
        gate.set()
    stream.synchronize()
    return [max(end.elapsed_time_since(start), 1e-6) for start, end in events]


def milliseconds(timed: Callable[[int], list[float]], best: float) -> float:
    """Return a candidate's time. `timed` gives the times of so many tries."""
    (once,) = timed(1)
    if once > _HOPELESS * best or once > 1000:
        return once
    count = min(max(int(_CANDIDATE_MILLISECONDS / once), FEWEST_TRIES), MOST_TRIES)
    return statistics.median(timed(count))


def measure(
    function: Callable[[], object],
    stream: Any = None,
    *,
    device: CudaDevice | None = None,
    flush: bool = True,
    runs: int | None = None,
) -> Measurement:
    """Return the device time of the work that a function queues, as a `Measurement`.

        print(measure(lambda: kernel.launch(grid, n, x, y)).median, "ms")

    The stream is held back until the work is queued, so the host's time is left out. This waits
    for the whole device first, and then for every run. If the function seems to queue nothing on
    the stream, it gives a `GpuWarning`.

    Args:
        function: Takes no arguments, and should only queue work: if it waits for the stream, that
            wait lasts up to 0.1 s and is timed too. What it raises passes through.
        stream: The stream that the function uses: a `CudaStream` or another library's. None means
            PyTorch's or CuPy's current stream, or else the default one.
        device: The GPU. None means that of a `CudaStream`, or else device 0.
        flush: Whether to overwrite the L2 cache before each run, outside the timing.
        runs: How many calls to time, after two that warm up. None means from 5 to 100, for about
            0.1 s of work.

    Raises:
        GpuNotSupportedException: The device is the simulator, or there is no GPU.
        IllegalArgumentException: `function` is not a plain function, or `runs` is below 1.
        FatalCudaException: A kernel faulted.
    """
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise refusal("function", "a plain function of no arguments", function)
    flush, runs = flag(flush, "flush"), runs if runs is None else integer(runs, "runs", 1)
    if device is None:
        device = stream.device if isinstance(stream, CudaStream) else CudaDevice(0)
    require_real_times(device, "measure")
    function()  # First, since it may be what starts its library.
    stream = _current(device) if stream is None else stream
    on = CudaStream.default(device) if stream is None else CudaStream.wrap(device, stream)
    events = [(CudaEvent(device), CudaEvent(device)) for _ in range(_BATCH)]
    size = 2 * device.get_attribute(device.ATTRIBUTE_L2_CACHE_SIZE) if flush else 0
    with CudaBuffer(device, size, on) as filler:

        def prepare() -> None:
            filler.fill_byte(0, size, stream=on)

        device.synchronize()
        (once,) = times(on, events[:1], prepare, function)
        runs, samples = runs or min(max(int(_MILLISECONDS / once), _FEWEST), _MOST), list[float]()
        while len(samples) < runs:
            samples += times(on, events[: runs - len(samples)], prepare, function)
        idle = statistics.median(times(on, events, prepare, int))
    median = statistics.median(samples)
    if median < _IDLE * idle:
        warnings.warn(
            "the function seems to queue nothing on the stream that is timed; give measure the "
            "stream that it uses",
            GpuWarning,
            stacklevel=2,
        )
    low, _, high = statistics.quantiles(samples, method="inclusive") if runs > 1 else samples * 3
    return Measurement(median, high - low, tuple(samples))


def _current(device: CudaDevice) -> object:
    """Return PyTorch's or CuPy's current stream, unless that is the default one."""
    torch, cupy, ordinal = sys.modules.get("torch"), sys.modules.get("cupy"), device.get_device_id()
    if torch and torch.cuda.is_initialized() and torch.cuda.current_stream(ordinal).cuda_stream:
        return torch.cuda.current_stream(ordinal)
    if cupy and cupy.cuda.get_current_stream(ordinal).ptr > 2:  # 1 and 2 are default streams too.
        return cupy.cuda.get_current_stream(ordinal)
    return None
