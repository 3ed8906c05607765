"""A real secret in a response is masked, or the response is cut before it."""

import base64
import gzip
import json
import random
import threading
import zlib

import pytest

from support import PATIENCE, random_text
from support.client import Client
from support.codings import CODINGS, ENCODINGS
from support.wire import LAST_CHUNK, CutError, chunk, message, response

URL = "https://api.test/"
CHUNKED = {"Transfer-Encoding": "chunked"}
each_coding = pytest.mark.parametrize("coding", CODINGS.values(), ids=CODINGS)


def long_text(size):
    return random.Random(size).randbytes(size // 2).hex().encode() + b" "


@pytest.mark.parametrize("status", [200, 302, 401])
def test_an_echo_is_masked_in_every_part_of_a_response(client, origin, secret, status):
    def echo(text):
        early = message("HTTP/1.1 103 Early Hints", {"Link": text})
        headers = {"Location": f"/next?key={text}", f"X-{text}": "name"}
        start = f"HTTP/1.1 {status} bad key {text}"
        return early + message(start, headers, chunks=[text], trailers={"X-Key": text})

    origin.answer(lambda _: echo(secret.value))
    wire = client.send("GET", URL, secret.bearer | {"TE": "trailers"})
    assert wire.read_response()["Link"] == secret.placeholder
    reply = wire.read_response()
    assert reply.start == f"HTTP/1.1 {status} bad key {secret.placeholder}"
    assert reply["Location"] == f"/next?key={secret.placeholder}"
    assert reply[f"X-{secret.placeholder}"] == "name"
    assert reply.text == reply.trailer("X-Key") == secret.placeholder


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_an_encoded_echo_is_masked_at_the_same_length(client, origin, secret, encode):
    text = encode(secret.value.encode()).decode()
    body = json.dumps({"before": 1, "key": text, "after": 2})
    origin.reply(200, {"X-Key": text}, body=body)
    reply = client.get(URL)
    assert int(reply["Content-Length"]) == len(body)
    for masked in (reply["X-Key"], reply.json()["key"]):
        assert len(masked) == len(text)
        assert not any(text[at : at + 12] in masked for at in range(12, len(text) - 12))
    assert (reply.json()["before"], reply.json()["after"]) == (1, 2)


def test_an_echo_of_basic_credentials_stays_valid_base64(client, origin, secret):
    origin.answer(lambda seen: response(body=seen["Authorization"].removeprefix("Basic ")))
    echoed = client.curl("--user", f"user:{secret.placeholder}", URL).stdout
    decoded = base64.b64decode(echoed, validate=True)
    assert len(decoded) == len(f"user:{secret.value}")
    assert secret.value[3:9].encode() not in decoded


def test_a_secret_is_masked_for_every_agent_from_every_origin(cli, proxy, plain, secret):
    cli("allow", "plain.test")
    plain.reply(body=f"found {secret.value} in a commit")
    reply = Client(proxy, cli.add_agent("stranger")).get("http://plain.test/")
    assert reply.text == f"found {secret.placeholder} in a commit"


def test_a_partial_echo_is_masked_over_all_that_it_shows(client, origin, secret):
    origin.reply(body=f'"{secret.value[:30]}" was truncated')
    text = client.get(URL).text
    assert len(text) == len(f'"{secret.value[:30]}" was truncated')
    assert not any(secret.value[at : at + 5] in text for at in range(3, 26))


def test_a_short_secret_is_masked_only_for_requests_that_carried_it(cli, client, origin, secret):
    pin = cli.add_secret("PIN", "--host", "api.test", value=random_text(10))
    cli("agent", "edit", "builder", "--add-secret", pin.name)
    origin.reply(body=f"<{pin.value}>")
    masked = client.get(URL, pin.bearer).text
    assert len(masked) == 12 and pin.value not in masked
    assert client.get(URL).text == f"<{pin.value}>"


def test_a_secret_split_between_chunks_is_masked(client, origin, secret):
    wire = client.tunnel()
    for offset in range(1, len(secret.value)):
        origin.reply(chunks=["key: " + secret.value[:offset], secret.value[offset:] + " end"])
        assert wire.ask().text == f"key: {secret.placeholder} end"


def test_silence_releases_what_is_held_and_matching_goes_on(client, origin, secret):
    released = threading.Event()

    @origin.script
    def hesitate(_, wire):
        wire.send(response(200, CHUNKED) + chunk(secret.value[:10]))
        released.wait(2 * PATIENCE)
        wire.send(chunk(secret.value[10:]) + LAST_CHUNK)

    wire = client.send("GET", URL)
    wire.read_until(secret.value[:10])
    released.set()
    text = wire.read_response().text
    assert len(text) == len(secret.value)
    assert not any(secret.value[at : at + 5] in text for at in range(10, 46))


def test_a_long_response_is_masked_as_it_streams(client, origin, secret):
    text = long_text(70_001)
    origin.reply(body=(text + secret.value.encode() + b" ") * 40)
    assert client.get(URL).body == (text + secret.placeholder.encode() + b" ") * 40


def test_a_stream_is_masked_after_its_secret_is_rotated_away(cli, client, origin, secret):
    rotated = threading.Event()

    @origin.script
    def late_echo(seen, wire):
        wire.send(response(200, CHUNKED) + chunk("data: begun\n\n"))
        rotated.wait(PATIENCE)
        wire.send(chunk(seen["Authorization"]) + LAST_CHUNK)

    wire = client.send("GET", URL, secret.bearer)
    wire.read_until("begun")
    cli.rotate_secret(secret.name)
    cli.rotate_secret(secret.name)
    assert client.get("http://coatcheck.internal/").status == 200
    rotated.set()
    assert wire.read_response().text.endswith(secret.placeholder)


@each_coding
def test_a_clean_compressed_response_arrives_byte_for_byte(client, origin, coding):
    for size in (100, 600_000):
        body = coding.compress(long_text(size))
        origin.reply(200, coding.header, body=body)
        reply = client.get(URL)
        assert (reply.body, reply["Content-Encoding"]) == (body, coding.name)
        assert reply["Content-Length"] == str(len(body))


@each_coding
def test_a_small_compressed_echo_arrives_decoded_and_masked(client, origin, secret, coding):
    origin.reply(200, coding.header, body=coding.compress(f"key {secret.value}.".encode()))
    wire = client.tunnel()
    for _ in range(2):
        reply = wire.ask()
        assert (reply.text, reply["Content-Encoding"]) == (f"key {secret.placeholder}.", None)


def test_a_long_compressed_response_is_cut_before_a_late_secret(cli, client, origin, secret):
    body = gzip.compress(long_text(5_000_000) + secret.value.encode() + b" the end", 1)
    origin.reply(200, CODINGS["gzip"].header, body=body)
    wire = client.send("GET", URL)
    with pytest.raises(CutError):
        wire.read_response()
    arrived = zlib.decompressobj(wbits=31).decompress(wire.bodies)
    assert secret.value[3:9].encode() not in arrived
    record = cli.record()
    assert record["verdict"] != "allowed" and record["findings"]


def test_nginx_gzip_is_masked_for_curl(client, nginx, secret):
    text = "a line of the file\n" * 50
    (nginx.files / "env").write_text(text + secret.value)
    output = client.curl("--compressed", "https://nginx.test/files/env").stdout
    assert output.decode() == text + secret.placeholder


def test_origins_are_offered_only_codings_that_can_be_read(client, origin):
    def offered(value):
        client.get(URL, value and {"Accept-Encoding": value})
        return origin.last["Accept-Encoding"]

    assert offered(None) is None
    assert offered("gzip,deflate, br;q=0.5,  zstd") == "gzip,deflate, br;q=0.5,  zstd"
    assert offered("compress, gzip, dcb").replace(" ", "") == "gzip"
    for kept in ("identity;q=1,*;q=0", "lz4,xz,snappy,bz2", "gzip,,compress; q=0.0"):
        assert offered(kept) == kept
    assert offered("compress;q=0.01") == offered("compress") == "identity"
    assert "*" not in offered("*")
