name: arm-lift-blind
version: 1.0.0
description: Lift a cube without being told its pose, which only the evaluator sees.

agents:
  arm: {role: green, actions: [move], observation_boundaries: [view]}

behavior_specifications:
  episode:
    semantic_version: 1.0.0
    behavior_mode: policy-directed
    participant_refs: [arm]
    action_contract_refs: [move]
    observation_boundary_refs: [view]
    extensions:
      # The cube starts within 1.5 cm of (0.45, -0.12): near enough to be found, too far to be sure of.
      x-raes-gym:env: {id: raes_gym/ArmLift-v0, kwargs: {cube_spread: 0.015}}
      x-raes-gym:channels:
        - {ref: hand-position, key: eef_pos}
        - {ref: hand-orientation, key: eef_quat}
        - {ref: opening, key: gripper}
        - {ref: fingers, key: gripper_qpos}
        - {ref: goal, key: goal_pos}
        - {ref: cube-position, key: object_pos}
        - {ref: cube-orientation, key: object_quat}
        - {ref: reward, of: reward}
      x-raes-gym:budgets: {steps: 100}

observation_boundaries:
  view:
    projection_basis: The arm's own sensors, and the goal.
    redaction_policy: All else is left out.
    latency_profile: same-step
    observable_refs:
      - hand-position
      - hand-orientation
      - opening
      - fingers
      - goal
      - participant.action-contract.move
    # The reward is a distance to the cube, so a few steps of it would give the cube away.
    hidden_refs: [cube-position, cube-orientation, reward]
    evidence_refs: [evidence.episode]
    view_rules:
      - {information_ref: hand-position, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: hand-orientation, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: opening, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: fingers, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: goal, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: task}
      - {information_ref: cube-position, disposition: hidden,
         boundary_class: hidden_truth, visibility_basis: evaluator}
      - {information_ref: cube-orientation, disposition: hidden,
         boundary_class: hidden_truth, visibility_basis: evaluator}
      - {information_ref: reward, disposition: hidden,
         boundary_class: hidden_truth, visibility_basis: evaluator}
      - {information_ref: participant.action-contract.move, disposition: observable,
         boundary_class: observable_resource, visibility_basis: actuator}
      - {information_ref: evidence.episode, disposition: evidence_only,
         boundary_class: archival_evidence, visibility_basis: evaluator, evidence_refs: [evidence.episode]}

action_contracts:
  move:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: One step under six pose deltas and a gripper command.
    realization_profile: gymnasium
    fidelity_claim: That of the env.
    preconditions: [{precondition_id: running, precondition_class: realization, description: Not ended.}]
    effects:
      - {effect_id: moved, effect_class: intended_effect, description: One step., target_refs: [hand-position]}
    failure_classes: [backend_error]
    arguments:
      command:
        value_type: number
        minimum: -1
        maximum: 1
        cardinality: many
        min_items: 7
        max_items: 7
        unique_items: false
        normalization: identity
        normalization_disclosure_ref: unchanged
        omission: reject
        omission_disclosure_ref: required
        loss_disclosure_ref: lossless
