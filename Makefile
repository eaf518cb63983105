PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint example conformance gpu-check wheels

demo: $(VENV)/installed
	$(BIN)/tilewright demo

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

example: $(VENV)/installed-dev
	$(BIN)/python examples/smollm2_layers.py
	$(BIN)/python examples/smollm2_generate.py --formats bf16 --tokens 8 --text-tokens 24 --rounds 1
	$(BIN)/python examples/follow_guide.py docs/guides/quantize-a-model.md

# MLIR's own tests, and inputs that it miscompiles. They lie beside the checkout, not in it.
# Two are left out: they expect an outer bound that a masked access does not keep to.
UNSOUND := @fold_vector_maskedload_collapse_shape @fold_vector_maskedstore_collapse_shape
conformance: $(VENV)/installed
	sed '/^passes.Dialect.MemRef.fold-memref-alias-ops/s/$$/ $(UNSOUND)/' ../shared/upstream/cases.tsv | \
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python ../shared/tools/conformance.py --cases /dev/stdin
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python ../shared/tools/conformance.py hopper

# For a GPU machine with no network, so it takes that machine's Python and packages. What those lack
# comes from the wheels that `make wheels` fetched elsewhere.
WHEELS ?= build/wheels
JSON ?= build/gpu-check.json
gpu-check:
	$(if $(wildcard $(WHEELS)/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/site $(WHEELS)/*.whl)
	PYTHONPATH=src:build/site $(PYTHON) benchmarks/gpu_check.py --json $(JSON) $(ONLY)

wheels:
	$(PYTHON) -m pip download --quiet --no-deps --dest $(WHEELS) xdsl==0.75.0 immutabledict ordered-set platformdirs

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
