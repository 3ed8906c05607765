"""A running console, as a script sees it."""

import socket
import urllib.parse

from support import PATIENCE
from support.wire import Wire, request


class Console:
    def __init__(self, cli):
        self.cli = cli
        self.url = cli("console", "url").stdout.strip()
        parts = urllib.parse.urlsplit(self.url)
        self.authority, self.address = parts.netloc, (parts.hostname, parts.port)
        self.token = parts.query.removeprefix("token=")
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def dial(self):
        wire = Wire(socket.create_connection(self.address, PATIENCE))
        self.cli.witness.saw("the console's socket", wire.received)
        return wire

    def request(self, method, target, headers=None, host=None, **content):
        with self.dial() as wire:
            wire.send(request(method, target, host or self.authority, headers, **content))
            return wire.read_response(method)

    def json(self, target, method="GET"):
        answer = self.request(method, f"/v1/{target}", self.bearer)
        assert answer.status < 300, answer.text
        return answer.json() if answer.body else None

    def items(self, target):
        """The first page of a list."""
        return self.json(target)["items"]
