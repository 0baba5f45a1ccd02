"""Finds a missing proxy fence.

The copy engine and the tensor cores read memory by ways of their own, which barriers do not order
with a thread's ordinary writes. A fence may come in the writer, or in any thread that the write is
ordered before. Whether it is in turn ordered before the read is not asked.
"""

from __future__ import annotations

import numpy as np

from ..._backend.protocol import TENSOR_MAP_BYTES
from ..engine._loop import TIME_SHIFT, Records
from ..ir.code import Step
from ..ir.datatypes import Array
from ..ir.operations import Access
from ..memory.regions import Part, Region
from .history import History
from .order import Order
from .records import THREAD, last_write

#: The families of `Access.asynchronous` that read shared memory through the async proxy.
READERS = ("bulk", "tensor", "wgmma")


class Proxies:
    def __init__(self, history: History, order: Order, block_stride: int) -> None:
        self._history, self._order, self._stride = history, order, block_stride
        #: Up to when the writes of each thread are fenced; and the node that its last fence knew.
        self._fenced, self._known = np.zeros((2, len(order.threads)), np.int64)
        #: When each block last acquired the tensor map at an address.
        self._acquired: dict[tuple[int, int], int] = {}

    def fence(self, lanes: Array) -> None:
        self._order.raise_to_synced(self._fenced, lanes)
        self._fenced[lanes], self._known[lanes] = self._history.now, self._order.known(lanes)

    def read(self, step: Step, access: Access, part: Part, lanes: Array, records: Records) -> None:
        """Check a read of shared memory that has just been recorded."""
        history, order = self._history, self._order
        offsets = (part.offsets[:, None] + np.arange(0, access.size, records.grain)).ravel()
        writes = last_write(records, offsets)
        at = np.flatnonzero(writes)
        at = at[writes[at] >> TIME_SHIFT > self._fenced[order.lanes_of(writes[at] & THREAD)]]
        for time in np.unique(writes[at] >> TIME_SHIFT).tolist():
            site, place = (
                history.describer.site(time << TIME_SHIFT),
                history.describer.place(step.instruction),
            )
            # Compilers put no fence between a `cp.async` and a `wgmma`, and GPUs need none.
            if site.access.asynchronous or history.findings.has(place, site.place, "proxy"):
                continue
            own = at[writes[at] >> TIME_SHIFT == time]
            own = own[self._unknown_to_fences(writes[own])]
            for first in own[:1].tolist():
                reader = lanes[first * len(part.offsets) // len(offsets)]
                history.findings.add(
                    (place, site.place, "proxy"),
                    f"{history.describer.name}: missing proxy fence; put fence.proxy.async after "
                    "the write in each writing thread, before the barrier",
                    history.element(part.region, offsets.item(first)),
                    history.describer.describe(
                        order.threads.item(reader) | history.now << TIME_SHIFT
                    ),
                    f"may not see the {history.describer.describe(writes.item(first))}",
                )

    def _unknown_to_fences(self, writes: Array) -> Array:
        """Return the positions of the writes that no fence has come after by a flag or mbarrier."""
        at, order = np.arange(len(writes)), self._order
        times = writes.item(0) >> TIME_SHIFT
        for node in np.unique(self._known[self._fenced >= times]).tolist():
            at = at[~order.covered(np.full(len(at), node), writes[at], reads=False, copies=False)]
            if not len(at):
                break
        return at

    def acquire_map(self, lanes: Array, addresses: Array) -> None:
        pairs = zip((lanes // self._stride).tolist(), addresses.tolist(), strict=True)
        self._acquired.update(dict.fromkeys(pairs, self._history.now))

    def use_map(self, step: Step, part: Part, lanes: Array) -> None:
        """Check the pieces of tensor maps, which the copy engine may have cached."""
        history, region = self._history, part.region
        if (records := history.records.get(region)) is None:
            return
        offsets = (part.offsets[:, None] + np.arange(0, 16, records.grain)).reshape(-1)
        each = TENSOR_MAP_BYTES // records.grain
        writes = last_write(records, offsets).reshape(-1, each).max(1)
        for first in np.flatnonzero(writes).tolist():
            lane, offset = lanes.item(first * len(lanes) // len(writes)), offsets.item(first * each)
            acquired = self._acquired.get((lane // self._stride, region.base + offset), 0)
            if writes.item(first) >> TIME_SHIFT > acquired:
                self._report_map(step, region, offset, lane, writes.item(first))
                return

    def _report_map(self, step: Step, region: Region, offset: int, lane: int, write: int) -> None:
        describer = self._history.describer
        self._history.findings.add(
            (describer.place(step.instruction), describer.site(write).place, "proxy"),
            f"{describer.name}: missing proxy fence; put fence.proxy.tensormap::generic.acquire "
            "in each block that uses a tensor map which this launch has written",
            self._history.element(region, offset),
            f"its use by {describer.thread(self._order.threads.item(lane))}, at "
            + describer.where(step.instruction),
            f"may not see the {describer.describe(write)}",
        )
