"""Plays a v1 request on our simulator, by itself or for an Archetype world."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raes_gym.core.batches import pick, stack
from raes_gym.core.endings import SUCCESS_KEYS
from raes_gym.core.errors import NotReplayable
from raes_gym.envs.arm.experts import Expert
from raes_gym.envs.rebuild import rebuild
from raes_gym.envs.source import Env
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.task import Task
from raes_gym.evaluation.play import play
from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy
from raes_gym.evaluation.policies.loading import load_policy, policy_for
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.hosting.archetype.contract import ContractError, digest
from raes_gym.hosting.archetype.episodes import Cameras, check_spaces, rollout_of
from raes_gym.hosting.archetype.hosted_request import HostedRequest, Trial, read_request
from raes_gym.hosting.archetype.payloads import Payloads, build_payloads
from raes_gym.hosting.archetype.settings import Settings, recipe_of
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import PlannedTrial
from raes_gym.runs.store import Location
from raes_gym.scenarios.scenario import load_scenario
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.recorded_slot import RecordedSlot


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Plays requests. One is only data: it chooses among registered envs and `policies`, and no more.

    Args:
        policies: By `policy_id`, anything that `evaluate` takes. "random" and "expert" need no entry.
        scenario: A scenario file that bounds every trial. Trials must name it by `scenario_digest`.
        record: A run directory that keeps the episodes as RAES evidence.
        cameras: Where to store frames, if they are wanted.
    """

    policies: Mapping[str, Any] = field(default_factory=dict)
    scenario: Location | None = None
    record: Location | None = None
    cameras: Cameras | None = None

    def play(self, request: HostedRequest | bytes) -> Payloads:
        """All four payloads. Every trial's env and policy are resolved before the first is played."""
        if not isinstance(request, HostedRequest):
            request = read_request(request)
        with ExitStack() as open_envs, borrowed_globals():
            plan = list(self._plan(request, open_envs))
            rollouts = [rollout_of(_play(*each), each[0].max_transitions, self.cameras) for each in plan]
        return build_payloads(request, rollouts)

    async def run(self, request_ipc: bytes) -> bytes:
        """Archetype's runner protocol: the trajectory, played off the world's event loop."""
        return (await asyncio.to_thread(self.play, request_ipc)).trajectory

    def _plan(
        self, request: HostedRequest, open_envs: ExitStack
    ) -> Iterator[tuple[Trial, RecordedSlot, LoadedPolicy, int]]:
        slots: dict[tuple[str, int | None], RecordedSlot] = {}
        policies: dict[tuple[str, str], LoadedPolicy] = {}
        for trial in request.trials:
            settings = Settings.of(trial)
            recipe = recipe_of(trial, settings)
            # As in an evaluation, an env that keeps state plays one trial.
            key = recipe.checksum, trial.trial_id if recipe.keeps_state else None
            if key not in slots:
                slots[key] = self._slot(open_envs.enter_context(_make(trial, recipe)))
                open_envs.callback(slots[key].close)
            task = slots[key].task
            if settings.scenario_digest != (ours := task.bounds and task.bounds.digest):
                raise ContractError(
                    f"Trial {trial.trial_id} has scenario_digest {settings.scenario_digest!r:.80}, and the "
                    f"runner's scenario has {ours!r}. Give the runner the scenario that the request names."
                )
            if (asked := (recipe.checksum, trial.policy_id)) not in policies:
                policies[asked] = self._policy(trial, task)
            yield trial, slots[key], policies[asked], _policy_seed(trial, settings)

    def _slot(self, env: Env) -> RecordedSlot:
        simulator = PlainSimulator([env])
        task = Task.of(
            simulator, None if self.scenario is None else load_scenario(self.scenario), SUCCESS_KEYS
        )
        check_spaces(task)
        slot = RecordedSlot(task, simulator, Destination.of(self.record, "all"), transparent=False)
        slot.stops_at_success = True
        return slot

    def _policy(self, trial: Trial, task: Task) -> LoadedPolicy:
        known = {"random": "random", "expert": "expert", Expert.policy_id: "expert", **self.policies}
        if trial.policy_id not in known:
            raise ContractError(
                f"Trial {trial.trial_id} asks for the policy {trial.policy_id!r:.80}, and the runner has "
                f"{', '.join(known)}. Add it to the runner's `policies`."
            )
        return policy_for(load_policy(known[trial.policy_id]), task, None)


def _make(trial: Trial, recipe: Recipe) -> Env:
    try:
        return rebuild(recipe)
    except NotReplayable as error:
        reason = str(error).rpartition(". ")[0]  # its last sentence is advice for a replay
        raise ContractError(
            f"Trial {trial.trial_id} cannot be played. {reason}. Register the env with Gymnasium, with any "
            "paths as its defaults, and name it in environment_id."
        ) from error


def _policy_seed(trial: Trial, settings: Settings) -> int:
    if settings.policy_seed is not None:
        return settings.policy_seed
    return int(digest("policy-seed", b"%d" % trial.seed)[:15], 16)  # a stream apart from the env's


def _play(trial: Trial, slot: RecordedSlot, policy: LoadedPolicy, policy_seed: int) -> Episode:
    slot.max_steps = trial.max_transitions
    if policy.batched:
        policy = replace(policy, policy=_OneRowOf(policy, trial.trial_id, slot), batched=False, width=1)
    play(slot, policy, [PlannedTrial(trial.trial_id, trial.seed, policy_seed)])
    episode = slot.last_episode()
    assert episode
    return episode


class _OneRowOf:
    """A batched policy, called at its own width and in the trial's own row, as in an evaluation."""

    def __init__(self, policy: LoadedPolicy, trial: int, slot: RecordedSlot) -> None:
        self._policy, self._row, self._spaces = policy, trial % policy.width, slot.rules or slot.simulator

    def reset(self, seed: int) -> None:
        if self._policy.reset:
            self._policy.reset(np.arange(self._policy.width), [seed] * self._policy.width)

    def __call__(self, observation: Any, action_masks: Any = None) -> Any:
        policy = self._policy
        passes_masks = action_masks is not None and policy.takes_masks
        masks = {"action_masks": np.array([action_masks] * policy.width)} if passes_masks else {}
        batch = stack(self._spaces.observation_space, [observation] * policy.width)
        return pick(self._spaces.action_space, policy.act(batch, **masks), self._row)
