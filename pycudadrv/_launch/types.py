"""What is known of a parameter's type, and how C++ spells it."""

from __future__ import annotations

import ctypes
import enum
import functools
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._image import names
from .._image.described import Described
from .._image.limits import MAX_POINTER_NESTING
from . import elements as element_bits
from . import narrow


class Kind(enum.Enum):
    UNKNOWN = enum.auto()  # Only the size is known.
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    POINTER = enum.auto()
    WORD = enum.auto()  # 64 bits that are an integer or a pointer.
    AGGREGATE = enum.auto()


class Member(NamedTuple):
    """A number or a pointer inside a struct, however deep."""

    offset: int
    ctype: CType
    is_lane: bool = False  # Of a vector.


class Struct(NamedTuple):
    size: int
    align: int
    members: tuple[Member, ...] = ()  # Empty where they are not known.


@dataclass(frozen=True)
class CType:
    kind: Kind
    name: str | None
    size: int = 0  # 0 where the name does not tell.
    align: int = 1
    low: int = 0  # An integer's range.
    high: int = 0
    elements: tuple[str, ...] = ()  # The dtypes of a buffer of these; () for any.
    complex_part: CType | None = None
    pointee: CType | None = None
    #: Whether it is a struct of floats of at most 8 bits, whose bits an integer may carry.
    smallest_floats: bool = False
    lane: CType | None = None  # Of a vector.
    struct: Struct | None = None  # Where the compiler has measured it.
    #: What a pointer points to, if that is no built-in type.
    target: CType | None = None
    #: For a kernel with a C symbol: what its PTX alone says. See `refusals.Refusal`.
    in_ptx: CType | None = None

    @functools.cached_property
    def element_bits(self) -> int:
        return sum(map(element_bits.bit, self.elements))


def integer(size: int, signed: bool | None) -> CType:
    """Return an integer type; one of unknown signedness takes the values of both."""
    bits = 8 * size
    name = f"{'u' if signed is False else ''}int{bits}"
    low, high = 0 if signed is False else -(1 << bits - 1), (1 << bits - bool(signed)) - 1
    return CType(Kind.INTEGER, name, size, size, low, high, (name,) if size <= 8 else ())


def _real(name: str, size: int, *carriers: str) -> CType:
    return CType(Kind.FLOAT, name, size, size, elements=(name, *carriers))


def _vector(name: str, lane: CType, lanes: int, align: int = 0) -> CType:
    size = lane.size * lanes
    elements, part = lane.elements, None
    if lanes == 2 and lane in (FLOAT32, FLOAT64):
        elements, part = (*elements, f"complex{8 * size}"), lane
    align = align or (lane.size if lanes == 3 else min(size, 16))
    return CType(Kind.AGGREGATE, name, size, align, elements=elements, complex_part=part, lane=lane)


def _packed_floats(name: str, dtype: str, size: int) -> CType:
    carriers = dict.fromkeys(f"{sign}int{8 * each}" for each in (1, size) for sign in ("u", ""))
    elements = (dtype, *carriers)
    return CType(Kind.AGGREGATE, name, size, size, elements=elements, smallest_floats=True)


UNKNOWN = CType(Kind.UNKNOWN, None)
POINTER = CType(Kind.POINTER, "pointer", 8, 8, elements=("uint64", "int64"))
WORD = CType(Kind.WORD, "int64 or pointer", 8, 8, -(1 << 63), (1 << 64) - 1)
FLOAT16, FLOAT32, FLOAT64 = _real("float16", 2), _real("float32", 4), _real("float64", 8)
BFLOAT16 = _real("bfloat16", 2, "uint16")  # For bits that are kept without ml_dtypes.

_LONG = ctypes.sizeof(ctypes.c_long)
_LANES = {
    "char": integer(1, True),
    "uchar": integer(1, False),
    "short": integer(2, True),
    "ushort": integer(2, False),
    "int": integer(4, True),
    "uint": integer(4, False),
    "long": integer(_LONG, True),
    "ulong": integer(_LONG, False),
    "longlong": integer(8, True),
    "ulonglong": integer(8, False),
    "float": FLOAT32,
    "double": FLOAT64,
}
_FLOAT8 = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e8m0": "float8_e8m0fnu"}
_SMALLEST = [
    *(_packed_floats(name, name, 1) for name in narrow.FLOAT8_NAMES),
    *(
        _packed_floats(f"__nv_fp8{lanes}_{form}", name, size)
        for form, name in _FLOAT8.items()
        for lanes, size in (("", 1), ("x2", 2), ("x4", 4))
    ),
    *(
        _packed_floats(f"__nv_fp6{lanes}_{form}", f"float6_{form}fn", size)
        for form in ("e2m3", "e3m2")
        for lanes, size in (("", 1), ("x2", 2), ("x4", 4))
    ),
    _packed_floats("__nv_fp4_e2m1", "float4_e2m1fn", 1),
    _packed_floats("__nv_fp4x2_e2m1", "float4_e2m1fn_x2", 1),
    _packed_floats("__nv_fp4x4_e2m1", "float4_e2m1fn_x2", 2),
]
_SIZED = [integer(size, signed) for size in (1, 2, 4, 8, 16) for signed in (True, False)]
_BY_NAME: dict[str, CType] = {
    **{str(each.name): each for each in (*_SIZED, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, POINTER)},
    **{str(each.name): each for each in _SMALLEST},
    **_LANES,
    **{
        f"{name}{lanes}": _vector(f"{name}{lanes}", lane, lanes)
        for name, lane in _LANES.items()
        for lanes in (1, 2, 3, 4)
    },
    **{
        f"{name}4_{align}a": _vector(f"{name}4_{align}a", _LANES[name], 4, align)
        for name in ("long", "ulong", "longlong", "ulonglong", "double")
        for align in (16, 32)
    },
    "bool": CType(Kind.INTEGER, "bool", 1, 1, 0, 1, ("bool", "int8", "uint8")),
    "char": integer(1, None),  # Its sign follows the host's.
    "signed char": _LANES["char"],
    "unsigned char": _LANES["uchar"],
    "byte": _LANES["uchar"],
    "unsigned short": _LANES["ushort"],
    "char16_t": _LANES["ushort"],
    "unsigned int": _LANES["uint"],
    "char32_t": _LANES["uint"],
    "unsigned long": _LANES["ulong"],
    "long long": _LANES["longlong"],
    "unsigned long long": _LANES["ulonglong"],
    "__int128": integer(16, True),
    "unsigned __int128": integer(16, False),
    **{
        name: CType(Kind.INTEGER, kind, 8, 8, 0, (1 << 64) - 1, ("uint64",))
        for kind, short in (("texture", "tex"), ("surface", "surf"))
        for name in (kind, f"cuda{kind.title()}Object_t", f"CU{short}Object")
    },
    "__half": FLOAT16,
    "_Float16": FLOAT16,
    "__nv_bfloat16": BFLOAT16,
    "c10::Half": FLOAT16,
    "c10::BFloat16": BFLOAT16,
    **{f"c10::F{name[1:]}": _packed_floats(name, name, 1) for name in narrow.FLOAT8_NAMES},
    "__half2": _vector("half2", FLOAT16, 2),
    "__nv_bfloat162": _vector("bfloat162", BFLOAT16, 2),
    "dim3": _vector("dim3", _LANES["uint"], 3),
    "complex64": _vector("complex64", FLOAT32, 2, 4),
    "complex128": _vector("complex128", FLOAT64, 2, 8),
}
# These are for signature=. In a compiler's text they can only be the user's own structs.
_SHORTHAND = re.compile(
    r"u?int(?:8|16|32|64|128)|b?float(?:16|32|64|8_\w+)|complex\d+|pointer|byte|texture|surface"
    r"|u(?:char|short|int|long)|u?longlong|half2|bfloat162"
    r"|cuda(?:Texture|Surface)Object_t|CU(?:tex|surf)Object"
)
_LIBRARY_TYPE = re.compile(
    r"(?:(?:cuda|std|thrust|c10)::(?:\w+::)*)?(?:complex<(float|double)>|(byte))"
)


def pointer_to(pointee: CType) -> CType:
    """Return a pointer type, which takes any buffer if it points to bytes or to a struct."""
    typed = bool(pointee.elements) and pointee.name not in ("int8", "uint8")
    return CType(
        Kind.POINTER,
        f"{pointee.name}*",
        8,
        8,
        elements=POINTER.elements,
        pointee=pointee if typed else None,
        target=None if pointee.size or pointee.name == "void" else pointee,
    )


@functools.lru_cache(maxsize=1024)
def from_cpp(text: str, *, compiled: bool = False) -> CType:
    """Read one C++ parameter, with or without its name. An unknown name is an aggregate.

    `compiled` text is a compiler's, which has no typedefs and no shorthand.
    """
    marks = [(i, c) for i, c in names.outer_level(text) if c in "*&[("]
    if not marks:
        return _named(text, compiled)
    result = _named(text[: marks[0][0]], compiled)
    if any(mark == "(" for _, mark in marks):
        # A pointer to an array or to a function, unless it is a lambda's or decltype's name.
        inside = text[marks[0][0] :].replace(" ", "")
        if not re.search(r"\(\*\w*\)|\*$", inside):
            return CType(Kind.AGGREGATE, text)
        return pointer_to(result) if re.match(r"\(\*\w*\)\[", inside) else POINTER
    stars = [mark for _, mark in marks if mark != "["]
    if len(stars) > MAX_POINTER_NESTING:
        return POINTER
    for _ in range(len(stars) + (len(stars) < len(marks))):
        result = pointer_to(result)
    return result


def from_described(described: Described) -> CType:
    ctype = from_cpp(described.spelling, compiled=True)
    if ctype.target and described.parts and described.parts[0].size:
        (target,) = described.parts
        is_direct = from_cpp(target.spelling, compiled=True) == ctype.target  # Not an array of it.
        return replace(ctype, target=from_described(target)) if is_direct else ctype
    if ctype.size or not described.size:
        return ctype
    return replace(ctype, struct=Struct(described.size, described.align, _members(described)))


def members_of(ctype: CType, start: int = 0) -> tuple[Member, ...]:
    """Return all the numbers and pointers in a type, or none if some are not known."""
    if lane := ctype.lane:
        return tuple(Member(start + at, lane, True) for at in range(0, ctype.size, lane.size))
    if ctype.struct:
        return tuple(each._replace(offset=start + each.offset) for each in ctype.struct.members)
    return (Member(start, ctype),) if ctype.size else ()


def _members(struct: Described) -> tuple[Member, ...]:
    """The compiler tells their types. The offsets are C's, if those lead to the right size."""
    found: list[Member] = []
    end = 0
    for part in struct.parts:
        start = end + -end % min(part.align, struct.align)
        if not (inner := members_of(from_described(part), start)):
            return ()
        found += inner
        end = start + part.size
    return tuple(found) if end + -end % struct.align == struct.size else ()


def _named(text: str, compiled: bool) -> CType:
    tokens = names.canonical(text, typedefs=not compiled)
    if len(tokens) > 1 and tokens[-1].isidentifier() and tokens[-2] != "::":
        tokens.pop()  # The parameter's name.
    spelled = "".join(tokens)
    if compiled and _SHORTHAND.fullmatch(spelled):
        return CType(Kind.AGGREGATE, f"struct {spelled}")
    if library := _LIBRARY_TYPE.fullmatch(spelled):
        spelled = library[2] or {"float": "complex64", "double": "complex128"}[library[1]]
    return _BY_NAME.get(spelled) or CType(Kind.AGGREGATE, spelled)
