"""Finds the bounds that go with each address.

Most addresses have one origin, whose bounds are used as they are. A register that may point into
several arrays gets a shadow: registers with its bounds, which are set wherever it is. Where a
pointer goes through memory its shadow is lost, and it is held to all the arrays that it may be.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from .._image import provenance
from .._image.effects import Access, Compute, Leaf, effects_of
from .._image.origins import Details
from .._image.provenance import WINDOWS, Origin, Rank, Value
from .._image.ptx_body import Instruction, call_parts
from .._image.ptx_operands import Name
from . import shadows
from .arrays import Array, Arrays, Bounds, depot_cut, depot_cuts
from .code import Body, Code, Statement

_MOST_ALTERNATIVES = 8  # Each is tried at every access.
_MOST_MATCHED = 128  # Each is tried when the pointer is loaded.


class Holder(NamedTuple):
    """A register, or a word of a parameter of a call, in a function."""

    function: str
    name: str
    word: int = 0


class Found(NamedTuple):
    """The bounds of an address: the one set that holds, or several of which any may."""

    alternatives: list[Bounds]
    #: Whether every pointer that comes here is held to an array.
    is_known: bool


_Source = Bounds | Holder


class _Step(NamedTuple):
    """How one instruction sets a shadow.

    `write` is given the code before the instruction, that after it, and the sources' bounds.
    """

    body: Body
    statement: Statement
    sources: Sequence[_Source]
    write: Callable[..., Bounds]
    is_lost: bool = False


def _copied(before: Code, after: Code, bounds: Bounds) -> Bounds:
    return bounds


class Pointers:
    def __init__(self, bodies: Mapping[str, Body], details: Details, arrays: Arrays) -> None:
        self._bodies, self._details, self._arrays = bodies, details, arrays
        #: What must be added around each statement of each function.
        self.before: dict[Statement, Code] = {}
        self.after: dict[Statement, Code] = {}
        #: For each function, the words of its parameters whose shadows it must be given.
        self.passed = defaultdict[str, list[Holder]](list)
        self._setters = defaultdict[Holder, list[tuple[Statement, Name | None, Leaf | None]]](list)
        self._callers = defaultdict[str, list[tuple[Body, Statement]]](list)
        self._steps: dict[Holder, list[_Step]] = {}
        self._lost: set[Holder] = set()
        self._shadows: dict[Holder, Bounds] = {}
        self._unwritten: list[Holder] = []
        self._cuts = {name: depot_cuts(body.flat) for name, body in bodies.items()}
        for body in bodies.values():
            self._index(body)
        self.recursive = {name for name in bodies if name in self._callers_of(name)}

    def _index(self, body: Body) -> None:
        for statement in body.flat.statements:
            if not (instruction := statement.instruction):
                continue
            for name in statement.targets:
                self._setters[Holder(body.name, name)].append((statement, Name(name), None))
            if instruction.opcode == "call" and (parts := call_parts(instruction)):
                self._callers[parts[1].name].append((body, statement))
            elif statement.name.startswith("st.param"):
                for access in effects_of(instruction):
                    assert isinstance(access, Access)
                    for at, leaf in enumerate(access.stored):
                        if isinstance(place := access.address, Name):
                            word = (place.offset + at * access.size) & -8
                            stored = leaf if access.size == 8 else None
                            holder = Holder(body.name, place.name, word)
                            self._setters[holder].append((statement, None, stored))

    def _callers_of(self, name: str) -> set[str]:
        found, pending = set[str](), [name]
        while pending:
            pending += (new := {body.name for body, _ in self._callers[pending.pop()]} - found)
            found |= new
        return found

    # Addresses.

    def find(self, body: Body, instruction: Instruction, address: Name, space: str) -> Found:
        origins = self.origins(instruction, address, space)
        arrays, is_known = self._arrays.all_of(origins)
        if not (arrays or (space not in WINDOWS and any(each.loaded for each in origins))):
            return Found([], False)
        source = self._source(body, address, origins)
        if isinstance(source, Holder):
            self._explore(source)
            if source in self._lost:
                few = len(arrays) <= _MOST_ALTERNATIVES
                if is_known and few and all(self._is_whole(body, each) for each in arrays):
                    return Found([self._arrays.bounds(body, each) for each in arrays], True)
                is_known = False
        return Found([self.bounds(source)], is_known)

    def origins(self, instruction: Instruction, address: Name, space: str) -> set[Origin]:
        found = provenance.bases(self._details.before(instruction, address))
        if space == "shared":  # A word that is loaded may be an offset, but is no such address.
            return {each for each in found if each.kind in WINDOWS}
        return {each for each in found if not (space == "global" and each.kind in WINDOWS)}

    def is_cut(self, function: str, variable: str) -> bool:
        return variable.startswith("__local_depot") and len(self._cuts[function]) > 1

    def _is_whole(self, body: Body, array: Array) -> bool:
        """Each level of a recursion has local arrays of its own."""
        is_repeated = array.space == "local" and array.function in self.recursive
        return not is_repeated and self._arrays.can_name(body, array)

    def _only(self, body: Body, origins: set[Origin]) -> Bounds | None:
        arrays, is_known = self._arrays.all_of(origins)
        if is_known and len(arrays) == 1 and self._is_whole(body, arrays[0]):
            is_cut = self.is_cut(arrays[0].function, arrays[0].name)
            return None if is_cut else self._arrays.bounds(body, arrays[0])
        return None

    def _source(self, body: Body, leaf: Leaf, origins: set[Origin]) -> _Source:
        if not (origins and isinstance(leaf, Name)):
            return shadows.UNKNOWN
        if body.flat.bits(leaf.name):
            return self._only(body, origins) or Holder(body.name, leaf.name)
        arrays, is_known = self._arrays.all_of(origins)  # It is a variable's name, or a vector.
        if is_known and len(arrays) == 1 and arrays[0].name == leaf.name:
            return self._arrays.bounds(body, arrays[0])
        return self._only(body, origins) or shadows.UNKNOWN

    def _operand(self, body: Body, instruction: Instruction, leaf: Leaf) -> _Source:
        return self._source(body, leaf, provenance.bases(self._details.before(instruction, leaf)))

    # Where shadows come from.

    def _explore(self, first: Holder) -> None:
        """Find the steps that lead to a shadow, and whether one of them loses it."""
        pending, users = [first], defaultdict[Holder, list[Holder]](list)
        lost = []
        while pending:
            if (holder := pending.pop()) in self._steps:
                lost += [holder] * (holder in self._lost)
                continue
            self._steps[holder] = steps = [*self._steps_to(holder)]
            lost += [holder] * any(step.is_lost for step in steps)
            for source in (each for step in steps for each in step.sources):
                if isinstance(source, Holder):
                    users[source].append(holder)
                    pending.append(source)
        while lost:
            self._lost.add(holder := lost.pop())
            lost += users.pop(holder, ())

    def _formal(self, holder: Holder) -> int | None:
        function = self._bodies[holder.function].flat.function
        names = [] if function.is_entry else [each.name for each in function.parameters]
        return names.index(holder.name) if holder.name in names else None

    def _steps_to(self, holder: Holder) -> Iterator[_Step]:
        body = self._bodies[holder.function]
        if self._formal(holder) is not None:
            for caller, call in self._callers[body.name]:
                yield _Step(caller, call, [self._argument(holder, caller, call)], _copied)
        for statement, target, stored in self._setters[holder]:
            assert statement.instruction
            if stored:
                source = self._operand(body, statement.instruction, stored)
                yield _Step(body, statement, [source], _copied)
            elif target and body.flat.bits(target.name):
                yield self._step(body, statement, statement.instruction, target)
            else:
                yield _Step(body, statement, [shadows.UNKNOWN], _copied, is_lost=True)

    def _argument(self, formal: Holder, caller: Body, call: Statement) -> _Source:
        parts = call.instruction and call_parts(call.instruction)
        assert call.instruction and parts
        given = next(iter(parts[2][self._formal(formal) :]), None)
        if not isinstance(given, Name):
            return shadows.UNKNOWN
        if caller.flat.bits(given.name):
            return self._operand(caller, call.instruction, given)
        return Holder(caller.name, given.name, formal.word)

    def _step(
        self, body: Body, statement: Statement, instruction: Instruction, target: Name
    ) -> _Step:
        step = partial(_Step, body, statement)
        value = self._details.after(instruction, target)
        if not (origins := provenance.bases(value)):
            return step([shadows.UNKNOWN], _copied)
        if only := self._only(body, origins):
            return step([only], _copied)
        if instruction.opcode == "alloca":
            size = statement.operands.split(",")[1].strip()
            return step(
                [], partial(shadows.allocated, target.name, size, self._arrays.tag(Array("local")))
            )
        if (cut := depot_cut(statement.name, statement.sources)) is not None:
            return step([self._part_of_depot(body, origins, cut)], _copied)
        effect = next(iter(effects_of(instruction)), None)
        found = None
        if isinstance(effect, Compute) and target in effect.targets:
            found = self._computed(body, statement, instruction, effect, origins)
        elif isinstance(effect, Access) and target in effect.targets and effect.size == 8:
            found = self._loaded(body, statement, instruction, effect, target, value)
        return found or self._recognised(body, statement, target.name, value)

    def _part_of_depot(self, body: Body, origins: set[Origin], cut: int) -> Bounds:
        arrays = [each for each in self._arrays.all_of(origins)[0] if each.function == body.name]
        if len(arrays) != 1:
            return shadows.UNKNOWN
        whole = self._arrays.bounds(body, arrays[0])
        end = next((each for each in self._cuts[body.name] if each > cut), arrays[0].size)
        return Bounds(body.once("add.u64", whole.address, cut), str(end - cut), whole.tag)

    def _computed(
        self,
        body: Body,
        statement: Statement,
        instruction: Instruction,
        effect: Compute,
        origins: set[Origin],
    ) -> _Step | None:
        step, opcode = partial(_Step, body, statement), instruction.opcode
        values = [self._details.before(instruction, each) for each in effect.sources]
        sources = [self._operand(body, instruction, each) for each in effect.sources]
        if opcode == "selp":
            return step(
                sources, partial(shadows.selected, statement.operands.split(",")[3].strip())
            )
        if opcode in ("shfl", "slct") or len(effect.targets) > 1:
            return None
        shares = [provenance.bases(each) & origins for each in values]
        if opcode in ("mad", "sub"):  # Only one operand can be the pointer.
            shares = [
                each if at == 2 * (opcode == "mad") else set() for at, each in enumerate(shares)
            ]
        bases = [source for source, share in zip(sources, shares, strict=True) if share]
        # In p + (q - p) the pointer is q, whose shadow the difference does not have.
        is_distance = any(each.rank is Rank.SUBTRACTED for value in values for each in value)
        if set().union(*shares) != origins:
            return None
        if opcode == "sub" and provenance.bases(values[1]):
            return step([sources[0], sources[1]], shadows.difference)
        if len(bases) == 1:
            return step(bases, _copied)
        return step(bases, shadows.sum_of) if opcode == "add" and not is_distance else None

    def _loaded(
        self,
        body: Body,
        statement: Statement,
        instruction: Instruction,
        access: Access,
        target: Name,
        value: Value,
    ) -> _Step | None:
        step, address = partial(_Step, body, statement), access.address
        if instruction.opcode not in ("ld", "ldu") or not isinstance(address, Name):
            return None
        offset = address.offset + 8 * access.targets.index(target)
        if body.flat.reads_argument(instruction) and not body.flat.function.is_entry:
            return None if offset % 8 else step([Holder(body.name, address.name, offset)], _copied)
        if size := self._heap_size(body, address.name):
            tag = self._arrays.tag(Array("heap"))
            return step([], partial(shadows.from_heap, target.name, size, tag))
        from_table = any(
            each.loaded and each.kind == "argument" for each in provenance.bases(value)
        )
        if from_table and access.space in ("global", "") and body.flat.bits(address.name) == 64:
            write = partial(shadows.from_table, address.name, offset, target.name)
            return step([self._operand(body, instruction, address)], write)
        return None

    def _heap_size(self, body: Body, result: str) -> str:
        """If a call's result is that of malloc, return the operand that was its argument."""
        calls = [statement for statement, *_ in self._setters[Holder(body.name, result)]]
        parts = (
            call_parts(calls[0].instruction) if len(calls) == 1 and calls[0].instruction else None
        )
        if not (parts and parts[1].name == "malloc" and isinstance(given := parts[2][0], Name)):
            return ""
        stores = [statement for statement, *_ in self._setters[Holder(body.name, given.name)]]
        return stores[0].operands.rpartition(",")[2].strip() if len(stores) == 1 else ""

    def _recognised(self, body: Body, statement: Statement, register: str, value: Value) -> _Step:
        """An argument that was only stored and loaded back is known by its value."""
        if body.flat.bits(register) != 64:
            return _Step(body, statement, [shadows.UNKNOWN], _copied, is_lost=True)
        arrays, is_known = self._arrays.all_of(provenance.bases(value))
        is_untouched = all(
            offset == 0 and origin.kind == "argument"
            for rank, origin, offset in value
            if rank >= Rank.POSSIBLE and not origin.loaded
        )
        arrays = arrays if is_untouched and len(arrays) <= _MOST_MATCHED else []
        named = [self._arrays.bounds(body, e) for e in arrays if self._arrays.can_name(body, e)]
        is_lost = not (is_known and arrays and len(named) == len(arrays))
        return _Step(body, statement, named, partial(shadows.matched, register), is_lost)

    # Writing shadows.

    def bounds(self, source: _Source) -> Bounds:
        if isinstance(source, Bounds):
            return source
        if source not in self._shadows:
            self._shadows[source] = shadows.new(self._bodies[source.function])
            self._unwritten.append(source)
        return self._shadows[source]

    def write_shadows(self) -> None:
        """Call this once all addresses have been found."""
        while self._unwritten:
            holder = self._unwritten.pop()
            if self._formal(holder) is not None:
                self.passed[holder.function].append(holder)
            for body, statement, sources, write, _ in self._steps[holder]:
                given = [*map(self.bounds, sources)]
                if (
                    statement.name.startswith("call")
                    and write is _copied
                    and self._is_passed(holder, statement)
                ):
                    continue
                before = self.before.setdefault(statement, Code(body))
                after = self.after.setdefault(statement, Code(body))
                shadows.assign(
                    after, self._shadows[holder], write(before, after, *given), statement.guard
                )

    def _is_passed(self, holder: Holder, call: Statement) -> bool:
        return self._formal(holder) is not None and holder.name not in call.targets

    def arguments(self, caller: Body, call: Statement, callee: str) -> list[str]:
        """Return the shadows that a call must pass, in the order of `parameters`."""
        sources = (self._argument(formal, caller, call) for formal in self.passed[callee])
        return [field for source in sources for field in self.bounds(source)[:4]]

    def parameters(self, callee: str) -> list[str]:
        return [field for formal in self.passed[callee] for field in self._shadows[formal][:4]]
