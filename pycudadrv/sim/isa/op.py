"""One instruction while it is decoded: hands out its modifiers and operands."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from functools import partial

import numpy as np

from ..._image.ptx import Variable
from ..._image.ptx_body import Instruction
from ..._image.ptx_operands import Group, Name, Number, Operand
from ..engine.assemble import DEPTH
from ..engine.frame import Frame, Reader, Writer
from ..engine.observer import Observer
from ..engine.special import SPECIAL
from ..ir.code import Routine
from ..ir.datatypes import Array, DType, dtype_of, literal, raw_dtype
from ..ir.operations import Access, Address, Callback, Compute, Primitive, Register
from ..ir.refusals import Invalid, Unsupported
from ..memory.regions import SPACE_BASES
from .symbols import Symbols
from .values import Emitter, Formula, Value

#: The width of each clock, and the bits that it leaves out.
_CLOCKS = {
    **dict.fromkeys(("%clock", "%globaltimer_lo"), (32, 0)),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), (32, 32)),
    **dict.fromkeys(("%clock64", "%globaltimer"), (64, 0)),
}

NOWHERE = Name("_")


def _read_clock(register: Register, shift: int, frame: Frame) -> None:
    frame.wave.launch.clock.effects += 1  # A loop that reads the time is not stuck.
    frame[register] = np.array([time.perf_counter_ns() >> shift]).astype(register.dtype)


class Op(Emitter):
    """A modifier that no decoder takes makes the instruction unsupported, never ignored."""

    def __init__(self, instruction: Instruction, routine: Routine, symbols: Symbols) -> None:
        super().__init__(symbols.constant)
        self.instruction, self.routine, self.symbols = instruction, routine, symbols
        self.opcode, self.modifiers = instruction.opcode, list(instruction.modifiers)
        self.reads: set[Register] = set()
        self.writes: set[Register] = set()
        self.polls = False
        # See `Step`.
        self.accesses: list[Access] = []
        self.addresses: set[Register] = set()
        self.reports_moves = False
        self.sums: set[Register] = set()
        #: What an ending reads: to choose where threads go or whom they meet, and to hand on.
        self.decides: set[Register] = set()
        self.passes: set[Register] = set()

    def notify(self, tell: Callable[[Observer, Frame], None]) -> None:
        """Add something that only observers care about."""
        self.operations.append(Callback(lambda frame: tell(frame.wave.observer, frame), True))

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

    def compute(self, formula: Formula, result: str, *sources: str) -> None:
        """Decode the usual `d, a, b, ...`, whose types are `result` and `sources`."""
        target, *rest = self.operands(1 + len(sources))
        self.put(target, result, formula(*map(self.value, rest, sources)), last=True)

    def _literal(self, number: Number, kind: str) -> bytes:
        try:
            return literal(number, kind)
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

    def value(self, operand: Operand, kind: str) -> Value:
        if isinstance(operand, Number):
            return self.number(int.from_bytes(self._literal(operand, kind), "little"), kind)
        if isinstance(operand, Group):
            return self.value(self._only(operand), kind)
        value = self._named(operand, kind)
        if operand.negated:
            if kind != "pred":
                raise Invalid(f"!{operand.name} is no predicate")
            return ~value
        if operand.offset and value.bits > 64:
            raise Invalid(f"{operand.name} takes no offset")
        return value + operand.offset if operand.offset else value

    def source(self, operand: Operand, kind: str) -> Reader:
        """Decode an operand for NumPy. A literal reads as one element, for all threads."""
        dtype, raw = dtype_of(kind), raw_dtype(kind)
        if isinstance(operand, Number):
            values = np.frombuffer(self._literal(operand, kind), dtype)
            return lambda frame: values
        register = self.value(operand, kind).register
        return lambda frame: frame[register].astype(raw, copy=False).view(dtype)

    def deciding(self, operand: Operand, kind: str) -> Register:
        self.decides.add(register := self.value(operand, kind).register)
        return register

    def passing(self, operand: Operand, kind: str) -> Register:
        self.passes.add(register := self.value(operand, kind).register)
        return register

    def whole(self, register: Register) -> Value:
        return Value(
            self,
            register,
            "pred" if register.dtype.kind == "b" else f"b{8 * register.dtype.itemsize}",
        )

    def _named(self, operand: Name, kind: str) -> Value:
        raw, name = raw_dtype(kind), operand.name
        if register := self._fitting(operand, raw):
            self.reads.add(register)
            return self.whole(register).to(kind)
        if raw.itemsize > 8:
            raise Invalid(f"{name} is no .{kind} register")
        if variable := self.variable(operand):
            space, value = self.start_of(variable)
            if raw.itemsize < (8 if space == "global" else 4):
                raise Unsupported(f"a .{kind} address of {name}")
        elif name in self.symbols.module.function_addresses:
            value = self.number(self.symbols.module.function_addresses[name], "u64")
        elif name in SPECIAL:
            value = self.special(name)
        elif name in _CLOCKS:
            value, shift = self.temporary(f"u{_CLOCKS[name][0]}"), _CLOCKS[name][1]
            self.operations.append(Callback(partial(_read_clock, value.register, shift)))
        else:
            raise self._unknown(name)
        return value.differs(0) if kind == "pred" else value.to(kind)

    def special(self, name: str) -> Value:
        return self.whole(self.symbols.constant(0, 64 if name == "%gridid" else 32, name))

    def start_of(self, variable: Variable) -> tuple[str, Value]:
        """Return a variable's space, and its address there."""
        space, register = self.symbols.address(variable)
        if space != "local" or self.routine.function.is_entry:
            return space, self.whole(register)
        stride = self.whole(self.routine.frame_stride)
        return space, self.whole(DEPTH).apply("mad", stride, self.whole(register))

    def _unknown(self, name: str) -> Exception:
        if name.startswith(("%pm", "%reserved_smem", "%aggr_smem")):
            return Unsupported(f"the special register {name}")
        return Invalid(f"{name} is not declared")

    def _fitting(self, operand: Name, raw: DType) -> Register | None:
        register = self.register(operand)
        if register and (register.dtype.itemsize < raw.itemsize or register.dtype.kind != raw.kind):
            raise Invalid(f"{operand.name} has the wrong type for {self.instruction}")
        return register

    def destination(self, operand: Operand, kind: str) -> Register | None:
        """Return the register that takes a result, which may be wider; or None for `_`."""
        if isinstance(operand, Group):
            return self.destination(self._only(operand), kind)
        if isinstance(operand, Name) and operand.name == "_":
            return None
        register = self._fitting(operand, raw_dtype(kind)) if isinstance(operand, Name) else None
        if register is None:
            raise Invalid(f"the destination of {self.instruction} is no declared register")
        self.writes.add(register)
        return register

    def put(self, operand: Operand, kind: str, value: Value, *, last: bool = False) -> None:
        """Write a result. `last` if nothing else uses the value."""
        if register := self.destination(operand, kind):
            self.assign(register, value.to(kind), last=last)

    def assign(self, register: Register, value: Value, *, last: bool = False) -> None:
        if value.bits > 64:
            for to, word in zip(self.whole(register).parts("u64"), value.parts("u64"), strict=True):
                self.assign(to.register, word)
            return
        kind = self.whole(register).kind
        value, latest = value.to(kind), self.operations[-1] if self.operations else None
        if (
            last
            and isinstance(latest, Compute)
            and self.temporaries[-1:] == [latest.target] == [value.register]
        ):
            self.operations[-1] = Compute(latest.primitive, register, latest.sources)
            self.temporaries.pop()
        else:
            self.operations.append(
                Compute(Primitive("move", kind, kind), register, (value.register,))
            )

    def copy(self, value: Value) -> Value:
        """Return a value that later writes of this instruction do not change."""
        self.assign((copy := self.temporary(value.kind)).register, value)
        return copy

    def target(self, operand: Operand, kind: str) -> Writer:
        """Return what writes NumPy's result: integers of any dtype, or floats of the exact one."""
        register, dtype = self.destination(operand, kind), dtype_of(kind)
        if register is None:
            return lambda frame, value: None
        extended = dtype if dtype.kind == "i" else raw_dtype(kind)

        def write(frame: Frame, value: Array) -> None:
            value = value.astype(dtype, copy=False).view(extended)
            frame[register] = value.astype(register.dtype, copy=False)

        return write

    def pair(self, operand: Operand) -> tuple[Operand, Operand]:
        """Decode `d|p`, or `d` as `d|_`."""
        if isinstance(operand, Group) and operand.bracket == "|":
            return operand.items[0], operand.items[1]
        return operand, NOWHERE

    def base(self, operand: Operand) -> Name | Number:
        """Return what is inside `[...]`."""
        if isinstance(operand, Group) and operand.bracket == "[" and len(operand.items) == 1:
            (inner,) = operand.items
            if not isinstance(inner, Group):
                return inner
        raise Invalid(f"{self.instruction} needs an address in brackets")

    def place(self, inner: Operand, space: str) -> Address:
        """Decode an address in `space`."""
        bias = SPACE_BASES.get(space, 0)
        if not isinstance(inner, Name):
            return Address(self.value(inner, "s64").register, bias=bias)
        if register := self.register(inner):
            self.reads.add(register)
            self.addresses.add(register)
            if register.dtype.kind != "u" or register.dtype.itemsize < 4:
                raise Invalid(f"{inner.name} cannot hold an address")
            wraps = space == "shared" or register.dtype.itemsize == 4
            return Address(register, inner.offset, wraps, bias)
        variable = self.variable(inner)
        if variable is None:
            raise self._unknown(inner.name)
        own_space, start = self.start_of(variable)
        return Address(start.register, inner.offset, bias=SPACE_BASES.get(own_space, 0))

    def address(self, inner: Operand, space: str) -> Reader:
        """As `place`, for NumPy, which reads it as a generic address in int64."""
        address = self.place(inner, space)
        return lambda frame: frame.address(address)
