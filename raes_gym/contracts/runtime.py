"""A simulator as a RAES participant runtime, and the target and manifest that present it as a backend."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Protocol

from raes_backend_protocols.capabilities import (
    BackendManifest,
    ParticipantRuntimeCapabilities,
    ProvisionerCapabilities,
)
from raes_backend_protocols.participant_runtime_base import BaseParticipantRuntime
from raes_contracts.apparatus import ConceptBinding, RealizationSupportDeclaration
from raes_contracts.diagnostics import Diagnostic
from raes_contracts.participant_binding import ParticipantNativeActionExecution
from raes_contracts.participant_episode import (
    ParticipantEpisodeTerminalReason,
    ParticipantEpisodeTerminateRequest,
)
from raes_contracts.realization_structure import validate_realization_value
from raes_contracts.runtime_state import ApplyResult, RuntimeSnapshot
from raes_contracts.runtime_value_limits import RUNTIME_SNAPSHOT_VALUE_LIMITS
from raes_contracts.vocabulary import RealizationSupportMode
from raes_runtime.registry import RuntimeTarget

from raes_gym.contracts.behavior import action_result, step_events
from raes_gym.contracts.lifecycle import closure_of, logical_time
from raes_gym.contracts.participant import BACKEND, EPISODE_CONTRACTS, RUNTIME, Participant
from raes_gym.contracts.surfaces import decision_epoch, episode_events
from raes_gym.core.facts import EpisodeFacts

_SNAPSHOT = "runtime-snapshot-v1"
_FULL = (
    "its snapshot has no room for another step (RAES caps it at 65,536 values and 8 MiB). "
    "Start a new episode on a new control plane, or play without one"
)


class Simulation(Protocol):
    """What the runtime moves. It catches its own exceptions, whose text a control plane would drop."""

    problem: str | None  # why the last `begin` or `act` returned None

    def begin(self) -> str | None:
        """Reset, and return an id for the episode."""

    def act(self, contract: str, arguments: Mapping[str, Any]) -> str | None:
        """Step, and return the `post_state_digest` if the action was applied."""

    def ended(self) -> EpisodeFacts | None:
        """The facts of the latest episode, once it has ended."""

    def interrupt(self) -> None:
        """End the episode, if it still runs."""


class SimulationRuntime(BaseParticipantRuntime):  # type: ignore[misc]
    """Upstream's episode machine on the logical clock. A step that ends the episode also terminates it.

    Any address may have a lifecycle, as upstream's conformance probes require. Only the scenario's moves.
    """

    def __init__(self, participant: Participant, simulation: Simulation) -> None:
        super().__init__()
        self._participant = participant
        self._simulation = simulation
        self._episode_id: str | None = None  # the one that the simulator is in

    def initialize(self, request: Any, snapshot: RuntimeSnapshot) -> ApplyResult:
        return self._open(super().initialize, request, snapshot)

    def reset(self, request: Any, snapshot: RuntimeSnapshot) -> ApplyResult:
        return self._open(super().reset, request, snapshot)

    def restart(self, request: Any, snapshot: RuntimeSnapshot) -> ApplyResult:
        return self._open(super().restart, request, snapshot)

    def terminate(self, request: Any, snapshot: RuntimeSnapshot) -> ApplyResult:
        result, address = super().terminate(request, snapshot), self._participant.address
        if not (result.success and request.participant_address == address and self._is_current(snapshot)):
            return result
        self._simulation.interrupt()
        facts, state = self._simulation.ended(), snapshot.participant_episode_results[address]
        assert facts
        facts = facts._replace(episode_id=state["episode_id"])
        if (closure := closure_of(self._participant, state["sequence_number"], facts)) is None:
            return result
        closures = result.snapshot.participant_episode_closure_records
        closures = {**closures, address: [*closures.get(address, ()), closure.to_payload()]}
        closed = result.snapshot.with_entries(
            dict(result.snapshot.entries), participant_episode_closure_records=closures
        )
        return replace(result, snapshot=closed)

    def admit_action(self, request: Any, snapshot: RuntimeSnapshot) -> Any:
        address = self._participant.address
        was_running = self._is_current(snapshot) and self._simulation.ended() is None
        result = super().admit_action(request, snapshot)
        if result.success:
            events = episode_events(result.snapshot, address)
            number = snapshot.participant_episode_results[address]["sequence_number"]
            for event in events[-3:]:
                event["timestamp"] = logical_time(number, decision_epoch(events))
        facts = self._simulation.ended() if was_running else None
        if facts and facts.ending:
            reason = ParticipantEpisodeTerminalReason(facts.ending.terminal_reason)
            end = ParticipantEpisodeTerminateRequest(address, reason, str(facts.ending))
            snapshot = self.terminate(end, result.snapshot).snapshot
            return replace(result, snapshot=snapshot, changed_addresses=[address])
        return result

    def _model_action(self, request: Any, snapshot: RuntimeSnapshot, *, episode_id: str) -> Any:
        contract, problem = request.action_contract_address, self._refusal(request, snapshot)
        digest = None if problem else self._simulation.act(contract, request.validated_selection.argument_map)
        if digest is None:
            message = f"The action was not applied: {problem or self._simulation.problem}."
            return ParticipantNativeActionExecution(
                self._reject(snapshot, message, request.participant_address)
            )
        return ParticipantNativeActionExecution(
            ApplyResult(success=True, snapshot=snapshot),
            action_result=action_result(self._participant, episode_id, request.action_instance_id, contract),
            post_state_digest=digest,
        )

    def _refusal(self, request: Any, snapshot: RuntimeSnapshot) -> str | None:
        """What upstream would notice only after the simulator has moved, or never."""
        address = self._participant.address
        if request.participant_address != address or not self._is_current(snapshot):
            return f"only {address} can act, and only in the episode that this backend opened last"
        if request.validated_selection is None:
            return "it has no checked arguments. Admit it as a selection from a decision surface"
        history = snapshot.participant_behavior_history.get(address, [])
        if any(event["action_instance_id"] == request.action_instance_id for event in history):
            return f"the action instance id {request.action_instance_id!r} was used before"
        # Twice the step: the second is room for longer ids, and for the episode's end and closure.
        digest, contract = "sha256:" + "0" * 64, request.action_contract_address
        step = step_events(self._participant, str(self._episode_id), 0, 1, contract, digest)
        fits = validate_realization_value(
            [snapshot, step, step], limits=RUNTIME_SNAPSHOT_VALUE_LIMITS, python_carriers=True
        )
        return None if fits.conformant else _FULL

    def _open(self, transition: Callable[..., Any], request: Any, snapshot: RuntimeSnapshot) -> ApplyResult:
        address = request.participant_address
        history = snapshot.participant_episode_history.get(address, ())
        if any(event["episode_id"] == request.episode_id for event in history):
            return self._reject(snapshot, f"The episode id {request.episode_id!r} was used before.", address)
        allowed = transition(request, snapshot)
        if not allowed.success or address != self._participant.address:
            return allowed
        if (own_id := self._simulation.begin()) is None:
            return self._reject(snapshot, f"The episode was not opened: {self._simulation.problem}.", address)
        self._episode_id = request.episode_id or own_id
        return transition(replace(request, episode_id=self._episode_id), snapshot)

    def _is_current(self, snapshot: RuntimeSnapshot) -> bool:
        state = snapshot.participant_episode_results.get(self._participant.address)
        return state is not None and state["episode_id"] == self._episode_id

    def _apply(
        self, snapshot: RuntimeSnapshot, address: str, state: Any, new_events: list[Any], **options: bool
    ) -> ApplyResult:
        """Every lifecycle change passes here, stamped with wall time: upstream takes no clock."""
        ended = state.terminal_reason is not None
        steps = decision_epoch(episode_events(snapshot, address)) if ended else 0
        opened, now = (logical_time(state.sequence_number, step) for step in (0, steps))
        state = replace(state, initialized_at=opened, updated_at=now, terminated_at=now if ended else None)
        events = [replace(event, timestamp=now) for event in new_events]
        return super()._apply(snapshot, address, state, events, **options)


class _NoProvisioner:
    """The simulator is all there is, so a plan that asks for anything is refused."""

    def validate(self, plan: Any) -> list[Diagnostic]:
        message = f"{BACKEND} provisions nothing. Put its participant runtime into a target that does."
        return [
            Diagnostic(f"{BACKEND}.no-provisioning", "runtime", op.address, message) for op in plan.operations
        ]

    def apply(self, plan: Any, snapshot: RuntimeSnapshot) -> ApplyResult:
        refusals = self.validate(plan)
        return ApplyResult(success=not refusals, snapshot=snapshot, diagnostics=refusals)


def simulation_target(participant: Participant, simulation: Simulation) -> RuntimeTarget:
    runtime = SimulationRuntime(participant, simulation)
    return RuntimeTarget(BACKEND, backend_manifest(), _NoProvisioner(), participant_runtime=runtime)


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
        compatible_processors=frozenset({"raes-reference-processor"}),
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
