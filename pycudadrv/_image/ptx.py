"""The PTX parser's first level: a module's variables and functions.

Bodies and initialisers are only delimited here, so that a large module is outlined quickly.
`ptx_body` parses them on demand.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ..errors import InvalidPtxCudaException
from .limits import MAX_BRACE_NESTING, MAX_DIMENSIONS, MAX_NUMBER_LENGTH

IDENTIFIER = r"[A-Za-z_$%][\w$]*+"
#: An identifier in running text, where it is not the end of a number, a directive or a member.
NAME = rf"(?<![\w$%.]){IDENTIFIER}"
WARP_SIZE = "WARP_SZ"  # Spelled like a name, but an integer literal.
# One that is never closed ends with its line, or a search would read it again from every quote.
STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_MEMORY_SPACES = {"param", "local", "shared", "global", "const"}
SPACES = {"reg", "tex", *_MEMORY_SPACES}

_COMMENT = re.compile(rf"({STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LINE_COMMENT = re.compile(r"//[^\n]*")
_SLASHES_AFTER_A_QUOTE = re.compile(r'"[^"\n]*?//')
_TOKEN = re.compile(rf"\s*+({STRING}|\.\w+(?:::\w+)*+|{IDENTIFIER}|\d[\w.]*|\S)")
_BRACE = re.compile(STRING + "|[{}]")
_TYPE_BITS = {
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("f16", "bf16"), 16),
    **dict.fromkeys(("f32", "f16x2", "bf16x2", "s16x2", "u16x2"), 32),
    **dict.fromkeys(("f64", "f32x2"), 64),
    "b128": 128,
    "pred": 1,
}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_OPAQUE = {"texref", "surfref", "samplerref"}
_LINKAGE = {".visible", ".extern", ".weak", ".common"}


@dataclass(slots=True)
class Variable:
    """A declaration of a variable, a parameter or a register."""

    name: str
    space: str
    type: str
    line: int
    vector: int = 1
    dims: tuple[int, ...] = ()  # 0 stands for [], unless an initialiser gives the length
    align: int = 0
    pointer: bool = False
    extern: bool = False
    family: int | None = None  # %r<8> declares %r0 to %r7
    initializer: str | None = None
    linkage: str = ""  # Such as ".visible", at a module's outer level.
    span: tuple[int, int] = (0, 0)  # Of the declaration in the comment-free text, without that.

    @property
    def element_size(self) -> int:
        return type_bits(self.type) // 8 or 1

    @property
    def size(self) -> int:
        return self.element_size * self.vector * math.prod(self.dims)

    @property
    def is_dynamic_shared(self) -> bool:
        return self.space == "shared" and not self.size

    @property
    def alignment(self) -> int:
        natural = self.element_size * self.vector
        return natural if self.pointer else self.align or natural


@dataclass(slots=True)
class Function:
    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]
    body: str | None  # None for a declaration
    line: int  # of the body's opening brace
    linkage: str = ""
    span: tuple[int, int] = (0, 0)  # As for a variable.


@dataclass(slots=True)
class Module:
    version: str = ""
    target: int = 0
    target_suffix: str = ""  # "a" in sm_90a, and "f" in sm_100f.
    address_size: int = 32
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    def variables_in(self, space: str) -> Mapping[str, Variable]:
        return {name: each for name, each in self.variables.items() if each.space == space}


class Declarations(Protocol):
    """A module's outer level, whether it was outlined as a whole or is read piece by piece."""

    @property
    def functions(self) -> Mapping[str, Function]: ...

    def variables_in(self, space: str) -> Mapping[str, Variable]: ...


def type_bits(name: str) -> int:
    """Return the width of a type such as `u32` or `f16x2`: 1 for a predicate, 0 for no type."""
    return _TYPE_BITS.get(name, 0)


def vector_length(modifiers: Iterable[str]) -> int:
    """Return the 4 of `ld.v4.f32`, or 1 for an instruction without a vector."""
    return next((_VECTORS[each] for each in modifiers if each in _VECTORS), 1)


def spaces_in(modifiers: Iterable[str]) -> list[str]:
    """Return those that name a space of memory, as they are spelled: `shared::cta`, `global`."""
    return [each for each in modifiers if each.partition("::")[0] in _MEMORY_SPACES]


def lay_out(variables: Iterable[Variable]) -> list[tuple[int, int]]:
    """Return the offset and size of each variable, when they are placed one after another."""
    layout, end = [], 0
    for variable in variables:
        offset = end + -end % variable.alignment if variable.size else end
        layout.append((offset, variable.size))
        end = offset + variable.size
    return layout


def without_comments(text: str) -> str:
    """Blank the comments, keeping every line in its place."""
    if "/*" not in text and not _SLASHES_AFTER_A_QUOTE.search(text):
        return _LINE_COMMENT.sub(" ", text)  # Many times quicker.
    return _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)


def syntax_error(line: int, problem: str) -> InvalidPtxCudaException:
    error = InvalidPtxCudaException(f"invalid PTX at line {line}: {problem}; correct it")
    error.log = f"line {line}: {problem}"
    return error


def nested_too_deep(line: int) -> InvalidPtxCudaException:
    return syntax_error(line, f"braces are nested more than {MAX_BRACE_NESTING} deep")


def integer(token: str) -> int:
    """Read a PTX integer literal; raises ValueError for anything else."""
    if token == WARP_SIZE:
        return 32
    if len(token) > MAX_NUMBER_LENGTH:
        raise ValueError(token)
    digits = token.removesuffix("U")
    return int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)


class Scanner:
    """Tokens of comment-free PTX, with one of look-ahead in `token` ("" at the end)."""

    def __init__(self, text: str, line: int = 1, start: int = 0) -> None:
        self.text = text
        self._line, self._counted = line, start
        self.seek(start)

    def seek(self, position: int) -> None:
        match = _TOKEN.match(self.text, position)
        self.token: str = match[1] if match else ""
        self.start, self.end = match.span(1) if match else (len(self.text),) * 2

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.start)
        self._counted = self.start
        return self._line

    def take(self) -> str:
        token = self.token
        if not token:
            raise self.error("more text")
        self.seek(self.end)
        return token

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def error(self, wanted: str) -> InvalidPtxCudaException:
        found = repr(self.token[:40]) if self.token else "the end"
        return syntax_error(self.line, f"expected {wanted}, found {found}")

    def number(self) -> int:
        try:
            value = integer(self.token)
        except ValueError:
            raise self.error("a number") from None
        if value >> 64:
            raise self.error("a number of at most 64 bits")
        self.take()
        return value

    def name(self) -> str:
        if not re.fullmatch(IDENTIFIER, self.token):
            raise self.error("a name")
        return self.take()

    def until(self, end: str) -> str:
        """Return the text before the next `end`, and stop on that."""
        start, stop = self.start, self.text.find(end, self.start)
        if stop < 0 and end != "\n":
            raise syntax_error(self.line, f"{end!r} is missing")
        self.seek(len(self.text) if stop < 0 else stop)
        return self.text[start:stop]

    def block(self) -> str:
        """Return the text inside the braces that start here."""
        if self.token != "{":
            raise self.error("'{'")
        depth, start = 0, self.end
        for brace in _BRACE.finditer(self.text, self.start):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                self.seek(brace.end())
                return self.text[start : brace.start()]
            if depth > MAX_BRACE_NESTING:
                raise nested_too_deep(self.line + self.text.count("\n", start, brace.start()))
        raise syntax_error(self.line, "this '{' is never closed")

    def variables(self, extern: bool = False, single: bool = False) -> Iterator[Variable]:
        """Read a declaration such as `.shared .align 4 .b8 a[64], b[8]`."""
        line, space = self.line, self.take()[1:]
        kind, vector, align, pointer = "", 1, 0, False
        while self.token.startswith("."):
            word = self.take()[1:]
            if word == "align":
                align = self.number()
            elif word == "attribute":
                self.until(")")
                self.take()
            elif word in _VECTORS:
                vector = _VECTORS[word]
            elif word == "ptr":
                pointer = True
            elif type_bits(word) or word in _OPAQUE:
                kind = word
        if not kind or (space == "reg" and kind in _OPAQUE):
            raise self.error("a type")
        while True:
            variable = Variable(self.name(), space, kind, line, vector, (), align, pointer, extern)
            if self.accept("<"):
                variable.family = self.number()
                self.expect(">")
            while space != "reg" and self.accept("["):
                if len(variable.dims) == MAX_DIMENSIONS:
                    raise syntax_error(line, f"an array has more than {MAX_DIMENSIONS} dimensions")
                variable.dims += (0 if self.token == "]" else self.number(),)
                self.expect("]")
            if self.accept("="):
                variable.initializer = self._initializer()
                if variable.dims[:1] == (0,) and variable.initializer.startswith("{"):
                    variable.dims = (_length(variable.initializer[1:-1]), *variable.dims[1:])
            yield variable
            if single or not self.accept(","):
                return

    def _initializer(self) -> str:
        if self.token == "{":
            return "{" + self.block() + "}"
        start = self.start
        while self.token not in (",", ";"):
            self.take()
        return self.text[start : self.start]


def _length(values: str) -> int:
    """Count an initialiser's outermost values. Only braces can enclose a comma."""
    depth = commas = 0
    for part in re.split("([{}])", values):
        depth += (part == "{") - (part == "}")
        commas += 0 if depth else part.count(",")
    return commas + bool(values.strip())


def parse(text: str) -> Module:
    """Outline a module; raises `InvalidPtxCudaException`."""
    scanner, module = Scanner(without_comments(text)), Module()
    while scanner.token:
        linkage = ""
        while scanner.token in _LINKAGE:
            word = scanner.take()
            linkage = linkage if linkage == ".extern" else word
        start = scanner.start
        if scanner.token in (".entry", ".func"):
            function = read_function(scanner)
            function.linkage, function.span = linkage, (start, scanner.start)
            if function.body is not None or function.name not in module.functions:
                module.functions[function.name] = function
        elif scanner.token[:1] == "." and scanner.token[1:] in SPACES:
            variables = list(scanner.variables(linkage == ".extern"))
            for variable in variables:
                variable.linkage, variable.span = linkage, (start, scanner.end)
                module.variables[variable.name] = variable
            scanner.expect(";")
        else:
            _directive(scanner, module)
    return module


def _directive(scanner: Scanner, module: Module) -> None:
    if scanner.accept(".version"):
        module.version = scanner.take()
    elif scanner.accept(".target"):
        name = scanner.name()
        module.target = int(re.sub(r"\D", "", name)[:4] or 0)
        module.target_suffix = name[-1] if name[-1] in "af" else ""
        while scanner.accept(","):
            scanner.name()
    elif scanner.accept(".address_size"):
        module.address_size = scanner.number()
    elif scanner.accept(".file"):
        index = scanner.number()
        if not re.fullmatch(STRING.removesuffix("?"), scanner.token):
            raise scanner.error("a name in quotes")
        module.files[index] = _unquoted(scanner.take())
        while scanner.accept(","):
            scanner.number()
    elif scanner.accept(".section"):
        scanner.until("{")
        scanner.block()
    elif scanner.accept(".alias"):
        alias = scanner.name()
        scanner.expect(",")
        known, target = module.functions.get(alias), module.functions.get(scanner.name())
        if known and known.body is not None:
            raise syntax_error(scanner.line, f"the alias {alias[:80]} is already defined")
        if target:
            module.functions[alias] = target
    elif scanner.accept(".pragma"):
        scanner.until(";")
    elif scanner.token in ("#", "@"):  # Line markers and @@DWARF lines.
        scanner.until("\n")
    elif not scanner.accept(";"):
        raise scanner.error("a declaration")


def _unquoted(string: str) -> str:
    """Undo the escapes with which compilers write a quote, a backslash or a byte of UTF-8."""
    data = re.sub(
        rb'\\([0-3][0-7]{2}|["\\])',
        lambda escape: bytes([int(escape[1], 8)]) if escape[1].isdigit() else escape[1],
        string[1:-1].encode(errors="replace"),
    )
    return data.decode(errors="replace")


def read_function(scanner: Scanner) -> Function:
    is_entry = scanner.take() == ".entry"
    if scanner.accept(".attribute"):
        scanner.until(")")
        while scanner.accept(")"):
            pass
    results = _parameters(scanner)
    name = scanner.name()
    parameters = _parameters(scanner)
    if is_entry and (results or any(each.space != "param" for each in parameters)):
        raise syntax_error(scanner.line, "a kernel has no result, and its parameters are .param")
    directives: dict[str, tuple[int, ...]] = {}
    while scanner.token.startswith(".") and not _starts_declaration(scanner.token):
        word, values = scanner.take()[1:], []
        if word == "pragma":
            scanner.until(";")
            scanner.take()
        while scanner.token[:1].isdigit():
            values.append(scanner.number())
            scanner.accept(",")
        if word in ("maxntid", "reqntid") and not (0 < len(values) <= 3 and all(values)):
            raise syntax_error(scanner.line, f".{word} takes one to three positive numbers")
        directives[word] = tuple(values)
    line = scanner.line
    body = scanner.block() if scanner.token == "{" else None
    return Function(name, is_entry, parameters, results, directives, body, line)


def _starts_declaration(token: str) -> bool:
    return token in _LINKAGE or token in (".entry", ".func") or token[1:] in SPACES


def _parameters(scanner: Scanner) -> list[Variable]:
    parameters: list[Variable] = []
    if scanner.accept("("):
        while not scanner.accept(")"):
            if parameters:
                scanner.expect(",")
            if scanner.token not in (".param", ".reg"):
                raise scanner.error("a parameter")
            parameters.extend(scanner.variables(single=True))
    return parameters
