"""What printf and assert write. A process of its own holds the output, and the failure."""

import pytest

from support import backend_of, run_python

SCRIPT = """
import sys
from pycudadrv import *
device = CudaDevice(0)
try:
    CudaKernel(CudaModule.compile(device, sys.argv[1]), "speak").launch(CudaGrid(1, 2))
    device.synchronize()
except CudaException as error:
    print(type(error).__name__)
"""

FORMATS = [
    ("%d %i %u", "-5, 7, -1", "-5 7 4294967295"),
    ("%5d|%-5d|%05d|%+d|% d|%.3d", "1, 2, -3, 4, 5, 6", "    1|2    |-0003|+4| 5|006"),
    ("%x %X %#x %o %#o", "255, 255, 255, 8, 8", "ff FF 0xff 10 010"),
    ("%d %lld %d %llu", "1, -(1ll << 40), 2, ~0ull", f"1 {-(2**40)} 2 {2**64 - 1}"),
    ("%ld %lx %hd %hu", "-2l, 1l << 36, 65535, 65537", "-2 1000000000 -1 1"),
    ("%f %.2f %8.3f %.0f", "1.5f, 2.675, -3.14159, 2.5", "1.500000 2.67   -3.142 2"),
    ("%e %E", "1234.5, 0.5", "1.234500e+03 5.000000E-01"),
    ("%g %G %g", "1e-5, 1e20, 100.", "1e-05 1E+20 100"),
    ("%f %e %a %.1a", "1. / zero, -1. / zero, 0.75, 1.99", "inf -inf 0x1.8p-1 0x2.0p+0"),
    ("%c%c %3c", "'o', 'k', '!'", "ok   !"),
    ("%s|%6s|%-6s|%.2s", '"café", "ab", "cd", "efg"', "café|    ab|cd    |ef"),
    ("%p 100%% %d", "(void*)0x1f00, 3", "0x1f00 100% 3"),
]


@pytest.fixture
def speak(device):
    def run(body):
        source = f'extern "C" __global__ void speak() {{ int zero = threadIdx.y;\n{body} }}'
        done = run_python("-c", SCRIPT, source, **backend_of(device))
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_formats(speak):
    calls = "".join(f'printf("{template}\\n", {values});' for template, values, _ in FORMATS)
    printed = speak(f"if (threadIdx.x == 0) {{ {calls} }}").stdout
    assert printed.splitlines() == [text for *_, text in FORMATS]


def test_each_thread_prints_and_learns_how_many_arguments_were_taken(speak):
    body = 'int n = printf("thread %d of %d\\n", threadIdx.x, blockDim.x); printf("took %d\\n", n);'
    lines = sorted(speak(body).stdout.splitlines())
    assert lines == ["thread 0 of 2", "thread 1 of 2", "took 2", "took 2"]


@pytest.mark.parametrize("waiter", ["device", "stream", "event"])
def test_output_has_appeared_after_any_wait(device, waiter):
    source = '__global__ void k() { printf("kernel\\n"); }'
    script = f"""if True:
        import ctypes, os
        from pycudadrv import *
        device = CudaDevice(0)
        stream, event = CudaStream(device), CudaEvent(device)
        CudaKernel(CudaModule.compile(device, {source!r}), "k").launch(CudaGrid(1, 1, stream))
        event.record(stream)
        {waiter}.synchronize()
        ctypes.CDLL(None).fflush(None)
        print("host", flush=True)
        os._exit(0)"""
    assert run_python("-c", script, **backend_of(device)).stdout == "kernel\nhost\n"


def test_a_failed_assertion_is_printed_and_raised(speak):
    done = speak("assert(threadIdx.x == zero);")
    assert done.stdout == "AssertCudaException\n"
    place = ":2: void speak(): block: [0,0,0], thread: [1,0,0]"
    assert done.stderr.endswith(f"{place} Assertion `threadIdx.x == zero` failed.\n")
