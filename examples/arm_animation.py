"""Film the scripted expert on ArmPickPlace: python examples/arm_animation.py docs/arm.gif

Without a display, set MUJOCO_GL=egl or MUJOCO_GL=osmesa.
"""

import argparse

import gymnasium as gym
from PIL import Image

from raes_gym.envs.arm.experts import expert_for

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", nargs="?", default="arm.gif")
parser.add_argument("--episodes", type=int, default=3)
parser.add_argument("--width", type=int, default=480)
args = parser.parse_args()

ENV_ID = "raes_gym/ArmPickPlace-v0"
env = gym.make(ENV_ID, render_mode="rgb_array", width=args.width, height=args.width * 3 // 4)
expert = expert_for(ENV_ID)

frames, milliseconds = [], []
for seed in range(args.episodes):
    observation, _ = env.reset(seed=seed)
    ended = False
    while not ended:
        observation, _, terminated, truncated, _ = env.step(expert(observation))
        ended = terminated or truncated
        frames.append(Image.fromarray(env.render()))
        milliseconds.append(600 if ended else 60)
env.close()

# With one palette and no dithering, the GIF stores only the pixels that change.
palette = frames[0].quantize(160, method=Image.Quantize.MAXCOVERAGE, kmeans=3)
first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
first.save(args.out, save_all=True, append_images=rest, duration=milliseconds, loop=0)
print(f"Wrote {len(frames)} frames to {args.out}")
