"""What a step over HTTP costs, early and late in an episode: `python benchmarks/serving.py`."""

import statistics
import subprocess
import sys
import tempfile

from timing import print_table, timed

import raes_gym

ENV = "HalfCheetah-v5"  # it never terminates
ROUNDS = 9
WINDOW = 20  # steps around each position, as one alone is mostly noise
LATE = 1000


def step_seconds(env, steps):
    env.reset()
    return [timed(env.step, env.action_space.sample()) for _ in range(steps)]


def main():
    early, late, plane = [], [], []
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-c", "from raes_gym.cli.main import main; main()", "serve", ENV]
        # One step longer than is played, so that no measured step also ends and publishes its episode.
        options = (
            f"--episodes {ROUNDS} --token benchmark --env-kwarg max_episode_steps={LATE + WINDOW}".split()
        )
        with subprocess.Popen(
            [*command, *options, "--out", out], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().split()[-1]
                with (
                    raes_gym.connect(url, token="benchmark") as remote,
                    raes_gym.make(ENV, governed=True) as local,
                ):
                    for _ in range(ROUNDS):
                        seconds = step_seconds(remote, LATE + WINDOW - 1)
                        early += seconds[:WINDOW]
                        late += seconds[LATE - 1 :]
                        plane.append(step_seconds(local, 10)[-1])
            finally:
                server.terminate()
    early, late, plane = (statistics.median(each) * 1000 for each in (early, late, plane))
    print_table(
        f"One step of {ENV}, with the server in its own process on loopback",
        ("Path", "Median ms"),
        [
            (f"HTTP, steps 1 to {WINDOW}", f"{early:.2f}"),
            (f"HTTP, steps {LATE:,} to {LATE + WINDOW - 1:,}", f"{late:.2f}"),
            ("raes's control plane in process (governed mode), step 10", f"{plane:.1f}"),
        ],
    )
    growth, lead = late / early, plane / max(early, late)
    print_table(
        "Targets",
        ("Ratio", "Measured", "Target", "Result"),
        [
            ("HTTP, late to early", f"{growth:.2f}x", "at most 1.1x", "met" if growth <= 1.1 else "missed"),
            ("Control plane to HTTP", f"{lead:.0f}x", "at least 10x", "met" if lead >= 10 else "missed"),
        ],
    )


if __name__ == "__main__":
    main()
