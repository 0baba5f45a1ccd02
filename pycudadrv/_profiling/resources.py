"""Finds what a kernel's registers, shared memory and block size cost it: spills and occupancy."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from .costs import WEIGHTS, Waste, cost_of, used, waste
from .runs import RunCounts

#: Of the threads that a multiprocessor can hold.
_LEAST_OCCUPANCY = 0.3
#: Few threads keep memory busy if they have as much under way as all would with one such load.
_WIDEST_LOAD = 16
#: A function that is called saves its caller's registers, which the assembler counts as spills.
_SAVED_BYTES = 128
_SPILLS = (
    "each thread stores {bytes} bytes in local memory, since {registers} registers are too few"
)
_SPILLS_MEND = (
    "allow more registers, in __launch_bounds__ or --maxrregcount, or keep fewer values at once, "
    "as by unrolling less"
)
_ARRAY = (
    "an array is in local memory, not in registers, and {requests} accesses took {sectors} sectors"
)
_ARRAY_MEND = (
    "index it only by constants, as in a loop under #pragma unroll, or put it in shared memory"
)
_OCCUPANCY = "a multiprocessor holds {resident_threads} of its {most_threads} threads, because of "
_LIMITS = {
    "threads": ("blocks of {threads} threads", "launch blocks of 128 or 256 threads"),
    "shared_bytes": (
        "{shared_bytes} bytes of shared memory for {threads} threads",
        "use less shared memory in a block, or share it among more threads",
    ),
    "registers": (
        "{registers} registers for each thread",
        "keep fewer values at once, or ask for more blocks in __launch_bounds__",
    ),
}


def wastes(run: RunCounts) -> Iterator[Waste]:
    yield from _spills(run)
    yield from _local_arrays(run)
    if not _needs_few_warps(run):
        yield from sorted(_occupancy(run), key=lambda each: -each.cost)[:1]


def _spills(run: RunCounts) -> Iterator[Waste]:
    """The PTX has no spills to count. Each word is taken to be stored and loaded once."""
    kernel = run.program.kernel
    for routine in run.program.routines:
        warps = run.warps[routine.start.rank]
        size = kernel.spills(routine.function.name)
        if warps and size > _SAVED_BYTES * (routine is not run.program.entry):
            cost, numbers = 2 * size * warps * WEIGHTS["local"], {"bytes": size}
            numbers["registers"] = kernel.registers
            yield waste(run, "spills", routine.body[0], cost, _SPILLS, _SPILLS_MEND, **numbers)


def _local_arrays(run: RunCounts) -> Iterator[Waste]:
    """printf's arguments are only stored, and the assembler may yet find registers for an array."""
    program = run.program
    if run.total.local_load_requests and any(
        program.kernel.stack_frame(each.function.name) for each in program.routines
    ):
        for line, counts in run.lines.items():
            if requests := counts.local_load_requests + counts.local_store_requests:
                sectors = used(counts, "local")
                cost, numbers = (
                    WEIGHTS["local"] * sectors,
                    {"requests": requests, "sectors": sectors},
                )
                yield waste(run, "spills", line, cost, _ARRAY, _ARRAY_MEND, **numbers)


def _needs_few_warps(run: RunCounts) -> bool:
    """Whether it copies asynchronously, uses tensor cores, or multiplies tiles in registers."""
    opcodes = Counter[str]()
    for instruction, rank in run.listing.rank.items():
        opcodes[instruction.opcode] += run.warps[rank]
    is_tiled = 2 * opcodes["fma"] > opcodes.total() and run.total.shared_load_requests > 0
    return is_tiled or any(opcodes[each] for each in ("cp", "mma", "wmma", "wgmma"))


def _bytes_in_flight(run: RunCounts) -> int:
    """Return the most that a thread loads from global memory with no branch in between."""
    sizes = Counter[int]()
    for each in run.traffic():
        if (each.space, each.verb) == ("global", "load") and each.site.step.instruction:
            sizes[run.listing.rank[each.site.step.instruction]] += each.site.size
    return max(sizes.values(), default=0)


def _occupancy(run: RunCounts) -> Iterator[Waste]:
    """A grid's size is not held against it, since those on the simulator are small."""
    kernel, model = run.program.kernel, run.program.kernel.model
    # One small block is a step that has little to do.
    shapes = (
        each for each in run.shapes if math.prod(each.grid) > 1 or math.prod(each.block) >= 32
    )
    for threads, shared in {(math.prod(each.block), each.shared) for each in shapes}:
        blocks = kernel.active_blocks(threads, shared)
        share = blocks * threads / model.threads
        if share >= _LEAST_OCCUPANCY or share * _bytes_in_flight(run) >= _WIDEST_LOAD:
            continue
        numbers = {"resident_threads": blocks * threads, "most_threads": model.threads}
        numbers |= {"threads": threads, "registers": kernel.registers}
        numbers["shared_bytes"] = kernel.static_shared + shared
        limit = "shared_bytes" if blocks == kernel.blocks_by_shared(shared) else "registers"
        cause, mend = _LIMITS["threads" if blocks == model.blocks else limit]
        cost = cost_of(run.total) * (1 - share / _LEAST_OCCUPANCY)
        yield waste(run, "occupancy", None, cost, _OCCUPANCY + cause, mend, **numbers)
