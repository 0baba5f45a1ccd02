"""What each PTX instruction does with values that may be addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from . import provenance
from .provenance import NUMBER, Origin, Rule, Value
from .ptx import spaces_in, type_bits, vector_length
from .ptx_body import Instruction, call_parts
from .ptx_operands import Group, Name, Number, Operand, address_in

Leaf = Name | Number


class Compute(NamedTuple):
    """Sets each target to `rule(*sources)`. Without a rule, the result is a plain number."""

    targets: Sequence[Leaf]
    rule: Rule | None = None
    sources: Sequence[Leaf] = ()


class Access(NamedTuple):
    """Reads or writes elements of `size` bytes, one after another. A `size` of 0 is any extent."""

    space: str  # "" for a generic address.
    address: Leaf
    size: int
    targets: Sequence[Leaf] = ()
    stored: Sequence[Leaf] = ()  # A write has at least one.
    narrow: bool = False  # Whether an element is too small for a pointer.


class Call(NamedTuple):
    results: Sequence[Leaf]
    callee: Name
    arguments: Sequence[Leaf]


Effect = Compute | Access | Call

# Registers of our own, for what passes between the effects of one instruction.
_DATA, _MAPPED = Name("the data"), Name("the mapped address")
TEMPORARIES = (_DATA.name, _MAPPED.name)
_ZERO = Number(0)
_TENSOR_MAP_BYTES = 128
_FLOATS = ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2", "f32x2", "tf32")
#: These pass on so many of their first operands unchanged, whatever the type.
_CHOICES = {"mov": 1, "shfl": 1, "selp": 2, "slct": 2}
_OF_ONE: dict[str, Rule] = {
    "cvta": provenance.as_address,
    "cvt": provenance.either,
    "neg": partial(provenance.subtracted, NUMBER),
}
_NEVER_ADDRESSES = {"setp", "set", "rem", "popc", "clz", "bfind", "vote", "match", "isspacep"}
_CONTROL = {"bra", "brx", "ret", "exit", "trap", "bar", "barrier"}
_BITWISE = {"and", "or", "xor", "not", "lop3", "min", "max", "prmt", "shf", "cvt", "mapa"}
_ONLY_READ = {"ldmatrix", "tex", "tld4", "txq", "suld", "suq", "prefetch", "prefetchu", "fence"}
_ONLY_READ |= {"createpolicy", "applypriority"}
_READING_FORMS = {("wmma", "load"), ("multimem", "ld_reduce")}


class _Form(NamedTuple):
    """What an instruction's modifiers say."""

    spaces: tuple[str, ...]
    bits: int  # Of an element of the result.
    elements: int
    is_float: bool


@lru_cache(1024)
def _form(modifiers: tuple[str, ...]) -> _Form:
    spaces = tuple(each.partition("::")[0] for each in spaces_in(modifiers))
    bits = next(filter(None, map(type_bits, modifiers)), 64) * (1 + ("wide" in modifiers))
    return _Form(spaces, bits, vector_length(modifiers), any(each in _FLOATS for each in modifiers))


def effects_of(instruction: Instruction) -> Sequence[Effect]:
    """Return what it does, in order. One that we do not know does all that it could."""
    opcode, operands = instruction.opcode, instruction.operands
    if not operands or (opcode in _CONTROL and "red" not in instruction.modifiers):
        return ()
    if opcode == "call":
        if not (parts := call_parts(instruction)):
            return ()
        return [Call(_leaves(*parts[0]), parts[1], _leaves(*parts[2]))]
    form = _form(instruction.modifiers)
    if any(map(address_in, operands)):
        return _accesses(instruction, form)
    targets = _leaves(operands[0])
    if opcode in _NEVER_ADDRESSES or form.bits == 1 or (form.is_float and opcode not in _CHOICES):
        return [Compute(targets)]
    rule, sources = _arithmetic(instruction, form, targets)
    unpacks = opcode == "mov" and len(targets) > form.elements
    if rule and form.bits // (len(targets) if unpacks else 1) < 64:
        rule = _then(rule, provenance.narrowed)
    return [Compute(targets, rule, sources)]


def _leaves(*operands: Operand) -> list[Leaf]:
    found: list[Leaf] = []
    for each in operands:
        found += _leaves(*each.items) if isinstance(each, Group) else [each]
    return found


def _then(first: Rule, second: Callable[[Value], Value]) -> Rule:
    return lambda *values: second(first(*values))


def _constant(leaf: Leaf) -> int | None:
    return leaf.value if isinstance(leaf, Number) and isinstance(leaf.value, int) else None


def _arithmetic(
    instruction: Instruction, form: _Form, targets: list[Leaf]
) -> tuple[Rule | None, Sequence[Leaf]]:
    opcode, operands = instruction.opcode, instruction.operands
    sources, wide = _leaves(*operands[1:]), form.bits >= 64
    if opcode in _CHOICES:
        sources = _leaves(*operands[1 : 1 + _CHOICES[opcode]])
        packs = opcode == "mov" and wide and len(sources) > form.elements
        return _then(provenance.either, provenance.packed) if packs else provenance.either, sources
    if opcode == "alloca":
        return partial(provenance.pointer, Origin("local", "alloca")), ()
    if len(sources) == 1 and opcode in _OF_ONE:
        return _OF_ONE[opcode], sources
    if len(sources) == 2 and (found := _of_two(instruction, wide, *sources)):
        return found
    if len(sources) == 3 and opcode in ("mad", "madc"):
        product = _product(instruction, wide, sources[1])
        return lambda a, b, c: provenance.added(product(a, b), c), sources
    names = [each for each in sources if isinstance(each, Name)]
    if opcode in _BITWISE:
        return provenance.mixed if names else None, names
    rule = _then(provenance.mixed, provenance.packed) if wide else provenance.mixed
    # The first operand of an instruction that we do not know may be no result.
    return rule, names if names and opcode in ("bfe", "bfi") else [*names, *targets, _ZERO]


def _of_two(
    instruction: Instruction, wide: bool, a: Leaf, b: Leaf
) -> tuple[Rule | None, Sequence[Leaf]] | None:
    opcode, constant = instruction.opcode, _constant(b)
    if opcode in ("add", "sub") and constant is not None:
        return partial(provenance.moved, constant if opcode == "add" else -constant), [a]
    if opcode in ("add", "addc", "sub", "subc"):
        return provenance.added if opcode[0] == "a" else provenance.subtracted, [a, b]
    if opcode == "mul":
        return _product(instruction, wide, b), [a, b]
    if opcode == "shl":
        factor = 1 << (32 if constant is None else constant % 64)
        return _scaling(wide, factor), [a]
    if opcode in ("shr", "div"):
        return provenance.shifted_right if wide and opcode == "shr" else provenance.divided, [a]
    if opcode == "and" and constant is not None and 0 <= constant < 1 << 32:
        # Less than a byte is a test of alignment.
        return _then(provenance.mixed, provenance.narrowed) if constant >= 0xFF else None, [a]
    return None


def _scaling(wide: bool, factor: int | None) -> Callable[[Value], Value]:
    if factor == 1:
        return provenance.mixed
    return provenance.scaled_far if wide and (factor or 0) >> 32 > 0 else provenance.scaled


def _product(instruction: Instruction, wide: bool, second: Leaf) -> Rule:
    # The upper half of a product is how compilers divide by a constant.
    high = "hi" in instruction.modifiers
    scale = provenance.divided if high else _scaling(wide, _constant(second))
    if isinstance(second, Number):
        return lambda a, _: scale(a)
    return lambda a, b: provenance.added(scale(a), scale(b))


def _accesses(instruction: Instruction, form: _Form) -> list[Effect]:
    opcode, modifiers, operands = instruction.opcode, instruction.modifiers, instruction.operands
    found = {at: address for at, each in enumerate(operands) if (address := address_in(each))}
    places, addresses = [*found], [*found.values()]
    if opcode == "cp" and "prefetch" in modifiers:
        return [Access("global", addresses[0], 0)]
    if (opcode == "cp" or "cp_fenceproxy" in modifiers) and len(form.spaces) == 2 <= len(places):
        return _copy(form, addresses[0], addresses[1], "tensor" in modifiers)
    targets, rest = _leaves(*operands[: places[0]]), operands[places[0] + 1 :]
    space, narrow = form.spaces[0] if len(form.spaces) == 1 else "", form.bits < 64
    if opcode in ("ld", "ldu", "st") and len(places) == 1 and "bulk" not in modifiers:
        stored = _leaves(*rest[:1]) or [_ZERO] if opcode == "st" else []
        # One name may stand for a whole vector.
        targets, stored = (e * form.elements if len(e) == 1 else e for e in (targets, stored))
        return [Access(space, addresses[0], max(form.bits // 8, 1), targets, stored, narrow)]
    if opcode == "tcgen05":  # Its addresses are in shared or tensor memory.
        space = "shared"
    if opcode in _ONLY_READ or (opcode, *modifiers[:1]) in _READING_FORMS:
        return [Access(space, addresses[0], 0, targets, (), narrow)]
    others = _leaves(
        *(each for at, each in enumerate(operands) if at > places[0] and at not in places)
    )
    if opcode in ("atom", "red") and form.elements == 1 and len(places) == 1:
        size, stored = max(form.bits // 8, 1), [_DATA]
        gather = Compute(stored, provenance.either, others or [_ZERO])
        return [gather, Access(space, addresses[0], size, targets[:1], stored, narrow)]
    narrow = narrow and opcode != "tensormap"
    if opcode not in ("atom", "mbarrier", "tcgen05"):  # What stands first may be no result.
        others += targets
    if len(places) > 1 and opcode not in ("st", "red", "tcgen05", "clusterlaunchcontrol"):
        space = ""  # Which of the addresses it is meant for is not known.
    return [Access(space, each, 0, targets, others or [_ZERO], narrow) for each in addresses]


def _copy(form: _Form, to: Leaf, source: Leaf, by_map: bool) -> list[Effect]:
    found: list[Effect] = []
    (to_space, source_space), data = form.spaces, [_DATA]
    if by_map:  # The operand in global memory is a tensor map, which holds the address.
        found.append(
            Access("", to if to_space == "global" else source, _TENSOR_MAP_BYTES, [_MAPPED])
        )
        to, source = (_MAPPED, source) if to_space == "global" else (to, _MAPPED)
    return [*found, Access(source_space, source, 0, data), Access(to_space, to, 0, (), data)]
