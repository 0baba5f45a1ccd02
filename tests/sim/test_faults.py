"""The checks that are always on, and what their reports say."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from pycudadrv import (
    AssertCudaException,
    CudaBuffer,
    CudaGrid,
    HardwareStackErrorCudaException,
    IllegalAddressCudaException,
    InvalidPcCudaException,
    LaunchFailedCudaException,
    MisalignedAddressCudaException,
    OutOfBoundsException,
)
from support import zeros

ONE, WARP = CudaGrid(1, 1), CudaGrid(1, 32)


def line_of(name):
    lines = Path(__file__).with_name("faults.cu").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {name}"))


def test_report_names_everything(sim, kernels):
    data, write_at = zeros(sim, 10, "i4"), kernels(sim, "write_at")
    with pytest.raises(IllegalAddressCudaException) as caught:
        write_at.launch(CudaGrid((2, 2), 8), data, 12)
    what, where, who, ptx, source = str(caught.value).split("\n  ")
    assert what.startswith("write_at: write of 4 bytes at element 12 of ")
    assert what.endswith(", which has 10; check the index against the size")
    assert type(caught.value) is OutOfBoundsException
    assert where == (
        f"address {data.address + 48:#x} is 8 bytes past the end of the buffer of 40 bytes at "
        f"{data.address:#x}, passed as argument 1"
    )
    assert who == "block (0, 1, 0), thread (5, 0, 0)"
    number, text = re.fullmatch(r"PTX line (\d+): (st\..*)", ptx).groups()
    written = write_at._CudaKernel__function._module.ptx.splitlines()[int(number) - 1]
    assert written.split() == text.split()
    assert re.fullmatch(f"source line .*source.cu:{line_of('write_at')}", source)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)

    write_at.launch(CudaGrid((2, 2), 8), data, 9)
    assert data.to_array().tolist() == [0] * 9 + [7]


@pytest.mark.parametrize(
    ("index", "distance"),
    [
        (10, "0 bytes past the end"),
        (-1, "4 bytes before the start"),
        (1 << 20, "4194264 bytes past the end"),
        (-(1 << 31), "8589934592 bytes before the start"),
        (1 << 60, r"\d+ bytes past the end"),
        (1 << 61, r"\d+ bytes before the start"),
    ],
)
def test_never_lands_in_a_neighbour(sim, kernels, index, distance):
    before, data, after = (zeros(sim, 10, "i4") for _ in range(3))
    with pytest.raises(IllegalAddressCudaException, match=distance):
        kernels(sim, "write_at").launch(CudaGrid((1, 2), 8), data, index)
    assert not any(buffer.to_array().any() for buffer in (before, data, after))


def test_names_the_first_bad_thread_of_a_large_grid(sim, kernels):
    with pytest.raises(
        IllegalAddressCudaException, match=r"(?s)read.*argument 2.*\(390, 0, 0\).*\(160, "
    ):
        kernels(sim, "copy_all").launch(
            CudaGrid(400, 256), zeros(sim, 102_400, "i4"), zeros(sim, 100_000, "i4")
        )


def test_access_that_straddles_the_end(sim, kernels):
    with pytest.raises(IllegalAddressCudaException, match="ends [0-9]+ bytes past its end"):
        kernels(sim, "read_vector").launch(ONE, zeros(sim, 1), zeros(sim, 30, "i1"), 16)


def test_null_pointer(sim, kernels):
    with pytest.raises(IllegalAddressCudaException, match="null pointer.*\n  address 0xc "):
        kernels(sim, "add_at").launch(ONE, None, 3)


def test_fault_in_a_library_function_names_its_caller(sim, kernels):
    with pytest.raises(IllegalAddressCudaException, match="atomic update of 4 bytes") as caught:
        kernels(sim, "add_at").launch(ONE, zeros(sim, 1, "i4"), 1)
    assert str(caught.value).endswith(f"source.cu:{line_of('add_at')}")


@pytest.mark.parametrize(
    ("name", "argument", "message"),
    [
        ("shared_at", 128, "0 bytes past the end of the shared array .*first"),
        ("shared_at", -4, "4 bytes before the start of the shared array .*first"),
        ("dynamic_at", 16, "0 bytes past the end of the dynamic shared memory of 64 bytes"),
        ("local_at", 64, " bytes past the end of the local array"),
        ("local_at", -64, " bytes before the start of the local array"),
        ("constant_at", 4, "0 bytes past the end of the variable table of 16"),
        ("variable_at", 5, "4 bytes past the end of the variable counters"),
    ],
)
def test_out_of_bounds_in_every_space(sim, kernels, name, argument, message):
    with pytest.raises(OutOfBoundsException, match=f"(?s)check the index.*{message}"):
        kernels(sim, name).launch(CudaGrid(3, 32, 64), zeros(sim, 1, "i4"), argument)


@pytest.mark.parametrize("space", ["shared", "local"])
def test_misaligned_word(sim, kernels, space):
    with pytest.raises(MisalignedAddressCudaException, match=f"read of 4 bytes in {space} memory"):
        kernels(sim, f"{space}_at").launch(WARP, zeros(sim, 1, "i4"), 2)


def test_misaligned_vector(sim, kernels):
    with pytest.raises(MisalignedAddressCudaException, match="(?s)16 bytes.*4 bytes into"):
        kernels(sim, "read_vector").launch(ONE, zeros(sim, 1), zeros(sim, 64, "i1"), 4)


def test_constant_memory_is_read_only(sim, kernels):
    address, locate = zeros(sim, 1, "u8"), kernels(sim, "address_of_table")
    locate.launch(ONE, address)
    with pytest.raises(IllegalAddressCudaException, match="const memory, which is read-only"):
        kernels(sim, "add_at").launch(ONE, np.uint64(address.item()), 0)


def test_freed_buffer_among_live_ones(sim, kernels):
    targets = [CudaBuffer.from_array(sim, np.int32([value])) for value in range(3)]
    pointers = CudaBuffer.from_array(sim, np.uint64([target.address for target in targets]))
    follow, out = kernels(sim, "follow"), zeros(sim, 3, "i4")
    follow.launch(CudaGrid(1, 3), out, pointers)
    assert out.to_array().tolist() == [0, 1, 2]
    targets[1].close()
    targets.append(zeros(sim, 1, "i4"))  # A GPU would reuse the address.
    message = r"(?s)read of 4 bytes in freed memory.*into the freed buffer.*thread \(1, 0, 0\)"
    with pytest.raises(IllegalAddressCudaException, match=message):
        follow.launch(CudaGrid(1, 3), out, pointers)


@pytest.mark.parametrize(
    ("index", "frees", "message"),
    [(4, 0, "past the end of the block from malloc"), (0, 1, "freed memory"), (0, 2, "already")],
)
def test_heap(sim, kernels, index, frees, message):
    with pytest.raises(IllegalAddressCudaException, match=message):
        kernels(sim, "heap").launch(ONE, zeros(sim, 1, "i4"), index, frees)


def test_assert(sim, kernels, capsys):
    check = kernels(sim, "check")
    check.launch(WARP, 32)
    with pytest.raises(AssertCudaException, match=r"(?s)`value != threadIdx.x`.*thread \(9, 0"):
        check.launch(WARP, 9)
    assert "thread: [9,0,0] Assertion `value != threadIdx.x` failed." in capsys.readouterr().err


def test_trap(sim, kernels):
    with pytest.raises(LaunchFailedCudaException, match=r"(?s)executed trap.*thread \(3, 0, 0\)"):
        kernels(sim, "give_up").launch(WARP, 3)


def test_runaway_recursion(sim, kernels):
    with pytest.raises(HardwareStackErrorCudaException, match="STACK_SIZE"):
        kernels(sim, "recurse").launch(ONE, zeros(sim, 1, "i4"), -1)


def test_call_through_a_bad_pointer(sim, kernels):
    with pytest.raises(InvalidPcCudaException, match="call through 0x0"):
        kernels(sim, "call_through").launch(ONE, zeros(sim, 1, "i4"), zeros(sim, 1, "u8"))
