"""Runs whose digests and seals all hold, and which still state what did not happen."""

import numpy as np
import pytest

import raes_gym
from raes_gym.episodes.digest import episode_digests
from raes_gym.episodes.entry import Entry
from raes_gym.stepping.machine import UNSTABLE
from tests.contract.counters import Counter, Script, stage
from tests.contract.rows import GO, HARD
from tests.verification.test_verify import WRITER, forge

ENV = "contract/Counter-v0"


def record(script, actions, out="run", keep="all", **bounds):
    stage.set(script)
    name = raes_gym.write_scenario(ENV, f"{out}.sdl.yaml", **bounds) if bounds else ENV
    with raes_gym.make(name, out, keep=keep) as env:
        env.reset(seed=0)
        for action in actions:
            env.step(action)
    assert raes_gym.open_run(out).verify(replay=True).ok


def restate(**columns):
    """Change the last episode's entry, and give it the digest that then follows."""
    layout = raes_gym.open_run("run").parts[0].header.task.layout

    def change(rows):
        rows[-1].update(columns)
        entry = Entry(**rows[-1])
        digests = entry.observations_digest, entry.actions_digest
        rows[-1]["digest"] = episode_digests(layout, *zip(digests), [entry.outcome])[0]

    forge("episodes", change)


def claim_the_bounds(**bounds):
    """Put another scenario into the run than the one that was enforced."""
    record(Script(), [], "other", **bounds)
    task = raes_gym.open_run("other").parts[0].header.model_dump()["task"]
    forge(header=lambda data: data.update(task=task))
    restate()


def problems(claim, **options):
    verification = raes_gym.open_run("run").verify(**options)
    assert verification.integrity.status == "passed", verification
    assert verification.claims[claim].status == "failed", verification
    return [problem.removeprefix("w0-l0-e0: ") for problem in verification.claims[claim].problems]


@pytest.mark.parametrize(
    ("bounds", "problem"),
    [
        ({"action_limit": 0.5}, "step 2 breaks the scenario. Action refused: action[0] is 1.0"),
        ({"max_effort": 1.25}, "step 3 overspends the budget effort."),
        ({"max_steps": 2}, "step 3 overspends the budget steps."),
        ({"max_seconds": 0.5}, "step 2 overspends the budget seconds."),
    ],
)
def test_actions_that_break_the_stated_bounds(bounds, problem):
    record(Script(terminates=3), [GO, HARD, GO], max_effort=9)
    claim_the_bounds(**bounds)
    assert problems("conformance")[0].startswith(problem)


def test_a_use_that_the_actions_do_not_give():
    record(Script(terminates=2), [GO, HARD], max_effort=9)
    restate(budget_used='{"effort": 1.0}')
    assert problems("conformance") == [
        "states a use of {'effort': 1.0}, and its actions give {'effort': 1.25}."
    ]


def test_a_budget_that_did_not_fire():
    record(Script(), [GO, GO], max_steps=3)
    restate(ending="budget_exhausted", budget="steps")
    assert problems("conformance") == ["states that the budget steps fired, and its actions give None."]
    assert "it ends there as interrupted, and not as budget_exhausted" in problems("replay", replay=True)[0]


def test_overspending_passed_off_as_a_fault_of_the_env():
    record(Script(), [GO, HARD], max_effort=1)
    restate(ending="simulator_fault", budget=None)
    assert problems("conformance") == ["states that the budget None fired, and its actions give effort."]


@pytest.mark.parametrize(
    "columns", [{"ending": "truncated"}, {"terminated": False}, {"ending": "interrupted"}], ids=str
)
def test_an_ending_that_its_flags_do_not_give(columns):
    record(Script(terminates=1), [GO])
    restate(**columns)
    ending = columns.get("ending", "terminated")
    assert f"the ending {ending} does not follow from its flags." in problems("conformance")


def test_noted_limits_that_are_not_the_scenarios():
    record(Script(terminates=1), [GO], max_effort=9)
    forge(header=lambda data: data["task"]["bounds"]["limits"].update(effort=1.0))
    assert problems("conformance") == ["writers/0000 notes other bounds than its scenario has."]


def test_a_reset_that_opened_nothing():
    record(Script(), [GO])
    restate(ending="reset")
    assert "was cut by a reset, and no episode follows it." in problems("conformance")


def test_a_failure_passed_off_as_a_success():
    record(Script(terminates=2, succeeds=9), [GO, GO])
    restate(success=True, any_success=True)
    assert problems("replay", replay=True) == [
        "episode w0-l0-e0 differs at step 2: terminated, truncated and success are (True, False, False), "
        "not (True, False, True)."
    ]


def test_an_exception_that_does_not_come_again_is_named_and_proves_nothing():
    stage.set(Script(raises=(2, ZeroDivisionError)))
    raes_gym.evaluate(ENV, lambda _: GO, 1, out="run", workers=1)
    stage.set(Script())
    verification = raes_gym.open_run("run").verify(replay=True)
    assert (verification.ok, verification.replay.status) == (False, "not checked")
    assert verification.replay.problems[0].endswith("differs at step 2: the recorded fault did not happen.")


def test_an_instability_that_does_not_come_again():
    record(Script(), [GO, GO])
    restate(ending="simulator_fault", unapplied_action=str(GO.tolist()), detail=UNSTABLE)
    assert problems("replay", replay=True)[0].endswith("at step 3: the recorded fault did not happen.")


def test_other_observations_where_the_run_kept_only_their_digest():
    record(Script(terminates=3), [GO] * 3, keep="actions")
    stage.set(Script(terminates=3, returns=(2, lambda _, *rest: (np.zeros(2), *rest))))
    assert problems("replay", env=Counter)[0].endswith(
        "an observation is another; the run kept only their digest."
    )


def test_a_run_without_its_seal_is_not_ok_though_every_claim_holds():
    record(Script(terminates=1), [GO])
    (WRITER / "seal.json").unlink()
    verification = raes_gym.open_run("run").verify(replay=True)
    assert [claim.status for claim in verification.claims.values()] == ["passed"] * 3
    assert not verification.ok
