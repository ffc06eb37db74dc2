"""A session behind a socket, on a thread of its own."""

import asyncio
import math
import numbers
import secrets
import socket
import threading
from contextlib import ExitStack
from dataclasses import replace

import uvicorn
from starlette.types import ASGIApp

from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.envs.source import EnvName, EnvSource
from raes_gym.evaluation.planning import EvaluationOptions, describe_env, plan_request, plan_task
from raes_gym.evaluation.policies.loading import check_policy_id
from raes_gym.evaluation.shards import accept, open_attempts
from raes_gym.runs import documents
from raes_gym.runs.store import Location, Store, open_store
from raes_gym.serving.app import create_app
from raes_gym.serving.guard import guarded
from raes_gym.serving.messages import check_token
from raes_gym.serving.session import Session

# How soon a missed deadline is recorded. A late request is refused however soon it comes.
_TICK_SECONDS = 0.05


def _open_session(env: EnvName, store: Store, options: EvaluationOptions, deadline: float | None) -> Session:
    if deadline is not None and not (isinstance(deadline, numbers.Real) and 0 < deadline < math.inf):
        raise InputError(f"The deadline must be a positive number of seconds, not {deadline!r}.")
    if options.seed is None:
        options = replace(options, seed=_secret_seed(store))
    source = EnvSource.of(env, options.env_kwargs, options.wrappers)
    task, unpinned = describe_env(source, options.info_keys)
    if options.policy_id is None:
        policy, unpinned = "remote", "the remote participant"
    else:
        policy = check_policy_id(options.policy_id)
    request = plan_request([plan_task(task, options)], policy, options)
    accepted = accept(store, request, unpinned, resume=options.resume)
    attempts = open_attempts(accepted, retry_unknown=options.retry_unknown)
    return Session(accepted, attempts, source, deadline and float(deadline))


def _secret_seed(store: Store) -> int:
    """That of the run which is to go on, or else a new one."""
    found = documents.load(store, documents.RUN_KEY, documents.RunFile)
    return found.request.seed if found and found.request else secrets.randbits(128)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}. Port 0 picks a free one.") from None
    # Inherited by each connection. Without it, a reply's body waits 40 ms for its header's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class HttpServer:
    """Answers from when it is made until `close()`."""

    def __init__(
        self,
        env: EnvName,
        out: Location,
        options: EvaluationOptions,
        address: tuple[str, int],
        token: str | None,
        deadline: float | None,
        max_body_bytes: int,
    ) -> None:
        self.token = secrets.token_hex(24) if token is None else check_token(token)
        max_body_bytes = whole_number("max_body_bytes", max_body_bytes, 1)
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(_listen(*address))  # first, so that a busy port leaves no run
            self.session = _open_session(env, open_store(out), options, deadline)
            self._start(listener, guarded(create_app(self.session), self.token, max_body_bytes))
            on_failure.pop_all()

    def _start(self, listener: socket.socket, app: ASGIApp) -> None:
        host, port, *_ = listener.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        config = uvicorn.Config(
            app,
            http="h11",  # it limits the size of headers
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=300,
        )
        self._uvicorn = uvicorn.Server(config)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listener)), daemon=True)
        self._thread.start()

    async def _serve(self, listener: socket.socket) -> None:
        serving = asyncio.create_task(self._uvicorn.serve([listener]))
        try:
            while not serving.done():
                self.session.settle()
                await asyncio.wait([serving], timeout=_TICK_SECONDS)
                # Before it started, uvicorn would leave without closing what it opened.
                if self._closing.is_set() and self._uvicorn.started:
                    for connection in list(self._uvicorn.server_state.connections):
                        connection.transport.close()  # or it would wait for a client that stalls mid-request
                    self._uvicorn.should_exit = True
        finally:
            self.session.close()
            self.session.over.set()

    def close(self) -> None:
        """Stop answering. A trial that is running stays unknown."""
        self._closing.set()
        self._thread.join()
