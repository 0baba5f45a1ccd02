"""The driver's compiler and linker, the module cache and permissions."""

import io
import shutil
import subprocess
import uuid

import pytest

from pycudadrv import (
    CudaDevice,
    CudaException,
    CudaJitInputType,
    CudaJitOptions,
    CudaJitTarget,
    CudaKernel,
    CudaLinker,
    CudaModule,
    CudaPermission,
    GpuNotSupportedException,
    IllegalArgumentException,
    IllegalStateException,
    InvalidImageCudaException,
    InvalidPtxCudaException,
)
from support import CONTRACT_PTX, HEADER, backend_of, capability, run_python, stored

PTX = CudaJitInputType.PTX
CALLER = f"""{HEADER}.extern .func (.param .b32 r) answer();
.visible .entry put(.param .u64 out) {{
    .reg .b64 %a; .reg .b32 %v; .param .b32 r;
    call (r), answer, ();
    ld.param.b32 %v, [r]; ld.param.u64 %a, [out]; cvta.to.global.u64 %a, %a;
    st.global.b32 [%a], %v;
    ret;
}}"""
CALLEE = f"{HEADER}.visible .func (.param .b32 r) answer() {{ st.param.b32 [r], 42; ret; }}"


def fresh():
    """PTX that the driver's own cache has not seen."""
    return f"{CONTRACT_PTX.read_text()}\n.visible .entry k{uuid.uuid4().hex}() {{ ret; }}"


def test_every_setter_is_accepted(device):
    options = (
        CudaJitOptions()
        .setCacheMode(CudaJitOptions.CacheMode.L1_ENABLED)
        .setErrorLogBufferSize(100)
        .setInfoLogBufferSize(100)
        .setGenerateDebugInfo(False)
        .setGenerateLineInfo(True)
        .setJitFallbackStrategy(None)
        .setLogVerbose(True)
        .setMaxRegisters(32)
        .setOptimizationLevel(3)
        .setTargetFromCuContext()
        .recordWallTime()
    )
    assert (options.getWallTime(), options.getInfoLogBuffer()) == (0, "")
    assert "saxpy" in CudaModule(device, fresh(), options).function_names
    assert options.getWallTime() > 0 and options.clone().getWallTime() == 0
    assert len(options.getInfoLogBuffer()) <= 100 and not options.getErrorLogBuffer()


def test_options_take_effect_and_report(gpu, unchecked):
    options = CudaJitOptions().set_log_verbose(True).set_threads_per_block(256)
    CudaModule(gpu, fresh(), options)
    assert "registers" in options.get_info_log_buffer() and options.get_threads_per_block() >= 256
    target = CudaJitTarget(capability(gpu))
    loads = "".join(f"ld.volatile.global.b32 %v{i}, [%a+{4 * i}];" for i in range(64))
    stores = "".join(f"st.volatile.global.b32 [%a], %v{i};" for i in range(64))
    hungry = f"""{HEADER}.entry k(.param .u64 a) {{
        .reg .b64 %a; .reg .b32 %v<64>; ld.param.u64 %a, [a]; {loads} {stores} ret; }}"""

    def registers(module):
        kernel = CudaKernel(module, "k")
        return kernel.get_attribute(kernel.ATTRIBUTE_NUM_REGS)

    assert registers(CudaModule(gpu, hungry, CudaJitOptions().set_target(target))) > 64
    frugal = CudaJitOptions().set_max_registers(32).set_log_verbose(True).record_wall_time()
    assert registers(CudaModule(gpu, hungry, frugal)) <= 32
    assert (
        registers(CudaModule(gpu, CudaLinker(gpu).add(PTX, hungry, "k", frugal).complete())) <= 32
    )
    with pytest.raises(IllegalArgumentException, match="target of the linker's own options"):
        CudaLinker(gpu).add(PTX, hungry, "k", CudaJitOptions().set_target(target))


def test_a_failed_load_fills_the_error_log(gpu):
    options = CudaJitOptions()
    with pytest.raises(InvalidPtxCudaException):
        CudaModule(gpu, HEADER + "oops\n", options)
    assert "line 4" in options.get_error_log_buffer()


def test_a_target_that_the_device_cannot_run_is_named(gpu):
    for target in (CudaJitTarget.Compute20, CudaJitTarget.Compute120):
        with pytest.raises(CudaException, match=f"{target.name}.*sm_{capability(gpu)}"):
            CudaModule(gpu, CONTRACT_PTX, CudaJitOptions().set_target(target)).get_function("saxpy")
    with pytest.raises(CudaException, match="refuses the target Compute20"):
        CudaLinker(gpu, CudaJitOptions().set_target(CudaJitTarget.Compute20)).add(PTX, CALLEE)


def test_bad_options():
    options = CudaJitOptions().set_threads_per_block(64)
    for misuse, message in (
        (lambda: options.set_optimization_level(5), "from 0 to 4"),
        (lambda: options.set_target(90), "must be a CudaJitTarget"),
        (lambda: options.set_target(CudaJitTarget.Compute90A), "exclude each other"),
        (lambda: options.set_log_verbose("no"), "True or False"),
        (lambda: options.set_error_log_buffer_size(-1), "size must be from 0"),
        (lambda: CudaModule(CudaDevice.simulated(), CONTRACT_PTX, {}), "must be a CudaJitOptions"),
    ):
        with pytest.raises(IllegalArgumentException, match=message):
            misuse()


def test_two_fragments_link_and_keep_their_types(gpu):
    with CudaLinker(gpu, CudaJitOptions().set_log_verbose(True)) as linker:
        linker.add(PTX, CALLER, "caller").add(PTX, io.BytesIO(CALLEE.encode()), None)
        cubin = linker.complete()
    module = CudaModule(gpu, cubin)
    assert stored(module) == stored(CudaModule(gpu, bytearray(cubin))) == 42
    assert CudaKernel(module, "put").signature[0].type == "pointer"
    assert linker.getWallTime() > 0 and linker.getInfoLogBuffer()
    linker.destroy()
    with pytest.raises(IllegalStateException, match="destroyed"):
        linker.complete()


def test_logs_survive_a_failure(gpu):
    linker, options = CudaLinker(gpu), CudaJitOptions()
    with pytest.raises(InvalidPtxCudaException, match="cannot load broken.*line 4"):
        linker.add(PTX, HEADER + "oops\n", "broken", options)
    assert "line 4" in options.getErrorLogBuffer() and "line 4" in linker.getErrorLogBuffer()
    with (
        CudaLinker(gpu) as linker,
        pytest.raises(CudaException, match="(?s)cannot link.*answer") as caught,
    ):
        linker.add(PTX, CALLER).complete()
    assert "answer" in linker.getErrorLogBuffer() and "answer" in caught.value.log


def test_linking_in_a_strange_order(gpu):
    with pytest.raises(IllegalStateException, match="nothing to link"):
        CudaLinker(gpu).complete()
    linker = CudaLinker(gpu).add(PTX, CALLER).add(PTX, CALLEE)
    assert linker.complete() == linker.complete()
    with pytest.raises(IllegalStateException, match="has completed"):
        linker.add(PTX, CALLEE)
    with pytest.raises(CudaException, match="add each definition once"):
        CudaLinker(gpu).add(PTX, CALLEE).add(PTX, CALLEE).complete()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    ("kind", "flag"),
    [("CUBIN", "-cubin"), ("FATBINARY", "-fatbin"), ("OBJECT", "-c"), ("LIBRARY", "-lib")],
)
def test_each_input_type(gpu, tmp_path, kind, flag):
    source, built = tmp_path / "answer.cu", tmp_path / "built"
    source.write_text('extern "C" __device__ int answer() { return 43; }')
    command = ["nvcc", flag, "-rdc=true", f"-arch=sm_{capability(gpu)}", source, "-o", built]
    subprocess.run(command, check=True)
    linker = CudaLinker(gpu).add(PTX, CALLER).add(CudaJitInputType[kind], built)
    assert stored(CudaModule(gpu, linker.complete())) == 43
    data = built.read_bytes()
    with pytest.raises(InvalidImageCudaException, match="truncated"):
        CudaLinker(gpu).add(CudaJitInputType[kind], data[: len(data) // 2])


def test_an_input_of_another_type_is_named(gpu):
    with pytest.raises(IllegalArgumentException, match="add it as CudaJitInputType.PTX"):
        CudaLinker(gpu).add(CudaJitInputType.CUBIN, CALLEE)
    with pytest.raises(InvalidImageCudaException, match="is no LIBRARY"):
        CudaLinker(gpu).add(CudaJitInputType.LIBRARY, CALLEE)


def test_the_simulator_cannot_link(sim):
    with pytest.raises(GpuNotSupportedException, match="cannot link; use a GPU"):
        CudaLinker(sim)


def test_the_module_cache(device, module):
    cache, strict = CudaModule.Cache(), CudaDevice.simulated(strict=True)
    assert cache.put(device, ("k", 1), module) is cache.get(strict, ("k", 1)) is None
    assert cache.get(device, ("k", 1)) is cache.put(device, ("k", 1), None) is module
    with pytest.raises(IllegalArgumentException, match="the module is on"):
        cache.put(strict, "k", module)
    with pytest.raises(IllegalArgumentException, match="unhashable"):
        cache.get(device, [])


def test_a_hook_forbids_each_guarded_action(device):
    script = f"""if True:
        import sys
        from pycudadrv import *
        def hook(event, args):
            if event in CudaPermission("*").events:
                raise PermissionError(event, args[0] == d)
        d = CudaDevice(0)
        sys.addaudithook(hook)
        for action in (
            lambda: CudaModule(d, {CALLEE!r}),
            lambda: CudaModule.compile(d, ""),
            lambda: d.set_limit(d.Limit.STACK_SIZE, 4096),
            lambda: d.set_cache_config(d.CacheConfig.PREFER_L1),
            lambda: d.set_shared_mem_config(d.SharedMemConfig.FOUR_BYTE_BANK_SIZE),
            lambda: d.enable_peer_access(d),
            lambda: d.disable_peer_access(d),
        ):
            try:
                action()
            except PermissionError as error:
                print(*error.args)
        print(d.get_limit(d.Limit.STACK_SIZE), d.get_cache_config().name)"""
    names = ["loadModule"] * 2 + ["setDeviceLimit", "configureDeviceCache"]
    names += ["configureDeviceSharedMemory", "peerAccess.enable", "peerAccess.disable"]
    expected = [f"pycudadrv.{name} True" for name in names] + ["1024 PREFER_NONE"]
    assert run_python("-c", script, **backend_of(device)).stdout.splitlines() == expected


def test_permission_names():
    assert len(CudaPermission("peerAccess.*", "").events) == 2
    for args in (["load"], ["loadModule", "read"]):
        with pytest.raises(IllegalArgumentException, match="no permission|no actions"):
            CudaPermission(*args)
