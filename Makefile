# Every target makes its own environment. Choose another with, say, `make test PYTHON=python3.13 VENV=.venv313`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# `make test DEVICE=gpu` installs JAX's support for the device, and fails where it is absent.
DEVICE ?= cpu
PLATFORM := $(patsubst gpu,cuda,$(DEVICE))
ON_DEVICE := $(if $(filter cpu,$(DEVICE)),,$(VENV)/.installed-$(PLATFORM))
export JAX_PLATFORMS := $(if $(ON_DEVICE),$(PLATFORM)$(shell echo ,))cpu
export XLA_PYTHON_CLIENT_PREALLOCATE := false

.PHONY: demo test test-torch test-converters test-slow test-floats test-install fuzz lint bench docs clean

demo: $(VENV)/.installed-base
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test $(ON_DEVICE)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# The import comes first because these tests would otherwise skip.
test-torch: $(VENV)/.installed-test $(VENV)/.installed-test-torch $(ON_DEVICE)
	$(BIN)/python -c 'import onnxscript, torch, transformers'
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS) \
		$$(grep -rl --include='test_*.py' 'importorskip("torch"' tests)

# ONNX Runtime's optimiser for transformers needs PyTorch.
test-converters: $(VENV)/.installed-test $(VENV)/.installed-test-torch $(VENV)/.installed-test-converters $(ON_DEVICE)
	$(BIN)/python -c 'import huggingface_hub, onnxmltools, skl2onnx'
	$(BIN)/python -m pytest -q -m slow $(ARGS) tests/lower/onnx/test_onnx_converters.py tests/lower/onnx/test_onnx_optimised.py

test-floats: $(VENV)/.installed-test $(ON_DEVICE)
	$(BIN)/python -m tests.lower.lowering.test_float_graphs $(or $(ARGS),0 2000)

test-slow: $(VENV)/.installed-test $(ON_DEVICE)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow $(ARGS)

fuzz: $(VENV)/.installed-fuzz
	$(BIN)/python -m tests.fuzzing $(ARGS)

test-install: | $(BIN)/python
	$(BIN)/python -m tests.installing $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: $(VENV)/.installed-bench $(ON_DEVICE)
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.installed-base
	$(BIN)/python -m lower ops --markdown > docs/ops.md
	$(BIN)/python -m ir.ops.stub > ir/ops/__init__.pyi

clean:
	rm -rf $(VENV) build *.egg-info .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lower needs Python 3.11 or later; set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@
