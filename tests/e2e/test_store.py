"""The home: how it comes to be, and what happens when it cannot be used."""

import os
import secrets
import shutil
import stat
import subprocess
import time

import pytest

from support import PATIENCE, made_up_secret, wait_for
from support.client import Client
from support.store import writing
from support.wire import request
from support.witness import forms_in


def contents(folder):
    """Every file but LMDB's lock file, which readers write to."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "lock.mdb"]
    return {path: path.read_bytes() for path in paths}


def assert_refused_untouched(cli, cause):
    before = contents(cli.home)
    for command in (["secret", "list"], ["allow", "new.test"], ["ca", "export"]):
        result = cli(*command, status=1)
        assert cause in result.stderr
        assert result.stdout == ""
    assert contents(cli.home) == before


def test_a_new_home_is_private_whatever_the_umask(cli):
    cli("allow", "a.test", umask=0)
    for path in [cli.home, *cli.home.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_an_empty_folder_becomes_private_and_a_shared_one_keeps_its_mode(cli):
    for name, others, mode in (("empty", [], 0o700), ("shared", ["notes"], 0o755)):
        folder = cli.folder / name
        folder.mkdir()
        folder.chmod(0o755)
        for other in others:
            (folder / other).touch()
        cli("ca", "export", "--home", folder)
        assert stat.S_IMODE(folder.stat().st_mode) == mode


def test_the_home_is_found_in_the_documented_order(cli):
    state = cli.folder / "state"
    places = [
        (["--home", "given"], {}, cli.folder / "given"),
        ([], {"XDG_STATE_HOME": state}, cli.home),
        ([], {"COATCHECK_HOME": None, "XDG_STATE_HOME": state}, state / "coatcheck"),
        (
            [],
            {"COATCHECK_HOME": "", "XDG_STATE_HOME": "relative"},
            cli.user_home / ".local/state/coatcheck",
        ),
    ]
    for options, env, expected in places:
        assert not expected.exists()
        cli(*options, "ca", "export", env=env)
        assert (expected / "master.key").exists()


def test_racing_first_commands_agree_on_one_home(cli):
    racers = [cli.start("ca", "export", stdout=subprocess.PIPE) for _ in range(12)]
    certificates = {racer.communicate(timeout=PATIENCE)[0].decode() for racer in racers}
    assert [racer.returncode for racer in racers] == [0] * 12
    assert certificates == {cli("ca", "export").stdout}


def test_a_home_whose_maker_was_killed_is_finished_by_the_next_command(cli):
    for step in range(25):
        home = cli.folder / f"home{step}"
        with cli.start("ca", "export", "--home", home, stdout=subprocess.DEVNULL) as maker:
            wait_for(home.exists)
            time.sleep(step / 4000)
            maker.kill()
        assert "BEGIN CERTIFICATE" in cli("ca", "export", "--home", home).stdout


def test_a_half_written_first_store_is_started_afresh(cli):
    (cli.home / "store.new").mkdir(parents=True)
    (cli.home / "store.new/data.mdb").write_bytes(os.urandom(5000))
    cli("ca", "export")
    assert [path.name for path in cli.home.glob("store*") if path.is_dir()] == ["store"]


def test_the_key_can_live_elsewhere(cli):
    elsewhere = {"COATCHECK_KEY_FILE": cli.folder / "keys/coatcheck.key"}
    certificate = cli("ca", "export", env=elsewhere).stdout
    assert_refused_untouched(cli, "COATCHECK_KEY_FILE")
    assert cli("ca", "export", env=elsewhere).stdout == certificate


def test_a_key_made_beforehand_is_used_and_kept(cli):
    key, text = cli.folder / "key", secrets.token_hex(32).encode() + b"\r\n"
    key.write_bytes(text)
    key.chmod(0o400)
    cli("ca", "export", env={"COATCHECK_KEY_FILE": key})
    assert key.read_bytes() == text
    assert not (cli.home / "master.key").exists()


DAMAGE = {
    "wrong key": (lambda key, data: key.write_text(secrets.token_hex(32)), "wrong master key"),
    "missing key": (lambda key, data: key.unlink(), "is missing"),
    "empty key": (lambda key, data: key.write_text(""), "not a master key"),
    "key open to all": (lambda key, data: key.chmod(0o604), "chmod 600"),
    "key open to the group": (lambda key, data: key.chmod(0o640), "chmod 600"),
    "empty store": (lambda key, data: data.write_bytes(b""), "damaged"),
    "overwritten store": (lambda key, data: data.write_bytes(os.urandom(40000)), "damaged"),
    "store cut at a page": (
        lambda key, data: os.truncate(data, 2 * os.sysconf("SC_PAGESIZE")),
        "damaged",
    ),
    "store cut in a page": (lambda key, data: os.truncate(data, 9000), "damaged"),
    "missing data file": (lambda key, data: data.unlink(), "data.mdb is missing"),
    "missing store": (lambda key, data: shutil.rmtree(data.parent), "no store"),
    "newer store": (
        lambda key, data: data.write_bytes(data.read_bytes().replace(b"format4", b"format9")),
        "newer coatcheck",
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_home_that_cannot_be_used_is_refused_and_left_alone(cli, secret, kind):
    damage, cause = DAMAGE[kind]
    damage(cli.home / "master.key", cli.home / "store/data.mdb")
    assert_refused_untouched(cli, cause)


def test_a_home_that_is_a_file_is_an_error(cli):
    cli.home.touch()
    assert "is not a folder" in cli("secret", "list", status=1).stderr


def test_keys_are_stored_only_as_ciphertext(cli, agent):
    stored = b"".join(contents(cli.home).values())
    assert b"builder" in stored
    assert agent.key.encode() not in stored
    assert b"PRIVATE KEY" not in stored


def test_neither_the_store_nor_a_backup_shows_a_setting(cli):
    options = ("--host", "hidden.test/hidden-path", "--in", "header:X-Hidden", "--env", "HIDDEN")
    secret = cli.add_secret("KEY", *options, "--require-json", "/hidden=1")
    cli("agent", "add", "builder", "--secret", "KEY", "--from", "192.0.2.77")
    cli("deny", "hidden.test/admin")
    cli("capture", "hidden.test/token", "--field", "/hidden", "--host", "hidden.test")
    store = (cli.home / "store/data.mdb").read_bytes()
    backup = cli("backup", "-").stdout.encode()
    for setting in ("hidden", "X-Hidden", "HIDDEN", "192.0.2.77", secret.placeholder, '"uid"'):
        assert forms_in(store + backup, setting) == [], setting


def test_concurrent_changes_are_all_kept(cli):
    names = [f"KEY_{number}" for number in range(8)]
    for name in names:
        cli.add_secret(name, "--host", "api.test")
    cli("agent", "add", "builder")
    editors = [cli.start("agent", "edit", "builder", "--add-secret", name) for name in names]
    assert [editor.wait(PATIENCE) for editor in editors] == [0] * len(names)
    assert sorted(cli.json("agent", "show", "builder")["secrets"]) == names


def test_of_racing_adds_of_one_name_exactly_one_wins(cli):
    command = ("secret", "add", "KEY", "--host", "api.test", "--from-env", "VALUE")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    racers = [cli.start(*command, env={"VALUE": made_up_secret()}, **pipes) for _ in range(6)]
    printed = b"".join(racer.communicate(timeout=PATIENCE)[0] for racer in racers)
    assert sorted(racer.returncode for racer in racers) == [0, 1, 1, 1, 1, 1]
    assert printed.decode().strip() == cli.json("secret", "show", "KEY")["placeholder"]


def test_a_store_that_cannot_grow_loses_nothing_and_the_log_says_so(cli, secret):
    limit = ["prlimit", f"--fsize={(cli.home / 'store/data.mdb').stat().st_size}"]
    words = ("secret", "add", "LARGE", "--host", "api.test")
    result = cli(*words, stdin=made_up_secret(length=16000), wrapper=limit, status=1)
    assert "cannot write to the store" in result.stderr
    assert [listed["name"] for listed in cli.json("secret", "list")] == [secret.name]
    assert [r["action"] for r in cli.records(kind="change", name="LARGE")] == ["add", "abandon"]


def test_a_format_that_was_never_released_is_refused(cli, secret):
    with writing(cli.home) as store:
        store.put_raw("meta", "format", "1")
    assert_refused_untouched(cli, "never released")


def test_a_store_does_not_become_format_3_by_claiming_it(cli, secret):
    with writing(cli.home) as store:
        store.put_raw("meta", "format", "3")
    assert_refused_untouched(cli, "damaged")


class Tampering:
    """Edits of the store's file that need no key. The agent has lost a secret since `earlier`."""

    def __init__(self, cli, secret):
        self.cli, self.secret = cli, secret
        self.withdrawn = cli.add_secret("WITHDRAWN", "--host", "api.test")
        cli("agent", "edit", "builder", "--add-secret", "WITHDRAWN")
        with writing(cli.home) as store:
            self.earlier = store.get_raw("agents", "builder")
        cli("agent", "edit", "builder", "--remove-secret", "WITHDRAWN")
        self.deny = cli("deny", "api.test/admin").stdout.strip()
        cli("backup", "saved")

    def apply(self, kind):
        with writing(self.cli.home) as store:
            if kind == "changed secret":
                store.flip_a_bit("secrets", self.secret.name)
            elif kind == "removed deny":
                store.delete_raw("rules", self.deny)
            else:
                store.put_raw("agents", "builder", self.earlier)

    def assert_is_not_acted_on(self, client, origin):
        """A server may go on with the policy that it has verified, or refuse everything."""
        count = len(origin.requests)
        assert status_of(client, "/admin", self.secret) in (403, 503)
        assert status_of(client, "/", self.withdrawn) in (403, 503)
        assert len(origin.requests) == count
        if (status := status_of(client, "/", self.secret)) == 200:
            assert origin.last["Authorization"] == f"Bearer {self.secret.value}"
        return status


def status_of(client, path, secret):
    """The proxy may refuse as early as the CONNECT."""
    with client.dial() as wire:
        wire.send(request("CONNECT", "api.test:443", "api.test:443", client.credentials))
        if (status := wire.read_head().status) != 200:
            return status
        wire.start_tls(client.tls, server_hostname="api.test")
        wire.send(request("GET", path, "api.test", secret.bearer))
        return wire.read_response().status


@pytest.fixture
def tampering(cli, agent, secret):
    return Tampering(cli, secret)


each_tampering = pytest.mark.parametrize("kind", ["changed secret", "removed deny", "older agent"])


@each_tampering
def test_a_server_does_not_start_on_a_store_that_was_tampered_with(cli, tampering, kind):
    tampering.apply(kind)
    result = cli("serve", "--listen", "127.0.0.1:0", status=1)
    assert ("damaged" in result.stderr, result.stdout) == (True, "")
    assert "damaged" in cli("check", "builder", "GET", "https://api.test/admin", status=1).stderr


@each_tampering
def test_a_running_server_never_acts_on_tampering(cli, tampering, client, origin, kind):
    assert tampering.assert_is_not_acted_on(client, origin) == 200
    tampering.apply(kind)
    tampering.assert_is_not_acted_on(client, origin)
    # The later ones write to the very tables and records, and must not make them pass as sound.
    for change in (
        "agent add later",
        "deny later.test",
        "agent edit builder --rate 1000/1s",
        "secret edit API_KEY --add-host later.test",
    ):
        cli(*change.split(), status=None)
        tampering.assert_is_not_acted_on(client, origin)
    assert "damaged" in cli("serve", "--listen", "127.0.0.1:0", status=1).stderr


@each_tampering
def test_no_new_key_or_backup_vouches_for_tampering(cli, tampering, kind):
    tampering.apply(kind)
    kept = [cli.home / "master.key", cli.folder / "saved"]
    before = [path.read_bytes() for path in kept]
    for command in ("key rotate", "backup saved", "backup new", "backup -"):
        result = cli(*command.split(), status=1)
        assert ("damaged" in result.stderr, result.stdout) == (True, ""), result.stderr
    assert [path.read_bytes() for path in kept] == before
    assert not (cli.folder / "new").exists()
    assert not (cli.home / "master.key.next").exists()


@each_tampering
def test_the_advice_of_doctor_mends_tampering(cli, tampering, agent, serve, origin, kind):
    doctor = ("doctor", "--listen", "127.0.0.1:0")
    policy = cli("policy", "export").stdout
    tampering.apply(kind)
    (found,) = (row for row in cli.json(*doctor, status=1) if row["status"] == "problem")
    assert (found["check"], "damaged" in found["detail"]) == ("store", True)
    assert "coatcheck restore FILE" in found["remedy"]
    if "move store/ aside" in found["remedy"]:
        (cli.home / "store").rename(cli.folder / "aside")
    cli("restore", "saved")
    cli(*doctor)
    cli("log", "verify")
    assert cli("policy", "export").stdout == policy
    assert tampering.assert_is_not_acted_on(Client(serve(), agent), origin) == 200


@each_tampering
def test_a_restore_mends_tampering_under_a_running_server(cli, tampering, client, origin, kind):
    tampering.apply(kind)
    cli("restore", "saved", "--force")
    assert tampering.assert_is_not_acted_on(client, origin) == 200
    cli("key", "rotate")
    cli("log", "verify")


def store_problem(cli):
    rows = cli.json("doctor", "--listen", "127.0.0.1:0", status=1)
    return next(
        row["detail"] for row in rows if (row["check"], row["status"]) == ("store", "problem")
    )


@pytest.mark.parametrize("noun", ["agent", "secret"])
def test_a_removal_never_passes_over_what_the_index_was_made_to_forget(cli, agent, secret, noun):
    cli("allow", "own.test", "--agent", agent.name)
    with writing(cli.home) as store:
        store.drop_index()
    assert "index was altered" in store_problem(cli)
    name = (agent if noun == "agent" else secret).name
    assert "index was altered" in cli(noun, "rm", name, status=1).stderr


def test_a_new_key_rebuilds_the_index(cli, agent, secret):
    with writing(cli.home) as store:
        store.drop_index()
    cli("key", "rotate")
    cli("secret", "rm", secret.name)
    assert cli.json("agent", "show", agent.name)["secrets"] == []
    cli("doctor", "--listen", "127.0.0.1:0")


def test_an_address_that_two_keyless_agents_came_to_share_names_neither(cli, serve, origin):
    cli("allow", "api.test")
    cli("agent", "add", "first", "--keyless", "--from", "127.0.0.0/8")
    cli("agent", "add", "second", "--keyless", "--from", "192.0.2.1")
    proxy = serve()

    def status():
        wire = Client(proxy, None).dial()
        wire.send(request("CONNECT", "api.test:443", "api.test:443"))
        return wire.read_head().status

    assert status() == 200
    with writing(cli.home) as store:
        store.put("agents", "second", store.get("agents", "second").replace("192.0.2", "127.0.0"))
    assert status() == 407


def test_a_replaced_ca_cannot_be_put_back_for_a_command(cli):
    cli("ca", "export")
    with writing(cli.home) as store:
        stolen = store.get_raw("keys", "key:ca")
    cli("ca", "rotate", "--now")
    with writing(cli.home) as store:
        store.put_raw("keys", "key:ca", stolen)
    result = cli("ca", "export", status=1)
    assert ("damaged" in result.stderr, result.stdout) == (True, "")


def test_a_version_that_was_put_back_does_not_swallow_a_pause(cli, agent):
    cli("agent", "pause", agent.name)
    with writing(cli.home) as store:
        paused = store.get_raw("agents", agent.name)
    cli("agent", "resume", agent.name)
    with writing(cli.home) as store:
        store.put_raw("agents", agent.name, paused)
    assert "damaged" in cli("agent", "pause", agent.name, status=1).stderr


def test_a_restore_takes_no_timed_approval_from_a_record_that_was_put_back(cli, client, origin):
    rule = cli("ask", "api.test").stdout.strip()
    cli("backup", "saved")

    def held():
        wire = client.send("GET", "https://api.test/")
        (waiting,) = wait_for(lambda: cli.json("approval", "list"), "the request to wait")
        return wire, waiting["id"]

    wire, number = held()
    cli("approval", "allow", number, "--for", "1h")
    assert wire.read_response().status == 200
    with writing(cli.home) as store:
        exempting = store.get_raw("rules", rule)
    cli("rule", "rm", rule)
    cli("restore", "saved", "--force")
    with writing(cli.home) as store:
        store.put_raw("rules", rule, exempting)
    cli("restore", "saved", "--force")
    wire, number = held()
    cli("approval", "deny", number)
    assert wire.read_response().outcome == (403, "approval_denied")


def test_doctor_and_restore_agree_on_what_mends_a_damaged_list_of_log_files(cli, agent):
    cli("backup", "saved")
    with writing(cli.home) as store:
        store.delete_raw("audit_files", store.keys("audit_files")[0])
    assert "audit_files" in store_problem(cli)
    assert "store aside" in cli("restore", "saved", "--force", status=1).stderr
    (cli.home / "store").rename(cli.folder / "aside")
    cli("restore", "saved")
    cli("doctor", "--listen", "127.0.0.1:0")


def test_a_server_stops_serving_once_the_stores_file_has_been_replaced(cli, client, origin, secret):
    assert status_of(client, "/", secret) == 200
    (cli.home / "store").rename(cli.folder / "aside")
    shutil.copytree(cli.folder / "aside", cli.home / "store")
    wait_for(lambda: status_of(client, "/", secret) == 503, "the server to notice")
