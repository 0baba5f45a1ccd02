"""Which parameters a kernel writes through, and whether it needs dynamic shared memory."""

import functools
import re
from dataclasses import replace

import pytest

from pycudadrv._compiler import nvrtc
from pycudadrv._image import origins, ptx
from pycudadrv._image.image import read
from pycudadrv._image.names import demangle
from support import EXAMPLE_KERNELS, HEADER, KERNELS
from triton_ptx.test_triton import kernels as triton_kernels

SOURCE = (KERNELS / "writes.cu").read_text()
CASES = re.findall(r"__global__ void (\w+)\((.*?)\) \{.*// writes([\d +]*)(.*)", SOURCE)
#: Where the structs of writes.cu have their pointers.
MEMBERS = {"Pair": (0, 16), "Many": (0, 8, 16), "Packed": (1,)}
MEMBERS |= dict.fromkeys(("Span", "Strided", "Lookup"), (0,))


@functools.cache
def built(option):
    text = nvrtc.compile_source(SOURCE, [option, "-rdc=true"], [], 80, False).ptx
    image = read(text.encode())
    return image, {demangle(symbol).name: symbol for symbol in image.outline.functions}


def words(listed):
    return {(int(at), int(offset or 0)) for at, offset in re.findall(r"(\d+)\+?(\d*)", listed)}


def pointers(parameters):
    return {
        (at, offset)
        for at, text in enumerate(parameters.split(","))
        for offset in ((0,) if "*" in text else MEMBERS.get(text.split()[-2], ()))
    }


@pytest.fixture(params=["outlined", "in excerpts"])
def image_of(request, monkeypatch):
    """Long PTX is read in excerpts only beside a cubin, of which any will do."""
    cubin = read(EXAMPLE_KERNELS / "saxpy.sm_80.cubin")
    if request.param == "outlined":
        return lambda text: read(text.encode())
    monkeypatch.setattr("pycudadrv._image.image.MAX_OUTLINED_BYTES", 0)
    monkeypatch.setattr(ptx, "parse", None)
    return lambda text: replace(cubin, own_text=text)


@pytest.mark.parametrize("option", ["-lineinfo", "-G"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_compiled_kernels(case, option):
    (name, parameters, listed, extra), (image, symbols) = case, built(option)
    found = image.written(symbols[name]) & pointers(parameters)
    allowed = words(extra) if extra.startswith(("perhaps", option)) else set()
    assert words(listed) <= found <= words(listed) | allowed


def test_every_kernel_is_a_case():
    assert len(CASES) == SOURCE.count("__global__")


@pytest.mark.parametrize("option", ["-lineinfo", "-G"])
def test_long_ptx_tells_the_same(option, monkeypatch):
    image, symbols = built(option)
    expected = [image.written(symbols[name]) for name, *_ in CASES]
    monkeypatch.setattr("pycudadrv._image.image.MAX_OUTLINED_BYTES", 0)
    monkeypatch.setattr(ptx, "parse", None)
    long = replace(read(EXAMPLE_KERNELS / "saxpy.sm_80.cubin"), own_text=image.text)
    assert [long.written(symbols[name]) for name, *_ in CASES] == expected


def kernel(body, before=""):
    return f"""{HEADER}{before}
.visible .entry k(.param .u64 a, .param .u64 b, .param .align 64 .b8 maps[256])
{{
.reg .b64 %a, %b, %c; .reg .b32 %r, %s; .reg .pred %p; .shared .b8 tile[64];
ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u32 %s, tile;
{body}
}}
"""


TENSOR = "cp.async.bulk.tensor.1d"
SECOND_MAP = "mov.u64 %c, maps; cvta.param.u64 %c, %c; add.u64 %c, %c, 128;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("red.global.add.u32 [%a], 1; prefetch.global.L2 [%b];", "0"),
        ("discard.global.L2 [%b], 128;", "1"),
        ("multimem.ld_reduce.add.u32 %r, [%a]; multimem.st.u32 [%b], %r;", "1"),
        ("newfangled.global.u32 %r, [%b];", "1"),
        ("newfangled.b64 %c, %b; st.u32 [%c], 1;", "1"),
        ("cvta.param.u64 %c, b; newfangled [%c];", "1"),
        ("newfangled.b64 %b; st.u32 [%b], 1;", "1"),
        ("tex.1d.v4.s32.s32 {%r, _, _, _}, [%a, {%r}]; sust.b.1d.b32.trap [%b, {%r}], %r;", "1"),
        (
            "cp.async.bulk.shared::cluster.global [%s], [%a], 16, [%s];"
            "cp.async.bulk.global.shared::cta.bulk_group [%b], [%s], 16;",
            "1",
        ),
        ("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%a], [%s], 16;", "0"),
        ("cp.async.bulk.prefetch.L2.global [%a], 16;", ""),
        (f"{TENSOR}.global.shared::cta.bulk_group [%b, {{%r}}], [%s];", "1"),
        (
            f"{SECOND_MAP} {TENSOR}.global.shared::cta.bulk_group [%c, {{%r}}], [%s];",
            " ".join(f"2+{offset}" for offset in range(128, 256, 8)),
        ),
        (
            f"{SECOND_MAP} {TENSOR}.shared::cluster.global [%s], [%c, {{%r}}], [%s];"
            "ld.shared.u64 %c, [%s]; st.global.u64 [%a], %c;",
            "0",
        ),
        ("ld.u32 %r, [%a]; mov.u64 %a, %b; st.u32 [%a], %r;", "1"),
        ("@%p mov.u64 %a, %b; st.u32 [%a], 1;", "0 1"),
        ("again: st.u32 [%a], 1; mov.u64 %a, %b; @%p bra again;", "0 1"),
        ("{ .reg .b64 %a; mov.u64 %a, %b;\n}\nst.u32 [%a], 1;", "0"),
        ("add.u64 %a, %a, %c; st.u32 [%a], 1;", "0"),
        ("mov.b64 {%r, %s}, %b; mov.b64 %c, {%r, %s}; st.u32 [%c], 1;", "1"),
        (".reg .v2 .b64 v; mov.b64 v.x, %b; mov.b64 v.y, 0; st.u32 [v.x], 1;", "1"),
        ("alloca.u64 %c, 8; st.local.u64 [%c], %b; ld.local.u64 %a, [%c]; st.u32 [%a], 1;", "1"),
        ("st.shared.u64 [0], %b; ld.shared.u64 %a, [tile]; st.u32 [%a], 1;", "1"),
        ("atom.shared.exch.b64 %c, [%s], %b; st.u32 [%c], 1;", "1"),
        ("call (%c), same, (%a); ld.u32 %r, [%c]; call (%c), same, (%b); st.u32 [%c], 1;", "1"),
        ("call %c, (%b, %b, %b), prototype;", "1"),
    ],
)
def test_instructions(image_of, body, expected):
    same = ".func (.reg .b64 y) same(.reg .b64 x)\n{ mov.b64 y, x; }"
    assert image_of(kernel(body, same)).written("k") == words(expected)


def test_nothing_is_known_without_readable_ptx(image_of):
    assert image_of(kernel("st.u32 [%a], 1 1;")).written("k") is None
    assert image_of(kernel("")).written("other") is None
    assert read(EXAMPLE_KERNELS / "saxpy.sm_80.cubin").written("saxpy") is None


def test_a_tree_of_calls_is_not_followed_to_every_leaf():
    tree = ".func f0(.reg .b64 x) { st.u32 [x], 1; }" + "".join(
        f".func f{n + 1}(.reg .b64 x) {{ call f{n}, (x); call f{n}, (x); }}" for n in range(60)
    )
    module = ptx.parse(kernel("call f60, (%b);", tree))
    assert origins.trace(module, module.functions["k"], most_repeated=1000).written == {(1, 0)}


@pytest.mark.parametrize(
    ("functions", "body"),
    [
        (".func f(.param .b8 x[1000000000]) {}", ".param .b8 y[1000000000]; call f, (y);"),
        (
            "".join(f".func f{n}(.reg .b64 x) {{ call x, (x); }}" for n in range(999)),
            "call f0, (1);",
        ),
    ],
    ids=["a huge argument", "each calls every other"],
)
def test_code_that_would_take_long_is_given_up(functions, body):
    assert read(kernel(body, functions).encode()).written("k") is None


def test_each_access_knows_its_variable():
    body = """.local .b8 own[8]; mov.u64 %c, own; cvta.local.u64 %c, %c; selp.b64 %c, %c, %a, %p;
        st.u32 [%c], 1; ld.shared.u32 %r, [%s+4]; ld.global.u64 %c, [g]; ld.u32 %r, [%c];"""
    module = ptx.parse(kernel(body, ".global .u64 g;"))
    accesses = origins.trace(module, module.functions["k"]).accesses
    assert [{(o.kind, o.name, o.loaded) for o in each} for each in accesses.values()][2:] == [
        {("local", "own", False), ("argument", "a", False)},
        {("shared", "tile", False)},
        {("global", "g", False)},
        {("global", "g", True)},
    ]


def test_triton_writes_only_its_output():
    for name, each in triton_kernels().items():
        image, symbol = read(each["ptx"].encode()), name.partition("-")[0]
        found = [at for at, p in enumerate(image.entry(symbol).parameters) if p.pointer]
        assert image.written(symbol) == {(found[-3], 0)}, name  # The last two are scratch.
        assert image.uses_dynamic_shared(symbol) == bool(each["shared"]), name


def test_cub():
    source = """#include <cub/block/block_load.cuh>
    #include <cub/block/block_scan.cuh>
    #include <cub/block/block_store.cuh>
    __global__ void k(long long* in, long long* out) {
        long long items[2];
        cub::BlockLoad<long long, 64, 2, cub::BLOCK_LOAD_TRANSPOSE>().Load(in, items);
        cub::BlockScan<long long, 64>().ExclusiveSum(items, items);
        cub::BlockStore<long long, 64, 2>().Store(out, items);
    }"""
    text = nvrtc.compile_source(source, [], [], 80, False).ptx
    assert read(text.encode()).written("_Z1kPxS_") == {(1, 0)}


DYNAMIC = "".join(f".extern .shared .align 4 .b8 d{n}[];\n" for n in range(70))
DYNAMIC += """.extern .shared .b8 ret[];
.func uses()
{ .reg .b32 r; mov.u32 r, d69; }
.func between()
{ call.uni uses; }
.func alias();
.alias alias, uses;
.global .u64 table[1] = {uses};
.entry child()
{ call uses; }"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.shared.u32 %r, [d0+4];", True),
        ("cvta.shared.u64 %c,d68;", True),
        ("{\n}\n mov.u32 %r, d1;", True),
        ("call between;", True),
        ("call alias;", True),
        ("ld.global.u64 %c, [table]; call %c, prototype;", True),
        ("{ .reg .b32 d1; mov.u32 %r, d1; } mov.u32 %r, d1;", True),
        ("{ .reg .b32 d1; mov.u32 %r, d1; }", False),
        ("ret; // mov.u32 %r, d1;", False),
        ("mov.u64 %c, uses; st.u64 [%a], %c;", False),
        ("mov.u64 %c, child; call %c, prototype;", False),
        ("mov.u32 %r, %dynamic_smem_size; mov.u32 %r, d1;", False),
    ],
)
def test_dynamic_shared_memory(image_of, body, expected):
    assert image_of(kernel(body, DYNAMIC)).uses_dynamic_shared("k") is expected
