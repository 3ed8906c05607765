"""What ten times the input costs the server, and how long a nuisance makes its neighbour wait.

Only `make bench-scaling` runs this, since it measures time. Each row is from a new server.
"""

import gzip
import io
import json
import random
import resource
import statistics
import time
import zipfile

import pytest

from support import abuse
from support.client import Client
from support.http2 import Http2Client
from support.processes import cpu_seconds
from support.wire import response

# Ten is proportional. The rest is for the processor's caches, and for noise.
RATIO_MAX = 20
MEMORY_NOISE_MIB = 1
PROBES = 11
TEXT = b"The quick brown fox, 12 of them, jumps over the lazy dog.\n"


def repeated(text, size):
    return (text * (size // len(text) + 1))[:size]


def zipped(members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for number in range(members):
            writer.writestr(f"file{number}", TEXT * 10)
    return archive.getvalue()


def asking(times, target="/", headers=None, **content):
    def ask(client):
        wire = client.connect("plain.test:80")
        wire.recording = False
        wire.socket.settimeout(120)
        for _ in range(times):
            assert wire.ask("POST", target, "plain.test", headers, **content).status == 200

    return ask


def streaming(count):
    def ask(client):
        peer = Http2Client(client)
        for _ in range(4):
            for stream in [peer.send() for _ in range(count)]:
                assert peer.finish(stream).outcome == (200, None)

    return ask


def until_answered(nuisance, count):
    return lambda client: [wire.read_some() for wire in nuisance(client, count)]


JSON = {"Content-Type": "application/json"}
GZIP = {"Content-Encoding": "gzip"}
# The usual size, and what to do with a size.
INPUTS = {
    "Bytes in a field": (6000, lambda n: asking(300, headers={"X-A": repeated(b"a1B", n)})),
    "Fields in a head": (25, lambda n: asking(300, headers=[(f"X-{i}", "a") for i in range(n)])),
    "Segments in a path": (3000, lambda n: asking(300, "/a" * n)),
    "Bytes of text": (10**7, lambda n: asking(1, body=repeated(TEXT, n))),
    "Bytes of one long token": (10**7, lambda n: asking(1, body=random.randbytes(n // 2).hex())),
    "Bytes of nested escapes": (10**6, lambda n: asking(1, body=repeated(b"%255Cu0041", n))),
    "Chunks of one byte": (30_000, lambda n: asking(1, chunks=[b"a"] * n)),
    "Bytes in gzip": (10**7, lambda n: asking(1, "/", GZIP, body=gzip.compress(repeated(TEXT, n)))),
    "Members of a zip": (2000, lambda n: asking(1, body=zipped(n))),
    "JSON values beside a slot": (
        10_000,
        lambda n: asking(10, "/slot", JSON, body=json.dumps({"a": ["value"] * n})),
    ),
    "Bytes under a signature": (10**7, lambda n: asking(1, "/signed", body=repeated(TEXT, n))),
    "Secrets to mask in a response": (10_000, lambda n: asking(1, f"/secrets/{n}")),
    "HTTP/2 streams at once": (25, streaming),
    "Idle connections": (400, lambda n: lambda client: abuse.idle_connections(client, n)),
    "New host names": (400, lambda n: until_answered(abuse.new_names, n)),
}
NUISANCES = {
    "None": (abuse.idle_connections, 0),
    "4,000 idle connections": (abuse.idle_connections, 4000),
    "4,000 slow heads": (abuse.slow_heads, 4000),
    "4,000 new host names": (abuse.new_names, 4000),
    "200,000 pipelined requests with no credentials": (abuse.pipelining_strangers, 200),
    "2,500 HTTP/2 streams that are reset": (abuse.http2_resets, 10),
    "2,500 HTTP/2 heads of 56 KB": (abuse.http2_large_heads, 10),
    "100 compression bombs": (abuse.bombs, 100),
}


@pytest.fixture
def start(cli, agent, secret, origin, plain, serve):
    """start() gives the agent's client on a new server."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signing = ("--kind", "hmac", "--in", "header:X-Signature")
    cli.add_secret("SIGNER", "--host", "http://plain.test/signed", *signing)
    cli.add_secret("IN_BODY", "--host", "http://plain.test/slot", "--in", "json:/key")
    cli("agent", "edit", agent.name, "--add-secret", "SIGNER", "--add-secret", "IN_BODY")

    @plain.script
    def answer(seen, wire):
        wire.recording = False
        wire.read_body(seen)
        count = int(seen.target.partition("/secrets/")[2] or 0)
        wire.send(response(body=f"{secret.value} " * count))

    return lambda: Client(serve("--workers", "1"), agent)


def cost(client, work):
    """The server's CPU seconds, and the MiB by which its peak memory rose."""
    proxy = client.proxy
    asking(1)(client)
    seconds, mib = cpu_seconds(proxy.pids), proxy.peak_resident_mib()
    work(client)
    spent = cpu_seconds(proxy.pids) - seconds, proxy.peak_resident_mib() - mib
    proxy.finish()
    return spent


@pytest.mark.timeout(900)
def test_cost_grows_no_faster_than_the_input(start):
    print("\n| Input | Size | CPU | At ten times | Memory | At ten times |\n" + "| --- " * 6 + "|")
    steep = []
    for name, (size, plan) in INPUTS.items():
        (seconds, mib), (seconds_10, mib_10) = (cost(start(), plan(n)) for n in (size, 10 * size))
        times = f"{seconds * 1000:.0f} ms | {seconds_10 / seconds:.1f} times"
        print(f"| {name} | {size:,} | {times} | {mib:.1f} MiB | {mib_10:.1f} MiB |")
        if seconds_10 > RATIO_MAX * seconds or mib_10 > RATIO_MAX * max(mib, MEMORY_NOISE_MIB):
            steep.append(name)
    assert steep == []


def wait_ms(client):
    began = time.perf_counter()
    assert client.get("https://api.test/").status == 200
    return (time.perf_counter() - began) * 1000


@pytest.mark.timeout(900)
def test_what_a_neighbour_waits(cli, secret, start):
    print("\n| Nuisance | Median | Longest |\n| --- | --- | --- |")
    neighbour = cli.add_agent("neighbour", "--secret", secret.name)
    for name, (nuisance, count) in NUISANCES.items():
        client = start()
        bystander = Client(client.proxy, neighbour)
        assert bystander.get("https://api.test/").status == 200
        nuisance(client, count)
        waits = [wait_ms(bystander) for _ in range(PROBES)]
        print(f"| {name} | {statistics.median(waits):.0f} ms | {max(waits):.0f} ms |")
        client.proxy.kill()
        client.proxy.finish()
