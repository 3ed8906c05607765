"""SIGHUP: the installed program takes over the listeners, and the old one finishes its streams."""

import contextlib
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import NO_SYSTEM_ROOTS, PATIENCE, wait_for
from support.cli import BINARY
from support.client import Client
from support.clock import Clock
from support.console import Console
from support.processes import awaiting_ends, children_of, descendants_of, stopped
from support.wire import CutError
from test_activation import handing
from test_supervisor import CONSOLE, URL, family_of, kill, open_stream

UPGRADED = "upgraded: new requests go to the new program"
GIVEN_UP = "the upgrade is given up, and the running program goes on serving"
QUERY = b"id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1"


class Installation:
    """The program under a name of its own, which can be given to another file."""

    def __init__(self, folder):
        self.path = folder / "coatcheck"
        self.wrapper = ["/bin/sh", "-c", 'shift; exec "$0" "$@"', self.path]
        self._next = folder / "unpacked"
        self.link(BINARY)

    def link(self, target):
        self._next.symlink_to(target)
        self._next.replace(self.path)

    def put(self, content, mode=0o755):
        self._next.write_bytes(content)
        self._next.chmod(mode)
        self._next.replace(self.path)


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path)


def reload(proxy, outcome=UPGRADED):
    before = proxy.stderr.count(outcome)
    proxy.process.send_signal(signal.SIGHUP)
    wait_for(lambda: proxy.stderr.count(outcome) > before, repr(outcome))


def listening_pids():
    sockets = subprocess.check_output(["ss", "-Hlntup"], text=True)
    return set(map(int, re.findall(r"pid=(\d+)", sockets)))


def is_answering(console):
    """An old console that is about to stop may still take the connection."""
    with contextlib.suppress(ConnectionError):
        return console.request("GET", "/v1/approvals", console.bearer).status == 200


@pytest.mark.parametrize("way", ["rename", "symlink"])
def test_the_new_program_takes_every_listener(cli, agent, origin, secret, serve, installed, way):
    if way == "rename":
        installed.put(BINARY.read_bytes())
    listeners = ("--listen-tls", "127.0.0.1:0", "--dns", "127.0.0.1:0", *CONSOLE)
    proxy = serve(*listeners, wrapper=installed.wrapper)
    old_console, announced = Console(cli), proxy.stdout
    if way == "rename":
        installed.put(BINARY.read_bytes())
    else:
        installed.link(shutil.copy(BINARY, cli.folder / "coatcheck-2"))
    with awaiting_ends(proxy.pids[1:]):
        reload(proxy)

    assert proxy.process.poll() is None
    for pid in (proxy.process.pid, *family_of(proxy.process.pid).values()):
        assert Path(f"/proc/{pid}/exe").samefile(installed.path)
    assert proxy.stdout == announced
    client = Client(proxy, agent)
    assert client.get(URL, secret.bearer).status == 200
    secure = "https://" + re.search(r"(\S+) with TLS", announced)[1]
    login = ("--proxy-user", f"{agent.name}:{agent.key}", "--proxy-cacert", proxy.ca_file)
    assert client.curl("--proxy", secure, *login, URL).stdout == b"ok"
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        asker.settimeout(PATIENCE)
        asker.sendto(QUERY, ("127.0.0.1", int(re.search(r":(\d+) for DNS", announced)[1])))
        assert asker.recv(512).startswith(b"id")
    assert old_console.request("GET", "/v1/approvals", old_console.bearer).status == 401
    assert Console(cli).address == old_console.address


def test_a_stream_ends_on_the_old_worker_and_then_that_exits(cli, agent, origin, secret, serve):
    proxy = serve(*CONSOLE)
    client, old = Client(proxy, agent), family_of(proxy.process.pid)
    _, finish_stream = open_stream(client, origin)
    with awaiting_ends(old.values()):
        for _ in range(2):
            reload(proxy)
        wait_for(lambda: old["worker"] not in listening_pids(), "the old worker to stop listening")
        assert client.get(URL + "new", secret.bearer).status == 200
        wait_for(lambda: len(cli("console", "url").stdout.split()) == 1, "one link")
        wait_for(lambda: is_answering(Console(cli)), "the new console")
        finish_stream()
    proxy.stop()
    records = [(record["path"], record["verdict"]) for record in cli.records()]
    assert records == [("/stream", "allowed"), ("/new", "allowed")]
    cli("log", "verify")


def test_a_revocation_cuts_a_stream_of_the_old_worker(cli, origin, client):
    wire, _ = open_stream(client, origin)
    with awaiting_ends(client.proxy.pids[1:]):
        reload(client.proxy)
        cli("agent", "rm", "builder")
        with pytest.raises(CutError):
            wire.read_response()


def test_the_drain_timeout_bounds_the_old_worker(agent, origin, serve):
    client = Client(serve("--drain-timeout", "1s"), agent)
    wire, _ = open_stream(client, origin)
    with awaiting_ends(client.proxy.pids[1:]):
        reload(client.proxy)
    with pytest.raises(CutError):
        wire.read_response()
    assert client.get(URL).status == 200


def test_an_old_worker_that_dies_is_recorded_and_not_replaced(cli, origin, client):
    proxy, worker = client.proxy, client.proxy.worker
    proxy.may_lose_children = True
    open_stream(client, origin)
    with awaiting_ends(proxy.pids[1:]):
        reload(proxy)
        kill(worker)
    assert cli.record(kind="change", action="died")["name"] == "worker"
    wait_for(lambda: len(children_of(proxy.process.pid)) == 3, "one generation")
    assert client.get(URL).status == 200


def test_sigterm_drains_and_ends_both_generations(cli, origin, client):
    proxy, old_worker = client.proxy, client.proxy.worker
    _, finish_old = open_stream(client, origin)
    reload(proxy)
    wait_for(lambda: old_worker not in listening_pids(), "the old worker to stop listening")
    _, finish_new = open_stream(client, origin)
    with awaiting_ends(proxy.pids):
        proxy.process.terminate()
        wait_for(lambda: not listening_pids() & set(proxy.pids), "the listener to close")
        finish_new()
        finish_old()
    proxy.wait()
    cli("log", "verify")


def test_both_generations_die_with_the_supervisor(origin, client):
    wire, _ = open_stream(client, origin)
    reload(client.proxy)
    client.proxy.kill()
    with pytest.raises(CutError):
        wire.read_response()


def test_reloads_under_load_fail_no_request(cli, origin, client, secret):
    done, statuses = threading.Event(), []

    def load():
        while not done.is_set():
            statuses.append(client.get(URL, secret.bearer).status)
            done.wait(0.005)

    assert client.get(URL, secret.bearer).status == 200
    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            for _ in range(5):
                reload(client.proxy)
                goal = len(statuses) + 3
                wait_for(lambda goal=goal: len(statuses) > goal or any(f.done() for f in loads))
        finally:
            done.set()
    assert [future.exception() for future in loads] == [None] * 3
    assert set(statuses) == {200}
    client.proxy.stop()
    assert len(cli.records()) == len(origin.requests) == len(statuses) + 1
    cli("log", "verify")


def test_a_broken_program_leaves_the_old_one_serving(
    cli, agent, origin, serve, installed, authority
):
    roots = Path(shutil.copy(authority.file, cli.folder / "roots.pem"))
    proxy = serve("--upstream-ca", roots, wrapper=installed.wrapper)
    client, pids = Client(proxy, agent), proxy.pids

    def fail_to_reload(why):
        before = len(proxy.stderr)
        reload(proxy, GIVEN_UP)
        assert why in proxy.stderr[before:]
        assert (client.get(URL).status, proxy.pids) == (200, pids)

    installed.put(b"#!/bin/sh\n", 0o644)
    fail_to_reload("Permission denied")
    installed.put(b"#!/bin/sh\nrm $0\n")
    fail_to_reload("No such file")
    installed.put(b"#!/bin/sh\nls -l /proc/$$/fd >&2; exit 1\n")
    fail_to_reload("the new program does not start")
    assert "/dev/null" in proxy.stderr and "socket:" not in proxy.stderr
    installed.link(BINARY)
    roots.unlink()
    fail_to_reload("roots.pem")

    # A child that is started again needs neither that file nor the installed program.
    installed.path.unlink()
    proxy.may_lose_children = True
    kill(proxy.worker)
    assert client.get(URL).status == 200

    installed.link(BINARY)
    shutil.copy(authority.file, roots)
    reload(proxy)


def test_a_program_that_hangs_is_given_up(cli, agent, origin, serve, installed):
    clock = Clock(cli, steady=True)
    proxy = serve(wrapper=installed.wrapper)
    own = set(children_of(proxy.process.pid))
    installed.put(b"#!/bin/sh\ntouch $0.runs; exec sleep 60\n")
    proxy.process.send_signal(signal.SIGHUP)
    wait_for(installed.path.with_suffix(".runs").exists, "the trial")
    with awaiting_ends(set(children_of(proxy.process.pid)) - own):
        clock.set(days=1)
    wait_for(lambda: f"did not take over in 120 seconds; {GIVEN_UP}" in proxy.stderr, "the notice")
    assert Client(proxy, agent).get(URL).status == 200


def test_a_death_at_the_end_of_the_trial_is_recorded(cli, serve, installed):
    proxy = serve(wrapper=installed.wrapper)
    proxy.may_lose_children = True
    own, worker = set(children_of(proxy.process.pid)), proxy.worker
    os.mkfifo(gate := cli.folder / "gate")
    installed.put(f"#!/bin/sh\nread -r _ <{gate}\n".encode())
    proxy.process.send_signal(signal.SIGHUP)
    with gate.open("wb", buffering=0) as opened, stopped(proxy.process.pid):
        installed.link(BINARY)
        kill(worker)
        with awaiting_ends(set(children_of(proxy.process.pid)) - own):
            opened.write(b"\n")
    wait_for(lambda: UPGRADED in proxy.stderr, "the upgrade")
    proxy.stop()
    assert cli.record(kind="change", action="died")["name"] == "worker"


def test_the_sockets_of_a_service_manager_survive_reloads(agent, origin, serve):
    with socket.create_server(("127.0.0.1", 0)) as held:
        proxy = serve(listen=[], **handing(held))
    for _ in range(2):
        with awaiting_ends(proxy.pids[1:]):
            reload(proxy)
        assert Client(proxy, agent).get(URL).status == 200


def test_on_a_terminal_sighup_upgrades_until_the_terminal_is_closed(cli, request):
    screen, device = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    words = ("serve", "--listen", "127.0.0.1:0")
    server = cli.start(*words, wrapper=["setsid", "--ctty"], env=NO_SYSTEM_ROOTS, **streams)
    request.addfinalizer(server.kill)
    os.close(device)

    def expect(text):
        shown = b""
        while text.encode() not in shown:
            assert select.select([screen], [], [], PATIENCE)[0], shown
            shown += os.read(screen, 4096)

    expect("listening on")
    server.send_signal(signal.SIGHUP)
    expect(UPGRADED)
    with awaiting_ends(descendants_of(server.pid)):
        os.close(screen)
    assert server.wait(PATIENCE) == 0


@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_ends_a_server_wherever_its_messages_go_unless_under_nohup(serve, nohup):
    screen, device = os.openpty()
    own_terminal = ["sh", "-c", f'exec setsid --ctty "$@" <{os.ttyname(device)}', "sh"]
    proxy = serve(wrapper=own_terminal + ["nohup"] * nohup)
    os.close(device)
    os.close(screen)
    if nohup:
        wait_for(lambda: UPGRADED in proxy.stderr, "an upgrade")
    else:
        proxy.wait()


@pytest.mark.parametrize("is_disowned", [False, True])
@pytest.mark.every_case
def test_sighup_ends_a_server_whose_terminal_has_only_just_been_closed(cli, serve, is_disowned):
    """A shell passes the signal on a moment later, and the server may have woken by then."""
    clock = Clock(cli, steady=True)
    screen, device = os.openpty()
    shell = f"""exec setsid --ctty sh -c 'trap : HUP; "$@"' sh "$@" <{os.ttyname(device)}"""
    proxy = serve(wrapper=["sh", "-c", shell, "sh"])
    [supervisor] = children_of(proxy.process.pid)

    def wake():
        os.kill(supervisor, signal.SIGCHLD)
        status = Path(f"/proc/{supervisor}/status")
        wait_for(lambda: re.search(r"\tS .*ShdPnd:\t0+\n", status.read_text(), re.DOTALL), "sleep")

    try:
        os.close(device)
        os.close(screen)
        wake()
        if is_disowned:
            clock.set(days=1)
            wake()
            os.kill(supervisor, signal.SIGHUP)
            wait_for(lambda: UPGRADED in proxy.stderr, "an upgrade")
        os.kill(supervisor, signal.SIGTERM if is_disowned else signal.SIGHUP)
        assert proxy.process.wait(PATIENCE) == 0
    finally:
        if proxy.process.poll() is None:
            os.kill(supervisor, signal.SIGKILL)
