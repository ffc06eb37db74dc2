"""Upstream's validator of behavior histories, for our own records and for a backend's."""

from collections.abc import Iterator

from raes_processor.models import iter_participant_behavior_history_violations

from raes_gym.contracts.lifecycle import Payload
from raes_gym.contracts.participant import Participant


def behavior_violations(
    participant: Participant, events: list[Payload], lifecycle: list[Payload] | None
) -> Iterator[tuple[str, str]]:
    model = participant.model
    yield from iter_participant_behavior_history_violations(
        events,
        action_contracts=model.action_contracts,
        observation_boundaries=model.observation_boundaries,
        outcome_interpretation_rules=model.outcome_interpretation_rules,
        participant_episode_history=lifecycle,
        expected_participant_address=participant.address,
    )
