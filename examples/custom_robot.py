"""A robot of your own, written once: a single Gymnasium env, and many on all cores."""

import gymnasium as gym
import mujoco
import numpy as np

import raes_gym
from raes_gym.envs.mujoco.robot import Robot

MJCF = """<mujoco><statistic extent="2"/><worldbody><light pos="0 -2 2" dir="0 1 -1"/><body>
  <joint name="pivot" axis="0 1 0" damping="0.05"/><site name="tip" pos="0 0 -0.5"/>
  <geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.5" contype="0"/>
</body></worldbody><actuator><motor joint="pivot" gear="2" ctrlrange="-1 1"/></actuator></mujoco>"""


class Pointer(Robot):
    """Swing a rod until its tip is at a given height. Every array has one row for each env."""

    reads = ("site_xpos",)  # what MuJoCo computes for us
    memory = {"goal": ()}  # noqa: RUF012 - what we keep for each env, with its shape
    frame_skip = 10
    effort_weight: float = 0.01  # annotated, so a keyword argument

    def load_model(self):  # or set xml_file = "./pointer.xml"
        return mujoco.MjModel.from_xml_string(MJCF)

    def start(self, data):
        data.qpos += data.uniform(-0.1, 0.1, 1)
        data.goal = data.uniform(-0.3, 0.3, 1)[:, 0]

    def observe(self, data):
        return np.column_stack([np.sin(data.qpos), np.cos(data.qpos), data.qvel, data.goal])

    def judge(self, data, actions):
        miss = np.abs(data.site_xpos[:, 0, 2] - data.goal)
        success = miss < 0.02
        return -miss - self.effort_weight * actions[:, 0] ** 2, success, {"success": success}


gym.register("Pointer-v0", Pointer, max_episode_steps=100)

if __name__ == "__main__":
    envs = raes_gym.make_vec("Pointer-v0", num_envs=64, record="runs/pointer", effort_weight=0.1)
    envs.reset(seed=0)
    for _ in range(300):
        envs.step(envs.action_space.sample())
    envs.close()
    print(envs.engine, raes_gym.open_run("runs/pointer").verify(replay=True).ok)
