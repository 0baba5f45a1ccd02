"""A cluster's barrier, the addresses of its blocks' shared memory, and stores that signal there."""

from __future__ import annotations

import numpy as np

from ..engine import access, peers
from ..engine.frame import Action, Frame
from ..ir.code import Block, ClusterBarrier, Ending
from ..ir.datatypes import STORABLE, dtype_of, spread
from ..ir.operations import Access
from ..memory.regions import SPACE_BASES
from . import atomic
from .bulk import SIGNALS
from .mbarrier import Completion
from .op import Op
from .ordering import VECTORS, memory_order
from .table import action, ends_block


@ends_block("barrier.cluster")
def _barrier(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    op.required(("cluster",))
    op.flag("aligned")
    op.operands(0)
    waits = op.required(("arrive", "wait")) == "wait"
    releases = op.choice(("acquire",) if waits else ("release", "relaxed")) != "relaxed"
    return ClusterBarrier(waits, releases), [after]


def _space(op: Op) -> str:
    return "shared" if op.flag("shared::cluster") else "generic"


@action("mapa")
def _map_address(op: Op) -> Action:
    space, kind = _space(op), op.required(("u32", "u64"))
    target, source, rank = op.operands(3)
    address, ranks, write = (
        op.address(source, space),
        op.source(rank, "u32"),
        op.target(target, kind),
    )
    base = SPACE_BASES.get(space, 0)
    return lambda frame: write(frame, peers.mapped(frame, address(frame), ranks(frame)) - base)


@action("getctarank")
def _rank_of(op: Op) -> Action:
    space = _space(op)
    op.required(("u32", "u64"))
    target, source = op.operands(2)
    address, write = op.address(source, space), op.target(target, "u32")
    return lambda frame: write(frame, peers.split(frame, address(frame))[1])


@action("st.async", "red.async")
def _signalling(op: Op) -> Action:
    """Blackwell's forms without a barrier are not covered."""
    op.required(("async",))
    op.required((SIGNALS,))
    reduces, space = op.opcode == "red", _space(op)
    order = memory_order(op, "relaxed" if reduces else "weak")["order"]
    count, kind = VECTORS.get(op.choice(VECTORS), 1), op.required(STORABLE)
    update = atomic.update_for(op, op.required(atomic.REDUCTIONS), kind) if reduces else None
    place, data, barrier = op.operands(3)
    items, verb = op.vector(data, count), "atomic update" if reduces else "write"
    how = op.access(Access(verb, space, dtype_of(kind), count, order, asynchronous="remote"))
    how.peers, how.registers = True, () if reduces else op.registers(items)
    address, readers = op.address(op.base(place), space), [op.source(x, kind) for x in items]
    completion = Completion(op, barrier)

    def run(frame: Frame) -> None:
        at, barriers = (spread(x(frame), len(frame.lanes)) for x in (address, completion.address))
        values = [read(frame) for read in readers]
        with completion.of(frame, at, barriers) as deliver:
            if update:
                access.modify(frame, how, at, values, update)
            else:
                access.store(frame, how, at, values)
            deliver(np.array([how.size]))

    return run
