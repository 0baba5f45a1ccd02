"""Replaying a graph of 100 launches, and short waits, beside the driver's own calls.

Each time includes the wait. The figure is the median over shuffled batches.
"""

import timeit
from pathlib import Path

import numpy as np
from cuda.bindings import driver
from timing import checked, describe, medians

import pycudadrv as drv

PTX = Path(__file__).parent.parent / "examples" / "kernels" / "saxpy.ptx"
LAUNCHES, BATCH, ROUNDS = 100, 20, 201
CASES = {
    f"graph of {LAUNCHES}": (
        "graph.replay(); stream.synchronize()",
        "replay(raw_graph, raw_stream); synchronize(raw_stream)",
    ),
    "launch, wait for the stream": (
        "launch(); stream.synchronize()",
        "launch(); synchronize(raw_stream)",
    ),
    "launch, wait for the device": (
        "launch(); device.synchronize()",
        "launch(); synchronize_all()",
    ),
    "wait for an idle stream": ("stream.synchronize()", "synchronize(raw_stream)"),
    "wait for a finished event": ("event.synchronize()", "synchronize_event(raw_event)"),
}


def main():
    device = drv.CudaDevice(0)
    describe(device)
    stream, event = drv.CudaStream(device, drv.CudaStream.FLAG_NON_BLOCKING), drv.CudaEvent(device)
    saxpy, grid = drv.CudaKernel(drv.CudaModule(device, PTX), "saxpy"), drv.CudaGrid(1, 32, stream)
    x, y = (drv.CudaBuffer.from_array(device, np.full(32, v, np.float32)) for v in (1, 0))
    raw_stream = driver.CUstream(stream.__cuda_stream__()[1])
    raw_event = checked(driver.cuEventCreate(0))
    checked(driver.cuEventRecord(raw_event, raw_stream))
    event.record(stream)

    def launch():
        saxpy.launch(grid, 32, 1.0, x, y)

    with drv.CudaGraph.capture(stream) as graph:
        for _ in range(LAUNCHES):
            launch()
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    checked(driver.cuStreamBeginCapture(raw_stream, mode))
    for _ in range(LAUNCHES):
        launch()
    captured = checked(driver.cuStreamEndCapture(raw_stream))
    names = locals() | {
        "raw_graph": checked(driver.cuGraphInstantiate(captured, 0)),
        "replay": driver.cuGraphLaunch,
        "synchronize": driver.cuStreamSynchronize,
        "synchronize_all": driver.cuCtxSynchronize,
        "synchronize_event": driver.cuEventSynchronize,
    }
    for statement in CASES[f"graph of {LAUNCHES}"]:
        y.fill_float(0, 32)
        exec(statement, names)
        assert (y.to_array() == LAUNCHES).all(), statement

    print(f"{'us':30}{'pycudadrv':>10}{'driver':>10}{'ratio':>8}")
    for case, statements in CASES.items():
        timers = {code: timeit.Timer(code, globals=names) for code in statements}
        batches = {code: lambda t=t: t.timeit(BATCH) / BATCH * 1e6 for code, t in timers.items()}
        ours, raw = medians(batches, ROUNDS).values()
        print(f"{case:30}{ours:10.2f}{raw:10.2f}{ours / raw:8.2f}")


if __name__ == "__main__":
    main()
