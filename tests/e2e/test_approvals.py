"""`ask`: a request waits for a person."""

import gzip
import json
import random

import pytest

from support import PATIENCE, made_up_secret, random_text, wait_for
from support.approvals import waiting
from support.client import Client
from support.http2 import Http2Client
from support.sealed import Keys, start, tokenizer
from support.websocket import WebSocketOrigin
from support.wire import chunk, request

PAY = "https://api.test/pay"
MIB = 1024 * 1024


@pytest.fixture(autouse=True)
def rule(cli):
    return cli("ask", "api.test/pay").stdout.strip()


def hold(client, *sent, **content):
    wire = client.send(*(sent or ("POST", PAY)), **content)
    return wire, waiting(client.proxy.cli)[0]


def test_nothing_is_sent_before_a_yes_and_then_what_was_shown(cli, client, secret, origin, rule):
    body = '{"amount": 5,\n "to": "ünï"}'
    wire, held = hold(client, "POST", PAY + "?v=1", secret.bearer, body=body)
    shown = {"agent": "builder", "method": "POST", "url": PAY + "?v=1", "secrets": ["API_KEY"]}
    assert held.items() >= {**shown, "body": body, "head_only": False, "rule": rule}.items()
    assert held == cli.json("approval", "show", held["id"])
    assert held["id"] in cli("approval", "list").stdout
    assert '|  "to": "ünï"}\n' in cli("approval", "show", held["id"]).stdout
    assert origin.connections == []

    cli("approval", "allow", held["id"].upper(), env={"SUDO_USER": "operator"})
    assert wire.read_response().outcome == (200, None)
    assert (origin.last.text, origin.last["Authorization"]) == (body, f"Bearer {secret.value}")
    record = cli.record(id=held["id"])
    assert (record["verdict"], record["rule"]) == ("allowed", f"rule:{rule}")
    assert record["decided_by"].endswith(",sudo:operator")
    change = cli.record(kind="change", object="approval", action="allow", name=held["id"])
    assert record["decided_by"] in change["detail"]
    assert "no request with that id" in cli("approval", "deny", held["id"], status=1).stderr
    hold(client)  # A yes is for one request.


def test_a_no_is_refused_and_recorded(cli, client, origin):
    wire, held = hold(client)
    cli("approval", "deny", held["id"])
    cli("approval", "allow", held["id"], status=1)
    assert wire.read_response().outcome == (403, "approval_denied")
    assert cli.record(id=held["id"])["decided_by"].startswith("user:")
    assert [r["action"] for r in cli.records(kind="change", object="approval")] == ["deny"]
    assert origin.connections == []


def test_no_answer_in_time(cli, agent, serve, origin):
    client = Client(serve("--approval-timeout", "1s"), agent)
    assert client.post(PAY).outcome == (403, "approval_timeout")
    assert (cli.json("approval", "list"), origin.connections) == ([], [])
    record = cli.record(reason="approval_timeout", held=True)
    assert cli.records() == [record]
    for verb in ("allow", "deny"):
        cli("approval", verb, record["id"], status=1)


def test_deny_beats_ask_which_matches_as_broadly(cli, client, origin, denied):
    def verdict(url):
        return cli.json("check", "builder", "GET", url, status=None)["verdict"]

    assert {verdict(url) for url in (PAY, "http://api.test:81/PAY/")} == {"held"}
    assert verdict("https://api.test/other") == "allowed"
    assert client.get("https://api.test/x/../pay").outcome == (400, "ambiguous_path")
    cli("deny", "api.test/pay")
    assert client.get(PAY).outcome == (403, "rule_denied")

    cli("ask", "denied.test")
    wire, held = hold(client, "GET", "https://denied.test/")
    cli("approval", "allow", held["id"])
    assert wire.read_response().outcome == (200, None)


def test_for_covers_that_agent_and_that_rule_alone(cli, client, origin):
    first, held = hold(client)
    second = client.send("POST", PAY)
    waiting(cli, 2)
    cli("approval", "allow", held["id"], "--for", "1h")
    assert [wire.read_response().status for wire in (first, second)] == [200, 200]
    assert client.post(PAY).status == 200

    Client(client.proxy, cli.add_agent("second")).send("POST", PAY)
    assert waiting(cli)[0]["agent"] == "second"
    broader = cli("ask", "api.test", "--method", "POST").stdout.strip()
    client.send("POST", PAY)
    assert waiting(cli, 2)[1]["rule"] == broader


def test_a_pass_runs_out_even_for_a_body_that_was_begun(cli, client, origin):
    wire, held = hold(client)
    cli("approval", "allow", held["id"], "--for", "2s")
    assert wire.read_response().status == 200
    wire.send(request("POST", "/pay", "api.test", body="ab")[:-1])
    wait_for(lambda: cli.json("check", "builder", "POST", PAY)["verdict"] == "held")
    wire.send("b")
    assert waiting(cli)[0]["body"] == "ab"


def test_a_pass_ends_with_its_rule_even_for_a_body_that_was_begun(cli, client, origin, rule):
    wire, held = hold(client)
    cli("approval", "allow", held["id"], "--for", "1h")
    assert wire.read_response().status == 200
    wire.send(request("POST", "/pay", "api.test", {"Transfer-Encoding": "chunked"}))
    wait_for(lambda: len(origin.requests) == 2)
    cli("rule", "rm", rule)
    cli("ask", "api.test/pay")
    assert wire.read_response().outcome == (403, "rule_denied")


def test_an_approved_request_meets_the_policy_of_that_moment(cli, client, secret, origin):
    wire, held = hold(client, "POST", PAY, secret.bearer)
    rotated = cli.rotate_secret(secret.name)
    cli("approval", "allow", held["id"])
    assert wire.read_response().status == 200
    assert origin.last["Authorization"] == f"Bearer {rotated.value}"

    late = made_up_secret("late-")
    wire, held = hold(client, body=late)
    cli("secret", "add", "LATE", "--guard-only", stdin=late)
    cli("approval", "allow", held["id"])
    assert wire.read_response().outcome == (403, "secret_leak")

    wire, held = hold(client)
    cli("deny", "api.test")
    cli("approval", "allow", held["id"], status=None)
    assert wire.read_response().outcome == (403, "rule_denied")
    assert len(origin.requests) == 1


def test_what_is_shown_is_masked_and_what_is_stored_is_sealed(cli, client, secret, origin):
    cli("allow", "api.test", "--on-leak", "mask")
    token, password, marker = "ghp_" + random_text(36), random_text(20), random_text(30)
    body = f"{secret.value} {token} \x1b[2J {marker}"
    _, held = hold(client, "POST", f"{PAY}?token={password}", {"Cookie": password}, body=body)
    shown = json.dumps(held) + cli("approval", "show", held["id"]).stdout
    assert marker in held["body"]
    assert not any(text in shown for text in (token, password, "\x1b"))
    stored = b"".join(path.read_bytes() for path in cli.home.rglob("*") if path.is_file())
    assert marker.encode() not in stored


def test_a_compressed_body_is_shown_decoded_and_sent_as_it_came(cli, client, origin):
    packed = gzip.compress(b"amount=5")
    wire, held = hold(client, "POST", PAY, {"Content-Encoding": "gzip"}, body=packed)
    assert (held["body"], "shown decoded" in held["note"]) == ("amount=5", True)
    cli("approval", "allow", held["id"])
    assert (wire.read_response().status, origin.last.body) == (200, packed)


@pytest.mark.parametrize(
    ("target", "sent", "told"),
    [
        ("", {"X-HTTP-Method-Override": "DELETE"}, "another method"),
        (";token=x?amount=900", {}, ";token=***?amount=900"),
        ("", {"X-Note": "a\u200b\U000e0041b"}, "a\\xe2\\x80\\x8b\\xf3\\xa0\\x81\\x81b"),
        ("", {"X-Original-URL": "/refund"}, "another path"),
    ],
)
def test_an_agent_hides_nothing_from_the_person(cli, client, rule, target, sent, told):
    cli("rule", "rm", rule)
    cli("ask", "api.test")
    _, held = hold(client, "POST", PAY + target, sent)
    assert told in cli("approval", "show", held["id"]).stdout


@pytest.mark.parametrize("size", [MIB, MIB + 1])
@pytest.mark.parametrize("chunked", [False, True])
def test_past_one_mib_only_the_start_is_shown(cli, client, origin, size, chunked):
    body = random.Random(size).randbytes(size // 2 + 1).hex(" ", 4)[:size].encode()
    wire, held = hold(client, **({"chunks": [body]} if chunked else {"body": body}))
    assert (held["head_only"], held["body"]) == (size > MIB, body[:MIB].decode())
    assert ("Only the start" in cli("approval", "list").stdout) == (size > MIB)
    assert origin.connections == []
    cli("approval", "allow", held["id"])
    assert (wire.read_response().status, origin.last.body) == (200, body)


def test_a_body_is_asked_for_and_awaited(cli, client, origin):
    wire = client.send("POST", PAY, {"Expect": "100-continue", "Transfer-Encoding": "chunked"})
    assert wire.read_head().status == 100
    wire.send(chunk("one"))
    assert cli.json("approval", "list") == []
    wire.send(chunk("two") + b"0\r\nNote: three\r\n\r\n")
    [held] = waiting(cli)
    assert (held["body"], held["trailers"]) == ("onetwo", ["Note: three"])


def test_a_websocket_is_approved_by_its_head(cli, agent, make_origin, serve):
    make_origin("api.test", kind=WebSocketOrigin)
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": random_text(21) + "A==",
    }
    wire, held = hold(Client(serve(), agent), "GET", PAY, upgrade)
    assert held["head_only"]
    assert "WebSocket" in held["note"]
    cli("approval", "allow", held["id"])
    assert wire.read_head().status == 101


def test_an_open_grpc_stream_is_approved_by_its_head(cli, client):
    connection = Http2Client(client)
    connection.open("POST", "/pay", {"content-type": "application/grpc"})
    connection.flush()
    assert "it opens a stream" in waiting(cli)[0]["note"]


def test_limits_hold_beside_an_ask_and_only_a_yes_spends_them(cli, client, origin):
    cli("allow", "api.test", "--require-json", "/to=me")
    cli("agent", "edit", "builder", "--remove-secret", "API_KEY", "--rate", "1/1h", "--watch")
    typed = {"Content-Type": "application/json"}
    assert client.post(PAY, typed, body='{"to":"you"}').outcome == (403, "body_not_allowed")
    for verb, status in [("deny", 403), ("allow", 200), ("allow", 429)]:
        wire, held = hold(client, "POST", PAY, typed, body='{"to":"me"}')
        cli("approval", verb, held["id"])
        assert wire.read_response().status == status


def test_a_request_with_a_sealed_secret_waits_too(cli, serve, origin, tmp_path, witness):
    keys, token = Keys(tmp_path), witness.guard(made_up_secret())
    box = keys.seal(inject_processor={"token": token}, no_auth={}, allowed_hosts=["api.test"])
    wire, held = hold(start(serve, keys), "GET", "http://api.test/pay", tokenizer(box))
    cli("approval", "allow", held["id"], "--for", "1h")
    assert wire.read_response().status == 200
    assert origin.last["Authorization"] == f"Bearer {token}"


def test_a_command_under_run_waits_too(user, origin):
    user("ask", "api.test")
    with user.running("sh", "-c", "echo ready; curl -s https://api.test/") as run:
        user("approval", "allow", waiting(user)[0]["id"])
        assert run.communicate(timeout=PATIENCE)[0] == "ok"


def test_waiting_is_bounded_and_holds_up_no_one(cli, client, origin):
    connection = Http2Client(client)
    for _ in range(16):
        connection.send("POST", "/pay")
    assert connection.ask("GET", "/free").outcome == (200, None)
    waiting(cli, 16)
    assert connection.ask("POST", "/pay").outcome == (503, "overloaded")
    Client(client.proxy, cli.add_agent("second")).send("POST", PAY)
    waiting(cli, 17)
    connection.wire.reset()
    waiting(cli, 1)


def test_servers_share_a_home_and_a_dead_one_leaves_nothing(cli, client, serve, origin):
    doomed = serve()
    wire, held = hold(client)
    Client(doomed, client.agent).send("POST", PAY)
    lost = waiting(cli, 2)[1]
    doomed.kill()
    assert cli.json("approval", "list") == [held]
    cli("approval", "allow", lost["id"], status=1)
    cli("approval", "allow", held["id"])
    assert wire.read_response().status == 200


def test_a_new_rule_ends_a_request_that_it_would_have_held(cli, client, other):
    wire = client.send("POST", "https://other.test/", {"Transfer-Encoding": "chunked"})
    wait_for(lambda: other.requests)
    cli("ask", "other.test")
    assert wire.read_response().outcome == (403, "rule_denied")


def test_a_tunnel_is_refused_where_an_ask_touches_it(cli, client):
    assert "wherever 'ask api.test/pay" in cli("allow", "api.test:22", "--tunnel").stderr
    wire = client.dial()
    wire.send(request("CONNECT", "api.test:22", "api.test:22", client.credentials))
    assert wire.read_head().outcome == (403, "rule_denied")


@pytest.mark.parametrize("status", [200, 500])
def test_the_webhook_announces_a_request_without_its_body(
    cli, agent, secret, origin, denied, serve, witness, status
):
    denied.reply(status)
    path = "/" + witness.guard(random_text(32))
    client = Client(serve("--approval-webhook", f"https://denied.test{path}"), agent)
    wire, held = hold(client, "POST", PAY, secret.bearer, body="private words")
    assert cli.record(rule="webhook")["status"] == status
    [call] = denied.requests
    assert call.target == path
    assert call.json().items() >= {key: held[key] for key in ("id", "url", "secrets")}.items()
    assert b"private" not in denied.received
    cli("approval", "allow", held["id"])
    assert wire.read_response().status == 200
    client.proxy.stop()
    assert ("webhook at denied.test failed" in client.proxy.stderr) == (status == 500)


@pytest.mark.parametrize(
    "words",
    [
        ("serve", "--approval-webhook", "ftp://hook.test/"),
        ("serve", "--approval-webhook", "http://hook.test/a\r\nb: c"),
        ("serve", "--approval-timeout", "0s"),
        ("approval", "allow", "x", "--for", "soon"),
    ],
)
def test_a_bad_option_is_named(cli, words):
    assert words[-2] in cli(*words, status=2).stderr
