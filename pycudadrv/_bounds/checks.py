"""The code that tests one access, skips it if it is bad, and reports it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from . import accesses
from .accesses import Touch
from .arrays import Bounds
from .code import NAME, Code, Statement, negated

_MOST_HELD, _MOST_TALLIES = 8, 3  # Each takes registers until it has been noted.


class Span(NamedTuple):
    """A range of bytes, and the array that it must lie in. Operands have `bits` bits."""

    address: str
    start: str
    length: str
    offset: int
    size: int | str  # A register has 32 bits.
    bits: int
    alignment: int
    #: From `address` to what must be aligned.
    aligned_at: int
    is_steady: bool


@dataclass(slots=True, eq=False)
class Check:
    span: Span
    #: The predicate under which the thread makes the access, or "".
    applies: str
    tag: str
    site: int


def span_of(
    code: Code, touch: Touch, alternatives: Sequence[Bounds], is_remote: bool
) -> tuple[Span, str]:
    """Return what to test, in the terms of the instruction's own space, and the array's tag."""
    body, name, space = code.body, touch.address.name, touch.space.partition("::")[0]
    bits, have = 64 if space in ("", "global") else 32, body.flat.bits(name)
    address = name if have else body.once("mov.u64", name)
    if (have or 64) != bits:
        address = code.make(f"cvt.u{bits}.u{have or 64}", address)
    # An address in another block of the cluster counts as the same place in this one.
    mapping = f"mapa{'.shared::cluster' * bool(space)}.u{bits}"
    rank = body.once("mov.u32", "%cluster_ctarank") if is_remote else ""
    address = code.make(mapping, address, rank) if is_remote else address
    spans, offset = [], touch.address.offset
    for bounds in alternatives:
        start, length = _in_space(code, bounds, space, bits)
        if is_remote:
            start = (body.once if bounds.is_steady else code.make)(mapping, start, rank)
        where = address, start, length, offset + touch.skipped, touch.size, bits
        spans.append((Span(*where, touch.alignment, offset, bounds.is_steady), bounds.tag))
    best, tag = spans[0]
    for span, other_tag in spans[1:]:
        fits, fits_best = (test(code, each._replace(alignment=1)) for each in (span, best))
        distances = [code.make(f"abs.s{bits}", offset_of(code, each)) for each in (span, best)]
        is_nearer = code.all([negated(fits_best), code.make(f"setp.lt.u{bits}", *distances)])
        takes = code.any([fits, is_nearer])
        start, length = (code.make(f"selp.b{bits}", span[at], best[at], takes) for at in (1, 2))
        best = best._replace(start=start, length=length, is_steady=False)
        tag = code.make("selp.b64", other_tag, tag, takes)
    return best, tag


def _in_space(code: Code, bounds: Bounds, space: str, bits: int) -> tuple[str, str]:
    make = code.body.once if bounds.is_steady else code.make
    start, length = bounds.address, bounds.length
    if space == bounds.space != "":
        start = make("mov.u64", bounds.symbol)
    elif bits == 32:
        start = make(f"cvta.to.{space}.u64", make("mov.u64", start))
    if bits == 32:
        start = make("cvt.u32.u64", start)
        length = str(int(length) & 0xFFFFFFFF) if length.isdigit() else make("cvt.u32.u64", length)
    return start, length


def offset_of(code: Code, span: Span) -> str:
    """Return where it starts in its array."""
    bits, offset = span.bits, span.offset
    at = code.make(f"add.s{bits}", span.address, offset) if offset else span.address
    return code.make(f"sub.s{bits}", at, span.start)


def test(code: Code, span: Span) -> str:
    """Return whether the span is inside its array, and aligned."""
    address, start, length, offset, size, bits, _, _, is_steady = span
    make = code.body.once if is_steady else code.make
    if bits == 64:  # Comparing the address itself takes no register of the thread's own.
        address = code.make("add.s64", address, offset) if offset else address
        end = make("add.s64", start, length)
        if isinstance(size, int):
            highest = make("sub.s64", end, size)
        else:
            highest = code.make("sub.s64", end, code.make("cvt.u64.u32", size))
        tests = [
            code.make("setp.ge.s64", address, start),
            code.make("setp.le.s64", address, highest),
        ]
    elif isinstance(size, str):
        left = code.make("sub.s32", length, at := offset_of(code, span))
        tests = [code.make("setp.le.u32", at, length), code.make("setp.le.u32", size, left)]
    elif length.isdigit():
        tests = [code.make("setp.lt.u32", offset_of(code, span), max(int(length) - size + 1, 0))]
    else:
        room = make("sub.s32", make("max.u32", length, size - 1), size - 1)
        tests = [code.make("setp.lt.u32", offset_of(code, span), room)]
    return code.all([*tests, is_aligned(code, span)])


def is_aligned(code: Code, span: Span) -> str:
    if span.alignment == 1:
        return ""
    low = code.make("cvt.u32.u64", span.address) if span.bits == 64 else span.address
    low = code.make("and.b32", low, span.alignment - 1)
    return code.make("setp.eq.u32", low, -span.aligned_at % span.alignment)


class Tally(NamedTuple):
    """Registers that sum up the bad accesses of one site to one array."""

    check: Check
    accesses: str
    #: Their least and their greatest offset, without a sign.
    least: str
    greatest: str


#: Writes the code that notes each tally that is not empty.
Reporter = Callable[[Sequence[Tally]], None]


class Checker:
    """Copies statements, with their checks around them.

    A branch would keep the assembler from starting later loads early. So a bad access is only
    predicated off, and is not noted until `flush`.
    """

    def __init__(self, code: Code, report: Reporter) -> None:
        self._code, self._report = code, report
        #: Each check with its predicate, until `tally` sums them up.
        self._held: list[tuple[Check, str]] = []
        self._tallies: dict[object, Tally] = {}

    def add(self, statement: Statement, checks: Sequence[Check]) -> None:
        code = self._code
        if not checks:
            code.append(statement)
            return
        failures = []
        for check in checks:
            failures.append(bad := code.all([negated(test(code, check.span)), check.applies]))
            self._held.append((self._kept(check), bad))
        skipped = code.any(failures)
        if accesses.is_warp_wide(statement):
            own, skipped = skipped, code.make("mov.pred", 0)
            code.set(skipped, "vote.sync.any.pred", own, -1, guard=statement.guard)
        # Setting them in any case tells the assembler that their old values are not needed.
        uses = NAME.findall(statement.operands)
        is_reused = statement.guard or any(uses.count(each) > 1 for each in statement.targets)
        accesses.clear_results(statement, code, skipped if is_reused else "")
        code.append(replace(statement, guard=code.all([negated(skipped), statement.guard])))
        writes = [bad for check, bad in zip(checks, failures, strict=True) if check.span.bits == 32]
        accesses.stand_in(statement, code, skipped, writes[0] if writes else "")
        if len(self._held) >= _MOST_HELD:
            self.flush()

    def _kept(self, check: Check) -> Check:
        """Copy the registers that may change before the note is written."""
        span, make = check.span, self._code.make
        size = make("mov.b32", span.size) if isinstance(span.size, str) else span.size
        span = span._replace(address=make(f"mov.b{span.bits}", span.address), size=size)
        if span.is_steady:
            return replace(check, span=span)
        start, length = (make(f"mov.b{span.bits}", each) for each in (span.start, span.length))
        span = span._replace(start=start, length=length)
        return replace(check, span=span, tag=make("mov.b64", check.tag))

    def tally(self) -> None:
        """Sum up what is held. That takes more time than a later `flush`, but fewer registers."""
        self._sum_up()
        if len(self._tallies) >= _MOST_TALLIES:
            self.flush()

    def _sum_up(self) -> None:
        code, held, self._held = self._code, self._held, []
        for check, bad in held:
            at = offset_of(code, check.span)
            bits, key = check.span.bits, (check.site, check.tag, check.span.length, check.span.size)
            if key not in self._tallies:
                starts = ((32, 0), (bits, -1), (bits, 0))
                self._tallies[key] = Tally(check, *(code.make(f"mov.b{n}", v) for n, v in starts))
            _, count, least, greatest = self._tallies[key]
            code.set(count, "add.u32", count, 1, guard=bad)
            code.set(least, f"min.u{bits}", least, at, guard=bad)
            code.set(greatest, f"max.u{bits}", greatest, at, guard=bad)

    def flush(self) -> None:
        code, end = self._code, self._code.body.label()
        counted = [code.make("setp.ne.u32", each.accesses, 0) for each in self._tallies.values()]
        if is_bad := code.any([*counted, *(bad for _, bad in self._held)]):
            code.jump(end, negated(is_bad))
            self._sum_up()
            self._report([*self._tallies.values()])
            self._tallies.clear()
            code.place(end)
