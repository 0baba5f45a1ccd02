"""What cannot run correctly is refused, with the statement or the text that is at fault."""

import re

import numpy as np
import pytest

from pycudadrv import (
    CompilationException,
    CudaBuffer,
    CudaDevice,
    IllegalArgumentException,
    IllegalStateException,
)
from pycudadrv import loops as lp
from pycudadrv.loops import (
    For,
    ForICount,
    Hyperplane,
    If,
    InitLocalMem,
    Lambda,
    LocalArray,
    Param,
    Reduce,
    SyncThreads,
    SyncWarp,
    Tile,
    seq,
)
from support import zeros

BODY = Lambda(0)
PARAMS = {"n": Param("int"), "v": Param("float"), "s": LocalArray("int", 4, shared=True)}


def build(device, *statements, body="", **keywords):
    defaults = {"indices": ["i", "j"], "arguments": "int* out", "params": PARAMS, "bodies": [body]}
    return lp.Kernel(device, *statements, **defaults | keywords)


def refused(message, kind=IllegalArgumentException):
    """`...` stands for any text."""
    return pytest.raises(kind, match=".*".join(map(re.escape, message.split("..."))))


@pytest.mark.parametrize(
    ("statement", "body", "message"),
    [
        (
            For(0, lp.thread_x_loop, For(1, seq, SyncThreads())),
            "",
            "For(0, thread_x_loop) > For(1, seq) > SyncThreads(): ...use thread_x_syncable_loop",
        ),
        (Tile(0, 4, lp.global_z_loop, SyncThreads()), "", "use global_z_syncable_loop"),
        (For(0, lp.warp_loop, SyncWarp()), "", "SyncWarp(): ...use warp_syncable_loop"),
        (For(0, lp.thread_y_loop, Reduce("block", "a + b", "v")), "", "'v'): the threads of For"),
        (For(0, lp.thread_x_loop, Hyperplane(1, 0, BODY)), "", "the barrier between steps: "),
        (BODY, "__syncthreads();", "Lambda(0): ...use SyncThreads()"),
        (For(0, seq, BODY), "out[j] = 0;", "For(0, seq) > Lambda(0): it uses the index 'j'"),
        (Tile(0, 4, seq, BODY), "out[i] = 0;", "put it inside a For('i', "),
        (If("i > 0", BODY), "", "If('i > 0'): it uses the index 'i'"),
        (Hyperplane(0, [1], BODY), "", "Hyperplane(0, [1]): the index 'j' is not bound"),
        (For(1, seq, Hyperplane(0, [1, "j"])), "", "'j' is among the other indices twice"),
        (For(1, lp.global_x_direct, Hyperplane(0, 1)), "", "spreads the wavefront over blocks"),
        (For(0, seq, Tile("i", 2, seq)), "", "For(0, seq) has already bound 'i'"),
        (For(2, seq), "", "For(2, seq): there is no index 2"),
        (For("k", seq), "", "there is no index 'k'"),
        (Lambda(1), "", "Lambda(1): bodies= has only 1"),
        (
            For(0, lp.global_x_loop, For(1, lp.warp_loop)),
            "",
            "global_x_loop) is on threadIdx.x too",
        ),
        (Tile(0, 4, lp.block_y_loop, For(0, lp.block_y_direct)), "", "is on blockIdx.y too"),
        (Reduce("warp", "a + b", "v", For(0, lp.warp_loop)), "", "one thread runs the children"),
        (Reduce("warp", "a + b * n", "v"), "", "'n' differs between threads"),
        (Reduce("warp", "a + b", "s"), "", "'s' must be a Param"),
        (ForICount(0, "n", seq, Reduce("warp", "a + b", "n")), "", "'n' is a counter"),
        (ForICount(0, "m", seq), "", "'m' must be a Param in params="),
        (ForICount(0, "v", seq), "", "'v' is a counter; give it an integer type"),
        (ForICount(0, "n", seq, ForICount(1, "n", seq)), "", "sets 'n' too"),
        (If("n", ForICount(0, "n", seq)), "", "the counter 'n', which no enclosing statement sets"),
        (BODY, "s[0] = 1;", "put it inside InitLocalMem('s')"),
        (InitLocalMem("n"), "", "'n' must be a LocalArray"),
        (InitLocalMem("s", InitLocalMem("s")), "", "'s' has its memory already"),
        (
            Tile(0, 64, seq, Tile(1, 32, seq, For(0, lp.thread_y_direct, For(1, lp.warp_direct)))),
            "",
            "For(1, warp_direct): with For(0, thread_y_direct) it needs 32 x 64 threads, and the "
            "device allows 1024",
        ),
        (
            Tile(0, 33, seq, For(0, lp.warp_direct)),
            "",
            "33 iterations...room for 32; use warp_loop",
        ),
        (For(0, lp.thread_z_loop.sized(65)), "", "65 threads along z, and the device allows 64"),
        (For(0, lp.thread_y_loop.sized(64), SyncWarp()), "", "32 x 64 threads...rows of 32"),
        (
            If("1", For(0, lp.thread_x_loop, BODY), For(1, lp.global_x_loop, BODY)),
            "v += 1;",
            "For(0, thread_x_loop) > Lambda(0): it would be repeated along blockIdx.x...shares 'v'",
        ),
        ([BODY], "", "unpack a list with *"),
        (SyncThreads, "", "must be a statement"),
    ],
)
def test_a_tree(sim, statement, body, message):
    with refused(message):
        build(sim, statement, body=body)


@pytest.mark.parametrize(
    ("mapping", "keywords", "fits", "message"),
    [
        (lp.thread_x_direct, {}, 1024, "1025 threads along x...1024; use thread_x_loop"),
        (lp.thread_x_direct, {"max_threads": 64}, 64, "65 threads, and max_threads is 64"),
        (lp.thread_y_direct.sized(8), {}, 8, "9 iterations, and the mapping has room for 8"),
        (lp.block_y_direct, {}, 65535, "65536 blocks along y...allows 65535; use block_y_loop"),
        (lp.block_x_direct, {"max_blocks": 5}, 5, "6 blocks, and max_blocks is 5"),
        (lp.global_x_direct.sized(8, blocks=3), {}, 24, "room for 24"),
        (lp.global_z_direct, {}, 64 * 65535, "65 threads along z"),
    ],
)
def test_a_range_too_long_for_a_direct_mapping(device, mapping, keywords, fits, message):
    kernel = build(
        device, For(0, mapping, BODY), body="if (i % 64 == 0) atomicAdd(out, 1);", **keywords
    )
    out = zeros(device, 1, np.int32)
    with refused(f"For(0, {mapping}): ...{message}"):
        kernel.launch([range(fits + 1), range(0)], out)
    kernel.launch([range(fits), range(0)], out)
    assert out.item() == -(-fits // 64)


def test_a_counter_too_narrow_for_its_range(sim):
    kernel = build(
        sim,
        ForICount(0, "n", seq),
        params={"n": Param("byte")},
        preamble="typedef unsigned char byte;",
    )
    kernel.grid([range(256), range(0)])
    with refused("ForICount(0, 'n', seq): the uint8 'n' cannot count to 256"):
        kernel.grid([range(257), range(0)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: For(0, "seq"), "For's mapping must be one such as seq"),
        (lambda: For(-1, seq), "For's index must be at least 0"),
        (lambda: Tile(0, 0, seq), "Tile's size must be from 1"),
        (lambda: Tile(0, None, seq), "Tile's size must be an integer"),
        (lambda: ForICount(0, "n; evil()", seq), "must be a C++ identifier"),
        (lambda: Lambda("out[i] = 0;"), "a position in bodies="),
        (lambda: If(" // nothing"), "If's condition is empty"),
        (lambda: If("n) || (n"), "has a ')' that closes nothing"),
        (lambda: If("n;"), "remove the ';'"),
        (lambda: Reduce("grid", "a + b", "v"), '"block" or "warp"'),
        (lambda: Reduce("warp", "min", "v"), "an expression in a and b"),
        (lambda: Hyperplane(0, []), "one or more"),
        (lambda: Param("int", [1]), "a number or a C++ expression"),
        (lambda: Param(np.int32), "a Param's type must be a str"),
        (lambda: LocalArray("int", (4, 0)), "an extent of a LocalArray"),
        (lambda: seq.sized(4), "call sized() on a thread, block or global mapping"),
        (lambda: lp.thread_x_loop.sized(), "the size of thread_x_loop must be an integer"),
        (lambda: lp.block_x_loop.sized(blocks=2), "blocks= is for the global mappings"),
    ],
)
def test_a_statements_arguments(call, message):
    with refused(message):
        call()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"indices": "ij"}, "indices must be a list or tuple"),
        ({"bodies": "x;"}, "bodies must be a list or tuple"),
        ({"indices": ["i", "i"]}, "'i' stands twice"),
        ({"indices": ["out"]}, "'out' stands twice"),
        ({"indices": ["threadIdx"]}, "CUDA C++ reserves"),
        ({"name": "a b"}, "the kernel's name must be a C++ identifier"),
        ({"params": {"n": 0}}, "params['n'] must be a Param or a LocalArray"),
        ({"params": {"n": Param("int", 2**31)}}, "the int 'n' cannot hold its initial value"),
        ({"params": {"n": Param("int", 0.5)}}, "cannot hold"),
        ({"params": {"n": Param("int", float("nan"))}}, "cannot hold"),
        ({"params": {"n": Param("float", 1e300)}}, "cannot hold"),
        ({"params": {"n": Param("int", "i")}}, "uses 'i', which has no value yet"),
        ({"body": "} out[0] = 1; {"}, "bodies[0] has a '}' that closes nothing"),
        ({"body": "if (1) {"}, "bodies[0] lacks a closing '}'"),
        ({"body": "/* open"}, "bodies[0] leaves a /* comment open"),
        ({"body": 'auto s = u8R"x(open)";'}, "bodies[0] leaves a raw string open"),
        ({"body": "// on \\"}, "bodies[0] ends in a backslash"),
        ({"max_threads": 2048}, "max_threads must be from 1 to 1024"),
    ],
)
def test_a_kernels_arguments(sim, keywords, message):
    with refused(message):
        build(sim, BODY, **keywords)


@pytest.mark.parametrize(
    ("statement", "keywords", "message"),
    [
        (BODY, {"body": "*out = 1;\n*out = oops;"}, 'bodies[0], line 2: error: ..."oops"'),
        (BODY, {"body": "*out = 1"}, 'bodies[0]: error: expected a ";"'),
        (For(0, seq, BODY), {"body": "continue;"}, "bodies[0], line 1: error: a continue"),
        (For(0, seq, BODY), {"body": "break;"}, "bodies[0], line 1: error: a break"),
        (For(0, seq, BODY), {"body": "i++;"}, "bodies[0], line 1: error: ...modifiable"),
        (If("oops"), {}, "If('oops'): error"),
        (Reduce("warp", "oops(a, b)", "v"), {}, "Reduce('warp', 'oops(a, b)', 'v'): error"),
        (BODY, {"arguments": "Oops x"}, "arguments: error"),
        (BODY, {"preamble": "\nOops x;"}, "preamble, line 2: error"),
        (BODY, {"params": {"v": Param("Oops")}}, "params['v']: error"),
        (InitLocalMem("s"), {"params": {"s": LocalArray("int", 12289, True)}}, "params: ...48 KiB"),
    ],
)
def test_a_compile_error_points_at_the_users_text(device, statement, keywords, message):
    with refused(message, CompilationException) as caught:
        build(device, statement, **keywords)
    assert message.partition("...")[0] in caught.value.log


def test_a_launchs_arguments(device):
    kernel = build(device, BODY, indices=["i"], arguments="int* out, int count", name="fill")
    out, closed = zeros(device, 4, np.int32), zeros(device, 4, np.int32)
    closed.close()
    for segments, args, message in [
        ([range(0)], (out, 2.5), "fill: count (argument 2) is int32 but got 2.5"),
        ([range(1)], (zeros(device, 1), 1), "fill: out (argument 1) is int32* but got a float32"),
        (
            [range(1)],
            (out,),
            "fill(int32* out, int32 count) takes 2 arguments after the segments, got 1",
        ),
        (range(1), (out, 1), "segments must be a list with one segment for each of ('i',)"),
        ([], (out, 1), "segments must be a list"),
        ([4], (out, 1), "the segment of 'i' must be a range, or integers on the device"),
        ([np.arange(4)], (out, 1), "CudaBuffer.from_array"),
        ([zeros(device, 4)], (out, 1), "the segment of 'i' holds float32"),
        ([out.view(np.int32, (2, 2))], (out, 1), "in the shape (2, 2)"),
        ([CudaBuffer(device, 4)], (out, 1), "is untyped"),
        ([zeros(CudaDevice.simulated(), 4, np.int32)], (out, 1), "is on CudaDevice.simulated()"),
        ([range(2**63, 2**63 + 1)], (out, 1), "each fit a long long"),
        ([range(-(2**63), 2**63)], (out, 1), "at most 2**59 values"),
    ]:
        with refused(message):
            kernel.launch(segments, *args)
    with refused("the segment of 'i': ...closed", IllegalStateException):
        kernel.launch([closed], out, 1)
    with refused("stream must be a CudaStream"):
        kernel.launch([range(1)], out, 1, stream=[])
