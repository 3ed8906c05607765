"""The proxies. Each has one worker, logs every request, verifies the origin and sets the key."""

import base64
import contextlib
import itertools
import json
import socket
import ssl
import subprocess
import urllib.parse

from rig import DEPS, EVENTS_PORT, HOST, HTTP1_PORT, HTTP2_PORT, PROXY_CORE, Server
from support import PATIENCE
from support.cli import BINARY
from support.vendors import each_shape

PORTS = itertools.count(9000)

HAPROXY = """
global
    nbthread 1
    maxconn 4000
    log stdout format raw local0
    ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
    ssl-default-server-ciphersuites TLS_AES_128_GCM_SHA256
    ssl-default-bind-curves X25519:P-256
    ssl-default-bind-options no-tls-tickets
defaults
    mode http
    log global
    option httplog
    timeout connect 30s
    timeout client 15m
    timeout server 15m
listen proxy
    bind 127.0.0.1:{port} ssl crt {certificate}
    http-request set-header Authorization "Bearer {key}"
    http-reuse always
    server origin 127.0.0.1:{origin} ssl verify required ca-file {authority} sni str({host})
"""

SQUID = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={signer} cipher=HIGH options=NO_TICKET
sslcrtd_program {deps}/usr/lib/squid/security_file_certgen
sslcrtd_children 1
tls_outgoing_options cafile={authority} default-ca=off
acl step1 at_step SslBump1
ssl_bump peek step1
ssl_bump bump all
http_access allow all
request_header_access Authorization deny all
request_header_replace Authorization Bearer {key}
cache deny all
# With the default of 512 KB, it aborts uploads that come faster than they leave.
client_request_buffer_max_size 16 MB
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname squid.test
max_filedescriptors 8192
access_log stdio:{folder}/access.log
cache_log {folder}/cache.log
pid_filename none
mime_table /dev/null
icon_directory {folder}
unlinkd_program /bin/cat
logfile_daemon /bin/cat
error_directory {deps}/usr/share/squid-langpack/en
err_page_stylesheet /dev/null
"""

MITMPROXY = """
def requestheaders(flow):
    flow.request.headers["Authorization"] = "Bearer {key}"
    flow.request.stream = True

def responseheaders(flow):
    flow.response.stream = True
"""


class Contender:
    """`share` is the part of each workload that it gets, so that a slow one ends in time."""

    share = 1.0
    takes_connect = True

    def __init__(self, rig):
        self.rig = rig
        self.port = next(PORTS)
        self.folder = rig.folder / f"proxy-{self.port}"
        self.folder.mkdir()
        self.folder.chmod(0o777)  # Squid drops root.
        self.authority_file = rig.authority.file
        self.bearer = "placeholder"
        self.logins = []
        self.command = self.prepare()
        self.server = None
        rig.callback(self.stop)

    def prepare(self):
        """Returns the command that serves."""
        raise NotImplementedError

    def configure(self, name, template, **more):
        rig = self.rig
        settings = {"certificate": rig.certificate, "authority": rig.authority.file, **more}
        places = {"host": HOST, "port": self.port, "origin": HTTP1_PORT, "folder": self.folder}
        path = self.folder / name
        path.write_text(template.format(key=rig.key, deps=DEPS, **settings, **places))
        return path

    def restart(self):
        self.stop()
        self.server = Server(self.command, self.port, PROXY_CORE, self.folder)

    def stop(self):
        if self.server:
            self.server.close()

    def load(self, path, *options, **settings):
        login = f"{self.logins[0]}@" if self.logins else ""
        route = ["-r", f"::127.0.0.1:{self.port}"]
        if self.takes_connect:
            route = ["-x", f"http://{login}127.0.0.1:{self.port}"]
        words = [*route, "-a", self.authority_file, "-H", f"Authorization: Bearer {self.bearer}"]
        return self.rig.load(words, path, *options, **settings)

    @contextlib.contextmanager
    def connections(self):
        """Gives get(path, ...), which opens a connection, asks, and returns it after the head."""
        context = ssl.create_default_context(cafile=self.authority_file)
        logins = itertools.cycle(self.logins or [""])

        def get(path, port=HTTP1_PORT):
            wire = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
            wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            target = f"{HOST}:{port} HTTP/1.1\r\nHost: {HOST}:{port}"
            if self.takes_connect:
                login = base64.b64encode(next(logins).encode()).decode()
                ask(wire, f"CONNECT {target}\r\nProxy-Authorization: Basic {login}")
            wire = stack.enter_context(context.wrap_socket(wire, server_hostname=HOST))
            line = f"GET /{path} HTTP/1.1\r\nHost: {HOST}:{port}"
            ask(wire, f"{line}\r\nAuthorization: Bearer {self.bearer}")
            return wire

        with contextlib.ExitStack() as stack:
            yield get


def ask(wire, head):
    wire.sendall(f"{head}\r\n\r\n".encode())
    answer = wire.recv(65536)
    assert answer.startswith(b"HTTP/1.1 200"), answer


class HAProxy(Contender):
    name = "HAProxy"
    takes_connect = False

    def prepare(self):
        return ["haproxy", "-db", "-f", self.configure("haproxy.cfg", HAPROXY)]


class Squid(Contender):
    name = "Squid"
    share = 0.25

    def prepare(self):
        self.authority_file = self.folder / "signer.pem"
        request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=squid", "-newkey", "ec"]
        files = ["-keyout", "-", "-out", "-", "-pkeyopt", "ec_paramgen_curve:P-256"]
        pair = subprocess.run([*request, *files], capture_output=True, check=True).stdout
        self.authority_file.write_bytes(pair)
        configuration = self.configure("squid.conf", SQUID, signer=self.authority_file)
        return [DEPS / "usr/sbin/squid", "-N", "-f", configuration]


class Mitmproxy(Contender):
    name = "mitmproxy"
    share = 0.03

    def prepare(self):
        self.authority_file = self.folder / ".mitmproxy/mitmproxy-ca-cert.pem"
        trust = f"ssl_verify_upstream_trusted_ca={self.rig.authority.file}"
        listen = ["--listen-host", "127.0.0.1", "--listen-port", self.port]
        return ["mitmdump", *listen, "--set", trust, "-s", self.configure("addon.py", MITMPROXY)]


class Coatcheck(Contender):
    name = "coatcheck"
    AGENTS = 3  # One may not have 10,000 connections.

    def __init__(self, rig, size=100):
        """`size` is the number of other secrets, of other agents and of rules."""
        self.size = size
        super().__init__(rig)

    def cli(self, *words, stdin="", program=BINARY):
        settings = {"env": {"HOME": self.folder}, "capture_output": True, "text": True}
        result = subprocess.run([program, *map(str, words)], input=stdin, check=False, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def prepare(self):
        hosts = [f"--host={HOST}:{port}" for port in (HTTP1_PORT, HTTP2_PORT, EVENTS_PORT)]
        self.bearer = self.cli("secret", "add", "KEY", *hosts, "--private", stdin=self.rig.key)
        values = (value for _ in itertools.count() for _, value in each_shape())
        lines = "".join(f"{value}\n" for value in itertools.islice(values, self.size))
        self.cli(stdin=lines, program=BINARY.parent / "tests/bench/populate")
        for number in range(self.AGENTS):
            self.cli("agent", "add", f"agent{number}", "--secret", "KEY")
            url = json.loads(self.cli("env", f"agent{number}", "--json"))["https_proxy"]
            self.logins.append(urllib.parse.urlsplit(url).netloc.partition("@")[0])
        self.authority_file = self.folder / "ca.pem"
        self.authority_file.write_text(self.cli("ca", "export"))
        listen = ["--listen", f"127.0.0.1:{self.port}", "--workers", 1]
        return [BINARY, "serve", *listen, "--upstream-ca", self.rig.authority.file]
