import copy
import functools
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver

import pycudadrv
from pycudadrv import (
    CudaDevice,
    CudaError,
    CudaException,
    CudaFunction,
    CudaGrid,
    Dim3,
    IllegalArgumentException,
    Parameters,
)
from support import run_python

# com.ibm.cuda's members, with the values of the constants that keep Java's.
JAVA = json.loads((Path(__file__).parent / "java_names.json").read_text())
EXCEPTIONS = [
    value
    for name in pycudadrv.__all__
    if issubclass(value := getattr(pycudadrv, name), pycudadrv.GpuException)
]


@pytest.mark.parametrize("path", JAVA)
def test_java_and_python_names(path):
    owner = functools.reduce(getattr, path.split("."), pycudadrv)
    owner = Dim3(1) if owner is Dim3 else owner  # Its fields belong to instances.
    for name, value in JAVA[path].items():
        member = getattr(owner, name)
        assert value is None or member == value
        if name[0].islower():
            assert getattr(owner, re.sub("([A-Z])", r"_\1", name).lower()) == member


def test_attribute_numbers_are_the_drivers():
    for owner, members, prefix in (
        (CudaDevice, driver.CUdevice_attribute.__members__, "CU_DEVICE_"),
        (CudaFunction, driver.CUfunction_attribute.__members__, "CU_FUNC_"),
    ):
        ours = {prefix + name: getattr(owner, name) for name in dir(owner) if "ATTRIBUTE_" in name}
        shared = ours.keys() & members.keys()
        assert len(shared) > 15 and all(ours[name] == int(members[name]) for name in shared)


def test_each_driver_error_has_its_class():
    for status in list(driver.CUresult)[1:]:
        error = CudaException(int(status))
        assert (error.code, error.name) == (int(status), status.name)
        assert getattr(pycudadrv, type(error).__name__) is type(error) is not CudaException


def test_exception_tree():
    assert CudaException(600).code == CudaError.NotReady == 600
    assert isinstance(CudaException(CudaError.MemoryAllocation), MemoryError)
    assert isinstance(CudaException(700), pycudadrv.FatalCudaException)
    assert not isinstance(CudaException(701), pycudadrv.FatalCudaException)
    assert {ValueError, TypeError, RuntimeError} < set(IllegalArgumentException.__mro__)
    assert type(CudaException(12345)) is CudaException
    assert "12345" in CudaException(12345).getMessage()


def test_every_exception_pickles():
    errors = [kind("text") for kind in EXCEPTIONS]
    errors += [CudaException(12345), pycudadrv.CompilationException("text", log="log")]
    for error in errors:
        twin = pickle.loads(pickle.dumps(error))
        assert (type(twin), twin.args, vars(twin)) == (type(error), error.args, vars(error))


def test_grid():
    block = Dim3(4, 5)
    grid = CudaGrid((np.int64(2), 3), block, 16)
    block.x = 99
    assert (grid.gridDimX, grid.grid_dim_y, grid.gridDimZ, grid.blockDimX) == (2, 3, 1, 4)
    assert repr(copy.copy(grid)) == "CudaGrid((2, 3, 1), (4, 5, 1), 16, None)"
    assert CudaGrid(1, 1, None).sharedMemBytes == 0
    with pytest.raises(AttributeError):
        grid.grid_dim_x = 1


@pytest.mark.parametrize(
    ("args", "keywords", "shown"),
    [
        ((257,), {}, "(2, 1, 1), (256, 1, 1), 0"),
        ((256, 128, 16), {}, "(2, 1, 1), (128, 1, 1), 16"),
        ((2**33,), {"block": 1024}, f"({2**23}, 1, 1), (1024, 1, 1), 0"),
        (((33, 16, 3), (16, 16)), {}, "(3, 1, 3), (16, 16, 1), 0"),
        ((Dim3(5, 2), np.int32(4)), {}, "(2, 2, 1), (4, 1, 1), 0"),
        ((100, 32), {"cluster": 3}, "(6, 1, 1), (32, 1, 1), 0"),
    ],
)
def test_a_covering_grid(args, keywords, shown):
    assert repr(CudaGrid.covering(*args, **keywords)).startswith(f"CudaGrid({shown}, None")


@pytest.mark.parametrize("args", [(-1,), (1.5,), (1, 0), (2**50, 1), ((1,) * 4,)])
def test_what_cannot_be_covered(args):
    with pytest.raises(IllegalArgumentException, match="dimension"):
        CudaGrid.covering(*args)


@pytest.mark.parametrize(
    "args", [(-1, 1), (1, 2**32), (1.0, 1), ((), 1), ((1,) * 4, 1), (1, 1, -1), (1, 1, 0, "s")]
)
def test_bad_grids(args):
    with pytest.raises(IllegalArgumentException, match="dimension|shared_mem_bytes|stream"):
        CudaGrid(*args)


def test_parameters_overloads():
    assert repr(Parameters(2).set(1, 5)) == "Parameters.of(<unset>, 5)"
    assert repr(Parameters.of(2)) == "Parameters.of(2)"
    assert repr(Parameters(Parameters(2.0))) == "Parameters.of(2.0)"
    with pytest.raises(IndexError, match="all 1 slots are set"):
        Parameters(1).add(1).add(2)
    with pytest.raises(IndexError, match="no slot -1"):
        Parameters(1).set(-1, 0)
    with pytest.raises(IllegalArgumentException, match="number of slots"):
        Parameters(-1)
    with pytest.raises(IllegalArgumentException, match="host array.*from_array"):
        Parameters(1, np.ones(2))


def test_import_loads_no_driver():
    script = (
        "import sys; before = set(sys.modules); import pycudadrv; "
        "print([m for m in sys.modules.keys() - before if 'bindings' in m or '.sim' in m])"
    )
    assert run_python("-c", script).stdout == "[]\n"


@pytest.mark.parametrize("value", [True, 1, np.True_, np.int8(1)])
def test_a_flag_may_be_one(value):
    assert CudaGrid(1, 1, cooperative=value).cooperative is True
    with pytest.raises(IllegalArgumentException, match="True or False, not 2"):
        CudaGrid(1, 1, cooperative=2)
