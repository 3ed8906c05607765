"""--kind, and the kind hmac."""

import base64
import contextlib
import gzip
import hmac
import json

import pytest

from support import made_up_secret
from support.client import Client
from support.http2 import Http2Origin
from support.wire import response

HOOK = ("--kind", "hmac", "--host", "api.test/hook", "--in", "header:X-Signature")
URL = "https://api.test/hook"
MIB = 1024 * 1024


@pytest.fixture
def secret(cli):
    return cli.add_secret("HOOK_KEY", *HOOK)


def mac(secret, body, name="sha256"):
    return hmac.digest(secret.value.encode(), bytes(body), name)


@pytest.mark.parametrize(
    "content",
    [{}, {"body": "event"}, {"chunks": ["ev", "ent"]}, {"body": b"a line\n" * 500_000}],
    ids=["none", "sized", "chunked", "long"],
)
def test_the_body_is_signed(cli, client, origin, secret, content):
    assert client.post(URL, **content).outcome == (200, None)
    assert origin.last["X-Signature"] == mac(secret, origin.last.body).hex()
    assert len(origin.last.body) == len(content.get("body", "".join(content.get("chunks", []))))
    assert cli.record(path="/hook")["secrets"] == ["HOOK_KEY"]


def test_a_long_body_is_signed_toward_http2(make_origin, serve, agent, secret):
    origin = make_origin("api.test", kind=Http2Origin)
    body = b"a line\n" * 500_000
    assert Client(serve(), agent).post(URL, body=body).outcome == (200, None)
    assert origin.last.body == body
    assert origin.last["x-signature"] == mac(secret, body).hex()


def test_a_signature_made_with_the_placeholder_is_replaced(client, origin, secret):
    made = hmac.digest(secret.placeholder.encode(), b"event", "sha256").hex()
    assert client.post(URL, {"x-signature": made}, body="event").outcome == (200, None)
    assert origin.last["X-Signature"] == mac(secret, b"event").hex()


def test_a_placeholder_chooses_among_keys_and_the_key_never_travels(cli, client, origin, secret):
    second = cli.add_secret("SECOND", *HOOK)
    cli("agent", "edit", "builder", "--add-secret", "SECOND")
    for key in (secret, second):
        assert client.post(URL, {"X-Signature": key.placeholder}, body="event").status == 200
        assert origin.last["X-Signature"] == mac(key, b"event").hex()
        assert key.value.encode() not in origin.received
    assert cli.record(secrets=["SECOND"])["findings"] == []


def test_hash_format_and_rotation(cli, client, origin):
    cli("secret", "edit", "HOOK_KEY", "--hash", "sha512", "--signature", "v1={base64};")
    rotated = cli.rotate_secret("HOOK_KEY")
    client.post(URL, body="event")
    expected = base64.b64encode(mac(rotated, b"event", "sha512")).decode()
    assert origin.last["X-Signature"] == f"v1={expected};"
    shown = cli.json("secret", "show", "HOOK_KEY")
    assert shown["kind"] == "hmac"
    assert shown["kind_options"] == ["hash=sha512", "signature=v1={base64};"]


def test_only_a_holder_is_signed_for_and_only_toward_the_destination(cli, client, origin, secret):
    cli("allow", "api.test")
    assert client.post("https://api.test/else", body="event").status == 200
    cli("agent", "edit", "builder", "--remove-secret", "HOOK_KEY")
    assert client.post(URL, body="event").status == 200
    asking = {"X-Signature": secret.placeholder}
    assert client.post(URL, asking, body="event").outcome == (403, "secret_not_granted")
    assert [request["X-Signature"] for request in origin.requests] == [None, None]


def test_what_is_signed_is_what_arrives_after_a_swap_or_a_mask(cli, client, origin, secret):
    token = cli.add_secret("TOKEN", "--host", "api.test", "--in", "json:/t", "--on-leak", "mask")
    cli("agent", "edit", "builder", "--add-secret", "TOKEN")
    client.post(
        URL, {"Content-Type": "application/json"}, body=json.dumps({"t": token.placeholder})
    )
    client.post(URL, {"Content-Encoding": "gzip"}, body=gzip.compress(secret.value.encode()))
    swapped, masked = origin.requests
    assert swapped.json() == {"t": token.value}
    assert masked.text == secret.placeholder
    for request in (swapped, masked):
        assert request["X-Signature"] == mac(secret, request.body).hex()


def test_the_key_is_guarded_and_an_echoed_signature_is_masked(client, origin, secret):
    assert client.post(URL, body=secret.value).outcome == (403, "secret_leak")
    origin.answer(lambda request: response(body=f"got {request['X-Signature']}."))
    echo = client.post(URL, body="event").text
    assert len(echo) == len("got .") + 64
    assert mac(secret, b"event").hex()[:16] not in echo


def test_a_short_key_cannot_be_guessed_through_an_echo(cli, client, origin):
    short = made_up_secret()[-10:]
    assert "not looked for in traffic" in cli("secret", "rotate", "HOOK_KEY", stdin=short).stderr
    origin.reply(body=short)
    assert client.post(URL, body="event").text == short


def test_a_body_too_long_to_hold_is_refused(client, origin):
    declared = client.post(URL, {"Content-Length": 100 * MIB + 1})
    assert declared.outcome == (413, "too_large")
    assert "100 MiB" in declared.text
    assert client.post(URL, chunks=[b"\n" * MIB] * 101).outcome == (413, "too_large")
    assert origin.connections == []


def test_held_bodies_count_against_the_agent(client, origin):
    head = {"Content-Length": 100 * MIB}
    wires = [client.send("POST", URL, head) for _ in range(3)]
    for wire in wires[:2]:
        wire.send(b"\n" * 99 * MIB)
    with contextlib.suppress(OSError):
        wires[2].send(b"\n" * 99 * MIB)
    assert wires[2].read_response("POST").outcome == (503, "overloaded")
    assert origin.connections == []


def test_an_option_cannot_hold_the_key(cli, secret):
    refused = cli("secret", "edit", "HOOK_KEY", "--signature", secret.value + "{hex}", status=1)
    assert "holds the real secret" in refused.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--kind", "rsa"], "the kinds are static, "),
        (["--kind", "hmac"], "signs into one header"),
        (["--kind", "hmac", "--in", "query:sig"], "signs into one header"),
        (["--hash", "sha1"], "static takes no --hash"),
        ([*HOOK, "--hash", "md5"], "expected sha1"),
        ([*HOOK, "--signature", "{hex}\r\nX: y"], "one {hex} or {base64}"),
        ([*HOOK, "--signature", "plain"], "one {hex} or {base64}"),
        ([*HOOK, "--preset", "openai"], "another kind"),
    ],
)
def test_bad_settings_are_explained(cli, options, complaint):
    command = ("secret", "add", "KEY", "--host", "api.test", *options)
    assert complaint in cli(*command, stdin=made_up_secret(), status=2).stderr
    assert cli.json("secret", "list") == []
