"""Agents that come and go leave nothing behind: no record, rule, count or address."""

import threading
import time

from support import PATIENCE, wait_for
from support.api import Api, issue_agents
from support.client import Client
from support.clock import Clock
from support.models import Provider, send
from support.oidc import SUBJECT
from support.workloads import Workloads

CONSOLE = ("--console", "127.0.0.1:0")
URL = "https://api.test/"
HOUR = 60 * 60


def names(cli):
    return [agent["name"] for agent in cli.json("agent", "list")]


def meters(cli):
    return sorted(path.name for path in (cli.home / "meters").glob("*"))


def test_a_script_with_only_curl_starts_agents_and_ends_them(cli, secret, origin, serve):
    proxy = serve(*CONSOLE)
    issuer = Api.of_new_operator(cli, "scheduler", "issuer", "--secret", secret.name)
    issue_agents(issuer, proxy, 2, URL)
    assert [r["Authorization"] for r in origin.requests] == [f"Bearer {secret.value}"] * 2
    assert [record["agent"] for record in cli.records()] == ["job-1", "job-2"]
    changes = [record["action"] for record in cli.records(kind="change", actor="scheduler")]
    assert changes == ["add", "disclose"] * 2 + ["remove"] * 2
    assert names(cli) == []


def test_an_issued_agent_goes_with_all_that_was_its_own(cli, secret, origin, serve):
    clock = Clock(cli)
    proxy = serve(*CONSOLE)
    issuer = Api.of_new_operator(cli, "scheduler", "issuer", "--secret", secret.name)
    for name, ttl in (("brief", "1h"), ("renewed", "1h"), ("long", "3h")):
        wanted = {"name": name, "ttl": ttl, "secrets": [secret.name], "rate": "9/1d"}
        issuer("POST", "agents", wanted)
    cli("agent", "add", "by-hand", "--ttl", "1h")
    cli("agent", "edit", "renewed", "--ttl", "3h")
    cli("allow", "other.test", "--agent", "brief")
    assert Client(proxy, cli.agent("brief")).get(URL, secret.bearer).status == 200
    assert len(meters(cli)) == 1

    clock.set(seconds=2 * HOUR)
    ended = wait_for(lambda: cli.records(kind="change", action="expire"), "the agent to go")
    assert [(r["name"], r["actor"]) for r in ended] == [("brief", "system:expiry")]
    assert "issued_by=scheduler" in ended[0]["detail"]
    assert names(cli) == ["by-hand", "long", "renewed"]
    assert (cli.json("rule", "list"), meters(cli)) == ([], [])


def test_agents_that_expired_while_no_server_ran_go_at_its_start(cli, serve):
    clock = Clock(cli)
    proxy = serve(*CONSOLE)
    issuer = Api.of_new_operator(cli, "scheduler", "issuer")
    for _ in range(130):  # more than one change removes
        issuer("POST", "agents", {"ttl": "1h"})
    proxy.finish()
    clock.set(seconds=2 * HOUR)
    serve()
    wait_for(lambda: not names(cli), "the agents to go")


def test_a_subject_keeps_its_counts_while_they_count(cli, secret, origin, serve):
    clock = Clock(cli)
    workloads = Workloads(cli, "--secret", secret.name, "--rate", "1/1d")
    workloads.proxy = serve()
    assert workloads.enrol().get(URL, secret.bearer).status == 200
    clock.set(seconds=2 * HOUR)
    ended = wait_for(lambda: cli.records(kind="change", action="expire"), "the agent to go")
    assert f"subject={SUBJECT}" in ended[0]["detail"]

    assert workloads.enrol(exp=int(time.time()) + 3 * HOUR).get(URL, secret.bearer).outcome == (
        429,
        "rate_limited",
    )
    calls = cli.records("--host", "api.test")
    assert [record["subject"] for record in calls] == [SUBJECT] * 2
    clock.set(days=2)
    wait_for(lambda: not names(cli) and not meters(cli), "the agent and its counts to go")


def test_counts_go_with_their_record_though_a_call_is_in_flight(cli, make_origin, serve):
    origin = make_origin("api.test", kind=Provider)
    gate = threading.Event()
    origin.before_event = lambda _: gate.wait(PATIENCE)
    secret = cli.add_secret("KEY", "--host", "api.test", "--uses", "5", "--tokens", "900/1d")
    agent = cli.add_agent("builder", "--secret", "KEY", "--rate", "5/1h", "--tokens", "900/1d")
    proxy = serve()
    with send(Client(proxy, agent), "anthropic", secret.bearer):
        wait_for(lambda: origin.requests, "the call")
        assert len(meters(cli)) == 4
        cli("agent", "rm", "builder")
        assert len(meters(cli)) == 2
        cli("secret", "rm", "KEY")
        cli.record(agent="builder")
    gate.set()
    proxy.finish()
    assert meters(cli) == []


def test_an_expired_agent_gives_up_its_address(cli, origin, serve):
    clock = Clock(cli)
    cli("allow", "api.test")
    cli("agent", "add", "old", "--keyless", "--from", "127.0.0.5", "--ttl", "1h")
    adding = ("agent", "add", "new", "--keyless", "--from", "127.0.0.4/30")
    assert "overlaps" in cli(*adding, status=1).stderr
    clock.set(seconds=2 * HOUR)
    client = Client(serve(), None, "127.0.0.5")
    assert client.get("http://api.test/").outcome == (407, "agent_expired")

    cli(*adding)
    assert client.get(URL).status == 200
    assert cli.record(status=200)["agent"] == "new"
    assert "overlaps" in cli("agent", "edit", "old", "--ttl", "1h", status=1).stderr
    cli("policy", "apply", "-", stdin=cli("policy", "export").stdout)
