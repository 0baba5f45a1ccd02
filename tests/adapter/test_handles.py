"""Under the crowd's abuse, the driver is never given a stream or memory that has been released."""

import collections
import time

import pytest

from crowd import Crowd
from pycudadrv import CudaDevice

# Where each call has its stream.
STREAMS = {
    "cuMemAllocFromPoolAsync": 2,
    "cuMemFreeAsync": 1,
    "cuEventRecord": 1,
    "cuStreamWaitEvent": 0,
    "cuMemsetD32Async": 3,
    "cuMemcpyHtoDAsync": 3,
    "cuMemcpyDtoHAsync": 3,
    "cuLaunchHostFunc": 0,
    "cuStreamSynchronize": 0,
    "cuStreamDestroy": 0,
}
RELEASES = ("cuStreamDestroy", "cuMemFree", "cuMemFreeAsync", "cuEventDestroy", "cuModuleUnload")


@pytest.mark.parametrize("pool", [False, True], ids=["everything", "the pool"])
def test_no_handle_is_used_during_or_after_its_release(cu, pool):
    cu.symbol, cu.layout, cu.calls = "put", [(0, 8), (8, 4)], collections.deque(maxlen=1)
    released, faults, answer = set(), [], cu._answer

    def checking(name, args):
        if name in RELEASES:
            faults.extend([name] * (args[0] in released))
            released.add(args[0])
        if name in STREAMS and name != "cuStreamDestroy":
            time.sleep(0)
            faults.extend([name] * (args[STREAMS[name]] in released))
        return answer(name, args)

    cu._answer, crowd = checking, Crowd(CudaDevice(0))
    if pool:
        crowd.dwell_on_the_pool()
    # The stand-in computes nothing and calls nothing back, so only its calls count.
    steps = [step for step in crowd.steps if step != crowd.call_back]
    crowd.steps = [lambda value, step=step: (step(value), value)[1] for step in steps]
    crowd.run(60)
    assert len(released) > 100 and not faults
