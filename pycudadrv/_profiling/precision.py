"""Finds float64 arithmetic that a kernel's data does not call for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..sim.ir import flow
from ..sim.ir.operations import Register
from .costs import FLOAT64_WEIGHT, Waste, waste
from .listing import is_float64
from .results import Line
from .runs import RunCounts

_MESSAGE = "{instructions} instructions are in float64, though no float64 result is stored"
_MEND = (
    "unless that is meant, write constants as 0.5f, declare variables and parameters as float, "
    "and call the functions for float, such as powf"
)


def wastes(run: RunCounts) -> Iterator[Waste]:
    """Lines that pass doubles to one another are judged together."""
    links: defaultdict[Line | Register, list[Line | Register]] = defaultdict(list)
    deeds: defaultdict[Line | Register, set[str]] = defaultdict(set)
    for step in run.program.code.step_list:
        instruction = step.instruction
        if not instruction or not run.warps[run.listing.rank[instruction]]:
            continue
        named = (step.reads | step.writes) - step.addresses
        doubles = [each for each in named if each.dtype.itemsize == 8 and each.constant is None]
        if is_float64(instruction) or (instruction.opcode in ("mov", "selp") and doubles):
            line = run.line_of(instruction)
            for register in doubles:
                links[line].append(register)
                links[register].append(line)
            if is_float64(instruction):
                is_conversion = instruction.opcode == "cvt"
                deeds[line].add(
                    _conversion(*instruction.modifiers[-2:]) if is_conversion else "computes"
                )
        elif any(each.verb != "read" and each.space != "local" for each in step.accesses):
            for register in doubles:
                deeds[register].add("stores")
    for group in flow.components(list(links), links.__getitem__):
        done = set[str]().union(*(deeds[each] for each in group))
        is_narrow = "from float" in done or done >= {"from integer", "to float"}
        if is_narrow and "computes" in done and "stores" not in done:
            for each in group:
                if isinstance(each, tuple) and "computes" in deeds[each]:
                    count = run.lines[each].float64_instructions
                    cost = (FLOAT64_WEIGHT - 1) * count
                    yield waste(run, "float64", each, cost, _MESSAGE, _MEND, instructions=count)


def _conversion(to: str, origin: str) -> str:
    if to == origin:  # It rounds to a whole number.
        return "computes"
    other = origin if to == "f64" else to
    return f"{'from' if to == 'f64' else 'to'} {'float' if 'f' in other else 'integer'}"
