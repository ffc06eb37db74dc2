"""From a scripted expert to a policy that sees: collect, export, imitate, evaluate, verify and report.

python examples/arm_imitation.py --out runs/imitation

It needs torch, and the extras `lerobot` and `report`. It takes a few minutes on a CPU.
"""

import argparse
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pyarrow.parquet as pq
import torch
from torch import nn

import raes_gym

# For each task: the env, and the scenario that shows only cameras and the arm's own sensors.
TASKS = {
    "reach": ("raes_gym/ArmReach-v0", Path(__file__).with_name("arm-reach-pixels.sdl.yaml")),
    "lift": ("raes_gym/ArmLift-v0", "example:arm-pixels"),
}
CAMERAS, PIXELS = ["agentview", "wrist"], 96
SENSORS = ["eef_pos", "eef_quat", "gripper", "gripper_qpos"]
CHUNK, KEYPOINTS = 4, 8


class Keypoints(nn.Module):
    """Where in a picture each of a few learnt patterns lies, and how clearly."""

    def __init__(self):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, 16, 2, 2), nn.ReLU(), nn.Conv2d(16, KEYPOINTS, 1))
        axis = torch.linspace(-2, 2, PIXELS // 2)
        self.register_buffer("places", torch.cartesian_prod(axis, axis))

    def forward(self, pictures):
        scores = 8 * self.maps(pictures.permute(0, 3, 1, 2) / 64 - 2).flatten(2).contiguous()
        return torch.cat([(scores.softmax(-1) @ self.places).flatten(1), scores.amax(-1) / 8], 1)


class Imitator(nn.Module):
    chunked = True  # it returns CHUNK actions,
    horizon = 2  # and is asked again after two of them

    def __init__(self, states):
        super().__init__()
        self.register_buffer("centre", states.mean(0))
        self.register_buffer("scale", states.std(0) + 0.01)
        self.eyes = nn.ModuleList(Keypoints() for _ in CAMERAS)
        width = states.shape[1] + 3 * KEYPOINTS * len(CAMERAS)
        self.head = nn.Sequential(
            nn.Linear(width, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, CHUNK * 7)
        )

    def plan(self, pictures, states):
        seen = [eye(each) for eye, each in zip(self.eyes, pictures, strict=True)]
        return self.head(torch.cat([*seen, (states - self.centre) / self.scale], 1)).view(-1, CHUNK, 7)

    @torch.no_grad()
    def forward(self, observation):
        pictures = [torch.tensor(observation["images"][name])[None] for name in CAMERAS]
        state = torch.tensor(np.concatenate([observation[key] for key in SENSORS])).float()
        return self.plan(pictures, state[None])[0].clamp(-1, 1).numpy()


def demonstrate(env_id, episodes, out):
    """The expert's hand shakes, so that the demonstrations also show how to recover."""
    expert = raes_gym.expert_for(env_id)

    def shaky_expert(observation):
        noise = np.random.normal(0, [0.25, 0.25, 0.25, 0.1, 0.1, 0.1, 0])  # evaluate() seeds it
        return np.clip(expert(observation) + noise, -1, 1).astype(np.float32)

    return raes_gym.evaluate(env_id, shaky_expert, episodes, seed=0, out=out)


def load(dataset):
    """The whole dataset as tensors. `LeRobotDataset` reads the same files, a frame at a time."""
    table = pq.read_table(dataset / "data")
    states, actions, episodes = (
        torch.tensor(table[key].to_pylist()) for key in ("observation.state", "action", "episode_index")
    )
    pictures = []
    for name in CAMERAS:
        frames = bytearray()
        for video in sorted(dataset.glob(f"videos/observation.images.{name}/*/*.mp4")):
            _, *decoded = imageio_ffmpeg.read_frames(str(video))
            frames += b"".join(decoded)
        pictures.append(torch.frombuffer(frames, dtype=torch.uint8).view(-1, PIXELS, PIXELS, 3))
    # A chunk that runs past its episode's end repeats the last action.
    last = torch.searchsorted(episodes, episodes, right=True) - 1
    ahead = torch.minimum(torch.arange(len(actions))[:, None] + torch.arange(CHUNK), last[:, None])
    return pictures, states, actions[ahead]


def train(pictures, states, chunks, updates):
    torch.manual_seed(0)
    policy = Imitator(states)
    optimiser = torch.optim.AdamW(policy.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=updates)
    for update in range(updates):
        rows = torch.randint(len(states), (48,))
        loss = nn.functional.mse_loss(
            policy.plan([each[rows] for each in pictures], states[rows]), chunks[rows]
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if update % 500 == 0:
            print(f"update {update}: loss {loss.item():.3f}")
    return policy.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--task", choices=TASKS, default="reach")
    parser.add_argument("--demonstrations", type=int, default=500)
    parser.add_argument("--updates", type=int, default=4000)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("runs/imitation"))
    args = parser.parse_args()
    env_id, scenario = TASKS[args.task]

    demonstrations = demonstrate(env_id, args.demonstrations, args.out / "demonstrations")
    demonstrations.export(args.out / "dataset", "lerobot", frames=PIXELS, successes_only=True, state=SENSORS)
    policy = train(*load(args.out / "dataset"), args.updates)

    run = raes_gym.evaluate(scenario, policy, args.episodes, seed=1, out=args.out / "evaluation")
    print(run.summary())
    print(run.verify(replay=True))
    print("Wrote", raes_gym.report([run], args.out / "report.html").path)


if __name__ == "__main__":
    main()
