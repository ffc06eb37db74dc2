"""How an env was put together: its id, its arguments and the wrappers beneath the recorder."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from raes_gym.core.argument_json import argument_from_json, argument_to_json
from raes_gym.core.model import Model
from raes_gym.core.quarantine import holds_credential
from raes_gym.episodes.frame_skip import step_seconds_of as step_seconds_of

# Wrappers that change no observation, action, reward or flag, so that replay can do without them.
_PASSIVE = {
    "gymnasium": {"PassiveEnvChecker", "OrderEnforcing", "RecordEpisodeStatistics", "RenderCollection",
                  "RecordVideo", "HumanRendering"},
    "stable_baselines3": {"Monitor"},
    "raes_gym": {"Seeded"},  # replay puts it back from `Recipe.seeding`
}  # fmt: skip
_ALTERS_REWARDS = {"NormalizeReward", "MaxAndSkipObservation", "RepeatAction", "AtariPreprocessing"}
_KEEPS_STATE = {"NormalizeObservation", "NormalizeReward"}
_MOST_STATISTICS = 50_000  # numbers of a frozen normaliser that a run holds
_REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)


class Layer(Model):
    """One wrapper."""

    name: str
    module: str
    kwargs: dict[str, Any] | None = None  # None if the wrapper does not note them, or they have no JSON form
    alters_rewards: bool = False
    keeps_state: bool = False  # across episodes
    frozen: dict[str, Any] | None = None  # the statistics of a `NormalizeObservation` that no longer learns

    def restore(self, wrapper: Any) -> Any:
        """Give a wrapper that was made from `kwargs` what was set on it afterwards."""
        if self.frozen:
            wrapper.obs_rms.mean, wrapper.obs_rms.var = (
                argument_from_json(self.frozen[x]) for x in ("mean", "var")
            )
            wrapper.update_running_mean = False
        return wrapper

    @property
    def passive(self) -> bool:
        return self.name in _PASSIVE.get(self.module.partition(".")[0], ())


class Seeding(Model):
    """How an env takes its randomness, as an evaluation found by resets of a spare instance.

    `by` says what makes one trial differ from the next:

    - "reset": the env obeys `reset(seed=)`.
    - "generators": it holds generators that `reset(seed=)` leaves alone, so each trial seeds those too.
    - "order": no seed reaches it, but each new instance repeats one sequence. One instance plays all trials.
    - "nothing": no seed reaches it, and it does not repeat itself.
    - "vector": it is a vector env, and no slot of it is known to play an episode alone.
    """

    by: Literal["reset", "generators", "order", "nothing", "vector"] = "reset"
    bits: Annotated[int, Field(ge=1, le=63)] = 63  # of the widest seed that it takes
    legacy_generator: bool = False  # its `np_random` is a `RandomState`
    global_generators: list[str] = Field(default_factory=list)  # that its reset uses; steps are not probed
    slots: Annotated[int, Field(ge=1)] | None = None  # of a vector env
    settles_spaces: bool = False  # its first reset changes its spaces, so a new one is reset once
    construction_seed: int | None = None  # for the global generators, if making the env draws from them


class Recipe(Model):
    name: str  # the registered id, or else the name of the class
    registered: bool
    kwargs: dict[str, Any] | None = None  # None if they are not known
    wrappers: list[Layer]  # innermost first
    withheld: list[str] | None = None  # arguments that `kwargs` lacks, such as credentials
    factory_kwargs: dict[str, Any] | None = None  # given to the function or class that made the env
    # Only in an evaluation, and not for Gymnasium's own code that obeys its seed.
    seeding: Seeding | None = None
    whole_games: bool | None = None  # wrappers that end an episode at a lost life were switched off

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> "Recipe":
        spec = env.unwrapped.spec
        if spec is None:
            return cls(name=type(env.unwrapped).__name__, registered=False, wrappers=layers_of(env))
        return cls.of_spec(spec).model_copy(update={"wrappers": layers_of(env)})

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> "Recipe":
        """The recipe of `gym.make(spec)`, for a spec without additional wrappers."""
        limit = {"max_episode_steps": spec.max_episode_steps}
        time_limit = Layer(name="TimeLimit", module=gym.wrappers.TimeLimit.__module__, kwargs=limit)
        kwargs = dict(spec.kwargs)
        # Other modes may feed observations. Replay opens no window.
        if kwargs.get("render_mode") in (None, "human"):
            kwargs.pop("render_mode", None)
        wrappers = [time_limit] if spec.max_episode_steps else []
        stored, withheld = stored_arguments(kwargs)
        # What the registration itself gives comes back with it.
        defaults = getattr(gym.registry.get(spec.id), "kwargs", {})
        withheld = [key for key in withheld if not _is_same_text(kwargs[key], defaults.get(key))]
        return cls(name=spec.id, registered=True, kwargs=stored, wrappers=wrappers, withheld=withheld or None)

    @property
    def vector_slots(self) -> int | None:
        """Where a vector env was evaluated."""
        return self.seeding.slots if self.seeding else None

    @property
    def keeps_state(self) -> bool:
        """Whether an episode depends on those that its env played before."""
        in_order = self.seeding is not None and self.seeding.by == "order"
        return in_order or any(layer.keeps_state for layer in self.wrappers)


def _is_same_text(given: Any, registered: Any) -> bool:
    return isinstance(given, str) and isinstance(registered, str) and given == registered


def layers_of(env: Any) -> list[Layer]:
    """The wrappers of a single or vector env that can change what is recorded, innermost first."""
    layers = map(_layer, wrappers_of(env))
    return [layer for layer in layers if not layer.passive][::-1]


def wrappers_of(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env


def _layer(wrapper: Any) -> Layer:
    kind = type(wrapper)
    names = {base.__name__ for base in kind.__mro__}
    kwargs = getattr(wrapper, "_saved_kwargs", None)
    if kwargs is not None:
        kwargs, withheld = stored_arguments({key: value for key, value in kwargs.items() if key != "env"})
        kwargs = None if withheld else kwargs
    is_frozen = isinstance(wrapper, gym.wrappers.NormalizeObservation) and not wrapper.update_running_mean
    frozen = _statistics(wrapper.obs_rms) if is_frozen else None
    return Layer(
        name=kind.__name__,
        module=kind.__module__,
        kwargs=None if is_frozen and frozen is None else kwargs,
        alters_rewards=isinstance(wrapper, _REWARD_WRAPPERS) or bool(names & _ALTERS_REWARDS),
        keeps_state=bool(names & _KEEPS_STATE) and not is_frozen,
        frozen=frozen,
    )


def _statistics(running: Any) -> dict[str, Any] | None:
    if np.size(running.mean) > _MOST_STATISTICS:
        return None
    return {name: argument_to_json(np.asarray(getattr(running, name))) for name in ("mean", "var")}


def stored_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that a run may hold, as JSON, and the names of the others: credentials, and objects."""
    stored = {}
    for key, value in arguments.items():
        with contextlib.suppress(TypeError, RecursionError):
            as_json = argument_to_json(value)
            if value is None or not holds_credential({key: value}):
                stored[key] = as_json
    return stored, sorted(arguments.keys() - stored.keys())
