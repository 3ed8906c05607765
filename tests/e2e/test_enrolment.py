"""The proxy's side of enrolment: who gets an agent, how many, and what it cannot shed."""

import contextlib
import fcntl
import json
import os
import re
import socket
import subprocess
import time

import pytest

from support import PATIENCE, made_up_secret, wait_for
from support.approvals import waiting
from support.client import Client
from support.clock import Clock
from support.issuers import Issuer
from support.oidc import SUBJECT, Key, OidcIssuer
from support.wire import Wire, request
from support.workloads import URL, Workloads

NOT_ALLOWED = (403, "enrolment_not_allowed")
REJECTED = (401, "token_rejected")


@pytest.fixture
def workloads(cli, secret, serve):
    def start(*options, serving=(), **settings):
        found = Workloads(cli, "--secret", secret.name, *options)
        found.proxy = serve(*serving, **settings)
        return found

    return start


@contextlib.contextmanager
def home_locked(cli):
    """As another operator's change holds it, so that keyd waits to make an agent."""
    folder = os.open(cli.home, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def test_curl_enrols_a_new_agent_each_time(origin, workloads, cli, secret):
    ci = workloads("--ttl", "10m", "--rate", "50/1h", "--tokens", "2M/1d", "--strict")
    header = "Authorization: " + ci.bearer()["Authorization"]
    words = ["curl", "-fsS", "-X", "POST", "-H", "@-", "--proxy", ci.proxy.endpoint, URL]
    given = json.loads(subprocess.check_output(words, input=header, text=True, timeout=PATIENCE))
    assert re.fullmatch("ci-builder-[0-9a-f]{10}", given["agent"])
    assert given["variables"]["API_KEY"] == secret.placeholder
    assert given["variables"]["https_proxy"].endswith("@127.0.0.1:8877")

    client = ci.enrol()
    name = client.agent.name
    assert name != given["agent"]
    assert client.get("https://api.test/", secret.bearer).status == 200
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    wanted = {"identity": "ci", "subject": SUBJECT, "rate": "50/1h", "tokens": "2M/1d"}
    assert ci.shown(client).items() >= (wanted | {"strict": True}).items()
    change = cli.record(kind="change", action="enrol", name=name)
    assert (change["actor"], change["object"]) == ("identity:ci", "agent")
    assert f"subject={SUBJECT}" in change["detail"]
    record = cli.record(path="/enrol", agent=name)
    assert (record["verdict"], record["subject"]) == ("allowed", SUBJECT)

    odd = ci.enrol(sub="system:serviceaccount:ci:é <b>/").agent.name
    assert re.fullmatch("ci-[0-9a-f]{10}", odd)

    cli("identity", "rm", "ci")
    assert ci.attempt().outcome == REJECTED


def test_a_refusal_tells_the_sender_little_and_the_log_all(workloads, cli):
    ci = workloads("--from", "127.0.0.1")
    stranger = Key()
    untrusted = "not signed by an issuer that is trusted here"
    for claims, told, logged in (
        ({"exp": 1000}, "expired", "expired"),
        ({"aud": "vault"}, '"aud" is "vault"', "the identity ci"),
        ({"sub": "someone"}, '"sub" is "someone"', "the identity ci"),
        ({"iss": "https://elsewhere.test"}, untrusted, "elsewhere.test"),
        ({"key": stranger}, untrusted, "the identity ci"),
        ({"key": stranger, "aud": "vault"}, untrusted, "the identity ci"),
    ):
        answer = ci.attempt(**claims)
        assert answer.outcome == REJECTED
        assert answer["WWW-Authenticate"].startswith("Bearer")
        assert told in answer.text
        assert "identity ci" not in answer.text and "serviceaccount" not in answer.text
        assert logged in cli.record(id=answer["Coatcheck-Id"])["detail"]
    assert ci.attempt("127.0.0.2").outcome == NOT_ALLOWED

    client, bearer = Client(ci.proxy, None), ci.bearer()
    token = bearer["Authorization"].split()[1]
    bare = URL.partition("?")[0]
    for url in (
        bare,
        f"{bare}?proxy=",
        f"{bare}?proxy=a/b",
        f"{bare}?proxy={token}",
        f"{URL}&{token}",
    ):
        assert client.post(url, bearer).outcome == (400, "bad_request"), url[:60]
    assert client.get(URL, bearer).outcome == (400, "bad_request")
    assert client.post(URL, bearer, body=token).outcome == (400, "bad_request")
    for values in ([], [token], ["Bearer"], ["Bearer " + "a" * 30_000], [f"Bearer {token}"] * 2):
        assert client.post(URL, [("Authorization", each) for each in values]).outcome == REJECTED
    assert cli.json("agent", "list") == []


def test_off_loopback_it_needs_tls_and_is_never_tunnelled(isolated, workloads, cli, agent):
    serving = ["--listen-tls", "127.0.0.1:0", "--transparent", "127.0.0.1:0"]
    ci = workloads(serving=serving)
    found = wait_for(lambda: re.search(r"(?s):(\d+) with TLS.*:(\d+) for redir", ci.proxy.stdout))

    def attempt(wire, target=URL):
        with wire:
            return wire.ask("POST", target, "coatcheck.internal", ci.bearer()).outcome

    def dial(port, source):
        return Wire(socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0)))

    client, afar = Client(ci.proxy, agent), "192.0.2.77"
    subprocess.run(["ip", "address", "add", afar, "dev", "lo"], check=True)
    try:
        assert attempt(dial(ci.proxy.port, afar)) == NOT_ALLOWED
        wire = dial(int(found[1]), afar)
        wire.start_tls(client.tls, server_hostname="127.0.0.1")
        assert attempt(wire) == (200, None)
    finally:
        subprocess.run(["ip", "address", "del", afar, "dev", "lo"], check=True)
    path = URL.removeprefix("http://coatcheck.internal")
    assert attempt(dial(int(found[2]), "127.0.0.1"), path) == NOT_ALLOWED
    assert attempt(client.connect("coatcheck.internal:80"), path) == NOT_ALLOWED
    assert cli.record(reason=NOT_ALLOWED[1])["agent"] == agent.name


def test_nobody_enrols_under_run(user):
    user.write("header", "Authorization: " + Workloads(user).bearer()["Authorization"])
    assert NOT_ALLOWED[1] in user.shell(f"curl -sS -X POST -H @header '{URL}'").stdout


def test_a_subject_has_only_so_many_live_agents(workloads, cli):
    clock = Clock(cli)
    ci = workloads("--max-agents", "2", "--ttl", "100s")
    ci.enrol(), ci.enrol()
    answer = ci.attempt()
    assert answer.outcome == (429, "too_many_agents")
    assert 100 - PATIENCE < int(answer["Retry-After"]) <= 100
    assert cli.record(reason="too_many_agents")["subject"] == SUBJECT
    ci.enrol(sub=f"{SUBJECT}2")
    clock.set(seconds=101)
    ci.enrol()


def test_enrolling_again_resets_no_count_and_ends_no_pause(origin, workloads, cli):
    ci = workloads("--rate", "1/1h")
    first = ci.enrol()
    assert first.get("https://api.test/").status == 200
    assert ci.enrol().get("https://api.test/").outcome == (429, "rate_limited")
    cli("agent", "pause", first.agent.name)
    assert ci.attempt().outcome == (403, "agent_paused")
    assert ci.enrol(sub=f"{SUBJECT}2").get("https://api.test/").status == 200
    cli("agent", "resume", first.agent.name)
    ci.enrol()


def test_a_new_agent_gets_what_an_operator_put_on_a_live_one(origin, other, workloads, cli, secret):
    clock = Clock(cli)
    second = cli.add_secret("SECOND", "--host", "second.test")
    limits = ["--rate", "100/1h", "--from", "127.0.0.0/8", "--action", "tool:read_*"]
    ci = workloads("--secret", second.name, "--ttl", "100s", *limits)
    cli("allow", "other.test")
    limited, ruled = ci.enrol().agent.name, ci.enrol().agent.name
    edits = ["--rate", "50/1m", "--tokens", "5k/1h", "--strict", "--from", "127.0.0.0/24"]
    edits += ["--action", "tool:read_file", "--action", "tool:write", "--action", "push:main"]
    cli("agent", "edit", limited, *edits, "--watch", "--remove-secret", second.name)
    cli("deny", "api.test/admin", "--agent", ruled)
    cli("ask", "api.test/pay", "--method", "POST", "--agent", ruled)
    cli("allow", "other.test/json", "--require-json", "/a=1", "--agent", ruled)
    cli("allow", "extra.test", "--agent", ruled)

    def rules_of(client):
        rules = [rule for rule in cli.json("rule", "list") if rule["agent"] == client.agent.name]
        return sorted((rule["action"], rule["pattern"], *rule["methods"]) for rule in rules)

    clock.set(seconds=60)
    heir = ci.enrol()
    narrow = {"rate": "50/1h", "tokens": "5k/1h", "strict": True, "watch": False}
    narrow |= {"from": ["127.0.0.0/24"], "actions": ["tool:read_file", "push:main"]}
    assert ci.shown(heir).items() >= (narrow | {"secrets": [secret.name]}).items()
    wanted = [
        ("ask", "api.test/pay", "POST"),
        ("deny", "api.test/admin"),
        ("deny", "other.test/json"),
    ]
    assert rules_of(heir) == wanted
    assert heir.get("https://api.test/admin").outcome == (403, "rule_denied")
    assert ci.attempt("127.0.1.1").outcome == NOT_ALLOWED
    assert ci.shown(ci.enrol(sub=f"{SUBJECT}2"))["rate"] == "100/1h"

    # An empty list would be no limit at all.
    for edit in (["--action", "tool:write"], ["--action", "tool:*", "--from", "10.0.0.1"]):
        cli("agent", "edit", limited, *edit)
        answer = ci.attempt()
        assert answer.outcome == NOT_ALLOWED and f"{edit[-2]} of its agent {limited}" in answer.text

    # What was only inherited is not handed on, so the identity's own limits come back.
    clock.set(seconds=120)
    later = ci.enrol()
    assert ci.shown(heir)["status"] == "active"
    assert (ci.shown(later)["rate"], rules_of(later)) == ("100/1h", [])


def test_an_identitys_new_limits_reach_the_agents_enrolled_beforehand(origin, workloads, cli):
    clock = Clock(cli)
    ci = workloads("--rate", "100/1h")
    spare, moved = ci.enrol(), ci.enrol()
    told = cli("agent", "edit", moved.agent.name, "--from", "10.0.0.1").stderr
    assert "has 1 more agent, which this does not reach" in told
    assert "does not reach" in cli("agent", "pause", moved.agent.name).stderr

    limits = ["--rate", "1/1h", "--tokens", "5k/1h", "--from", "127.0.0.0/24", "--strict"]
    cli("identity", "edit", "ci", *limits, "--action", "push:main", "--ttl", "5m")
    narrow = {"rate": "1/1h", "tokens": "5k/1h", "from": ["127.0.0.0/24"], "strict": True}
    # No address was left for the other, and an empty list would be no limit at all.
    [shown] = cli.json("agent", "list")
    assert shown.items() >= (narrow | {"actions": ["push:main"]}).items()
    detail = cli.records(kind="change")[-1]["detail"]
    assert f"narrowed_agent={spare.agent.name}" in detail
    assert f"removed_agent={moved.agent.name}" in detail
    assert [spare.get("https://api.test/").status for _ in range(2)] == [200, 429]

    # What it widens is for new agents alone.
    cli("identity", "edit", "ci", "--rate", "9/1m")
    assert [ci.shown(each)["rate"] for each in (spare, ci.enrol())] == ["1/1h", "9/1m"]
    clock.set(seconds=301)
    assert spare.get("http://api.test/").status == 407


def test_each_record_of_an_agent_names_its_subject(origin, make_origin, workloads, cli, witness):
    issuer = Issuer(make_origin("login.test"), witness)
    issuer.refresh_token = witness.guard(made_up_secret("1//"))
    login = {"client_id": "app", "refresh_token": issuer.refresh_token}
    oauth = ["--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token"]
    minted = cli.add_secret("LOGIN", *oauth, value=json.dumps(login))
    token = json.dumps({"token": witness.guard(made_up_secret())})
    make_origin("auth.test").reply(200, {"Content-Type": "application/json"}, body=token)
    cli("allow", "auth.test")
    cli("capture", "auth.test/token", "--field", "/token", "--host", "api.test")
    cli("ask", "api.test/pay")
    client = workloads("--secret", minted.name).enrol()
    name = client.agent.name

    assert client.get("https://api.test/", minted.bearer).status == 200
    assert client.post("https://auth.test/token").status == 200
    with client.send("GET", "https://api.test/pay") as wire:
        [held] = waiting(cli)
        assert held["subject"] == SUBJECT
        assert f"subject  {SUBJECT}" in cli("approval", "show", held["id"]).stdout
        cli("approval", "allow", held["id"], "--for", "1h")
        assert wire.read_response().status == 200
    cli("approval", "revoke", cli.json("approval", "grants")[0]["id"])
    cli("env", name)
    cli("agent", "edit", name, "--strict")
    for verb in ("pause", "resume", "rotate", "rm"):
        cli("agent", verb, name)

    assert cli.record(rule="renewal:LOGIN")["subject"] == SUBJECT
    assert {record.get("subject") for record in cli.records(agent=name)} == {SUBJECT}
    changes = [change for change in cli.records(kind="change") if name in json.dumps(change)]
    named = {c["action"] for c in changes if f"subject={SUBJECT}" in (c.get("detail") or "")}
    assert named == {change["action"] for change in changes}
    assert named >= {"capture", "allow", "revoke", "disclose"}


def test_a_flood_from_one_address_is_slowed_and_folded(workloads, cli):
    ci = workloads()
    forged = request("POST", URL, "coatcheck.internal", ci.bearer(key=Key()))
    wire, answers = Client(ci.proxy, None, "127.0.0.2").dial(), []

    def is_slowed():
        for _ in range(100):
            wire.send(forged)
            answers.append(wire.read_response())
        return next((each for each in answers if each.outcome == (429, "rate_limited")), None)

    began = time.monotonic()
    assert wait_for(is_slowed)["Retry-After"] == "1"
    seconds_begun = int(time.monotonic() - began) + 1
    assert {answer.outcome for answer in answers[:200]} == {REJECTED}
    ci.enrol()
    # Each second has 100 records, and one for the rest.
    assert 0 < len(cli.records(verdict="refused")) <= 101 * seconds_begun


def test_waiting_enrolments_are_bounded_and_delay_no_agent(origin, workloads, cli, secret):
    # So few descriptors leave room for 16 enrolments, and for 65 unidentified connections.
    few = ["prlimit", "--nofile=256"]
    ci = workloads("--rate", "100/1h", serving=["--workers", "1"], wrapper=few)
    client = ci.enrol()

    def send_four(source):
        wires = [ci.send(source) for _ in range(4)]
        # This needs a leaf, a charge and a record. It also shows that those four have been read.
        assert client.get("https://api.test/", secret.bearer).status == 200
        return wires

    with home_locked(cli):
        staying = send_four("127.0.0.2")
        assert ci.attempt("127.0.0.2").outcome == (429, "rate_limited")
        leaving = [wire for last in (3, 4, 5) for wire in send_four(f"127.0.0.{last}")]
        assert ci.attempt("127.0.0.6").outcome == (503, "overloaded")
        for wire in leaving:
            wire.reset()
        wait_for(lambda: len(cli.records(reason="client_gone")) == len(leaving))
        idle = [Client(ci.proxy, None, "127.0.0.2").dial() for _ in range(70)]
        with contextlib.suppress(ConnectionError):
            assert idle[0].read_to_end() == b""
    assert [wire.read_response().status for wire in staying] == [200] * 4
    assert len(cli.json("agent", "list")) == 5


def test_it_does_not_wait_for_ever(workloads, cli):
    clock = Clock(cli, steady=True)
    ci = workloads(serving=["--workers", "1"])
    with home_locked(cli):
        wire = ci.send()
        assert Client(ci.proxy, None).get(URL).status == 400  # The first has been read by now.
        clock.set(seconds=16)
        assert wire.read_response().outcome == (503, "enrolment_unavailable")


def test_it_waits_for_an_issuers_keys(cli, serve):
    with OidcIssuer() as working, OidcIssuer() as broken:
        broken.answers["/keys"] = (500, {}, b"")
        cli("identity", "add", "working", *working.options())
        cli("identity", "add", "broken", *broken.options())
        client = Client(serve(), None)
        assert client.post(URL, {"Authorization": f"Bearer {working.token()}"}).status == 200
        answer = client.post(URL, {"Authorization": f"Bearer {broken.token()}"})
    assert answer.outcome == (503, "enrolment_unavailable")
    assert int(answer["Retry-After"]) > 0
    assert "the identity broken" in cli.record(id=answer["Coatcheck-Id"])["detail"]


def test_no_record_no_agent(workloads, cli):
    ci = workloads()
    (cli.home / "audit").rename(cli.home / "aside")
    (cli.home / "audit").touch()
    assert ci.attempt().outcome == (503, "enrolment_unavailable")
    assert cli.json("agent", "list") == []
