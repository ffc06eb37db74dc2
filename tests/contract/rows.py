"""The table. Each row is a thing that an env, a policy or a caller does, with what is then due."""

from dataclasses import dataclass, field, replace

import numpy as np

from raes_gym import ActionRefused, RaesGymError
from raes_gym.core.errors import EpisodeNotRunning, InputError
from raes_gym.hosting.archetype import ContractError
from tests.contract.counters import Script
from tests.contract.interfaces import Reset


@dataclass
class Stored:
    """An episode. Its rows are the first `steps` of the env's count, and of the actions that it took."""

    ending: str
    steps: int
    terminated: bool = False
    truncated: bool = False
    success: bool | None = None
    budget: str | None = None
    used: dict = field(default_factory=dict)
    unapplied: object = None


@dataclass
class Row:
    name: str
    script: Script
    moves: list  # actions, `Reset`s, and types of exception for a policy to raise
    calls: list  # what each step gives: (count, reward, terminated, truncated), or the type that is raised
    stored: list  # the episodes of each slot or trial
    bounds: dict | None = None  # arguments of `write_scenario`
    actions: str = "box"
    max_steps: int | None = None
    masks: list | None = None  # before each move
    raised: type | None = None  # by an evaluation as a whole
    sealed: bool = True
    replay: str = "passed"
    needs: str = ""  # the traits of the interfaces that can meet this at all
    where: dict = field(default_factory=dict)  # {trait: what is due there instead}, applied in order

    def through(self, interface):
        row = self
        for trait, changes in self.where.items():
            row = replace(row, **changes) if trait in interface.traits else row
        return row


def push(force):
    """An action whose effort is `force` squared."""
    return np.array([force, 0, 0, 0, 0, 0, 0], np.float32)


GO, HARD, BACK = push(0.5), push(1), push(-0.5)
ONE, TWO, THREE = (1, 10, False, False), (2, 20, False, False), (3, 30, False, False)
TERMINATES, TRUNCATES = (3, 30, True, False), (3, 30, False, True)
UNMOVED = (1, 0, False, True)  # the last good observation, and no reward
ENDS = Script(terminates=3)
TERMINATED = Stored("terminated", 3, terminated=True)
# Archetype's contract has no word for most endings. The episode is recorded, and the request refused.
NOT_IN_V1 = {"archetype": {"raised": ContractError}}
# SB3 has one flag, and a note for a truncation alone.
SB3_TERMINATES = {"sb3": {"calls": [ONE, TWO, TERMINATES]}}


def ending(name, script, last_call, stored, bounds=None, **others):
    """Three steps, of which the last ends the episode."""
    return Row(name, script, [GO] * 3, [ONE, TWO, last_call], [stored], bounds, **others)


ENDINGS = [
    ending("terminates", ENDS, TERMINATES, TERMINATED),
    ending("truncates", Script(truncates=3), TRUNCATES, Stored("truncated", 3, truncated=True)),
    ending(
        "terminates and truncates",
        Script(terminates=3, truncates=3),
        (3, 30, True, True),
        Stored("terminated", 3, terminated=True, truncated=True),
        where=SB3_TERMINATES,
    ),
    ending("succeeds", Script(terminates=3, succeeds=3), TERMINATES, replace(TERMINATED, success=True)),
    ending(
        "succeeds before its last step",
        Script(terminates=3, succeeds=2),
        TERMINATES,
        replace(TERMINATED, success=False),
        where={"archetype": {"stored": [Stored("truncated", 2, success=True)]}},  # v1 stops at a success
    ),
    ending("reaches max_steps", Script(), TRUNCATES, Stored("truncated", 3), max_steps=3, needs="evaluated"),
    ending("terminates at max_steps", ENDS, TERMINATES, TERMINATED, max_steps=3, needs="evaluated"),
    ending(
        "spends its steps",
        Script(),
        TRUNCATES,
        Stored("budget_exhausted", 3, budget="steps", used={"steps": 3}),
        {"max_steps": 3},
        where={"archetype": {"max_steps": 3}},  # v1 has one budget, so the two must agree
    ),
    ending(
        "a budget beats a truncation",
        Script(truncates=3),
        TRUNCATES,
        Stored("budget_exhausted", 3, truncated=True, budget="steps", used={"steps": 3}),
        {"max_steps": 3},
        max_steps=3,
    ),
    ending(
        "a termination beats a budget",
        ENDS,
        TERMINATES,
        replace(TERMINATED, used={"steps": 3}),
        {"max_steps": 3},
    ),
    ending(
        "a time-out beats a budget and a truncation",
        Script(truncates=3),
        TRUNCATES,
        Stored("timed_out", 3, truncated=True, budget="seconds", used={"steps": 3, "seconds": 1.5}),
        {"max_steps": 3, "max_seconds": 1.9},
        where=NOT_IN_V1,
    ),
    ending(
        "a termination beats a time-out",
        ENDS,
        TERMINATES,
        replace(TERMINATED, used={"steps": 3, "seconds": 1.5}),
        {"max_steps": 3, "max_seconds": 1.9},
    ),
]

EFFORT = {"max_effort": 0.75}
ONCE = {"max_uses": {0: 1}}
BUDGETS = [
    ending("effort at its limit", ENDS, TERMINATES, replace(TERMINATED, used={"effort": 0.75}), EFFORT),
    Row(
        "effort over its limit",
        ENDS,
        [GO, HARD],
        [ONE, UNMOVED],
        [Stored("budget_exhausted", 1, budget="effort", used={"effort": 0.25}, unapplied=HARD)],
        EFFORT,
        where=NOT_IN_V1,
    ),
    Row(
        "the first action overspends",
        ENDS,
        [HARD],
        [(0, 0, False, True)],
        [Stored("budget_exhausted", 0, budget="effort", used={"effort": 0}, unapplied=HARD)],
        EFFORT,
        where=NOT_IN_V1,
    ),
    Row(
        "one use too many",
        ENDS,
        [0, 0],
        [ONE, UNMOVED],
        [Stored("budget_exhausted", 1, budget="uses.act-0", used={"uses.act-0": 1}, unapplied=0)],
        ONCE,
        "discrete",
    ),
    Row(
        "a reset restores the budget",
        ENDS,
        [GO, GO, Reset(), GO, GO, GO],
        [ONE, TWO, ONE, TWO, TERMINATES],
        [Stored("reset", 2, used={"effort": 0.5}), replace(TERMINATED, used={"effort": 0.75})],
        EFFORT,
        needs="driven",
    ),
]


def fault(name, script, error, bounds=None, used=(), used_before=(), needs=""):
    """The second step raises `error` at whoever drives the env."""
    stored = Stored("simulator_fault", 1, used=dict(used), unapplied=GO)
    where = {
        # Where one call steps all slots, no action is blamed or charged. Gymnasium has its own errors.
        "foreign": {"calls": [ONE, Exception], "stored": [replace(stored, unapplied=None)]},
        "batch": {"stored": [replace(stored, unapplied=None, used=dict(used_before))]},
        "http": {"calls": [ONE, UNMOVED]},
        **NOT_IN_V1,
    }
    return Row(name, script, [GO, GO], [ONE, error], [stored], bounds, needs=needs, where=where)


def misfit(name, change, needs=""):
    return fault(f"returns {name}", Script(returns=(2, change)), InputError, needs=f"python {needs}")


def failed_trial(name, does, needs=""):
    where = {"http": {"calls": [RaesGymError]}, **NOT_IN_V1}
    stored = [Stored("simulator_fault", 0)]
    return Row(name, Script(reset=does), [GO], [], stored, needs=f"evaluated {needs}", where=where)


FAULTS = [
    fault("step raises", Script(raises=(2, ZeroDivisionError)), ZeroDivisionError),
    fault(
        "an action that met a fault is charged",
        Script(raises=(2, ZeroDivisionError)),
        ZeroDivisionError,
        EFFORT,
        used={"effort": 0.5},
        used_before={"effort": 0.25},
    ),
    misfit("an observation of another shape", lambda _, *rest: (np.zeros(5), *rest)),
    misfit("a reward that is no number", lambda seen, _, *rest: (seen, "much", *rest)),
    misfit("four values", lambda seen, reward, ended, _, info: (seen, reward, ended, info)),
    misfit("no info", lambda *result: (*result[:4], None)),
    Row(
        "MuJoCo blows up",
        Script(blows_up=2, terminates=2),
        [GO, GO],
        [ONE, UNMOVED],
        [Stored("simulator_fault", 1, unapplied=GO)],
        where={
            "foreign": {
                "calls": [ONE, (2, 20, True, False)],
                "stored": [Stored("terminated", 2, terminated=True)],
                "replay": "failed",
            },
            **NOT_IN_V1,
        },
    ),
    *(
        Row(
            f"MuJoCo blows up in its {name}",
            Script(blows_up=2, blows_up_in=name),
            [GO, GO],
            [ONE, UNMOVED],
            [Stored("simulator_fault", 1, unapplied=GO)],
            needs="no_autoreset -foreign",
        )
        for name in ("qpos", "qfrc_applied")
    ),
    failed_trial("a trial's reset raises", ZeroDivisionError),
    failed_trial("a trial's reset returns a misfit", np.zeros(5), "python"),
    Row(
        "the policy raises",
        ENDS,
        [GO, ZeroDivisionError],
        [],
        [Stored("participant_fault", 1, used={"effort": 0.25})],
        EFFORT,
        needs="policy",
        where=NOT_IN_V1,
    ),
]


def habit(name, needs="", **script):
    return ending(name, replace(ENDS, **script), TERMINATES, TERMINATED, needs=f"python {needs}")


HABITS = [
    habit("overwrites the action that it is given", overwrites_actions=True),
    # Gymnasium's own same-step reset overwrites such an env's last observation.
    habit("reuses its observation's memory", "-foreign", reuses_its_observation=True),
    habit(
        "returns NumPy's scalars",
        returns=(3, lambda seen, reward, *_: (seen, np.float32(reward), np.True_, np.False_, {})),
    ),
]


def refusal(name, bad, good=GO, script=ENDS, used=({}, {}), **others):
    """The second action is refused. A caller may go on, and an evaluated participant has lost the episode."""
    lost = {"calls": [ONE, ActionRefused], "stored": [Stored("invalid_action", 1, used=used[0])]}
    calls, stored = [ONE, ActionRefused, TWO, TERMINATES], [replace(TERMINATED, used=used[1])]
    where = {"evaluated": lost, **NOT_IN_V1}
    return Row(name, script, [good, bad, good, good], calls, stored, where=where, **others)


PICKY = replace(ENDS, refuses_negatives=True)
REFUSALS = [
    refusal("an action has a NaN", push(np.nan)),
    refusal("an action is infinite", push(-np.inf)),
    refusal("an action has another shape", GO[:6]),
    refusal("an action is None", None),
    refusal("a choice is out of range", 3, 1, actions="discrete"),
    refusal("a choice is a fraction", 0.5, 1, actions="discrete"),
    refusal(
        "an action is out of a scenario's bounds",
        push(1.5),
        bounds={"max_steps": 3},
        used=({"steps": 1}, {"steps": 3}),
    ),
    Row("an action is out of its Box", ENDS, [GO, push(1.5), GO], [ONE, TWO, TERMINATES], [TERMINATED]),
    refusal("the env refuses an action", BACK, script=PICKY, needs="python -foreign"),
    refusal(
        "an action that the env refuses is not charged",
        BACK,
        script=PICKY,
        bounds=EFFORT,
        used=({"effort": 0.25}, {"effort": 0.75}),
        needs="python",
    ),
]


def failed_reset(name, does, error, needs=""):
    """No episode follows, so the one that ran is interrupted. The next reset works."""
    moves = [GO, Reset(does), GO, Reset(), GO, GO, GO]
    calls = [ONE, error, EpisodeNotRunning, ONE, TWO, TERMINATES]
    return Row(name, ENDS, moves, calls, [Stored("interrupted", 1), TERMINATED], needs=f"driven {needs}")


CALLERS = [
    Row(
        "closes mid-episode",
        ENDS,
        [GO, GO],
        [ONE, TWO],
        [Stored("interrupted", 2)],
        needs="-policy",
        where={"http": {"stored": [Stored("participant_fault", 2)]}},
    ),
    Row(
        "resets mid-episode",
        ENDS,
        [GO, GO, Reset(), Reset(), GO],
        [ONE, TWO, ONE],
        [Stored("reset", 2), Stored("reset", 0), Stored("interrupted", 1)],
        needs="driven",
    ),
    Row(
        "steps after an ending",
        ENDS,
        [GO] * 5,
        [ONE, TWO, TERMINATES, EpisodeNotRunning, EpisodeNotRunning],
        [TERMINATED],
        needs="driven",
        where={
            "next_step": {
                "calls": [ONE, TWO, TERMINATES, (0, 0, False, False), ONE],
                "stored": [TERMINATED, Stored("interrupted", 1)],
            },
            "same_step": {
                "calls": [ONE, TWO, TERMINATES, ONE, TWO],
                "stored": [TERMINATED, Stored("interrupted", 2)],
            },
        },
    ),
    Row(
        "the action of a step that only resets is neither checked nor charged",
        ENDS,
        [GO, GO, GO, push(np.nan), GO],
        [ONE, TWO, TERMINATES, (0, 0, False, False), ONE],
        [replace(TERMINATED, used={"effort": 0.75}), Stored("interrupted", 1, used={"effort": 0.25})],
        EFFORT,
        needs="next_step",
    ),
    Row(
        "the first reset raises",
        ENDS,
        [Reset(ZeroDivisionError), GO, Reset(), GO, GO, GO],
        [ZeroDivisionError, EpisodeNotRunning, ONE, TWO, TERMINATES],
        [TERMINATED],
        needs="driven",
    ),
    failed_reset("a later reset raises", ZeroDivisionError, ZeroDivisionError),
    failed_reset("a later reset returns a misfit", np.zeros(5), InputError, "python -foreign"),
]


def ctrl_c_in_a_trial(name, script, moves):
    """An evaluation publishes whole shards, so nothing of this one. The runner records as a wrapper does."""
    where = {"archetype": {"stored": [Stored("interrupted", 1)], "sealed": True}}
    return Row(
        name, script, moves, [], [], raised=KeyboardInterrupt, sealed=False, needs="policy", where=where
    )


INTERRUPTS = [
    Row(
        "Ctrl-C in step",
        Script(raises=(2, KeyboardInterrupt)),
        [GO, GO, GO, Reset(), GO],
        [ONE, KeyboardInterrupt, EpisodeNotRunning, ONE],
        [Stored("interrupted", 1), Stored("interrupted", 1)],
        needs="driven",
    ),
    Row(
        "a step that Ctrl-C cut is not charged",
        Script(raises=(2, KeyboardInterrupt)),
        [GO, GO],
        [ONE, KeyboardInterrupt],
        [Stored("interrupted", 1, used={"effort": 0.25})],
        EFFORT,
        needs="driven",
    ),
    failed_reset("Ctrl-C in reset", KeyboardInterrupt, KeyboardInterrupt),
    ctrl_c_in_a_trial("Ctrl-C in a trial's step", Script(raises=(2, KeyboardInterrupt)), [GO, GO]),
    ctrl_c_in_a_trial("Ctrl-C in the policy", ENDS, [GO, KeyboardInterrupt]),
]


def masked(name, masks, own, bounds=None, **others):
    stored = replace(TERMINATED, used={"uses.act-0": 1} if bounds else {})
    script, calls = replace(ENDS, has_masks=own), [ONE, TWO, TERMINATES]
    masks = [[bool(allowed) for allowed in each] for each in masks]
    return Row(name, script, [0, 2, 1], calls, [stored], bounds, "discrete", masks=masks, **others)


MASKS = [
    masked(
        "no masks", [[1, 1, 1]] * 3, False, needs="-sb3 -foreign", where={"policy": {"masks": [None] * 3}}
    ),
    masked("the env's masks", [[1, 1, 0], [1, 0, 1], [0, 1, 1]], True, needs="python"),
    masked("a scenario's masks", [[1, 1, 1], [0, 1, 1], [0, 1, 1]], False, ONCE),
    masked("both masks", [[1, 1, 0], [0, 0, 1], [0, 1, 1]], True, ONCE, needs="python"),
    ending(
        "the env's masks, with Box actions",
        replace(ENDS, has_masks=True),
        TERMINATES,
        TERMINATED,
        masks=[[True, True, False], [True, False, True], [False, True, True]],
        needs="python",
    ),
]

ROWS = [*ENDINGS, *BUDGETS, *FAULTS, *HABITS, *REFUSALS, *CALLERS, *INTERRUPTS, *MASKS]
