"""pytest --cuda-cov, on a small project."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

from support import run_python

KERNELS = """#include <cuda_fp16.h>
#include "helper.cuh"
__global__ void sort_out(float* x, int mode) {
    if (mode == 0) {
        x[threadIdx.x] = __half2float(__float2half(x[0]));
    } else if (mode == 1) {
        atomicAdd(x, 1);
    } else {
        clear(x);
    }
}
__global__ void never(float* x) {
    x[0] = 2;
}
"""
HELPER = "__device__ void clear(float* x) {\n    atomicExch(x + 1, 0);\n}\n"
TESTS = """
from pathlib import Path
import pytest
from pycudadrv import *
from pycudadrv import algorithms

@pytest.mark.parametrize("mode", [0, 1])
def test_file(cuda_device, mode):
    module = CudaModule.compile(cuda_device, Path(__file__).with_name("kernels.cu"))
    x = CudaBuffer.zeros(cuda_device, 32, "f4")
    CudaKernel(module, "sort_out").launch(CudaGrid(1, 1 + 2 * mode), x, mode)

@pytest.mark.parametrize("name", ["one", "two"])
def test_text(name):
    device = CudaDevice.simulated()
    source = "__global__ void %s(float* x) {\\n x[0] = 1;\\n}" % name
    x = CudaBuffer.zeros(device, 1, "f4")
    CudaKernel(CudaModule.compile(device, source), name).launch(CudaGrid(1, 1), x)
    algorithms.transform(algorithms.ExecutionPolicy(device), x, "x")
"""


def run(folder, *words):
    (folder / "inner").mkdir(exist_ok=True)
    for name, text in {"kernels.cu": KERNELS, "helper.cuh": HELPER, "test_k.py": TESTS}.items():
        (folder / "inner" / name).write_text(text)
    (folder / "test_other.py").write_text("def test_other(): assert False")
    with contextlib.chdir(folder):
        return run_python("-m", "pytest", "-q", *words)


def hits(path):
    """Return each source's counts by line."""
    found = {}
    for record in path.read_text().split("end_of_record\n")[:-1]:
        fields = [line.split(":", 1) for line in record.splitlines()]
        lines = dict(map(int, value.split(",")) for key, value in fields if key == "DA")
        assert (dict(fields)["LF"], dict(fields)["LH"]) == (
            str(len(lines)),
            str(sum(map(bool, lines.values()))),
        )
        found[Path(dict(fields)["SF"])] = lines
    return found


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project").resolve()
    done = run(folder, "--cuda-cov", "inner")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, done.stdout


def test_the_terminal_shows_what_was_missed(project):
    table = project[1].partition("CUDA coverage")[2].split("\n")[2:7]
    assert [" ".join(row.split()) for row in table] == [
        "inner/helper.cuh 1 1 0% 2",
        "inner/kernels.cu 9 4 55% 9, 12-14",
        "source.cu (one) 3 0 100%",
        "source.cu (two) 3 0 100%",
        "Total 16 5 68%",
    ]


def test_the_lcov_file_counts_threads_and_names_files_that_exist(project):
    found = hits(project[0] / "cuda-coverage.info")
    own = found[project[0] / "inner" / "kernels.cu"]
    assert [own[line] for line in (4, 5, 7, 9, 13)] == [4, 1, 3, 0, 0]
    assert len(found) == 4 and sum("void two" in each.read_text() for each in found) == 1


def test_workers_add_up(project):
    folder = project[0]
    assert run(folder, "-n2", "--cuda-cov=out/parallel.info", "inner").returncode == 0
    alone, parallel = (hits(folder / each) for each in ("cuda-coverage.info", "out/parallel.info"))
    assert [*alone.values()] == [*parallel.values()]


@pytest.mark.skipif(not shutil.which("genhtml"), reason="needs lcov")
def test_genhtml_reads_it(project):
    command = ["genhtml", "-o", "pages", "cuda-coverage.info"]
    assert "(11 of 16 lines)" in subprocess.check_output(command, cwd=project[0], text=True)


def test_it_will_not_write_over_a_source(tmp_path):
    done = run(tmp_path, "--cuda-cov=test_other.py")
    assert done.returncode == 4 and "name a new file" in done.stderr
