"""What a step over HTTP costs, early and late in an episode: `python benchmarks/serving.py`."""

import contextlib
import statistics
import subprocess
import sys
import tempfile

import gymnasium as gym
import numpy as np
from timing import print_table, timed

import raes_gym

ENV = "HalfCheetah-v5"  # it never terminates
ROUNDS = 9
WINDOW = 20  # steps around each position, as one alone is mostly noise
LATE = 1000


def step_seconds(env, steps):
    env.reset()
    return [timed(env.step, env.action_space.sample()) for _ in range(steps)]


class Camera(gym.Env):
    """It costs nothing itself: it shows frames of a real scene that were drawn beforehand."""

    observation_space = gym.spaces.Box(0, 255, (224, 224, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (7,))

    def __init__(self, frames):
        self.frames = np.load(frames)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        return self.frames[self.np_random.integers(len(self.frames))], 0.0, False, False, {}


@contextlib.contextmanager
def served(env, options):
    """A client of a server in a process of its own."""
    command = [sys.executable, "-c", "from raes_gym.cli.main import main; main()", "serve", env]
    with tempfile.TemporaryDirectory() as out:
        command += [*options.split(), "--token", "benchmark", "--out", out]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                with raes_gym.connect(server.stdout.readline().split()[-1], token="benchmark") as remote:
                    yield remote
            finally:
                server.terminate()


def frame_milliseconds(steps=500):
    """The mean, so that storing the frames counts."""
    with raes_gym.make("raes_gym/ArmLift-v0", cameras=["agentview"], image_size=224) as arm:
        arm.reset(seed=0)
        frames = [arm.step(arm.action_space.sample())[0]["images"]["agentview"] for _ in range(20)]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        np.save("frames.npy", frames)
        with served(f"{__file__}:Camera", "--episodes 1 --env-kwarg frames=frames.npy") as remote:
            return statistics.fmean(step_seconds(remote, steps)) * 1000


def main():
    early, late, plane = [], [], []
    # One step longer than is played, so that no measured step also ends and publishes its episode.
    options = f"--episodes {ROUNDS} --env-kwarg max_episode_steps={LATE + WINDOW}"
    with served(ENV, options) as remote, raes_gym.make(ENV, governed=True) as local:
        for _ in range(ROUNDS):
            seconds = step_seconds(remote, LATE + WINDOW - 1)
            early += seconds[:WINDOW]
            late += seconds[LATE - 1 :]
            plane.append(step_seconds(local, 10)[-1])
    early, late, plane = (statistics.median(each) * 1000 for each in (early, late, plane))
    print_table(
        f"One step of {ENV}, with the server in its own process on loopback",
        ("Path", "Median ms"),
        [
            (f"HTTP, steps 1 to {WINDOW}", f"{early:.2f}"),
            (f"HTTP, steps {LATE:,} to {LATE + WINDOW - 1:,}", f"{late:.2f}"),
            (
                "HTTP with a 224x224 frame that is free to draw (mean; target 5)",
                f"{frame_milliseconds():.2f}",
            ),
            ("raes's control plane in process (governed mode), step 10", f"{plane:.1f}"),
        ],
    )
    growth, lead = late / early, plane / max(early, late)
    print_table(
        "Targets",
        ("Ratio", "Measured", "Target", "Result"),
        [
            ("HTTP, late to early", f"{growth:.2f}x", "at most 1.1x", "met" if growth <= 1.1 else "missed"),
            ("Control plane to HTTP", f"{lead:.0f}x", "at least 10x", "met" if lead >= 10 else "missed"),
        ],
    )


if __name__ == "__main__":
    main()
