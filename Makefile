PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-browser lint

demo: .venv/ready
	$(BIN)/convac demo

test: lint
	$(BIN)/pytest -q -n 2

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: .venv/ready
	$(BIN)/pytest -q -m browser tests

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@
