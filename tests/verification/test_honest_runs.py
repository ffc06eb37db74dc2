"""Whatever its env does, an honest run never fails replay, and a forged one does."""

import itertools
import random

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pytest

import raes_gym
from raes_gym import RaesWrapper, open_run
from raes_gym.core.errors import InputError
from tests.toy import play, play_vector
from tests.verification.test_verify import forge


class Dial(gym.Env):
    """Shows what `read` gives, pays `pay`, and ends after three steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = (
        gym.spaces.Box(-np.inf, np.inf, (2,), np.float64),
        gym.spaces.Discrete(2),
    )

    def __init__(self, pay=1.0, shift=0.0):
        self.pay, self.shift, self.wear = pay, shift, 0

    def read(self):
        return self.np_random.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.array([0, self.read()]), {}

    def step(self, action):
        self.count, self.wear = self.count + 1, self.wear + 1
        return np.array([self.count, self.read() + self.shift]), self.pay, self.count == 3, False, {}

    def render(self):
        return np.full((8, 8, 3), 10 * self.wear, np.uint8)


class Worn(Dial):
    def read(self):
        return self.wear


class Coin(Dial):
    def read(self):
        return random.SystemRandom().random() < 0.5 and self.count == 3


class SeedsTheGlobal(Dial):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def read(self):
        return np.random.random()


class Jittery(Dial):
    """Its reward varies in the last bits."""

    calls = itertools.count()

    def step(self, action):
        self.pay = 1 + next(self.calls) * 2**-52
        return super().step(action)


def recorded(env, episodes=3, **options):
    with RaesWrapper(env, "run", **options) as wrapped:
        play(wrapped, episodes)
    return open_run("run")


def replay(env=None, **options):
    return open_run("run").verify(True, env, **options).replay


@pytest.mark.parametrize("slots", [2, 8])
def test_each_slot_replays_in_order_on_an_env_of_its_own(slots):
    envs = raes_gym.make_vec(Worn, slots, "run")
    play_vector(envs, 10)
    envs.close()
    assert replay(Worn).reason == f"{3 * slots} episodes, {8 * slots} steps, bit for bit"
    assert replay(lambda: Worn(pay=2.0)).status == "failed"


def test_slots_are_rebuilt_with_their_own_arguments_and_one_env_for_all_proves_nothing():
    gravities = iter([10.0, 2.0])
    envs = raes_gym.make_vec(lambda: gym.make("Pendulum-v1", g=next(gravities)), 2, "run")
    play_vector(envs, 2)
    envs.close()
    assert replay().status == "passed"
    assert replay(lambda: gym.make("Pendulum-v1", g=10.0)).status == "not checked"


def test_an_id_keeps_the_recorded_arguments_and_wrappers():
    recorded(gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1", g=3.7, max_episode_steps=2), 2))
    assert replay("gymnasium:Pendulum-v1").reason == "3 episodes, 6 steps, bit for bit"


def test_a_class_gets_the_arguments_that_the_evaluation_gave_it():
    raes_gym.evaluate(Dial, "random", 2, out="run", env_kwargs={"pay": 7.0})
    assert replay(Dial).status == "passed"
    assert "the reward is 1.0, and 7.0 was recorded, a difference of 6" in replay(lambda: Dial()).problems[0]


def test_an_env_that_does_not_repeat_itself_is_not_checked():
    recorded(Coin(), 40)
    claim = replay(Coin)
    assert (claim.status, "does not repeat itself" in claim.reason) == ("not checked", True)
    assert "differs at step 3" in claim.problems[0]


def test_replays_that_agree_prove_nothing_where_the_learner_shared_the_envs_generator():
    with RaesWrapper(SeedsTheGlobal(), "run") as env:
        env.reset(seed=0)
        env.step(np.random.randint(2))
    claim = replay(SeedsTheGlobal)
    assert (claim.status, "global generator" in claim.reason) == ("not checked", True)


def test_a_stateful_env_that_was_used_before_it_was_recorded_is_not_checked():
    play(used := Worn())
    recorded(used)
    claim = replay(Worn)
    assert (claim.status, "used before" in claim.reason) == ("not checked", True)


@pytest.mark.parametrize(("kind", "status"), [(Worn, "not checked"), (Dial, "passed")])
def test_a_step_that_ctrl_c_cut_excuses_only_an_env_that_remembers_it(kind, status):
    class Cut(kind):
        def step(self, action):
            result = super().step(action)
            if self.wear == 2:
                raise KeyboardInterrupt
            return result

    with RaesWrapper(Cut(), "run") as env:
        with pytest.raises(KeyboardInterrupt):
            play(env)
        play(env)
    assert replay(kind).status == status
    forge("episodes", lambda rows: rows[1].update(seed=5))
    assert replay(kind).status == {"passed": "failed"}.get(status, status)


def test_a_tolerance_passes_small_differences_says_so_and_still_fails_large_ones():
    recorded(Dial())
    assert (
        replay(lambda: Dial(shift=2**-20))
        .problems[0]
        .startswith(
            "episode w0-l0-e0 differs at step 1: the observation is another: observation[1] is 0.26978766"
        )
    )
    assert replay(lambda: Dial(shift=2**-20), tolerance=1e-6).reason == (
        "3 episodes, 9 steps, not bit for bit: within the tolerance of 1e-06, and at most 9.5e-07 apart"
    )
    assert replay(lambda: Dial(shift=2**-20), tolerance=1e-7).status == "failed"
    assert replay(lambda: Dial(shift=np.nan), tolerance=1e9).status == "failed"
    assert replay(Dial, tolerance=1e-6).reason.endswith("9 steps, bit for bit")


def test_an_env_that_varies_in_its_last_bits_needs_a_tolerance_and_gets_a_video():
    run = recorded(Jittery())
    assert replay(Jittery).status == "not checked"
    assert replay(Jittery, tolerance=1e-9).status == "passed"
    assert replay(lambda: Jittery(shift=0.5), tolerance=1e-9).status == "failed"
    assert len(iio.imread(run.video(1, "film.gif", Jittery))) == 4


def test_a_digest_has_no_tolerance():
    recorded(Dial(), keep="actions")
    assert replay(lambda: Dial(shift=2**-20), tolerance=1e-6).status == "not checked"


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf"), "1e-6", True])
def test_a_tolerance_that_is_no_distance_is_refused(tolerance):
    with pytest.raises(InputError, match="tolerance must be"):
        recorded(Dial()).verify(tolerance=tolerance)


def test_on_another_platform_a_difference_fails_only_beyond_a_tolerance():
    recorded(Dial())
    forge(header=lambda data: data["provenance"]["platform"].update(machine="riscv"))
    claim = replay(lambda: Dial(shift=0.5))
    assert (claim.status, "machine: riscv and" in claim.reason) == ("not checked", True)
    assert replay(lambda: Dial(shift=0.5), tolerance=1e-6).status == "failed"


def test_videos_and_restored_episodes_follow_the_earlier_ones_of_a_stateful_env():
    run = recorded(Worn(), keep="actions")
    assert run.restore(2, Worn).observations[:, 1].tolist() == [6, 7, 8, 9]
    assert iio.imread(run.video(2, "film.gif", Worn))[:, 0, 0, 0].tolist() == [60, 70, 80, 90]


def test_provenance_names_the_packages_of_the_env_and_the_policy():
    class Dressed(Dial):
        __module__ = "__main__"

        def render(self):
            return iio

    run = raes_gym.evaluate(Dressed, lambda _: int(pytest is None), 1, workers=1)
    provenance = run.parts[0].header.provenance
    assert "imageio" in provenance.versions
    assert provenance.policy_versions == {"pytest": pytest.__version__}


@pytest.mark.parametrize("where", ["claims.integrity_problems", "conformance.episode_violations"])
def test_our_own_lack_of_memory_is_not_checked(where, monkeypatch):
    def starved(*_):
        raise MemoryError

    run = recorded(Dial())
    monkeypatch.setattr(f"raes_gym.verification.{where}", starved)
    verification = run.verify()
    assert not verification.ok
    assert "out of memory" in str(verification)
    assert "failed" not in {claim.status for claim in verification.claims.values()}


def test_a_name_cannot_forge_a_line():
    recorded(type("E\x1b[31m\nreplay       passed", (Dial,), {})())
    lines = str(open_run("run").verify(replay=True)).split("\n")
    assert [line.split()[:2] for line in lines][2:] == [["replay", "not"]]
    assert "\x1b" not in lines[2]


def test_an_env_that_drawing_moves_in_its_last_bits_is_not_checked(monkeypatch):
    class Nudged(Dial):
        def __init__(self, render_mode):
            super().__init__()
            self.render_mode = render_mode

        def render(self):
            self.shift = 2**-50
            return super().render()

    monkeypatch.setitem(gym.registry, "Nudged-v0", gym.envs.registration.EnvSpec("Nudged-v0", Nudged))
    with raes_gym.make("Nudged-v0", "run", render_mode="rgb_array") as env:
        env.reset(seed=0)
        env.render()
        env.step(0)
    assert (replay().status, replay(tolerance=1e-12).status) == ("not checked", "passed")
