"""The routes. Each runs to its end on the event loop's one thread, so no two requests ever interleave."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from raes_gym.core.space_json import value_to_json
from raes_gym.serving import binary
from raes_gym.serving.guard import json_response, refusal_response
from raes_gym.serving.messages import (
    PREFIX,
    Abandon,
    Code,
    EvaluationState,
    Observed,
    Refusal,
    Refused,
    ResetRequest,
    StepRequest,
)
from raes_gym.serving.served_trial import Reply
from raes_gym.serving.session import Session


def create_app(session: Session) -> FastAPI:
    app = FastAPI(
        title="raes-gym evaluation",
        version="1",
        description="Plays one fixed evaluation, an episode at a time. Every request is safe to repeat.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Refusal}, "500": {"model": Refusal}},
        generate_unique_id_function=lambda route: route.name,
    )

    def observed(request: Request, reply: Reply) -> Response:
        space, observation = session.observation_space, reply["observation"]
        if binary.MEDIA_TYPE not in request.headers["accept"]:
            return json_response(reply | {"observation": value_to_json(space, observation, cast=True)})
        message = reply | {"observation": binary.value_to_binary(space, observation, cast=True)}
        return Response(binary.pack(message), media_type=binary.MEDIA_TYPE)

    @app.post(f"{PREFIX}/step", response_model=Observed)
    async def step(body: StepRequest, request: Request) -> Response:
        """Act. A repeat of the latest step gets its first answer. An invalid action loses the episode."""
        return observed(request, session.step(body))

    @app.post(f"{PREFIX}/reset", response_model=Observed)
    async def reset(body: ResetRequest, request: Request) -> Response:
        """Begin the next trial. Until its first step, a repeat gets the same answer."""
        return observed(request, session.reset(body.trial))

    @app.post(f"{PREFIX}/abandon")
    async def abandon(body: Abandon) -> EvaluationState:
        """Give up the running episode, which counts as the participant's fault."""
        session.abandon(body.episode_id)
        return session.evaluation()

    @app.get(f"{PREFIX}/evaluation")
    async def evaluation() -> EvaluationState:
        """The task in words, the spaces, and how far the evaluation has come."""
        return session.evaluation()

    @app.get(f"{PREFIX}/surface")
    async def surface() -> dict[str, Any]:
        """The participant view of the current RAES decision surface (participant-decision-surface-v2)."""
        return session.participant_view()

    @app.get(f"{PREFIX}/action-masks")
    async def action_masks() -> list[bool]:
        """What is eligible now: an entry for each discrete value, or else for each action contract."""
        return session.action_masks()

    for kind in (Refused, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        return refusal_response(error)
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        return refusal_response(
            Refused(Code.NO_SUCH_ROUTE, "No such method and path. See GET /openapi.json.")
        )
    problem = "it is not JSON, or is nested too deeply"
    if isinstance(error, RequestValidationError) and (first := error.errors()[0])["type"] != "json_invalid":
        problem = f"{'.'.join(map(str, first['loc'][:2]))}: {first['msg']}"
    return refusal_response(
        Refused(Code.BAD_REQUEST, f"The body was not accepted: {problem}. Nothing has moved.")
    )
