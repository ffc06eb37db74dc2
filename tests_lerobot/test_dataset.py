"""LeRobot's own reader and tools judge the export."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import raes_gym
from raes_gym.envs.arm.experts import expert_for
from raes_gym.results.exports import lerobot_dataset

REACH = "raes_gym/ArmReach-v0"
CAMERAS = ["agentview", "wrist"]


def exported(run, **options):
    run.export("set", "lerobot", **options)
    # torchcodec, its other decoder, needs the system's FFmpeg libraries.
    return LeRobotDataset("local/set", root="set", video_backend="pyav")


def picture(frame, camera):
    return frame[f"observation.images.{camera}"].permute(1, 2, 0).numpy() * 255


@pytest.mark.parametrize("size", [64, 45])
def test_a_run_of_states_becomes_a_dataset_with_frames_in_step(monkeypatch, size):
    monkeypatch.setattr(lerobot_dataset, "_FILE_EPISODES", 2)
    run = raes_gym.evaluate(REACH, expert_for(REACH), 3, workers=1)
    dataset = exported(run, frames=size)
    assert (dataset.num_episodes, dataset.fps) == (3, 20)
    assert len(list(Path("set/videos").rglob("*.mp4"))) == 4
    frames, env = iter(dataset), gym.make(REACH, cameras=CAMERAS, image_size=size)
    for number, episode in enumerate(run.episodes):
        seen = [env.reset(seed=episode.seed)[0], *(env.step(action)[0] for action in episode.actions)]
        for step, action in enumerate(episode.actions):
            frame = next(frames)
            assert (frame["episode_index"], frame["frame_index"]) == (number, step)
            assert frame["task"] == "Move the gripper to the green marker."
            assert frame["action"].tolist() == action.tolist()
            state = np.concatenate([episode.observations[key][step] for key in episode.observations])
            assert frame["observation.state"].tolist() == state.astype(np.float32).tolist()
            assert frame["next.done"] == frame["next.success"] == (step == episode.steps - 1)
            for camera in CAMERAS:
                errors = [np.square(picture(frame, camera) - each["images"][camera]).mean() for each in seen]
                assert np.argmin(errors) == step
                assert errors[step] < 30
    assert len(dataset) == sum(each.steps for each in run.episodes)


def test_the_participants_view_has_its_pictures_and_nothing_hidden():
    run = raes_gym.evaluate("example:arm-pixels", "random", 1, max_steps=3, workers=1)
    dataset = exported(run)
    names = {name.partition(".")[0] for name in dataset.features["observation.state"]["names"]}
    assert names == {"eef_pos", "eef_quat", "gripper", "gripper_qpos"}
    assert (dataset[2]["next.reward"], dataset[2]["task"]) == (0, "Lift the red cube to the green marker.")
    assert (
        np.abs(picture(dataset[2], "wrist") - run.episodes[0].observations["images"]["wrist"][2]).mean() < 3
    )


def test_chunks_of_actions_and_statistics_are_those_of_the_run():
    run = raes_gym.evaluate("Pendulum-v1", "random", 3, max_steps=5, workers=1)
    run.export("set", "lerobot")
    dataset = LeRobotDataset("local/set", root="set", delta_timestamps={"action": [0, 0.05, 0.1]})
    assert dataset[6]["action"].ravel().tolist() == run.episodes[1].actions[1:4].ravel().tolist()
    assert dataset[8]["action_is_pad"].tolist() == [False, False, True]
    states = np.concatenate([each.observations[:-1] for each in run.episodes])
    statistics = dataset.meta.stats["observation.state"]
    for name, due in ("mean", states.mean(0)), ("std", states.std(0)), ("q50", np.median(states, 0)):
        assert statistics[name] == pytest.approx(due, abs=1e-5)


def test_lerobots_tools_can_edit_it():
    run = raes_gym.evaluate(REACH, expert_for(REACH), 3, max_steps=4, workers=1)
    rest = delete_episodes(exported(run, frames=64), [1], output_dir="rest", repo_id="local/rest")
    assert (rest.num_episodes, len(rest)) == (2, 8)
    assert rest.meta.stats["observation.images.wrist"]["mean"].shape == (3, 1, 1)
