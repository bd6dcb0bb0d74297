PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)-oldest
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
PYTEST := pytest -n auto --maxprocesses 4 --dist worksteal

# The tests start hundreds of processes. Without cached bytecode, each compiles the SDKs again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all oldest lint check bench docs wheel surface constraints

demo: $(VENV)/.core
	$(BIN)/threadkeep demo

test: $(VENV)/.dev
	$(BIN)/python scripts/install-services
	$(BIN)/$(PYTEST) $(ARGS)

test-all: $(VENV)/.dev
	$(BIN)/python scripts/install-services
	$(BIN)/$(PYTEST) --all $(ARGS)

# Each dependency is pinned at its floor, and the test tools fit in around them.
oldest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable '.[all]'
	$(BIN)/uv pip install --quiet --python $(OLDEST) --editable '.[all]' --group dev
	$(OLDEST)/bin/python scripts/install-services
	$(OLDEST)/bin/$(PYTEST) --all $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

bench: $(VENV)/.bench
	$(BIN)/python scripts/install-services
	$(BIN)/python benchmarks/run_all.py $(DATA) $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/mkdocs build
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory site"

wheel: $(BIN)/uv
	$(BIN)/uv build --wheel --python $(BIN)/python

# Records additions to the public surface.
surface: $(VENV)/.dev
	$(BIN)/python -m tests.surface

# Pins today's newest versions of everything that the tests use.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra all --group bench --output-file constraints.txt pyproject.toml $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"threadkeep needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.core: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL) --editable '.[all]' --group dev
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --group bench
	touch $@
