"""The `Simulator` that runs a `Robot` on `mujoco.batch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding

from raes_gym.core.batches import Indices
from raes_gym.core.errors import EpisodeNotRunning
from raes_gym.envs.mujoco.batch import BatchPhysics
from raes_gym.envs.mujoco.data import Array
from raes_gym.envs.mujoco.robot import Robot, draw
from raes_gym.envs.mujoco.specialise import specialised
from raes_gym.stepping.simulator import Opened, Stepped


class BatchedSimulator:
    """Slots that each play as `gym.make(spec)` does, bit for bit."""

    engine = "mujoco.batch"

    def __init__(self, robot: Robot, spec: EnvSpec, num_envs: int, threads: int) -> None:
        self.num_envs = num_envs
        self.spec: EnvSpec | None = spec
        self.observation_space = robot.observation_space
        self.action_space = robot.action_space
        self.metadata = robot.metadata
        self.render_mode = robot.render_mode
        self.step_seconds: float | None = robot.dt
        self.model = robot.model
        self._robot = robot
        from_file = type(robot).load_model is Robot.load_model
        xml_path = expand_model_path(robot.xml_file) if from_file else None
        # Rendering copies a slot's MjData, which must be one of the model that is drawn.
        model = robot.model if robot.render_mode else specialised(robot.model, xml_path)
        self._open: BatchPhysics | None = BatchPhysics(robot, model, num_envs, threads)
        self._rngs: dict[int, np.random.Generator] = {}
        self._steps = np.zeros(num_envs, np.int64)
        self._max_steps = spec.max_episode_steps or np.iinfo(np.int64).max
        self._renderers: list[MujocoRenderer] = []

    def reset(self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None) -> Opened:
        rngs = []
        generators: list[Mapping[str, Any] | None] = []
        for slot, seed in zip(slots.tolist(), seeds, strict=True):
            if seed is not None or slot not in self._rngs:
                self._rngs[slot], _ = seeding.np_random(seed)
            rngs.append(rng := self._rngs[slot])
            generators.append(rng.bit_generator.state if seed is None else None)
        self._steps[slots] = 0
        observations, infos = self._robot.reset_slots(self._physics, slots, rngs, options)
        return Opened(self._robot.in_space(observations), _copied(infos), generators)

    def step(self, slots: Indices, actions: Any) -> Stepped:
        observations, rewards, terminated, infos = self._robot.step_slots(self._physics, slots, actions)
        self._steps[slots] = steps = self._steps[slots] + 1
        return Stepped(
            self._robot.in_space(observations),
            rewards,
            np.array(terminated, np.bool_),
            steps >= self._max_steps,
            _copied(infos),
            self._physics.take_faults(slots),
        )

    def render(self) -> tuple[Any, ...]:
        if self.render_mode is None:
            return (None,) * self.num_envs
        if not self._renderers:  # one for each slot, because each aims its camera at its own first frame
            self._renderers = [self._robot.renderer_of(mujoco.MjData(self.model)) for _ in self._steps]
        for slot, renderer in enumerate(self._renderers):
            self._physics.copy_slot(slot, renderer.data)
        return tuple(draw(renderer, self.render_mode) for renderer in self._renderers)

    def close(self) -> None:
        while self._renderers:
            self._renderers.pop().close()  # type: ignore[no-untyped-call]
        self._open = None  # ends the threads

    @property
    def _physics(self) -> BatchPhysics:
        if self._open is None:
            raise EpisodeNotRunning("This env has been closed. Make a new one.")
        return self._open


def _copied(infos: dict[str, Array]) -> dict[str, Array]:
    """A view would share memory with other results, or lead to values that a scenario hides."""
    return {key: values.copy() for key, values in infos.items()}
