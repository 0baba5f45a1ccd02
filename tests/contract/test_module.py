import io

import numpy as np
import pytest

from pycudadrv import (
    CompilationException,
    CudaBuffer,
    CudaException,
    CudaGrid,
    CudaKernel,
    CudaModule,
    IllegalArgumentException,
    IllegalStateException,
    InvalidPtxCudaException,
    NoBinaryForGpuCudaException,
    NotFoundCudaException,
    UnsupportedPtxVersionCudaException,
)
from support import CONTRACT_PTX, EXAMPLE_KERNELS, HEADER, KERNELS, capability, zeros

PATH = EXAMPLE_KERNELS / "saxpy.ptx"
CLEAN = PATH.read_bytes()
FORMS = {
    "path": lambda: PATH,
    "str path": lambda: str(PATH),
    "text": CLEAN.decode,
    "bytes": lambda: CLEAN,
    "view": lambda: memoryview(b"x" + CLEAN + b"junk")[1:-4],
    "file": lambda: io.BytesIO(CLEAN),
    "byte-order mark": lambda: b"\xef\xbb\xbf" + CLEAN,
    "marked text": lambda: "\ufeff" + CLEAN.decode(),
    "crlf": lambda: CLEAN.replace(b"\n", b"\r\n"),
    "nul": lambda: CLEAN + b"\0",
    "no newline": CLEAN.rstrip,
    "utf-8 comment": lambda: "// José's ✓\n/* 中\n文 */".encode() + CLEAN,
    "latin-1 comment": lambda: b"// Jos\xe9\n" + CLEAN,
    "file path": lambda: CLEAN + '.file 1 "/home/josé//k.cu"\n'.encode(),
}


def check_saxpy(device, module):
    x = CudaBuffer.from_array(device, np.ones(3, np.float32))
    CudaKernel(module, "saxpy").launch(CudaGrid(1, 4), 3, 2, x, x)
    assert x.to_array().tolist() == [3, 3, 3]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_ptx_as_users_have_it(device, form):
    check_saxpy(device, CudaModule(device, form()))


def test_cubin_and_fatbin(gpu):
    (cubin,) = EXAMPLE_KERNELS.glob(f"saxpy.sm_{capability(gpu) // 10}?.cubin")
    check_saxpy(gpu, CudaModule(gpu, cubin))
    check_saxpy(gpu, CudaModule(gpu, KERNELS / "saxpy.fatbin"))


def test_invalid_ptx_shows_the_line(device):
    text = "// é\r\n" + HEADER + ".entry k {\n.reg .b32 r;\nadd.s32 r, r 1; // ←\nret;\n}\n"
    with pytest.raises(InvalidPtxCudaException, match=r"line 7.*\n +add.s32 r, r 1; // ←") as error:
        CudaModule(device, text)
    assert "line 7" in error.value.log and error.value.log in str(error.value)


def test_truncated_ptx(device):
    with pytest.raises(InvalidPtxCudaException, match="may be truncated"):
        CudaModule(device, CLEAN[:-60])


def test_ptx_newer_than_the_driver(gpu):
    with pytest.raises(UnsupportedPtxVersionCudaException, match=r"PTX 99.0.*up to \d.*cubin"):
        CudaModule(gpu, CLEAN.replace(b".version 8.0", b".version 99.0"))


def test_code_for_another_architecture(gpu):
    ours = capability(gpu)
    other = 80 if ours // 10 != 8 else 90
    with pytest.raises(NoBinaryForGpuCudaException, match=f"sm_{other}.*device is sm_{ours}"):
        CudaModule(gpu, EXAMPLE_KERNELS / f"saxpy.sm_{other}.cubin")
    newer = CLEAN.replace(b".version 8.0", b".version 8.8").replace(b"sm_75", b"sm_121a")
    with pytest.raises(CudaException, match=f"targets sm_121a.*device is sm_{ours}.*-arch"):
        CudaModule(gpu, newer)


def test_function_names(device, module):
    assert {"saxpy", "nothing", "_Z5scalePff"} < set(module.function_names)
    assert CudaModule(device, HEADER).function_names == ()
    assert module.get_function("ns::fill<float, 1>") is module.getFunction("ns::fill<float,1>")


def test_miss_and_ambiguity_list_names(module):
    with pytest.raises(NotFoundCudaException, match="no kernel 'saxpi'.*nearest are: saxpy, "):
        CudaKernel(module, "saxpi")
    with pytest.raises(IllegalArgumentException, match=r"scale\(double\*, double\), scale\(float"):
        CudaKernel(module, "scale")
    with pytest.raises(IllegalArgumentException, match="unprintable"):
        CudaKernel(module, "saxpy\0")


def test_module_variables(device):
    module, out = CudaModule(device, CONTRACT_PTX), zeros(device, 1)
    counter, weights = module.get_global("counter"), module.getGlobal("weights")
    assert counter is module.get_global("counter")
    assert (counter.view(np.int32).item(), weights.get_length()) == (41, 16)
    weights.copy_from(np.array([5, 6, 7, 8], np.float32))
    CudaKernel(module, "bump").launch(CudaGrid(1, 1), out)
    assert (out.item(), counter.view(np.int32).item()) == (7, 42)
    CudaKernel(module, "echo<int>").launch(CudaGrid(1, 1), counter, 3)
    counter.close()
    assert module.get_global("counter").view(np.int32).item() == 3
    assert CudaModule(device, CONTRACT_PTX).get_global("counter").view(np.int32).item() == 41
    with pytest.raises(NotFoundCudaException, match="'count'.*counter, weights"):
        module.get_global("count")
    module.unload()
    with pytest.raises(IllegalStateException, match="unloaded"):
        weights.to_array()


def test_compile(device):
    source = "template <class T> __global__ void put(T* out, T value) { *out = value + EXTRA; }"
    module = CudaModule.compile(device, source, ["-DEXTRA=2"], ["put<decltype(sizeof 1)>"])
    out = zeros(device, 1, np.uint64)
    CudaKernel(module, "put<decltype(sizeof 1)>").launch(CudaGrid(1, 1), out, 5)
    assert out.item() == 7


def test_compiled_c_kernels_keep_their_types(device):
    module = CudaModule.compile(device, 'extern "C" __global__ void k(float* p, float v) {*p = v;}')
    assert str(CudaKernel(module, "k").signature) == "k(float32* p, float32 v)"


def test_compile_errors_lead_with_the_first(device):
    source = "__device__ void f() { int unused; }\n__global__ void k() { oops = 1; }"
    with pytest.raises(CompilationException, match=r"^source.cu\(2\).*oops.*\n.*oops = 1") as error:
        CudaModule.compile(device, source)
    assert "1 error" in error.value.log
    with pytest.raises(IllegalArgumentException, match="list of strings"):
        CudaModule.compile(device, source, "-G")
