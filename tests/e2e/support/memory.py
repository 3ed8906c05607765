"""Searches the memory of a process for a home's lasting keys."""

import contextlib
import os
import re
from pathlib import Path

from support.cli import is_sanitized
from support.store import blake2b, place, reading
from support.witness import base64_core

PIECE = 64 * 1024
OVERLAP = 256
# Only AddressSanitizer's shadow is larger. It takes terabytes, and holds no data.
MAPPING_MAX = 1 << 32
# What comes before the scalar in the DER of a P-256 key (RFC 5915).
SCALAR = re.compile(rb"\x02\x01\x01\x04\x20(.{32})", re.DOTALL)


def lasting_keys(home):
    with reading(home) as store:
        ca, seed = (
            store.master.decrypt(place("keys", name), store.get_raw("keys", name))
            for name in ("key:ca", "key:audit")
        )
    master = bytes.fromhex((home / "master.key").read_text())
    return {
        "master key": master,
        "store's cipher key": blake2b(master, salt=b"\1", person=b"coatchck"),
        "CA key": SCALAR.search(ca)[1],
        "log key": seed,
    }


def spellings(value):
    """A BIGNUM holds its bytes in reverse."""
    texts = [value.hex().encode(), value.hex().upper().encode()]
    return [value, value[::-1], *texts, *(base64_core(value, shift) for shift in range(3))]


def pieces_of_memory(pid):
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if rights[0] != "r" or (is_sanitized() and end - start > MAPPING_MAX):
                continue
            # The kernel's own pages cannot be read, nor those past the end of a file.
            with contextlib.suppress(OSError, OverflowError):
                for at in range(start, end, PIECE):
                    yield os.pread(memory.fileno(), min(PIECE + OVERLAP, end - at), at)


class Search:
    def __init__(self, values):
        self._wanted = [(name, form) for name in values for form in spellings(values[name])]
        self._known = {}  # Most pieces are empty, or the same in every process.

    def in_bytes(self, data):
        """The names of the values that are there."""
        if data not in self._known:
            self._known[data] = {name for name, form in self._wanted if form in data}
        return self._known[data]

    def in_process(self, pid):
        return set().union(*map(self.in_bytes, pieces_of_memory(pid)))
