"""--rate, --uses, and pausing."""

import fcntl
import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_for
from support.client import Client
from support.wire import CutError, chunk, request, response

ALLOWED = (200, None)
TOO_SOON = (429, "rate_limited")
EXHAUSTED = (403, "secret_exhausted")
URL = "https://api.test/"


def race(clients, count, headers):
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(lambda i: clients[i % len(clients)].get(URL, headers), range(count))
        return Counter(answer.outcome for answer in answers)


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        (("secret", "edit", "API_KEY", "--uses", "17"), EXHAUSTED),
        (("secret", "edit", "API_KEY", "--rate", "17/1h"), TOO_SOON),
        (("agent", "edit", "builder", "--rate", "17/h"), TOO_SOON),
    ],
    ids=["uses", "secret's rate", "agent's rate"],
)
def test_a_limit_is_exact_across_workers_and_processes(
    cli, agent, secret, origin, serve, limit, refusal
):
    cli(*limit)
    clients = [Client(serve("--workers", "3"), agent) for _ in range(2)]
    assert race(clients, 40, secret.bearer) == {ALLOWED: 17, refusal: 23}
    assert len(origin.requests) == 17


def test_uses_outlast_a_kill_a_rotation_and_an_edit(cli, agent, secret, origin, serve):
    cli("secret", "edit", "API_KEY", "--uses", "3")
    first = serve()
    origin.answer(lambda _: response(200, {"Transfer-Encoding": "chunked"}) + chunk("begun"))
    for stream in [Client(first, agent).send("GET", URL, secret.bearer) for _ in range(2)]:
        stream.read_until("begun")
    first.kill()

    origin.reply(body="ok")
    cli.rotate_secret("API_KEY")
    assert cli.json("secret", "show", "API_KEY")["uses_left"] == 1
    client = Client(serve(), agent)
    assert [client.get(URL, secret.bearer).outcome for _ in range(2)] == [ALLOWED, EXHAUSTED]
    assert cli.json("secret", "list")[0]["status"] == "exhausted"
    assert cli.record(reason="secret_exhausted")["secrets"] == []
    cli("secret", "edit", "API_KEY", "--uses", "4")
    assert [client.get(URL, secret.bearer).outcome for _ in range(2)] == [ALLOWED, EXHAUSTED]
    cli("secret", "edit", "API_KEY", "--uses", "unlimited")
    assert client.get(URL, secret.bearer).outcome == ALLOWED


def test_only_a_secret_that_leaves_is_used(cli, agent, secret, origin, routes, serve):
    routes.append("nginx.test:443:127.0.0.1:1")
    client = Client(serve(), agent)
    cli("secret", "edit", "API_KEY", "--uses", "2")
    cli("deny", "api.test/admin")
    assert client.get(URL).outcome == ALLOWED
    assert client.get(URL + "admin", secret.bearer).outcome == (403, "rule_denied")
    assert client.post(URL, secret.bearer, body=secret.value).outcome == (403, "secret_leak")
    assert client.get("https://nginx.test/", secret.bearer).outcome == (502, "origin_unreachable")
    cli("agent", "edit", "builder", "--rate", "1/1h")
    assert [client.get(URL, secret.bearer).outcome for _ in range(2)] == [ALLOWED, TOO_SOON]
    assert cli.json("secret", "show", "API_KEY")["uses_left"] == 1


def test_a_rate_says_when_to_return_and_spares_the_others(cli, client, secret, origin):
    twin = cli.add_secret("TWIN", "--host", "api.test", "--host", "nginx.test")
    cli("agent", "edit", "builder", "--add-secret", "TWIN")
    cli("secret", "edit", "API_KEY", "--rate", "1/1h")
    assert client.get(URL, secret.bearer).outcome == ALLOWED
    refusal = client.get(URL, secret.bearer)
    assert refusal.outcome == TOO_SOON
    assert 3500 < int(refusal["Retry-After"]) <= 3600
    assert client.get(URL, twin.bearer).outcome == ALLOWED

    cli("secret", "edit", "API_KEY", "--rate", "1/1s")
    wait_for(lambda: client.get(URL, secret.bearer).outcome == ALLOWED, "the window to move on")


def test_a_request_held_open_meets_a_later_limit(cli, agent, secret, origin, serve):
    client = Client(serve("--workers", "1"), agent)
    held = client.tunnel()
    head = f"POST / HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer {secret.placeholder}\r\n"
    held.send(head + "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
    assert held.read_response().status == 100
    cli("secret", "edit", "API_KEY", "--uses", "1")
    assert client.get(URL, secret.bearer).outcome == ALLOWED
    held.send("{}")
    assert held.read_response().outcome == EXHAUSTED


def test_a_crowd_waits_to_be_counted_and_holds_up_no_one_else(cli, agent, plain, serve):
    proxy = serve("--workers", "1")
    limited, free = Client(proxy, cli.add_agent("busy", "--rate", "3/1h")), Client(proxy, agent)
    url = "http://plain.test/"
    assert free.get(url).outcome == ALLOWED
    assert not (cli.home / "meters").exists()
    assert limited.get(url).outcome == ALLOWED

    lock = os.open(cli.home / "meters", os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        crowd = [limited.send("GET", url) for _ in range(300)]
        assert free.get(url).outcome == ALLOWED
    finally:
        os.close(lock)
    assert Counter(wire.read_response().outcome for wire in crowd) == {ALLOWED: 2, TOO_SOON: 298}


def test_what_cannot_be_counted_is_not_sent(cli, client, secret, origin):
    cli("secret", "edit", "API_KEY", "--uses", "5")
    assert client.get(URL, secret.bearer).outcome == ALLOWED
    (meter,) = (cli.home / "meters").iterdir()
    meter.write_bytes(b"\0")
    assert client.get(URL, secret.bearer).outcome == (503, "overloaded")
    assert "cut short" in cli.record(reason="overloaded")["detail"]
    assert len(origin.requests) == 1


@pytest.mark.parametrize(("noun", "name"), [("agent", "builder"), ("secret", "API_KEY")])
def test_a_pause_ends_streams_and_resuming_restores_all(cli, client, secret, origin, noun, name):
    paused = (403, f"{noun}_paused")
    origin.answer(lambda _: response(200, {"Transfer-Encoding": "chunked"}) + chunk("begun"))
    stream = client.send("GET", URL, secret.bearer)
    stream.read_until("begun")
    cli(noun, "pause", name)
    with pytest.raises(CutError):
        stream.read_response()
    assert cli.record(reason=paused[1])["status"] == 200

    origin.reply(body="ok")
    assert [client.get(URL, headers).outcome for headers in (secret.bearer, None)] == [paused] * 2
    assert cli.json("check", "builder", "GET", URL, status=1)["reason"] == paused[1]
    assert cli.json(noun, "show", name)["status"] == "paused"
    cli(noun, "resume", name)
    assert client.get(URL, secret.bearer).outcome == ALLOWED
    assert [r["action"] for r in cli.records(kind="change")[-2:]] == ["pause", "resume"]


def test_a_paused_secret_is_guarded_and_its_twin_goes_on(cli, client, secret, origin):
    twin = cli.add_secret("TWIN", "--host", "api.test", "--host", "nginx.test")
    cli("agent", "edit", "builder", "--add-secret", "TWIN")
    cli("secret", "pause", "API_KEY")
    assert client.get(URL, twin.bearer).outcome == ALLOWED
    assert client.get(URL, secret.bearer).outcome == (403, "secret_paused")
    assert client.post(URL, body=secret.value).outcome == (403, "secret_leak")


def test_a_tunnel_is_counted_and_paused(cli, client, other):
    cli("allow", "other.test:443", "--tunnel")
    cli("agent", "edit", "builder", "--rate", "1/1h")

    def connect():
        with client.dial() as wire:
            wire.send(request("CONNECT", "other.test:443", "other.test:443", client.credentials))
            return wire.read_head().outcome

    assert [connect(), connect()] == [ALLOWED, TOO_SOON]
    cli("agent", "pause", "builder")
    assert connect() == (403, "agent_paused")


def test_a_bad_limit_is_refused_when_typed(cli, secret):
    for rate in ("5", "0/1m", "-1/1m", "5/", "5/0s", "5/fortnight", "1000001/1s", ""):
        assert "--rate" in cli("secret", "edit", "API_KEY", f"--rate={rate}", status=2).stderr
    for uses in ("0", "-1", "1.5", "many", "9" * 30):
        assert "--uses" in cli("secret", "edit", "API_KEY", f"--uses={uses}", status=2).stderr
    assert "there is no agent nobody" in cli("agent", "pause", "nobody", status=1).stderr


def test_a_restore_gives_no_use_back(cli, agent, secret, origin, serve):
    cli("secret", "edit", "API_KEY", "--uses", "3", "--rate", "9/1h")
    first = serve()
    assert Client(first, agent).get(URL, secret.bearer).outcome == ALLOWED
    cli("backup", "saved")
    assert Client(first, agent).get(URL, secret.bearer).outcome == ALLOWED
    first.finish()
    cli("restore", "saved")
    assert cli.json("secret", "show", "API_KEY")["uses_left"] == 1
    cli("secret", "rm", "API_KEY")
    cli("restore", "saved", "--force")  # Its count went with it, so that of the backup holds.
    assert cli.json("secret", "show", "API_KEY")["uses_left"] == 2

    shutil.rmtree(cli.home / "meters")
    cli("restore", "saved")
    client = Client(serve(), agent)
    outcomes = [client.get(URL, secret.bearer).outcome for _ in range(3)]
    assert outcomes == [ALLOWED, ALLOWED, EXHAUSTED]
