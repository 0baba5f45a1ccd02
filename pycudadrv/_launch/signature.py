"""A kernel's signature: the driver's layout, refined by the PTX and by C++ types."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import overload

from .._image import described, names, ptx, usage
from .._image.limits import MAX_NAME_LENGTH
from ..errors import IllegalArgumentException
from . import types
from .types import CType, Kind

_PTX_REALS = {
    "f16": types.FLOAT16,
    "bf16": types.BFLOAT16,
    "f32": types.FLOAT32,
    "f64": types.FLOAT64,
}
_DECLARATION = re.compile(r"(?:::)?[A-Za-z_][\w\s:<>,*&()\[\]-]*", re.ASCII)


@dataclass(frozen=True)
class KernelParameter:
    """One parameter of a kernel, as an item of `CudaKernel.signature`.

    Attributes:
        offset: Where it starts among the kernel's arguments, in bytes.
        size: How many bytes it takes.
    """

    offset: int
    size: int
    _ctype: CType = field(repr=False)

    @property
    def type(self) -> str | None:
        """A name such as "int32", "float32*" or "pointer", or None if only the size is known."""
        return self._ctype.name

    def __str__(self) -> str:
        if self.type is None:
            return f"{self.size} byte{'s' * (self.size != 1)}"
        return self.type

    def __repr__(self) -> str:
        return f"KernelParameter(offset={self.offset}, size={self.size}, type={self.type!r})"


@dataclass(frozen=True)
class KernelSignature(Sequence[KernelParameter]):
    """A sequence of `KernelParameter`, from `CudaKernel.signature`.

    `str()` gives text such as `saxpy(int32, float32, float32*, float32*)`.

    Attributes:
        name: The kernel's name, demangled.
    """

    name: str
    _parameters: tuple[KernelParameter, ...]

    @overload
    def __getitem__(self, index: int) -> KernelParameter: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[KernelParameter]: ...
    def __getitem__(self, index: int | slice) -> KernelParameter | Sequence[KernelParameter]:
        return self._parameters[index]

    def __iter__(self) -> Iterator[KernelParameter]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self))})"

    def __repr__(self) -> str:
        return f"<KernelSignature {self}>"


def infer(
    symbol: str,
    layout: list[tuple[int, int]],
    entry: ptx.Function | None,
    answers: Mapping[str, str] | None = None,
) -> KernelSignature:
    """Return all that is known of a kernel, given its layout, its PTX and the compiler's word."""
    name, sizes = names.demangle(symbol), [size for _, size in layout]
    told = described.parameters((answers or {}).get(symbol, ""))
    if told is not None and [each.size for each in told] == sizes:
        in_cpp = [*map(types.from_described, told)]
    else:
        in_cpp = [_from_mangled(text, "<" in name.name) for text in name.parameters or ()]
    fits = len(in_cpp) == len(sizes) and all(
        ctype.size in (0, size) for ctype, size in zip(in_cpp, sizes, strict=True)
    )
    known = [types.UNKNOWN] * len(layout)
    if entry and [p.size for p in entry.parameters] == sizes:
        # Reading the body takes long, and adds nothing to the types in a mangled name.
        is_typed = fits and name.parameters and types.UNKNOWN not in in_cpp
        pointers = () if is_typed else usage.pointer_parameters(entry)
        known = [_from_ptx(p, p.name in pointers) for p in entry.parameters]
    if fits and name.parameters is None:
        in_cpp = [replace(new, in_ptx=old) for new, old in zip(in_cpp, known, strict=True)]
    parameters = (
        KernelParameter(*place, ctype) for place, ctype in zip(layout, known, strict=True)
    )
    signature = KernelSignature(name.name, tuple(parameters))
    return _refine(signature, in_cpp) if fits else signature


def needs_ptx(symbol: str, layout: list[tuple[int, int]]) -> bool:
    """Return whether PTX may tell more than the symbol does, as of a name that may be an enum."""
    known = infer(symbol, layout, None)
    return any(each.size <= 8 and not each._ctype.size for each in known)


def declare(signature: KernelSignature, text: str) -> KernelSignature:
    """Return `signature` with the types that the user declared in C++."""
    if not isinstance(text, str):
        raise IllegalArgumentException(
            f'{signature.name}: signature= is text such as "int, float*", not {type(text).__name__}'
        )
    if len(text) > MAX_NAME_LENGTH:
        raise IllegalArgumentException(
            f"{signature.name}: signature= may have {MAX_NAME_LENGTH} characters, and this has "
            f"{len(text)}; give only the parameters' types"
        )
    inner = ptx.without_comments(text).strip()
    if inner.startswith("(") and inner.endswith(")"):
        inner = inner[1:-1]
    parts = names.split_list(inner)
    for position, part in enumerate(parts, 1):
        if not _DECLARATION.fullmatch(part):
            raise IllegalArgumentException(
                f"{signature.name}: parameter {position} of signature=, {part!r}, is no C++ type; "
                'write types as in "int, const float*"'
            )
    declared = [types.from_cpp(part) for part in parts]
    if problem := _disagreement(signature, declared):
        raise IllegalArgumentException(
            f"signature={text!r} does not fit {signature}: {problem}; copy the types from the "
            "kernel's source"
        )
    return _refine(signature, declared)


def _from_ptx(parameter: ptx.Variable, is_pointer: bool) -> CType:
    if parameter.dims or parameter.vector > 1:
        return CType(Kind.AGGREGATE, None, align=parameter.alignment)
    if parameter.type in _PTX_REALS:
        return _PTX_REALS[parameter.type]
    if is_pointer and parameter.size == 8:
        return types.POINTER
    if parameter.type == "u64":
        return types.WORD
    if parameter.type[0] in "us" and parameter.size:
        # Compilers declare signed integers as .u too.
        return types.integer(parameter.size, True if parameter.type[0] == "s" else None)
    return types.UNKNOWN


def _from_mangled(text: str, templated: bool) -> CType:
    ctype = types.from_cpp(text, compiled=True)
    # In a template, `T::type` is mangled as written, and may stand for anything.
    if templated and not ctype.size and re.search(r"::|decltype", text):
        return types.UNKNOWN
    return ctype


def _disagreement(signature: KernelSignature, declared: list[CType]) -> str | None:
    if len(declared) != len(signature):
        return f"it has {len(declared)} parameters, and the kernel has {len(signature)}"
    for position, (parameter, ctype) in enumerate(zip(signature, declared, strict=True), 1):
        if ctype.size not in (0, parameter.size):
            return (
                f"parameter {position} is declared as {ctype.name}, of {ctype.size} bytes, "
                f"and the kernel's has {parameter.size}"
            )
    return None


def _refine(signature: KernelSignature, declared: list[CType]) -> KernelSignature:
    def better(old: CType, new: CType) -> CType:
        # A bare name may be an enum or a typedef, which the PTX sees through.
        scalar = old.kind not in (Kind.UNKNOWN, Kind.AGGREGATE)
        if new.kind is Kind.UNKNOWN or ((scalar or old.struct) and not new.size):
            return old
        return new if new.size else replace(new, align=old.align)

    pairs = zip(signature, declared, strict=True)
    parameters = tuple(replace(p, _ctype=better(p._ctype, new)) for p, new in pairs)
    return KernelSignature(signature.name, parameters)
