"""The limits on expansion, nesting and decoders lie above what people bring."""

import bz2
import gzip
import io
import lzma
import resource
import subprocess
import tarfile
import zipfile

import brotli
import pytest
import zstandard

from support import PATIENCE, abuse, random_text, wait_for
from support.cli import is_sanitized
from support.client import Client
from support.wire import chunk, response

URL = "https://other.test/"
MIB = 1024 * 1024
PASSED, LEAK, UNSCANNABLE = (200, None), (403, "secret_leak"), (403, "unscannable")
CHUNKED = {"Transfer-Encoding": "chunked"}
ZSTD = {"Content-Encoding": "zstd"}


def post(client, body, headers=None):
    """Gigabytes take the guard a while, above all under the sanitizers."""
    with client.send("POST", URL, headers, body=body) as wire:
        wire.socket.settimeout(10 * PATIENCE)
        return wire.read_response()


def test_an_empty_disk_image_passes_and_a_secret_after_it_is_found(tmp_path, client, other, secret):
    def packed(note):
        (tmp_path / "note").write_text(note)
        script = "truncate -s 1G disk.img; tar --zstd -cf - disk.img note; rm disk.img"
        return subprocess.check_output(script, shell=True, cwd=tmp_path)

    clean = packed("nothing")
    assert post(client, clean).outcome == PASSED
    assert other.last.body == clean
    assert post(client, packed(secret.value)).outcome == LEAK


@pytest.mark.parametrize(
    ("compress", "unit", "headers"),
    [
        (zstandard.compress, b"error: connection refused, again\n", ZSTD),
        (zstandard.compress, b"\xff", ZSTD),
        (bz2.compress, b"\0", None),
        (lambda data: lzma.compress(data, preset=0), b"\0", None),
    ],
    ids=["a log that loops", "a flash image", "bzip2", "xz"],
)
def test_what_repeats_itself_is_read_to_its_end(client, other, secret, compress, unit, headers):
    filler = compress(unit * (16 * MIB // len(unit))) * 18
    hidden = compress(f"KEY={secret.value}\n".encode().hex().encode() * 9)
    assert post(client, filler + hidden, headers).outcome == LEAK


def test_a_bomb_is_unscannable_and_its_worker_goes_on(serve, agent, other):
    client = Client(serve("--workers", "1"), agent)
    refused = post(client, abuse.bomb(200))
    assert refused.outcome == UNSCANNABLE
    assert b"expand to more than 3 GiB" in refused.body
    assert client.get(URL).outcome == PASSED
    assert is_sanitized() or client.proxy.peak_resident_mib() < 40


def test_wrong_labels_buy_a_bomb_no_more_time(client, other):
    """Each layer fails at its last bytes, and so makes the guard read the body once more."""
    body = gzip.compress(abuse.bomb(100) + b"junk") + b"junk"
    other.reply(200, {"Content-Encoding": "zstd, gzip"}, body=body)
    with client.send("GET", URL) as wire:
        wire.socket.settimeout(10 * PATIENCE)
        assert b"expands to more than 3 GiB" in wire.read_response().body


def as_tar(content):
    member, archive = tarfile.TarInfo("member"), io.BytesIO()
    member.size = len(content)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def as_zip(content):
    with io.BytesIO() as archive:
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
            members.writestr("member", content)
        return archive.getvalue()


def test_an_image_in_a_ci_artifact_is_opened_to_the_bottom(client, other, secret):
    """A compressed file in a jar in a war, in a package, in a layer of a saved image."""

    def artifact(text):
        war = as_zip(as_zip(gzip.compress(f"{text}\n".encode() * 9)))
        layer = gzip.compress(as_tar(lzma.compress(as_tar(war))))
        return as_zip(zstandard.compress(as_tar(layer)))

    assert post(client, artifact("nothing")).outcome == PASSED
    assert post(client, artifact(secret.value)).outcome == LEAK


def test_containers_may_be_24_deep(client, other):
    body = b"nothing"
    for _ in range(24):
        body = gzip.compress(body)
    assert post(client, body).outcome == PASSED
    refused = post(client, gzip.compress(body))
    assert refused.outcome == UNSCANNABLE
    assert b"more than 24 deep" in refused.body


def streamed_zstd(window_log, text):
    """The start of a frame that names a window and no size, with all of `text`, and its end."""
    settings = zstandard.ZstdCompressionParameters(window_log=window_log)
    encoder = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    start = encoder.compress(text) + encoder.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return start, encoder.flush()


def streamed_brotli(window_log, text):
    encoder = brotli.Compressor(lgwin=window_log)
    return encoder.process(text) + encoder.flush(), encoder.finish()


@pytest.fixture
def many_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize(
    ("coding", "stream", "window_log"),
    [("zstd", streamed_zstd, 21), ("zstd", streamed_zstd, 17), ("br", streamed_brotli, 24)],
    ids=["zstd, 2 MiB", "zstd, 128 KiB", "brotli, 16 MiB"],
)
def test_500_small_responses_stream_at_once(many_files, client, plain, coding, stream, window_log):
    start, end = stream(window_log, f"data: {random_text(3000)}\n\n".encode())
    opening = response(200, {"Content-Encoding": coding} | CHUNKED) + chunk(start)
    plain.script(lambda _, wire: wire.send(opening))
    wires = [client.send("GET", "http://plain.test/") for _ in range(500)]
    heads = [wire.read_head() for wire in wires]
    assert {head.outcome for head in heads} == {PASSED}
    assert is_sanitized() or client.proxy.peak_resident_mib() < 128
    for wire in plain.connections:
        wire.send(chunk(end) + b"0\r\n\r\n")
    for wire, head in zip(wires, heads, strict=True):
        assert wire.read_body(head).body == start + end


@pytest.mark.parametrize(
    "compress",
    [lzma.compress, lambda data: subprocess.check_output(["lz4", "-B7"], input=data)],
    ids=["xz", "lz4"],
)
def test_100_small_archives_are_uploaded_at_once(client, plain, compress):
    body = compress(random_text(3000).encode())
    wires = [client.send("POST", "http://plain.test/", CHUNKED) for _ in range(100)]
    for wire in wires:
        wire.send(chunk(body[:-2]))
    wait_for(lambda: len(plain.requests) == 100, "all uploads to begin")
    for wire in wires:
        wire.send(chunk(body[-2:]) + b"0\r\n\r\n")
    assert {wire.read_response().outcome for wire in wires} == {PASSED}
    assert all(seen.body == body for seen in plain.requests)


@pytest.mark.parametrize("window_log", [24, 27, 30])
def test_a_zstd_coding_may_name_a_long_window(client, other, secret, window_log):
    clean = b"".join(streamed_zstd(window_log, b"nothing"))
    assert post(client, clean, ZSTD).outcome == PASSED
    leaking = b"".join(streamed_zstd(window_log, f"{secret.value}\n".encode() * 9))
    assert post(client, leaking, ZSTD).outcome == LEAK
