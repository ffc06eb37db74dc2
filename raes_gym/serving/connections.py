"""Keeps connections that never show the token from using up the descriptors that an evaluation needs."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_STRANGERS = 64
STRANGER_SECONDS = 30


class Strangers:
    """The connections that have not yet sent the token, oldest first."""

    def __init__(self) -> None:
        self._transports: dict[Any, asyncio.Transport] = {}

    def protocol(self) -> type[H11Protocol]:
        """Uvicorn's h11 protocol, which limits the size of headers, with each new connection a stranger."""
        strangers = self

        class Watched(H11Protocol):
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                strangers._add(self.client, transport)

            def connection_lost(self, exc: Exception | None) -> None:
                strangers.forget(self.client)
                super().connection_lost(exc)

        return Watched

    def forget(self, client: Any) -> None:
        self._transports.pop(client, None)

    def _add(self, client: Any, transport: asyncio.Transport) -> None:
        self._transports[client] = transport
        asyncio.get_running_loop().call_later(STRANGER_SECONDS, self._drop, client, transport)
        if len(self._transports) > MOST_STRANGERS:
            self._drop(*next(iter(self._transports.items())))

    def _drop(self, client: Any, transport: asyncio.Transport) -> None:
        if self._transports.get(client) is transport:
            self.forget(client)
            transport.abort()
