"""Writes the module of `build --stubs`. It ships in users' wheels, so it uses only public names."""

from __future__ import annotations

import contextlib
import keyword
import pprint
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._backend.protocol import TENSOR_MAP_BYTES
from .._image.image import Image
from .._image.names import demangle
from .._launch import layouts, narrow, types
from .._launch.signature import KernelSignature
from .._launch.types import CType, Kind
from .._loading import declared
from ..errors import IllegalArgumentException

MARK = "# Written by `pycudadrv build --stubs`. Build it again, rather than edit it."
_START = '''"""Typed launches of the kernels in a fatbin, and the dtypes of their structs."""

{mark}
# ruff: noqa
# fmt: off

import ctypes
from pathlib import Path
from typing import Any, Protocol, Self, TypedDict

{narrow}import numpy as np

from pycudadrv import CudaGrid, CudaProgram, CudaProgramKernel
from pycudadrv import CudaSurface, CudaTensorMap, CudaTexture

__all__ = {exports}

program = CudaProgram(Path(__file__).parent / {fatbin!a})


class DLPack(Protocol):
    def __dlpack__(self, *args: Any, **keywords: Any) -> Any: ...


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


Array = DLPack | CudaArray | memoryview | ctypes.c_void_p | None
Integer = int | np.integer[Any] | np.bool_
Float = float | np.floating[Any] | np.integer[Any]
Struct = tuple[Any, ...] | np.void | ctypes.Structure | bytes
'''
_FUNCTION = """{kernel} = program.get_kernel({spelled!a})


def {name}({takes}) -> None:
    {doc!a}
    {kernel}.launch({gives})
"""
_TEMPLATE = """class {kernel}:
    {doc!a}

    def __init__(self, kernel: CudaProgramKernel) -> None:
        self.kernel = kernel

    def __getitem__(self, arguments: object) -> Self:
        return type(self)(self.kernel[arguments])

    def __call__({this}, {takes}) -> None:
        {this}.kernel.launch({gives})


{name} = {kernel}(program.get_kernel({spelled!a}))
"""
# What the module itself uses, which a kernel or a struct of the same name would hide.
_USED = """Any Array CudaArray CudaGrid CudaProgram CudaProgramKernel CudaSurface CudaTensorMap
CudaTexture DLPack Float Integer Path Protocol Self Struct TypedDict bytes complex ctypes dict
memoryview ml_dtypes np object program property str tuple type"""


class _Names:
    """Gives each C++ name one of Python's, which no other has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*taken, *keyword.kwlist}

    def new(self, wanted: str) -> str:
        name = re.sub(r"\W+", "_", wanted.rstrip("*>)"), flags=re.ASCII)
        name = re.sub(r"^__+|^(?=\d|$)", "_", name)  # Python treats those with two specially.
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def for_each(self, spellings: Sequence[str]) -> list[str]:
        """Leave out the parameters and the namespaces of each, unless another would be alike."""
        plain = [each.partition("(")[0] for each in spellings]
        short = [re.sub(r"\w+::", "", each) for each in plain]
        shorts, plains = Counter(short), Counter(plain)
        return [
            self.new(last if shorts[last] == 1 else middle if plains[middle] == 1 else full)
            for full, middle, last in zip(spellings, plain, short, strict=True)
        ]


class _Writer:
    def __init__(self) -> None:
        self.names, self.exports, self.blocks = _Names(_USED.split()), ["program"], list[str]()
        self._dicts: dict[tuple[str | None, str], str] = {}

    def kernels(self, kernels: Mapping[str, KernelSignature]) -> None:
        overloads = Counter(each.name for each in kernels.values())
        groups = defaultdict(list)
        for symbol, known in sorted(kernels.items(), key=lambda each: str(each[1])):
            template, bracket, _ = known.name.partition("<")
            is_plain = bracket or overloads[known.name] == 1
            groups[template if is_plain else str(demangle(symbol)), bool(bracket)].append(known)
        names = self.names.for_each([spelled + "()" * many for spelled, many in groups])
        self.exports += names
        for name, ((spelled, is_template), found) in zip(names, groups.items(), strict=True):
            kernel, doc = self.names.new(f"_{name}"), "; ".join(map(str, found))
            form, call = _TEMPLATE if is_template else _FUNCTION, self._call(found, kernel)
            call |= {"name": name, "kernel": kernel, "spelled": spelled, "doc": doc}
            self.blocks.append(form.format_map(call))

    def _call(self, instances: list[KernelSignature], kernel: str) -> dict[str, str]:
        """Return the parameters of a function that serves them all, and its launch's arguments."""
        first, *others = {tuple(each.name for each in known) for known in instances}
        local, real = _Names([kernel]), () if others else first
        names = [local.new(each or f"argument{at}") for at, each in enumerate(real, 1)]
        grid, this = local.new("grid"), local.new("self")
        parameters, arguments = [f"{grid}: CudaGrid"], [grid]
        for at, name in enumerate(names):
            options = (self._annotation(each[at]._ctype, each[at].size) for each in instances)
            merged = dict.fromkeys(" | ".join(options).split(" | "))
            parameters.append(f"{name}: {' | '.join(merged)}")
        unnamed = max((at for at, each in enumerate(real, 1) if not each), default=0)
        parameters.insert(1 + unnamed, "/")
        arguments += names[:unnamed]
        # By name, so that stubs which are older than their fatbin cannot swap two arguments.
        for name, own in zip(names[unnamed:], real[unnamed:], strict=True):
            arguments.append(f"{name}={name}" if name == own else f"**{{{own!a}: {name}}}")
        if others:  # Their parameters differ, as a pack's do.
            parameters, arguments = [*parameters, "*args: Any"], [grid, "*args"]
        return {"this": this, "takes": ", ".join(parameters), "gives": ", ".join(arguments)}

    def _annotation(self, ctype: CType, size: int) -> str:
        if ctype.kind is Kind.POINTER:
            return "Array"
        if ctype.kind is Kind.INTEGER:  # A texture's or a surface's type is a typedef of that.
            return "Integer" + " | CudaTexture | CudaSurface" * (ctype.name == "uint64")
        if ctype.kind is Kind.FLOAT:
            return "Float"
        if ctype.item or ctype.smallest_floats or ctype.kind is not Kind.AGGREGATE:
            return "Any"
        is_whole = ctype.members and not _has_choices(ctype)
        return (
            f"{self._dict(ctype) if is_whole else 'dict[str, Any]'} | Struct"
            + " | complex | np.complexfloating[Any, Any]" * bool(ctype.complex_part)
            + " | CudaTensorMap" * (size == TENSOR_MAP_BYTES)
        )

    def _dict(self, struct: CType) -> str:
        members = {each.name: each for each in layouts.flattened(struct)}
        items = (f"{name!a}: {self._annotation(m.ctype, m.size)}" for name, m in members.items())
        if (key := (struct.name, ", ".join(items))) not in self._dicts:
            self._dicts[key] = name = self.names.new(f"{str(struct.name).rstrip('>')}Dict")
            self.exports.append(name)
            self.blocks.append(f"{name} = TypedDict({name!a}, {{{key[1]}}})\n")
        return self._dicts[key]

    def dtypes(self, views: Iterable[Image]) -> None:
        found: dict[str, set[layouts.DType]] = defaultdict(set)
        for name, ctype in declared.structs([unit for each in views for unit in each.units]):
            is_users = re.match("[^_]", name) and not types.from_cpp(name, compiled=True).size
            if is_users and ctype.list_members and ctype.members:
                with contextlib.suppress(IllegalArgumentException):  # It is too large for one.
                    found[name].add(layouts.dtype_of(ctype))
        # One with several layouts has only those of `program.on(device).get_dtype`.
        settled = {name: each.pop() for name, each in sorted(found.items()) if len(each) == 1}
        for name, dtype in zip(self.names.for_each([*settled]), settled.values(), strict=True):
            self.exports.append(name)
            form = pprint.pformat(_plain(dtype), sort_dicts=False, compact=True)
            self.blocks.append(f"{name}: np.dtype[np.void] = np.dtype({form})\n")


def _has_choices(struct: CType) -> bool:
    """Return whether a dict has only some of its members, as of a union."""
    return struct.is_union or any(_has_choices(m.ctype) for m in struct.members if not m.name)


def _plain(dtype: layouts.DType) -> Any:
    """Return what `np.dtype` takes for it, in Python's own types."""
    if dtype.subdtype:
        return _plain(dtype.base), dtype.shape
    if dtype.fields is None:
        return dtype.name if narrow.is_narrow(dtype) else dtype.str
    return {
        "names": [*dtype.fields],
        "formats": [_plain(each[0]) for each in dtype.fields.values()],
        "offsets": [each[1] for each in dtype.fields.values()],
        "itemsize": dtype.itemsize,
    }


def module(fatbin: str, kernels: Mapping[str, KernelSignature], views: Sequence[Image]) -> str:
    """Return its text. `fatbin` is a path from its folder, and `views` that file for each GPU."""
    writer = _Writer()
    writer.kernels(kernels)
    count = len(writer.blocks)
    writer.dtypes(views)
    has_narrow = any(repr(name) in each for each in writer.blocks[count:] for name in narrow.NAMES)
    start = _START.format(
        mark=MARK,
        narrow="import ml_dtypes\n" * has_narrow,
        exports=pprint.pformat(sorted(writer.exports), compact=True),
        fatbin=fatbin,
    )
    return "\n\n".join([start, *writer.blocks])
