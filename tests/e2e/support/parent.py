"""A company's proxy, plain or TLS. It reaches only the loopback ports that a test lists."""

import contextlib
import select
import socket
import ssl
import urllib.parse

from support.origin import Origin
from support.wire import BLOCK, message, response


def splice(near, far):
    """Relays on one thread, as a TLS socket demands, until `far` closes."""
    open_ends = [near, far]
    while far in open_ends:
        for source in select.select(open_ends, [], [])[0]:
            with contextlib.suppress(ssl.SSLWantReadError):
                if data := source.recv(BLOCK):
                    (far if source is near else near).sendall(data)
                else:
                    open_ends.remove(source)
                    far.shutdown(socket.SHUT_WR)


class Parent(Origin):
    def __init__(self, certificate):
        super().__init__(certificate, "127.0.0.1", 0)
        self.url = f"{'https' if certificate else 'http'}://{self.endpoint}"
        self.ports = {}  # by HOST:PORT
        self.login = None
        self.script(self._serve_request)

    @property
    def asked(self):
        return [f"{request.method} {request.target}" for request in self.requests]

    def _serve_request(self, request, wire):
        url = urllib.parse.urlsplit(request.target)
        tunnel = request.method == "CONNECT"
        port = self.ports.get(request.target if tunnel else f"{url.hostname}:{url.port or 80}")
        if request["Proxy-Authorization"] != self.login:
            wire.send(response(407, {"Proxy-Authenticate": "Basic"}, body="who?"))
        elif not port:
            wire.send(response(403, body="no"))
        elif tunnel:
            with socket.create_connection(("127.0.0.1", port)) as far:
                wire.send(b"HTTP/1.0 200 Connection established\r\n\r\n")
                splice(wire.socket, far)
            wire.close_cleanly()
        else:
            kept = [field for field in request.headers if field[0] != "Proxy-Authorization"]
            start = f"{request.method} {request.target.removeprefix(f'http://{url.netloc}')}"
            with socket.create_connection(("127.0.0.1", port)) as far:
                far.sendall(message(f"{start} HTTP/1.1", kept) + wire.read_body(request).body)
                wire.send(far.recv(BLOCK))
