"""The classic programs, on random data that is not square and does not fill its tiles."""

import numpy as np
import pytest

from pycudadrv import CudaBuffer
from pycudadrv import loops as lp
from pycudadrv.loops import For, ForICount, Kernel, Lambda, LocalArray, Param, SyncThreads, Tile
from support import zeros

random = np.random.default_rng(7)


def test_transpose(device):
    def phase(y, x, body):
        return ForICount(*y, lp.thread_y_loop, ForICount(*x, lp.thread_x_direct, Lambda(body)))

    row, col = (0, "ty"), (1, "tx")
    steps = phase(row, col, 0), SyncThreads(), phase(col, row, 1), SyncThreads()
    tile = LocalArray("float", (32, 33), shared=True)
    kernel = Kernel(
        device,
        Tile(0, 32, lp.block_y_loop, Tile(1, 32, lp.block_x_loop, lp.InitLocalMem("tile", *steps))),
        indices=("row", "col"),
        arguments="const float* a, float* at, int rows, int cols",
        params={"tile": tile, "ty": Param("int"), "tx": Param("int")},
        bodies=["tile[ty][tx] = a[row * cols + col];", "at[col * rows + row] = tile[ty][tx];"],
        max_blocks=6,  # So that each block takes several tiles through its shared array.
    )
    for rows, cols in (267, 251), (1, 70), (64, 32):
        a, at = random.random((rows, cols), np.float32), zeros(device, (cols, rows))
        kernel.launch([range(rows), range(cols)], CudaBuffer.from_array(device, a), at, rows, cols)
        np.testing.assert_array_equal(at.to_array(), a.T)


def on_threads(y, x, *children):
    inner = ForICount(x, f"t{x}", lp.thread_x_direct, *children)
    return ForICount(y, f"t{y}", lp.thread_y_direct, inner)


def on_blocks(size, *children):
    return Tile("i", size, lp.block_y_loop, Tile("j", size, lp.block_x_loop, *children))


def in_registers(*children):
    """Each of 4 x 4 threads takes a patch of 2 x 2 points."""
    points = ForICount("i", "ti", lp.seq, ForICount("j", "tj", lp.seq, *children))
    return Tile("i", 2, lp.thread_y_direct, Tile("j", 2, lp.thread_x_direct, points))


PRODUCT_BODIES = [
    "dot = 0;",
    "dot += a[i * depth + k] * b[k * cols + j];",
    "c[i * cols + j] += dot;",
    "as[ti][tk] = a[i * depth + k];",
    "bs[tk][tj] = b[k * cols + j];",
    "dot += as[ti][tk] * bs[tk][tj];",
    "patch[ti][tj] = 0;",
    "patch[ti][tj] += a[i * depth + k] * b[k * cols + j];",
    "c[i * cols + j] += patch[ti][tj];",
]
DOT = Lambda(0), For("k", lp.seq, Lambda(1)), Lambda(2)
THROUGH_SHARED = Tile(
    "k",
    8,
    lp.seq,
    on_threads("i", "k", Lambda(3)),
    on_threads("k", "j", Lambda(4)),
    SyncThreads(),
    on_threads("i", "j", ForICount("k", "tk", lp.seq, Lambda(5))),
    SyncThreads(),
)
PRODUCTS = {
    "rows on blocks": For("i", lp.block_x_loop, For("j", lp.thread_x_loop, *DOT)),
    "global": For("i", lp.global_y_direct, For("j", lp.global_x_direct, *DOT)),
    "tiles": on_blocks(16, on_threads("i", "j", *DOT)),
    "shared tiles": on_blocks(
        8,
        lp.InitLocalMem(["as", "bs"], Lambda(0), THROUGH_SHARED, on_threads("i", "j", Lambda(2))),
    ),
    "register tiles": on_blocks(
        8,
        lp.InitLocalMem(
            "patch",
            in_registers(Lambda(6)),
            For("k", lp.seq, in_registers(Lambda(7))),
            in_registers(Lambda(8)),
        ),
    ),
    "a warp for each dot": For(
        "i",
        lp.block_x_direct,
        For(
            "j",
            lp.thread_y_loop,
            Lambda(0),
            For("k", lp.warp_loop, Lambda(1)),
            lp.Reduce("warp", "a + b", "dot", Lambda(2)),
        ),
    ),
}


@pytest.mark.parametrize("policy", PRODUCTS)
def test_matrix_product(device, policy):
    tile = LocalArray("double", (8, 8), shared=True)
    kernel = Kernel(
        device,
        PRODUCTS[policy],
        indices=("i", "j", "k"),
        arguments="const double* a, const double* b, double* c, int cols, int depth",
        params={"dot": Param("double"), "as": tile, "bs": tile}
        | {"patch": LocalArray("double", (2, 2))}
        | dict.fromkeys(["ti", "tj", "tk"], Param("int")),
        bodies=PRODUCT_BODIES,
        max_threads=256,
    )
    a, b, c = random.random((19, 37)), random.random((37, 27)), zeros(device, (19, 27), np.float64)
    operands = [CudaBuffer.from_array(device, each) for each in (a, b)]
    kernel.launch([range(19), range(27), range(37)], *operands, c, 27, 37)
    np.testing.assert_allclose(c.to_array(), a @ b)


def swept(start):
    """Add to each point its predecessor along every axis but the first, or 1 for an absent one."""
    result = start.copy()
    for point in np.ndindex(result.shape):
        for axis in range(1, result.ndim):
            before = (*point[:axis], point[axis] - 1, *point[axis + 1 :])
            result[point] += result[before] if point[axis] else 1
    return result % 2**32


@pytest.mark.parametrize(
    ("mapping", "barrier"),
    [
        (lp.thread_x_direct, [SyncThreads()]),
        (lp.thread_x_syncable_loop.sized(16), []),
        (lp.warp_syncable_loop, []),
        (lp.seq, []),
    ],
    ids=repr,
)
def test_wavefront(device, mapping, barrier):
    # Through shared memory, where the simulator sees a missing barrier.
    body = """
        w[i][j] = data[(g * rows + i) * cols + j] + (i ? w[i - 1][j] : 1) + (j ? w[i][j - 1] : 1);
        data[(g * rows + i) * cols + j] = w[i][j];
    """
    sweep = For(1, mapping, lp.Hyperplane(2, [1], Lambda(0), *barrier))
    kernel = Kernel(
        device,
        For(0, lp.block_x_direct, lp.InitLocalMem("w", sweep)),
        indices=("g", "i", "j"),
        arguments="unsigned* data, int rows, int cols",
        params={"w": LocalArray("unsigned", (40, 20), shared=True)},
        bodies=[body],
    )

    def run(start):
        data = CudaBuffer.from_array(device, start.astype(np.uint32))
        kernel.launch([*map(range, start.shape)], data, *start.shape[1:])
        return data.to_array()

    assert run(np.zeros((1, 10, 10)))[0, 9, 9] == 184756
    start = random.integers(0, 100, (3, 37, 13))
    np.testing.assert_array_equal(run(start), swept(start.astype(object)))


def test_wavefront_in_three_dimensions_and_tiles(device):
    sweep = lp.Hyperplane("k", ["i", "j"], Lambda(0), SyncThreads())
    plane = For("i", lp.thread_y_direct, For("j", lp.thread_x_direct, sweep))
    kernel = Kernel(
        device,
        For("g", lp.block_x_loop, Tile("i", 3, lp.seq, Tile("j", 5, lp.seq, plane))),
        indices=("g", "i", "j", "k"),
        arguments="unsigned (*w)[7][11][4]",
        bodies=[
            """w[g][i][j][k] += (i ? w[g][i - 1][j][k] : 1) + (j ? w[g][i][j - 1][k] : 1)
                              + (k ? w[g][i][j][k - 1] : 1);"""
        ],
    )
    start = random.integers(0, 100, (2, 7, 11, 4))
    w = CudaBuffer.from_array(device, start.astype(np.uint32))
    kernel.launch([*map(range, start.shape)], w)
    np.testing.assert_array_equal(w.to_array(), swept(start.astype(object)))


@pytest.mark.parametrize(
    ("outer", "inner"),
    [(lp.block_x_loop, lp.thread_x_direct), (lp.seq, lp.seq), (lp.thread_x_loop, lp.block_y_loop)],
    ids=repr,
)
def test_counts(device, outer, inner):
    kernel = Kernel(
        device,
        lp.TileTCount(0, "tile", 10, outer, ForICount(0, "place", inner, Lambda(0))),
        indices=["i"],
        arguments="int* places, int* tiles",
        params={"tile": Param("short"), "place": Param("size_t")},
        bodies=[
            "atomicAdd(&places[place], 1); atomicAdd(&tiles[tile], 1);",
        ],
    )
    places, tiles = zeros(device, 10, np.int32), zeros(device, 6, np.int32)
    kernel.launch([range(100, 153)], places, tiles)
    assert places.to_array().tolist() == [6] * 3 + [5] * 7
    assert tiles.to_array().tolist() == [10] * 5 + [3]


@pytest.mark.parametrize("from_a_body", [False, True])
def test_conditional_fuses_or_splits_loops(device, from_a_body):
    fused = For(0, lp.global_x_loop, Lambda(0), Lambda(1))
    split = For(0, lp.thread_y_loop, Lambda(0)), SyncThreads(), For(0, lp.thread_x_loop, Lambda(1))
    kernel = Kernel(
        device,
        *[Lambda(2)] * from_a_body,
        lp.If("fuse", fused),
        lp.If("!fuse", *split),
        indices=["i"],
        arguments="int* x, bool mode",
        params={"fuse": Param("bool", None if from_a_body else "mode")},
        bodies=["x[i] += 1;", "x[i] += 2;", "fuse = mode;"],
    )
    start = random.integers(0, 100, 700, np.int32)
    x = CudaBuffer.from_array(device, start)
    for mode, added in (True, 3), (False, 6):
        kernel.launch([range(700)], x, mode)
        np.testing.assert_array_equal(x.to_array(), start + added)


def test_a_barrier_under_a_condition_that_differs_between_threads(device):
    swap = Lambda(0), SyncThreads(), Lambda(1)
    kernel = Kernel(
        device,
        lp.InitLocalMem("s", For(0, lp.thread_x_direct, lp.If("i % 3 == 0 // thirds", *swap))),
        indices=["i"],
        arguments="int* out",
        params={"s": LocalArray("int", 100, shared=True)},
        bodies=["s[i] = i;", "out[i] = s[99 - i];"],
    )
    out = zeros(device, 100, np.int32)
    kernel.launch([range(100)], out)
    assert out.to_array().tolist() == [0 if i % 3 else 99 - i for i in range(100)]


def test_a_histogram_is_cleared_and_flushed_once_in_each_block(device):
    def each_bin(body):
        return For("bin", lp.thread_x_loop, Lambda(body))

    count = For("i", lp.global_x_loop, Lambda(1))
    kernel = Kernel(
        device,
        lp.InitLocalMem("bins", each_bin(0), SyncThreads(), count, SyncThreads(), each_bin(2)),
        indices=["i", "bin"],
        arguments="const int* x, int* out",
        params={"bins": LocalArray("int", 17, shared=True)},
        bodies=["bins[bin] = 0;", "atomicAdd(&bins[x[i]], 1);", "atomicAdd(&out[bin], bins[bin]);"],
    )
    x, out = random.integers(0, 17, 1000, np.int32), zeros(device, 17, np.int32)
    kernel.launch([range(1000), range(17)], CudaBuffer.from_array(device, x), out)
    np.testing.assert_array_equal(out.to_array(), np.bincount(x))
