"""Served participants that read, stall, or sit behind a bad network."""

import json
import socket
import threading
import time
from pathlib import Path

import gymnasium as gym
import msgpack
import numpy as np
import pytest

import raes_gym
from examples.language_agent import play
from raes_gym.scenarios.scenario import example_scenarios
from raes_gym.serving import connections, served_trial
from tests.serving.counter import endings


def connect(server, url=None):
    return raes_gym.connect(url or server.url, token=server.token)


def finish_episode(env, pause=0):
    env.reset()
    time.sleep(pause)
    while not any(env.step(0)[2:4]):
        time.sleep(pause)


def test_a_participant_that_stalls_between_episodes_forfeits_the_rest(served):
    server = served(episodes=4, deadline=30, max_absence=0.3)
    time.sleep(0.5)  # the clock waits for it to begin
    with connect(server) as env:
        finish_episode(env)
        while server.http.get("/evaluation").json()["next_trial"] is not None:  # asking is not playing
            time.sleep(0.02)
        run = server.wait()
        with pytest.raises(raes_gym.RaesGymError, match="trials"):
            env.reset()
    assert endings(run) == [("terminated", 3), *[("participant_fault", 0)] * 3]
    assert run.episodes[3].outcome.detail == "The participant stayed away for more than 0.3 s."
    assert run.verify(replay=True).ok


@pytest.mark.parametrize(("deadline", "due"), [(None, float("inf")), (0.1, 10), (5, 100)])
def test_the_absence_allowed_is_twenty_deadlines_and_at_least_ten_seconds(served, deadline, due):
    assert served(deadline=deadline).session._max_absence == due


def test_an_episodes_decisions_share_its_deadline_and_the_run_holds_the_rules(served):
    server = served(episodes=1, episode_deadline=1, env_kwargs={"length": 50})
    with connect(server) as env, pytest.raises(raes_gym.EpisodeNotRunning):
        finish_episode(env, pause=0.2)
    run = server.wait()
    entry, rules = run.episodes[0].entry, run.request.rules
    assert (entry.ending, rules.place, rules.episode_deadline) == ("participant_fault", "served", 1)
    assert entry.steps < 5
    assert entry.decision_seconds > 1
    assert 0.2 <= entry.longest_decision_seconds <= entry.decision_seconds


def test_the_description_has_the_scenarios_words_and_nothing_hidden(served):
    with connect(served("example:cartpole")) as env:
        assert env.description["text"] == (
            "Task: cartpole-with-few-left-pushes. "
            "Balance the pole for 200 steps, with at most 100 pushes to the left.\n"
            "You are shown:\n"
            "- position (sensor): observation[0]\n"
            "- pole (sensor): observation[1:3]\n"
            "- pushes-remaining (gauge): observation[3]\n"
            "- reward (score): reward\n"
            "An action is a value of Discrete(2):\n"
            "- left: One step, pushing to the left.\n"
            "  send 0\n"
            "- right: One step, pushing to the right.\n"
            "  send 1\n"
            "In each episode you may spend:\n"
            "- uses.left: 100; pushes-remaining shows what is left"
        )


def test_no_byte_of_the_description_tells_of_what_is_hidden(served):
    text = example_scenarios()["example:cartpole"].read_text()
    for old, new in {"velocity": "drift", "no speedometer": "secret", "steps: 200": "steps: 7"}.items():
        assert old in text
        text = text.replace(old, new)
    Path("other.sdl.yaml").write_text(text)
    first, second = served("example:cartpole", seed=1), served("other.sdl.yaml", out="other", seed=2)
    assert first.http.get("/evaluation").content == second.http.get("/evaluation").content


def test_bounds_and_keys_are_described(served):
    (drive,) = served("example:hopper").http.get("/evaluation").json()["description"]["actions"]
    assert drive["arguments"] == {
        "torque": {"value_type": "number", "minimum": -0.75, "maximum": 0.75, "max_items": 3}
    }
    raes_gym.write_scenario("raes_gym/ArmReach-v0", "arm.sdl.yaml", hide=["eef_pos/0:1"], show_info="success")
    channels = served("arm.sdl.yaml", out="arm").http.get("/evaluation").json()["description"]["channels"]
    places = {each["name"]: each["where"] for each in channels}
    assert places["observation.eef_pos.1-3"] == ['observation["eef_pos"]']
    assert places["info.success"] == ['info["success"]']


def test_a_transcript_is_kept_once_and_within_its_limit(served, monkeypatch):
    monkeypatch.setattr(served_trial, "MAX_TRANSCRIPT_CHARACTERS", 8)
    server = served(episodes=1)
    name = server.http.post("/reset", json={"trial": 0}).json()["episode_id"]

    def step(epoch, **more):
        return server.http.post(
            "/step", json={"episode_id": name, "decision_epoch": epoch, "action": 0, **more}
        )

    assert step(0, note="x" * (2**16 + 1)).status_code == 400
    for _ in range(2):
        step(0, note="first", usage={"input_tokens": 7, "output_tokens": 2})
    step(1, note="second")
    step(2, note="third")
    (episode,) = server.wait().episodes
    assert [(each.step, each.text[:7]) for each in episode.notes("transcript")] == [
        (0, "first"),
        (1, "sec [Th"),
    ]
    assert [json.loads(each.text) for each in episode.notes("usage")] == [
        {"input_tokens": 7, "output_tokens": 2}
    ]
    assert episode.digest == raes_gym.evaluate("Counter-v0", lambda _: 0, 1).episodes[0].digest


def test_the_language_agent_follows_a_scripted_models_words(served):
    server = served("example:cartpole", episodes=1, seed=0)
    with connect(server) as env:
        play(env, lambda prompt: ("Right!" if "pushing to the right" in prompt else "", {"output_tokens": 2}))
    (episode,) = server.wait().episodes
    assert set(episode.actions.tolist()) == {1}
    assert [each.text for each in episode.notes("transcript")] == ["Right!"] * episode.steps


class Camera(gym.Env):
    observation_space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (64, 64, 3), np.uint8))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"image": self.np_random.integers(0, 256, (64, 64, 3), np.uint8)}, {}

    def step(self, action):
        return self.reset()[0], float(action.dtype == np.float64), True, False, {}


def test_arrays_travel_as_bytes_for_those_who_ask(served):
    server = served(Camera, episodes=2)
    with connect(server) as env:
        env.reset()
        observation, reward, *_ = env.step(np.array([0.1, 0.2]))
    (episode,) = raes_gym.open_run("run").episodes
    assert (reward, episode.actions.tolist()) == (1, [[0.1, 0.2]])
    assert np.array_equal(observation["image"], episode.observations["image"][1])
    as_json = server.http.post("/reset", json={"trial": 1})
    as_bytes = server.http.post("/reset", json={"trial": 1}, headers={"Accept": "application/msgpack"})
    image = msgpack.unpackb(as_bytes.content)["observation"]["image"]
    assert (image["dtype"], image["shape"]) == ("uint8", [64, 64, 3])
    assert image["data"] == np.uint8(as_json.json()["observation"]["image"]).tobytes()
    assert len(as_bytes.content) < 64 * 64 * 3 + 300


@pytest.mark.parametrize(
    "body",
    [
        b"\xc1",
        b"\x91" * 5000,
        msgpack.packb({"trial": b"bytes"}),
        msgpack.packb({"trial": {"dtype": "O", "shape": [1], "data": b"12345678"}}),
        msgpack.packb({"trial": {"dtype": "uint8", "shape": [2**40, 0], "data": b""}}),
    ],
    ids=range(5),
)
def test_a_malformed_binary_body_moves_nothing(served, body):
    server = served()
    reply = server.http.post("/reset", content=body, headers={"Content-Type": "application/msgpack"})
    assert (reply.json()["code"], server.http.get("/evaluation").json()["next_trial"]) == ("bad_request", 0)


def whole_message(connection):
    data = b""
    while True:
        head, blank, body = data.partition(b"\r\n\r\n")
        sizes = [line[15:] for line in head.lower().splitlines() if line.startswith(b"content-length:")]
        if blank and len(body) >= sum(map(int, sizes)):
            return data
        if not (more := connection.recv(65536)):
            return b""
        data += more


SPOILED = {
    "nothing": lambda reply: b"",
    "cut": lambda reply: reply[:-9],
    "502": lambda reply: b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 4\r\n\r\noops",
}


@pytest.mark.parametrize("how", SPOILED)
def test_a_proxy_that_spoils_every_other_reply_costs_nothing(served, how):
    server, seen = served(episodes=2), []
    port = int(server.url.rpartition(":")[2])

    def relay(listener):
        while len(seen) < 100:
            with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as upstream:
                while request := whole_message(client):
                    upstream.sendall(request)
                    reply = whole_message(upstream)
                    seen.append(request)
                    client.sendall(SPOILED[how](reply) if len(seen) % 2 else reply)
                    if len(seen) % 2:
                        break

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=relay, args=(listener,), daemon=True).start()
    with connect(server, f"http://127.0.0.1:{listener.getsockname()[1]}") as env:
        finish_episode(env)
        finish_episode(env)
    assert endings(server.wait()) == [("terminated", 3)] * 2


def test_idle_connections_without_the_token_are_dropped_and_the_participants_is_not(served, monkeypatch):
    monkeypatch.setattr(connections, "MOST_STRANGERS", 4)
    server = served(episodes=1)
    with connect(server) as env:
        own = env._connection.sock
        idle = [socket.create_connection(own.getpeername(), timeout=20) for _ in range(10)]
        assert [each.recv(1) for each in idle[:6]] == [b""] * 6
        finish_episode(env)
        assert env._connection.sock is own
    for each in idle:
        each.close()
    assert endings(server.wait()) == [("terminated", 3)]
