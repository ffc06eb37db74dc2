"""A lineage's lifecycle events, current state and closure records, and the clock that dates them."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

from raes_contracts.participant_episode import (
    PARTICIPANT_EPISODE_CONTROL_EVENTS,
    PARTICIPANT_EPISODE_TERMINAL_EVENTS,
    ParticipantEpisodeControlAction,
    ParticipantEpisodeExecutionState,
    ParticipantEpisodeHistoryEvent,
    ParticipantEpisodeHistoryEventType,
    ParticipantEpisodeStatus,
    ParticipantEpisodeTerminalReason,
)
from raes_contracts.participant_episode_closure import (
    ParticipantEpisodeClosureRecord,
    ParticipantEpisodeClosureSignal,
)

from raes_gym.contracts.participant import BACKEND, Participant
from raes_gym.core.endings import Ending, terminal_reason_of
from raes_gym.core.facts import EpisodeFacts, Lineage

Payload: TypeAlias = dict[str, Any]

OPENING_REASON = "the environment was reset"

_OPENING_EVENTS = {action: event for event, action in PARTICIPANT_EPISODE_CONTROL_EVENTS.items()}
_TERMINAL_EVENTS = {reason: event for event, reason in PARTICIPANT_EPISODE_TERMINAL_EVENTS.items()}


class Lifecycle(NamedTuple):
    """One participant's share of a snapshot, without its behavior."""

    state: Payload
    history: list[Payload]
    closures: list[Payload]


def logical_time(sequence_number: int, step: int) -> str:
    """RFC 3339 text in which the day counts episodes of the lineage and the microsecond counts steps.

    Records would differ between runs if they carried wall time.
    """
    moment = datetime(1970, 1, 1) + timedelta(days=sequence_number, microseconds=step)
    return moment.isoformat(timespec="microseconds") + "Z"


def lifecycle_of(participant: Participant, lineage: Lineage) -> Lifecycle:
    address = participant.address
    history: list[Payload] = []
    closures: list[Payload] = []
    for number, facts in enumerate(lineage):
        history += (event.to_payload() for event in _events(address, lineage, number))
        if closure := closure_of(participant, number, facts):
            closures.append(closure.to_payload())
    return Lifecycle(_state(address, lineage).to_payload(), history, closures)


def closure_of(
    participant: Participant, sequence_number: int, facts: EpisodeFacts
) -> ParticipantEpisodeClosureRecord | None:
    """None unless a step's own signal ended the episode."""
    if facts.ending is None or facts.ending.closure_signal is None:
        return None
    evidence = [*participant.evidence_refs, f"episode:sha256:{facts.digest}"]
    if facts.budget is not None:
        evidence.append(f"budget:{facts.budget}")
    return ParticipantEpisodeClosureRecord(
        participant_address=participant.address,
        episode_id=facts.episode_id,
        sequence_number=sequence_number,
        source_signal=ParticipantEpisodeClosureSignal(facts.ending.closure_signal),
        mapped_terminal_reason=ParticipantEpisodeTerminalReason(facts.ending.terminal_reason),
        deriving_authority=BACKEND,
        evidence_refs=tuple(evidence),
        derived_at=logical_time(sequence_number, facts.steps),
    )


def _opening_action(lineage: Lineage, number: int) -> ParticipantEpisodeControlAction:
    if number == 0:
        return ParticipantEpisodeControlAction.INITIALIZE
    if lineage[number - 1].ending is Ending.RESET:
        return ParticipantEpisodeControlAction.RESET
    return ParticipantEpisodeControlAction.RESTART


def _terminal_reason(lineage: Lineage, number: int) -> ParticipantEpisodeTerminalReason | None:
    ending = lineage[number].ending
    reason = ending and terminal_reason_of(ending, number)
    return ParticipantEpisodeTerminalReason(reason) if reason else None


def _events(address: str, lineage: Lineage, number: int) -> list[ParticipantEpisodeHistoryEvent]:
    facts, action = lineage[number], _opening_action(lineage, number)

    def event(kind: Any, step: int, **fields: Any) -> ParticipantEpisodeHistoryEvent:
        return ParticipantEpisodeHistoryEvent(
            event_type=kind,
            timestamp=logical_time(number, step),
            participant_address=address,
            episode_id=facts.episode_id,
            sequence_number=number,
            **fields,
        )

    link = {"previous_episode_id": lineage[number - 1].episode_id, "reason": OPENING_REASON} if number else {}
    events = [
        event(_OPENING_EVENTS[action], 0, control_action=action, details=link),
        event(ParticipantEpisodeHistoryEventType.EPISODE_RUNNING, 0),
    ]
    if reason := _terminal_reason(lineage, number):
        details = {"detail": str(facts.ending)}
        events.append(event(_TERMINAL_EVENTS[reason], facts.steps, terminal_reason=reason, details=details))
    return events


def _state(address: str, lineage: Lineage) -> ParticipantEpisodeExecutionState:
    number, facts = len(lineage) - 1, lineage[-1]
    reason = _terminal_reason(lineage, number)
    opened_at = logical_time(number, 0)
    ended_at = logical_time(number, facts.steps) if reason else None
    return ParticipantEpisodeExecutionState(
        participant_address=address,
        episode_id=facts.episode_id,
        sequence_number=number,
        status=ParticipantEpisodeStatus.TERMINATED if reason else ParticipantEpisodeStatus.RUNNING,
        terminal_reason=reason,
        initialized_at=opened_at,
        updated_at=ended_at or opened_at,
        terminated_at=ended_at,
        last_control_action=_opening_action(lineage, number),
        previous_episode_id=lineage[-2].episode_id if number else None,
    )
