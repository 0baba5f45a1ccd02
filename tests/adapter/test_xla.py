"""The handlers' path to a GPU, called as XLA calls it, on the scripted driver."""

import ctypes
import struct

import numpy as np
import pytest

from pycudadrv import CudaGrid
from stand_in import PRIMARY

jax = pytest.importorskip("jax")
from pycudadrv.jax import _call, _plan, _primitive  # noqa: E402

STREAM, WORD = 0x5000, ctypes.c_uint64
FUNCTION = ctypes.CFUNCTYPE(WORD, WORD)
NEW = jax.ShapeDtypeStruct((4,), "f4")


class Xla:
    """An executable with one launch. Each struct of XLA's is written as 64-bit words."""

    def __init__(self, name):
        self.kept, self.state, self.error = [], None, None
        self.functions = {
            0: FUNCTION(self._create_error),
            4: FUNCTION(lambda args: self._answer(args, 3, STREAM)),
            7: FUNCTION(lambda args: vars(self).update(state=self._field(args, 5).value) or 0),
            8: FUNCTION(lambda args: self._answer(args, 5, self.state)),
        }
        table = (ctypes.cast(self.functions.get(at), ctypes.c_void_p).value or 0 for at in range(9))
        self.api = self._words(*[0] * 6, *table)
        self.name = self._words(self._words(self._bytes(name.encode()), len(name)))
        self._call("instantiate", [], [])

    def _bytes(self, data):
        self.kept.append(ctypes.create_string_buffer(data))
        return ctypes.addressof(self.kept[-1])

    def _words(self, *values):
        return self._bytes(struct.pack(f"{len(values)}Q", *values))

    def _field(self, arguments, at):
        return WORD.from_address(arguments + 8 * at)

    def _answer(self, arguments, at, value):
        self._field(arguments, at).value = value
        return 0

    def _create_error(self, arguments):
        self.error = ctypes.string_at(self._field(arguments, 2).value).decode()
        return 1

    def _buffers(self, addresses):
        each = [self._words(0, 0, 0, address) for address in addresses]
        return 0, 0, len(each), 0, self._words(*each)

    def _call(self, handler, operands, results):
        lists = *self._buffers(operands), *self._buffers(results), 0, 0, 1, 0, 0, self.name
        read = ctypes.PYFUNCTYPE(WORD, ctypes.py_object, ctypes.c_char_p)
        address = read(("PyCapsule_GetPointer", ctypes.pythonapi))(
            _primitive._CAPSULES[handler], None
        )
        return self.error if FUNCTION(address)(self._words(0, 0, self.api, 0, 0, *lists)) else None

    def run(self, operands, results):
        """Return the error's message, if any."""
        return self._call("execute_or_capture", operands, results)


@pytest.fixture
def compile_on(make_kernel, monkeypatch):
    monkeypatch.setattr("pycudadrv._image.image.Image.written", lambda *_: None)  # It has no body.

    def build(*ordinals):
        signature = "short n, const float4* x, float* y, float* z"
        kernels = [make_kernel([2, 8, 8, 8], signature, ordinal=each) for each in ordinals]
        x, grid = np.zeros(4, "f4"), CudaGrid((2, 3), 32, 64, priority=-1)
        call, _ = _call.checked(kernels[0], grid, (7, x, x, NEW), {})
        name, _held = _plan.enrol(call, kernels)
        return Xla(name)

    return build


def test_it_launches_on_xlas_stream_with_xlas_addresses(cu, compile_on):
    xla = compile_on(0)
    cu.captures[STREAM], cu.contexts = 1, [PRIMARY + 7]
    assert xla.run([0x100, 0x200], [0x200, 0x300]) is None
    arguments = [b"\7\0", *(struct.pack("Q", each) for each in (0x100, 0x200, 0x300))]
    expected = "compiled", PRIMARY, [2, 3, 1, 32, 1, 1], 64, STREAM, arguments, {"priority": -1}
    assert cu.launches == [expected] and cu.contexts == [PRIMARY + 7]


def test_the_stream_chooses_the_gpu(cu, compile_on):
    one, both = compile_on(0), compile_on(0, 1)
    cu.script["cuStreamGetCtx"] = [(0, PRIMARY + 1)] * 3
    assert "JAX runs it on another GPU" in one.run([16, 32], [32, 48])
    assert both.run([16, 32], [32, 48]) is None
    assert [launch.context for launch in cu.launches] == [PRIMARY + 1]


def test_failures_reach_xla_in_words(cu, compile_on):
    xla = compile_on(0)
    assert "x (argument 2) is" in xla.run([8, 32], [32, 48]) and "not aligned to 16" in xla.error
    cu.script["cuLaunchKernel"] = [(701,)]
    assert xla.run([16, 32], [32, 48]).startswith("LaunchOutOfResourcesCudaException: ")
    assert not cu.launches


def test_an_executable_of_another_process_is_refused():
    assert "compile the function here" in Xla("k 0123 0").error
