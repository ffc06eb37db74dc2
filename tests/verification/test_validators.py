"""One targeted mutation for each rule. Each test starts from records that conform."""

import copy

import pytest

from raes_gym import Ending, RaesWrapper
from raes_gym.contracts.surfaces import context_view, decision_surface
from raes_gym.core.facts import EpisodeFacts
from raes_gym.verification.validators import (
    episode_violations,
    lifecycle_violations,
    lineage_violations,
    snapshot_violations,
    surface_violations,
)
from tests.contracts.support import CUT, FINISH, GO, WHO, Scripted, bounded, lifecycle_in


@pytest.fixture(scope="module")
def episode(tmp_path_factory):
    """The last of: completed, reset, truncated, completed."""
    env = RaesWrapper(Scripted(), scenario=bounded(tmp_path_factory.mktemp("scenario") / "s.yaml"))
    for actions in ([FINISH], [GO], [CUT], [GO, GO, GO, FINISH]):
        env.reset(seed=0)
        for action in actions:
            env.step(action)
    return env.last_episode


def test_untouched_records_conform(episode):
    records = episode.task.records
    assert list(lineage_violations(records, episode.lineage)) == []
    assert list(episode_violations(records, episode.lineage, list(episode.turns()))) == []


def drop_episode(lifecycle, number):
    for payloads in lifecycle[1:]:
        payloads[:] = [each for each in payloads if each["sequence_number"] != number]


def rename_episode(lifecycle, number, name):
    for each in (lifecycle.state, *lifecycle.history, *lifecycle.closures):
        if each["sequence_number"] == number:
            each["episode_id"] = name


LIFECYCLE_MUTATIONS = {
    "0 closure records": lambda it: it.closures.pop(),
    "2 closure records": lambda it: it.closures.append(it.closures[0]),
    "does not match the realized": lambda it: it.closures[1].update(mapped_terminal_reason="timed_out"),
    "not a governed mapping": lambda it: it.closures[0].update(source_signal="rl_truncation"),
    "no realized terminal event": lambda it: it.closures[0].update(sequence_number=3),
    "does not match inner participant": lambda it: it.closures[0].update(participant_address="other"),
    "at least one evidence ref": lambda it: it.closures[0].update(evidence_refs=[]),
    "fields that RAES does not define": lambda it: it.closures[0].update(score=1),
    "not dated": lambda it: it.closures[0].update(derived_at="yesterday"),
    "sequence number 2 where 1 is due": lambda it: drop_episode(it, 1),
    "sequence number 1 where 0 is due": lambda it: drop_episode(it, 0),
    "where episode_restarted is due": lambda it: it.history[3].update(
        event_type="episode_reset", control_action="reset"
    ),
    "as the episode before it": lambda it: it.history[3]["details"].update(previous_episode_id="other"),
    "used twice": lambda it: rename_episode(it, 3, it.history[0]["episode_id"]),
    "not followed by episode_running": lambda it: it.history.pop(1),
    "not a terminal event": lambda it: it.history.pop(),
}


@pytest.mark.parametrize("complaint", LIFECYCLE_MUTATIONS)
def test_a_mutated_lifecycle_is_rejected(episode, complaint):
    lifecycle = lifecycle_in(episode.snapshot())
    LIFECYCLE_MUTATIONS[complaint](lifecycle)
    assert complaint in "\n".join(lifecycle_violations(WHO, lifecycle))


HISTORY_MUTATIONS = {
    "holds 3 steps, not 4": lambda events: events.__delitem__(slice(3, 6)),
    "exactly one state transition": lambda events: events.pop(4),
    "only have one action_attempted": lambda events: events.extend(events[:3]),
    "post_state_digest must match": lambda events: events[5].update(post_state_digest="sha256:0"),
    "participant-visible refs": lambda events: events[5]["details"]["visible_refs"].append("reward"),
    "inner participant_address": lambda events: events[3].update(participant_address="other"),
    "unknown action_contract_address": lambda events: events[3].update(
        action_contract_address="participant.action-contract.fly"
    ),
    "Additional properties": lambda events: events[-1].update(reward=1.0),
}


@pytest.mark.parametrize("complaint", HISTORY_MUTATIONS)
def test_a_mutated_behavior_history_is_rejected(episode, complaint):
    snapshot = episode.snapshot()
    HISTORY_MUTATIONS[complaint](snapshot.participant_behavior_history[WHO])
    assert complaint in "\n".join(snapshot_violations(episode.task.records.participant, snapshot, 4))


def decision(episode, epoch, sequence_number=3):
    """The snapshot, surface and context view at one epoch, as if the same turns had come at that place."""
    records, turns = episode.task.records, list(episode.turns())[: epoch + 1]
    lineage = [*episode.lineage[:sequence_number], EpisodeFacts(f"w0-l0-e{sequence_number}", epoch)]
    payloads = (build(lineage, turns) for build in (records.decision_surface, records.context_view))
    return records.snapshot(lineage, turns), *(each.model_dump(mode="json") for each in payloads)


@pytest.mark.parametrize("epoch", [0, 2])
def test_a_surface_holds_only_at_its_own_place(episode, epoch):
    snapshot, surface, context = decision(episode, epoch)
    later, _, later_context = decision(episode, epoch + 1)
    other_episode, _, other_context = decision(episode, epoch, sequence_number=1)

    assert list(surface_violations(snapshot, surface, context)) == []
    assert list(surface_violations(later, surface, context))
    assert list(surface_violations(other_episode, surface, context))
    assert "disagree on view_id" in "".join(surface_violations(snapshot, surface, later_context))
    assert "episode_id" in "".join(surface_violations(snapshot, surface, other_context))
    assert "required property" in "".join(surface_violations(snapshot, {}, context))


def test_a_forged_surface_is_rejected(episode):
    snapshot, surface, context = decision(episode, 2)
    widened = copy.deepcopy(surface)
    widened["participant_view"]["visible_context_refs"].append("reward")
    assert list(surface_violations(snapshot, widened, context))

    # Sound in itself, but it shows what the step did not emit.
    records, turns = episode.task.records, list(episode.turns())
    lie = records.decision(snapshot, turns[1])
    forged = (build(lie).model_dump(mode="json") for build in (decision_surface, context_view))
    assert "does not show the observation" in "".join(surface_violations(snapshot, *forged))


@pytest.mark.parametrize(
    "field", ["payload_ref", "participant_address", "observation_point", "visibility_projection_ref"]
)
def test_a_context_view_that_disagrees_is_named_by_field(episode, field):
    snapshot, surface, context = decision(episode, 0)
    (violation,) = surface_violations(snapshot, surface, context | {field: "other"})
    assert violation.endswith(f"disagree on {field}")


@pytest.mark.parametrize(
    ("complaint", "change"),
    [
        ("names no budget", {"ending": Ending.BUDGET_EXHAUSTED}),
        ("which the scenario lacks", {"ending": Ending.BUDGET_EXHAUSTED, "budget": "effort"}),
        ("RAES refuses its lifecycle", {"episode_id": "w0-l0-e2"}),
    ],
)
def test_facts_that_make_no_lineage_are_reported_not_raised(episode, complaint, change):
    *earlier, last = episode.lineage
    assert complaint in "".join(lineage_violations(episode.task.records, [*earlier, last._replace(**change)]))


def test_turns_that_are_fewer_than_the_stated_steps_are_reported(episode):
    (violation,) = episode_violations(episode.task.records, episode.lineage, list(episode.turns())[:-1])
    assert violation == "w0-l0-e3: the behavior history holds 3 steps, not 4"
