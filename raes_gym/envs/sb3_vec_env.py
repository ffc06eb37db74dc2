"""The Stable-Baselines3 `VecEnv` that `make_sb3_vec` returns."""

import copy
import itertools
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from raes_gym.core.batches import Indices, unstack
from raes_gym.core.endings import Outcome, success_in
from raes_gym.core.infos import Infos
from raes_gym.envs.vector_env import RaesVectorEnv
from raes_gym.stepping import env_attributes
from raes_gym.stepping.machine import INTERRUPTED, EpisodeSlots, Step
from raes_gym.stepping.reset_arguments import seeds_of

Info = dict[str, Any]
CUT = "TimeLimit.truncated"
_SCALARS = (float, int, str, np.generic)


class RaesVecEnv(VecEnv):
    """Behaves as a `DummyVecEnv` of `Monitor`ed envs. `engine` is "mujoco.batch" or "gymnasium".

    It drives the slots itself: Gymnasium's batched infos would only have to be taken apart again.
    """

    def __init__(self, vector_env: RaesVectorEnv) -> None:
        self._vector_env = vector_env
        self._slots = vector_env.slots
        # A Monitor knows better, as when a wrapper above it alters rewards or splits a game into lives.
        self._monitors = [_wrappers_of(self._slots, slot, Monitor)[:1] for slot in range(vector_env.num_envs)]
        if any(self._monitors) and self._slots.visible_info_keys is not None:
            self._slots.visible_info_keys += ("episode",)
        self.engine = vector_env.engine
        # VecNormalize rewrites the image spaces of a Dict in place.
        observation_space = copy.deepcopy(vector_env.single_observation_space)
        super().__init__(vector_env.num_envs, observation_space, vector_env.single_action_space)
        self.metadata = vector_env.metadata
        self._all = np.arange(self.num_envs)
        self._returns = np.zeros(self.num_envs)
        self._made_at = time.time()

    def reset(self) -> Any:
        seeds = seeds_of(self._seeds, self._all, self.num_envs)
        if any(self._options):
            for slot in range(self.num_envs):
                self._open(np.array([slot]), [seeds[slot]], self._options[slot] or None)
        else:
            self._open(self._all, seeds)
        self._reset_seeds()
        self._reset_options()
        return self._slots.observe(self._all)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        try:
            step = self._slots.step(self._all, self._actions)
            infos = self._infos_of(step)
            observations = self._slots.observe(self._all)
        except BaseException as error:
            if not isinstance(error, Exception):  # the learner has lost this step's flags
                self._slots.abort(self._all, INTERRUPTED)
            raise
        if step.errors:
            raise next(iter(step.errors.values()))
        return observations, step.rewards.astype(np.float32), step.terminated | step.truncated, infos

    def _infos_of(self, step: Step) -> list[Info]:
        """SB3's infos. The slots that ended are reset."""
        infos = _dicts(step.infos, len(step.moved))
        if len(infos) < self.num_envs:
            of_slot = dict(zip(step.moved.tolist(), infos, strict=True))
            infos = [of_slot.get(slot, {}) for slot in range(self.num_envs)]
        for info, cut in zip(infos, (step.truncated & ~step.terminated).tolist(), strict=True):
            info[CUT] = cut
        self._returns += step.rewards
        if step.outcomes:
            ended = np.array(sorted(step.outcomes))
            self._note_endings(ended, step.outcomes, infos)
            self._open(ended, [None] * len(ended))
        return infos

    def close(self) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        self._vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._vector_env.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        chosen = self._get_indices(indices)
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name) for _ in chosen]
        return env_attributes.get_attr(self._slots, attr_name, list(chosen))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        chosen = list(self._get_indices(indices))
        env_attributes.set_attr(self._slots, attr_name, chosen, [value] * len(chosen))

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        chosen = list(self._get_indices(indices))
        return env_attributes.call(self._slots, method_name, chosen, *method_args, **method_kwargs)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """True for `Monitor`, whose statistics are in the infos, so that `evaluate_policy` uses them."""
        return [
            wrapper_class is Monitor or bool(_wrappers_of(self._slots, slot, wrapper_class))
            for slot in self._get_indices(indices)
        ]

    def _open(self, slots: Indices, seeds: Sequence[int | None], options: Info | None = None) -> None:
        infos = _dicts(self._slots.reset(slots, seeds, options), len(slots))
        for slot, info in zip(slots.tolist(), infos, strict=True):
            self.reset_infos[slot] = info
        self._returns[slots] = 0

    def _note_endings(self, ended: Indices, outcomes: dict[int, Outcome], infos: list[Info]) -> None:
        seconds = round(time.time() - self._made_at, 6)
        last_observations = unstack(self.observation_space, self._slots.observe(ended))
        for slot, observation in zip(ended.tolist(), last_observations, strict=True):
            info = infos[slot]
            info["terminal_observation"] = observation
            paid, length = self._returns.item(slot), self._slots.episodes.steps.item(slot)
            for monitor in self._monitors[slot]:
                paid, length = sum(monitor.rewards), len(monitor.rewards)
            # A Monitor has seen any ending that the env made, and no other.
            if not (self._monitors[slot] and (outcomes[slot].terminated or outcomes[slot].truncated)):
                info["episode"] = {"r": round(paid, 6), "l": length, "t": seconds}
            if (success := success_in(info)) is not None:
                info.setdefault("is_success", success)


def _wrappers_of(slots: EpisodeSlots, slot: int, kind: type) -> list[Any]:
    """A slot's wrappers of one kind, outermost first."""
    return [wrapper for wrapper in slots.simulator.wrappers(slot) if isinstance(wrapper, kind)]


def _dicts(infos: Infos, rows: int) -> list[Info]:
    """A new dict for each row, which shares nothing with the env."""
    if isinstance(infos, list):
        return [
            {
                key: value if isinstance(value, _SCALARS) else copy.deepcopy(value)
                for key, value in info.items()
            }
            for info in infos
        ]
    if not infos:
        return [{} for _ in range(rows)]
    columns = [column.tolist() if column.ndim == 1 else column for column in infos.values()]
    # `map` spares a Python loop, which would run for every slot at every step.
    pairs_of_rows = map(zip, itertools.repeat(tuple(infos)), zip(*columns, strict=True))
    return list(map(dict, pairs_of_rows))
