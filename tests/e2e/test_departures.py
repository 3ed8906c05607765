"""A client that leaves with all of its answer is allowed, and one that leaves sooner has failed."""

import socket
import time

import pytest
from h2.errors import ErrorCodes
from websockets.frames import Opcode

from support import wait_for
from support.http2 import Http2Client
from support.user import PYTHON
from support.websocket import WebSocketOrigin, open_websocket
from support.wire import LAST_CHUNK, Wire, chunk, response

URL = "https://api.test/"
EVENTS = {"Content-Type": "text/event-stream; charset=utf-8", "Transfer-Encoding": "chunked"}
EVENT = "data: any vendor's last\n\n"
ALLOWED, GONE = ("allowed", None), ("failed", "client_gone")
NOTICED = 0.3  # Seconds in which the proxy sees that a client has left.


def close_with_notify(wire):
    wire.socket.settimeout(0.05)  # The proxy's own close_notify is not awaited.
    wire.close_cleanly()


each_way = pytest.mark.parametrize("leave", [Wire.close, Wire.reset, close_with_notify])


def ending(cli):
    record = cli.record()
    return record["verdict"], record["reason"]


def leave_stream(client, origin, leave, headers=EVENTS, text=EVENT):
    """Returns the origin's side, once the client has read `text` and left."""
    origin.answer(lambda _: response(200, headers) + chunk(text))
    if isinstance(leave, str):
        peer = Http2Client(client)
        stream = peer.send()
        peer.until(lambda: stream.body == text.encode())
        if leave == "cancel":
            peer.h2.reset_stream(stream.id, ErrorCodes.CANCEL)
            peer.flush()
        else:
            peer.wire.close()
    else:
        wire = client.send("GET", URL)
        pieces, arrived = wire.stream(wire.read_head()), b""
        while arrived != text.encode():
            arrived += next(pieces)
        leave(wire)
    time.sleep(NOTICED)
    return origin.connections[0]


each_stream = pytest.mark.parametrize(
    "leave", [Wire.close, Wire.reset, close_with_notify, "cancel", "close HTTP/2"]
)


@each_stream
def test_an_event_stream_that_ends_after_its_client_left_is_allowed(cli, client, origin, leave):
    leave_stream(client, origin, leave).send(LAST_CHUNK)
    assert ending(cli) == ALLOWED


@each_stream
def test_an_event_stream_with_more_to_come_has_failed(cli, client, origin, leave):
    leave_stream(client, origin, leave).send(chunk(EVENT))
    assert ending(cli) == GONE
    assert cli.record()["duration_ms"] < 2000
    origin.wait_until_all_closed()


def test_the_rest_of_an_event_is_missed_even_if_the_end_comes_with_it(cli, client, origin):
    leave_stream(client, origin, Wire.close, text="data: a\n").send(chunk("\n") + LAST_CHUNK)
    assert ending(cli) == GONE


@pytest.mark.parametrize("cut", [True, False], ids=["cut", "silent"])
def test_an_event_stream_that_its_origin_does_not_end_has_failed(cli, client, origin, cut):
    wire = leave_stream(client, origin, Wire.close)
    if cut:
        wire.socket.shutdown(socket.SHUT_RDWR)
    assert ending(cli) == GONE


def test_an_event_stream_that_was_not_all_delivered_has_failed(cli, client, origin):
    origin.answer(lambda _: response(200, EVENTS) + chunk(EVENT * 3000))
    peer = Http2Client(client)
    stream = peer.send()
    stream.stalled = True
    peer.until(lambda: len(stream.body) == 65535)
    time.sleep(NOTICED)
    peer.wire.close()
    assert ending(cli) == GONE
    assert cli.record()["duration_ms"] < 2000


def test_no_other_download_outlives_its_client(cli, client, origin):
    leave_stream(client, origin, Wire.close, {"Transfer-Encoding": "chunked"})
    assert ending(cli) == GONE
    assert cli.record()["duration_ms"] < 2000


def test_run_waits_for_the_end_of_a_stream_that_its_command_left(origin, user):
    @origin.script
    def end_late(_, wire):
        wire.send(response(200, EVENTS) + chunk(EVENT))
        time.sleep(1)
        wire.send(LAST_CHUNK)

    program = f"import os, urllib.request as u; r = u.urlopen('{URL}'); r.readline(); os._exit(0)"
    user("run", "--allow", "api.test", "--", PYTHON, "-c", program)
    assert ending(user) == ALLOWED


def test_run_waits_for_the_end_of_a_tunnel_that_its_command_closed(plain, user):
    @plain.script
    def close_late(_, wire):
        wire.send(response(200, body="ok"))
        wire.read_to_end()
        time.sleep(1)

    user("allow", "plain.test:80", "--tunnel")
    user.shell('curl -sf --proxytunnel -x "$http_proxy" http://plain.test/')
    assert (ending(user), user.record()["inspected"]) == (ALLOWED, False)


@pytest.fixture
def chat(make_origin):
    return make_origin("api.test", kind=WebSocketOrigin)


def converse(client):
    websocket = open_websocket(client)
    websocket.send("text", b"question")
    assert websocket.message() == (Opcode.TEXT, b"question")
    return websocket


@each_way
def test_a_websocket_that_is_dropped_after_an_answer_is_allowed(cli, chat, client, leave):
    websocket = converse(client)
    websocket.send("ping", b"")
    assert websocket.message()[0] == Opcode.PONG
    leave(websocket.wire)
    assert ending(cli) == ALLOWED
    chat.wait_until_all_closed()
    assert Opcode.CLOSE not in [frame.opcode for frame in chat.frames]
    assert leave is close_with_notify or chat.connections[0].closed_cleanly is False


@each_way
@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        (b"\x81\x80mask", b""),
        (b"\x81\x80mask", b"\x81\x01a\x81\x05be"),
        (b"\x81\x80mask", b"\x81\x01a\x01\x01b"),
        (b"\x81\x80mask\x81", b"\x81\x01a"),
    ],
    ids=["no answer", "in a frame", "between fragments", "in the client's header"],
)
def test_a_websocket_that_is_dropped_sooner_has_failed(cli, chat, client, leave, asked, answered):
    def answer_in_part(websocket):
        chat.frames.append(websocket.event())
        websocket.wire.send(answered)
        websocket.wire.read_to_end()

    chat.opening = answer_in_part
    websocket = open_websocket(client)
    websocket.wire.send(asked)
    wait_for(lambda: chat.frames)
    websocket.wire.read_until(answered[:3])
    leave(websocket.wire)
    assert ending(cli) == GONE


def test_a_websocket_whose_client_does_not_answer_a_close_is_allowed(cli, chat, client):
    chat.opening = lambda websocket: (websocket.event(), websocket.send("close"))
    websocket = open_websocket(client)
    websocket.send("text", b"question")
    websocket.closing()
    websocket.wire.close()
    assert ending(cli) == ALLOWED


@pytest.mark.parametrize("last", ["", "s.send(b'\\x88\\x80mask')"], ids=["dropped", "closed"])
def test_a_command_may_exit_with_its_websocket_open(chat, user, last):
    chat.opening = lambda websocket: (websocket.send("text", b"answer"), time.sleep(3))
    program = f"""
import os, socket, ssl
s = socket.create_connection(("api.test", 443))
s = ssl.create_default_context().wrap_socket(s, server_hostname="api.test")
s.send(b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n"
       b"Sec-WebSocket-Version: 13\\r\\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\\r\\n\\r\\n")
while b"answer" not in s.recv(4096):
    pass
{last}
os._exit(0)
"""
    user("run", "--allow", "api.test", "--", PYTHON, "-c", program)
    assert ending(user) == ALLOWED
