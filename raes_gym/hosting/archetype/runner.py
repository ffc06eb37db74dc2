"""Plays a v1 request on our simulator, by itself or for an Archetype world."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raes_gym.core.batches import pick, stack
from raes_gym.core.endings import SUCCESS_KEYS, Ending, Outcome, success_in
from raes_gym.core.errors import NotReplayable
from raes_gym.envs.arm.experts import Expert
from raes_gym.envs.rebuild import rebuild
from raes_gym.envs.source import Env
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.task import Task
from raes_gym.evaluation.policies.loading import LoadedPolicy, load_policy, policy_for
from raes_gym.evaluation.policies.process_state import borrowed_globals, seed_globals
from raes_gym.hosting.archetype.contract import ContractError, digest
from raes_gym.hosting.archetype.episodes import Cameras, check_spaces, rollout_of
from raes_gym.hosting.archetype.hosted_request import HostedRequest, Trial, read_request
from raes_gym.hosting.archetype.payloads import Payloads, build_payloads
from raes_gym.hosting.archetype.settings import Settings, recipe_of
from raes_gym.runs.store import Location
from raes_gym.wrappers.env_wrapper import RaesWrapper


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
    ) -> Iterator[tuple[Trial, RaesWrapper, LoadedPolicy, int]]:
        envs: dict[str, RaesWrapper] = {}
        participants: dict[tuple[str, str], LoadedPolicy] = {}
        for trial in request.trials:
            settings = Settings.of(trial)
            recipe = recipe_of(trial, settings)
            if (key := recipe.checksum) not in envs:
                envs[key] = RaesWrapper(
                    _make(trial, recipe), self.record, self.scenario, info_keys=SUCCESS_KEYS
                )
                open_envs.callback(envs[key].close)
                check_spaces(envs[key].loop.task)
            task = envs[key].loop.task
            if settings.scenario_digest != (ours := task.bounds and task.bounds.digest):
                raise ContractError(
                    f"Trial {trial.trial_id} has scenario_digest {settings.scenario_digest!r:.80}, and the "
                    f"runner's scenario has {ours!r}. Give the runner the scenario that the request names."
                )
            if (key, trial.policy_id) not in participants:
                participants[key, trial.policy_id] = self._participant(trial, task)
            yield trial, envs[key], participants[key, trial.policy_id], _policy_seed(trial, settings)

    def _participant(self, trial: Trial, task: Task) -> LoadedPolicy:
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


def _play(trial: Trial, env: RaesWrapper, participant: LoadedPolicy, policy_seed: int) -> Episode:
    seed_globals(policy_seed)
    observation, _ = env.reset(seed=trial.seed)
    act, row, success = participant.act, trial.trial_id % participant.width, None
    if participant.reset and participant.batched:
        participant.reset(np.arange(participant.width), [policy_seed] * participant.width)
    elif participant.reset:
        participant.reset(policy_seed)
    while env.loop.running and env.loop.steps < trial.max_transitions and not success:
        if participant.batched:  # at its own width and in the trial's own row, as in an evaluation
            batch = stack(env.observation_space, [observation] * participant.width)
            action = pick(env.action_space, act(batch), row)
        else:
            action = act(observation)
        observation, _, _, _, info = env.step(action)
        success = success_in(info)
    env.loop.end(Outcome(Ending.TRUNCATED, success=success))
    assert env.last_episode
    return env.last_episode
