"""A session behind a socket, on a thread of its own."""

import asyncio
import math
import secrets
import socket
import threading
from contextlib import ExitStack
from dataclasses import replace

import uvicorn
from starlette.types import ASGIApp

from raes_gym.core.checks import is_number, whole_number
from raes_gym.core.errors import InputError
from raes_gym.envs.source import EnvName, EnvSource
from raes_gym.evaluation.env_description import describe_env
from raes_gym.evaluation.going_on import standing_request
from raes_gym.evaluation.planning import EvaluationOptions, plan_request, plan_task
from raes_gym.evaluation.policies.loading import check_policy_id
from raes_gym.evaluation.shards import accept, open_attempts
from raes_gym.runs import documents
from raes_gym.runs.store import Location, Store, open_store
from raes_gym.serving.app import create_app
from raes_gym.serving.connections import Strangers
from raes_gym.serving.guard import guarded
from raes_gym.serving.messages import check_token
from raes_gym.serving.session import Session

# How soon a missed deadline is recorded. A late request is refused however soon it comes.
_TICK_SECONDS = 0.05
_ABSENT_DEADLINES, _LEAST_ABSENCE_SECONDS = 20, 10
_ACCEPTED_AT_ONCE = 16  # connections, before any stranger among them can be dropped


def _open_session(
    env: EnvName, store: Store, options: EvaluationOptions, max_absence: float | None
) -> Session:
    if max_absence is None:
        deadline = options.deadline or options.episode_deadline or math.inf
        max_absence = max(_ABSENT_DEADLINES * deadline, _LEAST_ABSENCE_SECONDS)
    elif not (is_number(max_absence) and max_absence > 0):
        raise InputError(f"max_absence must be a positive number of seconds, not {max_absence!r}.")
    seed = _secret_seed(store) if options.seed is None else options.seed
    options = replace(options, seed=seed)
    source = EnvSource.of(env, options.env_kwargs, options.wrappers).for_trials()
    task, unpinned = describe_env(source, options.info_keys, seed)
    if options.policy_id is None:
        policy, unpinned = "remote", "the remote participant"
    else:
        policy = check_policy_id(options.policy_id)
    request = standing_request(
        store, plan_request([plan_task(task, options)], policy, options, place="served")
    )
    accepted = accept(store, request, unpinned, resume=options.resume, tags=options.tags)
    attempts = open_attempts(accepted, retry_unknown=options.retry_unknown)
    return Session(accepted, attempts, source, float(max_absence))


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
        max_absence: float | None,
        max_body_bytes: int,
    ) -> None:
        self.token = secrets.token_hex(24) if token is None else check_token(token)
        max_body_bytes = whole_number("max_body_bytes", max_body_bytes, 1)
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(_listen(*address))  # first, so that a busy port leaves no run
            self.session = _open_session(env, open_store(out), options, max_absence)
            strangers = Strangers()
            self._start(
                listener, guarded(create_app(self.session), self.token, max_body_bytes, strangers), strangers
            )
            on_failure.pop_all()

    def _start(self, listener: socket.socket, app: ASGIApp, strangers: Strangers) -> None:
        host, port, *_ = listener.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        config = uvicorn.Config(
            app,
            http=strangers.protocol(),
            backlog=_ACCEPTED_AT_ONCE,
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
            while not (self._uvicorn.started or serving.done()):
                await asyncio.sleep(0.001)
            if not serving.done():
                listener.listen(socket.SOMAXCONN)  # asyncio takes one number for both
            while not serving.done():
                self.session.settle()
                await asyncio.wait([serving], timeout=_TICK_SECONDS)
                if self._closing.is_set():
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
