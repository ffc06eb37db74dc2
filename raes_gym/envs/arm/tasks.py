"""The arm and its tasks, each written once over batches. docs/arm.md defines their numbers."""

from pathlib import Path

import numpy as np
from gymnasium import spaces

from raes_gym.core.errors import InputError
from raes_gym.envs.arm import ARM_TASKS, MOVE_PER_STEP, TURN_PER_STEP
from raes_gym.envs.mujoco.data import Array, Data
from raes_gym.envs.mujoco.parts import norm
from raes_gym.envs.mujoco.robot import Robot, Verdict

_ASSETS = Path(__file__).parent / "assets"

# Columns of qpos, of qvel, and of ctrl and actuator_length.
_JOINTS, _FINGERS, _CUBE_POSITION, _CUBE_QUAT = slice(0, 7), slice(7, 9), slice(9, 12), slice(12, 16)
_CUBE_VELOCITY = slice(9, 12)
_HAND, _GRIP = slice(0, 6), slice(6, 8)

_HOME = np.array([0, 0.3706, 0, 1.7717, 0, 0.9993, 0])  # the hand points down from (0.45, 0, 0.22)
_FINGER_TRAVEL = 0.04
_STEP = np.repeat([MOVE_PER_STEP, TURN_PER_STEP], 3)
_SUCCESS_BONUS = 1.0
_TOLERANCE = 0.02
_WITHDRAWAL = 0.08  # how far the hand must draw back from a cube that it has placed


class Arm(Robot):
    """The action moves the hand's target pose (six numbers) and sets the gripper (-1 open, 1 closed).

    A subclass says how much distance is left to cover. The reward is minus that, so it is never positive
    before success and staying in the episode never pays.
    """

    reads = ("sensordata", "actuator_length")
    reads_are_current = True

    frame_skip = 10
    camera_name = "agentview"

    def setup(self) -> None:
        if self.camera_name not in ("agentview", "wrist", None):
            raise InputError(f"The arm's cameras are 'agentview' and 'wrist', not {self.camera_name!r}.")
        self.action_space = spaces.Box(-1, 1, (7,), np.float32)
        self._lowest, self._highest = self.model.actuator_ctrlrange[_HAND].T

    def place_props(self, data: Data) -> None:
        raise NotImplementedError

    def progress(self, data: Data) -> tuple[Array, Array]:
        """The metres left to cover, and which rows have succeeded."""
        raise NotImplementedError

    def start(self, data: Data) -> None:
        data.qpos[:, _JOINTS] = _HOME + data.uniform(-0.03, 0.03, len(_HOME))
        data.qpos[:, _FINGERS] = _FINGER_TRAVEL
        self.place_props(data)
        data.forward()
        data.ctrl[:] = data.actuator_length  # every servo holds still

    def control(self, data: Data, actions: Array) -> None:
        actions = np.clip(actions.astype(np.float64), -1, 1)
        # A blocked hand must not store up a distant target, and then lunge when it comes free.
        pose = data.actuator_length[:, _HAND]
        target = np.clip(data.ctrl[:, _HAND], pose - _STEP, pose + _STEP) + actions[:, :6] * _STEP
        data.ctrl[:, _HAND] = np.clip(target, self._lowest, self._highest)
        data.ctrl[:, _GRIP] = (1 - actions[:, 6:]) * (_FINGER_TRAVEL / 2)

    def observe(self, data: Data) -> dict[str, Array]:
        return {
            "eef_pos": _hand(data),
            "eef_quat": data.sensordata[:, 3:7],
            "gripper": data.qpos[:, _FINGERS].sum(axis=1, keepdims=True),
            "gripper_qpos": data.qpos[:, _FINGERS],
            "goal_pos": _goal(data),
        }

    def judge(self, data: Data, actions: Array) -> Verdict:
        distance, success = self.progress(data)
        return _SUCCESS_BONUS * success - distance, success, {"success": success}


class ArmReach(Arm):
    xml_file = str(_ASSETS / "reach.xml")
    instruction = ARM_TASKS["raes_gym/ArmReach-v0"].instruction

    def place_props(self, data: Data) -> None:
        # Well to one side, where the hand neither starts nor is likely to wander.
        x, y, z = data.uniform((0.34, -0.1, 0.05), (0.58, 0.1, 0.31), 3).T
        data.mocap_pos[:, 0] = np.stack([x, y + np.copysign(0.13, y), z], axis=1)

    def progress(self, data: Data) -> tuple[Array, Array]:
        distance = norm(_goal(data) - _hand(data))
        return distance, distance < _TOLERANCE


class CubeTask(Arm):
    """Carry a 4 cm cube to the goal. Only friction holds it."""

    cube_spread: float = 0.08  # how far from (0.45, -0.12) the cube may start, along each axis
    cube_turn: float = np.pi / 4  # how far it may start turned about the vertical

    def setup(self) -> None:
        super().setup()
        for name, limit in ("cube_spread", 0.1), ("cube_turn", np.pi):
            value = getattr(self, name)
            if not (isinstance(value, int | float) and 0 <= value <= limit):
                raise InputError(f"{name} must be a number from 0 to {limit:.3g}, not {value!r}.")

    def place_props(self, data: Data) -> None:
        x, y, turn = data.uniform(-1, 1, 3).T * [[self.cube_spread], [self.cube_spread], [self.cube_turn]]
        data.qpos[:, _CUBE_POSITION][:, :2] = np.stack([0.45 + x, y - 0.12], axis=1)
        data.qpos[:, _CUBE_QUAT][:, ::3] = np.stack([np.cos(turn / 2), np.sin(turn / 2)], axis=1)

    def observe(self, data: Data) -> dict[str, Array]:
        return super().observe(data) | {"object_pos": _cube(data), "object_quat": data.qpos[:, _CUBE_QUAT]}


class ArmLift(CubeTask):
    xml_file = str(_ASSETS / "lift.xml")
    instruction = ARM_TASKS["raes_gym/ArmLift-v0"].instruction

    def place_props(self, data: Data) -> None:
        super().place_props(data)
        # Drawn apart from the cube, so that the goal gives nothing away where a scenario hides the cube.
        data.mocap_pos[:, 0] = data.uniform((0.38, -0.1, 0.14), (0.52, 0.1, 0.26), 3)

    def progress(self, data: Data) -> tuple[Array, Array]:
        to_cube, to_goal = _legs(data)
        return to_cube + to_goal, (to_goal < _TOLERANCE) & (to_cube < 0.03)  # held, not flung


class ArmPickPlace(CubeTask):
    xml_file = str(_ASSETS / "pick_place.xml")
    instruction = ARM_TASKS["raes_gym/ArmPickPlace-v0"].instruction

    def place_props(self, data: Data) -> None:
        super().place_props(data)
        data.mocap_pos[:, 0, :2] = data.uniform((0.37, 0.12), (0.53, 0.2), 2)

    def progress(self, data: Data) -> tuple[Array, Array]:
        to_cube, to_goal = _legs(data)
        is_placed = (to_goal < _TOLERANCE) & (np.abs(_goal(data) - _cube(data))[:, 2] < 0.002)
        distance = np.where(is_placed, np.maximum(_WITHDRAWAL - to_cube, 0), to_cube + to_goal + _WITHDRAWAL)
        is_still = norm(data.qvel[:, _CUBE_VELOCITY]) < 0.02
        return distance, is_placed & is_still & (to_cube > _WITHDRAWAL)


def _legs(data: Data) -> tuple[Array, Array]:
    """From the hand to the cube, and from the cube to the goal."""
    return norm(_cube(data) - _hand(data)), norm(_goal(data) - _cube(data))


def _hand(data: Data) -> Array:
    return data.sensordata[:, :3]


def _cube(data: Data) -> Array:
    return data.qpos[:, _CUBE_POSITION]


def _goal(data: Data) -> Array:
    return data.mocap_pos[:, 0]
