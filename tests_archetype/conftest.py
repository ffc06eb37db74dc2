"""These tests need all of Archetype, and so Python 3.12. `make test-archetype` runs them."""

import os

import pytest

os.environ["DO_NOT_TRACK"] = "1"  # before anything imports Daft, which would report its use


@pytest.fixture(autouse=True)
def _keep_the_world_in_a_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("ARCHETYPE_", "LOGFIRE_", "OTEL_")):  # these can name remote services
            monkeypatch.delenv(name)
    monkeypatch.setenv("ARCHETYPE_CATALOG_DIR", str(tmp_path / "catalog"))
