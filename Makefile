# Each target builds the environment that it needs from python3 alone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs notebooks bench bench-quick

demo: $(VENV)/.demo
	$(BIN)/python -m maxent_cvx.demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
