"""A kernel's statements, each in its place, and the rules that a tree must keep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from .. import IllegalArgumentException
from ._code import Macros
from ._mappings import BLOCK_AXES, THREAD_AXES, Axes, Dealing, seq
from ._statements import (
    Hyperplane,
    If,
    Index,
    InitLocalMem,
    Lambda,
    LocalArray,
    Loop,
    Param,
    Reduce,
    Statement,
    SyncThreads,
    SyncWarp,
)

#: The axes along which threads wait for each other. Rows are padded, so no warp spans two.
SCOPES = {"block": frozenset(THREAD_AXES), "warp": frozenset(THREAD_AXES[:1])}


@dataclass(frozen=True)
class Definition:
    """All that a kernel is given besides its statements."""

    name: str
    indices: tuple[str, ...]
    arguments: str
    params: Mapping[str, Param | LocalArray]
    bodies: tuple[str, ...]
    preamble: str


@dataclass(eq=False)
class TreeNode:
    """A statement at one place in the tree. A field that it has no use for keeps its default."""

    statement: Statement
    ancestors: tuple[TreeNode, ...]  # From the outside in.
    head: str
    children: list[TreeNode] = field(default_factory=list)
    #: The index that it binds or, with a `size`, tiles.
    index: str | None = None
    size: int | None = None
    counter: str | None = None
    dealing: Dealing = field(default_factory=lambda: Dealing(seq))
    #: A Hyperplane's other indices, InitLocalMem's arrays, or the param of a Reduce.
    operands: Sequence[str] = ()
    #: A body, a condition or an operator, and the names that it uses.
    code: str = ""
    names: frozenset[str] = frozenset()
    #: How a compile error names a body.
    label: str = ""
    #: The axes along which it waits, if it is a barrier or a Reduce.
    scope: Axes = frozenset()

    def walk(self) -> Iterator[TreeNode]:
        yield self
        for child in self.children:
            yield from child.walk()

    def isa(self, *kinds: type) -> bool:
        return isinstance(self.statement, kinds)

    @property
    def waits(self) -> Axes:
        """The axes along which threads must reach the inside of this statement together."""
        return frozenset().union(*(node.scope for node in self.walk()))

    @property
    def mapped(self) -> Axes:
        """The axes of the enclosing loops."""
        return frozenset().union(*(node.dealing.axes for node in self.ancestors))

    def binder(self, index: str) -> TreeNode | None:
        return next((n for n in self.ancestors if n.index == index and not n.size), None)

    def __str__(self) -> str:
        return " > ".join(node.head for node in (*self.ancestors, self))

    def refuse(self, problem: str) -> NoReturn:
        raise IllegalArgumentException(f"{self}: {problem}")


class Tree:
    """Raises `IllegalArgumentException`, naming the statement, for what cannot run correctly."""

    def __init__(self, program: Definition, statements: Sequence[Statement]) -> None:
        self.program = program
        self.macros = Macros([program.preamble, *program.bodies])
        self.roots = [self._place(statement, ()) for statement in statements]
        self.nodes = [node for root in self.roots for node in root.walk()]
        self.counters = {node.counter for node in self.nodes if node.counter}
        for node in self.nodes:
            self._check_axes(node)
            self._check_barrier(node)
            self._check_names(node)
        #: The names that the params' initial values use.
        self.initials = {
            name: self.macros.names(param.initial)
            for name, param in program.params.items()
            if isinstance(param, Param) and isinstance(param.initial, str)
        }
        for name, used in self.initials.items():
            if unset := used & self._variables():
                raise IllegalArgumentException(
                    f"the initial value of {name!r} uses {min(unset)!r}, which has no value yet; "
                    "use only arguments there, or assign it in a body"
                )

    def _variables(self) -> set[str]:
        return {*self.program.indices, *self.program.params}

    def _place(self, statement: Statement, ancestors: tuple[TreeNode, ...]) -> TreeNode:
        node, children = TreeNode(statement, ancestors, statement._head), statement._children
        if isinstance(statement, Loop | Hyperplane):
            node.index = self._resolve(node, statement._index)
            if outer := node.binder(node.index):
                node.refuse(f"{outer.head} has already bound {node.index!r}; remove one of the two")
        if isinstance(statement, Loop):
            node.size, node.dealing = statement._size, Dealing(statement._mapping)
            node.counter = statement._counter
            if node.counter:
                self._declared(node, node.counter, Param)
                for outer in (each for each in ancestors if each.counter == node.counter):
                    node.refuse(f"{outer.head} sets {node.counter!r} too; give each its own param")
        elif isinstance(statement, Hyperplane):
            node.operands = [self._resolve(node, each) for each in statement._others]
        elif isinstance(statement, InitLocalMem):
            node.operands = [self._declared(node, each, LocalArray) for each in statement._arrays]
            opened = [name for n in ancestors if n.isa(InitLocalMem) for name in n.operands]
            for name in node.operands:
                if [*opened, *node.operands].count(name) > 1:
                    node.refuse(f"{name!r} has its memory already; name it once")
        elif isinstance(statement, Reduce):
            node.operands = [self._declared(node, statement._param, Param)]
            node.code, node.scope = statement._operator, SCOPES[statement._scope]
        elif isinstance(statement, SyncThreads | SyncWarp):
            node.scope = SCOPES["block" if isinstance(statement, SyncThreads) else "warp"]
        elif isinstance(statement, If):
            node.code = statement._condition
        elif isinstance(statement, Lambda):
            if statement._body >= len(self.program.bodies):
                node.refuse(f"bodies= has only {len(self.program.bodies)}, counted from 0")
            node.code = self.program.bodies[statement._body]
            node.label = f"bodies[{statement._body}]"
        node.names = self.macros.names(node.code)
        node.children = [self._place(child, (*ancestors, node)) for child in children]
        if node.isa(Hyperplane):
            self._separate_steps(node)
        return node

    def _resolve(self, node: TreeNode, index: Index) -> str:
        indices = self.program.indices
        if index not in (*indices, *range(len(indices))):
            node.refuse(f"there is no index {index!r} in indices={indices}; add it")
        return index if isinstance(index, str) else indices[index]

    def _declared(self, node: TreeNode, name: str, kind: type) -> str:
        if not isinstance(self.program.params.get(name), kind):
            node.refuse(f"{name!r} must be a {kind.__name__} in params=")
        return name

    def _separate_steps(self, node: TreeNode) -> None:
        across: set[str] = set()
        for other in node.operands:
            if node.operands.count(other) > 1:
                node.refuse(f"{other!r} is among the other indices twice; name it once")
            if not (binder := node.binder(other)):
                node.refuse(f"the index {other!r} is not bound here; put a For over it outside")
            if binder.dealing.block:
                node.refuse(
                    f"{binder.head} spreads the wavefront over blocks, which cannot wait for each "
                    "other; map it onto threads"
                )
            across |= binder.dealing.axes
        # Only a barrier that every step reaches counts, and one of a warp only within a warp.
        one_warp = all(
            each.dealing.name.startswith(("warp", "seq"))
            for each in map(node.binder, node.operands)
            if each
        )
        if across and not any(
            child.isa(SyncThreads) or (one_warp and child.isa(SyncWarp)) for child in node.children
        ):
            barrier = SyncWarp() if one_warp else SyncThreads()
            node.children.append(self._place(barrier, (*node.ancestors, node)))
            node.children[-1].head = "the barrier between steps"

    def _check_axes(self, node: TreeNode) -> None:
        for outer in node.ancestors:
            for axis in sorted(node.dealing.axes & outer.dealing.axes):
                node.refuse(
                    f"{outer.head} is on {axis} too, so most points would be skipped; map one of "
                    "the two onto another axis, or use seq"
                )
            if node.dealing.axes & outer.scope:
                node.refuse(
                    f"one thread runs the children of {outer.head}, so most points would be "
                    "skipped; use seq, or put this after the Reduce"
                )

    def _check_barrier(self, node: TreeNode) -> None:
        for outer in node.ancestors:
            if outer.dealing.thread in node.scope and not outer.dealing.syncable:
                syncable = outer.dealing.name.replace("loop", "syncable_loop")
                node.refuse(
                    f"the threads of {outer.head} make different numbers of trips, so some would "
                    f"miss this barrier; use {syncable} there"
                )

    def _check_names(self, node: TreeNode) -> None:
        if any(name.startswith("__syncthreads") for name in node.names):
            node.refuse("idle threads skip this code and would miss its barrier; use SyncThreads()")
        if node.isa(Reduce):
            if node.operands[0] in self.counters:
                node.refuse(f"{node.operands[0]!r} is a counter; copy it to another Param")
            for name in sorted((node.names - {"a", "b"}) & self._variables()):
                node.refuse(f"{name!r} differs between threads; use only a, b and arguments")
            return
        for name in sorted(node.names & self._variables()):
            if name in self.program.indices:
                if not node.binder(name):
                    node.refuse(
                        f"it uses the index {name!r}, which no enclosing statement binds; put it "
                        f"inside a For({name!r}, ...)"
                    )
            elif name in self.counters:
                if not any(outer.counter == name for outer in node.ancestors):
                    node.refuse(
                        f"it uses the counter {name!r}, which no enclosing statement sets; put it "
                        "inside the ForICount or TileTCount"
                    )
            elif isinstance(self.program.params[name], LocalArray) and not any(
                outer.isa(InitLocalMem) and name in outer.operands for outer in node.ancestors
            ):
                node.refuse(f"{name!r} has no memory here; put it inside InitLocalMem({name!r})")


def axes_named(names: frozenset[str]) -> Axes:
    """Return the axes that code tells apart by itself."""
    return frozenset(axis for axis in THREAD_AXES + BLOCK_AXES if axis[:-2] in names)
