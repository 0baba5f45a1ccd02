"""Where the variables lie that each launch, block or thread of a kernel has."""

from __future__ import annotations

from collections.abc import Sequence

from ..._image.names import demangle
from ..._image.ptx import Variable
from ..ir.refusals import Unsupported
from .packing import Packing
from .regions import SPACE_BASES, WINDOW_BITS, slot_address, slot_at

_MOST_SLOTS = 2000  # Shared addresses must stay positive in 32 bits.
#: Cooperative groups keep their scratch space in the kilobyte that a GPU sets aside.
RESERVED = "%reserved_smem_offset_1"


class Layout:
    """Variables are keyed by `id`, because inner scopes may reuse a name."""

    def __init__(self, parameters: Sequence[Variable]) -> None:
        self.packing: Packing | None = None
        self._declared = {"param": list(parameters), "shared": [], "local": []}
        #: Each variable's space and slot. A function's parameter is here if its address is taken.
        self._slots = {id(variable): ("param", slot) for slot, variable in enumerate(parameters)}

    def in_memory(self, variable: Variable) -> bool:
        return variable.space != "param" or id(variable) in self._slots

    def argument(self, variable: Variable) -> int | None:
        """Return the position of one of the kernel's own parameters."""
        space, slot = self._slots.get(id(variable), ("", 0))
        return slot if space == "param" else None

    def place(self, variable: Variable) -> tuple[str, int]:
        """Return the space and the slot of a variable that each block or thread has."""
        if id(variable) not in self._slots:
            space = "shared" if variable.space == "shared" else "local"
            declared = self._declared[space]
            # All unsized shared arrays are the same memory.
            twins = [
                slot for slot, other in enumerate(declared) if not (other.size or variable.size)
            ]
            self._slots[id(variable)] = space, twins[0] if twins else len(declared)
            if not twins:
                declared.append(variable)
            if len(declared) > _MOST_SLOTS or variable.size > 1 << WINDOW_BITS - 1:
                raise Unsupported(f"this much {space} memory")
        return self._slots[id(variable)]

    def pack_shared(self, most: int) -> None:
        """Move the shared variables, once all are known, to where a descriptor reaches them."""
        self.packing = Packing(self._declared["shared"], most)

    @property
    def frame_stride(self) -> int:
        """Each depth of recursion has local slots of its own, this far from the last's."""
        return len(self._declared["local"]) << WINDOW_BITS

    def start(self, space: str, slot: int) -> int:
        """Return a slot's generic address."""
        packing = self.packing if space == "shared" else None
        return SPACE_BASES[space] + (packing.address(slot) if packing else slot_address(slot))

    def slot_at(self, space: str, address: int) -> int:
        packing = self.packing if space == "shared" else None
        return (packing.slot_at if packing else slot_at)(address - SPACE_BASES[space])

    @property
    def shared_windows(self) -> range:
        return range(1) if self.packing else range(1, 1 + (len(self._declared["shared"]) or 1))

    def slots(self, dynamic_shared: int) -> dict[str, list[tuple[str, int]]]:
        """Return the label and the size of each slot, by space."""
        return {
            space: [
                ("the dynamic shared memory", dynamic_shared)
                if space == "shared" and not variable.size
                else (_label(space, variable), variable.size)
                for variable in declared
            ]
            for space, declared in self._declared.items()
        }


def _label(space: str, variable: Variable) -> str:
    kind = "parameter" if variable.space == "param" else f"{space} array"
    return f"the {kind} {demangle(variable.name)}"
