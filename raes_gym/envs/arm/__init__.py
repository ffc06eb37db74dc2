"""A seven-joint arm with a parallel gripper, and its three tasks. Importing this loads no MuJoCo."""

from typing import NamedTuple

import gymnasium as gym

# What an action of 1 adds to the hand's target, in metres and radians.
MOVE_PER_STEP, TURN_PER_STEP = 0.025, 0.1


class ArmTask(NamedTuple):
    name: str
    max_steps: int
    instruction: str


ARM_TASKS = {
    f"raes_gym/Arm{task.name}-v0": task
    for task in (
        ArmTask("Reach", 50, "Move the gripper to the green marker."),
        ArmTask("Lift", 150, "Lift the red cube to the green marker."),
        ArmTask("PickPlace", 200, "Put the red cube on the stand and draw the gripper back."),
    )
}


def register_arms() -> None:
    for env_id, task in ARM_TASKS.items():
        gym.register(env_id, f"raes_gym.envs.arm.tasks:Arm{task.name}", max_episode_steps=task.max_steps)
