"""Loads, stores and atomics. Each thread has a cell of its own, so their order cannot matter."""

import itertools

from differential.instruction import BLOCK, each, spellings
from differential.values import KINDS, crossed, listed

_SHARED = f".shared .align 16 .b8 tile[{16 * BLOCK}]; mov.u32 r0, %tid.x; mov.u64 w0, tile; "
_SHARED += "mad.wide.u32 w0, r0, 16, w0; "
_LOCAL = ".local .align 16 .b8 frame[16]; mov.u64 w0, frame; "

# The state space, a note, and code that leaves the cell's address in w0.
GLOBAL = ".global", "", "mov.u64 w0, row; "
SHARED = ".shared", "", _SHARED
LOCAL = ".local", "", _LOCAL
GENERIC_GLOBAL = "", "global", "cvta.global.u64 w0, row; "
GENERIC_SHARED = "", "shared", _SHARED + "cvta.shared.u64 w0, w0; "
GENERIC_LOCAL = "", "local", _LOCAL + "cvta.local.u64 w0, w0; "

WORDS = listed(64, [0, -1, 0x89ABCDEF76F43281, 0x7654321089_0BCD7E, 0x8000_0080_8000_8080])
OPERATIONS = "{and,or,xor}.b{32,64} add.{u32,s32,u64,f32,f64} {inc,dec}.u32 {min,max}.{s,u}{32,64} "
OPERATIONS += "add.noftz.{f16,f16x2,bf16,bf16x2}"


def _notes(*parts):
    return "-".join(filter(None, parts))


def transfers():
    for space, note, cell in GLOBAL, SHARED, LOCAL, GENERIC_GLOBAL, GENERIC_SHARED, GENERIC_LOCAL:
        fill = f"{cell}st{space}.v2.b64 [w0], {{a, b}}; "
        for size, wide in itertools.combinations_with_replacement((8, 16, 32, 64), 2):
            if wide == 8:
                continue
            more = {"note": _notes(note, f"in-b{wide}")}
            body = f"{fill}OP d, [w0+{size // 8}];"
            yield from each(f"ld{space}.{{b,s,u}}{size}", f"b{wide}", [WORDS] * 2, body, **more)
            body = (
                f"{cell}st{space}.b64 [w0], a; OP [w0+{size // 8 % 8}], b; ld{space}.b64 d, [w0];"
            )
            kinds = [WORDS, listed(wide, WORDS.alone)]
            yield from each(f"st{space}.s{size}", "b64", kinds, body, **more)
        for vector, wide, targets in [
            ("v2.{s8,u8,s16,u16,b32,f32}", "b32", "d, d1"),
            ("v4.{s8,u8,s16,u16,b32,f32}", "b32", "d, d1, d2, d3"),
            ("v2.{b64,f64}", "b64", "d, d1"),
        ]:
            results, body = [wide] * len(targets.split()), f"{fill}OP {{{targets}}}, [w0];"
            yield from each(f"ld{space}.{vector}", results, [WORDS] * 2, body, note)
        body = f"{cell}st{space}.v2.b64 [w0], {{0, 0}}; OP [w0], {{a, b, b, a}}; "
        body += f"ld{space}.v2.b64 {{d, d1}}, [w0];"
        kinds = [listed(32, WORDS.alone)] * 2
        yield from each(f"st{space}.v4.{{u8,u16,u32}}", "b64 b64", kinds, body, note)
    body = "OP d, [row+16];"  # The first operand, which the kernel never writes.
    loads = "ld.global.{nc,ca,cg,cs,lu,cv}.s16 ld.{volatile,relaxed.gpu,acquire.sys}.global.s16"
    yield from each(loads, "b32", [WORDS], body)
    body = "OP [row], a; ld.global.T d, [row];"
    stores = "st.global.{wb,cg,cs,wt}.b64 st.{volatile,relaxed.cta,release.gpu}.global.b64"
    yield from each(stores, "T", [WORDS], body)


def _atomic(spelling, place, operands="T T", rows=crossed):
    space, note, cell = place
    bits = KINDS[spelling.split(".")[-1]].bits
    sources = "b, c" if ".cas" in spelling else "b"
    operation, results = f"OP d1, [w0], {sources};", "T T"
    if spelling.startswith("red"):
        operation, results = "OP [w0], b;", "T"
    body = f"{cell}st{space}.b{bits} [w0], a; {operation} ld{space}.b{bits} d, [w0];"
    return each(spelling, results, operands, body, note, rows=rows)


def atomics():
    for operation in spellings(f"{OPERATIONS} exch.b{{32,64}} cas.b{{16,32,64}}"):
        # Whether a float sum flushes subnormals depends on the space that the address is in.
        generic = [GENERIC_GLOBAL, GENERIC_SHARED] * operation.startswith(("add", "cas"))
        for place in GLOBAL, SHARED, *generic:
            operands = "T T T" if operation.startswith("cas") else "T T"
            yield from _atomic(f"atom{place[0]}.{operation}", place, operands)
    for operation, place in itertools.product(spellings(OPERATIONS), (GLOBAL, SHARED)):
        yield from _atomic(f"red{place[0]}.{operation}", place)
    ordered = "atom.{relaxed,acquire,release,acq_rel}.{cta,gpu,sys} red.{relaxed,release}.gpu"
    for prefix in spellings(ordered):
        yield from _atomic(f"{prefix}.global.add.u32", GLOBAL)
    for bits, vectors in (32, "add.v2.f32 add.noftz.v2.f16x2"), (16, "{add,min,max}.noftz.v2.f16"):
        body = f"st.global.v2.b{bits} [row], {{a, b}}; OP {{d2, d3}}, [row], {{b, b}}; "
        body += f"ld.global.v2.b{bits} {{d, d1}}, [row];"
        for vector in spellings(vectors):
            yield from each(f"atom.global.{vector}", "T T T T", "T T", body)


def cases():
    yield from transfers()
    yield from atomics()
