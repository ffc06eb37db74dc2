"""What the export holds, read with pyarrow and ffmpeg. LeRobot itself reads it in tests_lerobot."""

import json
import tracemalloc
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pyarrow.parquet as pq
import pytest

import raes_gym
from raes_gym.core.errors import InputError
from raes_gym.envs.arm.experts import expert_for
from raes_gym.results.exports.feature_statistics import FeatureStatistics
from raes_gym.results.exports.formats import export

REACH = "raes_gym/ArmReach-v0"


class Dimmer(gym.Env):
    """A picture that grows brighter at each step. Episodes with an odd seed succeed."""

    observation_space = gym.spaces.Dict(
        screen=gym.spaces.Box(0, 255, (32, 48, 3), np.uint8),
        count=gym.spaces.Discrete(10_000),
        pair=gym.spaces.Box(-9, 9, (2,)),
        mission=gym.spaces.Text(9),
    )
    action_space = gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.count, self.wins = 0, bool(seed % 2)
        return self.seen(), {}

    def step(self, action):
        self.count += 1
        return self.seen(), self.count / 2, False, False, {"success": self.wins}

    def seen(self):
        screen = np.full((32, 48, 3), self.count * 40 % 256, np.uint8)
        mission = "win" if self.wins else "lose"
        return {"screen": screen, "count": self.count, "pair": np.float32([7, 8]), "mission": mission}


def dimmed(seeds, steps=3, out="run", **options):
    with raes_gym.RaesWrapper(Dimmer(), record=out, **options) as env:
        for seed in seeds:
            env.reset(seed=seed)
            for step in range(steps - 1):
                env.step(step % 5)
            env.step(4)
    return raes_gym.open_run(out)


def won(seeds):
    with raes_gym.RaesWrapper(gym.wrappers.TimeLimit(Dimmer(), 2), record="run") as env:
        for seed in seeds:
            env.reset(seed=seed), env.step(seed), env.step(seed)
    return raes_gym.open_run("run")


def columns(root="set"):
    return pq.read_table(Path(root, "data")).to_pydict()


def features(root="set"):
    return json.loads(Path(root, "meta/info.json").read_text())["features"]


def video(camera):
    about, *frames = imageio_ffmpeg.read_frames(
        f"set/videos/observation.images.{camera}/chunk-000/file-000.mp4"
    )
    return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *about["size"][::-1], 3)


@pytest.mark.parametrize("keep", ["all", "actions"])
def test_a_frame_is_an_observation_with_the_action_that_followed(keep):
    remarks = export(dimmed([0, 1], keep=keep), "set", "lerobot", env=Dimmer)
    found = columns()
    assert features()["observation.state"]["names"] == ["count", "pair.0", "pair.1"]
    assert found["observation.state"] == [[0, 7, 8], [1, 7, 8], [2, 7, 8]] * 2
    assert (found["action"], found["next.reward"]) == ([0, 1, 4] * 2, [0.5, 1, 1.5] * 2)
    assert (found["episode_index"], found["frame_index"]) == ([0, 0, 0, 1, 1, 1], [0, 1, 2] * 2)
    assert pq.read_table("set/meta/tasks.parquet")["task"].to_pylist() == ["lose", "win"]
    assert video("screen").shape == (6, 32, 48, 3)
    assert video("screen").mean(axis=(1, 2, 3)) == pytest.approx([0, 40, 80] * 2, abs=2)
    assert "does not say how long a step is" in remarks[1]


def test_successes_only_and_a_chosen_state():
    remarks = export(won([0, 1, 2, 3]), "set", "lerobot", successes_only=True, state=["pair", "count"])
    found = columns()
    assert (found["action"], found["episode_index"]) == ([1, 1, 3, 3], [0, 0, 1, 1])
    assert (found["observation.state"][1], found["next.success"]) == ([7, 8, 1], [False, True] * 2)
    assert (len(video("screen")), remarks[-1]) == (4, "Left out 2 episodes without success.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"successes_only": True}, "No episode .* succeeded"),
        ({"state": ["pear"]}, "no numbers under 'pear'. Its keys: 'count', 'pair'"),
        ({"frames": 0}, "frames must be"),
        ({"frames": 32, "env": lambda: gym.wrappers.TimeLimit(Dimmer(), 2)}, "no camera to draw from"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_leaves_nothing(options, message):
    with pytest.raises(InputError, match=message):
        export(won([0]), "set", "lerobot", **options)
    assert not Path("set").exists()


@pytest.mark.opengl
def test_frames_by_replay_are_those_of_the_cameras():
    run = raes_gym.evaluate(REACH, expert_for(REACH), 1, max_steps=4, workers=1)
    export(run, "set", "lerobot", frames=40)
    env, (episode,) = gym.make(REACH, cameras=["wrist"], image_size=40), run.episodes
    seen = [env.reset(seed=episode.seed)[0], *(env.step(action)[0] for action in episode.actions)]
    due = np.array([each["images"]["wrist"] for each in seen], float)
    assert [np.abs(due - frame).sum(axis=(1, 2, 3)).argmin() for frame in video("wrist")] == [0, 1, 2, 3]
    assert len(video("agentview")) == 4


def test_an_env_without_cameras_gives_what_it_renders():
    export(raes_gym.evaluate("CartPole-v1", "random", 1, max_steps=2, workers=1), "set", "lerobot", frames=32)
    assert video("render").shape == (2, 32, 32, 3)
    assert 200 < video("render").mean() < 254


def test_under_a_scenario_nothing_hidden_is_exported_or_drawn():
    run = raes_gym.evaluate("example:arm", "random", 1, max_steps=2, workers=1)
    with pytest.raises(InputError, match="frames would show what it hides"):
        export(run, "set", "lerobot", frames=32)
    export(run, "set", "lerobot")
    assert (len(columns()["observation.state"][0]), columns()["next.reward"]) == (13, [0, 0])
    export(run, "whole", "lerobot", view="simulator")
    assert "object_pos.0" in features("whole")["observation.state"]["names"]


def test_a_suite_becomes_a_dataset_for_each_task():
    export(raes_gym.evaluate(["CartPole-v1", "Pendulum-v1"], "random", 1, max_steps=2), "set", "lerobot")
    widths = {path.name: features(path)["observation.state"]["shape"] for path in Path("set").iterdir()}
    assert widths == {"cartpole-v1-v0": [4], "pendulum-v1-v0": [3]}


def test_statistics_of_a_long_stream_take_little_memory():
    statistics, rows = FeatureStatistics(2), np.arange(20_000.0).reshape(-1, 2)
    tracemalloc.start()
    for offset in range(200):
        statistics.add(rows + 20_000 * offset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = statistics.summary()
    assert peak < 16e6  # the rows take 32 MB
    assert (found["mean"].tolist(), found["max"].tolist()) == ([1_999_999, 2e6], [3_999_998, 3_999_999])
    assert found["std"] == pytest.approx(4e6 / 12**0.5)
    assert found["q10"] == pytest.approx(4e5, rel=0.03)
