"""A million mixed requests: memory and descriptors stay flat, and each request has its record.

libcurl and nginx carry the bulk. Beside them, Python plays the clients and the origin that
misbehave, and changes the policy. Only `make soak` runs this, since it takes minutes.
"""

import collections
import contextlib
import gzip
import json
import os
import random
import shutil
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import made_up_secret, wait_for
from support.cli import BINARY
from support.client import Client
from support.mischief import converse, misbehave
from support.wire import CutError

REQUESTS = int(os.environ.get("SOAK_REQUESTS", "1000000"))
ROUNDS = 40
SECONDS_MAX = 30 * 60
# Longer than the proxy keeps an idle connection to an origin, so that their number has settled.
WARM_UP_SECONDS = 55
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
            (4700, "", ["-c", 16, "-e", files / "ok"]),
            (3000, "", ["-c", 16, "-2", "-e", files / "ok"]),
            (1500, "echo", ["-c", 16, "-e", files / "echo"]),
            (500, "files/text", ["-c", 8, "-e", files / "text"]),
            (248, "files/upload", ["-c", 4, "-T", files / "text.gz"]),
            (50, "", ["-c", 4, "-f", "-e", files / "ok"]),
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
    assert client.get(f"https://n{turn % 100}.denied.test/").outcome == (403, "host_not_allowed")


def change_policy(client, turn):
    """Ends with the removal of an agent that is in the middle of a download."""
    cli = client.proxy.cli
    cli("secret", "rotate", "API_KEY", stdin=made_up_secret())
    visitor = Client(client.proxy, cli.add_agent("visitor", "--secret", "API_KEY"))
    cli("deny", f"nginx.test/closed/{turn}", "--agent", "visitor")
    with visitor.send("GET", f"https://nginx.test/files/large?visitor={turn}") as wire:
        wire.recording = False
        head = wire.read_head()
        cli("agent", "rm", "visitor")
        with contextlib.suppress(CutError):
            wire.read_body(head)


def repeat(action, pause, done):
    turn = 0
    while not done.wait(pause):
        action(turn)
        turn += 1
    return turn


def count_records(cli):
    """By path, and by verdict."""
    paths, verdicts = collections.Counter(), collections.Counter()
    with cli.start("log", "--json", stdout=subprocess.PIPE) as log:
        for record in map(json.loads, log.stdout):
            if record["kind"] == "request":
                paths[record["path"]] += 1
                verdicts[record["verdict"]] += 1
    assert log.returncode == 0
    return paths, verdicts


def growth(samples):
    """From the second quarter, when the caches are full, to the last."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    return statistics.median(late) - statistics.median(early)


@pytest.mark.timeout(SECONDS_MAX)
def test_soak(isolated, cli, agent, secret, origin, nginx, serve):
    origin.script(misbehave)
    proxy = serve("--workers", "2")
    client, done = Client(proxy, agent), threading.Event()
    bulk = Bulk(client, secret, nginx.files)
    oddities = {
        "interrupted conversations": (lambda turn: converse(client, secret, turn), 0.15),
        "slow readers": (lambda turn: read_slowly(client, turn), 0.3),
        "refusals": (lambda turn: be_refused(client, turn), 0.1),
        "rounds of policy changes": (lambda turn: change_policy(client, turn), 1),
    }
    memory, descriptors = [], []
    with ThreadPoolExecutor(len(oddities)) as pool:
        beside = {name: pool.submit(repeat, *how, done) for name, how in oddities.items()}
        try:
            time.sleep(WARM_UP_SECONDS)
            for number in range(ROUNDS):
                bulk.run_round(number)
                assert not [future.result() for future in beside.values() if future.done()]
                memory.append(proxy.resident_mib())
                descriptors.append(len(list(Path(f"/proc/{proxy.process.pid}/fd").iterdir())))
                print(f"round {number + 1}: {memory[-1]:.1f} MiB, {descriptors[-1]} descriptors")
        finally:
            done.set()
    print(", ".join(f"{future.result():,} {name}" for name, future in beside.items()))
    print(f"growth: {growth(memory):+.1f} MiB, {growth(descriptors):+.0f} descriptors")

    wait_for(lambda: not cli("log", "--json", "--verdict", "incomplete", "--since", "1m").stdout)
    recorded, verdicts = count_records(cli)
    seen = collections.Counter(request.target for request in origin.requests)
    with nginx.log.open() as log:
        seen.update(json.loads(line)["request"].split()[1] for line in log)
    print(f"the origins saw {seen.total():,} requests; the records: {dict(verdicts)}")

    assert seen.total() >= REQUESTS * 0.99 and not seen - recorded
    assert not verdicts["incomplete"]
    assert growth(memory) <= GROWTH_MAX_MIB and growth(descriptors) <= GROWTH_MAX_DESCRIPTORS
    proxy.stop()
    assert cli.start("log", "verify").wait() == 0
    shutil.rmtree(cli.home / "audit")  # It is a gigabyte, and pytest keeps a test's folder.
    nginx.log.unlink()
