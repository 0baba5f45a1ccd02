"""Importing the package without a working extension says what to do."""

import shutil
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import pycudadrv
from support import run_python


@pytest.fixture
def extension(tmp_path, monkeypatch):
    """The missing file, in a copy of the package that a new interpreter finds first."""
    source, left_out = Path(pycudadrv.__file__).parent, shutil.ignore_patterns("*.so", "*.c")
    shutil.copytree(source, tmp_path / "pycudadrv", ignore=left_out)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "pycudadrv" / "_native" / f"_compiled{EXTENSION_SUFFIXES[0]}"


def refusal():
    result = run_python("-c", "import pycudadrv")
    last = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and last.startswith("ImportError: pycudadrv's extension")
    assert "pip install --editable ." in last and "--force-reinstall --no-cache-dir" in last
    return last


def test_an_extension_that_is_not_built(extension):
    assert f"in {extension.parent} is not built" in refusal()


def test_an_extension_that_does_not_load(extension):
    extension.write_bytes(b"cut")
    message = refusal()
    assert "cannot be loaded" in message and "file too short" in message
