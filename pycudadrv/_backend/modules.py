"""The driver's calls that compile, link and load code."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

from ..errors import CudaException
from .calls import Calls, c_string
from .protocol import Jit, JitOption, owned

_LOG_BYTES = 1 << 16
_LOGS = (
    (JitOption.INFO_LOG_BUFFER, JitOption.INFO_LOG_BUFFER_SIZE_BYTES),
    (JitOption.ERROR_LOG_BUFFER, JitOption.ERROR_LOG_BUFFER_SIZE_BYTES),
)
# One input of a linker takes none of these, and shares the linker's.
_OF_THE_LINKER = {*_LOGS[0], *_LOGS[1], JitOption.WALL_TIME, JitOption.TARGET_FROM_CUCONTEXT}


class _Options:
    """The C arrays of a `Jit`. The driver writes its results into them."""

    def __init__(self, jit: Jit, linker: _Options | None = None) -> None:
        self._jit, self._linker = jit, linker
        self._logs: list[ctypes.Array[ctypes.c_char]] = []
        if linker:
            settings = {k: v for k, v in jit.settings.items() if k not in _OF_THE_LINKER}
        else:
            settings = {**jit.settings, JitOption.WALL_TIME: 0}
            for buffer, size in _LOGS:
                log = ctypes.create_string_buffer(settings.setdefault(size, _LOG_BYTES) + 1)
                settings[buffer] = ctypes.addressof(log)
                self._logs.append(log)
        self._keys = (ctypes.c_int * len(settings))(*settings)
        self._values = (ctypes.c_uint64 * len(settings))(*settings.values())
        self.arguments = len(settings), self._keys, self._values

    def _result(self, option: JitOption) -> int:
        return int(dict(zip(self._keys, self._values, strict=True)).get(option, 0))

    def report(self) -> Jit:
        jit = self._jit
        if self._linker:
            whole = self._linker.report()
            jit.info_log, jit.error_log = whole.info_log, whole.error_log
            jit.wall_time = whole.wall_time
        else:
            jit.info_log, jit.error_log = (c_string(log.value).strip() for log in self._logs)
            time = self._result(JitOption.WALL_TIME)
            (jit.wall_time,) = struct.unpack("f4x", struct.pack("Q", time))
        jit.threads_per_block = self._result(JitOption.THREADS_PER_BLOCK) & 0xFFFFFFFF
        return jit


class Modules(Calls):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        # The driver writes to a linker's options until it is destroyed.
        self._linkers: dict[int, _Options] = {}

    def _compile(self, action: str, name: str, options: _Options, *args: Any) -> None:
        """Call the driver through ctypes: the bindings drop the results in an option array."""
        function = ctypes.CFUNCTYPE(ctypes.c_int)(self._required_address(name))
        try:
            self._call(action, lambda: (function(*args),))
        except CudaException as error:
            error.log = options.report().error_log
            raise
        options.report()

    def load_module(self, image: bytes, jit: Jit, may_print: bool) -> int:
        options, module = _Options(jit), ctypes.c_void_p()
        self._flushes |= may_print
        # The driver reads PTX up to a NUL, and every `bytes` object ends in a hidden one.
        args = ctypes.byref(module), image, *options.arguments
        try:
            self._compile("loading a module", "cuModuleLoadDataEx", options, *args)
            return owned(module.value)
        except BaseException:
            if module.value:
                self._unchecked(self._cu.cuModuleUnload, module.value)
            raise

    def unload_module(self, module: int) -> None:
        self._destroy("unloading a module", self._cu.cuModuleUnload, module)

    def function_names(self, module: int) -> list[str]:
        cu, action = self._cu, "listing a module's kernels"
        count = self._call(action, cu.cuModuleGetFunctionCount, module)
        found = self._call(action, cu.cuModuleEnumerateFunctions, count, module) if count else []
        return [c_string(self._call(action, cu.cuFuncGetName, each)) for each in found]

    def function(self, module: int, symbol: str) -> int:
        find = self._cu.cuModuleGetFunction
        return int(self._call(f"loading kernel {symbol}", find, module, symbol.encode()))

    def variable(self, module: int, symbol: str) -> tuple[int, int]:
        find = self._cu.cuModuleGetGlobal
        address, size = self._call(f"finding variable {symbol}", find, module, symbol.encode())
        return int(address), size

    def reference(self, module: int, symbol: str, surface: bool) -> int:
        find = self._cu.cuModuleGetSurfRef if surface else self._cu.cuModuleGetTexRef
        return int(self._call(f"finding reference {symbol}", find, module, symbol.encode()))

    def create_linker(self, jit: Jit) -> int:
        options, state = _Options(jit), ctypes.c_void_p()
        args = *options.arguments, ctypes.byref(state)
        self._compile("creating a linker", "cuLinkCreate", options, *args)
        self._linkers[state.value or 0] = options
        return state.value or 0

    def add_to_linker(self, linker: int, kind: int, data: bytes, name: str, jit: Jit) -> None:
        options, label = _Options(jit, self._linkers[linker]), name.encode(errors="replace")
        args = ctypes.c_void_p(linker), kind, data, ctypes.c_size_t(len(data)), label
        self._compile(f"adding {name}", "cuLinkAddData", options, *args, *options.arguments)

    def link(self, linker: int) -> bytes:
        cubin, size = ctypes.c_void_p(), ctypes.c_size_t()
        args = ctypes.c_void_p(linker), ctypes.byref(cubin), ctypes.byref(size)
        self._compile("linking", "cuLinkComplete", self._linkers[linker], *args)
        return ctypes.string_at(cubin, size.value)

    def destroy_linker(self, linker: int) -> None:
        if options := self._linkers.pop(linker, None):
            self._compile("destroying a linker", "cuLinkDestroy", options, ctypes.c_void_p(linker))
