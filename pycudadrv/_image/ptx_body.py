"""The PTX parser's second level: the statements of a function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .limits import MAX_BRACE_NESTING, MAX_INSTRUCTION_LENGTH
from .ptx import IDENTIFIER, SPACES, Function, Scanner, Variable, nested_too_deep, syntax_error
from .ptx_operands import Group, Name, Operand, parse_operands

_STATEMENT = re.compile(
    rf"""\s*+(?:
        (?P<brace>[{{}}])
      | \.loc\s(?P<location>[^\n]*)
      | \.pragma\s*"used_bytes_mask\s+(?P<used>0x[0-9a-fA-F]{{1,8}}|0|[1-9]\d{{0,9}})"\s*;
      | (?P<label>{IDENTIFIER})\s*:(?!:)
      | (?P<directive>\.\w+)
      | (?:@\s*+(?P<negated>!)?\s*+(?P<guard>{IDENTIFIER})\s+)?
        (?P<opcode>[a-z]\w*+(?:\s*\.\w+(?:::\w+)*+)*+)(?P<operands>[^;]*+);
      | ;
      | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_PLACE = re.compile(r"(?:^|inlined_at)\s*(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})")
_CALLS_KEPT = 64  # Of those that an instruction was inlined at.

#: A file's index and a line in it, followed by those of the calls that it was inlined at.
Source = tuple[tuple[int, int], ...]


@dataclass(slots=True, eq=False)
class Scope:
    """The names that one pair of braces declares. A label maps to its instruction's index."""

    parent: Scope | None
    variables: dict[str, Variable] = field(default_factory=dict)
    families: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(default_factory=dict)

    def declare(self, variable: Variable) -> None:
        (self.variables if variable.family is None else self.families)[variable.name] = variable

    def chain(self) -> list[Scope]:
        """Return this scope and those around it, innermost first."""
        scopes = [self]
        while scopes[-1].parent is not None:
            scopes.append(scopes[-1].parent)
        return scopes

    def find(self, name: str) -> Variable | None:
        stem = name.rstrip("0123456789")
        for scope in self.chain():
            if name in scope.variables:
                return scope.variables[name]
            # A family's own name may end in digits too.
            for cut in range(max(len(stem), len(name) - 9), len(name)):
                family = scope.families.get(name[:cut])
                if family is not None and int(name[cut:]) < (family.family or 0):
                    return family
        return None


@dataclass(slots=True, eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int
    source: Source
    scope: Scope
    used_bytes: int = -1  # A mask of the bytes of a load that are not padding.
    operand_text: str = ""

    def __str__(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


def call_parts(call: Instruction) -> tuple[tuple[Operand, ...], Name, tuple[Operand, ...]] | None:
    """Return the results, the function or pointer, and the arguments of a call."""
    operands = call.operands
    for at, target in enumerate(operands[:2]):
        if isinstance(target, Name):
            results, arguments = (
                next((group.items for group in side if isinstance(group, Group)), ())
                for side in (operands[:at], operands[at:])
            )
            return results, target, arguments
    return None


def parse_body(
    function: Function, other: Callable[[Scope, str], None] | None = None
) -> Iterator[Instruction]:
    """Yield a function's instructions; raises `InvalidPtxCudaException`.

    `other` is given the text of each label and directive between them, with its scope.
    """
    text, count = function.body or "", 0
    outermost = Scope(None)
    for variable in function.parameters + function.results:
        outermost.declare(variable)
    scope, depth, label, used = Scope(outermost), 0, "", -1
    source: Source = ()
    sources: dict[tuple[str, ...], Source] = {}
    at, line, counted = 0, function.line, 0
    while True:
        match = _STATEMENT.match(text, at)
        if match is None:
            raise Scanner(text, line + text.count("\n", counted, at), at).error("a statement")
        at = match.end()
        start = at - len(match[0].lstrip())
        line, counted = line + text.count("\n", counted, start), start
        if match["opcode"]:
            if at - start > MAX_INSTRUCTION_LENGTH:
                raise syntax_error(
                    line, f"an instruction has over {MAX_INSTRUCTION_LENGTH} characters"
                )
            opcode, *modifiers = "".join(match["opcode"].split()).split(".")
            guard = Name(match["guard"], bool(match["negated"])) if match["guard"] else None
            operands = parse_operands(match["operands"], line, lists=opcode == "call")
            where = line, source, scope, used, match["operands"]
            yield Instruction(opcode, tuple(modifiers), operands, guard, *where)
            count, used = count + 1, -1
            continue
        if match["used"]:
            used = int(match["used"], 0)
        elif match["location"] is not None:
            source = ()
            for place in reversed(_PLACE.findall(match["location"])):
                own = ((int(place[0]), int(place[1])),)
                source = own + source[:_CALLS_KEPT] if source else sources.get(place, own)
                sources[place] = source
        elif match["label"]:
            label = match["label"]
            scope.labels[label] = count
        elif match["brace"] == "{":
            scope, depth = Scope(scope), depth + 1
            if depth > MAX_BRACE_NESTING:  # The outline also counts those in a .loc line.
                raise nested_too_deep(line)
        elif match["brace"]:
            if not depth or scope.parent is None:
                raise syntax_error(line, "this '}' closes nothing")
            scope, depth = scope.parent, depth - 1
        elif match["directive"]:
            at = _directive(Scanner(text, line, start), scope, label)
        elif match["end"] is not None:
            return
        if other and text[start] not in "{};":
            other(scope, text[start:at])


def _directive(scanner: Scanner, scope: Scope, label: str) -> int:
    """Read a directive into `scope`, and return where it ends."""
    extern = scanner.accept(".extern")
    if scanner.token[1:] in SPACES:
        for variable in scanner.variables(extern):
            scope.declare(variable)
    elif scanner.token in (".branchtargets", ".calltargets"):
        scanner.take()
        scope.tables[label] = [name.strip() for name in scanner.until(";").split(",")]
    elif scanner.token in (".pragma", ".callprototype"):
        scanner.until(";")
    else:
        raise syntax_error(scanner.line, f"unknown directive {scanner.token[:40]}")
    if scanner.token != ";":
        raise scanner.error("';'")
    return scanner.end
