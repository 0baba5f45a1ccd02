"""What is known of a parameter's type, and how C++ spells it."""

from __future__ import annotations

import ctypes
import enum
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._image import names
from .._image.limits import MAX_POINTER_NESTING
from . import elements as element_bits
from . import narrow

WIDEST_ALIGNMENT = 16  # That a struct has without alignas.
_MOST_AGREED = 64


class Kind(enum.Enum):
    UNKNOWN = enum.auto()  # Only the size is known.
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    POINTER = enum.auto()
    WORD = enum.auto()  # 64 bits that are an integer or a pointer.
    AGGREGATE = enum.auto()


class Member(NamedTuple):
    """A struct's member, a vector's lane or an array's element."""

    #: "" for a base and for an anonymous struct or union, whose members count as their holder's.
    name: str
    offset: int
    ctype: CType
    #: Of a bit-field: its first bit, counted from `offset`, and how many it has.
    shift: int = 0
    width: int = 0

    @property
    def size(self) -> int:
        return -(-(self.shift + self.width) // 8) if self.width else self.ctype.size


@dataclass(frozen=True, eq=False)
class CType:
    kind: Kind
    name: str | None
    size: int = 0  # 0 where the name does not tell.
    align: int = 1
    low: int = 0  # An integer's range.
    high: int = 0
    elements: tuple[str, ...] = ()  # The dtypes of an array of these, its own first.
    complex_part: CType | None = None
    #: Whether it is a struct of floats of at most 8 bits, whose bits an integer may carry.
    smallest_floats: bool = False
    #: Of a pointer, unless nothing is known of what it points to; and whether that is const.
    pointee: CType | None = None
    is_const: bool = False
    #: Of an array.
    item: CType | None = None
    #: Of a struct, a union or a vector. It is a function, because a struct may point to itself.
    list_members: Callable[[], Sequence[Member]] | None = None
    is_union: bool = False

    @property
    def has_members(self) -> bool:
        return self.list_members is not None or self.item is not None

    @functools.cached_property
    def members(self) -> Sequence[Member]:
        if item := self.item:
            return [Member(f"[{at}]", at * item.size, item) for at in range(self.count)]
        return self.list_members() if self.list_members else ()

    @property
    def count(self) -> int:
        """The length of an array."""
        return self.size // max(self.item.size, 1) if self.item else 0

    @functools.cached_property
    def element_bits(self) -> int:
        """Those of the arrays of numbers that can hold these, or fill these with their own."""
        if self.elements or not self.has_members:
            return sum(map(element_bits.bit, self.elements))
        if self.item:
            return self.item.element_bits
        found = [0 if each.width else each.ctype.element_bits for each in self.members]
        return functools.reduce(int.__or__ if self.is_union else int.__and__, found or [0])

    @functools.cached_property
    def holds_pointers(self) -> bool:
        parts = [self.item] if self.item else [each.ctype for each in self.members]
        return self.kind is Kind.POINTER or any(each.holds_pointers for each in parts)

    @functools.cached_property
    def agreed(self) -> set[object]:
        """The dtypes and classes that were found to suit this, for the compiled launcher too."""
        return set()

    def agree(self, kind: object) -> None:
        if len(self.agreed) >= _MOST_AGREED:  # A program may make a class for each launch.
            self.agreed.clear()
        self.agreed.add(kind)


def integer(size: int, signed: bool | None, width: int = 0) -> CType:
    """Return an integer type, or a bit-field's. Of unknown signedness, it takes both's values."""
    bits = width or 8 * size
    low, high = 0 if signed is False else -(1 << bits - 1), (1 << bits - bool(signed)) - 1
    signs = {True: [""], False: ["u"], None: ["", "u"]}[signed]
    dtypes = tuple(f"{sign}int{8 * size}" for sign in signs)
    name = dtypes[0] + f":{width}" * bool(width)
    return CType(Kind.INTEGER, name, size, size, low, high, dtypes if size <= 8 else ())


def _real(name: str, size: int, *carriers: str) -> CType:
    return CType(Kind.FLOAT, name, size, size, elements=(name, *carriers))


def _vector(name: str, lane: CType, lanes: int, align: int = 0) -> CType:
    size = lane.size * lanes
    elements, part = lane.elements, None
    if lanes == 2 and lane in (FLOAT32, FLOAT64):
        elements, part = (*elements, f"complex{8 * size}"), lane
    align = align or (lane.size if lanes == 3 else min(size, 16))
    labels = ("real", "imag") if name.startswith("complex") else "xyzw"
    members = [Member(labels[at], at * lane.size, lane) for at in range(lanes)]
    return CType(Kind.AGGREGATE, name, size, align, 0, 0, elements, part, list_members=members.copy)


def _packed_floats(name: str, dtype: str, size: int) -> CType:
    carriers = dict.fromkeys(f"{sign}int{8 * each}" for each in (1, size) for sign in ("u", ""))
    elements = (dtype, *carriers)
    return CType(Kind.AGGREGATE, name, size, size, elements=elements, smallest_floats=True)


#: Only PTX would tell that a struct is packed, so it counts as aligned.
UNKNOWN = CType(Kind.UNKNOWN, None, align=WIDEST_ALIGNMENT)
POINTER = CType(Kind.POINTER, "pointer", 8, 8, elements=("uint64", "int64"))
WORD = CType(Kind.WORD, "int64 or pointer", 8, 8, -(1 << 63), (1 << 64) - 1)
FLOAT16, FLOAT32, FLOAT64 = _real("float16", 2), _real("float32", 4), _real("float64", 8)
BFLOAT16 = _real("bfloat16", 2, "uint16")  # For bits that are kept without ml_dtypes.
#: Pointers to these two take any array. The sign of a char follows the host's.
VOID, CHAR = CType(Kind.AGGREGATE, "void"), integer(1, None)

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
    "char": CHAR,
    "void": VOID,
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


def array(item: CType, count: int) -> CType:
    name = re.sub(r"((?:\[\d+\])*)$", rf"[{count}]\1", str(item.name), count=1)
    return CType(Kind.AGGREGATE, name, item.size * count, item.align, item=item)


def pointer_to(pointee: CType, is_const: bool = False) -> CType:
    name, elements = f"{pointee.name}*", POINTER.elements
    return CType(Kind.POINTER, name, 8, 8, elements=elements, pointee=pointee, is_const=is_const)


def with_const(ctype: CType, spelled: str) -> str:
    """Return a type's spelling with the `const` of each level of pointers."""
    if not ctype.pointee:
        return spelled
    inner = with_const(ctype.pointee, spelled[:-1])
    if not ctype.is_const:
        return f"{inner}*"
    return f"{inner} const*" if ctype.pointee.pointee else f"const {inner}*"


@functools.lru_cache(maxsize=1024)
def from_cpp(text: str, *, compiled: bool = False) -> CType:
    """Read one C++ parameter, with or without its name. An unknown name is an aggregate.

    `compiled` text is a compiler's, which has no typedefs and no shorthand.
    """
    marks = [(i, c) for i, c in names.outer_level(text) if c in "*&[("]
    if not marks:
        return _named(text, compiled)
    result = _named(text[: marks[0][0]], compiled)
    outer = dict(names.outer_level(text))
    # What stands before each star says whether that level is const.
    levels = re.split("[*&[(]", "".join(outer.get(at, " ") for at in range(len(text))))
    consts = ["const" in level.split() for level in levels]
    if any(mark == "(" for _, mark in marks):
        # A pointer to an array or to a function, unless it is a lambda's or decltype's name.
        inside = text[marks[0][0] :].replace(" ", "")
        if not re.search(r"\(\*\w*\)|\*$", inside):
            return CType(Kind.AGGREGATE, text)
        return pointer_to(result, consts[0]) if re.match(r"\(\*\w*\)\[", inside) else POINTER
    stars = [mark for _, mark in marks if mark != "["]
    if len(stars) > MAX_POINTER_NESTING:
        return POINTER
    for is_const in consts[: len(stars) + (len(stars) < len(marks))]:
        result = pointer_to(result, is_const)
    return result


def name_in(text: str) -> str | None:
    """Return the name that one C++ parameter is given, if any."""
    return _last_name(names.canonical(re.sub(r"(?s)[)[][^>]*+$", "", text), typedefs=False))


def _last_name(tokens: list[str]) -> str | None:
    is_named = len(tokens) > 1 and tokens[-1].isidentifier() and tokens[-2] != "::"
    return tokens[-1] if is_named else None


def _named(text: str, compiled: bool) -> CType:
    tokens = names.canonical(text, typedefs=not compiled)
    spelled = "".join(tokens[:-1] if _last_name(tokens) else tokens)
    if compiled and _SHORTHAND.fullmatch(spelled):
        return CType(Kind.AGGREGATE, f"struct {spelled}")
    if library := _LIBRARY_TYPE.fullmatch(spelled):
        spelled = library[2] or {"float": "complex64", "double": "complex128"}[library[1]]
    return _BY_NAME.get(spelled) or CType(Kind.AGGREGATE, spelled)
