"""Gymnasium's two v5 cart-poles, over batches."""

import numpy as np
from gymnasium.envs.mujoco import inverted_pendulum_v5

from raes_gym.envs.mujoco.data import Array, Data
from raes_gym.envs.mujoco.parts import add_normal_velocity_noise, add_uniform_noise, all_finite, join
from raes_gym.envs.mujoco.robot import GymnasiumTask, Verdict


class InvertedPendulum(GymnasiumTask):
    xml_file = "inverted_pendulum.xml"
    frame_skip = 2
    default_camera_config = inverted_pendulum_v5.DEFAULT_CAMERA_CONFIG
    reset_noise_scale: float = 0.01

    def start(self, data: Data) -> None:
        add_uniform_noise(data, self.reset_noise_scale)

    def observe(self, data: Data) -> Array:
        return join(data.qpos, data.qvel)

    def judge(self, data: Data, actions: Array) -> Verdict:
        upright = (np.abs(data.qpos[:, 1]) <= 0.2) & all_finite(data)
        rewards = upright.astype(np.int64)
        return rewards, ~upright, {"reward_survive": rewards}


class InvertedDoublePendulum(GymnasiumTask):
    reads = ("site_xpos", "qfrc_constraint")

    xml_file = "inverted_double_pendulum.xml"
    frame_skip = 5
    healthy_reward: float = 10.0
    reset_noise_scale: float = 0.1

    def start(self, data: Data) -> None:
        add_normal_velocity_noise(data, self.reset_noise_scale)

    def observe(self, data: Data) -> Array:
        cart, angles = data.qpos[:, :1], data.qpos[:, 1:]
        force = data.qfrc_constraint[:, :1]
        return join(cart, np.sin(angles), np.cos(angles), data.qvel.clip(-10, 10), force.clip(-10, 10))

    def judge(self, data: Data, actions: Array) -> Verdict:
        across, _, height = data.site_xpos[:, 0].T
        fallen = height <= 1
        # Gymnasium squares scalars, with pow(); an array's ** 2 multiplies, which can round differently.
        squares = np.float_power([across, height - 2, data.qvel[:, 1], data.qvel[:, 2]], 2)
        distance = 0.01 * squares[0] + squares[1]
        velocity = 0.001 * squares[2] + 0.005 * squares[3]
        survive = self.healthy_reward * ~fallen
        infos = {"reward_survive": survive, "distance_penalty": -distance, "velocity_penalty": -velocity}
        return survive - distance - velocity, fallen, infos
