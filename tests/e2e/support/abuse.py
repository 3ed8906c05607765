"""Ways for one agent to be a nuisance. Each returns its connections, with the proxy still at it.

The agent must be allowed https://api.test and http://plain.test.
"""

import contextlib
import functools
import ssl

import zstandard

from support.http2 import Http2Client, frame
from support.wire import request

HEADERS, RST_STREAM, END_HEADERS, CANCEL = 1, 3, 4, 8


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


def http2_resets(client, count):
    """On each of `count` connections, a thousand requests that are cancelled at once."""
    opening = b"\x83\x87\x84\x01\x08api.test"  # POST https://api.test/, in HPACK
    frames = b"".join(
        frame(HEADERS, END_HEADERS, n, opening) + frame(RST_STREAM, 0, n, CANCEL.to_bytes(4))
        for n in range(1, 2000, 2)
    )
    peers = [Http2Client(client) for _ in range(count)]
    for peer in peers:
        peer.wire.send(peer.h2.data_to_send() + frames)
    return [peer.wire for peer in peers]


@functools.cache
def bomb():
    """A few KiB of zstd that are 272 MiB of text."""
    return zstandard.compress(b"a " * (1 << 23)) * 17


def bombs(client, count):
    wires = idle_connections(client, count)
    for wire in wires:
        wire.send(request("POST", "/", "plain.test", {"Content-Encoding": "zstd"}, body=bomb()))
    return wires
