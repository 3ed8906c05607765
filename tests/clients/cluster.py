"""A real kube-apiserver and its etcd, on loopback."""

import contextlib
import http.client
import json
import socket
import ssl
import subprocess

from cryptography.hazmat.primitives import serialization

from support import PATIENCE, random_text, wait_for
from support.cli import REPOSITORY

# deploy/install-deps makes this link.
PROGRAMS = REPOSITORY / "build/deps/kubernetes/bin"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Cluster:
    """It signs the tokens of service accounts with `key`."""

    def __init__(self, folder, authority, key):
        assert PROGRAMS.is_dir(), "run deploy/install-deps clients"
        self._folder = folder
        self._tls = ssl.create_default_context(cafile=authority.file)
        self._admin = random_text(32)
        self._processes = []
        self._port, etcd_port, peer_port = free_ports(3)
        self.issuer = f"https://127.0.0.1:{self._port}"

        (folder / "admins.csv").write_text(f"{self._admin},admin,1,system:masters\n")
        (folder / "signing.pem").write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        etcd, peer = (f"http://127.0.0.1:{port}" for port in (etcd_port, peer_port))
        self._start(
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            "--heartbeat-interval=10",
            "--election-timeout=50",
        )
        certificate = authority.issue("127.0.0.1")
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={certificate}",
            "--token-auth-file=admins.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.issuer}",
            "--service-account-key-file=signing.pem",
            "--service-account-signing-key-file=signing.pem",
            "--watch-cache=false",
        )

    def _start(self, program, *options):
        with (self._folder / f"{program}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            words = [PROGRAMS / program, *options]
            self._processes.append(subprocess.Popen(words, cwd=self._folder, env={}, **streams))

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _ask(self, method, path, body=None, as_admin=True):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self._admin}"} if as_admin else {}
        link = http.client.HTTPSConnection(
            "127.0.0.1", self._port, timeout=PATIENCE, context=self._tls
        )
        with contextlib.closing(link):
            link.request(method, path, body and json.dumps(body), headers)
            answer = link.getresponse()
            return answer.status, answer.read()

    def __call__(self, method, path, body=None):
        status, text = self._ask(method, path, body)
        assert status < 300, text
        return json.loads(text)

    def wait_for_page(self, path, as_admin=True):
        def is_served():
            logs = [log.read_text()[-2000:] for log in self._folder.glob("*.log")]
            assert all(process.poll() is None for process in self._processes), logs
            with contextlib.suppress(OSError):
                return self._ask("GET", path, as_admin=as_admin)[0] == 200

        wait_for(is_served, f"kube-apiserver to serve {path}", 8 * PATIENCE)

    def open_discovery(self):
        """Unless an operator does this, only service accounts may read the issuer's keys."""
        role = {"kind": "ClusterRole", "name": "system:service-account-issuer-discovery"}
        strangers = {"kind": "Group", "name": "system:unauthenticated"}
        binding = {"metadata": {"name": "discovery"}, "roleRef": role, "subjects": [strangers]}
        self("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        self.wait_for_page("/openid/v1/jwks", as_admin=False)
