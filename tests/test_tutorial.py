"""Follows docs/tutorial.md as a reader would: saves and edits its files, and runs its commands."""

import doctest
import importlib.util
import re
from pathlib import Path

import pytest

from support import ROOT, backend_of, fenced, run_python

PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
WITHOUT_PYTORCH, WITH_PYTORCH = re.split(r"(?m)^## .*PyTorch$", PAGE)


def save(listing):
    Path(listing.split()[1]).write_text(listing)


def edit(diff):
    header, *lines = diff.splitlines(keepends=True)
    file = Path(header.split()[1])
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))


def run(session, device):
    """In what a command is shown to print, `...` stands for any text."""
    before, command, shown = re.fullmatch(r"(?s)\$ ([^\n]*?)python (.*?)\n(.*)", session).groups()
    variables = backend_of(device) | dict(each.split("=") for each in before.split())
    result = run_python(*command.split(), **variables)
    printed = result.stdout + result.stderr
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
    assert bool(result.returncode) == bool(re.search("Exception|FAILED", shown)), printed


def follow(text, device=None):
    """Return how many commands were run. Without a device, only the files are made."""
    commands = 0
    for language, block in fenced(text):
        if language == "console":
            if device:
                run(block, device)
                commands += 1
        elif language != "sh":
            {"cuda": save, "py": save, "diff": edit}[language](block)
    return commands


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_steps_print_what_the_page_shows(device):
    assert follow(WITHOUT_PYTORCH, device) == WITHOUT_PYTORCH.count("\n$ ")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_the_step_with_torch_does_too(device):
    follow(WITHOUT_PYTORCH)
    assert follow(WITH_PYTORCH, device) == 2
