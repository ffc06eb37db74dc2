"""What lay between an SB3 model and its env in training, and what its file cannot say."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage
from typer.testing import CliRunner

from raes_gym import SB3Policy, evaluate, open_run
from raes_gym.cli.main import app
from raes_gym.core.errors import InputError
from tests.evaluation.test_sb3 import FORCE, VECTOR, Noise

GREY = spaces.Box(0, 255, (36, 40, 1), np.uint8)
UNEVEN = spaces.Box(np.float32([-1, -2, -3]), np.float32([1, 2, 3]))


def stacked(env, **options):
    return VecFrameStack(env, 4, **options)


# The env's space, the network, the wrappers from the inside out, and whether the file shows the stack.
SETUPS = {
    "vector": (UNEVEN, "MlpPolicy", [stacked], True),
    "even bounds": (VECTOR, "MlpPolicy", [stacked], False),
    "first axis": (
        spaces.Box(-1, 1, (2, 3)),
        "MlpPolicy",
        [functools.partial(stacked, channels_order="first")],
        False,
    ),
    "normalised above": (UNEVEN, "MlpPolicy", [stacked, VecNormalize], True),
    "normalised beneath": (UNEVEN, "MlpPolicy", [VecNormalize, stacked], True),
    "image": (GREY, "CnnPolicy", [stacked], True),
    "transposed first": (GREY, "CnnPolicy", [VecTransposeImage, stacked], True),
    "only transposed": (GREY, "CnnPolicy", [VecTransposeImage], True),
    "normalised image": (GREY, "MlpPolicy", [VecTransposeImage, VecNormalize], True),
    "dict": (spaces.Dict(camera=GREY, state=VECTOR), "MultiInputPolicy", [stacked], True),
}


@pytest.mark.parametrize("name", SETUPS)
def test_a_model_acts_as_it_does_on_its_own_vec_env(name):
    space, network, wrappers, is_evident = SETUPS[name]

    def make():
        return gym.wrappers.TimeLimit(Noise(copy.deepcopy(space), FORCE), 6)

    env = functools.reduce(lambda env, wrap: wrap(env), wrappers, DummyVecEnv([make]))
    model = A2C(network, env, seed=0).learn(10)
    torch.nn.init.normal_(model.policy.action_net.weight, std=0.05)
    model.save("model.zip")
    if normaliser := model.get_vec_normalize_env():
        normaliser.training = False
    if not is_evident:
        with pytest.raises(InputError, match="frame_stack=4, or --frame-stack 4"):
            evaluate(make, "model.zip", 1)
    saved = SB3Policy("model.zip", normaliser, frame_stack=None if is_evident else 4)
    for policy in (SB3Policy(model), saved):
        policy.width = 2
        for episode in evaluate(make, policy, 4, shard_size=4).episodes[1:]:
            model.env.seed(episode.seed)
            seen, due = model.env.reset(), []
            for _ in range(6):
                due.append(model.predict(seen, deterministic=True)[0])
                seen = model.env.step(due[-1])[0]
            np.testing.assert_allclose(episode.actions, np.concatenate(due), atol=1e-5)


def test_the_command_takes_the_number_of_frames():
    model = A2C("MlpPolicy", stacked(DummyVecEnv([lambda: gym.make("InvertedPendulum-v5")])))
    model.save("model.zip")
    command = "run InvertedPendulum-v5 --policy model.zip --episodes 2 --out run --frame-stack"
    with pytest.raises(InputError, match="that it was trained on"):
        CliRunner().invoke(app, f"{command} 2", catch_exceptions=False)
    CliRunner().invoke(app, f"{command} 4", catch_exceptions=False)
    assert open_run("run").digest == evaluate("InvertedPendulum-v5", model, 2).digest


@pytest.mark.parametrize("network", ["LinearPolicy", "MlpPolicy"])
def test_ars_loads(network):
    model = ARS(network, "Pendulum-v1", zero_policy=False, seed=0)
    model.save("model.zip")
    for policy in (model, "model.zip"):
        (episode,) = evaluate("Pendulum-v1", policy, 1, max_steps=5).episodes
        due, _ = model.predict(episode.observations[:-1].copy(), deterministic=True)
        np.testing.assert_allclose(episode.actions, due, atol=1e-6)


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: env])
@pytest.mark.parametrize(("algorithm", "env_id"), [(TD3, "Pendulum-v1"), (DQN, "CartPole-v1")])
def test_an_off_policy_file_that_cannot_show_its_normaliser_is_asked_about(algorithm, env_id, wrap):
    model = algorithm("MlpPolicy", wrap(DummyVecEnv([lambda: gym.make(env_id)])), buffer_size=20).learn(5)
    model.save("model.zip")
    for given in ("model.zip", algorithm.load("model.zip"), algorithm.load("model.zip", gym.make(env_id))):
        with pytest.raises(InputError, match=r"does not show whether.*--vecnormalize none"):
            SB3Policy(given)
    assert (
        SB3Policy("model.zip", model.get_vec_normalize_env() or False).policy_id == SB3Policy(model).policy_id
    )


class Scaled(FlattenExtractor):
    def __init__(self, space, scale):
        super().__init__(space)
        self.scale = scale

    def forward(self, observations):
        return self.scale * observations


@pytest.mark.parametrize(
    "settings",
    [
        lambda x: {"features_extractor_class": Scaled, "features_extractor_kwargs": {"scale": x}},
        lambda x: {"activation_fn": functools.partial(torch.nn.LeakyReLU, x)},
    ],
)
def test_a_network_with_code_of_its_own_inherits_no_scores(settings):
    first, second = (A2C("MlpPolicy", "CartPole-v1", policy_kwargs=settings(x), seed=0) for x in (1, -1))
    assert evaluate("CartPole-v1", first, 1, out="run").request.policy.startswith("unpinned:sb3:")
    with pytest.raises(InputError, match=r"another request|resume"):
        evaluate("CartPole-v1", second, 1, out="run")


def test_plain_arguments_of_a_network_are_in_its_identity():
    models = [
        A2C("MlpPolicy", "Pendulum-v1", use_sde=True, policy_kwargs={"use_expln": x}, seed=0)
        for x in (False, True)
    ]
    assert len({SB3Policy(model).policy_id for model in models} - {None}) == 2


@pytest.mark.parametrize(
    ("alter", "complaint"),
    [
        (lambda model: model.policy.mlp_extractor.policy_net.__setitem__(1, torch.nn.ReLU()), "layers"),
        (lambda model: model.policy.action_net.register_forward_hook(lambda *_: None), "hooks"),
        (lambda model: setattr(model, "predict", lambda *_: 0), "predict"),
    ],
)
def test_a_live_model_that_a_copy_would_not_match_is_refused(alter, complaint):
    model = A2C("MlpPolicy", "CartPole-v1")
    alter(model)
    with pytest.raises(InputError, match=complaint):
        SB3Policy(model)
