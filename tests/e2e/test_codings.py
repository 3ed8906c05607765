"""Content codings that are mislabelled, stacked or unusual. See also odd_origins/codings.py."""

import bz2
import functools
import gzip
import lzma
import queue
import random
import struct
import zlib

import brotli
import pytest
import snappy
import zstandard

from support import PATIENCE, wait_for
from support.aws import aws_chunked
from support.client import Client
from support.codings import CODINGS, by_program, snappy_stream
from support.http2 import Http2Client, Http2Origin, respond
from support.wire import LAST_CHUNK, CutError, chunk, response

URL = "https://api.test/"
LEAK = (403, "secret_leak")
UNSCANNABLE = (403, "unscannable")
PROTOBUF = {"Content-Type": "application/x-protobuf"}
BROTLI, ZSTD, RAW = (CODINGS[name].compress for name in ("br", "zstd", "raw-deflate"))
LZ4 = by_program("lz4")


def label(value):
    return {"Content-Encoding": value}


def text_with(word, padding=0):
    """The word's halves come first in pieces, so that no compressor leaves it as it is."""
    pieces = " ".join(word[at : at + 7] for at in range(0, len(word), 7))
    return f"{random.Random(1).randbytes(padding).hex()} {pieces} {word} {'=' * 99}".encode()


def stacked(*encoders):
    return lambda data: functools.reduce(lambda data, encode: encode(data), encoders, data)


def gzip_and(more):
    return lambda data: gzip.compress(data) + more


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 0xFF]) + data[at:][1:]


STRAY = ["none", "UTF-8", "binary", "text", "base64", "7bit", "compress", "dcb", "identity, x"]
KNOWN = ["gzip", "deflate", "br", "zstd", "xz", "bzip2", "lz4", "snappy", "aws-chunked"]
MISLABELLED = [
    *((name, gzip.compress) for name in ["none", *KNOWN[1:], "gzip, gzip", "br, gzip, deflate"]),
    ("aws-chunked,gzip", gzip.compress),
    ("gzip, aws-chunked", gzip.compress),
    ("UTF-8, br", BROTLI),
    ("br, aws-chunked", BROTLI),
    ("gzip", ZSTD),
    ("br", zlib.compress),
    ("compress", lzma.compress),
    ("gzip, br", stacked(BROTLI, gzip.compress)),
    ("br, gzip", stacked(gzip.compress, BROTLI)),
    ("zstd, br, gzip", stacked(BROTLI, gzip.compress, ZSTD)),
    (", ".join(["gzip"] * 40), gzip.compress),
    ("gzip", gzip_and(bytes(600))),
    ("gzip", gzip_and(b"\n<!-- served in 3 ms -->")),
    ("gzip", lambda data: gzip.compress(b"one") + b"junk" + gzip.compress(data)),
    ("gzip", lambda data: flip(gzip.compress(b"one"), -6) + gzip.compress(data)),
    ("gzip", lambda data: flip(gzip.compress(data), -6)),
    ("gzip", lambda data: gzip.compress(data)[:-3]),
    ("deflate", lambda data: zlib.compress(data)[:-4]),
    ("deflate", lambda data: RAW(data) + b"\r\n"),
    ("br", lambda data: BROTLI(data) + b"\n"),
    ("zstd", lambda data: ZSTD(data) + b"junk after the frame"),
]
AS_LABELLED = [
    *((name, gzip.compress) for name in ["X-GZip", '"gzip"', "gzip;q=1", "identity,, gzip"]),
    ("brotli", BROTLI),
    (", ".join(["br"] * 7), stacked(*[BROTLI] * 7)),
    ("gzip", stacked(gzip.compress, gzip.compress)),
    ("", bytes),
]


def fetch(client, headers=None):
    """None if the response is cut."""
    try:
        return client.get(URL, headers)
    except CutError:
        return None


def unread(cli, count):
    """For each of so many requests, whether it has a finding of a coding that was not read."""

    def ended():
        records = [record for record in cli.records() if record["verdict"] != "incomplete"]
        return len(records) == count and records

    kinds = ([f["kind"] for f in r["findings"]] for r in wait_for(ended, "the records"))
    return ["unreadable_coding" in found for found in kinds]


def test_a_plain_body_under_any_label_passes_with_a_finding_and_is_masked(
    cli, client, origin, secret
):
    names = [*STRAY, *KNOWN, "gzip, br"]
    bodies = [b"h", b"hello", b"\x89PNG" + bytes(range(256)), b'{"a": 1}\n' * 9000]
    for name in names:
        for body in bodies:
            origin.reply(200, label(name), body=body)
            reply = client.get(URL)
            assert (reply["Content-Encoding"], reply.body) == (name, body), name
    assert all(unread(cli, len(names) * len(bodies)))

    for name in names:
        for start in (b"", b'{"key": "', "é ".encode(), b"x " * 40_000):
            body = start + secret.value.encode()
            for framing in ({"body": body}, {"chunks": [body]}):
                origin.reply(200, label(name), **framing)
                assert client.get(URL).body == start + secret.placeholder.encode(), name


@pytest.mark.parametrize("padding", [0, 70_000], ids=["short", "long"])
def test_promise_6_a_body_in_another_coding_than_labelled_is_unchanged(
    cli, client, origin, secret, padding
):
    for number, (name, encode) in enumerate(MISLABELLED + AS_LABELLED):
        body = encode(text_with("nothing", padding))
        origin.reply(200, label(name), body=body)
        reply = client.get(URL, secret.bearer if number % 2 else None)
        assert (reply.status, reply["Content-Encoding"], reply.body) == (200, name, body), number
    wanted = [True] * len(MISLABELLED) + [False] * len(AS_LABELLED)
    assert sorted(unread(cli, len(wanted))) == sorted(wanted)


@pytest.mark.parametrize("padding", [0, 70_000], ids=["short", "long"])
def test_promise_1_no_wrong_label_lets_a_secret_through(cli, client, origin, secret, padding):
    cases = MISLABELLED + AS_LABELLED
    text, masked = text_with(secret.value, padding), secret.placeholder.encode()
    for number, (name, encode) in enumerate(cases):
        origin.reply(200, label(name), body=encode(text))
        reply = fetch(client)
        assert not reply or reply.outcome == LEAK or masked in reply.body, number
    unread(cli, len(cases))
    assert len(cli.records("--secret", secret.name)) == len(cases)


def test_what_a_decoder_loses_at_damage_is_not_passed_unread(client, origin, secret):
    """These libraries report damage in place of the output that came before it."""
    text = text_with(secret.value)
    packer = zstandard.ZstdCompressor().compressobj()
    block = packer.compress(text) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    cases = [("zstd", block + b"\xff" * 9, LEAK)]
    cases += [("lz4", by_program("lz4", "--no-frame-crc")(text)[:-4] + b"\xff" * 9, LEAK)]
    for padding, outcome in ((0, LEAK), (2000, UNSCANNABLE)):
        packer = brotli.Compressor()
        start = packer.process(text_with(secret.value, padding)) + packer.flush()
        cases += [("br", start + b"\xff" * 9, outcome)]
    for name, body, outcome in cases:
        origin.reply(200, label(name), body=body)
        assert client.get(URL).outcome == outcome, name


def test_no_body_needs_no_decoding(cli, client, origin):
    cases = [("HEAD", 200), ("GET", 204), ("GET", 304), ("GET", 200)]
    for method, status in cases:
        for name in ("gzip", "compress"):
            origin.reply(status, label(name) | {"Content-Length": "0"})
            reply = client.request(method, URL)
            assert (reply.status, reply["Content-Encoding"]) == (status, name)
    assert not any(unread(cli, 2 * len(cases)))


def test_a_coding_that_cannot_be_opened_is_withheld_only_after_a_secret(client, origin, secret):
    text = text_with("nothing")
    for name, body in [
        ("compress", by_program("compress", "-f")(text)),
        ("dcb", b"\xffDCB" + bytes(32) + BROTLI(text)),
        ("dcz", b"\x5e\x2a\x4d\x18\x20\0\0\0" + bytes(32) + ZSTD(text)),
    ]:
        origin.reply(200, label(name), body=body)
        assert client.get(URL).body == body
        refusal = client.get(URL, secret.bearer)
        assert refusal.outcome == UNSCANNABLE and name in refusal.text


def test_a_stack_that_is_too_deep_to_read_is_withheld(client, origin):
    origin.reply(200, label(",".join(["br"] * 17)), body=stacked(*[BROTLI] * 17)(b"hello"))
    assert client.get(URL).outcome == UNSCANNABLE


def test_a_mislabelled_event_does_not_wait_for_the_next(client, origin, secret):
    events = queue.Queue()

    @origin.script
    def stream(seen, wire):
        wire.send(response(200, {"Transfer-Encoding": "chunked"} | label(seen["X-Label"])))
        while event := events.get(timeout=PATIENCE):
            wire.send(chunk(event))
        wire.send(LAST_CHUNK)

    for name in ["UTF-8", *KNOWN]:
        for first in (":\n\n", "id: 1\n\n", "data: é\n\n", "event: a\r\n\r\n"):
            wire = client.send("GET", URL, {"X-Label": name})
            events.put(first)
            wire.read_until(first)
            events.put(f"data: {secret.value}\n\n")
            events.put(None)
            assert wire.read_response().text == f"{first}data: {secret.placeholder}\n\n", name


def test_promise_1_brotli_that_starts_with_a_stored_event_is_not_taken_for_text(
    client, origin, secret
):
    """At these lengths, the header that brotli puts before the event has no control character."""
    has_arrived = queue.Queue()

    @origin.script
    def stream(seen, wire):
        packer = brotli.Compressor(quality=5)
        start = packer.process(f"data: {seen['X-Data']}\n\n".encode()) + packer.flush()
        wire.send(response(200, {"Transfer-Encoding": "chunked"} | label("br")) + chunk(start))
        has_arrived.get(timeout=PATIENCE)
        wire.send(chunk(packer.process(text_with(secret.value)) + packer.finish()) + LAST_CHUNK)

    for length in (12, 14, 20):
        wire = client.send("GET", URL, {"X-Data": "abcdefghijklmnopqrst"[:length]})
        head = wire.read_head()
        has_arrived.put(True)
        with pytest.raises(CutError):
            wire.read_body(head)


SENT = {
    "snappy": ("snappy", snappy.compress),
    "snappy, framed": ("snappy", snappy_stream),
    "x-snappy-framed": ("x-snappy-framed", snappy_stream),
    "lz4": ("lz4", LZ4),
    "zlib": ("zlib", zlib.compress),
    "xz": ("xz", lambda data: lzma.compress(data, preset=1)),
    "bz2": ("bz2", bz2.compress),
    "bzip2": ("bzip2", lambda data: bz2.compress(data, 1)),
    "zstd1": ("zstd1", ZSTD),
    "x-gzip": ("identity, x-gzip", gzip.compress),
    "aws-chunked first": ("aws-chunked,gzip", stacked(gzip.compress, aws_chunked)),
    "aws-chunked last": ("gzip,aws-chunked", stacked(gzip.compress, aws_chunked)),
    "a charset": ("UTF-8", bytes),
    "amz-1.0": ("amz-1.0", bytes),
    "a file in framed snappy": (None, snappy_stream),
}


@pytest.mark.parametrize("padding", [0, 70_000], ids=["short", "long"])
def test_what_infrastructure_clients_send_is_read(client, origin, secret, padding):
    cases = [(label(name) if name else {}, encode) for name, encode in SENT.values()]
    cases += [(PROTOBUF, snappy.compress), (PROTOBUF, lambda data: b"\x0a\x85\x01" + data)]
    for headers, encode in cases:
        clean = encode(text_with("nothing", padding))
        assert client.post(URL, headers, body=clean).status == 200, headers
        assert origin.last.body == clean
        assert origin.last["Content-Encoding"] == headers.get("Content-Encoding")
        dirty = encode(text_with(secret.value, padding))
        assert client.post(URL, headers, body=dirty).outcome == LEAK, headers
    assert sum(seen.complete for seen in origin.requests) == len(cases)


def test_a_request_that_cannot_be_read_is_refused_by_the_name_of_its_coding(client, origin):
    block = snappy.compress(text_with("nothing"))
    for name, body, words in [
        ("compress", b"anything", "compress"),
        ("gzip", gzip.compress(b"the first part")[:-9], "cut short in its content coding, gzip"),
        ("gzip", b"plain", "not valid in its content coding, gzip"),
        ("snappy", block[:-1], "cut short in its content coding, snappy"),
        ("snappy", block + b"x", "not valid in its content coding, snappy"),
        ("snappy", b"\xff\xff\xff\xff\x0f\0x", "cut short"),
        ("snappy", snappy.compress(bytes(32 * 2**20 + 1)), "32 MiB"),
        ("<b>", b"anything", "its content coding is none"),
    ]:
        refusal = client.post(URL, label(name), body=body)
        assert refusal.outcome == UNSCANNABLE and words in refusal.text, words
    assert not any(seen.complete for seen in origin.requests)


def test_a_slot_in_a_body_is_swapped_under_a_label_that_names_no_coding(cli, serve, origin):
    key = cli.add_secret("KEY", "--host", "api.test", "--in", "json:/key")
    client = Client(serve(), cli.add_agent("writer", "--secret", "KEY"))
    for name in ("UTF-8", "amz-1.0"):
        headers = {"Content-Type": "application/json"} | label(name)
        assert client.post(URL, headers, body=f'{{"key": "{key.placeholder}"}}').status == 200
        assert origin.last.text == f'{{"key": "{key.value}"}}'


def test_on_leak_mask_leaves_snappy_as_its_receiver_needs_it(cli, client, origin, secret):
    cli("allow", "api.test", "--on-leak", "mask")
    clean, dirty = (snappy.compress(text_with(word)) for word in ("nothing", secret.value))
    for headers in (label("snappy"), PROTOBUF):
        assert client.post(URL, headers, body=clean).status == 200
        assert origin.last.body == clean
        assert client.post(URL, headers, body=dirty).outcome == LEAK
    assert client.post(URL, PROTOBUF, body=b"\x0a\x30" + secret.value.encode()).status == 200
    assert origin.last.body == b"\x0a\x30" + secret.placeholder.encode()


def test_grpc_messages_in_snappy_are_read_and_no_label_of_theirs_is_a_hint(
    make_origin, serve, agent, secret
):
    def message(content):
        return struct.pack(">BI", 1, len(content)) + content

    def call(sent, answered, coding="snappy"):
        fields = grpc | {"grpc-encoding": coding}
        origin.script(lambda stream, client: respond(stream, client, answered, fields))
        return peer.ask("POST", "/a.B/C", grpc | {"grpc-encoding": "snappy"}, sent)

    origin = make_origin("api.test", kind=Http2Origin)
    peer = Http2Client(Client(serve(), agent))
    grpc = {"Content-Type": "application/grpc"}
    clean, dirty = (message(snappy_stream(text_with(word))) for word in ("nothing", secret.value))
    assert call(clean, clean).body == origin.last.body == clean
    assert call(dirty, clean)["Coatcheck-Reason"] == "secret_leak"
    assert secret.placeholder.encode() in call(clean, dirty).body
    for coding in ("none", "identity,", "other", "gzip"):
        assert not call(clean, message(secret.value.encode()), coding).body, coding
