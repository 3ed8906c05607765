"""What all commands share: help, options, exit statuses and output."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, made_up_secret, wait_for
from support.cli import BINARY, REPOSITORY


def command_names(cli):
    listed = cli("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = [re.split(r" {2,}", line.strip())[0] for line in listed.splitlines()]
    assert "secret add" in names
    return names


def test_version(cli):
    assert re.fullmatch(r"coatcheck \d+\.\d+\.\d+\n", cli("--version").stdout)


def test_the_manual_agrees_with_the_help():
    script = [sys.executable, REPOSITORY / "docs/update-commands.py", "--check", BINARY]
    result = subprocess.run(script, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"run docs/update-commands.py\n{result.stdout}{result.stderr}"


def test_every_option_in_the_help_is_accepted(cli):
    for name in command_names(cli):
        text = cli(*name.split(), "--help").stdout.split("Options:\n")[1]
        options = re.findall(r"^  (--[a-z-]+)( \S)?", text, re.MULTILINE)
        assert ("--home", " D") in options
        cli(*name.split(), *(option + ("=x" if value else "") for option, value in options))
    assert not cli.home.exists()


def test_every_command_has_an_example_that_parses(cli):
    for name in command_names(cli):
        example = cli(*name.split(), "--help").stdout.split("Example:\n")[1]
        rest = re.search(rf"coatcheck {name}\b([^|>)\n]*)", example)[1]
        cli(*name.split(), "--help", *shlex.split(rest))


def test_help_can_be_asked_for_in_the_usual_ways(cli):
    expected = cli("secret", "add", "--help").stdout
    for words in ("secret add -h", "help secret add", "--help secret add", "secret add X --help"):
        assert cli(*words.split()).stdout == expected
    assert "secret rotate" in cli("secret", "--help").stdout
    assert "agent add" not in cli("help", "secret").stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Usage: coatcheck COMMAND"),
        ("secret", "Usage: coatcheck secret COMMAND"),
        ("secrets list", "did you mean 'secret list'"),
        ("agent lsit", "did you mean 'agent list'"),
        ("alow a.test", "did you mean 'allow'"),
        ("frobnicate", "unknown command"),
        ("secret show", "missing NAME"),
        ("secret list extra", "too many arguments"),
        ("secret list --jsno", "did you mean --json"),
        ("secret list --json=yes", "takes no value"),
        ("secret list -j", "two dashes"),
        ("secret list --home=", "needs a value"),
        ("allow a.test --agent", "needs a value"),
        ("allow a.test --agent --private", "needs a value"),
        ("allow a.test --agent a --agent b", "only once"),
        ("allow a.test --no-agent", "unknown option"),
        ("deny a.test --private", "unknown option --private"),
        ("agent edit builder", "nothing to change"),
    ],
)
def test_wrong_usage_exits_2_and_makes_no_home(cli, words, complaint):
    result = cli(*words.split(), status=2)
    assert complaint in result.stderr
    assert result.stdout == ""
    assert not cli.home.exists()


@pytest.mark.parametrize(
    "words",
    [
        "{}",
        "secret {}",
        "secret add KEY {} --host a.test",
        "secret add KEY={} --host a.test",
        "secret add KEY --value={} --host a.test",
        "secret add KEY --{} --host a.test",
        "secret add KEY --from-env {} --host a.test",
        "secret add KEY --from-file {} --host a.test",
        "secret add KEY --placeholder {} --host a.test",
        "secret add KEY --host a.test/bot{}/**",
        "secret add {} --env KEY --host a.test",
        "secret rotate KEY={}",
    ],
)
def test_a_value_put_on_the_command_line_is_refused_and_not_repeated(cli, witness, words):
    value = witness.guard(made_up_secret())
    result = cli(*words.format(value).split(), stdin=value, status=None)
    assert result.returncode in (1, 2)
    assert value not in result.stderr


def test_home_goes_anywhere_and_options_take_both_forms(cli):
    cli("--home", "h", "allow", "a.test", "--method=GET")
    cli("allow", "--home=h", "--method", "GET", "--", "b.test")
    cli("allow", "c.test", "--private", "--no-private", "--method", "GET", "--home", "h")
    rules = cli.json("rule", "--home", "h", "list")
    assert sorted((r["pattern"], r["methods"], r["private"]) for r in rules) == [
        (host, ["GET"], False) for host in ("a.test", "b.test", "c.test")
    ]
    assert not cli.home.exists()


def test_an_argument_cannot_steer_the_terminal(cli):
    for words in (["secret", "show", "a\x1b[2Jb"], ["allow", b"\xff\x1b]0;x\x07"]):
        stderr = cli(*words, status=None).stderr
        assert stderr.startswith("coatcheck: ")
        assert "\x1b" not in stderr


@pytest.mark.parametrize("words", ["--version", "--help", "ca export", "rule list --json"])
def test_output_that_is_lost_is_a_failure(cli, words):
    with open("/dev/full", "wb") as full:
        process = cli.start(*words.split(), stdout=full, stderr=subprocess.PIPE)
    assert b"cannot write to stdout" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("closed", [">&- 2>&-", "<&- >&- 2>&-"])
def test_closed_streams_do_not_let_a_warning_into_the_store(cli, closed):
    closing = ["sh", "-c", f'exec "$0" "$@" {closed}']
    words = ("secret", "add", "KEY", "--host", "*.a.test", "--from-env", "VALUE")
    assert cli.start(*words, wrapper=closing, env={"VALUE": made_up_secret()}).wait(PATIENCE) == 1
    assert not any(b"warning" in path.read_bytes() for path in (cli.home / "store").iterdir())
    assert cli.json("secret", "show", "KEY")["hosts"] == ["*.a.test"]


def test_a_command_that_holds_the_key_cannot_dump_core(cli):
    raising = ["sh", "-c", 'ulimit -c "$(ulimit -Hc)"; exec "$0" "$@"']
    words = ("secret", "add", "KEY", "--host", "a.test")
    with cli.start(*words, wrapper=raising, stdin=subprocess.PIPE) as process:
        wait_for((cli.home / "store").exists)
        limits = Path(f"/proc/{process.pid}/limits").read_text()
        process.kill()
    assert re.search(r"Max core file size +0 +0", limits)


def test_ca_export_prints_one_lasting_certificate_and_no_key(cli):
    pem = cli("ca", "export").stdout
    assert re.findall("-----BEGIN (.*)-----", pem) == ["CERTIFICATE"]
    described = subprocess.check_output(["openssl", "x509", "-text"], input=os.fsencode(pem))
    assert b"CA:TRUE" in described
    assert cli("ca", "export").stdout == pem


def test_each_item_of_an_options_variable_is_checked(cli):
    result = cli("serve", env={"COATCHECK_LISTEN": "127.0.0.1:0, nonsense"}, status=2)
    assert "--listen" in result.stderr
