"""Train PPO with Stable-Baselines3 while recording, then evaluate the model and verify both runs.

python examples/train_ppo.py --env Hopper-v5 --steps 1000000 --out runs/hopper
"""

from pathlib import Path

import torch
import typer
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import raes_gym

NUM_ENVS = 64
SETTINGS = {
    "n_steps": 64,
    "batch_size": 512,
    "n_epochs": 10,
    "learning_rate": lambda remaining: 1e-3 * remaining,
    "policy_kwargs": {"log_std_init": -0.5},
    "device": "cpu",
}


def make_model(envs, seed):
    torch.set_num_threads(1)  # the network is small, and the simulator has better use for the cores
    model = PPO("MlpPolicy", VecNormalize(envs), seed=seed, **SETTINGS)
    envs.seed(seed * NUM_ENVS)  # slot i gets this + i, so that runs with other seeds share no slot's stream
    return model


def main(
    env: str = "InvertedPendulum-v5",
    steps: int = 100_000,
    seed: int = 0,
    episodes: int = 64,
    out: Path = Path("runs/ppo"),
    threads: int | None = None,
):
    """Train for at most STEPS steps on ENV, a Gymnasium id or a scenario file."""
    if out.exists():
        raise typer.BadParameter(f"{out} exists already.", param_hint="--out")

    envs = raes_gym.make_sb3_vec(env, NUM_ENVS, record=out / "training", threads=threads)
    model = make_model(envs, seed)
    rollout = NUM_ENVS * model.n_steps
    model.learn(steps - steps % rollout)  # SB3 would round up to a whole rollout
    envs.close()
    model.save(out / "model.zip")
    model.get_vec_normalize_env().save(out / "vecnormalize.pkl")

    policy = raes_gym.SB3Policy(model)  # deterministic, with the normaliser's statistics frozen
    evaluation = raes_gym.evaluate(env, policy, episodes=episodes, seed=seed, out=out / "evaluation")
    print(evaluation.summary())

    reports = [raes_gym.open_run(out / "training").verify(), evaluation.verify(replay=True)]
    for name, report in zip(("Training", "Evaluation"), reports, strict=True):
        print(f"\n{name}\n{report}")
    if not all(report.ok for report in reports):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
