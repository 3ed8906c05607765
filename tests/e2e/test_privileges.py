"""What each process of a proxy holds, and what one that has been taken over could still do."""

import base64
import contextlib
import ctypes
import errno
import fcntl
import json
import mmap
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from support import PATIENCE, made_up_secret, wait_for
from support.cli import BINARY, is_sanitized
from support.client import Client
from support.console import Console
from support.memory import Search, lasting_keys
from support.oidc import OidcIssuer
from support.probe import CHANNELS, PROBED, Probe, field, in_place_of_the_program, message
from support.processes import find_role
from support.store import reading
from support.workloads import URL as ENROL_URL

# Only root may look into a process that has made itself undumpable.
pytestmark = pytest.mark.usefixtures("isolated")

AT_FDCWD = -100
PTRACE_SEIZE = 0x4206
FALLOC_FL_KEEP_SIZE = 1
SYS_LANDLOCK_CREATE_RULESET = 444
SYS_FCHMODAT2 = 452
FILE_CAPABILITIES = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
CONSOLE = ("--console", "127.0.0.1:0")
OAUTH = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
WAIT = "echo ready; read -r line"


def is_instrumented():
    """Such a build has a list of forbidden calls, in place of the allow-list and Landlock."""
    return is_sanitized() or b".gcda" in BINARY.read_bytes()


def landlock_version():
    return ctypes.CDLL(None).syscall(SYS_LANDLOCK_CREATE_RULESET, None, 0, 1)


def descriptors_of(pid):
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[int(link.name)] = str(link.readlink())
    return found


def prized_files_of(pid):
    held = "\n".join(descriptors_of(pid).values()) + Path(f"/proc/{pid}/maps").read_text()
    return set(re.findall(r"data\.mdb|master\.key|/dev/(?:pts|ptmx|tty)", held))


def log_of(worker):
    """The descriptor with which it appends, and that file."""
    (found,) = ((fd, Path(to)) for fd, to in descriptors_of(worker).items() if ".jsonl" in to)
    return found


def reference(cli, table, name):
    with reading(cli.home) as store:
        return name, json.loads(store.get(table, name))["uid"]


def as_secret(value):
    return base64.b64encode(value.encode())


# What the processes hold.


def test_promise_10_only_keyd_has_the_keys(cli, serve, agent, secret, origin, make_origin, witness):
    token = witness.guard(made_up_secret())
    issuer = make_origin("auth.test")
    issuer.reply(200, {"Content-Type": "application/json"}, body=json.dumps({"token": token}))
    cli("allow", "auth.test")
    cli("capture", "auth.test/token", "--field", "/token", "--host", "api.test")
    cli("secret", "edit", secret.name, "--uses", "100")
    proxy = serve(*CONSOLE)

    def work():
        client = Client(proxy, agent)
        assert client.get("https://api.test/", secret.bearer).outcome == (200, None)
        assert origin.last["Authorization"] == f"Bearer {secret.value}"
        assert client.post("https://auth.test/token").json()["token"] != token
        assert Console(cli).json("log/verify")["problems"] == 0

    work()
    former = {f"former {name}": key for name, key in lasting_keys(cli.home).items()}
    cli("ca", "rotate", "--now")
    cli("key", "rotate")
    del proxy.ca_file
    work()
    _, log = log_of(proxy.worker)
    wait_for(lambda: '"kind":"checkpoint"' in log.read_text(), "a signed line")

    keys = lasting_keys(cli.home)
    search = Search({**keys, **former, "secret": secret.value.encode()})
    assert search.in_process(proxy.pid_of("keyd")) >= set(keys)
    assert prized_files_of(proxy.pid_of("keyd")) == {"data.mdb"}
    assert search.in_process(proxy.worker) == {"secret"}
    assert prized_files_of(proxy.worker) == set()
    for pid in (proxy.process.pid, proxy.pid_of("resolver"), proxy.pid_of("console")):
        assert (search.in_process(pid), prized_files_of(pid)) == (set(), set())


def test_the_worker_of_a_run_has_no_key_variable_or_terminal(user, origin):
    secret = user.add_secret("API_KEY", "--host", "api.test")
    private = made_up_secret("", 32)
    script = f'curl -sf -o /dev/null -H "Authorization: Bearer $API_KEY" https://api.test/; {WAIT}'
    screen, terminal = os.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    words = ("run", "--secret", secret.name, "--", "sh", "-ec", script)
    with (
        os.fdopen(screen),
        os.fdopen(terminal),
        user.start(*words, env={"USERS_OWN": private}, **streams) as run,
    ):
        assert run.stdout.readline() == b"ready\n"
        assert origin.last["Authorization"] == f"Bearer {secret.value}"
        (keyd,), (worker,), (supervisor,) = (
            find_role(run.pid, role) for role in ("keyd", "worker", "supervisor")
        )
        keys = lasting_keys(user.home)
        search = Search({**keys, "secret": secret.value.encode(), "variable": private.encode()})
        assert "variable" in search.in_process(run.pid)
        assert search.in_process(keyd) >= set(keys)
        assert search.in_process(worker) == {"secret"}
        assert search.in_process(supervisor) == set()

        variables = Path(f"/proc/{worker}/environ").read_text().split("\0")[:-1]
        names = {variable.partition("=")[0] for variable in variables}
        assert names == {"COATCHECK_HOME", "HOME", "UBSAN_OPTIONS"}
        assert prized_files_of(supervisor) == {"/dev/pts"}
        assert prized_files_of(worker) == set()
        run.stdin.write(b"\n")
    assert run.returncode == 0


# What the kernel lets them do.


@pytest.fixture
def probed(cli, serve):
    """probed(ROLE, *OPTIONS) starts the test build, and returns it with a probe in that process."""

    def start(role, *options, without=()):
        probe = Probe(cli, role)
        for layer in without:
            (cli.user_home / f"no-{layer}").touch()
        proxy = serve(*options, wrapper=in_place_of_the_program())
        probe.read_stderr = lambda: proxy.stderr
        return proxy, probe

    return start


def attempts_on_files(home):
    return {
        "read the key": ("openat", AT_FDCWD, home / "master.key", os.O_RDONLY),
        "read the store": ("openat", AT_FDCWD, home / "store/data.mdb", os.O_RDONLY),
        "write the store": ("openat", AT_FDCWD, home / "store/data.mdb", os.O_WRONLY),
        "write the counter": ("openat", AT_FDCWD, home / "store/changes", os.O_RDWR),
        "make a file": ("openat", AT_FDCWD, home / "new", os.O_WRONLY | os.O_CREAT, 0o600),
    }


def attempts_on_the_log(worker):
    fd, path = log_of(worker)
    moved = path.with_name("moved")
    return {
        "open the log": ("openat", AT_FDCWD, path, os.O_WRONLY),
        "stop appending": ("fcntl", fd, fcntl.F_SETFL, 0),
        "overwrite the log": ("pwrite64", fd, "x", 1, 0),
        "allocate in the log": ("fallocate", fd, FALLOC_FL_KEEP_SIZE, 0, 1),
        "cut the log": ("ftruncate", fd, 0),
        "link the log": ("linkat", AT_FDCWD, path, AT_FDCWD, moved, 0),
        "rename the log": ("renameat2", AT_FDCWD, path, AT_FDCWD, moved, 0),
        "remove the log": ("unlinkat", AT_FDCWD, path, 0),
    }


def attempts_on_the_system(probe, keyd):
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    page = probe.call("mmap", 0, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, 0)
    assert page > 0
    return {
        "map code": ("mmap", 0, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC, private, -1, 0),
        "make a Unix socket": ("socket", int(socket.AF_UNIX), int(socket.SOCK_STREAM), 0),
        "make a raw socket": ("socket", int(socket.AF_INET), int(socket.SOCK_RAW), 1),
        "make a pair": ("socketpair", int(socket.AF_UNIX), int(socket.SOCK_STREAM), 0, page),
        "turn data into code": ("mprotect", page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC),
        "fork": ("clone", int(signal.SIGCHLD)),
        "signal keyd": ("kill", keyd, 0),
        "signal keyd's thread": ("tgkill", keyd, keyd, 0),
        "trace keyd": ("ptrace", PTRACE_SEIZE, keyd, 0, 0),
    }


def worker_attempts(cli, proxy, probe):
    return {
        **attempts_on_files(cli.home),
        **attempts_on_the_log(proxy.worker),
        **attempts_on_the_system(probe, proxy.pid_of("keyd")),
    }


def not_refused(probe, attempts):
    results = {name: probe.call(*call) for name, call in attempts.items()}
    assert {r for r in results.values() if r < 0} <= {-errno.EPERM, -errno.EACCES}, results
    return {name for name, result in results.items() if result >= 0}


def assert_all_is_well(cli, proxy, agent, secret, policy):
    assert Client(proxy, agent).get("https://api.test/", secret.bearer).outcome == (200, None)
    proxy.stop()
    assert cli("policy", "export").stdout == policy
    cli("log", "verify")


@pytest.mark.every_case
@pytest.mark.parametrize("without", [(), ("landlock",)], ids=["both layers", "seccomp alone"])
def test_promise_10_the_worker_is_confined(cli, probed, agent, secret, origin, without):
    policy = cli("policy", "export").stdout
    proxy, probe = probed("worker", without=without)
    assert probe.call("execve", "/bin/true") == -errno.EPERM
    assert is_instrumented() or not_refused(probe, worker_attempts(cli, proxy, probe)) == set()
    assert_all_is_well(cli, proxy, agent, secret, policy)


def test_landlock_alone_keeps_the_worker_from_files(cli, probed):
    proxy, probe = probed("worker", without=["seccomp"])
    attempts = attempts_on_files(cli.home)
    on_the_log = attempts_on_the_log(proxy.worker)
    attempts |= {name: on_the_log[name] for name in ("open the log", "remove the log")}
    has_landlock = landlock_version() > 0 and not is_instrumented()
    assert not_refused(probe, attempts) == (set() if has_landlock else set(attempts))
    can_signal = probe.call("kill", proxy.pid_of("keyd"), 0) == 0
    assert can_signal == (not has_landlock or landlock_version() < 6)
    proxy.kill()


def test_each_attempt_succeeds_without_confinement(cli, probed):
    proxy, probe = probed("worker", without=["confinement"])
    attempts = worker_attempts(cli, proxy, probe)
    assert not_refused(probe, attempts) == set(attempts)
    proxy.may_lose_children = True
    probe.order("call", "execve", "/bin/true")
    wait_for(lambda: "the process worker died (exit status" in proxy.stderr, "the program to end")
    proxy.kill()


def test_what_faces_the_network_keeps_only_roots_access_to_files(serve):
    def capabilities_of(pid):
        return int(re.search(r"CapPrm:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1], 16)

    proxy = serve(*CONSOLE)
    assert capabilities_of(proxy.process.pid) & ~FILE_CAPABILITIES
    assert capabilities_of(proxy.worker) & ~FILE_CAPABILITIES == 0
    assert [capabilities_of(proxy.pid_of(role)) for role in ("resolver", "console")] == [0, 0]


def test_the_worker_cannot_change_the_change_counter(cli, probed):
    def attempts(probe, pid):
        maps = Path(f"/proc/{pid}/maps").read_text()
        page = int(re.search(r"^(\w+)-.*/store/changes$", maps, re.MULTILINE)[1], 16)
        writable = mmap.PROT_READ | mmap.PROT_WRITE
        return probe.call("mprotect", page, 8, writable), probe.call("getrandom", page, 1, 0)

    in_keyd = Probe(cli, "keyd")
    proxy, in_worker = probed("worker")
    in_keyd.read_stderr = in_worker.read_stderr
    assert attempts(in_worker, proxy.worker) == (-errno.EACCES, -errno.EFAULT)
    assert attempts(in_keyd, proxy.pid_of("keyd")) == (0, 1)


def test_the_console_is_confined(cli, probed):
    proxy, probe = probed("console", *CONSOLE)
    attempts = attempts_on_files(cli.home) | attempts_on_the_system(probe, proxy.pid_of("keyd"))
    attempts["make a socket"] = ("socket", int(socket.AF_INET), int(socket.SOCK_STREAM), 0)
    assert probe.call("execve", "/bin/true") == -errno.EPERM
    assert is_instrumented() or not_refused(probe, attempts) == set()


@pytest.mark.every_case
@pytest.mark.parametrize("without", [(), ("seccomp",)], ids=["confined", "not confined"])
def test_keyd_cannot_make_a_socket(probed, without):
    _, probe = probed("keyd", without=without)
    attempts = {
        family.name: ("socket", int(family), int(socket.SOCK_STREAM), 0)
        for family in (socket.AF_INET, socket.AF_UNIX)
    }
    assert not_refused(probe, attempts) == (set(attempts) if without else set())
    assert without or probe.call("execve", "/bin/true") == -errno.EPERM


@pytest.mark.every_case
@pytest.mark.parametrize("without", [(), ("landlock",)], ids=["confined", "not confined"])
def test_a_look_up_cannot_read_the_key(cli, probed, names, make_origin, without):
    origin = make_origin("named.test", tls=False, routed=False)
    names.add_host("named.test", "127.0.0.1")
    authority = f"named.test:{origin.endpoint.rpartition(':')[2]}"
    cli("allow", f"http://{authority}", "--private")
    agent = cli.add_agent("builder")
    proxy, probe = probed("worker", without=without)
    assert Client(proxy, agent).get(f"http://{authority}/").outcome == (200, None)
    result = 0 if without or landlock_version() < 1 else -errno.EACCES
    assert wait_for(probe.outcomes) == [(result, "named.test")]


@pytest.mark.every_case
@pytest.mark.parametrize("without", [(), ("seccomp", "landlock")], ids=["confined", "not confined"])
def test_a_fetch_of_keys_has_no_way_to_the_home(cli, probed, without):
    proxy, probe = probed("fetch", without=without)
    is_asked, may_answer = threading.Event(), threading.Event()

    def hold():
        is_asked.set()
        may_answer.wait(PATIENCE)
        return OidcIssuer.discovery(issuer)

    with OidcIssuer() as issuer:
        issuer.discovery = hold
        cli("identity", "add", "ci", *issuer.options())
        bearer = {"Authorization": f"Bearer {issuer.token()}"}
        with Client(proxy, None).send("POST", ENROL_URL, bearer):
            assert is_asked.wait(PATIENCE)
            held = prized_files_of(proxy.pid_of("fetch"))
            write = probe.call("openat", AT_FDCWD, cli.folder / "new", os.O_CREAT, 0o600)
            signalled = probe.call("kill", proxy.pid_of("keyd"), 0)
            may_answer.set()

    assert held == set()
    is_open = bool(without) or is_instrumented()
    assert [write >= 0, signalled == 0] == [is_open] * 2
    # The probe's thread began before Landlock, but the fetch's own tries the key at its look-up.
    result = 0 if without or landlock_version() < 1 else -errno.EACCES
    assert probe.outcomes()[0] == (result, "127.0.0.1")


@pytest.mark.every_case
@pytest.mark.parametrize("without", [(), ("seccomp",)], ids=["confined", "not confined"])
def test_the_resolver_can_alter_no_file_and_no_other_process(cli, probed, without):
    """This is its own process, where no Landlock helps, as in a look-up on an older kernel."""
    proxy, probe = probed("resolver", without=without)
    (file := cli.folder / "file").touch()
    keyd = proxy.pid_of("keyd")
    attempts = {
        "write": ("openat", AT_FDCWD, file, os.O_WRONLY),
        "make": ("openat", AT_FDCWD, cli.folder / "new", os.O_CREAT, 0o600),
        "empty": ("openat", AT_FDCWD, file, os.O_TRUNC),
        "cut": ("truncate", file, 0),
        "change the mode": ("fchmodat", AT_FDCWD, file, 0o666),
        "change the mode by a newer call": (SYS_FCHMODAT2, AT_FDCWD, file, 0o666, 0),
        "change the times": ("utimensat", AT_FDCWD, file, 0, 0),
        "remove an attribute": ("removexattr", file, "user.label"),
        "remove": ("unlinkat", AT_FDCWD, file, 0),
        "signal keyd": ("kill", keyd, 0),
        "have the kernel signal keyd": ("fcntl", 0, fcntl.F_SETOWN, keyd),
        "reach keyd's limits": ("prlimit64", keyd, resource.RLIMIT_FSIZE, 0, 0),
    }
    refused = {name for name, call in attempts.items() if probe.call(*call) == -errno.EPERM}
    assert refused == (set() if without or is_instrumented() else set(attempts))
    assert without or probe.call("execve", "/bin/true") == -errno.EPERM


# What keyd lets the worker do.

NO_REQUEST = "it sent keyd a message that is no request"
NOT_ITS_OWN = "it asked keyd for what it may not have"


def charging(agent, *secrets, ticket=1, held=0, kept=0):
    return "METER_CHARGE", agent, len(secrets), secrets, ticket, True, True, held, kept, 0


def test_a_worker_that_breaks_the_protocol_is_replaced(cli, probed, agent, secret, origin):
    def send(data, channel="STATE", descriptors=0):
        return "send", CHANNELS.index(channel), descriptors, data.hex()

    policy = cli("policy", "export").stdout
    proxy, probe = probed("worker", *CONSOLE)
    proxy.may_lose_children = True
    asked = "GET", "/v1/approvals", "", Console(cli).token, None, None, None
    query = message("CONSOLE_QUERY", *asked) + bytes(16) + field((False, False, 0, b""))
    breaches = [
        (send(query), NOT_ITS_OWN),
        (send(message("CONSOLE_HELLO"), "SIGN"), NOT_ITS_OWN),
        (send(message("CONSOLE_CERTIFICATE") + bytes(40), "SIGN"), NOT_ITS_OWN),
        (send(message("APPROVAL_TIDY") + b"x"), NO_REQUEST),
        (send(message(*charging(("a", "b"), held=1, kept=2))), NO_REQUEST),
        (send(message("APPROVAL_TIDY"), descriptors=1), "it sent keyd a descriptor"),
        (("announce", CHANNELS.index("STATE"), 8 * 1024 * 1024 + 1), "keyd cannot take its"),
    ]
    client = Client(proxy, agent)
    for count, (order, reason) in enumerate(breaches, 1):
        worker = proxy.worker
        probe.order(*order)
        wait_for(lambda: proxy.stderr.count("worker died (") == count, reason)  # noqa: B023
        assert client.get("https://api.test/", secret.bearer).outcome == (200, None)
        assert proxy.worker != worker

    assert_all_is_well(cli, proxy, agent, secret, policy)
    deaths = cli.records(kind="change", action="died", name="worker")
    assert len(deaths) == len(breaches)
    for death, (_, reason) in zip(deaths, breaches, strict=True):
        assert reason in death["detail"]


def test_keyd_lets_no_worker_rewrite_the_log(cli, probed, agent, secret, origin):
    policy = cli("policy", "export").stdout
    proxy, probe = probed("worker")
    fd, path = log_of(proxy.worker)
    text = path.read_bytes()
    last = text.splitlines(keepends=True)[-1]
    seq, forged, size = json.loads(last)["seq"], "f" * 64, len(text)
    number = int(path.stem.rpartition("-")[2])
    # The worker may have anchored this head already.
    probe.refusal("LOG_ANCHOR", seq, json.loads(last)["hash"], size, False, number)

    attempts = {
        "sign the anchored head": ("LOG_SIGN", seq, forged),
        "sign an earlier head": ("LOG_SIGN", seq - 1, forged),
        "anchor the same head": ("LOG_ANCHOR", seq, forged, size + 1, False, number),
        "anchor an earlier head": ("LOG_ANCHOR", seq - 1, forged, size + 1, False, number),
        "anchor no more bytes": ("LOG_ANCHOR", seq + 1, forged, size, False, number),
        "anchor another file": ("LOG_ANCHOR", seq + 1, forged, size + 1, False, number + 1),
        "trim a line's end": ("LOG_TRIM", number, size - 1),
        "trim a line": ("LOG_TRIM", number, size - len(last)),
        "trim all": ("LOG_TRIM", number, 0),
    }
    assert [name for name, request in attempts.items() if not probe.refusal(*request)] == []
    probe.ask("LOG_SIGN", seq + 1, forged)
    assert probe.call("write", fd, "torn", 4) == 4
    assert probe.refusal("LOG_TRIM", number, size + 1)
    probe.ask("LOG_TRIM", number, size)
    assert path.read_bytes() == text
    assert_all_is_well(cli, proxy, agent, secret, policy)


def test_a_chain_whose_numbers_were_used_up_is_not_continued(cli, probed, serve, agent, origin):
    proxy, probe = probed("worker")
    _, path = log_of(proxy.worker)
    number = int(path.stem.rpartition("-")[2])
    probe.ask("LOG_ANCHOR", 2**48, "f" * 64, path.stat().st_size + 1, False, number)
    proxy.kill()
    assert Client(serve(), agent).get("https://api.test/").status == 200


def test_the_worker_can_send_its_supervisor_no_descriptor(probed):
    _, probe = probed("worker")
    refusal = -errno.EFAULT if is_instrumented() else -errno.EPERM
    # With no message at all, a call that the filter lets through fails for that.
    assert [probe.call("sendmsg", fd, 0, 0) for fd in (3, 3 + 2**32)] == [refusal] * 2
    assert probe.call("sendmsg", 6, 0, 0) == -errno.EFAULT


def test_the_worker_may_give_its_advice_on_huge_pages(probed):
    _, probe = probed("worker")
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    page = probe.call("mmap", 0, mmap.PAGESIZE, mmap.PROT_READ, private, -1, 0)
    for advice in (mmap.MADV_HUGEPAGE, mmap.MADV_NOHUGEPAGE):
        assert probe.call("madvise", page, mmap.PAGESIZE, advice) != -errno.EPERM


@pytest.fixture
def worker(cli, probed, agent, secret, origin):
    """worker() starts a proxy and returns its probe. That must leave the policy as it is then."""
    with contextlib.ExitStack() as checks:

        def start():
            policy = cli("policy", "export").stdout
            proxy, probe = probed("worker")
            checks.callback(assert_all_is_well, cli, proxy, agent, secret, policy)
            return probe

        yield start


def test_keyd_gives_no_key_and_certifies_only_names(cli, worker, secret):
    probe = worker()
    search = Search({**lasting_keys(cli.home), "secret": secret.value.encode()})
    assert search.in_bytes(probe.ask("SYNC", True)) == {"secret"}
    assert search.in_bytes(probe.ask("CA_PEM") + probe.ask("LEAF", "any.test")) == set()
    assert probe.refusal("HELLO") == "there is one hello"
    names = ["", "*.test", "a.test,DNS:b.test", "a b.test", "a.test/", "A.test", "a.test\n"]
    assert [name for name in names if not probe.refusal("LEAF", name)] == []


def test_keyd_certifies_no_name_of_the_console_for_the_worker(probed):
    def certified(kind, name):
        return b"reserved-for-the-console.invalid" not in probe.ask(kind, name)

    options = "--console", "0.0.0.0:0", "--console-host", "ops.test", "--listen-tls", "127.0.0.2:0"
    _, probe = probed("worker", *options)
    names = ["ops.test", "127.0.0.1", "::ffff:127.0.0.1", "0::FFFF:7f00:1", "api.test"]
    for kind in ("LEAF", "LISTENER_LEAF"):
        assert [name for name in names if certified(kind, name)] == ["api.test"]


def test_keyd_settles_only_what_it_charged(cli, worker, serve, agent, secret):
    cli("secret", "edit", secret.name, "--uses", "100", "--tokens", "1000/1h")
    earlier = serve()
    assert Client(earlier, agent).get("https://api.test/", secret.bearer).outcome == (200, None)
    earlier.stop()
    probe = worker()
    own = reference(cli, "agents", agent.name)
    refund = ("METER_SETTLE", 1, False, 500)
    assert probe.refusal(*refund) == "no such charge is open"
    probe.ask(*charging(own, secret.name, held=10))
    assert probe.refusal(*charging(own, secret.name)) == "that charge is open already"
    assert "twice" in probe.refusal(*charging(own, secret.name, secret.name, ticket=2))
    probe.ask(*refund)
    assert probe.refusal(*refund) == "no such charge is open"
    probe.ask(*charging(own, secret.name, held=10))
    probe.ask("METER_SETTLE", 1, True, 70)
    assert probe.refusal(*refund) == "no such charge is open"
    shown = cli.json("secret", "show", secret.name)
    assert (shown["uses_left"], shown["tokens_spent"]) == (98, 70)


def capturing(agent, capture, pointer="/token"):
    return "CAPTURE", agent, 1, capture, pointer, as_secret(made_up_secret()), None, False


def add_capture(cli, *options):
    words = ("capture", "auth.test/token", "--field", "/token", "--host", "api.test", *options)
    return reference(cli, "captures", cli(*words).stdout.strip())


def test_keyd_captures_only_what_a_capture_names(cli, worker, agent):
    cli("agent", "add", "second")
    capture = add_capture(cli, "--agent", agent.name)
    own, second = (reference(cli, "agents", name) for name in (agent.name, "second"))
    probe = worker()
    assert "has no such field" in probe.refusal(*capturing(own, capture, "/other"))
    assert "is for another agent" in probe.refusal(*capturing(second, capture))
    assert "there is no capture" in probe.refusal(*capturing(own, (capture[0], "0" * 32)))
    assert len(cli.json("secret", "list")) == 1
    probe.ask(*capturing(own, capture))
    assert len(cli.json("secret", "list")) == 2


def test_keyd_takes_a_token_only_for_a_renewal_under_way(cli, worker, secret):
    def ending(record):
        token = as_secret(made_up_secret())
        return "RENEWAL_END", record, 0, False, token, 3600 * 1000, None, None, "", 0

    login = {"client_id": "app", "client_secret": made_up_secret()}
    cli.add_secret("LOGIN", *OAUTH, value=json.dumps(login))
    minting, static = (reference(cli, "secrets", name) for name in ("LOGIN", secret.name))
    probe = worker()
    assert probe.refusal(*ending(minting)) == "LOGIN is not being renewed"
    assert probe.ask("RENEWAL_BEGIN", static, 0) == field((True, False))  # It is not needed.
    with (cli.home / "store/changes").open("rb") as locks:
        fcntl.lockf(locks, fcntl.LOCK_SH)  # Now every secret's lock is taken.
        assert probe.refusal(*ending(static)) == "API_KEY is not being renewed"
    probe.ask("RENEWAL_BEGIN", minting, 0)
    probe.ask(*ending(minting))


def posting(agent, destination="https://api.test:443", again="", **members):
    name, uid = agent
    shown = {"id": "0" * 26, "expires": "9999-01-01T00:00:00.000Z"}
    shown |= {"host": "https://api.test:443", "url": "https://api.test/"}
    text = json.dumps(shown | {"agent": name, "agent_uid": uid} | members)
    return "APPROVAL_POST", f"{text[:-1]}{again}}}".encode(), b"", destination


def test_keyd_posts_no_approval_that_covers_more_than_it_shows(cli, worker, agent):
    cli("agent", "add", "second")
    own, (_, others_uid) = (reference(cli, "agents", name) for name in (agent.name, "second"))
    probe = worker()
    assert "not fit to be shown" in probe.refusal(*posting(own, again=',"agent":"second"'))
    assert "not fit to be shown" in probe.refusal(*posting(own, body="harmless"))
    for members in (
        {"destination": "https://bad.test:443"},
        {"url": "https://good.test/"},
        {"url": "https://api.test.good.test/"},
        {"url": "http://api.test/"},
        {"url": "https://good.test/", "actions": ["fetch:good.test", "fetch:api.test"]},
        {"url": "https://good.test/", "actions": ["model:api.test"]},
    ):
        assert "another agent or host" in probe.refusal(*posting(own, **members)), members
    assert "there is no agent" in probe.refusal(*posting(own, agent_uid=others_uid))
    probe.ask(*posting(own, host="https://XXX.test:443", url="https://XXX.test/"))
    probe.ask(*posting(own, url="https://good.test/", actions=["fetch:api.test"]))
    for url in ("https://api.test", "https://api.test*"):
        probe.ask(*posting(own, url=url))


def test_a_worker_cannot_put_another_request_under_an_id_that_was_shown(cli, worker, agent):
    own, probe = reference(cli, "agents", agent.name), worker()

    def post_and_open(**members):
        [given] = re.findall(rb"[0-9a-z]{26}", probe.ask(*posting(own, **members)))
        assert given.decode() not in cli("approval", "list").stdout
        probe.ask("APPROVAL_OPEN", given.decode())

    assert "no request was posted" in probe.refusal("APPROVAL_OPEN", "0" * 26)
    post_and_open()
    [first] = cli.json("approval", "list")
    post_and_open(id=first["id"].upper())
    ids = {each["id"].lower() for each in cli.json("approval", "list")}
    assert len(ids - {"0" * 26}) == 2


def test_overdue_approvals_cannot_fill_the_store(cli, worker, agent):
    own, probe = reference(cli, "agents", agent.name), worker()
    overdue = (posting(own, expires="") for _ in range(300))
    assert next(filter(None, (probe.refusal(*each) for each in overdue))).startswith("too many")


def test_keyd_posts_no_approval_that_could_steer_a_terminal(cli, worker, agent):
    own = reference(cli, "agents", agent.name)
    probe = worker()
    escape = "\x1b[2J"
    for members in (
        {"path": escape},
        {"path": "\x9b2J"},
        {escape: "a"},
        {"headers": ["a", escape]},
        {"headers": [[escape]]},
        {"headers": {"a": escape}},
        {"destination": escape},
    ):
        assert "not fit to be shown" in probe.refusal(*posting(own, **members)), members
    probe.ask(*posting(own, path="/", headers=["a"]))


def test_the_worker_of_a_run_speaks_for_no_other_agent(user):
    def requests(name):
        agent = reference(user, "agents", name)
        return [
            charging(agent),
            capturing(agent, capture),
            ("NOTE_RETURNS", agent, 0),
            ("NOTE_REALM", agent, 0),
            posting(agent),
        ]

    for name in ("own", "second"):
        user("agent", "add", name)
    capture = add_capture(user)
    probe = Probe(user, "worker")
    wrapper = in_place_of_the_program(Path(shutil.copy(PROBED, user.top)))
    errors = user.write(user.top / "errors", "")
    probe.read_stderr = errors.read_text
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = ("run", "--agent", "own", "--", "sh", "-ec", WAIT)
    with (
        errors.open("w") as stderr,
        user.start(*words, wrapper=wrapper, stderr=stderr, **streams) as run,
    ):
        assert run.stdout.readline() == b"ready\n", errors.read_text()
        refusals = [probe.refusal(*request) for request in requests("second")]
        assert refusals == ["that is not this run's agent"] * 5
        assert [probe.refusal(*request) for request in requests("own")] == [""] * 5
        assert "nobody enrols" in probe.refusal("ENROL", "a.b.c", "127.0.0.1:8877", 0, 0)
        run.stdin.write(b"\n")
    assert run.returncode == 0
    user("log", "verify")
