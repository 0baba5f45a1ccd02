import pickle
import struct
from dataclasses import replace

import pytest

from pycudadrv import InvalidImageCudaException
from pycudadrv._image import fatbin, ptx
from pycudadrv._image.image import read
from pycudadrv._launch import signature
from support import KERNELS, contract_build

FATBINS = {name: KERNELS / f"targets.{name}.fatbin" for name in ("zstd", "lz4", "plain", "machine")}
# Where fields lie, counted from the fatbin's start, for its first entry.
PADDED_SIZE, PACKED_SIZE, FLAGS, FULL_SIZE = 24, 32, 56, 72


def patched(name, at, form, value):
    data = bytearray(FATBINS[name].read_bytes())
    struct.pack_into(form, data, at, value)
    return data


def test_targets_are_named_as_nvcc_names_them():
    assert set(read(FATBINS["zstd"]).architectures) == {
        *("sm_75", "compute_75", "compute_80", "compute_86", "compute_90a", "compute_100f")
    }


@pytest.mark.parametrize(
    ("capability", "target"),
    [(70, 75), (75, 75), (80, 80), (89, 86), (90, 90), (100, 100), (103, 100), (120, 86)],
)
def test_the_newest_ptx_that_the_device_runs_is_chosen(capability, target):
    assert read(FATBINS["zstd"]).for_device(capability).outline.target == target


@pytest.mark.parametrize("name", ["zstd", "lz4", "machine"])
def test_a_packed_cubin_tells_its_kernels_and_variables(name):
    cubin = read(FATBINS[name]).cubin
    assert {symbol: cubin.parameter_layout(symbol) for symbol in cubin.kernels} == {
        "target": [(0, 1), (8, 8), (16, 8)],
        "_Z5largei5LargePf": [(0, 4), (4, 5000), (5008, 8)],
    }
    assert cubin.variables == {
        "counter": ("global", 4),
        "weights": ("const", 16),
        "_ZN2ns5totalE": ("global", 24),
    }


@pytest.mark.parametrize("options", [("-arch=sm_90", "-G"), ("-arch=sm_120", "-rdc=true"), ()])
def test_a_cubin_agrees_with_its_ptx(options):
    output = contract_build(*options)
    cubin, entries = read(output.cubin).cubin, ptx.parse(output.ptx).functions.values()
    layouts = {entry.name: ptx.lay_out(entry.parameters) for entry in entries if entry.is_entry}
    assert cubin.kernels.keys() == layouts.keys()
    for symbol, layout in layouts.items():
        if "Wide" not in symbol:  # Where an over-aligned struct lies depends on the architecture.
            assert cubin.parameter_layout(symbol) == layout
    assert cubin.variables["weights"] == ("const", 16)


def test_only_the_devices_own_entries_are_chosen(monkeypatch):
    asked, choose = [], fatbin.choose
    monkeypatch.setattr(fatbin, "choose", lambda *a: asked.append(a[1:]) or choose(*a))
    image = read(FATBINS["zstd"]).for_device(90)
    assert image.outline.target == 90 and image.cubin and image.text
    assert asked == [(fatbin.PTX, 90), (fatbin.CUBIN, 90)]


def test_an_image_pickles():
    image = read(FATBINS["lz4"])
    assert pickle.loads(pickle.dumps(image)) == image


@pytest.mark.parametrize(
    ("name", "at", "form", "value", "message"),
    [
        ("lz4", FULL_SIZE, "<Q", 1 << 60, r"unpack to \d+ bytes, and the limit is 2 GiB"),
        ("lz4", FULL_SIZE, "<Q", 1 << 30, "compressed sm_80 entry"),
        ("lz4", FULL_SIZE, "<Q", 100, "compressed sm_80 entry"),
        ("machine", FULL_SIZE, "<Q", 100, "compressed sm_80 entry"),
        ("machine", FULL_SIZE, "<Q", 0, "compressed sm_80 entry"),
        ("machine", PACKED_SIZE, "<I", 50, "compressed sm_80 entry"),
        ("machine", PACKED_SIZE, "<I", 1 << 20, "damaged: its entry"),
        ("machine", FLAGS, "<Q", 0x2011, "compressed sm_80 entry"),
        ("plain", PADDED_SIZE, "<Q", 1 << 40, "truncated"),
        ("plain", 16, "<H", 2, "its sm_80 entry"),
        ("plain", 8, "<Q", 200, "damaged: its entry"),
        ("plain", 100, "<4s", b"junk", "compute_80 PTX of .* is not PTX"),
    ],
)
def test_damage_is_named(name, at, form, value, message):
    with pytest.raises(InvalidImageCudaException, match=message):
        read(patched(name, at, form, value)).for_device(80).loadable()


def test_an_unknown_packing_is_left_to_the_driver():
    image = read(patched("machine", FLAGS, "<Q", 0x4011))
    assert (image.architectures, image.cubin, image.text) == (("sm_80",), None, None)


def test_long_ptx_beside_a_cubin_tells_the_same_one_kernel_at_a_time(monkeypatch):
    output = contract_build("-arch=sm_90")
    whole = replace(read(output.cubin), own_text=output.ptx)

    def known(image):
        return [
            (
                str(signature.infer(s, image.cubin.parameter_layout(s), image.entry(s))),
                image.entry(s).directives,
                image.uses_dynamic_shared(s),
            )
            for s in image.cubin.kernels
        ]

    expected = known(whole)
    monkeypatch.setattr("pycudadrv._image.image.MAX_OUTLINED_BYTES", 0)
    monkeypatch.setattr(ptx, "parse", None)
    assert known(replace(whole)) == expected and any(row[2] for row in expected)


def test_the_driver_gets_the_checked_cubin_unless_it_is_to_choose():
    image = read(FATBINS["lz4"]).for_device(86)
    assert read(image.loadable()).cubin == image.cubin
    assert image.loadable(as_it_is=True) == image.for_device(90).loadable() == image.data
