name: reacher-on-a-battery
version: 1.0.0
description: Reach the target in forty steps, on a battery whose charge is shown.

agents:
  arm: {role: green, actions: [drive], observation_boundaries: [view]}

behavior_specifications:
  episode:
    semantic_version: 1.0.0
    behavior_mode: policy-directed
    participant_refs: [arm]
    action_contract_refs: [drive]
    observation_boundary_refs: [view]
    extensions:
      x-raes-gym:env: {id: Reacher-v5}
      x-raes-gym:channels:
        - {ref: joints, slice: "0:4"}
        - {ref: target, slice: "4:6"}
        - {ref: joint-velocity, slice: "6:8"}
        - {ref: offset-to-target, slice: "8:10"}
        - {ref: battery, of: budget, key: effort}  # what is left joins the observation, at its end
        - {ref: reward, of: reward}
      # An action that the battery cannot pay for ends the episode, and scores as a fault.
      x-raes-gym:budgets: {steps: 40, effort: 8}

observation_boundaries:
  view:
    projection_basis: The channels that a view rule shows.
    redaction_policy: All else is left out.
    latency_profile: same-step
    observable_refs:
      - joints
      - target
      - joint-velocity
      - battery
      - reward
      - participant.action-contract.drive
    hidden_refs: [offset-to-target]
    evidence_refs: [evidence.episode]
    view_rules:
      - {information_ref: joints, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: target, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: task}
      - {information_ref: joint-velocity, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: battery, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: gauge}
      - {information_ref: reward, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: score}
      - {information_ref: offset-to-target, disposition: hidden,
         boundary_class: hidden_truth, visibility_basis: to be inferred}
      - {information_ref: participant.action-contract.drive, disposition: observable,
         boundary_class: observable_resource, visibility_basis: actuator}
      - {information_ref: evidence.episode, disposition: evidence_only,
         boundary_class: archival_evidence, visibility_basis: evaluator, evidence_refs: [evidence.episode]}

action_contracts:
  drive:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: One step under two joint torques.
    realization_profile: gymnasium
    fidelity_claim: That of the env.
    preconditions: [{precondition_id: running, precondition_class: realization, description: Not ended.}]
    effects:
      - {effect_id: stepped, effect_class: intended_effect, description: One step., target_refs: [joints]}
    failure_classes: [backend_error]
    arguments:
      torque:
        value_type: number
        minimum: -0.5
        maximum: 0.5
        cardinality: many
        min_items: 2
        max_items: 2
        unique_items: false
        normalization: identity
        normalization_disclosure_ref: unchanged
        omission: reject
        omission_disclosure_ref: required
        loss_disclosure_ref: lossless
