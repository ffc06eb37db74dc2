import functools
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import example, given, settings
from hypothesis import strategies as st

from raes_gym import ActionRefused, RaesGymError, RaesWrapper
from raes_gym.api.write_scenario import write_scenario
from raes_gym.core.endings import LINEAGE_LENGTH
from raes_gym.verification.validators import surface_violations
from tests.contracts.support import (
    BOOST,
    CRASH,
    CUT,
    FINISH,
    GO,
    WHO,
    Scripted,
    all_violations,
    as_bytes,
    bounded,
)


def outcome_of(env, call):
    """What a call returns or raises, in a form that compares bit for bit."""
    try:
        if isinstance(call, str):
            options = {"crash": True} if call == "bad reset" else None
            return env.close() if call == "close" else repr(env.reset(seed=0, options=options))
        observation, *rest = env.step(call)
        return np.asarray(observation).tobytes(), rest
    except (RuntimeError, RaesGymError) as error:
        return type(error), str(error) if type(error) in (RuntimeError, ActionRefused) else None


def assert_alike(make, calls, **options):
    """Play the calls on the fast path and through a control plane, and compare after each."""
    with RaesWrapper(make(), **options) as fast, RaesWrapper(make(), governed=True, **options) as governed:
        records = fast.slot.task.records
        for call in calls:
            was_running = fast.slot.is_running
            assert outcome_of(fast, call) == outcome_of(governed, call)
            plane = governed.control_plane
            assert fast.slot.is_running == governed.slot.is_running
            if fast.slot.is_running:
                surface = fast.decision_surface()
                assert surface.model_dump_json() == governed._gate.decision_surface().model_dump_json()
                payloads = (each.model_dump(mode="json") for each in (surface, fast.context_view()))
                assert list(surface_violations(plane.snapshot, *payloads)) == []
            elif was_running and str(call) != "bad reset":
                assert fast.last_episode.digest == governed.last_episode.digest
                assert as_bytes(fast.last_episode.snapshot()) == as_bytes(plane.snapshot)
                assert all_violations(records.participant, plane.snapshot) == []
        return governed.last_episode


OUT_OF_RANGE = 9
CALLS = st.lists(
    st.sampled_from(
        [GO, GO, BOOST, FINISH, CUT, CRASH, OUT_OF_RANGE, "reset", "reset", "bad reset", "close"]
    ),
    max_size=10,
)


@settings(max_examples=20)
@given(CALLS)
@example([GO, "reset", GO, FINISH, GO, "reset", CUT, "reset", CRASH, "reset", "bad reset", "reset", "close"])
def test_the_fast_path_and_a_control_plane_give_the_same_bytes(calls):
    assert_alike(Scripted, ["reset", *calls, "close"])


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return bounded(tmp_path_factory.mktemp("scenario") / "s.yaml", max_steps=3, max_uses={BOOST: 1})


@settings(max_examples=15)
@given(calls=CALLS)
@example(calls=[BOOST, BOOST, "reset", GO, BOOST, GO, "reset", FINISH])
def test_they_also_do_under_a_view_and_budgets(scenario, calls):
    assert_alike(Scripted, ["reset", *calls, "close"], scenario=scenario)


def test_a_time_limit_is_a_time_out():
    episode = assert_alike(Scripted, ["reset", GO, GO], scenario=bounded(max_seconds=1.0))
    assert episode.closure.mapped_terminal_reason == "timed_out"


def test_a_new_lineage_opens_on_a_new_snapshot():
    with RaesWrapper(Scripted(), governed=True) as env:
        for _ in range(LINEAGE_LENGTH + 1):
            env.reset()
        assert env.last_episode.terminal_reason == "interrupted"
        assert len(env.control_plane.snapshot.participant_episode_history[WHO]) == 2
        env.step(FINISH)
        assert as_bytes(env.last_episode.snapshot()) == as_bytes(env.control_plane.snapshot)


def test_mujoco_gets_each_action_in_its_own_dtype_and_effort_is_bounded():
    scenario = write_scenario("Hopper-v5", "s.yaml", hide="5:11", action_limit=0.8, max_effort=2.0)
    exact_in_float32 = np.full(3, np.float32(0.3), np.float64)
    calls = [
        "reset",
        np.full(3, 0.1),
        exact_in_float32,
        np.full(3, 0.3, np.float32),
        np.ones(3),
        np.full(3, 0.8),
    ]
    episode = assert_alike(lambda: gym.make("Hopper-v5"), calls, scenario=scenario)
    assert [action.dtype for action in episode.values("actions")] == [np.float64, np.float64, np.float32]
    assert (episode.ending, episode.closure.evidence_refs[-1]) == ("budget_exhausted", "budget:effort")


class BlowsUp(gym.Wrapper):
    def step(self, action):
        if action.any():
            self.unwrapped.data.qvel[:] = 1e12
        return super().step(action)


def test_an_unstable_simulation_is_an_interruption_without_a_closure():
    episode = assert_alike(lambda: BlowsUp(gym.make("HalfCheetah-v5")), ["reset", np.zeros(6), np.ones(6)])
    assert (episode.ending, episode.steps, episode.closure) == ("simulator_fault", 1, None)


class Echo(gym.Env):
    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        if isinstance(action, np.ndarray):
            action *= 0  # as an env that clips in place
        return action, 0.0, False, False, {}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (4, 4, 3), np.uint8),
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Text(3), spaces.Discrete(2)])),
        spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_other_spaces_pass_through_the_plane(space):
    with RaesWrapper(Echo(space), governed=True) as env:
        env.reset(seed=0)
        env.step(space.sample())
    assert as_bytes(env.last_episode.snapshot()) == as_bytes(env.control_plane.snapshot)


def test_a_full_snapshot_is_refused_before_the_simulator_moves():
    # Wordy effects fill upstream's 8 MiB within a few steps, where ordinary steps take half an hour.
    path = bounded()
    effects = "".join(
        f"    - {{effect_id: e{n}, effect_class: intended_effect, description: One step., "
        f"target_refs: [{'*words' if n else '&words ' + 'x' * 200_000}]}}\n  "
        for n in range(7)
    )
    path.write_text(path.read_text().replace("effects:\n  ", f"effects:\n  {effects}"))
    with RaesWrapper(Scripted(), scenario=path, governed=True) as env:
        env.reset(seed=0)
        with pytest.raises(ActionRefused, match="no room for another step"):  # noqa: PT012
            for _ in range(10):
                env.step(GO)
        moves = env.unwrapped.moves
        assert 0 < moves == env.slot.steps
        env.reset()
        env.step(FINISH)
        assert env.last_episode.lineage[0].steps == moves


def test_a_plane_that_refuses_keeps_the_simulator_still(monkeypatch):
    with RaesWrapper(Scripted(), governed=True) as env:
        env.reset(seed=0)
        admit, first = env.control_plane.admit, env.decision_surface()
        env.step(GO)
        monkeypatch.setattr(env.control_plane, "admit", lambda _, *choice: admit(first, *choice))
        with pytest.raises(ActionRefused, match="control plane refused"):
            env.step(GO)
        assert env.unwrapped.moves == 1


def test_a_plane_that_disagrees_with_the_record_stops_the_episode():
    with RaesWrapper(Scripted(), governed=True) as env:
        env.reset(seed=0)
        snapshot = env.control_plane.snapshot
        history = [
            event | {"timestamp": "2000-01-01T00:00:00Z"}
            for event in snapshot.participant_episode_history[WHO]
        ]
        env.control_plane.snapshot = replace(snapshot, participant_episode_history={WHO: history})
        with pytest.raises(RaesGymError, match="not the one that the recorded episode gives"):
            env.step(GO)


def test_ctrl_c_interrupts_the_episode_and_the_next_one_conforms(monkeypatch):
    def interrupt(action):
        raise KeyboardInterrupt

    with RaesWrapper(Scripted(), governed=True) as env:
        env.reset(seed=0)
        with monkeypatch.context() as patch:
            patch.setattr(env.unwrapped, "step", interrupt)
            with pytest.raises(KeyboardInterrupt):
                env.step(GO)
        assert env.last_episode.ending == "interrupted"
        env.reset()
        env.step(FINISH)
        assert as_bytes(env.last_episode.snapshot()) == as_bytes(env.control_plane.snapshot)


def test_an_ended_episode_holds_no_threads():
    before = set(threading.enumerate())
    env = RaesWrapper(Scripted(), governed=True)
    env.reset(seed=0)
    started = set(threading.enumerate()) - before
    env.step(FINISH)
    for thread in started:
        thread.join(10)
    assert started
    assert not any(thread.is_alive() for thread in started)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_passes_gymnasiums_checker_and_is_rebuilt_from_its_spec():
    with RaesWrapper(gym.make("CartPole-v1"), governed=True) as env:
        check_env(env, skip_render_check=True)
        with gym.make(env.spec) as rebuilt:
            rebuilt.reset(seed=0)
            assert rebuilt.control_plane.running


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_it_runs_in_async_workers_while_the_parent_holds_a_plane(context):
    def make(governed):
        return RaesWrapper(gym.make("CartPole-v1", max_episode_steps=2), governed=governed)

    with make(True) as parent:
        parent.reset(seed=0)
        fast = gym.vector.SyncVectorEnv([functools.partial(make, False)])
        governed = gym.vector.AsyncVectorEnv([functools.partial(make, True)], context=context)
        for envs in (fast, governed):
            envs.reset(seed=0)
            for _ in range(4):
                envs.step(np.array([1]))
        assert governed.call("last_episode")[0].digest == fast.call("last_episode")[0].digest
        assert governed.call("decision_surface") == fast.call("decision_surface")
        governed.close()
        parent.step(0)


def test_the_interpreter_exits_with_planes_left_open():
    script = """
import os, signal, sys, gymnasium as gym, raes_gym
envs = [raes_gym.RaesWrapper(gym.make("CartPole-v1"), record=run, governed=True) for run in ("run", None)]
for env in envs:
    env.reset(seed=0)
    env.step(0)
if os.fork() == 0:
    signal.alarm(30)  # so that a hang leaves no process behind
    sys.exit()
assert os.wait()[1] == 0
"""
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("run/writers/0000/seal.json").exists()
