"""Computers made of namespaces, wired to each other and to nothing else."""

import contextlib
import os
import socket
import struct
import subprocess
from pathlib import Path

from support import PATIENCE, isolation, to_bytes

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
ETH_P_ALL = 3


class Host:
    """A network namespace and a mount namespace, which last until close()."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "cannot make namespaces"
        self.pid = self._holder.pid
        # Put before a command, this runs it on the host.
        self.wrapper = ["nsenter", f"--target={self.pid}", "--net", "--mount"]
        self.shell("ip link set lo up")

    def close(self):
        self._holder.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def run(self, *command, stdin=b"", status=0, env=None):
        """Runs a program as root. It must exit with `status` (None: any). Its output is text."""
        result = subprocess.run(
            [*self.wrapper, *map(str, command)],
            input=to_bytes(stdin).decode(),
            env={"PATH": PATH, **(env or {})},
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
            check=False,
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def shell(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def path(self, path):
        """Where the test finds a file as the host sees it."""
        return Path(f"/proc/{self.pid}/root{path}")

    @contextlib.contextmanager
    def entered(self):
        """Sockets made in this block belong to the host."""
        with (
            Path("/proc/thread-self/ns/net").open("rb") as home,
            Path(f"/proc/{self.pid}/ns/net").open("rb") as there,
        ):
            isolation.call("setns", there.fileno(), isolation.CLONE_NEWNET)
            try:
                yield
            finally:
                isolation.call("setns", home.fileno(), isolation.CLONE_NEWNET)

    def socket(self, *kind):
        with self.entered():
            return socket.socket(*kind)

    def wire(self, name, other, other_name):
        """Joins a new interface to a new one of another host."""
        self.shell(f"ip link add {name} up type veth peer name {other_name} netns {other.pid}")
        other.shell(f"ip link set {other_name} up")

    def assign(self, interface, *addresses):
        for address in addresses:
            at_once = ["nodad"] if ":" in address else []
            self.run("ip", "address", "add", address, "dev", interface, *at_once)


class Tap:
    """Keeps every frame that arrives at one interface of a host, whatever its protocol."""

    def __init__(self, host, interface):
        self._socket = host.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._socket.bind((interface, ETH_P_ALL))
        self._socket.setblocking(False)
        self._frames = []

    def close(self):
        self._socket.close()

    @property
    def frames(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, (_, _, direction, *_) = self._socket.recvfrom(65536)
                if direction != socket.PACKET_OUTGOING:
                    self._frames.append(frame)
        return self._frames


def dns_query(name, kind=1, extra=b""):
    """`extra` is one additional record."""
    labels = b"".join(bytes([len(label)]) + label for label in to_bytes(name).split(b"."))
    header = os.urandom(2) + struct.pack("!5H", 0x0100, 1, 0, 0, len(extra) > 0)
    return header + labels + struct.pack("!BHH", 0, kind, 1) + extra
