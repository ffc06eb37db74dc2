import copy
import pickle
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from scipy.stats import ks_2samp
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import VecNormalize
from typer.testing import CliRunner

from raes_gym import Ending, RaesGymError, SB3Policy, evaluate, make_sb3_vec, open_run
from raes_gym.cli.main import app
from raes_gym.core.batches import stack
from raes_gym.scenarios.scenario import example_scenarios

VECTOR = spaces.Box(-5, 5, (3,), np.float64)
FORCE = spaces.Box(-2, 4, (2,))
MIXED = spaces.Dict(state=VECTOR, mode=spaces.Discrete(3), camera=spaces.Box(0, 255, (36, 36, 1), np.uint8))
SMALL_BUFFER = {"buffer_size": 100, "policy_kwargs": {"net_arch": [16]}}
MODELS = {
    "ppo": (PPO, "MlpPolicy", VECTOR, FORCE, {}),
    "ppo-gsde": (PPO, "MlpPolicy", VECTOR, FORCE, {"use_sde": True, "policy_kwargs": {"log_std_init": -2}}),
    "ppo-dict": (PPO, "MultiInputPolicy", MIXED, spaces.MultiDiscrete([2, 5]), {"n_steps": 32}),
    "ppo-binary": (PPO, "MlpPolicy", VECTOR, spaces.MultiBinary(3), {}),
    "a2c": (A2C, "MlpPolicy", spaces.Discrete(4), spaces.Discrete(3), {}),
    "sac": (SAC, "MlpPolicy", VECTOR, FORCE, SMALL_BUFFER),
    "sac-gsde": (SAC, "MlpPolicy", VECTOR, FORCE, {"use_sde": True, **SMALL_BUFFER}),
    "td3": (TD3, "MlpPolicy", VECTOR, FORCE, SMALL_BUFFER),
    "dqn": (DQN, "MlpPolicy", VECTOR, spaces.Discrete(3), SMALL_BUFFER),
    "lstm": (RecurrentPPO, "MlpLstmPolicy", VECTOR, FORCE, {"policy_kwargs": {"lstm_hidden_size": 8}}),
}
STOCHASTIC = [name for name in MODELS if name != "td3"]


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def untrained(name):
    algorithm, network, observation_space, action_space, settings = MODELS[name]
    vec_env = make_sb3_vec(lambda: Noise(observation_space, action_space), 2)
    model = algorithm(network, vec_env, seed=0, **copy.deepcopy(settings))
    if name == "dqn":
        model.exploration_rate = 0.5
    elif name != "td3":  # away from the uniform choices that a new network makes
        for weights in getattr(model.policy, "action_net", torch.nn.Identity()).parameters():
            torch.nn.init.normal_(weights, std=0.2)
    return model


def observations(name, width, seed=0):
    space = MODELS[name][2]
    space.seed(seed)
    return stack(space, [space.sample() for _ in range(width)])


def normalised_hopper(**settings):
    vec_env = VecNormalize(make_sb3_vec("Hopper-v5", 2), **settings)
    return PPO("MlpPolicy", vec_env, n_steps=32, n_epochs=1, seed=0).learn(64)


@pytest.fixture(scope="module")
def hopper():
    return normalised_hopper(clip_obs=3.0)


HOPPER_STATES = np.random.default_rng(0).normal(size=(16, 11))


@pytest.mark.parametrize("name", MODELS)
def test_live_saved_and_pickled_policies_are_one_and_act_as_the_model_does(name):
    model = untrained(name)
    model.save("model")
    live = SB3Policy(model)
    batch = observations(name, 4)
    expected, _ = model.predict(batch, deterministic=True)
    np.testing.assert_array_equal(live(batch), expected, strict=True)
    for policy in (SB3Policy("model.zip"), pickle.loads(pickle.dumps(live))):
        assert policy.policy_id == live.policy_id
        policy.check_spaces(*MODELS[name][2:4])
        np.testing.assert_array_equal(policy(batch), expected, strict=True)


@pytest.mark.parametrize("name", STOCHASTIC)
def test_a_stochastic_episode_depends_on_its_own_seed_alone(name):
    policy = SB3Policy(untrained(name), deterministic=False)
    batch = observations(name, 3)

    def middle_row(seed, neighbours):
        policy.reset_rows([1], [seed])
        actions = []
        for step in range(12):
            if step % neighbours == 0:
                policy.reset_rows([0, 2], [neighbours, step])
            torch.manual_seed(neighbours)
            actions.append(policy(batch)[1])
        return np.array(actions).tolist()

    assert middle_row(7, neighbours=2) == middle_row(7, neighbours=5) != middle_row(8, neighbours=2)


@pytest.mark.parametrize("name", [name for name in STOCHASTIC if name != "ppo-dict"])
def test_stochastic_actions_follow_the_models_own_distribution(name):
    model, count = untrained(name), 2000
    batch = observations(name, 1).repeat(count, axis=0)
    policy = SB3Policy(model, deterministic=False)
    policy.reset_rows(range(count), range(count))
    if model.use_sde:
        model.policy.reset_noise(count)
    if name == "dqn":  # SB3 tosses one coin for a whole batch
        theirs = np.concatenate([model.predict(batch[:1])[0] for _ in range(count)])
    else:
        theirs, _ = model.predict(batch)
    ours = policy(batch)
    for column in zip(ours.reshape(count, -1).T, theirs.reshape(count, -1).T, strict=True):
        assert ks_2samp(*column).pvalue > 0.001


def test_layers_are_put_in_evaluation_mode_once(monkeypatch):
    model = PPO("MlpPolicy", Noise(VECTOR, FORCE), policy_kwargs={"activation_fn": torch.nn.RReLU})
    policy, batch = SB3Policy(model), observations("ppo", 4)
    expected, _ = model.predict(batch, deterministic=True)  # RReLU is random while it trains
    np.testing.assert_array_equal(policy(batch), expected)
    monkeypatch.delattr(torch.nn.Module, "train")
    np.testing.assert_array_equal(policy(batch), expected)


def test_a_recurrent_policy_remembers_within_an_episode_and_no_further():
    policy, batch = SB3Policy(untrained("lstm")), observations("lstm", 2)
    first, second = policy(batch), policy(batch)
    policy.reset_rows([0], [0])
    third = policy(batch)
    assert third[0].tolist() == first[0].tolist() != second[0].tolist()
    assert third[1].tolist() not in (first[1].tolist(), second[1].tolist())
    policy.reset_rows(range(3), range(3))
    assert policy(observations("lstm", 3)).shape == (3, 2)


def test_the_normaliser_is_the_models_own_or_the_named_file(hopper):
    vec_env = hopper.get_vec_normalize_env()
    hopper.save("model.zip")
    vec_env.save("statistics.pkl")
    expected, _ = hopper.predict(vec_env.normalize_obs(HOPPER_STATES), deterministic=True)
    policies = [
        SB3Policy(hopper),
        SB3Policy("model", "statistics.pkl"),
        SB3Policy(Path("model.zip"), vec_env),
    ]
    for policy in policies:
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(policy))(HOPPER_STATES), expected)
    assert len({policy.policy_id for policy in policies}) == 1


def test_some_keys_of_a_dict_are_normalised():
    vec_env = VecNormalize(make_sb3_vec(lambda: Noise(MIXED, FORCE), 2), norm_obs_keys=["state"])
    model = PPO("MultiInputPolicy", vec_env, n_steps=4, batch_size=8, n_epochs=1).learn(8)
    batch = observations("ppo-dict", 4)
    expected, _ = model.predict(vec_env.normalize_obs(batch), deterministic=True)
    np.testing.assert_array_equal(SB3Policy(model)(batch), expected)


def test_a_policy_stays_as_it_was_while_its_model_trains_on():
    model = normalised_hopper()
    policy, twin = SB3Policy(model), SB3Policy(model)
    before = twin(HOPPER_STATES)
    model.learn(64)
    np.testing.assert_array_equal(policy(HOPPER_STATES), before)
    assert SB3Policy(model).policy_id != policy.policy_id


def test_making_and_playing_a_policy_leaves_the_trainers_random_state_and_threads_alone(hopper):
    hopper.save("model.zip")
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), torch.get_num_threads()
    SB3Policy("model.zip", False, deterministic=False)(HOPPER_STATES)
    assert (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        torch.get_num_threads(),
    ) == before


def test_identity_follows_what_decides_actions_and_not_the_file(hopper):
    hopper.save("a.zip")
    hopper.save("b.zip", exclude=["ep_info_buffer"])
    assert Path("a.zip").read_bytes() != Path("b.zip").read_bytes()
    assert SB3Policy("a.zip", False).policy_id == SB3Policy("b.zip", False).policy_id
    relu = PPO("MlpPolicy", hopper.get_env(), policy_kwargs={"activation_fn": torch.nn.ReLU})
    relu.policy.load_state_dict(hopper.policy.state_dict())
    other_statistics = normalised_hopper(clip_obs=3.0, epsilon=0.1).get_vec_normalize_env()
    variants = [
        SB3Policy(hopper),
        SB3Policy(hopper, deterministic=False),
        SB3Policy(hopper, vecnormalize=False),
        SB3Policy(hopper, other_statistics),
        SB3Policy(relu),
    ]
    assert len({policy.policy_id for policy in variants}) == len(variants)


class ThreadSensitive(torch.nn.Module):
    """Whether threads change a real sum depends on the CPU. This changes on all."""

    def forward(self, values):
        return values / torch.get_num_threads()


def test_output_bits_do_not_depend_on_torch_threads():
    vec_env = make_sb3_vec(lambda: Noise(VECTOR, FORCE))
    policy = SB3Policy(A2C("MlpPolicy", vec_env, policy_kwargs={"activation_fn": ThreadSensitive}))
    threads, actions = torch.get_num_threads(), []
    for count in (1, 4):
        torch.set_num_threads(count)
        actions.append(policy(observations("ppo", 16)).tobytes())
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert actions[0] == actions[1]


@pytest.mark.parametrize("beside", ["statistics", "model/vecnormalize.pkl"])
def test_it_refuses_to_guess_when_a_normaliser_lies_beside_the_model(hopper, beside):
    untrained("ppo").save("model.zip")
    Path("model").mkdir()
    Path("notes.txt").write_text("Try VecNormalize.")
    Path("scores.pkl").write_bytes(pickle.dumps([1, 2]))
    plain = SB3Policy("model.zip")
    hopper.get_vec_normalize_env().save(beside)
    with pytest.raises(RaesGymError, match=f"{beside}.*--vecnormalize"):
        SB3Policy("model.zip")
    hopper.get_vec_normalize_env().save("later.pkl")
    with pytest.raises(RaesGymError, match="2 normalisers"):
        SB3Policy("model.zip")
    assert SB3Policy("model.zip", False).policy_id == plain.policy_id


@pytest.mark.parametrize(
    ("algorithm", "settings"), [(A2C, {}), (TD3, {"buffer_size": 100})], ids=["on-policy", "off-policy"]
)
def test_it_refuses_a_model_that_was_parted_from_its_normaliser(algorithm, settings):
    algorithm("MlpPolicy", make_sb3_vec("Hopper-v5"), **settings).learn(5).save("raw.zip")
    algorithm("MlpPolicy", VecNormalize(make_sb3_vec("Hopper-v5")), **settings).learn(5).save("parted.zip")
    assert SB3Policy("raw.zip")(HOPPER_STATES).shape == (16, 3)
    for model in ("parted.zip", algorithm.load("parted.zip")):
        with pytest.raises(RaesGymError, match="trained under VecNormalize"):
            SB3Policy(model)


@pytest.mark.parametrize(
    ("model", "vecnormalize", "complaint"),
    [
        ("missing.zip", None, "no model at missing.zip"),
        ("text.zip", None, "text.zip cannot be loaded"),
        ("other.zip", None, "holds no Stable-Baselines3 model"),
        (len, None, "Expected a Stable-Baselines3 model"),
        ("model.zip", "missing.pkl", "missing.pkl cannot be loaded"),
        ("model.zip", "model.zip", "model.zip cannot be loaded"),
        ("model.zip", "list.pkl", "not a VecNormalize"),
        ("model.zip", True, "not a VecNormalize"),
        ("model.zip", "", "cannot be loaded"),
        ("model.zip", "hopper.pkl", "the one that this model was trained under"),
    ],
)
def test_bad_files_are_named(hopper, model, vecnormalize, complaint):
    untrained("ppo").save("model.zip")
    hopper.get_vec_normalize_env().save("hopper.pkl")
    Path("text.zip").write_text("hello")
    Path("list.pkl").write_bytes(pickle.dumps([]))
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("hello.txt", "hello")
    with pytest.raises(RaesGymError, match=complaint):
        SB3Policy(model, vecnormalize)


def test_a_models_predict_is_refused_as_a_policy(hopper):
    with pytest.raises(RaesGymError, match="Give the model itself"):
        evaluate("Hopper-v5", hopper.predict, episodes=1)


def digests(run):
    return [episode.digest for episode in run.episodes]


def test_evaluate_scores_each_episode_as_the_model_plays_it(hopper):
    run = evaluate("Hopper-v5", hopper, episodes=3)
    assert run.request.policy == SB3Policy(hopper).policy_id
    normalise = hopper.get_vec_normalize_env().normalize_obs
    for row, episode in enumerate(run.episodes):
        for observation, action in zip(episode.observations, episode.actions, strict=False):
            batch = normalise(np.tile(observation, (run.request.width, 1)))
            assert hopper.predict(batch, deterministic=True)[0][row].tolist() == action.tolist()
    assert run.verify(replay=True).ok


def test_stochastic_episodes_are_the_same_whatever_the_count_shards_or_workers(hopper):
    policy = SB3Policy(hopper, deterministic=False)
    whole = digests(evaluate("Hopper-v5", policy, 130, max_steps=5, workers=1))
    assert digests(evaluate("Hopper-v5", policy, 3, max_steps=5)) == whole[:3]
    assert digests(evaluate("Hopper-v5", policy, 130, max_steps=5, shard_size=64, workers=2)) == whole
    assert set(digests(evaluate("Hopper-v5", hopper, 3, max_steps=5))).isdisjoint(whole)


def test_the_command_takes_a_zip_and_its_normaliser(hopper):
    hopper.save("model.zip")
    hopper.get_vec_normalize_env().save("vecnormalize.pkl")

    def run(out, *options):
        arguments = ["run", "Hopper-v5", "--policy", "model.zip", "--episodes", "2", "--out", out, *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return digests(open_run(out))

    for out, options, policy in (
        ("a", ["--vecnormalize", "vecnormalize.pkl"], SB3Policy(hopper)),
        ("b", ["--vecnormalize", "vecnormalize.pkl", "--stochastic"], SB3Policy(hopper, deterministic=False)),
        ("c", ["--vecnormalize", "none"], SB3Policy(hopper, vecnormalize=False)),
    ):
        assert run(out, *options) == digests(evaluate("Hopper-v5", policy, 2))
    with pytest.raises(RaesGymError, match=r"vecnormalize\.pkl"):
        run("d")
    assert not Path("d").exists()


@pytest.mark.parametrize("env_id", ["Walker2d-v5", "Pendulum-v1"])
def test_a_model_of_another_env_is_refused_before_any_episode(hopper, env_id):
    with pytest.raises(RaesGymError, match="that it was trained on"):
        evaluate(env_id, hopper, 2, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_maskable_model_gets_the_scenarios_masks(deterministic):
    text = example_scenarios()["example:cartpole"].read_text()
    Path("few.sdl.yaml").write_text(text.replace("limit: 100", "limit: 2"))
    model = MaskablePPO("MlpPolicy", make_sb3_vec("few.sdl.yaml"), seed=0)
    model.policy.action_net.bias.data[0] = 10  # it wants to go left
    run = evaluate("few.sdl.yaml", SB3Policy(model, deterministic=deterministic), 4)
    assert {(each.ending, np.sum(each.actions == 0)) for each in run.episodes} == {(Ending.TERMINATED, 2)}


def test_a_maskable_model_samples_within_its_masks_and_does_not_play_without():
    vec_env = make_sb3_vec(lambda: Noise(VECTOR, spaces.MultiDiscrete([2, 3])))
    policy = SB3Policy(MaskablePPO("MlpPolicy", vec_env), deterministic=False)
    policy.reset_rows(range(50), range(50))
    actions = policy(observations("ppo", 50), np.tile([False, True, True, False, True], (50, 1)))
    assert set(map(tuple, actions.tolist())) == {(1, 0), (1, 2)}
    with pytest.raises(RaesGymError, match="action masks"):
        policy(observations("ppo", 50))


def test_without_a_scenario_the_masks_are_the_envs_own():
    def masked():
        return ActionMasker(Noise(VECTOR, spaces.Discrete(3)), lambda _: np.array([False, False, True]))

    vec_env = make_sb3_vec(masked, 2, record="training")
    model = MaskablePPO("MlpPolicy", vec_env, n_steps=4, batch_size=8, n_epochs=1).learn(8)
    vec_env.close()
    for run in (
        open_run("training"),
        evaluate(masked, SB3Policy(model, deterministic=False), 2, max_steps=4),
    ):
        assert [episode.actions.tolist() for episode in run.episodes] == [[2] * 4] * 2
