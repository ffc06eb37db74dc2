"""Gymnasium's v5 tasks that pay for moving along x, over batches.

Sums are grouped as Gymnasium groups them, since any other order changes the last bit.
"""

from collections.abc import Mapping
from math import inf
from typing import ClassVar

import numpy as np
from gymnasium.envs.mujoco import ant_v5, half_cheetah_v5, hopper_v5, walker2d_v5

from raes_gym.envs.mujoco.data import Array, Data
from raes_gym.envs.mujoco.parts import (
    add_normal_velocity_noise,
    add_uniform_noise,
    all_finite,
    between,
    everywhere,
    join,
    norm,
    sum_of_squares,
)
from raes_gym.envs.mujoco.robot import GymnasiumTask, Verdict


class Mover(GymnasiumTask):
    """A body whose first coordinates say where on the ground it is, which it does not observe by default."""

    ground_axes: ClassVar[int] = 2

    ctrl_cost_weight: float
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True

    def start(self, data: Data) -> None:
        add_uniform_noise(data, self.reset_noise_scale)

    def observe(self, data: Data) -> Array:
        return join(self.posture(data), data.qvel)

    def posture(self, data: Data) -> Array:
        if self.exclude_current_positions_from_observation:
            return data.qpos[:, self.ground_axes :]
        return data.qpos

    def ctrl_cost(self, data: Data, actions: Array) -> Array:
        return self.ctrl_cost_weight * sum_of_squares(actions)


class ForwardMover(Mover):
    """A mover that is paid for its velocity along x, less the cost of its controls."""

    memory: ClassVar[Mapping[str, tuple[int, ...]]] = {"last_position": (2,)}

    forward_reward_weight: float = 1.0

    def position(self, data: Data) -> Array:
        """The point whose velocity counts. A planar body's second coordinate is not used."""
        return data.qpos[:, :2]

    def start_info(self, data: Data) -> dict[str, Array]:
        if self.ground_axes == 1:
            return {"x_position": data.qpos[:, 0]}
        place = data.qpos[:, :2]
        return {"x_position": place[:, 0], "y_position": place[:, 1], "distance_from_origin": norm(place)}

    def control(self, data: Data, actions: Array) -> None:
        data.last_position = self.position(data)
        data.ctrl = actions

    def judge(self, data: Data, actions: Array) -> Verdict:
        infos = self.running_info(data, actions)
        return infos["reward_forward"] + infos["reward_ctrl"], None, infos

    def running_info(self, data: Data, actions: Array) -> dict[str, Array]:
        velocity = (self.position(data) - data.last_position) / self.dt
        infos = self.start_info(data)
        infos["x_velocity"] = velocity[:, 0]
        if self.ground_axes == 2:
            infos["y_velocity"] = velocity[:, 1]
        infos["reward_forward"] = self.forward_reward_weight * velocity[:, 0]
        infos["reward_ctrl"] = -self.ctrl_cost(data, actions)
        return infos


class Walker(ForwardMover):
    """A forward mover that is also paid for staying healthy, and whose episode ends when it is not."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: tuple[float, float]

    def healthy(self, data: Data) -> Array:
        raise NotImplementedError

    def contact_cost(self, data: Data) -> Array | None:
        return None

    def judge(self, data: Data, actions: Array) -> Verdict:
        infos = self.running_info(data, actions)
        penalty = infos["reward_ctrl"]
        if (contact_cost := self.contact_cost(data)) is not None:
            infos["reward_contact"] = -contact_cost
            penalty = penalty - contact_cost
        healthy = self.healthy(data)
        infos["reward_survive"] = healthy * self.healthy_reward
        rewards = (infos["reward_forward"] + infos["reward_survive"]) + penalty
        return rewards, ~healthy if self.terminate_when_unhealthy else None, infos


class Swimmer(ForwardMover):
    xml_file = "swimmer.xml"
    frame_skip = 4
    ctrl_cost_weight = 1e-4


class HalfCheetah(ForwardMover):
    ground_axes = 1

    xml_file = "half_cheetah.xml"
    frame_skip = 5
    default_camera_config = half_cheetah_v5.DEFAULT_CAMERA_CONFIG
    ctrl_cost_weight = 0.1

    def start(self, data: Data) -> None:
        add_normal_velocity_noise(data, self.reset_noise_scale)


class Walker2d(Walker):
    ground_axes = 1

    xml_file = "walker2d_v5.xml"
    frame_skip = 4
    default_camera_config = walker2d_v5.DEFAULT_CAMERA_CONFIG
    ctrl_cost_weight = 1e-3
    reset_noise_scale = 5e-3
    healthy_z_range = (0.8, 2.0)
    healthy_angle_range: tuple[float, float] = (-1.0, 1.0)

    def setup(self) -> None:
        self._rest_height = self.model.qpos0[1]

    def start_info(self, data: Data) -> dict[str, Array]:
        return super().start_info(data) | {"z_distance_from_origin": data.qpos[:, 1] - self._rest_height}

    def observe(self, data: Data) -> Array:
        return join(self.posture(data), data.qvel.clip(-10, 10))

    def healthy(self, data: Data) -> Array:
        height, angle = data.qpos[:, 1], data.qpos[:, 2]
        return between(height, self.healthy_z_range) & between(angle, self.healthy_angle_range)


class Hopper(Walker2d):
    xml_file = "hopper.xml"
    default_camera_config = hopper_v5.DEFAULT_CAMERA_CONFIG
    healthy_z_range = (0.7, inf)
    healthy_angle_range = (-0.2, 0.2)
    healthy_state_range: tuple[float, float] = (-100.0, 100.0)

    def healthy(self, data: Data) -> Array:
        calm = between(join(data.qpos[:, 2:], data.qvel), self.healthy_state_range)
        return everywhere(calm) & super().healthy(data)


class Ant(Walker):
    reads = ("xpos", "cfrc_ext")

    xml_file = "ant.xml"
    frame_skip = 5
    default_camera_config = ant_v5.DEFAULT_CAMERA_CONFIG
    ctrl_cost_weight = 0.5
    healthy_z_range = (0.2, 1.0)
    contact_cost_weight: float = 5e-4
    contact_force_range: tuple[float, float] = (-1.0, 1.0)
    main_body: int | str = 1
    include_cfrc_ext_in_observation: bool = True

    def setup(self) -> None:
        self._main_body = self.model.body(self.main_body).id

    def start(self, data: Data) -> None:
        add_normal_velocity_noise(data, self.reset_noise_scale)

    def position(self, data: Data) -> Array:
        return data.xpos[:, self._main_body, :2]

    def observe(self, data: Data) -> Array:
        if not self.include_cfrc_ext_in_observation:
            return super().observe(data)
        return join(self.posture(data), data.qvel, self._contact_forces(data)[:, 1:])

    def healthy(self, data: Data) -> Array:
        low, high = self.healthy_z_range
        return all_finite(data) & (low <= data.qpos[:, 2]) & (data.qpos[:, 2] <= high)

    def contact_cost(self, data: Data) -> Array:
        return self.contact_cost_weight * sum_of_squares(self._contact_forces(data))

    def _contact_forces(self, data: Data) -> Array:
        return np.clip(data.cfrc_ext, *self.contact_force_range)
