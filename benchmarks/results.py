"""Reading results: `show`, the report's size, trajectories against Minari, and integrity against sha256sum.

Name some of show, report, reading and integrity to run only those. It writes 1 GB to a temporary directory.
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import interleaved, print_table

import raes_gym
from raes_gym.runs.documents import EPISODES
from raes_gym.verification.integrity import integrity_problems

EPISODE_COUNT = 100_000
READ_TABLE = """
import sys, pyarrow as pa, {}
table = pa.concat_tables(pa.ipc.open_stream(path).read_all() for path in sys.argv[1:])
"""


class Still:
    batched, width, policy_id = True, 512, "still"

    def __call__(self, observations):
        return np.zeros((self.width, 3))


class Noise(gym.vector.VectorEnv):
    """Rows the size of a MuJoCo task's, without its physics. Slots end out of step with each other."""

    def __init__(self, observed, acted, length, num_envs=256):
        self.num_envs, self.length = num_envs, length
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (observed,), np.float64)
        self.single_action_space = gym.spaces.Box(-1, 1, (acted,), np.float32)
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)
        self.values = np.random.default_rng(0).normal(size=(num_envs, observed))

    def reset(self, *, seed=None, options=None):
        self.clock = np.arange(self.num_envs) * self.length // self.num_envs
        return self.values, {}

    def step(self, actions):
        self.clock = (self.clock + 1) % (self.length + 1)
        ended = self.clock == self.length
        return self.values + self.clock[:, None], self.values[:, 0], ended, np.zeros_like(ended), {}


def record(envs, steps):
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(50)]
    for step in range(steps // envs.num_envs):
        envs.step(actions[step % len(actions)])
    envs.close()


def command(*arguments):
    return lambda: subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)


@functools.cache
def many_episodes(root):
    return raes_gym.evaluate("Hopper-v5", Still(), EPISODE_COUNT, out=root / "many", max_steps=2)


def show(root):
    run = many_episodes(root)
    tables = [run.store.path(part.files[EPISODES]) for part in run.parts]
    seconds = interleaved(
        {
            "scipy.stats": command(sys.executable, "-c", READ_TABLE.format("scipy.stats"), *tables),
            "scipy": command(sys.executable, "-c", READ_TABLE.format("scipy"), *tables),
            "show": command(Path(sys.executable).with_name("raes-gym"), "show", str(run.store)),
        },
        rounds=3,
    )
    ours = seconds.pop("show")
    targets = {"scipy.stats": "under 3x", "scipy": "none: this import loads no statistics"}
    print_table(
        f"`raes-gym show` on {EPISODE_COUNT:,} episodes, against a process that reads their table",
        ("That process imports", "Its seconds", "`show`, seconds", "Target", "Result"),
        [(name, f"{s:.2f}", f"{ours:.2f}", targets[name], f"{ours / s:.1f}x") for name, s in seconds.items()],
    )


def report(root):
    page = raes_gym.report(many_episodes(root), root / "report.html").path
    row = page.read_text().count("<video"), "under 10 MB", f"{page.stat().st_size / 1e6:.2f} MB"
    print_table(f"The report on {EPISODE_COUNT:,} episodes", ("Videos", "Target", "Result"), [row])


def reading(root):
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def measure(name, run):
        run.export(root / f"{name}-v0", "minari")
        hdf5 = minari.MinariDataset(root / f"{name}-v0" / "data")
        spaces = hdf5.observation_space, hdf5.action_space
        arrow = MinariStorage.new(root / f"{name}-arrow", *spaces, data_format="arrow")
        arrow.update_episodes(EpisodeBuffer(**vars(each) | {"id": None}) for each in hdf5)
        arrow.update_metadata({"dataset_id": f"{name}-v0", "minari_version": minari.__version__})

        def total(episodes):
            return sum(len(each.observations) + len(each.actions) + len(each.rewards) for each in episodes)

        readers = {
            "ours": lambda: total(each for each in raes_gym.open_run(str(run.store)).episodes if each.steps),
            "hdf5": lambda: total(minari.MinariDataset(hdf5.storage.data_path)),
            "arrow": lambda: total(minari.MinariDataset(arrow.data_path)),
        }
        assert len({read() for read in readers.values()}) == 1
        seconds = interleaved(readers, rounds=3)
        ratios = (f"{seconds[each] / seconds['ours']:.1f}x" for each in ("hdf5", "arrow"))
        size = f"{len(hdf5):,} x {hdf5.total_steps // len(hdf5):,}"
        return name, size, f"{seconds['ours'] * 1e3:.1f}", "5x", *ratios

    def recording(env, steps):
        record(raes_gym.make_vec(env, num_envs=16, record=root / env), steps)
        return raes_gym.open_run(root / env)

    print_table(
        "Reading every observation, action and reward, against Minari",
        ("Run", "Episodes x steps", "raes_gym, ms", "Target", "Against HDF5 (its default)", "Against Arrow"),
        [
            measure("Hopper-recording", recording("Hopper-v5", 4_000)),
            measure("HalfCheetah-recording", recording("HalfCheetah-v5", 32_000)),
            measure("Hopper-evaluation", raes_gym.evaluate("Hopper-v5", "random", 200)),
            measure("HalfCheetah-evaluation", raes_gym.evaluate("HalfCheetah-v5", "random", 16)),
        ],
    )


def integrity(root):
    """Small rows and short episodes are the harder case, as each row and episode is checked too."""

    def measure(name, observed, acted, length):
        with tempfile.TemporaryDirectory(dir=root) as directory:
            steps = 10**9 // (8 * (observed + acted) + 41)
            record(raes_gym.RaesVectorWrapper(Noise(observed, acted, length), record=directory), steps)
            files = [path for path in Path(directory).rglob("*") if path.is_file()]

            def ours():
                assert not list(integrity_problems(raes_gym.open_run(directory)))

            seconds = interleaved({"theirs": command("sha256sum", *files), "ours": ours}, rounds=1)
            size = f"{sum(path.stat().st_size for path in files) / 1e9:.2f}"
        times = (f"{seconds[each]:.1f}" for each in ("theirs", "ours"))
        return name, length, size, *times, "at most 2x", f"{seconds['ours'] / seconds['theirs']:.2f}x"

    print_table(
        "Checking integrity, against sha256sum",
        ("Rows as large as", "Steps an episode", "GB", "sha256sum, s", "raes_gym, s", "Target", "Result"),
        [measure("Hopper's", 11, 3, 200)],
    )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (show, report, reading, integrity)}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
