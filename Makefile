PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-postgres test-clients benchmark lint

demo: .venv/has-product
	$(BIN)/longtask-proxy demo

test: .venv/has-test
	$(BIN)/pytest

# The in-process tests once more, with PostgreSQL as their store.
test-postgres: .venv/has-test
	$(BIN)/pytest --store postgres tests/runtime tests/web

# Real client libraries, in environments of their own. Needs npm.
test-clients:
	tests/clients/run

benchmark: .venv/has-test
	$(BIN)/python -m benchmarks

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
