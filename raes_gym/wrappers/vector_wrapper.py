"""`RaesVectorWrapper`: records any vector env, in any autoreset mode."""

import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from raes_gym.core.batches import Indices, batch_length, blank, put, stack, take
from raes_gym.core.codec import REWARD, pack_actions, take_actions
from raes_gym.core.endings import SUCCESS_KEYS, Ending, Outcome, outcome_of_step, success_in
from raes_gym.core.errors import InputError, cannot_copy, describe
from raes_gym.core.infos import info_of_row
from raes_gym.core.leaves import Texts
from raes_gym.episodes.entry import CONTINUED, Generator, options_to_text
from raes_gym.episodes.recipe import Recipe, layers_of, step_seconds_of
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import ACTIONS, Task
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.stepping.reset_arguments import not_running, seeds_of, slots_to_reset
from raes_gym.wrappers.batch_log import log_batch

Vector = VectorEnv[Any, Any, Any]


class RaesVectorWrapper(VectorWrapper[Any, Any, Any, Any, Any]):
    """Records each slot's episodes into the run directory `record`, and changes nothing that passes through.

    It sees only what `envs` returns. So it applies no bounds and misses MuJoCo's self-reset, both of
    which `make_vec` does, and its episodes replay only where `envs` is Gymnasium's Sync or Async env.
    `keep` and `info_keys` are as in `RaesWrapper`.
    """

    def __init__(
        self, envs: Vector, record: Location, *, keep: Keep = "all", info_keys: Iterable[str] = ()
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise InputError(
                f"RaesVectorWrapper takes a Gymnasium VectorEnv, not a {type(envs).__name__}. Use "
                "RaesWrapper for a single env, and make_sb3_vec for Stable-Baselines3."
            )
        super().__init__(envs)
        destination = Destination.of(record, keep)
        if destination is None:
            raise InputError(
                "RaesVectorWrapper only records, so it needs a directory, as in record='runs/a'."
            )
        self._destination = destination
        self._mode = _autoreset_mode(envs)
        self._shows_seeds = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        spaces = envs.single_observation_space, envs.single_action_space
        recipe, step_seconds = _described(envs)
        self._task = Task.of(recipe, *spaces, step_seconds, info_keys=info_keys)
        self._recorder: Recorder | None = None
        self._all = np.arange(envs.num_envs)
        self._actions = self._task.codecs[ACTIONS]
        self._waiting = {*range(envs.num_envs)}  # slots in which no episode runs
        self._begun = False  # all slots have been reset, and are as the recorder knows them

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        slots, passed_on = slots_to_reset(options, self.num_envs)
        if not self._begun and len(slots) < self.num_envs:
            raise not_running(min(self._waiting))
        if self._recorder is None:
            engine = type(self.env.unwrapped).__name__
            self._recorder = self._destination.recorder(self._task, engine, None, self.num_envs)
            weakref.finalize(self, self._recorder.close)
        self._recorder.pace()
        seeds = seeds_of(seed if self._shows_seeds else None, slots, self.num_envs)
        generators, noted = self._generators(slots, seeds), options_to_text(passed_on)
        # A copy, as Gymnasium pops the mask from the dict that outer wrappers still have to read.
        observations, infos = self.env.reset(seed=seed, options=None if options is None else dict(options))
        self._end(slots, Outcome(Ending.RESET))
        self._recorder.begin(slots.tolist(), seeds, generators, noted)
        self._log_reset(slots, observations, infos)
        self._waiting.difference_update(slots.tolist())
        self._begun = True
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        recorder, codec, moving, opening = self._recorder, self._actions, self._all, self._waiting
        if recorder is None or (opening and not (self._mode is AutoresetMode.NEXT_STEP and self._begun)):
            raise not_running(min(opening))
        recorder.pace()
        texts: Texts = {}
        chosen = actions
        if opening:
            running = np.ones(len(moving), bool)
            running[list(opening)] = False
            moving = running.nonzero()[0]
            chosen = take_actions(codec.space, actions, moving, len(self._all))
        acted = pack_actions(codec, chosen, len(moving), texts)
        try:
            result = observations, rewards, terminated, truncated, infos = self.env.step(actions)
        except Exception as error:  # some slots may have moved, and nothing says which
            self._end(moving, Outcome(Ending.SIMULATOR_FAULT, detail=describe(error)))
            self._begun = False
            raise
        acted[REWARD] = np.asarray(rewards)[moving] if opening else rewards
        ended = np.logical_or(terminated, truncated).nonzero()[0]
        if opening:
            self._autoreset(sorted(opening))
        if not len(ended) or self._mode is not AutoresetMode.SAME_STEP:
            log_batch(recorder, self._all, observations, infos, texts, moving, acted)
            self._end_by_flags(ended, terminated, truncated, infos)
            return result
        space, last_infos = self.single_observation_space, infos.get("final_info", {})
        last = blank(space, len(moving))
        put(space, last, moving, observations)
        put(space, last, ended, stack(space, [infos["final_obs"][slot] for slot in ended]))
        keys = self._task.info_keys
        noted = [
            info_of_row(last_infos if n in ended else infos, n, keys) for n in range(len(moving)) if keys
        ]
        log_batch(recorder, moving, last, noted, texts, moving, acted)
        self._end_by_flags(ended, terminated, truncated, last_infos)
        self._autoreset(ended.tolist())
        self._log_reset(ended, observations, infos)
        return result

    def close(self, **kwargs: Any) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        recorder, self._recorder = self._recorder, None
        self._waiting, self._begun = {*range(self.num_envs)}, False
        try:
            if recorder:
                recorder.close()
        finally:
            super().close(**kwargs)

    def _log_reset(self, slots: Indices, observations: Any, infos: dict[str, Any]) -> None:
        assert self._recorder
        space, keys = self.single_observation_space, self._task.info_keys
        # After a masked reset, EnvPool returns the chosen rows alone.
        rows = slots if batch_length(space, observations) == self.num_envs else np.arange(len(slots))
        noted = [info_of_row(infos, row, keys) for row in rows] if keys else []
        log_batch(self._recorder, slots, take(space, observations, rows), noted, {})

    def _autoreset(self, slots: list[int]) -> None:
        assert self._recorder
        self._recorder.begin(
            slots, [None] * len(slots), [CONTINUED if self._shows_seeds else None] * len(slots)
        )
        self._waiting.difference_update(slots)

    def __reduce__(self) -> NoReturn:
        raise cannot_copy()

    def _end_by_flags(self, slots: Indices, terminated: Any, truncated: Any, infos: dict[str, Any]) -> None:
        assert self._recorder
        for slot in slots.tolist():
            success = success_in(info_of_row(infos, slot, SUCCESS_KEYS))
            self._recorder.end(
                slot, outcome_of_step(bool(terminated[slot]), bool(truncated[slot]), None, success)
            )
            self._waiting.add(slot)

    def _end(self, slots: Indices, outcome: Outcome) -> None:
        assert self._recorder
        for slot in sorted({*slots.tolist()} - self._waiting):
            self._recorder.end(slot, outcome)
            self._waiting.add(slot)

    def _generators(self, slots: Indices, seeds: list[int | None]) -> list[Generator]:
        if not self._shows_seeds or None not in seeds:
            return [None] * len(slots)
        if self._begun:  # asking Async's workers would cost as much as a step
            return [CONTINUED] * len(slots)
        base: Any = self.env.unwrapped
        generators = base.get_attr("np_random")
        return [generators[slot].bit_generator.state for slot in slots]


def _autoreset_mode(envs: Vector) -> AutoresetMode:
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    if mode is None:
        raise InputError(
            f"{envs} does not say when it resets, so its episodes cannot be told apart. "
            "Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
        )
    return AutoresetMode(mode)


def _described(envs: Vector) -> tuple[Recipe, float | None]:
    """The recipe of a slot's env, and its simulated time per step."""
    base = envs.unwrapped
    if isinstance(base, SyncVectorEnv):
        found = [(Recipe.of(env), step_seconds_of(env)) for env in base.envs]
    elif isinstance(base, AsyncVectorEnv):
        # The workers' envs are out of reach, so each distinct factory makes a twin here.
        found = []
        for make_env in {id(each): each for each in base.env_fns}.values():
            with make_env() as twin:
                found.append((Recipe.of(twin), step_seconds_of(twin)))
    else:
        name = getattr(base.spec, "id", None) or type(base).__name__
        found = [(Recipe(name=name, registered=False, wrappers=[]), None)]
    recipe, step_seconds = found[0]
    registered = recipe.registered and all(other == recipe for other, _ in found)
    wrappers = [*recipe.wrappers, *layers_of(envs)]
    return recipe.model_copy(update={"registered": registered, "wrappers": wrappers}), step_seconds
