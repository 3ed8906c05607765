"""Many agents' computers behind one gateway address, wherever the gateway keeps that address.

vm0 ─ tap0 ┐
vm1 ─ tap1 ┼ gateway ─ wan, with another address
vm2 ─ tap2 ┘

The rules are loaded before any tap exists.
"""

import contextlib
import select
import socket
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM
from typing import NamedTuple

import pytest

from support import PATIENCE, wait_for
from support.client import Client
from support.network import Host, dns_query
from support.wire import Wire


class Addresses(NamedTuple):
    family: int
    gateway: str
    wan: str
    afar: str
    vms: list


V4 = Addresses(
    AF_INET, "192.0.2.1", "198.51.100.1", "203.0.113.9", [f"192.0.2.1{n}" for n in range(3)]
)
V6 = Addresses(
    AF_INET6, "fd00::1", "2001:db8:2::1", "2001:db8:3::9", [f"fd00::1{n}" for n in range(3)]
)
LINK_LOCAL = "fe80::1"


class Layout(NamedTuple):
    addresses: Addresses
    options: list
    holder: str | None = None  # The interface that gets the gateway's address before any tap does.
    on_taps: str | None = None


PINS = [f"--pin=tap{n}={address}" for n, address in enumerate(V4.vms)]
LAYOUTS = {
    "taps": Layout(V4, [], on_taps=V4.gateway),
    "lo-and-taps": Layout(V4, [], "lo", V4.gateway),
    "lo": Layout(V4, ["--address", V4.gateway], "lo"),
    "spare": Layout(V4, ["--address", V4.gateway], "spare"),
    "bridge": Layout(V4, PINS, "br0"),
    "ipv6-taps": Layout(V6, ["--address", V6.gateway], on_taps=V6.gateway),
    "ipv6-link-local": Layout(V6, ["--address", V6.gateway], "lo", LINK_LOCAL),
}


def with_port(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class Site:
    def __init__(self, stack, cli, layout):
        self.stack, self.cli, self.layout, self.at = stack, cli, layout, layout.addresses
        self.bridged = layout.holder == "br0"
        self.gateway, *self.vms = (stack.enter_context(Host()) for _ in range(4))
        # Not every kernel has dummy interfaces, and a bridge with no port does as well.
        self.gateway.shell(
            "cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding\n"
            "for name in all default; do\n"
            "  echo 0 >ipv4/conf/$name/rp_filter; echo 0 >ipv6/conf/$name/accept_dad\n"
            "done\n"
            "for name in wan spare br0; do ip link add $name up type bridge mcast_snooping 0; done"
        )
        self.gateway.assign("wan", self.at.wan)
        if layout.holder:
            self.gateway.assign(layout.holder, self.at.gateway)
        self.fence()
        for number, vm in enumerate(self.vms):
            self._wire(f"tap{number}", vm, self.at.vms[number])

    def _wire(self, tap, vm, address):
        self.gateway.wire(tap, vm, "eth0")
        if self.layout.on_taps:
            self.gateway.assign(tap, self.layout.on_taps)
        self.gateway.shell(
            f"ip link set {tap} master br0; ip route add {address} dev br0"
            if self.bridged
            else f"ip route add {address} dev {tap}"
        )
        vm.assign("eth0", address)
        router = self.layout.on_taps or self.at.gateway
        vm.shell(f"ip route add default via {router} dev eth0 onlink")

    def fence(self, *more):
        link = "br0" if self.bridged else "tap*"
        rules = self.cli("firewall", "--interface", link, *self.layout.options, *more).stdout
        self.gateway.run("nft", "-f", "-", stdin=rules)

    def socket(self, host, kind=SOCK_STREAM, source=None):
        opened = self.stack.enter_context(host.socket(self.at.family, kind))
        opened.settimeout(PATIENCE)
        if source:
            opened.bind(source)
        return opened

    def dial(self, vm, address, port):
        tcp = self.socket(vm)
        tcp.connect((address, port))
        return tcp

    def settle(self, vm):
        """A round trip to the gateway's kernel, behind all that the VM sent before."""
        with contextlib.suppress(ConnectionRefusedError):
            self.dial(vm, self.at.gateway, 8877).close()

    def answered(self, vm, targets, source=None):
        """The targets from which the VM gets any answer, be it a refusal."""
        attempts = {self.socket(vm, source=source): target for target in targets}
        for tcp, target in attempts.items():
            tcp.setblocking(False)
            tcp.connect_ex(target)
        self.settle(vm)
        found = {attempts[tcp] for tcp in select.select([], attempts, [], 0)[1]}
        for tcp in attempts:
            tcp.close()
        return found


@pytest.fixture
def site(request, isolated, cli):
    with contextlib.ExitStack() as stack:
        yield Site(stack, cli, LAYOUTS[request.param])


def laid_out(*names):
    return pytest.mark.parametrize("site", names, indirect=True)


def serve_vms(site, serve):
    """Starts the proxy on the gateway's address alone, and makes each VM a keyless agent."""
    for number, address in enumerate(site.at.vms):
        site.cli("agent", "add", f"vm{number}", "--keyless", "--from", address)
    proxy, transparent, dns = (with_port(site.at.gateway, port) for port in (8877, 8878, 8853))
    options = ["--transparent", transparent, "--dns", dns]
    return serve(*options, listen=[proxy], wrapper=site.gateway.wrapper)


@pytest.mark.every_case
@laid_out(*LAYOUTS)
def test_every_vm_reaches_the_proxy_as_itself_and_reaches_nothing_else(site, cli, serve):
    at, proxy = site.at, serve_vms(site, serve)
    for number, vm in enumerate(site.vms):
        with vm.entered():
            answer = Client(proxy, None).get(f"http://proxied.vm{number}.test/")
        assert answer.outcome == (403, "host_not_allowed")
        with Wire(site.dial(vm, at.afar, 80)) as wire:
            answer = wire.ask("GET", "/", f"redirected.vm{number}.test")
        assert answer.outcome == (403, "host_not_allowed")
        udp = site.socket(vm, SOCK_DGRAM)
        for resolver in (at.gateway, at.afar):
            udp.sendto(dns_query(f"resolved.vm{number}.test"), (resolver, 53))
            assert udp.recvfrom(512)[1][:2] == (resolver, 53)
    ways = ("proxied", "redirected", "resolved")
    expected = {(f"{way}.vm{number}.test", f"vm{number}") for way in ways for number in range(3)}
    wait_for(
        lambda: expected == {(record["host"], record["agent"]) for record in cli.records()},
        "each request to be recorded under its own agent",
    )

    closed = {(at.gateway, 22), (at.gateway, 8878), (at.gateway, 8853), (at.wan, 8877)}
    closed |= {(at.wan, 22), (at.vms[1], 22), (at.vms[1], 8877)}
    for vm in (site.vms[0], site.vms[2]):
        assert site.answered(vm, closed) == set()
    site.fence("--undo")
    wait_for(lambda: site.answered(site.vms[2], closed) == closed, "each to answer with no rules")


@pytest.mark.every_case
@laid_out("taps", "lo", "ipv6-link-local")
def test_no_vm_can_use_the_address_of_another(site):
    def sources_that_arrive(port):
        for source in (*forged, at.vms[2]):
            local = (source, 0, 0, link) if at is V6 else (source, 0)
            site.socket(vm, SOCK_DGRAM, local).sendto(b"probe", (at.gateway, port))
        sources = []
        while at.vms[2] not in sources:
            sources.append(inbox.recvfrom(16)[1][0])
        return sources

    at, vm = site.at, site.vms[2]
    inbox = site.socket(site.gateway, SOCK_DGRAM, (at.gateway, 8853))
    site.settle(vm)
    # Each link has a route to every link-local address, so none of those names one VM.
    forged = [at.vms[0], "fe80::10"] if at is V6 else [at.vms[0]]
    vm.assign("eth0", *forged)
    with vm.entered():
        link = socket.if_nametoindex("eth0")

    assert sources_that_arrive(53) == [at.vms[2]]
    site.fence("--undo")
    assert sources_that_arrive(8853) == [*forged, at.vms[2]]


@laid_out("taps")
def test_loading_the_rules_cuts_only_the_connections_that_they_forbid(site):
    def connection_to(address):
        return site.dial(vm, address, 8877), site.stack.enter_context(listener.accept()[0])

    vm, listener = site.vms[2], site.socket(site.gateway, source=("", 8877))
    listener.listen()
    allowed, allowed_end = connection_to(V4.gateway)
    # Another table has the kernel track connections while ours is gone.
    other = "table ip other { chain c { type filter hook input priority 0; ct state new; }; }"
    site.gateway.run("nft", other)
    site.fence("--undo")
    forbidden, forbidden_end = connection_to(V4.wan)

    site.fence()
    forbidden.send(b"forbidden")
    allowed.send(b"allowed")
    assert allowed_end.recv(16) == b"allowed"
    assert select.select([forbidden_end], [], [], 0)[0] == []


@laid_out("taps")
def test_a_shared_address_that_is_not_the_first_is_open_when_it_is_named(site):
    second = "192.0.2.2"
    for number in range(3):
        site.gateway.assign(f"tap{number}", second)
    site.fence("--address", second)
    site.at = V4._replace(gateway=second)
    for vm in site.vms:
        assert site.answered(vm, {(second, 8877), (V4.gateway, 8877)}) == {(second, 8877)}


@laid_out("taps", "ipv6-taps")
def test_the_gateway_can_be_the_resolver_on_port_53_itself(site):
    site.fence("--dns-port", "53")
    resolvers = {(site.at.gateway, 53), (site.at.afar, 53)}
    site.settle(site.vms[2])
    assert site.answered(site.vms[2], resolvers) == resolvers
