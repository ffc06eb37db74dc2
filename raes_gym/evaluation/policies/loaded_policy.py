"""A policy as `play` calls it. A policy's own process imports this module, so it stays light."""

import inspect
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from raes_gym.core.errors import RaesGymError, describe
from raes_gym.evaluation.policies.process_state import seed_globals
from raes_gym.evaluation.policies.torch_module import is_torch_module, numpy_calls

if TYPE_CHECKING:
    from raes_gym.envs.above_view import AboveView

MASKS = "action_masks"
POLICY_FAILURES = (Exception, SystemExit)


class PolicyFailed(RaesGymError):
    """A failure in the policy's own process, or a missed deadline. Its text is the episode's detail."""


class PolicyLost(PolicyFailed):
    """The policy's process is gone, and with it the state of every row."""


@dataclass(frozen=True)
class Deadlines:
    """In seconds."""

    decision: float = float("inf")
    episode: float = float("inf")  # all of an episode's decisions together

    @property
    def decision_missed(self) -> str:
        return f"The policy missed its deadline of {self.decision:g} s."

    @property
    def episode_missed(self) -> str:
        return f"The policy's decisions took more than the episode's deadline of {self.episode:g} s."


class PreparedPolicy(Protocol):
    """A policy in this process, or the stand-in for one that runs apart."""

    @property
    def width(self) -> int: ...

    @property
    def chunked(self) -> bool: ...

    @property
    def horizon(self) -> int | None: ...

    @property
    def takes_masks(self) -> bool: ...

    @property
    def above(self) -> "AboveView | None": ...

    @property
    def deadlines(self) -> Deadlines | None: ...

    @property
    def clock(self) -> Callable[[], float]:
        """Advances during `act` by the seconds that the policy is charged."""

    @property
    def act(self) -> Callable[..., Any]: ...

    @property
    def reset(self) -> Callable[..., None] | None: ...

    def seed(self, seed: int) -> None:
        """Seed the global generators of the policy's process."""

    def allow(self, seconds: float) -> None:
        """How long the calls that follow may take before they are given up."""


class ProcessLocal:
    """What one process keeps for a policy from shard to shard. It arrives empty in another."""

    def __init__(self, has_travelled: bool = False) -> None:
        self.has_travelled = has_travelled
        self.value: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLocal, (True,)


@dataclass(frozen=True)
class LoadedPolicy:
    policy: Any
    identity: str
    pinned: bool  # whether the same identity means the same behaviour
    batched: bool
    width: int
    chunked: bool = False
    horizon: int | None = None  # how many actions of a chunk are played; None for all
    versions: dict[str, str] = field(default_factory=dict)  # of the packages behind it
    above: "AboveView | None" = None  # wrappers between a scenario's view and the policy
    local: ProcessLocal = field(default_factory=ProcessLocal)  # one for all tasks that this object plays

    deadlines = None
    clock = staticmethod(time.perf_counter)

    @property
    def takes_masks(self) -> bool:
        if getattr(self.policy, "ignores_masks", False) is True:
            return False
        function = self.policy.forward if is_torch_module(self.policy) else self.policy
        try:
            return MASKS in inspect.signature(function).parameters
        except (ValueError, TypeError):  # compiled code
            return False

    @property
    def reset(self) -> Callable[..., None] | None:
        """`reset_rows(rows, seeds)` of a batched policy, `reset(seed)` of another, or None."""
        return getattr(self.policy, "reset_rows" if self.batched else "reset", None)

    @property
    def act(self) -> Callable[..., Any]:
        """The policy, from NumPy observations to NumPy actions."""
        return numpy_calls(self.policy) if is_torch_module(self.policy) else self.policy

    def seed(self, seed: int) -> None:
        seed_globals(seed)

    def allow(self, seconds: float) -> None:
        """A call in this process cannot be given up."""


def failure_text(error: BaseException) -> str:
    """What an episode says of the policy's failure. An exit that a signal's handler asked for goes on."""
    if isinstance(error, PolicyFailed):
        return str(error)
    if isinstance(error, SystemExit):
        handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
        if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise error
        return f"The policy called sys.exit(). {describe(error)}"
    return describe(error)


def _code_of(handler: Any) -> Any:
    function = getattr(handler, "func", handler)  # a partial
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
