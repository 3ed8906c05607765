"""The process: starting, changing under load, running short, and stopping."""

import contextlib
import os
import re
import resource
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import PATIENCE, wait_for
from support.client import Client
from support.processes import stopped
from support.wire import LAST_CHUNK, CutError, chunk, request, response

URL = "https://api.test/"
BEGUN = response(200, {"Transfer-Encoding": "chunked"}) + chunk("begun\n\n")


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_the_default_listener_is_on_loopback(isolated, serve):
    assert serve(listen=[]).stdout == "listening on 127.0.0.1:8877\n"


def test_every_listener_serves(agent, origin, serve):
    proxy = serve(listen=["127.0.0.1:0", "127.0.0.2:0"])
    for address in proxy.addresses:
        proxy.address = address
        assert Client(proxy, agent).get(URL).status == 200


def test_a_port_in_use_is_a_clear_error(cli, proxy):
    stderr = cli("serve", "--listen", proxy.endpoint, status=1).stderr
    assert proxy.endpoint in stderr and "in use" in stderr


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--listen", "127.0.0.1:70000"),
        ("--workers", "many"),
        ("--connect-to", "api.test"),
        ("--upstream-ca", "missing.pem"),
        ("--silence-timeout", "soon"),
    ],
)
def test_a_bad_option_is_named(cli, option, value):
    result = cli("serve", "--listen", "127.0.0.1:0", option, value, status=None)
    assert result.returncode in (1, 2) and result.stdout == ""
    assert option in result.stderr or value in result.stderr


def test_options_may_come_from_the_environment(agent, make_origin, serve):
    origin = make_origin("api.test", routed=False)
    settings = {
        "COATCHECK_LISTEN": "127.0.0.3:0",
        "COATCHECK_CONNECT_TO": f"api.test:443:{origin.endpoint}",
    }
    proxy = serve(listen=[], env=settings)
    assert (proxy.host, Client(proxy, agent).get(URL).status) == ("127.0.0.3", 200)


def test_sigterm_lets_a_running_exchange_finish(cli, client, origin):
    may_finish = threading.Event()

    @origin.script
    def slow(_, wire):
        wire.send(BEGUN)
        may_finish.wait(PATIENCE)
        wire.send(chunk("ended") + LAST_CHUNK)

    idle, busy = client.tunnel(), client.send("GET", URL)
    busy.read_until("begun")
    client.proxy.process.terminate()
    assert idle.read_to_end() == b""
    wait_for(lambda: not is_listening(client.proxy.address), "the listener to close")
    may_finish.set()
    assert busy.read_response().text == "begun\n\nended"
    busy.close()
    client.proxy.wait()
    assert [record["verdict"] for record in cli.records()] == ["allowed"]
    cli("log", "verify")


def test_draining_has_a_deadline_and_the_cut_shows(cli, agent, origin, serve):
    origin.answer(lambda _: BEGUN)
    proxy = serve("--drain-timeout", "1s")
    wire = Client(proxy, agent).send("GET", URL)
    wire.read_until("begun")
    proxy.stop()
    with pytest.raises(CutError):
        wire.read_response()
    assert [record["verdict"] for record in cli.records()] == ["failed"]


def test_changes_under_load_disturb_no_request(cli, agent, origin, secret, serve):
    client, done = Client(serve("--workers", "4"), agent), threading.Event()
    origin.answer(lambda seen: response(body=seen["Authorization"]))

    def load(wire):
        texts = set()
        while not (texts and done.is_set()):
            texts.add(wire.ask(headers=secret.bearer).text)
        return texts

    with ThreadPoolExecutor(4) as pool:
        loads = pool.map(load, [client.tunnel() for _ in range(4)])
        try:
            for count in range(8):
                cli.rotate_secret(secret.name)
                cli("allow", f"n{count}.test")
                cli("allow", "bad*.pattern", status=2)
        finally:
            done.set()
        assert set.union(*loads) == {f"Bearer {secret.placeholder}"}


def test_service_resumes_after_descriptors_run_out(isolated, agent, origin, serve):
    client = Client(serve("--workers", "1"), agent)
    assert client.get(URL).status == 200
    pid = client.proxy.worker
    descriptors = Path(f"/proc/{pid}/fd")
    limit = len(list(descriptors.iterdir())) + 10
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
    crowd = [client.dial() for _ in range(40)]
    wait_for(lambda: len(list(descriptors.iterdir())) >= limit - 1, "descriptors to run out")
    for wire in crowd:
        wire.close()
    assert client.get(URL).status == 200


def test_idle_strangers_cannot_crowd_out_an_agent(agent, origin, serve):
    client = Client(serve("--workers", "1", wrapper=["prlimit", "--nofile=256"]), agent)
    for _ in range(400):
        client.dial()
    wire = client.dial()
    # Well short of the time after which the strangers would be dropped for their silence.
    wire.socket.settimeout(5)
    assert wire.ask("GET", URL, headers=client.credentials).status == 200


def test_ended_connections_give_back_their_descriptors(isolated, client, origin):
    origin.reply(200, {"Connection": "close"}, body="ok")
    descriptors = Path(f"/proc/{client.proxy.worker}/fd")
    client.get(URL)
    before = len(list(descriptors.iterdir()))
    for _ in range(30):
        client.get(URL)
        client.get("https://denied.test/")
        client.connect("api.test:443").reset()
        client.send("GET", URL).reset()
    wait_for(lambda: len(list(descriptors.iterdir())) <= before, "descriptors to be closed")


def test_an_agent_at_its_connection_limit_stops_no_other(cli, client, plain):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    neighbour = Client(client.proxy, cli.add_agent("neighbour"))
    crowd = [client.connect("plain.test:80") for _ in range(4096)]
    assert client.get("http://plain.test/").outcome == (503, "overloaded")
    assert neighbour.get("http://plain.test/").status == 200
    crowd[0].close()
    wait_for(lambda: client.get("http://plain.test/").status == 200, "the place to be given back")


def test_a_request_waits_only_for_a_change_that_is_due(cli, agent, origin, serve):
    proxy = serve()
    wire = Client(proxy, agent).tunnel()
    assert wire.ask().status == 200
    with stopped(proxy.pid_of("keyd")), (cli.home / "store/changes").open("r+b", 0) as signal:
        number = struct.pack("Q", max(struct.unpack("QQ", signal.read(16))) + 1)
        os.pwrite(signal.fileno(), number, 8)  # It is announced.
        assert wire.ask().status == 200
        os.pwrite(signal.fileno(), number, 0)  # It is due.
        wire.send(request("GET", "/", "api.test"))
        time.sleep(0.1)
        assert len(origin.requests) == 2
    assert wire.read_response().status == 200


def test_new_connections_go_to_the_thread_that_has_fewest(isolated, cli, agent, plain, serve):
    proxy = serve("--workers", "2")

    def connect():
        """Returns the connection, and its event loop and inode in the worker."""
        before = watched()
        wire = Client(proxy, agent).dial()
        return wire, wait_for(lambda: watched() - before, "the connection to be taken").pop()

    def watched():
        files = Path(f"/proc/{proxy.worker}/fdinfo").iterdir()
        found = set()
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                found |= {(file.name, ino) for ino in re.findall(r" ino:(\w+) ", file.read_text())}
        return found

    _, (lasting, _) = connect()
    for _ in range(3):
        wire, place = connect()
        assert place[0] != lasting
        wire.close()
        wait_for(lambda gone=place: gone not in watched(), "the connection to end")
