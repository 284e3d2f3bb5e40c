PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.quadlens-installed

.PHONY: demo test test-elasticsearch lint bench

demo: $(READY)
	$(BIN)/quadlens demo

test: lint
	$(BIN)/pytest

# Needs Maven, which fetches the servers.
test-elasticsearch: $(READY)
	$(BIN)/pytest --engine elasticsearch-9
	$(BIN)/pytest --engine elasticsearch-8

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks all

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@
