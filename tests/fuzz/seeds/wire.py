"""What peers send: HTTP/1, WebSocket and gRPC frames, TLS and DNS."""

import contextlib
import ssl
import struct

from seeds.bodies import KEY, TEXTS, gzipped

CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
HTTP_WORDS = [b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b": ", b"\t", CHUNKED, b"Content-Length: "]
HTTP_WORDS += b"""GET HEAD POST CONNECT OPTIONS TRACE HTTP/1.0 HTTP/1.1 http:// https:// Host
    Connection close keep-alive Upgrade websocket Expect 100-continue TE Trailer chunked gzip
    100 101 103 200 204 206 304 401 407 :method :path :authority :status cookie""".split()


def chunks(*parts, trailers=b""):
    return b"".join(b"%x\r\n%b\r\n" % (len(p), p) for p in parts) + b"0\r\n" + trailers + b"\r\n"


def client_hello():
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="api.test").do_handshake()
    return sent.read()


def http():
    yield b"qGET http://a.test/b?c HTTP/1.1\r\nHost: a.test\r\nConnection: x, close\r\nX: y\r\n\r\n"
    yield b"qCONNECT [::1]:443 HTTP/1.0\r\n\r\n"
    yield b"qPUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nabGET"
    yield b"qPOST / HTTP/1.1\r\n" + CHUNKED + chunks(b"ab", b"c", trailers=b"A: b\r\n")
    yield b"qGET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
    for letter in (b"r", b"h", b"p"):
        yield letter + b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab"
        yield letter + b"HTTP/1.1 200 OK\r\n" + CHUNKED + b"1;a=b\r\nc\r\n0\r\nA: b\r\n\r\n"
        yield letter + b"HTTP/1.1 200 OK\r\nTE: trailers\r\nContent-Length: 0\r\n\r\n"
        yield letter + b"HTTP/1.0 407\r\n\r\nuntil the end"
    yield b"r\r\nHTTP/2 200\nA : b\n c\x01\nd\nContent-Length: +2, 2\n\nab"
    coded = b"rHTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"
    yield coded + chunks(gzipped(b"ab" * 99))
    yield b"2:method GET\n:scheme https\n:authority a.test\n:path /\ncookie a=b\ncookie c=d"
    yield b"2:status 200\ncontent-length 3\nte trailers"
    yield b"t" + client_hello()
    question = b"\3api\4test\0" + struct.pack(">HH", 1, 1)
    extension = b"\0" + struct.pack(">HHIH", 41, 1232, 0, 0)
    yield b"d" + struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + question
    yield b"d" + struct.pack(">6H", 7, 0x100, 1, 0, 0, 1) + question + extension


def websocket_frame(first, payload, masked):
    """A mask of zeros leaves the payload open to mutation."""
    size = len(payload)
    length = bytes([size]) if size < 126 else struct.pack(">BH", 126, size)
    return bytes([first, length[0] | masked << 7]) + length[1:] + bytes(4 * masked) + payload


def websocket_talk(text, masked):
    parts = [(0x01, text[:20]), (0x89, b"ping"), (0x80, text[20:]), (0x82, text * 3)]
    return b"".join(websocket_frame(*part, masked) for part in [*parts, (0x88, b"\3\xe8bye")])


def grpc_message(data, compressed=False):
    data = gzipped(data) if compressed else data
    return struct.pack(">?I", compressed, len(data)) + data


def frames():
    for mode in range(3):
        for text in TEXTS:
            yield b"w%c" % mode + websocket_talk(text, masked=mode < 2)
            yield b"g%c" % mode + grpc_message(text) + grpc_message(text, True) + grpc_message(b"")
        yield b"w%c" % mode + websocket_frame(0x89, KEY, masked=mode < 2)
