"""How the blocks of a cluster address one another's memory.

The shared variables of each rank are a further copy of their row of windows. As on a GPU, a pointer
so keeps its meaning in another block.
"""

from __future__ import annotations

import numpy as np

from ...errors import IllegalAddressCudaException
from ..ir.datatypes import Array, spread
from ..ir.operations import Access
from ..memory.regions import SPACE_BASES, WINDOW_BITS
from .faults import Fault
from .frame import Frame

_SHARED = SPACE_BASES["shared"]


def _own_windows(frame: Frame) -> range:
    return frame.wave.launch.program.layout.shared_windows


def own_ranks(frame: Frame) -> Array:
    return frame.lanes // frame.wave.block_stride % frame.wave.launch.clusters.size


def _is_shared(frame: Frame, addresses: Array) -> Array:
    first = _SHARED + (_own_windows(frame).start << WINDOW_BITS)
    return (addresses >= first) & (addresses < _SHARED + (1 << 32))


def split(frame: Frame, addresses: Array) -> tuple[Array, Array]:
    """Return each thread's generic address as the block that owns it has it, and that one's rank.

    Any rank beyond the cluster reads as its size.
    """
    clusters, own = frame.wave.launch.clusters, _own_windows(frame)
    addresses, slots = spread(addresses, len(frame.lanes)), len(own)
    copies = ((addresses - _SHARED >> WINDOW_BITS) - own.start) // slots
    copies *= _is_shared(frame, addresses) & (copies <= clusters.size + 1) & clusters.mapped
    ranks = np.where(copies, copies - 1, own_ranks(frame))
    return addresses - (copies * slots << WINDOW_BITS), ranks


def mapped(frame: Frame, addresses: Array, ranks: Array) -> Array:
    """Return the generic addresses of the same variables in the blocks of those ranks.

    A wrong rank is no fault yet, since a compiler may compute an address that it never uses.
    """
    clusters = frame.wave.launch.clusters
    addresses, clusters.mapped = split(frame, addresses)[0], True
    copies = np.minimum(ranks.astype(np.int64), clusters.size) + 1
    if clusters.size == 1:
        copies *= ranks != 0
    return addresses + copies * _is_shared(frame, addresses) * frame.wave.launch.rank_stride


def resolve(frame: Frame, access: Access, addresses: Array) -> tuple[Array, Array]:
    """As `split`, with the block's position in the wave for its rank. Raises if there is none."""
    (addresses, ranks), own = split(frame, addresses), own_ranks(frame)
    size = frame.wave.launch.clusters.size
    if (wrong := ranks >= size).any():
        what = f"{access} in the shared memory of a block beyond the cluster of {size}"
        advice = "map a rank below that, or give CudaGrid a larger cluster="
    elif not access.reaches_peers and (wrong := ranks != own).any():
        what = f"{access} in another block's shared memory, which this instruction cannot reach"
        advice = "use .shared::cluster where PTX allows it, or the block's own address"
    else:
        return addresses, frame.lanes // frame.wave.block_stride - own + ranks
    raise Fault(IllegalAddressCudaException, frame.lanes[wrong.argmax()], what, advice)
