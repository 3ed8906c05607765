"""A running console, as a script sees it."""

import socket
import ssl
import urllib.parse

from prometheus_client.parser import text_string_to_metric_families

from support import PATIENCE
from support.cli import without_cursors
from support.wire import Wire, request


class Console:
    def __init__(self, cli, source=None):
        """Connections come from the address `source`. TLS trusts the home's CA as it is now."""
        self.cli = cli
        self.url = cli("console", "url").stdout.strip()
        parts = urllib.parse.urlsplit(self.url)
        self.authority, self.address = parts.netloc, (parts.hostname, parts.port)
        self.token = parts.query.removeprefix("token=")
        self.bearer = {"Authorization": f"Bearer {self.token}"}
        self._source = source and (source, 0)
        self.tls = None
        if parts.scheme == "https":
            self.tls = ssl.create_default_context(cadata=cli("ca", "export").stdout)
            self.tls.verify_flags |= ssl.VERIFY_X509_STRICT

    def dial(self, name=None):
        wire = Wire(socket.create_connection(self.address, PATIENCE, self._source))
        if self.tls:
            wire.start_tls(self.tls, server_hostname=name or self.address[0])
        self.cli.witness.saw("the console's socket", wire.received)
        return wire

    def request(self, method, target, headers=None, host=None, **content):
        with self.dial() as wire:
            wire.send(request(method, target, host or self.authority, headers, **content))
            return wire.read_response(method)

    def metrics(self):
        """Each sample, by its name without the prefix and then its labels' values."""
        return {
            (sample.name.removeprefix("coatcheck_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.request("GET", "/metrics").text)
            for sample in family.samples
        }

    def json(self, target, method="GET"):
        answer = self.request(method, f"/v1/{target}", self.bearer)
        assert answer.status < 300, answer.text
        return answer.json() if answer.body else None

    def items(self, target):
        """The first page of a list. Records lack their cursors, as those of Cli.records do."""
        return without_cursors(self.json(target)["items"])
