"""Serving on sockets that a service manager holds."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, wait_for
from support.cli import BINARY
from support.client import Client
from support.wire import LAST_CHUNK, chunk, request

# Does systemd's part: sd_listen_fds(3).
HAND_DOWN = """
import fcntl, os, sys
held = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split()]
for place, fd in enumerate(held, 3):
    os.dup2(fd, place)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(held)))
os.execv(sys.argv[2], sys.argv[2:])
"""


def handing(*sockets):
    numbers = [handle.fileno() for handle in sockets]
    wrapper = ["/usr/bin/python3", "-c", HAND_DOWN, " ".join(map(str, numbers))]
    return {"wrapper": wrapper, "pass_fds": numbers}


@pytest.fixture
def held():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_restarts_under_load_fail_no_request(agent, origin, secret, serve, held):
    proxy = serve(listen=[], **handing(held))
    assert proxy.addresses == [held.getsockname()]
    client, done, statuses = Client(proxy, agent), threading.Event(), []

    def load():
        while not done.is_set():
            statuses.append(client.get("https://api.test/", secret.bearer).status)

    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            for _ in range(4):
                goal = len(statuses) + 10
                wait_for(lambda goal=goal: len(statuses) > goal or any(f.done() for f in loads))
                proxy.stop()
                proxy = serve(listen=[], **handing(held))
        finally:
            done.set()
    assert [future.exception() for future in loads] == [None] * 3
    assert set(statuses) == {200}


def test_an_upgrade_refuses_no_connection_and_cuts_no_stream(cli, agent, origin, serve, held):
    installed = cli.folder / "coatcheck"

    def install_and_start():
        shutil.copy(BINARY, cli.folder / "unpacked")
        (cli.folder / "unpacked").replace(installed)
        start = handing(held)
        start["wrapper"] += ["/bin/sh", "-c", 'shift; exec "$0" "$@"', installed]
        return serve(listen=[], **start)

    old = install_and_start()
    client = Client(old, agent)
    origin.reply(200, {"Transfer-Encoding": "chunked"})
    running, idle = client.send("GET", "https://api.test/long"), client.tunnel()
    head = running.read_head()
    origin.reply(body="ok")
    assert idle.ask().status == 200
    old.process.terminate()
    assert idle.read_to_end() == b""

    early = client.dial()  # Nobody is accepting.
    install_and_start()
    assert early.ask("GET", "https://api.test/", headers=client.credentials).status == 200
    origin.connections[0].send(chunk("to the end") + LAST_CHUNK)
    assert running.read_body(head).text == "to the end"
    old.wait()
    assert cli.record(path="/long")["status"] == 200
    cli("log", "verify")


def test_a_client_that_has_just_connected_is_served_while_draining(client, origin):
    used, fresh = client.tunnel(), client.connect("api.test:443")
    assert used.ask().status == 200
    client.proxy.process.terminate()
    assert used.read_to_end() == b""
    fresh.start_tls(client.tls, server_hostname="api.test")
    fresh.send(request("GET", "/", "api.test"))
    assert fresh.read_response().status == 200
    fresh.close()
    client.proxy.wait()


def test_an_inherited_listener_is_refused_as_a_destination(cli, agent, serve, held):
    proxy = serve(listen=[], **handing(held))
    cli("allow", f"http://{proxy.endpoint}", "--private")
    outcome = Client(proxy, agent).get(f"http://{proxy.endpoint}/").outcome
    assert outcome == (403, "address_not_allowed")


def test_an_option_says_what_an_inherited_socket_is_for(cli, serve, held):
    address = "{}:{}".format(*held.getsockname())
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(held.getsockname())
        assert "not named by --dns" in cli("serve", status=1, **handing(datagrams)).stderr
        assert "both a TCP" in cli("serve", "--dns", address, status=1, **handing(held)).stderr
        proxy = serve("--dns", address, **handing(held, datagrams))
    assert f"listening on {address} for DNS" in proxy.stdout
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        asker.settimeout(PATIENCE)
        asker.sendto(b"id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1", held.getsockname())
        assert asker.recv(512).startswith(b"id")


def test_what_is_not_a_listener_is_an_error(cli):
    with socket.socket() as unbound:
        assert "not a listening" in cli("serve", status=1, **handing(unbound)).stderr


def test_sockets_meant_for_another_process_are_ignored(serve):
    assert len(serve(env={"LISTEN_PID": 1, "LISTEN_FDS": 1}).addresses) == 1
