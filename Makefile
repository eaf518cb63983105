PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# OpenBLAS's idle threads would spin beside the workers.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

.PHONY: demo test test-all lint example conformance gpu-check wheels

demo: $(VENV)/installed
	$(BIN)/tilewright demo

# The tests of one file share compiled kernels, so they go to one worker.
test: $(VENV)/installed-dev
	$(PYTEST) --dist loadfile -m "not exhaustive"

test-all: $(VENV)/installed-dev
	$(PYTEST) --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

example: $(VENV)/installed-dev
	$(BIN)/python examples/smollm2_layers.py
	$(BIN)/python examples/smollm2_generate.py --formats bf16 --tokens 8 --text-tokens 24 --rounds 1
	$(BIN)/python examples/follow_guide.py docs/guides/quantize-a-model.md

# MLIR's own tests, and inputs that it miscompiles. LLVM names a checkout of llvm-project 22.1.
conformance: $(VENV)/installed-dev
	$(PYTEST) --dist worksteal tests/conformance tests/miscompiles $(if $(LLVM),--llvm="$(LLVM)")

# For a GPU machine with no network, so it takes that machine's Python and compiled packages. All that
# is pure Python comes from the wheels that `make wheels` fetched elsewhere.
WHEELS ?= build/wheels
JSON ?= build/gpu-check.json
gpu-check:
	$(if $(wildcard $(WHEELS)/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/site $(WHEELS)/*.whl)
	PYTHONPATH=src:build/site $(PYTHON) benchmarks/gpu_check.py --json $(JSON) $(ONLY)

# typer 0.29 needs pydantic, which is compiled.
CARRIED := xdsl==0.75.0 platformdirs rich threadpoolctl 'typer<0.29' pytest
wheels:
	$(PYTHON) -m pip download --quiet --only-binary :all: --platform any --dest $(WHEELS) $(CARRIED)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
