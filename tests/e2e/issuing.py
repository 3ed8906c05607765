"""What 1,000 agents that come and go through the API cost another agent.

Only `make bench-issuing` runs this, since it measures time. The other agent sends a request every
few milliseconds over one connection.

On a small machine the script's processes delay that agent by themselves, whichever server they
use. So each round also runs the script against a second server, with which it shares only the
machine. The script has the lowest priority, since it would not usually run beside the proxy.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import time

import pytest

from support.api import Api, issue_agents
from support.cli import BINARY, Cli
from support.nginx import Nginx
from support.proxy import Proxy

AGENTS = int(os.environ.get("AGENTS") or 1000)
ROUNDS = int(os.environ.get("ROUNDS") or 3)
PRIORITY = os.environ.get("PRIORITY", "chrt --idle 0").split()
PAUSE_MICROSECONDS = 2000
QUIET_SECONDS = AGENTS / 50
RATIO_MAX = 2
CONSOLE = ("--console", "127.0.0.1:0")


@pytest.fixture
def own_origin(tmp_path, authority, routes):
    """The new agents' handshakes must not hold up the other agent's origin."""
    with Nginx(tmp_path / "own", authority.issue("api.test")) as nginx:
        routes.append(f"api.test:443:127.0.0.1:{nginx.port}")
        yield routes[-1]


@pytest.fixture
def second_server(tmp_path, witness, authority, own_origin):
    (tmp_path / "second").mkdir()
    cli = Cli(tmp_path / "second", witness)
    cli.add_secret("API_KEY", "--host", "api.test")
    proxy = Proxy(cli, ["--upstream-ca", authority.file, "--connect-to", own_origin, *CONSOLE])
    proxy.wait_until_listening()
    yield proxy
    proxy.finish()


@contextlib.contextmanager
def watching(proxy, agent, secret):
    """The list gets the median and the 99th percentile, in microseconds."""
    expected = proxy.ca_file.with_name("expected")
    expected.write_text("ok")
    load = [
        *(BINARY.parent / "tests/bench/load", "-n", "1000000", "-p", str(PAUSE_MICROSECONDS)),
        *("-x", f"http://{agent.name}:{agent.key}@{proxy.endpoint}", "-a", proxy.ca_file),
        *("-H", f"Authorization: Bearer {secret.placeholder}", "-e", expected),
        "https://nginx.test/",
    ]
    times = []
    with subprocess.Popen(load, stdout=subprocess.PIPE) as process:
        time.sleep(0.5)
        try:
            yield times
        finally:
            process.send_signal(signal.SIGTERM)
        times += map(int, process.stdout.read().split())
    assert process.returncode == 0


def script_for(proxy):
    issuer = Api.of_new_operator(proxy.cli, "scheduler", "issuer", "--secret", "API_KEY")
    return lambda: issue_agents(issuer, proxy, AGENTS, "https://api.test/", PRIORITY)


@pytest.mark.timeout(3600)
def test_another_agent_is_not_slowed(cli, secret, agent, nginx, second_server, serve):
    proxy = serve(*CONSOLE)
    works = {
        "Does not run": lambda: time.sleep(QUIET_SECONDS),
        "Uses another server": script_for(second_server),
        "Uses this server": script_for(proxy),
    }
    tails = {name: [] for name in works}
    print("\n| The script | Median, µs | 99th percentile, µs | Seconds |")
    for _ in range(ROUNDS):
        for name, work in works.items():
            began = time.monotonic()
            with watching(proxy, agent, secret) as times:
                work()
            print(f"| {name} | {times[0]} | {times[1]} | {time.monotonic() - began:.0f} |")
            tails[name].append(times[1])
    idle, apart, shared = map(statistics.median, tails.values())
    print(f"Ratios: {shared / idle:.2f} to an idle machine, {shared / apart:.2f} to a busy one")

    assert len(cli.records("--host", "api.test", status=200)) == ROUNDS * AGENTS
    assert [listed["name"] for listed in cli.json("agent", "list")] == [agent.name]
    assert shared / apart <= RATIO_MAX
