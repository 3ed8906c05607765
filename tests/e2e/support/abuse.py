"""Ways for one agent to be a nuisance. Each returns its connections, with the proxy still at it.

The agent must be allowed https://api.test and http://plain.test.
"""

import contextlib
import functools
import ssl

import zstandard

from support.http2 import Http2Client, frame
from support.wire import request

HEADERS, RST_STREAM, PING, END_HEADERS, CANCEL = 1, 3, 6, 4, 8


def idle_connections(client, count):
    return [client.connect("plain.test:80") for _ in range(count)]


def slow_heads(client, count):
    wires = idle_connections(client, count)
    for wire in wires:
        wire.send("GET / HTTP/1.1\r\nHost: plain.test\r\nX-A: " + "a" * 1000)
    return wires


def client_hello():
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.wrap_bio(ssl.MemoryBIO(), sent).do_handshake()
    return sent.read()


def tunnels_to_new_names(client, count):
    return [client.connect(f"n{number}.flood.test:443") for number in range(count)]


def new_names(client, count):
    """Each costs the proxy a certificate and a handshake, and the agent next to nothing."""
    hello = client_hello()
    wires = tunnels_to_new_names(client, count)
    for wire in wires:
        wire.send(hello)
    return wires


def pipeline(wires, count):
    """Requests with no credentials, the last of which asks for the connection's close."""
    asking = functools.partial(request, "GET", "http://a/", "a")
    for wire in wires:
        wire.send(asking() * (count - 1) + asking({"Connection": "close"}))
    return wires


def pipelining_strangers(client, count):
    return pipeline([client.dial() for _ in range(count)], 1000)


def http2_resets(client, count):
    """On each of `count` connections, 250 requests that are cancelled once they have been read."""
    opening = b"\x83\x87\x84\x01\x08api.test"  # POST https://api.test/, in HPACK
    numbers = range(1, 500, 2)
    heads = b"".join(frame(HEADERS, END_HEADERS, n, opening) for n in numbers)
    resets = b"".join(frame(RST_STREAM, 0, n, CANCEL.to_bytes(4)) for n in numbers)
    wires = []
    for peer in [Http2Client(client) for _ in range(count)]:
        peer.wire.send(peer.h2.data_to_send() + heads + frame(PING, 0, 0, b"all read"))
        wires.append(peer.wire)
    for wire in wires:
        wire.read_until(b"all read")
        wire.send(resets)
    return wires


def large_heads(peer):
    """HPACK sends the field once, so these 250 heads of 56 KB take a few bytes each."""
    return [peer.send("GET", "/", [("x-a", "%41" * 1250)] * 15) for _ in range(250)]


def http2_large_heads(client, count):
    peers = [Http2Client(client) for _ in range(count)]
    for peer in peers:
        large_heads(peer)
    for peer in peers:
        peer.flush()
    return [peer.wire for peer in peers]


@functools.cache
def bomb(frames=17):
    """Each frame is under 2 KiB of zstd, and 16 MiB of text that is quick to scan."""
    return zstandard.compress(b"a " * (1 << 23)) * frames


def bombs(client, count):
    wires = idle_connections(client, count)
    for wire in wires:
        wire.send(request("POST", "/", "plain.test", {"Content-Encoding": "zstd"}, body=bomb()))
    return wires
