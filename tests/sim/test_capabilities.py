"""The simulator of each compute capability: its limits, its compile target, and how to get it."""

import pickle
import re

import numpy as np
import pytest

from pycudadrv import (
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaTensorMap,
    GpuException,
    IllegalArgumentException,
)
from support import CONTRACT_PTX, capability, put, run_python, stored, zeros


@pytest.mark.parametrize(
    ("number", "kibibytes", "warps", "blocks"),
    [
        (75, 64, 32, 16),
        (80, 163, 64, 32),
        (86, 99, 48, 16),
        (89, 99, 48, 24),
        (90, 227, 64, 32),
        (100, 227, 64, 32),
        (120, 99, 48, 24),
    ],
)
def test_limits_and_compile_target(number, kibibytes, warps, blocks):
    device = CudaDevice.simulated(capability=number)
    assert capability(device) == number
    assert stored(CudaModule.compile(device, put("__CUDA_ARCH__"))) == 10 * number
    kernel = CudaKernel(CudaModule(device, CONTRACT_PTX), "nothing")
    assert (kernel.max_active_blocks(32), kernel.max_active_blocks(256)) == (blocks, warps // 8)
    assert [kernel.max_active_blocks(32, (kibibytes << 10) + more) for more in (0, 1)] == [1, 0]
    kernel.launch(CudaGrid(1, 1, kibibytes << 10))
    with pytest.raises(GpuException, match=f"the device allows {kibibytes << 10} per block"):
        kernel.launch(CudaGrid(1, 1, (kibibytes << 10) + 1))


def test_an_option_names_the_target_of_one_architecture():
    source = put("7", "#ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error\n#endif")
    module = CudaModule.compile(CudaDevice.simulated(capability=90), source, ["-arch=sm_90a"])
    assert stored(module) == 7


@pytest.mark.parametrize(
    "use",
    [
        lambda kernel, device: kernel.launch(CudaGrid(1, 1, 200 << 10)),
        lambda kernel, device: kernel.suggest_block_size(200 << 10),
        lambda kernel, device: kernel.set_attribute(
            kernel.ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 200 << 10
        ),
        lambda kernel, device: CudaTensorMap(zeros(device, (256, 256)), (200, 256)),
    ],
)
def test_a_refusal_names_the_capability_that_cures_it(sim, use):
    def attempt(device):
        use(CudaKernel(CudaModule(device, CONTRACT_PTX), "nothing"), device)

    with pytest.raises(GpuException) as refusal:
        attempt(sim)
    attempt(eval(re.search(r"CudaDevice.simulated\(capability=90\)", str(refusal.value))[0]))


def test_no_capability_is_named_where_none_has_room(sim):
    with pytest.raises(GpuException, match=r"ask for at most \d+$"):
        CudaKernel(CudaModule(sim, CONTRACT_PTX), "nothing").launch(CudaGrid(1, 1, 228 << 10))


@pytest.mark.parametrize("wrong", [70, 9, 9.0, "90", (9, 0), True])
def test_other_capabilities_are_refused(wrong):
    with pytest.raises(IllegalArgumentException, match="capability"):
        CudaDevice.simulated(capability=wrong)


def test_each_is_a_device_of_its_own(sim):
    hopper = CudaDevice.simulated(strict=True, capability=np.int64(90))
    assert sim == CudaDevice.simulated(capability=80) != CudaDevice.simulated(capability=90)
    assert repr(hopper) == "CudaDevice.simulated(strict=True, capability=90)"
    assert pickle.loads(pickle.dumps(hopper)) == hopper
    assert pickle.loads(pickle.dumps(CudaModule(hopper, CONTRACT_PTX))).device == hopper


def test_the_environment_variable(monkeypatch, sim):
    monkeypatch.setenv("PYCUDADRV_SIM_CAPABILITY", "86")
    assert capability(CudaDevice.simulated()) == 86 and CudaDevice.simulated(capability=80) == sim
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim-strict")
    assert CudaDevice(0) == CudaDevice.simulated(strict=True, capability=86)
    monkeypatch.setenv("PYCUDADRV_SIM_CAPABILITY", "8.6")
    with pytest.raises(IllegalArgumentException, match="'8.6'; set it to 75, 80, .* or 120, or"):
        CudaDevice(0)


def test_the_command_line_and_the_fixture_follow_it(tmp_path):
    chosen = {"PYCUDADRV_BACKEND": "sim", "PYCUDADRV_SIM_CAPABILITY": "90"}
    assert "sm_90, 132 multi" in run_python("-m", "pycudadrv", "devices", **chosen).stdout
    test = "def test(cuda_device):\n    assert 'capability=90' in repr(cuda_device)"
    (tmp_path / "test_mine.py").write_text(test)
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run_python("-m", "pytest", "-p", "pycudadrv", tmp_path, **chosen, **alone)
    assert "1 passed" in result.stdout
