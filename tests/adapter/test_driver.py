"""The driver adapter, against the stand-in. None of this is evidence about a GPU."""

import ctypes
import random

import numpy as np
import pytest

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaException,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuNotSupportedException,
    GpuWarning,
    IllegalAddressCudaException,
    IllegalArgumentException,
    InvalidDeviceCudaException,
    LaunchOutOfResourcesCudaException,
    OutOfMemoryCudaException,
)
from pycudadrv._backend.protocol import JitOption
from stand_in import PRIMARY
from support import EXAMPLE_KERNELS, HEADER, KERNELS

ONE = CudaGrid(1, 1)
UNCACHED = 1 << 30  # Too large for the cache of plain blocks.


def no_library(*_):
    raise RuntimeError("libcuda was not found")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"cuInit": [no_library]}, "no NVIDIA driver"),
        ({"cuInit": [(100,)]}, "CUDA_ERROR_NO_DEVICE.*CUDA_VISIBLE_DEVICES"),
        ({"cuDriverGetVersion": [(0, 12020)]}, "for CUDA 12.2.*needs 12.4"),
        ({"cuDriverGetVersion": [(0, 12080)]}, r"for CUDA 13.*cuda-python==12\.\*"),
    ],
)
def test_what_is_missing_is_named(cu, script, message):
    cu.script |= {name: results * 2 for name, results in script.items()}
    assert Cuda.get_device_count() == 0
    with pytest.raises(GpuNotSupportedException, match=message + ".*simulated"):
        CudaDevice(0).get_name()


def test_bad_ordinal(cu):
    with pytest.raises(InvalidDeviceCudaException, match="no device 2: the driver sees 2"):
        CudaDevice(2).synchronize()


def test_describing_a_device_creates_no_context(cu):
    assert CudaDevice(1).get_attribute(CudaDevice.ATTRIBUTE_COMPUTE_CAPABILITY) == 90
    assert not cu.names("cuDevicePrimaryCtxRetain")


@pytest.mark.parametrize(
    ("ordinal", "before", "after"), [(0, 0, PRIMARY), (1, 0, 0), (0, 7, 7), (1, PRIMARY, PRIMARY)]
)
def test_the_callers_context_is_handed_back(cu, make_kernel, ordinal, before, after):
    cu.contexts = [before]
    make_kernel(ordinal=ordinal).launch(ONE)
    cu.script["cuEventQuery"] = [(999,)]
    with pytest.raises(CudaException):
        CudaDevice(ordinal).synchronize()
    assert (cu.launches[0].context, cu.contexts) == (PRIMARY + ordinal, [after])


def test_copies_wait_for_busy_streams_only(cu, make_kernel):
    device, kernel = CudaDevice(0), make_kernel()
    busy, idle, buffer = CudaStream(device), CudaStream(device), CudaBuffer(device, 4)
    kernel.launch(CudaGrid(1, 1, busy))
    cu.calls.clear()
    buffer.copy_from(b"1234")
    buffer.copy_from(b"1234")
    assert cu.waits() == [cu.launches[0].stream, 1, 1] and idle.is_done()


def test_a_stream_closed_while_busy_is_still_waited_for(cu, make_kernel):
    buffer = CudaBuffer(CudaDevice(0), UNCACHED)
    with CudaStream(CudaDevice(0)) as stream:
        make_kernel().launch(CudaGrid(1, 1, stream))
        cu.script["cuEventQuery"] = [(600,)] * 2
    buffer.close()
    order = cu.names("cuStreamDestroy", "cuEventQuery", "cuMemFree")
    assert order[1:4] == ["cuStreamDestroy", "cuEventQuery", "cuEventQuery"]
    assert order[-1] == "cuMemFree" and cu.waits() == [cu.launches[0].stream]


def test_a_close_during_a_launch_frees_after_it(cu, make_kernel):
    kernel, buffer = make_kernel([8]), CudaBuffer(CudaDevice(0), UNCACHED)
    cu.during_launch = buffer.close
    kernel.launch(ONE, buffer)
    assert not cu.names("cuMemFree", "cuMemFreeAsync")
    CudaDevice(0).synchronize()
    assert cu.names(*(order := ["cuCtxRecordEvent", "cuMemFreeAsync"])) == order


def test_out_of_memory_collects_and_retries_once(cu):
    cycle = [CudaBuffer(CudaDevice(0), 4)]
    cycle.append(cycle)
    del cycle
    cu.script["cuMemAlloc"] = [(2, None)]
    kept = CudaBuffer(CudaDevice(0), 8)
    order = ["cuMemFreeAsync", "cuMemAlloc"]
    assert cu.names(*order)[-2:] == order and kept.address
    cu.script["cuMemAlloc"] = [(2, None)] * 2
    with pytest.raises(OutOfMemoryCudaException, match="16 bytes: 10 of \\d+ are free"):
        CudaBuffer(CudaDevice(0), 16)


def test_close_raises_but_a_finalizer_warns(cu):
    cu.script["cuEventDestroy"] = [(400,)] * 2
    with pytest.raises(CudaException, match="closing an event failed"):
        CudaEvent(CudaDevice(0), 6).close()
    with pytest.warns(GpuWarning, match="closing an event failed"):
        CudaEvent(CudaDevice(0), 6)


def test_fatal_error_lists_the_last_16_launches(cu, make_kernel):
    buffer, kernels = CudaBuffer(CudaDevice(0), 4), [make_kernel(symbol=s) for s in "abc"]
    kernels[0].launch(ONE)
    CudaDevice(0).synchronize()
    for kernel in [kernels[1]] * 20 + [kernels[2]]:
        kernel.launch(ONE)
    cu.script |= {"cuEventQuery": [(700,)]}
    with pytest.raises(IllegalAddressCudaException, match="restarts.*first: (b, ){15}c$"):
        buffer.to_array()
    buffer.close()
    assert not cu.names("cuMemFree", "cuMemFreeAsync")


def test_query_returns_errors_and_is_done_raises_them(cu):
    stream = CudaStream(CudaDevice(0))
    cu.script |= {"cuStreamQuery": [(600,), (700,), (700,)], "cuEventQuery": [(700,)]}
    assert not stream.is_done() and stream.query() == 700
    with pytest.raises(IllegalAddressCudaException):
        stream.is_done()


def test_shared_memory_is_opted_into_once(cu, make_kernel):
    kernel = make_kernel()
    kernel.launch(CudaGrid(1, 1, 49152))
    assert not cu.names("cuFuncSetAttribute")
    kernel.launch(CudaGrid(1, 1, 49153))
    kernel.launch(CudaGrid(1, 1, 200_000))
    assert [call[3] for call in cu.calls if call[0] == "cuFuncSetAttribute"] == [232448]


def test_refusal_for_registers(cu, make_kernel):
    kernel = make_kernel()
    cu.script |= {"cuLaunchKernel": [(701,)], "cuFuncGetAttribute": [(0, 256), (0, 200)]}
    with pytest.raises(LaunchOutOfResourcesCudaException, match="200 registers x 512 threads"):
        kernel.launch(CudaGrid(1, 512))
    assert not cu.launches


@pytest.mark.parametrize(
    ("image", "code", "log", "message"),
    [
        (HEADER, 222, "Unsupported .version 9.5; current version is '9.0'", "9.5.*up to 9.0"),
        (HEADER.replace("75", "100"), 218, "", "targets sm_100.*device is sm_90"),
        (HEADER + "oops\n", 218, "ptxas, line 4; fatal", "line 4; correct it:\n    oops"),
        (EXAMPLE_KERNELS / "saxpy.sm_80.cubin", 209, "", "for sm_80, but the device is sm_90"),
    ],
)
def test_load_failures_are_explained(cu, image, code, log, message):
    def refuse(_image, count, keys, values):
        count &= 0xFFFFFFFF
        index = list((ctypes.c_int * count).from_address(keys)).index(JitOption.ERROR_LOG_BUFFER)
        ctypes.memmove(
            (ctypes.c_uint64 * count).from_address(values)[index], log.encode(), len(log)
        )
        return code, None

    cu.script["cuModuleLoadDataEx"] = [refuse]
    with pytest.raises(CudaException, match=message) as caught:
        CudaModule(CudaDevice(0), image)
    assert (caught.value.code, caught.value.log) == (code, log)


def test_a_copy_between_gpus_reads_in_one_context_and_writes_in_the_other(cu):
    source, target = (CudaBuffer.empty(CudaDevice(i), 4, np.int8) for i in (1, 0))
    seen = []
    for name in ("cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync"):
        cu.script[name] = [lambda *_: seen.append(cu.contexts[-1]) or (0,)]
    target.copy_from(source)
    assert seen == [PRIMARY + 1, PRIMARY]


@pytest.mark.parametrize("seed", range(5))
def test_pooled_blocks_are_never_shared_and_are_freed_once_on_their_stream(cu, seed):
    device, draw, live, seen = CudaDevice(0), random.Random(seed), [], set()
    stream = CudaStream(device)
    for _ in range(300):
        if live and draw.random() < 0.8:
            buffer = live.pop(draw.randrange(len(live)))
            view = draw.choice([buffer[1:], buffer])
            for _ in range(draw.randrange(3)):
                buffer.close()
                live.append(CudaBuffer(device, buffer.get_length(), stream))
                seen.add((live[-1].address, buffer.get_length()))
                assert "closed" in repr(view)
            buffer = view = None
        else:
            size = draw.choice([*range(1, 12), 1 << 33])
            live.append(CudaBuffer(device, size, stream=stream))
            assert (live[-1].get_length(), live[-1].dtype, live[-1].device) == (size, None, device)
            seen.add((live[-1].address, size))
        freed = [call[1:] for call in cu.calls if call[0] == "cuMemFreeAsync"]
        held = [each.address for each in live] + [address for address, _ in freed]
        assert len(set(held)) == len(held) >= len(seen) - 8
    handle = stream._resource.handle
    live.clear()
    assert not cu.waits()
    stream.close()
    freed = [call[1:] for call in cu.calls if call[0].startswith("cuMemFree")]
    assert sorted(freed) == sorted((address, handle) for address, _ in seen)


def test_a_dropped_buffer_is_reused_only_once_its_views_have_gone(cu):
    device, dtype = CudaDevice(0), np.dtype(np.int16)
    stream = CudaStream(device)
    CudaBuffer(device, 1, stream)  # The first sets the stream up.
    view = CudaBuffer.empty(device, (2, 3), dtype, stream)[:1]
    address, second = view.address, CudaBuffer.empty(device, 6, dtype, stream)
    assert (second.shape, second.dtype, second.get_length()) == ((6,), dtype, 12)
    assert second.address != address
    del view
    assert CudaBuffer(device, 12, stream).address == address
    for shape in [(-2, -3), (6.0,), 1 << 62]:
        with pytest.raises(IllegalArgumentException, match="dimension|size in bytes"):
            CudaBuffer.empty(device, shape, dtype, stream)


def test_a_pool_that_is_full_is_trimmed_and_asked_again(cu):
    device = CudaDevice(0)
    stream = CudaStream(device)
    for _ in range(2):
        CudaBuffer(device, 16, stream).close()
    cu.script["cuMemAllocFromPoolAsync"] = [(2, None)] * 3
    with pytest.raises(MemoryError, match="cannot allocate 8 bytes"):
        CudaBuffer(device, 8, stream)
    assert cu.names("cuMemFreeAsync", "cuMemPoolTrimTo")[:3] == [
        *["cuMemFreeAsync"] * 2,
        "cuMemPoolTrimTo",
    ]
    stream.close()
    assert cu.names("cuStreamDestroy")


def test_the_driver_is_given_the_address_of_a_0_d_array(cu):
    host = np.array(5)
    CudaBuffer.from_array(CudaDevice(0), host).copy_to(host)
    up, down = (call for call in cu.calls if call[0].startswith("cuMemcpy"))
    assert up[2] == down[1] == host.ctypes.data


@pytest.mark.parametrize("image", ["saxpy.ptx", "saxpy.sm_90.cubin", KERNELS / "saxpy.fatbin"])
def test_the_image_says_how_many_parameters_to_ask_about(cu, image):
    cu.symbol, cu.layout = "_Z5saxpyifPKfPf", [(0, 4), (4, 4), (8, 8), (16, 8)]
    assert (
        len(CudaKernel(CudaModule(CudaDevice(0), EXAMPLE_KERNELS / image), "saxpy").signature) == 4
    )
    assert len(cu.names("cuFuncGetParamInfo")) == 4


@pytest.mark.parametrize("layout", [[(0, 4)], [(8 * index, 8) for index in range(5)]])
def test_the_driver_overrules_the_image(cu, layout):
    cu.symbol, cu.layout = "_Z5saxpyifPKfPf", layout
    kernel = CudaKernel(CudaModule(CudaDevice(0), EXAMPLE_KERNELS / "saxpy.ptx"), "saxpy")
    assert [(each.offset, each.size) for each in kernel.signature] == layout


def test_a_function_that_the_driver_lacks_is_not_called(cu):
    cu.script["cuGetProcAddress"] = [(0, 0, 1)]
    with pytest.raises(GpuNotSupportedException, match="no cuModuleLoadDataEx"):
        CudaModule(CudaDevice(0), HEADER)


def test_a_driver_without_a_function_that_the_extension_calls_is_refused(cu):
    cu._entry_points[b"cuLaunchKernelEx"] = None
    with pytest.raises(GpuNotSupportedException, match="no cuLaunchKernelEx; upgrade"):
        CudaBuffer(CudaDevice(0), 4)


def test_the_oldest_driver_has_all_that_the_extension_needs(cu, make_kernel):
    cu.CUDA_VERSION, cu.script["cuDriverGetVersion"] = 12090, [(0, 12040)] * 9
    cu._entry_points[b"cuCtxRecordEvent"] = None
    make_kernel().launch(ONE)
    CudaDevice(0).synchronize()
    assert cu.launches[0].path == "compiled" and cu.names("cuCtxSynchronize")
