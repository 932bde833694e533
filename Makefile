PYTHON ?= python3
BIN := .venv/bin
# pip leaves modules to be compiled at their first import, so that must be allowed to last.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-browser lint kernels

demo: .venv/ready
	$(BIN)/convac demo

test: .venv/ready
	$(MAKE) --jobs 2 lint kernels
	$(BIN)/pytest -q -n 2 --dist worksteal

# Compiled beside the linters, the kernels need not be compiled by each of the tests' workers.
kernels: .venv/ready
	$(BIN)/python -c "import convac, sklearn.datasets as d; \
		convac.ConvACClassifier().fit(*d.load_wine(return_X_y=True))"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: .venv/ready
	$(BIN)/pytest -q -n 2 -m browser tests/report/test_browser.py tests/explore/test_browser.py

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt -e .
	touch $@
