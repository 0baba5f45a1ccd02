import time

import numpy as np
import pytest

from pycudadrv import (
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuNotSupportedException,
    GpuWarning,
    IllegalArgumentException,
    tuning,
)
from support import CONTRACT_PTX, zeros


def test_it_warms_up_and_reports_each_run(device, monkeypatch):
    monkeypatch.setattr(tuning._timing, "require_real_times", lambda *_: None)
    monkeypatch.setattr(tuning._timing, "_IDLE", 0)
    stream, data, calls = CudaStream(device), zeros(device, 1 << 16), []
    for runs, flush in (1, True), (23, False):
        calls.clear()
        found = tuning.measure(
            lambda: calls.append(data.fill(1, stream=stream)), stream, runs=runs, flush=flush
        )
        assert (len(calls), len(found.samples)) == (runs + 2, runs)
        low, middle, high = np.percentile(found.samples, [25, 50, 75])
        assert (found.median, found.spread) == pytest.approx((middle, high - low))


def test_it_leaves_out_the_hosts_time(gpu):
    store, out = CudaKernel(CudaModule(gpu, CONTRACT_PTX), "slow_store"), zeros(gpu, 1, np.int32)

    def queue(cycles):
        time.sleep(0.003)
        store.launch(CudaGrid(1, 1), out, 1, cycles)

    short, long = (tuning.measure(lambda n=n: queue(n), runs=5) for n in (200_000, 2_000_000))
    assert 5 < long.median / short.median < 15


def test_it_warns_of_work_on_another_stream(gpu):
    elsewhere, data = CudaStream(gpu, CudaStream.FLAG_NON_BLOCKING), zeros(gpu, 1)
    empty = CudaKernel(CudaModule(gpu, CONTRACT_PTX), "saxpy")
    for flush in (True, False):
        work = lambda: empty.launch(CudaGrid(1, 1, elsewhere), 0, 0.0, data, data)  # noqa: E731
        tuning.measure(work, elsewhere, flush=flush)
        with pytest.warns(GpuWarning, match="give measure the stream"):
            tuning.measure(work, flush=flush)


def test_bad_calls(sim):
    for keywords in {"function": 5}, {"runs": 0}, {"flush": "no"}, {"device": 0}:
        with pytest.raises(IllegalArgumentException, match=next(iter(keywords))):
            tuning.measure(**{"function": int, "device": sim, **keywords})
    with pytest.raises(GpuNotSupportedException, match="simulator's times"):
        tuning.measure(int, CudaStream(sim))
