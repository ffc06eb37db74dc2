import os

import pytest

os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ["HF_HUB_OFFLINE"] = "1"  # LeRobot turns to the Hub when it finds a local dataset wanting


@pytest.fixture(autouse=True)
def _work_in_a_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
