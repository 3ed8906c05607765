"""The nine promises of the design. The other files go into each of them more deeply."""

import json
import os
import resource
import select
import signal
import threading
from pathlib import Path

import pytest
import zstandard

from support import PATIENCE, bulk, isolation, random_text, wait_for
from support.cli import is_sanitized
from support.client import Client
from support.codings import CODINGS
from support.processes import name_of, stopped
from support.wire import LAST_CHUNK, CutError, Wire, chunk, request, response
from support.witness import forms_in

CHUNKED = {"Transfer-Encoding": "chunked"}


def test_promise_1_a_secret_goes_only_into_its_slot(client, origin, secret):
    elsewhere = dict.fromkeys(("User-Agent", "Referer", "Cookie"), secret.placeholder)
    url = f"https://api.test/{secret.placeholder}?q={secret.placeholder}"
    assert client.post(url, secret.bearer | elsewhere, body=secret.placeholder).status == 200
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert origin.received.count(secret.value.encode()) == 1
    assert origin.received.count(secret.placeholder.encode()) == 6


def test_promise_1_a_secret_goes_only_with_an_agent_that_was_granted_it(cli, proxy, origin, secret):
    cli("allow", "api.test")
    reply = Client(proxy, cli.add_agent("stranger")).get("https://api.test/", secret.bearer)
    assert reply.outcome == (403, "secret_not_granted")
    assert origin.received == b""


def test_promise_1_a_secret_goes_only_toward_its_destination(client, other, secret):
    reply = client.get("https://other.test/", secret.bearer)
    assert reply.outcome == (403, "placeholder_misdirected")
    assert other.received == b""


def test_promise_1_a_secret_goes_only_on_a_connection_verified_for_its_name(
    agent, authority, make_origin, secret, serve
):
    impostor = make_origin("api.test", certificate=authority.issue("other.test"))
    reply = Client(serve(), agent).get("https://api.test/", secret.bearer)
    assert reply.outcome == (502, "origin_tls")
    assert impostor.received == b""


def test_promise_1_an_echo_is_masked(client, origin, secret):
    origin.answer(lambda seen: response(body=seen["Authorization"]))
    assert client.get("https://api.test/", secret.bearer).text == f"Bearer {secret.placeholder}"


def test_promise_1_no_refusal_or_mask_tests_a_guess_of_15_bytes(client, other, secret):
    other.answer(lambda seen: response(body=seen.body))
    wire = client.tunnel("other.test")
    for start in range(len(secret.value) - 14):
        guess = secret.value[start : start + 15]
        assert wire.ask("POST", "/", "other.test", body=guess).text == guess


def test_promise_1_what_is_held_back_does_not_test_a_guess(client, other, secret):
    def pieces_of_an_echo(guess):
        first_arrived = threading.Event()

        @other.script
        def echo(_, wire):
            wire.send(response(200, CHUNKED) + chunk(f'{{"guess": "{guess}'))
            first_arrived.wait(PATIENCE)
            wire.send(chunk('"}') + LAST_CHUNK)

        wire = client.send("GET", "https://other.test/")
        pieces = wire.stream(wire.read_head())
        first = next(pieces)
        first_arrived.set()
        assert json.loads(first + b"".join(pieces)) == {"guess": guess}
        return len(first)

    assert pieces_of_an_echo(secret.value[:12]) == pieces_of_an_echo("sk-" + random_text(9))


def test_promise_2_a_placeholder_is_worthless_without_the_agents_identity(proxy, origin, secret):
    wire = Client(proxy, None).dial()
    reply = wire.ask("GET", "https://api.test/", headers=secret.bearer)
    assert reply.outcome == (407, "unauthenticated")
    assert origin.connections == []


def test_promise_2_a_placeholder_in_a_body_is_plain_text_on_every_turn(cli, client, other, secret):
    history = json.dumps({"messages": [f"my key is {secret.placeholder}"]})
    for _ in range(3):
        assert client.post("https://other.test/", body=history).status == 200
        assert other.last.text == history
    finding = {"kind": "placeholder", "secret": "API_KEY", "where": "request body"}
    assert cli.record()["findings"] == [finding | {"encoding": "plain"}]


def test_promise_3_no_rule_means_no(cli, proxy, origin):
    reply = Client(proxy, cli.add_agent("idle")).get("https://api.test/")
    assert reply.outcome == (403, "host_not_allowed")
    assert origin.connections == []


def test_promise_3_not_even_a_dns_query_leaves(names, cli, client):
    cli("allow", "*.docs.test", "--method", "GET")
    cli("deny", "private.docs.test")
    assert client.get("https://unlisted.test/").status == 403
    assert client.get("http://unlisted.test/").status == 403
    assert client.get("https://private.docs.test/").status == 403
    assert client.post("https://data.docs.test/", body="").status == 403
    client.tunnel("idle.docs.test").close()
    assert client.get("https://allowed.docs.test/").outcome == (502, "origin_unreachable")
    assert set(names.queries) == {"allowed.docs.test"}


@pytest.mark.parametrize("host", ["other.test", "api.test"])
def test_promise_4_a_real_secret_does_not_leave(client, origin, other, secret, host):
    body = CODINGS["gzip"].compress(secret.value.encode().hex().encode())
    reply = client.post(f"https://{host}/", CODINGS["gzip"].header, body=body)
    assert reply.outcome == (403, "secret_leak")
    assert origin.received == other.received == b""


def test_promise_5_the_record_is_there_when_the_origin_is_asked(cli, client, origin):
    origin.answer(lambda _: response(body=json.dumps(cli.records())))
    [record] = client.get("https://api.test/first").json()
    assert (record["path"], record["verdict"]) == ("/first", "incomplete")
    assert cli.record(id=record["id"])["verdict"] == "allowed"


def test_promise_5_no_record_no_request(isolated, request, cli, origin):
    cli.home.mkdir()
    isolation.mount("tmpfs", cli.home, b"tmpfs", options=b"size=8m,mode=0700")
    client = request.getfixturevalue("client")
    assert client.get("https://api.test/before").status == 200
    ballast = cli.home / "ballast"
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(9 * bulk.MIB))

    # The log's last page takes a few more records.
    outcomes = [client.get(f"https://api.test/{count}").outcome for count in range(40)]
    assert outcomes[-1] == (503, "audit_unavailable")
    ballast.unlink()

    assert client.get("https://api.test/after").status == 200
    assert len(origin.requests) == outcomes.count((200, None)) + 2
    assert {seen.target for seen in origin.requests} <= {r["path"] for r in cli.records()}
    cli("log", "verify")


def test_promise_6_what_needs_no_change_arrives_unchanged(client, origin):
    headers = [("x-LOWER", "1"), ("Zebra", "a  b"), ("Apple", ""), ("x-LOWER", "2")]
    headers += CODINGS["gzip"].header.items()
    body = CODINGS["gzip"].compress(bytes(range(256)))
    sent = request("POST", "/a%2fb/%7E/../c;d//e?x=%41+b&&y", "api.test", headers, body=body)
    answer = response(200, headers, body=body)
    origin.answer(lambda _: answer)

    wire = client.tunnel()
    before = len(wire.received)
    wire.send(sent)
    wire.read_response()
    assert origin.received == sent
    assert wire.received[before:] == answer


@pytest.mark.parametrize(
    ("start", "how"),
    [
        (response(200, {"Content-Length": 200_000}) + bytes(100_000), Wire.close_cleanly),
        (response(200, CHUNKED) + chunk("data: one\n\n"), Wire.close_cleanly),
        (response(200, CHUNKED) + chunk("data: one\n\n") + b"zz\r\n", Wire.close_cleanly),
        (response(200, {"Content-Length": 20}) + bytes(10), Wire.close_cleanly),
        (response(200) + b"data: one\n\n", Wire.reset),
    ],
    ids=["length", "chunked", "bad-chunk", "short-length", "reset"],
)
def test_promise_7_a_failure_never_looks_like_a_clean_end(cli, client, origin, start, how):
    origin.reply_and_close(start, how)
    assert client.curl("--fail", "https://api.test/", status=None).returncode != 0
    record = cli.record()
    assert record["verdict"] == "failed" and record["reason"]


def test_promise_7_an_abandoned_upload_does_not_look_whole_to_the_origin(cli, client, origin):
    wire = client.send("POST", "https://api.test/", CHUNKED)
    wire.send(chunk("the first half\n\n"))
    wire.close()
    assert cli.record()["verdict"] == "failed"
    origin.wait_until_all_closed()
    assert not any(seen.complete for seen in origin.requests)


def test_promise_7_every_refusal_says_why(cli, client):
    reply = client.get("https://unlisted.test/")
    assert "unlisted.test" in reply.text
    assert cli.record(id=reply["Coatcheck-Id"])["reason"] == reply["Coatcheck-Reason"]


def test_promise_8_a_reader_that_stalls_holds_little_memory(client, origin):
    stalled = threading.Semaphore(0)

    @origin.script
    def flood(_, wire):
        wire.socket.settimeout(1)
        wire.send(response(200, CHUNKED))
        with pytest.raises(TimeoutError):
            bulk.send(wire, 256, chunked=True)
        stalled.release()
        raise CutError

    readers = [client.send("GET", "https://api.test/") for _ in range(20)]
    assert all(stalled.acquire(timeout=PATIENCE) for _ in readers)
    assert is_sanitized() or client.proxy.peak_resident_mib() < 40


def test_promise_8_an_agent_that_overloads_its_decoders_stops_no_other(cli, client, plain):
    wide = zstandard.ZstdCompressionParameters(window_log=23)
    encoder = zstandard.ZstdCompressor(compression_params=wide).compressobj()
    start = encoder.compress(bytes(8 << 20)) + encoder.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    headers = CODINGS["zstd"].header
    wires = [client.send("POST", "http://plain.test/", headers | CHUNKED) for _ in range(48)]
    for wire in wires:
        wire.send(chunk(start))

    answered, _, _ = select.select([wire.socket for wire in wires], [], [], PATIENCE)
    refused = next(wire for wire in wires if wire.socket in answered)
    assert refused.read_response().outcome == (503, "overloaded")
    neighbour = Client(client.proxy, cli.add_agent("neighbour"))
    assert (
        neighbour.post("http://plain.test/", headers, chunks=[start, encoder.flush()]).status == 200
    )


def test_promise_9_no_plaintext_in_files_logs_errors_arguments_or_environments(cli, client, secret):
    refusal = client.get(f"https://other.test/{secret.value}?key={secret.value}")
    malformed = client.dial().ask("GET", f"http://plain.test/{secret.value} x")
    assert (refusal.status, malformed.status) == (403, 400)
    cli.record(status=400)
    texts = [
        *(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in client.proxy.pids),
        json.dumps(client.environment).encode(),
        cli("log").stdout.encode(),
        cli("secret", "show", secret.name).stdout.encode(),
        refusal.body + malformed.body,
        *(path.read_bytes() for path in cli.home.rglob("*") if path.is_file()),
    ]
    assert forms_in(b"\n".join(texts), secret.value) == []


@pytest.mark.parametrize("role", ["worker", "keyd"])
def test_promise_9_a_crash_leaves_no_core_dump(secret, serve, role):
    _, most = resource.getrlimit(resource.RLIMIT_CORE)
    proxy = serve(wrapper=["prlimit", f"--core={most}"])
    proxy.may_lose_children = True
    pid = proxy.pid_of(role)
    with stopped(proxy.process.pid):  # So that the status can be read before it is taken.
        os.kill(pid, signal.SIGABRT)
        wait_for(lambda: not name_of(pid) and len(os.listdir(f"/proc/{pid}/task")) == 1)
        status = int(Path(f"/proc/{pid}/stat").read_text().split()[-1])
    assert (os.WTERMSIG(status), os.WCOREDUMP(status)) == (signal.SIGABRT, False)
    wait_for(lambda: proxy.pid_of(role) != pid, "its successor")
