"""Our episodes as v1 rollouts. What v1 cannot say is refused, never bent to fit."""

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
from gymnasium import spaces

from raes_gym.core.checks import whole_number
from raes_gym.core.endings import SUCCESS_KEYS, Ending
from raes_gym.core.errors import InputError, writing
from raes_gym.envs.rebuild import rebuild
from raes_gym.envs.source import Env
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.hosting.archetype.contract import ACTION_SIZE, CAMERAS, PROPRIO_SIZES, ContractError
from raes_gym.hosting.archetype.rollout import Frame, Rollout
from raes_gym.scenarios.budgets import STEPS
from raes_gym.stepping.plain_simulator import mujoco_part
from raes_gym.verification.replay import replay, replay_machine


@dataclasses.dataclass(frozen=True)
class Cameras:
    """Films episodes from both cameras, into `directory` as `<sha256>.png` of `size` pixels square."""

    directory: str | os.PathLike[str]
    size: int = 128

    def __post_init__(self) -> None:
        whole_number("A frame's size in pixels", self.size, 1, 2048)

    def film(self, episode: Episode, camera: str) -> list[Frame]:
        """A frame for each row, from a replay."""
        task = episode.task
        view = {"render_mode": "rgb_array", "camera_name": camera, "width": self.size, "height": self.size}
        with contextlib.closing(rebuild(task.env, **view)) as env:
            model = mujoco_part(env, "model")
            # Gymnasium would quietly draw from its free camera instead.
            if model and camera not in (model.camera(index).name for index in range(model.ncam)):
                raise ContractError(
                    f"{task.name} has no camera named {camera}. Add it, or go without frames."
                )
            rows = replay(replay_machine(task, env), episode)
            return [self._store(imageio.imwrite("<bytes>", _render(env), extension=".png")) for _ in rows]

    def _store(self, image: bytes) -> Frame:
        frame = Frame.of(image, "image/png")
        path = Path(self.directory, f"{frame.sha256}.png")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image)
        return frame


def _render(env: Env) -> Any:
    try:
        return env.render()
    except Exception as error:
        raise InputError(
            f"Cannot render frames: {error}. Without a display, install EGL or OSMesa and set MUJOCO_GL=egl "
            "or MUJOCO_GL=osmesa."
        ) from error


def check_spaces(task: Task) -> None:
    """Raise unless the task has v1's action and proprioception."""
    actions, observations = (task.codecs[track].space for track in (ACTIONS, OBSERVATIONS))
    if not (isinstance(actions, spaces.Box) and actions.shape == (ACTION_SIZE,)):
        raise ContractError(
            f"{task.name} has the action space {actions}, but v1's action is {ACTION_SIZE} numbers: six pose "
            "deltas and the gripper. Use an env that takes them, such as raes_gym/ArmLift-v0."
        )
    named = observations.spaces if isinstance(observations, spaces.Dict) else {}
    for name, size in PROPRIO_SIZES.items():
        if not (isinstance(part := named.get(name), spaces.Box) and math.prod(part.shape) == size):
            raise ContractError(
                f"{task.name} does not observe {name} as {size} numbers, which v1 requires. "
                f"Use an env with a Dict observation that holds {', '.join(PROPRIO_SIZES)}."
            )


def rollout_of(episode: Episode, budget: int, cameras: Cameras | None) -> Rollout:
    """`budget` is the trial's `max_transitions`."""
    if problem := _inexpressible(episode):
        raise ContractError(f"v1 cannot express episode {episode.episode_id}: {problem}")
    outcome = episode.outcome
    # A truncation at the budget is the caller's decision. One before it is the env's.
    environment_done = outcome.terminated or (outcome.truncated and episode.steps < budget)
    frames = {camera: cameras.film(episode, camera) for camera in CAMERAS} if cameras else {}
    return Rollout(
        episode.actions,
        episode.rewards,
        episode.observations,
        environment_done,
        bool(outcome.success),
        frames,
    )


def _inexpressible(episode: Episode) -> str | None:
    outcome = episode.outcome
    if outcome.ending not in (Ending.TERMINATED, Ending.TRUNCATED) and outcome.budget != STEPS:
        cause = outcome.detail or outcome.budget
        return (
            f"it ended as {outcome.ending}{f' ({cause})' if cause else ''}, and v1 knows only success, "
            "environment_done and transition_budget. Play it to one of those."
        )
    if episode.seed is None or episode.entry.options is not None:
        return "v1 starts an episode from a seed alone, and this one had options or no seed. Use evaluate()."
    if (episode.entry.any_success and not outcome.success) or any(
        any(episode.infos.get(key, [])[1:-1]) for key in SUCCESS_KEYS
    ):
        return "it went on after a success, and v1 stops at the first. Let success end the episode."
    return None
