"""Origins whose HTTP is out of the ordinary. test_sloppy_http.py has what only browsers read."""

import gzip
import zlib

import brotli

from odd_origins import Row, sends, sends_and_closes
from support.http2 import Http2Origin, frame, respond
from support.wire import LAST_CHUNK, chunk, response

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
GOAWAY = 7


def sized(start):
    """`start` is the head up to its length."""
    return sends(lambda text: b"%sContent-Length: %d\r\n\r\n%s" % (start, len(text), text))


def chunked(start, code=bytes):
    return sends(lambda text: start + b"\r\n" + chunk(code(text)) + LAST_CHUNK)


def filled(template):
    """In `template`, TEXT and SIZE stand for the text and its length, and HEX for that in hex."""

    def make(text):
        numbered = template.replace(b"SIZE", b"%d" % len(text)).replace(b"HEX", b"%X" % len(text))
        return numbered.replace(b"TEXT", text)

    return sends(make)


def http2(script):
    return lambda origin, text: origin.script(lambda stream, peer: script(stream, peer, text))


def many_hints(stream, peer, text):
    for _ in range(20):
        peer.begin(stream, [(":status", "103"), ("link", "</a>")])
    respond(stream, peer, text, {"x-note": b" " + text + b" "})


def goodbye_after_the_answer(stream, peer, text):
    respond(stream, peer, text)
    peer.flush()
    peer.wire.send(frame(GOAWAY, 0, 0, stream.id.to_bytes(4) + bytes(4)))


ROWS = [
    Row("a length", sends(lambda text: response(body=text))),
    Row("chunked twice", chunked(OK + CHUNKED * 2)),
    Row("chunks beside a length", chunked(OK + b"Content-Length: 3\r\n" + CHUNKED)),
    Row("chunks in 1.0", chunked(b"HTTP/1.0 200 OK\r\n" + CHUNKED)),
    Row("gzip in chunks", chunked(OK + b"Transfer-Encoding: gzip, chunked\r\n", gzip.compress)),
    Row("br in chunks", chunked(OK + b"Transfer-Encoding: br, chunked\r\n", brotli.compress)),
    Row(
        "bare deflate in chunks",
        chunked(OK + b"Transfer-Encoding: deflate, chunked\r\n", lambda t: zlib.compress(t)[2:-4]),
    ),
    Row(
        "identity until the close",
        sends_and_closes(lambda text: OK + b"Transfer-Encoding: identity\r\n\r\n" + text),
    ),
    Row("a space before a colon", filled(OK + b"X-A : TEXT\r\nContent-Length: SIZE\r\n\r\nTEXT")),
    Row(
        "bare LF",
        filled(b"HTTP/1.1 200\nX-Note: TEXT\nTransfer-Encoding: chunked\n\n0HEX ;a\nTEXT\n0\n\n"),
    ),
    Row("words after sizes", filled(OK + CHUNKED + b"\r\nHEXx\x01\r\nTEXT\r\n0 end\r\n\r\n")),
    *(
        Row(
            f"a close for the blank line of a {start[:3].decode()}",
            sends_and_closes(lambda text, a=start: b"HTTP/1.1 %s\r\nX-Note: %s\r\n" % (a, text)),
        )
        for start in (b"200 OK\r\nContent-Length: 0", b"302 Found\r\nLocation: /a")
    ),
    Row("a fold", filled(OK + b"X-Note: a\r\n\t TEXT\r\nContent-Length: 0\r\n\r\n")),
    Row("odd names and bytes", sized(OK + b": a\r\nb c: d\r\nX-A: \x01\x7f\xff\r\n")),
    Row("an odd status line", sized(b"HTTP/2  999 \x1b\xe9\r\n")),
    Row(
        "a length three times",
        filled(OK + b"Content-Length: +SIZE\r\nContent-Length: 0SIZE, SIZE\r\n\r\nTEXT"),
    ),
    Row("more than the length", filled(OK + b"Content-Length: SIZE\r\n\r\nTEXT\r\nmore")),
    Row(
        "a body on 204",
        filled(b"HTTP/1.1 204 No\r\nX-Note: TEXT\r\nContent-Length: SIZE\r\n\r\nTEXT"),
    ),
    Row("many hints, and an offer", sized(response(103) * 20 + OK + b"Upgrade: h2,h2c\r\n")),
    Row("a long head", sized(OK + b"Set-Cookie: a=%s\r\n" % (b"0" * 60) * 1000)),
    Row("HTTP/2 with many hints", http2(many_hints), kind=Http2Origin),
    Row("HTTP/2 with GOAWAY", http2(goodbye_after_the_answer), kind=Http2Origin),
]
