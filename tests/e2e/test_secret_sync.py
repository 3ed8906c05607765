"""`secret sync`: a secret follows the output of a command."""

import os
import signal

import pytest

from support import PATIENCE, made_up_secret, wait_for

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
