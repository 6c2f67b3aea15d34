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

.PHONY: demo test test-torch test-converters test-targets test-slow test-floats test-install fuzz lint bench bench-targets \
	check-device short-pass docs clean

demo: $(VENV)/.installed-base
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test $(ON_DEVICE)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# The import comes first because these tests would otherwise skip.
test-torch: $(VENV)/.installed-test $(VENV)/.installed-test-torch $(ON_DEVICE)
	$(BIN)/python -c 'import onnxscript, torch, transformers'
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS) \
		'tests/test_examples.py::test_samples[torch]' \
		$$(grep -rl --include='test_*.py' 'importorskip("torch"' tests/ir tests/lower)

# ONNX Runtime's optimiser for transformers needs PyTorch.
test-converters: $(VENV)/.installed-test $(VENV)/.installed-test-torch $(VENV)/.installed-test-converters $(ON_DEVICE)
	$(BIN)/python -c 'import huggingface_hub, onnxmltools, skl2onnx'
	$(BIN)/python -m pytest -q -m slow $(ARGS) tests/lower/onnx/test_onnx_converters.py tests/lower/onnx/test_onnx_optimised.py

# It has an environment of its own, since JAX loads libtpu wherever that is installed. SHARE=0.1 takes a seeded tenth.
TARGETS ?= h100 tpu-v5e
SHARE ?= 1
COMPILERS := $(if $(filter-out tpu-%,$(TARGETS)),cuda) $(if $(filter tpu-%,$(TARGETS)),tpu)
test-targets:
	$(MAKE) VENV=$(VENV)-targets $(addprefix $(VENV)-targets/.installed-,test $(COMPILERS))
	TARGETS="$(TARGETS)" TARGET_SHARE=$(SHARE) unshare -rn $(VENV)-targets/bin/python -m pytest -q -m slow \
		-n auto --maxprocesses 4 --dist worksteal $(ARGS) tests/lower/targets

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

bench-targets:
	$(MAKE) VENV=$(VENV)-targets $(addprefix $(VENV)-targets/.installed-,bench $(COMPILERS))
	$(VENV)-targets/bin/python -c 'from tests.lower.onnx import minilm; minilm.original()'
	TARGETS="$(TARGETS)" HF_HUB_OFFLINE=1 unshare -rn $(VENV)-targets/bin/python -m benchmarks targets $(ARGS)

# A short pass on the accelerator that is present. It downloads no model.
FOUND := $(if $(wildcard /dev/nvidia0),gpu,$(if $(wildcard /dev/accel0 /dev/vfio/0),tpu))
check-device:
	$(MAKE) short-pass DEVICE=$(or $(filter-out cpu,$(DEVICE)),$(FOUND),$(error found no GPU or TPU; name one with DEVICE=))

short-pass: $(VENV)/.installed-test $(ON_DEVICE)
	$(BIN)/python -m pytest -q tests/lower/targets/test_lowering.py tests/lower/calls/test_deferred_checks.py \
		tests/lower/onnx/test_onnx_nodes.py::test_a_sample tests/lower/onnx/test_onnx_classical.py -k 'not gives_what'
	$(BIN)/python -m benchmarks training --seconds 1
	$(BIN)/python -m benchmarks kernels --seconds 1 --only 1023x517x769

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
