"""Runs nvcc, for source that has host code. That code is parsed, and never built or run."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import CompilationException, GpuNotSupportedException, IllegalArgumentException
from .inputs import stamp
from .output import Output
from .request import as_bytes, line_directive

_ARCHITECTURE = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")
_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)
_NAME = "__pycudadrv_name"
_LOWERED = rf"{_NAME}(\d+) = (?:generic\()?([\w$]+)"
_OURS = r"(?m)^[.\w ]*\.global [.\w ]*__pycudadrv.*;\n"


def program(name: str) -> str | None:
    """Return one of the toolkit's programs: that in PATH, or else that of a wheel or toolkit."""
    # Imported only if needed, since that takes longer than a hit in the cache.
    return shutil.which(name) or (
        importlib.import_module("cuda.pathfinder").find_nvidia_binary_utility(name)
    )


def identity() -> object:
    """Return all outside the request that decides what nvcc makes."""
    programs = [_nvcc(), shutil.which("gcc") or ""]
    return [(each, stamp(each)) for each in programs], [os.environ.get(v) for v in _VARIABLES]


def compile_source(
    source: str,
    options: list[str],
    names: list[str],
    capability: int,
    machine_code: bool,
    headers: Mapping[str, str],
    file: str,
) -> Output:
    """As NVRTC's function of this name."""
    if not any(option.startswith(_ARCHITECTURE) for option in options):
        options = [f"-arch=sm_{capability}", *options]
    # A variable that holds a name's address instantiates it, and shows its symbol.
    asked = (f"__device__ void* {_NAME}{at} = (void*)({name});\n" for at, name in enumerate(names))
    text = "".join([line_directive(file), source, "\n\n", line_directive("__nv_name_map"), *asked])
    with tempfile.TemporaryDirectory(prefix="pycudadrv-") as temporary:
        folder = _Folder(temporary)
        options = [*folder.search(headers, os.path.dirname(file)), *folder.with_links(options)]
        main, ptx_file, listing = map(folder.file, ("main/__source.cu", "out.ptx", "out.d"))
        main.write_bytes(as_bytes(text))
        log = folder.run("-ptx", *options, "-MD", "-MF", listing, main, "-o", ptx_file)
        if not ptx_file.is_file() or not listing.is_file():
            raise IllegalArgumentException(
                "with these options nvcc makes no PTX; remove the one that asks for other output"
            )
        ptx = ptx_file.read_text(errors="replace")
        symbols = {names[int(at)]: symbol for at, symbol in re.findall(_LOWERED, ptx)}
        if ".debug_info" not in ptx:  # That refers to every variable.
            ptx = re.sub(_OURS, "", ptx)
        ptx_file.write_text(ptx := folder.in_ptx(ptx))
        cubin = folder.file("out.cubin")
        if machine_code and not re.search(
            r"(?:-arch|-architecture)[= ]compute_", " ".join(options)
        ):
            log += folder.run("-cubin", *options, ptx_file, "-o", cubin)
        code = cubin.read_bytes() if cubin.is_file() else b""
        return Output(ptx, code, symbols, log, read=folder.dependencies(listing))


def link(cubins: Sequence[bytes], target: str) -> tuple[bytes, str]:
    """Return the cubin and the log. nvcc adds the device runtime by itself."""
    with tempfile.TemporaryDirectory(prefix="pycudadrv-") as temporary:
        folder = _Folder(temporary)
        inputs, result = (
            [folder.file(f"{at}.cubin") for at in range(len(cubins))],
            folder.file("out"),
        )
        for path, cubin in zip(inputs, cubins, strict=True):
            path.write_bytes(cubin)
        log = folder.run("-dlink", "-cubin", f"-arch={target}", *inputs, "-o", result)
        return result.read_bytes(), log


def _nvcc() -> str:
    if found := program("nvcc"):
        return found
    raise GpuNotSupportedException(
        'compiler="nvcc" needs nvcc and g++, and nvcc was not found; put a CUDA toolkit in PATH, '
        "or install pycudadrv with its extra [nvcc]"
    )


class _Folder:
    """The files of one run. nvcc hands paths to a shell, so awkward ones are reached by links."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._shown = {os.path.join(path, "headers", ""): ""}  # What each of our paths stands for.

    def file(self, name: str) -> Path:
        path = Path(self._path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def search(self, headers: Mapping[str, str], home: str) -> list[str]:
        """Write `headers`, and return the options that find them and the source's neighbours."""
        for name, text in headers.items():
            try:
                if os.path.isabs(name) or os.pardir in Path(name).parts:
                    raise OSError("it would lie outside their directory")
                self.file(f"headers/{name}").write_bytes(as_bytes(text))
            except OSError as error:
                raise IllegalArgumentException(
                    f"nvcc needs headers= as files, and {name!r} cannot be one: "
                    f"{error.strerror or error}; rename it"
                ) from None
        own = os.path.join(self._path, "headers")
        return [f"-Xcompiler=-iquote,{own},-iquote,{self._safe(home or os.curdir)}", f"-I{own}"]

    def with_links(self, options: list[str]) -> list[str]:
        found = (re.fullmatch(r"(?s)(?:-I=?|--include-path=) *(.+)", each) for each in options)
        return [f"-I{self._safe(f[1])}" if f else o for o, f in zip(options, found, strict=True)]

    def _safe(self, folder: str) -> str:
        if re.fullmatch(r"[\w./][\w./+-]*", folder, re.ASCII):
            return folder
        link = self.file(f"link{len(self._shown)}")
        link.symlink_to(folder := os.path.realpath(folder))
        self._shown[os.path.join(link, "")] = os.path.join(folder, "")
        return str(link)

    def _restored(self, text: str) -> str:
        for ours, theirs in self._shown.items():
            text = text.replace(ours, theirs)
        return text

    def in_ptx(self, ptx: str) -> str:
        for ours, theirs in self._shown.items():
            octal = re.sub(rb'[^ -~]|["\\]', lambda c: b"\\%03o" % ord(c[0]), as_bytes(theirs))
            ptx = ptx.replace(ours, octal.decode())
        return ptx

    def dependencies(self, listing: Path) -> tuple[str, ...]:
        words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(listing.read_bytes()).partition(":")[2])
        paths = (re.sub(r"\\(.)", r"\1", word) for word in words)
        own = tuple(os.path.join(self._path, name) for name in ("headers", "main"))
        return tuple(self._restored(path) for path in paths if not path.startswith(own))

    def run(self, *arguments: object) -> str:
        command = [_nvcc(), *map(str, arguments)]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except OSError as error:
            raise GpuNotSupportedException(f"cannot run {command[0]}: {error}; mend it") from None
        log = self._restored(done.stdout.decode(errors="replace"))
        if "Failed to preprocess host compiler properties" in log:
            raise GpuNotSupportedException(
                f"nvcc needs the host's C++ compiler; install g++. It says:\n{log.strip()}"
            )
        if done.returncode:
            raise CompilationException(f"nvcc ended with status {done.returncode}", log=log)
        return log
