"""PPO as a plain PyTorch loop on `make_vec`, for tasks with continuous actions. It records all that it plays.

python examples/train_torch.py --env InvertedPendulum-v5 --steps 100000 --out runs/torch
"""

from pathlib import Path

import numpy as np
import torch
import typer
from gymnasium.wrappers import vector as wrappers
from torch import nn

import raes_gym

NUM_ENVS, ROLLOUT_STEPS = 64, 32
EPOCHS, MINIBATCH, LEARNING_RATE = 10, 512, 2e-3
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2


def perceptron(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Agent(nn.Module):
    def __init__(self, observation_size, action_size):
        super().__init__()
        self.mean = perceptron(observation_size, action_size)
        self.log_std = nn.Parameter(torch.full((action_size,), -0.5))
        self.value = nn.Sequential(perceptron(observation_size, 1), nn.Flatten(-2))

    def policy(self, observations):
        normal = torch.distributions.Normal(self.mean(observations), self.log_std.exp())
        return torch.distributions.Independent(normal, 1)


@torch.no_grad()
def collect(envs, agent, observations, ended):
    """A rollout with time first, and the `observations` and `ended` that the next one starts from.

    Under next-step autoreset, the call after an ending ignores its action and only opens an episode. So it is
    no transition, and each step's next observation belongs to the same episode, even the last step's.
    """
    steps, space = [], envs.single_action_space
    for _ in range(ROLLOUT_STEPS):
        policy = agent.policy(torch.as_tensor(observations))
        actions = policy.sample()
        following, rewards, terminated, truncated, _ = envs.step(actions.numpy().clip(space.low, space.high))
        steps.append(
            {
                "is_transition": ~ended,
                "observations": observations,
                "actions": actions,
                "log_probs": policy.log_prob(actions),
                "rewards": rewards.astype(np.float32),
                "following": following,
                "terminated": terminated,
                "ended": terminated | truncated,
            }
        )
        observations, ended = following, terminated | truncated
    rollout = {key: torch.stack([torch.as_tensor(step[key]) for step in steps]) for key in steps[0]}
    return rollout, observations, ended


@torch.no_grad()
def transitions_of(rollout, value):
    """The rollout's true transitions in one flat batch, with their advantages and value targets."""
    values = value(rollout["observations"])
    # A truncated episode would have gone on, so only termination makes the future worthless.
    future = value(rollout["following"]) * ~rollout["terminated"]
    advantages = rollout["rewards"] + GAMMA * future - values
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += GAMMA * LAMBDA * advantages[step + 1] * ~rollout["ended"][step]
    columns = rollout | {"advantages": advantages, "targets": advantages + values}
    return {key: column[rollout["is_transition"]] for key, column in columns.items()}


def improve(agent, optimiser, batch):
    advantages = (batch["advantages"] - batch["advantages"].mean()) / (batch["advantages"].std() + 1e-8)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(advantages)).tensor_split(NUM_ENVS * ROLLOUT_STEPS // MINIBATCH):
            observations = batch["observations"][rows]
            log_probs = agent.policy(observations).log_prob(batch["actions"][rows])
            ratio = (log_probs - batch["log_probs"][rows]).exp()
            gain = torch.min(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows])
            loss = (
                0.5 * nn.functional.mse_loss(agent.value(observations), batch["targets"][rows]) - gain.mean()
            )
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimiser.step()


class TrainedPolicy(nn.Module):
    """The mean action for a batch of raw observations. `evaluate` names it by its weights and buffers."""

    batched = True

    def __init__(self, agent, statistics, action_space):
        super().__init__()
        self.network, self.space = agent.mean, action_space
        self.register_buffer("mean", torch.tensor(statistics.mean))
        self.register_buffer("deviation", torch.tensor(statistics.var + 1e-8).sqrt())

    def forward(self, observations):
        scaled = (torch.as_tensor(observations) - self.mean) / self.deviation
        return self.network(scaled.float()).numpy(force=True).clip(self.space.low, self.space.high)


def main(
    env: str = "InvertedPendulum-v5",
    steps: int = 100_000,
    seed: int = 0,
    episodes: int = 64,
    out: Path = Path("runs/torch"),
):
    """Train for at most STEPS steps on ENV, a Gymnasium id or a scenario file."""
    if out.exists():
        raise typer.BadParameter(f"{out} exists already.", param_hint="--out")
    torch.set_num_threads(1)  # the network is small, and the simulator has better use for the cores
    torch.manual_seed(seed)

    # The recorder is beneath the wrappers, so the run holds raw observations and rewards.
    envs = raes_gym.make_vec(env, NUM_ENVS, record=out / "training", autoreset_mode="next_step")
    envs = episode_log = wrappers.RecordEpisodeStatistics(envs)
    envs = normaliser = wrappers.NormalizeObservation(envs)
    envs = wrappers.NormalizeReward(envs, gamma=GAMMA)

    agent = Agent(*envs.single_observation_space.shape, *envs.single_action_space.shape)
    optimiser = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5)
    updates = steps // (NUM_ENVS * ROLLOUT_STEPS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, updates)

    observations, _ = envs.reset(seed=seed * NUM_ENVS)  # slot i gets seed + i, so keep runs apart
    ended = np.zeros(NUM_ENVS, bool)
    for update in range(1, updates + 1):
        rollout, observations, ended = collect(envs, agent, observations, ended)
        improve(agent, optimiser, transitions_of(rollout, agent.value))
        schedule.step()
        if update % 10 == 0 and episode_log.return_queue:
            print(f"update {update} of {updates}: return {np.mean(episode_log.return_queue):.1f}")
    envs.close()

    policy = TrainedPolicy(agent, normaliser.obs_rms, envs.single_action_space)
    evaluation = raes_gym.evaluate(env, policy, episodes=episodes, seed=seed, out=out / "evaluation")
    print(evaluation.summary())


if __name__ == "__main__":
    typer.run(main)
