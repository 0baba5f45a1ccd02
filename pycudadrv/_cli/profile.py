"""`pycudadrv profile`: runs a script on the simulator, and reports on all its launches."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..device import CudaDevice
from ..errors import IllegalArgumentException
from ..profile import CudaProfile


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--html", metavar="FILE", help="also write a web page")
    command.add_argument("script", help="a Python program; our own options go before it")
    command.add_argument("arguments", nargs=argparse.REMAINDER, help="those of the script")


def report(arguments: argparse.Namespace) -> dict[str, Any]:
    if not os.path.isfile(arguments.script):
        raise IllegalArgumentException(f"there is no file {arguments.script}; name a Python script")
    page = Path(arguments.html).absolute() if arguments.html else None  # The script may move.
    if page and page.exists() and page.samefile(arguments.script):
        raise IllegalArgumentException("--html names the script itself; name another file")
    if os.environ.get("PYCUDADRV_BACKEND") != "sim-strict":
        os.environ["PYCUDADRV_BACKEND"] = "sim"
    # What the script prints must not get into the JSON.
    output = contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout)
    with CudaProfile(None, CudaDevice._synchronize_simulators) as profile, output:
        outcome = _run(arguments.script, arguments.arguments)
    if page:
        try:
            page.write_text(profile.html())
        except OSError as error:
            problem = f"cannot write {page}: {error.strerror}; give --html another path"
            raise IllegalArgumentException(problem) from None
    if not arguments.json:
        return outcome | {"table": str(profile)}
    launches = [{"kernel": e.kernel, **dataclasses.asdict(e.total)} for e in profile.launches]
    return outcome | {
        "findings": [*map(dataclasses.asdict, profile.findings)],
        "launches": launches,
    }


def _run(script: str, arguments: list[str]) -> dict[str, Any]:
    """Run it as Python would. If it fails, what it launched until then is still reported."""
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        runpy.run_path(script, run_name="__main__")
    except KeyboardInterrupt:
        return {"ok": False, "interrupted": True}
    except SystemExit as leaving:
        if not isinstance(leaving.code, int | None):
            print(leaving.code, file=sys.stderr)
        return {"ok": not leaving.code}
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return {"ok": False}
    return {"ok": True}


def lines(report: dict[str, Any]) -> Iterator[str]:
    yield from report.get("table", "").split("\n")
