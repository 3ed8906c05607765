"""How minted tokens are got, shared, renewed and guarded, shown with the kind oauth2."""

import json
import socket
import time

import pytest

from support import made_up_secret, wait_for
from support.client import Client
from support.issuers import Issuer, form
from support.store import full_disk
from support.wire import chunk, response

OAUTH = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
URL = "https://api.test/"
UNAVAILABLE = (502, "credential_unavailable")


@pytest.fixture
def issuer(make_origin, witness):
    issuer = Issuer(make_origin("login.test"), witness)
    issuer.refresh_token = witness.guard(made_up_secret("1//"))
    return issuer


@pytest.fixture
def login(issuer, witness):
    client_secret = witness.guard(made_up_secret())
    return {
        "client_id": "app",
        "client_secret": client_secret,
        "refresh_token": issuer.refresh_token,
    }


@pytest.fixture
def secret(cli, login):
    return cli.add_secret("LOGIN", *OAUTH, value=json.dumps(login))


def token_of(request):
    return request["Authorization"].removeprefix("Bearer ")


def get_expired_token(client, issuer, secret):
    issuer.extras["expires_in"] = 1
    assert client.get(URL, secret.bearer).outcome == (200, None)
    issuer.extras["expires_in"] = 3600
    time.sleep(1)


def is_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


def renew_by_edit(cli, client, secret):
    cli("secret", "edit", secret.name, "--scope", made_up_secret("scope-", 4))
    return client.get(URL, secret.bearer)


@pytest.mark.parametrize("processes", [1, 2])
def test_50_parallel_requests_at_a_tokens_expiry_cause_one_renewal(
    cli, agent, serve, origin, issuer, secret, processes
):
    clients = [Client(serve("--workers", 4), agent) for _ in range(processes)]
    get_expired_token(clients[0], issuer, secret)
    issuer.gate.clear()
    wires = [clients[i % processes].send("GET", URL, secret.bearer) for i in range(50)]
    wait_for(lambda: len(cli.records(host="api.test", verdict="incomplete")) == 50, "all to wait")
    issuer.gate.set()

    assert [wire.read_response().outcome for wire in wires] == [(200, None)] * 50
    assert len(issuer.origin.requests) == 2
    assert [token_of(request) for request in origin.requests[1:]] == [issuer.tokens[1]] * 50


def test_a_token_and_a_rotated_refresh_token_outlive_the_process_and_the_master_key(
    cli, agent, serve, origin, issuer, secret
):
    first = serve()
    origin.answer(lambda _: first.kill() or b"")  # the moment that the token is first used
    with Client(first, agent).send("GET", URL, secret.bearer):
        first.process.wait()
    origin.reply(body="")
    cli("key", "rotate")

    client = Client(serve(), agent)
    assert client.get(URL, secret.bearer).status == 200
    assert [token_of(origin.last)] == issuer.tokens
    assert renew_by_edit(cli, client, secret).status == 200
    assert token_of(origin.last) == issuer.tokens[1]


@pytest.mark.parametrize("insists", [False, True])
def test_a_renewal_survives_its_client_and_delays_a_shutdown(
    cli, agent, serve, origin, issuer, secret, insists
):
    first = serve()
    issuer.gate.clear()
    with Client(first, agent).send("GET", URL, secret.bearer):
        wait_for(lambda: issuer.origin.requests, "the renewal")
    assert cli.record(host="api.test")["reason"] == "client_gone"
    first.process.terminate()
    wait_for(lambda: is_closed(first.address), "the listener to close")
    if insists:
        first.process.terminate()
    time.sleep(0.2)
    issuer.gate.set()
    first.wait()
    assert Client(serve(), agent).get(URL, secret.bearer).status == 200
    assert [token_of(origin.last)] == issuer.tokens


def test_another_process_takes_over_from_one_that_died_renewing(
    cli, agent, serve, origin, issuer, secret
):
    first, second = serve(), serve()
    issuer.origin.script(lambda _, wire: wire.read_to_end())
    Client(first, agent).send("GET", URL, secret.bearer)
    wait_for(lambda: issuer.origin.requests, "the renewal")
    issuer.origin.answer(issuer.answer)
    waiting = Client(second, agent).send("GET", URL, secret.bearer)
    wait_for(lambda: len(cli.records(host="api.test")) == 2, "the second request")
    first.kill()
    assert waiting.read_response().status == 200


def test_a_renewal_is_recorded_before_it_is_sent_and_delays_nothing_else(
    cli, agent, serve, origin, other, issuer, secret
):
    client = Client(serve("--workers", 1), agent)
    issuer.gate.clear()
    waiting = client.send("GET", URL, secret.bearer)
    wait_for(lambda: issuer.origin.requests, "the renewal")
    [record] = cli.records(rule="renewal:LOGIN", verdict="incomplete")
    assert (record["agent"], record["host"], record["path"]) == ("builder", "login.test", "/token")
    assert client.get("https://other.test/").status == 200
    issuer.gate.set()
    assert waiting.read_response().text == "ok"
    assert cli.record(rule="renewal:LOGIN")["verdict"] == "allowed"
    assert cli.record(host="api.test")["secrets"] == ["LOGIN"]


def test_what_was_minted_is_guarded(cli, client, origin, other, issuer, secret, login):
    origin.answer(lambda request: response(body=f"<{token_of(request)}>"))
    assert len(client.get(URL, secret.bearer).text) == len(issuer.tokens[0]) + 2
    assert renew_by_edit(cli, client, secret).status == 200
    for value in (
        *issuer.tokens,
        issuer.refresh_token,
        login["refresh_token"],
        login["client_secret"],
    ):
        assert client.post("https://other.test/", body=value).outcome == (403, "secret_leak")
        other.reply(body=value)
        assert value not in client.get("https://other.test/").text

    stranger = Client(client.proxy, cli.add_agent("stranger"))
    assert (
        stranger.post("https://other.test/", body=issuer.refresh_token).outcome[1] == "secret_leak"
    )
    assert stranger.get(URL, secret.bearer).status == 403


def test_a_stream_that_was_open_before_the_renewal_does_not_show_the_token(
    agent, serve, origin, other, issuer, secret
):
    client = Client(serve("--workers", 1), agent)

    @other.script
    def echo_later(_, wire):
        wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"tail\n\n"))
        wait_for(lambda: origin.requests, "the token to be used")
        wire.send(chunk(token_of(origin.last).encode()) + b"0\r\n\r\n")

    stream = client.send("GET", "https://other.test/")
    head = stream.read_head()
    assert client.get(URL, secret.bearer).status == 200
    text = stream.read_body(head).text.removeprefix("tail\n\n")
    assert len(text) == len(issuer.tokens[0])
    assert text != issuer.tokens[0]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (400, '{"error": "invalid_grant", "error_description": "PRIVATE"}', '400, "invalid_grant"'),
        (200, '{"error": "PRIVATE"}', "200, with no usable token"),
        (200, "<html>PRIVATE", "no usable token"),
        (200, '{"access_token": "PRIVATE\\r\\nX-Injected: 1"}', "no usable token"),
        (200, '{"access_token": "PRIVATE"' + " " * 70_000 + "}", "longer than 64 KiB"),
        (307, '{"access_token": "PRIVATE"}', "answered 307"),
    ],
    ids=["refused", "unknown error", "not JSON", "line break", "long", "redirect"],
)
def test_a_failure_is_a_502_that_shows_nothing_of_the_answer(
    cli, client, origin, other, issuer, secret, status, body, cause
):
    issuer.origin.reply(
        status, {"Location": "https://other.test/", "Retry-After": "300"}, body=body
    )
    for _ in range(3):
        refusal = client.get(URL, secret.bearer)
        assert refusal.outcome == UNAVAILABLE
        assert "PRIVATE" not in refusal.text
    assert (len(issuer.origin.requests), origin.requests, other.requests) == (1, [], [])
    assert cause in cli.record(host="api.test")["detail"]
    assert cli.record(rule="renewal:LOGIN")["verdict"] == "failed"
    assert "PRIVATE" not in cli("log", "--json").stdout


def test_a_failure_affects_only_that_secret_and_passes(cli, client, origin, issuer, secret):
    static = cli.add_secret("STATIC", "--host", "api.test")
    cli("agent", "edit", "builder", "--add-secret", "STATIC")
    issuer.origin.reply(503, body="")
    began = time.monotonic()
    assert {client.get(URL, secret.bearer).outcome for _ in range(5)} == {UNAVAILABLE}
    assert len(issuer.origin.requests) <= 1 + (time.monotonic() - began) / 2
    assert client.get(URL, static.bearer).status == 200
    issuer.origin.answer(issuer.answer)
    wait_for(lambda: client.get(URL, secret.bearer).status == 200, "the pause to end")


def test_the_endpoint_must_have_a_good_certificate_and_a_permitted_address(
    cli, agent, serve, origin, secret, make_origin, authority
):
    impostor = make_origin("impostor.test", certificate=authority.issue("else.test"))
    local = make_origin("localhost", routed=False)
    client = Client(serve(), agent)
    for url, reason in [
        ("https://impostor.test/token", "origin_tls"),
        (f"https://localhost:{local.port}/token", "address_not_allowed"),
    ]:
        cli("secret", "edit", "LOGIN", "--token-url", url)
        assert client.get(URL, secret.bearer).outcome == UNAVAILABLE
        cli.record(rule="renewal:LOGIN", reason=reason)
    assert (impostor.requests, local.connections) == ([], [])
    local.reply(body='{"access_token": "short"}')
    origin.answer(lambda request: response(body=token_of(request)))
    cli("secret", "edit", "LOGIN", "--private")
    assert client.get(URL, secret.bearer).text != token_of(origin.last) == "short"


def test_a_401_renews_the_token_but_not_again_and_again(client, origin, issuer, secret):
    origin.reply(401, body="")
    assert [client.get(URL, secret.bearer).outcome for _ in range(4)] == [(401, None)] * 4
    first, second = issuer.tokens
    assert [token_of(request) for request in origin.requests] == [first, second, second, second]


def test_a_rotation_keeps_the_latest_refresh_token_unless_it_brings_another(
    cli, client, origin, issuer, secret, login
):
    assert client.get(URL, secret.bearer).status == 200
    cli.rotate_secret("LOGIN", json.dumps({**login, "client_secret": made_up_secret()}))
    assert client.get(URL, secret.bearer).status == 200
    issuer.refresh_token = fresh = made_up_secret()
    cli.rotate_secret("LOGIN", json.dumps({**login, "refresh_token": fresh}))
    assert client.get(URL, secret.bearer).status == 200
    assert [token_of(request) for request in origin.requests] == issuer.tokens


def test_a_token_that_was_asked_for_before_an_edit_is_not_used(cli, client, origin, issuer, secret):
    issuer.gate.clear()
    waiting = client.send("GET", URL, secret.bearer)
    wait_for(lambda: issuer.origin.requests, "the renewal")
    cli("secret", "edit", "LOGIN", "--scope", "less")
    issuer.gate.set()
    assert waiting.read_response().status == 200
    assert (form(issuer.origin.last)["scope"], token_of(origin.last)) == ("less", issuer.tokens[1])


def test_removing_the_secret_ends_the_wait_and_does_not_bring_it_back(
    cli, client, origin, issuer, secret
):
    issuer.gate.clear()
    waiting = client.send("GET", URL, secret.bearer)
    wait_for(lambda: issuer.origin.requests, "the renewal")
    cli("secret", "rm", "LOGIN")
    assert waiting.read_response().outcome == (403, "secret_not_granted")
    issuer.gate.set()
    client.proxy.stop()
    assert cli.json("secret", "list") == []


def test_a_renewal_that_cannot_be_stored_is_not_used_and_not_lost(
    cli, agent, serve, origin, issuer, secret
):
    client = Client(serve("--workers", 1), agent)
    issuer.extras["access_token"] = token = made_up_secret(length=16000)
    with full_disk(client.proxy, cli.home):
        assert client.get(URL, secret.bearer).outcome == UNAVAILABLE
        assert origin.requests == []
    wait_for(lambda: client.get(URL, secret.bearer).status == 200, "the renewal to be stored")
    assert (token_of(origin.last), len(issuer.tokens)) == (token, 1)
    assert renew_by_edit(cli, client, secret).status == 200


def test_a_deny_keeps_the_agent_from_the_endpoint_but_stops_no_renewal(
    cli, client, origin, issuer, secret
):
    cli("deny", "login.test")
    assert client.post("https://login.test/token", body="a=b").status == 403
    assert client.get(URL, secret.bearer).status == 200
    assert len(issuer.origin.requests) == 1


def test_check_knows_that_a_token_request_is_answered(cli, agent, secret):
    answer = cli.json("check", "builder", "POST", "https://login.test/token")
    assert (answer["verdict"], answer["rule"]) == ("allowed", "internal")
    assert answer["detail"].endswith("any other is host_not_allowed")
    cli("check", "builder", "GET", "https://login.test/token", status=1)
    cli.add_agent("stranger")
    cli("check", "stranger", "POST", "https://login.test/token", status=1)
