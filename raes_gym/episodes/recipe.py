"""How an env was put together: its id, its arguments and the wrappers beneath the recorder."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from raes_gym.core.argument_json import argument_to_json
from raes_gym.core.model import Model

# Wrappers that change no observation, action, reward or flag, so that replay can do without them.
_PASSIVE = {
    "gymnasium": {"PassiveEnvChecker", "OrderEnforcing", "RecordEpisodeStatistics", "RenderCollection",
                  "RecordVideo", "HumanRendering"},
    "stable_baselines3": {"Monitor"},
    "raes_gym": {"Seeded"},  # replay puts it back from `Recipe.seeding`
}  # fmt: skip
_ALTERS_REWARDS = {"NormalizeReward", "MaxAndSkipObservation", "RepeatAction", "AtariPreprocessing"}
_KEEPS_STATE = {"NormalizeObservation", "NormalizeReward"}
_REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)


class Layer(Model):
    """One wrapper."""

    name: str
    module: str
    kwargs: dict[str, Any] | None = None  # None if the wrapper does not note them, or they have no JSON form
    alters_rewards: bool = False
    keeps_state: bool = False  # across episodes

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
    - "vector": it is a vector env, whose slots get their seeds together.
    """

    by: Literal["reset", "generators", "order", "nothing", "vector"] = "reset"
    bits: Annotated[int, Field(ge=1, le=63)] = 63  # of the widest seed that it takes
    legacy_generator: bool = False  # its `np_random` is a `RandomState`
    global_generators: list[str] = []  # those that its reset draws from; what its step does is not probed
    construction_seed: int | None = None  # for the global generators, if making the env draws from them


class Recipe(Model):
    name: str  # the registered id, or else the name of the class
    registered: bool
    kwargs: dict[str, Any] | None = None  # None if they have no JSON form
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
        return cls(name=spec.id, registered=True, kwargs=_stored(kwargs), wrappers=wrappers)

    @property
    def keeps_state(self) -> bool:
        """Whether an episode depends on those that its env played before."""
        in_order = self.seeding is not None and self.seeding.by == "order"
        return in_order or any(layer.keeps_state for layer in self.wrappers)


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
        kwargs = _stored({key: value for key, value in kwargs.items() if key != "env"})
    return Layer(
        name=kind.__name__,
        module=kind.__module__,
        kwargs=kwargs,
        alters_rewards=isinstance(wrapper, _REWARD_WRAPPERS) or bool(names & _ALTERS_REWARDS),
        keeps_state=bool(names & _KEEPS_STATE),
    )


def _stored(kwargs: dict[str, Any]) -> dict[str, Any] | None:
    try:
        return {key: argument_to_json(value) for key, value in kwargs.items()}
    except (TypeError, RecursionError):
        return None


def step_seconds_of(env: gym.Env[Any, Any]) -> float | None:
    """Simulated time per step, where the env states it: MuJoCo and Pendulum as `dt`, CartPole as `tau`."""
    for name in ("dt", "tau"):
        seconds = getattr(env.unwrapped, name, None)
        if isinstance(seconds, float) and 0 < seconds < float("inf"):
            return float(seconds)
    return None
