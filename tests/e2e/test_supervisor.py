"""The processes of a server, and what follows when one of them is killed."""

import contextlib
import json
import os
import queue
import re
import resource
import shutil
import signal
import ssl
import time
from pathlib import Path

import pytest

from kills import KillTrial
from support import PATIENCE, made_up_secret, wait_for
from support.approvals import waiting
from support.client import Client
from support.console import Console
from support.http2 import Http2Client
from support.issuers import Issuer
from support.processes import (
    awaiting_ends,
    children_of,
    descendants_of,
    find_role,
    name_of,
    stopped,
)
from support.wire import LAST_CHUNK, CutError, chunk, message, request, response

ROLES = ("keyd", "worker", "resolver", "console")
CONSOLE = ("--console", "127.0.0.1:0")
CHUNKED = {"Transfer-Encoding": "chunked"}
URL = "https://api.test/"
KEEPS_DYING = "the process {} keeps dying, so the proxy stops: 10 times in a row, last with {}"


@pytest.fixture
def proxy(serve):
    proxy = serve(*CONSOLE)
    proxy.may_lose_children = True
    return proxy


def kill(pid):
    with awaiting_ends([pid]):
        os.kill(pid, signal.SIGKILL)


def family_of(supervisor):
    """The pid of each role, once all of them run."""

    def complete():
        found = {name_of(pid): pid for pid in children_of(supervisor)}
        return found.keys() == set(ROLES) and found

    return wait_for(complete, "all children")


def open_stream(client, origin):
    """Returns a wire that has an unfinished response, and a function that ends and checks it."""
    last = queue.Queue()

    @origin.script
    def stream(_, wire):
        wire.send(response(200, CHUNKED) + chunk("begun, "))
        with contextlib.suppress(queue.Empty):
            wire.send(chunk(last.get(timeout=4 * PATIENCE)) + LAST_CHUNK)

    wire = client.send("GET", URL + "stream")
    wire.read_until("begun, ")
    origin.reply(body="ok")

    def finish():
        last.put("and ended")
        assert wire.read_response().text == "begun, and ended"
        wire.close()

    return wire, finish


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.every_case
def test_a_killed_child_is_replaced_and_its_death_recorded(cli, origin, client, secret, role):
    proxy = client.proxy
    before, console = family_of(proxy.process.pid), Console(cli)
    _, finish_stream = open_stream(client, origin)
    replaced = {"keyd", "worker", "console"} if role == "keyd" else {role}
    with awaiting_ends([before[each] for each in replaced]):
        os.kill(before[role], signal.SIGKILL)

    assert client.get(URL, secret.bearer).status == 200
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    after = family_of(proxy.process.pid)
    assert {each for each in ROLES if after[each] != before[each]} == replaced
    if "worker" not in replaced:
        finish_stream()
    if role == "keyd":
        assert console.request("GET", "/v1/approvals", console.bearer).status == 401
        console = Console(cli)
    assert console.request("GET", "/v1/approvals", console.bearer).status == 200

    proxy.stop()
    [death] = cli.records(kind="change", action="died", object="process")
    assert death["actor"] == "system:supervisor"
    assert (death["name"], death["detail"]) == (role, "killed by signal 9")
    assert re.findall(r"the process (\w+) died \(killed by signal 9\)", proxy.stderr) == [role]
    cli("log", "verify")


def test_a_connection_made_while_the_worker_is_down_is_served(plain, client):
    supervisor, worker = client.proxy.process, client.proxy.worker
    supervisor.send_signal(signal.SIGSTOP)
    try:
        kill(worker)
        wire = client.send("GET", "http://plain.test/")
    finally:
        supervisor.send_signal(signal.SIGCONT)
    assert wire.read_response().text == "ok"


@pytest.mark.parametrize("victim", ["worker", "keyd", "supervisor"])
def test_no_stream_that_was_cut_looks_complete(
    cli, make_origin, origin, plain, agent, serve, victim
):
    make_origin("service.test", tls=False).greeting = b"begun"
    cli("allow", "service.test:80", "--tunnel")
    proxy = serve()
    proxy.may_lose_children = True
    client = Client(proxy, agent)
    for each in (origin, plain):
        each.answer(lambda _: response(200, CHUNKED) + chunk("begun"))

    chunked = client.send("GET", URL)
    secure_unframed, unframed = client.tunnel(), client.dial()
    secure_unframed.send(message("GET / HTTP/1.0", {"Host": "api.test"}))
    unframed.send(message("GET http://plain.test/ HTTP/1.0", client.credentials))
    tunnel = client.connect("service.test:80")
    for wire in (chunked, secure_unframed, unframed, tunnel):
        wire.read_until("begun")
    assert b"chunked" not in secure_unframed.received + unframed.received
    http2 = Http2Client(client)
    stream = http2.send()
    http2.until(lambda: stream.body == b"begun")
    http2.flush()
    # Unread bytes would cause a reset by themselves. This answer shows that there are none.
    assert client.get("http://coatcheck.internal/why").status == 200

    proxy.kill() if victim == "supervisor" else kill(proxy.pid_of(victim))
    for wire in (chunked, secure_unframed, unframed):
        with pytest.raises(CutError):
            wire.read_response()
    assert (tunnel.read_to_end(), tunnel.closed_cleanly) == (b"begun", False)
    with contextlib.suppress(ConnectionError, ssl.SSLError):  # Or only the stream is reset.
        http2.finish(stream)
    assert not stream.complete


def test_a_waiting_approval_goes_with_the_worker(cli, origin, client):
    cli("ask", "api.test/pay")
    wire = client.send("POST", URL + "pay")
    [held] = waiting(cli)
    kill(client.proxy.worker)
    assert wire.read_to_end() == b""
    waiting(cli, 0)
    assert "no request with that id" in cli("approval", "allow", held["id"], status=1).stderr
    assert origin.connections == []


def test_a_renewals_lock_goes_with_the_worker(cli, make_origin, origin, serve, witness):
    issuer = Issuer(make_origin("login.test"), witness)
    login = json.dumps({"client_id": "app", "client_secret": witness.guard(made_up_secret())})
    oauth = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
    secret = cli.add_secret("LOGIN", *oauth, value=login)
    client = Client(serve(), cli.add_agent("builder", "--secret", "LOGIN"))
    client.proxy.may_lose_children = True
    issuer.origin.script(lambda _, wire: wire.read_to_end())
    client.send("GET", URL, secret.bearer)
    wait_for(lambda: issuer.origin.requests, "the renewal")
    issuer.origin.answer(issuer.answer)
    kill(client.proxy.worker)
    assert client.get(URL, secret.bearer).status == 200
    assert origin.last["Authorization"] == f"Bearer {issuer.tokens[0]}"


@pytest.mark.parametrize("role", ["worker", "keyd"])
def test_a_change_holds_at_once_after_a_restart(cli, origin, client, secret, role):
    with awaiting_ends([client.proxy.worker]):
        kill(client.proxy.pid_of(role))
    wire = client.tunnel()
    for change, status in [("pause", 403), ("resume", 200)] * 3:
        cli("secret", change, secret.name)
        assert wire.ask(headers=secret.bearer).status == status
    assert len(origin.requests) == 3


def test_a_moment_without_descriptors_costs_the_worker_nothing_for_good(cli, agent, plain, serve):
    proxy = serve("--workers", "1", "--log-file-size", "1K")
    client, worker = Client(proxy, agent), proxy.worker
    cli("ask", "plain.test/held")
    wire, usual = client.dial(), resource.prlimit(worker, resource.RLIMIT_NOFILE)
    for _ in range(3):
        assert wire.ask("GET", "http://plain.test/", "plain.test", client.credentials).status == 200
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (3, usual[1]))
    # The approval's lock cannot arrive, and neither can the log's next file.
    for _ in range(3):
        held = wire.ask("GET", "http://plain.test/held", "plain.test", client.credentials)
        assert held.outcome == (503, "overloaded")
    time.sleep(0.6)
    resource.prlimit(worker, resource.RLIMIT_NOFILE, usual)
    cli("allow", "later.test")
    assert (client.get("http://plain.test/").status, proxy.worker) == (200, worker)
    proxy.stop()
    cli("log", "verify")
    assert sum(not path.stat().st_size for path in (cli.home / "audit").iterdir()) <= 1


def test_a_child_is_replaced_though_nobody_reads_stderr(cli, tmp_path, agent, plain, serve):
    os.mkfifo(pipe := tmp_path / "stderr")
    with os.fdopen(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as unread:
        while unread.write(bytes(4096)):
            pass
        proxy = serve(wrapper=["sh", "-c", f'exec "$@" 2>{pipe}', "sh"])
        with awaiting_ends(proxy.pids[1:]):
            proxy.process.send_signal(signal.SIGHUP)
        kill(proxy.worker)
        assert Client(proxy, agent).get("http://plain.test/").status == 200
        proxy.stop()


@pytest.mark.parametrize("role", ["worker", "keyd"])
@pytest.mark.every_case
def test_a_death_just_before_sigterm_is_recorded_and_the_stop_is_orderly(cli, proxy, role):
    with stopped(proxy.process.pid):
        kill(proxy.pid_of(role))
        proxy.process.terminate()
    proxy.wait()
    assert cli.record(kind="change", action="died")["name"] == role
    cli("log", "verify")


def test_a_server_waits_a_moment_for_its_port(tmp_path, agent, plain, serve):
    """The worker of one that was killed may still hold it."""
    fault = ["-e", "trace=bind", "-e", "inject=bind:error=EADDRINUSE:when=1..3"]
    wrapper = ["strace", "--daemonize", "-o", tmp_path / "trace", *fault]
    proxy = serve(wrapper=wrapper, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert Client(proxy, agent).get("http://plain.test/").status == 200
    assert (tmp_path / "trace").read_text().count("INJECTED") == 3


def test_the_master_key_may_come_on_a_descriptor(cli, agent, secret, origin, serve):
    key = (cli.home / "master.key").rename(cli.folder / "elsewhere.key")
    cli.environment["COATCHECK_KEY_FILE"] = str(key)
    opening = ["sh", "-c", f'exec "$@" 9<{key}', "sh"]
    proxy = serve(wrapper=opening, env={"COATCHECK_KEY_FILE": "/dev/fd/9"})
    proxy.may_lose_children = True
    with awaiting_ends([proxy.worker]):
        kill(proxy.pid_of("keyd"))
    assert Client(proxy, agent).get(URL, secret.bearer).status == 200
    with awaiting_ends(proxy.pids[1:]):
        proxy.process.send_signal(signal.SIGHUP)
    assert Client(proxy, agent).get(URL, secret.bearer).status == 200


def test_a_child_that_never_gets_ready_ends_the_server(cli, proxy):
    with awaiting_ends(proxy.pids):
        (cli.home / "master.key").rename(cli.folder / "master.key")
        kill(proxy.pid_of("keyd"))
    assert proxy.process.wait() == 1
    proxy.kill()
    last_words = proxy.stderr.splitlines()[-1]
    assert KEEPS_DYING.format("keyd", "exit status 1: ") in last_words
    assert "master.key" in last_words


def test_a_child_that_keeps_dying_ends_a_run(user):
    with user.running("--", "sh", "-c", "echo ready; exec sleep 100") as run:

        def has_ended():
            for worker in find_role(run.pid, "worker"):
                with contextlib.suppress(ProcessLookupError):
                    kill(worker)
            return run.poll() is not None

        with awaiting_ends(descendants_of(run.pid)):
            wait_for(has_ended, "the run to end", 2 * PATIENCE)
        assert run.returncode != 0
        assert KEEPS_DYING.format("worker", "killed by signal 9") in run.stderr.read()


def test_a_run_goes_on_after_its_worker_and_says_that_the_receipt_is_partial(user, other):
    script = (
        "curl -fsS https://other.test/1 >&2; echo ready; read -r _; curl -fsS https://other.test/2"
    )
    with user.running("--allow", "other.test", "--", "sh", "-ec", script) as run:
        kill(*find_role(run.pid, "worker"))
        output, errors = run.communicate("\n", PATIENCE)
    assert (run.returncode, output) == (0, "ok")
    assert "the worker died, so no receipt counts the requests before that" in errors
    assert [record["path"] for record in user.records("--last-run")] == ["/1", "/2"]
    assert [record["name"] for record in user.records(kind="change", action="died")] == ["worker"]
    user("log", "verify")


def resume(handle):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(handle, signal.SIGCONT)


def test_even_stopped_children_die_with_the_supervisor(user, serve):
    """One that is stopped cannot notice that its socket has been closed. The home is another
    user's, since acting as its owner makes the kernel forget what to do at a parent's death."""
    user("allow", "api.test")
    proxy = serve(*CONSOLE, "--home", user.home)
    with contextlib.ExitStack() as cleanup:
        for handle in map(os.pidfd_open, family_of(proxy.process.pid).values()):
            cleanup.callback(os.close, handle)
            cleanup.callback(resume, handle)
            signal.pidfd_send_signal(handle, signal.SIGSTOP)
        proxy.kill()


@pytest.mark.parametrize("victim", ["run", "supervisor"])
def test_nothing_of_a_run_outlives_a_kill(user, victim):
    with user.running("--", "sh", "-c", "echo ready; exec sleep 100") as run:
        [supervisor] = find_role(run.pid, "supervisor")
        with awaiting_ends([run.pid, *descendants_of(run.pid)]):
            os.kill(run.pid if victim == "run" else supervisor, signal.SIGKILL)
        assert victim == "run" or "the proxy's supervisor was killed" in run.stderr.read()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_to_the_whole_group_drains_and_does_not_cut(cli, agent, origin, serve, number):
    proxy = serve(*CONSOLE, start_new_session=True)
    client = Client(proxy, agent)
    idle = client.tunnel()
    assert idle.ask().status == 200
    _, finish_stream = open_stream(client, origin)
    with awaiting_ends(proxy.pids):
        os.killpg(proxy.process.pid, number)
        assert idle.read_to_end() == b""
        finish_stream()
    proxy.wait()
    assert cli.record(path="/stream")["verdict"] == "allowed"


def test_the_supervisor_can_be_the_first_process_of_a_container(
    isolated, cli, agent, origin, serve
):
    proxy = serve(*CONSOLE, wrapper=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    try:
        proxy.may_lose_children = True
        client = Client(proxy, agent)
        [supervisor] = children_of(proxy.process.pid)
        assert re.search(r"NSpid:.*\t1\n", Path(f"/proc/{supervisor}/status").read_text())
        kill(proxy.worker)
        assert client.get(URL).status == 200
        with awaiting_ends(children_of(supervisor)):
            os.kill(supervisor, signal.SIGHUP)
        assert client.get(URL).status == 200
        os.kill(supervisor, signal.SIGTERM)
        proxy.wait()
    finally:
        proxy.kill()


def wakings(pids):
    """A thread that waits for a message has to be woken for each."""
    threads = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/status")]
    found = [re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", t.read_text()) for t in threads]
    return sum(int(each[1]) for each in found)


def test_ordinary_requests_send_no_message(origin, plain, client, secret):
    """Timers do: the worker asks for changes five times a second, and has its log signed."""
    wire = client.tunnel()
    assert wire.ask(headers=secret.bearer).status == 200
    others = set(client.proxy.pids) - {client.proxy.worker}
    before, began = wakings(others), time.monotonic()
    for _ in range(250):
        wire.send(request("GET", "/", "api.test", secret.bearer))
        assert client.get("http://plain.test/").status == wire.read_response().status == 200
    assert wakings(others) - before < 100 + 50 * (time.monotonic() - began)


@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_a_server_that_changes_could_not_reach_refuses(cli, plain, client, fate):
    counter = cli.home / "store/changes"
    assert client.get("http://plain.test/").status == 200
    if fate == "removed":
        counter.unlink()
    else:
        Path(shutil.copy(counter, cli.folder)).replace(counter)
    wait_for(lambda: client.get("http://plain.test/").status == 503, "a refusal")
    wait_for(lambda: "moved or replaced; start coatcheck again" in client.proxy.stderr, "advice")
    with awaiting_ends(client.proxy.pids[1:]):
        client.proxy.process.send_signal(signal.SIGHUP)
    assert client.get("http://plain.test/").status == 200


def test_a_few_kills_under_load(request):
    KillTrial(request).run(kills=2, clients=2, pause=0.05)
