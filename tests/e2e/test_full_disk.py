"""Pruning and compressing the log, and revoking, on a disk that has no room."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from support import PATIENCE, isolation, made_up_secret, wait_for
from support.api import Api
from support.client import Client
from support.issuers import pem

ALL = ("log", "prune", "--before", "2999-01-01")
MS_REMOUNT = 32
LONG = "/" + "page/" * 380
CHANGING_CALLS = ["rename", "renameat", "renameat2", "unlink", "unlinkat", "ftruncate"]
CHANGING_CALLS += ["fdatasync"]


@pytest.fixture
def disk(isolated, cli):
    cli.home.mkdir()
    isolation.mount("none", cli.home, b"tmpfs", options=b"size=2m,nr_inodes=200,mode=700")
    yield cli.home
    cli.witness.assert_no_secret_was_seen()
    isolation.call("umount", bytes(cli.home))


def free(disk):
    status = os.statvfs(disk)
    return status.f_bavail * status.f_frsize


def take_blocks(disk):
    with (disk / "ballast").open("ab", buffering=0) as ballast, contextlib.suppress(OSError):
        ballast.write(bytes(4 << 20))
    assert free(disk) == 0


def take_inodes(disk):
    for number in range(os.statvfs(disk).f_favail):
        (disk / f"ballast-{time.time_ns()}-{number}").touch()
    assert os.statvfs(disk).f_favail == 0


def take_both(disk):
    take_blocks(disk)
    take_inodes(disk)


def take_the_stores_room(disk):
    """Its free pages remain, but it has nothing set aside."""
    data = disk / "store/data.mdb"
    os.truncate(data, data.stat().st_size)
    take_both(disk)


def names(cli):
    return sorted(path.name for path in (cli.home / "audit").iterdir())


def send_until_refused(client):
    with client.tunnel("other.test") as wire:
        replies = (wire.ask(target=LONG, host="other.test") for _ in range(2000))
        assert next(r for r in replies if r.status != 200).outcome == (503, "audit_unavailable")


def write_files(cli, client, count):
    def has_written_enough():
        assert client.get(f"https://other.test{LONG}").status == 200
        return len(names(cli)) > count

    wait_for(has_written_enough)


def verify_both_ways(cli, key, status=0):
    for options in ((), ("--public-key", key)):
        cli("log", "verify", *options, status=status)


def key_of(cli):
    return json.loads(cli("log", "checkpoint").stdout)["key"]


@pytest.mark.parametrize("file_size", ["200K", "32M"])
@pytest.mark.parametrize("server", ["runs", "stopped", "killed"])
def test_a_log_that_filled_its_disk_is_pruned(disk, cli, agent, other, serve, server, file_size):
    client, key = Client(serve("--log-file-size", file_size), agent), key_of(cli)
    for _ in range(3):
        send_until_refused(client)
        if server != "runs":
            client.proxy.kill() if server == "killed" else client.proxy.stop()
        (cli.folder / "kept").write_text(cli("log", "checkpoint").stdout)
        assert cli(*ALL).stderr == ""
        assert free(disk) > 1 << 20
        if server != "runs":
            client = Client(serve("--log-file-size", file_size), agent)
        assert client.get("https://other.test/after").status == 200
        verify_both_ways(cli, key)
        cli("log", "verify", "--checkpoint", "kept")
        assert cli.records(kind="change", action="prune")
        assert all(name.endswith(".jsonl") for name in names(cli))


@pytest.mark.parametrize("fill", [take_blocks, take_inodes, take_both, take_the_stores_room])
@pytest.mark.parametrize("runs", [False, True])
def test_a_disk_that_something_else_filled_is_pruned(disk, cli, agent, other, serve, fill, runs):
    client, key = Client(serve("--log-file-size", "8K"), agent), key_of(cli)
    write_files(cli, client, 4)
    if not runs:
        client.proxy.stop()
    fill(disk)
    if runs and fill != take_inodes:
        send_until_refused(client)
    assert cli.json(*ALL)["files"] >= 3
    client = client if runs else Client(serve(), agent)
    wait_for(lambda: client.get("https://other.test/after").status == 200)
    verify_both_ways(cli, key)


def test_the_store_leaves_a_little_new_room_to_the_log(disk, cli, agent, other, serve):
    """The store's smallest reserve would fit, and no pruning could then take that back."""
    take_the_stores_room(disk)
    ballast = disk / "ballast"
    os.truncate(ballast, ballast.stat().st_size - (80 << 10))
    cli("allow", "a-commit.test")
    client = Client(serve(), agent)
    with client.tunnel("other.test") as wire:
        assert {wire.ask(target=LONG, host="other.test").status for _ in range(16)} == {200}


def test_newer_records_and_a_linked_copy_outlast_it(disk, cli, agent, other, serve):
    client = Client(serve("--log-file-size", "8K"), agent)
    write_files(cli, client, 3)
    client.get("https://other.test/kept")
    kept = cli.record(path="/kept")
    first = cli.home / "audit" / names(cli)[0]
    content = first.read_bytes()
    os.link(first, disk / "copy")
    take_blocks(disk)
    send_until_refused(client)
    cli("log", "prune", "--before", kept["time"])
    assert (first.exists(), (disk / "copy").read_bytes()) == (False, content)
    assert cli.record(path="/kept") == kept
    cli("log", "verify")


def test_without_an_inode_a_chain_keeps_its_only_file(disk, cli, agent, other, serve):
    take_inodes(disk)
    assert "no inode" in cli(*ALL).stderr
    assert Client(serve(), agent).get("https://other.test/").status == 200


@pytest.fixture
def pruned_before(disk, cli, agent, serve):
    """Two chains. The second is in use, and the record of its pruning is in the first."""
    first = serve()
    cli("allow", "second-chain.test")
    first.stop()
    cli(*ALL)
    for path in (disk / "audit").iterdir():
        os.utime(path, (1, 1))
    cli("allow", "another-day.test")
    shutil.copytree(disk, cli.folder / "before")
    return key_of(cli)


@contextlib.contextmanager
def second_chain_in_use(serve):
    first, second = serve(), serve()
    first.stop()
    yield
    second.stop()


def prune_until_killed(cli, call, count):
    killer = ["strace", "-fo/dev/null", f"-einject=?{call}:signal=KILL:when={count}"]
    quiet = {"stdout": subprocess.DEVNULL, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
    status = cli.start(*ALL, wrapper=killer, **quiet).wait(PATIENCE)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def start_again(cli, disk):
    for path in disk.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(cli.folder / "before", disk, dirs_exist_ok=True)


@pytest.mark.parametrize("is_full", [False, True])
def test_a_pruning_survives_a_kill_before_each_step(disk, cli, serve, pruned_before, is_full):
    notes = 0
    for call in CHANGING_CALLS:
        for count in itertools.count(1):
            start_again(cli, disk)
            with second_chain_in_use(serve):
                if is_full:
                    take_blocks(disk)
                was_killed = prune_until_killed(cli, call, count)
                verify_both_ways(cli, pruned_before)
                notes += any(name.startswith("pruned.") for name in names(cli))
                (disk / "ballast").unlink(missing_ok=True)
            cli(*ALL)
            verify_both_ways(cli, pruned_before)
            assert all(name.endswith(".jsonl") for name in names(cli))
            if not was_killed:
                break
    assert notes


@pytest.mark.parametrize("forgery", ["removed", "renumbered", "unsigned", "other chain"])
def test_a_note_explains_only_what_was_pruned(disk, cli, serve, pruned_before, forgery):
    with second_chain_in_use(serve):
        take_blocks(disk)
        assert prune_until_killed(cli, "ftruncate", 1)
        (disk / "ballast").unlink()
    verify_both_ways(cli, pruned_before)
    (note,) = (disk / "audit").glob("pruned.*")
    _, kept, _, signature = note.name.split(".")
    chain, number = kept.split("-")
    if forgery == "removed":
        note.unlink()
    elif forgery == "renumbered":
        note.rename(note.with_name(f"pruned.{chain}-{int(number) + 1:06}.jsonl.{signature}"))
    elif forgery == "unsigned":
        note.rename(note.with_name(f"pruned.{kept}.jsonl.{signature[::-1]}"))
    else:
        (disk / "audit" / next(name for name in names(cli) if chain not in name)).unlink()
    verify_both_ways(cli, pruned_before, status=1)
    cli("log", "prune", "--before", "2001-01-01")
    cli("log", "verify", status=1)


@pytest.mark.parametrize("fill", [take_blocks, take_inodes])
def test_compressing_without_room_loses_nothing(disk, cli, agent, other, serve, fill):
    client = Client(serve("--log-file-size", "8K"), agent)
    write_files(cli, client, 2)
    client.proxy.stop()
    before = names(cli), cli.records()
    fill(disk)
    assert "coatcheck log prune" in cli("log", "compress", status=1).stderr
    assert (names(cli), cli.records()) == before
    cli("log", "verify")


@pytest.mark.parametrize("is_full", [False, True])
def test_a_pruning_does_not_explain_files_that_were_emptied(
    disk, cli, agent, other, serve, is_full
):
    client = Client(serve("--log-file-size", "8K"), agent)
    cli("allow", "second-chain.test")
    client.get("https://other.test/recent")
    recent = cli.record(path="/recent")
    write_files(cli, client, 4)
    client.proxy.stop()
    files = [disk / "audit" / name for name in names(cli)]
    chain = next(file for file in files if b"/recent" in file.read_bytes()).name.split("-")[0]
    emptied = [file for file in files if file.name.startswith(chain)][:-1]
    for file in emptied:
        file.write_bytes(b"")
    if is_full:
        take_blocks(disk)
    assert cli.json("log", "prune", "--before", recent["time"])["files"] == 1
    for file in emptied:
        file.unlink()
    assert cli("log", "verify", status=1).stdout.count("the file is missing") == len(emptied)


@pytest.mark.parametrize("command", ["agent rm builder", "secret rm API_KEY", "secret rm WORN"])
def test_revoking_succeeds_among_thousands_of_records(disk, cli, agent, command):
    isolation.mount("none", disk, b"tmpfs", MS_REMOUNT, options=b"size=16m")
    cli.add_secret("WORN", "--guard-only", value=pem())
    for _ in range(12):
        cli.rotate_secret("WORN", made_up_secret(length=200))
    policy = json.loads(cli("policy", "export").stdout)
    policy["agents"] += [{"name": f"agent-{number}"} for number in range(1500)]
    policy["rules"] += [{"action": "allow", "pattern": f"{number}.test"} for number in range(1500)]
    cli("policy", "apply", "-", stdin=json.dumps(policy))
    if "WORN" in command:  # Ending a guard needs its record, so the log keeps a little room.
        for file in (disk / "audit").glob("*.jsonl"):
            room = ["--offset", str(file.stat().st_size), "--length", "4096"]
            subprocess.run(["fallocate", "--keep-size", *room, file], check=True)
    with (disk / "ballast").open("wb", buffering=0) as ballast:
        ballast.write(bytes(free(disk)))
    assert free(disk) == 0
    noun, _, name = command.split()
    cli(*command.split())
    assert name not in [listed["name"] for listed in cli.json(noun, "list")]


def test_an_idempotency_key_neither_stops_a_revocation_nor_takes_its_room(disk, cli, agent, serve):
    serve("--console", "127.0.0.1:0")
    api = Api.of_new_operator(cli, "root", "admin")
    api("POST", "agents", {"name": "job"}, {"Idempotency-Key": "early"})
    take_blocks(disk)
    size = (disk / "store/data.mdb").stat().st_size
    for number in range(100):
        api("PATCH", "agents/job", {}, {"Idempotency-Key": f"idle-{number}"})
    assert (disk / "store/data.mdb").stat().st_size == size

    key = {"Idempotency-Key": "late"}
    for path, body in (("agents", {}), ("commands", {"command": "agent list"})):
        assert "Key cannot be stored" in api("POST", path, body, key, 503)["detail"]
    api("POST", "agents", {"name": "job"}, {"Idempotency-Key": "early"}, 201)
    api("PATCH", "agents/job", {"paused": True}, key)
    api("DELETE", f"agents/{agent.name}", None, key)
    api("PATCH", "operators/root", {"role": "auditor"}, key)
    assert [(each["name"], each["paused"]) for each in cli.json("agent", "list")] == [("job", True)]


def test_revoking_succeeds_after_the_store_was_compacted(disk, cli, agent):
    cli("key", "rotate")
    take_blocks(disk)
    cli("agent", "rm", agent.name)


def test_a_lock_file_that_cannot_be_made_is_an_error_and_no_crash(disk, cli, agent):
    (cli.home / "store/lock.mdb").unlink()
    take_blocks(disk)
    assert "No space left on device" in cli("agent", "list", status=1).stderr
