"""`allow HOST:PORT --tunnel`: bytes are relayed without looking."""

import contextlib
import random
import socket
import ssl

import pytest

from support import wait_for
from support.origin import Origin
from support.wire import request

SERVICE = "service.test:80"
GREETING = b"SSH-2.0-test\r\n"


class Reverser(Origin):
    """Speaks first, reads until the client's side is closed, and sends it all back reversed."""

    def _converse(self, wire):
        wire.send(GREETING)
        wire.send(wire.read_to_end()[::-1])


@pytest.fixture
def plain(cli, make_origin):
    cli("allow", SERVICE, "--tunnel")
    return make_origin("service.test", tls=False, kind=Reverser)


@pytest.fixture
def other(cli, make_origin):
    cli("allow", "pinned.test:443", "--tunnel")
    return make_origin("pinned.test")


def reverse(client, data):
    wire = client.connect(SERVICE)
    wire.read_until(GREETING)
    wire.send(data)
    with contextlib.suppress(OSError):  # It may have been cut already.
        wire.socket.shutdown(socket.SHUT_WR)
    return wire.read_to_end().removeprefix(GREETING), wire.closed_cleanly


def connect_outcome(client, authority):
    wire = client.dial()
    wire.send(request("CONNECT", authority, authority, client.credentials))
    return wire.read_head().outcome


def hello(name):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(incoming, outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_two_records(record):
    halves = record[5:25], record[25:]
    return b"".join(record[:3] + len(half).to_bytes(2) + half for half in halves)


def test_a_server_may_speak_first_and_answer_after_a_half_close(cli, plain, client):
    data = b"go" + random.Random(1).randbytes(3_000_000)
    assert reverse(client, data) == (data[::-1], True)
    record = cli.record(method="CONNECT")
    assert (record["verdict"], record["inspected"]) == ("allowed", False)
    assert (record["bytes_up"], record["bytes_down"]) == (len(data), len(data) + len(GREETING))
    assert f"{SERVICE}  [not inspected]" in cli("log").stdout


def test_the_client_sees_the_origin_s_certificate_and_nothing_is_swapped(
    authority, other, client, secret
):
    wire = client.connect("pinned.test:443")
    wire.start_tls(ssl.create_default_context(cafile=authority.file), server_hostname="pinned.test")
    assert wire.ask("GET", "/", "pinned.test", secret.bearer).text == "ok"
    assert other.last["Authorization"] == f"Bearer {secret.placeholder}"


def test_where_the_agent_holds_a_secret_it_is_inspected(cli, origin, client, secret):
    cli("allow", "api.test:443", "--tunnel")
    assert client.get("https://api.test/", secret.bearer).text == "ok"
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert "inspected" not in cli.record()


def test_only_that_host_and_port_are_tunnelled(other, client):
    for url in ("https://pinned.test:444/", "https://sub.pinned.test/"):
        assert client.get(url).outcome == (403, "host_not_allowed")


def test_a_tunnel_needs_an_exact_host_and_port(cli):
    for pattern in ("a.test", "*.a.test:22", "*:22", "a.test:22/path", "https://a.test:22"):
        assert "exact HOST:PORT" in cli("allow", pattern, "--tunnel", status=None).stderr
    assert cli.json("rule", "list") == []


def test_a_tunnel_keeps_to_the_address_guard(cli, make_origin, client):
    service = make_origin("unnamed", tls=False, routed=False, kind=Reverser)
    cli("allow", service.endpoint, "--tunnel")
    assert connect_outcome(client, service.endpoint)[0] == 403
    assert service.connections == []
    cli("allow", service.endpoint, "--tunnel", "--private")
    client.connect(service.endpoint).read_until(GREETING)


@pytest.mark.parametrize(
    "deny", ["pinned.test/admin/**", "*.test --method DELETE", "http://pinned.test:443"]
)
def test_any_deny_closes_the_tunnel_and_the_operator_is_told(cli, other, client, deny):
    question = ("check", "builder", "GET", "https://pinned.test/")
    assert "tunnelled" in cli.json(*question)["detail"]
    assert cli("deny", "pinned.test:444").stderr == ""
    assert "tunnel to pinned.test:443 is refused" in cli("deny", *deny.split()).stderr
    assert "is refused" in cli("allow", "pinned.test:443", "--tunnel", "--agent", "builder").stderr
    reason = cli.json(*question, status=1)["reason"]
    assert connect_outcome(client, "pinned.test:443") == (403, reason)
    assert other.connections == []


OTHER_NAMES = {
    "another name": hello("elsewhere.test"),
    "no name": hello(None),
    "two records": in_two_records(hello("elsewhere.test")),
    "after a warning": b"\x15\x03\x01\x00\x02\x01\x5a" + hello("elsewhere.test"),
    "an odd version": b"\x16\x01" + hello("elsewhere.test")[2:],
    "unfinished": hello("service.test")[:40],
}


@pytest.mark.parametrize("opening", OTHER_NAMES.values(), ids=OTHER_NAMES)
def test_a_handshake_that_does_not_name_the_host_is_cut(cli, plain, client, opening):
    assert reverse(client, opening) == (b"", False)
    assert cli.record()["reason"] == "host_mismatch"
    assert plain.received == b""


def test_what_names_the_host_or_is_no_handshake_passes(plain, client):
    length_prefixed = (278).to_bytes(4, "little") + bytes(274)
    for opening in (in_two_records(hello("SERVICE.test")), length_prefixed):
        assert reverse(client, opening) == (opening[::-1], True)


def test_a_deny_cuts_a_running_tunnel(cli, plain, client):
    wire = client.connect(SERVICE)
    wire.read_until(GREETING)
    cli("deny", "service.test/admin")
    assert (wire.read_to_end(), wire.closed_cleanly) == (GREETING, False)
    assert cli.record()["verdict"] == "refused"
    wait_for(lambda: plain.ended)
    assert plain.connections[0].closed_cleanly is False
