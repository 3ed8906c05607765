"""Each measure takes one sample of one proxy. Less is better."""

import filecmp
import time
from collections.abc import Callable
from dataclasses import dataclass

from rig import BULK_BYTES

REQUESTS = 20_000
PARALLEL = 16
GIB = 1 << 30


def cpu_during(proxy, work):
    before = proxy.server.cpu_seconds()
    work()
    return proxy.server.cpu_seconds() - before


def fetch_small(proxy, count, *options, **settings):
    expected = proxy.rig.files / "small.json"
    return proxy.load(expected.name, "-e", expected, "-n", count, *options, **settings)


def request_cost(proxy, *options, count=REQUESTS, **settings):
    count = int(count * proxy.share)
    return 1e6 / count * cpu_during(proxy, lambda: fetch_small(proxy, count, *options, **settings))


def keep_alive(proxy):
    return request_cost(proxy, "-c", PARALLEL)


def small_post(proxy):
    """Inspectors look at each such request, and find that it is of no family."""
    count = int(REQUESTS * proxy.share)
    body = ["-T", proxy.rig.files / "small.json", "-H", "Content-Type: application/json"]
    options = ["-X", "POST", *body, "-H", "Expect:", "-n", count, "-c", PARALLEL]
    return 1e6 / count * cpu_during(proxy, lambda: proxy.load("v1/items", *options))


def fresh_connection(proxy):
    return request_cost(proxy, "-c", 4, "-f", count=1000)


def added_latency(proxy):
    rig = proxy.rig
    words = ["-a", rig.authority.file, "-H", f"Authorization: Bearer {rig.key}"]
    direct = rig.load(words, "small.json", "-e", rig.files / "small.json", "-n", 4000)
    return fetch_small(proxy, int(4000 * proxy.share)) - direct


def bulk_cost(proxy, path, *options):
    count = max(round(4 * proxy.share), 1)
    seconds = cpu_during(proxy, lambda: proxy.load(path, "-n", count, *options))
    return seconds * GIB / (count * BULK_BYTES)


def down(name, *options):
    return lambda proxy: bulk_cost(proxy, name, "-e", proxy.rig.files / name, *options)


def up(name):
    def measure(proxy):
        sent, arrived = proxy.rig.files / name, proxy.rig.files / "upload"
        cost = bulk_cost(proxy, arrived.name, "-T", sent, "-H", "Expect:")
        assert filecmp.cmp(sent, arrived, shallow=False)
        arrived.unlink()
        return cost

    return measure


def settled_kib(proxy):
    time.sleep(1.5)
    return proxy.server.resident_kib()


def idle_memory(proxy):
    proxy.restart()
    fetch_small(proxy, 10)
    return settled_kib(proxy) / 1024


def idle_connection(proxy):
    count = max(int(2000 * proxy.share), 200)
    before = idle_memory(proxy) * 1024
    with proxy.connections() as get:
        for _ in range(count):
            get("small.json")
        return (settled_kib(proxy) - before) / count


@dataclass
class Measure:
    key: str
    title: str
    unit: str
    target: float | None  # The ratio to HAProxy that is not to be passed.
    sample: Callable


MEASURES = [
    Measure("request", "CPU per 1 KiB keep-alive request", "µs", 1.0, keep_alive),
    Measure("post", "CPU per POST of 1 KiB of JSON", "µs", None, small_post),
    Measure("latency", "Added median latency, one connection", "µs", 1.1, added_latency),
    Measure("down", "CPU per GiB of random bytes, down", "s", 1.25, down("random")),
    Measure("up", "CPU per GiB of random bytes, up", "s", 1.25, up("random")),
    Measure("json-down", "CPU per GiB of JSON, down", "s", 1.6, down("text.json")),
    Measure("json-up", "CPU per GiB of JSON, up", "s", 1.6, up("text.json")),
    Measure("gzip", "CPU per GiB of JSON sent down in gzip", "s", None, down("text.gz")),
    Measure("fresh", "CPU per fresh client connection", "µs", 1.25, fresh_connection),
    Measure("connection", "Memory per idle connection", "KiB", 1.1, idle_connection),
    Measure("idle", "Memory when idle", "MiB", 1.1, idle_memory),
]
