import pytest


def library(name):
    @pytest.fixture(scope="module", name=name)
    def load(gpu):
        return pytest.importorskip(name)

    return load


_torch, _cupy, _jax = library("torch"), library("cupy"), library("jax")
