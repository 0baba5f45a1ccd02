"""The statements of a policy, and the params that they name. These check their own arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._checks import instance, integer, refusal
from . import _code
from ._mappings import LARGEST_SIZE, LoopMapping

Index = int | str


@dataclass(frozen=True)
class Param:
    """A variable of which each thread has its own, for a `Kernel`'s `params`.

    Args:
        type: A C++ type, such as `"float"`.
        initial: A number, or a C++ expression that may use the kernel's arguments. None for zero.
    """

    type: str
    initial: int | float | str | None = None

    def __post_init__(self) -> None:
        given, what = self.initial, "a Param's initial value"
        initial: int | float | str | None
        if isinstance(given, str):
            initial = _code.phrase(given, what)
        elif isinstance(given, np.bool_ | numbers.Integral):
            initial = integer(int(given), what, -(1 << 63), (1 << 64) - 1)
        elif given is None or isinstance(given, float | np.floating):
            initial = None if given is None else float(given)
        else:
            raise refusal(what, "a number or a C++ expression", given)
        vars(self).update(type=_code.phrase(self.type, "a Param's type"), initial=initial)


@dataclass(frozen=True)
class LocalArray:
    """An uninitialised array for a `Kernel`'s `params`. Bodies use it inside an `InitLocalMem`.

    Args:
        type: The C++ type of an element.
        shape: Its length in elements, or a tuple of extents.
        shared: True for one array in each block's shared memory, False for one in each thread. A
            kernel's shared arrays may take 48 KiB in all.
    """

    type: str
    shape: int | tuple[int, ...]
    shared: bool = False

    def __post_init__(self) -> None:
        extents = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        shape = tuple(integer(n, "an extent of a LocalArray", 1, LARGEST_SIZE) for n in extents)
        if not shape or math.prod(shape) > LARGEST_SIZE:
            raise refusal("a LocalArray's shape", "one or more small extents", self.shape)
        instance(self.shared, bool, "a LocalArray's shared")
        vars(self).update(type=_code.phrase(self.type, "a LocalArray's type"), shape=shape)


class Statement:
    """The base of the statements. One may stand in any number of trees and kernels.

    Use it for annotations, and make only its subclasses. They pass it the arguments to be `shown`
    in messages, and their `children`: the statements inside, which run in order with no barrier
    between them.
    """

    def __init__(self, shown: Iterable[object], children: Iterable[Statement] = ()) -> None:
        self._head = f"{type(self).__name__}({', '.join(map(repr, shown))})"
        self._children = statements(children, f"a child of {self._head}")

    def __repr__(self) -> str:
        return ", ".join([self._head[:-1], *map(repr, self._children)]) + ")"


class Loop(Statement):
    """What the four mapped loops share. A `For` has no size, and only some have a counter."""

    def __init__(
        self,
        index: Index,
        counter: str | None,
        size: int | None,
        mapping: LoopMapping,
        children: Iterable[Statement],
    ) -> None:
        kind = type(self).__name__
        self._index, self._counter, self._size = _index(index, f"{kind}'s index"), counter, size
        if not isinstance(mapping, LoopMapping):
            raise refusal(f"{kind}'s mapping", "one such as seq or thread_x_loop", mapping)
        self._mapping = mapping
        given = self._index, counter, size, mapping
        super().__init__([each for each in given if each is not None], children)


class For(Loop):
    """A loop over each value of an index: those of its segment, or of the enclosing tile of it.

    Args:
        index: A name from the kernel's `indices`, or its position there.
        mapping: Who runs the iterations, such as `seq` or `global_x_loop`.
        *children: The statements to run for each value.
    """

    def __init__(self, index: Index, mapping: LoopMapping, *children: Statement) -> None:
        super().__init__(index, None, None, mapping, children)


class ForICount(Loop):
    """A `For` that also gives the position in the tile or segment, counted from 0.

    Args:
        index: A name from the kernel's `indices`, or its position there.
        param: The name of an integer `Param`, from which the children read the position.
        mapping: Who runs the iterations, such as `seq` or `thread_x_direct`.
        *children: The statements to run for each value.
    """

    def __init__(
        self, index: Index, param: str, mapping: LoopMapping, *children: Statement
    ) -> None:
        counter = _code.identifier(param, "ForICount's param")
        super().__init__(index, counter, None, mapping, children)


class Tile(Loop):
    """A loop over tiles of an index's segment, or of the enclosing tile of it.

    It does not bind the index: a `For` inside does that, to the values of one tile.

    Args:
        index: A name from the kernel's `indices`, or its position there.
        size: The values in a tile, from 1 to 2**28. The last tile may be short.
        mapping: Who takes the tiles, such as `block_x_loop`.
        *children: The statements to run for each tile.
    """

    def __init__(self, index: Index, size: int, mapping: LoopMapping, *children: Statement) -> None:
        size = integer(size, "Tile's size", 1, LARGEST_SIZE)
        super().__init__(index, None, size, mapping, children)


class TileTCount(Loop):
    """A `Tile` that also gives the tile's number, counted from 0.

    Args:
        index: A name from the kernel's `indices`, or its position there.
        param: The name of an integer `Param`, from which the children read the number.
        size: The values in a tile, from 1 to 2**28. The last tile may be short.
        mapping: Who takes the tiles, such as `block_x_loop`.
        *children: The statements to run for each tile.
    """

    def __init__(
        self, index: Index, param: str, size: int, mapping: LoopMapping, *children: Statement
    ) -> None:
        counter = _code.identifier(param, "TileTCount's param")
        size = integer(size, "TileTCount's size", 1, LARGEST_SIZE)
        super().__init__(index, counter, size, mapping, children)


class Hyperplane(Statement):
    """Sweeps an index as a wavefront: each step takes the points whose positions have one sum.

    Where the other indices are on threads, a barrier separates the steps: the one among the
    children, or else one that is added.

    Args:
        index: The index to bind: a name from the kernel's `indices`, or its position there.
        other_indices: The index or indices whose positions complete the sum. Enclosing `For`s must
            bind them, within one block.
        *children: The statements to run at each point.
    """

    def __init__(
        self, index: Index, other_indices: Index | Iterable[Index], *children: Statement
    ) -> None:
        self._index = _index(index, "Hyperplane's index")
        others = _several(other_indices, "Hyperplane's other_indices")
        self._others = [_index(each, "each of Hyperplane's other_indices") for each in others]
        super().__init__([self._index, self._others], children)


class Lambda(Statement):
    """Runs one of the kernel's `bodies`: `body` is its position there, from 0."""

    def __init__(self, body: int) -> None:
        self._body = integer(body, "Lambda's body, a position in bodies=,", 0)
        super().__init__([self._body])


class If(Statement):
    """Runs statements only in the threads for which a condition holds.

    Args:
        condition: A C++ expression, which sees what a body would. It may differ between threads,
            even if there is a barrier inside.
        *children: The statements to run.
    """

    def __init__(self, condition: str, *children: Statement) -> None:
        self._condition = _code.phrase(condition, "If's condition")
        super().__init__([self._condition], children)


class InitLocalMem(Statement):
    """Lets statements use one or more `LocalArray`s. It neither fills them nor waits.

    Args:
        params: The name of a `LocalArray` in the kernel's `params`, or a list of names.
        *children: The statements that may use them.
    """

    def __init__(self, params: str | Iterable[str], *children: Statement) -> None:
        given = _several(params, "InitLocalMem's params")
        self._arrays = [_code.identifier(each, "InitLocalMem's param") for each in given]
        super().__init__([params if isinstance(params, str) else self._arrays], children)


class SyncThreads(Statement):
    """A barrier for the block, in which idle threads take part."""

    def __init__(self) -> None:
        super().__init__([])


class SyncWarp(Statement):
    """A barrier for the warp, in which idle threads take part."""

    def __init__(self) -> None:
        super().__init__([])


class Reduce(Statement):
    """Combines the threads' values of a `Param` over a block or a warp, never across blocks.

    Every thread receives the result. Idle threads add nothing, so no identity is needed. The param
    is not reset: inside a loop, clear an accumulator in a body of its own.

    Args:
        scope: `"block"` or `"warp"`.
        operator: An associative C++ expression in `a` and `b`, applied in the order of the threads.
        param: The name of the `Param`, of any trivially copyable type.
        *children: Statements that the first active thread then runs, as to store the result.
    """

    def __init__(
        self, scope: Literal["block", "warp"], operator: str, param: str, *children: Statement
    ) -> None:
        if not isinstance(scope, str) or scope not in ("block", "warp"):
            raise refusal("Reduce's scope", '"block" or "warp"', scope)
        self._scope, self._operator = scope, _code.phrase(operator, "Reduce's operator")
        if not {"a", "b"} & _code.names(self._operator):
            wanted = 'an expression in a and b, such as "a + b" or "min(a, b)"'
            raise refusal("Reduce's operator", wanted, operator)
        self._param = _code.identifier(param, "Reduce's param")
        super().__init__([scope, self._operator, param], children)


def statements(given: Iterable[object], what: str) -> tuple[Statement, ...]:
    checked = []
    for each in given:
        if isinstance(each, list | tuple):
            raise refusal(what, "a statement (unpack a list with *)", each)
        if not isinstance(each, Statement) or type(each) in (Statement, Loop):
            raise refusal(what, "a statement, such as Lambda(0) or SyncThreads()", each)
        checked.append(each)
    return tuple(checked)


def _index(given: Index, what: str) -> Index:
    return _code.identifier(given, what) if isinstance(given, str) else integer(given, what, 0)


def _several(given: Index | Iterable[Index], what: str) -> list[Index]:
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
    if not several:
        raise refusal(what, "one or more", given)
    return several
