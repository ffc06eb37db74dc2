"""The generators that an env and its wrappers hold, found by their type among their attributes."""

import hashlib
import pickle
import random
import sys
import types
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from raes_gym.episodes.recipe import wrappers_of

_MAX_DEPTH, _MAX_OBJECTS, _MAX_ITEMS = 4, 5000, 256
_NO_STATE_OF_THE_ENV = (types.ModuleType, type, types.FunctionType, types.MethodType, EnvSpec)


def held_generators(env: gym.Env[Any, Any]) -> dict[str, Any]:
    """Each by the shortest path to it. The global ones are left out."""
    base = env.unwrapped
    _ = base.np_random  # made on first use
    kinds = (np.random.Generator, np.random.RandomState, random.Random, *_torch_kinds())
    layers = [base, *reversed([*wrappers_of(env)])]
    waiting = deque((str(number), layer, 0) for number, layer in enumerate(layers))
    waiting.appendleft(("np_random", base.np_random, 0))  # it may be a property
    seen = {id(vars(random)["_inst"]), id(vars(np.random.mtrand)["_rand"])}
    found = {}
    while waiting and len(seen) < _MAX_OBJECTS:
        path, value, depth = waiting.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, kinds):
            if not isinstance(value, random.SystemRandom):
                found[path] = value
        elif depth < _MAX_DEPTH:
            waiting += ((f"{path}.{name}", part, depth + 1) for name, part in _parts(value))
    return found


def _torch_kinds() -> tuple[type, ...]:
    return (torch.Generator,) if (torch := sys.modules.get("torch")) else ()


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, _NO_STATE_OF_THE_ENV):
        return []
    if isinstance(value, dict | list | tuple):
        if len(value) > _MAX_ITEMS:
            return []
        items: Any = value.items() if isinstance(value, dict) else enumerate(value)
    else:
        items = vars(value).items() if type(value).__dictoffset__ else ()
    return [(name, part) for name, part in items if type(name) in (str, int) and not np.isscalar(part)]


def reseed(path: str, generator: Any, seed: int) -> None:
    """In place, as the env may hold it under several names."""
    own_seed = int.from_bytes(hashlib.sha256(f"{path}\0{seed}".encode()).digest()[:8]) >> 1
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(
            np.random.RandomState(type(generator._bit_generator)(own_seed)).get_state(legacy=False)
        )
    elif isinstance(generator, random.Random):
        generator.seed(own_seed)
    else:
        generator.manual_seed(own_seed)


def state_of(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    return bytes(generator.get_state().numpy())
