import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from raes_gym import Ending, RaesWrapper
from raes_gym.contracts.behavior import action_result
from raes_gym.contracts.lifecycle import logical_time
from raes_gym.contracts.participant import participant_of
from raes_gym.contracts.records import Records
from raes_gym.core.endings import LINEAGE_LENGTH
from raes_gym.core.facts import EpisodeFacts, Turn
from raes_gym.scenarios.authoring import implied_scenario
from raes_gym.scenarios.scenario import example_scenarios, parse_scenario
from raes_gym.verification.validators import episode_violations, lineage_violations
from tests.contracts.support import BOOST, FINISH, GO, WHO, Scripted, all_violations, as_bytes, bounded

DIGEST = "ab" * 32


def records_for(observations, actions):
    return Records(parse_scenario(implied_scenario(observations, actions)).bind(observations, actions, None))


@pytest.fixture(scope="module")
def records():
    return records_for(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,)))


def turns_of(steps):
    first = Turn(None, np.zeros(2, np.float32), 0.0)
    return [first, *(Turn(np.ones(1, np.float32), np.full(2, k, np.float32), 1.0) for k in range(steps))]


def event_types(snapshot):
    return [
        event["event_type"].removeprefix("episode_") for event in snapshot.participant_episode_history[WHO]
    ]


@pytest.mark.parametrize(
    ("ending", "reason", "signal"),
    [
        ("terminated", "completed", "rl_termination"),
        ("timed_out", "timed_out", "rl_truncation"),
        ("budget_exhausted", "truncated", "rl_truncation"),
        ("truncated", "truncated", "rl_truncation"),
        ("simulator_fault", "interrupted", None),
        ("invalid_action", "interrupted", None),
        ("participant_fault", "interrupted", None),
        ("interrupted", "interrupted", None),
        ("reset", None, None),
    ],
)
def test_each_ending_has_its_reason_closure_and_successor(records, ending, reason, signal):
    lineage = [EpisodeFacts("first", 2, Ending(ending), None, DIGEST)]
    snapshot = records.snapshot(lineage, turns_of(2))
    closure = records.closure(lineage)

    assert snapshot.participant_episode_results[WHO]["terminal_reason"] == reason
    assert (closure and (closure.source_signal, closure.mapped_terminal_reason)) == (
        signal and (signal, reason)
    )
    assert all_violations(records.participant, snapshot) == []
    following = records.snapshot([*lineage, EpisodeFacts("second")], None)
    between = [reason, "restarted"] if reason else ["reset"]
    assert event_types(following) == ["initialized", "running", *between, "running"]


def test_a_closure_cites_the_episode_and_the_budget(records):
    closure = records.closure([EpisodeFacts("e", 3, Ending.BUDGET_EXHAUSTED, "effort", DIGEST)])
    assert closure.evidence_refs == ("evidence.episode", f"episode:sha256:{DIGEST}", "budget:effort")


def test_a_reset_that_cuts_a_lineage_is_an_interruption(records):
    lineage = [EpisodeFacts(f"e{n}", 1, Ending.RESET, None, DIGEST) for n in range(LINEAGE_LENGTH)]
    assert event_types(records.snapshot(lineage, None))[-3:] == ["reset", "running", "interrupted"]
    assert list(lineage_violations(records, lineage)) == []


def test_the_first_surface_rests_on_episode_running_and_implies_no_action(records):
    lineage = [EpisodeFacts("e0", 5, Ending.TRUNCATED, None, DIGEST), EpisodeFacts("e1")]
    anchor = records.decision_surface(lineage, turns_of(0)).assurance.derivation_anchor
    assert (anchor.anchor_kind, anchor.event_type) == ("episode_readiness", "episode_running")
    assert (anchor.episode_sequence_number, anchor.decision_epoch, anchor.state_cut.anchor_order) == (1, 0, 4)
    assert records.snapshot(lineage, turns_of(0)).participant_behavior_history == {}


def test_the_three_orders_stay_apart(records):
    lineage = [EpisodeFacts("e0", 9, Ending.TERMINATED, None, DIGEST), EpisodeFacts("e1", 4)]
    anchor = records.decision_surface(lineage, turns_of(4)).assurance.derivation_anchor
    state = records.snapshot(lineage, None).participant_episode_results[WHO]
    assert (state["sequence_number"], anchor.decision_epoch, anchor.state_cut.anchor_order) == (1, 4, 11)


def test_a_surface_is_the_same_after_its_episode_has_ended(records):
    running, ended = [EpisodeFacts("e", 2)], [EpisodeFacts("e", 7, Ending.TERMINATED, None, DIGEST)]
    for build in (records.decision_surface, records.context_view):
        assert build(running, turns_of(2)).model_dump_json() == build(ended, turns_of(2)).model_dump_json()


def test_an_episode_that_observed_nothing_conforms_without_a_surface(records):
    lineage = [EpisodeFacts("e", 0, Ending.SIMULATOR_FAULT, None, DIGEST)]
    assert list(episode_violations(records, lineage, [])) == []


def test_the_clock_never_runs_backwards():
    assert logical_time(2, 15) == "1970-01-03T00:00:00.000015Z"
    assert logical_time(0, 10**10) < logical_time(1, 0) < logical_time(1, 1)


def test_a_digest_tells_apart_every_visible_value_and_an_actions_dtype(records):
    turn = Turn(np.ones(1, np.float32), np.zeros(2, np.float32), 1.0)
    others = [
        turn._replace(action=np.ones(1, np.float64)),
        turn._replace(action=np.zeros(1, np.float32)),
        turn._replace(observation=np.array([0, np.nan], np.float32)),
        turn._replace(observation=np.array([0, np.inf], np.float32)),
        turn._replace(reward=np.inf),
    ]
    assert len({records.digest(each) for each in (turn, *others)}) == 6


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (8, 8, 3), np.uint8),
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Text(3), spaces.MultiDiscrete([2, 3])])),
        spaces.Sequence(spaces.Discrete(3, start=-1)),
        spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (1,))]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_any_space_gives_conforming_records(space):
    space.seed(0)
    turns = [Turn(None, space.sample(), 0.0), *(Turn(space.sample(), space.sample(), np.nan) for _ in "ab")]
    lineage = [EpisodeFacts("e", 2, Ending.TERMINATED, None, DIGEST)]
    assert list(episode_violations(records_for(space, space), lineage, turns)) == []


def test_surfaces_and_histories_hold_nothing_of_hidden_values_or_limits():
    def visible_records(secret, max_steps):
        env = RaesWrapper(Scripted(secret), scenario=bounded(f"{max_steps}.yaml", max_steps=max_steps))
        seen = []
        for seed in (0, 1):
            env.reset(seed=seed)
            for action in (GO, FINISH):
                seen += [env.decision_surface().model_dump_json(), env.context_view().model_dump_json()]
                env.step(action)
        snapshot = json.loads(as_bytes(env.last_episode.snapshot()))
        return seen, snapshot["participant_behavior_history"], env.last_episode.digest

    (*one, digest), (*other, other_digest) = visible_records(1.0, 50), visible_records(2.0, 60)
    assert one == other
    assert digest != other_digest


def test_a_surface_marks_a_spent_contract_ineligible():
    env = RaesWrapper(Scripted(), scenario=bounded(max_uses={BOOST: 1}))
    env.reset(seed=0)
    before = env.decision_surface().participant_view.action_entries
    env.step(BOOST)
    after = env.decision_surface().participant_view.action_entries
    assert [entry.eligibility for entry in before] == ["eligible", "eligible"]
    assert [entry.eligibility for entry in after] == ["eligible", "ineligible"]


def test_an_effects_hidden_targets_are_not_reported():
    path = bounded()
    path.write_text(path.read_text().replace("target_refs: [", "target_refs: [reward, "))
    env = RaesWrapper(Scripted(), scenario=path)
    env.reset(seed=0)
    env.step(FINISH)
    snapshot = env.last_episode.snapshot()
    result = snapshot.participant_behavior_history[WHO][-1]["action_result"]
    assert [effect["target_refs"] for effect in result["effects"]] == [["observation.0-2"]]
    assert all_violations(env.slot.task.records.participant, snapshot) == []


def authored_result(*edits):
    """The result of the step that ends an episode under an edited scenario, in both modes alike."""
    path = bounded()
    text = path.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    with RaesWrapper(Scripted(), scenario=path, governed=True) as env:
        env.reset(seed=0)
        env.step(GO)
        env.step(FINISH)
        episode, live = env.last_episode, env.control_plane.snapshot
    assert as_bytes(episode.snapshot()) == as_bytes(live)
    assert all_violations(episode.task.records.participant, live) == []
    assert b"pole" not in as_bytes(live)
    return live.participant_behavior_history[WHO][-1]["action_result"]


UPRIGHT = ("Not ended.", "The pole is upright.")
BALANCED = ("One step.,", "The pole is balanced.,")


@pytest.mark.parametrize(
    ("edits", "status", "precondition", "effects"),
    [
        ([], "succeeded", "satisfied", ["One step."]),
        ([UPRIGHT], "unknown", "unresolved", ["One step."]),
        ([BALANCED], "unknown", "satisfied", []),
        ([UPRIGHT, BALANCED], "unknown", "unresolved", []),
    ],
)
def test_what_nobody_checked_is_unknown(edits, status, precondition, effects):
    result = authored_result(*edits)
    assert result["status"] == status
    assert [each["status"] for each in result["preconditions"]] == [precondition]
    assert [each["description"] for each in result.get("effects", [])] == effects


def test_a_contract_that_does_not_list_unknown_affirms_nothing_either():
    result = authored_result(UPRIGHT, BALANCED, ("[backend_error, unknown]", "[backend_error]"))
    assert (result["status"], result.get("effects", [])) == ("unknown", [])
    assert [each["status"] for each in result["preconditions"]] == ["unresolved"]


def test_a_stored_scenario_without_unknown_says_what_was_checked():
    text = example_scenarios()["example:cartpole"].read_text().replace(*UPRIGHT).replace(*BALANCED)
    scenario = parse_scenario(text)  # as a run's is read
    participant = participant_of(scenario.model, scenario.agent)
    result = action_result(participant, "e", "e.action.0", scenario.contract_addresses[0])
    assert [each.diagnostics for each in result.preconditions] == [
        ["The episode ran, and the action was admissible and affordable. Nothing else was checked."]
    ]
    assert [each.description for each in result.effects] == [
        "One step was made and observed. Nothing else was checked."
    ]


def test_a_mujoco_episode_conforms():
    env = RaesWrapper(gym.make("Hopper-v5"))
    env.reset(seed=0)
    while not any(env.step(np.ones(3))[2:4]):
        pass
    episode = env.last_episode
    assert episode.closure.mapped_terminal_reason == "completed"
    assert all_violations(episode.task.records.participant, episode.snapshot()) == []
