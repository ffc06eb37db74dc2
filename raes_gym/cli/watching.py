"""Shows on standard error how an evaluation goes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from raes_gym.cli.terminal import progress_bar, say
from raes_gym.evaluation.driver import Watcher


class _Terminal(Watcher):
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._advance: Callable[[int], None] | None = None
        self._done = 0

    @property
    def began(self) -> bool:
        return self._advance is not None

    def progress(self, done: int, planned: int) -> None:
        self._advance = self._advance or self._stack.enter_context(progress_bar("Evaluating", planned))
        self._advance(done - self._done)
        self._done = done

    def stopping(self) -> None:
        say("Stopping once the running shards have published. Ctrl-C again leaves them unknown.", error=True)


@contextmanager
def watching() -> Iterator[_Terminal]:
    with ExitStack() as stack:
        yield _Terminal(stack)
