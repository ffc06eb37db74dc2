import gc
import json
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym import evaluate
from raes_gym.core.errors import InputError
from raes_gym.evaluation import planning
from tests.evaluation.support import WALK, Noisy, Recurrent, Walk, neural, stochastic, torch_mlp


def digests(run):
    return [episode.digest for episode in run.episodes]


def endings(run):
    return [episode.ending for episode in run.episodes]


def steady(observation):
    return np.array([0.5])


class InBatches:
    """A function of one observation as a batched policy."""

    batched, width = True, 4

    def __init__(self, function=steady):
        self.function = function

    def __call__(self, observations):
        return np.array([self.function(each) for each in observations])


both_ways = pytest.mark.parametrize(
    "adapt", [lambda function: function, InBatches], ids=["single", "batched"]
)


@pytest.fixture(scope="module")
def clean():
    return evaluate(WALK, steady, 10, shard_size=10)


def test_episodes_are_those_of_a_plain_loop():
    run = evaluate("Hopper-v5", lambda observation: np.tanh(observation[:3]), 3, seed=7, out="run")
    env = gym.make("Hopper-v5")
    for episode in run.episodes:
        observation, total, over = env.reset(seed=episode.seed)[0], [], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(np.tanh(observation[:3]))
            total, over = [*total, reward], terminated or truncated
        assert episode.rewards.tolist() == total
    assert len({episode.seed for episode in run.episodes}) == 3
    assert run.verify(replay=True).ok


def test_the_batched_engine_gives_the_same_episodes_as_one_env():
    def policy(observation):
        return np.tanh(observation[:3])

    batched = evaluate("Hopper-v5", InBatches(policy), 6)
    assert batched.parts[0].header.provenance.engine == "mujoco.batch"
    assert digests(batched) == digests(evaluate("Hopper-v5", policy, 6, shard_size=6))
    assert batched.verify(replay=True).ok


def test_the_first_episodes_of_a_longer_request_are_the_same():
    assert digests(stochastic(100))[:10] == digests(stochastic(10))
    long, short = digests(neural(100, workers=1)), digests(neural(10, workers=1))
    assert long[:10] + long[100:110] == short


def test_a_batched_policy_gets_the_full_width_with_trial_k_in_row_k_mod_width(clean):
    class Spy(InBatches):
        def __init__(self):
            super().__init__()
            self.shapes, self.seeds, self.starts = set(), {}, set()

        def reset_rows(self, rows, seeds):
            self.seeds.update(zip(rows.tolist(), seeds, strict=True))

        def __call__(self, observations):
            self.shapes.add(observations.shape)
            self.starts |= {(row, observations[row, 0], self.seeds[row]) for row in range(4)}
            return super().__call__(observations)

    spy = Spy()
    run = evaluate(WALK, spy, 10, shard_size=8)
    assert spy.shapes == {(4, 2)}
    trials = map(run.request.trial, range(10))
    assert {(each.number % 4, each.seed % 1000, each.policy_seed) for each in trials} <= spy.starts
    assert digests(run) == digests(clean)


@both_ways
@pytest.mark.parametrize(
    ("action", "ending"),
    [(lambda: 1 / 0, "participant_fault"), (lambda: np.array([np.nan]), "invalid_action")],
    ids=["raises", "nan"],
)
def test_a_failing_policy_loses_one_episode(clean, adapt, action, ending):
    mark = [clean.episodes[5].seed % 1000, 1]
    run = evaluate(
        WALK, adapt(lambda seen: action() if seen.tolist() == mark else steady(seen)), 10, shard_size=10
    )
    assert (run.episodes[5].ending, run.episodes[5].steps) == (ending, 1)
    assert [a == b for a, b in zip(digests(run), digests(clean), strict=True)] == [k != 5 for k in range(10)]
    assert run.verify(replay=True).ok


@both_ways
@pytest.mark.parametrize(("call", "steps"), [("reset", 0), ("step", 1)])
def test_a_failing_env_loses_one_episode(clean, adapt, call, steps):
    arguments = {"breaks": call, "mark": clean.episodes[1].seed % 1000}
    run = evaluate(WALK, adapt(steady), 10, env_kwargs=arguments, shard_size=10, info_keys=["absent"])
    lost = run.episodes[1]
    assert (lost.ending, lost.steps, len(lost.observations)) == ("simulator_fault", steps, steps + 1)
    assert f"broken {call}" in lost.outcome.detail
    assert [a == b for a, b in zip(digests(run), digests(clean), strict=True)] == [k != 1 for k in range(10)]
    assert run.verify(replay=True).ok
    assert "did not happen" in run.verify(env=Walk).replay.problems[0]


@both_ways
def test_a_broken_bound_loses_one_episode(adapt):
    calm = evaluate("example:reacher", adapt(lambda _: np.zeros(2)), 3, max_steps=4)
    calls = iter(range(1000))
    run = evaluate("example:reacher", adapt(lambda _: np.full(2, 9.0 * (next(calls) == 0))), 3, max_steps=4)
    assert endings(run) == ["invalid_action", "truncated", "truncated"]
    assert digests(run)[1:] == digests(calm)[1:]


@pytest.mark.parametrize("batched", [False, True])
def test_a_failed_reset_has_a_blank_in_any_space(batched):
    class Wordy(gym.Env):
        observation_space = gym.spaces.Dict(
            word=gym.spaces.Text(4), level=gym.spaces.Discrete(3, start=2), seen=gym.spaces.MultiBinary(2)
        )
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return {"word": "a", "level": 3 // (seed % 2), "seen": np.ones(2, np.int8)}, {}

        def step(self, action):
            return self.reset(seed=1)[0], 1.0, True, False, {}

    def policy(observation):
        return [len(word) for word in observation["word"]] if batched else len(observation["word"])

    policy.batched = batched
    run = evaluate(Wordy, policy, 6, shard_size=6)
    assert endings(run) == [["simulator_fault", "terminated"][each.seed % 2] for each in run.episodes]
    assert len(set(endings(run))) == 2
    assert run.verify(env=Wordy).ok


def test_a_batched_policy_with_state_that_raises_loses_the_running_episodes_and_is_not_asked_again():
    class Failing(Recurrent):
        calls = 0

        def __call__(self, observations):
            self.calls += 1
            return 1 / 0 if self.calls == 2 else super().__call__(observations)

    run = evaluate(WALK, Failing(2), 8, shard_size=8)
    assert endings(run) == ["participant_fault"] * 4 + ["terminated"] * 4
    assert digests(run)[4:] == digests(evaluate(WALK, Recurrent(2), 8))[4:]


def test_a_failure_that_no_row_repeats_is_not_hidden():
    calls = iter(range(1000))
    run = evaluate(WALK, InBatches(lambda _: np.array([0 / next(calls)])), 5, shard_size=8)
    assert endings(run) == ["participant_fault"] * 4 + ["terminated"]


def test_a_batch_of_the_wrong_length_is_an_invalid_action():
    def policy(observations):
        return np.zeros((3, 1))

    policy.batched = True
    run = evaluate(WALK, policy, 2)
    assert endings(run) == ["invalid_action"] * 2
    assert "3 actions for 64" in run.episodes[0].outcome.detail


@both_ways
def test_an_env_with_no_time_limit_does_not_run_forever(adapt, monkeypatch):
    monkeypatch.setattr(planning, "DEFAULT_MAX_STEPS", 30)
    run = evaluate("CliffWalking-v1", adapt(lambda _: 0), 1)
    assert (run.episodes[0].steps, run.episodes[0].ending) == (30, "truncated")
    assert evaluate("CartPole-v1", adapt(lambda _: 0), 1).request.tasks[0].max_steps is None


@both_ways
def test_a_reward_normaliser_starts_afresh_in_every_episode(adapt):
    def run_of(episodes):
        return evaluate(WALK, adapt(steady), episodes, wrappers=[gym.wrappers.NormalizeReward])

    run = run_of(40)
    assert digests(run)[:6] == digests(run_of(6))
    assert run.verify(replay=True).ok


@both_ways
def test_a_wrapper_with_unknown_state_replays(adapt):
    class Tiring(gym.RewardWrapper):
        steps = 0

        def reward(self, reward):
            self.steps += 1
            return reward / self.steps

    run = evaluate(WALK, adapt(steady), 12, wrappers=[Tiring], shard_size=8)
    assert run.verify(env=lambda: Tiring(gym.make(WALK))).ok


def test_global_generators_are_seeded_by_episode_and_given_back():
    def policy(_):
        return np.array([np.random.uniform() * random.random()])

    np.random.seed(1)
    run = evaluate(WALK, policy, 4, shard_size=4)
    assert np.random.uniform() == np.random.RandomState(1).uniform()
    assert digests(run) == digests(evaluate(WALK, policy, 4, shard_size=1))
    assert len({episode.actions[0, 0] for episode in run.episodes}) == 4


def test_random_keeps_to_a_scenarios_masks():
    raes_gym.write_scenario("FrozenLake-v1", "lake.sdl.yaml", max_uses={0: 1, 1: 1, 2: 1})
    run = evaluate("lake.sdl.yaml", "random", 10, max_steps=20, shard_size=10)
    assert all(episode.unapplied_action is None for episode in run.episodes)
    assert max(episode.steps for episode in run.episodes) == 20


@both_ways
def test_an_envs_own_masks_reach_a_policy_that_takes_them(adapt):
    class RightOnly(gym.Wrapper):
        def action_masks(self):
            return [False, True]

    def policy(observation, action_masks):
        return action_masks.argmax(-1)

    policy.batched = adapt is InBatches
    run = evaluate("CartPole-v1", policy, 2, wrappers=[RightOnly])
    assert {action for episode in run.episodes for action in episode.actions.tolist()} == {1}


def test_the_experts_solve_the_arm_suite():
    run = evaluate("arm", "expert", 2)
    assert [episode.success for episode in run.episodes] == [True] * 6


def test_a_torch_module_is_pinned_by_its_weights():
    network = torch_mlp()
    first = evaluate("Hopper-v5", network, 2, out="run")
    assert evaluate("Hopper-v5", torch_mlp(), 2, out="run").digest == first.digest
    network[0].bias.data[0] += 1
    with pytest.raises(InputError, match="another request: policy is 'torch:"):
        evaluate("Hopper-v5", network, 2, out="run")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_plays_and_so_does_a_tensor_with_gradients():
    import torch

    network = torch_mlp()
    assert endings(evaluate("Hopper-v5", torch.jit.script(network), 1)) == ["terminated"]

    def policy(observations):
        return network(torch.as_tensor(observations).float())

    policy.batched = True
    run = evaluate("Hopper-v5", policy, 1)
    assert endings(run) == ["terminated"]
    assert run.verify(replay=True).ok


def test_a_run_without_out_lasts_as_long_as_its_episodes():
    run = evaluate(WALK, Noisy(), 1)
    root, episode = run.store.root, run.episodes[0]
    del run
    gc.collect()
    assert len(episode.actions) == episode.steps
    del episode
    gc.collect()
    assert not root.exists()
    assert not list(Path().iterdir())


@pytest.mark.parametrize("keep", ["actions", "digests"])
def test_keep_changes_no_digest(clean, keep):
    run = evaluate(WALK, steady, 10, keep=keep, shard_size=10)
    assert run.digest == clean.digest
    assert run.verify(replay=keep == "actions").ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be a whole number from 1"),
        ({"episodes": 2.5}, "episodes must be"),
        ({"episodes": 10**9}, "100,000,000"),
        ({"episodes": 10**6, "shard_size": 1}, "larger shard_size"),
        ({"seed": -1}, "seed must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"workers": 0}, "workers must be"),
        ({"on": "slurm"}, "is not one of 'local'"),
        ({"on": "modal"}, "s3://"),
        ({"keep": "some"}, "keep="),
        ({"fault_return": float("nan")}, "finite"),
        ({"policy": None}, "no policy for"),
        ({"policy": "best"}, "is not a policy"),
        ({"policy": Noisy}, "is a class"),
        ({"policy": type("Forgetful", (Noisy,), {"batched": True})()}, "reset_rows"),
        ({"policy": 3}, "is not a policy"),
        ({"policy": "expert"}, "ships no expert"),
        ({"policy": "absent.py:policy"}, "Cannot load"),
        ({"policy_id": ""}, "policy_id must be"),
        ({"env": "Absent-v0"}, "Cannot make"),
        ({"env": []}, "empty"),
        ({"env": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"env": lambda: raes_gym.make(WALK)}, "without a RaesWrapper"),
        ({"out": "gs://bucket"}, "s3://BUCKET"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"env": WALK, "policy": steady, "episodes": 1, "out": "run", **arguments})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ({"api_key": "hunter2"}, "api_key reads as a credential"),
        ({"a": [{"b": {"accessToken": "hunter2"}}]}, r"a\[0\].b.accessToken reads as a credential"),
        ({"server": "https://me:hunter2@db/x"}, "server reads as a credential"),
        ({"a": {"num-gpus": 1}}, "a.num-gpus reads as placement"),
        ({"device": "cuda:1"}, "device reads as placement"),
        ({"started_at": 1}, "wall-clock timing"),
        ({"a": ("/home/hunter2/robot.xml",)}, r"a\[0\] reads as a host path"),
        ({"xml_file": Path("~/robot.xml")}, "host path"),
    ],
)
def test_placement_timing_credentials_and_host_paths_are_refused(arguments, place):
    with pytest.raises(InputError, match=place) as refusal:
        evaluate(WALK, steady, 1, env_kwargs=arguments)
    assert "hunter2" not in str(refusal.value)


def test_ordinary_keys_pass_the_quarantine():
    keys = "time_limit max_time simTime duration path_length key init_key tokenizer goal_region drop_zone"
    keys += " node_count instance_seed container_size keyframe max_tokens pad_token xml_file device"
    arguments = dict.fromkeys(keys.split(), "./x")
    assert evaluate(WALK, steady, 1, env_kwargs=arguments).request.tasks[0].task.env.kwargs == arguments


def test_what_a_factory_sets_stays_out_of_the_run():
    evaluate(lambda: gym.make(WALK, password="hunter2"), steady, 1, out="run")
    documents = [json.dumps(json.loads(path.read_text())) for path in Path("run").rglob("*.json")]
    assert len(documents) == 4
    assert not any("hunter2" in text or str(Path.cwd()) in text for text in documents)
