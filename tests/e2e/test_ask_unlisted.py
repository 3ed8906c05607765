"""--ask-unlisted: a request that no rule covers waits for a person."""

import json
import re
import socket
import time

import pytest

from support import PATIENCE, made_up_secret, random_text, wait_for
from support.approvals import waiting
from support.client import Client
from support.network import dns_query
from support.processes import stopped
from support.sealed import Keys, tokenizer
from support.wire import LAST_CHUNK, CutError, chunk, response

URL = "https://new.test/"
ALLOWED, NOT_ALLOWED = (200, None), (403, "host_not_allowed")


@pytest.fixture(autouse=True)
def new(cli, agent, make_origin):
    cli("agent", "edit", agent.name, "--ask-unlisted")
    return make_origin("new.test")


def verdict(cli, url=URL, agent="builder"):
    return cli.json("check", agent, "GET", url, status=None)["verdict"]


def hold(client, *sent, **content):
    wire = client.send(*sent, **content)
    return wire, waiting(client.proxy.cli)[0]


def approve(client, *options):
    wire, held = hold(client, "GET", URL)
    client.proxy.cli("approval", "allow", held["id"], *options)
    return wire


def begin_stream(origin):
    origin.answer(lambda _: response(200, {"Transfer-Encoding": "chunked"}) + chunk("begun\n\n"))


def test_a_yes_is_for_one_request_and_a_no_refuses(cli, client, new, other):
    assert client.get("https://other.test/").outcome == ALLOWED
    wire, held = hold(client, "POST", URL + "a", body="text")
    assert (held["rule"], held["pattern"]) == ("ask-unlisted", "https://new.test:443")
    assert new.connections == []
    cli("approval", "allow", held["id"])
    assert (wire.read_response().outcome, new.last.text) == (ALLOWED, "text")
    record = cli.record(id=held["id"])
    assert (record["verdict"], record["rule"]) == ("allowed", "ask-unlisted")
    assert "host=https://new.test:443" in cli.record(kind="change", object="approval")["detail"]

    wire, held = hold(client, "GET", URL)
    cli("approval", "deny", held["id"])
    assert (wire.read_response().outcome, len(new.requests)) == ((403, "approval_denied"), 1)


def test_what_another_check_refuses_is_not_asked_about(cli, client, secret, new, denied):
    cli("deny", "denied.test")
    paused = cli.add_secret("PAUSED", "--host", "paused.test")
    cli("agent", "edit", "builder", "--add-secret", paused.name)
    cli("secret", "pause", paused.name)
    assert [
        client.get("https://denied.test/").outcome,
        client.get(URL, secret.bearer).outcome,
        client.get(URL + secret.value).outcome,
        client.post(URL, chunks=[secret.value]).outcome,
        client.get("https://paused.test/").outcome,
        client.get(f"https://{new.endpoint}/").outcome,
        client.get(f"https://localhost:{new.port}/").outcome,
    ] == [
        (403, "rule_denied"),
        (403, "placeholder_misdirected"),
        (403, "secret_leak"),
        (403, "secret_leak"),
        (403, "secret_paused"),
        (403, "address_not_allowed"),
        NOT_ALLOWED,
    ]
    assert new.connections == denied.connections == []


def test_no_name_is_looked_up_before_the_yes_which_opens_no_private_one(names, cli, serve, new):
    names.add_record("inner.test", "127.0.0.1")
    cli("agent", "edit", "builder", "--from", "127.0.0.1")
    proxy = serve("--transparent", "127.0.0.1:0", "--dns", "127.0.0.1:0")
    port = wait_for(lambda: re.search(r":(\d+) for DNS\n", proxy.stdout), "the listeners")[1]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(PATIENCE)
        udp.sendto(dns_query("inner.test"), ("127.0.0.1", int(port)))
        assert udp.recv(512).endswith(socket.inet_aton("198.18.0.1"))
    client = Client(proxy, cli.agent("builder"))
    wire, held = hold(client, "GET", f"https://inner.test:{new.port}/")
    assert (names.queries, cli.records(protocol="DNS")) == ([], [])
    cli("approval", "allow", held["id"])
    assert wire.read_response().outcome == (403, "address_not_allowed")
    assert ("inner.test" in names.queries, new.connections) == (True, [])


def test_for_covers_that_agent_scheme_host_and_port_alone(cli, client):
    cli("agent", "add", "second", "--ask-unlisted")
    first, held = hold(client, "GET", URL)
    second = client.send("POST", URL + "more")
    waiting(cli, 2)
    cli("approval", "allow", held["id"], "--for", "15m")
    assert [wire.read_response().outcome for wire in (first, second)] == [ALLOWED] * 2
    assert client.request("PUT", "https://NEW.test./x").outcome == ALLOWED
    assert (verdict(cli), verdict(cli, agent="second")) == ("allowed", "held")
    others = ["http://new.test:443/", "https://new.test:44/", "https://a.new.test/"]
    assert {verdict(cli, url) for url in others} == {"held"}
    cli("ask", "new.test/pay")
    cli("deny", "new.test/admin")
    assert [verdict(cli, URL + path) for path in ("pay", "admin")] == ["held", "refused"]


def test_a_timed_approval_ends_with_the_switch(cli, client):
    assert approve(client, "--for", "1h").read_response().outcome == ALLOWED
    cli("agent", "edit", "builder", "--no-ask-unlisted")
    assert client.get(URL).outcome == NOT_ALLOWED
    cli("agent", "edit", "builder", "--ask-unlisted")
    assert verdict(cli) == "held"

    assert approve(client, "--for", "1h").read_response().outcome == ALLOWED
    for asks in (False, True):
        policy = {"agents": [{"name": "builder", "ask_unlisted": asks}]}
        cli("policy", "apply", "-", stdin=json.dumps(policy))
    assert verdict(cli) == "held"


def test_a_pass_is_stored_for_the_agent_that_asked_whatever_its_switch(cli, client):
    _, held = hold(client, "GET", URL)
    client.send("GET", URL)
    later = waiting(cli, 2)[1]
    with stopped(client.proxy.worker):  # So that both go on waiting.
        cli("agent", "edit", "builder", "--no-ask-unlisted")
        cli("approval", "allow", held["id"], "--for", "1h")
        assert verdict(cli) == "refused"
        cli("agent", "edit", "builder", "--ask-unlisted")
        assert verdict(cli) == "allowed"

        cli("agent", "rm", "builder")
        cli("agent", "add", "builder", "--ask-unlisted")
        cli("approval", "allow", later["id"], "--for", "1h", status=1)
        assert verdict(cli) == "held"


def test_the_host_that_a_pass_would_cover_is_masked(client):
    token = "xoxb-123456789012-123456789012-" + random_text(24).lower()
    _, held = hold(client, "GET", f"https://{token}.new.test/")
    assert held["pattern"].endswith(".new.test:443") and token not in json.dumps(held)


def test_the_end_of_the_switch_refuses_what_waits(cli, client, denied):
    refused, _ = hold(client, "GET", "https://denied.test/")
    cli("agent", "edit", "builder", "--no-ask-unlisted")
    assert (refused.read_response().outcome, denied.connections) == (NOT_ALLOWED, [])


@pytest.mark.parametrize("options", [(), ("--for", "2s")], ids=["once", "for a time"])
def test_an_approved_stream_outlasts_reviews_and_its_pass(cli, client, new, options):
    begin_stream(new)
    wire = approve(client, *options)
    wire.read_until("begun")
    cli("allow", "unrelated.test")
    wait_for(lambda: verdict(cli) == "held")
    time.sleep(1)  # Two reviews.
    new.connections[0].send(LAST_CHUNK)
    assert wire.read_response().text == "begun\n\n"


def test_a_stream_that_nobody_approved_ends_with_its_allow(cli, client, new):
    begin_stream(new)
    rule = cli("allow", "new.test").stdout.strip()
    wire = client.send("GET", URL)
    wire.read_until("begun")
    cli("rule", "rm", rule)
    with pytest.raises(CutError):
        wire.read_response()
    assert cli.record()["reason"] == "host_not_allowed"


def test_a_stream_under_a_host_s_pass_is_cut_by_a_new_ask(cli, client, new):
    assert approve(client, "--for", "1h").read_response().outcome == ALLOWED
    begin_stream(new)
    client.send("GET", URL + "pay").read_until("begun")
    cli("ask", "new.test/pay")
    assert cli.record(path="/pay")["reason"] == "rule_denied"


def test_asking_wins_over_watching(cli, client):
    cli("agent", "edit", "builder", "--watch")
    assert verdict(cli) == "held"
    cli("agent", "edit", "builder", "--no-ask-unlisted")
    assert client.get(URL).outcome == ALLOWED


def test_a_sealed_secret_with_no_host_is_refused_even_under_a_pass(cli, agent, serve, witness):
    keys, token = Keys(cli.folder), witness.guard(made_up_secret())
    box = tokenizer(keys.seal(inject_processor={"token": token}, allowed_hosts=None))
    client = Client(serve("--open-key-file", keys.file), agent)
    assert client.get(URL, box).outcome == NOT_ALLOWED
    assert approve(client, "--for", "1h").read_response().outcome == ALLOWED
    assert client.get(URL, box).outcome == NOT_ALLOWED


def test_the_switch_is_policy_and_a_timed_approval_is_not(cli, client):
    assert cli.json("agent", "show", "builder")["ask_unlisted"] is True
    assert "what no line allows waits too" in client.get("http://coatcheck.internal/").text
    exported = cli("policy", "export").stdout
    assert json.loads(exported)["agents"][0]["ask_unlisted"] is True
    assert approve(client, "--for", "1h").read_response().outcome == ALLOWED
    assert cli("policy", "export").stdout == exported
    cli("policy", "apply", "-", stdin=exported)
    assert verdict(cli) == "allowed"

    cli("backup", "saved")
    without = json.loads(exported)
    del without["agents"][0]["ask_unlisted"]
    cli("policy", "apply", "-", stdin=json.dumps(without))
    assert verdict(cli) == "refused"
    assert client.get("https://unknown.test/").outcome == NOT_ALLOWED
    cli.record(host="unknown.test")
    report = cli("policy", "apply", "-", "--dry-run", stdin=exported).stdout
    assert "~ agent builder: ask_unlisted none -> true" in report
    assert "host_not_allowed held builder GET https://unknown.test/" in " ".join(report.split())
    cli("restore", "saved", "--force")
    assert verdict(cli, "https://unknown.test/") == "held"
    assert "coatcheck allow unknown.test --agent builder" in cli("log", "suggest").stdout
