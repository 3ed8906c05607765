"""A request that the origin provably did not process is sent again, and no other."""

import ctypes
import gzip
import hmac
import os
import re
import socket
import struct
import threading
from pathlib import Path

import pytest
from h2 import events
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from support import wait_for
from support.client import Client
from support.http2 import Http2Client, Peer, frame, respond
from support.origin import Origin
from support.processes import stopped
from support.wire import LAST_CHUNK, chunk, request, response

URL = "https://api.test/"
OK = (200, None)
KIB, MIB = 1024, 1024 * 1024
GOAWAY, LAST_ID = 7, 2**31 - 1
BODY = os.urandom(100 * KIB).hex().encode()


def goaway(last, code=ErrorCodes.NO_ERROR):
    return frame(GOAWAY, 0, 0, struct.pack("!II", last, code))


def refuse(stream, peer, code=ErrorCodes.REFUSED_STREAM):
    peer.h2.reset_stream(stream.id, code)


def at_once(_):
    return True


def amid_the_body(stream):
    return len(stream.body) > 100 * KIB


def at_the_end(stream):
    return stream.complete


class Fussy(Origin):
    """Speaks both versions. `served` has the requests that it answered, with 200 `ok`."""

    def __init__(self, *where):
        self.served, self.turned_back, self.parked, self._plans = [], [], [], []
        self.settings = {SettingCodes.INITIAL_WINDOW_SIZE: MIB}
        super().__init__(*where)
        self._context.set_alpn_protocols(["h2", "http/1.1"])
        self.answer(lambda seen: self.served.append(seen) or response(body="ok"))

    def turn_back(self, when=at_the_end, how=refuse):
        """Runs how(stream, peer) on the next request for which when(stream) holds."""
        self._plans.append((when, how))

    def _converse(self, wire):
        if wire.socket.selected_alpn_protocol() != "h2":
            return super()._converse(wire)
        wire.recording = False
        peer, done = Peer(wire, client_side=False), set()
        peer.h2.update_settings(self.settings)
        while True:
            for event, stream in peer.turn():
                if not stream or stream.id in done or stream.reset is not None:
                    continue
                if isinstance(event, events.RequestReceived) and stream["Expect"]:
                    peer.begin(stream, [(":status", "100")])
                if stream[":path"] == "/park":
                    if stream.complete:
                        done.add(stream.id)
                        self.parked.append((stream, peer))
                elif self._plans and self._plans[0][0](stream):
                    done.add(stream.id)
                    self.turned_back.append(stream)
                    self._plans.pop(0)[1](stream, peer)
                elif stream.complete:
                    done.add(stream.id)
                    self.served.append(stream)
                    respond(stream, peer, "ok")


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=Fussy)


@pytest.fixture
def proxy(serve):
    return serve("--workers", "1")


def served_once(origin, body):
    """Returns the one request that was served since the last call, after it was turned back."""
    (seen,), turned_back = origin.served, len(origin.turned_back)
    origin.served.clear()
    origin.turned_back.clear()
    assert turned_back and seen.body == body
    return seen


def leave(code=ErrorCodes.NO_ERROR):
    return lambda stream, peer: peer.wire.send(goaway(max(stream.id - 2, 0), code))


def leave_in_two_steps(stream, peer):
    peer.wire.send(goaway(LAST_ID))
    leave()(stream, peer)


def leave_and_reset(stream, peer):
    leave()(stream, peer)
    peer.wire.reset()


def test_each_refusal_at_each_moment(cli, client, origin, secret):
    hows = [refuse, leave(), leave(ErrorCodes.ENHANCE_YOUR_CALM), leave_in_two_steps]
    count = 0
    for when in (at_once, amid_the_body, at_the_end):
        for how in [*hows, leave_and_reset]:
            for content in ({"body": BODY}, {"chunks": [BODY[:999], BODY[999:]]}):
                origin.turn_back(when, how)
                assert client.post(URL, secret.bearer, **content).outcome == OK, (when, how)
                assert served_once(origin, BODY)["Authorization"] == f"Bearer {secret.value}"
                count += 1
    wait_for(lambda: len(cli.records(verdict="allowed")) == count, "a record for each")
    assert [record["bytes_up"] for record in cli.records()] == [len(BODY)] * count


def test_a_goaway_while_an_earlier_stream_runs(client, origin):
    with client.send("GET", f"{URL}park"):
        wait_for(lambda: origin.parked)
        origin.turn_back(how=leave())
        assert client.post(URL, body=BODY).outcome == OK
    served_once(origin, BODY)
    assert len(origin.connections) == 2


def test_a_post_that_may_have_been_processed_is_not_repeated(client, origin):
    def leave_with_it(code):
        return lambda stream, peer: (peer.wire.send(goaway(stream.id, code)), peer.wire.close())

    for how in [
        leave_with_it(ErrorCodes.NO_ERROR),
        leave_with_it(ErrorCodes.REFUSED_STREAM),
        leave_with_it(ErrorCodes.HTTP_1_1_REQUIRED),
        lambda stream, peer: refuse(stream, peer, ErrorCodes.CANCEL),
        lambda _, peer: peer.wire.close(),
        lambda _, peer: peer.wire.close_cleanly(),
        lambda _, peer: peer.wire.reset(),
    ]:
        for body in (b"small", BODY):
            assert client.get(URL).outcome == OK
            origin.served.clear()
            origin.turn_back(how=how)
            assert client.post(URL, body=body).outcome == (502, "origin_protocol")
            assert origin.served == []


def test_each_form_of_body(cli, client, origin):
    peer = Http2Client(client)
    message = b"\0" + len(BODY).to_bytes(4) + BODY
    packed = gzip.compress(BODY)
    for headers, body in [
        ({}, b"no declared length"),
        ({"Content-Type": "application/grpc"}, message),
        ({"Content-Encoding": "gzip"}, packed),
        ({"Content-Encoding": "gzip", "Content-Length": str(len(packed))}, packed),
    ]:
        origin.turn_back()
        origin.turn_back(at_once)
        assert peer.ask("POST", "/", headers, body, {"X-Sum": "1"}).outcome == OK
        seen = served_once(origin, body)
        assert seen.trailer("X-Sum") == "1"
        assert seen["Content-Length"] == headers.get("Content-Length")

    # Under a list of methods, a form is read on its way.
    cli("deny", "api.test", "--method", "DELETE")
    form = b"text=" + BODY * 8
    for when in (at_once, amid_the_body, at_the_end):
        origin.turn_back(when)
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        assert client.post(URL, headers, body=form).outcome == OK
        served_once(origin, form)


def test_a_body_that_is_still_arriving_is_still_guarded(client, origin, secret):
    for tail, outcome in ((b"the rest", OK), (secret.value, (403, "secret_leak"))):
        origin.turn_back(amid_the_body)
        wire = client.send("POST", URL, {"Transfer-Encoding": "chunked"})
        wire.send(chunk(BODY))
        wait_for(lambda: origin.turned_back)
        wire.send(chunk(tail) + LAST_CHUNK)
        assert wire.read_response().outcome == outcome
        if outcome == OK:
            served_once(origin, BODY + tail)
    assert origin.served == []


def test_a_client_that_expects_a_100_gets_one(client, origin):
    for when in (at_once, at_the_end):
        origin.turn_back(when)
        wire = client.send("POST", URL, {"Expect": "100-continue", "Content-Length": len(BODY)})
        assert wire.read_response().status == 100
        wire.send(BODY)
        assert wire.read_response().outcome == OK
        served_once(origin, BODY)


def test_a_signature_and_a_use_count_once(cli, client, origin):
    slot = ("--host", "api.test/hook", "--in", "header:X-Signature")
    key = cli.add_secret("HOOK", "--kind", "hmac", *slot, "--uses", "2")
    cli("agent", "edit", "builder", "--add-secret", "HOOK")
    for body in (BODY, BODY * 12):
        origin.turn_back(amid_the_body)
        origin.turn_back()
        assert client.post(f"{URL}hook", body=body).outcome == OK
        wanted = hmac.digest(key.value.encode(), body, "sha256").hex()
        assert served_once(origin, body)["X-Signature"] == wanted
    assert client.post(f"{URL}hook", body="more")["Coatcheck-Reason"] == "secret_exhausted"


def test_the_limits_of_size_and_of_tries(client, origin):
    largest = (BODY * 41)[: 8 * MIB]
    origin.turn_back()
    assert client.post(URL, body=largest).outcome == OK
    served_once(origin, largest)
    origin.turn_back(at_once)
    assert client.post(URL, body=largest + b"!").outcome == OK
    served_once(origin, largest + b"!")

    origin.turn_back()
    assert client.post(URL, chunks=[largest, "!"]).status == 502
    for _ in range(4):
        origin.turn_back(at_once)
    answer = client.post(URL, body=BODY)
    assert answer.status == 502 and "REFUSED_STREAM" in answer.text
    assert origin.served == []


def test_http_1_1_is_used_at_once_where_it_is_required(agent, origin, serve):
    code = ErrorCodes.HTTP_1_1_REQUIRED
    for how in (lambda stream, peer: refuse(stream, peer, code), leave(code)):
        origin.turn_back(how=how)
        assert Client(serve(), agent).post(URL, body=BODY).outcome == OK
        assert served_once(origin, BODY).start == "POST / HTTP/1.1"


def test_more_streams_than_the_origin_takes_at_once(client, origin):
    """They are sent before the origin's SETTINGS can say that it takes only one."""
    for _ in range(100):
        origin.turn_back(lambda stream: stream.id > 1)
    peer = Http2Client(client)
    streams = [peer.send("POST", "/", body=BODY[:70_000]) for _ in range(12)]
    assert [peer.finish(stream).outcome for stream in streams] == [OK] * 12


def test_copies_give_way_to_what_needs_the_memory(cli, client, origin):
    """Declared lengths claim all the room for copies, and more, before any body is sent."""
    head = {"Content-Length": 8 * MIB, "Expect": "100-continue"}
    waiting = [client.send("POST", f"{URL}park", head) for _ in range(40)]
    assert [wire.read_response().status for wire in waiting] == [100] * 40

    # Two held bodies take over a third of the limit, which leaves no room for any copy.
    slot = ("--host", "api.test/hook", "--in", "header:X-Signature")
    cli.add_secret("HOOK", "--kind", "hmac", *slot)
    cli("agent", "edit", "builder", "--add-secret", "HOOK")
    held = [client.send("POST", f"{URL}hook", {"Content-Length": 99 * MIB}) for _ in range(2)]
    for wire in held:
        wire.send(bytes(72 * MIB))
    assert client.post(URL, body=BODY).outcome == OK
    origin.turn_back()
    assert client.post(URL, body=BODY).status == 502
    assert cli.records(reason="overloaded") == []
    for wire in held:
        wire.close()

    def is_sent_again():
        origin.turn_back()
        return client.post(URL, body=BODY).outcome == OK

    wait_for(is_sent_again, "the waiting requests to give up their copies")


def go_deaf(wire):
    """The kernel drops all that comes to this socket, as if it were still on its way."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(drop_all))
    wire.socket.setsockopt(socket.SOL_SOCKET, 26, program)  # SO_ATTACH_FILTER


def has_unacknowledged_bytes(port):
    pattern = rf"0100007F:{port:04X} 01 (?!0{{8}})"
    return re.search(pattern, Path("/proc/net/tcp").read_text())


@pytest.mark.parametrize("ending", ["close", "408", "HTTP/2 close"])
def test_a_post_that_crosses_a_close_may_still_be_processed(make_origin, agent, serve, ending):
    """The close leaves the origin before the request comes, but the origin goes on reading."""
    origin = make_origin("api.test", kind=Fussy)
    if ending != "HTTP/2 close":
        origin._context.set_alpn_protocols(["http/1.1"])
    wire = Client(serve(), agent).tunnel()
    assert wire.ask().outcome == OK
    wait_for(lambda: not has_unacknowledged_bytes(origin.port))
    (idle,) = origin.connections
    go_deaf(idle)
    wire.send(request("POST", "/", "api.test", body="pay"))
    wait_for(lambda: has_unacknowledged_bytes(origin.port), "the request to be on its way")
    if ending == "408":
        idle.send(response(408, {"Connection": "close"}, body=""))
    else:
        socket.socket.shutdown(idle.socket, socket.SHUT_WR)
    status = wire.read_response().status
    idle.socket.setsockopt(socket.SOL_SOCKET, 27, 0)  # SO_DETACH_FILTER
    wait_for(lambda: origin.ended, "the first connection to be read to its end")
    assert [seen.body for seen in origin.served].count(b"pay") <= 1
    assert (status, len(origin.connections)) == (408 if ending == "408" else 502, 1)


@pytest.mark.parametrize("protocol", ["http/1.1", "h2"])
def test_a_post_of_which_nothing_was_written_takes_a_new_connection(
    origin, proxy, client, protocol
):
    origin._context.set_alpn_protocols([protocol])
    wire, body = client.tunnel(), BODY * 21
    assert wire.ask().outcome == OK
    wait_for(lambda: not has_unacknowledged_bytes(origin.port))
    message = request("POST", "/", "api.test", body=body)
    with stopped(proxy.worker):  # It finds the request and the close at once.
        wire.send(message[: 8 * KIB])
        socket.socket.shutdown(origin.connections[0].socket, socket.SHUT_RDWR)
    wire.send(message[8 * KIB :])
    assert wire.read_response().outcome == OK
    assert [seen.body for seen in origin.served] == [b"", body]


def test_a_long_put_outlives_the_close_of_a_reused_connection(client, other):
    body, url = BODY * 21, "https://other.test/"

    @other.script
    def close_on_the_second_request(seen, wire):
        is_second = len(other.requests) == 2
        if not is_second or not seen["X-Early"]:
            wire.read_body(seen)
        wire.close() if is_second else wire.send(response(body="ok"))

    for headers, content in [
        ({}, {"body": body}),
        ({}, {"chunks": [body]}),
        ({"X-Early": "1"}, {"body": body}),
    ]:
        other.requests.clear()
        assert client.get(url).outcome == OK
        assert client.request("PUT", url, headers, **content).outcome == OK
        assert (len(other.requests), other.last.body) == (3, body)


def test_a_secret_that_is_withdrawn_between_two_tries_is_not_sent(cli, client, origin, secret):
    wire = client.send("POST", f"{URL}park", secret.bearer, body=BODY)
    ((_, peer),) = wait_for(lambda: origin.parked)
    withdrawn = threading.Event()

    def stall_the_handshake(*_):
        withdrawn.wait()

    origin._context.sni_callback = stall_the_handshake
    peer.wire.send(goaway(0))
    wait_for(lambda: len(origin.connections) == 2, "the second try to dial")
    cli("agent", "edit", "builder", "--remove-secret", secret.name)
    assert wire.read_response().outcome == (403, "secret_not_granted")
    withdrawn.set()
    wait_for(lambda: origin.ended)
    assert len(origin.parked) == 1


def test_a_408_that_answers_a_request_repeats_only_an_idempotent_one(client, other):
    other.answer(lambda _: response(200 if len(other.requests) % 3 != 2 else 408, body=""))
    wire = client.tunnel("other.test")
    assert [wire.ask(host="other.test").status for _ in range(3)] == [200] * 3
    assert wire.ask("POST", host="other.test", body="pay").status == 408
    assert len(other.requests) == 5
