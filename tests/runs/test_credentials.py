"""No credential reaches a run, by whatever way it comes."""

from pathlib import Path

import gymnasium as gym
import pytest

import raes_gym
from raes_gym.core.quarantine import holds_credential

SECRET = "dummy0secret0of0some0length"


def is_stored(text):
    return any(text.encode() in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": f"https://{SECRET}@example.invalid/x"},
        {"db": {"pass": SECRET}},
        {"VENDOR_KEY": SECRET},
        {"slack_token": SECRET},
        {"headers": [("Authorization", f"Token {SECRET}")]},
        {"dsn": f"host=a password={SECRET}"},
        {"command": ["sim", "--api-key", SECRET]},
        {"command": f"sim --token={SECRET}"},
        {"config": f'{{"api_key": "{SECRET}"}}'},
    ],
    ids=str,
)
def test_a_credential_is_known_in_its_usual_forms(arguments):
    assert holds_credential(arguments)


def test_ordinary_arguments_are_none():
    assert not holds_credential(
        {
            "eos_token": "<|endoftext|>",
            "camera_key": "robot0_eye_in_hand_image",
            "secret_word": "elephant",
            "words": ["password", "hello"],
            "prompt": "The secret: a Bearer instrument. Basic arithmetic will do.",
            "repository": "ssh://git@example.invalid/task-0123456789abcdef",
        }
    )


def test_a_fault_does_not_repeat_a_credential():
    class Unauthorised(gym.Wrapper):
        def step(self, action):
            raise OSError(f"401 for https://me:{SECRET}@example.invalid/step?api_key={SECRET}&n=1")

    with raes_gym.RaesWrapper(Unauthorised(gym.make("CartPole-v1")), record="run") as env:
        env.reset(seed=0)
        with pytest.raises(OSError, match=SECRET):
            env.step(0)
    assert is_stored("401 for https://<withheld>example.invalid/step<withheld>&n=1")
    assert not is_stored(SECRET)


def test_tags_are_stored_without_credentials():
    tags = {"seed": 1, "wandb": {"api_key": SECRET, "project": "p"}}
    with raes_gym.make("CartPole-v1", record="run", tags=tags) as env:
        env.reset(seed=0)
    assert raes_gym.open_run("run").tags == {"seed": 1, "wandb": {"api_key": "withheld", "project": "p"}}
    assert not is_stored(SECRET)
