"""How the time to read PTX grows with its size: python benchmarks/parsing.py [SHAPE ...]

Needs no GPU. Each shape is generated at 5 MB and at 50 MB, so linear time gives a ratio near 10.
"GPU" is our share of a load there: checking the text, outlining it, and inferring the signature of
one kernel, which at worst reads its whole body. "simulator" loads the module, which parses every
body and initialiser. "launch" also decodes the kernel and runs one thread, at a tenth of those
sizes. Each figure is the CPU time of one run in a new process. Input that is invalid or past a
limit is timed until it is refused.
"""

import itertools
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from pycudadrv import CudaDevice, CudaGrid, CudaKernel, CudaModule, GpuException
from pycudadrv._image import ptx
from pycudadrv._image.image import read
from pycudadrv._launch import signature

HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n"
KERNEL = ".entry k(.param .u64 n)\n{\n.reg .b32 %r<4>;\n.reg .pred %p;\n"
EMPTY = KERNEL + "}\n"
WORK = "\tmad.lo.s32 \t%r1, %r2, %r3, 17;\n\tsetp.lt.s32 \t%p, %r1, 100;\n"
#: What comes first, what is repeated with N counting up and M one ahead, and what comes last.
SHAPES = {
    "many kernels": (EMPTY, KERNEL.replace("k(", "kN(") + WORK * 10 + "}\n", ""),
    "one huge kernel": (KERNEL, WORK, "}"),
    "many branches": (KERNEL, WORK + "@%p bra LN;\n" + WORK + "LN:\n", "}"),
    "chain of calls": (
        KERNEL + "call f0;\n}\n",
        KERNEL.replace(".entry k(.param .u64 n", ".func fN(") + WORK * 3 + "call fM;\n}\n",
        ".func fN() { ret; }",
    ),
    "chain of inlining": (KERNEL + ".loc 1 0 1\n", ".loc 1 M 1, inlined_at 1 N 1\n" + WORK, "}"),
    "many variables": (EMPTY, ".global .align 8 .u64 variable_N[4] = {1, 2, 3, 4};\n", ""),
    "huge initialiser": (EMPTY + ".global .b8 table[] = {", "255, 17, 0, 128, ", "0};"),
    "one long line": (KERNEL, WORK.replace("\n", " "), "}"),
    "long expression": (EMPTY + ".global .u64 x = {1", " << 63 ^ 1234567", "};"),
    "many comments": (EMPTY, "// A remark. /* \n/* Another. // */\n", ""),
    "one long comment": (EMPTY + "/*", "* / ", "*/"),
    "nested to the limit": (KERNEL, "{" * 127 + WORK * 10 + "}" * 127, "}"),
    "nested past it": (KERNEL, "{", ""),
    "nested operand": (KERNEL + "mov.b32 %r0, ", "(", ";}"),
    "unclosed comments": (KERNEL, "/* ", ""),
    "unclosed string": (EMPTY + '.file 1 "', r"\"", ""),
    "unclosed strings": (KERNEL, '.pragma "nounroll;\n', ""),
    "blank lines": ("", "\n", "no PTX"),
}


def generate(shape, size):
    first, repeated, last = SHAPES[shape]
    if "N" not in repeated:
        return HEADER * bool(first) + first + repeated * (size // len(repeated)) + last + "\n"
    parts = [HEADER, first]
    for n in itertools.count():
        if size <= 0:
            return "".join(parts) + last.replace("N", str(n)) + "\n"
        parts.append(repeated.replace("N", str(n)).replace("M", str(n + 1)))
        size -= len(parts[-1])


def gpu(text):
    if (outline := read(text).outline) and (entry := outline.functions.get("k")):
        signature.infer("k", ptx.lay_out(entry.parameters), entry)


def simulator(text):
    return CudaModule(CudaDevice.simulated(), text)


def launch(text):
    CudaKernel(simulator(text), "k").launch(CudaGrid(1, 1), 0)


def measure(use, shape, size):
    launch(HEADER + EMPTY)  # The imports.
    text, start, refused = generate(shape, size), time.process_time(), False
    try:
        use(text)
    except GpuException:
        refused = True
    return time.process_time() - start, refused


def main(shapes):
    uses = {
        "GPU": (gpu, 5_000_000),
        "simulator": (simulator, 5_000_000),
        "launch": (launch, 500_000),
    }
    print(f"{'seconds':20}" + "".join(f"{name:>14}, x10, ratio " for name in uses))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for shape in shapes:
            row = f"{shape:20}"
            for use, size in uses.values():
                (small, _), (large, refused) = pool.map(
                    measure, [use] * 2, [shape] * 2, [size, 10 * size]
                )
                row += f"{small:12.3f}{large:8.2f}{large / small:6.1f}{' *'[refused]}"
            print(row, flush=True)
    print("* refused")


if __name__ == "__main__":
    main(sys.argv[1:] or SHAPES)
