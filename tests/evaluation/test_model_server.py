"""`--policy ws://HOST:PORT`, against a real vla-eval server."""

import asyncio
import contextlib
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from raes_gym import evaluate, open_run
from raes_gym.cli.main import app
from raes_gym.core.errors import InputError, ServerUnreachable
from raes_gym.evaluation.policies.model_server import ModelServer
from tests.evaluation.support import WALK, Walk


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def start():
    """Starts a server, and returns its address once it listens."""
    processes, port = [], free_port()

    def start(*arguments):
        script = Path(__file__).with_name("vla_server.py")
        processes.append(subprocess.Popen([sys.executable, script, str(port), *map(str, arguments)]))
        while processes[-1].poll() is None:
            with contextlib.suppress(ServerUnreachable):
                return ModelServer.at(f"ws://127.0.0.1:{port}").url
            time.sleep(0.1)
        raise AssertionError("the server did not start")

    yield start
    for process in processes:
        process.kill()
        process.wait()


def received():
    with Path("received").open("rb") as file, contextlib.suppress(EOFError):
        while True:
            yield pickle.load(file)


def second_name():
    return evaluate(WALK, "random", 2).episodes[1].seed % 1000


def test_a_server_plays_an_evaluation_in_chunks(start):
    url = start("plays")
    result = CliRunner().invoke(
        app, f"run {WALK} --policy {url} --episodes 3 --out run", catch_exceptions=False
    )
    assert result.exit_code == 0
    run = open_run("run")
    assert run.request.policy == "unpinned:vla-eval:Tiny"
    for episode in run.episodes:
        assert episode.rewards.tolist() == [0.25, 0.5, 0.25, 0.5, 0.25, 0.5][: 2 + episode.seed % 1000 % 5]
    asked = [each["state"][1] for each in received() if "state" in each]
    assert asked == [step for each in run.episodes for step in range(0, each.steps, 2)]

    async def in_a_notebook():
        return evaluate(WALK, url, 3)

    assert asyncio.run(in_a_notebook()).digest == evaluate(WALK, url, 3, workers=2).digest == run.digest
    assert run.verify(policy=url).ok


@pytest.mark.opengl
def test_the_server_gets_what_is_shown_and_nothing_else(start):
    (episode,) = evaluate("example:arm-pixels", start("arm"), 1, max_steps=2).episodes
    opening, first, _ = received()
    assert set(opening["task"]) == {"name", "policy_seed"}
    assert opening["task"]["policy_seed"] != episode.seed
    assert set(first) == {"images", "state", "task_description"}
    shown = next(episode.turns()).observation
    assert first["task_description"] == shown.pop("instruction")
    images = shown.pop("images")
    assert {name: each.tobytes() for name, each in first["images"].items()} == {
        name: each.tobytes() for name, each in images.items()
    }
    assert "goal_pos" in set(episode.observations) - set(shown)
    due = list(shown.values())
    assert first["state"].tolist() == np.hstack(due).astype(np.float32).tolist()


@pytest.mark.parametrize(
    ("behaviour", "deadline", "detail"),
    [
        ("stalls", 1, "missed its deadline"),
        ("stalls", None, "did not answer within 1 s"),
        ("raises", None, "no idea"),
    ],
)
def test_a_server_that_stalls_or_raises_costs_one_episode(start, behaviour, deadline, detail):
    server = ModelServer.at(start(behaviour, second_name(), 0))
    server.timeout = 1
    run = evaluate(WALK, server, 3, deadline=deadline)
    assert [each.ending for each in run.episodes] == ["terminated", "participant_fault", "terminated"]
    assert detail in run.episodes[1].outcome.detail


def test_a_server_that_dies_costs_the_episodes_until_it_is_back(start):
    url, seeds = start("dies", second_name(), 0), [each.seed for each in evaluate(WALK, "random", 4).episodes]

    class Reviving(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            if seed == seeds[3] and Path("received").exists():
                start("plays")
            return super().reset(seed=seed)

    run = evaluate(lambda: Reviving(Walk()), url, 4, out="run")
    assert [each.ending for each in run.episodes] == ["terminated", *["participant_fault"] * 2, "terminated"]
    assert run.verify().ok
    assert not any(b"127.0.0.1" in file.read_bytes() for file in Path("run").rglob("*") if file.is_file())


def test_a_bad_address_is_refused_before_the_run_begins():
    with pytest.raises(ServerUnreachable, match=r"answers at 127\.0\.0\.1:\d+\. .*Start it"):
        evaluate(WALK, f"ws://me:secret@127.0.0.1:{free_port()}", 1, out="run")
    for url in ("ws://", "ws://127.0.0.1:port"):
        with pytest.raises(InputError, match="ws://HOST:PORT"):
            evaluate(WALK, url, 1, out="run")
    assert not Path("run").exists()
