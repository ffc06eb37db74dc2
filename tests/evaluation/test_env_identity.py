"""What a request holds of its env, and when a second call may go on with a run."""

import dataclasses
import functools
import importlib.metadata
import json
import shutil
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import raes_gym
from raes_gym import evaluate
from raes_gym.core.errors import InputError
from raes_gym.core.quarantine import holds_credential
from raes_gym.evaluation import pinning
from tests.evaluation.support import ROOT, WALK, Noisy
from tests.evaluation.test_evaluate import both_ways, steady


class Pay(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1, **others):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.pay), True, False, {}


def recipe(run):
    return run.request.tasks[0].task.env


def heavier(env):
    env.unwrapped.gravity = 20.0
    return env


@pytest.mark.parametrize(
    ("env", "wrappers", "doubt"),
    [
        ("CartPole-v1", [heavier], "the wrapper heavier"),
        ("CartPole-v1", [lambda env: gym.wrappers.ClipReward(heavier(env), 0, 1)], "the wrapper <lambda>"),
        ("CartPole-v1", [functools.partial(gym.wrappers.TransformReward, func=abs)], "TransformReward"),
        (EnvSpec("Pay-v0", Pay), [], "the code of Pay-v0"),
        (EnvSpec("Pay-v0", lambda: gym.make("CartPole-v1").unwrapped), [], "the code of Pay-v0"),
    ],
)
def test_code_that_may_have_changed_inherits_no_scores(env, wrappers, doubt):
    evaluate(env, "random", 1, out="run", wrappers=wrappers)
    with pytest.raises(InputError, match=f"{doubt} may have changed"):
        evaluate(env, "random", 1, out="run", wrappers=wrappers)
    evaluate(env, "random", 1, out="run", wrappers=wrappers, resume=True)


def test_gymnasiums_classes_are_pinned_until_a_package_changes(monkeypatch):
    def again():
        wrappers = [functools.partial(gym.wrappers.ClipReward, min_reward=0, max_reward=0.5)]
        return evaluate("CartPole-v1", "random", 1, out="run", wrappers=wrappers)

    assert again().digest == again().digest
    here = pinning.Provenance.here()
    upgraded = here.model_copy(update={"versions": here.versions | {"gymnasium": "1.99"}})
    monkeypatch.setattr(pinning, "Provenance", types.SimpleNamespace(here=lambda recipe: upgraded))
    with pytest.raises(
        InputError, match=rf"gymnasium was {importlib.metadata.version('gymnasium')}, and is 1\.99"
    ):
        again()


def test_an_env_that_a_function_changed_in_place_is_not_rebuilt_without_it():
    run = evaluate("CartPole-v1", "random", 1, wrappers=[heavier])
    assert run.verify(replay=True).replay.status == "not checked"
    assert run.verify(env=lambda: heavier(gym.make("CartPole-v1"))).ok


@pytest.mark.parametrize(
    "given",
    [
        lambda pay: (Pay, {"pay": pay}),
        lambda pay: (functools.partial(Pay, pay), {}),
        lambda pay: (lambda pay: gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 1), {"pay": pay}),
    ],
)
def test_the_arguments_of_a_class_or_function_are_part_of_the_request(given):
    def run_of(pay):
        env, arguments = given(pay)
        return evaluate(env, "random", 1, out="run", env_kwargs=arguments, resume=True)

    assert recipe(run_of(3)).factory_kwargs == {"pay": 3}
    with pytest.raises(InputError, match="pay is 3 there and 100 here"):
        run_of(100)


def test_an_object_among_the_arguments_is_named_and_the_others_are_kept():
    stored = recipe(evaluate(Pay, "random", 1, env_kwargs={"pay": 2, "log": object()}))
    assert (stored.kwargs, stored.withheld) == ({"pay": 2}, ["log"])


def test_an_unfinished_evaluation_of_format_version_1_goes_on():
    shutil.copytree(ROOT / "tests/fixtures/v1/evaluation", "run")
    manifest = json.loads(Path("run/manifest.json").read_text())
    Path("run/manifest.json").unlink()
    shutil.rmtree("run/shards/00003")
    results = "".join(file.read_text() for file in Path("run/shards").glob("*/result.json"))
    for file in Path("run/data").iterdir():
        if file.stem not in results:
            file.unlink()
    go_on = functools.partial(
        evaluate, ["CartPole-v1", "FrozenLake-v1"], "random", 4, out="run", shard_size=2
    )
    with pytest.raises(InputError, match="another request"):
        go_on(success="any")
    run = go_on(resume=True)  # as the packages here may be newer
    assert run.digest == manifest["digest"]
    assert run.verify(replay=True).ok


def test_the_rules_of_a_request_are_stored_and_leave_its_episode_ids_alone():
    plain, ruled = evaluate(WALK, Noisy(), 1), evaluate(WALK, Noisy(), 1, success="any", tags={"lr": 0.1})
    assert (plain.request.success, ruled.request.success, ruled.file.tags) == ("last", "any", {"lr": 0.1})
    assert plain.episodes[0].episode_id == ruled.episodes[0].episode_id
    for options in ({"success": "first"}, {"deadline": 0}, {"episode_deadline": float("nan")}):
        with pytest.raises(InputError, match=next(iter(options))):
            evaluate(WALK, Noisy(), 1, **options)


class Signing(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env, **settings):
        gym.utils.RecordConstructorArgs.__init__(self, **settings)
        super().__init__(env)


@pytest.mark.parametrize(
    "secret",
    [
        {"api_key": "dummy-secret"},
        {"settings": {"headers": [{"Authorization": "dummy-secret"}]}},
        {"url": "https://user:dummy-secret@example.com"},
        {"url": "https://example.com/world?access_token=dummy-secret"},
        {"login": "Bearer dummy-secret"},
    ],
)
def test_no_run_holds_a_credential(secret):
    spec = EnvSpec("Pay-v0", Pay)
    with raes_gym.RaesWrapper(Signing(gym.make(spec, pay=2, **secret), **secret), "recorded") as env:
        env.reset(seed=0, options=secret)
        env.step(0)
    evaluate(functools.partial(Pay, **secret), "random", 1, out="evaluated")
    assert not [file for file in Path().rglob("*.*") if b"dummy-secret" in file.read_bytes()]
    stored = raes_gym.open_run("recorded").episodes[0].task.env
    assert (stored.kwargs, stored.withheld) == ({"pay": 2}, [*secret])


def test_ordinary_arguments_are_no_credentials():
    assert not holds_credential(
        {"key": "red", "pad_token": "<pad>", "keys": 2, "task": "sk-slalom", "author": "a"}
    )


def frozen(env):
    env = gym.wrappers.NormalizeObservation(env, epsilon=1e-300)
    env.obs_rms.mean, env.obs_rms.var = np.array([0.0, 1.0]), np.array([1.0, 4.0])
    env.update_running_mean = False
    return env


@both_ways
def test_a_normaliser_must_be_frozen_and_then_replays(adapt):
    with pytest.raises(InputError, match="update_running_mean to False"):
        evaluate(WALK, adapt(steady), 2, wrappers=[gym.wrappers.NormalizeObservation])
    run = evaluate(WALK, adapt(steady), 2, wrappers=[frozen])
    assert run.episodes[1].observations[:3, 1].tolist() == [-0.5, 0, 0.5]
    assert run.verify(replay=True).ok


class Arcade(Pay):
    """A game has three lives, of two steps each."""

    def reset(self, *, seed=None, options=None):
        self.steps, self.ale = 0, types.SimpleNamespace(lives=lambda: 3 - self.steps // 2)
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return 0, 1.0, self.steps == 6, False, {}


def test_whole_games_are_scored_beneath_a_wrapper_that_ends_them_at_a_lost_life():
    from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv

    run = evaluate(Arcade, "random", 3, wrappers=[EpisodicLifeEnv])
    assert [each.total_reward for each in run.episodes] == [6, 6, 6]
    assert run.verify(env=lambda: EpisodicLifeEnv(Arcade())).ok


def test_what_cannot_be_set_right_inside_an_async_vector_env_is_refused():
    def splits_games(env):
        env = gym.Wrapper(env)
        env.was_real_done = True
        return env

    for wrapper, cause in ((gym.wrappers.NormalizeObservation, "statistics"), (splits_games, "lost life")):
        with pytest.raises(InputError, match=cause):
            evaluate(lambda w=wrapper: gym.make_vec("CartPole-v1", 1, "async", wrappers=[w]), "random", 1)


def test_a_file_that_the_registration_names_is_not_pinned(monkeypatch):
    from gymnasium.envs.mujoco.mujoco_env import expand_model_path

    shutil.copy(expand_model_path("hopper.xml"), "mine.xml")
    spec = dataclasses.replace(gym.spec("Hopper-v5"), id="Mine-v0", kwargs={"xml_file": "./mine.xml"})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    evaluate(spec.id, "random", 1, out="run", max_steps=2)
    with pytest.raises(InputError, match=r"the file \./mine\.xml may have changed"):
        evaluate(spec.id, "random", 1, out="run", max_steps=2)


def test_one_env_cannot_fill_several_slots():
    class Left:
        batched, width = True, 2

        def __call__(self, observations):
            return [0, 0]

    env = gym.make("CartPole-v1")
    with pytest.raises(InputError, match="same env twice"):
        evaluate(lambda: env, Left(), 2)
    with pytest.raises(InputError, match="same env twice"):
        raes_gym.make_vec(lambda: env, 2)


def test_an_env_that_pops_its_settings_gets_them_in_every_trial(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Pops-v0", lambda config: Pay(config.pop("pay", 0)))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    config = {"pay": 7}
    run = evaluate(spec.id, "random", 3, env_kwargs={"config": config})
    assert [each.total_reward for each in run.episodes] == [7, 7, 7]
    assert config == {"pay": 7}
    assert run.verify(replay=True).ok
    assert evaluate(functools.partial(spec.entry_point, config), "random", 1).episodes[0].total_reward == 7
    with raes_gym.make(spec.id, record="run", config=config) as env:
        env.reset(seed=0)
        env.step(0)
    assert raes_gym.open_run("run").verify(replay=True).ok
