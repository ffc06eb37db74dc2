"""A vector env that someone else made, and that may reset its slots by itself, as a simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from raes_gym.core.action_forms import array_form
from raes_gym.core.argument_json import generator_state
from raes_gym.core.batches import (
    Indices,
    as_array,
    batch_length,
    blank,
    in_arrays,
    pick,
    put,
    stack,
    take,
    unknown_value,
)
from raes_gym.core.endings import SUCCESS_KEYS
from raes_gym.core.errors import InputError
from raes_gym.core.infos import Infos, info_of_row
from raes_gym.core.opengl import keep_renderers_apart
from raes_gym.episodes.entry import CONTINUED, GeneratorState
from raes_gym.episodes.frame_skip import step_seconds_of
from raes_gym.episodes.recipe import Recipe, layers_of
from raes_gym.stepping.simulator import ResetResult, StepResult


class ForeignSimulator:
    """`reset` and `step` move all of `envs` as the caller asked, and give the rows of `slots`.

    So they take the caller's own arguments, and leave what `envs` returned in `returned`.
    """

    model = None
    repeats_resets = False

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        keep_renderers_apart()
        self.envs = envs
        self.engine = type(envs.unwrapped).__name__
        self.num_envs = envs.num_envs
        self.spec, self.metadata, self.render_mode = envs.spec, envs.metadata, envs.render_mode
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        stated = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
        self.autoreset_mode = AutoresetMode(stated or AutoresetMode.SAME_STEP)
        self.mode_is_assumed = stated is None  # until an ending comes with its final observation
        self.shows_seeds = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        recipes, self.step_seconds = _described(envs)
        self.recipe = recipes[0]
        self.slot_recipes = {slot: recipe for slot, recipe in enumerate(recipes) if recipe != self.recipe}
        self.array_form: str | None = None
        self.has_masks = False  # callers reach the env's own, untouched
        self.info_keys = list(SUCCESS_KEYS)  # the only values of infos that it hands on
        self.returned: Any = None
        self.in_step = False  # the machine knows of every move since all slots were last reset

    def reset(self, slots: Indices, seeds: Any, options: dict[str, Any] | None) -> ResetResult:
        generators = self._generators(slots, seeds)
        self.in_step = False
        # A copy, as Gymnasium pops the mask from the dict that outer wrappers still have to read.
        self.returned = self.envs.reset(seed=seeds, options=None if options is None else dict(options))
        self.array_form = array_form(self.observation_space, self.returned[0])
        return self.first_rows(slots)._replace(generators=generators)

    def first_rows(self, slots: Indices) -> ResetResult:
        """The start of the episodes that the last call opened."""
        observations, infos = in_arrays(self.observation_space, self.returned[0]), self.returned[-1]
        # After a masked reset, EnvPool returns the chosen rows alone.
        is_whole = batch_length(self.observation_space, observations) == self.num_envs
        rows = slots if is_whole else np.arange(len(slots))
        generators = [CONTINUED if self.shows_seeds else None] * len(slots)
        return ResetResult(self._take(observations, rows), self._infos(infos, rows), generators)

    def step(self, slots: Indices, actions: Any) -> StepResult:
        self.in_step = False
        self.returned = observations, rewards, terminated, truncated, infos = self.envs.step(actions)
        rewards, terminated, truncated = (
            _column(rewards, float),
            _column(terminated, bool),
            _column(truncated, bool),
        )
        observations, noted = in_arrays(self.observation_space, observations), self._infos(infos, slots)
        if len(slots) < self.num_envs:
            rewards, terminated, truncated = rewards[slots], terminated[slots], truncated[slots]
            observations = self._take(observations, slots)
        elif self.autoreset_mode is AutoresetMode.SAME_STEP and (ended := terminated | truncated).any():
            observations, noted, is_known = self._last_rows(observations, infos, ended)
            return StepResult(observations, rewards, terminated, truncated, noted, {}, not is_known)
        return StepResult(observations, rewards, terminated, truncated, noted, {})

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        values = self.outermost("get_attr")(name)
        return [values[slot] for slot in slots]

    def set_attr(self, name: str, slots: Sequence[int], values: Sequence[Any]) -> None:
        self.outermost("set_attr")(name, values)

    def may_be_a_method(self, name: str) -> bool:
        base = self.envs.unwrapped
        return not isinstance(base, SyncVectorEnv) or callable(base.envs[0].get_wrapper_attr(name))

    def outermost(self, name: str) -> Any:
        """A method that Gymnasium's vector wrappers do not pass on."""
        envs: Any = self.envs
        while not hasattr(envs, name) and envs is not envs.unwrapped:
            envs = envs.env
        return getattr(envs, name)

    def wrappers(self, slot: int) -> list[Any]:
        return []

    def render(self) -> Any:
        return self.envs.render()

    def close(self) -> None:
        self.envs.close()

    def _take(self, observations: Any, rows: Indices) -> Any:
        return take(self.observation_space, observations, rows)

    def _infos(self, infos: dict[str, Any], rows: Indices) -> Infos:
        if infos.keys().isdisjoint(self.info_keys):
            return {}
        return [info_of_row(infos, row, self.info_keys) for row in rows.tolist()]

    def _last_rows(self, observations: Any, infos: dict[str, Any], ended: Any) -> tuple[Any, Infos, bool]:
        """Under same-step autoreset, a slot that ended shows its next episode. The last may be unknown."""
        space, slots = self.observation_space, ended.nonzero()[0]
        last = blank(space, self.num_envs)
        put(space, last, np.arange(self.num_envs), observations)
        final = infos.get("final_obs", infos.get("final_observation"))
        if final is None and self.mode_is_assumed:
            raise InputError(
                f"{self.envs} does not say when it resets, so its episodes cannot be told apart. "
                "Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
            )
        if final is None:
            values = [unknown_value(space)] * len(slots)
        elif isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            values = [final[slot] for slot in slots]
        else:  # a whole batch
            values = [pick(space, final, slot) for slot in slots.tolist()]
        put(space, last, slots, stack(space, values))
        # An env that keeps no final observation still reports the step that it has just made.
        final_infos = infos.get("final_info", infos if final is None else {})
        noted: Infos = {}
        if not (infos.keys().isdisjoint(self.info_keys) and final_infos.keys().isdisjoint(self.info_keys)):
            sources = (final_infos if over else infos for over in ended)
            noted = [info_of_row(source, slot, self.info_keys) for slot, source in enumerate(sources)]
        return last, noted, final is not None

    def _generators(self, slots: Indices, seeds: Any) -> list[GeneratorState]:
        if not self.shows_seeds or (seeds is not None and not (np.iterable(seeds) and None in list(seeds))):
            return [None] * len(slots)
        if self.in_step:  # asking Async's workers would cost as much as a step
            return [CONTINUED] * len(slots)
        return [generator_state(each) for each in self.get_attr("np_random", slots.tolist())]


def _column(values: Any, dtype: type) -> Any:
    return np.asarray(as_array(values), dtype).ravel()


def _described(envs: VectorEnv[Any, Any, Any]) -> tuple[list[Recipe], float | None]:
    """The recipe of each slot's env (or one for all), and the simulated time per step."""
    base = envs.unwrapped
    if isinstance(base, SyncVectorEnv):
        found = [(Recipe.of(env), step_seconds_of(env)) for env in base.envs]
    elif isinstance(base, AsyncVectorEnv):
        # The workers' envs are out of reach, so each distinct factory makes a twin here.
        twins = {}
        for key, make_env in {id(each): each for each in base.env_fns}.items():
            with make_env() as twin:
                twins[key] = Recipe.of(twin), step_seconds_of(twin)
        found = [twins[id(each)] for each in base.env_fns]
    else:
        name = getattr(base.spec, "id", None) or type(base).__name__
        found = [(Recipe(name=name, registered=False, wrappers=[]), None)]
    above = layers_of(envs)
    recipes = [recipe.model_copy(update={"wrappers": [*recipe.wrappers, *above]}) for recipe, _ in found]
    return recipes, found[0][1]
