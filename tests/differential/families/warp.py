"""Instructions that span a warp or a block. Here 32 consecutive rows make one warp."""

import itertools

from differential.instruction import BLOCK, each
from differential.values import noise

WARP = range(32)
# Odd lanes and even lanes form two groups, which execute the instruction together.
HALVES = "mov.u32 r0, %laneid; and.b32 r0, r0, 1; mov.b32 r1, 0x55555555; shl.b32 r1, r1, r0; "
# Only the lanes of one mask take part; the others branch around the instruction.
SOME = "mov.u32 r0, %lanemask_eq; mov.b32 r1, 0x8f0f31e6; and.b32 r0, r0, r1; "
SOME += "setp.eq.b32 q, r0, 0; @q bra skip; "


def _whole_blocks(rows):
    return rows + rows[: -len(rows) % BLOCK]


def _shuffles(up):
    def rows(*_):
        segments = [32 - width << 8 | (0 if up else 31) for width in (32, 16, 8, 4, 2, 1)]
        controls = [*segments, 0x0007, 0x1003, 0x0A1F, 0xFFFFE0FF]
        offsets = [[n] * 32 for n in (0, 1, 5, 16, 31, 35)] + [noise(32, 1, 7).tolist()]
        return _whole_blocks(
            [
                (0xC0DE00 + lane, offset[lane], control)
                for control, offset in itertools.product(controls, offsets)
                for lane in WARP
            ]
        )

    return rows


def _votes(_):
    masks = [0] * 4 + [-1] * 4 + [1, 1 << 31, -2, 0x55555555, 0x8F0F31E6, ~0x8F0F31E6]
    masks += noise(6, 2, 32).tolist()
    return [(mask >> lane & 1,) for mask in masks for lane in WARP]


def _keys(kind):
    """Warps whose lanes hold one value, a few, and many; some differ in their top bit alone."""
    top = 1 << kind.bits - 1
    pools = [[7], [top], [0, top], [1, 2, 3], kind.crowded, kind.paired, kind.random, [top - 1]]
    picks = noise(32, 3).tolist()
    return [(pool[pick % len(pool)],) for pool in pools for pick in picks]


def _memberships(patterns, results, operands, body, rows):
    """The whole warp, two groups at once, and a divergent subset; the mask is in r1."""
    cleared = "".join(
        f"mov.{'pred' if kind == 'pred' else 'b32'} {name}, 0; "
        for name, kind in zip(("d", "d1"), results.split(), strict=False)
    )
    for note, text in [
        ("", body.replace("r1", "0xffffffff")),
        ("halves", HALVES + body),
        ("divergent", f"{cleared}{SOME}{body} skip:"),
    ]:
        yield from each(patterns, results, operands, text, note, rows=rows)


def cases():
    for mode in "up", "down", "bfly", "idx":
        shfl, rows = f"shfl.sync.{mode}.b32", _shuffles(mode == "up")
        yield from each(shfl, "T pred", "T T T", "OP d|d1, a, b, c, -1;", rows=rows)
        body = f"mov.b32 d, a; OP d, d, 3, {0 if mode == 'up' else 31}, -1;"
        yield from each(shfl, "T", "T", body, "in-place", rows=_keys)
    body = HALVES + "OP d, a, 6, 31, r1;"
    yield from each("shfl.sync.bfly.b32", "T", "T", body, "halves", rows=_keys)
    body = "OP d, a, r1; OP d1, !a, r1;"
    yield from _memberships("vote.sync.{all,any,uni}.pred", "pred pred", "pred", body, _votes)
    yield from _memberships("vote.sync.ballot.b32", "b32 b32", "pred", body, _votes)
    yield from _memberships("match.any.sync.b{32,64}", "b32", "T", "OP d, a, r1;", _keys)
    yield from _memberships("match.all.sync.b{32,64}", "b32 pred", "T", "OP d|d1, a, r1;", _keys)
    redux = "redux.sync.{add,min,max}.{s,u}32 redux.sync.{and,or,xor}.b32"
    yield from _memberships(redux, "b32", "T", "OP d, a, r1;", _keys)
    yield from each("elect.sync", "b32 pred", "pred", "OP d|d1, 0xffffffff;", rows=_votes)
    yield from each("activemask.b32", "T", "pred", "OP d;", rows=_votes)
    yield from each("activemask.b32", "T", "pred", "@a exit; OP d;", "after-exit", rows=_votes)
    body = "OP d, 0, a; OP d1, 1, 128, !a;"
    yield from each("{bar,barrier}.red.popc.u32", "T T", "pred", body, rows=_votes)
    yield from each("{bar,barrier}.red.{and,or}.pred", "T T", "pred", body, rows=_votes)
    for register in "laneid", *(f"lanemask_{x}" for x in ("eq", "lt", "le", "gt", "ge")):
        yield from each("mov.u32", "T", "pred", f"OP d, %{register};", register, rows=_votes)
