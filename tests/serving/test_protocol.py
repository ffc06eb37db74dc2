"""The server as a client in any language meets it."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import jsonschema
import pytest

from raes_gym.core.errors import StorageError
from raes_gym.runs.store import LocalStore
from raes_gym.serving import guard, served_trial
from tests.scenarios.test_interfaces import secretive
from tests.serving.counter import endings


def reset(server, trial=0):
    return server.http.post("/reset", json={"trial": trial})


def step(server, episode, epoch, action=0):
    return server.http.post("/step", json={"episode_id": episode, "decision_epoch": epoch, "action": action})


def begin(server, trial=0):
    return reset(server, trial).json()["episode_id"]


def refusal(response):
    return response.status_code, response.json()["code"]


def raw_connection(server):
    url = httpx.URL(server.url)
    return socket.create_connection((url.host, url.port), timeout=30)


def test_it_listens_on_loopback_and_every_route_needs_the_token(served):
    server = served()
    assert server.url.startswith("http://127.0.0.1:")
    routes = server.http.get(f"{server.url}/openapi.json").json()["paths"]
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        for path, methods in {**routes, "/openapi.json": ["get"], "/nowhere": ["get"]}.items():
            for offered in (
                b"",
                b"Bearer",
                b"Bearer \xe9",
                f"Basic {server.token}",
                f"Bearer {server.token}x",
            ):
                reply = stranger.request(
                    *methods, path, headers={"Authorization": offered}, json={"trial": 0}
                )
                assert refusal(reply) == (401, "unauthorized")
    assert server.http.get("/evaluation").json()["next_trial"] == 0


def test_replies_fit_the_openapi_document(served):
    server = served()
    document = server.http.get(f"{server.url}/openapi.json").json()
    opened = reset(server)
    replies = [opened, step(server, opened.json()["episode_id"], 0), reset(server, 7)]
    replies += [server.http.get(route) for route in ("/evaluation", "/surface", "/action-masks")]
    for reply in replies:
        responses = document["paths"][reply.url.path][reply.request.method.lower()]["responses"]
        schema = responses["200" if reply.is_success else "4XX"]["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), {**schema, "components": document["components"]})
    assert document["security"] == [{"token": []}]


def test_a_repeat_gets_the_first_answer_and_all_other_misplaced_steps_are_refused(served):
    server = served()
    assert refusal(step(server, "none", 0)) == (409, "wrong_episode")
    opened = reset(server)
    assert reset(server).content == opened.content
    first = opened.json()["episode_id"]
    step(server, first, 0)
    answer = step(server, first, 1)
    assert step(server, first, 1).content == answer.content
    assert refusal(step(server, first, 1, action=2)) == (409, "conflicting_action")
    assert refusal(step(server, first, 0)) == refusal(step(server, first, 3)) == (409, "wrong_epoch")
    assert refusal(reset(server, 0)) == refusal(reset(server, 1)) == (409, "episode_running")

    last = step(server, first, 2)
    assert (last.json()["observation"], last.json()["terminated"]) == ([3], True)
    assert step(server, first, 2).content == last.content
    assert refusal(step(server, first, 3)) == refusal(server.http.get("/surface")) == (409, "episode_over")
    assert refusal(reset(server, 0)) == (409, "wrong_trial")

    second = begin(server, 1)
    assert refusal(step(server, first, 0)) == (409, "wrong_episode")
    assert [step(server, second, epoch).json()["observation"] for epoch in range(3)] == [[1], [2], [3]]
    assert refusal(reset(server, 2)) == (410, "evaluation_over")
    assert endings(server.wait()) == [("terminated", 3)] * 2


def test_a_bad_body_is_refused_and_the_episode_goes_on(served):
    server = served(max_body_bytes=50_000)
    episode = begin(server)
    fields = f'"episode_id": "{episode}", "decision_epoch"'
    bodies = [
        *(b"", b"{", b"null", b"[]", b"\xff\xfe\x00", b"[" * 40_000, b'{"a": ' + b"9" * 9000 + b"}"),
        *(f'{{{fields}: {epoch}, "action": 0}}' for epoch in ("-1", "0.5", '"0"', "NaN", "true", "1" * 30)),
        f"{{{fields}: 0}}",
        f'{{{fields}: 0, "action": 0, "seed": 1}}',
        f'{{{fields}: 0, "action": 0, "\\ud800": 1}}',
        f'{{{fields}: 0, "action": {"[" * 400}{"]" * 400}}}',
    ]
    for body in bodies:
        reply = server.http.post("/step", content=body)
        assert refusal(reply) == (400, "bad_request"), body[:60]
        assert len(reply.content) < 500
    for body in (b" " * 50_001, iter([b" " * 30_000] * 40)):
        assert refusal(server.http.post("/step", content=body)) == (413, "body_too_large")
    assert refusal(server.http.post("/reset", json={"trial": 1, "seed": 5})) == (400, "bad_request")
    assert (
        refusal(server.http.get("/step")) == refusal(server.http.get("/snapshot")) == (404, "no_such_route")
    )
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = server.http.post("/step", content=f'{{{fields}: 0, "action": 0}}', headers=as_curl_sends_it)
    assert reply.json()["observation"] == [1]


def test_an_invalid_action_loses_the_episode_and_the_evaluation_goes_on(served):
    actions = [3, 0.5, "left", None, [0], {"dtype": "O"}, 10**30, "\ud800", "x" * 100_000, float("nan")]
    server = served(episodes=len(actions))
    for trial, action in enumerate(actions):
        body = json.dumps({"episode_id": begin(server, trial), "decision_epoch": 0, "action": action})
        first, again = (server.http.post("/step", content=body) for _ in range(2))
        assert (refusal(first), first.content) == ((422, "invalid_action"), again.content)
    assert endings(server.wait()) == [("invalid_action", 0)] * len(actions)


def test_racing_clients_move_the_simulator_once_for_each_epoch(served):
    server = served(episodes=1, env_kwargs={"length": 6})
    with ThreadPoolExecutor(24) as pool:
        (episode,) = set(pool.map(lambda _: begin(server), range(24)))
        for epoch in range(6):
            replies = list(
                pool.map(lambda client, at=epoch: step(server, episode, at, client % 3), range(24))
            )
            assert [reply.json()["observation"] for reply in replies if reply.is_success] == [[epoch + 1]] * 8
            assert {refusal(reply) for reply in replies if reply.is_error} == {(409, "conflicting_action")}
    assert server.wait().verify(replay=True).ok


def test_stalled_and_broken_connections_hold_nobody_up(served, monkeypatch):
    server = served()
    head = f"POST /v1/reset HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.token}\r\n"
    partial = f'{head}Content-Length: 99\r\n\r\n{{"trial": 0}}'.encode()
    stalled = [raw_connection(server) for _ in range(60)]
    for connection, sent in zip(stalled, [b"", head.encode(), partial] * 20, strict=True):
        connection.sendall(sent)
    with raw_connection(server) as cut:
        cut.sendall(partial)
    with raw_connection(server) as garbled:
        garbled.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert garbled.recv(99).startswith(b"HTTP/1.1 400")
    assert server.http.get("/evaluation").json()["next_trial"] == 0
    monkeypatch.setattr(guard, "BODY_SECONDS", 0.05)
    with raw_connection(server) as slow:
        slow.sendall(partial)
        assert slow.recv(99).startswith(b"HTTP/1.1 408")
    server.close()
    for connection in stalled:
        connection.close()


def test_a_late_decision_is_a_fault_and_repeats_buy_no_time(served, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(served_trial, "time", clock)
    server = served(deadline=10)
    episode = begin(server)
    clock.now = 9
    assert step(server, episode, 0).is_success
    clock.now = 18
    assert step(server, episode, 0).is_success
    clock.now = 20
    assert refusal(step(server, episode, 1)) == (409, "episode_over")
    begin(server, 1)
    clock.now = 31  # and the participant is never heard of again
    assert endings(server.wait()) == [("participant_fault", 1), ("participant_fault", 0)]


def transcript(server):
    replies = [server.http.get("/evaluation")]
    for trial, last_action in enumerate(([0.5, 0], [0.9, 0])):
        replies.append(reset(server, trial))
        episode = replies[-1].json()["episode_id"]
        for epoch in range(4):
            replies += [server.http.get(route) for route in ("/surface", "/action-masks")]
            replies.append(step(server, episode, epoch + 1))
            replies.append(step(server, episode, epoch, last_action if epoch == 3 else [0.25, -0.5]))
    assert {reply.status_code for reply in replies} == {200, 409, 422}
    return [(reply.status_code, reply.headers.raw, reply.content) for reply in replies]


def test_replies_tell_nothing_hidden(served):
    servers = [served(secretive(secret), out=f"run{secret}", seed=0) for secret in (1, 7)]
    assert transcript(servers[0]) == transcript(servers[1])
    assert [server.wait().episodes[0].total_reward for server in servers] == [4, 28]


def test_replies_tell_nothing_of_the_secret_seed(served):
    servers = [served(episodes=1, out=out) for out in "ab"]
    told = []
    for server in servers:
        replies = [reset(server), server.http.get("/surface"), server.http.get("/evaluation")]
        replies += [step(server, replies[0].json()["episode_id"], epoch) for epoch in range(3)]
        told.append([reply.content for reply in replies])
    assert told[0] == told[1]
    seeds = [server.wait().request.seed for server in servers]
    assert seeds[0] != seeds[1]
    assert 2**96 < max(seeds) < 2**128


@pytest.mark.parametrize("breaks", ["reset", "step"])
def test_an_envs_exception_reaches_the_run_but_not_the_participant(served, breaks):
    server = served(episodes=1, env_kwargs={"breaks": breaks})
    reply = reset(server)
    if breaks == "step":
        _, reply = (step(server, reply.json()["episode_id"], epoch) for epoch in range(2))
        assert [reply.json()[key] for key in ("observation", "reward", "truncated")] == [[1], 0, True]
    else:
        assert refusal(reply) == (500, "reset_failed")
    assert "answer" not in reply.text
    (episode,) = server.wait().episodes
    assert episode.ending == "simulator_fault"
    assert "the answer is 42" in episode.outcome.detail


def test_a_failed_write_stops_the_evaluation_and_reaches_the_operator(served, monkeypatch):
    server = served(env_kwargs={"length": 1})
    episode = begin(server)

    def full(*arguments):
        raise StorageError("No space left")

    monkeypatch.setattr(LocalStore, "create", full)
    assert refusal(step(server, episode, 0)) == refusal(reset(server, 1)) == (500, "server_fault")
    with pytest.raises(StorageError, match="No space left"):
        server.wait()
