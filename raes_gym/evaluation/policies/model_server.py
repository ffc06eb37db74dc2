"""A vla-eval model server as a policy, through that package's own client."""

import asyncio
import contextlib
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from raes_gym.core.batches import ARRAY_SPACES, KeyPath, Space, dig, leaves
from raes_gym.core.errors import InputError, ServerUnreachable, needs_extra
from raes_gym.evaluation.policies.loaded_policy import PolicyFailed

SCHEMES = ("ws://", "wss://")
REPLY_SECONDS = 30.0  # vla-eval's own default, for an evaluation with no deadline
_IMAGES, _INSTRUCTION = "images", "instruction"


@dataclasses.dataclass
class ModelServer:
    """Each process has a connection of its own. After a failure, the next episode gets a new one."""

    url: str = dataclasses.field(repr=False)
    name: str = ""  # that of the server's class
    timeout: float | None = REPLY_SECONDS
    task: str = ""
    images: dict[str, KeyPath] = dataclasses.field(default_factory=dict)
    state: tuple[KeyPath, ...] = ()
    action_rank: int = 1

    chunked = True
    _session = None  # type: _Session | None

    @classmethod
    def at(cls, url: str) -> "ModelServer":
        """Raises `ServerUnreachable` unless a server answers there now."""
        with contextlib.suppress(ValueError):
            if (parts := urlsplit(url)).hostname and parts.port != 0:
                server = cls(url)
                try:
                    session = _Session(url, REPLY_SECONDS)
                except PolicyFailed as error:
                    raise ServerUnreachable(
                        f"No vla-eval model server answers at {parts.netloc.rpartition('@')[2]}. {error} "
                        "Start it, and wait until it has loaded its model."
                    ) from None
                session.close()
                return dataclasses.replace(
                    server, name=f"{session.client.server_info.get('model_server')!s:.80}"
                )
        raise InputError("A model server's address has the form ws://HOST:PORT.")

    def for_task(self, name: str, shown: Space, actions: Space) -> "ModelServer":
        if not isinstance(actions, ARRAY_SPACES):
            raise InputError(f"A model server answers with arrays, and this env takes {actions}.")
        images, state = {}, []
        for path, leaf in leaves(shown):
            if len(leaf.shape or ()) == 3 and leaf.dtype == np.uint8:
                images["/".join(map(str, path[path[:1] == (_IMAGES,) :])) or "image"] = path
            elif isinstance(leaf, ARRAY_SPACES):
                state.append(path)
        return dataclasses.replace(
            self, task=name, images=images, state=tuple(state), action_rank=len(actions.shape or ())
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def reset(self, seed: int) -> None:
        task = {"task": {"name": self.task, "policy_seed": seed}}
        if self._session:
            with contextlib.suppress(PolicyFailed):  # a connection that broke while idle costs no episode
                if self._session.is_open:
                    self._session.call(lambda client: client.end_episode({}))
                    self._session.call(lambda client: client.start_episode(task))
                    return
        self._session = _Session(self.url, self.timeout)
        self._session.call(lambda client: client.start_episode(task))

    def __call__(self, observation: Any) -> Any:
        assert self._session
        payload: dict[str, Any] = {
            "images": {name: np.asarray(dig(observation, path)) for name, path in self.images.items()}
        }
        if isinstance(observation, dict) and isinstance(observation.get(_INSTRUCTION), str):
            payload["task_description"] = observation[_INSTRUCTION]
        if self.state:
            parts = [np.ravel(dig(observation, path)) for path in self.state]
            payload["state"] = np.concatenate(parts, dtype=np.float32, casting="unsafe")
        reply = self._session.call(lambda client: client.act(payload))
        actions: Any = reply.get("actions") if isinstance(reply, dict) else None
        with contextlib.suppress(ValueError):  # a ragged list, which the machine refuses
            if np.ndim(actions) <= self.action_rank:
                return [actions]
        return actions


class _Session:
    """One connection, with an event loop in a thread of its own, as the caller may be inside another loop."""

    def __init__(self, url: str, timeout: float | None) -> None:
        with needs_extra("vla"):
            from vla_eval.connection import Connection

        self.client = Connection(url, timeout=timeout, max_retries=1)
        self._timeout, self._loop = timeout, asyncio.new_event_loop()
        threading.Thread(target=_run, args=(self._loop,), daemon=True).start()
        self.close = weakref.finalize(self, _hang_up, self._loop, self.client, os.getpid())
        self._wait(self.client.connect())

    @property
    def is_open(self) -> bool:
        return bool(self.close.alive and self.client.is_connected)

    def call(self, method: Callable[[Any], Coroutine[Any, Any, Any]]) -> Any:
        if not self.is_open:  # the client would connect again, to a session that knows nothing of the episode
            self.close()
            raise PolicyFailed("The model server closed the connection.")
        return self._wait(method(self.client))

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result(self._timeout)
        except BaseException as error:
            self.close()  # a late answer must not pass for the next one
            if not isinstance(error, Exception):
                raise
            raise PolicyFailed(self._text_of(error)) from None

    def _text_of(self, error: Exception) -> str:
        """Without the address, which is no part of a run."""
        if isinstance(error, TimeoutError):
            return f"The model server did not answer within {self._timeout or 0:g} s."
        if isinstance(error, OSError):
            return f"The model server cannot be reached ({type(error.__cause__ or error).__name__})."
        return f"The model server failed: {type(error).__name__}: {error!s:.1000}"


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()
        for task in (tasks := asyncio.all_tasks(loop)):
            task.cancel()
        if tasks:
            loop.run_until_complete(asyncio.wait(tasks))


def _hang_up(loop: asyncio.AbstractEventLoop, client: Any, owner: int) -> None:
    if os.getpid() == owner:
        closing = asyncio.run_coroutine_threadsafe(client.close(), loop)
        closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
