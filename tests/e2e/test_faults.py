"""The machine misbehaves: kills, a full disk, no descriptors, a hung resolver, a jumping clock."""

import contextlib
import datetime
import os
import random
import resource
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509

from support import PATIENCE, isolation, made_up_secret, wait_for
from support.approvals import waiting
from support.client import Client
from support.clock import Clock
from support.network import Host
from support.wire import LAST_CHUNK, CutError, chunk, response

URL = "https://api.test/"
CHUNKED = {"Transfer-Encoding": "chunked"}
KILLS = 100


class Changes:
    """Makes changes of every kind, and remembers which of them were acknowledged."""

    def __init__(self, cli, chance):
        self.cli = cli
        self.chance = chance
        self.present, self.absent = set(), set()

    def _choose(self, name):
        removable = sorted(item for item in self.present if item[0] != "rule")
        if removable and self.chance.random() < 0.3:
            noun, name = item = self.chance.choice(removable)
            self.present.remove(item)
            return [noun, "rm", name], item, self.absent
        noun = self.chance.choice(["rule", "agent", "secret"])
        words = {
            "rule": ["allow", f"{name}.test"],
            "agent": ["agent", "add", name],
            "secret": ["secret", "add", name, "--host", "a.test", "--from-env", "VALUE"],
        }
        return words[noun], (noun, f"{name}.test" if noun == "rule" else name), self.present

    @contextlib.contextmanager
    def under_way(self, name):
        words, item, outcomes = self._choose(name)
        value = {"VALUE": self.cli.witness.guard(made_up_secret())}
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with self.cli.start(*words, env=value, **pipes) as command:
            yield command
            complaint = command.communicate(timeout=PATIENCE)[1]
        assert command.returncode in (0, -9), complaint
        if command.returncode == 0:
            outcomes.add(item)

    def assert_none_was_lost(self):
        found = {("rule", rule["pattern"]) for rule in self.cli.json("rule", "list")}
        for noun in ("agent", "secret"):
            found |= {(noun, entry["name"]) for entry in self.cli.json(noun, "list")}
        assert self.present and self.present <= found
        assert not self.absent & found
        logged = str(self.cli.records(kind="change"))
        assert all(name in logged for _, name in self.present)


def ask_until_cut(client, prefix):
    with contextlib.suppress(OSError), client.dial() as wire:
        for number in range(10_000):
            target = f"http://plain.test/{prefix}/{number}"
            assert wire.ask("GET", target, "plain.test", client.credentials).status == 200
            time.sleep(0.002)


def test_kills_at_random_moments_lose_no_change_and_no_record(cli, agent, plain, serve):
    chance = random.Random(9)
    changes = Changes(cli, chance)
    started = time.monotonic()
    with changes.under_way("first"):
        pass
    lifetime = time.monotonic() - started
    proxy, kills = serve("--workers", "2"), 0

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(ask_until_cut, Client(proxy, agent), "first")
        try:
            for turn in range(10 * KILLS):
                spares_server = chance.random() < 0.7
                with changes.under_way(f"n{turn}") as command:
                    time.sleep(chance.uniform(0, 1.2 * lifetime))
                    (command if spares_server else proxy).kill()
                if spares_server:
                    # So that kills keep falling all over a command's life, whatever the load.
                    lifetime *= 1.03 if command.returncode else 0.85
                else:
                    load.result()
                    proxy = serve("--workers", "2")
                    load = pool.submit(ask_until_cut, Client(proxy, agent), turn)
                kills += not spares_server or command.returncode != 0
                if kills == KILLS:
                    break
        finally:
            proxy.kill()
    load.result()

    assert kills == KILLS and plain.requests
    changes.assert_none_was_lost()
    assert {seen.target for seen in plain.requests} <= {r["path"] for r in cli.records()}
    cli("log", "verify")


@pytest.fixture
def small_disk(isolated, cli):
    cli.home.mkdir()
    isolation.mount("none", cli.home, b"tmpfs", options=b"size=4m,mode=700")
    yield cli.home
    cli.witness.assert_no_secret_was_seen()
    isolation.call("umount", bytes(cli.home))


def fill(disk):
    with (disk / "ballast").open("ab", buffering=0) as ballast:
        ballast.write(bytes(8 << 20))
    assert os.statvfs(disk).f_bavail == 0


def test_a_full_disk_stops_requests_and_grants_until_there_is_room(small_disk, cli, client, origin):
    origin.answer(lambda seen: response(200, CHUNKED) if seen.target == "/long" else response(204))
    running = client.send("GET", f"{URL}long")
    head = running.read_head()
    fill(small_disk)

    # The log's last page still has room for a few records.
    replies = (client.get(f"{URL}{number}") for number in range(50))
    assert next(r for r in replies if r.status != 204).outcome == (503, "audit_unavailable")
    grants = (cli("allow", f"n{number}.test", status=None) for number in range(50))
    refused = next(grant for grant in grants if grant.returncode)
    assert "No space left" in refused.stderr
    origin.connections[0].send(chunk("to the end") + LAST_CHUNK)
    assert running.read_body(head).text == "to the end"

    (small_disk / "ballast").unlink()
    wait_for(lambda: client.get(f"{URL}after").status == 204, "service to resume")
    assert refused.args[1] not in cli("rule", "list").stdout
    assert cli.record(path="/long")["status"] == 200
    assert {seen.target for seen in origin.requests} <= {r["path"] for r in cli.records()}
    cli("log", "verify")


def test_an_agent_can_be_revoked_on_a_full_disk(small_disk, cli, client, origin):
    origin.reply(200, CHUNKED)
    running = client.send("GET", URL)
    head = running.read_head()
    fill(small_disk)
    cli("agent", "rm", "builder")
    with pytest.raises(CutError):
        running.read_body(head)
    assert cli.json("agent", "list") == []


def test_with_no_descriptor_left_streams_go_on_and_refusals_say_why(cli, agent, origin, serve):
    client = Client(serve("--workers", "1"), agent)
    origin.reply(200, CHUNKED)
    running, waiting = client.send("GET", URL), client.tunnel()
    head = running.read_head()
    pid = client.proxy.worker
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))

    assert waiting.ask().outcome == (503, "overloaded")
    cli("deny", "api.test/closed")
    assert waiting.ask(target="/closed").outcome == (403, "rule_denied")
    origin.connections[0].send(chunk("to the end") + LAST_CHUNK)
    assert running.read_body(head).text == "to the end"

    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    origin.reply(body="ok")
    assert client.get(URL).status == 200
    assert cli.record(reason="overloaded")


@pytest.fixture
def hung_names(names):
    """For a proxy's environment: its resolver waits as long as the C library can."""
    names.unanswered.update(f"n{number}.hung.test" for number in range(100))
    return {"RES_OPTIONS": "timeout:30 attempts:5"}


def test_a_hung_resolver_holds_up_only_its_asker(cli, agent, names, hung_names, make_origin, serve):
    port = make_origin("named.test", tls=False, routed=False).port
    names.add_record("named.test", "127.0.0.1")
    cli("allow", "*.hung.test")
    cli("allow", f"http://named.test:{port}", "--private")
    client = Client(serve("--workers", "1", env=hung_names), agent)
    neighbour = Client(client.proxy, cli.add_agent("neighbour"))

    # More names than the resolver has threads.
    askers = [client.send("GET", f"http://{name}/") for name in names.unanswered]
    wait_for(lambda: len(cli.records()) == len(askers), "every request to be taken up")
    assert neighbour.get(f"http://named.test:{port}/").status == 200
    for wire in askers:
        wire.reset()
    wait_for(lambda: not cli.records(verdict="incomplete"), "every record to end")
    client.proxy.stop()


def test_a_hung_resolver_ends_in_a_timeout(cli, agent, hung_names, serve):
    cli("allow", "*.hung.test")
    client = Client(serve("--silence-timeout", "1s", env=hung_names), agent)
    assert client.get("http://n1.hung.test/").outcome == (504, "origin_timeout")


def leaf_of(client):
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    with client.connect("api.test:443") as wire:
        wire.start_tls(unchecked, server_hostname="api.test")
        return x509.load_der_x509_certificate(wire.socket.getpeercert(binary_form=True))


def test_a_clock_that_jumps_renews_leaves_and_cuts_no_stream(cli, agent, plain, serve):
    clock = Clock(cli)
    client = Client(serve(), agent)
    plain.answer(lambda seen: response(200, CHUNKED) if seen.target == "/long" else response(204))
    running = client.send("GET", "http://plain.test/long")
    head = running.read_head()

    jumps = [0, 400, 100, 200, 1]
    for days in jumps:
        clock.set(days=days)
        leaf = leaf_of(client)
        assert leaf.not_valid_before < clock.now() < leaf.not_valid_after
        cli("allow", f"day{days}.test")
        assert client.get(f"http://plain.test/{days}").status == 204
        assert cli.record(path=f"/{days}")["time"].startswith(f"{clock.now():%Y-%m}")

    plain.connections[0].send(LAST_CHUNK)
    assert running.read_body(head).complete
    assert 0 <= cli.record(path="/long")["duration_ms"] < 60_000
    assert sorted(r["path"] for r in cli.records()) == sorted(["/long", *(f"/{n}" for n in jumps)])
    since = f"{clock.now() + datetime.timedelta(150):%Y-%m-%d}"
    assert {r["path"] for r in cli.records("--since", since)} == {"/200", "/400"}
    cli("log", "verify")


def test_expiry_follows_a_clock_that_jumps(cli, agent, plain, serve):
    clock = Clock(cli)
    client = Client(serve(), cli.add_agent("brief", "--ttl", "1d"))
    plain.reply(200, CHUNKED)
    running = client.send("GET", "http://plain.test/")
    head = running.read_head()
    clock.set(days=2)
    with pytest.raises(CutError):
        running.read_body(head)
    assert client.get("http://plain.test/").outcome == (407, "agent_expired")
    clock.set(days=-2)
    plain.reply(body="ok")
    assert client.get("http://plain.test/").status == 200


@contextlib.contextmanager
def suspended(computer):
    """Like a paused machine, it acknowledges nothing and resets nothing."""
    rules = "chain in { type filter hook input priority 0; policy drop; }; "
    rules += "chain out { type filter hook output priority 0; policy drop; }"
    computer.run("nft", f"table inet asleep {{ {rules}; }}")
    yield
    computer.run("nft", "delete table inet asleep")


@pytest.fixture
def computer(isolated):
    """The agent's, at 192.0.2.2. The test's own network is at 192.0.2.1."""
    with Host() as host:
        host.shell(f"ip link add eth0 up type veth peer name vm netns {os.getpid()}")
        host.assign("eth0", "192.0.2.2/24")
        for command in ("address add 192.0.2.1/24 dev vm", "link set vm up"):
            subprocess.run(["ip", *command.split()], env={"PATH": "/usr/sbin:/usr/bin"}, check=True)
        yield host
        host.shell("ip link delete eth0")


def test_a_computer_that_is_suspended_picks_up_where_it_was(cli, agent, origin, computer, serve):
    client = Client(serve(listen=["192.0.2.1:0"]), agent)
    origin.answer(lambda seen: response(200, CHUNKED) if seen.target == "/long" else response(204))
    with computer.entered():
        idle, running = client.tunnel(), client.send("GET", f"{URL}long")
    head = running.read_head()
    events = [f"data: {number}\n\n" for number in range(2000)]

    with suspended(computer):
        origin.connections[0].send(b"".join(map(chunk, events)) + LAST_CHUNK)
        cli("deny", "api.test/closed")
        assert client.get(URL).status == 204
    assert running.read_body(head).text == "".join(events)
    assert idle.ask().status == 204
    assert idle.ask(target="/closed").outcome == (403, "rule_denied")


def test_a_computer_that_sleeps_too_long_sees_a_cut_and_can_go_on(
    cli, agent, origin, computer, serve
):
    client = Client(serve("--silence-timeout", "2s", listen=["192.0.2.1:0"]), agent)

    @origin.script
    def talk(_, wire):
        wire.send(response(200, CHUNKED))
        for _ in range(1000):
            wire.send(chunk(bytes(100_000)))

    with computer.entered():
        running = client.send("GET", URL)
    head = running.read_head()
    with suspended(computer):
        assert cli.record()["reason"] == "client_timeout"
        origin.wait_until_all_closed()
    with pytest.raises(CutError):
        running.read_body(head)
    origin.reply(body="ok")
    with computer.entered():
        assert client.get(URL).status == 200


def test_a_record_is_found_by_its_id_though_the_clock_stepped_back(cli, agent, plain, serve):
    clock = Clock(cli)
    client = Client(serve(), agent)
    cli("ask", "plain.test/held")
    wire = client.send("POST", "http://plain.test/held", body="ok")
    [held] = waiting(cli)
    clock.set(days=-3)

    def has_begun_a_file():
        return client.get("http://plain.test/") and any(cli.home.glob("audit/*-000002.jsonl"))

    wait_for(has_begun_a_file, "the writer to notice the step")
    cli("approval", "allow", held["id"])
    assert wire.read_response().status == 200
    for _ in range(200):
        client.get("http://plain.test/" + "x" * 1000)
    client.proxy.finish()
    assert cli.json("log", "show", held["id"])["path"] == "/held"
