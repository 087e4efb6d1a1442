# Each target builds the environment that it needs from python3 alone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOORS := $(VENV)-floors

.PHONY: demo test test-floors lint docs notebooks bench bench-quick

demo: $(VENV)/.demo
	$(BIN)/python -m maxent_cvx.demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

# The tests, with the oldest release of each package that pyproject.toml allows. Before 1.10,
# CVXPY finds the shape of a sum by adding up uninitialised memory, which sometimes warns.
test-floors: $(FLOORS)/.installed
	$(FLOORS)/bin/pytest -q -W "ignore:invalid value encountered in reduce" \
		-W "ignore:overflow encountered in reduce"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# NOTEBOOK_FLAGS=--inplace also stores the new outputs.
notebooks: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute --timeout=60 $(NOTEBOOK_FLAGS) notebooks/*.ipynb

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

bench-quick: $(VENV)/.bench
	$(BIN)/python -m benchmarks --quick
	$(BIN)/python -m benchmarks.scale --quick
	$(BIN)/python -m benchmarks.solvers --quick
	$(BIN)/python -m benchmarks.lime_accuracy --quick

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	grep -oE '[a-z-]+(\[[a-z]+\])?>=[0-9.]+' $< | sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install --quiet --requirement $(FLOORS)/floors.txt --editable ".[dev]"
	touch $@
