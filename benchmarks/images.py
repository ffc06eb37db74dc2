"""What images cost a recording: bytes beside PNG's, Atari's speed, and memory as the frames grow in number.

The Atari rows need ale-py, and the MuJoCo rows OpenGL.
"""

import contextlib
import importlib.util
import io
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
from PIL import Image
from timing import interleaved, print_table

import raes_gym

ATARI = ["ale_py:ALE/Pong-v5", "ale_py:ALE/MsPacman-v5"] if importlib.util.find_spec("ale_py") else []
RENDERED = {
    "CartPole-v1": {},
    "FrozenLake-v1": {},
    "Hopper-v5": {"width": 480, "height": 480},
    "Ant-v5": {"width": 224, "height": 224},
    "Pusher-v5": {"width": 96, "height": 96},
}
NAMES = (f"run{number}" for number in itertools.count())

# Noise, which no compression shrinks. Prints the peak memory of its process.
MEMORY = """
import re, sys, gymnasium as gym, numpy as np, raes_gym

class Noise(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (224, 224, 3), np.uint8), gym.spaces.Discrete(2)
    frame = observation_space.sample()
    def reset(self, seed=None, options=None): return self.frame, {}
    def step(self, action): return self.frame, 0.0, False, False, {}

work, run, frames = sys.argv[1:]
if work == "write":
    with raes_gym.RaesWrapper(Noise(), record=run) as env:
        env.reset()
        for _ in range(int(frames) - 1):
            env.step(0)
else:
    assert sum(1 for _ in raes_gym.open_run(run).episodes[0].values("observations")) == int(frames)
    assert raes_gym.open_run(run).verify().ok
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def play(env, steps):
    env.reset(seed=0)
    for action in itertools.islice(itertools.cycle(range(4)), steps):
        action = action % env.action_space.n if hasattr(env.action_space, "n") else env.action_space.sample()
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def size_row(name, env, steps):
    run = next(NAMES)
    env.action_space.seed(0)
    with raes_gym.RaesWrapper(env, record=run) as recorded:
        play(recorded, steps)
    png, frames = io.BytesIO(), 0
    for episode in raes_gym.open_run(run).episodes:
        for frame in episode.values("observations"):
            Image.fromarray(frame).save(png, "PNG")
            frames += 1
    ours = Path(run, "writers/0000/observations.arrows").stat().st_size
    sizes = frame.nbytes, png.tell() // frames, ours // frames
    return [name.removeprefix("ale_py:"), *(f"{size:,}" for size in sizes), f"{ours / png.tell():.2f}"]


def sizes():
    rows = [size_row(name, gym.make(name), 500) for name in ATARI]
    for name, options in RENDERED.items():
        env = gym.wrappers.AddRenderObservation(gym.make(name, render_mode="rgb_array", **options))
        rows.append(size_row(name, env, 40))
    print_table("Bytes of a frame", ["Env", "Raw", "PNG", "Stored", "Stored / PNG"], rows)


def speed_row(name, steps=5000):
    env = gym.make(name)
    env.close = lambda: None  # the same emulator serves every round

    def recorded():
        with raes_gym.RaesWrapper(env, record=next(NAMES)) as wrapped:
            play(wrapped, steps)

    seconds = interleaved({"bare": lambda: play(env, steps), "recorded": recorded})
    rates = (f"{steps / each:,.0f}" for each in seconds.values())
    return [name.removeprefix("ale_py:"), *rates, f"{seconds['bare'] / seconds['recorded']:.0%}"]


def speeds():
    print_table("Steps per second", ["Env", "Bare", "Recorded", "Kept"], list(map(speed_row, ATARI)))


def memory():
    rows = []
    for frames in (500, 5000):
        run = next(NAMES)
        commands = ([sys.executable, "-c", MEMORY, work, run, str(frames)] for work in ("write", "read"))
        rows.append([f"{frames:,}", *(int(subprocess.check_output(command)) for command in commands)])
    print_table("Peak MiB for one episode of noise", ["Frames", "Writing", "Reading and verifying"], rows)


if __name__ == "__main__":
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for table in (sizes, speeds, memory):
            if table.__name__ in (sys.argv[1:] or [table.__name__]):
                table()
