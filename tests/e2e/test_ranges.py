"""Ranges on requests that carry a secret: exact for clean files, and adding up to no secret."""

import base64
import gzip
import hashlib
import itertools
import json
import random
import re
import threading
import zlib

import pytest

from support import PATIENCE, made_up_secret, random_text, wait_for
from support.aws import Aws, add_key
from support.client import Client
from support.codings import CODINGS
from support.http2 import Http2Client, Http2Origin
from support.issuers import Issuer, pem
from support.sealed import Keys, start, tokenizer
from support.wire import CutError, chunk, response

URL = "https://api.test/file"
FILE = "https://nginx.test/files/file"
MARGIN = 64 * 1024
PARTIAL = (206, None)
WITHHELD = (403, "unscannable")


def lines(length):
    return b"".join(b"line %d\n" % number for number in range(length // 7 + 1))[:length]


def env(secret):
    return f"A=1\nKEY={secret.value}\nB=2\n".encode()


def span(first, end):
    return {"Range": f"bytes={first}-{end - 1}"}


def select(asked, size):
    """The start and the end that a lenient server reads from a range."""
    first, last = re.search(r"(\d*) *- *(\d*)", asked).groups()
    if not first:
        return max(size - int(last), 0), size
    return int(first), min(int(last or size) + 1, size)


def serve_file(origin, content, field="Range", headers=None, total=None, most=None, chunked=False):
    """`most` is the longest part that the origin sends."""

    @origin.answer
    def _(request):
        asked = request[field] or request.trailer(field)
        if not asked:
            return response(body=content)
        first, end = select(asked, len(content))
        if first >= end:
            return response(416, {"Content-Range": f"bytes */{len(content)}"}, body="")
        part = content[first:end][:most]
        stated = f"bytes {first}-{first + len(part) - 1}/{total or len(content)}"
        fields = {"Content-Range": stated, **(headers or {})}
        if not chunked:
            return response(206, fields, body=part)
        pieces = [part[at : at + 5000] for at in range(0, len(part), 5000)]
        return response(206, fields, chunks=pieces, trailers={"Content-Digest": "sha-256=:AA==:"})


def in_pieces(ask, end, first=0, step=8):
    replies = [ask(span(at, min(at + step, end))) for at in range(first, end, step)]
    assert {reply.outcome for reply in replies} == {PARTIAL}
    return b"".join(reply.body for reply in replies)


def essence(reply):
    body = bytes(reply.body) if reply.status < 300 else None
    return reply.outcome, reply["Content-Range"], body


@pytest.fixture
def get(client, secret):
    return lambda headers=None: client.get(URL, {**secret.bearer, **(headers or {})})


@pytest.fixture
def fetch(client, nginx, secret):
    """Asks nginx on one connection, with the secret unless told otherwise."""
    wire = client.tunnel("nginx.test")

    def ask(headers=None, method="GET", carry=True):
        headers = {**(secret.bearer if carry else {}), **(headers or {})}
        return wire.ask(method, "/files/file", "nginx.test", headers)

    return ask


@pytest.mark.parametrize("step", [1, 8, 15])
def test_pieces_add_up_to_the_masked_file(fetch, nginx, secret, step):
    (nginx.files / "file").write_bytes(env(secret))
    whole = in_pieces(fetch, len(env(secret)), step=step)
    assert whole.decode() == f"A=1\nKEY={secret.placeholder}\nB=2\n"


def test_suffixes_and_open_ranges_are_masked(fetch, nginx, secret):
    (nginx.files / "file").write_bytes(lines(200_000) + env(secret))
    whole = fetch().body
    for count in range(1, 60):
        assert fetch({"Range": f"bytes=-{count}"}).body == whole[-count:]
        assert fetch({"Range": f"bytes={len(whole) - count}-"}).body == whole[-count:]


SPELLINGS = {
    "plain": lambda value: value,
    "reversed": lambda value: value[::-1],
    "hex": lambda value: value.hex().encode(),
    "base64": lambda value: base64.encodebytes(b"x" * 40 + value),
    "utf-16": lambda value: value.decode().encode("utf-16-le"),
    "escaped thrice": lambda value: b"".join(b"%%2525%02X" % byte for byte in value),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("padding", [0, 3000, 150_000])
def test_no_partition_adds_up_to_a_secret(fetch, nginx, secret, spell, padding):
    spelled = spell(secret.value.encode())
    content = lines(padding) + b" " + spelled + b" " + lines(padding)
    (nginx.files / "file").write_bytes(content)
    whole = fetch().body
    assert spelled not in whole
    generator = random.Random(padding)
    for _ in range(3):
        cuts = generator.sample(range(padding + 1, padding + len(spelled)), 20)
        edges = itertools.pairwise([0, *sorted(cuts), len(content)])
        assert b"".join(fetch(span(*edge)).body for edge in edges) == whole


@pytest.mark.parametrize("padding", [100, 150_000])
def test_a_private_key_is_masked_in_each_piece(cli, fetch, nginx, padding):
    key = cli.add_secret("PEM", "--guard-only", value=pem()).value.encode()
    (nginx.files / "file").write_bytes(lines(padding) + key + lines(padding))
    pieces = in_pieces(fetch, padding + len(key), padding, step=13)
    private_lines = key.splitlines()[8:-2]
    assert len(private_lines) > 10
    assert not [line for line in private_lines if line[20:32] in pieces]
    assert padding > MARGIN or pieces == fetch().body[padding:-padding]


def test_a_short_secret_is_masked_in_each_piece(cli, serve, nginx):
    short = cli.add_secret("SHORT", "--host", "nginx.test", value=random_text(12))
    client = Client(serve(), cli.add_agent("reader", "--secret", "SHORT"))
    (nginx.files / "file").write_bytes(env(short))
    whole = in_pieces(lambda asked: client.get(FILE, short.bearer | asked), len(env(short)), step=3)
    assert whole == client.get(FILE, short.bearer).body != env(short)


def test_a_read_that_ends_at_a_space_in_a_secret_releases_none_of_it(cli, client, origin, secret):
    words = [random_text(9) for _ in range(4)]
    phrase = cli.add_secret("PHRASE", "--guard-only", value=" ".join(words)).value.encode()
    content = lines(2000) + phrase + b"\n" + lines(100_000)
    begun = threading.Event()

    @origin.script
    def _(request, wire):
        _, end = select(request["Range"], len(content))
        stated = {"Content-Range": f"bytes 0-{end - 1}/{len(content)}", "Content-Length": end}
        wire.send(response(206, stated) + content[:2010])
        assert begun.wait(PATIENCE)
        wire.send(content[2010:end])

    wire = client.send("GET", URL, secret.bearer | span(0, 2020))
    reply = wire.read_head()
    for _ in wire.stream(reply):
        begun.set()
    assert reply.outcome == PARTIAL and len(reply.body) == 2020 and words[0] not in reply.text


@pytest.mark.parametrize("size", [0, 1, 100, MARGIN, MARGIN + 1, 3 * MARGIN, 1_500_000])
def test_ranges_of_a_clean_file_are_what_nginx_gives(fetch, nginx, size):
    generator = random.Random(size)
    (nginx.files / "file").write_bytes(generator.randbytes(size))
    edges = {0, 1, MARGIN, max(size - 1, 0), size, size + 1, size + MARGIN, size + 2 * MARGIN}
    asked = [form.format(n) for n in edges for form in ("{0}-{0}", "0-{0}", "{0}-", "-{0}")]
    for _ in range(30):
        first = generator.randrange(size + 10)
        asked.append(f"{first}-{first + generator.randrange(10 ** generator.randrange(7))}")
    for one in [*asked, "9-5", f"0-{2**62}", f"{2**62}-"]:
        headers = {"Range": f"bytes={one}"}
        reply = fetch(headers)
        assert essence(reply) == essence(fetch(headers, carry=False)), one
        assert reply["Content-Length"] == str(len(reply.body))


def test_head_and_if_range(fetch, nginx):
    (nginx.files / "file").write_bytes(lines(1000))
    head = fetch(span(10, 20), "HEAD")
    assert head.outcome == PARTIAL
    assert (head["Content-Range"], head["Content-Length"]) == ("bytes 10-19/1000", "10")
    assert fetch(span(10, 20) | {"If-Range": head["ETag"]}).body == lines(1000)[10:20]
    for asked in (span(10, 20), span(2000, 2001)):
        assert essence(fetch(asked | {"If-Range": '"old"'})) == ((200, None), None, lines(1000))


def test_curl_and_wget_resume(cli, client, nginx, secret):
    content = random.Random(1).randbytes(700_000)
    (nginx.files / "file").write_bytes(content)
    header = f"--header=Authorization: Bearer {secret.placeholder}"
    curl = ("curl", "-sS", *header.split("=", 1))
    assert client.run(*curl, "-r", "300000-300009", FILE).stdout == content[300_000:300_010]
    wget = ("wget", "-q", header, f"--ca-certificate={client.proxy.ca_file}", "-c", "-O")
    for command, had in itertools.product([(*curl, "-C", "-", "-o"), wget], [7, 400_000, 700_000]):
        (cli.folder / "copy").write_bytes(content[:had])
        client.run(*command, "copy", FILE)
        assert (cli.folder / "copy").read_bytes() == content
    wait_for(lambda: {record["verdict"] for record in cli.records()} == {"allowed"}, "the records")
    assert {record["status"] for record in cli.records()} == {206, 416}


def test_the_margin_is_fixed_and_only_for_a_secret(client, get, origin):
    serve_file(origin, lines(300_000))
    get(span(100_000, 100_010) | {"Accept-Encoding": "gzip"})
    assert origin.last["Range"] == f"bytes={100_000 - MARGIN}-{100_009 + MARGIN}"
    assert origin.last["Accept-Encoding"] == "identity"
    headers = [("range", "Bytes=1-2, 5-6"), ("Accept", "*/*"), ("X-Ms-Range", "odd")]
    assert client.get(URL, headers).body == lines(3)[1:]
    assert origin.last.headers[1:] == headers


def test_several_ranges_are_answered_as_one(fetch, nginx, secret):
    (nginx.files / "file").write_bytes(env(secret))
    whole = fetch().body
    reply = fetch({"Range": "bytes=24-31, 8-15,,16-23"})
    assert essence(reply) == (PARTIAL, f"bytes 8-31/{len(whole)}", whole[8:32])
    assert fetch({"Range": "bytes=500-501,600-"}).status == 416


@pytest.mark.parametrize(
    "fields",
    [
        *[
            [("Range", value)]
            for value in (
                "bytes=8-15,-8",
                "bytes = 8-15",
                "bytes=8 - 15",
                "bytes=8-15;",
            )
        ],
        [("Range", "bytes=8-15"), ("Range", "bytes=16-23")],
        [("Range", "bytes=8-15"), ("X-Ms-Range", "bytes=16-23")],
        [("Range", "items=8-15"), ("Range", "bytes=16-23")],
    ],
    ids=str,
)
def test_what_is_not_understood_is_not_sent(client, origin, secret, fields):
    serve_file(origin, env(secret))
    reply = client.get(URL, [*secret.bearer.items(), *fields])
    assert reply.outcome == (200, None) and secret.placeholder in reply.text
    assert b"range" not in origin.received.lower()


@pytest.mark.parametrize("field", ["x-ms-range", "Request-Range", "X-Range", "x_ms_range", "RANGE"])
def test_other_names_of_the_field(get, origin, secret, field):
    serve_file(origin, env(secret), field)
    assert in_pieces(lambda asked: get({field: asked["Range"]}), len(env(secret))) == get().body


@pytest.mark.parametrize(
    ("method", "field", "value"),
    [
        ("GET", "X-Slice", "8-15"),
        ("GET", "Range", "8-15"),
        ("GET", "Range", "items=8-15"),
        ("GET", "Range", "chars=8-15"),
        ("GET", "Range", "id 8-15.."),
        ("PUT", "Range", "bytes=8-15"),
        ("DELETE", "Range", "bytes=8-15"),
    ],
)
def test_a_part_with_no_margins_is_withheld(client, origin, secret, method, field, value):
    serve_file(origin, env(secret), field)
    reply = client.request(method, URL, secret.bearer | {field: value}, body="")
    assert reply.outcome == WITHHELD and "part of a file" in reply.text


def test_ranges_that_read_no_bytes_pass_as_they_are(client, origin, secret):
    for method, query, field, value, status, answer in [
        ("GET", "", "Range", "items=0-1", 206, {"Content-Range": "items 0-1/9"}),
        ("GET", "", "Range", "records=20-21", 206, {"Content-Range": "records 20-21/99"}),
        ("GET", "", "Range", "entries=s=1f:10:2", 200, {}),
        ("GET", "", "Range", "0-1", 206, {"Content-Range": "0-1/9"}),
        ("GET", "", "Range", "id ]a..; max=2", 206, {"Content-Range": "id b..c; max=2"}),
        ("GET", "", "X-Page", "2", 206, {}),
        ("GET", "?comp=pagelist", "x-ms-range", "bytes=512-1023", 200, {}),
        ("PUT", "?comp=page", "x-ms-range", "bytes=512-1023", 201, {}),
        ("PUT", "", "Content-Range", "bytes 5-9/20", 200, {"Content-Range": "bytes 5-9/20"}),
    ]:
        origin.reply(status, answer, body="[{},{}]")
        reply = client.request(method, URL + query, secret.bearer | {field: value})
        assert essence(reply) == ((status, None), answer.get("Content-Range"), b"[{},{}]")
        assert origin.last[field] == value


def test_a_range_that_places_an_upload_is_not_widened(client, origin, secret):
    assert client.post(URL, secret.bearer | span(8, 12), body="four").status == 200
    assert origin.last["Range"] == "bytes=8-11"


def test_bytes_in_answer_to_a_page_are_withheld_under_any_status(get, origin, secret):
    origin.reply(200, {"Content-Range": "bytes 8-15/99"}, chunks=[secret.value[3:11]])
    assert get({"Range": "items=8-15"}).outcome == WITHHELD


def test_a_range_in_trailers_is_not_sent(client, origin, secret):
    serve_file(origin, env(secret))
    trailers = {"Range": "bytes=8-15", "X-Other": "1"}
    reply = client.post(URL, secret.bearer, chunks=["x"], trailers=trailers)
    assert reply.status == 200 and origin.last.trailers == [("X-Other", "1")]


@pytest.mark.parametrize("total", [None, "*"])
@pytest.mark.parametrize("chunked", [False, True])
def test_other_framings(get, origin, secret, total, chunked):
    serve_file(origin, env(secret), total=total, chunked=chunked)
    assert in_pieces(get, len(env(secret))) == get().body
    assert get(span(500, 501)).status == 416
    content = lines(300_000)
    serve_file(origin, content, total=total, chunked=chunked)
    for asked, first, end in [("100000-100009", 100_000, 100_010), ("-10", 299_990, 300_000)]:
        reply = get({"Range": f"bytes={asked}"})
        stated = f"bytes {first}-{end - 1}/{total or len(content)}"
        assert essence(reply) == (PARTIAL, stated, content[first:end])
        assert (reply["Content-Length"], reply.trailers) == ("10", [])


def test_http2_on_both_sides(make_origin, serve, agent, secret):
    content = lines(200_000) + env(secret) + lines(200_000)

    @make_origin("api.test", kind=Http2Origin).script
    def _(stream, peer):
        first, end = select(stream["range"], len(content))
        stated = f"bytes {first}-{end - 1}/{len(content)}"
        peer.begin(stream, [(":status", "206"), ("content-range", stated)])
        peer.write(stream, content[first:end])
        peer.end(stream, {"x-amz-checksum-crc32": "AAAAAA=="})

    client = Http2Client(Client(serve(), agent))

    def ask(asked):
        return client.ask("GET", "/", secret.bearer | asked)

    assert secret.placeholder.encode() in in_pieces(ask, 200_064, 200_000)
    reply = ask(span(5, 150_000))
    assert (reply.body, reply["content-length"]) == (content[5:150_000], "149995")
    assert reply.complete and not reply.trailers
    assert ask(span(410_000, 410_001)).outcome == (416, None)
    assert ask(span(1, 3)).body == content[1:3]


@pytest.mark.parametrize("total", [None, "*"])
def test_an_origin_that_limits_its_parts(get, origin, secret, total):
    content = lines(400_000) + env(secret) + lines(400_000)
    serve_file(origin, content, most=200_000, total=total)
    # The origin's answer ends 12 bytes into the secret.
    first = 400_020 - 200_000 + MARGIN
    reply = get({"Range": f"bytes={first}-"})
    stated = f"bytes {first}-{400_019 - MARGIN}/{total or len(content)}"
    assert essence(reply) == (PARTIAL, stated, content[first : 400_020 - MARGIN])
    serve_file(origin, content, most=8, total=total)
    assert get(span(400_008, 400_016)).outcome == WITHHELD


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (206, []),
        (206, [("Content-Range", "bytes 8-19/99")]),
        (200, [("Content-Range", "bytes 8-19/99")]),
        (206, [("Content-Range", "bytes 0-11/99")]),
        (206, [("Content-Range", "bytes 0-98/99")]),
        (206, [("Content-Range", "bytes 19-8/99")]),
        (206, [("Content-Range", "bytes */99")]),
        (206, [("Content-Range", "chars 8-19/99")]),
        (206, [("Content-Range", "bytes 0-11/12"), ("Content-Range", "bytes 8-19/99")]),
        (206, [("Content-Type", "multipart/byteranges; boundary=a")]),
    ],
    ids=str,
)
@pytest.mark.parametrize("framing", ["body", "chunks"])
def test_a_wrong_answer_is_withheld(get, origin, secret, status, headers, framing):
    piece = secret.value[3:15]
    origin.reply(status, headers, **{framing: piece if framing == "body" else [piece]})
    reply = get(span(8, 20))
    assert reply.outcome == WITHHELD and piece not in reply.text


def test_a_failure_in_the_margin_is_no_clean_end(client, origin, secret):
    stated = {"Content-Range": f"bytes 0-{MARGIN + 9}/300000"}
    origin.reply(206, stated, chunks=[lines(30_000)])
    with pytest.raises(CutError):
        client.get(URL, secret.bearer | span(0, 10))


def test_an_origin_that_sends_more_than_was_asked(get, origin):
    content = lines(300_000)
    origin.reply(206, {"Content-Range": "bytes 0-299999/300000"}, body=content)
    assert essence(get(span(7, 9))) == (PARTIAL, "bytes 7-8/300000", content[7:9])
    origin.reply(body=content)
    assert essence(get(span(7, 9))) == ((200, None), None, content)


@pytest.mark.parametrize("status", [200, 416])
def test_an_origin_that_takes_no_range_past_the_end(get, origin, secret, status):
    content = env(secret)

    @origin.answer
    def _(request):
        first, end = select(request["Range"], len(content))
        if int(request["Range"].rpartition("-")[2]) <= len(content) and first < end:
            stated = {"Content-Range": f"bytes {first}-{end - 1}/{len(content)}"}
            return response(206, stated, body=content[first:end])
        if status == 200:
            return response(200, {"Accept-Ranges": "bytes"}, body=content)
        return response(416, {"Content-Range": f"bytes */{len(content)}"}, body="no")

    whole = in_pieces(get, len(content))
    assert secret.placeholder.encode() in whole
    assert get({"Range": "bytes=-12"}).body == whole[-12:]
    assert get(span(500, 501)).outcome == (416, None)


def test_a_request_that_is_sent_again_gains_its_margin_once(client, origin, secret):
    wire = client.tunnel()
    wire.ask()

    @origin.script
    def _(_request, connection):
        serve_file(origin, lines(300_000))
        connection.close()

    assert wire.ask(headers=secret.bearer | span(5, 10)).body == lines(10)[5:]
    assert [request["Range"] for request in origin.requests[1:]] == [f"bytes=0-{MARGIN + 9}"] * 2


def test_digests_of_the_wider_part_go(get, origin):
    digest = hashlib.sha256().hexdigest()
    going = "Content-MD5 Content-Digest Digest x-amz-checksum-crc32 x-goog-hash x-ms-content-crc64"
    staying = "ETag Repr-Digest x-ms-blob-content-md5 x-amz-meta-md5"
    serve_file(origin, lines(100), headers=dict.fromkeys(f"{going} {staying}".split(), digest))

    def kept(reply):
        return " ".join(name for name, value in reply.headers if value == digest)

    assert kept(get(span(1, 9) | {"x-ms-range-get-content-md5": "true"})) == staying
    assert origin.last["x-ms-range-get-content-md5"] is None
    assert kept(get({"Range": "bytes=0-"})) == f"{going} {staying}"


def test_a_range_of_bytes_asks_for_no_coding_even_with_no_secret(client, origin):
    def offered(headers):
        client.get(URL, headers)
        return origin.last["Accept-Encoding"]

    assert offered(span(0, 9) | {"Accept-Encoding": "gzip, br"}) == "identity"
    assert offered(span(0, 9)) is None
    assert offered({"Range": "items=0-9", "Accept-Encoding": "gzip"}) == "gzip"


def test_cloud_storage_is_asked_for_the_stored_bytes_of_a_range(cli, serve, make_origin):
    host = "storage.googleapis.com"
    origin, key = make_origin(host), cli.add_secret("KEY", "--host", host)
    cli("allow", host)
    client = Client(serve(), cli.add_agent("reader", "--secret", "KEY"))
    for carried in ({}, key.bearer):
        client.get(f"https://{host}/b/o", span(0, 9) | {"Accept-Encoding": "gzip"} | carried)
        assert origin.last["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize("name", ["gzip", "raw-deflate", "br", "zstd"])
def test_an_object_that_is_stored_compressed_arrives_in_ranges(client, secret, origin, name):
    coding = CODINGS[name]
    content = coding.compress(random.Random(1).randbytes(300_000).hex().encode())
    spans = ["0-999", "1000-1999", "0-0", "100000-100009", "70000-250000", "200000-", "-5", "0-"]
    for chunked, carried in itertools.product([False, True], [{}, secret.bearer]):
        serve_file(origin, content, headers=coding.header, chunked=chunked)
        for asked in spans:
            reply = client.get(URL, {"Range": f"bytes={asked}", **carried})
            first, end = select(asked, len(content))
            assert reply["Content-Range"] == f"bytes {first}-{end - 1}/{len(content)}", asked
            assert (reply["Content-Encoding"], reply.body) == (coding.name, content[first:end])


@pytest.mark.parametrize("name", ["gzip", "br"])
def test_promise_1_no_piece_of_a_small_compressed_answer_brings_a_secret(get, secret, origin, name):
    content = CODINGS[name].compress(lines(3000) + env(secret) + lines(3000))
    for chunked in (False, True):
        serve_file(origin, content, headers=CODINGS[name].header, chunked=chunked)
        for asked in ("0-7", "8-15", "1-", "-20", f"{len(content) // 2}-"):
            assert get({"Range": f"bytes={asked}"}).outcome == (403, "secret_leak"), asked


def test_a_compressed_object_that_showed_a_secret_has_no_later_range(get, secret, origin):
    content = gzip.compress(env(secret) + random.Random(1).randbytes(300_000).hex().encode())
    serve_file(origin, content, headers={"Content-Encoding": "gzip"})
    assert get(span(200_000, 200_010)).outcome == PARTIAL
    with pytest.raises(CutError):
        get(span(0, 10))
    assert get(span(200_000, 200_010)).outcome == WITHHELD


def test_promise_1_a_compressed_download_that_was_cut_is_not_resumed_with_no_secret_either(
    client, secret, origin
):
    content = gzip.compress(random.Random(1).randbytes(300_000).hex().encode() + env(secret))
    origin.reply(200, {"Content-Encoding": "gzip"}, body=content)
    with pytest.raises(CutError):
        client.get(URL)
    serve_file(origin, content, headers={"Content-Encoding": "gzip"})
    assert client.get(URL, {"Range": "bytes=200000-"}).outcome == WITHHELD


def test_promise_1_nor_is_a_short_one_that_was_cut_as_it_streamed(client, secret, origin):
    packer, coded = zlib.compressobj(wbits=31), {"Content-Encoding": "gzip"}
    start = packer.compress(lines(3000) + b"\n\n") + packer.flush(zlib.Z_SYNC_FLUSH)
    rest = packer.compress(env(secret)) + packer.flush()
    begun = threading.Event()

    @origin.script
    def _(_request, wire):
        wire.send(response(200, coded | {"Transfer-Encoding": "chunked"}) + chunk(start))
        assert begun.wait(PATIENCE)
        wire.send(chunk(rest) + chunk(""))

    wire = client.send("GET", URL)
    pieces = wire.stream(wire.read_head())
    assert next(pieces)
    begun.set()
    with pytest.raises(CutError):
        list(pieces)
    serve_file(origin, start + rest, headers=coded)
    assert client.get(URL, {"Range": f"bytes={len(start)}-"}).outcome == WITHHELD


def test_a_secret_in_a_body_slot(cli, serve, origin):
    key = cli.add_secret("KEY", "--host", "api.test", "--in", "json:/key")
    client = Client(serve(), cli.add_agent("reader", "--secret", "KEY"))
    serve_file(origin, env(key))
    body = json.dumps({"key": key.placeholder})
    kind = {"Content-Type": "application/json"}
    whole = in_pieces(lambda asked: client.post(URL, kind | asked, body=body), len(env(key)))
    assert key.placeholder.encode() in whole
    client.post(URL, kind | span(0, 2), body="{}")
    assert origin.last["Range"] == "bytes=0-1"


def test_a_request_that_is_signed_by_hmac(cli, serve, origin):
    key = cli.add_secret("KEY", "--kind", "hmac", "--host", "api.test", "--in", "header:X-Mac")
    client = Client(serve(), cli.add_agent("reader", "--secret", "KEY"))
    serve_file(origin, env(key))
    assert in_pieces(lambda asked: client.get(URL, asked), len(env(key))) == client.get(URL).body


def test_a_minted_token(cli, serve, make_origin, origin, witness):
    Issuer(make_origin("login.test"), witness)
    value = json.dumps({"client_id": "app", "client_secret": made_up_secret()})
    options = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
    key = cli.add_secret("KEY", *options, value=value)
    client = Client(serve(), cli.add_agent("reader", "--secret", "KEY"))
    client.get(URL, key.bearer)
    content = origin.last["Authorization"].encode()
    serve_file(origin, content)
    whole = in_pieces(lambda asked: client.get(URL, key.bearer | asked), len(content))
    assert whole == client.get(URL, key.bearer).body != content


def test_a_sealed_secret(serve, origin, tmp_path, witness):
    keys, token = Keys(tmp_path), witness.guard(made_up_secret())
    client = start(serve, keys)
    sealed = tokenizer(keys.seal(inject_processor={"token": token}))
    serve_file(origin, token.encode())
    whole = in_pieces(lambda asked: client.get("http://api.test/", sealed | asked), len(token))
    assert whole == client.get("http://api.test/", sealed).body != token.encode()


BOTO3 = """
import boto3, urllib.request
from boto3.s3.transfer import TransferConfig
from botocore.config import Config

s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
s3.download_file("logs", "big", "back", Config=TransferConfig(1, multipart_chunksize=100_000))
url = s3.generate_presigned_url("get_object", {"Bucket": "logs", "Key": "env"}, 600)
ranges = [f"bytes={at}-{at + 7}" for at in range(0, 40, 8)]
print(b"".join(s3.get_object(Bucket="logs", Key="env", Range=r)["Body"].read() for r in ranges))
asked = [urllib.request.Request(url, headers={"Range": r}) for r in ranges]
print(b"".join(urllib.request.urlopen(request).read() for request in asked))
"""


def test_boto3_and_presigned_urls(cli, serve, make_origin):
    key = add_key(cli, "--preset", "aws", "--region", "eu-west-1", "--bucket", "logs")
    aws = Aws(key, *map(make_origin, ["logs.s3.eu-west-1.amazonaws.com", "logs.s3.amazonaws.com"]))
    aws.objects = {"big": random.Random(2).randbytes(450_000), "env": key.secret.encode()}
    client = Client(serve(), cli.add_agent("reader", "--secret", "AWS"))
    assert client.python(BOTO3).stdout.decode().split() == [repr(b"X" * 40)] * 2
    assert (cli.folder / "back").read_bytes() == aws.objects["big"]


def test_the_parts_of_an_upload_to_s3_pass(get, origin):
    origin.reply(206, {"Content-Range": "bytes 4-7/12", "x-amz-mp-parts-count": 3}, body="part")
    assert essence(get()) == (PARTIAL, "bytes 4-7/12", b"part")
    assert get(span(4, 8)).outcome == WITHHELD
