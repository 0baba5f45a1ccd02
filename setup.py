"""Stops an install that cannot build the extension, before pip downloads the dependencies.

The package itself is described in pyproject.toml and setup.cfg.
"""

import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.errors import BaseError, CCompilerError


def require(what: str, source: str, debian: str, fedora: str) -> None:
    """Build `source` as the extension will be built, or exit and say what to get."""
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe.c")).write_text(source)
        trial = Distribution({"ext_modules": [Extension("probe", [str(probe)])]})
        command = trial.get_command_obj("build_ext")
        command.build_lib = command.build_temp = folder
        try:
            trial.run_command("build_ext")
        except (BaseError, CCompilerError) as error:
            sys.exit(
                f"{error}\n\nInstalling pycudadrv from source needs {what}.\n"
                f"    Debian, Ubuntu:  apt install {debian}\n"
                f"    Fedora, RHEL:    dnf install {fedora}\n"
                "Or install one of pycudadrv's wheels, which are already compiled."
            )


python = f"python3.{sys.version_info.minor}"
require("a working C compiler", "#include <stdlib.h>\n", "gcc libc6-dev", "gcc")
require("Python's headers", "#include <Python.h>\n", f"{python}-dev", f"{python}-devel")
setup()
