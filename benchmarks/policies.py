"""What a deadline adds to a decision, and how soon a policy is checked.

python benchmarks/policies.py
"""

import numpy as np
from timing import interleaved, print_table

import raes_gym
from raes_gym.verification.policy import policy_claim


def linear(inputs, outputs, **attributes):
    weights = np.random.default_rng(0).normal(0, 0.1, (inputs, outputs))

    def policy(observation):
        return np.tanh(observation @ weights)

    vars(policy).update(attributes)
    return policy


def deadline():
    """The difference between a long and a short job, so that the start of the process is left out."""
    rows = []
    for name, policy, episodes in [
        ("plain", linear(11, 3), 400),
        ("batched, 64 rows", linear(11, 3, batched=True), 6400),
    ]:
        steps = {}

        def job(count, limit, policy=policy, steps=steps, episodes=episodes):
            run = raes_gym.evaluate(
                "Hopper-v5", policy, count, shard_size=episodes, workers=1, deadline=limit
            )
            steps[count] = sum(run.table()["steps"].to_pylist())

        short = episodes // 10
        jobs = [(count, limit) for count in (short, episodes) for limit in (None, 10)]
        seconds = interleaved({each: lambda each=each: job(*each) for each in jobs})
        calls = (steps[episodes] - steps[short]) / getattr(policy, "width", 64 if "batched" in name else 1)
        free, limited = (
            (seconds[episodes, limit] - seconds[short, limit]) / calls * 1e6 for limit in (None, 10)
        )
        rows.append([name, f"{free:.0f}", f"{limited:.0f}", f"{limited - free:.0f}"])
    print_table(
        "Microseconds a decision on Hopper (a plain one may gain 60)",
        ["Policy", "Free", "Deadline", "Added"],
        rows,
    )


def checking():
    rows = []
    for name, env, policy, episodes in [
        ("plain", "Hopper-v5", linear(11, 3), 300),
        ("batched", "Hopper-v5", linear(11, 3, batched=True), 1024),
        ("batched", "InvertedPendulum-v5", linear(4, 1, batched=True), 4096),
        ("plain", "CartPole-v1", lambda observation: int(observation[2] + observation[3] > 0), 200),
    ]:
        run = raes_gym.evaluate(env, policy, episodes, workers=1)

        def check(run=run, policy=policy):
            assert policy_claim(raes_gym.Run(run.store), policy).status == "passed"

        def play(arguments=(env, policy, episodes)):
            raes_gym.evaluate(*arguments, workers=1)

        seconds = interleaved({"evaluate": play, "check": check}, rounds=3)
        rows.append([env, name, episodes, *(f"{each:.2f}" for each in seconds.values())])
    print_table("Seconds", ["Env", "Policy", "Episodes", "Evaluation", "Policy claim"], rows)


if __name__ == "__main__":
    deadline()
    checking()
