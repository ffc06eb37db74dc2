# Each target makes the virtual environment that it needs, with nothing but Python and pip.
PYTHON ?= python3
DEV := .venv/bin

.PHONY: demo test lint bench test-wheel test-archetype

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv/installed
	$(DEV)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# Archetype's published module is the oracle for our codec. It needs only pyarrow, whatever its package asks.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet torch==2.13.0 --editable ".[dev]"
	$(DEV)/pip install --quiet --no-deps --ignore-requires-python --no-compile archetype-physical-ai==0.6.3
	touch $@
