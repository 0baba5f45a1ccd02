"""One instruction while it is decoded: hands out its modifiers, and closures for its operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from .._image.ptx import Variable
from .._image.ptx_body import Instruction
from .._image.ptx_operands import Group, Name, Number, Operand
from .access import Access
from .datatypes import Array, DType, dtype_of, literal, raw_dtype
from .faults import Invalid, Unsupported
from .flow import Formula
from .frame import Action, Frame, Reader, Register, Writer
from .memory import SPACE_BASES
from .special import SPECIAL
from .symbols import constant

if TYPE_CHECKING:
    from .program import Routine

_INT64 = np.dtype(np.int64)


def _applying(function: Callable[..., Array], write: Writer, readers: list[Reader]) -> Action:
    if len(readers) == 2:
        a, b = readers
        return lambda frame: write(frame, function(a(frame), b(frame)))
    return lambda frame: write(frame, function(*[read(frame) for read in readers]))


class Op:
    """A modifier that no decoder takes makes the instruction unsupported, never ignored."""

    def __init__(self, instruction: Instruction, routine: Routine) -> None:
        self.instruction, self.routine, self.symbols = instruction, routine, routine.symbols
        self.opcode, self.modifiers = instruction.opcode, list(instruction.modifiers)
        self.reads: set[Register] = set()
        self.writes: set[Register] = set()
        self.polls = False
        # For the strict checks; see `Step`. `passed` are operands that a transfer only hands on.
        self.accesses: list[Access] = []
        self.addresses: set[Register] = set()
        self.passed: set[Register] = set()
        self.follows_unset = False
        self.formulas: dict[Action, Formula] = {}

    def access(self, how: Access) -> Access:
        self.accesses.append(how)
        return how

    def flag(self, name: str) -> bool:
        return bool(self.choice((name,)))

    def choice(self, names: Collection[str], default: str = "") -> str:
        """Take the first modifier that is one of `names`."""
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                return modifier
        return default

    def required(self, names: Collection[str]) -> str:
        if chosen := self.choice(names):
            return chosen
        raise self.unsupported()

    def unsupported(self) -> Unsupported:
        return Unsupported(f"the instruction {self.instruction}")

    def operands(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        operands = self.instruction.operands
        if not least <= len(operands) <= (most or least):
            raise Unsupported(f"{self.instruction} with {len(operands)} operands")
        return operands

    def compute(
        self, function: Callable[..., Array], result: str, *sources: str, signless: bool = False
    ) -> Action:
        """Decode the usual `d, a, b, ...`, whose types are `result` and `sources`.

        A `signless` function gives the same bits for registers as they are kept, which is unsigned.
        """
        target, *rest = self.operands(1 + len(sources))
        readers = [self.source(*pair) for pair in zip(rest, sources, strict=True)]
        write = self.target(target, result)
        run = _applying(function, write, readers)
        register = self._plain(target, result)
        seen_as = raw_dtype if signless else dtype_of
        given = [(self._plain(*pair), seen_as(pair[1])) for pair in zip(rest, sources, strict=True)]
        plain = [(source, dtype) for source, dtype in given if source is not None]
        if isinstance(register, Register) and len(plain) == len(given):
            self.formulas[run] = Formula(function, (register, seen_as(result)), plain)
        return run

    def _plain(self, operand: Operand, kind: str) -> Register | Array | None:
        """Return a literal's value, or a register that is used whole and as it is."""
        if isinstance(operand, Number):
            return self._literal(operand, kind)
        if isinstance(operand, Group) or operand.negated or operand.offset:
            return None
        register = self.register(operand)
        return register if register and register.dtype == raw_dtype(kind) else None

    def _literal(self, number: Number, kind: str) -> Array:
        try:
            return np.frombuffer(literal(number, kind), dtype_of(kind))
        except ValueError as error:
            raise Invalid(str(error)) from None

    def register(self, operand: Operand) -> Register | None:
        if isinstance(operand, Name):
            return self.symbols.register(self.instruction.scope, operand.name)
        return None

    def registers(self, operands: Iterable[Operand]) -> tuple[Register | None, ...]:
        """Return each operand's register, also where it stands alone in braces."""
        return tuple(self.register(self._only(x) if isinstance(x, Group) else x) for x in operands)

    def variable(self, operand: Operand) -> Variable | None:
        if isinstance(operand, Name):
            return self.symbols.find(self.instruction.scope, operand.name)
        return None

    def vector(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        """Return the elements of `{a, b}` or of a vector register; or of one scalar."""
        variable, items = self.variable(operand), (operand,)
        if isinstance(operand, Group) and operand.bracket == "{":
            return self._counted(operand.items, count)
        if isinstance(operand, Name) and variable and variable.space == "reg" and count > 1:
            names = "xyzw"[: variable.vector]
            return self._counted(tuple(Name(f"{operand.name}.{name}") for name in names), count)
        return self._counted(items, count)

    def _counted(self, items: tuple[Operand, ...], count: int) -> tuple[Operand, ...]:
        if len(items) != count:
            raise Invalid(f"{self.instruction} needs {count} elements, not {len(items)}")
        return items

    def _only(self, group: Group) -> Operand:
        if group.bracket != "{":
            raise Invalid(f"{self.instruction} takes no {group.bracket!r} there")
        return self._counted(group.items, 1)[0]

    def source(self, operand: Operand, kind: str) -> Reader:
        if isinstance(operand, Number):
            return constant(self._literal(operand, kind))
        if isinstance(operand, Group):
            return self.source(self._only(operand), kind)
        read = self._named(operand, kind)
        if operand.negated:
            if kind != "pred":
                raise Invalid(f"!{operand.name} is no predicate")
            return lambda frame: ~read(frame)
        if operand.offset:
            offset = self.source(Number(operand.offset), kind)
            return lambda frame: read(frame) + offset(frame)
        return read

    def _named(self, operand: Name, kind: str) -> Reader:
        dtype, raw = dtype_of(kind), raw_dtype(kind)
        if register := self._fitting(operand, raw):
            self.reads.add(register)
            if register.dtype == dtype:
                return lambda frame: frame[register]
            if register.dtype == raw:
                return lambda frame: frame[register].view(dtype)
            return lambda frame: frame[register].astype(raw).view(dtype)
        name, functions = operand.name, self.symbols.module.function_addresses
        if variable := self.variable(operand):
            space, read = self.symbols.address(variable, self.routine.recursive)
            if raw.itemsize < (8 if space == "global" else 4):
                raise Unsupported(f"a .{kind} address of {name}")
        elif name in functions:
            read = constant(np.array([functions[name]]))
        elif name in SPECIAL:
            read = SPECIAL[name]
        else:
            raise self._unknown(name)
        return lambda frame: read(frame).astype(raw, copy=False).view(dtype)

    def _unknown(self, name: str) -> Exception:
        if name.startswith(("%pm", "%reserved_smem", "%aggr_smem")):
            return Unsupported(f"the special register {name}")
        return Invalid(f"{name} is not declared")

    def _fitting(self, operand: Name, raw: DType) -> Register | None:
        register = self.register(operand)
        if register and (register.dtype.itemsize < raw.itemsize or register.dtype.kind != raw.kind):
            raise Invalid(f"{operand.name} has the wrong type for {self.instruction}")
        return register

    def target(self, operand: Operand, kind: str) -> Writer:
        """Return what writes a result: integers of any dtype, or floats of the exact one."""
        if isinstance(operand, Group):
            return self.target(self._only(operand), kind)
        if isinstance(operand, Name) and operand.name == "_":
            return lambda frame, value: None
        dtype, raw = dtype_of(kind), raw_dtype(kind)
        register = self._fitting(operand, raw) if isinstance(operand, Name) else None
        if register is None:
            raise Invalid(f"the destination of {self.instruction} is no declared register")
        self.writes.add(register)
        wide, extended = register.dtype, dtype if dtype.kind == "i" else raw

        def write(frame: Frame, value: Array) -> None:
            frame[register] = value.astype(dtype, copy=False).view(raw)

        def extend(frame: Frame, value: Array) -> None:
            frame[register] = value.astype(dtype, copy=False).view(extended).astype(wide)

        return write if wide == raw else extend

    def target_pair(self, operand: Operand, first: str) -> tuple[Writer, Writer | None]:
        """Decode `d` or `d|p`."""
        if isinstance(operand, Group) and operand.bracket == "|":
            return self.target(operand.items[0], first), self.target(operand.items[1], "pred")
        return self.target(operand, first), None

    def base(self, operand: Operand) -> Name | Number:
        """Return what is inside `[...]`."""
        if isinstance(operand, Group) and operand.bracket == "[" and len(operand.items) == 1:
            (inner,) = operand.items
            if not isinstance(inner, Group):
                return inner
        raise Invalid(f"{self.instruction} needs an address in brackets")

    def address(self, inner: Operand, space: str) -> Reader:
        """Decode an address in `space`, which is read as a generic one in int64."""
        bias = SPACE_BASES.get(space, 0)
        if not isinstance(inner, Name):
            absolute = self.source(inner, "s64")
            return lambda frame: absolute(frame) + bias
        if register := self.register(inner):
            self.reads.add(register)
            self.addresses.add(register)
            if register.dtype.kind != "u" or register.dtype.itemsize < 4:
                raise Invalid(f"{inner.name} cannot hold an address")
            if space == "shared" or register.dtype.itemsize == 4:  # These wrap at 32 bits.
                low, start = np.array(inner.offset % (1 << 32), np.uint32), np.array(bias, _INT64)
                return lambda frame: (
                    (frame[register].astype(low.dtype, copy=False) + low).astype(_INT64) + start
                )
            total = (np.array([inner.offset], _INT64) + bias).reshape(())
            if not total.item():
                return lambda frame: frame[register].view(_INT64)
            return lambda frame: frame[register].view(_INT64) + total
        variable = self.variable(inner)
        if variable is None:
            raise self._unknown(inner.name)
        own_space, read = self.symbols.address(variable, self.routine.recursive)
        total = np.array([inner.offset], _INT64) + SPACE_BASES.get(own_space, 0)
        return lambda frame: read(frame) + total
