"""The audit log of a running proxy: no record, no request."""

import contextlib
import json
import resource
import shutil
import subprocess
import threading

import pytest

from support import PATIENCE, random_text, wait_for
from support.client import Client
from support.wire import request, response

FIELDS = [
    *("kind", "id", "time", "agent", "client", "method", "scheme", "host", "port", "path"),
    *("protocol", "verdict", "reason", "rule", "status", "secrets", "findings"),
    *("actions", "bytes_up", "bytes_down", "duration_ms"),
]


def file_with(cli, text):
    (path,) = [path for path in (cli.home / "audit").iterdir() if text in path.read_text()]
    return path


def test_a_request_is_one_object_with_the_documented_fields(cli, secret, origin, client):
    client.post("https://api.test/v1?n=1", secret.bearer, body="hello")
    record = cli.record(path="/v1?n=1")
    assert list(record) == FIELDS
    expected = {"agent": "builder", "method": "POST", "scheme": "https", "host": "api.test"}
    expected |= {"port": 443, "verdict": "allowed", "status": 200, "secrets": ["API_KEY"]}
    assert {key: record[key] for key in expected} == expected
    assert len(cli.records()) == 1


def test_the_record_is_there_before_the_origin_hears_of_the_request(cli, origin, client):
    origin.answer(lambda _: response(body=json.dumps(cli.records())))
    (record,) = client.get("https://api.test/early").json()
    assert (record["path"], record["verdict"], list(record)) == ("/early", "incomplete", FIELDS)


def test_filters_combine(cli, secret, origin, other, client):
    client.get("https://api.test/a", secret.bearer)
    client.get("https://other.test/b")
    client.get("https://denied.test/c")
    wait_for(lambda: len(cli.records()) == 3 and not cli.records(verdict="incomplete"))
    for filters, paths in {
        "--agent builder": "/a /b /c",
        "--agent nobody": "",
        "--secret API_KEY": "/a",
        "--verdict refused": "/c",
        "--host *.test --verdict allowed": "/a /b",
        "--host other.test": "/b",
        "--host */c": "/c",
        "--host http://other.test": "",
    }.items():
        assert [r["path"] for r in cli.records(*filters.split())] == paths.split(), filters


def test_the_table_lines_up(cli, secret, origin, client):
    client.get("https://api.test/a", secret.bearer)
    client.get("https://denied.test/c")
    cli.record(path="/a"), cli.record(path="/c")
    heading, *rows = cli("log", "--agent", "builder").stdout.splitlines()
    assert [row[heading.index("REQUEST") :].split()[:2] for row in rows] == [
        ["GET", "https://api.test/a"],
        ["GET", "https://denied.test/c"],
    ]


def test_an_agents_text_stays_text(cli, origin, client):
    for target in ['/\x1b[2J"', "/\u009b\u202e", "/" + "a" * 5000]:
        with client.tunnel() as wire:
            wire.send(f"GET {target} HTTP/1.1\r\nHost: api.test\r\n\r\n".encode())
            wire.read_response()
    longest = cli.record(path_truncated=True)
    assert len(longest["path"]) == 2048
    assert len(cli.records()) == 3
    files = "".join(path.read_text() for path in (cli.home / "audit").iterdir())
    for text in (cli("log").stdout, cli("log", "--json").stdout, files):
        assert text.replace("\n", "").isprintable()


def test_a_credential_parameter_reaches_the_origin_but_not_the_log(cli, other, client):
    token = random_text(30)
    client.get(f"https://other.test/?access_token={token}&page=2")
    assert token in other.last.target
    assert cli.record(host="other.test")["path"] == "/?access_token=***&page=2"


def test_follow_prints_each_request_once_and_sees_new_writers(cli, agent, origin, serve, tmp_path):
    output = tmp_path / "followed"
    with output.open("w") as file:
        follower = cli.start("log", "--follow", "--json", "--agent", "builder", stdout=file)
    try:
        for count in (1, 2):
            Client(serve(), agent).get(f"https://api.test/{count}")
            wait_for(lambda count=count: output.read_text().count("\n") >= count)
    finally:
        follower.terminate()
        follower.wait()
    records = [json.loads(line) for line in output.read_text().splitlines()]
    assert [(r["path"], r["status"]) for r in records] == [("/1", 200), ("/2", 200)]


def test_follow_ends_when_its_reader_does(cli):
    follower = cli.start("log", "--follow", stdout=subprocess.PIPE)
    assert follower.stdout.readline()
    follower.stdout.close()
    try:
        assert follower.wait(PATIENCE) == 0
    finally:
        follower.kill()


def test_kill_9_under_load_loses_no_request_that_was_sent(cli, agent, origin, serve):
    proxy = serve()

    def load(wire, name):
        with contextlib.suppress(OSError):
            for number in range(20_000):
                wire.send(request("GET", f"/{name}/{number}", "api.test"))
                wire.read_response()

    client = Client(proxy, agent)
    threads = [threading.Thread(target=load, args=[client.tunnel(), name]) for name in "abc"]
    for thread in threads:
        thread.start()
    wait_for(lambda: len(origin.requests) > 300)
    proxy.kill()
    for thread in threads:
        thread.join()
    cli("log", "verify")

    Client(serve(), agent).get("https://api.test/after")
    assert {r.target for r in origin.requests} <= {r["path"] for r in cli.records()}
    cli("log", "verify")


def test_two_proxies_and_commands_write_at_once(cli, agent, origin, serve):
    clients = [Client(serve(), agent), Client(serve(), agent)]
    for number in range(6):
        clients[number % 2].get(f"https://api.test/{number}")
        cli("allow", f"host{number}.test")
    assert [record["path"] for record in cli.records()] == [f"/{n}" for n in range(6)]
    assert cli.json("log", "verify")["chains"] == 3


def test_a_log_that_cannot_grow_stops_requests_until_it_can(cli, origin, proxy, client):
    assert client.get("https://api.test/before").status == 200
    # Room for neither a file's header nor the store.
    writers = proxy.worker, proxy.pid_of("keyd")
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in writers:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (400, unlimited[1]))
    for _ in range(3):
        assert client.get("https://api.test/during").outcome == (503, "audit_unavailable")
    wait_for(lambda: "audit log cannot be written" in proxy.stderr)

    for pid in writers:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, unlimited)
    wait_for(lambda: client.get("https://api.test/after").status == 200)
    assert [r.target for r in origin.requests] == ["/before", "/after"]
    assert cli.record(path="/before")["status"] == 200
    assert [r["reason"] for r in cli.records(path="/during")] == ["audit_unavailable"] * 3
    cli("log", "verify")


@pytest.mark.parametrize("loss", ["removed", "replaced", "emptied", "folder removed"])
def test_nothing_is_recorded_into_a_lost_file(cli, origin, client, loss):
    client.get("https://api.test/before")
    path = file_with(cli, "/before")
    {
        "removed": path.unlink,
        "replaced": lambda: shutil.copy(path, cli.folder / "copy").replace(path),
        "emptied": lambda: path.write_text(""),
        "folder removed": lambda: path.parent.rename(cli.folder / "elsewhere"),
    }[loss]()
    wait_for(lambda: client.get("https://api.test/after").status == 200)
    assert len(origin.requests) == 2
    assert cli.record(path="/after", status=200)
    if loss != "replaced":
        assert path.name in cli("log", "verify", status=1).stdout


def test_a_revocation_succeeds_while_the_log_cannot_be_written(cli, origin, proxy, client):
    assert client.get("https://api.test/").status == 200
    folder = cli.home / "audit"
    (cli.folder / "obstacle").touch()
    wait_for(lambda: obstruct(folder, cli.folder / "obstacle"))
    assert client.get("https://api.test/").outcome == (503, "audit_unavailable")
    assert "audit" in cli("agent", "rm", "builder").stderr
    assert cli.json("agent", "list") == []
    stolen = cli("ca", "export").stdout
    assert "audit" in cli("ca", "rotate", "--now").stderr
    assert stolen not in cli("ca", "export").stdout
    assert len(origin.requests) == 1


def obstruct(folder, obstacle):
    """Puts a file in the folder's place, unless the proxy is quicker to make the folder again."""
    with contextlib.suppress(OSError):
        shutil.rmtree(folder)
        return obstacle.rename(folder)


def test_a_flood_of_refusals_is_counted_in_few_records(cli, client):
    with client.tunnel("denied.test") as wire:
        for _ in range(10):
            wire.send(request("GET", "/", "denied.test") * 200)
            assert {wire.read_response().status for _ in range(200)} == {403}
    wait_for(lambda: sum(record.get("count", 1) for record in cli.records()) == 2000)
    assert len(cli.records()) < 1000
