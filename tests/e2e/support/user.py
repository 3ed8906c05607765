"""`coatcheck run` as a user who is not root, with or without a terminal."""

import contextlib
import os
import re
import select
import shutil
import subprocess
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import PATIENCE, isolation, to_bytes
from support.cli import BINARY, Cli

NOBODY = 65534
PYTHON = "/usr/bin/python3"


@contextlib.contextmanager
def open_folder():
    """One that every user can enter, unlike pytest's, with a copy of the binary."""
    with tempfile.TemporaryDirectory(prefix="coatcheck-user-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        Path(name, "bin").mkdir()
        shutil.copy(BINARY, Path(name, "bin/coatcheck"))
        yield Path(name)


class Cell:
    """A PID namespace. No signal sent inside it gets out, and nothing in it outlives close()."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--pid", "--fork", "--kill-child", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "cannot make a PID namespace"
        self._inmates = []

    def spawn(self, words, **popen):
        """Each gets a session of its own, since a process group could span namespaces."""

        def enter_and_spawn():
            with Path(f"/proc/{self._holder.pid}/ns/pid_for_children").open("rb") as namespace:
                isolation.call("setns", namespace.fileno(), isolation.CLONE_NEWPID)
            return subprocess.Popen(words, start_new_session=True, **popen)

        with ThreadPoolExecutor(1) as thread:  # A thread that has entered may be unable to leave.
            self._inmates.append(thread.submit(enter_and_spawn).result())
        return self._inmates[-1]

    def close(self):
        for inmate in self._inmates:
            inmate.kill()
            inmate.wait()
        self._holder.communicate()


class User(Cli):
    """Where the tests are root only in a namespace of their own, it is the user behind that."""

    def __init__(self, shared, cell, witness, authority, routes):
        super().__init__(Path(tempfile.mkdtemp(dir=shared)), witness)
        self.top = self.folder
        self.folder = self.user_home / "project"  # where its commands start
        self.folder.mkdir()
        self.own_homes = self.user_home / ".local/share/coatcheck/homes"
        # The user's own files hold real secrets. The homes of their commands must not.
        witness.unwatch(self.user_home)
        witness.watch(self.own_homes)
        witness.watch(self.user_home / ".cache")
        self.binary = shared / "bin/coatcheck"
        self._cell = cell
        self._routes = routes
        self._host = []
        self._is_another = Path("/proc/self/uid_map").read_text().split()[2] != "1"
        self.become = (
            ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            if self._is_another
            else ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
        )
        self.environment["PATH"] = f"{self.binary.parent}:{self.environment['PATH']}"
        self.environment["COATCHECK_UPSTREAM_CA"] = str(
            self.write(self.top / "origins.pem", Path(authority.file).read_text())
        )

    def move_to(self, host):
        """From now on the user's commands run on this Host."""
        self._host = [*host.wrapper, "env", f"--chdir={self.folder}"]

    def take_over(self):
        """Gives the user all that the test has put into its folder."""
        if self._is_another:
            for path in (self.top, *self.top.rglob("*")):
                os.chown(path, NOBODY, NOBODY, follow_symlinks=False)

    def be_root(self):
        """From now on the user's commands run as root, and what the test writes stays root's."""
        self.become = []
        if self._is_another:
            for path in (self.top, *self.top.rglob("*")):
                os.chown(path, 0, 0, follow_symlinks=False)
        self._is_another = False

    def outside(self, script, **options):
        """Runs a shell script as the user, with no `run`, and returns its output."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.spawn("sh", "-ec", script, text=True, **pipes, **options) as process:
            output, errors = process.communicate("", 2 * PATIENCE)
        assert process.returncode == 0, errors
        return output

    def write(self, name, text, mode=0o644):
        """`name` is relative to the working folder, or to the user's home after ~/."""
        name = str(name)
        path = self.user_home / name[2:] if name.startswith("~/") else self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(to_bytes(text))
        path.chmod(mode)
        self.take_over()
        return path

    def spawn(self, *words, env=None, **popen):
        popen.setdefault("cwd", self.folder)
        environment = self._environment(
            {"COATCHECK_CONNECT_TO": ",".join(self._routes), **(env or {})}
        )
        line = [*self._host, "unshare", "--mount-proc", *self.become, *map(str, words)]
        return self._cell.spawn(line, env=environment, **popen)

    def start(self, *arguments, wrapper=(), **options):
        return self.spawn(*wrapper, self.binary, *arguments, **options)

    def shell(self, script, *options, **settings):
        """Runs a shell script under `run` with these options."""
        return self("run", *options, "--", "sh", "-ec", script, **settings)

    @contextlib.contextmanager
    def running(self, *arguments, **options):
        """A `run` whose command has printed the line `ready`."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start("run", *arguments, text=True, bufsize=1, **pipes, **options) as process:
            try:
                assert process.stdout.readline() == "ready\n", process.stderr.read()
                yield process
            finally:
                process.kill()


class Terminal:
    """An interactive bash on a pseudo-terminal, as a person has it."""

    def __init__(self, user):
        self._screen, device = os.openpty()
        os.fchown(device, user.folder.stat().st_uid, -1)
        self._unread = ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
        self._shell = user.spawn(
            *("sh", "-c", 'exec bash --norc --noediting -i <>"$(tty)"'),  # Opening takes it over.
            env={"PS1": "outside> ", "TERM": "dumb", "HISTFILE": "/dev/null"},
            **streams,
        )
        os.close(device)
        self.expect("outside> ")

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, pattern):
        """Reads up to the pattern, and returns all that came before its end."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self._unread)):
            ready = select.select([self._screen], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"no {pattern!r} in {self._unread!r}"
            self._unread += os.read(self._screen, 4096).decode(errors="replace")
        seen, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return seen

    def status(self):
        """The status of the job, once the shell has the terminal again."""
        self.expect("outside> ")
        self.type("echo status=$?\n")
        return int(re.search(r"status=(\d+)", self.expect(r"status=\d+\s+outside> "))[1])

    def states_of(self, name):
        """The state letter of each process of this name in the terminal's session."""
        states = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                fields = path.read_text().partition(f" ({name}) ")[2].split()
                if fields and int(fields[3]) == self._shell.pid:
                    states.append(fields[0])
        return states

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._screen, (rows, columns))

    def close(self):
        os.close(self._screen)
        self._shell.wait(PATIENCE)
