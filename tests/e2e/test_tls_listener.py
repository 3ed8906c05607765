"""serve --listen-tls, and `connect` through either kind of listener."""

import os
import re
import socket
import ssl
import threading

import pytest

from support import PATIENCE, wait_for
from support.cli import BINARY
from support.client import Client
from support.wire import request, response


@pytest.fixture
def start(serve, agent, cli):
    """A client whose environment names the listener of that scheme."""

    def make(scheme="https", host="127.0.0.1"):
        proxy = serve("--listen-tls", "127.0.0.1:0")
        client = Client(proxy, agent)
        found = wait_for(lambda: re.search(r":(\d+) with TLS\n", proxy.stdout), "the listener")
        client.port = int(found[1]) if scheme == "https" else proxy.port
        given = cli.json("env", agent.name, "--proxy", f"{scheme}://{host}:{client.port}")
        client.environment = {**cli.bare_environment, **given}
        return client

    return make


def curl(client, *arguments, **options):
    return client.curl(*arguments, **options).stdout


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_tls_inside_tls_carries_a_swap(origin, start, secret, host, version):
    origin.answer(lambda request: response(body=request.body))
    client = start(host=host)
    assert client.environment["https_proxy"].startswith("https://builder:")
    body = os.urandom(3_000_000)
    header = f"Authorization: Bearer {secret.placeholder}"
    words = [version, "-H", header, "-H", "Expect:", "--data-binary", "@-", "https://api.test/"]
    assert curl(client, *words, stdin=body) == body
    assert origin.last["Authorization"] == f"Bearer {secret.value}"


def test_plain_http_passes_with_and_without_a_tunnel(plain, start):
    client = start()
    assert curl(client, "http://plain.test/") == b"ok"
    assert curl(client, "--proxytunnel", "http://plain.test/") == b"ok"


def test_python_needs_only_the_environment(origin, start):
    program = "import requests; print(requests.get('https://api.test/').text)"
    assert start().python(program).stdout == b"ok\n"


def test_the_listener_follows_a_change_of_ca(cli, start):
    client = start()
    old = client.tls
    cli("ca", "rotate", "--now")

    def greet(context):
        with socket.create_connection(("127.0.0.1", client.port), PATIENCE) as raw:
            context.wrap_socket(raw, server_hostname="127.0.0.1").close()

    greet(ssl.create_default_context(cadata=cli("ca", "export").stdout))
    with pytest.raises(ssl.SSLCertVerificationError):
        greet(old)
    assert cli.record(reason="client_tls")["agent"] is None


def test_the_tls_listener_is_no_destination(cli, start):
    client = start()
    cli("allow", f"127.0.0.1:{client.port}", "--private")
    assert client.get(f"https://127.0.0.1:{client.port}/").outcome == (403, "address_not_allowed")


@pytest.fixture
def late_echo(cli, routes):
    """ssh.test:22 greets, reads to the end of its input, and only then sends it back."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(PATIENCE)
    routes.append(f"ssh.test:22:127.0.0.1:{listener.getsockname()[1]}")
    cli("allow", "ssh.test:22", "--tunnel")

    def answer():
        with listener, listener.accept()[0] as peer, peer.makefile("rb") as reader:
            peer.sendall(b"hello\n")
            peer.sendall(reader.read())

    thread = threading.Thread(target=answer)
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_connect_relays_with_half_close_and_no_home(cli, late_echo, start, scheme):
    sent = b"SSH-2.0-test\r\n" + os.urandom(2_000_000)
    result = start(scheme).run(BINARY, "connect", "ssh.test", 22, stdin=sent)
    assert (result.stdout == b"hello\n" + sent, result.stderr) == (True, b"")
    assert not (cli.user_home / ".local").exists()


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (request("GET", "/", "denied.test:22"), b"host_not_allowed"),
        (b"SSH-2.0-test\r\n", b"allow denied.test:22 --tunnel"),
    ],
)
def test_connect_prints_a_refusal_from_within(start, said, words):
    result = start("http").run(BINARY, "connect", "denied.test", 22, stdin=said, status=1)
    assert words in result.stderr
    assert b"coatcheck: coatcheck" not in result.stderr
    assert result.stdout == b""


def test_connect_prints_a_refused_login(cli, start):
    client = start()
    cli("agent", "rotate", "builder")
    stderr = client.run(BINARY, "connect", "ssh.test", 22, status=1).stderr
    assert b"407" in stderr
    assert client.agent.key.encode() not in stderr


def test_connect_verifies_the_proxy(start):
    client = start()
    del client.environment["SSL_CERT_FILE"]
    assert b"no verified TLS" in client.run(BINARY, "connect", "ssh.test", 22, status=1).stderr


@pytest.mark.parametrize(
    ("url", "port", "status", "words"),
    [
        (None, 22, 1, "is not set"),
        ("socks5://a:hunter2@127.0.0.1:1", 22, 1, "is not a URL"),
        (None, 65536, 2, "PORT must be"),
    ],
)
def test_connect_explains_bad_input(cli, url, port, status, words):
    stderr = cli("connect", "ssh.test", port, env={"https_proxy": url}, status=status).stderr
    assert words in stderr
    assert "hunter2" not in stderr
