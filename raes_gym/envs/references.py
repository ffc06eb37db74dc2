"""Python objects that a user names on the command line: `module:name` or `file.py:name`."""

import importlib
import operator
import runpy
import sys
import types
from pathlib import Path
from typing import Any

from raes_gym.core.errors import InputError, describe
from raes_gym.envs.source import EnvName
from raes_gym.scenarios.scenario import is_scenario_path


def object_named(reference: str) -> Any:
    """The working directory, or the file's, is searched for imports, as Python does for a script."""
    home, _, name = reference.rpartition(":")
    is_file = home.endswith(".py")
    sys.path.insert(0, str(Path(home).absolute().parent if is_file else Path.cwd()))
    try:
        module = types.SimpleNamespace(**runpy.run_path(home)) if is_file else importlib.import_module(home)
        return operator.attrgetter(name)(module)
    except Exception as error:
        reason = f"it has no {name}" if getattr(error, "name", None) == name else describe(error)
        raise InputError(f"Cannot load {reference}: {reason}.") from error


def import_named(module: str) -> None:
    """For the envs that it registers."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        importlib.import_module(module)
    except Exception as error:
        raise InputError(f"Cannot import {module}: {describe(error)}.") from error


def env_named(reference: str) -> EnvName:
    """An id (also `module:Env-v0`) or scenario file as it is, and for `module:function` the function."""
    if ":" not in reference or is_scenario_path(reference):
        return reference
    if all(part.isidentifier() for part in reference.rpartition(":")[2].split(".")):
        factory: EnvName = object_named(reference)
        return factory
    sys.path.insert(0, str(Path.cwd()))
    return reference
