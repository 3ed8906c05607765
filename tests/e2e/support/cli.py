"""Runs the binary against one home, in an environment that owes nothing to this machine's."""

import base64
import functools
import json
import os
import subprocess
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from support import PATIENCE, made_up_secret, to_bytes, wait_for

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("COATCHECK_BINARY", REPOSITORY / "build/coatcheck")).resolve()
SANITIZER_MARKS = ("Sanitizer", "runtime error:")


@functools.cache
def is_sanitized():
    return b"__asan_init" in BINARY.read_bytes()


def assert_no_sanitizer_report(stderr):
    assert not any(mark in stderr for mark in SANITIZER_MARKS), stderr


def without_cursors(records):
    return [{key: record[key] for key in record if key != "cursor"} for record in records]


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@dataclass
class Secret:
    name: str
    value: str
    placeholder: str

    @property
    def bearer(self):
        """The header with which an agent uses the secret."""
        return {"Authorization": f"Bearer {self.placeholder}"}


@dataclass
class Agent:
    name: str
    key: str | None


class Cli:
    def __init__(self, folder, witness):
        self.folder = folder
        self.witness = witness
        self.home = folder / "home"
        self.user_home = folder / "user"
        self.user_home.mkdir()
        # For every child of a test. It lacks COATCHECK_HOME, which clients have no use for.
        self.bare_environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.user_home),
            "LC_ALL": "C.UTF-8",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        self.environment = {**self.bare_environment, "COATCHECK_HOME": str(self.home)}
        witness.watch(self.home)
        witness.watch(self.user_home)

    def _environment(self, changes):
        merged = {**self.environment, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def start(self, *arguments, env=None, wrapper=(), **popen):
        """Starts a command and returns its Popen. In `env`, None removes a variable."""
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        popen.setdefault("cwd", self.folder)
        return subprocess.Popen([*wrapper, BINARY, *words], env=self._environment(env), **popen)

    def __call__(self, *arguments, stdin=b"", status=0, **options):
        """Runs a command that must exit with `status` (None: any). Its output is text."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(*arguments, **pipes, **options) as process:
            try:
                output = process.communicate(to_bytes(stdin), timeout=2 * PATIENCE)
            finally:
                process.kill()
        self.witness.saw(f"the output of {arguments[:2]}", b"\n".join(output))
        stdout, stderr = (stream.decode(errors="surrogateescape") for stream in output)
        assert_no_sanitizer_report(stderr)
        assert process.returncode >= 0, f"killed by a signal: {stderr}"
        assert status in (None, process.returncode), f"exit {process.returncode}: {stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def add_secret(self, name, *options, value=None):
        value = self.witness.guard(value or made_up_secret())
        return Secret(
            name, value, self("secret", "add", name, *options, stdin=value).stdout.strip()
        )

    def rotate_secret(self, name, value=None):
        value = self.witness.guard(value or made_up_secret())
        return Secret(name, value, self("secret", "rotate", name, stdin=value).stdout.strip())

    def add_agent(self, name, *options):
        self("agent", "add", name, *options)
        return self.agent(name)

    def agent(self, name):
        """The agent with its present key, as `env` gives it."""
        return Agent(name, urllib.parse.urlsplit(self.json("env", name)["https_proxy"]).password)

    def records(self, *filters, **fields):
        """The audit records that have these fields; of kind `request` unless told otherwise.

        They lack their cursors, which differ from one reading to the next.
        """
        wanted = {"kind": "request", **fields}.items()
        lines = self("log", "--json", *filters).stdout.split("\n")
        records = without_cursors(json.loads(line) for line in lines if line)
        return [record for record in records if all(record.get(k) == v for k, v in wanted)]

    def record(self, **fields):
        """Waits for an ended record with these fields, and returns the latest."""

        def ended():
            return [r for r in self.records(**fields) if r.get("verdict") != "incomplete"]

        return wait_for(ended, f"an ended record with {fields}")[-1]
