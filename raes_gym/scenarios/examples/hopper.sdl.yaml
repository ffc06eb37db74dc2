name: hopper-without-odometry
version: 1.0.0
description: Hop for four seconds on weakened motors, without sensing the torso's velocity.

agents:
  hopper: {role: green, actions: [drive], observation_boundaries: [view]}

behavior_specifications:
  episode:
    semantic_version: 1.0.0
    behavior_mode: policy-directed
    participant_refs: [hopper]
    action_contract_refs: [drive]
    observation_boundary_refs: [view]
    extensions:
      x-raes-gym:env: {id: Hopper-v5}
      x-raes-gym:channels:
        - {ref: pose, slice: "0:5"}
        - {ref: torso-velocity, slice: "5:8"}
        - {ref: joint-velocity, slice: "8:11"}
        - {ref: reward, of: reward}
        - {ref: distance, of: info, key: x_position}  # kept in the run for the evaluator
      x-raes-gym:budgets: {seconds: 4, effort: 500}

observation_boundaries:
  view:
    projection_basis: The channels that a view rule shows.
    redaction_policy: All else is left out.
    latency_profile: same-step
    observable_refs:
      - pose
      - joint-velocity
      - reward
      - participant.action-contract.drive
    hidden_refs: [torso-velocity]
    evidence_refs: [distance, evidence.episode]
    view_rules:
      - {information_ref: pose, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: joint-velocity, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: reward, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: score}
      - {information_ref: torso-velocity, disposition: hidden,
         boundary_class: hidden_truth, visibility_basis: no odometry}
      - {information_ref: participant.action-contract.drive, disposition: observable,
         boundary_class: observable_resource, visibility_basis: actuator}
      - {information_ref: distance, disposition: evidence_only,
         boundary_class: archival_evidence, visibility_basis: evaluator, evidence_refs: [distance]}
      - {information_ref: evidence.episode, disposition: evidence_only,
         boundary_class: archival_evidence, visibility_basis: evaluator, evidence_refs: [evidence.episode]}

action_contracts:
  drive:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: One step under three joint torques.
    realization_profile: gymnasium
    fidelity_claim: That of the env.
    preconditions: [{precondition_id: running, precondition_class: realization, description: Not ended.}]
    effects:
      - {effect_id: stepped, effect_class: intended_effect, description: One step., target_refs: [pose]}
    failure_classes: [backend_error]
    arguments:
      torque:
        value_type: number
        minimum: -0.75
        maximum: 0.75
        cardinality: many
        min_items: 3
        max_items: 3
        unique_items: false
        normalization: identity
        normalization_disclosure_ref: unchanged
        omission: reject
        omission_disclosure_ref: required
        loss_disclosure_ref: lossless
