"""Logic, shifts, bit fields, permutations and moves."""

import itertools

from differential.instruction import each
from differential.values import listed, noise

COUNTS = listed(32, [0, 1, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 0x10001, -1])
FIELDS = listed(32, [0, 1, 8, 31, 32, 33, 63, 64, 255])
PATTERN = 0x89ABCDEF76F43281
SELECTORS = listed(32, [*range(8), 0x3210, 0x7654, 0xBA98, 0xFEDC, *noise(24, 1, 32).tolist()])
TABLES = (0x00, 0xFF, 0xF0, 0xCC, 0xAA, 0x80, 0xFE, 0x96, 0xE8, 0xCA, 0x1B, 0x01, 0x6A, 0xD2)


def _patterns(bits):
    return listed(bits, [PATTERN >> 64 - bits, ~PATTERN >> 64 - bits])


def _single_bits(kind):
    ones = [1 << n for n in range(kind.bits)]
    values = [*kind.alone, *kind.random[:16], *ones, *(x ^ (1 << kind.bits) - 1 for x in ones)]
    return [(x,) for x in values]


def _product(*kinds):
    return list(itertools.product(*(kind.crowded for kind in kinds)))


def logic():
    yield from each("{and,or,xor}.{pred,b16,b32,b64}", "T", "T T")
    yield from each("{not,mov}.{pred,b16,b32,b64} cnot.b{16,32,64}", "T", "T")
    for table in TABLES:
        body = f"OP d, a, b, c, {table};"
        yield from each("lop3.b32", "T", [_patterns(32), "T", "T"], body, f"{table:02x}")
    body = "OP d|d1, a, b, c, 0x80, e;"
    yield from each("lop3.{and,or}.b32", "T pred", ["T", "T", _patterns(32), "pred"], body)


def fields():
    yield from each("{popc,clz}.b{32,64}", "b32", "T", rows=_single_bits)
    yield from each("bfind{,.shiftamt}.{s,u}{32,64}", "b32", "T", rows=_single_bits)
    yield from each("brev.b{32,64}", "T", "T", rows=_single_bits)
    # The manual restricts positions and lengths to 255, and its pseudo-code takes the low byte.
    beyond = listed(32, [4, 256, 264, -1])
    for bits, (note, field) in itertools.product((32, 64), [("", FIELDS), ("oversize", beyond)]):
        word = _patterns(bits)
        more = {"note": note, "rows": _product}
        yield from each(f"bfe.{{s,u}}{bits}", "T", [word, field, field], **more)
        yield from each(f"bfi.b{bits}", "T", [word, word, field, field], **more)
    masks = listed(32, [0, -1, 1, 1 << 31, 0xAAAAAAAA, 0x76F43281])
    offsets = listed(32, [0, 1, -1, 2, -2, 5, -5, 16, 31, -31])
    yield from each("fns.b32", "T", [masks, listed(32, [0, 1, 7, 16, 30, 31]), offsets])
    yield from each("szext.{clamp,wrap}.{s,u}32", "T", ["T", COUNTS])
    yield from each("bmsk.{clamp,wrap}.b32", "T", [COUNTS, COUNTS])


def shifts():
    yield from each("shl.b{16,32,64} shr.{b,u,s}{16,32,64}", "T", ["T", COUNTS])
    body = "OP d, a, 3; OP d1, a, 32; OP d2, a, 70;"
    yield from each("shl.b{16,32,64} shr.{u,s}{16,32,64}", "T T T", "T", body, "immediate")
    yield from each("shf.{l,r}.{clamp,wrap}.b32", "T", ["T", _patterns(32), COUNTS])
    halves = [listed(32, [0x83027180, 0x7F80FF01]), listed(32, [0x47C6A524, 0xF00F55AA])]
    yield from each("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "b32", [*halves, SELECTORS])


def moves():
    for whole, parts in (16, 2), (32, 2), (32, 4), (64, 2), (64, 4):
        kinds, mov = [f"b{whole // parts}"] * parts, f"mov.b{whole}"
        sources, targets = ("a, b", "d, d1") if parts == 2 else ("a, b, c, e", "d, d1, d2, d3")
        few = [_patterns(whole // parts)] * parts
        yield from each(mov, "T", few, f"OP d, {{{sources}}};", f"pack{parts}")
        yield from each(mov, kinds, "T", f"OP {{{targets}}}, a;", f"unpack{parts}")
    yield from each("mov.b64", "b32 b32", "T", "OP {d, _}, a; OP {_, d1}, a;", "sink")
    yield from each("mov.{s,u}{16,32,64} mov.f{32,64}", "T", "T")
    body = "OP d, 0b101; OP d1, 017; OP d2, -0x10; OP d3, 4000000000U;"
    yield from each("mov.u{32,64}", "T T T T", "pred", body, "literals")
    body = "OP d, 0f3F800001; OP d1, 0d3FB999999999999A; OP d2, -1.1; OP d3, 2.5e-3;"
    yield from each("mov.f{32,64}", "T T T T", "pred", body, "literals")


def cases():
    for family in logic, fields, shifts, moves:
        yield from family()
