"""Upstream's validators, and the checks that they lack. Each violation is one line of text."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from jsonschema import Draft202012Validator
from raes_contracts.contracts import ParticipantContextViewModel, ParticipantDecisionSurfaceV2Model
from raes_contracts.corpus import corpus_family_root
from raes_contracts.participant_episode import iter_participant_episode_snapshot_violations
from raes_contracts.participant_episode_closure import (
    ParticipantEpisodeClosureRecord,
    iter_participant_episode_closure_violations,
)
from raes_contracts.runtime_state import RuntimeSnapshot
from raes_processor.models import (
    validate_participant_decision_surface_v2_anchor,
)
from raes_runtime.participant_result_contracts import participant_runtime_state_contract_diagnostics

from raes_gym.contracts.behavior_check import behavior_violations
from raes_gym.contracts.lifecycle import Lifecycle, Payload, lifecycle_of
from raes_gym.contracts.participant import EPISODE_CONTRACTS, Participant
from raes_gym.contracts.records import Records
from raes_gym.contracts.surfaces import context_view, decision_epoch, decision_surface, episode_events
from raes_gym.core.endings import Ending
from raes_gym.core.facts import Lineage, Turn

_SIGNALLED_REASONS = {ending.terminal_reason for ending in Ending if ending.closure_signal}


def lineage_violations(records: Records, lineage: Lineage) -> Iterator[str]:
    """Check the lifecycle and the closure of every episode in a lineage."""
    for facts in lineage:
        if facts.budget is not None and facts.budget not in records.rules.limits:
            yield f"{facts.episode_id}: ended by the budget {facts.budget!r}, which the scenario lacks"
        if facts.budget is None and facts.ending in (Ending.BUDGET_EXHAUSTED, Ending.TIMED_OUT):
            yield f"{facts.episode_id}: ended as {facts.ending}, but names no budget"
    try:
        lifecycle = lifecycle_of(records.participant, lineage)
    except ValueError as error:
        yield f"{lineage[-1].episode_id}: RAES refuses its lifecycle: {error}"
    else:
        yield from lifecycle_violations(records.participant.address, lifecycle)


def episode_violations(records: Records, lineage: Lineage, turns: Sequence[Turn]) -> Iterator[str]:
    """Check the last episode's whole behavior history, and its surfaces D(p,e,0) and D(p,e,1).

    These are the two kinds of surface. Each later one costs a pass over the history before it, and
    asks of that history only what is checked here.
    """
    facts = lineage[-1]
    try:
        found = [*snapshot_violations(records.participant, records.snapshot(lineage, turns), facts.steps)]
        # An episode whose reset failed has no turn, and so no surface.
        epochs = min(len(turns), 2 if facts.steps > 1 else 1)
        for epoch in range(epochs):
            decision = records.decision_then(lineage, turns[: epoch + 1])
            surface = decision_surface(decision).model_dump(mode="json")
            context = context_view(decision).model_dump(mode="json")
            found += surface_violations(decision.snapshot, surface, context)
    except ValueError as error:
        found = [f"RAES refuses its records: {error}"]
    yield from (f"{facts.episode_id}: {violation}" for violation in found)


def lifecycle_violations(address: str, lifecycle: Lifecycle) -> Iterator[str]:
    state, history, closures = lifecycle
    histories = {address: history}
    upstream = [
        *iter_participant_episode_snapshot_violations({address: state}, histories),
        *iter_participant_episode_closure_violations({address: closures}, histories),
    ]
    yield from _located(upstream)
    if not upstream:  # ours read fields that upstream has then found well formed
        yield from _chain_violations(history)
        yield from _closure_violations(history, closures)


def snapshot_violations(participant: Participant, snapshot: RuntimeSnapshot, steps: int) -> Iterator[str]:
    """Check a snapshot whose latest episode is said to have taken `steps` steps."""
    address = participant.address
    lifecycle = snapshot.participant_episode_history[address]
    for diagnostic in participant_runtime_state_contract_diagnostics(snapshot):
        yield f"{diagnostic.address}: {diagnostic.message}"
    behavior = snapshot.participant_behavior_history.get(address, [])
    yield from _located(behavior_violations(participant, behavior, lifecycle))
    events = episode_events(snapshot, address)
    if decision_epoch(events) != steps:
        yield f"the behavior history holds {decision_epoch(events)} steps, not {steps}"
    # JSON Schema is slower than all the rest, and events differ only in ids and digests: check both ends.
    first_step, last_step = events[:3], events[3:][-3:]
    payloads = (snapshot.participant_episode_results[address], lifecycle[-3:], first_step + last_step)
    for contract_id, payload in zip(EPISODE_CONTRACTS, payloads, strict=True):
        yield from schema_violations(contract_id, payload)


def surface_violations(snapshot: RuntimeSnapshot, surface: Payload, context: Payload) -> Iterator[str]:
    """Check that a surface is the one at the head of `snapshot`, and that `context` is its context view."""
    yield from schema_violations("participant-decision-surface-v2", surface)
    yield from schema_violations("participant-context-view-v1", context)
    try:
        parsed = ParticipantDecisionSurfaceV2Model.model_validate(surface)
        envelope = ParticipantContextViewModel.model_validate(context)
        validate_participant_decision_surface_v2_anchor(snapshot, parsed)
    except ValueError as error:
        yield " ".join(str(error).split())
        return
    view = parsed.participant_view
    if fields := _disagreements(parsed, envelope):
        yield f"the surface {view.surface_id} and its context view disagree on {', '.join(fields)}"
    events = episode_events(snapshot, view.participant_address)
    if events and events[-1]["post_state_digest"] != view.information_state_ref:
        yield f"the surface {view.surface_id} does not show the observation that the last step emitted"


def schema_violations(contract_id: str, payload: Any) -> Iterator[str]:
    """Check a payload against the JSON Schema that upstream publishes for it."""
    for error in _schema_validator(contract_id).iter_errors(payload):
        yield f"{contract_id} at {error.json_path}: {error.message:.300}"


@cache
def _schema_validator(contract_id: str) -> Draft202012Validator:
    (path,) = corpus_family_root("schemas").rglob(f"{contract_id}.json")
    return Draft202012Validator(json.loads(path.read_bytes()))


def _located(violations: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (f"{place}: {message}" for place, message in violations)


def _chain_violations(history: list[Payload]) -> Iterator[str]:
    """Upstream lets a history start anywhere, skip numbers, reuse ids and open episodes the wrong way."""
    previous: Payload | None = None
    seen = set()
    for number, group in groupby(history, itemgetter("sequence_number")):
        opening, *rest = group
        episode_id = opening["episode_id"]
        if previous is None:
            expected, opener, link = 0, "episode_initialized", None
        else:
            expected, link = previous["sequence_number"] + 1, previous["episode_id"]
            opener = "episode_restarted" if previous.get("terminal_reason") else "episode_reset"
        if number != expected:
            yield f"{episode_id}: a gap in the lineage: sequence number {number} where {expected} is due"
        elif opening["event_type"] != opener:
            yield f"{episode_id}: opens with {opening['event_type']} where {opener} is due"
        elif opening.get("details", {}).get("previous_episode_id") != link:
            yield f"{episode_id}: does not name {link} as the episode before it"
        if episode_id in seen:
            yield f"{episode_id}: the id is used twice in one lineage"
        kinds = ["end" if event.get("terminal_reason") else event["event_type"] for event in rest]
        if kinds not in (["episode_running"], ["episode_running", "end"]):
            yield f"{episode_id}: its opening is not followed by episode_running and at most one end"
        seen.add(episode_id)
        previous = rest[-1] if rest else opening


def _closure_violations(history: list[Payload], closures: list[Payload]) -> Iterator[str]:
    """Upstream checks the records that are there, but not that each end has exactly one."""
    ends = {e["sequence_number"]: e for e in history if e.get("terminal_reason") in _SIGNALLED_REASONS}
    counts = Counter(closure["sequence_number"] for closure in closures)
    for number, end in ends.items():
        if counts[number] != 1:
            yield f"{end['episode_id']}: {counts[number]} closure records where one is due"
    for closure in closures:
        if closure != ParticipantEpisodeClosureRecord.from_payload(closure).to_payload():
            yield f"{closure['episode_id']}: the closure record has fields that RAES does not define"
        if closure["derived_at"] != ends[closure["sequence_number"]]["timestamp"]:
            yield f"{closure['episode_id']}: the closure record is not dated at the episode's end"


def _disagreements(
    surface: ParticipantDecisionSurfaceV2Model, context: ParticipantContextViewModel
) -> list[str]:
    """Upstream compares a context view with a v1 surface only."""
    view, assurance = surface.participant_view, surface.assurance
    anchor = assurance.derivation_anchor
    due = {
        "view_id": view.context_view_ref,
        "payload_ref": view.surface_id,
        "participant_address": view.participant_address,
        "episode_id": view.episode_id,
        "observation_point": anchor.event_ref,
        "source_snapshot_ref": anchor.state_cut.cut_ref,
        "derived_from_refs": [anchor.state_cut.cut_ref, view.information_state_ref],
        "derivation_basis_ref": assurance.projection_policy_ref,
        "visibility_projection_ref": assurance.visibility_projection_ref,
        "evidence_refs": assurance.evidence_refs,
        "provenance_refs": assurance.provenance_refs,
        "marking_definition_refs": view.marking_definition_refs,
        "redaction_policy_ref": view.redaction_policy_ref,
        "semantic_limitations": view.semantic_limitations,
    }
    return [field for field, value in due.items() if getattr(context, field) != value]
