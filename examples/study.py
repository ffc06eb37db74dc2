"""Train PPO and A2C three times each on two cheap tasks, and end in a paper's table and figures.

python examples/study.py --out runs/study
"""

import itertools
from pathlib import Path

import torch
import typer
from stable_baselines3 import A2C, PPO

import raes_gym

TASKS = ["CartPole-v1", "InvertedPendulum-v5"]
NUM_ENVS = 16
ALGORITHMS = {
    "PPO": (PPO, {"n_steps": 64, "batch_size": 256, "n_epochs": 8, "learning_rate": 1e-3}),
    "A2C": (A2C, {"n_steps": 5, "learning_rate": 1e-3}),
}


def train_and_evaluate(name, task, seed, steps, out):
    algorithm, settings = ALGORITHMS[name]
    tags = {"algorithm": name, "seed": seed, **settings}
    envs = raes_gym.make_sb3_vec(task, NUM_ENVS, record=out / "training", tags=tags)
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    envs.seed(seed * NUM_ENVS)  # slot i gets this + i, so that runs with other seeds share no slot's stream
    model.learn(steps)
    envs.close()
    raes_gym.evaluate(task, model, episodes=20, out=out / "evaluation", tags=tags, workers=1)


def main(steps: int = 20_000, seeds: int = 3, out: Path = Path("runs/study")):
    """Train each algorithm SEEDS times on each task, for STEPS steps."""
    if out.exists():
        raise typer.BadParameter(f"{out} exists already.", param_hint="--out")
    torch.set_num_threads(1)
    for name, task, seed in itertools.product(ALGORITHMS, TASKS, range(seeds)):
        print(f"Training {name} on {task}, seed {seed}")
        train_and_evaluate(name, task, seed, steps, out / f"{name}-{task}-{seed}")

    # Evaluations give the scores, and recordings the learning curves.
    study = raes_gym.study([out / "*" / "evaluation", out / "*" / "training"], by="algorithm")
    print(f"\n{study}\n\nThe table, the figures and the page are in {study.write(out / 'paper')}")


if __name__ == "__main__":
    typer.run(main)
