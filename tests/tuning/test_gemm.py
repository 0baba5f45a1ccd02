"""What the database and the tuner do for the matrix product."""

import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pycudadrv import CudaBuffer, GpuWarning, IllegalArgumentException, blas, tuning
from pycudadrv._cli.main import main
from pycudadrv.blas import GemmParameters, _choice, _gemm, gemm, gemm_parameters

SMALL = ["tune", "gemm", "--size", "32", "--budget", "0"]


@pytest.fixture
def used(monkeypatch):
    """Multiplies, and returns the parameters that it did so with."""
    seen, real = [], _gemm.program
    monkeypatch.setattr(_gemm, "program", lambda *key: seen.append(key[-1]) or real(*key))

    def multiply(device):
        a = CudaBuffer.from_array(device, np.ones((8, 8), "f4"))
        assert np.all(gemm(a, a, trans_b=True).to_array() == 8)
        return vars(seen.pop())

    return multiply


def test_there_is_a_valid_measured_entry_for_every_key():
    entries = tuning._database._shipped()
    keys = itertools.product(["float32", "float64"], ["NN", "NT", "TN", "TT"], _choice.SIZES)
    assert {(e.key.dtype, e.key.transposition, int(e.key.size_class)) for e in entries} == {*keys}
    for entry in entries:
        assert vars(GemmParameters(**entry.parameters)) == entry.parameters
        assert entry.milliseconds > 0


@pytest.mark.parametrize(
    ("size", "shapes"),
    [
        (256, [(0, 9, 9), (362, 362, 362), (16, 16, 4096)]),
        (512, [(363, 363, 1), (16, 10**6, 4096), (64, 64, 10**6)]),
        (1024, [(1000, 1000, 1000), (10**6, 128, 128)]),
        (2048, [(512, 8192, 512), (256, 256, 10**6)]),
        (4096, [(4091, 4099, 4093), (10**6, 10**6, 1)]),
    ],
)
def test_a_shape_has_its_size_class(sim, size, shapes):
    assert {gemm_parameters(sim, "f4", *shape).key.size_class for shape in shapes} == {str(size)}


def test_a_lookup_skips_what_the_device_cannot_run(sim):
    assert gemm_parameters(sim, "f4", 64, 64, 64)[1:3] == ("nearest architecture", "shipped")
    assert gemm_parameters(sim, "f8", 64, 64, 64) == (vars(GemmParameters()), "default", None, None)


def test_a_hopper_gpu_gets_the_shipped_entries(gpu):
    if gpu.get_attribute(gpu.ATTRIBUTE_COMPUTE_CAPABILITY) != 90:
        pytest.skip("needs compute capability 9.0")
    for dtype, size in itertools.product(["f4", "f8"], _choice.SIZES):
        assert gemm_parameters(gpu, dtype, size, size, size).level in ("device", "architecture")


def test_a_stored_entry_takes_effect_at_once(device, database, used):
    mine, key = vars(GemmParameters(depth=4)), tuning.Key.of(device, "gemm", "f4", "NT", "256")
    shipped = used(device)
    database.store(key, mine)
    assert used(device) == mine != shipped
    for changes, cause in ({"step": 3}, "step must divide depth"), ({"x": 1}, "no parameter 'x'"):
        database.store(key, mine | changes)
        with pytest.warns(GpuWarning, match=cause):
            assert used(device) == shipped


def test_a_version_1_file_steers_the_product(sim, monkeypatch, used):
    monkeypatch.setenv("PYCUDADRV_TUNING_FILE", str(Path(__file__).with_name("version_1.json")))
    assert used(sim) == tuning.Database().entries()[1].parameters


def test_a_damaged_file_stops_tuning_but_not_the_product(timeable, database, used, capsys):
    database.path.parent.mkdir()
    database.path.write_text("{")
    with pytest.warns(GpuWarning, match="is damaged"):
        used(timeable)
    with pytest.raises(tuning.TuningFileException, match="is damaged"):
        blas.tune_gemm(timeable, "f4", 32)
    assert (database.path.read_text(), capsys.readouterr().out) == ("{", "")


@pytest.mark.parametrize(("dtype", "size"), [("f4", 33), ("f8", 32)])
def test_tuning_starts_from_the_set_in_use_and_stores_the_best(timeable, database, dtype, size):
    before = gemm_parameters(timeable, dtype, size, size, size, trans_a=True)
    (trial,) = blas.tune_gemm(timeable, dtype, size, trans_a=True, budget=0, quiet=True).trials
    after = gemm_parameters(timeable, dtype, size, size, size, trans_a=True)
    assert trial.parameters == before.parameters == after.parameters
    assert after[1:3] == ("device", "user") and after.key.transposition == "TN"


def test_no_candidate_in_the_space_is_wrong(gpu, database):
    for dtype in "f4", "f8":
        results = blas.tune_gemm(gpu, dtype, 300, trans_b=True, budget=6, quiet=True)
        assert {trial.status for trial in results.trials} == {"ok"}
        assert database.entries()[-1].parameters == results.best.parameters


@pytest.mark.parametrize("changes", [{"dtype": "f2"}, {"dtype": None}, {"m": -1}, {"trans_a": "T"}])
def test_a_bad_question_is_refused(sim, changes):
    with pytest.raises(IllegalArgumentException, match=f"{next(iter(changes))} must be"):
        gemm_parameters(sim, **{"dtype": "f4", "m": 1, "n": 1, "k": 1} | changes)


def test_the_command_tunes_each_combination(timeable, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim" if timeable.is_simulated else "gpu")
    path = tmp_path / "mine.json"
    assert main([*SMALL, "--transposition", "NT", "TT", "--file", str(path)]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Tuning gemm float32 NT 256 on ") and printed.count("\nrank ") == 2
    assert printed.splitlines()[-1].startswith("float32 TT at 32: ")
    assert main([*SMALL, "--transposition", "NN", "--file", str(path), "--json"]) == 0
    (search,) = json.loads(capsys.readouterr().out)["searches"]
    entries = tuning.Database(path).entries()
    assert [entry.key.transposition for entry in entries] == ["NT", "TT", "NN"]
    assert search["trials"][0]["parameters"] == entries[-1].parameters


def test_the_command_refuses_the_simulator(database, monkeypatch, capsys):
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim")
    assert main(SMALL) == 1
    assert "cannot tune; use a GPU" in capsys.readouterr().err and not database.path.exists()


def test_ctrl_c_stores_the_best_so_far(gpu, database):
    command = [sys.executable, "-m", "pycudadrv", "tune", "gemm", "--size", "256", "--budget", "99"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        shown = b""
        while b"best" not in shown and (more := process.stderr.read1()):
            shown += more
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and b"Traceback" not in errors
    assert b"the search was interrupted" in printed and len(database.entries()) == 1
