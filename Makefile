VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
# `make demo TORCH=cpu` installs PyTorch's CPU build, which is several gigabytes smaller.
TORCH ?=
BENCHMARKS ?= study he mpc training features overhead scale ledger data cases deployment
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
INSTALL_TORCH := $(if $(TORCH),$(INSTALL) --no-deps torch torchvision --index-url https://download.pytorch.org/whl/$(TORCH))
# pip would compile on one core. Some libraries ship files that are not meant for this Python.
COMPILE := $(BIN)/python -m compileall -qq -j 0 .venv/lib */ || true

.PHONY: demo test test-all ready lint tools bench

demo: .venv/installed
	$(BIN)/fedward simulate

test: ready
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

test-all: ready
	$(BIN)/pytest

ready:
	$(MAKE) --jobs 2 lint tools

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip: .python-version
	@$(PYTHON) --version | grep --quiet --fixed-strings ' $(VERSION).' || \
		{ echo "fedward needs Python $(VERSION). Install it, or name it: make demo PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml constraints.txt $(BIN)/pip
	$(INSTALL_TORCH)
	$(INSTALL) --editable .
	$(COMPILE)
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt $(BIN)/pip
	$(INSTALL_TORCH)
	$(INSTALL) --editable ".[dev]"
	$(COMPILE)
	touch $@ .venv/installed

# solc, anvil and Slither. Without Node, the tests that need them are skipped.
tools: $(if $(shell command -v npm),.tools/installed)

.tools/installed: contracts/package.json
	mkdir -p .tools && cp $< .tools/
	npm install --prefix .tools --no-package-lock --no-audit --no-fund --silent
	$(PYTHON) -m venv .tools/slither
	.tools/slither/bin/pip install --quiet slither-analyzer==0.11.6
	touch $@

# CrypTen's own requirements no longer install.
.venv/installed-bench: .venv/installed-dev
	$(INSTALL) --no-deps crypten==0.4.1 future
	touch $@

bench: .venv/installed-bench
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done
