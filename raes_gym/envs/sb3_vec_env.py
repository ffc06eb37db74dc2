"""The Stable-Baselines3 `VecEnv` that `make_sb3_vec` returns."""

import copy
import functools
import itertools
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from raes_gym.core.batches import Indices, unstack
from raes_gym.core.endings import success_in
from raes_gym.core.errors import InputError
from raes_gym.core.infos import Infos
from raes_gym.envs.vector_env import RaesVectorEnv
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.reset_arguments import not_running, seeds_of

Info = dict[str, Any]
CUT = "TimeLimit.truncated"
_SCALARS = (float, int, str, np.generic)


class NoSuchAttribute(InputError, AttributeError):
    """SB3 probes for attributes by catching `AttributeError`."""


class RaesVecEnv(VecEnv):
    """Behaves as a `DummyVecEnv` of `Monitor`ed envs. `engine` is "mujoco.batch" or "gymnasium".

    It drives the slots itself: Gymnasium's batched infos would only have to be taken apart again.
    """

    def __init__(self, vector_env: RaesVectorEnv) -> None:
        self._vector_env = vector_env
        self._slots = vector_env.slots
        simulator = self._slots.simulator
        self._plain_envs = simulator.envs if isinstance(simulator, PlainSimulator) else []
        # A user's Monitor knows better, as when a wrapper above it splits a game into lives.
        self._has_monitor = any(is_wrapped(env, Monitor) for env in self._plain_envs)
        self.engine = vector_env.engine
        # VecNormalize rewrites the image spaces of a Dict in place.
        observation_space = copy.deepcopy(vector_env.single_observation_space)
        super().__init__(vector_env.num_envs, observation_space, vector_env.single_action_space)
        self.metadata = vector_env.metadata
        self._all = np.arange(self.num_envs)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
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
        if not self._slots.running.all():
            raise not_running(int(self._slots.running.argmin()))
        moves = self._slots.step(self._all, self._actions)
        infos = _dicts(moves.infos, len(moves.moved))
        if len(infos) < self.num_envs:
            of_slot = dict(zip(moves.moved.tolist(), infos, strict=True))
            infos = [of_slot.get(slot, {}) for slot in range(self.num_envs)]
        for info, cut in zip(infos, (moves.truncated & ~moves.terminated).tolist(), strict=True):
            info[CUT] = cut
        self._returns += moves.rewards
        self._lengths[moves.moved] += 1
        dones = moves.terminated | moves.truncated
        if len(ended := dones.nonzero()[0]):
            self._note_endings(ended, infos)
            self._open(ended, [None] * len(ended))
        if moves.error:
            raise moves.error
        return self._slots.observe(self._all), moves.rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        self._vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._vector_env.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        chosen = self._get_indices(indices)
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name) for _ in chosen]
        if attr_name == "action_masks" and (ledger := self._slots.ledger):
            return [functools.partial(ledger.action_masks, slot) for slot in chosen]
        if attr_name in ("render_mode", "metadata", "spec") and not self._plain_envs:
            return [getattr(self._slots.simulator, attr_name) for _ in chosen]
        return [env.get_wrapper_attr(attr_name) for env in self._envs_for(attr_name, indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for env in self._envs_for(attr_name, indices):
            env.set_wrapper_attr(attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        if method_name in ("reset", "step"):
            raise InputError(
                f"env_method({method_name!r}) would go round the bounds and the recorder. "
                "Use the VecEnv's own seed(), set_options(), reset() and step()."
            )
        return [method(*method_args, **method_kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """True for `Monitor`, whose statistics are in the infos, so that `evaluate_policy` uses them."""
        plain = self._plain_envs
        return [
            wrapper_class is Monitor or (bool(plain) and is_wrapped(plain[slot], wrapper_class))
            for slot in self._get_indices(indices)
        ]

    def _envs_for(self, name: str, indices: VecEnvIndices) -> list[gym.Env[Any, Any]]:
        if not self._plain_envs:
            raise NoSuchAttribute(
                f"The batched engine has no env object for each slot, so {name!r} is out of reach. "
                "Give make_sb3_vec a function that makes the env, which runs on Gymnasium's own."
            )
        return [self._plain_envs[slot] for slot in self._get_indices(indices)]

    def _open(self, slots: Indices, seeds: Sequence[int | None], options: Info | None = None) -> None:
        infos = _dicts(self._slots.reset(slots, seeds, options), len(slots))
        for slot, info in zip(slots.tolist(), infos, strict=True):
            self.reset_infos[slot] = info
        self._returns[slots] = 0
        self._lengths[slots] = 0

    def _note_endings(self, ended: Indices, infos: list[Info]) -> None:
        seconds = round(time.time() - self._made_at, 6)
        last_observations = unstack(self.observation_space, self._slots.observe(ended))
        for slot, observation in zip(ended.tolist(), last_observations, strict=True):
            info = infos[slot]
            info["terminal_observation"] = observation
            if not self._has_monitor:
                paid, length = round(self._returns.item(slot), 6), self._lengths.item(slot)
                info["episode"] = {"r": paid, "l": length, "t": seconds}
            if (success := success_in(info)) is not None:
                info.setdefault("is_success", success)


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
    # Without a Python loop, because this runs for every slot at every step.
    return list(map(dict, map(zip, itertools.repeat(tuple(infos)), zip(*columns, strict=True))))
