"""A real secret that an agent found elsewhere does not leave."""

import base64
import gzip
import json
import os
import random
import string
import urllib.parse
import uuid

import pytest

from support import random_text
from support.client import Client
from support.codings import CODINGS, ENCODINGS
from support.witness import forms_in

LEAK = (403, "secret_leak")
UNSCANNABLE = (403, "unscannable")
URL = "https://other.test/"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
each_coding = pytest.mark.parametrize("coding", CODINGS.values(), ids=CODINGS)


def filler(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_a_secret_is_refused_in_every_part_of_a_request(client, other, secret, encode):
    text = encode(secret.value.encode()).decode()
    outcomes = {
        "path": client.get(f"{URL}{text}").outcome,
        "query": client.get(f"{URL}?q={text}").outcome,
        "header": client.get(URL, {"X-Note": text}).outcome,
        "header name": client.get(URL, {text.rstrip("=").replace("/", ""): "x"}).outcome,
        "upgrade": client.get(URL, UPGRADE | {"X-Note": text}).outcome,
        "hop-by-hop": client.get(URL, {"Keep-Alive": text}).outcome,
        "body": client.post(URL, body=f"before {text} after").outcome,
    }
    assert outcomes == dict.fromkeys(outcomes, LEAK)
    assert other.received == b""


def test_a_secret_in_a_trailer_aborts_the_request(client, other, secret):
    assert client.post(URL, chunks=["x"], trailers={"X-Note": secret.value}).outcome == LEAK
    assert forms_in(other.received, secret.value) == []
    assert not any(seen.complete for seen in other.requests)


def test_a_secret_in_a_host_name_is_never_resolved_or_logged(names, cli, client, secret):
    cli("allow", "*.wild.test")
    assert client.get(f"http://{secret.value}.wild.test/").outcome == LEAK
    assert client.get(f"https://{secret.value}.wild.test/").outcome == LEAK
    assert names.queries == []
    cli.witness.guard(secret.value.lower())


def test_a_secret_is_refused_in_its_own_slot(client, origin, secret):
    assert client.get("https://api.test/", {"X-Api-Key": secret.value}).outcome == LEAK
    assert origin.received == b""


def test_a_secret_escaped_only_where_a_url_needs_it_is_refused(cli, client):
    value = "+".join(random_text(5) + "/" for _ in range(6))
    cli.add_secret("AWKWARD", "--guard-only", value=value)
    assert client.post(URL, body=urllib.parse.urlencode({"k": value})).outcome == LEAK


def test_a_truncated_or_halved_secret_is_refused(client, secret):
    for part in (secret.value[:-4], secret.value[3:], secret.value[:27], secret.value[27:]):
        assert client.post(URL, body=part).outcome == LEAK


def test_secrets_of_other_agents_and_previous_values_are_guarded(cli, client, secret):
    withheld = cli.add_secret("WITHHELD", "--host", "denied.test")
    rotated = cli.rotate_secret(secret.name)
    for each in (withheld, secret, rotated):
        reply = client.post(URL, body=each.value)
        assert reply.outcome == LEAK and "WITHHELD" not in reply.text
        record = cli.record(id=reply["Coatcheck-Id"])
        assert {finding["secret"] for finding in record["findings"]} == {each.name}


def test_a_secret_split_between_chunks_is_cut_before_it_begins(client, other, secret):
    for offset in range(1, len(secret.value)):
        chunks = ["clean text, then " + secret.value[:offset], secret.value[offset:]]
        assert client.post(URL, chunks=chunks).outcome == LEAK
    other.wait_until_all_closed()
    assert not any(seen.complete or secret.value[3:7] in seen.text for seen in other.requests)


@pytest.mark.parametrize("size", [64 * 1024 - 51, 3_000_000], ids=["held", "streamed"])
def test_a_secret_at_the_end_of_a_long_body_is_refused(client, other, secret, size):
    assert client.post(URL, body=filler(size) + secret.value.encode()).outcome == LEAK
    other.wait_until_all_closed()
    assert secret.value[3:11].encode() not in other.received
    assert not any(seen.complete for seen in other.requests)
    assert size > 64 * 1024 or other.received == b""


def test_curl_gets_the_refusal_in_the_middle_of_an_upload(client, other, secret):
    body = filler(1_000_000) + secret.value.encode() + filler(20_000_000)
    result = client.curl("-o", "/dev/null", "-w", "%{http_code}", "-T", "-", URL, stdin=body)
    assert result.stdout == b"403"


def test_all_of_a_multipart_upload_is_scanned(client, secret, tmp_path):
    (tmp_path / "image").write_bytes(b"\x89PNG" + filler(500) + secret.value.encode())
    for part in ("f=@image;type=image/png", f"f=text;filename={secret.value}"):
        assert b"coatcheck: secret_leak" in client.curl("-F", part, URL).stdout


@each_coding
def test_a_compressed_secret_is_refused_and_a_clean_body_unchanged(client, other, secret, coding):
    for size in (100, 300_000):
        text = filler(size).hex().encode() + b" "
        clean = coding.compress(text)
        assert client.post(URL, coding.header, body=clean).status == 200
        assert (other.last.body, other.last["Content-Encoding"]) == (clean, coding.name)
        dirty = coding.compress(text + secret.value.encode())
        assert client.post(URL, coding.header, body=dirty).outcome == LEAK
    assert sum(seen.complete for seen in other.requests) == 2


def test_a_secret_cannot_hide_in_the_corners_of_a_coding(client, secret):
    value, clean = secret.value.encode(), gzip.compress(b"clean")
    skippable = b"\x50\x2a\x4d\x18" + len(value).to_bytes(4, "little") + value
    bodies = {
        "second member": ("gzip", clean + gzip.compress(value)),
        "file name": ("gzip", clean[:3] + b"\x08" + clean[4:10] + value + b"\0" + clean[10:]),
        "after the end": ("gzip", clean + value),
        "skippable frame": ("zstd", skippable + CODINGS["zstd"].compress(b"clean")),
    }
    for corner, (coding, body) in bodies.items():
        reply = client.post(URL, {"Content-Encoding": coding}, body=body)
        assert reply.outcome in (LEAK, UNSCANNABLE), corner


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("compress", b"anything"),
        ("gzip", b"this is not gzip at all"),
        ("gzip", gzip.compress(filler(500))[:-20]),
        ("zstd", b"\x28\xb5\x2f\xfd\x00\xb0\x09\x00\x00x"),
        (", ".join(["gzip"] * 30), b"anything"),
    ],
    ids=["unknown", "corrupt", "truncated", "huge-window", "stacked"],
)
def test_a_body_that_cannot_be_read_is_unscannable(client, other, coding, body):
    assert client.post(URL, {"Content-Encoding": coding}, body=body).outcome == UNSCANNABLE
    assert other.received == b""


@pytest.mark.parametrize(
    "setting", [("allow", "api.test"), ("secret", "edit", "API_KEY")], ids=["rule", "secret"]
)
def test_on_leak_mask_sends_a_body_on_masked(cli, client, origin, secret, setting):
    cli(*setting, "--on-leak", "mask")
    url, masked = "https://api.test/", json.dumps({"seen": secret.placeholder})
    body = json.dumps({"seen": secret.value}).encode()
    assert client.post(url, secret.bearer, body=body).status == 200
    assert (origin.last.text, origin.last["Authorization"]) == (masked, f"Bearer {secret.value}")
    assert client.post(url, chunks=[body[:30], body[30:]]).status == 200
    assert origin.last.text == masked
    assert client.post(url, CODINGS["gzip"].header, body=gzip.compress(body)).status == 200
    assert (origin.last.text, origin.last["Content-Encoding"]) == (masked, None)
    assert client.get(url, {"X-Note": secret.value}).outcome == LEAK
    assert client.post(URL, body=body).outcome == LEAK


def test_on_leak_mask_holds_late_in_a_long_compressed_body(cli, client, other, secret):
    cli("allow", "other.test", "--on-leak", "mask")
    text = filler(300_000).hex() + " "
    body = gzip.compress((text + secret.value).encode())
    assert client.post(URL, CODINGS["gzip"].header, body=body).status == 200
    assert other.last.text == text + secret.placeholder


def test_things_that_only_look_like_secrets_pass(client, other):
    key_id = "AKIA" + random_text(16, string.ascii_uppercase)
    signature = os.urandom(32).hex()
    url = f"{URL}file?X-Amz-Credential={key_id}%2F20260101&X-Amz-Signature={signature}"
    headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={key_id}/x, Signature={signature}"}
    image = base64.b64encode(filler(100_000)).decode()
    body = " ".join([str(uuid.uuid4()), f"sk-{random_text(48)}", image, "/usr/local/bin:/usr/bin"])
    assert client.post(url, headers, body=body).status == 200
    assert other.last.text == body


def test_a_short_secret_is_not_looked_for_in_requests(cli, proxy, other):
    short = cli.add_secret("PIN", "--host", "api.test", value=random_text(10))
    cli("allow", "other.test")
    client = Client(proxy, cli.add_agent("holder", "--secret", short.name))
    assert client.post(URL, body=short.value).status == 200
