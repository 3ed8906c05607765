"""The commands through $COATCHECK_SERVER: as on the server's machine, but as an operator."""

import fcntl
import functools
import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest

from support import PATIENCE, made_up_secret, wait_for
from support.api import Api
from support.cli import is_sanitized
from support.client import Client
from support.processes import children_of, stopped
from support.remote import client_of, encode, post_command
from test_cli_value import Prompt

ADMIN = {"admin"}
ISSUE = {"admin", "issuer"}
DECIDE = {"admin", "approver"}
READ = {"admin", "approver", "auditor"}

# For each command that a server runs: who may, and lines to try in this order. A line may end
# with `< FILE`.
SENT = {
    "secret add": (
        ADMIN,
        "ONE --host api.test < one.txt",
        "ONE --host api.test < one.txt",
        "TWO --host api.test --from-file missing.txt",
        "TWO --host api.test --from-env UNSET",
        "TWO --host api.test --from-env TWO --from-file one.txt",
        "TWO --host api.test --from-file long.txt",
        "TWO --host api.test",
        "TWO --host api.test --from-env TWO",
        "OPENAI_API_KEY --from-env OPENAI_API_KEY",
        "ANTHROPIC_API_KEY --from-env ANTHROPIC_API_KEY",
    ),
    "secret list": (READ, ""),
    "secret show": (READ, "OPENAI_API_KEY --json", "NONE"),
    "secret edit": (ADMIN, "ONE --add-host other.test --no-private", "ONE"),
    "secret rotate": (ADMIN, "ONE --from-file utf16.txt"),
    "secret sync": (
        ADMIN,
        "NONE --every 1s true",
        "ONE --every 1s ./none",
        "ONE --every 1s echo Bearer 0123456789",
    ),
    "secret unsync": (ADMIN, "ONE", "NONE"),
    "secret pause": (ADMIN, "TWO"),
    "secret resume": (ADMIN, "TWO"),
    "secret rm": (ADMIN, "TWO"),
    "secret import": (ADMIN, "dot.env", "missing.env"),
    "agent add": (ISSUE, "added --secret ONE", "other --from nowhere"),
    "agent list": (READ, ""),
    "agent show": (READ, "builder"),
    "agent edit": (ADMIN, "added --strict"),
    "agent rotate": (ADMIN, "added"),
    "agent pause": (ADMIN, "added"),
    "agent resume": (ADMIN, "added"),
    "agent rm": (ISSUE, "added", "-- --added"),
    "agent setup": (ISSUE, "builder --proxy proxy.test:8877"),
    "allow": (ADMIN, "a.test --method GET", "--preset claude-code", "--registry-of apt"),
    "deny": (ADMIN, "*.b.test"),
    "ask": (ADMIN, "c.test --agent none"),
    "rule list": (READ, ""),
    "rule rm": (ADMIN, "0123456789"),
    "approval list": (READ, "--json"),
    "approval show": (READ, "0123456789"),
    "approval allow": (DECIDE, "0123456789"),
    "approval deny": (DECIDE, "0123456789"),
    "approval grants": (READ, ""),
    "approval revoke": (DECIDE, "0123456789"),
    "capture": (ADMIN, "login.test/token --field /access_token --host api.test"),
    "capture list": (READ, ""),
    "capture rm": (ADMIN, "0123456789"),
    "policy export": (READ, ""),
    "policy apply": (ADMIN, "policy.json --dry-run", "- < policy.json", "dot.env"),
    "preset list": (READ, ""),
    "preset show": (READ, "own", "gthub"),
    "check": (READ, "builder GET https://api.test/", "builder GET https://b.test/"),
    "log": (READ, "", "--csv", "--json", "--follow --until 1s"),
    "log suggest": (READ, "--agent builder"),
    "log show": (READ, "0" * 26),
    "log steps": (READ, "--agent builder"),
    "log stats": (READ, ""),
    "log verify": (READ, "", "--checkpoint kept.json", "--checkpoint - < dot.env"),
    "log checkpoint": (READ, ""),
    "log compress": (ADMIN, ""),
    "log prune": (ADMIN, "--before 90d"),
    "operator add": (ADMIN, "new --role auditor"),
    "operator list": (READ, ""),
    "operator show": (READ, "new"),
    "operator edit": (ADMIN, "new --role approver"),
    "operator rotate": (ADMIN, "new"),
    "operator rm": (ADMIN, "new"),
    "identity add": (
        ADMIN,
        "ci --issuer https://ci.test --audience us --claim sub=a --jwks dot.env",
        "ci --issuer https://ci.test --audience us --claim sub=a",
    ),
    "identity list": (READ, ""),
    "identity show": (READ, "ci"),
    "identity edit": (ADMIN, "ci --jwks none"),
    "identity rm": (ADMIN, "ci"),
    "ca export": (READ, ""),
    "ca show": (READ, ""),
    "ca rotate": (ADMIN, "--now"),
}
# With operands that they accept.
BESIDE_THE_HOME = {
    "run": ["true"],
    "scan": ["."],
    "console url": [],
    "ca import": [],
    "key rotate": [],
    "backup": ["file"],
    "restore": ["file"],
    "doctor": [],
}
ON_THE_CLIENT = {"env", "serve", "seal", "seal key", "connect", "enrol", "firewall"}
ON_THE_CLIENT |= {"completion", "manual"}

# Placeholders, tokens and ids are random, and times pass.
CHANCE = re.compile(r"[\w-]{40,}|\b[0-9a-f]{10,}\b|\d{4}-\d\d-\d\dT[\d:.]+Z")


@pytest.fixture
def server(serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def admin(cli, server):
    return Api.of_new_operator(cli, "ann", "admin")


def connect(api, name="client"):
    return client_of(api.console.cli, f"http://{api.console.authority}", api.token, name)


@pytest.fixture
def remote(admin):
    client = connect(admin)
    yield client
    assert not (client.user_home / ".local/state").exists(), "the client has made a home"


def test_every_command_is_classified(cli):
    listed = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", cli("--help").stdout, re.MULTILINE)
    assert set(listed) == {*SENT, *BESIDE_THE_HOME, *ON_THE_CLIENT}


def write_inputs(cli, folder):
    def value(prefix="sk-"):
        return cli.witness.guard(made_up_secret(prefix))

    policy = {"version": 1, "rules": [{"action": "allow", "pattern": "applied.test"}]}
    files = {
        "one.txt": f"{value()}\n".encode(),
        "utf16.txt": f"{value()}\r\n".encode("utf-16"),
        "long.txt": b"k" * 100_000,
        "dot.env": f"\ufeffGROQ_API_KEY={value('gsk_')}\r\nCOLOUR=bl\u00e5\r\n".encode(),
        "policy.json": json.dumps(policy).encode("utf-16"),
        "kept.json": cli("log", "checkpoint").stdout.encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return {
        "TWO": value(),
        "OPENAI_API_KEY": value(),
        "OPENAI_BASE_URL": "https://gateway.test/v1",
        "ANTHROPIC_API_KEY": value(),
        "ANTHROPIC_HOST": "elsewhere.test",
    }


def test_output_and_status_are_as_on_the_server(cli, secret, agent, origin, server, remote):
    """What only reads is tried on the server's own home, and what changes on a copy of it."""
    for host in ("api.test", "b.test"):
        Client(server, agent).get(f"https://{host}/", secret.bearer)
    (cli.folder / "own.json").write_text('{"summary": "Ours", "secret": {"hosts": ["own.test"]}}')
    (cli.home / "presets").mkdir()
    (cli.home / "presets/own.json").symlink_to(cli.folder / "own.json")
    twin = shutil.copytree(cli.home, cli.folder / "twin")
    given = {"env": write_inputs(cli, remote.folder), "cwd": remote.folder, "status": None}
    statuses = set()
    for command, (roles, *lines) in SENT.items():
        for line in lines:
            words, _, source = line.partition(" < ")
            arguments = [*command.split(), *shlex.split(words)]
            given["stdin"] = (remote.folder / source).read_bytes() if source else b""
            is_shared = roles is READ or command == "log compress"
            home = {"COATCHECK_HOME": cli.home if is_shared else twin}
            runs = (
                cli(*arguments, **given | {"env": given["env"] | home}),
                remote(*arguments, **given),
            )
            here, there = (f"{run.returncode}\n{run.stdout}\n{run.stderr}" for run in runs)
            if roles is not READ or command == "log checkpoint":
                here, there = CHANCE.sub("*", here), CHANCE.sub("*", there)
            assert here == there, arguments
            statuses.add(runs[1].returncode)
    assert statuses == {0, 1, 2}
    assert cli.json("secret", "show", "OPENAI_API_KEY")["hosts"] == ["https://gateway.test/v1/**"]
    assert cli.records(kind="change")[-1]["actor"] == "ann"


def test_each_role_runs_only_its_commands(cli, admin):
    """The role is judged before the arguments are, so that no command reads for the wrong one."""
    for role in ("issuer", "approver", "auditor"):
        api = Api.of_new_operator(cli, role, role)
        for command, (roles, *_) in SENT.items():
            if role in roles:
                last, output = post_command(api, command, "--unheard-of")
                assert last == {"exit": 2} and "unknown option" in output, (role, command)
            else:
                refusal = api("POST", "commands", {"command": command}, status=403)
                assert f"{role} is an {role}" in refusal["detail"], command
    refused = connect(api)("agent", "rotate", "builder", status=1)
    assert refused.stderr == "coatcheck: that is for an admin, and auditor is an auditor\n"
    for command in {*BESIDE_THE_HOME, *ON_THE_CLIENT}:
        refusal = admin("POST", "commands", {"command": command}, status=400)
        assert refusal["detail"] == f"a server does not run '{command}'"
    admin("POST", "commands", {"command": "unheard of"}, status=400)
    assert Api(cli, None).request("POST", "commands", {"command": "log"}).status == 401


def test_a_command_that_is_asked_for_help_does_not_run(cli, agent, admin):
    for words in (["check", "-h"], ["agent rm", "builder", "--help"]):
        wanted = cli(*words[0].split(), "--help").stdout
        assert post_command(admin, *words) == ({"exit": 0}, wanted)
    cli("agent", "show", "builder")


def test_an_issuer_has_only_its_own_agents(cli, agent, server):
    issuer = connect(Api.of_new_operator(cli, "ci", "issuer", "--secret", "API_KEY"))
    issuer("agent", "add", "job", "--secret", "API_KEY", "--ttl", "1h")
    setup = ("agent", "setup", "--proxy", "proxy.test:8877")
    assert cli.agent("job").key in issuer(*setup, "job").stdout
    assert "24 hours" in issuer("agent", "add", "lasting", status=1).stderr
    for words in (setup, ("agent", "rm")):
        for name in ("builder", "nobody"):
            refused = issuer(*words, name, status=1)
            assert not refused.stdout
            assert refused.stderr == f"coatcheck: the issuer ci has no agent {name}\n"
    issuer("agent", "rm", "job")


def test_a_server_reads_nothing_of_its_own_for_a_caller(cli, secret, serve):
    serve("--console", "127.0.0.1:0", env={"TERM": cli.witness.guard(made_up_secret())})
    admin = Api.of_new_operator(cli, "ann", "admin")
    key, host = cli.home / "master.key", "--host=api.test"
    identity = ("ci", "--issuer=https://ci.test", "--audience=us", "--claim=sub=a")
    for wanted, *words in [
        ("value", "secret add", "X", host, "--from-file", key),
        ("value", "secret add", "X", host, "--from-file", "/proc/self/environ"),
        ("value", "secret add", "X", host, "--from-env", "TERM"),
        ("value", "secret add", "X", host),
        ("value", "secret rotate", "API_KEY", "--from-file", key),
        ("file", "secret import", key),
        ("file", "policy apply", key),
        ("file", "policy apply", "-"),
        ("checkpoints", "log verify", "--checkpoint", key),
        ("jwks", "identity add", *identity, "--jwks", key),
        ("registries", "allow", "--registry-of", "pip"),
    ]:
        assert post_command(admin, *words) == ({"wants": wanted}, ""), words
    elsewhere = cli.folder / "elsewhere"
    for option, *words in [
        ("--home", "agent list"),
        ("--dir", "log verify", "--public-key", "00" * 32),
    ]:
        last, output = post_command(admin, *words, option, elsewhere)
        assert last == {"exit": 2} and f"a server takes no {option}" in output
    post_command(admin, "secret sync", "API_KEY", "--every=1s", "touch", elsewhere)
    assert "no such preset" in post_command(admin, "preset show", "../master.key")[1]
    assert not elsewhere.exists()

    adding = ("secret add", "X", host, "--from-file", key)
    assert "in base64" in post_command(admin, *adding, inputs="value:%")[1]
    value = cli.witness.guard(made_up_secret())
    assert post_command(admin, *adding, inputs=f"value:{encode(value.encode())}")[0] == {"exit": 0}


def test_a_command_can_open_no_file_beside_the_master_key(cli, admin):
    """No argument leads to a file, so a link in the log's folder stands in for a flaw."""
    name = min((cli.home / "audit").glob("*.jsonl")).name
    shutil.move(cli.home / "audit" / name, cli.home / name)
    (cli.home / "audit" / name).symlink_to(cli.home / name)
    cli("log")
    kernel = next(
        check for check in cli.json("doctor", status=None) if check["check"] == "landlock"
    )
    is_confined = kernel["status"] == "ok" and not is_sanitized()
    assert ("Permission denied" in post_command(admin, "log")[1]) == is_confined


def test_a_confined_command_can_look_after_the_log(cli, agent, plain, serve):
    client = Client(serve("--console", "127.0.0.1:0", "--log-file-size", "64K"), agent)
    remote = connect(Api.of_new_operator(cli, "ann", "admin"))

    def has_compressed():
        for _ in range(40):
            client.get(f"http://plain.test/{'x' * 900}")
        return remote.json("log", "compress")["files"]

    wait_for(has_compressed, "a finished file")
    assert remote.json("log", "prune", "--before", "2999-01-01")["files"] >= 1
    remote("log", "verify")


def test_a_value_is_typed_on_the_client_and_sent_under_tls(cli, serve, authority):
    pair = authority.issue("localhost")
    serve("--console", "127.0.0.1:0", "--console-cert", pair, "--console-key", pair)
    token = cli("operator", "add", "ann", "--role", "admin").stdout
    port = urllib.parse.urlsplit(cli("console", "url").stdout).port
    remote = client_of(cli, f"https://localhost:{port}", token)
    remote.environment["COATCHECK_CA"] = authority.file
    prompt = Prompt(remote)
    prompt.type(cli.witness.guard(made_up_secret()) + "\r")
    assert prompt.finish() == 0
    cli.witness.saw("the terminal", prompt.screen)
    os.close(prompt.keyboard)
    os.close(prompt.terminal)
    assert len(cli.json("secret", "list")) == 1


def test_a_change_is_finished_though_its_client_has_gone(cli, agent, server, remote):
    def has_mark(pid, field):
        status = Path(f"/proc/{pid}/status").read_text()
        return int(re.search(rf"{field}:\t(\w+)", status)[1], 16)

    home = os.open(cli.home, os.O_RDONLY)
    fcntl.flock(home, fcntl.LOCK_EX)
    with remote.start("agent", "rm", "builder") as removal:
        command = server.pid_of("command")
        wait_for(lambda: f" {command} " in Path("/proc/locks").read_text(), "it to wait")
        removal.kill()
    wait_for(lambda: has_mark(command, "ShdPnd"), "the signal to stop")
    os.close(home)
    assert cli.record(kind="change", action="remove", name="builder")["actor"] == "ann"


def test_the_largest_policy_file_is_sent(cli, remote):
    text = '{"version": 1, "rules": [{"action": "allow", "pattern": "a.test"}]}'
    remote("policy", "apply", "-", stdin=text.ljust(16 * 1024 * 1024))
    assert cli.json("rule", "list")[0]["pattern"] == "a.test"


def test_a_key_that_the_server_has_by_descriptor_serves(cli, serve):
    token = cli("operator", "add", "ann", "--role", "admin").stdout.strip()
    with (cli.home / "master.key").open() as key:
        given = {"COATCHECK_KEY_FILE": f"/dev/fd/{key.fileno()}"}
        serve("--console", "127.0.0.1:0", env=given, pass_fds=[key.fileno()])
    connect(Api(cli, token))("agent", "add", "builder")


def test_sync_runs_its_command_on_the_client(cli, secret, remote):
    source = remote.folder / "value"
    source.write_text(cli.witness.guard(made_up_secret()))
    words = ("secret", "sync", "API_KEY", "--every", "1s", "cat", "value")
    with remote.start(*words, stderr=subprocess.PIPE, text=True) as sync:
        try:
            assert sync.stderr.readline() == "coatcheck: rotated API_KEY\n"
            cli("secret", "rm", "API_KEY")
            cli.add_secret("API_KEY", "--host", "other.test")
            assert sync.wait(PATIENCE) == 1
            assert "removed and added again" in sync.stderr.read()
        finally:
            sync.kill()


@pytest.fixture
def follow(request):
    def start(client):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        follower = client.start("log", "--follow", "--json", **pipes)
        request.addfinalizer(lambda: (follower.kill(), follower.communicate()))
        assert follower.stdout.readline()
        return follower

    return start


def assert_fails(follower, reason):
    assert reason in follower.communicate(timeout=PATIENCE)[1]
    assert follower.returncode == 1


def test_following_ends_with_its_operator_or_its_reader(cli, server, follow):
    def follow_as(name, *options):
        return follow(connect(Api.of_new_operator(cli, name, "auditor", *options), name))

    staying, removed, rotated = map(follow_as, ("staying", "removed", "rotated"))
    expiring = follow_as("expiring")
    cli("operator", "edit", "expiring", "--ttl", "1s")
    status = Path(f"/proc/{server.pid_of('command')}/status").read_text()
    assert "Seccomp:\t2" in status
    cli("operator", "rm", "removed")
    cli("operator", "rotate", "rotated")
    assert_fails(removed, "changed or removed")
    assert_fails(rotated, "changed or removed")
    assert_fails(expiring, "has expired")
    cli("agent", "add", "latest")
    assert any("latest" in line for line in staying.stdout)
    staying.kill()
    wait_for(lambda: len(children_of(server.process.pid)) == 4, "the command to be reaped")


def test_a_removed_operator_keeps_no_command_by_reading_nothing(cli, server, follow):
    follow(connect(Api.of_new_operator(cli, "eve", "auditor")))
    command = Path(f"/proc/{server.pid_of('command')}")
    rules = [{"action": "allow", "pattern": f"a.test/{n}/{'x' * 200}"} for n in range(500)]
    with stopped(server.pid_of("console")):
        cli("policy", "apply", "-", stdin=json.dumps({"version": 1, "rules": rules}))
        time.sleep(0.3)  # It looks for records every 0.1 s, and these fill its pipe.
        cli("operator", "rm", "eve")
        wait_for(lambda: not command.exists(), "the command to end")


def test_following_holds_up_no_upgrade_and_no_stop(cli, server, remote, follow):
    follower = follow(remote)
    server.process.send_signal(signal.SIGHUP)
    assert_fails(follower, "")
    wait_for(lambda: "upgraded" in server.stderr, "the upgrade")
    wait_for(lambda: len(children_of(server.process.pid)) == 4, "the old processes to be reaped")
    follower = follow(remote)
    server.stop()
    assert_fails(follower, "broke the command off")


def test_no_role_crowds_out_another(cli, server, remote, follow):
    auditor = connect(Api.of_new_operator(cli, "eve", "auditor"), "auditor")
    for _ in range(32):
        follow(auditor)
    other = connect(Api.of_new_operator(cli, "fay", "auditor"), "other")
    assert "32 commands of auditors are running" in other("agent", "list", status=1).stderr
    connect(Api.of_new_operator(cli, "gus", "issuer"), "issuer")("agent", "add", "a", "--ttl=1h")
    remote("operator", "rm", "eve")


def test_a_token_with_too_many_streams_changes_nothing_and_stops_no_other(cli, serve, follow):
    """With 256 descriptors, the console has room for 128 connections, and a token for 8 streams."""
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, 256))
    serve("--console", "127.0.0.1:0", preexec_fn=limit)
    ann, bob = (connect(Api.of_new_operator(cli, name, "admin"), name) for name in ("ann", "bob"))
    for _ in range(8):
        follow(ann)
    assert "too many commands" in ann("agent", "add", "builder", status=1).stderr
    bob("agent", "add", "builder")


def test_what_needs_the_home_says_so(remote):
    for command, operands in BESIDE_THE_HOME.items():
        assert "only beside the home" in remote(*command.split(), *operands, status=1).stderr
    assert "drop one" in remote("agent", "list", "--home", "mine", status=2).stderr
    remote("agent", "add", "builder", env={"COATCHECK_HOME": "mine"})
    assert not (remote.folder / "mine").exists()
    assert remote("completion", "bash").stdout


def test_a_copy_of_the_log_is_verified_on_the_client(cli, remote):
    checkpoint = remote("log", "checkpoint").stdout
    shutil.copytree(cli.home / "audit", remote.folder / "copy")
    words = ("log", "verify", "--dir", "copy", "--checkpoint", "-")
    assert "intact" in remote(*words, stdin=checkpoint, env={"COATCHECK_TOKEN": None}).stdout
