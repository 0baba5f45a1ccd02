"""The `cuda_device` fixture, the rule that a hazard fails the test that has it, and --cuda-cov.

pytest loads this in every run, so it stands outside the package, and imports that only on use.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pycudadrv import CudaDevice

_COVERAGE_FILE = "cuda-coverage.info"
_HAZARDS = pytest.StashKey[list[str]]()
_DEVICE = pytest.StashKey["CudaDevice"]()


class _ByName(type):
    def __subclasscheck__(cls, other: type) -> bool:
        return any(
            each.__name__ == "HazardWarning" and each.__module__.startswith("pycudadrv")
            for each in other.__mro__
        )


class _Hazard(Warning, metaclass=_ByName):
    """Stands for `HazardWarning` in a filter, also if a test imports the package only later."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pycudadrv").addoption(
        "--cuda-cov",
        nargs="?",
        const=_COVERAGE_FILE,
        metavar="FILE",
        help="report the lines of CUDA source that the simulator ran and missed; as lcov in "
        f"{_COVERAGE_FILE}, or with --cuda-cov=FILE in that",
    )


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """In `pytest --cuda-cov tests`, the word after the option is a path to test."""
    if "--cuda-cov" in args:
        known = early_config.known_args_namespace
        known.file_or_dir += [known.cuda_cov] * (known.cuda_cov in args)
        args[args.index("--cuda-cov")] += f"={_COVERAGE_FILE}"


def pytest_configure(config: pytest.Config) -> None:
    if (file := config.getoption("cuda_cov")) is not None:
        from pycudadrv._coverage.plugin import CoveragePlugin

        config.pluginmanager.register(CoveragePlugin(config, file))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_cuda_device_kind" in metafunc.fixturenames:
        from pycudadrv import CudaDevice

        has_gpu = CudaDevice.get_count() and not CudaDevice(0).is_simulated
        metafunc.parametrize("_cuda_device_kind", ["simulator", "gpu"][: 1 + bool(has_gpu)])


@pytest.fixture
def _cuda_device_kind() -> str:
    """For `getfixturevalue`. Tests that name `cuda_device` get a parameter in its place."""
    return "simulator"


@pytest.fixture
def cuda_device(request: pytest.FixtureRequest, _cuda_device_kind: str) -> Iterator[CudaDevice]:
    """The strict simulator, and a GPU too where there is one. A hazard fails the test.

    PYCUDADRV_SIM_CAPABILITY chooses the simulator's compute capability. Modules that are loaded
    on the GPU get bounds checks, unless PYCUDADRV_CHECK_BOUNDS is 0.
    """
    from pycudadrv import CudaDevice

    device = CudaDevice(0) if _cuda_device_kind == "gpu" else CudaDevice.simulated(strict=True)
    request.node.stash[_DEVICE] = device
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("always", _Hazard)
        if _cuda_device_kind == "gpu" and not os.environ.get("PYCUDADRV_CHECK_BOUNDS"):
            patch.setenv("PYCUDADRV_CHECK_BOUNDS", "1")
        yield device
        device.synchronize()


def _raise_already() -> bool:
    """Return whether the filters make a hazard an error, which a test may mean to catch."""
    hazard = getattr(sys.modules.get("pycudadrv"), "HazardWarning", RuntimeWarning)
    general = (each for each in warnings.filters if not (each[1] or each[3] or each[4]))
    return next((each[0] for each in general if issubclass(hazard, each[2])), "") == "error"


@pytest.hookimpl(wrapper=True, trylast=True)  # Within pytest's own capture of warnings.
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    hazards = item.stash[_HAZARDS] = []
    show = warnings.showwarning

    def divert(message: object, category: type[Warning], file: str, line: int, *rest: Any) -> None:
        if issubclass(category, _Hazard):
            hazards.append(f"{file}:{line}: {message}")
        else:
            show(message, category, file, line, *rest)  # type: ignore[arg-type]

    # Collected rather than raised, so that one run shows them all, and no `except` hides one.
    with warnings.catch_warnings():
        if not _raise_already():
            warnings.simplefilter("always", _Hazard)
        warnings.showwarning = divert  # type: ignore[assignment]
        return (yield)


def _failing_on_hazards(item: pytest.Item, *, waits: bool) -> Generator[None, object, object]:
    hazards = item.stash.get(_HAZARDS, [])
    try:
        result = yield
        if waits and (device := item.stash.get(_DEVICE, None) or _selected_simulator()):
            device.synchronize()  # A changed host array shows only at a wait.
    except Exception as error:
        for hazard in dict.fromkeys(hazards):  # They may be why it failed.
            error.add_note(hazard)
        raise
    finally:
        found, hazards[:] = list(dict.fromkeys(hazards)), []
    if found:
        pytest.fail("\n".join(["the strict simulator found:", *found]), pytrace=False)
    return result


def _selected_simulator() -> CudaDevice | None:
    if os.environ.get("PYCUDADRV_BACKEND") != "sim-strict" or "pycudadrv.sim" not in sys.modules:
        return None
    from pycudadrv import CudaDevice, IllegalArgumentException

    try:
        return CudaDevice(0)
    except IllegalArgumentException:  # The test has set a wrong capability.
        return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _failing_on_hazards(item, waits=False))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _failing_on_hazards(item, waits=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _failing_on_hazards(item, waits=False))
