"""One home, shared by processes that all have the id 1, as the first process of a container has."""

import contextlib
import os
import re
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, wait_for
from support.client import Client

CONTAINER = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
DOCTOR = ("doctor", "--listen", "127.0.0.1:0")

# Reads through LMDB alone, as an older coatcheck does. It takes up to so many readers' slots, and
# after a line on stdin says whether the first of them still sees what it saw.
READER = """
import sys
from support.store import *
env, handles, table = c_void_p(), [], c_uint()
assert lmdb.mdb_env_create(byref(env)) == lmdb.mdb_env_set_maxdbs(env, 8) == 0
assert lmdb.mdb_env_open(env, sys.argv[1].encode(), 0x200000, 0o600) == 0  # MDB_NOTLS
for _ in range(int(sys.argv[2])):
    if lmdb.mdb_txn_begin(env, None, 0x20000, byref(handle := c_void_p())) == 0:  # MDB_RDONLY
        handles.append(handle)
reader = Transaction.__new__(Transaction)
reader.handle = handles[0]
before = reader.get_raw("secrets", "API_KEY")
print("reading", flush=True)
input()
print(reader.get_raw("secrets", "API_KEY") == before)
"""

pytestmark = pytest.mark.usefixtures("isolated")


def child_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children")
    return int(wait_for(children.read_text, "a child").split()[-1])


@pytest.fixture
def contained(serve):
    """Starts servers in containers, and kills them, since `unshare` passes no SIGTERM on."""
    proxies = []

    def start(*tracer):
        proxies.append(serve(wrapper=[*tracer, *CONTAINER]))
        return proxies[-1]

    yield start
    for proxy in proxies:
        proxy.kill()


@contextlib.contextmanager
def reading(cli, slots=1, wrapper=CONTAINER):
    words = [*wrapper, sys.executable, "-c", READER, cli.home / "store", str(slots)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=Path(__file__).parent, **pipes) as reader:
        try:
            assert reader.stdout.readline() == "reading\n"
            yield reader
        finally:
            reader.kill()


def test_two_servers_and_every_command_work_side_by_side(cli, agent, secret, origin, contained):
    clients = [Client(contained(), agent) for _ in range(2)]
    for client in clients:
        assert client.get("https://api.test/", secret.bearer).status == 200
    cli("allow", "docs.test", wrapper=CONTAINER)
    cli("deny", "api.test", wrapper=CONTAINER)
    assert [client.get("https://api.test/").status for client in clients] == [403, 403]
    assert "every record opens" in cli(*DOCTOR, wrapper=CONTAINER).stdout
    assert "api.test" in cli("log", wrapper=CONTAINER).stdout
    (project := cli.folder / "project").mkdir()
    assert cli("run", "--", "echo", "in", wrapper=CONTAINER, cwd=project).stdout == "in\n"
    cli("backup", "saved", wrapper=CONTAINER)

    clients[0].proxy.kill()
    cli("key", "rotate", wrapper=CONTAINER)
    for client in (clients[1], Client(contained(), agent)):
        assert client.get("https://api.test/").status == 403
    cli("log", "verify", wrapper=CONTAINER)


def test_another_containers_reader_keeps_its_pages(cli, secret):
    with reading(cli) as reader:
        for number in range(6):
            cli("secret", "edit", secret.name, "--host", f"host{number}.test", wrapper=CONTAINER)
        assert reader.communicate("\n", PATIENCE)[0] == "True\n"


def test_a_killed_containers_reader_holds_nothing_up(cli, secret, proxy):
    # The server keeps the store open. Otherwise LMDB would begin its table of readers afresh.
    with reading(cli) as reader:
        os.kill(child_of(reader.pid), signal.SIGKILL)
        reader.wait(PATIENCE)
        # Compacting waits for the readers of older states.
        assert "stuck" not in cli("key", "rotate", wrapper=CONTAINER).stderr


def signal_at_commit(cli, name):
    injection = f"-einject=fdatasync:signal={name}:when=1"
    return ["strace", "-fo", "trace", "-P", cli.home / "store/data.mdb", injection]


def wait_until_stopped(cli, name):
    trace = cli.folder / "trace"
    wait_for(lambda: trace.exists() and f"stopped by SIG{name}" in trace.read_text(), "the stop")


def is_waiting_to_write(pid):
    """Whether a thread waits at a lock on a file, or at a futex in LMDB's lock file."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    shared = re.search(r"^(\w+)-(\w+) .*/lock\.mdb$", maps, re.MULTILINE)
    for thread in Path(f"/proc/{pid}/task").iterdir():
        place, call = ((thread / name).read_text() for name in ("wchan", "syscall"))
        address = int([*call.split(), "0"][1], 16)
        if "setlk" in place or (shared and int(shared[1], 16) <= address < int(shared[2], 16)):
            return True
    return False


def test_a_writer_that_is_killed_while_waiting_lets_no_other_in(cli, agent, plain, contained):
    # A server writes to the store when it begins its log, and each does so on a thread of one id.
    holder, waiter = contained(*signal_at_commit(cli, "STOP")), contained()
    stopped, waiting = holder.pid_of("keyd"), waiter.pid_of("keyd")
    clients = [Client(proxy, agent) for proxy in (holder, waiter)]
    try:
        wire = clients[0].send("GET", "http://plain.test/")
        wait_until_stopped(cli, "STOP")
        clients[1].send("GET", "http://plain.test/")
        wait_for(lambda: is_waiting_to_write(waiting), "the second writer to wait")
        os.kill(child_of(waiter.process.pid), signal.SIGKILL)
        waiter.process.wait(PATIENCE)

        with cli.start("deny", "a.test") as third:
            try:
                wait_for(lambda: third.poll() is not None or is_waiting_to_write(third.pid))
                assert third.poll() is None
            finally:
                os.kill(stopped, signal.SIGCONT)
        assert (third.returncode, wire.read_response().status) == (0, 200)
    finally:
        os.kill(child_of(child_of(holder.process.pid)), signal.SIGKILL)


def test_ctrl_z_stops_a_command_only_after_its_change(cli, secret):
    with cli.start(
        "deny", "a.test", wrapper=signal_at_commit(cli, "TSTP"), process_group=0
    ) as tracer:
        try:
            wait_until_stopped(cli, "TSTP")
            cli("deny", "b.test")
        finally:
            os.killpg(tracer.pid, signal.SIGKILL)
    assert "a.test" in cli("rule", "list").stdout


def test_only_a_damaged_store_is_to_be_moved_aside(cli, secret):
    def advice():
        rows = {row["check"]: row for row in cli.json(*DOCTOR, status=1)}
        return rows["store"]["detail"], "aside" in rows["store"]["remedy"]

    cli("backup", "saved")
    key, data, lock = (cli.home / n for n in ("master.key", "store/data.mdb", "store/lock.mdb"))
    with reading(cli, slots=2000, wrapper=()):
        detail, moves = advice()
        assert ("READERS_FULL" in detail, moves) == (True, False)
        assert "aside" not in cli("restore", "saved", status=1).stderr

    lock.unlink()
    lock.mkdir()
    assert not advice()[1]
    lock.rmdir()
    for path, content, words, is_damage in [
        (key, secrets.token_hex(32).encode(), "wrong master key", False),
        (data, data.read_bytes().replace(b"format4", b"format9"), "upgrade", False),
        (data, os.urandom(65536), "damaged", True),
        (data, b"", "damaged", True),
    ]:
        sound = path.read_bytes()
        path.write_bytes(content)
        detail, moves = advice()
        assert (words in detail, moves) == (True, is_damage), detail
        path.write_bytes(sound)
