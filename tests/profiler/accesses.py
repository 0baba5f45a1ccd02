"""The launches of accesses.cu whose counts are recorded, and how to make one."""

import functools
import json
import lzma
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule

RECORDING = Path(__file__).with_name("accesses.xz")
ROOM = 8192
WIDTHS = (1, 2, 4, 8, 16)
#: Each template's arguments, and how many random patterns each gets.
FAMILIES = {
    "plain": {1: 16, 2: 16, 4: 20, 8: 120, 16: 160},
    "local": dict.fromkeys(WIDTHS, 5),
    "indirect": {1: 4, 4: 4, 8: 16, 16: 16},
    "uncached": {4: 8, 8: 8, 16: 16},
    "exchange": {4: 20, 8: 30},
    "swap": {4: 20, 8: 30},
    "add": {4: 20, 8: 10},
    "add_real": {4: 10, 8: 10, 16: 10},
    "increment": {4: 20},
    "copy": {4: 12, 8: 12, 16: 24},
    "copy_past_l1": {16: 140},
    "copy_some": {4: 6, 16: 10},
    "matrices": {1: 8, 2: 8, 4: 20},
    "transposed": {1: 4, 2: 4, 4: 8},
    "store_matrices": {1: 4, 2: 4, 4: 8},
}
MATRICES = ("matrices", "transposed", "store_matrices")
WHOLE = ["transpose", "tiled<32>", "tiled<33>", "stencil", "records", "product", "ragged"]
WHOLE += ["halving", "table", "neighbours", "counter", "shared_sum", "tensor_cores"]


class Case(NamedTuple):
    kernel: str
    name: str
    #: Each lane's offset, or -1; and where a copy puts it. A whole kernel has its `n` instead.
    at: list
    other: list = ()


def regular(width, thorough):
    """Yield names and element indices: strides, offsets, broadcasts and partial warps."""
    for stride in (0, 1, 2, 3, 4, 8, 16, 32, 33) if thorough else (0, 1, 2, 32):
        yield f"stride {stride}", [lane * stride for lane in range(32)]
    for offset in (1, 3, 32 // width) if thorough else (1,):
        yield f"offset {offset}", [lane + offset for lane in range(32)]
    for group in (2, 4, 8, 16) if thorough else (2,):
        yield f"{group} lanes share each", [lane // group for lane in range(32)]
        yield f"repeats after {group}", [lane % group for lane in range(32)]
    for count in (1, 2, 3, 8, 9, 16, 17, 24) if thorough else (1, 8):
        yield f"first {count}", [lane if lane < count else -1 for lane in range(32)]
    if thorough:
        yield "reversed", [31 - lane for lane in range(32)]
        yield "last 8", [lane if lane >= 24 else -1 for lane in range(32)]
        yield "even lanes", [-1 if lane % 2 else lane // 2 for lane in range(32)]
        yield "each fourth lane", [-1 if lane % 4 else lane // 4 for lane in range(32)]


def irregular(rng):
    """Return element indices, in which lanes often share or sit out in groups."""
    if rng.random() < 0.2:  # The rows of a tile.
        row, pitch, start = rng.choice((2, 4, 8, 16, 32)), rng.randrange(32, 49), rng.randrange(3)
        return [start + lane // row * pitch + lane % row for lane in range(32)]
    span, stride = rng.choice((2, 4, 8, 16, 32, 64, 512)), rng.choice((1, 1, 1, 2, 3, 8, 32))
    start = rng.choice((0, 0, rng.randrange(64)))
    at = rng.choice(([rng.randrange(span) for _ in range(32)], list(range(32))))
    if rng.random() < 0.2:
        rng.shuffle(at)
    size = rng.choice((4, 8, 16, 32, 32, 32))
    for first in range(0, 32, size):
        ignored = rng.choice((0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 8, 16, 24))
        at[first : first + size] = [at[lane & ~ignored] for lane in range(first, first + size)]
    if rng.random() < 0.15:
        at[rng.randrange(32)] = rng.randrange(span)
    size, share = rng.choice((1, 1, 2, 4, 8, 16)), rng.choice((1, 1, 1, 0.8, 0.5, 0.2))
    present = [rng.random() < share for _ in range(32)]
    present[rng.randrange(32 // size)] = True
    return [start + stride * at[lane] if present[lane // size] else -1 for lane in range(32)]


def destinations(rng):
    """Return where a copy's lanes write: in a row, padded, swizzled or anywhere, but only once."""
    row, start, flipped = (
        rng.choice((1, 2, 4, 8, 16)),
        rng.choice((0, 0, 1, 2, 5)),
        rng.randrange(8),
    )
    return rng.choice(
        (
            range(start, start + 32),
            [lane + lane // row for lane in range(32)],
            [lane % row + lane // row * 2 * max(row, 4) for lane in range(32)],
            [lane ^ (lane // 8 + flipped) % 8 for lane in range(32)],
            rng.sample(range(32), 32),
            rng.sample(range(256), 32),
        )
    )


def cases(seed):
    """With a seed other than 0, only random ones."""
    rng = random.Random(seed)
    if not seed:
        yield from (Case(kernel, f"n = {n}", [n]) for kernel in WHOLE for n in (49,))
    for family, arguments in FAMILIES.items():
        for argument, count in arguments.items():
            width = 16 if family in MATRICES else argument
            patterns = [] if seed else [*regular(width, family == "plain")]
            patterns += [(f"random {seed}.{i}", irregular(rng)) for i in range(count)]
            for name, indices in patterns:
                at = [i * width % ROOM if i >= 0 else -1 for i in indices]
                if family in MATRICES:
                    at = [max(offset, 0) for offset in at]
                other = destinations(rng) if name.startswith("random") else range(32)
                yield Case(f"{family}<{argument}>", name, at, [i * width for i in other])


@functools.cache
def prepared(device):
    names = [f"{family}<{each}>" for family, arguments in FAMILIES.items() for each in arguments]
    module = CudaModule.compile(
        device, Path(__file__).with_name("accesses.cu"), names=names + WHOLE
    )
    x, y = (CudaBuffer.from_array(device, np.zeros(1 << 14, "f4")) for _ in range(2))
    return functools.cache(functools.partial(CudaKernel, module)), x, y


def launch(device, *together, base=1):
    """Cases of one kernel may go together, each in `base` times as many blocks as the last."""
    kernels, x, y = prepared(device)
    kernel = kernels(together[0].kernel)
    if together[0].kernel in WHOLE:
        kernel.launch(CudaGrid((2, 6), (32, 8)), x, y, *together[0].at)
        return
    patterns = np.zeros((), [("each", [("at", "i4", 32), ("other", "i4", 32)], 4)])
    patterns["each"][: len(together)] = [(case.at, case.other) for case in together]
    blocks = sum(base**i for i in range(len(together)))
    # With a multiprocessor to itself, no warp's count depends on another's timing.
    shared = ROOM if blocks == 1 else 1 << 17
    kernel.launch(CudaGrid(blocks, 32, shared), patterns[()], base, y.view("i1"), 0)


def recorded(path=RECORDING):
    """Return each case with its metrics, of which those that were 0 are left out."""
    rows = json.loads(lzma.decompress(path.read_bytes()))["cases"]
    return [(Case(*case), metrics) for case, metrics in rows]
