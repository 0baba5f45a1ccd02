"""A scripted stand-in for `cuda.bindings.driver`, with recording C entry points."""

import ctypes
import functools
import itertools
import struct
from collections import namedtuple

from cuda.bindings import driver as real

Launch = namedtuple("Launch", "path context dims shared stream arguments")
_POINTERS = ctypes.POINTER(ctypes.c_void_p)
_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
_GET = ctypes.CFUNCTYPE(ctypes.c_int, _POINTERS)
_WORD = ctypes.c_uint64
_PUSH = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
PRIMARY = 0xC0
# The other functions that are called by address, and how many arguments they take.
_BY_ADDRESS = {
    "cuModuleLoadDataEx": 5,
    "cuEventRecord": 2,
    "cuCtxRecordEvent": 2,
    "cuEventQuery": 1,
    "cuEventSynchronize": 1,
    "cuStreamSynchronize": 1,
    "cuMemAllocFromPoolAsync": 4,
    "cuMemFreeAsync": 2,
    "cuMemcpyHtoDAsync": 4,
    "cuMemcpyDtoHAsync": 4,
    "cuLaunchHostFunc": 3,
}
_CREATING = ("cuModuleLoadDataEx", "cuMemAllocFromPoolAsync")


class StandIn:
    """Any `cu*` call succeeds and is logged in `calls`, unless `script` holds results for it.

    Its one kernel is named `symbol` and has the parameters of `layout`.
    """

    CUDA_VERSION = 13000

    def __init__(self):
        self.calls, self.launches, self.script = [], [], {}
        self.contexts = [0]
        self.symbol, self.layout = "k", []
        self._pinned = []
        self.during_launch = lambda: None
        self._handles = itertools.count(0x10000, 0x10000)
        self._entry_points = {
            b"cuLaunchKernelEx": _LAUNCH(self._launch_from_c),
            b"cuCtxGetCurrent": _GET(lambda out: out.__setitem__(0, self.contexts[-1]) or 0),
            b"cuCtxPushCurrent": _PUSH(lambda context: self.contexts.append(context) or 0),
            b"cuCtxPopCurrent": _GET(lambda out: out.__setitem__(0, self.contexts.pop()) or 0),
        }

        for name, count in _BY_ADDRESS.items():
            prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[_WORD] * count)
            self._entry_points[name.encode()] = prototype(functools.partial(self._from_c, name))

    def _from_c(self, name, *args):
        if name not in _CREATING:
            return getattr(self, name)(*args)[0]
        status, handle = getattr(self, name)(*args[1:])
        _WORD.from_address(args[0]).value = handle or 0
        return status

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)
        assert hasattr(real, name), f"the bindings have no {name}"

        def call(*args):
            self.calls.append((name, *args))
            if self.script.get(name):
                result = self.script[name].pop(0)
                return result(*args) if callable(result) else result
            return self._answer(name, args)

        return call

    def names(self, *wanted):
        """The calls so far, of those wanted."""
        return [call[0] for call in self.calls if call[0] in wanted]

    def waits(self):
        """The streams that were waited for, and "device" for the whole of one."""
        marked, found = {}, []
        for name, *args in self.calls:
            if name == "cuEventRecord":
                marked[args[0]] = args[1]
            elif name == "cuCtxRecordEvent":
                marked[args[1]] = "device"
            elif name == "cuStreamSynchronize":
                found.append(args[0])
            elif name in ("cuEventQuery", "cuEventSynchronize") and args[0] in marked:
                found.append(marked.pop(args[0]))
        return found

    def _answer(self, name, args):
        match name, args:
            case "cuDriverGetVersion", _:
                return 0, 13000
            case "cuDeviceGetCount", _:
                return 0, 2
            case "cuDeviceGet", [ordinal]:
                return 0, ordinal
            case "cuDevicePrimaryCtxRetain", [ordinal]:
                return 0, PRIMARY + ordinal
            case "cuDeviceGetAttribute", [attribute, _]:
                return 0, {75: 9, 76: 0, 97: 232448}.get(int(attribute), 1024)
            case "cuFuncGetAttribute", [attribute, _]:
                return 0, {0: 1024, 8: 49152}.get(int(attribute), 0)
            case "cuMemGetInfo", _:
                return 0, 10, 80
            case "cuCtxGetCurrent", _:
                return 0, self.contexts[-1]
            case "cuCtxSetCurrent", [context]:
                self.contexts[-1] = context
            case "cuCtxPushCurrent", [context]:
                self.contexts.append(context)
            case "cuCtxPopCurrent", _:
                return 0, self.contexts.pop()
            case "cuModuleGetFunctionCount", _:
                return 0, 1
            case "cuModuleEnumerateFunctions", _:
                return 0, [1]
            case "cuFuncGetName", _:
                return 0, self.symbol.encode()
            case "cuFuncGetParamInfo", [_, index]:
                return (0, *self.layout[index]) if index < len(self.layout) else (1, None, None)
            case "cuGetProcAddress", [symbol, _, _]:
                return 0, ctypes.cast(self._entry_points[symbol], ctypes.c_void_p).value, 0
            case "cuLaunchKernel", [_, *dims, shared, stream, 0, extra]:
                self._record("python", dims, shared, stream, extra)
            case "cuPointerGetAttributes", [count, _, _]:
                return 0, [0] * count
            case "cuStreamIsCapturing", _:
                return 0, 0
            case "cuMemHostAlloc", [size, _]:
                self._pinned.append(ctypes.create_string_buffer(size))
                return 0, ctypes.addressof(self._pinned[-1])
            case "cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync" | "cuStreamSynchronize", _:
                return (0,)
            case "cuMemcpyDtoDAsync", _:
                return (0,)
        return 0, next(self._handles)

    def _read_extra(self, extra):
        if not extra:
            return []
        pointer_key, values, size_key, size, end = (ctypes.c_uint64 * 5).from_address(extra)
        assert (pointer_key, size_key, end) == (1, 2, 0)
        block = ctypes.string_at(values, ctypes.c_size_t.from_address(size).value)
        assert len(block) == sum(self.layout[-1])
        return [block[offset : offset + size] for offset, size in self.layout]

    def _launch_from_c(self, config, _function, _pointers, extra):
        if self.script.get("cuLaunchKernel"):
            return self.script["cuLaunchKernel"][0][0]
        *dims, shared, stream, attributes = struct.unpack("7IP8xI", ctypes.string_at(config, 52))
        self._record("compiled", dims, shared, stream, extra)
        return attributes

    def _record(self, path, dims, shared, stream, extra):
        self.during_launch()
        arguments = self._read_extra(extra)
        self.launches.append(Launch(path, self.contexts[-1], dims, shared, stream, arguments))
