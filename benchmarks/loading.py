"""Loading real libraries' fatbins, and finding kernels: python benchmarks/loading.py

Needs a GPU, and some of NVIDIA's libraries. From each, the largest fatbin with code for the device
is loaded from memory, and its middle kernel is made ready: by the driver's two calls, and as a
checked `CudaKernel`. Every round has a new module. A figure is the median.
"""

import time
from functools import partial
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import driver
from timing import checked, describe, medians

from pycudadrv import CudaDevice, CudaKernel, CudaModule
from pycudadrv._image import contents
from pycudadrv._image.files import read_parts

LIBRARIES = ("cusparse", "curand", "nccl", "cusolver", "cublas")
ROUNDS = 5
COUNTS = (50, 5000)


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def by_driver(data, symbol):
    start = time.perf_counter()
    module = checked(driver.cuModuleLoadData(data))
    checked(driver.cuModuleGetFunction(module, symbol.encode()))
    seconds = time.perf_counter() - start
    driver.cuModuleUnload(module)
    return seconds


def by_us(device, image, name):
    start = time.perf_counter()
    with CudaModule(device, image) as module:
        CudaKernel(module, name)
        return time.perf_counter() - start


def library(device, name):
    try:
        path = Path(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except RuntimeError:
        return print(f"{name:10} is not installed")
    capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
    parts = [part.for_device(capability) for part in read_parts(path).parts if part.data]
    parts.sort(key=lambda part: -len(part.data))
    part = next(each for each in parts if each.has_machine_code and contents.kernels(each, True))
    symbols = sorted(contents.kernels(part, True))
    symbol = symbols[len(symbols) // 2]
    timers = {
        "driver": partial(by_driver, part.data, symbol),
        "ours": partial(by_us, device, part.data, symbol),
    }
    theirs, ours = medians(timers, ROUNDS).values()
    listing, whole = timed(lambda: CudaModule(device, path).function_names)
    verdict = "within" if ours <= 2 * theirs + 0.05 else "NOT within"
    print(
        f"{name:10}{len(part.data) / 1e6:6.1f} MB{len(symbols):6} kernels  driver "
        f"{theirs * 1e3:7.1f} ms  pycudadrv {ours * 1e3:7.1f} ms, {verdict} twice plus 50 ms; "
        f"the whole {path.stat().st_size / 1e6:.0f} MB lists {len(whole)} in {listing:.2f} s"
    )


def lookups(device, count):
    source = "namespace ns { template <int N> __global__ void k(int* p) { *p = N; } }"
    source += "".join(f"template __global__ void ns::k<{n}>(int*);" for n in range(count))
    module = CudaModule(device, CudaModule.compile(device, source).cubin)
    first, _ = timed(module.get_function, "ns::k<0>")
    names = iter(range(1, count))
    timer = {"later": lambda: timed(module.get_function, f"ns::k<{next(names)}>")[0]}
    later = medians(timer, 49)["later"]
    print(
        f"{count:5} kernels, by C++ name: the first {first * 1e3:.2f} ms, then {later * 1e3:.3f} ms"
    )


def main():
    describe(device := CudaDevice(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    for name in LIBRARIES:
        library(device, name)
    for count in COUNTS:
        lookups(device, count)


if __name__ == "__main__":
    main()
