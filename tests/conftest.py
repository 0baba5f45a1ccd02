"""The `device` fixture, and the suite's options."""

import gc
import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

os.environ.pop("PYCUDADRV_BACKEND", None)  # The suite names its devices itself.
os.environ.pop("PYCUDADRV_SIM_CAPABILITY", None)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several processes share a GPU.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--kernel-cache", help="keep compiled kernels in this folder, for other runs")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::pycudadrv.GpuWarning")
    # The suite also runs with bounds checks, and some tests are about machine code alone.
    config.addinivalue_line("filterwarnings", "ignore:PYCUDADRV_CHECK_BOUNDS is set.*has no PTX")
    cache = tempfile.TemporaryDirectory(prefix="pycudadrv-")
    config.add_cleanup(cache.cleanup)
    if not hasattr(config, "workerinput"):  # Parallel workers inherit this one.
        os.environ["PYCUDADRV_CACHE_DIR"] = config.getoption("--kernel-cache") or cache.name
    os.environ["PYCUDADRV_TUNING_FILE"] = os.path.join(cache.name, "tuning.json")
    os.environ.pop("PYCUDADRV_CACHE_SIZE", None)
    gc.set_threshold(100_000)  # Decoding a kernel makes many objects, and no garbage.
    # A shell's background job starts with Ctrl-C ignored, and its tests would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Many tests collect garbage, which takes seconds if it walks all kernels cached so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def unchecked(monkeypatch):
    """For a test of what bounds checks prevent or change, in a run that has them."""
    monkeypatch.delenv("PYCUDADRV_CHECK_BOUNDS", raising=False)


@pytest.fixture(scope="session")
def gpu(pytestconfig):
    from pycudadrv import CudaDevice, GpuNotSupportedException

    try:
        CudaDevice(0).get_name()
    except GpuNotSupportedException as error:
        (pytest.fail if pytestconfig.getoption("--require-gpu") else pytest.skip)(str(error))
    return CudaDevice(0)


@pytest.fixture(scope="session")
def sim():
    from pycudadrv import CudaDevice

    return CudaDevice.simulated()


@pytest.fixture(scope="session", params=["gpu", "sim"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def device90(device):
    """As `device`, with compute capability 9.0 or later."""
    if device.is_simulated:
        return device.simulated(capability=90)
    if device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY) < 90:
        pytest.skip("needs compute capability 9.0")
    return device


@pytest.fixture(scope="session")
def module(device):
    from pycudadrv import CudaModule
    from support import CONTRACT_PTX

    return CudaModule(device, CONTRACT_PTX)


@pytest.fixture
def live_handles(device, monkeypatch):
    """Counts the handles that were created during the test and are not yet released."""
    from pycudadrv import CudaBuffer
    from support import release_spares

    CudaBuffer.zeros(device, 1, "u1")  # The device keeps the stream that fills it.
    gc.collect()
    device.synchronize()
    release_spares(device)
    backend, live = device._context.backend, set()

    def watch(create, destroy):
        real_create, real_destroy = getattr(backend, create), getattr(backend, destroy)

        def creating(*args):
            handle = real_create(*args)
            live.add((create, handle))
            return handle

        def destroying(handle, **how):
            real_destroy(handle, **how)
            live.discard((create, handle))  # Pooled memory is freed this way too.

        monkeypatch.setattr(backend, create, creating)
        monkeypatch.setattr(backend, destroy, destroying)

    watch("allocate", "free")
    watch("load_module", "unload_module")
    watch("create_stream", "destroy_stream")
    watch("create_event", "destroy_event")
    watch("allocate_pinned", "free_pinned")
    watch("end_capture", "destroy_graph")

    def count():
        # A closed block stays while it is being filled, which on a shared GPU can take long.
        device._context.finish_setup()
        release_spares(device)
        return len(live)

    return count
