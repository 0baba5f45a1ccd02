"""The decoders, by opcode."""

from __future__ import annotations

from collections.abc import Callable

from ..engine.frame import Action
from ..ir.code import Block, Ending
from .op import Op

#: Adds operations to the `Op`, or returns what NumPy is to do.
Decoder = Callable[[Op], "Action | None"]
#: Takes the block that follows, and returns the ending and its successors.
EndingDecoder = Callable[[Op, Block], tuple[Ending, list[Block]]]

ACTIONS: dict[str, Decoder] = {}
#: By opcode, which may have its first modifier with it. These go before an action of that opcode.
ENDINGS: dict[str, EndingDecoder] = {}
#: What threads must pass before an action.
GATES: dict[str, EndingDecoder] = {}


def action(*opcodes: str) -> Callable[[Decoder], Decoder]:
    def register(decoder: Decoder) -> Decoder:
        ACTIONS.update(dict.fromkeys(opcodes, decoder))
        return decoder

    return register


def ends_block(*opcodes: str) -> Callable[[EndingDecoder], EndingDecoder]:
    def register(decoder: EndingDecoder) -> EndingDecoder:
        ENDINGS.update(dict.fromkeys(opcodes, decoder))
        return decoder

    return register
