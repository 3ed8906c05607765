"""/healthz, its gauge and `doctor` fail when requests would, and recover, all with no traffic."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from support import isolation, wait_for
from support.client import Client
from support.clock import Clock
from support.console import Console
from support.processes import stopped
from support.store import writing

CONSOLE = ("--console", "127.0.0.1:0")
DOCTOR = ("doctor", "--listen", "127.0.0.1:0")
NO_LOG = "the audit log cannot be written"


def problems(cli):
    rows = cli.json(*DOCTOR, status=None)
    return {row["check"]: row["detail"] for row in rows if row["status"] == "problem"}


def await_health(console, text, has_gauge=True):
    def is_told():
        answer = console.request("GET", "/healthz")
        return (answer.status, answer.text) == (200 if text == "ok" else 503, f"{text}\n")

    def doctor_agrees():
        found = problems(console.cli)
        return not found if text == "ok" else found.get("server", "").endswith(text)

    wait_for(is_told, f"/healthz to say '{text}'")
    wait_for(doctor_agrees, f"doctor to say '{text}'")
    if has_gauge:
        assert console.metrics()[("healthy",)] == (text == "ok")


def replace_log(cli):
    (cli.home / "audit").rename(cli.folder / "audit")
    (cli.home / "audit").touch()


@pytest.mark.parametrize("at_start", [False, True])
def test_a_file_in_place_of_the_log(cli, agent, other, serve, at_start):
    if at_start:
        replace_log(cli)
    proxy, console = serve(*CONSOLE), Console(cli)
    if not at_start:
        await_health(console, "ok")
        replace_log(cli)
    await_health(console, NO_LOG)
    assert "Not a directory" in cli(*DOCTOR, status=1).stdout

    (cli.home / "audit").unlink()
    await_health(console, "ok")
    assert Client(proxy, agent).get("https://other.test/").status == 200


def test_a_server_that_could_take_no_chain_at_its_start(cli, agent, serve):
    """It then continues a file, and so has no header to write that would show it can go on."""
    locks = cli.home / "audit.lock"
    locks.unlink()
    locks.mkdir()
    serve(*CONSOLE)
    console = Console(cli)
    await_health(console, NO_LOG)
    locks.rmdir()
    await_health(console, "ok")
    cli("log", "verify")


def test_each_new_cause_is_printed_once(cli, agent, proxy):
    replace_log(cli)
    wait_for(lambda: "cannot create" in proxy.stderr and "Not a directory" in proxy.stderr)
    (cli.folder / "link").symlink_to("nowhere")
    (cli.folder / "link").rename(cli.home / "audit")
    wait_for(lambda: "No such file" in proxy.stderr.splitlines()[-1], "the second cause")
    (cli.home / "audit").unlink()
    wait_for(lambda: "being written again" in proxy.stderr)
    lines = proxy.stderr.splitlines()
    assert len(lines) == len(set(lines))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda log: log.touch(),
        lambda log: log.symlink_to("nowhere"),
        lambda log: log.symlink_to("/proc"),
        lambda log: (log.with_suffix(".lock").unlink(), log.with_suffix(".lock").mkdir()),
    ],
)
def test_doctor_tries_the_log_with_no_server(cli, secret, spoil):
    shutil.rmtree(cli.home / "audit")
    before = set(cli.home.iterdir())
    cli(*DOCTOR)
    assert set(cli.home.iterdir()) == before
    spoil(cli.home / "audit")
    assert list(problems(cli)) == ["log"]


@pytest.fixture
def log_disk(isolated, cli):
    cli("ca", "export")
    log = cli.home / "audit"
    log.mkdir(exist_ok=True)
    isolation.mount("none", log, b"tmpfs", options=b"size=1m,mode=700")
    yield log
    isolation.call("umount", bytes(log))


def test_a_disk_that_fills_while_nothing_is_logged(log_disk, cli, serve):
    serve(*CONSOLE)
    console = Console(cli)
    wait_for(lambda: any(path.stat().st_size for path in log_disk.iterdir()), "a header")
    with (log_disk / "ballast").open("wb", buffering=0) as ballast:
        ballast.write(bytes(2 << 20))
    await_health(console, "the disk of the audit log is full")
    assert "No space" in problems(cli)["log"]
    (log_disk / "ballast").unlink()
    await_health(console, "ok")


def test_a_store_that_is_moved_away(cli, agent, serve):
    serve(*CONSOLE)
    console, changes = Console(cli), cli.home / "store/changes"
    changes.rename(cli.folder / "changes")
    await_health(console, "the policy cannot be loaded")
    assert list(problems(cli)) == ["server"]  # A new server would be well.
    (cli.folder / "changes").rename(changes)
    await_health(console, "ok")


def test_a_store_that_cannot_be_read(cli, agent, serve):
    serve(*CONSOLE)
    console = Console(cli)
    with writing(cli.home) as store:
        store.put_raw("meta", "format", "99")
    try:
        wait_for(lambda: console.request("GET", "/healthz").status == 503)
        assert console.metrics()[("healthy",)] == 0
        assert "store" in problems(cli)
    finally:
        with writing(cli.home) as store:
            store.put_raw("meta", "format", "4")
    await_health(console, "ok")


@pytest.mark.parametrize("role", ["keyd", "worker"])
def test_a_process_that_is_frozen(cli, agent, serve, role):
    clock = Clock(cli, steady=True)
    proxy, console = serve(*CONSOLE), Console(cli)
    with stopped(proxy.pid_of(role)):
        clock.set(seconds=6)
        await_health(console, "the proxy does not respond", has_gauge=role != "keyd")
    clock.set(seconds=0)
    await_health(console, "ok", has_gauge=False)  # Its rate limit cannot follow a clock back.


def test_a_worker_that_is_being_replaced(cli, agent, serve):
    proxy, console = serve(*CONSOLE), Console(cli)
    proxy.may_lose_children = True
    with stopped(proxy.pid_of("keyd")):
        os.kill(proxy.worker, signal.SIGKILL)
        await_health(console, "starting", has_gauge=False)
    await_health(console, "ok")


def test_an_upgrade_is_healthy_throughout(cli, agent, serve):
    proxy, console = serve(*CONSOLE), Console(cli)
    proxy.process.send_signal(signal.SIGHUP)
    said = set()

    def has_upgraded():
        with contextlib.suppress(OSError, EOFError):  # The old console cuts its connections.
            said.add(console.request("GET", "/healthz").text)
        return "upgraded" in proxy.stderr

    wait_for(has_upgraded)
    assert said <= {"ok\n"}
    assert "is serving" in cli(*DOCTOR).stdout


def test_a_ca_that_expires(cli, serve):
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 9"
    making += " -subj /CN=brief -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"
    subprocess.run(making.split(), cwd=cli.folder, check=True, capture_output=True)
    cli("ca", "import", "--cert", "ca.pem", "--key", "ca.key")
    clock = Clock(cli)
    serve(*CONSOLE)
    console = Console(cli)
    clock.set(days=10)
    await_health(console, "the certificate authority has expired")
    cli("ca", "rotate")
    await_health(console, "ok")


def test_a_parents_login_that_is_paused(cli, serve, plain):
    cli.add_secret("PARENT", "--guard-only", value="svc:a-password-of-some-length")
    serve(*CONSOLE, "--parent-proxy", f"http://{plain.endpoint}", "--parent-secret", "PARENT")
    console = Console(cli)
    cli("secret", "pause", "PARENT")
    await_health(console, "the login for the parent proxy cannot be used")
    cli("secret", "resume", "PARENT")
    await_health(console, "ok")


def test_a_server_that_is_stopping(cli, agent, origin, serve):
    cli("ask", "api.test/pay")
    client, console = Client(serve(*CONSOLE), agent), Console(cli)
    held = client.send("GET", "https://api.test/pay")
    wait_for(lambda: console.items("approvals"))
    client.proxy.process.terminate()
    await_health(console, "stopping")
    held.close()
    client.proxy.wait()
    assert problems(cli) == {}
