"""Bad input from a client or an origin gets its stated error, and everything else goes on."""

import contextlib
import random
import socket
import time

import pytest

from support.wire import Wire, request, response

HEAD = b"POST / HTTP/1.1\r\nHost: api.test\r\n"
CHUNKED_HEAD = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"

BAD_HEADS = {
    "two lengths": HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "length and chunks": HEAD + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "length and empty coding": HEAD + b"Transfer-Encoding: \r\nContent-Length: 1\r\n\r\na",
    "signed length": HEAD + b"Content-Length: +1\r\n\r\na",
    "overflowing length": HEAD + b"Content-Length: 18446744073709551617\r\n\r\na",
    "other transfer coding": HEAD + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "chunks in 1.0": CHUNKED_HEAD.replace(b"1.1", b"1.0") + b"0\r\n\r\n",
    "folded line": HEAD + b"X-A: 1\r\n 2\r\n\r\n",
    "space before colon": HEAD + b"X-A : 1\r\n\r\n",
    "empty name": HEAD + b": 1\r\n\r\n",
    "bare LF": HEAD + b"X-A: 1\nX-B: 2\r\n\r\n",
    "bare CR": HEAD + b"X-A: 1\rX-B: 2\r\n\r\n",
    "only LF": b"GET / HTTP/1.1\nHost: api.test\n\n",
    "NUL": HEAD + b"X-A: 1\0\r\n\r\n",
    "tab in target": request("GET", "/a\tb", "api.test"),
    "relative target": request("GET", "a", "api.test"),
    "version 0.9": b"GET /\r\n\r\n",
    "version 2.0": b"GET / HTTP/2.0\r\nHost: api.test\r\n\r\n",
    "another protocol": b"SSH-2.0-OpenSSH_9.2\r\n\r\n",
    "no host": b"GET / HTTP/1.1\r\n\r\n",
    "two hosts": HEAD + b"Host: api.test\r\n\r\n",
    "user in host": request("GET", "/", "user@api.test"),
    "user in target": request("GET", "https://user@api.test/", "api.test"),
    "method that is no token": request("GE(T", "/", "api.test"),
}
BAD_BODIES = {
    "size": b"zz\r\na\r\n0\r\n\r\n",
    "overflow": b"10000000000000001\r\na\r\n0\r\n\r\n",
    "ending": b"1\r\naXX0\r\n\r\n",
    "bare LF": b"1\na\n0\n\n",
    "folded trailer": b"0\r\nX-A: 1\r\n 2\r\n\r\n",
    "length in trailer": b"0\r\nContent-Length: 5\r\n\r\n",
}
BAD_RESPONSES = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0-OpenSSH_9.2\r\n\r\n",
    "half a head": b"HTTP/1.1 200 OK\r\nX-A",
    "two-digit status": b"HTTP/1.1 20 OK\r\nContent-Length: 0\r\n\r\n",
    "two lengths": response(200, {"Content-Length": 1}, body="ab"),
    "unknown transfer coding": response(200, {"Transfer-Encoding": "compress"}, chunks=["ab"]),
    "long head": response(200, {"X-A": "a" * 310_000}, body=""),
    "many fields": response(200, [("X-A", "a")] * 5001, body=""),
    "unasked upgrade": response(101, {"Connection": "Upgrade", "Upgrade": "h2c"}),
}


@pytest.mark.parametrize("head", BAD_HEADS.values(), ids=BAD_HEADS)
def test_a_malformed_head_is_refused_and_ends_its_connection(cli, client, origin, head):
    bystander, wire = client.tunnel(), client.tunnel()
    wire.send(head + request("GET", "/smuggled", "api.test"))
    reply = wire.read_response()
    assert reply.outcome == (400, "bad_request")
    assert wire.read_to_end() == b""
    assert origin.connections == []
    assert bystander.ask().status == 200
    assert cli.record(id=reply["Coatcheck-Id"])["reason"] == "bad_request"


@pytest.mark.parametrize("body", BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_malformed_chunk_is_refused_and_never_completes(client, origin, body):
    wire = client.tunnel()
    wire.send(CHUNKED_HEAD + body)
    assert wire.read_response().outcome == (400, "bad_request")
    origin.wait_until_all_closed()
    assert not any(seen.complete for seen in origin.requests)


def test_a_malformed_proxy_target_is_refused(client):
    authorities = ["api.test", "api.test:0", "api.test:65536", ":443", "a..test:443", "[::1:443"]
    for authority in [*authorities, "u@api.test:443", "api.test:443/x", f"{'a' * 64}.test:443"]:
        wire = client.dial()
        wire.send(request("CONNECT", authority, authority, client.credentials))
        assert wire.read_head().outcome == (400, "bad_request"), authority
    for target in ["/", "ftp://plain.test/", "http:///a", "http://plain.test:x/"]:
        reply = client.dial().ask("GET", target, "plain.test", client.credentials)
        assert reply.outcome == (400, "bad_request"), target


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [
        ("/" + "a" * 70_000, {}, 414),
        ("/", {"X-A": "a" * 70_000}, 431),
        ("/", [("X-A", "a")] * 256, 431),
    ],
    ids=["target", "field", "fields"],
)
def test_a_head_past_its_limit_is_too_large(client, origin, target, headers, status):
    assert client.get(f"https://api.test{target}", headers).outcome == (status, "too_large")
    assert origin.connections == []


def test_a_head_just_within_its_limits_passes(client, origin):
    headers = [(f"X-{count:03}", "a" * 240) for count in range(255)]
    assert client.get("https://api.test/", headers).status == 200
    assert origin.last.headers[1:] == headers


def test_trailers_past_their_limit_are_too_large(client, origin):
    reply = client.post("https://api.test/", chunks=["a"], trailers={"X-A": "a" * 70_000})
    assert reply.outcome == (431, "too_large")


def test_a_head_must_finish_in_time_but_an_origin_may_think_for_longer(client, origin):
    origin.answer(lambda _: time.sleep(11) or response(body="considered"))
    patient, handshake, dribbler = (
        client.send("GET", "https://api.test/"),
        client.connect("api.test:443"),
        client.dial(),
    )
    handshake.send(b"\x16\x03\x01")
    dribbler.send("GET http://plain.test/ HTTP/1.1\r\nX-A: ")
    for _ in range(8):
        time.sleep(1)
        dribbler.send("a")
    dribbler.socket.settimeout(8)
    dribbler.read_to_end()
    handshake.read_to_end()
    assert patient.read_response().text == "considered"


@pytest.mark.parametrize("answer", BAD_RESPONSES.values(), ids=BAD_RESPONSES)
def test_a_malformed_response_is_the_origins_fault(cli, client, origin, answer):
    origin.reply_and_close(answer)
    assert client.get("https://api.test/").outcome == (502, "origin_protocol")
    assert cli.record()["verdict"] == "failed"
    origin.reply(body="ok")
    assert client.get("https://api.test/").text == "ok"


def test_a_peers_text_stays_text_in_the_log(cli, client):
    for target in [b"/\x1b[2J\x07", b"/\xff\xc2\x9b", b'/"\\,{}', b"/" + b"a" * 5000]:
        wire = client.tunnel("denied.test")
        wire.send(b"GET %s HTTP/1.1\r\nHost: denied.test\r\n\r\n" % target)
        record = cli.record(id=wire.read_response()["Coatcheck-Id"])
        assert len(record["path"] or "") < 2100
    assert cli("log").stdout.replace("\n", "").replace("\t", "").isprintable()


def mutate(generator, data):
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(data))
        data[at : at + generator.randint(0, 4)] = generator.choice(
            [b"", b"\r\n", b"\n", b"\0", b" ", b":", b"%", b"f" * 17, generator.randbytes(2)]
        )
    return data


def test_mangled_requests_and_responses_never_end_the_process(client, plain):
    generator = random.Random(2)
    headers = client.credentials | {"Accept-Encoding": "gzip"}
    good_request = request(
        "POST", "http://plain.test/a?b=%41", "plain.test", headers, chunks=["ab"], trailers={"A": 1}
    )
    good_response = response(103) + response(200, {"A": 1}, chunks=["ab"], trailers={"A": 1})
    for _ in range(300):
        with client.dial() as wire, contextlib.suppress(ConnectionError):
            wire.send(mutate(generator, good_request))
            wire.socket.shutdown(socket.SHUT_WR)
            wire.read_to_end()
    for _ in range(300):
        plain.reply_and_close(mutate(generator, good_response), Wire.close)
        with client.send("GET", "http://plain.test/", {"Connection": "close"}) as wire:
            wire.read_to_end()
    plain.reply(body="ok")
    assert client.get("http://plain.test/").text == "ok"
