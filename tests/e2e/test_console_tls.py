"""The console's TLS, and how agents are kept from the console and from its names."""

import contextlib
import os
import signal
import socket
import ssl
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from support import PATIENCE, store, wait_for
from support.client import Client
from support.clock import Clock
from support.console import Console
from support.memory import Search
from support.parent import Parent
from support.pki import Authority
from support.processes import awaiting_ends, find_role, stopped
from support.proxy import Proxy
from support.wire import Wire
from test_reload import GIVEN_UP, reload

ADDRESS, ADDRESS_6 = "192.0.2.7", "2001:db8::7"
NAMES = ("--console-host", "ops.test", "--console-host", "ops.svc.test")
STAND_IN = "reserved-for-the-console.invalid"
REFUSED = (403, "address_not_allowed")


@pytest.fixture(autouse=True)
def _addresses(isolated):
    """Addresses of this namespace that are not loopback's."""

    def change(verb):
        prefixes = f"{ADDRESS}/32", f"{ADDRESS_6}/128"
        commands = "".join(f"address {verb} {each} dev lo\n" for each in prefixes)
        subprocess.run(["/bin/ip", "-batch", "-"], input=commands, text=True, check=True)

    change("add")
    yield
    change("delete")


def shown(wire):
    return x509.load_der_x509_certificate(wire.socket.getpeercert(binary_form=True))


def names_in(certificate):
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def certificate_of(console):
    with console.dial() as wire:
        return shown(wire)


def shake_hands(wire, name):
    """As a client that checks nothing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    wire.start_tls(context, server_hostname=name)
    return wire


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("listener", "link", "names"),
    [
        (ADDRESS, ADDRESS, {ADDRESS}),
        ("0.0.0.0", "127.0.0.1", {ADDRESS, "127.0.0.1", "localhost"}),
        ("[::]", "[::1]", {ADDRESS_6, "::1", "localhost"}),
    ],
)
def test_off_loopback_it_speaks_only_tls(cli, serve, listener, link, names):
    proxy = serve("--console", f"{listener}:0", *NAMES)
    console = Console(cli)
    assert console.url.startswith(f"https://{link}:")
    assert names_in(certificate_of(console)) == names | {"ops.test", "ops.svc.test"}
    with console.dial("ops.svc.test") as wire:
        assert wire.ask("GET", "/v1/whoami", "ops.svc.test", console.bearer).status == 200

    host = f"[{ADDRESS_6}]" if "[" in listener else ADDRESS
    url = f"https://{host}:{console.address[1]}/v1/whoami"
    fields = f"Authorization: Bearer {console.token}"
    curl = ["curl", "-sS", "--noproxy", "*", "--cacert", proxy.ca_file, "-H", "@-", url]
    assert "approver" in subprocess.check_output(curl, input=fields, text=True)

    for target in ("/v1/whoami", "/metrics", "/healthz", "/"):
        with Wire(socket.create_connection(console.address, PATIENCE)) as plain:
            answer = plain.ask("GET", target, console.authority, console.bearer)
            assert (answer.status, "use https://" in answer.json()["detail"]) == (400, True)
            assert plain.read_to_end() == b""


def test_the_certificate_follows_the_ca_and_the_clock(cli, serve):
    clock = Clock(cli)
    serve("--console", f"{ADDRESS}:0")
    first = certificate_of(Console(cli))
    cli("allow", "new.test")
    assert certificate_of(Console(cli)) == first

    cli("ca", "rotate", "--now")
    second = certificate_of(Console(cli))
    assert second.issuer != first.issuer
    cli("ca", "rotate")
    assert certificate_of(Console(cli)).issuer == second.issuer

    address = Console(cli).address
    clock.set(days=400)
    with Wire(socket.create_connection(address, PATIENCE)) as wire:
        later = shown(shake_hands(wire, None))
    assert later.not_valid_before < clock.now() < later.not_valid_after
    assert later.issuer != second.issuer


def split(bundle, folder):
    """The options for a file with a certificate and a key, as two files."""
    certificate, mark, key = bundle.read_text().partition("-----BEGIN PRIVATE")
    (folder / "tls.crt").write_text(certificate)
    (folder / "tls.key").write_text(mark + key)
    return "--console-cert", folder / "tls.crt", "--console-key", folder / "tls.key"


def test_the_operators_certificate(cli, serve, tmp_path):
    company = Authority(tmp_path / "company")
    options = split(company.issue("ops.corp.test"), tmp_path)
    chain = tmp_path / "tls.crt"
    chain.write_text(company.file.read_text() + chain.read_text())  # Any order will do.
    proxy = serve("--console", "127.0.0.1:0", *options)
    proxy.may_lose_children = True

    def name_served(name):
        console = Console(cli)
        console.tls = ssl.create_default_context(cafile=company.file)
        with console.dial(name) as wire:
            return wire.ask("GET", "/healthz").status, wire.ask("GET", "/metrics", name).status

    assert name_served("ops.corp.test") == (200, 200)
    key = serialization.load_pem_private_key((tmp_path / "tls.key").read_bytes(), None)
    search = Search({"key": key.private_numbers().private_value.to_bytes(32)})
    holders = [pid for pid in proxy.pids if search.in_process(pid)]
    assert holders == [proxy.pid_of("console")]
    subprocess.run(["kill", "-KILL", str(holders[0])], check=True)
    wait_for(lambda: "console died" in proxy.stderr)
    assert name_served("ops.corp.test") == (200, 200)

    split(company.issue("next.corp.test", days=(-9, -1)), tmp_path)
    reload(proxy, GIVEN_UP)
    assert "expired on" in proxy.stderr
    assert name_served("ops.corp.test") == (200, 200)
    split(company.issue("next.corp.test"), tmp_path)
    reload(proxy)
    wait_for(lambda: len(proxy.pids) == 5, "the old processes to end")
    assert name_served("next.corp.test") == (200, 200)


def test_a_bad_certificate_is_explained(cli, authority, tmp_path):
    good, other = authority.issue("ops.test"), authority.issue("ops.test")
    expired, early = (authority.issue("ops.test", days=days) for days in [(-9, -1), (1, 9)])
    for certificate, key, words in [
        (good, other, "the key does not belong to the certificate"),
        (expired, expired, "the certificate expired on"),
        (early, early, "the certificate is not valid before"),
        (good, authority.file, "--console-key"),
        (tmp_path / "missing", good, "--console-cert: cannot read"),
    ]:
        options = "--console-cert", certificate, "--console-key", key
        assert words in cli("serve", "--console", "127.0.0.1:0", *options, status=1).stderr
    for options, words in [
        (("--console", "127.0.0.1:0", "--console-cert", good), "go together"),
        (("--console-key", good), "--console-key needs --console"),
        (("--console", "127.0.0.1:0", "--console-host", "*.test"), "not a host name"),
    ]:
        assert words in cli("serve", *options, status=2).stderr


def test_no_agent_is_shown_a_certificate_for_the_console(cli, serve, agent, origin):
    """That holds too on a server that was running before, and had such a leaf at hand."""
    earlier = serve()
    assert names_in(shown(Client(earlier, agent).tunnel("ops.test"))) == {"ops.test"}
    listeners = "--listen-tls", f"{ADDRESS}:8443", "--transparent", f"{ADDRESS}:8444"
    own = serve("--console", "0.0.0.0:0", *NAMES, *listeners)

    for client in (Client(own, agent), Client(earlier, agent)):
        for authority, sni in [
            ("ops.test:443", "ops.test"),
            ("OPS.svc.test.:8879", None),
            ("api.test:443", "Ops.Test"),
            ("localhost:443", None),
            (f"{ADDRESS}:443", None),
            (f"[::ffff:{ADDRESS}]:443", None),
        ]:
            assert names_in(shown(shake_hands(client.connect(authority), sni))) == {STAND_IN}
        assert client.get("https://api.test/").status == 200
        assert client.get("https://nowhere.test/").outcome == (403, "host_not_allowed")

    # A TLS listener is certified for the address that it shares with the console, and no more.
    for port, sni, expected in [
        (8444, None, STAND_IN),
        (8444, "ops.test", STAND_IN),
        (8443, "ops.test", STAND_IN),
        (8443, "localhost", STAND_IN),
        (8443, None, ADDRESS),
        (8443, "proxy.test", "proxy.test"),
    ]:
        with Wire(socket.create_connection((ADDRESS, port), PATIENCE)) as wire:
            assert names_in(shown(shake_hands(wire, sni))) == {expected}
    wire = Client(own, agent).connect(f"{ADDRESS}:443")
    assert names_in(shown(shake_hands(wire, None))) == {STAND_IN}

    own.stop()
    client = Client(earlier, agent)
    wait_for(
        lambda: names_in(shown(shake_hands(client.connect("ops.test:1"), None))) == {"ops.test"}
    )


def test_no_agent_reaches_it_through_any_server(cli, serve, agent, names, routes, make_origin):
    neighbour = make_origin("neighbour.test", tls=False, routed=False)
    names.add_host("alias.test", "127.0.0.5")
    names.add_host("ops.test", "127.0.0.1")
    routes += ["routed.test:80:127.0.0.1:8879", "forwarded.test:80:ops.test:80"]
    closed = [f"{host}:8879" for host in ("127.0.0.1", "127.9.9.9", "0.0.0.0", ADDRESS)]
    closed += ["[::ffff:127.0.0.1]:8879", "localhost:8879", "alias.test:8879"]
    closed += [
        "routed.test:80",
        "forwarded.test:80",
        f"ops.test:{neighbour.endpoint.split(':')[1]}",
    ]
    for authority in [*closed, neighbour.endpoint]:
        cli("allow", f"http://{authority}", "--private")
    cli("allow", "127.0.0.2:8879", "--private", "--tunnel")

    parent = Parent(None)
    proxies = [
        serve(),
        serve("--parent-proxy", parent.url),
        serve("--console", "0.0.0.0:8879", *NAMES),
    ]
    for client in (Client(proxy, agent) for proxy in proxies):
        outcomes = {each: client.get(f"http://{each}/healthz").outcome for each in closed}
        assert outcomes == dict.fromkeys(closed, REFUSED)
        tunnel = client.dial().ask(
            "CONNECT", "127.0.0.2:8879", "127.0.0.2:8879", client.credentials
        )
        assert tunnel.outcome == REFUSED
    parent.stop()
    assert parent.asked == []
    assert Client(proxies[0], agent).get(f"http://{neighbour.endpoint}/").status == 200


def test_connections_from_before_it_started_end(cli, serve, agent, routes, make_origin):
    """The origin stands for a TLS proxy in front of the console."""
    front, other = (make_origin(name, tls=False) for name in ("ops.test", "other.test"))
    routes.append(f"ops.test:22:{front.endpoint}")
    cli("allow", "http://ops.test")
    cli("allow", "http://other.test")
    cli("allow", "ops.test:22", "--tunnel")
    client = Client(serve(), agent)
    tunnel, kept = client.connect("ops.test:22"), client.dial()
    assert tunnel.ask("GET", "/", "ops.test").status == 200

    def get(name):
        return kept.ask("GET", f"http://{name}/", name, client.credentials).outcome

    assert get("ops.test") == get("other.test") == (200, None)
    serve("--console", "127.0.0.1:0", *NAMES)
    assert (get("other.test"), get("ops.test")) == ((200, None), REFUSED)
    assert len(other.connections) == 1
    with contextlib.suppress(ConnectionError):
        tunnel.send("GET / HTTP/1.1\r\nHost: ops.test\r\n\r\n")
        assert tunnel.read_to_end() == b""
    assert len(front.requests) == 2


def test_it_does_not_listen_before_other_servers_can_know(cli, agent, request):
    with store.writing(cli.home):
        proxy = Proxy(cli, ["--console", "127.0.0.1:8879"])
        request.addfinalizer(proxy.finish)
        wait_for(lambda: find_role(proxy.process.pid, "keyd"))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", 8879), PATIENCE).close()
    proxy.wait_until_listening()
    assert Console(cli).request("GET", "/healthz").status == 200


def test_it_stays_closed_while_its_keyd_is_dead(cli, serve, agent):
    cli("allow", "127.0.0.1:8879", "--private", "--tunnel")
    client = Client(serve(), agent)
    own = serve("--console", "0.0.0.0:8879", *NAMES)
    own.may_lose_children = True
    keyd = own.pid_of("keyd")
    with stopped(own.process.pid):
        with awaiting_ends([keyd]):
            os.kill(keyd, signal.SIGKILL)
        cli("allow", "new.test")  # The other server now reads the store afresh.
        authority = "127.0.0.1:8879"
        outcome = client.dial().ask("CONNECT", authority, authority, client.credentials).outcome
        names = names_in(shown(shake_hands(client.connect("ops.test:443"), None)))
    assert (outcome, names) == (REFUSED, {STAND_IN})
    wait_for(lambda: cli("console", "url", status=None).stdout)
    assert Console(cli).request("GET", "/healthz").status == 200


def test_the_command_of_a_run_does_not_reach_it(user):
    words = "serve", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:8879"
    with user.start(*words, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().startswith(b"listening")
            user("allow", "http://127.0.0.1:8879", "--private")
            script = 'curl -s --noproxy "" -x "$http_proxy" http://127.0.0.1:8879/healthz'
            assert "coatcheck's console" in user("run", "--", "sh", "-c", script).stdout
        finally:
            server.terminate()
