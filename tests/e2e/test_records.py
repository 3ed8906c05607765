"""What traffic leaves in the audit log."""

import contextlib
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import random_text, wait_for
from support.client import Client
from support.wire import request

URL = "https://api.test/"


def test_a_request_has_one_record_with_the_documented_fields(cli, client, origin, secret):
    origin.reply(201, {"X-Note": "a response header"}, body="a response body")
    wire = client.send("POST", f"{URL}v1?a=b", secret.bearer, body="a request body")
    wire.read_response()
    record = cli.record()
    expected = {
        "agent": "builder",
        "client": f"127.0.0.1:{wire.socket.getsockname()[1]}",
        "method": "POST",
        "scheme": "https",
        "host": "api.test",
        "port": 443,
        "path": "/v1?a=b",
        "protocol": "HTTP/1.1",
        "verdict": "allowed",
        "reason": None,
        "rule": "secret:API_KEY",
        "status": 201,
        "secrets": ["API_KEY"],
        "findings": [],
    }
    assert {name: record[name] for name in expected} == expected
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", record["time"])
    assert record["bytes_up"] >= 14 and record["bytes_down"] >= 15 and record["duration_ms"] >= 0
    assert cli.records() == [record]
    assert not any("a re" in path.read_text() for path in cli.home.glob("audit/*.jsonl"))


def test_credential_parameters_are_masked_in_the_path(cli, client, other):
    token = cli.witness.guard(random_text(30))
    assert client.get(f"https://other.test/a?page=2&access_token={token}").status == 200
    assert token in other.last.target
    path = cli.record()["path"]
    assert path.startswith("/a?page=2&access_token=") and token not in path


def test_the_log_can_be_filtered(cli, client, origin, other, secret):
    client.get(f"{URL}swapped", secret.bearer)
    client.get("https://denied.test/refused")
    Client(client.proxy, cli.add_agent("second")).get("https://other.test/second")
    for path in ("/swapped", "/refused", "/second"):
        cli.record(path=path)
    for *words, path in [
        ("--secret", "API_KEY", "/swapped"),
        ("--verdict", "refused", "/refused"),
        ("--agent", "second", "/second"),
        ("--host", "other.test", "/second"),
    ]:
        assert [record["path"] for record in cli.records(*words)] == [path]


def test_follow_shows_a_request_as_it_ends(cli, client, origin):
    with cli.start("log", "--follow", "--json", stdout=subprocess.PIPE) as follower:
        try:
            client.get(f"{URL}live")
            record = next(r for r in map(json.loads, follower.stdout) if r.get("status"))
        finally:
            follower.terminate()
    assert (record["path"], record["verdict"]) == ("/live", "allowed")


def test_a_flood_of_refusals_is_counted_and_not_listed(cli, client):
    wire = client.tunnel("denied.test")
    for _ in range(30):
        wire.send(request("GET", "/", "denied.test") * 100)
        assert {wire.read_response().status for _ in range(100)} == {403}
    wait_for(lambda: sum(r.get("count", 1) for r in cli.records()) == 3000, "all to be counted")
    assert len(cli.records()) < 2000


def test_the_log_is_whole_after_two_proxies_are_killed_under_load(cli, agent, origin, serve):
    clients = [Client(serve(), agent) for _ in range(2)]

    def load(name, wire):
        with contextlib.suppress(OSError):
            for count in range(100_000):
                wire.ask(target=f"/{name}/{count}")

    with ThreadPoolExecutor(4) as pool:
        loads = pool.map(load, range(4), [client.tunnel() for client in clients * 2])
        wait_for(lambda: len(origin.requests) > 400, "some load")
        for client in clients:
            client.proxy.kill()
        list(loads)

    cli("log", "verify")
    assert Client(serve(), agent).get(f"{URL}after").status == 200
    assert {seen.target for seen in origin.requests} <= {r["path"] for r in cli.records()}
    cli("log", "verify")
