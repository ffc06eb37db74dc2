"""`RaesWrapper`: any Gymnasium env, with each episode a RAES episode."""

import copy
import inspect
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from raes_gym.core.errors import InputError
from raes_gym.core.quarantine import holds_credential
from raes_gym.core.space_json import space_to_json
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import Task
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.scenarios.scenario import load_scenario
from raes_gym.stepping.env_attributes import note_call
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.recorded_slot import RecordedSlot
from raes_gym.stepping.single_slot import Transition

if TYPE_CHECKING:
    from raes_gym.contracts.plane import Plane
    from raes_gym.wrappers.governed import GovernedSlot


class RaesWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Turns each episode of `env` into an `Episode`, with its RAES records.

    Without a scenario it changes no observation, reward, flag or random stream, except on a simulator fault.
    Wrap last: a time limit or any other wrapper outside it is not recorded. For vector envs, see
    `RaesVectorWrapper` and `make_vec`.

    Args:
        env: Any `gym.Env`.
        record: A run directory, created at the first reset. Many envs and processes may share one.
        scenario: A scenario file, whose view, action and budget bounds are enforced.
        keep: "all"; "actions", which hashes later observations without storing them; or "digests".
        info_keys: Values of `info` to record with each step.
        governed: Send each reset and step through a real RAES control plane. Slow.
        tags: Your own labels for the run, such as the algorithm and its seed.
        agent, variables: Which of the scenario's agents plays, and the values of its variables.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        record: Location | None = None,
        scenario: Location | None = None,
        *,
        keep: Keep = "all",
        info_keys: Iterable[str] = (),
        governed: bool = False,
        tags: Mapping[str, Any] | None = None,
        agent: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise InputError(
                f"RaesWrapper takes a gym.Env, not a {type(env).__name__}. "
                "Use raes_gym.make for an id, and RaesVectorWrapper for a vector env."
            )
        destination = Destination.of(record, keep, tags)
        bounds = None if scenario is None else load_scenario(scenario, agent, variables)
        task = Task.of(PlainSimulator([env]), bounds, info_keys)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            record=None if record is None else os.fspath(record),
            scenario=None if scenario is None else os.fspath(scenario),
            keep=keep,
            info_keys=task.info_keys,
            governed=governed,
            tags=destination and destination.tags,
            agent=agent,
            variables=None if holds_credential(variables) else variables,
        )
        gym.Wrapper.__init__(self, env)
        self._settings = task, destination, governed
        self._spaces_may_change = not governed
        self._start()
        self._show_spaces()

    def _show_spaces(self) -> None:
        if self.slot.rules:
            self.observation_space = self.slot.rules.observation_space
            self.action_space = copy.deepcopy(self.slot.rules.action_space)  # it has a generator of its own

    def _start(self) -> None:
        task, destination, governed = self._settings
        self.slot = RecordedSlot(task, PlainSimulator([self.env]), destination, transparent=True)
        self._gate: RecordedSlot | GovernedSlot = self.slot
        if governed:
            from raes_gym.wrappers import governed as with_raes

            self._gate = with_raes.GovernedSlot(self.slot)
        # Runs when the wrapper is collected or the interpreter exits.
        weakref.finalize(self, self._gate.close)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same settings, and records its own episodes as a new writer."""
        if self.slot.is_running:
            raise InputError(
                "An env cannot be copied or pickled during an episode, which would then have two endings. "
                "Copy it before reset() or after an ending. To look ahead, copy the env beneath the recorder."
            )
        return {name: value for name, value in vars(self).items() if name not in ("slot", "_gate")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if not self._spaces_may_change:
            return self._gate.reset_env(seed, options)
        try:
            self._settle_spaces(seed, options)
            return self._gate.reset_env(seed, options)
        finally:
            self.slot.simulator.made_reset = None

    def _settle_spaces(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Some envs set their spaces in their first reset. So that comes before the run notes them."""
        first = self.slot.simulator.reset_one(0, seed, copy.copy(options))
        task, destination, governed = self._settings
        spaces = self.env.observation_space, self.env.action_space
        if tuple(map(space_to_json, spaces)) != (task.observation_space, task.action_space):
            task = Task.of(
                PlainSimulator([self.env]), task.rules.scenario if task.bounds else None, task.info_keys
            )
            self._settings = task, destination, governed
            self._start()
            self._show_spaces()
        self._spaces_may_change = False
        self.slot.simulator.made_reset = first

    def step(self, action: Any) -> Transition:
        return self._gate.step_env(action)

    def close(self) -> None:
        """Ends a running episode as interrupted, and seals what was recorded."""
        try:
            self._gate.close()
        finally:
            super().close()

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """As Gymnasium's. The run notes a change to what lies beneath, which replay cannot repeat."""
        if not hasattr(self, name) and self.env.has_wrapper_attr(name):
            self.slot.episodes.note_change([0], f"set_attr({name})")
        return super().set_wrapper_attr(name, value, force=force)

    def get_wrapper_attr(self, name: str) -> Any:
        """As Gymnasium's. Vector envs get a method by this to call it, so the run notes that too."""
        found = super().get_wrapper_attr(name)
        if inspect.ismethod(found) and not hasattr(self, name):
            note_call(self.slot, [0], name)
        return found

    @property
    def last_episode(self) -> Episode | None:
        """The last episode that ended, or None."""
        return self.slot.last_episode()

    @property
    def control_plane(self) -> "Plane | None":
        """In governed mode, that of the latest episode. Its `snapshot` holds its own records."""
        return None if isinstance(self._gate, RecordedSlot) else self._gate.plane

    def decision_surface(self) -> Any:
        """D(p,e,k) after k steps of the running episode: raes's `ParticipantDecisionSurfaceV2Model`."""
        return self.slot.task.records.decision_surface(*self.slot.so_far())

    def context_view(self) -> Any:
        """raes's `ParticipantContextViewModel` that the current decision surface names."""
        return self.slot.task.records.context_view(*self.slot.so_far())

    def action_masks(self) -> Any:
        """The discrete choices that the scenario and the env itself allow now, for maskable learners."""
        return self.slot.action_masks(self.slot.all)[0]
