"""From process start to the first checked result, beside cuda.core. Needs a GPU.

Each program loads the same PTX, uploads two arrays, launches saxpy and downloads the result.
They take turns; the figure is the median. Both get a warm bytecode cache, as after a pip install,
and process exit is outside the timing.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PTX = Path(__file__).parent.parent / "examples" / "kernels" / "saxpy.ptx"
RUNS = 15
PROGRAMS = {
    "pycudadrv": """
from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule
device = CudaDevice(0)
kernel = CudaKernel(CudaModule(device, ptx), "_Z5saxpyifPKfPf")
x, y = CudaBuffer.from_array(device, host), CudaBuffer.from_array(device, host)
kernel.launch(CudaGrid(4, 256), 1000, 2.0, x, y)
result = y.to_array()
""",
    "cuda.core": """
from cuda.bindings import driver
from cuda.core import Device, LaunchConfig, ObjectCode, launch
device = Device(0)
device.set_current()
stream = device.default_stream
kernel = ObjectCode.from_ptx(ptx).get_kernel("_Z5saxpyifPKfPf")
x, y = device.allocate(4000, stream=stream), device.allocate(4000, stream=stream)
for buffer in (x, y):
    driver.cuMemcpyHtoD(buffer.handle, host, 4000)
launch(stream, LaunchConfig(grid=4, block=256), kernel, np.int32(1000), np.float32(2), x, y)
result = np.empty_like(host)
driver.cuMemcpyDtoH(result, y.handle, 4000)
""",
}
BEFORE = """
import sys, time
import numpy as np
host, ptx = np.ones(1000, np.float32), open(sys.argv[1], "rb").read()
"""
AFTER = "assert (result == 3).all()\nprint(time.time())"


def first_result(program, cache):
    command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", BEFORE + program + AFTER, PTX]
    start = time.time()
    output = subprocess.check_output(command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})
    return float(output) - start


def main():
    samples = {name: [] for name in PROGRAMS}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(1 + RUNS):
            for name, program in PROGRAMS.items():
                samples[name].append(first_result(program, cache))
    for name, (_warm_up, *times) in samples.items():
        print(f"{name:10} {statistics.median(times):.3f} s  ({min(times):.3f} to {max(times):.3f})")


if __name__ == "__main__":
    main()
