"""Asking the log: filters, CSV, `log show` and `log stats`."""

import csv
import io
import json

import pytest

from support import wait_for
from support.wire import request, response


@pytest.fixture
def traffic(cli, secret, origin, other, client):
    """The records of four requests."""
    other.answer(lambda _: response(404, body="none"))
    client.post("https://api.test/a", secret.bearer, body="hello")
    client.get("https://other.test/b")
    client.get("https://denied.test/c")
    client.get("https://api.test/d", secret.bearer)
    wait_for(lambda: len(cli.records()) == 4 and not cli.records(verdict="incomplete"))
    return cli.records()


def test_filters_and_the_limit_combine(cli, traffic):
    third = traffic[2]["time"]
    before = " ".join(record["path"] for record in traffic if record["time"] < third)
    for filters, paths in {
        "--method post": "/a",
        "--status 404": "/b",
        "--status 4xx": "/b /c",
        "--reason host_not_allowed": "/c",
        "--reason rule_denied": "",
        f"--until {third}": before,
        "--until 1960-01-01": "",
        "--limit 2": "/c /d",
        "--limit 1 --status 4XX": "/c",
        "--limit 9 --secret API_KEY": "/a /d",
        "--limit 1 --secret API_KEY --method POST --since 1h": "/a",
    }.items():
        assert [r["path"] for r in cli.records(*filters.split())] == paths.split(), filters
    assert "before it begins" in cli("log", "--since", "1h", "--until", "2h", status=2).stderr


def test_csv_has_the_same_records_and_no_cell_that_is_a_formula(cli, origin, client):
    assert cli("log", "--csv", "--agent", "nobody").stdout.startswith("kind,id,time,")
    with client.tunnel() as wire:
        wire.send(b'GET /a,"b";=1+1;"@c HTTP/1.1\r\nHost: api.test\r\n\r\n')
        wire.read_response()
    record = cli.record(agent="builder")
    cli("agent", "rm", "builder")
    text = cli("log", "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["id"] for row in rows] == [
        json.loads(line)["id"] for line in cli("log", "--json").stdout.splitlines()
    ]
    (row,) = (row for row in rows if row["kind"] == "request")
    assert (row["path"], row["status"]) == ('/a,"b";\'=1+1;"\'@c', str(record["status"]))
    assert (rows[-1]["object"], rows[-1]["name"]) == ("agent", "builder")

    (file,) = (path for path in (cli.home / "audit").iterdir() if record["id"] in path.read_text())
    genuine = file.read_text()
    for name, cell in {
        "=A1": "'=A1",
        " +1": " '+1",
        "-1": "'-1",
        "\t@x\r\n": r"\x09@x\x0d\x0a",
    }.items():
        file.write_text(genuine.replace('"agent":"builder"', f'"agent":{json.dumps(name)}'))
        (row,) = csv.DictReader(io.StringIO(cli("log", "--csv", "--method", "GET").stdout))
        assert row["agent"] == cell


def test_show_explains_the_request_that_a_refusal_names(cli, traffic, client):
    name = client.get("https://denied.test/why")["Coatcheck-Id"]
    text = cli("log", "show", name.upper()).stdout
    assert text.startswith("builder: GET https://denied.test/why\n")
    assert "No rule or secret opens" in text
    assert ["reason", "host_not_allowed"] in [line.split() for line in text.splitlines()]
    for record in (*traffic, cli.records(kind="change")[-1]):
        assert cli.json("log", "show", record["id"]) == record
    assert "no record" in cli("log", "show", name[:10] + "0" * 16, status=1).stderr
    assert "26" in cli("log", "show", "12", status=2).stderr


def test_stats_sum_up_by_each_field(cli, traffic):
    def counts(*fields):
        groups = cli.json("log", "stats", "--by", ",".join(fields))
        return [(*(group[field] for field in fields), group["requests"]) for group in groups]

    assert counts("host") == [("api.test", 2), ("denied.test", 1), ("other.test", 1)]
    assert counts("reason") == [(None, 3), ("host_not_allowed", 1)]
    assert counts("agent", "secret") == [("builder", None, 2), ("builder", "API_KEY", 2)]
    (group,) = cli.json("log", "stats")
    assert (group["allowed"], group["refused"], group["last"]) == (3, 1, traffic[-1]["time"])
    assert group["bytes_down"] == sum(record["bytes_down"] for record in traffic)
    periods = cli.json("log", "stats", "--every", "1h", "--secret", "API_KEY")
    assert periods[0]["period"] == traffic[0]["time"][:13] + ":00:00Z"
    assert sum(period["requests"] for period in periods) == 2
    assert cli("log", "stats").stdout.splitlines()[-1].split()[:4] == ["(total)", "4", "3", "1"]
    assert "--by takes" in cli("log", "stats", "--by", "colour", status=2).stderr


def test_stats_count_each_refusal_of_a_flood(cli, client):
    with client.tunnel("denied.test") as wire:
        for _ in range(3):
            wire.send(request("GET", "/", "denied.test") * 200)
            assert {wire.read_response().status for _ in range(200)} == {403}
    by_reason = ("log", "stats", "--reason", "host_not_allowed")
    wait_for(lambda: cli.json(*by_reason)[0]["refused"] == 600)
    assert len(cli.records()) < 600
