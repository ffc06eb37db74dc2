import os
import threading

import pytest


class Bucket:
    """A moto server on loopback, behind a gate that notes each request and may misbehave."""

    def __init__(self, app):
        self.app, self.url = app, "s3://runs/a"
        self.requests, self.lost = [], set()
        self.loses_replies = self.ignores_conditions = False
        self.refusal = lambda method, path: None  # an HTTP status to answer with
        self._one_at_a_time = threading.Lock()  # moto's own check of a condition is not atomic

    def __call__(self, environ, start_response):
        from werkzeug.wrappers import Response

        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append((method, path))
        if status := self.refusal(method, path):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            return Response(status=status)(environ, start_response)
        if self.ignores_conditions:
            environ.pop("HTTP_IF_NONE_MATCH", None)
        with self._one_at_a_time:
            response = Response.from_app(self.app, environ, buffered=True)
        if self.loses_replies and method == "PUT" and path not in self.lost:
            self.lost.add(path)
            response = Response(status=500)
        return response(environ, start_response)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    from moto.moto_api._internal.models import moto_api_backend
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    app = create_backend_app("s3")
    bucket = Bucket(app)
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    moto_api_backend.reset()
    assert app.test_client().put("/runs").status_code == 200
    yield bucket
    server.shutdown()
    server.server_close()
