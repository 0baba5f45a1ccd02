"""The Java names, and that the package stands on the public binding alone."""

import ast
import json
import re
from pathlib import Path

import pytest

import pycudadrv
import pycudadrv.gpu
from support import run_python

# edu.rit.gpu's classes, each with its base and its own members.
JAVA = json.loads((Path(__file__).parent / "java_names.json").read_text())
SOURCES = sorted(Path(pycudadrv.gpu.__file__).parent.glob("*.py"))


def nodes(*kinds):
    trees = [ast.parse(path.read_text()) for path in SOURCES]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kinds)]


@pytest.mark.parametrize("name", JAVA)
def test_each_member_has_both_names(name):
    owner, base = getattr(pycudadrv.gpu, name), JAVA[name]["base"]
    assert base is None or issubclass(owner, getattr(pycudadrv.gpu, base))
    if name.endswith("Exception"):
        assert owner is getattr(pycudadrv, name)
    if name == "CacheConfig":  # Only a member has a value.
        owner = owner.of(0)
    for member in JAVA[name]["members"]:
        snake = member if member.isupper() else re.sub("([A-Z])", r"_\1", member).lower()
        assert getattr(owner, member) == getattr(owner, snake)


def test_the_exports_are_javas_classes():
    assert set(pycudadrv.gpu.__all__) == {*JAVA, "ByteBuffer"}


def test_it_is_imported_on_demand_and_loads_no_driver():
    script = (
        "import sys, pycudadrv; print('pycudadrv.gpu' in sys.modules); import pycudadrv.gpu; "
        "print([m for m in sys.modules if 'bindings' in m or '.sim' in m])"
    )
    assert run_python("-c", script).stdout == "False\n[]\n"


def test_it_imports_only_the_bindings_exports():
    outward = [node for node in nodes(ast.ImportFrom) if node.level > 1]
    assert outward and all(node.module is None for node in outward)
    assert {alias.name for node in outward for alias in node.names} <= set(pycudadrv.__all__)
    absolute = [node.module for node in nodes(ast.ImportFrom) if not node.level]
    absolute += [alias.name for node in nodes(ast.Import) for alias in node.names]
    assert not [name for name in absolute if name.startswith(("pycudadrv", "cuda"))]


def test_it_reads_only_its_own_private_attributes():
    reached = {
        node.attr
        for node in nodes(ast.Attribute)
        if re.match("_[^_]", node.attr) and ast.unparse(node.value) not in ("self", "cls")
    }
    ours = {"_create", "_depth", "_elements", "_launch", "_pointee", "_pointer", "_set_up"}
    assert reached == ours
