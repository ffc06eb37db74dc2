"""The quick paths of verification: they are taken, and they let nothing through."""

import numpy as np
import pytest

import raes_gym
from raes_gym import open_run
from raes_gym.verification import conformance, replay_claim, slot_replay, wide_replay
from raes_gym.verification.replay import Replayer
from tests.toy import play, play_vector
from tests.verification.test_forgeries import restate
from tests.verification.test_verify import forge


def record(name="InvertedPendulum-v5", slots=8, steps=30, **options):
    envs = raes_gym.make_vec(name, slots, "run", **options)
    play_vector(envs, steps)
    envs.reset(options={"reset_mask": np.arange(slots) < 3})
    envs.close()
    return open_run("run")


@pytest.fixture
def played_alone(monkeypatch):
    """The slots of the episodes that were replayed one at a time."""
    slots, attempt = set(), Replayer.attempt

    def noting(self, episode):
        slots.add(episode.entry.slot)
        return attempt(self, episode)

    monkeypatch.setattr(Replayer, "attempt", noting)
    return slots


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("InvertedPendulum-v5", {"keep": "actions"}),
        ("Hopper-v5", {"max_episode_steps": 7, "autoreset_mode": "same_step"}),
        ("CartPole-v1", {}),
        ("example:reacher", {}),
    ],
)
def test_many_slots_replay_side_by_side_on_their_engine(name, options, played_alone, monkeypatch):
    monkeypatch.setattr("raes_gym.episodes.recorder.BLOCK_BYTES", 2**13)
    monkeypatch.setattr(wide_replay, "_WINDOW_EPISODES", 1)
    run, engines, simulator = record(name, **options), [], wide_replay._simulator
    monkeypatch.setattr(
        wide_replay, "_simulator", lambda *args: engines.append(simulator(*args)) or engines[-1]
    )
    steps = sum(episode.steps for episode in run.episodes)
    assert (
        run.verify(replay=True).replay.reason == f"{len(run.episodes)} episodes, {steps} steps, bit for bit"
    )
    assert played_alone == set()
    assert [each.engine for each in engines] == [run.parts[0].header.provenance.engine]


@pytest.mark.parametrize(
    "change", [{"generator": "PCG64 1 1 0 0"}, {"any_success": True}, {"seed": 1}], ids=str
)
def test_a_forged_episode_is_named_and_only_its_slot_is_played_again(change, played_alone):
    forged = record().episodes[20]
    forge("episodes", lambda rows: rows[20].update(change))
    (problem,) = open_run("run").verify(replay=True).replay.problems
    assert problem.startswith(f"episode {forged.episode_id} differs")
    assert played_alone == {forged.entry.slot}


@pytest.mark.parametrize("is_forged", [False, True])
def test_a_worker_confirms_slots_and_hands_back_what_differs(is_forged, monkeypatch):
    run = record(slots=16)
    if is_forged:
        restate(ending="terminated", terminated=True)
    monkeypatch.setattr(replay_claim, "_SECONDS_PER_PROCESS", 1e-6)
    monkeypatch.setattr(replay_claim, "usable_cores", lambda: 2)
    here, tally = [], slot_replay.SlotReplay.tally
    monkeypatch.setattr(slot_replay.SlotReplay, "tally", lambda *args: here.extend(args[1]) or tally(*args))
    with replay_claim.ReplayCheck(open_run("run"), None, 0.0) as check:
        check._threads[0].join()
        claim = check.claim(lambda count: None)
    assert (claim.status, here) == (("failed", [*range(16)]) if is_forged else ("passed", []))
    assert is_forged or claim.reason.startswith(f"{len(run.episodes)} episodes")


def test_lifecycles_of_one_shape_are_validated_once_and_with_full_all(monkeypatch):
    run, lineages = record("CartPole-v1", 8, 6 * 32, max_episode_steps=1, autoreset_mode="same_step"), []
    monkeypatch.setattr(conformance, "lineage_violations", lambda _, lineage: lineages.append(lineage) or ())
    monkeypatch.setattr(conformance, "episode_violations", lambda *_: ())
    run.verify()
    assert sorted(map(len, lineages)) == [1, 2, 32]
    run.verify(full=True)
    assert len(lineages) == 3 + 8 * 7


def test_a_lineage_of_a_new_shape_is_validated_however_late_it_comes():
    record("CartPole-v1", 8, 64, max_episode_steps=1, autoreset_mode="same_step")
    restate(ending="budget_exhausted", budget="fuel")
    assert "the budget 'fuel', which the scenario lacks" in " ".join(
        open_run("run").verify().conformance.problems
    )


def test_bounds_are_checked_for_episodes_outside_the_sample():
    scenario = raes_gym.write_scenario("Pendulum-v1", "s.sdl.yaml", max_effort=5, max_steps=4)
    with raes_gym.make(scenario, "run") as env:
        play(env, 60)
    assert open_run("run").verify().ok
    forge("episodes", lambda rows: rows[31].update(budget_used='{"effort":0.0,"steps":1}'))
    (problem,) = open_run("run").verify().conformance.problems
    assert problem.startswith("w0-l0-e31: states a use of {'effort': 0.0, 'steps': 1}, and its actions give")


def test_a_truncation_that_no_limit_explains():
    with raes_gym.make("CartPole-v1", "run") as env:
        env.reset(seed=0)
        env.step(0)
    restate(ending="truncated")
    assert open_run("run").verify().conformance.problems == (
        "w0-l0-e0: was truncated at step 1, though the env did not truncate it and the run has no max_steps.",
    )


@pytest.mark.parametrize(("played", "problem"), [(2, "and max_steps is 3."), (4, "the request allows 3.")])
def test_an_evaluation_that_was_cut_elsewhere_than_its_request_says(played, problem, monkeypatch):
    fixed = property(lambda _: played, lambda *_: None)
    monkeypatch.setattr("raes_gym.stepping.machine.EpisodeSlots.max_steps", fixed, raising=False)
    run = raes_gym.evaluate("Pendulum-v1", "random", 1, max_steps=3, workers=1)
    assert run.verify().conformance.problems[0].endswith(problem)
