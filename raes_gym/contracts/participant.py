"""A participant of a compiled scenario: its addresses, what it may see, and its policy."""

from dataclasses import dataclass

from raes_contracts.canonical import canonical_json_digest
from raes_contracts.contracts import (
    ParticipantImplementationManifestModel,
    ParticipantImplementationSelectionModel,
)
from raes_processor.models import RuntimeModel

from raes_gym.scenarios.participation import WITHHELD
from raes_gym.scenarios.sdl import surface_parts

BACKEND = "raes-gym"
RUNTIME = "raes-gym-participant-runtime"
DECISION_MODE = "policy-directed"
EPISODE_CONTRACTS = (
    "participant-episode-state-envelope-v1",
    "participant-episode-history-event-stream-v1",
    "participant-behavior-history-event-stream-v1",
)

_POLICY_CONTRACTS = (*EPISODE_CONTRACTS, "participant-decision-surface-v2")


@dataclass(frozen=True)
class Participant:
    """What all records of one scenario share. Every string is a compiled address or a ref of the boundary."""

    model: RuntimeModel
    address: str
    specification: str
    boundary: str
    actions: tuple[str, ...]
    visible_refs: tuple[str, ...]
    evidence_refs: tuple[str, ...]
    manifest: ParticipantImplementationManifestModel
    implementation: ParticipantImplementationSelectionModel


def participant_of(model: RuntimeModel, agent: str) -> Participant:
    address = next(
        each.address for each in model.participant_behaviors.values() if each.participant_name == agent
    )
    specification, compiled_boundary = surface_parts(model, address)
    boundary = compiled_boundary.address
    actions = tuple(specification.action_contract_addresses)
    view = model.observation_boundaries[boundary].view_relation_timeline[0]["view_relation"]
    shown = sorted(ref for ref, disposition in view.items() if disposition not in WITHHELD)
    manifest = _policy_manifest()
    implementation = ParticipantImplementationSelectionModel(
        participant_address=address,
        implementation_identity=manifest.identity,
        manifest_ref=manifest.identity.name,
        manifest_digest=canonical_json_digest(manifest.model_dump(mode="json")),
        selected_decision_surface_mode=DECISION_MODE,
        participant_contract_versions=_POLICY_CONTRACTS,
        exposure_policy={
            "policy_id": f"{boundary}.exposure",
            "policy_version": "1",
            # Surfaces repeat this digest, so it covers nothing that is hidden, not even a name.
            "policy_digest": canonical_json_digest(shown),
            "exposure_policy_kinds": ["observation-stream"],
            "disclosed_refs": shown,
            "withheld_refs": sorted(view.keys() - set(shown)),
        },
    )
    return Participant(
        model=model,
        address=address,
        specification=specification.address,
        boundary=boundary,
        actions=actions,
        # A surface must cite some context and some evidence, even where the boundary names none.
        visible_refs=tuple(ref for ref in shown if ref not in actions) or actions,
        evidence_refs=tuple(model.observation_boundaries[boundary].evidence_refs) or (boundary,),
        manifest=manifest,
        implementation=implementation,
    )


def _policy_manifest() -> ParticipantImplementationManifestModel:
    """Whatever calls `step`. It is unnamed, so that an episode's records do not depend on who played it."""
    declared = (
        "implementation_kind",
        "capabilities.supported_participant_contracts",
        "capabilities.supported_decision_surface_modes",
    )
    return ParticipantImplementationManifestModel(
        identity={"name": "gymnasium-policy", "version": "1"},
        implementation_kind="policy",
        supported_contract_versions=[
            "participant-implementation-manifest-v1",
            "participant-implementation-provenance-v1",
            *_POLICY_CONTRACTS,
        ],
        compatibility={"participant_runtimes": [RUNTIME]},
        concept_bindings=[
            *({"scope": scope, "family": "apparatus-declarations"} for scope in declared),
            {"scope": "capabilities.tool_affordance_expectations", "family": "tools-and-artifacts"},
            {"scope": "capabilities.exposure_policy_kinds", "family": "provenance-and-evidence"},
        ],
        capabilities={
            "supported_participant_contracts": _POLICY_CONTRACTS,
            "supported_decision_surface_modes": [DECISION_MODE],
            "tool_affordance_expectations": ["x-raes-gym:action-space"],
            "exposure_policy_kinds": ["observation-stream"],
        },
    )
