"""One agent cannot starve another, though both have the same worker."""

import contextlib
import resource
import select
import socket

import pytest

from support import abuse, wait_for
from support.cli import is_sanitized
from support.client import Client
from support.http2 import Http2Client
from support.processes import stopped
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


def all_at_once(proxy):
    """The proxy finds all that is sent meanwhile in one turn."""
    return stopped(proxy.worker)


def local_request(client, headers=None):
    fields = client.credentials | (headers or {})
    return request("GET", "http://coatcheck.internal/", "coatcheck.internal", fields)


def known_wire(client):
    wire = client.dial()
    wire.send(local_request(client))
    assert wire.read_response().status == 200
    return wire


def ask_over_two_turns(client, wire):
    """The second request ends beyond what one read takes."""
    padding = {"X-A": "a " * 17_000 + "a"}
    wire.send(local_request(client, padding))
    wire.send(local_request(client, padding | {"Connection": "close"}))


def wait_until_closed(wire):
    """Leaves what has arrived unread."""
    close = select.poll()
    close.register(wire.socket, select.POLLRDHUP)
    wait_for(lambda: close.poll(0), "the last answer")


@pytest.mark.parametrize(
    ("nuisance", "count"),
    [(abuse.slow_heads, 500), (abuse.http2_resets, 2)],
    ids=["slow heads", "HTTP/2 resets"],
)
def test_a_nuisance_stops_no_neighbour(pair, nuisance, count):
    client, neighbour = pair()
    nuisance(client, count)
    assert neighbour.get(URL).status == 200
    assert is_sanitized() or client.proxy.peak_resident_mib() < 64


def test_a_neighbour_does_not_queue_behind_a_flood_of_new_names(pair):
    client, neighbour = pair()
    flood, wire = abuse.tunnels_to_new_names(client, 100), known_wire(neighbour)
    hello, local = abuse.client_hello(), local_request(neighbour)
    with select.epoll() as arrivals:  # It lists sockets in the order of their answers.
        with all_at_once(client.proxy):
            for asker, question in [*((tunnel, hello) for tunnel in flood), (wire, local)]:
                asker.send(question)
                arrivals.register(asker.socket, select.EPOLLIN)
        wire.socket.recv(1, socket.MSG_PEEK)
        order = [fd for fd, _ in arrivals.poll()]
    assert order.index(wire.socket.fileno()) < len(flood) / 2


def test_leaving_off_credentials_escapes_no_share(pair):
    """The flood lasts many turns: the neighbour loses some if the kernel interrupts its own."""
    client, neighbour = pair()
    wire, flood = known_wire(neighbour), [client.dial() for _ in range(500)]
    assert flood[-1].ask("GET", "http://a/", "a").status == 407
    with select.epoll() as closes:
        with all_at_once(client.proxy):
            abuse.pipeline(flood, 200)
            ask_over_two_turns(neighbour, wire)
            for asker in [*flood, wire]:
                closes.register(asker.socket, select.EPOLLRDHUP)
        wait_until_closed(wire)
        order = [fd for fd, _ in closes.poll()]  # Only once: what arrives during a poll goes first.
    assert order.index(wire.socket.fileno()) < len(flood) / 2


def test_one_read_of_large_http2_heads_does_not_take_a_whole_turn(cli, pair):
    client, neighbour = pair()
    wire, peer = known_wire(neighbour), Http2Client(client)
    assert peer.ask().outcome == (200, None)
    streams = abuse.large_heads(peer)
    with all_at_once(client.proxy):
        peer.flush()
        ask_over_two_turns(neighbour, wire)
    assert {peer.finish(stream).outcome for stream in streams} == {(200, None)}
    wait_for(lambda: len(cli.records(agent="builder")) == len(streams) + 1)
    served = max(record["time"] for record in cli.records(agent="neighbour"))
    assert sum(r["time"] <= served for r in cli.records(agent="builder")) < len(streams) / 2


def test_bare_connections_push_out_only_those_from_their_own_address(pair):
    client, neighbour = pair(wrapper=["prlimit", "--nofile=256"])
    wire, stranger = neighbour.dial(), Client(client.proxy, None, "127.0.0.2")
    flood = [stranger.dial() for _ in range(200)]
    assert flood[-1].ask("GET", "http://a/", "a").status == 407
    assert flood[0].read_some() == b""
    wire.send(local_request(neighbour))
    assert wire.read_response().status == 200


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


def test_a_name_with_many_silent_addresses_cannot_take_all_descriptors(
    cli, names, make_origin, pair
):
    alive = make_origin("many.test", tls=False, routed=False, address="127.0.0.200")
    silent = [f"127.0.0.{number}" for number in range(2, 10)]
    names.add_host("many.test", *silent, "127.0.0.200")
    host = f"many.test:{alive.port}"
    cli("allow", f"http://{host}", "--private")
    client, _ = pair(wrapper=["prlimit", "--nofile=256"])
    with contextlib.ExitStack() as stack:
        for address in silent:  # A listener whose queue is full drops further attempts.
            stack.enter_context(socket.create_server((address, alive.port), backlog=0))
            stack.enter_context(socket.create_connection((address, alive.port)))
        wires = [known_wire(client) for _ in range(40)]
        with all_at_once(client.proxy):
            for wire in wires:
                wire.send(request("GET", f"http://{host}/", host, client.credentials))
        assert {wire.read_response().outcome for wire in wires} == {(200, None)}


def test_requests_that_were_held_across_changes_use_up_nothing(cli, origin, pair):
    cli("ask", "api.test/held")
    client, neighbour = pair()
    origin.answer(lambda seen: b"" if seen.target != "/" else response(204))
    streams = []
    for number in range(40):
        cli("allow", f"m{number}.test")
        streams.append(client.send("GET", f"{URL}held"))
        (held,) = wait_for(lambda: cli.json("approval", "list"))
        cli("allow", f"n{number}.test")
        cli("approval", "allow", held["id"])
        wait_for(lambda: len(origin.requests) == len(streams))
    assert (client.get(URL).status, neighbour.get(URL).status) == (204, 204)
