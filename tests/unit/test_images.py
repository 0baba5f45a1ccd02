import io
import sys

import pytest

from pycudadrv import (
    FileNotFoundCudaException,
    IllegalArgumentException,
    InvalidImageCudaException,
    InvalidPtxCudaException,
)
from pycudadrv._compiler import nvrtc
from pycudadrv._image import ptx, usage
from pycudadrv._image.files import read_parts
from pycudadrv._image.image import read
from pycudadrv._image.ptx_operands import Group, Name, Number, parse_operands
from support import EXAMPLE_KERNELS, HEADER, KERNELS, contract_build

BINARIES = [*sorted(EXAMPLE_KERNELS.glob("*.cubin")), KERNELS / "saxpy.fatbin"]
CUBIN = (EXAMPLE_KERNELS / "saxpy.sm_90.cubin").read_bytes()


@pytest.mark.parametrize("path", BINARIES, ids=lambda path: path.name)
def test_every_truncation_is_named(path):
    data = path.read_bytes()
    assert read(data).architectures[0] == (path.suffixes[0][1:] if "sm_" in path.name else "sm_75")
    for length in range(1, len(data)):
        with pytest.raises(InvalidImageCudaException, match="truncated"):
            read(data[:length])


@pytest.mark.parametrize("options", [("-arch=sm_90", "-G"), ("-arch=sm_120", "-rdc=true")])
def test_other_builds_are_whole(options):
    assert read(contract_build(*options).cubin).architectures == (options[0][6:],)


def test_required_block_of_a_cubin():
    source = 'extern "C" __global__ void __block_size__((64, 2, 1)) k() {}'
    cubin = read(nvrtc.compile_source(source, [], [], 90, True).cubin).cubin
    assert (cubin.required_block("k"), cubin.required_block("absent")) == ((64, 2, 1), None)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (b"", InvalidImageCudaException, "empty"),
        ("", InvalidImageCudaException, "empty"),
        (b"\n\0", InvalidImageCudaException, "empty"),
        (KERNELS / "contract.cu", InvalidImageCudaException, r"\.cu is CUDA source.*\.compile"),
        ("__global__ void k() {}", InvalidImageCudaException, "CUDA source"),
        (b"\x89PNG\r\n", InvalidImageCudaException, "not PTX, a cubin or a fatbin.*PNG"),
        (HEADER.encode("utf-16"), InvalidImageCudaException, "ASCII or UTF-8"),
        (
            CUBIN[:18] + b"\x3e\0" + CUBIN[20:],
            InvalidImageCudaException,
            "host .* with no CUDA code",
        ),
        (CUBIN[:62] + b"\xff\0" + CUBIN[64:], InvalidImageCudaException, "damaged"),
        (HEADER + ".entry\xa0k {}", InvalidPtxCudaException, r"line 4.*\\xa0"),
        (HEADER + "\0.entry k {}", InvalidPtxCudaException, r"line 4.*\\x00"),
        ("absent.ptx", FileNotFoundCudaException, "absent.ptx.*No such file"),
        (KERNELS, FileNotFoundCudaException, "directory"),
        (None, IllegalArgumentException, "not NoneType"),
        (io.TextIOWrapper(io.BytesIO(CUBIN), "utf-8"), IllegalArgumentException, "'rb'"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_what_it_is_instead(source, error, message):
    with pytest.raises(error, match=message):
        read_parts(source)


def test_a_host_program_is_no_cubin():
    with pytest.raises(InvalidImageCudaException, match="no CUDA code|not PTX"):
        read_parts(sys.executable)


def test_operands():
    assert parse_operands("%p|q, [x+-4], {a, _}, !p, -0f3F800000, (1<<4)+010, 1.5, (a)", 1) == (
        Group("|", (Name("%p"), Name("q"))),
        Group("[", (Name("x", offset=-4),)),
        Group("{", (Name("a"), Name("_"))),
        Name("p", negated=True),
        Number(-1.0, b"\0\0\x80\xbf"),
        Number(24),
        Number(1.5),
        Group("(", (Name("a"),)),
    )


def test_dynamic_shared_memory_is_followed_through_calls():
    module = ptx.parse(
        HEADER + ".extern .shared .b8 s[];\n.func f { .reg .b32 r; mov.u32 r, s; call f; }\n"
        ".entry calls { call f; }\n.entry plain { ret; /* s */ }"
    )
    assert usage.uses_dynamic_shared(module, "calls")
    assert not usage.uses_dynamic_shared(module, "plain")


@pytest.mark.parametrize("name", ["wide", "mul", "s32", "x", "cta", "f3F800000"])
def test_dynamic_shared_memory_may_be_named_like_part_of_an_instruction(name):
    body = "mul.wide.s32 d, %tid.x, 4; st.shared::cta.f32 [d], 0f3F800000;"
    module = ptx.parse(HEADER + f".extern .shared .b8 {name}[];\n.entry k {{ {body} }}")
    assert not usage.uses_dynamic_shared(module, "k")
