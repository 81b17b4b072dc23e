# Each target sets up what it needs. A machine needs only a C++20 compiler, make and Python 3.11+.
PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
BUILD := build/dev
ARM_BUILD := build/arm
FUZZ_BUILD := build/fuzz
CLANG ?= clang++
CTEST = "$(BIN)/ctest" --test-dir $(BUILD) --parallel $$(getconf _NPROCESSORS_ONLN) --output-on-failure --no-tests=error
# Only test-all runs these. kernel_tests has the second one too, without sanitizers.
SLOW_CPP_TESTS = sanitized_tests.(compiled_orders|attention_kernel)_test
export PATH := $(BIN):$(PATH)
# Without its bytecode, each of the many processes of the tests and benchmarks would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# The formatter and the linters are held to one release series, because their verdicts change.
DEV_TOOLS := 'cmake>=3.25,<5' 'ninja>=1.11,<2' 'nanobind>=3.1,<4' 'scikit-build-core>=1.0,<2' \
  'pytest>=9,<10' 'ruff>=0.17,<0.18' 'mypy>=2.5,<2.6' 'clang-format>=23,<24' 'clang-tidy>=23,<24' \
  'openai>=3,<4' anthropic playwright types-regex 'langchain-openai>=1.8,<2' 'build>=1.2,<2' 'psutil>=7' types-psutil 'pytest-xdist>=3.6,<4' \
  'jax>=0.10.2,<0.11' 'ml_dtypes<0.7' 'onnx>=1.24,<1.25' onnxruntime ziglang nlohmann-json==3.12.0

CPP_FILES := $(shell find $(wildcard include src tests tools examples) -name '*.h' -o -name '*.cpp')
# Folders are listed so that a removed file is noticed too.
BUILD_INPUTS := CMakeLists.txt pyproject.toml $(shell find cmake include src)

.PHONY: help setup programs test test-all test-cpp test-python test-sanitized test-arm fuzz lint format demo \
  bench bench-kernels bench-server bench-cache bench-quantizers bench-onnx accuracy gpu-kit wheel clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

setup: $(BUILD)/installed ## Build Packlane and install it, editable, into .venv

$(VENV)/tools-installed: Makefile
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Packlane needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@echo "Installing the development tools into $(VENV)"
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --disable-pip-version-check $(DEV_TOOLS)
	@touch $@

# pip shows the compiler's progress only with --verbose. The filter drops the noise that comes with
# it, and so pip's success travels in the stamp file and not in the pipe's status.
$(BUILD)/installed: $(VENV)/tools-installed $(BUILD_INPUTS)
	@echo "Building Packlane in $(BUILD); the first time takes a few minutes"
	@rm -f $@
	@{ "$(BIN)/python" -m pip install --verbose --disable-pip-version-check --no-build-isolation \
	  --editable . --config-settings=build-dir=$(BUILD) --config-settings=build.targets=_core \
	  --config-settings=cmake.define.PACKLANE_TESTS=ON \
	  --config-settings=cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON 2>&1 && touch $@; } \
	  | grep --line-buffered -v -e '^Requirement already' -e 'Link requires a different Python' || true
	@test -f $@

# The test programs and the kernel benchmark, which the demo can do without.
programs: setup
	@"$(BIN)/cmake" --build $(BUILD)

test: test-sanitized test-python ## Run the C++ tests, under sanitizers, and the Python tests

test-all: PYTEST_FLAGS = --slow
test-all: SLOW_CPP_TESTS = none
test-all: export PACKLANE_SLOW_TESTS = 1
test-all: test test-cpp ## The same with the slow tests, and the C++ tests without sanitizers too

test-cpp: programs ## Run only the C++ tests, without sanitizers
	$(CTEST) --label-regex packlane_tests

test-python: setup
	"$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

# The eager ops allocate so often that long allocation stacks and a large quarantine would slow them.
test-sanitized: export ASAN_OPTIONS ?= malloc_context_size=4:quarantine_size_mb=16
test-sanitized: export UBSAN_OPTIONS ?= print_stacktrace=1
test-sanitized: setup ## Run the C++ tests, kernels included, under ASan and UBSan
	@"$(BIN)/cmake" --build $(BUILD) --target sanitized_tests kernel_tests bench_kernels
	$(CTEST) --label-regex 'kernel_tests|sanitized_tests' --exclude-regex '$(SLOW_CPP_TESTS)'

# Debian keeps the Arm C library here.
test-arm: export QEMU_LD_PREFIX ?= /usr/aarch64-linux-gnu
test-arm: setup ## Test the Arm kernels, and tiny models on them, under emulation
	@command -v aarch64-linux-gnu-g++ >/dev/null && command -v qemu-aarch64 >/dev/null || { \
	  echo "This needs a cross compiler and qemu. On Debian or Ubuntu: apt install g++-aarch64-linux-gnu qemu-user"; \
	  exit 1; }
	"$(BIN)/cmake" -G Ninja -B $(ARM_BUILD) --toolchain cmake/aarch64.cmake -DPACKLANE_TESTS=ON
	"$(BIN)/cmake" --build $(ARM_BUILD) --target packlane_tests export_gguf
	qemu-aarch64 -cpu max $(ARM_BUILD)/tests/cpp/packlane_tests
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --upgrade --no-deps --only-binary :all: \
	  --platform manylinux_2_28_aarch64 --target $(ARM_BUILD)/runtime $$(grep -o 'iree-base-runtime==[0-9.]*' pyproject.toml)
	"$(BIN)/python" -m tools.emulated_models $(ARM_BUILD)

fuzz: setup ## Fuzz each parser for 10 minutes; ARGS passes options
	@command -v $(CLANG) >/dev/null || { \
	  echo "This needs Clang and its runtime. On Debian or Ubuntu: apt install clang libclang-rt-dev"; \
	  exit 1; }
	"$(BIN)/cmake" -G Ninja -B $(FUZZ_BUILD) -DCMAKE_CXX_COMPILER=$(CLANG) -DPACKLANE_FUZZ=ON \
	  -DPACKLANE_EMBEDDED_KERNELS="$(CURDIR)/$(BUILD)/generated/embedded_kernels.cpp"
	"$(BIN)/cmake" --build $(FUZZ_BUILD)
	"$(BIN)/python" -m tools.fuzz $(FUZZ_BUILD) $(ARGS)

lint: setup ## Check formatting, run the linters and the type checker
	@echo "clang-format"
	@"$(BIN)/clang-format" --dry-run --Werror $(CPP_FILES)
	"$(BIN)/ruff" format --check
	"$(BIN)/ruff" check
	"$(BIN)/mypy"
	"$(BIN)/python" -m tools.lint_cpp $(BUILD)

format: $(VENV)/tools-installed ## Format all code
	@"$(BIN)/clang-format" -i $(CPP_FILES)
	"$(BIN)/ruff" check --select I --fix
	"$(BIN)/ruff" format

demo: setup ## Download, compile and run a small chat model
	@"$(BIN)/python" -m tools.demo

bench: programs ## Measure speed beside llama.cpp; ARGS passes options
	@"$(BIN)/python" -m tools.bench.speed $(ARGS)

bench-kernels: programs ## Measure each encoding's kernels beside the machine's limits; ARGS passes options
	@$(BUILD)/tools/bench/kernels/bench_kernels $(ARGS)

bench-server: setup ## Measure the server's throughput and memory
	@"$(BIN)/python" -m tools.bench.server $(ARGS)

bench-cache: setup ## Measure the KV cache types beside llama.cpp's; ARGS passes options
	@"$(BIN)/python" -m tools.bench.cache $(ARGS)

bench-quantizers: setup ## Measure the quantizers beside llama-quantize; ARGS passes options
	@"$(BIN)/python" -m tools.bench.quantizers $(ARGS)

bench-onnx: setup ## Measure an imported model beside onnxruntime; ARGS passes options
	@"$(BIN)/python" -m tools.bench.onnx_model $(ARGS)

accuracy: setup ## Measure accuracy beside llama.cpp; ARGS passes options
	@"$(BIN)/python" -m tools.bench.accuracy $(ARGS)

gpu-kit: setup ## Write a folder that checks and times the kernels on a GPU; ARGS passes options
	@"$(BIN)/python" -m tools.gpu_kit $(ARGS)

wheel: $(VENV)/tools-installed ## Build a wheel in dist/
	"$(BIN)/python" -m build --wheel --no-isolation

clean: ## Remove everything that the other targets made here
	rm -rf $(VENV) build dist .mypy_cache .pytest_cache .ruff_cache
