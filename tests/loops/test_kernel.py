"""Segments, launch dimensions, arguments, and the users' text."""

import concurrent.futures
import math
import pickle

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGraph, CudaModule, CudaStream, IllegalStateException
from pycudadrv import loops as lp
from pycudadrv.loops import For, Kernel, Lambda, Param, Tile
from support import zeros


def over_i(device, *statements, body="atomicAdd(out + i, 1);", **keywords):
    defaults = {"indices": ["i"], "arguments": "int* out", "bodies": [body]}
    return Kernel(device, *statements, **defaults | keywords)


def result(device, kernel, *lengths, count=None):
    out = zeros(device, count or lengths[0], np.int32)
    kernel.launch([*map(range, lengths)], out)
    return out.to_array().tolist()


def dimensions(kernel, *lengths):
    grid = kernel.grid([*map(range, lengths)])
    return [tuple(getattr(grid, f"{of}_dim_{axis}") for axis in "xyz") for of in ("grid", "block")]


@pytest.fixture(scope="module")
def lister(device):
    """A kernel that stores its segment's values in order."""
    return Kernel(
        device,
        lp.ForICount("i", "n", lp.global_x_loop, Lambda(0)),
        indices=["i"],
        arguments="long long* out",
        params={"n": Param("int")},
        bodies=["out[n] = i;"],
    )


def listed(lister, segment, count):
    out = zeros(lister.module.device, count + 1, np.int64)
    lister.launch([segment], out)
    *values, beyond = out.to_array().tolist()
    assert beyond == 0
    return values


@pytest.mark.parametrize(
    "values",
    [
        range(700),
        range(-5, 5),
        range(0),
        range(10**30, 0),
        range(100, -100, -7),
        range(3, 4, 10**30),
        range(2**31 - 3, 2**31 - 1),
        range(2**31 - 3, 2**31 + 3),
        range(-(2**31) - 3, -(2**31) + 3),
        range(0, 2**62, 2**59),
        range(-(2**31) + 1, 2**31, 2**31 - 1),
        range(2**31 - 1, 0, -(2**29)),
        range(-(2**63), 2**63, 2**64 - 1),
        range(2**63 - 1, -(2**63), -(2**62)),
    ],
    ids=repr,
)
def test_a_range_gives_its_values_without_compiling(lister, values, monkeypatch):
    monkeypatch.delattr(CudaModule, "compile")
    assert listed(lister, values, len(values)) == [*values]


@pytest.mark.parametrize("dtype", [f"{sign}int{8 << n}" for sign in ("", "u") for n in range(4)])
def test_an_index_buffer_gives_its_values(device, lister, dtype):
    values = [7, np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1), 7, 1]
    buffer = CudaBuffer.from_array(device, np.array(values, dtype))
    assert listed(lister, buffer, 5) == values
    assert listed(lister, buffer[1:3], 2) == values[1:3]
    assert listed(lister, buffer[0:0], 0) == []


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_another_librarys_arrays_are_segments_and_arguments(gpu, library):
    module = pytest.importorskip(library)
    where = {"device": "cuda"} if library == "torch" else {}
    out = module.zeros(6, dtype=module.int32, **where)
    kernel = over_i(gpu, For(0, lp.global_x_loop, Lambda(0)))
    kernel.launch([module.asarray([4, 1, 4], **where)], out)
    assert out.tolist() == [0, 1, 0, 0, 2, 0]
    with pytest.raises(ValueError, match="the segment of 'i': .*contiguous"):
        kernel.launch([out[::2]], out)


def test_products_of_indices_do_not_overflow(device):
    body = "*out = i * 100000 == 10000000000;"
    kernel, out = over_i(device, For(0, lp.seq, Lambda(0)), body=body), zeros(device, 1, np.int32)
    kernel.launch([range(100000, 100001)], out)
    assert out.item() == 1


def test_the_last_tile_of_a_range_beyond_32_bits(device):
    last = lp.If("t == 40", For(0, lp.thread_x_loop, lp.If("i >= 40LL << 28", Lambda(0))))
    kernel = over_i(
        device,
        lp.TileTCount(0, "t", 2**28, lp.block_x_loop, last),
        params={"t": Param("int")},
        body="atomicAdd(out + (i - (40LL << 28)), 1);",
    )
    assert result(device, kernel, 40 * 2**28 + 3, count=4) == [1, 1, 1, 0]


@pytest.mark.parametrize("length", [2**30, 2**31 - 1, 2**32 + 5])
def test_every_point_of_a_long_range(gpu, length):
    kernel = Kernel(
        gpu,
        For(0, lp.global_x_syncable_loop, Lambda(0), lp.SyncWarp()),
        lp.Reduce("block", "a + b", "sum", Lambda(1)),
        indices=["i"],
        arguments="unsigned long long* out",
        params={"sum": Param("unsigned long long")},
        bodies=["sum += i;", "atomicAdd(out, sum);"],
        occupancy=True,
    )
    out = zeros(gpu, 1, np.uint64)
    kernel.launch([range(length)], out)
    assert out.item() == math.comb(length, 2)


def test_a_sequential_tree_runs_once(device):
    assert result(device, over_i(device, For(0, lp.seq, Lambda(0))), 5) == [1] * 5
    alone = over_i(device, Lambda(0), indices=[], body="atomicAdd(out, 1);")
    assert result(device, alone, count=1) == [1]


def test_siblings_on_other_axes_and_of_empty_ranges_run_once(device):
    kernel = over_i(
        device,
        For("i", lp.global_x_direct, Lambda(0)),
        For("j", lp.thread_y_loop, Lambda(1)),
        Lambda(2),
        indices=["i", "j"],
        bodies=[f"atomicAdd(out + {k}, 1);" for k in range(3)],
    )
    for lengths in (1000, 3), (0, 3), (1000, 0), (0, 0):
        assert result(device, kernel, *lengths, count=3) == [*lengths, 1]


def test_a_body_that_uses_a_param_or_its_thread_runs_in_each(device):
    kernel = over_i(
        device,
        For(0, lp.thread_x_loop.sized(8), Lambda(0)),
        Lambda(1),
        Lambda(2),
        params={"sum": Param("int")},
        preamble="#define MINE sum\n#define FLUSH(to) atomicAdd(to, MINE)",
        bodies=["sum += i;", "FLUSH(out);", "atomicAdd(out + 1, threadIdx.x);"],
    )
    assert result(device, kernel, 100, count=2) == [4950, 28]


def test_a_param_that_siblings_only_read_repeats_neither(device):
    kernel = over_i(
        device,
        Lambda(0),
        For(0, lp.thread_x_loop, Lambda(1)),
        For(0, lp.global_y_loop, Lambda(2)),
        params={"step": Param("int")},
        bodies=["step = 3;", "atomicAdd(out + i, 1 * step);", "atomicAdd(out + i, step * 10);"],
    )
    assert result(device, kernel, 40) == [33] * 40


@pytest.mark.parametrize(
    "write",
    ["v += 1;", "++v;", "v++;", "bump(v);", "*&v = 1;", "int& r = v; r = 1;", "SET(v, 1);"],
)
def test_each_way_to_set_a_param_is_seen(sim, write):
    kernel = over_i(
        sim,
        Lambda(0),
        For(0, lp.thread_x_loop, Lambda(1)),
        params={"v": Param("int")},
        preamble="__device__ void bump(int& n) { ++n; }\n#define SET(x, y) x = y",
        bodies=[write, "out[i] = v;"],
    )
    assert result(sim, kernel, 5) == [1] * 5


def nest(*mappings):
    statement = Lambda(0)
    for index, mapping in reversed([*enumerate(mappings)]):
        statement = For(index, mapping, statement)
    return statement


@pytest.mark.parametrize(
    ("mappings", "keywords", "lengths", "grid", "block"),
    [
        ([lp.thread_x_loop], {}, [5000], (1, 1, 1), (1024, 1, 1)),
        ([lp.thread_x_loop], {"max_threads": 100}, [5000], (1, 1, 1), (96, 1, 1)),
        ([lp.global_x_direct], {}, [1000], (4, 1, 1), (256, 1, 1)),
        ([lp.global_x_direct.sized(100)], {}, [1001], (11, 1, 1), (100, 1, 1)),
        ([lp.global_x_direct.sized(blocks=3)], {}, [1000], (3, 1, 1), (334, 1, 1)),
        ([lp.global_x_loop], {"max_blocks": 2}, [1000], (2, 1, 1), (256, 1, 1)),
        ([lp.block_y_loop, lp.warp_loop], {}, [70000, 5], (1, 65535, 1), (32, 1, 1)),
        ([lp.global_y_direct, lp.global_x_loop], {}, [10**5, 999], (8, 50000, 1), (128, 2, 1)),
        ([lp.thread_z_loop, lp.thread_x_direct], {}, [100, 3], (1, 1, 1), (3, 1, 64)),
        ([lp.block_x_direct, lp.thread_x_direct], {}, [7, 1000], (7, 1, 1), (1000, 1, 1)),
    ],
)
def test_launch_dimensions(sim, mappings, keywords, lengths, grid, block):
    kernel = over_i(sim, nest(*mappings), indices=["i", "j"][: len(lengths)], **keywords)
    assert dimensions(kernel, *lengths) == [grid, block]


def test_more_iterations_than_the_grid_has_rows(device):
    kernel = over_i(device, Tile(0, 1, lp.block_y_loop, For(0, lp.seq, Lambda(0))))
    assert result(device, kernel, 70000) == [1] * 70000


@pytest.mark.parametrize("max_threads", [None, 128])
def test_occupancy_launches_what_the_device_holds(device, max_threads):
    kernel = over_i(device, nest(lp.global_x_loop), occupancy=True, max_threads=max_threads)
    (blocks, _, _), (threads, _, _) = dimensions(kernel, 10**8)
    each = device.get_attribute(device.ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
    assert blocks * threads == each * device.get_attribute(device.ATTRIBUTE_MULTIPROCESSOR_COUNT)
    assert threads <= (max_threads or 1024)
    assert result(device, kernel, 300000) == [1] * 300000


def test_streams_graphs_threads_and_pickling(device):
    kernel, stream = over_i(device, nest(lp.global_x_loop)), CudaStream(device)
    out, picks = zeros(device, 200, np.int32), CudaBuffer.from_array(device, np.int8([0, 2]))
    with CudaGraph.capture(stream) as graph:
        kernel.launch([range(2)], out, stream=stream)
        kernel.launch([picks], out, stream=stream)
    del picks
    assert not out.to_array().any()
    graph.replay()
    graph.replay()
    assert out.to_array()[:4].tolist() == [4, 2, 2, 0]

    out = zeros(device, 200, np.int32)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: kernel.launch([range(n)], out), range(201)))
    assert out.to_array().tolist() == [*range(200, 0, -1)]
    assert result(device, pickle.loads(pickle.dumps(kernel)), 3) == [1, 1, 1]


def test_the_module_has_the_preambles_variables_and_unloads(device):
    preamble = "__constant__ int scale;"
    kernel = over_i(
        device,
        nest(lp.seq),
        preamble=preamble,
        body="out[i] = scale * i + BIAS;",
        options=["-DBIAS=1"],
    )
    kernel.module.get_global("scale").copy_from(np.int32([10]))
    assert result(device, kernel, 3) == [1, 11, 21]
    kernel.module.unload()
    with pytest.raises(IllegalStateException, match="unloaded"):
        result(device, kernel, 3)


def test_bodies_are_independent_of_the_generated_text(device):
    bodies = [
        "if (i % 2) return; // Odd ones are done.",
        "const int t = 1; out[i] += t; // j is not bound here",
        'const int t = sizeof(R"(j\n  })"); out[i] += 10 * t;',
        "int /* } */ t = 100;\r\nout[i] += t;",
        "#ifdef ABSENT\nif (0) {\n#else\nif (1) {\n#endif\nout[i] += 1'000; }",
        "out[i] += 10000 * limits.j;",
    ]
    kernel = over_i(
        device,
        For(0, lp.thread_x_loop, *map(Lambda, range(len(bodies)))),
        indices=["i", "j"],
        bodies=bodies,
        preamble="__device__ struct { int j; } limits{2};",
    )
    assert result(device, kernel, 3, 0) == [21161] * 3


def test_the_users_names_never_meet_generated_ones(device):
    names = "i_at i_length i_values i_start i_count i_tile active Offset loops has_a reduced Value"
    fill = For(
        0, lp.thread_x_direct, Lambda(0), lp.Reduce("block", "a + b * i_first", "a", Lambda(1))
    )
    kernel = Kernel(
        device,
        Tile(0, 4, lp.seq, fill),
        indices=["i"],
        arguments="int* min, int i_first",
        params={name: Param("int", 1) for name in names.split()} | {"a": Param("int")},
        bodies=[f"a = {' + '.join(names.split())};", "*min += a;"],
    )
    out = zeros(device, 1, np.int32)
    kernel.launch([range(6)], out, 1)
    assert out.item() == 6 * len(names.split())


def test_initial_values(device):
    given = {
        "double": [0.1, -math.inf, math.nan, 3, None],
        "float": [math.inf, np.float32(1.5), "-scale // From an argument."],
        "long long": [-(2**63), np.int8(-3)],
        "unsigned long long": [2**64 - 1],
        "bool": [True],
    }
    params = [Param(kind, initial) for kind, values in given.items() for initial in values]
    kernel = Kernel(
        device,
        Lambda(0),
        arguments="double* out, float scale",
        params={f"p{k}": param for k, param in enumerate(params)},
        bodies=["".join(f"out[{k}] = p{k};" for k in range(len(params)))],
    )
    out = zeros(device, len(params), np.float64)
    kernel.launch([], out, 2)
    expected = [0.1, -math.inf, math.nan, 3, 0, math.inf, 1.5, -2, -(2.0**63), -3, 2.0**64, 1]
    np.testing.assert_array_equal(out.to_array(), expected)


def test_the_source_stands_alone_and_reads_as_loops(sim):
    kernel = over_i(sim, For("i", lp.thread_x_loop, Lambda(0)), name="count")
    assert kernel.source.endswith(
        """
    // For('i', thread_x_loop)
    for (Offset i_at = threadIdx.x; i_at < i_length; i_at += blockDim.x) {
        const long long i = i_values[i_at];
        [&]() -> void {
            atomicAdd(out + i, 1);
        }();
    }
}
"""
    )
    assert (
        len(CudaModule.compile(sim, kernel.source, names=["count<int, true>"]).function_names) == 1
    )


def test_a_statement_prints_as_it_is_written():
    text = (
        "TileTCount('i', 't', 4, global_x_loop.sized(8, blocks=2), InitLocalMem('s', "
        "For(1, block_y_direct.sized(3), Hyperplane(2, [1], If('t', Lambda(0)), SyncWarp())), "
        "Reduce('warp', 'a + b', 'v')))"
    )
    assert repr(eval(text, vars(lp))) == text


def test_text_from_a_file_may_have_a_byte_order_mark_and_any_line_ends(device):
    out = CudaBuffer.from_array(device, np.zeros(1, np.int32))
    preamble, body = "\ufeff#define TWO 2\r\n", "\ufeff*out = TWO;  // An old line end.\r*out += 1;"
    Kernel(device, Lambda(0), bodies=[body], arguments="int* out", preamble=preamble).launch(
        [], out
    )
    assert out.item() == 3
