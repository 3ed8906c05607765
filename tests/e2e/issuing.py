"""What 1,000 agents that come and go through the API cost another agent.

Only `make bench-issuing` runs this, since it measures time. The other agent sends a request every
few milliseconds over one connection. Its usual latency is taken before and after, in the same run.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import time

import pytest

from support.api import Api, issue_agents
from support.cli import BINARY

AGENTS = int(os.environ.get("AGENTS") or 1000)
ROUNDS = int(os.environ.get("ROUNDS") or 3)
PAUSE_MICROSECONDS = 2000
QUIET_SECONDS = 15
RATIO_MAX = 2
URL = "https://nginx.test/"


@contextlib.contextmanager
def watching(proxy, agent, secret):
    """The dictionary gets the median and the 99th percentile, in microseconds."""
    (proxy.ca_file.parent / "ok").write_text("ok")
    load = [
        *(BINARY.parent / "tests/bench/load", "-n", "1000000", "-p", str(PAUSE_MICROSECONDS)),
        *("-x", f"http://{agent.name}:{agent.key}@{proxy.endpoint}", "-a", proxy.ca_file),
        *("-H", f"Authorization: Bearer {secret.placeholder}", "-e", proxy.ca_file.parent / "ok"),
        URL,
    ]
    times = {}
    with subprocess.Popen(load, stdout=subprocess.PIPE) as process:
        time.sleep(0.5)
        try:
            yield times
        finally:
            process.send_signal(signal.SIGTERM)
        times["median"], times["p99"] = map(int, process.stdout.read().split())
    assert process.returncode == 0


@pytest.mark.timeout(3600)
def test_another_agent_is_not_slowed(cli, secret, agent, nginx, serve):
    proxy = serve("--console", "127.0.0.1:0")
    issuer = Api.of_new_operator(cli, "scheduler", "issuer", "--secret", secret.name)

    def measure(name, work):
        began = time.monotonic()
        with watching(proxy, agent, secret) as times:
            work()
        print(f"| {name} | {times['median']} | {times['p99']} | {time.monotonic() - began:.0f} |")
        return times["p99"]

    def quiet():
        return measure("Alone", lambda: time.sleep(QUIET_SECONDS))

    print("\n| The other agent | Median, µs | 99th percentile, µs | Seconds |")
    usual, ratios = quiet(), []
    for _ in range(ROUNDS):
        busy = measure(
            f"Beside {AGENTS:,} agents", lambda: issue_agents(issuer, proxy, AGENTS, URL)
        )
        before, usual = usual, quiet()
        ratios.append(2 * busy / (before + usual))
    print("Ratios of the 99th percentile:", ", ".join(f"{ratio:.2f}" for ratio in ratios))

    calls = [
        r for r in cli.records("--secret", secret.name, status=200) if r["agent"] != agent.name
    ]
    assert len(calls) == ROUNDS * AGENTS
    assert [listed["name"] for listed in cli.json("agent", "list")] == [agent.name]
    assert statistics.median(ratios) <= RATIO_MAX
