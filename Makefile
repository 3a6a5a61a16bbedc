PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find csrc stubs -type f -not -name '*.pyc') CMakeLists.txt
C_FILES = $(shell find csrc stubs tests benchmarks examples -name '*.[ch]')

.PHONY: demo test test-runtime test-shared test-clients test-torch lint bench clean
.PHONY: test-c test-stress test-install

demo: $(VENV)/.built
	$(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.test
	$(BIN)/pytest --acl-leaks -n 2

# Checks acl_guard against any library: ACL_GUARD_RUNTIME=PATH make test-runtime
test-runtime: $(VENV)/.built $(VENV)/.test
	$(if $(ACL_GUARD_RUNTIME),,$(error Set ACL_GUARD_RUNTIME to the path of libascendcl.so))
	$(BIN)/pytest --acl-leaks -m any_runtime

# These need Chromium and Prometheus.
test-clients: $(VENV)/.built $(VENV)/.test
	$(BIN)/pytest tests/heavy/clients

# Against the real torch_npu wheel, whose own requirements name packages that it does not need here.
test-torch:
	$(MAKE) VENV=.venv-torch .venv-torch/.torch
	.venv-torch/bin/pytest -n 2 tests/heavy/torch

# Against the vendor's recorded results and sample files, which are not ours to ship.
test-shared: $(VENV)/.built $(VENV)/.test
	$(BIN)/pytest -n 2 tests/heavy/shared

# The C code under the sanitizers and on aarch64. Needs CMake, a cross compiler and qemu-user.
test-c: $(VENV)/.built $(VENV)/.test
	$(BIN)/pytest tests/heavy/c

# Kills, forks, full disks and fuzzing. Some of it needs root, to mount and to change user.
test-stress: $(VENV)/.built $(VENV)/.test
	$(BIN)/pytest -n 2 tests/heavy/stress

# Needs CPython 3.10 to 3.13. WHOLE_MATRIX=1 tries every form on every version.
test-install: $(VENV)/.built $(VENV)/.test $(VENV)/.release
	$(BIN)/pytest tests/heavy/install

bench: $(VENV)/.built $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(VENV)/.built $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

clean:
	rm -rf .venv .venv-* build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The install is editable, so only a change to native code needs a new one.
$(VENV)/.built: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/pip install -q --disable-pip-version-check -e .
	touch $@

# By name, pip reads an extra from the package that is installed, and does not build it again.
$(VENV)/.test $(VENV)/.lint $(VENV)/.bench $(VENV)/.release: $(VENV)/.%: pyproject.toml | $(VENV)/.built
	$(BIN)/pip install -q --disable-pip-version-check 'acl-guard[$*]'
	touch $@

$(VENV)/.torch: $(VENV)/.built $(VENV)/.test
	$(BIN)/pip install -q --disable-pip-version-check torch==2.13.0
	$(BIN)/pip install -q --disable-pip-version-check --no-deps torch-npu==2.13.0
	touch $@
