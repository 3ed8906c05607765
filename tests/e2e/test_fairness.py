"""One agent cannot starve another, though both have the same worker."""

import resource
import select
import signal
import socket

import pytest

from support import abuse, wait_for
from support.cli import is_sanitized
from support.client import Client
from support.http2 import Http2Client
from support.wire import request, response

URL = "https://api.test/"
OVERLOADED = (503, "overloaded")


@pytest.fixture
def pair(cli, agent, secret, origin, plain, serve):
    """pair(...) gives the clients of a nuisance and of its neighbour."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    neighbour = cli.add_agent("neighbour", "--secret", secret.name)

    def start(**settings):
        proxy = serve("--workers", "1", **settings)
        return Client(proxy, agent), Client(proxy, neighbour)

    return start


@pytest.mark.parametrize(
    ("nuisance", "count"),
    [(abuse.slow_heads, 500), (abuse.http2_resets, 5)],
    ids=["slow heads", "HTTP/2 resets"],
)
def test_a_nuisance_stops_no_neighbour(pair, nuisance, count):
    client, neighbour = pair()
    nuisance(client, count)
    assert neighbour.get(URL).status == 200
    assert is_sanitized() or client.proxy.peak_resident_mib() < 64


def test_a_neighbour_does_not_queue_behind_a_flood_of_new_names(pair):
    client, neighbour = pair()
    flood, wire = abuse.tunnels_to_new_names(client, 100), neighbour.dial()
    local = request(
        "GET", "http://coatcheck.internal/", "coatcheck.internal", neighbour.credentials
    )
    wire.send(local)
    assert wire.read_response().status == 200

    with select.epoll() as arrivals:  # It lists sockets in the order of their answers.
        client.proxy.process.send_signal(signal.SIGSTOP)
        hello = abuse.client_hello()
        for asker, question in [*((tunnel, hello) for tunnel in flood), (wire, local)]:
            asker.send(question)
            arrivals.register(asker.socket, select.EPOLLIN)
        client.proxy.process.send_signal(signal.SIGCONT)
        wire.socket.recv(1, socket.MSG_PEEK)
        order = [fd for fd, _ in arrivals.poll()]
    assert order.index(wire.socket.fileno()) < len(flood) / 2


def test_a_neighbour_is_served_while_bombs_are_being_read(cli, pair):
    client, neighbour = pair()
    wire = neighbour.tunnel()
    bombs = abuse.bombs(client, 16)
    wait_for(lambda: client.proxy.peak_resident_mib() > 30, "the decoders to be at work")
    assert wire.ask().status == 200
    assert select.select([bomb.socket for bomb in bombs], [], [], 0)[0] == []
    for bomb in bombs:
        bomb.reset()
    wait_for(lambda: len(cli.records(reason="client_gone")) == 16, "the bombs to be dropped")


def test_idle_connections_cannot_take_all_descriptors(pair):
    client, neighbour = pair(wrapper=["prlimit", "--nofile=256"])
    connect = request("CONNECT", "api.test:443", "api.test:443", client.credentials)
    outcomes = set()
    for _ in range(300):
        wire = client.dial()
        wire.send(connect)
        outcomes.add(wire.read_head().outcome)
    assert outcomes == {(200, None), OVERLOADED}
    assert neighbour.get(URL).status == 200


def test_streams_cannot_take_all_descriptors(cli, origin, pair):
    """Toward an origin that speaks HTTP/1.1, each stream needs a connection."""
    client, neighbour = pair(wrapper=["prlimit", "--nofile=256"])
    origin.answer(lambda seen: b"" if seen.target == "/wait" else response(204))
    peer = Http2Client(client)
    streams = [peer.send("GET", "/wait") for _ in range(250)]
    assert peer.finish(streams[-1]).outcome == OVERLOADED
    assert neighbour.get(URL).status == 204
    peer.wire.reset()
    wait_for(lambda: client.get(URL).status == 204, "the places to be given back")


def test_connections_kept_for_reuse_cannot_take_all_descriptors(cli, routes, plain, pair):
    cli("allow", "*.many.test")
    routes.append(f":80:{plain.endpoint}")
    client, neighbour = pair(wrapper=["prlimit", "--nofile=256"])
    wire = client.dial()
    for number in range(300):
        host = f"n{number}.many.test"
        assert wire.ask("GET", f"http://{host}/", host, client.credentials).status == 200
    assert neighbour.get(URL).status == 200
