"""An agent's clients: raw sockets, curl and Python. The witness sees all that they receive."""

import contextlib
import functools
import socket
import ssl
import subprocess
import sys
import urllib.parse

from support import PATIENCE, to_bytes
from support.cli import basic
from support.wire import Wire, pairs, request


class Client:
    def __init__(self, proxy, agent, source=None):
        """With no agent, or one with no key, requests carry no credentials."""
        self.proxy = proxy
        self.agent = agent
        self._source = source and (source, 0)
        self.env_options = []
        self.credentials = {}
        if agent and agent.key:
            self.credentials = {"Proxy-Authorization": basic(agent.name, agent.key)}

    @functools.cached_property
    def tls(self):
        context = ssl.create_default_context(cafile=self.proxy.ca_file)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def dial(self):
        """A bare connection to the proxy, closed at the end of the test."""
        wire = Wire(socket.create_connection(self.proxy.address, PATIENCE, self._source))
        self.proxy.wires.append(wire)
        self.proxy.cli.witness.saw("a client's socket", wire.received)
        self.proxy.cli.witness.saw("a response's body", wire.bodies)
        return wire

    def connect(self, authority):
        """A connection whose CONNECT has been accepted."""
        wire = self.dial()
        wire.send(request("CONNECT", authority, authority, self.credentials))
        assert wire.read_head().outcome == (200, None)
        return wire

    def tunnel(self, host="api.test", port=443, sni=None):
        """A connection on which TLS has been set up inside a CONNECT."""
        wire = self.connect(f"{host}:{port}")
        wire.start_tls(self.tls, server_hostname=sni or host.strip("[]").rstrip("."))
        return wire

    def send(self, method, url, headers=None, **content):
        """Sends a request on a new connection, and returns that with the response unread."""
        parts = urllib.parse.urlsplit(url)
        if parts.scheme == "https":
            wire = self.tunnel(parts.netloc.removesuffix(f":{parts.port}"), parts.port or 443)
            target = url.removeprefix(f"https://{parts.netloc}") or "/"
        else:
            wire, target = self.dial(), url
            headers = pairs(headers) + pairs(self.credentials)
        # A refusal may come before the request has all been taken.
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            wire.send(request(method, target, parts.netloc, headers, **content))
        return wire

    def request(self, method, url, headers=None, **content):
        with self.send(method, url, headers, **content) as wire:
            return wire.read_response(method)

    def get(self, url, headers=None):
        return self.request("GET", url, headers)

    def post(self, url, headers=None, **content):
        return self.request("POST", url, headers, **content)

    @functools.cached_property
    def environment(self):
        """What `coatcheck env` gives the agent, and little else."""
        cli = self.proxy.cli
        given = cli.json("env", self.agent.name, "--proxy", self.proxy.endpoint, *self.env_options)
        return {**cli.bare_environment, **given}

    def run(self, *command, stdin=b"", status=0):
        """Runs a program as the agent. It must exit with `status` (None: any)."""
        result = subprocess.run(
            [str(word) for word in command],
            input=to_bytes(stdin),
            env=self.environment,
            cwd=self.proxy.cli.folder,
            capture_output=True,
            timeout=3 * PATIENCE,
            check=False,
        )
        self.proxy.cli.witness.saw(f"the output of {command[0]}", result.stdout + result.stderr)
        assert status in (None, result.returncode), result.stderr.decode(errors="replace")
        return result

    def curl(self, *arguments, **options):
        return self.run("curl", "--silent", "--show-error", *arguments, **options)

    def python(self, program, **options):
        return self.run(sys.executable, "-c", program, **options)
