"""How a thread remembers its bad accesses until it ends, and the function that then reports them.

A call at each access would cost the good path its registers. So the thread writes a note in its
local memory, which a good run never touches. One word, its state, has a bit for each note that is
in use, and above those the number of bad accesses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import layout
from .checks import Tally
from .code import Code, Statement

_MOST = 8  # Further sites share a note, and add to its count.
_NOTE = np.dtype(
    [
        *((n, "u8") for n in ("offset", "length", "tag")),
        *((n, "u4") for n in ("count", "size", "site", "spare")),
    ]
)
_FIRST = 8  # Before it lies the state, where several functions share it.
_ONE_MORE, _TOO_MANY = 1 << _MOST, layout.MOST_OF_A_THREAD << _MOST
_NAME = "__pycudadrv_report"
#: The register with the notes' local address.
ADDRESS = "%_notes"


def _offsets(dtype: np.dtype[Any]) -> dict[str, int]:
    return {name: field[1] for name, field in (dtype.fields or {}).items()}


_ALL, _ONE, _OWN = _offsets(layout.REPORTS), _offsets(layout.REPORT), _offsets(_NOTE)


class Notes:
    """Writes one function's part of it."""

    def __init__(self, code: Code, *, is_shared: bool) -> None:
        """With `is_shared`, other functions take notes too, so that the state is kept in memory."""
        self._code, self._is_shared = code, is_shared
        self._state, self._end = code.body.variable(32, 0), code.body.label()

    def first_lines(self, sites: int) -> Iterator[str]:
        """For the kernel itself."""
        yield f".local .align 8 .b8 _notes[{_FIRST + min(sites, _MOST) * _NOTE.itemsize}];"
        yield f".reg .b64 {ADDRESS};\nmov.u64 {ADDRESS}, _notes;"
        if self._is_shared:
            yield f"st.local.u32 [{ADDRESS}], 0;"

    def _load_state(self) -> None:
        if self._is_shared:
            self._code.do("ld.local.u32", f"{self._state}, [{ADDRESS}]")

    def take(self, tallies: Sequence[Tally]) -> None:
        code = self._code
        self._load_state()
        for each in tallies:
            self._take(each)
        if self._is_shared:
            code.do("st.local.u32", f"[{ADDRESS}], {self._state}")
        code.jump(self._end, code.make("setp.ge.u32", self._state, _TOO_MANY))

    def _take(self, tally: Tally) -> None:
        (check, added, least, greatest), code, state = tally, self._code, self._state
        span, number = check.span, check.site % _MOST
        start = _FIRST + number * _NOTE.itemsize
        field = {name: f"[{ADDRESS}+{start + at}]" for name, at in _OWN.items()}
        is_bad, length = code.make("setp.ne.u32", added, 0), span.length
        is_before = code.make(f"setp.lt.s{span.bits}", least, 0)
        offset = code.make(f"selp.b{span.bits}", greatest, least, is_before)
        if span.bits == 32:
            offset = code.make("cvt.s64.s32", offset)
            length = length if length.isdigit() else code.make("cvt.u64.u32", length)
        is_used = code.make("setp.ne.u32", code.make("and.b32", state, 1 << number), 0)
        count = code.make("mov.u32", 0)
        code.do("ld.local.u32", f"{count}, {field['count']}", is_used)
        code.do("st.local.u32", f"{field['count']}, {code.make('add.u32', count, added)}")
        is_first = code.all([is_bad, f"!{is_used}"])
        values = offset, length, check.tag, span.size, check.site
        for name, value in zip(("offset", "length", "tag", "size", "site"), values, strict=True):
            code.do(f"st.local.b{_NOTE[name].itemsize * 8}", f"{field[name]}, {value}", is_first)
        used = code.make("or.b32", state, 1 << number)
        code.set(state, "mad.lo.u32", added, _ONE_MORE, used, guard=is_bad)

    def finish(self, reports: str, kernel: str) -> None:
        """Lead each of the thread's ends past the report."""
        code = self._code
        ends = ("exit", "ret") if code.body.flat.function.is_entry else ("exit",)
        statements, code[:] = [*code, Statement("ret")], []
        for each in statements:
            if each.name.partition(".")[0] in ends:
                self._load_state()
                code.jump(
                    self._end, code.all([code.make("setp.ne.u32", self._state, 0), each.guard])
                )
            code.append(each)
        code.place(self._end)
        code.do("call", f"{_NAME}, ({reports}, {kernel}, {ADDRESS}, {self._state})")
        code.do("exit", "")


_INDICES = "".join(
    f"mov.u32 %word, %{register}.{axis};\n"
    f"st.volatile.global.u32 [%at+{_ONE[name] + 4 * at}], %word;\n"
    for name, register in (("block", "ctaid"), ("thread", "tid"))
    for at, axis in enumerate("xyz")
)
_THREAD_NUMBER = "".join(
    f"mov.u32 %word, %n{register}.{axis};\ncvt.u64.u32 %a, %word;\n"
    f"mov.u32 %word, %{register}.{axis};\ncvt.u64.u32 %b, %word;\n"
    "mad.lo.u64 %near, %near, %a, %b;\n"
    for register in ("ctaid", "tid")
    for axis in "zyx"
)
_FIELDS = "".join(
    f"ld.local.u{bits} {register}, [%note+{_OWN[name]}];\n"
    f"st.volatile.global.u{bits} [%at+{_ONE[name]}], {register};\n"
    for name in ("offset", "length", "tag", "size")
    for bits, register in [(32, "%word") if name == "size" else (64, "%a")]
)

# Of the notes with one key, the nearest to the array is kept, and then the first thread's, so that
# each run gives the same message. The lock is taken and given back in one branch, which no warp
# can deadlock on.
REPORT = f"""
.func {_NAME}(.reg .b64 %reports, .reg .b64 %kernel, .reg .b64 %notes, .reg .b32 %state)
{{
.reg .pred %p;
.reg .b32 %word, %left;
.reg .b64 %note, %key, %at, %near, %a, %b;
setp.ge.u32 %p, %state, {_TOO_MANY};
@%p red.global.add.u64 [%reports+{_ALL["ended"]}], 1;
and.b32 %left, %state, {_ONE_MORE - 1};
add.u64 %note, %notes, {_FIRST};
$note:
and.b32 %word, %left, 1;
setp.eq.u32 %p, %word, 0;
@%p bra $done;
ld.local.u64 %key, [%note+{_OWN["tag"]}];
and.b64 %key, %key, {layout.NULL_POINTER};
or.b64 %key, %key, %kernel;
ld.local.u32 %word, [%note+{_OWN["site"]}];
mad.wide.u32 %key, %word, {1 << layout.SITE_SHIFT}, %key;
ld.local.u32 %word, [%note+{_OWN["count"]}];
cvt.u64.u32 %b, %word;
add.u64 %at, %reports, {_ALL["reports"]};
$search:
ld.volatile.global.u64 %a, [%at+{_ONE["key"]}];
setp.eq.u64 %p, %a, 0;
@%p atom.global.cas.b64 %a, [%at+{_ONE["key"]}], 0, %key;
setp.eq.u64 %p, %a, 0;
setp.eq.or.u64 %p, %a, %key, %p;
@%p bra $found;
add.u64 %at, %at, {layout.REPORT.itemsize};
sub.u64 %a, %at, %reports;
setp.lt.u64 %p, %a, {layout.REPORTS.itemsize};
@%p bra $search;
red.global.add.u64 [%reports+{_ALL["unlisted"]}], %b;
bra $done;
$found:
red.global.add.u64 [%at+{_ONE["count"]}], %b;
mov.u64 %near, 0;
{_THREAD_NUMBER}\
min.u64 %near, %near, {(1 << 36) - 1};
ld.local.u64 %b, [%note+{_OWN["offset"]}];
ld.local.u64 %a, [%note+{_OWN["length"]}];
sub.s64 %a, %b, %a;
abs.s64 %a, %a;
abs.s64 %b, %b;
min.u64 %a, %a, %b;
min.u64 %a, %a, {(1 << 27) - 1};
mad.lo.u64 %near, %a, {1 << 36}, %near;
not.b64 %near, %near;
ld.volatile.global.u64 %a, [%at+{_ONE["nearness"]}];
setp.ge.u64 %p, %a, %near;
@%p bra $done;
atom.global.max.u64 %a, [%at+{_ONE["nearness"]}], %near;
$lock:
ld.volatile.global.u64 %a, [%at+{_ONE["nearness"]}];
setp.ne.u64 %p, %a, %near;
@%p bra $done;
atom.global.cas.b32 %word, [%at+{_ONE["lock"]}], 0, 1;
setp.ne.u32 %p, %word, 0;
@%p bra $again;
membar.gl;
{_INDICES}{_FIELDS}\
membar.sys;
atom.global.exch.b32 %word, [%at+{_ONE["lock"]}], 0;
ld.volatile.global.u64 %a, [%reports+{_ALL["alarm"]}];
st.volatile.global.u32 [%a], 1;
$again:
@%p bra $lock;
$done:
add.u64 %note, %note, {_NOTE.itemsize};
shr.u32 %left, %left, 1;
setp.ne.u32 %p, %left, 0;
@%p bra $note;
ret;
}}
"""
