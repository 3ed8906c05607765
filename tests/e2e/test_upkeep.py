"""Rotating the master key, backing up and restoring."""

import base64
import contextlib
import hashlib
import itertools
import re
import resource
import shutil
import signal
import struct
import subprocess
import threading
import time

import pytest
from nacl.exceptions import CryptoError

from support import PATIENCE, made_up_secret, wait_for
from support.store import TABLES, MasterKey, place
from support.wire import chunk

WRITING_CALLS = ["write", "pwrite64", "writev", "fsync", "fdatasync", "renameat2", "rename"]
WRITING_CALLS += ["fallocate", "unlink"]


def master_key(cli):
    return (cli.home / "master.key").read_text()


def stored_versions(data):
    """Each key and value that has the look of a node of LMDB, in free pages too."""
    page = resource.getpagesize()
    for node in re.finditer(rb"(?s)(?=(..)\0\0([\0\1])\0([\1-\x40])\0[\w])", data):
        (size,) = struct.unpack("<H", node[1])
        key = node.start() + 8
        start = end = key + node[3][0]
        if node[2] == b"\1":  # The value has pages of its own.
            start = int.from_bytes(data[end : end + 8], "little") * page + 16
        if size >= 40 and start + size <= len(data):
            yield data[key:end].decode("latin-1"), data[start : start + size]


def opened_by(key, cli):
    """The records that `key` yields from anywhere in the store's file, and the values in them."""
    master, found = MasterKey(key), []
    for name, value in stored_versions((cli.home / "store/data.mdb").read_bytes()):
        for context in (name.encode(), *(place(table, name) for table in TABLES)):
            with contextlib.suppress(CryptoError):
                found.append(master.decrypt(context, value))
                lines = re.findall(rb"\n(?:value|old) (\S+)", found[-1])
                found += map(base64.b64decode, lines)
    return found


def assert_swaps(client, origin, secret):
    assert client.get("https://api.test/", secret.bearer).status == 200
    assert secret.value in str(origin.last.headers)


def test_a_rotation_leaves_nothing_for_the_old_key_and_the_server_follows(
    cli, client, origin, secret
):
    removed = cli.add_secret("GONE", "--guard-only")
    cli("secret", "rm", "GONE")
    assert secret.value.encode() in opened_by(master_key(cli), cli)
    for _ in range(2):
        old = master_key(cli)
        cli("key", "rotate")
        assert opened_by(old, cli) == []
        assert secret.value.encode() in opened_by(master_key(cli), cli)
        assert removed.value.encode() not in opened_by(master_key(cli), cli)
        secret = cli.rotate_secret(secret.name)
        assert_swaps(client, origin, secret)
    assert len(cli.records(kind="change", object="key", action="rotate")) == 2
    cli("log", "verify")


def test_a_running_stream_outlives_a_rotation(cli, client, origin, other, secret):
    rotated = threading.Event()

    @origin.script
    def stream(_request, wire):
        wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"one\n\n"))
        rotated.wait(PATIENCE)
        wire.send(chunk(b"two\n\n") + chunk(b""))

    wire = client.send("GET", "https://api.test/", secret.bearer)
    head = wire.read_head()
    cli("key", "rotate")
    assert client.get("https://other.test/").status == 200
    time.sleep(1)  # A revocation would have cut the stream by now.
    rotated.set()
    assert b"".join(wire.stream(head)) == b"one\n\ntwo\n\n"


def test_a_rotation_gives_space_back(cli):
    names = [f"S{number}" for number in range(4)]
    for name in names:
        cli.add_secret(name, "--guard-only", value=made_up_secret(length=8000))
    for name in names:
        cli("secret", "rm", name)

    def used():
        set_aside = 256 * 1024
        return (cli.home / "store/data.mdb").stat().st_blocks * 512 - set_aside

    before = used()
    cli("key", "rotate")
    assert used() < before / 2


def test_a_value_that_was_begun_before_a_rotation_is_stored_under_the_new_key(cli, secret):
    value = cli.witness.guard(made_up_secret())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with cli.start("secret", "add", "LATE", "--guard-only", **pipes) as adding:

        def has_opened_the_store():
            with open("/proc/locks") as locks:
                return f" {adding.pid} " in locks.read()

        wait_for(has_opened_the_store)
        cli("key", "rotate")
        adding.communicate(value.encode(), PATIENCE)
    assert adding.returncode == 0
    assert value.encode() in opened_by(master_key(cli), cli)


def test_a_rotation_survives_a_kill_before_each_write(cli, client, origin, secret):
    outcomes = set()
    for name in WRITING_CALLS:
        for count in itertools.count(1):
            old = master_key(cli)
            killer = ["strace", "-o/dev/null", f"-einject=?{name}:signal=KILL:when={count}"]
            quiet = {"stderr": subprocess.DEVNULL, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
            status = cli.start("key", "rotate", wrapper=killer, **quiet).wait(PATIENCE)
            assert status in (0, -signal.SIGKILL)
            was_midway = (cli.home / "master.key.next").exists()
            assert_swaps(client, origin, secret)

            assert cli("secret", "list").stderr == ""
            assert not (cli.home / "master.key.next").exists()
            assert secret.value.encode() in opened_by(master_key(cli), cli)
            outcomes.add((was_midway, master_key(cli) != old))
            if master_key(cli) != old:
                assert opened_by(old, cli) == []
            if status == 0 or (name == "fallocate" and count == 3):
                break
    assert outcomes == set(itertools.product([False, True], repeat=2))


def test_a_server_that_cannot_open_the_new_key_names_the_cause(cli, client, origin, secret):
    pid, limit = client.proxy.pid_of("keyd"), resource.RLIMIT_NOFILE
    with client.tunnel() as wire:
        assert wire.ask(headers=secret.bearer).status == 200
        before = resource.prlimit(pid, limit)
        resource.prlimit(pid, limit, (3, before[1]))
        try:
            cli("key", "rotate")
            assert wire.ask(headers=secret.bearer).status == 503
            wait_for(lambda: "master key" in client.proxy.stderr, "a message")
        finally:
            resource.prlimit(pid, limit, before)
    assert "master.key: Too many open files" in client.proxy.stderr
    assert "wrong master key" not in client.proxy.stderr
    cli("allow", "later.test")
    assert_swaps(client, origin, secret)


def test_a_key_behind_a_link_is_rotated_where_it_is(cli, secret, tmp_path):
    (cli.home / "master.key").rename(tmp_path / "key")
    (cli.home / "master.key").symlink_to(tmp_path / "key")
    old = master_key(cli)
    cli("key", "rotate")
    assert (cli.home / "master.key").is_symlink()
    assert master_key(cli) != old


def test_a_restore_takes_effect_on_a_running_server(cli, client, origin, secret, tmp_path):
    cli("backup", "saved")
    assert (tmp_path / "saved").stat().st_mode & 0o777 == 0o600
    cli.witness.saw("the backup", (tmp_path / "saved").read_bytes())
    cli.rotate_secret(secret.name)
    cli("deny", "api.test")
    assert client.get("https://api.test/").status == 403
    cli("restore", "saved", "--force")
    assert_swaps(client, origin, secret)
    assert cli.records(kind="change", action="restore")
    cli("log", "verify")


def test_a_backup_from_before_a_rotation_needs_the_earlier_key(cli, client, origin, secret):
    saved = cli("backup", "-").stdout
    shutil.copy(cli.home / "master.key", cli.folder / "old.key")
    cli("key", "rotate")
    assert "--key-file" in cli("restore", "-", stdin=saved, status=1).stderr
    cli("restore", "-", "--key-file", "old.key", stdin=saved)
    assert_swaps(client, origin, secret)
    assert opened_by((cli.folder / "old.key").read_text(), cli) == []


@pytest.mark.parametrize("lost", ["store", "."])
def test_a_restore_mends_a_loss(cli, agent, lost):
    def state():
        return cli.json("env", agent.name), cli.json("rule", "list"), cli("ca", "export").stdout

    before = state()
    cli("backup", "saved")
    shutil.copy(cli.home / "master.key", cli.folder / "kept.key")
    shutil.rmtree(cli.home / lost)
    cli("restore", "saved", "--key-file", "kept.key")
    assert state() == before
    cli("log", "verify")


def test_a_restore_brings_the_presets_back(cli, secret):
    folder = cli.home / "presets"
    folder.mkdir()
    saved = {"lost.json": b"\xef\xbb\xbf{\r\n}", "edited.json": b"{}", "empty.json": b""}
    for name, content in {**saved, "edited.json~": b"{}"}.items():
        (folder / name).write_bytes(content)
    cli("backup", "saved")
    shutil.rmtree(folder)
    cli("restore", "saved")
    newer = {"newer.json": b"{}"}
    for name, content in {**newer, "edited.json": b"[]"}.items():
        (folder / name).write_bytes(content)
    cli("restore", "saved", "--force")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == saved | newer


def test_a_log_that_went_on_after_the_backup_is_intact_and_still_guarded(cli, secret, serve):
    cli("backup", "saved")
    known = set((cli.home / "audit").iterdir())
    server = serve()
    cli("allow", "later.test")  # The server holds the first chain, so this begins another.
    server.stop()
    (later,) = set((cli.home / "audit").iterdir()) - known
    shutil.rmtree(cli.home / "store")
    cli("restore", "saved")
    cli("log", "verify")
    later.write_text(later.read_text().replace("later.test", "other.test"))
    assert later.name in cli("log", "verify", status=1).stdout


def without_rules(text):
    """With a digest to match."""
    body, end = text.split("\nend ")
    body = re.sub(r"(?m)^rules .*\n", "", body + "\n")
    return f"{body}end {hashlib.sha256(body.encode()).hexdigest()} {end.split(' ')[1]}"


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: "", "not a coatcheck backup"),
        (lambda text: "\0" * 100, "not a coatcheck backup"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text[:-5], "cut short"),
        (lambda text: text.replace("\nrules ", "\nagents "), "damaged"),
        (without_rules, "changed after it was made"),
    ],
)
def test_a_bad_backup_changes_nothing(cli, agent, spoil, complaint):
    saved = cli("backup", "-").stdout
    before = (cli.home / "store/data.mdb").read_bytes()
    assert complaint in cli("restore", "-", stdin=spoil(saved), status=1).stderr
    assert (cli.home / "store/data.mdb").read_bytes() == before


@pytest.mark.parametrize("ending", ["", "\n \n"])
def test_a_backup_that_passed_through_an_editor_is_restored(cli, secret, ending):
    saved = cli("backup", "-").stdout.rstrip() + ending
    cli("secret", "rm", secret.name)
    cli("restore", "-", stdin="\ufeff" + saved.replace("\n", "\r\n"))
    assert cli.json("secret", "show", secret.name)["placeholder"] == secret.placeholder


def test_a_backup_replaces_only_a_backup(cli, secret):
    cli("backup", "saved")
    cli("backup", "saved")
    key = master_key(cli)
    assert "not a backup" in cli("backup", cli.home / "master.key", status=1).stderr
    assert master_key(cli) == key
