"""The hooks that pytest calls under --cuda-cov."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import pytest

from . import reports
from .collector import LineCollector

_OUTPUT = "pycudadrv_coverage"
_NOTHING = (
    "No CUDA source was loaded on the simulator; use the fixture cuda_device, "
    "CudaDevice.simulated() or PYCUDADRV_BACKEND=sim, and build any PTX with -lineinfo"
)


class CoveragePlugin:
    def __init__(self, config: pytest.Config, file: str) -> None:
        self._path = config.invocation_params.dir / Path(file).expanduser()
        if self._path.is_dir() or self._path.suffix in (".py", ".cu", ".cuh"):
            raise pytest.UsageError(
                f"--cuda-cov={file} would write over that; name a new file, such as cuda.info"
            )
        self._collector, self._outcome = LineCollector(), ""
        self._collector.start()
        config.add_cleanup(self._collector.stop)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """One of xdist's workers has ended. One that crashed has sent nothing."""
        if sent := getattr(node, "workeroutput", {}).get(_OUTPUT):
            for file in pickle.loads(sent):
                self._collector.merge(file)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._collector.stop()
        files = list(self._collector.files.values())
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output[_OUTPUT] = pickle.dumps(files)
            return
        try:
            reports.write_lcov(files, self._path)
            self._outcome = f"Written as lcov to {self._path}"
        except OSError as error:
            self._outcome = f"Cannot write {self._path}: {error.strerror}; name another file"
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        files = self._collector.files.values()
        terminalreporter.section("CUDA coverage")
        for line in (
            *(reports.table(files, config.rootpath) if files else [_NOTHING]),
            self._outcome,
        ):
            terminalreporter.line(line)
