"""Envs that count their steps and do what the current script says.

Step k shows k and pays 10 k. A number drawn at reset is shown beside it, so that a replay with another
generator differs. The script is no argument of the envs, so one compiled scenario serves many scripts.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium import spaces

import raes_gym
from raes_gym.envs.mujoco.robot import Robot

STEP_SECONDS = 0.5
PROPRIO = {"eef_pos": 3, "eef_quat": 4, "gripper": 1, "gripper_qpos": 2}
OWN_MASKS = [[True, True, False], [True, False, True], [False, True, True]]


@dataclass
class Script:
    """Each number is the step at which it happens."""

    terminates: int | None = None
    truncates: int | None = None
    succeeds: int | None = None
    blows_up: int | None = None
    blows_up_in: str = "qvel"
    raises: tuple[int, type[BaseException]] | None = None
    returns: tuple[int, object] | None = None  # a function of what the step would have returned
    reset: object = None  # an exception's type to raise, or an observation to give
    refuses_negatives: bool = False
    overwrites_actions: bool = False
    reuses_its_observation: bool = False
    has_masks: bool = False
    only_seed: int | None = None  # episodes with another seed just count


@dataclass
class Stage:
    script: Script = field(default_factory=Script)
    received: dict = field(default_factory=lambda: defaultdict(list))  # the forms of actions, by seed

    def set(self, script):
        self.script, self.received = script, defaultdict(list)

    def script_for(self, seed):
        return self.script if self.script.only_seed in (None, seed) else Script()


stage = Stage()


def form_of(action):
    """Such as "int", "int64", "list[float]" or "ndarray[float32](7,)"."""
    name = type(action).__name__
    if isinstance(action, list | tuple):
        return f"{name}[{form_of(action[0])}]"
    if name in ("ndarray", "Tensor"):
        return f"{name}[{str(action.dtype).removeprefix('torch.')}]{tuple(action.shape)}"
    return name


def count_in(observation):
    """Of one observation, or of each in a batch."""
    return np.asarray(observation["eef_pos"] if isinstance(observation, dict) else observation)[..., 0]


def _action_space(actions):
    return {
        "box": spaces.Box(-1, 1, (7,)),
        "scalar": spaces.Box(-1, 1, ()),
        "discrete": spaces.Discrete(3),
        "multi_discrete": spaces.MultiDiscrete([3, 3]),
    }[actions]


def _as_arm(values):
    parts = {name: np.zeros((*values.shape[:-1], size)) for name, size in PROPRIO.items()}
    parts["eef_pos"][..., :2] = values
    return parts


def _raise_if_due(script, count):
    if script.raises and script.raises[0] == count:
        raise script.raises[1]("scripted")


class Counter(gym.Env):
    dt = STEP_SECONDS
    gain = 10.0

    def __init__(self, actions="box", arm=False):
        self.action_space, self.arm = _action_space(actions), arm
        parts = {name: spaces.Box(-np.inf, np.inf, (size,), np.float64) for name, size in PROPRIO.items()}
        self.observation_space = spaces.Dict(parts) if arm else spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.count, self.values = 0, np.zeros(2)
        if stage.script.has_masks:
            self.action_masks = lambda: np.array(OWN_MASKS[self.count % 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.given_seed, self.count, self.drawn = seed, 0, self.np_random.random()
        scripted = stage.script_for(seed).reset
        if isinstance(scripted, type):
            raise scripted("scripted")
        return self._observe() if scripted is None else scripted, {}

    def step(self, action):
        script = stage.script_for(self.given_seed)
        if script.refuses_negatives and np.min(action) < 0:
            raise raes_gym.ActionRefused("Nothing has moved.")
        stage.received[self.given_seed].append((form_of(action), np.asarray(action).tolist()))
        if script.overwrites_actions:
            action[:] = 0
        count = self.count = self.count + 1
        _raise_if_due(script, count)
        info = {} if script.succeeds is None else {"success": count == script.succeeds}
        flags = count == script.terminates, count == script.truncates
        result = self._observe(), self.gain * count, *flags, info
        return script.returns[1](*result) if script.returns and script.returns[0] == count else result

    def scale(self, factor):
        self.gain *= factor
        return self.gain

    def _observe(self):
        values = self.values if stage.script.reuses_its_observation else np.zeros(2)
        values[:] = self.count, self.drawn
        return _as_arm(values) if self.arm else values


class CountingRobot(Robot):
    """The same on `mujoco.batch`. Only a time limit can truncate it."""

    actions: str = "box"
    arm: bool = False
    gain: float = 10.0
    memory = {"count": (), "drawn": (), "scripted": ()}  # noqa: RUF012

    def load_model(self):
        return mujoco.MjModel.from_xml_string(
            f"""<mujoco><option timestep="{STEP_SECONDS}"/><worldbody>
            <body><joint type="slide" axis="1 0 0"/><geom size="1"/></body></worldbody></mujoco>"""
        )

    def setup(self):
        self.action_space = _action_space(self.actions)

    def start(self, data):
        data.drawn = np.array([rng.random() for rng in data.rngs])
        seeds = [getattr(rng.bit_generator.seed_seq, "entropy", None) for rng in data.rngs]
        data.scripted = np.array([stage.script_for(seed) is stage.script for seed in seeds], float)
        # The constructor also starts an episode, to learn the observation space.
        if stage.script.reset and data.scripted.any() and hasattr(self, "observation_space"):
            raise stage.script.reset("scripted")

    def control(self, data, actions):
        data.count = data.count + 1
        getattr(data, stage.script.blows_up_in)[self._at(data, stage.script.blows_up)] = 1e20

    def judge(self, data, actions):
        script = stage.script
        for count in data.count[data.scripted == 1]:
            _raise_if_due(script, count)
        info = {} if script.succeeds is None else {"success": self._at(data, script.succeeds)}
        return self.gain * data.count, self._at(data, script.terminates), info

    def observe(self, data):
        values = np.column_stack([data.count, data.drawn])
        return _as_arm(values) if self.arm else values

    def _at(self, data, step):
        return (data.count == (step or -1)) & (data.scripted == 1)


class UnbatchedRobot(CountingRobot):
    """Its own `step` keeps it off the batched engine."""

    def step(self, action):
        return super().step(action)


for _env in (Counter, CountingRobot, UnbatchedRobot):
    gym.register(f"contract/{_env.__name__}-v0", _env, disable_env_checker=True)
