"""Does any public function grow faster than its job? CPU time on a large input, over that on a tenth."""

import dataclasses
import functools
import gc
import itertools
import sys
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from raes_backend_stubs.stubs import create_stub_target
from timing import print_table, timed

import raes_gym

sys.path.insert(0, str(Path(__file__).parents[1]))

from examples.train_on_backend import Corridor

MOST = 15  # ten, and room for noise


class Still(gym.Env):
    """Shows a few fixed samples of a space in turn, so that the env itself costs next to nothing."""

    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(2)
        space.seed(0)
        self.samples = [space.sample() for _ in range(7)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = itertools.cycle(self.samples)
        return next(self.shown), {}

    def step(self, action):
        return next(self.shown), float(action), False, False, {}


def vector(width):
    return spaces.Box(-1, 1, (width,), np.float32)


for name, space, limit in (
    ("Dict", spaces.Dict(arm=vector(10), goal=vector(3), mode=spaces.Discrete(3)), 20),
    ("Image", spaces.Box(0, 255, (84, 84, 3), np.uint8), 10),
    ("Text", spaces.Dict(said=spaces.Text(40), items=spaces.Sequence(spaces.Discrete(9))), 20),
    ("Endless", vector(4), None),
):
    gym.register(f"{name}-v0", functools.partial(Still, space), max_episode_steps=limit)
gym.register("Keys-v0", lambda keys: Still(spaces.Dict({f"k{k}": vector(2) for k in range(keys)})))


def play(env, steps):
    env.reset(seed=0)
    for step in range(steps):
        if any(env.step(step % 2)[2:4]):
            env.reset()
    env.close()


def play_vector(envs, steps):
    envs.reset(seed=0)
    for step in range(steps):
        envs.step(np.full(envs.num_envs, step % 2))
    envs.close()


def wrapped(name, steps):
    return lambda out, times: play(raes_gym.RaesWrapper(gym.make(name), out), steps * times)


def writers(out, times):
    for _ in range(2 * times):
        play(raes_gym.make("CartPole-v1", out), 10)


def slots(out, times):
    play_vector(raes_gym.make_vec("CartPole-v1", 5 * times, out), 10)


def wrapped_slots(out, times):
    play_vector(raes_gym.RaesVectorWrapper(gym.make_vec("FrozenLake-v1", 3 * times), out), 10)


def trials(out, times):
    raes_gym.evaluate("Blackjack-v1", "random", 10 * times, out=out, workers=1)


def shards(out, times):
    raes_gym.evaluate("FrozenLake-v1", "random", 2 * times, out=out, shard_size=1, workers=1)


def keys(out, times):
    arguments = {"env_kwargs": {"keys": 4 * times}, "hide": "k0", "max_steps": 20}
    play(raes_gym.make(raes_gym.write_scenario("Keys-v0", f"{out}.sdl.yaml", **arguments), out), 30)


# What grows, the function that writes such a run, and how.
RUNS = {
    "Dict episodes": ("RaesWrapper", wrapped("Dict-v0", 60)),
    "image episodes": ("RaesWrapper", wrapped("Image-v0", 20)),
    "Text episodes": ("RaesWrapper", wrapped("Text-v0", 60)),
    "one episode's steps": ("RaesWrapper", wrapped("Endless-v0", 200)),
    "Dict keys": ("write_scenario", keys),
    "writers": ("make", writers),
    "CartPole slots": ("make_vec", slots),
    "FrozenLake slots": ("RaesVectorWrapper", wrapped_slots),
    "Blackjack trials": ("evaluate", trials),
    "shards": ("evaluate", shards),
}


def verified(run, **options):
    verification = run.verify(**options)
    assert verification.ok, str(verification)


READERS = {
    "digest": lambda run, out: run.digest,
    "index": lambda run, out: [run.episodes[k].rewards for k in reversed(range(len(run.episodes)))],
    "iterate": lambda run, out: [sum(1 for _ in episode.turns()) for episode in run.episodes],
    "table": lambda run, out: run.table(),
    "summary": lambda run, out: str(run.summary()),
    "compare": lambda run, out: str(run.compare(run)),
    "replay": lambda run, out: verified(run, replay=True),
    "report": lambda run, out: raes_gym.report(run, f"{out}.html", videos=False),
}
# These cost so much for each episode that they get smaller runs.
SLOW_READERS = {
    "verify full": lambda run, out: verified(run, full=True),
    "export raes": lambda run, out: run.export(out, "raes"),
    "export minari": lambda run, out: run.export(out, "minari"),
}


def served(out, times):
    with (
        raes_gym.serve("Dict-v0", 3 * times, out) as server,
        raes_gym.connect(server.url, token=server.token) as env,
    ):
        while env.episodes_left:
            env.reset()
            while not any(env.step(0)[2:4]):
                pass
        server.wait()


def exported_arm(out, times):
    run = raes_gym.evaluate("raes_gym/ArmReach-v0", "random", 2 * times, out=out, workers=1)
    run.export(f"{out}-v1", "archetype")


def filmed(out, times):
    arguments = {"env_kwargs": {"max_episode_steps": 20 * times}, "out": out}
    raes_gym.evaluate("Swimmer-v5", "random", 1, **arguments).video(0, f"{out}.mp4")


def governed(out, times):
    play(raes_gym.make("Dict-v0", out, governed=True, max_episode_steps=3), 6 * times)


def through_backends(out, times):
    corridor = Corridor()
    target = dataclasses.replace(create_stub_target(), participant_runtime=corridor)
    callbacks = {"observe": corridor.cell, "reward": lambda _: 0.0, "finished": lambda _: False}
    scenario = Path(__file__).parents[1] / "examples/corridor.sdl.yaml"
    env = raes_gym.BackendEnv(
        target, scenario, observation_space=spaces.Discrete(4), max_steps=3, **callbacks
    )
    play(env, 6 * times)


# Whole jobs, some with other processes or threads, so these are timed by the wall clock.
JOBS = {
    "`serve` and `connect`, episodes": served,
    "`evaluate` and the Archetype export, episodes": exported_arm,
    "`evaluate` and `video`, steps": filmed,
    "governed mode, episodes": governed,
    "`BackendEnv`, episodes": through_backends,
}


def job_row(name, job):
    with tempfile.TemporaryDirectory() as scratch:
        _, small, large = (
            timed(job, Path(scratch, f"run{number}"), times)
            for number, times in enumerate((1, 1, 10))  # the first warms up
        )
    return name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"


def cpu_seconds(work, *arguments):
    gc.collect()
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def costs(write, times, readers):
    """CPU seconds to write a run, and to open it afresh for each reader."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        seconds = {"write": cpu_seconds(write, run, times)}
        for number, (name, read) in enumerate(readers.items()):
            seconds[name] = cpu_seconds(read, raes_gym.open_run(run), Path(scratch, f"out{number}"))
        return seconds


def ratios(write, times, readers):
    small, large = (costs(write, each, readers) for each in (times, 10 * times))
    return {name: large[name] / small[name] for name in small}


def main():
    warnings.simplefilter("ignore")  # Gymnasium's and Minari's remarks on these envs
    costs(keys, 1, READERS | SLOW_READERS)  # loads every package
    gc.freeze()  # or else a collection that meets all their objects lands in one cell
    names, rows, worst = ["write", *READERS, *SLOW_READERS], [], 0
    for grows, (function, write) in RUNS.items():
        slow = dict(SLOW_READERS)
        if grows == "Text episodes":
            del slow["export minari"]  # Minari cannot hold their Sequence space
        found = ratios(write, 1, slow) | ratios(write, 3, READERS)
        worst = max(worst, *found.values())
        rows.append([grows, f"`{function}`", *(f"{found[n]:.1f}" if n in found else "" for n in names)])
    title = f"CPU time for ten times the input, as a multiple (target: at most {MOST}; worst: {worst:.1f})"
    print_table(title, ["Ten times the", "Written by", *names], rows)
    header = ["Job, and what grows", "Small", "Ten times", "Multiple"]
    print_table(
        f"Seconds (target: a multiple of at most {MOST})", header, itertools.starmap(job_row, JOBS.items())
    )


if __name__ == "__main__":
    main()
