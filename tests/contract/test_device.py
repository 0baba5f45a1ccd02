import pickle

import pytest

from pycudadrv import (
    Cuda,
    CudaDevice,
    IllegalArgumentException,
    InvalidDeviceCudaException,
    InvalidValueCudaException,
)


def test_describes_itself(device):
    assert device.get_name().isprintable() and device.getName()
    assert device.get_device_id() == 0
    assert 0 < device.get_free_memory() <= device.get_total_memory()
    assert device.get_greatest_stream_priority() < device.get_least_stream_priority()


def test_attributes(device):
    major = device.get_attribute(CudaDevice.ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    minor = device.getAttribute(CudaDevice.ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    assert device.get_attribute(CudaDevice.ATTRIBUTE_COMPUTE_CAPABILITY) == 10 * major + minor
    assert device.get_attribute(CudaDevice.ATTRIBUTE_WARP_SIZE) == 32
    assert device.get_attribute(CudaDevice.ATTRIBUTE_MAX_THREADS_PER_BLOCK) == 1024
    assert device.get_attribute(CudaDevice.ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) > 49152


def test_every_attribute_of_cuda_12_4_can_be_read(device):
    numbers = [getattr(device, name) for name in dir(device) if name.startswith("ATTRIBUTE_")]
    values = [device.get_attribute(number) for number in numbers if number <= 134]
    assert len(values) == 135 and all(type(value) is int for value in values)


@pytest.mark.parametrize("attribute", [0, -2, 9999, 2**70])
def test_unknown_attribute(device, attribute):
    with pytest.raises(InvalidValueCudaException, match="ATTRIBUTE_"):
        device.get_attribute(attribute)


def test_cache_config_reads_back(device):
    for config in reversed(CudaDevice.CacheConfig):
        device.set_cache_config(config)
        assert device.get_cache_config() is config
    with pytest.raises(IllegalArgumentException, match="CacheConfig"):
        device.set_cache_config(CudaDevice.SharedMemConfig.DEFAULT_BANK_SIZE)


def test_bank_size_is_fixed(device):
    device.set_shared_mem_config(CudaDevice.SharedMemConfig.EIGHT_BYTE_BANK_SIZE)
    assert device.get_shared_mem_config() is CudaDevice.SharedMemConfig.FOUR_BYTE_BANK_SIZE


def test_limits(device):
    stack = CudaDevice.Limit.STACK_SIZE
    before = device.get_limit(stack)
    device.set_limit(stack, before + 1024)
    assert device.get_limit(stack) == before + 1024
    device.set_limit(stack, before)
    with pytest.raises(IllegalArgumentException, match="STACK_SIZE must be from 0"):
        device.set_limit(stack, -1)


def test_devices_are_values(device):
    twin = pickle.loads(pickle.dumps(device))
    assert twin == device and hash(twin) == hash(device)
    assert device != CudaDevice(1) and device != 0


def test_versions_and_count(gpu):
    assert Cuda.get_device_count() == CudaDevice.getCount() >= 1
    assert Cuda.get_driver_version() >= 12040 and Cuda.get_runtime_version() >= 12090


def test_ordinal_is_checked_on_use(gpu):
    absent = CudaDevice(99)
    with pytest.raises(InvalidDeviceCudaException, match="no device 99"):
        absent.get_name()
