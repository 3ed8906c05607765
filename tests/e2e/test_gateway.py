"""Agents' computers, a gateway and an origin's host, with the printed rules and setup script.

builder 192.0.2.10 ─ tap0 ┐
                          ├ gateway 192.0.2.1 ─ wan ─ origin 198.51.100.2
idler   192.0.2.11 ─ tap1 ┘
"""

import contextlib
import os
import socket
import struct
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM

import pytest

from support import PATIENCE, wait_for
from support.computer import make_computer
from support.network import Host, Tap, dns_query

GATEWAY, BUILDER, IDLER, ORIGIN = "192.0.2.1", "192.0.2.10", "192.0.2.11", "198.51.100.2"
GATEWAY6, BUILDER6, ORIGIN6 = "2001:db8:1::1", "2001:db8:1::10", "2001:db8:2::2"
PINS = ["--pin", f"tap0={BUILDER}", "--pin", f"tap1={IDLER}"]
FETCH = """fetch('https://api.test/node',
    {headers: {authorization: 'Bearer ' + process.env.API_KEY}})
    .then(response => response.text()).then(console.log)"""


class Site:
    def __init__(self, stack, cli, computer, bridged):
        self.stack, self.cli, self.bridged = stack, cli, bridged
        self.builder = stack.enter_context(computer)
        self.idler, self.gateway, self.outside = (stack.enter_context(Host()) for _ in range(3))
        self.builder.path("/etc/resolv.conf").write_text(f"nameserver {ORIGIN}\n")
        self.gateway.shell(
            "cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding\n"
            "for name in all default; do\n"
            "  echo 0 >ipv4/conf/$name/rp_filter; echo 0 >ipv6/conf/$name/accept_dad\n"
            "done"
        )
        self._wire_outside()
        self._wire_agents()

    def _wire_outside(self):
        self.gateway.wire("wan", self.outside, "eth0")
        self.gateway.assign("wan", "198.51.100.1/24", "2001:db8:2::1/64")
        self.outside.assign("eth0", f"{ORIGIN}/24", f"{ORIGIN6}/64")
        self.outside.shell("ip route add default via 198.51.100.1")

    def _wire_agents(self):
        if self.bridged:
            self.gateway.shell("ip link add br0 up type bridge mcast_snooping 0")
            self.gateway.assign("br0", f"{GATEWAY}/24")
        for port, host, address in (("tap0", self.builder, BUILDER), ("tap1", self.idler, IDLER)):
            self.gateway.wire(port, host, "eth0")
            host.assign("eth0", f"{address}/{24 if self.bridged else 32}")
            host.shell(f"ip route add default via {GATEWAY} dev eth0 onlink")
            self.gateway.shell(
                f"ip link set {port} master br0"
                if self.bridged
                else f"ip address add {GATEWAY} peer {address} dev {port}"
            )
        self.gateway.assign("br0" if self.bridged else "tap0", f"{GATEWAY6}/64")
        self.builder.assign("eth0", f"{BUILDER6}/64")
        self.builder.shell(f"ip route add default via {GATEWAY6}")

    def fence(self, *options, pins=PINS):
        link = ["br0", *pins] if self.bridged else ["tap*"]
        rules = self.cli("firewall", "--interface", *link, *options).stdout
        self.gateway.run("nft", "-f", "-", stdin=rules)

    def enrol(self, *options, status=0):
        script = self.cli("agent", "setup", "builder", "--proxy", f"{GATEWAY}:8877").stdout
        return self.builder.run("sh", "-s", "--", *options, stdin=script, status=status).stdout

    def login(self, command, **options):
        return self.builder.shell(f". /etc/profile.d/coatcheck.sh; {command}", **options).stdout

    def socket(self, host, *kind):
        opened = self.stack.enter_context(host.socket(*kind))
        opened.settimeout(PATIENCE)
        return opened

    def tap(self, host):
        return self.stack.enter_context(contextlib.closing(Tap(host, "eth0")))

    def settle(self, host=None):
        """A round trip to the gateway's kernel, behind all that the host sent before."""
        with contextlib.suppress(ConnectionRefusedError):
            self.socket(host or self.builder).connect((GATEWAY, 8877))


@pytest.fixture(params=["routed", "bridged"])
def site(request, isolated, cli, tmp_path, authority):
    with contextlib.ExitStack() as stack:
        computer = make_computer(tmp_path / "computer", authority)
        yield Site(stack, cli, computer, request.param == "bridged")


@pytest.fixture
def far_origin(site, make_origin):
    with site.outside.entered():
        return make_origin("api.test", address=ORIGIN, port=443)


@pytest.fixture
def served(site, far_origin, serve, cli, agent):
    cli("agent", "edit", "builder", "--from", BUILDER)
    cli("agent", "add", "idler", "--from", IDLER)
    options = ["--transparent", "0.0.0.0:8878", "--dns", "0.0.0.0:8853"]
    return serve(*options, listen=["0.0.0.0:8877"], wrapper=site.gateway.wrapper)


def only(layout):
    return pytest.mark.parametrize("site", [layout], indirect=True)


def send_probes(site):
    """One packet of each kind from builder to the origin's host. Returns how to know each."""
    marks = {}
    for family, address in ((AF_INET, ORIGIN), (AF_INET6, ORIGIN6)):
        for port in (22, 53, 80, 443):
            tcp = site.socket(site.builder, family, SOCK_STREAM)
            tcp.setblocking(False)
            tcp.connect_ex((address, port))
            ends = socket.inet_pton(family, address) + struct.pack("!H", tcp.getsockname()[1])
            marks[f"TCP to {address} {port}"] = ends + struct.pack("!H", port)
        for port in (53, 123, 443):
            query = marks[f"UDP to {address} {port}"] = dns_query(f"{os.urandom(8).hex()}.test")
            site.socket(site.builder, family, SOCK_DGRAM).sendto(query, (address, port))
        icmp = (1, 8) if family == AF_INET else (58, 128)
        for name, (protocol, kind) in {"ICMP": icmp, "protocol 253": (253, 0)}.items():
            mark = marks[f"{name} to {address}"] = os.urandom(16)
            packet = with_checksum(bytes([kind]) + bytes(7) + mark)
            site.socket(site.builder, family, SOCK_RAW, protocol).sendto(packet, (address, 0))
    return marks


def with_checksum(packet):
    total = sum(struct.unpack(f"!{len(packet) // 2}H", packet)) % 0xFFFF
    return packet[:2] + struct.pack("!H", 0xFFFF - total) + packet[4:]


def arrived(tap, marks):
    return {name for name, mark in marks.items() if any(mark in frame for frame in tap.frames)}


def test_curl_and_node_reach_the_origin_with_the_real_key(site, far_origin, served, secret, cli):
    site.fence()
    report = site.enrol()
    for line in ("the proxy answers", "the CA is trusted", "the direct route is closed"):
        assert f"ok    {line}" in report
    assert far_origin.connections == []

    curl = 'curl -sS -H "Authorization: Bearer $API_KEY"'
    assert site.login(f"{curl} https://api.test/proxied") == "ok"
    assert site.login(f"{curl} --noproxy '*' https://api.test/redirected") == "ok"
    # Node 20 ignores the proxy variables; a later one is told to.
    assert site.login(f'NODE_USE_ENV_PROXY=0 node -e "{FETCH}"') == "ok\n"
    assert [request["Authorization"] for request in far_origin.requests] == 3 * [
        f"Bearer {secret.value}"
    ]
    assert cli.record(path="/node")["agent"] == "builder"

    # The address that was aimed at decides nothing.
    aimed = f"curl --noproxy '*' -i --resolve denied.test:443:{ORIGIN} https://denied.test/"
    assert "host_not_allowed" in site.login(aimed)
    assert len(far_origin.requests) == 3
    cli.witness.watch(cli.folder / "computer")


def test_nothing_direct_arrives_whether_coatcheck_is_up_or_down(site, served):
    tap = site.tap(site.outside)
    control = send_probes(site)
    wait_for(lambda: arrived(tap, control) == set(control), "each probe to arrive with no rules")

    site.fence()
    site.fence()
    marks = send_probes(site)
    site.settle()
    assert arrived(tap, marks) == set()

    served.stop()
    marks = send_probes(site)
    site.settle()
    assert arrived(tap, marks) == set()
    with pytest.raises(ConnectionRefusedError):
        site.socket(site.builder).connect((ORIGIN, 443))

    site.fence("--undo")
    assert site.gateway.run("nft", "list", "ruleset").stdout == ""


def delivers(site, sender, source, receiver, target, aim=None):
    """Whether a datagram from `source`, an address of `sender`, reaches a socket at `target`."""
    family = AF_INET6 if ":" in source else AF_INET
    with receiver.socket(family, SOCK_DGRAM) as inbox, sender.socket(family, SOCK_DGRAM) as udp:
        inbox.bind(target)
        udp.bind((source, 0))
        udp.sendto(b"probe", aim or target)
        site.settle(sender)
        with contextlib.suppress(BlockingIOError):
            return bool(inbox.recv(16, socket.MSG_DONTWAIT))
    return False


def test_the_gateway_and_the_neighbour_are_out_of_reach(site):
    # With this on, the rules for routed traffic would also catch what crosses the bridge.
    site.gateway.shell("f=/proc/sys/net/bridge/bridge-nf-call-iptables; [ ! -e $f ] || echo 0 >$f")
    ways = [
        (BUILDER, site.gateway, (GATEWAY, 5000)),
        (BUILDER, site.gateway, (GATEWAY, 8853)),  # only by way of the redirect
        (BUILDER, site.gateway, (GATEWAY, 67)),
        (BUILDER6, site.gateway, (GATEWAY6, 5000)),
        (BUILDER, site.idler, (IDLER, 5000)),
    ]
    wait_for(lambda: all(delivers(site, site.builder, *way) for way in ways), "each with no rules")
    site.fence()
    assert [way[2] for way in ways if delivers(site, site.builder, *way)] == []
    # Not even the redirect takes IPv6.
    assert not delivers(site, site.builder, BUILDER6, site.gateway, ("::", 8853), (ORIGIN6, 53))


def test_nothing_is_forwarded_to_an_agent(site):
    def builder_gets_it():
        mark = os.urandom(16)
        site.socket(site.outside, AF_INET, SOCK_DGRAM).sendto(mark, (BUILDER, 5000))
        site.settle(site.outside)
        return arrived(tap, {"datagram": mark})

    tap = site.tap(site.builder)
    wait_for(builder_gets_it, "a datagram with no rules")
    site.fence()
    assert not builder_gets_it()


def test_the_gateway_can_still_log_in_to_an_agent(site):
    site.fence()
    sshd = site.socket(site.builder)
    sshd.bind((BUILDER, 22))
    sshd.listen()
    ssh = site.socket(site.gateway)
    ssh.connect((BUILDER, 22))
    with sshd.accept()[0] as session:
        session.send(b"hello")
        assert ssh.recv(5) == b"hello"


def test_dhcp_passes_when_asked_for(site):
    site.fence("--dhcp")
    site.builder.shell("ip -4 address flush dev eth0")
    server, client = (
        site.socket(host, AF_INET, SOCK_DGRAM) for host in (site.gateway, site.builder)
    )
    for udp, link, port in ((server, "br0" if site.bridged else "tap0", 67), (client, "eth0", 68)):
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, link.encode())
        udp.bind(("", port))
    client.sendto(b"discover", ("255.255.255.255", 67))
    assert server.recvfrom(16) == (b"discover", ("0.0.0.0", 68))
    server.sendto(b"offer", ("255.255.255.255", 68))
    assert client.recv(16) == b"offer"


def test_an_agent_cannot_use_the_address_of_another(site, served, cli):
    def look_up(source, name, port):
        udp = site.socket(site.idler, AF_INET, SOCK_DGRAM)
        udp.bind((source, 0))
        udp.sendto(dns_query(name), (GATEWAY, port))

    site.settle(site.idler)
    site.idler.assign("eth0", f"{BUILDER}/32")
    look_up(BUILDER, "before.test", 8853)
    assert cli.record(host="before.test")["agent"] == "builder"

    site.fence()
    look_up(BUILDER, "forged.test", 53)
    look_up(IDLER, "honest.test", 53)
    assert cli.record(host="honest.test")["agent"] == "idler"
    assert cli.records(host="forged.test") == []


@only("bridged")
def test_a_bridge_port_with_no_pin_is_closed_unless_shared(site):
    def lookup_arrives():
        with site.gateway.socket(AF_INET, SOCK_DGRAM) as inbox:
            inbox.bind((GATEWAY, 8853))
            site.socket(site.idler, AF_INET, SOCK_DGRAM).sendto(b"probe", (GATEWAY, 53))
            site.settle()
            with contextlib.suppress(BlockingIOError):
                return inbox.recv(16, socket.MSG_DONTWAIT)

    site.fence(pins=["--shared"])
    wait_for(lookup_arrives, "a lookup from a shared bridge")
    site.fence(pins=PINS[:2])
    assert not lookup_arrives()


@only("bridged")
def test_an_agent_gets_no_answers_that_are_meant_for_another(site):
    def idler_gets_it():
        mark = os.urandom(16)
        site.socket(site.gateway, AF_INET, SOCK_DGRAM).sendto(mark, (BUILDER, 5000))
        site.settle(site.idler)
        return arrived(tap, {"answer": mark})

    tap = site.tap(site.idler)
    mac = site.idler.shell("ip -brief link show eth0").stdout.split()[2]
    site.gateway.shell(f"ip neighbour replace {BUILDER} lladdr {mac} dev br0")
    wait_for(idler_gets_it, "the answer to go astray with no rules")
    site.fence()
    assert not idler_gets_it()


@only("routed")
def test_each_interface_has_rules_of_its_own(site, cli):
    way = (site.builder, BUILDER, site.gateway, (GATEWAY, 5000))
    for options, is_open in ((["tap1"], True), (["tap0"], False), (["tap1", "--undo"], False)):
        site.gateway.run("nft", "-f", "-", stdin=cli("firewall", "--interface", *options).stdout)
        assert delivers(site, *way) == is_open


@only("routed")
def test_the_setup_script_reports_what_is_wrong_and_can_be_undone(site, served, cli):
    site.builder.path("/etc/hosts").write_text(f"{ORIGIN} api.test\n")
    assert "FAIL  the direct route is OPEN: https://api.test/" in site.enrol(status=1)
    site.gateway.shell("ip route add prohibit 198.51.100.2")
    assert "https://api.test/ cannot be reached" in site.enrol("--check")

    site.fence()
    site.enrol("--undo")
    assert list((cli.folder / "computer").rglob("*coatcheck*")) == []
    assert "FAIL  the CA is not trusted" in site.enrol("--check", status=1)
    served.stop()
    assert "FAIL  the proxy does not serve" in site.enrol("--check", status=1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "give --interface"),
        (["--interface", 'a" accept'], "not an interface's name"),
        (["--interface", "*"], "not an interface's name"),
        (["--interface", 16 * "a"], "not an interface's name"),
        (["--interface", "lo"], "cut this machine off"),
        (["--interface", "a", "--dns-port", "0"], "not a port"),
        (["--interface", "a", "--dns-port", "8878"], "must differ"),
        (["--interface", "a", "--proxy-port", "443"], "taken by the redirect"),
        (["--interface", "a", "--address", "192.0.2.1 accept"], "not a routable address"),
        (["--interface", "a", "--address", "0.0.0.0"], "not a routable address"),
        (["--interface", "a", "--address", "127.0.0.1"], "not a routable address"),
        (["--interface", "a", "--address", "fe80::1"], "not a routable address"),
        (["--interface", "a", "--address", GATEWAY, "--address", IDLER], "at most one"),
        (["--interface", "a", "--address", GATEWAY6, *PINS], "passes only IPv4"),
        (["--interface", "a", "--pin", "b"], "not PORT=IPV4"),
        (["--interface", "a", "--pin", "b*=192.0.2.1"], "not an interface's name"),
        (["--interface", "a", *PINS, "--pin", f"b={IDLER}"], "pinned twice"),
        (["--interface", "a", *PINS, "--shared"], "not both"),
    ],
)
def test_bad_options_print_no_rules(cli, options, complaint):
    result = cli("firewall", *options, status=2)
    assert (result.stdout, complaint in result.stderr) == ("", True)
