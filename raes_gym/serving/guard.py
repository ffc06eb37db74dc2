"""What every request passes before it is parsed: the token, then the limits on its body."""

import asyncio
import json
import secrets
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raes_gym.core.space_json import MALFORMED
from raes_gym.serving import binary
from raes_gym.serving.connections import Strangers
from raes_gym.serving.messages import Code, Refused

BODY_SECONDS = 30
_BINARY = binary.MEDIA_TYPE.encode()


def json_response(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


def refusal_response(refused: Refused) -> Response:
    response = json_response({"code": refused.code, "message": refused.message[:1000]}, refused.code.status)
    if refused.code is Code.UNAUTHORIZED:
        response.headers["www-authenticate"] = "Bearer"
    return response


def guarded(app: ASGIApp, token: str, max_body_bytes: int, strangers: Strangers) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        try:
            scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(offered.strip(), token.encode()):
                raise Refused(
                    Code.UNAUTHORIZED,
                    "Wrong or no token. Send the server's token, as `Authorization: Bearer TOKEN`.",
                )
            strangers.forget(scope["client"])
            body = await _body(receive, int(headers.get(b"content-length", 0)), max_body_bytes)
            if body and headers.get(b"content-type") == _BINARY:
                body = _from_binary(body)
        except Refused as refused:
            await refusal_response(refused)(scope, receive, send)
            return

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        # Any other body is JSON whatever its label: `curl -d` calls it a form.
        passed_on = [(b"content-type", b"application/json"), (b"accept", headers.get(b"accept", b""))]
        await app({**scope, "headers": passed_on}, replay, send)

    return guard


def _from_binary(body: bytes) -> bytes:
    try:
        return binary.as_json(body)
    except MALFORMED as error:
        raise Refused(
            Code.BAD_REQUEST, f"The body is not a binary message: {error!r}. Nothing has moved."
        ) from None


async def _body(receive: Receive, announced: int, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while max(announced, len(body)) <= limit:
                message = await receive()
                if message["type"] != "http.request":
                    raise Refused(Code.BAD_REQUEST, "The connection closed before the body was whole.")
                body += message["body"]
                if not message["more_body"] and len(body) <= limit:
                    return bytes(body)
    except TimeoutError:
        raise Refused(Code.BODY_TOO_SLOW, f"A body must arrive within {BODY_SECONDS} seconds.") from None
    raise Refused(Code.BODY_TOO_LARGE, f"A body may be at most {limit:,} bytes.")
