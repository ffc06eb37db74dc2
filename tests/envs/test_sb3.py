import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import raes_gym
from raes_gym import ActionRefused, Ending, RaesGymError, make_sb3_vec, open_run
from raes_gym.scenarios.scenario import example_scenarios


class Counter(gym.Env):
    """Action 1 terminates and 2 raises. It reuses its observation and its info, as fast envs do."""

    observation_space = spaces.Dict(count=spaces.Box(0, 1000, (1,)))
    action_space = spaces.Discrete(3)
    pay = 0.1

    def __init__(self):
        self.observation, self.info = {"count": np.zeros(1, np.float32)}, {"trail": []}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation["count"][:] = (options or {}).get("start", 0)
        self.info["trail"].clear()
        self.info["success"] = False
        return self.observation, self.info

    def step(self, action):
        if action == 2:
            raise RuntimeError("broken")
        self.observation["count"] += 1
        self.info["trail"].append(int(action))
        self.info["success"] = bool(action)
        return self.observation, self.pay, bool(action), False, self.info


def counter():
    return gym.wrappers.TimeLimit(Counter(), 3)


def play(vec_env, steps):
    """Everything that SB3 is given, but for wall time."""
    vec_env.action_space.seed(0)
    seen = [vec_env.reset(), list(vec_env.reset_infos)]
    for _ in range(steps):
        result = vec_env.step(np.array([vec_env.action_space.sample() for _ in range(vec_env.num_envs)]))
        for info in result[3]:
            assert info.get("episode", {"t": 0}).pop("t") >= 0
        seen += [result, list(vec_env.reset_infos)]
    vec_env.close()
    return seen


@pytest.mark.parametrize(
    ("env_id", "engine"),
    [("Hopper-v5", "mujoco.batch"), ("Humanoid-v5", "mujoco.batch"), ("CartPole-v1", "gymnasium")],
)
@pytest.mark.parametrize("above", [lambda vec_env: vec_env, VecNormalize], ids=["bare", "normalised"])
def test_it_gives_the_numbers_of_dummy_vec_env(env_id, engine, above):
    vec_env = make_sb3_vec(env_id, 3, record="run", seed=5, max_episode_steps=20)
    assert vec_env.engine == engine
    ours = play(above(vec_env), 70)
    theirs = play(above(make_vec_env(lambda: gym.make(env_id, max_episode_steps=20), 3, seed=5)), 70)
    np.testing.assert_equal(ours, theirs)
    assert [array.dtype for array in ours[2][:3]] == [array.dtype for array in theirs[2][:3]]
    endings = [info["TimeLimit.truncated"] for step in ours[2::2] for info in step[3] if "episode" in info]
    assert set(endings) == {True, False}


def test_termination_wins_over_the_time_limit_and_the_last_values_outlive_the_reset():
    vec_env = make_sb3_vec(counter, 2)
    vec_env.reset()
    *_, first_infos = vec_env.step(np.array([0, 0]))
    vec_env.step(np.array([0, 0]))
    observations, _, dones, infos = vec_env.step(np.array([0, 1]))
    assert dones.all()
    assert observations["count"].tolist() == [[0], [0]]
    assert [info["terminal_observation"]["count"].item() for info in infos] == [3, 3]
    assert [info["TimeLimit.truncated"] for info in infos] == [True, False]
    assert [info["is_success"] for info in infos] == [False, True]
    assert [info["trail"] for info in (first_infos[0], *infos)] == [[0], [0, 0, 0], [0, 0, 1]]
    assert (infos[0]["episode"]["r"], infos[0]["episode"]["l"]) == (0.3, 3)


def test_seeds_and_options_apply_to_the_next_reset_alone():
    def resets(vec_env):
        vec_env.seed(3)
        vec_env.set_options([{"low": 0.1, "high": 0.2}, {}])
        return [vec_env.reset(), vec_env.reset()]

    ours = resets(make_sb3_vec("CartPole-v1", 2, record="run"))
    np.testing.assert_equal(ours, resets(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 2)))
    assert ours[0][0].min() >= 0.1 > ours[1][0].max()
    assert open_run("run").verify(replay=True).ok


def test_ppo_trains_as_on_dummy_vec_env_and_its_run_holds_raw_episodes():
    def train(vec_env):
        model = PPO("MlpPolicy", VecNormalize(vec_env), n_steps=32, n_epochs=2, seed=1).learn(256)
        scores = evaluate_policy(model, model.get_env(), 6, return_episode_rewards=True)
        vec_env.close()
        return model, scores

    ours, our_scores = train(make_sb3_vec("Hopper-v5", 4, record="run"))
    theirs, their_scores = train(make_vec_env(lambda: gym.make("Hopper-v5"), 4))
    np.testing.assert_equal(ours.policy.parameters_to_vector(), theirs.policy.parameters_to_vector())
    assert our_scores == their_scores
    run = open_run("run")
    recorded = {(round(episode.total_reward, 6), episode.steps) for episode in run.episodes}
    assert recorded >= {(info["r"], info["l"]) for info in ours.ep_info_buffer} | set(
        zip(*our_scores, strict=True)
    )
    assert run.verify(replay=True).ok


def test_a_monitor_of_the_users_keeps_the_say_on_statistics():
    def doubled(env):
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    vec_env = make_sb3_vec(counter, wrappers=[Monitor, doubled])
    vec_env.reset()
    _, rewards, _, infos = vec_env.step(np.array([1]))
    assert (rewards[0], infos[0]["episode"]["r"]) == (np.float32(0.2), 0.1)
    assert vec_env.env_is_wrapped(gym.wrappers.TransformReward) == [True]
    assert vec_env.env_is_wrapped(gym.wrappers.ClipAction) == [False]


def test_a_blow_up_truncates_its_own_slot_alone():
    vec_env = make_sb3_vec("HalfCheetah-v5", 3, record="run", seed=0, xml_file=unlimited_cheetah())
    first = vec_env.reset()
    actions = np.zeros((3, 6))
    actions[1] = 1e9
    _, rewards, dones, infos = vec_env.step(actions)
    assert dones.tolist() == [False, True, False]
    assert (rewards[1], infos[1]["TimeLimit.truncated"], infos[1]["episode"]["l"]) == (0, True, 0)
    np.testing.assert_equal(infos[1]["terminal_observation"], first[1])
    assert ["x_position" in info for info in infos] == [True, False, True]
    assert not vec_env.step(np.zeros((3, 6)))[2].any()
    vec_env.close()
    assert [episode.ending for episode in open_run("run").episodes].count(Ending.SIMULATOR_FAULT) == 1


def unlimited_cheetah():
    stock = Path(gym.make("HalfCheetah-v5").unwrapped.fullpath).read_text()
    path = Path("cheetah.xml").absolute()
    path.write_text(stock.replace('ctrllimited="true"', 'ctrllimited="false"'))
    return str(path)


def test_it_goes_on_after_a_refused_action_and_after_an_env_raised():
    vec_env = make_sb3_vec(counter, 2)
    with pytest.raises(gym.error.ResetNeeded):
        vec_env.step(np.array([0, 0]))
    vec_env.reset()
    with pytest.raises(ActionRefused):
        vec_env.step(np.array([0, 7]))
    with pytest.raises(RuntimeError, match="broken"):
        vec_env.step(np.array([0, 2]))
    assert vec_env.step(np.array([0, 0]))[0]["count"].tolist() == [[2], [1]]


def test_attributes_and_methods_reach_plain_envs():
    vec_env = make_sb3_vec(counter, 3)
    vec_env.set_attr("pay", 2.0, indices=[1])
    assert vec_env.get_attr("pay") == [0.1, 2.0, 0.1]
    assert vec_env.env_method("get_wrapper_attr", "pay", indices=1) == [2.0]
    vec_env.reset()
    assert vec_env.step(np.zeros(3, int))[1][1] == 2
    assert not vec_env.has_attr("action_masks")
    with pytest.raises(RaesGymError, match="set_options"):
        vec_env.env_method("reset")


def test_the_batched_engine_says_what_it_lacks():
    vec_env = make_sb3_vec("Hopper-v5", 2)
    assert [spec.id for spec in vec_env.get_attr("spec")] == ["Hopper-v5"] * 2
    assert not vec_env.has_attr("data")
    with pytest.raises(RaesGymError, match="a function that makes the env"):
        vec_env.set_attr("frame_skip", 1)


@pytest.mark.opengl
def test_it_renders_tiles():
    vec_env = make_sb3_vec("InvertedPendulum-v5", 4, render_mode="rgb_array", width=32, height=24)
    vec_env.reset()
    picture = vec_env.render()
    vec_env.close()
    assert picture.shape == (48, 64, 3)
    assert picture.std() > 0


def test_a_maskable_learner_never_overspends():
    text = example_scenarios()["example:cartpole"].read_text()
    Path("few.sdl.yaml").write_text(text.replace("limit: 100", "limit: 2"))

    def endings(algorithm, record):
        vec_env = make_sb3_vec("few.sdl.yaml", 4, record)
        algorithm("MlpPolicy", vec_env, n_steps=48, n_epochs=1, seed=0).learn(1)
        vec_env.close()
        return {episode.ending for episode in open_run(record).episodes}

    assert Ending.BUDGET_EXHAUSTED in endings(PPO, "unmasked")
    assert endings(MaskablePPO, "masked") == {Ending.TERMINATED, Ending.INTERRUPTED}


def test_a_scenario_hides_from_infos_and_terminal_observations_too():
    raes_gym.write_scenario("Hopper-v5", "blind.sdl.yaml", hide=["5:11"], max_steps=1)
    vec_env = make_sb3_vec("blind.sdl.yaml", 2)
    vec_env.reset()
    *_, (info, _) = vec_env.step(np.zeros((2, 3), np.float32))
    assert info.keys() == {"TimeLimit.truncated", "terminal_observation", "episode"}
    assert info["terminal_observation"].shape == vec_env.observation_space.shape == (5,)
    assert vec_env.reset_infos == [{}, {}]


def test_a_hidden_reward_is_refused_before_anything_is_written():
    raes_gym.write_scenario("CartPole-v1", "unpaid.sdl.yaml", hide=["reward"])
    with pytest.raises(RaesGymError, match="hides the reward"):
        make_sb3_vec("unpaid.sdl.yaml", 2, record="run")
    assert not Path("run").exists()


def test_an_autoreset_mode_is_refused():
    with pytest.raises(RaesGymError, match="autoreset_mode"):
        make_sb3_vec("CartPole-v1", autoreset_mode="next_step")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "raes_gym.envs.sb3_vec_env", raising=False)
    monkeypatch.setitem(sys.modules, "stable_baselines3.common.monitor", None)
    with pytest.raises(RaesGymError, match=r"\[sb3\]"):
        make_sb3_vec("CartPole-v1")


def test_workers_give_the_numbers_and_attributes_of_dummy_vec_env():
    vec_env = make_sb3_vec("Taxi-v4", 3, seed=0, workers=2, max_episode_steps=5)
    theirs = make_vec_env(lambda: gym.make("Taxi-v4", max_episode_steps=5), 3, seed=0)
    assert vec_env.workers == 2
    vec_env.set_attr("note", "far", indices=[-1])
    assert vec_env.get_attr("note", 2) == ["far"]
    assert [encode(0, 0, 1, 2) for encode in vec_env.get_attr("encode", [2, 0])] == [6, 6]
    assert vec_env.env_is_wrapped(gym.wrappers.TimeLimit) == [True] * 3
    np.testing.assert_equal(play(vec_env, 12), play(theirs, 12))
