"""What the console does with large, slow and many requests."""

import contextlib
import json
import resource
import select

import pytest

from support import PATIENCE
from support.api import Api
from support.clock import Clock
from support.console import Console
from support.processes import stopped
from support.wire import chunk, request

BODY_MAX = 256 * 1024
CONSOLE = ("--console", "127.0.0.1:0")
AGENT = json.dumps({"name": "made"})


@pytest.fixture
def proxy(serve):
    return serve(*CONSOLE)


@pytest.fixture
def console(cli, proxy):
    return Console(cli)


def bearer_of(cli, name, role):
    return {"Authorization": f"Bearer {Api.of_new_operator(cli, name, role).token}"}


@pytest.fixture
def admin(cli, console):
    return bearer_of(cli, "root", "admin")


def problem_of(answer):
    assert answer["Content-Type"] == "application/problem+json"
    return answer.status, answer.json()["code"]


def test_a_body_is_refused_before_it_is_sent(cli, console, admin):
    auditor = bearer_of(cli, "reader", "auditor")
    wrong = {"Authorization": "Bearer wrong"}
    huge = {"Content-Length": 10**12}
    chunked = {"Transfer-Encoding": "chunked"}
    expecting = {"Content-Length": 2, "Expect": "100-continue"}
    for method, path, fields, expected in [
        ("POST", "agents", admin | huge, (413, "too_large")),
        ("POST", "agents", admin | {"Content-Length": BODY_MAX + 1}, (413, "too_large")),
        ("POST", "agents", admin | expecting | huge, (413, "too_large")),
        ("GET", "whoami", admin | huge, (413, "too_large")),
        ("POST", "agents", auditor | huge, (403, "forbidden")),
        ("POST", "agents", auditor | chunked, (403, "forbidden")),
        ("POST", "nothing", admin | huge, (404, "not_found")),
        ("PUT", "agents", admin | chunked, (405, "method_not_allowed")),
        *(
            (method, path, token | framing, (401, "unauthenticated"))
            for method, path in [("POST", "agents"), ("PUT", "agents"), ("POST", "nothing?x=%")]
            for token in ({}, wrong)
            for framing in (huge, chunked, expecting)
        ),
    ]:
        with console.dial() as wire:
            wire.send(request(method, f"/v1/{path}", console.authority, fields))
            assert problem_of(wire.read_response()) == expected, (method, path, fields)
            assert wire.read_to_end() == b""


def test_bodies_up_to_the_limit_are_taken_in_any_framing(cli, console, admin):
    def post(name, length, **fields):
        return json.dumps({"name": name}).ljust(length), admin | fields

    with console.dial() as wire:
        body, fields = post("sized", BODY_MAX)
        assert wire.ask("POST", "/v1/agents", console.authority, fields, body=body).status == 201
        body, fields = post("chunked", BODY_MAX)
        chunks = [body[:5], body[5:]]
        assert wire.ask("POST", "/v1/agents", "localhost", fields, chunks=chunks).status == 201
        body, fields = post("invited", 30, Expect="100-continue")
        wire.send(request("POST", "/v1/agents", "localhost", fields | {"Content-Length": 30}))
        assert wire.read_response().status == 100
        wire.send(body)
        assert wire.read_response().status == 201

    # A client that sends all before it reads still gets its answer.
    body, fields = post("long", 20 * BODY_MAX)
    for content in ({"body": body}, {"chunks": [body[: BODY_MAX + 1]]}):
        answer = console.request("POST", "/v1/agents", fields, **content)
        assert problem_of(answer) == (413, "too_large")
    with console.dial() as wire:
        wire.send(
            request("POST", "/v1/agents", "localhost", admin | {"Transfer-Encoding": "chunked"})
        )
        wire.send(chunk(AGENT) + b"nonsense\r\n")
        assert problem_of(wire.read_response()) == (400, "invalid")
    assert {agent["name"] for agent in cli.json("agent", "list")} == {"sized", "chunked", "invited"}


def test_one_token_has_only_so_much_under_way(console, admin):
    length = 24 * 1024 * 1024
    body = json.dumps({"command": "agent list"}).ljust(length).encode()
    whole = request("POST", "/v1/commands", "localhost", admin, body=body)
    with console.dial() as first, console.dial() as second, console.dial() as third:
        for wire in (first, second, third):
            wire.send(memoryview(whole)[:-1])
        (refused,), _, _ = select.select(
            [first.socket, second.socket, third.socket], [], [], PATIENCE
        )
        refused, taken, _ = sorted((first, second, third), key=lambda w: w.socket is not refused)
        answer = refused.read_response()
        assert (problem_of(answer), answer["Retry-After"]) == ((503, "unavailable"), "1")
        taken.send(b" ")
        answer = taken.read_response()
        assert (answer.status, answer["Transfer-Encoding"]) == (200, "chunked")


def test_repeated_fields_pipelining_and_head(console, admin):
    (token,) = admin.items()
    assert console.request("GET", "/v1/whoami", [token, token]).status == 401
    keys = [("Idempotency-Key", "a"), ("Idempotency-Key", "b")]
    assert console.request("POST", "/v1/agents", keys, body=AGENT).status == 401
    assert "twice" in console.request("POST", "/v1/agents", [token, *keys], body=AGENT).text

    asked = [
        ("POST", "/v1/agents", admin, {"body": AGENT}),
        ("HEAD", "/v1/agents/made", admin, {}),
        ("POST", "/v1/agents", None, {"body": AGENT}),
        ("HEAD", "/v1/agents", None, {}),
        ("GET", "/healthz", None, {"body": "GET /unseen HTTP/1.1\r\n\r\n"}),
        ("GET", "/v1/agents/made", admin, {}),
    ]
    with console.dial() as wire:
        wire.send(b"".join(request(m, t, "localhost", h, **content) for m, t, h, content in asked))
        answers = [wire.read_response(method) for method, *_ in asked]
    assert [answer.status for answer in answers] == [201, 200, 401, 401, 200, 200]
    assert answers[1]["ETag"] == answers[-1]["ETag"]
    tags = [token, ("If-Match", '"other"'), ("If-Match", answers[1]["ETag"])]
    assert console.request("DELETE", "/v1/agents/made", tags[:2]).status == 412
    assert console.request("DELETE", "/v1/agents/made", tags).status < 300


def test_a_slow_body_is_given_up(cli, serve):
    clock = Clock(cli, timers=True)
    serve(*CONSOLE)
    console = Console(cli)
    with console.dial() as slow, console.dial() as idle:
        fields = bearer_of(cli, "root", "admin") | {"Content-Length": 99, "Expect": "100-continue"}
        slow.send(request("POST", "/v1/agents", "localhost", fields))
        assert slow.read_response().status == 100
        slow.send("{")
        clock.set(seconds=31)
        console.request("GET", "/healthz")
        assert "too slowly" in slow.read_response().text
        assert idle.read_to_end() == b""


def test_a_crowd_cannot_keep_an_operator_out(cli, serve):
    """With 256 descriptors, the console has room for 128 connections."""
    proxy = serve(
        *CONSOLE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    console, stranger = Console(cli), Console(cli, source="127.0.0.9")
    whoami = request("GET", "/v1/whoami", "localhost", console.bearer)
    with contextlib.ExitStack() as stack:
        used, unused = (stack.enter_context(console.dial()) for _ in range(2))
        used.send(whoami)
        assert used.read_response().status == 200
        for flooder, survivor in [(stranger, unused), (console, used)]:
            idle = [stack.enter_context(flooder.dial()) for _ in range(200)]
            assert idle[-1].ask("GET", "/healthz").status == 200
            assert idle[0].read_to_end() == b""
            survivor.send(whoami)
            assert survivor.read_response().status == 200

    # Those for which there is no room wait, and none that waits for keyd is closed.
    tokens = [console.bearer, *(bearer_of(cli, name, "auditor") for name in "ab")]
    assert {console.request("GET", "/v1/whoami", token).status for token in tokens} == {200}
    with contextlib.ExitStack() as stack:

        def ask(token):
            wire = stack.enter_context(console.dial())
            wire.send(request("GET", "/v1/whoami", "localhost", token))
            return wire

        with stopped(proxy.pid_of("keyd")):
            crowd = [ask(tokens[0]) for _ in range(64)]
            assert console.request("GET", "/healthz").status == 200
            assert problem_of(ask(tokens[0]).read_response()) == (429, "rate_limited")
            crowd += [ask(token) for token in 60 * tokens[1:]]
        assert {wire.read_response().status for wire in crowd} == {200}


def flood(console, count, target, fields=None):
    """The answers to so many requests, which are sent in batches on one connection."""
    answers = []
    with console.dial() as wire:
        for _ in range(count // 100):
            wire.send(100 * request("GET", target, "localhost", fields))
            answers += [wire.read_response() for _ in range(100)]
    return answers


def test_a_flood_is_refused_and_shuts_out_nobody_else(cli, serve):
    """The clock is set back, so that even a slow machine has been too quick."""
    clock = Clock(cli, steady=True)
    serve(*CONSOLE)
    admin, other = bearer_of(cli, "root", "admin"), bearer_of(cli, "other", "auditor")
    console, elsewhere = Console(cli), Console(cli, source="127.0.0.9")
    for target, fields, burst, status in [
        ("/v1/whoami", {"Authorization": "Bearer wrong"}, 300, 401),
        ("/metrics", None, 300, 200),
        ("/v1/whoami", admin, 2000, 200),
    ]:
        clock.set(seconds=60)
        assert {answer.status for answer in flood(console, burst, target, fields)} == {status}
        clock.set(seconds=0)
        refusal = console.request("GET", target, fields)
        assert (problem_of(refusal), refusal["Retry-After"]) == ((429, "rate_limited"), "1")
        assert console.request("GET", target, other).status == 200
        if fields is not admin:
            assert elsewhere.request("GET", target, fields).status == status
    assert console.items("approvals") == []
    clock.set(seconds=61)
    assert console.request("GET", "/v1/whoami", admin).status == 200


def test_operators_take_turns(cli, proxy, console, admin):
    """An approver's request overtakes those that an admin sent before it."""
    for token in (admin, console.bearer):
        assert console.request("GET", "/v1/whoami", token).status == 200
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(console.dial()) for _ in range(20)]
        last = stack.enter_context(console.dial())
        with stopped(proxy.pid_of("keyd")):
            for number, wire in enumerate(wires):
                body = json.dumps({"name": f"a{number}"})
                wire.send(request("POST", "/v1/agents", "localhost", admin, body=body))
            assert console.request("GET", "/healthz").status == 200
            last.send(request("GET", "/v1/agents", "localhost", console.bearer))
            assert console.request("GET", "/healthz").status == 200
        assert len(last.read_response().json()["items"]) <= 2
        assert {wire.read_response().status for wire in wires} == {201}
