"""HTTP/1.1 on a socket, byte for byte, for both ends of a test. Reading is strict."""

import contextlib
import json
import re
import socket
import ssl
import struct
from dataclasses import dataclass, field

from support import PATIENCE, to_bytes

BLOCK = 256 * 1024
LAST_CHUNK = b"0\r\n\r\n"


class CutError(ConnectionError):
    """The connection ended before the message did."""


def pairs(headers):
    return list(headers.items() if isinstance(headers, dict) else headers or [])


def field_lines(headers):
    return b"".join(b"%s: %s\r\n" % (to_bytes(k), to_bytes(str(v))) for k, v in pairs(headers))


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(to_bytes(data)), to_bytes(data))


def message(start, headers=None, body=None, chunks=None, trailers=None):
    """A whole message: with a length for `body`, chunked for `chunks`, else only a head."""
    headers, content = pairs(headers), b""
    if chunks is not None:
        headers.append(("Transfer-Encoding", "chunked"))
        content = b"".join(map(chunk, chunks)) + b"0\r\n" + field_lines(trailers) + b"\r\n"
    elif body is not None:
        content = to_bytes(body)
        headers.append(("Content-Length", len(content)))
    return to_bytes(start) + b"\r\n" + field_lines(headers) + b"\r\n" + content


def request(method, target, host, headers=None, **content):
    return message(f"{method} {target} HTTP/1.1", [("Host", host), *pairs(headers)], **content)


def response(status=200, headers=None, **content):
    return message(f"HTTP/1.1 {status} Scripted", headers, **content)


def value_of(fields, name):
    values = [value for key, value in fields if key.lower() == name.lower()]
    return ", ".join(values) if values else None


@dataclass
class Message:
    start: str
    headers: list
    body: bytearray = field(default_factory=bytearray)
    trailers: list = field(default_factory=list)
    complete: bool = False

    def __getitem__(self, name):
        """A header's value, or None."""
        return value_of(self.headers, name)

    def trailer(self, name):
        return value_of(self.trailers, name)

    @property
    def method(self):
        return self.start.split(" ")[0]

    @property
    def target(self):
        return self.start.split(" ")[1]

    @property
    def status(self):
        return int(self.start.split(" ")[1])

    @property
    def outcome(self):
        """(status, the reason if coatcheck refused)"""
        return self.status, self["Coatcheck-Reason"]

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


class Wire:
    """`received` keeps every byte read, and `bodies` each body, until `recording` is cleared."""

    def __init__(self, connection):
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.received = bytearray()
        self.bodies = bytearray()
        self.recording = True
        self.closed_cleanly = None
        self._unread = bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Closes with no TLS close_notify."""
        self.socket.close()

    def close_cleanly(self):
        if isinstance(self.socket, ssl.SSLSocket):
            with contextlib.suppress(OSError):
                self.socket.unwrap()
        self.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def start_tls(self, context, **options):
        assert not self._unread
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        self.socket = context.wrap_socket(self.socket, suppress_ragged_eofs=False, **options)

    def send(self, data):
        self.socket.sendall(data.encode() if isinstance(data, str) else data)

    def _fill(self):
        if self.closed_cleanly is not None:
            return False
        try:
            data = self.socket.recv(BLOCK)
        except (ConnectionError, ssl.SSLError):
            self.closed_cleanly = False
            return False
        if not data:
            self.closed_cleanly = True
        self._unread += data
        if self.recording:
            self.received += data
        return bool(data)

    def read_some(self, limit=BLOCK):
        """At least one byte, or none at the end of the connection."""
        if not self._unread:
            self._fill()
        data = bytes(self._unread[:limit])
        del self._unread[:limit]
        return data

    def read_to_end(self):
        return b"".join(iter(self.read_some, b""))

    def read_line(self):
        while (end := self._unread.find(b"\r\n")) < 0:
            if not self._fill():
                raise CutError(f"cut after {bytes(self._unread[:80])}")
        return self.read_some(end + 2)[:-2].decode("latin-1")

    def _read_fields(self):
        fields = []
        while line := self.read_line():
            name, colon, value = line.partition(":")
            assert colon and not re.search(r"[\r\n\0]", line), f"a bad field: {line!r}"
            fields.append((name, value.strip(" \t")))
        return fields

    def read_head(self):
        return Message(self.read_line(), self._read_fields())

    def _counted(self, count):
        while count:
            if not (data := self.read_some(count)):
                raise CutError(f"cut {count} bytes short")
            count -= len(data)
            yield data

    def _pieces(self, head):
        if head["Transfer-Encoding"]:
            assert (head["Transfer-Encoding"].lower(), head["Content-Length"]) == ("chunked", None)
            while size := int(self.read_line(), 16):
                yield from self._counted(size)
                assert self.read_line() == ""
            head.trailers = self._read_fields()
        elif head["Content-Length"]:
            yield from self._counted(int(head["Content-Length"]))
        elif head.start.startswith("HTTP/"):
            yield from iter(self.read_some, b"")
            if not self.closed_cleanly:
                raise CutError("a close-delimited body was cut")

    def stream(self, head):
        """Yields the body as it arrives, and raises CutError if it is cut."""
        for piece in self._pieces(head):
            if self.recording:
                head.body += piece
                self.bodies += piece
            yield piece
        head.complete = True

    def read_body(self, head):
        for _ in self.stream(head):
            pass
        return head

    def read_response(self, method="GET"):
        """The next response, which may be an interim one."""
        head = self.read_head()
        assert re.match(r"HTTP/1\.[01] \d{3} ", head.start), head.start
        if method == "HEAD" or head.status in (204, 304) or head.status < 200:
            return head
        return self.read_body(head)

    def read_final_response(self, method="GET"):
        while (head := self.read_response(method)).status < 200:
            pass
        return head

    def ask(self, method="GET", target="/", host="api.test", headers=None, **content):
        """One request and its final response."""
        self.send(request(method, target, host, headers, **content))
        return self.read_final_response(method)

    def read_until(self, wanted):
        """Waits until `wanted` is among the bytes received, and consumes nothing."""
        while to_bytes(wanted) not in self.received:
            if not self._fill():
                raise CutError(f"cut before {wanted!r}")
