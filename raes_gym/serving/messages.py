"""The messages of the protocol. The OpenAPI document is generated from them."""

import re
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from raes_gym.core.errors import ActionRefused, InputError, RaesGymError

PREFIX = "/v1"
MAX_BODY_BYTES = 2**20
MAX_NOTE_CHARACTERS = 2**16
EpisodeId = Annotated[str, Field(max_length=200)]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Code(StrEnum):
    """Why a request was refused, with its HTTP status."""

    status: int

    BAD_REQUEST = "bad_request", 400
    UNAUTHORIZED = "unauthorized", 401
    NO_SUCH_ROUTE = "no_such_route", 404
    BODY_TOO_SLOW = "body_too_slow", 408
    WRONG_TRIAL = "wrong_trial", 409
    WRONG_EPISODE = "wrong_episode", 409
    WRONG_EPOCH = "wrong_epoch", 409
    CONFLICTING_ACTION = "conflicting_action", 409
    EPISODE_RUNNING = "episode_running", 409
    EPISODE_OVER = "episode_over", 409
    EVALUATION_OVER = "evaluation_over", 410
    BODY_TOO_LARGE = "body_too_large", 413
    INVALID_ACTION = "invalid_action", 422
    RESET_FAILED = "reset_failed", 500
    SERVER_FAULT = "server_fault", 500

    def __new__(cls, name: str, status: int = 400) -> "Code":
        code = str.__new__(cls, name)
        code._value_ = name
        code.status = status
        return code


class Refused(RaesGymError):
    """A request that the server did not carry out."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


def lost_to(error: ActionRefused) -> Refused:
    return Refused(Code.INVALID_ACTION, f"The episode is lost; reset to go on. {error}")


def check_token(token: object) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise InputError("A token is a string of ASCII characters without spaces, and may not be empty.")
    return token


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Refusal(_Message):
    code: Code
    message: str


class ChannelDescription(_Message):
    name: str
    basis: str = Field(description="The scenario's reason for showing it.")
    where: list[str] = Field(description="Its places in a reply, as in observation[1:3].")


class ActionDescription(_Message):
    name: str
    does: str
    arguments: dict[str, dict[str, Any]] = Field(description="The type and bounds of each.")
    choices: dict[str, dict[str, Any]] = Field(description="For each discrete action of it, its arguments.")


class BudgetDescription(_Message):
    name: str
    limit: float
    channel: str = Field(description="The one that shows what is left.")


class Description(_Message):
    name: str
    task: str
    channels: list[ChannelDescription]
    actions: list[ActionDescription]
    budgets: list[BudgetDescription]
    text: str = Field(description="All of the above, for a prompt.")


class TokenUsage(_Message):
    input_tokens: Annotated[int, Field(ge=0, le=10**9)] = 0
    output_tokens: Annotated[int, Field(ge=0, le=10**9)] = 0


class EvaluationState(_Message):
    observation_space: dict[str, Any] = Field(description="As the participant has it.")
    action_space: dict[str, Any]
    episodes: int = Field(description="The number of trials in all.")
    deadline_seconds: float | None = Field(description="The time allowed for each decision.")
    episode_deadline_seconds: float | None = Field(description="For all decisions of an episode.")
    description: Description
    next_trial: int | None = Field(description="What to send to /reset; null once no trial is left.")
    running_episode: str | None


class ResetRequest(_Message):
    trial: Count = Field(
        description="The evaluation's next_trial. Naming it makes the request safe to repeat."
    )


class StepRequest(_Message):
    episode_id: EpisodeId
    decision_epoch: Count = Field(description="That of the latest reply: the number of steps so far.")
    action: JsonValue = Field(
        description='A value of the action space. A Box may be {"dtype": ..., "values": ...}.'
    )
    note: Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)] | None = Field(
        None, description="Kept in the episode's transcript, such as the reasons for the action."
    )
    usage: TokenUsage | None = Field(None, description="What this decision cost, by your own report.")


class Abandon(_Message):
    episode_id: EpisodeId


class Observed(_Message):
    episode_id: str
    decision_epoch: int
    observation: Any
    reward: float | str = Field(description='0 after a reset, and if hidden. May be "nan", "inf" or "-inf".')
    terminated: bool
    truncated: bool
    info: dict[str, Any] = Field(description="Only the keys that the scenario shows.")
    next_trial: int | None = Field(description="What to send to /reset after this episode.")
