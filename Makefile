PYTHON ?= python3
BENCHMARKS ?= he mpc training overhead scale ledger data deployment
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	$(COMPILE)
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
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
