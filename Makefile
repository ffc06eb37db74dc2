# Each target makes the virtual environment that it needs, with nothing but Python and pip.
PYTHON ?= python3
PYTHON312 ?= python3.12
PYTHONS ?= $(PYTHON)
BENCHMARKS ?= recording records vector specialisation training bounds serving evaluation arm archetype_codec \
	results scaling cameras images policies backends verification verbs
DEV := .venv/bin
ECOSYSTEM := shimmy==2.1.0 dm-control==1.0.54 ale-py==0.12.1 minigrid==3.4.0 highway-env==1.12.2 gym-pusht==0.1.8 \
	nasim==0.12.0 box2d==2.3.10 jax==0.10.2 flax==0.12.8 seaborn
ON_MUJOCO_3 := metaworld==3.1.2 mujoco==3.3.0 gymnasium-robotics==1.4.2

.PHONY: demo test test-system lint bench stress test-install test-archetype test-ecosystem test-lerobot test-rliable

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv/installed
	$(DEV)/pytest -n auto --maxprocesses 4 --dist loadfile

# Only the tests that need software which pip cannot install.
test-system: .venv/installed
	$(DEV)/pytest -n auto --maxprocesses 4 --dist loadfile -m "opengl or chromium or latex"

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

bench: .venv/installed .venv-rliable/installed .venv-ecosystem/installed .venv-mujoco3/installed
	$(DEV)/pip install --quiet box2d==2.3.10
	for name in $(BENCHMARKS); do $(DEV)/python benchmarks/$$name.py || exit; done
	.venv-ecosystem/bin/python benchmarks/plain.py
	.venv-mujoco3/bin/python benchmarks/plain.py --tasks gymnasium_robotics:FetchReach-v4
	.venv-rliable/bin/python benchmarks/study.py

stress: .venv/installed
	$(DEV)/python benchmarks/stress.py 200

# From a wheel and from git, on each interpreter in PYTHONS.
test-install: .venv/installed
	PYTHONS="$(PYTHONS)" $(DEV)/pytest -n 2 tests_install

test-archetype: .venv-archetype/installed
	DO_NOT_TRACK=1 .venv-archetype/bin/pytest tests_archetype

# Other people's envs. Meta-World and Fetch crash on MuJoCo 4, so they have an environment of their own.
test-ecosystem: .venv-ecosystem/installed .venv-mujoco3/installed
	.venv-ecosystem/bin/pytest tests_ecosystem -m "not mujoco3"
	.venv-mujoco3/bin/pytest tests_ecosystem -m mujoco3

test-lerobot: .venv-lerobot/installed
	.venv-lerobot/bin/pytest tests_lerobot

test-rliable: .venv-rliable/installed
	.venv-rliable/bin/pytest tests_rliable

# rliable does not import beside pandas 3.
.venv-rliable/installed: pyproject.toml
	$(PYTHON) -m venv .venv-rliable
	.venv-rliable/bin/pip install --quiet --editable . rliable==1.2.0 "pandas<3" pytest pytest-timeout
	touch $@

# gymnax asks for an older Gymnasium than we do, and works with ours.
.venv-ecosystem/installed: pyproject.toml
	$(PYTHON) -m venv .venv-ecosystem
	.venv-ecosystem/bin/pip install --quiet --no-compile --editable ".[report]" pytest pytest-timeout $(ECOSYSTEM)
	.venv-ecosystem/bin/pip install --quiet --no-deps gymnax==1.1.0
	touch $@

.venv-mujoco3/installed: pyproject.toml
	$(PYTHON) -m venv .venv-mujoco3
	.venv-mujoco3/bin/pip install --quiet --no-compile --editable ".[report]" pytest pytest-timeout $(ON_MUJOCO_3)
	touch $@

# conda-forge has a torchvision without CUDA, which saves gigabytes.
.venv-lerobot/installed: pyproject.toml
	micromamba create --quiet --yes --prefix ./.venv-lerobot --channel conda-forge python=3.12 pip "torchvision=0.28=cpu*"
	.venv-lerobot/bin/pip install --quiet --editable ".[lerobot]" "lerobot[dataset]==0.7.1" pytest pytest-timeout
	touch $@

.venv-archetype/installed: pyproject.toml
	$(PYTHON312) -m venv .venv-archetype
	.venv-archetype/bin/pip install --quiet --editable . archetype-physical-ai==0.6.3 pytest pytest-timeout
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# Archetype's published module is the oracle for our codec. It needs only pyarrow, whatever its package asks.
# Of raes-env-packs, which pins an older raes, only the scenario files are read.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet torch==2.13.0 ale-py==0.12.1 --editable ".[dev]"
	$(DEV)/pip install --quiet --no-deps --ignore-requires-python --no-compile archetype-physical-ai==0.6.3
	$(DEV)/pip install --quiet --no-deps raes-env-packs==6.4.0
	touch $@
