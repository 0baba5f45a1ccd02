"""`tune`: the search, in rounds of compiling and timing."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import (
    CompilationException,
    CudaDevice,
    CudaException,
    CudaGrid,
    CudaKernel,
    CudaModule,
    FatalCudaException,
    IllegalArgumentException,
)
from .._checks import instance, integer, refusal
from .._common.devices import require_real_times
from ._bench import Bench
from ._entries import Value
from ._reference import amount, tolerances
from ._results import Ending, Results, Trial, spelled
from ._space import Constraint, Point, Search, defines, sequence

_Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def tune(
    device: CudaDevice,
    source: _Source | Callable[[Point], _Source],
    name: str,
    *,
    space: Mapping[str, Iterable[Value]],
    grid: Callable[[Point], CudaGrid],
    arguments: Iterable[Any],
    expected: Mapping[int, Any],
    constraints: Iterable[Constraint] = (),
    first: Iterable[Mapping[str, Value]] = (),
    rtol: float | None = None,
    atol: float | None = None,
    budget: float = 60,
    workers: int | None = None,
    options: Iterable[str] = (),
    include_paths: Iterable[str | os.PathLike[str]] = (),
    headers: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> Results:
    """Search for the parameters with which a kernel is fastest and still right.

    Each candidate is compiled, run once to be checked, and then timed. One that is wrong, does not
    compile or does not launch is recorded and passed over. The call waits for the search; Ctrl-C
    ends it, and returns what was found. The device arrays among `arguments` get their contents
    back before each launch and at the end, which takes as much memory again.

    The functions below are given a candidate's parameters as a dict, such as `{"BLOCK": 64}`.

    Args:
        device: The GPU to tune on.
        source: As for `CudaModule.compile`, where each parameter is a macro. Or a function from the
            parameters to the source, which may be called from several threads at once.
        name: The kernel's, such as `"scale"` or `"scale<float>"`.
        space: The values to try for each parameter, such as `{"BLOCK": [64, 128, 256]}`.
        grid: A function from the parameters to a `CudaGrid`, whose stream is not used.
        arguments: The kernel's, as for `CudaKernel.launch`.
        expected: For each output, by its position in `arguments` from 0: any library's array of
            its right values, or a function that takes a host copy and says whether it is right.
        constraints: Functions of the parameters, all of which must be true of a candidate.
        first: Sets of parameters to try before any others, even if they are outside `space`.
        rtol: A float may differ by `atol + rtol * abs(expected)`; integers must be equal. None
            means the dtype's epsilon to the power 2/3, which is 2.4e-5 for float32.
        atol: None means `rtol` times the median size of the nonzero expected values.
        budget: Seconds to search for. A round of compiling or a trial that has begun is finished,
            and one candidate is always tried.
        workers: How many candidates compile at once. None means one for each core, up to 16.
        options: The compiler's, as for `CudaModule.compile`.
        include_paths: Directories in which to look for headers.
        headers: The text of further headers, by the names that the source includes.
        quiet: Whether to leave out the progress on standard error and the table on standard output.

    Returns:
        The `Results`, whose `best.parameters` are the winner's.

    Raises:
        TuningException: No candidate gave the right result. The message has the reasons.
        IllegalArgumentException: The arguments do not suit the kernel, `expected` does not suit the
            arguments, the outputs already hold what is expected, or the constraints allow nothing.
        GpuNotSupportedException: The device is the simulator, or NVRTC is not installed.
        FatalCudaException: A candidate faulted. A note on it names the candidate.
    """
    require_real_times(device)
    if not (isinstance(source, str | os.PathLike | list | tuple) or callable(source)):
        raise refusal("source", "CUDA C++, a path, or a function that returns either", source)
    if not callable(grid):
        raise refusal("grid", "a function from the parameters to a CudaGrid", grid)
    flags = sequence(options, "options", "a list of strings")
    paths = sequence(include_paths, "include_paths", "a list of directories")
    # An instance of a template exists only if it is asked for, and a mangled name cannot be.
    names = [] if instance(name, str, "name").startswith("_Z") else [name]

    def build(point: Point) -> CudaKernel:
        text, macros = (source(dict(point)), []) if callable(source) else (source, defines(point))
        module = CudaModule.compile(  # Bounds checks would change which candidate wins.
            device,
            text,
            flags + macros,
            names,
            include_paths=paths,
            headers=headers,
            check_bounds=False,
        )
        return CudaKernel(module, name)

    count = min(os.cpu_count() or 1, 16) if workers is None else integer(workers, "workers", 1, 256)
    run = _Run(Search(space, constraints, first), amount(budget, "budget"), count, build, grid)
    results = run.through(Bench(device, arguments, expected, *tolerances(rtol, atol)), name, quiet)
    if results.ending != "interrupted":
        if not results.trials:
            raise IllegalArgumentException("the constraints allow no candidate; loosen them")
        results.best  # noqa: B018  It raises if there is none.
    if not quiet:
        print(results, flush=True)
    return results


class _Run:
    def __init__(
        self,
        search: Search,
        budget: float,
        workers: int,
        build: Callable[[Point], CudaKernel],
        grid: Callable[[Point], CudaGrid],
    ) -> None:
        self._search, self._budget, self._workers = search, budget, workers
        self._build, self._grid = build, grid
        self._trials: list[Trial] = []
        self._start = time.monotonic()

    def through(self, bench: Bench, name: str, quiet: bool) -> Results:
        from tqdm import tqdm  # Slow to import, and a lookup has no use for it.

        pool = ThreadPoolExecutor(self._workers)
        shown = "{desc}: {n} tried in {elapsed}{postfix}"
        try:
            with tqdm(desc=name, bar_format=shown, leave=False, disable=quiet) as progress:
                while self._goes_on() and (points := self._draw()):
                    # Nothing is timed while anything compiles or loads, which would disturb it.
                    built = list(pool.map(self._compiled, points))
                    for point, kernel in zip(points, built, strict=True):
                        if not self._goes_on():
                            return self._results("budget")
                        self._record(self._trial(bench, point, kernel), progress)
            return self._results("complete" if self._search.exhausted else "budget")
        except KeyboardInterrupt:
            return self._results("interrupted")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            with contextlib.suppress(FatalCudaException):  # It is already on its way out.
                bench.finish()

    def _goes_on(self) -> bool:
        """However small the budget, one candidate is tried."""
        return not self._trials or time.monotonic() - self._start < self._budget

    def _draw(self) -> list[Point]:
        ranked = [trial.parameters for trial in self._trials if trial.status == "ok"]
        # Constraints that allow nothing in a huge space must not hold the search for ever.
        deadline = max(self._start + self._budget, time.monotonic() + 1)
        points: list[Point] = []
        while len(points) < self._workers:
            point = self._search.draw(ranked, lambda: time.monotonic() < deadline)
            if point is None:
                break
            points.append(point)
        return points

    def _compiled(self, point: Point) -> CudaKernel | Exception:
        try:
            return self._build(point)
        except (CompilationException, CudaException) as error:
            return error

    def _trial(self, bench: Bench, point: Point, kernel: CudaKernel | Exception) -> Trial:
        try:
            if isinstance(kernel, Exception):
                raise kernel
            grid = self._grid(dict(point))
            if reason := bench.mismatch(kernel, grid):
                return Trial(point, "wrong", None, reason)
            return Trial(point, "ok", bench.milliseconds(kernel, grid, self._best()))
        except FatalCudaException as error:
            found = self._results("interrupted")
            error.add_note(f"The candidate was {spelled(point)}. Before it:\n{found}")
            raise
        except (CompilationException, CudaException) as error:
            return Trial(point, "failed", None, str(error).partition("\n")[0])

    def _record(self, trial: Trial, progress: Any) -> None:
        self._trials = sorted([*self._trials, trial], key=lambda t: t.milliseconds or math.inf)
        if self._best() < math.inf:
            progress.set_postfix_str(f"best {self._best():.4f} ms", refresh=False)
        progress.update()

    def _best(self) -> float:
        return (self._trials and self._trials[0].milliseconds) or math.inf

    def _results(self, ending: Ending) -> Results:
        return Results(tuple(self._trials), ending, time.monotonic() - self._start)
