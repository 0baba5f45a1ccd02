"""Imports point downwards, and the packages above the binding stand on its public API alone."""

import ast
import re
from pathlib import Path

import pytest

import pycudadrv
from support import run_python

PACKAGE = Path(pycudadrv.__file__).parent
LAYERS = [{"errors"}, {"_checks"}, {"_backend"}, {"_compiler", "_image"}, {"sim"}, {"_launch"}]
UPPER_LAYERS = [{"_common"}, {"algorithms", "gpu", "loops"}, {"tuning"}, {"blas"}]
ABOVE = sorted(set().union(*UPPER_LAYERS))
# The private attributes that a package reads from other objects than `self`. All are its own,
# or those of a NamedTuple.
REACHED = {
    "algorithms": {"_device", "_grids", "_queue", "_target", "_transforms"},
    "blas": {"_replace"},
    "gpu": {"_create", "_depth", "_elements", "_launch", "_pointee", "_pointer", "_set_up"},
    "loops": {
        *("_arrays", "_block", "_blocks", "_body", "_children", "_condition", "_counter", "_head"),
        *("_index", "_mapping", "_name", "_operator", "_others", "_param", "_scope", "_size"),
        *("_thread", "_threads"),
    },
}


def layer(name):
    ranked = [*LAYERS, {}, *UPPER_LAYERS, {"_cli", "__main__"}]
    return next((i for i, names in enumerate(ranked) if name in names), len(LAYERS))


def nodes(package, *kinds):
    trees = [ast.parse(path.read_text()) for path in (PACKAGE / package).glob("*.py")]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kinds)]


def test_imports_point_downwards():
    for path in PACKAGE.rglob("*.py"):
        parts, text = path.relative_to(PACKAGE).with_suffix("").parts, path.read_text()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                targets = [node.module] if node.module else [alias.name for alias in node.names]
                assert all(layer(t.split(".")[0]) <= layer(parts[0]) for t in targets), path
        assert "cuda.bindings.driver" not in text or parts[0] == "_backend"
        assert "cuda.bindings.nvrtc" not in text or parts[0] == "_compiler"


@pytest.mark.parametrize("package", ABOVE)
def test_it_is_imported_on_demand_and_loads_no_driver(package):
    script = (
        f"import sys, pycudadrv; print('pycudadrv.{package}' in sys.modules); "
        f"import pycudadrv.{package}; "
        "print([m for m in sys.modules if m.endswith(('bindings.driver', 'bindings.nvrtc')) "
        "or '.sim' in m])"
    )
    assert run_python("-c", script).stdout == "False\n[]\n"


@pytest.mark.parametrize("package", ABOVE)
def test_it_imports_only_the_bindings_exports(package):
    imports = nodes(package, ast.ImportFrom)
    outward = [n for n in imports if n.level > 1 and not (n.module or "").startswith("_common")]
    assert outward and all(node.module is None for node in outward)
    assert {alias.name for node in outward for alias in node.names} <= {*pycudadrv.__all__, *ABOVE}
    absolute = [node.module for node in imports if not node.level]
    absolute += [alias.name for node in nodes(package, ast.Import) for alias in node.names]
    assert not [name for name in absolute if name.startswith(("pycudadrv", "cuda"))]


@pytest.mark.parametrize("package", ABOVE)
def test_it_reads_only_its_own_private_attributes(package):
    reached = {
        node.attr
        for node in nodes(package, ast.Attribute)
        if re.match("_[^_]", node.attr) and ast.unparse(node.value) not in ("self", "cls")
    }
    assert reached == REACHED.get(package, set())
