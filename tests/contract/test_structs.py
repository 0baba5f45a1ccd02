"""Random structs arrive as they were given, in every form that a launch takes."""

import ctypes
import itertools
import random
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGrid,
    CudaKernel,
    CudaModule,
    IllegalArgumentException,
    Parameters,
)

ONE = CudaGrid(1, 1)
NUMBERS = {
    "bool": ctypes.c_bool,
    "signed char": ctypes.c_int8,
    "unsigned char": ctypes.c_uint8,
    "short": ctypes.c_int16,
    "unsigned short": ctypes.c_uint16,
    "int": ctypes.c_int32,
    "unsigned": ctypes.c_uint32,
    "long long": ctypes.c_int64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
VECTORS = {"float2": ("float", 2), "float3": ("float", 3), "int4": ("int", 4)}
STRUCTS_IN_A_MODULE = 12


class Struct(NamedTuple):
    name: str
    bases: list
    members: list  # Each one's name, type, extents and width.


def declare(random, names, lines, depth=0, packing=0):
    """Add a random struct to `lines`, after those that it is made of."""
    # The compiler misaligns its reads of a plain struct inside a packed one.
    packing = packing or random.choice([0, 0, 0, 1, 2])
    inner = partial(declare, random, names, lines, depth + 1, packing)
    bases = [inner() for _ in range(0 if depth else random.choice([0, 0, 1, 2]))]
    members, body = [], []
    for _ in range(random.randint(1, 5)):
        name, kind, extents, width = f"m{next(names)}", random.choice([*NUMBERS]), (), 0
        form = random.choice(["plain", "plain", "bits", "bits", "array", "vector", "struct"])
        if form == "bits" and kind not in ("float", "double"):
            width = (
                1
                if kind == "bool"
                else random.randint(1, min(8 * ctypes.sizeof(NUMBERS[kind]), 50))
            )
        elif form == "vector" and not packing:
            kind = random.choice([*VECTORS])
        elif form == "struct" and depth < 2:
            kind, extents = inner(), random.choice([(), (2,)])
        elif form == "array":
            extents = random.choice([(1,), (3,), (2, 2)])
        aligned = "alignas(16) " * (not (width or packing) and random.random() < 0.1)
        spelled = getattr(kind, "name", kind) + f" {name}" + "".join(f"[{n}]" for n in extents)
        body.append(f"{aligned}{spelled}{f' : {width}' * bool(width)};")
        body += [f"int : {random.choice([0, 3])};"] * (bool(width) and random.random() < 0.2)
        members.append((name, kind, extents, width))
    made = Struct(f"S{next(names)}", bases, members)
    # With a constructor it is no C struct, and what derives from it may use its padding.
    body += [f"{made.name}() = default; __device__ {made.name}(int) {{}}"] * (random.random() < 0.3)
    parents = " : " * bool(bases) + ", ".join(each.name for each in bases)
    lines.append(
        f"#pragma pack({packing or ''})\nstruct {made.name}{parents} {{ {' '.join(body)} }};"
    )
    return made


def value(random, kind, extents=(), width=0):
    """Return a dict for a struct, a list for an array, a tuple for a vector, or a number."""
    if extents:
        return [value(random, kind, extents[1:]) for _ in range(extents[0])]
    if isinstance(kind, Struct):
        inherited = {
            name: each for base in kind.bases for name, each in value(random, base).items()
        }
        return inherited | {name: value(random, *rest) for name, *rest in kind.members}
    if kind in VECTORS:
        return tuple(value(random, VECTORS[kind][0]) for _ in range(VECTORS[kind][1]))
    if kind in ("float", "double", "bool"):
        return random.randint(-999, 999) / 4 if kind != "bool" else random.random() < 0.5
    bits = width or min(8 * ctypes.sizeof(NUMBERS[kind]), 50)
    return random.getrandbits(bits) - (0 if "unsigned" in kind else 1 << bits - 1)


def leaves(given, path=""):
    """Yield the C++ path and the value of each number."""
    if isinstance(given, dict):
        steps = {f".{name}": each for name, each in given.items()}
    elif isinstance(given, list):
        steps = {f"[{at}]": each for at, each in enumerate(given)}
    elif isinstance(given, tuple):
        steps = {f".{lane}": each for lane, each in zip("xyzw", given, strict=False)}
    else:
        yield path, given
        return
    for step, each in steps.items():
        yield from leaves(each, path + step)


def nested(given, kind, *, braced_bases):
    """Return the value as tuples."""
    if isinstance(given, list):
        return tuple(nested(each, kind, braced_bases=braced_bases) for each in given)
    if not isinstance(kind, Struct):
        return given
    bases = [nested(given, base, braced_bases=braced_bases) for base in kind.bases]
    own = [
        nested(given[name], inner, braced_bases=braced_bases) for name, inner, *_ in kind.members
    ]
    return (*(bases if braced_bases else itertools.chain(*bases)), *own)


def as_ctypes(dtype):
    """Return a class with the dtype's fields, and explicit padding."""
    if dtype.shape:
        inner = np.dtype((dtype.base, dtype.shape[1:]))
        return as_ctypes(inner) * dtype.shape[0]
    if dtype.names is None:
        return np.ctypeslib.as_ctypes_type(dtype)
    fields, end = [], 0
    for name in sorted(dtype.names, key=lambda name: dtype.fields[name][1]):
        own, offset = dtype.fields[name]
        if offset < end:
            return None  # It lies in the padding of a member.
        if (inner := as_ctypes(own)) is None:
            return None
        fields += [(f"gap{end}", ctypes.c_char * (offset - end)), (name, inner)]
        end = offset + own.itemsize
    fields.append(("gap", ctypes.c_char * (dtype.itemsize - end)))
    return type("Mirror", (ctypes.Structure,), {"_layout_": "ms", "_pack_": 1, "_fields_": fields})


def store(record, given):
    """Set a record's fields, but for its bit-fields."""
    if isinstance(given, tuple):
        given = dict(zip("xyzw", given, strict=False))
    for key, each in given.items() if isinstance(given, dict) else enumerate(given):
        if isinstance(each, dict | list | tuple):
            store(record[key], each)
        elif isinstance(key, int) or key in record.dtype.names:
            record[key] = each


@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_reads_what_was_given(device, seed):
    choices, names, lines, cases = random.Random(seed), itertools.count(), [], []
    for _ in range(STRUCTS_IN_A_MODULE):
        kind = declare(choices, names, lines)
        cases.append((kind, given := value(choices, kind)))
        reads = "".join(f"*out++ = s{path};" for path, _ in leaves(given))
        linkage = choices.choice(['extern "C"', ""])
        lines += [
            f"{linkage} __global__ void by_value_{kind.name}(double* out, char c, "
            # The compiler's own copy of a struct with packed bit-fields may lose bytes.
            f"const __grid_constant__ {kind.name} s) "
            f"{{ {reads} }}",
            f"{linkage} __global__ void second_{kind.name}(double* out, const {kind.name}* all) "
            f"{{ const {kind.name}& s = all[1]; {reads} }}",
            f"__global__ void write_{kind.name}({kind.name}* to) {{ {kind.name}& s = *to; "
            + "".join(f"s{path} = {+number};" for path, number in leaves(given))
            + "}",
        ]
    # Optimising, CUDA 13.0's assembler may drop the upper half of a packed 64-bit member.
    module = CudaModule.compile(device, "\n".join(lines), ["-Xptxas=-O0"])
    for kind, given in cases:
        expected = [number for _, number in leaves(given)]
        out = CudaBuffer.empty(device, len(expected), np.float64)
        kernel, dtype = CudaKernel(module, f"by_value_{kind.name}"), module.get_dtype(kind.name)

        def read(kernel, *args, out=out, **keywords):
            out.fill(np.nan)
            kernel.launch(ONE, *args, **keywords)
            return out.to_array().tolist()

        # A kernel sets the bit-fields of the records, which NumPy cannot; NumPy sets the rest.
        written = CudaBuffer.zeros(device, 1, dtype)
        CudaKernel(module, f"write_{kind.name}").launch(ONE, written)
        records = np.repeat(written.to_array(), 2)
        store(records[1], given)
        forms = [
            given,
            dict(reversed(given.items())),
            tuple(expected),
            records[1],
            records[1].tobytes(),
        ]
        forms += [nested(given, kind, braced_bases=each) for each in (False, True)]
        if mirror := as_ctypes(dtype):
            forms.append(mirror.from_buffer_copy(records[1].tobytes()))
        for form in forms:
            # The second launch of each is the compiled launcher's, on a GPU.
            assert read(kernel, out, 1, form) == expected, (kind.name, form)
            assert read(kernel, out, s=form, c=1) == expected, (kind.name, form)
            assert read(kernel, Parameters(out, 1, form)) == expected, (kind.name, form)
        second = CudaKernel(module, f"second_{kind.name}")
        assert read(second, out, CudaBuffer.from_array(device, records)) == expected, kind.name
        for wrong in (tuple(expected[:-1]), (*expected, 0), given | {"other": 0}):
            with pytest.raises(IllegalArgumentException, match=r"\(argument 3\)"):
                kernel.launch(ONE, out, 1, wrong)
