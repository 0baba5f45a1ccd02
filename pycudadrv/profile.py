"""`CudaProfile`: what kernels did on the simulator, by source line, and what slows them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self

from ._profiling.columns import plural
from ._profiling.results import ProfileCounts, ProfileFinding
from .errors import IllegalStateException

if TYPE_CHECKING:
    from ._profiling.runs import RunCounts


class ProfiledLaunch:
    """One launch in a `CudaProfile`."""

    def __init__(self, _run: RunCounts) -> None:
        self._run = _run

    @property
    def kernel(self) -> str:
        """The kernel's name."""
        return self._run.program.name

    @property
    def total(self) -> ProfileCounts:
        """The `ProfileCounts` of the whole launch."""
        return self._run.total

    @property
    def lines(self) -> Mapping[tuple[str, int], ProfileCounts]:
        """The `ProfileCounts` of each line that ran, as in `lines["source.cu", 7]`.

        Files are named as in a `ProfileFinding`, and are also found by a path or their last name.
        Code from the toolkit's headers counts for the line that called it.
        """
        return self._run.lines

    def __repr__(self) -> str:
        return f"<ProfiledLaunch of {self.kernel}: {self.total}>"


class CudaProfile:
    """Counts what runs on a simulator during its `with` block. `CudaDevice.profile` makes one.

    That includes launches by other threads, by graphs and by kernels. The block begins and ends
    with a wait for the device. Printing a profile gives a table, and a notebook shows its `html`.

    Example:
        with device.profile() as profile:
            transpose.launch(grid, x, y, n)
        print(profile)
        assert not profile.findings
    """

    # The analysis is imported within methods, since it would load the simulator into every program.

    def __init__(self, _backend: object, _wait: Callable[[], None]) -> None:
        from ._profiling.collector import LaunchCollector

        self._collector, self._wait = LaunchCollector(_backend), _wait
        self._launches: list[ProfiledLaunch] = []
        self._has_begun = False

    def __enter__(self) -> Self:
        self._wait()
        self._has_begun = True
        self._collector.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self._wait()
        finally:
            self._collector.stop()

    def _check(self) -> None:
        """An empty result would pass for a clean one."""
        if not self._has_begun:
            raise IllegalStateException(
                "the profile was never started; launch inside `with device.profile() as profile:`"
            )

    @property
    def launches(self) -> list[ProfiledLaunch]:
        """A `ProfiledLaunch` for each launch, in the order in which they ran."""
        self._check()
        self._launches += map(ProfiledLaunch, self._collector.runs[len(self._launches) :])
        return self._launches

    @property
    def findings(self) -> list[ProfileFinding]:
        """A list of each `ProfileFinding`: NaNs, and then the costliest first."""
        from ._profiling.costs import costliest_first

        self._check()
        found = (each for report in self._collector.reports() for each in report.wastes)
        return [each.finding for each in costliest_first(found)]

    def html(self) -> str:
        """Return a web page that needs no other file, which a notebook also shows.

        It has the findings, the source shaded by cost, and pictures of single warps' addresses.
        """
        from ._profiling import page

        return page.page(self._collector.reports())

    def _repr_html_(self) -> str:
        from ._profiling import page

        return page.page(self._collector.reports()).fragment

    def __str__(self) -> str:
        from ._profiling import table

        return table.text(self._collector.reports())

    def __repr__(self) -> str:
        count = len(self._collector.runs)
        return f"<CudaProfile of {count} {plural(count, 'launch')}>"
