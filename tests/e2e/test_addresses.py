"""Resolving and dialling: the address guard, IPv6, and names with several addresses."""

import socket

import pytest

from support.client import Client

GUARDED = (403, "address_not_allowed")


@pytest.fixture
def inner(make_origin):
    """Found by its name, where other origins are found by --connect-to."""
    return make_origin("inner.test", routed=False, address="127.0.0.2")


def test_a_name_that_resolves_to_loopback_needs_private(names, cli, client, inner):
    names.add_record("inner.test", "127.0.0.2")
    url = f"https://inner.test:{inner.port}/"
    cli("allow", url)
    refusal = client.get(url)
    assert refusal.outcome == GUARDED and "--private" not in refusal.text
    assert client.get(url, {"Connection": "Upgrade", "Upgrade": "websocket"}).outcome == GUARDED
    assert inner.connections == []
    cli("allow", f"{url}open/**", "--private")
    assert client.get(f"{url}open/x").status == 200


def test_a_pooled_private_connection_is_not_lent_to_an_agent_without_private(
    names, cli, agent, inner, serve
):
    names.add_host("inner.test", "127.0.0.2")
    url = f"https://inner.test:{inner.port}/"
    cli("allow", url, "--private", "--agent", agent.name)
    stranger = cli.add_agent("stranger")
    cli("allow", url, "--agent", stranger.name)
    proxy = serve("--workers", "1")
    assert Client(proxy, agent).get(url).status == 200
    assert Client(proxy, stranger).get(url).outcome == GUARDED


def test_a_secret_may_have_a_private_destination(names, cli, client, inner, secret):
    names.add_host("inner.test", "127.0.0.2")
    url = f"https://inner.test:{inner.port}/"
    cli("secret", "edit", secret.name, "--host", url)
    assert client.get(url, secret.bearer).outcome == GUARDED
    cli("secret", "edit", secret.name, "--private")
    assert client.get(url, secret.bearer).status == 200
    assert inner.last["Authorization"] == f"Bearer {secret.value}"


def test_no_spelling_of_loopback_passes_the_guard(names, cli, client, make_origin):
    origin = make_origin("localhost", tls=False, routed=False)
    cli("allow", f"http://*:{origin.port}")
    for host in ["127.0.0.1", "localhost", "[::1]", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]"]:
        assert client.get(f"http://{host}:{origin.port}/").outcome == GUARDED, host
    for host in ["2130706433", "0x7f.1", "127.1", "0177.0.0.1"]:
        assert client.get(f"http://{host}:{origin.port}/").status in (400, 403), host
    assert origin.connections == []


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "0.0.0.0:0"])
def test_the_proxys_own_listener_is_always_refused(isolated, cli, agent, serve, listen):
    proxy = serve(listen=["127.0.0.1:0", listen])
    for _, port in proxy.addresses:
        cli("allow", f"http://127.0.0.1:{port}", "--private")
        assert Client(proxy, agent).get(f"http://127.0.0.1:{port}/").outcome == GUARDED


@pytest.mark.parametrize("address", ["127.0.0.2", "::1"])
def test_an_ip_literal_is_intercepted_and_verified(cli, client, make_origin, address):
    origin = make_origin(address, routed=False, address=address)
    cli("allow", origin.endpoint, "--private")
    assert client.get(f"https://{origin.endpoint}/").status == 200
    assert origin.server_names == [None]
    assert origin.last["Host"] == origin.endpoint


def test_an_agent_may_come_over_ipv6(cli, origin, secret, serve):
    agent = cli.add_agent("six", "--secret", secret.name, "--from", "::1")
    assert Client(serve(listen=["[::1]:0"]), agent).curl("https://api.test/").stdout == b"ok"
    assert cli.record()["client"].startswith("[::1]:")


@pytest.mark.parametrize(
    ("dead", "alive"),
    [("127.0.0.2", "127.0.0.3"), ("127.0.0.3", "127.0.0.2"), ("::1", "127.0.0.2")],
)
@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_a_dead_address_gives_way_to_the_next(names, cli, client, make_origin, dead, alive, silent):
    origin = make_origin("two.test", routed=False, address=alive)
    names.add_host("two.test", dead, alive)
    cli("allow", f"two.test:{origin.port}", "--private")
    family = socket.AF_INET6 if ":" in dead else socket.AF_INET
    with socket.socket(family) as listener, socket.socket(family) as filler:
        if silent:
            # A listener whose queue is full drops further attempts without a word.
            listener.bind((dead, origin.port))
            listener.listen(0)
            filler.connect((dead, origin.port))
        assert client.get(f"https://two.test:{origin.port}/").status == 200


def test_a_name_may_change_its_address_between_requests(names, cli, client, make_origin, inner):
    twin = make_origin("inner.test", routed=False, address="127.0.0.3", port=inner.port)
    cli("allow", f"inner.test:{inner.port}", "--private")
    for origin in (inner, twin):
        origin.reply(200, {"Connection": "close"}, body="ok")
    for address in ["127.0.0.2", "127.0.0.3"] * 3:
        names.add_record("inner.test", address)
        assert client.get(f"https://inner.test:{inner.port}/").status == 200


def test_refusals_and_resolver_errors_are_not_held_against_an_agent(names, cli, client, plain):
    cli("allow", "*.missing.test")
    wire = client.dial()
    for count in range(1000):
        host, status = (f"n{count}.missing.test", 502) if count % 10 == 0 else ("denied.test", 403)
        reply = wire.ask("GET", f"http://{host}/", host, client.credentials)
        assert reply.status == status
        if reply["Connection"] == "close":
            wire = client.dial()
    assert client.get("http://plain.test/").status == 200
