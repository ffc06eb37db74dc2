"""Learns how an env takes its randomness, by resets of a spare instance. It never steps one."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from raes_gym.core.batches import as_array
from raes_gym.core.errors import InputError, describe
from raes_gym.envs.global_generators import OwnGlobals, global_states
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
    for bits in _WIDTHS:
        starts = _starts(spare, Seeding(bits=bits), PROBE_SEEDS)
        if any(start.observation for start in starts):
            break
    else:
        return Seeding()  # it cannot be reset at all, which each trial will record
    legacy = isinstance(spare.unwrapped.np_random, np.random.RandomState)
    settles = spaces != repr((spare.observation_space, spare.action_space))
    found = Seeding(
        bits=bits, legacy_generator=legacy, global_generators=_drawn(spare, starts), settles_spaces=settles
    )
    paths = set.intersection(*({*start.generators} for start in starts if start.observation))
    obeying = {path for path in paths if _follows_seed(starts, lambda s, path=path: s.generators[path])}
    shows_seed = bool(obeying or found.global_generators) or _follows_seed(starts, lambda s: s.observation)
    if _repeats(starts) and obeying == paths:
        return found
    if _repeats(starts) and seeded_when_made and not shows_seed and paths == {"np_random"}:
        return found.model_copy(update={"by": "order"})  # its seed went where we cannot see
    return found.model_copy(update={"by": _way_without_reset(make, found)})


def probe_vector(spare: VectorRounds) -> Seeding:
    """One instance plays all of its trials, so all that matters is which seeds it takes."""
    for bits in _WIDTHS:
        if (error := spare.begin_round([_A % 2**bits] * spare.num_envs)) is None:
            return Seeding(by="vector", bits=bits, slots=spare.num_envs)
    raise InputError(f"Resetting the vector env with a seed raised {describe(error)}") from error


def _way_without_reset(make: Callable[[], Env], found: Seeding) -> str:
    helped = found.model_copy(update={"by": "generators"})

    def on_a_new_instance(seeds: tuple[int, ...]) -> list[_Start]:
        with contextlib.closing(make()) as env:
            return _starts(env, helped, seeds)

    first = on_a_new_instance(PROBE_SEEDS)
    if _repeats(first):  # also on an instance that began otherwise?
        return "generators" if _repeats([*first, *on_a_new_instance((_B, _A))]) else "order"
    second = on_a_new_instance(PROBE_SEEDS)
    return "order" if [s.observation for s in first] == [s.observation for s in second] else "nothing"


def _starts(env: Env, seeding: Seeding, seeds: tuple[int, ...]) -> list[_Start]:
    seeded, starts = Seeded(env, seeding), []
    for wide in seeds:
        seed = wide % 2**seeding.bits
        try:
            observation = _digest(seeded.reset(seed=seed)[0])
        except Exception:
            starts.append(_Start(seed, None, {}))
        else:
            states = {path: state_of(each) for path, each in held_generators(env).items()}
            starts.append(_Start(seed, observation, states))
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
        after = global_states()
    return [name for name in before if before[name] != after[name]]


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
