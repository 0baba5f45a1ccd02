"""Loads, stores and fences."""

from __future__ import annotations

from ..._image.ptx import Variable
from ..._image.ptx_operands import Name, Operand
from ..engine.frame import Action
from ..ir.datatypes import STORABLE, raw_dtype
from ..ir.operations import PARAMETER, Access, Transfer
from ..ir.refusals import Invalid
from .op import Op
from .ordering import SPACES, VECTORS, memory_order, operands
from .table import ACTIONS, action
from .values import Value


@action("ld", "ldu", "st")
def _load_or_store(op: Op) -> Action | None:
    if op.opcode == "st" and "async" in op.modifiers:
        return ACTIONS["st.async"](op)
    ordering, space = memory_order(op), SPACES.get(op.choice(SPACES), "generic")
    count, kind = VECTORS.get(op.choice(VECTORS), 1), op.required(STORABLE)
    stores = op.opcode == "st"
    place, data = operands(op, 2)[:: 1 if stores else -1]
    base, items = op.base(place), op.vector(data, count)
    variable = op.variable(base)
    if isinstance(base, Name) and variable and not op.symbols.layout.in_memory(variable):
        _call_parameter(op, variable, base.offset, items, kind)
        return None
    if (
        isinstance(base, Name)
        and variable
        and not stores
        and space == "param"
        and _read_argument(op, variable, base.offset, items, kind)
    ):
        return None
    if space == "param" and not op.routine.function.is_entry:
        space = "local"
    verb, registers = "write" if stores else "read", op.registers(items)
    how = op.access(Access(verb, space, raw_dtype(kind), count, registers=registers, **ordering))
    address = op.place(base, space)
    if stores:
        op.operations.append(Transfer(how, address, [op.value(x, kind).register for x in items]))
        return None
    op.polls, targets = how.strong or how.uncached, [op.destination(x, kind) for x in items]
    op.operations.append(Transfer(how, address, results=targets))
    for register in filter(None, targets if kind[0] == "s" else ()):
        if register.dtype != how.dtype:
            op.assign(register, Value(op, register, kind), last=True)
    return None


def _read_argument(
    op: Op, variable: Variable, offset: int, items: tuple[Operand, ...], kind: str
) -> bool:
    """Decode a good read of the kernel's own parameter, which is the same in all threads."""
    size, slot = raw_dtype(kind).itemsize, op.symbols.layout.argument(variable)
    length = size * len(items)
    if slot is None or size > 8 or offset % length or not 0 <= offset <= variable.size - length:
        return False
    for at, item in enumerate(items):
        register = op.symbols.constant(offset + at * size, 8 * size, f"{PARAMETER}{slot}")
        op.put(item, kind, Value(op, register, kind), last=True)
    return True


def _call_parameter(
    op: Op, variable: Variable, offset: int, items: tuple[Operand, ...], kind: str
) -> None:
    """A call's parameters live in registers, so that they need no addresses."""
    size, words = raw_dtype(kind).itemsize, op.symbols.words(variable)
    if size > 8:
        raise op.unsupported()
    if offset < 0 or offset % size or offset + size * len(items) > 8 * len(words):
        raise Invalid(f"{op.instruction} is misaligned in {variable.name}, or outside it")
    for at, item in zip(range(offset, 8 * len(words), size), items, strict=False):
        word, shift = op.whole(words[at // 8]), at % 8 * 8
        if op.opcode != "st":
            op.reads.add(word.register)
            op.put(item, kind, word >> shift if shift else word, last=True)
            continue
        value = op.value(item, kind).view("b64")
        if shift or size < min(8, variable.size - at):
            if word.register not in op.writes:
                op.reads.add(word.register)
            value = word & ~((1 << 8 * size) - 1 << shift) | value << shift
        op.writes.add(word.register)
        op.assign(word.register, value, last=True)


@action("membar", "fence")
def _fence(op: Op) -> None:
    ordering, between_threads = memory_order(op, "acq_rel"), not op.flag("proxy")
    copies = bool(op.choice(("async", "async::generic"))) and not op.flag("global")
    acquires_map = op.flag("tensormap::generic") and ordering["order"] == "acquire"
    maps = op.address(op.base(op.operands(2)[0]), "generic") if acquires_map else None
    op.modifiers.clear()
    if between_threads:
        op.notify(lambda seen, frame: seen.fence(frame.lanes, ordering["order"], ordering["scope"]))
    else:
        op.notify(
            lambda seen, frame: seen.fence_proxy(frame.lanes, copies, maps(frame) if maps else None)
        )


@action("prefetch", "prefetchu", "applypriority", "nanosleep", "pmevent")
def _hint(op: Op) -> None:
    op.modifiers.clear()
    op.polls = op.opcode == "nanosleep"


@action("griddepcontrol")
def _dependency(op: Op) -> None:
    """The previous kernel has always ended."""
    if op.required(("wait", "launch_dependents")) == "wait":
        op.notify(lambda seen, frame: seen.await_previous_kernel())


@action("createpolicy")
def _cache_policy(op: Op) -> None:
    op.modifiers.clear()
    op.put(op.operands(1, 4)[0], "b64", op.number(0, "b64"))
