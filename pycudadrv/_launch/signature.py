"""A kernel's signature: the driver's layout, refined by the PTX and by C++ types."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import overload

from .._image import names, ptx, usage
from .._image.image import Image
from .._image.limits import MAX_NAME_LENGTH
from ..errors import IllegalArgumentException
from . import types
from .knowledge import Knowledge
from .types import CType, Kind, Member

_PTX_REALS = {
    "f16": types.FLOAT16,
    "bf16": types.BFLOAT16,
    "f32": types.FLOAT32,
    "f64": types.FLOAT64,
}
_DECLARATION = re.compile(r"(?:::)?[A-Za-z_][\w\s:<>,*&()\[\]-]*", re.ASCII)


@dataclass(frozen=True, eq=False)
class KernelParameter:
    """One parameter of a kernel, as an item of `CudaKernel.signature`.

    `str()` gives text such as `const float32* x`.

    Attributes:
        offset: Where it starts among the kernel's arguments, in bytes.
        size: How many bytes it takes.
    """

    offset: int
    size: int
    _ctype: CType
    _position: int = 0
    _knowledge: Knowledge = field(default_factory=Knowledge)
    #: As `signature=` has it.
    _declared_name: str | None = None
    #: The checks take a struct's member for a parameter of its own, with a path such as ".a[1]".
    _path: str = ""
    _bit_field: Member | None = None

    @property
    def name(self) -> str | None:
        """Its name in the source or in `signature=`, or None if that is not known.

        For compiled source, the first use of a name may have to ask the compiler.
        """
        return self._declared_name or self._knowledge.name(self._position)

    @property
    def type(self) -> str | None:
        """A name such as "int32", "float32*" or "pointer", or None if only the size is known."""
        return self._ctype.name

    @property
    def writes(self) -> bool | None:
        """Whether the kernel may write through this pointer, or through one in this struct.

        It is False for a pointer to `const`, for one that the PTX never stores through, and for
        what holds no pointer. It is None where nothing tells, as for a cubin.
        """
        return self._knowledge.writes(self._ctype, self.offset, self.size)

    def _member(self, member: Member) -> KernelParameter:
        dot = "." * member.name[:1].isidentifier()
        return KernelParameter(
            *(self.offset + member.offset, member.size, member.ctype, self._position),
            *(self._knowledge, self._declared_name, self._path + dot + member.name),
            member if member.width else None,
        )

    def _spelled_type(self) -> str:
        return self.type or f"{self.size} byte{'s' * (self.size != 1)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KernelParameter) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return self.offset, self.size, self.type

    def __str__(self) -> str:
        return " ".join(
            filter(None, [types.with_const(self._ctype, self._spelled_type()), self.name])
        )

    def __repr__(self) -> str:
        return (
            f"KernelParameter(offset={self.offset}, size={self.size}, type={self.type!r}, "
            f"name={self.name!r})"
        )


@dataclass(frozen=True)
class KernelSignature(Sequence[KernelParameter]):
    """A sequence of `KernelParameter`, from `CudaKernel.signature`.

    `str()` gives text such as `saxpy(int32 n, float32 a, const float32* x, float32* y)`.

    Attributes:
        name: The kernel's name, demangled.
    """

    name: str
    _parameters: tuple[KernelParameter, ...]

    @cached_property
    def _size(self) -> int:
        return max((each.offset + each.size for each in self), default=0)

    @cached_property
    def _has_structs(self) -> bool:
        return any(each._ctype.kind in (Kind.AGGREGATE, Kind.UNKNOWN) for each in self)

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
    image: Image | None = None,
) -> KernelSignature:
    """Return all that is known of a kernel, given its layout, its PTX and the image of both."""
    name, sizes = names.demangle(symbol), [size for _, size in layout]
    knowledge = Knowledge(image, symbol, layout)
    in_cpp = knowledge.types if names.hides_types(symbol) else None
    if in_cpp is None:
        in_cpp = [_from_mangled(text, "<" in name.name) for text in name.parameters or ()]
    fits = len(in_cpp) == len(sizes) and all(
        ctype.size in (0, size) for ctype, size in zip(in_cpp, sizes, strict=True)
    )
    known = [types.UNKNOWN] * len(layout)
    if entry and [p.size for p in entry.parameters] == sizes:
        # Reading the body takes long, and adds nothing to C++ types.
        is_typed = fits and types.UNKNOWN not in in_cpp
        pointers = () if is_typed else usage.pointer_parameters(entry)
        known = [_from_ptx(p, p.name in pointers) for p in entry.parameters]
    if fits:
        known = [*map(_better, known, in_cpp)]
    parameters = (
        KernelParameter(*place, ctype, position, knowledge)
        for position, (place, ctype) in enumerate(zip(layout, known, strict=True))
    )
    return KernelSignature(name.name, tuple(parameters))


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
    given = [*map(types.name_in, parts)]
    if twice := [name for name, count in Counter(given).items() if name and count > 1]:
        raise IllegalArgumentException(f"signature={text!r} names {twice[0]} twice; rename one")
    parameters = (
        replace(each, _ctype=_better(each._ctype, ctype), _declared_name=name)
        for each, ctype, name in zip(signature, declared, given, strict=True)
    )
    return KernelSignature(signature.name, tuple(parameters))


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


def _better(old: CType, new: CType) -> CType:
    """Return what is known of a type once C++ says that it is `new`."""
    if new.kind is Kind.UNKNOWN:
        return old
    if not new.size:
        # A bare name may be an enum or a typedef, which the PTX sees through.
        is_known = old.size or old.kind not in (Kind.UNKNOWN, Kind.AGGREGATE)
        return old if is_known else replace(new, align=old.align)
    if new.pointee and old.pointee and not new.pointee.size and new.pointee is not types.VOID:
        new = types.pointer_to(old.pointee, new.is_const) if old.pointee.size else new
    return new
