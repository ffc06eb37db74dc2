"""One step as RAES has it: an admission request, an action result, a digest and three history events."""

import hashlib
from typing import Any

import numpy as np
from gymnasium import spaces
from raes_contracts.contracts import ParticipantActionResultModel
from raes_contracts.participant_binding import (
    ParticipantActionAdmissionRequest,
    participant_action_binding_events,
    participant_behavior_event_payload,
)

from raes_gym.contracts.clock import logical_time
from raes_gym.contracts.lifecycle import Payload
from raes_gym.contracts.participant import Participant
from raes_gym.core.batches import ARRAY_SPACES, Space, map_leaves
from raes_gym.core.facts import Turn
from raes_gym.core.space_json import canonical_json, value_to_json


def turn_digest(observation_space: Space, action_space: Space, turn: Turn) -> str:
    """SHA-256 of what the participant did and then got. Arrays are hashed as bytes, so NaN and images pass."""
    digest = hashlib.sha256(b"raes-gym turn 1\0")

    def add(kind: str, data: bytes) -> None:
        digest.update(f"{kind} {len(data)}\0".encode())
        digest.update(data)

    def add_value(space: Space, value: Any, *, keeps_dtype: bool) -> None:
        def add_leaf(leaf: Space, item: Any) -> None:
            if not isinstance(leaf, ARRAY_SPACES):
                add("json", canonical_json(value_to_json(leaf, item)).encode())
                return
            dtype = (None if keeps_dtype else leaf.dtype) if isinstance(leaf, spaces.Box) else np.int64
            array = np.asarray(item, dtype)
            add(array.dtype.str, array.tobytes())

        map_leaves(add_leaf, space, value)

    if turn.action is not None:
        add_value(action_space, turn.action, keeps_dtype=True)
    add_value(observation_space, turn.observation, keeps_dtype=False)
    add("reward", np.float64(turn.reward).tobytes())
    return f"sha256:{digest.hexdigest()}"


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
    participant: Participant, episode_id: str, instance_id: str, contract: str
) -> ParticipantActionResultModel:
    """The result of an action that the simulator applied, with the intended effects that may be shown."""
    declared = participant.model.action_contracts[contract].spec
    unseen = {
        *participant.implementation.exposure_policy.withheld_refs,
        *participant.model.observation_boundaries[participant.boundary].hidden_refs,
    }
    scope = {
        "participant_address": participant.address,
        "episode_id": episode_id,
        "action_contract_address": contract,
        "observation_point": f"{instance_id}:terminal-observation",
    }
    effects = [
        {**_fields(effect, "effect_id", "effect_class", "description"), "target_refs": targets}
        for effect in declared["effects"]
        if effect["effect_class"] == "intended_effect"
        and (targets := [ref for ref in effect["target_refs"] if ref not in unseen])
    ]
    return ParticipantActionResultModel(
        # RAES lets an action succeed only with an effect to show for it.
        status="succeeded" if effects else "accepted",
        action_instance_id=instance_id,
        preconditions=[
            {**_fields(condition, "precondition_id", "precondition_class"), "status": "satisfied", **scope}
            for condition in declared["preconditions"]
        ],
        effects=effects,
        **scope,
    )


def step_events(
    participant: Participant, episode_id: str, sequence_number: int, step: int, contract: str, digest: str
) -> list[Payload]:
    """The three events of one step. The first step is number 1."""
    result = action_result(participant, episode_id, action_instance_id(episode_id, step - 1), contract)
    events = participant_action_binding_events(
        admission_request(participant, episode_id, step - 1, contract, action_result=result),
        episode_id=episode_id,
        timestamp=logical_time(sequence_number, step),
        post_state_digest=digest,
    )
    return [participant_behavior_event_payload(event) for event in events]


def _fields(declaration: Payload, *names: str) -> Payload:
    return {name: declaration[name] for name in names}
