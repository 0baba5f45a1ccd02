"""One matrix instruction as a kernel of a few warps, with its registers and memory filled."""

import functools
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from differential.recording import fingerprint
from differential.values import noise
from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule

REALS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}

_KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry probe(.param .u64 table_, .param .u64 memory_)
{{
.reg .pred p;
.reg .b32 i, lane, warp, base, r<4>;
.reg .b64 row, memory, w<4>;
mov.u32 i, %tid.x;
and.b32 lane, i, 31;
shr.u32 warp, i, 5;
mov.u32 base, tile;
ld.param.u64 row, [table_];
ld.param.u64 memory, [memory_];
mad.wide.u32 row, i, {stride}, row;
{lines}
ret;
}}
"""
_COPY = """{{
shl.b32 r0, i, 4;
next:
setp.ge.u32 p, r0, {size};
@p bra done;
add.u32 r1, base, r0;
mad.wide.u32 w0, r0, 1, memory;
ld.{source}.v2.b64 {{w1, w2}}, [{origin}];
st.{space}.v2.b64 [{target}], {{w1, w2}};
add.u32 r0, r0, {step};
bra next;
done:
}}"""


def values(kind, flavour, size, seed):
    """Return `size` bytes of a type's values.

    Sums of "whole" ones are exact in any order, and "edges" has infinities and the like among
    those. "real" ones use every bit. "positions" count upwards, and so show a layout.
    """
    if flavour == "positions":
        dtype = np.dtype(REALS.get(kind, "u4" if kind == "s32" else "u1"))
        return np.arange(size // dtype.itemsize).astype(f"u{dtype.itemsize}").view(np.uint8)
    if kind not in REALS:
        words = noise(size // 4, seed, 32).astype("<u4")
        if kind == "s32" and flavour == "edges":  # Near either limit.
            words = words % 512 + (1 << 31) - 256
        return words.view(np.uint8)
    dtype = np.dtype(REALS[kind])
    random = noise(size // dtype.itemsize, seed, 64)
    if flavour == "real":
        fractions = (random >> np.uint64(11)) / 2.0**52 - 1
        return (fractions * 2.0 ** (random % 4)).astype(dtype).view(np.uint8)
    numbers = random % 7 - 3.0
    if flavour == "edges":
        rare = (random >> np.uint64(8)) % 150
        numbers = np.choose(
            np.minimum(rare, 4).astype(int), [np.inf, -np.inf, np.nan, -0.0, numbers]
        )
    elif flavour == "zeros":
        numbers = np.full(len(numbers), -0.0 if seed % 2 else 0.0)
    elif flavour == "tiny":
        numbers *= float(ml_dtypes.finfo(dtype).smallest_subnormal) * 2 ** (13 * (kind == "tf32"))
    elif flavour == "huge":
        numbers = abs(numbers) * 2.0 ** (ml_dtypes.finfo(dtype).maxexp - 3)
    return numbers.astype(dtype).view(np.uint8)


@dataclass(frozen=True)
class Registers:
    """`name0`, `name1`, ... of each thread."""

    name: str
    count: int
    kind: str
    flavour: str = "whole"

    @property
    def bits(self):
        return 64 if self.kind == "f64" else 32

    def __str__(self):
        return f"{{{', '.join(f'{self.name}{i}' for i in range(self.count))}}}"


@dataclass(frozen=True)
class Tile:
    """`body` may use p, r0-3, w0-3, `lane` and `warp`.

    The bytes of `image` are in global memory at `memory`, and in shared memory at `base`. The
    result is the registers `output`, or else what the space `stored` holds afterwards.
    """

    suite = "tensor_cores"

    name: str
    body: str
    inputs: tuple[Registers, ...] = ()
    output: Registers | None = None
    #: Runs of a type, a flavour and a number of bytes.
    image: tuple[tuple[str, str, int], ...] = ()
    stored: str = ""
    threads: int = 64
    #: How far a result may be from the recorded one, as a share of the sum of its terms' sizes.
    bound: float = 0

    def _fill(self, kind, flavour, size, salt, positive):
        data = values(kind, flavour, size, zlib.crc32(self.name.encode()) >> 8 << 4 | salt).copy()
        if positive:
            width = np.dtype(REALS[kind]).itemsize
            data[width - 1 :: width] &= 0x7F
        return data

    @functools.cache  # noqa: B019, as the cases live as long as the process.
    def _data(self, positive=False):
        """Return a row of words for each thread, with room for the output; and the image."""
        columns = [
            self._fill(r.kind, r.flavour, self.threads * r.count * r.bits // 8, salt, positive)
            .view(f"<u{r.bits // 8}")
            .reshape(self.threads, -1)
            for salt, r in enumerate(self.inputs, 1)
        ]
        room = np.zeros((self.threads, self.output.count if self.output else 0), "<u8")
        runs = [self._fill(*run, salt, positive) for salt, run in enumerate(self.image, 5)]
        return np.hstack([*columns, room]), np.concatenate(runs or [np.zeros(16, np.uint8)])

    def fingerprint(self):
        return fingerprint(*self._data(), np.frombuffer(self.body.encode(), np.uint8))

    def _copy(self, space, target, source, origin):
        size, step = len(self._data()[1]), 16 * self.threads
        return _COPY.format(
            size=size, step=step, space=space, target=target, source=source, origin=origin
        )

    def ptx(self):
        results = [self.output] if self.output else []
        declared = {r.name: r for r in (*self.inputs, *results)}.values()
        lines = [f".reg .b{r.bits} {r.name}<{r.count}>;" for r in declared]
        loads, stores = (
            [(r.bits, f"{r.name}{i}") for r in group for i in range(r.count)]
            for group in (self.inputs, results)
        )
        lines += [f"ld.global.b{b} {name}, [row+{8 * at}];" for at, (b, name) in enumerate(loads)]
        if self.image:
            lines += [self._copy("shared", "r1", "global", "w0"), "fence.proxy.async;"]
        lines += ["bar.sync 0;", self.body.replace("; ", ";\n"), "bar.sync 0;"]
        for at, (bits, name) in enumerate(stores, len(loads)):
            lines.append(f"st.global.b{bits} [row+{8 * at}], {name};")
        if self.stored == "shared":
            lines.append(self._copy("global", "w0", "shared", "r1"))
        return _KERNEL.format(stride=8 * (len(loads) + len(stores)), lines="\n".join(lines))

    def run(self, device, positive=False):
        table, image = self._data(positive)
        with (
            CudaModule(device, self.ptx()) as module,
            CudaBuffer.from_array(device, table) as rows,
            CudaBuffer.from_array(device, image) as memory,
        ):
            kernel = CudaKernel(module, "probe", "void*, void*")
            kernel.launch(CudaGrid(1, self.threads, len(image)), rows, memory)
            if not self.output:
                return memory.to_array().tobytes()
            return (
                rows.to_array()[:, -self.output.count :]
                .astype(f"<u{self.output.bits // 8}")
                .tobytes()
            )

    def _elements(self, data):
        return np.frombuffer(data, REALS.get(self.output.kind, "<i4") if self.output else "<u2")

    def count(self):
        if not self.output:
            return len(self._data()[1]) // 2
        return len(self._elements(bytes(self.threads * self.output.count * self.output.bits // 8)))

    def errors(self, expected, actual):
        """Each difference, as a share of the same sum with every sign made positive."""
        scale = self.run(CudaDevice.simulated(capability=90), positive=True)
        want, got, scale = (self._elements(d).astype(np.float64) for d in (expected, actual, scale))
        return np.abs(want - got) / scale

    def wrong(self, expected, actual):
        if self.bound:
            return np.flatnonzero(~(self.errors(expected, actual) <= self.bound))
        want, got = (self._elements(data) for data in (expected, actual))
        return np.flatnonzero(want.view(f"u{want.itemsize}") != got.view(f"u{got.itemsize}"))

    def describe(self, data, row):
        value = self._elements(data)[row : row + 1]
        place = f"thread {row * self.threads // self.count()}" if self.output else f"byte {2 * row}"
        return place, f"{value.tobytes()[::-1].hex()} ({value[0]})"
