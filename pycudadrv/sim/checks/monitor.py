"""The observer that runs the strict checks on one wave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

import numpy as np

from ..engine.access import locate
from ..engine.assemble import DEPTH, SOURCES
from ..engine.frame import Frame, warp_bits
from ..engine.launch import Launch
from ..engine.observer import Arrival, Observer, Registers, Tracking
from ..engine.wave import Wave
from ..ir.code import Barrier, Block, Edge, Meeting, Step
from ..ir.datatypes import Array
from ..ir.operations import Access, Term
from ..memory.regions import Part, Region
from ..memory.texels import Image
from . import accumulators, exchanges, texels, tiles
from .accumulators import Accumulators
from .copies import CopyGroups
from .divergence import Divergence
from .history import History
from .locks import Locks
from .order import Order
from .presence import Presence
from .proxies import READERS, Proxies
from .races import Races
from .unset import Unset
from .views import Views

_RECORDED = ("global", "const", "shared")


def monitoring(launch: Launch, history: History) -> Callable[[Wave], Monitor]:
    """Return what makes the observer for each of a launch's waves."""
    # Without any fence, whatever a lock protects races in every order.
    fences = launch.program.locks and history.influence.has_releases
    return partial(Monitor, history, Locks(history) if fences else None)


class Monitor(Observer):
    def __init__(self, history: History, locks: Locks | None, wave: Wave) -> None:
        self._locks = locks
        self._wave, self._history, self.order = wave, history, Order(wave, history)
        wave.machine.observe(self.order.recorder)
        self._views = Views(wave.launch, history)
        self._unset, self._races = (
            Unset(wave, history, self.order),
            Races(wave, history, self.order, locks),
        )
        wave.machine.attends_exits = clustered = self.order.cluster_size > 1
        self._presence = Presence(wave, history, self.order) if clustered else None
        sums = wave.launch.program.derived(accumulators.holders)
        self._accumulators = Accumulators(wave, history, sums) if sums else None
        self._groups: dict[str, CopyGroups] = {}
        #: By a barrier's number: what each thread brought, if the barrier counts its threads.
        self._tickets: dict[int, Array] = defaultdict(partial(np.zeros, wave.size, np.int64))

    @cached_property
    def _proxies(self) -> Proxies:
        return Proxies(self._history, self.order, self._wave.block_stride)

    @cached_property
    def _divergence(self) -> Divergence:
        return Divergence(self._wave, self._history, self.order)

    def track(self, step: Step, access: Access, region: Region) -> Tracking | None:
        if region.space not in _RECORDED:
            return super().track(step, access, region)
        views, low, high = self._views.bounds(step, region), region.start, region.size
        if self._locks and (access.expected or access.verb == "exchange"):
            return None
        if access.releases or len(views) > 1 or (self._presence and region.space == "shared"):
            return None
        for view in views:
            start = view.address - region.base
            low, high = max(low, start), min(high, start + view.length)
        if writes := access.verb != "read":
            self._history.before_write(region)
        ways = (True, False) if access.expected else (writes,)
        sites = [self._races.site(step, access, region, writes=each).packed for each in ways]
        return Tracking(
            low, high, self._races.records(region), sites, self._races.polls(step, access)
        )

    def collide(self, region: Region, site: int, time: int, lanes: Array, rows: Array) -> None:
        self._races.collide(region, self._history.sites.all[site], time, lanes, rows)

    def step(self, lanes: Array, step: Step, run: Callable[[], None]) -> None:
        if self._accumulators:
            self._accumulators.step(lanes, step)
        self._unset.run(lanes, step, run)

    def ending(self, lanes: Array, block: Block) -> None:
        if self._accumulators:
            self._accumulators.ending(lanes, block)
        self._unset.before_ending(lanes, block)
        if isinstance(block.ending, Barrier):
            self._unset.taints.clear(lanes, block.writes)

    def _before(self, lanes: Array, access: Access) -> None:
        if access.releases or (access.order == "mbarrier" and access.verb == "atomic update"):
            self.order.may_release(lanes)
        if access.strong and access.verb != "write":
            self.order.may_acquire(lanes)

    def _record(
        self, lanes: Array, access: Access, part: Part, wrote: Array, values: Sequence[Array] = ()
    ) -> None:
        """`wrote` flags the threads that changed memory."""
        step, region, order = self._wave.step, part.region, self.order
        self._views.check(step, access, part, order.threads[lanes])
        for writes, chosen in (True, wrote), (False, ~wrote):
            if chosen.any():
                some = part._replace(offsets=part.offsets[chosen])
                self._races.check(access, some, lanes[chosen], writes=writes, values=values)
        order.recorder.worked[lanes] = order.now
        if self._presence and region.space == "shared":
            self._presence.access(self._wave, access, lanes, part.offsets // region.stride)
        if access.asynchronous in READERS and access.verb == "read":
            if region.space == "shared":
                self._proxies.read(step, access, part, lanes, self._races.shared[region])
        elif access.asynchronous in READERS and region.space == "global":
            self._group("bulk").users[lanes] = True
        if access.strong and access.order != "mbarrier" and not access.asynchronous:
            seen = self._history.influence.is_used(step)
            order.use_flag(access, region, lanes, part.offsets, wrote, seen)

    def load(self, lanes: Array, access: Access, part: Part) -> None:
        self._unset.read(lanes, self._wave.step, access, part)
        self._before(own := lanes[part.chosen], access)
        if part.region.space in _RECORDED:
            self._record(own, access, part, np.zeros(len(own), bool))

    def store(self, lanes: Array, access: Access, part: Part, values: Sequence[Array]) -> None:
        self._before(own := lanes[part.chosen], access)
        self._unset.write(lanes, self._wave.step, access, part)
        if part.region.space in _RECORDED:
            self._history.before_write(part.region)
            self._record(own, access, part, np.ones(len(own), bool), values)
            if access.strong and self._locks:
                self._locks.write(self.order, own, access, part)

    def before_update(self, lanes: Array, access: Access, part: Part) -> None:
        if access.verb == "atomic update":  # An exchange may be what initialises.
            self._unset.read(lanes, self._wave.step, access, part)
        self._before(lanes[part.chosen], access)
        self._unset.write(lanes, self._wave.step, access, part)
        self._history.before_write(part.region)

    def after_update(
        self, lanes: Array, access: Access, part: Part, found: Array, values: Sequence[Array]
    ) -> None:
        if part.region.space not in _RECORDED:
            return
        own, locks = lanes[part.chosen], self._locks
        # A compare-and-swap that fails only reads.
        wrote = found == values[0] if access.expected else np.ones(len(own), bool)
        before = self.order.seen_by(own) if locks else None
        self._record(own, access, part, wrote)
        if locks and before is not None and access.size <= 8:
            locks.write(self.order, own[wrote], access, part._replace(offsets=part.offsets[wrote]))
            if access.expected or access.verb == "exchange":
                takes = wrote & (found != values[-1])
                some = part._replace(offsets=part.offsets[takes])
                locks.take(
                    self.order, own[takes], self._wave.step, some, found[takes], before[:, takes]
                )

    def carrying(self, count: int) -> AbstractContextManager[None]:
        return self._unset.carrying(count)

    def sample(
        self, lanes: Array, image: Image, offsets: Array, targets: Sequence[Registers]
    ) -> None:
        texels.check_cache(self._wave, self._history, self.order.threads[lanes], image, offsets)
        texels.sample(Frame(self._wave, lanes), self._unset.taints, image, offsets, targets)

    def renew(self, lanes: Array, region: Region) -> None:
        self._unset.forget(region, lanes)

    def undefined(self, lane: int, what: str, advice: str) -> None:
        describer, instruction = self._history.describer, self._wave.step.instruction
        self._history.findings.add(
            (describer.place(instruction), advice),
            f"{describer.name}: {what}; {advice}",
            f"{describer.thread(self.order.threads.item(lane))}, at {describer.where(instruction)}",
        )

    def cross(self, lanes: Array, edge: Edge) -> None:
        taints, depths = self._unset.taints, self._wave.row(DEPTH)[lanes]
        if edge.depth > 0:
            taints.save(lanes, depths, edge.saved, restore=False)
        taints.move(lanes, edge.moves)
        if edge.depth < 0:
            taints.save(lanes, depths - 1, edge.saved, restore=True)

    def permute(
        self, lanes: Array, origin: Registers, to: Registers, size: int, order: Array
    ) -> None:
        tiles.shuffle(self._unset.taints, lanes, origin, to, size, order)

    def multiply(
        self,
        lanes: Array,
        terms: Sequence[Term],
        keeps: Array | bool,
        result: Term,
        scatter: Callable[[Array], Array],
    ) -> None:
        if (taints := self._unset.taints).held:
            tiles.product(taints, lanes, terms, keeps, result, scatter)
            taints.clear(lanes, self._wave.step.writes - {*result.registers})  # What it loaded.

    def exit(self, lanes: Array) -> None:
        if self._presence:
            self._presence.retire(self._wave, lanes)

    def meet(self, parts: Sequence[tuple[Array, Block]]) -> None:
        kinds = [block.ending.exchange for _, block in parts if isinstance(block.ending, Meeting)]
        for lanes, _ in parts:
            self.order.meet(lanes)
        exchanges.follow(self._unset, self._wave, parts)
        for note, wanted in (
            (self._sync_warps, {"sync"}),
            (self.order.exchange, {*kinds} - {"sync", "gather"}),
        ):
            # All at once, because the threads of one meeting may be in several places.
            if chosen := [
                part[0] for part, kind in zip(parts, kinds, strict=True) if kind in wanted
            ]:
                lanes = np.concatenate(chosen)
                note(lanes, (self._wave.row(SOURCES)[lanes] >> 32).astype(np.uint32))

    def sync_warps(self, lanes: Array) -> None:
        present = np.zeros(self._wave.size, bool)
        present[lanes] = True
        self._sync_warps(lanes, warp_bits(present)[lanes >> 5])

    def _sync_warps(self, lanes: Array, members: Array) -> None:
        self.order.sync_warps(lanes, members, warp_bits(self._wave.alive))

    def pass_barrier(self, lanes: Array) -> None:
        self.order.sync_blocks(np.flatnonzero(np.bincount(lanes // self._wave.block_stride)))

    def arrive(self, lanes: Array, block: Block, number: int) -> None:
        barrier = block.ending
        assert isinstance(barrier, Barrier)
        if barrier.count:
            self.order.may_release(lanes)
            self._tickets[number][lanes] = self.order.snapshot(lanes)
        elif barrier.aligned and barrier.waits:
            self._divergence.arrive(lanes, block)

    def open_barrier(self, number: int, freed: Array, waiting: Array, counted: Array) -> None:
        """Threads that only arrived gain no order."""
        rows = self._wave.block_count, -1
        going = (freed & waiting).reshape(rows)
        everyone = (going == (freed | self._wave.alive).reshape(rows)).all(1)
        whole = going.any(1) & (everyone | ~counted)
        self.order.sync_blocks(whole)
        self.order.may_acquire(np.flatnonzero(going & counted[:, None]))
        if len(lanes := np.flatnonzero(freed.reshape(rows) & ~whole[:, None])):
            self.order.sync_some(lanes, self._tickets[number][lanes], waiting[lanes])
            if self._locks:
                self._locks.note_other_order()
        self._divergence.open(freed)

    def arrive_in_cluster(self, lanes: Array, releases: bool) -> None:
        self.order.may_release(lanes)
        self.order.arrive_in_cluster(lanes, releases=releases)

    def end_cluster_phase(self, lanes: Array) -> None:
        alive = self._wave.alive[lanes]
        self.order.may_release(lanes[~alive])
        self.order.end_cluster_phase(lanes, alive)

    def pass_cluster_barrier(self, lanes: Array) -> None:
        self.order.may_acquire(lanes)
        self.order.pass_cluster_barrier(lanes)

    def fence(self, lanes: Array, order: str, scope: str) -> None:
        self.order.may_release(lanes)
        self.order.fence(lanes, order, far=self.order.is_wide(scope))
        if self._locks:
            self._locks.fence(self.order.threads[lanes], order, self.order.is_wide(scope))

    def fence_proxy(self, lanes: Array, orders_copies: bool, maps: Array | None) -> None:
        self.order.may_release(lanes)
        if orders_copies:
            self._proxies.fence(lanes)
        elif maps is not None:
            self._proxies.acquire_map(lanes, maps)

    def _parts(self, lanes: Array, how: Access, addresses: Array) -> list[Part]:
        return locate(Frame(self._wave, lanes), how, addresses)

    def use_map(self, lanes: Array, access: Access, addresses: Array) -> None:
        for part in self._parts(lanes, access, addresses):
            self._proxies.use_map(self._wave.step, part, lanes[part.chosen])

    def await_previous_kernel(self) -> None:
        if self._history.awaited is None:
            self._history.awaited = self._history.now

    def _group(self, family: str) -> CopyGroups:
        if family not in self._groups:
            self._groups[family] = CopyGroups(self._history, self.order, family)
        return self._groups[family]

    def commit(self, lanes: Array, family: str) -> None:
        self._group(family).commit(lanes)
        if self._accumulators and family == "wgmma":
            self._accumulators.commit(lanes)

    def wait(self, lanes: Array, family: str, pending: int, sources_only: bool = False) -> None:
        if family in self._groups:
            self._groups[family].wait(lanes, pending, self._races.shared, sources_only)
        if self._accumulators and family == "wgmma":
            self._accumulators.wait(lanes, pending)

    def arrive_at_mbarrier(
        self,
        lanes: Array,
        access: Access,
        addresses: Array,
        arrival: Arrival,
        ended: Mapping[Region, Sequence[int]],
    ) -> None:
        order = self.order
        if arrival.remote is not None:
            nodes = order.signal(
                lanes, addresses, range(arrival.since + 1, order.now), arrival.remote
            )
        else:
            nodes = order.copies(lanes) if arrival.of == "copies" else order.snapshot(lanes)
        for region, chosen, offsets in self._parts(lanes, access, addresses):
            over = np.isin(offsets >> access.shift, ended.get(region, []))
            order.arrive(region, offsets, nodes[chosen], over)

    def pass_mbarrier(self, lanes: Array, access: Access, addresses: Array) -> None:
        for region, chosen, offsets in self._parts(lanes, access, addresses):
            self.order.pass_mbarrier(region, lanes[chosen], offsets)
