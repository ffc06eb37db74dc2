"""The `Simulator` that runs a `Robot` on `mujoco.batch`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding

from raes_gym.core.batches import Indices
from raes_gym.core.errors import EpisodeNotRunning, InputError
from raes_gym.envs.mujoco.batch import BatchPhysics
from raes_gym.envs.mujoco.compiler_warnings import warning_once
from raes_gym.envs.mujoco.data import Array
from raes_gym.envs.mujoco.robot import Robot, draw
from raes_gym.envs.mujoco.specialise import specialised
from raes_gym.episodes.recipe import Recipe, wrappers_of
from raes_gym.stepping.simulator import ResetResult, StepResult

# What each slot would have of its own, and so an env that is never played cannot tell.
_STATEFUL = {
    "action_masks",
    "data",
    "env",
    "mujoco_renderer",
    "_has_reset",
    "_np_random",
    "_np_random_seed",
    "_physics",
}


class NoSuchAttribute(InputError, AttributeError):
    """Learners probe for attributes by catching `AttributeError`."""


class BatchedSimulator:
    """Slots that each play as `gym.make(spec)` does, bit for bit."""

    engine = "mujoco.batch"
    repeats_resets = True
    has_masks = False
    array_form = None

    def __init__(self, robot: Robot, spec: EnvSpec, num_envs: int, threads: int) -> None:
        self.num_envs = num_envs
        self.spec: EnvSpec | None = spec
        self.recipe = Recipe.of_spec(spec)
        self.slot_recipes: dict[int, Recipe] = {}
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
        self._renderers: dict[int, MujocoRenderer] = {}

    def reset(
        self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None
    ) -> ResetResult:
        rngs = []
        generators: list[Mapping[str, Any] | None] = []
        for slot, seed in zip(slots.tolist(), seeds, strict=True):
            if seed is not None or slot not in self._rngs:
                self._rngs[slot], _ = seeding.np_random(seed)
            rngs.append(rng := self._rngs[slot])
            generators.append(rng.bit_generator.state if seed is None else None)
        self._steps[slots] = 0
        observations, infos = self._robot.reset_slots(self._physics, slots, rngs, options)
        return ResetResult(self._robot.in_space(observations), _copied(infos), generators)

    def step(self, slots: Indices, actions: Any) -> StepResult:
        physics = self._physics
        observations, rewards, terminated, infos = self._robot.step_slots(physics, slots, actions)
        self._steps[slots] = steps = self._steps[slots] + 1
        return StepResult(
            self._robot.in_space(observations),
            rewards,
            np.array(terminated, np.bool_),
            steps >= self._max_steps,
            _copied(infos),
            physics.take_faults(slots),
        )

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        if name == "render":
            return [functools.partial(self._render, slot) for slot in slots]
        if name == "np_random":
            return [self._rngs.setdefault(slot, seeding.np_random()[0]) for slot in slots]
        if name == "_elapsed_steps":
            return [self._steps.item(slot) for slot in slots]
        if name in ("spec", "render_mode", "metadata"):
            return [getattr(self, name) for _ in slots]
        if name == "dt" or name in self._robot.keywords():
            return [getattr(self._robot, name) for _ in slots]
        if name not in _STATEFUL:
            for layer in self._unplayed_layers:
                if name in vars(layer):
                    return [vars(layer)[name] for _ in slots]
        raise _out_of_reach(name)

    def set_attr(self, name: str, slots: Sequence[int], values: Sequence[Any]) -> None:
        raise _out_of_reach(name)

    def wrappers(self, slot: int) -> list[Any]:
        return []

    @functools.cached_property
    def _unplayed_layers(self) -> list[Any]:
        """The layers of an env that is never played. Its attributes are those that all slots share."""
        assert self.spec
        with warning_once(self.spec.entry_point):
            env = gym.make(self.spec)
        return [*wrappers_of(env), env.unwrapped]

    def _render(self, slot: int) -> Any:
        if self.render_mode is None:
            return None
        # One for each slot, because each aims its camera at its own first frame.
        if slot not in self._renderers:
            self._renderers[slot] = self._robot.renderer_of(mujoco.MjData(self.model))
        self._physics.copy_slot(slot, self._renderers[slot].data)
        return draw(self._renderers[slot], self.render_mode)

    def render(self) -> tuple[Any, ...]:
        return tuple(map(self._render, range(self.num_envs)))

    def close(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()  # type: ignore[no-untyped-call]
        self._open = None  # ends the threads

    @property
    def _physics(self) -> BatchPhysics:
        if self._open is None:
            raise EpisodeNotRunning("This env has been closed. Make a new one.")
        return self._open


def _copied(infos: dict[str, Array]) -> dict[str, Array]:
    """A view would share memory with other results, or lead to values that a scenario hides."""
    return {key: values.copy() for key, values in infos.items()}


def _out_of_reach(name: str) -> NoSuchAttribute:
    return NoSuchAttribute(
        f"The batched engine has no env object for each slot, so {name!r} is out of reach. Give a setting "
        "as an argument of the env; or give a function that makes the env, which runs on Gymnasium's own."
    )
