"""`serve`."""

import math
import numbers
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from raes_gym.api.run import Run
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import IncompleteRun, InputError
from raes_gym.envs.source import Env, EnvName, EnvSource
from raes_gym.evaluation.driver import what_remains
from raes_gym.evaluation.planning import describe_env, plan_request, plan_task
from raes_gym.evaluation.policies.loading import check_policy_id
from raes_gym.evaluation.shards import accept, open_attempts
from raes_gym.runs import documents
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location, Store, open_store
from raes_gym.serving.messages import MAX_BODY_BYTES, check_token
from raes_gym.serving.server import HttpServer, listen
from raes_gym.serving.session import Session


class Server(HttpServer):
    """A served evaluation, with its `url` and `token`. Use it in a `with` block, or call `close()`."""

    def wait(self, advance: Callable[[int], None] = lambda count: None) -> Run:
        """The sealed run, once every trial is played. Raises what stopped the server, or `IncompleteRun`.

        `advance` is called now and then with the number of episodes since its last call.
        """
        session, counted = self.session, 0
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
    max_body_bytes: int = MAX_BODY_BYTES,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Iterable[Callable[[Env], Env]] = (),
    max_steps: int | None = None,
    policy_id: str | None = None,
    fault_return: float | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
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
    """
    token = secrets.token_hex(24) if token is None else check_token(token)
    max_body_bytes = whole_number("max_body_bytes", max_body_bytes, 1)
    if deadline is not None and not (isinstance(deadline, numbers.Real) and 0 < deadline < math.inf):
        raise InputError(f"The deadline must be a positive number of seconds, not {deadline!r}.")
    store = open_store(out)
    source = EnvSource.of(env, env_kwargs, wrappers)
    task, unpinned = describe_env(source, info_keys)
    planned = plan_task(task, episodes, max_steps, shard_size=1)
    seed = _secret_seed(store) if seed is None else seed
    policy = "remote" if policy_id is None else check_policy_id(policy_id)
    request = plan_request([planned], policy, seed, 1, fault_return, keep)
    with ExitStack() as on_failure:
        listener = on_failure.enter_context(listen(host, port))  # first, so that a busy port leaves no run
        accepted = accept(store, request, unpinned if policy_id else "the remote participant", resume=resume)
        attempts = open_attempts(accepted, retry_unknown=retry_unknown)
        session = Session(accepted, attempts, source, deadline and float(deadline))
        server = Server(session, listener, token, max_body_bytes)
        on_failure.pop_all()
    return server


def _secret_seed(store: Store) -> int:
    """That of the run which is to go on, or else a new one."""
    found = documents.load(store, documents.RUN_KEY, documents.RunFile)
    return found.request.seed if found and found.request else secrets.randbits(128)
