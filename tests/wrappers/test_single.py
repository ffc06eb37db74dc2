import functools
import gc
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import raes_gym
from raes_gym import ActionRefused, Ending, RaesGymError, RaesWrapper, open_run
from tests.toy import SPACES, Counter, Fragile, Sampler, act, assert_same, play, play_vector


class Things(gym.Space):
    def sample(self, mask=None):
        return object()


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "Acrobot-v1",
        "FrozenLake-v1",
        "Blackjack-v1",
        "Taxi-v4",
        "Hopper-v5",
        "Humanoid-v5",
    ],
)
def test_wrapped_and_bare_envs_give_the_same_bits_and_the_run_replays(name):
    with (
        gym.make(name, max_episode_steps=60) as bare,
        raes_gym.make(name, "run", max_episode_steps=60) as wrapped,
    ):
        assert_same(play(wrapped, 35), play(bare, 35))
    verification = open_run("run").verify(replay=True)
    assert verification.ok, verification


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_is_stored_exactly_and_verifies(kind):
    make_env = functools.partial(Sampler, SPACES[kind])
    with RaesWrapper(make_env(), "run") as env:
        env.action_space.seed(1)
        actions = [env.action_space.sample() for _ in range(3)]
        observations = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
    run = open_run("run")
    for track, given in (("observations", observations), ("actions", actions)):
        for stored, value in zip(run.episodes[0].values(track), given, strict=True):
            assert data_equivalence(plain(stored), plain(value), exact=True)
    verification = run.verify(env=make_env)
    assert verification.ok, verification


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value if value is None or isinstance(value, str) else np.asarray(value)


def test_an_episode_has_one_more_observation_than_actions_though_the_env_reuses_its_buffer():
    env = RaesWrapper(Counter())
    env.reset(seed=7)
    action = act(0)
    for value in (0.5, -0.25, 1):
        action[0] = value
        env.step(action)
    env.reset()
    episode = env.last_episode
    assert (episode.seed, episode.steps, episode.total_reward, episode.success) == (7, 3, 1.25, None)
    assert_same(episode.observations, np.array([[0.0], [1], [2], [3]]))
    assert_same(episode.actions, np.array([[0.5], [-0.25], [1]], np.float32))
    assert_same(episode.rewards, np.array([0.5, -0.25, 1]))


def test_nested_values_come_back_nested_with_time_first():
    env = RaesWrapper(Sampler(SPACES["nested"]))
    seen = play(env)
    position, inner = env.last_episode.observations["seen"]
    assert_same(position, np.array([step[0]["seen"][0] for step in seen]))
    assert inner["word"] == tuple(step[0]["seen"][1]["word"] for step in seen)


def test_a_box_action_keeps_its_own_dtype_step_by_step():
    with raes_gym.make("HalfCheetah-v5", "run") as env:
        env.reset(seed=0)
        for dtype in (np.float64, np.float32, np.int64):
            env.step(np.full(6, 0.3).astype(dtype))
    run = open_run("run")
    assert [action.dtype for action in run.episodes[0].values("actions")] == [
        np.float64,
        np.float32,
        np.int64,
    ]
    assert run.verify(replay=True).ok


@pytest.mark.parametrize(
    ("flags", "ending", "reason", "signal"),
    [
        ((True, False), "terminated", "completed", "rl_termination"),
        ((True, True), "terminated", "completed", "rl_termination"),
        ((False, True), "truncated", "truncated", "rl_truncation"),
    ],
)
def test_flags_decide_the_ending_and_both_are_kept(flags, ending, reason, signal):
    env = RaesWrapper(Counter(flags=flags))
    assert play(env)[-1][2:4] == flags
    episode = env.last_episode
    assert (episode.ending, episode.terminal_reason, episode.closure.source_signal) == (
        ending,
        reason,
        signal,
    )
    assert (episode.outcome.terminated, episode.outcome.truncated) == flags


def test_reset_and_close_mid_episode_are_endings_of_their_own():
    env = RaesWrapper(Counter())
    assert env.last_episode is None
    env.reset()
    env.step(act(0))
    env.reset()
    cut = env.last_episode
    env.close()
    assert (cut.ending, cut.terminal_reason, cut.closure) == (Ending.RESET, None, None)
    closed = env.last_episode
    assert (closed.ending, closed.terminal_reason, closed.closure) == ("interrupted", "interrupted", None)


def test_a_reset_that_cuts_the_last_episode_of_a_lineage_is_an_interruption():
    with RaesWrapper(Counter(), "run") as env:
        for _ in range(34):
            env.reset()
    run = open_run("run")
    assert [episode.terminal_reason for episode in run.episodes[30:33]] == [None, "interrupted", None]
    assert [len(episode.lineage) for episode in run.episodes[30:33]] == [31, 32, 1]
    assert run.verify().ok


def test_the_first_surface_needs_no_action_and_surfaces_stay_the_same_once_stored():
    with raes_gym.make("CartPole-v1", "run") as env:
        play(env)
        env.reset()
        surfaces, view = [env.decision_surface()], env.context_view()
        env.step(0)
        surfaces.append(env.decision_surface())
    assert [surface.participant_view.decision_epoch for surface in surfaces] == [0, 1]
    assert surfaces[0].participant_view.context_view_ref == view.view_id
    stored = open_run("run").episodes[1]
    assert [stored.decision_surface(0), stored.decision_surface(1)] == surfaces
    assert stored.context_view(0) == view


def test_the_step_that_ends_an_episode_offers_no_surface():
    env = RaesWrapper(Counter())
    play(env)
    with pytest.raises(RaesGymError, match="epochs 0 to 2"):
        env.last_episode.decision_surface(3)
    with pytest.raises(RaesGymError, match="running episode"):
        env.decision_surface()


def test_stepping_before_reset_or_after_an_ending_raises():
    env = RaesWrapper(Counter())
    with pytest.raises(gym.error.ResetNeeded):
        env.step(act(0))
    play(env)
    with pytest.raises(RaesGymError, match="reset"):
        env.step(act(0))


@pytest.mark.parametrize(
    ("kind", "action", "cause"),
    [
        ("scalar", np.nan, "NaN"),
        ("scalar", np.float32("inf"), "infinity"),
        ("scalar", [0.0], "shape"),
        ("scalar", None, "dtype"),
        ("scalar", "left", "dtype"),
        ("whole", [0.5, 1], "int64"),
        ("discrete", 3, "no choice"),
        ("discrete", 0.5, "no choice"),
        ("discrete", 2**80, "dtype"),
        ("multi_discrete", [[0, 0], [0, 0]], "no choice"),
        ("multi_binary", np.full((2, 3), 2), "no choice"),
        ("text", 5, "str"),
        ("dict", {"a": 1}, "nested"),
        ("sequence", (np.array([np.nan, 0]),), "NaN"),
        ("one_of", (0, 7), "no choice"),
        ("one_of", (-1, np.zeros(2)), "no choice"),
    ],
)
def test_an_unusable_action_is_refused_before_anything_moves(kind, action, cause):
    env = RaesWrapper(Sampler(SPACES[kind]))
    env.reset(seed=0)
    with pytest.raises(ActionRefused, match=cause):
        env.step(action)
    assert env.unwrapped.count == 0
    env.step(env.action_space.sample())
    env.close()
    assert env.last_episode.steps == 1


def test_a_box_action_out_of_range_is_neither_refused_nor_clipped():
    env = RaesWrapper(Counter())
    env.reset()
    assert env.step(act(50))[1] == 50


def test_every_silent_self_reset_of_mujoco_ends_its_episode():
    env = raes_gym.make("HalfCheetah-v5")
    for _ in range(2):  # MuJoCo's counters read the same after the second as after the first
        env.reset(seed=0)
        good = env.step(np.zeros(6))[0]
        env.unwrapped.data.qvel[:] = 1e12
        assert_same(env.step(np.ones(6)), (good, 0.0, False, True, {}))
        episode = env.last_episode
        assert (episode.ending, episode.terminal_reason, episode.steps) == (
            "simulator_fault",
            "interrupted",
            1,
        )
        assert_same(episode.unapplied_action, np.ones(6))


def test_an_exception_of_the_env_ends_the_episode_and_is_raised_and_replays():
    with RaesWrapper(Fragile(), "run") as env:
        env.reset(seed=0)
        with pytest.raises(RuntimeError, match="gearbox"):
            env.step(act(1))
        assert env.last_episode.outcome.detail.startswith("RuntimeError: the gearbox broke (toy.py, line")
    assert open_run("run").verify(env=Fragile).ok
    assert "fault did not happen" in open_run("run").verify(env=Counter).replay.problems[0]


def test_an_observation_that_does_not_fit_its_space_is_named():
    env = Counter()
    env.observation_space = gym.spaces.Box(0, 1, (2,))
    with pytest.raises(RaesGymError, match=r"shape \(1,\), where its space needs \(2,\)"):
        RaesWrapper(env).reset()


@pytest.mark.parametrize(
    ("info", "success"),
    [({"success": 1.0}, True), ({"is_success": np.False_}, False), ({"success": np.ones(2)}, None)],
)
def test_success_comes_from_the_last_info(info, success):
    env = RaesWrapper(Counter(info=lambda count: info if count == 3 else {"success": True}))
    play(env)
    assert env.last_episode.success is success


def test_missing_and_ragged_infos_are_recorded_outside_the_digest():
    loop = []
    loop.append(loop)
    infos = [{}, {"x": np.arange(2), "y": loop}, {"x": float("nan"), "y": {1: "\ud800"}}, {"x": object()}]
    with RaesWrapper(Counter(info=infos.__getitem__), "run", info_keys=["x", "y"]) as env:
        play(env)
    bare = RaesWrapper(Counter())
    play(bare)
    run = open_run("run")
    assert run.episodes[0].infos["x"] == [None, [0, 1], "nan", "<object>"]
    assert run.episodes[0].digest == bare.last_episode.digest
    assert run.verify().ok


def test_a_misspelt_info_key_is_named_once_after_the_first_episode():
    counter = Counter(info=lambda count: {"late": 1} if count == 3 else {})
    with (
        RaesWrapper(counter, "run", info_keys=["late", "ltae", "is_success"]) as env,
        warnings.catch_warnings(record=True) as said,
    ):
        warnings.simplefilter("always")
        play(env)
        play(env)
    assert ["had no 'ltae' in its info" in str(each.message) for each in said] == [True]


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Hopper-v5"])
def test_check_env_passes_and_leaves_a_run_that_verifies(name):
    with raes_gym.make(name, "run") as env:
        check_env(env, skip_render_check=name == "Hopper-v5")
    verification = open_run("run").verify(replay=True)
    assert verification.ok, verification


def test_the_spec_rebuilds_the_wrapper(tmp_path):
    env = raes_gym.make("CartPole-v1", tmp_path / "run", keep="actions", info_keys=["a"])
    with gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json())) as rebuilt:
        play(rebuilt)
    header = open_run("run").parts[0].header
    assert (header.keep, header.task.info_keys) == ("actions", ["a"])


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_it_records_inside_sync_and_async_vector_envs(context, tmp_path):
    makers = [functools.partial(raes_gym.make, "CartPole-v1", tmp_path / "run")] * 2
    envs = gym.vector.AsyncVectorEnv(makers, context=context) if context else gym.vector.SyncVectorEnv(makers)
    play_vector(envs, 100)
    last = envs.get_attr("last_episode")
    envs.close()
    twin = raes_gym.make_vec("CartPole-v1", 2, "twin")
    play_vector(twin, 100)
    twin.close()
    digests = [sorted(episode.digest for episode in open_run(name).episodes) for name in ("run", "twin")]
    assert digests[0] == digests[1]
    assert {episode.digest for episode in last} <= {*digests[0]}
    assert len({episode.episode_id for episode in open_run("run").episodes}) == len(digests[0])
    assert open_run("run").verify(replay=True).ok


def test_an_episode_survives_pickling():
    env = raes_gym.make("CartPole-v1")
    play(env, 2)
    copied = pickle.loads(pickle.dumps(env.last_episode))
    assert_same(copied.observations, env.last_episode.observations)
    assert copied.closure == env.last_episode.closure


def test_a_wrapper_that_is_dropped_seals_its_run():
    play(RaesWrapper(Counter(), "run"))
    gc.collect()
    assert open_run("run").unsealed == []


def test_an_env_can_be_reset_after_close_and_closed_twice():
    env = RaesWrapper(Counter(), "run")
    for _ in range(2):
        play(env, 2)
        env.close()
        env.close()
    assert env.last_episode.episode_id == "w1-l0-e1"
    assert len(open_run("run").episodes) == 4
    assert open_run("run").verify().ok


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RaesWrapper("CartPole-v1"), "raes_gym.make"),
        (lambda: RaesWrapper(Counter(), keep="some"), "'all', 'actions', 'digests'"),
        (lambda: RaesWrapper(Counter(), record=True), "path of a directory"),
        (lambda: RaesWrapper(Sampler(Things())), "Cannot record values of Things"),
        (lambda: raes_gym.make("CartPoel-v1"), "Did you mean"),
        (lambda: raes_gym.make("CartPole-v1", gravity=1), "gravity"),
        (lambda: raes_gym.make(Counter()), "RaesWrapper"),
    ],
)
def test_bad_arguments_name_the_remedy(call, message):
    with pytest.raises(RaesGymError, match=message):
        call()
