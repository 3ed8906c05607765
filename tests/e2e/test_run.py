"""`coatcheck run`: its identity, what it hides and hands on, and what it says."""

import base64
import errno
import os
import re
import socket
import urllib.request

import pytest

from support import PATIENCE, wait_for
from support.issuers import Google, service_account
from support.network import Host
from support.user import PYTHON

WAIT = "echo ready; read -r line"
STATUS_OF = "curl -s -o /dev/null -w '%{http_code} ' "
CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
# Makes the named system call with arguments that no kernel accepts, and prints the errno.
CALL = """
import ctypes, sys
number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(sys.argv[1].encode())
ctypes.CDLL(None, use_errno=True).syscall(number, -1, 0, 0, 0, 0)
print(ctypes.get_errno())
"""


@pytest.fixture
def cli(user):
    return user


def variables(user, *options, env=None):
    listed = user("run", *options, "env", "-0", env=env).stdout
    return dict(line.split("=", 1) for line in listed.split("\0") if line)


def test_the_identity_lasts_only_as_long_as_the_command(user, secret, other):
    script = f"{WAIT}; {STATUS_OF} https://other.test"
    with user.running("--secret", "API_KEY", "--allow", "a.test", "sh", "-c", script) as run:
        (agent,) = user.json("agent", "list")
        assert agent["secrets"] == ["API_KEY"]
        user("allow", "other.test", "--agent", agent["name"])
        user("run", "true")
        assert run.communicate("\n", PATIENCE)[0] == "200 "
    assert user.json("agent", "list") == user.json("rule", "list") == []
    assert user.record(host="other.test")["agent"] == agent["name"]
    user("log", "verify")


def test_removing_the_agent_shuts_the_command_out(user, other):
    script = f"{WAIT}; curl -sf https://other.test"
    with user.running("--allow", "other.test", "sh", "-c", script) as run:
        user("agent", "rm", user.json("agent", "list")[0]["name"])
        assert "warning" not in run.communicate("\n", PATIENCE)[1]
        assert run.returncode != 0
    assert other.connections == []


def test_the_next_run_removes_the_identity_of_a_killed_one(user):
    with user.running("--allow", "a.test", "sh", "-c", "echo ready; sleep 60") as run:
        run.kill()
        run.communicate(timeout=PATIENCE)  # The pipes close only when the command is gone too.
    assert len(user.json("agent", "list")) == 1
    user("run", "true")
    assert user.json("agent", "list") == user.json("rule", "list") == []


def test_a_named_agent_keeps_its_policy_and_stays(user, secret, origin):
    agent = user.add_agent("builder", "--secret", "API_KEY", "--from", "192.0.2.10")
    script = 'curl -sf https://api.test -H "X-Api-Key: $API_KEY"; env'
    assert agent.key not in user.shell(script, "--agent", "builder").stdout
    assert secret.value.encode() in origin.received
    assert user.record(host="api.test")["agent"] == "builder"
    assert [listed["name"] for listed in user.json("agent", "list")] == ["builder"]


def test_runs_share_a_minted_token_and_can_read_their_login(user, origin, make_origin, witness):
    google = Google(make_origin("oauth2.googleapis.com"), witness)
    key = user.add_secret("GCP", "--kind", "google", "--host", "api.test", value=service_account())
    script = 'curl -sf https://api.test --oauth2-bearer "$GOOGLE_OAUTH_ACCESS_TOKEN"'
    script += '; cat "$GOOGLE_APPLICATION_CREDENTIALS"'
    for _ in range(2):
        assert key.placeholder in user.shell(script, "--secret", "GCP").stdout
    (token,) = google.tokens
    assert [request["Authorization"] for request in origin.requests] == [f"Bearer {token}"] * 2


def test_the_environment_is_that_of_env(user, agent):
    inside = variables(user, "--agent", "builder")
    for name, value in user.json("env", "builder").items():
        assert inside[name] == value or "8877" in value, name
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", inside["https_proxy"])


def test_inherited_secrets_become_placeholders(user, secret):
    given = {
        "WHOLE": secret.value,
        "PART": f"postgres://u:{secret.value}@db/",
        "ENCODED": base64.b64encode(secret.value.encode()).decode(),
        "PLAIN": "two\nlines = kept",
        "EMPTY": "",
        "ALL_PROXY": "socks5://localhost:1",
        "SSH_AUTH_SOCK": "/nowhere",
    }
    inside = variables(user, env=given)
    assert inside["WHOLE"] == secret.placeholder
    assert inside["PART"] == f"postgres://u:{secret.placeholder}@db/"
    assert inside["ENCODED"] != given["ENCODED"]
    assert (inside["PLAIN"], inside["EMPTY"]) == (given["PLAIN"], "")
    assert not {"ALL_PROXY", "SSH_AUTH_SOCK", "COATCHECK_HOME"} & set(inside)
    shown = user("run", "printf", "[%s]", f"Bearer {secret.value}", "", "--help").stdout
    assert shown == f"[Bearer {secret.placeholder}][][--help]"


def test_the_home_looks_empty(user):
    assert user("run", "ls", "-A", user.home).stdout == ""
    assert (user.home / "master.key").exists()


def test_the_home_the_key_and_the_process_cannot_be_seen(user):
    key = user.folder / "keys/master"
    env = {"COATCHECK_KEY_FILE": key}
    user("secret", "list", env=env)
    script = f"ls -A {user.home}; cat {key} || true; cat /proc/[0-9]*/comm"
    assert user.shell(script, env=env).stdout.split() == ["keeper", "sh"]
    assert key.read_text() in user.shell(script, "--no-isolate", env=env).stdout
    for path in (user.home, user.home / "store", key):
        assert "never shown" in user("run", "--show", path, "true", env=env, status=2).stderr


def test_a_key_in_a_folder_of_its_own_stays_hidden_when_it_is_rotated(user):
    key = user.folder / "keys/master"
    env = {"COATCHECK_KEY_FILE": key}
    with user.running("sh", "-c", f"{WAIT}; cat {key}", env=env) as run:
        user("key", "rotate", env=env)
        assert run.communicate("\n", PATIENCE)[0] == ""
    neighbour = user.write("keys/notes", "shown")
    assert user("run", "cat", key, neighbour, env=env).stdout == "shown"


def test_a_key_among_other_files_is_not_rotated_under_a_command(user):
    key = user.write("keys/notes", "").with_name("master")
    env = {"COATCHECK_KEY_FILE": key}
    with user.running("sh", "-c", f"{WAIT}; cat {key}", env=env) as run:
        assert "end that command first" in user("key", "rotate", env=env, status=1).stderr
        assert run.communicate("\n", PATIENCE)[0] == ""
    with user.running("--hide", key.parent, "sh", "-c", f"{WAIT}; cat {key}", env=env) as run:
        user("key", "rotate", env=env)
        assert run.communicate("\n", PATIENCE)[0] == ""


def test_the_usual_home_is_hidden_from_a_run_on_another(user):
    user("secret", "list")
    assert user("run", "--home", "second", "ls", "-A", user.home).stdout == ""


def test_a_restore_does_not_revive_the_identity_of_a_run(user):
    with user.running("--allow", "a.test", "sh", "-c", WAIT) as run:
        user("backup", "saved")
        user("restore", "saved")
        assert len(user.json("agent", "list")) == 1
        run.communicate("\n", PATIENCE)
    user("restore", "saved")
    assert user.json("agent", "list") == user.json("rule", "list") == []


def test_root_leaves_a_users_home_as_the_users(user, tmp_path):
    user("secret", "list")
    user.become = []
    user.folder.chmod(0o755)
    user("run", "true", env={"XDG_CACHE_HOME": tmp_path})
    assert {path.stat().st_uid for path in user.home.rglob("*")} == {user.home.stat().st_uid}


CREDENTIALS = [
    ".ssh/id_ed25519",
    ".config/gh/hosts.yml",
    ".git-credentials",
    ".config/git/credentials",
    ".npmrc",
    ".aws/credentials",
    ".docker/config.json",
    ".netrc",
]


def test_credential_files_are_hidden_and_left_as_they_were(user):
    files = {name: user.write(f"user/{name}", f"{name}\n") for name in [*CREDENTIALS, "notes"]}

    def seen(*options):
        return user.shell(f"cd; cat {' '.join(files)} || true", *options).stdout.split()

    assert seen() == ["notes"]
    assert seen("--show", user.user_home) == ["notes"]
    assert seen("--hide", files["notes"], "--show", files[".npmrc"]) == [".npmrc"]
    assert seen("--show", files[".ssh/id_ed25519"]) == [".ssh/id_ed25519", "notes"]
    user.shell("cd; echo x >.netrc; echo x >.ssh/id_ed25519; echo x >made; ! mv .config moved")
    assert all(path.read_text() == f"{name}\n" for name, path in files.items())
    assert (user.user_home / "made").read_text() == "x\n"


def test_the_trusted_certificates_are_read_only(user):
    user.shell('test -s "$SSL_CERT_FILE"; ! rm -f "$SSL_CERT_FILE"', "--hide", user.user_home)


def test_a_link_in_place_of_the_certificates_uncovers_nothing(user):
    token = user.write("user/.aws/sso/token", "private")
    folder = os.path.dirname(variables(user)["SSL_CERT_FILE"])
    os.rename(folder, f"{folder}.old")
    os.symlink(token.parent, folder)
    result = user("run", "cat", token, status=None)
    assert (result.stdout, "is a link" in result.stderr) == ("", True)
    assert list(token.parent.iterdir()) == [token]


def test_the_hosts_sockets_are_hidden(user):
    path = user.folder / "service.sock"
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(path))
        service.listen()
        user.take_over()
        assert "refused" in user("run", PYTHON, "-c", CONNECT, path, status=1).stderr
        user("run", "--show", path, PYTHON, "-c", CONNECT, path)
        assert "SSH_AUTH_SOCK" in variables(user, "--show", path, env={"SSH_AUTH_SOCK": path})


def test_all_of_run_is_hidden(user):
    with Host() as computer:
        computer.shell("mount -t tmpfs -o mode=755 none /run; touch /run/docker.sock")
        user.move_to(computer)
        assert "docker.sock" not in user("run", "ls", "/run").stdout
        assert "docker.sock" in user("run", "--no-isolate", "ls", "/run").stdout


@pytest.mark.parametrize("call", ["keyctl", "add_key", "request_key", "io_uring_setup"])
def test_calls_that_no_namespace_holds_are_absent(user, call):
    assert int(user("run", PYTHON, "-c", CALL, call).stdout) == errno.ENOSYS


def test_no_descriptor_leads_to_what_is_hidden(user):
    folder = os.open(user.folder, os.O_RDONLY)
    try:
        listed = user("run", "ls", "/proc/self/fd", pass_fds=[folder]).stdout
        assert listed.split() == ["0", "1", "2", "3"]  # The last is that of the listing.
    finally:
        os.close(folder)
    from_folder = ("sh", "-c", 'exec "$@" <.', "sh")
    assert "is a folder" in user("run", "true", wrapper=from_folder, status=1).stderr


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_published_port_reaches_a_server_inside(user, address):
    content = user.write("page", "0123456789" * 100_000).read_bytes()
    script = f"echo ready; exec {PYTHON} -m http.server --bind {address} 8123 >&2"

    def fetch():
        try:
            return urllib.request.urlopen("http://127.0.0.1:8123/page", timeout=PATIENCE).read()
        except OSError:
            return None

    with user.running("--publish", "8123", "sh", "-c", script) as run:
        assert wait_for(fetch, "the server inside") == content
        taken = user("run", "--publish", "8123", "true", status=1)
        assert "cannot publish 127.0.0.1:8123" in taken.stderr
        run.terminate()
        run.wait(PATIENCE)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 8123))


def test_no_isolate_sets_the_environment_and_warns(user, secret, origin):
    script = (
        'curl -sf https://api.test -H "X-Api-Key: $API_KEY"; echo " $OWN"; '
        'curl -s -w "%{http_connect}" -x "127.0.0.1:${https_proxy##*:}" https://api.test || exit 5'
    )
    options = ("--no-isolate", "--secret", "API_KEY")
    result = user.shell(script, *options, env={"OWN": secret.value}, status=5)
    assert result.stdout == f"ok {secret.placeholder}\n407"
    assert "warning: with --no-isolate" in result.stderr
    assert secret.value.encode() in origin.received


def test_without_namespaces_it_says_why_and_stops(user):
    # The limit belongs to the new user namespace alone.
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    wrapper = ("unshare", "--map-root-user", "sh", "-ec", forbid, "sh")
    said = user("run", "touch", "ran", wrapper=wrapper, status=1).stderr
    assert "needs user namespaces" in said
    assert "--no-isolate" in said
    without = ("env", "PATH=/nowhere")
    assert "bubblewrap" in user("run", "/bin/touch", "ran", wrapper=without, status=1).stderr
    assert not (user.folder / "ran").exists()
    user("run", "--no-isolate", "touch", "ran", wrapper=wrapper)
    assert (user.folder / "ran").exists()


def test_the_proxy_confines_itself(user):
    with user.running("sh", "-c", WAIT) as run, open(f"/proc/{run.pid}/status") as status:
        assert "NoNewPrivs:\t1\nSeccomp:\t2\n" in status.read()


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        ("--secret MISSING", 1, "MISSING"),
        ("--agent missing", 1, "missing"),
        ("--agent a --allow a.test", 2, "--agent brings its own"),
        ("--allow ftp://a.test", 2, "--allow"),
        ("--publish 65536", 2, "must be a port"),
        ("--hide missing", 2, "cannot find missing"),
        ("--hide .", 1, "the current folder"),
        ("--no-isolate --hide .", 2, "cannot go with --no-isolate"),
        ("--upstream-ca missing", 1, "missing"),
    ],
)
def test_a_mistake_starts_nothing_and_leaves_nothing(user, options, status, complaint):
    assert complaint in user("run", *options.split(), "touch", "ran", status=status).stderr
    assert not (user.folder / "ran").exists()
    assert user.json("agent", "list") == []
