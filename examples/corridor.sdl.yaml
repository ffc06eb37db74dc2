# A plain RAES scenario, with nothing of raes_gym in it. train_on_backend.py holds its backend.
name: corridor
version: 1.0.0
description: Walk to the door at the right end of a corridor.

agents:
  walker:
    role: green
    actions: [walk]
    observation_boundaries: [eyes]

action_contracts:
  walk:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: One pace along the corridor.
    realization_profile: in-process
    fidelity_claim: A toy.
    arguments:
      way:
        value_type: string
        allowed_values: [left, right]
        normalization: identity
        normalization_disclosure_ref: way.unchanged
        omission: reject
        omission_disclosure_ref: way.required
        loss_disclosure_ref: way.exact
    preconditions:
      - {precondition_id: inside, precondition_class: realization, description: The walker is inside.}
    effects:
      - {effect_id: paced, effect_class: intended_effect, description: The walker moves., target_refs: [cell]}
    failure_classes: [backend_error]

observation_boundaries:
  eyes:
    projection_basis: The walker knows its cell.
    observable_refs: [cell, participant.action-contract.walk]
    evidence_refs: [footprints]
    redaction_policy: Nothing is redacted.
    latency_profile: same-step
    view_rules:
      - {information_ref: cell, boundary_class: telemetry_stream, disposition: observable, visibility_basis: sight}
      - information_ref: participant.action-contract.walk
        boundary_class: observable_resource
        disposition: observable
        visibility_basis: legs

behavior_specifications:
  find-the-door:
    semantic_version: 1.0.0
    participant_refs: [walker]
    action_contract_refs: [walk]
    observation_boundary_refs: [eyes]
    behavior_mode: policy-directed
