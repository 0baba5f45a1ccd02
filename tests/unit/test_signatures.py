import pytest

from pycudadrv import IllegalArgumentException, NotFoundCudaException
from pycudadrv._image import ptx
from pycudadrv._image.lookup import Index
from pycudadrv._launch import signature
from support import CONTRACT_PTX, HEADER, contract_build

SYMBOLS = list(ptx.parse(CONTRACT_PTX.read_text()).functions)


def infer(symbol, sizes, entry=None):
    return signature.infer(symbol, [(16 * i, size) for i, size in enumerate(sizes)], entry)


def types_in(text, name):
    entry = ptx.parse(text).functions[name]
    return [p.type for p in infer(name, [p.size for p in entry.parameters], entry)]


def test_optimised_and_debug_builds():
    assert types_in(CONTRACT_PTX.read_text(), "saxpy") == ["int32", "float32", "pointer", "pointer"]
    for parameter in types_in(contract_build("-G").ptx, "saxpy")[2:]:
        assert parameter in ("int64 or pointer", None)
    assert types_in(contract_build("-arch=sm_120").ptx, "saxpy")[2:] == ["pointer", "pointer"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("cvta.to.global.u64 b, a;", "pointer"),
        ("st.global.u64 [a+8], b;", "pointer"),
        ("st.global.u64 [b], a;", "int64 or pointer"),
        ("add.u64 a, a, b; cvta.to.global.u64 b, a;", "int64 or pointer"),
    ],
)
def test_only_the_parameters_own_value_makes_it_a_pointer(body, expected):
    text = f"{HEADER}.entry k(.param .u64 p) {{ .reg .b64 a, b; ld.param.u64 a, [p]; {body} }}"
    assert types_in(text, "k") == [expected]


@pytest.mark.parametrize(
    ("symbol", "sizes", "expected"),
    [
        ("saxpy", [4, 8, 1], "saxpy(4 bytes, 8 bytes, 1 byte)"),
        ("f", [], "f()"),
        ("_Z1tIfEvPT_PKS0_S0_1S", [8, 8, 4, 24], "t<float>(float32*, const float32*, float32, S)"),
        ("_Z1kPPdPFviEPA4_f", [8, 8, 8], "k(float64**, pointer, float32*)"),
        ("_Z1k3FooIPiLi2EEPS1_", [8, 8], "k(Foo<int*,2>, Foo<int*,2>*)"),
        ("_Z1kI1AEvNT_4typeE", [8], "k<A>(8 bytes)"),
        ("_ZN12_GLOBAL__N_11kEj", [4], "k(uint32)"),
        ("_Z1kif", [4, 4, 8], "k(4 bytes, 4 bytes, 8 bytes)"),  # As Numba's, it disagrees.
        ("_Z1kif", [4, 8], "k(4 bytes, 8 bytes)"),
        ("_Zbroken", [4], "_Zbroken(4 bytes)"),
    ],
)
def test_mangled_names(symbol, sizes, expected):
    assert str(infer(symbol, sizes)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("unsigned, long long, const float*", "uint32, int64, const float32*"),
        (
            "(uint32_t n, std::int64_t m, float const * __restrict__ x)",
            "uint32 n, int64 m, const float32* x",
        ),
        (
            "const unsigned int n, // count\n long long int m, float x[]",
            "uint32 n, int64 m, float32* x",
        ),
        ("uint32, int64, float32*", "uint32, int64, float32*"),
        ("uint32, int64 m, const float (*rows)[4]", "uint32, int64 m, const float32* rows"),
        ("uint32, int64, Alias<const int>* const p", "uint32, int64, int32* p"),
    ],
)
def test_declared_spellings(text, expected):
    assert str(signature.declare(infer("_Z1kfdPi", [4, 8, 8]), text)) == f"k({expected})"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int", "it has 1 parameters, and the kernel has 2"),
        ("int, int", "parameter 2 is declared as int32, of 4 bytes, and the kernel's has 8"),
        ("int,", "parameter 2 .* is no C.. type"),
        ("int; float*", "no C.. type"),
        (["int", "float*"], "not list"),
    ],
)
def test_bad_declarations(text, message):
    with pytest.raises(IllegalArgumentException, match=message):
        signature.declare(infer("k", [4, 8]), text)


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("_Z5scalePdd", "_Z5scalePdd"),
        ("scale(double *, double)", "_Z5scalePdd"),
        ("::ns::fill< int,2 >", "_ZN2ns4fillIiLi2EEEvPT_S1_"),
        ("void ns::fill<int32_t, 2u>(int*, int)", "_ZN2ns4fillIiLi2EEEvPT_S1_"),
        ("echo<uint8_t>", "_Z4echoIhEvPT_S0_"),
        ("echo<long long int>", "_Z4echoIxEvPT_S0_"),
    ],
)
def test_cpp_names(name, symbol):
    assert Index(SYMBOLS, "m").find(name) == symbol


def test_const_tells_instances_apart():
    symbols = ["_Z1kIPKfEvv", "_Z1kIPfEvv"]
    assert [Index(symbols, "m").find(f"k<{t}*>") for t in ("const float", "float")] == symbols
    assert Index(symbols[:1], "m").find("k") == symbols[0]


def test_near_names():
    with pytest.raises(NotFoundCudaException, match=r"nearest are: ns::fill<float, 1>\(float\*"):
        Index(SYMBOLS, "m").find("fill<double>")
    with pytest.raises(IllegalArgumentException, match="names 19 kernels.*and 11 more"):
        Index(SYMBOLS, "m").find("echo")
