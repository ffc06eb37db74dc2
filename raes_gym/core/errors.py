"""The errors that raes_gym raises on purpose. Each message names the cause and the remedy.

A protocol with a refusal of its own keeps it beside its other terms: HTTP's `Refused`, and Archetype's
`ContractError`.
"""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gymnasium.error import ResetNeeded

from raes_gym.core.credentials import without_credentials
from raes_gym.core.io_causes import cause_of
from raes_gym.core.wording import paragraph


class RaesGymError(Exception):
    """Base of all raes_gym errors."""

    def __str__(self) -> str:
        return paragraph(super().__str__())  # it may quote a run, an env or a participant


class InputError(RaesGymError, ValueError):
    """An argument or file that cannot be used as given."""


class ScenarioError(InputError):
    """A scenario that is invalid, does not fit its env, or asks for what cannot be honoured."""


class ActionRefused(RaesGymError, ValueError):
    """An action that was not admitted. Nothing has moved."""


class EpisodeNotRunning(RaesGymError, ResetNeeded):
    """A call that needs a running episode came before `reset()` or after an ending."""


class NotStored(RaesGymError):
    """Values that the run's `keep=` setting left out."""


class StorageError(RaesGymError):
    """A run or an export could not be written or reached."""


class DamagedRun(RaesGymError):
    """A file of a run is not what was written."""


class IncompleteRun(RaesGymError):
    """An evaluation that stopped with shards unplayed or unknown. What was published stands."""


class NotReplayable(RaesGymError):
    """An episode that cannot be played again with what the run holds."""


class Diverged(RaesGymError):
    """A replay gave other values than the run holds."""

    def __init__(self, episode_id: str, step: int | None, what: str) -> None:
        place = {None: "", 0: " at reset"}.get(step, f" at step {step}")
        super().__init__(f"episode {episode_id} differs{place}: {what}.")
        self._arguments = episode_id, step, what

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments


class NoVideo(RaesGymError):
    """An episode that cannot be replayed or drawn here."""


class OperationFailed(RaesGymError):
    """A control plane, or the backend behind it, did not carry out an operation."""


class ServerUnreachable(RaesGymError, ConnectionError):
    """No answer came from a `raes-gym serve`."""


class MissingExtra(RaesGymError, ImportError):
    """A feature whose optional dependencies are not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs {error.name}, which comes with the '{extra}' extra. "
            f'In the raes_gym checkout, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Turn the system's refusal to write at `place` into a `StorageError`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {place}: {cause_of(error)}") from error


def cannot_copy() -> InputError:
    return InputError(
        "This vector env cannot be copied or pickled, as it owns threads and open files. "
        "Make another with the same arguments, in the process that steps it."
    )


_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def describe(error: BaseException) -> str:
    """An exception as an episode's `detail`, with the innermost line of the user's code that it passed."""
    text = without_credentials(f"{type(error).__name__}: {error}"[:4000])[:1000]
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = Path(frame.f_code.co_filename)
        if not (file.name.startswith("<frozen") or any(map(file.is_relative_to, _LIBRARIES))):
            text += f" ({file.name}, line {line})"  # a run holds no host path
            break
    return text.encode(errors="replace").decode()
