# Every target sets up what it needs in $(VENV). On an NVIDIA GPU, add BACKEND=cuda13.
# MLX=0.32.4 takes another release of MLX.
PYTHON ?= python3
BACKEND ?= cpu
VENV ?= .venv$(if $(filter-out cpu,$(BACKEND)),-$(BACKEND))$(MLX:%=-%)
export AXPBY_MLX := $(MLX)
BIN := $(abspath $(VENV))/bin
# Few of the venv's modules are ever imported, so each is compiled and cached at its first use.
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(BIN):$(PATH)

BUILD := build/$(BACKEND)$(MLX:%=-%)
BUILD_INPUTS := CMakeLists.txt $(shell find axpby_ext cmake -not -name '*.pyc' -not -name __pycache__)
CXX_FILES := $(shell find axpby_ext tests tools -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.metal')

.PHONY: demo test no-shortcuts torch lint format stubs cuda-check bench fuzz sanitize pool-check install-check install

demo: $(VENV)/.examples
	$(BIN)/python examples/train_digits.py
	@if $(BIN)/pip show --quiet mlx-lm; then $(BIN)/python examples/tiny_lm.py && \
	  $(BIN)/python -m mlx_axpby compare --models dense; \
	  else echo "The language model's demo needs Python 3.11 or later."; fi

# SLOW=1 adds the few longest tests.
test: install
	$(BIN)/pytest -q -n auto --dist worksteal $(if $(SLOW),,-m "not toolchain and not slow")

# The tests of what has a shortcut, as with a release of MLX that is not known.
no-shortcuts: install
	AXPBY_SHORTCUTS=0 $(BIN)/pytest -q -n auto tests/families/loss/test_chunked_graph.py tests/families/tree \
	  tests/lm/test_lm_chunks.py tests/test_memory.py

# With it, `make test` also compares with PyTorch. On Linux its wheels can take gigabytes.
torch: install
	$(PIP) torch==2.13.0
	$(BIN)/python -c "import torch"

cuda-check: install
	$(BIN)/pytest -q -m toolchain tests/cuda

install-check: install
	$(BIN)/pytest -q -m toolchain tests/install

sanitize: pool-check
	$(MAKE) metal-sanitize SANITIZERS=--undefined ALSO_LEFT_OUT=

pool-check: metal-requirements
	mkdir -p build
	clang++-19 -std=c++20 -O1 -g -fsanitize=thread -Iaxpby_ext tests/pool/stress.cpp axpby_ext/runtime/cpu/pool.cpp -o build/pool-stress
	build/pool-stress

fuzz: install
	$(BIN)/python tests/fuzz.py $(ARGS)

# Hours on two cores. ARGS narrows it: see `python -m mlx_axpby bench --help`.
SIZES := 4 12 16 20 $(if $(filter cpu,$(BACKEND)),24,27)
bench: install
	$(BIN)/python benchmarks/peers.py --sizes $(SIZES) --json build/bench.json $(ARGS)
	$(BIN)/python benchmarks/plot.py build/bench.json --output build/bench.png
	$(BIN)/python benchmarks/summary.py build/bench.json

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python tools/stubs.py --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python -m tools.tidy $(BUILD)

format: install
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CXX_FILES)

stubs: install
	$(BIN)/python tools/stubs.py

install: $(VENV)/.dev

# The build's requirements live in the venv, so that rebuilds are incremental.
$(VENV)/.requirements: pyproject.toml python/mlx_axpby/_releases.py
	$(PYTHON) -m venv $(VENV)
	$(PIP) scikit-build-core
	$(BIN)/python -m scikit_build_core.build requires --mode editable | \
	  sed -n 's/^ *"\(.*\)",*$$/\1/p' | sed 's/\[cpu\]/[$(BACKEND)]/' > $@.txt
	$(PIP) -r $@.txt cmake ninja
	touch $@

EDITABLE = $(PIP) --no-build-isolation -Cbuild-dir=$(BUILD) -e

$(VENV)/.examples: $(VENV)/.requirements $(BUILD_INPUTS)
	@echo "Compiling the extension. The first time, this takes a few minutes."
	$(EDITABLE) ".[$(BACKEND),examples,lm]"
	touch $@

$(VENV)/.dev: $(VENV)/.requirements $(BUILD_INPUTS)
	@echo "Compiling the extension. The first time, this takes a few minutes."
	$(EDITABLE) ".[$(BACKEND),examples,lm,dev]"
	touch $@ $(VENV)/.examples

include $(wildcard tools/*/*.mk)
