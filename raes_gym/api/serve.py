"""`serve`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

from raes_gym.api.run import Run
from raes_gym.core.errors import IncompleteRun
from raes_gym.core.progress import progress
from raes_gym.envs.source import Env, EnvName
from raes_gym.evaluation.driver import what_remains
from raes_gym.evaluation.planning import EvaluationOptions, options_among
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.serving.messages import MAX_BODY_BYTES
from raes_gym.serving.server import HttpServer


class Server(HttpServer):
    """A served evaluation, with its `url` and `token`. Use it in a `with` block, or call `close()`."""

    def wait(self) -> Run:
        """The sealed run, once every trial is played. Raises what stopped the server, or `IncompleteRun`."""
        session, counted = self.session, 0
        with progress("Serving", session.episodes) as advance:
            while not session.over.wait(0.2):
                played = session.played
                advance(played - counted)
                counted = played
        if session.failure:
            raise session.failure
        run = Run(session.accepted.store)
        if run.unsealed:
            raise IncompleteRun(what_remains(run))
        return run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve(
    env: EnvName,
    episodes: int,
    out: Location,
    *,
    seed: int | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    token: str | None = None,
    deadline: float | None = None,
    episode_deadline: float | None = None,
    max_absence: float | None = None,
    max_body_bytes: int = MAX_BODY_BYTES,
    env_kwargs: Mapping[str, Any] | None = None,
    agent: str | None = None,
    variables: Mapping[str, Any] | None = None,
    wrappers: Iterable[Callable[[Env], Env]] = (),
    max_steps: int | None = None,
    policy_id: str | None = None,
    fault_return: float | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    success: Literal["last", "any"] = "last",
    tags: Mapping[str, Any] | None = None,
    resume: bool = False,
    retry_unknown: bool = False,
) -> Server:
    """Offer one fixed evaluation over HTTP, in the background. `raes_gym.connect` plays it.

    The arguments not listed here are those of `evaluate`.

    Args:
        seed: By default a secret 128-bit value, which only the run holds. One that can be guessed gives the
            episodes away.
        port: 0 picks a free one.
        token: What every request must carry. By default a new random one.
        deadline: Seconds for each decision. Missing it ends the episode as `participant_fault`.
        episode_deadline: The same for all decisions of an episode together.
        max_absence: Seconds between episodes after which a participant that has begun forfeits the trials
            that are left. By default 20 deadlines and at least 10; without a deadline, no limit.
    """
    options = EvaluationOptions(**options_among(locals()))
    return Server(env, out, options, (host, port), token, max_absence, max_body_bytes)
