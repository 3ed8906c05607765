"""A running `coatcheck serve`."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from support import NO_SYSTEM_ROOTS, PATIENCE, wait_for
from support.cli import assert_no_sanitizer_report
from support.processes import awaiting_ends, descendants_of, find_role


class Proxy:
    def __init__(self, cli, options, listen=("127.0.0.1:0",), **start):
        self.cli = cli
        self.wires = []
        self._listeners = max(len(listen), 1)
        self._folder = Path(tempfile.mkdtemp(prefix="serve-", dir=cli.folder))
        self._killed = False
        self.may_lose_children = False  # Otherwise the death of one fails the test.
        cli.witness.watch(self._folder)
        start["env"] = {**NO_SYSTEM_ROOTS, **(start.get("env") or {})}
        listening = [word for endpoint in listen for word in ("--listen", endpoint)]
        with (self._folder / "out").open("w") as out, (self._folder / "err").open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = cli.start("serve", *listening, *options, **streams, **start)

    @property
    def stdout(self):
        return (self._folder / "out").read_text(errors="replace")

    @property
    def stderr(self):
        return (self._folder / "err").read_text(errors="replace")

    def wait_until_listening(self):
        def announced():
            assert self.process.poll() is None, f"serve exited: {self.stderr}"
            found = re.findall(r"^listening on \[?([^]\s]+)\]?:(\d+)\n", self.stdout, re.MULTILINE)
            return len(found) >= self._listeners and found

        self.addresses = [
            (host, int(port)) for host, port in wait_for(announced, "serve to listen")
        ]
        self.address = self.addresses[0]
        self.host, self.port = self.address
        self.endpoint = (
            f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        )

    @functools.cached_property
    def ca_file(self):
        path = self._folder / "ca.pem"
        path.write_text(self.cli("ca", "export").stdout)
        return path

    def pid_of(self, role):
        """Of the newest keyd, worker, resolver or console."""
        return wait_for(lambda: find_role(self.process.pid, role), f"a {role}")[-1]

    @property
    def worker(self):
        return self.pid_of("worker")

    @property
    def pids(self):
        """The supervisor's, and then its children's."""
        return [self.process.pid, *descendants_of(self.process.pid)]

    def _mib(self, field, pid=None):
        status = Path(f"/proc/{pid or self.worker}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) / 1024

    def peak_resident_mib(self):
        return self._mib("VmHWM")

    def resident_mib(self):
        return self._mib("VmRSS")

    def total_resident_mib(self):
        """The worker's, and what the other processes do not share with it."""
        others = set(self.pids) - {self.worker}
        return self.resident_mib() + sum(self._mib("RssAnon", pid) for pid in others)

    def kill(self):
        self._killed = True
        with awaiting_ends(self.pids[1:] if self.process.poll() is None else []):
            self.process.kill()
            self.process.wait()

    def wait(self):
        """Waits for the exit, which must be clean."""
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert_no_sanitizer_report(self.stderr)
        assert self.may_lose_children or " died (" not in self.stderr, self.stderr
        assert status == 0 or self._killed, f"serve exited with {status}: {self.stderr}"

    def stop(self):
        self.process.terminate()
        self.wait()

    def finish(self):
        for wire in self.wires:
            wire.close()
        print(self.stderr, end="")  # pytest shows it with a failure.
        self.stop()
