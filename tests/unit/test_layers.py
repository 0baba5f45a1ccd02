"""Imports point downwards, and the packages above the binding stand on its public API alone."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import pycudadrv
from support import run_python

PACKAGE = Path(pycudadrv.__file__).parent
PUBLIC = {path.stem for path in PACKAGE.glob("[!_]*.py")} | {
    "_bases",
    "_homes",
    "_trials",
    "__init__",
}
LAYERS = [{"errors"}, {"_checks", "_cpp", "_files", "_tracing"}, {"_native"}, {"_backend"}]
LAYERS += [{"_image"}, {"_bounds"}, {"_compiler"}, {"sim"}, {"_runtime"}, {"_launch"}]
LAYERS += [{"_memory"}, {"_loading"}, {"_profiling"}, PUBLIC]
UPPER_LAYERS = [{"_common"}, {"algorithms", "gpu", "loops"}, {"tuning"}, {"blas"}]
SIMULATOR = ["ir", "memory", "engine", "isa", "decode", "checks", "device"]
SCHEDULING = {"scheduler", "grid", "barriers", "meetings", "cluster_barrier"}
ABOVE = sorted(set().union(*UPPER_LAYERS))
# The private attributes that a package reads from other objects than `self`. All are its own,
# or those of a NamedTuple.
REACHED = {
    "algorithms": {"_device", "_stream", "_target"},
    "blas": {"_replace"},
    "gpu": {"_create", "_depth", "_elements", "_launch", "_pointee", "_pointer", "_set_up"},
    "tuning": {"_before_write", "_counts", "_earlier", "_replace"},
    "loops": {
        *("_arrays", "_block", "_blocks", "_body", "_children", "_condition", "_counter", "_head"),
        *("_index", "_mapping", "_name", "_operator", "_others", "_param", "_scope", "_size"),
        *("_thread", "_threads"),
    },
}


RANKS = {
    name: rank
    for rank, names in enumerate([*LAYERS, *UPPER_LAYERS, {"_coverage"}, {"_cli"}, {"__main__"}])
    for name in names
}
RANKS["jax"] = RANKS["torch"] = RANKS["_coverage"]
SOURCES = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
FILES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in SOURCES}


def imports(module):
    """The package's modules that one imports: anywhere, also under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for alias in node.names:
                named = (*base, alias.name)
                places = named, (*named, "__init__"), base, (*base, "__init__")
                yield next(place for place in places if place in FILES)


def nodes(package, *kinds):
    trees = [ast.parse(path.read_text()) for path in (PACKAGE / package).glob("*.py")]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kinds)]


def test_every_folder_has_a_rank_and_the_top_level_is_public():
    assert {module[0] for module in FILES} == set(RANKS)
    assert {path.stem for path in PACKAGE.glob("_[!_]*.py")} == {
        "_bases",
        "_checks",
        "_cpp",
        "_files",
        "_homes",
        "_tracing",
        "_trials",
    }


def test_imports_point_downwards():
    for module, path in FILES.items():
        for target in imports(module):
            assert RANKS[target[0]] <= RANKS[module[0]], (module, target)
        assert "cuda.bindings.driver" not in path.read_text() or module[0] == "_backend"
        assert "cuda.bindings.nvrtc" not in path.read_text() or module[0] == "_compiler"


def test_there_is_no_import_cycle():
    graph = {module: set(imports(module)) - {module} for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)


def test_the_simulators_imports_point_downwards_too():
    modules = [module for module in FILES if module[0] == "sim" and module[1] != "__init__"]
    assert {module[1] for module in modules} == set(SIMULATOR)
    for module in modules:
        for target in (each for each in imports(module) if each[0] == "sim"):
            assert SIMULATOR.index(target[1]) <= SIMULATOR.index(module[1]), (module, target)
            assert module[1] != "isa" or target[2] not in SCHEDULING, (module, target)
            assert module[1] != "checks" or target[1] not in ("isa", "decode"), (module, target)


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
    found = nodes(package, ast.ImportFrom)
    shared = ("_common", "_checks", "_cpp", "_files", "_tracing")
    shared += ("_native",) * (package == "_common")
    outward = [n for n in found if n.level > 1 and not (n.module or "").startswith(shared)]
    assert outward and all(node.module is None for node in outward)
    allowed = {*pycudadrv.__all__, *ABOVE, *["_trials"] * (package == "tuning")}
    assert {alias.name for node in outward for alias in node.names} <= allowed
    absolute = [node.module for node in found if not node.level]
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
