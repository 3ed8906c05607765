"""Input that goes on far past a limit is refused early, by a process with little memory."""

import contextlib
import gzip
import select

import pytest

from support import PATIENCE, abuse
from support.cli import is_sanitized
from support.client import Client
from support.wire import chunk, field_lines, request

MIB = 1024 * 1024
CAP_MIB = 96
TEXT = b"a" * 65536
CHUNKED = {"Transfer-Encoding": "chunked"}
JSON = {"Content-Type": "application/json"}
BAD, UNSCANNABLE = (400, "bad_request"), (403, "unscannable")


def capped(mebibytes=CAP_MIB):
    """The sanitizers reserve terabytes, so with them only the refusals are tested."""
    return [] if is_sanitized() else ["prlimit", f"--data={mebibytes * MIB}"]


def post(headers):
    return request("POST", "/", "plain.test", CHUNKED | headers)


def nested(body, depth):
    return nested(gzip.compress(body), depth - 1) if depth else body


def send_until_answered(wire, start, more, most):
    wire.send(start)
    for _ in range(most // len(more)):
        if select.select([wire.socket], [], [], 0)[0]:
            return
        with contextlib.suppress(ConnectionError):
            wire.send(more)
    pytest.fail("the proxy went on reading")


# How each begins, what then repeats, and the answer.
REQUESTS = {
    "target": (b"GET /", TEXT, (414, "too_large")),
    "field": (b"GET / HTTP/1.1\r\nX-A: ", TEXT, (431, "too_large")),
    "fields": (b"GET / HTTP/1.1\r\n", field_lines([("a", "b")] * 9999), (431, "too_large")),
    "trailers": (post({}) + chunk("a") + b"0\r\nX-A: ", TEXT, (431, "too_large")),
    "chunk extension": (post({}) + b"1;", TEXT, BAD),
    "nesting": (post({}) + chunk(nested(b"a", 200)), chunk(TEXT), UNSCANNABLE),
    "expansion": (post({"Content-Encoding": "zstd"}), chunk(abuse.bomb()), UNSCANNABLE),
}


@pytest.fixture
def client(agent, plain, serve):
    return Client(serve("--workers", "1", wrapper=capped()), agent)


@pytest.mark.parametrize(("start", "more", "outcome"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_without_end(client, start, more, outcome):
    wire = client.connect("plain.test:80")
    wire.socket.settimeout(10 * PATIENCE)
    send_until_answered(wire, start, more, CAP_MIB * MIB)
    assert wire.read_response().outcome == outcome
    assert client.get("http://plain.test/").status == 200


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"HTTP/1.1 200 ", TEXT),
        (b"HTTP/1.1 200 OK\r\n", field_lines([("a", "b")] * 9999)),
    ],
    ids=["status line", "fields"],
)
def test_a_response_head_without_end(client, plain, start, more):
    plain.script(lambda _, wire: send_until_answered(wire, start, more, CAP_MIB * MIB))
    assert client.get("http://plain.test/").outcome == (502, "origin_protocol")


def test_a_body_without_end_that_a_slot_needs_whole(cli, client):
    cli.add_secret("IN_BODY", "--host", "http://plain.test", "--in", "json:/key")
    cli("agent", "edit", "builder", "--add-secret", "IN_BODY")
    wire = client.connect("plain.test:80")
    send_until_answered(wire, post(JSON) + chunk('{"key": "'), chunk(TEXT), CAP_MIB * MIB)
    assert wire.read_response().outcome == (413, "too_large")


def test_a_body_without_end_that_a_signature_needs_whole(cli, agent, plain, serve):
    signing = ("--kind", "hmac", "--in", "header:X-Signature")
    cli.add_secret("SIGNER", "--host", "http://plain.test", *signing)
    cli("agent", "edit", "builder", "--add-secret", "SIGNER")
    wire = Client(serve("--workers", "1", wrapper=capped(320)), agent).connect("plain.test:80")
    send_until_answered(wire, post({}), chunk(b"\n" * MIB), 320 * MIB)
    assert wire.read_response().outcome == (413, "too_large")


def test_a_secret_without_end(cli):
    add = ("secret", "add", "KEY", "--host", "a.test", "--from-file", "/dev/zero")
    assert "16 KiB" in cli(*add, wrapper=capped(), status=1).stderr
