name: cartpole-with-few-left-pushes
version: 1.0.0
description: Balance the pole for 200 steps, with at most 100 pushes to the left.

agents:
  cart: {role: green, actions: [left, right], observation_boundaries: [view]}

behavior_specifications:
  episode:
    semantic_version: 1.0.0
    behavior_mode: policy-directed
    participant_refs: [cart]
    action_contract_refs: [left, right]
    observation_boundary_refs: [view]
    extensions:
      x-raes-gym:env: {id: CartPole-v1}
      x-raes-gym:channels:
        - {ref: position, slice: "0:1"}
        - {ref: velocity, slice: "1:2"}
        - {ref: pole, slice: "2:4"}
        - {ref: pushes-remaining, of: budget, key: uses.left}  # shown, so action_masks() knows it too
        - {ref: reward, of: reward}
      x-raes-gym:actions:
        - {contract: left, values: [0]}
        - {contract: right, values: [1]}
      x-raes-gym:budgets:
        steps: 200
        uses: [{contract: left, limit: 100}]
        overspending: truncation  # every step pays 1, so ending early is its own penalty

observation_boundaries:
  view:
    projection_basis: The channels that a view rule shows.
    redaction_policy: All else is left out.
    latency_profile: same-step
    observable_refs:
      - position
      - pole
      - pushes-remaining
      - reward
      - participant.action-contract.left
      - participant.action-contract.right
    hidden_refs: [velocity]
    evidence_refs: [evidence.episode]
    view_rules:
      - {information_ref: position, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: pole, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: sensor}
      - {information_ref: pushes-remaining, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: gauge}
      - {information_ref: reward, disposition: observable,
         boundary_class: telemetry_stream, visibility_basis: score}
      - {information_ref: velocity, disposition: hidden,
         boundary_class: hidden_truth, visibility_basis: no speedometer}
      - {information_ref: participant.action-contract.left, disposition: observable,
         boundary_class: observable_resource, visibility_basis: actuator}
      - {information_ref: participant.action-contract.right, disposition: observable,
         boundary_class: observable_resource, visibility_basis: actuator}
      - {information_ref: evidence.episode, disposition: evidence_only,
         boundary_class: archival_evidence, visibility_basis: evaluator, evidence_refs: [evidence.episode]}

action_contracts:
  left:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: One step, pushing to the left.
    realization_profile: gymnasium
    fidelity_claim: That of the env.
    preconditions: [{precondition_id: running, precondition_class: realization, description: Not ended.}]
    effects:
      - {effect_id: stepped, effect_class: intended_effect, description: One step., target_refs: [position]}
    failure_classes: [backend_error]
  right:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: One step, pushing to the right.
    realization_profile: gymnasium
    fidelity_claim: That of the env.
    preconditions: [{precondition_id: running, precondition_class: realization, description: Not ended.}]
    effects:
      - {effect_id: stepped, effect_class: intended_effect, description: One step., target_refs: [position]}
    failure_classes: [backend_error]
