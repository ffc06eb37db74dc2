"""What view, action and budget bounds cost Hopper: `python benchmarks/bounds.py`."""

import tempfile
from pathlib import Path

import numpy as np
from timing import interleaved, print_table

import raes_gym

LIMIT = 0.75
ROUNDS = 15


def single_env(name, steps=2000):
    env = raes_gym.make(name)
    actions = np.random.default_rng(0).uniform(-LIMIT, LIMIT, (steps, 3)).astype(np.float32)

    def work():
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return work, steps


def vector_env(name, num_envs=64, steps=200):
    envs = raes_gym.make_vec(name, num_envs=num_envs)
    actions = np.random.default_rng(0).uniform(-LIMIT, LIMIT, (steps, num_envs, 3)).astype(np.float32)

    def work():
        envs.reset(seed=0)
        for batch in actions:
            envs.step(batch)

    return work, steps * num_envs


def main():
    # Every bound is checked and booked on each step, but none fires: both sides play the same episodes.
    bounds = {"hide": "5:8", "action_limit": LIMIT, "max_steps": 900, "max_seconds": 7, "max_effort": 500}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scenarios = {
            "hidden": raes_gym.write_scenario("Hopper-v5", Path(folder, "a.yaml"), **bounds),
            "shown": raes_gym.write_scenario(
                "Hopper-v5", Path(folder, "b.yaml"), **bounds, show_budgets=True
            ),
        }
        for label, build, target in (("make_vec, 64 envs", vector_env, 0.90), ("make", single_env, 0.85)):
            built = {name: build(env) for name, env in {"unbounded": "Hopper-v5", **scenarios}.items()}
            seconds = interleaved({name: work for name, (work, _) in built.items()}, ROUNDS)
            speeds = {name: steps / seconds[name] for name, (_, steps) in built.items()}
            for name in scenarios:
                kept = speeds[name] / speeds["unbounded"]
                figures = (
                    f"{speeds['unbounded']:,.0f}",
                    f"{speeds[name]:,.0f}",
                    f"{kept:.1%}",
                    f"{target:.0%}",
                )
                rows.append((label, name, *figures, "met" if kept >= target else "missed"))
    header = (
        "Interface",
        "Budgets",
        "Unbounded steps/s",
        "Bounded steps/s",
        "Speed kept",
        "Target",
        "Result",
    )
    print_table("Hopper-v5 under view, action and budget bounds", header, rows)


if __name__ == "__main__":
    main()
