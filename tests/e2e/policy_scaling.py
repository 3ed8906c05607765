"""What a change costs as the policy grows.

Only `make bench-scaling` runs this, since it measures time. The homes that are compared are
measured by turns, so that a change in the machine's speed falls on both.
"""

import contextlib
import json
import resource
import statistics
import subprocess
import time

import pytest

from support import made_up_secret
from support.cli import BINARY, Cli
from support.client import Client
from support.issuers import Issuer
from support.processes import cpu_seconds
from support.proxy import Proxy

ROUNDS = 41
RATIO_MAX = 2
WAIT_MAX_MS = 10
# For four times the entries.
BATCH_RATIO_MAX = 6
FLEET_AGENTS = 100_000
CHURN_PER_SECOND = 50
CHURN_SECONDS = 30
OAUTH = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")


class NoWitness:
    """The tests' witness reads all of a home for leaks, which would take minutes here."""

    def guard(self, value):
        return value

    def watch(self, *_):
        pass

    saw = watch


class Home:
    def __init__(self, folder, secrets, agents):
        folder.mkdir()
        self.cli = Cli(folder, NoWitness())
        self.proxy = None
        values = "".join(f"{made_up_secret('sk-')}\n" for _ in range(secrets))
        populate = [BINARY.parent / "tests/bench/populate", str(agents - secrets)]
        subprocess.run(populate, input=values.encode(), env=self.cli.environment, check=True)

    def serve(self, options):
        login = {"client_id": "app", "client_secret": made_up_secret()}
        self.login = self.cli.add_secret("LOGIN", *OAUTH, value=json.dumps(login))
        self.cli("allow", "api.test")
        agent = self.cli.add_agent("bystander", "--secret", self.login.name)
        self.proxy = Proxy(self.cli, options)
        self.proxy.wait_until_listening()
        self.wire = Client(self.proxy, agent).tunnel()
        self.wire.recording = False

    def ask(self, headers=None):
        assert self.wire.ask(headers=headers).status == 200

    def cpu_seconds(self):
        """Of the commands that have ended, and of the server."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime + (self.server_seconds() if self.proxy else 0)

    def server_seconds(self):
        return cpu_seconds(self.proxy.pids)

    def measure(self, work):
        """Milliseconds by the clock, and of CPU until the server has taken the change in."""
        cpu, began = self.cpu_seconds(), time.perf_counter()
        work()
        took = time.perf_counter() - began
        if self.proxy:
            self.ask()
        return took * 1000, (self.cpu_seconds() - cpu) * 1000


@pytest.fixture
def homes(tmp_path, authority, routes, origin, make_origin):
    """homes(SECRETS, AGENTS) makes a home, with a server unless `serves` is false."""
    Issuer(make_origin("login.test"), NoWitness())
    routing = [word for route in routes for word in ("--connect-to", route)]
    with contextlib.ExitStack() as stack:

        def make(secrets, agents, serves=True):
            home = Home(tmp_path / made_up_secret("home", 8), secrets, agents)
            if serves:
                home.serve(["--upstream-ca", authority.file, *routing])
                stack.callback(home.proxy.finish)
            return home

        yield make


def add_secret(home, number):
    return home.measure(lambda: home.cli.add_secret(f"NEW{number}", "--host", "api.test"))


def add_agent(home, number):
    return home.measure(lambda: home.cli("agent", "add", f"new{number}", "--secret", "other0"))


def renew(home, number):
    home.cli("secret", "edit", home.login.name, "--scope", f"scope{number}")
    home.ask()
    return home.measure(lambda: home.ask(home.login.bearer))


def wait_after_rotation(home, _):
    home.cli.rotate_secret("other0")
    return home.measure(home.ask)


def run_true(home, _):
    return home.measure(lambda: home.cli("run", "--quiet", "--", "true", cwd=home.cli.folder / "w"))


def compare(name, pair, work, rounds=ROUNDS):
    """Prints a row, and returns the median milliseconds and the greater of the two ratios."""
    samples = [[work(home, number) for home in pair] for number in range(rounds)]
    small, large = (
        [statistics.median(sample[side][kind] for sample in samples) for kind in (0, 1)]
        for side in (0, 1)
    )
    cells = [f"{a:.1f} ms | {b:.1f} ms | {b / a:.2f}" for a, b in zip(small, large, strict=True)]
    print(f"| {name} | {' | '.join(cells)} |")
    return large[0], max(b / a for a, b in zip(small, large, strict=True))


def print_head(*titles):
    print(f"\n| {' | '.join(titles)} |\n" + "| --- " * len(titles) + "|")


@pytest.mark.timeout(900)
def test_a_change_costs_what_it_changes(homes):
    print_head("Change", "100 records", "10,000", "Ratio", "CPU at 100", "At 10,000", "Ratio")
    pair = [homes(50, 50), homes(5000, 5000)]
    works = {
        "`secret add`": add_secret,
        "`agent add`": add_agent,
        "A request that renews a token": renew,
        "A bystander's request after a rotation": wait_after_rotation,
    }
    results = {name: compare(name, pair, work) for name, work in works.items()}
    pair = [homes(50, 50, serves=False), homes(500, 9500, serves=False)]
    for home in pair:
        (home.cli.folder / "w").mkdir()
    results["run"] = compare("`run -- true`, with 50 and 500 secrets", pair, run_true)
    assert [name for name, (_, ratio) in results.items() if ratio > RATIO_MAX] == []
    bystander = results["A bystander's request after a rotation"][0]
    assert bystander < WAIT_MAX_MS
    # Far more means that the new token is found only by the worker's next regular look.
    assert results["A request that renews a token"][0] < 20 * bystander


def apply(home, policy, *options):
    text = json.dumps(policy)
    return home.measure(lambda: home.cli("policy", "apply", *options, "-", stdin=text))


def edit_secrets(home, number, *options):
    policy = json.loads(home.cli("policy", "export").stdout)
    for secret in policy["secrets"]:
        secret["hosts"] = [f"edited{number}.test"]
    return apply(home, policy, *options)


def add_and_remove_agents(home, _):
    before = json.loads(home.cli("policy", "export").stdout)
    names = [f"vm{number}" for number in range(home.entries)]
    agents = [
        {"name": name, "keyless": True, "from": [f"10.0.{number // 256}.{number % 256}"]}
        for number, name in enumerate(names)
    ]
    rules = [{"action": "allow", "pattern": "api.test", "agent": name} for name in names]
    added = apply(home, before | {"agents": before["agents"] + agents, "rules": rules})
    return [sum(pair) for pair in zip(added, apply(home, before), strict=True)]


def import_variables(home, number):
    lines = (f"KEY_{number}_{i}={made_up_secret('ghp_', 36)}\n" for i in range(home.entries))
    file = home.cli.folder / ".env"
    file.write_text("".join(lines))
    return home.measure(lambda: home.cli("secret", "import", file))


@pytest.mark.timeout(900)
def test_a_batch_costs_in_proportion(homes):
    print_head("Batch", "250 entries", "1,000", "Ratio", "CPU at 250", "At 1,000", "Ratio")
    pair = []
    for entries in (250, 1000):
        pair.append(homes(entries, entries, serves=False))
        pair[-1].entries = entries
    works = {
        "`policy apply` edits secrets": edit_secrets,
        "The same as a dry run": lambda home, n: edit_secrets(home, -n - 1, "--dry-run"),
        "`policy apply` adds keyless agents with rules, and removes them": add_and_remove_agents,
        "`secret import`": import_variables,
    }
    ratios = {name: compare(name, pair, work, rounds=3)[1] for name, work in works.items()}
    assert [name for name, ratio in ratios.items() if ratio > BATCH_RATIO_MAX] == []


@pytest.mark.timeout(900)
def test_a_fleet_with_agents_that_come_and_go(homes):
    home = homes(100, FLEET_AGENTS)
    titles = "Median wait", "99th percentile", "Longest", "Server's CPU", "Memory"
    print_head("Agents added and removed each second", *titles)
    churn = [BINARY.parent / "tests/bench/churn", str(CHURN_PER_SECOND), str(CHURN_SECONDS)]
    for command, count in ((["sleep", "3"], 0), (churn, CHURN_PER_SECOND * CHURN_SECONDS)):
        began, server, waits = time.monotonic(), home.server_seconds(), []
        with subprocess.Popen(command, env=home.cli.environment) as changes:
            while changes.poll() is None:
                waits.append(home.measure(home.ask)[0])
                time.sleep(0.02)
        assert changes.returncode == 0
        seconds = time.monotonic() - began
        marks = statistics.median(waits), statistics.quantiles(waits, n=100)[-1], max(waits)
        times = " | ".join(f"{wait:.1f} ms" for wait in marks)
        cores, memory = (home.server_seconds() - server) / seconds, home.proxy.total_resident_mib()
        print(f"| {count / seconds:.0f} | {times} | {cores:.2f} cores | {memory:.0f} MiB |")
