"""Who is asking: keys, source addresses, expiry and revocation."""

import pytest

from support import wait_for
from support.cli import Agent, basic
from support.client import Client
from support.wire import CutError, chunk, request, response

UNAUTHENTICATED = (407, "unauthenticated")


def connect(wire, headers=None):
    wire.send(request("CONNECT", "api.test:443", "api.test:443", headers))
    head = wire.read_head()
    return head if head.status == 200 else wire.read_body(head)


def test_the_challenge_keeps_the_connection_and_leaves_no_record(cli, client, origin):
    wire = client.dial()
    challenge = connect(wire)
    assert challenge.outcome == UNAUTHENTICATED
    assert challenge["Proxy-Authenticate"].startswith("Basic ")
    assert connect(wire, client.credentials).status == 200
    wire.start_tls(client.tls, server_hostname="api.test")
    assert wire.ask(target="/only").status == 200
    assert [record["path"] for record in cli.records()] == ["/only"]


def test_challenges_are_never_held_against_an_agent(client):
    for _ in range(500):
        with client.dial() as wire:
            assert (connect(wire).status, connect(wire, client.credentials).status) == (407, 200)


def test_bad_credentials_are_refused_and_recorded(cli, client, agent, plain):
    wrong = [
        basic(agent.name, agent.key[:-1]),
        basic(agent.name, agent.key + "x"),
        basic(agent.name, ""),
        basic("nobody", agent.key),
        basic("", ""),
        basic("x" * 5000, agent.key),
        "Basic !!!",
        f"Bearer {agent.key}",
    ]
    for value in wrong:
        headers = {"Proxy-Authorization": value}
        assert connect(client.dial(), headers).outcome == UNAUTHENTICATED
        reply = client.dial().ask("GET", "http://plain.test/", "plain.test", headers)
        assert reply.outcome == UNAUTHENTICATED
    assert plain.connections == []
    assert cli.record(id=reply["Coatcheck-Id"])["reason"] == "unauthenticated"
    assert agent.key not in cli("log", "--json").stdout


def test_each_plain_request_must_bring_its_own_credentials(client, plain):
    wire = client.dial()
    assert wire.ask("GET", "http://plain.test/", "plain.test", client.credentials).status == 200
    assert wire.ask("GET", "http://plain.test/", "plain.test").outcome == UNAUTHENTICATED


def test_proxy_credentials_never_reach_an_origin(client, origin, plain):
    assert client.get("http://plain.test/").status == 200
    assert client.get("https://api.test/", client.credentials).status == 200
    client.post("https://api.test/", chunks=["x"], trailers=client.credentials)
    assert b"proxy-authorization" not in (plain.received + origin.received).lower()


def test_a_tunnel_keeps_the_identity_that_opened_it(cli, client, origin, secret):
    cli("allow", "api.test")
    wire = Client(client.proxy, cli.add_agent("stranger")).tunnel()
    reply = wire.ask(headers=secret.bearer | client.credentials)
    assert reply.outcome == (403, "secret_not_granted")


def test_a_key_works_only_from_the_agents_addresses(cli, proxy, plain):
    cli("allow", "plain.test")
    bound = cli.add_agent("bound", "--from", "127.0.0.8/30")
    assert Client(proxy, bound, source="127.0.0.9").get("http://plain.test/").status == 200
    reply = Client(proxy, bound, source="127.0.0.12").get("http://plain.test/")
    assert reply.outcome == (407, "source_not_allowed")
    keyless = Client(proxy, None, source="127.0.0.9").get("http://plain.test/")
    assert keyless.outcome == UNAUTHENTICATED


def test_a_keyless_agent_is_known_by_its_address(cli, proxy, origin, secret):
    cli("agent", "add", "java", "--keyless", "--from", "127.0.0.9", "--secret", secret.name)
    java = Client(proxy, Agent("java", None), source="127.0.0.9")
    assert java.get("https://api.test/", secret.bearer).status == 200
    record = cli.record()
    assert record["agent"] == "java" and record["client"].startswith("127.0.0.9:")
    assert connect(Client(proxy, None, source="127.0.0.10").dial()).outcome == UNAUTHENTICATED


def test_an_expired_agent_is_told_so(cli, proxy, plain):
    cli("allow", "plain.test")
    brief = Client(proxy, cli.add_agent("brief", "--ttl", "3s"))
    wait_for(lambda: brief.get("http://plain.test/").status != 200, "the expiry")
    assert brief.get("http://plain.test/").outcome == (407, "agent_expired")


@pytest.mark.parametrize("verb", ["rm", "rotate"])
def test_an_old_key_stops_working_at_once_on_an_open_tunnel(cli, client, origin, verb):
    wire = client.tunnel()
    assert wire.ask().status == 200
    cli("agent", verb, "builder")
    try:
        outcome = wire.ask().outcome
    except OSError:
        outcome = "closed"
    assert outcome in (UNAUTHENTICATED, "closed")
    assert len(origin.requests) == 1


def test_a_new_agent_of_the_same_name_does_not_inherit_a_tunnel(cli, client, other):
    wire = client.tunnel("other.test")
    cli("agent", "rm", "builder")
    cli("agent", "add", "builder")
    try:
        outcome = wire.ask(host="other.test").outcome
    except OSError:
        outcome = "closed"
    assert outcome in (UNAUTHENTICATED, "closed")


@pytest.mark.parametrize(
    "change",
    [
        ("agent", "rm", "builder"),
        ("secret", "rm", "API_KEY"),
        ("agent", "edit", "builder", "--ttl", "1s"),
        ("secret", "edit", "API_KEY", "--ttl", "1s"),
    ],
    ids=" ".join,
)
def test_a_revocation_ends_the_streams_that_depend_on_it(
    cli, client, origin, other, secret, change
):
    begun = response(200, {"Transfer-Encoding": "chunked"}) + chunk("data: one\n\n")
    origin.answer(lambda _: begun)
    other.answer(lambda _: begun)
    stream = client.send("GET", "https://api.test/", secret.bearer)
    bystander = Client(client.proxy, cli.add_agent("bystander")).send("GET", "https://other.test/")
    stream.read_until("data: one")
    bystander.read_until("data: one")

    cli(*change)
    with pytest.raises(CutError):
        stream.read_response()
    origin.wait_until_all_closed()
    assert other.ended == 0


def test_a_request_held_open_cannot_use_a_secret_after_its_removal(cli, origin, serve):
    cli("allow", "api.test")
    secret = cli.add_secret("FORM_KEY", "--host", "api.test", "--in", "form:key")
    client = Client(serve("--workers", "1"), cli.add_agent("patient", "--secret", secret.name))
    body = f"key={secret.placeholder}"
    form = {"Content-Type": "application/x-www-form-urlencoded", "Content-Length": len(body)}
    wire = client.send("POST", "https://api.test/", form | {"Expect": "100-continue"})
    assert wire.read_response().status == 100

    cli("secret", "rm", secret.name)
    assert client.get("https://api.test/").status == 200
    wire.send(body)
    assert wire.read_response().outcome == (403, "secret_not_granted")
    assert secret.value.encode() not in origin.received
