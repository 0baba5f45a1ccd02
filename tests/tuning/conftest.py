import pytest

from pycudadrv import blas, tuning


@pytest.fixture
def database(tmp_path, monkeypatch):
    """The default database, in a folder that does not exist yet."""
    monkeypatch.setenv("PYCUDADRV_TUNING_FILE", str(tmp_path / "new" / "tuning.json"))
    return tuning.Database()


@pytest.fixture
def timeable(device, monkeypatch):
    """Lets the simulator tune, so that all but the ranking is tested without a GPU."""
    for module in tuning._tuner, blas._tune:
        monkeypatch.setattr(module, "require_real_times", lambda device: None)
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: True)
    if device.is_simulated:
        monkeypatch.setattr(tuning._timing, "FEWEST_TRIES", 1)
    return device
