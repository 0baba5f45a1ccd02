"""The two small programs that the driver has no call for. They are PTX, so they need no NVRTC."""

from __future__ import annotations

import struct

_HEADER = ".version 8.0\n.target sm_52\n.address_size 64\n"

#: The bytes that one thread can move at once.
UNITS = (16, 8, 4, 2, 1)
MOST_AXES = 64
#: The target, the source or 0 for a fill, the numbers of units and of axes, and a fill's unit.
JOB = struct.Struct("4Q16s")
#: These follow, the innermost first: an extent, and its strides in the target and in the source.
AXIS = struct.Struct("Q2q")
JOB_BYTES = JOB.size + MOST_AXES * AXIS.size

_MOVE = """
.visible .entry move_{unit}(.param .align 16 .b8 job[{job_bytes}])
{{
    .reg .pred %p;
    .reg .b32 %block, %blocks, %thread, %threads, %word;
    .reg .b64 %index, %step, %count, %axes, %source, %to, %from, %low, %high;
    .reg .b64 %axis, %left, %rest, %extent, %outer, %within, %stride;
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %threads, %ntid.x;
    cvt.u64.u32 %index, %thread;
    mad.wide.u32 %index, %block, %threads, %index;
    mul.wide.u32 %step, %blocks, %threads;
    ld.param.u64 %source, [job+8];
    ld.param.u64 %count, [job+16];
    ld.param.u64 %axes, [job+24];
    ld.param{type} {value}, [job+32];
NEXT_UNIT:
    setp.ge.u64 %p, %index, %count;
    @%p bra DONE;
    ld.param.u64 %to, [job];
    mov.u64 %from, %source;
    mov.u64 %rest, %index;
    mov.u64 %left, %axes;
    mov.u64 %axis, job;
NEXT_AXIS:
    mov.u64 %within, %rest;
    sub.u64 %left, %left, 1;
    setp.eq.u64 %p, %left, 0;
    @%p bra ADVANCE;
    ld.param.u64 %extent, [%axis+48];
    div.u64 %outer, %rest, %extent;
    mul.lo.u64 %within, %outer, %extent;
    sub.u64 %within, %rest, %within;
    mov.u64 %rest, %outer;
ADVANCE:
    ld.param.u64 %stride, [%axis+56];
    mad.lo.u64 %to, %within, %stride, %to;
    ld.param.u64 %stride, [%axis+64];
    mad.lo.u64 %from, %within, %stride, %from;
    add.u64 %axis, %axis, 24;
    @!%p bra NEXT_AXIS;
    setp.ne.u64 %p, %source, 0;
    @%p ld.global{type} {value}, [%from];
    st.global{type} [%to], {value};
    add.u64 %index, %index, %step;
    bra NEXT_UNIT;
DONE:
    ret;
}}
"""
_OPERANDS = {16: (".v2.u64", "{%low, %high}"), 8: (".u64", "%low")}


def _move(unit: int) -> str:
    kind, value = _OPERANDS.get(unit, (f".u{8 * unit}", "%word"))
    return _MOVE.format(unit=unit, job_bytes=JOB_BYTES, type=kind, value=value)


#: `move_4` and the like copy or fill units of that many bytes, at any strides.
MOVES = _HEADER + "".join(map(_move, UNITS))

#: A conditional node's handle, and the address and the bytes of its flag.
TEST = struct.Struct("3Q")
#: `test` tells a conditional node whether any byte of the flag is set.
CONDITION = (
    _HEADER
    + """
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);

.visible .entry test(.param .u64 condition, .param .u64 flag, .param .u64 size)
{
    .reg .pred %p;
    .reg .b32 %byte, %any;
    .reg .b64 %condition, %at, %left;
    ld.param.u64 %condition, [condition];
    ld.param.u64 %at, [flag];
    ld.param.u64 %left, [size];
    mov.u32 %any, 0;
NEXT_BYTE:
    ld.global.u8 %byte, [%at];
    or.b32 %any, %any, %byte;
    add.u64 %at, %at, 1;
    sub.u64 %left, %left, 1;
    setp.ne.u64 %p, %left, 0;
    @%p bra NEXT_BYTE;
    min.u32 %any, %any, 1;
    {
        .param .b64 handle;
        .param .b32 value;
        st.param.b64 [handle], %condition;
        st.param.b32 [value], %any;
        call.uni cudaGraphSetConditional, (handle, value);
    }
    ret;
}
"""
)
