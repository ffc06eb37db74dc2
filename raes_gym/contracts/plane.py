"""A real control plane, driven for one participant: open, project, deliver, select, admit, terminate."""

import atexit
import ctypes
import os
from collections.abc import Mapping
from typing import Any

from raes_contracts.contracts import (
    ParticipantDecisionSurfaceSelectionV2Model,
    ParticipantDecisionSurfaceV2Model,
)
from raes_contracts.participant_binding_v2 import ParticipantDecisionSurfaceBindingResolversV2
from raes_contracts.participant_episode import ParticipantEpisodeTerminalReason
from raes_contracts.runtime_state import OperationReceipt, OperationState, RuntimeSnapshot
from raes_processor.models import resolve_participant_action_arguments
from raes_runtime.control_plane import RuntimeControlPlane
from raes_runtime.operation_supervision_configuration import OperationSupervisionConfiguration
from raes_runtime.registry import RuntimeTarget

from raes_gym.contracts.behavior import admission_request
from raes_gym.contracts.lifecycle import OPENING_REASON, Payload
from raes_gym.contracts.participant import Participant
from raes_gym.core.endings import LINEAGE_LENGTH, Ending
from raes_gym.core.errors import OperationFailed

# Upstream allows its store two seconds, which a full snapshot on a busy machine overruns.
_TIMEOUTS = OperationSupervisionConfiguration(admission_ms=600_000, commit_ms=600_000, drain_ms=60_000)


def submission(
    participant: Participant,
    surface: ParticipantDecisionSurfaceV2Model,
    contract: str,
    arguments: Mapping[str, Any],
    targets: tuple[str, ...] = (),
) -> dict[str, Any]:
    """The keywords of `admit_participant_decision_surface_selection_v2` for one choice from a surface."""
    view, contracts = surface.participant_view, participant.model.action_contracts
    request = admission_request(
        participant, view.episode_id, view.decision_epoch, contract, target_addresses=targets
    )
    return {
        "participant_behavior": participant.model.participant_behaviors[participant.address],
        "surface": surface,
        "selection": ParticipantDecisionSurfaceSelectionV2Model(
            surface_id=view.surface_id,
            decision_epoch=view.decision_epoch,
            participant_view_digest=surface.assurance.participant_view_digest,
            delivery_ref=surface.delivery.delivery_ref,
            action_contract_address=contract,
            argument_shape_ref=contracts[contract].argument_shape_ref,
            proposal_ref=request.action_instance_id,
            arguments=arguments,
        ),
        "admission_request": request,
        "resolvers": ParticipantDecisionSurfaceBindingResolversV2(
            argument_shape=lambda **asked: resolve_participant_action_arguments(contracts[contract], **asked),
            apparatus=lambda **_: participant.implementation,
            delivery=lambda **_: surface.delivery,
        ),
    }


class Plane:
    """Plays episodes on a target. A control plane never drops history, so each episode gets a new one.

    That one is seeded with the lineage's snapshot less its behavior, or with `start` in a new lineage.
    """

    def __init__(self, target: RuntimeTarget, participant: Participant, start: RuntimeSnapshot) -> None:
        self.snapshot = self._start = start
        self._target = target
        self._participant = participant
        self._plane: Any = None
        self._process = os.getpid()

    @property
    def state(self) -> Payload | None:
        state: Payload | None = self.snapshot.participant_episode_results.get(self._participant.address)
        return state

    @property
    def running(self) -> bool:
        return self.state is not None and self.state["status"] != "terminated"

    @property
    def is_open(self) -> bool:
        # A forked child has the object but not its threads.
        return self._plane is not None and os.getpid() == self._process

    def open(self, episode_id: str | None = None) -> None:
        """Initialize, reset or restart, as the last episode requires. The backend may choose the id."""
        if self.state is not None and self.state["sequence_number"] >= LINEAGE_LENGTH - 1:
            if self.running and self.is_open:
                self.terminate(Ending.INTERRUPTED, detail=Ending.RESET)
            self.snapshot = self._start
        self.close()
        seed = self.snapshot.with_entries(dict(self.snapshot.entries), participant_behavior_history={})
        self._open_on(seed, episode_id)

    def _open_on(self, seed: RuntimeSnapshot, episode_id: str | None) -> None:
        self._plane = plane = RuntimeControlPlane(self._target, initial_snapshot=seed, supervision=_TIMEOUTS)
        self._process = os.getpid()
        # A control plane that is still open when the interpreter collects it hangs the exit.
        atexit.register(self.close)
        address = self._participant.address
        if self.state is None:
            self._require_success(plane.initialize_participant_episode(address, episode_id=episode_id))
        else:
            reopen = plane.reset_participant_episode if self.running else plane.restart_participant_episode
            self._require_success(reopen(address, episode_id=episode_id, reason=OPENING_REASON))

    def admit(
        self,
        surface: ParticipantDecisionSurfaceV2Model,
        contract: str,
        arguments: Mapping[str, Any],
        targets: tuple[str, ...] = (),
    ) -> None:
        keywords = submission(self._participant, surface, contract, arguments, targets)
        self._require_success(self._plane.admit_participant_decision_surface_selection_v2(**keywords))

    def terminate(self, ending: Ending, detail: Ending | None = None) -> None:
        self._require_success(
            self._plane.terminate_participant_episode(
                self._participant.address,
                terminal_reason=ParticipantEpisodeTerminalReason(ending.terminal_reason),
                detail=str(detail or ending),
            )
        )

    def close(self) -> None:
        atexit.unregister(self.close)
        if self.is_open:
            self._plane.close()
        elif self._plane is not None:
            # Collecting a forked copy would wait for ever on a thread that it lacks, so it is kept for good.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._plane))
        self._plane = None

    def _require_success(self, receipt: OperationReceipt) -> None:
        """A receipt says only that the request was well formed. The backend's verdict is in the status."""
        status = self._plane.get_operation(receipt.operation_id) if receipt.accepted else None
        self.snapshot = self._plane.snapshot
        if status is None or status.state is not OperationState.SUCCEEDED:
            reasons = "; ".join(diagnostic.message for diagnostic in (status or receipt).diagnostics)
            raise OperationFailed(f"The RAES control plane refused: {reasons}")
