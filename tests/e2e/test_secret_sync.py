"""`secret sync`: a secret follows the output of a command."""

import contextlib
import os
import signal
import subprocess

import pytest

from support import PATIENCE, made_up_secret, wait_for
from support.api import Api
from support.client import Client
from support.clock import Clock
from support.console import Console
from support.remote import client_of

# Each run takes the next step from the FIFO, so the test sets the pace.
STEPPING = ("sh", "-c", 'eval "$(cat steps)"')


@pytest.fixture
def sync(cli, secret, witness):
    """The running command, with `step(SCRIPT)` and `said()`."""
    steps, log = cli.folder / "steps", cli.folder / "sync.log"
    os.mkfifo(steps)
    words = ("secret", "sync", secret.name, "--every", "1s", "--", *STEPPING)
    with log.open("wb") as output, cli.start(*words, stdout=output, stderr=output) as process:
        process.step = steps.write_text
        process.said = log.read_text
        yield process
        process.terminate()
    os.close(os.open(steps, os.O_RDWR))  # Lets a waiting `cat` end.
    witness.saw("the output of sync", log.read_bytes())


def test_it_rotates_when_the_output_changes(cli, secret, client, origin, sync, witness):
    value = witness.guard(made_up_secret())
    sync.step(f"echo {secret.value}; echo same >&2")
    wait_for(lambda: "same" in sync.said(), "the first run")
    sync.step(f"echo {value}")
    wait_for(lambda: "rotated" in sync.said(), "the rotation")
    client.get("https://api.test/", secret.bearer)
    assert origin.last["Authorization"] == f"Bearer {value}"
    assert len(cli.records(kind="change", action="rotate")) == 1
    sync.send_signal(signal.SIGTERM)
    assert sync.wait(PATIENCE) == 0


def test_a_failure_keeps_the_value(cli, secret, sync):
    for script, complaint in [
        ("echo you are not signed in; exit 3", "status 3"),
        ("true", "printed nothing"),
        ("exec yes", "too long"),
        ("echo two; echo lines", "control character"),
        ("echo null", "found no key"),
    ]:
        sync.step(script)
        wait_for(lambda complaint=complaint: complaint in sync.said(), complaint)
    assert cli.json("secret", "show", secret.name)["rotated"] is None


def test_it_does_not_feed_a_secret_that_took_over_the_name(cli, secret, sync):
    with (cli.folder / "steps").open("w") as steps:
        cli("secret", "rm", secret.name)
        cli.add_secret(secret.name, "--host", "other.test")
        steps.write(f"echo {made_up_secret()}")
    assert sync.wait(PATIENCE) == 1
    assert "removed and added again" in sync.said()


def test_what_cannot_work_is_refused_at_once(cli, secret):
    for words, status, complaint in [
        ((secret.name, "--", "true"), 2, "--every"),
        ((secret.name, "--every", "0s", "--", "true"), 2, "more than zero"),
        ((secret.name, "--every", "1s"), 2, "missing COMMAND"),
        (("NONE", "--every", "1s", "--", "true"), 1, "no secret NONE"),
        ((secret.name, "--every", "1s", "--", "no-such-program"), 1, "cannot run"),
    ]:
        assert complaint in cli("secret", "sync", *words, status=status).stderr


@pytest.fixture
def clock(cli):
    return Clock(cli)


@contextlib.contextmanager
def syncing(cli, *command):
    """It is killed at the end, and so reports nothing of that."""
    words = ("secret", "sync", "API_KEY", "--every", "1s", "--", *command)
    with cli.start(*words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def await_status(cli, status):
    def shown():
        record = cli.json("secret", "show", "API_KEY")
        return record["synced"] and record["status"] == status and record

    return wait_for(shown, f"the secret to be {status}")


def await_gauge(console, count):
    wait_for(lambda: console.metrics()[("secrets_stale",)] == count, f"{count} to be stale")


def await_story(cli, *actions):
    def story():
        records = cli.records(kind="change", name="API_KEY", object="secret")[1:]
        return len(records) >= len(actions) and records

    records = wait_for(story, f"the records {actions}")
    assert tuple(record["action"] for record in records) == actions
    return records


def doctors_warnings(cli):
    rows = cli.json("doctor", "--listen", "127.0.0.1:0")
    return [row["detail"] for row in rows if row["check"] == "sync"]


@pytest.mark.parametrize("place", ["home", "client"])
def test_a_failing_sync_shows_as_stale_until_it_works(cli, secret, agent, origin, serve, place):
    proxy = serve("--console", "127.0.0.1:0")
    api = Api.of_new_operator(cli, "ann", "admin")
    runner = cli
    if place == "client":
        runner = client_of(cli, f"http://{api.console.authority}", api.token)
    policy = cli("policy", "export").stdout
    cli("backup", "before")
    with syncing(runner, "cat", "value") as sync:
        since = await_status(cli, "stale")["stale_since"]
        tag = api.request("GET", "secrets/API_KEY")["ETag"]
        for _ in range(3):
            next(line for line in sync.stderr if "keeps its value" in line)
        answer = api.request("GET", "secrets/API_KEY")
        assert (answer["ETag"], answer.json()["stale_since"]) == (tag, since)
        assert answer.json()["stale_cause"] == "the command failed"
        assert " stale " in cli("secret", "list").stdout
        assert doctors_warnings(cli) == [f"API_KEY is stale since {since}: the command failed"]
        await_gauge(api.console, 1)
        Client(proxy, agent).get("https://api.test/", secret.bearer)
        assert origin.last["Authorization"] == f"Bearer {secret.value}"
        assert cli("policy", "export").stdout == policy
        assert "would be lost" not in cli("restore", "before", status=None).stderr

        (runner.folder / "value").write_text(secret.value)
        assert await_status(cli, "active")["stale_since"] is None
        stale, _ = await_story(cli, "stale", "recover")
        assert stale["actor"].startswith("ann" if place == "client" else "user:")
        await_gauge(api.console, 0)
        assert doctors_warnings(cli) == []


def test_a_killed_sync_goes_stale_until_a_rotation_or_unsync(clock, cli, secret, serve):
    (cli.folder / "value").write_text(secret.value)
    with syncing(cli, "cat", "value"):
        await_status(cli, "active")
    cli("key", "rotate")
    clock.set(seconds=100)
    assert "stopped reporting" in await_status(cli, "stale")["stale_cause"]
    assert len(doctors_warnings(cli)) == 1

    serve("--console", "127.0.0.1:0")
    serve()
    console = Console(cli)
    await_gauge(console, 1)
    assert await_story(cli, "stale")[0]["actor"] == "system:sync"
    cli.rotate_secret("API_KEY")
    await_status(cli, "active")
    await_story(cli, "stale", "rotate", "recover")

    clock.set(seconds=200)
    await_story(cli, "stale", "rotate", "recover", "stale")
    cli("secret", "unsync", "API_KEY")
    await_story(cli, "stale", "rotate", "recover", "stale", "unsync")
    shown = cli.json("secret", "show", "API_KEY")
    assert (shown["status"], shown["synced"]) == ("active", False)
    await_gauge(console, 0)
    assert "is not synced" in cli("secret", "unsync", "API_KEY", status=1).stderr


def test_a_command_that_hangs_makes_it_stale(clock, cli, secret, sync):
    sync.step(f"echo {secret.value}")
    await_status(cli, "active")
    with (cli.folder / "steps").open("w"):
        clock.set(seconds=100)
        await_status(cli, "stale")


def test_a_lapse_that_no_server_saw_is_recorded(clock, cli, secret):
    (cli.folder / "value").write_text(secret.value)
    with syncing(cli, "cat", "value"):
        await_status(cli, "active")
    clock.set(seconds=100)
    with syncing(cli, "cat", "value"):
        await_story(cli, "stale", "recover")


def test_staleness_does_not_pass_to_a_secret_of_the_same_name(cli, secret):
    with syncing(cli, "false"):
        await_status(cli, "stale")
    cli("secret", "rm", "API_KEY")
    cli.add_secret("API_KEY", "--host", "api.test")
    assert cli.json("secret", "show", "API_KEY")["synced"] is False
    assert doctors_warnings(cli) == []


def test_a_record_that_the_log_could_not_take_stays_owed(cli, secret):
    log = cli.home / "audit"
    log.rename(cli.folder / "audit")
    log.touch()
    with syncing(cli, "false") as sync:
        next(line for line in sync.stderr if "is not recorded" in line)
        await_status(cli, "stale")
        log.unlink()
        (cli.folder / "audit").rename(log)
        await_story(cli, "stale")
