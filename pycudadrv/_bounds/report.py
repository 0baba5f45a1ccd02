"""The device function that notes a bad access in `layout.REPORTS`."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import layout

NAME = "__pycudadrv_report"


def _offsets(dtype: np.dtype[Any]) -> dict[str, int]:
    return {name: field[1] for name, field in (dtype.fields or {}).items()}


_ALL, _ONE = _offsets(layout.REPORTS), _offsets(layout.REPORT)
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

# Of the accesses with one key, the nearest to the array is kept, and then the first thread's, so
# that each run gives the same message. The lock is taken and given back in one branch, which no
# warp can deadlock on.
TEXT = f"""
.func {NAME}(.reg .b64 %reports, .reg .b64 %site, .reg .b64 %tag,
    .reg .b64 %offset, .reg .b32 %size, .reg .b64 %length, .reg .b32 %count)
{{
.reg .pred %p;
.reg .b32 %word;
.reg .b64 %key, %at, %near, %a, %b;
and.b64 %key, %tag, {layout.NULL_POINTER};
or.b64 %key, %key, %site;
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
red.global.add.u64 [%reports+{_ALL["unlisted"]}], 1;
bra $done;
$found:
red.global.add.u64 [%at+{_ONE["count"]}], 1;
mov.u64 %near, 0;
{_THREAD_NUMBER}\
min.u64 %near, %near, {(1 << 36) - 1};
sub.s64 %a, %offset, %length;
abs.s64 %a, %a;
abs.s64 %b, %offset;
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
st.volatile.global.u64 [%at+{_ONE["offset"]}], %offset;
st.volatile.global.u64 [%at+{_ONE["length"]}], %length;
st.volatile.global.u64 [%at+{_ONE["tag"]}], %tag;
st.volatile.global.u32 [%at+{_ONE["size"]}], %size;
{_INDICES}\
membar.sys;
atom.global.exch.b32 %word, [%at+{_ONE["lock"]}], 0;
ld.volatile.global.u64 %a, [%reports+{_ALL["alarm"]}];
st.volatile.global.u32 [%a], 1;
$again:
@%p bra $lock;
$done:
setp.lt.u32 %p, %count, {layout.MOST_OF_A_THREAD};
@%p ret;
red.global.add.u64 [%reports+{_ALL["ended"]}], 1;
exit;
}}
"""
