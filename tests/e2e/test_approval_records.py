"""A held request has one record from the moment at which it is held, and its answer is true."""

import csv
import json
import shutil
import time

import pytest

from support import PATIENCE, random_text, wait_for
from support.api import Api
from support.approvals import waiting
from support.cli import without_cursors
from support.client import Client
from support.clock import Clock
from support.console import Console
from support.http2 import Http2Client
from support.processes import stopped
from support.websocket import WebSocketOrigin

PAY = "https://api.test/pay"
CONSOLE = ("--console", "127.0.0.1:0")
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": random_text(21) + "A==",
}


@pytest.fixture(autouse=True)
def rule(cli):
    return cli("ask", "api.test/pay").stdout.strip()


def hold(client, headers=None, url=PAY):
    wire = client.send("POST", url, headers, body="abc")
    return wire, waiting(client.proxy.cli)[0]["id"]


def fed(cli):
    lines = cli("log", "--json", "--after", "start").stdout.splitlines()
    return [record for record in map(json.loads, lines) if record["kind"] == "request"]


def ids_of(records):
    return sorted(record["id"] for record in records)


def test_what_waits_is_in_the_log_and_outlasts_a_kill(cli, agent, secret, make_origin, serve):
    origin = make_origin("api.test", kind=WebSocketOrigin)
    cli("agent", "edit", "builder", "--ask-unlisted")
    client = Client(serve(), agent)
    multiplexed = Http2Client(client)
    multiplexed.send("POST", "/pay", secret.bearer, "abc")
    multiplexed.flush()
    wires = [
        client.send("POST", PAY, secret.bearer, body="abc"),
        client.send("GET", PAY, secret.bearer | UPGRADE),
        client.send("GET", "https://unlisted.test/"),
    ]
    held = waiting(cli, len(wires) + 1)
    while_waiting = cli.records()
    assert cli("log").stdout.count("[held]") == len(held)
    rows = csv.DictReader(cli("log", "--csv", "--host", "api.test").stdout.splitlines())
    assert [(row["held"], row["held_secrets"]) for row in rows] == [("true", "API_KEY")] * 3
    assert fed(cli) == []
    client.proxy.kill()

    assert cli.records() == while_waiting
    assert ids_of(while_waiting) == ids_of(fed(cli)) == ids_of(held)
    for each in held:
        record = cli.json("log", "show", each["id"])
        assert (record["verdict"], record["held"], record["secrets"]) == ("incomplete", True, [])
        assert record["held_secrets"] == each["secrets"]
        assert "has not been sent" in cli("log", "show", each["id"]).stdout
    assert origin.connections == []
    cli("log", "verify")


def test_what_waits_under_run_is_in_its_log(user, origin):
    user("ask", "api.test")
    with user.running("sh", "-c", "echo ready; curl -s https://api.test/") as run:
        [held] = waiting(user)
        assert ids_of(user.records("--last-run", held=True)) == [held["id"]]
        user("approval", "deny", held["id"])
        receipt = " ".join(run.communicate(timeout=PATIENCE)[1].split())
    assert "api.test approval_denied (1)" in receipt
    assert ids_of(user.records("--last-run", host="api.test")) == [held["id"]]


def test_promise_5_a_release_is_in_the_log_before_it_is_sent(cli, client, secret, origin):
    origin.script(lambda _, wire: wire.read_to_end())
    wires = [client.send("POST", PAY, secret.bearer) for _ in range(2)]
    held = waiting(cli, len(wires))
    cli("approval", "allow", held[0]["id"], "--for", "1h")
    wait_for(lambda: len(origin.requests) == 2, "both to be sent")
    client.proxy.kill()

    person = cli.record(kind="change", action="allow")["actor"]
    for each in held:
        record = cli.json("log", "show", each["id"])
        assert (record["verdict"], record["secrets"]) == ("incomplete", ["API_KEY"])
        assert record["decided_by"] == person
        assert "has not been sent" not in cli("log", "show", each["id"]).stdout
    selected = ("--secret", "API_KEY", "--verdict", "incomplete")
    assert cli.records(*selected) == cli.records() == without_cursors(fed(cli))
    [group] = cli.json("log", "stats", "--by", "secret", *selected)
    assert (group["secret"], group["requests"]) == ("API_KEY", 2)
    assert ids_of(cli.records()) == ids_of(held)
    cli("log", "verify")


def test_each_end_of_a_wait_leaves_one_record_and_takes_no_answer(
    cli, agent, secret, origin, serve
):
    client = Client(serve(*CONSOLE), agent)
    approver = Api.of_new_operator(cli, "ann", "approver")
    endings = {
        None: lambda _, held: cli("approval", "allow", held),
        "approval_denied": lambda _, held: cli("approval", "deny", held),
        "client_gone": lambda wire, _: wire.close_cleanly(),
        "rule_denied": lambda *_: cli("deny", "api.test"),
    }
    for reason, end in endings.items():
        wire, held = hold(client, secret.bearer)
        end(wire, held)
        record = cli.record(id=held)
        assert (record["reason"], record["held"]) == (reason, True)
        assert (record["secrets"], record["bytes_up"]) == (([], 0) if reason else (["API_KEY"], 3))
        assert ("decided_by" in record) == (reason in (None, "approval_denied"))
        for verb in ("allow", "deny"):
            cli("approval", verb, held, status=1)
            approver("POST", f"approvals/{held}/{verb}", status=404)

    assert ids_of(cli.records()) == ids_of(fed(cli))
    assert len(cli.records()) == len(endings)
    assert sum(group["requests"] for group in cli.json("log", "stats")) == len(endings)
    metrics = approver.console.request("GET", "/metrics").text
    assert f"request_duration_seconds_count {len(endings)}\n" in metrics
    assert [r["action"] for r in cli.records(kind="change", object="approval")] == ["allow", "deny"]


def test_a_dead_server_s_request_takes_no_answer(cli, agent, origin, serve):
    serve(*CONSOLE)
    approver = Api.of_new_operator(cli, "ann", "approver")
    client = Client(serve(), agent)
    _, held = hold(client)
    client.proxy.kill()
    for verb in ("allow", "deny"):
        cli("approval", verb, held, status=1)
        approver("POST", f"approvals/{held}/{verb}", status=404)
    assert cli.records(kind="change", object="approval") == []


@pytest.mark.parametrize(
    ("verb", "outcome"), [("deny", (403, "approval_denied")), ("allow", (200, None))]
)
def test_an_answer_holds_though_its_server_wakes_too_late(cli, agent, origin, serve, verb, outcome):
    clock = Clock(cli, steady=True)
    client = Client(serve("--approval-timeout", "1m"), agent)
    wire, held = hold(client)
    with stopped(client.proxy.worker):
        cli("approval", verb, held)
        clock.set(seconds=61)
    assert wire.read_response().outcome == outcome


def test_a_no_beats_a_timed_approval_that_the_server_has_not_acted_on(cli, client, origin):
    wires = [client.send("POST", f"{PAY}?{number}") for number in range(2)]
    first, second = sorted(waiting(cli, 2), key=lambda each: each["url"])
    with stopped(client.proxy.worker):
        cli("approval", "allow", first["id"], "--for", "1h")
        cli("approval", "deny", second["id"])
    assert [wire.read_response().status for wire in wires] == [200, 403]
    assert len(origin.requests) == 1


def test_a_yes_sends_nothing_for_a_client_that_has_closed(cli, client, origin):
    wire, held = hold(client)
    with stopped(client.proxy.worker):
        wire.socket.setblocking(False)  # The worker cannot return the close_notify.
        wire.close_cleanly()
        cli("approval", "allow", held)
    assert (cli.record(id=held)["reason"], origin.connections) == ("client_gone", [])


def test_what_only_waits_is_not_suggested_as_used(cli, client, origin):
    cli("ask", "api.test/graphql")
    call = json.dumps({"query": "mutation { refund }"})
    typed = {"Content-Type": "application/json"}
    wire = client.send("POST", "https://api.test/graphql", typed, body=call)
    [held] = waiting(cli)
    assert "refund" not in cli("log", "suggest", "--actions").stdout
    assert " held " in cli("log", "steps").stdout
    cli("approval", "allow", held["id"])
    assert wire.read_response().status == 200
    cli.record(id=held["id"])
    assert "refund" in cli("log", "suggest", "--actions").stdout


def test_a_dry_run_knows_the_secrets_of_what_was_denied(cli, client, secret, origin):
    cli("allow", "api.test")
    wire, held = hold(client, secret.bearer)
    cli("approval", "deny", held)
    wire.read_response()
    cli.record(id=held)
    policy = json.loads(cli("policy", "export").stdout)
    policy["agents"][0]["secrets"] = []
    (cli.folder / "policy.json").write_text(json.dumps(policy))
    [change] = cli.json("policy", "apply", "policy.json", "--dry-run")["requests"]
    assert (change["before"], change["after"]) == ("held", "secret_not_granted")


def test_without_the_log_nothing_is_held(cli, client, origin):
    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()
    assert client.post(PAY).outcome == (503, "audit_unavailable")
    assert cli.json("approval", "list") == []


def test_holding_and_hanging_up_writes_no_more_than_a_flood(cli, agent, origin, serve):
    client = Client(serve(*CONSOLE), agent)
    console = Console(cli)
    started = time.monotonic()
    connection = Http2Client(client)

    def hold_and_hang_up():
        """One of 17 is refused in any case, once the others have been posted."""
        streams = [connection.send("POST", "/pay") for _ in range(17)]
        connection.until(lambda: any(stream.complete for stream in streams))
        for stream in streams:
            if not stream.complete:
                connection.h2.reset_stream(stream.id)
        connection.flush()
        wait_for(lambda: not console.items("approvals"))
        return any(b"ended without an answer" in stream.body for stream in streams)

    wait_for(hold_and_hang_up, "holding to be refused")
    lines = 2 * len(cli.records(held=True))
    assert lines <= 100 + 2 * 16 + 20 * (time.monotonic() - started)
    Client(client.proxy, cli.add_agent("second")).send("POST", PAY)
    assert waiting(cli)[0]["agent"] == "second"


def test_a_restore_keeps_the_console_and_what_waits(cli, agent, origin, serve):
    cli("backup", "saved")
    client = Client(serve(*CONSOLE), agent)
    link = cli("console", "url").stdout
    wire, held = hold(client)
    cli("restore", "saved")
    assert cli("console", "url").stdout == link
    assert ids_of(Console(cli).items("approvals")) == [held]
    cli("approval", "allow", held)
    assert wire.read_response().status == 200


def test_a_restore_that_takes_its_agent_refuses_what_waits(cli, client, origin):
    cli("backup", "saved")
    wire, _ = hold(Client(client.proxy, cli.add_agent("later")))
    cli("restore", "saved", "--force")
    assert wire.read_response().status in (403, 407)
    waiting(cli, 0)
