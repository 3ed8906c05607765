"""serve --transparent and serve --dns, reached directly. test_gateway.py adds the redirect."""

import contextlib
import random
import re
import socket
import ssl
import struct

import pytest

from support import PATIENCE, wait_for
from support.client import Client
from support.issuers import Google, service_account
from support.network import dns_query
from support.wire import Wire

OURS, STRANGER = "127.0.0.2", "127.0.0.3"
ANSWER = socket.inet_aton("198.18.0.1")
OK, MALFORMED, NOT_IMPLEMENTED, REFUSED = 0, 1, 4, 5


class Gateway:
    def __init__(self, proxy):
        self.proxy = proxy
        found = wait_for(lambda: re.search(r":(\d+) for DNS\n", proxy.stdout), "the listeners")
        self.dns = ("127.0.0.1", int(found[1]))
        self.transparent = ("127.0.0.1", int(re.search(r":(\d+) for redir", proxy.stdout)[1]))

    def dial(self, sni=None, source=OURS, address=None):
        wire = Wire(socket.create_connection(address or self.transparent, PATIENCE, (source, 0)))
        self.proxy.wires.append(wire)
        self.proxy.cli.witness.saw("a client's socket", wire.received)
        if sni:
            wire.start_tls(Client(self.proxy, None).tls, server_hostname=sni)
        return wire

    @contextlib.contextmanager
    def resolver(self, source=OURS):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.settimeout(PATIENCE)
            udp.bind((source, 0))
            udp.connect(self.dns)
            yield udp

    def ask(self, query, source=OURS):
        with self.resolver(source) as udp:
            udp.send(query)
            reply = udp.recv(2048)
        assert reply[:2] == query[:2]
        return reply


def outcome(reply):
    """(the code, how many answers)"""
    return reply[3] & 0xF, reply[7]


@pytest.fixture
def gateway(serve, cli, agent):
    cli("agent", "edit", agent.name, "--from", OURS)
    return Gateway(serve("--transparent", "127.0.0.1:0", "--dns", "127.0.0.1:0"))


def test_the_source_names_the_agent_and_sni_the_destination(origin, gateway, secret, cli):
    assert gateway.dial("api.test").ask(headers=secret.bearer).text == "ok"
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    record = cli.record(host="api.test")
    assert (record["agent"], record["port"], record["verdict"]) == ("builder", 443, "allowed")


def test_any_method_and_target_pass(origin, plain, gateway):
    for seen, wire, host in [
        (origin, gateway.dial("api.test"), "api.test"),
        (plain, gateway.dial(), "plain.test"),
    ]:
        assert wire.ask("1-up", "/caf\u00e9", host).status == 200
        assert seen.last.start.encode("latin-1") == b"1-up /caf\xc3\xa9 HTTP/1.1"


def test_http2_is_spoken(origin, gateway, cli, agent):
    route = "api.test:443:{}:{}".format(*gateway.transparent)
    words = ["--noproxy", "*", "--interface", OURS, "--connect-to", route, "-w", " %{http_version}"]
    assert Client(gateway.proxy, agent).curl(*words, "https://api.test/").stdout == b"ok 2"


def test_each_plain_request_is_judged_by_its_own_host(plain, gateway):
    wire = gateway.dial()
    assert wire.ask(host="plain.test").text == "ok"
    assert wire.ask(host="denied.test").outcome == (403, "host_not_allowed")
    assert len(plain.requests) == 1


def test_host_must_agree_with_sni(origin, other, gateway, secret):
    answer = gateway.dial("other.test").ask(host="api.test", headers=secret.bearer)
    assert answer.outcome == (421, "host_mismatch")
    assert origin.connections == other.connections == []


def test_the_name_is_resolved_here_and_its_address_is_guarded(isolated, gateway, cli):
    cli("allow", "localhost")
    assert gateway.dial().ask(host="localhost").outcome == (403, "address_not_allowed")


def test_a_removed_agent_is_a_stranger_at_once(origin, gateway, cli):
    wire = gateway.dial("api.test")
    assert wire.ask().text == "ok"
    cli("agent", "rm", "builder")
    assert outcome(gateway.ask(dns_query("api.test"))) == (REFUSED, 0)
    assert wire.ask()["Coatcheck-Reason"] == "unauthenticated"


def test_without_sni_host_names_the_destination(origin, gateway):
    wire = gateway.dial()
    wire.start_tls(
        ssl.create_default_context(cafile=gateway.proxy.ca_file), server_hostname="127.0.0.1"
    )
    assert wire.ask(host="api.test").text == "ok"


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.0\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
        "CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\n\r\n",
        "SSH-2.0-client\r\n\r\n",
    ],
)
def test_what_names_no_destination_is_refused(gateway, head):
    wire = gateway.dial()
    wire.send(head)
    assert wire.read_response().outcome == (400, "bad_request")


def test_a_stranger_is_refused_even_with_a_key(origin, gateway, agent):
    headers = Client(gateway.proxy, agent).credentials
    answer = gateway.dial("api.test", STRANGER).ask(headers=headers)
    assert answer["Coatcheck-Reason"] == "unauthenticated"
    assert origin.connections == []


def test_a_range_stands_in_for_no_key(origin, gateway, cli):
    cli("agent", "edit", "builder", "--from", "127.0.0.0/24")
    assert gateway.dial("api.test").ask()["Coatcheck-Reason"] == "unauthenticated"
    assert "--keyless" in cli.record(reason="unauthenticated")["detail"]
    cli("agent", "edit", "builder", "--keyless")
    assert gateway.dial("api.test").ask().text == "ok"


def test_an_address_that_two_agents_claim_names_neither(origin, gateway, cli):
    wire = gateway.dial("api.test")
    assert wire.ask().text == "ok"
    cli("agent", "add", "twin", "--from", OURS)
    assert wire.ask()["Coatcheck-Reason"] == "unauthenticated"


def test_every_name_has_one_address_and_none_is_forwarded(names, gateway, cli, secret):
    cli("deny", "other.test")
    leaking = f"{secret.value}.api.test"
    for name in ("API.test", "coatcheck.internal", "denied.test", "other.test", leaking):
        reply = gateway.ask(dns_query(name))
        assert (outcome(reply), reply[-4:]) == ((OK, 1), ANSWER)
    cli.record(protocol="DNS", reason="secret_leak")
    assert [(r["host"].lstrip("*"), r["reason"]) for r in cli.records(protocol="DNS")] == [
        ("denied.test", "host_not_allowed"),
        ("other.test", "rule_denied"),
        (".api.test", "secret_leak"),
    ]
    assert names.queries == []


def test_no_lookup_of_a_watched_or_paused_agent_is_forwarded(names, gateway, cli, secret):
    cli("agent", "edit", "builder", "--watch")
    cli("deny", "other.test")
    for name in ("denied.test", "other.test", f"{secret.value}.denied.test"):
        assert gateway.ask(dns_query(name))[-4:] == ANSWER
    cli("agent", "pause", "builder")
    assert gateway.ask(dns_query("api.test"))[-4:] == ANSWER
    cli.record(protocol="DNS", reason="agent_paused")
    assert [(r["host"].lstrip("*"), r["reason"]) for r in cli.records(protocol="DNS")] == [
        ("other.test", "rule_denied"),
        (".denied.test", "secret_leak"),
        ("api.test", "agent_paused"),
    ]
    assert names.queries == []


@pytest.fixture
def google(make_origin, witness):
    return Google(make_origin("oauth2.googleapis.com"), witness)


def test_a_minted_token_in_a_lookup_stays_out_of_the_log(cli, origin, google, gateway):
    key = cli.add_secret("GCP", "--kind", "google", "--host", "api.test", value=service_account())
    cli("agent", "edit", "builder", "--add-secret", "GCP")
    assert gateway.dial("api.test").ask(headers=key.bearer).status == 200
    gateway.ask(dns_query(f"{google.tokens[0]}.denied.test"))
    record = cli.record(protocol="DNS")
    assert (record["reason"], record["host"].lstrip("*")) == ("secret_leak", ".denied.test")


@pytest.mark.parametrize("kind", [28, 16, 65])
def test_other_types_have_no_record(gateway, kind):
    assert outcome(gateway.ask(dns_query("api.test", kind))) == (OK, 0)


def test_a_stranger_gets_no_address_and_no_more_bytes_than_it_sent(gateway):
    query = dns_query("api.test", extra=struct.pack("!BHHIH", 0, 41, 1232, 0, 0))
    reply = gateway.ask(query, STRANGER)
    assert (outcome(reply), len(reply)) == ((REFUSED, 0), len(query))


def test_lookups_over_tcp_can_be_pipelined(gateway):
    wire = gateway.dial(address=gateway.dns)
    queries = [dns_query("api.test"), dns_query("other.test")]
    wire.send(b"".join(struct.pack("!H", len(query)) + query for query in queries))
    wire.read_until(queries[1][12:] + b"\xc0\x0c")
    assert wire.received.count(ANSWER) == 2


def test_idle_tcp_callers_make_room_for_a_new_one(gateway):
    wires = [gateway.dial(address=gateway.dns) for _ in range(257)]
    query = dns_query("api.test")
    wires[-1].send(struct.pack("!H", len(query)) + query)
    wires[-1].read_until(ANSWER)
    wires[0].socket.setblocking(False)
    assert wires[0].socket.recv(1) == b""


def test_a_malformed_query_is_told_so(gateway):
    query = dns_query("api.test")
    for bad in (
        query[:-1],
        query + b"x",
        query[:12] + b"\xc0\x0c\0\1\0\1",
        dns_query("a." * 127 + "a"),
    ):
        assert outcome(gateway.ask(bad)) == (MALFORMED, 0)
    assert outcome(gateway.ask(query[:2] + b"\x28" + query[3:])) == (NOT_IMPLEMENTED, 0)


def test_damaged_queries_each_get_a_reply_of_bounded_size(gateway):
    chance = random.Random(5)
    whole = dns_query("some.api.test", extra=struct.pack("!BHHIH", 0, 41, 1232, 0, 0))
    with gateway.resolver() as udp:
        for _ in range(1000):
            query = bytearray(whole[: chance.choice([len(whole), chance.randint(12, len(whole))])])
            query[chance.randrange(3, len(query))] = chance.randrange(256)
            udp.send(query)
            assert len(udp.recv(2048)) <= len(query) + 16
