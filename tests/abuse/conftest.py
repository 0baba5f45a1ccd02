import gc
import runpy
import textwrap

import pytest

from support import CONTRACT_PTX, ROOT, backend_of, release_spares, run_python

PRELUDE = f"""
import os, sys, threading, time
import numpy as np
from pycudadrv import *
device = CudaDevice(0)
module = CudaModule(device, {str(CONTRACT_PTX)!r})
echo, one = CudaKernel(module, "echo<int>"), CudaGrid(1, 1)
out, stream = CudaBuffer.from_array(device, np.zeros(1, "i4")), CudaStream(device, 1)
"""


@pytest.fixture
def live_handles(device, monkeypatch):
    """The suite's fixture, but of every kind of handle, and safe beside threads and the pool."""
    gc.collect()
    device.synchronize()
    count_handles = runpy.run_path(str(ROOT / "benchmarks" / "leaks.py"))["count_handles"]
    live = count_handles(device, monkeypatch.setattr)
    return lambda: release_spares(device) or len(live)


@pytest.fixture
def program():
    """Runs a script in a new process, on this run's launch path. It must end well and silently."""

    def run(device, script, before="", **environment):
        text = textwrap.dedent(before) + PRELUDE + textwrap.dedent(script)
        # Python 3.12 warns of a fork in a process with threads.
        options = "-X", "faulthandler", "-W", "ignore::DeprecationWarning"
        result = run_python(*options, "-c", text, **backend_of(device), **environment)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
