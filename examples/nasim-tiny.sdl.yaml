# NASim's `tiny` network as a plain RAES scenario. nasim_backend.py holds its backend.
name: nasim-tiny
version: 1.0.0
description: Gain root on two hosts that lie behind a gateway.

nodes:
  gateway: {type: compute, description: The one host that the internet reaches.}
  records: {type: compute, description: A sensitive host.}
  payroll: {type: compute, description: A sensitive host.}

agents:
  attacker:
    role: red
    actions: [scan, exploit-ssh, escalate-tomcat]
    operating_scope: [nodes.gateway, nodes.records, nodes.payroll]

action_contracts:
  scan:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: Scan a host.
    realization_profile: nasim
    fidelity_claim: That of NASim.
    arguments:
      of:
        value_type: string
        allowed_values: [services, os, subnet, processes]
        normalization: identity
        normalization_disclosure_ref: unchanged
        omission: reject
        omission_disclosure_ref: required
        loss_disclosure_ref: lossless
    preconditions:
      - {precondition_id: discovered, precondition_class: knowledge, description: The host is discovered.}
    effects:
      - {effect_id: done, effect_class: intended_effect, description: NASim reports success., target_refs: [network]}
    failure_classes: [target_unavailable, authority_denied]
  exploit-ssh:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: Gain user access through ssh.
    realization_profile: nasim
    fidelity_claim: That of NASim.
    preconditions:
      - {precondition_id: discovered, precondition_class: knowledge, description: The host is discovered.}
    effects:
      - {effect_id: done, effect_class: intended_effect, description: NASim reports success., target_refs: [network]}
    failure_classes: [target_unavailable, authority_denied]
  escalate-tomcat:
    semantic_version: 1.0.0
    behavioral_granularity: atomic
    procedure_basis: Gain root through tomcat.
    realization_profile: nasim
    fidelity_claim: That of NASim.
    preconditions:
      - {precondition_id: discovered, precondition_class: knowledge, description: The host is discovered.}
    effects:
      - {effect_id: done, effect_class: intended_effect, description: NASim reports success., target_refs: [network]}
    failure_classes: [target_unavailable, authority_denied]
