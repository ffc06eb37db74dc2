"""What RAES records cost: D(p,e,0) against the episodes played, and a history against its steps.

Run: python benchmarks/records.py
"""

import functools

import gymnasium as gym
import numpy as np
from timing import interleaved, print_table

import raes_gym
from raes_gym.core.endings import LINEAGE_LENGTH
from raes_gym.verification.validators import episode_violations

FEW, MANY = 100, 100_000
LENGTHS = (250, 1000, 4000)
SLACK = 1.25  # what counts as the same cost


def play(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(np.zeros(1, np.float32))


def first_surfaces(env):
    """D(p,e,0) at each place in a lineage, since its cost rises within one."""
    for _ in range(LINEAGE_LENGTH):
        env.reset()
        env.decision_surface()
        env.step(np.zeros(1, np.float32))


def surface_against_episodes():
    contenders = {}
    for episodes in (FEW, MANY):
        env = raes_gym.RaesWrapper(gym.make("Pendulum-v1", max_episode_steps=1))
        for _ in range(episodes):
            play(env, 1)
        first_surfaces(env)  # loads raes
        contenders[episodes] = functools.partial(first_surfaces, env)
    seconds = interleaved(contenders, rounds=7)
    ratio = seconds[MANY] / seconds[FEW]
    print_table(
        "D(p,e,0), with its reset and one step: mean over a lineage",
        (f"after {FEW} episodes", f"after {MANY:,}", "ratio", "target", "result"),
        [
            (
                *(f"{seconds[count] / LINEAGE_LENGTH * 1e3:.2f} ms" for count in (FEW, MANY)),
                f"{ratio:.2f}",
                f"at most {SLACK}",
                "met" if ratio <= SLACK else "missed",
            )
        ],
    )


def build_and_validate(episode):
    violations = list(episode_violations(episode.task.records, episode.lineage, list(episode.turns())))
    assert not violations, violations


def history_against_steps():
    contenders = {}
    for steps in LENGTHS:
        env = raes_gym.RaesWrapper(gym.make("Pendulum-v1", max_episode_steps=steps))
        play(env, steps)
        contenders[steps] = functools.partial(build_and_validate, env.last_episode)
    seconds = interleaved(contenders, rounds=3)
    each = {steps: seconds[steps] / steps for steps in LENGTHS}
    rows = []
    for steps in LENGTHS:
        ratio = each[steps] / each[LENGTHS[0]]
        costs = f"{seconds[steps]:.2f} s", f"{each[steps] * 1e3:.2f} ms", f"{ratio:.2f}"
        rows.append((f"{steps:,}", *costs, f"at most {SLACK}", "met" if ratio <= SLACK else "missed"))
    header = ("steps", "time", "a step", f"against {LENGTHS[0]} steps", "target", "result")
    print_table("Building and validating an episode's history", header, rows)


if __name__ == "__main__":
    surface_against_episodes()
    history_against_steps()
