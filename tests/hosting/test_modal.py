"""The function is defined with the real SDK and called here. Nothing reaches Modal."""

import contextlib
import os
from importlib.metadata import version
from pathlib import Path

import modal
import pytest

from raes_gym.core.errors import InputError
from raes_gym.hosting.modal import OnModal, bucket_variables
from tests.evaluation.support import resets, walk


@pytest.fixture(autouse=True)
def _call_locally_and_twice(monkeypatch):
    """As Modal does when it preempts a container."""

    def remote(function, *arguments):
        reply = function.local(*arguments)
        assert function.local(*arguments) is False
        return reply

    monkeypatch.setattr(modal.App, "run", lambda app: contextlib.nullcontext())
    monkeypatch.setattr(modal.Function, "remote", remote)
    monkeypatch.setenv("MODAL_SERVER_URL", "http://127.0.0.1:1")


def test_the_function_plays_each_trial_once_into_a_bucket(bucket):
    run = walk(bucket.url, on="modal", workers=1)
    assert list(resets().values()) == [1] * 6
    assert run.digest == walk("here").digest


def test_the_image_pins_the_versions_that_decide_the_physics():
    requirements = OnModal(packages=["shimmy"]).requirements()
    assert {f"mujoco=={version('mujoco')}", f"numpy=={version('numpy')}", "shimmy"} <= set(requirements)


def test_a_local_directory_is_refused_before_anything_is_written():
    with pytest.raises(InputError, match="cannot reach this machine's disk"):
        walk("here", on=OnModal())
    assert not Path("here").exists()


def test_variables_that_point_into_this_machine_stay_here(monkeypatch):
    local = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_CA_BUNDLE": "ca.pem", "AWS_ROLE_ARN": "role"}
    monkeypatch.setattr(os, "environ", {**local, "AWS_REGION": "r", "OTHER": "x"})
    with pytest.raises(InputError, match="Set AWS_ACCESS_KEY_ID"):
        bucket_variables()
    os.environ["AWS_ACCESS_KEY_ID"] = "k"
    assert bucket_variables() == {"AWS_REGION": "r", "AWS_ACCESS_KEY_ID": "k"}
