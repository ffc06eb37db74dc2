"""The base class of batched tasks, which is also their single Gymnasium env."""

import inspect
import string
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer
from gymnasium.utils import EzPickle

from raes_gym.core.batches import Indices, Space, children, map_leaves, pick
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.core.opengl import keep_renderers_apart
from raes_gym.envs.mujoco.cameras import CameraRig
from raes_gym.envs.mujoco.data import STATE_FIELDS, Array, Data, Physics

# Rewards, which rows terminated (None if none ever does), and an array for each info key.
Verdict: TypeAlias = tuple[Array, Array | None, dict[str, Array]]

_ONLY_SLOT = np.zeros(1, np.intp)


class Robot(gym.Env[Any, Any], EzPickle):
    """A MuJoCo task written over batches. Register a subclass with Gymnasium as any other env.

    `gym.make` then gives one env, and `raes_gym.make_vec` runs many on `mujoco.batch`, with the same bits.
    A subclass defines `observe` and `judge`, and usually `start`. Each annotated class attribute is a keyword
    argument. One instance serves all slots, so whatever changes in an episode belongs in `memory`.
    """

    metadata = {"render_modes": ["human", "rgb_array", "depth_array", "rgbd_tuple"]}  # noqa: RUF012

    # The computed `MjData` fields that the methods use, such as "site_xpos".
    reads: ClassVar[tuple[str, ...]] = ()
    # The robot's own float64 values in each slot, by name and shape. They are zero when `start` is called.
    memory: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    # MuJoCo leaves computed fields one substep behind. If true, those of position and velocity are current.
    reads_are_current: ClassVar[bool] = False
    # The task in words, which is observed along with the cameras.
    instruction: ClassVar[str | None] = None

    _writes_after_physics: ClassVar[bool] = True  # whether `judge` or `observe` may change `data`

    xml_file: str  # a path that starts with "/", "." or "~", or the name of one of Gymnasium's models
    frame_skip: int = 1
    cameras: Sequence[str] = ()  # of the model; the observation gains "images", by these names
    image_size: int = 96
    render_mode: str | None = None
    width: int = 480
    height: int = 480
    camera_id: int | None = None
    camera_name: str | None = None
    default_camera_config: Mapping[str, Any] | None = None
    max_geom: int = 1000
    visual_options: dict[int, bool] | None = None

    def __init__(self, **arguments: Any) -> None:
        if unknown := arguments.keys() - self.keywords():
            raise InputError(
                f"{type(self).__name__} has no argument {', '.join(sorted(unknown))}. "
                f"It takes {', '.join(sorted(self.keywords()))}."
            )
        EzPickle.__init__(self, **arguments)  # a copy is built anew, as its views of MjData would be dead
        vars(self).update(arguments)
        self.frame_skip = whole_number("frame_skip", self.frame_skip, 1)
        self.model = self.load_model()
        canvas = self.model.vis.global_
        canvas.offwidth = max(canvas.offwidth, self.width)
        canvas.offheight = max(canvas.offheight, self.height)
        self.data = mujoco.MjData(self.model)
        self.dt: float = self.model.opt.timestep * self.frame_skip
        self.metadata = {**self.metadata, "render_fps": round(1 / self.dt)}
        self.mujoco_renderer = self.renderer_of(self.data)
        self.action_space = spaces.Box(*self._control_ranges().astype(np.float32).T)
        self.setup()
        self._cameras: CameraRig | None = None
        self._physics = _OneSlot(self)
        if not hasattr(self, "observation_space"):
            sample, _ = self.reset_slots(self._physics, _ONLY_SLOT, [np.random.default_rng(0)], None)
            self.observation_space = _unbounded_space(sample)
        if self.cameras:
            self._cameras = CameraRig(self.model, self.cameras, self.image_size)
            self._observes_a_dict = isinstance(self.observation_space, spaces.Dict)
            self.observation_space = self._space_with(self._cameras)

    def _control_ranges(self) -> Array:
        """An actuator without a `ctrlrange` is unlimited, though the model states its range as 0 to 0."""
        ranges: Array = self.model.actuator_ctrlrange
        return np.where(ranges.any(axis=1, keepdims=True), ranges, [-np.inf, np.inf])

    def _space_with(self, cameras: CameraRig) -> Space:
        own = children(self.observation_space) if self._observes_a_dict else {"state": self.observation_space}
        added: dict[str, Space] = {"images": cameras.space}
        if self.instruction:
            characters = "".join(sorted({*string.printable, *self.instruction}))
            added["instruction"] = spaces.Text(max(len(self.instruction), 200), charset=characters)
        if taken := own.keys() & added.keys():
            raise InputError(f"{type(self).__name__} observes {min(taken)!r}, which cameras add. Rename it.")
        return spaces.Dict([*own.items(), *added.items()])

    @classmethod
    def keywords(cls) -> set[str]:
        """The names of the keyword arguments."""
        return {
            name
            for base in cls.__mro__
            if base not in gym.Env.__mro__
            for name, annotation in inspect.get_annotations(base).items()
            if "ClassVar" not in str(annotation)
        }

    # What a subclass defines.

    def load_model(self) -> Any:
        """Compile the `MjModel`. Nothing may change it after `setup`."""
        return mujoco.MjModel.from_xml_path(expand_model_path(self.xml_file))

    def setup(self) -> None:
        """Look up ids in `self.model`, and set the spaces where the defaults do not fit.

        Actions default to the actuators' control ranges, and observations to unbounded Boxes.
        """

    def start(self, data: Data) -> None:
        """Change the model's default state into the start of an episode, drawing from `data.rngs` alone."""

    def start_info(self, data: Data) -> dict[str, Array]:
        """The info of a reset, as an array for each key."""
        return {}

    def control(self, data: Data, actions: Any) -> None:
        """Turn actions into inputs of the physics, which then hold for `frame_skip` substeps."""
        data.ctrl = actions

    def observe(self, data: Data) -> Any:
        """The observations: an array, or a dict of arrays."""
        raise NotImplementedError

    def judge(self, data: Data, actions: Any) -> Verdict:
        """The rewards, terminations and info of the step just taken. It is called before `observe`."""
        raise NotImplementedError

    # The order of those calls, for one slot or many.

    def reset_slots(
        self,
        physics: Physics,
        slots: Indices,
        rngs: Sequence[np.random.Generator],
        options: dict[str, Any] | None,
    ) -> tuple[Any, dict[str, Array]]:
        physics.reset(slots)
        for name in self.memory:
            physics.state[name][slots] = 0
        data = Data(physics, slots, rngs, options)
        self.start(data)
        data.forward()
        return self._with_images(self.observe(data), data), self.start_info(data)

    def step_slots(
        self, physics: Physics, slots: Indices, actions: Any
    ) -> tuple[Any, Array, Array, dict[str, Array]]:
        data = Data(physics, slots, ())
        # NumPy sums the rows of a transposed array in another order, which changes the last bit.
        if type(actions) is np.ndarray:
            actions = np.ascontiguousarray(actions)
        else:
            actions = map_leaves(_in_row_order, self.action_space, actions)
        self.control(data, actions)
        data.save()
        physics.step(slots)
        rewards, terminated, infos = self.judge(data, actions)
        observations = self._with_images(self.observe(data), data)
        if self._writes_after_physics:
            data.save()
        if terminated is None:
            terminated = np.zeros(len(slots), np.bool_)
        return observations, np.array(rewards, np.float64), terminated, infos

    def _with_images(self, observations: Any, data: Data) -> Any:
        if self._cameras is None:
            return observations
        seen = dict(observations) if self._observes_a_dict else {"state": observations}
        seen["images"] = self._cameras.draw(data.qpos, data.mocap_pos, data.mocap_quat)
        if self.instruction:
            seen["instruction"] = (self.instruction,) * len(data)
        return seen

    def fresh_memory(self, num_slots: int) -> dict[str, Array]:
        return {name: np.zeros((num_slots, *shape)) for name, shape in self.memory.items()}

    def renderer_of(self, data: Any) -> MujocoRenderer:
        keep_renderers_apart()
        return MujocoRenderer(
            self.model,
            data,
            dict(self.default_camera_config or {}),
            self.width,
            self.height,
            self.max_geom,
            self.camera_id,
            self.camera_name,
            self.visual_options,
        )

    def in_space(self, observations: Any) -> Any:
        """Observations in the dtypes of their space, sharing no memory with anything else."""
        if type(observations) is np.ndarray:
            return np.array(observations, self.observation_space.dtype, order="C")
        return map_leaves(_as_own_array, self.observation_space, observations)

    # Gymnasium's interface.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._single(*self.reset_slots(self._physics, _ONLY_SLOT, [self.np_random], options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = map_leaves(_as_batch, self.action_space, action)
        observations, rewards, terminated, infos = self.step_slots(self._physics, _ONLY_SLOT, actions)
        observation, info = self._single(observations, infos)
        return observation, float(rewards[0]), bool(terminated[0]), False, info

    def render(self) -> Any:
        return draw(self.mujoco_renderer, self.render_mode)

    def close(self) -> None:
        self.mujoco_renderer.close()  # type: ignore[no-untyped-call]

    def _single(self, observations: Any, infos: dict[str, Array]) -> tuple[Any, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        # Gymnasium's vector envs would batch NumPy's bools as objects.
        info = {key: bool(v[0]) if isinstance(v[0], np.bool_) else v[0].copy() for key, v in infos.items()}
        return pick(self.observation_space, self.in_space(observations), 0), info


class GymnasiumTask(Robot):
    """One of Gymnasium's own tasks, which takes the arguments and has the spaces that it has there."""

    _writes_after_physics = False

    @classmethod
    def keywords(cls) -> set[str]:
        return super().keywords() - {"cameras", "image_size"}

    def _control_ranges(self) -> Array:
        return np.array(self.model.actuator_ctrlrange)


def draw(renderer: MujocoRenderer, render_mode: str | None) -> Any:
    """A frame. A window, too, is drawn in its own OpenGL context, and not in whichever was used last."""
    if render_mode is None:
        return None
    if render_mode == "human" and renderer.viewer is not None:
        renderer.viewer.make_context_current()
    return renderer.render(render_mode)


class _OneSlot:
    """The physics of the single env: its own `MjData`, stepped as Gymnasium's MuJoCo envs step theirs."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._time = np.zeros(1)  # a scalar in MjData, so it has no live view
        self.state = {name: getattr(robot.data, name)[None] for name in STATE_FIELDS if name != "time"}
        self.state |= {"time": self._time, **robot.fresh_memory(1)}
        self.computed = {name: _computed_field(robot.data, name)[None] for name in robot.reads}

    def reset(self, slots: Indices) -> None:
        mujoco.mj_resetData(self._robot.model, self._robot.data)
        self._time[0] = 0

    def forward(self, slots: Indices) -> None:
        self._robot.data.time = self._time[0]
        mujoco.mj_forward(self._robot.model, self._robot.data)

    def step(self, slots: Indices) -> None:
        model, data = self._robot.model, self._robot.data
        data.time = self._time[0]
        mujoco.mj_step(model, data, nstep=self._robot.frame_skip)
        mujoco.mj_rnePostConstraint(model, data)
        if self._robot.reads_are_current:
            mujoco.mj_fwdPosition(model, data)
            mujoco.mj_sensorPos(model, data)
            mujoco.mj_fwdVelocity(model, data)
            mujoco.mj_sensorVel(model, data)
        self._time[0] = data.time


def _computed_field(data: Any, name: str) -> Array:
    field = getattr(data, name, None)
    if name in STATE_FIELDS or not isinstance(field, np.ndarray) or name.startswith("efc_"):
        raise InputError(
            f"`reads` lists {name!r}, which is not a computed array of MjData with a fixed size. "
            f"List fields such as xpos or sensordata; {', '.join(STATE_FIELDS)} need no listing."
        )
    return field


def _unbounded_space(observations: Any) -> Space:
    if isinstance(observations, Mapping):
        return spaces.Dict({key: _unbounded_space(value) for key, value in observations.items()})
    dtype: Any = np.float32 if observations.dtype == np.float32 else np.float64
    return spaces.Box(-np.inf, np.inf, observations.shape[1:], dtype)


def _as_batch(space: Space, action: Any) -> Array:
    if np.shape(action) != space.shape:
        raise InputError(f"The action has shape {np.shape(action)}, but the env takes {space.shape}.")
    return np.asarray(action)[None]


def _in_row_order(_: Space, actions: Any) -> Array:
    return np.ascontiguousarray(actions)


def _as_own_array(space: Space, values: Any) -> Any:
    return tuple(values) if type(space) is spaces.Text else np.array(values, space.dtype, order="C")
