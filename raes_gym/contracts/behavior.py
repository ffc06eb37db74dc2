"""One step as RAES has it: an admission request, an action result, a digest and three history events."""

import hashlib
import struct
from collections.abc import Mapping
from typing import Any, TypeAlias

from raes_contracts.contracts import ParticipantActionResultModel
from raes_contracts.participant_binding import (
    ParticipantActionAdmissionRequest,
    participant_action_binding_events,
    participant_behavior_event_payload,
)

from raes_gym.contracts.lifecycle import Payload, logical_time
from raes_gym.contracts.participant import Participant
from raes_gym.core.codec import Codec, refusal
from raes_gym.core.facts import Turn
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.scenarios.authoring import NOT_ENDED, ONE_STEP

Tokens: TypeAlias = Mapping[str, int]  # such as {"input_tokens": 12}, as a participant reports them

_ONLY_ADMITTED = "The episode ran, and the action was admissible and affordable. Nothing else was checked."
_ONLY_STEPPED = "One step was made and observed. Nothing else was checked."


def turn_digest(observations: Codec, actions: Codec, turn: Turn) -> str:
    """SHA-256 of what the participant did and then got, packed as a run packs values."""
    digest = hashlib.sha256(b"raes-gym/turn/v1\0")
    if turn.action is not None:
        digest.update(actions.pack(turn.action, {}))
    digest.update(observations.pack(turn.observation, {}))
    digest.update(struct.pack("<d", turn.reward))
    return f"sha256:{digest.hexdigest()}"


def checked_copy(actions: Codec, action: Any) -> Any:
    """The action as a run stores it. Raises `ActionRefused` if it does not have its space's form."""
    texts: Texts = {}
    try:
        return actions.unpack(actions.pack(action, texts), texts)
    except MALFORMED as error:
        raise refusal(error) from None


def admission_request(
    participant: Participant, episode_id: str, decision_epoch: int, contract: str, **outcome: Any
) -> ParticipantActionAdmissionRequest:
    """The request for the action chosen at one decision epoch."""
    return ParticipantActionAdmissionRequest(
        participant_address=participant.address,
        action_contract_address=contract,
        observation_boundary_address=participant.boundary,
        action_instance_id=action_instance_id(episode_id, decision_epoch),
        implementation_manifest=participant.manifest,
        implementation_selection=participant.implementation,
        visible_refs=participant.visible_refs,
        **outcome,
    )


def action_instance_id(episode_id: str, decision_epoch: int) -> str:
    return f"{episode_id}.action.{decision_epoch}"


def action_result(
    participant: Participant, episode_id: str, instance_id: str, contract: str, tokens: Tokens | None = None
) -> ParticipantActionResultModel:
    """The result of an action that the simulator applied. Prose that an author wrote is never checked.

    RAES has a way to say so, the status `unknown`, but only for a contract that lists that failure class.
    Loading a file adds it. In a stored run that lacks it, RAES demands each precondition satisfied and one
    effect, so these say what was checked.
    """
    declared = participant.model.action_contracts[contract].spec
    scope = {
        "participant_address": participant.address,
        "episode_id": episode_id,
        "action_contract_address": contract,
        "observation_point": f"{instance_id}:terminal-observation",
    }
    may_be_unknown = "unknown" in declared["failure_classes"]
    visible = _visible_effects(participant, declared["effects"])
    effects = [effect for effect in visible if effect["description"] == ONE_STEP]
    is_checked = bool(effects)
    preconditions = []
    for condition in declared["preconditions"]:
        result = _fields(condition, "precondition_id", "precondition_class") | {"status": "satisfied"} | scope
        if condition["description"] != NOT_ENDED:
            is_checked = False
            result |= {"status": "unresolved"} if may_be_unknown else {"diagnostics": [_ONLY_ADMITTED]}
        preconditions.append(result)

    if is_checked:
        outcome = {"status": "succeeded"}
    elif may_be_unknown:
        outcome = {"status": "unknown", "failure_class": "unknown"}
    else:
        outcome = {"status": "succeeded"}
        effects = effects or [visible[0] | {"description": _ONLY_STEPPED}]
    return ParticipantActionResultModel(
        action_instance_id=instance_id,
        preconditions=preconditions,
        effects=effects,
        resource_measurements=[
            _self_reported(participant, instance_id, *each) for each in (tokens or {}).items()
        ],
        **outcome,
        **scope,
    )


def _self_reported(participant: Participant, instance_id: str, name: str, tokens: int) -> Payload:
    return {
        "budget_state_ref": f"self-reported:{name}",
        "operation_id": instance_id,
        "execution_generation": 0,
        "resource_kind": "inference_tokens",
        "unit": "tokens",
        "meter_profile_ref": "x-raes-gym:self-reported",
        "measured": tokens,
        "evidence_refs": participant.evidence_refs,
    }


def _visible_effects(participant: Participant, declared: list[Payload]) -> list[Payload]:
    """The intended effects that have targets which the participant may see, with only those targets."""
    unseen = {
        *participant.implementation.exposure_policy.withheld_refs,
        *participant.model.observation_boundaries[participant.boundary].hidden_refs,
    }
    effects = []
    for effect in declared:
        targets = [ref for ref in effect["target_refs"] if ref not in unseen]
        if effect["effect_class"] == "intended_effect" and targets:
            fields = _fields(effect, "effect_id", "effect_class", "description")
            effects.append(fields | {"target_refs": targets})
    return effects


def step_events(
    participant: Participant,
    episode_id: str,
    sequence_number: int,
    step: int,
    contract: str,
    digest: str,
    tokens: Tokens | None = None,
) -> list[Payload]:
    """The three events of one step. The first step is number 1."""
    result = action_result(
        participant, episode_id, action_instance_id(episode_id, step - 1), contract, tokens
    )
    events = participant_action_binding_events(
        admission_request(participant, episode_id, step - 1, contract, action_result=result),
        episode_id=episode_id,
        timestamp=logical_time(sequence_number, step),
        post_state_digest=digest,
    )
    return [participant_behavior_event_payload(event) for event in events]


def _fields(declaration: Payload, *names: str) -> Payload:
    return {name: declaration[name] for name in names}
