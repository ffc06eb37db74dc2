"""Learns how an env takes its randomness, by resets of a spare instance. It never steps one."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from raes_gym.core.batches import as_array
from raes_gym.core.errors import InputError, describe
from raes_gym.envs.global_generators import OwnGlobals, drawn_since, global_states
from raes_gym.envs.held_generators import held_generators, state_of
from raes_gym.envs.seeding import Seeded
from raes_gym.envs.vector_rounds import VectorRounds
from raes_gym.episodes.recipe import Seeding
from raes_gym.stepping.plain_simulator import Env

# Each has the top bit of every width set. In this order they show a start that follows a count or the last.
_A, _B, _C = 0x6A09E667F3BCC908, 0x510E527FADE682D1 | 1 << 30, 0x5BE0CD19D37E2179
PROBE_SEEDS = (_A, _A, _B, _C, _B, _A)
_WIDTHS = (63, 32, 31)


class _Start(NamedTuple):
    seed: int
    observation: bytes | None  # a digest; None if the reset raised
    generators: dict[str, bytes]


def probe(spare: Env, make: Callable[[], Env], seeded_when_made: bool) -> Seeding:
    """`make` gives another instance, which only an env that does not simply obey its seed needs.

    The caller's global generators are left as they were.
    """
    spaces = repr((spare.observation_space, spare.action_space))
    at_first = _generator_states(spare)
    for bits in _WIDTHS:
        starts = _starts(spare, Seeding(bits=bits), PROBE_SEEDS)
        if done := [start for start in starts if start.observation]:
            break
    else:
        return Seeding()  # it cannot be reset at all, which each trial will record
    if _may_repeat_by_chance(spare, done):
        starts += _starts(spare, Seeding(bits=bits), PROBE_SEEDS * 3)
    legacy = isinstance(spare.unwrapped.np_random, np.random.RandomState)
    settles = spaces != repr((spare.observation_space, spare.action_space))
    found = Seeding(
        bits=bits, legacy_generator=legacy, global_generators=_drawn(spare, starts), settles_spaces=settles
    )
    paths = set.intersection(*({*start.generators} for start in done))
    loose = {path for path in paths if not _follows_seed(starts, lambda s, path=path: s.generators[path])}
    if not _repeats(starts):
        by = "generators" if _seeding_them_works(make, found) else _order_or_nothing(make, found, starts)
    elif not loose:
        by = "reset"
    elif seeded_when_made and paths == {"np_random"} and not _shows_its_seed(found, starts):
        by = "order"  # the seed among its arguments went where we cannot see
    elif all(start.generators[path] == at_first.get(path) for start in done for path in loose):
        by = "generators"  # only a step can draw from these
    else:
        by = "generators" if _seeding_them_works(make, found) else "reset"
    return found.model_copy(update={"by": by})


def probe_vector(spare: VectorRounds) -> Seeding:
    """One instance plays all of its trials, so all that matters is which seeds it takes."""
    for bits in _WIDTHS:
        if (error := spare.begin_round([_A % 2**bits] * spare.num_envs)) is None:
            return Seeding(by="vector", bits=bits, slots=spare.num_envs)
        raised = describe(error)
    raise InputError(f"Resetting the vector env with a seed raised {raised}")


def _may_repeat_by_chance(env: Env, starts: list[_Start]) -> bool:
    has_few_values = isinstance(env.observation_space, Discrete) or len({s.observation for s in starts}) == 2
    return has_few_values and _repeats(starts)


def _shows_its_seed(found: Seeding, starts: list[_Start]) -> bool:
    return bool(found.global_generators) or _follows_seed(starts, lambda start: start.observation)


def _seeding_them_works(make: Callable[[], Env], found: Seeding) -> bool:
    """Whether the seed then fixes the start, also on instances that began with different seeds."""
    helped = found.model_copy(update={"by": "generators"})
    first = _starts_of_a_new_env(make, helped, PROBE_SEEDS)
    return _repeats(first) and _repeats([*first, *_starts_of_a_new_env(make, helped, (_B, _A))])


def _order_or_nothing(make: Callable[[], Env], found: Seeding, starts: list[_Start]) -> str:
    again = _starts_of_a_new_env(make, Seeding(bits=found.bits), tuple(start.seed for start in starts))
    return "order" if [s.observation for s in starts] == [s.observation for s in again] else "nothing"


def _starts_of_a_new_env(make: Callable[[], Env], seeding: Seeding, seeds: tuple[int, ...]) -> list[_Start]:
    with contextlib.closing(make()) as env:
        return _starts(env, seeding, seeds)


def _generator_states(env: Env) -> dict[str, bytes]:
    return {path: state_of(each) for path, each in held_generators(env).items()}


def _starts(env: Env, seeding: Seeding, seeds: tuple[int, ...]) -> list[_Start]:
    seeded, starts = Seeded(env, seeding), []
    for wide in seeds:
        seed = wide % 2**seeding.bits
        try:
            observation = _digest(seeded.reset(seed=seed)[0])
        except Exception:
            starts.append(_Start(seed, None, {}))
        else:
            starts.append(_Start(seed, observation, _generator_states(env)))
    return starts


def _repeats(starts: list[_Start], value: Callable[[_Start], Any] = lambda start: start.observation) -> bool:
    """Whether the same seed gave the same value."""
    done = [start for start in starts if start.observation]
    return len({(start.seed, value(start)) for start in done}) == len({start.seed for start in done})


def _follows_seed(starts: list[_Start], value: Callable[..., Any]) -> bool:
    done = [start for start in starts if start.observation]
    varies = len({*map(value, done)}) > 1 or len({start.seed for start in done}) == 1
    return varies and _repeats(done, value)


def _drawn(env: Env, starts: list[_Start]) -> list[str]:
    """The global generators that a reset draws from, or seeds."""
    with OwnGlobals():
        before = global_states()
        with contextlib.suppress(Exception):
            env.reset(seed=next(start.seed for start in starts if start.observation))
        return drawn_since(before)


def _digest(observation: Any) -> bytes:
    hasher = hashlib.sha256()
    for piece in _pieces(observation):
        hasher.update(piece)
    return hasher.digest()


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _pieces(item)
    elif hasattr(value, "shape") and (array := as_array(value)).dtype != object:
        yield array.tobytes()
    else:
        yield pickle.dumps(value)
