"""A body that is too long for a secret's slot streams, as long as it does not use that slot."""

import hmac
import json
import random
import time

import pytest

from support import random_text
from support.client import Client
from support.http2 import Http2Client
from support.wire import CutError, chunk, response

URL = "https://api.test/"
UPLOAD = "https://files.slack.com/upload/v1/abc"
OK, TOO_LARGE = (200, None), (413, "too_large")
OVERWRITES = (403, "overwrites_secret")
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
MIB = 1024 * 1024
PICTURE = b"\x89PNG\r\n" + random.Random(1).randbytes(MIB + MIB // 4)
PADDING = " " * (MIB + MIB // 2)


@pytest.fixture
def secret(cli):
    slots = ["header:Authorization", "form:token", "json:/auth/key"]
    return cli.add_secret("API_KEY", "--host", "api.test", *(f"--in={slot}" for slot in slots))


def outcome_of(client, headers, url=URL, **content):
    """A refusal that comes while the client still sends may reach it as a reset."""
    path = f"/{random_text(8)}"
    try:
        return client.post(url.rstrip("/") + path, headers, **content).outcome
    except (CutError, ConnectionError):
        record = client.proxy.cli.record(path=path)
        return record["status"], record["reason"]


@pytest.fixture(params=["of today", "of the first release", "by hand"])
def token(request, cli):
    """The first release's preset had no companions."""
    if request.param == "by hand":
        hosts = ["--host=files.slack.com", "--host=slack.com/api/**"]
        return cli.add_secret("CHAT", *hosts, "--in=header:Authorization", "--in=form:token")
    token = cli.add_secret("SLACK_BOT_TOKEN")
    if request.param == "of the first release":
        companions = cli.json("secret", "show", token.name)["companions"]
        cli("secret", "edit", token.name, *(f"--remove-companion={each}" for each in companions))
    return token


def test_a_file_for_slack_is_never_read_as_a_form(cli, make_origin, serve, token):
    files, api = make_origin("files.slack.com"), make_origin("slack.com")
    client = Client(serve(), cli.add_agent("builder", "--secret", token.name))
    for text in [f"token={token.placeholder}", "token=abc", "GET /?a=1&token=abc&b=2" + PADDING]:
        assert client.post(UPLOAD, FORM, body=text).outcome == OK
        assert files.last.text == text
    for path in ["/a/../upload/v1/abc", "//upload/v1/abc", "/%75pload/v1/abc", "/Upload/v1/abc"]:
        client.post(f"https://files.slack.com{path}", FORM, body=f"token={token.placeholder}")
    assert client.curl("--data-binary", "@-", UPLOAD, stdin=3 * PICTURE).stdout == b"ok"
    assert files.last.body == 3 * PICTURE
    assert token.value.encode() not in files.received
    client.curl("-d", f"token={token.placeholder}", "https://slack.com/api/auth.test")
    assert api.last.text == f"token={token.value}"
    assert client.get("https://files.slack.com/files-pri/a", token.bearer).outcome == OK
    assert files.last["Authorization"] == f"Bearer {token.value}"


def test_a_slot_is_read_at_a_destination_that_is_a_companion_too(cli, client, origin, secret):
    cli("secret", "edit", secret.name, "--companion=api.test/oauth/**")
    assert client.post(f"{URL}oauth/a", FORM, body=f"token={secret.placeholder}").outcome == OK
    assert origin.last.text == f"token={secret.value}"


def test_a_long_body_that_does_not_use_the_slot_arrives_as_it_was(client, origin, secret):
    nested = {"items": [{"auth": {"key": 1}}], "a": "auth", "b": '"auth": \\', "c": PADDING}
    for headers, body in [
        (FORM, PICTURE),
        (FORM, f"my_token=1&tokens=2&token=&text={secret.placeholder}{PADDING}&a=token".encode()),
        (JSON, PICTURE),
        (JSON, json.dumps(nested).encode()),
        (JSON, b'{"a": -1.5e+3, "b": [true, null]}\n' * 32_000),
    ]:
        for content in ({"body": body}, {"chunks": [body[:5], body[5:]]}):
            assert client.post(URL, headers | secret.bearer, **content).outcome == OK
            assert origin.last.body == body
            assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert Http2Client(client).ask("POST", "/", FORM, body=PICTURE).outcome == OK
    assert origin.last.body == PICTURE


def test_it_is_not_held_to_its_end(client, origin):
    @origin.script
    def answer_early(_, peer):
        peer.send(response(418, body=""))
        peer.read_to_end()

    wire = client.send("POST", URL, FORM | {"Content-Length": 1024 * MIB})
    wire.send(PICTURE[:200_000])
    assert wire.read_head().status == 418


def test_a_long_body_that_uses_the_slot_is_refused_before_the_value(client, origin, secret):
    answer = client.post(URL, FORM, body=f"token={secret.placeholder}&a={PADDING}")
    assert answer.outcome == TOO_LARGE
    assert "form field token" in answer.text
    assert origin.received == b""
    theirs = random_text(32)
    for headers, shape, value in [
        (FORM, "a=PAD&token=VALUE", secret.placeholder),
        (FORM, "a=PAD&%54oken[0]=VALUE&b=1", theirs),
        (JSON, '{"a": "PAD", "auth": {"key": "VALUE"}}', secret.placeholder),
        (JSON, '\ufeff{"a": ["\\\\", "PAD"], "\\u0041uth" : {"key": "VALUE"}}', theirs),
        (JSON, "{PAD'auth': {'key': 'VALUE'}}", theirs),
        (JSON, '{PADauth: {"key": "VALUE"}}', theirs),
        (JSON, '{PAD/* [ */ "auth": {"key": "VALUE"}}', theirs),
    ]:
        body = shape.replace("PAD", PADDING).replace("VALUE", value)
        for content in ({"body": body}, {"chunks": [body]}):
            assert outcome_of(client, headers | secret.bearer, **content) == TOO_LARGE, shape
        assert value.encode() not in origin.received
    assert not any(request.complete for request in origin.requests)


def test_a_secret_in_it_is_still_refused(client, origin, secret):
    body = PICTURE + secret.value.encode()
    assert outcome_of(client, FORM, body=body) == (403, "secret_leak")
    assert secret.value.encode() not in origin.received


def test_a_placeholder_is_still_not_written_back(client, origin, secret):
    origin.reply(body=secret.value)
    assert client.get(URL).text == secret.placeholder
    for content in ({"body": PICTURE}, {"chunks": [PICTURE]}):
        assert client.post(URL, FORM, **content).outcome == OK
        assert origin.last.body == PICTURE
    assert client.post(URL, FORM, chunks=[f"token={secret.placeholder}"]).outcome == OK
    body = f"a={PADDING}&b={secret.placeholder}"
    assert outcome_of(client, FORM, body=body) == OVERWRITES
    # In the part that is held, after it, and across the chunk that ends it.
    for before in (0, MIB + MIB // 4, MIB - 4, MIB - 30):
        body = f"a={PADDING[:before]}{secret.placeholder}{PADDING}"
        assert outcome_of(client, FORM, chunks=[body[: MIB + 1], body[MIB + 1 :]]) == OVERWRITES
    assert secret.placeholder.encode() not in origin.received


def test_nor_from_the_last_bytes_that_the_guard_held_back(client, origin, secret):
    origin.reply(body=secret.value)
    assert client.get(URL).text == secret.placeholder
    wire = client.send("POST", URL + "late", FORM | {"Transfer-Encoding": "chunked"})
    for piece in ("a=" + PADDING[: MIB - 100], PADDING[:200] + secret.placeholder, ""):
        wire.send(chunk(piece))
        time.sleep(0.3)
    assert client.proxy.cli.record(path="/late")["reason"] == "overwrites_secret"
    assert secret.placeholder.encode() not in origin.received


def test_it_is_still_held_for_a_signature(cli, client, origin, secret):
    key = cli.add_secret("HOOK", "--kind=hmac", "--host=api.test", "--in=header:X-Signature")
    cli("agent", "edit", "builder", "--add-secret", key.name)
    body = 2 * PICTURE
    for content in ({"body": body}, {"chunks": [body]}):
        assert client.post(URL, FORM, **content).outcome == OK
        assert origin.last["X-Signature"] == hmac.digest(key.value.encode(), body, "sha256").hex()
    assert outcome_of(client, FORM, body=f"a={PADDING}&token={secret.placeholder}") == TOO_LARGE
