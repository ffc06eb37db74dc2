"""The form of an action: whether it was a Python number, a list, a NumPy value or a tensor.

An env may answer equal values differently by their type, so replay must send the form that the env got.
A form is a name such as "int", "numpy.int64", "ndarray.float32" or "torch.float32@cuda:0"; or a tuple of
"list", "tuple" or "dict" and the forms inside. The empty name leaves a value as it is stored.
"""

import contextlib
import functools
import importlib
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from raes_gym.core.argument_json import array_from_json, canonical_json
from raes_gym.core.batches import ARRAY_SPACES, Space, as_array, dig, leaves, map_leaves, pick
from raes_gym.core.space_json import MALFORMED

Form: TypeAlias = str | tuple[Any, ...]

_NUMBERS: dict[str, type] = {"bool": bool, "int": int, "float": float}
# The only modules that a stored form can make replay import, by the package that defines their arrays.
_ARRAY_LIBRARIES = {"torch": "torch", "jax": "jax.numpy", "jaxlib": "jax.numpy", "cupy": "cupy"}


def form_of(value: Any) -> Form:
    if isinstance(value, np.ndarray):
        return _numpy_form("ndarray", value.dtype)
    if isinstance(value, np.generic):
        return _numpy_form("numpy", value.dtype)
    if isinstance(value, dict):
        return "dict", *((str(key), form_of(item)) for key, item in value.items())
    if type(value) in (list, tuple):
        inside = [form_of(item) for item in value]
        return type(value).__name__, *(inside[:1] if len(set(inside)) == 1 else inside)
    for name, kind in _NUMBERS.items():
        if isinstance(value, kind):
            return name
    if library := array_library(value):
        device = str(value.device) if library == "torch" else "cpu"  # the others place arrays by themselves
        return f"{library}.{str(value.dtype).rpartition('.')[2]}@{device}".removesuffix("@cpu")
    return ""


def array_library(value: Any) -> str | None:
    """The package whose array this is, unless that is NumPy."""
    kind: Any = type(value)
    return _library_of(kind)


@functools.lru_cache(maxsize=256)
def _library_of(kind: type) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((name for name in packages if name in _ARRAY_LIBRARIES), None)


@functools.cache
def _numpy_form(kind: str, dtype: np.dtype[Any]) -> str:
    return f"{kind}.{dtype.name}" if dtype.kind in "fiub" else ""


def forms_of_rows(space: Space, batch: Any, count: int) -> list[Form]:
    """The form of each row of a batch; or just one, if all rows must share it."""
    if type(batch) is np.ndarray and batch.dtype.kind != "O":
        return [_numpy_form("ndarray" if batch.ndim > 1 else "numpy", batch.dtype)]
    if all(getattr(dig(batch, path), "dtype", object) != object for path, _ in leaves(space)):  # noqa: E721
        count = min(count, 1)
    return [form_of(pick(space, batch, row)) for row in range(count)]


form_to_text = functools.lru_cache(maxsize=256)(canonical_json)


def in_form(form: Any, value: Any) -> Any:
    """A stored value in a form, which may come from JSON. One that does not fit raises one of `MALFORMED`."""
    if isinstance(form, str):
        return _single_in_form(form, value)
    kind, *inside = form
    if kind == "dict":
        stored = {str(key): key for key in value}
        return {stored[key]: in_form(each, value[stored[key]]) for key, each in inside if key in stored}
    if len(inside) == 1:
        inside *= len(value)
    items = [in_form(each, item) for each, item in zip(inside, value, strict=True)]
    return items if kind == "list" else tuple(items)


def _single_in_form(form: str, value: Any) -> Any:
    if not form:
        return value
    if form in _NUMBERS:
        return _NUMBERS[form](value)
    name, _, device = form.partition("@")
    library, _, dtype = name.partition(".")
    if library in ("ndarray", "numpy"):
        array = np.asarray(value, _numeric_dtype(dtype))
        return array if library == "ndarray" else array[()]
    module = importlib.import_module(_ARRAY_LIBRARIES[library])
    placement = {"device": device} if device else {}
    return module.asarray(np.asarray(value), dtype=getattr(module, dtype), **placement)


@functools.cache
def _numeric_dtype(name: str) -> np.dtype[Any]:
    return array_from_json([], name).dtype


def array_form(space: Space, observation: Any) -> str | None:
    """The form of an observation's first array that is not NumPy's."""
    with contextlib.suppress(*MALFORMED):  # the codec will say what is wrong
        for path, _ in leaves(space):
            if array_library(value := dig(observation, path)):
                return str(form_of(value))
    return None


def conventional(space: Space, actions: Any, like: str | None = None) -> Any:
    """Checked actions, single or batched, as any Gymnasium env takes them: arrays, and integers to choose.

    An env whose observations have the `array_form` `like` gets arrays of that library, on that device.
    """
    if like:
        return map_leaves(functools.partial(_leaf_like, like), space, actions)
    is_batch_or_box = type(actions) is np.ndarray and actions.ndim
    if is_batch_or_box and (actions.dtype.kind == "i" or type(space) is spaces.Box):
        return actions
    return map_leaves(_conventional_leaf, space, actions)


def _leaf_like(like: str, space: Space, value: Any) -> Any:
    if array_library(value):
        return value
    value = _conventional_leaf(space, value)
    if not isinstance(value, np.ndarray):
        return value
    library, device = like.partition(".")[0], like.partition("@")[2]
    return in_form(f"{library}.{value.dtype.name}@{device}", value.copy())


def _conventional_leaf(space: Space, value: Any) -> Any:
    if isinstance(space, spaces.Box):
        return as_array(value)
    if not isinstance(space, ARRAY_SPACES):
        return value
    if isinstance(space, spaces.Discrete):
        # Some envs take nothing but Python's integers, and some nothing but NumPy's.
        items = value if type(value) is list else [value]
        if all(type(item) is int or isinstance(item, np.integer) for item in items):
            return value
    array = as_array(value)
    if array.dtype.kind not in ("iub" if isinstance(space, spaces.MultiBinary) else "iu"):
        array = array.astype(space.dtype)
    return array if array.ndim else array.item()
