import contextlib

import httpx
import pytest

import raes_gym


@pytest.fixture
def served():
    """Starts servers on loopback. Each comes with `http`, a plain client that holds its token."""
    with contextlib.ExitStack() as stack:

        def start(env="Counter-v0", episodes=2, out="run", **options):
            server = stack.enter_context(raes_gym.serve(env, episodes, out, **options))
            headers = {"Authorization": f"Bearer {server.token}"}
            client = httpx.Client(base_url=f"{server.url}/v1", headers=headers, trust_env=False, timeout=60)
            server.http = stack.enter_context(client)
            return server

        yield start
