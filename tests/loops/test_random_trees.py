"""Random valid trees visit each point as often as a sequential program would: normally once."""

import random
from collections import Counter

import numpy as np
import pytest

from pycudadrv import CudaBuffer
from pycudadrv import loops as lp
from support import zeros

INDICES = "i", "j", "k"
SPAN = 32  # The values of an index lie in range(-8, SPAN - 8).
LONGEST = 9


class Grower:
    """Each method returns a statement, and a function that does the same in plain Python.

    Those functions take the indices' windows, and the variables that are bound.
    """

    def __init__(self, seed):
        self.random, self.bodies, self.params = random.Random(seed), [], {}
        self.expected = Counter()
        self.warps = self.random.random() < 0.4

    def children(self, free, axes, waits, variables, depth, total=None):
        """`waits` has the scopes in which a barrier is safe. Bodies add to `total`, if any."""
        grown = [self.statement(free, axes, waits, variables, depth, total)]
        if self.random.random() < 0.3:
            grown.append(self.statement(free, axes, waits, variables, depth + 2, total))
        statements = [statement for statement, _ in grown]
        if waits and self.random.random() < 0.4:
            barrier = {"block": lp.SyncThreads, "warp": lp.SyncWarp}[self.random.choice(waits)]
            statements.insert(self.random.randint(0, len(statements)), barrier())
        return statements, lambda *state: [run(*state) for _, run in grown]

    def statement(self, free, axes, waits, variables, depth, total):
        if not free or depth > 5:
            return self.body(variables, total)
        draw = self.random.random()
        if draw < 0.1 and variables:
            name = self.random.choice(variables)
            inner, run = self.children(free, axes, waits, variables, depth + 1, total)
            return lp.If(f"{name} % 3 != 0", *inner), lambda w, v: v[name] % 3 and run(w, v)
        if draw < 0.25 and waits and not total:
            return self.reduction(free, axes, waits, variables, depth)
        return self.loop(free, axes, waits, variables, depth, total)

    def mapping(self, axes, waits):
        choices = [("seq", set())]
        for axis in "xyz":
            thread, block = {f"thread_{axis}"}, {f"block_{axis}"}
            choices += [(*thread, thread), (*block, block), (f"global_{axis}", thread | block)]
        choices += [("warp", {"thread_x"})] * self.warps
        if self.warps:  # Rows of 32 leave too few threads for three axes.
            axes = axes - {"thread_z"}
        source, taken = self.random.choice([each for each in choices if each[1] <= axes])
        if source == "seq":
            return lp.seq, taken, waits
        kind = self.random.choice(["direct", "loop", "syncable_loop"])
        mapping = getattr(lp, f"{source}_{kind}")
        if source != "warp" and self.random.random() < 0.5:
            size = self.random.choice([LONGEST, 10] if kind == "direct" else [1, 2, 3, 4])
            blocks = self.random.choice([None, 2]) if "global" in source else None
            mapping = mapping.sized(size, blocks=blocks)
        if kind == "loop" and "block" not in source:
            waits = [scope for scope in waits if scope == "warp" and "thread_x" not in taken]
        return mapping, taken, waits

    def loop(self, free, axes, waits, variables, depth, total):
        index, (mapping, taken, waits) = self.random.choice(free), self.mapping(axes, waits)
        size = self.random.choice([0, 0, 0, 0, 1, 2, 4, 5])
        counter = self.param("int") if self.random.random() < 0.3 else None
        free = [each for each in free if size or each != index]
        variables = variables + [counter] * bool(counter) + [index] * (not size)
        spread = "block" in repr(mapping) or "global" in repr(mapping)
        if not size and free and not spread and self.random.random() < 0.3 and "block" in waits:
            inner, run = self.wavefront(index, free, axes - taken, waits, variables, depth, total)
        else:
            inner, run = self.children(free, axes - taken, waits, variables, depth + 1, total)

        def sequentially(windows, values):
            window = windows[index]
            for number, start in enumerate(range(0, len(window), size or 1)):
                bound = values | {counter: number} | ({} if size else {index: window[start]})
                run(windows | {index: window[start : start + size]}, bound)

        kind = [[lp.For, lp.ForICount], [lp.Tile, lp.TileTCount]][bool(size)][bool(counter)]
        return kind(index, *filter(None, [counter, size]), mapping, *inner), sequentially

    def wavefront(self, other, free, axes, waits, variables, depth, total):
        index, *free = free
        inner, run = self.children(free, axes, waits, [*variables, index], depth + 2, total)
        statement = lp.Hyperplane(index, [other], *inner)
        return [statement], lambda w, v: [run(w, v | {index: value}) for value in w[index]]

    def reduction(self, free, axes, waits, variables, depth):
        total, slot = self.param("int"), len(self.bodies)
        self.bodies += [f"{total} = 0;", f"atomicAdd(&out[{slot * SPAN**3}], {total});"]
        inner, run = self.children(free, axes, waits, variables, depth + 1, (total, slot))
        reduce = lp.Reduce(self.random.choice(waits), "a + b", total, lp.Lambda(slot + 1))
        return lp.If("true", lp.Lambda(slot), *inner, reduce), run

    def body(self, variables, total):
        slot = len(self.bodies)
        factors = {name: SPAN ** INDICES.index(name) for name in variables if name in INDICES}
        counters = [name for name in variables if name not in INDICES]
        weight = " + ".join(["1", *(f"100 * {name}" for name in counters)])
        point = "".join(f" + ({name} + 8) * {factor}" for name, factor in factors.items())
        self.bodies.append(f"atomicAdd(&out[{slot * SPAN**3}{point}], {weight});")
        target = slot
        # One body adds to each total, since a second on fewer axes would be repeated.
        if total and not any(body.startswith(f"{total[0]} +=") for body in self.bodies):
            self.bodies[-1], target, factors = f"{total[0]} += {weight};", total[1], {}

        def sequentially(_, values):
            place = target * SPAN**3 + sum((values[name] + 8) * n for name, n in factors.items())
            self.expected[place] += 1 + 100 * sum(values[name] for name in counters)

        return lp.Lambda(slot), sequentially

    def param(self, kind):
        name = f"p{len(self.params)}"
        self.params[name] = lp.Param(kind)
        return name

    def segment(self, plain):
        length = self.random.choice([0, 1, 4, 5, 7, 8, 8, LONGEST, LONGEST, LONGEST])
        step = 1 if plain else self.random.choice([1, 2, -1, -2, None])
        if step is None:
            return self.random.sample(range(-8, SPAN - 8), length)
        start = self.random.randint(-8, 0) if step > 0 else self.random.randint(12, 20)
        return range(start, start + length * step, step)


@pytest.mark.parametrize("seed", range(24))
def test_each_point_is_visited_exactly_once(device, seed):
    grower = Grower(seed)
    axes = {f"{source}_{axis}" for source in ("thread", "block") for axis in "xyz"}
    waits = ["block", "warp"] if grower.warps else ["block"]
    statements, sequentially = grower.children([*INDICES], axes, waits, [], 0)
    kernel = lp.Kernel(
        device,
        *statements,
        indices=INDICES,
        arguments="int* out",
        params=grower.params,
        bodies=grower.bodies,
        occupancy=seed % 4 == 0,
    )
    for plain in True, False, False:
        windows = {index: grower.segment(plain) for index in INDICES}
        segments = [
            each if isinstance(each, range) else CudaBuffer.from_array(device, np.int16(each))
            for each in windows.values()
        ]
        out = zeros(device, len(grower.bodies) * SPAN**3, np.int32)
        kernel.launch(segments, out)
        grower.expected.clear()
        sequentially(windows, {})
        counts = out.to_array()
        visited = {place: counts[place] for place in np.flatnonzero(counts).tolist()}
        assert visited == grower.expected, (statements, windows)
