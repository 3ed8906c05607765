"""`coatcheck run` on a computer that is wired to an origin host: only the proxy gets across."""

import contextlib
import socket
import struct

import pytest

from support import wait_for
from support.network import Host, Tap
from support.user import PYTHON

ORIGIN_V4, ORIGIN_V6 = "192.0.2.2", "2001:db8::2"

# Tries each direct way to the two addresses that it is given, and asks the system's resolver.
PROBES = r"""
import contextlib, socket, sys
QUERY = b"\0\1\1\0\0\1\0\0\0\0\0\0\3api\4test\0\0\1\0\1"
ways = zip(sys.argv[1:], (socket.AF_INET, socket.AF_INET6), (1, 58), (b"\x08", b"\x80"))
for address, family, icmp, echo in ways:
    for kind, protocol, port, message in (
        (socket.SOCK_STREAM, 0, 443, b""),
        (socket.SOCK_DGRAM, 0, 443, b"quic"),
        (socket.SOCK_DGRAM, 0, 53, QUERY),
        (socket.SOCK_DGRAM, icmp, 0, echo + bytes(7)),
    ):
        with contextlib.suppress(OSError), socket.socket(family, kind, protocol) as way:
            way.settimeout(5)
            way.connect((address, port))
            way.send(message)
with contextlib.suppress(OSError):
    socket.getaddrinfo("smuggled.test", 443)
print("tried")
"""
EVERY_WAY = {(v, way) for v in (4, 6) for way in ("tcp 443", "udp 443", "udp 53", "ping")}

# With an agent of its own, no version of Node looks at the proxy variables.
NODE = """
const url = process.argv[1], client = require(url.split(":")[0]);
const headers = {authorization: `Bearer ${process.env.API_KEY}`};
client.get(url, {headers, agent: new client.Agent()}, (reply) => console.log(reply.statusCode));
"""
FETCH = """
const headers = {authorization: `Bearer ${process.env.API_KEY}`};
fetch("https://api.test/", {headers}).then((reply) => console.log(reply.status));
"""
CURL = (
    'curl -s -o /dev/null -w "%{http_code}\n" -H "Authorization: Bearer $API_KEY" https://api.test'
)


def way_of(frame):
    """(the IP version, what it carries), or None for what neighbours say of their own accord."""
    version = {b"\x08\x00": 4, b"\x86\xdd": 6}.get(frame[12:14])
    if not version:
        return None
    protocol, payload = (frame[23], frame[34:]) if version == 4 else (frame[20], frame[54:])
    if protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
        name = "tcp" if protocol == socket.IPPROTO_TCP else "udp"
        return version, f"{name} {struct.unpack('!H', payload[2:4])[0]}"
    is_ping = (protocol, payload[0]) in ((socket.IPPROTO_ICMP, 8), (socket.IPPROTO_ICMPV6, 128))
    return (version, "ping") if is_ping else None


@pytest.fixture
def cli(user):
    return user


@pytest.fixture
def origin_host(user):
    """It is the name server of the user's computer too."""
    resolver = user.write("resolv.conf", f"nameserver {ORIGIN_V4}\noptions timeout:1 attempts:1\n")
    with Host() as computer, Host() as origin_host:
        computer.wire("out", origin_host, "in")
        computer.assign("out", "192.0.2.1/24", "2001:db8::1/64")
        origin_host.assign("in", f"{ORIGIN_V4}/24", f"{ORIGIN_V6}/64")
        computer.run("mount", "--bind", resolver, "/etc/resolv.conf")
        group = resolver.stat().st_gid
        computer.shell(f"echo {group} {group} >/proc/sys/net/ipv4/ping_group_range")
        user.move_to(computer)
        yield origin_host


@pytest.mark.parametrize(
    "client",
    [("sh", "-c", CURL), ("node", "-e", FETCH), ("node", "-e", NODE, "https://api.test/")],
    ids=["curl", "fetch", "node"],
)
def test_clients_reach_the_origin_with_the_real_key(user, origin_host, make_origin, secret, client):
    with origin_host.entered():
        origin = make_origin("api.test", address=ORIGIN_V4, port=443)
    result = user("run", "--quiet", "--secret", "API_KEY", *client)
    assert (result.stdout, result.stderr) == ("200\n", "")
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert user.record(host="api.test")["secrets"] == ["API_KEY"]


def test_nothing_direct_arrives_at_the_origin_host(user, origin_host, secret):
    probes = (PYTHON, "-c", PROBES, ORIGIN_V4, ORIGIN_V6)
    assert user("run", "id", "-u").stdout != "0\n"
    with contextlib.closing(Tap(origin_host, "in")) as tap:

        def arrived():
            return set(map(way_of, tap.frames)) - {None}

        assert user("run", "--secret", "API_KEY", *probes).stdout == "tried\n"
        assert arrived() == set()
        assert user.record(host="smuggled.test")["verdict"] == "refused"

        user("run", "--no-isolate", *probes)
        wait_for(lambda: arrived() == EVERY_WAY, "every probe to arrive without the fence")
        assert any(b"smuggled" in frame for frame in tap.frames)


def test_a_client_that_ignores_the_proxy_is_under_the_same_rules(user, plain, denied):
    def status_of(url):
        return user("run", "--allow", "plain.test", "node", "-e", NODE, url, status=None).stdout

    assert status_of("http://plain.test/") == "200\n"
    assert status_of("https://denied.test/") != "200\n"
    assert user.record(host="denied.test")["reason"] == "host_not_allowed"
    assert denied.connections == []


def test_names_resolve_where_the_resolvers_settings_are_under_run(user):
    """As systemd-resolved has them."""
    user.write("etc/nsswitch.conf", "hosts: dns\n")
    (user.folder / "etc/resolv.conf").symlink_to("../run/resolve/stub.conf")
    with Host() as computer:
        computer.shell(
            "mount -t tmpfs -o mode=755 none /run; mkdir /run/resolve; "
            "echo nameserver 127.0.0.53 >/run/resolve/stub.conf; "
            f"mount --bind {user.folder}/etc /etc"
        )
        user.move_to(computer)
        found = user.shell("getent ahostsv4 a.test; cat /etc/resolv.conf", "--allow", "a.test")
    assert found.stdout.startswith("198.18.0.1 ")
    assert "nameserver 127.0.0.1\n" in found.stdout


def test_the_hosts_loopback_is_out_of_reach(user, plain):
    direct = ("curl", "-s", "--noproxy", "*", f"http://{plain.endpoint}/")
    user("run", *direct, status=7)
    assert plain.connections == []
    assert user("run", "--no-isolate", *direct).stdout == "ok"


SERVER = """
import http.server, socket, subprocess, sys, threading
class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(b"inside ")
threading.Thread(target=Server(("::", 8000), Page).serve_forever, daemon=True).start()
sys.exit(subprocess.call(["sh", "-ec", sys.argv[1]]))
"""
URLOPEN = (
    f"{PYTHON} -c 'import sys, urllib.request as u; "
    "print(end=u.urlopen(sys.argv[1]).read().decode())'"
)


@pytest.mark.parametrize("client", ["curl -sf", URLOPEN], ids=["curl", "python"])
def test_a_server_inside_is_reached_however_its_address_is_spelled(user, names, client):
    names.add_host("dev.test", "127.0.0.1")
    hosts = [
        "localhost",
        "LOCALHOST",
        "app.localhost",
        "127.0.0.1",
        "127.0.0.2",
        "0.0.0.0",
        "[::1]",
        "[::]",
        "dev.test",
        socket.gethostname(),
    ]
    script = "; ".join(f"{client} 'http://{host}:8000/'" for host in hosts)
    assert user("run", PYTHON, "-c", SERVER, script).stdout == "inside " * len(hosts)
    assert user.records() == []


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_rule_opens_one_service_on_the_hosts_localhost(user, make_origin, host):
    service, closed = (make_origin(host, tls=False, routed=False) for _ in range(2))
    user("allow", f"http://{host}:{service.port}/api/**", "--private")
    script = f"""
        curl -s http://{host}:{service.port}/api/tags; curl -s http://{host}:8000/
        curl -s -o /dev/null -w '%{{http_code}}' http://{host}:{service.port}/admin
        ! curl -s http://{host}:{closed.port}/"""
    assert user("run", PYTHON, "-c", SERVER, script).stdout == "okinside 403"
    assert [request.target for request in service.requests] == ["/api/tags"]
    assert closed.connections == []
    assert user.record(path="/api/tags")["verdict"] == "allowed"


def test_without_private_that_service_stays_closed(user, plain):
    url = f"http://localhost:{plain.port}"
    assert "address_not_allowed" in user.shell(f"curl -s {url}", "--allow", url).stdout
    assert plain.connections == []


def test_a_tunnel_rule_opens_a_service_of_another_protocol(user, plain):
    plain.greeting = b"220 ready\r\n"
    user("allow", f"localhost:{plain.port}", "--tunnel", "--private")
    address = ("localhost", plain.port)
    greet = f"import socket; print(socket.create_connection({address}).recv(9).decode())"
    assert user("run", PYTHON, "-c", greet).stdout == "220 ready\n"
    assert user.records(host="localhost")


def test_a_client_that_goes_round_the_proxy_finds_it_at_a_rules_port(user, plain, routes):
    routes.append(f"plain.test:8080:{plain.endpoint}")
    fetch = "curl -s --noproxy '*' http://plain.test:8080/"
    assert user.shell(fetch, "--allow", "http://plain.test:8080").stdout == "ok"
