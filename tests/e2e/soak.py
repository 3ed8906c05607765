"""A million mixed requests: memory and descriptors stay flat, and each request has its record.

libcurl and nginx carry the bulk. Beside them, Python plays the clients and the origin that
misbehave, and changes the policy. Only `make soak` runs this, since it takes minutes.
"""

import collections
import gzip
import json
import os
import random
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import made_up_secret
from support.cli import BINARY
from support.client import Client
from support.mischief import converse, misbehave
from support.wire import CutError

REQUESTS = int(os.environ.get("SOAK_REQUESTS", "1000000"))
ROUNDS = 40
SECONDS_MAX = 30 * 60
GROWTH_MAX_MIB = 2
GROWTH_MAX_DESCRIPTORS = 8
LARGE = random.Random(1).randbytes(2_000_000)


class Bulk:
    """Each round's requests have a target of their own, so that they can be counted apart."""

    def __init__(self, client, secret, files):
        self._route = [
            *("-x", client.environment["https_proxy"], "-a", client.proxy.ca_file),
            *("-H", f"Authorization: Bearer {secret.placeholder}"),
        ]
        text = "".join(f"line {number}\n" for number in range(1000)).encode()
        for name, content in {
            "ok": b"ok",
            "echo": f"you sent Bearer {secret.placeholder}\n".encode(),
            "text": text,
            "text.gz": gzip.compress(text),
            "large": LARGE,
        }.items():
            (files / name).write_bytes(content)
        # Requests in 10,000, the path, and how to ask and what to expect.
        self._mix = [
            (4740, "", ["-c", 8, "-e", files / "ok"]),
            (3000, "", ["-c", 16, "-2", "-e", files / "ok"]),
            (1500, "echo", ["-c", 4, "-e", files / "echo"]),
            (500, "files/text", ["-c", 2, "-e", files / "text"]),
            (248, "files/upload", ["-c", 2, "-T", files / "text.gz"]),
            (10, "", ["-c", 2, "-f", "-e", files / "ok"]),
            (2, "files/large", ["-c", 2, "-e", files / "large"]),
        ]

    def run_round(self, number):
        for share, path, options in self._mix:
            count = max(1, REQUESTS * share // ROUNDS // 10_000)
            url = f"https://nginx.test/{path}?round={number}"
            words = [BINARY.parent / "tests/bench/load", *self._route, *options, "-n", count, url]
            subprocess.run(list(map(str, words)), stdout=subprocess.DEVNULL, check=True)


def read_slowly(client, turn):
    """Every other time, it leaves in the middle."""
    with client.send("GET", f"https://nginx.test/files/large?slowly={turn}") as wire:
        wire.recording = False
        body = b""
        for piece in wire.stream(wire.read_head()):
            body += piece
            time.sleep(0.01)
            if turn % 2 and len(body) > len(LARGE) // 2:
                wire.reset()
                return
    assert body == LARGE


def be_refused(client, turn):
    assert client.get(f"https://n{turn % 20}.denied.test/").outcome == (403, "host_not_allowed")


def change_policy(client, turn):
    """Ends with the removal of an agent that is in the middle of a stream."""
    cli = client.proxy.cli
    cli("secret", "rotate", "API_KEY", stdin=made_up_secret())
    visitor = Client(client.proxy, cli.add_agent("visitor"))
    visitor.tls = client.tls
    cli("deny", f"nginx.test/closed/{turn}")
    with visitor.send("GET", f"https://other.test/{turn}") as wire:
        head = wire.read_head()
        cli("agent", "rm", "visitor")
        with pytest.raises(CutError):
            wire.read_body(head)


def take_turns(action, count, number):
    for turn in range(number * count, (number + 1) * count):
        action(turn)


def count_records(cli):
    """By path, and by how the request ended."""
    paths, endings = collections.Counter(), collections.Counter()
    with cli.start("log", "--json", stdout=subprocess.PIPE) as log:
        for record in map(json.loads, log.stdout):
            if record["kind"] == "request":
                paths[record["path"]] += 1
                endings[record["reason"] or record["verdict"]] += 1
    assert log.returncode == 0
    return paths, endings


def growth(samples):
    """From the second quarter, when the caches are full, to the last."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    return statistics.median(late) - statistics.median(early)


@pytest.mark.timeout(SECONDS_MAX)
def test_soak(isolated, cli, agent, secret, origin, other, nginx, serve):
    origin.script(misbehave)
    other.reply(200, {"Transfer-Encoding": "chunked"})
    proxy = serve("--workers", "2")
    client = Client(proxy, agent)
    bulk = Bulk(client, secret, nginx.files)
    # Each with how often it happens in a round.
    oddities = [
        (lambda turn: converse(client, secret, turn), 20),
        (lambda turn: read_slowly(client, turn), 4),
        (lambda turn: be_refused(client, turn), 5),
        (lambda turn: change_policy(client, turn), 2),
    ]
    memory, descriptors = [], []
    with ThreadPoolExecutor(len(oddities)) as pool:
        for number in range(ROUNDS):
            beside = [pool.submit(take_turns, *oddity, number) for oddity in oddities]
            bulk.run_round(number)
            for future in beside:
                future.result()
            memory.append(proxy.resident_mib())
            descriptors.append(len(list(Path(f"/proc/{proxy.worker}/fd").iterdir())))
            print(f"round {number + 1}: {memory[-1]:.1f} MiB, {descriptors[-1]} descriptors")
    print(f"growth: {growth(memory):+.1f} MiB, {growth(descriptors):+.0f} descriptors")

    proxy.stop()
    recorded, endings = count_records(cli)
    seen = collections.Counter(request.target for request in origin.requests + other.requests)
    with nginx.log.open() as log:
        seen.update(json.loads(line)["request"].split()[1] for line in log)
    print(f"the origins saw {seen.total():,} requests; the records: {dict(endings)}")

    assert seen.total() >= REQUESTS * 0.99 and not seen - recorded
    assert not endings["incomplete"] and not endings["shutdown"]
    assert growth(memory) <= GROWTH_MAX_MIB and growth(descriptors) <= GROWTH_MAX_DESCRIPTORS
    assert cli.start("log", "verify").wait() == 0
    shutil.rmtree(cli.home / "audit")  # It is a gigabyte, and pytest keeps a test's folder.
    nginx.log.unlink()
