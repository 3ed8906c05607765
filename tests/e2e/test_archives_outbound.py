"""An upload is opened in every format that has a library, and refused in the others."""

import base64
import bz2
import lzma
import random
import zlib

import pytest

from support.archives import NOT_OPENED, OPENED, pack

URL = "https://other.test/"
PASSED = (200, None)


@pytest.mark.parametrize("name", OPENED)
def test_an_upload_passes_only_without_the_secret(tmp_path, cli, client, other, secret, name):
    path, make = OPENED[name]
    for padding in (0, 200_000):
        clean = pack(tmp_path, make, "nothing", padding)
        assert client.post(URL, body=clean).outcome == PASSED
        assert other.last.body == clean
        assert cli.record(status=200)["findings"] == []

        refused = client.post(URL, body=pack(tmp_path, make, secret.value, padding))
        assert refused.outcome == (403, "secret_leak")
        # LZ4 and zstd may leave the secret as it is, and then it is seen before they are opened.
        assert f"API_KEY ({path})" in refused.text or "lz4" in name or "zstd" in name
    assert sum(seen.complete for seen in other.requests) == 2


@pytest.mark.parametrize("name", NOT_OPENED)
def test_what_cannot_be_opened_is_refused_by_name(tmp_path, client, other, name):
    words, make = NOT_OPENED[name]
    (tmp_path / "upload").write_bytes(pack(tmp_path, make, "nothing"))
    for how in (["--data-binary", "@upload"], ["-F", "note=hello", "-F", "file=@upload"]):
        said = client.curl(*how, URL).stdout.decode()
        assert "unscannable" in said
        assert words in said
    assert other.received == b""


@pytest.mark.parametrize("name", ["tar.gz", "zip", "xz", "bzip2", "lz4", "zip, LZMA", "zlib"])
def test_each_part_of_a_multipart_upload_passes(tmp_path, client, other, name):
    whole = pack(tmp_path, OPENED[name][1], "nothing", 300_000)
    for at in range(0, len(whole), 110_000):
        part = whole[at : at + 110_000]
        assert client.request("PUT", URL, body=part).outcome == PASSED
        assert other.last.body == part
        (tmp_path / "part").write_bytes(part)
        assert client.curl("-F", "file=@part", "-F", "note=hello", URL).stdout == b"ok"


def test_a_first_part_is_read_as_far_as_it_goes(client, other, secret):
    whole = lzma.compress(f"KEY={secret.value}\n".encode() * 50 + random.randbytes(20_000))
    assert client.post(URL, body=whole[:10_000]).outcome == (403, "secret_leak")


def test_zlib_that_lacks_its_checksum_is_read_in_a_form(tmp_path, client, other, secret):
    (tmp_path / "part").write_bytes(zlib.compress(f"KEY={secret.value}\n".encode() * 2)[:-4])
    assert b"secret_leak" in client.curl("-F", "file=@part", URL).stdout


def test_bzip2_blocks_that_are_decoded_in_vain_count_as_expansion(client, other):
    """Each lacks only its last bits, so the library fills a block and gives nothing of it."""
    cut = base64.b64encode(bz2.compress(bytes(45_000_000))[:-12]) + b'","'
    assert client.post(URL, body=cut * 10).outcome == PASSED
    assert client.post(URL, body=cut * 4000).outcome == (403, "unscannable")


def test_programs_that_know_these_formats_pass(client, other):
    for path in ("/usr/lib/p7zip/7z.so", "/usr/bin/lzip", "/usr/bin/zstd", "/usr/bin/unzip"):
        assert client.curl("--data-binary", f"@{path}", URL).stdout == b"ok"


def test_scan_fails_on_what_it_cannot_open_and_still_reads_the_rest(tmp_path, cli, secret):
    closed = pack(tmp_path, NOT_OPENED["7z"][1], "nothing")
    said = cli("scan", "-", stdin=closed + pack(tmp_path, OPENED["xz"][1], secret.value), status=1)
    assert said.stdout == "-: API_KEY (xz)\n"
    assert "cannot scan -: it holds a 7z archive" in cli("scan", "-", stdin=closed, status=1).stderr
