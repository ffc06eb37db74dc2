"""The decision surface and the context view at the head of a snapshot, by upstream's own projector."""

from typing import Any, NamedTuple

from raes_contracts.contracts import (
    ParticipantContextViewModel,
    ParticipantDecisionSurfaceDeliveryV2Model,
    ParticipantDecisionSurfaceV2Model,
)
from raes_contracts.participant_decision_surface_delivery import deliver_participant_decision_surface_v2
from raes_contracts.runtime_state import RuntimeSnapshot
from raes_processor import models

from raes_gym.contracts.lifecycle import logical_time
from raes_gym.contracts.participant import BACKEND, DECISION_MODE, Participant

# No ref here depends on the scenario's text or the episode's digest: both cover what is hidden.
_PROVENANCE = (f"{BACKEND}.simulator",)
_PROJECTION = f"{BACKEND}.view-rules"
_LIMITATIONS = ("Observed values travel beside this view, which holds their digest.",)
# What an authorization must repeat from the projection that it is for.
_COORDINATES = (
    "participant_address", "episode_id", "decision_epoch", "audience_scope_ref", "exposure_policy_ref",
    "implementation_selection_ref", "projection_policy_ref", "projection_policy_revision",
    "projection_policy_decision_ref",
)  # fmt: skip


class Decision(NamedTuple):
    """A decision point: the head of a snapshot, and what the participant knows there."""

    participant: Participant
    snapshot: RuntimeSnapshot
    information_state: str  # the digest of its last turn
    exhausted: frozenset[str] = frozenset()


def decision_surface(decision: Decision) -> ParticipantDecisionSurfaceV2Model:
    """D(p,e,k), delivered: returning an observation to the caller is its delivery."""
    anchor, events = _anchor(decision)
    projection = _projection(decision, anchor)
    surface = models.project_participant_decision_surface_v2(
        decision.participant.model,
        decision.snapshot,
        history_events=[models.ParticipantBehaviorHistoryEvent.from_payload(event) for event in events],
        projection=projection,
        exposure_resolvers=_exposure_resolvers(decision.participant, projection),
    )
    delivery = ParticipantDecisionSurfaceDeliveryV2Model(
        delivery_ref=_ref(anchor, "delivery"),
        surface_id=projection.surface_id,
        participant_address=anchor.participant_address,
        episode_id=anchor.episode_id,
        decision_epoch=anchor.decision_epoch,
        participant_view_digest=surface.assurance.participant_view_digest,
        delivery_basis="emission_is_delivery",
        delivery_cut_ref=anchor.state_cut.cut_ref,
        delivery_authorization_ref=decision.participant.specification,
        delivery_policy_decision_ref=projection.projection_policy_decision_ref,
        observation_ref=decision.information_state,
        evidence_refs=anchor.evidence_refs,
        provenance_refs=_PROVENANCE,
        limitations=["Shows that the observation was returned, not that it was read."],
    )
    return deliver_participant_decision_surface_v2(
        surface, delivery_ref=delivery.delivery_ref, resolver=lambda **_: delivery
    )


def context_view(decision: Decision) -> ParticipantContextViewModel:
    """The envelope that the same decision's surface names."""
    participant, (anchor, _) = decision.participant, _anchor(decision)
    state = decision.snapshot.participant_episode_results[participant.address]
    sources = {
        "source_snapshot": anchor.state_cut.cut_ref,
        "participant_observation": decision.information_state,
    }
    return ParticipantContextViewModel(
        view_id=_ref(anchor, "context"),
        participant_address=participant.address,
        episode_id=anchor.episode_id,
        generated_at=logical_time(state["sequence_number"], anchor.decision_epoch),
        source_snapshot_ref=anchor.state_cut.cut_ref,
        view_ref=participant.boundary,
        meaning_ref=participant.specification,
        participant_scope="participant_local",
        audience_scope="participant_visible",
        observation_point=anchor.event_ref,
        derived_from_refs=list(sources.values()),
        source_layers=[
            {
                "source_id": layer,
                "source_layer": layer,
                "ref": ref,
                "temporal_relation": "same_observation_point",
                "observation_point": anchor.event_ref,
                "evidence_refs": participant.evidence_refs,
                "provenance_refs": _PROVENANCE,
            }
            for layer, ref in sources.items()
        ],
        transformation={
            "transformation_rule_ref": _PROJECTION,
            "description": "Keep what the boundary's view rules show.",
            "input_source_ids": list(sources),
        },
        comparability={
            "comparability_class": "backend_specific_non_comparable",
            "comparison_basis_ref": participant.boundary,
            "backend_disclosure_refs": [BACKEND],
            "limitations": ["Digests agree only between simulators that agree bit for bit."],
        },
        evidence_refs=anchor.evidence_refs,
        provenance_refs=anchor.provenance_refs,
        semantic_limitations=_LIMITATIONS,
        derivation_basis_ref=_PROJECTION,
        payload_ref=_ref(anchor, "surface"),
        visibility_projection_ref=participant.boundary,
    )


def episode_events(snapshot: RuntimeSnapshot, address: str) -> list[dict[str, Any]]:
    """The behavior history of the participant's latest episode."""
    episode_id = snapshot.participant_episode_results[address]["episode_id"]
    history = snapshot.participant_behavior_history.get(address, ())
    return [event for event in history if event["episode_id"] == episode_id]


def decision_epoch(events: list[dict[str, Any]]) -> int:
    return sum(event["event_type"] == "observation_emitted" for event in events)


def _ref(anchor: Any, kind: str) -> str:
    return f"{anchor.episode_id}.{kind}.{anchor.decision_epoch}"


def _anchor(decision: Decision) -> tuple[Any, list[dict[str, Any]]]:
    participant, snapshot = decision.participant, decision.snapshot
    events = episode_events(snapshot, participant.address)
    common = {
        "participant_address": participant.address,
        "decision_epoch": decision_epoch(events),
        "evidence_refs": participant.evidence_refs,
        "provenance_refs": _PROVENANCE,
    }
    if not events:
        return models.resolve_participant_episode_readiness_anchor_v2(snapshot, **common), events
    request = models.ParticipantBehaviorProjectionAnchorRequestV2(
        episode_id=events[-1]["episode_id"], behavior_history_order=len(events) - 1, **common
    )
    anchor = models.resolve_participant_behavior_projection_anchor_v2(
        snapshot, runtime_model=participant.model, request=request
    )
    return anchor, events


def _projection(decision: Decision, anchor: Any) -> models.ParticipantDecisionSurfaceProjectionInputV2:
    participant = decision.participant
    return models.ParticipantDecisionSurfaceProjectionInputV2(
        surface_id=_ref(anchor, "surface"),
        participant_address=participant.address,
        episode_id=anchor.episode_id,
        decision_epoch=anchor.decision_epoch,
        information_state_ref=decision.information_state,
        behavior_specification_address=participant.specification,
        observation_boundary_address=participant.boundary,
        context_view_ref=_ref(anchor, "context"),
        implementation_selection_ref=participant.implementation.manifest_ref,
        decision_control_mode=DECISION_MODE,
        audience_scope_ref=participant.address,
        projection_policy_ref=_PROJECTION,
        projection_policy_revision="1",
        projection_policy_decision_ref=_ref(anchor, "projection"),
        exposure_policy_ref=participant.implementation.exposure_policy.policy_id,
        visibility_projection_ref=participant.boundary,
        # Nothing here can make a policy forget, and a learner must not.
        participant_memory_scope="persistent_across_episodes",
        memory_reset_authority_ref=None,
        visible_context_refs=participant.visible_refs,
        action_assessments={contract: _assessment(decision, contract) for contract in participant.actions},
        exposure_assessments={
            ref: models.ParticipantExposureAssessment(ref, f"{_ref(anchor, 'authorization')}.{ref}")
            for ref in (*participant.visible_refs, *participant.actions)
        },
        form={
            "surface_form": "candidate_action_set",
            "selection_meaning_ref": f"{BACKEND}.one-step",
            "candidate_entry_ids": list(participant.actions),
        },
        evidence_refs=participant.evidence_refs,
        provenance_refs=tuple(anchor.provenance_refs),
        marking_definition_refs=(),
        redaction_policy_ref=None,
        semantic_limitations=_LIMITATIONS,
        derivation_anchor=anchor,
    )


def _assessment(decision: Decision, contract: str) -> models.ParticipantDecisionSurfaceActionAssessment:
    spent = contract in decision.exhausted
    return models.ParticipantDecisionSurfaceActionAssessment(
        entry_id=contract,
        action_contract_address=contract,
        presentation_basis_ref=_PROJECTION,
        eligibility="ineligible" if spent else "eligible",
        eligibility_reason_refs=(f"{BACKEND}.budget-spent",) if spent else (),
        constraint_refs=(contract,),
        selection_shape_ref=decision.participant.model.action_contracts[contract].argument_shape_ref,
        support="supported",
        support_refs=(BACKEND,),
        realization_refs=(),
    )


def _exposure_resolvers(participant: Participant, projection: Any) -> models.ParticipantExposureResolversV2:
    """The view is fixed for the whole scenario, so the boundary authorizes the same refs at every cut."""
    policy = participant.implementation.exposure_policy
    grounds = {"evidence_refs": participant.evidence_refs, "provenance_refs": _PROVENANCE}
    policy_decision = models.ParticipantExposurePolicyDecisionV2(
        policy_ref=_PROJECTION,
        revision=projection.projection_policy_revision,
        decision_ref=projection.projection_policy_decision_ref,
        decision_cut_ref=projection.decision_cut_ref,
        limitations=_LIMITATIONS,
        **grounds,
    )

    def authorization(**asked: str) -> models.ParticipantExposureAuthorizationRecordV2:
        return models.ParticipantExposureAuthorizationRecordV2(
            source_ref=asked["item_ref"],
            source_layer_ref=_PROVENANCE[0],
            exposure_policy_version=policy.policy_version,
            exposure_policy_digest=policy.policy_digest,
            visibility_basis_ref=participant.boundary,
            operation="projection",
            operation_basis_ref=participant.boundary,
            actor_ref=BACKEND,
            controller_ref=BACKEND,
            authority_basis_ref=participant.specification,
            backend_support_ref=BACKEND,
            source_marking_definition_refs=(),
            result_marking_definition_refs=(),
            source_provenance_refs=_PROVENANCE,
            result_provenance_refs=_PROVENANCE,
            loss_and_limitations=_LIMITATIONS,
            **{name: getattr(projection, name) for name in _COORDINATES},
            **asked,
            **grounds,
        )

    return models.ParticipantExposureResolversV2(
        apparatus=lambda **_: participant.implementation,
        projection_policy=lambda **_: policy_decision,
        authorization=authorization,
    )
