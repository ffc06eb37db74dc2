name: arm-reach-pixels
version: 1.0.0
description: Reach a marker. Only the cameras show where it is.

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
      x-raes-gym:env:
        id: raes_gym/ArmReach-v0
        kwargs: {cameras: [agentview, wrist], image_size: 96}
        free_kwargs: [image_size]
      x-raes-gym:channels:
        - {ref: cameras, key: images}
        - {ref: instruction, key: instruction}
        - {ref: hand-position, key: eef_pos}
        - {ref: hand-orientation, key: eef_quat}
        - {ref: opening, key: gripper}
        - {ref: fingers, key: gripper_qpos}
        - {ref: goal, key: goal_pos}
        - {ref: reward, of: reward}

observation_boundaries:
  view:
    projection_basis: Two cameras, the instruction, and the arm's own sensors.
    redaction_policy: All else is left out.
    latency_profile: same-step
    observable_refs:
      - cameras
      - instruction
      - hand-position
      - hand-orientation
      - opening
      - fingers
      - participant.action-contract.move
    # The reward is a distance, so a few steps of it would give the rest away.
    hidden_refs: [goal, reward]
    evidence_refs: [evidence.episode]
    view_rules:
      - {information_ref: cameras, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: instruction, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: task}
      - {information_ref: hand-position, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: hand-orientation, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: opening, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: fingers, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: goal, disposition: hidden,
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
