"""From --watch, through `log suggest`, to an allowlist."""

import shlex
import subprocess

import pytest

from support import PATIENCE
from support.cli import BINARY
from support.client import Client

ALLOWED = (200, None)
NOT_ALLOWED = (403, "host_not_allowed")


@pytest.fixture
def scout(cli, secret, origin, other, plain, denied, serve):
    return Client(serve(), cli.add_agent("scout", "--watch", "--secret", secret.name))


def suggestions(cli, *filters):
    return cli("log", "suggest", *filters).stdout.splitlines()


def run_in_shell(cli, lines):
    script = "\n".join([f'coatcheck() {{ {shlex.quote(str(BINARY))} "$@"; }}', *lines])
    shell = ["sh", "-ec", script]
    subprocess.run(shell, env=cli.environment, cwd=cli.folder, check=True, timeout=PATIENCE)


def test_watched_work_passes_under_the_suggested_allowlist(cli, scout, secret):
    def work():
        return [
            scout.get("https://api.test/v1", secret.bearer).outcome,
            scout.get("https://other.test/a?page=1").outcome,
            scout.post("https://other.test/b", body="{}").outcome,
            scout.get("http://plain.test/index").outcome,
        ]

    assert work() == [ALLOWED] * 4
    assert cli.record(host="plain.test")["rule"] == "watch"
    assert cli.record(host="api.test")["rule"] == "secret:API_KEY"
    assert cli("log").stdout.count("[watched]") == 3
    commands = suggestions(cli)
    assert commands == [
        "coatcheck allow http://plain.test --agent scout --method GET",
        "coatcheck allow other.test --agent scout --method GET,POST",
    ]
    assert [item["requests"] for item in cli.json("log", "suggest")] == [1, 2]
    assert suggestions(cli, "--host", "plain.test") == commands[:1]

    cli("agent", "edit", "scout", "--no-watch")
    assert work() == [ALLOWED] + [NOT_ALLOWED] * 3
    run_in_shell(cli, commands)
    assert work() == [ALLOWED] * 4
    assert suggestions(cli) == []
    assert scout.get("https://denied.test/").outcome == NOT_ALLOWED
    assert scout.request("DELETE", "https://other.test/a").outcome == NOT_ALLOWED


def test_watching_relaxes_no_guard(cli, scout, secret, other, denied, plain):
    cli("deny", "denied.test")
    cli("allow", "other.test/send", "--require-json", "/to=ann")
    port = plain.endpoint.rpartition(":")[2]
    assert [
        scout.get("https://denied.test/").outcome,
        scout.get("https://other.test/", secret.bearer).outcome,
        scout.post("https://other.test/", body=secret.value).outcome,
        scout.post("https://other.test/SEND", body="{}").outcome,
        scout.get("https://api.test/", {"Authorization": "Bearer another"}).outcome,
        scout.get(f"http://127.0.0.1:{port}/").outcome,
        scout.get(f"http://localhost:{port}/").outcome,
    ] == [
        (403, "rule_denied"),
        (403, "placeholder_misdirected"),
        (403, "secret_leak"),
        (403, "body_not_allowed"),
        (403, "foreign_credential"),
        (403, "address_not_allowed"),
        (403, "address_not_allowed"),
    ]
    assert other.requests == denied.requests == plain.requests == []
    cli.record(host="localhost")
    assert suggestions(cli) == []
    assert Client(scout.proxy, cli.add_agent("plain")).get("http://plain.test/").status == 403


def test_a_suggestion_stays_one_command_whatever_the_agent_sent(cli, scout):
    cli("allow", "other.test/docs/**")
    cli("agent", "edit", "scout", "--no-watch")
    url = "https://other.test/a'$(touch${IFS}pwned)'&touch${IFS}pwned"
    assert scout.get(url).outcome == NOT_ALLOWED
    assert scout.request("get", "http://plain.test/").status in (400, 403)
    cli.record(host="other.test")
    (command,) = suggestions(cli)
    assert shlex.split(command)[2] == "exact:" + url
    run_in_shell(cli, [command])
    assert not (cli.folder / "pwned").exists()
    assert [scout.get(url).outcome, scout.get("https://other.test/b").outcome] == [
        ALLOWED,
        NOT_ALLOWED,
    ]


def test_a_watched_run_teaches_the_next(other, user):
    fetch = ("curl", "-sf", "https://other.test/")
    user("run", "--watch", "--", *fetch)
    (line,) = suggestions(user)
    assert line == "# for 'coatcheck run': --allow https://other.test"
    user("run", *line.split()[-2:], "--", *fetch)
    assert len(other.requests) == 2
