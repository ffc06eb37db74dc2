"""Gymnasium's two v5 arms, over batches."""

from collections.abc import Callable

import numpy as np
from gymnasium.envs.mujoco import pusher_v5, reacher_v5

from raes_gym.envs.mujoco.data import Array, Data
from raes_gym.envs.mujoco.parts import join, norm, sum_of_squares
from raes_gym.envs.mujoco.robot import GymnasiumTask, Verdict


class _Arm(GymnasiumTask):
    reads = ("xpos",)

    reward_dist_weight: float = 1
    reward_control_weight: float

    def costs(self, miss: Array, actions: Array) -> dict[str, Array]:
        return {
            "reward_dist": -norm(miss) * self.reward_dist_weight,
            "reward_ctrl": -sum_of_squares(actions) * self.reward_control_weight,
        }


class Reacher(_Arm):
    xml_file = "reacher.xml"
    frame_skip = 2
    default_camera_config = reacher_v5.DEFAULT_CAMERA_CONFIG
    reward_control_weight = 1

    def setup(self) -> None:
        self._fingertip, self._target = (self.model.body(name).id for name in ("fingertip", "target"))

    def start(self, data: Data) -> None:
        data.qpos += data.uniform(-0.1, 0.1, self.model.nq)
        data.qpos[:, -2:] = _draw_points(data, (-0.2, 0.2), (-0.2, 0.2), lambda radius: radius < 0.2)
        _add_velocity_noise(data, still=2)

    def observe(self, data: Data) -> Array:
        angles, target = data.qpos[:, :2], data.qpos[:, 2:]
        return join(np.cos(angles), np.sin(angles), target, data.qvel[:, :2], self._miss(data)[:, :2])

    def judge(self, data: Data, actions: Array) -> Verdict:
        infos = self.costs(self._miss(data), actions)
        return infos["reward_dist"] + infos["reward_ctrl"], None, infos

    def _miss(self, data: Data) -> Array:
        miss: Array = data.xpos[:, self._fingertip] - data.xpos[:, self._target]
        return miss


class Pusher(_Arm):
    xml_file = "pusher_v5.xml"
    frame_skip = 5
    default_camera_config = pusher_v5.DEFAULT_CAMERA_CONFIG
    reward_near_weight: float = 0.5
    reward_control_weight = 0.1

    def setup(self) -> None:
        self._bodies = np.array([self.model.body(name).id for name in ("tips_arm", "object", "goal")])

    def start(self, data: Data) -> None:
        data.qpos[:, -4:-2] = _draw_points(data, (-0.3, 0), (-0.2, 0.2), lambda radius: radius > 0.17)
        data.qpos[:, -2:] = 0
        _add_velocity_noise(data, still=4)

    def observe(self, data: Data) -> Array:
        return join(data.qpos[:, :7], data.qvel[:, :7], data.xpos.take(self._bodies, axis=1))

    def judge(self, data: Data, actions: Array) -> Verdict:
        hand, puck, goal = data.xpos.take(self._bodies, axis=1).swapaxes(0, 1)
        near = -norm(puck - hand) * self.reward_near_weight
        infos = self.costs(puck - goal, actions) | {"reward_near": near}
        return infos["reward_dist"] + infos["reward_ctrl"] + near, None, infos


def _draw_points(
    data: Data, x: tuple[float, float], y: tuple[float, float], fits: Callable[[Array], Array]
) -> Array:
    """For each row, the first point drawn in a rectangle whose distance from the origin fits."""
    points = np.empty((len(data), 2))
    rows = np.arange(len(data))
    while len(rows):
        points[rows] = [(data.rngs[row].uniform(*x), data.rngs[row].uniform(*y)) for row in rows.tolist()]
        rows = rows[~fits(norm(points[rows]))]
    return points


def _add_velocity_noise(data: Data, still: int) -> None:
    """Give all joints a small velocity but the last few, which carry the objects."""
    data.qvel += data.uniform(-0.005, 0.005, data.qvel.shape[1])
    data.qvel[:, -still:] = 0
