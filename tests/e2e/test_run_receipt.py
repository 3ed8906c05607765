"""What a `run` leaves behind: its receipt, its records in the log, and `--last-run`."""

import csv
import io
import json
import re
import shutil
import signal

import pytest

from support import PATIENCE, random_text
from support.cli import without_cursors
from support.console import Console
from support.git_server import serve_git
from support.proxy import Proxy

WAIT = "echo ready; read -r line"
POST = "curl -s --data-binary @-"


@pytest.fixture
def cli(user):
    return user


@pytest.fixture
def proxy(user, other):
    """A `serve` of the user's own, which has its routes and its trust from the environment."""
    proxy = Proxy(user, ["--console", "127.0.0.1:0"])
    proxy.wait_until_listening()
    yield proxy
    proxy.finish()


@pytest.fixture
def stripe_key(witness):
    """Nobody registered it, and only its vendor's shape marks it: it does not look random."""
    return witness.guard("sk_live_" + "QWERTYUIOPasdfghjklzxcvbn")


def receipt_in(stderr):
    """The receipt's lines below its heading, each with single spaces."""
    _, heading, rest = stderr.partition("coatcheck: receipt for ")
    assert heading, stderr
    return [" ".join(line.split()) for line in rest.splitlines()[1:]]


def logged(user, *filters):
    return without_cursors(map(json.loads, user("log", "--json", *filters).stdout.splitlines()))


def outline(records):
    return [record.get("action") or record["path"] for record in records]


def test_a_run_with_no_requests_gets_one_line(user):
    said = user("run", "true").stderr
    assert said == f"coatcheck: receipt for {user.record(kind='run')['agent']}: no requests\n"
    assert user("run", "--quiet", "true").stderr == ""


def test_the_receipt_puts_leaks_first(user, secret, origin, other, make_origin, stripe_key):
    make_origin("model.test")
    make_origin("broken.test").reply_and_close(b"nonsense\r\n\r\n")
    origin.reply(body=secret.value)
    user("allow", "model.test", "--on-leak", "mask")
    script = f"""
        read -r secret stripe
        curl -s https://other.test https://a.test https://b.test https://b.test https://broken.test
        echo "$stripe" | {POST} https://other.test
        curl -s https://api.test -H "X-Api-Key: $API_KEY"
        {{ echo "$secret"; echo "$secret" | base64; }} | {POST} https://model.test
        echo "$secret" | {POST} https://other.test
    """
    options = ("--secret", "API_KEY", "--allow", "other.test", "--allow", "broken.test")
    stdin = f"{secret.value} {stripe_key}\n"
    lines = [
        "leak refused API_KEY to other.test (1)",
        "leak masked API_KEY to model.test (1)",
        "response masked API_KEY from api.test (1)",
        "credential sent Stripe key to other.test (1)",
        "refused b.test host_not_allowed (2); to allow it: --allow b.test",
        "a.test host_not_allowed (1); to allow it: --allow a.test",
        "failed broken.test origin_protocol (1)",
        "allowed other.test (2), api.test (1), model.test (1)",
        "see more coatcheck log --last-run",
    ]
    assert receipt_in(user.shell(script, *options, stdin=stdin).stderr) == lines
    assert stripe_key.encode() in other.received
    assert receipt_in(user.shell(script, "--quiet", *options, stdin=stdin).stderr) == lines[:6]


def test_a_credential_that_was_kept_back_is_not_called_sent(user, other, stripe_key):
    user("allow", "other.test")
    user.add_agent("careful", "--strict")
    script = f"{POST} https://other.test"
    strict = user.shell(script, "--quiet", "--agent", "careful", stdin=stripe_key)
    assert receipt_in(strict.stderr) == ["credential refused Stripe key to other.test (1)"]
    unlisted = user.shell("curl -s -H @- https://a.test", stdin=f"X-Key: {stripe_key}")
    assert receipt_in(unlisted.stderr)[0] == "credential refused Stripe key to a.test (1)"
    assert other.received == b""


def test_a_placeholder_in_a_body_gets_no_line(user, secret, other):
    options = ("--quiet", "--allow", "other.test")
    assert user.shell(f"{POST} https://other.test", *options, stdin=secret.placeholder).stderr == ""
    assert user.record(host="other.test")["findings"][0]["kind"] == "placeholder"


def test_a_flood_of_refusals_does_not_hide_a_leak(user, secret):
    script = f"curl -s 'http://h[1-300].test'; {POST} https://other.test"
    lines = receipt_in(user.shell(script, "--allow", "other.test", stdin=secret.value).stderr)
    assert lines[0] == "leak refused API_KEY to other.test (1)"
    assert lines[4:] == ["others (297)", "see more coatcheck log --last-run"]
    assert sum(record.get("count", 1) for record in user.records("--last-run")) == 301


def test_a_secret_in_a_host_name_is_not_printed(user):
    value = user.add_secret("KEY", "--host", "api.test", value=random_text(32).lower()).value
    script = 'read -r key; curl -s "https://$key.a.test"; getent hosts "$key.a.test" >/dev/null'
    said = user.shell(script, stdin=f"{value}\n").stderr
    assert re.fullmatch(r"leak refused KEY to '\*+\.a\.test' \(\d\)", receipt_in(said)[0])
    assert value not in said


@pytest.mark.parametrize("url", ["https://a.test", "https://a.test:8443", "http://a.test:8080"])
def test_the_advice_mends_the_refusal(user, make_origin, routes, url):
    origin = make_origin("a.test", tls=url.startswith("https"), routed=False)
    routes.extend(f"a.test:{port}:{origin.endpoint}" for port in (443, 8443, 8080))
    user.add_agent("builder")

    def advice(*options):
        said = user("run", *options, "curl", "-s", url).stderr
        return receipt_in(said)[0].split("to allow it: ")[1].split()

    assert user("run", *advice(), "curl", "-s", url).stdout == "ok"
    user(*advice("--agent", "builder")[1:])
    assert user("run", "--agent", "builder", "curl", "-s", url).stdout == "ok"


def test_pushes_are_counted_by_repository(user, secret, origin, tmp_path):
    serve_git(origin, tmp_path, secret.value)
    # The second push is so large that git first sends a request with no pack in it.
    script = """
        git init -q -b main project; cd project
        url=https://git:$API_KEY@api.test/project.git
        for size in 1 2000000; do
            head -c $size /dev/urandom >file; git add file
            git -c user.name=a -c user.email=a@a.test commit -qm more
            git push -q "$url" main
        done
        git clone -q "$url" again
        curl -s -d no-login https://api.test/other.git/git-receive-pack
    """
    said = user.shell(script, "--secret", "API_KEY").stderr
    assert receipt_in(said)[-2] == "pushes api.test/project.git (2)"
    assert len(user.records(path="/project.git/git-receive-pack", status=200)) == 3


def test_a_request_that_the_end_cuts_is_on_the_receipt_and_before_the_end(user, other):
    other.answer(lambda _: b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ngo\n\n\r\n")
    script = "mkfifo answer; curl -sN https://other.test >answer & read -r go <answer"
    said = user.shell(script, "--allow", "other.test").stderr
    assert receipt_in(said)[0].startswith("failed other.test")
    assert outline(logged(user, "--last-run")) == ["start", "/", "end"]


def test_a_run_is_recorded_around_its_requests(user):
    script = "curl -s https://a.test/first; exit 3"
    user("run", "sh", "-c", script, status=3)
    start, request, end = records = logged(user, "--last-run")
    assert outline(records) == ["start", "/first", "end"]
    assert start["id"] == start["run"] == request["run"] == end["run"]
    for record in (start, end):
        assert (record["kind"], record["agent"]) == ("run", request["agent"])
        assert (record["command"], record["folder"]) == (f"sh -c '{script}'", str(user.folder))
    assert (end["exit_status"], end["preset"], "exit_status" in start) == (3, None, False)
    assert logged(user, "--agent", start["agent"]) == records
    assert logged(user, "--last-run", "--verdict", "refused") == [request]
    assert logged(user, "--last-run", "--until", "1h") == []

    last_line = user("log", "--last-run").stdout.splitlines()[-1]
    assert re.search(rf"{end['agent']} +run end .* exit 3'  \[in .*\[exit status 3\]", last_line)
    assert re.search(r"exit_status +3\n", user("log", "show", end["id"]).stdout)
    row = list(csv.DictReader(io.StringIO(user("log", "--last-run", "--csv").stdout)))[-1]
    assert (row["command"], row["exit_status"]) == (end["command"], "3")
    assert "--allow https://a.test" in user("log", "suggest", "--last-run").stdout
    user("log", "verify")


def test_a_death_by_signal_is_recorded_as_a_shell_reports_it(user):
    assert user.start("run", "--quiet", "sh", "-c", "kill $$").wait(PATIENCE) == -signal.SIGTERM
    assert user.record(kind="run", action="end")["exit_status"] == 128 + signal.SIGTERM


def test_a_killed_run_is_still_the_last(user):
    user("run", "true")
    with user.running("sh", "-c", f"curl -so /dev/null https://a.test/killed; {WAIT}") as run:
        run.kill()
        run.communicate(timeout=PATIENCE)
    assert outline(logged(user, "--last-run")) == ["start", "/killed", "end"]
    assert user.record(kind="run", action="end")["exit_status"] is None
    user("log", "verify")


def test_the_recorded_command_holds_no_secret(user, secret, stripe_key):
    hidden = [
        secret.value,
        stripe_key,
        "a1B2c3D4e5F6g7H8i9",
        "postgres://me:hunter2@db.test",
        "DB_PASSWORD=hunter2",
        "mysql --password hunter2",
    ]
    user("run", "true", *hidden, "--token", "hunter2", "--max-tokens", "5", "a\033[2J\nb")
    command = "true" + " ***" * len(hidden) + " --token *** --max-tokens 5 'a\033[2J\nb'"
    assert [record["command"] for record in logged(user, "--last-run")] == [command] * 2
    assert r"'a\x1b[2J\x0ab'" in user("log", "--last-run").stdout


def test_the_recorded_command_is_cut_after_it_is_masked(user, stripe_key):
    user("run", "true", "a " * 1012 + stripe_key, "b " * 50000)
    command = logged(user, "--last-run")[0]["command"]
    assert command == ("true *** '" + "b " * 1024)[:2048] + "[...]"


def test_the_recorded_folder_holds_no_secret(user, secret, stripe_key):
    folder = user.write(user.top / f"{secret.value}/{stripe_key}/file", "").parent
    user("run", "true", cwd=folder)
    recorded = logged(user, "--last-run")[0]["folder"]
    assert recorded.startswith(f"{user.top}/")
    assert (secret.value in recorded, stripe_key in recorded) == (False, False)


def test_no_record_no_run(user):
    user.add_agent("builder")
    shutil.rmtree(user.home / "audit")
    user.write(user.home / "audit", "")
    said = user("run", "--agent", "builder", "echo", "ran", status=1)
    assert said.stdout == ""
    assert "nothing was started, since the audit log cannot record it" in said.stderr
    assert "receipt" not in said.stderr


def test_the_last_run_of_an_agent_is_told_from_its_others(user, agent, other, client):
    def fetch(path):
        return f"curl -so /dev/null https://other.test/{path}"

    user.shell(fetch("earlier"), "--agent", "builder")
    with (
        user.running("--agent", "builder", "sh", "-c", f"{WAIT}; {fetch('beside')}") as first,
        user.running("--agent", "builder", "sh", "-c", f"{WAIT}; {fetch('last')}") as last,
    ):
        assert outline(logged(user, "--last-run")) == ["start"]
        client.get("https://other.test/served")
        assert "receipt for builder" in last.communicate("\n", PATIENCE)[1]
        first.communicate("\n", PATIENCE)
    assert outline(logged(user, "--last-run")) == ["start", "/last", "end"]
    assert [row["requests"] for row in user.json("log", "stats", "--last-run")] == [1]
    assert len(user.records("--agent", "builder")) == 4
    assert "run" not in user.record(path="/served")


def test_the_console_lists_runs_and_does_not_count_them_as_requests(user, proxy):
    user.shell("curl -s https://a.test")
    console = Console(user)
    records = logged(user, "--last-run")
    assert console.items(f"log?agent={records[0]['agent']}") == records
    assert sum(row["requests"] for row in console.items("log/traffic")) == 1


def test_last_run_names_the_agent_of_a_run_under_way(user, other):
    user.add_agent("builder")
    user("allow", "all.test")
    user("allow", "builder.test", "--agent", "builder")
    with user.running("sh", "-c", f"{WAIT}; curl -s https://other.test") as run:
        name = logged(user, "--last-run")[0]["agent"]
        user("allow", "other.test", "--last-run")
        user("deny", "b.test", "--last-run")
        user("ask", "c.test", "--last-run")
        user("capture", "--preset", "github", "--last-run")
        rules = user.json("rule", "list", "--last-run")
        assert [rule["agent"] for rule in rules] == [None, name, name, name]
        assert rules == user.json("rule", "list", "--agent", name)
        assert user.json("capture", "list")[0]["agent"] == name
        assert run.communicate("\n", PATIENCE)[0] == "ok"
    assert f"{name}, is gone" in user("allow", "d.test", "--last-run", status=1).stderr
    assert name in user("rule", "list", "--agent", name, status=1).stderr


def test_a_new_agent_of_the_same_name_is_not_the_last_runs(user):
    user.add_agent("builder")
    user("run", "--agent", "builder", "true")
    user("allow", "a.test", "--last-run")
    user("agent", "rm", "builder")
    user.add_agent("builder")
    assert "builder, is gone" in user("allow", "a.test", "--last-run", status=1).stderr
    assert user.json("rule", "list") == []


@pytest.mark.parametrize(
    "command",
    [
        *("log", "log stats", "log suggest", "rule list", "capture --preset github"),
        *("allow a.test", "deny a.test", "ask a.test"),
    ],
)
def test_last_run_needs_a_run_and_no_agent(user, command):
    user.add_agent("builder")
    words = (*command.split(), "--last-run")
    assert "has no run yet" in user(*words, status=1).stderr
    assert "one of --agent and --last-run" in user(*words, "--agent", "builder", status=2).stderr
    assert user.json("rule", "list") == user.json("capture", "list") == []


def test_a_short_secret_is_on_the_receipt_and_not_in_the_record_of_the_run(user, other):
    password = "p" + random_text(8).lower() + "w"
    user("secret", "add", "PW", "--guard-only", stdin=password)
    result = user.shell(f"curl -s -u me:{password} https://other.test/", "--allow", "other.test")
    assert result.stdout == "ok"
    assert re.search(r"short secret sent +PW", result.stderr)
    assert password not in user("log", "--json").stdout
