"""The `enrol` command, toward the real proxy and toward a scripted one that may be hostile."""

import contextlib
import json
import re
import secrets
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

from support import PATIENCE, wait_for
from support.cli import BINARY, REPOSITORY
from support.client import Client
from support.oidc import OidcIssuer
from support.parent import splice
from support.pki import Authority
from support.wire import response
from support.workloads import Workloads


@pytest.fixture
def token(cli, witness):
    """As Kubernetes projects it: behind two links, and with no line's end."""
    text = witness.guard(".".join(secrets.token_urlsafe(30) for _ in range(3)))
    (cli.folder / "..2027").mkdir()
    (cli.folder / "..2027/token").write_text(text)
    (cli.folder / "..data").symlink_to("..2027")
    (cli.folder / "token").symlink_to("..data/token")
    return text


@pytest.fixture
def credentials(authority):
    return {
        "variables": {"https_proxy": "http://a:b@proxy.test:1", "LOGIN": "/elsewhere/login"},
        "files": {"LOGIN": "text\n"},
        "ca": authority.file.read_text(),
        "ca_sha256": "0" * 64,
        "warnings": [],
    }


@pytest.fixture
def listen(make_origin, credentials):
    def start(name="localhost", **options):
        server = make_origin(name, routed=False, **{"tls": False, **options})
        server.reply(body=json.dumps(credentials))
        return server

    return start


def enrol(cli, proxy, *words, token_file="token", **options):
    result = cli("enrol", "--proxy", proxy, "--token-file", token_file, *words, **options)
    assert not cli.home.exists()
    assert result.returncode == 0 or result.stdout == ""
    return result


def test_what_it_prints_serves_curl_and_python_through_a_tls_listener(cli, secret, origin, serve):
    issuer = OidcIssuer(url="https://issuer.test")
    keys = issuer.write_jwks(cli.folder / "jwks.json")
    cli("identity", "add", "ci", *issuer.options(), "--jwks", keys, "--secret", secret.name)
    proxy = serve("--listen-tls", "127.0.0.1:0")
    where = ("--proxy", f"https://localhost:{tls_port_of(proxy)}", "--dir", "a \\ folder")
    words = ("enrol", *where, "--ca", proxy.ca_file, "--token-file", "-")
    homeless = {"COATCHECK_HOME": None}

    refusal = cli(*words, stdin=issuer.token(aud="another"), env=homeless, status=1).stderr
    assert refusal.startswith("coatcheck: the proxy refused (401): token_rejected: ")
    variables = cli.json(*words, stdin=issuer.token(), env=homeless)
    client = Client(proxy, None)
    client.environment = cli.bare_environment | variables
    bearer = f"Bearer {variables['API_KEY']}"
    client.curl("-H", f"Authorization: {bearer}", "https://api.test/")
    client.python(f"import requests; requests.get('https://api.test/', headers={secret.bearer})")
    assert [request["Authorization"] for request in origin.requests] == [
        f"Bearer {secret.value}"
    ] * 2
    assert not (cli.user_home / ".local").exists()
    [agent] = cli.json("agent", "list")
    assert list(cli.json("env", agent["name"], *where).items()) == list(variables.items())


def tls_port_of(proxy):
    return int(wait_for(lambda: re.search(r":(\d+) with TLS\n", proxy.stdout), "the listener")[1])


@contextlib.contextmanager
def translated(address, port):
    """As a Service does, it relays to a port of 127.0.0.1. It gives its own port."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                splice(self.request, far)

    with socketserver.ThreadingTCPServer((address, 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_the_example_pod_enrols_and_calls_through_its_service(cli, secret, origin, serve):
    pod = yaml.safe_load((REPOSITORY / "deploy/enrolling-pod.yaml").read_text())["spec"]
    [init], [main] = pod["initContainers"], pod["containers"]
    script = "\n".join([*init["args"], main["command"][-1]])
    folders = {}
    for mount in init["volumeMounts"]:
        folder = folders[mount["name"]] = cli.folder / mount["name"]
        folder.mkdir()
        script = script.replace(mount["mountPath"], str(folder))
    folders["environment"].chmod(0o1777)  # as an emptyDir in memory is
    token = Workloads(cli, "--secret", secret.name).bearer()["Authorization"].split()[1]
    (folders["token"] / "token").write_text(token)
    (folders["ca"] / "ca.pem").write_text(cli("ca", "export").stdout)
    call = 'curl -fsS -H "Authorization: Bearer $API_KEY" https://api.test/'
    script = script.replace("coatcheck enrol", f"{BINARY} enrol").replace("my-agent", call)
    service = "127.0.0.9"

    def run_pod(**variables):
        proxy = serve("--listen-tls", "127.0.0.1:0", env=variables)
        with translated(service, tls_port_of(proxy)) as port:
            links = {"COATCHECK_SERVICE_HOST": service, "COATCHECK_PORT": f"tcp://{service}:8877"}
            return subprocess.run(
                ["sh", "-ec", script.replace(":8878", f":{port}")],
                env=cli.bare_environment | links,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
                check=False,
            )

    assert f"may need --tls-host {service}" in run_pod().stderr
    result = run_pod(COATCHECK_TLS_HOST=service)
    assert (result.stdout, result.stderr) == ("ok", "")
    assert origin.last["Authorization"] == f"Bearer {secret.value}"


def test_a_name_serves_behind_nat_and_may_be_shared_with_the_console(cli, names, serve):
    token = Workloads(cli).bearer()["Authorization"].split()[1]
    hosts = {"proxy.test": 0, "shared.test": 0, "console.test": 1}
    console = ["--console", "0.0.0.0:0", "--console-host", "shared.test"]
    console += ["--console-host", "console.test"]
    proxy = serve("--listen-tls", "127.0.0.1:0", "--tls-host", "Shared.test", *console)
    with translated("127.0.0.9", tls_port_of(proxy)) as port:
        for host, status in hosts.items():
            names.add_host(host, "127.0.0.9")
            words = ["--proxy", f"https://{host}:{port}", "--ca", proxy.ca_file, "--dir", "given"]
            cli("enrol", *words, "--token-file", "-", stdin=token, status=status)

    # Only the listener shows that name. An agent's tunnel gets it by no host.
    client = Client(proxy, cli.add_agent("builder"))
    for host in ("shared.test", "other.test"):
        with client.connect(f"{host}:443") as wire:
            context = client.tls
            context.check_hostname = False
            wire.start_tls(context, server_hostname=host)
            [(_, certified)] = wire.socket.getpeercert()["subjectAltName"]
            assert certified != "shared.test"
    assert "--tls-host: 'a/b'" in cli("serve", "--tls-host", "a/b", status=2).stderr


def test_it_asks_only_the_proxy_and_reads_a_token_however_it_was_saved(cli, token, listen):
    server, decoy = listen(), listen()
    elsewhere = dict.fromkeys(("http_proxy", "COATCHECK_SERVER"), f"http://{decoy.endpoint}")
    printed = enrol(cli, server.endpoint, env=elsewhere).stdout
    assert printed.startswith("export https_proxy=http://a:b@proxy.test:1\n")
    for saved in (f"{token}\n", f"\ufeff {token}\r\n\r\n", f"{token}\r\n".encode("utf-16")):
        assert enrol(cli, server.endpoint, token_file="-", stdin=saved).stdout == printed
    target = f"http://coatcheck.internal/enrol?proxy=http%3A%2F%2F127.0.0.1%3A{server.port}"
    asked = {(r.method, r.target, r["Host"], r["Authorization"]) for r in server.requests}
    assert asked == {("POST", target, "coatcheck.internal", f"Bearer {token}")}
    assert decoy.connections == []


def test_a_mistake_is_found_before_anything_is_sent(cli, token, listen):
    server = listen()
    for words, options, told in [
        ([], {"token_file": token}, "cannot read the file that --token-file names"),
        ([], {"token_file": "-", "stdin": "\n"}, "is empty"),
        ([], {"token_file": "-", "stdin": f"{token}\nHost: b"}, "one token on one line"),
        ([], {"token_file": "-", "stdin": "a" * 17000}, "longer than 16 KiB"),
        ([], {"token_file": "/dev/zero"}, "too long"),
        (["--ca", "token"], {}, "--ca: "),
        (["--dir", "token/below"], {}, "token"),
    ]:
        assert told in enrol(cli, server.endpoint, *words, status=1, **options).stderr
    enrol(cli, server.endpoint, "--ca", "-", token_file="-", status=2)
    cli("enrol", "--token-file", "token", status=2)
    assert server.connections == []


@pytest.fixture
def far_address(isolated):
    """An address of the tests' own network namespace that is not loopback's."""
    subprocess.run(["ip", "address", "add", "192.0.2.7/32", "dev", "lo"], check=True)
    yield "192.0.2.7"
    subprocess.run(["ip", "address", "del", "192.0.2.7/32", "dev", "lo"], check=True)


def test_off_loopback_the_token_goes_only_to_a_verified_proxy(
    cli, token, listen, authority, far_address, names
):
    plain = listen(address=far_address)
    Path("/etc/hosts").write_text(f"{far_address} localhost\n")
    for proxy in (plain.endpoint, f"localhost:{plain.port}"):
        assert "use https://" in enrol(cli, proxy, status=1).stderr
    assert plain.connections == []

    right, wrong = (listen(n, tls=True, address=far_address) for n in (far_address, "192.0.2.8"))
    ca = ("--ca", authority.file)
    assert "--ca" in enrol(cli, f"https://{right.endpoint}", status=1).stderr
    assert "mismatch" in enrol(cli, f"https://{wrong.endpoint}", *ca, status=1).stderr
    assert right.requests == wrong.requests == []
    enrol(cli, f"https://{right.endpoint}", *ca)

    # --ca stands in place of the system's roots, and each address of a name is tried.
    system = {"SSL_CERT_FILE": authority.file}
    stranger = ("--ca", Authority(cli.folder / "stranger").file)
    enrol(cli, f"https://{right.endpoint}", *stranger, env=system, status=1)
    names.add_host("proxy.test", "127.0.0.2", "127.0.0.3", "127.0.0.4")
    named = listen("proxy.test", tls=True, address="127.0.0.3")
    enrol(cli, f"https://proxy.test:{named.port}", env=system)


def test_a_refusal_is_printed_as_text_without_the_token(cli, token, listen):
    server = listen()
    server.reply(403, body=f"coatcheck: enrol_refused: \x1b[2J{token}.\nmore")
    told = enrol(cli, server.endpoint, status=1).stderr
    assert told == "coatcheck: the proxy refused (403): enrol_refused: \\x1b[2J[the token].\n"
    server.reply(404, body="<html>")
    assert "is --proxy right?" in enrol(cli, server.endpoint, status=1).stderr
    server.reply_and_close(response(body="{}" * 9)[:-1])
    assert "only part of an answer" in enrol(cli, server.endpoint, status=1).stderr


def test_an_answer_can_leave_neither_the_folder_nor_its_line(cli, token, listen, credentials):
    server = listen()
    sound = credentials["variables"]
    for changes, told in [
        ({"variables": sound | {"A;touch made;B": "x"}}, "bad variable name"),
        ({"variables": sound | {"": "x"}}, "bad variable name"),
        ({"variables": sound | {"A": "x\nB=y"}}, "not one line"),
        ({"variables": sound | {"A": "x\u2028B=y"}}, "not one line"),
        ({"variables": sound | {"A": "\x1b[2J"}}, "not one line"),
        ({"variables": sound | {"A": "x\\"}}, "no quoting"),
        ({"variables": sound | {"A": 1}}, "strings"),
        ({"variables": sound | {f"V{n}": "" for n in range(20001)}}, "strings"),
        ({"variables": {"LOGIN": ""}}, "https_proxy is missing"),
        ({"files": {"../made": "x"}}, "no variable names"),
        ({"ca_sha256": "../../made/".ljust(64, "0")}, "fingerprint"),
        ({"ca": "no certificate"}, "the CA"),
        ({"warnings": None}, "warnings"),
    ]:
        server.reply(body=json.dumps(credentials | changes))
        assert told in enrol(cli, server.endpoint, "--format", "dotenv", status=1).stderr

    value = "'; touch made; '$(touch made)"
    variables = {**sound, "LOGIN": str(cli.folder / "made"), "A": value}
    server.reply(body=json.dumps(credentials | {"variables": variables, "warnings": ["\x07"]}))
    result = enrol(cli, server.endpoint, "--dir", "given")
    assert result.stderr == "coatcheck: warning: \\x07\n"
    script = result.stdout + 'echo "$A"; dirname "$LOGIN"; cat "$LOGIN"'
    seen = subprocess.check_output(["sh", "-c", script], cwd=cli.folder, text=True)
    assert seen.splitlines() == [value, str(cli.folder / "given"), "text"]
    assert list(cli.folder.rglob("made*")) == []
