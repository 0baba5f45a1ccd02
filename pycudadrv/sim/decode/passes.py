"""Decodes a kernel, and all that it calls, in the passes that `decode` lists."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from ..._image import externals
from ..._image.ptx_body import Instruction
from ...errors import GpuNotSupportedException, InvalidPtxCudaException
from ..engine.assemble import Code
from ..engine.kernel import Kernel
from ..engine.program import Program
from ..ir import flow
from ..ir.code import Block, Call, Edge, Routine, Switch
from ..ir.refusals import Invalid, Undefined, Unsupported
from ..isa.symbols import Symbols
from ..isa.table import Decoder
from ..memory.layout import Layout
from .blocks import Builder, closing
from .calls import CallGraph


def decode(kernel: Kernel, supplied: Mapping[str, Decoder]) -> Program:
    """`supplied` has the decoders for calls of the functions that the driver supplies."""
    symbols = Symbols(kernel)
    graph = CallGraph(symbols)
    entry = graph.routine(kernel.function.name)
    _build_blocks(kernel, symbols, graph, supplied)
    # Functions that call one another form a group, and callees' groups come first.
    groups = flow.components([entry], lambda routine: routine.callees)
    routines = [routine for group in groups for routine in group]
    _pack_shared_memory(kernel, symbols, routines)
    _find_recursion(symbols.layout, graph.calls, groups)
    _spread_polling(graph.calls, groups)
    blocks = _order_blocks(kernel, routines)
    _trace_registers(kernel, routines)
    _link_tables(blocks)
    graph.link(blocks)
    code = Code(blocks, entry.start, symbols.constants.values())
    return Program(kernel, symbols.layout, routines, graph.calls, blocks, code)


def _build_blocks(
    kernel: Kernel, symbols: Symbols, graph: CallGraph, supplied: Mapping[str, Decoder]
) -> None:
    while graph.undecoded:
        Builder(graph.undecoded.pop(), symbols, graph, supplied).build(partial(_refusal, kernel))


def _pack_shared_memory(kernel: Kernel, symbols: Symbols, routines: list[Routine]) -> None:
    if any(step.sums for each in routines for block in each.blocks for step in block.steps):
        with _as_a_whole(kernel, routines[-1]):
            symbols.pack_shared(kernel.model.shared)


def _find_recursion(layout: Layout, calls: list[Call], groups: list[list[Routine]]) -> None:
    group_of = {routine: group for group in groups for routine in group}
    for call in calls:
        own = group_of[call.caller]
        call.recursive = {callee for callee in call.callees.values() if group_of[callee] is own}
        if call.recursive:
            call.caller.frame_stride.constant = layout.frame_stride


def _spread_polling(calls: list[Call], groups: list[list[Routine]]) -> None:
    """A loop polls if anything that it calls does."""
    polling = set[Routine]()
    for group in groups:
        if any(
            any(block.polls for block in routine.blocks) or not polling.isdisjoint(routine.callees)
            for routine in group
        ):
            polling.update(group)
    for call in calls:
        call.after.polls |= not polling.isdisjoint(call.callees.values())


def _order_blocks(kernel: Kernel, routines: list[Routine]) -> list[Block]:
    for routine in routines:
        with _as_a_whole(kernel, routine):
            routine.blocks = flow.arrange(routine.start)
    blocks = [block for routine in routines for block in routine.blocks]
    for rank, block in enumerate(blocks):
        block.rank = rank
    return blocks


def _trace_registers(kernel: Kernel, routines: list[Routine]) -> None:
    for routine in routines:
        with _as_a_whole(kernel, routine):
            flow.trace_registers(routine.blocks)


def _link_tables(blocks: list[Block]) -> None:
    for block in blocks:
        if isinstance(block.ending, Switch) and block.ending.kind == "table":
            block.ending.edges.extend(Edge(*each) for each in enumerate(block.successors))


@contextmanager
def _as_a_whole(kernel: Kernel, routine: Routine) -> Iterator[None]:
    """Report at the function's first line what is no one instruction's fault."""
    try:
        yield
    except (Unsupported, Invalid) as problem:
        raise _refusal(kernel, closing(routine), problem) from None


def _refusal(kernel: Kernel, instruction: Instruction, problem: Exception) -> Exception:
    place = f"PTX line {instruction.line}"
    if source := kernel.module.source(instruction):
        place += f" ({source})"
    line = kernel.module.line(instruction.line)
    if isinstance(problem, Invalid):
        return InvalidPtxCudaException(f"at {place}, {problem}; correct it:\n    {line}")
    if isinstance(problem, Undefined) and externals.unresolved([problem.symbol]):
        return GpuNotSupportedException(
            f"cannot launch {kernel.name}: {place} uses {problem}, and "
            f"{externals.advice([problem.symbol], 'the module')}. If the driver supplies it, "
            f"run this kernel on a GPU:\n    {line}"
        )
    return GpuNotSupportedException(
        f"cannot launch {kernel.name}: {place} uses {problem}, which the simulator does not "
        f"know; run this kernel on a GPU:\n    {line}"
    )
