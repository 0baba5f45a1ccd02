"""Arguments, output and exit status."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._profiling.columns import printable
from ..errors import GpuException
from . import build, devices, doctor, inspect, profile, tune


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pycudadrv: {printable(message)}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "devices":
            lines = devices.lines(report := devices.report())
        elif arguments.command == "inspect":
            lines = inspect.lines(report := inspect.report(arguments))
        elif arguments.command == "build":
            lines = build.lines(report := build.report(arguments))
        elif arguments.command == "profile":
            lines = profile.lines(report := profile.report(arguments))
        elif arguments.command == "tune":
            lines = tune.lines(report := tune.report(arguments))
        else:
            lines = doctor.lines(report := doctor.report())
    except GpuException as error:
        return _fail(str(error))
    text = json.dumps(report, indent=2) if arguments.json else "\n".join(map(printable, lines))
    try:
        _write(text)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        pass
    except OSError as error:
        return _fail(f"cannot write the output: {error.strerror}")
    if report.get("interrupted"):
        return 130  # As a shell reports Ctrl-C.
    return 0 if report.get("ok", True) else 1


def _parser() -> _ArgumentParser:
    parser = _ArgumentParser(
        prog="pycudadrv", description="Look at GPUs and modules, and build and tune for them."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in {
        "devices": "list the GPUs",
        "inspect": "show the kernels and variables of CUDA source, PTX or a binary",
        "build": "compile CUDA source to a fatbin that keeps its types, and needs no compiler",
        "doctor": "check the driver, the bindings, NVRTC and the compiled launcher",
        "profile": "run a script on the simulator, and tell what slows its kernels",
        "tune": "find the fastest matrix product for a GPU, and store it",
    }.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--json", action="store_true", help="print JSON")
        if name == "inspect":
            inspect.add_arguments(command)
        elif name == "build":
            build.add_arguments(command)
        elif name == "profile":
            profile.add_arguments(command)
        elif name == "tune":
            tune.add_arguments(command)
    return parser


def _fail(message: str) -> int:
    print(f"pycudadrv: {printable(message)}", file=sys.stderr)
    return 1


def _write(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, flush=True)
    except OSError:  # Python would try the flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
