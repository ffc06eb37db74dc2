"""What raes_gym declares of itself as a RAES backend."""

from importlib.metadata import version

from raes_backend_protocols.capabilities import (
    BackendManifest,
    ParticipantRuntimeCapabilities,
    ProvisionerCapabilities,
)
from raes_contracts.apparatus import ConceptBinding, RealizationSupportDeclaration
from raes_contracts.vocabulary import RealizationSupportMode

from raes_gym.contracts.participant import BACKEND, EPISODE_CONTRACTS, RUNTIME

PROCESSOR = "raes-reference-processor"

_SNAPSHOT = "runtime-snapshot-v1"


def backend_manifest() -> BackendManifest:
    """A participant runtime and nothing else. RAES requires every backend to name some node that it knows."""
    operations = ("backend-manifest-v2", "operation-receipt-v1", "operation-status-v1")
    nodes = RealizationSupportDeclaration(
        domain="runtime-realization",
        support_mode=RealizationSupportMode.CONSTRAINED,
        supported_constraint_kinds=frozenset({"node-type"}),
        disclosure_kinds=frozenset({_SNAPSHOT}),
    )
    return BackendManifest(
        name=BACKEND,
        version=version("raes-gym"),
        compatible_processors=frozenset({PROCESSOR}),
        supported_contract_versions=frozenset({*operations, _SNAPSHOT, *EPISODE_CONTRACTS}),
        participant_runtime=ParticipantRuntimeCapabilities(
            name=RUNTIME,
            supported_participant_roles=frozenset({"red", "blue", "green", "white"}),
            supported_behavior_features=frozenset(
                {"observation_boundaries", "action_contracts", "behavior_history"}
            ),
            supported_interaction_features=frozenset({"x-raes-gym:one-participant"}),
        ),
        provisioner=ProvisionerCapabilities(
            name=f"{BACKEND}-provisions-nothing",
            supported_node_types=frozenset({"compute"}),
            supported_os_families=frozenset({"linux"}),
        ),
        realization_support=(nodes,),
        concept_bindings=(ConceptBinding("capabilities.provisioner.supported_node_types", "assets"),),
    )
