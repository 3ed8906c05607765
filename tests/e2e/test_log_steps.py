"""Actions, tokens and steps where people see them: the log, metrics, receipts and approvals."""

import csv
import io
import json
import re
import unicodedata

import pytest

from support import PATIENCE, wait_for
from support.approvals import waiting
from support.cli import without_cursors
from support.client import Client
from support.console import Console
from support.git_server import serve_git
from support.models import APIS, JSON, Answer, Provider
from support.wire import CutError

MCP = "https://other.test/mcp"
MESSAGES = "https://api.test/v1/messages"
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=Provider)


@pytest.fixture
def proxy(other, serve):
    return serve("--console", "127.0.0.1:0")


def question(model="large", **members):
    return APIS["anthropic"].request(model=model, **members)[1]


def tool_calls(*names):
    calls = [
        {"jsonrpc": "2.0", "id": at, "method": "tools/call", "params": {"name": name}}
        for at, name in enumerate(names)
    ]
    return json.dumps(calls if len(calls) > 1 else calls[0])


def image_at(url):
    content = [{"type": "image", "source": {"type": "url", "url": url}}]
    return [{"role": "user", "content": content}]


def await_ends(cli, count):
    def ended():
        return sum(record["verdict"] != "incomplete" for record in cli.records()) == count

    wait_for(ended, f"{count} ended requests")


def steps(cli, *options):
    """The lines of `log steps`, with zeros for the digits of days and times."""
    text = cli("log", "steps", *options).stdout
    return re.sub(r"(?m)^[\d:-]+", lambda time: re.sub(r"\d", "0", time[0]), text).splitlines()


def test_a_session_in_each_view_of_the_log(cli, client, origin):
    cli("agent", "edit", "builder", "--record", "steps")
    cli("deny", "other.test", "--action", "tool:drop*")
    origin.says = Answer(1204, 86, 18432, 7, calls=[("bash", {"command": "ls"}), ("=1+1", {})])
    client.post(MESSAGES, JSON, body=question())
    client.get("https://other.test/plain")
    client.post(MCP, JSON, body=tool_calls("files/read/all"))
    client.post(MCP, JSON, body=tool_calls("drop"))
    client.get("https://denied.test/a?b=c")
    origin.says = Answer(1000000, 4)
    client.post(MESSAGES, JSON, body=question("small", messages=image_at("https://other.test/a")))
    await_ends(cli, 6)
    call, plain, read, dropped, denied, small = cli.records()

    assert steps(cli, "--full") == [
        "0000-00-00  builder",
        "00:00:00  model    large  1,204 in, 86 out, 18,432 cache read, 7 cache write",
        '                   > bash {"command": "ls"}',
        "                   > =1+1 {}",
        "00:00:00  allowed  tool:files/read/all at other.test/mcp",
        "00:00:00  refused  tool:drop at other.test/mcp",
        f"                   rule_denied: {dropped['detail']}",
        "00:00:00  refused  GET denied.test/a",
        f"                   host_not_allowed: {denied['detail']}",
        "00:00:00  model    small  1,000,000 in, 4 out",
        "                   with fetch:other.test",
        "",
        "          total    2 model calls  1,001,204 in, 90 out, 18,432 cache read, 7 cache write",
    ]
    listed = without_cursors(map(json.loads, steps(cli, "--json", "--limit", "5")))
    assert listed == [call, read, dropped, denied, small]
    assert steps(cli, "--agent", "nobody") == []

    assert plain["actions"] == []
    assert cli.records("--action", "tool:files*") == [read]
    assert cli.records("--action", "*:drop", "--action", "fetch:*") == [dropped, small]
    assert cli.records("--action", "tool:????") == []
    assert "KIND:GLOB" in cli("log", "--action", "push", status=2).stderr
    assert "/mcp  [tool:drop]" in cli("log").stdout
    shown = cli("log", "show", call["id"]).stdout
    assert "input_tokens: 1204, output_tokens: 86" in shown
    assert 'name: bash, arguments: {"command": "ls"}' in shown

    row, _ = csv.DictReader(io.StringIO(cli("log", "--csv", "--action", "model:*").stdout))
    assert [int(row[name]) for name in COUNTS] == [1204, 86, 18432, 7]
    assert (row["actions"], json.loads(row["steps"])) == ("model:large", call["steps"])

    def sums(field, *names):
        groups = cli.json("log", "stats", "--by", field)
        return {group[field]: [group[name] for name in names] for group in groups}

    assert sums("agent", "model_calls", *COUNTS) == {"builder": [2, 1001204, 90, 18432, 7]}
    by_model = {None: [4, 0], "large": [1, 86], "small": [1, 4]}
    assert sums("model", "requests", "output_tokens") == by_model
    by_action = sums("action", "requests", "refused")
    assert (by_action["fetch:other.test"], by_action["tool:drop"]) == ([1, 0], [1, 1])
    total = cli("log", "stats", "--by", "action,secret,model", "--every", "1d").stdout
    assert total.splitlines()[-1].split()[-6:-1] == ["1001204", "90", "18432", "7", "0"]

    console = Console(cli)
    assert console.items("log?action=tool:drop&action=model:large") == [call, dropped]
    metrics = console.request("GET", "/metrics").text
    assert [line for line in metrics.splitlines() if line.startswith("coatcheck_model")] == [
        "coatcheck_model_calls_total 2",
        'coatcheck_model_tokens_total{type="input"} 1001204',
        'coatcheck_model_tokens_total{type="output"} 90',
        'coatcheck_model_tokens_total{type="cache_read"} 18432',
        'coatcheck_model_tokens_total{type="cache_write"} 7',
    ]
    cli("log", "verify")


def test_hostile_steps_stay_right_of_the_margin(cli, client, origin):
    cli("agent", "edit", "builder", "--record", "steps")
    forged = "\r\n12:00:00  allowed  \x1b[2J\u202e\x9b"
    origin.says = Answer(calls=[(forged, {"text": "word " * 1000}), ("語" * 80, {})], fragment=999)
    client.post(MESSAGES, JSON, body=question())
    client.post(MCP, JSON, body=tool_calls(*(f"tool{at}" for at in range(20))))
    origin.cuts_after = 1
    with pytest.raises(CutError):
        client.post(MESSAGES, JSON, body=question(stream=True))
    await_ends(cli, 3)

    lines = steps(cli)
    for line in lines:
        assert line.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= 100
    labels = [line[:19].split()[-1] for line in lines[1:] if line[:19].strip()]
    assert labels == ["model", "allowed", "model", "total"]
    assert [line.endswith("[...]") for line in lines[2:6]] == [False, True, False, True]
    text = " ".join(" ".join(lines).split())
    assert "tool:tool5 and 14 more at other.test/mcp" in text
    assert re.search(r"large 10 in, 1 out; estimated at \d+ origin_protocol", text)
    estimate = re.search(r"; 1 call estimated at (\d+)", text)[1]
    assert cli("log", "stats").stdout.split()[-2] == estimate
    full = "\n".join(steps(cli, "--full"))
    assert "tool:tool19" in full
    assert "word " * 400 in full


def test_a_waiting_request_shows_its_actions_first(cli, agent, origin, other, denied, serve):
    cli("ask", "other.test", "--action", "tool:*")
    cli("ask", "api.test")
    client = Client(serve("--approval-webhook", "https://denied.test/"), agent)

    with client.send("POST", MCP, JSON, body=tool_calls(*(f"t{at}" for at in range(40)))):
        (held,) = waiting(cli)
        assert (held["actions"], held["note"]) == ([f"tool:t{at}" for at in range(40)], None)
        assert "  tool:t0, tool:t1, tool:t2 and 37 more  POST" in cli("approval", "list").stdout
        cli.record(rule="webhook")
        announced = denied.last.json()
        assert (announced["actions"], announced["actions_omitted"]) == (held["actions"][:32], 8)
        assert "tool:" not in announced["text"]
        cli("approval", "deny", held["id"])

    names = ['"' * 250 + str(at) for at in range(1024)]
    with client.send("POST", MCP, JSON, body=tool_calls(*names)):
        (held,) = waiting(cli)
        assert len(held["actions"]) + held["actions_omitted"] == len(names)
        assert "more actions than can be shown" in held["note"]
        cli("approval", "deny", held["id"])
        assert cli.record(id=held["id"])["actions"] == [f"tool:{name}" for name in names]

    messages = image_at("https://other.test/a;token=hidden") + image_at("https://other.test/b?c")
    with client.send("POST", MESSAGES, JSON, body=question(messages=messages)):
        (held,) = waiting(cli)
        assert cli("approval", "show", held["id"]).stdout.splitlines()[:4] == [
            "actions  fetch:other.test",
            "         model:large",
            "fetches  https://other.test/a;token=***",
            "         https://other.test/b",
        ]


def test_a_run_announces_actions_and_sums_up_refs_and_tokens(user, origin, other, tmp_path):
    token = user.add_secret("GIT", "--host", "other.test", "--action", "push:agent/*")
    serve_git(other, tmp_path, token.value)
    user("ask", "other.test", "--action", "push:agent/*")
    user("deny", "other.test/mcp", "--action", "tool:*")
    origin.says = Answer(600, 20, calls=[("bash", {"command": "git push"})])
    script = f"""
        git init -q -b main project; cd project
        git -c user.name=a -c user.email=a@a.test commit -qm first --allow-empty
        echo ready
        for branch in agent/fix main; do
            curl -s --json '{question()}' {MESSAGES} >/dev/null
            git push -q "https://git:$GIT@other.test/project.git" HEAD:$branch
        done
        curl -s --json '{tool_calls("a; to allow it: --watch")}' {MCP} >/dev/null
    """
    with user.running("--secret", "GIT", "--allow", "api.test", "--", "sh", "-c", script) as run:
        (held,) = waiting(user)
        assert run.stderr.readline().startswith("coatcheck: push:agent/fix by POST other.test ")
        user("approval", "allow", held["id"])
        _, said = run.communicate(timeout=PATIENCE)
    assert [" ".join(line.split()) for line in said.splitlines()[-4:-1]] == [
        "ref updates sent push:agent/fix (1)",
        "pushes other.test/project.git (1)",
        "tokens 1,200 in, 40 out (2)",
    ]
    assert "other.test action_not_allowed push:main (1)" in said
    assert "other.test rule_denied (1)" in said
    lines = steps(user, "--last-run")
    labels = [line.split()[1] for line in lines if line.startswith("00:")]
    assert labels == ["run", "model", "allowed", "model", "refused", "refused", "exit"]
    assert [line.strip() for line in lines if line.strip().startswith("> b")] == ["> bash"] * 2
