"""A backend's participant runtime, driven without a control plane."""

from collections.abc import Callable
from typing import Any

from raes_contracts import participant_episode as episodes
from raes_contracts.participant_episode_closure import iter_participant_episode_closure_violations
from raes_contracts.runtime_state import RuntimeSnapshot
from raes_runtime.participant_result_contracts import participant_runtime_state_contract_diagnostics

from raes_gym.contracts.behavior_check import behavior_violations
from raes_gym.contracts.growing_snapshot import GrowingSnapshot
from raes_gym.contracts.lifecycle import OPENING_REASON, Payload
from raes_gym.contracts.participant import Participant
from raes_gym.contracts.plane import Plane
from raes_gym.core.endings import Ending
from raes_gym.core.errors import OperationFailed, describe

_EVENTS_OF_A_STEP = 3


class DirectPlane(Plane):
    """Makes the calls that a control plane would, and none of its checks."""

    _is_connected = False

    @property
    def is_open(self) -> bool:
        return self._is_connected

    def admit_request(self, request: Any) -> None:
        self._apply(self._target.participant_runtime.admit_action, request)

    def last_step(self) -> list[Payload]:
        return GrowingSnapshot.of(self.snapshot).last_events(self._participant.address, _EVENTS_OF_A_STEP)

    def terminate(self, ending: Ending, detail: Ending | None = None) -> None:
        reason = episodes.ParticipantEpisodeTerminalReason(ending.terminal_reason)
        request = episodes.ParticipantEpisodeTerminateRequest(
            self._participant.address, reason, str(detail or ending)
        )
        self._apply(self._target.participant_runtime.terminate, request)

    def close(self) -> None:
        self._is_connected = False

    def _open_on(self, seed: RuntimeSnapshot, episode_id: str | None) -> None:
        self.snapshot, self._is_connected = GrowingSnapshot.of(seed), True
        runtime, address = self._target.participant_runtime, self._participant.address
        if self.state is None:
            self._apply(runtime.initialize, episodes.ParticipantEpisodeInitializeRequest(address, episode_id))
        elif self.running:
            self._apply(
                runtime.reset, episodes.ParticipantEpisodeResetRequest(address, episode_id, OPENING_REASON)
            )
        else:
            self._apply(
                runtime.restart,
                episodes.ParticipantEpisodeRestartRequest(address, episode_id, OPENING_REASON),
            )

    def _apply(self, operation: Callable[..., Any], request: Any) -> None:
        try:
            result = operation(request, self.snapshot)
        except Exception as error:
            raise OperationFailed(f"The backend raised {describe(error)}") from error
        self.snapshot = GrowingSnapshot.of(result.snapshot)
        if not result.success:
            raise OperationFailed(
                f"The backend refused: {'; '.join(each.message for each in result.diagnostics)}"
            )


class StepCheck:
    """Finds the step after which no surface could be projected. Each new kind of result is validated once."""

    def __init__(self, participant: Participant) -> None:
        self._participant = participant
        self._verdicts: dict[tuple[Any, ...], str | None] = {}

    def problem(self, events: list[Payload], instance_id: str) -> str | None:
        if not events or events[-1].get("action_instance_id") != instance_id:
            return "the backend recorded no observation of this action"
        result = events[-1].get("action_result") or {}
        kind = (
            events[-1].get("action_contract_address"),
            result.get("status"),
            result.get("failure_class"),
            str(result.get("observation_point")).startswith(f"{instance_id}:"),
            *((each["precondition_id"], each["status"]) for each in result.get("preconditions", ())),
            *((each["effect_id"], *each.get("target_refs", ())) for each in result.get("effects", ())),
        )
        if kind not in self._verdicts:
            found = behavior_violations(self._participant, events, None)
            self._verdicts[kind] = next((message for _, message in found), None)
        return self._verdicts[kind]


def record_violations(participant: Participant, snapshot: RuntimeSnapshot) -> list[str]:
    """What upstream's validators say of a backend's lifecycle, closures and behavior history."""
    address, lifecycles = participant.address, snapshot.participant_episode_history
    events = snapshot.participant_behavior_history.get(address, [])
    found = [
        *((each.address, each.message) for each in participant_runtime_state_contract_diagnostics(snapshot)),
        *iter_participant_episode_closure_violations(
            snapshot.participant_episode_closure_records, lifecycles
        ),
        *behavior_violations(participant, events, lifecycles.get(address)),
    ]
    return list(dict.fromkeys(f"{place}: {message}" for place, message in found))
