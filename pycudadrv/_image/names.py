"""C++ names: what a mangled symbol says, and which symbol a user's spelling means."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..errors import IllegalArgumentException, NotFoundCudaException
from .demangler import demangled
from .limits import MAX_NAME_LENGTH

_TOKEN = re.compile(r"\w+|::|\S")
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|\b_GLOBAL__N_\w++::")
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__"}
_ELABORATIONS = {"struct", "class", "enum", "union", "typename"}
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long", "__int128"}
# As the mangler sees them on 64-bit Linux.
_TYPEDEFS = {
    "size_t": "unsigned long",
    "ptrdiff_t": "long",
    "intptr_t": "long",
    "uintptr_t": "unsigned long",
    "int8_t": "signed char",
    "int16_t": "short",
    "int32_t": "int",
    "int64_t": "long",
    "uint8_t": "unsigned char",
    "uint16_t": "unsigned short",
    "uint32_t": "unsigned int",
    "uint64_t": "unsigned long",
    "uint": "unsigned int",
    "half": "__half",
    "half2": "__half2",
    "nv_bfloat16": "__nv_bfloat16",
    "cuComplex": "float2",
    "cuFloatComplex": "float2",
    "cuDoubleComplex": "double2",
}
_LISTED = 8
_COMPARED = 100  # Characters of a name, in the search for near ones, which is quadratic.


class CppName(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # None for a C symbol

    def __str__(self) -> str:
        if self.parameters is None:
            return self.name
        return f"{self.name}({', '.join(self.parameters)})"


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> CppName:
    text = demangled(symbol)
    return _split_call(_ANONYMOUS.sub("", text)) if text else CppName(symbol, None)


def outer_level(text: str) -> Iterator[tuple[int, str]]:
    """Yield the characters that no bracket encloses, outermost brackets included."""
    open_brackets: list[str] = []
    for index, character in enumerate(text):
        outside = not open_brackets
        # Inside parentheses, "<" and ">" may be operators.
        if character in "([{" or (character == "<" and open_brackets[-1:] != ["("]):
            open_brackets.append(character)
        elif open_brackets and open_brackets[-1] + character in ("()", "[]", "{}", "<>"):
            open_brackets.pop()
        if outside or not open_brackets:
            yield index, character


def split_list(text: str) -> tuple[str, ...]:
    """Split a parameter list at its own commas."""
    if text.strip() in ("", "void"):
        return ()
    cuts = [-1, *(index for index, character in outer_level(text) if character == ","), len(text)]
    return tuple(text[cuts[i] + 1 : cuts[i + 1]].strip() for i in range(len(cuts) - 1))


def canonical(text: str, keep_qualifiers: bool = False) -> list[str]:
    """Return the tokens of a type or name, with one spelling for each built-in type."""
    text = re.sub(r"\b(?:cuda::)?std::(\w+_t)\b", r"\1", text)
    tokens: list[str] = []
    words: list[str] = []
    const = False
    for token in [*_TOKEN.findall(text), ""]:
        spelled = _TYPEDEFS.get(token, token).split()
        if token in _QUALIFIERS or token in _ELABORATIONS:
            const |= keep_qualifiers and token == "const"
        elif spelled and spelled[0] in _INTEGER_WORDS:
            words += spelled
        else:
            tokens += [_integer_type(words)] if words else []
            words = []
            if const and token in ("", "*", "&", ",", ">", ")"):  # "const T" is "T const".
                tokens.append("const")
                const = False
            tokens += [re.sub(r"^(\d+)[uUlL]+$", r"\1", word) for word in spelled]
    return tokens


def find_symbol(wanted: str, symbols: Sequence[str], label: str) -> str:
    """Return the kernel symbol that `wanted` means, or raise with the near names."""
    if wanted in symbols:
        return wanted
    if len(wanted) > MAX_NAME_LENGTH:
        raise IllegalArgumentException(
            f"a kernel's C++ name may have {MAX_NAME_LENGTH} characters, and this has "
            f"{len(wanted)}; give its symbol, from function_names"
        )
    asked = _split_call(_ANONYMOUS.sub("", wanted.strip().removeprefix("::")))
    known = {symbol: demangle(symbol) for symbol in symbols}
    for exactness in range(3):
        matches = _matcher(asked, exactness)
        found = [symbol for symbol, name in known.items() if matches(name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise IllegalArgumentException(
                f"{wanted!r} names {len(found)} kernels in {label}; choose one of: "
                + _listing([str(known[symbol]) for symbol in found])
            )
    stem = _stem(asked.name)
    nearest = sorted(
        known.values(),
        key=lambda name: -difflib.SequenceMatcher(None, stem, _stem(name.name)).ratio(),
    )
    advice = (
        "the nearest are: " + _listing([str(name) for name in nearest])
        if nearest
        else "it has none; a template kernel must be instantiated"
    )
    raise NotFoundCudaException(f"there is no kernel {wanted!r} in {label}; {advice}")


def _matcher(asked: CppName, exactness: int) -> Callable[[CppName], bool]:
    """Compare as spelled (0), ignoring const (1), or also without template arguments (2)."""
    spell = functools.partial(canonical, keep_qualifiers=exactness == 0)
    name, parameters = spell(asked.name), spell(",".join(asked.parameters or ()))

    def matches(other: CppName) -> bool:
        if name != spell(other.name.partition("<")[0] if exactness == 2 else other.name):
            return False
        if asked.parameters is None:
            return True
        return other.parameters is not None and parameters == spell(",".join(other.parameters))

    return matches


def _split_call(text: str) -> CppName:
    """Split `void ns::f<T>(A, B)` into its name and parameters."""
    outer = list(outer_level(text))
    if len(outer) < 2 or (outer[-2][1], outer[-1][1]) != ("(", ")"):
        return CppName(text, None)
    opening = outer[-2][0]
    head = text[:opening].rstrip()
    result_ends = [
        index + 1
        for index, character in outer
        if character == " " and re.match(r"\w", head[index + 1 : index + 2])
    ]
    return CppName(head[max(result_ends, default=0) :], split_list(text[opening + 1 : -1]))


def _integer_type(words: list[str]) -> str:
    base = " ".join(word for word in words if word not in ("signed", "unsigned", "int")) or "int"
    if "unsigned" in words:
        return f"unsigned {base}"
    return "signed char" if base == "char" and "signed" in words else base


def _stem(name: str) -> str:
    return name.partition("<")[0].rpartition("::")[2][:_COMPARED].lower()


def _listing(names: list[str]) -> str:
    more = f", and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
