"""What `help()` shows: each public member has a docstring, and it agrees with the signature."""

import builtins
import enum
import importlib
import inspect
import re

import pytest

import pycudadrv
from support import ROOT, run_python

UPPER = "gpu", "algorithms", "loops", "blas", "tuning"
MODULES = ["pycudadrv", *(f"pycudadrv.{name}" for name in UPPER)]
#: Classes whose constructors only the package calls.
NOT_CONSTRUCTED = {"CudaFunction", "Autotuned"}


def is_ours(kind):
    return kind.__module__.partition(".")[0] == "pycudadrv"


def walk(path, thing):
    """Yield a class or a function, and a class's methods, properties and classes."""
    if inspect.isclass(thing) or inspect.isroutine(thing) or isinstance(thing, property):
        yield path, thing
    if inspect.isclass(thing):
        for name in sorted(
            {name for base in thing.__mro__ if is_ours(base) for name in vars(base)}
        ):
            if not name.startswith("_"):
                yield from walk(f"{path}.{name}", getattr(thing, name))
            elif name in ("__new__", "__replace__"):  # A NamedTuple's, docstrings and all.
                continue
            elif name.endswith("__") and inspect.isfunction(special := getattr(thing, name, None)):
                yield from [(f"{path}.{name}", special)] if special.__doc__ else ()


def public(module):
    """Return what a module exports by path, and what several classes inherit only once."""
    exports = importlib.import_module(module)
    found = [each for name in exports.__all__ for each in walk(name, getattr(exports, name))]
    return dict({id(thing): (path, thing) for path, thing in reversed(found)}.values())


def parameters(thing):
    if not callable(thing):  # A property.
        return []
    if inspect.isclass(thing):
        owner = next(base for base in thing.__mro__ if {"__init__", "__new__"} & {*vars(base)})
        if issubclass(thing, enum.Enum) or not is_ours(owner) or thing.__name__ in NOT_CONSTRUCTED:
            return []
        if owner is not thing and issubclass(thing, Exception):  # Its base describes them.
            return []
        thing = thing.__init__ if inspect.isfunction(thing.__init__) else thing
    names = inspect.signature(thing).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


def entries(thing, title):
    """Return the names that a section of the docstring lists."""
    text = inspect.cleandoc(thing.__doc__ or "")
    section = "".join(re.findall(rf"(?m)^{title}:\n((?: .*\n?)*)", text))
    heads = re.findall(r"(?m)^    (\S[^:\n]*)", section)
    return [name.lstrip("*") for head in heads for name in head.split(", ")]


def without_docstring(things):
    return [path for path, thing in things.items() if not (thing.__doc__ or "").strip()]


def unnamed_parameters(things):
    """A parameter is named in backticks, or has an entry."""
    return [
        (path, name)
        for path, thing in things.items()
        for name in parameters(thing)
        if name not in entries(thing, "Args") + entries(thing, "Attributes")
        and not re.search(rf"`\**{name}[`=]", thing.__doc__ or "")
    ]


def unknown_arguments(things):
    return [
        (path, name)
        for path, thing in things.items()
        for name in entries(thing, "Args")
        if name not in parameters(thing)
    ]


def unknown_exceptions(things):
    known = {
        name
        for module in (builtins, *map(importlib.import_module, MODULES))
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, BaseException)
    }
    return [
        (path, name)
        for path, thing in things.items()
        for name in entries(thing, "Raises")
        if name not in known
    ]


CHECKS = [without_docstring, unnamed_parameters, unknown_arguments, unknown_exceptions]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("module", MODULES)
def test_there_are_no(module, check):
    things = public(module)
    assert things and check(things) == []


def test_the_checks_find_planted_faults():
    def bare(): ...

    def stale(count, size):
        """Do something `count` times.

        Args:
            length: Its old name, on
                two: lines.

        Raises:
            IndexError: A real one.
            IndexException: Not one.
        """

    assert [check({"bare": bare, "stale": stale}) for check in CHECKS] == [
        ["bare"],
        [("stale", "size")],
        [("stale", "length")],
        [("stale", "IndexException")],
    ]


def test_nested_classes_and_inherited_members_are_checked():
    wanted = {"CudaModule.Cache.put", "CudaDevice.Limit", "CudaKernel.launch", "CudaEvent.is_done"}
    assert wanted <= public("pycudadrv").keys()


def test_a_kernel_shows_its_functions_text():
    for name in ("handle", "occupancy", "getAttribute"):
        text = getattr(pycudadrv.CudaKernel, name).__doc__
        assert "\n" in text and text == getattr(pycudadrv.CudaFunction, name).__doc__


def test_help_is_whole_for_the_compiled_methods():
    script = "from pycudadrv import *; help(CudaKernel); help(CudaGrid); help(CudaBuffer)"
    shown = run_python("-c", script).stdout
    shown = " ".join(shown.replace("|", "").split())
    for member, start in (
        (pycudadrv.CudaKernel.launch, "launch(self, grid"),
        (pycudadrv.CudaGrid.covering, "covering(extent"),
        (pycudadrv.CudaBuffer.close, "close(self"),
    ):
        assert start in shown.replace("( ", "(") and "Raises:" in member.__doc__
        assert " ".join(member.__doc__.split()) in shown
    page = run_python(ROOT / "docs" / "make_api.py").stdout
    assert page and page == (ROOT / "docs" / "api.md").read_text("utf-8")


def test_the_package_imports_without_docstrings():
    script = f"import {', '.join(MODULES)}; print(pycudadrv.CudaGrid.covering(257).grid_dim_x)"
    assert run_python("-OO", "-c", script).stdout == "2\n"
