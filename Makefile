PYTHON ?= python3
BIN := .venv/bin
# Of the plugins that the tests' clients bring along, only these two are needed.
PYTEST := $(BIN)/python -m pytest --disable-plugin-autoload -p xdist -p hypothesispytest
BUILD_INPUTS := pyproject.toml CMakeLists.txt vendor/llama.cpp/pin.toml $(wildcard cmake/* vendor/*.py) \
	patches $(wildcard patches/* engine/runtimes/llama/bridge/* engine/runtimes/llama/kernels/* engine/runtimes/llama/kernels/*/* \
	engine/models/*.c engine/sessions/format/*.c)

.PHONY: run check test test-backends lint browser ollama fleet-parts install wheel clean FORCE

run: install ## Serve, with a starter model if there is none. ARGS="--port 9000" adds flags.
	$(BIN)/keepwarm serve --starter $(ARGS)

check: lint ## The tests that need neither a model nor another process.
	$(PYTEST) --numprocesses 2 --dist worksteal --quick $(ARGS)

test: lint browser ollama fleet-parts
	$(PYTEST) --numprocesses 2 --dist loadfile $(ARGS)

test-backends: ## Needs the toolchains and drivers that docs/getting-started/building.md lists.
	$(MAKE) .venv/dev-installed CMAKE_ARGS="$(CMAKE_ARGS) -DGGML_VULKAN=ON -DGGML_OPENCL=ON"
	$(PYTEST) tests/backends $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# For the page's tests. It is a system package, so only root can be given one; others skip them.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
		! { [ "$$(id -u)" = 0 ] && command -v apt-get; } || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium; }

# For the tests that run Ollama's own command. Without it or micromamba, they are skipped.
ollama: .venv/ready
	@command -v ollama || command -v .venv/ollama/bin/ollama || ! command -v micromamba || \
		micromamba create -qy -p $(CURDIR)/.venv/ollama -c conda-forge 'ollama=0.24.*=cpu*' || true

# For the shared store's tests and bench/fleet. Where one cannot be had, its tests are skipped.
fleet-parts: .venv/ready
	@PATH="$$PATH:/usr/sbin" command -v haproxy || ! { [ "$$(id -u)" = 0 ] && command -v apt-get; } || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends haproxy; }
	@PATH="$$PATH:.venv/fleet/bin" command -v weed || ! command -v micromamba || \
		micromamba create --quiet --yes --prefix $(CURDIR)/.venv/fleet --channel conda-forge seaweedfs

install: .venv/installed

wheel: .venv/ready ## For other machines too, so with every CPU variant.
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip wheel --no-build-isolation --no-deps --wheel-dir dist . \
		--config-settings build-dir=build/portable --config-settings cmake.define.KEEPWARM_PORTABLE=ON

clean:
	rm -rf .venv build dist

.venv/ready:
	@command -v $(PYTHON) >/dev/null && $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "keepwarm needs Python 3.11 or later. Install it, or name it: make PYTHON=python3.12"; exit 1; }
	@command -v $(firstword $(CXX)) >/dev/null || command -v c++ >/dev/null || \
		{ echo "keepwarm needs a C++ compiler. Install g++ or clang."; exit 1; }
	@$(PYTHON) -m venv .venv || \
		{ echo "keepwarm needs Python's venv module. On Debian and Ubuntu: apt install python3-venv"; exit 1; }
	$(BIN)/pip install --quiet --upgrade pip scikit-build-core patch-ng
	@cmake --version 2>/dev/null | grep -Eq ' (3\.(2[1-9]|[3-9][0-9])|[4-9]\.)' || $(BIN)/pip install --quiet cmake
	@command -v ninja >/dev/null || $(BIN)/pip install --quiet ninja
	@touch $@

# Rewritten only when CMAKE_ARGS changes, which then causes a build.
.venv/cmake-args: .venv/ready FORCE
	@echo '$(CMAKE_ARGS)' | cmp -s - $@ || echo '$(CMAKE_ARGS)' > $@

.venv/installed: .venv/cmake-args $(BUILD_INPUTS)
	@echo "Building keepwarm. The first time, llama.cpp takes several minutes to compile."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --no-build-isolation --editable . $(PIP_ARGS)
	@touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install --quiet --group dev
	@touch $@
