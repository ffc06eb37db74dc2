"""`connect` against a real server."""

import http.client
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import raes_gym
from raes_gym.core.errors import IncompleteRun, InputError
from tests.scenarios.test_interfaces import BOUNDED, evaluated, play
from tests.serving.counter import endings


def connected(server):
    return raes_gym.connect(server.url, token=server.token)


def play_all(env, policy=lambda observation: 0):
    while env.episodes_left:
        play(env, policy)


@pytest.mark.parametrize("name", BOUNDED)
def test_bounds_give_the_digests_of_evaluate(served, name):
    path, policy, expected = evaluated(name)
    server = served(path, len(expected.episodes), seed=1)
    with connected(server) as env:
        play_all(env, policy)
    run = server.wait()
    assert [episode.digest for episode in run.episodes] == [episode.digest for episode in expected.episodes]
    assert run.verify(replay=True, full=True).ok


def test_the_participant_view_is_that_of_the_recorded_surface(served):
    server = served(raes_gym.write_scenario("CartPole-v1", "a.yaml", max_uses={0: 1}, max_steps=3), 1)
    views, masks = [], []
    with connected(server) as env:
        env.reset()
        for action in (1, 0, 1):
            views.append(env.participant_view())
            masks.append(env.action_masks().tolist())
            env.step(action)
    (episode,) = server.wait().episodes
    assert views == [episode.decision_surface(k).participant_view.model_dump(mode="json") for k in range(3)]
    assert masks == [[True, True], [True, True], [False, True]]


class Echo(gym.Env):
    observation_space = action_space = spaces.Dict(
        image=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        words=spaces.Text(5, charset='é"\n😀'),
        either=spaces.OneOf([spaces.Discrete(2), spaces.Box(-1, 1, (2,))]),
        graph=spaces.Graph(spaces.Box(-1, 1, (2,)), spaces.Discrete(2)),
        many=spaces.Sequence(spaces.MultiBinary(2)),
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, np.inf, True, False, {}


def test_any_space_makes_the_round_trip(served):
    with connected(served(Echo, 1)) as env:
        assert env.reset()[0] in env.observation_space == Echo.observation_space
        action = env.action_space.sample()
        observation, reward, *_ = env.step(action)
    np.testing.assert_equal((observation, reward), (action, np.inf))


def test_a_participant_that_misbehaves_loses_only_that_episode(served):
    server = served(episodes=6)
    with connected(server) as env:
        for action in (np.nan, 0.5, object()):
            env.reset()
            with pytest.raises(raes_gym.ActionRefused, match="episode is lost"):
                env.step(action)
            with pytest.raises(gym.error.ResetNeeded):
                env.step(0)
        env.reset()
        env.step(0)
        play(env, lambda observation: 0)  # its reset cuts the episode short
        env.reset()
    run = server.wait()
    assert endings(run) == [
        *[("invalid_action", 0)] * 3,
        *[("participant_fault", 1), ("terminated", 3), ("participant_fault", 0)],
    ]
    with pytest.raises(raes_gym.RaesGymError, match="All 6 trials have been played"):
        env.reset()


def test_a_second_reset_before_any_step_costs_no_trial(served):
    server = served()
    with connected(server) as env:
        while env.episodes_left:
            np.testing.assert_equal(env.reset(), env.reset())
            play(env, lambda observation: 0)
    assert endings(server.wait()) == [("terminated", 3)] * 2


def test_another_clients_episode_is_given_up_only_on_request(served):
    server = served()
    crashed, env = connected(server), connected(server)
    crashed.reset()
    crashed.step(0)
    with pytest.raises(raes_gym.RaesGymError, match="abandon"):
        env.reset()
    crashed.step(0)
    env.reset(options={"abandon": True})
    env.close()
    crashed.close()
    assert endings(server.wait()) == [("participant_fault", 2), ("participant_fault", 0)]


def test_a_lost_reply_is_asked_for_again_without_a_second_step(served, monkeypatch):
    server = served()
    get, calls = http.client.HTTPConnection.getresponse, iter(range(999))

    def lossy(connection):
        response = get(connection)
        if next(calls) % 2 == 0:
            response.close()
            raise ConnectionResetError
        return response

    monkeypatch.setattr(http.client.HTTPConnection, "getresponse", lossy)
    with connected(server) as env:
        play_all(env)
    assert endings(server.wait()) == [("terminated", 3)] * 2


def test_a_stopped_run_goes_on_and_replays_a_cut_trial_only_on_request(served):
    first = served(episodes=3)
    env = connected(first)
    play(env, lambda observation: 0)
    env.reset()
    first.close()
    with pytest.raises(raes_gym.RaesGymError, match="No answer from"):
        env.step(0)
    with pytest.raises(InputError, match="resume"):
        served(episodes=3)

    second = served(episodes=3, resume=True)
    with connected(second) as env:
        assert env.episodes == 1
        play_all(env)
    with pytest.raises(IncompleteRun):
        second.wait()

    third = served(episodes=3, resume=True, retry_unknown=True)
    with connected(third) as env:
        play_all(env)
    assert endings(third.wait()) == [("terminated", 3)] * 3


def test_mistakes_in_connecting_are_named(served):
    server = served()
    for url, token, message in [
        (server.url, "guess", "Send the server's token"),
        (server.url, "two words", "A token is"),
        (server.url.removeprefix("http://"), server.token, "not a server's address"),
        (f"{server.url}/elsewhere", server.token, "No such method and path"),
    ]:
        with pytest.raises(raes_gym.RaesGymError, match=message):
            raes_gym.connect(url, token=token)
    with connected(server) as env, pytest.raises(InputError, match="takes no options"):
        env.reset(options={"start": 1})


def test_mistakes_in_serving_leave_no_run(served):
    busy = int(served().url.rpartition(":")[2])
    for options in (
        {"port": busy},
        {"port": -1},
        {"token": ""},
        {"deadline": 0},
        {"seed": -1},
        {"episodes": 0},
        {"policy_id": 7},
        {"policy_id": "two\nlines"},
    ):
        with pytest.raises(InputError):
            served(out="other", **options)
    assert not Path("other").exists()


@pytest.mark.parametrize("interrupts", [False, True])
def test_the_command_serves_until_all_is_played(interrupts):
    # A shell's background job would otherwise inherit an ignored SIGINT.
    code = "import signal as s, raes_gym.cli.main as m; s.signal(s.SIGINT, s.default_int_handler); m.main()"
    command = [sys.executable, "-c", code, "serve", "example:cartpole"]
    environment = {key: value for key, value in os.environ.items() if key != "RAES_GYM_TOKEN"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
    with subprocess.Popen([*command, "--episodes", "2", "--out", "run", "--json"], **pipes) as process:
        try:
            url, token = (process.stderr.readline().split()[-1] for _ in range(2))
            with raes_gym.connect(url, token=token) as env:
                play(env, lambda observation: 1)
                process.send_signal(signal.SIGINT) if interrupts else play_all(env)
            printed, complaints = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == int(interrupts), complaints
    assert json.loads(printed)
    assert "Traceback" not in complaints
    assert len(raes_gym.open_run("run").episodes) == (1 if interrupts else 2)
