"""The rounds of benchmarks/leaks.py, counted rather than weighed."""

import gc
import runpy
import weakref

import pytest

from pycudadrv import CudaDevice, CudaGraph, CudaStream
from support import ROOT

leaks = runpy.run_path(str(ROOT / "benchmarks" / "leaks.py"))
KINDS = list(leaks["rounds"](CudaDevice.simulated()))


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_piles_up(device, live_handles, kind):
    if device.is_simulated and kind in leaks["GPU_ONLY"]:
        pytest.skip("needs a GPU")
    once = leaks["rounds"](device)[kind]

    def run(count):
        most = 0
        for index in range(count):
            once()
            most = max(most, live_handles())
            if index % 10 == 9:  # Work that is still queued may hold what it likes.
                CudaStream.default(device).synchronize()
        leaks["settle"](device)
        return most, live_handles(), len(gc.get_objects()), device.get_free_memory()

    before, after = run(20), run(200)
    assert after[0] < 100 and after[1] == before[1] and after[2] - before[2] < 50
    assert after[3] == before[3] or not device.is_simulated  # Other processes share a GPU.


def test_a_graph_whose_callback_refers_to_it_is_collected(device, live_handles):
    class Pipeline:
        def __init__(self):
            stream = CudaStream(device)
            with CudaGraph.capture(stream) as self.graph:
                stream.add_callback(self.__repr__)

    pipeline = Pipeline()
    pipeline.graph.replay()
    pipeline = weakref.ref(pipeline)
    device.synchronize()
    leaks["settle"](device)
    assert (pipeline(), live_handles()) == (None, 0)
