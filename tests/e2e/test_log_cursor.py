"""Reading on from a cursor, by `log --after` and /v1/log. A unit test varies the interleavings."""

import json
import os
import re
import shutil
import threading
import time
from subprocess import PIPE

import pytest

from support import PATIENCE, wait_for
from support.api import Api
from support.cli import without_cursors as bare
from support.client import Client
from support.wire import response


def read(cli, *options):
    return [json.loads(line) for line in cli("log", "--json", *options).stdout.splitlines()]


def outcomes(records):
    return [(r["path"], r["verdict"]) for r in records if r["kind"] == "request"]


def allow_on_a_new_day(cli, host):
    for path in (cli.home / "audit").glob("*"):
        os.utime(path, (time.time() - 86400,) * 2)
    cli("allow", host)


@pytest.fixture
def hold(cli, agent, other):
    """Begins a request that the origin answers once the returned event is set."""
    events = {}

    def answer(request):
        if request.target in events:
            events[request.target].wait(PATIENCE)
        return response(body="done")

    other.answer(answer)

    def begin(proxy, path):
        events[path] = threading.Event()
        Client(proxy, agent).send("GET", f"https://other.test{path}")
        wait_for(lambda: cli.records(path=path), "the request to begin")
        return events[path]

    yield begin
    for event in events.values():
        event.set()


def test_after_any_line_come_the_later_ones_whatever_filter_gave_it(cli, agent, other, client):
    for number in range(3):
        client.get(f"https://other.test/{number}")
        cli.record(path=f"/{number}")
        cli("deny", f"{number}.test")
    everything = read(cli)
    for index, record in enumerate(everything):
        assert re.fullmatch(r"c1[\w-]{1,120}", record["cursor"], re.ASCII)
        assert bare(read(cli, "--after", record["cursor"])) == bare(everything[index + 1 :])
    assert bare(read(cli, "--after", "start")) == bare(everything)

    middle = next(r for r in everything if r.get("path") == "/1")
    later = everything[everything.index(middle) + 1 :]
    for options in (
        ["--agent", agent.name],
        ["--agent", agent.name, "--after", "start"],
        ["--until", later[0]["time"]],
        ["--limit", "4"],
    ):
        cursor = next(r["cursor"] for r in read(cli, *options) if r["id"] == middle["id"])
        assert bare(read(cli, "--after", cursor)) == bare(later)
    assert outcomes(read(cli, "--after", cursor, "--method", "get")) == [("/2", "allowed")]
    assert "/2" in cli("log", "--after", cursor).stdout
    assert "--limit" in cli("log", "--after", cursor, "--limit", "1", status=2).stderr


def test_an_open_request_holds_back_no_other_and_comes_once_when_it_ends_or_is_abandoned(
    cli, agent, serve, hold
):
    proxy = serve("--log-file-size", "2K")
    ending, _abandoned = hold(proxy, "/ending"), hold(proxy, "/abandoned")
    Client(proxy, agent).get("https://other.test/quick")
    cli.record(path="/quick")
    listed, shipped = read(cli), read(cli, "--after", "start")
    assert ("/ending", "incomplete") in outcomes(listed)
    assert outcomes(shipped) == [("/quick", "allowed")]

    ending.set()
    cli.record(path="/ending")
    proxy.kill()
    cli("log", "compress")
    for cursor in (listed[-1]["cursor"], shipped[-1]["cursor"]):
        rest = read(cli, "--after", cursor)
        assert outcomes(rest) == [("/ending", "allowed"), ("/abandoned", "incomplete")]
    Client(serve(), agent).get("https://other.test/next")
    cli.record(path="/next")
    assert outcomes(read(cli, "--after", rest[-1]["cursor"])) == [("/next", "allowed")]


def test_a_cursor_that_does_not_fit_is_refused_with_the_cause(cli):
    cli("allow", "one.test")
    shutil.copytree(cli.home, cli.folder / "copy")
    cli("allow", "two.test")
    cursor = read(cli)[-1]["cursor"]

    def refusal(text, home=cli.home):
        result = cli("log", "--json", "--after", text, env={"COATCHECK_HOME": home}, status=1)
        assert not result.stdout
        return result.stderr

    for text in (cursor[:-1], cursor[:-8], cursor + "A", "c1", "null", "2026-01-01", "é" * 60000):
        assert "not a cursor" in refusal(text)
    assert "newer coatcheck" in refusal("c2" + cursor[2:])
    cli("allow", "one.test", env={"COATCHECK_HOME": cli.folder / "another"})
    assert "another home" in refusal(cursor, cli.folder / "another")
    # Rolled back, and then grown again past the cursor.
    for _ in range(2):
        assert "restored" in refusal(cursor, cli.folder / "copy")
        cli("allow", "six.test", env={"COATCHECK_HOME": cli.folder / "copy"})


def test_pruning_what_was_not_read_leaves_a_gap_that_no_filter_hides(cli):
    for host in ("one.test", "two.test", "three.test"):
        allow_on_a_new_day(cli, host)
    *_, one, two, three = read(cli)
    cli("log", "prune", "--before", three["time"])

    result = cli("log", "--json", "--after", one["cursor"], "--agent", "nobody")
    gap = json.loads(result.stdout)
    assert (gap["kind"], gap["count"]) == ("gap", None)
    assert "pruned" in gap["detail"] and "pruned" in result.stderr
    rest = read(cli, "--after", one["cursor"])
    assert bare(rest) == bare([gap, *read(cli)])
    assert two["id"] not in str(rest)
    for cursor in (gap["cursor"], "start"):
        assert bare(read(cli, "--after", cursor)) == bare(read(cli))


def test_pruning_what_was_read_leaves_no_gap(cli):
    for host in ("one.test", "two.test"):
        allow_on_a_new_day(cli, host)
    cursors = [read(cli, *options)[-1]["cursor"] for options in ([], ["--after", "start"])]
    assert cli.json("log", "prune", "--before", "2999-01-01")["files"] == 2
    for cursor in cursors:
        assert [record["action"] for record in read(cli, "--after", cursor)] == ["prune"]


def test_damage_after_a_cursor_is_a_gap_or_an_error_and_never_silent(cli):
    for host in ("one.test", "two.test", "three.test"):
        allow_on_a_new_day(cli, host)
    first, second, _ = sorted((cli.home / "audit").iterdir())
    first.write_text(first.read_text().replace('{"kind":"change"', "garbage", 1))
    assert [r["kind"] for r in read(cli, "--after", "start")] == ["gap", *["change"] * 3]
    packed = second.rename(f"{second}.zst")
    assert second.name in cli("log", "--after", "start", status=1).stderr
    packed.unlink()
    assert [r["kind"] for r in read(cli, "--after", "start")] == ["gap", "change", "gap", "change"]


def test_the_api_pages_from_the_start_and_moves_on_though_nothing_matches(cli, agent, serve, hold):
    proxy = serve("--console", "127.0.0.1:0")
    api = Api.of_new_operator(cli, "shipper", "auditor")
    ending = hold(proxy, "/open")
    items, page = [], api("GET", "log?limit=2")
    while page["items"]:
        assert len(page["items"]) <= 2
        items += page["items"]
        page = api("GET", f"log?limit=2&after={page['next']}")
    assert bare(items) == bare(read(cli))[:-1]
    remote = {"COATCHECK_SERVER": f"http://{api.console.authority}", "COATCHECK_TOKEN": api.token}
    lines = cli("log", "--json", "--after", "start", env=remote).stdout.splitlines()
    assert bare(map(json.loads, lines)) == bare(items)
    assert bare(api("GET", f"log?after={items[1]['cursor']}")["items"]) == bare(items[2:])

    newest, nothing = api("GET", "log?last=1"), api("GET", "log?agent=nobody")
    assert outcomes(newest["items"]) == [("/open", "incomplete")]
    assert not nothing["items"]
    ending.set()
    cli.record(path="/open")
    for cursor in (page["next"], newest["next"], nothing["next"]):
        (only,) = api("GET", f"log?after={cursor}")["items"]
        assert outcomes([only]) == [("/open", "allowed")]

    for query in ("after=c1AAAA", "last=1&after=start", "last=1001", "limit=0", "verdict=maybe"):
        api("GET", f"log?{query}", status=400)


def test_the_api_begins_at_since_however_much_came_before(cli, agent, serve, hold):
    (old,) = (cli.home / "audit").iterdir()
    header, *_, close = old.read_bytes().splitlines(keepends=True)
    proxy = serve("--console", "127.0.0.1:0")
    api = Api.of_new_operator(cli, "shipper", "auditor")
    ending = hold(proxy, "/open")
    cli("deny", "one.test")
    cli("deny", "two.test")
    running, one, two = read(cli)[-3:]
    # More than is read for a page, in a chain that is read first.
    padding = close.replace(b'"close"', b'"close","more":"%s"' % (b"x" * 4000))
    history = old.with_name(f"{'0' * 12}-000001.jsonl")
    history.write_bytes(header + padding * 9000)

    target = f"log?since={running['time']}&limit=1"
    first = api("GET", target)
    assert bare(first["items"]) == bare([one])
    assert bare(api("GET", f"log?id={two['id']}")["items"]) == bare([two])
    ending.set()
    cli.record(path="/open")
    rest = api("GET", f"log?since={running['time']}&after={first['next']}")["items"]
    assert sorted(r["id"] for r in rest) == sorted([running["id"], two["id"]])
    history.unlink()


def test_a_log_with_too_many_chains_for_a_cursor_can_still_be_followed(cli):
    cli("allow", "one.test")
    (real,) = (cli.home / "audit").iterdir()
    header, *_, close = real.read_text().splitlines(keepends=True)
    for number in range(1000):
        real.with_name(f"{number:012x}-000001.jsonl").write_text(header + close)
    assert "1001 chains" in cli("log", "--json", "--after", "start", status=1).stderr
    with cli.start("log", "--json", "--follow", "--name", "two.test", stdout=PIPE) as follower:
        try:
            for action in ("allow", "deny"):
                cli(action, "two.test")
                assert json.loads(follower.stdout.readline())["cursor"] is None
        finally:
            follower.kill()


def test_sums_come_in_pages(cli, secret, agent, origin, serve):
    proxy = serve("--console", "127.0.0.1:0")
    api = Api.of_new_operator(cli, "reader", "auditor")
    for each in (agent, cli.add_agent("second", "--secret", secret.name)):
        time.sleep(0 if each is agent else 1 - time.time() % 1)  # Into the next period.
        Client(proxy, each).get("https://api.test/", secret.bearer)
        cli.record(agent=each.name)
    for target in ("log/usage?since=1h", "log/traffic?step=1s"):
        whole, first = api("GET", target), api("GET", f"{target}&limit=1")
        second = api("GET", f"{target}&limit=1&after={first['next']}")
        assert len(whole["items"]) == 2
        assert first["items"] + second["items"] == whole["items"]
        assert whole["next"] is second["next"] is None
