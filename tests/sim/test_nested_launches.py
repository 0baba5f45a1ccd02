"""The faults, limits and hazards of launches from a kernel."""

import functools
import re

import numpy as np
import pytest

from pycudadrv import (
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    HazardWarning,
    IllegalAddressCudaException,
    InvalidHandleCudaException,
)
from support import zeros

ONE = CudaGrid(1, 1)
SOURCE = """
__global__ void bump(int* x) { *x += 1; }
__global__ void relay(int* x) { bump<<<1, 1>>>(x); }
__global__ void beyond(int* x) { relay<<<1, 1>>>(x + 4); }
__global__ void look(int* x) { x[2] = x[1]; }
__global__ void deeper(int* x) { look<<<1, 1>>>(x); }
__global__ void other_thread(int* x, bool safe) {
    if (threadIdx.x == 40) x[1] = 5;
    if (safe) __syncthreads();
    if (threadIdx.x == 0) look<<<1, 1>>>(x);
}
__global__ void afterwards(int* x, bool safe) {
    if (threadIdx.x) return;
    deeper<<<1, 1, 0, safe ? cudaStreamTailLaunch : 0>>>(x);
    x[1] = 5;
}
__global__ void result(int* x, bool safe) {
    if (threadIdx.x) return;
    if (safe) x[1] = x[0];
    bump<<<1, 1>>>(x);
    if (!safe) x[1] = x[0];
}
__global__ void siblings(int* x, bool safe) {
    if (threadIdx.x < 2) relay<<<1, 1, 0, safe ? 0 : cudaStreamFireAndForget>>>(x);
}
__global__ void event(int* x, bool safe) {
    if (threadIdx.x) return;
    cudaStream_t stream;
    cudaEvent_t done;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
    relay<<<1, 1>>>(x);
    cudaEventRecord(done, 0);
    if (safe) cudaStreamWaitEvent(stream, done, 0);
    cudaMemcpyAsync(x + 1, x, 4, cudaMemcpyDefault, stream);
}
__global__ void unchecked(int* x, bool safe) {
    bump<<<1, 2000>>>(x);
    if (safe) x[3] = cudaGetLastError();
}
__global__ void descend(int* x, cudaStream_t stream) {
    if (++x[0] < 30) descend<<<1, 1, 0, stream>>>(x, stream);
    if (int error = cudaGetLastError()) x[1] = error;
}
__global__ void start(int* x, bool tail) { descend<<<1, 1>>>(x, tail ? cudaStreamTailLaunch : 0); }
__global__ void many(int* x) { bump<<<1, 1>>>(x); }
__device__ int* volatile hidden;
__global__ void lend_shared(int* x) { __shared__ int word; hidden = &word; bump<<<1, 1>>>(hidden); }
__global__ void use_stream(int* x, cudaStream_t stream) { bump<<<1, 1, 0, stream>>>(x); }
__global__ void lend_stream(int* x) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    use_stream<<<1, 1>>>(x, stream);
}
__global__ void long_fill(int* x) { cudaMemsetAsync(x, 0, 17, 0); }
__global__ void fill_sevens(int* x) { x[0] = 5; cudaMemsetAsync(x, 7, 4, 0); }
__global__ void fill_blocks(int* x) {
    memset(x, 1, 128);
    cudaMemset2DAsync(x, 12, 0, 5, 2, 0);
    cudaMemset3DAsync({x + 8, 16, 16, 3}, 0, {6, 2, 2}, 0);
}
__global__ void conditional(int* x) { cudaGraphSetConditional(*x, 1); }
"""


@pytest.fixture(scope="module")
def kernel(strict):
    return functools.partial(CudaKernel, CudaModule.compile(strict, SOURCE))


@pytest.fixture
def x(strict):
    return zeros(strict, 4, np.int32)


@pytest.fixture
def few_pending(strict):
    limit = strict.Limit.DEV_RUNTIME_PENDING_LAUNCH_COUNT
    before = strict.get_limit(limit)
    strict.set_limit(limit, 8)
    yield
    strict.set_limit(limit, before)


@pytest.mark.parametrize(
    ("name", "expected", "message"),
    [
        ("other_thread", [0, 5, 5, 0], r"(?s)race with work.*in look.*thread \(40, 0, 0\)"),
        ("afterwards", [0, 5, 5, 0], "(?s)race with work.*in look from a launch by deeper"),
        (
            "result",
            [1, 0, 0, 0],
            "(?s)race with work.*write .* in bump.*read .* in result",
        ),
        ("siblings", [2, 0, 0, 0], "(?s)race with work.*in bump.*in bump"),
        ("event", [1, 1, 0, 0], "(?s)race with work.*read by a launch by event.*in bump"),
        ("unchecked", [0, 0, 0, 9], "launch of bump failed with cudaErrorInvalidConfiguration"),
    ],
)
def test_a_hazard_and_its_mended_twin(kernel, x, name, expected, message):
    kernel(name).launch(CudaGrid(1, 64), x, True)
    assert x.to_array().tolist() == expected
    x.fill(0)
    with pytest.warns(HazardWarning) as caught:
        kernel(name).launch(CudaGrid(1, 64), x, False)
    assert any(re.search(message, str(each.message)) for each in caught)


def test_children_belong_to_their_parents_stream(strict, kernel, x):
    first, second = (CudaStream(strict, CudaStream.FLAG_NON_BLOCKING, 0) for _ in range(2))
    for name in "bump", "relay", "bump", "relay":
        kernel(name).launch(CudaGrid(1, 1, first), x)
    with pytest.warns(HazardWarning, match="race between streams"):
        kernel("relay").launch(CudaGrid(1, 1, second), x)
    strict.synchronize()
    kernel("bump").launch(CudaGrid(1, 1, second), x)
    assert x.to_array()[0] == 6


@pytest.mark.usefixtures("few_pending")
def test_ancestors_count_as_pending_unless_they_have_handed_over(kernel, x):
    kernel("start").launch(ONE, x, False)
    assert x.to_array()[:2].tolist() == [8, 69]
    x.fill(0)
    kernel("start").launch(ONE, x, True)
    assert x.to_array()[:2].tolist() == [30, 0]


@pytest.mark.usefixtures("few_pending")
def test_launches_that_may_be_too_many_run_with_a_warning(kernel, x):
    kernel("many").launch(CudaGrid(1, 8), x)
    with pytest.warns(HazardWarning, match="over 8 launches may be pending"):
        kernel("many").launch(CudaGrid(1, 9), x)
    assert x.to_array()[0] == 17


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("beyond", IllegalAddressCudaException, "(?s)^bump: .* at element .*a launch by relay, bl"),
        ("lend_shared", IllegalAddressCudaException, "argument 1 of bump points to shared memory"),
        ("lend_stream", InvalidHandleCudaException, "is no stream of this grid"),
        ("long_fill", IllegalAddressCudaException, "(?s)fill of 17 bytes.*1 bytes past its end"),
        ("conditional", InvalidHandleCudaException, "write a flag for CudaGraph.repeat_while"),
    ],
)
def test_a_fault_is_named_and_leaves_nothing_behind(strict, kernel, x, name, kind, message):
    launcher = kernel(name)
    free = strict.get_free_memory()
    with pytest.raises(kind, match=message):
        launcher.launch(ONE, x)
    kernel("relay").launch(ONE, x)
    assert x.to_array()[0] == 1 and strict.get_free_memory() >= free


def test_a_fill_ignores_its_value_as_on_a_gpu(strict, kernel):
    x = zeros(strict, 4, "i4")
    with pytest.warns(HazardWarning, match="fills with zeros whatever the value"):
        kernel("fill_sevens").launch(ONE, x)
    assert not x.to_array().any()


def test_a_fill_keeps_to_its_rows(strict, kernel):
    x, expected = zeros(strict, 32, "i4"), np.ones(128, "u1")
    kernel("fill_blocks").launch(ONE, x)
    expected[:24].reshape(2, 12)[:, :5] = expected[32:].reshape(2, 3, 16)[:, :2, :6] = 0
    np.testing.assert_array_equal(x.to_array().view("u1"), expected)
