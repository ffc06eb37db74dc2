# Each target makes the virtual environment that it needs, with nothing but Python and pip.
PYTHON ?= python3
PYTHON312 ?= python3.12
PYTHONS ?= $(PYTHON)
BENCHMARKS ?= recording records vector plain specialisation training bounds serving evaluation arm archetype_codec results scaling
DEV := .venv/bin

.PHONY: demo test test-system lint bench stress test-install test-archetype

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv/installed
	$(DEV)/pytest -n auto --maxprocesses 4 --dist loadfile

# Only the tests that need software which pip cannot install.
test-system: .venv/installed
	$(DEV)/pytest -n auto --maxprocesses 4 --dist loadfile -m "opengl or chromium"

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

bench: .venv/installed
	for name in $(BENCHMARKS); do $(DEV)/python benchmarks/$$name.py || exit; done

stress: .venv/installed
	$(DEV)/python benchmarks/stress.py

# From a wheel and from git, on each interpreter in PYTHONS.
test-install: .venv/installed
	PYTHONS="$(PYTHONS)" $(DEV)/pytest -n 2 tests_install

test-archetype: .venv-archetype/installed
	DO_NOT_TRACK=1 .venv-archetype/bin/pytest tests_archetype

.venv-archetype/installed: pyproject.toml
	$(PYTHON312) -m venv .venv-archetype
	.venv-archetype/bin/pip install --quiet --editable . archetype-physical-ai==0.6.3 pytest pytest-timeout
	touch $@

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
