import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import DamagedRun, InputError
from tests.results.support import CRASH, OTHER, PAYS, Pays, flip_a_reward, recorded, scored, unfinished

SPREAD = [0, 100, 200, 300, 400, 500, 600, 700]
BETTER = [1, 101, 202, 302, 401, 501, 600, 699]


def test_runs_with_one_seed_are_paired_by_trial():
    comparison = scored(SPREAD, "a").compare(scored(BETTER, "b"))
    gain = comparison.tasks[0].returns
    assert (comparison.paired, comparison.ok, gain.pairs, gain.difference.value) == (True, True, 8, 7 / 8)
    assert -1 < gain.difference.low < gain.difference.high < 2
    assert gain.probability_of_improvement == 6.5 / 8


def test_runs_with_other_seeds_are_resampled_apart():
    comparison = scored(SPREAD, "a").compare(scored(BETTER, "b", seed=1))
    gain = comparison.tasks[0].returns
    assert (comparison.paired, gain.pairs, gain.difference.value) == (False, None, 7 / 8)
    assert gain.difference.low < -100
    assert gain.difference.high > 100
    pairs = np.subtract.outer(BETTER, SPREAD)
    assert gain.probability_of_improvement == ((pairs > 0).sum() + (pairs == 0).sum() / 2) / 64


def test_a_longer_run_is_paired_on_the_trials_that_both_have():
    gain = scored([1, 2], "a").compare(scored([2, 3, 1000], "b")).tasks[0].returns
    assert (gain.pairs, gain.difference.value) == (2, 1)


def test_suites_are_matched_by_task_and_aggregated():
    a = scored([1, 1, 10, 10], "a", [PAYS, OTHER], 2)
    comparison = a.compare(scored([50, 50, 3, 3], "b", [OTHER, PAYS], 2))
    assert [(each.task, each.returns.difference.value) for each in comparison.tasks] == [
        (PAYS, 2),
        (OTHER, 40),
    ]
    assert comparison.aggregate.difference.value == pytest.approx((0.2 + 0.4) / 2)


def test_faults_leave_success_to_compare_and_no_return():
    options = {"env_kwargs": {"goal": 0}}
    comparison = scored([1, CRASH], "a", **options).compare(scored([1, 1], "b", **options))
    assert comparison.tasks[0].returns is None
    assert comparison.tasks[0].success.difference.value == 0.5
    assert "no score: 1 episode ended in a fault" in str(comparison)


def test_an_incomplete_run_is_not_ok():
    comparison = scored([1, 2], "a").compare(unfinished(scored([1, 2], "b")))
    assert (comparison.ok, comparison.tasks[0].returns) == (False, None)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"env": OTHER}, f"env: {PAYS} against {OTHER}"),
        ({"env": [PAYS, OTHER], "episodes": 1}, "Their tasks are"),
        ({"env_kwargs": {"goal": 3}}, "argument goal: the default against 3"),
        ({"max_steps": 7}, "max_steps: 100000 against 7"),
        ({"wrappers": [gym.wrappers.ClipAction]}, "ClipAction"),
        ({"fault_return": -1}, "fault_return is 0.0 against -1.0"),
    ],
)
def test_runs_of_different_tasks_are_refused_with_the_difference(options, named):
    with pytest.raises(InputError) as refusal:
        scored([1, CRASH], fault_return=0).compare(scored([1, CRASH], **options))
    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("bounds", "named"),
    [
        ({"max_effort": 9}, "budget effort: 5.0 against 9.0"),
        ({"max_effort": 5, "hide": ["1"]}, "differ in view"),
    ],
)
def test_runs_under_different_bounds_are_refused(bounds, named):
    a = scored([1], env=raes_gym.write_scenario(PAYS, "a.sdl.yaml", max_effort=5))
    with pytest.raises(InputError, match=named):
        a.compare(scored([1], env=raes_gym.write_scenario(PAYS, "b.sdl.yaml", **bounds)))


def test_a_recording_is_not_set_against_an_evaluation():
    with pytest.raises(InputError, match="b is a recording"):
        scored([1]).compare(recorded([1], "b"))


def twice(actions, others, **options):
    options = {"episodes": 2, "env_kwargs": {"length": 3}, "policy_id": "same", **options}
    return scored(actions, "a", **options).compare(scored(others, "b", **options))


def test_equal_runs_are_called_identical():
    comparison = twice(range(6), range(6))
    assert (comparison.identical, comparison.ok, comparison.first_difference) == (True, True, None)


@pytest.mark.parametrize(
    ("keep", "said"),
    [
        ("all", "episode 1, step 2: the actions differ"),
        (
            "actions",
            "episode 1, step 2: the actions differ; observations were not kept, and may differ earlier",
        ),
        ("digests", "episode 1: the values differ; to find the step, record both with keep='all'"),
    ],
)
def test_runs_that_should_be_identical_name_the_first_differing_episode_and_step(keep, said):
    comparison = twice(range(6), [0, 1, 2, 3, 9, 9], keep=keep)
    assert (comparison.ok, str(comparison.first_difference)) == (False, said)


def test_a_difference_in_the_ending_alone_is_named():
    found = twice(range(6), [0, 1, 2, 3, CRASH]).first_difference
    assert (found.episodes, found.step) == ((1, 1), 1)
    assert "participant_fault after step 1" in found.what


def test_policies_known_by_name_alone_may_differ():
    comparison = twice(range(6), range(1, 7), policy_id=None)
    assert (comparison.ok, comparison.first_difference.step) == (True, 1)


def test_a_damaged_step_is_not_named_as_the_difference():
    twice([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 7])
    flip_a_reward(raes_gym.open_run("b"), 4)
    with pytest.raises(DamagedRun):
        raes_gym.open_run("a").compare("b")


def test_recordings_are_compared_whatever_the_order_of_their_writers():
    def drifting(drift):
        env = Pays(length=3)
        env.observe = lambda: np.array([env.count, drift * (env.count > 1)])
        return env

    for out, order in (("a", (1, 2)), ("b", (2, 1))):
        for action in order:
            recorded([action] * 3, out, drifting(0))
    assert raes_gym.open_run("a").compare("b").identical
    comparison = recorded([5] * 3, "a", drifting(0)).compare(recorded([5] * 3, "b", drifting(1e-9)))
    assert (comparison.ok, str(comparison.first_difference)) == (
        False,
        "episode 2, step 2: the observations differ",
    )


def test_a_recording_that_goes_on_longer_is_named():
    found = recorded([1], "a").compare(recorded([1, 2], "b")).first_difference
    assert str(found) == "episode 1 of B: the other run has no such episode"
