"""Scenarios that others published, in the installed packages."""

import importlib.metadata
from pathlib import Path

import pytest
from raes_contracts.corpus import corpus_family_root

FIXTURES = Path(corpus_family_root("fixtures"))
_FOUND = list(importlib.metadata.distributions(name="raes-env-packs"))
PACKS = Path(_FOUND[0].locate_file("raes_env_packs") if _FOUND else "absent")
LAB = PACKS / "resources/packs/ai-escape-lab/sdl/ai-escape-lab.sdl.yaml"

needs_packs = pytest.mark.skipif(not _FOUND, reason="pip install --no-deps raes-env-packs==6.4.0")
