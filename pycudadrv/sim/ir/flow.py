"""The order in which blocks run, and which registers each needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import TypeVar

from .code import Block, Latch
from .operations import Register
from .refusals import Unsupported

# Time grows with the code's length times its depth, and memory with its length times its registers.
MAX_LOOP_NESTING = 256
MAX_LIVE_REGISTERS = 1 << 25  # Summed over a function's blocks.

_Node = TypeVar("_Node", bound=Hashable)
_SUCCESSORS = attrgetter("successors")


def arrange(entry: Block) -> list[Block]:
    """Order the reachable blocks so that threads meet again after a branch or a loop.

    Blocks come after their predecessors, and a loop's blocks stand together. Each loop gains a
    last block, its latch, through which all its back edges pass.
    """
    ordered: list[Block] = []
    pending = [(each, 1) for each in components([entry], _SUCCESSORS)]
    while pending:
        component, depth = pending.pop()
        head = component[0]
        ordered.append(head)
        if isinstance(head.ending, Latch) or (len(component) == 1 and head not in head.successors):
            continue
        if depth > MAX_LOOP_NESTING:
            raise Unsupported(f"loops nested more than {MAX_LOOP_NESTING} deep")
        back = Block(ending=Latch(), successors=[head], polls=any(b.polls for b in component))
        for block in component:
            block.successors = [back if to is head else to for to in block.successors]
        inner = components(head.successors, _SUCCESSORS, set(component[1:]))
        pending += [(each, depth + 1) for each in ([back], *inner)]
    return ordered


def components(
    roots: list[_Node],
    successors: Callable[[_Node], Iterable[_Node]],
    within: set[_Node] | None = None,
) -> list[list[_Node]]:
    """Tarjan's strongly connected components, last first, each led by its way in."""
    found: list[list[_Node]] = []
    stack: list[_Node] = []
    low: dict[_Node, float] = {}
    path: list[tuple[_Node | None, int, Iterator[_Node]]] = [(None, 0, iter(roots))]
    while path:
        node, position, remaining = path[-1]
        for successor in remaining:
            if within is not None and successor not in within:
                continue
            if successor not in low:
                low[successor] = len(stack)
                path.append((successor, len(stack), iter(successors(successor))))
                stack.append(successor)
                break
        else:
            path.pop()
            if node is None:
                continue
            low[node] = min([position, *(low.get(to, position) for to in successors(node))])
            if low[node] == position:
                found.append(stack[position:])
                low.update(dict.fromkeys(stack[position:], float("inf")))
                del stack[position:]
    return found


def trace_registers(blocks: list[Block]) -> None:
    """Fill in `live` and each step's `dead`, for one function's blocks."""
    defined = {}
    for block in blocks:
        block.live, defined[block] = set(block.reads), set(block.writes)
        for step in reversed(block.steps):
            block.live -= step.writes
            block.live |= step.reads
            defined[block] |= step.writes
    total, settled = 0, -1
    while total != settled:
        settled = total
        for block in reversed(blocks):
            total -= len(block.live)
            for successor in block.successors:
                block.live |= successor.live - defined[block]
            total += len(block.live)
            if total > MAX_LIVE_REGISTERS:
                raise Unsupported("this many registers across this many branches")
    for block in blocks:
        live = set[Register]().union(*(successor.live for successor in block.successors))
        live = live - block.writes | block.reads
        for step in reversed(block.steps):
            step.dead = tuple((step.reads | step.writes) - live)
            live -= step.writes
            live |= step.reads
