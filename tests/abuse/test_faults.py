"""Illegal addresses, PYCUDADRV_SYNC, a full device, and NVIDIA's own checker."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pycudadrv import Cuda, CudaModule, CudaSurface, OutOfMemoryCudaException
from support import HEADER, ROOT, backend_of, run_python, skip_without_its_library, zeros


@pytest.mark.parametrize(
    "notice",
    [
        "out.to_array()",
        "stream.synchronize()",
        "CudaBuffer(device, 4).close()",
        "while not stream.is_done(): pass",
        "while True: echo.launch(grid, out, 1)",
        "time.sleep(0.3); dropped.clear(); out.to_array()",
    ],
)
def test_a_fault_is_reported_once_and_cleanup_is_silent(gpu, program, notice, unchecked):
    script = f"""
        import gc, warnings
        warnings.simplefilter("error")
        grid, event = CudaGrid(1, 1, stream), CudaEvent(device)
        with CudaGraph.capture(stream) as graph:
            echo.launch(grid, out, 1)
        dropped = [CudaTexture(out), CudaLinker(device), Cuda.allocate_pinned_host_buffer(4)]
        dropped += [CudaBuffer(device, 4, stream), CudaBuffer(device, 4), CudaStream(device)]
        try:
            with module, stream, event, out, CudaBuffer(device, 8, stream):
                echo.launch(grid, None, 1)
                stream.add_callback(lambda: print("called"))
                {notice}
        except FatalCudaException as error:
            print(type(error).__name__, error.__context__, "echo<int>" in str(error))
        graph.close()
        del dropped
        gc.collect()
        for use in (device.synchronize, lambda: CudaModule(device, module.ptx)):
            try:
                use()
            except FatalCudaException as error:
                print("restarts" in str(error))
    """
    assert program(gpu, script) == "IllegalAddressCudaException None True\nTrue\nTrue\n"


def test_a_fault_ends_the_large_copies_of_other_threads(gpu, program, unchecked):
    script = """
        host = np.zeros(64 << 20, "u1")
        big, started, ended = CudaBuffer(device, host.size), threading.Semaphore(0), []
        def repeat(copy):
            try:
                while True:
                    copy(host)
                    started.release()
            except FatalCudaException:
                ended.append(copy)
        threads = [threading.Thread(target=repeat, args=[c]) for c in (big.copy_to, big.copy_from)]
        for thread in threads:
            thread.start()
            started.acquire()
        echo.launch(CudaGrid(1, 1, stream), None, 1)
        for thread in threads:
            thread.join()
        print(len(ended))
    """
    assert program(gpu, script) == "2\n"


def test_the_exit_does_not_wait_for_work_behind_a_fault(gpu, program, unchecked):
    script = """
        CudaKernel(module, "slow_store").launch(CudaGrid(1, 1, stream), None, 1, 100_000_000)
        stream.add_callback(lambda: print("called"))
        out.copy_to(np.zeros(1, "i4"), stream=stream)
        print("done")
    """
    with ThreadPoolExecutor(4) as pool:  # The driver was seen to hang only beside other faults.
        assert list(pool.map(program, [gpu] * 4, [script] * 4)) == ["done\n"] * 4


@pytest.mark.parametrize(
    ("guilty", "named"), [("echo.launch(grid, None, 1)", "echo<int>"), ("bad.replay()", "a graph")]
)
def test_sync_blames_the_guilty_line(device, program, guilty, named, unchecked):
    script = f"""
        grid, step = CudaGrid(1, 1, stream), "capture"
        with CudaGraph.capture(stream) as bad:
            echo.launch(grid, None, 1)
        try:
            CudaKernel(module, "nothing").launch(grid)
            step = "guilty"
            {guilty}
            step = "later"
            stream.synchronize()
        except IllegalAddressCudaException as error:
            print(step, device.is_simulated or str(error).endswith("oldest first: {named}"))
    """
    assert program(device, script, PYCUDADRV_SYNC="1") == "guilty True\n"


@pytest.mark.parametrize(("value", "done"), [("1", True), ("0", False)])
def test_sync_waits_for_launches_and_replays(device, program, value, done):
    script = f"""
        grid, seconds = CudaGrid(1, 1, stream), {0.2 if done else 60}
        with CudaGraph.capture(stream) as graph:
            echo.launch(grid, out, 2)
        for launch in (lambda: echo.launch(grid, out, 1), graph.replay):
            gate = threading.Event()
            stream.add_callback(lambda: gate.wait(seconds))
            launch()
            print(stream.is_done(), gate.set() or out.item())
    """
    assert program(device, script, PYCUDADRV_SYNC=value) == f"{done} 1\n{done} 2\n"


def test_a_bad_sync_setting(sim):
    script = "import pycudadrv; pycudadrv.CudaDevice(0).synchronize()"
    result = run_python("-c", script, PYCUDADRV_SYNC="yes", **backend_of(sim))
    assert "IllegalArgumentException: PYCUDADRV_SYNC is 'yes'; set it to 1 or 0" in result.stderr


def test_pinning_too_much_gives_the_numbers(device):
    with pytest.raises(
        OutOfMemoryCudaException, match=rf"{2**50} bytes of host memory: \d+ are free"
    ):
        Cuda.allocate_pinned_host_buffer(2**50, device)
    assert len(Cuda.allocate_pinned_host_buffer(8, device)) == 8


def test_a_module_that_does_not_fit_gives_the_numbers(sim):
    with pytest.raises(OutOfMemoryCudaException, match=r"its variables: \d+ of \d+ are free"):
        CudaModule(sim, f"{HEADER}.global .b8 vast[{2**35}];")
    assert zeros(sim, 1).item() == 0


def test_a_surface_that_does_not_fit_gives_the_numbers(gpu):
    with pytest.raises(OutOfMemoryCudaException, match=rf"{2**40} bytes: \d+ of \d+ are free"):
        CudaSurface(gpu, (4096, 4096, 4096, 4), "f4", channels=4)
    assert zeros(gpu, 1).item() == 0


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_an_example_is_clean_under_memcheck(gpu, example, tmp_path):
    if not (tool := shutil.which("compute-sanitizer")):
        pytest.skip("needs compute-sanitizer")
    skip_without_its_library(example)
    if "repeat_while" in example.read_text() and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("under compute-sanitizer 2025.3, a graph's loop faults if the GPU is shared")
    # Once a framework has started the driver, the tool sees cuda-python ask it for newer functions.
    less = ["--report-api-errors=no"] * (example.stem in ("torch_op", "jax_op"))
    # Its Python backtraces keep tensors alive, which `torch.compile` takes for a leak.
    less += ["--show-backtrace=device"] * (example.stem == "torch_op")
    # Under the tool, JAX by itself often crashes or hangs while XLA compiles, unless told this.
    serial = "--xla_gpu_force_compilation_parallelism=1 --xla_gpu_autotune_level=0"
    result = subprocess.run(
        [tool, "--tool", "memcheck", *less, sys.executable, example],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "XLA_FLAGS": serial},
    )
    if "Device not supported" in result.stdout:
        pytest.skip("compute-sanitizer does not support this device")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout, result.stdout[:4000]
