"""A function as a flat list of statements, which can be copied, added to and printed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from .._image import ptx
from .._image.ptx_body import Instruction, Scope, call_parts, parse_body
from .._image.ptx_operands import Name, address_in, names_in, parse_operands

NAME = re.compile(ptx.NAME)
_DECLARATION = re.compile(rf"\.(?:extern|{'|'.join(ptx.SPACES)})\b")
_LABEL = re.compile(rf"({ptx.IDENTIFIER})\s*:")
_INTEGER_TYPE = re.compile(r"\.(?:[bsu](8|16|32|64)|pred)\b")
_ARITHMETIC = {"mov", "add", "sub", "mul", "mad", "div", "rem", "neg", "abs", "min", "max", "shl"}
_ARITHMETIC |= {"shr", "and", "or", "xor", "not", "bfe", "cvt", "cvta", "selp", "setp", "mul24"}
_NOT_REPEATABLE = re.compile(r"\.(?:cc|b?f\d+|tf32|e\dm\d|b128|v\d|pack|[su]16x2)")
_STEADY = re.compile(r"%(?:n?(?:tid|ctaid)\.[xyz]|laneid|dynamic_smem_size)|-?\d\w*")


@dataclass(slots=True, eq=False)
class Statement:
    """An instruction, a label or a directive."""

    name: str  # With its modifiers. A label has none.
    operands: str = ""
    guard: str = ""  # As in "!%p1".
    label: str = ""
    targets: tuple[str, ...] = ()
    #: Its other operands, if it is integer arithmetic that may be repeated elsewhere.
    sources: tuple[str, ...] | None = None
    #: Unless we wrote it.
    instruction: Instruction | None = None
    #: The `.loc` that holds for it.
    location: str = ""

    def __str__(self) -> str:
        if self.label or self.name[0] == ".":
            return self.name or f"{self.label}:"
        return f"{f'@{self.guard} ' * bool(self.guard)}{self.name} {self.operands};"

    @property
    def is_branch(self) -> bool:
        return self.name in ("bra", "bra.uni")

    def relabelled(self, names: dict[str, str]) -> Statement:
        """Return it for a copy of its code, which has other labels."""
        if self.label:
            return replace(self, label=names[self.label])
        if self.is_branch:
            return replace(self, operands=names.get(self.operands, self.operands))
        return self


def negated(predicate: str) -> str:
    return predicate[1:] if predicate[0] == "!" else f"!{predicate}"


def result_bits(name: str) -> int:
    """Return the width of an integer instruction's result: 1 for a predicate."""
    width = _INTEGER_TYPE.search(name)
    return (
        1 if name[:4] == "setp" or not (width and width[1]) else int(width[1]) << (".wide" in name)
    )


class Flat:
    """A function without inner braces, whose names have been made unique instead."""

    def __init__(self, function: ptx.Function) -> None:
        self.function, self.scope = function, Scope(None)
        self.declarations: list[str] = []
        self.statements: list[Statement] = []
        self.instructions: list[Instruction] = []
        self._numbers: dict[Scope, int] = {}
        self._location = ""
        for variable in function.parameters + function.results:
            self.scope.declare(variable)
        found: list[Instruction | tuple[Scope, str]] = []
        for instruction in parse_body(function, lambda *other: found.append(other)):
            found.append(instruction)  # Not `extend`, since the callback adds to it too.
        for scope in dict.fromkeys(e.scope if isinstance(e, Instruction) else e[0] for e in found):
            for each in (*scope.variables.values(), *scope.families.values()):
                self.scope.declare(replace(each, name=self._prefixed(scope, each.name)))
        for item in found:
            if isinstance(item, Instruction):
                self._add_instruction(item)
            else:
                self._add_other(*item)

    def _prefixed(self, scope: Scope, name: str) -> str:
        if not (scope.parent and scope.parent.parent):
            return name
        number = self._numbers.setdefault(scope, len(self._numbers))
        return f"{'%' * (name[0] == '%')}_in{number}_{name.removeprefix('%')}"

    def _unique(self, scope: Scope, text: str) -> str:
        def rename(found: re.Match[str]) -> str:
            name = found[0]
            variable = scope.find(name)
            for each in inner:
                is_own = variable and variable is not (each.parent and each.parent.find(name))
                if is_own or name in each.labels or name in each.families:
                    return self._prefixed(each, name)
            return name

        inner = scope.chain()[:-2]
        return NAME.sub(rename, text) if inner else text

    def _add_other(self, scope: Scope, text: str) -> None:
        if text.startswith(".loc") and not text.startswith(".local"):
            self._location = text
        elif not text.startswith(".pragma"):
            text = self._unique(scope, text)
        if _DECLARATION.match(text):
            self.declarations.append(text)
        elif label := _LABEL.fullmatch(text):
            self.scope.labels[label[1]] = len(self.instructions)
            self.statements.append(Statement("", label=label[1]))
        else:
            self.statements.append(Statement(text))

    def _add_instruction(self, given: Instruction) -> None:
        text = " ".join(self._unique(given.scope, given.operand_text).split())
        guard, new = given.guard, replace(given, scope=self.scope)
        if given.scope.parent and given.scope.parent.parent:
            new.operands = parse_operands(text, given.line, lists=given.opcode == "call")
            new.guard = guard = guard and Name(self._unique(given.scope, guard.name), guard.negated)
        call = call_parts(new) if new.opcode == "call" else None
        first = call[0] if call else [e for e in new.operands[:1] if address_in(e) is None]
        targets = tuple(name.partition(".")[0] for name in names_in(first))
        statement = Statement(str(new), text, "!" * guard.negated + guard.name if guard else "")
        statement.targets, statement.instruction = targets, new
        statement.sources, statement.location = self._repeatable(statement, new), self._location
        self.instructions.append(new)
        self.statements.append(statement)

    def _repeatable(self, statement: Statement, instruction: Instruction) -> tuple[str, ...] | None:
        if instruction.guard or _NOT_REPEATABLE.search(statement.name):
            return None
        target, *sources = statement.operands.replace(" ", "").split(",")
        if self.bits(target) != result_bits(statement.name):
            return None
        if self.reads_argument(instruction):
            return tuple(sources)
        is_plain = all(self._is_integer(each) or _STEADY.fullmatch(each) for each in sources)
        return tuple(sources) if instruction.opcode in _ARITHMETIC and is_plain else None

    def _is_integer(self, name: str) -> bool:
        """A name that the function does not declare is that of a variable, whose address is one."""
        if not (variable := self.scope.find(name)):
            return name[0] != "%" and bool(NAME.fullmatch(name))
        return variable.space != "reg" or (variable.type[0] in "bsup" and variable.vector == 1)

    def reads_argument(self, instruction: Instruction) -> bool:
        """Return whether it loads one of the function's own parameters by its name."""
        is_load = instruction.opcode == "ld" and "param" in str(instruction)
        address = address_in(instruction.operands[-1]) if is_load else None
        parameters = self.function.parameters
        return isinstance(address, Name) and any(each.name == address.name for each in parameters)

    def bits(self, name: str) -> int:
        """Return the width of a scalar register, or 0 for anything else."""
        found = self.scope.find(name)
        return (
            ptx.type_bits(found.type) if found and found.space == "reg" and found.vector == 1 else 0
        )


class Body:
    """One kernel's version of a function, with the registers and labels that we add."""

    def __init__(self, flat: Flat) -> None:
        self.flat, self.name = flat, flat.function.name
        self._counts = Counter[int]()
        self._labels = 0
        self._prologue = Code(self)
        self._made_once: dict[tuple[object, ...], str] = {}

    def register(self, bits: int) -> str:
        self._counts[bits] += 1
        return f"%_new{bits}_{self._counts[bits] - 1}"

    def label(self) -> str:
        self._labels += 1
        return f"$_new{self._labels}"

    def once(self, name: str, *sources: object) -> str:
        """Return a register that is computed when the function starts."""
        if (name, *sources) not in self._made_once:
            self._made_once[name, *sources] = self._prologue.make(name, *sources)
        return self._made_once[name, *sources]

    def variable(self, bits: int, value: int) -> str:
        """Return a register of its own, which starts with that value."""
        return self._prologue.make(f"mov.b{bits}", value)

    def lines(self, first: Iterable[str], statements: Iterable[Statement]) -> Iterator[str]:
        yield from self.flat.declarations
        for bits, count in self._counts.items():
            yield f".reg .{'pred' if bits == 1 else f'b{bits}'} %_new{bits}_<{count}>;"
        yield from first
        location = ""
        for each in (*self._prologue, *statements):
            if each.location not in ("", location):  # A copy of a block starts without its own.
                yield (location := each.location)
            elif each.name.startswith(".loc"):
                location = each.name
            yield str(each)


class Code(list[Statement]):
    """Statements that are being written."""

    def __init__(self, body: Body) -> None:
        self.body = body

    def make(self, name: str, *sources: object) -> str:
        """Compute something in a new register, and return that."""
        self.set(target := self.body.register(result_bits(name)), name, *sources)
        return target

    def set(self, target: str, name: str, *sources: object, guard: str = "") -> None:
        texts = tuple(map(str, sources))
        is_plain = not (guard or name.startswith(("vote", "mapa")) or "!" in "".join(texts))
        self.append(Statement(name, ", ".join((target, *texts)), guard, "", (target,)))
        self[-1].sources = texts if is_plain else None

    def do(self, name: str, operands: str, guard: str = "", targets: tuple[str, ...] = ()) -> None:
        self.append(Statement(name, operands, guard, "", targets))

    def jump(self, label: str, guard: str = "") -> None:
        self.do("bra", label, guard)

    def place(self, label: str) -> None:
        self.append(Statement("", label=label))

    def all(self, predicates: Iterable[str], operation: str = "and") -> str:
        """Join predicates, of which those that are "" are left out."""
        joined = ""
        for each in filter(None, predicates):
            plain = self.make("not.pred", each[1:]) if each[0] == "!" else each
            joined = self.make(f"{operation}.pred", joined, plain) if joined else plain
        return joined

    def any(self, predicates: Iterable[str]) -> str:
        return self.all(predicates, "or")
