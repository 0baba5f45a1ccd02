"""Writes a kernel's blocks as the tables that the loop reads. The .pxi files name their fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from ..ir.code import Barrier, Block, Branch, Edge, Exit, Jump, Latch, Meeting, Step, Switch
from ..ir.datatypes import Array
from ..ir.operations import OWN_RANK, Callback, Compute, Operation, Register, Transfer
from . import _loop
from .primitives import encode, no_primitive, width_of

_U64, _WORD = np.dtype(np.uint64), (1 << 64) - 1
#: What each thread brought to its last meeting; and whom it met, above the lane that it read.
OFFERS, SOURCES = Register(_U64), Register(_U64)
#: Its recursive calls under way, and the bytes that it holds from alloca.
DEPTH, STACK = Register(_U64), Register(_U64)
_DISCARD = Register(_U64)
_FIXED = {"OFFERS": OFFERS, "SOURCES": SOURCES, "DEPTH": DEPTH, "STACK": STACK, "DISCARD": _DISCARD}
_ENDINGS = {each.name.title(): int(each) for each in _loop.Ending}
_TALLIES = {"popc": "count", "and": "all", "or": "any"}


def _table(fields: list[int]) -> Array:
    return np.array([*fields, 0], np.uint64)


def _words(register: Register) -> range:
    return range(2 if register.dtype.itemsize > 8 else 1)


def _written(block: Block) -> Iterator[Register]:
    """Yield a register once for each step, ending or edge that writes it."""
    for step in block.steps:
        yield from step.writes
    yield from block.writes
    for edge in block.ending.edges if isinstance(block.ending, Switch) else ():
        yield from (target for target, _ in edge.moves)


def _named_by_ending(block: Block) -> set[Register]:
    named = block.reads | block.writes
    for edge in block.ending.edges if isinstance(block.ending, Switch) else ():
        named.update(register for move in edge.moves for register in move)
    return named


class _Rows:
    """Gives each register its row: the constants, the fixed rows, those that last, then scratch.

    A scratch row serves one register after another within a block.
    """

    def __init__(self, blocks: list[Block], constants: Iterable[Register]) -> None:
        self.of: dict[Register, int] = {}
        self.constants, self.specials = [0], list[Register]()
        shared = {0: 0}
        for register in constants:
            value = register.constant or 0
            if register.special:
                self.specials.append(register)
            elif register.dtype.itemsize > 8:
                self.of[register] = len(self.constants)
                self.constants += value & _WORD, value >> 64
            else:
                self.of[register] = shared.setdefault(value, len(self.constants))
                self.constants += [value] * (self.of[register] == len(self.constants))
        self.count = len(self.constants)
        self._place([*(_FIXED[each.name] for each in _loop.Fixed), *self.specials])
        writers = Counter(r for block in blocks for r in _written(block))
        for step in (step for block in blocks for step in block.steps):
            self._drop_copy(step, writers)
        self.unchanging = set(self.of) - set(_FIXED.values())
        for block in blocks:
            self._place(block.live)
            if not isinstance(block.ending, Branch):  # Any other may let others run first.
                self._place(_named_by_ending(block))
        self._place(r for r, count in writers.items() if count > 1 or r.dtype.itemsize > 8)
        self._place(
            r for b in blocks for s in b.steps for r in s.temporaries if r.dtype.kind == "V"
        )
        self.first_scratch = self.count
        for block in blocks:
            self._share_scratch(block)

    def _drop_copy(self, step: Step, writers: Counter[Register]) -> None:
        """A register that only ever copies a constant shares the constant's row."""
        is_all = len(step.operations) == len(step.writes)  # Or it may write one twice.
        for operation in list(step.operations):
            if not isinstance(operation, Compute) or operation.primitive.name != "move":
                continue
            (_, kind, result, *_), target, (source,) = operation
            same = kind == result or (source.special == OWN_RANK and width_of(result) >= 32)
            if (
                same
                and is_all
                and writers[target] == 1
                and source in self.of
                and source not in (DEPTH, STACK)
            ):
                self.of[target] = self.of[source]
                step.operations.remove(operation)

    def _place(self, registers: Iterable[Register]) -> None:
        for register in registers:
            if register not in self.of:
                self.of[register] = self.count
                self.count += len(_words(register))

    def _share_scratch(self, block: Block) -> None:
        rows, free, end = self.of, list[int](), self.first_scratch
        for step in block.steps:
            for register in (*step.writes, *step.temporaries):
                if register not in rows:
                    rows[register] = free.pop() if free else (end := end + 1) - 1
            ended = (rows[register] for register in (*step.dead, *step.temporaries))
            free += [row for row in ended if row >= self.first_scratch]
        self.count = max(self.count, end)

    def __call__(self, register: Register | None) -> int:
        if register and register.word_of:
            return self.of[register.word_of[0]] + register.word_of[1]
        return self.of[register or _DISCARD]

    def words(self, register: Register | None, count: int) -> list[int]:
        return [self(register) + word * bool(register) for word in range(count)]


class Code:
    """`constants` are all the registers that no instruction writes."""

    def __init__(self, blocks: list[Block], entry: Block, constants: Iterable[Register]) -> None:
        self._row = rows = _Rows(blocks, constants)
        self.rows, self.specials = rows.of, rows.specials
        self.row_count, self.first_scratch = rows.count, rows.first_scratch
        self.constants = np.array(rows.constants, np.uint64)
        #: Each register's place among the flags by which an observer watches them.
        self.numbers = {register: number for number, register in enumerate(rows.of)}
        self.step_list: list[Step] = []
        self.operation_list: list[tuple[Step, Operation]] = []
        self.entry, self.block_count = entry.rank, len(blocks)
        self.latch_count = self.transfer_count = self.most_saved = 0
        self._edge_count = self._meeting_count = 0
        self._operations: list[int] = []
        self._transfers: list[int] = []
        self._steps: list[int] = []
        self._edges: list[int] = []
        self._meetings: list[int] = []
        self._lists: list[int] = []
        #: What a new thread may read before it writes it.
        self.unset_rows = self._list(
            row
            for register in {*entry.live, DEPTH, STACK} - rows.unchanging
            for row in rows.words(register, len(_words(register)))
        )
        self.blocks = _table([field for block in blocks for field in self._block(block)])
        self.operations, self.transfers, self.steps, self.edges, self.meetings, self.lists = (
            _table(each)
            for each in (
                self._operations,
                self._transfers,
                self._steps,
                self._edges,
                self._meetings,
                self._lists,
            )
        )

        self.frames = np.full(self._edge_count + 1, -1, np.int64)

    def _list(self, items: Iterable[int]) -> tuple[int, int]:
        start = len(self._lists)
        self._lists += items
        return start, len(self._lists)

    def _block(self, block: Block) -> tuple[int, ...]:
        first_step, first = len(self.step_list), len(self.operation_list)
        number = self.numbers.__getitem__
        for step in block.steps:
            start = len(self.operation_list)
            for operation in step.operations:
                self.operation_list.append((step, operation))
                self._operations += self._operation(operation)
            named = self._list(map(number, (*step.reads, *step.writes)))
            self._steps += start, len(self.operation_list), *named
            self.step_list.append(step)
        taken, otherwise, *_ = *(each.rank for each in block.successors[:2]), 0, 0
        name, key, *items = self._ending(block)
        return (
            *(first_step, len(self.step_list), first, len(self.operation_list)),
            *self._list(map(number, block.reads | block.writes)),
            *(_ENDINGS[name], taken, otherwise, key, *items),
        )

    def _operation(self, operation: Operation) -> tuple[int, ...]:
        if isinstance(operation, Compute):
            rows = *map(self._row, (operation.target, *operation.sources)), 0, 0, 0
            return encode(operation.primitive) + rows[:4]
        if isinstance(operation, Callback):
            return *no_primitive("NOTICE" if operation.notifies else "HOST"), 0, 0, 0, 0
        self._transfers += self._transfer(operation)
        self.transfer_count += 1
        return *no_primitive("MEMORY"), 0, self.transfer_count - 1, 0, 0

    def _transfer(self, transfer: Transfer) -> tuple[int, ...]:
        access, (register, offset, wraps, bias), sources, results, atomic = transfer
        size, words = min(access.dtype.itemsize, 8), -(-access.dtype.itemsize // 8)
        rows = [row for each in (*results, *sources) for row in self._row.words(each, words)]
        verb = _loop.Verb["UPDATE" if atomic else "STORE" if sources else "LOAD"]
        return (
            *(int(verb), size, access.count * words, self._row(register)),
            *(offset & _WORD, 0xFFFFFFFF if wraps else _WORD, bias),
            *(self._row(register) < len(self.constants), access.strong, self._list([*rows, 0])[0]),
            *(encode(atomic[0]) + encode(atomic[1]) if atomic else 2 * no_primitive("MOVE")),
        )

    def _ending(self, block: Block) -> tuple[str, int, int, int]:
        ending, row = block.ending, self._row
        if isinstance(ending, Branch):
            return "Branch", row(ending.predicate), 0, 0
        if isinstance(ending, Latch):
            self.latch_count += 1
            return "Latch", block.polls, self.latch_count - 1, 0
        if isinstance(ending, Switch):
            for edge in ending.edges:
                self._edges += self._edge(edge)
            self._edge_count += len(ending.edges)
            return "Switch", row(ending.key), self._edge_count - len(ending.edges), self._edge_count
        if isinstance(ending, Meeting):
            return "Meeting", row(ending.mask), *self._meeting(ending)
        if not isinstance(ending, Barrier):
            return type(ending).__name__ if isinstance(ending, Jump | Exit) else "Other", 0, 0, 0
        items = 0, 0
        if ending.tally:
            how, vote, result = ending.tally
            items = self._meeting(Meeting(_TALLIES[how], (), vote, vote, result=result))
        if ending.waits and ending.count and not ending.tally:
            return "Counted", row(ending.number), row(ending.count), row(ending.count)
        is_known = ending.number.constant in range(_loop.BARRIERS) and not ending.number.special
        return "Barrier" if is_known and ending.waits and not ending.count else "Other", 0, *items

    def _meeting(self, meeting: Meeting) -> tuple[int, int]:
        choosers = (*meeting.choosers, None, None)[:2]
        operands = meeting.offer, *choosers, meeting.result, meeting.flag
        self._meetings += int(_loop.Exchange[meeting.exchange.upper()]), *map(self._row, operands)
        self._meetings += encode(meeting.reduction) if meeting.reduction else no_primitive("MOVE")
        self._meeting_count += 1
        return self._meeting_count - 1, self._meeting_count

    def _edge(self, edge: Edge) -> tuple[int, ...]:
        row = self._row
        moves = self._list(
            field
            for target, source in edge.moves
            for word in _words(target)
            for field in (row(target) + word, row(source) + word, _mask(target))
        )
        saved = self._list(row(each) + word for each in edge.saved for word in _words(each))
        self.most_saved = max(self.most_saved, saved[1] - saved[0])
        return edge.key, edge.target.rank, edge.depth & _WORD, edge.frame, *moves, *saved


def _mask(register: Register) -> int:
    return (1 << 8 * register.dtype.itemsize) - 1 & _WORD
