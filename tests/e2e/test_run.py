"""`coatcheck run`: its identity, what it hides and hands on, and what it says."""

import base64
import errno
import json
import os
import re
import signal
import socket
import urllib.request
from pathlib import Path

import pytest

from support import PATIENCE, made_up_secret, random_text, wait_for
from support.issuers import Google, Issuer, service_account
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
    swept, ended = (record["actor"] for record in user.records(kind="change", action="remove"))
    assert (swept, ended.startswith("user:")) == ("system:sweep", True)
    assert {record["actor"] for record in user.records(kind="run")} == {ended}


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
        assert inside[name].startswith(value) or "8877" in value, name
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
        "COATCHECK_TOKEN": "an operator's",
    }
    inside = variables(user, env=given)
    assert inside["WHOLE"] == secret.placeholder
    assert inside["PART"] == f"postgres://u:{secret.placeholder}@db/"
    assert inside["ENCODED"] != given["ENCODED"]
    assert (inside["PLAIN"], inside["EMPTY"]) == (given["PLAIN"], "")
    assert not {"ALL_PROXY", "SSH_AUTH_SOCK", "COATCHECK_HOME", "COATCHECK_TOKEN"} & set(inside)
    shown = user("run", "printf", "[%s]", f"Bearer {secret.value}", "", "--help").stdout
    assert shown == f"[Bearer {secret.placeholder}][][--help]"


def test_the_home_looks_empty(user):
    assert user("run", "ls", "-A", user.home).stdout == ""
    assert (
        user("run", "--show", user.top, "ls", "-A", user.home, user.own_homes).stdout.count("\n")
        == 3
    )
    assert "Read-only" in user("run", "touch", user.home / "new", status=1).stderr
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
    assert user("run", "--home", "second", "--show", user.top, "ls", "-A", user.home).stdout == ""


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
    user.top.chmod(0o755)
    user("run", "true", env={"XDG_CACHE_HOME": tmp_path, "XDG_DATA_HOME": tmp_path})
    assert {path.stat().st_uid for path in user.home.rglob("*")} == {user.home.stat().st_uid}


def test_the_trusted_certificates_are_read_only(user):
    user.shell('test -s "$SSL_CERT_FILE"; ! rm -f "$SSL_CERT_FILE"', "--hide", user.user_home)


def test_a_link_in_place_of_the_certificates_uncovers_nothing(user):
    token = user.write("~/.aws/sso/token", "private")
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
    assert "about user namespaces" in said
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
        ("--read missing", 2, "cannot find missing"),
        ("--keep-env A=b", 2, "--keep-env"),
        ("--hide .", 1, "the current folder"),
        ("--no-isolate --hide .", 2, "cannot go with --no-isolate"),
        ("--upstream-ca missing", 1, "missing"),
    ],
)
def test_a_mistake_starts_nothing_and_leaves_nothing(user, options, status, complaint):
    assert complaint in user("run", *options.split(), "touch", "ran", status=status).stderr
    assert not (user.folder / "ran").exists()
    assert user.json("agent", "list") == []


def test_a_variable_that_looks_secret_is_withheld_and_named(user, secret, witness):
    hidden = {
        "SOME_SERVICE_TOKEN": witness.guard(random_text(32, "0123456789abcdef")),
        "DB_PASSWORD": "hunter22",
        "DB_ARGS": "-phunter22",
        "DATABASE_URL": "postgres://me:short@db.test/",
        "INNOCENT": witness.guard(made_up_secret("ghp_", 36)),
        "BOTH": f"{secret.value} {witness.guard(random_text(32))}",
        "LIKE_A_PATH": "/" + witness.guard(random_text(39)),
    }
    hashed = user.write("0a1B2c3D4e5F6a7B8c9D/file", "")
    ordinary = {
        "LANG": "C.UTF-8",
        "MY_FLAG": "1",
        "AUTO_PIN": "0",
        "MAX_TOKENS": "4096",
        "OLDPWD": str(hashed.parent),
        "LD_LIBRARY_PATH": f"{hashed.parent}:/nowhere",
        "LS_COLORS": "rs=0:di=01;34:ca=30;41:*.tar=01;31:*.gpg=00;90:",
        "PLACEHOLDER_TOKEN": f"Bearer {secret.placeholder}",
    }
    result = user("run", "--quiet", "env", "-0", env=hidden | ordinary)
    inside = dict(line.split("=", 1) for line in result.stdout.split("\0") if line)
    assert (hidden.keys() & inside.keys(), ordinary.items() <= inside.items()) == (set(), True)
    assert result.stderr.strip().split(": ")[-1].split(", ") == list(hidden)


def test_keep_env_passes_one_on_but_never_a_registered_secret(user, secret):
    env = {"DB_PASSWORD": "hunter22", "KEY": secret.value}
    inside = variables(user, "--keep-env", "DB_PASSWORD", "--keep-env", "KEY", env=env)
    assert (inside["DB_PASSWORD"], inside["KEY"]) == ("hunter22", secret.placeholder)


def test_the_users_own_values_are_extended(user, authority, origin, secret):
    key = Path(authority.issue("mine.test")).read_text()  # with its private key
    env = {
        "JAVA_TOOL_OPTIONS": "-Xmx64m",
        "GIT_CONFIG_PARAMETERS": "'my.flag=1'",
        "no_proxy": "api.test, 10.0.0.0/8,*",
        "NODE_EXTRA_CA_CERTS": user.write("~/mine.pem", key),
        "WGETRC": user.write("~/wgetrc", "tries = 1\npassword = hunter22\n"),
    }
    inside = variables(user, env=env)
    assert re.fullmatch(r"-Xmx64m -D.*trustStore=.*", inside["JAVA_TOOL_OPTIONS"])
    assert re.fullmatch(r"localhost,.*,api.test", inside["no_proxy"])
    script = """
        git config my.flag; git config http.version; cut -c-14 "$WGETRC"
        curl -s --cacert "$NODE_EXTRA_CA_CERTS" https://api.test; cat "$NODE_EXTRA_CA_CERTS" """
    shown = user.shell(script, "--secret", "API_KEY", env=env).stdout
    assert shown.startswith("1\nHTTP/1.1\ntries = 1\nca_certificate\nok-----BEGIN CERTIFICATE")
    assert (key[key.index("-----BEGIN CERTIFICATE") :][:200] in shown, "PRIVATE" in shown) == (
        True,
        False,
    )


def test_httplib2_trusts_the_proxy(user, other):
    fetch = "import httplib2; print(httplib2.Http().request('https://other.test/')[1].decode())"
    assert user("run", "--allow", "other.test", PYTHON, "-c", fetch).stdout == "ok\n"


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def stop(run):
    os.killpg(run.pid, signal.SIGSTOP)
    wait_for(lambda: state_of(run.pid) == "T", "run to stop")


def test_a_stopped_run_keeps_no_other_from_a_token(user, origin, make_origin, witness):
    issuer = Issuer(make_origin("login.test"), witness)
    options = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
    value = json.dumps({"client_id": "me", "client_secret": witness.guard(made_up_secret())})
    user.add_secret("OAUTH", *options, value=value)
    fetch = 'curl -s https://api.test --oauth2-bearer "$OAUTH"'
    issuer.gate.clear()
    with user.running("--secret", "OAUTH", "sh", "-c", f"echo ready; {fetch}") as run:
        wait_for(lambda: issuer.origin.requests, "the renewal")
        stop(run)
        issuer.gate.set()
        assert user.shell(fetch, "--secret", "OAUTH").stdout == "ok"
        assert state_of(run.pid) == "T"
        os.killpg(run.pid, signal.SIGCONT)
        assert run.communicate(timeout=PATIENCE)[0] == "ok"


def test_a_stopped_run_keeps_no_other_from_a_count(user, origin):
    user.add_secret("COUNTED", "--host", "api.test", "--rate", "10000/1s")
    flood = 'curl -sZ -H "X-Api-Key: $COUNTED" "https://api.test/[1-20000]" >/dev/null 2>&1'
    with user.running("--secret", "COUNTED", "sh", "-c", f"echo ready; {flood}") as run:
        wait_for(lambda: origin.requests, "the flood")
        stop(run)
        # Of all that run started, only its proxy opens the home, and that must still be running.
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        holders = [
            pid
            for pid in [run.pid, *children]
            if str(user.home) in Path(f"/proc/{pid}/maps").read_text()
        ]
        assert [state_of(pid) != "T" for pid in holders] == [True]
        assert (
            user.shell(
                'curl -s https://api.test -H "X-Api-Key: $COUNTED"', "--secret", "COUNTED"
            ).stdout
            == "ok"
        )


def test_the_command_ends_with_its_proxy(user):
    with user.running("sh", "-c", "echo ready; sleep 60") as run:
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        (proxy,) = [int(pid) for pid in children if os.getsid(int(pid)) == int(pid)]
        assert "Seccomp:\t2\n" in Path(f"/proc/{proxy}/status").read_text()
        os.kill(proxy, signal.SIGKILL)
        assert "the proxy has ended" in run.communicate(timeout=PATIENCE)[1]
