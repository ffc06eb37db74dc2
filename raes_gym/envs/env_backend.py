"""An env as a RAES backend, for a program that has its own control plane."""

from collections.abc import Mapping
from typing import Any

from raes_contracts.contracts import ParticipantDecisionSurfaceV2Model
from raes_contracts.runtime_state import RuntimeSnapshot

from raes_gym.contracts.plane import submission
from raes_gym.contracts.runtime import simulation_target
from raes_gym.contracts.surfaces import decision_surface
from raes_gym.core.errors import InputError
from raes_gym.wrappers.env_wrapper import RaesWrapper
from raes_gym.wrappers.governed import SlotSimulation


class EnvBackend:
    """Offers `env` as `target`, a `RuntimeTarget`. The env's bounds hold, and it records as it would.

    RAES records carry no values, so the program reads them here. The caller still closes `env`.

    Attributes:
        target: what to give to a `RuntimeControlPlane`.
        model: the compiled scenario.
        participant_address: whose episodes move the env.
    """

    def __init__(self, env: RaesWrapper) -> None:
        if not isinstance(env, RaesWrapper) or env.control_plane:
            raise InputError(
                "EnvBackend takes what raes_gym.make or RaesWrapper returns, without governed=True: "
                "the control plane is yours."
            )
        self._participant = env.slot.task.records.participant
        self._simulation = SlotSimulation(env.slot)
        self.target = simulation_target(self._participant, self._simulation)
        self.model = self._participant.model
        self.participant_address = self._participant.address

    def seed_next_episode(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        """The arguments of the env's `reset` at the next initialize, reset or restart."""
        self._simulation.seed, self._simulation.options = seed, options

    @property
    def observation(self) -> Any:
        """What the participant got from the last operation."""
        return self._simulation.returned[0]

    @property
    def reward(self) -> float:
        return float(self._simulation.returned[1])

    @property
    def info(self) -> dict[str, Any]:
        return self._simulation.returned[4]

    def decision_surface(self, snapshot: RuntimeSnapshot) -> ParticipantDecisionSurfaceV2Model:
        """The delivered surface at the head of the control plane's snapshot."""
        return decision_surface(self._simulation.decision(snapshot))

    def select(
        self, surface: ParticipantDecisionSurfaceV2Model, contract: str, arguments: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The keywords of `admit_participant_decision_surface_selection_v2` for one choice from `surface`."""
        if contract not in self._participant.actions:
            raise InputError(f"The action contracts are {list(self._participant.actions)}, not {contract!r}.")
        return submission(self._participant, surface, contract, arguments)
