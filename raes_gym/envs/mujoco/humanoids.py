"""Gymnasium's two v5 humanoids, over batches."""

from math import inf

import numpy as np
from gymnasium.envs.mujoco import humanoid_v5, humanoidstandup_v5

from raes_gym.envs.mujoco.data import Array, Data
from raes_gym.envs.mujoco.locomotion import Mover, Walker
from raes_gym.envs.mujoco.parts import between, join, sum_of_squares
from raes_gym.envs.mujoco.robot import Verdict


class _Human(Mover):
    reads = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext", "ten_length", "ten_velocity")

    frame_skip = 5
    ctrl_cost_weight = 0.1
    reset_noise_scale = 1e-2
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True

    def observe(self, data: Data) -> Array:
        extras = (  # without the world body, and without the free joint, which has no actuator
            (self.include_cinert_in_observation, data.cinert[:, 1:]),
            (self.include_cvel_in_observation, data.cvel[:, 1:]),
            (self.include_qfrc_actuator_in_observation, data.qfrc_actuator[:, 6:]),
            (self.include_cfrc_ext_in_observation, data.cfrc_ext[:, 1:]),
        )
        return join(self.posture(data), data.qvel, *(values for included, values in extras if included))

    def ctrl_cost(self, data: Data, actions: Array) -> Array:
        return super().ctrl_cost(data, data.ctrl)  # in float64, whatever the actions' dtype


class Humanoid(_Human, Walker):
    xml_file = "humanoid.xml"
    default_camera_config = humanoid_v5.DEFAULT_CAMERA_CONFIG
    forward_reward_weight = 1.25
    healthy_reward = 5.0
    healthy_z_range = (1.0, 2.0)
    contact_cost_weight: float = 5e-7
    contact_cost_range: tuple[float, float] = (-inf, 10.0)

    def setup(self) -> None:
        self._masses = self.model.body_mass
        self._total_mass = self._masses.sum()

    def start_info(self, data: Data) -> dict[str, Array]:
        return super().start_info(data) | _tendon_info(data)

    def position(self, data: Data) -> Array:
        centre: Array = np.einsum("b,nbj->nj", self._masses, data.xipos) / self._total_mass
        return centre[:, :2]

    def healthy(self, data: Data) -> Array:
        return between(data.qpos[:, 2], self.healthy_z_range)

    def contact_cost(self, data: Data) -> Array:
        return _impact_cost(data, self.contact_cost_weight, self.contact_cost_range)


class HumanoidStandup(_Human):
    xml_file = "humanoidstandup.xml"
    default_camera_config = humanoidstandup_v5.DEFAULT_CAMERA_CONFIG
    uph_cost_weight: float = 1  # Gymnasium takes it and does not apply it
    impact_cost_weight: float = 5e-7
    impact_cost_range: tuple[float, float] = (-inf, 10.0)

    def start_info(self, data: Data) -> dict[str, Array]:
        x, y, z = data.qpos[:, :3].T
        rise = z - self.model.qpos0[2]
        return {"x_position": x, "y_position": y, "z_distance_from_origin": rise} | _tendon_info(data)

    def judge(self, data: Data, actions: Array) -> Verdict:
        height = data.qpos[:, 2] / self.model.opt.timestep
        effort = self.ctrl_cost(data, actions)
        impact = _impact_cost(data, self.impact_cost_weight, self.impact_cost_range)
        terms = {"reward_linup": height, "reward_quadctrl": -effort, "reward_impact": -impact}
        return height - effort - impact + 1, None, self.start_info(data) | terms


def _tendon_info(data: Data) -> dict[str, Array]:
    return {"tendon_length": data.ten_length, "tendon_velocity": data.ten_velocity}


def _impact_cost(data: Data, weight: float, bounds: tuple[float, float]) -> Array:
    return np.clip(weight * sum_of_squares(data.cfrc_ext), *bounds)
