"""Which argument or variable each address in a kernel comes from, and which are written.

The order of accesses is ignored: a word of memory may hold anything that is ever stored there. Each
call of a function is followed by itself, so that a helper's input is not taken for its output.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from typing import NamedTuple

from ..errors import InvalidPtxCudaException
from . import provenance, ptx
from .dataflow import Dataflow, Node, TooCostly
from .effects import TEMPORARIES, Access, Call, Compute, Effect, Leaf, effects_of
from .limits import MAX_REPEATED_INSTRUCTIONS, MAX_STEPS_PER_INSTRUCTION
from .names import demangle
from .parked import Memory
from .provenance import HEAP, NUMBER, UNKNOWN, WINDOWS, Origin, Rank, Source, Value
from .ptx_body import Instruction, Scope, parse_body
from .ptx_operands import Name

#: The functions that the driver supplies, and that write through none of their arguments.
_HARMLESS = ("vprintf", "__assertfail", "malloc", "free")
_FOREIGN = Origin("foreign")
_DYNAMIC_SHARED = Origin("shared", "dynamic shared memory")  # All unsized arrays start there.
_POINTER_TYPE = re.compile(r"\*(?: const| volatile| restrict)*$")
_FIRST_STEPS = 1 << 18
_STEPS_OF_A_CALL = 64  # For each function that it may reach, and each value that it passes.

Reader = Callable[[ptx.Function], Iterable[Instruction]]
_Register = tuple[int, str]  # The identity of its declaration, and its name.


class Details:
    """What each operand may be, over all calls of its function. `trace` fills it in."""

    def __init__(self) -> None:
        self.read = defaultdict[tuple[Instruction, Leaf], list[Node]](list)
        self.assigned = defaultdict[tuple[Instruction, Leaf], list[Node]](list)
        #: The declaration behind an origin, with the name of the function that has it.
        self.declared: dict[Origin, tuple[str, ptx.Variable]] = {}

    def before(self, instruction: Instruction, leaf: Leaf) -> Value:
        return provenance.either(*(each.value for each in self.read.get((instruction, leaf), ())))

    def after(self, instruction: Instruction, leaf: Leaf) -> Value:
        nodes = self.assigned.get((instruction, leaf), ())
        return provenance.either(*(each.value for each in nodes))


class Origins(NamedTuple):
    #: For each memory instruction, all that its addresses may come from.
    accesses: dict[Instruction, set[Origin]]
    #: The position and byte offset of each word of the parameters that a write may go through.
    written: frozenset[tuple[int, int]]
    #: The symbols of the global variables that it may write.
    written_variables: frozenset[str]
    #: Whether it may write through an address that it finds in memory, or in code that is missing.
    writes_indirectly: bool


def trace(
    code: ptx.Declarations,
    kernel: ptx.Function,
    read: Reader = parse_body,
    most_repeated: int = MAX_REPEATED_INSTRUCTIONS,
    details: Details | None = None,
) -> Origins | None:
    """Follow a kernel and all that it calls. None if the PTX cannot be read, or is too tangled.

    Once `most_repeated` instructions have been followed again, a function's further calls count as
    one, which is quicker and may give more origins.
    """
    try:
        return _Tracer(code, kernel, read, most_repeated, details).run()
    except (InvalidPtxCudaException, TooCostly):
        return None


class _Body:
    """A function's code, which all its calls share."""

    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self.effects = [(each, effects_of(each)) for each in list(instructions)]
        scopes = {outer for scope in {i.scope for i, _ in self.effects} for outer in scope.chain()}
        self.labelled = {index for scope in scopes for index in scope.labels.values()}
        self._found: dict[tuple[Scope, str], ptx.Variable | None] = {}

    def find(self, scope: Scope, name: str) -> ptx.Variable | None:
        if (scope, name) not in self._found:
            self._found[scope, name] = scope.find(name)
        return self._found[scope, name]


class _Frame:
    """The registers and variables of one call of a function."""

    def __init__(self, function: ptx.Function, body: _Body, caller: _Frame | None) -> None:
        self.function, self.body, self.caller = function, body, caller
        self.variables: dict[int, Origin] = {}
        #: A register's last value, until a label lets in other paths; from there, any value of it.
        self.last: dict[_Register, Node] = {}
        self.merged: dict[_Register, Node] = {}
        self.assigned: defaultdict[_Register, list[Node]] = defaultdict(list)


class _Tracer:
    def __init__(
        self,
        code: ptx.Declarations,
        kernel: ptx.Function,
        read: Reader,
        most_repeated: int,
        details: Details | None,
    ) -> None:
        self._code, self._kernel, self._read, self._details = code, kernel, read, details
        self._shared = code.variables_in("shared")
        self._flow = Dataflow(_FIRST_STEPS + 8 * len(kernel.parameters))
        self._memory = Memory(self._flow)
        self._number = Node(NUMBER)
        self._serial = itertools.count(1)
        self._bodies: dict[str, _Body] = {}
        self._pending = deque[_Frame]()
        self._repeats_left = most_repeated
        self._common_frames: dict[str, _Frame] = {}
        #: What may end with no value at all, and addresses, which may end with no base.
        self._open: list[tuple[Node, bool]] = []
        self._accesses: list[tuple[Instruction, Access, Node, list[Node]]] = []
        self._handed_over: list[Node] = []
        self._calls_missing_code = False

    def run(self) -> Origins:
        self._take_arguments(self._frame(self._kernel, None))
        while self._pending:
            self._follow(self._pending.popleft())
        self._flow.settle()
        for node, is_address in self._open:
            if not node.value:  # Uninitialised, which must not hide what it is added to.
                self._flow.put(node, NUMBER)
                self._flow.settle()
            if is_address and not provenance.bases(node.value):
                self._flow.put(node, provenance.as_last_resort(node.value))
                self._flow.settle()
        accesses: dict[Instruction, set[Origin]] = {}
        for instruction, _, address, _ in self._accesses:
            accesses.setdefault(instruction, set()).update(provenance.bases(address.value))
        written = self._written()
        variables = frozenset(each.name for each in written if each.kind == "global")
        is_indirect = self._calls_missing_code or any(each.loaded for each in written)
        return Origins(accesses, frozenset(self._words(written)), variables, is_indirect)

    def _take_arguments(self, frame: _Frame) -> None:
        parameters = self._kernel.parameters
        types = demangle(self._kernel.name).parameters or ()
        types = types if len(types) == len(parameters) else ("",) * len(parameters)
        for position, (parameter, type_) in enumerate(zip(parameters, types, strict=True)):
            is_pointer = parameter.pointer or _POINTER_TYPE.search(type_)
            self._memory.hold_argument(
                self._origin(frame, parameter),
                Origin("argument", parameter.name, position),
                Rank.CERTAIN if is_pointer and parameter.size == 8 else Rank.POSSIBLE,
                parameter.size,
            )

    # Names.

    def _origin(self, frame: _Frame, variable: ptx.Variable) -> Origin:
        if variable.space not in ("local", "param"):
            return _static_origin(variable)
        if id(variable) not in frame.variables:
            frame.variables[id(variable)] = Origin(
                variable.space, variable.name, next(self._serial)
            )
        return frame.variables[id(variable)]

    def _merged(self, frame: _Frame, register: _Register) -> Node:
        if register not in frame.merged:
            frame.merged[register] = Node()
            self._open.append((frame.merged[register], False))
        return frame.merged[register]

    def _value(self, frame: _Frame, instruction: Instruction, leaf: Leaf) -> Node:
        node = self._look_up(frame, instruction.scope, leaf)
        if self._details:
            self._details.read[instruction, leaf].append(node)
        return node

    def _look_up(self, frame: _Frame, scope: Scope, leaf: Leaf) -> Node:
        if not isinstance(leaf, Name):
            return self._number
        name = leaf.name.partition(".")[0]
        own = frame.body.find(scope, name)
        variable = own or self._shared.get(name)
        if name in TEMPORARIES or (variable and variable.space == "reg"):
            register = id(variable), name
            node = frame.last.get(register) or self._merged(frame, register)
            if not leaf.offset or node is self._number:
                return node
            return self._flow.link(Node(), node, partial(provenance.moved, leaf.offset))
        if not variable and name[0] == "%":  # Such as %tid.
            return self._number
        origin = self._origin(frame, variable) if variable else Origin("global", name)
        if own and self._details:
            self._details.declared[origin] = frame.function.name, own
        return Node(provenance.pointer(origin, offset=leaf.offset if variable else None))

    def _assign(self, frame: _Frame, instruction: Instruction, leaf: Leaf, node: Node) -> None:
        if not isinstance(leaf, Name):
            return
        name = leaf.name.partition(".")[0]
        variable = frame.body.find(instruction.scope, name)
        register = id(variable), name
        frame.assigned[register].append(node)
        if self._details:
            self._details.assigned[instruction, leaf].append(node)
        if variable and (instruction.guard or variable.vector > 1):  # The old value may stay.
            frame.last.pop(register, None)
        else:
            frame.last[register] = node

    # Instructions.

    def _follow(self, frame: _Frame) -> None:
        for index, (instruction, effects) in enumerate(frame.body.effects):
            if index in frame.body.labelled:
                frame.last.clear()
            for effect in effects:
                self._apply(frame, instruction, effect)
        for register, merged in frame.merged.items():
            for node in dict.fromkeys(frame.assigned[register]):
                self._flow.link(merged, node)

    def _apply(self, frame: _Frame, instruction: Instruction, effect: Effect) -> None:
        if isinstance(effect, Compute):
            sources = [self._value(frame, instruction, each) for each in effect.sources]
            result = self._number
            if effect.rule is provenance.either and len(sources) == 1:
                result = sources[0]
            elif effect.rule and not (sources and all(each is result for each in sources)):
                result = self._flow.derive(Node(), effect.rule, sources)
            for target in effect.targets:
                self._assign(frame, instruction, target, result)
        elif isinstance(effect, Access):
            self._access(frame, instruction, effect)
        else:
            self._call(frame, instruction, effect)

    def _access(self, frame: _Frame, instruction: Instruction, access: Access) -> None:
        address = self._value(frame, instruction, access.address)
        if address is self._number:
            address = Node(NUMBER)
        stored = [self._value(frame, instruction, each) for each in access.stored]
        self._accesses.append((instruction, access, address, stored))
        self._open.append((address, access.space not in WINDOWS))
        for element, data in enumerate(stored):
            self._memory.store(access, address, element, data)
        for element, target in enumerate(access.targets):
            loaded = self._memory.load(access, address, element)
            self._open.append((loaded, False))
            self._assign(frame, instruction, target, loaded)

    # Calls.

    def _frame(self, function: ptx.Function, caller: _Frame | None) -> _Frame:
        name, outer = function.name, caller
        while outer:
            self._flow.spend(1)
            if outer.function.name == name:  # All levels of a recursion count as one.
                return outer
            outer = outer.caller
        if name not in self._bodies:
            self._bodies[name] = _Body(self._read(function))
        else:
            self._repeats_left -= len(self._bodies[name].effects) + 1
            if self._repeats_left < 0:
                return self._common_frames[name]
        frame = self._common_frames[name] = _Frame(function, self._bodies[name], caller)
        for each in (*function.parameters, *function.results):
            if each.space == "reg":  # Callers may come to these after the body has been followed.
                self._merged(frame, (id(each), each.name))
        self._flow.allowance += MAX_STEPS_PER_INSTRUCTION * len(frame.body.effects)
        self._pending.append(frame)
        return frame

    def _call(self, frame: _Frame, instruction: Instruction, call: Call) -> None:
        arguments = [self._passed(frame, instruction, each) for each in call.arguments]
        results = [self._passed(frame, instruction, each, Node()) for each in call.results]
        name, functions = call.callee.name, self._code.functions
        if frame.body.find(instruction.scope, name):  # A pointer, to any function that fits.
            self._flow.spend(_STEPS_OF_A_CALL * len(functions) * (1 + len(arguments)))
            callees = [f for f in functions.values() if _fits(f, arguments, results)]
        else:
            callees = [
                f for f in [functions.get(name)] if f and _fits(f, arguments, results, False)
            ]
        for function in callees:
            if function.body is None:
                self._call_missing(function.name, arguments, results)
                continue
            callee = self._frame(function, frame)
            for formal, argument in zip(callee.function.parameters, arguments, strict=True):
                self._pass(self._formal(callee, formal), argument)
            for formal, result in zip(callee.function.results, results, strict=True):
                self._pass(result, self._formal(callee, formal))
        if not callees:
            self._call_missing(name, arguments, results)

    def _passed(
        self, frame: _Frame, instruction: Instruction, leaf: Leaf, result: Node | None = None
    ) -> _Passed:
        variable = frame.body.find(instruction.scope, leaf.name) if isinstance(leaf, Name) else None
        if variable and variable.space == "param":
            return _Passed(self._origin(frame, variable), variable.size)
        if result:
            self._open.append((result, False))
            self._assign(frame, instruction, leaf, result)
        return _Passed(result or self._value(frame, instruction, leaf), None)

    def _formal(self, frame: _Frame, variable: ptx.Variable) -> _Passed:
        if variable.space == "param":
            return _Passed(self._origin(frame, variable), variable.size)
        return _Passed(frame.merged[id(variable), variable.name], None)

    def _held(self, passed: _Passed) -> Node:
        place = passed.place
        return place if isinstance(place, Node) else self._memory.contents(place)

    def _pass(self, to: _Passed, source: _Passed) -> None:
        if isinstance(to.place, Node):
            self._flow.link(to.place, self._held(source), provenance.loaded_wide)
        elif isinstance(source.place, Node):
            self._memory.fill(to.place, source.place)
        else:
            self._memory.copy(to.place, source.place, to.size or 0)

    def _call_missing(self, name: str, arguments: list[_Passed], results: list[_Passed]) -> None:
        if name not in _HARMLESS:
            self._handed_over += map(self._held, arguments)
            self._calls_missing_code = True
        origin = HEAP if name == "malloc" else UNKNOWN if name in _HARMLESS else _FOREIGN
        given = provenance.pointer(origin, Rank.POSSIBLE)
        for result in results:
            self._pass(result, _Passed(Node(given), None))

    # Conclusions.

    def _written(self) -> set[Origin]:
        """Return what is written through, and what goes where we cannot follow it."""
        written, stored_away = set[Origin](), set[Source]()
        handed_over = {each for node in self._handed_over for each in node.value}
        for _, access, address, stored in self._accesses:
            if stored and access.space not in WINDOWS:
                bases = provenance.bases(address.value)
                written |= bases
                if any(origin.kind not in WINDOWS for origin in bases):
                    # Such memory holds the arguments of a launch from the device.
                    foreign = any(origin.kind == "foreign" for origin in bases)
                    (handed_over if foreign else stored_away).update(*(e.value for e in stored))
        for origin in filter(self._memory.is_argument, written):
            # A kernel cannot write to its parameters, so this is a descriptor, like a tensor map.
            handed_over |= self._memory.contents(origin).value
        if self._calls_missing_code:  # It can name the module's shared variables too.
            for variable in self._shared.values():
                stored_away |= self._memory.contents(_static_origin(variable)).value
        escaped = self._reachable(stored_away, _is_surely_no_data)
        return written | escaped | self._reachable(handed_over, _may_be_a_pointer)

    def _reachable(self, sources: Set[Source], counts: Callable[[Source], bool]) -> set[Origin]:
        found, pending = set[Origin](), list(sources)
        while pending:
            if counts(source := pending.pop()) and source.origin not in found:
                found.add(source.origin)
                pending += self._memory.contents(source.origin).value
        return found

    def _words(self, origins: set[Origin]) -> Iterator[tuple[int, int]]:
        for origin in origins:
            if origin.kind == "argument":
                parameter, word = self._kernel.parameters[origin.number], origin.word
                # In a packed struct, a pointer may start anywhere and lie across two words.
                step = parameter.alignment if parameter.alignment in (1, 2, 4) else 8
                starts = range(0, parameter.size - 7, step)
                if word is not None:
                    starts = starts[max(word - 8 + step, 0) // step : (word + 8) // step]
                self._flow.spend(max(starts.stop - starts.start, 0) // step)
                yield from ((origin.number, start) for start in starts)


class _Passed(NamedTuple):
    """An argument or a result of a call: a register, or a variable of that size."""

    place: Node | Origin
    size: int | None


def _static_origin(variable: ptx.Variable) -> Origin:
    """Return the origin of a variable that is the same in every call."""
    if variable.is_dynamic_shared:
        return _DYNAMIC_SHARED
    return Origin(
        "shared" if variable.space == "shared" else "global", variable.name, variable.line
    )


def _fits(
    function: ptx.Function,
    arguments: Sequence[_Passed],
    results: Sequence[_Passed],
    by_size: bool = True,
) -> bool:
    if function.is_entry or len(function.parameters) != len(arguments):
        return False
    pairs = zip((*function.parameters, *function.results), (*arguments, *results), strict=False)
    return len(function.results) == len(results) and not (
        by_size
        and any(formal.size and given.size not in (None, formal.size) for formal, given in pairs)
    )


def _may_be_a_pointer(source: Source) -> bool:
    is_piece = source.rank in (Rank.PIECE, Rank.STORED_PIECE)
    return source.rank >= Rank.POSSIBLE or (is_piece and not source.origin.loaded)


def _is_surely_no_data(source: Source) -> bool:
    """What is copied from one array to another counts as a pointer only if it is used as one."""
    if source.origin.loaded:
        return source.rank is Rank.CERTAIN
    return (
        _may_be_a_pointer(source)
        if source.origin.word is not None
        else source.rank >= Rank.POSSIBLE
    )
