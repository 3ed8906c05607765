"""WebSocket, against python3-websockets."""

import gzip
import json
import random

import pytest
from websockets.frames import Opcode

from support import wait_for
from support.websocket import WebSocketOrigin, open_websocket
from support.wire import response
from support.witness import forms_in

POLICY_VIOLATION, INTERNAL_ERROR = 1008, 1011


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=WebSocketOrigin)


@pytest.fixture
def login(cli, agent):
    key = cli.add_secret("LOGIN", "--host", "api.test", "--in", "ws:/auth/token")
    cli("agent", "edit", agent.name, "--add-secret", key.name)
    return key


def pieces(value):
    return [value[at : at + 5].encode() for at in range(0, len(value), 5)]


def in_one_frame(socket, value):
    socket.send("text", value.encode())


def in_fragments(socket, value):
    socket.send("text", b"", False)
    for piece in pieces(value):
        socket.send("continuation", piece, False)
    socket.send("continuation", b"", True)


def in_messages(socket, value):
    for piece in pieces(value):
        socket.machine.send_binary(piece)
    socket.flush()


def in_a_ping(socket, value):
    socket.send("ping", value.encode())


def in_a_close(socket, value):
    socket.send("close", 1000, value)


each_way = pytest.mark.parametrize(
    "tell", [in_one_frame, in_fragments, in_messages, in_a_ping, in_a_close]
)


def test_the_handshake_is_swapped_and_messages_pass_unchanged(cli, origin, client, secret):
    socket = open_websocket(client, secret.bearer)
    assert origin.last.headers["Authorization"] == f"Bearer {secret.value}"
    assert "Sec-WebSocket-Extensions" not in origin.last.headers
    noise = random.Random(1).randbytes
    packed = gzip.compress(noise(999))
    for text in [b"word", b"", "é".encode() * 50_000, secret.placeholder.encode()]:
        socket.send("text", text)
        assert socket.message() == (Opcode.TEXT, text)
    for data in [*map(noise, (125, 126, 65535, 65536, 300_000)), packed, packed[:500], b"\x1f\x8b"]:
        socket.send("binary", data)
        assert socket.message() == (Opcode.BINARY, data)

    socket.send("text", b"be", False)
    socket.send("ping", b"there?")
    assert socket.message() == (Opcode.PONG, b"there?")
    socket.send("continuation", b"tween", True)
    assert socket.message() == (Opcode.TEXT, b"between")

    socket.send("close", 4000, "bye")
    assert str(socket.closing()) == "4000 (private use) bye"
    socket.wire.close()
    record = cli.record(path="/chat")
    assert (record["verdict"], record["status"], record["secrets"]) == ("allowed", 101, ["API_KEY"])


@each_way
def test_a_secret_does_not_leave(cli, origin, client, secret, tell):
    socket = open_websocket(client)
    tell(socket, secret.value)
    closing = socket.closing()
    assert closing.code == POLICY_VIOLATION and "secret_leak" in closing.reason
    assert cli.record()["reason"] == "secret_leak"
    origin.wait_until_all_closed()
    assert secret.value[3:-16].encode() not in origin.payloads


@each_way
def test_a_secret_does_not_come_in(origin, client, secret, tell):
    def tell_and_close(socket):
        tell(socket, secret.value)
        if not socket.machine.close_sent:
            socket.send("close")

    origin.opening = tell_and_close
    socket = open_websocket(client)
    frames = [socket.event()]
    while frames[-1].opcode != Opcode.CLOSE:
        frames.append(socket.event())
    seen = b"".join(frame.data for frame in frames)
    assert len(seen) >= len(secret.value) and forms_in(seen, secret.value) == []


def test_a_leak_can_be_masked(cli, origin, client, secret):
    cli("allow", "api.test", "--on-leak", "mask")
    socket = open_websocket(client)
    in_fragments(socket, secret.value)
    assert len(socket.message()[1]) == len(secret.value)
    assert forms_in(origin.payloads, secret.value) == []


@pytest.mark.parametrize("tell", [in_one_frame, in_fragments])
def test_a_message_s_slot_is_swapped(cli, origin, client, login, tell):
    socket = open_websocket(client)
    tell(socket, json.dumps({"auth": {"token": login.placeholder}, "note": login.placeholder}))
    assert forms_in(socket.message()[1], login.value) == []
    assert json.loads(origin.payloads) == {
        "auth": {"token": login.value},
        "note": login.placeholder,
    }
    socket.send("text", b"not JSON")
    assert socket.message() == (Opcode.TEXT, b"not JSON")
    socket.wire.close()
    assert (cli.record()["secrets"], cli.record()["verdict"]) == (["LOGIN"], "allowed")


def test_a_foreign_credential_in_a_message_s_slot_is_refused(origin, client, login):
    socket = open_websocket(client)
    socket.send("text", b'{"auth": {"token": "of someone else"}}')
    assert "foreign_credential" in socket.closing().reason
    assert origin.frames == []


def test_a_message_s_slot_is_not_swapped_without_a_grant(cli, origin, client, agent, login):
    cli("agent", "edit", agent.name, "--remove-secret", login.name)
    socket = open_websocket(client)
    message = json.dumps({"auth": {"token": login.placeholder}}).encode()
    socket.send("text", message)
    assert socket.message() == (Opcode.TEXT, message)
    assert origin.payloads == message


@pytest.mark.parametrize(
    "frame",
    [b"\x81\x02hi", b"\xc1\x80mask", b"\x80\x80mask", b"\x09\x80mask", b"\x83\x80mask"],
    ids=["unmasked", "compressed", "stray fragment", "split ping", "unknown opcode"],
)
def test_a_frame_that_cannot_be_read_ends_the_socket(origin, client, frame):
    socket = open_websocket(client)
    socket.wire.send(frame)
    assert "unscannable" in socket.closing().reason
    assert origin.frames == []


def test_a_revocation_closes_the_socket(cli, origin, client):
    socket = open_websocket(client)
    cli("deny", "api.test")
    assert socket.closing().code == POLICY_VIOLATION
    wait_for(lambda: origin.ended)


def test_a_lost_origin_is_an_error_and_no_refusal(cli, origin, client):
    origin.opening = lambda socket: (socket.event(), socket.wire.reset())
    socket = open_websocket(client)
    socket.send("text", b"hi")
    assert socket.closing().code == INTERNAL_ERROR
    assert cli.record()["verdict"] == "failed"


@pytest.mark.parametrize("protocol", ["h2c", "TLS/1.2", "websocket"])
def test_no_other_upgrade_becomes_a_tunnel(client, other, protocol):
    """For `websocket`, the answer lacks Sec-WebSocket-Accept."""
    upgrade = {"Connection": "Upgrade", "Upgrade": protocol}
    other.answer(lambda _: response(101, upgrade) + b"unscanned")
    wire = client.send("GET", "https://other.test/", upgrade | {"HTTP2-Settings": ""})
    assert wire.read_response().outcome == (502, "origin_protocol")
    assert b"unscanned" not in wire.received
    assert other.last["Upgrade"] == ("websocket" if protocol == "websocket" else None)


def test_a_declined_handshake_leaves_plain_http(client, other, secret):
    wire = client.tunnel("other.test")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert wire.ask("GET", "/", "other.test", upgrade).text == "ok"
    assert wire.ask("GET", f"/{secret.value}", "other.test").outcome == (403, "secret_leak")
