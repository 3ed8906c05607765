"""Bodies move as they come, at the pace of the slower side."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, bulk, wait_for
from support.client import Client
from support.wire import LAST_CHUNK, CutError, chunk, request, response

URL = "https://api.test/"
CHUNKED = {"Transfer-Encoding": "chunked"}


@pytest.mark.parametrize("ending", ["\n\n", "\r\n\r\n"], ids=["LF", "CRLF"])
def test_each_event_arrives_before_the_next_is_sent(client, origin, secret, ending):
    # Were each released only by a second's silence, so many would pass the test's time limit.
    events = [f'data: {{"token":"word{count}"}}{ending}' for count in range(100)]
    confirmed = threading.Semaphore(0)

    @origin.script
    def stream(_, wire):
        wire.send(response(200, CHUNKED | {"Content-Type": "text/event-stream"}))
        for event in events:
            confirmed.acquire(timeout=2 * PATIENCE)
            wire.send(chunk(event))
        wire.send(LAST_CHUNK)

    wire = client.send("GET", URL, secret.bearer)
    pieces = wire.stream(wire.read_head())
    for event in events:
        confirmed.release()
        arrived = b""
        while len(arrived) < len(event):
            arrived += next(pieces)
        assert arrived.decode() == event
    assert list(pieces) == []


def test_a_duplex_stream_does_not_deadlock_on_what_is_held_back(client, origin):
    @origin.script
    def echo(seen, wire):
        wire.send(response(200, CHUNKED))
        for piece in wire.stream(seen):
            wire.send(chunk(piece))
        wire.send(LAST_CHUNK)

    wire = client.send("POST", URL, CHUNKED)
    wire.send(chunk("unterminated"))
    wire.read_until("unterminated")
    wire.send(LAST_CHUNK)
    assert wire.read_response().text == "unterminated"


@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
def test_a_large_body_is_echoed_while_it_is_still_being_sent(client, origin, chunked):
    @origin.script
    def echo(seen, wire):
        wire.recording = False
        wire.send(response(200, bulk.framing(32, chunked)))
        for piece in wire.stream(seen):
            wire.send(chunk(piece) if chunked else piece)
        wire.send(LAST_CHUNK if chunked else b"")

    # One TLS socket cannot serve two threads, so the client's side is plain.
    wire = client.dial()
    wire.recording = False
    head = bulk.framing(32, chunked) | client.credentials
    wire.send(request("POST", URL, "api.test", head))
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(bulk.send, wire, 32, chunked)
        assert bulk.summary(wire.stream(wire.read_head())) == bulk.summary(bulk.blocks(32))
        sending.result()


def test_a_hundred_parallel_transfers_through_tiny_buffers_lose_nothing(client, origin):
    origin.answer(lambda seen: response(body=seen.body))

    def transfer(index):
        body = bulk.BLOCK[index * 1000 :][:200_000]
        wire = client.tunnel()
        wire.socket.settimeout(3 * PATIENCE)
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 * 1024)
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        return wire.ask("POST", body=body).body == body

    assert transfer(0)
    with ThreadPoolExecutor(100) as pool:
        assert all(pool.map(transfer, range(100)))


def test_curl_puts_and_gets_a_file_on_nginx(client, nginx, secret):
    content = b"".join(bulk.blocks(20))
    url, bearer = "https://nginx.test/files/blob", f"Authorization: Bearer {secret.placeholder}"
    client.curl("--fail", "-H", bearer, "-T", "-", url, stdin=content)
    assert (nginx.files / "blob").read_bytes() == content
    assert client.curl("--fail", "-r", "1000-1999", url).stdout == content[1000:2000]
    assert b"content-length: %d" % len(content) in client.curl("--head", url).stdout.lower()


@pytest.mark.parametrize(
    "begun", [b"", response(200, CHUNKED) + chunk("a\n\n")], ids=["head", "body"]
)
def test_a_client_that_leaves_takes_its_origin_connection_along(cli, client, origin, begun):
    origin.answer(lambda _: begun)
    wire = client.send("GET", URL)
    wait_for(lambda: origin.requests, "the request")
    wire.read_until("a\n\n" if begun else "")
    wire.close()
    origin.wait_until_all_closed()
    assert cli.record()["reason"] == "client_gone"


def test_a_silent_origin_times_out(agent, origin, serve):
    client = Client(serve("--silence-timeout", "3s"), agent)
    origin.answer(lambda _: b"")
    assert client.get(URL).outcome == (504, "origin_timeout")
    origin.answer(lambda _: response(200, CHUNKED) + chunk("begun\n\n"))
    with pytest.raises(CutError):
        client.get(URL)
    origin.wait_until_all_closed()


def test_a_silent_upload_times_out(cli, agent, origin, serve):
    wire = Client(serve("--silence-timeout", "1s"), agent).send("POST", URL, CHUNKED)
    wire.read_to_end()
    assert cli.record()["verdict"] == "failed"


def test_a_slow_stream_has_no_total_deadline(agent, origin, serve):
    @origin.script
    def trickle(_, wire):
        wire.send(response(200, CHUNKED))
        for _ in range(24):
            time.sleep(0.25)
            wire.send(chunk(".\n"))
        wire.send(LAST_CHUNK)

    assert Client(serve("--silence-timeout", "4s"), agent).get(URL).text == ".\n" * 24


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_an_upload_that_was_accepted_early_arrives_to_its_last_byte(client, origin, connection):
    body = b"line\n" * 100_000
    origin.narrow_the_path()

    @origin.script
    def accept_then_read_slowly(seen, wire):
        wire.send(response(202, {"Connection": connection}, body=""))
        for _ in wire.stream(seen):
            time.sleep(0.005)

    assert client.post(URL, body=body).status == 202
    wait_for(lambda: origin.last.complete or origin.ended, "the end of the upload")
    assert len(origin.last.body) == len(body)
