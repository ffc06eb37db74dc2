"""Runs whose returns, successes and faults are written down in the test."""

import gymnasium as gym
import numpy as np

import raes_gym

PAYS, OTHER = "ResultsPays-v0", "ResultsOther-v0"
CRASH = "crash"
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>[bold red]&amp;{{7*7}}"


class Pays(gym.Env):
    """Pays its action at each of `length` steps. With `goal`, a last action that large is a success.

    It observes its step and a draw, and draws itself as a grey that brightens with each step.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1e6, 1e6, (1,), np.float64)

    def __init__(self, length=1, goal=None, render_mode=None):
        self.length, self.goal, self.render_mode = length, goal, render_mode

    def reset(self, **how):
        super().reset(**how)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        info = {"height": 2.0 * self.count, "word": "up"}
        if self.goal is not None:
            info["success"] = action[0] >= self.goal
        return self.observe(), float(action[0]), self.count == self.length, False, info

    def observe(self):
        return np.array([self.count, self.np_random.random()])

    def render(self):
        return np.full((33, 47, 3), 40 * self.count % 256, np.uint8)


gym.register(PAYS, Pays, reward_threshold=10, disable_env_checker=True)
gym.register(OTHER, Pays, reward_threshold=100, disable_env_checker=True)


def scored(actions, out=None, env=PAYS, episodes=None, message="no idea", **options):
    """An evaluation whose policy gives these actions in turn, and raises for CRASH."""
    remaining = iter(actions)

    def policy(observation):
        if (action := next(remaining)) is CRASH:
            raise RuntimeError(message)
        return np.array([action], np.float64)

    options.setdefault("policy_id", str(out))
    return raes_gym.evaluate(env, policy, episodes or len(actions), out=out, workers=1, **options)


def recorded(actions, out, env=None, close=True, **options):
    """A recording of these actions, whose first episode has seed 0."""
    env = raes_gym.RaesWrapper(env or gym.make(PAYS), record=out, **options)
    running = False
    for number, action in enumerate(actions):
        if not running:
            env.reset(seed=None if number else 0)
        running = not any(env.step(np.array([action], np.float64))[2:4])
    if not close:
        return env
    env.close()
    return raes_gym.open_run(out)


def flip_a_reward(run, reward):
    """Change one byte of a stored reward, and leave the episode table as it is."""
    wanted = np.float64(reward).tobytes()
    paths = [run.store.path(part.files["actions"]) for part in run.parts]
    path = next(each for each in paths if wanted in each.read_bytes())
    content = bytearray(path.read_bytes())
    content[content.rindex(wanted)] ^= 1
    path.write_bytes(content)


def unfinished(run):
    """As if its last shard's worker had been killed."""
    run.store.path("manifest.json").unlink()
    run.store.path(f"{run.parts[-1].name}/result.json").unlink()
    return raes_gym.open_run(str(run.store))
