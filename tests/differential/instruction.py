"""One instruction spelling as a kernel that gives each row of operands to a thread."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from differential.recording import fingerprint
from differential.tolerance import Tolerance
from differential.values import KINDS, Kind, crossed
from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule

BLOCK = 128
CAPABILITY = 90
INPUTS = ("a", "b", "c", "e", "f", "g")
OUTPUTS = ("d", "d1", "d2", "d3")
_SCRATCH = 2  # Words.

_KERNEL = """.version 8.2
.target sm_{capability}
.address_size 64
.visible .entry probe(.param .u64 table, .param .u32 count)
{{
.reg .pred p, q;
.reg .b16 h<4>;
.reg .b32 i, r<4>;
.reg .b64 row, w<4>;
mov.u32 r0, %ctaid.x;
mov.u32 r1, %tid.x;
mad.lo.u32 i, r0, {block}, r1;
ld.param.u32 r0, [count];
setp.ge.u32 p, i, r0;
@p ret;
ld.param.u64 row, [table];
cvta.to.global.u64 row, row;
mad.wide.u32 row, i, {stride}, row;
{lines}
ret;
}}
"""


@dataclass(frozen=True)
class Instruction:
    """`body` reads the registers in INPUTS and writes those in OUTPUTS.

    It may also use p, q, h0-3, r0-3 and w0-3, and the 16 bytes of global memory at `row`.
    """

    suite = "instructions"

    name: str
    body: str
    results: tuple[int, ...]  # Widths in bits; 1 is a predicate.
    kinds: tuple[Kind, ...]
    rows: Callable = crossed  # Takes the kinds.
    tolerance: Tolerance | None = None

    @property
    def operands(self):
        return _table(self.rows, self.kinds)

    def fingerprint(self):
        return fingerprint(self.operands, np.array(self.results, "u1"))

    @property
    def _words(self):
        used = _SCRATCH + len(self.kinds) + len(self.results)
        return used + used % 2

    def ptx(self):
        before, after, offset = [], [], 8 * _SCRATCH
        for name, kind in zip(INPUTS, self.kinds, strict=False):
            before.append(_declaration(name, kind.bits))
            if kind.bits == 1:
                before.append(f"ld.global.b32 r0, [row+{offset}];\nsetp.ne.b32 {name}, r0, 0;")
            else:
                before.append(f"ld.global.b{kind.bits} {name}, [row+{offset}];")
            offset += 8
        for name, bits in zip(OUTPUTS, self.results, strict=False):
            before.append(_declaration(name, bits))
            if bits == 1:
                after.append(f"selp.b32 r0, 1, 0, {name};\nst.global.b32 [row+{offset}], r0;")
            else:
                after.append(f"st.global.b{bits} [row+{offset}], {name};")
            offset += 8
        lines = "\n".join([*before, self.body.replace("; ", ";\n"), *after])
        return _KERNEL.format(
            capability=CAPABILITY, block=BLOCK, stride=8 * self._words, lines=lines
        )

    def run(self, device):
        """Return the results, column after column."""
        count, first = len(self.operands), _SCRATCH + len(self.kinds)
        table = np.zeros((count, self._words), "<u8")
        table[:, _SCRATCH:first] = self.operands
        with CudaModule(device, self.ptx()) as module, CudaBuffer.from_array(device, table) as rows:
            kernel = CudaKernel(module, "probe", "void*, unsigned")
            kernel.launch(CudaGrid(-(-count // BLOCK), BLOCK), rows, count)
            table = rows.to_array()
        return b"".join(
            table[:, first + i].astype(_dtype(bits)).tobytes()
            for i, bits in enumerate(self.results)
        )

    def columns(self, data):
        count, columns, start = len(self.operands), [], 0
        for bits in self.results:
            columns.append(np.frombuffer(data, _dtype(bits), count, start))
            start += columns[-1].nbytes
        return columns

    def wrong(self, expected, actual):
        """The indices of the rows that disagree."""
        passed = np.ones(len(self.operands), bool)
        for want, got in zip(self.columns(expected), self.columns(actual), strict=True):
            if self.tolerance:
                passed &= self.tolerance.accepts(want, got, self.operands.T)
            else:
                passed &= want == got
        return np.flatnonzero(~passed)

    def describe(self, data, row):
        """One row's operands and results, each as hexadecimal text."""
        operands = zip(INPUTS, self.operands[row], (k.bits for k in self.kinds), strict=False)
        results = zip(OUTPUTS, (c[row] for c in self.columns(data)), self.results, strict=False)
        return tuple(
            " ".join(f"{name}={int(value):0{-(-bits // 4)}x}" for name, value, bits in part)
            for part in (operands, results)
        )

    def count(self):
        return len(self.operands)


@functools.cache
def _table(rows, kinds):
    return np.array(rows(*kinds), "<u8")


def _dtype(bits):
    return f"<u{-(-bits // 8)}"


def _declaration(name, bits):
    return f".reg .{'pred' if bits == 1 else f'b{bits}'} {name};"


def spellings(patterns):
    """Expand space-separated patterns as a shell does braces: `add{,.sat}.s32`."""
    for pattern in patterns.split():
        if group := re.search(r"\{([^{}]*)\}", pattern):
            for choice in group[1].split(","):
                yield from spellings(pattern[: group.start()] + choice + pattern[group.end() :])
        else:
            yield pattern


def each(patterns, results, operands, body=None, note="", **more):
    """Yield a case for each spelling.

    `results` and `operands` name kinds, or are lists of kinds and names. The name T is the
    spelling's last type, and D the one before it. In `body`, OP is the spelling and `.T` its type.
    """
    for spelling in spellings(patterns):
        *_, before, last = ["", *spelling.split(".")]
        outputs, inputs = (
            tuple(
                KINDS[{"T": last, "D": before}.get(kind, kind)] if isinstance(kind, str) else kind
                for kind in (kinds.split() if isinstance(kinds, str) else kinds)
            )
            for kinds in (results, operands)
        )
        text = body or f"OP {', '.join(['d', *INPUTS[: len(inputs)]])};"
        yield Instruction(
            f"{spelling}-{note}" if note else spelling,
            re.sub(r"\.T\b", f".{last}", text).replace("OP", spelling),
            tuple(kind.bits for kind in outputs),
            inputs,
            **more,
        )
