"""The counts of one launch, which the loop keeps for a profile or for coverage."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..ir.code import Step
from ..ir.datatypes import Array
from ..ir.operations import Access, Address, Callback, Compute, Operation, Register, Transfer
from ._loop import Code, CostRule, Space
from .primitives import width_of
from .program import Program

_WORD = (1 << 64) - 1
_FRACTION_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}
_ARITHMETIC = {each.name.lower() for each in Code if Code["REAL_ADD"] <= each <= Code["REAL_TANH"]}
#: What the maths library gives for an argument outside a function's domain.
_LIBRARY_NANS = {"f32": 0x7FFFFFFF, "f64": 0xFFF8 << 48}

#: `idle` lanes wait while others of their warp run; `splits` are warps that go both ways.
BLOCK_COUNTS = np.dtype([(name, np.int64) for name in ("lanes", "warps", "idle", "splits")])
#: Sectors, or in shared memory wavefronts.
COST = np.dtype([(name, np.int64) for name in ("requests", "actual", "least")])
#: One warp's access: a bit for each lane that takes part, and a `Space`.
SAMPLE = np.dtype([("lanes", "i8"), ("space", "i8"), ("cost", COST), ("addresses", "i8", 32)])
SPACES = [each.name.lower() for each in Space][:-1]


def addresses_of(sample: Array) -> dict[int, int]:
    """Return the address of each lane that took part."""
    lanes = int(sample["lanes"])
    return {lane: at for lane, at in enumerate(sample["addresses"].tolist()) if lanes >> lane & 1}


class ProbedAccess(NamedTuple):
    step: Step
    access: Access
    address: Address
    #: The bytes that each lane asks for.
    size: int


def _nan_test(kind: str) -> tuple[int, int]:
    """Return the sign bits of a cell's numbers, and what makes a NaN's size carry into them."""
    one = kind.removesuffix("x2")
    bits = width_of(one)
    each = 1 + (1 << bits) * (one != kind)
    return (1 << bits - 1) * each, ((1 << _FRACTION_BITS[one]) - 1) * each


def _transfer_of(operation: Operation) -> Transfer | None:
    if isinstance(operation, Callback):
        return operation.transfer
    return operation if isinstance(operation, Transfer) else None


class Probes:
    """Tells the loop what to count of each of a program's operations, as `meter.pxi` reads it."""

    def __init__(self, program: Program) -> None:
        self._code, self._capability = program.code, program.kernel.model.capability
        self.sites: list[ProbedAccess] = []
        watches, table, counted = list[int](), list[int](), set[Access]()
        for step, operation in program.code.operation_list:
            if isinstance(operation, Compute):
                watches += _WORD, *self._nans(operation)
                continue
            transfer = _transfer_of(operation)
            # The elements of a vector may be several transfers of one access.
            if transfer and transfer.access not in counted and _is_counted(transfer.access):
                access = transfer.access
                counted.add(access)
                watches += len(self.sites), 0, 0
                size = access.request.size or access.size
                self.sites.append(ProbedAccess(step, access, transfer.address, size))
                table += size, self._rules(step, transfer), *self._place(transfer.address)
                table += self._place(access.request.destination or transfer.address)
                length = access.request.length
                table.append(self._row(length) if length else _WORD)
            else:
                watches += _WORD, 0, 0
        self.watches, self.table = (np.array([*each, 0], np.uint64) for each in (watches, table))
        #: The loop's memory of each site's last pattern.
        self.latest = np.zeros(len(self.sites) + 1, SAMPLE)

    def _row(self, register: Register) -> int:
        whole, word = register.word_of or (register, 0)
        return self._code.rows[whole] + word

    def _constant(self, register: Register) -> int | None:
        row, constants = self._row(register), self._code.constants
        return constants.item(row) if row < len(constants) else None

    def _place(self, address: Address) -> tuple[int, ...]:
        register, offset, wraps, bias = address
        return self._row(register), offset & _WORD, 0xFFFFFFFF if wraps else _WORD, bias

    def _nans(self, operation: Compute) -> tuple[int, int]:
        name, kind, *_ = operation.primitive
        chooses_nan = name == "select" and self._constant(operation.sources[0]) == (
            _LIBRARY_NANS.get(kind, -1)
        )
        return _nan_test(kind) if chooses_nan or name in _ARITHMETIC else (0, 0)

    def _rules(self, step: Step, transfer: Transfer) -> int:
        access = transfer.access
        applies = {
            "SERIAL": bool(transfer.atomic),
            "PAIRS": access.verb == "read" and access.space == "shared",
            "MERGES": self._capability >= 80 and self._is_increment(step, transfer),
            "TWICE": bool(access.expected),
            "BYPASS": bool(access.request.destination),
        }
        return sum(CostRule[name] for name, holds in applies.items() if holds)

    def _is_increment(self, step: Step, transfer: Transfer) -> bool:
        """Whether it only counts, for which a GPU has an instruction of its own."""
        if not transfer.atomic or any(each and each not in step.dead for each in transfer.results):
            return False
        name, operand = transfer.atomic.in_shared.name, self._constant(transfer.sources[0])
        is_word = transfer.access.space == "shared" and transfer.access.size == 4
        return is_word and (name, operand) in (("add", 1), ("inc", 0xFFFFFFFF))


def _is_counted(access: Access) -> bool:
    """Constants, parameters and other blocks' shared memory take other paths through a GPU."""
    return access.request.size != 0 and not access.peers and access.space not in ("const", "param")


class Meter:
    """Unless it is `detailed`, it counts only the `lanes` that run each block."""

    def __init__(self, program: Program, detailed: bool) -> None:
        #: By rank.
        self.blocks = np.zeros(len(program.blocks), BLOCK_COUNTS)
        self.probes = program.derived(Probes) if detailed else None
        if self.probes:
            #: By site and space; by site, the warp that wasted most; and by operation.
            self.costs = np.zeros((len(self.probes.sites), len(SPACES)), COST)
            self.worst = np.zeros(len(self.probes.sites), SAMPLE)
            self.nans = np.zeros(len(program.code.operation_list), np.int64)
