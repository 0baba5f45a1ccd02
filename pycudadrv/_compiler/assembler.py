"""Run as a program: assembles the PTX on its input with nvJitLink, and prints the log.

Its arguments are that library's path, the device runtime's or "", and options. The assembler
crashes on some wrong PTX, so it gets a process of its own, which imports little to start quickly.
"""

import ctypes
import sys

_PTX, _LIBRARY = 2, 6


def main(library: str, runtime: str, *options: str) -> None:
    linker, handle, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()
    text = sys.stdin.buffer.read() + b"\0"
    given = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    if (
        linker.nvJitLinkCreate(ctypes.byref(handle), len(options), given)
        or linker.nvJitLinkAddData(handle, _PTX, text, ctypes.c_size_t(len(text)), b"kernel")
        or (runtime and linker.nvJitLinkAddFile(handle, _LIBRARY, runtime.encode()))
        or linker.nvJitLinkComplete(handle)
        or linker.nvJitLinkGetInfoLogSize(handle, ctypes.byref(size))
    ):
        return
    log = ctypes.create_string_buffer(size.value + 1)
    linker.nvJitLinkGetInfoLog(handle, log)
    sys.stdout.buffer.write(log.value)


if __name__ == "__main__":
    main(*sys.argv[1:])
