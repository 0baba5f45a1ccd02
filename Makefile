PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint wheels images

demo: .venv/installed
	$(BIN)/python examples/saxpy.py

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal $(PYTEST_FLAGS)

# The binding itself, without the tests that mostly compile or start processes.
quick:
	$(MAKE) test PYTEST_FLAGS="tests/unit tests/adapter tests/contract \
		-k 'not (test_sources or test_nvcc or test_binaries or test_cache or test_memo or test_copies)'"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs micromamba. Name fewer Pythons as in: make wheels VERSIONS=3.13
wheels: .venv/installed
	$(BIN)/python .ci/wheels.py $(VERSIONS)

.venv/installed: pyproject.toml setup.cfg setup.py $(wildcard pycudadrv/*/*.pyx pycudadrv/*/*.pxi) \
		$(wildcard pycudadrv/sim/engine/*.pyx pycudadrv/sim/engine/*.pxi)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# Rebuilds the committed PTX, cubins and fatbin. Needs nvcc 13.
images:
	sh examples/kernels/build.sh
	sh tests/kernels/build.sh
	nvcc -ptx -arch=compute_75 -o - pycudadrv/tuning/compare.cu \
		| sed 's/^\.version .*/.version 8.0/' > pycudadrv/tuning/compare.ptx
