"""`doctor` finds each fault, and its advice mends it."""

import secrets
import subprocess

import pytest

from support import isolation
from support.client import Client


def findings(cli, *options, status=0, **settings):
    options = options or ("--listen", "127.0.0.1:0")
    return {row["check"]: row for row in cli.json("doctor", *options, status=status, **settings)}


def test_a_sound_home_and_a_running_server(cli, agent, proxy):
    found = findings(cli, "--listen", proxy.endpoint)
    assert list(found) == [
        "home",
        "key",
        "store",
        "ca",
        "log",
        "disk",
        "server",
        "listener",
        "namespaces",
        "landlock",
    ]
    del found["landlock"]  # That is up to the kernel.
    assert {row["status"] for row in found.values()} == {"ok"}
    assert cli.records() == []


def test_without_landlock_it_warns_and_a_server_still_works(cli, agent, origin, serve):
    lacking = ["strace", "-Dfo/dev/null", "--seccomp-bpf", "-etrace=landlock_create_ruleset"]
    lacking.append("-einject=landlock_create_ruleset:error=ENOSYS")
    settings = {"wrapper": lacking, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
    assert findings(cli, **settings)["landlock"]["status"] == "warning"
    assert Client(serve(**settings), agent).get("https://api.test/").status == 200


def test_it_makes_no_home(cli):
    found = findings(cli)
    assert (found["home"]["status"], found["listener"]["status"]) == ("warning", "warning")
    assert not cli.home.exists()


def test_an_open_home_is_mended_by_the_advice(cli, secret):
    cli.home.chmod(0o755)
    assert "To mend: chmod 700" in cli("doctor", "--listen", "127.0.0.1:0").stdout
    subprocess.run(["sh", "-c", findings(cli)["home"]["remedy"]], check=True)
    assert findings(cli)["home"]["status"] == "ok"


@pytest.mark.parametrize(
    ("spoil", "check", "cause"),
    [
        (lambda home: (home / "master.key").unlink(), "key", "is missing"),
        (lambda home: (home / "master.key").chmod(0o644), "key", "other users"),
        (lambda home: (home / "master.key").write_text(secrets.token_hex(32)), "store", "wrong"),
        (lambda home: (home / "store/data.mdb").write_text(""), "store", "damaged"),
        (lambda home: (home / "store").rename(home / "gone"), "home", "no store"),
    ],
)
def test_a_broken_home_is_a_problem(cli, secret, spoil, check, cause):
    spoil(cli.home)
    found = findings(cli, status=1)[check]
    assert found["status"] == "problem"
    assert cause in found["detail"]


def test_a_ca_near_its_end(cli, tmp_path):
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 9"
    making += " -subj /CN=brief -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"
    subprocess.run(making.split(), cwd=tmp_path, check=True, capture_output=True)
    cli("ca", "import", "--cert", "ca.pem", "--key", "ca.key")
    found = findings(cli)["ca"]
    assert (found["status"], found["detail"]) == ("warning", "expires within 9 days")


def test_a_disk_that_is_nearly_full(isolated, cli):
    cli.home.mkdir()
    isolation.mount("none", cli.home, b"tmpfs", options=b"size=4m,mode=700")
    try:
        cli("allow", "a.test")
        assert findings(cli, status=1)["disk"]["status"] == "problem"
    finally:
        isolation.call("umount", bytes(cli.home))


def test_another_program_on_the_port(cli, plain):
    found = findings(cli, "--listen", plain.endpoint, status=1)["listener"]
    assert "coatcheck does not answer" in found["detail"]


def test_without_bubblewrap(cli):
    assert "bubblewrap" in findings(cli, env={"PATH": cli.folder})["namespaces"]["remedy"]


def test_without_user_namespaces(isolated, cli):
    wrapper = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    assert "allow user namespaces" in findings(cli, wrapper=wrapper)["namespaces"]["remedy"]
