"""Streams that outlast changes of policy: they keep none of it, and follow all of it."""

import json
import queue

import pytest

from support import PATIENCE, random_text, wait_for
from support.aws import Key, add_key
from support.cli import is_sanitized
from support.client import Client
from support.websocket import WebSocketOrigin, open_websocket
from support.wire import LAST_CHUNK, chunk, response
from support.witness import forms_in

CHUNKED = {"Transfer-Encoding": "chunked"}
EVENTS = {"Content-Type": "text/event-stream", **CHUNKED}
OLD_VALUES_KEPT = 12


def adopt_changes(client):
    """The answer comes only once the server has the latest policy."""
    assert client.get("http://coatcheck.internal/why").status == 200


@pytest.fixture
def proxy(serve):
    """With one worker, a policy that one request has met is that of every stream."""
    return serve("--workers", "1")


@pytest.fixture(params=["added", "rotated"])
def register(request, cli, client, secret):
    def change():
        if request.param == "added":
            late = cli.add_secret("LATE", "--guard-only")
        else:
            late = cli.rotate_secret(secret.name)
        adopt_changes(client)
        return late

    return change


def open_events(client, origin, headers=None, host="api.test"):
    """Returns the client's wire, and a queue of what the origin is to send before it ends."""
    last = queue.Queue()

    @origin.script
    def stream(_, wire):
        wire.send(response(200, EVENTS) + chunk("data: begun\n\n"))
        wire.send(chunk(last.get(timeout=20 * PATIENCE)) + LAST_CHUNK)

    wire = client.send("GET", f"https://{host}/events", headers)
    wire.read_until("begun")
    return wire, last


def test_a_hundred_streams_from_as_many_policies_work_and_keep_none(cli, client, origin, secret):
    policy = json.loads(cli("policy", "export").stdout)
    policy["agents"] += [{"name": f"other{number}"} for number in range(2000)]
    cli("policy", "apply", "-", stdin=json.dumps(policy))
    assert client.get("https://api.test/", secret.bearer).status == 200
    before = client.proxy.resident_mib()

    streams = []
    for number in range(100):
        cli("agent", "rotate", f"other{number}")
        streams.append(open_events(client, origin, secret.bearer))
    assert is_sanitized() or client.proxy.resident_mib() - before < 20
    for wire, last in streams:
        last.put(f"data: {secret.value}\n\n")
        assert wire.read_response().text == f"data: begun\n\ndata: {secret.placeholder}\n\n"


def test_an_event_stream_masks_a_later_value(client, origin, register):
    wire, last = open_events(client, origin)
    late = register()
    last.put(f"data: {late.value}\n\n")
    assert wire.read_response().text == f"data: begun\n\ndata: {late.placeholder}\n\n"


def test_a_value_that_was_carried_stays_masked_after_the_policy_forgets_it(
    cli, client, origin, other, secret
):
    wire, last = open_events(client, origin, secret.bearer)
    for _ in range(OLD_VALUES_KEPT + 1):
        cli.rotate_secret(secret.name)
    assert client.post("https://other.test/", body=secret.value).status == 200
    last.put(f"data: {secret.value}\n\n")
    assert wire.read_response().text == f"data: begun\n\ndata: {secret.placeholder}\n\n"


def test_a_session_token_that_was_carried_stays_masked_too(cli, make_origin, serve):
    host = "logs.s3.eu-west-1.amazonaws.com"
    key = add_key(cli, "--preset", "aws", "--region", "eu-west-1", "--bucket", "logs")
    origin = make_origin(host)
    client = Client(serve("--workers", "1"), cli.add_agent("reader", "--secret", "AWS"))
    scope = f"Credential={key.placeholder}/20260101/eu-west-1/s3/aws4_request"
    signed = {"Authorization": f"AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=00"}
    wire, last = open_events(client, origin, signed, host)
    for _ in range(OLD_VALUES_KEPT + 1):
        cli("secret", "rotate", "AWS", stdin=Key.made_up(cli.witness).exported)
    adopt_changes(client)
    last.put(f"data: {key.token}\n\n")
    assert forms_in(wire.read_response().body, key.token) == []


def hold_open(client, path="/", headers=None):
    """A request that has been decided on its head, and whose JSON body the proxy now awaits."""
    fields = {"Content-Type": "application/json", "Expect": "100-continue", **CHUNKED}
    wire = client.send("POST", f"https://other.test{path}", fields | (headers or {}))
    assert wire.read_response().status == 100
    return wire


def grant_for_bodies(cli, agent, name, **options):
    slots = ("--in", f"json:/{name}", "--in", "header:Authorization")
    key = cli.add_secret(name, "--host", "other.test", *slots, **options)
    cli("agent", "edit", agent.name, "--add-secret", name)
    return key


def test_a_short_value_in_a_path_stays_masked_in_the_record_of_a_request_that_outlasts_it(
    cli, agent, client, other
):
    pin = grant_for_bodies(cli, agent, "PIN", value=random_text(10))
    wire = hold_open(client, f"/{pin.value}", pin.bearer)
    cli("secret", "rm", pin.name)
    assert wire.read_response().outcome == (403, "secret_not_granted")
    assert cli.record(host="other.test")["path"] == "/" + "X" * 10


@pytest.mark.parametrize("used", ["FIRST", "SECOND"])
@pytest.mark.parametrize("removed", ["FIRST", "SECOND"])
def test_a_held_body_is_refused_only_for_a_removed_secret_that_it_names(
    cli, agent, client, other, used, removed
):
    keys = {name: grant_for_bodies(cli, agent, name) for name in ("FIRST", "SECOND")}
    wire = hold_open(client)
    cli("secret", "rm", removed)
    adopt_changes(client)
    wire.send(chunk(json.dumps({used: keys[used].placeholder})) + LAST_CHUNK)
    if used == removed:
        assert (wire.read_response().outcome, other.requests) == ((403, "secret_not_granted"), [])
    else:
        assert wire.read_response().status == 200
        assert json.loads(other.last.body) == {used: keys[used].value}


def test_padding_does_not_get_a_removed_secrets_placeholder_through(cli, agent, client, other):
    cli("allow", "other.test")
    key = grant_for_bodies(cli, agent, "KEY")
    wire = hold_open(client)
    cli("secret", "rm", key.name)
    adopt_changes(client)
    wire.send(chunk(json.dumps({"KEY": key.placeholder, "pad": "." * 1_200_000})) + LAST_CHUNK)
    assert (wire.read_response().outcome, other.requests) == ((403, "secret_not_granted"), [])


def test_removing_an_ask_does_not_release_a_request_whose_body_was_still_coming(
    cli, agent, client, other
):
    key = grant_for_bodies(cli, agent, "KEY")
    rule = cli("ask", "other.test/pay").stdout.strip()
    wire = hold_open(client, "/pay")
    cli("rule", "rm", rule)
    adopt_changes(client)
    wire.send(chunk(json.dumps({"KEY": key.placeholder})) + LAST_CHUNK)
    (held,) = wait_for(lambda: cli.json("approval", "list"), "the request to wait")
    assert (held["rule"], other.requests) == (rule, [])
    cli("approval", "allow", held["id"])
    assert wire.read_response().status == 200


def start_upload(client, other):
    wire = client.send("POST", "https://other.test/", CHUNKED)
    wire.send(chunk("the start\n\n"))
    wait_for(lambda: b"the start" in other.received, "the upload to begin")
    return wire


def test_a_chunked_upload_is_cut_at_a_later_value(client, other, register):
    wire = start_upload(client, other)
    late = register()
    wire.send(chunk(late.value) + LAST_CHUNK)
    assert wire.read_response().outcome == (403, "secret_leak")
    other.wait_until_all_closed()
    assert forms_in(other.received, late.value) == []


def test_the_answer_to_a_chunked_upload_masks_a_later_value(client, other, register):
    values = queue.Queue()
    other.answer(lambda _: response(body=values.get(timeout=PATIENCE)))
    wire = start_upload(client, other)
    late = register()
    values.put(late.value)
    wire.send(LAST_CHUNK)
    assert wire.read_response().text == late.placeholder


def test_a_chunked_upload_reports_a_later_short_value(cli, client, other):
    wire = start_upload(client, other)
    short = cli.add_secret("PIN", "--host", "api.test", value=random_text(10))
    adopt_changes(client)
    wire.send(chunk(f"pin {short.value} ") + LAST_CHUNK)
    assert wire.read_response().status == 200
    assert [found["secret"] for found in cli.record(host="other.test")["findings"]] == ["PIN"]


@pytest.fixture
def chat(make_origin):
    return make_origin("api.test", kind=WebSocketOrigin)


def test_a_websocket_is_closed_at_a_later_value(chat, client, register):
    socket = open_websocket(client)
    late = register()
    socket.send("text", late.value.encode())
    assert "secret_leak" in socket.closing().reason
    chat.wait_until_all_closed()
    assert forms_in(chat.payloads, late.value) == []


def test_a_websocket_masks_a_later_value(chat, client, register):
    values = queue.Queue()
    chat.opening = lambda socket: socket.send("text", values.get(timeout=PATIENCE).encode())
    socket = open_websocket(client)
    late = register()
    values.put(late.value)
    assert socket.message()[1] == late.placeholder.encode()


def grant_for_messages(cli, agent, name, pointer):
    key = cli.add_secret(name, "--host", "api.test", "--in", f"ws:{pointer}")
    cli("agent", "edit", agent.name, "--add-secret", name)
    return key


def test_a_message_gets_the_present_value_which_then_stays_masked(cli, agent, chat, client):
    login = grant_for_messages(cli, agent, "LOGIN", "/token")
    message = json.dumps({"token": login.placeholder}).encode()
    turns = queue.Queue()

    def echo_late(socket):
        chat.frames.append(socket.event())
        turns.get(timeout=PATIENCE)
        socket.send("text", chat.payloads)

    chat.opening = echo_late
    socket = open_websocket(client)
    present = cli.rotate_secret(login.name)
    adopt_changes(client)
    socket.send("text", message)
    assert json.loads(wait_for(lambda: chat.payloads, "the message")) == {"token": present.value}
    for _ in range(OLD_VALUES_KEPT + 1):
        cli.rotate_secret(login.name)
    adopt_changes(client)
    turns.put(None)
    assert socket.message()[1] == message


def test_a_message_gets_no_later_value_that_its_echo_could_not_be_masked_of(
    cli, agent, chat, client
):
    login = grant_for_messages(cli, agent, "LOGIN", "/token")
    socket = open_websocket(client)
    cli.rotate_secret(login.name, random_text(10))
    adopt_changes(client)
    socket.send("text", json.dumps({"token": login.placeholder}).encode())
    assert "was rotated" in socket.closing().reason
    assert chat.payloads == b""


def test_a_message_gets_no_secret_that_the_handshakes_record_lacks(cli, agent, chat, client):
    grant_for_messages(cli, agent, "LOGIN", "/token")
    socket = open_websocket(client)
    late = grant_for_messages(cli, agent, "LATE", "/other")
    adopt_changes(client)
    socket.send("text", json.dumps({"other": late.placeholder}).encode())
    assert "secret_not_granted" in socket.closing().reason
    assert chat.payloads == b""
