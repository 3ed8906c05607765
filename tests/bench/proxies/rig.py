"""What every proxy is measured against: one origin, its files, the load, and two cores."""

import contextlib
import gzip
import json
import os
import random
import socket
import subprocess
from pathlib import Path

from support import wait_for
from support.cli import BINARY, REPOSITORY
from support.pki import Authority
from support.processes import awaiting_ends, cpu_seconds, descendants_of
from support.vendors import each_shape

DEPS = REPOSITORY / "build/deps"
PAGE = os.sysconf("SC_PAGE_SIZE")
PATH = f"/usr/sbin:/usr/bin:{DEPS}/usr/sbin:{DEPS}/mitmproxy/bin"
HOST = "origin.test"
HTTP1_PORT, HTTP2_PORT, EVENTS_PORT = 8443, 8444, 8445
BULK_BYTES = 128 << 20
CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, PROXY_CORE = CORES[0], CORES[-1]

NGINX = """
daemon off;
master_process off;
%(user)s
pid nginx.pid;
events { worker_connections 19000; }
http {
    access_log off;
    keepalive_requests 100000000;
    keepalive_timeout 600s;
    client_max_body_size 0;
    client_body_buffer_size 256k;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    types { application/json json; text/event-stream events; }
    default_type application/octet-stream;
    server {
        listen 127.0.0.1:%(http1)d ssl backlog=4096;
        listen 127.0.0.1:%(http2)d ssl http2;
        ssl_protocols TLSv1.3;
        ssl_ecdh_curve X25519:P-256;
        ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
        ssl_certificate %(certificate)s;
        ssl_certificate_key %(certificate)s;
        root files;
        if ($http_authorization != "Bearer %(key)s") { return 401 "wrong key"; }
        location /upload { dav_methods PUT; }
        location /v1/items { return 204; }
        location /text.gz { add_header Content-Encoding gzip; }
        location /stream.events {
            ssi on;  # So that it is chunked.
            ssi_types *;
            output_buffers 1 1k;
            limit_rate_after 400;
            limit_rate 27;
        }
    }
}
"""


def json_text(size):
    """A conversation about source code, which is what agents and models mostly send."""
    files = sorted(REPOSITORY.glob("proxy/**/*.[ch]")) + sorted(REPOSITORY.glob("docs/*.md"))
    turns = [{"role": "user", "content": path.read_text()} for path in files]
    text = json.dumps({"messages": turns}).encode()
    return (text * (size // len(text) + 1))[:size]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def resident_pages(pid):
    """A page of a file is named by its place there, and any other by its address: pagemap.rst."""
    present, of_file = 1 << 63, 1 << 61
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, offset, device, inode = line.split()[:5]
            start, end = (int(address, 16) // PAGE for address in span.split("-"))
            if rights.startswith("---") or line.endswith("[vsyscall]"):
                continue
            entries = memoryview(os.pread(pagemap.fileno(), 8 * (end - start), 8 * start)).cast("Q")
            for number, entry in enumerate(entries):
                if entry & present and entry & of_file and inode != "0":
                    yield device, inode, int(offset, 16) // PAGE + number
                elif entry & present:
                    yield pid, start + number


class Server:
    """A pinned process, with what it and its children have used."""

    def __init__(self, command, port, core, folder):
        log = folder / f"{port}.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *map(str, command)],
                env={"PATH": PATH, "HOME": str(folder), "OPENSSL_CONF": os.devnull},
                cwd=folder,
                stdout=output,
                stderr=output,
            )

        def started():
            assert self.process.poll() is None, log.read_text()
            return is_listening(port)

        wait_for(started, f"{command[0]} to listen")

    def _pids(self):
        return [self.process.pid, *descendants_of(self.process.pid)]

    def cpu_seconds(self):
        return cpu_seconds(self._pids())

    def resident_kib(self):
        """Each page counts once, so a library's code does not count again in every process."""
        return len({page for pid in self._pids() for page in resident_pages(pid)}) * PAGE / 1024

    def close(self):
        with awaiting_ends(self._pids()[1:] if self.process.poll() is None else []):
            self.process.kill()
            self.process.wait()


class Rig(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.key = each_shape()[0][1]
        self.authority = Authority(folder / "authority")
        self.certificate = self.authority.issue(HOST)
        self.files = folder / "files"
        self._write_files()
        settings = {
            "user": "user root root;" if os.geteuid() == 0 else "",
            "http1": HTTP1_PORT,
            "http2": HTTP2_PORT,
            "certificate": self.certificate,
            "key": self.key,
        }
        (folder / "nginx.conf").write_text(NGINX % settings)
        nginx = ["nginx", "-p", f"{folder}/", "-c", "nginx.conf", "-e", "stderr"]
        self.enter_context(contextlib.closing(Server(nginx, HTTP1_PORT, LOAD_CORE, folder)))
        os.sched_setaffinity(0, {LOAD_CORE})

    def _write_files(self):
        self.files.mkdir()
        text = json_text(BULK_BYTES)
        for name, content in {
            "small.json": text[:1024],
            "random": random.Random(1).randbytes(BULK_BYTES),
            "text.json": text,
            "text.gz": gzip.compress(text, 6),
            "stream.events": b'data: {"delta": "a word"}\n\n' * 10_000,
        }.items():
            (self.files / name).write_bytes(content)

    def load(self, words, path, *options, port=HTTP1_PORT):
        """Returns the median time of a request, in microseconds."""
        command = [BINARY.parent / "tests/bench/load", *words, *options]
        url = f"https://{HOST}:{port}/{path}"
        return int(subprocess.check_output([*map(str, command), url], timeout=600))
