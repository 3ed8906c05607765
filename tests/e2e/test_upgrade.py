"""Homes and backups that the last release wrote, in the hands of this program."""

import itertools
import os
import re
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import PATIENCE, isolation, wait_for
from support.client import Client
from support.release import FullHome, Release, differences, outcome, views
from support.store import reading, writing

# `make test-upgrade` builds the release and sets this. `make test` leaves the file out.
__test__ = "COATCHECK_RELEASE" in os.environ

WRITING_CALLS = ["write", "pwrite64", "writev", "pwritev", "fsync", "fdatasync", "ftruncate"]
WRITING_CALLS += ["fallocate", "rename", "renameat2", "link", "linkat", "unlink"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# Parts of settings, and of the JSON that held them. Only the records' names may show.
SETTINGS = rb'\.test|"uid"|"hosts"|"pattern"|Sealed02|placeholder|NARROW_VARIABLE|127\.0\.0\.77'
DOCTOR = ("doctor", "--listen", "127.0.0.1:0")


@pytest.fixture
def old(cli):
    return Release(cli)


@pytest.fixture
def secret(old):
    old.add_secret("API_KEY", "--host", "api.test")
    return old.rotate_secret("API_KEY")


@pytest.fixture
def agent(old, secret):
    old("deny", "api.test/admin")
    return old.add_agent("builder", "--secret", secret.name)


def store_file(cli):
    return (cli.home / "store/data.mdb").read_bytes()


def format_of(cli):
    with writing(cli.home) as store:
        return int(store.get_raw("meta", "format"))


def assert_no_setting_shows(cli):
    assert set(re.findall(SETTINGS, store_file(cli))) == set()


def assert_works(client, origin, secret):
    assert client.get("https://api.test/", secret.bearer).status == 200
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert client.get("https://api.test/admin").status == 403


def replace_folder(folder, source):
    shutil.rmtree(folder)
    shutil.copytree(source, folder)


def killed_at(cli, command, call, count):
    """Whether the command got as far as that call, where it is killed before the call is made."""
    killer = ["strace", "-fo/dev/null", f"-einject=?{call}:signal=KILL:when={count}"]
    env = {"ASAN_OPTIONS": "detect_leaks=0"}
    status = cli.start(*command, wrapper=killer, env=env, **QUIET).wait(PATIENCE)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def each_kill(cli, *command):
    """Kills the command before each of its writes in turn, each time on the home as it is now."""
    shutil.copytree(cli.home, cli.folder / "before")
    for call in WRITING_CALLS:
        for count in itertools.count(1):
            replace_folder(cli.home, cli.folder / "before")
            if not killed_at(cli, command, call, count):
                break
            print("killed at", call, count)
            yield


@pytest.mark.parametrize("way", ["in place", "restored into a new home", "restored over itself"])
def test_all_that_the_release_stored_goes_on(request, cli, old, serve, authority, way):
    home = FullHome(old, request)
    assert format_of(cli) == 3
    assert re.search(SETTINGS, store_file(cli))
    assert list(cli.home.glob("audit/*.zst"))
    keeps_home = way != "restored into a new home"
    if not keeps_home:
        shutil.rmtree(cli.home)
        cli("restore", "saved", "--key-file", "saved.key")
    elif way == "restored over itself":
        # Nothing differs from the backup yet, so nothing may count as lost.
        assert cli("restore", "saved").stderr == "coatcheck: restored\n"
        cli("agent", "rotate", "builder")
        cli("secret", "rm", "LOGIN")
        cli("deny", "api.test")
        cli("key", "rotate")
        cli("restore", "saved", "--key-file", "saved.key", "--force")

    home.assert_says_the_same(cli, keeps_home)
    assert format_of(cli) == 4
    assert_no_setting_shows(cli)
    proxy = serve()
    client = home.client(proxy)
    home.assert_swaps_the_same(client)
    home.assert_guards_the_same(client)
    home.assert_tokens_go_on(cli, client)
    home.assert_decides_the_same(cli, client, keeps_home)
    home.assert_tunnels(home.client(proxy), authority)

    found = cli.json("doctor", "--listen", proxy.endpoint)
    assert [row for row in found if row["status"] != "ok"] == []
    cli("ca", "rotate", "--finish")
    assert outcome(home.client(proxy)) == (200, None)
    proxy.stop()
    assert cli.records(host="hooks.test")
    cli("log", "verify")
    if keeps_home:
        cli("log", "verify", "--checkpoint", "checkpoint")
        # The release knew no actions, so its requests read as having none.
        log = re.sub(r'"actions":\[\],|,"cursor":"[^"]*"', "", cli("log", "--json").stdout)
        assert log.startswith(home.log)
        assert cli.record(path="/kept")


def test_the_chain_of_the_log_goes_on(cli, old, agent):
    (old.folder / "checkpoint").write_text(old("log", "checkpoint").stdout)
    (file,) = cli.home.glob("audit/*.jsonl")
    before = file.read_text()
    cli("allow", "later.test")
    assert {path.name.split("-")[0] for path in file.parent.iterdir()} == {file.name.split("-")[0]}
    assert file.read_text().startswith(before)
    cli("log", "verify", "--checkpoint", "checkpoint")
    file.unlink()
    cli("log", "verify", status=1)


def test_a_migration_survives_a_kill_before_each_write(cli, old, agent, secret, serve, origin):
    for number in range(3):  # Enough for several pages, and so several writes.
        old.add_secret(f"LONG_{number}", "--guard-only", value=secrets.token_hex(3000))
    policy = old("policy", "export").stdout
    said, formats = views(old), []
    for _ in each_kill(cli, "secret", "list"):
        formats.append(format_of(cli))
        if formats[-1] == 3:
            assert old("policy", "export").stdout == policy
            old(*DOCTOR)
        assert cli("secret", "list").stderr == ""
        assert differences(said, views(cli)) == []
        assert_no_setting_shows(cli)
        assert (cli.home / "store-format").exists()
        cli("log", "verify")
        client = Client(serve(), agent)
        assert_works(client, origin, secret)
        client.proxy.stop()
    assert min(formats.count(3), formats.count(4)) >= 2, formats


def test_the_old_store_stays_out_even_if_its_pages_could_not_be_erased_yet(cli, old, agent):
    before = store_file(cli)
    with reading(cli.home):
        assert "upgrade is not finished" in cli("agent", "rm", agent.name).stderr
    migrated = store_file(cli)
    (cli.home / "store/data.mdb").write_bytes(before)
    assert "format 3 again" in cli("agent", "list", status=1).stderr
    (cli.home / "store/data.mdb").write_bytes(migrated)
    assert cli("agent", "list").stderr == ""
    assert_no_setting_shows(cli)


def test_processes_that_migrate_at_once_lose_no_change(cli, old, agent, secret, serve, origin):
    names = [f"racer-{number}" for number in range(4)]

    inode = (cli.home / "store/data.mdb").stat().st_ino

    def queued():
        """One waits in LMDB, and the others for the lock on the file that it holds meanwhile."""
        return len(re.findall(rf"-> OFDLCK .*:{inode} ", Path("/proc/locks").read_text()))

    # Each has seen format 3 by the time that the first may write.
    with writing(cli.home):
        racers = [cli.start("agent", "add", name, **QUIET) for name in names]
        wait_for(lambda: queued() == len(names) - 1, "them to wait for the store")
    assert [racer.wait(PATIENCE) for racer in racers] == [0] * len(names)
    assert sorted(listed["name"] for listed in cli.json("agent", "list")) == ["builder", *names]
    assert_no_setting_shows(cli)
    assert_works(Client(serve(), agent), origin, secret)
    cli("log", "verify")


def test_a_wrong_key_leaves_the_store_as_it_was(cli, old, agent):
    key, said, before = cli.home / "master.key", views(old), store_file(cli)
    right = key.read_text()
    key.write_text(secrets.token_hex(32))
    for command in ("secret list", "allow a.test", "key rotate", "serve --listen 127.0.0.1:0"):
        assert "wrong master key" in cli(*command.split(), status=1).stderr
    assert store_file(cli) == before
    key.write_text(right)
    assert views(old) == said
    assert differences(said, views(cli)) == []


def test_a_rotation_that_the_release_left_unfinished_is_settled(cli, old, agent):
    key, following = cli.home / "master.key", cli.home / "master.key.next"
    first, policy, seen = key.read_text(), old.json("policy", "export"), set()
    for _ in each_kill(old, "key", "rotate"):
        if not following.exists():
            continue
        assert cli("secret", "list").stderr == ""
        assert not following.exists()
        seen.add(key.read_text() == first)
        assert differences(policy, cli.json("policy", "export")) == []
        assert cli.agent("builder") == agent
        assert_no_setting_shows(cli)
        cli("log", "verify")
    assert seen == {False, True}


@pytest.mark.parametrize("damage", ["secret's value", "secret's JSON", "deny's JSON"])
def test_a_damaged_record_blocks_requests_until_it_is_removed(
    cli, old, agent, secret, serve, origin, damage
):
    old.add_secret("SPARE", "--guard-only")
    rule = old("deny", "spare.test").stdout.strip()
    noun, name = ("rule", rule) if "deny" in damage else ("secret", "SPARE")
    with writing(cli.home) as store:
        text = store.get_raw(f"{noun}s", name)
        damaged = text[:-9] if "JSON" in damage else text.replace(b"Sealed02", b"Sealed03")
        store.put_raw(f"{noun}s", name, damaged)
    said = cli("serve", "--listen", "127.0.0.1:0", status=1).stderr
    assert (name in said, "damaged" in said, format_of(cli)) == (True, True, 4)
    assert name in cli("check", "builder", "GET", "https://api.test/", status=1).stderr
    assert name in cli(*DOCTOR, status=1).stdout
    cli(noun, "rm", name)
    assert_works(Client(serve(), agent), origin, secret)
    cli(*DOCTOR)


def test_a_server_of_the_release_refuses_once_the_home_has_migrated(
    request, cli, old, agent, secret, serve, origin
):
    client = Client(old.serve(request), agent)
    assert_works(client, origin, secret)
    with client.tunnel() as wire:
        assert wire.ask(headers=secret.bearer).status == 200
        count = len(origin.requests)
        cli("secret", "list")
        assert wire.ask(headers=secret.bearer).status == 503
    assert outcome(client, "https://api.test/", secret.bearer)[0] == 503
    cli("allow", "later.test")
    assert outcome(client, "https://api.test/", secret.bearer)[0] == 503
    assert len(origin.requests) == count
    client.proxy.stop()
    assert "newer coatcheck" in old("secret", "list", status=1).stderr

    assert_works(Client(serve(), agent), origin, secret)
    assert_no_setting_shows(cli)
    cli(*DOCTOR)
    cli("log", "verify")


def test_a_store_of_format_3_cannot_be_put_back_but_its_backup_can(
    cli, old, agent, secret, serve, origin
):
    old("backup", "saved")
    shutil.copytree(cli.home / "store", cli.folder / "format-3")
    cli("secret", "list")
    replace_folder(cli.home / "store", cli.folder / "format-3")
    before = store_file(cli)
    for command in ("secret list", "backup -", "key rotate", "serve --listen 127.0.0.1:0"):
        assert "format 3 again" in cli(*command.split(), status=1).stderr
    assert store_file(cli) == before
    assert "move store/ aside" in cli(*DOCTOR, status=1).stdout
    (cli.home / "store").rename(cli.folder / "aside")
    cli("restore", "saved")
    assert_works(Client(serve(), agent), origin, secret)
    cli("log", "verify")


def test_revoking_succeeds_on_a_full_disk_after_a_migration(isolated, cli, old):
    cli.home.mkdir()
    isolation.mount("none", cli.home, b"tmpfs", options=b"size=2m,mode=700")
    try:
        old("agent", "add", "builder")
        cli("agent", "list")
        with (cli.home / "ballast").open("wb", buffering=0) as ballast:
            ballast.write(bytes(4 << 20))
        cli("agent", "rm", "builder")
    finally:
        isolation.call("umount", bytes(cli.home))
