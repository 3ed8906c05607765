"""Timed approvals are listed, and can be ended."""

import shutil

import pytest

from support import wait_for
from support.api import Api
from support.approvals import waiting
from support.store import writing
from support.wire import LAST_CHUNK, chunk

URL = "https://other.test/pay"


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0", "--workers", "1")


@pytest.fixture
def approver(cli, proxy):
    return Api.of_new_operator(cli, "ann", "approver")


def give(approver, client, url, duration="1h"):
    wire = client.send("GET", url)
    [held] = waiting(client.proxy.cli)
    approver("POST", f"approvals/{held['id']}/allow", {"for": duration})
    assert wire.read_response().status == 200


def start_upload(client, origin, url):
    wire = client.send("POST", url, {"Transfer-Encoding": "chunked"})
    wire.send(chunk("the start\n\n"))
    wait_for(lambda: b"the start" in origin.received, "the upload to begin")
    return wire


def end_upload(client, wire):
    assert client.get("http://coatcheck.internal/why").status == 200  # It has the latest policy.
    wire.send(LAST_CHUNK)
    return wire.read_response().outcome


def test_one_is_revoked_with_its_streams_and_another_stays(cli, other, denied, client, approver):
    assert "no timed approval" in cli("approval", "grants").stderr
    rule = cli("ask", "other.test/pay").stdout.strip()
    cli("agent", "edit", "builder", "--ask-unlisted")
    cases = [
        (URL, other, rule, "rule_denied"),
        ("https://denied.test/", denied, "ask-unlisted", "host_not_allowed"),
    ]
    for url, *_ in cases:
        give(approver, client, url)
    grants = cli.json("approval", "grants")
    assert {(g["agent"], g["rule"], g["host"], g["decided_by"]) for g in grants} == {
        ("builder", rule, "https://other.test:443", "ann"),
        ("builder", "ask-unlisted", "https://denied.test:443", "ann"),
    }
    rows = [line.split() for line in cli("approval", "grants").stdout.splitlines()]
    assert rows[1:] == [list(grant.values()) for grant in grants]
    first = approver("GET", "approvals/grants?limit=1")
    second = approver("GET", f"approvals/grants?limit=1&after={first['next']}")
    assert (first["items"] + second["items"], second["next"]) == (grants, None)

    assert client.get(f"{URL}?again").status == 200
    assert cli.record(path="/pay?again")["decided_by"] == "ann"

    uploads = [start_upload(client, origin, url) for url, origin, *_ in cases]
    for (url, _, held_by, reason), upload in zip(cases, uploads, strict=True):
        [grant] = [each for each in grants if each["rule"] == held_by]
        assert client.get(url).status == 200
        cli("approval", "revoke", grant["id"])
        assert upload.read_response().outcome == (403, reason)
        grants.remove(grant)
        assert cli.json("approval", "grants") == grants
        assert cli.json("check", "builder", "GET", url, status=None)["verdict"] == "held"
        record = cli.record(kind="change", action="revoke", object="approval", name=grant["id"])
        assert record["actor"].startswith("user:") and "decided_by=ann" in record["detail"]
        assert "no timed approval" in cli("approval", "revoke", grant["id"], status=1).stderr


def test_a_stream_outlasts_one_that_runs_out(cli, other, client, approver):
    rule = cli("ask", "other.test/pay").stdout.strip()
    give(approver, client, URL, "2s")
    upload = start_upload(client, other, URL)
    wait_for(lambda: approver("GET", "approvals/grants")["items"] == [])
    cli("deny", "unrelated.test")
    assert end_upload(client, upload) == (200, None)
    assert cli.record(method="POST")["rule"] == f"rule:{rule}"


def test_a_revocation_needs_no_log_and_a_removed_agent_has_none(cli, other, client, approver):
    cli("ask", "other.test/pay")
    cli("ask", "other.test/sell")
    give(approver, client, URL)
    give(approver, client, "https://other.test/sell")
    revoked, kept = cli.json("approval", "grants")
    client.proxy.finish()
    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()
    assert "not in the audit log" in cli("approval", "revoke", revoked["id"]).stderr
    assert cli.json("approval", "grants") == [kept]
    cli("agent", "rm", "builder")
    assert cli.json("approval", "grants") == []


def test_waiting_requests_are_paged_and_damage_is_no_absence(cli, other, client, approver):
    cli("ask", "other.test/pay")
    for _ in range(3):
        client.send("GET", URL)
    ids = [held["id"] for held in waiting(cli, 3)]
    first = approver("GET", "approvals?limit=2")
    assert ([item["id"] for item in first["items"]], first["next"]) == (ids[:2], ids[1])
    approver("POST", f"approvals/{ids[1]}/deny")
    rest = approver("GET", f"approvals?limit=2&after={first['next']}")
    assert ([item["id"] for item in rest["items"]], rest["next"]) == (ids[2:], None)
    approver("GET", f"approvals/{ids[1]}", status=404)

    with writing(cli.home) as store:
        store.flip_a_bit("board", f"{ids[0]}/shown")
    approver("GET", f"approvals/{ids[0]}", status=503)
    approver("POST", f"approvals/{ids[0]}/deny", status=503)
