"""The set-up in deploy/rsyslog, with a real rsyslog at each end of it."""

import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time

import pytest

from support import PATIENCE, wait_for
from support.api import Api
from support.cli import BINARY, REPOSITORY
from support.client import Client

SETUP = REPOSITORY / "deploy/rsyslog"
# deploy/install-deps unpacks it here, except on a system that has its own.
UNPACKED = REPOSITORY / "build/deps/usr"

COLLECTOR = """
global(maxMessageSize="2m")
module(load="imrelp")
template(name="bare" type="string" string="%%msg%%\\n")
ruleset(name="keep") { action(type="omfile" file="%(sink)s" template="bare") }
input(type="imrelp" address="127.0.0.1" port="%(port)d" ruleset="keep")
*.* /dev/null
"""


class Daemon:
    """Signals go to all of its processes, as systemd's do."""

    def __init__(self, command, environment):
        self.command, self.environment = command, environment
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, env=self.environment, start_new_session=True)

    def stop(self, number=signal.SIGTERM):
        assert self.process.poll() is None, f"{self.command[0]} has exited"
        os.killpg(self.process.pid, number)
        self.process.wait(PATIENCE)


@pytest.fixture
def daemon(isolated, cli):
    started = []

    def start(*command, **variables):
        path = f"{BINARY.parent}:{UNPACKED}/sbin:{cli.bare_environment['PATH']}"
        started.append(Daemon(command, cli.bare_environment | {"PATH": path} | variables))
        return started[-1]

    yield start
    for each in started:
        if each.process.poll() is None:
            each.stop(signal.SIGKILL)


def start_rsyslog(daemon, folder, configuration):
    folder.mkdir()
    (folder / "conf").write_text(f'global(workDirectory="{folder}")\n{configuration}')
    modules = [f"-M{path}" for path in UNPACKED.glob("lib/*/rsyslog")]
    return daemon("rsyslogd", "-n", "-iNONE", "-f", folder / "conf", *modules)


def test_the_collector_gets_each_record_once_though_the_shipper_restarts(
    cli, agent, other, serve, daemon
):
    proxy = serve("--log-file-size", "16K", "--console", "127.0.0.1:0")
    auditor = Api.of_new_operator(cli, "shipper", "auditor")
    spool, sink = cli.folder / "spool", cli.folder / "sink"
    spool.mkdir()
    sink.touch()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start_rsyslog(daemon, cli.folder / "collector", COLLECTOR % {"sink": sink, "port": port})
    configuration = (SETUP / "coatcheck.conf").read_text()
    for given, ours in (
        ("collector.example", "127.0.0.1"),
        ("2514", str(port)),
        ("/var/lib/coatcheck-spool", str(spool)),
    ):
        assert given in configuration
        configuration = configuration.replace(given, ours)
    rsyslog = start_rsyslog(daemon, cli.folder / "shipper", configuration + "*.* /dev/null\n")
    spooler = daemon(
        SETUP / "coatcheck-spool",
        spool,
        COATCHECK_SERVER=f"http://{auditor.console.authority}",
        COATCHECK_TOKEN=auditor.token,
    )

    def shipped():
        return [json.loads(line) for line in sink.read_text().split("\n")[:-1]]

    def await_more():
        before = len(shipped())
        wait_for(lambda: len(shipped()) > before + 20, "more records to arrive")

    def send():
        client = Client(proxy, agent)
        for number in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            assert client.get(f"https://other.test/{number}").status == 200
            time.sleep(0.01)

    enough = threading.Event()
    traffic = threading.Thread(target=send)
    traffic.start()
    try:
        for number in (signal.SIGTERM, signal.SIGKILL):
            await_more()
            spooler.stop(number)
            # As if it had been stopped in the middle of a line.
            with max(spool.iterdir()).open("a") as newest:
                newest.write('{"kind":"request","cursor":"c1"}')
            cli("deny", f"{number.name.lower()}.test")
            cli("log", "compress")
            spooler.start()
            await_more()
            rsyslog.stop()
            rsyslog.start()
        await_more()
    finally:
        enough.set()
        traffic.join()

    wait_for(lambda: not cli.records(verdict="incomplete"))
    expected = [json.loads(line) for line in cli("log", "--json").stdout.splitlines()]
    wait_for(lambda: {r["id"] for r in shipped()} >= {r["id"] for r in expected}, "all records")

    def comparable(records):
        return sorted((r | {"cursor": None} for r in records), key=lambda r: r["id"])

    assert comparable(shipped()) == comparable(expected)
    assert list((cli.home / "audit").glob("*.zst"))
