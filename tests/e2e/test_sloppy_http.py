"""Responses that only browsers read, and what tolerance must not cost. See also odd_origins/."""

import contextlib
import gzip
import random
import select

import pytest

from support import PATIENCE, random_text
from support.http2 import Http2Client, Http2Origin, frame, respond
from support.wire import LAST_CHUNK, CutError, chunk, response

URL = "https://api.test/"
PLAIN = "http://plain.test/"
OK = b"HTTP/1.1 200 OK\r\n"
HELLO = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
GZIPPED = OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n"
DATA, HEADERS, RST_STREAM = 0, 1, 3
END_STREAM, END_HEADERS = 1, 4
STATUS = (":status", "200")

SLOPPY = [
    b"\r\n" + OK + HELLO,
    b"\xef\xbb\xbf" + OK + HELLO,
    response(100) + b"\r\n" + OK + HELLO,
    response(103, {"Content-Length": 5}) + OK + HELLO,
    b"HTTP/1.2 200 OK\r\n" + HELLO,
    b"HTTP/1\t200\tOK\r\n" + HELLO,
    OK + b"no colon\r\n" + HELLO,
    OK + b"X-A: a\rb\0c\r\n" + HELLO,
    OK + b"Content-Length : 5\r\n\r\nhello",
    OK + b"Content-Length: 5\r\n" + HELLO,
    OK + b"Transfer-Encoding:\r\n" + HELLO,
    OK + b"Transfer-Encoding: binary\r\n" + HELLO,
    OK + b"Content-Length: 1\r\nContent-Length: 2\r\n" + CHUNKED + chunk("hello") + LAST_CHUNK,
    OK + CHUNKED + b"5\nhello\n0\r\n\r\n",
    OK + CHUNKED + chunk("hello") + b"0\r\nno colon\r\nContent-Length: 1\r\n\r\n",
]


@pytest.fixture
def origin2(make_origin):
    return make_origin("api.test", kind=Http2Origin)


def assert_fails(client):
    with contextlib.suppress(CutError):
        assert client.send("GET", URL).read_final_response().outcome == (502, "origin_protocol")


def send_frames(origin, *parts):
    """Each part is a list of fields or bytes of data. The last one ends the stream."""

    @origin.script
    def send(stream, peer):
        peer.flush()
        for number, part in enumerate(parts, 1):
            flags = END_STREAM * (number == len(parts))
            if isinstance(part, bytes):
                peer.wire.send(frame(DATA, flags, stream.id, part))
            else:
                block = peer.h2.encoder.encode(part)
                peer.wire.send(frame(HEADERS, flags | END_HEADERS, stream.id, block))


def test_a_sloppy_response_is_read_and_its_connection_is_not_used_again(client, origin):
    wire, peer = client.tunnel(), Http2Client(client)
    for answer in SLOPPY:
        origin.answer(lambda _, answer=answer: answer)
        reply, stream = wire.ask(), peer.ask()
        assert (reply.status, reply.text) == (200, "hello"), answer
        assert (stream.outcome, stream.body, stream.complete) == ((200, None), b"hello", True)
    assert len(origin.connections) == len(origin.requests) == 2 * len(SLOPPY)


def test_fields_go_on_in_their_regular_form(client, origin):
    origin.answer(lambda _: OK + b"X-Note : kept\r\nA: b\r\n\tc\nD: e\rF: g\r\nh i: j\r\n" + HELLO)
    fields = [("X-Note", "kept"), ("A", "b c"), ("D", "e F: g"), ("Content-Length", "5")]
    assert client.get(URL).headers == fields


def test_a_length_that_is_no_number_is_ignored(client, origin):
    for length in (b"", b"-1", b"unknown", b"9" * 30, b"0x5", b"0.5e+01", b"1e3"):
        origin.reply_and_close(OK + b"Content-Length: %s\r\n\r\nhello" % length)
        assert client.get(URL).text == "hello"


def test_an_answer_to_head_keeps_a_length_that_http2_takes(client, origin):
    peer = Http2Client(client)
    for fields, length in [
        ([("Content-Length", "7, 7"), ("Content-Length", "7")], "7"),
        ([("Content-Length", "many")], None),
        ([("Transfer-Encoding", "identity")], None),
    ]:
        origin.reply(200, fields)
        stream = peer.ask("HEAD")
        assert (stream.outcome, stream["Content-Length"]) == ((200, None), length)


def test_what_follows_a_204_that_announced_it_answers_no_other_request(client, origin):
    forged = response(body="forged")
    wire = client.tunnel()
    origin.reply(204, {"Content-Length": len(forged)})
    assert wire.ask().status == 204
    origin.answer(lambda _: forged if len(origin.connections) == 1 else response(body="own"))
    assert wire.ask().text == "own"


def test_a_line_end_after_a_response_does_not_spoil_the_next(client, origin):
    wire = client.tunnel()
    assert wire.ask().text == "ok"
    origin.answer(lambda _: b"\r\n" + OK + HELLO)
    assert (wire.ask("POST", body="a").text, len(origin.connections)) == ("hello", 1)


def test_a_head_as_long_as_browsers_take_passes(client, origin):
    fields = [("Content-Security-Policy", "a" * 150_000), *[("Link", "b" * 40)] * 2000]
    origin.reply(200, fields, body="ok")
    assert client.get(URL).headers[:-1] == fields


def test_any_number_of_connection_fields_go(client, origin):
    origin.answer(lambda _: OK + b"Connection:\r\n" * 4000 + HELLO)
    assert client.get(URL).headers == [("Content-Length", "5")]


def test_long_heads_count_toward_the_agents_memory(client, plain):
    start = OK + b"Link: %s\r\n" % (b"a" * 52) * 4900
    plain.answer(lambda _: start)
    wires = {wire.socket: wire for wire in (client.send("GET", PLAIN) for _ in range(220))}
    answered = select.select(list(wires), [], [], 2 * PATIENCE)[0]
    assert wires[answered[0]].read_response().outcome == (503, "overloaded")


def test_a_secret_that_a_fold_or_a_control_character_splits_is_masked(cli, client, origin):
    value = cli.add_secret("SHORT", "--host", "api.test", value=random_text(20)).value.encode()
    pieces = [value[:7], value[7:14], value[14:]]
    for gap in (b"\r\n ", b" \n\t\t", b"\x01", b"\r", b"\0\0"):
        split = gap.join(pieces)
        line = b"X-Note: %s\r\n" % split
        end = b"0\r\n" + line + b"\r\n"
        origin.answer(lambda _, a=line, b=end: OK + a + CHUNKED + chunk("ok") + b)
        reply = client.get(URL)
        for text in (reply["X-Note"], reply.trailer("X-Note")):
            assert len(text.replace(" ", "")) == len(value)
            assert not any(piece.decode() in text for piece in pieces), gap
    origin.answer(lambda _: b"HTTP/1.1 200 %s\r\n" % b"\x01".join(pieces) + HELLO)
    assert pieces[1].decode() not in client.get(URL).start


def test_a_coding_on_a_sloppy_line_is_still_decoded_for_the_guard(client, origin, secret):
    body = gzip.compress(secret.value.encode())
    for line in (b"Content-Encoding : gzip", b"Content-Encoding:\r\n gzip\0"):
        origin.reply_and_close(OK + line + b"\r\n\r\n" + body)
        assert client.get(URL).text == secret.placeholder


def test_a_sloppy_line_hides_no_field_that_must_go(client, origin, secret):
    for line in (b"%s : a", b"%s\t:a", b" %s: a", b"%s:\n a", b"%s\0: a", b"\r%s: a"):
        for name in (b"Set-Cookie", b"Coatcheck-Reason"):
            origin.answer(lambda _, field=line % name: OK + field + b"\r\n" + HELLO)
            assert client.get(URL, secret.bearer).headers == [("Content-Length", "5")], line
    origin.answer(lambda _: OK + b"Content-Range : bytes 9-13/99\r\n" + HELLO)
    assert client.get(URL, secret.bearer).outcome == (403, "unscannable")


def test_a_long_body_in_a_transfer_coding_arrives_decoded(client, origin):
    text = random.Random(1).randbytes(100_000).hex().encode() + bytes(1_000_000)
    coded = gzip.compress(text) + gzip.compress(b"another member")
    origin.answer(lambda _: GZIPPED + chunk(coded[:5]) + chunk(coded[5:]) + LAST_CHUNK)
    assert client.get(URL).body == text + b"another member"


def test_a_sloppy_response_that_stops_early_is_still_cut(client, origin):
    for answer in [
        OK + b"X-A: b\r\n",
        OK + b"Content-Length: 0",
        b"HTTP/1.1 302 Found\r\nLocation: /a\r\nContent-Length: 1\r\n",
        OK + b"Content-Length: 9, 9\n\nhello",
        OK + b"Content-Length: 5\r\n" + CHUNKED + chunk("hello"),
        OK + CHUNKED + chunk("hello") + b"0\r\n",
        OK + CHUNKED + b"0x5\r\nhello\r\n" + LAST_CHUNK,
        GZIPPED + chunk(gzip.compress(b"hello")[:-4]) + LAST_CHUNK,
        GZIPPED + chunk("hello") + LAST_CHUNK,
    ]:
        origin.reply_and_close(answer)
        assert_fails(client)


def test_http2_fields_that_browsers_overlook_are_repaired(origin2, client):
    wire, peer = client.tunnel(), Http2Client(client)
    for fields in [
        [("connection", "keep-alive"), ("keep-alive", "timeout=5"), ("upgrade", "h2")],
        [("content-length", "5"), ("content-length", " 5, 5")],
        [("content-length", "unknown")],
        [("content-length", "0")],
        [("a", "b\r\nx-forged: 1"), ("c", "d\0x-forged\0e"), ("f\r\nx-forged", "1")],
        [(":method", "GET"), (":authority", "x-forged"), ("transfer-encoding", "chunked")],
    ]:
        send_frames(origin2, [STATUS, *fields], b"hello")
        reply, stream = wire.ask(), peer.ask()
        assert (reply.text, reply["X-Forged"], reply["Host"]) == ("hello", None, None), fields
        assert (stream.body, stream.complete, stream["X-Forged"]) == (b"hello", True, None)
    send_frames(origin2, [(":status", "204"), ("content-length", "5")], b"hello")
    assert wire.ask().status == 204
    fields = [(f"x-{number}", "0" * 200) for number in range(500)]
    origin2.script(lambda stream, peer: respond(stream, peer, "ok", fields))
    assert wire.ask().headers[:-1] == fields


def test_http2_fields_that_are_dropped_count_toward_the_limit(origin2, client):
    send_frames(origin2, [STATUS, *[("a" * 4000 + " ", "")] * 100], b"hello")
    assert client.get(URL).outcome == (502, "origin_protocol")


def test_http2_trailers_follow_a_length_of_0(origin2, client, secret):
    head = [STATUS, ("content-length", "0")]
    send_frames(origin2, head, [("grpc-status", "5"), ("x-note", secret.value)])
    trailers = [("grpc-status", "5"), ("x-note", secret.placeholder)]
    assert client.get(URL).trailers == Http2Client(client).ask().trailers == trailers
    send_frames(origin2, head, b"")
    assert client.get(URL).headers == head[1:]


@pytest.mark.parametrize("ended", [True, False])
def test_a_reset_with_no_error_may_follow_a_whole_http2_response(origin2, client, ended):
    @origin2.script
    def answer(stream, peer):
        peer.begin(stream, [STATUS, ("content-length", "5")])
        peer.h2.send_data(stream.id, b"hello", end_stream=ended)
        peer.wire.send(peer.h2.data_to_send() + frame(RST_STREAM, 0, stream.id, bytes(4)))

    assert client.get(URL).text == "hello"


def test_an_http2_response_that_is_not_whole_fails(origin2, client):
    send_frames(origin2, [STATUS, ("content-length", "9")], b"hello")
    assert client.get(URL).outcome == (502, "origin_protocol")
    for parts in [
        ([STATUS, ("content-length", "9")],),
        ([STATUS, ("content-length", "3")], b"hello"),
        ([STATUS, ("content-length", "5"), ("content-length", "3")], b"hel"),
        ([("a", "b")], b"hello"),
        ([(":status", "101")], [STATUS]),
        ([(":status", "103")],),
        (b"hello", [STATUS]),
        ([STATUS], [("a", "b")], b"hello"),
    ]:
        send_frames(origin2, *parts)
        assert_fails(client)

    for fields in ([], [("content-length", "9")]):

        @origin2.script
        def stop_early(stream, peer, fields=fields):
            peer.begin(stream, [STATUS, *fields])
            peer.h2.send_data(stream.id, b"hello")
            peer.h2.reset_stream(stream.id, 0)

        assert_fails(client)
