"""A session behind a socket, on a thread of its own."""

import asyncio
import socket
import threading

import uvicorn

from raes_gym.core.errors import InputError
from raes_gym.serving.app import create_app
from raes_gym.serving.guard import guarded
from raes_gym.serving.session import Session

# How soon a missed deadline is recorded. A late request is refused however soon it comes.
_TICK_SECONDS = 0.05


def listen(host: str, port: int) -> socket.socket:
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

    def __init__(self, session: Session, listener: socket.socket, token: str, max_body_bytes: int) -> None:
        host, port, *_ = listener.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.token = token
        self.session = session
        config = uvicorn.Config(
            guarded(create_app(session), token, max_body_bytes),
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
