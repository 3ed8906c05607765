"""Every kind of change, while several workers serve every kind of request."""

import collections
import contextlib
import gzip
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

from support import made_up_secret, wait_for
from support.cli import BINARY
from support.client import Client
from support.console import Console
from support.http2 import Http2Client, Http2Origin
from support.issuers import Issuer
from support.wire import request, response

ROUNDS = 2
API = "https://api.test/"


class Load:
    """Runs each function again and again, on two threads, and counts how often each finished."""

    def __init__(self, *functions):
        self.functions = functions
        self.counts = collections.Counter()
        self.stopping = threading.Event()
        self.pool = ThreadPoolExecutor(2 * len(functions))
        self.threads = [self.pool.submit(self.repeat, function) for function in 2 * functions]

    def repeat(self, function):
        while not self.stopping.wait(0.01):
            function()
            self.counts[function] += 1

    def let_each_finish_again(self):
        before = self.counts.copy()

        def all_did():
            for thread in self.threads:
                assert not thread.done(), thread.result()
            return all(self.counts[function] > before[function] for function in self.functions)

        wait_for(all_did, "each kind of request to be answered")

    def close(self):
        self.stopping.set()
        for thread in self.threads:
            thread.result()


def changes(cli, client, number):
    """Makes one change for each step."""
    name = f"EXTRA_{number}"
    yield cli.rotate_secret("API_KEY")
    yield cli.add_secret(name, "--host", "api.test")
    yield cli.add_agent("visitor", "--secret", name)
    yield cli("deny", "other.test", "--agent", "visitor")
    yield cli("secret", "edit", "LOGIN", "--scope", f"scope-{number}")
    yield [client.post("https://auth.test/token", body="a=b").json()["token"] for _ in range(3)]
    yield cli("secret", "edit", "API_KEY", "--rate", f"{100_000 + number}/s", "--uses", 10**6)
    with client.send("POST", API + "pay") as held:
        [petition] = wait_for(lambda: cli.json("approval", "list"), "a request to wait")
        yield cli("approval", "deny", petition["id"])
        assert held.read_response().outcome == (403, "approval_denied")
    yield cli("ca", "rotate")
    yield cli("key", "rotate")
    yield cli("agent", "rotate", "visitor")
    yield cli("backup", cli.folder / f"{number}.backup")
    yield cli("agent", "rm", "visitor")
    yield cli("ca", "rotate", "--finish")
    yield cli("secret", "rm", name)


def test_the_binary_is_watched():
    assert b"__tsan_init" in BINARY.read_bytes()


def test_changes_under_load(names, cli, witness, secret, agent, serve, origin, make_origin):
    issuer = Issuer(make_origin("login.test"), witness)
    login = cli.add_secret(
        "LOGIN",
        *("--kind", "oauth2", "--host", "other.test", "--token-url", "https://login.test/token"),
        value=json.dumps({"client_id": "app", "client_secret": witness.guard(made_up_secret())}),
    )
    cli("agent", "edit", agent.name, "--add-secret", login.name)
    cli("capture", "auth.test/token", "--field", "/token", "--host", "api.test")
    cli("allow", "auth.test")
    cli("ask", "api.test/pay")
    make_origin("auth.test").answer(
        lambda _: response(body=json.dumps({"token": witness.guard(made_up_secret())}))
    )
    origin.answer(
        lambda asked: response(
            headers={"Content-Encoding": "gzip"},
            body=gzip.compress(asked["Authorization"].encode()),
        )
    )
    make_origin("other.test", kind=Http2Origin)
    plain = make_origin("localhost", tls=False, routed=False)
    cli("allow", f"http://localhost:{plain.port}", "--private")
    cli("allow", "*.nowhere.test")

    client = Client(serve("--workers", 4, "--console", "127.0.0.1:0"), agent)
    console = Console(cli)
    # No one bundle outlasts all these CAs, and their leaves are not in question here.
    http2 = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for context in (client.tls, http2):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def swap():
        with client.tunnel() as wire:
            for _ in range(3):
                wire.send(request("GET", "/", "api.test", secret.bearer))
                assert wire.read_response().outcome == (200, None)

    def renew():
        peer = Http2Client(client, "other.test", context=http2)
        streams = [peer.send(headers=login.bearer) for _ in range(3)]
        assert [peer.finish(stream).outcome for stream in streams] == [(200, None)] * 3
        peer.wire.close()

    def resolve():
        assert client.get(f"http://localhost:{plain.port}/").status == 200
        host = made_up_secret("", 8).lower() + ".nowhere.test"
        assert client.get(f"https://{host}/").outcome == (502, "origin_unreachable")

    def be_refused():
        assert client.get("https://denied.test/").status == 403
        assert client.get("http://coatcheck.internal/why").status == 200
        client.send("GET", API, secret.bearer).close()

    def look_on():
        assert console.request("GET", "/metrics").status == 200
        console.json("log?last=5")

    with contextlib.closing(Load(swap, renew, resolve, be_refused, look_on)) as load:
        for number in range(ROUNDS):
            for _ in changes(cli, client, number):
                load.let_each_finish_again()
    assert len(issuer.tokens) > ROUNDS
    client.proxy.stop()
    cli("log", "verify")
