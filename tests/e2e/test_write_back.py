"""What stood in for a secret is not written back to the host that returned the secret."""

import base64
import gzip
import io
import json
import tarfile
import urllib.parse

import pytest

from support import made_up_secret, random_text
from support.client import Client
from support.websocket import WebSocketOrigin, open_websocket
from support.wire import CutError, response

URL = "https://api.test/config"
JSON = {"Content-Type": "application/json"}
REFUSED = (403, "overwrites_secret")
PASSED = (200, None)


def document(value):
    return json.dumps({"key": value, "debug": False})


def read(client, origin, body, headers=None):
    origin.reply(200, JSON, body=body)
    text = client.get(URL, headers).text
    origin.reply(body="ok")
    return text


def archive(text):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("config.json")
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def test_a_document_is_not_written_back_with_the_placeholder(cli, client, origin, secret):
    got = read(client, origin, document(secret.value), secret.bearer)
    assert got == document(secret.placeholder)
    reply = client.request("PUT", URL, secret.bearer | JSON, body=got.replace("false", "true"))
    assert reply.outcome == REFUSED
    assert "would overwrite" in reply.text
    assert len(origin.requests) == 1
    record = cli.record(reason="overwrites_secret")
    assert ("write_back", secret.name) in [(f["kind"], f["secret"]) for f in record["findings"]]

    patch = client.request("PATCH", URL, secret.bearer | JSON, body='{"debug": true}')
    assert patch.outcome == PASSED
    assert origin.last["Authorization"] == f"Bearer {secret.value}"


WRITES = {
    "form": lambda text: (URL, {}, urllib.parse.urlencode({"config": text})),
    "escaped": lambda text: (URL, {}, "".join(f"\\u{ord(c):04x}" for c in text)),
    "base64": lambda text: (URL, {}, b"content=" + base64.b64encode(text.encode())),
    "gzip": lambda text: (URL, {"Content-Encoding": "gzip"}, gzip.compress(text.encode())),
    "archive": lambda text: (URL, {}, archive(text)),
    "query": lambda text: (f"{URL}?{urllib.parse.urlencode({'config': text})}", {}, ""),
    "header": lambda text: (URL, {"X-Meta-Config": text}, ""),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_each_form_of_write_is_refused(client, origin, secret, write):
    url, headers, body = write(read(client, origin, document(secret.value)))
    assert client.post(url, secret.bearer | headers, body=body).outcome == REFUSED
    assert len(origin.requests) == 1


def test_a_long_write_is_cut_before_the_placeholder(client, origin, secret):
    got = read(client, origin, " " * 300_000 + document(secret.value))
    try:
        assert client.request("PUT", URL, body=got).outcome == REFUSED
    except (CutError, ConnectionError):
        assert client.proxy.cli.record(method="PUT")["reason"] == REFUSED[1]
    assert secret.placeholder.encode() not in origin.received


def rotated_longer(cli, secret):
    return cli.rotate_secret(secret.name, made_up_secret(length=60)).value


def rotated_away(cli, secret):
    cli.rotate_secret(secret.name)
    return secret.value


def short(cli, secret):
    return cli.rotate_secret(secret.name, random_text(10)).value


def in_base64(_, secret):
    return base64.b64encode(secret.value.encode()).decode()


def in_hex(_, secret):
    return secret.value.encode().hex()


@pytest.mark.parametrize("stored", [rotated_longer, rotated_away, short, in_base64, in_hex])
def test_a_mask_is_not_written_back_either(cli, client, origin, secret, stored):
    got = read(client, origin, document(stored(cli, secret)), secret.bearer)
    assert secret.placeholder not in got
    assert client.request("PUT", URL, secret.bearer, body=got).outcome == REFUSED
    assert client.request("PUT", URL, secret.bearer, body=document("")).outcome == PASSED


def test_a_guard_only_secret_is_kept_too(cli, client, other):
    kept = cli.add_secret("KEPT", "--guard-only")
    other.reply(body=document(kept.value))
    got = client.get("https://other.test/").text
    assert client.post("https://other.test/", body=got).outcome == REFUSED


def test_elsewhere_a_placeholder_is_plain_text(cli, client, origin, other, secret):
    prompt = f"my key is {secret.placeholder}"
    assert client.post(URL, secret.bearer, body=prompt).outcome == PASSED
    read(client, origin, document(secret.value))
    assert client.post("https://other.test/", body=prompt).outcome == PASSED
    assert other.last.text == prompt
    assert client.get(f"{URL}?q={secret.placeholder}").outcome == PASSED

    unreturned = cli.add_secret("SECOND", "--host", "api.test")
    for text in (unreturned.placeholder, "X" * 40, "A" * 40, "0" * 40):
        assert client.post(URL, secret.bearer, body=text).outcome == PASSED
        assert origin.last.text == text

    cli("secret", "edit", secret.name, "--on-leak", "mask")
    assert client.post(URL, secret.bearer, body=prompt).outcome == PASSED
    assert origin.last.text == prompt


def test_a_slot_in_the_body_is_still_swapped(cli, client, origin, secret):
    cli("secret", "edit", secret.name, "--in", "json:/key")
    got = read(client, origin, document(secret.value))
    assert client.post(URL, JSON, body=got).outcome == PASSED
    assert origin.last.text == document(secret.value)
    beside = json.dumps({"key": secret.placeholder, "copy": secret.placeholder})
    assert client.post(URL, JSON, body=beside).outcome == REFUSED


def test_an_archive_in_a_body_that_is_held_for_a_slot_is_opened(cli, client, origin, secret):
    cli("secret", "edit", secret.name, "--in", "form:token")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    got = read(client, origin, document(secret.value))
    for text, outcome in [(got, REFUSED), (document("other"), PASSED)]:
        for content in ({"body": archive(text)}, {"chunks": [archive(text)]}):
            assert client.post(URL, form, **content).outcome == outcome
    assert len(origin.requests) == 3


def test_it_holds_at_once_for_other_agents_and_processes(cli, agent, serve, origin, secret):
    first, second = serve(), serve()
    colleague = Client(second, cli.add_agent("colleague", "--secret", secret.name))
    got = read(Client(first, agent), origin, document(secret.value))
    assert colleague.request("PUT", URL, body=got).outcome == REFUSED


def test_it_outlasts_a_restart_a_rotation_and_a_policy_file(cli, agent, serve, origin, secret):
    first = serve()
    got = read(Client(first, agent), origin, document(secret.value))
    first.finish()
    cli.rotate_secret(secret.name)
    exported = cli("policy", "export").stdout
    assert "returned" not in exported
    cli("policy", "apply", "-", stdin=exported)
    assert Client(serve(), agent).request("PUT", URL, body=got).outcome == REFUSED


def test_the_operator_sees_the_hosts_and_can_forget_them(cli, client, origin, secret):
    origin.answer(lambda _: response(200, {"X-Key": secret.value}, body="ok"))
    assert client.get(URL)["X-Key"] == secret.placeholder
    origin.reply(body="ok")
    assert cli.json("secret", "show", secret.name)["returned_by"] == ["api.test"]
    assert client.post(URL, body=secret.placeholder).outcome == REFUSED
    cli("secret", "edit", secret.name, "--forget-returns")
    assert client.post(URL, body=secret.placeholder).outcome == PASSED


@pytest.mark.parametrize("body", [None, "ok", gzip.compress(b"ok")], ids=["none", "plain", "gzip"])
def test_a_head_waits_until_its_stand_in_is_remembered(cli, client, origin, secret, body):
    coding = {"Content-Encoding": "gzip"} if isinstance(body, bytes) else {}
    origin.answer(lambda _: response(200, {"X-Key": secret.value} | coding, body=body or ""))
    writer = client.tunnel("api.test")
    reader = client.send("GET", URL)
    head = reader.read_head()
    written = writer.ask("PUT", "/config", "api.test", {"X-Key": head["X-Key"]})
    assert written.outcome == REFUSED
    assert reader.read_body(head).body == (body.encode() if body == "ok" else body or b"")


@pytest.mark.parametrize("stored", [in_base64, in_hex])
def test_zeros_are_not_taken_for_a_mask(cli, client, origin, secret, stored):
    read(client, origin, document(stored(cli, secret)), secret.bearer)
    trace = {"traceparent": f"00-{'0' * 16}a3ce929d0e0e4736-00f067aa0ba902b7-01"}
    writes = {
        "a new branch": ({}, f"0094{'0' * 40} {'ab12' * 10} refs/heads/new"),
        "a binary file": ({}, base64.b64encode(b"\x7fELF" + bytes(60))),
        "an archive": ({}, archive("hello")),
        "a trace": (trace, "hello"),
    }
    outcomes = {name: client.post(URL, h, body=b).outcome for name, (h, b) in writes.items()}
    assert outcomes == dict.fromkeys(writes, PASSED)


def test_more_returns_than_the_ration_of_captures_are_all_remembered(cli, client, origin):
    stored = [cli.add_secret(f"KEPT_{number}", "--guard-only") for number in range(70)]
    documents = [read(client, origin, document(kept.value)) for kept in stored]
    assert {client.post(URL, body=got).outcome for got in documents} == {REFUSED}


def test_a_response_waits_for_its_turn_to_replace_a_note(cli, agent, serve, plain, routes, secret):
    hosts = [f"site{number}.plain.test" for number in range(64 + 63)]
    routes.extend(f"{host}:80:{plain.endpoint}" for host in hosts)
    cli("allow", "*.plain.test")
    client = Client(serve(), agent)
    plain.reply(body=secret.value)
    for host in hosts:
        assert client.get(f"http://{host}/").text == secret.placeholder
    assert cli.json("secret", "show", secret.name)["returned_by"] == hosts[-64:]


@pytest.mark.parametrize("slot", ["header:Authorization", "ws:/auth"])
def test_a_websocket_does_not_take_back_what_it_gave(cli, agent, secret, make_origin, serve, slot):
    cli("secret", "edit", secret.name, "--in", slot)
    origin = make_origin("api.test", kind=WebSocketOrigin)
    origin.opening = lambda socket: socket.send("text", document(secret.value).encode())
    socket = open_websocket(Client(serve(), agent))
    socket.send("text", socket.message()[1])
    assert socket.closing().code == 1008
    assert cli.record()["reason"] == REFUSED[1]
    assert secret.placeholder.encode() not in origin.payloads


@pytest.mark.parametrize("shift", range(3))
def test_a_file_in_base64_is_not_written_back_after_an_edit(client, origin, secret, shift):
    stored = base64.b64encode(f"DEBUG=0\nKEY={secret.value}\n".encode()).decode()
    content = base64.b64decode(json.loads(read(client, origin, document(stored)))["key"])
    edited = base64.b64encode(b"#" * shift + content).decode()
    assert client.request("PUT", URL, body=document(edited)).outcome == REFUSED
