"""`connect`: a served evaluation as a `gym.Env`."""

import contextlib
import http.client
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from raes_gym.core.codec import Codec, refusal
from raes_gym.core.errors import ActionRefused, EpisodeNotRunning, InputError, RaesGymError, ServerUnreachable
from raes_gym.core.space_json import MALFORMED, space_from_json
from raes_gym.serving import binary
from raes_gym.serving.messages import PREFIX, Code, Refused, check_token, lost_to

MAX_REPLY_BYTES = 2**28
# Seconds before each repeat of a request whose answer was lost. The protocol makes a repeat harmless.
_FIRST_PAUSES, _LATER_PAUSE = (0, 0.2, 1), 2
_FROM_A_PROXY = (429, 502, 503, 504)  # the server itself never answers so
_ERRORS: dict[Code, type[RaesGymError]] = {
    Code.INVALID_ACTION: ActionRefused,
    Code.EPISODE_OVER: EpisodeNotRunning,
    Code.UNAUTHORIZED: InputError,
}


def connect(url: str, *, token: str, timeout: float = 120) -> "RemoteEnv":
    """The evaluation that `raes-gym serve` offers at `url`.

    `timeout` is in seconds: for each reply, and for asking again through a proxy that fails.
    """
    return RemoteEnv(url, token, timeout)


class RemoteEnv(gym.Env[Any, Any]):
    """Each `reset()` begins the next trial, and `episodes_left` counts those not begun.

    `description` has the task, its channels, actions and budgets, and under "text" all that for a prompt.

    An episode that is left unfinished, by `reset()` or `close()`, counts as the participant's fault. One
    whose action raises `ActionRefused` is lost too. Either way the next `reset()` goes on. A `reset()`
    before the first step gives the same start again.
    """

    def __init__(self, url: str, token: str, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._headers = {
            "Authorization": f"Bearer {check_token(token)}",
            "Content-Type": binary.MEDIA_TYPE,
            "Accept": f"{binary.MEDIA_TYPE}, application/json",
        }
        try:
            parts = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            self._connection: http.client.HTTPConnection = kind(parts.netloc, timeout=timeout)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise InputError(
                f"{url!r} is not a server's address. Give one like http://127.0.0.1:8000."
            ) from None
        self._root = parts.path.rstrip("/") + PREFIX
        self._running: dict[str, Any] | None = None  # the episode's id and decision epoch
        evaluation = self._evaluation()
        with self._expecting_our_protocol():
            self.observation_space = space_from_json(evaluation["observation_space"])
            self.action_space = space_from_json(evaluation["action_space"])
            self._actions = Codec(self.action_space, "action", actions=True)
            self.episodes: int = evaluation["episodes"]
            self.description: dict[str, Any] = evaluation["description"]

    @property
    def episodes_left(self) -> int:
        return 0 if self._next_trial is None else self.episodes - self._next_trial

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`seed` seeds only `np_random`: the server chooses the env's.

        `options={"abandon": True}` first gives up an episode that another client has left running.
        """
        super().reset(seed=seed)
        if set(options or ()) - {"abandon"}:
            raise InputError(
                f"The evaluation is fixed, so reset() takes no options but 'abandon': {options!r}."
            )
        abandons = bool(options and options["abandon"])
        if not abandons and self._is_at_start():  # learners and wrappers often reset twice
            return self._begin(self.episodes - self.episodes_left - 1)
        self._abandon()
        if abandons or self._next_trial is not None:  # after the last trial, the server may be gone
            running = self._evaluation()["running_episode"]
            if abandons and running:
                self._call("abandon", {"episode_id": running})
        if self._next_trial is None:
            raise Refused(Code.EVALUATION_OVER, f"All {self.episodes} trials have been played.")
        return self._begin(self._next_trial)

    def step(
        self, action: Any, *, note: str | None = None, usage: Mapping[str, int] | None = None
    ) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The run keeps `note`, and the `input_tokens` and `output_tokens` of `usage`, as a transcript."""
        if self._running is None:
            raise EpisodeNotRunning("No episode is running. Call reset() first, and again after each ending.")
        unusable = None
        try:
            self._actions.pack(action, {})  # first, as encoding would round 0.5 to a discrete choice
            encoded = binary.value_to_binary(self.action_space, action)
        except MALFORMED as error:
            encoded, unusable = None, error  # the server refuses null, and records the lost episode
        counts = usage and {key: int(count) for key, count in usage.items()}
        body = {**self._running, "action": encoded, "note": note, "usage": counts or None}
        try:
            return self._read_step(self._call("step", body))
        except (ActionRefused, EpisodeNotRunning) as error:
            self._running = None
            if unusable and isinstance(error, ActionRefused):
                raise ActionRefused(lost_to(refusal(unusable)).message) from None
            raise

    def participant_view(self) -> dict[str, Any]:
        """The participant view of the current RAES decision surface, as JSON."""
        return dict(self._call("surface"))

    def action_masks(self) -> NDArray[np.bool_]:
        return np.array(self._call("action-masks"), bool)

    def close(self) -> None:
        with contextlib.suppress(RaesGymError):  # a server that is gone has nothing to be told
            self._abandon()
        self._connection.close()

    def _evaluation(self) -> Any:
        evaluation = self._call("evaluation")
        with self._expecting_our_protocol():
            self._next_trial: int | None = evaluation["next_trial"]
        return evaluation

    def _is_at_start(self) -> bool:
        """Whether this client's episode has had no step, and has not been lost to the deadline."""
        if self._running is None or self._running["decision_epoch"]:
            return False
        return bool(self._evaluation()["running_episode"] == self._running["episode_id"])

    def _begin(self, trial: int) -> tuple[Any, dict[str, Any]]:
        try:
            observation, *_, info = self._read_step(self._call("reset", {"trial": trial}))
        except Refused:
            self._evaluation()  # a trial whose env failed to reset is used up
            raise
        return observation, info

    def _abandon(self) -> None:
        running, self._running = self._running, None
        if running:
            self._call("abandon", {"episode_id": running["episode_id"]})

    def _read_step(self, reply: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        with self._expecting_our_protocol():
            observation = binary.value_from_binary(self.observation_space, reply["observation"])
            terminated, truncated = reply["terminated"], reply["truncated"]
            self._next_trial = reply["next_trial"]
            running = {key: reply[key] for key in ("episode_id", "decision_epoch")}
            self._running = None if terminated or truncated else running
            return observation, float(reply["reward"]), terminated, truncated, reply["info"]

    def _call(self, route: str, body: Any = None) -> Any:
        status, kind, content = self._exchange(route, None if body is None else binary.pack(body))
        with self._expecting_our_protocol():
            reply = binary.unpack(content) if kind == binary.MEDIA_TYPE else json.loads(content)
            if status == http.client.OK:
                return reply
            code, message = Code(reply["code"]), reply["message"]
        raise _ERRORS[code](message) if code in _ERRORS else Refused(code, message)

    def _exchange(self, route: str, body: bytes | None) -> tuple[int, str | None, bytes]:
        started = time.monotonic()
        pauses = iter(_FIRST_PAUSES)
        while True:
            try:
                return self._ask_once(route, body)
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                # A proxy in trouble gets the whole timeout. A server that is gone will not come back.
                is_hiccup = isinstance(error, http.client.HTTPException | ConnectionResetError)
                may_wait = (
                    is_hiccup and hasattr(self, "episodes") and time.monotonic() - started < self._timeout
                )
                if (pause := next(pauses, _LATER_PAUSE if may_wait else None)) is None:
                    raise ServerUnreachable(
                        f"No answer from {self._url}: {error}. Check that `raes-gym serve` is running there."
                    ) from error
                time.sleep(pause)

    def _ask_once(self, route: str, body: bytes | None) -> tuple[int, str | None, bytes]:
        self._connection.request("POST" if body else "GET", f"{self._root}/{route}", body, self._headers)
        with self._connection.getresponse() as response:
            content = response.read(MAX_REPLY_BYTES)
            if response.status in _FROM_A_PROXY:
                raise http.client.HTTPException(f"a proxy answered {response.status}")
            if response.length and len(content) < MAX_REPLY_BYTES:
                raise http.client.IncompleteRead(content, response.length)
            return response.status, response.getheader("Content-Type"), content

    @contextlib.contextmanager
    def _expecting_our_protocol(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            raise ServerUnreachable(
                f"{self._url} does not answer as `raes-gym serve` does: {error!r}."
            ) from None
