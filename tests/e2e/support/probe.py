"""Acts from inside a confined process, through the test build of tests/confined/probe.c."""

import os
import re
import struct

from support import to_bytes, wait_for
from support.cli import BINARY, REPOSITORY

PROBED = BINARY.parent / "tests/confined/coatcheck"


def enumeration(name):
    header = (REPOSITORY / "proxy/ipc/request.h").read_text()
    members = re.search(rf"enum {name} {{(.*?)}}", header, re.DOTALL)[1]
    return re.findall(r"^ +IPC_(?:CHANNEL_)?(\w+),", members, re.MULTILINE)


CHANNELS = enumeration("ipc_channel")
KINDS = enumeration("ipc_request_kind")


def field(value):
    """As proxy/ipc/wire.c writes a number, a text, bytes or NULL. A tuple is several."""
    if isinstance(value, tuple):
        return b"".join(map(field, value))
    if isinstance(value, int):
        return struct.pack("=Q", value)
    data = to_bytes(value + "\0" if isinstance(value, str) else value or b"")
    return field(len(data)) + data


def message(kind, *fields):
    return field((KINDS.index(kind), *fields))


def in_place_of_the_program(program=PROBED):
    """A `wrapper` for a command."""
    assert program.exists(), f"run `make {PROBED}`"
    return ["sh", "-c", 'shift; exec "$0" "$@"', str(program)]


class Probe:
    """Make it before the proxy starts, and then set `read_stderr`."""

    def __init__(self, cli, role):
        self._pipe = cli.user_home / f"probe-{role}"
        os.mkfifo(self._pipe)
        self.read_stderr = None

    def order(self, *words):
        with os.fdopen(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
            pipe.write("\t".join(map(str, words)) + "\n")

    def outcomes(self):
        found = re.findall(r"^probe: (-?\d+) (.*)\n", self.read_stderr(), re.MULTILINE)
        return [(int(number), text) for number, text in found]

    def _outcome_of(self, *words):
        earlier = len(self.outcomes())
        self.order(*words)
        return wait_for(lambda: self.outcomes()[earlier:], f"the outcome of {words}")[0]

    def call(self, name, *arguments):
        """The result of a system call, or minus its errno."""
        return self._outcome_of("call", name, *arguments)[0]

    def ask(self, kind, *fields):
        """keyd's answer, which must not be a refusal."""
        succeeded, text = self._outcome_of("ask", message(kind, *fields).hex())
        assert succeeded, text
        return bytes.fromhex(text)

    def refusal(self, kind, *fields):
        """Why keyd refuses, or nothing if it does not."""
        succeeded, text = self._outcome_of("ask", message(kind, *fields).hex())
        return "" if succeeded else text
