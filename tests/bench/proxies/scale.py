"""coatcheck against itself: HTTP/2, a large policy, many live streams. Each yields table rows."""

import contextlib
import multiprocessing
import socket
import ssl
import statistics
import threading
import time

from contenders import Coatcheck, ask
from measures import PARALLEL, fetch_small, keep_alive, request_cost, settled_kib
from rig import EVENTS_PORT, HOST, HTTP2_PORT
from support import made_up_secret
from support.cli import basic
from support.wire import chunk

LARGE = 10_000
STREAMS = 10_000
# Two descriptors for each stream would pass a common hard limit of 20,000.
STREAMS_FROM_HTTP2 = 500
TICK_SECONDS = 0.002
EVENTS_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"


def median_ratio(rounds, numerator, denominator):
    return statistics.median(numerator() / denominator() for _ in range(rounds))


def http2(proxy, rounds):
    def cost():
        return request_cost(proxy, "-2", "-c", PARALLEL, port=HTTP2_PORT)

    ratio = median_ratio(rounds, cost, lambda: keep_alive(proxy))
    yield "CPU per request, HTTP/2 to HTTP/1.1", f"{ratio:.2f}", "1.3"


@contextlib.contextmanager
def ticking_stream(proxy):
    """Gives a list that grows by the pause before each event of a stream through the proxy."""
    pauses, stopping = [], threading.Event()

    def tick():
        with listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.recv(65536)
            peer.sendall(EVENTS_HEAD + b"\r\n")
            while not stopping.wait(TICK_SECONDS):
                peer.sendall(b"data: tick\n\n")

    def listen():
        with socket.create_connection(("127.0.0.1", proxy.port)) as wire:
            login = basic(*proxy.logins[0].split(":"))
            head = f"GET http://{name}/ HTTP/1.0\r\nHost: {name}\r\nProxy-Authorization: {login}"
            ask(wire, head)
            last = time.perf_counter()
            while wire.recv(65536):
                pauses.append(time.perf_counter() - last)
                last += pauses[-1]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        name = f"{HOST}:{listener.getsockname()[1]}"
        proxy.cli("allow", f"http://{name}", "--private")
        threads = [threading.Thread(target=work, daemon=True) for work in (tick, listen)]
        for thread in threads:
            thread.start()
        yield pauses
        stopping.set()
        for thread in threads:
            thread.join()


def delay_after(proxy, *change):
    """In milliseconds, from the command's return to the answer to a new request."""
    with proxy.connections() as get:
        proxy.cli(*change[:-1], stdin=change[-1])
        start = time.perf_counter()
        get("small.json")
        return (time.perf_counter() - start) * 1000


def large_policy(proxy, rounds):
    large = Coatcheck(proxy.rig, LARGE)
    large.restart()
    fetch_small(large, 100)
    ratio = median_ratio(rounds, lambda: keep_alive(large), lambda: keep_alive(proxy))
    yield "CPU per request, 10,000 secrets, agents and rules to 100", f"{ratio:.2f}", "1.3"

    with ticking_stream(large) as pauses:
        time.sleep(3)
        calm = max(pauses)
        pauses.clear()
        rotate = ("secret", "rotate", "other1")
        rules = [delay_after(large, "allow", f"new{n}.test", "") for n in range(rounds)]
        secrets = [delay_after(large, *rotate, made_up_secret()) for _ in range(rounds)]
        stirred = max(pauses)
    large.stop()
    yield "There, the wait after a new rule", f"{statistics.median(rules):.0f} ms", "250 ms"
    yield "There, the wait after a rotation", f"{statistics.median(secrets):.0f} ms", "250 ms"
    figure = f"{stirred * 1000:.0f} ms ({calm * 1000:.0f} ms with no change)"
    yield "Meanwhile, the longest pause in a stream that ticks every 2 ms", figure, ""


def serve_events(certificate, orders):
    """Opens a stream on each connection. Then, on each order, sends every stream an event."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    wires = []
    with socket.create_server(("127.0.0.1", EVENTS_PORT)) as listener:
        orders.send("listening")
        for _ in range(STREAMS - STREAMS_FROM_HTTP2):
            peer = listener.accept()[0]
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            wires.append(context.wrap_socket(peer, server_side=True))
            wires[-1].recv(65536)
            wires[-1].sendall(EVENTS_HEAD + b"Transfer-Encoding: chunked\r\n\r\n")
    while event := orders.recv():
        for wire in wires:
            wire.sendall(chunk(event))


def live_streams(proxy, _rounds):
    proxy.restart()
    orders, theirs = multiprocessing.Pipe()
    origin = multiprocessing.Process(target=serve_events, args=(proxy.rig.certificate, theirs))
    origin.start()
    proxy.rig.callback(origin.kill)
    orders.recv()
    with proxy.connections() as get:
        wires = [get("", EVENTS_PORT) for _ in range(STREAMS - STREAMS_FROM_HTTP2)]
        ticking = [get("stream.events", HTTP2_PORT) for _ in range(STREAMS_FROM_HTTP2)]
        for number in range(3):
            event = b'data: {"delta": "word %d"}\n\n' % number
            orders.send(event)
            assert all(wire.recv(65536) == chunk(event) for wire in wires)
        assert all(wire.recv(65536) for wire in ticking)
        mib = settled_kib(proxy) / 1024
    yield "Memory with 10,000 live SSE streams", f"{mib:.0f} MiB", "500 MiB"


STUDIES = {"http2": http2, "large": large_policy, "streams": live_streams}
